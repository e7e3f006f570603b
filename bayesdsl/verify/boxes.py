"""Boxes of rows, and the interval in which a feature's input lies over each of them.

A box picks one cell of each column that a claim sets. The cell -1 stands for the column's whole domain.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.errors import quoted
from bayesdsl.inputs.expressions import Column
from bayesdsl.inputs.intervals import Interval
from bayesdsl.inputs.numbers import numeric_markers
from bayesdsl.inputs.values import Values
from bayesdsl.verify.cells import Cells
from bayesdsl.verify.claim import Claim
from bayesdsl.verify.domains import Domain, Use, number_levels, read_cells
from bayesdsl.verify.elimination import UnprovedError

# For each column, the cell of each box.
Boxes = Mapping[str, Ints]
# The part of a step that is meant. Any piece of a wide step may be taken, so it starts and ends anywhere.
Phase = Literal["start", "end", "whole"]


class Grid:
    """The cells of all the columns of a claim, with what has been read of them."""

    def __init__(self, claim: Claim, cells: Mapping[str, Cells]) -> None:
        self.claim, self.cells = claim, cells
        self._case_sensitive = claim.fitted.spec.case_sensitive
        self._intervals: dict[tuple[object, Phase], Interval] = {}

    def read_ends(self, use: Use) -> list[Values]:
        """Return how a feature reads the first value of each cell of its column, and the last."""
        cells = self.cells[use.wanted.column]
        if use.wanted.accepts.kind not in ("text", "lists") and cells.domain.words is not None:
            raise UnprovedError(f"{use.factor} does not read {quoted(use.wanted.column)} as words")
        ends = []
        for end in map(cells.domain.series, cells.ends()):
            values = use.read(end, self._case_sensitive)
            if cells.domain.markers:
                # A cell that is cut from a span stands for the numbers there, even if an end is a marker.
                both = values.joined([values, use.read(end, self._case_sensitive, markers=False)])
                values = both.take(
                    np.arange(len(end)) + len(end) * np.array([cell.cut for cell in cells.each])
                )
            ends.append(values)
        return ends

    def interval_of(self, use: Use, boxes: Boxes, phase: Phase = "whole") -> Interval:
        """Bound the number that a feature reads in one of its columns."""
        column = use.wanted.column
        if column in self.claim.computed:
            interval = self.computed(column, boxes, phase)
        elif use.wanted.accepts.kind != "numbers":
            interval = self._leaf(Column(column), phase).take(boxes[column])
        else:
            if (key := ((use.factor.name, use.at), phase)) not in self._intervals:
                first, last = (np.asarray(end.as_numbers()) for end in self.read_ends(use))
                self._intervals[key] = _over_cells(self.cells[column], first, last, phase).with_hull()
            return self._intervals[key].take(boxes[column])
        for marker in numeric_markers(use.wanted.markers):
            interval = interval.without(Interval.between(np.array([marker]), np.array([marker])))
        return interval

    def computed(self, column: str, boxes: Boxes, phase: Phase = "whole") -> Interval:
        """Bound a derived column, leaving out the values that the claim is not about."""
        interval = self.claim.computed[column].interval(
            lambda leaf: self._leaf(leaf, phase).take(boxes[leaf.name])
        )
        interval = interval.broadcast(count_boxes(boxes))
        limit = self.claim.limits.get(column)
        # A run of steps may leave the limit and come back, so every step counts.
        if limit is None or limit.markers or (column in self.claim.moved and self.claim.goal.direction()):
            return interval
        return _limited(interval, limit)

    def _leaf(self, leaf: Column, phase: Phase) -> Interval:
        if (leaf, phase) not in self._intervals:
            cells = self.cells[leaf.name]
            if cells.domain.words is not None and leaf.source.accepts.kind != "text":
                raise UnprovedError(f"{quoted(leaf.name)} is read both as words and as numbers")
            first, last = (self._evaluate(leaf, cells.domain.shown(end)) for end in cells.ends())
            interval = _over_cells(cells, first, last, phase)
            if leaf.whole_range is not None:
                interval = _with_jumps(interval, leaf, cells, last - first)
            self._intervals[leaf, phase] = interval.with_hull()
        return self._intervals[leaf, phase]

    def _evaluate(self, leaf: Column, cells: pl.Series) -> Floats:
        numbers = read_cells(leaf.source, cells, self._case_sensitive).as_numbers()
        return leaf.computed({leaf.source: pl.Series(numbers, nan_to_null=True)}, len(cells)).to_numpy()


def count_boxes(boxes: Boxes) -> int:
    return max(map(len, boxes.values()), default=1)


def _over_cells(cells: Cells, first: Floats, last: Floats, phase: Phase) -> Interval:
    if phase == "start":
        last = np.where(cells.wide, last, first)
    elif phase == "end":
        first = np.where(cells.wide, first, last)
    return Interval.between(first, last, moving=bool(cells.direction), whole=cells.domain.whole)


def _with_jumps(interval: Interval, leaf: Column, cells: Cells, difference: Floats) -> Interval:
    """A length or a part of a time changes by jumps, so within a wide cell its ends may not bound it."""
    assert leaf.whole_range is not None, "a column's own number has no jumps"
    sign, is_text = cells.direction or 1, cells.domain.span is None
    width = np.array([cell.last - cell.first if cell.wide and not is_text else np.inf for cell in cells.each])
    wild = cells.wide & ~((width < leaf.rises_within) & (sign * difference >= 0))
    moving = bool(cells.direction) & cells.wide
    falls, rises = (moving & (wild | (way * difference > 0)) for way in (-1, 1))
    return replace(
        interval,
        low=np.where(wild, leaf.whole_range[0], interval.low),
        high=np.where(wild, leaf.whole_range[1], interval.high),
        gap=interval.gap | (wild & is_text),
        absent=interval.absent & ~wild,
        change=(
            np.where(falls, -np.inf, interval.change[0] * ~moving),
            np.where(rises, np.inf, interval.change[1] * ~moving),
        ),
        whole=True,
    )


def _limited(interval: Interval, limit: Domain) -> Interval:
    """Keep to the least and the greatest number of a domain. A box that is left with none is absent."""
    listed = [choice for choice in limit.choices if choice is not None]
    ends = np.array([*(limit.span or ()), *(number_levels(listed) if limit.dtype == pl.String else listed)])
    if limit.unbounded or np.isnan(ends).any():
        ends = np.array([-np.inf, np.inf])
    low = np.maximum(interval.low, ends.min(initial=np.inf))
    high = np.minimum(interval.high, ends.max(initial=-np.inf))
    absent, gap = interval.absent | (low > high), interval.gap & (None in limit.choices)
    return replace(
        interval, low=np.where(absent, 0.0, low), high=np.where(absent, 0.0, high), gap=gap, absent=absent
    )
