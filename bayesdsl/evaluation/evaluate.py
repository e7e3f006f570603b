"""Evaluating a spec or a trained model on held-out rows, as a whole and by segment."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Ints, factorize
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.levels import ClockLevelReading
from bayesdsl.columns.spelling import fold_case
from bayesdsl.errors import DataError, collect_warnings, quoted
from bayesdsl.evaluation.accumulator import HeldOutRows, MetricAccumulator
from bayesdsl.evaluation.cross_validation import HoldOutOptions, refuse_overlap, score_held_out_rows
from bayesdsl.evaluation.groups import RATE_COLUMNS, compare_groups, parse_amounts
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.splits import argsort_naturally, make_column_input, read_spellings
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import AbsentColumnsError, Batch, ExtraColumns
from bayesdsl.model import storage
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.fitting import PublicModel
from bayesdsl.model.plan import Label
from bayesdsl.model.scoring import open_for_scoring
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.descriptions import ColumnDescription, describe_column
from bayesdsl.spec.parse import SpecLike, as_spec

# A callback that is given each batch, the scores of its held-out rows, and the model of each fold.
Observer = Callable[[Batch, HeldOutRows, Sequence[FittedModel]], None]

# A protected column of amounts is measured in up to so many bands.
_BANDS = 5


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
    rank: Label | None = None,
) -> Evaluation:
    """Measure a spec or a trained model on held-out rows.

    A spec is cross-validated, unless `test` or `test_size` is given. Give at most one of `test`, `test_size`
    and `folds`. A trained model is measured on the whole of `table`, and takes no option that splits it.

    Args:
        spec: A spec or a trained model, or the path of either.
        table: The labelled rows, as a frame or as files.
        test: A table to measure on, after training on all of `table`.
        test_size: How much of `table` to hold out: a share below 1, or a number of rows.
        folds: The number of folds, 5 by default. They are stratified, unless a column is named below or rows
            are snapshots of one key, which then stays whole.
        seed: The seed of a random split.
        group_by: A column whose rows with the same value stay in the same fold.
        order_by: A column of numbers or dates. Each fold is then scored by a model of earlier rows.
        by: A column for each value of which the result's `segments` has the measures.
        rank: The class whose rates are compared between segments. The default is the rarer of two.

    Returns:
        The measures, pooled over all the held-out rows.

    Raises:
        SpecError: If the spec is invalid, the options contradict each other, or `rank` is no class.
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
    return run_evaluation(subject, opened, replace(protocol, test=tested), by, rank=rank)[0]


def run_evaluation(
    subject: Spec | FittedModel,
    data: TableLike,
    protocol: HoldOutOptions,
    by: str | None = None,
    observe: Observer = lambda *_: None,
    *,
    rank: Label | None = None,
    in_bands: bool = False,
) -> tuple[Evaluation, FittedModel]:
    """Return the evaluation, and the model that was fitted on all the training rows.

    `by` names a column to measure segments by, and `in_bands` joins its values if they are many numbers.
    `observe` is called with each scored batch. Unlike `evaluate`, this does not check that the rows are
    really held out.
    """
    columns = () if by is None else (make_column_input(get_spec(subject), by, ClockLevelReading()),)
    scores = score_held_out_rows(subject, data, protocol, ExtraColumns(columns))
    config = replace(scores.make_metric_config(), rank=None if rank is None else str(rank))
    # A class that does not exist is refused before any row is scored.
    config.find_named_class()
    accumulator = MetricAccumulator(config)
    segments = None if not columns else _SegmentMetrics(columns[0], scores.reader, accumulator)
    for batch, held_out in scores.batches:
        accumulator.add(held_out)
        if segments is not None:
            segments.add(batch, held_out)
        observe(batch, held_out, scores.models)
    evaluation = accumulator.to_evaluation(scores.method)
    if segments is not None:
        if in_bands and by is not None:
            segments.join_into_bands(describe_column(get_spec(subject), by))
        frame = segments.to_frame(list(evaluation.measures()))
        evaluation = replace(evaluation, segments=frame, **compare_groups(frame)._asdict())
    return evaluation, scores.full_model


class ProtectedGroups(NamedTuple):
    """The evaluation by each protected column that could be measured, and why each other could not."""

    evaluations: dict[str, Evaluation]
    skipped: dict[str, str]


