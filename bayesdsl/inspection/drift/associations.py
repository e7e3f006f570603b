"""Drift tests for how columns go together, where a model holds their joint statistics.

A feature with parents holds the counts of their combinations, and a multivariate gaussian the covariances of
its columns. Both tests ignore a change in each column's own distribution, which has tests of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.binning import find_quantile_cuts
from bayesdsl.distributions.lookup import LookupTerm
from bayesdsl.distributions.parents import ConditionalTerm
from bayesdsl.distributions.sparse import TableEntries, find_nonzero_entries
from bayesdsl.distributions.statistics.moments import Comoments
from bayesdsl.errors import listed, quoted
from bayesdsl.inspection.drift.base import (
    ASSOCIATION,
    Change,
    ChartLine,
    ClassMix,
    DriftContext,
    DriftTest,
    apply_bonferroni,
    format_share,
)

# With fewer complete rows than this on either side, nothing is tested.
_LEAST_ROWS = 20
# Levels are pooled until the smaller side has about this many rows for each combination.
_ROWS_PER_CELL = 5
# A column keeps at most this many groups of levels, or this many if they are ordered bins.
_MOST_GROUPS, _MOST_ORDERED_GROUPS = 30, 5
# A cell that expects fewer rows than this on a side adds up to this much more than 1 to the mean of G.
_SPARSE_CELL_ROWS, _SPARSE_CELL_EXCESS = 5, 0.4
# Proportional fitting stops after this many rounds, or once no margin is off by this many rows.
_MOST_ROUNDS, _MARGIN_TOLERANCE = 200, 0.01
# A change matters once this share of the rows has moved between combinations.
_LEAST_MOVED = 0.1
# A change in a correlation matters if Cohen's q, the change in atanh r, and the change in r reach these.
_LEAST_COHEN_Q, _LEAST_DIFFERENCE = 0.2, 0.1
# At most this many pairs of columns are reported on.
_MOST_PAIRS = 50
# A standard deviation below this share of the values' size is rounding error.
_ROUNDING = 1e-12


class _Grouping(NamedTuple):
    """The group of each row of a lookup table, which is -1 for a missing value, and each group's name."""

    group: Ints
    names: Sequence[str]


@dataclass(frozen=True)
class CombinationTest(DriftTest):
    """A test of the association between a feature and its parents: of each pair, and of all together.

    The null hypothesis is the log-linear model in which training and the new rows have their own share of
    each level, and the same odds ratios. Only rows that have all the columns of a table take part.

    Attributes:
        term: The term that holds the joint counts.
        codes: The row of its table for each new row.
        context: The weights of the new rows, and facts about training.
    """

    term: ConditionalTerm
    codes: Ints
    context: DriftContext

    @cached_property
    def _entries(self) -> TableEntries:
        return find_nonzero_entries(self.term.counts, len(self.term.counts))

    @cached_property
    def _levels(self) -> list[tuple[Ints, ...]]:
        """The level of each column, in the training entries and then in the new rows."""
        return [np.unravel_index(rows, self.term.shape) for rows in (self._entries.row, self.codes)]

    def _compare(self, mix: ClassMix) -> list[tuple[Change, ChartLine]]:
        width, entries = len(self.term.lookups), self._entries
        weights = (entries.value * mix.row_share[entries.label] * mix.effective_rows, self.context.weight)
        tables = [*combinations(range(width), 2), *([tuple(range(width))] if width > 2 else [])]
        return [found for axes in tables if (found := self._compare_table(axes, weights)) is not None]

    def _compare_table(
        self, axes: Sequence[int], weights: Sequence[Floats]
    ) -> tuple[Change, ChartLine] | None:
        """Test the table of some columns. `weights` has the effective rows of each entry on both sides."""
        from scipy.special import chdtrc, rel_entr

        counts, groupings = self._tabulate(axes, weights)
        rows = counts.reshape(2, -1).sum(axis=1)
        if rows.min() < _LEAST_ROWS:
            return None
        expected = _fit_common_association(counts)
        occupied = counts.sum(axis=0) > 0
        margins = sum(len(np.unique(index)) - 1 for index in occupied.nonzero())
        sparse = np.count_nonzero(occupied & (expected.min(axis=0) < _SPARSE_CELL_ROWS))
        freedom = max(1, occupied.sum() - 1 - margins) + _SPARSE_CELL_EXCESS * sparse
        g = 2 * float(rel_entr(counts, expected).sum())
        neg_log_p = -math.log(p) if (p := chdtrc(freedom, max(g, 0))) > 0 else g / 2

        shares, fitted = (table.reshape(2, -1) / rows[:, None] for table in (counts, expected))
        # The distance of each side from the common fit, less the part that is sampling noise.
        moved = np.abs(shares - fitted).sum() / 2 * math.sqrt(1 - freedom / max(g, freedom))
        excess = (shares - fitted)[1] - (shares - fitted)[0]
        cell = int(np.argmax(np.where(excess * (shares[1] - shares[0]) > 0, np.abs(excess), 0)))
        columns = tuple(self.term.columns[axis] for axis in axes)
        groups = np.unravel_index(cell, occupied.shape)
        name = " with ".join(
            f"{column} {grouping.names[int(group)]}"
            for column, grouping, group in zip(columns, groupings, groups, strict=True)
        )
        before, after = map(format_share, shares[:, cell])
        message = (
            f"{listed(columns)} go together differently: {name} in {after} of rows; {before} in training"
        )
        change = Change(ASSOCIATION, neg_log_p, moved / _LEAST_MOVED, message, columns)
        return change, ChartLine(name, before, after, (0, shares[0, cell]), (0, shares[1, cell]))

    def _tabulate(self, axes: Sequence[int], weights: Sequence[Floats]) -> tuple[Floats, list[_Grouping]]:
        """Return the counts by side and by each column's group of levels, and those groups."""
        sides = list(zip(self._levels, weights, strict=True))
        cells, groupings = min(weight.sum() for weight in weights) / _ROWS_PER_CELL, {}
        # A column with few levels leaves more of the cells to the others.
        for done, axis in enumerate(sorted(axes, key=self.term.shape.__getitem__)):
            totals = sum(np.bincount(levels[axis], weight, self.term.shape[axis]) for levels, weight in sides)
            most = max(2, int(cells ** (1 / (len(axes) - done))))
            groupings[axis] = _group_levels(self.term.lookups[axis], np.asarray(totals), most)
            cells /= len(groupings[axis].names)
        counts = np.zeros((2, *(len(groupings[axis].names) for axis in axes)))
        for table, (levels, weight) in zip(counts, sides, strict=True):
            groups = np.array([groupings[axis].group[levels[axis]] for axis in axes])
            complete = (groups >= 0).all(axis=0)
            np.add.at(table, tuple(groups[:, complete]), weight[complete])
        return counts, [groupings[axis] for axis in axes]

    def find_changes(self, mix: ClassMix) -> Sequence[Change]:
        return [change for change, _ in self._compare(mix)]

    def draw(self, mix: ClassMix) -> Sequence[ChartLine]:
        return [line for change, line in self._compare(mix) if change.size >= 1]


