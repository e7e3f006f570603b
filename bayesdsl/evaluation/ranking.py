"""Ranking rows by each class's probability, for AUC, KS, ROC and precision-recall curves, lift and profit.

Each class is ranked against the rest: its rows are the positives, and all others the negatives. Scores are
held exactly up to a limit, and in a histogram beyond it.

A row is ranked only against rows of its own fold. The models of different folds learn different base rates,
and ranking their scores together would pass that difference off as skill.

The ranks are worked out here, and not by `scipy.stats`, because rows are weighted and arrive in batches.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl._utils.binning import find_quantile_cuts

# Past so many scores, a histogram takes their place.
_EXACT_SCORES = 1_000_000
# Histograms have this many cells for each of the first few folds. More folds make them coarser.
_HISTOGRAM_CELLS, _BUDGETED_FOLDS = 4_000_000, 4
# Cells are even in asinh(log-odds), which spans this range for floats and is finest near even odds.
_LOW, _HIGH = -7.4, 4.4
# About so many scores are added to a histogram at once.
_BLOCK = 1 << 16
# Shares and areas are rounded to so many decimals, so that a perfect ranking has an area of exactly 1.
_DIGITS = 12
# Folds are averaged at a base rate of at least this, which keeps the slopes of their curves finite.
_MIN_BASE_RATE = 1e-6
# The top shares of rows for which lift is reported.
_LIFT_SHARES = np.array([0.01, 0.05, *(np.arange(1, 11) / 10)])
# Rows are divided by their score into at most so many bands.
_SCORE_BANDS = 10
# A curve is thinned to the points beside so many even steps.
_CURVE_POINTS = 120


class Curve(NamedTuple):
    """The weight of the negatives and of the positives that score at or above each threshold.

    The thresholds fall, and the first point has no rows.
    """

    threshold: Floats
    negatives: Floats
    positives: Floats

    @property
    def selected(self) -> Floats:
        """The weight of all the rows at or above each threshold."""
        return self.negatives + self.positives

    @property
    def recall(self) -> Floats:
        return self.positives / float(self.positives[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return self.negatives / float(self.negatives[-1])

    @property
    def precision(self) -> Floats:
        """The precision at each threshold. The first point has no rows, and repeats the second's."""
        later = self.positives[1:] / self.selected[1:]
        return np.append(later[0], later)

    @property
    def roc_auc(self) -> float:
        return round(float(np.trapezoid(self.recall, self.false_positive_rate)), _DIGITS)

    @property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov distance between the scores of the positives and those of the negatives."""
        return round(float(np.abs(self.recall - self.false_positive_rate).max()), _DIGITS)

    @property
    def average_precision(self) -> float:
        return round(float(np.diff(self.recall) @ self.precision[1:]), _DIGITS)


class _Steps(NamedTuple):
    """The weight of the negatives and of the positives at each probability.

    The steps are sorted by fold, and then by falling probability.
    """

    fold: Ints
    probability: Floats
    negatives: Floats
    positives: Floats

    def take(self, chosen: Bools) -> _Steps:
        return _Steps(
            self.fold[chosen], self.probability[chosen], self.negatives[chosen], self.positives[chosen]
        )


class Ranking:
    """Collects each class's probabilities against the rest, with every fold kept apart.

    `parts` is how many rankings are held at once. They share the memory for histograms.
    """

    def __init__(self, classes: int, folds: int, parts: int = 1) -> None:
        self._classes, self._folds = classes, folds
        self._held: list[tuple[Floats, Ints, Floats, Ints]] = []
        budget = _HISTOGRAM_CELLS * min(folds, _BUDGETED_FOLDS)
        self._cells = int(np.clip(budget // (classes * folds * parts), 16, 16_384))
        # Its axes are the class, the fold, the cell, and whether the rows are of that class.
        self._histogram: Floats | None = None
        self._scores = 0

    @property
    def exact(self) -> bool:
        """Whether the scores themselves are still held, instead of their histogram."""
        return self._histogram is None

    def add(self, posterior: Floats, truth: Ints, weight: Floats, fold: Ints) -> None:
        """Add scored rows. `posterior` has shape (classes, rows), and the others shape (rows,)."""
        self._held.append((posterior, truth, weight, fold))
        self._scores += len(truth) * (1 if self._classes == 2 else self._classes)
        if self._scores > _EXACT_SCORES or not self.exact:
            self.coarsen()

    def coarsen(self) -> Floats:
        """Give up the exact scores for their histogram, which is returned."""
        if self._histogram is None:
            self._histogram = np.zeros((self._classes, self._folds, self._cells, 2))
        while self._held:
            posterior, truth, weight, fold = self._held.pop()
            step = max(1, _BLOCK // max(len(truth), 1))
            for start in range(0, self._classes, step):
                scores = posterior[start : start + step]
                labels = np.arange(start, start + len(scores))[:, None]
                cell = (labels * self._folds + fold) * self._cells + self._find_cell(scores)
                index = (2 * cell + (labels == truth)).ravel()
                np.add.at(self._histogram.reshape(-1), index, np.tile(weight, len(scores)))
        return self._histogram

    @staticmethod
    def total(parts: Sequence[Ranking]) -> Ranking:
        """Return one ranking of all the parts' rows. This coarsens every part."""
        total = copy.copy(parts[0])
        total._held, total._histogram = [], parts[0].coarsen().copy()
        for part in parts[1:]:
            total._histogram += part.coarsen()
        return total

    def _find_cell(self, probability: Floats) -> Ints:
        """Return the histogram cell of each probability."""
        with np.errstate(divide="ignore"):
            position = np.arcsinh(np.log(probability / (1 - probability)).astype(np.float32))
        cell = (np.clip(position, _LOW, _HIGH) - _LOW) * ((self._cells - 1) / (_HIGH - _LOW))
        return np.asarray(cell, np.intp)

    def compute_curves(self) -> Iterator[tuple[int, Curve]]:
        """Yield the curve of each class that shares some fold with rows of another class."""
        for label in range(self._classes):
            steps = (
                self._list_exact_steps(label)
                if self._histogram is None
                else self._list_histogram_steps(self._histogram[label])
            )
            if (curve := _build_curve(steps.take(steps.negatives + steps.positives > 0))) is not None:
                yield label, curve

    def _list_histogram_steps(self, histogram: Floats) -> _Steps:
        """Return a step for each cell of one class's histogram, which has shape (folds, cells, 2)."""
        log_odds = np.sinh(np.linspace(_LOW, _HIGH, self._cells))[::-1]
        probability = np.tile(np.exp(-np.logaddexp(0, -log_odds)), self._folds)
        negatives, positives = histogram[:, ::-1].reshape(-1, 2).T
        return _Steps(np.arange(self._folds).repeat(self._cells), probability, negatives, positives)

    def _list_exact_steps(self, label: int) -> _Steps:
        """Return a step for each distinct probability of one class in each fold."""
        parts = zip(*((posterior[label], *rest) for posterior, *rest in self._held), strict=True)
        probability, truth, weight, fold = map(np.concatenate, parts)
        order = np.argsort(-probability)
        # NumPy's stable sort takes linear time for 16-bit numbers.
        order = order[np.argsort(fold[order].astype(np.uint16), kind="stable")]
        fold, probability, weight = fold[order], probability[order], weight[order]
        is_positive = truth[order] == label
        starts = np.flatnonzero(np.append(True, (np.diff(fold) != 0) | (np.diff(probability) != 0)))
        negatives, positives = (
            np.add.reduceat(weight * side, starts) for side in (~is_positive, is_positive)
        )
        return _Steps(fold[starts], probability[starts], negatives, positives)


