"""Moves: the values to which a counterfactual may change one column, and the size of each change.

Sizes are shares of the training rows that had a value in the column. A number that moves from x to y passes
the share |F(y) - F(x)|, where F gives its percentiles, and a missing number starts from the median. A move to
a level has the size 1 - the level's share, so that a common level is nearer than a rare one.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.columns.expressions import SECONDS_PER_DAY
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.columns.spelling import to_spelling_keys, to_string_series
from bayesdsl.distributions.statistics.counts import is_hash
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.errors import SpecError, quoted
from bayesdsl.io.table import InvalidValuesError
from bayesdsl.verify.domains import (
    UNSEEN_LEVEL,
    ColumnUse,
    Domain,
    DomainBuilder,
    parse_levels_as_numbers,
    read_column,
)
from bayesdsl.verify.partition import PARTS, Cell, Partition
from bayesdsl.verify.percentiles import Percentiles, accumulate_counts, estimate_percentiles, iter_bin_counts

# The search does not tell apart two moves of a number whose sizes differ by less than the first share, and
# rounding the number may add the second.
SEARCH_TOLERANCE, ROUNDING_TOLERANCE = 0.001, 0.002
# Neither applies to a column that has at most so many whole numbers or days in its range.
_MAX_EXACT_VALUES = 1_000
# A number is rounded to a unit that fits at least so many times into the range of its column.
_MIN_UNITS = 100
# A range that is still in doubt is cut into so many parts.
REFINED_PARTS = 4
_TIME_UNITS = (SECONDS_PER_DAY, 3600.0, 60.0, 1.0)


class Moves(ABC):
    """The changes that one column of a record may undergo."""

    @abstractmethod
    def partition(self) -> Partition:
        """Return the cells of the column: first the record's own value, and then those that it may take."""

    @abstractmethod
    def measure(self, values: Sequence[Any]) -> Floats:
        """Return the size of the move to each of these values."""

    def bound_sizes(self, cells: Sequence[Cell]) -> Floats:
        """Return for each cell a size that none of its values beats by more than the search's tolerance."""
        return self.measure([cell.first for cell in cells])


@dataclass(frozen=True)
class ListedMoves(Moves):
    """Moves to a few values, such as levels, or one number from each bin.

    `own` is the domain of the record's value alone, and `sizes` has the size of the move to each value.
    """

    own: Domain
    sizes: dict[Any, float]

    def partition(self) -> Partition:
        return Partition.from_domain(replace(self.own, choices=[*self.own.choices, *self.sizes]), (), 0, 0)

    def measure(self, values: Sequence[Any]) -> Floats:
        return np.array([self.sizes[value] for value in values])


