"""Summarise a model at a glance, as plain data for `bayesdsl show`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayesdsl.distributions.term_protocols import Discrete
from bayesdsl.errors import counted
from bayesdsl.inspection.formatting import shorten
from bayesdsl.inspection.importance import rank_features, rank_indicators
from bayesdsl.inspection.parameters import tabulate_priors
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor


def describe_model(fitted: FittedModel) -> str:
    """Describe a model in one line: its target, and how many features, classes and training rows it has."""
    return (
        f"{fitted.spec.target!r} from {counted(len(fitted.spec.features), 'feature')}: "
        f"{counted(len(fitted.classes), 'class', 'classes')}, "
        f"{counted(int(fitted.summary.rows.sum()), 'row')}"
    )


def build_overview(fitted: FittedModel, top: int) -> dict[str, Any]:
    """Return the classes of a model, and its features in order of importance, as plain data.

    Each feature's `by_class` maps a class to a description of it, which names at most `top` levels or words.
    """
    factors = {factor.name: factor for factor in fitted.plan.factors}
    class_index = {str(label): index for index, label in enumerate(fitted.classes.labels)}
    features = [
        row
        | {
            "size": factors[row["feature"]].term.size(),
            "by_class": _ClassDescriptions(fitted, factors[row["feature"]], class_index, top),
        }
        for row in rank_features(fitted).to_dicts()
    ]
    return describe_classes(fitted) | {"features": features}


def describe_classes(fitted: FittedModel) -> dict[str, Any]:
    """Return a model's target and its classes, with the settings that every overview starts with."""
    return {
        "target": fitted.spec.target,
        "description": fitted.spec.description,
        "rows": int(fitted.summary.rows.sum()),
        "abstain_below": fitted.spec.abstain_below,
        "compact": fitted.compact,
        "classes": tabulate_priors(fitted).to_dicts(),
    }


@dataclass(frozen=True, eq=False)
class _ClassDescriptions(Mapping[str, str]):
    """A mapping from each class's label to a phrase about what sets it apart in one feature.

    The phrases are made on demand, because a model may have thousands of classes and only a few are shown.
    """

    fitted: FittedModel
    factor: Factor
    class_index: Mapping[str, int]
    top: int

    @cached_property
    def _indicator_phrases(self) -> dict[str, str] | None:
        """Each class's most indicative levels or words with their ratios, or None if the feature has none."""
        if not isinstance(self.factor.term, Discrete):
            return None
        phrases: dict[str, list[str]] = {}
        ranked = rank_indicators(self.fitted, self.factor.name, self.top)
        for label, value, _, ratio in ranked.iter_rows(buffer_size=64):
            # Quotes show the spaces around a character n-gram.
            text = "(missing)" if value is None else value if value == value.strip() else repr(value)
            phrases.setdefault(str(label), []).append(
                f"{shorten(text)} ×{ratio:,.{0 if ratio >= 10 else 1}f}"
            )
        return {label: ", ".join(texts) for label, texts in phrases.items()}

    def __getitem__(self, label: str) -> str:
        if self._indicator_phrases is None:
            return self.factor.term.describe(self.class_index[label])
        return self._indicator_phrases[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self.class_index if self._indicator_phrases is None else self._indicator_phrases)

    def __len__(self) -> int:
        return len(self.class_index if self._indicator_phrases is None else self._indicator_phrases)
