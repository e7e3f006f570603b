"""Proving a claim by bounding its scores over regions, and dividing those that the bounds cannot clear.

A region is searched by branch and bound on the tables of the `Relaxation`. What survives is handed to the
caller as examples, to be scored by the real model. That settles a box of a single row. A box with a wide cell
is cut, so that the next round bounds it more tightly. A region whose search is too long is split in two.

Most claims are settled by the first search. Before each later one, dual decomposition tightens the tables and
drops the cells that they clear.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.errors import quoted
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.dual_decomposition import Tightened, tighten
from bayesdsl.verify.elimination import (
    CALL_COST,
    BoundTable,
    Budget,
    LazyBound,
    TooLargeError,
    UnprovedError,
    branch_and_bound,
)
from bayesdsl.verify.relaxation import Region, Relaxation

# The numbers that a proof may compute: with two classes, and with more.
_BUDGET, _MULTICLASS_BUDGET = 3e9, 2e9
# A region is split if its search would compute more numbers than this, and so many more for each table.
_SEARCH_BUDGET, _SEARCH_BUDGET_PER_TABLE = 3e7, 3e5
# Cells are cut for this many of the likeliest suspects, and at most so many times.
_SUSPECTS_PER_ROUND, _MAX_ROUNDS = 256, 24
# A search stops early once it has found so many suspects with a wide cell.
_MAX_SUSPECTS = 4_000
# The tables alone are searched for a counterexample in the first region, and then ever more seldom.
_DIVES = {number**2 for number in range(1, 100)}
# Where a bound cannot be tightened, the others are tightened only so many times.
_LOOSE_ROUNDS = 2
# A monotonic claim is checked between all pairs of at most so many steps.
_MAX_PAIRED_STEPS = 100


class _GapInStepsError(Exception):
    """A step of a monotonic claim leads to a row that is outside the claim."""


class _Search(NamedTuple):
    """How the search of a region ended.

    Attributes:
        suspects: The boxes with a wide cell that it could not clear, with shape (boxes, variables).
        complete: Whether every other box of the region is cleared.
        too_large: Whether it stopped for want of budget.
    """

    suspects: Ints
    complete: bool
    too_large: bool = False


class Proof:
    """An attempt to prove one claim."""

    def __init__(self, claim: Claim) -> None:
        self._claim, self._goal = claim, claim.goal
        self._budget = Budget(_BUDGET if len(claim.plan.classes) <= 2 else _MULTICLASS_BUDGET)
        self._relaxation = Relaxation(claim, self._budget)
        self._rows = self._relaxation.rows
        self._varied = [row[name] for row in self._rows for name in claim.varied]
        self._has_every_step = False
        self._dives = count(1)
        self._random = np.random.default_rng(0)

    def find_suspects(self) -> Iterator[list[Example]]:
        """Yield lists of examples that may break the claim, for the caller to score on the real model.

        The claim is proved if the iteration ends and none of the examples broke it.

        Raises:
            UnprovedError: If the proof gives up.
        """
        root = self._relaxation.root
        for name, domain in self._claim.domains.items():
            if domain.incomplete and domain.dtype == pl.List(pl.Float64):
                raise UnprovedError(f"{quoted(name)} holds arrays, whose scores are not bounded")
            if domain.incomplete:
                raise UnprovedError(
                    f"{quoted(name)} has levels that cannot be listed, and is read in two ways"
                )
            stepping = root.partitions[self._rows[0][name]].direction
            if stepping and len(domain.with_markers(()).choices) > len(domain.choices):
                raise UnprovedError(f"a number in the range of {quoted(name)} stands for a missing value")
        if not all(root.sizes):
            return
        if len(self._claim.plan.classes) == 1:
            yield [self._make_example(root, [0] * len(root.sizes))]
            return
        try:
            yield from self._clear(root)
        except _GapInStepsError:
            yield from self._clear(self._take_every_step(root))
        if self._relaxation.may_mistake_scores_for_impossible():
            raise UnprovedError("the model has both impossible classes and huge scores")

    def _clear(self, root: Region) -> Iterator[list[Example]]:
        """Clear a region and all that it is divided into, taking the most suspect first."""
        search = yield from self._search(root, *self._relaxation.bound(root))
        ties = count()
        queue = [] if (rest := self._narrow(root, search)) is None else [(0.0, next(ties), rest)]
        while queue:
            for violation, part in (yield from self._divide(heapq.heappop(queue)[-1])):
                heapq.heappush(queue, (-violation, next(ties), part))

    def _divide(self, region: Region) -> Generator[list[Example], None, list[tuple[float, Region]]]:
        """Clear what can be cleared of a region. Return the parts left, with bounds on their violations."""
        tables, lazy_bounds = self._relaxation.bound(region)
        rest = sum((lazy.at_root for lazy in lazy_bounds), np.zeros_like(tables[0].values))
        if (tightened := tighten(tables, rest, region.sizes, self._rate, self._budget)) is None:
            return []
        violation = min(worst.max() for worst in tightened.violations)
        before, region = region.sizes, region.restrict(dict(enumerate(tightened.kept)))
        if region.has_coarse_table:
            # A search would have to score nearly every box, so the region is first made small enough.
            halved = 2 * math.prod(region.sizes) <= math.prod(before)
            return [(violation, region)] if halved else self._split(region, tightened)
        # A term that has just become small enough for a table is not among the tightened ones.
        if len(narrower := self._relaxation.bound(region)[1]) < len(lazy_bounds):
            return [(violation, region)]
        if narrower and next(self._dives) in _DIVES:
            yield from self._dive(region, tightened.tables, narrower)
        search = yield from self._search(region, tightened.tables, narrower)
        if search.too_large:
            return self._split(region, tightened)
        return [] if (left := self._narrow(region, search)) is None else [(violation, left)]

    def _rate(self, sums: Floats) -> Floats:
        """Bound the violation. A box without rows is always cleared, and one whose bound is NaN never."""
        worst = self._goal.bound_violation(sums)
        return np.where(np.isneginf(sums[:, 0]), -1.0, np.where(np.isnan(worst), 1.0, worst))

    def _search(
        self, region: Region, tables: Sequence[BoundTable], lazy_bounds: Sequence[LazyBound]
    ) -> Generator[list[Example], None, _Search]:
        """Run branch and bound, and yield examples from the boxes that it cannot clear.

        Scoring one row does not clear a range, so the boxes that have a wide cell are also returned.
        """
        sizes = region.sizes
        suspects = np.zeros((0, len(sizes)), np.intp)
        try:
            with self._limit_search(region):
                for found in branch_and_bound(
                    tables, lazy_bounds, sizes, self._varied, self._rate, self._budget
                ):
                    if region.has_wide_cell(found):
                        yield from self._offer(region, found[: max(_SUSPECTS_PER_ROUND - len(suspects), 0)])
                        if len(suspects := np.vstack([suspects, found])) > _MAX_SUSPECTS:
                            return _Search(suspects, complete=False)
                    elif region.has_coarse_table:
                        yield from self._offer(region, found[:_SUSPECTS_PER_ROUND])
                        raise TooLargeError
                    else:
                        yield from self._offer(region, found, settles=True)
        except TooLargeError:
            return _Search(suspects, complete=False, too_large=True)
        return _Search(suspects, complete=True)

    def _limit_search(self, region: Region) -> AbstractContextManager[None]:
        allowed = _SEARCH_BUDGET + _SEARCH_BUDGET_PER_TABLE * len(region.summands)
        return self._budget.limit_to(allowed if region.is_coupled else math.inf)

    def _dive(
        self, region: Region, tables: Sequence[BoundTable], lazy_bounds: Sequence[LazyBound]
    ) -> Iterator[list[Example]]:
        """Yield examples from the boxes that the tables alone find most suspect. This clears nothing.

        Lazy bounds cost so much that a search with them seldom gets as far as a box to try.
        """
        fixed = [BoundTable({}, lazy.at_root) for lazy in lazy_bounds]
        with suppress(TooLargeError), self._limit_search(region):
            boxes = branch_and_bound(
                [*tables, *fixed], [], region.sizes, self._varied, self._rate, self._budget
            )
            for found in islice(boxes, 1):
                yield from self._offer(region, found[:_SUSPECTS_PER_ROUND])

    def _offer(self, region: Region, boxes: Ints, *, settles: bool = False) -> Iterator[list[Example]]:
        """Yield examples from these boxes, if there are any. With `settles`, scoring clears the boxes."""
        if not len(boxes):
            return
        examples = [self._make_example(region, cells) for cells in boxes.tolist()]
        # A box that has outlasted a cut may break the claim only in a corner.
        if region.rounds and not settles:
            examples += [self._make_example(region, cells, corner=True) for cells in boxes.tolist()]
        self._budget.spend((100 * len(examples) + 10 * CALL_COST) * (boxes.shape[1] + len(region.summands)))
        yield examples
        # A rounded value may have crossed an edge, so the row that was scored settles nothing about its box.
        cells = (cell for example in examples for part in example for cell in part.items())
        if settles and any(self._claim.domains[name].rounds(value) for name, value in cells):
            raise UnprovedError("the claim is too close to call")
        neighbours_only = self._goal.direction() and not self._has_every_step
        if settles and neighbours_only and self._claim.leaves_domain(examples):
            raise _GapInStepsError

    def _narrow(self, region: Region, search: _Search) -> Region | None:
        """Return what a search leaves of its region, with the suspects' cells cut, or None for nothing."""
        suspects = search.suspects
        if search.too_large:
            return region
        if not len(suspects):
            return None
        if search.complete:
            kept, cells = zip(*(np.unique(own, return_inverse=True) for own in suspects.T), strict=True)
            region, suspects = region.restrict(dict(enumerate(kept))), np.column_stack(cells)
        refined = region.refine(suspects[:_SUSPECTS_PER_ROUND])
        loose = self._relaxation.find_loose_factor()
        if loose and (refined is region or refined.rounds >= _LOOSE_ROUNDS):
            raise UnprovedError(f"{loose} cannot be bounded more closely")
        if refined is region or refined.rounds >= _MAX_ROUNDS:
            raise UnprovedError("the claim is too close to call")
        return refined

    def _split(self, region: Region, tightened: Tightened) -> list[tuple[float, Region]]:
        """Halve the cells of one variable: a range in its middle, and levels by how suspect they are."""
        variable = region.choose_split()
        worst = tightened.violations[variable]
        ordered = region.partitions[variable].domain.span is not None
        order = np.arange(len(worst)) if ordered else np.argsort(-worst, kind="stable")
        return [
            (worst[half].max(), region.restrict({variable: np.sort(half)}))
            for half in np.array_split(order, 2)
        ]

    def _take_every_step(self, root: Region) -> Region:
        """Compare every pair of values of the varied column, instead of only neighbours.

        A step to a row outside the claim says nothing, so the goal must also be checked across that row.
        """
        (name,), (variable,) = self._claim.varied, self._varied
        steps = root.partitions[variable]
        while steps.domain.whole and steps.wide.any() and len(steps.cells) <= _MAX_PAIRED_STEPS:
            steps = steps.refine(range(len(steps.cells)))
        if steps.wide.any() or len(steps.cells) > _MAX_PAIRED_STEPS:
            raise UnprovedError(f"some values of {quoted(name)} lead to rows that the claim is not about")
        self._has_every_step = True
        return Region(
            [*root.partitions[:variable], steps.with_every_step(), *root.partitions[variable + 1 :]]
        )

    def _make_example(self, region: Region, cells: Sequence[int], *, corner: bool = False) -> Example:
        """Return an example from the middle or a random corner of the box with these cells."""

        def pick(variable: int) -> object:
            partition, cell = region.partitions[variable], cells[variable]
            return (
                partition.pick_end(cell, last=self._random.random() < 0.5)
                if corner
                else partition.pick_value(cell)
            )

        row = {name: pick(self._rows[0][name]) for name in self._claim.domains}
        change = {name: pick(self._rows[-1][name]) for name in self._claim.varied}
        for name in self._claim.varied if self._goal.direction() else ():
            step = region.partitions[self._rows[0][name]].cells[cells[self._rows[0][name]]]
            row[name], change[name] = (step.first, step.last)[:: self._goal.direction()]
        return Example(row, change)
