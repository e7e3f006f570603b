"""Counts of a numeric feature by value and label, in bounded memory.

Values are counted exactly until more than `limits.BINS` are distinct. Then the fewest low bits
are dropped that bring the occupied cells back under that number. How many bits that takes depends
only on the set of values, so neither row order nor sharding changes the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints, tally
from bayesdsl.inputs.readings import Measured
from bayesdsl.stats.statistic import Rows

NO_VALUE = np.iinfo(np.int64).max


def _ranks(numbers: Floats) -> Ints:
    """Floats as integers in the same order."""
    magnitude = np.abs(numbers).view(np.intp)
    return np.where(numbers < 0, -magnitude, magnitude)


def _numbers(ranks: Ints) -> Floats:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)


def _coarser(cells: Ints, bits: int) -> Ints:
    # Rounding up keeps cells closed on the right, as bins are.
    return np.where(cells == NO_VALUE, NO_VALUE, -(-cells >> bits))


@dataclass(frozen=True)
class Histogram:
    """One entry for each pair of cell and label that occurs. Missing values have the cell NO_VALUE."""

    cell: Ints
    label: Ints
    count: Floats
    dropped_bits: int = 0
    dates: bool = False

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Histogram:
        cell = np.where(np.isnan(values.numbers), NO_VALUE, _ranks(values.numbers))
        return cls._added(cell, rows.label, rows.weight, rows.groups, 0, values.dates)

    @classmethod
    def total(cls, parts: Sequence[tuple[Histogram, Ints]], groups: int) -> Histogram:
        bits = max(part.dropped_bits for part, _ in parts)
        cell = np.concatenate([_coarser(part.cell, bits - part.dropped_bits) for part, _ in parts])
        label = np.concatenate([codes[part.label] for part, codes in parts])
        count = np.concatenate([part.count for part, _ in parts])
        kept, dates = label >= 0, any(part.dates for part, _ in parts)
        return cls._added(cell[kept], label[kept], count[kept], groups, bits, dates)

    @classmethod
    def _added(
        cls, cell: Ints, label: Ints, count: Floats | None, groups: int, bits: int, dates: bool
    ) -> Histogram:
        distinct, code = np.unique(cell, return_inverse=True)
        present = distinct[distinct != NO_VALUE]
        more, enough = 0, 63 if len(present) > limits.BINS else 0
        while more < enough:
            middle = (more + enough) // 2
            fits = np.count_nonzero(np.diff(-present >> middle)) < limits.BINS
            more, enough = (more, middle) if fits else (middle + 1, enough)
        if more:
            distinct, joined = np.unique(_coarser(distinct, more), return_inverse=True)
            code = joined[code]
        pairs, (sums,) = tally(code * groups + label, len(distinct) * groups, count)
        code, label = np.divmod(pairs, max(groups, 1))
        return cls(distinct[code], label, sums, bits + more, dates)

    @property
    def size(self) -> int:
        return len(self.count)

    def table(self, groups: int) -> tuple[Floats, Floats, Floats]:
        """The least and greatest number of each occupied cell, ascending, and their counts by label.

        The counts have one more row, the last, for missing values.
        """
        cells, row = np.unique(np.append(self.cell, NO_VALUE), return_inverse=True)
        flat = np.bincount(row[:-1] * groups + self.label, self.count, len(cells) * groups)
        top = cells[:-1] << self.dropped_bits
        bottom = top - ((1 << self.dropped_bits) - 1)
        return _numbers(bottom), _numbers(top), flat.astype(np.float64).reshape(len(cells), groups)
