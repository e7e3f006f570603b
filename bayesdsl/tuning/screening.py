"""Screening parents: a cheap estimate, for many at once, of the nats that one more parent would save.

A parent changes each row's margin, which is the score of its own class less that of a rival. If the changes
are d and the rows' errors e, then scaling them to the best effect saves about (Σ e d)² / (Σ e d² + 1). Only
a sample of the rows with the largest errors is rated, and numbers are screened in a few coarse bins.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.tuning.context import USUAL_SPAN, SearchContext, SearchFit
from bayesdsl.tuning.derivatives import sample_by_mass
from bayesdsl.tuning.leave_one_out import Dependency, LeaveOneOut, Variable

# Each candidate is rated on this many of the rows that are least well predicted.
_RATED_ROWS = 2_000
# A shortlist has so many dependencies, and at most so many extensions of any one.
_SHORTLIST, _PER_DEPENDENCY = 24, 2
# A variable with more levels than this, or a table with more cells, is too large to screen with others.
_MANY_LEVELS, _MOST_SCREENED_CELLS = 64, 20_000
# Such candidates are scored one by one, and one round scores at most so many rows for them.
_ROWS_ONE_BY_ONE = 2_000_000
# Smoothing fills a table in, and a database must still get through it: so many cells at least are allowed,
# and more while there are at most so many numbers in all.
_CELLS, _NUMBERS = 5_000, 80_000
# So many numbers are counted at a time, which then stay in the cache.
_AT_ONCE = 150_000
# Each round screens many dependencies again on other rows, so up to this many counts are kept.
_KEPT_COUNTS = 12_000_000
# A parent is rated cell by cell if it has at most so many cells for each rated row, and else row by row.
_TABLE_PER_ROW = 1.5


class ParentBlock:
    """Variables that are screened together. Level i of the n-th has the `place` n × width + i."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        self.width = max(variable.levels for variable in variables) + 1
        self.place = np.array([variable.code + n * self.width for n, variable in enumerate(variables)])
        self.has_gaps = any(variable.has_gaps for variable in variables)
        # For each place, 1 if it is a level and 0 if it stands for a missing value.
        self.is_level = np.ravel([np.arange(self.width) < one.levels for one in variables]).astype(np.float32)


class Residuals:
    """Poorly predicted rows, each with a `rival` class that is favoured instead, and with its `error`."""

    def __init__(self, rows: Ints, rival: Ints, error: NDArray[np.float32]) -> None:
        self.rows, self.rival, self.error = rows, rival, error
        self._places: dict[ParentBlock, Ints] = {}
        self._present: dict[ParentBlock, NDArray[np.float32]] = {}

    @classmethod
    def sample(cls, fit: SearchFit, random: np.random.Generator) -> Residuals:
        """Sample rows in proportion to their errors, and draw each one's rival from its posterior."""
        true_posterior = fit.prediction.posterior[fit.truth, np.arange(len(fit.truth))]
        error = np.maximum(1.0 - true_posterior, 1e-7) * fit.row_weight
        rows, times = sample_by_mass(error + 1e-300, _RATED_ROWS)
        others = fit.prediction.posterior.take(rows, axis=1).astype(np.float64)
        others[fit.truth[rows], np.arange(len(rows))] = 0
        reached = np.cumsum(others, axis=0)
        rival = (reached < random.random(len(rows)) * reached[-1]).sum(axis=0)
        return cls(rows, rival, (error[rows] * times).astype(np.float32))

    def read_places(self, block: ParentBlock) -> Ints:
        """Return a block's places in these rows."""
        if block not in self._places:
            self._places[block] = block.place.take(self.rows, axis=1)
        return self._places[block]

    def read_presence(self, block: ParentBlock) -> NDArray[np.float32]:
        """Return 1 where a block's variables are present in these rows, and 0 where they are not."""
        if block not in self._present:
            self._present[block] = block.is_level.take(self.read_places(block))
        return self._present[block]


class _BlockCounts(NamedTuple):
    """For a run of a block's parents: counts by cell, class and place."""

    parents: slice
    counts: NDArray[Any]


