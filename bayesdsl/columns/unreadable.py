"""The error for cells that cannot be read, before it is known which table and column they are from."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from bayesdsl._utils.arrays import Bools


class UnreadableCause(Enum):
    """The kind of fault, so that code can act on it without matching the wording of a message."""

    # A cell that is not a number, a date or a time, in a column whose other cells are.
    STRAY = auto()
    # Dates that read differently day first and month first.
    DATE_ORDER = auto()
    OTHER = auto()


@dataclass(frozen=True)
class UnreadableCells:
    """What is wrong with some cells of a column, without the names of the table and the column.

    Attributes:
        at_fault: For each row, whether its cell is at fault.
        fault: The clause that follows the cell's value in the message, such as "which is not a number".
        advice: What the user can do about it.
        cause: The kind of fault.
    """

    at_fault: Bools
    fault: str
    advice: str
    cause: UnreadableCause = UnreadableCause.OTHER


class UnreadableError(Exception):
    """Carries an `UnreadableCells` up to the caller that knows the column and can word the message."""

    def __init__(
        self, where: Bools, fault: str, advice: str, cause: UnreadableCause = UnreadableCause.OTHER
    ) -> None:
        self.unreadable = UnreadableCells(where, fault, advice, cause)
