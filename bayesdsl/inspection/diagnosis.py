"""Diagnosing what is naive about a model on some data, and the change to the spec that would help."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Literal

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints, tally
from bayesdsl._utils.binning import quantile_codes
from bayesdsl.columns.base import Values
from bayesdsl.distributions.feature_protocols import Reshapable
from bayesdsl.errors import listed, quoted
from bayesdsl.evaluation.cross_validation import Protocol
from bayesdsl.evaluation.evaluate import assess, spec_or_model, table_for
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample, sample_of
from bayesdsl.inspection.importance import ranking
from bayesdsl.io.sources import Table, TableLike
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.fitting import TrainedModel
from bayesdsl.spec.definition import Spec, linked, tolerant, with_parents
from bayesdsl.spec.parse import SpecLike
from bayesdsl.spec.writing import inline


@dataclass(frozen=True)
class Finding:
    kind: Literal["leak", "redundant", "dependent", "bad_fit", "overconfident"]
    features: tuple[str, ...]
    message: str
    advice: str


# A leak removes this share of the mistakes that guessing the commonest class makes.
_REMOVED = 0.97
_LEAST_MISTAKES = 10
# A class lacks a column if it has at most this share of the values that the other classes' rate gives it,
# and that rate gives it at least so many.
_STRAY, _LEAST_EXPECTED = 0.02, 10


def classes_without(filled: Bools, truth: Ints) -> Ints:
    """The classes for which a column is all but never filled in, though it is for others."""
    rows, values = np.bincount(truth), np.bincount(truth, filled)
    expected = rows * (values.sum() - values) / np.maximum(rows.sum() - rows, 1)
    # Chance must not explain it from either side: the class may be small, or all the others.
    elsewhere = (values.sum() - values) * rows / max(rows.sum(), 1)
    return np.flatnonzero(
        (np.minimum(expected, 2 * elsewhere) >= _LEAST_EXPECTED) & (values <= _STRAY * expected)
    )


def leak_accuracy(values: Values, truth: Ints) -> float | None:
    """The accuracy of guessing each row's label from other rows with a like value, if it is
    suspiciously high.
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
    elif (code := values.grouped(rows)) is None:
        return None
    else:
        pairs, (counts,) = tally(code * classes + truth, (int(code.max()) + 1) * classes, None)
        commonest = np.zeros(int(code.max()) + 1)
        np.maximum.at(commonest, pairs // classes, counts)
        wrong = rows - int(commonest[commonest > 1].sum())
    return 1 - wrong / rows if wrong <= (1 - _REMOVED) * mistakes else None


_MOST_COMPARED = 60
# Numbers are compared with other features in so many bins of equal size.
_BINS = 8
# Beyond so many of a feature's commonest levels, the others are compared as one.
_MOST_LEVELS = 24
# Within a class: a rank correlation, and a share of one feature's entropy that another explains.
_CORRELATED, _EXPLAINED = 0.8, 0.6
# A pair is dependent if the product of its two distributions misses so many nats a row, and in all.
_DEPENDENT, _BEYOND_CHANCE = 0.1, 20.0
_MOST_PAIRS = 5


def dependence(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    """Groups that repeat their most important member, and then the strongest of the other pairs."""
    grouped = ((name, _discretize(sample.values[name])) for name in names)
    coded = ((name, _join_rare_levels(levels)) for name, levels in grouped if levels is not None)
    codes = dict(islice(coded, _MOST_COMPARED))
    numbers = {name: x for name in codes if (x := sample.values[name].as_numbers()) is not None}
    ranks = {name: _ranks(x, sample.truth) for name, x in numbers.items()}
    groups: dict[str, list[str]] = {name: [name] for name in codes}
    shared: dict[tuple[str, str], float] = {}
    for first, second in combinations(codes, 2):
        if first in groups and second in groups:
            nats, share = _information(codes[first], codes[second], sample.truth)
            if first in ranks and second in ranks:
                alike = len(sample) > 20 and abs(float(ranks[first] @ ranks[second])) >= _CORRELATED
            else:
                alike = share >= _EXPLAINED
            # Columns that agree in one class and differ in another are no copies of each other.
            if alike and _information(codes[first], codes[second], 0 * sample.truth)[0] >= nats / 2:
                groups[first] += groups.pop(second)
            elif nats >= max(_DEPENDENT, _BEYOND_CHANCE / len(sample)):
                shared[first, second] = nats

    spec, advised = sample.spec, set[str]()
    for best, group in groups.items():
        if len(group) > 1 and sum(spec.features[name].weight for name in group) > 1.5:
            message = (
                f"{listed(group)} repeat each other within a class, "
                "so the same evidence is counted more than once."
            )
            joined = _joining(spec, group, numbers.keys() >= {*group})
            advice = f"Keep only {quoted(best)}, or give each 'weight: {1 / len(group):.2g}', or {joined}."
            advised.update(group)
            yield Finding("redundant", tuple(group), message, advice)
    # Each feature gets one piece of advice, so that all of it can be followed.
    pairs: list[tuple[str, str]] = []
    for pair in sorted(shared, key=lambda pair: -shared[pair]):
        if groups.keys() >= {*pair} and advised.isdisjoint(pair) and _taken_apart(spec, pair):
            pairs.append(pair)
            advised.update(pair)
    for pair in pairs[:_MOST_PAIRS]:
        message = (
            f"{listed(pair)} depend on each other within a class: they share "
            f"{shared[pair] / math.log(2):.2f} bits, which the model takes to be 0."
        )
        linear = ranks.keys() >= {*pair} and _correlated(ranks[pair[0]], ranks[pair[1]], sample.truth)
        advice = f"If it pays, `bayesdsl tune` joins them. By hand, {_joining(spec, pair, linear)}."
        yield Finding("dependent", pair, message, advice)


def _discretize(values: Values) -> Ints | None:
    """Return the level or the quantile bin of each row, or None for values, such as text, with neither."""
    numbers = values.as_numbers()
    return values.grouped(_BINS) if numbers is None else quantile_codes(numbers, _BINS)


def _taken_apart(spec: Spec, pair: Sequence[str]) -> bool:
    """Whether both count nearly in full, and no feature reads the two together."""
    columns = {spec.features[name].column for name in pair}
    together = any(columns <= {*own.feature.column_names()} for own in linked(spec).values())
    return not together and sum(spec.features[name].weight for name in pair) > 1.5


def _joining(spec: Spec, names: Sequence[str], linear: bool) -> str:
    """How to declare that the others depend on the first."""
    if linear:
        columns = inline([spec.features[name].column for name in names])
        return f"put one feature `{{distribution: multivariate-gaussian, columns: {columns}}}` in their place"
    advice = f"give {listed(names[1:])} `parents: {inline(names[:1])}`"
    if unfit := [name for name in names if spec.features[name].unfit_for_parents()]:
        advice += f", after declaring {listed(unfit)} binned with 'edges'"
    return advice


def _correlated(first: Floats, second: Floats, truth: Ints) -> bool:
    """Whether two columns of ranks depend in a way that a covariance matrix for each class can hold."""
    return bool(np.abs(np.bincount(truth, first * second)).sum() >= _CORRELATED / 2)


def _join_rare_levels(codes: Ints) -> Ints:
    """Renumber the levels by falling frequency, and give all but the commonest ones the same last code."""
    from scipy.stats import rankdata

    place = rankdata(-np.bincount(codes), method="ordinal").astype(np.intp) - 1
    return np.minimum(place, _MOST_LEVELS)[codes]


def _ranks(x: Floats, truth: Ints) -> Floats:
    """Return ranks that are centred within each class and have unit length. A missing value gets 0."""
    from scipy.stats import rankdata

    present = ~np.isnan(x)
    rank, label, centred = rankdata(x[present]), truth[present], np.zeros(len(truth))
    centred[present] = rank - (np.bincount(label, rank) / np.maximum(np.bincount(label), 1))[label]
    return centred / (float(np.linalg.norm(centred)) or 1.0)


def _information(first: Ints, second: Ints, truth: Ints) -> tuple[float, float]:
    """Mutual information within a class, less a shuffle's: in nats, and as a share of the larger entropy."""

    def entropy(*columns: Ints) -> float:
        key = truth
        for column in columns:
            key = key * 32 + column
        shares = np.unique(key, return_counts=True)[1] / len(truth)
        return float(-shares @ np.log(shares))

    order = np.argsort(truth, kind="stable")
    shuffled = np.empty_like(second)
    shuffled[order] = second[np.lexsort((np.random.default_rng(0).random(len(truth)), truth))]
    spread = max(entropy(first), entropy(second)) - entropy()
    nats = entropy(first, shuffled) - entropy(first, second)
    return nats, nats / spread if spread > 0.05 else 0.0


_SAMPLE_ROWS = 20_000
_OVERCONFIDENT = 0.05
_REMOVE = "Remove it from 'features' unless it is known before the label is."


def diagnose(spec: SpecLike | TrainedModel, table: TableLike, *, seed: int = 0) -> list[Finding]:
    """Look for leaks, features that depend on each other, badly fitting gaussians and overconfidence."""
    subject = spec_or_model(spec)
    opened = table_for(subject, table)
    if isinstance(subject, Spec):
        subject = tolerant(subject)
    evaluation, fitted = assess(subject, opened, Protocol(seed=seed))
    return findings(fitted, sample_for(fitted, opened, seed), evaluation)


def sample_for(fitted: Fitted, table: Table, seed: int) -> Sample:
    """Rows of the features that score, whatever labels they have."""
    features = with_parents(fitted.spec, (factor.name for factor in fitted.plan.active))
    relaxed = {"features": features, "classes": None, "prior": "empirical", "sample_weight": None}
    return sample_of(fitted.spec.model_copy(update=relaxed), table, _SAMPLE_ROWS, seed)


def findings(fitted: Fitted, sample: Sample, evaluation: Evaluation | None) -> list[Finding]:
    names = [name for name in ranking(fitted)["feature"] if name in sample.values]
    return [
        *_leaks(sample, names),
        *(() if evaluation is None else _overconfidence(evaluation)),
        *dependence(sample, names),
        *_bad_fits(sample, names),
    ]


def _leaking_gaps(sample: Sample, name: str, reported: set[str]) -> Iterator[Finding]:
    """One for each of the feature's columns that no other feature was `reported` for."""
    labels = sample.classes.labels
    for wanted, values in zip(linked(sample.spec)[name].inputs, sample.values[name].parts(), strict=False):
        filled = ~values.missing()
        if wanted.column in reported or not len(empty := classes_without(filled, sample.truth)):
            continue
        reported.add(wanted.column)
        inside = np.isin(sample.truth, empty)
        others = [labels[at] for at in np.unique(sample.truth[filled & ~inside])]
        message = (
            f"{quoted(wanted.column)} is filled in for {filled[~inside].mean():.0%} of the rows of "
            f"{listed(others)}, but missing for {1 - filled[inside].mean():.0%} of those of "
            f"{listed([labels[at] for at in empty])}, so it may be recorded only once the label is known."
        )
        yield Finding("leak", (name,), message, _REMOVE)


def _leaks(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    reported: set[str] = set()
    for name in names:
        if gaps := list(_leaking_gaps(sample, name, reported)):
            yield from gaps
        elif accuracy := leak_accuracy(sample.values[name], sample.truth):
            message = (
                f"{quoted(name)} alone gets {accuracy:.1%} of the labels right, "
                "so it may be the label in disguise."
            )
            yield Finding("leak", (name,), message, _REMOVE)


def _overconfidence(evaluation: Evaluation) -> Iterator[Finding]:
    confidence, accuracy, rows = (column.to_numpy() for column in evaluation.calibration)
    claimed, actual = float(confidence @ rows / rows.sum()), float(accuracy @ rows / rows.sum())
    if claimed - actual > max(_OVERCONFIDENT, 2 * math.sqrt(claimed * (1 - claimed) / evaluation.rows)):
        message = f"The model is {claimed:.0%} sure on average, but right {actual:.0%} of the time."
        yield Finding(
            "overconfident",
            (),
            message,
            "Give features a 'weight' below 1; `bayesdsl tune` finds the weights.",
        )


def _bad_fits(sample: Sample, names: Sequence[str]) -> Iterator[Finding]:
    for name in names:
        feature = linked(sample.spec)[name].feature
        if isinstance(feature, Reshapable) and (poor := feature.poor_fit(sample.values[name], sample.truth)):
            message = (
                f"{quoted(name)} is far from {feature.distribution}: "
                f"the fitted curve misplaces up to {poor.gap:.0%} of its values."
            )
            yield Finding("bad_fit", (name,), message, f"Declare it '{inline(name)}: {poor.better}'.")
