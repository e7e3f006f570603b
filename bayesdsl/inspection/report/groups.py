"""Build the report's cards on groups of rows: those of `--by`, and those of each protected column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from bayesdsl.evaluation.evaluate import ProtectedGroups, list_protected_columns
from bayesdsl.evaluation.groups import GROUP_METRICS, MISSING_SEGMENT, explain_undefined
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.descriptions import describe_column

# Of a column that nobody asked for by name, only so many of the largest groups are listed.
_MOST_GROUPS = 30


@dataclass(frozen=True)
class GroupCard:
    """The measures of each value of one column.

    Attributes:
        column: The column's name.
        label: What the spec calls it.
        is_protected: Whether the spec says that it is a protected attribute.
        segments: The rows of `Evaluation.segments` that are shown.
        hidden: The number of other groups, which still count in the gaps.
        gaps: Each of the `GROUP_METRICS` by name, with its value and why it has none.
        skipped: Why the groups were not measured, or "" if they were.
    """

    column: str
    label: str
    is_protected: bool
    segments: Sequence[dict[str, Any]] = ()
    hidden: int = 0
    gaps: Sequence[tuple[str, float | None, str | None]] = ()
    skipped: str = ""


def build_group_cards(
    spec: Spec, evaluation: Evaluation | None, by: str | None, protected: ProtectedGroups, least_rows: int
) -> list[GroupCard]:
    """Return a card for the column `by`, and one for each other protected column.

    That of a protected column names no group with fewer than `least_rows` rows.
    """
    cards = []
    if evaluation is not None and by is not None:
        is_protected = describe_column(spec, by).protected
        cards.append(_build_card(spec, by, evaluation, least_rows if is_protected else 0, None))
    for column in list_protected_columns(spec):
        if cards and column == by:
            continue
        if column in protected.evaluations:
            cards.append(_build_card(spec, column, protected.evaluations[column], least_rows, _MOST_GROUPS))
        else:
            reason = protected.skipped.get(column, "the model was trained or tuned on these rows")
            cards.append(GroupCard(column, describe_column(spec, column).label, True, skipped=reason))
    return cards


def _build_card(
    spec: Spec, column: str, evaluation: Evaluation, least_rows: int, most: int | None
) -> GroupCard:
    segments, description = evaluation.segments, describe_column(spec, column)
    assert segments is not None, "the evaluation was made by this column"
    place = pl.col("rows").rank("ordinal", descending=True)
    shown = segments.filter(pl.col("rows") >= least_rows, place <= (most or len(segments)))
    shown = shown.with_columns(segment=description.name_levels(shown["segment"]).fill_null(MISSING_SEGMENT))
    gaps = [(name, getattr(evaluation, name), explain_undefined(name, segments)) for name in GROUP_METRICS]
    return GroupCard(
        column, description.label, description.protected, shown.to_dicts(), len(segments) - len(shown), gaps
    )
