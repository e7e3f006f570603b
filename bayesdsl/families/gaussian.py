"""Numbers that follow a bell curve within each class, as they are or after taking logarithms."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from bayesdsl.families.base import Context, Feature, Smoothing
from bayesdsl.inputs.readings import Measured, Numbers
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.term import Normal

# A class's variance is at least this share of the feature's.
_FLOOR = 1e-12
# Below this the floor would leave the range of floats, and the feature counts as constant.
_LEAST_VARIANCE = 1e-280


class _Bell(Feature):
    statistic = Moments

    smoothing: Smoothing = 1e-9
    """The share of the feature's overall variance that is added to each class's variance."""
    missing: Literal["skip", "error"] = "skip"
    """A missing value adds nothing (skip) or is refused (error)."""

    def estimate(self, statistic: Moments, context: Context) -> Normal:
        mean, spread = statistic.pooled()
        present = statistic.weight > 0
        variance = np.divide(statistic.m2, statistic.weight, out=np.full(len(present), spread), where=present)
        variance = np.maximum(variance + self.smoothing * spread, _FLOOR * spread)
        return Normal(
            statistic.weight,
            np.where(present, statistic.mean, mean),
            variance if spread >= _LEAST_VARIANCE else np.zeros_like(variance),
            logarithmic=False,
            span=statistic.span(),
            dates=statistic.dates,
        )


class Gaussian(_Bell):
    """A number or a date, normally distributed within each class."""

    distribution: Literal["gaussian"] = "gaussian"

    def reading(self) -> Numbers:
        return Numbers()

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(values, rows)


class Lognormal(_Bell):
    """A positive amount whose logarithm is normally distributed within each class."""

    distribution: Literal["lognormal"] = "lognormal"

    def reading(self) -> Numbers:
        return Numbers("positive")

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(Measured(np.log(values.numbers), values.dates), rows)

    def estimate(self, statistic: Moments, context: Context) -> Normal:
        normal = super().estimate(statistic, context)
        span = normal.span and (math.exp(normal.span[0]), math.exp(normal.span[1]))
        return replace(normal, logarithmic=True, span=span)
