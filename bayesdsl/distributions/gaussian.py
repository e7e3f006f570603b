"""The gaussian distribution: a normal density for each class, of a number or of its logarithm."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.expressions import Applied
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.density import BuiltInDensity
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.feature_protocols import PoorFit, Reshapable
from bayesdsl.distributions.options import Smoothing
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.ranges import Range, margins
from bayesdsl.distributions.scorers import BLOCK, Fusable, Scorer, Weighted
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.moments import Moments
from bayesdsl.distributions.term import FARTHEST, LEAST_VARIANCE
from bayesdsl.distributions.term_mixins import day, figure

# The expanded square loses digits in proportion to (mean - centre)² / variance.
_EXPANDABLE = 1e3
# A score this large may come from a number beyond FARTHEST.
_FAR_SCORE = 1e100
# With fewer in a product, adding up the products would take longer than making them.
_LEAST_FEATURES = 16


@dataclass(frozen=True)
class Normal(BuiltInDensity, Fusable):
    """Over the number or its logarithm. Variance 0 adds nothing."""

    mean: Floats
    variance: Floats
    logarithmic: bool = False

    @cached_property
    def informative(self) -> bool:
        return bool(self.variance[0] > 0)

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The range into which a number is brought."""
        narrowest = self.variance.argmin()
        distance = FARTHEST * math.sqrt(self.variance[narrowest])
        return self.mean[narrowest] - distance, self.mean[narrowest] + distance

    def encode(self, values: Measured) -> Floats:
        return np.log(values.numbers) if self.logarithmic else values.numbers

    def log_density(self, x: Floats) -> Floats:
        """-ln(2π variance) / 2 - (x - mean)² / (2 variance)."""
        z = np.clip(x, *self.reach) - self.mean
        z /= np.sqrt(self.variance)
        z *= z
        z += np.log(2 * math.pi * self.variance)
        z *= -0.5
        return np.asarray(z)

    def bounds(self, boxes: Range, against: int) -> Range:
        """A margin is a parabola, so it is extreme at the ends or at its vertex."""
        low, high = np.log(boxes) if self.logarithmic else boxes
        precision = 1 / self.variance
        bend, pull = precision - precision[against], (self.mean - self.mean[against]) * precision
        vertex = self.mean[against] + np.divide(pull, bend, out=np.zeros_like(bend), where=bend != 0)
        inner = np.clip(vertex, low, high)
        own = (inner - self.mean[against]) ** 2 * precision[against] + math.log(
            2 * math.pi / precision[against]
        )
        ends = (margins(self.log_density(x), against) for x in (low, high))
        return Range.of(*ends, self.log_density(inner) + own / 2)

    def slopes(self, boxes: Range, at: int, against: int) -> Range:
        ends = np.log(boxes) if self.logarithmic else boxes
        slopes = Range.of(*(margins((self.mean - x) / self.variance, against) for x in ends))
        return slopes.times(Range(1 / boxes.high, 1 / boxes.low)) if self.logarithmic else slopes

    @classmethod
    def fused(cls, members: Sequence[Weighted], classes: int) -> Scorer:
        return _Normals([member for member in members if member.term.informative], classes)

    def parameters(self) -> Mapping[str, Any]:
        return {"count": self.training.count, "mean": self.mean, "variance": self.variance}

    def describe(self, at: int) -> str:
        mean, spread = self.mean[at], math.sqrt(self.variance[at])
        if self.logarithmic:
            return f"median {math.exp(mean):.4g}, spread ×{math.exp(min(spread, 700)):.3g}"
        if self.training.dates:
            return f"{day(mean)} ± {spread / 86400:,.1f} days"
        return f"{figure(mean)} ± {figure(spread)}"

    def quantiles(self, shares: Floats) -> Floats:
        from scipy.special import ndtri

        return np.asarray(self.mean[:, None] + np.sqrt(self.variance)[:, None] * ndtri(shares))

    def draw(self, canvas: Canvas, values: Measured) -> None:
        if self.informative and self.logarithmic:
            canvas.curve(Measured(self.encode(values)), self.log_likelihoods, title="natural logarithm")
        else:
            super().draw(canvas, values)

    def log_density_expression(self, x: tree.InputColumn) -> tree.Scores:
        number = tree.Clip(Applied("ln", x) if self.logarithmic else x, *self.reach)
        peak = np.array([-0.5 * math.log(2 * math.pi * variance) for variance in self.variance.tolist()])
        return tree.Parabola(number, peak, self.mean, 1 / np.sqrt(2 * self.variance))