def _group_levels(lookup: LookupTerm, totals: Floats, most: int) -> _Grouping:
    """Pool a column's levels into at most `most` groups: neighbouring bins, or all but the commonest levels.

    `totals` has the weight of each row of the lookup on both sides together, which favours neither.
    """
    levels = len(lookup.levels)
    group = np.full(len(totals), -1)
    if lookup.encoder.levels_are_ranges and totals[:levels].any():
        cuts = find_quantile_cuts(totals[:levels], min(most, _MOST_ORDERED_GROUPS))
        group[:levels] = np.searchsorted(cuts, np.arange(levels), side="right")
        ends = [
            (lookup.levels[int(start)], lookup.levels[int(stop) - 1])
            for start, stop in pairwise([0, *cuts, levels])
        ]
        return _Grouping(
            group, [first if first == last else f"from {first} to {last}" for first, last in ends]
        )
    common = np.argsort(-totals[:levels], kind="stable")
    most = min(most, _MOST_GROUPS)
    if levels + bool(totals[lookup.unseen_row]) > most:
        common = common[: most - 1]
    # A rare level of training is an unseen one in other rows, so the two share a group.
    group[:levels] = group[lookup.unseen_row] = len(common)
    group[common] = np.arange(len(common))
    names = [f"= {quoted(name)}" for name in lookup.levels.gather(common)]
    if names and not totals[group == len(common)].any():
        return _Grouping(np.where(group == len(common), -1, group), names)
    return _Grouping(group, [*names, "at a rarer level"])


def _fit_common_association(counts: Floats) -> Floats:
    """Return the expected counts if both sides have the same odds ratios, by iterative proportional fitting.

    The first axis is the side. The fit keeps each cell's total over the sides, and each side's own margins.
    """
    columns, expected = range(1, counts.ndim), np.ones(counts.shape)
    summed = [(0,), *(tuple(other for other in columns if other != axis) for axis in columns)]
    targets = [counts.sum(axis=axes, keepdims=True) for axes in summed]
    for _ in range(_MOST_ROUNDS):
        worst = 0.0
        for axes, target in zip(summed, targets, strict=True):
            margin = expected.sum(axis=axes, keepdims=True)
            worst = max(worst, float(np.abs(margin - target).max()))
            expected *= np.divide(target, margin, out=np.zeros(margin.shape), where=margin > 0)
        if worst < _MARGIN_TOLERANCE:
            break
    return expected


class _Correlations(NamedTuple):
    """The correlations of the columns in the new rows, and the variance of each for a single row."""

    rows: float
    r: Floats
    variance: Floats


