"""Run the drift tests on a sample of new rows, and estimate the class shares of those rows.

`sample_features` samples the rows, and `prepare_tests` builds each feature's tests. `DriftResults` runs them
against training under one mix of the classes. `retest_with_estimated_shares` then asks whether other class
shares (label shift) would account for the changes.

The shares are estimated by matching moments. Whatever the shares, the mean of any statistic of a row is the
mean of the classes' own means, weighted by those shares. That holds for each column alone, so unlike a mean
of posteriors it does not rely on the features being independent.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.progress import report_progress
from bayesdsl.columns.base import ColumnInput, Values, sum_text_column_costs
from bayesdsl.errors import DataError
from bayesdsl.evaluation.sampling import TEXT_BYTES, Reservoir, SampledRows
from bayesdsl.inspection.drift.base import Change, ClassMix, DriftContext, DriftTest
from bayesdsl.inspection.drift.features import build_tests
from bayesdsl.io.sources import TableLike
from bayesdsl.io.table import BATCH_ROWS, Batch
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.scoring import open_for_scoring, select_scoring_columns
from bayesdsl.model.training import counting_invalid_values, make_column_reader
from bayesdsl.spec.definition import link_features, select_with_ancestors

_SAMPLE_ROWS = 50_000
# Unequal weights lower the effective number of rows. Training did not record by how much, so a weighted row
# is taken to be worth this share of a row.
_WEIGHTED_ROW_WORTH = 0.5
# The chance of any false alarm, over all the tests of all the features.
_FALSE_ALARM_RATE = 0.01

# Where the columns say little, a class's share is taken to stay within about this much of what it was.
_SHARE_PRIOR_SPREAD = 0.25
# In least squares, the constraint that the shares sum to 1 weighs this many times the largest residual.
_CONSTRAINT_WEIGHT = 1e4
# The shares are estimated at most this many more times, each time without one more drifted feature.
_MOST_REFITS = 3
# Shares are rejected if they add this much to the steady features' `neg_log_p`: a likelihood ratio of 20.
_CONTRADICTION = 3.0
# New class shares explain nothing unless this share of the rows has changed class.
_LEAST_SHARE_SHIFT = 0.03
# They explain a change if they leave at most this share of its `neg_log_p`, which is half of its size.
_UNEXPLAINED_SHARE = 0.25


class WeightedSample(NamedTuple):
    """A sample of a table.

    Attributes:
        table_rows: The number of rows in the whole table.
        values: The sampled values of each feature that is examined, by its name.
        weight: The weight of each sampled row, scaled so that the sum is the effective number of rows.
        has_weights: Whether the table gave every sampled row a weight.
    """

    table_rows: int
    values: Mapping[str, Values]
    weight: Floats
    has_weights: bool


class DriftSuite(NamedTuple):
    """The drift tests of all the features, ready to be run.

    Attributes:
        rows: The number of rows in the new table.
        sampled: How many of them the tests use.
        context: The weights of the sampled rows, and facts about training.
        tests: The tests of each feature, by its name.
        mixes: The class mixes of training to compare with. If training had weights and the new rows have
            none, there is one with the weights and one without.
    """

    rows: int
    sampled: int
    context: DriftContext
    tests: Mapping[str, Sequence[DriftTest]]
    mixes: Sequence[ClassMix]


def sample_features(fitted: FittedModel, data: TableLike) -> WeightedSample:
    """Sample a table, reading the features that have a weight and their parents."""
    spec, links = fitted.spec, link_features(fitted.spec)
    read = {(wanted.column, wanted.reading) for wanted in fitted.plan.inputs}
    inputs = {
        name: [replace(wanted, refuse_missing=False) for wanted in links[name].inputs]
        for name in select_with_ancestors(spec, (factor.name for factor in fitted.plan.active))
        if all((wanted.column, wanted.reading) in read for wanted in links[name].inputs)
    }
    rows, held = _sample_rows(fitted, data, inputs)
    weight = held.columns["weight"].fill_null(1.0).to_numpy()
    scaled = _scale_to_effective_rows(weight / weight.max())
    return WeightedSample(rows, held.values, scaled, not held.columns["weight"].has_nulls())


def prepare_tests(fitted: FittedModel, sample: WeightedSample) -> DriftSuite:
    """Build the tests of each feature of a sample of the new rows."""
    spec, links = fitted.spec, link_features(fitted.spec)
    weighted = spec.sample_weight is not None
    context = DriftContext(
        sample.weight,
        fitted.class_weight,
        spec.case_sensitive,
        weighted,
        fitted.compact,
    )
    factors, tests = {factor.name: factor for factor in fitted.plan.factors}, {}
    for index, (name, values) in enumerate(sample.values.items()):
        report_progress("Comparing", index / len(sample.values))
        statistic = fitted.class_summary.statistics[name]
        tests[name] = build_tests(links[name].feature, statistic, factors[name].term, values, context)
    class_rows = fitted.class_summary.rows * (_WEIGHTED_ROW_WORTH if weighted else 1)
    class_totals = (
        [fitted.class_weight, class_rows] if weighted and not sample.has_weights else [fitted.class_weight]
    )
    mixes = [ClassMix(totals / totals.sum(), fitted.class_weight, class_rows) for totals in class_totals]
    return DriftSuite(sample.table_rows, len(sample.weight), context, tests, mixes)


def _sample_rows(
    fitted: FittedModel, data: TableLike, inputs: Mapping[str, Sequence[ColumnInput]]
) -> tuple[int, SampledRows]:
    """Return the number of rows in a table, and a sample of those whose weight is not 0.

    The sample has the values of each feature in `inputs`, and a column "weight", which is null if the table
    has no weights.
    """
    table, weight_column = open_for_scoring(fitted, data), fitted.spec.sample_weight
    reader, texts = make_column_reader(fitted.spec, table), sum_text_column_costs(fitted.plan.inputs)
    columns = replace(
        select_scoring_columns(fitted), optional=() if weight_column is None else (weight_column,)
    )
    cost = max((column_input.accepts.cost for column_input in fitted.plan.inputs), default=0) or 1
    reservoir, rows = Reservoir(_SAMPLE_ROWS, len(fitted.plan.inputs), 0, TEXT_BYTES // cost), 0

    def read_batches(doing: str) -> Iterator[Batch]:
        for batch in table.batches(columns, doing):
            yield from batch.split_evenly(BATCH_ROWS, texts)

    def list_checks(batch: Batch) -> Iterator[Callable[[], object]]:
        return (partial(reader.read_inputs, feature_inputs, batch) for feature_inputs in inputs.values())

    with counting_invalid_values(partial(read_batches, "Checking"), list_checks):
        for batch in read_batches("Reading"):
            weight = pl.Series("weight", dtype=pl.Float64).clear(len(batch))
            if weight_column is not None and weight_column in batch.columns:
                weight = pl.Series("weight", reader.read_weights(batch, weight_column))
            values = {
                name: reader.read_inputs(feature_inputs, batch) for name, feature_inputs in inputs.items()
            }
            held, rows = SampledRows(values, weight.to_frame()), rows + len(batch)
            reservoir.add(held.take(np.flatnonzero(weight != 0)) if (weight == 0).any() else held)
    if not len(reservoir.sampled_rows.columns):
        raise DataError(
            f"there is nothing to compare: {table.name} has no rows{' with a weight' if rows else ''}"
        )
    return rows, reservoir.sampled_rows


def _scale_to_effective_rows(weight: Floats) -> Floats:
    """Scale weights so that they sum to Kish's effective number of rows, (Σ w)² / Σ w²."""
    return np.asarray(weight * weight.sum() / (weight @ weight))


