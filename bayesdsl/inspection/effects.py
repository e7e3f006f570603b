"""What a model does with each value of a column, and what two columns do together.

The effect of a value is the score with the column set to it, less the score with the column unknown (see
`model.attribution`), less the mean of that over the other classes. With two classes it is log-odds. Only the
terms that read the column change, and the mean over rows is a sum of means over those terms. So it can be
taken over each term's own counts, without any table.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Values
from bayesdsl.distributions.term_protocols import MultiColumn
from bayesdsl.errors import DataError, SpecError, listed
from bayesdsl.inspection.steps import Steps, find_terms, list_steps
from bayesdsl.io.sources import TableLike
from bayesdsl.model.attribution import ColumnTerm, InputChanges, TermRows, list_training_rows
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.scoring import ScoredBatch, open_for_scoring, score_table
from bayesdsl.model.training import make_column_reader

# About this many scores are computed at a time.
_SCORES_AT_ONCE = 1 << 21
# This stands for the score of a class that a value rules out, so that means and differences stay defined.
_RULED_OUT = -1e3


def tabulate_effects(fitted: FittedModel, column: str, data: TableLike | None) -> pl.DataFrame:
    """Return the `effect` of each step of a column on each class, with its `count`, `low` and `high`."""
    terms, steps, classes = find_terms(fitted, column), list_steps(fitted, column), len(fitted.classes)
    effect, counts = np.zeros((len(steps.cells), classes)), steps.counts
    band = np.full((2, *effect.shape), np.nan)
    if data is None:
        for term in terms:
            rows, share = _list_context(fitted, term, [column])
            effect += _average_scores(rows, share, steps.read(term), {})
            effect -= share @ _contrast(rows.score(term.hide(column)))
    else:
        by_term, (step_of_row,) = _read_rows(fitted, terms, [steps], data)
        counts = np.bincount(step_of_row[step_of_row >= 0], minlength=len(effect)).astype(np.float64)
        each = [_compute_gains(term, rows, steps) for term, rows in zip(terms, by_term, strict=True)]
        for parts in zip(*each, strict=True):
            block, gains = parts[0][0], np.sum([gains for _, gains in parts], axis=0)
            effect[block], band[:, block] = gains.mean(axis=1), np.percentile(gains, [10, 90], axis=1)
    step, label = np.divmod(np.arange(effect.size), classes)
    return pl.DataFrame(
        {
            "level": steps.labels.gather(step),
            "at": steps.numbers.gather(step),
            "class": fitted.classes.to_series().gather(label),
            "count": np.full(len(step), np.nan) if counts is None else counts[step],
            "effect": effect.ravel(),
            "low": band[0].ravel(),
            "high": band[1].ravel(),
        },
        nan_to_null=True,
    )


def tabulate_pair_effects(
    fitted: FittedModel, columns: Sequence[str], data: TableLike | None
) -> pl.DataFrame:
    """Return what each pair of steps adds beyond the two separate effects: v(a, b) − v(a) − v(b) + v()."""
    if len(columns) != 2 or columns[0] == columns[1]:
        raise SpecError(f"effects takes one column or two different ones, not {listed(list(columns))}")
    first, second = (list_steps(fitted, column) for column in columns)
    width, classes = len(second.cells), len(fitted.classes)
    _refuse_too_many(len(first.cells) * width * classes, limits.PAIR_EFFECTS, listed(list(columns)))
    terms = [term for term in find_terms(fitted, first.column) if second.column in term.inputs]
    effect = np.zeros((len(first.cells) * width, classes))
    counts = np.full(len(effect), np.nan)
    if data is None:
        contexts = [_list_context(fitted, term, columns) for term in terms]
    else:
        by_term, (one, other) = _read_rows(fitted, terms, [first, second], data)
        contexts = [(rows, np.full(rows.size, 1 / rows.size)) for rows in by_term]
        known = (one * width + other)[(one >= 0) & (other >= 0)]
        counts = np.bincount(known, minlength=len(effect)).astype(np.float64)
    of_first, of_second = np.divmod(np.arange(len(effect)), width)
    for term, (rows, share) in zip(terms, contexts, strict=True):
        a, b = first.read(term), second.read(term)
        without_a, without_b = term.hide(first.column), term.hide(second.column)
        effect += _average_scores(rows, share, _take(a, of_first) | _take(b, of_second), {})
        effect -= _average_scores(rows, share, a, without_b)[of_first]
        effect -= _average_scores(rows, share, b, without_a)[of_second]
        effect += share @ _contrast(rows.score(without_a | without_b))
    cell, label = np.divmod(np.arange(effect.size), classes)
    return pl.DataFrame(
        {
            "level": first.labels.gather(of_first[cell]),
            "at": first.numbers.gather(of_first[cell]),
            "other_level": second.labels.gather(of_second[cell]),
            "other_at": second.numbers.gather(of_second[cell]),
            "class": fitted.classes.to_series().gather(label),
            "count": counts[cell],
            "effect": effect.ravel(),
        },
        nan_to_null=True,
    )


def _list_context(fitted: FittedModel, term: ColumnTerm, varied: Sequence[str]) -> tuple[TermRows, Floats]:
    """Return rows that stand for the term's other columns in training, and shares of them that sum to 1.

    Rows that differ only in the `varied` columns count as one. A term that does not keep its columns apart
    has only one row, in which the others are unknown.
    """
    if isinstance(term.factor.term, MultiColumn):
        rows, share = list_training_rows(fitted, term.factor)
        if len(term.inputs) == len(varied) and rows.size:
            return rows.take(np.zeros(1, np.intp)), np.ones(1)
        keys = term.factor.term.group_rows(rows.encoded, [*term.hide(*varied)])
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        return rows.take(first), np.bincount(group, share) / (share.sum() or 1.0)
    return TermRows(term.factor, np.zeros(1), None, 1, len(fitted.classes)), np.ones(1)


def _read_rows(
    fitted: FittedModel, terms: Sequence[ColumnTerm], columns: Sequence[Steps], data: TableLike
) -> tuple[list[TermRows], list[Ints]]:
    """Return a table's rows for each term, and each row's step in each of the columns."""
    table, classes = open_for_scoring(fitted, data), len(fitted.classes)
    reader = make_column_reader(fitted.spec, table)
    place = {factor.name: index for index, factor in enumerate(fitted.plan.active)}

    def keep(scored: ScoredBatch) -> tuple[list[Values], list[Ints]]:
        values = [scored.values[place[term.factor.name]] for term in terms]
        return values, [steps.find(fitted, reader, scored.batch) for steps in columns]

    batches, size, scores_per_row = [], 0, classes * math.prod(len(steps.cells) for steps in columns)
    for batch in score_table(fitted, table, keep):
        batches.append(batch)
        size += len(batch[1][0])
        _refuse_too_many(size * scores_per_row, limits.EFFECT_SCORES, f"{size:,} rows of {table.name}")
    if not size:
        raise DataError(f"{table.name} has no rows to take the mean over; give rows, or no table")
    joined = [parts[0].concatenate(parts) for parts in zip(*(values for values, _ in batches), strict=True)]
    rows = [
        TermRows(term.factor, term.factor.term.encode(values), values, size, classes)
        for term, values in zip(terms, joined, strict=True)
    ]
    return rows, [np.concatenate(parts) for parts in zip(*(found for _, found in batches), strict=True)]


def _compute_gains(term: ColumnTerm, rows: TermRows, steps: Steps) -> Iterator[tuple[slice, Floats]]:
    """Yield blocks of steps, each with what the term gains from them, by step, row and class."""
    unknown = _contrast(rows.score(term.hide(steps.column)))
    for block, scores in _score_steps(rows, steps.read(term), {}):
        yield block, _contrast(scores) - unknown


def _average_scores(rows: TermRows, share: Floats, values: dict[int, Values], hidden: InputChanges) -> Floats:
    """Return the mean over the rows of the term's contrasts, by step and class."""
    blocks = _score_steps(rows, values, hidden)
    return _contrast(np.concatenate([share @ scores for _, scores in blocks]))


