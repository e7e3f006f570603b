"""Searching for a counterexample without a proof: by hill climbing, and among the rows of a real table.

Either search can refute a claim, but finding nothing proves nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import iter_source_inputs
from bayesdsl.errors import counted
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import Table
from bayesdsl.io.table import Batch, find_list_columns
from bayesdsl.model.plan import Plan
from bayesdsl.model.scoring import select_scoring_columns, split_for_scoring
from bayesdsl.model.training import make_column_reader
from bayesdsl.verify.claim import Claim, Example, measure_scored_rows
from bayesdsl.verify.counterexamples import Counterexample, present_rows, score_batch
from bayesdsl.verify.domains import MAX_WORDS, Domain

# A climb begins at the worst of so many random examples, and makes at most so many sweeps.
_RANDOM_STARTS, _MAX_SWEEPS = 100, 12
# Values tried for one column in a sweep, and for all the columns.
_MAX_VALUES_PER_COLUMN, _VALUES_PER_SWEEP = 700, 1_200
# A number is also moved by these shares of its range.
_NUDGES = (1 / 40, 1 / 160, 1 / 1000)
# Where a claim compares rows, each real row is scored with many values. This many scores are enough.
_MAX_SCORED_ROWS = 40_000


def hill_climb(claim: Claim, suspects: Sequence[Example], seed: int, starts: int = _RANDOM_STARTS) -> Example:
    """Climb towards a greater violation, and return the example reached, which may not break the claim.

    The climb begins at the worst of the `suspects` and of `starts` random examples. Each sweep tries many
    moves of one column, and then applies the best of them together. It stops at a counterexample, when no
    move helps, or after `_MAX_SWEEPS` sweeps.
    """
    random = np.random.default_rng(seed)
    pool = list(suspects[:_RANDOM_STARTS])
    for pair in random.integers(len(claim.varied_pairs), size=starts).tolist():
        first, second = claim.varied_pairs[pair]
        row = {name: _draw_value(domain, random) for name, domain in claim.domains.items()}
        pool.append(Example({**row, **first}, second))
    violations = claim.measure_examples(pool)
    best, highest = pool[int(violations.argmax())], violations.max()
    for _ in range(_MAX_SWEEPS):
        if highest > claim.goal.tolerance() or not (moves := list(_propose_moves(claim, best, random))):
            break
        violations = claim.measure_examples([_apply_moves(best, [move]) for move in moves])
        # Take the best move in each column. Then try the best one, the best two together, and so on.
        best_moves: dict[tuple[str, ...], Example] = {}
        for index in np.argsort(-violations, kind="stable").tolist():
            if violations[index] > highest:
                best_moves.setdefault((*moves[index].row, *moves[index].change)[:1], moves[index])
        if not best_moves:
            break
        ranked = list(best_moves.values())
        together = [_apply_moves(best, ranked[:count]) for count in range(1, len(ranked) + 1)]
        violations = claim.measure_examples(together)
        best, highest = together[int(violations.argmax())], violations.max()
    return best


def _draw_value(domain: Domain, random: np.random.Generator) -> Any:
    """Draw one of the domain's candidates or, half the time, any number of its span or any run of words."""
    if random.random() < 0.5:
        if domain.span is not None:
            return _snap_to_domain(random.uniform(*domain.span), domain)
        if domain.words is not None and len(vocabulary := domain.words.vocabulary):
            words = random.integers(len(vocabulary), size=random.integers(1, MAX_WORDS + 1))
            return domain.words.compose(vocabulary.gather(words).to_list())
    return domain.candidates[random.integers(len(domain.candidates))]


def _snap_to_domain(x: float, domain: Domain) -> float:
    """Return a number of the span near `x`, or the domain's first candidate if that number is a marker."""
    assert domain.span is not None, "only a span has numbers inside it"
    x = float(round(x)) if domain.whole or domain.usually_whole else x
    x = min(max(x, domain.span[0]), domain.span[1])
    return domain.candidates[0] if x in domain.markers else x


