"""Optional abilities of a term. A term that has one lists its protocol among its base classes.

A caller asks with `isinstance(term, Tabular)`, and never names a distribution's own class.

| Protocol | The term | Used by |
|---|---|---|
| `Bounded`, `TightlyBounded` | bounds its scores over ranges of numbers | proofs |
| `Discrete` | counts levels or words | unseen values, `show`, importance |
| `Tabular` | is a lookup table | scorecards, proofs |
| `MultiColumn` | scores rows again with a column changed or unknown | explanations by column, effects |
| `SumOfPieces` | adds up over words or elements | explanations, proofs |
| `ArrayValued` | reads a column of arrays | the search for counterexamples, generated rows |

A *margin* is a log-likelihood ratio: a class's log-likelihood minus that of the class `against`. A `column`
is an index into the feature's columns.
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
from bayesdsl.distributions.sparse import ClassTable, ReadableTable, TableEntries
from bayesdsl.distributions.term import Term

# About how many rows of parameters are built at once.
_MAX_PARAMETER_ROWS = 200_000


class Bounded(Term):
    """A term that can bound its margins over boxes, each of which gives a range for every column."""

    @abstractmethod
    def bounds(self, boxes: Range, against: int) -> Range | None:
        """Bound each class's log-likelihood minus that of one class, over boxes of numbers.

        Args:
            boxes: The lowest and the highest numbers, each of shape (boxes, columns).
            against: The index of the class whose log-likelihood is subtracted.

        Returns:
            Lower and upper bounds of shape (boxes, classes), or None if no bound is known.
        """

    @abstractmethod
    def slopes(self, boxes: Range, column: int, against: int) -> Range | None:
        """Bound the derivative of each class's log-likelihood minus that of one class, over boxes.

        Args:
            boxes: The lowest and the highest numbers, each of shape (boxes, columns).
            column: The index of the feature's column along which the derivative is taken.
            against: The index of the class whose log-likelihood is subtracted.

        Returns:
            Lower and upper bounds of shape (boxes, classes), or None if no bound is known.
        """

    def is_constant(self) -> bool:
        """Tell whether the term's scores ignore the value.

        Returns:
            True if every number gets the same scores.
        """
        return False


class TightlyBounded(Bounded):
    """A bounded term that also has a tighter bound, which costs more to compute."""

    @abstractmethod
    def tight_upper_bound(self, boxes: Range, against: int, sign: int) -> Floats:
        """Bound `sign` × margin from above, more tightly than `bounds`. The shape is (boxes, classes)."""

    @abstractmethod
    def tight_upper_bound_cost(self, columns: int) -> int:
        """Estimate the work of `tight_upper_bound` for one box that is wide in so many columns."""


class MultiColumn(Term):
    """A term of several columns whose encoded rows keep the columns apart, and can be indexed by row."""

    @abstractmethod
    def score_with(self, encoded: Any, changes: Mapping[int, Any]) -> Floats:
        """Return the log-likelihoods of the rows with new Values in some columns.

        None in the place of Values makes a column unknown, so that it adds nothing.
        """

    def score_steps(self, encoded: Any, column: int, steps: Any) -> Floats | None:
        """Return the log-likelihoods by step, row and class, with one column set to each of some Values.

        Return None if there is no faster way than to repeat the rows and call `score_with`.
        """
        return None

    def group_rows(self, encoded: Any, ignored: Sequence[int]) -> Ints:
        """Return a key for each row. Rows that share one differ at most in the `ignored` columns."""
        return np.arange(len(encoded))


class ArrayValued(Term):
    """A term of one column whose cells are arrays of numbers."""

    @abstractmethod
    def list_typical_arrays(self) -> Sequence[tuple[float, ...]]:
        """Return each class's mean array, and then a few arrays that are drawn around each mean."""