class _BlockGains(NamedTuple):
    """What a block's parents add to a row's score, by cell, class and place.

    Attributes:
        own: For a row of that class, which is left out of the counts.
        rival: For a row of another class. With two classes it is None, and already subtracted from `own`.
    """

    own: NDArray[Any]
    rival: NDArray[Any] | None


class Screener:
    """Rates the parents that a dependency might gain."""

    def __init__(self, counter: LeaveOneOut) -> None:
        self._counter, self._room = counter, _KEPT_COUNTS
        self._kept: dict[tuple[tuple[Variable, ...], ParentBlock], list[_BlockCounts]] = {}
        self._gains: dict[tuple[Dependency, ParentBlock], _BlockGains] = {}

    def rate_one(self, dependency: Dependency, parent: Variable, residuals: Residuals) -> float:
        """Return what one more parent would save. This also serves tables that are too sparse to fill in."""
        rows = residuals.rows
        longer = dependency._replace(variables=(*dependency.variables, parent))
        margins = []
        for estimate in (self._counter.estimate(dependency), self._counter.estimate(longer, keep=False)):
            rival = estimate.probability[residuals.rival, estimate.cell[rows]]
            margins.append(np.log(estimate.left_out[rows] / rival))
        change = (margins[1] - margins[0]) * dependency.variables[0].is_present(rows)
        return float(_estimate_saving(change, residuals.error))

    def rate_block(self, dependency: Dependency, block: ParentBlock, residuals: Residuals) -> Floats:
        """Return what each parent of a block would save, for a dependency without a span.

        For a class, a parent multiplies the likelihood by (count / before + m) / (total + m). The change of
        a row's margin is the logarithm of that for its own class, without the row, less that for its rival.
        """
        size = dependency.cells * self._counter.classes * block.width
        if self._counter.is_weighted or size > _TABLE_PER_ROW * len(residuals.rows):
            return self._rate_by_row(dependency, block, residuals)
        return self._rate_by_cell(dependency, block, residuals)

    def _rate_by_cell(self, dependency: Dependency, block: ParentBlock, residuals: Residuals) -> Floats:
        """Look each row's change up in a small table, which serves later rounds too."""
        counter = self._counter
        if (gains := self._gains.get((dependency, block))) is None:
            gains = self._tabulate_gains(dependency, block)
            if (room := self._room - 2 * gains.own.size) > 0:
                self._gains[dependency, block], self._room = gains, room
        rows, place, places = residuals.rows, residuals.read_places(block), len(block.is_level)
        first = _number_cells(dependency, rows) * counter.classes
        own, rival = (first + counter.truth[rows]) * places, (first + residuals.rival) * places
        savings, step = [], max(1, _AT_ONCE // 4 // len(rows))
        for start in range(0, len(place), step):
            change = gains.own.take(place[start : start + step] + own, mode="wrap")
            if gains.rival is not None:
                change -= gains.rival.take(place[start : start + step] + rival, mode="wrap")
            savings.append(_estimate_saving(change, residuals.error))
        return np.concatenate(savings)

    def _tabulate_gains(self, dependency: Dependency, block: ParentBlock) -> _BlockGains:
        """Rate each cell once, since without weights all its rows of one class are alike."""
        counter, child, backoff = self._counter, dependency.variables[0], dependency.backoff
        estimate, cell = counter.estimate(dependency), _number_cells(dependency, slice(None))
        # Cells that no row has are never looked up, so any positive numbers will do for them.
        examples = np.zeros(dependency.cells, np.intp)
        examples[cell] = np.arange(len(cell))
        own_before = np.ones(dependency.cells * counter.classes, np.float32)
        own_before[cell * counter.classes + counter.truth] = estimate.left_out
        shape = (child.levels + 1, dependency.cells // (child.levels + 1), counter.classes, -1)
        rival_before = estimate.probability.T[estimate.cell[examples]].reshape(shape)
        left_out = estimate.counted[examples].astype(np.float32).reshape(*shape[:2], 1, 1)
        runs = self._count_block(dependency, block)
        counts = np.concatenate([run.counts.reshape(shape) for run in runs], axis=-1)
        totals = counts.sum(axis=0)
        rival = np.log((counts / rival_before + backoff) / (totals + backoff))
        own = (counts - left_out).clip(0, np.inf) / own_before.reshape(shape) + backoff
        own = np.log(own / ((totals - left_out).clip(0, np.inf) + backoff))
        for gains in (own, rival):
            # The term says nothing about a row that lacks its child or the new parent.
            gains[child.levels] = 0
            if block.has_gaps:
                gains *= block.is_level
        return _BlockGains(own - rival[:, :, ::-1], None) if counter.classes == 2 else _BlockGains(own, rival)

    def _rate_by_row(self, dependency: Dependency, block: ParentBlock, residuals: Residuals) -> Floats:
        """Compute each row's change from the counts of its own cell."""
        counter, rows, child = self._counter, residuals.rows, dependency.variables[0]
        estimate, cell = counter.estimate(dependency), _number_cells(dependency, rows)
        # Along the first axis: the row's own class, and its rival.
        label = np.array([counter.truth[rows], residuals.rival])[:, None]
        key = cell * counter.classes + label
        parents_key = cell % (dependency.cells // (child.levels + 1)) * counter.classes + label
        rival = estimate.probability[residuals.rival, estimate.cell[rows]]
        before = np.array([estimate.left_out[rows], rival], counter.precision)[:, None]
        left_out = estimate.counted[rows].astype(counter.precision)
        # The term says nothing about a row that lacks its child.
        error = residuals.error * child.is_present(rows) if child.has_gaps else residuals.error
        place, savings = residuals.read_places(block), []
        if (runs := self._kept.get((dependency.variables, block))) is None:
            runs = self._count_block(dependency, block)
            size = sum(run.counts.size for run in runs)
            # A table with more cells than rows is mostly empty, and not worth its room.
            if size < min(self._room, block.place.size):
                self._kept[dependency.variables, block], self._room = runs, self._room - size
        for run, counts in runs:
            first, width = run.start * block.width, len(place[run]) * block.width
            ratio = counts.take(place[run] + (key * width - first), mode="wrap")
            ratio[0] -= left_out
            ratio /= before
            ratio += dependency.backoff
            totals = counts.reshape(child.levels + 1, -1).sum(axis=0)
            total = totals.take(place[run] + (parents_key * width - first), mode="wrap")
            total[0] -= left_out
            total += dependency.backoff
            ratio /= total
            change = np.log(ratio[0] / ratio[1])
            if block.has_gaps:
                change *= residuals.read_presence(block)[run]
            savings.append(_estimate_saving(change, error))
        return np.concatenate(savings)

    def _count_block(self, dependency: Dependency, block: ParentBlock) -> list[_BlockCounts]:
        counter, found = self._counter, []
        key = _number_cells(dependency, slice(None)) * counter.classes + counter.truth
        counted, keys = counter.estimate(dependency).counted, dependency.cells * counter.classes
        step = max(1, _AT_ONCE // max(len(key), keys * block.width))
        for start in range(0, len(block.place), step):
            place = block.place[run := slice(start, start + step)]
            width = len(place) * block.width
            counts = counter.count(place + (key * width - start * block.width), keys * width, counted)
            found.append(_BlockCounts(run, counts))
        return found


class _Candidate(NamedTuple):
    saving: float
    dependency: Dependency


class Frontier:
    """The dependencies that may gain a parent: each variable alone, and the dependencies that were added."""

    def __init__(self, context: SearchContext, variables: Sequence[Variable]) -> None:
        self._screener, self._random = Screener(context.counter), np.random.default_rng(context.seed)
        self._rows, self._most_cells = len(context.sample), max(_CELLS, _NUMBERS // context.classes)
        # More levels may turn up beyond the sample, so the limit is kept at a distance.
        self._most_combinations = limits.COMBINATIONS / (20 * context.classes)
        self._fine = {variable.coarse: variable for variable in variables}
        self._large = [variable for variable in variables if variable.coarse.levels > _MANY_LEVELS]
        by_size = defaultdict(list)
        for coarse in self._fine:
            if coarse.levels <= _MANY_LEVELS:
                by_size[max(coarse.levels - 1, 7).bit_length()].append(coarse)
        self._blocks = [ParentBlock(alike) for alike in by_size.values()]
        # What the best parent of each dependency promised when it was last screened.
        self._promised = {Dependency((variable,), span=USUAL_SPAN): math.inf for variable in variables}
        self._offered: set[tuple[Variable, ...]] = set()
        self._rows_left = 0

    def pass_over(self, dependencies: Iterable[Dependency]) -> None:
        """Keep these off all later shortlists."""
        self._offered.update(dependency.variables for dependency in dependencies)

    def extend(self, dependency: Dependency) -> None:
        """Let a dependency that was added gain a further parent."""
        self.pass_over([dependency])
        if len(dependency.variables) <= limits.PARENTS:
            self._promised.setdefault(dependency, math.inf)

    def shortlist(self, fit: SearchFit, again: int | None) -> list[Dependency]:
        """List the best extensions of the new dependencies and of `again` earlier ones (None for all)."""
        residuals, found = Residuals.sample(fit, self._random), []
        ranked = sorted(self._promised, key=lambda dependency: -self._promised[dependency])
        new = sum(math.isinf(saving) for saving in self._promised.values())
        self._rows_left = _ROWS_ONE_BY_ONE
        for dependency in ranked if again is None else ranked[: new + again]:
            best = _take_best(self._rate_extensions(dependency, residuals), _PER_DEPENDENCY)
            self._promised[dependency] = best[0].saving if best else 0.0
            found += best
        return list(dict.fromkeys(candidate.dependency for candidate in _take_best(found, _SHORTLIST)))

    def _rate_extensions(self, dependency: Dependency, residuals: Residuals) -> Iterator[_Candidate]:
        coarse = Dependency(tuple(variable.coarse for variable in dependency.variables), dependency.backoff)
        is_large = any(variable.levels > _MANY_LEVELS for variable in coarse.variables)
        one_by_one = list(self._large)
        for block in self._blocks:
            if is_large:
                one_by_one += [self._fine[variable] for variable in block.variables]
            elif coarse.cells * block.width <= _MOST_SCREENED_CELLS:
                savings = self._screener.rate_block(coarse, block, residuals)
                promising = (index for index in np.argsort(-savings).tolist() if savings[index] > 0)
                extended = (
                    (index, self._add(dependency, self._fine[block.variables[index]])) for index in promising
                )
                allowed = (_Candidate(float(savings[index]), longer) for index, longer in extended if longer)
                yield from islice(allowed, _PER_DEPENDENCY)
        for parent in one_by_one:
            if self._rows_left > 0 and (longer := self._add(dependency, parent)):
                self._rows_left -= self._rows
                yield _Candidate(self._screener.rate_one(dependency, parent, residuals), longer)

    def _add(self, dependency: Dependency, parent: Variable) -> Dependency | None:
        """Return the dependency with one more parent, unless it was offered before or would be too large.

        Without bins, a table holds only the combinations that occur, so any number of levels will do.
        """
        variables, backoff, span = dependency
        longer = Dependency((*variables, parent), backoff, span)
        if parent.column in [variable.column for variable in variables] or longer.variables in self._offered:
            return None
        most = self._most_cells if longer.has_bins else self._most_combinations
        return longer if longer.cells <= most else None


def _number_cells(dependency: Dependency, rows: Ints | slice) -> Ints:
    """Return each row's combination of codes as one number, in which the last parent changes fastest."""
    cell = dependency.variables[0].code[rows]
    for parent in dependency.variables[1:]:
        cell = cell * (parent.levels + 1) + parent.code[rows]
    return cell


def _estimate_saving(change: NDArray[Any], error: NDArray[np.float32]) -> Floats:
    return np.asarray(np.maximum(change @ error, 0) ** 2 / (change**2 @ error + 1))


def _take_best(candidates: Iterable[_Candidate], most: int) -> list[_Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.saving)[:most]
