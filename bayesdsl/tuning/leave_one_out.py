"""Terms of counted features, with or without parents, for which each row is taken out of its own counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.tuning.crossfit import Scored
from bayesdsl.tuning.variables import Variable

# Screening counts this many numbers at a time, which then stay in the cache.
_AT_ONCE = 150_000
# Without any, a row that is alone in its cell would be impossible.
_LEAST_SMOOTHING = 1e-3


class Link(NamedTuple):
    """A child, then its parents."""

    variables: tuple[Variable, ...]
    backoff: float = 5.0

    @property
    def cells(self) -> int:
        return math.prod(variable.levels + 1 for variable in self.variables)


class Parents(NamedTuple):
    """Variables that are screened together, with their codes and their numbers of levels."""

    variables: Sequence[Variable]
    code: Ints
    levels: Ints

    @classmethod
    def of(cls, variables: Sequence[Variable]) -> Parents:
        code, levels = [own.code for own in variables], [own.levels for own in variables]
        return cls(variables, np.array(code), np.array(levels))


class Doubts(NamedTuple):
    """Rows that are not well predicted, each with a class that is favoured instead, and their doubt."""

    rows: Ints
    rival: Ints
    mass: Floats


class Counter:
    """Counts links over the rows of a sample."""

    def __init__(self, truth: Ints, weight: Floats | None, classes: int) -> None:
        self._truth, self._classes, self._weight = truth, classes, weight
        self._own = np.ones(len(truth)) if weight is None else weight

    def estimate(self, link: Link) -> tuple[Ints, Floats, Floats]:
        """Each row's cell, P(child | parents, class) by cell and class, and each row's own without it."""
        child, *parents = link.variables
        truth, classes, own, m = self._truth, self._classes, self._own, link.backoff
        a = max(child.proposal.feature.smoothing, _LEAST_SMOOTHING)
        counts = self._counts(child.code, child.levels + 1)
        counts[-1] = 0
        totals, cell = counts.sum(axis=0) + a * max(child.levels, 1), child.code
        scored = alive = cell < child.levels
        chance, taken = (counts + a) / totals, own * alive
        left_out = (counts[cell, truth] - taken + a) / np.maximum(totals[truth] - taken, a)
        for parent in parents:
            cell, alive = cell * (parent.levels + 1) + parent.code, alive & (parent.code < parent.levels)
            counts = self._counts(cell, len(chance) * (parent.levels + 1), alive)
            counts = counts.reshape(child.levels + 1, -1, classes)
            totals = np.broadcast_to(counts.sum(axis=0), counts.shape).reshape(-1, classes)
            counts, at, taken = counts.reshape(-1, classes), cell * classes + truth, own * alive
            chance = (counts + m * chance.repeat(parent.levels + 1, axis=0)) / (totals + m)
            left_out = (counts.take(at) - taken + m * left_out) / (totals.take(at) - taken + m)
        if not parents:
            scored = scored & (counts.sum(axis=1)[cell] > own)
        chance[-(len(chance) // (child.levels + 1)) :] = 1.0
        return cell, chance, np.where(scored, left_out, 1.0)

    def _counts(self, cell: Ints, cells: int, counted: Bools | None = None) -> Floats:
        weight = self._weight if counted is None or counted.all() else self._own * counted
        flat = np.bincount(cell * self._classes + self._truth, weight, cells * self._classes)
        return flat.astype(np.float64, copy=False).reshape(cells, self._classes)

    def scored(self, link: Link) -> Scored:
        cell, chance, left_out = self.estimate(link)
        terms = np.log(chance.T, dtype=np.float32, order="C").take(cell, axis=1)
        terms.ravel()[self._truth * len(cell) + np.arange(len(cell))] = np.log(left_out)
        evidence = left_out != 1
        if len(link.variables) == 1:
            terms[:, ~evidence] = 0
        return Scored(terms, evidence.astype(np.float32))

    def promise(self, link: Link, parents: Parents, doubts: Doubts) -> Floats:
        """For each further parent, about g² / 2h: the nats saved along what it adds to the link's term."""
        cell, chance, left_out = self.estimate(link)
        classes, rows, child = self._classes, doubts.rows, link.variables[0]
        alive = np.all([own.code < own.levels for own in link.variables], axis=0)
        width, given = int(parents.levels.max()) + 1, len(chance) // (child.levels + 1)
        size, keys = len(chance) * classes * width, (cell * classes + self._truth) * width
        weight = self._weight if alive.all() else self._own * alive
        # For a row's own class and for its rival: the estimate so far, and what the row itself counted.
        sides = (
            (self._truth[rows], left_out[rows], (self._own * alive)[rows]),
            (doubts.rival, chance[cell[rows], doubts.rival], 0.0),
        )
        step, savings = max(1, _AT_ONCE // max(len(cell), size)), []
        for start in range(0, len(parents.code), step):
            code, levels = parents.code[start : start + step], parents.levels[start : start + step, None]
            which = np.arange(len(code))[:, None]
            tiled = None if weight is None else np.tile(weight, len(code))
            counts = np.bincount((code + keys + which * size).ravel(), tiled, len(code) * size)
            totals = counts.reshape(len(code), child.levels + 1, -1).sum(axis=1)
            level, ratios = code.take(rows, axis=1), []
            for label, before, taken in sides:
                count = counts.take(level + (cell[rows] * classes + label) * width + which * size)
                among = (cell[rows] % given * classes + label) * width + which * totals.shape[1]
                ratios.append(
                    ((count - taken) / before + link.backoff)
                    / (totals.take(level + among) - taken + link.backoff)
                )
            margin = np.log(ratios[0] / ratios[1], dtype=np.float32) * (level < levels)
            savings.append(np.maximum(margin @ doubts.mass, 0) ** 2 / (margin**2 @ doubts.mass + 1))
        return np.concatenate(savings)


class FoldCounter(Counter):
    """Takes a row's whole fold out of the counts, where the rows of a group or a period vouch for each other.

    Screening still leaves out single rows. It only proposes, and every proposal is then scored.
    """

    def __init__(self, truth: Ints, weight: Floats | None, classes: int, fold: Ints) -> None:
        super().__init__(truth, weight, classes)
        self._folds = [
            (np.flatnonzero(fold == number), Counter(truth, self._own * (fold != number), classes))
            for number in np.unique(fold)
        ]

    def scored(self, link: Link) -> Scored:
        terms = np.empty((self._classes, len(self._truth)), np.float32)
        evidence = np.empty(len(self._truth), np.float32)
        for rows, others in self._folds:
            terms[:, rows], evidence[rows] = others.scored(link).take(rows)
        return Scored(terms, evidence)