def _build_curve(steps: _Steps) -> Curve | None:
    """Return the curve of all the folds, or None if no fold has both positives and negatives."""
    negatives, positives = np.bincount(steps.fold, steps.negatives), np.bincount(steps.fold, steps.positives)
    if not np.logical_and(negatives, positives).any():
        return None
    if steps.fold[0] != steps.fold[-1]:
        steps = _average_folds(steps, negatives.astype(np.float64), positives.astype(np.float64))
    return Curve(
        np.append(1.0, steps.probability),
        np.append(0.0, steps.negatives.cumsum()),
        np.append(0.0, steps.positives.cumsum()),
    )


def _average_folds(steps: _Steps, negatives: Floats, positives: Floats) -> _Steps:
    """Average the folds' ROC curves into the steps of one fold.

    `negatives` and `positives` are the total weights of each fold. Each fold is reweighted to the class's
    share of all rows. The folds are then averaged at the same top share of their rows, each in proportion to
    its pairs of a positive and a negative. So the area is the share of those pairs that are in the right
    order. Whatever the folds' base rates, constant scores give the diagonal and perfect scores the corner.
    """
    pairs = (negatives / negatives.sum()) * (positives / positives.sum())
    steps = steps.take(pairs[steps.fold] > 0)
    base_rate = np.clip(
        positives.sum() / (positives.sum() + negatives.sum()), _MIN_BASE_RATE, 1 - _MIN_BASE_RATE
    )
    run, rise = steps.negatives / negatives[steps.fold], steps.positives / positives[steps.fold]
    width = np.maximum((1 - base_rate) * run + base_rate * rise, np.finfo(np.float64).tiny)
    opens_fold = np.diff(steps.fold, prepend=-1) != 0
    # The widths in a fold add up to 1, so this is the top share of its fold at which each step starts.
    start = np.where(opens_fold, 0.0, np.cumsum(width) - width - (np.cumsum(opens_fold) - 1))
    shares, place = np.unique(np.clip(start, 0, 1).round(_DIGITS), return_inverse=True)
    fold_weight = (pairs / pairs.sum())[steps.fold]

    def average(values: Floats) -> Floats:
        """Return the folds' mean from each of the `shares` to the next, as a running sum of changes."""
        changes = values - np.where(opens_fold, 0.0, np.roll(values, 1))
        return np.asarray(np.maximum(np.bincount(place, fold_weight * changes).cumsum(), 0.0))

    gaps = np.diff(shares, append=1.0)
    runs, rises = gaps * average(run / width), gaps * average(rise / width)
    return _Steps(
        np.zeros(len(shares), np.intp),
        np.minimum(average(steps.probability), 1.0),
        runs * (negatives.sum() / runs.sum()),
        rises * (positives.sum() / rises.sum()),
    )


