"""How a column writes its numbers and dates, and the rules that settle an ambiguous cell.

The cell 1.200 is ambiguous in its decimal mark, and 01/02/2024 in its date order. Other cells of the column
usually settle that. If they do not, `FormatHints` from the rest of the file, other files and training do.

Every value here is immutable. A format starts from what the settings declare, and each batch of cells
*narrows* it, by ruling out possibilities. `io/format_detection.py` does that for a whole table.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Bools
from bayesdsl.columns.unreadable import UnreadableError

DECIMAL_MARKS = frozenset(".,")
DATE_ORDERS = frozenset({"day-first", "month-first", "year-first"})
# What the cells of a numeric column of text are, in the words that messages use.
CellKind = Literal["plain numbers", "percentages", "dates", "times or durations"]

# The mark that was taken for a column whose cells, such as 1.200, could have had either.
ASSUMED_POINT = "assumed point"


QUANTITY_NOUNS = {"numbers": "plain numbers", "dates": "dates", "times": "times or durations"}


class Locale(NamedTuple):
    """The decimal mark and date order that were declared for a file, and the mark that its first rows use."""

    decimal: str | None = None
    date_order: str | None = None
    sniffed_decimal: str | None = None


class FormatHints(NamedTuple):
    """The decimal marks or date orders that are used around an ambiguous column, nearest first."""

    file: frozenset[str] = frozenset()
    other_files: frozenset[str] = frozenset()
    training: frozenset[str] = frozenset()

    def choose(self, possible: Collection[str]) -> str | None:
        """Return the value of the nearest source that has only one, if that value is possible."""
        for values in self:
            if len(values) == 1:
                return next((value for value in values if value in possible), None)
        return None


class NumberFormat(NamedTuple):
    """How a column writes numbers. The flags matter only while no cell has shown the decimal mark."""

    # The mark that was declared, or that some cell can only be read with.
    decimal: str | None = None
    currency: str | None = None
    # Whether there is a cell such as 1.234, and one such as 1,234.
    has_ambiguous_point: bool = False
    has_ambiguous_comma: bool = False
    # Whether there is a bare integer such as 950, and a cell padded with a zero such as 1.200.
    has_bare: bool = False
    has_padded: bool = False
    hints: FormatHints = FormatHints()

    @property
    def is_ambiguous(self) -> bool:
        """Whether some cell has two readings, and no cell says which is right."""
        return self.decimal is None and (self.has_ambiguous_point or self.has_ambiguous_comma)

    @property
    def needs_other_files(self) -> bool:
        """Whether the rest of the file leaves the mark of an ambiguous column open."""
        return len(self.hints.file) != 1 or self._distrusts_file

    @property
    def assumes_point(self) -> bool:
        """Whether ambiguous cells are read with a decimal point only because nothing speaks against one."""
        if not self.is_ambiguous or self.has_ambiguous_comma or self._distrusts_file:
            return False
        # No program writes both 950 and 1.200 with a decimal point.
        doubted = (self.has_bare and self.has_padded) or "," in self.hints.other_files | self.hints.training
        return not doubted and self.hints.choose(DECIMAL_MARKS) is None

    def choose_mark(self) -> str | None:
        """Return the mark that the cells show or, for ambiguous ones, that the hints give. It may be None."""
        if not self.is_ambiguous:
            return self.decimal
        if self._distrusts_file:
            return self.hints._replace(file=frozenset()).choose([","])
        return "." if self.assumes_point else self.hints.choose(DECIMAL_MARKS)

    @property
    def _distrusts_file(self) -> bool:
        """Whether the file's decimal comma is too weak a hint to read 1.234 as over a thousand."""
        # Files with decimal commas often have a column, such as a latitude, that a program wrote with points.
        return self.has_ambiguous_point and "," in self.hints.file


class DateFormat(NamedTuple):
    """How a column writes dates of three numbers, such as 31/12/2024."""

    # The order that was declared, or else all those that fit every cell.
    orders: frozenset[str] = DATE_ORDERS
    # Whether there is a cell such as 01/02/2024.
    has_ambiguous_date: bool = False
    hints: FormatHints = FormatHints()

    @property
    def order(self) -> str | None:
        """The order, if only one is possible."""
        return min(self.orders) if len(self.orders) == 1 else None

    @property
    def is_ambiguous(self) -> bool:
        """Whether some cell has two readings, and no cell says which is right."""
        return self.has_ambiguous_date and self.order is None

    @property
    def needs_other_files(self) -> bool:
        """Whether the rest of the file leaves the order of an ambiguous column open."""
        return len(self.hints.file) != 1


