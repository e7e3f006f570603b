"""The interfaces through which a feature reads its columns from a batch of rows.

A feature has a `ColumnInput` for each of its columns. The input's `Reading` parses and checks the column's
cells under the table's `CellConventions`, and returns `Values`, which the feature counts or scores. The input
of a derived column also has a `Derivation`, which computes the cells first.

A *marker* is a value that stands for a missing one, such as "NA" or -999.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.cell_formats import ColumnFormat, Locale
from bayesdsl.columns.spelling import (
    fold_case,
    has_local_zone,
    normalize_spelling,
    to_local_clock,
    to_spelling_keys,
)

# What numbers stand for. Dates are seconds since 1970 UTC. Times of day and durations are seconds from 0.
WrittenAs = Literal["numbers", "dates", "times"]


# The numbers that a reading allows. A count is whole and an amount need not be. Neither is below 0.
Domain = Literal["any", "positive", "count", "amount", "time"]


@dataclass(frozen=True)
class ColumnInput:
    """One column of a feature, how it is read, and whether a missing or an unseen value is an error."""

    column: str
    reading: Reading
    refuse_missing: bool = False
    refuse_unseen: bool = False
    # This feature's markers of a missing value, in addition to those of the table.
    markers: tuple[str, ...] = ()
    # How the column is computed, or None if it is read from the table.
    derivation: Derivation | None = None
    # Whether the column is an aggregate of a related table.
    is_aggregate: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "reading", self.reading.for_column(self.column))

    def list_markers(self, of_table: tuple[str, ...]) -> tuple[str, ...]:
        """Return the input's markers of missing values, given those of the whole table.

        Those say how the table's cells are written, so a computed value that equals one is not missing.
        """
        is_computed = self.derivation is not None or self.is_aggregate
        return self.markers if is_computed else of_table + self.markers

    @cached_property
    def accepts(self) -> AcceptedCells:
        """A description of the cells that the input's reading accepts."""
        return self.reading.accepts

    @cached_property
    def takes_any_number(self) -> bool:
        """Whether a column of the table that has a numeric type is taken as it is, gaps included."""
        return self.derivation is None and not self.refuse_missing and self.reading._takes_any_number()


class Reading(ABC):
    """A way to parse and check a column, such as reading it as numbers, as levels or as text."""

    @abstractmethod
    def read(self, column: pl.Series, conventions: CellConventions) -> Values:
        """Parse and check the cells of a column.

        Args:
            column: The cells, in whatever type the table holds them.
            conventions: How the cells are written, including the markers of missing values.

        Returns:
            A value for each row.

        Raises:
            UnreadableError: If some cells do not fit. The caller reports it as a `DataError`.
        """

    @property
    @abstractmethod
    def accepts(self) -> AcceptedCells:
        """A description of the cells that this reading accepts."""

    def for_column(self, name: str) -> Reading:
        """Adapt the reading to a column's name, which may settle what its cells leave open.

        For example, a two-digit year in a column of birth dates is never in the future.

        Args:
            name: The name of the column.

        Returns:
            The reading to use for that column.
        """
        return self

    def _takes_any_number(self) -> bool:
        """Tell whether `read` only makes `Measured` values of numbers, and checks `limits.NUMBER`."""
        return False


@dataclass(frozen=True)
class AcceptedCells:
    """A description of the cells that a reading accepts, for code that generates cells or reasons on them."""

    kind: Literal["numbers", "flags", "levels", "text", "lists", "arrays"]
    domain: Domain = "any"
    # The values that the spec lists, in its order.
    declared: tuple[str, ...] = ()
    # Cells that the reading treats specially: a threshold, or stop words.
    thresholds: tuple[float, ...] = ()
    words: tuple[str, ...] = ()
    # For text, the memory that it takes to tokenise a byte, relative to single words.
    cost: int = 0
    # For lists, the separator that splits a cell of text into elements.
    separator: str | None = None


