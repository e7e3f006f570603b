"""A table of log-likelihoods, with a row for each level under each combination of its parents' levels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.inputs.spelling import strings, tidy
from bayesdsl.inputs.values import Several, Values
from bayesdsl.stats.statistic import Observed
from bayesdsl.terms.backoff import BackoffTable, fill
from bayesdsl.terms.lookup import MISSING, UNSEEN, Lookup
from bayesdsl.terms.outputs import Canvas, SqlWriter
from bayesdsl.terms.records import Axis
from bayesdsl.terms.scorer import Scorer, Weighted
from bayesdsl.terms.sparse import Entries, Sparse, entries_of
from bayesdsl.terms.term import Items, Tabled, Term, Typical, by_class_and_item

# For a batch of so many rows it pays to fill in tables, up to so many cells for the whole model.
_MANY_ROWS, _FILLED_CELLS = 20_000, 1 << 22


@dataclass(frozen=True)
class Conditioned(Term):
    """`lookups` has the feature and then its parents, each as it would be alone, and `columns` their columns.

    Rows of `table` and `counts` run through the rows of those lookups, the last parent's fastest.
    """

    lookups: Sequence[Lookup]
    columns: Sequence[str]
    counts: Sparse
    table: Floats | BackoffTable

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
        return _ConditionedScorer(members, classes)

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
        given = np.unique(entries_of(self.counts, len(self.counts)).row % self._combinations)
        levels = len(self.lookups[0].scored_levels)
        rows = (given[:, None] + self._combinations * np.arange(levels)).ravel()
        names, conditions = self._worded(rows)
        columns = by_class_and_item(
            "level",
            names,
            np.arange(len(rows)),
            self.counts.take(rows),
            self.log_likelihoods(rows),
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
        row, label, count = self._scored_counts()
        rows, item = np.unique(row, return_inverse=True)
        names, conditions = self._worded(rows)
        names, given = names.fill_null(MISSING) + " given " + conditions, rows % self._combinations
        return Items(names, item, label, count, self.table, rows, given)

    def _scored_counts(self) -> Entries:
        """Return the counts of the feature's levels that share the probability."""
        return entries_of(self.counts, len(self.lookups[0].scored_levels) * self._combinations)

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
        row, label, count = self._scored_counts()
        given = np.zeros((self._combinations, self.counts.shape[1]))
        np.add.at(given, (row % self._combinations, label), count)
        given /= np.maximum(given.sum(axis=0), np.finfo(float).tiny)
        logs, evidence = self.log_likelihoods(rows), self.evidence(rows)
        share = np.exp(logs) * evidence[:, None] * given[rows % self._combinations]
        return Tabled(
            names.fill_null(MISSING) + " given " + conditions, self.counts.take(rows), share, logs, evidence
        )

    def typical(self, share: Floats, draws: int) -> Typical:
        row, label, count = entries_of(self.counts, len(self.counts))
        rows, place = np.unique(row, return_inverse=True)
        chance = np.bincount(place, count * share[label]).astype(np.float64)
        return Typical(rows[chance > 0], chance[chance > 0])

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
        return writer.by_combination(writer.step([row])[0], fill(self.table))

    def evidence_sql(self, writer: SqlWriter) -> str:
        return self.lookups[0].evidence_sql(writer)


class _ConditionedScorer(Scorer):
    """Scores all of a model's features with parents. The first large batch fills in the smaller tables."""

    def __init__(self, members: Sequence[Weighted], classes: int) -> None:
        self._members, self._classes = members, classes
        self._scorer, self._filled = Lookup.fused(members, classes), False

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        if not self._filled and blocks[-1].stop >= _MANY_ROWS:
            # Threads that get here together each do this, since one of Polars must not wait on a lock.
            self._scorer = Lookup.fused(list(self._fill_smallest()), self._classes)
            self._filled = True
        return self._scorer.scores(encoded, blocks, relative)

    def _fill_smallest(self) -> Iterator[Weighted]:
        cells = 0
        for member in sorted(self._members, key=lambda member: member.term.table.size):
            cells += member.term.table.size
            if cells <= _FILLED_CELLS:
                member = replace(member, term=replace(member.term, table=fill(member.term.table)))
            yield member
