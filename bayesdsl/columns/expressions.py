"""The expression tree of a derived column.

Each `Node` can compute its value with Polars, bound it by interval arithmetic for the prover, and write
itself as tuples for the exact reference. The leaves that read the table are `Column` and its subclasses.
`conditions.py` and `related.py` add the nodes of conditions and aggregates.
`bayesdsl.spec.expression_parser` builds the tree, and `bayesdsl.export.derived` translates it into SQL.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Ints
from bayesdsl.columns.base import ColumnInput, Derivation
from bayesdsl.columns.intervals import Interval
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.number_parser import TICKS_PER_SECOND
from bayesdsl.columns.numbers import Numbers, TimeReading
from bayesdsl.columns.text import LengthReading

TIME_PARTS = ("hour", "weekday", "day", "month", "year")
NUMBER_FUNCTIONS = ("days", "ln", "abs")
SECONDS_PER_DAY = 86_400.0
# For each part of a time: its least value, its greatest, and a span of seconds too short for a full cycle.
_TIME_PART_CYCLES = {
    "hour": (0.0, 23.0, SECONDS_PER_DAY * 22 / 24),
    "weekday": (1.0, 7.0, SECONDS_PER_DAY * 5),
    "day": (1.0, 31.0, SECONDS_PER_DAY * 26),
    "month": (1.0, 12.0, SECONDS_PER_DAY * 330),
    "year": (1.0, 9999.0, math.inf),
}
_END_OF_ZONE_TABLES = np.datetime64("2100-01-01", "s").astype(np.int64)
# For each remainder of its days since 1970 by 7, a 1 March after the last change that a zone has announced.
_MARCHES = np.array([f"{year}-03-01" for year in range(2088, 2099)], "datetime64[D]").astype(np.int64)
_MARCH_BY_WEEKDAY = _MARCHES[np.unique(_MARCHES % 7, return_index=True)[1]]

_OPERATORS: dict[str, Callable[[pl.Series, pl.Series], pl.Series]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: left / _null_where(right, right == 0),
}

# The numbers that were read for each input, null where one is missing. Dates and levels keep their type.
SourceColumns = Mapping[ColumnInput, pl.Series]


class TextMeasure(NamedTuple):
    """A function from cells to whole numbers from 0 to `greatest`, such as 1 for the texts in some list."""

    compute: Callable[[pl.Series], pl.Series]
    greatest: float


class Node(Derivation, ABC):
    """A node of an expression tree. Its value in each row is a number or a text, or is missing."""

    def operands(self) -> tuple[Node, ...]:
        """Return the node's children."""
        return ()

    def sources(self) -> Iterator[ColumnInput]:
        for operand in self.operands():
            yield from operand.sources()

    def leaves(self) -> Iterator[Column]:
        """Yield the nodes that read the table: a column, its length or a part of its date."""
        for operand in self.operands():
            yield from operand.leaves()

    def names(self) -> Iterator[str]:
        """Yield the name of every column that the node reads, including derived ones and their sources."""
        for operand in self.operands():
            yield from operand.names()

    def list_direct_operands(self) -> Iterator[str | None]:
        """Yield each column that the expression itself names, or None where it reads no number from one."""
        for operand in self.operands():
            yield from operand.list_direct_operands()

    @property
    def integer_range(self) -> tuple[float, float] | None:
        """The least and the greatest value of a node that always gives integers, and otherwise None."""
        return None

    @property
    def is_text(self) -> bool:
        """Whether the node's values are text, and not numbers."""
        return False

    def to_text(self) -> Node | None:
        """Return a node for the same values as text, or None if they can only be numbers."""
        return self if self.is_text else None

    def to_levels(self) -> Node:
        """Return the node for a derived column that features read only as levels or text.

        A node that passes cells through, as `if` and `last` do, then keeps them as text.
        """
        return self

    def measure_text(self, measure: TextMeasure) -> Node:
        """Return a node for the number that `measure` gives this node's text, which intervals can bound."""
        raise NotImplementedError("only a node of text can be measured")

    def list_masks(self, markers: frozenset[float] = frozenset()) -> Iterator[tuple[str, frozenset[float]]]:
        """Yield the column of each leaf, with the constants that `null_if` makes missing as it is read.

        `markers` are those of the calls of `null_if` whose first argument this node is.
        """
        for operand in self.operands():
            yield from operand.list_masks()
        if not self.operands():
            yield from (
                (leaf.name, markers if leaf.label == leaf.name else frozenset()) for leaf in self.leaves()
            )

    def list_aggregates(self) -> Iterator[Any]:
        """Yield each `Aggregate` of a related table that the node reads."""
        for operand in self.operands():
            yield from operand.list_aggregates()

    def replace_with_columns(self, labels: Collection[str]) -> Node:
        """Return a copy with a plain `Column` for each derived column or leaf that `labels` names."""
        operands = {name: field for name, field in vars(self).items() if field in self.operands()}
        return replace(self, **{name: node.replace_with_columns(labels) for name, node in operands.items()})  # type: ignore[type-var]

    @abstractmethod
    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        """Bound the node's value over some boxes of rows, given a function that bounds each leaf.

        For text, the bounds are those of the numbers that it spells, and are infinite if it may be a word.
        """


