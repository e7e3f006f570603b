"""Interval arithmetic for derived columns: where a value may lie, and how it may change, over a box of rows.

A *box* is a set of rows in which each column is confined to a range. The prover bounds many boxes at once, so
every array here has one entry for each box.

The ends are computed with the same floating-point operations as the values. Those never reverse an order, so
an interval holds every value that the model would compute, and is exact for a single row.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints

_SMALLEST_POSITIVE = np.nextafter(0.0, 1.0)

# The least and the greatest value, by box.
Ends = tuple[Floats, Floats]


@dataclass(frozen=True)
class Interval:
    """Bounds on a value that may be missing, for each of several boxes.

    To prove that a value rises or falls, a box may also stand for a step from one row to another, along a
    path of length 1.

    Attributes:
        low: The least value.
        high: The greatest value.
        may_be_missing: Whether the value may be missing.
        always_missing: Whether the value is always missing, in which case the ends mean nothing.
        derivative: The least and the greatest derivative of the value along the step.
        missingness_may_change: Whether the value may go missing, or stop being missing, along the step.
        whole: Whether every value in every box is a whole number.
    """

    low: Floats
    high: Floats
    may_be_missing: Bools
    always_missing: Bools
    derivative: Ends
    missingness_may_change: Bools
    # Whether every value is a whole number.
    whole: bool = False

    @classmethod
    def from_endpoints(
        cls, first: Floats, last: Floats, *, moving: bool = False, whole: bool = False
    ) -> Interval:
        """Return the interval between two values for each box, of which NaN is a missing one.

        With `moving`, each box is a step from its `first` value to its `last`.
        """
        first_missing, last_missing = np.isnan(first), np.isnan(last)
        low, high = np.nan_to_num(np.fmin(first, last)), np.nan_to_num(np.fmax(first, last))
        change = np.nan_to_num(last - first) * moving
        flips = (first_missing != last_missing) & moving
        return cls(
            low,
            high,
            first_missing | last_missing,
            first_missing & last_missing,
            (change, change),
            flips,
            whole,
        )

    @classmethod
    def unknown(cls, low: float = -np.inf, high: float = np.inf, *, whole: bool = False) -> Interval:
        """Return the interval of a value that may be anything between two ends, or missing, in every box."""
        may = np.ones(1, bool)
        change = np.array([-np.inf]), np.array([np.inf])
        return cls(np.array([low]), np.array([high]), may, ~may, change, may, whole)

    def take(self, boxes: Ints) -> Interval:
        """Return the bounds of the boxes with these indices."""
        change = self.derivative[0][boxes], self.derivative[1][boxes]
        gap, absent, flips = (
            self.may_be_missing[boxes],
            self.always_missing[boxes],
            self.missingness_may_change[boxes],
        )
        return Interval(self.low[boxes], self.high[boxes], gap, absent, change, flips, self.whole)

    def broadcast(self, boxes: int) -> Interval:
        """Return the interval for this many boxes, repeating it if it is a constant with only one."""
        return self if len(self.low) == boxes else self.take(np.zeros(boxes, np.intp))

    def with_hull(self) -> Interval:
        """Return the interval with one more box, which contains all the others and is not a step."""
        present = ~self.always_missing if not self.always_missing.all() else self.always_missing
        return Interval(
            np.append(self.low, self.low[present].min()),
            np.append(self.high, self.high[present].max()),
            np.append(self.may_be_missing, self.may_be_missing.any()),
            np.append(self.always_missing, self.always_missing.all()),
            (np.append(self.derivative[0], 0.0), np.append(self.derivative[1], 0.0)),
            np.append(self.missingness_may_change, False),
            self.whole,
        )

    @property
    def may_change(self) -> Bools:
        """Whether the value may change along each box's step."""
        return np.asarray((self.derivative[0] != 0) | (self.derivative[1] != 0))

    def combine(self, symbol: str, other: Interval) -> Interval:
        """Bound `self symbol other`, where the symbol is +, -, * or /."""
        if symbol == "/":
            return self._divide(other)
        if symbol == "*":
            # (uv)′ = u′v + uv′
            change = _add(
                multiply_intervals(self.derivative, other.ends),
                multiply_intervals(self.ends, other.derivative),
            )
            return self._build_result(other, multiply_intervals(self.ends, other.ends), change)
        if symbol == "-":
            return self._build_result(
                other, _add(self.ends, _negate(other.ends)), _add(self.derivative, _negate(other.derivative))
            )
        return self._build_result(other, _add(self.ends, other.ends), _add(self.derivative, other.derivative))

    def _divide(self, other: Interval) -> Interval:
        """Bound a quotient, whose derivative is (u / v)′ = (u′ − (u / v) v′) / v. u / 0 is missing."""
        other = other.null_if(Interval.from_endpoints(np.zeros(1), np.zeros(1)))
        quotient = _divide_ends(self.ends, other.ends)
        change = _divide_ends(
            _add(self.derivative, _negate(multiply_intervals(quotient, other.derivative))), other.ends
        )
        return replace(self._build_result(other, quotient, change), whole=False)

    def apply(self, function: str) -> Interval:
        """Bound `abs` or `ln` of the value. The logarithm of a number that is not above 0 is missing."""
        if function == "abs":
            sign = np.where(self.low < 0, -1.0, 1.0), np.where((self.high > 0) | (self.low >= 0), 1.0, -1.0)
            low, high = np.maximum(np.maximum(self.low, -self.high), 0), np.maximum(-self.low, self.high)
            return replace(self, low=low, high=high, derivative=multiply_intervals(self.derivative, sign))
        positive = np.maximum(self.low, _SMALLEST_POSITIVE), np.maximum(self.high, _SMALLEST_POSITIVE)
        low, high = (pl.Series(end).log().to_numpy() for end in positive)
        logarithm = replace(
            self, low=low, high=high, derivative=_divide_ends(self.derivative, positive), whole=False
        )
        return logarithm._mark_missing(self.low <= 0, self.high <= 0, self.may_change)

    def null_if(self, marker: Interval) -> Interval:
        """Bound the value once it is made missing wherever it equals the marker."""
        may_be_missing = (self.low <= marker.high) & (marker.low <= self.high) & ~marker.always_missing
        must_be_missing = (self.low == marker.high) & (marker.low == self.high) & ~marker.may_be_missing
        return self.broadcast(len(may_be_missing))._mark_missing(
            may_be_missing,
            must_be_missing,
            self.may_change | marker.may_change | marker.missingness_may_change,
        )

    @property
    def ends(self) -> Ends:
        """The least and the greatest value in each box."""
        return self.low, self.high

    def _mark_missing(self, may_be_missing: Bools, must_be_missing: Bools, moving: Bools) -> Interval:
        """Return the interval with further boxes in which the value may be, or must be, missing.

        `moving` says in which boxes the cause of that may come or go along the step.
        """
        absent = self.always_missing | must_be_missing
        flips = (self.missingness_may_change | (may_be_missing & moving)) & ~absent
        return replace(
            self,
            may_be_missing=self.may_be_missing | may_be_missing,
            always_missing=absent,
            missingness_may_change=flips,
        )

    def _build_result(self, other: Interval, ends: Ends, change: Ends) -> Interval:
        """Return the interval of a binary operation with these bounds, missing where an operand is."""
        absent = self.always_missing | other.always_missing
        flips = (self.missingness_may_change | other.missingness_may_change) & ~absent
        result = Interval(
            *ends,
            self.may_be_missing | other.may_be_missing,
            absent,
            change,
            flips,
            self.whole and other.whole,
        )
        # After an overflow the model may compute ∞ − ∞ or 0 × ∞, which is missing.
        overflowed = np.isinf(self.low + self.high) | np.isinf(other.low + other.high)
        overflowed |= np.isnan(self.low + self.high + other.low + other.high)
        return result._mark_missing(overflowed, absent, self.may_change | other.may_change)


