"""How the exact reference joins related tables: it looks at every record that a row holds, one by one."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from bayesdsl.testing.reference.cells import ReferenceReader, format_cell
from bayesdsl.testing.reference.expressions import EPOCH, Expression, Row, evaluate, parse_decimal

MICROSECOND = datetime.timedelta(microseconds=1)
MICROSECONDS_PER_DAY = 86_400_000_000


class RoundedSumError(Exception):
    """The value of an aggregate, which the message names, depends on the order in which floats are added."""


@dataclass(frozen=True)
class ReferenceJoin:
    """Computes the joined columns of a row from the records that it holds under each table's name.

    Attributes:
        spec: The spec as plain data, with every default written out.
        aggregates: The expression of each aggregate that is wanted.
        columns: The table, the column, the shape and the separator of each dotted column, by its name.
    """

    spec: dict[str, Any]
    aggregates: Sequence[Expression]
    columns: Mapping[str, tuple[str, str, str, str | None]]

    def add_joined_cells(self, row: Row, reader: ReferenceReader) -> dict[str, Any]:
        """Return a copy of the row with each joined cell that it does not have yet.

        Raises:
            RoundedSumError: If a sum has no one right value in floats.
            ValueError: If a time or a number is written in a way that only the engine reads.
        """
        joined = dict(row)
        for aggregate in self.aggregates:
            if aggregate[1] not in row:
                joined[aggregate[1]] = self._aggregate(aggregate, row, reader)
        for name, (table, column, shape, separator) in self.columns.items():
            if name not in row:
                cells = [(age, record[column]) for age, record in self._list_seen(table, row, reader)]
                joined[name] = _gather(cells, shape, separator, reader)
        return joined

    def _list_seen(self, table: str, row: Row, reader: ReferenceReader) -> list[tuple[int, Row]]:
        """Return the records that a row sees, each after its age in microseconds, or 0 without times."""
        records, time = list_records(row[table]), self.spec["related"][table]["time"]
        if time is None:
            return [(0, record) for record in records]
        if (as_of := read_microseconds(row[self.spec["as_of"]], reader)) is None:
            return []
        moments = [(read_microseconds(record[time], reader), record) for record in records]
        return [
            (as_of - moment, record) for moment, record in moments if moment is not None and moment < as_of
        ]

    def _aggregate(self, aggregate: Expression, row: Row, reader: ReferenceReader) -> Any:
        """Return the value of one aggregate for a row."""
        _, name, function, table, value, where, days = aggregate
        kept = [
            (age, evaluate(value, record, reader) if value else 1.0)
            for age, record in self._list_seen(table, row, reader)
            if (days is None or age <= count_microseconds(days))
            and (where is None or evaluate(where, record, reader))
        ]
        kept = [(age, x) for age, x in kept if x is not None]
        values = [x for _, x in kept]
        match function:
            case "count":
                return float(len(values))
            case "distinct":
                return float(len(set(map(reader.make_key, values))))
            case "sum":
                return _add_up(values, name)
        if not kept:
            return None
        match function:
            case "mean":
                return _add_up(values, name) / len(values)
            case "days_since":
                return min(age for age, _ in kept) / MICROSECONDS_PER_DAY
            case "last":
                return max(kept, key=_order_by_time)[1]
        return min(values) if function == "min" else max(values)


def list_records(cell: Any) -> list[Row]:
    """Return the records in a cell, which is a list of them, a single one or a null."""
    return [record for record in (cell if isinstance(cell, list) else [cell]) if record is not None]


def read_microseconds(cell: Any, reader: ReferenceReader) -> int | None:
    """Return a date, a timestamp or the ISO text of one in microseconds since 1970, or None if missing."""
    if reader.read_level(cell) is None:
        return None
    moment = datetime.datetime.fromisoformat(format_cell(cell))
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - EPOCH) // MICROSECOND


def count_microseconds(days: float) -> int:
    """Return the length of a window in whole microseconds, of which it has at least one."""
    return max(1, math.floor(Fraction(days) * MICROSECONDS_PER_DAY + Fraction(1, 2)))


def _add_up(numbers: Sequence[float], name: str) -> float:
    """Return the sum that floats give in every order, or raise if two orders might differ.

    No partial sum is rounded if the numbers are multiples of one power of two, and together within 53 bits.
    """
    fractions = [Fraction(x) for x in numbers if x and math.isfinite(x)]
    denominator = max((x.denominator for x in fractions), default=1)
    if len(fractions) > 2 and sum(map(abs, fractions)) * denominator > 2**53:
        raise RoundedSumError(name)
    return sum(numbers, 0.0)


def _order_by_time(entry: tuple[int, Any]) -> tuple[Any, ...]:
    """Return a sort key for an age and a value: oldest first, then words before numbers, then by value."""
    age, value = entry
    number = parse_decimal(value) if isinstance(value, str) else value
    return -age, number is not None, number or 0.0, value


def _gather(cells: list[tuple[int, Any]], shape: str, separator: str | None, reader: ReferenceReader) -> Any:
    """Return the cells that a row sees, each given after its age, as a "list", a "text" or a "single" one."""
    if shape == "single":
        return cells[0][1] if cells else None
    present: list[tuple[int, Any]] = [
        (age, cell if isinstance(cell, str | list) else format_cell(cell))
        for age, cell in cells
        if isinstance(cell, list) or reader.read_level(cell) is not None
    ]
    if shape == "text":
        return "\n".join(text for _, text in sorted(present, key=_order_by_time)) or None
    elements: list[Any] = []
    for _, cell in present:
        elements += cell if isinstance(cell, list) else cell.split(separator) if separator else [cell]
    return elements
