"""How a file writes its numbers and dates."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Bools
from bayesdsl.columns.unreadable import UnreadableError

# The mark that was taken for a column whose cells, such as 1.200, could have had either.
ASSUMED_POINT = "assumed point"


class FormatField(StrEnum):
    """Something that all the cells of a column in one file must agree on."""

    DECIMAL = "decimal"
    DATE_ORDER = "date_order"
    CURRENCY = "currency"
    # Plain numbers, percentages or dates.
    KIND = "kind"
    # Whether its values are "numbers", "dates" or "times". All the files of a model must agree on this one.
    QUANTITY = "quantity"
    CENTURY = "century"


class Locale(NamedTuple):
    """What was declared about a file, and the decimal mark that its first rows plainly use, if any."""

    decimal: str | None = None
    date_order: str | None = None
    sniffed_decimal: str | None = None


class ObservedFormat(NamedTuple):
    """A way in which some file wrote a column. The column "" stands for the file as a whole."""

    column: str
    format_field: FormatField
    way: str


# A model of an earlier format read a two-digit year as 1969 to 2068 even in a date of birth, and still does.
FIXED_CENTURY = ObservedFormat("", FormatField.CENTURY, "fixed")


def find_formats(formats: Iterable[ObservedFormat], column: str, format_field: FormatField) -> set[str]:
    """How these files wrote a column or, if none of them showed that, how they wrote the others."""
    shown = [
        observed
        for observed in formats
        if observed.format_field == format_field and observed.way != ASSUMED_POINT
    ]
    return {observed.way for observed in shown if observed.column == column} or {
        observed.way for observed in shown
    }


QUANTITY_NOUNS = {"numbers": "plain numbers", "dates": "dates", "times": "times or durations"}


@lru_cache(maxsize=16)
def quantities_in(formats: frozenset[ObservedFormat]) -> Mapping[str, frozenset[str]]:
    """Return what each numeric column may hold. Only a model of an earlier format allows more than one."""
    found: dict[str, frozenset[str]] = {}
    for column, format_field, way in formats:
        if format_field == FormatField.QUANTITY:
            found[column] = found.get(column, frozenset()) | {way}
    return found


def name_quantity(quantities: Collection[str]) -> str:
    """Put one of the `quantities_in` into words."""
    return QUANTITY_NOUNS[min(quantities)]


class FormatHints(NamedTuple):
    """The ways that are used around a column which does not show its own, nearest first."""

    file: Collection[str] = ()
    other_files: Collection[str] = ()
    training: Collection[str] = ()

    def settle(self, fitting: Collection[str]) -> str | None:
        """The way of the nearest that agree among themselves, if it fits the column."""
        for ways in self:
            if len(ways) == 1:
                return next((way for way in ways if way in fitting), None)
        return None


class ColumnFormat:
    """The ways that fit all the cells of one column that have been read. Threads may share one.

    This one knows only the cells that it is shown. `io/column_reader.py` has one that can read on.
    """

    def __init__(self, locale: Locale) -> None:
        self.locale = locale
        self._lock = threading.Lock()
        declared = {FormatField.DECIMAL: locale.decimal, FormatField.DATE_ORDER: locale.date_order}
        self._fitting = {format_field: frozenset([way]) for format_field, way in declared.items() if way}
        self.assumes_point = False
        # Whether a cell such as 950, and one such as 1.200, has been read.
        self.has_bare = self.has_padded = False

    def fitting(self, format_field: FormatField) -> frozenset[str] | None:
        """None if no cell has had anything to show."""
        return self._fitting.get(format_field)

    def known(self, format_field: FormatField) -> str | None:
        """The one way that fits, if there is only one."""
        ways = self._fitting.get(format_field, ())
        return next(iter(ways)) if len(ways) == 1 else None

    def narrow(self, format_field: FormatField, ways: Iterable[str]) -> bool:
        """Keep only these ways. If that would leave none, change nothing and return False."""
        with self._lock:
            left = frozenset(ways)
            left &= self._fitting.get(format_field, left)
            if left:
                self._fitting[format_field] = left
            return bool(left)

    def agree(self, format_field: FormatField, fits: Mapping[str, Bools], fault: str) -> None:
        """Narrow to the ways that fit every cell. Failing that, refuse the fewest cells that would do."""
        if not self.narrow(format_field, (way for way, cells in fits.items() if cells.all())):
            allowed = sorted(self.fitting(format_field) or fits)
            likeliest = max((fits[way] for way in allowed), key=np.count_nonzero)
            raise UnreadableError(~likeliest, fault, "write them all one way")

    def read_on(self) -> None:
        """Take in the rest of the column, because the cells in hand are unclear."""

    def hints(self, format_field: FormatField) -> FormatHints:
        if format_field == FormatField.DECIMAL and self.locale.sniffed_decimal:
            return FormatHints(file={self.locale.sniffed_decimal})
        return FormatHints()

    def formats(self, column: str) -> Iterator[ObservedFormat]:
        """What is worth remembering for later files."""
        for format_field in (FormatField.DECIMAL, FormatField.DATE_ORDER):
            if way := self.known(format_field):
                yield ObservedFormat(column, format_field, way)
        if self.locale.sniffed_decimal and not self.locale.decimal:
            yield ObservedFormat("", FormatField.DECIMAL, self.locale.sniffed_decimal)
        if self.assumes_point:
            yield ObservedFormat(column, FormatField.DECIMAL, ASSUMED_POINT)