class Discrete(Term):
    """A term estimated from counts of levels or words, which it calls items."""

    @abstractmethod
    def items(self) -> ItemCounts:
        """Return how often training saw each item with each class."""

    @abstractmethod
    def landmarks(self, column: int, limit: int) -> Sequence[Any]:
        """Return about `limit` values of a column at which the term is likeliest to be extreme or to jump."""

    def unseen(self, values: Any, encoded: Any) -> Bools | None:
        """Tell which rows hold only what training never saw, or return None if no value can be unseen."""
        return None

    def unseen_in_column(self, column: int, values: Any, encoded: Any) -> Bools | None:
        """Tell which rows have an unseen value in one column, or return None if none can."""
        return self.unseen(values, encoded)

    def missing_from_encoded(self, values: Any, encoded: Any) -> Bools:
        """Tell which rows are `missing`. Override it if that is faster to tell from the encoded rows."""
        return self.missing(values)

    def parameter_blocks(self) -> Iterator[Mapping[str, Any]]:
        """Yield the `parameters` a few classes at a time. Override it if they can be very many."""
        yield self.parameters()


class Tabular(Discrete):
    """A term that is a lookup table, with a row for each level or bin, or for each combination of them.

    It encodes a value as the number of its row. Each column takes its levels, then a missing value and then
    an unseen one, and the last column changes fastest.
    """

    @abstractmethod
    def edges(self, column: int) -> Sequence[float]:
        """Return the bin edges of a column, or () if it has levels. An edge belongs to the bin below it."""

    @abstractmethod
    def encode_column(self, column: int, values: Any) -> Ints:
        """Return a code for each value of a column. Values that the table cannot tell apart share a code."""

    @abstractmethod
    def count_levels(self, column: int) -> tuple[pl.Series, Floats]:
        """Return a column's levels or bins, and the training weight of each and then of missing values."""

    @abstractmethod
    def count_cases(self) -> int:
        """Count the rows that `tabulate` would list, without building them."""

    @abstractmethod
    def tabulate(self) -> CaseTable:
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
        """Tell whether another term of this type encodes values as this one does."""

    @abstractmethod
    def bounds_with_words(self, start: Any, words: pl.Series, max_words: int, against: int) -> Range | None:
        """Bound the margins of the one value `start`, once up to `max_words` of the words are added to it.

        Return None if no bound is known.
        """

    @abstractmethod
    def find_extreme_words(self, words: pl.Series, max_words: int, against: int) -> Sequence[Sequence[str]]:
        """Return lists of up to `max_words` of the words, each chosen to move some margin as far as it can.

        In each list the word with the greatest effect comes first.
        """

    def assign_pieces_to_words(self, values: Any) -> WordAssignment | None:
        """Assign the pieces to words if they are too small to read, as character n-grams are.

        Return None if the pieces can be shown as they are.
        """
        return None


@dataclass(frozen=True)
class ItemCounts:
    """How often training saw each level or word with each class, for the pairs that occur.

    Attributes:
        names: The name of each item.
        item: For each pair, the index of its item.
        label: For each pair, the index of its class.
        count: For each pair, its weighted count.
        table: The term's log-likelihoods, with a column for each class.
        entry: For each item, the row of `table` that scores it.
        condition: For each item, a code for the parents' values on which it is conditioned. Items with the
            same code belong to one distribution.
        amount: If a row can hold many items, their total count in training, and otherwise None. The items of
            a row share its offsets.
    """

    names: pl.Series
    item: Ints
    label: Ints
    count: Floats
    table: ReadableTable
    entry: Ints
    condition: Ints
    amount: float | None = None

    @classmethod
    def without_parents(
        cls, names: pl.Series, entries: TableEntries, table: ClassTable, amount: float | None = None
    ) -> ItemCounts:
        """Build the items of a term without parents, where item i is scored by row i of the table."""
        return cls(names, *entries, table, np.arange(len(names)), np.zeros(len(names), np.intp), amount)


