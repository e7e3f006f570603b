"""How much of a distribution over many items has moved, when no one item need show it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.contrasts.contrast import normal_surprise

# Rows are scaled down to the length of this quantile, so that one long text does not speak for all.
_LONG = 0.95
# The mean of max(z, 0) for a standard normal z.
_HALF_NORMAL = 1 / math.sqrt(2 * math.pi)


class Moved(NamedTuple):
    share: float
    surprise: float


def row_scales(lengths: Floats) -> Floats:
    longest = np.quantile(lengths[lengths > 0], _LONG) if lengths.any() else 1.0
    return np.asarray(longest / np.maximum(lengths, longest))


def moved_mass(counts: Any, weight: Floats, shares: Floats, amount: float, rows: float) -> Moved:
    """A lower estimate of the total variation from `shares`, which `amount` items in `rows` rows gave.

    `counts` is a SciPy matrix of new rows by items. Half of the rows choose the items that rose, and the
    other half measures how much, so that choosing earns nothing. What noise in `shares` earns is taken
    off. Whole rows are the unit of chance, since the items of one row come together.
    """
    lengths = counts.sum(axis=1)
    scale = weight * row_scales(lengths)
    if not (total := scale @ lengths) or not amount:
        return Moved(0, 0)
    totals = scale @ counts
    # How many of an item a row has, if it has any: that many make one draw.
    burst = np.divide(
        (scale * scale / weight) @ counts.power(2), totals, out=np.ones(len(shares)), where=totals > 0
    )
    noise = _HALF_NORMAL * float(np.sqrt(burst * shares / amount).sum())
    half, excess = np.random.default_rng(0).random(len(scale)) < 0.5, np.zeros(len(scale))
    for own in (half, ~half):
        chooser = (scale * ~own) @ counts
        risen = chooser > shares * chooser.sum()
        excess[own] = (scale * (counts @ risen - lengths * (shares @ risen + noise)))[own]
    variance = float(excess @ excess) * (1 + weight.sum() / rows)
    gain = max(0.0, float(excess.sum()))
    return Moved(gain / total, normal_surprise(gain, variance))
