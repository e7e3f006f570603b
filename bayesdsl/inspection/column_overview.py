"""What a model does with each column, in short and in full, for `bayesdsl show`.

Every figure is an effect from `effects` or `word_effects`, and so is the whole model's own.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.inspection.effects import tabulate_effects, tabulate_pair_effects
from bayesdsl.inspection.importance import rank_columns
from bayesdsl.inspection.steps import Steps, has_steps, holds_arrays, list_steps
from bayesdsl.inspection.word_effects import rank_words
from bayesdsl.model.fitted import FittedModel
from bayesdsl.spec.descriptions import ColumnDescription, describe_column

# A column with more effects than this, which is its levels times the classes, is not described.
_MOST_EFFECTS = 2_000_000
# A level with a smaller effect than this is not worth listing.
_LEAST_EFFECT = 0.05


def describe_columns(fitted: FittedModel, top: int) -> dict[str, list[dict[str, Any]]]:
    """Return the `columns` in order of importance, and the `other_columns` that the spec mentions.

    A column's `by_class` maps a class to at most `top` of its levels, steps or words, each with its `value`
    and `effect`. Each of the others is `read` only to derive columns from it, or is not used at all.
    """
    spec, ranked = fitted.spec, rank_columns(fitted).to_dicts()
    class_index = {str(label): index for index, label in enumerate(fitted.classes.labels)}

    def describe(name: str) -> dict[str, Any]:
        column = describe_column(spec, name)
        marks = {"reason": column.reason, "changeable": column.changeable, "protected": column.protected}
        return {"column": name, "label": column.label} | marks

    read = dict.fromkeys(source.column for source in fitted.plan.sources)
    mentioned = [
        *read,
        *(name for feature in spec.features.values() for name in feature.column_names()),
        *spec.columns,
    ]
    # A derived column that counts as another column is read, but has no line of its own.
    skipped = {
        spec.target,
        *(row["column"] for row in ranked),
        *(source.column for source in fitted.plan.inputs),
    }
    return {
        "columns": [
            describe(row["column"])
            | row
            | {"by_class": _LeadingEffects(fitted, row["column"], class_index, top)}
            for row in ranked
        ],
        "other_columns": [
            describe(name) | {"read": name in read}
            for name in dict.fromkeys(mentioned)
            if name not in skipped and name not in spec.derived
        ],
    }


class _LeadingEffects(Mapping[str, list[dict[str, Any]]]):
    """A mapping from each class's label to the few values of one column that best show what it does.

    They are found on demand, because a model may have thousands of columns and classes.
    """

    def __init__(self, fitted: FittedModel, column: str, class_index: Mapping[str, int], top: int) -> None:
        self._fitted, self._column, self._class_index, self._top = fitted, column, class_index, top

    def __iter__(self) -> Iterator[str]:
        return iter(self._class_index)

    def __len__(self) -> int:
        return len(self._class_index)

    def __getitem__(self, label: str) -> list[dict[str, Any]]:
        index = self._class_index[label]
        if self.holds_arrays:
            pairs = []
        elif self._steps is None:
            pairs = self._words.get(label, [])
        elif self._effects is None:
            pairs = []
        else:
            effect, choose = self._effects[:, index], _choose_steps if self.is_curve else _choose_levels
            pairs = [
                (self._steps.labels[step], effect[step]) for step in choose(effect, self._steps, self._top)
            ]
        return [
            {"value": self._description.name_level(value), "effect": float(effect)} for value, effect in pairs
        ]

    @property
    def is_curve(self) -> bool:
        """Whether the values are steps through a number, and not levels or words."""
        return self._steps is not None and self._steps.edges is not None

    @cached_property
    def holds_arrays(self) -> bool:
        """Whether the values are arrays, of which none has a name to list."""
        return holds_arrays(self._fitted, self._column)

    @property
    def is_too_large(self) -> bool:
        """Whether the column has so many levels, for so many classes, that no effects are given."""
        return self._steps is not None and len(self._steps.labels) * len(self) > _MOST_EFFECTS

    @cached_property
    def _description(self) -> ColumnDescription:
        return describe_column(self._fitted.spec, self._column)

    @cached_property
    def _steps(self) -> Steps | None:
        return list_steps(self._fitted, self._column) if has_steps(self._fitted, self._column) else None

    @cached_property
    def _effects(self) -> Floats | None:
        """The effects by step and class."""
        if self.is_too_large:
            return None
        return tabulate_effects(self._fitted, self._column, None)["effect"].to_numpy().reshape(-1, len(self))

    @cached_property
    def _words(self) -> dict[str, list[tuple[str, float]]]:
        """Each class's strongest words, with their effects."""
        by_class: dict[str, list[tuple[str, float]]] = {}
        for label, word, effect in rank_words(self._fitted, self._column, self._top).iter_rows():
            by_class.setdefault(str(label), []).append((word, effect))
        return by_class


def _choose_levels(effect: Floats, steps: Steps, top: int) -> Sequence[int]:
    """Return the `top` levels that favour a class by effect × √count, the largest effect first."""
    (favouring,) = (effect > _LEAST_EFFECT).nonzero()
    weight = 1.0 if steps.counts is None else np.sqrt(steps.counts[favouring])
    chosen = favouring[np.argsort(-effect[favouring] * weight, kind="stable")[:top]]
    return [*chosen[np.argsort(-effect[chosen], kind="stable")].tolist()]


def _choose_steps(effect: Floats, steps: Steps, top: int) -> Sequence[int]:
    """Return up to `top` steps that outline a curve, in order, and a missing value if that has an effect.

    They are its highest and lowest steps, then its ends, and then each time the step that is furthest from
    the straight lines through those already chosen.
    """
    curve = effect[:-1]
    chosen = [*dict.fromkeys([int(curve.argmax()), int(curve.argmin()), 0, len(curve) - 1])][:top]
    while len(chosen) < min(top, len(curve)):
        gap = np.abs(curve - np.interp(np.arange(len(curve)), sorted(chosen), curve[sorted(chosen)]))
        gap[chosen] = -1
        chosen.append(int(gap.argmax()))
    return sorted(chosen) + [len(curve)] * bool(abs(effect[-1]) > _LEAST_EFFECT)


def tabulate_column(fitted: FittedModel, columns: Sequence[str], top: int) -> pl.DataFrame:
    """Return all the effects of one column or of a pair or, for text or lists, those of the `top` words."""
    if len(columns) > 1:
        return tabulate_pair_effects(fitted, columns, None)
    if has_steps(fitted, columns[0]) or holds_arrays(fitted, columns[0]):
        return tabulate_effects(fitted, columns[0], None)
    return rank_words(fitted, columns[0], top)
