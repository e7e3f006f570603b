"""Partitioning each column's domain into cells, and rows into boxes, over which a term can be bounded.

A cell is one value or a range of values. A box picks one cell of each column, and the cell -1 stands for the
column's whole domain. For a monotonic goal, the cells of the varied column are steps from one value to the
next: if the probability falls over no step, it falls between no two values.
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
from bayesdsl._utils.arrays import Bools, Floats, Ints, find_roundest
from bayesdsl.columns.base import Values
from bayesdsl.columns.expressions import Column, Constant, Node, NullIf, TextMeasure
from bayesdsl.columns.intervals import Interval
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.errors import quoted
from bayesdsl.io.table import InvalidValuesError
from bayesdsl.verify.claim import Claim
from bayesdsl.verify.domains import (
    MAGNITUDES,
    ColumnUse,
    Domain,
    list_known_levels,
    parse_levels_as_numbers,
    read_column,
)
from bayesdsl.verify.elimination import UnprovedError

# A span starts in about so many cells, and a suspect cell is cut into as many.
PARTS = 8


# For each column, the index of each box's cell.
Boxes = Mapping[str, Ints]
# The part of a step that is meant. Any piece of a wide step may be taken, so it starts and ends anywhere.
Phase = Literal["start", "end", "whole"]


class Cell(NamedTuple):
    """One value, a step from `first` to `last`, or, if it is `wide`, those two and all that lies between.

    A cell that is `from_span` stands for the numbers there, even if one of its ends is a marker. In a domain
    of words, the one wide cell stands for every text.
    """

    first: Any
    last: Any
    wide: bool = False
    from_span: bool = True


@dataclass(frozen=True)
class Partition:
    """A domain divided into cells.

    If `direction` is 1 or -1, the cells are steps that together lead up or down through the domain.
    """

    domain: Domain
    cells: Sequence[Cell]
    direction: int = 0
    # Into how many parts a cell is cut.
    parts: int = PARTS

    @classmethod
    def from_domain(cls, domain: Domain, edges: Collection[float], parts: int, direction: int) -> Partition:
        """Partition a domain, ending a cell at each of the bin `edges` and of the domain's own cuts.

        `parts` is 0 if no score changes between two edges. One number then stands for all that lie there.
        """
        cells = [Cell(value, value, from_span=False) for value in domain.choices]
        if domain.words is not None:
            cells.append(Cell(domain.choices[-1], domain.choices[-1], wide=True, from_span=False))
        if domain.span is not None:
            vast = parts and domain.span[1] - domain.span[0] >= limits.NUMBER / 2
            pieces = _split_span(domain, {*edges, *domain.cuts, *(MAGNITUDES if vast else ())})
            if not parts:
                pieces = [Cell(x, x) for piece in pieces for x in _pick_non_marker(piece, domain)]
            elif len(pieces) < parts == PARTS:
                pieces = [
                    part for piece in pieces for part in _cut_cell(piece, parts // len(pieces), domain.whole)
                ]
            cells = pieces + cells
        if direction:
            jumps = [Cell(low.last, high.first) for low, high in pairwise(cells) if low.last != high.first]
            cells = jumps + [cell for cell in cells if cell.wide]
        return cls(domain, cells, direction, parts)

    def with_every_step(self) -> Partition:
        """Replace steps between neighbouring values by a step from each value to every later one."""
        values = [self.cells[0].first, *(step.last for step in self.cells)]
        if self.domain.span is not None:
            # Cutting a cell leaves its steps out of order.
            values = sorted({end for step in self.cells for end in (step.first, step.last)})
        return replace(self, cells=[Cell(first, last) for first, last in combinations(values, 2)])

    @cached_property
    def wide(self) -> Bools:
        """Whether each cell is wide."""
        return np.array([cell.wide for cell in self.cells], bool)

    def ends(self) -> tuple[list[Any], list[Any]]:
        """Return the `first` and the `last` value of each cell, swapped if the steps lead down."""
        first, last = [cell.first for cell in self.cells], [cell.last for cell in self.cells]
        return (last, first) if self.direction < 0 else (first, last)

    def pick_value(self, index: int) -> Any:
        """Return a value to stand for a cell. For a range, it is a round number near the middle."""
        first, last, wide, _ = self.cells[index]
        if not wide or self.domain.span is None:
            return first
        middle = float((first + last) // 2)
        if self.domain.whole or (self.domain.usually_whole and middle >= first):
            return middle
        return find_roundest(first + (last - first) / 4, last - (last - first) / 4, (first + last) / 2)

    def pick_end(self, index: int, *, last: bool) -> Any:
        """Return the first or the last value of a cell, or another of its values if that one is a marker."""
        end = self.cells[index].last if last else self.cells[index].first
        return self.pick_value(index) if self.domain.span is None or end in self.domain.markers else end

    def measure_share(self, cells: Collection[int]) -> float:
        """Return the share of the domain's span that the widest of these cells covers."""
        if self.domain.span is None:
            return 0.0
        low, high = self.domain.span
        ranges = [self.cells[index] for index in cells if self.wide[index]]
        return float(max(((cell.last - cell.first) / (high - low) for cell in ranges), default=0.0))

    def take(self, cells: Ints) -> Partition:
        """Return the part of the partition that has the cells with these indices."""
        return replace(self, cells=[self.cells[index] for index in cells.tolist()])

    def refine(self, suspects: Collection[int]) -> Partition:
        """Cut the cells with these indices if they are ranges. Return `self` if nothing changes."""
        if self.domain.span is None:
            return self
        cells: list[Cell] = []
        for index, cell in enumerate(self.cells):
            parts = _cut_cell(cell, self.parts, self.domain.whole) if index in suspects else [cell]
            if self.direction:
                jumps = [
                    Cell(low.last, high.first) for low, high in pairwise(parts) if low.last != high.first
                ]
                parts = jumps + [part for part in parts if part.first != part.last]
            cells += parts
        return self if cells == self.cells else replace(self, cells=cells)


