"""Reading a column as categorical levels, class labels, or yes and no."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Ints, factorize
from bayesdsl.columns.base import Accepted, Conventions, Reading, Values, WrittenAs
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import (
    FLAG_WORDS,
    USUAL_MARKERS,
    as_text,
    blank,
    copied,
    fold,
    is_local,
    keys_of,
    local_clock,
    tidy,
)
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.errors import listed, quoted

# With this many rows for each different cell, looking up the different cells saves time.
_REPEATS = 20


@dataclass(frozen=True)
class Spelled(Values):
    """Cells as the table has them, null for a marker. Spellings are compared later, on distinct cells.

    With `codes`, row i is `distinct[codes[i]]`; without, `distinct` has a cell for every row.
    """

    distinct: pl.Series
    codes: Ints | None = None

    @property
    def cells(self) -> pl.Series:
        return self.distinct if self.codes is None else self.distinct.gather(self.codes)

    def factorized(self) -> tuple[Ints, pl.Series]:
        """A code for each row, and the cells that the codes index."""
        return factorize(self.distinct) if self.codes is None else (self.codes, self.distinct)

    def missing(self) -> Bools:
        return blank(self.cells)

    def take(self, rows: Ints) -> Spelled:
        if self.codes is None:
            return Spelled(self.distinct[rows])
        return Spelled(self.distinct, self.codes.take(rows))

    @classmethod
    def joined(cls, parts: Sequence[Spelled]) -> Spelled:
        return cls(copied([as_text(part.cells) for part in parts]))

    def columns(self) -> list[pl.Series]:
        return [self.cells]

    def grouped(self, bins: int) -> Ints:
        return self.factorized()[0]

    def shared(self, readings: Sequence[Reading]) -> Spelled:
        codes, distinct = self.factorized()
        return Spelled(distinct, codes) if _REPEATS * len(distinct) < len(codes) else self


@dataclass(frozen=True)
class Levels(Reading):
    """Reads `Spelled` values."""

    declared: tuple[str, ...] | None = None

    @property
    def accepts(self) -> Accepted:
        return Accepted("levels", declared=self.declared or ())

    def read(self, column: pl.Series, conventions: Conventions) -> Spelled:
        locale = conventions.locale
        if (locale.decimal or locale.sniffed_decimal) == "," and column.dtype == pl.String:
            column = column.str.replace(r"^\s*(-?[0-9]+),([0-9]+)\s*$", "$1.$2")
        return Spelled(conventions.unmarked(column))


@dataclass(frozen=True)
class ClockLevels(Levels):
    """Reads a timestamp in a zone as what its clock showed, and not as an instant."""

    def read(self, column: pl.Series, conventions: Conventions) -> Spelled:
        return Spelled(local_clock(super().read(column, conventions).cells))


FALSE, TRUE, NO_FLAG = 0, 1, 2
_NOT_A_FLAG = -1


@dataclass(frozen=True)
class Flagged(Values):
    """FALSE, TRUE or NO_FLAG for each row."""

    codes: Ints
    # What was compared with a threshold.
    written_as: WrittenAs | None = None

    def missing(self) -> Bools:
        return np.asarray(self.codes == NO_FLAG)

    def take(self, rows: Ints) -> Flagged:
        return Flagged(self.codes[rows])

    @classmethod
    def joined(cls, parts: Sequence[Flagged]) -> Flagged:
        return cls(np.concatenate([part.codes for part in parts]))

    def columns(self) -> list[pl.Series]:
        return [pl.Series(self.codes == TRUE).set(pl.Series(self.missing()), None)]

    def grouped(self, bins: int) -> Ints:
        return self.codes


@dataclass(frozen=True)
class Flags(Reading):
    """Reads `Flagged` values: the usual words, two declared `values`, or numbers above a `threshold`."""

    values: tuple[str, str] | None = None
    threshold: float | None = None

    @property
    def accepts(self) -> Accepted:
        if self.threshold is not None:
            return Accepted("numbers", thresholds=(self.threshold,))
        return Accepted("flags", declared=self.values or ())

    def read(self, column: pl.Series, conventions: Conventions) -> Flagged:
        if self.threshold is not None:
            read = Numbers().read(column, conventions)
            return Flagged(np.where(read.missing(), NO_FLAG, read.numbers > self.threshold), read.written_as)
        plain = self.values is None and not conventions.markers
        if plain and column.dtype == pl.Boolean and not column.has_nulls():
            return Flagged(column.cast(pl.Int64).to_numpy())
        codes, distinct = factorize(column)
        spelled = tidy(distinct)
        found = self._meanings(spelled, conventions)
        if is_local(distinct.dtype):
            by_clock = self._meanings(tidy(local_clock(distinct)), conventions)
            found = np.where(by_clock == _NOT_A_FLAG, found, by_clock)
        if (found == _NOT_A_FLAG).any():
            seen = sorted(set(spelled.filter(found != NO_FLAG).head(4)))
            raise self._refusal(found[codes] == _NOT_A_FLAG, seen)
        return Flagged(found.take(codes))

    def _meanings(self, spelled: pl.Series, conventions: Conventions) -> Ints:
        exact = conventions.case_sensitive and self.values is not None
        words = FLAG_WORDS | {"0,0": False, "1,0": True}
        if self.values is not None:
            words = dict(zip(keys_of(self.values, exact), (False, True), strict=True))
        meaning = {word: TRUE if value else FALSE for word, value in words.items()}
        meaning |= dict.fromkeys(keys_of(conventions.markers, exact), NO_FLAG)
        found = [
            meaning.get(key, NO_FLAG if key.lower() in USUAL_MARKERS else _NOT_A_FLAG)
            for key in fold(spelled, exact).to_list()
        ]
        return np.array(found, np.intp)

    def _refusal(self, where: Bools, seen: Sequence[str]) -> UnreadableError:
        if self.values is not None:
            fault = f"which is not one of {listed(self.values)}"
            return UnreadableError(where, fault, "correct it, or declare the feature categorical")
        values = f"[{', '.join(map(quoted, seen))}]" if len(seen) == 2 else "[for false, for true]"
        advice = f"give the feature 'values: {values}' or a 'threshold', or declare it categorical"
        return UnreadableError(where, "which is not a flag such as true/false, yes/no or 1/0", advice)
