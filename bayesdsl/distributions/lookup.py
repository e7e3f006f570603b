"""The fitted term of a categorical, Bernoulli or binned feature: log-likelihoods by level and class.

An `Encoder` finds each value's row in the table, and scoring reads that row.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import ColumnInput, Values
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.distributions.encoders import Encoder
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.scorers import Fusable, Scorer, ScorerEntry
from bayesdsl.distributions.sparse import ClassTable, find_nonzero_entries, iter_dense_blocks, sum_by_class
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import (
    CaseTable,
    ItemCounts,
    Tabular,
    build_item_parameters,
    split_classes_into_blocks,
)

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# Small tables are added up in advance, while the result has at most this many cells.
_MAX_COMBINED_CELLS = 1 << 15
# A table may join one of the last so many groups, so that packing thousands of tables stays quick.
_GROUPS_TRIED = 16
_MAX_DRAWN_LEVELS = 10
# How the two rows after the levels are named for a reader.
MISSING, UNSEEN = "(missing)", "(unseen)"


@dataclass(frozen=True)
class LookupTerm(Tabular, Fusable):
    """A table of ln P(level | class), with a row for each level and a column for each class.

    Attributes:
        levels: The name of each level.
        counts: The training counts, with a row for each level and then one for missing values.
        table: The log-likelihoods, with the rows of `counts` and then one for unseen values. A row that
            gives no evidence holds zeros.
        encoder: Finds each value's row.
        missing_is_level: Whether a missing value is scored as a level of its own, rather than skipped.
    """

    levels: pl.Series
    counts: ClassTable
    table: ClassTable
    encoder: Encoder
    missing_is_level: bool

    @property
    def unseen_row(self) -> int:
        return len(self.levels) + 1

    @property
    def scored_levels(self) -> pl.Series:
        """The levels whose probabilities sum to 1. If missing values are a level, it is last and null."""
        return pl.concat([self.levels, to_string_series([None])]) if self.missing_is_level else self.levels

    def bin_counts(self) -> Floats | None:
        """Count the training values of all classes in each bin. Return None if the levels are not bins."""
        return self.count_levels(0)[1][:-1] if self.encoder.levels_are_ranges else None

    def encode(self, values: Values) -> Ints:
        return self.encoder.find_rows(values)

    def log_likelihoods(self, encoded: Ints) -> Floats:
        return self.table.take(encoded, axis=0)

    @classmethod
    def build_scorer(cls, members: Sequence[ScorerEntry], classes: int) -> Scorer:
        return _LookupScorer(members)

    def missing_from_encoded(self, values: Values, encoded: Ints) -> Bools:
        return np.asarray(encoded == len(self.levels))

    def evidence(self, encoded: Ints) -> Floats:
        return (encoded < len(self.levels) + self.missing_is_level).astype(np.float64)

    def edges(self, column: int) -> Sequence[float]:
        return self.encoder.cut_points()

    def encode_column(self, column: int, values: Values) -> Ints:
        return self.encode(values)

    def unseen(self, values: Values, encoded: Ints) -> Bools | None:
        return np.asarray(encoded == self.unseen_row) if self.encoder.allows_unseen else None

    def parameters(self) -> Mapping[str, Any]:
        return next(self._list_parameters([np.arange(self.table.shape[1])]))

    def parameter_blocks(self) -> Iterator[Mapping[str, Any]]:
        return self._list_parameters(split_classes_into_blocks(self.table))

    def _list_parameters(self, blocks: Sequence[Ints]) -> Iterator[Mapping[str, Any]]:
        """Yield the columns of `parameters` for each block of class numbers."""
        levels = self.scored_levels
        order = (
            np.arange(len(levels)) if self.encoder.ordered else levels.arg_sort(nulls_last=True).to_numpy()
        )
        for classes in blocks:
            yield build_item_parameters(
                "level", levels, order.astype(np.intp), self.counts, self.table, classes
            )

    def observed(self) -> Sequence[Observed]:
        return (self.encoder.observed(sum_by_class(self.counts, len(self.levels))),)

    def size(self) -> str:
        return self.encoder.describe_size(len(self.levels))

    def items(self) -> ItemCounts:
        levels = self.scored_levels
        return ItemCounts.without_parents(levels, find_nonzero_entries(self.counts, len(levels)), self.table)

    def count_levels(self, column: int) -> tuple[pl.Series, Floats]:
        entries = find_nonzero_entries(self.counts, len(self.levels) + 1)
        return self.levels, np.bincount(entries.row, entries.value, len(self.levels) + 1).astype(np.float64)

    def count_cases(self) -> int:
        return len(self.levels) + 1 + self.encoder.allows_unseen

    def rows_in_display_order(self) -> Ints:
        """Return the table's reachable rows: the levels, sorted by name if unordered, and then the rest."""
        rows = np.arange(self.count_cases())
        if not self.encoder.ordered:
            rows[: len(self.levels)] = self.levels.arg_sort().to_numpy()
        return rows

    def tabulate(self) -> CaseTable:
        rows = self.rows_in_display_order()
        names = pl.concat([self.levels, to_string_series([MISSING, UNSEEN])]).gather(rows)
        logs, evidence = self.table.take(rows, axis=0), self.evidence(rows)
        count, entries = np.zeros(logs.shape), find_nonzero_entries(self.counts, len(self.counts))
        count[entries.row, entries.label] = entries.value
        share = np.exp(logs) * evidence[:, None]
        return CaseTable(names, rows, (len(self.table),), count[rows], share, logs, evidence)

    def typical(self, share: Floats, draws: int) -> Typical:
        """Return every scored level with its probability over all classes, so that nothing is sampled."""
        rows = np.arange(len(self.scored_levels))
        class_weight, chance = share * sum_by_class(self.counts, len(rows)), np.empty(len(rows))
        for block, logs in iter_dense_blocks(self.table, rows):
            chance[block] = np.exp(logs) @ class_weight
        return Typical(rows, chance)

    def landmarks(self, column: int, most: int) -> Sequence[Any]:
        """Return the commonest levels, and for each class the level that is most evidence against it."""
        if not len(self.levels):
            return ()
        least, least_rows = np.full(self.table.shape[1], np.inf), np.zeros(self.table.shape[1], np.intp)
        for block, logs in iter_dense_blocks(self.table, np.arange(len(self.levels))):
            with np.errstate(invalid="ignore"):
                logs -= logs.max(axis=1, keepdims=True)
            block_least = np.fmin.reduce(logs, axis=0)
            lower = block_least < least
            least_rows[lower] = block.start + (logs[:, lower] == block_least[lower]).argmax(axis=0)
            least[lower] = block_least[lower]
        commonest = np.argsort(-self._sum_counts_by_level(len(self.levels)))[:most]
        return self.encoder.pick_probe_values(self.levels, np.concatenate([commonest, least_rows]), most)

    def draw(self, canvas: Canvas, values: Values) -> None:
        levels = self.scored_levels
        shown = np.argsort(-self._sum_counts_by_level(len(levels)), kind="stable")[:_MAX_DRAWN_LEVELS]
        shown = np.sort(shown) if self.encoder.ordered else shown
        # The other levels are pooled into one that is not drawn, so only the shown rows need filling in.
        rows, bar_of_row = self.encode(values), np.full(len(self.table), len(shown) + 1)
        bar_of_row[: len(levels)] = len(shown)
        bar_of_row[shown] = np.arange(len(shown))
        names = pl.concat([levels.gather(shown), to_string_series([""])])
        canvas.bars(names, np.arange(len(shown)), bar_of_row[rows], self.table.take(shown, axis=0))

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        index = self.index_expression(inputs[0])
        scores = tree.TableLookup([index], [len(self.table)], self.table)
        return tree.TermExpression(scores, tree.IndexBelow(index, len(self.scored_levels)))

    def index_expression(self, source: ColumnInput) -> tree.Index:
        """Describe how a cell of the column finds its row in the table."""
        return self.encoder.index_expression(source, self._sum_counts_by_level(len(self.levels)))

    def _sum_counts_by_level(self, rows: int) -> Floats:
        """Return the count over all classes of each of the first `rows` rows."""
        entries = find_nonzero_entries(self.counts, rows)
        return np.bincount(entries.row, entries.value, rows).astype(np.float64)


