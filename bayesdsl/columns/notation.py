"""How a file writes its numbers and dates, and the error for a cell that cannot be read."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Bools


class Cause(Enum):
    """What kind of fault it is, for code that acts on one. The wording is only for people."""

    # Neither a number nor a date, among cells that are.
    STRAY = auto()
    # Dates that read differently day first and month first.
    DATE_ORDER = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Unreadable:
    """What is wrong with some cells of a column, before anyone has said where that column is."""

    where: Bools
    fault: str
    advice: str
    cause: Cause = Cause.OTHER


class UnreadableError(Exception):
    """Carries an Unreadable to the caller that knows the column."""

    def __init__(self, where: Bools, fault: str, advice: str, cause: Cause = Cause.OTHER) -> None:
        self.unreadable = Unreadable(where, fault, advice, cause)


# The mark that was taken for a column whose cells, such as 1.200, could have had either.
ASSUMED_POINT = "assumed point"


class Aspect(StrEnum):
    """Something that all the cells of a column in one file must agree on."""

    DECIMAL = "decimal"
    DATE_ORDER = "date_order"
    CURRENCY = "currency"
    # Plain numbers, percentages or dates.
    KIND = "kind"
    # Whether its values are "numbers", "dates" or "times". All the files of a model must agree on this one.
    QUANTITY = "quantity"
    CENTURY = "century"


class Notation(NamedTuple):
    """What was declared about a file, and the decimal mark that its first rows plainly use, if any."""

    decimal: str | None = None
    date_order: str | None = None
    shown: str | None = None


class Habit(NamedTuple):
    """A way in which some file wrote a column. The column "" stands for the file as a whole."""

    column: str
    aspect: Aspect
    way: str


# A model of an earlier format read a two-digit year as 1969 to 2068 even in a date of birth, and still does.
FIXED_CENTURY = Habit("", Aspect.CENTURY, "fixed")


def ways_among(habits: Iterable[Habit], column: str, aspect: Aspect) -> set[str]:
    """How these files wrote a column or, if none of them showed that, how they wrote the others."""
    shown = [habit for habit in habits if habit.aspect == aspect and habit.way != ASSUMED_POINT]
    return {habit.way for habit in shown if habit.column == column} or {habit.way for habit in shown}


QUANTITY_NOUNS = {"numbers": "plain numbers", "dates": "dates", "times": "times or durations"}


@lru_cache(maxsize=16)
def quantities_in(habits: frozenset[Habit]) -> Mapping[str, frozenset[str]]:
    """Return what each numeric column may hold. Only a model of an earlier format allows more than one."""
    found: dict[str, frozenset[str]] = {}
    for column, aspect, way in habits:
        if aspect == Aspect.QUANTITY:
            found[column] = found.get(column, frozenset()) | {way}
    return found


def name_quantity(quantities: Collection[str]) -> str:
    """Put one of the `quantities_in` into words."""
    return QUANTITY_NOUNS[min(quantities)]


class Hints(NamedTuple):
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


class Style:
    """The ways that fit all the cells of one column that have been read. Threads may share one.

    This one knows only the cells that it is shown. `tables/styles.py` has one that can read on.
    """

    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        self._lock = threading.Lock()
        declared = {Aspect.DECIMAL: notation.decimal, Aspect.DATE_ORDER: notation.date_order}
        self._fitting = {aspect: frozenset([way]) for aspect, way in declared.items() if way}
        self.assumes_point = False
        # Whether a cell such as 950, and one such as 1.200, has been read.
        self.has_bare = self.has_padded = False

    def fitting(self, aspect: Aspect) -> frozenset[str] | None:
        """None if no cell has had anything to show."""
        return self._fitting.get(aspect)

    def known(self, aspect: Aspect) -> str | None:
        """The one way that fits, if there is only one."""
        ways = self._fitting.get(aspect, ())
        return next(iter(ways)) if len(ways) == 1 else None

    def narrow(self, aspect: Aspect, ways: Iterable[str]) -> bool:
        """Keep only these ways. If that would leave none, change nothing and return False."""
        with self._lock:
            left = frozenset(ways)
            left &= self._fitting.get(aspect, left)
            if left:
                self._fitting[aspect] = left
            return bool(left)

    def agree(self, aspect: Aspect, fits: Mapping[str, Bools], fault: str) -> None:
        """Narrow to the ways that fit every cell. Failing that, refuse the fewest cells that would do."""
        if not self.narrow(aspect, (way for way, cells in fits.items() if cells.all())):
            allowed = sorted(self.fitting(aspect) or fits)
            likeliest = max((fits[way] for way in allowed), key=np.count_nonzero)
            raise UnreadableError(~likeliest, fault, "write them all one way")

    def read_on(self) -> None:
        """Take in the rest of the column, because the cells in hand are unclear."""

    def hints(self, aspect: Aspect) -> Hints:
        if aspect == Aspect.DECIMAL and self.notation.shown:
            return Hints(file={self.notation.shown})
        return Hints()

    def habits(self, column: str) -> Iterator[Habit]:
        """What is worth remembering for later files."""
        for aspect in (Aspect.DECIMAL, Aspect.DATE_ORDER):
            if way := self.known(aspect):
                yield Habit(column, aspect, way)
        if self.notation.shown and not self.notation.decimal:
            yield Habit("", Aspect.DECIMAL, self.notation.shown)
        if self.assumes_point:
            yield Habit(column, Aspect.DECIMAL, ASSUMED_POINT)
