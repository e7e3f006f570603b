"""Reviewing a trained model: refusing classes or levels that look unintended, and warning of likely errors.

These rules hold for a model of a whole table. A fold or a cluster's part may well lack a class, and a stored
model must still open, so neither is checked.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.spelling import FLAG_WORDS, find_boolean_synonyms, simplify_label
from bayesdsl.distributions.feature_protocols import Validated
from bayesdsl.distributions.levels import CASE_SENSITIVE_ADVICE, MAX_COMPARED_LEVELS
from bayesdsl.distributions.term_protocols import find_step_edges
from bayesdsl.errors import DataError, Problem, counted, did_you_mean, listed, quoted, warn
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.labels import find_case_variants
from bayesdsl.spec.definition import KeyPath, Spec, link_features, locate_problem

# Words for a total, in the languages that spreadsheets are commonly written in.
_TOTAL_WORDS = (
    r"(sub|grand)?[- ]?tota(ls?|le|al|ux|li)|sum|somme|suma|soma|(gesamt|zwischen|end)?summe|summa|razem"
    r"|(ins)?gesamt(ergebnis)?|toplam|итого?|всего|합계|총계|소계|合計|合计|总计|總計|総計|小計|小计"
)
_TOTAL_LABEL = re.compile(
    rf"\W*({_TOTAL_WORDS})(\W+(all|overall|general|général|geral|generale|\d+))?\W*", re.IGNORECASE
)
# "North total" may name a row of totals, but "total loss" and "average" are often real classes.
_POSSIBLE_TOTAL_LABEL = re.compile(
    rf"(.*\W)?({_TOTAL_WORDS})(\W.*)?|\W*(overall|average|avg|mean)\W*", re.IGNORECASE
)
# What programs write for a missing value. Words such as "none" and "unknown" are often real classes.
_MISSING_MARKERS = frozenset({"na", "n/a", "n.a.", "<na>", "nan", "null", "?", "\\n", "-", "--", "–", "—"})
# A class is rare with at most this share of the rows, or with a few rows beside a far commoner class.
_RARE_SHARE, _FEW_ROWS, _FAR_COMMONER = 0.05, 3, 5

# It is False inside `allowing_ambiguities`.
_refusing_ambiguities: ContextVar[bool] = ContextVar("checking", default=True)

# Numbers and signs tell labels such as HER2+ and HER2- apart on purpose.
_DELIBERATE_MARKS = re.compile(r"\d+|[+<>=≤≥#*]|[-−](?!\w)|^[-−]")


def review_training(fitted: FittedModel, unlabelled: int, accepted: Collection[str] = ()) -> None:
    """Refuse a trained model that is ambiguous, or else issue its warnings.

    `unlabelled` is the number of rows that this run left out because they had no label. `accepted` has the
    keys of the classes that the model had before a change, which are real however rare they have become.
    """
    refuse_ambiguities(fitted, accepted)
    if unlabelled:
        warn(f"left out {counted(unlabelled, 'row')} without a label in {quoted(fitted.spec.target)}")
    for find in (
        _describe_joined_labels,
        _describe_label_typos,
        _collect_feature_warnings,
        _describe_flattened_features,
    ):
        for warning in find(fitted):
            warn(warning)


def refuse_ambiguities(fitted: FittedModel, accepted: Collection[str] = ()) -> None:
    """Raise an AmbiguityError for the likely mistakes in a model of a whole table.

    These are classes that are probably not real, distinctions that ignoring letter case loses, and classes
    that the spec names but no row has.
    """
    if _refusing_ambiguities.get():
        raise_ambiguities(
            *find_suspect_classes(fitted, accepted),
            *find_lost_case_distinctions(fitted),
            *find_absent_classes(fitted),
        )


class AmbiguityError(DataError):
    """The table and the spec can be read in more than one way, and the spec must say which is meant."""


@contextmanager
def allowing_ambiguities() -> Iterator[None]:
    """Turn `refuse_ambiguities` off in the block, for training on only some rows, such as a law's."""
    token = _refusing_ambiguities.set(False)
    try:
        yield
    finally:
        _refusing_ambiguities.reset(token)


