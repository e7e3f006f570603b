"""Trying a claim on the user's own rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.scoring import Job, pieces_for, score, scoring_columns
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import counted
from bayesdsl.inputs.values import sources_of
from bayesdsl.tables.batch import Batch, lists_among
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.sources import Table
from bayesdsl.verify.claim import Claim, described, measured

# Where a claim compares rows, each real row is scored with many values. This many scores are enough.
_MOST_SCORED = 40_000


class _Tried(NamedTuple):
    """Rows as they were scored, with their answers, and for each real row the worst one or two of those."""

    batch: Batch
    answers: Floats
    worst: Ints
    measures: Floats


def broken_in(claim: Claim, table: Table) -> str | None:
    """How many rows break the claim, and the worst of them, if any does."""
    reader, rows, broken, shown, highest = (
        reader_for(claim.fitted.spec, table),
        0,
        0,
        None,
        claim.goal.limit(),
    )
    for batch in _covered(claim, table, reader):
        tried = _compared(claim, reader, batch) if claim.varied else _alone(claim, reader, batch)
        rows, broken = rows + len(batch), broken + int((tried.measures > claim.goal.limit()).sum())
        if tried.measures.max() > highest:
            at, highest = int(tried.measures.argmax()), tried.measures.max()
            worst = tried.worst[at]
            columns = {
                name: _typed(cells.gather(worst), batch) for name, cells in tried.batch.columns.items()
            }
            shown = described(claim.goal, columns, tried.answers[worst]), batch.place(at)
    if shown is None:
        return None
    complaint, _, lines = shown[0].partition("\n")
    among = "that were tried" if claim.varied else "that it covers"
    count = f"{broken:,} of the {counted(rows, 'real row')} {among} {'breaks' if broken == 1 else 'break'} it"
    return f"{count}, worst {shown[1]}: {complaint}\n{lines}"


def _covered(claim: Claim, table: Table, reader: Reader) -> Iterator[Batch]:
    named = list(sources_of(condition.use.wanted for condition in claim.conditions))
    wanted = scoring_columns(claim.fitted, [source.column for source in named])
    wanted = replace(wanted, lists={**wanted.lists, **lists_among(named)})
    room = _MOST_SCORED // len(claim.settings) if claim.varied else np.inf
    for batch in pieces_for(claim.fitted.plan, table.batches(wanted, "Trying real rows")):
        met = np.all(
            [np.ones(len(batch), bool), *(own.met(reader, batch) for own in claim.conditions)], axis=0
        )
        rows = np.flatnonzero(met)[: int(min(room, len(batch)))]
        if len(rows):
            yield batch.take(rows)
        if (room := room - len(rows)) <= 0:
            return


def _answers(claim: Claim, reader: Reader, batch: Batch) -> Floats:
    plan = claim.plan_setting(claim.varied)
    pieces = pieces_for(plan, [batch])
    return np.vstack([score([plan], reader, Job(own), "log_posterior")[0].scores.T for own in pieces])


def _alone(claim: Claim, reader: Reader, batch: Batch) -> _Tried:
    answers = _answers(claim, reader, batch)
    return _Tried(batch, answers, np.arange(len(batch))[:, None], measured(claim.goal, answers, answers))


def _compared(claim: Claim, reader: Reader, batch: Batch) -> _Tried:
    """Each row under every setting of the varied columns."""
    rows, settings = len(batch), claim.settings
    tiled = batch.take(np.arange(rows).repeat(len(settings)))
    columns: dict[str, pl.Series] = dict(tiled.columns)
    for name in claim.varied:
        values = claim.cells[name].shown([setting[name] for setting in settings])
        columns[name] = values.gather(np.tile(np.arange(len(settings)), rows))
    typed = {name: own for name, own in tiled.typed.items() if name not in claim.varied}
    tiled = replace(tiled, columns=columns, typed=typed)
    answers = _answers(claim, reader, tiled)

    # The worst pair ends at some setting, and starts at the best one that may come before it.
    odds = np.nan_to_num(claim.goal.log_odds(answers), nan=-np.inf).reshape(rows, -1)
    place = np.arange(odds.size).reshape(odds.shape)
    best = np.maximum.accumulate(odds, axis=1) if claim.goal.direction() else odds.max(axis=1, keepdims=True)
    start = np.maximum.accumulate(np.where(odds == best, place, -1), axis=1)
    if not claim.goal.direction():
        start[:] = start[:, -1:]
    measures = measured(claim.goal, answers[start.ravel()], answers).reshape(odds.shape)
    end = place[np.arange(rows), measures.argmax(axis=1)]
    return _Tried(tiled, answers, np.column_stack([start.ravel()[end], end]), measures.max(axis=1))


def _typed(cells: pl.Series, batch: Batch) -> pl.Series:
    """A file's numbers are shown without quotes."""
    if not batch.untyped or cells.dtype != pl.String:
        return cells
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == cells.null_count() else cells