@dataclass(frozen=True)
class DriftResults:
    """The changes in each feature, by its name, against training under one `mix` of the classes."""

    mix: ClassMix
    changes: Mapping[str, Sequence[Change]]

    @classmethod
    def from_suite(cls, mix: ClassMix, suite: DriftSuite) -> DriftResults:
        """Run every test of a suite against training under `mix`."""
        changes = {
            name: [change for test in tests for change in test.find_changes(mix)]
            for name, tests in suite.tests.items()
        }
        return cls(mix, changes)

    @cached_property
    def _threshold(self) -> float:
        """The least `neg_log_p` that is significant, by Bonferroni's correction over all the changes."""
        return math.log(max(1, sum(map(len, self.changes.values()))) / _FALSE_ALARM_RATE)

    def list_significant(self, name: str) -> list[Change]:
        """Return the changes in a feature that chance does not explain, however small they are."""
        return [change for change in self.changes[name] if change.neg_log_p >= self._threshold]

    def sum_neg_log_p(self, names: Collection[str]) -> float:
        """Return the sum, over these features, of the `neg_log_p` of each one's most significant change."""
        return sum(max((change.neg_log_p for change in self.changes[name]), default=0.0) for name in names)

    def measure_size(self, name: str) -> float:
        """Return the size of a feature's largest significant change, or 0 if it has none."""
        return max((float(change.size) for change in self.list_significant(name)), default=0.0)

    @cached_property
    def drifted(self) -> list[str]:
        """The features with a change that is significant and large enough to matter, the largest first."""
        return sorted(
            (name for name in self.changes if self.measure_size(name) >= 1),
            key=self.measure_size,
            reverse=True,
        )


