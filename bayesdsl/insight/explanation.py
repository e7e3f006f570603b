"""Each feature's exact part in each score."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import Scored, open_for_scoring, score_table
from bayesdsl.inputs.spelling import strings
from bayesdsl.insight.sizes import refuse_long_result
from bayesdsl.tables.sources import TableLike
from bayesdsl.terms.plan import Plan

PRIOR = "(prior)"
_STATUSES = ("seen", "missing", "unseen")
_SEEN, _MISSING, _UNSEEN = range(3)


@dataclass(frozen=True)
class _Terms:
    """Some terms of one feature: the row, value and status of each, and its amounts by class."""

    feature: str
    row: Ints
    value: pl.Series
    status: Ints
    amounts: Floats


def explanation(fitted: Fitted, data: TableLike, words: bool) -> pl.DataFrame:
    """A row for each input row, term and class."""
    classes = np.arange(len(fitted.classes))

    def finish(scored: Scored) -> tuple[pl.DataFrame, Floats, int]:
        return *terms_for(fitted.plan, scored, words, classes), len(scored.batch)

    # The terms are repeated for each class only once all of them are known to be within the limit.
    batches, rows, total = [], 0, 0
    for terms, amounts, size in score_table(fitted, open_for_scoring(fitted, data), finish, "joint"):
        batches.append((terms.with_columns(pl.col("row") + rows), amounts))
        rows, total = rows + size, total + len(terms)
        _refuse_too_many(total, len(classes))
    return pl.concat([_by_class(fitted, terms, amounts) for terms, amounts in batches])


def _by_class(fitted: Fitted, terms: pl.DataFrame, amounts: Floats) -> pl.DataFrame:
    classes = len(fitted.classes)
    each = np.arange(len(terms), dtype=np.uint32).repeat(classes)
    return pl.DataFrame(
        {
            **{name: terms[name].gather(each) for name in ("row", "feature", "value")},
            "class": fitted.classes.series().gather(np.tile(np.arange(classes, dtype=np.uint32), len(terms))),
            "contribution": amounts.ravel(),
            "status": terms["status"].gather(each),
        }
    )


def terms_for(plan: Plan, scored: Scored, words: bool, classes: Ints) -> tuple[pl.DataFrame, Floats]:
    """The row, feature, value and status of each term, and its contribution to each of some classes."""
    parts = list(_terms(plan, scored, words, classes))
    row = np.concatenate([part.row for part in parts])
    order = np.argsort(row, kind="stable")
    owner = np.arange(len(parts)).repeat([len(part.row) for part in parts])
    terms = {
        "row": row[order],
        "feature": strings(part.feature for part in parts).gather(owner[order]),
        "value": pl.concat([part.value.alias("") for part in parts]).gather(order),
        "status": strings(_STATUSES).gather(np.concatenate([part.status for part in parts])[order]),
    }
    return pl.DataFrame(terms), np.concatenate([part.amounts for part in parts])[order]


def _terms(plan: Plan, scored: Scored, words: bool, classes: Ints) -> Iterator[_Terms]:
    size, everyone = len(scored.batch), np.arange(len(scored.batch))
    split = [
        factor.term.pieces(values) if words else None
        for factor, values in zip(plan.active, scored.values, strict=True)
    ]
    _refuse_too_many(
        size + sum(size if pieces is None else len(pieces.row) for pieces in split), len(classes)
    )
    prior = np.broadcast_to(plan.log_prior[classes], (size, len(classes)))
    yield _Terms(PRIOR, everyone, strings([]).clear(size), np.full(size, _SEEN), prior)
    for factor, values, encoded, pieces in zip(
        plan.active, scored.values, scored.encoded, split, strict=True
    ):
        status = np.full(size, _SEEN)
        if (unseen := factor.term.unseen(values, encoded)) is not None:
            status[unseen] = _UNSEEN
        status[factor.term.missing(values)] = _MISSING
        value = scored.in_words(factor).set(pl.Series(status == _MISSING), None)
        if pieces is None:
            scores = factor.scores(encoded, size, len(plan.classes))
            yield _Terms(factor.name, everyone, value, status, scores[classes].T)
            continue
        known = np.where(pieces.entry >= 0, _SEEN, _UNSEEN)
        yield _Terms(factor.name, pieces.row, pieces.names, known, factor.piece_scores(pieces, classes))
        empty = np.setdiff1d(everyone, pieces.row)
        yield _Terms(factor.name, empty, value[empty], status[empty], np.zeros((len(empty), len(classes))))


def _refuse_too_many(terms: int, classes: int) -> None:
    advice = "explain fewer rows at a time, or ask annotate for reasons"
    refuse_long_result("the explanation", terms, classes, advice)
