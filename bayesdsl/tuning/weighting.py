"""Feature weights and class offsets that minimise the log loss of given terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesdsl.arrays import Floats, Ints

# How hard, in rows' worth of loss, weights are pulled together and offsets toward the prior.
_PULL = 2.0
_OFFSET_PULL = 0.05
_HEAVIEST = 1000.0


@dataclass(frozen=True)
class Blend:
    """The best weights and offsets found, and their total loss."""

    weights: Floats
    offsets: Floats
    loss: float


@dataclass(frozen=True)
class Objective:
    """The rows' true classes, their weights (averaging 1), and the log prior from which offsets start."""

    truth: Ints
    weight: Floats
    log_prior: Floats

    def fit(
        self,
        terms: Floats,
        fixed: Floats | float,
        start: Blend | None = None,
        held: Sequence[bool] | None = None,
        tolerance: float = 1e-9,
    ) -> Blend:
        """Blend `terms` (feature, class, row) on top of the `fixed` scores.

        `held` weights stay as they start.
        """
        from scipy.optimize import minimize

        features, classes, rows = terms.shape
        flat, every = terms.reshape(features, -1), np.arange(rows)
        # Each weight is optimised in units of its term's spread, which evens out the curvature.
        spread = np.maximum(
            np.sqrt(np.median(terms.var(axis=1), axis=1) + 0.1 * terms.var(axis=1).mean(axis=1)), 0.05
        )
        pulled = np.ones(features, bool) if held is None else ~np.array(held)
        pull = _PULL * np.minimum(spread, 1) ** 2 * pulled

        def loss(point: Floats) -> tuple[float, Floats]:
            weights, shift = point[:features] / spread, point[features:]
            scores = (weights @ flat).reshape(classes, rows) + fixed + (self.log_prior + shift)[:, None]
            scores -= scores.max(axis=0)
            total = -float(scores[self.truth, every] @ self.weight)
            np.exp(scores, out=scores)
            sums = scores.sum(axis=0)
            scores *= self.weight / sums
            scores[self.truth, every] -= self.weight
            apart = weights - (pull @ weights) / max(pull.sum(), 1e-300)
            total += float(
                np.log(sums) @ self.weight
                + pull @ apart**2
                + _OFFSET_PULL * (shift @ shift + 0.01 * point[:features] @ point[:features])
            )
            by_weight = (flat @ scores.ravel() + 2 * pull * apart) / spread + 0.02 * _OFFSET_PULL * point[
                :features
            ]
            return total / rows, np.concatenate(
                [by_weight, scores.sum(axis=1) + 2 * _OFFSET_PULL * shift]
            ) / rows

        first = np.minimum(1, 1 / spread) / 2 if start is None else start.weights
        point = np.concatenate(
            [first * spread, np.zeros(classes) if start is None else start.offsets - self.log_prior]
        )
        bounds = [
            (0.0, _HEAVIEST * s) if free else (x, x)
            for x, s, free in zip(point, spread, pulled, strict=False)
        ]
        options = {"maxiter": 300, "ftol": tolerance, "gtol": 1e-7}
        best = minimize(
            loss,
            point,
            jac=True,
            method="L-BFGS-B",
            bounds=[*bounds, *[(-300.0, 300.0)] * classes],
            options=options,
        )  # type: ignore[call-overload]
        return Blend(best.x[:features] / spread, best.x[features:] + self.log_prior, float(best.fun) * rows)
