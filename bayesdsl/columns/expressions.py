"""The expression of a derived column. Each node has its meaning in Polars and on intervals.

`bayesdsl.export.derived` translates the nodes into SQL.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Ints
from bayesdsl.columns.base import Derivation, Input
from bayesdsl.columns.intervals import Interval
from bayesdsl.columns.numbers import TICKS, Numbers, Times
from bayesdsl.columns.text import Characters

TIME_PARTS = ("hour", "weekday", "day", "month", "year")
OF_A_NUMBER = ("days", "ln", "abs")
DAY = 86_400.0
# For each part of a time: its least and its greatest value, and seconds within which no value comes again.
_CYCLES = {
    "hour": (0.0, 23.0, DAY * 22 / 24),
    "weekday": (1.0, 7.0, DAY * 5),
    "day": (1.0, 31.0, DAY * 26),
    "month": (1.0, 12.0, DAY * 330),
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
    "/": lambda left, right: left / _unless(right, right == 0),
}

# The numbers that were read for each input, null where one is missing. `Times` may keep their own type.
Columns = Mapping[Input, pl.Series]


def _unless(x: pl.Series, missing: pl.Series) -> pl.Series:
    return x.set(missing.fill_null(False), None) if missing.any() else x


def _since_1970(times: pl.Series) -> tuple[pl.Series, Literal["ns", "us", "ms"]]:
    """Timestamps, dates or seconds as whole ticks since 1970 UTC, and the unit of a tick."""
    if isinstance(times.dtype, pl.Datetime):
        return times.to_physical(), times.dtype.time_unit
    if times.dtype == pl.Date:
        return times.cast(pl.Datetime("ms")).to_physical(), "ms"
    return times.floor().cast(pl.Int64) * 1000, "ms"


def _in_zone(seconds: pl.Series, zone: str) -> pl.Series:
    """Return what the clocks of a zone show at these whole seconds since 1970 UTC."""
    shift = pl.Series(_seconds_past_zone_tables(seconds.fill_null(0).to_numpy()))
    moment = ((seconds - shift) * 1000).cast(pl.Datetime("ms", "UTC"))
    clock = moment.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    return (clock.to_physical() + shift * 1000).cast(pl.Datetime("ms"))


def _seconds_past_zone_tables(seconds: Ints) -> Ints:
    """Return how far to move each moment back, to a year with the same summer time that Polars knows.

    Polars' tables end with 2099. The rules that go on name weekdays of months from March, so they fall alike
    in all years whose 1 March is the same weekday.
    """
    shift, late = np.zeros_like(seconds), seconds >= _END_OF_ZONE_TABLES
    months = seconds[late].astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    march = (months - (months - 2) % 12).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    shift[late] = (march - _MARCH_BY_WEEKDAY[march % 7]) * int(DAY)
    return shift


class Node(Derivation, ABC):
    """A part of an expression. Its value is a number, or missing."""

    def operands(self) -> tuple[Node, ...]:
        return ()

    def sources(self) -> Iterator[Input]:
        for operand in self.operands():
            yield from operand.sources()

    def leaves(self) -> Iterator[Column]:
        """Give the parts that read the table: a column, its length or a part of its date."""
        for operand in self.operands():
            yield from operand.leaves()

    def names(self) -> Iterator[str]:
        """Give the name of every column that it reads, derived ones and their own sources included."""
        for operand in self.operands():
            yield from operand.names()

    def reading_directly(self, labels: Collection[str]) -> Node:
        """Return the expression that reads these derived columns and leaves as columns of the table."""
        operands = {name: field for name, field in vars(self).items() if field in self.operands()}
        return replace(self, **{name: node.reading_directly(labels) for name, node in operands.items()})  # type: ignore[type-var]

    @abstractmethod
    def interval(self, of_leaf: Callable[[Column], Interval]) -> Interval:
        """Bound its value over some boxes of rows, given a bound on each leaf."""


@dataclass(frozen=True)
class Constant(Node):
    value: float

    def computed(self, columns: Columns, rows: int) -> pl.Series:
        # Polars would multiply by the reciprocal of a lone divisor, and 49 / 49 would not be 1.
        return pl.Series(np.full(rows, self.value))

    def plain(self) -> tuple[Any, ...]:
        return ("number", self.value)

    def interval(self, of_leaf: Callable[[Column], Interval]) -> Interval:
        return Interval.between(np.array([self.value]), np.array([self.value]), whole=self.value.is_integer())


@dataclass(frozen=True)
class Derived(Node):
    """An earlier derived column, by its name and with its expression."""

    name: str
    expression: Node

    def operands(self) -> tuple[Node, ...]:
        return (self.expression,)

    def names(self) -> Iterator[str]:
        yield self.name
        yield from self.expression.names()

    def reading_directly(self, labels: Collection[str]) -> Node:
        return Column(self.name) if self.name in labels else super().reading_directly(labels)

    def computed(self, columns: Columns, rows: int) -> pl.Series:
        return self.expression.computed(columns, rows)

    def plain(self) -> tuple[Any, ...]:
        return self.expression.plain()

    def interval(self, of_leaf: Callable[[Column], Interval]) -> Interval:
        return self.expression.interval(of_leaf)


@dataclass(frozen=True)
class Column(Node):
    """A table's column as numbers, in which dates and durations are seconds."""

    name: str

    @property
    def source(self) -> Input:
        return Input(self.name, Numbers())

    def sources(self) -> Iterator[Input]:
        yield self.source

    def computed(self, columns: Columns, rows: int) -> pl.Series:
        return columns[self.source]

    def plain(self) -> tuple[Any, ...]:
        return ("column", self.name)

    def leaves(self) -> Iterator[Column]:
        yield self

    def names(self) -> Iterator[str]:
        yield self.name

    def reading_directly(self, labels: Collection[str]) -> Node:
        return Column(self.label) if self.label in labels else self

    def interval(self, of_leaf: Callable[[Column], Interval]) -> Interval:
        return of_leaf(self)

    @property
    def label(self) -> str:
        """The leaf as an expression spells it."""
        return self.name

    @property
    def whole_range(self) -> tuple[float, float] | None:
        """For a leaf that is not the column's own number, the whole numbers that it can give."""
        return None

    @property
    def rises_within(self) -> float:
        """Between two numbers this close in the column, the leaf only rises, unless it ends lower."""
        return math.inf


