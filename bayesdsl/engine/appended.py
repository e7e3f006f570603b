"""The columns that prediction appends to a table: `prediction`, `p_<class>` and any reasons."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.reasons import reason_names, reasons
from bayesdsl.engine.scoring import (
    Scored,
    open_for_scoring,
    predictions,
    score_frame,
    score_table,
    scoring_columns,
)
from bayesdsl.errors import DataError, SpecError, listed
from bayesdsl.tables.sources import TableLike
from bayesdsl.terms.plan import Label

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
