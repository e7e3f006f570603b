"""Finding the smallest change of a record that is predicted to be a class, with the prover's bounds.

The relaxation of the record's neighbourhood gives tables that bound the scores. For one column, then two and
so on, branch and bound runs over them twice. First each column is only kept or changed, which leaves the sets
of columns that might do. Then it runs over the cells of each such set, with the size of the moves as one more
coordinate, and drops whatever cannot be smaller than the best change so far. As in a proof, the real model
scores the boxes that survive, and their ranges are cut finer until no box is left.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.verify.claim import Row
from bayesdsl.verify.elimination import (
    CALL_COST,
    BoundTable,
    Budget,
    LazyBound,
    UnprovedError,
    branch_and_bound,
)
from bayesdsl.verify.moves import REFINED_PARTS, RangeMoves
from bayesdsl.verify.neighbourhood import Neighbourhood
from bayesdsl.verify.partition import Partition
from bayesdsl.verify.relaxation import Region, Relaxation

# The numbers that a search may compute.
_BUDGET = 3e9
# Two sums of sizes that are this close are equal.
_SIZE_TOLERANCE = 1e-12
# So many boxes are scored on the real model at once.
_SCORED_AT_ONCE = 256
# Ranges are cut at most so many times, and into regions of about so many boxes.
_MAX_ROUNDS, _MAX_REGION_BOXES = 40, 30_000
# A number is drawn towards its old value over so many points, at most so many times.
_APPROACH_POINTS, _APPROACH_ROUNDS = 257, 5


def find_smallest_change(claim: Neighbourhood, max_changes: int) -> Row | None:
    """Return new values for the fewest columns, with the least sum of sizes, or None if there are none.

    Raises:
        UnprovedError: If the search has to give up.
    """
    search = _Search(claim)
    for changes in range(1, min(max_changes, len(search.names)) + 1):
        if search.change_so_many(changes):
            break
    if search.relaxation.may_mistake_scores_for_impossible():
        raise UnprovedError("the model has both impossible classes and huge scores")
    if (best := search.best) is not None:
        for name in best:
            if isinstance(moves := claim.moves[name], RangeMoves):
                best = {**best, name: _approach_boundary(claim, best, name, moves)}
    return best


class _Search:
    """The state of one search.

    Attributes:
        names: The name of each column that has somewhere to move, by its variable.
        best: The smallest change that has been found to work, or None.
    """

    def __init__(self, claim: Neighbourhood) -> None:
        self._claim, self._budget = claim, Budget(_BUDGET)
        self.relaxation = Relaxation(claim, self._budget)
        (variables,) = self.relaxation.rows
        self.names = {variables[name]: name for name, own in claim.partitions.items() if len(own.cells) > 1}
        partitions = zip(variables, self.relaxation.root.partitions, strict=True)
        self._root = Region([claim.partitions.get(name, own) for name, own in partitions])
        self._least_sizes = {
            variable: claim.moves[name].bound_sizes(claim.partitions[name].cells[1:]).min()
            for variable, name in self.names.items()
        }
        self.best: Row | None = None
        self._best_size = math.inf

    def change_so_many(self, changes: int) -> bool:
        """Search all the changes of exactly so many columns, and tell whether any works."""
        ties = count()
        queue: list[tuple[float, int, Sequence[int], Region | None]] = [
            (sum(self._least_sizes[variable] for variable in chosen), next(ties), chosen, None)
            for chosen in self._choose_columns(changes)
        ]
        heapq.heapify(queue)
        while queue and self._may_improve(queue[0][0]):
            _, _, chosen, region = heapq.heappop(queue)
            for size, part in self._search_region(region or self._restrict_root(chosen), chosen):
                heapq.heappush(queue, (size, next(ties), chosen, part))
        return self.best is not None

    def _may_improve(self, sizes: Any) -> Any:
        return sizes < self._best_size - _SIZE_TOLERANCE

    def _restrict_root(self, chosen: Sequence[int]) -> Region:
        """Return the region in which these columns change, and every other keeps its value."""
        sizes = self._root.sizes
        self._budget.spend(5 * CALL_COST * len(sizes))
        return self._root.restrict(
            {
                variable: np.arange(1, sizes[variable]) if variable in chosen else np.zeros(1, np.intp)
                for variable in self.names
            }
        )

    def _choose_columns(self, changes: int) -> Iterator[list[int]]:
        """Yield each set of so many columns whose change the bounds cannot rule out.

        A plain bound lets every undecided column change. So a second one charges a price for each change,
        and gives back that of the changes allowed: for any price ≥ 0, and a row of k changes,

            sum of terms ≤ max over rows (sum of terms - price × its changes) + price × k

        The best price is about the gain of the k-th most useful column.
        """
        tables, lazy_bounds = self.relaxation.bound(self._root)
        positions = {variable: position for position, variable in enumerate(self.names)}
        tables = [_reduce_to_kept_or_changed(table, positions) for table in tables]
        tables += [BoundTable({}, lazy.at_root) for lazy in lazy_bounds]
        width = tables[0].values.shape[-1]
        gains = np.zeros((len(positions), width))
        for table in tables:
            for position in table.slots:
                alone = {other: np.array([0, int(other == position)]) for other in table.slots}
                gains[position] += np.diff(table.lookup(alone), axis=0)[0]
        price = np.sort(np.nan_to_num(gains).clip(0, 1e3), axis=0)[-changes]

        # The coordinates are the plain ones, the priced ones, and the count of changes with either sign.
        priced = [
            table._replace(values=_pad(np.concatenate([table.values] * 2, axis=-1), 2)) for table in tables
        ]
        charge = np.array([np.zeros(2 * width + 2), [*np.zeros(width), *-price, 1, -1]])
        priced += [BoundTable({position: np.arange(2)}, charge) for position in positions.values()]

        def rate(sums: Floats) -> Floats:
            bounds = np.minimum(sums[:, :width], sums[:, width:-2] + price * changes + 1e-9)
            return np.where((sums[:, -2] >= changes) & (-sums[:, -1] <= changes), self._rate(bounds), -1.0)

        variables = np.array([*positions])
        for found in branch_and_bound(priced, [], [2] * len(positions), [], rate, self._budget):
            self._budget.spend(CALL_COST * len(found))
            yield from (variables[changed == 1].tolist() for changed in found)

    def _rate(self, sums: Floats) -> Floats:
        """Return at least 0 for each box in which the class may be predicted."""
        lead = self._claim.goal.bound_violation(sums)
        return np.where(np.isneginf(sums[:, 0]), -1.0, np.where(np.isnan(lead), 1.0, lead))

    def _search_region(self, region: Region, chosen: Sequence[int]) -> Iterator[tuple[float, Region]]:
        """Search a region in which the `chosen` columns change.

        Yield the parts of it that are still in doubt, cut finer, each with a bound on the size of its moves.
        """
        sizes = {
            variable: self._claim.moves[self.names[variable]].bound_sizes(region.partitions[variable].cells)
            for variable in chosen
        }
        doubtful = []
        for boxes in self._find_suspects(region, sizes):
            total = _add_sizes(sizes, boxes)
            is_wide = np.any([region.partitions[each].wide[boxes[:, each]] for each in chosen], axis=0)
            doubtful.append(boxes[is_wide])
            single = np.flatnonzero(~is_wide)[np.argsort(total[~is_wide], kind="stable")]
            for start in range(0, len(single), _SCORED_AT_ONCE):
                part = single[start : start + _SCORED_AT_ONCE]
                self._try_boxes(region, chosen, boxes[part[self._may_improve(total[part])]])
            # Ranges are only sampled, from the smallest moves to the largest, for a change to beat.
            wide = np.flatnonzero(is_wide)[np.argsort(total[is_wide], kind="stable")]
            self._try_boxes(region, chosen, boxes[wide[:: 1 + len(wide) // _SCORED_AT_ONCE]])
        if doubtful:
            suspects = np.vstack(doubtful)
            yield from self._cut(region, sizes, suspects[self._may_improve(_add_sizes(sizes, suspects))])

    def _find_suspects(self, region: Region, sizes: Mapping[int, Floats]) -> Iterator[Ints]:
        """Yield the boxes that may hold a smaller change than the best, with shape (boxes, variables)."""
        tables, lazy_bounds = self.relaxation.bound(region)
        # Most variables have one cell, and would each cost the search a level.
        free = [variable for variable, size in enumerate(region.sizes) if size > 1]
        positions = {variable: position for position, variable in enumerate(free)}

        def widen(nodes: Ints) -> Ints:
            boxes = np.zeros((len(nodes), len(region.partitions)), np.intp)
            boxes[:, free] = nodes
            return boxes

        def bound_lazily(bound: Any, nodes: Ints) -> Floats:
            return _pad(bound(widen(nodes)), 1)

        def rate(sums: Floats) -> Floats:
            return np.where(self._may_improve(-sums[:, -1]), self._rate(sums[:, :-1]), -1.0)

        # The last coordinate is the size of the moves, negated because coordinates are upper bounds.
        tables = [table._replace(values=_pad(table.values, 1)) for table in _drop_fixed(tables, positions)]
        for variable, own in sizes.items():
            values = np.zeros((len(own), tables[0].values.shape[-1]))
            values[:, -1] = -own
            tables += _drop_fixed([BoundTable({variable: np.arange(len(own))}, values)], positions)
        lazy_bounds = [
            LazyBound(
                [positions[variable] for variable in lazy.variables if variable in positions],
                [partial(bound_lazily, bound) for bound in lazy.bounds],
                _pad(lazy.at_root, 1),
            )
            for lazy in lazy_bounds
        ]
        counts = [region.sizes[variable] for variable in free]
        yield from map(widen, branch_and_bound(tables, lazy_bounds, counts, [], rate, self._budget))

    def _try_boxes(self, region: Region, chosen: Sequence[int], boxes: Ints) -> None:
        """Score changes from these boxes on the real model, and keep the smallest that works."""
        if not len(boxes):
            return
        values = {
            self.names[variable]: self._pick_values(variable, region.partitions[variable], boxes[:, variable])
            for variable in chosen
        }
        rows = dict.fromkeys(zip(*values.values(), strict=True))
        changes = [dict(zip(values, row, strict=True)) for row in rows]
        self._budget.spend((100 * len(changes) + 50 * CALL_COST) * len(region.partitions))
        totals = sum(self._claim.moves[name].measure([each[name] for each in changes]) for name in values)
        totals = np.where(self._claim.find_successes(changes), totals, np.inf)
        if self._may_improve(totals.min()):
            self.best, self._best_size = changes[int(totals.argmin())], float(totals.min())

    def _pick_values(self, variable: int, partition: Partition, cells: Ints) -> list[Any]:
        """Return the nearest value of each of these cells, then the middle of each, and then the furthest."""
        moves, chosen = self._claim.moves[self.names[variable]], [partition.cells[index] for index in cells]
        if not isinstance(moves, RangeMoves):
            return [cell.first for cell in chosen] * 3
        nearest, furthest = np.array([moves.list_ends(cell) for cell in chosen]).T
        return [*np.concatenate([nearest, moves.snap(nearest / 2 + furthest / 2), furthest]).tolist()]

    def _cut(
        self, region: Region, sizes: Mapping[int, Floats], suspects: Ints
    ) -> Iterator[tuple[float, Region]]:
        """Yield regions of finer cells that cover the suspects, each with the least size of its moves."""
        if not len(suspects):
            return
        self._budget.spend(suspects.size * 20 + 10 * CALL_COST * len(region.partitions))
        kept = {variable: np.unique(suspects[:, variable]) for variable in sizes}
        counts = {
            variable: len(cells) + (REFINED_PARTS - 1) * int(region.partitions[variable].wide[cells].sum())
            for variable, cells in kept.items()
        }
        longest = max(kept, key=lambda variable: len(kept[variable]))
        if math.prod(counts.values()) > _MAX_REGION_BOXES and len(kept[longest]) > 1:
            is_low = suspects[:, longest] < kept[longest][len(kept[longest]) // 2]
            yield from self._cut(region, sizes, suspects[is_low])
            yield from self._cut(region, sizes, suspects[~is_low])
            return
        narrowed, renumbered = region.restrict(kept), suspects.copy()
        for variable, cells in kept.items():
            renumbered[:, variable] = np.searchsorted(cells, suspects[:, variable])
        refined = narrowed.refine(renumbered)
        if refined is narrowed or refined.rounds > _MAX_ROUNDS:
            raise UnprovedError("some change is too close to call")
        yield float(_add_sizes(sizes, suspects).min()), refined


def _add_sizes(sizes: Mapping[int, Floats], boxes: Ints) -> Floats:
    """Return the size of the moves in each box, given that of each cell of each changing variable."""
    return np.asarray(np.sum([own[boxes[:, variable]] for variable, own in sizes.items()], axis=0))


def _pad(coordinates: Floats, more: int) -> Floats:
    """Append so many coordinates of 0."""
    return np.concatenate([coordinates, np.zeros((*coordinates.shape[:-1], more))], axis=-1)


def _drop_fixed(tables: Sequence[BoundTable], positions: Mapping[int, int]) -> list[BoundTable]:
    """Renumber the tables' variables by `positions`. Any other variable has one cell, and loses its axis."""
    return [
        BoundTable(
            {positions[variable]: own for variable, own in table.slots.items() if variable in positions},
            table.values[
                tuple(
                    slice(None) if variable in positions else own[0] for variable, own in table.slots.items()
                )
            ],
        )
        for table in tables
    ]


