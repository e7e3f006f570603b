"""The contract of a term, which holds the numbers that give one feature's log-likelihood."""

from __future__ import annotations

import datetime
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import Values
from bayesdsl.columns.spelling import tidy
from bayesdsl.distributions.outputs import Canvas, SqlWriter
from bayesdsl.distributions.sparse import Cells, Entries, Table
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.errors import BayesDSLError


class Range(NamedTuple):
    """Each number lies from `low` to `high`."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, *candidates: Floats) -> Range:
        """The least range that holds them all."""
        alike = np.broadcast_arrays(*candidates)
        return cls(np.min(alike, axis=0), np.max(alike, axis=0))

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    def minus(self, other: Range) -> Range:
        return Range(self.low - other.high, self.high - other.low)

    def times(self, other: Range) -> Range:
        return Range.of(*(own * factor for own in self for factor in other))

    def against(self, label: int) -> Range:
        """Each class less one of them. Classes are on the second axis."""
        margins = self.minus(Range(self.low[:, [label]], self.high[:, [label]]))
        margins.low[:, label] = margins.high[:, label] = 0
        return margins


def margins(scores: Floats, against: int) -> Floats:
    """Each class's score less that of one class."""
    return scores - scores[:, [against]]


def between(first: Floats, last: Floats, slopes: Range, width: Floats) -> Range:
    """Where a function may lie between two points, given its values there and the range of its slope.

    It is below both the steepest line from the first and the steepest line to the last.
    """
    rise, fall = np.maximum(slopes.high, 0), np.maximum(-slopes.low, 0)
    share = np.divide(rise, rise + fall, out=np.zeros_like(rise), where=rise + fall > 0)
    detour = share * fall * width
    bounds = (first + (last - first) * (1 - share) - detour, first + (last - first) * share + detour)
    return Range.of(first, last, *bounds)


class Axis(NamedTuple):
    """One column of a term that encodes a row as Σ stride × the column's row in the lookup `alone`.

    Where the column has numbers, that row is the step among the lookup's `edges`, and the one after
    the last step is for a missing value.
    """

    alone: Term
    stride: int


class Parabola(NamedTuple):
    """ln P = peak - ((u - centre) × scale)² by class. u is the number or its logarithm, within `reach`."""

    peak: Floats
    centre: Floats
    scale: Floats
    reach: tuple[float, float]
    logarithmic: bool


# Numbers in a block of scores; the block and its temporaries then stay in the cache.
BLOCK = 1 << 17


@dataclass(frozen=True)
class Weighted:
    """A term as the kernel holds it: `at` is the place of its encoded values."""

    at: int
    term: Any
    weight: float
    # What a message calls it.
    name: str = "a term"
    # By class. They are added, without the weight, where the term has evidence.
    offsets: Floats | None = None


class Scorer(ABC):
    """The weighted sum of some terms."""

    # The most rows that it wants in a block.
    most_rows = BLOCK

    @abstractmethod
    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        """For each block, an array of rows by classes that the caller may overwrite.

        With `relative`, any amount that all classes of a row share may be left out.
        """


class Offsets(Scorer):
    """The offsets of some terms, times the evidence that each row gives them."""

    def __init__(self, members: Sequence[Weighted]) -> None:
        self._members = members
        self._offsets = np.array([member.offsets for member in members])

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        evidence = np.column_stack([member.term.evidence(encoded[member.at]) for member in self._members])
        for block in blocks:
            yield evidence[block] @ self._offsets


class OneByOne(Scorer):
    """Asks each term for its log-likelihoods, and checks what it gets."""

    def __init__(self, members: Sequence[Weighted], classes: int) -> None:
        self._members, self._classes = members, classes

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        total = np.zeros((blocks[-1].stop, self._classes))
        for member in self._members:
            logs = self._checked(member, member.term.log_likelihoods(encoded[member.at]), total.shape)
            if relative:
                # Far from the data a log-density is huge, and adding it would round the other terms away.
                best = logs.max(axis=1, keepdims=True)
                logs = logs - np.where(np.isfinite(best), best, 0.0)
            total += member.weight * logs
        for block in blocks:
            yield total[block]

    def _checked(self, member: Weighted, logs: Floats, shape: tuple[int, ...]) -> Floats:
        if logs.shape != shape:
            fault = f"an array of shape {logs.shape} for {shape[0]} rows and {shape[1]} classes"
        elif not (logs < np.inf).all():
            fault = "a log-likelihood of NaN or infinity"
        else:
            return logs
        raise BayesDSLError(f"{member.name} gave {fault}; that is a fault in the distribution's code")


# A number is brought in to this many standard deviations, so that its square stays finite.
FARTHEST = 1e130
# With less variance a feature counts as constant, since a small share of it would leave the range of floats.
LEAST_VARIANCE = 1e-280
# Seconds since 1970 that still make a date with a four-digit year.
_LAST_DATE = 6e10
_PARAMETER_ROWS = 200_000


