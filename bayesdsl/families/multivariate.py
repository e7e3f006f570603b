"""Several numbers that vary together within each class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
from pydantic import Field

from bayesdsl import limits
from bayesdsl.contrasts.contrast import Contrast, Survey
from bayesdsl.contrasts.gaps import Gaps
from bayesdsl.contrasts.numbers import Magnitudes
from bayesdsl.errors import DataError, listed, quoted
from bayesdsl.families.base import Conflict, Context, Feature
from bayesdsl.families.options import Smoothing, Word
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.values import Values
from bayesdsl.reference.likelihood import Formula, Training
from bayesdsl.reference.multivariate import multivariate_gaussian
from bayesdsl.stats.comoments import Comoments
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.elliptical import LEAST_SPREAD, Elliptical
from bayesdsl.terms.term import LEAST_VARIANCE

# Training warns when it leaves out this share of the rows for lacking some of the cells.
_MANY_PARTIAL = 0.1


class MultivariateGaussian(Feature):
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
        self._refuse_many(rows.groups)
        return Comoments.of(cast("Sequence[Measured]", values.parts()), rows)

    def estimate(self, statistic: Comoments, context: Context) -> Elliptical:
        """Σ = (1 - pooling) × own covariance + pooling × their mean + smoothing × overall variances."""
        centre, variance = np.array([column.pooled() for column in statistic.columns]).T
        used, weight = np.flatnonzero(variance >= LEAST_VARIANCE), statistic.weight
        scale, seen = np.sqrt(variance[used]), weight > 0
        products = statistic.products[:, used[:, None], used] / scale / scale[:, None]
        pooled = products.sum(axis=0) / (weight.sum() or 1.0)
        shape = np.tile(pooled, (len(weight), 1, 1))
        shape[seen] = (1 - self.pooling) * products[seen] / weight[seen, None, None] + self.pooling * pooled
        shape += self.smoothing * np.eye(len(used))
        if self.smoothing < LEAST_SPREAD and len(used):
            shape[np.linalg.eigvalsh(shape)[:, 0] < LEAST_SPREAD] += LEAST_SPREAD * np.eye(len(used))
        return Elliptical(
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
        self._refuse_many(max(classes, len(statistic.weight)))

    def _refuse_many(self, matrices: int) -> None:
        if len(self.columns) ** 2 * matrices > limits.COVARIANCES:
            raise DataError(
                f"{matrices:,} covariance matrices of {listed(self.columns, 3)} are over the limit of "
                f"{limits.COVARIANCES:,} numbers; split the columns among several features"
            )

    def warnings(self, name: str, statistic: Comoments, case_sensitive: bool) -> Iterable[str]:
        partial, complete = statistic.partial.sum(), statistic.weight.sum()
        if partial > _MANY_PARTIAL * (partial + complete):
            yield (
                f"the feature {quoted(name)} learns only from complete rows, and so left out "
                f"{partial / (partial + complete):.0%} of them; take out the columns that are often missing"
            )

    def contrasts(
        self, statistic: Comoments, term: Elliptical, values: Values, survey: Survey
    ) -> Sequence[Contrast]:
        """Training counted only complete rows, so the gaps are the group's, under its emptiest column."""
        x = np.array([part.as_numbers() for part in values.parts()])
        absent = np.isnan(x)
        gaps, incomplete = absent.sum(axis=1), absent.any(axis=0)
        subject = "a column "
        if incomplete.any() and gaps.max() == incomplete.sum():
            subject = f"{quoted(self.columns[gaps.argmax()])} "
        x[:, incomplete] = np.nan
        magnitudes = [
            Magnitudes(moments, own, survey, subject=f"{quoted(name)} ")
            for name, moments, own in zip(self.columns, statistic.columns, x, strict=True)
        ]
        return [Gaps.besides(statistic.weight, incomplete, survey, subject), *magnitudes]

    def reference(self, training: Training) -> Formula:
        return multivariate_gaussian(training)

    def unit_free(self) -> bool:
        return True

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        for column, times in Counter(self.columns).items():
            if times > 1:
                yield Conflict("columns", f"the column {quoted(column)} is listed twice", "remove one")
