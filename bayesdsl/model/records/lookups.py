"""The sum of the table rows that one record selects, over all of a model's `TableLookup` nodes.

Each call into NumPy costs as much as dozens of Python's own operations. So the tables are weighted and
stacked in advance, a record's row numbers are computed in Python, and one call reads them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.sparse import CELLS_PER_PAIR, ReadableTable, densify
from bayesdsl.model.plan import Factor
from bayesdsl.model.records.cells import MAX_DICT_ENTRIES
from bayesdsl.model.records.program import Program, Slots

# The stack is a copy, so it takes only this many cells. Further tables are read where they are.
_MAX_STACKED_CELLS = 1 << 22
# For each of those, the weighted rows that were used most recently are cached up to this many cells.
_CACHED_CELLS = 1 << 14

# The slot of each index of a table, and the number of rows by which one more of that index moves.
_Axes = Sequence[tuple[int, int]]


class _Step(NamedTuple):
    """One parent's `BackoffStep`, with its `logs` and `discounts` as rows of the stack by combination.

    `stride` is the number of combinations of the later parents.
    """

    stride: int
    logs: dict[int, int]
    discounts: dict[int, int]


class _Chain(NamedTuple):
    """A table with parents that is too sparse to fill in.

    Attributes:
        axes: The axes of the whole table.
        combinations: The number of combinations of the parents.
        marginal: The row of the stack at which the child's table without parents starts.
        steps: Each parent's step, the last parent first.
        levels: How many of the child's first indices give evidence.
    """

    axes: _Axes
    combinations: int
    marginal: int
    steps: Sequence[_Step]
    levels: int


class Lookups:
    """Adds up the log prior and, for each table,  weight × its row + offsets if the row is evidence."""

    def __init__(self, program: Program, classes: int) -> None:
        self._program = program
        # The first row is for the log prior.
        self._blocks, self._height = [np.zeros((1, classes))], 1
        self._filled: list[tuple[int, _Axes]] = []
        self._chains: list[_Chain] = []
        self._unstacked: list[tuple[_Axes, Callable[[int], Floats]]] = []

    def add(self, factor: Factor, node: tree.TableLookup, levels: int) -> None:
        """Add a factor's table, in which the first `levels` values of the first index are evidence."""
        strides = [math.prod(node.sizes[position + 1 :]) for position in range(len(node.sizes))]
        axes = list(zip(map(self._program.add_index, node.indices), strides, strict=True))
        height, classes = node.table.shape
        room = _MAX_STACKED_CELLS // classes - self._height
        if node.list_steps is None and height <= room:
            self._filled.append((self._stack(factor, densify(node.table), levels * strides[0]), axes))
            return
        # With more classes, a dense row for each counted combination could be far larger than the model.
        if node.list_steps is not None and classes <= CELLS_PER_PAIR:
            chain = node.list_steps()
            height = len(chain.marginal) + sum(len(step.rows) + len(step.given) for step in chain.steps)
            if height <= min(room, MAX_DICT_ENTRIES):
                self._add_chain(factor, chain, axes)
                return
        self._unstacked.append((axes, _make_row_reader(factor, node.table, levels * strides[0])))

    def _add_chain(self, factor: Factor, chain: tree.BackoffChain, axes: _Axes) -> None:
        def stack_by_combination(combinations: Ints, scores: Floats, evidence: int) -> dict[int, int]:
            start = self._stack(factor, scores, evidence)
            return dict(zip(combinations.tolist(), range(start, self._height), strict=True))

        steps = [
            _Step(
                stride,
                stack_by_combination(step.rows, step.logs, len(step.rows)),
                stack_by_combination(step.given, step.discounts, 0),
            )
            for step, (_, stride) in zip(chain.steps, axes[1:], strict=True)
        ]
        marginal = self._stack(factor, densify(chain.marginal), chain.levels)
        self._chains.append(_Chain(axes, axes[0][1], marginal, steps[::-1], chain.levels))

    def _stack(self, factor: Factor, scores: Floats, evidence: int) -> int:
        """Append weighted rows, of which the first `evidence` get the offsets. Return where they start."""
        block = factor.weight * scores
        if factor.offsets is not None:
            block[:evidence] += factor.offsets
        self._blocks.append(block)
        self._height += len(block)
        return self._height - len(block)

    def build_scorer(self, log_prior: Floats | float) -> Callable[[Slots], Floats]:
        """Return the function from a record's slots to its sum by class."""
        stack, filled, chains, unstacked = (
            np.concatenate(self._blocks),
            self._filled,
            self._chains,
            self._unstacked,
        )
        stack[0] = log_prior
        if not (filled or chains or unstacked):
            first_row = stack[0]
            return lambda values: first_row

        def score(values: Slots) -> Floats:
            rows = [0]
            for row, axes in filled:
                for slot, stride in axes:
                    row += values[slot] * stride
                rows.append(row)
            for chain in chains:
                _follow_chain(chain, values, rows)
            total: Floats = np.add.reduce(stack.take(rows, 0))
            for axes, read_row in unstacked:
                total += read_row(sum([values[slot] * stride for slot, stride in axes]))
            return total

        return score


def _follow_chain(chain: _Chain, values: Slots, rows: list[int]) -> None:
    """Append to `rows` those of the stack that add up to a record's row of a table with parents.

    They are the logs of the longest combination that was counted, and the discounts of all longer ones.
    """
    axes, combinations, marginal, steps, levels = chain
    row = 0
    for slot, stride in axes:
        row += values[slot] * stride
    level, parents = divmod(row, combinations)
    if level >= levels:
        return
    for stride, logs, discounts in steps:
        if (found := logs.get(row // stride)) is not None:
            rows.append(found)
            return
        if (found := discounts.get(parents // stride)) is not None:
            rows.append(found)
    rows.append(marginal + level)


def _make_row_reader(factor: Factor, table: ReadableTable, evidence: int) -> Callable[[int], Floats]:
    """Return a cached function for a table's weighted rows, of which the first `evidence` get the offsets."""

    @lru_cache(max(16, _CACHED_CELLS // table.shape[1]))
    def read_row(row: int) -> Floats:
        scores: Floats = factor.weight * table.take(np.array([row]), axis=0)[0]
        return scores + factor.offsets if row < evidence and factor.offsets is not None else scores

    return read_row
