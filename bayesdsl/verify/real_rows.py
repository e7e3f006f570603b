"""Trying a claim on the user's own rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.scoring import pieces_for, scoring_columns
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import counted
from bayesdsl.inputs.values import sources_of
from bayesdsl.tables.batch import Batch, lists_among
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.sources import Table
from bayesdsl.terms.plan import Plan
from bayesdsl.verify.claim import Claim, measured
from bayesdsl.verify.counterexamples import Counterexample, log_posteriors, present_rows

# Where a claim compares rows, each real row is scored with many values. This many scores are enough.
_MOST_SCORED = 40_000


class _Tried(NamedTuple):
    """Rows as they were scored, and for each real row the worst one or two of those."""

    batch: Batch
    worst: Ints
    measures: Floats


def broken_in(claim: Claim, table: Table) -> Counterexample | None:
    """Return the worst of the table's rows that break the claim, with how many do, or None if none does."""
    reader, plan = reader_for(claim.fitted.spec, table), claim.plan_setting(claim.varied)
    rows, broken, worst, highest = 0, 0, None, claim.goal.limit()
    for batch in _covered(claim, table, reader):
        tried = (_compared if claim.varied else _alone)(claim, plan, reader, batch)
        rows, broken = rows + len(batch), broken + int((tried.measures > claim.goal.limit()).sum())
        if tried.measures.max() > highest:
            at, highest = int(tried.measures.argmax()), tried.measures.max()
            worst = tried.batch.take(tried.worst[at])
    if worst is None:
        return None
    shown = present_rows(claim, plan, reader, worst)
    among = "that were tried" if claim.varied else "that it covers"
    count = f"{broken:,} of the {counted(rows, 'real row')} {among} {'breaks' if broken == 1 else 'break'} it"
    return replace(shown, complaint=f"{count}, worst {worst.place(0)}:\n{shown.complaint}")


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


def _alone(claim: Claim, plan: Plan, reader: Reader, batch: Batch) -> _Tried:
    answers = log_posteriors(plan, reader, batch)
    return _Tried(batch, np.arange(len(batch))[:, None], measured(claim.goal, answers, answers))


def _compared(claim: Claim, plan: Plan, reader: Reader, batch: Batch) -> _Tried:
    """Score each row under every setting of the varied columns."""
    rows, settings = len(batch), claim.settings
    tiled = batch.take(np.arange(rows).repeat(len(settings)))
    columns: dict[str, pl.Series] = dict(tiled.columns)
    for name in claim.varied:
        values = claim.cells[name].shown([setting[name] for setting in settings])
        columns[name] = values.gather(np.tile(np.arange(len(settings)), rows))
    typed = {name: own for name, own in tiled.typed.items() if name not in claim.varied}
    tiled = replace(tiled, columns=columns, typed=typed)
    answers = np.full((len(tiled), len(plan.classes)), np.nan)
    kept = claim.is_scorable(plan, reader, tiled, {})
    for condition in claim.conditions_on(plan, claim.moved):
        kept[kept] = condition.met(reader, tiled.take(np.flatnonzero(kept)))
    if kept.any():
        answers[kept] = log_posteriors(plan, reader, tiled.take(np.flatnonzero(kept)))

    # The worst pair ends at some setting, and starts at the best one that may come before it.
    odds = np.nan_to_num(claim.goal.log_odds(answers), nan=-np.inf).reshape(rows, -1)
    place = np.arange(odds.size).reshape(odds.shape)
    best = np.maximum.accumulate(odds, axis=1) if claim.goal.direction() else odds.max(axis=1, keepdims=True)
    start = np.maximum.accumulate(np.where(odds == best, place, -1), axis=1)
    if not claim.goal.direction():
        start[:] = start[:, -1:]
    measures = measured(claim.goal, answers[start.ravel()], answers).reshape(odds.shape)
    end = place[np.arange(rows), measures.argmax(axis=1)]
    return _Tried(tiled, np.column_stack([start.ravel()[end], end]), measures.max(axis=1))