@dataclass(frozen=True)
class Typical:
    """Encoded values that stand for a feature, and the chance that a row has each.

    With very many classes, `encoded` is indexed by an array of rows.
    """

    encoded: Any
    chance: Floats


@dataclass(frozen=True)
class Items:
    """How often training saw each level or word with each class, as entries for the pairs that occur.

    Item i is scored by row `entry[i]` of `table`. It competes with the items of the same `given[i]`.
    """

    names: pl.Series
    item: Ints
    label: Ints
    count: Floats
    table: Cells
    entry: Ints
    given: Ints
    # If a row holds many items, the amount of them in all of training. They share the row's offsets.
    amount: float | None = None

    @classmethod
    def plain(cls, names: pl.Series, entries: Entries, table: Table, amount: float | None = None) -> Items:
        """Items that are the first rows of the table."""
        return cls(names, *entries, table, np.arange(len(names)), np.zeros(len(names), np.intp), amount)


@dataclass(frozen=True)
class Pieces:
    """A term taken apart, as a text is into its words. Pieces are sorted by row and then by name.

    Piece i adds `amount[i]` times row `entry[i]` of `table`, or nothing if that entry is -1.
    """

    row: Ints
    names: pl.Series
    entry: Ints
    amount: Floats
    table: Table
    # Each piece's share of the feature's offsets.
    evidence: Floats

    def log_likelihoods(self, classes: Ints) -> Floats:
        known = self.entry >= 0
        logs = np.zeros((len(known), len(classes)))
        logs[known] = self.table[self.entry[known, None], classes] * self.amount[known, None]
        return logs

    def margins(self, one: Ints, other: Ints) -> Floats:
        """Each piece's log-odds for one class against another; both are given by row."""
        known = self.entry >= 0
        entry, row, margins = self.entry[known], self.row[known], np.zeros(len(known))
        margins[known] = self.amount[known] * (self.table[entry, one[row]] - self.table[entry, other[row]])
        return margins


@dataclass(frozen=True)
class Gathering:
    """Pieces shared out among the words of their text, which are sorted by row and then by name.

    `shares` is a SciPy sparse matrix of words by pieces, whose columns sum to 1.
    """

    row: Ints
    names: pl.Series
    shares: Any


@dataclass(frozen=True)
class Tabled:
    """Every case that a term tells apart. Arrays are by case and class.

    `share` is each case's part of a class's rows, and `evidence` its part of the feature's offsets.
    """

    names: pl.Series
    count: Floats
    share: Floats
    logs: Floats
    evidence: Floats