def _propose_moves(claim: Claim, start: Example, random: np.random.Generator) -> Iterator[Example]:
    """Yield the moves to try from an example. A move is an Example that holds only the values to replace."""
    yield from (Example(first, second) for first, second in claim.varied_pairs if first)
    if not claim.goal.direction():
        yield from (
            move for varied in claim.varied_values for move in (Example(varied, {}), Example({}, varied))
        )
    most = min(_MAX_VALUES_PER_COLUMN, max(8, _VALUES_PER_SWEEP // max(len(claim.domains), 1)))
    for name, domain in claim.domains.items():
        if name in claim.varied:
            continue
        values = domain.candidates
        sampled = random.permutation(len(values))[:most].tolist()
        yield from (Example({name: values[index]}, {}) for index in sorted({0, len(values) - 1, *sampled}))
        if domain.span is not None and not domain.unbounded and (x := start.row[name]) is not None:
            steps = [
                sign * share * (domain.span[1] - domain.span[0]) for share in _NUDGES for sign in (-1, 1)
            ]
            # A bin's upper edge is among the candidates, but its lower edge belongs to the bin below.
            if below := [edge for use in claim.uses.get(name, ()) for edge in use.edges or () if edge < x]:
                steps.append((max(below) - x) * (1 - _NUDGES[-1]))
            yield from (Example({name: _snap_to_domain(x + step, domain)}, {}) for step in steps)


def _apply_moves(example: Example, moves: Sequence[Example]) -> Example:
    row, change = dict(example.row), dict(example.change)
    for move in moves:
        row.update(move.row)
        change.update(move.change)
    return Example(row, change)


class _ScoredRows(NamedTuple):
    """The outcome of testing some real rows.

    Attributes:
        batch: The rows as they were scored, with every variant of each if the claim compares rows.
        worst: For each real row, the indices in `batch` of its worst row or pair of rows.
        violations: For each real row, the violation of that row or pair.
    """

    batch: Batch
    worst: Ints
    violations: Floats


def find_counterexample_in_table(claim: Claim, table: Table) -> Counterexample | None:
    """Return the table's worst counterexample, with a count of the rows that break the claim, or None."""
    reader, plan = make_column_reader(claim.fitted.spec, table), claim.build_plan(claim.varied)
    rows, broken, worst, highest = 0, 0, None, claim.goal.tolerance()
    for batch in _read_covered_rows(claim, table, reader):
        scored = (_score_row_pairs if claim.varied else _score_single_rows)(claim, plan, reader, batch)
        rows, broken = rows + len(batch), broken + int((scored.violations > claim.goal.tolerance()).sum())
        if scored.violations.max() > highest:
            index, highest = int(scored.violations.argmax()), scored.violations.max()
            worst = scored.batch.take(scored.worst[index])
    if worst is None:
        return None
    shown = present_rows(claim, plan, reader, worst)
    among = "that were tried" if claim.varied else "that it covers"
    count = f"{broken:,} of the {counted(rows, 'real row')} {among} {'breaks' if broken == 1 else 'break'} it"
    return replace(shown, complaint=f"{count}, worst {worst.describe_location(0)}:\n{shown.complaint}")


def _read_covered_rows(claim: Claim, table: Table, reader: BatchReader) -> Iterator[Batch]:
    """Yield the table's rows that meet `given`. If the claim compares rows, yield only the first ones."""
    named = list(iter_source_inputs(condition.use.input for condition in claim.conditions))
    wanted = select_scoring_columns(claim.fitted, [source.column for source in named])
    wanted = replace(wanted, lists={**wanted.lists, **find_list_columns(named)})
    room = _MAX_SCORED_ROWS // len(claim.varied_values) if claim.varied else np.inf
    for batch in split_for_scoring(claim.fitted.plan, table.batches(wanted, "Trying real rows")):
        met = np.ones(len(batch), bool)
        for condition in claim.conditions:
            met &= condition.is_met(reader, batch)
        rows = np.flatnonzero(met)[: int(min(room, len(batch)))]
        if len(rows):
            yield batch.take(rows)
        if (room := room - len(rows)) <= 0:
            return


def _score_single_rows(claim: Claim, plan: Plan, reader: BatchReader, batch: Batch) -> _ScoredRows:
    """Score real rows as they are, for a claim about one row."""
    logs = score_batch(plan, reader, batch)
    return _ScoredRows(batch, np.arange(len(batch))[:, None], measure_scored_rows(claim.goal, logs, logs))


def _score_row_pairs(claim: Claim, plan: Plan, reader: BatchReader, batch: Batch) -> _ScoredRows:
    """Score each real row with each of the claim's varied values, and find its worst pair of variants."""
    rows, settings = len(batch), claim.varied_values
    tiled = batch.take(np.arange(rows).repeat(len(settings)))
    columns: dict[str, pl.Series] = dict(tiled.columns)
    for name in claim.varied:
        values = claim.domains[name].to_column([setting[name] for setting in settings])
        columns[name] = values.gather(np.tile(np.arange(len(settings)), rows))
    typed = {name: mask for name, mask in tiled.stored_as_number.items() if name not in claim.varied}
    tiled = replace(tiled, columns=columns, stored_as_number=typed)
    logs = np.full((len(tiled), len(plan.classes)), np.nan)
    kept = claim.is_scorable(plan, reader, tiled, {})
    for condition in claim.bind_conditions(plan, claim.affected_columns):
        kept[kept] = condition.is_met(reader, tiled.take(np.flatnonzero(kept)))
    if kept.any():
        logs[kept] = score_batch(plan, reader, tiled.take(np.flatnonzero(kept)))

    # The worst pair ends at some value, and starts at the one of highest odds that may come before it.
    odds = np.nan_to_num(claim.goal.log_odds(logs), nan=-np.inf).reshape(rows, -1)
    place = np.arange(odds.size).reshape(odds.shape)
    best = np.maximum.accumulate(odds, axis=1) if claim.goal.direction() else odds.max(axis=1, keepdims=True)
    start = np.maximum.accumulate(np.where(odds == best, place, -1), axis=1)
    if not claim.goal.direction():
        start[:] = start[:, -1:]
    violations = measure_scored_rows(claim.goal, logs[start.ravel()], logs).reshape(odds.shape)
    end = place[np.arange(rows), violations.argmax(axis=1)]
    return _ScoredRows(tiled, np.column_stack([start.ravel()[end], end]), violations.max(axis=1))
