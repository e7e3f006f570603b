"""Bounds on the margins of multivariate normal and t densities over boxes."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions.ranges import Range, margins

# The closer bound takes at most so many steps, each this share of the way to the boundary, and stops
# once it is within this share of its relaxation's best.
_INTERIOR_STEPS, _TO_BOUNDARY, _GAP = 16, 0.92, 1e-3


@dataclass(frozen=True)
class Quadrics:
    """For each class, q = |matrix (x - mean)|², and the log-density is peak - q / 2.

    With v degrees of `freedom` and d columns it is peak - (v + d) / 2 × ln(1 + q / v).
    """

    mean: Floats
    matrix: Floats
    peak: Floats
    freedom: float | None

    def bounds(self, boxes: Range, against: int) -> Range:
        """The margin at the centre, and as far as the steepest gradient could take it from there."""
        q, _ = self._at_centre(boxes)
        steepest = np.abs(self.gradients(boxes, against)).max(axis=0)
        reach = np.einsum("nkd,nd->nk", steepest, (boxes.high - boxes.low) / 2)
        if (v := self.freedom) is None:
            centre = margins(self.peak - q / 2, against)
            return Range(centre - reach, centre + reach)
        centre = margins(self.peak - self._power * np.log1p(q / v), against)
        everywhere = self._everywhere(v, against)
        return Range(np.maximum(centre - reach, everywhere.low), np.minimum(centre + reach, everywhere.high))

    def closer_bound(self, boxes: Range, against: int, sign: int) -> Floats:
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
            sums = 2 * np.abs(top).sum(axis=2) + _GAP
            found = _bound_ratio(top, bottom, sums.sum(axis=1), sums[:, :-1])
        else:
            inverse = np.linalg.pinv(bottom, hermitian=True)
            ratio = 2 * (inverse * top).sum(axis=(1, 2))
            multipliers = (ratio / inverse[:, -1, -1] / (4 * size))[:, None].repeat(size - 1, axis=1)
            found = self._power * np.log(_bound_ratio(top, bottom, ratio, multipliers))
        bound = np.zeros((len(radius), len(self.mean)))
        bound[:, rivals] = sign * (self.peak[rivals] - self.peak[against]) + found.reshape(len(radius), -1)
        return bound

    def gradients(self, boxes: Range, against: int) -> Range:
        """By box, class and column."""
        (q, half), radius = self._at_centre(boxes), (boxes.high - boxes.low) / 2
        precision = self.matrix.transpose(0, 2, 1) @ self.matrix
        if self.freedom is None:
            swing = np.einsum("kde,ne->nkd", np.abs(precision - precision[against]), radius)
            return Range(-margins(half, against) - swing, -margins(half, against) + swing)
        swing = np.einsum("kde,ne->nkd", np.abs(precision), radius)
        linear, square = (np.einsum("nkd,nd->nk", own, radius) for own in (2 * np.abs(half), swing))
        least, most = np.maximum(q - linear, 0)[..., None], (q + linear + square)[..., None]
        pull = Range(-2 * self._power / (self.freedom + least), -2 * self._power / (self.freedom + most))
        return Range(half - swing, half + swing).times(pull).against(against)

    @property
    def _power(self) -> float:
        return float((self.freedom or 0) + self.mean.shape[1]) / 2

    def _at_centre(self, boxes: Range) -> tuple[Floats, Floats]:
        """q by box and class, and half its gradient."""
        z = np.einsum("kde,nke->nkd", self.matrix, (boxes.low + boxes.high)[:, None] / 2 - self.mean)
        return (z * z).sum(axis=2), np.einsum("kde,nkd->nke", self.matrix, z)

    def _everywhere(self, v: float, against: int) -> Range:
        """v + q is |B (x, 1)|², so the ratio of two lies between the squared singular values of B₁ B₂⁻¹."""
        classes, width = self.mean.shape
        lifted = np.zeros((classes, width + 1, width + 1))
        lifted[:, :width, :width], lifted[:, width, width] = self.matrix, math.sqrt(v)
        lifted[:, :width, width] = -np.einsum("kde,ke->kd", self.matrix, self.mean)
        stretch = np.linalg.svd(lifted @ np.linalg.inv(lifted[against]), compute_uv=False)
        peaks = self.peak - self.peak[against]
        return Range(*(peaks - 2 * self._power * np.log(stretch[:, end]) for end in (0, -1)))


def _bound_ratio(top: Floats, bottom: Floats, ratio: Floats, multipliers: Floats) -> Floats:
    """Bound zᵀ top z / zᵀ bottom z over z = (y, 1) with each yᵢ in [−1, 1], for a stack of matrices.

    This is Shor's relaxation. The ratio is at most λ if S = λ bottom − top + Σ μᵢ (eᵢeᵢᵀ − eeᵀ) is positive
    semidefinite for some μ ≥ 0, where e picks the last coordinate. The given `ratio` λ and `multipliers` μ
    make it so, and a primal-dual interior-point method (Helmberg et al., 1996) lowers λ and keeps it so.
    """
    size = top.shape[-1]
    diagonal = np.arange(size)

    def slack(ratio: Floats, multipliers: Floats) -> Floats:
        matrix: Floats = ratio[:, None, None] * bottom
        matrix[:, diagonal, diagonal] += np.column_stack([multipliers, -multipliers.sum(axis=1)])
        return matrix

    def by_constraint(matrix: Floats) -> Floats:
        """Return a matrix's inner product with `bottom` and with each eᵢeᵢᵀ − eeᵀ."""
        ends = matrix[:, diagonal, diagonal]
        return np.column_stack([(matrix * bottom).sum(axis=(1, 2)), ends[:, :-1] - ends[:, -1:]])

    primal = np.diag([*[0.5] * (size - 1), 1.0]) + np.zeros_like(top)
    primal /= by_constraint(primal)[:, :1, None]
    proven, step = np.full(len(top), np.inf), np.zeros(len(top))
    # Where rounding spoils a matrix, the last ratio whose S could be factored stands.
    with suppress(np.linalg.LinAlgError):
        for _ in range(_INTERIOR_STEPS):
            dual_root = np.linalg.inv(np.linalg.cholesky(slack(ratio, multipliers) - top))
            proven, gap = np.fmin(proven, ratio), ratio - (primal * top).sum(axis=(1, 2))
            if (gap <= _GAP * np.maximum(np.abs(ratio), _GAP)).all():
                break
            inverse, room = dual_root.transpose(0, 2, 1) @ dual_root, -by_constraint(primal)[:, 1:]
            barrier = (
                np.maximum(gap, _GAP * np.abs(ratio) / 4) / (2 * size - 1) * np.where(step > 0.8, 0.1, 0.3)
            )

            # Newton's equations for the change of (λ, μ).
            both, newton = primal * inverse, np.empty_like(top)
            newton[:, 1:, 1:] = both[:, :-1, :-1] - both[:, :-1, -1:] - both[:, -1:, :-1] + both[:, -1:, -1:]
            newton[:, 0] = newton[:, :, 0] = by_constraint(primal @ bottom @ inverse)
            newton[:, diagonal[1:], diagonal[1:]] += room / multipliers
            wanted = barrier[:, None] * (by_constraint(inverse) + np.column_stack([0 * gap, 1 / multipliers]))
            wanted[:, 0] -= 1
            change = np.linalg.solve(newton, wanted[..., None])[..., 0]

            dual_change = slack(change[:, 0], change[:, 1:])
            primal_change = barrier[:, None, None] * inverse - primal - primal @ dual_change @ inverse
            primal_change = (primal_change + primal_change.transpose(0, 2, 1)) / 2
            dual_step = _safe_step(dual_root, dual_change, change[:, 1:] / multipliers)
            primal_root = np.linalg.inv(np.linalg.cholesky(primal))
            primal_step = _safe_step(primal_root, primal_change, -by_constraint(primal_change)[:, 1:] / room)
            ratio, multipliers = (
                ratio + dual_step * change[:, 0],
                multipliers + dual_step[:, None] * change[:, 1:],
            )
            primal, step = (
                primal + primal_step[:, None, None] * primal_change,
                np.minimum(dual_step, primal_step),
            )
    return proven


def _safe_step(inverse_root: Floats, change: Floats, relative_changes: Floats) -> Floats:
    """Return a step of at most 1 along which a matrix stays positive definite, and some numbers positive."""
    least = np.linalg.eigvalsh(inverse_root @ change @ inverse_root.transpose(0, 2, 1))[:, 0]
    return np.asarray(
        _TO_BOUNDARY / np.maximum(_TO_BOUNDARY, -np.minimum(least, relative_changes.min(axis=1)))
    )
