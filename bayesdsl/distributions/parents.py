"""Features with parents, whose level depends on the class and on the levels of up to three other features.

This relaxes the independence assumption, as tree-augmented Naive Bayes does. Counts for a combination of
levels are thin, so the estimate backs off one parent at a time. With m the `backoff`, P₀ the estimate without
parents, x the feature's level, p₁..pⱼ its first j parents' levels and c the class,

    Pⱼ(x | p₁..pⱼ, c) = (count(x, p₁..pⱼ, c) + m Pⱼ₋₁) / (count(p₁..pⱼ, c) + m)

A missing or unseen parent ends the chain, and the estimate so far is used. With a `span`, the counts
of every step are first smoothed over neighbouring bins (see `neighbours`).

`ConditionalFeature` is the feature, which counts the child and its parents jointly. `ConditionalTerm` is its
fitted term. `BackoffTable` computes the term's cells on demand when there are too many to hold.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize_keys
from bayesdsl.columns.base import ColumnInput, Several, Values
from bayesdsl.columns.spelling import normalize_spelling, to_string_series
from bayesdsl.distributions.categorical import DiscreteFeature
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.feature_protocols import Resumable, Validated
from bayesdsl.distributions.lookup import MISSING, UNSEEN, LookupTerm
from bayesdsl.distributions.neighbours import lending_matrix, smooth_entries, spreading_matrix
from bayesdsl.distributions.outputs import Canvas
from bayesdsl.distributions.scorers import Fusable, Scorer, ScorerEntry
from bayesdsl.distributions.sparse import (
    ClassTable,
    SparseTable,
    TableEntries,
    build_count_table,
    build_sparse_counts,
    densify,
    find_nonzero_entries,
)
from bayesdsl.distributions.statistics.base import Observed, Rows, Statistic
from bayesdsl.distributions.statistics.counts import JointCounts
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import (
    CaseTable,
    ItemCounts,
    MultiColumn,
    Tabular,
    build_item_parameters,
)
from bayesdsl.errors import DataError, quoted

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# A dense array scores faster. A table is made dense if it has at most this many cells,
_MAX_SMALL_CELLS = 1 << 12
# or at most this many for each count above 0.
_CELLS_PER_COUNT = 8
# For a batch of this many rows it pays to make larger tables dense too,
_LARGE_BATCH_ROWS = 20_000
# up to this many cells for the whole model.
_MAX_FILLED_CELLS = 1 << 22


class ConditionalFeature(Feature, Validated, Resumable):
    """A feature together with its parents, which takes the declared feature's place in training.

    `members` has the declared feature (the child) first, and then its parents in order.
    """

    statistic = JointCounts

    members: tuple[DiscreteFeature, ...]

    @classmethod
    def of(cls, feature: DiscreteFeature, parents: Sequence[DiscreteFeature]) -> ConditionalFeature:
        """Join a feature to its parents. Its shared options, such as its weight, are kept."""
        shared = feature.model_dump(include=set(Feature.model_fields))
        return cls.model_construct(**shared, members=(feature, *parents))

    def column_names(self) -> Sequence[str]:
        return [member.column for member in self.members]

    def inputs(self) -> tuple[ColumnInput, ...]:
        return tuple(source for member in self.members for source in member.inputs())

    def summarise(self, values: Several, rows: Rows) -> JointCounts:
        columns = [member.to_items(part) for member, part in zip(self.members, values.by_column, strict=True)]
        return JointCounts.from_entries(columns, rows.label, rows.groups, rows.weight)

    def estimate(self, statistic: JointCounts, context: Context) -> ConditionalTerm:
        """Estimate each member without parents, which fixes its levels, and then the child given the rest."""
        cells = Rows(statistic.label, context.classes, statistic.count)
        values = [
            member.from_items(part) for member, part in zip(self.members, statistic.columns, strict=True)
        ]
        lookups = [
            member.estimate(member.summarise(part, cells), context)
            for member, part in zip(self.members, values, strict=True)
        ]
        shape = [len(lookup.table) for lookup in lookups]
        rows = [lookup.encode(part) for lookup, part in zip(lookups, values, strict=True)]
        entries = TableEntries(np.ravel(np.ravel_multi_index(rows, shape)), statistic.label, statistic.count)
        table = _build_table(lookups, entries, self.members[0].backoff, self.members[0].span)
        counts = build_sparse_counts(len(table), context.classes, entries)
        return ConditionalTerm(lookups, self.column_names(), counts, table)

    def refuse_oversized(self, name: str, statistic: JointCounts, classes: int) -> None:
        sizes = [
            member.count_levels(column)
            for member, column in zip(self.members, statistic.columns, strict=True)
        ]
        cells, levels = (
            math.prod(size + 2 for size in sizes) * classes,
            " × ".join(f"{size:,}" for size in sizes),
        )
        if cells > limits.COMBINATIONS:
            raise DataError(
                f"the feature {quoted(name)} and its parents have {levels} "
                f"levels, which for all classes is over the limit of {limits.COMBINATIONS:,} "
                "combinations; give it fewer parents, or parents with fewer levels"
            )
        # A span fills in every combination of bins, for each combination of the other levels that occurs.
        bins = math.prod(count + 2 for member in self.members if (count := member.count_bins()))
        if self.members[0].span and min(cells, bins * len(statistic.count)) > limits.SMOOTHED_COUNTS:
            raise DataError(
                f"the feature {quoted(name)} and its parents have {levels} levels, which with a 'span' is "
                f"over the limit of {limits.SMOOTHED_COUNTS:,} smoothed counts; give it fewer parents or bins"
            )

    def warnings(self, name: str, statistic: JointCounts, case_sensitive: bool) -> Iterable[str]:
        return self.members[0].warnings(name, self._marginalize_parents(statistic), case_sensitive)

    def find_predictive_spellings(self, statistic: JointCounts, class_of_label: Ints) -> Sequence[str]:
        return self.members[0].find_predictive_spellings(self._marginalize_parents(statistic), class_of_label)

    def resume_from(self, statistic: JointCounts) -> Feature:
        child = self.members[0]
        return (
            child.resume_from(self._marginalize_parents(statistic)) if isinstance(child, Resumable) else child
        )

    def _marginalize_parents(self, statistic: JointCounts) -> Statistic:
        """Return the statistic that the child would have counted if it had no parents."""
        feature, groups = self.members[0], int(statistic.label.max(initial=0)) + 1
        cells = Rows(statistic.label, groups, statistic.count)
        return feature.summarise(feature.from_items(statistic.columns[0]), cells)


@dataclass(frozen=True)
class ConditionalTerm(Tabular, MultiColumn, Fusable):
    """A table of ln P(level | parents' levels, class), with a row for each combination of levels.

    Attributes:
        lookups: The child and then each parent, as it would be estimated without parents.
        columns: The column that each of them reads.
        counts: The training counts by row and class. There is a row for each combination of the rows of
            `lookups`, with the last parent's varying fastest.
        table: The log-likelihoods, in the same layout.
    """

    lookups: Sequence[LookupTerm]
    columns: Sequence[str]
    counts: SparseTable
    table: Floats | BackoffTable

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of rows in the table of the child and of each parent."""
        return tuple(len(lookup.table) for lookup in self.lookups)

    def encode(self, values: Several) -> Ints:
        row = self.lookups[0].encode(values.by_column[0])
        for lookup, parent_values in zip(self.lookups[1:], values.by_column[1:], strict=True):
            row = row * len(lookup.table) + lookup.encode(parent_values)
        return row

    def _child_rows(self, encoded: Ints) -> Ints:
        """Return the row of the child's own lookup for each row of the joint table."""
        return encoded // self._combinations

    def log_likelihoods(self, encoded: Ints) -> Floats:
        return self.table.take(encoded, axis=0)

    def score_with(self, encoded: Ints, changes: Mapping[int, Values | None]) -> Floats:
        """Score an unknown column as an unseen level, which adds nothing and ends the chain of parents."""
        if 0 in changes and changes[0] is None:
            return np.zeros((len(encoded), self.table.shape[1]))
        for column, values in changes.items():
            lookup, stride = self.lookups[column], math.prod(self.shape[column + 1 :])
            row = lookup.unseen_row if values is None else lookup.encode(values)
            encoded = encoded + (row - encoded // stride % self.shape[column]) * stride
        return self.log_likelihoods(encoded)

    def group_rows(self, encoded: Ints, ignored: Sequence[int]) -> Ints:
        for column in ignored:
            stride = math.prod(self.shape[column + 1 :])
            encoded = encoded - encoded // stride % self.shape[column] * stride
        return encoded

    @classmethod
    def build_scorer(cls, members: Sequence[ScorerEntry], classes: int) -> Scorer:
        return _ConditionalScorer(members, classes)

    def evidence(self, encoded: Ints) -> Floats:
        return self.lookups[0].evidence(self._child_rows(encoded))

    def edges(self, column: int) -> Sequence[float]:
        return self.lookups[column].edges(0)

    def encode_column(self, column: int, values: Values) -> Ints:
        return self.lookups[column].encode(values)

    def missing(self, values: Values) -> Bools:
        return values.parts()[0].missing()

    def unseen(self, values: Several, encoded: Ints) -> Bools | None:
        return self.lookups[0].unseen(values.by_column[0], self._child_rows(encoded))

    def unseen_in_column(self, column: int, values: Several, encoded: Ints) -> Bools | None:
        return self.lookups[column].unseen(
            values.by_column[column], np.unravel_index(encoded, self.shape)[column]
        )

    def parameters(self) -> Mapping[str, Any]:
        """List the child's levels under each combination of the parents' levels that training saw.

        If those are very many, list only the levels that training saw under each.
        """
        given = np.unique(find_nonzero_entries(self.counts, len(self.counts)).row % self._combinations)
        levels = len(self.lookups[0].scored_levels)
        if len(given) * levels * self.counts.shape[1] > limits.LISTED_COMBINATIONS:
            rows = np.unique(self._scored_counts().row)
            rows = rows[np.argsort(rows % self._combinations, kind="stable")]
        else:
            rows = (given[:, None] + self._combinations * np.arange(levels)).ravel()
        names, conditions = self._name_rows(rows)
        columns = build_item_parameters(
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

    def _name_rows(self, rows: Ints) -> tuple[pl.Series, pl.Series]:
        """Return the child's level in each of these rows, and the parents' levels as a phrase."""
        levels = [
            pl.concat([lookup.levels, to_string_series([None, UNSEEN])]).gather(lookup_rows)
            for lookup, lookup_rows in zip(self.lookups, np.unravel_index(rows, self.shape), strict=True)
        ]
        operators = [" " if lookup.encoder.levels_are_ranges else " = " for lookup in self.lookups[1:]]
        return levels[0], self._phrase_conditions(levels[1:], operators)

    def _phrase_conditions(self, values: Sequence[pl.Series], operators: Sequence[str]) -> pl.Series:
        """Phrase each row's parent values, as in "plan = basic and age > 30". Null is a missing value."""
        phrases = [
            (column + operator + value).fill_null(f"{column} is missing")
            for column, operator, value in zip(self.columns[1:], operators, values, strict=True)
        ]
        return reduce(lambda before, more: before + " and " + more, phrases)

    def observed(self) -> Sequence[Observed]:
        return [observed for lookup in self.lookups for observed in lookup.observed()]

    def size(self) -> str:
        return f"given {' and '.join(self.columns[1:])}"

    def items(self) -> ItemCounts:
        row, label, count = self._scored_counts()
        rows, item = np.unique(row, return_inverse=True)
        names, conditions = self._name_rows(rows)
        names = names.fill_null(MISSING) + " given " + conditions
        return ItemCounts(names, item, label, count, self.table, rows, rows % self._combinations)

    def _scored_counts(self) -> TableEntries:
        """Return the counts above 0, without those in which the child's value is skipped."""
        return find_nonzero_entries(self.counts, len(self.lookups[0].scored_levels) * self._combinations)

    @property
    def _combinations(self) -> int:
        """The number of combinations of the parents' rows."""
        return len(self.table) // self.shape[0]

    def count_levels(self, column: int) -> tuple[pl.Series, Floats]:
        return self.lookups[column].count_levels(0)

    def count_cases(self) -> int:
        return math.prod(lookup.count_cases() for lookup in self.lookups)

    def tabulate(self) -> CaseTable:
        grid = np.ix_(*(lookup.rows_in_display_order() for lookup in self.lookups))
        rows = np.ravel(np.ravel_multi_index(grid, self.shape))
        names, conditions = self._name_rows(rows)
        row, label, count = self._scored_counts()
        # A case's share of a class is P(level | parents, class) × P(parents | class).
        parent_share = np.zeros((self._combinations, self.counts.shape[1]))
        np.add.at(parent_share, (row % self._combinations, label), count)
        parent_share /= np.maximum(parent_share.sum(axis=0), np.finfo(float).tiny)
        logs, evidence = self.log_likelihoods(rows), self.evidence(rows)
        share = np.exp(logs) * evidence[:, None] * parent_share[rows % self._combinations]
        names = names.fill_null(MISSING) + " given " + conditions
        return CaseTable(names, rows, self.shape, self.counts.take(rows), share, logs, evidence)

    def typical(self, share: Floats, draws: int) -> Typical:
        """Return the combinations that training saw, each with its probability over all classes."""
        row, label, count = find_nonzero_entries(self.counts, len(self.counts))
        rows, row_of_entry = np.unique(row, return_inverse=True)
        chance = np.bincount(row_of_entry, count * share[label]).astype(np.float64)
        return Typical(rows[chance > 0], chance[chance > 0])

    def subject(self, name: str) -> str:
        return self.columns[0]

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        child, *parents = (normalize_spelling(column) for column in cells)
        present = [column.replace("", None) for column in parents]
        return child + ", given " + self._phrase_conditions(present, [" = "] * len(present))

    def landmarks(self, column: int, most: int) -> Sequence[Any]:
        return self.lookups[column].landmarks(0, most)

    def draw(self, canvas: Canvas, values: Several) -> None:
        self.lookups[0].draw(canvas, values.by_column[0])

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        from bayesdsl.distributions import expression_tree as tree

        indices = [
            lookup.index_expression(source) for lookup, source in zip(self.lookups, inputs, strict=True)
        ]
        evidence = tree.IndexBelow(indices[0], len(self.lookups[0].scored_levels))
        list_steps = None if isinstance(self.table, np.ndarray) else self.table.list_steps
        return tree.TermExpression(tree.TableLookup(indices, self.shape, self.table, list_steps), evidence)


class _ConditionalScorer(Scorer):
    """Scores all of a model's features with parents. The first large batch makes the smaller tables dense."""

    def __init__(self, members: Sequence[ScorerEntry], classes: int) -> None:
        self._members, self._classes = members, classes
        self._scorer, self._filled = LookupTerm.build_scorer(members, classes), False

    def scores(self, encoded: Sequence[Any], blocks: Sequence[slice], relative: bool) -> Iterator[Floats]:
        if not self._filled and blocks and blocks[-1].stop >= _LARGE_BATCH_ROWS:
            # Threads that arrive together each do this work, since a Polars thread must not wait on a lock.
            self._scorer = LookupTerm.build_scorer(list(self._fill_smallest()), self._classes)
            self._filled = True
        return self._scorer.scores(encoded, blocks, relative)

    def _fill_smallest(self) -> Iterator[ScorerEntry]:
        """Yield every member, smallest first, with a dense table for as many as fit in the limit."""
        cells = 0
        for member in sorted(self._members, key=lambda member: member.term.table.size):
            cells += member.term.table.size
            if cells <= _MAX_FILLED_CELLS:
                member = replace(member, term=replace(member.term, table=densify(member.term.table)))
            yield member


@dataclass(frozen=True)
class BackoffTable:
    """A table of log-likelihoods by row and class that computes its cells on demand.

    It stands in for a NumPy array, and so has an array's method names. There is a row for each combination of
    the rows of the child and its parents, with the last parent's varying fastest.

    Attributes:
        marginal: The child's log-likelihoods without parents, ln P₀.
        levels: How many of the first rows of `marginal` are scored. The others give no evidence.
        combinations: The number of combinations of the parents' rows.
        steps: The counts that each parent adds, in order.
        backoff: The weight m of the estimate before each step.
        weight: A factor on every cell.
    """

    marginal: ClassTable
    levels: int
    combinations: int
    steps: Sequence[_BackoffStep]
    backoff: float
    weight: float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.marginal.shape[1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self.marginal) * self.combinations

    def __mul__(self, weight: float) -> BackoffTable:
        return replace(self, weight=self.weight * weight)

    def __getitem__(self, cells: tuple[Ints, Ints]) -> Floats:
        row, label = cells
        logs = self.marginal[row // self.combinations, label]
        for stride, counts, totals in self.steps:
            given = row % self.combinations // stride
            logs = self._interpolate(logs, counts[row // stride, label], totals[given, label])
        return np.where(row // self.combinations < self.levels, self.weight * logs, 0.0)

    def take(self, rows: Ints, axis: int = 0, out: Floats | None = None, mode: Any = None) -> Floats:
        """Return some whole rows, computing each distinct one once. `axis` and `mode` are ignored."""
        code, first = factorize_keys(rows)
        rows = rows[first]
        logs = self.marginal.take(rows // self.combinations, axis=0)
        for stride, counts, totals in self.steps:
            given = rows % self.combinations // stride
            logs = self._interpolate(logs, counts.take(rows // stride, axis=0), totals.take(given, axis=0))
        logs[rows // self.combinations >= self.levels] = 0.0
        return np.take(self.weight * logs, code, axis=0, out=out)

    def list_steps(self) -> tree.BackoffChain:
        """Return the table as the few rows at which each step of the chain differs from the one before."""
        from bayesdsl.distributions import expression_tree as tree

        steps = []
        for depth, (stride, counts, totals) in enumerate(self.steps, 1):
            rows = np.unique(find_nonzero_entries(counts, len(counts)).row)
            given = np.unique(find_nonzero_entries(totals, len(totals)).row)
            logs = replace(self, steps=self.steps[:depth]).take(rows * stride)
            total = totals.take(given, axis=0)
            discounts = self._interpolate(np.zeros_like(total), np.zeros_like(total), total)
            steps.append(tree.BackoffStep(rows, logs, given, discounts))
        return tree.BackoffChain(self.marginal, self.levels, steps)

    def _interpolate(self, log_previous: Floats, count: Floats, total: Floats) -> Floats:
        """Return ln((count + m × previous) / (total + m)), or ln(previous) where the total is 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            mixed = np.logaddexp(np.log(count), np.log(self.backoff) + log_previous) - np.log(
                total + self.backoff
            )
        return np.where(total > 0, mixed, log_previous)


class _BackoffStep(NamedTuple):
    """The counts by class that condition the child on its first j parents.

    `counts` is count(x, p₁..pⱼ, c) and `totals` is count(p₁..pⱼ, c). `stride` is the number of combinations
    of the later parents, so a row of the whole table divided by it is a row of `counts`.
    """

    stride: int
    counts: ClassTable
    totals: ClassTable


def _build_table(
    lookups: Sequence[LookupTerm], counts: TableEntries, backoff: float, span: float
) -> Floats | BackoffTable:
    """Return the log-likelihoods for joint counts, as a dense array if that is small or mostly counted.

    `lookups` has the child and then each parent, as estimated without parents.
    """
    shape, scored = (
        [len(lookup.table) for lookup in lookups],
        [len(lookup.scored_levels) for lookup in lookups],
    )
    classes, indices = lookups[0].table.shape[1], np.unravel_index(counts.row, shape)
    matrices = {
        axis: (lending_matrix if axis else spreading_matrix)(bin_counts, span, shape[axis])
        for axis, lookup in enumerate(lookups)
        if span and (bin_counts := lookup.bin_counts()) is not None
    }
    combinations, steps, filled = math.prod(shape[1:]), [], len(counts.row)
    counted = indices[0] < scored[0]
    for depth in range(1, len(shape)):
        # A missing or unseen parent counts nothing from here on, which ends the chain.
        counted &= indices[depth] < scored[depth]
        stride = math.prod(shape[depth + 1 :])
        given = combinations // stride
        entries = TableEntries(counts.row[counted] // stride, counts.label[counted], counts.value[counted])
        so_far = {axis: matrix for axis, matrix in matrices.items() if axis <= depth}
        entries = smooth_entries(entries, shape[: depth + 1], so_far)
        by_level = _add_up(shape[0] * given, classes, entries)
        totals = _add_up(given, classes, entries._replace(row=entries.row % given))
        steps.append(_BackoffStep(stride, by_level, totals))
        filled = max(filled, len(entries.row))
    table = BackoffTable(lookups[0].table, scored[0], combinations, steps, backoff)
    return densify(table) if _is_mostly_counted(table.size, filled) else table


def _add_up(height: int, classes: int, entries: TableEntries) -> ClassTable:
    """Return a table of counts, which is sparse unless it is small or mostly counted."""
    dense = _is_mostly_counted(height * classes, len(entries.row))
    return (build_count_table if dense else build_sparse_counts)(height, classes, entries)


def _is_mostly_counted(cells: int, counts: int) -> bool:
    return cells <= max(_MAX_SMALL_CELLS, _CELLS_PER_COUNT * counts)
