"""Branch and bound over a sum of tables, with bounds from mini-bucket elimination (Dechter and Rish, 2003).

The variables are columns, their values are the cells of a partition, and each table holds one term's
coordinates (see `Goal.to_coordinates`). First the variables are eliminated one by one: the tables that have a
variable are added up, and each coordinate is maximised over it. The resulting tables, called messages, bound
what the unassigned variables can still add. Then a depth-first search assigns the variables in the reverse
order, and prunes each node whose bound satisfies the goal.

Tables are joined only while they stay small, so the bound is exact for a sparse model of two classes, and
sound for any.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints

# The most numbers in a joined table, and in the nodes that are expanded at once.
_MAX_JOINED, _MAX_EXPANDED = 60_000, 40_000
# So many of the most suspect nodes are searched to the bottom before the rest.
_BEAM_WIDTH = 32
# No larger amount is moved between tables. Moving a stand-in for infinity would round the real scores away.
MAX_SHIFT = 1e3
# One call of NumPy costs about as much as this many numbers.
CALL_COST = 4_000

# Bounds the violation from summed coordinates of shape (boxes, coordinates). A box below 0 is cleared.
Rate = Callable[[Floats], Floats]


class UnprovedError(Exception):
    """The proof has to give up. The message says why, in words for the user."""


class TooLargeError(Exception):
    """A search has used up its share of the budget, so its region had better be split."""


@dataclass
class Budget:
    """The work that a proof may still do.

    It is counted in numbers computed, not in seconds, so that a verdict is the same on every machine.
    """

    left: float
    # What the present search must leave unspent.
    _reserve: float = -math.inf

    def spend(self, numbers: float) -> None:
        """Charge for so many numbers before they are computed.

        Raises:
            TooLargeError: If that is more than `limit_to` allows. Nothing is charged then.
            UnprovedError: If the budget runs out.
        """
        if self.left - numbers < self._reserve:
            raise TooLargeError
        self.left -= numbers
        if self.left < 0:
            raise UnprovedError("the proof ran out of its budget")

    @contextmanager
    def limit_to(self, numbers: float) -> Iterator[None]:
        """Allow only so much work within the block."""
        self._reserve = self.left - numbers
        try:
            yield
        finally:
            self._reserve = -math.inf


class BoundTable(NamedTuple):
    """A term's coordinates for every combination of the cells of a few variables.

    `values` has an axis for each variable in `slots`, and a last axis of coordinates. `slots[variable][cell]`
    is the cell's index along its axis. Cells that the term cannot tell apart share an index.
    """

    slots: Mapping[int, Ints]
    values: Floats

    def lookup(self, cells: Mapping[int, Ints]) -> Floats:
        """Return the coordinates for arrays of cells, one for each variable, which are broadcast together."""
        return self.values[tuple(slots[cells[variable]] for variable, slots in self.slots.items())]

    def restrict(self, kept: Mapping[int, Ints]) -> BoundTable:
        """Return the table for these cells of some variables, which are numbered anew. Nothing is copied."""
        slots = {variable: own[kept.get(variable, slice(None))] for variable, own in self.slots.items()}
        return BoundTable(slots, self.values)

    def compact(self) -> BoundTable:
        """Return the same table without the entries that no cell leads to."""
        values, slots = self.values, {}
        for axis, (variable, own) in enumerate(self.slots.items()):
            used, slots[variable] = np.unique(own, return_inverse=True)
            values = values.take(used, axis=axis) if len(used) < values.shape[axis] else values
        return BoundTable(slots, values)


class LazyBound(NamedTuple):
    """A term over too many variables for a table, which is bounded anew as each of them is assigned.

    Each of `bounds` maps cells of shape (nodes, variables), with -1 for an unassigned variable, to
    coordinates. The later ones are tighter and cost more, so they see only the nodes that the earlier ones do
    not prune. `at_root` has the coordinates before any variable is assigned.
    """

    variables: Sequence[int]
    bounds: Sequence[Callable[[Ints], Floats]]
    at_root: Floats

    @property
    def is_costly(self) -> bool:
        return len(self.bounds) > 1


class _Level(NamedTuple):
    """One depth of the search.

    It has the variable to assign, the tables that this completes, and the messages that bound the rest.
    """

    variable: int
    tables: list[BoundTable]
    messages: list[BoundTable]


class _Nodes(NamedTuple):
    """Partial assignments at one depth of the search.

    Attributes:
        cells: The cell of each variable, or -1 if it is unassigned, with shape (nodes, variables).
        sums: The sum of the completed tables, with shape (nodes, coordinates).
        lazy_bounds: The present bound of each LazyBound, with shape (nodes, terms, coordinates).
    """

    cells: Ints
    sums: Floats
    lazy_bounds: Floats

    def take(self, nodes: Ints | slice) -> _Nodes:
        return _Nodes(self.cells[nodes], self.sums[nodes], self.lazy_bounds[nodes])


def branch_and_bound(
    tables: Sequence[BoundTable],
    lazy_bounds: Sequence[LazyBound],
    sizes: Sequence[int],
    first: Sequence[int],
    rate: Rate,
    budget: Budget,
) -> Iterator[Ints]:
    """Yield every assignment that the bounds cannot clear, in arrays of shape (assignments, variables).

    An assignment is cleared if `rate` of its summed coordinates is below 0. The worst tend to come first.
    Variable i has `sizes[i]` cells, and those in `first` are assigned before the others.
    """
    joint = [table.slots.keys() for table in tables if len(table.slots) > 1]
    lazy_variables = {variable for lazy in lazy_bounds for variable in lazy.variables}
    late = lazy_variables.union(*(scope for scope in joint if not scope.isdisjoint(lazy_variables)))
    order = _order_variables(tables, sizes, first, late)
    lazy_bounds = [_schedule(lazy, order, sizes, set().union(*joint)) for lazy in lazy_bounds]
    levels = _build_levels([table for table in tables if table.slots], order, budget)
    start = np.sum([table.values for table in tables if not table.slots], axis=0)[None]
    cells, width = np.where(np.array([sizes], np.intp) == 1, 0, -1), start.shape[1]
    bounds = [lazy.at_root for lazy in lazy_bounds]
    root = _Nodes(cells, start, np.reshape(bounds, (1, len(lazy_bounds), width)))
    stack = [(0, root)] if levels or rate(start)[0] >= 0 else []
    while stack:
        depth, nodes = stack.pop()
        if depth == len(levels):
            yield nodes.cells
            continue
        if len(nodes.cells) > (
            max_nodes := max(1, _MAX_EXPANDED // (sizes[levels[depth].variable] * max(width, 4)))
        ):
            stack.append((depth, nodes.take(slice(max_nodes, None))))
            nodes = nodes.take(slice(max_nodes))
        children = _expand(nodes, levels[depth], sizes[levels[depth].variable], lazy_bounds, rate, budget)
        # The most suspect few go first, since a row that breaks a claim is usually among them.
        for run in (
            (slice(_BEAM_WIDTH, None), slice(_BEAM_WIDTH))
            if len(nodes.cells) <= _BEAM_WIDTH
            else (slice(None),)
        ):
            if len(children.cells[run]):
                stack.append((depth + 1, children.take(run)))


def _schedule(
    lazy: LazyBound, order: Sequence[int], sizes: Sequence[int], joined: Collection[int]
) -> LazyBound:
    """Keep only the variables after whose assignment a lazy bound is worth computing anew.

    A costly bound skips the `joined` variables, except its last, since their joint tables prune for less.
    """
    unfixed = [variable for variable in order if variable in lazy.variables and sizes[variable] > 1]
    if lazy.is_costly:
        unfixed[1:] = [variable for variable in unfixed[1:] if variable not in joined]
    return lazy._replace(variables=unfixed)


def _expand(
    nodes: _Nodes,
    level: _Level,
    size: int,
    lazy_bounds: Sequence[LazyBound],
    rate: Rate,
    budget: Budget,
) -> _Nodes:
    """Assign one more variable, and return the children whose `rate` is at least 0, the highest first."""
    cells = dict(enumerate(nodes.cells.T[:, :, None])) | {level.variable: np.arange(size)}
    sums = sum((table.lookup(cells) for table in level.tables), nodes.sums[:, None] + np.zeros((size, 1)))
    tabled = sum((table.lookup(cells) for table in level.messages), sums)
    budget.spend((sums.size + CALL_COST) * (len(level.tables) + len(level.messages) + 12))
    worst = rate((tabled + nodes.lazy_bounds.sum(axis=1)[:, None]).reshape(-1, sums.shape[-1]))
    parent, cell = np.divmod(np.flatnonzero(worst >= 0), size)
    children = _Nodes(nodes.cells[parent], sums[parent, cell], nodes.lazy_bounds[parent])
    children.cells[:, level.variable] = cell
    tabled, worst = tabled[parent, cell], worst[worst >= 0]
    for index, lazy in enumerate(lazy_bounds):
        for bound in lazy.bounds if level.variable in lazy.variables else ():
            if len(worst):
                children.lazy_bounds[:, index] = np.minimum(
                    children.lazy_bounds[:, index], bound(children.cells)
                )
                worst = rate(tabled + children.lazy_bounds.sum(axis=1))
                kept = np.flatnonzero(worst >= 0)
                children, tabled, worst = children.take(kept), tabled[kept], worst[kept]
    return children.take(np.argsort(-worst, kind="stable"))


def group_cells(slots: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Group the cells that are equal in each of these arrays.

    Return the first cell of each group, and the group of each cell.
    """
    key = slots[0]
    for more in slots[1:]:
        key = np.unique(key, return_inverse=True)[1] * (more.max() + 1) + more
    _, first, group = np.unique(key, return_index=True, return_inverse=True)
    return first, group


