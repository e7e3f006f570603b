"""The nodes of an expression that compare, combine conditions, choose between values, or stand for text.

A condition is 1 or 0, and follows SQL's rules for missing values: a comparison with one is missing, `and` and
`or` are missing only if the other side leaves the answer open, and `if` takes its second branch. Any number
may serve as a condition, and holds unless it is 0. Text is compared as levels are, by its key.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from bayesdsl._utils.arrays import factorize
from bayesdsl.columns.expressions import Column, Constant, Node, NullIf, SourceColumns, TextMeasure
from bayesdsl.columns.intervals import Interval
from bayesdsl.columns.spelling import fold_case, normalize_spelling, to_spelling_keys, to_string_series

COMPARISONS: dict[str, Callable[[pl.Series, pl.Series], pl.Series]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Longer numbers, such as ids, may differ and yet round to one float, so they are compared only as text.
EXACT_BELOW = 1e15


@dataclass(frozen=True)
class TextConstant(Node):
    """Text that is written in the expression, in quotes."""

    value: str

    @property
    def is_text(self) -> bool:
        return True

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        return to_string_series([self.value]).new_from_index(0, rows)

    def to_tuples(self) -> tuple[Any, ...]:
        return ("text", self.value)

    def measure_text(self, measure: TextMeasure) -> Node:
        number = measure.compute(to_string_series([self.value])).item()
        return NullIf(Constant(0.0), Constant(0.0)) if number is None else Constant(number)

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return Interval.unknown()


class Condition(Node):
    """A node whose value is 1, 0 or missing."""

    @property
    def integer_range(self) -> tuple[float, float]:
        return 0.0, 1.0


@dataclass(frozen=True)
class Comparison(Condition):
    """A comparison of two numbers by one of the `COMPARISONS`."""

    symbol: str
    left: Node
    right: Node

    def operands(self) -> tuple[Node, ...]:
        return self.left, self.right

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        left, right = (operand.compute(columns, rows).fill_nan(None) for operand in self.operands())
        return COMPARISONS[self.symbol](left, right).cast(pl.Float64)

    def to_tuples(self) -> tuple[Any, ...]:
        return (self.symbol, self.left.to_tuples(), self.right.to_tuples())

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.left.interval(bound_leaf).compare(self.symbol, self.right.interval(bound_leaf))


@dataclass(frozen=True)
class AmongNumbers(Condition):
    """Whether a number is one of those in a list."""

    operand: Node
    numbers: tuple[float, ...]

    def operands(self) -> tuple[Node, ...]:
        return (self.operand,)

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        return self.operand.compute(columns, rows).fill_nan(None).is_in(self.numbers).cast(pl.Float64)

    def to_tuples(self) -> tuple[Any, ...]:
        return ("among numbers", self.operand.to_tuples(), self.numbers)

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.operand.interval(bound_leaf).find_among(self.numbers)


@dataclass(frozen=True)
class AmongLevels(Condition):
    """Whether a text is one of those in a list, or equals a single quoted one."""

    operand: Node
    levels: tuple[str, ...]
    case_sensitive: bool

    def operands(self) -> tuple[Node, ...]:
        return (self.operand,)

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the levels."""
        return to_spelling_keys(self.levels, self.case_sensitive)

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        return self._match(self.operand.compute(columns, rows))

    def _match(self, cells: pl.Series) -> pl.Series:
        codes, distinct = factorize(cells)
        return _to_keys(distinct, self.case_sensitive).is_in(self.keys).cast(pl.Float64).gather(codes)

    def to_tuples(self) -> tuple[Any, ...]:
        return ("among levels", self.operand.to_tuples(), self.levels)

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.operand.measure_text(TextMeasure(self._match, 1.0)).interval(bound_leaf)