@dataclass(frozen=True)
class RangeMoves(Moves):
    """Moves to any number of a range.

    Attributes:
        domain: The range, with the record's own value as its only choice, and a cut at every bin edge.
        step: The distance between two values that the column can hold, or 0 if it holds fractions.
        scale: The width of the range, or a stand-in for it, which limits rounding.
        percentiles: The share of the training values up to each number.
    """

    domain: Domain
    step: float
    scale: float
    percentiles: Percentiles

    @property
    def span(self) -> tuple[float, float]:
        assert self.domain.span is not None, "only a range of numbers has these moves"
        return self.domain.span

    @property
    def is_exact(self) -> bool:
        """Whether the column has so few values that each is told from the next, and none is rounded."""
        return self.scale < self.step * _MAX_EXACT_VALUES

    @cached_property
    def origin(self) -> float:
        """The number from which moves are measured: the record's own or, if that is missing, the median."""
        (own,) = self.domain.choices
        if own is not None and own not in self.domain.markers:
            return float(own)
        low, high = self.span
        while low < (middle := low / 2 + high / 2) < high:
            low, high = (middle, high) if self.percentiles(np.array([middle]))[0] < 0.5 else (low, middle)
        return float(self.snap(np.array([high]))[0])

    def partition(self) -> Partition:
        markers = self.domain.markers
        cuts = [self.origin, *markers, *(math.nextafter(x, -math.inf) for x in markers)]
        pieces = Partition.from_domain(replace(self.domain, choices=[]), cuts, PARTS, 0).cells
        (own,) = self.domain.choices
        cells = [cell for cell in _snap_cells(pieces, self.step) if cell.wide or cell.first not in markers]
        cells.insert(0, Cell(own, own, from_span=False))
        return _SteppedPartition(self.domain, cells, parts=REFINED_PARTS, step=self.step)

    def measure(self, values: Sequence[Any]) -> Floats:
        shares = self.percentiles(np.array([self.origin, *values]))
        return np.asarray(np.abs(shares[1:] - shares[0]))

    def bound_sizes(self, cells: Sequence[Cell]) -> Floats:
        sizes = self.measure([self.list_ends(cell)[0] for cell in cells])
        return sizes if self.is_exact else sizes + [SEARCH_TOLERANCE * cell.wide for cell in cells]

    def list_ends(self, cell: Cell) -> tuple[float, float]:
        """Return the number of a cell that is nearest to the origin, and the one that is furthest."""
        nearest = min(max(self.origin, cell.first), cell.last)
        return nearest, cell.first if nearest == cell.last else cell.last

    def snap(self, numbers: Floats) -> Floats:
        """Return the nearest values that the column can hold."""
        return np.round(numbers / self.step) * self.step + 0.0 if self.step else numbers

    def allows(self, numbers: Floats) -> Bools:
        """Tell which numbers are in the range, and do not stand for a missing value."""
        low, high = self.span
        return np.asarray((low <= numbers) & (numbers <= high) & ~np.isin(numbers, self.domain.markers))

    def list_roundings(self, number: float) -> list[float]:
        """Return allowed numbers that are rounder than this one and hardly further away, roundest first."""
        found = []
        for unit in self._iter_units():
            multiples = [unit * (math.floor(number / unit) + more) for more in (0, 1)]
            near = multiples if unit >= 1 else [float(f"{x:.15g}") for x in multiples]
            found += sorted(near, key=lambda x: abs(x - self.origin))
        numbers = np.array(found)
        is_near = self.measure(found) <= self.measure([number]) + ROUNDING_TOLERANCE
        return [*numbers[is_near & self.allows(numbers)].tolist(), number]

    def _iter_units(self) -> Iterator[float]:
        """Yield the units to which a number may be rounded, the largest first."""
        if self.is_exact or not (largest := self.scale / _MIN_UNITS):
            return
        units = [10.0 ** (math.floor(math.log10(largest)) - less) for less in range(12)]
        if self.domain.quantity != "numbers":
            units = [*_TIME_UNITS, *(unit for unit in units if unit < 1)]
        yield from (unit for unit in units if self.step <= unit <= largest)


@dataclass(frozen=True)
class _SteppedPartition(Partition):
    """A partition whose cells start and end at multiples of `step`, such as whole days."""

    step: float = 0.0

    def refine(self, suspects: Any) -> Partition:
        refined = super().refine(suspects)
        return self if refined is self else replace(refined, cells=_snap_cells(refined.cells, self.step))


def _snap_cells(cells: Sequence[Cell], step: float) -> list[Cell]:
    """Narrow each cell of a span to the multiples of `step` in it, and drop one that has none.

    Without a step, two neighbouring floats become a cell each. A derived column may jump between them, and
    no bound on both at once would be tight.
    """
    snapped = []
    for cell in cells:
        if step and cell.from_span:
            first, last = math.ceil(cell.first / step) * step, math.floor(cell.last / step) * step
            snapped += [Cell(first, last, first < last)] if first <= last else []
        elif cell.wide and math.nextafter(cell.first, math.inf) == cell.last:
            snapped += [Cell(cell.first, cell.first), Cell(cell.last, cell.last)]
        else:
            snapped.append(cell)
    return list(dict.fromkeys(snapped))


def build_moves(builder: DomainBuilder, own: Domain, dtype: pl.DataType) -> Moves:
    """Return the moves of a column, given the domain of the record's value and the type of its cell.

    Raises:
        SpecError: If the model does not know which values training saw in the column.
    """
    if not reads_levels(builder):
        return _build_number_moves(builder, own, dtype)
    counts = _count_known_levels(builder)
    levels, weights = [*counts], np.array([*counts.values()])
    sizes = 1 - weights / (weights.sum() or 1.0)
    if any(use.input.accepts.kind == "numbers" for use in builder.uses):
        *numbers, origin = parse_levels_as_numbers([*levels, *own.choices])
        if levels and not np.isnan(numbers).any():
            shares = accumulate_counts(np.array(numbers), weights)(np.array([*numbers, origin]))
            median = shares[:-1][shares[:-1] >= 0.5].min()
            sizes = np.abs(shares[:-1] - (median if np.isnan(origin) else shares[-1]))
    return ListedMoves(own, dict(zip(levels, sizes.tolist(), strict=True)))


