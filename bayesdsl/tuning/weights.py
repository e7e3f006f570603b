"""Fitting the weights of terms, and offsets for the classes, to the log loss of out-of-fold scores.

The loss is convex in the weights and offsets, so Newton's method fits them. Its curvature also says what
adding, dropping or replacing a term would save, without a new fit. Losses are totals over the rows, in nats.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Generic

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.tuning.derivatives import (
    Derivatives,
    Design,
    Key,
    Labels,
    Prediction,
    Scores,
    WeightedTerm,
    build_design,
)

# L2 penalties, in nats for a weight of 1. The weights of declared features are pulled toward each other, so
# that a few rows do not set them far apart. The weight of an addition and an offset are pulled toward 0.
_PENALTY_APART, _PENALTY_OF_ADDITION, _PENALTY_OF_OFFSET = 2.0, 1.0, 0.5
# This keeps every weight finite when the classes separate.
_LEAST_PENALTY = 5e-4
# Another model's probabilities hold no noise, so a fit to them has only this share of the penalty.
_PENALTY_FOR_TEACHER = 0.05
# No single term is believed beyond these log-odds.
_STRONGEST = 1e4
_MOST_STEPS = 30
# A Newton step is tried at these lengths, until one lowers the loss.
_STEP_LENGTHS = [0.4**power for power in range(8)]


class _Objective:
    """The penalised loss as a function of some terms' weights, followed by the `carriers`' offsets.

    The scores of many terms are costly to line up, so one objective serves all the steps of a fit.

    Attributes:
        start: The parameters that the terms have now.
    """

    def __init__(
        self,
        terms: Sequence[WeightedTerm[Key]],
        carriers: Sequence[WeightedTerm[Key]],
        classes: int,
        penalty_scale: float,
    ) -> None:
        self._terms, self._carriers, self._classes = terms, carriers, classes
        offsets = [carrier.offsets for carrier in carriers if carrier.offsets is not None]
        self.start: Floats = np.concatenate([np.array([term.weight for term in terms], float), *offsets])
        self._penalty = _build_penalty(terms, len(self.start), penalty_scale)

    @cached_property
    def design(self) -> Design:
        return build_design(self._classes, self._terms, self._carriers)

    def penalise(self, parameters: Floats) -> float:
        """Return the penalty on these parameters."""
        return float(parameters @ self._penalty @ parameters) / 2

    def differentiate(self, prediction: Prediction, parameters: Floats) -> Derivatives:
        """Differentiate the penalised loss at these parameters, which give this prediction."""
        gradient, hessian = self.design.differentiate(prediction)
        gradient += self._penalty @ parameters
        hessian += self._penalty
        # Single precision leaves this much noise, which must not make twin terms look singular.
        hessian.flat[:: len(hessian) + 1] *= 1 + 1e-5
        return Derivatives(gradient, hessian)

    def find_newton_step(self, parameters: Floats, local: Derivatives) -> Floats:
        """Return the Newton step, with each weight that it would take below 0 stopped there."""
        (gradient, hessian), weights = local, len(self._terms)
        pinned = [index for index, term in enumerate(self._terms) if term.pinned]
        if len(parameters) == 1:
            return np.zeros(1) if pinned else np.maximum(-gradient / hessian[0], -parameters)
        free = (parameters > 0) | (gradient < 0)
        free[weights:], free[pinned] = True, False
        step = np.zeros(len(parameters))
        while True:
            step[free] = 0
            lines = hessian[free]
            step[free] = -np.linalg.solve(lines[:, free], gradient[free] + lines @ step)
            negative = free & (parameters + step < 0)
            negative[weights:] = False
            if not negative.any():
                return step
            step[negative], free[negative] = -parameters[negative], False

    def assign(self, parameters: Floats) -> None:
        """Give the terms these weights and offsets."""
        for term, weight in zip(self._terms, parameters.tolist(), strict=False):
            term.weight = weight
        by_carrier = parameters[len(self._terms) :].reshape(-1, self._classes)
        for carrier, offsets in zip(self._carriers, by_carrier, strict=True):
            carrier.offsets = offsets


class WeightFit(Generic[Key]):
    """Some terms, and the posteriors and loss that their present weights give.

    `truth` has each row's class, `row_weight` averages 1, and `fixed` has the scores that no weight changes.
    With a `teacher`, which has probabilities by class and row, the loss is the cross-entropy against those.

    Attributes:
        prediction: The scores and posteriors, by class and row.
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
        self._labels = Labels(truth, row_weight, teacher)
        self._penalty_scale = 1.0 if teacher is None else _PENALTY_FOR_TEACHER
        self.refresh()

    def copy(self) -> WeightFit[Key]:
        """Return a fit whose weights move apart from this one's. The two share their arrays of scores."""
        other = copy.copy(self)
        other.terms = [term.copy() for term in self.terms]
        return other

    def score_without(self, term: WeightedTerm[Key]) -> Scores:
        """Return the fixed scores plus every other weighted term."""
        rest = self.prediction.scores.copy()
        term.add_to(rest, -1)
        return rest

    def measure_without(self, term: WeightedTerm[Key]) -> float:
        """Return how far the log loss rises if a term is deleted, and the other weights stay."""
        return Prediction(self._labels, self.score_without(term)).log_loss - self.prediction.log_loss

    def refresh(self) -> None:
        """Bring the posteriors and the loss up to date with the terms and their weights."""
        objective = self._build_objective(self.terms)
        self.prediction, self.loss = self._evaluate(objective, self.fixed, objective.start)

    def fit(self, tolerance: float = 0.05) -> None:
        """Take Newton steps until one promises to save less than `tolerance` nats."""
        if self.terms:
            objective, start = self._build_objective(self.terms), (self.prediction, self.loss)
            self.prediction, self.loss = self._descend(objective, self.fixed, start, tolerance)

    def admit(
        self, candidates: Sequence[WeightedTerm[Key]], least: float, most: int
    ) -> list[WeightedTerm[Key]]:
        """Add up to `most` candidates, best first, while each would save `least` nats, and return them.

        A candidate saves about g² / 2h, where the slope g and the curvature h along it are net of what the
        other terms could do by changing their weights. The new terms have weight 0 until the next `fit`.
        """
        gradient, hessian = self._differentiate([*candidates, *self.terms])
        new = slice(len(candidates))
        old = len(candidates) + np.flatnonzero(self._free_parameters())
        explained = np.linalg.solve(hessian[old][:, old], hessian[old, new])
        slope = gradient[new] - explained.T @ gradient[old]
        curvature = hessian[new, new] - hessian[new, old] @ explained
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
        objective = self._build_objective(self.terms)
        hessian = objective.differentiate(self.prediction, objective.start).hessian
        worth[free] = objective.start[free] ** 2 / (2 * np.linalg.inv(hessian[free][:, free]).diagonal())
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
        objective = self._build_objective([candidate])
        start = self._evaluate(objective, rest, objective.start)
        return self._descend(objective, rest, start, 0.3)[1]

    def replace(self, term: WeightedTerm[Key], other: WeightedTerm[Key]) -> None:
        """Put another term in one's place, and leave the other weights as they are."""
        total = self.score_without(term)
        other.add_to(total)
        self.terms[self.terms.index(term)] = other
        self.prediction, objective = Prediction(self._labels, total), self._build_objective(self.terms)
        self.loss = self.prediction.log_loss + objective.penalise(objective.start)

    def drop(self, terms: Sequence[WeightedTerm[Key]]) -> None:
        """Remove some terms, and leave the other weights as they are."""
        self.terms = [term for term in self.terms if term not in terms]
        self.refresh()

    def _free_parameters(self) -> Bools:
        """Tell which weights and offsets may move either way."""
        weights = [term.weight > 0 and not term.pinned for term in self.terms]
        return np.array(weights + [True] * len(self.fixed) * len(_list_carriers(self.terms)), bool)

    def _build_objective(self, terms: Sequence[WeightedTerm[Key]], *, offsets: bool = True) -> _Objective:
        carriers = _list_carriers(terms) if offsets else []
        return _Objective(terms, carriers, len(self.fixed), self._penalty_scale)

    def _evaluate(self, objective: _Objective, fixed: Scores, parameters: Floats) -> tuple[Prediction, float]:
        prediction = Prediction(self._labels, objective.design.predict(fixed, parameters))
        return prediction, prediction.log_loss + objective.penalise(parameters)

    def _differentiate(self, terms: Sequence[WeightedTerm[Key]], *, offsets: bool = True) -> Derivatives:
        """Differentiate the loss at the present scores, by these terms' weights and offsets.

        A term that is not part of the fit must have weight 0 and no offsets.
        """
        objective = self._build_objective(terms, offsets=offsets)
        return objective.differentiate(self.prediction, objective.start)

    def _descend(
        self, objective: _Objective, fixed: Scores, start: tuple[Prediction, float], tolerance: float
    ) -> tuple[Prediction, float]:
        """Give the terms the parameters that Newton's method finds, and return their prediction and loss."""
        (prediction, loss), parameters = start, objective.start
        for _ in range(_MOST_STEPS):
            local = objective.differentiate(prediction, parameters)
            step = objective.find_newton_step(parameters, local)
            if (promised := -float(local.gradient @ step) / 2) < tolerance:
                break
            for length in _STEP_LENGTHS:
                moved = parameters + length * step
                if (trial := self._evaluate(objective, fixed, moved))[1] < loss:
                    break
            else:
                break
            (prediction, loss), parameters = trial, moved
            if length == 1 and promised < 10 * tolerance:
                break
        if parameters is not objective.start:
            objective.assign(parameters)
        return prediction, loss