@dataclass(frozen=True)
class Pieces:
    """The words or list elements of some rows, each with the part that it adds to its row's log-likelihood.

    Piece i adds `amount[i] × table[entry[i]]`. Pieces are sorted by row and then by name.

    Attributes:
        row: For each piece, the index of the input row that has it.
        names: For each piece, its text.
        entry: For each piece, its row in `table`, or -1 if it has none and so adds nothing.
        amount: For each piece, its count in the input row, after any scaling.
        table: The term's log-likelihoods, with a column for each class.
        evidence: For each piece, its fraction of the feature's offsets.
    """

    row: Ints
    names: pl.Series
    entry: Ints
    amount: Floats
    table: ClassTable
    evidence: Floats

    def log_likelihoods(self, classes: Ints) -> Floats:
        """Return what each piece adds to each of the given classes, with shape (pieces, len(classes))."""
        known = self.entry >= 0
        scores = np.zeros((len(known), len(classes)))
        scores[known] = self.table[self.entry[known, None], classes] * self.amount[known, None]
        return scores

    def margins(self, one: Ints, other: Ints) -> Floats:
        """Return each piece's log-likelihood ratio of the class `one` to the class `other`.

        Both have a class index for each input row.
        """
        known = self.entry >= 0
        entry, row, margins = self.entry[known], self.row[known], np.zeros(len(known))
        margins[known] = self.amount[known] * (self.table[entry, one[row]] - self.table[entry, other[row]])
        return margins


@dataclass(frozen=True)
class WordAssignment:
    """An assignment of character n-grams to the words of their text, so that explanations can show words.

    Attributes:
        row: For each word, the index of the input row that has it. Words are sorted by row and then by name.
        names: For each word, its text.
        shares: A SciPy sparse matrix of shape (words, pieces), with the fraction of each piece that goes to
            each word. Its columns sum to 1.
    """

    row: Ints
    names: pl.Series
    shares: Any


@dataclass(frozen=True)
class CaseTable:
    """A lookup table written out, with a case for each level, bin or combination that it tells apart.

    Attributes:
        names: For each case, its name.
        rows: For each case, its row in the term's table.
        shape: For each column, the number of rows that it takes. Their product is the height of the table.
        count: The training counts, of shape (cases, classes).
        share: Each case's fraction of a class's rows, of shape (cases, classes).
        log_likelihoods: The log-likelihoods, of shape (cases, classes).
        evidence: For each case, the fraction of the feature's offsets that it gets.
    """

    names: pl.Series
    rows: Ints
    shape: tuple[int, ...]
    count: Floats
    share: Floats
    log_likelihoods: Floats
    evidence: Floats


def find_step_edges(term: Term, column: int) -> Sequence[float] | None:
    """Return the numbers at which a term that is a step function of one column jumps.

    A constant term has none. Return None if the term is not known to be a step function.
    """
    if isinstance(term, Tabular):
        return term.edges(column)
    return () if isinstance(term, Bounded) and term.is_constant() else None


def build_item_parameters(
    item_heading: str,
    items: pl.Series,
    order: Ints,
    counts: ClassTable,
    log_likelihoods: ClassTable,
    classes: Ints,
) -> dict[str, Any]:
    """Build the `parameters` of a discrete term for some classes, with a row for each class and item.

    `order` lists the indices of the items as they should appear within each class, and `item_heading` names
    their column. `counts` and `log_likelihoods` have shape (items, classes).
    """
    item, label = np.tile(order, len(classes)), classes.repeat(len(order))
    return {
        "class": label,
        item_heading: items.gather(item),
        "count": counts[item, label],
        "probability": np.exp(log_likelihoods[item, label]),
    }


def split_classes_into_blocks(table: ClassTable) -> list[Ints]:
    """Split a table's class indices into runs, each with few enough parameters to build at once."""
    items, classes = table.shape
    step = max(1, _MAX_PARAMETER_ROWS // max(items, 1))
    return np.split(np.arange(classes), range(step, classes, step))