class _MiniBucket:
    """Tables that are added up before a variable is eliminated.

    `axes` has, for each variable, the result of `group_cells` over all these tables.
    """

    def __init__(self) -> None:
        self.tables: list[BoundTable] = []
        self.axes: dict[int, tuple[Ints, Ints]] = {}

    def try_add(self, table: BoundTable) -> bool:
        """Add a table unless the joined table would grow too large, and tell whether it was added."""
        axes = dict(self.axes)
        for variable, slots in table.slots.items():
            axes[variable] = group_cells([slots, axes[variable][1]] if variable in axes else [slots])
        size = math.prod(len(first) for first, _ in axes.values()) * table.values.shape[-1]
        if self.tables and size > max(_MAX_JOINED, self.tables[0].values.size):
            return False
        self.tables.append(table)
        self.axes = axes
        return True

    def join(self, budget: Budget) -> BoundTable:
        """Return the sum of the tables."""
        grid = dict(zip(self.axes, np.ix_(*(first for first, _ in self.axes.values())), strict=True))
        total = sum((table.lookup(grid) for table in self.tables[1:]), self.tables[0].lookup(grid))
        budget.spend((total.size + 5 * CALL_COST) * len(self.tables))
        return BoundTable({variable: slot for variable, (_, slot) in self.axes.items()}, total)


