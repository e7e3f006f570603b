"""Leave-one-out scores of counted features, for which each row is taken out of its own counts.

The search scores thousands of combinations of columns, and fitting each through `CrossFit` would be too
slow. So this module repeats the arithmetic of counted features on integer codes. The tests hold its scores
to those of `CrossFit`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize_keys
from bayesdsl.columns.base import Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.categorical import DiscreteFeature
from bayesdsl.distributions.encoders import BinEncoder, Encoder
from bayesdsl.distributions.feature import Context
from bayesdsl.distributions.neighbours import bin_positions, lending_matrix, smooth_array, spreading_matrix
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.tuning.proposals import Proposal, TermScores
from bayesdsl.tuning.weights import to_scores

# Screening joins a number's bins into this many.
_COARSE_BINS = 5
# Without any smoothing, a row that is alone in its cell would be impossible.
LEAST_SMOOTHING = 1e-3
# An estimate starts from the one without its last parent, so about this many numbers of those are kept.
_KEPT_NUMBERS = 16_000_000
_KEPT_MATRICES = 1_000
# Another backoff or smoothing needs no new counts, and is tried soon after. So this many counts are kept.
_KEPT_TALLIES = 48
# A table is sparse if it has more than so many cells for each key that is counted.
_SPARSE = 3


@dataclass(frozen=True, eq=False)
class Variable:
    """A counted feature as small integers, which may have parents or be one.

    Attributes:
        proposal: The feature.
        code: The level of each row. The code `levels` stands for a missing or unseen value.
        levels: The number of levels that are scored.
        min_count: The count below which a level is unseen.
        bin_counts: For a binned number, the weight of the rows in each bin, and otherwise None.
    """

    proposal: Proposal
    code: Ints
    levels: int
    min_count: int = 1
    bin_counts: Floats | None = None

    @cached_property
    def column(self) -> str:
        return self.proposal.feature.column

    @cached_property
    def is_binned(self) -> bool:
        return self.bin_counts is not None

    @cached_property
    def has_gaps(self) -> bool:
        return bool(self.code.max() == self.levels)

    @cached_property
    def coarse(self) -> Variable:
        """The variable with its bins joined into a few of about equal weight, which are quick to screen."""
        if self.bin_counts is None or self.levels <= _COARSE_BINS + 1:
            return self
        part = np.minimum(bin_positions(self.bin_counts) * _COARSE_BINS, _COARSE_BINS - 1).astype(np.intp)
        joined = np.unique(part, return_inverse=True)[1]
        level = np.append(joined, joined.max() + 1 + np.arange(self.levels + 1 - len(joined)))
        return Variable(self.proposal, level[self.code], int(level[-1]))

    def is_present(self, rows: Ints | slice = slice(None)) -> Bools:
        return self.code[rows] < self.levels


class Dependency(NamedTuple):
    """A child and then its parents, with the options that smooth their counts."""

    variables: tuple[Variable, ...]
    backoff: float = 5.0
    span: float = 0.0

    @property
    def cells(self) -> int:
        """The number of combinations of their codes."""
        return math.prod([variable.levels + 1 for variable in self.variables])

    @property
    def has_bins(self) -> bool:
        return any(variable.is_binned for variable in self.variables)


def find_dependency(proposal: Proposal, encode: Callable[[Proposal], Variable]) -> Dependency | None:
    """Return a proposal as a dependency, or None if it does not simply count levels."""
    feature = cast("DiscreteFeature", proposal.feature)
    if proposal.child is not None:
        return Dependency(
            tuple(map(encode, (proposal.child, *proposal.parents))), feature.backoff, feature.span
        )
    if proposal.linked_feature.explain_why_no_parents() is None:
        return Dependency((encode(proposal),), span=feature.span)
    return None


class _Levels(NamedTuple):
    """What a feature learned of a sample's levels, and each row's level in as few bytes as will do."""

    encoder: Encoder
    code: NDArray[Any]
    size: int
    min_count: int
    bin_counts: Floats | None

    def to_variable(self, proposal: Proposal, code: NDArray[Any]) -> Variable:
        return Variable(proposal, code.astype(np.intp), self.size, self.min_count, self.bin_counts)


class VariableEncoder:
    """Makes the variables of a sample. Many proposals differ only in options that leave the codes alone."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self._weights = sample, sample.weights
        self._levels: dict[tuple[object, ...], _Levels] = {}

    def encode(self, proposal: Proposal) -> Variable:
        """Return the variable of a proposal that is fit to be a parent."""
        levels = self._get_levels(proposal)
        return levels.to_variable(proposal, levels.code)

    def encode_other_rows(self, proposal: Proposal, values: Mapping[str, Values]) -> Variable:
        """Return the variable of other rows, which have these values, in the levels of this sample."""
        levels = self._get_levels(proposal)
        return levels.to_variable(
            proposal, np.minimum(levels.encoder.find_rows(proposal.read(values)), levels.size)
        )

    def _get_levels(self, proposal: Proposal) -> _Levels:
        feature = cast("DiscreteFeature", proposal.linked_feature)
        options = ("distribution", "missing", "min_count", *feature.counting)
        if (key := (proposal.read, *(getattr(feature, name, None) for name in options))) not in self._levels:
            find = self._find_levels if feature.count_bins() is None else self._find_bins
            self._levels[key] = find(feature, proposal.read(self._sample.values))
        return self._levels[key]

    def _find_bins(self, feature: DiscreteFeature, values: Values) -> _Levels:
        """Count declared bins. Missing values are a further level if there are any, and it is asked for."""
        encoder = BinEncoder(np.array(cast("Binned", feature).edges))
        code, bins = encoder.find_rows(cast("Measured", values)), len(encoder.edges) + 1
        counts = np.bincount(code, self._weights, bins + 1).astype(np.float64, copy=False)
        levels = bins + bool(feature.missing == "level" and counts[bins])
        return _Levels(encoder, code.astype(np.min_scalar_type(bins)), levels, 1, counts[:bins])

    def _find_levels(self, feature: DiscreteFeature, values: Values) -> _Levels:
        """Let the feature learn its levels from each distinct item, weighted by the rows that have it."""
        column = feature.to_items(values)
        seen = np.flatnonzero(np.bincount(column.code))
        distinct = feature.from_items(column._replace(code=seen))
        weight = np.bincount(column.code, self._weights)[seen].astype(np.float64)
        counted = feature.summarise(distinct, Rows(np.zeros(len(seen), np.intp), 1, weight))
        lookup = feature.estimate(counted, Context(1, self._sample.spec.case_sensitive))
        levels = len(lookup.scored_levels)
        level = np.zeros(len(column.items), np.min_scalar_type(levels))
        level[seen] = np.minimum(lookup.encode(distinct), levels)
        min_count = getattr(feature, "min_count", 1)
        return _Levels(lookup.encoder, level.take(column.code), levels, min_count, lookup.bin_counts())


