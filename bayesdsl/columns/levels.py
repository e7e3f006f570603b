"""Reading a column as categorical levels or class labels, or as flags, which are true or false."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Ints, factorize
from bayesdsl.columns.base import AcceptedCells, CellConventions, Reading, Values, WrittenAs
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import (
    DEFAULT_MISSING_MARKERS,
    FLAG_WORDS,
    as_text,
    concat_strings,
    find_blank_cells,
    fold_case,
    has_local_zone,
    normalize_spelling,
    to_local_clock,
    to_spelling_keys,
)
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.errors import listed, quoted

# Above this many rows for each distinct cell, it saves time to look up only the distinct cells.
_MIN_ROWS_PER_DISTINCT = 20


FALSE, TRUE, MISSING_FLAG = 0, 1, 2
_NOT_A_FLAG = -1


@dataclass(frozen=True)
class LevelReading(Reading):
    """Reads a column as categorical levels. `declared` has the levels that the spec lists, if any.

    In a file with decimal commas, a level such as 1,5 is read as 1.5.
    """

    declared: tuple[str, ...] | None = None

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("levels", declared=self.declared or ())

    def read(self, column: pl.Series, conventions: CellConventions) -> LevelValues:
        locale = conventions.locale
        if (locale.decimal or locale.sniffed_decimal) == "," and column.dtype == pl.String:
            column = column.str.replace(r"^\s*(-?[0-9]+),([0-9]+)\s*$", "$1.$2")
        return LevelValues(conventions.mask_markers(column))


@dataclass(frozen=True)
class ClockLevelReading(LevelReading):
    """Reads levels, taking a timestamp in a time zone as its local clock time and not as an instant."""

    def read(self, column: pl.Series, conventions: CellConventions) -> LevelValues:
        return LevelValues(to_local_clock(super().read(column, conventions).cells))


@dataclass(frozen=True)
class LevelValues(Values):
    """Categorical cells as the table spells them, with null for a marker of a missing value.

    Spellings are compared later, when only the distinct cells need it. With `codes`, row i has the cell
    `distinct[codes[i]]`. Without, `distinct` has a cell for every row, repeats included.
    """

    distinct: pl.Series
    codes: Ints | None = None

    @property
    def cells(self) -> pl.Series:
        """The cell of each row."""
        return self.distinct if self.codes is None else self.distinct.gather(self.codes)

    def to_codes(self) -> tuple[Ints, pl.Series]:
        """Return a code for each row, and the distinct cells that the codes index."""
        return factorize(self.distinct) if self.codes is None else (self.codes, self.distinct)

    def missing(self) -> Bools:
        return find_blank_cells(self.cells)

    def take(self, rows: Ints) -> LevelValues:
        if self.codes is None:
            return LevelValues(self.distinct[rows])
        return LevelValues(self.distinct, self.codes.take(rows))

    @classmethod
    def concatenate(cls, parts: Sequence[LevelValues]) -> LevelValues:
        return cls(concat_strings([as_text(part.cells) for part in parts]))

    def columns(self) -> list[pl.Series]:
        return [self.cells]

    def level_codes(self) -> Ints:
        return self.to_codes()[0]

    def prepare_for_subsets(self, readings: Sequence[Reading]) -> LevelValues:
        codes, distinct = self.to_codes()
        return LevelValues(distinct, codes) if _MIN_ROWS_PER_DISTINCT * len(distinct) < len(codes) else self


@dataclass(frozen=True)
class FlagReading(Reading):
    """Reads a column as flags.

    By default it accepts the usual words, such as yes and no. `values` instead names the cells for false and
    for true. With a `threshold`, the cells are numbers, and those above it are true.
    """

    values: tuple[str, str] | None = None
    threshold: float | None = None

    @property
    def accepts(self) -> AcceptedCells:
        if self.threshold is not None:
            return AcceptedCells("numbers", thresholds=(self.threshold,))
        return AcceptedCells("flags", declared=self.values or ())

    def read(self, column: pl.Series, conventions: CellConventions) -> FlagValues:
        if self.threshold is not None:
            measured = Numbers().read(column, conventions)
            return FlagValues(
                np.where(measured.missing(), MISSING_FLAG, measured.numbers > self.threshold),
                measured.written_as,
            )
        uses_defaults = self.values is None and not conventions.markers
        if uses_defaults and column.dtype == pl.Boolean and not column.has_nulls():
            return FlagValues(column.cast(pl.Int64).to_numpy())
        codes, distinct = factorize(column)
        spelled = normalize_spelling(distinct)
        flags = self._to_flag_codes(spelled, conventions)
        if has_local_zone(distinct.dtype):
            by_clock = self._to_flag_codes(normalize_spelling(to_local_clock(distinct)), conventions)
            flags = np.where(by_clock == _NOT_A_FLAG, flags, by_clock)
        if (flags == _NOT_A_FLAG).any():
            seen = sorted(set(spelled.filter(flags != MISSING_FLAG).head(4)))
            raise self._build_error(flags[codes] == _NOT_A_FLAG, seen)
        return FlagValues(flags.take(codes))

    def _to_flag_codes(self, spelled: pl.Series, conventions: CellConventions) -> Ints:
        """Return the flag code of each tidied spelling, or `_NOT_A_FLAG` if it has none."""
        case_sensitive = conventions.case_sensitive and self.values is not None
        words = FLAG_WORDS | {"0,0": False, "1,0": True}
        if self.values is not None:
            words = dict(zip(to_spelling_keys(self.values, case_sensitive), (False, True), strict=True))
        code_by_key = {word: TRUE if value else FALSE for word, value in words.items()}
        code_by_key |= dict.fromkeys(to_spelling_keys(conventions.markers, case_sensitive), MISSING_FLAG)
        flags = [
            code_by_key.get(key, MISSING_FLAG if key.lower() in DEFAULT_MISSING_MARKERS else _NOT_A_FLAG)
            for key in fold_case(spelled, case_sensitive).to_list()
        ]
        return np.array(flags, np.intp)

    def _build_error(self, where: Bools, seen: Sequence[str]) -> UnreadableError:
        """Return the error for cells that are not flags. If just two values were `seen`, suggest them."""
        if self.values is not None:
            fault = f"which is not one of {listed(self.values)}"
            return UnreadableError(where, fault, "correct it, or declare the feature categorical")
        values = f"[{', '.join(map(quoted, seen))}]" if len(seen) == 2 else "[for false, for true]"
        advice = f"give the feature 'values: {values}' or a 'threshold', or declare it categorical"
        return UnreadableError(where, "which is not a flag such as true/false, yes/no or 1/0", advice)


@dataclass(frozen=True)
class FlagValues(Values):
    """Boolean values, as the code `FALSE`, `TRUE` or, for a missing value, `MISSING_FLAG` in each row."""

    codes: Ints
    # With a threshold, whether the cells that were compared with it were numbers, dates or times.
    written_as: WrittenAs | None = None

    def missing(self) -> Bools:
        return np.asarray(self.codes == MISSING_FLAG)

    def take(self, rows: Ints) -> FlagValues:
        return FlagValues(self.codes[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[FlagValues]) -> FlagValues:
        return cls(np.concatenate([part.codes for part in parts]))

    def columns(self) -> list[pl.Series]:
        return [pl.Series(self.codes == TRUE).set(pl.Series(self.missing()), None)]

    def level_codes(self) -> Ints:
        return self.codes
