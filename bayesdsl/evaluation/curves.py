"""What the ranking of rows by each class gives: ROC and precision-recall curves, and lift."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.evaluation.ranking import Curve

_SHARES = np.array([0.01, 0.05, *(np.arange(1, 11) / 10)])
_CURVE_POINTS = 120


class Curves(NamedTuple):
    """With two classes, each ROC curve mirrors the other, so `roc` has only the second class's."""

    areas: Mapping[int, float]
    average_precision: Mapping[str, float]
    roc: pl.DataFrame
    precision_recall: pl.DataFrame
    lift: pl.DataFrame


def areas_of(curves: Iterable[tuple[int, Curve]], classes: int) -> dict[int, float]:
    """The ROC AUC of each class. Two classes both get that of the second."""
    areas = {label: curve.roc_auc for label, curve in curves if classes != 2 or label == 1}
    return dict.fromkeys(range(2), areas[1]) if classes == 2 and areas else areas


def described(curves: Sequence[tuple[int, Curve]], names: Sequence[str]) -> Curves:
    named = {names[label]: curve for label, curve in curves}
    roc = {names[label]: _roc(curve) for label, curve in curves if len(names) != 2 or label == 1}
    return Curves(
        areas_of(curves, len(names)),
        {name: curve.average_precision for name, curve in named.items()},
        _frame(roc, ["false_positive_rate", "true_positive_rate"]),
        _frame({n: _precision_recall(c) for n, c in named.items()}, ["recall", "precision", "threshold"]),
        _frame(
            {name: _lift(curve) for name, curve in named.items()},
            ["share", "precision", "recall", "lift", "threshold"],
        ),
    )


def _thinned(progress: Floats) -> Ints:
    """The points on both sides of even steps along a rising sequence."""
    after = np.searchsorted(progress, np.linspace(0, progress[-1], _CURVE_POINTS))
    return np.unique(np.clip([after - 1, after], 0, len(progress) - 1))


def _roc(curve: Curve) -> list[Floats]:
    alarms, hits = curve.false_positive_rate, curve.recall
    kept = _thinned(alarms + hits)
    return [alarms[kept], hits[kept]]


def _precision_recall(curve: Curve) -> list[Floats]:
    kept = _thinned(curve.false_positive_rate + curve.recall)[1:]
    return [curve.recall[kept], curve.precision[kept], curve.threshold[kept]]


def _lift(curve: Curve) -> list[Floats]:
    """Rows that tie at the cut, or one that it falls within, count in proportion."""
    reached = curve.reached
    taken = _SHARES * reached[-1]
    found = np.interp(taken, reached, curve.own)
    recall, last = found / curve.own[-1], np.searchsorted(reached, taken * (1 - 1e-12))
    return [_SHARES, found / taken, recall, recall / _SHARES, curve.threshold[last]]


def _frame(by_class: Mapping[str, Sequence[Floats]], columns: Sequence[str]) -> pl.DataFrame:
    owner = np.arange(len(by_class)).repeat([len(own[0]) for own in by_class.values()])
    figures = np.concatenate([np.empty((len(columns), 0)), *by_class.values()], axis=1)
    names = pl.Series(list(by_class), dtype=pl.String).gather(owner)
    return pl.DataFrame({"class": names, **dict(zip(columns, figures, strict=True))})
