"""Evaluating a spec or a trained model on rows that training did not see."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from bayesdsl import modelfile
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import open_for_scoring
from bayesdsl.engine.splitting import column_input
from bayesdsl.errors import DataError
from bayesdsl.evaluation.holding_out import Protocol, examination
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.overlap import refuse_overlap
from bayesdsl.evaluation.segments import Segments
from bayesdsl.evaluation.tally import HeldOut, Tally
from bayesdsl.inputs.levels import ClockLevels
from bayesdsl.model import Model
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tables.batch import Batch, Beside
from bayesdsl.tables.sources import Table, TableLike, open_table

# Sees each batch with its scores, and the model of each fold.
Observer = Callable[[Batch, HeldOut, Sequence[Fitted]], None]


def spec_or_model(subject: SpecLike | Model) -> Spec | Fitted:
    """A path may name either a spec or a stored model."""
    if isinstance(subject, Model):
        return subject._fitted
    if isinstance(subject, str | os.PathLike) and modelfile.is_model_file(subject):
        return modelfile.load(subject)
    return as_spec(subject)


def evaluate(
    spec: SpecLike | Model,
    table: TableLike,
    *,
    test: TableLike = None,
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


def tables_for(subject: Spec | Fitted, table: TableLike, test: TableLike) -> tuple[Table, Table | None]:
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
