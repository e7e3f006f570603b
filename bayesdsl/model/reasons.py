"""Reasons for a prediction: each row's strongest evidence for a class against its nearest rival.

`evidence` splits the log-odds of the winning class against the runner-up into margins, one for each column or
term, and for each word of a text. A row's reasons are its largest positive margins.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.errors import SpecError
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.model.evidence import EvidencePart, View, is_by_column, split_evidence
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Label, Plan, decide, split_row_blocks
from bayesdsl.model.scoring import ScoredBatch

_MAX_REASONS = 100

# Evidence up to this is what rounding leaves of none, and is no reason.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class ReasonFinder:
    """Finds the reasons that a caller asked for, for batches and single records alike.

    Attributes:
        fitted: The model.
        count: How many reasons to give for each row.
        label: The class that the reasons favour, or None for each row's chosen class.
        by: Whether a reason is a column or a term.
    """

    fitted: FittedModel
    count: int = 0
    label: Label | None = None
    by: View = "column"

    def __post_init__(self) -> None:
        if not isinstance(self.count, int | np.integer) or not 0 <= self.count <= _MAX_REASONS:
            raise SpecError(f"reasons must be from 0 to {_MAX_REASONS}, not {self.count!r}")
        if self._favoured is not None and not self.count:
            raise SpecError("say how many reasons to give for that class, as in reasons=3 or --reasons 3")
        if not is_by_column(self.by) and not self.count:
            raise SpecError("say how many reasons to give by term, as in reasons=3 or --reasons 3")

    @cached_property
    def _favoured(self) -> int | None:
        return None if self.label is None else self.fitted.get_class_index(self.label)

    @property
    def names(self) -> list[str]:
        """The names of the columns of reasons: reason_1, evidence_1, reason_2 and so on."""
        return [f"{noun}_{rank + 1}" for rank in range(self.count) for noun in ("reason", "evidence")]

    def build_columns(self, scored: ScoredBatch, reader: BatchReader) -> list[pl.Series]:
        """Return two columns for each reason, the strongest first: its words, and its evidence in log-odds.

        Both are null where a row has no more reasons. The scores must be posteriors.
        """
        if not self.count:
            return []
        winner, runner_up = find_winner_and_runner_up(self.fitted.plan, scored, self._favoured)
        rows = np.arange(len(winner))
        parts = split_evidence(self.fitted, scored, reader, winner, runner_up, self.by).parts
        candidates = [found for part in parts for found in _iter_candidates(part, len(rows), self.count)]
        # The first margin stands for "no reason", which wins unless another is above 0.
        margins = np.stack([np.zeros(len(rows)), *(candidate.margin for candidate in candidates)], axis=1)
        margins[~(margins > _ROUNDING) | (winner < 0)[:, None]] = 0
        columns = []
        for _ in range(self.count):
            best = margins.argmax(axis=1)
            evidence, margins[rows, best] = margins[rows, best], 0
            # Each candidate is put into words only for the rows that chose it.
            phrases, position, described = [to_string_series([None])], np.zeros(len(rows), np.intp), 1
            for index in np.flatnonzero(np.bincount(best)[1:]).tolist():
                chosen, (part, entry, _) = np.flatnonzero(best == index + 1), candidates[index]
                phrases.append(part.build_phrases(entry[chosen]).alias(""))
                position[chosen] = described + np.arange(len(chosen))
                described += len(chosen)
            columns += [
                pl.concat(phrases).gather(position),
                pl.Series(np.where(best > 0, evidence, np.nan), nan_to_null=True),
            ]
        return columns


def find_winner_and_runner_up(
    plan: Plan, scored: ScoredBatch, favoured: int | None = None
) -> tuple[Ints, Ints]:
    """Return two class indices for each row: the winner, and the likeliest of the other classes.

    The winner is the `favoured` class if one is given, and otherwise the row's chosen class. It is -1 for an
    impossible row. The scores must be posteriors.
    """
    posterior = scored.scores
    winner = decide(posterior, plan.costs)
    if favoured is not None:
        winner = np.where(winner < 0, winner, favoured)
    runner_up = np.empty_like(winner)
    for block in split_row_blocks(posterior):
        others = np.nan_to_num(posterior[:, block])
        others[winner[block], np.arange(others.shape[1])] = -1
        runner_up[block] = others.argmax(axis=0)
    # Posteriors that have underflowed to 0 no longer rank their classes.
    if len(posterior) > 2 and (tied := posterior[runner_up, np.arange(len(winner))] == 0).any():
        runner_up[tied] = plan.kernel.find_runner_up(scored.encoded, winner)[tied]
    return winner, runner_up


class _Candidate(NamedTuple):
    """A possible reason for every row: an entry of a part of the evidence, and that entry's margin."""

    part: EvidencePart
    entry: Ints
    margin: Floats


def _iter_candidates(part: EvidencePart, rows: int, count: int) -> Iterator[_Candidate]:
    """Yield a column or term itself or, of words, each row's strongest, then its next, up to `count`.

    Of two words that tie, the first by name wins.
    """
    if part.kind != "word":
        yield _Candidate(part, part.row, part.margin)
        return
    margin = np.where(part.margin > 0, part.margin, 0.0)
    starts = np.flatnonzero(np.diff(part.row, prepend=-1))
    for _ in range(count):
        if not margin.any():
            return
        strongest, chosen = np.zeros(rows), np.zeros(rows, np.intp)
        strongest[part.row[starts]] = np.maximum.reduceat(margin, starts)
        tied = np.flatnonzero(margin == strongest[part.row])
        first = tied[np.diff(part.row[tied], prepend=-1) != 0]
        chosen[part.row[first]], margin[first] = first, 0
        yield _Candidate(part, chosen, strongest)