def raise_ambiguities(*problems: Problem | str) -> None:
    """Raise one AmbiguityError with all the problems, if there are any."""
    if problems:
        raise AmbiguityError("\n".join(map(str, problems)))


def find_absent_classes(fitted: FittedModel, known: Collection[str] = ()) -> Iterator[Problem]:
    """Find the labels that the spec names, but that are neither a class nor among those `known` to exist."""
    spec, reported = fitted.spec, set(known)
    mentions = list(iter_mentioned_classes(spec))
    found = fitted.classes.find(spec, [label for label, _, _ in mentions])
    for (label, option, path), index in zip(mentions, found, strict=True):
        if index < 0 and label not in reported:
            reported.add(label)
            classes = [str(name) for name in fitted.classes.labels]
            hint = did_you_mean(label, classes) or f"the classes are {listed(classes)}."
            message = f"{option!r} names {quoted(label)}, which no training row has"
            advice = f"{hint} If it is a real class, list every class in 'classes'"
            yield locate_problem(spec, path, message, advice, key=path[-1] == label)


def iter_mentioned_classes(spec: Spec) -> Iterator[tuple[str, str, KeyPath]]:
    """Yield each label that an option of the spec names, with the option's key and its path in the spec."""
    if isinstance(spec.prior, dict):
        yield from ((label, "prior", ["prior", label]) for label in spec.prior)
    for actual, row in (spec.costs or {}).items():
        yield actual, "costs", ["costs", actual]
        yield from ((label, "costs", ["costs", actual, label]) for label in row)
    for name, feature in spec.features.items():
        for option, labels in feature.named_classes().items():
            yield from ((label, option, ["features", name, option]) for label in labels)
    for number, expectation in enumerate(spec.expectations):
        yield expectation.label, "expectations", ["expectations", number, "class"]


def find_lost_case_distinctions(fitted: FittedModel) -> Iterator[str]:
    """Yield a message for the target, and for each feature, whose information is all in its letter case."""
    spec = fitted.spec
    if spec.case_sensitive:
        return
    if len(fitted.classes) == 1 and not spec.classes:
        for spellings in find_case_variants(spec, fitted.summary, fitted.classes).values():
            yield (
                f"the labels {listed(spellings)} differ only in letter case, so {quoted(spec.target)} "
                f"has one class; {CASE_SENSITIVE_ADVICE}, or list every class in 'classes'"
            )
    class_of_label, links = fitted.classes.find(spec, fitted.summary.labels), link_features(spec)
    for name, statistic in fitted.summary.statistics.items():
        feature = links[name].feature
        if not isinstance(feature, Validated):
            continue
        if feature.weight and (values := feature.find_predictive_spellings(statistic, class_of_label)):
            yield (
                f"in {quoted(name)}, the values {listed(values)} tell the classes apart, but differ only "
                f"in letter case, so they are one level; {CASE_SENSITIVE_ADVICE}, or remove the feature"
            )


def find_suspect_classes(fitted: FittedModel, accepted: Collection[str] = ()) -> Iterator[str]:
    """Yield a message for each class that looks like a total, a missing value or another class."""
    spec, labels = fitted.spec, fitted.classes.labels
    if spec.classes:
        return
    rows = _sum_by_class(fitted, fitted.summary.rows)
    for what, indexes in (
        ("a total", _find_total_classes(fitted, rows)),
        ("a missing label", _find_marker_classes(fitted, rows)),
    ):
        for index in [index for index in indexes if fitted.classes.keys[index] not in accepted][:5]:
            yield (
                f"the label {quoted(labels[index])} in {quoted(spec.target)} has "
                f"{counted(int(rows[index]), 'row')} and looks like {what}; if it is, delete such rows or "
                "list the label in 'data.missing', and if it is a real class, list every class in 'classes'"
            )
    if spec.target_type is None and (pair := _find_flag_synonyms(fitted)):
        yield (
            f"the labels {listed(pair)} mean the same, but would be two classes; join them with "
            f"'aliases: {{{pair[1]!r}: {pair[0]!r}}}', or keep both with 'target_type: text'"
        )


