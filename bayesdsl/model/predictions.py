"""The columns that prediction appends to a table, and lists of rows ranked by one class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.errors import DataError, SpecError, listed
from bayesdsl.io.output_types import stacked
from bayesdsl.io.sources import TableLike
from bayesdsl.io.table import BATCH_ROWS
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Label
from bayesdsl.model.reasons import reason_names, reasons
from bayesdsl.model.scoring import (
    Job,
    Scored,
    open_for_scoring,
    predictions,
    score,
    score_frame,
    score_table,
    scoring_columns,
)
from bayesdsl.model.training import reader_for

MOST_REASONS = 100


@dataclass(frozen=True)
class Appended:
    fitted: Fitted
    prefix: str = ""
    reasons: int = 0
    reasons_for: Label | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.reasons <= MOST_REASONS:
            raise SpecError(f"reasons must be from 0 to {MOST_REASONS}, not {self.reasons}")
        if self.favoured is not None and not self.reasons:
            raise SpecError("say how many reasons to give for that class, as in reasons=3 or --reasons 3")

    @cached_property
    def favoured(self) -> int | None:
        return None if self.reasons_for is None else self.fitted.class_named(self.reasons_for)

    @property
    def names(self) -> list[str]:
        names = [
            "prediction",
            *(f"p_{label}" for label in self.fitted.classes.labels),
            *reason_names(self.reasons),
        ]
        return [self.prefix + name for name in names]

    def refuse_clash(self, columns: Sequence[str]) -> None:
        if clash := sorted(set(columns).intersection(self.names)):
            raise DataError(
                f"the table already has {listed(clash)}, which the results would replace; "
                "give the new columns a prefix, as in prefix='nb_' or --prefix nb_"
            )

    def frames(
        self, data: TableLike, keep: Sequence[str] = (), everything: bool = False
    ) -> Iterator[pl.DataFrame]:
        """The kept columns and the appended ones, batch by batch."""
        self.refuse_clash(keep := list(dict.fromkeys(keep)))

        def finish(scored: Scored) -> pl.DataFrame:
            return self.frame(scored, list(scored.batch.columns) if everything else keep)

        wanted = replace(scoring_columns(self.fitted), everything=everything, copied=tuple(keep))
        return score_table(self.fitted, open_for_scoring(self.fitted, data), finish, wanted=wanted)

    def frame(self, scored: Scored, kept: Sequence[str]) -> pl.DataFrame:
        self.refuse_clash(kept)
        names, classes = self.names, len(self.fitted.classes)
        why = reasons(self.fitted, scored, self.reasons, self.favoured) if self.reasons else []
        return pl.DataFrame(
            [
                *(scored.batch.columns[name].alias(name) for name in kept),
                predictions(self.fitted, scored.scores, names[0]),
                *score_frame(scored.scores, names[1 : classes + 1]),
                *(column.alias(name) for column, name in zip(why, names[classes + 1 :], strict=True)),
            ]
        )

    def eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        self.refuse_clash(frame.columns)
        return pl.DataFrame([*frame, *pl.concat([*self.frames(frame)])])

    def lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        # Scoring no rows gives the schema, and finds a missing column before the query runs.
        schema = self.eager(pl.DataFrame(schema=frame.collect_schema())).schema
        return frame.map_batches(self.eager, schema=schema, streamable=True, slice_pushdown=True)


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
