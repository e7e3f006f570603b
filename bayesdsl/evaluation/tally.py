"""Measures of quality, added up batch by batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, Ints, tally
from bayesdsl.engine.labels import Classes
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.ranking import Ranking
from bayesdsl.terms.kernel import decide

NO_PREDICTION = "(none)"
# As in scikit-learn: a true class with probability 0 costs 36.04, not infinity.
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
_CONFIDENCE_BINS = 10
_CURVE_POINTS = 120


@dataclass(frozen=True)
class HeldOut:
    """Scored rows and their true classes.

    Labels that training never saw follow the classes, as `strangers`.
    """

    posterior: Floats
    truth: Ints
    weight: Floats
    fold: Ints
    # Where in its batch each row is.
    position: Ints
    strangers: Sequence[str] = ()


class Tally:
    """Running sums from which an Evaluation is made."""

    def __init__(self, classes: Classes, costs: Floats | None, folds: int) -> None:
        self._classes, self._costs = classes, costs
        # The weight of each pair of actual and predicted class that occurs, as most never do. A pair's
        # key is actual × (classes + 1) + predicted, where the last is for rows without a prediction.
        self._pairs, self._weights = np.empty(0, np.intp), np.empty(0)
        # The labels that training never saw, numbered after the classes.
        self.strangers: dict[str, int] = {}
        self._by_fold = np.zeros((5, folds))
        self._by_confidence = np.zeros((3, _CONFIDENCE_BINS))
        self._ranking = Ranking(len(classes))

    @property
    def rows(self) -> int:
        return int(self._by_fold[0].sum())

    def add(self, held_out: HeldOut) -> None:
        truth, weight, width = held_out.truth, held_out.weight, len(self._classes)
        choice = decide(held_out.posterior, self._costs)
        posterior = np.nan_to_num(held_out.posterior) if (choice < 0).any() else held_out.posterior
        known = truth < width
        self._count_pairs(held_out, choice)
        p_true = np.where(known, posterior[np.minimum(truth, width - 1), np.arange(len(truth))], 0.0)
        squares = np.einsum("ij,ij->j", posterior, posterior) - 2 * p_true + 1
        loss = -np.log(np.maximum(p_true, _LEAST_PROBABILITY))
        per_row = (
            None,
            weight,
            weight * (choice == truth),
            weight * loss,
            weight * squares / (2 if width == 2 else 1),
        )
        self._by_fold += [np.bincount(held_out.fold, amount, self._by_fold.shape[1]) for amount in per_row]
        confidence = posterior.max(axis=0)
        right = (choice if self._costs is None else decide(held_out.posterior, None)) == truth
        band = np.minimum((confidence * _CONFIDENCE_BINS).astype(np.intp), _CONFIDENCE_BINS - 1)
        self._by_confidence += [
            np.bincount(band, weight * x, _CONFIDENCE_BINS) for x in (1, confidence, right)
        ]
        self._ranking.add(posterior, truth, weight)

    def _count_pairs(self, held_out: HeldOut, choice: Ints) -> None:
        width = len(self._classes)
        strangers = [
            self.strangers.setdefault(label, width + len(self.strangers)) for label in held_out.strangers
        ]
        actual = np.append(np.arange(width), np.array(strangers, np.intp))[held_out.truth]
        keys = np.append(self._pairs, actual * (width + 1) + np.where(choice < 0, width, choice))
        size = (width + len(self.strangers)) * (width + 1)
        self._pairs, (self._weights,) = tally(keys, size, np.append(self._weights, held_out.weight))

    def evaluation(self, method: str) -> Evaluation:
        names, width = [str(label) for label in self._classes.labels], len(self._classes)
        labels, order = [*names, *self.strangers], np.argsort(self._pairs)
        (row, column), rows = np.divmod(self._pairs[order], width + 1), self._weights[order]

        def by_label(label: Ints, counted: Bools) -> Floats:
            return np.bincount(label[counted], rows[counted], len(labels)).astype(np.float64)

        actual, total = by_label(row, rows > 0), rows.sum()
        right, predicted = by_label(row, (row == column) & (row < width)), by_label(column, column < width)
        recall, f1 = _share(right, actual), _share(2 * right, actual + predicted)
        curves = self._ranking.curves()
        areas = {at: float(np.trapezoid(hits, alarms)) for at, (alarms, hits) in curves.items()}
        by_class = dict.fromkeys(range(2), areas[1]) if width == 2 and areas else areas
        weight, confident, correct = self._by_confidence[:, self._by_confidence[0] > 0]
        used = self._by_fold[1] > 0
        sums = dict(zip(("accuracy", "log_loss", "brier"), self._by_fold[2:], strict=True))
        return Evaluation(
            method=method,
            rows=self.rows,
            accuracy=float(right.sum() / total),
            baseline=float(actual.max() / total),
            balanced_accuracy=float(recall[actual > 0].mean()),
            macro_f1=float(f1[actual + predicted > 0].mean()),
            log_loss=float(sums["log_loss"].sum() / total),
            brier=float(sums["brier"].sum() / total),
            roc_auc=float(np.mean(list(areas.values()))) if areas else None,
            roc_auc_exact=self._ranking.exact,
            calibration_error=float(np.abs(confident - correct).sum() / total),
            expected_cost=self._cost(row, column, rows),
            per_class=pl.DataFrame(
                {
                    "class": labels,
                    "rows": actual,
                    "precision": _share(right, predicted),
                    "recall": recall,
                    "f1": f1,
                }
            ).with_columns(pl.Series("roc_auc", [by_class.get(at) for at in range(len(labels))], pl.Float64)),
            confusion=pl.DataFrame(
                {
                    "actual": pl.Series(labels).gather(row),
                    "predicted": pl.Series([*names, NO_PREDICTION]).gather(column),
                    "rows": rows,
                }
            ),
            folds=pl.DataFrame(
                {"fold": np.flatnonzero(used), "rows": self._by_fold[0, used].astype(np.int64)}
                | {name: amount[used] / self._by_fold[1, used] for name, amount in sums.items()}
            ),
            calibration=pl.DataFrame(
                {"confidence": confident / weight, "accuracy": correct / weight, "rows": weight}
            ),
            roc=_thinned(curves, names),
        )

    def _cost(self, actual: Ints, predicted: Ints, rows: Floats) -> float | None:
        if self._costs is None:
            return None
        # A label that training never saw, or a row without a prediction, costs as much as the worst mistake.
        costs = np.full(len(rows), self._costs.max())
        known = np.maximum(actual, predicted) < len(self._costs)
        costs[known] = self._costs[actual[known], predicted[known]]
        return float(rows @ costs / rows.sum())


def _share(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)


def _thinned(curves: Mapping[int, tuple[Floats, Floats]], names: Sequence[str]) -> pl.DataFrame:
    schema = {"class": pl.String, "false_positive_rate": pl.Float64, "true_positive_rate": pl.Float64}
    frames = [pl.DataFrame(schema=schema)]
    for at, (alarms, hits) in curves.items():
        after = np.searchsorted(alarms + hits, np.linspace(0, 2, _CURVE_POINTS))
        kept = np.unique(np.clip([after - 1, after], 0, len(hits) - 1))
        frames.append(
            pl.DataFrame([[names[at]] * len(kept), alarms[kept], hits[kept]], schema=schema, orient="col")
        )
    return pl.concat(frames, rechunk=True)
