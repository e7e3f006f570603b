"""A histogram of a numeric feature by label, which can be merged and has a bounded number of cells.

A *cell* is the bit pattern of a float, as an integer that sorts as the floats do. Each distinct value has its
own cell until there are too many. Then the fewest low bits are dropped that bring the occupied cells back
under the limit. How many bits that takes depends only on the set of values, so neither row order nor sharding
changes the result. A feature's bins are made from these cells when its term is estimated.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, sum_by_key
from bayesdsl.columns.base import WrittenAs, combine_written_as
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.statistics.base import (
    Rows,
    Shelf,
    check_stored_codes,
    check_stored_floats,
    require_consistent,
    restore_written_as,
)
from bayesdsl.distributions.statistics.subtraction import Remaining, Subtractable, find_cells, subtract_cells

# The cell of a missing value. It sorts after the cell of every number.
_MISSING_CELL = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Histogram(Subtractable):
    """The weighted count of each pair of cell and label that occurs, with one entry for each pair.

    Attributes:
        cell: For each entry, its cell without the dropped bits. Missing values have a cell of their own.
        label: For each entry, its label code.
        count: For each entry, its weighted count.
        dropped_bits: How many low bits have been dropped from every cell.
        written_as: Whether the column held numbers, dates or times, or None if it had no values.
    """

    kind = "histogram"

    cell: Ints
    label: Ints
    count: Floats
    dropped_bits: int = 0
    written_as: WrittenAs | None = None

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Histogram:
        """Count the numbers of one batch."""
        written_as = None if values.missing().all() else values.written_as
        return cls._from_entries(
            floats_to_cells(values.numbers), rows.label, rows.weight, rows.groups, 0, written_as
        )

    @classmethod
    def total(cls, parts: Sequence[tuple[Histogram, Ints]], groups: int) -> Histogram:
        bits = max(part.dropped_bits for part, _ in parts)
        cell = np.concatenate([drop_low_bits(part.cell, bits - part.dropped_bits) for part, _ in parts])
        label = np.concatenate([codes[part.label] for part, codes in parts])
        count = np.concatenate([part.count for part, _ in parts])
        kept, written_as = label >= 0, combine_written_as(part.written_as for part, _ in parts)
        return cls._from_entries(cell[kept], label[kept], count[kept], groups, bits, written_as)

    @classmethod
    def _from_entries(
        cls,
        cell: Ints,
        label: Ints,
        count: Floats | None,
        groups: int,
        bits: int,
        written_as: WrittenAs | None,
    ) -> Histogram:
        """Add up entries whose cells already lack `bits` bits, dropping more if there are too many cells."""
        distinct, code, more_bits = coarsen_to_limit(cell, limits.BINS)
        pairs, (sums,) = sum_by_key(code * groups + label, len(distinct) * groups, count)
        code, label = np.divmod(pairs, max(groups, 1))
        return cls(distinct[code], label, sums, bits + more_bits, written_as)

    def subtract(self, other: Histogram, remaining: Remaining) -> Histogram:
        """Take out the rows of another histogram. Bits that were dropped stay dropped."""
        groups, bits = len(remaining.weight), max(self.dropped_bits, other.dropped_bits)
        own, removed = self._coarsen(bits, groups), other._coarsen(bits, groups)
        position = find_cells([own.cell, own.label], [removed.cell, removed.label])

        def name_cell(at: int) -> str:
            return "missing values" if removed.cell[at] == _MISSING_CELL else "one of their values"

        count = subtract_cells(own.count, position, removed.count, removed.label, remaining, name_cell)
        return replace(own, count=count)._select_entries(count > 0)

    def scale(self, factor: float) -> Histogram:
        return replace(self, count=self.count * factor)

    def drop_faded(self, floor: float) -> Histogram:
        return self._select_entries(self.count >= floor)

    def _coarsen(self, bits: int, groups: int) -> Histogram:
        """Return the histogram with this many bits dropped in all."""
        cell = drop_low_bits(self.cell, bits - self.dropped_bits)
        return self._from_entries(cell, self.label, self.count, groups, bits, self.written_as)

    def _select_entries(self, kept: Bools) -> Histogram:
        """Return the histogram of only those entries for which `kept` is true."""
        written_as = self.written_as if (self.cell[kept] != _MISSING_CELL).any() else None
        return Histogram(self.cell[kept], self.label[kept], self.count[kept], self.dropped_bits, written_as)

    @property
    def size(self) -> int:
        return len(self.count)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        cells = shelf.put("cells", cell=self.cell, label=self.label, count=self.count)
        return {"cells": cells, "dropped_bits": self.dropped_bits, "written_as": self.written_as}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Histogram:
        cells = shelf.get(stored["cells"])
        require_consistent(stored["dropped_bits"] in range(64))
        return cls(
            cells["cell"].to_numpy().astype(np.intp, casting="safe"),
            check_stored_codes(cells["label"], labels),
            check_stored_floats(cells["count"], len(cells)),
            stored["dropped_bits"],
            restore_written_as(stored.get("written_as", stored.get("dates"))),
        )

    def find_occupied_cells(self) -> tuple[Floats, Floats, Ints]:
        """Return the least and the greatest number of each occupied cell, and each entry's index among them.

        The cells are in ascending order. An entry for missing values has the index after the last cell.
        """
        cells, row = np.unique(np.append(self.cell, _MISSING_CELL), return_inverse=True)
        top = cells[:-1] << self.dropped_bits
        bottom = top - ((1 << self.dropped_bits) - 1)
        return _cells_to_floats(bottom), _cells_to_floats(top), row[:-1]


class CoarsenedCells(NamedTuple):
    """Coarser cells: with `bits` more bits dropped, input i is in the cell `distinct[code[i]]`."""

    distinct: Ints
    code: Ints
    bits: int


def coarsen_to_limit(cells: Ints, max_cells: int) -> CoarsenedCells:
    """Drop the fewest low bits that leave at most `max_cells` distinct cells of numbers."""
    distinct, code = np.unique(cells, return_inverse=True)
    present = distinct[distinct != _MISSING_CELL]
    # This is a binary search for the fewest bits. n sorted cells have n - 1 changes between neighbours.
    bits = 0
    enough_bits = 63 if len(present) > max_cells else 0
    while bits < enough_bits:
        middle = (bits + enough_bits) // 2
        if np.count_nonzero(np.diff(-present >> middle)) < max_cells:
            enough_bits = middle
        else:
            bits = middle + 1
    if bits:
        distinct, coarse_code = np.unique(drop_low_bits(distinct, bits), return_inverse=True)
        code = coarse_code[code]
    return CoarsenedCells(distinct, code, bits)


def floats_to_cells(numbers: Floats) -> Ints:
    """Convert floats to cells, which are integers in the same order. NaN gets the cell of missing values."""
    magnitude = np.abs(numbers).view(np.intp)
    return np.where(np.isnan(numbers), _MISSING_CELL, np.where(numbers < 0, -magnitude, magnitude))


def _cells_to_floats(cells: Ints) -> Floats:
    """Convert cells from which no bits are dropped back to floats, reversing `floats_to_cells`."""
    return np.copysign(np.abs(cells).view(np.float64), cells)


def drop_low_bits(cells: Ints, bits: int) -> Ints:
    """Drop the low bits of each cell, giving ceil(cell / 2^bits). Missing values stay missing."""
    # Rounding up keeps cells closed on the right, as bins are.
    return np.where(cells == _MISSING_CELL, _MISSING_CELL, -(-cells >> bits))


def round_up_to_cell(numbers: Floats, bits: int) -> Floats:
    """Round each number up to the greatest in its cell, once `bits` bits are dropped. NaN stays NaN."""
    return np.where(
        np.isnan(numbers), np.nan, _cells_to_floats(drop_low_bits(floats_to_cells(numbers), bits) << bits)
    )
