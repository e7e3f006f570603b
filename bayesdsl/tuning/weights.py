"""Weights for terms, and offsets for classes, that minimise the log loss of out-of-fold scores.

A row's scores are  fixed + Σ (weight × term + evidence × offsets).  The loss is convex in the
weights and offsets, so Newton's method fits them, and its curvature also says what adding or
dropping a term would save once all the others had been fitted again.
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

Terms = NDArray[np.float32]
Label = TypeVar("Label")

# In nats for a weight of 1: how hard the declared features' weights are pulled together, so that a few
# rows do not set them far apart, and how hard an addition's weight is pulled toward 0.
_TOGETHER = 2.0
_TOWARD_ZERO = 1.0
# The same for an offset, and the slight pull that keeps any weight finite when the classes separate.
_OFFSET_PULL = 0.5
_SLIGHT = 5e-4
# No single term is believed beyond these log-odds.
_STRONGEST = 1e4
# The curvature is taken from about this many scores, of the rows that are least sure.
_CURVATURE_SCORES, _CURVATURE_ROWS = 40_000, 1_500
_MOST_STEPS = 30
_SPREAD_ROWS = 1_000


@dataclass(eq=False)
class Member(Generic[Label]):
    """A term by class and row, and its weight. A `held` weight is not fitted.

    A member with `offsets` carries them: each row gets them times its `evidence`.
    """

    label: Label
    terms: Terms
    evidence: Terms
    weight: float = 0.0
    offsets: Floats | None = None
    held: bool = False
    declared: bool = False

    @cached_property
    def spread(self) -> float:
        """How far the term usually sets the classes apart."""
        classes, rows = self.terms.shape
        some = self.terms[:, :: 1 + rows // _SPREAD_ROWS].copy()
        some -= some.sum(axis=0) / classes
        variance = np.sort(np.einsum("kn,kn->n", some, some)) / classes
        return max(0.05, math.sqrt(variance[len(variance) // 2] + 0.1 * variance.sum() / len(variance)))

    def add_to(self, scores: Terms, times: float = 1) -> None:
        if self.weight:
            scores += np.float32(times * self.weight) * self.terms
        if self.offsets is not None:
            scores += (times * self.offsets[:, None]).astype(np.float32) * self.evidence


def as_terms(log_likelihoods: Floats) -> Terms:
    """Each row's best class gets 0, which changes no posterior and keeps the digits that matter."""
    logs = np.maximum(log_likelihoods, -1e300)
    return np.ascontiguousarray(np.maximum(logs - logs.max(axis=0), -_STRONGEST), np.float32)


class Quadratic(NamedTuple):
    """The gradient and curvature of the penalised loss, by weights and then by offsets."""

    gradient: Floats
    curvature: Floats