def reads_levels(builder: DomainBuilder) -> bool:
    """Tell whether a column holds flags or levels, and not numbers. A feature of weight 0 counts last."""
    every = {use.input.accepts.kind for use in builder.uses}
    scored = {use.input.accepts.kind for use in builder.uses if use.factor.weight}
    by_leaves = {leaf.source.accepts.kind for leaf in builder.leaves}
    if "flags" in every or "levels" in scored or ("levels" in every and by_leaves - {"numbers"}):
        return True
    return "numbers" not in every | by_leaves


def _count_known_levels(builder: DomainBuilder) -> dict[str, float]:
    """Return the training weight of each level that some feature knows, and that every reader accepts."""
    by_kind = [
        [use for use in builder.uses if use.input.accepts.kind == kind] for kind in ("levels", "flags")
    ]
    if not any(by_kind):
        raise _make_unknown_values_error(builder.name, "levels", "categorical")
    found: dict[str, tuple[str, float]] = {}
    for use in by_kind[0] or by_kind[1]:
        if not isinstance(term := use.factor.term, Tabular):
            raise _make_unknown_values_error(builder.name, "levels", "categorical")
        names, counts = term.count_levels(use.position)
        keys = to_spelling_keys(names.to_list(), builder.fitted.spec.case_sensitive)
        for index in np.flatnonzero((counts[:-1] > 0) & ~is_hash(names)).tolist():
            found.setdefault(keys[index], (names[index], float(counts[index])))
    counted = dict(found.values())
    return {level: counted[level] for level in _keep_accepted_levels(builder, [*counted])}


def _keep_accepted_levels(builder: DomainBuilder, levels: list[str]) -> list[str]:
    """Return the levels that no reader refuses or takes for a missing value, trying them in halves."""
    cells, case_sensitive = to_string_series(levels), builder.fitted.spec.case_sensitive
    accepted = np.ones(len(levels), bool)
    try:
        for leaf in builder.leaves:
            read_column(leaf.source, cells, case_sensitive)
        for use in builder.uses:
            if use.factor.weight:
                accepted &= ~use.read(cells, case_sensitive).missing()
                accepted &= ~find_refused_levels(use, cells, case_sensitive)
    except InvalidValuesError:
        half = len(levels) // 2
        parts = (levels[:half], levels[half:]) if half else ()
        return [level for part in parts for level in _keep_accepted_levels(builder, part)]
    return [level for level, is_accepted in zip(levels, accepted, strict=True) if is_accepted]


def find_refused_levels(use: ColumnUse, cells: pl.Series, case_sensitive: bool) -> Bools:
    """Tell which cells a feature refuses under `unseen: error`."""
    if use.input.refuse_unseen and use.input.accepts.kind == "levels":
        slots, unseen = (
            use.slots(use.read(each, case_sensitive)) for each in (cells, to_string_series([UNSEEN_LEVEL]))
        )
        return np.asarray(slots == unseen)
    return np.zeros(len(cells), bool)


def _build_number_moves(builder: DomainBuilder, own: Domain, dtype: pl.DataType) -> Moves:
    """Return moves through the training range or, where only bins count, to the nearest number of each."""
    uses = [use for use in builder.uses if use.input.accepts.kind == "numbers"]
    scored = [use for use in uses if use.factor.weight]
    trained, bins = _find_trained_range(builder, uses), list(iter_bin_counts(uses))
    step = _choose_step(builder, own, dtype, trained)
    if trained is None and not bins:
        if not any(use.observed.count.any() for use in uses) and builder.profile is not None:
            return ListedMoves(own, {})
        raise _make_unknown_values_error(builder.name, "range", "gaussian")
    spellings = (*builder.fitted.spec.data.missing, *(text for use in scored for text in use.input.markers))
    markers = [*map(float, find_numeric_markers(spellings))]
    low, high = trained or _find_occupied_range(bins, step)
    percentiles, scale = estimate_percentiles(builder.fitted, uses, (low, high), step), high - low
    if trained is None:
        # Within the outer bins there has to be room for a round number that is no marker.
        every = np.concatenate([edges for edges, _ in bins])
        scale = float(np.ptp(every) or np.abs(every).max() or 1.0)
        high += 0 if step else scale / _MIN_UNITS
        while low in markers:
            low -= step or scale / _MIN_UNITS
        while step and high in markers:
            high += step
    for kind in {use.input.accepts.domain for use in scored}:
        low = max(low, {"positive": math.ulp(0.0), "count": 0.0, "amount": 0.0}.get(kind, low))
    if step:
        low, high = math.ceil(low / step) * step, math.floor(high / step) * step
    if low > high:
        return ListedMoves(own, {})

    domain = replace(own, span=(low, high), whole=bool(step), markers=markers)
    cut_by = scored if trained else uses
    cuts = [*builder.add_conditions(domain).cuts, *(edge for use in cut_by for edge in use.edges or ())]
    moves = RangeMoves(replace(domain, cuts=cuts), step, scale, percentiles)
    if builder.leaves or any(use.edges is None for use in scored):
        return moves
    values = _pick_from_bins(moves, cuts)
    for edges, counts in () if trained else bins:
        values = [x for x in values if counts[np.searchsorted(edges, x)] > 0]
    return ListedMoves(own, dict(zip(values, moves.measure(values).tolist(), strict=True)))


