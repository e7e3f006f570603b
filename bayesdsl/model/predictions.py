"""The columns that prediction appends to a table, writing them to a database, and ranking rows by a class."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.errors import DataError, SpecError, listed
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.output_types import stack_frames
from bayesdsl.io.sources import Related, Table, TableLike, spool_iterators
from bayesdsl.io.table import BATCH_ROWS
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Label, compute_log_odds
from bayesdsl.model.scoring import (
    ScoredBatch,
    ScoringJob,
    open_for_scoring,
    predict_labels,
    score_one_job,
    score_table,
    select_scoring_columns,
    tabulate_scores,
)
from bayesdsl.model.training import make_column_reader

if TYPE_CHECKING:
    from bayesdsl.model.evidence import View
    from bayesdsl.model.reasons import ReasonFinder
    from bayesdsl.model.scorecard import Points, Scorecard


@dataclass(frozen=True)
class PredictionColumns:
    """The columns that prediction appends: `prediction`, `p_<class>` for each class, any points and reasons.

    Attributes:
        fitted: The model.
        prefix: What goes before the name of every new column.
        reasons: The reasons to give for each row, if any.
        card: The scorecard whose points to add up for each row, if any.
    """

    fitted: FittedModel
    prefix: str = ""
    reasons: ReasonFinder | None = None
    card: Scorecard | None = None

    @classmethod
    def from_options(
        cls,
        fitted: FittedModel,
        prefix: str,
        reasons: int,
        reasons_for: Label | None,
        by: View,
        points: Label | Points | None,
    ) -> PredictionColumns:
        """Return the columns that the options of `Model.annotate` ask for."""
        finder = card = None
        if (reasons, reasons_for, by) != (0, None, "column"):
            from bayesdsl.model.reasons import ReasonFinder

            finder = ReasonFinder(fitted, reasons, reasons_for, by)
        if points is not None:
            from bayesdsl.model.scorecard import build_scorecard

            card = build_scorecard(fitted, points)
        return cls(fitted, prefix, finder, card)

    @property
    def names(self) -> list[str]:
        """The names of the new columns, in order."""
        names = [
            "prediction",
            *(f"p_{label}" for label in self.fitted.classes.labels),
            *(["points"] if self.card else ()),
            *(self.reasons.names if self.reasons else ()),
        ]
        return [self.prefix + name for name in names]

    def refuse_clash(self, columns: Sequence[str]) -> None:
        """Raise a DataError if a new column would have the name of one of these."""
        if clash := sorted(set(columns).intersection(self.names)):
            raise DataError(
                f"the table already has {listed(clash)}, which the results would replace; "
                "give the new columns a prefix, as in prefix='nb_' or --prefix nb_"
            )

    def iter_frames(
        self, data: TableLike, keep: Sequence[str] = (), everything: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Score a table, and yield for each batch its `keep` columns followed by the new ones.

        With `everything`, all of the table's columns are kept.
        """
        self.refuse_clash(keep := list(dict.fromkeys(keep)))
        table = open_for_scoring(self.fitted, data)
        reader = make_column_reader(self.fitted.spec, table)

        def finish(scored: ScoredBatch) -> pl.DataFrame:
            own = [name for name in scored.batch.columns if name not in scored.batch.joined]
            return self.build_frame(scored, reader, own if everything else keep)

        wanted = replace(select_scoring_columns(self.fitted), all_columns=everything, copied=tuple(keep))
        return score_table(self.fitted, table, finish, wanted=wanted, shows_cells=self.reasons is not None)

    def build_frame(self, scored: ScoredBatch, reader: BatchReader, kept: Sequence[str]) -> pl.DataFrame:
        """Return the `kept` columns of a batch followed by the new ones. Its scores must be posteriors."""
        self.refuse_clash(kept)
        names, classes = self.names, len(self.fitted.classes)
        extras = [
            *([self.card.add_up(scored.encoded)] if self.card else ()),
            *(self.reasons.build_columns(scored, reader) if self.reasons else ()),
        ]
        return pl.DataFrame(
            [
                *(scored.batch.columns[name].alias(name) for name in kept),
                predict_labels(self.fitted, scored.scores, names[0]),
                *tabulate_scores(scored.scores, names[1 : classes + 1]),
                *(column.alias(name) for column, name in zip(extras, names[classes + 1 :], strict=True)),
            ]
        )

    def append_to_frame(
        self, frame: pl.DataFrame, related: Mapping[str, TableLike] | None = None
    ) -> pl.DataFrame:
        """Return the frame with the new columns appended."""
        self.refuse_clash(frame.columns)
        table = Related(frame, **related) if related else frame
        return pl.DataFrame([*frame, *pl.concat([*self.iter_frames(table)])])

    def append_to_lazy_frame(self, frame: pl.LazyFrame, related: Mapping[str, TableLike]) -> pl.LazyFrame:
        """Return a lazy query that appends the new columns when it runs.

        It scores batch by batch, unless there are related tables. Those would be read again for each of
        Polars' small batches, so the query then takes all the main rows at once.
        """
        # Scoring no rows gives the schema, and finds a missing column before the query runs. Columns of
        # nested records, which are as empty, keep the related tables from being read for it.
        own = frame.collect_schema()
        nested = {name: pl.List(pl.Null) for name in related if name not in own}
        scored = self.append_to_frame(pl.DataFrame(schema={**own, **nested})).schema
        schema = {name: dtype for name, dtype in scored.items() if name not in nested}
        if not related:
            return frame.map_batches(
                self.append_to_frame, schema=schema, streamable=True, slice_pushdown=True
            )
        # The query may run more than once, and an iterator can be read only once.
        repeatable = {name: spool_iterators(table) for name, table in related.items()}
        # Whether any key matches is judged on all the rows, so no filter or slice may come first.
        return frame.map_batches(
            partial(self.append_to_frame, related=repeatable),
            schema=schema,
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=False,
            streamable=False,
        )


