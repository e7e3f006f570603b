"""What a feature reads from a batch of rows."""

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
from bayesdsl.columns.spelling import fold, is_local, keys_of, local_clock, tidy

# What numbers stand for. Dates are seconds since 1970 UTC. Times of day and durations are seconds from 0.
WrittenAs = Literal["numbers", "dates", "times"]


class Parsed(NamedTuple):
    """Numbers, with NaN for missing ones, and what they stand for."""

    numbers: Floats
    written_as: WrittenAs = "numbers"

    def take(self, rows: Ints | slice) -> Parsed:
        """Return the numbers of some rows."""
        return Parsed(self.numbers[rows], self.written_as)


def combine_written_as(kinds: Iterable[WrittenAs | None]) -> WrittenAs | None:
    """Return what the parts of one column stand for together. A part without values may say "numbers"."""
    found = set(kinds)
    in_order: tuple[WrittenAs, ...] = ("dates", "times", "numbers")
    return next((kind for kind in in_order if kind in found), None)


class Written:
    """Something that records whether a column held plain numbers, dates or times."""

    @property
    def written_as(self) -> WrittenAs | None:
        """This is None if the column is not numeric, if it had no values, or if that was not recorded."""
        return None

    @property
    def dates(self) -> bool:
        """Whether the numbers are dates, as seconds since 1970 UTC."""
        return self.written_as == "dates"


class Values(Written, ABC):
    """One value for each row, read and checked."""

    @abstractmethod
    def missing(self) -> Bools:
        """Which rows have no value."""

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """The values of some rows."""

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of several parts, in a copy that keeps no larger batch alive."""

    @abstractmethod
    def columns(self) -> list[pl.Series]:
        """The values as plain typed columns, one for each column that was read."""

    def parts(self) -> Sequence[Values]:
        """The values of each column that was read."""
        return (self,)

    def as_numbers(self) -> Floats | None:
        """The numbers, with NaN for missing ones, if these are numbers."""
        return None

    def grouped(self, bins: int) -> Ints | None:
        """A small integer for each row that like values share; None if values have no such groups."""
        return None

    def text_bytes(self) -> int:
        """The size of any free text, which takes far more memory than other values."""
        return 0

    def shared(self, readings: Sequence[Reading]) -> Self:
        """The same values under these readings, with the work done that several subsets would repeat."""
        return self


@dataclass(frozen=True)
class Several(Values):
    """The values of several columns. A row is missing when all of them are."""

    each: tuple[Values, ...]

    def missing(self) -> Bools:
        return np.asarray(np.all([part.missing() for part in self.each], axis=0))

    def take(self, rows: Ints) -> Several:
        return Several(tuple(part.take(rows) for part in self.each))

    @classmethod
    def joined(cls, parts: Sequence[Several]) -> Several:
        by_column = zip(*(part.each for part in parts), strict=True)
        return cls(tuple(column[0].joined(column) for column in by_column))

    def columns(self) -> list[pl.Series]:
        return [column for part in self.each for column in part.columns()]

    def parts(self) -> Sequence[Values]:
        return self.each

    def shared(self, readings: Sequence[Reading]) -> Several:
        return Several(tuple(part.shared([own]) for part, own in zip(self.each, readings, strict=True)))

    def text_bytes(self) -> int:
        return sum(part.text_bytes() for part in self.each)


def gathered(parts: Sequence[Values]) -> Values:
    """A feature's values, given those of each of its columns."""
    return parts[0] if len(parts) == 1 else Several(tuple(parts))


class Conventions(NamedTuple):
    """How the cells of a column are written."""

    markers: tuple[str, ...] = ()
    case_sensitive: bool = False
    locale: Locale = Locale()
    # For numbers that are written as text.
    column_format: ColumnFormat | None = None
    # Whether a two-digit year may put even a date of birth in the future.
    fixed_century: bool = False
    # The column's numbers, if it is text that was already parsed to detect its format.
    parsed: Parsed | None = None

    def among(self, column: pl.Series, spellings: Iterable[str]) -> Bools:
        """Which cells are one of these values, however they are spelled."""
        codes, distinct = factorize(column)
        keys = list(keys_of(spellings, self.case_sensitive))
        found = fold(tidy(distinct), self.case_sensitive).is_in(keys)
        if is_local(distinct.dtype):
            found |= fold(tidy(local_clock(distinct)), self.case_sensitive).is_in(keys)
        return np.asarray(found.to_numpy()[codes])

    def unmarked(self, column: pl.Series) -> pl.Series:
        """The column with null in place of every marker of a missing value."""
        if not self.markers:
            return column
        marked = self.among(column, self.markers)
        if not marked.any():
            return column
        return column.zip_with(pl.Series(~marked), column.clear(len(column)))


class Reading(ABC):
    """A way to turn a column into Values."""

    @abstractmethod
    def read(self, column: pl.Series, conventions: Conventions) -> Values:
        """Raises UnreadableError for cells that do not fit."""

    @property
    @abstractmethod
    def accepts(self) -> Accepted:
        """The cells that it takes."""

    def for_column(self, name: str) -> Reading:
        """Return the reading for a column of this name, which may settle what its cells leave open."""
        return self


# A count is whole and an amount need not be. Neither is below 0.
Domain = Literal["any", "positive", "count", "amount", "time"]


@dataclass(frozen=True)
class Accepted:
    """The cells that a reading takes, for whoever must make some up or check a claim about them."""

    kind: Literal["numbers", "flags", "levels", "text", "lists"]
    domain: Domain = "any"
    # The values that the spec lists, in its order.
    declared: tuple[str, ...] = ()
    # Cells that the reading treats specially: a threshold, or stop words.
    thresholds: tuple[float, ...] = ()
    words: tuple[str, ...] = ()
    # For text: the memory that a byte takes to tokenise, if plain words take 1.
    cost: int = 0
    # For lists: what splits a cell of text into one.
    separator: str | None = None


class Derivation(ABC):
    """How a column is computed from those of a table. `inputs/expressions.py` has the kinds."""

    @abstractmethod
    def sources(self) -> Iterator[Input]:
        """What it reads of the table. Each gives numbers."""

    @abstractmethod
    def computed(self, columns: Mapping[Input, pl.Series], rows: int) -> pl.Series:
        """The column, given the numbers of each source, or the typed dates of one that accepts times."""

    @abstractmethod
    def plain(self) -> tuple[Any, ...]:
        """The same as nested tuples, for the exact reference."""


@dataclass(frozen=True)
class Input:
    """A column, how a feature reads it, and which of its values are errors."""

    column: str
    reading: Reading
    refuse_missing: bool = False
    refuse_unseen: bool = False
    # What means "missing" to this feature, beside the table's own markers.
    markers: tuple[str, ...] = ()
    # Set where the column is not the table's own.
    derivation: Derivation | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reading", self.reading.for_column(self.column))

    @cached_property
    def accepts(self) -> Accepted:
        return self.reading.accepts


def sources_of(inputs: Iterable[Input]) -> Iterator[Input]:
    """What must be read of the table: each input itself, or what it is derived from."""
    for wanted in inputs:
        if wanted.derivation is None:
            yield wanted
        else:
            yield from wanted.derivation.sources()


def text_columns(inputs: Iterable[Input]) -> dict[str, int]:
    """The columns that are tokenised, each with the cost of all its readings."""
    costs: dict[str, int] = {}
    for wanted in inputs:
        if wanted.accepts.cost and wanted.derivation is None:
            costs[wanted.column] = costs.get(wanted.column, 0) + wanted.accepts.cost
    return costs