@dataclass(frozen=True)
class Constant(Node):
    """A number that is written in the expression."""

    value: float

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        # Polars would multiply by the reciprocal of a lone divisor, and 49 / 49 would not be 1.
        return pl.Series(np.full(rows, self.value))

    def to_tuples(self) -> tuple[Any, ...]:
        return ("number", self.value)

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return Interval.from_endpoints(
            np.array([self.value]), np.array([self.value]), whole=self.value.is_integer()
        )


@dataclass(frozen=True)
class DerivedColumn(Node):
    """A reference to an earlier derived column, with that column's expression."""

    name: str
    expression: Node

    def operands(self) -> tuple[Node, ...]:
        return (self.expression,)

    def names(self) -> Iterator[str]:
        yield self.name
        yield from self.expression.names()

    def list_direct_operands(self) -> Iterator[str | None]:
        yield None if self.is_text else self.name

    @property
    def is_text(self) -> bool:
        return self.expression.is_text

    def to_text(self) -> Node | None:
        text = self.expression.to_text()
        return text and replace(self, expression=text)

    def replace_with_columns(self, labels: Collection[str]) -> Node:
        if self.name not in labels:
            return super().replace_with_columns(labels)
        return Level(self.name) if self.is_text else Column(self.name)

    def measure_text(self, measure: TextMeasure) -> Node:
        return self.expression.measure_text(measure)

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        return self.expression.compute(columns, rows)

    def to_tuples(self) -> tuple[Any, ...]:
        return self.expression.to_tuples()

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.expression.interval(bound_leaf)


@dataclass(frozen=True)
class Column(Node):
    """A leaf that reads a table's column as numbers, in which dates and durations are seconds."""

    name: str

    @property
    def source(self) -> ColumnInput:
        """The input that this leaf reads."""
        return ColumnInput(self.name, Numbers())

    def sources(self) -> Iterator[ColumnInput]:
        yield self.source

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        return columns[self.source]

    def to_tuples(self) -> tuple[Any, ...]:
        return ("column", self.name)

    def leaves(self) -> Iterator[Column]:
        yield self

    def names(self) -> Iterator[str]:
        yield self.name

    def list_direct_operands(self) -> Iterator[str | None]:
        yield self.name if self.integer_range is None and not self.is_text else None

    def to_text(self) -> Node | None:
        return Level(self.name) if self.integer_range is None else None

    def replace_with_columns(self, labels: Collection[str]) -> Node:
        return Column(self.label) if self.label in labels and not self.is_text else self

    def measure_text(self, measure: TextMeasure) -> Node:
        return MeasuredText(self.name, measure)

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return bound_leaf(self)

    @property
    def label(self) -> str:
        """The leaf as an expression spells it."""
        return self.name

    @property
    def monotone_span(self) -> float:
        """The distance in the source column within which the leaf cannot wrap around unnoticed.

        Between two source values that are closer than this, the leaf never falls, unless it is lower at the
        second than at the first. For example, the hour cannot come round again within 22 hours.
        """
        return math.inf


@dataclass(frozen=True)
class Level(Column):
    """A leaf that reads a table's column as text. Its cells keep their type until something compares them."""

    @property
    def is_text(self) -> bool:
        return True

    @property
    def source(self) -> ColumnInput:
        return ColumnInput(self.name, LevelReading())

    def to_tuples(self) -> tuple[Any, ...]:
        return ("level", self.name)


@dataclass(frozen=True)
class MeasuredText(Column):
    """A leaf that gives a number for each text in a column. It serves only to bound expressions of text."""

    measure: TextMeasure

    @property
    def source(self) -> ColumnInput:
        return ColumnInput(self.name, LevelReading())

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        return self.measure.compute(columns[self.source])

    @property
    def integer_range(self) -> tuple[float, float]:
        return 0.0, self.measure.greatest

    @property
    def monotone_span(self) -> float:
        return 0.0


@dataclass(frozen=True)
class Length(Column):
    """A leaf that gives the number of characters in a column of text."""

    @property
    def source(self) -> ColumnInput:
        return ColumnInput(self.name, LengthReading())

    def to_tuples(self) -> tuple[Any, ...]:
        return ("length", self.name)

    @property
    def label(self) -> str:
        return f"length({self.name})"

    @property
    def integer_range(self) -> tuple[float, float]:
        return 1.0, limits.NUMBER

    @property
    def monotone_span(self) -> float:
        return 0.0


