"""Values that do not fit their column."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesdsl.arrays import Bools
from bayesdsl.errors import DataError, quoted
from bayesdsl.tables.batch import Batch


@dataclass(frozen=True)
class Complaint:
    """What is wrong with some values of a batch's column, before anyone has said where they are."""

    where: Bools
    fault: str
    advice: str


class UnreadableError(Exception):
    """Carries a Complaint to the caller that knows the column."""

    def __init__(self, where: Bools, fault: str, advice: str) -> None:
        self.complaint = Complaint(where, fault, advice)


@dataclass(frozen=True)
class InvalidValues:
    """The first bad value of a column, and how many there are."""

    column: str
    source: str
    first: str
    fault: str
    advice: str
    count: int

    def plus(self, other: InvalidValues) -> InvalidValues:
        return replace(self, count=self.count + other.count)

    def __str__(self) -> str:
        source = f"{self.source}: " if self.source else ""
        total = "1 such value" if self.count == 1 else f"{self.count:,} such values"
        return f"{source}column {quoted(self.column)} has {self.first}, {self.fault} ({total}); {self.advice}"


class InvalidValuesError(DataError):
    """A misfit in one batch. Whoever holds the whole table counts the rest."""

    def __init__(self, misfit: InvalidValues) -> None:
        super().__init__(misfit)
        self.invalid = misfit


def invalid_values(batch: Batch, column: str, complaint: Complaint) -> InvalidValuesError:
    at = int(np.argmax(complaint.where))
    value = batch.columns[column][at]
    shown = "no value" if value is None else quoted(value.strip() if isinstance(value, str) else value)
    count = int(complaint.where.sum())
    return InvalidValuesError(
        InvalidValues(
            column, batch.source, f"{shown} {batch.place(at)}", complaint.fault, complaint.advice, count
        )
    )