class ColumnFormat(NamedTuple):
    """What all the cells of one numeric column of text, in one file, must agree on."""

    locale: Locale = Locale()
    # This is None until a cell has had a value.
    kind: CellKind | None = None
    number: NumberFormat = NumberFormat()
    date: DateFormat = DateFormat()

    @classmethod
    def from_locale(cls, locale: Locale) -> ColumnFormat:
        """Return the format of a column of which no cell has been read."""
        hints = FormatHints(file=frozenset([locale.sniffed_decimal] if locale.sniffed_decimal else []))
        orders = frozenset([locale.date_order]) if locale.date_order else DATE_ORDERS
        return cls(locale, None, NumberFormat(locale.decimal, hints=hints), DateFormat(orders))

    @property
    def is_ambiguous(self) -> bool:
        """Whether the cells leave the decimal mark or the date order open, and it matters."""
        return self.number.is_ambiguous or self.date.is_ambiguous

    def list_observed(self, column: str) -> Iterator[ObservedFormat]:
        """Yield the facts about this column that can settle other columns and later files."""
        if self.number.decimal:
            yield ObservedFormat(column, FormatField.DECIMAL, self.number.decimal)
        if self.number.assumes_point:
            yield ObservedFormat(column, FormatField.DECIMAL, ASSUMED_POINT)
        if self.number.currency:
            yield ObservedFormat(column, FormatField.UNIT, self.number.currency)
        if self.date.order:
            yield ObservedFormat(column, FormatField.DATE_ORDER, self.date.order)
        if self.locale.sniffed_decimal and not self.locale.decimal:
            yield ObservedFormat("", FormatField.DECIMAL, self.locale.sniffed_decimal)


def narrow_to_fitting(possible: frozenset[str], fits: Mapping[str, Bools], fault: str) -> frozenset[str]:
    """Return those of the possible decimal marks or date orders that fit every cell.

    `fits` says which cells each of them fits. If none fits all, raise UnreadableError with this `fault` for
    the cells that contradict the one that fits most.
    """
    if fitting := frozenset(value for value in possible if fits[value].all()):
        return fitting
    likeliest = max((fits[value] for value in sorted(possible)), key=np.count_nonzero)
    raise UnreadableError(~likeliest, fault, "write them all one way")


@dataclass(frozen=True)
class BatchFormats:
    """The formats under which a batch of rows is parsed."""

    # The format of each numeric column that the batch holds as text.
    columns: Mapping[str, ColumnFormat] = field(default_factory=dict)
    # Whether the first values of each numeric column, in any file, were "numbers", "dates" or "times".
    quantities: Mapping[str, str] = field(default_factory=dict)
    # The length of the arrays in each column of arrays, as training or else the first of them had it.
    widths: Mapping[str, int] = field(default_factory=dict)
    # What `find_scale` made of the file's first numbers in each column of text.
    scales: Mapping[str, str | None] = field(default_factory=dict)

    @cached_property
    def observed(self) -> ObservedFormats:
        """The facts about these formats that a model trained on the batch stores."""
        formats = (fact for name, column in self.columns.items() for fact in column.list_observed(name))
        quantities = (
            ObservedFormat(name, FormatField.QUANTITY, value) for name, value in self.quantities.items()
        )
        widths = (ObservedFormat(name, FormatField.WIDTH, str(width)) for name, width in self.widths.items())
        scales = (ObservedFormat(name, FormatField.UNIT, unit) for name, unit in self.scales.items() if unit)
        return frozenset([*formats, *quantities, *widths, *scales])


class FormatField(StrEnum):
    """A part of a column's format that a model remembers. The values are those of the model file."""

    DECIMAL = "decimal"
    DATE_ORDER = "date_order"
    # Whether its values are "numbers", "dates" or "times". All the files of a model must agree on this one.
    QUANTITY = "quantity"
    CENTURY = "century"
    # The length of its arrays, on which all files must agree too.
    WIDTH = "width"
    # Its currency, or whether it has percentages. `units.py` says which of these contradict each other.
    UNIT = "unit"


class ObservedFormat(NamedTuple):
    """One fact about how some file wrote a column. The column "" stands for the file as a whole."""

    column: str
    field: FormatField
    value: str


ObservedFormats = frozenset[ObservedFormat]
# A model of an earlier format read a two-digit year as 1969 to 2068 even in a date of birth, and still does.
FIXED_CENTURY = ObservedFormat("", FormatField.CENTURY, "fixed")


def find_formats(formats: Iterable[ObservedFormat], column: str, format_field: FormatField) -> frozenset[str]:
    """Return the values that a field was seen to have in this column or, if it had none, in the others."""
    candidates = [
        observed for observed in formats if observed.field == format_field and observed.value != ASSUMED_POINT
    ]
    in_column = frozenset(observed.value for observed in candidates if observed.column == column)
    return in_column or frozenset(observed.value for observed in candidates)


@lru_cache(maxsize=16)
def find_quantities(formats: ObservedFormats) -> Mapping[str, frozenset[str]]:
    """Return what each numeric column may hold. Only a model of an earlier format allows more than one."""
    quantities: dict[str, frozenset[str]] = {}
    for column, format_field, value in formats:
        if format_field == FormatField.QUANTITY:
            quantities[column] = quantities.get(column, frozenset()) | {value}
    return quantities


@lru_cache(maxsize=16)
def find_widths(formats: ObservedFormats) -> Mapping[str, int]:
    """Return the length of the arrays in each column of arrays."""
    return {
        column: int(value) for column, format_field, value in formats if format_field == FormatField.WIDTH
    }


@lru_cache(maxsize=16)
def find_units(formats: ObservedFormats) -> Mapping[str, Sequence[str]]:
    """Return the units that each column was seen to have, in order."""
    units: dict[str, list[str]] = {}
    for column, _, unit in sorted(observed for observed in formats if observed.field == FormatField.UNIT):
        units.setdefault(column, []).append(unit)
    return units


def name_quantity(quantities: Collection[str]) -> str:
    """Return the words by which a message names what a column holds, given its `find_quantities` entry."""
    return QUANTITY_NOUNS[min(quantities)]
