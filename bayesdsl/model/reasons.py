"""Reasons for a prediction: each row's strongest evidence for a class against its nearest rival.

The margin of a feature is its part in the log-odds of the winning class against the runner-up. A feature that
is a sum over pieces (words, character n-grams or list elements) has a margin for each word instead. A row's
reasons are its largest positive margins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import Values
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.columns.text import find_distinct_by_row
from bayesdsl.distributions.term_protocols import Pieces, SumOfPieces, WordAssignment
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Plan, decide, split_row_blocks
from bayesdsl.model.scoring import ScoredBatch


def build_reason_columns(
    fitted: FittedModel, scored: ScoredBatch, count: int, favoured: int | None
) -> list[pl.Series]:
    """Return two columns for each of the `count` strongest reasons: its words, and its evidence in log-odds.

    Both are null where a row has no more reasons. Reasons argue for the class with the index `favoured` or,
    if that is None, for each row's chosen class.
    """
    winner, runner_up = find_winner_and_runner_up(fitted.plan, scored, favoured)
    rows = np.arange(len(winner))
    with np.errstate(invalid="ignore"):
        no_reason = _Candidate(np.zeros(len(rows)), lambda _: to_string_series([]))
        candidates = [no_reason, *_iter_candidates(fitted, scored, winner, runner_up, count)]
    margins = np.stack([candidate.margin for candidate in candidates], axis=1)
    margins[~(margins > 0) | (winner < 0)[:, None]] = 0
    columns = []
    for _ in range(count):
        best = margins.argmax(axis=1)
        evidence, margins[rows, best] = margins[rows, best], 0
        # Each candidate is put into words only for the rows that chose it. Candidate 0 is "no reason".
        rows_by_candidate = {
            int(candidate_index): np.flatnonzero(best == candidate_index)
            for candidate_index in np.flatnonzero(np.bincount(best))
            if candidate_index
        }
        phrases = [
            to_string_series([None]),
            *(
                candidates[candidate_index].describe(chosen).alias("")
                for candidate_index, chosen in rows_by_candidate.items()
            ),
        ]
        # This is each row's position among the joined phrases, of which the first is null.
        position = np.zeros(len(rows), np.intp)
        chosen_rows = np.concatenate([rows[:0], *rows_by_candidate.values()])
        position[chosen_rows] = np.arange(len(chosen_rows)) + 1
        columns += [
            pl.concat(phrases).gather(position),
            pl.Series(np.where(best > 0, evidence, np.nan), nan_to_null=True),
        ]
    return columns


def name_reason_columns(count: int) -> list[str]:
    """Return the names of the columns of `count` reasons: reason_1, evidence_1, reason_2 and so on."""
    return [f"{noun}_{rank + 1}" for rank in range(count) for noun in ("reason", "evidence")]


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


@dataclass(frozen=True)
class _Candidate:
    """A possible reason for every row.

    Attributes:
        margin: Its part in each row's log-odds of the winning class against the runner-up.
        describe: A function that puts it into words for the rows with the given indices.
    """

    margin: Floats
    describe: Callable[[Ints], pl.Series]


def _iter_candidates(
    fitted: FittedModel, scored: ScoredBatch, winner: Ints, runner_up: Ints, count: int
) -> Iterator[_Candidate]:
    """Yield a candidate for each feature or, for one that is a sum over pieces, for its strongest words."""
    words_by_feature = collect_word_evidence(fitted.plan, scored)
    for factor, values, encoded in zip(fitted.plan.active, scored.values, scored.encoded, strict=True):
        if factor.name not in words_by_feature:
            margin = factor.margins(encoded, winner, runner_up, len(fitted.classes))
            yield _Candidate(margin, partial(_describe_value, factor, scored, values))
        elif (words := words_by_feature[factor.name]).factor is factor:
            yield from _iter_strongest_words(words, winner, runner_up, count)


def _iter_strongest_words(
    words: WordEvidence, winner: Ints, runner_up: Ints, count: int
) -> Iterator[_Candidate]:
    """Yield each row's strongest word, then its next, up to `count`. The first by name wins a tie."""
    margin = words.margins(winner, runner_up)
    margin[~(margin > 0)] = 0
    starts = np.flatnonzero(np.diff(words.row, prepend=-1))
    for _ in range(count):
        if not margin.any():
            return
        strongest, chosen = np.zeros(len(winner)), np.zeros(len(winner), np.intp)
        strongest[words.row[starts]] = np.maximum.reduceat(margin, starts)
        tied = np.flatnonzero(margin == strongest[words.row])
        first = tied[np.diff(words.row[tied], prepend=-1) != 0]
        chosen[words.row[first]], margin[first] = first, 0
        yield _Candidate(strongest, partial(_describe_word, words.factor, words.names, chosen))