def write_to_table(
    appended: PredictionColumns,
    score: Callable[[Table], Iterator[pl.DataFrame]],
    data: TableLike,
    keep: Sequence[str],
    location: str,
    into: str,
) -> None:
    """Write what `score` makes of a table, which is its `keep` columns and the new ones, to a database."""
    from bayesdsl.io.database.writer import write_to_database

    table = open_for_scoring(appended.fitted, data)
    related = map(table.find_related, [*table.related, *appended.fitted.spec.related])
    write_to_database(
        score(table),
        location,
        into,
        columns=[*dict.fromkeys(keep), *appended.names],
        main=table.in_database,
        related=[other.in_database for other in related if other and other.in_database],
    )


class _Shortlist(NamedTuple):
    """Rows that may make the ranked list, with the log-odds that rank them."""

    log_odds: Floats
    frame: pl.DataFrame


def rank_rows(
    columns: PredictionColumns, data: TableLike, keep: Sequence[str], label: Label, top: int | None
) -> Iterator[pl.DataFrame]:
    """Yield the `top` rows that are likeliest to be the class `label`, the likeliest first.

    If `top` is None, all rows are yielded. Rows that tie keep their order. Each has the `keep` columns
    followed by the new `columns`.
    """
    fitted, keep = columns.fitted, list(dict.fromkeys(keep))
    class_index, max_rows = fitted.get_class_index(label), _compute_row_limit(len(columns.names) + len(keep))
    if top is not None and top < 1:
        raise SpecError(f"top must be at least 1, not {top}")
    columns.refuse_clash(keep)
    table = open_for_scoring(fitted, data)
    reader = make_column_reader(fitted.spec, table)

    def finish(scored: ScoredBatch) -> _Shortlist:
        # Reasons cost far more than scores, so they are found only for rows that may make the list.
        log_odds = compute_log_odds(scored.scores, class_index)
        rows = _find_top_rows(log_odds, top)
        (rescored,) = score_one_job([fitted.plan], reader, ScoringJob(scored.batch.take(rows)), "posterior")
        return _Shortlist(log_odds[rows], columns.build_frame(rescored, reader, keep))

    pending: list[_Shortlist] = []
    wanted = replace(select_scoring_columns(fitted), copied=tuple(keep))
    for shortlist in score_table(
        fitted, table, finish, "log_posterior", wanted, shows_cells=columns.reasons is not None
    ):
        pending.append(shortlist)
        rows = sum(len(part.frame) for part in pending)
        if min(rows, top or rows) > max_rows:
            raise DataError(
                f"a ranked list of these columns may have {max_rows:,} rows; ask for a smaller top"
            )
        if top is not None and rows > 2 * top:
            pending = [_merge_shortlists(pending, top)]
    frame = _merge_shortlists(pending, top).frame
    yield from frame.iter_slices(BATCH_ROWS) if len(frame) else [frame]


def _compute_row_limit(columns: int) -> int:
    """Return the most rows that a ranked list with this many columns may have."""
    return limits.RANKED_CELLS // columns


def _find_top_rows(log_odds: Floats, top: int | None) -> Ints:
    """Return the indices of the `top` highest log-odds, the highest first and NaN last."""
    return np.argsort(-log_odds, kind="stable")[:top]


def _merge_shortlists(parts: Sequence[_Shortlist], top: int | None) -> _Shortlist:
    """Merge shortlists into one of their `top` rows, in rank order."""
    log_odds = np.concatenate([part.log_odds for part in parts])
    rows = _find_top_rows(log_odds, top)
    frame = stack_frames([part.frame for part in parts])[rows]
    # Gathered text points into the whole batch that it came from, until it is written out afresh.
    return _Shortlist(log_odds[rows], pl.read_ipc_stream(frame.write_ipc_stream(None).getvalue()))
