"""Where to cut a numeric feature into bins, given counts by class in rows of ascending value.

All methods return positions: a cut at i lies between rows i - 1 and i of the counts.
"""

from __future__ import annotations

import math

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.terms.sparse import Entries

# Scores this close, relative to the rows they cover, are equal: rounding must not choose a cut.
_EQUAL = 1e-10


def quantile_cuts(counts: Entries, bins: int, *, isolate_ties: bool) -> list[int]:
    """Cut after the first value at which each 1/bins of the weight is reached.

    Quantiles that fall on one value would share a cut, and nothing lies after the largest value. With
    `isolate_ties`, such a value also gets a cut before it, so that it does not swallow the smaller ones.
    """
    reached = np.cumsum(np.bincount(counts.row, counts.value))
    if not len(reached):
        return []
    rows = np.searchsorted(reached, reached[-1] * (np.arange(1, bins + 1) / bins - _EQUAL))
    rows[-1] = len(reached) - 1
    tied = rows[1:][np.diff(rows) == 0] if isolate_ties else rows[:0]
    return [int(cut) for cut in np.union1d(rows + 1, tied) if 0 < cut < len(reached)]


def mdl_cuts(counts: Entries, penalty: float) -> list[int]:
    """Split at the least class entropy while the gain pays for describing the cut.

    This is the rule of Fayyad and Irani (1993), with the cost of a cut multiplied by `penalty`.
    """
    cuts, pending = [], [counts]
    while pending:
        part = pending.pop()
        if (at := _worthwhile_cut(part, penalty)) is not None:
            cuts.append(int(part.row[at]))
            for side in (slice(at), slice(at, None)):
                pending.append(Entries(part.row[side], part.label[side], part.value[side]))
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


def _worthwhile_cut(counts: Entries, penalty: float) -> int | None:
    """The first entry above the best cut."""
    starts = np.flatnonzero(np.diff(counts.row)) + 1
    label, count, whole = counts.label, counts.value, _by_class(counts.label, counts.value)
    if not len(starts) or (classes := int(np.count_nonzero(whole))) < 2:
        return None
    below, above = _running_bits(label, count), _running_bits(label[::-1], count[::-1])[::-1]
    remaining, rows = below[starts - 1] + above[starts], float(whole.sum())
    best = int(starts[np.argmax(remaining <= remaining.min() + _EQUAL * rows)])
    # By class: all the rows, those below the cut, and those above.
    lower = np.bincount(label[:best], count[:best], len(whole))
    parts = np.array([whole, lower, np.bincount(label[best:], count[best:], len(whole))])
    sizes = parts.sum(axis=1)
    bits = _n_log_n(sizes) - _n_log_n(parts).sum(axis=1)
    classes_times_entropy = np.count_nonzero(parts, axis=1) * bits / sizes
    cost = math.log2(max(rows - 1, 1)) + math.log2(3**classes - 2) + classes_times_entropy @ (-1, 1, 1)
    gain = bits @ (1, -1, -1)
    return best if gain > max(penalty * cost, 0) + _EQUAL * rows else None


def _by_class(label: Ints, count: Floats) -> Floats:
    return np.bincount(label, count).astype(np.float64, copy=False)


def _running_bits(label: Ints, count: Floats) -> Floats:
    """The total times the class entropy, of the entries up to each. An entry changes only one class."""
    order = np.argsort(label.astype(np.uint16), kind="stable")
    totals = _by_class(label, count)
    after = np.cumsum(count[order]) - (np.cumsum(totals) - totals)[label[order]]
    change = np.empty(len(count))
    change[order] = _n_log_n(after) - _n_log_n(after - count[order])
    return _n_log_n(np.cumsum(count)) - np.cumsum(change)


def _n_log_n(counts: Floats) -> Floats:
    return np.asarray(counts * np.log2(np.where(counts > 0, counts, 1)))
