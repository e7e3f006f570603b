"""Once one batch has a bad value, go through the whole table and report every column that has any."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from bayesdsl.errors import DataError
from bayesdsl.tables.invalid import InvalidValues, InvalidValuesError

_MOST_SHOWN = 50

Piece = TypeVar("Piece")
Checks = Callable[[Piece], Iterable[Callable[[], object]]]


def invalid_values_in(batches: Iterable[Piece], checks: Checks[Piece]) -> list[str]:
    """Run every check on every batch, and add up what they raise by column and fault."""
    found: dict[tuple[str, str], InvalidValues] = {}
    for batch in batches:
        in_batch: dict[tuple[str, str], InvalidValues] = {}
        for check in checks(batch):
            try:
                check()
            except InvalidValuesError as error:
                in_batch[error.invalid.column, error.invalid.fault] = error.invalid
        for key, invalid in in_batch.items():
            found[key] = found[key].plus(invalid) if key in found else invalid
    lines = [str(invalid) for invalid in found.values()]
    if len(lines) > _MOST_SHOWN:
        return [*lines[:_MOST_SHOWN], f"... and {len(lines) - _MOST_SHOWN:,} more"]
    return lines


@contextmanager
def counting_invalid_values(batches: Callable[[], Iterable[Piece]], checks: Checks[Piece]) -> Iterator[None]:
    """Turn the first InvalidValuesError of the block into a DataError about the whole table."""
    try:
        yield
    except InvalidValuesError as first:
        raise DataError("\n".join(invalid_values_in(batches(), checks)) or str(first)) from None
