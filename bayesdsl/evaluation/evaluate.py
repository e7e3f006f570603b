"""Evaluating a spec or a trained model on held-out rows, as a whole and by segment."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Ints, factorize
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.levels import ClockLevelReading
from bayesdsl.columns.spelling import fold_case
from bayesdsl.errors import DataError, quoted
from bayesdsl.evaluation.cross_validation import HoldOutOptions, refuse_overlap, score_held_out_rows
from bayesdsl.evaluation.metrics import Evaluation, HeldOutRows, MetricAccumulator
from bayesdsl.evaluation.splits import argsort_naturally, make_column_input, read_spellings
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import Batch, ExtraColumns
from bayesdsl.model import storage
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.fitting import PublicModel
from bayesdsl.model.scoring import open_for_scoring
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import SpecLike, as_spec

# A callback that is given each batch, the scores of its held-out rows, and the model of each fold.
Observer = Callable[[Batch, HeldOutRows, Sequence[FittedModel]], None]


def evaluate(
    spec: SpecLike | PublicModel,
    table: TableLike,
    *,
    test: TableLike | None = None,
    test_size: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    group_by: str | None = None,
    order_by: str | None = None,
    by: str | None = None,
) -> Evaluation:
    """Measure a spec or a trained model on held-out rows.

    A spec is cross-validated, unless `test` or `test_size` is given. Give at most one of `test`, `test_size`
    and `folds`. A trained model is measured on the whole of `table`, and takes no option that splits it.

    Args:
        spec: A spec or a trained model, or the path of either.
        table: The labelled rows, as a frame or as files.
        test: A table to measure on, after training on all of `table`.
        test_size: How much of `table` to hold out: a share below 1, or a number of rows.
        folds: The number of folds, 5 by default. They are stratified unless a column is named below.
        seed: The seed of a random split.
        group_by: A column whose rows with the same value stay in the same fold.
        order_by: A column of numbers or dates. Each fold is then scored by a model of earlier rows.
        by: A column for each value of which the result's `segments` has the measures.

    Returns:
        The measures, pooled over all the held-out rows.

    Raises:
        SpecError: If the spec is invalid, or the options contradict each other.
        DataError: If the table cannot be read or split, or the rows to measure on include a file that the
            model was trained on or the spec was tuned on.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> table = pl.DataFrame({"sky": ["sun", "rain"] * 6, "walk": ["yes", "no"] * 6})
        >>> spec = {"target": "walk", "features": {"sky": "categorical"}}
        >>> evaluation = bayesdsl.evaluate(spec, table, folds=3)
        >>> evaluation.method, evaluation.accuracy
        ('3 stratified folds, seed 0', 1.0)
    """
    subject = load_spec_or_model(spec)
    protocol = HoldOutOptions(test, test_size, folds, seed, group_by, order_by)
    opened, tested = open_train_and_test(subject, table, test)
    refuse_overlap(subject, opened, tested)
    return run_evaluation(subject, opened, replace(protocol, test=tested), by)[0]


def run_evaluation(
    subject: Spec | FittedModel,
    data: TableLike,
    protocol: HoldOutOptions,
    by: str | None = None,
    observe: Observer = lambda *_: None,
) -> tuple[Evaluation, FittedModel]:
    """Return the evaluation, and the model that was fitted on all the training rows.

    `by` names a column to measure segments by, and `observe` is called with each scored batch. Unlike
    `evaluate`, this does not check that the rows are really held out.
    """
    columns = () if by is None else (make_column_input(get_spec(subject), by, ClockLevelReading()),)
    scores = score_held_out_rows(subject, data, protocol, ExtraColumns(columns))
    accumulator = MetricAccumulator(scores.make_metric_config())
    segments = None if not columns else _SegmentMetrics(columns[0], scores.reader, accumulator)
    for batch, held_out in scores.batches:
        accumulator.add(held_out)
        if segments is not None:
            segments.add(batch, held_out)
        observe(batch, held_out, scores.models)
    evaluation = accumulator.to_evaluation(scores.method)
    if segments is not None:
        evaluation = replace(evaluation, segments=segments.to_frame(list(evaluation.measures())))
    return evaluation, scores.full_model


def load_spec_or_model(subject: SpecLike | PublicModel) -> Spec | FittedModel:
    """Return a trained model's state, or else a Spec. A path may name either a spec or a stored model."""
    if isinstance(subject, PublicModel):
        return subject._fitted
    if isinstance(subject, str | os.PathLike) and storage.is_model_file(subject):
        return storage.load(subject)
    return as_spec(subject)


