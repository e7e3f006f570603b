"""The columns that prediction appends to a table: `prediction`, `p_<class>` and any reasons."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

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

MOST_REASONS = 100


@dataclass(frozen=True)
class Appended:
    fitted: Fitted
    prefix: str = ""
    reasons: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.reasons <= MOST_REASONS:
            raise SpecError(f"reasons must be from 0 to {MOST_REASONS}, not {self.reasons}")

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
        names, classes = self.names, len(self.fitted.classes)

        def finish(scored: Scored) -> pl.DataFrame:
            kept = list(scored.batch.columns) if everything else keep
            self.refuse_clash(kept)
            why = reasons(self.fitted, scored, self.reasons) if self.reasons else []
            return pl.DataFrame(
                [
                    *(scored.batch.columns[name].alias(name) for name in kept),
                    predictions(self.fitted, scored.scores, names[0]),
                    *score_frame(scored.scores, names[1 : classes + 1]),
                    *(column.alias(name) for column, name in zip(why, names[classes + 1 :], strict=True)),
                ]
            )

        wanted = replace(scoring_columns(self.fitted), everything=everything, copied=tuple(keep))
        return score_table(self.fitted, open_for_scoring(self.fitted, data), finish, wanted=wanted)

    def eager(self, frame: pl.DataFrame) -> pl.DataFrame:
        self.refuse_clash(frame.columns)
        return pl.DataFrame([*frame, *pl.concat([*self.frames(frame)])])

    def lazy(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        # Scoring no rows gives the schema, and finds a missing column before the query runs.
        schema = self.eager(pl.DataFrame(schema=frame.collect_schema())).schema
        return frame.map_batches(self.eager, schema=schema, streamable=True, slice_pushdown=True)