@dataclass(frozen=True)
class Length(Column):
    @property
    def source(self) -> Input:
        return Input(self.name, Characters())

    def plain(self) -> tuple[Any, ...]:
        return ("length", self.name)

    @property
    def label(self) -> str:
        return f"length({self.name})"

    @property
    def whole_range(self) -> tuple[float, float]:
        return 1.0, limits.NUMBER

    @property
    def rises_within(self) -> float:
        return 0.0


@dataclass(frozen=True)
class TimePart(Column):
    part: str
    zone: str | None = None

    @property
    def dated(self) -> bool:
        """Whether a time of day will not do."""
        return self.part != "hour"

    @property
    def source(self) -> Input:
        return Input(self.name, Times(needed_by=f"{self.part}()", dated=self.dated))

    def computed(self, columns: Columns, rows: int) -> pl.Series:
        ticks, unit = _since_1970(columns[self.source])
        if self.part == "hour" and self.zone is None:
            # Polars would consult the calendar, which takes several times as long.
            return (ticks // (3600 * TICKS[unit]) % 24).cast(pl.Float64)
        local = (_in_zone(ticks // TICKS[unit], self.zone) if self.zone else ticks.cast(pl.Datetime(unit))).dt
        parts = (local.hour, local.weekday, local.day, local.month, local.year)
        return parts[TIME_PARTS.index(self.part)]().cast(pl.Float64)

    def plain(self) -> tuple[Any, ...]:
        return (self.part, self.name, self.zone)

    @property
    def label(self) -> str:
        return f"{self.part}({self.name}, {self.zone!r})" if self.zone else f"{self.part}({self.name})"

    @property
    def whole_range(self) -> tuple[float, float]:
        return _CYCLES[self.part][:2]

    @property
    def rises_within(self) -> float:
        """A zone's clock may be put back."""
        return 0.0 if self.zone else _CYCLES[self.part][2]


@dataclass(frozen=True)
class Arithmetic(Node):
    symbol: str
    left: Node
    right: Node

    def operands(self) -> tuple[Node, ...]:
        return self.left, self.right

    def computed(self, columns: Columns, rows: int) -> pl.Series:
        left, right = self.left.computed(columns, rows), self.right.computed(columns, rows)
        return _OPERATORS[self.symbol](left, right)

    def plain(self) -> tuple[Any, ...]:
        return (self.symbol, self.left.plain(), self.right.plain())

    def interval(self, of_leaf: Callable[[Column], Interval]) -> Interval:
        return self.left.interval(of_leaf).combine(self.symbol, self.right.interval(of_leaf))


@dataclass(frozen=True)
class Applied(Node):
    """`ln` or `abs` of a number."""

    function: str
    operand: Node

    def operands(self) -> tuple[Node, ...]:
        return (self.operand,)

    def computed(self, columns: Columns, rows: int) -> pl.Series:
        x = self.operand.computed(columns, rows)
        return x.abs() if self.function == "abs" else _unless(x, x <= 0).log()

    def plain(self) -> tuple[Any, ...]:
        return (self.function, self.operand.plain())

    def interval(self, of_leaf: Callable[[Column], Interval]) -> Interval:
        return self.operand.interval(of_leaf).apply(self.function)


@dataclass(frozen=True)
class NullIf(Node):
    operand: Node
    marker: Node

    def operands(self) -> tuple[Node, ...]:
        return self.operand, self.marker

    def computed(self, columns: Columns, rows: int) -> pl.Series:
        x = self.operand.computed(columns, rows)
        return _unless(x, x == self.marker.computed(columns, rows))

    def plain(self) -> tuple[Any, ...]:
        return ("null_if", self.operand.plain(), self.marker.plain())

    def interval(self, of_leaf: Callable[[Column], Interval]) -> Interval:
        return self.operand.interval(of_leaf).without(self.marker.interval(of_leaf))
