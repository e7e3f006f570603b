"""Interval arithmetic for derived columns: where a value may lie, and how it may change, over a box of rows.

The ends are computed with the same floating-point operations as the values. Those never reverse an order,
so an interval holds every value that the model would compute, and is exact for a single row.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints

_TINY = np.nextafter(0.0, 1.0)

# The least and the greatest value, by box.
Ends = tuple[Floats, Floats]


@dataclass(frozen=True)
class Interval:
    """For each box, a value is from `low` to `high`, or missing where `gap` allows that.

    Where it is `absent` it is always missing, and the ends mean nothing. A box may also stand for a step from
    one row to another. `change` then bounds the value's derivative along the step, whose length is 1, and
    `flips` says that the value may go missing or come back on the way.
    """

    low: Floats
    high: Floats
    gap: Bools
    absent: Bools
    change: Ends
    flips: Bools
    # Whether every value is a whole number.
    whole: bool = False

    @classmethod
    def between(cls, first: Floats, last: Floats, *, moving: bool = False, whole: bool = False) -> Interval:
        """Span two values, of which NaN is a missing one. With `moving`, step from one to the other."""
        lost_first, lost_last = np.isnan(first), np.isnan(last)
        low, high = np.nan_to_num(np.fmin(first, last)), np.nan_to_num(np.fmax(first, last))
        change = np.nan_to_num(last - first) * moving
        flips = (lost_first != lost_last) & moving
        return cls(low, high, lost_first | lost_last, lost_first & lost_last, (change, change), flips, whole)

    def take(self, boxes: Ints) -> Interval:
        change = self.change[0][boxes], self.change[1][boxes]
        gap, absent, flips = self.gap[boxes], self.absent[boxes], self.flips[boxes]
        return Interval(self.low[boxes], self.high[boxes], gap, absent, change, flips, self.whole)

    def broadcast(self, boxes: int) -> Interval:
        """Repeat an interval of constants for each box."""
        return self if len(self.low) == boxes else self.take(np.zeros(boxes, np.intp))

    def with_hull(self) -> Interval:
        """Append a box that holds all the others, and does not move."""
        present = ~self.absent if not self.absent.all() else self.absent
        return Interval(
            np.append(self.low, self.low[present].min()),
            np.append(self.high, self.high[present].max()),
            np.append(self.gap, self.gap.any()),
            np.append(self.absent, self.absent.all()),
            (np.append(self.change[0], 0.0), np.append(self.change[1], 0.0)),
            np.append(self.flips, False),
            self.whole,
        )

    @property
    def moves(self) -> Bools:
        return np.asarray((self.change[0] != 0) | (self.change[1] != 0))

    def combine(self, symbol: str, other: Interval) -> Interval:
        """Apply one of the four arithmetic operators."""
        if symbol == "/":
            return self._divide(other)
        if symbol == "*":
            # (uv)′ = u′v + uv′
            change = _add(multiply(self.change, other.ends), multiply(self.ends, other.change))
            return self._joined(other, multiply(self.ends, other.ends), change)
        if symbol == "-":
            return self._joined(
                other, _add(self.ends, _negate(other.ends)), _add(self.change, _negate(other.change))
            )
        return self._joined(other, _add(self.ends, other.ends), _add(self.change, other.change))

    def _divide(self, other: Interval) -> Interval:
        """(u / v)′ = (u′ − (u / v) v′) / v, and a division by 0 is missing."""
        other = other.without(Interval.between(np.zeros(1), np.zeros(1)))
        quotient = _quotient(self.ends, other.ends)
        change = _quotient(_add(self.change, _negate(multiply(quotient, other.change))), other.ends)
        return replace(self._joined(other, quotient, change), whole=False)

    def apply(self, function: str) -> Interval:
        """Apply `abs` or `ln`. The logarithm of a number that is not above 0 is missing."""
        if function == "abs":
            sign = np.where(self.low < 0, -1.0, 1.0), np.where((self.high > 0) | (self.low >= 0), 1.0, -1.0)
            low, high = np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high)
            return replace(self, low=low, high=high, change=multiply(self.change, sign))
        positive = np.maximum(self.low, _TINY), np.maximum(self.high, _TINY)
        low, high = (pl.Series(end).log().to_numpy() for end in positive)
        logarithm = replace(self, low=low, high=high, change=_quotient(self.change, positive), whole=False)
        return logarithm._missing_where(self.low <= 0, self.high <= 0, self.moves)

    def without(self, marker: Interval) -> Interval:
        """Make a value missing where it equals the marker."""
        may = (self.low <= marker.high) & (marker.low <= self.high) & ~marker.absent
        must = (self.low == marker.high) & (marker.low == self.high) & ~marker.gap
        return self.broadcast(len(may))._missing_where(may, must, self.moves | marker.moves | marker.flips)

    @property
    def ends(self) -> Ends:
        return self.low, self.high

    def _missing_where(self, may: Bools, must: Bools, moving: Bools) -> Interval:
        absent = self.absent | must
        flips = (self.flips | (may & moving)) & ~absent
        return replace(self, gap=self.gap | may, absent=absent, flips=flips)

    def _joined(self, other: Interval, ends: Ends, change: Ends) -> Interval:
        absent = self.absent | other.absent
        flips = (self.flips | other.flips) & ~absent
        joined = Interval(*ends, self.gap | other.gap, absent, change, flips, self.whole and other.whole)
        # After an overflow the model may compute ∞ − ∞ or 0 × ∞, which is missing.
        overflowed = np.isinf(self.low + self.high) | np.isinf(other.low + other.high)
        overflowed |= np.isnan(self.low + self.high + other.low + other.high)
        return joined._missing_where(overflowed, absent, self.moves | other.moves)


def multiply(one: Ends, other: Ends) -> Ends:
    """Multiply two intervals, taking 0 × ∞ as 0."""
    products = np.array(np.broadcast_arrays(*(left * right for left in one for right in other)))
    products[np.isnan(products)] = 0.0
    return products.min(axis=0), products.max(axis=0)


def _negate(ends: Ends) -> Ends:
    return -ends[1], -ends[0]


def _add(one: Ends, other: Ends) -> Ends:
    low, high = one[0] + other[0], one[1] + other[1]
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


def _quotient(dividend: Ends, divisor: Ends) -> Ends:
    """Divide by the part of an interval that is not 0."""
    low, high = divisor
    across = (low < 0) & (high > 0)
    low, high = np.where((low == 0) | across, _TINY, low), np.where((high == 0) | across, -_TINY, high)
    quotients = np.array(np.broadcast_arrays(*(top / bottom for top in dividend for bottom in (low, high))))
    # A tiny dividend over a tiny divisor stays finite at the ends, so the whole range is taken there.
    unknown = np.isnan(quotients).any(axis=0) | (across & ((dividend[0] != 0) | (dividend[1] != 0)))
    return np.where(unknown, -np.inf, quotients.min(axis=0)), np.where(unknown, np.inf, quotients.max(axis=0))
