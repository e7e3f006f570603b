"""Values that do not fit their column."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesdsl.errors import DataError, quoted
from bayesdsl.inputs.unreadable import Cause, Unreadable
from bayesdsl.tables.batch import Batch


@dataclass(frozen=True)
class InvalidValues:
    """The first bad value of a column, and how many there are."""

    column: str
    source: str
    first: str
    fault: str
    advice: str
    count: int
    cause: Cause = Cause.OTHER

    def plus(self, other: InvalidValues) -> InvalidValues:
        return replace(self, count=self.count + other.count)

    def __str__(self) -> str:
        source = f"{self.source}: " if self.source else ""
        total = "1 such value" if self.count == 1 else f"{self.count:,} such values"
        return f"{source}column {quoted(self.column)} has {self.first}, {self.fault} ({total}); {self.advice}"


class InvalidValuesError(DataError):
    """Invalid values in one batch. Whoever holds the whole table counts the rest."""

    def __init__(self, invalid: InvalidValues) -> None:
        super().__init__(invalid)
        self.invalid = invalid


def invalid_values(batch: Batch, column: str, unreadable: Unreadable) -> InvalidValuesError:
    at = int(np.argmax(unreadable.where))
    value = batch.columns[column].slice(at, 1).to_list()[0]
    shown = "no value" if value is None else quoted(value.strip() if isinstance(value, str) else value)
    count = int(unreadable.where.sum())
    return InvalidValuesError(
        InvalidValues(
            column,
            batch.source,
            f"{shown} {batch.place(at)}",
            unreadable.fault,
            unreadable.advice,
            count,
            unreadable.cause,
        )
    )
