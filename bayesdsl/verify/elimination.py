"""Branch and bound over a sum of tables, with bounds from mini-bucket elimination (Dechter and Rish, 2003).

Variables are eliminated one by one, each coordinate taking its own best case. What is left says how much
the variables that are still open could add. Tables are joined only while they stay small, so the bound
is exact for a sparse model of two classes, and sound for any.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Floats, Ints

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


def _order(tables: Sequence[Table], sizes: Sequence[int], last: Sequence[int]) -> list[int]:
    """Each time, the variable whose neighbours have the fewest combinations, or that matters least."""
    neighbours: list[set[int]] = [set() for _ in sizes]
    sway = np.zeros(len(sizes))
    for table in tables:
        for variable in table.slots:
            neighbours[variable] |= table.slots.keys() - {variable}
            sway[variable] += np.ptp(table.values[..., 0])
    logs, order, waiting = np.log(sizes).tolist(), [], set(range(len(sizes))) - set(last)
    width = {own: sum(logs[other] for other in neighbours[own]) for own in waiting}
    while waiting:
        order.append(variable := min(waiting, key=lambda own: (width[own], sway[own], own)))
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


def suspects(
    tables: Sequence[Table],
    sizes: Sequence[int],
    first: Sequence[int],
    at_worst: Callable[[Floats], Floats],
    budget: Budget,
) -> Iterator[Ints]:
    """Every assignment for which `at_worst` of the sum is at least 0, as rows of cells, the likeliest first.

    Variable i has `sizes[i]` cells, and those that are `first` are assigned before the others.
    """
    levels = _levels([table for table in tables if table.slots], _order(tables, sizes, first), budget)
    start = np.sum([table.values for table in tables if not table.slots], axis=0)[None]
    stack = [(0, np.zeros((1, len(sizes)), np.intp), start)] if levels or at_worst(start)[0] >= 0 else []
    while stack:
        depth, nodes, sums = stack.pop()
        if depth == len(levels):
            yield nodes
            continue
        variable, own, ahead = levels[depth]
        size, width = sizes[variable], sums.shape[1]
        if len(nodes) > (most := max(1, _EXPANDED // (size * max(width, 4)))):
            stack.append((depth, nodes[most:], sums[most:]))
            nodes, sums = nodes[:most], sums[:most]
        cells = dict(enumerate(nodes.T[:, :, None])) | {variable: np.arange(size)}
        sums = sum((table.at(cells) for table in own), sums[:, None] + np.zeros((size, 1)))
        worst = at_worst(sum((table.at(cells) for table in ahead), sums).reshape(-1, width))
        budget.spend((sums.size + CALL) * (len(own) + len(ahead) + 12))
        kept = np.flatnonzero(worst >= 0)
        if len(kept):
            parent, cell = np.divmod(kept[np.argsort(-worst[kept], kind="stable")], size)
            children = nodes[parent]
            children[:, variable] = cell
            # The best few go ahead alone, since a row that breaks a claim is usually among them.
            for run in (slice(_AHEAD, None), slice(_AHEAD)) if len(nodes) <= _AHEAD else (slice(None),):
                if len(children[run]):
                    stack.append((depth + 1, children[run], sums[parent[run], cell[run]]))
