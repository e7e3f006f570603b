"""Hold a uniform sample of a table's rows in memory, so that many effects can be averaged over it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.errors import DataError
from bayesdsl.io.sources import Table
from bayesdsl.io.table import Batch, ColumnRequest


@dataclass(frozen=True)
class HeldTable(Table):
    """A table that gives a sample of its rows, with the columns that were read when the sample was drawn.

    Attributes:
        held: The batches of the sample, each with a random key for every row.
        population: The number of rows in the whole table.
    """

    held: Sequence[tuple[Batch, Floats]] = ()
    population: int = 0

    @property
    def size(self) -> int:
        """The number of rows in the sample."""
        return sum(len(keys) for _, keys in self.held)

    def batches(self, wanted: ColumnRequest, activity: str = "Reading") -> Iterator[Batch]:
        return (batch for batch, _ in self.held)

    def thin(self, most: int) -> HeldTable:
        """Return a uniform sample of at most so many of these rows: those with the least keys."""
        if self.size <= most:
            return self
        limit = np.partition(np.concatenate([keys for _, keys in self.held]), most)[most]
        chosen = ((batch, keys, np.flatnonzero(keys < limit)) for batch, keys in self.held)
        return replace(
            self, held=[(batch.take(rows), keys[rows]) for batch, keys, rows in chosen if len(rows)]
        )


def hold_sample(table: Table, wanted: ColumnRequest, most: int, seed: int) -> HeldTable:
    """Read the `wanted` columns of a table once, and keep at most so many of its rows."""
    sample, random = HeldTable(table.parts, table.settings), np.random.default_rng(seed % (1 << 64))
    for batch in filter(len, table.batches(wanted, "Sampling")):
        held = [*sample.held, (batch, random.random(len(batch)))]
        sample = replace(sample, held=held, population=sample.population + len(batch)).thin(most)
    if not sample.size:
        raise DataError(f"{table.name} has no rows to draw; give rows, or no table")
    return sample