class Blend(Generic[Label]):
    """`truth` has each row's class, `row_weight` averages 1, and `fixed` has scores by class and row."""

    def __init__(
        self, truth: Ints, row_weight: Floats, fixed: Terms, members: Sequence[Member[Label]]
    ) -> None:
        self.truth, self.row_weight, self.fixed = truth, row_weight, fixed
        self.members = list(members)
        self._own = truth * len(truth) + np.arange(len(truth))
        self.settle()

    def copied(self) -> Blend[Label]:
        """A blend whose weights move apart from this one's."""
        other = copy.copy(self)
        other.members = [copy.copy(member) for member in self.members]
        return other

    def scores(self) -> Terms:
        scores = self.fixed.copy()
        for member in self.members:
            member.add_to(scores)
        return scores

    def judged(self, scores: Terms) -> tuple[Terms, float]:
        """The posteriors, which take the place of the scores, and their total log loss."""
        scores -= scores.max(axis=0)
        own = scores.take(self._own)
        # Far smaller numbers would be subnormal, which is slow.
        np.exp(np.maximum(scores, -30, out=scores), out=scores)
        sums = scores.sum(axis=0)
        scores /= sums
        return scores, float((np.log(sums) - own) @ self.row_weight)

    def settle(self) -> None:
        """Bring the posteriors and the loss up to date with the weights."""
        self.posterior, self.log_loss = self.judged(self.scores())
        weights, offsets = np.split(self._point(), [len(self.members)])
        pulled = weights @ _pulls(self.members) @ weights + _OFFSET_PULL * offsets @ offsets
        self.loss = self.log_loss + float(pulled)

    def _carriers(self) -> list[Member[Label]]:
        return [member for member in self.members if member.offsets is not None]

    def _offsets(self) -> Floats:
        return np.ravel([member.offsets for member in self.members if member.offsets is not None])

    def quadratic(self, members: Sequence[Member[Label]]) -> Quadratic:
        """About the present scores. Members that are not part of those have weight 0."""
        residual, width, carriers = self.posterior.copy(), len(members), self._carriers()
        residual.ravel()[self._own] -= 1
        residual *= self.row_weight.astype(np.float32)
        slopes = np.array([member.terms.ravel() @ residual.ravel() for member in members], float)
        gradient = np.concatenate([slopes, *(residual @ carrier.evidence for carrier in carriers)])

        # For one row the curvature is the covariance of the terms under its posterior.
        doubt = self.row_weight * (1 - np.einsum("kn,kn->n", self.posterior, self.posterior))
        rows, times = drawn(np.maximum(doubt, 1e-7), max(_CURVATURE_ROWS, _CURVATURE_SCORES // len(residual)))
        p, weight = self.posterior.take(rows, axis=1), (times * self.row_weight[rows]).astype(np.float32)
        root = np.sqrt(p * weight)
        centred = np.empty((width, *p.shape), np.float32)
        for member, own in zip(members, centred, strict=True):
            member.terms.take(rows, axis=1, out=own, mode="clip")
        centred -= np.einsum("fkn,kn->fn", centred, p)[:, None]
        centred *= root
        flat, evidence = centred.reshape(width, p.size), [carrier.evidence[rows] for carrier in carriers]
        mixed = [np.einsum("fkn,kn->fk", centred, root * own) for own in evidence]
        blocks = [[(flat @ flat.T).astype(np.float64), *mixed]]
        for own, beside in zip(evidence, mixed, strict=True):
            shifted = [(p * (weight * own * other)).astype(np.float64) for other in evidence]
            blocks.append([beside.T, *(np.diag(part.sum(axis=1)) - part @ p.T for part in shifted)])
        curvature = np.block(blocks)

        pulls, offsets = _pulls(members), self._offsets()
        gradient += 2 * np.concatenate([pulls @ [own.weight for own in members], _OFFSET_PULL * offsets])
        curvature[:width, :width] += 2 * pulls
        curvature[width:, width:] += 2 * _OFFSET_PULL * np.eye(len(offsets))
        # Single precision leaves this much noise, which must not make twin terms look singular.
        curvature[np.diag_indices_from(curvature)] *= 1 + 1e-5
        return Quadratic(gradient, curvature)

    def _point(self) -> Floats:
        return np.concatenate([[member.weight for member in self.members], self._offsets()])

    def _move_to(self, point: Floats) -> None:
        for member, weight in zip(self.members, point.tolist(), strict=False):
            member.weight = weight
        by_carrier = point[len(self.members) :].reshape(-1, len(self.fixed))
        for carrier, offsets in zip(self._carriers(), by_carrier, strict=True):
            carrier.offsets = offsets
        self.settle()

    def fit(self, tolerance: float = 0.05) -> None:
        """Take Newton steps until one promises to save less than `tolerance` nats."""
        for _ in range(_MOST_STEPS):
            start, loss, local = self._point(), self.loss, self.quadratic(self.members)
            step = self._step(start, local)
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

    def _step(self, point: Floats, local: Quadratic) -> Floats:
        """The Newton step, with each weight that it would take below 0 stopped there."""
        weights = np.arange(len(point)) < len(self.members)
        free = ~weights | (point > 0) | (local.gradient < 0)
        free[: len(self.members)] &= np.array([not member.held for member in self.members], bool)
        step = np.zeros(len(point))
        while True:
            slope = local.gradient[free] + local.curvature[np.ix_(free, ~free)] @ step[~free]
            step[free] = -np.linalg.solve(local.curvature[np.ix_(free, free)], slope)
            if not (negative := free & weights & (point + step < 0)).any():
                return step
            step[negative], free[negative] = -point[negative], False

    def _moving(self) -> Bools:
        """Which weights and offsets may move either way."""
        weights = [member.weight > 0 and not member.held for member in self.members]
        return np.array([*weights, *[True] * len(self._offsets())], bool)

    def admit(self, candidates: Sequence[Member[Label]], least: float, most: int) -> list[Member[Label]]:
        """Add up to `most` candidates, best first, while each would save `least` nats. They await `fit`."""
        gradient, curvature = self.quadratic([*candidates, *self.members])
        new = np.arange(len(candidates))
        old = len(candidates) + np.flatnonzero(self._moving())
        # What is left of each candidate once the present terms have explained all that they can.
        explained = np.linalg.solve(curvature[np.ix_(old, old)], curvature[np.ix_(old, new)])
        slope = gradient[new] - explained.T @ gradient[old]
        rest = curvature[np.ix_(new, new)] - curvature[np.ix_(new, old)] @ explained
        admitted: list[Member[Label]] = []
        while len(admitted) < min(most, len(candidates)):
            saving = np.minimum(slope, 0) ** 2 / (2 * np.maximum(rest.diagonal(), 1e-9))
            best = int(saving.argmax())
            if saving[best] < least:
                break
            admitted.append(candidates[best])
            along = rest[best] / rest[best, best]
            slope, rest = slope - along * slope[best], rest - np.outer(along, rest[best])
            slope[best] = 0
        self.members += admitted
        return admitted

    def worth(self) -> Floats:
        """For each member, the nats that would be lost without it, all other weights being fitted again."""
        moving = self._moving()
        worth = np.zeros(len(moving))
        inverse = np.linalg.inv(self.quadratic(self.members).curvature[np.ix_(moving, moving)])
        worth[moving] = self._point()[moving] ** 2 / (2 * inverse.diagonal())
        return np.where([member.held for member in self.members], np.inf, worth[: len(self.members)])

    def drop(self, members: Sequence[Member[Label]]) -> None:
        self.members = [member for member in self.members if member not in members]
        self.settle()

    def instead_of(self, member: Member[Label], rest: Terms, other: Member[Label]) -> Blend[Label]:
        """A blend of another member alone, fitted to the `rest` of the scores from where this one stands."""
        other.held, other.offsets = member.held, member.offsets
        other.weight = member.weight if member.held else member.weight * member.spread / other.spread
        alone = Blend(self.truth, self.row_weight, rest, [other])
        alone.fit(0.3)
        return alone


def _pulls(members: Sequence[Member[Label]]) -> Floats:
    """The matrix P of the penalty wᵀPw."""
    spread = np.array([member.spread for member in members])
    free = np.array([not member.held for member in members], bool)
    declared = np.array([member.declared for member in members], bool)
    together = _TOGETHER * np.minimum(spread, 1) ** 2 * (free & declared)
    alone = _TOWARD_ZERO * np.minimum(spread, 1) ** 2 * ~declared + _SLIGHT * spread**2
    return np.asarray(np.diag(together + alone) - np.outer(together, together) / max(together.sum(), 1e-300))


def drawn(mass: Floats, draws: int) -> tuple[Ints, Floats]:
    """About `draws` rows, by even steps along their mass, and how many rows each stands for."""
    if len(mass) <= draws:
        return np.arange(len(mass)), np.ones(len(mass))
    reached = np.cumsum(mass)
    step = reached[-1] / draws
    passed = (reached / step + 0.5).astype(np.intp)
    rows = np.flatnonzero(np.concatenate([passed[:1] > 0, passed[1:] > passed[:-1]]))
    return rows, np.maximum(step / mass[rows], 1.0)
