"""Run the drift tests on a sample of new rows.

`sample_features` samples the rows, and `prepare_tests` builds each feature's tests. `DriftResults` runs them
against training under one mix of the classes, and holds each change against its `Allowances`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.progress import report_progress
from bayesdsl.columns.base import ColumnInput, Values, sum_text_column_costs
from bayesdsl.errors import DataError
from bayesdsl.evaluation.sampling import TEXT_BYTES, Reservoir, SampledRows
from bayesdsl.inspection.drift.base import (
    ASSOCIATION,
    BLANK,
    FEWER_GAPS,
    Change,
    ClassMix,
    DriftContext,
    DriftTest,
)
from bayesdsl.inspection.drift.features import build_tests
from bayesdsl.io.sources import TableLike
from bayesdsl.io.table import BATCH_ROWS, Batch
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.scoring import open_for_scoring, select_scoring_columns
from bayesdsl.model.training import counting_invalid_values, make_column_reader
from bayesdsl.spec.definition import Spec, find_affected_columns, link_features, select_with_ancestors

_SAMPLE_ROWS = 50_000
# Unequal weights lower the effective number of rows. Training did not record by how much, so a weighted row
# is taken to be worth this share of a row, or what a new row is worth if that is less.
_WEIGHTED_ROW_WORTH = 0.5
# The chance of any false alarm, over all the tests of all the features.
_FALSE_ALARM_RATE = 0.01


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


class Allowances(NamedTuple):
    """The sizes of change that the spec expects.

    Attributes:
        by_column: The `expected_drift` of each column that has one, or that derives from one that has.
        own_columns: The columns of each feature, without those of its parents.
    """

    by_column: Mapping[str, float]
    own_columns: Mapping[str, Sequence[str]]

    @classmethod
    def from_spec(cls, spec: Spec) -> Allowances:
        """Read the allowances. A derived column without its own has the largest of those that it reads."""
        declared = {
            name: size for name, column in spec.columns.items() if (size := column.expected_drift) is not None
        }
        inherited: dict[str, float] = {}
        for size in sorted(set(declared.values())):
            columns = [name for name in declared if declared[name] == size]
            inherited |= dict.fromkeys(find_affected_columns(spec, columns), size)
        own_columns = {name: feature.column_names() for name, feature in spec.features.items()}
        return cls(inherited | declared, own_columns)

    def get_allowed_size(self, name: str, change: Change | None = None) -> float:
        """Return the size at which a change in a feature is drift: the largest that its columns allow."""
        if change is not None and change.topic == BLANK:
            return 1.0
        columns = change.columns if change is not None and change.columns else self.own_columns[name]
        return max((self.by_column.get(column, 1.0) for column in columns), default=1.0)

    def expects_drift(self, name: str) -> bool:
        """Return whether the spec expects any of a feature's own columns to move."""
        return self.get_allowed_size(name) > 1


class DriftSuite(NamedTuple):
    """The drift tests of all the features, ready to be run.

    Attributes:
        rows: The number of rows in the new table.
        sampled: How many of them the tests use.
        context: The weights of the sampled rows, and facts about training.
        tests: The tests of each feature, by its name.
        mixes: The class mixes of training to compare with. If training had weights and the new rows have
            none, there is one with the weights and one without.
        allowances: The sizes of change that the spec expects.
    """

    rows: int
    sampled: int
    context: DriftContext
    tests: Mapping[str, Sequence[DriftTest]]
    mixes: Sequence[ClassMix]
    allowances: Allowances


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
    class_rows, row_weight = _estimate_training_rows(fitted, sample)
    weights = fitted.summary.profiles.get(spec.sample_weight or "")
    context = DriftContext(
        sample.weight,
        fitted.class_weight,
        row_weight,
        spec.case_sensitive,
        weighted,
        fitted.compact,
        weights.span[1] if weights and weights.span else np.inf,
    )
    factors, tests = {factor.name: factor for factor in fitted.plan.factors}, {}
    for index, (name, values) in enumerate(sample.values.items()):
        report_progress("Comparing", index / len(sample.values))
        statistic = fitted.class_summary.statistics[name]
        tests[name] = build_tests(links[name].feature, statistic, factors[name].term, values, context)
    class_totals = (
        [fitted.class_weight, class_rows] if weighted and not sample.has_weights else [fitted.class_weight]
    )
    mixes = [ClassMix(totals / totals.sum(), fitted.class_weight, class_rows) for totals in class_totals]
    return DriftSuite(
        sample.table_rows, len(sample.weight), context, tests, mixes, Allowances.from_spec(spec)
    )


