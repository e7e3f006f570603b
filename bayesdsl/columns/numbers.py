"""Numeric values, and the readings that check a column of numbers, dates or times.

`number_parser.py` does the parsing.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import (
    AcceptedCells,
    CellConventions,
    Domain,
    Reading,
    Values,
    WrittenAs,
    combine_written_as,
)
from bayesdsl.columns.dates import is_birth_date_name
from bayesdsl.columns.number_parser import parse_numbers
from bayesdsl.columns.spelling import as_text
from bayesdsl.columns.unreadable import UnreadableError

_OTHER_DISTRIBUTION_ADVICE = "use binned or gaussian"
# A timestamp whose fraction of a second starts like this may round up to the next second, and the next day.
END_OF_SECOND_FRACTION = ".9999"


@dataclass(frozen=True)
class Measured(Values):
    """The values of a numeric column.

    Attributes:
        numbers: A float for each row, with NaN where the value is missing.
        written_as: Whether the column held "numbers", "dates" or "times". Dates are seconds since 1970 UTC,
            and times of day and durations are seconds from 0.
        dates: Whether the column held dates.

    Example:
        >>> import bayesdsl
        >>> import numpy as np
        >>> values = bayesdsl.extend.Measured(np.array([1.5, np.nan, 4.0]))
        >>> values.missing().tolist()
        [False, True, False]
        >>> values.take(np.array([2, 0])).numbers.tolist()
        [4.0, 1.5]
    """

    numbers: Floats
    written_as: WrittenAs | None = "numbers"

    def missing(self) -> Bools:
        return np.isnan(self.numbers)

    def take(self, rows: Ints) -> Measured:
        return Measured(self.numbers[rows], self.written_as)

    @classmethod
    def concatenate(cls, parts: Sequence[Measured]) -> Measured:
        written_as = combine_written_as(part.written_as for part in parts)
        return cls(np.concatenate([part.numbers for part in parts]), written_as)

    def columns(self) -> list[pl.Series]:
        return [pl.Series(self.numbers)]

    def as_numbers(self) -> Floats:
        return self.numbers

    def drop_missing(self) -> Floats:
        """Drop the missing values.

        Returns:
            The numbers that are not missing, in the order of their rows.
        """
        return self.numbers[~self.missing()]


@dataclass(frozen=True)
class _NumericReading(Reading, ABC):
    """A reading that parses numbers, dates and times.

    With `past`, as for dates of birth, a two-digit year never puts a date in the future.
    """

    past: bool = field(default=False, kw_only=True)

    def for_column(self, name: str) -> Reading:
        return replace(self, past=True) if is_birth_date_name(name) else self

    def _parse(self, column: pl.Series, conventions: CellConventions) -> Measured:
        """Parse the column, without checking that the numbers suit the feature."""
        past = self.past and not conventions.fixed_century
        column_format, markers = conventions.column_format, conventions.markers
        return Measured(*parse_numbers(column, column_format, markers, past=past, parsed=conventions.parsed))


@dataclass(frozen=True)
class Numbers(_NumericReading):
    """Reads a column of numbers, dates or times as `Measured` values, and refuses those outside a domain.

    A feature's `reading` method returns one of these.

    Attributes:
        domain: The numbers that are allowed: "any", "positive" for those above 0, "count" for whole numbers
            from 0, or "amount" for any numbers from 0 that are not dates.
        needed_by: The name of the distribution, for the message about a number outside the domain.
        thresholds: Numbers at which the feature's likelihood jumps, which generated tables should come near.
        past: Whether a two-digit year never puts a date in the future. It is set for dates of birth.

    Example:
        >>> import bayesdsl
        >>> reading = bayesdsl.extend.Numbers("positive", needed_by="a waiting time")
        >>> reading.accepts.kind, reading.accepts.domain
        ('numbers', 'positive')
    """

    domain: Domain = "any"
    needed_by: str = field(default="the feature", compare=False)
    thresholds: tuple[float, ...] = field(default=(), compare=False)

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("numbers", self.domain, thresholds=self.thresholds)

    def _takes_any_number(self) -> bool:
        # A subclass may read in a way of its own.
        return type(self) is Numbers and self.domain == "any"

    def read(self, column: pl.Series, conventions: CellConventions) -> Measured:
        values = self._parse(column, conventions)
        numbers = values.numbers
        if not len(numbers):
            return values
        low, high = (
            (numbers[0], numbers[0])
            if len(numbers) == 1
            else (np.fmin.reduce(numbers), np.fmax.reduce(numbers))
        )
        if low < -limits.NUMBER or high > limits.NUMBER:
            advice = "rescale the column, or list the value in --missing (data.missing in a spec)"
            raise UnreadableError(
                np.abs(numbers) > limits.NUMBER, f"which is beyond ±{limits.NUMBER:g}", advice
            )
        if self.domain == "positive" and low <= 0:
            raise UnreadableError(
                numbers <= 0, f"but {self.needed_by} needs numbers above 0", _OTHER_DISTRIBUTION_ADVICE
            )
        if self.domain == "count" and (wrong := (numbers < 0) | (np.floor(numbers) < numbers)).any():
            fault = f"but {self.needed_by} needs whole numbers from 0"
            raise UnreadableError(wrong, fault, _OTHER_DISTRIBUTION_ADVICE)
        if self.domain == "amount" and (wrong := ~values.missing() if values.dates else numbers < 0).any():
            fault = f"but {self.needed_by} needs counts of 0 or more"
            raise UnreadableError(wrong, fault, "correct it, or give this column another distribution")
        return values


@dataclass(frozen=True)
class TimeReading(_NumericReading):
    """Reads dates and times as `Measured` seconds, and refuses plain numbers.

    A time of day is accepted only if `dated` is false. `needed_by` names the function in the error message.
    """

    needed_by: str = field(compare=False)
    dated: bool = True

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("numbers", "time")

    def read(self, column: pl.Series, conventions: CellConventions) -> Measured:
        values = self._parse(column, conventions)
        if values.dates and column.dtype != pl.Date:
            may_round_up = (
                as_text(column).str.contains(END_OF_SECOND_FRACTION, literal=True).fill_null(False).to_numpy()
            )
            seconds = values.numbers
            # Undo any rounding up to a whole second, which could change the hour or the day.
            return Measured(
                np.where(may_round_up & (seconds == np.floor(seconds)), seconds - 1, seconds), "dates"
            )
        if values.dates or (not self.dated and column.dtype == pl.Time):
            return values
        wrong = ~values.missing()
        if not self.dated:
            wrong &= ~as_text(column).str.contains(":", literal=True).fill_null(False).to_numpy()
        if wrong.any():
            fault = f"but {self.needed_by} needs {'dates' if self.dated else 'dates or times'}"
            raise UnreadableError(wrong, fault, "write them as 2024-12-31 18:30, or name another column")
        return values
