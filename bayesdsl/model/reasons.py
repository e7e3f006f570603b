"""Reasons for a prediction: each row's strongest evidence for a class against its nearest rival."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import Values
from bayesdsl.columns.spelling import strings
from bayesdsl.columns.text import distinct_by_row
from bayesdsl.distributions.term_protocols import Gathering, Pieces, SumOfPieces
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor, Plan, decide, row_blocks
from bayesdsl.model.scoring import Scored


class _View(NamedTuple):
    """One feature's pieces of a column."""

    factor: Factor
    pieces: Pieces
    gathering: Gathering | None

    @property
    def shown(self) -> Pieces | Gathering:
        return self.gathering or self.pieces

    def gathered(self, by_piece: Floats) -> Any:
        return by_piece if self.gathering is None else self.gathering.shares @ by_piece


@dataclass(frozen=True)
class Readable:
    """Words, sorted by row and then by name. `places` has the word of each thing that each view shows."""

    row: Ints
    names: pl.Series
    views: Sequence[_View]
    places: Sequence[Ints]

    @property
    def factor(self) -> Factor:
        """The feature under whose name they are shown."""
        return self.views[0].factor

    def margins(self, one: Ints, other: Ints) -> Floats:
        """Each word's part in the log-odds of one class against another; both are given by row."""
        return self._added([view.factor.piece_margins(view.pieces, one, other) for view in self.views])

    def known(self) -> Bools:
        """Whether training saw any part of each word."""
        return self._added([(view.pieces.entry >= 0).astype(np.float64) for view in self.views]) > 0

    def _added(self, by_piece: Sequence[Floats]) -> Floats:
        amounts = np.concatenate([view.gathered(own) for view, own in zip(self.views, by_piece, strict=True)])
        return np.bincount(np.concatenate(self.places), amounts, len(self.row)).astype(np.float64)


def readable_pieces(plan: Plan, scored: Scored) -> dict[str, Readable]:
    """For each feature that has pieces. Where a column is read by character, all its views share one."""
    by_column: dict[str, list[_View]] = {}
    for factor, values in zip(plan.active, scored.values, strict=True):
        if isinstance(factor.term, SumOfPieces):
            view = _View(factor, factor.term.pieces(values), factor.term.gathering(values))
            by_column.setdefault(factor.inputs[0].column, []).append(view)
    found: dict[str, Readable] = {}
    for views in by_column.values():
        if len(views) > 1 and any(view.gathering for view in views):
            found |= dict.fromkeys((view.factor.name for view in views), _together(views))
        else:
            found |= {view.factor.name: _alone(view) for view in views}
    return found


def _alone(view: _View) -> Readable:
    return Readable(view.shown.row, view.shown.names, [view], [np.arange(len(view.shown.row))])


def _together(views: Sequence[_View]) -> Readable:
    rows, names = (
        [view.shown.row for view in views],
        pl.concat([view.shown.names.alias("") for view in views]),
    )
    row, names, place = distinct_by_row(np.concatenate(rows), names, np.arange(len(names)))
    return Readable(row, names, views, np.split(place, np.cumsum([len(own) for own in rows])[:-1]))


@dataclass(frozen=True)
class _Candidate:
    """A piece of evidence for every row, and how to word it for some of the rows."""

    margin: Floats
    worded: Callable[[Ints], pl.Series]


def rivals(plan: Plan, scored: Scored, favoured: int | None = None) -> tuple[Ints, Ints]:
    """Each row's chosen class or the `favoured` one (-1 if impossible), and the likeliest of the others."""
    posterior = scored.scores
    winner = decide(posterior, plan.costs)
    if favoured is not None:
        winner = np.where(winner < 0, winner, favoured)
    runner_up = np.empty_like(winner)
    for block in row_blocks(posterior):
        others = np.nan_to_num(posterior[:, block])
        others[winner[block], np.arange(others.shape[1])] = -1
        runner_up[block] = others.argmax(axis=0)
    # Posteriors that have underflowed to 0 no longer rank their classes.
    if len(posterior) > 2 and (tied := posterior[runner_up, np.arange(len(winner))] == 0).any():
        runner_up[tied] = plan.kernel.best_besides(scored.encoded, winner)[tied]
    return winner, runner_up