def evaluate_protected_groups(
    subject: Spec | FittedModel, data: TableLike, protocol: HoldOutOptions, rank: Label | None = None
) -> ProtectedGroups:
    """Evaluate by each column that the spec calls `protected`, with many numbers joined into a few bands.

    This is meant to follow `run_evaluation` with the same arguments, and does not repeat its warnings. Nobody
    asked for these columns by name, so one that the rows lack, or that has too many values, is no error.
    """
    groups = ProtectedGroups({}, {})
    for column in list_protected_columns(get_spec(subject)):
        try:
            with collect_warnings():
                evaluation, _ = run_evaluation(subject, data, protocol, column, rank=rank, in_bands=True)
        except AbsentColumnsError:
            groups.skipped[column] = "the rows that were measured do not have this column"
        except _TooManySegmentsError:
            groups.skipped[column] = "it has too many values; derive a column of groups, and protect that"
        else:
            groups.evaluations[column] = evaluation
    return groups


def list_protected_columns(spec: Spec) -> list[str]:
    """Return the columns that the spec calls `protected`, in its order."""
    return [name for name, settings in spec.columns.items() if settings.protected]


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


class _TooManySegmentsError(DataError):
    """A column has more values than can be measured separately."""


class _SegmentMetrics:
    """Accumulates the measures separately for each value of a column.

    Values match as levels do, and each is shown in its first spelling. `overall` accumulates all the rows.
    """

    def __init__(self, column: ColumnInput, reader: BatchReader, overall: MetricAccumulator) -> None:
        self._column, self._reader, self._overall = column, reader, overall
        rankings = len(overall.config.classes) * math.ceil(overall.config.folds / limits.FEW_FOLDS)
        self._max_segments = max(1, min(limits.SEGMENTS, limits.SEGMENT_CLASSES // rankings))
        self._spellings: dict[str, str] = {}
        # What follows the first value in the name of a band.
        self._band_ends: dict[str, str] = {}
        self._accumulators: dict[str, MetricAccumulator] = {}

    def add(self, batch: Batch, held_out: HeldOutRows) -> None:
        """Add a batch's scored rows to their segments."""
        spellings = read_spellings(self._column, self._reader, batch).gather(held_out.position)
        code, keys = factorize(fold_case(spellings, self._reader.case_sensitive))
        if len({*self._accumulators, *keys.head(self._max_segments + 1)}) > self._max_segments:
            raise _TooManySegmentsError(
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

    def join_into_bands(self, column: ColumnDescription) -> None:
        """If the values are amounts, join neighbours into a few bands of about equally many rows."""
        keys = self._sort_keys()
        numeric = [key for key in keys if self._spellings[key]]
        names = pl.Series([self._spellings[key] for key in numeric], dtype=pl.String)
        if parse_amounts(column, names) is None:
            return
        sizes = np.array([self._accumulators[key].rows for key in numeric])
        bands = ((sizes.cumsum() - sizes / 2) * _BANDS / sizes.sum()).astype(np.intp)
        for _, members in group_rows_by_code(bands):
            first, *others = (numeric[index] for index in members)
            if others:
                parts = [self._accumulators[first], *map(self._accumulators.pop, others)]
                self._accumulators[first] = MetricAccumulator.total(parts)
                self._band_ends[first] = f" to {self._spellings[others[-1]]}"

    def _sort_keys(self) -> list[str]:
        """Return the keys of the segments in the order of their values, with missing values last."""
        keys = list(self._accumulators)
        names = pl.Series([self._spellings[key] or None for key in keys], dtype=pl.String)
        return [keys[index] for index in argsort_naturally(names)]

    def to_frame(self, measures: Sequence[str]) -> pl.DataFrame:
        """Return these measures, and the ranked class's rates, for each segment.

        Missing values form the null segment.
        """
        ranked, rows = self._overall.choose_ranked_class(), []
        for key in self._sort_keys():
            name, accumulator = self._spellings[key] + self._band_ends.get(key, ""), self._accumulators[key]
            rates = {} if ranked is None else accumulator.measure_selection(ranked)
            rows.append(
                {"segment": name or None, "rows": accumulator.rows, **accumulator.measures(), **rates}
            )
        figures = dict.fromkeys((*measures, *RATE_COLUMNS), pl.Float64)
        return pl.DataFrame(rows, {"segment": pl.String, "rows": pl.Int64} | figures).fill_nan(None)


def group_rows_by_code(code: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each code that occurs, with the indices of the rows that have it."""
    sizes = np.bincount(code)
    for value, rows in enumerate(np.split(np.argsort(code, kind="stable"), np.cumsum(sizes)[:-1])):
        if len(rows):
            yield value, rows
