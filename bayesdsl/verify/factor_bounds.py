"""Bounds on one factor's margins over boxes of rows, and on how far they rise over a step.

A margin is a class's score less that of the goal's class. Bounds have shape (boxes, classes), and include the
factor's weight and offsets. A box that holds no row of the claim has a `high` of -∞. There is one class for
each shape of term: `StepBounds` for lookup tables, `WordBounds` for texts and lists, and `SmoothBounds` for
densities. Boxes and steps are described in `partition`.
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
from bayesdsl.columns.base import Values, combine_column_values
from bayesdsl.columns.intervals import Interval, multiply_intervals
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.term_protocols import Bounded, SumOfPieces, TightlyBounded, find_step_edges
from bayesdsl.errors import quoted
from bayesdsl.model.plan import Factor
from bayesdsl.verify.domains import (
    MAX_WORDS,
    UNSEEN_LEVEL,
    ColumnUse,
    list_known_levels,
    parse_levels_as_numbers,
)
from bayesdsl.verify.elimination import CALL_COST, Budget, UnprovedError, group_cells
from bayesdsl.verify.partition import Boxes, Grid, Phase, count_boxes

# The score of an impossible class. A proof makes sure that no sum of real scores comes near it.
IMPOSSIBLE = -1e7
# A bound that says nothing, and that no sum of other bounds can make up for.
UNBOUNDED = 1e200
# A term is bounded for each pattern of gaps among at most so many of its columns.
_MAX_GAPS = 4
# A number may be spelled as a level that differs from it by this share.
_LEVEL_TOLERANCE = 1e-12


def build_bounds(factor: Factor, grid: Grid, budget: Budget) -> FactorBounds:
    """Choose the way to bound a factor from the shape of its term."""
    if is_stepwise(factor):
        return StepBounds(factor, grid, budget)
    if factor.inputs[0].accepts.kind in ("text", "lists"):
        return WordBounds(factor, grid, budget)
    return SmoothBounds(factor, grid, budget)


def is_stepwise(factor: Factor) -> bool:
    """Tell whether the term is constant within the bins or levels of each of its columns."""
    return all(find_step_edges(factor.term, position) is not None for position in range(len(factor.inputs)))


class FactorBounds(ABC):
    """Bounds one factor over boxes of a grid, charging the work to a budget.

    Attributes:
        uses: How the factor reads each of its inputs.
        columns: The columns for which a box must give a cell.
        has_impossible_class: Whether some class has had a score of -∞ so far.
        largest_score: The greatest magnitude of any other score or bound so far.
    """

    def __init__(self, factor: Factor, grid: Grid, budget: Budget) -> None:
        self.factor, self._grid, self._budget = factor, grid, budget
        self._label, self._classes = grid.claim.goal.label, len(grid.claim.plan.classes)
        self._case_sensitive = grid.claim.fitted.spec.case_sensitive
        self.uses = [ColumnUse(factor, position) for position in range(len(factor.inputs))]
        self.columns = grid.claim.resolve_columns(wanted.column for wanted in factor.inputs)
        self.has_impossible_class, self.largest_score = False, 0.0

    @abstractmethod
    def bound_margins(self, boxes: Boxes, *, tight_sides: Sequence[int] = ()) -> Range:
        """Bound the margins in each box. For a step, bound them at its start, or all along a wide one.

        `tight_sides` has 1 to ask for the term's tighter and costlier upper bound, and -1 for the lower.
        """

    @abstractmethod
    def bound_rise(self, boxes: Boxes) -> Floats:
        """Bound from above how far each margin rises over the step in each box.

        Over any fraction of a wide step, the margin rises by at most that fraction of the bound.
        """

    def group_equivalent_cells(self, column: str) -> tuple[Ints, Ints]:
        """Group the cells of a column that the factor cannot tell apart, as `group_cells` does."""
        every = np.arange(len(self._grid.partitions[column].cells))
        return every, every

    def _score(self, parts: Sequence[Values], rows: int) -> tuple[Floats, Floats]:
        """Return the exact margins of single rows, and each row's evidence (its share of the offsets)."""
        self._budget.spend(rows * self._classes * 6 * len(parts) + CALL_COST * (10 + 5 * len(parts)))
        encoded = self.factor.term.encode(combine_column_values(parts))
        scores = self.factor.scores(encoded, rows, self._classes).T
        self.has_impossible_class |= bool((impossible := np.isneginf(scores)).any())
        self.largest_score = max(self.largest_score, float(np.abs(scores[~impossible]).max(initial=0)))
        return compute_margins(
            np.where(impossible, IMPOSSIBLE, scores), self._label
        ), self.factor.term.evidence(encoded)

    def _apply_weight(self, bounds: Range | None) -> Range:
        """Multiply a term's bounds by the factor's weight. None means that the term has no bounds."""
        if bounds is None:
            raise UnprovedError(f"{self.factor} cannot bound its term")
        low, high = (self.factor.weight * np.asarray(end) for end in bounds)
        return Range(np.fmax(low, -UNBOUNDED), np.fmin(high, UNBOUNDED))

    def _bound_offsets(self, evidence: Range) -> Range:
        """Bound what the offsets add to the margins, given the range of the evidence in each box."""
        offsets = np.zeros(self._classes) if self.factor.offsets is None else self.factor.offsets
        return Range.enclosing(compute_margins(offsets[None], self._label)).times(
            Range(*(end[:, None] for end in evidence))
        )

    def _is_wide_step(self, boxes: Boxes) -> Bools:
        (varied,) = self._grid.claim.varied
        return self._grid.partitions[varied].wide[boxes[varied]]

    def _join_by_box(self, box: Ints, bounds: Range, boxes: int) -> Range:
        """Return the range that covers each box's cases. `box` is sorted, and has each case's box."""
        hull = Range(np.full((boxes, self._classes), np.inf), np.full((boxes, self._classes), -np.inf))
        if len(starts := np.flatnonzero(np.diff(box, prepend=-1))):
            hull.low[box[starts]] = np.minimum.reduceat(bounds.low, starts)
            hull.high[box[starts]] = np.maximum.reduceat(bounds.high, starts)
        return hull

    def _pair_up(self, one: Ints, other: Ints) -> tuple[Ints, Ints]:
        """Given two sorted arrays of boxes, return the positions of every pair that share a box."""
        start, stop = (np.searchsorted(other, one, side) for side in ("left", "right"))
        self._budget.spend(int((stop - start).sum()) * 4)
        return _expand_ranges(start, stop)


