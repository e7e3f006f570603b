"""The steps that compute, for one record, every number and index that a model's expression trees need.

The values are kept in one list, in which a *slot* is a position. The record's cells come first, and each step
appends a function of earlier slots. A node that several terms share is computed once.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, cast

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.expressions import Column, DerivedColumn, Node, UnaryFunction
from bayesdsl.columns.scalar.expressions import find_scalar_function
from bayesdsl.columns.scalar.numbers import read_plain_numbers
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.records.cells import CellReaders, UninterpretableError

Slots = list[Any]
# A function from the values of the slots to some scores by class, or to None if they would all be 0.
Scorer = Callable[[Slots], Floats | None]


class Program:
    """A list of steps. Each `add_` method adds those that a node needs, and returns the slot of its value.

    They raise UninterpretableError for a node that cannot be evaluated on one record.
    """

    def __init__(self, fitted: FittedModel) -> None:
        self.readers = CellReaders(fitted)
        columns = list(dict.fromkeys(source.column for source in fitted.plan.sources))
        self._get_cells = make_getter(columns)
        # Most columns are numbers without markers. They follow the cells, and are read all at once.
        plain = [
            source for source in dict.fromkeys(fitted.plan.sources) if self.readers.takes_any_number(source)
        ]
        self._get_plain_cells = make_getter([source.column for source in plain])
        self._plain_readers = [self.readers.make_number_reader(source) for source in plain]
        self._slots: dict[Hashable, int] = {key: slot for slot, key in enumerate([*columns, *plain])}
        self._level_indices: dict[ColumnInput, list[tree.LevelIndex]] = {}
        # Each function with the slot of its only operand, or else with a getter of all its operands.
        self._steps: list[tuple[Callable[..., Any], int, Callable[[Slots], Sequence[Any]] | None]] = []

    def run(self, record: Mapping[str, Any]) -> Slots:
        """Return the value of every slot. Raise KeyError or UnusualCellError if the record needs a table."""
        values = [*self._get_cells(record)]
        if self._plain_readers:
            values += read_plain_numbers(self._get_plain_cells(record), self._plain_readers)
        for function, slot, get_operands in self._steps:
            values.append(function(values[slot]) if get_operands is None else function(*get_operands(values)))
        return values

    def add_cell(self, source: ColumnInput) -> int:
        """Add an input's cell, as the record has it or as its derivation computes it, before any check."""
        if source.derivation is None:
            return self._slots[source.column]
        node = cast("Node", source.derivation)
        if node.is_text and source.accepts.kind == "numbers":
            raise UninterpretableError
        return self.add_value(node)

    def add_value(self, node: tree.Number) -> int:
        """Add a number, which is NaN if it is missing, or a text of a derived column."""
        match node:
            case tree.Clip(operand, low, high):
                slot = self.add_value(operand)
                if low <= -limits.NUMBER and high >= limits.NUMBER:
                    return slot
                return self._add_once(node, lambda: partial(_clip, float(low), float(high)), [slot])
            case tree.ZeroIfMissing(operand):
                return self._add_once(node, lambda: _replace_missing_with_zero, [self.add_value(operand)])
            case DerivedColumn(_, expression):
                return self.add_value(expression)
            case tree.InputColumn(_, source) if _needs_no_check(source):
                return self.add_cell(source)
            case Column(source=source):
                make_reader = partial(self.readers.make_operand_reader, source)
                operands = [self._add_once(source, make_reader, [self.add_cell(source)])]
                if (function := find_scalar_function(node)) is None:
                    return operands[0]
            case _:
                operands = [self.add_value(operand) for operand in node.operands()]
                if (function := find_scalar_function(node)) is None:
                    raise UninterpretableError
        return self._add_once(node, lambda: function, operands)

    def add_index(self, node: tree.Index) -> int:
        """Add the index of a level, a flag or a bin."""
        match node:
            case tree.BinIndex(operand, edges):
                slot = self.add_value(operand)
                return self._add_once((slot, *edges), partial(_make_bin_finder, edges), [slot])
            case tree.FlagIndex(source):
                make_finder = partial(self.readers.make_flag_finder, node)
                return self._add_once(node, make_finder, [self.add_cell(source)])
            case tree.LevelIndex(source):
                # A parent has a node of its own in each of its children's trees.
                earlier = self._level_indices.setdefault(source, [])
                earlier.append(node)
                node = next(other for other in earlier if _are_same_levels(other.levels, node.levels))
                make_finder = partial(self.readers.make_level_finder, node)
                return self._add_once(node, make_finder, [self.add_cell(source)])

    def _add_once(
        self, key: Hashable, make_function: Callable[[], Callable[..., Any]], operands: Sequence[int]
    ) -> int:
        """Add a step and return its slot, unless a step with the same key was added before."""
        if key not in self._slots:
            if len(operands) == 1:
                self._steps.append((make_function(), operands[0], None))
            else:
                self._steps.append((make_function(), 0, make_getter(operands)))
            self._slots[key] = len(self._slots)
        return self._slots[key]


def make_getter(keys: Sequence[Any]) -> Callable[[Any], Sequence[Any]]:
    """Return a function that gives a container's items at these keys, as a sequence however few they are."""
    if len(keys) > 1:
        return itemgetter(*keys)
    return lambda items: [items[key] for key in keys]


def _needs_no_check(source: ColumnInput) -> bool:
    """Tell whether an input is derived, and accepts every number that its expression can give."""
    match source:
        case ColumnInput(derivation=UnaryFunction(_, Column()), markers=(), refuse_missing=False):
            return source.accepts.domain == "any"
    return False


def _are_same_levels(one: KnownLevels, other: KnownLevels) -> bool:
    """Tell whether the same levels and spellings have the same indices in both."""
    same_text = one.keys.equals(other.keys) and one.spellings.equals(other.spellings)
    return same_text and np.array_equal(one.level, other.level)


def _make_bin_finder(edges: Sequence[float]) -> Callable[[float], int]:
    """Return a function from a number to the index of its bin. Missing values follow the last bin.

    A number is above an edge if it is at least the next float. NaN is less than nothing, not even infinity.
    """
    return partial(bisect_right, [*(math.nextafter(edge, math.inf) for edge in edges), math.inf])


def _clip(low: float, high: float, x: float) -> float:
    return low if x < low else high if x > high else x


def _replace_missing_with_zero(x: float) -> float:
    return x if x == x else 0.0