def _estimate_training_rows(fitted: FittedModel, sample: WeightedSample) -> tuple[Floats, Floats]:
    """Return the effective number of training rows of each class, and what a typical one of them weighs."""
    rows, weight = fitted.class_summary.rows, fitted.class_weight
    if fitted.spec.sample_weight is None:
        # A faded row weighs less than 1, so the effective number, (Σ w)² / Σ w², is at least Σ w.
        return weight, np.ones(len(weight))
    tables = fitted.summary.counted_tables
    if any(table.weight != 1 for table in tables):
        # `rows` includes those that have faded. Every class is taken to have faded alike.
        rows = rows * min(1.0, sum(table.rows * table.weight for table in tables) / rows.sum())
    worth = min(_WEIGHTED_ROW_WORTH, sample.weight.sum() / len(sample.weight))
    return rows * worth, np.divide(weight, rows, out=np.ones(len(weight)), where=weight > 0)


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
    allowances: Allowances

    @classmethod
    def from_suite(cls, mix: ClassMix, suite: DriftSuite) -> DriftResults:
        """Run every test of a suite against training under `mix`."""
        changes = {
            name: [change for test in tests for change in test.find_changes(mix)]
            for name, tests in suite.tests.items()
        }
        return cls(mix, changes, suite.allowances)

    @cached_property
    def _threshold(self) -> float:
        """The least `neg_log_p` that is significant, by Bonferroni's correction over all the changes."""
        return math.log(max(1, sum(map(len, self.changes.values()))) / _FALSE_ALARM_RATE)

    @cached_property
    def _drifted_columns(self) -> set[str]:
        """The columns whose own values have drifted."""
        return {
            column
            for name, changes in self.changes.items()
            for change in changes
            if change.topic not in (ASSOCIATION, FEWER_GAPS)
            and change.neg_log_p >= self._threshold
            and change.size >= self.allowances.get_allowed_size(name, change)
            for column in change.columns or self.allowances.own_columns[name]
        }

    def list_significant(self, name: str) -> list[Change]:
        """Return the changes in a feature that chance does not explain and that can be drift, of any size.

        A fault in one column also changes how it goes with others, and is blamed on that column alone.
        """
        return [
            change
            for change in self.changes[name]
            if change.neg_log_p >= self._threshold
            and change.topic != FEWER_GAPS
            and (change.topic != ASSOCIATION or self._drifted_columns.isdisjoint(change.columns))
        ]

    def list_fewer_gaps(self, name: str) -> list[Change]:
        """Return the significant falls in a feature's share of missing values, which are never drift."""
        fewer = (change for change in self.changes[name] if change.topic == FEWER_GAPS)
        return [change for change in fewer if change.neg_log_p >= self._threshold]

    def find_strongest(self, name: str) -> float:
        """Return the `neg_log_p` of a feature's most significant change."""
        return max(
            (change.neg_log_p for change in self.changes[name] if change.topic != FEWER_GAPS), default=0.0
        )

    def measure_size(self, name: str) -> tuple[float, float]:
        """Return the size of a feature's significant change, or 0 if it has none, and the size allowed.

        Of several changes, it is the largest that is drift or, if none is, the largest of all.
        """
        sizes = [
            (float(change.size), self.allowances.get_allowed_size(name, change))
            for change in self.list_significant(name)
        ]
        drifts = [(size, allowed) for size, allowed in sizes if size >= allowed]
        return max(drifts or sizes, default=(0.0, self.allowances.get_allowed_size(name)))

    @cached_property
    def moved(self) -> list[str]:
        """The features with a significant change that is large enough to matter, the largest first."""
        sizes = {name: self.measure_size(name)[0] for name in self.changes}
        return sorted((name for name in sizes if sizes[name] >= 1), key=sizes.__getitem__, reverse=True)

    @cached_property
    def drifted(self) -> list[str]:
        """The features that have moved by more than the spec expects, the largest change first."""
        return [name for name in self.moved if operator.ge(*self.measure_size(name))]
