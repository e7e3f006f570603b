"""Bounds on one factor's margins over boxes of rows, and on how far they rise over a step.

A margin is a class's score less that of the claim's class. Arrays are by box and class. A box that holds no
row of the claim has a `high` of -∞.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import Values, gathered
from bayesdsl.columns.intervals import Interval, multiply
from bayesdsl.columns.spelling import strings
from bayesdsl.distributions.ranges import Range, margins
from bayesdsl.distributions.term_protocols import Bounded, SumOfPieces, TightlyBounded, step_edges
from bayesdsl.errors import quoted
from bayesdsl.model.plan import Factor
from bayesdsl.verify.domains import MOST_WORDS, UNSEEN_LEVEL, Use, known_levels, number_levels
from bayesdsl.verify.elimination import CALL, Budget, UnprovedError, alike
from bayesdsl.verify.partition import Boxes, Grid, Phase, count_boxes

# The score of an impossible class. A proof makes sure that no sum of real scores comes near it.
IMPOSSIBLE = -1e7
# A bound that says nothing, and that no sum of other bounds can make up for.
UNBOUNDED = 1e200
# A term is bounded for each pattern of gaps among at most so many of its columns.
_MOST_GAPS = 4
# A number may be spelled as a level that differs from it by this share.
_SPELLING = 1e-12


def bounds_for(factor: Factor, grid: Grid, budget: Budget) -> FactorBounds:
    """Choose the way to bound a factor from the shape of its term."""
    if is_stepwise(factor):
        return StepBounds(factor, grid, budget)
    if factor.inputs[0].accepts.kind in ("text", "lists"):
        return WordBounds(factor, grid, budget)
    return SmoothBounds(factor, grid, budget)


def is_stepwise(factor: Factor) -> bool:
    return all(step_edges(factor.term, at) is not None for at in range(len(factor.inputs)))


class FactorBounds(ABC):
    """`columns` are those that a box must have for this factor."""

    def __init__(self, factor: Factor, grid: Grid, budget: Budget) -> None:
        self.factor, self._grid, self._budget = factor, grid, budget
        self._label, self._classes = grid.claim.goal.label, len(grid.claim.plan.classes)
        self._case_sensitive = grid.claim.fitted.spec.case_sensitive
        self._uses = [Use(factor, at) for at in range(len(factor.inputs))]
        self.columns = grid.claim.columns_behind(wanted.column for wanted in factor.inputs)
        # Whether some class was impossible in a box, and the size of the largest other score.
        self.impossible, self.largest = False, 0.0

    @abstractmethod
    def margins(self, boxes: Boxes, *, closely: Sequence[int] = ()) -> Range:
        """Bound the margins. For a step, bound them at its start, or all along a wide one.

        `closely` has 1 for the upper bound and -1 for the lower, where the term's closer bound is wanted.
        """

    @abstractmethod
    def rise(self, boxes: Boxes) -> Floats:
        """Bound how far each margin rises over a step. Any piece of a wide one rises by its share at most."""

    def axis(self, column: str) -> tuple[Ints, Ints]:
        """Return the first of each set of cells that the factor cannot tell apart, and each cell's set."""
        every = np.arange(len(self._grid.cells[column].each))
        return every, every

    def _score(self, parts: Sequence[Values], rows: int) -> tuple[Floats, Floats]:
        """Return the margins of single rows, and their share of the offsets."""
        self._budget.spend(rows * self._classes * 6 * len(parts) + CALL * (10 + 5 * len(parts)))
        encoded = self.factor.term.encode(gathered(parts))
        scores = self.factor.scores(encoded, rows, self._classes).T
        self.impossible |= bool((never := np.isneginf(scores)).any())
        self.largest = max(self.largest, float(np.abs(scores[~never]).max(initial=0)))
        return margins(np.where(never, IMPOSSIBLE, scores), self._label), self.factor.term.evidence(encoded)

    def _weighted(self, bounds: Range | None) -> Range:
        if bounds is None:
            raise UnprovedError(f"{self.factor} cannot bound its term")
        low, high = (self.factor.weight * np.asarray(end) for end in bounds)
        return Range(np.fmax(low, -UNBOUNDED), np.fmin(high, UNBOUNDED))

    def _offsets(self, evidence: Range) -> Range:
        offsets = np.zeros(self._classes) if self.factor.offsets is None else self.factor.offsets
        return Range.of(margins(offsets[None], self._label)).times(Range(*(end[:, None] for end in evidence)))

    def _is_wide_step(self, boxes: Boxes) -> Bools:
        (varied,) = self._grid.claim.varied
        return self._grid.cells[varied].wide[boxes[varied]]

    def _hull(self, box: Ints, bounds: Range, boxes: int) -> Range:
        """Join the bounds of the cases of each box. `box` is sorted."""
        hull = Range(np.full((boxes, self._classes), np.inf), np.full((boxes, self._classes), -np.inf))
        if len(starts := np.flatnonzero(np.diff(box, prepend=-1))):
            hull.low[box[starts]] = np.minimum.reduceat(bounds.low, starts)
            hull.high[box[starts]] = np.maximum.reduceat(bounds.high, starts)
        return hull

    def _pair_up(self, one: Ints, other: Ints) -> tuple[Ints, Ints]:
        """Given two sorted arrays of boxes, return the positions of every pair that share a box."""
        start, stop = (np.searchsorted(other, one, side) for side in ("left", "right"))
        self._budget.spend(int((stop - start).sum()) * 4)
        return _runs(start, stop)


