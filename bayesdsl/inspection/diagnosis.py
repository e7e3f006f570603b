"""Diagnose where a model's assumptions fail on some data, and advise on changes to the spec.

There are five checks, each of which yields `Finding`s: for features that leak the label, for columns that
stand in for a protected one, for overconfidence, for features that depend on each other within a class, and
for numbers that fit their distribution badly.
Overconfidence is read from an evaluation, and the rest from a sample of the rows. Throughout, `truth` holds
the class index of each row.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Literal

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints, sum_by_key
from bayesdsl._utils.binning import assign_quantile_bins
from bayesdsl.columns.base import Values
from bayesdsl.distributions.feature_protocols import Replaceable
from bayesdsl.errors import listed, quoted, warn
from bayesdsl.evaluation.cross_validation import HoldOutOptions
from bayesdsl.evaluation.evaluate import (
    list_protected_columns,
    load_spec_or_model,
    open_table_for,
    run_evaluation,
)
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample, sample_table
from bayesdsl.inspection.importance import rank_features
from bayesdsl.inspection.proxies import find_proxies, list_groups, select_group_inputs
from bayesdsl.io.sources import Table, TableLike
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.fitting import PublicModel
from bayesdsl.spec.definition import (
    Spec,
    find_affected_columns,
    find_tuning_figures,
    link_features,
    select_with_ancestors,
    skip_unseen_values,
)
from bayesdsl.spec.parse import SpecLike
from bayesdsl.spec.writing import format_inline

_SAMPLE_ROWS = 20_000

# A feature leaks if it alone removes this share of the mistakes that guessing the commonest class makes.
_LEAK_MISTAKES_REMOVED = 0.97
# With fewer such mistakes than this, there is too little to judge by.
_LEAST_MISTAKES = 10
# A class lacks a column if it has at most `_STRAY_SHARE` of the values that it would have at the other
# classes' rate, and that rate would give it at least `_LEAST_EXPECTED` values.
_STRAY_SHARE, _LEAST_EXPECTED = 0.02, 10
_LEAK_ADVICE = "Remove it from 'features' unless it is known before the label is."

# A model is overconfident if its mean confidence is this far above its accuracy.
_OVERCONFIDENCE_GAP = 0.05

# Only this many of the most important features are compared with each other.
_MOST_COMPARED = 60
# For mutual information, numbers are cut into this many quantile bins.
_BINS = 8
# A feature keeps this many of its commonest levels, and the others are compared as one.
_MOST_LEVELS = 24
# Two features are redundant from this rank correlation within a class or, unless both are numbers, if
# one explains this share of the other's entropy.
_REDUNDANT_CORRELATION, _REDUNDANT_ENTROPY_SHARE = 0.8, 0.6
# Two features are dependent if their mutual information within a class reaches both of these. The second,
# for the whole sample, rules out chance.
_DEPENDENT_NATS_PER_ROW, _DEPENDENT_NATS_IN_ALL = 0.1, 20.0
_MOST_PAIRS = 5

# Only these kinds of column divide rows into groups. A warning names at most so many of their stand-ins.
_GROUP_KINDS, _MOST_NAMED = ("levels", "flags", "numbers"), 5


@dataclass(frozen=True)
class Finding:
    """One problem that `diagnose` found, with advice on what to do about it.

    Attributes:
        kind: "leak", "proxy", "redundant", "dependent", "bad_fit" or "overconfident".
        features: The names of the features concerned. It is empty for overconfidence.
        message: What was found, in a sentence.
        advice: The change to the spec that would help.
    """

    kind: Literal["leak", "proxy", "redundant", "dependent", "bad_fit", "overconfident"]
    features: tuple[str, ...]
    message: str
    advice: str


def diagnose(spec: SpecLike | PublicModel, table: TableLike, *, seed: int = 0) -> list[Finding]:
    """Look for leaks, stand-ins for protected columns, dependent features, bad fits and overconfidence.

    Overconfidence is measured by cross-validation for a spec, and on `table` itself for a trained model. The
    other checks use a sample of up to 20,000 rows.

    Args:
        spec: A spec or a trained model, or the path of either.
        table: Labelled rows.
        seed: The seed of the folds and of the sample.

    Returns:
        The findings, with leaks first. The list is empty if nothing was found.

    Raises:
        SpecError: If the spec is invalid.
        DataError: If the table cannot be read or does not fit the spec.

    Example:
        >>> import bayesdsl
        >>> table = {"refunded": ["yes", "no"] * 20, "churned": ["yes", "no"] * 20}
        >>> spec = {"target": "churned", "features": {"refunded": "categorical"}}
        >>> [(finding.kind, finding.features) for finding in bayesdsl.diagnose(spec, table)]
        [('leak', ('refunded',))]
    """
    subject = load_spec_or_model(spec)
    opened = open_table_for(subject, table)
    if isinstance(subject, Spec):
        subject = skip_unseen_values(subject)
    evaluation, fitted = run_evaluation(subject, opened, HoldOutOptions(seed=seed))
    return collect_findings(fitted, draw_sample(fitted, opened, seed), evaluation)


def draw_sample(fitted: FittedModel, table: Table, seed: int, groups: Sequence[str] | None = None) -> Sample:
    """Sample the rows of a table, reading the features that have a weight and their parents.

    The spec's classes, prior and sample weights are set aside, so that a row may have any label. The
    sample's extra columns are the `groups`, by default the protected columns, as far as the table has them.
    """
    features = select_with_ancestors(fitted.spec, (factor.name for factor in fitted.plan.active))
    relaxed = {"features": features, "classes": None, "prior": "empirical", "sample_weight": None}
    spec = fitted.spec.model_copy(update=relaxed)
    extras = select_group_inputs(spec, table, list_protected_columns(spec) if groups is None else groups)
    return sample_table(spec, table, _SAMPLE_ROWS, seed, extras=extras)


def collect_findings(fitted: FittedModel, sample: Sample, evaluation: Evaluation | None) -> list[Finding]:
    """Run every check on a sample. Without an `evaluation`, overconfidence is not checked."""
    names = [name for name in rank_features(fitted)["feature"] if name in sample.values]
    naive = [*_find_dependence(sample, names), *_find_bad_fits(sample, names)]
    return [
        *_find_leaks(sample, names),
        *_find_stand_ins(sample),
        *(() if evaluation is None else _find_overconfidence(evaluation)),
        *(finding for finding in naive if not _was_weighed_by_tuning(fitted.spec, finding.features)),
    ]


def _was_weighed_by_tuning(spec: Spec, names: Sequence[str]) -> bool:
    """Tell whether `tune` set these features' weights, and so has allowed for what is naive about them.

    A feature that was added by hand since then is known by its default weight.
    """
    is_tuned = bool(spec.tuned_on or find_tuning_figures(spec))
    return is_tuned and all(spec.features[name].weight != 1 for name in names)


def _find_leaks(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    """Yield the features that give the label away, either by where they are missing or by their values."""
    reported: set[str] = set()
    for name in names:
        if missingness_leaks := list(_find_missingness_leaks(sample, name, reported)):
            yield from missingness_leaks
        elif accuracy := measure_leak_accuracy(sample.values[name], sample.truth):
            message = (
                f"{quoted(name)} alone gets {accuracy:.1%} of the labels right, "
                "so it may be the label in disguise."
            )
            yield Finding("leak", (name,), message, _LEAK_ADVICE)


def _find_missingness_leaks(sample: Sample, name: str, reported: set[str]) -> Iterator[Finding]:
    """Yield a finding for each of a feature's columns that is filled in for only some of the classes.

    `reported` holds the columns that already have such a finding, and is updated in place.
    """
    labels = sample.classes.labels
    for wanted, values in zip(
        link_features(sample.spec)[name].inputs, sample.values[name].parts(), strict=False
    ):
        filled = ~values.missing()
        if wanted.column in reported or not len(lacking := _find_classes_without(filled, sample.truth)):
            continue
        reported.add(wanted.column)
        in_lacking = np.isin(sample.truth, lacking)
        others = [labels[index] for index in np.unique(sample.truth[filled & ~in_lacking])]
        message = (
            f"{quoted(wanted.column)} is filled in for {filled[~in_lacking].mean():.0%} of the rows of "
            f"{listed(others)}, but missing for {1 - filled[in_lacking].mean():.0%} of those of "
            f"{listed([labels[index] for index in lacking])}, "
            "so it may be recorded only once the label is known."
        )
        yield Finding("leak", (name,), message, _LEAK_ADVICE)


def _find_classes_without(filled: Bools, truth: Ints) -> Ints:
    """Return the classes in which a column is almost never `filled` in, though it is in the other classes."""
    rows, filled_rows = np.bincount(truth), np.bincount(truth, filled)
    expected = rows * (filled_rows.sum() - filled_rows) / np.maximum(rows.sum() - rows, 1)
    # Chance must not explain it from either side: the class may be small, or all the others.
    expected_if_scattered = (filled_rows.sum() - filled_rows) * rows / max(rows.sum(), 1)
    return np.flatnonzero(
        (np.minimum(expected, 2 * expected_if_scattered) >= _LEAST_EXPECTED)
        & (filled_rows <= _STRAY_SHARE * expected)
    )


def measure_leak_accuracy(values: Values, truth: Ints) -> float | None:
    """Return the accuracy of guessing the label from this feature alone if it suggests a leak, and else None.

    A number's label is guessed from the next smaller number, and a level's label is the commonest among the
    rows of that level. A level that never has the same label twice, such as an identifier, counts as wrong.
    """
    rows, classes = len(truth), int(truth.max(initial=0)) + 1
    mistakes = rows - int(np.bincount(truth, minlength=1).max())
    if mistakes < _LEAST_MISTAKES:
        return None
    if (numbers := values.as_numbers()) is not None:
        # Each number is guessed from its neighbour in sorted order; the shuffle keeps table order out
        # of ties.
        shuffled = np.random.default_rng(0).permutation(rows)
        neighbours = truth[shuffled[np.argsort(numbers[shuffled], kind="stable")]]
        wrong = max(0, int(np.count_nonzero(np.diff(neighbours))) - (classes - 1))
    elif (code := values.level_codes()) is None:
        return None
    else:
        pairs, (counts,) = sum_by_key(code * classes + truth, (int(code.max()) + 1) * classes, None)
        majority = np.zeros(int(code.max()) + 1)
        np.maximum.at(majority, pairs // classes, counts)
        wrong = rows - int(majority[majority > 1].sum())
    return 1 - wrong / rows if wrong <= (1 - _LEAK_MISTAKES_REMOVED) * mistakes else None


def _find_stand_ins(sample: Sample) -> Iterator[Finding]:
    """Yield a finding for each column that the model reads and that stands in for a protected one."""
    for protected in sample.extras:
        groups = list_groups(sample, protected)
        if not groups.members:
            warn(
                f"no column was tested as a stand-in for {quoted(protected)}, since its groups are too "
                "small; give more rows, or derive a column of larger groups and protect that"
            )
        for proxy in find_proxies(sample, groups):
            message = (
                f"{quoted(proxy.column)} stands in for the protected column {quoted(protected)}, which it "
                f"predicts with an AUC of {proxy.auc:.2f}" + (": " if proxy.clues else "")
            )
            # `--by` would give every distinct amount a group of its own, where the report has bands.
            command = "report" if groups.are_halves else f"evaluate --by {shlex.quote(protected)}"
            advice = f"See what that does with `bayesdsl {command}`, and remove it unless you can justify it."
            yield Finding("proxy", proxy.features, f"{message}{', and '.join(proxy.clues)}.", advice)


def warn_of_stand_ins(fitted: FittedModel, table: Table, feature: str, seed: int) -> None:
    """Warn if the model reads columns that stand in for those of a feature that it was proved to ignore.

    Columns that are derived from them are left out, since the proof lets those change too.
    """
    columns = fitted.spec.features[feature].column_names()
    if len(columns) > 1 or fitted.spec.features[feature].reading().accepts.kind not in _GROUP_KINDS:
        return
    sample = draw_sample(fitted, table, seed, columns)
    for column in sample.extras:
        groups = list_groups(sample, column)
        if proxies := find_proxies(sample, groups, find_affected_columns(fitted.spec, columns)):
            named = ", ".join(
                f"{quoted(proxy.column)} (AUC {proxy.auc:.2f})" for proxy in proxies[:_MOST_NAMED]
            )
            warn(
                f"the model ignores {quoted(column)}, but reads columns that stand in for it: {named}. Its "
                f"groups may still be treated differently; see `bayesdsl evaluate --by {shlex.quote(column)}`"
            )


def _find_overconfidence(evaluation: Evaluation) -> Iterator[Finding]:
    """Yield a finding if mean confidence exceeds accuracy by enough to matter, and by two standard errors."""
    confidence, accuracy, rows = (column.to_numpy() for column in evaluation.calibration)
    claimed, actual = float(confidence @ rows / rows.sum()), float(accuracy @ rows / rows.sum())
    if claimed - actual > max(_OVERCONFIDENCE_GAP, 2 * math.sqrt(claimed * (1 - claimed) / evaluation.rows)):
        message = f"The model is {claimed:.0%} sure on average, but right {actual:.0%} of the time."
        yield Finding(
            "overconfident",
            (),
            message,
            "Give features a 'weight' below 1; `bayesdsl tune` finds the weights.",
        )


def _find_dependence(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    """Yield the groups of redundant features, and then the other pairs that depend on each other most.

    `names` must be in order of importance, since the advice for a group is to keep its first member.
    """
    grouped = ((name, _discretize(sample.values[name])) for name in names)
    coded = ((name, _join_rare_levels(levels)) for name, levels in grouped if levels is not None)
    codes = dict(islice(coded, _MOST_COMPARED))
    numbers = {name: x for name in codes if (x := sample.values[name].as_numbers()) is not None}
    ranks = {name: _rank_within_classes(x, sample.truth) for name, x in numbers.items()}
    # Each group is keyed by its most important member.
    groups: dict[str, list[str]] = {name: [name] for name in codes}
    information: dict[tuple[str, str], float] = {}
    one_class = np.zeros_like(sample.truth)
    for first, second in combinations(codes, 2):
        if first in groups and second in groups:
            nats, share = _measure_mutual_information(codes[first], codes[second], sample.truth)
            if first in ranks and second in ranks:
                correlation = abs(float(ranks[first] @ ranks[second]))
                alike = len(sample) > 20 and correlation >= _REDUNDANT_CORRELATION
            else:
                alike = share >= _REDUNDANT_ENTROPY_SHARE
            # Columns that agree in one class and differ in another are no copies of each other, so much of
            # the information must remain when all rows are put in one class.
            if alike and _measure_mutual_information(codes[first], codes[second], one_class)[0] >= nats / 2:
                groups[first] += groups.pop(second)
            elif nats >= max(_DEPENDENT_NATS_PER_ROW, _DEPENDENT_NATS_IN_ALL / len(sample)):
                information[first, second] = nats

    spec, has_advice = sample.spec, set[str]()
    for best, group in groups.items():
        if len(group) > 1 and sum(spec.features[name].weight for name in group) > 1.5:
            message = (
                f"{listed(group)} repeat each other within a class, "
                "so the same evidence is counted more than once."
            )
            how_to_join = _advise_joining(spec, group, numbers.keys() >= {*group})
            advice = (
                f"Keep only {quoted(best)}, or give each 'weight: {1 / len(group):.2g}', or {how_to_join}."
            )
            has_advice.update(group)
            yield Finding("redundant", tuple(group), message, advice)
    # Each feature gets one piece of advice, so that all of it can be followed.
    pairs: list[tuple[str, str]] = []
    for pair in sorted(information, key=lambda pair: -information[pair]):
        if (
            groups.keys() >= {*pair}
            and has_advice.isdisjoint(pair)
            and _is_modelled_as_independent(spec, pair)
        ):
            pairs.append(pair)
            has_advice.update(pair)
    for pair in pairs[:_MOST_PAIRS]:
        message = (
            f"{listed(pair)} depend on each other within a class: they share "
            f"{information[pair] / math.log(2):.2f} bits, which the model takes to be 0."
        )
        linear = ranks.keys() >= {*pair} and _is_correlated(ranks[pair[0]], ranks[pair[1]], sample.truth)
        advice = f"If it pays, `bayesdsl tune` joins them. By hand, {_advise_joining(spec, pair, linear)}."
        yield Finding("dependent", pair, message, advice)


def _discretize(values: Values) -> Ints | None:
    """Return the level or the quantile bin of each row, or None for values, such as text, with neither."""
    numbers = values.as_numbers()
    return values.level_codes() if numbers is None else assign_quantile_bins(numbers, _BINS)


def _join_rare_levels(codes: Ints) -> Ints:
    """Renumber the levels by falling frequency, and give all but the commonest ones the same last code."""
    from scipy.stats import rankdata

    place = rankdata(-np.bincount(codes), method="ordinal").astype(np.intp) - 1
    return np.minimum(place, _MOST_LEVELS)[codes]


def _rank_within_classes(x: Floats, truth: Ints) -> Floats:
    """Return ranks that are centred within each class and have unit length. A missing value gets 0."""
    from scipy.stats import rankdata

    present = ~np.isnan(x)
    rank, label, centred = rankdata(x[present]), truth[present], np.zeros(len(truth))
    centred[present] = rank - (np.bincount(label, rank) / np.maximum(np.bincount(label), 1))[label]
    return centred / (float(np.linalg.norm(centred)) or 1.0)


def _measure_mutual_information(first: Ints, second: Ints, truth: Ints) -> tuple[float, float]:
    """Return the mutual information of two columns of codes given the class, in nats and as a share.

    I(X; Y | C) = H(X, C) + H(Y, C) - H(X, Y, C) - H(C). A sample overstates it, so the same figure is
    subtracted for Y shuffled within each class, which leaves H(X, shuffled Y, C) - H(X, Y, C). The share is
    of the larger of H(X | C) and H(Y | C).
    """

    def entropy(*columns: Ints) -> float:
        key = truth
        for column in columns:
            # A code is at most `_MOST_LEVELS`, and so below 32.
            key = key * 32 + column
        shares = np.unique(key, return_counts=True)[1] / len(truth)
        return float(-shares @ np.log(shares))

    order = np.argsort(truth, kind="stable")
    shuffled = np.empty_like(second)
    shuffled[order] = second[np.lexsort((np.random.default_rng(0).random(len(truth)), truth))]
    larger_entropy = max(entropy(first), entropy(second)) - entropy()
    nats = entropy(first, shuffled) - entropy(first, second)
    return nats, nats / larger_entropy if larger_entropy > 0.05 else 0.0


def _is_correlated(first: Floats, second: Floats, truth: Ints) -> bool:
    """Return whether two columns of ranks are correlated within the classes, with any sign in each."""
    return bool(np.abs(np.bincount(truth, first * second)).sum() >= _REDUNDANT_CORRELATION / 2)


def _is_modelled_as_independent(spec: Spec, pair: Sequence[str]) -> bool:
    """Return whether both features have nearly full weight, and no feature reads their columns together."""
    columns = {spec.features[name].column for name in pair}
    together = any(columns <= {*link.feature.column_names()} for link in link_features(spec).values())
    return not together and sum(spec.features[name].weight for name in pair) > 1.5


def _advise_joining(spec: Spec, names: Sequence[str], linear: bool) -> str:
    """Return advice on how to declare in the spec that the other features depend on the first.

    With `linear`, they are numbers whose dependence a covariance matrix can express.
    """
    if linear:
        columns = format_inline([spec.features[name].column for name in names])
        return f"put one feature `{{distribution: multivariate-gaussian, columns: {columns}}}` in their place"
    advice = f"give {listed(names[1:])} `parents: {format_inline(names[:1])}`"
    if unfit := [name for name in names if spec.features[name].explain_why_no_parents()]:
        advice += f", after declaring {listed(unfit)} binned with 'edges'"
    return advice


def _find_bad_fits(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    """Yield the features whose values are far from the distribution that the spec declares for them."""
    for name in names:
        feature = link_features(sample.spec)[name].feature
        if isinstance(feature, Replaceable) and (
            poor := feature.find_poor_fit(sample.values[name], sample.truth)
        ):
            message = (
                f"{quoted(name)} is far from {feature.distribution}: "
                f"the fitted curve misplaces up to {poor.ks_distance:.0%} of its values."
            )
            yield Finding("bad_fit", (name,), message, f"Declare it '{format_inline(name)}: {poor.better}'.")