class CurveTables(NamedTuple):
    """The tables of an Evaluation that come from ranking.

    With two classes, each ROC curve mirrors the other, so `roc` has only the second class's.
    """

    average_precision: Mapping[str, float]
    roc: pl.DataFrame
    precision_recall: pl.DataFrame
    lift: pl.DataFrame
    best_lists: pl.DataFrame | None
    bands: pl.DataFrame


class Separation(NamedTuple):
    """How well a class's probability tells its rows from the rest."""

    roc_auc: float
    ks: float


def measure_separation(curves: Iterable[tuple[int, Curve]], classes: int) -> dict[int, Separation]:
    """Return the ROC AUC and KS of each class that has a curve. Two classes both get those of the second."""
    found = {
        label: Separation(curve.roc_auc, curve.ks) for label, curve in curves if classes != 2 or label == 1
    }
    return dict.fromkeys(range(2), found[1]) if classes == 2 and 1 in found else found


def tabulate_curves(
    curves: Sequence[tuple[int, Curve]], names: Sequence[str], costs: Floats | None
) -> CurveTables:
    """Turn the classes' curves into tables with few enough points to draw.

    With two classes and `costs`, lists also get their profit. With more, nothing says which class a row that
    is left off the list is given, and so what it costs.
    """
    named = {names[label]: curve for label, curve in curves}
    roc = {names[label]: _sample_roc(curve) for label, curve in curves if len(names) != 2 or label == 1}
    lift = {name: _compute_lift(curve) for name, curve in named.items()}
    lift_columns, best_lists = ["share", "precision", "recall", "lift", "threshold"], None
    if costs is not None and len(names) == 2:
        lift_columns.append("profit")
        best = {}
        for label, curve in curves:
            profit = _compute_profit(curve, costs, label)
            lift[names[label]].append(np.interp(_LIFT_SHARES * curve.selected[-1], curve.selected, profit))
            best[names[label]] = _find_best_list(curve, profit)
        best_lists = _stack_classes(best, ["share", "rows", "threshold", "profit"]).fill_nan(None)
    return CurveTables(
        {name: curve.average_precision for name, curve in named.items()},
        _stack_classes(roc, ["false_positive_rate", "true_positive_rate"]),
        _stack_classes(
            {name: _sample_precision_recall(curve) for name, curve in named.items()},
            ["recall", "precision", "threshold"],
        ),
        _stack_classes(lift, lift_columns),
        best_lists,
        _stack_classes(
            {name: _divide_into_bands(curve) for name, curve in named.items()},
            ["low", "high", "rows", "rate", "expected"],
        ),
    )