class _Cases(NamedTuple):
    """The values that one input may take, with an entry for each case in each box.

    `start` and `end` index `values`, and give the input at the start and at the end of a step.
    """

    box: Ints
    start: Ints
    end: Ints
    values: Values


class StepBounds(FactorBounds):
    """Bounds a lookup table by scoring every bin or level that a box reaches."""

    def __init__(self, factor: Factor, grid: Grid, budget: Budget) -> None:
        super().__init__(factor, grid, budget)
        self._slots = {
            use.position: _Slots(use, self._case_sensitive, by_index=grid.is_computed_text(use))
            for use in self.uses
            if grid.is_read_by_interval(use)
        }
        self._ends = {
            use.position: grid.read_ends(use) for use in self.uses if use.position not in self._slots
        }
        # A computed column that has cells of its own is looked up like any other.
        self.columns = list(
            dict.fromkeys(
                name
                for use in self.uses
                for name in (
                    [use.input.column]
                    if use.position in self._ends
                    else grid.claim.resolve_columns([use.input.column])
                )
            )
        )

    def group_equivalent_cells(self, column: str) -> tuple[Ints, Ints]:
        by_interval = self._grid.claim.resolve_columns(
            self.uses[position].input.column for position in self._slots
        )
        direct = [position for position in self._ends if self.uses[position].input.column == column]
        slots = [self.uses[position].slots(end) for position in direct for end in self._ends[position]]
        known = [slot for slot in slots if slot is not None]
        if column in by_interval or len(known) < len(slots):
            return super().group_equivalent_cells(column)
        partition = self._grid.partitions[column]
        return group_cells([*known, partition.wide.astype(np.intp)] if partition.direction else known)

    def bound_margins(self, boxes: Boxes, *, tight_sides: Sequence[int] = ()) -> Range:
        box, start, _ = self._combine_cases(
            [self._list_cases(use, boxes, stepping=False) for use in self.uses]
        )
        exact, _ = self._score(start, len(box))
        return self._join_by_box(box, Range(exact, exact), count_boxes(boxes))

    def bound_rise(self, boxes: Boxes) -> Floats:
        box, start, end = self._combine_cases(
            [self._list_cases(use, boxes, stepping=True) for use in self.uses]
        )
        rise = self._score(end, len(box))[0] - self._score(start, len(box))[0]
        highest = self._join_by_box(box, Range(rise, rise), count_boxes(boxes)).high
        # A jump may come within the smallest piece of a wide step, where no slope makes up for it.
        unknown = np.isneginf(highest) | (self._is_wide_step(boxes)[:, None] & (highest > 0))
        return np.where(unknown, UNBOUNDED, highest)

    def _combine_cases(self, inputs: Sequence[_Cases]) -> tuple[Ints, list[Values], list[Values]]:
        """Combine the inputs' cases in every way within each box.

        Return the box of each combination, and each input's values at the step's start and at its end.
        """
        box, chosen = inputs[0].box, [np.arange(len(inputs[0].box))]
        for cases in inputs[1:]:
            earlier, later = self._pair_up(box, cases.box)
            box, chosen = box[earlier], [*(picks[earlier] for picks in chosen), later]
        start = [cases.values.take(cases.start[picks]) for cases, picks in zip(inputs, chosen, strict=True)]
        end = [cases.values.take(cases.end[picks]) for cases, picks in zip(inputs, chosen, strict=True)]
        return box, start, end

    def _list_cases(self, use: ColumnUse, boxes: Boxes, *, stepping: bool) -> _Cases:
        """List the values that an input may take in each box or, if `stepping`, its possible moves."""
        if use.position in self._ends:
            chosen, ends = boxes[use.input.column], self._ends[use.position]
            size = len(self._grid.partitions[use.input.column].cells)
            box, cell = _expand_ranges(np.maximum(chosen, 0), np.where(chosen < 0, size, chosen + 1))
            return _Cases(box, cell, cell + size, ends[0].concatenate(ends))
        slots = self._slots[use.position]
        box, start = slots.find_reached(self._grid.bound_input(use, boxes, "start"), self._budget)
        if not stepping:
            return _Cases(box, start, start, slots.values)
        end_box, end = slots.find_reached(self._grid.bound_input(use, boxes, "end"), self._budget)
        first, second = self._pair_up(box, end_box)
        box, start, end = box[first], start[first], end[second]
        possible = slots.may_move(self._grid.bound_input(use, boxes).take(box), start, end)
        return _Cases(box[possible], start[possible], end[possible], slots.values)


