"""The table of a feature with parents, held as the counts that occur and worked out on demand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesdsl.arrays import Floats, Ints, number_keys
from bayesdsl.terms.sparse import Entries, Sparse, Table, blocks_of, sparse_counts

# A table is filled in, which scores faster, up to this many cells or this many for each count that occurs.
_SMALL, _CELLS_PER_COUNT = 1 << 12, 8


class _Link(NamedTuple):
    """One step of the chain: counts by the levels of the parents so far, with and without the feature's."""

    # How many rows of the whole table the later parents divide each row of `counts` into.
    stride: int
    counts: Sparse
    totals: Sparse


@dataclass(frozen=True)
class BackoffTable:
    """Stands in for an array of log-likelihoods by row and class, under NumPy's names.

    Rows run through the levels of the feature and of each parent, the last parent's fastest. `alone` is
    the feature's table without parents, of which the first `levels` rows are scored.
    """

    alone: Table
    levels: int
    # The number of rows for each level of the feature.
    combinations: int
    links: Sequence[_Link]
    backoff: float
    weight: float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.alone.shape[1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.alone) * self.combinations

    def __mul__(self, weight: float) -> BackoffTable:
        return replace(self, weight=self.weight * weight)

    def __getitem__(self, cells: tuple[Ints, Ints]) -> Floats:
        row, label = cells
        logs = self.alone[row // self.combinations, label]
        for stride, counts, totals in self.links:
            given = row % self.combinations // stride
            logs = self._mix(logs, counts[row // stride, label], totals[given, label])
        return np.where(row // self.combinations < self.levels, self.weight * logs, 0.0)

    def take(self, rows: Ints, axis: int = 0, out: Floats | None = None, mode: Any = None) -> Floats:
        """Return some whole rows. Each different one is worked out once."""
        code, first = number_keys(rows)
        rows = rows[first]
        logs = self.alone.take(rows // self.combinations, axis=0)
        for stride, counts, totals in self.links:
            given = rows % self.combinations // stride
            logs = self._mix(logs, counts.take(rows // stride), totals.take(given))
        logs[rows // self.combinations >= self.levels] = 0.0
        return np.take(self.weight * logs, code, axis=0, out=out)

    def _mix(self, before: Floats, count: Floats, total: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            mixed = np.logaddexp(np.log(count), np.log(self.backoff) + before) - np.log(total + self.backoff)
        return np.where(total > 0, mixed, before)


def build_table(
    alone: Table, counts: Entries, shape: Sequence[int], scored: Sequence[int], backoff: float
) -> Floats | BackoffTable:
    """Return the table for these counts, as an array if that is small or mostly counted.

    The feature and each parent have `shape` rows, of which the first `scored` are levels that count.
    """
    classes, indices = alone.shape[1], np.unravel_index(counts.row, shape)
    combinations, counted, links = math.prod(shape[1:]), indices[0] < scored[0], []
    for depth in range(1, len(shape)):
        # A missing or unseen parent counts nothing from here on, which ends the chain.
        counted &= indices[depth] < scored[depth]
        row, label, value = counts.row[counted], counts.label[counted], counts.value[counted]
        stride = math.prod(shape[depth + 1 :])
        given = combinations // stride
        by_level = sparse_counts(shape[0] * given, classes, Entries(row // stride, label, value))
        totals = sparse_counts(given, classes, Entries(row // stride % given, label, value))
        links.append(_Link(stride, by_level, totals))
    table = BackoffTable(alone, scored[0], combinations, links, backoff)
    return fill(table) if table.size <= max(_SMALL, _CELLS_PER_COUNT * len(counts.row)) else table


def fill(table: Floats | BackoffTable) -> Floats:
    """Return every cell of the table as an array."""
    cells = np.empty(table.shape)
    for place, block in blocks_of(table, np.arange(len(table))):
        cells[place] = block
    return cells
