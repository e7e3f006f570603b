"""ROC curves and the area under them: exact while the scores fit, and from a histogram after that."""

from __future__ import annotations

import numpy as np

from bayesdsl.arrays import Bools, Floats, Ints

_EXACT_SCORES = 1_000_000
# Cells are even in asinh(log-odds), which spans this range for floats and is finest near even odds.
_LOW, _HIGH = -7.4, 4.4
# Scores that are counted at once.
_BLOCK = 1 << 16


class Ranking:
    """Collects each class's probabilities against the rest. With two classes, only the second's."""

    def __init__(self, classes: int) -> None:
        self.classes = [1] if classes == 2 else list(range(classes))
        self._held: list[tuple[Floats, Ints, Floats]] = []
        self._cells = int(np.clip(4 * _EXACT_SCORES // classes, 256, 16_384))
        self._histogram: Floats | None = None
        self._scores = 0

    @property
    def exact(self) -> bool:
        return self._histogram is None

    def add(self, posterior: Floats, truth: Ints, weight: Floats) -> None:
        self._held.append((posterior[self.classes[0] :], truth, weight))
        self._scores += len(self.classes) * len(truth)
        if self._scores <= _EXACT_SCORES:
            return
        if self._histogram is None:
            self._histogram = np.zeros((len(self.classes), 2 * self._cells))
        while self._held:
            scores, truth, weight = self._held.pop()
            step = max(1, _BLOCK // max(len(truth), 2 * self._cells))
            for start in range(0, len(self.classes), step):
                some = slice(start, start + step)
                self._histogram[some] += self._counted(
                    scores[some], np.equal.outer(self.classes[some], truth), weight
                )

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

    def curves(self) -> dict[int, tuple[Floats, Floats]]:
        """False and true positive rates as the threshold falls, for each class with rows on both sides."""
        curves = {}
        for at, label in enumerate(self.classes):
            if self._histogram is None:
                p, truth, weight = (
                    np.concatenate(part)
                    for part in zip(*((s[at], t, w) for s, t, w in self._held), strict=True)
                )
                levels, cell = np.unique(p, return_inverse=True)
                counts = np.bincount(2 * cell + (truth == label), weight, 2 * len(levels)).astype(np.float64)
            else:
                counts = self._histogram[at]
            reached = np.cumsum(np.vstack([[0, 0], counts.reshape(-1, 2)[::-1]]), axis=0)
            if reached[-1].all():
                curves[label] = (reached[:, 0] / reached[-1, 0], reached[:, 1] / reached[-1, 1])
        return curves