class _Slots:
    """The slots of one input: its bins or levels in rising order, then a missing value, then an unseen level.

    `values` has one value from each slot. With `by_index`, a level is found by its index and not as a number.
    """

    def __init__(self, use: ColumnUse, case_sensitive: bool, *, by_index: bool) -> None:
        self._kind = use.input.accepts.kind
        if self._kind == "numbers":
            self._numbers = np.array(use.edges)
            cells = pl.Series([*self._numbers, math.nextafter(max(use.edges or [0.0]), math.inf), None])
        else:
            levels = list_known_levels(use)
            numbers = np.arange(len(levels), dtype=float) if by_index else parse_levels_as_numbers(levels)
            if np.isnan(numbers).any() and use.input.derivation is not None:
                raise UnprovedError(
                    f"{use.factor} has a level of {quoted(use.input.column)} that is no number"
                )
            order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
            self._numbers = numbers[order]
            cells = to_string_series(
                [*(levels[index] for index in order), None, *[UNSEEN_LEVEL] * (self._kind == "levels")]
            )
        self._missing = len(self._numbers) + (self._kind == "numbers")
        self.values = use.read(cells, case_sensitive, markers=False)

    def find_reached(self, interval: Interval, budget: Budget) -> tuple[Ints, Ints]:
        """Return every pair of a box and a slot that the input may be in there, sorted by box."""
        low, high, present = interval.low, interval.high, ~interval.always_missing
        unseen = np.zeros(len(low), bool)
        if self._kind == "numbers":
            start, stop = np.searchsorted(self._numbers, low), np.searchsorted(self._numbers, high) + 1
        else:
            start = np.searchsorted(self._numbers, low - _LEVEL_TOLERANCE * np.abs(low))
            stop = np.searchsorted(self._numbers, high + _LEVEL_TOLERANCE * np.abs(high), "right")
            unseen = present & (self._kind == "levels") & ~self._covers(interval)
        budget.spend(int((stop - start).sum()) * 4)
        box, slot = _expand_ranges(start, np.where(present, stop, start))
        box = np.concatenate([box, np.flatnonzero(interval.may_be_missing), np.flatnonzero(unseen)])
        slot = np.append(
            slot, np.repeat([self._missing, self._missing + 1], [interval.may_be_missing.sum(), unseen.sum()])
        )
        order = np.argsort(box, kind="stable")
        return box[order], slot[order]

    def _covers(self, interval: Interval) -> Bools:
        """Tell in which boxes every number of the interval is a known level."""
        whole = np.unique(self._numbers[np.floor(self._numbers) == self._numbers])
        known = np.searchsorted(whole, interval.high, "right") - np.searchsorted(whole, interval.low)
        all_whole = interval.whole & (known == np.floor(interval.high) - np.ceil(interval.low) + 1)
        return np.asarray(
            all_whole | ((interval.low == interval.high) & np.isin(interval.low, self._numbers))
        )

    def may_move(self, interval: Interval, start: Ints, end: Ints) -> Bools:
        """Tell whether the input can get from each `start` slot to its `end` slot, given how it changes."""
        falls, rises = interval.derivative[0] < 0, interval.derivative[1] > 0
        in_order = np.where(
            np.maximum(start, end) > self._missing, interval.may_change, np.where(end > start, rises, falls)
        )
        missing = (start == self._missing) | (end == self._missing)
        # On its way through a gap, as at a division by 0, a value may come back anywhere.
        return np.asarray((start == end) | interval.missingness_may_change | (~missing & in_order))


