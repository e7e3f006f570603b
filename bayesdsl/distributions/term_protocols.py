"""What only some terms can do. A term lists the protocols that it keeps among its base classes.

A caller asks with `isinstance(term, Tabular)`, and never names a distribution's own class.

| Protocol | The term | Serves |
|---|---|---|
| `Bounded`, `TightlyBounded` | is smooth in its numbers | proofs |
| `Discrete` | counts levels or words | unseen values, `show`, importance |
| `Tabular` | is a lookup table | scorecards, proofs |
| `SumOfPieces` | adds up over words or elements | explanations, proofs |
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.distributions.ranges import Range
from bayesdsl.distributions.sparse import Cells, Entries, Table
from bayesdsl.distributions.term import Term

_PARAMETER_ROWS = 200_000


class Bounded(Term):
    """A term that can bound its margins over boxes of numbers.

    A margin is a class's log-likelihood less that of the class `against`. `boxes` has the lowest and the
    highest number by box and column.
    """

    @abstractmethod
    def bounds(self, boxes: Range, against: int) -> Range | None:
        """Bound the margins by box and class, or return None if no bound is known."""

    @abstractmethod
    def slopes(self, boxes: Range, at: int, against: int) -> Range | None:
        """Bound the slopes of the margins along column `at`, or return None if no bound is known."""

    def is_constant(self) -> bool:
        """Tell whether every number gets the same scores."""
        return False


class TightlyBounded(Bounded):
    """A bounded term that also has a tighter bound, which costs more to compute."""

    @abstractmethod
    def closer_bound(self, boxes: Range, against: int, sign: int) -> Floats:
        """Bound `sign` times the margins from above, more closely than `bounds` does."""

    @abstractmethod
    def closer_bound_cost(self, columns: int) -> int:
        """Return how many numbers `closer_bound` computes for a box that is wide in so many columns."""


class Discrete(Term):
    """A term estimated from counts of levels or words, which it calls items."""

    @abstractmethod
    def items(self) -> Items:
        """Return how often training saw each item with each class."""

    @abstractmethod
    def landmarks(self, at: int, most: int) -> Sequence[Any]:
        """Return about `most` values of column `at` at which the term is likeliest to be extreme or jump."""

    def unseen(self, values: Any, encoded: Any) -> Bools | None:
        """Tell which rows hold only what training never saw, or return None if no value can be unseen."""
        return None

    def unseen_in(self, at: int, values: Any, encoded: Any) -> Bools | None:
        """Tell which rows have an unseen value in column `at`, or return None if none can."""
        return self.unseen(values, encoded)

    def absent(self, values: Any, encoded: Any) -> Bools:
        """Tell which rows are `missing`. Override it if the encoding tells that sooner than the values."""
        return self.missing(values)

    def parameter_blocks(self) -> Iterator[Mapping[str, Any]]:
        """Give the `parameters` a few classes at a time. Override it if they can be very many."""
        yield self.parameters()


class Tabular(Discrete):
    """A term that is a lookup table, with a row for each level or bin, or for each combination of them."""

    @abstractmethod
    def edges(self, at: int) -> Sequence[float]:
        """Return the bin edges of column `at`, or () if it has levels. An edge belongs to the bin below."""

    @abstractmethod
    def slots(self, at: int, values: Any) -> Ints:
        """Number the values of column `at`, so that those which the table cannot tell apart are equal."""

    @abstractmethod
    def cases(self) -> int:
        """Return how many rows `tabulate` would list, without making them."""

    @abstractmethod
    def tabulate(self) -> Tabled:
        """List every case that the term tells apart, with its counts and log-likelihoods."""


class SumOfPieces(Discrete):
    """A term whose log-likelihood is a sum over the pieces of a row: its words, or a list's elements."""

    @abstractmethod
    def pieces(self, values: Any) -> Pieces:
        """Split each row's log-likelihood into the parts that its pieces add."""

    @abstractmethod
    def piece_noun(self) -> str:
        """Return what a reader calls one piece, such as "word"."""

    @abstractmethod
    def encodes_like(self, other: Self) -> bool:
        """Tell whether what another term of this type encoded also serves this one."""

    @abstractmethod
    def bounds_with_words(self, start: Any, words: pl.Series, most: int, against: int) -> Range | None:
        """Bound the margins of the cell `start` once up to `most` of the words have been added to it."""

    @abstractmethod
    def extreme_words(self, words: pl.Series, most: int, against: int) -> Sequence[Sequence[str]]:
        """Return runs of up to `most` of the words that move some margin most, the strongest first."""

    def gathering(self, values: Any) -> Gathering | None:
        """Say how the pieces make up words if they are too small to read, as character n-grams are."""
        return None


def step_edges(term: Term, at: int) -> Sequence[float] | None:
    """Return the numbers between which any term is constant in column `at`, or None if it has no steps."""
    if isinstance(term, Tabular):
        return term.edges(at)
    return () if isinstance(term, Bounded) and term.is_constant() else None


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
