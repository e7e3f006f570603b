"""Reviewing a trained model: refusing classes or levels that look unintended, and warning of surprises.

These rules hold for a model of a whole table. A fold or a cluster's part may well lack a class, and a
stored model must still open, so neither is checked.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.spelling import FLAG_WORDS, bare, flag_twins
from bayesdsl.distributions.feature_protocols import Validated
from bayesdsl.distributions.levels import KEEP_APART, MOST_COMPARED
from bayesdsl.distributions.term_protocols import step_edges
from bayesdsl.errors import DataError, Problem, counted, did_you_mean, listed, quoted, warn
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.labels import joined_labels
from bayesdsl.spec.definition import KeyPath, Spec, linked, problem_at

_SUM = (
    r"(sub|grand)?[- ]?tota(ls?|le|al|ux|li)|sum|somme|suma|soma|(gesamt|zwischen|end)?summe|summa|razem"
    r"|(ins)?gesamt(ergebnis)?|toplam|итого?|всего|합계|총계|소계|合計|合计|总计|總計|総計|小計|小计"
)
_TOTAL = re.compile(rf"\W*({_SUM})(\W+(all|overall|general|général|geral|generale|\d+))?\W*", re.IGNORECASE)
# "North total" may name a row of totals, but "total loss" and "average" are often real classes.
_PERHAPS_TOTAL = re.compile(rf"(.*\W)?({_SUM})(\W.*)?|\W*(overall|average|avg|mean)\W*", re.IGNORECASE)
# What programs write for a missing value. Words such as "none" and "unknown" are often real classes.
_MARKERS = frozenset({"na", "n/a", "n.a.", "<na>", "nan", "null", "?", "\\n"})
# A class is rare with at most this share of the rows, or with a few rows beside a far commoner class.
_RARE_SHARE, _FEW_ROWS, _FAR_COMMONER = 0.05, 3, 5

_checking: ContextVar[bool] = ContextVar("checking", default=True)


class AmbiguityError(DataError):
    """The table and the spec can be read in more than one way, and the spec must say which is meant."""


@contextmanager
def allowing_ambiguities() -> Iterator[None]:
    """Let the block train on tables that hold only some of the rows, such as a law's or one batch."""
    token = _checking.set(False)
    try:
        yield
    finally:
        _checking.reset(token)


def refuse_ambiguities(fitted: Fitted) -> None:
    """Refuse a model of a whole table that has false classes, lost spellings or absent classes."""
    if _checking.get():
        refuse(*false_classes(fitted), *lost_spellings(fitted), *absent_classes(fitted))


def refuse(*problems: Problem | str) -> None:
    """Raise one error with all the problems, if there are any."""
    if problems:
        raise AmbiguityError("\n".join(map(str, problems)))


def absent_classes(fitted: Fitted, known: Collection[str] = ()) -> Iterator[Problem]:
    """Find the labels that the spec names, but that are neither a class nor among those `known` to exist."""
    spec, reported = fitted.spec, set(known)
    mentions = list(mentioned_classes(spec))
    found = fitted.classes.find(spec, [label for label, _, _ in mentions])
    for (label, option, path), index in zip(mentions, found, strict=True):
        if index < 0 and label not in reported:
            reported.add(label)
            classes = [str(name) for name in fitted.classes.labels]
            hint = did_you_mean(label, classes) or f"the classes are {listed(classes)}."
            message = f"{option!r} names {quoted(label)}, which no training row has"
            advice = f"{hint} If it is a real class, list every class in 'classes'"
            yield problem_at(spec, path, message, advice, key=path[-1] == label)


def mentioned_classes(spec: Spec) -> Iterator[tuple[str, str, KeyPath]]:
    """Give each label that a rule of the spec names, with the rule's key and its place in the spec."""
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