class CellConventions(NamedTuple):
    """How the cells of a column are written: its missing markers, letter case, and number and date format."""

    markers: tuple[str, ...] = ()
    case_sensitive: bool = False
    locale: Locale = Locale()
    # The format of numbers or dates that are written as text.
    column_format: ColumnFormat | None = None
    # Whether a two-digit year may put even a date of birth in the future.
    fixed_century: bool = False
    # The column's numbers, if it is text that was already parsed to detect its format.
    parsed: ParsedNumbers | None = None
    # The length that every array of the column must have, if that is known, and whether training fixed it.
    width: int | None = None
    width_is_trained: bool = False

    def match_spellings(self, column: pl.Series, spellings: Iterable[str]) -> Bools:
        """Return whether each cell is one of these values, compared by key and not by exact spelling.

        A timestamp in a time zone matches either as an instant or by its local clock time.
        """
        codes, distinct = factorize(column)
        keys = list(to_spelling_keys(spellings, self.case_sensitive))
        matches = fold_case(normalize_spelling(distinct), self.case_sensitive).is_in(keys)
        if has_local_zone(distinct.dtype):
            matches |= fold_case(normalize_spelling(to_local_clock(distinct)), self.case_sensitive).is_in(
                keys
            )
        return np.asarray(matches.to_numpy()[codes])

    def mask_markers(self, column: pl.Series) -> pl.Series:
        """Return the column with null in place of every marker of a missing value."""
        if not self.markers:
            return column
        marked = self.match_spellings(column, self.markers)
        if not marked.any():
            return column
        return column.zip_with(pl.Series(~marked), column.clear(len(column)))


class HasWrittenAs:
    """A base class for values and statistics that record whether a column held numbers, dates or times."""

    @property
    def written_as(self) -> WrittenAs | None:
        """What the numbers stand for, or None if there were no numbers or that was not recorded."""
        return None

    @property
    def dates(self) -> bool:
        """Whether the numbers are dates, as seconds since 1970 UTC."""
        return self.written_as == "dates"


class Values(HasWrittenAs, ABC):
    """The parsed and checked values of a feature in a batch, one for each row."""

    @abstractmethod
    def missing(self) -> Bools:
        """Find the rows that have no value.

        Returns:
            A boolean for each row, which is true if its value is missing.
        """

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """Select some rows.

        Args:
            rows: The indices of the rows, in the order wanted.

        Returns:
            The values of those rows.
        """

    @classmethod
    @abstractmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the rows of several batches.

        Args:
            parts: The values of each batch, all of this class.

        Returns:
            The values of all the rows, in a copy that keeps no larger batch in memory.
        """

    @abstractmethod
    def columns(self) -> list[pl.Series]:
        """Convert the values to Polars.

        Returns:
            A typed Series for each column that was read.
        """

    def parts(self) -> Sequence[Values]:
        """Split the values by column.

        Returns:
            The values of each column that was read. Those of a single column are their own only part.
        """
        return (self,)

    def as_numbers(self) -> Floats | None:
        """Return the values as numbers, if they are one numeric column.

        Returns:
            A number for each row, with NaN for a missing one, or None for any other kind of values.
        """
        return None

    def level_codes(self) -> Ints | None:
        """Number the distinct values, if they are one column of levels or flags.

        Returns:
            A small integer for each row, which rows with the same cell share, or None for other values.
        """
        return None

    def count_text_bytes(self) -> int:
        """Measure any free text, lists or arrays, which take far more memory than other values.

        Returns:
            Their size in bytes, or 0 if there are none.
        """
        return 0

    def prepare_for_subsets(self, readings: Sequence[Reading]) -> Self:
        """Do once the work, such as tokenising, that each subset of the rows would otherwise repeat.

        Args:
            readings: The reading of each column, whose options the result follows.

        Returns:
            The same values, ready for `take` to be called many times.
        """
        return self


@dataclass(frozen=True)
class Several(Values):
    """The values of a feature that reads several columns. A row is missing when all its columns are.

    Attributes:
        by_column: The values of each column, in the order of the feature's `column_names`.

    Example:
        >>> import bayesdsl
        >>> import numpy as np
        >>> width = bayesdsl.extend.Measured(np.array([1.0, np.nan, np.nan]))
        >>> height = bayesdsl.extend.Measured(np.array([2.0, 3.0, np.nan]))
        >>> values = bayesdsl.extend.Several((width, height))
        >>> values.missing().tolist()
        [False, False, True]
        >>> values.parts()[1].numbers.tolist()
        [2.0, 3.0, nan]
    """

    by_column: tuple[Values, ...]

    def missing(self) -> Bools:
        return np.asarray(np.all([part.missing() for part in self.by_column], axis=0))

    def take(self, rows: Ints) -> Several:
        return Several(tuple(part.take(rows) for part in self.by_column))

    @classmethod
    def concatenate(cls, parts: Sequence[Several]) -> Several:
        by_column = zip(*(part.by_column for part in parts), strict=True)
        return cls(tuple(column[0].concatenate(column) for column in by_column))

    def columns(self) -> list[pl.Series]:
        return [column for part in self.by_column for column in part.columns()]

    def parts(self) -> Sequence[Values]:
        return self.by_column

    def prepare_for_subsets(self, readings: Sequence[Reading]) -> Several:
        return Several(
            tuple(
                part.prepare_for_subsets([reading])
                for part, reading in zip(self.by_column, readings, strict=True)
            )
        )

    def count_text_bytes(self) -> int:
        return sum(part.count_text_bytes() for part in self.by_column)


def combine_column_values(parts: Sequence[Values]) -> Values:
    """Return a feature's values, given those of each of its columns: the only part, or else `Several`."""
    return parts[0] if len(parts) == 1 else Several(tuple(parts))


