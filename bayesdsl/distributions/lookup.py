"""A table of log-likelihoods, with a row for each level."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import Input, Values
from bayesdsl.columns.spelling import strings
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.encoders import Encoder
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.scorers import Fusable, Scorer, Weighted
from bayesdsl.distributions.sparse import Table, blocks_of, class_totals, entries_of
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import Items, Tabled, Tabular, by_class_and_item, class_blocks

# Tables are added up in advance while the result has at most this many numbers.
_COMBINED = 1 << 15
_MOST_DRAWN = 10
MISSING, UNSEEN = "(missing)", "(unseen)"


@dataclass(frozen=True)
class Lookup(Tabular, Fusable):
    """A row of `table` for each of `levels`, then one for missing values and one for unseen ones.

    `counts` has the same rows, but for the last.
    """

    levels: pl.Series
    counts: Table
    table: Table
    encoder: Encoder
    missing_is_level: bool

    @property
    def unseen_row(self) -> int:
        return len(self.levels) + 1

    @property
    def scored_levels(self) -> pl.Series:
        """The levels that share the probability. The level of missing values, if there is one, is null."""
        return pl.concat([self.levels, strings([None])]) if self.missing_is_level else self.levels

    def encode(self, values: Values) -> Ints:
        return self.encoder.rows(values)

    def log_likelihoods(self, encoded: Ints) -> Floats:
        return self.table.take(encoded, axis=0)

    @classmethod
    def fused(cls, members: Sequence[Weighted], classes: int) -> Scorer:
        return _Tables(members)

    def absent(self, values: Values, encoded: Ints) -> Bools:
        return np.asarray(encoded == len(self.levels))

    def evidence(self, encoded: Ints) -> Floats:
        return (encoded < len(self.levels) + self.missing_is_level).astype(np.float64)

    def edges(self, at: int) -> Sequence[float]:
        return self.encoder.cuts()

    def slots(self, at: int, values: Values) -> Ints:
        return self.encode(values)

    def unseen(self, values: Values, encoded: Ints) -> Bools | None:
        return np.asarray(encoded == self.unseen_row) if self.encoder.open_ended else None

    def parameters(self) -> Mapping[str, Any]:
        return next(self._parameters([np.arange(self.table.shape[1])]))

    def parameter_blocks(self) -> Iterator[Mapping[str, Any]]:
        return self._parameters(class_blocks(self.table))

    def _parameters(self, blocks: Sequence[Ints]) -> Iterator[Mapping[str, Any]]:
        levels = self.scored_levels
        order = (
            np.arange(len(levels)) if self.encoder.ordered else levels.arg_sort(nulls_last=True).to_numpy()
        )
        for classes in blocks:
            yield by_class_and_item("level", levels, order.astype(np.intp), self.counts, self.table, classes)

    def observed(self) -> Sequence[Observed]:
        return (self.encoder.observed(class_totals(self.counts, len(self.levels))),)

    def size(self) -> str:
        return self.encoder.size(len(self.levels))

    def items(self) -> Items:
        levels = self.scored_levels
        return Items.plain(levels, entries_of(self.counts, len(levels)), self.table)

    def cases(self) -> int:
        return len(self.levels) + 1 + self.encoder.open_ended

    def case_rows(self) -> Ints:
        """The rows of the table in the order for a reader."""
        rows = np.arange(self.cases())
        if not self.encoder.ordered:
            rows[: len(self.levels)] = self.levels.arg_sort().to_numpy()
        return rows

    def tabulate(self) -> Tabled:
        rows = self.case_rows()
        names = pl.concat([self.levels, strings([MISSING, UNSEEN])]).gather(rows)
        logs, evidence = self.table.take(rows, axis=0), self.evidence(rows)
        count, entries = np.zeros(logs.shape), entries_of(self.counts, len(self.counts))
        count[entries.row, entries.label] = entries.value
        return Tabled(names, count[rows], np.exp(logs) * evidence[:, None], logs, evidence)

    def typical(self, share: Floats, draws: int) -> Typical:
        rows = np.arange(len(self.scored_levels))
        present, chance = share * class_totals(self.counts, len(rows)), np.empty(len(rows))
        for place, logs in blocks_of(self.table, rows):
            chance[place] = np.exp(logs) @ present
        return Typical(rows, chance)

    def landmarks(self, at: int, most: int) -> Sequence[Any]:
        """The commonest levels, and the one that tells most against each class."""
        if not len(self.levels):
            return ()
        least, against = np.full(self.table.shape[1], np.inf), np.zeros(self.table.shape[1], np.intp)
        for place, logs in blocks_of(self.table, np.arange(len(self.levels))):
            with np.errstate(invalid="ignore"):
                logs -= logs.max(axis=1, keepdims=True)
            own = np.fmin.reduce(logs, axis=0)
            lower = own < least
            against[lower] = place.start + (logs[:, lower] == own[lower]).argmax(axis=0)
            least[lower] = own[lower]
        commonest = np.argsort(-self._by_level(len(self.levels)))[:most]
        return self.encoder.landmarks(self.levels, np.concatenate([commonest, against]), most)

    def draw(self, canvas: Canvas, values: Values) -> None:
        levels = self.scored_levels
        shown = np.argsort(-self._by_level(len(levels)), kind="stable")[:_MOST_DRAWN]
        shown = np.sort(shown) if self.encoder.ordered else shown
        # Only the rows that are shown are filled in, and all the other levels become one that is not.
        rows, place = self.encode(values), np.full(len(self.table), len(shown) + 1)
        place[: len(levels)] = len(shown)
        place[shown] = np.arange(len(shown))
        names = pl.concat([levels.gather(shown), strings([""])])
        canvas.bars(names, np.arange(len(shown)), place[rows], self.table.take(shown, axis=0))

    def expression(self, inputs: Sequence[Input]) -> tree.TermExpression:
        index = self.index_expression(inputs[0])
        scores = tree.TableLookup([index], [len(self.table)], self.table)
        return tree.TermExpression(scores, tree.IndexBelow(index, len(self.scored_levels)))

    def index_expression(self, source: Input) -> tree.Index:
        """Describe how a cell of the column finds its row in the table."""
        return self.encoder.index_expression(source, self._by_level(len(self.levels)))

    def _by_level(self, rows: int) -> Floats:
        entries = entries_of(self.counts, rows)
        return np.bincount(entries.row, entries.value, rows).astype(np.float64)


@dataclass(frozen=True)
class _Combined:
    """The sum of some tables, with a row for each combination of their rows."""

    at: tuple[int, ...]
    heights: tuple[int, ...]
    table: Table

    def plus(self, at: int, table: Table) -> _Combined:
        own, more = (part.take(np.arange(len(part)), axis=0) for part in (self.table, table))
        sums = (own[:, None] + more).reshape(-1, table.shape[1])
        return _Combined((*self.at, at), (*self.heights, len(table)), sums)

    def rows(self, encoded: Sequence[Ints]) -> Ints:
        row = encoded[self.at[0]]
        for at, height in zip(self.at[1:], self.heights[1:], strict=True):
            row = row * height
            row += encoded[at]
        return row


class _Tables(Scorer):
    """All the lookups of a model. Small tables are added up in advance, so that one lookup serves them."""

    def __init__(self, members: Sequence[Weighted]) -> None:
        self._groups: list[_Combined] = []
        for member in sorted(members, key=lambda member: len(member.term.table)):
            table = member.term.table if member.weight == 1 else member.term.table * member.weight
            if self._groups and self._groups[-1].table.size * len(table) <= _COMBINED:
                self._groups[-1] = self._groups[-1].plus(member.at, table)
            else:
                self._groups.append(_Combined((member.at,), (len(table),), table))

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        (first, *others), (first_rows, *other_rows) = self._groups, [g.rows(encoded) for g in self._groups]
        # Every block is written into the same two arrays, which saves asking the system for memory.
        totals, parts = np.empty((2, blocks[0].stop, first.table.shape[1]))
        for block in blocks:
            total, part = totals[: block.stop - block.start], parts[: block.stop - block.start]
            first.table.take(first_rows[block], axis=0, out=total, mode="clip")
            for group, rows in zip(others, other_rows, strict=True):
                total += group.table.take(rows[block], axis=0, out=part, mode="clip")
            yield total