def lost_spellings(fitted: Fitted) -> Iterator[str]:
    """Find the target or the features of which ignoring letter case leaves nothing to tell apart."""
    spec = fitted.spec
    if spec.case_sensitive:
        return
    if len(fitted.classes) == 1 and not spec.classes:
        for spellings in joined_labels(spec, fitted.summary, fitted.classes).values():
            yield (
                f"the labels {listed(spellings)} differ only in letter case, so {quoted(spec.target)} "
                f"has one class; {KEEP_APART}, or list every class in 'classes'"
            )
    class_of_label = fitted.classes.find(spec, fitted.summary.labels)
    for name, statistic in fitted.summary.statistics.items():
        feature = linked(spec)[name].feature
        if not isinstance(feature, Validated):
            continue
        if feature.weight and (values := feature.telling_spellings(statistic, class_of_label)):
            yield (
                f"in {quoted(name)}, the values {listed(values)} tell the classes apart, but differ only "
                f"in letter case, so they are one level; {KEEP_APART}, or remove the feature"
            )


def false_classes(fitted: Fitted) -> Iterator[str]:
    """Find the classes that are probably totals, markers of missing values, or one class written twice."""
    spec, labels = fitted.spec, fitted.classes.labels
    if spec.classes:
        return
    rows = _by_class(fitted, fitted.summary.rows)
    for what, indexes in (("a total", _totals(fitted, rows)), ("a missing label", _markers(fitted, rows))):
        for index in indexes[:5]:
            yield (
                f"the label {quoted(labels[index])} in {quoted(spec.target)} has "
                f"{counted(int(rows[index]), 'row')} and looks like {what}; if it is, delete such rows or "
                "list the label in 'data.missing', and if it is a real class, list every class in 'classes'"
            )
    if spec.target_type is None and (pair := flag_twins(fitted.classes.keys)):
        yield (
            f"the labels {listed(pair)} mean the same, but would be two classes; join them with "
            f"'aliases: {{{pair[1]!r}: {pair[0]!r}}}', or keep both with 'target_type: text'"
        )


def _by_class(fitted: Fitted, by_label: Floats) -> Floats:
    codes = fitted.classes.find(fitted.spec, fitted.summary.labels)
    return np.bincount(codes, by_label, len(fitted.classes)).astype(np.float64)


def _is_rare(rows: Floats, index: int) -> bool:
    """Tell whether a class has too few rows, beside the others, to be taken for real on that ground."""
    others = np.delete(rows, index)
    if rows[index] == 1:
        return bool(others.max(initial=0) > 1)
    # Without this class, the table would have nothing to classify.
    if len(others) < 2:
        return False
    few = rows[index] <= min(_FEW_ROWS, others.max() / _FAR_COMMONER)
    return bool(few or rows[index] <= min(_RARE_SHARE * rows.sum(), float(np.median(others)) / 2))


def _totals(fitted: Fitted, rows: Floats) -> list[int]:
    """A row of totals has a word such as Total for its label or, where labels are numbers, their sum."""
    if fitted.classes.kind == "integer":
        return _summed_labels(np.array(fitted.classes.labels, np.float64), rows)
    labels = [str(label) for label in fitted.classes.labels]
    named = [index for index, label in enumerate(labels) if _PERHAPS_TOTAL.fullmatch(label)]
    if not named or len(named) == len(labels):
        return []
    usual = np.median(np.delete(rows, named))
    return [
        index
        for index in named
        if (_TOTAL.fullmatch(labels[index]) and _is_rare(rows, index))
        or (rows[index] == 1 and usual >= _FAR_COMMONER)
        or _holds_sums(fitted, rows, index, named)
    ]


def _summed_labels(labels: Floats, rows: Floats) -> list[int]:
    """Find the largest labels, if they are few, stand apart from the rest, and add up to as much."""
    sums, below = np.cumsum(labels * rows), np.cumsum(rows)
    few = _FAR_COMMONER * (below[-1] - below[:-1]) <= below[:-1]
    cuts = np.flatnonzero((2 * sums[:-1] == sums[-1]) & (labels[1:] > 2 * np.abs(labels[:-1])) & few)
    return list(range(cuts[0] + 1, len(labels))) if len(cuts) and rows.max() > 1 else []


def _holds_sums(fitted: Fitted, rows: Floats, index: int, suspects: list[int]) -> bool:
    """Tell whether a number adds up to as much in this class as in the real ones, in far fewer rows."""
    if 2 * rows[index] > np.delete(rows, suspects).sum():
        return False
    for statistic in fitted.summary.statistics.values():
        if (moments := statistic.of_numbers()) is not None:
            sums = _by_class(fitted, moments.weight * moments.mean)
            if sums[index] and np.isclose(sums[index], np.delete(sums, suspects).sum(), rtol=1e-4, atol=0):
                return True
    return False