def _score_steps(
    rows: TermRows, values: dict[int, Values], hidden: InputChanges
) -> Iterator[tuple[slice, Floats]]:
    """Yield blocks of steps, each with the term's finite scores when every row is set to them."""
    count = len(next(iter(values.values())).missing())
    at_once = max(1, _SCORES_AT_ONCE // (max(1, rows.size) * rows.classes))
    for start in range(0, count, at_once):
        step = np.arange(start, min(start + at_once, count))
        yield slice(start, start + at_once), _make_finite(rows.score_steps(_take(values, step), hidden))


def _take(values: dict[int, Values], steps: Ints) -> dict[int, Values]:
    return {position: part.take(steps) for position, part in values.items()}


def _make_finite(scores: Floats) -> Floats:
    """Return the scores with a finite one for each class that is ruled out."""
    return np.where(scores == -np.inf, _RULED_OUT, scores)


def _contrast(scores: Floats) -> Floats:
    """Return each class's score less the mean of the other classes' scores."""
    scores, classes = _make_finite(scores), scores.shape[-1]
    return np.asarray((scores - scores.mean(axis=-1, keepdims=True)) * (classes / max(1, classes - 1)))


def _refuse_too_many(scores: int, limit: int, subject: str) -> None:
    if scores > limit:
        raise DataError(
            f"the effects of {subject} need {scores:,} scores, over the limit of {limit:,}; "
            "give fewer rows or no table, and columns with fewer levels"
        )
