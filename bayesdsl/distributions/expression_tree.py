"""A term's arithmetic as a small tree of frozen nodes, which says what to compute but not how.

`bayesdsl.export` translates the tree into SQL, and `bayesdsl.model.records` evaluates it for one record. The
NumPy scorers, the bounds and the exact reference do not read it, so that the laws can compare them with it.

A node is of one of four kinds. A `Number` is a float for each row, and may be missing; the nodes of derived
columns are numbers too. An `Index` is a row of a table. `Scores` are a log-likelihood for each class, up to
an amount that all classes share. `Evidence` is the share of the feature's offsets that a row gets.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.expressions import Column, Node
from bayesdsl.columns.text import TextReading
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.distributions.outputs import SqlWriter
from bayesdsl.distributions.sparse import ClassTable, ReadableTable


class TermExpression(NamedTuple):
    """The tree of one term. If `evidence` is None, a feature that has offsets cannot be exported."""

    scores: Scores
    evidence: Evidence | None = None


# Numbers.


@dataclass(frozen=True)
class InputColumn(Column):
    """One of the feature's columns as numbers, read with the feature's checks and missing-value markers."""

    wanted: ColumnInput

    @classmethod
    def of(cls, source: ColumnInput) -> InputColumn:
        """Build the node that reads one of a feature's inputs."""
        return cls(source.column, source)

    @property
    def source(self) -> ColumnInput:
        return self.wanted


@dataclass(frozen=True)
class Clip:
    """A number limited to the range from `low` to `high`, so that its square cannot overflow."""

    operand: Number
    low: float
    high: float


@dataclass(frozen=True)
class ZeroIfMissing:
    """A number, or 0 where it is missing."""

    operand: Number


Number = Node | Clip | ZeroIfMissing


# Indices. With n levels, a missing value has the index n and an unseen level has n + 1.


@dataclass(frozen=True, eq=False)
class LevelIndex:
    """The index of a cell among the levels, however the cell is spelled.

    `find` computes the same index from values that have already been read. `frequency` has how often
    training saw each level.
    """

    source: ColumnInput
    levels: KnownLevels
    find: Callable[[Any], Ints]
    frequency: Floats


@dataclass(frozen=True)
class FlagIndex:
    """The index of a boolean: 0 for false, 1 for true. `values` are any spellings that the spec gives."""

    source: ColumnInput
    values: tuple[str, str] | None


@dataclass(frozen=True)
class BinIndex:
    """The index of a number's bin. A number that equals an edge is in the bin below that edge."""

    operand: Number
    edges: Sequence[float]


Index = LevelIndex | FlagIndex | BinIndex


# Scores.


class BackoffStep(NamedTuple):
    """How one more parent changes a row's log-likelihoods.

    `rows` numbers the counted combinations of the child and the parents so far, which get `logs` instead. Any
    other adds the `discounts` of its parents' combination, if that is among the `given`.
    """

    rows: Ints
    logs: Floats
    given: Ints
    discounts: Floats


class BackoffChain(NamedTuple):
    """The child's table without parents, whose first `levels` rows give evidence, and each parent's step."""

    marginal: ClassTable
    levels: int
    steps: Sequence[BackoffStep]


@dataclass(frozen=True, eq=False)
class TableLookup:
    """The row of a table of log-likelihoods that some indices select.

    `indices[i]` takes `sizes[i]` different values. The table has a row for each combination of them, in
    which the last index changes fastest.
    """

    indices: Sequence[Index]
    sizes: Sequence[int]
    table: ReadableTable
    # For a table of which few rows were counted, a way to get the same numbers without filling it in.
    list_steps: Callable[[], BackoffChain] | None = None


@dataclass(frozen=True, eq=False)
class TokenSum:
    """The sum of the table's rows over the tokens of a text. Row i belongs to the token `vocabulary[i]`."""

    source: ColumnInput
    reading: TextReading
    vocabulary: pl.Series
    table: ClassTable