class ParsedNumbers(NamedTuple):
    """A column's numbers, with NaN for missing ones, and whether they are plain numbers, dates or times."""

    numbers: Floats
    written_as: WrittenAs = "numbers"

    def take(self, rows: Ints | slice) -> ParsedNumbers:
        """Return the numbers of some rows."""
        return ParsedNumbers(self.numbers[rows], self.written_as)


def combine_written_as(kinds: Iterable[WrittenAs | None]) -> WrittenAs | None:
    """Return what a column's numbers stand for, given that of each of its parts, or None if none says.

    Dates and times take priority, because a part without values may say "numbers".
    """
    found = set(kinds)
    by_priority: tuple[WrittenAs, ...] = ("dates", "times", "numbers")
    return next((kind for kind in by_priority if kind in found), None)


class Derivation(ABC):
    """How a derived column is computed from the table's columns. `expressions.py` implements it."""

    @abstractmethod
    def sources(self) -> Iterator[ColumnInput]:
        """Yield the inputs that it needs from the table. Each is read as numbers or as levels."""

    @abstractmethod
    def compute(self, columns: Mapping[ColumnInput, pl.Series], rows: int) -> pl.Series:
        """Compute the derived column for a batch of `rows` rows, with null where it is missing.

        `columns` has the numbers of each source. A source that accepts times may keep its date type instead.
        """

    @abstractmethod
    def list_masks(self) -> Iterator[tuple[str, frozenset[float]]]:
        """Yield each column wherever it is read, with the numbers that `null_if` makes missing there."""

    @abstractmethod
    def to_tuples(self) -> tuple[Any, ...]:
        """Return the expression as nested tuples, which the exact reference evaluates independently."""


def iter_source_inputs(inputs: Iterable[ColumnInput]) -> Iterator[ColumnInput]:
    """Yield the inputs to read from the table: each input itself or, for a derived one, its sources."""
    for column_input in inputs:
        if column_input.derivation is None:
            yield column_input
        else:
            yield from column_input.derivation.sources()


def sum_text_column_costs(inputs: Iterable[ColumnInput]) -> dict[str, int]:
    """Map each table column that is tokenised to the total memory cost of all its readings."""
    costs: dict[str, int] = {}
    for column_input in inputs:
        if column_input.accepts.cost and column_input.derivation is None:
            costs[column_input.column] = costs.get(column_input.column, 0) + column_input.accepts.cost
    return costs