def _list_carriers(terms: Sequence[WeightedTerm[Key]]) -> list[WeightedTerm[Key]]:
    return [term for term in terms if term.offsets is not None]


def to_scores(log_likelihoods: Floats) -> Scores:
    """Shift each row so that its best class has 0, which changes no posterior and keeps the useful digits."""
    finite = np.maximum(log_likelihoods, -1e300)
    return np.ascontiguousarray(np.maximum(finite - finite.max(axis=0), -_STRONGEST), np.float32)


def _build_penalty(terms: Sequence[WeightedTerm[Key]], size: int, scale: float) -> Floats:
    """Return the matrix P of the penalty ½ xᵀPx on `size` parameters x: the weights, and then offsets."""
    apart, diagonal = [0.0] * size, [_PENALTY_OF_OFFSET] * size
    for index, term in enumerate(terms):
        variance = term.spread**2
        diagonal[index] = _LEAST_PENALTY * variance
        if not term.declared:
            diagonal[index] += _PENALTY_OF_ADDITION * min(variance, 1)
        elif not term.pinned:
            apart[index] = _PENALTY_APART * min(variance, 1)
            diagonal[index] += apart[index]
    pull = np.array(apart)
    penalty = pull[:, None] * (pull * (-2 * scale / max(sum(apart), 1e-300)))
    penalty.ravel()[:: size + 1] += [2 * scale * entry for entry in diagonal]
    return np.asarray(penalty)
