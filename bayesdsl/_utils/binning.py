"""Cutting numbers into bins of equal weight.

A bin is closed on the right, so a number that equals an edge falls in the bin below it. A cut is a
position among distinct ascending values: the cut i lies between the values i - 1 and i.
"""

from __future__ import annotations

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints, find_roundest

# A quantile counts as reached within this share of the weight, so that rounding never moves a cut.
_TOLERANCE = 1e-10


def find_quantile_cuts(weights: Floats | Ints, bins: int, *, isolate_ties: bool = True) -> list[int]:
    """Return the cuts that divide distinct ascending values, which have these weights, into equal bins.

    There is a cut after the first value at which each 1/bins of the weight is reached. Quantiles that fall
    on one value share a cut, and nothing lies after the largest value. With `isolate_ties`, such a value
    also gets a cut before it, so that it does not swallow the smaller ones.

    Stored models are cut again when they are loaded, so this rule must not change.
    """
    cumulative = np.cumsum(weights)
    if not len(cumulative):
        return []
    last_in_bin = np.searchsorted(cumulative, cumulative[-1] * (np.arange(1, bins + 1) / bins - _TOLERANCE))
    last_in_bin[-1] = len(cumulative) - 1
    tied = last_in_bin[1:][np.diff(last_in_bin) == 0] if isolate_ties else last_in_bin[:0]
    return [int(cut) for cut in np.union1d(last_in_bin + 1, tied) if 0 < cut < len(cumulative)]


def find_quantile_bounds(numbers: Floats, bins: int) -> Floats:
    """Return the greatest number in each of at most `bins` bins of equal size, ignoring NaN.

    If there are no more distinct numbers than bins, each gets a bin of its own.
    """
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(distinct) <= bins:
        return distinct
    return distinct.take([cut - 1 for cut in (*find_quantile_cuts(counts, bins), len(distinct))])


def assign_quantile_bins(numbers: Floats, bins: int) -> Ints:
    """Return each number's bin among those of `find_quantile_bounds`. NaN comes after the last bin."""
    return np.searchsorted(find_quantile_bounds(numbers, bins), numbers)


def choose_round_edges(numbers: Floats, bins: int) -> tuple[float, ...]:
    """Return edges to write in a spec: near the quantiles, and each with as few digits as will do.

    An edge may move past a tenth of a bin's rows to become round. Each edge is therefore placed in turn,
    at the first quantile of the numbers above the previous one. So a value that fills several bins, as 0
    often does, takes only one and leaves the rest to the other values. NaN is ignored.
    """
    ordered = np.sort(numbers[~np.isnan(numbers)])
    edges: list[float] = []
    start, size = 0, len(ordered)
    for bins_left in range(bins, 1, -1):
        bin_rows = (size - start) / bins_left
        if bin_rows < 1:
            break
        value = ordered[start + int(bin_rows) - 1]
        before, after = (int(np.searchsorted(ordered, value, side)) for side in ("left", "right"))
        # A value that would overfill this bin, or that is the greatest, starts the next bin instead.
        cut = before if before > start and (after == size or after - start > 1.5 * bin_rows) else after
        if cut == size:
            break
        slack = int(bin_rows / 10)
        low, high = ordered[max(cut - 1 - slack, start)], ordered[min(cut + slack, size - 1)]
        edges.append(find_roundest(float(low), float(high), float(ordered[cut - 1])))
        start = int(np.searchsorted(ordered, edges[-1], "right"))
    return tuple(edges)
