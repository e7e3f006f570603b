"""What training saw that is no error, but that the user would want to know."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.labels import unaliased
from bayesdsl.errors import counted, did_you_mean, listed, quoted, warn
from bayesdsl.families.level_warnings import KEEP_APART, MOST_COMPARED
from bayesdsl.inputs.notation import ASSUMED_POINT, Habit
from bayesdsl.inputs.spelling import bare, flag_twins
from bayesdsl.spec.model import linked

# Numbers and signs tell labels such as HER2+ and HER2- apart on purpose.
_MEANT = re.compile(r"\d+|[+<>=≤≥#*]|[-−](?!\w)|^[-−]")
_TOTAL = re.compile(
    r"(?i)(.*\W)?((sub|grand)?-?tota(ls?|le|al|ux)|sum|somme|suma|soma|\w*summe|(ins)?gesamt(ergebnis)?|overall"
    r"|average|mean|итого|всего|합계|총계|소계|合計|合计|总计|小計|小计)(\W.*)?"
)
# Several files, or subtotals, give several such rows, but few beside the commonest class.
_TOTALS_SHARE = 0.2


def warn_about(fitted: Fitted, unlabelled: int) -> None:
    """Issue every warning about a training run that left out `unlabelled` rows."""
    if unlabelled:
        warn(f"left out {counted(unlabelled, 'row')} without a label in {quoted(fitted.spec.target)}")
    for find in (_joined_labels, _slips, _totals, _flag_labels, _absent_classes, _features, _assumed_points):
        for warning in find(fitted):
            warn(warning)


def _joined_labels(fitted: Fitted) -> Iterator[str]:
    if fitted.classes.kind != "text":
        return
    spellings = unaliased(fitted.spec, fitted.summary.labels)
    groups: dict[int, set[str]] = {}
    for spelling, at in zip(spellings, fitted.classes.find(fitted.spec, spellings).tolist(), strict=True):
        groups.setdefault(at, set()).add(spelling)
    for at, group in [pair for pair in groups.items() if len(pair[1]) > 1][:5]:
        yield (
            f"joined the labels {listed(sorted(group))} as {quoted(fitted.classes.labels[at])}; {KEEP_APART}"
        )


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


def _totals(fitted: Fitted) -> Iterator[str]:
    """A row of totals has a word such as Total for its label or, where labels are numbers, their sum."""
    if fitted.spec.classes or len(fitted.classes) < 3:
        return
    labels, found = fitted.classes.labels, fitted.classes.find(fitted.spec, fitted.summary.labels)
    rows = np.bincount(found, fitted.summary.rows, len(labels))
    for at in np.flatnonzero((rows == 1) | (rows <= _TOTALS_SHARE * rows.max())).tolist():
        suspect = bool(_TOTAL.fullmatch(str(labels[at])))
        if fitted.classes.kind == "integer" and at == len(labels) - 1:
            others = np.array(labels[:at], float)
            suspect = rows[at] == 1 and labels[at] == others @ rows[:at] > others.max() + 1
        if suspect:
            yield (
                f"the label {quoted(labels[at])} has {counted(int(rows[at]), 'row')} and looks like a total; "
                "if it is, delete it from the table, and if not, list every class in 'classes'"
            )


def _flag_labels(fitted: Fitted) -> Iterator[str]:
    if pair := flag_twins(fitted.classes.keys):
        yield f"the labels {listed(pair)} are different classes; to join them, set 'target_type: boolean'"


def _assumed_points(fitted: Fitted) -> Iterator[str]:
    """Files that were read apart, as by `update`, `merge` or a cluster, could not settle each other."""
    habits = fitted.summary.habits
    for column, aspect, way in sorted(habits):
        if way == ASSUMED_POINT and Habit(column, aspect, ",") in habits:
            yield (
                f"values of {quoted(column)} such as 1.200 were read with a decimal point in some files, "
                "but others have decimal commas; if the point groups thousands, fit again with --decimal ,"
            )


def _absent_classes(fitted: Fitted) -> Iterator[str]:
    spec = fitted.spec
    named = {
        "prior": list(spec.prior) if isinstance(spec.prior, dict) else [],
        "costs": list(dict.fromkeys(label for a, row in (spec.costs or {}).items() for label in (a, *row))),
    }
    for feature in spec.features.values():
        for option, own in feature.named_classes().items():
            named[option] = list(dict.fromkeys([*named.get(option, ()), *own]))
    for key, labels in named.items():
        if absent := [
            label for label, at in zip(labels, fitted.classes.find(spec, labels), strict=True) if at < 0
        ]:
            hint = (
                did_you_mean(absent[0], map(str, fitted.classes.labels))
                or "list it in 'classes' if it is real"
            )
            yield f"{key!r} names {listed(absent)}, which no training row has; {hint}"


def _features(fitted: Fitted) -> Iterator[str]:
    for name, (feature, _) in linked(fitted.spec).items():
        yield from feature.warnings(name, fitted.summary.statistics[name], fitted.spec.case_sensitive)