class Estimate(NamedTuple):
    """P(child | parents, class) for the rows of a sample.

    Attributes:
        probability: By class and cell, from all the rows.
        cell: Each row's cell.
        left_out: For each row, the probability under its own class once the row is taken out of the counts.
        counted: What each row adds to the counts, which is nothing if one of the variables is missing.
    """

    probability: NDArray[Any]
    cell: Ints
    left_out: NDArray[Any]
    counted: Floats


class _Counts(NamedTuple):
    """Smoothed counts by class and cell, each row's cell, and the count at each row's own class and cell."""

    table: NDArray[Any]
    cell: Ints
    of_row: NDArray[Any]


class _Tally(NamedTuple):
    """All that an estimate needs from the rows. Where cells outnumber rows, each row is a cell of its own.

    Attributes:
        counts: The smoothed counts by class and cell.
        totals: Their totals over the levels of the child, in a shape that broadcasts to theirs.
        cell: Each row's cell.
        examples: A row of each cell.
        left_out_count: For each row, the count of its own class and cell, without the row.
        left_out_total: Likewise, the total.
        counted: What each row adds to the counts.
    """

    counts: NDArray[Any]
    totals: NDArray[Any]
    cell: Ints
    examples: Ints
    left_out_count: NDArray[Any]
    left_out_total: NDArray[Any]
    counted: Floats


