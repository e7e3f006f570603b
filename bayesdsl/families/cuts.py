"""Where to cut a numeric feature into bins, given counts by ascending value and class.

All methods return positions: a cut at i lies between rows i - 1 and i of the counts.
"""

from __future__ import annotations

import math

import numpy as np

from bayesdsl.arrays import Floats

# Scores this close, relative to the rows they cover, are equal: rounding must not choose a cut.
_EQUAL = 1e-10


def quantile_cuts(counts: Floats, bins: int) -> list[int]:
    """Cut after the first value at which each 1/bins of the weight is reached."""
    reached = np.cumsum(counts.sum(axis=1))
    if not len(reached):
        return []
    wanted = reached[-1] * (np.arange(1, bins) / bins - _EQUAL)
    return [int(cut) for cut in np.unique(np.searchsorted(reached, wanted) + 1) if cut < len(reached)]


def mdl_cuts(counts: Floats, penalty: float) -> list[int]:
    """Split at the least class entropy while the gain pays for describing the cut.

    This is the rule of Fayyad and Irani (1993), with the cost of a cut multiplied by `penalty`.
    """
    cuts, pending = [], [(0, len(counts))]
    while pending:
        start, stop = pending.pop()
        if stop - start > 1 and (cut := _worthwhile_cut(counts[start:stop], penalty)):
            cuts.append(start + cut)
            pending += [(start, start + cut), (start + cut, stop)]
    return sorted(cuts)


def monotone_cuts(counts: Floats, smoothing: float, chosen: int, *, rising: bool) -> list[int]:
    """The cuts that remain when neighbouring bins are joined until the chosen class moves one way.

    From the left, the first two bins whose likelihood ratio against any rival goes the wrong way are
    joined. The last row of `counts` is for missing values. A class's total cancels from the ratios of two
    bins, so joining changes only the comparisons with the neighbours.
    """
    rivals = counts.sum(axis=0) > 0
    # A class without values has uniform shares, whatever the smoothing.
    added = np.where(counts[:-1].any(axis=0), smoothing, 1.0)

    def wrong_way(lower: Floats, upper: Floats) -> bool:
        less, more = (lower + added, upper + added) if rising else (upper + added, lower + added)
        # A bin that no class can produce has no ratio, and would hide a fall across it.
        if not (less[rivals].any() and more[rivals].any()):
            return True
        return bool((more[chosen] * less < less[chosen] * more * (1 - _EQUAL))[rivals].any())

    starts: list[int] = []
    bins: list[Floats] = []
    for start, own in enumerate(counts[:-1]):
        starts.append(start)
        bins.append(own)
        while rivals[chosen] and len(bins) > 1 and wrong_way(bins[-2], bins[-1]):
            starts.pop()
            bins[-2:] = [bins[-2] + bins[-1]]
    return starts[1:]


def _worthwhile_cut(counts: Floats, penalty: float) -> int | None:
    counts = counts[:, counts.any(axis=0)]
    if counts.shape[1] < 2:
        return None
    below, above = np.cumsum(counts, axis=0), np.cumsum(counts[::-1], axis=0)[::-1]
    bits_below, bits_above = _bits(below), _bits(above)
    remaining, rows = bits_below[:-1] + bits_above[1:], float(below[-1].sum())
    best = int(np.argmax(remaining <= remaining.min() + _EQUAL * rows))

    def classes_times_entropy(side: Floats, bits: float) -> float:
        return float(np.count_nonzero(side) * bits / side.sum())

    cost = (
        math.log2(max(rows - 1, 1))
        + math.log2(3 ** counts.shape[1] - 2)
        - classes_times_entropy(below[-1], bits_below[-1])
        + classes_times_entropy(below[best], bits_below[best])
        + classes_times_entropy(above[best + 1], bits_above[best + 1])
    )
    gain = bits_below[-1] - remaining[best]
    return best + 1 if gain > max(penalty * cost, 0) + _EQUAL * rows else None


def _bits(counts: Floats) -> Floats:
    """For each row of class counts, its total times its entropy."""
    totals = counts.sum(axis=1)
    logs = np.log2(np.where(counts > 0, counts, 1))
    return np.asarray(totals * np.log2(totals) - np.einsum("ij,ij->i", counts, logs))
