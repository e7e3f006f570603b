"""Bounds on the margins of multivariate normal and t densities over boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.terms.ranges import Range, margins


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
