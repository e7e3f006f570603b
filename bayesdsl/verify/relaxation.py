"""The relaxation of a claim: variables, and tables whose sum bounds the goal's coordinates over a region.

Each column that an example sets is a variable, whose values are the cells of its partition. So is a binned
column that is computed from several others. All its readers then agree on its bin, and one more table rules
out the bins that its sources cannot reach. Under `ignores`, a column that the change affects has another
variable for the second row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.term_protocols import Tabular, TightlyBounded
from bayesdsl.model.plan import Factor
from bayesdsl.verify.claim import Claim
from bayesdsl.verify.domains import Domain
from bayesdsl.verify.elimination import CALL_COST, BoundTable, Budget, LazyBound
from bayesdsl.verify.factor_bounds import IMPOSSIBLE, UNBOUNDED, FactorBounds, build_bounds, is_stepwise
from bayesdsl.verify.partition import PARTS, Boxes, Cell, Grid, Partition, count_boxes
from bayesdsl.verify.sparse_bounds import SparseBounds, SparseTable, find_sparse_table

# A term gets no table if boxes times classes would pass this, unless the model holds such a table itself.
_MAX_TABLE_SIZE = 300_000
# A smooth term of more columns than this never gets a table.
_MAX_TABLE_COLUMNS = 3
# Nor does any term of more columns than this, even fixed ones, since NumPy limits the number of axes.
_MAX_TABLE_AXES = 30
# Of the columns of a term with a costly bound, so many are cut at once.
_MAX_SHARED_CUTS = 4

# For each column of one row, the variable that gives its cell.
Variables = Mapping[str, int]
# Gives a term's coordinates, with shape (boxes, coordinates).
Coordinates = Callable[[Boxes], Floats]


class _Summand(NamedTuple):
    """What one factor, or one computed column, adds to the coordinates for one row.

    It is `coarse` if it bounds some of its variables over all their cells at once, so that it may be tighter
    in a smaller region. There it is `stale`, and has to be bounded anew before it is used.
    """

    variables: Collection[int]
    table: BoundTable | None
    lazy: LazyBound | None = None
    coarse: bool = False
    stale: bool = False

    def restrict(self, kept: Mapping[int, Ints]) -> _Summand:
        """Return the summand for these cells of some variables."""
        if kept.keys().isdisjoint(self.variables):
            return self
        if self.table is None or self.coarse:
            return self._replace(stale=True)
        return self._replace(table=self.table.restrict(kept))


@dataclass(frozen=True)
class Region:
    """Some cells of each variable, which stand for all the boxes that can be made of them.

    Attributes:
        partitions: The cells of each variable.
        summands: The bounds that are known so far, by what they bound, its name and the row.
        rounds: How many times cells were cut on the way to this region.
    """

    partitions: Sequence[Partition]
    summands: dict[tuple[str, str, int], _Summand] = field(default_factory=dict)
    rounds: int = 0

    @property
    def sizes(self) -> list[int]:
        return [len(partition.cells) for partition in self.partitions]

    @property
    def has_coarse_table(self) -> bool:
        """Whether a sparse table is still too large to be bounded box by box."""
        return any(part.coarse and part.table is not None for part in self.summands.values())

    @property
    def is_coupled(self) -> bool:
        """Whether some bound has several variables that are not fixed. Otherwise a split gains nothing."""
        sizes = self.sizes
        return any(
            sum(sizes[variable] > 1 for variable in part.variables) > 1 for part in self.summands.values()
        )

    def has_wide_cell(self, boxes: Ints) -> bool:
        """Tell whether any of these boxes, with shape (boxes, variables), has more than one row."""
        return any(own.wide[cells].any() for own, cells in zip(self.partitions, boxes.T, strict=True))

    def choose_split(self) -> int:
        """Return the variable that has the most cells and shares bounds with the most others.

        While a sparse table is too large, only the coarse bounds count.
        """
        sizes, only_coarse = np.array(self.sizes), self.has_coarse_table
        neighbours = np.zeros(len(sizes))
        for part in self.summands.values():
            if part.coarse or not only_coarse:
                neighbours[[*part.variables]] += (sizes[[*part.variables]] > 1).sum() - 1
        return int(np.argmax(np.log(sizes) * np.maximum(neighbours, 1e-6)))

    def restrict(self, kept: Mapping[int, Ints]) -> Region:
        """Return the region that has only these cells of some variables."""
        kept = {
            variable: cells
            for variable, cells in kept.items()
            if len(cells) < len(self.partitions[variable].cells)
        }
        partitions = [
            partition.take(kept[variable]) if variable in kept else partition
            for variable, partition in enumerate(self.partitions)
        ]
        summands = {key: part.restrict(kept) for key, part in self.summands.items()}
        return Region(partitions, summands, self.rounds)

    def refine(self, suspects: Ints) -> Region:
        """Cut the wide cells of these boxes. Return `self` if none can be cut.

        A costly bound is computed for every combination of the parts, so only its widest columns are cut.
        """
        lazy_bounds = (part.lazy for part in self.summands.values() if part.lazy is not None)
        shared = {variable for lazy in lazy_bounds if lazy.is_costly for variable in lazy.variables}
        cells = [set(own.tolist()) for own in suspects.T]
        widest = sorted(
            shared, key=lambda variable: -self.partitions[variable].measure_share(cells[variable])
        )
        spared = widest[_MAX_SHARED_CUTS:]
        partitions = [
            partition if variable in spared else partition.refine(cells[variable])
            for variable, partition in enumerate(self.partitions)
        ]
        changed = {
            variable for variable, new in enumerate(partitions) if new is not self.partitions[variable]
        }
        summands = {key: part for key, part in self.summands.items() if changed.isdisjoint(part.variables)}
        return Region(partitions, summands, self.rounds + 1) if changed else self


class Relaxation:
    """Bounds the goal of one claim over regions.

    Attributes:
        rows: The variables of the first row and, under `ignores`, of the second.
        root: The region that covers the whole claim.
    """

    def __init__(self, claim: Claim, budget: Budget) -> None:
        self._claim, self._goal, self._budget = claim, claim.goal, budget
        self._edges = {name: edges for name in claim.computed if (edges := self._find_shared_edges(name))}
        partitions = {name: self._partition_column(name) for name in claim.domains}
        partitions |= {name: _partition_bins(edges) for name, edges in self._edges.items()}
        first = {name: variable for variable, name in enumerate(partitions)}
        twice = [] if self._goal.direction() else [*claim.varied]
        twice += [name for name in self._edges if name in claim.affected_columns]
        second = {name: variable for variable, name in enumerate(twice, len(first))}
        self.rows: list[Variables] = [first, first | second] if second else [first]
        self.root = Region([partitions[name] for name in (*first, *second)])
        prior = compute_margins(np.maximum(claim.plan.log_prior, IMPOSSIBLE)[None], self._goal.label)
        self._prior = BoundTable({}, self._to_coordinates(Range(prior, prior), 0 * prior)[0])
        self._factor_bounds: list[FactorBounds] = []
        self._sparse_tables: dict[str, SparseTable | None] = {}

    def _find_shared_edges(self, column: str) -> list[float]:
        """Return all the bin edges of a computed column, or none if it is not to be a variable."""
        claim = self._claim
        uses = [use for use in claim.uses[column] if use.factor.weight and is_stepwise(use.factor)]
        plain = all(
            isinstance(use.factor.term, Tabular)
            and use.input.accepts.kind == "numbers"
            and not use.input.markers
            for use in uses
        )
        stepping = self._goal.direction() and column in claim.affected_columns
        if stepping or not plain or len(claim.resolve_columns([column])) < 2:
            return []
        return sorted({edge for use in uses for edge in use.edges or ()})

    def _partition_column(self, column: str) -> Partition:
        """Make a column's first partition, only as fine as the terms that read it need."""
        claim = self._claim
        edges = {edge for use in claim.uses.get(column, ()) if use.factor.weight for edge in use.edges or ()}
        # For each table that tells apart the numbers between two edges, how many columns it reads.
        widths = [
            len(
                claim.resolve_columns(
                    [name]
                    if name in self._edges and is_stepwise(use.factor)
                    else (wanted.column for wanted in use.factor.inputs)
                )
            )
            for name, uses in claim.uses.items()
            for use in uses
            if (use.factor.weight or name in claim.computed_domains)
            and column in claim.resolve_columns([name])
            and (not is_stepwise(use.factor) or claim.is_read_by_interval(use))
        ]
        parts = 0 if not widths else PARTS if min(widths) <= _MAX_TABLE_COLUMNS else 2
        return Partition.from_domain(
            claim.domains[column], edges, parts, self._goal.direction() * (column in claim.varied)
        )

    def bound(self, region: Region) -> tuple[list[BoundTable], list[LazyBound]]:
        """Return the bounds of the prior and of every factor, computing those that the region lacks."""
        claim, known = self._claim, region.summands
        for key in [key for key, part in known.items() if part.stale]:
            del known[key]
        grids = [Grid(claim, {name: region.partitions[row[name]] for name in row}) for row in self.rows]
        read = {wanted.column for wanted in claim.plan.inputs}
        linked = [
            name
            for name in claim.computed
            if name in self._edges or (name in claim.computed_domains and name not in read)
        ]
        for row, grid in enumerate(grids):
            for name in linked:
                if (key := ("column", name, row)) not in known and (
                    not row or name in claim.affected_columns
                ):
                    known[key] = self._link_to_sources(name, grid, row)
            for factor in claim.plan.active:
                key = ("factor", factor.name, row)
                if key not in known and (not row or factor.name in claim.affected_terms):
                    known[key] = self._bound_factor(factor, grid, row)
        return (
            [self._prior, *(part.table for part in known.values() if part.table is not None)],
            [part.lazy for part in known.values() if part.lazy is not None],
        )

    def find_loose_factor(self) -> Factor | None:
        """Return a factor that reads a domain of words, which cutting cannot bound more tightly, or None."""
        with_words = {name for name, domain in self._claim.domains.items() if domain.words is not None}
        return next((bounds.factor for bounds in self._factor_bounds if with_words & {*bounds.columns}), None)

    def may_mistake_scores_for_impossible(self) -> bool:
        """Tell whether real scores could add up to near `IMPOSSIBLE`, the finite stand-in for -∞."""
        largest: dict[str, float] = {}
        for bounds in self._factor_bounds:
            largest[bounds.factor.name] = max(largest.get(bounds.factor.name, 0.0), bounds.largest_score)
        impossible = not self._claim.plan.prior.all() or any(
            bounds.has_impossible_class for bounds in self._factor_bounds
        )
        return impossible and sum(largest.values()) > -IMPOSSIBLE / 4

    def _link_to_sources(self, column: str, grid: Grid, row: int) -> _Summand:
        """Return a bound that is -∞ where a computed column misses its domain or its bin, and otherwise 0."""
        sources, width = self._claim.resolve_columns([column]), len(self._prior.values)

        def rule_out(boxes: Boxes) -> Floats:
            self._budget.spend(12 * count_boxes(boxes) + 50 * CALL_COST)
            interval = grid.bound_computed(column, boxes)
            reached = ~interval.always_missing | interval.may_be_missing
            if column in self._edges:
                edges, cell = self._edges[column], boxes[column]
                value = np.array(grid.partitions[column].ends()[0], float)[cell]
                low, own, high = (np.searchsorted(edges, x) for x in (interval.low, value, interval.high))
                in_bin = ~interval.always_missing & (low <= own) & (own <= high)
                reached &= (cell < 0) | np.where(np.isnan(value), interval.may_be_missing, in_bin)
            return np.where(reached, 0.0, -np.inf)[:, None].repeat(width, axis=1)

        columns = [*sources, column] if column in self._edges else sources
        variables = {name: self.rows[row][name] for name in columns}
        every = {name: np.arange(len(grid.partitions[name].cells)) for name in columns}
        if math.prod(map(len, every.values())) > _MAX_TABLE_SIZE:
            return _bound_lazily(variables, [rule_out], grid)
        return _tabulate(variables, {name: (cells, cells) for name, cells in every.items()}, rule_out)

    def _bound_factor(self, factor: Factor, grid: Grid, row: int) -> _Summand:
        """Bound a factor over all its boxes at once if they are few, and otherwise in a cheaper way."""
        bounds = build_bounds(factor, grid, self._budget)
        self._factor_bounds.append(bounds)
        self._budget.spend(100 * CALL_COST * len(factor.inputs))
        variables = {name: self.rows[row][name] for name in bounds.columns}
        axes = {name: bounds.group_equivalent_cells(name) for name in bounds.columns}
        shape = [len(first) for first, _ in axes.values()]
        small = len(shape) <= 1 or math.prod(shape) * len(self._claim.plan.classes) <= _MAX_TABLE_SIZE
        direct = is_stepwise(factor) and set(axes) == {wanted.column for wanted in factor.inputs}
        if direct and not small:
            if factor.name not in self._sparse_tables:
                self._sparse_tables[factor.name] = find_sparse_table(factor)
            if (table := self._sparse_tables[factor.name]) is None:
                small = True
            elif not any(map(grid.is_read_by_interval, bounds.uses)):
                return self._bound_sparse_factor(
                    SparseBounds(factor, grid, self._budget, table), row, variables
                )
        small &= len(shape) <= _MAX_TABLE_AXES
        if small and (is_stepwise(factor) or sum(size > 1 for size in shape) <= _MAX_TABLE_COLUMNS):
            return _tabulate(variables, axes, partial(self._bound_coordinates, bounds, row, ()))
        sides: list[Sequence[int]] = [()]
        if isinstance(factor.term, TightlyBounded) and factor.term.tight_upper_bound_cost(len(shape)):
            sides.append(self._goal.needed_bounds())
        return _bound_lazily(
            variables, [partial(self._bound_coordinates, bounds, row, own) for own in sides], grid
        )

    def _bound_sparse_factor(self, bounds: SparseBounds, row: int, variables: Variables) -> _Summand:
        """Bound a sparse table for each cell of one column: a varied one, or else the child's."""
        self._factor_bounds.append(bounds)
        column = min(bounds.columns, key=lambda name: name not in self._claim.varied)
        summand = _tabulate(
            {column: variables[column]},
            {column: bounds.group_equivalent_cells(column)},
            partial(self._bound_coordinates, bounds, row, ()),
        )
        return summand._replace(variables=[*variables.values()], coarse=True)

    def _bound_coordinates(
        self, bounds: FactorBounds, row: int, tight_sides: Sequence[int], boxes: Boxes
    ) -> Floats:
        """Return what a factor adds to the coordinates for one row.

        Under `ignores`, an affected factor rises by at most the second row's highest margin less the first
        row's lowest. So each row adds its own part, over its own variables.
        """
        found = bounds.bound_margins(boxes, tight_sides=tight_sides[:1] if row else tight_sides)
        if bounds.factor.name not in self._claim.affected_terms:
            return self._to_coordinates(found, np.zeros_like(found.low))
        if row:
            nothing = np.where(np.isneginf(found.high), found.high, 0.0)
            return self._to_coordinates(Range(nothing, nothing), found.high)
        if not self._goal.direction():
            return self._to_coordinates(found, -found.low)
        if (boxes[self._claim.varied[0]] < 0).any():
            return self._to_coordinates(
                Range(found.low - UNBOUNDED, found.high + UNBOUNDED), np.full_like(found.low, UNBOUNDED)
            )
        return self._to_coordinates(found, bounds.bound_rise(boxes))

    def _to_coordinates(self, bounds: Range, rise: Floats) -> Floats:
        """Return the goal's coordinates for the rivals' bounds, with -∞ for a box without rows."""
        low, high, rise = (np.delete(part, self._goal.label, axis=1) for part in (*bounds, rise))
        values = self._goal.to_coordinates(Range(low, high), rise)
        return np.where(np.isneginf(high[:, :1]), -np.inf, values)