def _reduce_to_kept_or_changed(table: BoundTable, positions: Mapping[int, int]) -> BoundTable:
    """Give each variable in `positions` two cells: its first, and the best of the rest.

    Those variables are renumbered, and the table is maximised over any other.
    """
    values = table.values
    for axis, (variable, own) in reversed(list(enumerate(table.slots.items()))):
        if variable in positions:
            changed = values.take(np.unique(own[1:]), axis=axis).max(axis=axis)
            values = np.stack([values.take(own[0], axis=axis), changed], axis=axis)
        else:
            values = values.max(axis=axis)
    return BoundTable({positions[each]: np.arange(2) for each in table.slots if each in positions}, values)


def _approach_boundary(claim: Neighbourhood, change: Row, name: str, moves: RangeMoves) -> float:
    """Return a round number for one column of a change, just past where the prediction turns."""

    def find_working(numbers: Floats) -> Bools:
        return moves.allows(numbers) & claim.find_successes([{**change, name: x} for x in numbers.tolist()])

    near, far = float(np.clip(moves.origin, *moves.span)), change[name]
    for _ in range(_APPROACH_ROUNDS):
        numbers = np.linspace(near, far, _APPROACH_POINTS)
        numbers[:-1] = moves.snap(numbers[:-1])
        first = int(np.append(find_working(numbers[:-1]), True).argmax())
        near, far = float(numbers[max(first - 1, 0)]), float(numbers[first])
        if abs(far - near) <= moves.step:
            break
    roundings = np.array(moves.list_roundings(far))
    return float(roundings[np.append(find_working(roundings)[:-1], True).argmax()])
