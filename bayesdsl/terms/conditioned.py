"""A table of log-likelihoods, with a row for each level under each combination of its parents' levels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.inputs.spelling import strings, tidy
from bayesdsl.inputs.values import Several, Values
from bayesdsl.stats.statistic import Observed
from bayesdsl.terms.lookup import MISSING, UNSEEN, Lookup
from bayesdsl.terms.outputs import Canvas, SqlWriter
from bayesdsl.terms.records import Axis
from bayesdsl.terms.scorer import Scorer, Weighted
from bayesdsl.terms.term import Items, Tabled, Term, Typical, by_class_and_item


@dataclass(frozen=True)
class Conditioned(Term):
    """`lookups` has the feature and then its parents, each as it would be alone, and `columns` their columns.

    Rows of `table` and `counts` run through the rows of those lookups, the last parent's fastest.
    """

    lookups: Sequence[Lookup]
    columns: Sequence[str]
    counts: Floats
    table: Floats

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(lookup.table) for lookup in self.lookups)

    def encode(self, values: Several) -> Ints:
        row = self.lookups[0].encode(values.each[0])
        for lookup, own in zip(self.lookups[1:], values.each[1:], strict=True):
            row = row * len(lookup.table) + lookup.encode(own)
        return row

    def _own_rows(self, encoded: Ints) -> Ints:
        return encoded // self._combinations

    def log_likelihoods(self, encoded: Ints) -> Floats:
        return self.table.take(encoded, axis=0)

    @classmethod
    def fused(cls, members: Sequence[Weighted], classes: int) -> Scorer:
        return Lookup.fused(members, classes)

    def evidence(self, encoded: Ints) -> Floats:
        return self.lookups[0].evidence(self._own_rows(encoded))

    def axes(self) -> Sequence[Axis]:
        return [Axis(lookup, math.prod(self.shape[at + 1 :])) for at, lookup in enumerate(self.lookups)]

    def edges(self, at: int) -> Sequence[float]:
        return self.lookups[at].edges(0)

    def slots(self, at: int, values: Values) -> Ints:
        return self.lookups[at].encode(values)

    def missing(self, values: Values) -> Bools:
        return values.parts()[0].missing()

    def unseen(self, values: Several, encoded: Ints) -> Bools | None:
        return self.lookups[0].unseen(values.each[0], self._own_rows(encoded))

    def unseen_in(self, at: int, values: Several, encoded: Ints) -> Bools | None:
        return self.lookups[at].unseen(values.each[at], np.unravel_index(encoded, self.shape)[at])

    def parameters(self) -> Mapping[str, Any]:
        """The levels under each combination of the parents' levels that training saw."""
        cells = self.counts.reshape(self.shape[0], -1, self.counts.shape[1])
        given, levels = np.flatnonzero(cells.any(axis=(0, 2))), len(self.lookups[0].scored_levels)
        rows = (given[:, None] + cells.shape[1] * np.arange(levels)).ravel()
        names, conditions = self._worded(rows)
        columns = by_class_and_item(
            "level",
            names,
            np.arange(len(rows)),
            self.counts[rows],
            self.table[rows],
            np.arange(self.counts.shape[1]),
        )
        return {
            "class": columns.pop("class"),
            "given": conditions.gather(np.tile(np.arange(len(rows)), self.counts.shape[1])),
            **columns,
        }

    def _worded(self, rows: Ints) -> tuple[pl.Series, pl.Series]:
        """The level in each of these rows, and the parents' levels in words."""
        levels = [
            pl.concat([lookup.levels, strings([None, UNSEEN])]).gather(own)
            for lookup, own in zip(self.lookups, np.unravel_index(rows, self.shape), strict=True)
        ]
        links = [" " if lookup.finder.ranges else " = " for lookup in self.lookups[1:]]
        return levels[0], self._conditions(levels[1:], links)

    def _conditions(self, values: Sequence[pl.Series], links: Sequence[str]) -> pl.Series:
        phrases = [
            (column + link + own).fill_null(f"{column} is missing")
            for column, link, own in zip(self.columns[1:], links, values, strict=True)
        ]
        return reduce(lambda before, more: before + " and " + more, phrases)

    def observed(self) -> Sequence[Observed]:
        return [own for lookup in self.lookups for own in lookup.observed()]

    def size(self) -> str:
        return f"given {' and '.join(self.columns[1:])}"

    def items(self) -> Items:
        scored = self.counts[: len(self.lookups[0].scored_levels) * self._combinations]
        row, label = np.nonzero(scored)
        rows, item = np.unique(row, return_inverse=True)
        names, conditions = self._worded(rows)
        names, given = names.fill_null(MISSING) + " given " + conditions, rows % self._combinations
        return Items(names, item, label, scored[row, label], self.table, rows, given)

    @property
    def _combinations(self) -> int:
        """Of the parents' rows."""
        return len(self.table) // self.shape[0]

    def cases(self) -> int:
        return math.prod(lookup.cases() for lookup in self.lookups)

    def tabled(self) -> Tabled:
        grid = np.ix_(*(lookup.case_rows() for lookup in self.lookups))
        rows = np.ravel(np.ravel_multi_index(grid, self.shape))
        names, conditions = self._worded(rows)
        by_row = self.counts * self.evidence(np.arange(len(self.counts)))[:, None]
        given = by_row.reshape(self.shape[0], self._combinations, -1).sum(axis=0)
        given /= np.maximum(given.sum(axis=0), np.finfo(float).tiny)
        logs, evidence = self.table[rows], self.evidence(rows)
        share = np.exp(logs) * evidence[:, None] * given[rows % self._combinations]
        return Tabled(
            names.fill_null(MISSING) + " given " + conditions, self.counts[rows], share, logs, evidence
        )

    def typical(self, share: Floats, draws: int) -> Typical:
        chance = self.counts @ share
        rows = np.flatnonzero(chance)
        return Typical(rows, chance[rows])

    def subject(self, name: str) -> str:
        return self.columns[0]

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        own, *parents = (tidy(column) for column in cells)
        present = [column.replace("", None) for column in parents]
        return own + ", given " + self._conditions(present, [" = "] * len(present))

    def landmarks(self, at: int, most: int) -> Sequence[Any]:
        return self.lookups[at].landmarks(0, most)

    def draw(self, canvas: Canvas, values: Several) -> None:
        self.lookups[0].draw(canvas, values.each[0])

    def sql(self, writer: SqlWriter) -> Sequence[str]:
        row = self.lookups[0].finder.row_sql(writer, 0)
        for at, lookup in enumerate(self.lookups[1:], 1):
            row = f"({row}) * {len(lookup.table)} + {lookup.finder.row_sql(writer, at)}"
        return writer.by_combination(writer.step([row])[0], self.table)

    def evidence_sql(self, writer: SqlWriter) -> str:
        return self.lookups[0].evidence_sql(writer)