class WordBounds(FactorBounds):
    """Bounds a text or a list: exactly for a listed value, and by the term's own bound for a set of words."""

    def bound_margins(self, boxes: Boxes, *, tight_sides: Sequence[int] = ()) -> Range:
        return self._bound_margins(boxes, 0)

    def bound_rise(self, boxes: Boxes) -> Floats:
        return self._bound_margins(boxes, 1).high - self._bound_margins(boxes, 0).low

    def _bound_margins(self, boxes: Boxes, end: int) -> Range:
        """Bound the margins at the first value of each box's cell if `end` is 0, or else at the last."""
        (use,) = self.uses
        column = use.input.column
        if column in self._grid.claim.computed or self._grid.partitions[column].domain.span is not None:
            raise UnprovedError(f"{self.factor} does not read {quoted(column)} as numbers")
        partition = self._grid.partitions[column]
        exact, _ = self._score([self._grid.read_ends(use)[end]], len(partition.cells))
        bounds = Range(exact, exact.copy())
        if (words := partition.domain.words) is not None:
            start = use.read(partition.domain.to_series([words.compose([])]), self._case_sensitive)
            more = None
            if isinstance(term := self.factor.term, SumOfPieces):
                more = term.bounds_with_words(start, words.vocabulary, MAX_WORDS, self._label)
            if more is not None and not np.isfinite(more).all():
                raise UnprovedError(f"{self.factor} makes some classes impossible; give it smoothing")
            more = self._apply_weight(more).plus(self._bound_offsets(Range(np.zeros(1), np.ones(1))))
            bounds.low[partition.wide], bounds.high[partition.wide] = more
            self.largest_score = max(self.largest_score, float(np.abs(more).max()))
        return Range(bounds.low[boxes[column]], bounds.high[boxes[column]])


class _GapPatterns(NamedTuple):
    """Boxes split into cases by which inputs are missing.

    Attributes:
        box: The box of each case.
        ends: The range of each input, with shape (cases, inputs), and NaN for a missing one.
        silenced: For each box, whether a missing input may make the whole term add nothing.
        skipped: For each box, whether too many inputs may be missing to list the cases.
    """

    box: Ints
    ends: Range
    silenced: Bools
    skipped: Bools


