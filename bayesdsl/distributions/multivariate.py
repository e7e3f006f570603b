"""The multivariate gaussian and Student's t distributions, for numbers that vary together within a class.

Each class has a mean vector and a covariance matrix Σ, as in quadratic discriminant analysis. `pooling` moves
the matrices toward the one that linear discriminant analysis would share. Matrices are kept in units of each
column's overall standard deviation, so that columns of very different sizes lose no digits.

Training uses only complete rows. A row with missing cells is scored by the marginal density of the rest.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, cast

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import ColumnInput, Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import normalize_spelling, to_string_series
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.feature import Conflict, Context, Feature
from bayesdsl.distributions.feature_protocols import Validated
from bayesdsl.distributions.multivariate_bounds import Quadrics
from bayesdsl.distributions.options import Smoothing, Word
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.ranges import Range
from bayesdsl.distributions.statistics.base import Observed, Rows
from bayesdsl.distributions.statistics.moments import Comoments
from bayesdsl.distributions.term import MAX_Z_SCORE, MIN_VARIANCE, Typical
from bayesdsl.distributions.term_mixins import format_figure
from bayesdsl.distributions.term_protocols import MultiColumn, TightlyBounded
from bayesdsl.errors import DataError, counted, listed, quoted

# No direction has less variance than this, where each column's overall variance is 1.
_MIN_EIGENVALUE = 1e-12
_COLUMNS_DESCRIBED = 3
# Training warns when it leaves out this share of the rows for lacking some of the cells.
_MAX_PARTIAL_SHARE = 0.1


class MultivariateGaussian(Feature, Validated):
    """Several numbers, jointly normal within each class: linear or quadratic discriminant analysis."""

    statistic = Comoments
    counting = ("columns",)
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        "columns": [["u", "v"], ["u"], ["v", "u", "u v"]],
        "smoothing": [0.1, 0],
        "pooling": [0.2, 1],
        "degrees_of_freedom": [10, 0.5],
        "partial": ["skip"],
    }
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {
        "pooling": [0.0, 0.2, 0.6, 1.0],
        "smoothing": [1e-6, 1e-3, 0.03, 0.3],
        "degrees_of_freedom": [4.0, 10.0, 50.0],
    }

    distribution: Literal["multivariate-gaussian"] = "multivariate-gaussian"
    columns: Annotated[tuple[Word, ...], Field(min_length=1, max_length=limits.GROUP_COLUMNS)]
    """The columns of numbers to read."""
    smoothing: Smoothing = 1e-6
    """The share of each column's overall variance that is added to each class's variance."""
    pooling: Annotated[float, Field(ge=0, le=1)] = 0.0
    """How far each class's covariance is moved to the one that all share: 0 is quadratic, 1 linear."""
    degrees_of_freedom: Annotated[float, Field(ge=1e-3, le=1e6)] | None = None
    """Use Student's t, whose heavier tails keep an outlier from being overwhelming evidence."""
    partial: Literal["marginalize", "skip"] = "marginalize"
    """A row that lacks some of the cells is scored on the rest (marginalize) or adds nothing (skip)."""

    def column_names(self) -> Sequence[str]:
        return self.columns

    def summarise(self, values: Values, rows: Rows) -> Comoments:
        self._refuse_too_many(rows.groups)
        return Comoments.of(cast("Sequence[Measured]", values.parts()), rows)

    def estimate(self, statistic: Comoments, context: Context) -> MultivariateTerm:
        """Estimate each class's mean and regularised covariance matrix, over the columns that vary.

            Σ = (1 - pooling) × the class's covariance + pooling × the pooled one + smoothing × D

        The pooled covariance is the weighted mean of the classes', and D is the diagonal matrix of overall
        variances. A class without rows takes the overall mean and the pooled covariance.
        """
        centre, variance = np.array([column.pooled() for column in statistic.columns]).T
        used, weight = np.flatnonzero(variance >= MIN_VARIANCE), statistic.weight
        scale, seen = np.sqrt(variance[used]), weight > 0
        products = statistic.products[:, used[:, None], used] / scale / scale[:, None]
        pooled = products.sum(axis=0) / (weight.sum() or 1.0)
        shape = np.tile(pooled, (len(weight), 1, 1))
        shape[seen] = (1 - self.pooling) * products[seen] / weight[seen, None, None] + self.pooling * pooled
        shape += self.smoothing * np.eye(len(used))
        if self.smoothing < _MIN_EIGENVALUE and len(used):
            shape[np.linalg.eigvalsh(shape)[:, 0] < _MIN_EIGENVALUE] += _MIN_EIGENVALUE * np.eye(len(used))
        return MultivariateTerm(
            self.columns,
            [column.observed() for column in statistic.columns],
            used,
            scale,
            np.where(seen[:, None], statistic.mean, centre)[:, used],
            shape,
            self.degrees_of_freedom,
            self.partial == "marginalize",
        )

    def numbers_per_class(self) -> int:
        return len(self.columns) ** 2

    def refuse_oversized(self, name: str, statistic: Comoments, classes: int) -> None:
        self._refuse_too_many(max(classes, len(statistic.weight)))

    def _refuse_too_many(self, matrices: int) -> None:
        """Raise DataError if so many covariance matrices would be over the limit."""
        if len(self.columns) ** 2 * matrices > limits.COVARIANCES:
            raise DataError(
                f"{matrices:,} covariance matrices of {listed(self.columns, 3)} are over the limit of "
                f"{limits.COVARIANCES:,} numbers; split the columns among several features"
            )

    def warnings(self, name: str, statistic: Comoments, case_sensitive: bool) -> Iterable[str]:
        partial, complete = statistic.incomplete_weight.sum(), statistic.weight.sum()
        if partial > _MAX_PARTIAL_SHARE * (partial + complete):
            yield (
                f"the feature {quoted(name)} learns only from complete rows, and so left out "
                f"{partial / (partial + complete):.0%} of them; take out the columns that are often missing"
            )

    def unit_free(self) -> bool:
        return True

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        for column, times in Counter(self.columns).items():
            if times > 1:
                yield Conflict("columns", f"the column {quoted(column)} is listed twice", "remove one")