@dataclass(frozen=True)
class CorrelationTest(DriftTest):
    """A test of the correlation of each pair of a multivariate gaussian's columns.

    Attributes:
        moments: The training means and products, by class.
        x: The new values by column and row. A row that lacks any has NaN in every column.
        names: What each column is called.
        are_columns: Whether those are columns of the table, and not positions in an array.
        context: The weights of the new rows, and facts about training.
    """

    moments: Comoments
    x: Floats
    names: Sequence[str]
    are_columns: bool
    context: DriftContext

    @cached_property
    def _new(self) -> _Correlations | None:
        """The new correlations, with NaN for a constant column, or None if there are too few rows.

        Without assuming normality, the variance of r is that of u v - r (u² + v²) / 2, for standardised u, v.
        """
        complete = ~np.isnan(self.x[0])
        weight = self.context.weight[complete]
        if (rows := float(weight.sum())) < _LEAST_ROWS:
            return None
        x, weight = self.x[:, complete], weight / rows
        z = x - (x @ weight)[:, None]
        z /= _find_spread(z**2 @ weight, np.abs(x).max(axis=1))[:, None]
        squares = z**2
        r, both, cubed = (z * weight) @ z.T, (squares * weight) @ squares.T, (squares * z * weight) @ z.T
        fourth = both.diagonal()
        variance = both - r * (cubed + cubed.T) + r**2 * (fourth[:, None] + fourth + 2 * both) / 4
        return _Correlations(rows, r, variance)

    def _compare(self, mix: ClassMix, most: int) -> list[tuple[Change, ChartLine]]:
        """Return the `most` pairs with the most significant changes, first those that are large enough."""
        moments, weight = self.moments, self.moments.weight * mix.row_share
        rows = float(weight.sum()) * mix.effective_rows
        if (new := self._new) is None or rows < _LEAST_ROWS:
            return []
        mean = weight @ moments.mean / weight.sum()
        offsets = moments.mean - mean
        covariance = np.tensordot(mix.row_share, moments.products, 1) + (offsets.T * weight) @ offsets
        covariance /= weight.sum()
        low, high = moments.low[weight > 0].min(axis=0), moments.high[weight > 0].max(axis=0)
        spread = _find_spread(covariance.diagonal(), np.maximum(np.abs(low), np.abs(high)))
        old = covariance / spread / spread[:, None]
        first, second = np.nonzero(np.triu(np.isfinite(old + new.r), 1))
        before, after = (np.clip(r[first, second], -1 + 1e-9, 1 - 1e-9) for r in (old, new.r))

        # Training kept no fourth moments, and the new rows may lack its outliers. So the variance is at least
        # that for normal columns, (1 - r²)², times a factor for how much further the training range reaches
        # than the √(2 ln n) standard deviations of n normal values.
        reach = np.maximum(high - mean, mean - low) / spread
        tails = np.maximum(1, np.maximum(reach**2 / (2 * math.log(rows)), reach**4 / rows))
        weaker = np.where(before * after > 0, np.minimum(before**2, after**2), 0)
        least = np.maximum(tails[first], tails[second]) * (1 - weaker) ** 2
        variance = np.maximum(new.variance[first, second], least) * (1 / rows + 1 / new.rows)
        neg_log_p = (after - before) ** 2 / variance / 2
        size = np.minimum(
            np.abs(np.arctanh(after) - np.arctanh(before)) / _LEAST_COHEN_Q,
            np.abs(after - before) / _LEAST_DIFFERENCE,
        )
        found = []
        for pair in np.argsort(-neg_log_p * np.where(size >= 1, 1, 1e-6), kind="stable")[:most]:
            names = self.names[first[pair]], self.names[second[pair]]
            figures = [f"{round(r[pair], 2) + 0.0:.2f}" for r in (before, after)]
            bars = [(min(0.5, (1 + r[pair]) / 2), max(0.5, (1 + r[pair]) / 2)) for r in (before, after)]
            change = Change(
                ASSOCIATION,
                apply_bonferroni(len(size), neg_log_p[pair]),
                size[pair],
                f"correlation of {listed(names)} {figures[0]} → {figures[1]}",
                names if self.are_columns else (),
            )
            found.append(
                (change, ChartLine(f"correlation of {listed(names)}", figures[0], figures[1], *bars))
            )
        return found

    def find_changes(self, mix: ClassMix) -> Sequence[Change]:
        # Columns of the table may have allowances of their own, so one pair cannot stand for all.
        found = [change for change, _ in self._compare(mix, _MOST_PAIRS if self.are_columns else 1)]
        return [*found[:1], *(change for change in found[1:] if change.neg_log_p > 0)]

    def draw(self, mix: ClassMix) -> Sequence[ChartLine]:
        return [line for _, line in self._compare(mix, 1)]


def _find_spread(variance: Floats, magnitude: Floats) -> Floats:
    """Return the standard deviation of each column, or NaN if it is constant but for rounding."""
    spread = np.sqrt(np.maximum(variance, 0))
    return np.where(spread > _ROUNDING * magnitude, spread, np.nan)
