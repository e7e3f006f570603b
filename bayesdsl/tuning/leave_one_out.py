"""Terms of counted features, with or without parents, for which each row is taken out of its own counts."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.tuning.crossfit import Scored
from bayesdsl.tuning.variables import Variable

# Without any, a row that is alone in its cell would be impossible.
_LEAST_SMOOTHING = 1e-3
# A longer link starts from a shorter one's estimate, so about this many numbers of those are kept.
_KEPT_NUMBERS = 4_000_000
_NUMBERS_BY_CLASS = 500


class Link(NamedTuple):
    """A child, then its parents."""

    variables: tuple[Variable, ...]
    backoff: float = 5.0

    @property
    def cells(self) -> int:
        return math.prod(variable.levels + 1 for variable in self.variables)


class Estimate(NamedTuple):
    """`chance` is P(child | parents, class) by cell and class. The others are by row."""

    chance: Floats
    cell: Ints
    # The chance of the row's own cell and class, without the row.
    left_out: Floats
    # What the row adds to the counts: nothing if one of the link's variables is missing.
    counted: Floats


class Counter:
    """Counts links over the rows of a sample."""

    def __init__(self, truth: Ints, weight: Floats | None, classes: int, kept: int = _KEPT_NUMBERS) -> None:
        self.truth, self.classes = truth, classes
        self._own = np.ones(len(truth)) if weight is None else weight
        self._unweighted = self._own if weight is None else None
        # Single precision is quicker, but row weights can take a chance out of its range.
        self.precision: type[Any] = np.float32 if weight is None else np.float64
        self._places = truth * len(truth) + np.arange(len(truth))
        self._shorter = lru_cache(kept // (3 * len(truth) + _NUMBERS_BY_CLASS * classes))(self._estimate)

    def estimate(self, link: Link) -> Estimate:
        """For a link that is likely to be asked for again, or to be extended."""
        return self._shorter(link if len(link.variables) > 1 else Link(link.variables))

    def counts(self, keys: Ints, size: int, counted: Floats) -> Floats:
        """Add up what the rows count. `keys` may have several for each row, along its first axis."""
        weight = None if counted is self._unweighted else np.broadcast_to(counted, keys.shape).ravel()
        return np.bincount(keys.ravel(), weight, size).astype(np.float64, copy=False)

    def _estimate(self, link: Link) -> Estimate:
        """Without parents, (count + a) / (n + a × levels). With one more, (count + m × before) / (n + m)."""
        child, last, classes = link.variables[0], link.variables[-1], self.classes
        if len(link.variables) == 1:
            added = max(child.proposal.feature.smoothing, _LEAST_SMOOTHING)
            cell, counted, pull = child.code, _where_present(self._own, child), added * max(child.levels, 1)
            prior, own_prior = np.full((child.levels + 1, classes), added), np.array(added)
        else:
            before, pull = self.estimate(link._replace(variables=link.variables[:-1])), link.backoff
            cell, counted = before.cell * (last.levels + 1) + last.code, _where_present(before.counted, last)
            prior, own_prior = (pull * before.chance).repeat(last.levels + 1, axis=0), pull * before.left_out
        key = cell * classes + self.truth
        counts = self.counts(key, prior.size, counted).reshape(child.levels + 1, -1, classes)
        totals = counts.sum(axis=0)
        others = totals[None].repeat(len(counts), axis=0).take(key) - counted
        left_out = (counts.take(key) - counted + own_prior) / (others + pull)
        chance = (counts + prior.reshape(counts.shape)) / (totals + pull)
        chance[-1] = 1.0
        if child.has_gaps:
            left_out[~child.present()] = 1.0
        return Estimate(chance.reshape(-1, classes), cell, left_out, counted)

    def scored(self, link: Link) -> Scored:
        chance, cell, left_out, counted = self._estimate(link)
        terms = (
            np.log(chance.T, dtype=self.precision, order="C")
            .astype(np.float32, copy=False)
            .take(cell, axis=1)
        )
        terms.ravel()[self._places] = np.log(left_out, dtype=self.precision)
        evidence: Bools = left_out != 1
        if len(link.variables) == 1:
            # Without this row, its level may be unseen, or too rare for `min_count`.
            others = self.counts(cell, len(chance), counted).take(cell) - counted
            min_count = link.variables[0].min_count
            evidence &= others >= min_count if min_count > 1 else others > 0
            if not evidence.all():
                terms[:, ~evidence] = 0
        return Scored(terms, evidence.astype(np.float32))


def _where_present(counted: Floats, variable: Variable) -> Floats:
    return counted * variable.present() if variable.has_gaps else counted


class FoldCounter(Counter):
    """Takes a row's whole fold out of the counts, where the rows of a group or a period vouch for each other.

    Screening still leaves out single rows. It only proposes, and every proposal is then scored.
    """

    def __init__(self, truth: Ints, weight: Floats | None, classes: int, fold: Ints) -> None:
        super().__init__(truth, weight, classes)
        kept = _KEPT_NUMBERS // len(numbers := np.unique(fold))
        self._folds = [
            (np.flatnonzero(fold == number), Counter(truth, self._own * (fold != number), classes, kept))
            for number in numbers
        ]

    def scored(self, link: Link) -> Scored:
        terms = np.empty((self.classes, len(self.truth)), np.float32)
        evidence = np.empty(len(self.truth), np.float32)
        for rows, others in self._folds:
            terms[:, rows], evidence[rows] = others.scored(link).take(rows)
        return Scored(terms, evidence)