class _LookupScorer(Scorer):
    """Scores all of a model's lookup tables. Small ones are summed in advance, and then read as one."""

    def __init__(self, members: Sequence[ScorerEntry]) -> None:
        self._groups: list[_CombinedTable] = []
        # Each read of a table costs the same, so they are packed into few groups: first fit, largest first.
        for member in sorted(members, key=lambda member: -len(member.term.table)):
            table = member.term.table if member.weight == 1 else member.term.table * member.weight
            for index in range(len(self._groups))[-_GROUPS_TRIED:]:
                if self._groups[index].table.size * len(table) <= _MAX_COMBINED_CELLS:
                    self._groups[index] = self._groups[index].combine(member.index, table)
                    break
            else:
                self._groups.append(_CombinedTable((member.index,), (len(table),), table))

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        first, *others = self._groups
        # Every block is written into the same two arrays, which saves asking the system for memory.
        totals, parts = np.empty((2, blocks[0].stop, first.table.shape[1]))
        for block in blocks:
            total, part = totals[: block.stop - block.start], parts[: block.stop - block.start]
            first.table.take(first.find_rows(encoded, block), axis=0, out=total, mode="clip")
            for group in others:
                total += group.table.take(group.find_rows(encoded, block), axis=0, out=part, mode="clip")
            yield total


@dataclass(frozen=True)
class _CombinedTable:
    """The sum of several features' tables, with a row for each combination of their rows.

    `positions` says where each feature is among the encoded values, and `heights` how many rows its table
    has. The last feature's row varies fastest.
    """

    positions: tuple[int, ...]
    heights: tuple[int, ...]
    table: ClassTable

    def combine(self, position: int, table: ClassTable) -> _CombinedTable:
        """Return this table with one more feature's table added to it."""
        current, added = (part.take(np.arange(len(part)), axis=0) for part in (self.table, table))
        sums = (current[:, None] + added).reshape(-1, table.shape[1])
        return _CombinedTable((*self.positions, position), (*self.heights, len(table)), sums)

    def find_rows(self, encoded: Sequence[Ints], block: slice) -> Ints:
        """Return the combined table's row for each of a block's rows, given all features' encoded values."""
        row = encoded[self.positions[0]][block]
        for position, height in zip(self.positions[1:], self.heights[1:], strict=True):
            row = row * height
            row += encoded[position][block]
        return row
