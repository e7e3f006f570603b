"""The pieces of texts and lists as a reader is shown them: character n-grams are gathered into words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.engine.scoring import Scored
from bayesdsl.inputs.words import distinct_by_row
from bayesdsl.terms.plan import Factor, Plan
from bayesdsl.terms.term import Gathering, Pieces


class _View(NamedTuple):
    """One feature's pieces of a column."""

    factor: Factor
    pieces: Pieces
    gathering: Gathering | None

    @property
    def shown(self) -> Pieces | Gathering:
        return self.gathering or self.pieces

    def gathered(self, by_piece: Floats) -> Any:
        return by_piece if self.gathering is None else self.gathering.shares @ by_piece


@dataclass(frozen=True)
class Readable:
    """Words, sorted by row and then by name. `places` has the word of each thing that each view shows."""

    row: Ints
    names: pl.Series
    views: Sequence[_View]
    places: Sequence[Ints]

    @property
    def factor(self) -> Factor:
        """The feature under whose name they are shown."""
        return self.views[0].factor

    def margins(self, one: Ints, other: Ints) -> Floats:
        """Each word's part in the log-odds of one class against another; both are given by row."""
        return self._added([view.factor.piece_margins(view.pieces, one, other) for view in self.views])

    def known(self) -> Bools:
        """Whether training saw any part of each word."""
        return self._added([(view.pieces.entry >= 0).astype(np.float64) for view in self.views]) > 0

    def _added(self, by_piece: Sequence[Floats]) -> Floats:
        amounts = np.concatenate([view.gathered(own) for view, own in zip(self.views, by_piece, strict=True)])
        return np.bincount(np.concatenate(self.places), amounts, len(self.row)).astype(np.float64)


def readable_pieces(plan: Plan, scored: Scored) -> dict[str, Readable]:
    """For each feature that has pieces. Where a column is read by character, all its views share one."""
    by_column: dict[str, list[_View]] = {}
    for factor, values in zip(plan.active, scored.values, strict=True):
        if (pieces := factor.term.pieces(values)) is not None:
            view = _View(factor, pieces, factor.term.gathering(values))
            by_column.setdefault(factor.inputs[0].column, []).append(view)
    found: dict[str, Readable] = {}
    for views in by_column.values():
        if len(views) > 1 and any(view.gathering for view in views):
            found |= dict.fromkeys((view.factor.name for view in views), _together(views))
        else:
            found |= {view.factor.name: _alone(view) for view in views}
    return found


def _alone(view: _View) -> Readable:
    return Readable(view.shown.row, view.shown.names, [view], [np.arange(len(view.shown.row))])


def _together(views: Sequence[_View]) -> Readable:
    rows, names = (
        [view.shown.row for view in views],
        pl.concat([view.shown.names.alias("") for view in views]),
    )
    row, names, place = distinct_by_row(np.concatenate(rows), names, np.arange(len(names)))
    return Readable(row, names, views, np.split(place, np.cumsum([len(own) for own in rows])[:-1]))
