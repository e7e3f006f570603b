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
from bayesdsl.columns.base import Input
from bayesdsl.columns.levels import ClockLevels
from bayesdsl.columns.spelling import fold
from bayesdsl.errors import DataError, quoted
from bayesdsl.evaluation.cross_validation import Protocol, examination, refuse_overlap
from bayesdsl.evaluation.metrics import Evaluation, HeldOut, Tally
from bayesdsl.evaluation.splits import column_input, in_natural_order, spellings_in
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import Batch, Beside
from bayesdsl.model import storage
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.fitting import TrainedModel
from bayesdsl.model.scoring import open_for_scoring
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.parse import SpecLike, as_spec


class Segments:
    """A tally for each value, which is known by its first spelling. `whole` tallies all the rows."""

    def __init__(self, column: Input, reader: Reader, whole: Tally) -> None:
        self._column, self._reader, self._whole = column, reader, whole
        rankings = len(whole.judge.classes) * math.ceil(whole.judge.folds / limits.FEW_FOLDS)
        self._most = max(1, min(limits.SEGMENTS, limits.SEGMENT_CLASSES // rankings))
        self._spellings: dict[str, str] = {}
        self._tallies: dict[str, Tally] = {}

    def add(self, batch: Batch, held_out: HeldOut) -> None:
        spellings = spellings_in(self._column, self._reader, batch).gather(held_out.position)
        code, keys = factorize(fold(spellings, self._reader.case_sensitive))
        if len({*self._tallies, *keys.head(self._most + 1)}) > self._most:
            raise DataError(
                f"{quoted(self._column.column)} is over the limit of {self._most:,} segments; "
                "measure by a column with fewer values"
                + (", or use fewer folds" if self._whole.judge.folds > limits.FEW_FOLDS else "")
            )
        for at, rows in rows_by_code(code):
            if keys[at] not in self._tallies:
                self._spellings[keys[at]] = spellings[int(rows[held_out.position[rows].argmin()])]
                self._tallies[keys[at]] = Tally(self._whole.judge, self._most)
            self._tallies[keys[at]].add(held_out.take(rows))
        if not self._whole.ranking.exact:
            for own in self._tallies.values():
                own.ranking.coarsen()

    def frame(self, measures: Sequence[str]) -> pl.DataFrame:
        rows = [
            {"segment": self._spellings[key] or None, "rows": own.rows, **own.measures()}
            for key, own in self._tallies.items()
        ]
        schema = {"segment": pl.String, "rows": pl.Int64} | dict.fromkeys(measures, pl.Float64)
        frame = pl.DataFrame(rows, schema).fill_nan(None)
        return frame[in_natural_order(frame["segment"])]


def rows_by_code(code: Ints) -> Iterator[tuple[int, Ints]]:
    """Each code that occurs, with the rows that have it."""
    sizes = np.bincount(code)
    for at, rows in enumerate(np.split(np.argsort(code, kind="stable"), np.cumsum(sizes)[:-1])):
        if len(rows):
            yield at, rows


# Sees each batch with its scores, and the model of each fold.
Observer = Callable[[Batch, HeldOut, Sequence[Fitted]], None]


def spec_or_model(subject: SpecLike | TrainedModel) -> Spec | Fitted:
    """A path may name either a spec or a stored model."""
    if isinstance(subject, TrainedModel):
        return subject._fitted
    if isinstance(subject, str | os.PathLike) and storage.is_model_file(subject):
        return storage.load(subject)
    return as_spec(subject)


def evaluate(
    spec: SpecLike | TrainedModel,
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
    """Measure a spec on a `test` table, a stratified split or stratified `folds` (5 by default).

    `test_size` is a share below 1 or a number of rows. A trained model is measured on `table` itself.
    A split keeps each value of `group_by` whole, or scores rows only from those earlier in `order_by`.
    With `by`, the result's `segments` has the measures for each value of that column.
    A file that the model was trained on, or that the spec was tuned on, is refused.
    """
    subject = spec_or_model(spec)
    protocol = Protocol(test, test_size, folds, seed, group_by, order_by)
    opened, tested = tables_for(subject, table, test)
    refuse_overlap(subject, opened, tested)
    return assess(subject, opened, replace(protocol, test=tested), by)[0]


def tables_for(
    subject: Spec | Fitted, table: TableLike, test: TableLike | None
) -> tuple[Table, Table | None]:
    """Open a table and, if there is one, its test table."""
    if test is not None and test is table:
        raise DataError("the test table is the training table; leave it out to cross-validate")
    return table_for(subject, table), None if test is None else table_for(subject, test)


def table_for(subject: Spec | Fitted, table: TableLike) -> Table:
    """Open a table with the settings of a spec, or as a trained model reads new rows."""
    return open_table(table, subject.data) if isinstance(subject, Spec) else open_for_scoring(subject, table)


def spec_of(subject: Spec | Fitted) -> Spec:
    return subject.spec if isinstance(subject, Fitted) else subject


def assess(
    subject: Spec | Fitted,
    data: TableLike,
    protocol: Protocol,
    by: str | None = None,
    observe: Observer = lambda *_: None,
) -> tuple[Evaluation, Fitted]:
    """The evaluation, and the model of all the training rows."""
    columns = () if by is None else (column_input(spec_of(subject), by, ClockLevels()),)
    examined = examination(subject, data, protocol, Beside(columns))
    tally = Tally(examined.judge())
    segments = None if not columns else Segments(columns[0], examined.reader, tally)
    for batch, held_out in examined.scored:
        tally.add(held_out)
        if segments is not None:
            segments.add(batch, held_out)
        observe(batch, held_out, examined.models)
    evaluation = tally.evaluation(examined.method)
    if segments is not None:
        evaluation = replace(evaluation, segments=segments.frame(list(evaluation.measures())))
    return evaluation, examined.whole
