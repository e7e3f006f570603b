"""Counts of a numeric feature by value and label, in a bounded number of cells.

Each value has a cell of its own until there are too many. Then the fewest low bits are dropped
that bring the occupied cells back under the bound. How many bits that takes depends only on the
set of values, so neither row order nor sharding changes the result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints, tally
from bayesdsl.columns.base import WrittenAs, combine_written_as
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.statistics.base import (
    Rows,
    Shelf,
    Statistic,
    checked_amounts,
    checked_codes,
    require_sound,
    restored_kind,
)

NO_VALUE = np.iinfo(np.int64).max


def cells_of(numbers: Floats) -> Ints:
    """Floats as integers in the same order, and NO_VALUE for NaN."""
    magnitude = np.abs(numbers).view(np.intp)
    return np.where(np.isnan(numbers), NO_VALUE, np.where(numbers < 0, -magnitude, magnitude))


def numbers_of(cells: Ints) -> Floats:
    """The inverse of `cells_of`."""
    return np.copysign(np.abs(cells).view(np.float64), cells)


def coarser(cells: Ints, bits: int) -> Ints:
    # Rounding up keeps cells closed on the right, as bins are.
    return np.where(cells == NO_VALUE, NO_VALUE, -(-cells >> bits))


def rounded_up(numbers: Floats, bits: int) -> Floats:
    """The greatest number in the cell of each, once so many bits are dropped. NaN stays."""
    return np.where(np.isnan(numbers), np.nan, numbers_of(coarser(cells_of(numbers), bits) << bits))


class Bounded(NamedTuple):
    """Entry i is in the cell `distinct[code[i]]`, once `bits` more bits are dropped."""

    distinct: Ints
    code: Ints
    bits: int


def bounded(cells: Ints, most: int) -> Bounded:
    distinct, code = np.unique(cells, return_inverse=True)
    present = distinct[distinct != NO_VALUE]
    bits, enough = 0, 63 if len(present) > most else 0
    while bits < enough:
        middle = (bits + enough) // 2
        if np.count_nonzero(np.diff(-present >> middle)) < most:
            enough = middle
        else:
            bits = middle + 1
    if bits:
        distinct, joined = np.unique(coarser(distinct, bits), return_inverse=True)
        code = joined[code]
    return Bounded(distinct, code, bits)


@dataclass(frozen=True)
class Histogram(Statistic):
    """One entry for each pair of cell and label that occurs. Missing values have the cell NO_VALUE."""

    kind = "histogram"

    cell: Ints
    label: Ints
    count: Floats
    dropped_bits: int = 0
    written_as: WrittenAs | None = None

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Histogram:
        written_as = None if values.missing().all() else values.written_as
        return cls._added(cells_of(values.numbers), rows.label, rows.weight, rows.groups, 0, written_as)

    @classmethod
    def total(cls, parts: Sequence[tuple[Histogram, Ints]], groups: int) -> Histogram:
        bits = max(part.dropped_bits for part, _ in parts)
        cell = np.concatenate([coarser(part.cell, bits - part.dropped_bits) for part, _ in parts])
        label = np.concatenate([codes[part.label] for part, codes in parts])
        count = np.concatenate([part.count for part, _ in parts])
        kept, written_as = label >= 0, combine_written_as(part.written_as for part, _ in parts)
        return cls._added(cell[kept], label[kept], count[kept], groups, bits, written_as)

    @classmethod
    def _added(
        cls,
        cell: Ints,
        label: Ints,
        count: Floats | None,
        groups: int,
        bits: int,
        written_as: WrittenAs | None,
    ) -> Histogram:
        distinct, code, more = bounded(cell, limits.BINS)
        pairs, (sums,) = tally(code * groups + label, len(distinct) * groups, count)
        code, label = np.divmod(pairs, max(groups, 1))
        return cls(distinct[code], label, sums, bits + more, written_as)

    @property
    def size(self) -> int:
        return len(self.count)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        cells = shelf.put("cells", cell=self.cell, label=self.label, count=self.count)
        return {"cells": cells, "dropped_bits": self.dropped_bits, "written_as": self.written_as}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Histogram:
        cells = shelf.get(stored["cells"])
        require_sound(stored["dropped_bits"] in range(64))
        return cls(
            cells["cell"].to_numpy().astype(np.intp, casting="safe"),
            checked_codes(cells["label"], labels),
            checked_amounts(cells["count"], len(cells)),
            stored["dropped_bits"],
            restored_kind(stored.get("written_as", stored.get("dates"))),
        )

    def occupied(self) -> tuple[Floats, Floats, Ints]:
        """The least and greatest number of each occupied cell, ascending, and each entry's place among them.

        Missing values come after the last.
        """
        cells, row = np.unique(np.append(self.cell, NO_VALUE), return_inverse=True)
        top = cells[:-1] << self.dropped_bits
        bottom = top - ((1 << self.dropped_bits) - 1)
        return numbers_of(bottom), numbers_of(top), row[:-1]