def _describe_value(factor: Factor, scored: ScoredBatch, values: Values, rows: Ints) -> pl.Series:
    """Put a feature's value in some rows into words, or say that it is missing."""
    phrases = _build_phrase(factor, scored.format_values(factor, rows))
    return phrases.set(pl.Series(factor.term.missing(values.take(rows))), f"{factor.subject} is missing")


def _describe_word(factor: Factor, names: pl.Series, chosen: Ints, rows: Ints) -> pl.Series:
    """Put into words the reason of some rows. `chosen` has, for every row, an index into `names`."""
    return _build_phrase(factor, names.gather(chosen[rows]))


def _build_phrase(factor: Factor, value: pl.Series) -> pl.Series:
    """Return each value within the phrase that the feature's distribution uses for a reason."""
    before, after = factor.term.phrasing
    return factor.subject + before + value + after


def collect_word_evidence(plan: Plan, scored: ScoredBatch) -> dict[str, WordEvidence]:
    """Return the words of each active feature that is a sum over pieces, by feature name.

    If any feature reads a column as character n-grams, all the features of that column share one result, so
    that a word is shown once with all of its evidence.
    """
    by_column: dict[str, list[_FeaturePieces]] = {}
    for factor, values in zip(plan.active, scored.values, strict=True):
        if isinstance(factor.term, SumOfPieces):
            view = _FeaturePieces(
                factor, factor.term.pieces(values), factor.term.assign_pieces_to_words(values)
            )
            by_column.setdefault(factor.inputs[0].column, []).append(view)
    by_feature: dict[str, WordEvidence] = {}
    for views in by_column.values():
        if len(views) > 1 and any(view.assignment for view in views):
            by_feature |= dict.fromkeys((view.factor.name for view in views), _merge_words(views))
        else:
            by_feature |= {view.factor.name: _list_words(view) for view in views}
    return by_feature


@dataclass(frozen=True)
class WordEvidence:
    """The words of one column as reasons show them, with the evidence of one or more features for each.

    Attributes:
        row: For each word, the index of the input row that has it. Words are sorted by row and then by name.
        names: For each word, its text.
        views: The features whose pieces add to these words.
        word_indices: For each view, the index here of each of its own words.
    """

    row: Ints
    names: pl.Series
    views: Sequence[_FeaturePieces]
    word_indices: Sequence[Ints]

    @property
    def factor(self) -> Factor:
        """The factor under whose name the words are shown."""
        return self.views[0].factor

    def margins(self, one: Ints, other: Ints) -> Floats:
        """Return each word's part in the log-odds of the class `one` against the class `other`.

        Both have a class index for each input row.
        """
        return self._sum_by_word([view.factor.piece_margins(view.pieces, one, other) for view in self.views])

    def find_known_words(self) -> Bools:
        """Tell for each word whether the model knows any of its pieces."""
        return self._sum_by_word([(view.pieces.entry >= 0).astype(np.float64) for view in self.views]) > 0

    def _sum_by_word(self, by_piece: Sequence[Floats]) -> Floats:
        """Add up an amount for each piece of each view into an amount for each word."""
        amounts = np.concatenate(
            [view.sum_by_word(view_amounts) for view, view_amounts in zip(self.views, by_piece, strict=True)]
        )
        return np.bincount(np.concatenate(self.word_indices), amounts, len(self.row)).astype(np.float64)


class _FeaturePieces(NamedTuple):
    """One feature's pieces of a column, and their `assignment` to words if they are character n-grams."""

    factor: Factor
    pieces: Pieces
    assignment: WordAssignment | None

    @property
    def words(self) -> Pieces | WordAssignment:
        """What a reader is shown: the words that the pieces were assigned to, or else the pieces."""
        return self.assignment or self.pieces

    def sum_by_word(self, by_piece: Floats) -> Any:
        """Turn an amount for each piece into an amount for each of `words`."""
        return by_piece if self.assignment is None else self.assignment.shares @ by_piece


def _list_words(view: _FeaturePieces) -> WordEvidence:
    """Return the words of one feature."""
    return WordEvidence(view.words.row, view.words.names, [view], [np.arange(len(view.words.row))])


def _merge_words(views: Sequence[_FeaturePieces]) -> WordEvidence:
    """Return the distinct words of several features of one column."""
    rows = [view.words.row for view in views]
    names = pl.concat([view.words.names.alias("") for view in views])
    row, names, word_index = find_distinct_by_row(np.concatenate(rows), names, np.arange(len(names)))
    return WordEvidence(
        row, names, views, np.split(word_index, np.cumsum([len(view_rows) for view_rows in rows])[:-1])
    )