class LeaveOneOut:
    """Counts dependencies over the rows of a sample, and scores each row without itself."""

    def __init__(self, truth: Ints, weight: Floats | None, classes: int, kept: int = _KEPT_NUMBERS) -> None:
        self.truth, self.classes = truth, classes
        self._weight = np.ones(len(truth)) if weight is None else weight
        self._unweighted = self._weight if weight is None else None
        self.is_weighted = weight is not None
        # Single precision is quicker, but row weights can take a probability out of its range.
        self.precision: type[Any] = np.float32 if weight is None else np.float64
        self._rows = np.arange(len(truth))
        self._true_cells = truth * len(truth) + self._rows
        room = max(4, kept // (len(truth) * (classes + 4)))
        self._kept_estimate = lru_cache(room)(self._estimate)
        self._kept_tally = lru_cache(min(room // 2, _KEPT_TALLIES))(self._tally)
        self._kept_totals = lru_cache(min(room // 2, _KEPT_TALLIES))(self._count_totals)
        self._kept_groups = lru_cache(room)(self._group_rows)
        self._kept_evidence = lru_cache(room)(self._find_evidence)
        self._kept_matrix = lru_cache(_KEPT_MATRICES)(self._build_matrix)

    def score(self, dependency: Dependency) -> TermScores:
        """Return the log-likelihoods of the child, given its parents."""
        probability, cell, left_out, _ = self._estimate(dependency)
        scores = np.log(probability).astype(np.float32, copy=False)
        if cell is not self._rows:
            scores = scores.take(cell, axis=1)
        scores.ravel()[self._true_cells] = np.log(left_out)
        evidence = self._kept_evidence(dependency.variables[0])
        if not evidence.all():
            scores *= evidence
        return TermScores(scores, evidence)

    def score_uncounted(self, dependency: Dependency, rows: Ints) -> TermScores:
        """Return the log-likelihoods of some rows of weight 0, which the counts do not include."""
        probability, cell, _, _ = self._estimate(dependency)
        evidence = dependency.variables[0].is_present(rows).astype(np.float32)
        return TermScores(to_scores(np.log(probability.take(cell[rows], axis=1))) * evidence, evidence)

    def estimate(self, dependency: Dependency, *, keep: bool = True) -> Estimate:
        """Return the estimate of a dependency. `keep` is for one that is likely to be asked for again."""
        if not keep:
            return self._estimate(dependency)
        if len(dependency.variables) == 1:
            dependency = Dependency(dependency.variables, span=dependency.span)
        return self._kept_estimate(dependency)

    def count(self, keys: Ints, size: int, counted: Floats) -> NDArray[Any]:
        """Add up what the rows count, by key. `keys` may have several for each row, along its first axis."""
        if size > _SPARSE * keys.size:
            # `bincount` would fill a table twice as large, which would then have to be copied.
            table = np.zeros(size, self.precision)
            np.add.at(table, keys.ravel(), _repeat(counted.astype(self.precision), keys))
            return table
        weight = None if counted is self._unweighted else _repeat(counted, keys)
        return np.bincount(keys.ravel(), weight, size).astype(self.precision, copy=False)

    def _estimate(self, dependency: Dependency) -> Estimate:
        """Without parents, (count + a) / (n + a × levels). With one more, (count + m × before) / (n + m)."""
        variables, backoff, span = dependency
        tally = self._kept_tally(variables, span)
        if len(variables) == 1:
            smoothing = max(variables[0].proposal.feature.smoothing, LEAST_SMOOTHING)
            pseudo_rows = smoothing * max(variables[0].levels, 1)
            probability, left_out = tally.counts + smoothing, tally.left_out_count + smoothing
        else:
            before, pseudo_rows = self.estimate(Dependency(variables[:-1], backoff, span)), backoff
            probability = backoff * before.probability
            if (earlier_cell := self._look_up(before.cell, tally.examples)) is not self._rows:
                probability = probability.take(earlier_cell, axis=1)
            probability += tally.counts
            left_out = tally.left_out_count + backoff * before.left_out
        probability /= tally.totals + pseudo_rows
        left_out /= tally.left_out_total + pseudo_rows
        return Estimate(probability, tally.cell, left_out, tally.counted)

    def _look_up(self, cell: Ints, rows: Ints) -> Ints:
        """Return the cells of some rows, without a copy if those are all the rows."""
        return cell if rows is self._rows else cell.take(rows)

    def _tally(self, variables: tuple[Variable, ...], span: float) -> _Tally:
        """Count the rows in which a child and all its parents are present."""
        child = variables[0]
        totals, counted = self._kept_totals(variables[1:], span, child if child.has_gaps else None)
        counts = self._count_cells(variables, span, counted, child)
        if counts.table.shape[1] < len(self._rows):
            table, cell, examples = counts.table, counts.cell, np.zeros(counts.table.shape[1], np.intp)
            examples[cell] = self._rows
        else:
            table, cell, examples = counts.table.take(counts.cell, axis=1), self._rows, self._rows
        total = totals.table
        if len(variables) > 1:
            total = total.take(self._look_up(totals.cell, examples), axis=1)

        # Spreading leaves only part of a row's weight in its own bin.
        in_own_cell = counted.astype(self.precision, copy=False)
        if span and child.is_binned:
            in_own_cell = in_own_cell * self._kept_matrix(child, span, True).diagonal().take(child.code)
        left_out = np.maximum(counts.of_row - in_own_cell, 0)
        return _Tally(table, total, cell, examples, left_out, totals.of_row, counted)

    def _count_totals(
        self, parents: tuple[Variable, ...], span: float, child: Variable | None
    ) -> tuple[_Counts, Floats]:
        """Return the counts of some parents, each row's without itself, and what each row adds to them.

        A `child` matters only by its gaps, so all children without any are None and share their totals.
        """
        counted = self._weight
        for variable in (child, *parents):
            if variable and variable.has_gaps:
                counted = counted * variable.is_present()
        table, cell, of_row = self._count_cells(parents, span, counted, None)
        return _Counts(table, cell, np.maximum(of_row - counted.astype(self.precision), 0)), counted

    def _count_cells(
        self, variables: tuple[Variable, ...], span: float, counted: Floats, child: Variable | None
    ) -> _Counts:
        """Count every combination of the bins, but only the combinations of other levels that occur."""
        binned = [variable for variable in variables if variable.is_binned]
        cell, cells = self._kept_groups(tuple(variable for variable in variables if not variable.is_binned))
        for variable in binned:
            cell = variable.code if cells == 1 else cell * (variable.levels + 1) + variable.code
            cells *= variable.levels + 1
        keys = self.truth * cells + cell if variables else self.truth
        table = self.count(keys, self.classes * cells, counted)
        if span and binned:
            table = smooth_array(table, [self._kept_matrix(one, span, one is child) for one in binned])
        return _Counts(table.reshape(self.classes, cells), cell, table.take(keys))

    def _group_rows(self, variables: tuple[Variable, ...]) -> tuple[Ints, int]:
        """Return a number for each row's combination of levels, and how many numbers there may be."""
        if not variables:
            return np.zeros(len(self._rows), np.intp), 1
        group, groups = self._kept_groups(variables[:-1])
        size = variables[-1].levels + 1
        group, groups = group * size + variables[-1].code, groups * size
        if groups > len(self._rows):
            group, examples = factorize_keys(group)
            groups = len(examples)
        return group, groups

    def _build_matrix(self, variable: Variable, span: float, is_child: bool) -> NDArray[Any]:
        assert variable.bin_counts is not None
        build = spreading_matrix if is_child else lending_matrix
        matrix = build(variable.bin_counts, span, variable.levels + 1)
        # Products of smaller numbers would be subnormal in single precision, which is slow.
        return np.where(matrix < 1e-9, 0, matrix).astype(self.precision)

    def _find_evidence(self, child: Variable) -> NDArray[np.float32]:
        """Tell which rows are scored. Without the row, its level may be unseen or under `min_count`."""
        evidence = child.is_present()
        if not child.is_binned:
            others = np.bincount(child.code, self._weight).take(child.code) - self._weight
            evidence &= others >= child.min_count if child.min_count > 1 else others > 0
        return evidence.astype(np.float32)


class LeaveFoldOut(LeaveOneOut):
    """Takes a row's whole fold out of the counts, where the rows of a group or a period vouch for each other.

    Screening still leaves out single rows. It only proposes, and every proposal is then scored. `fold` and
    `withheld` are as for `CrossFit`.
    """

    def __init__(
        self,
        truth: Ints,
        weight: Floats | None,
        classes: int,
        fold: Ints,
        withheld: Mapping[int, Collection[int]],
    ) -> None:
        super().__init__(truth, weight, classes)
        kept = _KEPT_NUMBERS // len(numbers := np.unique(fold))
        self._folds = [
            (
                np.flatnonzero(fold == n),
                LeaveOneOut(truth, self._weight * ~np.isin(fold, list(withheld[n])), classes, kept),
            )
            for n in numbers.tolist()
        ]

    def score(self, dependency: Dependency) -> TermScores:
        scores = np.empty((self.classes, len(self.truth)), np.float32)
        evidence = np.empty(len(self.truth), np.float32)
        for rows, other_folds in self._folds:
            scores[:, rows], evidence[rows] = other_folds.score(dependency).take(rows)
        return TermScores(scores, evidence)


def _repeat(counted: NDArray[Any], keys: Ints) -> NDArray[Any]:
    """Return what the rows count, once for each of their keys."""
    return counted if keys.ndim == 1 else np.tile(counted, len(keys))