def _split_span(domain: Domain, edges: Collection[float]) -> list[Cell]:
    """Split the domain's span into cells that end at the edges. An edge belongs to the cell below it."""
    assert domain.span is not None
    (start, high), pieces = domain.span, []
    for edge in [*sorted(edges), high]:
        end = min(float(math.floor(edge)) if domain.whole else edge, high)
        if end >= start:
            pieces.append(Cell(start, end, start < end))
            start = end + 1 if domain.whole else math.nextafter(end, math.inf)
    return pieces


def _pick_non_marker(piece: Cell, domain: Domain) -> list[float]:
    """Return a list of one number of the piece that is not a marker, or an empty list if none is found."""
    below = piece.last - 1 if domain.whole else (piece.first + piece.last) / 2
    return [x for x in (piece.last, max(below, piece.first), piece.first) if x not in domain.markers][:1]


def _cut_cell(cell: Cell, parts: int, whole: bool) -> list[Cell]:
    """Cut a wide cell into at most `parts` of about equal width. Cells of whole numbers do not overlap."""
    if not cell.wide:
        return [cell]
    if whole:
        starts = np.unique(np.floor(np.linspace(cell.first, cell.last + 1, parts + 1))).tolist()
        return [Cell(low, high - 1, low < high - 1) for low, high in pairwise(starts)]
    ends = np.unique(np.linspace(cell.first, cell.last, parts + 1)).tolist()
    return [Cell(low, high, wide=True) for low, high in pairwise(ends)]


