"""Tables of levels or words by classes. With many classes, few pairs occur, and only those are held."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints, tally

# A table is held whole, which is faster, up to this many cells or this many for each pair that occurs.
_SMALL, CELLS_PER_PAIR = 1 << 12, 32
# Cells that are filled in at once.
_BLOCK = 1 << 20


class Entries(NamedTuple):
    """The values of some different cells."""

    row: Ints
    label: Ints
    value: Floats


@dataclass(frozen=True)
class Sparse:
    """Stands in for an array, under NumPy's names.

    A cell has its entry in `values`, or else `by_class` plus `by_row`. Rows past those of `by_row` are 0.
    """

    height: int
    by_row: Floats
    by_class: Floats
    # row × classes + class of each value, ascending, and then one that is past every cell.
    keys: Ints
    values: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, len(self.by_class)

    @property
    def size(self) -> int:
        return self.height * len(self.by_class)

    def __len__(self) -> int:
        return self.height

    def __mul__(self, weight: float) -> Sparse:
        return replace(
            self, by_row=self.by_row * weight, by_class=self.by_class * weight, values=self.values * weight
        )

    def __getitem__(self, cells: tuple[Ints, Ints]) -> Floats:
        row, label = cells
        keys = row * len(self.by_class) + label
        at = np.searchsorted(self.keys, keys)
        usual = np.where(row < len(self.by_row), self._of_rows(row) + self.by_class[label], 0.0)
        return np.where(self.keys[at] == keys, self.values[at], usual)

    def nonzero(self) -> tuple[Ints, Ints]:
        """The cells that have entries."""
        return np.divmod(self.keys[:-1], len(self.by_class))

    def take(self, rows: Ints, axis: int = 0, out: Floats | None = None, mode: Any = None) -> Floats:
        """Some whole rows."""
        classes = len(self.by_class)
        result: Floats = np.add(self._of_rows(rows)[:, None], self.by_class, out=out)
        result[rows >= len(self.by_row)] = 0.0
        starts = np.searchsorted(self.keys, rows * classes)
        sizes = np.searchsorted(self.keys, (rows + 1) * classes) - starts
        at = np.arange(sizes.sum()) + (starts - np.cumsum(sizes) + sizes).repeat(sizes)
        result[np.arange(len(rows)).repeat(sizes), self.keys[at] % classes] = self.values[at]
        return result

    def _of_rows(self, rows: Ints) -> Floats:
        return self.by_row.take(rows, mode="clip") if len(self.by_row) else np.zeros(rows.shape)


Table = Floats | Sparse


class Cells(Protocol):
    """What an array of rows by classes shares with everything that stands in for one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, cells: tuple[Ints, Ints], /) -> Floats: ...

    def take(self, rows: Ints, /, axis: int) -> Floats: ...


def table_of(height: int, by_row: Floats, by_class: Floats, entries: Entries) -> Table:
    """The table that a Sparse describes, as an array unless that would be mostly repetition."""
    classes = len(by_class)
    if classes <= CELLS_PER_PAIR or height * classes <= max(_SMALL, CELLS_PER_PAIR * len(entries.row)):
        table = np.zeros((height, classes))
        np.add(by_row[:, None], by_class, out=table[: len(by_row)])
        table[entries.row, entries.label] = entries.value
        return table
    keys = entries.row * classes + entries.label
    order = np.argsort(keys)
    return Sparse(
        height, by_row, by_class, np.append(keys[order], height * classes), np.append(entries.value[order], 0)
    )


def counts_table(height: int, classes: int, entries: Entries) -> Table:
    """Counts by row and class, from entries in which a cell may recur. Those of later rows are left out."""
    kept = entries.row < height
    keys, amounts = entries.row[kept] * classes + entries.label[kept], entries.value[kept]
    cells, (sums,) = tally(keys, height * classes, amounts)
    return table_of(height, np.empty(0), np.zeros(classes), Entries(*np.divmod(cells, classes), sums))


def sparse_counts(height: int, classes: int, entries: Entries) -> Sparse:
    """Add up entries in which a cell may recur, into a table that is sparse whatever its shape."""
    keys, cell = np.unique(entries.row * classes + entries.label, return_inverse=True)
    sums = np.bincount(cell, entries.value, len(keys) + 1).astype(np.float64)
    return Sparse(height, np.empty(0), np.zeros(classes), np.append(keys, height * classes), sums)


def entries_of(counts: Table, rows: int) -> Entries:
    """The counts above 0 in the first rows, in order of row."""
    if isinstance(counts, np.ndarray):
        cells = np.flatnonzero(counts[:rows] != 0)
        return Entries(*np.divmod(cells, counts.shape[1]), counts.take(cells))
    row, label = counts.nonzero()
    row, label = row[row < rows], label[row < rows]
    return Entries(row, label, counts[row, label])


def class_totals(counts: Table, rows: int) -> Floats:
    """Each class's sum over the first rows."""
    if isinstance(counts, np.ndarray):
        return np.asarray(counts[:rows].sum(axis=0))
    entries = entries_of(counts, rows)
    return np.bincount(entries.label, entries.value, counts.shape[1]).astype(np.float64)


def blocks_of(table: Cells, rows: Ints) -> Iterator[tuple[slice, Floats]]:
    """Some rows, a bounded number at a time, with their place among `rows`."""
    step = max(1, _BLOCK // table.shape[1])
    for start in range(0, len(rows), step):
        place = slice(start, start + step)
        yield place, table.take(rows[place], axis=0)


def product(weights: Any, table: Table) -> Floats:
    """A SciPy sparse matrix times the table."""
    if isinstance(table, np.ndarray):
        return np.asarray(weights @ table)
    total, used = np.zeros((weights.shape[0], table.shape[1])), np.unique(weights.indices).astype(np.intp)
    by_column = weights[:, used].tocsc()
    for place, block in blocks_of(table, used):
        part = by_column[:, place].tocsr()
        rows = np.flatnonzero(np.diff(part.indptr))
        total[rows] += part[rows] @ block
    return total


def fill(table: Cells) -> Floats:
    """Return every cell of the table as an array."""
    cells = np.empty(table.shape)
    for place, block in blocks_of(table, np.arange(table.shape[0])):
        cells[place] = block
    return cells
