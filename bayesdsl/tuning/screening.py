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
from bayesdsl.tuning.leave_one_out import Dependency, LeaveOneOut, Variable
from bayesdsl.tuning.weights import sample_by_mass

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


class ParentBlock:
    """Variables that are screened together. Level i of the n-th has the `place` n × width + i."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = variables
        self.width = max(variable.levels for variable in variables) + 1
        self.place = np.array([variable.code + n * self.width for n, variable in enumerate(variables)])


class Residuals:
    """Poorly predicted rows, each with a `rival` class that is favoured instead, and with its `error`."""

    def __init__(self, rows: Ints, rival: Ints, error: NDArray[np.float32]) -> None:
        self.rows, self.rival, self.error = rows, rival, error
        self._blocks: dict[ParentBlock, tuple[Ints, NDArray[np.float32] | None]] = {}

    @classmethod
    def sample(cls, fit: SearchFit, random: np.random.Generator) -> Residuals:
        """Sample rows in proportion to their errors, and draw each one's rival from its posterior."""
        true_posterior = fit.posterior[fit.truth, np.arange(len(fit.truth))]
        error = np.maximum(1.0 - true_posterior, 1e-7) * fit.row_weight
        rows, times = sample_by_mass(error + 1e-300, _RATED_ROWS)
        others = fit.posterior.take(rows, axis=1).astype(np.float64)
        others[fit.truth[rows], np.arange(len(rows))] = 0
        reached = np.cumsum(others, axis=0)
        rival = (reached < random.random(len(rows)) * reached[-1]).sum(axis=0)
        return cls(rows, rival, (error[rows] * times).astype(np.float32))

    def read(self, block: ParentBlock) -> tuple[Ints, NDArray[np.float32] | None]:
        """Return a block's places in these rows, and where its variables are present (None if always)."""
        if block not in self._blocks:
            present = None
            if any(variable.has_gaps for variable in block.variables):
                present = np.array(
                    [variable.is_present(self.rows) for variable in block.variables], np.float32
                )
            self._blocks[block] = block.place.take(self.rows, axis=1), present
        return self._blocks[block]


class _BlockCounts(NamedTuple):
    """For a run of a block's parents: counts by cell, class and place, and their totals over the child."""

    parents: slice
    counts: NDArray[Any]
    totals: NDArray[Any]


class Screener:
    """Rates the parents that a dependency might gain."""

    def __init__(self, counter: LeaveOneOut) -> None:
        self._counter, self._room = counter, _KEPT_COUNTS
        self._kept: dict[tuple[tuple[Variable, ...], ParentBlock], list[_BlockCounts]] = {}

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
        counter, rows, child = self._counter, residuals.rows, dependency.variables[0]
        estimate, cell = counter.estimate(dependency), _number_cells(dependency, rows)
        # Along the first axis: the row's own class, and its rival.
        label = np.array([counter.truth[rows], residuals.rival])[:, None]
        key = cell * counter.classes + label
        parents_key = cell % (dependency.cells // (child.levels + 1)) * counter.classes + label
        rival = estimate.probability[residuals.rival, estimate.cell[rows]]
        before = np.array([estimate.left_out[rows], rival], counter.precision)[:, None]
        left_out = np.zeros_like(before)
        left_out[0, 0] = estimate.counted[rows]
        # The term says nothing about a row that lacks its child.
        error = residuals.error * child.is_present(rows) if child.has_gaps else residuals.error
        (place, present), savings = residuals.read(block), []
        for run, counts, totals in self._count_block(dependency, block):
            first, width = run.start * block.width, len(place[run]) * block.width
            ratio = counts.take(place[run] + (key * width - first))
            ratio -= left_out
            ratio /= before
            ratio += dependency.backoff
            total = totals.take(place[run] + (parents_key * width - first))
            total -= left_out
            total += dependency.backoff
            ratio /= total
            change = np.log(ratio[0] / ratio[1])
            if present is not None:
                change *= present[run]
            savings.append(_estimate_saving(change, error))
        return np.concatenate(savings)

    def _count_block(self, dependency: Dependency, block: ParentBlock) -> list[_BlockCounts]:
        if (kept := self._kept.get((dependency.variables, block))) is not None:
            return kept
        counter, found = self._counter, []
        key = _number_cells(dependency, slice(None)) * counter.classes + counter.truth
        counted, keys = counter.estimate(dependency).counted, dependency.cells * counter.classes
        step = max(1, _AT_ONCE // max(len(key), keys * block.width))
        for start in range(0, len(block.place), step):
            place = block.place[run := slice(start, start + step)]
            width = len(place) * block.width
            counts = counter.count(place + (key * width - start * block.width), keys * width, counted)
            totals = counts.reshape(dependency.variables[0].levels + 1, -1).sum(axis=0)
            found.append(_BlockCounts(run, counts, totals))
        size = keys * len(block.place) * block.width
        # A table with more cells than rows is mostly empty, and not worth its room.
        if size < min(self._room, len(key) * len(block.place)):
            self._kept[dependency.variables, block], self._room = found, self._room - size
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
        longer = dependency._replace(variables=(*dependency.variables, parent))
        if longer.variables in self._offered or any(parent.column == v.column for v in dependency.variables):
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
