"""What training saw that is no error, but that the user would want to know."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence

from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.labels import unaliased
from bayesdsl.errors import counted, did_you_mean, listed, quoted, warn
from bayesdsl.families.level_warnings import KEEP_APART, MOST_COMPARED
from bayesdsl.inputs.spelling import bare


def warn_about(fitted: Fitted, unlabelled: int) -> None:
    """Issue every warning about a training run that left out `unlabelled` rows."""
    if unlabelled:
        warn(f"left out {counted(unlabelled, 'row')} without a label in {quoted(fitted.spec.target)}")
    for warning in (*_joined_labels(fitted), *_slips(fitted), *_absent_classes(fitted), *_features(fitted)):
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
    return [
        other for other in near if re.findall(r"\d+", other) == re.findall(r"\d+", label) and len(other) > 2
    ]


def _absent_classes(fitted: Fitted) -> Iterator[str]:
    spec = fitted.spec
    named = {
        "prior": list(spec.prior) if isinstance(spec.prior, dict) else [],
        "costs": list(dict.fromkeys(label for a, row in (spec.costs or {}).items() for label in (a, *row))),
    }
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
    for name, feature in fitted.spec.features.items():
        yield from feature.warnings(name, fitted.summary.statistics[name], fitted.spec.case_sensitive)
