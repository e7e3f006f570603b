"""What training saw that is no error, but that the user would want to know."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence

from bayesdsl.engine.ambiguities import refuse_ambiguities
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.labels import joined_labels
from bayesdsl.errors import counted, listed, quoted, warn
from bayesdsl.families.level_warnings import KEEP_APART, MOST_COMPARED
from bayesdsl.inputs.spelling import bare
from bayesdsl.spec.model import linked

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
        yield from feature.warnings(name, fitted.summary.statistics[name], fitted.spec.case_sensitive)


def _flattened_features(fitted: Fitted) -> Iterator[str]:
    """Name each feature whose monotone rule joins all its bins into one."""
    context = fitted.classes.context(fitted.spec)
    for name, feature in fitted.spec.features.items():
        if feature.weight and (option := feature.monotone_in()):
            statistic, free = fitted.by_class.statistics[name], feature.model_copy(update={option: None})
            if free.estimate(statistic, context).edges(0) and not feature.estimate(statistic, context).edges(
                0
            ):
                rule = f"{option}: {feature.named_classes()[option][0]}"
                yield (
                    f"the rows go against {quoted(rule)} of {quoted(name)}, "
                    "so all its bins were joined and its value adds nothing; check the rule's direction"
                )
