"""A column's domain in finitely many cells, over each of which a term can be bounded."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Bools, roundest
from bayesdsl.verify.domains import MAGNITUDES, Domain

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
