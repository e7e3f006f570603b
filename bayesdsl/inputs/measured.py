"""A column of numbers or dates."""

from __future__ import annotations

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.inputs.dates import names_birth_date
from bayesdsl.inputs.numbers import numbers_in
from bayesdsl.inputs.spelling import as_text
from bayesdsl.inputs.unreadable import UnreadableError
from bayesdsl.inputs.values import (
    Accepted,
    Conventions,
    Domain,
    Reading,
    Values,
    WrittenAs,
    combine_written_as,
)

_OTHER_DISTRIBUTION = "use binned or gaussian"
# With a fraction that starts so, a moment may be rounded up to the next second, and so to the next day.
LAST_INSTANT = ".9999"


@dataclass(frozen=True)
class Measured(Values):
    """Numbers, with NaN where one is missing. Dates are seconds since 1970 UTC."""

    numbers: Floats
    written_as: WrittenAs | None = "numbers"

    def missing(self) -> Bools:
        return np.isnan(self.numbers)

    def take(self, rows: Ints) -> Measured:
        return Measured(self.numbers[rows], self.written_as)

    @classmethod
    def joined(cls, parts: Sequence[Measured]) -> Measured:
        written_as = combine_written_as(part.written_as for part in parts)
        return cls(np.concatenate([part.numbers for part in parts]), written_as)

    def columns(self) -> list[pl.Series]:
        return [pl.Series(self.numbers)]

    def as_numbers(self) -> Floats:
        return self.numbers

    def present(self) -> Floats:
        """The numbers that are not missing."""
        return self.numbers[~self.missing()]

    def grouped(self, bins: int) -> Ints:
        """At most `bins` bins of equal size, and one for missing values."""
        edges = np.unique(self.present())
        if len(edges) > bins:
            quantiles = np.quantile(self.present(), np.arange(1, bins + 1) / bins, method="lower")
            # A value on which several quantiles fall gets a bin of its own.
            tied = np.searchsorted(edges, quantiles[1:][np.diff(quantiles) == 0])
            edges = np.union1d(quantiles, edges[tied[tied > 0] - 1])
        return np.searchsorted(edges, self.numbers)


@dataclass(frozen=True)
class _Numeric(Reading, ABC):
    """A reading that parses numbers, dates and times. `past` dates, such as births, are not in the future."""

    past: bool = field(default=False, kw_only=True)

    def for_column(self, name: str) -> Reading:
        return replace(self, past=True) if names_birth_date(name) else self

    def parse(self, column: pl.Series, conventions: Conventions) -> Measured:
        past = self.past and not conventions.fixed_century
        return Measured(*numbers_in(column, conventions.style, conventions.markers, past=past))


@dataclass(frozen=True)
class Numbers(_Numeric):
    """Reads `Measured` values. `needed_by` is the distribution to name when one is outside the `domain`."""

    domain: Domain = "any"
    needed_by: str = field(default="the feature", compare=False)
    # Numbers at which the feature's likelihood jumps, which generated tables should come near.
    thresholds: tuple[float, ...] = field(default=(), compare=False)

    @property
    def accepts(self) -> Accepted:
        return Accepted("numbers", self.domain, thresholds=self.thresholds)

    def read(self, column: pl.Series, conventions: Conventions) -> Measured:
        values = self.parse(column, conventions)
        x = values.numbers
        if not len(x):
            return values
        low, high = (x[0], x[0]) if len(x) == 1 else (np.fmin.reduce(x), np.fmax.reduce(x))
        if low < -limits.NUMBER or high > limits.NUMBER:
            advice = "rescale the column, or list the value in --missing (data.missing in a spec)"
            raise UnreadableError(np.abs(x) > limits.NUMBER, f"which is beyond ±{limits.NUMBER:g}", advice)
        if self.domain == "positive" and low <= 0:
            raise UnreadableError(x <= 0, f"but {self.needed_by} needs numbers above 0", _OTHER_DISTRIBUTION)
        if self.domain == "count" and (wrong := (x < 0) | (np.floor(x) < x)).any():
            fault = f"but {self.needed_by} needs whole numbers from 0"
            raise UnreadableError(wrong, fault, _OTHER_DISTRIBUTION)
        if self.domain == "amount" and (wrong := ~values.missing() if values.dates else x < 0).any():
            fault = f"but {self.needed_by} needs counts of 0 or more"
            raise UnreadableError(wrong, fault, "correct it, or give this column another distribution")
        return values


@dataclass(frozen=True)
class Times(_Numeric):
    """Reads dates and times as `Measured` seconds. Unless they must be `dated`, times of day will do."""

    needed_by: str = field(compare=False)
    dated: bool = True

    @property
    def accepts(self) -> Accepted:
        return Accepted("numbers", "time")

    def read(self, column: pl.Series, conventions: Conventions) -> Measured:
        values = self.parse(column, conventions)
        if values.dates and column.dtype != pl.Date:
            late = as_text(column).str.contains(LAST_INSTANT, literal=True).fill_null(False).to_numpy()
            x = values.numbers
            return Measured(np.where(late & (x == np.floor(x)), x - 1, x), "dates")
        if values.dates or (not self.dated and column.dtype == pl.Time):
            return values
        wrong = ~values.missing()
        if not self.dated:
            wrong &= ~as_text(column).str.contains(":", literal=True).fill_null(False).to_numpy()
        if wrong.any():
            fault = f"but {self.needed_by} needs {'dates' if self.dated else 'dates or times'}"
            raise UnreadableError(wrong, fault, "write them as 2024-12-31 18:30, or name another column")
        return values