@dataclass(frozen=True)
class SameValue(Condition):
    """Whether two columns, of numbers or of text, are equal: by their keys, or as plain decimal numbers."""

    left: Node
    right: Node
    case_sensitive: bool

    def operands(self) -> tuple[Node, ...]:
        return self.left, self.right

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        left, right = (_to_keys(side.compute(columns, rows), self.case_sensitive) for side in self.operands())
        number = left.cast(pl.Float64, strict=False)
        is_exact = (number.abs() < EXACT_BELOW) | number.is_infinite()
        same_number = is_exact & (number == right.cast(pl.Float64, strict=False))
        return ((left == right) | same_number.fill_null(False)).cast(pl.Float64)

    def to_tuples(self) -> tuple[Any, ...]:
        return ("same", self.left.to_tuples(), self.right.to_tuples())

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.left.interval(bound_leaf).compare("==", self.right.interval(bound_leaf))


@dataclass(frozen=True)
class Not(Condition):
    """The opposite of a condition."""

    operand: Node

    def operands(self) -> tuple[Node, ...]:
        return (self.operand,)

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        return (~compute_truth(self.operand, columns, rows)).cast(pl.Float64)

    def to_tuples(self) -> tuple[Any, ...]:
        return ("not", self.operand.to_tuples())

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.operand.interval(bound_leaf).negate()


@dataclass(frozen=True)
class Connective(Condition):
    """Two conditions that are joined by the word "and" or "or"."""

    word: str
    left: Node
    right: Node

    def operands(self) -> tuple[Node, ...]:
        return self.left, self.right

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        left, right = (compute_truth(operand, columns, rows) for operand in self.operands())
        return (left & right if self.word == "and" else left | right).cast(pl.Float64)

    def to_tuples(self) -> tuple[Any, ...]:
        return (self.word, self.left.to_tuples(), self.right.to_tuples())

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        return self.left.interval(bound_leaf).connect(self.word, self.right.interval(bound_leaf))


@dataclass(frozen=True)
class Choice(Node):
    """`if(condition, then, otherwise)`, whose branches are both numbers or both text."""

    condition: Node
    then: Node
    otherwise: Node

    def operands(self) -> tuple[Node, ...]:
        return self.condition, self.then, self.otherwise

    @property
    def is_text(self) -> bool:
        return self.then.is_text

    def to_text(self) -> Node | None:
        then, otherwise = self.then.to_text(), self.otherwise.to_text()
        return replace(self, then=then, otherwise=otherwise) if then and otherwise else None

    def to_levels(self) -> Node:
        return self.to_text() or self

    def compute(self, columns: SourceColumns, rows: int) -> pl.Series:
        then, otherwise = self.then.compute(columns, rows), self.otherwise.compute(columns, rows)
        if self.is_text:
            then, otherwise = spell_levels(then), spell_levels(otherwise)
        return then.zip_with(compute_truth(self.condition, columns, rows).fill_null(False), otherwise)

    def to_tuples(self) -> tuple[Any, ...]:
        return ("if", *(operand.to_tuples() for operand in self.operands()))

    def measure_text(self, measure: TextMeasure) -> Node:
        return replace(
            self, then=self.then.measure_text(measure), otherwise=self.otherwise.measure_text(measure)
        )

    def interval(self, bound_leaf: Callable[[Column], Interval]) -> Interval:
        condition, then, otherwise = (operand.interval(bound_leaf) for operand in self.operands())
        return condition.choose(then, otherwise)


def compute_truth(node: Node, columns: SourceColumns, rows: int) -> pl.Series:
    """Return whether a condition holds in each row, or null where it is missing."""
    return node.compute(columns, rows).fill_nan(None) != 0


def spell_levels(cells: pl.Series) -> pl.Series:
    """Return cells of any type in the spelling of levels, with null for a missing one."""
    codes, distinct = factorize(cells)
    return normalize_spelling(distinct).replace("", None).gather(codes)


def _to_keys(cells: pl.Series, case_sensitive: bool) -> pl.Series:
    """Return the keys by which cells are compared as text, with null for a missing one."""
    return fold_case(normalize_spelling(cells), case_sensitive).replace("", None)
