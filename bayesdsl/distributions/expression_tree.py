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
from bayesdsl.columns.base import Input
from bayesdsl.columns.expressions import Column, Node
from bayesdsl.columns.text import Text
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.distributions.outputs import SqlWriter
from bayesdsl.distributions.sparse import Cells, Table


class TermExpression(NamedTuple):
    """The tree of one term. Without `evidence`, a feature that has offsets cannot be exported."""

    scores: Scores
    evidence: Evidence | None = None


# Numbers.


@dataclass(frozen=True)
class InputColumn(Column):
    """One of the feature's columns as numbers, with the feature's own markers and checks."""

    wanted: Input

    @classmethod
    def of(cls, wanted: Input) -> InputColumn:
        return cls(wanted.column, wanted)

    @property
    def source(self) -> Input:
        return self.wanted


@dataclass(frozen=True)
class Clip:
    """A number that is kept from `low` to `high`, so that its square cannot overflow."""

    operand: Number
    low: float
    high: float


@dataclass(frozen=True)
class ZeroIfMissing:
    """A number, or 0 where it is missing."""

    operand: Number


Number = Node | Clip | ZeroIfMissing


# Indices. The row after the last level's is for missing values, and the one after that for unseen levels.


@dataclass(frozen=True, eq=False)
class LevelIndex:
    """The position of a cell among the levels, however it is spelled.

    `find` gives it for Values that have been read, and `frequency` is how often training saw each level.
    """

    source: Input
    levels: KnownLevels
    find: Callable[[Any], Ints]
    frequency: Floats


@dataclass(frozen=True)
class FlagIndex:
    """0 for false and 1 for true. `values` are the two spellings, if the spec declares them."""

    source: Input
    values: tuple[str, str] | None


@dataclass(frozen=True)
class BinIndex:
    """The bin of a number. One that equals an edge is in the bin below it."""

    operand: Number
    edges: Sequence[float]


Index = LevelIndex | FlagIndex | BinIndex


# Scores.


@dataclass(frozen=True, eq=False)
class TableLookup:
    """A row of a table of log-likelihoods.

    Each index runs through its number of `sizes`. The table has a row for each combination of them, in which
    the last index changes fastest.
    """

    indices: Sequence[Index]
    sizes: Sequence[int]
    table: Cells


@dataclass(frozen=True, eq=False)
class TokenSum:
    """The sum of the table's rows over the tokens of a text. There is a row for each of `vocabulary`."""

    source: Input
    reading: Text
    vocabulary: pl.Series
    table: Table


@dataclass(frozen=True, eq=False)
class ElementSum:
    """The sum of the table's rows over the elements of a list. There is a row for each of `levels`."""

    source: Input
    levels: KnownLevels
    table: Table


@dataclass(frozen=True, eq=False)
class LinearForm:
    """Σᵢ countᵢ × table[i] - `constant`. The table may hold ln 0, which a count of 0 ignores."""

    counts: Sequence[Number]
    table: Table
    constant: Floats


@dataclass(frozen=True, eq=False)
class Parabola:
    """peak - ((x - centre) × scale)², which is the log-density of a normal curve for each class."""

    x: Number
    peak: Floats
    centre: Floats
    scale: Floats


class Components(NamedTuple):
    """The normal curves of one class's mixture. Each is exp(peak - ((x - centre) × scale)²)."""

    centre: Floats
    peak: Floats
    scale: Floats


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """For each class, the logarithm of the sum of its components at x."""

    x: Number
    components: Sequence[Components]


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """The log-density of a multivariate normal or, with v degrees of `freedom`, of Student's t.

    With q = |whitening × (x - mean) / scale|² over d numbers, that is peak - q / 2, or for a t,
    peak - (v + d) / 2 × ln(1 + q / v). `shape` is each class's covariance matrix in units of `scale`.
    x is the `used` ones among the `numbers`; the others are only checked. A row that lacks some of x is
    scored on the rest if `marginalize` is set, and otherwise gets zeros.
    """

    numbers: Sequence[Number]
    used: Sequence[int]
    mean: Floats
    scale: Floats
    shape: Floats
    whitening: Floats
    peak: Floats
    freedom: float | None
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
    """1 where an index is less than `limit`, and otherwise 0."""

    index: Index
    limit: int


@dataclass(frozen=True)
class Present:
    """1 where any of the numbers, or `every` one, is present. It is 0 elsewhere, and if there are none."""

    numbers: Sequence[Number]
    every: bool = False


@dataclass(frozen=True)
class AnyPositive:
    """1 where any of the counts is above 0, and otherwise 0. No count is negative or missing."""

    counts: Sequence[Number]


@dataclass(frozen=True)
class KnownShare:
    """The share of a row's tokens or elements for which the term's `TokenSum` or `ElementSum` has a row."""


Evidence = IndexBelow | Present | AnyPositive | KnownShare
