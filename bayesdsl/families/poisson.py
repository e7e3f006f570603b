"""A count of events."""

from __future__ import annotations

from typing import Literal

import numpy as np

from bayesdsl.families.base import Context, Feature, Smoothing
from bayesdsl.inputs.readings import Measured, Numbers
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.term import Rate


class Poisson(Feature):
    """A count: rate = (sum + a × the mean over all classes) / (n + a)."""

    statistic = Moments

    distribution: Literal["poisson"] = "poisson"
    smoothing: Smoothing = 1.0
    """How many rows at the overall mean are added to each class. 0 is maximum likelihood."""
    missing: Literal["skip", "error"] = "skip"
    """A missing value adds nothing (skip) or is refused (error)."""

    def reading(self) -> Numbers:
        return Numbers("count")

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(values, rows)

    def estimate(self, statistic: Moments, context: Context) -> Rate:
        mean, _ = statistic.pooled()
        smoothing = np.where(statistic.weight > 0, self.smoothing, 1.0)
        rate = (statistic.weight * statistic.mean + smoothing * mean) / (statistic.weight + smoothing)
        return Rate(statistic.weight, rate, statistic.span())