def multiply_intervals(one: Ends, other: Ends) -> Ends:
    """Multiply two intervals, taking 0 × ∞ as 0."""
    products = np.array(np.broadcast_arrays(*(left * right for left in one for right in other)))
    products[np.isnan(products)] = 0.0
    return products.min(axis=0), products.max(axis=0)


def _negate(ends: Ends) -> Ends:
    return -ends[1], -ends[0]


def _add(one: Ends, other: Ends) -> Ends:
    """Add two intervals. An end that is ∞ − ∞ becomes unbounded."""
    low, high = one[0] + other[0], one[1] + other[1]
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


def _divide_ends(dividend: Ends, divisor: Ends) -> Ends:
    """Divide one interval by another, leaving 0 out of the divisor."""
    low, high = divisor
    spans_zero = (low < 0) & (high > 0)
    low, high = (
        np.where((low == 0) | spans_zero, _SMALLEST_POSITIVE, low),
        np.where((high == 0) | spans_zero, -_SMALLEST_POSITIVE, high),
    )
    quotients = np.array(np.broadcast_arrays(*(top / bottom for top in dividend for bottom in (low, high))))
    # A tiny dividend over a tiny divisor stays finite at the ends, so the whole range is taken there.
    unknown = np.isnan(quotients).any(axis=0) | (spans_zero & ((dividend[0] != 0) | (dividend[1] != 0)))
    return np.where(unknown, -np.inf, quotients.min(axis=0)), np.where(unknown, np.inf, quotients.max(axis=0))