class Grid:
    """The partitions of all the columns of a claim. It bounds what each feature reads over boxes."""

    def __init__(self, claim: Claim, partitions: Mapping[str, Partition]) -> None:
        self.claim, self.partitions = claim, partitions
        self._case_sensitive = claim.fitted.spec.case_sensitive
        self._intervals: dict[tuple[object, Phase], Interval] = {}
        self._level_indices: dict[tuple[str, int], TextMeasure] = {}

    def is_read_by_interval(self, use: ColumnUse) -> bool:
        """Tell whether one cell may reach several of a lookup table's bins or levels in a column."""
        column = use.input.column
        has_own_bins = column in self.claim.computed and column in self.partitions
        return self.claim.is_read_by_interval(use) and not has_own_bins

    def is_computed_text(self, use: ColumnUse) -> bool:
        """Tell whether a feature reads the levels of a computed text, for which their indices then stand."""
        node = self.claim.computed.get(use.input.column)
        return node is not None and node.is_text and use.input.accepts.kind != "numbers"

    def read_ends(self, use: ColumnUse) -> list[Values]:
        """Return how a feature reads the first value of each cell of its column, and the last."""
        partition = self.partitions[use.input.column]
        if use.input.accepts.kind not in ("text", "lists") and partition.domain.words is not None:
            raise UnprovedError(f"{use.factor} does not read {quoted(use.input.column)} as words")
        ends = []
        for end in map(partition.domain.to_series, partition.ends()):
            values = use.read(end, self._case_sensitive)
            if partition.domain.markers:
                # A cell that is cut from a span stands for the numbers there, even if an end is a marker.
                both = values.concatenate([values, use.read(end, self._case_sensitive, markers=False)])
                values = both.take(
                    np.arange(len(end)) + len(end) * np.array([cell.from_span for cell in partition.cells])
                )
            ends.append(values)
        return ends

    def bound_input(self, use: ColumnUse, boxes: Boxes, phase: Phase = "whole") -> Interval:
        """Return, for each box, the interval of the number that a feature reads in one of its columns."""
        column = use.input.column
        if self.is_computed_text(use):
            return self._bound_level_index(use, boxes, phase)
        if column in self.claim.computed:
            interval = self.bound_computed(column, boxes, phase)
        elif use.input.accepts.kind != "numbers":
            interval = self._bound_leaf(Column(column), phase).take(boxes[column])
        else:
            if (key := ((use.factor.name, use.position), phase)) not in self._intervals:
                first, last = (np.asarray(end.as_numbers()) for end in self.read_ends(use))
                self._intervals[key] = _span_cells(self.partitions[column], first, last, phase).with_hull()
            return self._intervals[key].take(boxes[column])
        for marker in find_numeric_markers(use.input.markers):
            interval = interval.null_if(Interval.from_endpoints(np.array([marker]), np.array([marker])))
        return interval

    def bound_computed(self, column: str, boxes: Boxes, phase: Phase = "whole") -> Interval:
        """Return the interval of a computed column in each box, without values that are outside the claim."""
        node, domain = self.claim.computed[column], self._find_clipping_domain(column)
        interval = self._bound_node(node, boxes, phase)
        return interval if domain is None or node.is_text else _clip_to_domain(interval, domain)

    def _bound_level_index(self, use: ColumnUse, boxes: Boxes, phase: Phase) -> Interval:
        """Bound the index of a computed text among a feature's levels. One past the last is an unseen one."""
        if (key := (use.factor.name, use.position)) not in self._level_indices:
            self._level_indices[key] = _measure_by_level(use, self._case_sensitive)
        column, measure = use.input.column, self._level_indices[key]
        node = NullIf(self.claim.computed[column].measure_text(measure), Constant(measure.greatest))
        interval = self._bound_node(node, boxes, phase)
        if (domain := self._find_clipping_domain(column)) is None:
            return interval
        indices = measure.compute(domain.to_series(domain.choices)).replace(measure.greatest, None)
        interval = _clip_to_domain(interval, Domain(domain.description, pl.Float64, indices.to_list()))
        is_outside = interval.find_among(indices.drop_nulls().to_list()).high == 0
        return replace(interval, always_missing=is_outside)

    def _find_clipping_domain(self, column: str) -> Domain | None:
        """Return the domain outside which the values of a computed column need no bounds, if there is one."""
        domain = self.claim.computed_domains.get(column)
        # A run of steps may leave the domain and come back, so every step counts.
        is_stepping = column in self.claim.affected_columns and self.claim.goal.direction()
        return None if domain is None or domain.markers or is_stepping else domain

    def _bound_node(self, node: Node, boxes: Boxes, phase: Phase) -> Interval:
        interval = node.interval(lambda leaf: self._bound_leaf(leaf, phase).take(boxes[leaf.name]))
        return interval.broadcast(count_boxes(boxes))

    def _bound_leaf(self, leaf: Column, phase: Phase) -> Interval:
        """Return a leaf's interval in each cell, and last in the whole domain (cell -1)."""
        if leaf.is_text:
            partition = self.partitions[leaf.name]
            if partition.domain.dtype == pl.Float64:
                return self._bound_leaf(Column(leaf.name), phase)
            return Interval.unknown().broadcast(len(partition.cells) + 1)
        if (leaf, phase) not in self._intervals:
            partition = self.partitions[leaf.name]
            if partition.domain.words is not None and leaf.source.accepts.kind != "text":
                raise UnprovedError(f"{quoted(leaf.name)} is read both as words and as numbers")
            first, last = (
                self._evaluate_leaf(leaf, partition.domain.to_column(end)) for end in partition.ends()
            )
            interval = _span_cells(partition, first, last, phase)
            if leaf.integer_range is not None:
                interval = _allow_for_jumps(interval, leaf, partition, last - first)
            self._intervals[leaf, phase] = interval.with_hull()
        return self._intervals[leaf, phase]

    def _evaluate_leaf(self, leaf: Column, cells: pl.Series) -> Floats:
        values = read_column(leaf.source, cells, self._case_sensitive)
        numbers = values.as_numbers()
        operand = values.columns()[0] if numbers is None else pl.Series(numbers, nan_to_null=True)
        return leaf.compute({leaf.source: operand}, len(cells)).to_numpy()


