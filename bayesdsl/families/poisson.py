"""A count of events."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from bayesdsl.families.base import Context, Feature
from bayesdsl.families.options import Smoothing
from bayesdsl.inputs.measured import Measured, Numbers
from bayesdsl.reference import formulas
from bayesdsl.reference.likelihood import Formula, Training
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.rate import Rate


class Poisson(Feature):
    """A count: rate = (sum + a × the mean over all classes) / (n + a)."""

    statistic = Moments
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.2, 1.0, 5.0, 25.0]}

    distribution: Literal["poisson"] = "poisson"
    smoothing: Smoothing = 1.0
    """How many rows at the overall mean are added to each class. 0 is maximum likelihood."""

    def reading(self) -> Numbers:
        return Numbers("count", self.distribution)

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(values, rows)

    def estimate(self, statistic: Moments, context: Context) -> Rate:
        mean, _ = statistic.pooled()
        smoothing = np.where(statistic.weight > 0, self.smoothing, 1.0)
        rate = (statistic.weight * statistic.mean + smoothing * mean) / (statistic.weight + smoothing)
        return Rate(statistic.observed(), rate)

    def reference(self, training: Training) -> Formula:
        return formulas.poisson(training)

    def reshapable(self) -> bool:
        return True
