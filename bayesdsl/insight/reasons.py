"""Each row's strongest evidence for its predicted class against the runner-up, as columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import Scored
from bayesdsl.inputs.spelling import strings
from bayesdsl.insight.explanation import shown
from bayesdsl.tables.columns import Values, missing, subset
from bayesdsl.terms.kernel import decide, term_scores
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Tokens

# A piece of evidence for every row, and how to word it for some of the rows.
_Candidate = tuple[Floats, Callable[[Ints], pl.Series]]


def rivals(posterior: Floats, costs: Floats | None) -> tuple[Ints, Ints]:
    """The predicted class of each row (-1 if none), and the most probable of the others."""
    winner = decide(posterior, costs)
    others = np.nan_to_num(posterior)
    others[winner, np.arange(len(winner))] = -1
    return winner, others.argmax(axis=0)


def reason_names(count: int) -> list[str]:
    return [f"{noun}_{rank + 1}" for rank in range(count) for noun in ("reason", "evidence")]


def reasons(fitted: Fitted, scored: Scored, count: int) -> list[pl.Series]:
    """A reason and its evidence in log-odds, `count` times over; null where there are no more."""
    winner, runner_up = rivals(scored.scores, fitted.plan.costs)
    rows = np.arange(len(winner))
    with np.errstate(invalid="ignore"):
        candidates: list[_Candidate] = [
            (np.zeros(len(rows)), lambda _: strings([])),
            *_candidates(fitted, scored, winner, runner_up, count),
        ]
    margins = np.stack([margin for margin, _ in candidates], axis=1)
    margins[~(margins > 0) | (winner < 0)[:, None]] = 0
    columns = []
    for _ in range(count):
        best = margins.argmax(axis=1)
        evidence, margins[rows, best] = margins[rows, best], 0
        groups = {int(at): np.flatnonzero(best == at) for at in np.flatnonzero(np.bincount(best)) if at}
        worded = [strings([None]), *(candidates[at][1](chosen).alias("") for at, chosen in groups.items())]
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
    rows = np.arange(len(winner))
    for factor, values, encoded in zip(fitted.plan.active, scored.values, scored.encoded, strict=True):
        if isinstance(factor.term, Tokens):
            yield from _best_words(factor, factor.term, encoded, winner, runner_up, count)
        else:
            terms = term_scores(factor.term, factor.weight, encoded, len(rows), len(fitted.classes))
            column = scored.batch.columns[factor.input.column]
            yield terms[winner, rows] - terms[runner_up, rows], partial(_valued, factor, column, values)


def _valued(factor: Factor, column: pl.Series, values: Values, rows: Ints) -> pl.Series:
    worded = f"{factor.name} = " + shown(column.gather(rows), factor)
    return worded.set(pl.Series(missing(subset(values, rows))), f"{factor.name} is missing")


def _best_words(
    factor: Factor, term: Tokens, encoded: Any, winner: Ints, runner_up: Ints, count: int
) -> Iterator[_Candidate]:
    counts = encoded.copy()
    counts.sum_duplicates()
    sizes, word = np.diff(counts.indptr), counts.indices
    document, worded = np.arange(len(sizes)).repeat(sizes), np.flatnonzero(sizes)
    margin = (
        factor.weight
        * counts.data
        * (term.table[word, winner[document]] - term.table[word, runner_up[document]])
    )
    margin[~(margin > 0)] = 0
    # Equal evidence goes to the word that sorts first, whatever order the vocabulary has.
    alphabetical = term.vocabulary.gather(word).rank("dense").to_numpy()
    for _ in range(count):
        strongest, chosen = np.zeros(len(sizes)), np.zeros(len(sizes), np.intp)
        strongest[worded] = np.maximum.reduceat(margin, counts.indptr[worded])
        tied = np.flatnonzero(margin == strongest[document])
        tied = tied[np.lexsort((alphabetical[tied], document[tied]))]
        first = tied[np.diff(document[tied], prepend=-1) != 0]
        chosen[document[first]], margin[first] = word[first], 0
        yield strongest, partial(_word, factor.name, term.vocabulary, chosen)


def _word(name: str, vocabulary: pl.Series, chosen: Ints, rows: Ints) -> pl.Series:
    return f"{name} has '" + vocabulary.gather(chosen[rows]) + "'"
