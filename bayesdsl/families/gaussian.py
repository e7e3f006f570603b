"""Numbers that follow a bell curve within each class, as they are or after taking logarithms."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.contrasts.contrast import Contrast, Survey
from bayesdsl.contrasts.gaps import Gaps
from bayesdsl.contrasts.numbers import Magnitudes
from bayesdsl.families.base import Context, Feature, PoorFit
from bayesdsl.families.options import Smoothing
from bayesdsl.inputs.measured import Measured, Numbers
from bayesdsl.reference import formulas
from bayesdsl.reference.likelihood import Formula, Training
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.normal import Normal
from bayesdsl.terms.term import LEAST_VARIANCE

# A class's variance is at least this share of the feature's.
_FLOOR = 1e-12
# A value this many standard deviations from the mean marks a long tail.
_LONG_TAIL = 6.0
# The greatest gap between the fitted and the real cumulative distribution that passes without comment,
# and the fewest values on which it is judged.
_POOR_FIT, _ENOUGH_VALUES = 0.12, 30


class _Bell(Feature):
    statistic = Moments
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0, 1e-3, 1]}
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.01, 0.1]}

    smoothing: Smoothing = 1e-9
    """The share of the feature's overall variance that is added to each class's variance."""

    def estimate(self, statistic: Moments, context: Context) -> Normal:
        mean, spread = statistic.pooled()
        present = statistic.weight > 0
        variance = np.divide(statistic.m2, statistic.weight, out=np.full(len(present), spread), where=present)
        variance = np.maximum(variance + self.smoothing * spread, _FLOOR * spread)
        return Normal(
            statistic.observed(),
            np.where(present, statistic.mean, mean),
            variance if spread >= LEAST_VARIANCE else np.zeros_like(variance),
        )

    def contrasts(
        self, statistic: Moments, term: Normal, values: Measured, survey: Survey
    ) -> Sequence[Contrast]:
        magnitudes = Magnitudes(statistic, term.encode(values), survey, logarithmic=term.logarithmic)
        return [Gaps.besides(statistic.weight, values.missing(), survey), magnitudes]

    def reshapable(self) -> bool:
        return True


class Gaussian(_Bell):
    """A number or a date, normally distributed within each class."""

    distribution: Literal["gaussian"] = "gaussian"

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(values, rows)

    def reference(self, training: Training) -> Formula:
        return formulas.gaussian(training)

    def unit_free(self) -> bool:
        return True

    def suits(self, values: Measured) -> bool:
        """A gaussian's evidence grows without bound, so with a long tail one new row can undo any gain."""
        x = values.present()
        return not len(x) or bool(np.abs(x - x.mean()).max() <= _LONG_TAIL * x.std())

    def poor_fit(self, values: Measured, truth: Ints) -> PoorFit | None:
        x, truth = values.present(), truth[~values.missing()]
        if (gap := _gap(x, truth)) <= _allowed_gap(x):
            return None
        if x.min() > 0 and _gap(np.log(x), truth) < _allowed_gap(x) / 2:
            return PoorFit(gap, "lognormal")
        return PoorFit(gap, "binned")


class Lognormal(_Bell):
    """A positive amount whose logarithm is normally distributed within each class."""

    distribution: Literal["lognormal"] = "lognormal"

    def reading(self) -> Numbers:
        return Numbers("positive", self.distribution)

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(Measured(np.log(values.numbers), values.written_as), rows)

    def estimate(self, statistic: Moments, context: Context) -> Normal:
        normal, span = super().estimate(statistic, context), statistic.span()
        if span is not None:
            span = (math.exp(span[0]), math.exp(span[1]))
        return replace(normal, training=replace(normal.training, span=span), logarithmic=True)

    def reference(self, training: Training) -> Formula:
        return formulas.lognormal(training)

    def poor_fit(self, values: Measured, truth: Ints) -> PoorFit | None:
        x = values.present()
        gap = _gap(np.log(x), truth[~values.missing()])
        return PoorFit(gap, "binned") if gap > _allowed_gap(x) else None


def _allowed_gap(x: Floats) -> float:
    """Few values allow more: 1.95 / √n is the test's bound at the 0.1% level."""
    return max(_POOR_FIT, 1.95 / math.sqrt(max(1, len(x))))


def _gap(x: Floats, truth: Ints) -> float:
    """The Kolmogorov-Smirnov distance of the standardised residuals from a normal curve."""
    from scipy.special import ndtr

    if len(x) < _ENOUGH_VALUES or not np.ptp(x):
        return 0.0
    sizes = np.maximum(np.bincount(truth), 1)
    residual = x - (np.bincount(truth, x) / sizes)[truth]
    spread = np.sqrt(np.bincount(truth, residual**2) / sizes)[truth]
    expected = ndtr(np.sort(residual / np.where(spread > 0, spread, 1)))
    return float(np.abs(expected - (np.arange(len(x)) + 0.5) / len(x)).max())