def _compute_profit(curve: Curve, costs: Floats, label: int) -> Floats:
    """Return what the list down to each threshold saves, against an empty list.

    A row on the list is given the class `label`, and a row off it the other class. So listing a row of
    actual class c saves costs[c, other] − costs[c, label].
    """
    saving = costs[:, 1 - label] - costs[:, label]
    return np.asarray(saving[label] * curve.positives + saving[1 - label] * curve.negatives + 0.0)


def _find_best_list(curve: Curve, profit: Floats) -> list[Floats]:
    """Return the share, rows, threshold and profit of the shortest list with the greatest profit.

    That list may be empty, and its threshold is then NaN.
    """
    best = int(np.argmax(profit >= profit.max() - 10.0**-_DIGITS * np.abs(profit).max()))
    rows, threshold = curve.selected[best], curve.threshold[best] if best else np.nan
    return [np.array([figure]) for figure in (rows / curve.selected[-1], rows, threshold, profit[best])]


def _thin_out(progress: Floats) -> Ints:
    """Return the indices on both sides of `_CURVE_POINTS` even steps along a rising sequence."""
    after = np.searchsorted(progress, np.linspace(0, progress[-1], _CURVE_POINTS))
    return np.unique(np.clip([after - 1, after], 0, len(progress) - 1))


def _sample_roc(curve: Curve) -> list[Floats]:
    false_positive_rate, recall = curve.false_positive_rate, curve.recall
    kept = _thin_out(false_positive_rate + recall)
    return [false_positive_rate[kept], recall[kept]]


def _sample_precision_recall(curve: Curve) -> list[Floats]:
    kept = _thin_out(curve.false_positive_rate + curve.recall)[1:]
    return [curve.recall[kept], curve.precision[kept], curve.threshold[kept]]


def _compute_lift(curve: Curve) -> list[Floats]:
    """Return the share, precision, recall, lift and threshold for each top share of the rows.

    Rows that tie at the cut, or one that the cut falls within, count in proportion.
    """
    selected = curve.selected
    taken = _LIFT_SHARES * selected[-1]
    found = np.interp(taken, selected, curve.positives)
    recall, last = found / curve.positives[-1], np.searchsorted(selected, taken * (1 - 1e-12))
    return [_LIFT_SHARES, found / taken, recall, recall / _LIFT_SHARES, curve.threshold[last]]


def _divide_into_bands(curve: Curve) -> list[Floats]:
    """Divide the rows into about equal bands of probability, the lowest first. Rows that tie stay together.

    Return each band's least and greatest probability, its rows, their share of positives, and the mean
    probability.
    """
    probability, weight, positives = (
        steps[::-1] for steps in (curve.threshold[1:], np.diff(curve.selected), np.diff(curve.positives))
    )
    probability, weight, positives = (steps[weight > 0] for steps in (probability, weight, positives))
    starts = [0, *find_quantile_cuts(weight, _SCORE_BANDS, isolate_ties=False)]
    rows, found, expected = (
        np.add.reduceat(amounts, starts) for amounts in (weight, positives, weight * probability)
    )
    low, high = np.minimum.reduceat(probability, starts), np.maximum.reduceat(probability, starts)
    return [low, high, rows, np.minimum(found / rows, 1), np.minimum(expected / rows, 1)]


def _stack_classes(by_class: Mapping[str, Sequence[Floats]], columns: Sequence[str]) -> pl.DataFrame:
    """Stack each class's arrays, one for each of `columns`, into a frame with a `class` column."""
    label = np.arange(len(by_class)).repeat([len(arrays[0]) for arrays in by_class.values()])
    figures = np.concatenate([np.empty((len(columns), 0)), *by_class.values()], axis=1)
    names = pl.Series(list(by_class), dtype=pl.String).gather(label)
    return pl.DataFrame({"class": names, **dict(zip(columns, figures, strict=True))})
