"""The gaussian and lognormal distributions: a normal density for each class, of a number or its logarithm.

Training keeps each class's weight, mean and sum of squared deviations. `NormalTerm` is the fitted term of
both distributions, and `_NormalScorer` scores all of a model's such terms together as matrix products.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import iadd
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.parallel import map_on_idle_cores
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.distributions.density import BuiltInDensity
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.feature_protocols import Blockwise, PoorFit, Replaceable
from bayesdsl.distributions.options import Smoothing
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.scorers import (
    EXTREME_SCORE,
    SCORES_PER_BLOCK,
    Fusable,
    Scorer,
    ScorerEntry,
    limit_blas_threads,
)
from bayesdsl.distributions.statistics.base import Observed, Rows
from bayesdsl.distributions.statistics.moments import MomentBlock, Moments
from bayesdsl.distributions.term import MAX_Z_SCORE, MIN_VARIANCE
from bayesdsl.distributions.term_mixins import format_epoch_date, format_figure

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# Expanding the square loses digits in proportion to (mean - centre)² / variance. This is the most allowed.
_MAX_EXPANDED_DISTANCE = 1e3
# A score this large may come from a number that should have been clipped.
_FAR_SCORE = 1e100
# With fewer features in each matrix product, adding up the products would take longer than making them.
_MIN_FEATURES_PER_PRODUCT = 16
# A thread takes about so many of a block's numbers at a time.
_THREAD_NUMBERS = 1 << 21
# A class's variance is at least this share of the feature's.
_VARIANCE_FLOOR = 1e-12
# A value this many standard deviations from the mean marks a long tail.
_LONG_TAIL = 6.0
# A Kolmogorov-Smirnov distance up to this is never reported as a poor fit.
_MAX_KS_DISTANCE = 0.12
# The fit is not judged on fewer values than this.
_MIN_KS_VALUES = 30


class _NormalFeature(Feature, Replaceable):
    """The options and the estimate that the gaussian and lognormal distributions share."""

    statistic = Moments
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0, 1e-3, 1]}
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.01, 0.1]}

    smoothing: Smoothing = 1e-9
    """The share of the feature's overall variance that is added to each class's variance."""

    def estimate(self, statistic: Moments, context: Context) -> NormalTerm:
        return self.estimate_block([self], [statistic])[0]

    @classmethod
    def estimate_block(cls, features: Sequence[Self], statistics: Sequence[Moments]) -> list[NormalTerm]:
        """Estimate each class's mean and variance by maximum likelihood, and smooth the variance.

            variance = the class's variance + smoothing × the variance over all classes

        A class without values takes the overall mean and variance. A constant feature gets variances of 0.
        """
        block, smoothing = MomentBlock.stack(statistics), np.array([each.smoothing for each in features])
        overall_mean, overall_variance = (by_feature[:, None] for by_feature in block.pooled())
        present = block.weight > 0
        variance = np.where(present, block.m2 / np.where(present, block.weight, 1.0), overall_variance)
        variance = np.maximum(
            variance + smoothing[:, None] * overall_variance, _VARIANCE_FLOOR * overall_variance
        )
        observed = (
            Observed(statistic.weight, span, statistic.written_as)
            for statistic, span in zip(statistics, block.spans(), strict=True)
        )
        mean = np.where(present, block.mean, overall_mean)
        return list(map(NormalTerm, observed, mean, np.where(overall_variance >= MIN_VARIANCE, variance, 0)))


class Gaussian(_NormalFeature, Blockwise):
    """A number or a date, normally distributed within each class."""

    distribution: Literal["gaussian"] = "gaussian"

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(values, rows)

    def unit_free(self) -> bool:
        return True

    def suits(self, values: Measured) -> bool:
        """Tell whether the values have no long tail.

        A gaussian's evidence grows without bound, so with a long tail one new row can undo any gain.
        """
        x = values.drop_missing()
        return not len(x) or bool(np.abs(x - x.mean()).max() <= _LONG_TAIL * x.std())

    def find_poor_fit(self, values: Measured, truth: Ints) -> PoorFit | None:
        x, truth = values.drop_missing(), truth[~values.missing()]
        if (gap := _measure_ks_distance(x, truth)) <= _find_ks_threshold(x):
            return None
        if x.min() > 0 and _measure_ks_distance(np.log(x), truth) < _find_ks_threshold(x) / 2:
            return PoorFit(gap, "lognormal")
        return PoorFit(gap, "binned")


class Lognormal(_NormalFeature):
    """A positive amount whose logarithm is normally distributed within each class."""

    distribution: Literal["lognormal"] = "lognormal"

    def reading(self) -> Numbers:
        return Numbers("positive", self.distribution)

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(Measured(np.log(values.numbers), values.written_as), rows)

    def estimate(self, statistic: Moments, context: Context) -> NormalTerm:
        normal, span = super().estimate(statistic, context), statistic.span()
        if span is not None:
            span = (math.exp(span[0]), math.exp(span[1]))
        return replace(normal, training=replace(normal.training, span=span), logarithmic=True)

    def find_poor_fit(self, values: Measured, truth: Ints) -> PoorFit | None:
        x = values.drop_missing()
        gap = _measure_ks_distance(np.log(x), truth[~values.missing()])
        return PoorFit(gap, "binned") if gap > _find_ks_threshold(x) else None


@dataclass(frozen=True)
class NormalTerm(BuiltInDensity, Fusable):
    """A normal density for each class, over the number or, if `logarithmic`, its natural logarithm.

    `mean` and `variance` have an entry for each class. Variances of 0 mark a constant feature, which gives no
    evidence. The lognormal's factor 1 / x is left out, since all classes share it.
    """

    mean: Floats
    variance: Floats
    logarithmic: bool = False

    @property
    def informative(self) -> bool:
        return bool(self.variance[0] > 0)

    @cached_property
    def clip_range(self) -> tuple[float, float]:
        """The range to which a number is clipped, so that its squared distance from a mean stays finite."""
        narrowest = self.variance.argmin()
        distance = MAX_Z_SCORE * math.sqrt(self.variance[narrowest])
        return self.mean[narrowest] - distance, self.mean[narrowest] + distance

    def encode(self, values: Measured) -> Floats:
        return np.log(values.numbers) if self.logarithmic else values.numbers

    def log_density(self, x: Floats) -> Floats:
        """Return -ln(2π variance) / 2 - (x - mean)² / (2 variance), as rows by classes."""
        z = np.clip(x, *self.clip_range) - self.mean
        z /= np.sqrt(self.variance)
        z *= z
        z += np.log(2 * math.pi * self.variance)
        z *= -0.5
        return np.asarray(z)

    def bounds(self, boxes: Range, against: int) -> Range:
        """Bound each log-likelihood ratio, which is a parabola and so is extreme at an end or its vertex."""
        low, high = np.log(boxes) if self.logarithmic else boxes
        precision = 1 / self.variance
        curvature, slope = precision - precision[against], (self.mean - self.mean[against]) * precision
        vertex = self.mean[against] + np.divide(
            slope, curvature, out=np.zeros_like(curvature), where=curvature != 0
        )
        inner = np.clip(vertex, low, high)
        # Each class has its own vertex. This is -2 × the log-density of `against` at each of them.
        log_normaliser = math.log(2 * math.pi / precision[against])
        deviance = (inner - self.mean[against]) ** 2 * precision[against] + log_normaliser
        ends = (compute_margins(self.log_density(x), against) for x in (low, high))
        return Range.enclosing(*ends, self.log_density(inner) + deviance / 2)

    def slopes(self, boxes: Range, column: int, against: int) -> Range:
        ends = np.log(boxes) if self.logarithmic else boxes
        slopes = Range.enclosing(*(compute_margins((self.mean - x) / self.variance, against) for x in ends))
        return slopes.times(Range(1 / boxes.high, 1 / boxes.low)) if self.logarithmic else slopes

    @classmethod
    def build_scorer(cls, members: Sequence[ScorerEntry], classes: int) -> Scorer:
        return _NormalScorer([member for member in members if member.term.informative], classes)

    def parameters(self) -> Mapping[str, Any]:
        return {"count": self.training.count, "mean": self.mean, "variance": self.variance}

    def describe(self, at: int) -> str:
        mean, spread = self.mean[at], math.sqrt(self.variance[at])
        if self.logarithmic:
            return f"median {math.exp(mean):.4g}, spread ×{math.exp(min(spread, 700)):.3g}"
        if self.training.dates:
            return f"{format_epoch_date(mean)} ± {spread / 86400:,.1f} days"
        return f"{format_figure(mean)} ± {format_figure(spread)}"

    def quantiles(self, shares: Floats) -> Floats:
        from scipy.special import ndtri

        return np.asarray(self.mean[:, None] + np.sqrt(self.variance)[:, None] * ndtri(shares))

    def draw(self, canvas: Canvas, values: Measured) -> None:
        if self.informative and self.logarithmic:
            canvas.curve(Measured(self.encode(values)), self.log_likelihoods, title="natural logarithm")
        else:
            super().draw(canvas, values)

    def log_density_expression(self, x: tree.InputColumn) -> tree.Scores:
        from bayesdsl.columns.expressions import UnaryFunction
        from bayesdsl.distributions import expression_tree as tree

        number = tree.Clip(UnaryFunction("ln", x) if self.logarithmic else x, *self.clip_range)
        peak = np.array([-0.5 * math.log(2 * math.pi * variance) for variance in self.variance.tolist()])
        return tree.Parabola(number, peak, self.mean, 1 / np.sqrt(2 * self.variance))


class _NormalScorer(Scorer):
    """Scores all of a model's normal terms as matrix products.

    With u = x - centre, and m the class's mean less the centre, a weighted term is

        p + q (u - m)²  =  q u² - 2 q m u + (p + q m²)

    where p = -weight × ln(2π variance) / 2 and q = -weight / (2 variance). That is linear in u², u and 1. A
    term whose classes lie so far apart that the expansion would lose digits is scored by its own formula.
    """

    max_rows = 1 << 14

    def __init__(self, members: Sequence[ScorerEntry], classes: int) -> None:
        mean = np.array([member.term.mean for member in members]).reshape(-1, classes)
        variance = np.array([member.term.variance for member in members]).reshape(-1, classes)
        # Centring on the narrowest class serves the class that has the most digits to lose.
        centre = np.take_along_axis(mean, variance.argmin(axis=1)[:, None], axis=1)
        expandable = ((mean - centre) ** 2 / variance).max(axis=1) <= _MAX_EXPANDED_DISTANCE
        self._direct = [members[index] for index in np.flatnonzero(~expandable).tolist()]
        self._positions = [members[index].index for index in np.flatnonzero(expandable).tolist()]

        weight = np.array([member.weight for member in members])[:, None]
        # This is the least z-score of a number beyond the limit, even once it is clipped.
        reach = MAX_Z_SCORE * np.sqrt(variance.min(axis=1, keepdims=True))
        least_z = np.minimum(reach, limits.NUMBER - np.abs(mean)) / np.sqrt(variance)
        reveals = (np.sqrt(weight) * least_z > EXTREME_SCORE).all(axis=1)
        self.revealing = [members[index].index for index in np.flatnonzero(reveals).tolist()]

        weight, self._clip_distance = weight[expandable], reach[expandable]
        mean, variance, self._centre = mean[expandable], variance[expandable], centre[expandable]
        p = -0.5 * weight * np.log(2 * math.pi * variance)
        q = -0.5 * weight / variance
        m = mean - self._centre
        self._square_coefficients, self._linear_coefficients, self._constants = q, -2 * q * m, p + q * m**2

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        columns, complete = [encoded[position] for position in self._positions], True
        for block in blocks:
            # Missing and far numbers show in the result, which is cheaper than looking for them first.
            with np.errstate(over="ignore", invalid="ignore"):
                if complete:
                    total = self._score_expanded(columns, block, complete=True)
                    complete = bool(total.min() > -_FAR_SCORE)
                if not complete:
                    total = self._score_expanded(columns, block, complete=False)
            for member in self._direct:
                logs = member.term.log_likelihoods(encoded[member.index][block])
                total += logs if member.weight == 1 else member.weight * logs
            yield total

    def _score_expanded(self, columns: Sequence[Floats], block: slice, *, complete: bool) -> Floats:
        """Return the sum of the expanded terms for a block of rows, as rows by classes.

        `complete` assumes that no value is missing or needs clipping, which is faster. The features of a wide
        table are split among threads.
        """
        rows, classes = block.stop - block.start, self._constants.shape[1]
        if not columns:
            return np.zeros((rows, classes))
        features, share = range(len(columns)), _THREAD_NUMBERS // rows
        shares = (features[start : start + share] for start in features[::share])
        return reduce(iadd, map_on_idle_cores(partial(self._multiply, columns, block, complete), shares))

    def _multiply(self, columns: Sequence[Floats], block: slice, complete: bool, features: range) -> Floats:
        """Return the sum of these features' expanded terms, by products that each stay in the CPU's cache."""
        rows = block.stop - block.start
        step = min(len(features), max(_MIN_FEATURES_PER_PRODUCT, SCORES_PER_BLOCK // (2 * rows)))
        buffer = np.empty((2 * step + (1 if complete else step), rows))

        def multiply_from(start: int) -> Floats:
            width = min(step, features.stop - start)
            chunk, powers = slice(start, start + width), buffer[: 2 * width + (1 if complete else width)]
            square, u, ones = powers[:width], powers[width : 2 * width], powers[2 * width :]
            np.concatenate([column[block] for column in columns[chunk]], out=u.reshape(-1))
            u -= self._centre[chunk]
            constants = self._constants[chunk]
            if complete:
                ones[:], constants = 1.0, constants.sum(axis=0, keepdims=True)
            else:
                # Each row gets only the constants of the features that it has.
                absent = np.isnan(u)
                np.logical_not(absent, out=ones)
                u[absent] = 0.0
                np.clip(u, -self._clip_distance[chunk], self._clip_distance[chunk], out=u)
            np.square(u, out=square)
            factors: Floats = np.concatenate(
                [self._square_coefficients[chunk], self._linear_coefficients[chunk], constants]
            )
            # The first order is quicker, but its result takes longer to add to that of another scorer.
            return (factors.T @ powers).T if len(columns) > step else powers.T @ factors

        with limit_blas_threads(buffer.size * self._constants.shape[1]):
            return reduce(iadd, map(multiply_from, features[::step]))


def _measure_ks_distance(x: Floats, truth: Ints) -> float:
    """Return the Kolmogorov-Smirnov distance from normal of the values, standardised within each class.

    It is measured to the middle of each step of the empirical distribution, and so is the usual statistic
    less 1 / (2n). `truth` has each value's class. Values that are too few, or all equal, give 0.
    """
    # SciPy's statistics are slow to import, and only diagnosis gets here.
    from scipy.stats import kstest

    if len(x) < _MIN_KS_VALUES or not np.ptp(x):
        return 0.0
    sizes = np.maximum(np.bincount(truth), 1)
    residual = x - (np.bincount(truth, x) / sizes)[truth]
    spread = np.sqrt(np.bincount(truth, residual**2) / sizes)[truth]
    # The p-value is not used, so the cheap approximation of it will do.
    test = kstest(residual / np.where(spread > 0, spread, 1), "norm", method="asymp")
    return float(test.statistic - 0.5 / len(x))


def _find_ks_threshold(x: Floats) -> float:
    """Return the Kolmogorov-Smirnov distance above which the fit to these values is poor.

    A small sample is allowed more: 1.95 / √n is the test's critical value at the 0.1% level.
    """
    return max(_MAX_KS_DISTANCE, 1.95 / math.sqrt(max(1, len(x))))
