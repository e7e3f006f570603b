"""The multivariate gaussian and Student's t distributions, for numbers that vary together within a class.

Each class has a mean vector and a covariance matrix Σ, as in quadratic discriminant analysis. `pooling` moves
the matrices toward the one that linear discriminant analysis would share. Matrices are kept in units of each
column's overall standard deviation, so that columns of very different sizes lose no digits.

Training uses only complete rows. A row with missing cells is scored by the marginal density of the rest.

The numbers come from several columns, or from one column of arrays. The positions in those arrays are then
what this module calls columns.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, cast

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import ColumnInput, Reading, Values
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.spelling import normalize_spelling, to_string_series
from bayesdsl.columns.vectors import VectorReading, Vectors, abbreviate_arrays
from bayesdsl.distributions.feature import Conflict, Context, Feature
from bayesdsl.distributions.feature_mixins import TuningRound
from bayesdsl.distributions.feature_protocols import Validated
from bayesdsl.distributions.multivariate_bounds import Quadrics
from bayesdsl.distributions.options import Smoothing, Word
from bayesdsl.distributions.outputs import Canvas, SqlWriter
from bayesdsl.distributions.ranges import Range
from bayesdsl.distributions.scorers import limit_blas_threads
from bayesdsl.distributions.statistics.base import Observed, Rows
from bayesdsl.distributions.statistics.moments import Comoments
from bayesdsl.distributions.term import MAX_Z_SCORE, MIN_VARIANCE, Term, Typical
from bayesdsl.distributions.term_mixins import format_figure
from bayesdsl.distributions.term_protocols import ArrayValued, MultiColumn, TightlyBounded
from bayesdsl.errors import DataError, SpecError, counted, listed, quoted

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# No direction has less variance than this, where each column's overall variance is 1.
_MIN_EIGENVALUE = 1e-12
# What `tune` tries for arrays, in two rounds. Each factorises wide matrices in every fold, so they are few.
_ARRAY_SHRINKAGES = [{"pooling": 1.0, "smoothing": smoothing} for smoothing in (0.01, 0.1, 1.0, 3.0)]
_ARRAY_VARIANTS = [{"pooling": 0.5}, {"degrees_of_freedom": 10.0}]
_COLUMNS_DESCRIBED = 3
# Rows are whitened in blocks of about so many numbers, which stay in the cache, but of at least so many rows.
_BLOCK_NUMBERS, _MIN_BLOCK_ROWS = 1 << 15, 1024
# So many arrays are drawn for each class, as examples of its rows.
_ARRAYS_DRAWN = 8
# Training warns when it leaves out this share of the rows for lacking some of the cells.
_MAX_PARTIAL_SHARE = 0.1
# With less smoothing than this, a covariance matrix from too few rows is mostly noise.
_MIN_SHRINKAGE = 0.01
# With more columns than this, factorising a matrix for each pattern of gaps would take too long.
_MAX_REFACTORISED_COLUMNS = 64
# Finding a matrix's eigenvectors is about as much work as multiplying it so many times.
_EIGENVECTOR_PRODUCTS = 10
# A pattern of gaps repays a factorisation of its own once its rows have so many gaps in all, or each so many.
_MIN_GAPS_IN_PATTERN, _MIN_GAPS_IN_ROW = 2048, 64
# Rows with scattered gaps are scored in blocks whose largest array has about so many numbers.
_GAP_BLOCK_NUMBERS = 1 << 19
# A pivot below this share of its diagonal entry has lost too many of its digits.
_MIN_PIVOT_SHARE = 1e-6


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
    columns: Annotated[tuple[Word, ...], Field(min_length=1, max_length=limits.GROUP_COLUMNS)] | None = None
    """The columns of numbers to read, in place of one column of arrays."""
    smoothing: Smoothing = 1e-6
    """The share of each column's overall variance that is added to each class's variance."""
    pooling: Annotated[float, Field(ge=0, le=1)] = 0.0
    """How far each class's covariance is moved to the one that all share: 0 is quadratic, 1 linear."""
    degrees_of_freedom: Annotated[float, Field(ge=1e-3, le=1e6)] | None = None
    """Use Student's t, whose heavier tails keep an outlier from being overwhelming evidence."""
    partial: Literal["marginalize", "skip"] = "marginalize"
    """A row that lacks some of the cells is scored on the rest (marginalize) or adds nothing (skip)."""

    def reading(self) -> Reading:
        return Numbers() if self.columns else VectorReading()

    def column_names(self) -> Sequence[str]:
        return self.columns or (self.column,)

    def build_matrix(self, values: Values) -> Floats:
        """Return the feature's numbers by row and column, with NaN for a missing one."""
        if self.columns:
            return np.array([part.as_numbers() for part in values.parts()]).T
        return cast("Vectors", values).matrix

    def name_columns(self, width: int) -> Sequence[str]:
        """Return a name for each of the numbers, such as "embedding[3]" for a position in an array."""
        return self.columns or [f"{self.column}[{position}]" for position in range(width)]

    def summarise(self, values: Values, rows: Rows) -> Comoments:
        x = self.build_matrix(values)
        self._refuse_too_many(rows.groups, x.shape[1])
        kinds = [part.written_as for part in values.parts()]
        with limit_blas_threads(x.size * x.shape[1] // max(1, rows.groups)):
            return Comoments.of(x, kinds if self.columns else ["numbers"] * x.shape[1], rows)

    def estimate(self, statistic: Comoments, context: Context) -> JointDensity:
        """Estimate each class's mean and regularised covariance matrix, over the columns that vary.

            Σ = (1 - pooling) × the class's covariance + pooling × the pooled one + smoothing × D

        The pooled covariance is the weighted mean of the classes', and D is the diagonal matrix of overall
        variances. A class without rows takes the overall mean and the pooled covariance.
        """
        centre, variance = statistic.pooled()
        used, weight = np.flatnonzero(variance >= MIN_VARIANCE), statistic.weight
        scale, seen = np.sqrt(variance[used]), weight > 0

        def standardise(products: Floats) -> Floats:
            return np.asarray(_select_square(products, used) / scale / scale[:, None])

        pooled = standardise(statistic.products.sum(axis=0)) / (weight.sum() or 1.0)
        # With full pooling, the classes share one matrix.
        shape = np.tile(pooled, (1 if self.pooling == 1 else len(weight), 1, 1))
        for label in np.flatnonzero(seen & (self.pooling < 1)).tolist():
            covariance = standardise(statistic.products[label]) / weight[label]
            shape[label] = (1 - self.pooling) * covariance + self.pooling * pooled
        shape += self.smoothing * np.eye(len(used))
        if self.smoothing < _MIN_EIGENVALUE and len(used):
            shape[np.linalg.eigvalsh(shape)[:, 0] < _MIN_EIGENVALUE] += _MIN_EIGENVALUE * np.eye(len(used))
        return (MultivariateTerm if self.columns else ArrayTerm)(
            self.name_columns(statistic.width),
            statistic.observed() or [Observed(weight)],
            used,
            scale,
            np.where(seen[:, None], statistic.mean, centre)[:, used],
            shape,
            self.degrees_of_freedom,
            self.partial == "marginalize",
        )

    def numbers_per_class(self) -> int:
        # The width of an array is not known until it is read, and has a limit of its own.
        return len(self.column_names()) ** 2

    def refuse_oversized(self, name: str, statistic: Comoments, classes: int) -> None:
        self._refuse_too_many(max(classes, len(statistic.weight)), statistic.width)

    def _refuse_too_many(self, matrices: int, width: int) -> None:
        """Raise DataError if so many covariance matrices of this width would be over the limit."""
        if self.columns and width**2 * matrices > limits.COVARIANCES:
            raise DataError(
                f"{matrices:,} covariance matrices of {listed(self.columns, 3)} are over the limit of "
                f"{limits.COVARIANCES:,} numbers; split the columns among several features"
            )
        if width**2 * matrices > limits.ARRAY_COVARIANCES:
            raise DataError(
                f"{quoted(self.column)} needs a covariance matrix of {width:,} × {width:,} for each of "
                f"{matrices:,} classes (counted again in each fold), over the limit of "
                f"{limits.ARRAY_COVARIANCES:,} numbers; shorten the arrays, or use fewer classes or folds"
            )

    def warnings(self, name: str, statistic: Comoments, case_sensitive: bool) -> Iterable[str]:
        partial, complete = statistic.incomplete_weight.sum(), statistic.weight.sum()
        if partial > _MAX_PARTIAL_SHARE * (partial + complete):
            yield (
                f"the feature {quoted(name)} learns only from complete rows, and so left out "
                f"{partial / (partial + complete):.0%} of them; take out the columns that are often missing"
            )
        rows = complete if self.pooling else statistic.weight[statistic.weight > 0].min(initial=complete)
        if not self.columns and 0 < rows <= statistic.width and self.smoothing < _MIN_SHRINKAGE:
            yield (
                f"the feature {quoted(name)} estimates a covariance matrix of {statistic.width:,} numbers "
                f"from {rows:,.0f} rows, too few; set 'pooling: 1' and 'smoothing: 1', or run `tune`"
            )

    def tuning_rounds(self) -> Sequence[TuningRound]:
        if self.columns:
            return super().tuning_rounds()
        return [lambda feature, values: _ARRAY_SHRINKAGES, lambda feature, values: _ARRAY_VARIANTS]

    @classmethod
    def minimal_options(cls) -> dict[str, Any]:
        # A generated spec may share a column among features, or export it, and arrays allow neither.
        return {"columns": cls.examples["columns"][0]}

    def unit_free(self) -> bool:
        # The law converts only columns of single numbers.
        return self.columns is not None

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        for column, times in Counter(self.columns).items():
            if times > 1:
                yield Conflict("columns", f"the column {quoted(column)} is listed twice", "remove one")


@dataclass(frozen=True)
class JointDensity(Term):
    """A multivariate normal or Student's t density for each class.

    Attributes:
        names: The names of all the feature's columns.
        training: What training saw of each of them.
        used: The numbers of the columns that vary. The other arrays cover only these.
        scale: The overall standard deviation of each used column.
        mean: The means, by class and used column.
        shape: Each class's matrix Σ in units of `scale`, or only one if all classes share it.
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

    def evidence(self, encoded: Floats) -> Floats:
        present = ~np.isnan(encoded)
        return np.asarray(present.any(axis=1) & (self.marginalize | present.all(axis=1)), np.float64)

    def missing(self, values: Values) -> Bools:
        return self.evidence(self.encode(values)) == 0 if len(self.used) else values.missing()

    def log_likelihoods(self, encoded: Floats) -> Floats:
        return self._score_columns(encoded, np.arange(len(self.used)))

    def _score_columns(self, x: Floats, known: Ints) -> Floats:
        """Return the log-likelihoods of rows that have at most the `known` ones among the used columns."""
        present, logs = ~np.isnan(x), np.zeros((len(x), len(self.mean)))
        complete, is_whole = present.all(axis=1), len(known) == len(self.used)
        with limit_blas_threads(min(len(x), _MIN_BLOCK_ROWS) * len(self.used) ** 2):
            if len(known) and (is_whole or self.marginalize) and complete.any():
                logs[complete] = self._log_marginal(x if complete.all() else x[complete], known)
            if self.marginalize and len(partial := np.flatnonzero(~complete & present.any(axis=1))):
                logs[partial] = self._score_partial(x[partial], known)
        return logs

    def _score_partial(self, x: Floats, known: Ints) -> Floats:
        """Return the log-likelihoods of rows that each have some, but not all, of the `known` columns.

        The marginal over some columns is a density of the same kind, with those rows and columns of Σ. Rows
        with a common pattern of gaps share its factorisation. The others are batched by their number of gaps.
        """
        present, logs = ~np.isnan(x), np.full((len(x), len(self.mean)), np.nan)
        packed = np.ascontiguousarray(np.packbits(present, axis=1))
        _, pattern, sizes = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True, return_counts=True
        )
        gaps = len(self.used) - present.sum(axis=1)
        scattered = np.flatnonzero((gaps < _MIN_GAPS_IN_ROW) & (sizes[pattern] * gaps < _MIN_GAPS_IN_PATTERN))
        for rows in _group_rows(scattered, gaps):
            step = max(1, _GAP_BLOCK_NUMBERS // (self.mean.size * gaps[rows[0]]))
            for block in np.split(rows, range(step, len(rows), step)):
                whole = np.full((len(block), len(self.used)), np.nan)
                whole[:, known] = x[block]
                logs[block] = self._solve_gaps(whole)
        for rows in _group_rows(np.flatnonzero(np.isnan(logs).any(axis=1)), pattern):
            columns = np.flatnonzero(present[rows[0]])
            logs[rows] = self._log_marginal(x[rows][:, columns], known[columns])
        return logs

    def _solve_gaps(self, x: Floats) -> Floats:
        """Return the marginal log-density of rows that each have g gaps, or NaN where it would be inexact.

        Let z be the whitened row with any numbers in its gaps, D the g columns of the whitening W there, and
        P = DᵀD, which is that part of the precision matrix Σ⁻¹. The marginal's distance is the least that any
        filling of the gaps gives:

            q = |z - D t|², where P t = Dᵀz,    and    det of the marginal's Σ = det Σ × det P

        The equal |z|² - tᵀDᵀz would be quicker, but cancels when Σ is ill-conditioned.
        """
        absent, (matrix, peak) = np.isnan(x), self.full_whitening
        gaps = absent.nonzero()[1].reshape(len(x), -1)
        filled = np.where(absent, self.mean[0], x)
        z = np.array(list(self._iter_whitened(filled, np.arange(len(self.used)), matrix)))
        directions = self._whitening_columns.take(gaps, axis=1)
        t, log_determinant = _solve_positive_definite(
            self._precision[gaps.T[:, None], gaps.T], np.einsum("krgc,krc->grk", directions, z)
        )
        z -= np.einsum("krgc,grk->krc", directions, t)
        d = len(self.used) - gaps.shape[1]
        peak = peak - log_determinant / 2 + np.log(self.scale[gaps]).sum(axis=1, keepdims=True)
        peak += self._log_constant(d) - self._log_constant(len(self.used))
        return self._convert_distances(np.einsum("krc,krc->kr", z, z), d, peak)

    @cached_property
    def _whitening_columns(self) -> Floats:
        """The transpose of each W, in which a column of W is contiguous."""
        return np.ascontiguousarray(self.full_whitening.matrix.transpose(0, 2, 1))

    @cached_property
    def _precision(self) -> Floats:
        """Σ⁻¹ = WᵀW, by row, column and then matrix."""
        return np.ascontiguousarray((self._whitening_columns @ self.full_whitening.matrix).transpose(1, 2, 0))

    def _log_marginal(self, x: Floats, columns: Ints) -> Floats:
        """Return the log-density of rows that have exactly these of the used columns.

        A wide row with few gaps reuses the whitening W of all the columns. Let QR be the factorisation of the
        columns of W at the gaps. The marginal's distance is the least that any filling of the gaps gives,
        which is that of the whitened row z less its projection, |z - QQᵀz|². The determinant of its Σ is that
        of the whole Σ times det(R)².
        """
        if len(columns) == len(self.used):
            return self._log_density(x, columns, self.full_whitening)
        if len(self.used) <= _MAX_REFACTORISED_COLUMNS or 2 * len(columns) < len(self.used):
            return self._log_density(x, columns, self._whiten(columns))
        gaps = np.setdiff1d(np.arange(len(self.used)), columns, assume_unique=True)
        matrix, peak = self.full_whitening
        basis, triangle = np.linalg.qr(matrix[:, :, gaps])
        filled, distances = np.tile(self.mean[0], (len(x), 1)), []
        filled[:, columns] = x
        whitened = self._iter_whitened(filled, np.arange(len(self.used)), matrix)
        for z, directions in zip(whitened, self._repeat_by_class(basis), strict=True):
            distances.append(((z - z @ directions @ directions.T) ** 2).sum(axis=1))
        peak = (
            peak - np.log(np.abs(np.einsum("kii->ki", triangle))).sum(axis=1) + np.log(self.scale[gaps]).sum()
        )
        peak += self._log_constant(len(columns)) - self._log_constant(len(self.used))
        return self._convert_distances(np.array(distances), len(columns), peak)

    def _repeat_by_class(self, by_matrix: Floats) -> Floats:
        """Return an array that has an entry for each matrix of `shape`, with an entry for each class."""
        return np.broadcast_to(by_matrix, (len(self.mean), *by_matrix.shape[1:]))

    @cached_property
    def full_whitening(self) -> Whitening:
        """The whitening of all the used columns, which scores complete rows."""
        return self._whiten(np.arange(len(self.used)))

    def _whiten(self, columns: Ints) -> Whitening:
        """Return the whitening of the marginal density over some of the used columns."""
        with limit_blas_threads(_EIGENVECTOR_PRODUCTS * len(columns) ** 3):
            matrix, log_determinant = self._factorise(_select_square(self.shape, columns))
        peak = self._log_constant(len(columns)) - log_determinant / 2 - np.log(self.scale[columns]).sum()
        return Whitening(matrix, peak)

    def _factorise(self, shape: Floats) -> tuple[Floats, Floats]:
        """Return for each matrix Σ a W with WᵀW = Σ⁻¹, and ln det Σ."""
        eigenvalues, eigenvectors = np.linalg.eigh(shape)
        eigenvalues = np.maximum(eigenvalues, _MIN_EIGENVALUE / 2)
        matrix = eigenvectors.transpose(0, 2, 1) / np.sqrt(eigenvalues)[:, :, None]
        return matrix, np.log(eigenvalues).sum(axis=1)

    def _log_constant(self, d: int) -> float:
        """Return the log-density at the mean of d columns whose Σ is the identity."""
        if (v := self.freedom) is None:
            return -d / 2 * math.log(2 * math.pi)
        return math.lgamma((v + d) / 2) - math.lgamma(v / 2) - d / 2 * math.log(v * math.pi)

    def _log_density(self, x: Floats, columns: Ints, whitening: Whitening) -> Floats:
        """Return the log-density, as rows by classes, of rows that have exactly these columns."""
        q, step = np.empty((len(self.mean), len(x))), max(_MIN_BLOCK_ROWS, _BLOCK_NUMBERS // len(columns))
        for block in (slice(start, start + step) for start in range(0, len(x), step)):
            for label, z in enumerate(self._iter_whitened(x[block], columns, whitening.matrix)):
                np.einsum("ij,ij->i", z, z, out=q[label, block])
        return self._convert_distances(q, len(columns), whitening.peak)

    def _iter_whitened(self, x: Floats, columns: Ints, matrices: Floats) -> Iterator[Floats]:
        """Yield z = W (x - mean) / scale for each class, by row. A shared W is applied to x only once."""
        scale, mean = self.scale[columns], self.mean[:, columns]
        x = np.clip(x, mean[0] - MAX_Z_SCORE * scale, mean[0] + MAX_Z_SCORE * scale)
        if len(matrices) == 1:
            shared = (x - mean[0]) / scale @ matrices[0].T
            yield from (shared - shift for shift in (mean - mean[0]) / scale @ matrices[0].T)
            return
        for centre, matrix in zip(mean, matrices, strict=True):
            yield (x - centre) / scale @ matrix.T

    def _convert_distances(self, q: Floats, d: int, peak: Floats) -> Floats:
        """Return log-densities by row and class, from squared Mahalanobis distances q by class and row.

        Over d columns, the normal's is peak - q / 2. For a t with v degrees of freedom, it is
        peak - (v + d) / 2 × ln(1 + q / v).
        """
        if self.freedom is None:
            return np.asarray(peak - q.T / 2)
        return np.asarray(peak - (self.freedom + d) / 2 * np.log1p(q.T / self.freedom))

    @property
    def _standard_deviations(self) -> Floats:
        """The square root of the diagonal of Σ, by class and used column, in the columns' own units."""
        return self._repeat_by_class(np.sqrt(np.einsum("kii->ki", self.shape)) * self.scale)

    def _rank_by_separation(self) -> Ints:
        """Return the positions of the used columns, those whose class means lie furthest apart first."""
        return np.argsort(-(self.mean / self.scale).std(axis=0), kind="stable")

    def parameters(self) -> Mapping[str, Any]:
        """Return a row for each class and column. `covariance` is that row of the class's matrix."""
        classes, width = self.mean.shape
        matrix = self._repeat_by_class(self.shape * np.outer(self.scale, self.scale))
        return {
            "class": np.arange(classes).repeat(width),
            "column": to_string_series([self.names[column] for column in self.used] * classes),
            "count": self.training[0].count.repeat(width),
            "mean": self.mean.ravel(),
            "variance": self._standard_deviations.ravel() ** 2,
            "covariance": pl.Series(matrix.reshape(classes * width, width)).cast(pl.List(pl.Float64)),
        }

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
        numbers = self._select_column(values, index)
        canvas.curve(
            numbers, lambda x: self._log_density(x[:, None], column, whitening), title=self.names[index]
        )

    @abstractmethod
    def _select_column(self, values: Values, column: int) -> Measured:
        """Return the numbers of one of the feature's columns."""


class MultivariateTerm(JointDensity, TightlyBounded, MultiColumn):
    """The density of several columns of the table."""

    def encode(self, values: Values) -> Floats:
        """Return the numbers as rows by used columns, with NaN for a missing one."""
        parts = values.parts()
        x = np.empty((len(values.parts()[0].missing()), len(self.used)), order="F")
        for index, column in enumerate(self.used):
            x[:, index] = parts[column].as_numbers()
        return x

    def score_with(self, encoded: Floats, changes: Mapping[int, Values | None]) -> Floats:
        used = self.used.tolist()
        known = [index for index, column in enumerate(used) if changes.get(column, True) is not None]
        x = encoded[:, known]
        for place, index in enumerate(known):
            if (values := changes.get(used[index])) is not None:
                x[:, place] = values.as_numbers()
        return self._score_columns(x, np.array(known, np.intp))

    def score_steps(self, encoded: Floats, column: int, steps: Values) -> Floats | None:
        """Whiten each row only once, since a change t of one column moves its z along a fixed direction w.

        With a the part of z along w, q = |z - a w / |w||² + (a + |w| t)².
        """
        if column not in self.used or np.isnan(encoded).any():
            return None
        index, matrix = self.used.tolist().index(column), self.full_whitening.matrix
        x, centre, reach = encoded.copy(), self.mean[0, index], MAX_Z_SCORE * self.scale[index]
        x[:, index] = centre
        t = np.clip(cast("Measured", steps).numbers - centre, -reach, reach) / self.scale[index]
        q = np.empty((len(self.mean), len(t), len(x)))
        directions = self._repeat_by_class(matrix[:, :, index])
        for label, z in enumerate(self._iter_whitened(x, np.arange(len(self.used)), matrix)):
            length = np.linalg.norm(directions[label])
            along = z @ directions[label] / length
            across = z - np.outer(along, directions[label] / length)
            q[label] = np.einsum("ij,ij->i", across, across) + (along + length * t[:, None]) ** 2
        logs = self._convert_distances(q.reshape(len(q), -1), len(self.used), self.full_whitening.peak)
        logs = logs.reshape(len(t), len(x), len(q))
        if np.isnan(t).any():
            logs[np.isnan(t)] = self.score_with(encoded, {column: None})
        return logs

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
                matrix, peak = map(self._repeat_by_class, self._whiten(columns))
                quadrics = Quadrics(mean, matrix, peak, self.freedom)
                scaled = Range(low[rows][:, columns], high[rows][:, columns])
                result.low[rows], result.high[rows] = bound(quadrics, columns, scaled)
        return result

    def observed(self) -> Sequence[Observed]:
        return self.training

    def size(self) -> str:
        return counted(len(self.used), "column")

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        parts = (
            f"{name} " + normalize_spelling(column).replace("", "missing")
            for name, column in zip(self.names, cells, strict=True)
        )
        return reduce(lambda before, more: before + ", " + more, parts)

    def _select_column(self, values: Values, column: int) -> Measured:
        return cast("Measured", values.parts()[column])

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        numbers = [tree.InputColumn.of(source) for source in inputs]
        if not len(self.used):
            return tree.TermExpression(tree.Zeros(numbers, len(self.mean)), tree.Present([]))
        form = tree.QuadraticForm(
            numbers,
            used=self.used.tolist(),
            mean=self.mean,
            scale=self.scale,
            shape=self._repeat_by_class(self.shape),
            whitening=self._repeat_by_class(self.full_whitening.matrix),
            peak=self._repeat_by_class(self.full_whitening.peak),
            degrees_of_freedom=self.freedom,
            marginalize=self.marginalize,
        )
        return tree.TermExpression(form, form.evidence)


class ArrayTerm(JointDensity, ArrayValued):
    """The density of one column of arrays, which explanations and effects treat as a whole."""

    def encode(self, values: Vectors) -> Floats:
        """Return the numbers as rows by used positions, with NaN for a missing one."""
        x = values.to_matrix(len(self.names))
        return x if len(self.used) == x.shape[1] else x[:, self.used]

    def _factorise(self, shape: Floats) -> tuple[Floats, Floats]:
        """Invert the Cholesky factor of a wide matrix, which is far quicker than finding its eigenvectors."""
        from scipy.linalg.lapack import dtrtri

        if shape.shape[1] > _MAX_REFACTORISED_COLUMNS:
            # Rounding can leave an unsmoothed matrix just short of positive definite.
            with suppress(np.linalg.LinAlgError):
                lower = np.linalg.cholesky(shape)
                inverse = np.array([dtrtri(factor.T)[0].T for factor in lower])
                return inverse, 2 * np.log(np.einsum("kii->ki", lower)).sum(axis=1)
        return super()._factorise(shape)

    def list_typical_arrays(self) -> Sequence[tuple[float, ...]]:
        if not self.names:
            return []
        drawn = np.concatenate([self.mean, self.typical(np.ones(len(self.mean)), _ARRAYS_DRAWN).encoded])
        # A position that is not used had one value throughout.
        arrays = np.tile([seen.span[0] if seen.span else 0.0 for seen in self.training], (len(drawn), 1))
        arrays[:, self.used] = drawn
        return list(map(tuple, arrays.tolist()))

    def observed(self) -> Sequence[Observed]:
        return [Observed(self.training[0].count)]

    def size(self) -> str:
        return counted(len(self.used), "number")

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        return abbreviate_arrays(cells[0])

    def _select_column(self, values: Values, column: int) -> Measured:
        return Measured(cast("Vectors", values).to_matrix(len(self.names))[:, column])

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        def refuse(writer: SqlWriter) -> None:
            raise SpecError(
                f"the column of arrays {quoted(inputs[0].column)} cannot be exported as SQL; give its "
                "feature weight 0, or give each position a column and list those in 'columns'"
            )

        return tree.TermExpression(tree.PluginSql(refuse))


def _group_rows(rows: Ints, keys: Ints) -> list[Ints]:
    """Split these row numbers into groups that have the same key. `keys` covers all the rows."""
    ordered = rows[np.argsort(keys[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1) if len(rows) else []


def _solve_positive_definite(matrix: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Solve many small systems A t = b by Gaussian elimination, and return each t and ln det A.

    The systems lie along the last axes, so each step is one array operation, where LAPACK would be called
    for every system. One that is nearly singular gives NaN. Both arguments are overwritten.
    """
    size, log_determinant = len(matrix), np.zeros(matrix.shape[2:])
    least_pivots = _MIN_PIVOT_SHARE * np.einsum("ii...->i...", matrix)
    for step in range(size):
        pivot, later = matrix[step, step], slice(step + 1, size)
        pivot[pivot < least_pivots[step]] = np.nan
        log_determinant += np.log(pivot)
        matrix[step, later] /= pivot
        right[step] /= pivot
        matrix[later, later] -= matrix[later, step, None] * matrix[step, later]
        right[later] -= matrix[later, step] * right[step]
    for step in range(size - 1, 0, -1):
        right[:step] -= matrix[:step, step] * right[step]
    return right, log_determinant


def _select_square(matrices: Floats, columns: Ints) -> Floats:
    """Return these rows and columns, in rising order, of some square matrices. Taking all copies nothing."""
    return matrices if len(columns) == matrices.shape[-1] else matrices[..., columns[:, None], columns]


class Whitening(NamedTuple):
    """A whitening of each Σ: `matrix` W has WᵀW = Σ⁻¹, and `peak` is the log-density at the mean."""

    matrix: Floats
    peak: Floats
