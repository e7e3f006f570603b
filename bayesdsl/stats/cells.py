"""A bounded number of cells for the values of a numeric feature.

Each value has a cell of its own until there are too many. Then the fewest low bits are dropped
that bring the occupied cells back under the bound. How many bits that takes depends only on the
set of values, so neither row order nor sharding changes the result.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Floats, Ints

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