def _partition_bins(edges: Sequence[float]) -> Partition:
    """Return a partition with one number from each bin between these edges, and a missing value."""
    values = [*edges, math.nextafter(edges[-1], math.inf), None]
    return Partition(Domain("any bin", pl.Float64, values), [Cell(x, x, from_span=False) for x in values])


def _tabulate(
    variables: Variables, axes: Mapping[str, tuple[Ints, Ints]], coordinates: Coordinates
) -> _Summand:
    """Bound every box at once. `axes` has each column's groups of cells, as `group_cells` gives them."""
    firsts = [first for first, _ in axes.values()]
    boxes = {
        name: cells.ravel() for name, cells in zip(axes, np.meshgrid(*firsts, indexing="ij"), strict=True)
    }
    slots = {variables[name]: slot for name, (_, slot) in axes.items()}
    return _Summand([*slots], BoundTable(slots, coordinates(boxes).reshape(*map(len, firsts), -1)))


def _bound_lazily(variables: Variables, bounds: Sequence[Coordinates], grid: Grid) -> _Summand:
    """Bound the whole grid now, and leave its boxes to be bounded during the search."""
    whole = {name: np.array([0 if len(grid.partitions[name].cells) == 1 else -1]) for name in variables}
    at_root = np.min([bound(whole)[0] for bound in bounds], axis=0)
    on_nodes = [partial(_bound_nodes, variables, bound) for bound in bounds]
    return _Summand(
        [*variables.values()], None, LazyBound([*variables.values()], on_nodes, at_root), coarse=True
    )


def _bound_nodes(variables: Variables, coordinates: Coordinates, nodes: Ints) -> Floats:
    """Bound a term for the partial assignments of a search, once for all that agree on its columns."""
    boxes, box = np.unique(nodes[:, list(variables.values())], axis=0, return_inverse=True)
    return coordinates(dict(zip(variables, boxes.T, strict=True)))[box.ravel()]