@dataclass(frozen=True, eq=False)
class ElementSum:
    """The sum of the table's rows over the elements of a list. The table has a row for each of the levels."""

    source: ColumnInput
    levels: KnownLevels
    table: ClassTable


@dataclass(frozen=True, eq=False)
class LinearForm:
    """The scores Σᵢ counts[i] × table[i] - constant, where `constant` has a number for each class.

    The table may hold ln 0, which adds nothing where its count is 0.
    """

    counts: Sequence[Number]
    table: ClassTable
    constant: Floats


@dataclass(frozen=True, eq=False)
class Parabola:
    """The log-density of a normal curve, peak - ((x - centre) × scale)². The arrays are by class."""

    x: Number
    peak: Floats
    centre: Floats
    scale: Floats


class Components(NamedTuple):
    """The normal curves of one class's mixture. Curve i is exp(peak[i] - ((x - centre[i]) × scale[i])²)."""

    centre: Floats
    peak: Floats
    scale: Floats


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """The logarithm of the sum of each class's normal curves at x. `components` has an element per class."""

    x: Number
    components: Sequence[Components]


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """The log-density of a multivariate normal distribution, or of a multivariate Student's t.

    With q = |whitening × (x - mean) / scale|² over d numbers, the normal's is peak - q / 2. With v degrees
    of freedom, the t's is peak - (v + d) / 2 × ln(1 + q / v).

    Attributes:
        numbers: All of the feature's columns. Those that are not `used` are only checked.
        used: The indices of the d numbers that make up x.
        mean: Each class's mean, of shape (classes, d).
        scale: The unit in which each number is measured, of shape (d,).
        shape: Each class's covariance matrix in units of `scale`, of shape (classes, d, d).
        whitening: For each class, a matrix W such that WᵀW is the inverse of its `shape`.
        peak: Each class's log-density at its mean.
        degrees_of_freedom: The degrees of freedom v, or None for a normal distribution.
        marginalize: Whether a row that lacks some of x is scored on the rest. If not, it gets zeros.
    """

    numbers: Sequence[Number]
    used: Sequence[int]
    mean: Floats
    scale: Floats
    shape: Floats
    whitening: Floats
    peak: Floats
    degrees_of_freedom: float | None
    marginalize: bool

    @property
    def evidence(self) -> Present:
        """The node that tells whether a row is scored."""
        return Present([self.numbers[index] for index in self.used], every=not self.marginalize)


@dataclass(frozen=True)
class IfPresent:
    """Some scores where a number is present, and zeros where it is missing."""

    number: Number
    scores: Scores


@dataclass(frozen=True)
class Zeros:
    """A score of 0 for every class. The `checked` numbers are still read, so that a bad cell is refused."""

    checked: Sequence[Number]
    classes: int


@dataclass(frozen=True)
class PluginSql:
    """Scores that a plug-in writes itself, and only as SQL. `write` returns None to refuse the export."""

    write: Callable[[SqlWriter], Sequence[str] | None]


Scores = (
    TableLookup
    | TokenSum
    | ElementSum
    | LinearForm
    | Parabola
    | GaussianMixture
    | QuadraticForm
    | IfPresent
    | Zeros
    | PluginSql
)


# Evidence.


@dataclass(frozen=True)
class IndexBelow:
    """Evidence of 1 where an index is less than `limit`, and of 0 elsewhere."""

    index: Index
    limit: int


@dataclass(frozen=True)
class Present:
    """Evidence of 1 where any of the numbers is present or, with `every`, where all of them are.

    It is 0 in other rows, and in all rows if there are no numbers.
    """

    numbers: Sequence[Number]
    every: bool = False


@dataclass(frozen=True)
class AnyPositive:
    """Evidence of 1 where any count is above 0, and of 0 elsewhere. No count is negative or missing."""

    counts: Sequence[Number]


@dataclass(frozen=True)
class KnownShare:
    """Evidence equal to the fraction of a row's tokens or elements that the term's table has a row for."""


Evidence = IndexBelow | Present | AnyPositive | KnownShare
