"""Cells that cannot be read as their column requires."""

from __future__ import annotations

from dataclasses import dataclass

from bayesdsl.arrays import Bools


@dataclass(frozen=True)
class Unreadable:
    """What is wrong with some values of a batch's column, before anyone has said where they are."""

    where: Bools
    fault: str
    advice: str


class UnreadableError(Exception):
    """Carries a Unreadable to the caller that knows the column."""

    def __init__(self, where: Bools, fault: str, advice: str) -> None:
        self.unreadable = Unreadable(where, fault, advice)