def _eliminate(joined: Sequence[BoundTable], variable: int, budget: Budget) -> list[BoundTable]:
    """Maximise each mini-bucket's coordinates over a variable, and return the messages.

    Each mini-bucket would pick its own best cell. So amounts that sum to 0 are first moved between them,
    until they agree on the best that each cell can give. This is known as moment matching.
    """
    # Each table, with the variable along its first axis.
    by_cell = [np.moveaxis(table.values, list(table.slots).index(variable), 0) for table in joined]
    if len(joined) > 1:
        first, _ = group_cells([table.slots[variable] for table in joined])
        by_cell = [
            values[table.slots[variable][first]] for table, values in zip(joined, by_cell, strict=True)
        ]
        budget.spend(sum(3 * values.size for values in by_cell))
        best = np.array([values.reshape(len(first), -1, values.shape[-1]).max(axis=1) for values in by_cell])
        best = np.where((np.abs(best) < MAX_SHIFT).all(axis=0), best, 0.0)
        by_cell = [
            values + np.expand_dims(shift, tuple(range(1, values.ndim - 1)))
            for values, shift in zip(by_cell, best.mean(axis=0) - best, strict=True)
        ]
    return [
        BoundTable(
            {other: slot for other, slot in table.slots.items() if other != variable}, values.max(axis=0)
        )
        for table, values in zip(joined, by_cell, strict=True)
    ]


def _order_variables(
    tables: Sequence[BoundTable], sizes: Sequence[int], last: Sequence[int], late: Collection[int]
) -> list[int]:
    """Order the variables for elimination, which is the reverse of the order in which they are assigned.

    Each step takes the variable whose neighbours have the fewest combinations of cells and, on a tie, the one
    whose tables vary least. The `late` variables come after the others, and before the `last`.
    """
    neighbours: list[set[int]] = [set() for _ in sizes]
    influence = np.zeros(len(sizes))
    for table in tables:
        finite = table.values[..., 0][np.isfinite(table.values[..., 0])]
        for variable in table.slots:
            neighbours[variable] |= table.slots.keys() - {variable}
            influence[variable] += np.ptp(finite) if len(finite) else 0
    logs, order, waiting = np.log(sizes).tolist(), [], set(range(len(sizes))) - set(last)
    width = {variable: sum(logs[other] for other in neighbours[variable]) for variable in waiting}

    def priority(candidate: int) -> tuple[bool, float, float, int]:
        return candidate in late, width[candidate], influence[candidate], candidate

    while waiting:
        variable = min(waiting, key=priority)
        order.append(variable)
        waiting.remove(variable)
        for neighbour in neighbours[variable]:
            neighbours[neighbour] = (neighbours[neighbour] | neighbours[variable]) - {neighbour, variable}
            width[neighbour] = sum(logs[other] for other in neighbours[neighbour])
    return [*order, *last]


def _build_levels(tables: Sequence[BoundTable], order: Sequence[int], budget: Budget) -> list[_Level]:
    """Eliminate the variables in this order, and return the levels of the search from the root down."""
    levels, pending, messages = [], list(tables), list[BoundTable]()
    for variable in order:
        completed = [table for table in pending if variable in table.slots]
        levels.append(_Level(variable, completed, messages))
        arrived = completed + [table for table in messages if variable in table.slots]
        pending = [table for table in pending if variable not in table.slots]
        messages = [table for table in messages if variable not in table.slots]
        buckets: list[_MiniBucket] = []
        for table in sorted(arrived, key=lambda table: -table.values.size):
            if not any(bucket.try_add(table) for bucket in buckets):
                buckets.append(_MiniBucket())
                buckets[-1].try_add(table)
        messages += _eliminate([bucket.join(budget) for bucket in buckets], variable, budget)
        if constants := [table.values for table in messages if not table.slots]:
            messages = [
                BoundTable({}, np.sum(constants, axis=0)),
                *(table for table in messages if table.slots),
            ]
    return levels[::-1]
