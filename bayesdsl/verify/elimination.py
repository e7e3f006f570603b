"""Branch and bound over a sum of tables, with bounds from mini-bucket elimination (Dechter and Rish, 2003).

Variables are eliminated one by one, each coordinate taking its own best case. What is left says how much
the variables that are still open could add. Tables are joined only while they stay small, so the bound
is exact for a sparse model of two classes, and sound for any.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints

# Numbers in a joined table, and in the nodes that are expanded at once.
_JOINED, _EXPANDED = 60_000, 40_000
_AHEAD = 32
# One call of NumPy costs about as much as this many numbers.
CALL = 4_000


class UnprovedError(Exception):
    """Why no proof can be had."""


@dataclass
class Budget:
    """Work is counted in numbers, not in seconds, so that a verdict is the same on every machine."""

    left: float

    def spend(self, numbers: float) -> None:
        self.left -= numbers
        if self.left < 0:
            raise UnprovedError("the proof ran out of its budget")


class Table(NamedTuple):
    """For the variable of each axis, `slots` has each cell's place. A last axis has coordinates."""

    slots: Mapping[int, Ints]
    values: Floats

    def at(self, cells: Mapping[int, Ints]) -> Floats:
        return self.values[tuple(slots[cells[variable]] for variable, slots in self.slots.items())]


class Joint(NamedTuple):
    """A term over too many variables for a table, which is bounded anew as each of them is assigned.

    Each of `bounds` gives coordinates for rows of cells, in which -1 is a variable's whole domain. The later
    ones are closer and dearer, and are asked only where the earlier ones leave a doubt.
    """

    variables: Sequence[int]
    bounds: Sequence[Callable[[Ints], Floats]]