@dataclass(frozen=True)
class TimePart(Column):
    """A leaf that gives one of the `TIME_PARTS` of a column of dates, in UTC unless a `zone` is given."""

    part: str
    zone: str | None = None

    @property
    def dated(self) -> bool:
        """Whether the part needs a date. Only the hour can be read from a time of day alone."""
        return self.part != "hour"

    @property
    def source(self) -> ColumnInput:
        return ColumnInput(self.name, TimeReading(needed_by=f"{self.part}()", dated=self.dated))

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        ticks, unit = _to_epoch_ticks(columns[self.source])
        if self.part == "hour" and self.zone is None:
            # Polars would consult the calendar, which takes several times as long.
            return (ticks // (3600 * TICKS_PER_SECOND[unit]) % 24).cast(pl.Float64)
        local = (
            to_zone_clock(ticks // TICKS_PER_SECOND[unit], self.zone)
            if self.zone
            else ticks.cast(pl.Datetime(unit))
        ).dt
        parts = (local.hour, local.weekday, local.day, local.month, local.year)
        return parts[TIME_PARTS.index(self.part)]().cast(pl.Float64)

    def to_tuples(self) -> tuple[Any, ...]:
        return (self.part, self.name, self.zone)

    @property
    def label(self) -> str:
        return f"{self.part}({self.name}, {self.zone!r})" if self.zone else f"{self.part}({self.name})"

    @property
    def integer_range(self) -> tuple[float, float]:
        return _TIME_PART_CYCLES[self.part][:2]

    @property
    def monotone_span(self) -> float:
        """Just under the part's cycle, or 0 in a time zone, whose clock may be put back."""
        return 0.0 if self.zone else _TIME_PART_CYCLES[self.part][2]


@dataclass(frozen=True)
class Arithmetic(Node):
    """The sum, difference, product or quotient of two operands. A division by 0 is missing."""

    symbol: str
    left: Node
    right: Node

    def operands(self) -> tuple[Node, ...]:
        return self.left, self.right

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        left, right = self.left.compute(columns, rows), self.right.compute(columns, rows)
        return _OPERATORS[self.symbol](left, right)

    def to_tuples(self) -> tuple[Any, ...]:
        return (self.symbol, self.left.to_tuples(), self.right.to_tuples())

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.left.interval(bound_leaf).combine(self.symbol, self.right.interval(bound_leaf))


@dataclass(frozen=True)
class UnaryFunction(Node):
    """The function `ln` or `abs` of an operand. The logarithm of a number that is not above 0 is missing."""

    function: str
    operand: Node

    def operands(self) -> tuple[Node, ...]:
        return (self.operand,)

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        x = self.operand.compute(columns, rows)
        return x.abs() if self.function == "abs" else _null_where(x, x <= 0).log()

    def to_tuples(self) -> tuple[Any, ...]:
        return (self.function, self.operand.to_tuples())

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.operand.interval(bound_leaf).apply(self.function)


@dataclass(frozen=True)
class NullIf(Node):
    """The operand, or a missing value wherever the operand equals the marker."""

    operand: Node
    marker: Node

    def operands(self) -> tuple[Node, ...]:
        return self.operand, self.marker

    def list_masks(self, markers: frozenset[float] = frozenset()) -> Iterator[tuple[str, frozenset[float]]]:
        own = {self.marker.value} if isinstance(self.marker, Constant) else set()
        yield from self.operand.list_masks(markers | own)
        yield from self.marker.list_masks()

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        x = self.operand.compute(columns, rows)
        return _null_where(x, x == self.marker.compute(columns, rows))

    def to_tuples(self) -> tuple[Any, ...]:
        return ("null_if", self.operand.to_tuples(), self.marker.to_tuples())

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.operand.interval(bound_leaf).null_if(self.marker.interval(bound_leaf))


def _null_where(numbers: pl.Series, condition: pl.Series) -> pl.Series:
    """Return the numbers with null wherever the condition is true."""
    return numbers.set(condition.fill_null(False), None) if condition.any() else numbers


def _to_epoch_ticks(times: pl.Series) -> tuple[pl.Series, Literal["ns", "us", "ms"]]:
    """Return timestamps, dates or seconds as whole ticks since 1970 UTC, and the unit of a tick."""
    if isinstance(times.dtype, pl.Datetime):
        return times.to_physical(), times.dtype.time_unit
    if times.dtype == pl.Date:
        return times.cast(pl.Datetime("ms")).to_physical(), "ms"
    return times.floor().cast(pl.Int64) * 1000, "ms"


def to_zone_clock(seconds: pl.Series, zone: str) -> pl.Series:
    """Return what the clocks of a zone show at these whole seconds since 1970 UTC."""
    shift = pl.Series(_find_shift_into_zone_tables(seconds.fill_null(0).to_numpy()))
    instant = ((seconds - shift) * 1000).cast(pl.Datetime("ms", "UTC"))
    clock = instant.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return (clock.to_physical() + shift * 1000).cast(pl.Datetime("ms"))


def _find_shift_into_zone_tables(seconds: Ints) -> Ints:
    """Return how far to move each moment back, to a year with the same summer time that Polars knows.

    Polars' tables end with 2099. The rules that go on name weekdays of months from March, so they fall alike
    in all years whose 1 March is the same weekday.
    """
    shift, late = np.zeros_like(seconds), seconds >= _END_OF_ZONE_TABLES
    months = seconds[late].astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    march = (months - (months - 2) % 12).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    shift[late] = (march - _MARCH_BY_WEEKDAY[march % 7]) * int(SECONDS_PER_DAY)
    return shift
