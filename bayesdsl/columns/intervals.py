"""Interval arithmetic for derived columns: where a value may lie, and how it may change, over a box of rows.

A *box* is a set of rows in which each column is confined to a range. The prover bounds many boxes at once, so
every array here has one entry for each box.

The ends are computed with the same floating-point operations as the values. Those never reverse an order, so
an interval holds every value that the model would compute, and is exact for a single row. A jump, such as
that of a condition at its threshold, counts as an infinite derivative in its own direction.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints

_SMALLEST_POSITIVE = np.nextafter(0.0, 1.0)
# Two changes that cancel may leave this share of themselves.
_ROUNDING = 1e-15

# The least and the greatest value, by box.
Ends = tuple[Floats, Floats]
# Whether a condition may hold, may fail and may be missing, by box.
_Outcomes = tuple[Bools, Bools, Bools]
# Whether along a step it may come to hold, may come to fail, and may go missing or stop being so.
_Changes = tuple[Bools, Bools, Bools]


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
    def unknown(cls) -> Interval:
        """Return the interval of a value that may be anything, or missing, in every box."""
        may, everything = np.ones(1, bool), (np.array([-np.inf]), np.array([np.inf]))
        return cls(*everything, may, ~may, everything, may)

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
            change = _add_changes(
                multiply_intervals(self.derivative, other.ends),
                multiply_intervals(self.ends, other.derivative),
            )
            return self._build_result(other, multiply_intervals(self.ends, other.ends), change)
        if symbol == "-":
            return self._build_result(
                other,
                _add(self.ends, _negate(other.ends)),
                _add_changes(self.derivative, _negate(other.derivative)),
            )
        return self._build_result(
            other, _add(self.ends, other.ends), _add_changes(self.derivative, other.derivative)
        )

    def _divide(self, other: Interval) -> Interval:
        """Bound a quotient, whose derivative is (u / v)′ = (u′ − (u / v) v′) / v. u / 0 is missing."""
        other = other.null_if(Interval.from_endpoints(np.zeros(1), np.zeros(1)))
        quotient = _divide_ends(self.ends, other.ends)
        change = _divide_ends(
            _add_changes(self.derivative, _negate(multiply_intervals(quotient, other.derivative))), other.ends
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

    def compare(self, symbol: str, other: Interval) -> Interval:
        """Bound the condition `self symbol other`, where the symbol is ==, !=, <, <=, > or >=."""
        if symbol in (">", ">="):
            return other.compare(symbol.replace(">", "<"), self)
        if symbol == "!=":
            return self.compare("==", other).negate()
        if symbol == "==":
            may_hold = (self.low <= other.high) & (other.low <= self.high)
            may_fail = (self.low != other.high) | (other.low != self.high)
            rises = falls = self.may_change | other.may_change
        else:
            may_hold = self.low < other.high if symbol == "<" else self.low <= other.high
            may_fail = self.high >= other.low if symbol == "<" else self.high > other.low
            rises, falls = self._may_fall | other._may_rise, self._may_rise | other._may_fall
        present = ~(self.always_missing | other.always_missing)
        return _bound_condition(
            (may_hold & present, may_fail & present, self.may_be_missing | other.may_be_missing),
            (rises, falls, self.missingness_may_change | other.missingness_may_change),
        )

    def find_among(self, numbers: Sequence[float]) -> Interval:
        """Bound the condition that the value is one of these numbers."""
        ordered, present = np.unique(numbers), ~self.always_missing
        may_hold = np.searchsorted(ordered, self.low) < np.searchsorted(ordered, self.high, "right")
        may_fail = ~may_hold | (self.low < self.high)
        return _bound_condition(
            (may_hold & present, may_fail & present, self.may_be_missing),
            (self.may_change, self.may_change, self.missingness_may_change),
        )

    def negate(self) -> Interval:
        """Bound the condition that the value is 0."""
        (may_hold, may_fail, may_be_missing), (rises, falls, flips) = self._read_as_condition()
        return _bound_condition((may_fail, may_hold, may_be_missing), (falls, rises, flips))

    def connect(self, word: str, other: Interval) -> Interval:
        """Bound the condition `self and other` or `self or other`, whichever `word` says."""
        if word == "or":
            return self.negate().connect("and", other.negate()).negate()
        (holds, fails, gap), (rises, falls, flips) = self._read_as_condition()
        (other_holds, other_fails, other_gap), (other_rises, other_falls, other_flips) = (
            other._read_as_condition()
        )
        flips = flips | other_flips | ((rises | falls) & other_gap) | ((other_rises | other_falls) & gap)
        may_be_missing = (gap & (other_holds | other_gap)) | (holds & other_gap)
        return _bound_condition(
            (holds & other_holds, fails | other_fails, may_be_missing),
            (rises | other_rises, falls | other_falls, flips),
        )

    def choose(self, then: Interval, otherwise: Interval) -> Interval:
        """Bound `if(self, then, otherwise)`. Where the condition changes, the value jumps between the two."""
        (takes_then, fails, gap), (rises, falls, flips) = self._read_as_condition()
        takes_otherwise = fails | gap
        has_then, has_otherwise = (
            takes_then & ~then.always_missing,
            takes_otherwise & ~otherwise.always_missing,
        )
        absent = ~(has_then | has_otherwise)

        def join(one: Ends, other: Ends) -> Ends:
            low = np.minimum(np.where(has_then, one[0], np.inf), np.where(has_otherwise, other[0], np.inf))
            high = np.maximum(np.where(has_then, one[1], -np.inf), np.where(has_otherwise, other[1], -np.inf))
            return np.where(absent, 0.0, low), np.where(absent, 0.0, high)

        to_then, to_otherwise = (takes_then & takes_otherwise & (way | flips) for way in (rises, falls))
        then_is_above, then_is_below = then.high > otherwise.low, then.low < otherwise.high
        least, most = join(then.derivative, otherwise.derivative)
        least = np.where((to_then & then_is_below) | (to_otherwise & then_is_above), -np.inf, least)
        most = np.where((to_then & then_is_above) | (to_otherwise & then_is_below), np.inf, most)
        may_be_missing = (takes_then & then.may_be_missing) | (takes_otherwise & otherwise.may_be_missing)
        flips = (takes_then & then.missingness_may_change) | (
            takes_otherwise & otherwise.missingness_may_change
        )
        return Interval(
            *join(then.ends, otherwise.ends),
            may_be_missing,
            absent,
            (least, most),
            (flips | ((to_then | to_otherwise) & may_be_missing)) & ~absent,
            then.whole and otherwise.whole,
        )

    def _read_as_condition(self) -> tuple[_Outcomes, _Changes]:
        """Return what the value may be, and how it may change, as a condition that holds unless it is 0."""
        present, above, below = ~self.always_missing, self.high > 0, self.low < 0
        may_hold, may_fail = present & (above | below), present & (self.low <= 0) & (self.high >= 0)
        rises = may_fail & ((above & self._may_rise) | (below & self._may_fall))
        falls = may_fail & ((above & self._may_fall) | (below & self._may_rise))
        return (may_hold, may_fail, self.may_be_missing), (rises, falls, self.missingness_may_change)

    @property
    def _may_rise(self) -> Bools:
        return self.derivative[1] > 0

    @property
    def _may_fall(self) -> Bools:
        return self.derivative[0] < 0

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


def _bound_condition(outcomes: _Outcomes, changes: _Changes) -> Interval:
    """Return the interval of a condition. Having been missing, it may come back with either value."""
    may_hold, may_fail, may_be_missing, rises, falls, flips = np.broadcast_arrays(*outcomes, *changes)
    is_open, present = may_hold & may_fail, may_hold | may_fail
    return Interval(
        (may_hold & ~may_fail).astype(float),
        may_hold.astype(float),
        may_be_missing,
        ~present,
        (np.where(is_open & (falls | flips), -np.inf, 0.0), np.where(is_open & (rises | flips), np.inf, 0.0)),
        flips & may_be_missing & present,
        whole=True,
    )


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


def _add_changes(one: Ends, other: Ends) -> Ends:
    """Add two derivatives, and allow for rounding where they cancel: (x + 0.1) − x is not always 0.1."""
    cancelled = np.maximum(np.minimum(one[1], -other[0]), np.minimum(-one[0], other[1])).clip(0)
    return _add(_add(one, other), (-_ROUNDING * cancelled, _ROUNDING * cancelled))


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