class _Normals(Scorer):
    """All the normal terms of a model as matrix products.

    With u = x - centre, and m the class's mean less the centre, a weighted term is

        p + q (u - m)²  =  q u² - 2 q m u + (p + q m²)

    where p = -weight × ln(2π variance) / 2 and q = -weight / (2 variance). That is linear in u², u and 1.
    A term whose classes lie so far apart that the expansion would lose digits is scored by its own formula.
    """

    most_rows = 1 << 14

    def __init__(self, members: Sequence[Weighted], classes: int) -> None:
        mean = np.array([member.term.mean for member in members]).reshape(-1, classes)
        variance = np.array([member.term.variance for member in members]).reshape(-1, classes)
        # Centring on the narrowest class serves the class that has the most digits to lose.
        centre = np.take_along_axis(mean, variance.argmin(axis=1)[:, None], axis=1)
        expandable = ((mean - centre) ** 2 / variance).max(axis=1) <= _EXPANDABLE
        self._direct = [members[at] for at in np.flatnonzero(~expandable).tolist()]
        self._at = [members[at].at for at in np.flatnonzero(expandable).tolist()]

        weight = np.array([member.weight for member in members])[expandable, None]
        mean, variance, self._centre = mean[expandable], variance[expandable], centre[expandable]
        self._farthest = FARTHEST * np.sqrt(variance.min(axis=1, keepdims=True))
        p, q, m = (
            -0.5 * weight * np.log(2 * math.pi * variance),
            -0.5 * weight / variance,
            mean - self._centre,
        )
        self._of_square, self._of_u, self._of_one = q, -2 * q * m, p + q * m**2

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        columns, plain = [encoded[at] for at in self._at], True
        for block in blocks:
            # Missing and far numbers show in the result, which is cheaper than looking for them first.
            if plain:
                with np.errstate(over="ignore", invalid="ignore"):
                    total = self._expanded(columns, block, plain=True)
                plain = bool(total.min() > -_FAR_SCORE and total.max() < _FAR_SCORE)
            if not plain:
                total = self._expanded(columns, block, plain=False)
            for member in self._direct:
                logs = member.term.log_likelihoods(encoded[member.at][block])
                total += logs if member.weight == 1 else member.weight * logs
            yield total

    def _expanded(self, columns: Sequence[Floats], block: slice, *, plain: bool) -> Floats:
        """As many features at a time as stay in the cache."""
        rows, total = block.stop - block.start, None
        step = max(_LEAST_FEATURES, BLOCK // (2 * rows))
        for start in range(0, len(columns), step):
            some, features = slice(start, start + step), min(step, len(columns) - start)
            powers = np.empty((2 * features + (1 if plain else features), rows))
            square, u, ones = powers[:features], powers[features : 2 * features], powers[2 * features :]
            np.concatenate([column[block] for column in columns[some]], out=u.reshape(-1))
            u -= self._centre[some]
            constants = self._of_one[some]
            if plain:
                ones[:], constants = 1.0, constants.sum(axis=0, keepdims=True)
            else:
                # Each row gets only the constants of the features that it has.
                absent = np.isnan(u)
                np.logical_not(absent, out=ones)
                u[absent] = 0.0
                np.clip(u, -self._farthest[some], self._farthest[some], out=u)
            np.square(u, out=square)
            part = powers.T @ np.concatenate([self._of_square[some], self._of_u[some], constants])
            total = part if total is None else np.add(total, part, out=total)
        return np.zeros((rows, self._of_one.shape[1])) if total is None else total


# A class's variance is at least this share of the feature's.
_FLOOR = 1e-12
# A value this many standard deviations from the mean marks a long tail.
_LONG_TAIL = 6.0
# The greatest gap between the fitted and the real cumulative distribution that passes without comment,
# and the fewest values on which it is judged.
_POOR_FIT, _ENOUGH_VALUES = 0.12, 30


class _Bell(Feature, Reshapable):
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


class Gaussian(_Bell):
    """A number or a date, normally distributed within each class."""

    distribution: Literal["gaussian"] = "gaussian"

    def summarise(self, values: Measured, rows: Rows) -> Moments:
        return Moments.of(values, rows)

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