def reason_names(count: int) -> list[str]:
    return [f"{noun}_{rank + 1}" for rank in range(count) for noun in ("reason", "evidence")]


def reasons(fitted: Fitted, scored: Scored, count: int, favoured: int | None) -> list[pl.Series]:
    """A reason and its evidence in log-odds, `count` times over; null where there are no more."""
    winner, runner_up = rivals(fitted.plan, scored, favoured)
    rows = np.arange(len(winner))
    with np.errstate(invalid="ignore"):
        no_reason = _Candidate(np.zeros(len(rows)), lambda _: strings([]))
        candidates = [no_reason, *_candidates(fitted, scored, winner, runner_up, count)]
    margins = np.stack([candidate.margin for candidate in candidates], axis=1)
    margins[~(margins > 0) | (winner < 0)[:, None]] = 0
    columns = []
    for _ in range(count):
        best = margins.argmax(axis=1)
        evidence, margins[rows, best] = margins[rows, best], 0
        groups = {int(at): np.flatnonzero(best == at) for at in np.flatnonzero(np.bincount(best)) if at}
        worded = [
            strings([None]),
            *(candidates[at].worded(chosen).alias("") for at, chosen in groups.items()),
        ]
        position = np.zeros(len(rows), np.intp)
        chosen_rows = np.concatenate([rows[:0], *groups.values()])
        position[chosen_rows] = np.arange(len(chosen_rows)) + 1
        columns += [
            pl.concat(worded).gather(position),
            pl.Series(np.where(best > 0, evidence, np.nan), nan_to_null=True),
        ]
    return columns


def _candidates(
    fitted: Fitted, scored: Scored, winner: Ints, runner_up: Ints, count: int
) -> Iterator[_Candidate]:
    texts = readable_pieces(fitted.plan, scored)
    for factor, values, encoded in zip(fitted.plan.active, scored.values, scored.encoded, strict=True):
        if factor.name not in texts:
            margin = factor.margins(encoded, winner, runner_up, len(fitted.classes))
            yield _Candidate(margin, partial(_valued, factor, scored, values))
        elif (pieces := texts[factor.name]).factor is factor:
            yield from _best_pieces(pieces, winner, runner_up, count)


def _valued(factor: Factor, scored: Scored, values: Values, rows: Ints) -> pl.Series:
    worded = _phrase(factor, scored.in_words(factor, rows))
    return worded.set(pl.Series(factor.term.missing(values.take(rows))), f"{factor.subject} is missing")


def _best_pieces(pieces: Readable, winner: Ints, runner_up: Ints, count: int) -> Iterator[_Candidate]:
    """The strongest piece of each row, then the next, and so on. The first by name wins a tie."""
    margin = pieces.margins(winner, runner_up)
    margin[~(margin > 0)] = 0
    starts = np.flatnonzero(np.diff(pieces.row, prepend=-1))
    for _ in range(count):
        if not margin.any():
            return
        strongest, chosen = np.zeros(len(winner)), np.zeros(len(winner), np.intp)
        strongest[pieces.row[starts]] = np.maximum.reduceat(margin, starts)
        tied = np.flatnonzero(margin == strongest[pieces.row])
        first = tied[np.diff(pieces.row[tied], prepend=-1) != 0]
        chosen[pieces.row[first]], margin[first] = first, 0
        yield _Candidate(strongest, partial(_named, pieces.factor, pieces.names, chosen))


def _named(factor: Factor, names: pl.Series, chosen: Ints, rows: Ints) -> pl.Series:
    return _phrase(factor, names.gather(chosen[rows]))


def _phrase(factor: Factor, value: pl.Series) -> pl.Series:
    before, after = factor.term.phrasing
    return factor.subject + before + value + after