def _runs(start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """List the whole numbers from each `start` to below its `stop`, after the number of their run."""
    lengths = np.maximum(stop - start, 0)
    run = np.arange(len(start)).repeat(lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths - start)[run]


class _Cases(NamedTuple):
    """What one input may be in each box: its position among `values` at a step's start, and at its end."""

    box: Ints
    start: Ints
    end: Ints
    values: Values


class StepBounds(FactorBounds):
    """A lookup table is bounded by scoring every bin or level that a box reaches."""

    def __init__(self, factor: Factor, grid: Grid, budget: Budget) -> None:
        super().__init__(factor, grid, budget)
        self._steps = {
            use.at: _Steps(use, self._case_sensitive)
            for use in self._uses
            if grid.claim.is_read_by_interval(use)
        }
        self._ends = {use.at: grid.read_ends(use) for use in self._uses if use.at not in self._steps}

    def axis(self, column: str) -> tuple[Ints, Ints]:
        by_interval = self._grid.claim.columns_behind(self._uses[at].wanted.column for at in self._steps)
        direct = [at for at in self._ends if self._uses[at].wanted.column == column]
        slots = [self._uses[at].slots(end) for at in direct for end in self._ends[at]]
        known = [slot for slot in slots if slot is not None]
        if column in by_interval or len(known) < len(slots):
            return super().axis(column)
        cells = self._grid.cells[column]
        return alike([*known, cells.wide.astype(np.intp)] if cells.direction else known)

    def margins(self, boxes: Boxes, *, closely: Sequence[int] = ()) -> Range:
        box, start, _ = self._combinations([self._cases(use, boxes, stepping=False) for use in self._uses])
        exact, _ = self._score(start, len(box))
        return self._hull(box, Range(exact, exact), count_boxes(boxes))

    def rise(self, boxes: Boxes) -> Floats:
        box, start, end = self._combinations([self._cases(use, boxes, stepping=True) for use in self._uses])
        rise = self._score(end, len(box))[0] - self._score(start, len(box))[0]
        highest = self._hull(box, Range(rise, rise), count_boxes(boxes)).high
        # A jump may come within the smallest piece of a wide step, where no slope makes up for it.
        unknown = np.isneginf(highest) | (self._is_wide_step(boxes)[:, None] & (highest > 0))
        return np.where(unknown, UNBOUNDED, highest)

    def _combinations(self, inputs: Sequence[_Cases]) -> tuple[Ints, list[Values], list[Values]]:
        box, chosen = inputs[0].box, [np.arange(len(inputs[0].box))]
        for cases in inputs[1:]:
            earlier, later = self._pair_up(box, cases.box)
            box, chosen = box[earlier], [*(picks[earlier] for picks in chosen), later]
        start = [cases.values.take(cases.start[picks]) for cases, picks in zip(inputs, chosen, strict=True)]
        end = [cases.values.take(cases.end[picks]) for cases, picks in zip(inputs, chosen, strict=True)]
        return box, start, end

    def _cases(self, use: Use, boxes: Boxes, *, stepping: bool) -> _Cases:
        if use.at in self._ends:
            chosen, ends = boxes[use.wanted.column], self._ends[use.at]
            size = len(self._grid.cells[use.wanted.column].each)
            box, cell = _runs(np.maximum(chosen, 0), np.where(chosen < 0, size, chosen + 1))
            return _Cases(box, cell, cell + size, ends[0].joined(ends))
        steps = self._steps[use.at]
        box, start = steps.reached(self._grid.interval_of(use, boxes, "start"), self._budget)
        if not stepping:
            return _Cases(box, start, start, steps.values)
        end_box, end = steps.reached(self._grid.interval_of(use, boxes, "end"), self._budget)
        first, second = self._pair_up(box, end_box)
        box, start, end = box[first], start[first], end[second]
        possible = steps.may_move(self._grid.interval_of(use, boxes).take(box), start, end)
        return _Cases(box[possible], start[possible], end[possible], steps.values)


class _Steps:
    """The bins or levels of one input in rising order, and then a missing value and an unseen level."""

    def __init__(self, use: Use, case_sensitive: bool) -> None:
        self._kind = use.wanted.accepts.kind
        if self._kind == "numbers":
            self._numbers = np.array(use.edges)
            cells = pl.Series([*self._numbers, math.nextafter(max(use.edges or [0.0]), math.inf), None])
        else:
            levels = known_levels(use)
            numbers = number_levels(levels)
            if np.isnan(numbers).any() and use.wanted.derivation is not None:
                raise UnprovedError(
                    f"{use.factor} has a level of {quoted(use.wanted.column)} that is no number"
                )
            order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
            self._numbers = numbers[order]
            cells = strings([*(levels[at] for at in order), None, *[UNSEEN_LEVEL] * (self._kind == "levels")])
        self._missing = len(self._numbers) + (self._kind == "numbers")
        self.values = use.read(cells, case_sensitive, markers=False)

    def reached(self, interval: Interval, budget: Budget) -> tuple[Ints, Ints]:
        """Return every pair of a box and a step that the input may be on there, sorted by box."""
        low, high, present = interval.low, interval.high, ~interval.absent
        unseen = np.zeros(len(low), bool)
        if self._kind == "numbers":
            start, stop = np.searchsorted(self._numbers, low), np.searchsorted(self._numbers, high) + 1
        else:
            start = np.searchsorted(self._numbers, low - _SPELLING * np.abs(low))
            stop = np.searchsorted(self._numbers, high + _SPELLING * np.abs(high), "right")
            unseen = present & (self._kind == "levels") & ~self._covers(interval)
        budget.spend(int((stop - start).sum()) * 4)
        box, step = _runs(start, np.where(present, stop, start))
        box = np.concatenate([box, np.flatnonzero(interval.gap), np.flatnonzero(unseen)])
        step = np.append(
            step, np.repeat([self._missing, self._missing + 1], [interval.gap.sum(), unseen.sum()])
        )
        order = np.argsort(box, kind="stable")
        return box[order], step[order]

    def _covers(self, interval: Interval) -> Bools:
        """Tell in which boxes every number is a level."""
        whole = np.unique(self._numbers[np.floor(self._numbers) == self._numbers])
        known = np.searchsorted(whole, interval.high, "right") - np.searchsorted(whole, interval.low)
        all_whole = interval.whole & (known == np.floor(interval.high) - np.ceil(interval.low) + 1)
        return np.asarray(
            all_whole | ((interval.low == interval.high) & np.isin(interval.low, self._numbers))
        )

    def may_move(self, interval: Interval, start: Ints, end: Ints) -> Bools:
        """Tell whether the input can get from one step to the other, given how it changes."""
        falls, rises = interval.change[0] < 0, interval.change[1] > 0
        in_order = np.where(
            np.maximum(start, end) > self._missing, interval.moves, np.where(end > start, rises, falls)
        )
        missing = (start == self._missing) | (end == self._missing)
        # On its way through a gap, as at a division by 0, a value may come back anywhere.
        return np.asarray((start == end) | interval.flips | (~missing & in_order))


class WordBounds(FactorBounds):
    """A text or a list is scored as it is, or bounded over every cell with a few more words."""

    def margins(self, boxes: Boxes, *, closely: Sequence[int] = ()) -> Range:
        return self._margins(boxes, 0)

    def rise(self, boxes: Boxes) -> Floats:
        return self._margins(boxes, 1).high - self._margins(boxes, 0).low

    def _margins(self, boxes: Boxes, end: int) -> Range:
        (use,) = self._uses
        column = use.wanted.column
        if column in self._grid.claim.computed or self._grid.cells[column].domain.span is not None:
            raise UnprovedError(f"{self.factor} does not read {quoted(column)} as numbers")
        cells = self._grid.cells[column]
        exact, _ = self._score([self._grid.read_ends(use)[end]], len(cells.each))
        bounds = Range(exact, exact.copy())
        if (words := cells.domain.words) is not None:
            start = use.read(cells.domain.series([words.cell([])]), self._case_sensitive)
            more = None
            if isinstance(term := self.factor.term, SumOfPieces):
                more = term.bounds_with_words(start, words.vocabulary, MOST_WORDS, self._label)
            if more is not None and not np.isfinite(more).all():
                raise UnprovedError(f"{self.factor} makes some classes impossible; give it smoothing")
            more = self._weighted(more).plus(self._offsets(Range(np.zeros(1), np.ones(1))))
            bounds.low[cells.wide], bounds.high[cells.wide] = more
            self.largest = max(self.largest, float(np.abs(more).max()))
        return Range(bounds.low[boxes[column]], bounds.high[boxes[column]])


class _Patterns(NamedTuple):
    """Boxes taken apart by which inputs are missing. `ends` is by case and input, with NaN for those."""

    box: Ints
    ends: Range
    # By box: whether a gap may silence the whole term, and whether it has too many gaps to take apart.
    silenced: Bools
    skipped: Bools


class SmoothBounds(FactorBounds):
    """A term of numbers bounds itself, given an interval for each. It may offer a closer, dearer bound."""

    def margins(self, boxes: Boxes, *, closely: Sequence[int] = ()) -> Range:
        return self._margins(self._intervals(boxes, "start"), closely=closely)

    def rise(self, boxes: Boxes) -> Floats:
        """By the mean value theorem, rise ≤ Σ slope × change. A single step is also bounded by its ends."""
        intervals, wide = self._intervals(boxes, "whole"), self._is_wide_step(boxes)
        rise = np.full((len(wide), self._classes), UNBOUNDED)
        if not wide.all():
            before, after = (self._margins(self._intervals(boxes, phase)) for phase in ("start", "end"))
            rise = np.where(
                wide[:, None] | np.isneginf(after.high + before.high), rise, after.high - before.low
            )
        patterns = self._patterns(intervals)
        by_slope = self._rise_by_slope(patterns, intervals, wide)
        if by_slope is None and wide.any():
            raise UnprovedError(f"{self.factor} cannot bound its term")
        if by_slope is not None:
            highest = self._hull(patterns.box, Range(by_slope, by_slope), len(wide)).high
            highest[patterns.silenced] = np.maximum(highest[patterns.silenced], 0)
            continuous = ~np.any([patterns.skipped, *(interval.flips for interval in intervals)], axis=0)
            rise[continuous] = np.minimum(rise[continuous], np.maximum(highest[continuous], -UNBOUNDED))
        return rise

    def _rise_by_slope(
        self, patterns: _Patterns, intervals: Sequence[Interval], wide: Bools
    ) -> Floats | None:
        rise = np.zeros((len(patterns.box), self._classes))
        for at, interval in enumerate(intervals):
            moving = np.flatnonzero(interval.moves[patterns.box] & ~np.isnan(patterns.ends.low[:, at]))
            if len(moving):
                if not isinstance(self.factor.term, Bounded):
                    return None
                slopes = self.factor.term.slopes(
                    Range(*(end[moving] for end in patterns.ends)), at, self._label
                )
                if slopes is None:
                    return None
                least, most = (end[patterns.box[moving], None] for end in interval.change)
                rise[moving] += np.clip(multiply(self._weighted(slopes), (least, most))[1], -1e100, UNBOUNDED)
        # Offsets arrive all at once, where a row first gives evidence.
        had, has = (self._score_numbers(end)[1] for end in patterns.ends)
        gain = np.abs(has - had) * np.array(
            [[self._direction_of_evidence(intervals, way)] for way in (-1, 1)]
        )
        jump = self._offsets(Range(-gain[0], gain[1])).high
        return np.where(wide[patterns.box, None] & (jump > 0), UNBOUNDED, rise + jump)

    @staticmethod
    def _direction_of_evidence(intervals: Sequence[Interval], way: int) -> bool:
        """Evidence comes as a count rises from 0. Tell whether some input may move that way, or the other."""
        return any(bool((way * interval.change[way > 0] > 0).any()) for interval in intervals)

    def _intervals(self, boxes: Boxes, phase: Phase) -> list[Interval]:
        return [_accepted(self._grid.interval_of(use, boxes, phase), use) for use in self._uses]

    def _margins(self, intervals: Sequence[Interval], *, closely: Sequence[int] = ()) -> Range:
        patterns = self._patterns(intervals)
        (low, high), (exact, evidence) = patterns.ends, self._score_numbers(patterns.ends.low)
        bounds = Range(exact, exact.copy())
        if len(wide := np.flatnonzero((low < high).any(axis=1))):
            term, ends = self.factor.term, Range(low[wide], high[wide])
            if not isinstance(term, Bounded) or (found := term.bounds(ends, self._label)) is None:
                raise UnprovedError(f"{self.factor} cannot bound its term")
            for sign in closely:
                assert isinstance(term, TightlyBounded), "no other term is asked for a closer bound"
                self._budget.spend(len(wide) * term.closer_bound_cost(int((low < high).any(axis=0).sum())))
                closer = term.closer_bound(ends, self._label, sign)
                found = (
                    Range(found.low, np.fmin(found.high, closer))
                    if sign > 0
                    else Range(np.fmax(found.low, -closer), found.high)
                )
            known = Range.of(evidence[wide], self._score_numbers(high[wide])[1])
            bounds.low[wide], bounds.high[wide] = self._weighted(found).plus(self._offsets(known))
            self.largest = max(self.largest, float(np.abs([end[wide] for end in bounds]).max()))
        hull = self._hull(patterns.box, bounds, len(patterns.skipped))
        hull.low[patterns.silenced] = np.minimum(hull.low[patterns.silenced], 0)
        hull.high[patterns.silenced] = np.maximum(hull.high[patterns.silenced], 0)
        hull.low[patterns.skipped], hull.high[patterns.skipped] = -UNBOUNDED, UNBOUNDED
        return hull

    def _score_numbers(self, numbers: Floats) -> tuple[Floats, Floats]:
        parts = [
            use.read(pl.Series(column), self._case_sensitive, markers=False)
            for use, column in zip(self._uses, numbers.T, strict=True)
        ]
        return self._score(parts, len(numbers))

    @cached_property
    def _silencing(self) -> Bools:
        """Tell for each input whether the term adds nothing where that one is missing."""
        return np.asarray(self._score_numbers(np.where(np.eye(len(self._uses)), np.nan, 1.0))[1] == 0)

    def _patterns(self, intervals: Sequence[Interval]) -> _Patterns:
        absent, gap = (
            np.column_stack([i.absent for i in intervals]),
            np.column_stack([i.gap for i in intervals]),
        )
        low, high = np.column_stack([i.low for i in intervals]), np.column_stack([i.high for i in intervals])
        possible, unsure = ~(absent & ~gap).any(axis=1), gap & ~absent
        # A missing count is 0, which its interval can take in.
        counts = np.array([use.wanted.accepts.domain == "amount" for use in self._uses])
        low, unsure = np.where(unsure & counts, 0.0, low), unsure & ~counts
        silenced = possible & (unsure & self._silencing).any(axis=1)
        unsure &= ~self._silencing
        skipped = possible & (unsure.sum(axis=1) > _MOST_GAPS)
        box = np.flatnonzero(possible & ~skipped)
        missing = absent[box]
        for at in np.flatnonzero(unsure[box].any(axis=0)):
            case, lost = _runs(np.zeros(len(box), np.intp), 1 + unsure[box, at])
            box, missing = box[case], missing[case]
            missing[:, at] |= lost == 1
        ends = Range(np.where(missing, np.nan, low[box]), np.where(missing, np.nan, high[box]))
        return _Patterns(box, ends, silenced, skipped)


def _accepted(interval: Interval, use: Use) -> Interval:
    """Keep to the numbers that a feature accepts. A row with any other is outside the claim."""
    domain = use.wanted.accepts.domain
    least = {"positive": math.ulp(0.0), "count": 0.0, "amount": 0.0}.get(domain, -limits.NUMBER)
    low, high = (np.clip(end, least, limits.NUMBER) for end in interval.ends)
    if domain == "count":
        low, high = np.floor(low), np.ceil(high)
    cut = ~interval.absent & ((interval.low < least) | (interval.high > limits.NUMBER))
    absent = interval.absent | (interval.high < least) | (interval.low > limits.NUMBER)
    return replace(interval, low=low, high=high, absent=absent, flips=interval.flips | (cut & interval.moves))
