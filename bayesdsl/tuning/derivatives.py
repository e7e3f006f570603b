"""The log loss of a weighted sum of terms, and its derivatives by the weights and by the classes' offsets.

A row's scores are  fixed + Σ (weight × term + evidence × offsets).  For one row, the gradient is the product
of each term with (posterior − truth), and the Hessian is the covariance of the terms under the posterior.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Floats, Ints

# Scores by class and row. Single precision halves the memory that every step of the search passes over.
Scores = NDArray[np.float32]
Key = TypeVar("Key")

# The curvature is taken from about this many scores, of at least so many of the least certain rows.
_CURVATURE_SCORES, _CURVATURE_ROWS = 40_000, 1_500
_ROWS_FOR_SPREAD = 1_000


@dataclass(eq=False)
class WeightedTerm(Generic[Key]):
    """One term's unweighted scores, with its present weight.

    Attributes:
        key: What the term stands for, which only the caller reads.
        scores: The log-likelihoods by class and row.
        evidence: Each row's share of the offsets.
        weight: What multiplies the scores.
        offsets: One for each class, or None if the term carries none.
        pinned: Whether the weight must stay as it is.
        declared: Whether the user declared the term, which decides how its weight is penalised.
    """

    key: Key
    scores: Scores
    evidence: NDArray[np.float32]
    weight: float = 0.0
    offsets: Floats | None = None
    pinned: bool = False
    declared: bool = False

    @cached_property
    def log_odds(self) -> NDArray[np.float32]:
        """Each row's score for the second of two classes, less that for the first."""
        return np.asarray(self.scores[1] - self.scores[0])

    @cached_property
    def spread(self) -> float:
        """The typical standard deviation of a row's scores over the classes."""
        classes, rows = self.scores.shape
        step = 1 + rows // _ROWS_FOR_SPREAD
        if classes == 2:
            squares = self.log_odds[::step] ** 2 / 2
        else:
            centred = self.scores[:, ::step].copy()
            centred -= centred.sum(axis=0) / classes
            squares = np.einsum("kn,kn->n", centred, centred)
        squares.sort()
        median, mean = float(squares[len(squares) // 2]), float(squares.sum()) / len(squares)
        return max(0.05, math.sqrt((median + 0.1 * mean) / classes))

    def copy(self) -> WeightedTerm[Key]:
        """Return a term that shares this one's scores, and all that was computed from them."""
        other = object.__new__(WeightedTerm)
        other.__dict__.update(self.__dict__)
        return other

    def add_to(self, total: Scores, times: float = 1) -> None:
        """Add the weighted scores and the offsets to `total`, in place."""
        if self.weight:
            total += np.float32(times * self.weight) * self.scores
        if self.offsets is not None:
            total += (times * self.offsets[:, None]).astype(np.float32) * self.evidence


class Labels:
    """What scores are measured against: each row's class, or else a `teacher`'s probabilities."""

    def __init__(self, truth: Ints, row_weight: Floats, teacher: Scores | None) -> None:
        self.row_weight, self.float32_row_weight = row_weight, row_weight.astype(np.float32)
        self._teacher, self._true_cells = teacher, truth * len(truth) + np.arange(len(truth))

    def pick(self, scores: Scores) -> NDArray[np.float32]:
        """Return each row's score for its own class, or its mean score under the teacher."""
        if self._teacher is None:
            return scores.take(self._true_cells)
        return np.asarray(np.einsum("kn,kn->n", scores, self._teacher))

    def subtract_from(self, posterior: Scores) -> Scores:
        """Return posterior − truth."""
        if self._teacher is not None:
            return posterior - self._teacher
        errors = posterior.copy()
        errors.ravel()[self._true_cells] = posterior.take(self._true_cells) - 1
        return errors


class CurvatureSample(NamedTuple):
    """The rows over which the Hessian is summed, or None for all, with their posteriors and weights."""

    rows: Ints | None
    posterior: Scores
    weight: NDArray[np.float32]

    def take(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values if self.rows is None else values.take(self.rows, axis=-1)


class Prediction:
    """The posteriors that some scores give, and their total log loss in nats."""

    def __init__(self, labels: Labels, scores: Scores) -> None:
        self.scores, self._labels = scores, labels
        shifted = scores - scores.max(axis=0)
        true_scores = labels.pick(shifted)
        # Far smaller numbers would be subnormal, which is slow.
        self.posterior: Scores = np.exp(shifted.clip(-30, 0, out=shifted), out=shifted)
        sums = self.posterior.sum(axis=0)
        self.posterior /= sums
        self.log_loss = float((np.log(sums) - true_scores).astype(np.float64) @ labels.row_weight)

    @cached_property
    def residuals(self) -> Scores:
        """The gradient of the log loss by each score: row weight × (posterior − truth)."""
        residuals = self._labels.subtract_from(self.posterior)
        residuals *= self._labels.float32_row_weight
        return residuals

    @cached_property
    def curvature_sample(self) -> CurvatureSample:
        """A sample that favours the uncertain rows, which have nearly all the curvature."""
        classes, size = self.posterior.shape
        weight, draws = self._labels.float32_row_weight, max(_CURVATURE_ROWS, _CURVATURE_SCORES // classes)
        if size <= draws:
            return CurvatureSample(None, self.posterior, weight)
        impurity = self._labels.row_weight * (1 - np.einsum("kn,kn->n", self.posterior, self.posterior))
        rows, times = sample_by_mass(np.maximum(impurity, 1e-7), draws)
        return CurvatureSample(
            rows, self.posterior.take(rows, axis=1), times.astype(np.float32) * weight[rows]
        )


class Derivatives(NamedTuple):
    """A gradient and a Hessian, by the weights and then by the offsets."""

    gradient: Floats
    hessian: Floats


class Design(Protocol):
    """Scores as a linear function of parameters: the terms' weights, and then each carrier's offsets."""

    def predict(self, fixed: Scores, parameters: Floats) -> Scores:
        """Return the scores, perhaps with a constant added to each row's, which changes no posterior."""

    def differentiate(self, prediction: Prediction) -> Derivatives:
        """Differentiate the log loss."""


def build_design(
    classes: int, terms: Sequence[WeightedTerm[Any]], carriers: Sequence[WeightedTerm[Any]]
) -> Design:
    """Return the design of some terms, and of the offsets of some `carriers`."""
    return (BinomialDesign if classes == 2 and terms else MultinomialDesign)(terms, carriers)


class MultinomialDesign:
    """The design for any number of classes."""

    def __init__(self, terms: Sequence[WeightedTerm[Any]], carriers: Sequence[WeightedTerm[Any]]) -> None:
        self._scores = [term.scores for term in terms]
        self._evidence = [carrier.evidence for carrier in carriers]

    def predict(self, fixed: Scores, parameters: Floats) -> Scores:
        total, part, single = fixed.copy(), np.empty_like(fixed), parameters.astype(np.float32)
        for scores, weight in zip(self._scores, single, strict=False):
            if weight:
                total += np.multiply(scores, weight, out=part)
        by_carrier = single[len(self._scores) :].reshape(-1, len(fixed), 1)
        for evidence, offsets in zip(self._evidence, by_carrier, strict=True):
            total += np.multiply(offsets, evidence, out=part)
        return total

    def differentiate(self, prediction: Prediction) -> Derivatives:
        residuals, sample = prediction.residuals, prediction.curvature_sample
        slopes = np.array([np.vdot(scores, residuals) for scores in self._scores], float)
        gradient = np.concatenate([slopes, *(residuals @ evidence for evidence in self._evidence)])

        # The covariance is a sum of products of centred scores, each scaled by √(row weight × posterior).
        rows, posterior, weight = sample
        root, width, classes = np.sqrt(posterior * weight), len(self._scores), len(posterior)
        centred = np.empty((width, *posterior.shape), np.float32)
        for scores, part in zip(self._scores, centred, strict=True):
            sampled = scores if rows is None else scores.take(rows, axis=1, out=part, mode="clip")
            np.subtract(sampled, np.einsum("kn,kn->n", sampled, posterior), out=part)
            part *= root
        flat, hessian = centred.reshape(width, posterior.size), np.empty((len(gradient), len(gradient)))
        hessian[:width, :width] = flat @ flat.T
        blocks = [slice(start, start + classes) for start in range(width, len(gradient), classes)]
        shares = [sample.take(evidence) for evidence in self._evidence]
        for block, share in zip(blocks, shares, strict=True):
            hessian[block, :width] = (centred.swapaxes(0, 1) @ (root * share)[:, :, None])[:, :, 0]
            hessian[:width, block] = hessian[block, :width].T
            for other_block, other_share in zip(blocks, shares, strict=True):
                mass = (posterior * (weight * share * other_share)).astype(np.float64)
                hessian[block, other_block] = np.diag(mass.sum(axis=1)) - mass @ posterior.T
        return Derivatives(gradient, hessian)


class BinomialDesign:
    """The design for two classes, which is that of a logistic regression.

    X has a line for each parameter, with what it adds to each row's log-odds. The gradient is X r for the
    second class's residuals r, and the Hessian is X diag(row weight × p × (1 − p)) Xᵀ.
    """

    def __init__(self, terms: Sequence[WeightedTerm[Any]], carriers: Sequence[WeightedTerm[Any]]) -> None:
        offsets = [line for carrier in carriers for line in (-carrier.evidence, carrier.evidence)]
        self._lines = np.array([term.log_odds for term in terms] + offsets)

    def predict(self, fixed: Scores, parameters: Floats) -> Scores:
        total = fixed.copy()
        total[1] += np.dot(parameters.astype(np.float32), self._lines)
        return total

    def differentiate(self, prediction: Prediction) -> Derivatives:
        sample = prediction.curvature_sample
        scaled = sample.take(self._lines) * np.sqrt(sample.posterior[0] * sample.posterior[1] * sample.weight)
        gradient = self._lines @ prediction.residuals[1]
        return Derivatives(gradient.astype(np.float64), (scaled @ scaled.T).astype(np.float64))


def sample_by_mass(mass: Floats, draws: int) -> tuple[Ints, Floats]:
    """Return about `draws` rows, taken at even steps along their mass, and how many rows each stands for."""
    if len(mass) <= draws:
        return np.arange(len(mass)), np.ones(len(mass))
    reached = np.cumsum(mass)
    step = reached[-1] / draws
    passed = (reached / step + 0.5).astype(np.intp)
    rows = np.flatnonzero(np.concatenate([passed[:1] > 0, passed[1:] > passed[:-1]]))
    return rows, np.maximum(step / mass[rows], 1.0)
