"""Searching for a row that breaks a claim, among the user's rows and by hill climbing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import sources_of
from bayesdsl.errors import counted
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.sources import Table
from bayesdsl.io.table import Batch, lists_among
from bayesdsl.model.plan import Plan
from bayesdsl.model.scoring import pieces_for, scoring_columns
from bayesdsl.model.training import reader_for
from bayesdsl.verify.claim import Claim, Example, measured
from bayesdsl.verify.counterexamples import Counterexample, log_posteriors, present_rows
from bayesdsl.verify.domains import MOST_WORDS, Domain

_STARTS, _SWEEPS = 100, 12
# Values tried for one column in a sweep, and for all the columns.
_VALUES, _CELLS = 700, 1_200
# A number is also moved by these shares of its range.
_NUDGES = (1 / 40, 1 / 160, 1 / 1000)


def climbed(claim: Claim, suspects: Sequence[Example], seed: int, starts: int = _STARTS) -> Example:
    """Return the worst example found, from the worst of the suspects and of `starts` random ones."""
    random = np.random.default_rng(seed)
    pool = list(suspects[:_STARTS])
    for pair in random.integers(len(claim.pairs), size=starts).tolist():
        first, second = claim.pairs[pair]
        row = {name: _draw_value(domain, random) for name, domain in claim.cells.items()}
        pool.append(Example({**row, **first}, second))
    measures = claim.measures(pool)
    best, worst = pool[int(measures.argmax())], measures.max()
    for _ in range(_SWEEPS):
        if worst > claim.goal.limit() or not (moves := list(_moves(claim, best, random))):
            break
        measures = claim.measures([_moved(best, [move]) for move in moves])
        # The best move in each column, and then ever more of those together.
        gains: dict[tuple[str, ...], Example] = {}
        for at in np.argsort(-measures, kind="stable").tolist():
            if measures[at] > worst:
                gains.setdefault((*moves[at].row, *moves[at].change)[:1], moves[at])
        if not gains:
            break
        ranked = list(gains.values())
        together = [_moved(best, ranked[:count]) for count in range(1, len(ranked) + 1)]
        measures = claim.measures(together)
        best, worst = together[int(measures.argmax())], measures.max()
    return best


def _draw_value(domain: Domain, random: np.random.Generator) -> Any:
    """Draw a landmark or, half the time, any number of the span or any run of words."""
    if random.random() < 0.5:
        if domain.span is not None:
            return _inside(random.uniform(*domain.span), domain)
        if domain.words is not None and len(vocabulary := domain.words.vocabulary):
            words = random.integers(len(vocabulary), size=random.integers(1, MOST_WORDS + 1))
            return domain.words.cell(vocabulary.gather(words).to_list())
    return domain.landmarks[random.integers(len(domain.landmarks))]


def _inside(x: float, domain: Domain) -> float:
    assert domain.span is not None, "only a span has numbers inside it"
    x = float(round(x)) if domain.whole or domain.usually_whole else x
    x = min(max(x, domain.span[0]), domain.span[1])
    return domain.landmarks[0] if x in domain.markers else x


def _moves(claim: Claim, start: Example, random: np.random.Generator) -> Iterator[Example]:
    yield from (Example(first, second) for first, second in claim.pairs if first)
    if not claim.goal.direction():
        yield from (move for cells in claim.settings for move in (Example(cells, {}), Example({}, cells)))
    most = min(_VALUES, max(8, _CELLS // max(len(claim.cells), 1)))
    for name, domain in claim.cells.items():
        if name in claim.varied:
            continue
        values = domain.landmarks
        inner = random.permutation(len(values))[:most].tolist()
        yield from (Example({name: values[at]}, {}) for at in sorted({0, len(values) - 1, *inner}))
        if domain.span is not None and not domain.unbounded and (x := start.row[name]) is not None:
            steps = [
                sign * share * (domain.span[1] - domain.span[0]) for share in _NUDGES for sign in (-1, 1)
            ]
            yield from (Example({name: _inside(x + step, domain)}, {}) for step in steps)


def _moved(example: Example, moves: Sequence[Example]) -> Example:
    row, change = dict(example.row), dict(example.change)
    for move in moves:
        row.update(move.row)
        change.update(move.change)
    return Example(row, change)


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
