"""Files that are counted apart, as on a cluster, and yet read as one table would read them.

Each is first read alone. One that leaves its decimal mark or date order unclear is read again,
once it is known what all the others show.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bayesdsl.engine.training import reader_for, summarise, training_columns
from bayesdsl.errors import DataError, quoted
from bayesdsl.inputs.notation import ASSUMED_POINT, Aspect, Habit, ways_among
from bayesdsl.spec.model import Spec
from bayesdsl.stats.summary import Summary
from bayesdsl.tables.batch import Provenance
from bayesdsl.tables.sources import Table

Habits = frozenset[Habit]


class Shown(NamedTuple):
    """How a file is written, and whether it could be counted on that knowledge alone."""

    habits: Habits
    counted: bool


def read_alone(spec: Spec, table: Table) -> tuple[Summary | None, Shown]:
    """A file's Summary, unless it has cells that were refused, which the other files may yet settle."""
    try:
        summary = summarise(spec, table)
    except DataError:
        styles, wanted = reader_for(spec, table).styles, training_columns(spec)
        surveys = [styles.survey(Provenance(table.parts, at, wanted)) for at in range(len(table.parts))]
        return None, Shown(frozenset().union(*surveys), counted=False)
    return summary, Shown(summary.habits, counted=True)


def unsettled(files: Sequence[Shown], trained: Habits) -> Iterator[tuple[int, Habits]]:
    """The position of each file that must be read again, and the habits of all the others."""
    files_with = Counter(habit for file in files for habit in file.habits)
    for at, file in enumerate(files):
        assumed = _assumed_points(file.habits)
        if file.counted and not assumed:
            continue
        others = frozenset(
            habit for habit, count in files_with.items() if count > 1 or habit not in file.habits
        )
        if not file.counted or any(
            _has_commas(others, name) or _has_commas(trained, name) for name in assumed
        ):
            yield at, others


def read_among(spec: Spec, table: Table, others: Habits, trained: Habits) -> Summary:
    """A file's Summary, with what it leaves unclear settled by the other files or else by training."""
    summary = summarise(spec, replace(table, trained=frozenset(_nearest(spec, others, trained))))
    for column in _assumed_points(summary.habits):
        if _has_commas(others, column):
            raise DataError(
                f"column {quoted(column)} has values which could have a decimal mark or a thousands "
                "separator, and the other files use both marks; "
                "pass --decimal , or --decimal . (data.decimal in a spec)"
            )
    return summary


def _nearest(spec: Spec, others: Habits, trained: Habits) -> Iterator[Habit]:
    """For each column, the way that the other files agree on, or else training's, or else all of them."""
    for column in training_columns(spec).names:
        for aspect in (Aspect.DECIMAL, Aspect.DATE_ORDER):
            beside, earlier = ways_among(others, column, aspect), ways_among(trained, column, aspect)
            agreed = next((ways for ways in (beside, earlier) if len(ways) == 1), beside | earlier)
            yield from (Habit(column, aspect, way) for way in agreed)


def _assumed_points(habits: Habits) -> list[str]:
    return sorted(habit.column for habit in habits if habit.way == ASSUMED_POINT)


def _has_commas(habits: Habits, column: str) -> bool:
    return "," in ways_among(habits, column, Aspect.DECIMAL)
