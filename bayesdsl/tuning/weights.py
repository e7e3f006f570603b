"""Fitting the weights of terms, and offsets for the classes, to the log loss of out-of-fold scores.

A row's scores are  fixed + Σ (weight × term + evidence × offsets).  The loss is convex in the weights and
offsets, so Newton's method fits them. Its curvature also says what adding, dropping or replacing a term
would save, without a new fit. Losses are totals over the rows, in nats.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Bools, Floats, Ints

# Scores by class and row. Single precision halves the memory that every step of the search passes over.
Scores = NDArray[np.float32]
Key = TypeVar("Key")

# L2 penalties, in nats for a weight of 1. The weights of declared features are pulled toward each other, so
# that a few rows do not set them far apart. The weight of an addition and an offset are pulled toward 0.
_PENALTY_APART, _PENALTY_OF_ADDITION, _PENALTY_OF_OFFSET = 2.0, 1.0, 0.5
# This keeps every weight finite when the classes separate.
_LEAST_PENALTY = 5e-4
# Another model's probabilities hold no noise, so a fit to them has only this share of the penalty.
_PENALTY_FOR_TEACHER = 0.05
# No single term is believed beyond these log-odds.
_STRONGEST = 1e4
# The curvature is taken from about this many scores, of at least so many of the least certain rows.
_CURVATURE_SCORES, _CURVATURE_ROWS = 40_000, 1_500
_MOST_STEPS = 30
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
    def spread(self) -> float:
        """The typical standard deviation of a row's scores over the classes."""
        classes, rows = self.scores.shape
        centred = self.scores[:, :: 1 + rows // _ROWS_FOR_SPREAD].copy()
        centred -= centred.sum(axis=0) / classes
        variance = np.sort(np.einsum("kn,kn->n", centred, centred)) / classes
        return max(0.05, math.sqrt(variance[len(variance) // 2] + 0.1 * variance.sum() / len(variance)))

    def add_to(self, total: Scores, times: float = 1) -> None:
        """Add the weighted scores and the offsets to `total`, in place."""
        if self.weight:
            total += np.float32(times * self.weight) * self.scores
        if self.offsets is not None:
            total += (times * self.offsets[:, None]).astype(np.float32) * self.evidence


class Derivatives(NamedTuple):
    """The gradient and the Hessian of the penalised loss, by the weights and then by the offsets."""

    gradient: Floats
    hessian: Floats


class WeightFit(Generic[Key]):
    """Some terms, and the posteriors and loss that their present weights give.

    `truth` has each row's class, `row_weight` averages 1, and `fixed` has the scores that no weight changes.
    With a `teacher`, which has probabilities by class and row, the loss is the cross-entropy against those.

    Attributes:
        posterior: The probabilities by class and row.
        loss: The total log loss, with the penalties.
    """

    def __init__(
        self,
        truth: Ints,
        row_weight: Floats,
        fixed: Scores,
        terms: Sequence[WeightedTerm[Key]],
        teacher: Scores | None = None,
    ) -> None:
        self.truth, self.row_weight, self.fixed = truth, row_weight, fixed
        self.terms = list(terms)
        self._teacher = teacher
        self._penalty_scale = 1.0 if teacher is None else _PENALTY_FOR_TEACHER
        self._true_cells = truth * len(truth) + np.arange(len(truth))
        self.refresh()

    def copy(self) -> WeightFit[Key]:
        """Return a fit whose weights move apart from this one's. The two share their arrays of scores."""
        other = copy.copy(self)
        other.terms = [copy.copy(term) for term in self.terms]
        return other

    def total_scores(self) -> Scores:
        """Return the fixed scores plus every weighted term."""
        total = self.fixed.copy()
        for term in self.terms:
            term.add_to(total)
        return total

    def measure(self, scores: Scores) -> tuple[Scores, float]:
        """Return the posteriors, which overwrite the scores, and their log loss without penalties."""
        scores -= scores.max(axis=0)
        if self._teacher is None:
            true_scores = scores.take(self._true_cells)
        else:
            true_scores = np.einsum("kn,kn->n", scores, self._teacher)
        # Far smaller numbers would be subnormal, which is slow.
        np.exp(np.maximum(scores, -30, out=scores), out=scores)
        sums = scores.sum(axis=0)
        scores /= sums
        return scores, float((np.log(sums) - true_scores) @ self.row_weight)

    def refresh(self) -> None:
        """Bring the posteriors and the loss up to date with the terms and their weights."""
        self._total = self.total_scores()
        self._measure_total()

    def _measure_total(self) -> None:
        self.posterior, log_loss = self.measure(self._total.copy())
        weights, offsets = np.split(self._parameters(), [len(self.terms)])
        penalty = weights @ _penalty_matrix(self.terms) @ weights + _PENALTY_OF_OFFSET * offsets @ offsets
        self.loss = log_loss + self._penalty_scale * float(penalty)

    def residuals(self) -> Scores:
        """Return the gradient of the log loss by each score: row weight × (posterior − truth)."""
        residuals = self.posterior.copy()
        if self._teacher is None:
            residuals.ravel()[self._true_cells] -= 1
        else:
            residuals -= self._teacher
        residuals *= self.row_weight.astype(np.float32)
        return residuals

    def fit(self, tolerance: float = 0.05) -> None:
        """Take Newton steps until one promises to save less than `tolerance` nats."""
        for _ in range(_MOST_STEPS if self.terms else 0):
            start, loss, local = self._parameters(), self.loss, self._differentiate(self.terms)
            step = self._newton_step(start, local)
            if (promised := -local.gradient @ step / 2) < tolerance:
                return
            for length in 0.4 ** np.arange(8):
                self._move_to(start + length * step)
                if self.loss < loss:
                    break
            else:
                self._move_to(start)
                return
            if length == 1 and promised < 10 * tolerance:
                return

    def admit(
        self, candidates: Sequence[WeightedTerm[Key]], least: float, most: int
    ) -> list[WeightedTerm[Key]]:
        """Add up to `most` candidates, best first, while each would save `least` nats, and return them.

        A candidate saves about g² / 2h, where the slope g and the curvature h along it are net of what the
        other terms could do by changing their weights. The new terms have weight 0 until the next `fit`.
        """
        gradient, hessian = self._differentiate([*candidates, *self.terms])
        new = np.arange(len(candidates))
        old = len(candidates) + np.flatnonzero(self._free_parameters())
        explained = np.linalg.solve(hessian[np.ix_(old, old)], hessian[np.ix_(old, new)])
        slope = gradient[new] - explained.T @ gradient[old]
        curvature = hessian[np.ix_(new, new)] - hessian[np.ix_(new, old)] @ explained
        admitted: list[WeightedTerm[Key]] = []
        while len(admitted) < min(most, len(candidates)):
            saving = np.minimum(slope, 0) ** 2 / (2 * np.maximum(curvature.diagonal(), 1e-9))
            best = int(saving.argmax())
            if saving[best] < least:
                break
            admitted.append(candidates[best])
            along = curvature[best] / curvature[best, best]
            slope, curvature = slope - along * slope[best], curvature - np.outer(along, curvature[best])
            slope[best] = 0
        self.terms += admitted
        return admitted

    def estimate_worth(self) -> Floats:
        """Estimate the nats that each term saves, given that the others would be fitted again without it."""
        free = self._free_parameters()
        worth = np.zeros(len(free))
        inverse = np.linalg.inv(self._differentiate(self.terms).hessian[np.ix_(free, free)])
        worth[free] = self._parameters()[free] ** 2 / (2 * inverse.diagonal())
        return np.where([term.pinned for term in self.terms], np.inf, worth[: len(self.terms)])

    def estimate_replacements(
        self, term: WeightedTerm[Key], candidates: Sequence[WeightedTerm[Key]]
    ) -> tuple[Floats, Floats]:
        """Estimate the nats that each candidate would save in an added term's place, and its weight there.

        This minimises the loss's quadratic approximation, so it suits candidates that resemble the term.
        """
        gradient, hessian = self._differentiate([term, *candidates], offsets=False)
        weight, slope, curvature = term.weight, gradient[0], hessian[0, 0]
        cost_of_dropping = weight * (curvature * weight / 2 - slope) + slope**2 / (2 * curvature)
        weights = np.maximum(hessian[0, 1:] * weight - gradient[1:], 0) / hessian.diagonal()[1:]
        return weights**2 * hessian.diagonal()[1:] / 2 - cost_of_dropping, weights

    def fit_replacement(self, term: WeightedTerm[Key], rest: Scores, candidate: WeightedTerm[Key]) -> float:
        """Fit a candidate alone in a term's place, and return the loss. `rest` has all the other scores."""
        candidate.pinned, candidate.offsets = term.pinned, term.offsets
        candidate.weight = term.weight if term.pinned else term.weight * term.spread / candidate.spread
        alone = WeightFit(self.truth, self.row_weight, rest, [candidate])
        alone.fit(0.3)
        return alone.loss

    def replace(self, term: WeightedTerm[Key], other: WeightedTerm[Key]) -> None:
        """Put another term in one's place, and leave the other weights as they are."""
        self.terms[self.terms.index(term)] = other
        # A copy of this fit may share the array.
        self._total = self._total.copy()
        other.add_to(self._total)
        term.add_to(self._total, -1)
        self._measure_total()

    def drop(self, terms: Sequence[WeightedTerm[Key]]) -> None:
        """Remove some terms, and leave the other weights as they are."""
        self.terms = [term for term in self.terms if term not in terms]
        self.refresh()

    def _carriers(self) -> list[WeightedTerm[Key]]:
        return [term for term in self.terms if term.offsets is not None]

    def _offsets(self) -> Floats:
        return np.ravel([term.offsets for term in self.terms if term.offsets is not None])

    def _parameters(self) -> Floats:
        return np.concatenate([[term.weight for term in self.terms], self._offsets()])

    def _free_parameters(self) -> Bools:
        """Tell which weights and offsets may move either way."""
        weights = [term.weight > 0 and not term.pinned for term in self.terms]
        return np.array([*weights, *[True] * len(self._offsets())], bool)

    def _move_to(self, parameters: Floats) -> None:
        for term, weight in zip(self.terms, parameters.tolist(), strict=False):
            term.weight = weight
        by_carrier = parameters[len(self.terms) :].reshape(-1, len(self.fixed))
        for carrier, offsets in zip(self._carriers(), by_carrier, strict=True):
            carrier.offsets = offsets
        self.refresh()

    def _differentiate(self, terms: Sequence[WeightedTerm[Key]], *, offsets: bool = True) -> Derivatives:
        """Differentiate the loss at the present scores, by these terms' weights and by the fit's offsets.

        A term that is not part of the fit must have weight 0. For one row, the Hessian is the covariance of
        the terms under its posterior. It is summed over a sample that favours the uncertain rows.
        """
        residuals, width, carriers = self.residuals(), len(terms), self._carriers() if offsets else []
        slopes = np.array([term.scores.ravel() @ residuals.ravel() for term in terms], float)
        gradient = np.concatenate([slopes, *(residuals @ carrier.evidence for carrier in carriers)])

        impurity = self.row_weight * (1 - np.einsum("kn,kn->n", self.posterior, self.posterior))
        draws = max(_CURVATURE_ROWS, _CURVATURE_SCORES // len(residuals))
        rows, times = sample_by_mass(np.maximum(impurity, 1e-7), draws)
        posterior = self.posterior.take(rows, axis=1)
        weight = (times * self.row_weight[rows]).astype(np.float32)
        root = np.sqrt(posterior * weight)
        centred = np.empty((width, *posterior.shape), np.float32)
        for term, sampled in zip(terms, centred, strict=True):
            term.scores.take(rows, axis=1, out=sampled, mode="clip")
        centred -= np.einsum("fkn,kn->fn", centred, posterior)[:, None]
        centred *= root
        flat, evidence = centred.reshape(width, posterior.size), [term.evidence[rows] for term in carriers]
        cross = [np.einsum("fkn,kn->fk", centred, root * share) for share in evidence]
        blocks = [[(flat @ flat.T).astype(np.float64), *cross]]
        for share, with_weights in zip(evidence, cross, strict=True):
            masses = [(posterior * (weight * share * other)).astype(np.float64) for other in evidence]
            blocks.append([with_weights.T, *(np.diag(m.sum(axis=1)) - m @ posterior.T for m in masses)])
        hessian = np.block(blocks) if carriers else blocks[0][0]

        penalty = 2 * self._penalty_scale * _penalty_matrix(terms)
        gradient[:width] += penalty @ [term.weight for term in terms]
        hessian[:width, :width] += penalty
        if carriers:
            gradient[width:] += 2 * self._penalty_scale * _PENALTY_OF_OFFSET * self._offsets()
            hessian[width:, width:] += (
                2 * self._penalty_scale * _PENALTY_OF_OFFSET * np.eye(len(gradient) - width)
            )
        # Single precision leaves this much noise, which must not make twin terms look singular.
        hessian.flat[:: len(hessian) + 1] *= 1 + 1e-5
        return Derivatives(gradient, hessian)

    def _newton_step(self, parameters: Floats, local: Derivatives) -> Floats:
        """Return the Newton step, with each weight that it would take below 0 stopped there."""
        is_weight = np.arange(len(parameters)) < len(self.terms)
        free = ~is_weight | (parameters > 0) | (local.gradient < 0)
        free[: len(self.terms)] &= np.array([not term.pinned for term in self.terms], bool)
        step = np.zeros(len(parameters))
        while True:
            slope = local.gradient[free] + local.hessian[free][:, ~free] @ step[~free]
            step[free] = -np.linalg.solve(local.hessian[free][:, free], slope)
            if not (negative := free & is_weight & (parameters + step < 0)).any():
                return step
            step[negative], free[negative] = -parameters[negative], False


def to_scores(log_likelihoods: Floats) -> Scores:
    """Shift each row so that its best class has 0, which changes no posterior and keeps the useful digits."""
    finite = np.maximum(log_likelihoods, -1e300)
    return np.ascontiguousarray(np.maximum(finite - finite.max(axis=0), -_STRONGEST), np.float32)


def sample_by_mass(mass: Floats, draws: int) -> tuple[Ints, Floats]:
    """Return about `draws` rows, taken at even steps along their mass, and how many rows each stands for."""
    if len(mass) <= draws:
        return np.arange(len(mass)), np.ones(len(mass))
    reached = np.cumsum(mass)
    step = reached[-1] / draws
    passed = (reached / step + 0.5).astype(np.intp)
    rows = np.flatnonzero(np.concatenate([passed[:1] > 0, passed[1:] > passed[:-1]]))
    return rows, np.maximum(step / mass[rows], 1.0)


def _penalty_matrix(terms: Sequence[WeightedTerm[Key]]) -> Floats:
    """Return the matrix P of the penalty wᵀPw on the weights w."""
    spread = np.array([term.spread for term in terms])
    free = np.array([not term.pinned for term in terms], bool)
    declared = np.array([term.declared for term in terms], bool)
    apart = _PENALTY_APART * np.minimum(spread, 1) ** 2 * (free & declared)
    alone = _PENALTY_OF_ADDITION * np.minimum(spread, 1) ** 2 * ~declared + _LEAST_PENALTY * spread**2
    return np.asarray(np.diag(apart + alone) - np.outer(apart, apart) / max(apart.sum(), 1e-300))
