"""The evidence of each word of a text, or element of a list, as a reader is shown it.

A feature that is a sum over pieces has evidence for each piece. Character n-grams are too small to read, so
theirs is shared among the words that they overlap. The words of several features of a column can be added up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import Values
from bayesdsl.columns.text import find_distinct_by_row
from bayesdsl.distributions.term_protocols import Pieces, SumOfPieces, WordAssignment
from bayesdsl.model.plan import Factor, Plan


def has_words(factor: Factor) -> bool:
    """Tell whether a factor is a sum over the words of a text or the elements of a list."""
    return isinstance(factor.term, SumOfPieces) and factor.inputs[0].accepts.kind in ("text", "lists")


def collect_words_by_term(plan: Plan, values: Sequence[Values]) -> dict[str, WordEvidence]:
    """Return the words of each active feature that is a sum over pieces, by feature name.

    If any feature reads a column as character n-grams, all the features of that column share one result, so
    that a word is shown once with all of its evidence.
    """
    by_column: dict[str, list[_FeaturePieces]] = {}
    for factor, factor_values in zip(plan.active, values, strict=True):
        if isinstance(factor.term, SumOfPieces):
            by_column.setdefault(factor.inputs[0].column, []).append(
                _split_into_pieces(factor, factor_values)
            )
    by_feature: dict[str, WordEvidence] = {}
    for views in by_column.values():
        if any(view.assignment for view in views):
            by_feature |= dict.fromkeys((view.factor.name for view in views), _merge_words(views))
        else:
            by_feature |= {view.factor.name: _merge_words([view]) for view in views}
    return by_feature


def collect_words_by_column(plan: Plan, values: Sequence[Values]) -> dict[str, WordEvidence]:
    """Return the words of each column of text or lists, from all its features and without their offsets."""
    by_column: dict[str, list[_FeaturePieces]] = {}
    for factor, factor_values in zip(plan.active, values, strict=True):
        if has_words(factor):
            view = _split_into_pieces(replace(factor, offsets=None), factor_values)
            by_column.setdefault(factor.inputs[0].column, []).append(view)
    return {column: _merge_words(views) for column, views in by_column.items()}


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

    def scores(self, classes: Ints) -> Floats:
        """Return what each word adds to the scores of some classes, with shape (words, len(classes))."""
        by_view = [view.factor.piece_scores(view.pieces, classes) for view in self.views]
        by_class = [
            self._sum_by_word([scores[:, index] for scores in by_view]) for index in range(len(classes))
        ]
        return np.stack(by_class, axis=1)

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


def _split_into_pieces(factor: Factor, values: Values) -> _FeaturePieces:
    term = cast("SumOfPieces", factor.term)
    return _FeaturePieces(factor, term.pieces(values), term.assign_pieces_to_words(values))


def _merge_words(views: Sequence[_FeaturePieces]) -> WordEvidence:
    """Return the distinct words of one or more features of one column."""
    if len(views) == 1:
        words = views[0].words
        return WordEvidence(words.row, words.names, views, [np.arange(len(words.row))])
    rows = [view.words.row for view in views]
    names = pl.concat([view.words.names.alias("") for view in views])
    row, names, word_index = find_distinct_by_row(np.concatenate(rows), names, np.arange(len(names)))
    return WordEvidence(
        row, names, views, np.split(word_index, np.cumsum([len(view_rows) for view_rows in rows])[:-1])
    )