def _find_flag_synonyms(fitted: FittedModel) -> tuple[str, str] | None:
    """Return two labels that are one truth value, such as yes and Y, or None.

    Words and letters count only if every label is one and both values have two spellings, or one is a whole
    word, since F, N and T may well be three codes.
    """
    keys = [key.lower() for key in fitted.classes.keys]
    if not FLAG_WORDS.keys() >= set(keys) or len(set(keys)) < len(keys):
        return find_boolean_synonyms(keys)
    labels = sorted(map(str, fitted.classes.labels), key=len, reverse=True)
    by_value = [[label for label in labels if FLAG_WORDS[label.lower()] == value] for value in (True, False)]
    if len(labels[0]) == 1 and min(map(len, by_value)) < 2:
        return None
    return next(((same[0], same[1]) for same in by_value if len(same) > 1), None)


def _sum_by_class(fitted: FittedModel, by_label: Floats) -> Floats:
    """Add up an amount for each label of the summary into one for each class."""
    codes = fitted.classes.find(fitted.spec, fitted.summary.labels)
    return np.bincount(codes, by_label, len(fitted.classes)).astype(np.float64)


def _is_rare(rows: Floats, index: int) -> bool:
    """Tell whether a class has so few rows, beside the others, that it may be a mistake.

    `rows` has the number of rows in each class.
    """
    others = np.delete(rows, index)
    if rows[index] == 1:
        return bool(others.max(initial=0) > 1)
    # Without this class, the table would have nothing to classify.
    if len(others) < 2:
        return False
    few = rows[index] <= min(_FEW_ROWS, others.max() / _FAR_COMMONER)
    return bool(few or rows[index] <= min(_RARE_SHARE * rows.sum(), float(np.median(others)) / 2))


def _find_total_classes(fitted: FittedModel, rows: Floats) -> list[int]:
    """Return the indices of the classes that are probably rows of totals.

    Such a row has a word such as Total for its label or, where labels are numbers, their sum.
    """
    if fitted.classes.kind == "integer":
        return _find_summed_labels(np.array(fitted.classes.labels, np.float64), rows)
    labels = [str(label) for label in fitted.classes.labels]
    suspects = [index for index, label in enumerate(labels) if _POSSIBLE_TOTAL_LABEL.fullmatch(label)]
    if not suspects or len(suspects) == len(labels):
        return []
    usual_rows = np.median(np.delete(rows, suspects))
    return [
        index
        for index in suspects
        if (_TOTAL_LABEL.fullmatch(labels[index]) and _is_rare(rows, index))
        or (rows[index] == 1 and usual_rows >= _FAR_COMMONER)
        or _holds_sums(fitted, rows, index, suspects)
    ]


def _find_summed_labels(labels: Floats, rows: Floats) -> list[int]:
    """Return the indices of the largest labels, if they are few, stand apart, and sum to the rest."""
    sums, rows_below = np.cumsum(labels * rows), np.cumsum(rows)
    # Entry i of each array describes a cut between the sorted labels i and i + 1.
    few_above = _FAR_COMMONER * (rows_below[-1] - rows_below[:-1]) <= rows_below[:-1]
    equal_sums = 2 * sums[:-1] == sums[-1]
    wide_gap = labels[1:] > 2 * np.abs(labels[:-1])
    cuts = np.flatnonzero(equal_sums & wide_gap & few_above)
    return list(range(cuts[0] + 1, len(labels))) if len(cuts) and rows.max() > 1 else []


def _holds_sums(fitted: FittedModel, rows: Floats, index: int, suspects: list[int]) -> bool:
    """Tell whether some numeric feature has the same sum in one class as in all the real classes together.

    The real classes are those that are not `suspects`. The class must have at most half as many rows.
    """
    if 2 * rows[index] > np.delete(rows, suspects).sum():
        return False
    for statistic in fitted.summary.statistics.values():
        if (moments := statistic.get_moments()) is not None:
            sums = _sum_by_class(fitted, moments.weight * moments.mean)
            if sums[index] and np.isclose(sums[index], np.delete(sums, suspects).sum(), rtol=1e-4, atol=0):
                return True
    return False