def alike(slots: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The first of each set of cells that share all these slots, and each cell's set."""
    key = slots[0]
    for more in slots[1:]:
        key = np.unique(key, return_inverse=True)[1] * (more.max() + 1) + more
    _, first, slot = np.unique(key, return_index=True, return_inverse=True)
    return first, slot


class _Bucket:
    """Tables that are joined. `axes` has the sets of cells that none of them tells apart."""

    def __init__(self) -> None:
        self.tables: list[Table] = []
        self.axes: dict[int, tuple[Ints, Ints]] = {}

    def take(self, table: Table) -> bool:
        axes = dict(self.axes)
        for variable, slots in table.slots.items():
            axes[variable] = alike([slots, axes[variable][1]] if variable in axes else [slots])
        size = math.prod(len(first) for first, _ in axes.values()) * table.values.shape[-1]
        if self.tables and size > max(_JOINED, self.tables[0].values.size):
            return False
        self.tables.append(table)
        self.axes = axes
        return True

    def without(self, variable: int, budget: Budget) -> Table:
        grid = dict(zip(self.axes, np.ix_(*(first for first, _ in self.axes.values())), strict=True))
        total = sum((table.at(grid) for table in self.tables[1:]), self.tables[0].at(grid))
        budget.spend((total.size + 5 * CALL) * len(self.tables))
        slots = {own: slot for own, (_, slot) in self.axes.items() if own != variable}
        return Table(slots, total.max(axis=list(self.axes).index(variable)))


def _order(
    tables: Sequence[Table], sizes: Sequence[int], last: Sequence[int], late: Collection[int]
) -> list[int]:
    """Order the variables for elimination, which is the reverse of the order in which they are assigned.

    Each time, take the one whose neighbours have the fewest combinations, or else that matters least. Those
    that are `late` come after the others, and before the `last`.
    """
    neighbours: list[set[int]] = [set() for _ in sizes]
    sway = np.zeros(len(sizes))
    for table in tables:
        finite = table.values[..., 0][np.isfinite(table.values[..., 0])]
        for variable in table.slots:
            neighbours[variable] |= table.slots.keys() - {variable}
            sway[variable] += np.ptp(finite) if len(finite) else 0
    logs, order, waiting = np.log(sizes).tolist(), [], set(range(len(sizes))) - set(last)
    width = {own: sum(logs[other] for other in neighbours[own]) for own in waiting}
    while waiting:
        order.append(variable := min(waiting, key=lambda own: (own in late, width[own], sway[own], own)))
        waiting.remove(variable)
        for own in neighbours[variable]:
            neighbours[own] = (neighbours[own] | neighbours[variable]) - {own, variable}
            width[own] = sum(logs[other] for other in neighbours[own])
    return [*order, *last]


class _Level(NamedTuple):
    """A variable to assign, the tables that this completes, and what bounds the variables after it."""

    variable: int
    tables: list[Table]
    ahead: list[Table]


def _levels(tables: Sequence[Table], order: Sequence[int], budget: Budget) -> list[_Level]:
    levels, pending, messages = [], list(tables), list[Table]()
    for variable in order:
        own = [table for table in pending if variable in table.slots]
        levels.append(_Level(variable, own, messages))
        arrived = own + [table for table in messages if variable in table.slots]
        pending = [table for table in pending if variable not in table.slots]
        messages = [table for table in messages if variable not in table.slots]
        buckets: list[_Bucket] = []
        for table in sorted(arrived, key=lambda table: -table.values.size):
            if not any(bucket.take(table) for bucket in buckets):
                buckets.append(_Bucket())
                buckets[-1].take(table)
        messages += [bucket.without(variable, budget) for bucket in buckets]
        if constants := [table.values for table in messages if not table.slots]:
            messages = [Table({}, np.sum(constants, axis=0)), *(table for table in messages if table.slots)]
    return levels[::-1]


class _Nodes(NamedTuple):
    """Partial assignments, each with the sum of the tables that it completes and a bound on each joint."""

    cells: Ints
    sums: Floats
    joints: Floats

    def take(self, nodes: Ints | slice) -> _Nodes:
        return _Nodes(self.cells[nodes], self.sums[nodes], self.joints[nodes])


def suspects(
    tables: Sequence[Table],
    joints: Sequence[Joint],
    sizes: Sequence[int],
    first: Sequence[int],
    at_worst: Callable[[Floats], Floats],
    budget: Budget,
) -> Iterator[Ints]:
    """Give every assignment for which `at_worst` of the sum is at least 0, the likeliest first.

    An assignment is a row of cells. Variable i has `sizes[i]` cells, and those that are `first` are assigned
    before the others. Coordinates of -∞ mark cells that no row has.
    """

    def doubt(sums: Floats) -> Floats:
        worst = at_worst(sums)
        return np.where(np.isneginf(sums[:, 0]), -1.0, np.where(np.isnan(worst), 1.0, worst))

    order = _order(tables, sizes, first, {variable for joint in joints for variable in joint.variables})
    levels = _levels([table for table in tables if table.slots], order, budget)
    start = np.sum([table.values for table in tables if not table.slots], axis=0)[None]
    cells, width = np.where(np.array([sizes], np.intp) == 1, 0, -1), start.shape[1]
    bounds = [np.min([bound(cells) for bound in joint.bounds], axis=0) for joint in joints]
    root = _Nodes(cells, start, np.reshape(bounds, (1, len(joints), width)))
    stack = [(0, root)] if levels or doubt(start)[0] >= 0 else []
    while stack:
        depth, nodes = stack.pop()
        if depth == len(levels):
            yield nodes.cells
            continue
        if len(nodes.cells) > (most := max(1, _EXPANDED // (sizes[levels[depth].variable] * max(width, 4)))):
            stack.append((depth, nodes.take(slice(most, None))))
            nodes = nodes.take(slice(most))
        children = _expand(nodes, levels[depth], sizes[levels[depth].variable], joints, doubt, budget)
        # The best few go ahead alone, since a row that breaks a claim is usually among them.
        for run in (slice(_AHEAD, None), slice(_AHEAD)) if len(nodes.cells) <= _AHEAD else (slice(None),):
            if len(children.cells[run]):
                stack.append((depth + 1, children.take(run)))


def _expand(
    nodes: _Nodes,
    level: _Level,
    size: int,
    joints: Sequence[Joint],
    doubt: Callable[[Floats], Floats],
    budget: Budget,
) -> _Nodes:
    """Assign one more variable, and return the children that are still in doubt, the worst first."""
    cells = dict(enumerate(nodes.cells.T[:, :, None])) | {level.variable: np.arange(size)}
    sums = sum((table.at(cells) for table in level.tables), nodes.sums[:, None] + np.zeros((size, 1)))
    tabled = sum((table.at(cells) for table in level.ahead), sums)
    budget.spend((sums.size + CALL) * (len(level.tables) + len(level.ahead) + 12))
    worst = doubt((tabled + nodes.joints.sum(axis=1)[:, None]).reshape(-1, sums.shape[-1]))
    parent, cell = np.divmod(np.flatnonzero(worst >= 0), size)
    children = _Nodes(nodes.cells[parent], sums[parent, cell], nodes.joints[parent])
    children.cells[:, level.variable] = cell
    tabled, worst = tabled[parent, cell], worst[worst >= 0]
    for place, joint in enumerate(joints):
        for bound in joint.bounds if size > 1 and level.variable in joint.variables else ():
            if len(worst):
                children.joints[:, place] = np.minimum(children.joints[:, place], bound(children.cells))
                worst = doubt(tabled + children.joints.sum(axis=1))
                kept = np.flatnonzero(worst >= 0)
                children, tabled, worst = children.take(kept), tabled[kept], worst[kept]
    return children.take(np.argsort(-worst, kind="stable"))
