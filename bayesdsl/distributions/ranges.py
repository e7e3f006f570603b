"""Interval arithmetic on arrays, with which a term bounds its log-likelihood ratios."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats


class Range(NamedTuple):
    """Each number lies from `low` to `high`."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, *candidates: Floats) -> Range:
        """The least range that holds them all."""
        alike = np.broadcast_arrays(*candidates)
        return cls(np.min(alike, axis=0), np.max(alike, axis=0))

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    def minus(self, other: Range) -> Range:
        return Range(self.low - other.high, self.high - other.low)

    def times(self, other: Range) -> Range:
        return Range.of(*(own * factor for own in self for factor in other))

    def against(self, label: int) -> Range:
        """Each class less one of them. Classes are on the second axis."""
        margins = self.minus(Range(self.low[:, [label]], self.high[:, [label]]))
        margins.low[:, label] = margins.high[:, label] = 0
        return margins


def margins(scores: Floats, against: int) -> Floats:
    """Each class's score less that of one class."""
    return scores - scores[:, [against]]


def between(first: Floats, last: Floats, slopes: Range, width: Floats) -> Range:
    """Where a function may lie between two points, given its values there and the range of its slope.

    It is below both the steepest line from the first and the steepest line to the last.
    """
    rise, fall = np.maximum(slopes.high, 0), np.maximum(-slopes.low, 0)
    share = np.divide(rise, rise + fall, out=np.zeros_like(rise), where=rise + fall > 0)
    detour = share * fall * width
    bounds = (first + (last - first) * (1 - share) - detour, first + (last - first) * share + detour)
    return Range.of(first, last, *bounds)
