"""A column of levels or labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from bayesdsl.arrays import Bools, Ints, factorize
from bayesdsl.inputs.spelling import as_text, blank, copied, local_clock
from bayesdsl.inputs.values import Accepted, Conventions, Reading, Values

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
        notation = conventions.notation
        if (notation.decimal or notation.shown) == "," and column.dtype == pl.String:
            column = column.str.replace(r"^\s*(-?[0-9]+),([0-9]+)\s*$", "$1.$2")
        return Spelled(conventions.unmarked(column))


@dataclass(frozen=True)
class ClockLevels(Levels):
    """Reads a timestamp in a zone as what its clock showed, and not as an instant."""

    def read(self, column: pl.Series, conventions: Conventions) -> Spelled:
        return Spelled(local_clock(super().read(column, conventions).cells))