@dataclass(frozen=True)
class MultivariateTerm(TightlyBounded, MultiColumn):
    """A multivariate normal or Student's t density for each class.

    Attributes:
        names: The names of all the feature's columns.
        training: What training saw of each of them.
        used: The numbers of the columns that vary. The other arrays cover only these.
        scale: The overall standard deviation of each used column.
        mean: The means, by class and used column.
        shape: Each class's matrix Σ, in units of `scale`.
        freedom: The degrees of freedom of Student's t, or None for a normal density.
        marginalize: Whether a row that lacks some cells is scored on the rest, rather than skipped.
    """

    names: Sequence[str]
    training: Sequence[Observed]
    used: Ints
    scale: Floats
    mean: Floats
    shape: Floats
    freedom: float | None
    marginalize: bool

    def encode(self, values: Values) -> Floats:
        """Return the numbers as rows by used columns, with NaN for a missing one."""
        parts = values.parts()
        x = np.empty((len(values.parts()[0].missing()), len(self.used)), order="F")
        for index, column in enumerate(self.used):
            x[:, index] = parts[column].as_numbers()
        return x

    def evidence(self, encoded: Floats) -> Floats:
        present = ~np.isnan(encoded)
        return np.asarray(present.any(axis=1) & (self.marginalize | present.all(axis=1)), np.float64)

    def missing(self, values: Values) -> Bools:
        return self.evidence(self.encode(values)) == 0 if len(self.used) else values.missing()

    def log_likelihoods(self, encoded: Floats) -> Floats:
        return self._score_columns(encoded, np.arange(len(self.used)))

    def score_with(self, encoded: Floats, changes: Mapping[int, Values | None]) -> Floats:
        used = self.used.tolist()
        known = [index for index, column in enumerate(used) if changes.get(column, True) is not None]
        x = encoded[:, known]
        for place, index in enumerate(known):
            if (values := changes.get(used[index])) is not None:
                x[:, place] = values.as_numbers()
        return self._score_columns(x, np.array(known, np.intp))

    def _score_columns(self, x: Floats, known: Ints) -> Floats:
        """Return the log-likelihoods of rows that have at most the `known` ones among the used columns."""
        present, logs = ~np.isnan(x), np.zeros((len(x), len(self.mean)))
        complete, is_whole = present.all(axis=1), len(known) == len(self.used)
        if len(known) and (is_whole or self.marginalize):
            whitening = self.full_whitening if is_whole else self._whiten(known)
            logs[complete] = self._log_density(x[complete], known, whitening)
        if not self.marginalize or complete.all():
            return logs
        # The marginal over some columns is a density of the same kind, with those rows and columns of Σ.
        # So rows that have the same columns present are scored together.
        partial = np.flatnonzero(~complete & present.any(axis=1))
        patterns, pattern, sizes = np.unique(
            present[partial], axis=0, return_inverse=True, return_counts=True
        )
        groups = np.split(partial[np.argsort(pattern.ravel(), kind="stable")], np.cumsum(sizes))
        for rows, columns in zip(groups, map(np.flatnonzero, patterns), strict=False):
            logs[rows] = self._log_density(x[rows][:, columns], known[columns], self._whiten(known[columns]))
        return logs

    @cached_property
    def full_whitening(self) -> Whitening:
        """The whitening of all the used columns, which scores complete rows."""
        return self._whiten(np.arange(len(self.used)))

    def _whiten(self, columns: Ints) -> Whitening:
        """Return the whitening of the marginal density over some of the used columns."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.shape[:, columns[:, None], columns])
        eigenvalues = np.maximum(eigenvalues, _MIN_EIGENVALUE / 2)
        d, v = len(columns), self.freedom
        constant = -d / 2 * math.log(2 * math.pi)
        if v is not None:
            constant = math.lgamma((v + d) / 2) - math.lgamma(v / 2) - d / 2 * math.log(v * math.pi)
        peak = constant - np.log(eigenvalues).sum(axis=1) / 2 - np.log(self.scale[columns]).sum()
        return Whitening(eigenvectors.transpose(0, 2, 1) / np.sqrt(eigenvalues)[:, :, None], peak)

    def _log_density(self, x: Floats, columns: Ints, whitening: Whitening) -> Floats:
        """Return the log-density, as rows by classes, of rows that have exactly these d columns.

        With the squared Mahalanobis distance q = |W (x - mean) / scale|², it is peak - q / 2. For a t with v
        degrees of freedom, it is peak - (v + d) / 2 × ln(1 + q / v).
        """
        q, scale = np.empty((len(self.mean), len(x))), self.scale[columns]
        centre = self.mean[0, columns]
        x = np.clip(x, centre - MAX_Z_SCORE * scale, centre + MAX_Z_SCORE * scale)
        for label, matrix in enumerate(whitening.matrix):
            z = (x - self.mean[label, columns]) @ (matrix / scale).T
            np.einsum("ij,ij->i", z, z, out=q[label])
        if self.freedom is None:
            return np.asarray(whitening.peak - q.T / 2)
        return np.asarray(whitening.peak - (self.freedom + len(columns)) / 2 * np.log1p(q.T / self.freedom))

    def bounds(self, boxes: Range, against: int) -> Range:
        return self._bound_by_pattern(boxes, lambda quadrics, _, scaled: quadrics.bounds(scaled, against))

    def tight_upper_bound(self, boxes: Range, against: int, sign: int) -> Floats:
        return self._bound_by_pattern(
            boxes,
            lambda quadrics, _, scaled: Range.enclosing(quadrics.tight_upper_bound(scaled, against, sign)),
        ).high

    def tight_upper_bound_cost(self, columns: int) -> int:
        return 400 * (columns + 4) ** 2 * (len(self.mean) - 1)

    def slopes(self, boxes: Range, column: int, against: int) -> Range:
        def bound_slope(quadrics: Quadrics, columns: Ints, scaled: Range) -> Range:
            picked = (self.used[columns] == column) / self.scale[columns]
            low, high = quadrics.gradients(scaled, against)
            return Range(low @ picked, high @ picked)

        return self._bound_by_pattern(boxes, bound_slope)

    def _bound_by_pattern(self, boxes: Range, bound: Callable[[Quadrics, Ints, Range], Range]) -> Range:
        """Group the boxes by which columns are present, and return what `bound` gives for each group.

        `bound` gets the marginal densities, the numbers of those columns, and the boxes in units of `scale`.
        A box that is not scored gets bounds of 0.
        """
        low, high = ((x[:, self.used] - self.mean[0]) / self.scale for x in boxes)
        result, present = Range(*np.zeros((2, len(low), len(self.mean)))), ~np.isnan(low)
        for pattern in np.unique(present, axis=0):
            if pattern.any() and (self.marginalize or pattern.all()):
                rows, columns = (present == pattern).all(axis=1), np.flatnonzero(pattern)
                mean = ((self.mean - self.mean[0]) / self.scale)[:, columns]
                quadrics = Quadrics(mean, *self._whiten(columns), self.freedom)
                scaled = Range(low[rows][:, columns], high[rows][:, columns])
                result.low[rows], result.high[rows] = bound(quadrics, columns, scaled)
        return result

    @property
    def _standard_deviations(self) -> Floats:
        """The square root of the diagonal of Σ, by class and used column, in the columns' own units."""
        return np.asarray(np.sqrt(np.einsum("kii->ki", self.shape)) * self.scale)

    def _rank_by_separation(self) -> Ints:
        """Return the positions of the used columns, those whose class means lie furthest apart first."""
        return np.argsort(-(self.mean / self.scale).std(axis=0), kind="stable")

    def parameters(self) -> Mapping[str, Any]:
        """Return a row for each class and column. `covariance` is that row of the class's matrix."""
        classes, width = self.mean.shape
        matrix = (self.shape * np.outer(self.scale, self.scale)).reshape(classes * width, width)
        return {
            "class": np.arange(classes).repeat(width),
            "column": to_string_series([self.names[column] for column in self.used] * classes),
            "count": self.training[0].count.repeat(width),
            "mean": self.mean.ravel(),
            "variance": self._standard_deviations.ravel() ** 2,
            "covariance": pl.Series(matrix.tolist(), dtype=pl.List(pl.Float64)),
        }

    def observed(self) -> Sequence[Observed]:
        return self.training

    def size(self) -> str:
        return counted(len(self.used), "column")

    def describe(self, at: int) -> str:
        spread = self._standard_deviations[at]
        parts = [
            f"{self.names[self.used[column]]} {format_figure(self.mean[at, column])} "
            f"± {format_figure(spread[column])}"
            for column in self._rank_by_separation()[:_COLUMNS_DESCRIBED]
        ]
        if len(self.used) > _COLUMNS_DESCRIBED:
            parts.append("...")
        return ", ".join(parts) or "no evidence"

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        parts = (
            f"{name} " + normalize_spelling(column).replace("", "missing")
            for name, column in zip(self.names, cells, strict=True)
        )
        return reduce(lambda before, more: before + ", " + more, parts)

    def typical(self, share: Floats, draws: int) -> Typical:
        """Draw `draws` rows from each class's normal density, with a fixed seed. A t is drawn as a normal."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.shape)
        normal = np.random.default_rng(0).standard_normal((draws, len(self.used)))
        steps = normal @ (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None, :]).transpose(0, 2, 1)
        x = (self.mean[:, None, :] + steps * self.scale).reshape(len(self.mean) * draws, len(self.used))
        return Typical(x, (share * self.training[0].count / draws).repeat(draws))

    def draw(self, canvas: Canvas, values: Values) -> None:
        """Draw the marginal density of the column that separates the classes best."""
        if not len(self.used):
            return
        column = self._rank_by_separation()[:1]
        whitening, index = self._whiten(column), int(self.used[column[0]])
        numbers = cast("Measured", values.parts()[index])
        canvas.curve(
            numbers, lambda x: self._log_density(x[:, None], column, whitening), title=self.names[index]
        )

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        numbers = [tree.InputColumn.of(source) for source in inputs]
        if not len(self.used):
            return tree.TermExpression(tree.Zeros(numbers, len(self.mean)), tree.Present([]))
        form = tree.QuadraticForm(
            numbers,
            used=self.used.tolist(),
            mean=self.mean,
            scale=self.scale,
            shape=self.shape,
            whitening=self.full_whitening.matrix,
            peak=self.full_whitening.peak,
            degrees_of_freedom=self.freedom,
            marginalize=self.marginalize,
        )
        return tree.TermExpression(form, form.evidence)


class Whitening(NamedTuple):
    """A whitening transform by class: `matrix` W has WᵀW = Σ⁻¹, and `peak` is the log-density at the mean."""

    matrix: Floats
    peak: Floats
