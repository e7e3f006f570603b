"""A factor's margins over the cells of its columns, as tables of bounds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.errors import quoted
from bayesdsl.inputs.values import Values, gathered
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.ranges import Range, margins
from bayesdsl.verify.cells import Cell, Cells
from bayesdsl.verify.claim import Claim
from bayesdsl.verify.domains import MOST_WORDS, Use
from bayesdsl.verify.elimination import CALL, Budget, UnprovedError, alike

# A term of several columns is bounded over their whole ranges if boxes times classes would pass this.
_MOST_NUMBERS = 300_000
# The score of an impossible class. A proof makes sure that no sum of real scores comes near it.
IMPOSSIBLE = -1e7


class Tabling:
    """One factor over a grid of boxes. `slots` has, for each column with an axis, each cell's place on it.

    The columns that are `left_open` have no axis: every box has their whole range.
    """

    def __init__(self, claim: Claim, factor: Factor, cells: Mapping[str, Cells], budget: Budget) -> None:
        self._factor, self._label, self._spec = factor, claim.goal.label, claim.fitted.spec
        self._classes = len(claim.plan.classes)
        self._uses = [Use(factor, at) for at in range(len(factor.inputs))]
        self._cells = {use.wanted.column: cells[use.wanted.column] for use in self._uses}
        self._stepwise = all(use.edges is not None for use in self._uses)
        self.left_open: list[str] = []
        numbers = math.prod(len(own.each) for own in self._cells.values()) * self._classes
        if not self._stepwise and len(self._cells) > 1 and numbers > _MOST_NUMBERS:
            self.left_open = [name for name in self._cells if [name] != claim.varied]
        # Whether some class is impossible somewhere, and the size of the largest other score.
        self.impossible, self.largest = False, 0.0
        # A box of numbers does not cover the rows in which one of these is missing.
        self._gaps = [name for name in self.left_open if self._has_gap(self._cells[name])]
        self._cells |= {name: _whole_range(self._cells[name]) for name in self.left_open}
        self._ends = [
            [self._read(use, end) for end in self._cells[use.wanted.column].ends()] for use in self._uses
        ]

        axes = {name: self._axis(name) for name in self._cells}
        self.slots = {name: slots for name, (_, slots) in axes.items() if name not in self.left_open}
        self.shape = [len(axes[name][0]) for name in self.slots]
        self._size = math.prod(self.shape)
        budget.spend(self._size * self._classes * 6 * len(self._uses) + CALL * (25 + 10 * len(self._uses)))
        places = dict(zip(self.slots, np.indices(self.shape).reshape(-1, self._size), strict=True))
        # The cell of each column in each box.
        self._boxed = {
            name: first[places.get(name, np.zeros(self._size, np.intp))] for name, (first, _) in axes.items()
        }

    @staticmethod
    def _has_gap(cells: Cells) -> bool:
        return len(cells.each) > 1 and any(cell.first in (None, *cells.domain.markers) for cell in cells.each)

    def _read(self, use: Use, values: Sequence[Any]) -> Values:
        """A value for each cell of the column, or one cell of words."""
        domain = self._cells[use.wanted.column].domain
        if use.wanted.accepts.kind != "numbers" and domain.span is not None:
            raise UnprovedError(f"{self._factor} does not read {quoted(use.wanted.column)} as numbers")
        if use.wanted.accepts.kind not in ("text", "lists") and domain.words is not None:
            raise UnprovedError(f"{self._factor} does not read {quoted(use.wanted.column)} as words")
        cells, case = domain.series(values), self._spec.case_sensitive
        marked = use.read(cells, case)
        if not domain.markers:
            return marked
        each = self._cells[use.wanted.column].each
        both = marked.joined([marked, use.read(cells, case, markers=False)])
        return both.take(np.arange(len(each)) + len(each) * np.array([cell.cut for cell in each]))

    def _axis(self, column: str) -> tuple[Ints, Ints]:
        own = [use for use in self._uses if use.wanted.column == column]
        slots = [self._factor.term.slots(use.at, end) for use in own for end in self._ends[use.at]]
        every = np.arange(len(self._cells[column].each))
        return alike([every if slot is None else slot for slot in slots])

    def _values(self, end: int) -> Values:
        return gathered([self._ends[use.at][end].take(self._boxed[use.wanted.column]) for use in self._uses])

    def _exact(self, end: int) -> tuple[Floats, Floats]:
        """The margins and the evidence at the first or the last values of each box."""
        encoded = self._factor.term.encode(self._values(end))
        scores = self._factor.scores(encoded, self._size, self._classes).T
        self.impossible |= bool((never := np.isneginf(scores)).any())
        self.largest = max(self.largest, float(np.abs(scores[~never]).max(initial=0)))
        possible = np.where(never, IMPOSSIBLE, scores)
        return margins(possible, self._label), self._factor.term.evidence(encoded)

    def _in_doubt(self) -> Ints:
        """The boxes in which the term is not constant."""
        if self._stepwise:
            return np.arange(0)
        wide = np.any([own.wide[self._boxed[name]] for name, own in self._cells.items()], axis=0)
        words = any(own.domain.words is not None for own in self._cells.values())
        alone = len(self._uses) == 1 and not words
        return np.flatnonzero(wide & ~self._values(0).missing() if alone else wide)

    def _boxes(self, rows: Ints) -> Range:
        ends = [
            np.column_stack([np.asarray(part.as_numbers()) for part in self._values(end).parts()])
            for end in (0, 1)
        ]
        return Range.of(*(end[rows] for end in ends))

    def _weighted(self, bounds: Range | None) -> Range:
        if bounds is None:
            raise UnprovedError(f"{self._factor} cannot bound its term")
        if not np.isfinite(bounds).all():
            raise UnprovedError(f"{self._factor} makes some classes impossible; give it smoothing")
        return Range(self._factor.weight * bounds.low, self._factor.weight * bounds.high)

    def _offsets(self, evidence: Range) -> Range:
        offsets = np.zeros(self._classes) if self._factor.offsets is None else self._factor.offsets
        return Range.of(margins(offsets[None], self._label)).times(Range(*(own[:, None] for own in evidence)))

    def _or_nothing(self, bounds: Range) -> Range:
        """Widened to the rows in which a column that is left open is missing."""
        for name in self._gaps:
            cells = [
                pl.Series([None if use.wanted.column == name else 1.0], dtype=pl.Float64)
                for use in self._uses
            ]
            values = gathered(
                [use.read(own, True, markers=False) for use, own in zip(self._uses, cells, strict=True)]
            )
            if self._factor.term.evidence(self._factor.term.encode(values)).any():
                raise UnprovedError(f"{self._factor} has too many columns that may be missing")
        return Range.of(*bounds, np.zeros(1)) if self._gaps else bounds

    def margins(self) -> Range:
        """By box and class. For a step, at its start or all along it."""
        (exact, evidence), rows = self._exact(0), self._in_doubt()
        bounds = Range(exact, exact.copy())
        if not len(rows):
            return bounds
        term, words = self._factor.term, next(iter(self._cells.values())).domain.words
        if words is None:
            own = term.bounds(self._boxes(rows), self._label)
            known = Range.of(evidence[rows], self._exact(1)[1][rows])
        else:
            start = self._read(self._uses[0], [words.cell([])])
            own = term.bounds_with_words(start, words.vocabulary, MOST_WORDS, self._label)
            known = Range(np.zeros(1), np.ones(1))
        bounds.low[rows], bounds.high[rows] = self._or_nothing(self._weighted(own).plus(self._offsets(known)))
        self.largest = max(self.largest, float(np.abs([own[rows] for own in bounds]).max()))
        return bounds

    def rise(self, column: str) -> Floats:
        """How far each margin may rise over a step of the column."""
        (before, had), (after, has), rows = self._exact(0), self._exact(1), self._in_doubt()
        rise = after - before
        if len(rows):
            (at,) = [use.at for use in self._uses if use.wanted.column == column]
            boxes = self._boxes(rows)
            slopes = self._or_nothing(self._weighted(self._factor.term.slopes(boxes, at, self._label)))
            width = np.nan_to_num(boxes.high - boxes.low)[:, [at]]
            steepest = slopes.high if self._cells[column].direction > 0 else -slopes.low
            # Offsets arrive all at once, where a row first gives evidence.
            jump = self._offsets(Range.of((has - had)[rows], np.zeros(1))).high
            rise[rows] = steepest * width + jump
        return rise


def _whole_range(cells: Cells) -> Cells:
    if cells.domain.dtype != pl.Float64:
        raise UnprovedError("a column of a large group is also read as levels")
    numbers = [x for cell in cells.each for x in (cell.first, cell.last) if x is not None]
    return Cells(cells.domain, [Cell(min(numbers), max(numbers), True) if numbers else Cell(None, None)])
