"""Tightening the bound on a sum of tables, and ruling out cells, by dual decomposition.

A sum of tables is at most the sum of their maxima. That bound is loose, since each table picks its own best
cell of a variable that they share. Taking an amount from one table and adding it to another, for one cell of
such a variable, changes no sum but does change the bound. Block coordinate descent chooses these amounts so
that the tables agree on the best that each cell can give.

Any finite amounts keep the bound sound. Each coordinate of the tables is treated on its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.verify.elimination import CALL_COST, MAX_SHIFT, BoundTable, Budget, Rate

# Every variable is visited at most so many times.
_MAX_SWEEPS = 30
# The descent stops once a sweep lowers the bound by less than this share, and rules out few cells.
_LEAST_GAIN = 0.05


class Tightened(NamedTuple):
    """What is left of a search after dual decomposition.

    Attributes:
        kept: For each variable, the cells that are not cleared.
        violations: For each variable, a bound on the violation in each of those cells.
        tables: Tables over those cells, with the same sum as before.
    """

    kept: list[Ints]
    violations: list[Floats]
    tables: list[BoundTable]


def tighten(
    tables: Sequence[BoundTable], rest: Floats, sizes: Sequence[int], rate: Rate, budget: Budget
) -> Tightened | None:
    """Drop the cells in which `rate` of the tables' sum plus `rest` is below 0. Return None if all are."""
    dual, previous = _Dual(tables, sizes, len(rest), budget), np.inf
    kept = [np.arange(size) for size in sizes]
    for _ in range(_MAX_SWEEPS):
        before, violations = sum(map(len, kept)), []
        for variable in range(len(sizes)):
            worst = rate(dual.balance(variable) + rest)
            if not len(alive := np.flatnonzero(worst >= 0)):
                return None
            if len(alive) < len(worst):
                dual.keep(variable, alive)
            kept[variable] = kept[variable][alive]
            violations.append(worst[alive])
        bound = min(worst.max() for worst in violations)
        if bound >= (1 - _LEAST_GAIN) * previous and sum(map(len, kept)) >= (1 - _LEAST_GAIN) * before:
            break
        previous = bound
    return Tightened(kept, violations, dual.to_tables())


class _Dual:
    """Tables between which amounts are moved.

    The coordinates are on the first axis here, which makes the maxima much faster. Each variable also has a
    table of its own, with an entry for each cell.
    """

    def __init__(
        self, tables: Sequence[BoundTable], sizes: Sequence[int], width: int, budget: Budget
    ) -> None:
        self._budget, self._constant = budget, np.zeros(width)
        self._unary = [np.zeros((width, size)) for size in sizes]
        self._slots: list[dict[int, Ints]] = []
        self._values: list[Floats] = []
        # For each variable, the index of each table that has it, and its axis there.
        self._places: list[list[tuple[int, int]]] = [[] for _ in sizes]
        for table in map(BoundTable.compact, tables):
            budget.spend(2 * table.values.size + 10 * CALL_COST)
            if len(table.slots) > 1:
                for axis, variable in enumerate(table.slots, 1):
                    self._places[variable].append((len(self._values), axis))
                self._slots.append(dict(table.slots))
                self._values.append(np.moveaxis(table.values, -1, 0).copy())
            elif table.slots:
                ((variable, slots),) = table.slots.items()
                self._unary[variable] += table.values[slots].T
            else:
                self._constant += table.values
        # The maxima of the joint tables, and then those of the variables' own.
        self._maxima = np.array(
            [part.reshape(width, -1).max(axis=1) for part in (*self._values, *self._unary)]
        )

    def balance(self, variable: int) -> Floats:
        """Make the tables agree on one variable, and return a bound on the sum for each of its cells."""
        places, own = self._places[variable], len(self._values) + variable
        self._budget.spend(
            sum(self._values[index].size + 5 * CALL_COST for index, _ in places) + 10 * CALL_COST
        )
        best = [_maximise_onto(self._values[index], axis) for index, axis in places]
        slots = [self._slots[index][variable] for index, _ in places]
        total = sum((part[:, slot] for part, slot in zip(best, slots, strict=True)), self._unary[variable])
        for (index, axis), part, slot in zip(places, best, slots, strict=True):
            share = np.full_like(part, -np.inf)
            np.maximum.at(share.T, slot, total.T / len(places))
            shift = np.where(np.abs(share - part) < MAX_SHIFT, share - part, 0.0)
            shape = [len(shift), *[1] * (self._values[index].ndim - 1)]
            shape[axis] = -1
            self._values[index] += shift.reshape(shape)
            self._unary[variable] = self._unary[variable] - shift[:, slot]
            self._maxima[index] = (part + shift).max(axis=1)
        self._maxima[own] = self._unary[variable].max(axis=1)
        others = np.ones(len(self._maxima), bool)
        others[[own, *(index for index, _ in places)]] = False
        return np.asarray(total.T + self._maxima[others].sum(axis=0) + self._constant)

    def keep(self, variable: int, cells: Ints) -> None:
        """Drop all but these cells of a variable."""
        self._unary[variable] = self._unary[variable][:, cells]
        for index, axis in self._places[variable]:
            used, self._slots[index][variable] = np.unique(
                self._slots[index][variable][cells], return_inverse=True
            )
            self._values[index] = self._values[index].take(used, axis=axis)
            self._budget.spend(self._values[index].size + 3 * CALL_COST)

    def to_tables(self) -> list[BoundTable]:
        joint = zip(self._slots, self._values, strict=True)
        return [
            BoundTable({}, self._constant),
            *(BoundTable(slots, np.moveaxis(values, 0, -1)) for slots, values in joint),
            *(
                BoundTable({variable: np.arange(values.shape[1])}, values.T)
                for variable, values in enumerate(self._unary)
            ),
        ]


def _maximise_onto(values: Floats, axis: int) -> Floats:
    """Maximise over every axis but the first and one other."""
    width, size = len(values), values.shape[axis]
    values = values.reshape(width, -1, size * int(np.prod(values.shape[axis + 1 :]))).max(axis=1)
    return np.asarray(values.reshape(width, size, -1).max(axis=2))
