"""The one scoring driver: plans and a table to scores, one batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.invalid import counting_invalid_values
from bayesdsl.engine.scoring_warnings import Noticed
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import warn
from bayesdsl.inputs.unreadable import Unreadable
from bayesdsl.inputs.values import Input, Values, text_columns
from bayesdsl.parallel import in_order
from bayesdsl.tables.batch import BATCH_ROWS, Batch, Wanted, lists_among
from bayesdsl.tables.columns import UNSEEN_ADVICE, Reader
from bayesdsl.tables.invalid import invalid_values
from bayesdsl.tables.sources import Table, TableLike, open_table
from bayesdsl.terms.kernel import Output
from bayesdsl.terms.plan import Factor, Plan

Result = TypeVar("Result")

# Rows times classes in one batch of scores.
_BATCH_SCORES = 1 << 22
_DIGITS_SHOWN = 7


@dataclass(frozen=True)
class Job:
    """A batch to score. Several plans need `shares`, which list the rows that each of them scores."""

    batch: Batch
    shares: Sequence[Ints] | None = None


AnyJob = TypeVar("AnyJob", bound=Job)


@dataclass(frozen=True)
class Scored:
    """What one plan's active factors read and encoded from a batch, and the scores by class and row."""

    batch: Batch
    values: Sequence[Values]
    encoded: Sequence[Any]
    scores: Floats

    def in_words(self, factor: Factor, rows: Ints | None = None) -> pl.Series:
        """A factor's values for a reader, in all rows of the batch or in some."""
        cells = [self._cells(wanted) for wanted in factor.inputs]
        return factor.term.in_words(cells if rows is None else [column.gather(rows) for column in cells])

    def _cells(self, wanted: Input) -> pl.Series:
        cells = self.batch.holding(wanted).columns[wanted.column]
        if wanted.derivation is None:
            return cells
        return cells.zip_with(cells == cells.floor(), cells.round_sig_figs(_DIGITS_SHOWN))


def open_for_scoring(fitted: Fitted, data: TableLike) -> Table:
    return replace(open_table(data, fitted.spec.data.portable()), trained=fitted.summary.habits)


def scoring_columns(fitted: Fitted, also: Sequence[str] = ()) -> Wanted:
    sources = fitted.plan.sources
    columns = (*(wanted.column for wanted in sources), *also)
    return Wanted(columns, target=fitted.spec.target, lists=lists_among(sources))


def batch_rows(classes: int) -> int:
    return min(BATCH_ROWS, _BATCH_SCORES // classes)


def pieces_for(plan: Plan, batches: Iterable[Batch]) -> Iterator[Batch]:
    texts = text_columns(plan.inputs)
    for batch in batches:
        yield from batch.pieces(batch_rows(len(plan.classes)), texts)


def score(plans: Sequence[Plan], reader: Reader, job: Job, output: Output) -> list[Scored]:
    """Read a batch once, then encode and score it with each of the plans, which are all of one spec."""
    by_factor = [_encoded(alike, reader, job) for alike in zip(*(plan.active for plan in plans), strict=True)]
    results = []
    for at, plan in enumerate(plans):
        values, encoded = [own[at].values for own in by_factor], [own[at].encoded for own in by_factor]
        rows = len(job.batch) if job.shares is None else len(job.shares[at])
        results.append(Scored(job.batch, values, encoded, plan.kernel.score(encoded, rows, output)))
    return results


def score_jobs(
    plans: Sequence[Plan],
    reader: Reader,
    jobs: Callable[[str], Iterable[AnyJob]],
    finish: Callable[[AnyJob, list[Scored]], Result],
    output: Output = "posterior",
) -> Iterator[Result]:
    """`finish` of each job, in order. Warnings about the whole table follow the last.

    `jobs` is told what is being done. It is called again if there are invalid values to count.
    """

    def work(job: AnyJob) -> tuple[Result, list[Noticed]]:
        results = score(plans, reader, job, output)
        noticed = [
            Noticed.of(plan, own.values, own.encoded, own.scores)
            for plan, own in zip(plans, results, strict=True)
        ]
        return finish(job, results), noticed

    def checks(job: AnyJob) -> Iterator[Callable[[], object]]:
        for alike in zip(*(plan.active for plan in plans), strict=True):
            yield partial(_encoded, alike, reader, job)

    total = Noticed()
    with counting_invalid_values(lambda: jobs("Checking"), checks):
        for result, noticed in in_order(work, jobs("Scoring")):
            total = sum(noticed, total)
            yield result
    for message in total.warnings():
        warn(message)


def score_table(
    fitted: Fitted,
    table: Table,
    finish: Callable[[Scored], Result],
    output: Output = "posterior",
    wanted: Wanted | None = None,
) -> Iterator[Result]:
    """`score_jobs` for one model and every row of a table."""

    def jobs(doing: str) -> Iterator[Job]:
        return map(Job, pieces_for(fitted.plan, table.batches(wanted or scoring_columns(fitted), doing)))

    reader = reader_for(fitted.spec, table)
    return score_jobs([fitted.plan], reader, jobs, lambda _, results: finish(results[0]), output)


class _Encoded(NamedTuple):
    values: Values
    encoded: Any


def _encoded(alike: Sequence[Factor], reader: Reader, job: Job) -> list[_Encoded]:
    """One feature's values, as the factor of each plan encodes its share of them."""
    inputs = alike[0].inputs
    values = reader.values(inputs, job.batch)
    if job.shares is None:
        results = [_Encoded(values, alike[0].term.encode(values))]
    else:
        if len(job.shares) > 1:
            values = values.shared([wanted.reading for wanted in inputs])
        parts = zip(alike, map(values.take, job.shares), strict=True)
        results = [_Encoded(part, factor.term.encode(part)) for factor, part in parts]
    for column, wanted in enumerate(inputs):
        if not wanted.refuse_unseen:
            continue
        unseen = np.zeros(len(job.batch), bool)
        for at, (factor, result) in enumerate(zip(alike, results, strict=True)):
            if (found := factor.term.unseen_in(column, *result)) is not None:
                unseen[slice(None) if job.shares is None else job.shares[at]] = found
        if unseen.any():
            fault = Unreadable(unseen, "which is an unseen level", UNSEEN_ADVICE)
            raise invalid_values(job.batch.holding(wanted), wanted.column, fault)
    return results


def score_frame(scores: Floats, names: Sequence[str]) -> pl.DataFrame:
    """A column for each class, null where a row is impossible."""
    gaps = bool(np.isnan(scores[0]).any())
    return pl.DataFrame(
        [pl.Series(name, row, nan_to_null=gaps) for name, row in zip(names, scores, strict=True)]
    )


def label_series(fitted: Fitted, choice: Ints, name: str) -> pl.Series:
    """The labels of chosen classes, null for -1."""
    return (
        fitted.classes.series()
        .extend_constant(None, 1)
        .gather(choice % (len(fitted.classes) + 1))
        .alias(name)
    )


def predictions(fitted: Fitted, posterior: Floats, name: str = "prediction") -> pl.Series:
    return label_series(fitted, fitted.plan.predicted(posterior), name)