def open_train_and_test(
    subject: Spec | FittedModel, table: TableLike, test: TableLike | None
) -> tuple[Table, Table | None]:
    """Open a table and, if there is one, its test table."""
    if test is not None and test is table:
        raise DataError("the test table is the training table; leave it out to cross-validate")
    return open_table_for(subject, table), None if test is None else open_table_for(subject, test)


def open_table_for(subject: Spec | FittedModel, table: TableLike) -> Table:
    """Open a table with the settings of a spec, or as a trained model reads new rows."""
    return open_table(table, subject.data) if isinstance(subject, Spec) else open_for_scoring(subject, table)


def get_spec(subject: Spec | FittedModel) -> Spec:
    """Return a model's spec, or the spec itself."""
    return subject.spec if isinstance(subject, FittedModel) else subject


class _SegmentMetrics:
    """Accumulates the measures separately for each value of a column.

    Values match as levels do, and each is shown in its first spelling. `overall` accumulates all the rows.
    """

    def __init__(self, column: ColumnInput, reader: BatchReader, overall: MetricAccumulator) -> None:
        self._column, self._reader, self._overall = column, reader, overall
        rankings = len(overall.config.classes) * math.ceil(overall.config.folds / limits.FEW_FOLDS)
        self._max_segments = max(1, min(limits.SEGMENTS, limits.SEGMENT_CLASSES // rankings))
        self._spellings: dict[str, str] = {}
        self._accumulators: dict[str, MetricAccumulator] = {}

    def add(self, batch: Batch, held_out: HeldOutRows) -> None:
        """Add a batch's scored rows to their segments."""
        spellings = read_spellings(self._column, self._reader, batch).gather(held_out.position)
        code, keys = factorize(fold_case(spellings, self._reader.case_sensitive))
        if len({*self._accumulators, *keys.head(self._max_segments + 1)}) > self._max_segments:
            raise DataError(
                f"{quoted(self._column.column)} is over the limit of {self._max_segments:,} segments; "
                "measure by a column with fewer values"
                + (", or use fewer folds" if self._overall.config.folds > limits.FEW_FOLDS else "")
            )
        for index, rows in group_rows_by_code(code):
            if keys[index] not in self._accumulators:
                self._spellings[keys[index]] = spellings[int(rows[held_out.position[rows].argmin()])]
                self._accumulators[keys[index]] = MetricAccumulator(self._overall.config, self._max_segments)
            self._accumulators[keys[index]].add(held_out.take(rows))
        if not self._overall.ranking.exact:
            for accumulator in self._accumulators.values():
                accumulator.ranking.coarsen()

    def to_frame(self, measures: Sequence[str]) -> pl.DataFrame:
        """Return a row of these measures for each segment. Missing values form the null segment."""
        rows = [
            {"segment": self._spellings[key] or None, "rows": accumulator.rows, **accumulator.measures()}
            for key, accumulator in self._accumulators.items()
        ]
        schema = {"segment": pl.String, "rows": pl.Int64} | dict.fromkeys(measures, pl.Float64)
        frame = pl.DataFrame(rows, schema).fill_nan(None)
        return frame[argsort_naturally(frame["segment"])]


def group_rows_by_code(code: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each code that occurs, with the indices of the rows that have it."""
    sizes = np.bincount(code)
    for value, rows in enumerate(np.split(np.argsort(code, kind="stable"), np.cumsum(sizes)[:-1])):
        if len(rows):
            yield value, rows
