"""Interval arithmetic on arrays, with which a term bounds its log-likelihood ratios."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats


class Range(NamedTuple):
    """An array of closed intervals, each from an element of `low` to the same element of `high`."""

    low: Floats
    high: Floats

    @classmethod
    def enclosing(cls, *candidates: Floats) -> Range:
        """Return the smallest intervals that contain all the candidates, which are broadcast together."""
        broadcast = np.broadcast_arrays(*candidates)
        return cls(np.min(broadcast, axis=0), np.max(broadcast, axis=0))

    def plus(self, other: Range) -> Range:
        """Bound the sum of a number in this range and one in the other."""
        return Range(self.low + other.low, self.high + other.high)

    def minus(self, other: Range) -> Range:
        """Bound a number in this range minus one in the other."""
        return Range(self.low - other.high, self.high - other.low)

    def times(self, other: Range) -> Range:
        """Bound the product of a number in this range and one in the other."""
        return Range.enclosing(*(end * other_end for end in self for other_end in other))

    def margins_against(self, label: int) -> Range:
        """Bound each class's value minus that of the class `label`. The arrays have shape (rows, classes)."""
        margins = self.minus(Range(self.low[:, [label]], self.high[:, [label]]))
        margins.low[:, label] = margins.high[:, label] = 0
        return margins


def compute_margins(scores: Floats, against: int) -> Floats:
    """Subtract the score of the class `against` from every class's. `scores` has shape (rows, classes)."""
    return scores - scores[:, [against]]


def bound_between(first: Floats, last: Floats, slopes: Range, width: Floats) -> Range:
    """Bound a function over an interval, given its values at the two ends and the range of its slope.

    With `rise` and `fall` the steepest slopes up and down, the function is below both the line that rises
    from `first` and the line that falls to `last`. Those lines meet at the height

        first + s × (last - first) + s × fall × width,  where s = rise / (rise + fall).

    The lower bound is the same with the two directions swapped.
    """
    rise, fall = np.maximum(slopes.high, 0), np.maximum(-slopes.low, 0)
    rise_share = np.divide(rise, rise + fall, out=np.zeros_like(rise), where=rise + fall > 0)
    overshoot = rise_share * fall * width
    lowest = first + (last - first) * (1 - rise_share) - overshoot
    highest = first + (last - first) * rise_share + overshoot
    return Range.enclosing(first, last, lowest, highest)
