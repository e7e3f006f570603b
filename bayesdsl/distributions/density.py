"""The base class of a term over one column of numbers, which needs only a log-density and its parameters.

`Density` derives the rest of a `Term` from those two: missing values, typical values, a chart and, given the
slopes of the log-density, bounds for proofs.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.outputs import Canvas, SqlWriter
from bayesdsl.distributions.ranges import Range, bound_between, compute_margins
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import Bounded

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# A density without a formula for its quantiles is evaluated at this many points to find them.
_QUANTILE_GRID_POINTS = 512


@dataclass(frozen=True)
class Density(Bounded):
    """A term that has a probability density over one column of numbers for each class.

    A subclass writes `log_density` and `parameters`. It may add `log_density_sql`, so that it can be
    exported, and `log_density_slopes`, so that expectations about it can be proved.

    Attributes:
        training: What training saw of the column, as the statistic's `observed` gives it.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True)
        ... class Laplace(extend.Density):
        ...     scale: np.ndarray  # one for each class
        ...     def log_density(self, x):
        ...         return -np.abs(x) / self.scale - np.log(2 * self.scale)
        ...     def parameters(self):
        ...         return {"scale": self.scale}
        >>> term = Laplace(extend.Observed(np.array([5.0, 5.0]), span=(-4.0, 4.0)), np.array([0.5, 2.0]))
        >>> term.log_likelihoods(np.array([1.0, np.nan])).round(2).tolist()
        [[-2.0, -1.89], [0.0, 0.0]]
    """

    training: Observed

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """Compute the natural logarithm of each class's density.

        Args:
            x: Numbers of shape (rows, 1), none of them missing.

        Returns:
            An array of shape (rows, classes).
        """

    @property
    def informative(self) -> bool:
        """Whether the term gives any evidence. If training saw no value, every row scores 0."""
        return bool(self.training.count.any())

    def encode(self, values: Measured) -> Floats:
        return values.numbers

    def log_likelihoods(self, encoded: Floats) -> Floats:
        present = ~np.isnan(encoded) & self.informative
        if len(encoded) and present.all():
            return self.log_density(encoded[:, None])
        scores = np.zeros((len(encoded), len(self.training.count)))
        if present.any():
            scores[present] = self.log_density(encoded[present, None])
        return scores

    def evidence(self, encoded: Floats) -> Floats:
        return (~np.isnan(encoded) & self.informative).astype(np.float64)

    def log_density_slopes(self, low: Floats, high: Floats) -> tuple[Floats, Floats] | None:
        """Bound the derivative of `log_density` over intervals.

        Args:
            low: The lower end of each interval, of shape (rows, 1).
            high: The upper end of each interval, of the same shape.

        Returns:
            The least and the greatest slope, each of shape (rows, classes). With None, the default, an
            expectation over a range is searched for a counterexample and not proved.
        """
        return None

    def is_constant(self) -> bool:
        return not self.informative

    def slopes(self, boxes: Range, column: int, against: int) -> Range | None:
        slopes = self.log_density_slopes(*boxes)
        return None if slopes is None else Range.enclosing(*slopes).margins_against(against)

    def bounds(self, boxes: Range, against: int) -> Range | None:
        if (slopes := self.slopes(boxes, 0, against)) is None:
            return None
        margins_at_low, margins_at_high = (compute_margins(self.log_density(x), against) for x in boxes)
        return bound_between(margins_at_low, margins_at_high, slopes, boxes.high - boxes.low)

    def observed(self) -> Sequence[Observed]:
        return (self.training,)

    def quantiles(self, shares: Floats) -> Floats:
        """Find quantiles of each class's distribution.

        The default adds the density up over a grid that spans the training range.

        Args:
            shares: The cumulative probabilities, each from 0 to 1.

        Returns:
            Encoded values, of shape (classes, len(shares)).
        """
        grid = np.linspace(*(self.training.span or (0.0, 0.0)), _QUANTILE_GRID_POINTS)
        scores = np.maximum(self.log_likelihoods(grid), -np.finfo(float).max)
        cumulative = np.cumsum(np.exp(scores - scores.max(axis=0)), axis=0)
        return np.array([grid[np.searchsorted(cdf, shares * cdf[-1])] for cdf in cumulative.T])

    def typical(self, share: Floats, draws: int) -> Typical:
        # Each class is represented by the midpoints of `draws` slices of equal probability.
        values = self.quantiles((np.arange(draws) + 0.5) / draws)
        chance_by_class = share * self.training.count / draws
        return Typical(values.ravel(), chance_by_class.repeat(draws))

    def draw(self, canvas: Canvas, values: Measured) -> None:
        if self.informative:
            canvas.curve(values, self.log_likelihoods)

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        x = tree.InputColumn.of(inputs[0])
        return tree.TermExpression(self._scores_expression(x), tree.Present([x] if self.informative else []))

    def _scores_expression(self, x: tree.InputColumn) -> tree.Scores:
        """Return the node for the scores, which for a plug-in calls its `sql`."""
        from bayesdsl.distributions import expression_tree as tree

        return tree.PluginSql(self.sql)

    def sql(self, writer: SqlWriter) -> Sequence[str] | None:
        x = writer.read_number()
        if not self.informative:
            return [writer.number(0)] * len(self.training.count)
        densities = self.log_density_sql(writer, x)
        return None if densities is None else writer.if_present(x, densities)

    def log_density_sql(self, writer: SqlWriter, x: str) -> Sequence[str] | None:
        """Write `log_density` in SQL. Missing values, the weight and the offsets are handled by the caller.

        Args:
            writer: Gives constants in the dialect of the query.
            x: An SQL expression for the number.

        Returns:
            An expression for each class. With None, the default, the model cannot be exported.
        """
        return None


@dataclass(frozen=True)
class BuiltInDensity(Density):
    """A density that describes itself as an expression tree, and so writes no SQL."""

    @abstractmethod
    def log_density_expression(self, x: tree.InputColumn) -> tree.Scores:
        """Describe `log_density` as a tree, for a number that is present. The term is `informative`."""

    def _scores_expression(self, x: tree.InputColumn) -> tree.Scores:
        from bayesdsl.distributions import expression_tree as tree

        if not self.informative:
            return tree.Zeros([x], len(self.training.count))
        return tree.IfPresent(x, self.log_density_expression(x))
