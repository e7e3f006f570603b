"""The rows likeliest to be of one class, from a table that may not fit in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.appended import Appended
from bayesdsl.engine.scoring import Job, Scored, open_for_scoring, score, score_table, scoring_columns
from bayesdsl.engine.training import reader_for
from bayesdsl.errors import DataError, SpecError
from bayesdsl.tables.as_text import stacked
from bayesdsl.tables.batch import BATCH_ROWS
from bayesdsl.tables.sources import TableLike
from bayesdsl.terms.plan import Label


class _Leaders(NamedTuple):
    """Rows of the result, with the log-odds that rank them."""

    log_odds: Floats
    frame: pl.DataFrame


def ranked(
    appended: Appended, data: TableLike, keep: Sequence[str], label: Label, top: int | None
) -> Iterator[pl.DataFrame]:
    """The `top` rows or all of them, the likeliest first. Rows that tie keep their order."""
    fitted, keep = appended.fitted, list(dict.fromkeys(keep))
    at, most = fitted.class_named(label), _most_rows(len(appended.names) + len(keep))
    if top is not None and top < 1:
        raise SpecError(f"top must be at least 1, not {top}")
    appended.refuse_clash(keep)
    table = open_for_scoring(fitted, data)
    reader = reader_for(fitted.spec, table)

    def finish(scored: Scored) -> _Leaders:
        # Reasons cost far more than scores, so they are found only for rows that may make the list.
        log_odds = _log_odds(scored.scores, at)
        rows = _best(log_odds, top)
        (again,) = score([fitted.plan], reader, Job(scored.batch.take(rows)), "posterior")
        return _Leaders(log_odds[rows], appended.frame(again, keep))

    held: list[_Leaders] = []
    wanted = replace(scoring_columns(fitted), copied=tuple(keep))
    for leaders in score_table(fitted, table, finish, "log_posterior", wanted):
        held.append(leaders)
        rows = sum(len(own.frame) for own in held)
        if min(rows, top or rows) > most:
            raise DataError(f"a ranked list of these columns may have {most:,} rows; ask for a smaller top")
        if top is not None and rows > 2 * top:
            held = [_merged(held, top)]
    frame = _merged(held, top).frame
    yield from frame.iter_slices(BATCH_ROWS) if len(frame) else [frame]


def _most_rows(columns: int) -> int:
    return limits.RANKED_CELLS // columns


def _log_odds(logs: Floats, at: int) -> Floats:
    """Unlike probabilities, these still differ among rows that are all but certain. NaN if impossible."""
    with np.errstate(invalid="ignore"):
        others = np.logaddexp.reduce(np.delete(logs, at, axis=0), axis=0, initial=-np.inf)
    return np.asarray(logs[at] - others)


def _best(log_odds: Floats, top: int | None) -> Ints:
    return np.argsort(-log_odds, kind="stable")[:top]


def _merged(parts: Sequence[_Leaders], top: int | None) -> _Leaders:
    log_odds = np.concatenate([part.log_odds for part in parts])
    rows = _best(log_odds, top)
    frame = stacked([part.frame for part in parts])[rows]
    # Gathered text points into the whole batch that it came from, until it is written out afresh.
    return _Leaders(log_odds[rows], pl.read_ipc_stream(frame.write_ipc_stream(None).getvalue()))