def _pick_from_bins(moves: RangeMoves, edges: Sequence[float]) -> list[float]:
    """Return the number of each bin that is nearest to the origin, rounded unless it is a whole number."""
    cells = moves.partition().cells[1:]
    nearest: dict[int, float] = {}
    rising = np.unique(edges)
    for x in sorted((moves.list_ends(cell)[0] for cell in cells), key=lambda x: abs(x - moves.origin)):
        nearest.setdefault(int(np.searchsorted(rising, x)), x)
    if moves.step and moves.domain.quantity == "numbers":
        return [*nearest.values()]
    return [
        next(near for near in moves.list_roundings(x) if np.searchsorted(rising, near) == index)
        for index, x in nearest.items()
    ]


def _find_trained_range(builder: DomainBuilder, uses: Sequence[ColumnUse]) -> tuple[float, float] | None:
    """Return the least and the greatest number that training saw in the column, if the model kept them."""
    known = [
        use for use in uses if use.trained_span and use.observed.count.any() and not use.observed.assumed
    ]
    # Another reader's range may take in a number that is missing to this one.
    if alone := [span for use in known if len(use.factor.inputs) == 1 and (span := use.trained_span)]:
        return max(low for low, _ in alone), min(high for _, high in alone)
    if builder.profile is not None and builder.profile.span is not None:
        return builder.profile.span
    return known[0].trained_span if known else None


def _find_occupied_range(bins: Sequence[tuple[Floats, Floats]], step: float) -> tuple[float, float]:
    """Return the narrowest range that reaches every bin with rows.

    Training kept only each value's bin. Its least value is at most the upper edge of the lowest bin with
    rows, and its greatest is above the lower edge of the highest, so this range lies within its own.
    """
    low, high = math.inf, -math.inf
    for edges, counts in bins:
        occupied = np.flatnonzero(counts)
        low = min(low, float(np.append(edges, np.inf)[occupied[0]]))
        high = max(high, float(np.append(-np.inf, edges)[occupied[-1]]))
    if step:
        low, high = float(np.floor(low / step) * step), float((np.floor(high / step) + 1) * step)
    elif math.isfinite(high):
        high = math.nextafter(high, math.inf)
    # If all the rows are in one bin, the two ends pass each other, and either may be infinite.
    ends = [x for x in (low, high) if math.isfinite(x)]
    return min(ends), max(ends)


def _choose_step(
    builder: DomainBuilder, own: Domain, dtype: pl.DataType, trained: tuple[float, float] | None
) -> float:
    """Return the distance between two values that the column can hold: a day, 1, or 0 for fractions."""
    profile, uses = builder.profile, [use for use in builder.uses if use.input.accepts.kind == "numbers"]
    if own.dates:
        seen = [x for x in (*own.choices, *(trained or ())) if x is not None]
        types = [dtype, *([profile.dtype] if profile and profile.dtype else [])]
        at_midnight = not any(round(x) % SECONDS_PER_DAY for x in seen)
        is_day = pl.Date in types or (at_midnight and pl.Datetime not in types)
        return SECONDS_PER_DAY if is_day else 1.0
    if any(use.input.accepts.domain == "count" for use in builder.uses):
        return 1.0
    if profile is None or profile.fractional:
        return 0.0
    if trained or any(use.read(pl.Series([1.0]), True).as_numbers() is not None for use in uses):
        return 1.0
    # A flag with a threshold keeps nothing of its numbers, so only their type and the record can tell.
    if profile.dtype is not None:
        return float(profile.dtype.is_integer())
    known = [*own.choices, *(edge for use in uses for edge in use.edges or ())]
    return float(all(x is None or float(x).is_integer() for x in known))


def _make_unknown_values_error(column: str, what: str, distribution: str) -> SpecError:
    return SpecError(
        f"cannot change {quoted(column)}: the model does not keep the {what} that training saw there; "
        f"fit it again with a {distribution} feature of weight 0 on that column"
    )
