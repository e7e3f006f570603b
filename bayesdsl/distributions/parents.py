"""Features with parents, whose levels depend on the class and on the levels of other columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, number_keys
from bayesdsl.columns.base import Input, Several, Values
from bayesdsl.columns.spelling import strings, tidy
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.categorical import Counted
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.feature_protocols import Resumable, Validated
from bayesdsl.distributions.lookup import MISSING, UNSEEN, Lookup
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.scorers import Fusable, Scorer, Weighted
from bayesdsl.distributions.sparse import Entries, Sparse, Table, entries_of, fill, sparse_counts
from bayesdsl.distributions.statistics.base import Observed, Rows, Statistic
from bayesdsl.distributions.statistics.counts import Joint
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import Items, Tabled, Tabular, by_class_and_item
from bayesdsl.errors import DataError, quoted

# A table is filled in, which scores faster, up to this many cells or this many for each count that occurs.
_SMALL, _CELLS_PER_COUNT = 1 << 12, 8


class _Link(NamedTuple):
    """One step of the chain: counts by the levels of the parents so far, with and without the feature's."""

    # How many rows of the whole table the later parents divide each row of `counts` into.
    stride: int
    counts: Sparse
    totals: Sparse


@dataclass(frozen=True)
class BackoffTable:
    """Stands in for an array of log-likelihoods by row and class, under NumPy's names.

    Rows run through the levels of the feature and of each parent, the last parent's fastest. `alone` is
    the feature's table without parents, of which the first `levels` rows are scored.
    """

    alone: Table
    levels: int
    # The number of rows for each level of the feature.
    combinations: int
    links: Sequence[_Link]
    backoff: float
    weight: float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.alone.shape[1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.alone) * self.combinations

    def __mul__(self, weight: float) -> BackoffTable:
        return replace(self, weight=self.weight * weight)

    def __getitem__(self, cells: tuple[Ints, Ints]) -> Floats:
        row, label = cells
        logs = self.alone[row // self.combinations, label]
        for stride, counts, totals in self.links:
            given = row % self.combinations // stride
            logs = self._mix(logs, counts[row // stride, label], totals[given, label])
        return np.where(row // self.combinations < self.levels, self.weight * logs, 0.0)

    def take(self, rows: Ints, axis: int = 0, out: Floats | None = None, mode: Any = None) -> Floats:
        """Return some whole rows. Each different one is worked out once."""
        code, first = number_keys(rows)
        rows = rows[first]
        logs = self.alone.take(rows // self.combinations, axis=0)
        for stride, counts, totals in self.links:
            given = rows % self.combinations // stride
            logs = self._mix(logs, counts.take(rows // stride), totals.take(given))
        logs[rows // self.combinations >= self.levels] = 0.0
        return np.take(self.weight * logs, code, axis=0, out=out)

    def _mix(self, before: Floats, count: Floats, total: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            mixed = np.logaddexp(np.log(count), np.log(self.backoff) + before) - np.log(total + self.backoff)
        return np.where(total > 0, mixed, before)


def build_table(
    alone: Table, counts: Entries, shape: Sequence[int], scored: Sequence[int], backoff: float
) -> Floats | BackoffTable:
    """Return the table for these counts, as an array if that is small or mostly counted.

    The feature and each parent have `shape` rows, of which the first `scored` are levels that count.
    """
    classes, indices = alone.shape[1], np.unravel_index(counts.row, shape)
    combinations, counted, links = math.prod(shape[1:]), indices[0] < scored[0], []
    for depth in range(1, len(shape)):
        # A missing or unseen parent counts nothing from here on, which ends the chain.
        counted &= indices[depth] < scored[depth]
        row, label, value = counts.row[counted], counts.label[counted], counts.value[counted]
        stride = math.prod(shape[depth + 1 :])
        given = combinations // stride
        by_level = sparse_counts(shape[0] * given, classes, Entries(row // stride, label, value))
        totals = sparse_counts(given, classes, Entries(row // stride % given, label, value))
        links.append(_Link(stride, by_level, totals))
    table = BackoffTable(alone, scored[0], combinations, links, backoff)
    return fill(table) if table.size <= max(_SMALL, _CELLS_PER_COUNT * len(counts.row)) else table


# For a batch of so many rows it pays to fill in tables, up to so many cells for the whole model.
_MANY_ROWS, _FILLED_CELLS = 20_000, 1 << 22


@dataclass(frozen=True)
class Conditioned(Tabular, Fusable):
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
        links = [" " if lookup.encoder.ranges else " = " for lookup in self.lookups[1:]]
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

    def tabulate(self) -> Tabled:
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

    def expression(self, inputs: Sequence[Input]) -> tree.TermExpression:
        indices = [
            lookup.index_expression(wanted) for lookup, wanted in zip(self.lookups, inputs, strict=True)
        ]
        evidence = tree.IndexBelow(indices[0], len(self.lookups[0].scored_levels))
        return tree.TermExpression(tree.TableLookup(indices, self.shape, self.table), evidence)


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


class Conditional(Feature, Validated, Resumable):
    """What the engine runs for a feature with `parents`. `members` has that feature, and then them."""

    statistic = Joint

    members: tuple[Counted, ...]

    @classmethod
    def of(cls, feature: Counted, parents: Sequence[Counted]) -> Conditional:
        shared = feature.model_dump(include=set(Feature.model_fields))
        return cls.model_construct(**shared, members=(feature, *parents))

    def column_names(self) -> Sequence[str]:
        return [member.column for member in self.members]

    def inputs(self) -> tuple[Input, ...]:
        return tuple(wanted for member in self.members for wanted in member.inputs())

    def summarise(self, values: Several, rows: Rows) -> Joint:
        columns = [member.itemised(own) for member, own in zip(self.members, values.each, strict=True)]
        return Joint.added(columns, rows.label, rows.groups, rows.weight)

    def estimate(self, statistic: Joint, context: Context) -> Conditioned:
        """For each parent in turn, with m the backoff and P₀ the estimate without parents:

        Pⱼ(x | p₁..pⱼ, c) = (count(x, p₁..pⱼ, c) + m Pⱼ₋₁) / (count(p₁..pⱼ, c) + m)
        """
        cells = Rows(statistic.label, context.classes, statistic.count)
        values = [member.values_of(own) for member, own in zip(self.members, statistic.columns, strict=True)]
        lookups = [
            member.estimate(member.summarise(own, cells), context)
            for member, own in zip(self.members, values, strict=True)
        ]
        shape = [len(lookup.table) for lookup in lookups]
        rows = [lookup.encode(own) for lookup, own in zip(lookups, values, strict=True)]
        entries = Entries(np.ravel(np.ravel_multi_index(rows, shape)), statistic.label, statistic.count)
        scored = [len(lookup.scored_levels) for lookup in lookups]
        table = build_table(lookups[0].table, entries, shape, scored, self.members[0].backoff)
        counts = sparse_counts(len(table), context.classes, entries)
        return Conditioned(lookups, self.column_names(), counts, table)

    def refuse_oversized(self, name: str, statistic: Joint, classes: int) -> None:
        sizes = [member.most_levels(own) for member, own in zip(self.members, statistic.columns, strict=True)]
        if math.prod(size + 2 for size in sizes) * classes > limits.COMBINATIONS:
            levels = " × ".join(f"{size:,}" for size in sizes)
            raise DataError(
                f"the feature {quoted(name)} and its parents have {levels} "
                f"levels, which for all classes is over the limit of {limits.COMBINATIONS:,} "
                "combinations; give it fewer parents, or parents with fewer levels"
            )

    def warnings(self, name: str, statistic: Joint, case_sensitive: bool) -> Iterable[str]:
        return self.members[0].warnings(name, self._without_parents(statistic), case_sensitive)

    def telling_spellings(self, statistic: Joint, class_of_label: Ints) -> Sequence[str]:
        return self.members[0].telling_spellings(self._without_parents(statistic), class_of_label)

    def continuing(self, statistic: Joint) -> Feature:
        child = self.members[0]
        return child.continuing(self._without_parents(statistic)) if isinstance(child, Resumable) else child

    def _without_parents(self, statistic: Joint) -> Statistic:
        feature, groups = self.members[0], int(statistic.label.max(initial=0)) + 1
        cells = Rows(statistic.label, groups, statistic.count)
        return feature.summarise(feature.values_of(statistic.columns[0]), cells)
