"""Each feature's exact part in each score."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.scoring import Scored
from bayesdsl.inputs.spelling import strings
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


def explanation(fitted: Fitted, scored: Scored, words: bool) -> pl.DataFrame:
    """A row for each input row, term and class. `row` counts from the start of this batch."""
    parts, classes = list(_terms(fitted.plan, scored, words)), len(fitted.classes)
    row = np.concatenate([part.row for part in parts])
    order = np.argsort(row, kind="stable")
    each = order.repeat(classes)
    owner = np.arange(len(parts)).repeat([len(part.row) for part in parts])
    return pl.DataFrame(
        {
            "row": row[each],
            "feature": strings(part.feature for part in parts).gather(owner[each]),
            "value": pl.concat([part.value.alias("") for part in parts]).gather(each),
            "class": fitted.classes.series().gather(np.tile(np.arange(classes), len(row))),
            "contribution": np.concatenate([part.amounts for part in parts])[order].ravel(),
            "status": strings(_STATUSES).gather(np.concatenate([part.status for part in parts])[each]),
        }
    )


def _terms(plan: Plan, scored: Scored, words: bool) -> Iterator[_Terms]:
    size, classes = len(scored.batch), len(plan.classes)
    everyone = np.arange(size)
    prior = np.broadcast_to(plan.log_prior, (size, classes))
    yield _Terms(PRIOR, everyone, strings([]).clear(size), np.full(size, _SEEN), prior)
    for factor, values, encoded in zip(plan.active, scored.values, scored.encoded, strict=True):
        status = np.full(size, _SEEN)
        if (unseen := factor.term.unseen(values, encoded)) is not None:
            status[unseen] = _UNSEEN
        status[values.missing()] = _MISSING
        value = scored.in_words(factor).set(pl.Series(status == _MISSING), None)
        pieces = factor.term.pieces(values) if words else None
        if pieces is None:
            yield _Terms(factor.name, everyone, value, status, factor.scores(encoded, size, classes).T)
            continue
        known = np.where(pieces.entry >= 0, _SEEN, _UNSEEN)
        yield _Terms(factor.name, pieces.row, pieces.names, known, factor.weight * pieces.log_likelihoods())
        empty = np.setdiff1d(everyone, pieces.row)
        yield _Terms(factor.name, empty, value[empty], status[empty], np.zeros((len(empty), classes)))
