"""Bounds on the log-likelihood ratios of multivariate normal and t densities, for proofs.

A margin is a class's log-density less that of the class `against`. A box gives each column a range, and
`boxes` holds the lowest and highest numbers by box and column. `Quadrics.bounds` is cheap and follows from
the gradient. `Quadrics.tight_upper_bound` is tighter, and solves a semidefinite relaxation.

In the subscripts of `einsum`, n is the box, k the class, and d and e are columns.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions.ranges import Range, compute_margins

# The interior-point method takes at most this many steps.
_INTERIOR_STEPS = 16
# Each step goes at most this share of the way to the boundary of the feasible set.
_TO_BOUNDARY = 0.92
# The method stops once the duality gap is this share of the bound.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Quadrics:
    """A normal or t density for each class, as a function of q = |matrix (x - mean)|².

    A normal log-density is peak - q / 2. With v degrees of `freedom` and d columns, that of a t is peak - (v
    + d) / 2 × ln(1 + q / v). `freedom` is None for a normal. Each array's first axis is the class.
    """

    mean: Floats
    matrix: Floats
    peak: Floats
    freedom: float | None

    def bounds(self, boxes: Range, against: int) -> Range:
        """Bound the margins by box and class: the value at the centre, ± the steepest gradient × radius."""
        q, _ = self._measure_at_centre(boxes)
        steepest = np.abs(self.gradients(boxes, against)).max(axis=0)
        reach = np.einsum("nkd,nd->nk", steepest, (boxes.high - boxes.low) / 2)
        if (v := self.freedom) is None:
            centre = compute_margins(self.peak - q / 2, against)
            return Range(centre - reach, centre + reach)
        centre = compute_margins(self.peak - self._exponent * np.log1p(q / v), against)
        everywhere = self._bound_globally(v, against)
        return Range(np.maximum(centre - reach, everywhere.low), np.minimum(centre + reach, everywhere.high))

    def tight_upper_bound(self, boxes: Range, against: int, sign: int) -> Floats:
        """Bound `sign` times each margin from above, closely even where a box is wide in many columns.

        In z = (y, 1), where y runs from −1 to 1 across a box, v + q is a quadratic form. So a normal margin
        is a difference of two such forms, and that of a t is the logarithm of their ratio.
        """
        radius, rivals = (boxes.high - boxes.low) / 2, np.delete(np.arange(len(self.mean)), against)
        offset = np.einsum("kde,nke->nkd", self.matrix, (boxes.low + radius)[:, None] - self.mean)
        wide = np.flatnonzero(radius.any(axis=0)) if radius.any() else np.zeros(1, np.intp)
        lifted = np.concatenate(
            [self.matrix[:, :, wide] * radius[:, None, None, wide], offset[..., None]], axis=3
        )
        forms, size = lifted.transpose(0, 1, 3, 2) @ lifted, len(wide) + 1
        forms[..., -1, -1] += self.freedom or 0
        pair = forms[:, np.full(len(rivals), against)], forms[:, rivals]
        top, bottom = (form.reshape(-1, size, size) for form in pair[::sign])
        if self.freedom is None:
            top, bottom = (top - bottom) / 2, np.zeros_like(top)
            bottom[:, -1, -1] = 1
            # A matrix whose diagonal dominates is positive definite.
            sums = 2 * np.abs(top).sum(axis=2) + _TOLERANCE
            found = _bound_ratio(top, bottom, sums.sum(axis=1), sums[:, :-1])
        else:
            inverse = np.linalg.pinv(bottom, hermitian=True)
            ratio = 2 * (inverse * top).sum(axis=(1, 2))
            multipliers = (ratio / inverse[:, -1, -1] / (4 * size))[:, None].repeat(size - 1, axis=1)
            found = self._exponent * np.log(_bound_ratio(top, bottom, ratio, multipliers))
        bound = np.zeros((len(radius), len(self.mean)))
        bound[:, rivals] = sign * (self.peak[rivals] - self.peak[against]) + found.reshape(len(radius), -1)
        return bound

    def gradients(self, boxes: Range, against: int) -> Range:
        """Bound the gradient of each margin, by box, class and column."""
        (q, half_gradient), radius = self._measure_at_centre(boxes), (boxes.high - boxes.low) / 2
        precision = self.matrix.transpose(0, 2, 1) @ self.matrix
        if self.freedom is None:
            swing = np.einsum("kde,ne->nkd", np.abs(precision - precision[against]), radius)
            return Range(
                -compute_margins(half_gradient, against) - swing,
                -compute_margins(half_gradient, against) + swing,
            )
        swing = np.einsum("kde,ne->nkd", np.abs(precision), radius)
        # The gradient of a t is half that of q, times a factor that depends on q. Each is bounded apart.
        linear, square = (
            np.einsum("nkd,nd->nk", part, radius) for part in (2 * np.abs(half_gradient), swing)
        )
        least, most = np.maximum(q - linear, 0)[..., None], (q + linear + square)[..., None]
        factor = Range(
            -2 * self._exponent / (self.freedom + least), -2 * self._exponent / (self.freedom + most)
        )
        return Range(half_gradient - swing, half_gradient + swing).times(factor).margins_against(against)

    @property
    def _exponent(self) -> float:
        """The exponent (v + d) / 2 in the density of a t."""
        return float((self.freedom or 0) + self.mean.shape[1]) / 2

    def _measure_at_centre(self, boxes: Range) -> tuple[Floats, Floats]:
        """Return q at the centre of each box by box and class, and half its gradient, also by column."""
        z = np.einsum("kde,nke->nkd", self.matrix, (boxes.low + boxes.high)[:, None] / 2 - self.mean)
        return (z * z).sum(axis=2), np.einsum("kde,nkd->nke", self.matrix, z)

    def _bound_globally(self, v: float, against: int) -> Range:
        """Bound the margins of a t over all of space, by class.

        v + q is |B (x, 1)|² for some matrix B. So the ratio of two such forms lies between the least and the
        greatest squared singular value of B₁ B₂⁻¹.
        """
        classes, width = self.mean.shape
        lifted = np.zeros((classes, width + 1, width + 1))
        lifted[:, :width, :width], lifted[:, width, width] = self.matrix, math.sqrt(v)
        lifted[:, :width, width] = -np.einsum("kde,ke->kd", self.matrix, self.mean)
        singular_values = np.linalg.svd(lifted @ np.linalg.inv(lifted[against]), compute_uv=False)
        peaks = self.peak - self.peak[against]
        return Range(*(peaks - 2 * self._exponent * np.log(singular_values[:, end]) for end in (0, -1)))


def _bound_ratio(top: Floats, bottom: Floats, ratio: Floats, multipliers: Floats) -> Floats:
    """Bound zᵀ top z / zᵀ bottom z over z = (y, 1) with each yᵢ in [−1, 1], for a stack of matrices.

    This is Shor's relaxation. The ratio is at most λ if S = λ bottom − top + Σ μᵢ (eᵢeᵢᵀ − eeᵀ) is positive
    semidefinite for some μ ≥ 0, where e picks the last coordinate. The given `ratio` λ and `multipliers` μ
    make it so, and a primal-dual interior-point method (Helmberg et al., 1996) lowers λ and keeps it so.
    """
    size = top.shape[-1]
    diagonal = np.arange(size)

    def combine_constraints(ratio: Floats, multipliers: Floats) -> Floats:
        """Return λ bottom + Σ μᵢ (eᵢeᵢᵀ − eeᵀ), which is S + top."""
        matrix: Floats = ratio[:, None, None] * bottom
        matrix[:, diagonal, diagonal] += np.column_stack([multipliers, -multipliers.sum(axis=1)])
        return matrix

    def apply_constraints(matrix: Floats) -> Floats:
        """Return a matrix's inner product with `bottom` and with each eᵢeᵢᵀ − eeᵀ."""
        ends = matrix[:, diagonal, diagonal]
        return np.column_stack([(matrix * bottom).sum(axis=(1, 2)), ends[:, :-1] - ends[:, -1:]])

    primal = np.diag([*[0.5] * (size - 1), 1.0]) + np.zeros_like(top)
    primal /= apply_constraints(primal)[:, :1, None]
    proven, step = np.full(len(top), np.inf), np.zeros(len(top))
    # Where rounding spoils a matrix, the last ratio whose S could be factored stands.
    with suppress(np.linalg.LinAlgError):
        for _ in range(_INTERIOR_STEPS):
            dual_root = np.linalg.inv(np.linalg.cholesky(combine_constraints(ratio, multipliers) - top))
            proven, gap = np.fmin(proven, ratio), ratio - (primal * top).sum(axis=(1, 2))
            if (gap <= _TOLERANCE * np.maximum(np.abs(ratio), _TOLERANCE)).all():
                break
            inverse, room = dual_root.transpose(0, 2, 1) @ dual_root, -apply_constraints(primal)[:, 1:]
            barrier = (
                np.maximum(gap, _TOLERANCE * np.abs(ratio) / 4)
                / (2 * size - 1)
                * np.where(step > 0.8, 0.1, 0.3)
            )

            # Newton's equations for the change of (λ, μ).
            both, newton = primal * inverse, np.empty_like(top)
            newton[:, 1:, 1:] = both[:, :-1, :-1] - both[:, :-1, -1:] - both[:, -1:, :-1] + both[:, -1:, -1:]
            newton[:, 0] = newton[:, :, 0] = apply_constraints(primal @ bottom @ inverse)
            newton[:, diagonal[1:], diagonal[1:]] += room / multipliers
            wanted = barrier[:, None] * (
                apply_constraints(inverse) + np.column_stack([0 * gap, 1 / multipliers])
            )
            wanted[:, 0] -= 1
            change = np.linalg.solve(newton, wanted[..., None])[..., 0]

            dual_change = combine_constraints(change[:, 0], change[:, 1:])
            primal_change = barrier[:, None, None] * inverse - primal - primal @ dual_change @ inverse
            primal_change = (primal_change + primal_change.transpose(0, 2, 1)) / 2
            dual_step = _find_safe_step(dual_root, dual_change, change[:, 1:] / multipliers)
            primal_root = np.linalg.inv(np.linalg.cholesky(primal))
            primal_step = _find_safe_step(
                primal_root, primal_change, -apply_constraints(primal_change)[:, 1:] / room
            )
            ratio = ratio + dual_step * change[:, 0]
            multipliers = multipliers + dual_step[:, None] * change[:, 1:]
            primal = primal + primal_step[:, None, None] * primal_change
            step = np.minimum(dual_step, primal_step)
    return proven


def _find_safe_step(inverse_root: Floats, change: Floats, relative_changes: Floats) -> Floats:
    """Return a step of at most 1 that keeps a matrix positive definite and some numbers positive.

    `inverse_root` is the inverse of the matrix's Cholesky factor, and `change` its change in a full step.
    `relative_changes` has the change of each number divided by that number.
    """
    least = np.linalg.eigvalsh(inverse_root @ change @ inverse_root.transpose(0, 2, 1))[:, 0]
    return np.asarray(
        _TO_BOUNDARY / np.maximum(_TO_BOUNDARY, -np.minimum(least, relative_changes.min(axis=1)))
    )
