"""Rows in order of each class's probability: exact while the scores fit, and from a histogram after that."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Bools, Floats, Ints

_EXACT_SCORES = 1_000_000
# Cells are even in asinh(log-odds), which spans this range for floats and is finest near even odds.
_LOW, _HIGH = -7.4, 4.4
# Scores that are counted at once.
_BLOCK = 1 << 16


class Curve(NamedTuple):
    """The weight of other rows and of the class's own at or above each falling threshold. It starts at 0."""

    threshold: Floats
    others: Floats
    own: Floats

    @property
    def reached(self) -> Floats:
        return self.others + self.own

    @property
    def recall(self) -> Floats:
        return self.own / float(self.own[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return self.others / float(self.others[-1])

    @property
    def precision(self) -> Floats:
        """Where no row is reached yet, it is that of the first ones."""
        later = self.own[1:] / self.reached[1:]
        return np.append(later[0], later)

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision[1:])


class Ranking:
    """Collects each class's probabilities against the rest. It is one of so many `parts` that are held."""

    def __init__(self, classes: int, parts: int = 1) -> None:
        self._classes = classes
        self._held: list[tuple[Floats, Ints, Floats]] = []
        self._cells = int(np.clip(4 * _EXACT_SCORES // (classes * parts), 16, 16_384))
        self._histogram: Floats | None = None
        self._scores = 0

    @property
    def exact(self) -> bool:
        return self._histogram is None

    def add(self, posterior: Floats, truth: Ints, weight: Floats) -> None:
        self._held.append((posterior, truth, weight))
        self._scores += len(truth) * (1 if self._classes == 2 else self._classes)
        if self._scores > _EXACT_SCORES or not self.exact:
            self.coarsen()

    def coarsen(self) -> Floats:
        """Give up the exact scores for their histogram, which is returned."""
        if self._histogram is None:
            self._histogram = np.zeros((self._classes, 2 * self._cells))
        while self._held:
            scores, truth, weight = self._held.pop()
            step = max(1, _BLOCK // max(len(truth), 2 * self._cells))
            for start in range(0, self._classes, step):
                some = slice(start, start + step)
                positive = np.equal.outer(np.arange(self._classes)[some], truth)
                self._histogram[some] += self._counted(scores[some], positive, weight)
        return self._histogram

    @staticmethod
    def total(parts: Sequence[Ranking]) -> Ranking:
        """One histogram of all the parts' rows."""
        histograms, total = [part.coarsen() for part in parts], copy.copy(parts[0])
        total._held, total._histogram = [], sum(histograms[1:], histograms[0].copy())
        return total

    def _counted(self, p: Floats, positive: Bools, weight: Floats) -> Floats:
        """The histograms of some classes, given their probabilities by class and row."""
        with np.errstate(divide="ignore"):
            position = np.arcsinh(np.log(p / (1 - p)).astype(np.float32))
        cell = ((np.clip(position, _LOW, _HIGH) - _LOW) * ((self._cells - 1) / (_HIGH - _LOW))).astype(
            np.intp
        )
        cell += self._cells * np.arange(len(p))[:, None]
        counts = np.bincount((2 * cell + positive).ravel(), np.tile(weight, len(p)), 2 * self._cells * len(p))
        return counts.astype(np.float64, copy=False).reshape(len(p), -1)

    def curves(self) -> Iterator[tuple[int, Curve]]:
        """For each class that has rows on both sides."""
        for label in range(self._classes):
            levels, counts = self._by_level(label)
            used = np.flatnonzero(counts.any(axis=1))
            others, own = np.cumsum(np.vstack([[0, 0], counts[used[::-1]]]), axis=0).T
            if others[-1] and own[-1]:
                yield label, Curve(np.append(1.0, levels[used[::-1]]), others, own)

    def _by_level(self, label: int) -> tuple[Floats, Floats]:
        """Rising probabilities, and the weight of other rows and of the class's own from each to the next."""
        if self._histogram is not None:
            log_odds = np.sinh(np.linspace(_LOW, _HIGH, self._cells))
            return np.exp(-np.logaddexp(0, -log_odds)), self._histogram[label].reshape(-1, 2)
        parts = zip(*((scores[label], truth, weight) for scores, truth, weight in self._held), strict=True)
        p, truth, weight = map(np.concatenate, parts)
        levels, cell = np.unique(p, return_inverse=True)
        counts = np.bincount(2 * cell + (truth == label), weight, 2 * len(levels))
        return levels, counts.astype(np.float64).reshape(-1, 2)
