"""Tables with a row for each level or word and a column for each class, held dense or sparse.

With many classes, few pairs of row and class occur in training. Smoothing gives all the other cells a value
that is a part for the row plus a part for the class, so `SparseTable` stores those parts and the pairs that
occur. The functions here accept either form.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints, sum_by_key

# A dense array is faster, so a table is dense if it has at most this many cells in all,
_ALWAYS_DENSE_CELLS = 1 << 12
# or at most this many for each pair of row and class that occurs.
CELLS_PER_PAIR = 32
# How many cells of a table are made dense at once.
_BLOCK_CELLS = 1 << 20


class TableEntries(NamedTuple):
    """Some cells of a table in coordinate form: the cell at (`row[i]`, `label[i]`) has `value[i]`."""

    row: Ints
    label: Ints
    value: Floats


@dataclass(frozen=True)
class SparseTable:
    """A table that stores only some cells, and offers the parts of NumPy's interface that scoring needs.

    A cell that is not stored has the default `by_row[row] + by_class[class]`, or 0 in a row past the end of
    `by_row`.

    Attributes:
        height: The number of rows.
        by_row: Each row's part of the default. It may be shorter than `height`.
        by_class: Each class's part of the default.
        keys: row × classes + class for each stored cell, ascending. A last key beyond every cell is a
            sentinel, so that a binary search always lands inside the array.
        values: The value for each key.
    """

    height: int
    by_row: Floats
    by_class: Floats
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

    def __mul__(self, weight: float) -> SparseTable:
        return replace(
            self, by_row=self.by_row * weight, by_class=self.by_class * weight, values=self.values * weight
        )

    def __getitem__(self, cells: tuple[Ints, Ints]) -> Floats:
        """Return the cells at an array of rows and an array of classes, which are broadcast together."""
        row, label = cells
        keys = row * len(self.by_class) + label
        position = np.searchsorted(self.keys, keys)
        default = np.where(row < len(self.by_row), self._row_defaults(row) + self.by_class[label], 0.0)
        return np.where(self.keys[position] == keys, self.values[position], default)

    def nonzero(self) -> tuple[Ints, Ints]:
        """Return the row and the class of each stored cell."""
        return np.divmod(self.keys[:-1], len(self.by_class))

    def take(self, rows: Ints, axis: int = 0, out: Floats | None = None, mode: Any = None) -> Floats:
        """Return some rows as a dense array. `axis` and `mode` are ignored, and only match NumPy's call."""
        classes = len(self.by_class)
        result: Floats = np.add(self._row_defaults(rows)[:, None], self.by_class, out=out)
        result[rows >= len(self.by_row)] = 0.0
        starts = np.searchsorted(self.keys, rows * classes)
        sizes = np.searchsorted(self.keys, (rows + 1) * classes) - starts
        # This joins the ranges from starts[i] to starts[i] + sizes[i], which hold the entries of each row.
        positions = np.arange(sizes.sum()) + (starts - np.cumsum(sizes) + sizes).repeat(sizes)
        result[np.arange(len(rows)).repeat(sizes), self.keys[positions] % classes] = self.values[positions]
        return result

    def _row_defaults(self, rows: Ints) -> Floats:
        """Return `by_row` for each row. Past its end the number is arbitrary, and must be masked."""
        return self.by_row.take(rows, mode="clip") if len(self.by_row) else np.zeros(rows.shape)


# A table with a column for each class, held in whichever form suits it.
ClassTable = Floats | SparseTable


class ReadableTable(Protocol):
    """The read-only interface that a NumPy array of rows by classes shares with every sparse table."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, cells: tuple[Ints, Ints], /) -> Floats: ...

    def take(self, rows: Ints, /, axis: int) -> Floats: ...


def build_class_table(height: int, by_row: Floats, by_class: Floats, entries: TableEntries) -> ClassTable:
    """Build a table from its entries and the defaults of its other cells, which are as in `SparseTable`.

    No cell may recur in the entries. The result is dense unless it would be large and mostly defaults.
    """
    classes = len(by_class)
    max_dense_cells = max(_ALWAYS_DENSE_CELLS, CELLS_PER_PAIR * len(entries.row))
    if classes <= CELLS_PER_PAIR or height * classes <= max_dense_cells:
        table = np.zeros((height, classes))
        np.add(by_row[:, None], by_class, out=table[: len(by_row)])
        table[entries.row, entries.label] = entries.value
        return table
    keys = entries.row * classes + entries.label
    order = np.argsort(keys)
    return SparseTable(
        height, by_row, by_class, np.append(keys[order], height * classes), np.append(entries.value[order], 0)
    )


def build_count_table(height: int, classes: int, entries: TableEntries) -> ClassTable:
    """Add up entries, in which a cell may recur, into a table. Rows from `height` on are left out."""
    kept = entries.row < height
    keys, amounts = entries.row[kept] * classes + entries.label[kept], entries.value[kept]
    cells, (sums,) = sum_by_key(keys, height * classes, amounts)
    return build_class_table(
        height, np.empty(0), np.zeros(classes), TableEntries(*np.divmod(cells, classes), sums)
    )


def build_sparse_counts(height: int, classes: int, entries: TableEntries) -> SparseTable:
    """Add up entries in which a cell may recur, into a table that is sparse whatever its shape."""
    keys, cell = np.unique(entries.row * classes + entries.label, return_inverse=True)
    sums = np.bincount(cell, entries.value, len(keys) + 1).astype(np.float64)
    return SparseTable(height, np.empty(0), np.zeros(classes), np.append(keys, height * classes), sums)


def find_nonzero_entries(counts: ClassTable, height: int) -> TableEntries:
    """Return the non-zero counts in the first `height` rows of a table, in order of row."""
    if isinstance(counts, np.ndarray):
        cells = np.flatnonzero(counts[:height] != 0)
        return TableEntries(*np.divmod(cells, counts.shape[1]), counts.take(cells))
    row, label = counts.nonzero()
    row, label = row[row < height], label[row < height]
    return TableEntries(row, label, counts[row, label])


def sum_by_class(counts: ClassTable, height: int) -> Floats:
    """Add up each class's counts over the first `height` rows of a table."""
    if isinstance(counts, np.ndarray):
        return np.asarray(counts[:height].sum(axis=0))
    entries = find_nonzero_entries(counts, height)
    return np.bincount(entries.label, entries.value, counts.shape[1]).astype(np.float64)


def iter_dense_blocks(table: ReadableTable, rows: Ints) -> Iterator[tuple[slice, Floats]]:
    """Yield some rows of a table in dense blocks of bounded size, as pairs (slice of `rows`, block)."""
    step = max(1, _BLOCK_CELLS // table.shape[1])
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        yield part, table.take(rows[part], axis=0)


def multiply_by_table(weights: Any, table: ClassTable) -> Floats:
    """Return `weights @ table` as a dense array, where `weights` is a SciPy CSR matrix."""
    if isinstance(table, np.ndarray):
        return np.asarray(weights @ table)
    total = np.zeros((weights.shape[0], table.shape[1]))
    used_rows = np.unique(weights.indices).astype(np.intp)
    by_column = weights[:, used_rows].tocsc()
    for columns, block in iter_dense_blocks(table, used_rows):
        block_weights = by_column[:, columns].tocsr()
        rows = np.flatnonzero(np.diff(block_weights.indptr))
        total[rows] += block_weights[rows] @ block
    return total


def densify(table: ReadableTable) -> Floats:
    """Return the whole table as a dense array."""
    dense = np.empty(table.shape)
    for rows, block in iter_dense_blocks(table, np.arange(table.shape[0])):
        dense[rows] = block
    return dense
