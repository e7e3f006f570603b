"""Partitioning each column's domain into cells, and rows into boxes, over which a term can be bounded.

A box picks one cell of each column that a claim sets. The cell -1 stands for the column's whole domain.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, roundest
from bayesdsl.columns.base import Values
from bayesdsl.columns.expressions import Column
from bayesdsl.columns.intervals import Interval
from bayesdsl.columns.numbers import numeric_markers
from bayesdsl.errors import quoted
from bayesdsl.verify.claim import Claim
from bayesdsl.verify.domains import MAGNITUDES, Domain, Use, number_levels, read_cells
from bayesdsl.verify.elimination import UnprovedError

# A range starts in so many parts, and a cell that is in doubt is cut into as many.
PARTS = 8


class Cell(NamedTuple):
    """One value, a step from `first` to `last`, or, if it is `wide`, those and all that lies between.

    A cell that is `cut` from a span stands for the numbers there, even if one of its ends is a marker.
    """

    first: Any
    last: Any
    wide: bool = False
    cut: bool = True


@dataclass(frozen=True)
class Cells:
    """With a `direction`, the cells are steps that together lead through the domain, up or down."""

    domain: Domain
    each: Sequence[Cell]
    direction: int = 0
    # Into how many parts a cell is cut.
    parts: int = PARTS

    @classmethod
    def of(cls, domain: Domain, edges: Collection[float], parts: int, direction: int) -> Cells:
        """Part a domain after each of the `edges`.

        With `parts` of 0, nothing changes between two edges, so one number stands for all that lie there.
        """
        cells = [Cell(value, value, cut=False) for value in domain.choices]
        if domain.words is not None:
            cells.append(Cell(domain.choices[-1], domain.choices[-1], wide=True, cut=False))
        if domain.span is not None:
            vast = parts and domain.span[1] - domain.span[0] >= limits.NUMBER / 2
            pieces = _pieces(domain, {*edges, *(MAGNITUDES if vast else ())})
            if not parts:
                pieces = [Cell(x, x) for piece in pieces for x in _unmarked(piece, domain)]
            elif len(pieces) < parts == PARTS:
                pieces = [
                    part for piece in pieces for part in _cut(piece, parts // len(pieces), domain.whole)
                ]
            cells = pieces + cells
        if direction:
            jumps = [Cell(low.last, high.first) for low, high in pairwise(cells) if low.last != high.first]
            cells = jumps + [own for own in cells if own.wide]
        return cls(domain, cells, direction, parts)

    def with_every_step(self) -> Cells:
        """Of steps through single values, return those from each value to every later one."""
        values = [self.each[0].first, *(step.last for step in self.each)]
        if self.domain.span is not None:
            # Cutting a cell leaves its steps out of order.
            values = sorted({end for step in self.each for end in (step.first, step.last)})
        return replace(self, each=[Cell(first, last) for first, last in combinations(values, 2)])

    @cached_property
    def wide(self) -> Bools:
        return np.array([cell.wide for cell in self.each], bool)

    def ends(self) -> tuple[list[Any], list[Any]]:
        """The `first` and the `last` of each cell, swapped for steps down."""
        first, last = [cell.first for cell in self.each], [cell.last for cell in self.each]
        return (last, first) if self.direction < 0 else (first, last)

    def standing_for(self, at: int) -> Any:
        first, last, wide, _ = self.each[at]
        if not wide or self.domain.span is None:
            return first
        middle = float((first + last) // 2)
        if self.domain.whole or (self.domain.usually_whole and middle >= first):
            return middle
        return roundest(first + (last - first) / 4, last - (last - first) / 4, (first + last) / 2)

    def refined(self, doubtful: Collection[int]) -> Cells:
        """With those cells cut, if they are ranges of numbers."""
        if self.domain.span is None:
            return self
        cells: list[Cell] = []
        for at, cell in enumerate(self.each):
            parts = _cut(cell, self.parts, self.domain.whole) if at in doubtful else [cell]
            if self.direction:
                jumps = [
                    Cell(low.last, high.first) for low, high in pairwise(parts) if low.last != high.first
                ]
                parts = jumps + [own for own in parts if own.first != own.last]
            cells += parts
        return self if cells == self.each else replace(self, each=cells)


def _pieces(domain: Domain, edges: Collection[float]) -> list[Cell]:
    """The span, parted after each edge."""
    assert domain.span is not None
    (start, high), pieces = domain.span, []
    for edge in [*sorted(edges), high]:
        end = min(float(math.floor(edge)) if domain.whole else edge, high)
        if end >= start:
            pieces.append(Cell(start, end, start < end))
            start = end + 1 if domain.whole else math.nextafter(end, math.inf)
    return pieces


def _unmarked(piece: Cell, domain: Domain) -> list[float]:
    """A number of the piece that is no marker, if it has one."""
    below = piece.last - 1 if domain.whole else (piece.first + piece.last) / 2
    return [x for x in (piece.last, max(below, piece.first), piece.first) if x not in domain.markers][:1]


def _cut(cell: Cell, parts: int, whole: bool) -> list[Cell]:
    if not cell.wide:
        return [cell]
    if whole:
        starts = np.unique(np.floor(np.linspace(cell.first, cell.last + 1, parts + 1))).tolist()
        return [Cell(low, high - 1, low < high - 1) for low, high in pairwise(starts)]
    ends = np.unique(np.linspace(cell.first, cell.last, parts + 1)).tolist()
    return [Cell(low, high, wide=True) for low, high in pairwise(ends)]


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