def retest_with_estimated_shares(suite: DriftSuite, baseline: DriftResults) -> DriftResults | None:
    """Return the results under the estimated class shares that leave the fewest features drifted.

    `baseline` has the results under the training shares. A feature that drifted for another reason would bias
    the estimate, so the first estimate uses only the steady features. It is then compared with estimates from
    all features, and from all but the most drifted ones. The result is None if there are too many classes.
    """
    if len(baseline.mix.share) > limits.ESTIMATED_CLASSES:
        return None
    residuals: dict[str, list[Floats]] = {
        name: [test.compute_residuals() for test in tests] for name, tests in suite.tests.items()
    }
    noise = 1 / suite.context.effective_rows + 1 / baseline.mix.effective_rows

    def retest_without(names: Collection[str]) -> DriftResults:
        kept = [array for name, arrays in residuals.items() if name not in names for array in arrays]
        shares = _estimate_class_shares(kept, baseline.mix.share, noise)
        return DriftResults.from_suite(replace(baseline.mix, share=shares), suite)

    steady = [name for name in baseline.changes if name not in baseline.drifted]
    best, excluded = retest_without(baseline.drifted), list[str]()
    for _ in range(min(_MOST_REFITS, len(baseline.drifted))):
        candidate = retest_without(excluded)
        # Shares that account for one feature are wrong if the steady ones speak against them.
        contradicted = candidate.sum_neg_log_p(steady) > best.sum_neg_log_p(steady) + _CONTRADICTION
        as_good = len(candidate.drifted) == len(best.drifted) and (len(excluded) > 0 or not best.drifted)
        if (as_good or len(candidate.drifted) < len(best.drifted)) and not contradicted:
            best = candidate
        if not (others := [name for name in candidate.drifted if name not in excluded]):
            break
        excluded.append(others[0])
    return best


def _estimate_class_shares(residuals: Sequence[Floats], before: Floats, noise: float) -> Floats:
    """Return the class shares that best match the new rows, by non-negative least squares.

        minimise |residuals @ shares|² + noise × |shares - before|² / _SHARE_PRIOR_SPREAD²,  with Σ shares = 1

    Each array of `residuals` has the shape (statistics, classes), and `noise` is the sampling variance of a
    residual. `before` has the training shares. A class without training rows keeps a share of 0.
    """
    from scipy.optimize import nnls

    (trained,) = before.nonzero()
    ridge, classes = math.sqrt(noise) / _SHARE_PRIOR_SPREAD, len(trained)
    stacked = np.concatenate([np.zeros((1, len(before))), *residuals])[:, trained]
    # The triangular factor has the same squares, in no more rows than there are classes.
    stacked = np.asarray(
        np.linalg.qr(np.clip(np.nan_to_num(stacked), -_CONSTRAINT_WEIGHT, _CONSTRAINT_WEIGHT), mode="r")
    )
    constraint = _CONSTRAINT_WEIGHT * max(1.0, float(np.abs(stacked).max()))
    matrix = np.vstack([stacked, ridge * np.eye(classes), np.full(classes, constraint)])
    target = np.concatenate([np.zeros(len(stacked)), ridge * before[trained], [constraint]])
    shares = np.zeros(len(before))
    shares[trained] = nnls(matrix, target, maxiter=100 * classes)[0]
    return np.asarray(shares / shares.sum())


def find_explained_features(shifted: DriftResults, baseline: DriftResults) -> list[str]:
    """Return the features that drifted only because the class shares changed.

    `baseline` has the results under the training shares, and `shifted` those under the estimated shares.
    """
    moved = abs(shifted.mix.share - baseline.mix.share).sum() / 2
    if moved < _LEAST_SHARE_SHIFT or len(shifted.drifted) >= len(baseline.drifted):
        return []
    return [
        name
        for name in baseline.drifted
        if name not in shifted.drifted
        and shifted.sum_neg_log_p([name]) <= _UNEXPLAINED_SHARE * baseline.sum_neg_log_p([name])
    ]
