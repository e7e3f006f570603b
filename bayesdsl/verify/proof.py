"""Proving a claim: bound the scores over cells, and cut the cells that leave it in doubt."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions.ranges import Range, margins
from bayesdsl.distributions.term_protocols import TightlyBounded
from bayesdsl.errors import quoted
from bayesdsl.model.plan import Factor
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.elimination import CALL, Budget, Joint, Table, UnprovedError, suspects
from bayesdsl.verify.factor_bounds import IMPOSSIBLE, UNBOUNDED, FactorBounds, bounds_for, is_stepwise
from bayesdsl.verify.partition import PARTS, Boxes, Cells, Grid

# The numbers that a proof may compute: with two classes, and with more.
_BUDGET, _BUDGET_FOR_MANY = 1e9, 2e9
# A term gets no table if boxes times classes would pass this, unless the model holds such a table itself.
_MOST_NUMBERS = 300_000
# A smooth term of more columns than this never gets a table.
_MOST_TABLED_COLUMNS = 3
# Cells are cut for this many of the likeliest suspects, and at most so many times.
_CUT_FOR, _MOST_ROUNDS = 256, 24
# Where a bound cannot be tightened, the others are tightened only so many times.
_LOOSE_ROUNDS = 2
# A claim of direction is checked between all pairs of at most so many steps.
_MOST_PAIRED = 100

# For each column of a term, the variable that gives its cell.
Variables = Mapping[str, int]
Coordinates = Callable[[Boxes], Floats]


class Proof:
    """Each column that is set is a variable. Under `ignores`, a varied one has another for the second row."""

    def __init__(self, claim: Claim) -> None:
        self._claim, self._goal = claim, claim.goal
        self._budget = Budget(_BUDGET if len(claim.plan.classes) <= 2 else _BUDGET_FOR_MANY)
        self._cells = {name: self._first_cells(name) for name in claim.cells}
        self._variable = {name: at for at, name in enumerate(self._cells)}
        twice = [] if self._goal.direction() else claim.varied
        self._second = {name: at for at, name in enumerate(twice, len(self._cells))}
        # By factor. Each is kept until the cells of one of its columns are cut.
        self._bounds: dict[str, tuple[FactorBounds, list[Table], list[Joint]]] = {}
        self._has_every_step = False

    def _first_cells(self, column: str) -> Cells:
        claim = self._claim
        edges = {edge for use in claim.uses.get(column, ()) if use.factor.weight for edge in use.edges or ()}
        # The readers that tell apart the numbers between two edges, by how many columns each has.
        widths = [
            len(claim.columns_behind(wanted.column for wanted in use.factor.inputs))
            for name, uses in claim.uses.items()
            for use in uses
            if (use.factor.weight or name in claim.limits)
            and column in claim.columns_behind([name])
            and (not is_stepwise(use.factor) or claim.is_read_by_interval(use))
        ]
        parts = 0 if not widths else PARTS if min(widths) <= _MOST_TABLED_COLUMNS else 2
        return Cells.of(claim.cells[column], edges, parts, self._goal.direction() * (column in claim.varied))

    def doubts(self) -> Iterator[list[Example]]:
        """Give examples that may break the claim. If none does and no UnprovedError comes, it is proved."""
        for name, domain in self._claim.cells.items():
            if domain.partial:
                raise UnprovedError(
                    f"{quoted(name)} has levels that cannot be listed, and is read in two ways"
                )
            if self._cells[name].direction and len(domain.with_markers(()).choices) > len(domain.choices):
                raise UnprovedError(f"a number in the range of {quoted(name)} stands for a missing value")
        if not all(cells.each for cells in self._cells.values()):
            return
        if len(self._claim.plan.classes) == 1:
            yield [self._example([0] * (len(self._cells) + len(self._second)))]
            return
        for rounds in range(1, _MOST_ROUNDS + 1):
            if (doubtful := (yield from self._round())) is None:
                return
            refined = self._refine(doubtful)
            if (loose := self._loose_term()) and (rounds == _LOOSE_ROUNDS or not refined):
                raise UnprovedError(f"{loose} cannot be bounded more closely")
            if not refined:
                break
        raise UnprovedError("the claim is too close to call")

    def _loose_term(self) -> Factor | None:
        with_words = {name for name, cells in self._cells.items() if cells.domain.words is not None}
        return next(
            (b.factor for b, _, _ in self._bounds.values() if with_words.intersection(b.columns)), None
        )

    def _round(self) -> Generator[list[Example], None, Ints | None]:
        """Return the first suspects that are not single rows, since the model cannot clear those."""
        columns = [*self._cells, *self._second]
        sizes = [len(self._cells[name].each) for name in columns]
        first = [*(self._variable[name] for name in self._claim.varied), *self._second.values()]
        for found in suspects(*self._all_bounds(), sizes, first, self._goal.at_worst, self._budget):
            wide = any(
                self._cells[name].wide[cells].any() for name, cells in zip(columns, found.T, strict=True)
            )
            found = found[:_CUT_FOR] if wide else found
            self._budget.spend((100 * len(found) + 10 * CALL) * (len(columns) + len(self._bounds)))
            examples = [self._example(row) for row in found.tolist()]
            yield examples
            if wide:
                return found
            if self._goal.direction() and not self._has_every_step and self._claim.leaves_domain(examples):
                self._take_every_step()
                return (yield from self._round())
        self._refuse_false_impossibility()
        return None

    def _take_every_step(self) -> None:
        """A step to a row that the claim is not about says nothing, so it must also hold across that row."""
        (name,) = self._claim.varied
        if self._cells[name].wide.any() or len(self._cells[name].each) > _MOST_PAIRED:
            raise UnprovedError(f"some values of {quoted(name)} lead to rows that the claim is not about")
        self._cells[name], self._has_every_step = self._cells[name].with_every_step(), True
        self._forget({name})

    def _refuse_false_impossibility(self) -> None:
        factors = [bounds for bounds, _, _ in self._bounds.values()]
        impossible = not self._claim.plan.prior.all() or any(bounds.impossible for bounds in factors)
        if impossible and sum(bounds.largest for bounds in factors) > -IMPOSSIBLE / 4:
            raise UnprovedError("the model has both impossible classes and huge scores")

    def _example(self, cells: Sequence[int]) -> Example:
        row = {name: own.standing_for(cells[self._variable[name]]) for name, own in self._cells.items()}
        change = {name: self._cells[name].standing_for(cells[at]) for name, at in self._second.items()}
        for name in self._claim.varied if self._goal.direction() else ():
            step = self._cells[name].each[cells[self._variable[name]]]
            row[name], change[name] = (step.first, step.last)[:: self._goal.direction()]
        return Example(row, change)

    def _refine(self, doubtful: Ints) -> bool:
        before = dict(self._cells)
        for name, variable in self._variable.items():
            both = [variable, self._second.get(name, variable)]
            self._cells[name] = before[name].refined(set(doubtful[:, both].ravel().tolist()))
        changed = {name for name, cells in self._cells.items() if cells is not before[name]}
        self._forget(changed)
        return bool(changed)

    def _forget(self, columns: set[str]) -> None:
        self._bounds = {
            name: kept for name, kept in self._bounds.items() if columns.isdisjoint(kept[0].columns)
        }

    def _all_bounds(self) -> tuple[list[Table], list[Joint]]:
        grid = Grid(self._claim, dict(self._cells))
        prior = margins(np.maximum(self._claim.plan.log_prior, IMPOSSIBLE)[None], self._goal.label)
        tables = [Table({}, self._coordinates(Range(prior, prior), 0 * prior)[0])]
        tables += self._limit_tables(grid, len(tables[0].values))
        joints: list[Joint] = []
        for factor in self._claim.plan.active:
            if factor.name not in self._bounds:
                bounds = bounds_for(factor, grid, self._budget)
                self._bounds[factor.name] = (bounds, *self._tabulate(bounds))
            tables += self._bounds[factor.name][1]
            joints += self._bounds[factor.name][2]
        return tables, joints

    def _limit_tables(self, grid: Grid, width: int) -> Iterator[Table]:
        """Rule out the cells in which a derived column that no term reads misses what is `given` of it."""
        read = {wanted.column for wanted in self._claim.plan.inputs}
        for name in self._claim.limits.keys() - read:
            sizes = {column: len(self._cells[column].each) for column in self._claim.columns_behind([name])}
            if math.prod(sizes.values()) * width <= _MOST_NUMBERS:
                interval = grid.computed(name, _every_box({c: np.arange(size) for c, size in sizes.items()}))
                values = np.where(interval.absent & ~interval.gap, -np.inf, 0.0)[:, None].repeat(
                    width, axis=1
                )
                for variables in (self._variable, self._variable | self._second)[: 1 + bool(self._second)]:
                    slots = {variables[column]: np.arange(size) for column, size in sizes.items()}
                    yield Table(slots, values.reshape(*sizes.values(), width))

    def _tabulate(self, bounds: FactorBounds) -> tuple[list[Table], list[Joint]]:
        """Bound a factor over all its boxes at once if they are few, and else leave that to the search."""
        axes = {name: bounds.axis(name) for name in bounds.columns}
        shape = [len(first) for first, _ in axes.values()]
        if not self._fits_table(bounds, shape):
            ways = [bounds.margins]
            if isinstance(term := bounds.factor.term, TightlyBounded) and term.closer_bound_cost(len(shape)):
                ways.append(partial(bounds.margins, closely=self._goal.sides()))
            joints = []
            for parts in zip(*(self._parts(bounds, way) for way in ways), strict=True):
                variables = {name: parts[0][0][name] for name in bounds.columns}
                on_nodes = [partial(_on_nodes, variables, coordinates) for _, coordinates in parts]
                joints.append(Joint(list(variables.values()), on_nodes))
            return [], joints
        boxes = _every_box({name: first for name, (first, _) in axes.items()})
        found = bounds.margins(boxes)
        tables = []
        for variable, coordinates in self._parts(bounds, lambda _: found):
            slots = {variable[name]: slot for name, (_, slot) in axes.items()}
            tables.append(Table(slots, coordinates(boxes).reshape(*shape, -1)))
        return tables, []

    def _fits_table(self, bounds: FactorBounds, shape: Sequence[int]) -> bool:
        direct = set(bounds.columns) == {wanted.column for wanted in bounds.factor.inputs}
        if len(shape) <= 1 or (is_stepwise(bounds.factor) and direct):
            return True
        few_columns = is_stepwise(bounds.factor) or sum(size > 1 for size in shape) <= _MOST_TABLED_COLUMNS
        return few_columns and math.prod(shape) * len(self._claim.plan.classes) <= _MOST_NUMBERS

    def _parts(
        self, bounds: FactorBounds, margins_of: Callable[[Boxes], Range]
    ) -> list[tuple[Variables, Coordinates]]:
        """Return what a factor adds to the goal's coordinates: one part, or one for each of two rows."""

        def still(boxes: Boxes) -> Floats:
            found = margins_of(boxes)
            return self._coordinates(found, np.zeros_like(found.low))

        def stepping(boxes: Boxes) -> Floats:
            found = margins_of(boxes)
            if (boxes[self._claim.varied[0]] < 0).any():
                return self._coordinates(
                    Range(found.low - UNBOUNDED, found.high + UNBOUNDED), np.full_like(found.low, UNBOUNDED)
                )
            return self._coordinates(found, bounds.rise(boxes))

        def first_row(boxes: Boxes) -> Floats:
            found = margins_of(boxes)
            return self._coordinates(found, -found.low)

        def second_row(boxes: Boxes) -> Floats:
            high = margins_of(boxes).high
            nothing = np.where(np.isneginf(high), high, 0.0)
            return self._coordinates(Range(nothing, nothing), high)

        if bounds.factor.name not in self._claim.moved_terms:
            return [(self._variable, still)]
        if self._goal.direction():
            return [(self._variable, stepping)]
        return [(self._variable, first_row), (self._variable | self._second, second_row)]

    def _coordinates(self, bounds: Range, rise: Floats) -> Floats:
        low, high, rise = (np.delete(part, self._goal.label, axis=1) for part in (*bounds, rise))
        values = self._goal.coordinates(Range(low, high), rise)
        return np.where(np.isneginf(high[:, :1]), -np.inf, values)


def _every_box(cells: Mapping[str, Ints]) -> Boxes:
    grid = np.meshgrid(*cells.values(), indexing="ij") if cells else ()
    return {name: column.ravel() for name, column in zip(cells, grid, strict=True)}


def _on_nodes(variables: Variables, coordinates: Coordinates, nodes: Ints) -> Floats:
    """Bound a term for the partial assignments of a search, once for all that agree on its columns."""
    boxes, box = np.unique(nodes[:, list(variables.values())], axis=0, return_inverse=True)
    return coordinates(dict(zip(variables, boxes.T, strict=True)))[box.ravel()]
