"""Proving a claim by bounding its scores over cells, and cutting the cells that the bounds cannot clear.

Each round turns every factor's bounds into tables, and runs branch and bound on their sum. What survives is
handed to the caller as examples, to be scored by the real model. That settles a box of a single row. A box
with a wide cell is cut, and the next round bounds it more tightly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.term_protocols import TightlyBounded
from bayesdsl.errors import quoted
from bayesdsl.model.plan import Factor
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.elimination import (
    CALL_COST,
    BoundTable,
    Budget,
    LazyBound,
    UnprovedError,
    branch_and_bound,
)
from bayesdsl.verify.factor_bounds import IMPOSSIBLE, UNBOUNDED, FactorBounds, build_bounds, is_stepwise
from bayesdsl.verify.partition import PARTS, Boxes, Grid, Partition

# The numbers that a proof may compute: with two classes, and with more.
_BUDGET, _MULTICLASS_BUDGET = 1e9, 2e9
# A term gets no table if boxes times classes would pass this, unless the model holds such a table itself.
_MAX_TABLE_SIZE = 300_000
# A smooth term of more columns than this never gets a table.
_MAX_TABLE_COLUMNS = 3
# Cells are cut for this many of the likeliest suspects, and at most so many times.
_SUSPECTS_PER_ROUND, _MAX_ROUNDS = 256, 24
# Where a bound cannot be tightened, the others are tightened only so many times.
_LOOSE_ROUNDS = 2
# A monotonic claim is checked between all pairs of at most so many steps.
_MAX_PAIRED_STEPS = 100

# For each column of a term, the variable that gives its cell.
Variables = Mapping[str, int]
# Gives a term's coordinates, with shape (boxes, coordinates).
Coordinates = Callable[[Boxes], Floats]


class Proof:
    """An attempt to prove one claim.

    Each column that an example sets is a variable of the search, whose values are the cells of its partition.
    Under `ignores`, a varied column has another variable for the second row.
    """

    def __init__(self, claim: Claim) -> None:
        self._claim, self._goal = claim, claim.goal
        self._budget = Budget(_BUDGET if len(claim.plan.classes) <= 2 else _MULTICLASS_BUDGET)
        self._partitions = {name: self._partition_column(name) for name in claim.domains}
        self._variable = {name: index for index, name in enumerate(self._partitions)}
        in_both_rows = [] if self._goal.direction() else claim.varied
        self._second_variable = {
            name: index for index, name in enumerate(in_both_rows, len(self._partitions))
        }
        # Each factor's bounds are cached until the cells of one of its columns are cut.
        self._bounds: dict[str, tuple[FactorBounds, list[BoundTable], list[LazyBound]]] = {}
        self._has_every_step = False

    def _partition_column(self, column: str) -> Partition:
        """Make a column's first partition, only as fine as the terms that read it need."""
        claim = self._claim
        edges = {edge for use in claim.uses.get(column, ()) if use.factor.weight for edge in use.edges or ()}
        # For each term that tells apart the numbers between two edges, how many columns it reads.
        widths = [
            len(claim.resolve_columns(wanted.column for wanted in use.factor.inputs))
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

    def find_suspects(self) -> Iterator[list[Example]]:
        """Yield lists of examples that may break the claim, for the caller to score on the real model.

        The claim is proved if the iteration ends and none of the examples broke it.

        Raises:
            UnprovedError: If the proof gives up.
        """
        for name, domain in self._claim.domains.items():
            if domain.incomplete and domain.dtype == pl.List(pl.Float64):
                raise UnprovedError(f"{quoted(name)} holds arrays, whose scores are not bounded")
            if domain.incomplete:
                raise UnprovedError(
                    f"{quoted(name)} has levels that cannot be listed, and is read in two ways"
                )
            if self._partitions[name].direction and len(domain.with_markers(()).choices) > len(
                domain.choices
            ):
                raise UnprovedError(f"a number in the range of {quoted(name)} stands for a missing value")
        if not all(partition.cells for partition in self._partitions.values()):
            return
        if len(self._claim.plan.classes) == 1:
            yield [self._make_example([0] * (len(self._partitions) + len(self._second_variable)))]
            return
        for round_number in range(1, _MAX_ROUNDS + 1):
            if (suspects := (yield from self._run_round())) is None:
                return
            refined = self._refine(suspects)
            if (loose := self._find_loose_factor()) and (round_number == _LOOSE_ROUNDS or not refined):
                raise UnprovedError(f"{loose} cannot be bounded more closely")
            if not refined:
                break
        raise UnprovedError("the claim is too close to call")

    def _find_loose_factor(self) -> Factor | None:
        """Return a factor that reads a domain of words, which cutting cannot bound more tightly, or None."""
        with_words = {
            name for name, partition in self._partitions.items() if partition.domain.words is not None
        }
        return next(
            (
                bounds.factor
                for bounds, _, _ in self._bounds.values()
                if with_words.intersection(bounds.columns)
            ),
            None,
        )

    def _run_round(self) -> Generator[list[Example], None, Ints | None]:
        """Run branch and bound once, and yield examples from the boxes that it cannot clear.

        Return the first group of such boxes that has a wide cell, since scoring one row does not clear a
        range. Return None if there is no such group, which completes the proof.
        """
        columns = [*self._partitions, *self._second_variable]
        sizes = [len(self._partitions[name].cells) for name in columns]
        first = [*(self._variable[name] for name in self._claim.varied), *self._second_variable.values()]
        for found in branch_and_bound(
            *self._collect_bounds(), sizes, first, self._goal.bound_violation, self._budget
        ):
            wide = any(
                self._partitions[name].wide[cells].any() for name, cells in zip(columns, found.T, strict=True)
            )
            found = found[:_SUSPECTS_PER_ROUND] if wide else found
            self._budget.spend((100 * len(found) + 10 * CALL_COST) * (len(columns) + len(self._bounds)))
            examples = [self._make_example(row) for row in found.tolist()]
            yield examples
            if wide:
                return found
            if self._goal.direction() and not self._has_every_step and self._claim.leaves_domain(examples):
                self._take_every_step()
                return (yield from self._run_round())
        self._refuse_false_impossibility()
        return None

    def _take_every_step(self) -> None:
        """Compare every pair of values of the varied column, instead of only neighbours.

        A step to a row outside the claim says nothing, so the goal must also be checked across that row.
        """
        (name,) = self._claim.varied
        if self._partitions[name].wide.any() or len(self._partitions[name].cells) > _MAX_PAIRED_STEPS:
            raise UnprovedError(f"some values of {quoted(name)} lead to rows that the claim is not about")
        self._partitions[name], self._has_every_step = self._partitions[name].with_every_step(), True
        self._forget_bounds({name})

    def _refuse_false_impossibility(self) -> None:
        """Give up if real scores could add up to near `IMPOSSIBLE`, the finite stand-in for -∞."""
        factors = [bounds for bounds, _, _ in self._bounds.values()]
        impossible = not self._claim.plan.prior.all() or any(
            bounds.has_impossible_class for bounds in factors
        )
        if impossible and sum(bounds.largest_score for bounds in factors) > -IMPOSSIBLE / 4:
            raise UnprovedError("the model has both impossible classes and huge scores")

    def _make_example(self, cells: Sequence[int]) -> Example:
        """Return an example from the box that has these cells, one for each variable."""
        row = {
            name: partition.pick_value(cells[self._variable[name]])
            for name, partition in self._partitions.items()
        }
        change = {
            name: self._partitions[name].pick_value(cells[variable])
            for name, variable in self._second_variable.items()
        }
        for name in self._claim.varied if self._goal.direction() else ():
            step = self._partitions[name].cells[cells[self._variable[name]]]
            row[name], change[name] = (step.first, step.last)[:: self._goal.direction()]
        return Example(row, change)

    def _refine(self, suspects: Ints) -> bool:
        """Cut the wide cells of these boxes, and tell whether any could be cut."""
        before = dict(self._partitions)
        for name, variable in self._variable.items():
            both = [variable, self._second_variable.get(name, variable)]
            self._partitions[name] = before[name].refine(set(suspects[:, both].ravel().tolist()))
        changed = {name for name, partition in self._partitions.items() if partition is not before[name]}
        self._forget_bounds(changed)
        return bool(changed)

    def _forget_bounds(self, columns: set[str]) -> None:
        self._bounds = {
            name: kept for name, kept in self._bounds.items() if columns.isdisjoint(kept[0].columns)
        }

    def _collect_bounds(self) -> tuple[list[BoundTable], list[LazyBound]]:
        """Return the bounds of the prior and of every factor, computing those that are not cached."""
        grid = Grid(self._claim, dict(self._partitions))
        prior = compute_margins(np.maximum(self._claim.plan.log_prior, IMPOSSIBLE)[None], self._goal.label)
        tables = [BoundTable({}, self._to_coordinates(Range(prior, prior), 0 * prior)[0])]
        tables += self._tabulate_domains(grid, len(tables[0].values))
        lazy_bounds: list[LazyBound] = []
        for factor in self._claim.plan.active:
            if factor.name not in self._bounds:
                bounds = build_bounds(factor, grid, self._budget)
                self._bounds[factor.name] = (bounds, *self._tabulate(bounds))
            tables += self._bounds[factor.name][1]
            lazy_bounds += self._bounds[factor.name][2]
        return tables, lazy_bounds

    def _tabulate_domains(self, grid: Grid, width: int) -> Iterator[BoundTable]:
        """Yield tables that are -∞ where a computed column that no term reads misses its condition."""
        read = {wanted.column for wanted in self._claim.plan.inputs}
        for name in self._claim.computed_domains.keys() - read:
            sizes = {
                column: len(self._partitions[column].cells) for column in self._claim.resolve_columns([name])
            }
            if math.prod(sizes.values()) * width <= _MAX_TABLE_SIZE:
                interval = grid.bound_computed(
                    name, _list_boxes({column: np.arange(size) for column, size in sizes.items()})
                )
                values = np.where(interval.always_missing & ~interval.may_be_missing, -np.inf, 0.0)[
                    :, None
                ].repeat(width, axis=1)
                for variables in (self._variable, self._variable | self._second_variable)[
                    : 1 + bool(self._second_variable)
                ]:
                    slots = {variables[column]: np.arange(size) for column, size in sizes.items()}
                    yield BoundTable(slots, values.reshape(*sizes.values(), width))

    def _tabulate(self, bounds: FactorBounds) -> tuple[list[BoundTable], list[LazyBound]]:
        """Bound a factor over all its boxes at once if they are few, or else lazily during the search."""
        axes = {name: bounds.group_equivalent_cells(name) for name in bounds.columns}
        shape = [len(first) for first, _ in axes.values()]
        if not self._fits_table(bounds, shape):
            bounders = [bounds.bound_margins]
            if isinstance(term := bounds.factor.term, TightlyBounded) and term.tight_upper_bound_cost(
                len(shape)
            ):
                bounders.append(partial(bounds.bound_margins, tight_sides=self._goal.needed_bounds()))
            lazy_bounds = []
            for parts in zip(*(self._split_by_row(bounds, bounder) for bounder in bounders), strict=True):
                variables = {name: parts[0][0][name] for name in bounds.columns}
                on_nodes = [partial(_bound_nodes, variables, coordinates) for _, coordinates in parts]
                lazy_bounds.append(LazyBound(list(variables.values()), on_nodes))
            return [], lazy_bounds
        boxes = _list_boxes({name: first for name, (first, _) in axes.items()})
        found = bounds.bound_margins(boxes)
        tables = []
        for variable, coordinates in self._split_by_row(bounds, lambda _: found):
            slots = {variable[name]: slot for name, (_, slot) in axes.items()}
            tables.append(BoundTable(slots, coordinates(boxes).reshape(*shape, -1)))
        return tables, []

    def _fits_table(self, bounds: FactorBounds, shape: Sequence[int]) -> bool:
        """Tell whether a factor's table of this shape is small enough. A lookup must have one."""
        direct = set(bounds.columns) == {wanted.column for wanted in bounds.factor.inputs}
        if len(shape) <= 1:
            return True
        if is_stepwise(bounds.factor) and direct:
            if math.prod(shape) * len(self._claim.plan.classes) > limits.LISTED_COMBINATIONS:
                raise UnprovedError(
                    f"{bounds.factor} has too many combinations of levels; "
                    "name some of its columns in 'given'"
                )
            return True
        few_columns = is_stepwise(bounds.factor) or sum(size > 1 for size in shape) <= _MAX_TABLE_COLUMNS
        return few_columns and math.prod(shape) * len(self._claim.plan.classes) <= _MAX_TABLE_SIZE

    def _split_by_row(
        self, bounds: FactorBounds, margins_of: Callable[[Boxes], Range]
    ) -> list[tuple[Variables, Coordinates]]:
        """Return what a factor adds to the coordinates, as pairs of variables and a function of boxes.

        There is one part, except for an affected factor under `ignores`. Its rise is at most the second row's
        highest margin less the first row's lowest, so each row gets a part over its own variables.
        """

        def bound_unaffected(boxes: Boxes) -> Floats:
            found = margins_of(boxes)
            return self._to_coordinates(found, np.zeros_like(found.low))

        def bound_step(boxes: Boxes) -> Floats:
            found = margins_of(boxes)
            if (boxes[self._claim.varied[0]] < 0).any():
                return self._to_coordinates(
                    Range(found.low - UNBOUNDED, found.high + UNBOUNDED), np.full_like(found.low, UNBOUNDED)
                )
            return self._to_coordinates(found, bounds.bound_rise(boxes))

        def bound_first_row(boxes: Boxes) -> Floats:
            found = margins_of(boxes)
            return self._to_coordinates(found, -found.low)

        def bound_second_row(boxes: Boxes) -> Floats:
            high = margins_of(boxes).high
            nothing = np.where(np.isneginf(high), high, 0.0)
            return self._to_coordinates(Range(nothing, nothing), high)

        if bounds.factor.name not in self._claim.affected_terms:
            return [(self._variable, bound_unaffected)]
        if self._goal.direction():
            return [(self._variable, bound_step)]
        return [(self._variable, bound_first_row), (self._variable | self._second_variable, bound_second_row)]

    def _to_coordinates(self, bounds: Range, rise: Floats) -> Floats:
        """Return the goal's coordinates for the rivals' bounds, with -∞ for a box without rows."""
        low, high, rise = (np.delete(part, self._goal.label, axis=1) for part in (*bounds, rise))
        values = self._goal.to_coordinates(Range(low, high), rise)
        return np.where(np.isneginf(high[:, :1]), -np.inf, values)


def _list_boxes(cells: Mapping[str, Ints]) -> Boxes:
    """Return a box for every combination of these cells, with the last column changing fastest."""
    grid = np.meshgrid(*cells.values(), indexing="ij") if cells else ()
    return {name: column.ravel() for name, column in zip(cells, grid, strict=True)}


def _bound_nodes(variables: Variables, coordinates: Coordinates, nodes: Ints) -> Floats:
    """Bound a term for the partial assignments of a search, once for all that agree on its columns."""
    boxes, box = np.unique(nodes[:, list(variables.values())], axis=0, return_inverse=True)
    return coordinates(dict(zip(variables, boxes.T, strict=True)))[box.ravel()]
