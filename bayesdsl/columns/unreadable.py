"""The error for cells that cannot be read, before it is known which table and column they are from."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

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
