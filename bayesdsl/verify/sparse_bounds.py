"""Bounds on a table with parents that is too large to fill in, from the combinations that training counted.

Let d be the last step of the backoff chain at which a row's combination was counted, or 0. Then

    ln P(x | p₁..pₙ) = ln P_d(x | p₁..p_d) + Σ discountⱼ(p₁..pⱼ), summed over j > d.

Each part is listed for a few combinations only, and a discount is 0 for the rest. So each is bounded by going
through its list, and the row by the widest of these sums over d.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions.expression_tree import BackoffChain, TableLookup
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.model.plan import Factor
from bayesdsl.verify.elimination import CALL_COST, Budget
from bayesdsl.verify.factor_bounds import UNBOUNDED, StepBounds
from bayesdsl.verify.partition import Boxes, Grid, count_boxes


class SparseTable(NamedTuple):
    """A table's backoff chain, and the number of slots of the child and of each parent."""

    chain: BackoffChain
    sizes: Sequence[int]


def find_sparse_table(factor: Factor) -> SparseTable | None:
    """Return a factor's table if the model holds only its counted combinations, and otherwise None."""
    lookup = factor.expression.scores if isinstance(factor.term, Tabular) else None
    if not isinstance(lookup, TableLookup) or lookup.list_steps is None:
        return None
    return SparseTable(lookup.list_steps(), lookup.sizes)


class SparseBounds(StepBounds):
    """Bounds a sparse table for the cells of one column, each over all the cells of the other columns."""

    def __init__(self, factor: Factor, grid: Grid, budget: Budget, table: SparseTable) -> None:
        super().__init__(factor, grid, budget)
        self._chain, self._sizes = table
        # For each input, the slot of each of its cells.
        self._cell_slots = [np.asarray(use.slots(self._ends[use.position][0])) for use in self.uses]

    def bound_margins(self, boxes: Boxes, *, tight_sides: Sequence[int] = ()) -> Range:
        """Bound the margins in boxes that give a cell of only one column."""
        ((column, cells),) = boxes.items()
        axis = [use.input.column for use in self.uses].index(column)
        every, steps = np.arange(len(self._chain.marginal)), self._chain.steps
        # A child that is not scored adds nothing, and gets no offsets.
        scored = (every < self._chain.levels).astype(np.float64)[:, None]
        marginal = np.where(scored, self._chain.marginal.take(every, axis=0), 0.0)
        lists = [marginal, *(logs for step in steps for logs in (step.logs, step.discounts))]
        self._budget.spend(sum(logs.size for logs in lists) * 6 * len(self.uses) + 100 * CALL_COST)
        # An impossible class has no margin to add up.
        if not all(np.isfinite(logs).all() for logs in lists):
            return Range(*(np.full((len(cells), self._classes), end) for end in (-UNBOUNDED, UNBOUNDED)))

        low, high = self._bound_list(every, compute_margins(marginal, self._label), range(1), axis)
        for depth, step in enumerate(steps, 1):
            discount = self._bound_list(
                step.given, compute_margins(step.discounts, self._label), range(1, depth + 1), axis
            )
            counted = self._bound_list(
                step.rows, compute_margins(step.logs, self._label), range(depth + 1), axis
            )
            low = np.minimum(low + np.minimum(discount.low, 0), counted.low)
            high = np.maximum(high + np.maximum(discount.high, 0), counted.high)
        slots = self._cell_slots[axis][cells]
        evidence = Range(*(end[slots, 0] for end in self._bound_list(every, scored, range(1), axis)))
        bounds = self._apply_weight(Range(low[slots], high[slots])).plus(self._bound_offsets(evidence))
        self.largest_score = max(self.largest_score, float(np.abs(bounds).max()))
        return bounds

    def _bound_list(self, rows: Ints, values: Floats, axes: range, axis: int) -> Range:
        """Bound the values of the listed rows that the grid reaches, for each slot along one `axis`.

        The rows number the combinations of `axes`. A slot without such a row gets an empty range.
        """
        indices = dict(zip(axes, np.unravel_index(rows, [self._sizes[own] for own in axes]), strict=True))
        reached = np.all([np.isin(index, self._cell_slots[own]) for own, index in indices.items()], axis=0)
        values, shape = values[reached], (self._sizes[axis], values.shape[1])
        low, high = np.full(shape, np.inf), np.full(shape, -np.inf)
        if axis in axes:
            np.minimum.at(low, indices[axis][reached], values)
            np.maximum.at(high, indices[axis][reached], values)
        elif len(values):
            low[:], high[:] = values.min(axis=0), values.max(axis=0)
        return Range(low, high)

    def bound_rise(self, boxes: Boxes) -> Floats:
        return np.full((count_boxes(boxes), self._classes), UNBOUNDED)
