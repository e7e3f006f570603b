"""A term over one column of numbers. A subclass needs only a log-density and its parameters."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import Input
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.outputs import Canvas, SqlWriter
from bayesdsl.distributions.ranges import Range, between, margins
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import Bounded

# Points at which a density is taken when it cannot say where its own quantiles are.
_GRID = 512


@dataclass(frozen=True)
class Density(Bounded):
    """A density for each class. `training` is what its statistic's `observed` gives."""

    training: Observed

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """ln of the density, as rows by classes, for a column vector of numbers, none of them missing."""

    @property
    def informative(self) -> bool:
        """If not, the term adds nothing."""
        return bool(self.training.count.any())

    def encode(self, values: Measured) -> Floats:
        return values.numbers

    def log_likelihoods(self, encoded: Floats) -> Floats:
        present = ~np.isnan(encoded) & self.informative
        if len(encoded) and present.all():
            return self.log_density(encoded[:, None])
        logs = np.zeros((len(encoded), len(self.training.count)))
        if present.any():
            logs[present] = self.log_density(encoded[present, None])
        return logs

    def evidence(self, encoded: Floats) -> Floats:
        return (~np.isnan(encoded) & self.informative).astype(np.float64)

    def log_density_slopes(self, low: Floats, high: Floats) -> tuple[Floats, Floats] | None:
        """The least and greatest slope of `log_density` between two column vectors, if it can tell."""
        return None

    def is_constant(self) -> bool:
        return not self.informative

    def slopes(self, boxes: Range, at: int, against: int) -> Range | None:
        own = self.log_density_slopes(*boxes)
        return None if own is None else Range.of(*own).against(against)

    def bounds(self, boxes: Range, against: int) -> Range | None:
        if (slopes := self.slopes(boxes, 0, against)) is None:
            return None
        first, last = (margins(self.log_density(x), against) for x in boxes)
        return between(first, last, slopes, boxes.high - boxes.low)

    def observed(self) -> Sequence[Observed]:
        return (self.training,)

    def quantiles(self, shares: Floats) -> Floats:
        """Encoded values by class and share. By default the density is added up over the training range."""
        grid = np.linspace(*(self.training.span or (0.0, 0.0)), _GRID)
        logs = np.maximum(self.log_likelihoods(grid), -np.finfo(float).max)
        reached = np.cumsum(np.exp(logs - logs.max(axis=0)), axis=0)
        return np.array([grid[np.searchsorted(own, shares * own[-1])] for own in reached.T])

    def typical(self, share: Floats, draws: int) -> Typical:
        values = self.quantiles((np.arange(draws) + 0.5) / draws)
        return Typical(values.ravel(), (share * self.training.count / draws).repeat(draws))

    def draw(self, canvas: Canvas, values: Measured) -> None:
        if self.informative:
            canvas.curve(values, self.log_likelihoods)

    def expression(self, inputs: Sequence[Input]) -> tree.TermExpression:
        x = tree.InputColumn.of(inputs[0])
        return tree.TermExpression(self._scores_expression(x), tree.Present([x] if self.informative else []))

    def _scores_expression(self, x: tree.InputColumn) -> tree.Scores:
        return tree.PluginSql(self.sql)

    def sql(self, writer: SqlWriter) -> Sequence[str] | None:
        x = writer.read_number()
        if not self.informative:
            return [writer.number(0)] * len(self.training.count)
        densities = self.log_density_sql(writer, x)
        return None if densities is None else writer.if_present(x, densities)

    def log_density_sql(self, writer: SqlWriter, x: str) -> Sequence[str] | None:
        """`log_density` of the expression `x`, for each class. None refuses the export."""
        return None


@dataclass(frozen=True)
class BuiltInDensity(Density):
    """A density that describes itself as an expression tree, and so writes no SQL."""

    @abstractmethod
    def log_density_expression(self, x: tree.InputColumn) -> tree.Scores:
        """Describe `log_density` of a number that is present. Only an `informative` term is asked."""

    def _scores_expression(self, x: tree.InputColumn) -> tree.Scores:
        if not self.informative:
            return tree.Zeros([x], len(self.training.count))
        return tree.IfPresent(x, self.log_density_expression(x))