def _find_marker_classes(fitted: FittedModel, rows: Floats) -> list[int]:
    """Return the indices of the classes, such as NA, that probably mark a missing label.

    A marker is suspect if it is rare, or if all the other labels are whole numbers or flags.
    """
    keys = [key.lower() for key in fitted.classes.keys]
    others = [key for key in keys if key not in _MISSING_MARKERS]
    if len(others) < 2 or len(others) == len(keys):
        return []
    all_typed = all(key in FLAG_WORDS or key.lstrip("-").isdigit() for key in others)
    # Among other short codes, NA is Namibia or North America.
    has_short_codes = not all_typed and any(
        len(key) == 2 and key.isalpha() and key not in FLAG_WORDS for key in others
    )
    # Beside a plus, a dash is a minus.
    has_signs = any("+" in key for key in others)
    return [
        index
        for index, key in enumerate(keys)
        if key in _MISSING_MARKERS
        and not (has_signs and not key.strip("-–—"))
        and not (has_short_codes and key == "na")
        and (all_typed or _is_rare(rows, index))
    ]


def _describe_joined_labels(fitted: FittedModel) -> Iterator[str]:
    """Yield a warning for each class, up to five, that the data wrote in more than one letter case."""
    for index, spellings in list(find_case_variants(fitted.spec, fitted.summary, fitted.classes).items())[:5]:
        label = quoted(fitted.classes.labels[index])
        yield f"joined the labels {listed(spellings)} as {label}; {CASE_SENSITIVE_ADVICE}"


def _describe_label_typos(fitted: FittedModel) -> Iterator[str]:
    """Yield a warning for each label, up to five, that looks like a misspelling of a commoner one."""
    if fitted.classes.kind != "text" or fitted.spec.classes or len(fitted.classes) > MAX_COMPARED_LEVELS:
        return
    weight = dict(zip(map(str, fitted.classes.labels), fitted.class_weight.tolist(), strict=True))
    ranked, typo_count = sorted(weight, key=lambda label: -weight[label]), 0
    for rank, label in enumerate(ranked):
        intended = [
            other
            for other in ranked[:rank]
            if simplify_label(other) == simplify_label(label) and other.lower() != label.lower()
        ]
        intended += _find_intended_label(
            label, [other for other in ranked[:rank] if weight[other] >= 10 * weight[label]]
        )
        if intended and (typo_count := typo_count + 1) <= 5:
            yield (
                f"the label {quoted(label)} looks like a slip for {quoted(intended[0])}; if it is, add "
                f"'aliases: {{{quoted(label)}: {quoted(intended[0])}}}', and if not, list both in 'classes'"
            )


def _find_intended_label(label: str, commoner: Sequence[str]) -> list[str]:
    """Return the commoner label that this one is probably a typo for, in a list that is empty if none is."""
    similar_length = [
        other for other in commoner if abs(len(other) - len(label)) < 2 and other.lower() != label.lower()
    ]
    closest = difflib.get_close_matches(label, similar_length, n=1, cutoff=0.75)
    return [
        other
        for other in closest
        if _DELIBERATE_MARKS.findall(other) == _DELIBERATE_MARKS.findall(label) and len(other) > 2
    ]


def _collect_feature_warnings(fitted: FittedModel) -> Iterator[str]:
    """Yield the warnings that each feature gives about its own statistic."""
    for name, (feature, _) in link_features(fitted.spec).items():
        if isinstance(feature, Validated):
            yield from feature.warnings(name, fitted.summary.statistics[name], fitted.spec.case_sensitive)


def _describe_flattened_features(fitted: FittedModel) -> Iterator[str]:
    """Yield a warning for each feature whose monotone rule joins all its bins into one."""
    context = fitted.classes.make_context(fitted.spec)
    for name, feature in fitted.spec.features.items():
        if feature.weight and (option := feature.monotone_option()):
            statistic, unconstrained = (
                fitted.class_summary.statistics[name],
                feature.model_copy(update={option: None}),
            )
            unconstrained_edges = find_step_edges(unconstrained.estimate(statistic, context), 0)
            if unconstrained_edges and not find_step_edges(feature.estimate(statistic, context), 0):
                rule = f"{option}: {feature.named_classes()[option][0]}"
                yield (
                    f"the rows go against {quoted(rule)} of {quoted(name)}, "
                    "so all its bins were joined and its value adds nothing; check the rule's direction"
                )
