"""Adding and subtracting means and covariances so that one undoes the other.

With δ the difference of the means, and a negative weight w₂ for rows that are taken out,

    w = w₁ + w₂,    mean = mean₁ + δ × w₂ / w,    products = products₁ ± products₂ + δδᵀ × w₁ w₂ / w.

In floats, a batch with one wild value would wipe out the variance of all earlier rows, and every update would
move the mean by its last digit. So these sums keep twice the digits. Each batch's own moments are still
floats, which limits how well *some* of its rows can be taken out. A subtraction therefore knows the error of
each variance. Within that error it finds the variance to be 0, or else refuses.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl._utils.double_double import DoubleDouble, move_rows
from bayesdsl.distributions.statistics.subtraction import (
    LostDigitsError,
    Remaining,
    refuse_where,
    subtract_counts,
)

_EPSILON = float(np.finfo(np.float64).eps)
# A generous bound on the relative error of a batch's moments. A variance above its bound has two good digits.
_ROUNDING = 256 * _EPSILON
# The same for a sum with twice the digits.
_DOUBLE_ROUNDING = _ROUNDING * _EPSILON
# A variance that is surely below this share of the column's overall one may as well be 0.
_NEGLIGIBLE_VARIANCE = 1e-4
# A mean counts as known if its error is below this share of it.
_KNOWN_MEAN = 1e-3
# The most products that are worked on at once.
_PRODUCTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class PreciseMoments:
    """The moments of some columns by label, with the residuals that their floats leave out.

    Attributes:
        weight: The weight of each label's values.
        mean: The means, of shape (labels, columns). `low` and `high`, the ranges, have that shape too.
        products: Σ weight × (x - mean)(x - mean)ᵀ, of shape (labels, columns, columns).
        error: A bound on the rounding error of each Σ weight × (x - mean)², which is that of the worst batch.
        other_error: The same without the worst batch, which holds again if just that batch is taken out.
    """

    weight: DoubleDouble
    mean: DoubleDouble
    products: DoubleDouble
    low: Floats
    high: Floats
    error: Floats
    other_error: Floats

    @classmethod
    def of(
        cls,
        weight: Floats,
        mean: Floats,
        products: Floats,
        low: Floats,
        high: Floats,
        residuals: Floats | None,
    ) -> PreciseMoments:
        """Join floats to what `pack_residuals` gave. Without that, they are the moments of one batch."""
        if residuals is None:
            m2 = _get_diagonals(products)
            # The second part comes from the rounding of the mean.
            error = _ROUNDING * (m2 + np.abs(mean) * np.sqrt(weight)[:, None] * np.sqrt(m2))
            plain = DoubleDouble.of
            return cls(plain(weight), plain(mean), plain(products), low, high, error, error)
        of_weight, of_mean, error, other_error, of_products = np.split(
            residuals, 1 + mean.shape[1] * np.arange(4), axis=1
        )
        return cls(
            DoubleDouble(weight, of_weight[:, 0]),
            DoubleDouble(mean, of_mean),
            DoubleDouble(products, of_products.reshape(products.shape)),
            low,
            high,
            error,
            other_error,
        )

    def pack_residuals(self) -> Floats:
        """Return all that the floats leave out, as a row of `count_residuals` numbers for each label."""
        labels, columns = self.low.shape
        of_products = self.products.residual.reshape(labels, columns**2)
        return np.column_stack(
            [self.weight.residual, self.mean.residual, self.error, self.other_error, of_products]
        )

    def add(self, other: PreciseMoments) -> PreciseMoments:
        """Return the moments of the rows of both."""
        return replace(
            self._combine(other, self.weight + other.weight),
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            error=np.maximum(self.error, other.error),
            other_error=np.maximum(self.other_error, np.minimum(self.error, other.error)),
        )

    def scale(self, factor: float) -> PreciseMoments:
        """Return the moments of the same rows with their weights multiplied."""
        multiplier = DoubleDouble.of(np.array([factor], np.float64))
        return replace(
            self,
            weight=self.weight * multiplier,
            products=self.products * multiplier,
            error=self.error * factor,
            other_error=self.other_error * factor,
        )

    def renumber(self, codes: Ints, groups: int) -> PreciseMoments:
        """Return the moments under a new code for each label. A label of the code -1 is dropped."""
        if np.array_equal(codes, np.arange(groups)):
            return self
        return PreciseMoments(
            self.weight.move_rows(codes, groups),
            self.mean.move_rows(codes, groups),
            self.products.move_rows(codes, groups),
            move_rows(self.low, codes, groups, np.inf),
            move_rows(self.high, codes, groups, -np.inf),
            move_rows(self.error, codes, groups),
            move_rows(self.other_error, codes, groups),
        )

    def clear(self, is_cleared: Bools) -> PreciseMoments:
        """Return the moments without any values for the labels that are marked."""
        return self.renumber(np.where(is_cleared, -1, np.arange(len(is_cleared))), len(is_cleared))

    def subtract(self, other: PreciseMoments, remaining: Remaining) -> PreciseMoments:
        """Return the moments without the rows of `other`. The ranges stay, since the next values are unknown.

        Raises:
            NotCountedError: If what would be left cannot be the moments of any rows.
            LostDigitsError: If a variance that is left is within its error, and need not be 0.
        """
        left, is_impossible = self._take_out(other)
        if (is_faded := is_impossible & (other.weight.value <= remaining.faded)).any():
            # These rows were dropped when they had faded away, so there is nothing to take out.
            left, is_impossible = self._take_out(other.clear(is_faded))
        refuse_where(is_impossible, "their numbers cannot be among those that were counted")
        remaining.refuse_excess(left.weight.value)
        return left._settle_constants(self.weight.value, remaining.rows == 1)

    def _combine(self, other: PreciseMoments, weight: DoubleDouble) -> PreciseMoments:
        """Apply the module's formula, given the new weight. The ranges and errors stay as they are."""
        distance = other.mean - self.mean
        step = distance * (other.weight / weight.replace_where(weight.value == 0, 1.0))[:, None]
        weighted_step = step * self.weight[:, None]
        products = DoubleDouble.of(np.empty_like(self.products.value))
        labels_at_once = max(1, _PRODUCTS_AT_ONCE // max(1, self.low.shape[1] ** 2))
        for start in range(0, len(self.low), labels_at_once):
            part = slice(start, start + labels_at_once)
            between = distance[part, :, None] * weighted_step[part, None, :]
            total = self.products[part] + other.products[part] + between
            products.value[part], products.residual[part] = total.value, total.residual
        return replace(self, weight=weight, mean=self.mean + step, products=products)

    def _take_out(self, other: PreciseMoments) -> tuple[PreciseMoments, Bools]:
        """Subtract, and tell for each label whether the result shows that the rows were never counted."""
        weight_left = subtract_counts(self.weight.value, other.weight.value)
        is_emptied = weight_left <= 0
        negated = replace(other, weight=-other.weight, products=-other.products)
        left = self._combine(negated, (self.weight - other.weight).replace_where(is_emptied, 0.0))
        # The errors of a batch cancel if it is taken out whole, and it then has the very same bound.
        left = replace(left, error=np.where(other.error == self.error, self.other_error, self.error))
        left = left.clear(is_emptied)

        # Refusing must be certain, so these checks allow far more than rounding could do.
        size, width = self._measure_sizes(), np.maximum(self.high - self.low, 0.0)
        mean_slack = 1e-6 * width + 1e-9 * size
        m2_slack = self.weight.value[:, None] * width * mean_slack
        mean, m2 = left.mean.value, _get_diagonals(left.products.value)
        impossible_rest = (m2 < -m2_slack) | (mean < self.low - mean_slack) | (mean > self.high + mean_slack)
        differs = (np.abs(other.mean.value - self.mean.value) > mean_slack) | (
            np.abs(_get_diagonals(other.products.value) - _get_diagonals(self.products.value)) > m2_slack
        )
        is_outside = (other.low < self.low - 1e-9 * size) | (other.high > self.high + 1e-9 * size)
        is_impossible = (is_outside | np.where(is_emptied[:, None], differs, impossible_rest)).any(axis=1)
        return left, (other.weight.value > 0) & (is_impossible | (weight_left < 0))

    def _measure_sizes(self) -> Floats:
        """Return the greatest absolute value of each label and column, or 0 for a label without values."""
        return np.maximum(np.maximum(self.high, -self.low), 0.0)

    def _settle_constants(self, weight_before: Floats, is_one_row: Bools) -> PreciseMoments:
        """Set each variance that is within its error to 0, or raise LostDigitsError if it may well be more.

        It is 0 if one row is left, or if the mean is at an end of the range. It may as well be 0 if it is
        negligible beside the column's. And the column is constant if all labels have one mean as well.
        """
        has_values = (self.weight.value > 0)[:, None]
        weight = np.where(has_values, self.weight.value[:, None], 1.0)
        mean, variance = self.mean.value, _get_diagonals(self.products.value) / weight
        # Dividing by a weight that has shrunk magnifies the errors. Those of the batches, whose values lie
        # within about `reach` of the mean, come first, and then those of the sums with twice the digits.
        growth, size = weight_before[:, None] / weight, self._measure_sizes()
        reach = np.sqrt(self.error / _ROUNDING / weight)
        mean_error = growth * (_ROUNDING * (np.abs(mean) + reach) + _DOUBLE_ROUNDING * size)
        variance_error = np.sqrt(growth) * self.error / weight + growth * _DOUBLE_ROUNDING * size**2
        is_unclear = has_values & (variance <= variance_error)
        if not is_unclear.any():
            return self

        for end in (self.low, self.high):
            mean = np.where(is_unclear & (np.abs(self.mean.value - end) <= mean_error), end, mean)
        heaviest = self.weight.value.argmax()
        distance, share = np.abs(mean - mean[heaviest]), self.weight.value / self.weight.value.sum()
        is_alike = is_unclear & (distance <= mean_error + mean_error[heaviest])
        is_constant_column = (is_alike | ~has_values).all(axis=0)
        offset = mean - mean[heaviest]
        overall = share @ (np.where(is_unclear, 0.0, variance) + (offset - share @ offset) ** 2)
        is_known = (mean_error <= _KNOWN_MEAN * np.abs(mean)) | (mean == 0)
        is_negligible = variance_error <= _NEGLIGIBLE_VARIANCE * overall
        is_one_value = is_one_row[:, None] | is_constant_column | (mean == self.low) | (mean == self.high)
        if (is_lost := is_unclear & ~is_negligible & ~(is_one_value & is_known)).any():
            raise LostDigitsError(int(is_lost.any(axis=1).argmax()))

        mean = np.where(is_constant_column, mean[heaviest], mean)
        return replace(
            self,
            mean=self.mean.replace_where(is_unclear, mean),
            products=self.products.replace_where(is_unclear[:, :, None] | is_unclear[:, None, :], 0.0),
        )


def count_residuals(columns: int) -> int:
    """Return how many numbers `pack_residuals` gives for each label."""
    return 1 + 3 * columns + columns**2


def _get_diagonals(products: Floats) -> Floats:
    """Return Σ weight × (x - mean)² by label and column."""
    return np.asarray(np.einsum("kii->ki", products))