def _measure_by_level(use: ColumnUse, case_sensitive: bool) -> TextMeasure:
    """Return a measure that numbers a feature's known levels, and then an unseen and a missing one."""
    levels = to_string_series(list_known_levels(use))
    if (slots := use.slots(use.read(levels, case_sensitive, markers=False))) is None:
        raise UnprovedError(f"{use.factor} cannot bound its term")
    index_of_slot = {slot: index for index, slot in enumerate(slots.tolist())}

    def find_indices(cells: pl.Series) -> pl.Series:
        try:
            values = use.read(cells, case_sensitive)
        except InvalidValuesError:
            raise UnprovedError(f"{use.factor} refuses some values of {quoted(use.input.column)}") from None
        indices = [index_of_slot.get(slot, len(levels)) for slot in np.asarray(use.slots(values)).tolist()]
        return pl.Series(np.where(values.missing(), len(levels) + 1.0, indices))

    return TextMeasure(find_indices, len(levels) + 1.0)


def count_boxes(boxes: Boxes) -> int:
    return max(map(len, boxes.values()), default=1)


def _span_cells(partition: Partition, first: Floats, last: Floats, phase: Phase) -> Interval:
    """Return the interval of a number in each cell, or in one phase of each step, from its two ends."""
    if phase == "start":
        last = np.where(partition.wide, last, first)
    elif phase == "end":
        first = np.where(partition.wide, first, last)
    return Interval.from_endpoints(
        first, last, moving=bool(partition.direction), whole=partition.domain.whole
    )


def _allow_for_jumps(interval: Interval, leaf: Column, partition: Partition, difference: Floats) -> Interval:
    """Widen the interval of a length or a part of a time, in wide cells whose ends may not bound it.

    The hour, for example, falls back to 0 at each midnight. `difference` is the leaf's value at the end of
    each cell less that at its start.
    """
    assert leaf.integer_range is not None, "a column's own number has no jumps"
    sign, is_text = partition.direction or 1, partition.domain.span is None
    width = np.array(
        [cell.last - cell.first if cell.wide and not is_text else np.inf for cell in partition.cells]
    )
    may_jump = partition.wide & ~((width < leaf.monotone_span) & (sign * difference >= 0))
    moving = bool(partition.direction) & partition.wide
    falls, rises = (moving & (may_jump | (way * difference > 0)) for way in (-1, 1))
    return replace(
        interval,
        low=np.where(may_jump, leaf.integer_range[0], interval.low),
        high=np.where(may_jump, leaf.integer_range[1], interval.high),
        may_be_missing=interval.may_be_missing | (may_jump & is_text),
        always_missing=interval.always_missing & ~may_jump,
        derivative=(
            np.where(falls, -np.inf, interval.derivative[0] * ~moving),
            np.where(rises, np.inf, interval.derivative[1] * ~moving),
        ),
        whole=True,
    )


def _clip_to_domain(interval: Interval, domain: Domain) -> Interval:
    """Clip intervals to the range of a domain. A box that is left with no number is marked absent."""
    listed = [choice for choice in domain.choices if choice is not None]
    ends = np.array(
        [*(domain.span or ()), *(parse_levels_as_numbers(listed) if domain.dtype == pl.String else listed)]
    )
    if domain.unbounded or np.isnan(ends).any():
        ends = np.array([-np.inf, np.inf])
    low = np.maximum(interval.low, ends.min(initial=np.inf))
    high = np.minimum(interval.high, ends.max(initial=-np.inf))
    absent, gap = interval.always_missing | (low > high), interval.may_be_missing & (None in domain.choices)
    return replace(
        interval,
        low=np.where(absent, 0.0, low),
        high=np.where(absent, 0.0, high),
        may_be_missing=gap,
        always_missing=absent,
    )
