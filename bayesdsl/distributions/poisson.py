"""The Poisson distribution, for a count of events.

Each class has one rate. It is the class's mean count, shrunk toward the mean over all classes as if
`smoothing` more rows had had that mean.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.distributions.density import BuiltInDensity
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.feature_protocols import Replaceable
from bayesdsl.distributions.options import Smoothing
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.moments import Moments

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# From this rate on, a normal curve gives the quantiles well enough.
_NEARLY_NORMAL = 1e4


class Poisson(Feature, Replaceable):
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

    def estimate(self, statistic: Moments, context: Context) -> PoissonTerm:
        """Estimate each class's rate. A class without values takes the overall mean, even unsmoothed."""
        overall_mean, _ = statistic.pooled()
        smoothing = np.where(statistic.weight > 0, self.smoothing, 1.0)
        rate = (statistic.weight * statistic.mean + smoothing * overall_mean) / (statistic.weight + smoothing)
        return PoissonTerm(statistic.observed(), rate)


@dataclass(frozen=True)
class PoissonTerm(BuiltInDensity):
    """A Poisson distribution with a `rate` for each class. If every rate is 0, it gives no evidence."""

    rate: Floats

    @cached_property
    def informative(self) -> bool:
        return bool(self.rate.any())

    def log_density(self, x: Floats) -> Floats:
        """Return x ln(rate) - rate - ln(x!), as rows by classes."""
        from scipy.special import gammaln, xlogy

        return np.asarray(xlogy(x, self.rate) - self.rate - gammaln(x + 1))

    def slopes(self, boxes: Range, column: int, against: int) -> Range:
        """Return the slope of each log-likelihood ratio, which is constant since the classes share ln(x!)."""
        return Range.enclosing(compute_margins(np.log(self.rate) + np.zeros_like(boxes.low), against))

    def parameters(self) -> Mapping[str, Any]:
        return {"count": self.training.count, "rate": self.rate}

    def describe(self, at: int) -> str:
        return f"rate {self.rate[at]:.4g}"

    def quantiles(self, shares: Floats) -> Floats:
        """Return the quantiles by class and share, from a normal approximation where the rate is large."""
        from scipy.special import ndtri, pdtrik

        rate = self.rate[:, None]
        exact = np.nan_to_num(np.ceil(pdtrik(shares, np.minimum(rate, _NEARLY_NORMAL))))
        return np.where(rate < _NEARLY_NORMAL, exact, np.round(rate + np.sqrt(rate) * ndtri(shares)))

    def draw(self, canvas: Canvas, values: Measured) -> None:
        if self.informative:
            canvas.curve(values, self.log_likelihoods, whole=True)

    def log_density_expression(self, x: tree.InputColumn) -> tree.Scores:
        """Describe x ln(rate) - rate, without the ln(x!) that every class shares."""
        from bayesdsl.distributions import expression_tree as tree

        log_rates = [math.log(rate) if rate else -math.inf for rate in self.rate.tolist()]
        return tree.LinearForm([x], np.array([log_rates]), self.rate)