class SmoothBounds(FactorBounds):
    """Bounds a term of numbers by giving it an interval for each input, from which it bounds itself."""

    def bound_margins(self, boxes: Boxes, *, tight_sides: Sequence[int] = ()) -> Range:
        return self._bound_margins(self._bound_inputs(boxes, "start"), tight_sides=tight_sides)

    def bound_rise(self, boxes: Boxes) -> Floats:
        """Bound the rise by the mean value theorem: rise ≤ Σ slope × change, summed over the inputs.

        A step that is not wide is also bounded by the margins at its two ends.
        """
        intervals, wide = self._bound_inputs(boxes, "whole"), self._is_wide_step(boxes)
        rise = np.full((len(wide), self._classes), UNBOUNDED)
        if not wide.all():
            before, after = (
                self._bound_margins(self._bound_inputs(boxes, phase)) for phase in ("start", "end")
            )
            rise = np.where(
                wide[:, None] | np.isneginf(after.high + before.high), rise, after.high - before.low
            )
        patterns = self._split_by_gaps(intervals)
        by_slope = self._bound_rise_by_slope(patterns, intervals, wide)
        if by_slope is None and wide.any():
            raise UnprovedError(f"{self.factor} cannot bound its term")
        if by_slope is not None:
            highest = self._join_by_box(patterns.box, Range(by_slope, by_slope), len(wide)).high
            highest[patterns.silenced] = np.maximum(highest[patterns.silenced], 0)
            continuous = ~np.any(
                [patterns.skipped, *(interval.missingness_may_change for interval in intervals)], axis=0
            )
            rise[continuous] = np.minimum(rise[continuous], np.maximum(highest[continuous], -UNBOUNDED))
        return rise

    def _bound_rise_by_slope(
        self, patterns: _GapPatterns, intervals: Sequence[Interval], wide: Bools
    ) -> Floats | None:
        """Bound Σ slope × change plus the jump in offsets for each case, or return None without slopes."""
        rise = np.zeros((len(patterns.box), self._classes))
        for position, interval in enumerate(intervals):
            moving = np.flatnonzero(
                interval.may_change[patterns.box] & ~np.isnan(patterns.ends.low[:, position])
            )
            if len(moving):
                if not isinstance(self.factor.term, Bounded):
                    return None
                slopes = self.factor.term.slopes(
                    Range(*(end[moving] for end in patterns.ends)), position, self._label
                )
                if slopes is None:
                    return None
                least, most = (end[patterns.box[moving], None] for end in interval.derivative)
                rise[moving] += np.clip(
                    multiply_intervals(self._apply_weight(slopes), (least, most))[1], -1e100, UNBOUNDED
                )
        # Offsets arrive all at once, where a row first gives evidence.
        evidence_low, evidence_high = (self._score_numbers(end)[1] for end in patterns.ends)
        gain = np.abs(evidence_high - evidence_low) * np.array(
            [[self._may_move(intervals, sign)] for sign in (-1, 1)]
        )
        jump = self._bound_offsets(Range(-gain[0], gain[1])).high
        return np.where(wide[patterns.box, None] & (jump > 0), UNBOUNDED, rise + jump)

    @staticmethod
    def _may_move(intervals: Sequence[Interval], sign: int) -> bool:
        """Tell whether some input may rise (`sign` 1) or fall (-1). A count gives evidence above 0."""
        return any(bool((sign * interval.derivative[sign > 0] > 0).any()) for interval in intervals)

    def _bound_inputs(self, boxes: Boxes, phase: Phase) -> list[Interval]:
        return [_clip_to_accepted(self._grid.bound_input(use, boxes, phase), use) for use in self.uses]

    def _bound_margins(self, intervals: Sequence[Interval], *, tight_sides: Sequence[int] = ()) -> Range:
        """Bound the margins: exactly for a single row, and by the term's bounds for the rest."""
        patterns = self._split_by_gaps(intervals)
        (low, high), (exact, evidence) = patterns.ends, self._score_numbers(patterns.ends.low)
        bounds = Range(exact, exact.copy())
        if len(wide := np.flatnonzero((low < high).any(axis=1))):
            term, ends = self.factor.term, Range(low[wide], high[wide])
            self._budget.spend(ends.low.size * self._classes * 12 * len(self.uses))
            if not isinstance(term, Bounded) or (found := term.bounds(ends, self._label)) is None:
                raise UnprovedError(f"{self.factor} cannot bound its term")
            for sign in tight_sides:
                assert isinstance(term, TightlyBounded), "no other term is asked for a closer bound"
                self._budget.spend(
                    len(wide) * term.tight_upper_bound_cost(int((low < high).any(axis=0).sum()))
                )
                closer = term.tight_upper_bound(ends, self._label, sign)
                found = (
                    Range(found.low, np.fmin(found.high, closer))
                    if sign > 0
                    else Range(np.fmax(found.low, -closer), found.high)
                )
            evidence_range = Range.enclosing(evidence[wide], self._score_numbers(high[wide])[1])
            bounds.low[wide], bounds.high[wide] = self._apply_weight(found).plus(
                self._bound_offsets(evidence_range)
            )
            self.largest_score = max(self.largest_score, float(np.abs([end[wide] for end in bounds]).max()))
        hull = self._join_by_box(patterns.box, bounds, len(patterns.skipped))
        hull.low[patterns.silenced] = np.minimum(hull.low[patterns.silenced], 0)
        hull.high[patterns.silenced] = np.maximum(hull.high[patterns.silenced], 0)
        hull.low[patterns.skipped], hull.high[patterns.skipped] = -UNBOUNDED, UNBOUNDED
        return hull

    def _score_numbers(self, numbers: Floats) -> tuple[Floats, Floats]:
        """Return the margins and the evidence of numbers with shape (rows, inputs). NaN is missing."""
        parts = [
            use.read(pl.Series(column), self._case_sensitive, markers=False)
            for use, column in zip(self.uses, numbers.T, strict=True)
        ]
        return self._score(parts, len(numbers))

    @cached_property
    def _silencing(self) -> Bools:
        """For each input, whether the term adds nothing when that input is missing."""
        return np.asarray(self._score_numbers(np.where(np.eye(len(self.uses)), np.nan, 1.0))[1] == 0)

    def _split_by_gaps(self, intervals: Sequence[Interval]) -> _GapPatterns:
        """Split each box into a case for every combination of inputs that may be missing in it."""
        absent, gap = (
            np.column_stack([interval.always_missing for interval in intervals]),
            np.column_stack([interval.may_be_missing for interval in intervals]),
        )
        low, high = (
            np.column_stack([interval.low for interval in intervals]),
            np.column_stack([interval.high for interval in intervals]),
        )
        possible, unsure = ~(absent & ~gap).any(axis=1), gap & ~absent
        # A missing count is 0, which its interval can take in.
        counts = np.array([use.input.accepts.domain == "amount" for use in self.uses])
        low, unsure = np.where(unsure & counts, 0.0, low), unsure & ~counts
        silenced = possible & (unsure & self._silencing).any(axis=1)
        unsure &= ~self._silencing
        skipped = possible & (unsure.sum(axis=1) > _MAX_GAPS)
        box = np.flatnonzero(possible & ~skipped)
        missing = absent[box]
        for position in np.flatnonzero(unsure[box].any(axis=0)):
            case, lost = _expand_ranges(np.zeros(len(box), np.intp), 1 + unsure[box, position])
            box, missing = box[case], missing[case]
            missing[:, position] |= lost == 1
        ends = Range(np.where(missing, np.nan, low[box]), np.where(missing, np.nan, high[box]))
        return _GapPatterns(box, ends, silenced, skipped)


def _clip_to_accepted(interval: Interval, use: ColumnUse) -> Interval:
    """Clip an interval to the numbers that a feature accepts. A row with any other is outside the claim."""
    domain = use.input.accepts.domain
    least = {"positive": math.ulp(0.0), "count": 0.0, "amount": 0.0}.get(domain, -limits.NUMBER)
    low, high = (np.clip(end, least, limits.NUMBER) for end in interval.ends)
    if domain == "count":
        low, high = np.floor(low), np.ceil(high)
    cut = ~interval.always_missing & ((interval.low < least) | (interval.high > limits.NUMBER))
    absent = interval.always_missing | (interval.high < least) | (interval.low > limits.NUMBER)
    return replace(
        interval,
        low=low,
        high=high,
        always_missing=absent,
        missingness_may_change=interval.missingness_may_change | (cut & interval.may_change),
    )


def _expand_ranges(start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """List the whole numbers from each `start` to below its `stop`.

    Return the index of the range that each number comes from, and the numbers.
    """
    lengths = np.maximum(stop - start, 0)
    run = np.arange(len(start)).repeat(lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths - start)[run]