def _markers(fitted: Fitted, rows: Floats) -> list[int]:
    """A marker is suspect if it is rare, or if all the other labels are numbers or flags."""
    keys = [key.lower() for key in fitted.classes.keys]
    others = [key for key in keys if key not in _MARKERS]
    if len(others) < 2 or len(others) == len(keys):
        return []
    typed = all(key in FLAG_WORDS or key.lstrip("-").isdigit() for key in others)
    # Among other short codes, NA is Namibia or North America.
    codes = not typed and any(len(key) == 2 and key.isalpha() and key not in FLAG_WORDS for key in others)
    return [
        index
        for index, key in enumerate(keys)
        if key in _MARKERS and not (codes and key == "na") and (typed or _is_rare(rows, index))
    ]


# Numbers and signs tell labels such as HER2+ and HER2- apart on purpose.
_MEANT = re.compile(r"\d+|[+<>=≤≥#*]|[-−](?!\w)|^[-−]")


def review_training(fitted: Fitted, unlabelled: int) -> None:
    """Refuse a training run that is ambiguous, or else issue its warnings. It left out `unlabelled` rows."""
    refuse_ambiguities(fitted)
    if unlabelled:
        warn(f"left out {counted(unlabelled, 'row')} without a label in {quoted(fitted.spec.target)}")
    for find in (_joined_labels, _slips, _features, _flattened_features):
        for warning in find(fitted):
            warn(warning)


def _joined_labels(fitted: Fitted) -> Iterator[str]:
    for index, spellings in list(joined_labels(fitted.spec, fitted.summary, fitted.classes).items())[:5]:
        yield f"joined the labels {listed(spellings)} as {quoted(fitted.classes.labels[index])}; {KEEP_APART}"


def _slips(fitted: Fitted) -> Iterator[str]:
    if fitted.classes.kind != "text" or fitted.spec.classes or len(fitted.classes) > MOST_COMPARED:
        return
    weight = dict(zip(map(str, fitted.classes.labels), fitted.class_weight.tolist(), strict=True))
    ranked, found = sorted(weight, key=lambda label: -weight[label]), 0
    for at, label in enumerate(ranked):
        like = [
            other for other in ranked[:at] if bare(other) == bare(label) and other.lower() != label.lower()
        ]
        like += _typed_for(label, [other for other in ranked[:at] if weight[other] >= 10 * weight[label]])
        if like and (found := found + 1) <= 5:
            yield (
                f"the label {quoted(label)} looks like a slip for {quoted(like[0])}; if it is, add "
                f"'aliases: {{{quoted(label)}: {quoted(like[0])}}}', and if not, list both in 'classes'"
            )


def _typed_for(label: str, commoner: Sequence[str]) -> list[str]:
    alike = [
        other for other in commoner if abs(len(other) - len(label)) < 2 and other.lower() != label.lower()
    ]
    near = difflib.get_close_matches(label, alike, n=1, cutoff=0.75)
    return [other for other in near if _MEANT.findall(other) == _MEANT.findall(label) and len(other) > 2]


def _features(fitted: Fitted) -> Iterator[str]:
    for name, (feature, _) in linked(fitted.spec).items():
        if isinstance(feature, Validated):
            yield from feature.warnings(name, fitted.summary.statistics[name], fitted.spec.case_sensitive)


def _flattened_features(fitted: Fitted) -> Iterator[str]:
    """Name each feature whose monotone rule joins all its bins into one."""
    context = fitted.classes.context(fitted.spec)
    for name, feature in fitted.spec.features.items():
        if feature.weight and (option := feature.monotone_in()):
            statistic, free = fitted.by_class.statistics[name], feature.model_copy(update={option: None})
            free_edges = step_edges(free.estimate(statistic, context), 0)
            if free_edges and not step_edges(feature.estimate(statistic, context), 0):
                rule = f"{option}: {feature.named_classes()[option][0]}"
                yield (
                    f"the rows go against {quoted(rule)} of {quoted(name)}, "
                    "so all its bins were joined and its value adds nothing; check the rule's direction"
                )
