"""Arrays of numbers with about 32 digits, each held as the sum of two floats (Dekker, 1971).

A sum of floats loses the digits of its smaller part, so that (a + b) - b is not a. With twice the digits it
is, unless b is over 10¹⁶ times as large as a.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints

# Clears the 27 lowest bits of a float, which leaves 26 digits whose products are exact.
_UPPER_HALF = np.int64(-(1 << 27))


@dataclass(frozen=True)
class DoubleDouble:
    """An array of the numbers `value` + `residual`, where `value` is the nearest float to each."""

    value: Floats
    residual: Floats

    @classmethod
    def of(cls, value: Floats) -> DoubleDouble:
        """Return these floats as they are."""
        return cls(value, np.zeros_like(value))

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.value[index], self.residual[index])

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.value, -self.residual)

    def __add__(self, other: DoubleDouble) -> DoubleDouble:
        total = _add_exactly(self.value, other.value)
        return _add_exactly(total.value, total.residual + (self.residual + other.residual))

    def __sub__(self, other: DoubleDouble) -> DoubleDouble:
        return self + -other

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        product = _multiply_exactly(self.value, other.value)
        cross_terms = self.value * other.residual + self.residual * other.value
        return _add_exactly(product.value, product.residual + cross_terms)

    def __truediv__(self, other: DoubleDouble) -> DoubleDouble:
        estimate = self.value / other.value
        remainder = self - other * DoubleDouble.of(estimate)
        return _add_exactly(estimate, remainder.value / other.value)

    def move_rows(self, places: Ints, height: int) -> DoubleDouble:
        """Return the array with its rows moved, as `move_rows` does for floats."""
        return DoubleDouble(move_rows(self.value, places, height), move_rows(self.residual, places, height))

    def replace_where(self, condition: Bools, value: Floats | float) -> DoubleDouble:
        """Return the array with plain floats in the places where the condition holds."""
        return DoubleDouble(np.where(condition, value, self.value), np.where(condition, 0.0, self.residual))


def move_rows(array: Floats, places: Ints, height: int, fill: float = 0.0) -> Floats:
    """Return `height` rows of `fill`, with row i of the array at `places[i]` unless that is -1."""
    moved = np.full((height, *array.shape[1:]), fill)
    moved[places[places >= 0]] = array[places >= 0]
    return moved


def _add_exactly(a: Floats, b: Floats) -> DoubleDouble:
    """Return a + b without rounding, by Knuth's two-sum."""
    total = a + b
    part_of_b = total - a
    return DoubleDouble(total, (a - (total - part_of_b)) + (b - part_of_b))


def _multiply_exactly(a: Floats, b: Floats) -> DoubleDouble:
    """Return a × b without rounding, from the products of the halves of their digits."""
    a_upper, b_upper = ((x.view(np.int64) & _UPPER_HALF).view(np.float64) for x in (a, b))
    a_lower, b_lower, product = a - a_upper, b - b_upper, a * b
    residual = a_upper * b_upper - product + a_upper * b_lower + a_lower * b_upper + a_lower * b_lower
    return DoubleDouble(product, residual)