class Term(ABC):
    """The numbers that score one feature. Logarithms are natural, and leave out the feature's weight."""

    # What stands around a value after the feature's name, as in "plan = basic".
    phrasing: ClassVar[tuple[str, str]] = (" = ", "")

    # Scoring.

    @abstractmethod
    def encode(self, values: Any) -> Any:
        """Whatever `log_likelihoods` needs to know about the feature's Values."""

    @abstractmethod
    def log_likelihoods(self, encoded: Any) -> Floats:
        """ln P(value | class), as rows by classes. A row that gives no evidence has zeros."""

    @classmethod
    def fused(cls, members: Sequence[Weighted], classes: int) -> Scorer:
        """A scorer for all the terms of this shape in a model. Override it only for speed."""
        return OneByOne(members, classes)

    def encodes_like(self, other: Self) -> bool:
        """Whether what another term of this shape encoded also serves this one."""
        return False

    def unseen(self, values: Any, encoded: Any) -> Bools | None:
        """Which rows hold only what training never saw; None if the term knows every value."""
        return None

    def unseen_in(self, at: int, values: Any, encoded: Any) -> Bools | None:
        """The same for one of its columns."""
        return self.unseen(values, encoded)

    def missing(self, values: Values) -> Bools:
        """Which rows have no value for it to score."""
        return values.missing()

    def absent(self, values: Any, encoded: Any) -> Bools:
        """The same as `missing`. Override it if the encoding tells that sooner."""
        return self.missing(values)

    def evidence(self, encoded: Any) -> Floats:
        """The share of its `offsets` that each row gets: 1 where it has evidence, and 0 where it has none."""
        return np.asarray(self.log_likelihoods(encoded).any(axis=1), np.float64)

    # Scoring one record. A term that offers neither is given a table of one row.

    def axes(self) -> Sequence[Axis]:
        """If it is a table with an axis for each column, those."""
        return ()

    def parabola(self) -> Parabola | None:
        """If its log-likelihood is a parabola in one number, that."""
        return None

    # Bounding. A margin is a class's log-likelihood less that of the class `against`.

    def edges(self, at: int) -> Sequence[float] | None:
        """If it is constant between some numbers in a column, those. Each belongs to the step below."""
        return None

    def slots(self, at: int, values: Any) -> Ints | None:
        """For a column's values, numbers that are equal where it cannot tell them apart."""
        return None

    def bounds(self, boxes: Range, against: int) -> Range | None:
        """The margins, by box and class. `boxes` has numbers by box and column. None proves nothing."""
        return None

    def slopes(self, boxes: Range, at: int, against: int) -> Range | None:
        """The same for the margins' slopes along one column."""
        return None

    def closer_bound(self, boxes: Range, against: int, sign: int) -> Floats:
        """Bound `sign` times the margins from above, more closely than `bounds` does and at a higher cost."""
        raise NotImplementedError

    def closer_bound_cost(self, columns: int) -> int:
        """Return the numbers that `closer_bound` computes for a box that is wide in so many columns.

        It is 0 if the term has no such bound.
        """
        return 0

    def bounds_with_words(self, start: Any, words: pl.Series, most: int, against: int) -> Range | None:
        """The margins of one cell, `start`, once up to `most` of the words have been added to it."""
        return None

    def extreme_words(self, words: pl.Series, most: int, against: int) -> Sequence[Sequence[str]]:
        """Runs of up to `most` of the words that raise or lower some margin most, the strongest first."""
        return ()

    # Describing.

    @abstractmethod
    def parameters(self) -> Mapping[str, Any]:
        """Columns with a row for each class or, if there is a column `class`, for the class it numbers."""

    @abstractmethod
    def observed(self) -> Sequence[Observed]:
        """What training saw of each of the feature's columns."""

    @abstractmethod
    def typical(self, share: Floats, draws: int) -> Typical:
        """About `draws` values for each class. A class's `share` is its prior over its training weight."""

    def parameter_blocks(self) -> Iterator[Mapping[str, Any]]:
        """The `parameters` in pieces. Override it only if they can be very many."""
        yield self.parameters()

    def describe(self, at: int) -> str:
        """One class's distribution in a few words. A term with `items` is described by those instead."""
        columns = self.parameters().items()
        return ", ".join(f"{name} {figure(values[at])}" for name, values in columns if name != "count")

    def size(self) -> str:
        """How large the term is, in words, if its size depends on the data."""
        return ""

    def items(self) -> Items | None:
        """The counts of its levels or words, if it has any."""
        return None

    def subject(self, name: str) -> str:
        """What a phrase about the feature `name` starts with."""
        return name

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        """Each row's value for a reader, given the feature's columns as the table has them."""
        return reduce(lambda before, more: before + ", " + more, map(tidy, cells))

    def pieces(self, values: Any) -> Pieces | None:
        """The parts of each row's log-likelihood, if it is a sum over parts."""
        return None

    def gathering(self, values: Any) -> Gathering | None:
        """If its `pieces` are too small to read, how they make up words."""
        return None

    def cases(self) -> int | None:
        """How many cases `tabled` would list; None if its values are not a few steps or levels."""
        return None

    def tabled(self) -> Tabled:
        """Asked only of a term that has `cases`."""
        raise NotImplementedError

    def piece_noun(self) -> str | None:
        """What a reader calls one of its `pieces`, if it has any."""
        return None

    def landmarks(self, at: int, most: int) -> Sequence[Any]:
        """About `most` values of a column at which the term is likeliest to be extreme or to jump."""
        return ()

    def draw(self, canvas: Canvas, values: Any) -> None:  # noqa: B027
        """Draw the term over real values. Drawing nothing is allowed."""

    def sql(self, writer: SqlWriter) -> Sequence[str] | None:
        """For each class, the log-likelihood as SQL, up to an amount that all share. None refuses."""
        return None

    def evidence_sql(self, writer: SqlWriter) -> str | None:
        """`evidence` as SQL. None refuses to export a feature with offsets."""
        return None


def figure(number: float) -> str:
    """A number with the digits that a reader wants."""
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:.4g}"


def day(seconds: float) -> str:
    """Seconds since 1970 as a date, if they make one."""
    if abs(seconds) >= _LAST_DATE:
        return figure(seconds)
    return f"{datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds):%Y-%m-%d}"


def by_class_and_item(
    noun: str, items: pl.Series, order: Ints, counts: Table, logs: Table, classes: Ints
) -> dict[str, Any]:
    """The `parameters` of a table of log-likelihoods for some classes, with its items in the given order."""
    item, label = np.tile(order, len(classes)), classes.repeat(len(order))
    return {
        "class": label,
        noun: items.gather(item),
        "count": counts[item, label],
        "probability": np.exp(logs[item, label]),
    }


def class_blocks(table: Table) -> list[Ints]:
    """The classes, in runs whose parameters are few enough to hold."""
    items, classes = table.shape
    step = max(1, _PARAMETER_ROWS // max(items, 1))
    return np.split(np.arange(classes), range(step, classes, step))
