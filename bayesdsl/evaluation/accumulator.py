"""Adding scored rows up, batch by batch, into the measures of an `Evaluation`.

`HeldOutRows` is a batch of scored rows. A `MetricAccumulator` adds such batches into sums whose size does not
grow with the table. Measures that depend on the order of the scores, such as ROC AUC, are left to `ranking`,
and those that compare groups of rows to `groups`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, sum_by_key
from bayesdsl.evaluation.groups import (
    Selection,
    estimate_rates,
)
from bayesdsl.evaluation.metrics import (
    NO_PREDICTION,
    Evaluation,
    find_class,
)
from bayesdsl.evaluation.ranking import Ranking, Separation, measure_separation, tabulate_curves
from bayesdsl.model.labels import Classes
from bayesdsl.model.plan import (
    apply_abstention,
    compute_abstention_cutoff,
    decide,
    get_chosen_probability,
)

# As in scikit-learn: a true class with probability 0 costs 36.04, not infinity.
_MIN_PROBABILITY = float(np.finfo(np.float64).eps)
_CONFIDENCE_BINS = 10
_THRESHOLDS = (*(np.arange(100) / 100), 0.995, 0.999, 0.9999)
# The sums kept for each fold: the number of rows, their weight, the weight that accuracy is measured on, the
# weight predicted correctly, the log loss, and the squared error.
_ROWS, _WEIGHT, _MEASURED, _RIGHT, _LOSS, _SQUARES = _SUMS = range(6)


@dataclass(frozen=True)
class HeldOutRows:
    """A batch of scored rows, with their true classes.

    Attributes:
        posterior: Probabilities with shape (classes, rows), and NaN for a row that no class can produce.
        truth: The index of each row's label among the classes, followed by `unseen_labels`.
        weight: The weight of each row.
        fold: The index of the tested fold that each row is in, from 0.
        position: The index of each row in the batch that it was read from.
        unseen_labels: The batch's labels that training never saw.
    """

    posterior: Floats
    truth: Ints
    weight: Floats
    fold: Ints
    position: Ints
    unseen_labels: Sequence[str] = ()

    def take(self, rows: Ints) -> HeldOutRows:
        return HeldOutRows(
            self.posterior.take(rows, axis=1),
            self.truth[rows],
            self.weight[rows],
            self.fold[rows],
            self.position[rows],
            self.unseen_labels,
        )


@dataclass(frozen=True, eq=False)
class MetricConfig:
    """The settings that all the accumulators of one model's rows share.

    Attributes:
        classes: The model's classes.
        costs: The costs that the model decides by, indexed by actual and then predicted class, or None.
        abstain_below: The probability below which the model gives no prediction, or None.
        folds: The number of tested folds.
        charged_costs: What mistakes are charged, or None to charge `costs`.
        unseen_labels: The index of each label that training never saw. They follow the classes, and are
            added as they turn up.
        rank: The class to rank and to select, as the user spells it, or None for the rarer of two.
        rarest: The index of the class with the least weight in training.
    """

    classes: Classes
    costs: Floats | None
    abstain_below: float | None = None
    folds: int = 1
    charged_costs: Floats | None = None
    unseen_labels: dict[str, int] = field(default_factory=dict)
    rank: str | None = None
    rarest: int = 0

    @property
    def charges(self) -> Floats | None:
        """What each outcome is charged, indexed like `costs`, or None if nothing is."""
        return self.costs if self.charged_costs is None else self.charged_costs

    def find_named_class(self) -> int | None:
        """Return the index of the class that `rank` names, or None if it names none."""
        labels = self.list_labels()[: len(self.classes)]
        return None if self.rank is None else labels.index(find_class(labels, self.rank))

    @cached_property
    def thresholds(self) -> Floats:
        """The thresholds of the `abstention` table, in rising order."""
        return np.unique([*_THRESHOLDS, self.abstain_below or 0])

    def predict(self, held_out: HeldOutRows) -> Ints:
        """Return the predicted class of each row, or -1 where there is no prediction."""
        return apply_abstention(
            held_out.posterior, decide(held_out.posterior, self.costs), self.abstain_below
        )

    def encode_truth(self, held_out: HeldOutRows) -> Ints:
        """Return the index of each row's label in `list_labels`, recording any new unseen label."""
        width, known = len(self.classes), self.unseen_labels
        unseen = [known.setdefault(label, width + len(known)) for label in held_out.unseen_labels]
        return np.append(np.arange(width), np.array(unseen, np.intp))[held_out.truth]

    def list_labels(self) -> list[str]:
        """Return the classes as text, followed by the unseen labels so far."""
        return [*map(str, self.classes.labels), *self.unseen_labels]


class _LabelTotals(NamedTuple):
    """For each label, the weight of the measured rows that have it, that were predicted it, and both."""

    actual: Floats
    predicted: Floats
    right: Floats

    @property
    def recall(self) -> Floats:
        return _divide(self.right, self.actual)

    @property
    def f1(self) -> Floats:
        return _divide(2 * self.right, self.actual + self.predicted)


class MetricAccumulator:
    """Adds up scored rows into the running sums from which an Evaluation is made.

    `parts` is the number of accumulators that are held at once, which share the memory for their rankings.
    """

    def __init__(self, config: MetricConfig, parts: int = 1) -> None:
        self.config, self.ranking = config, Ranking(len(config.classes), config.folds, parts)
        # The weight of each pair of actual and predicted class that occurs, as most never do. A pair's
        # key is actual × (classes + 1) + predicted, where the last is for rows without a prediction.
        self._pairs, self._weights = np.empty(0, np.intp), np.empty(0)
        self._by_fold = np.zeros((len(_SUMS), config.folds))
        self._by_confidence = np.zeros((3, _CONFIDENCE_BINS))
        self._by_threshold = np.zeros((2, len(config.thresholds)))
        # These have a place for each class, and a last one for all the unseen labels.
        places = len(config.classes) + 1
        self._squared_weights = np.zeros(places)
        # For each band of thresholds and each class: the weight that has the class, that is predicted it,
        # and both, and the cost of those predictions. It is kept only if there are costs.
        self._outcomes = np.zeros((4, 0 if config.charges is None else len(config.thresholds), places))

    @property
    def rows(self) -> int:
        return int(self._by_fold[_ROWS].sum())

    @staticmethod
    def total(parts: Sequence[MetricAccumulator]) -> MetricAccumulator:
        """Return one accumulator of all the parts' rows. The parts must share their config."""
        total = MetricAccumulator(parts[0].config)
        total.ranking = Ranking.total([part.ranking for part in parts])
        total._count_pairs([part._pairs for part in parts], [part._weights for part in parts])
        for part in parts:
            total._by_fold += part._by_fold
            total._by_confidence += part._by_confidence
            total._by_threshold += part._by_threshold
            total._squared_weights += part._squared_weights
            total._outcomes += part._outcomes
        return total

    def add(self, held_out: HeldOutRows) -> None:
        """Add a batch of scored rows to every sum."""
        config, truth, weight, width = self.config, held_out.truth, held_out.weight, len(self.config.classes)
        choice = decide(held_out.posterior, config.costs)
        answer = apply_abstention(held_out.posterior, choice, config.abstain_below)
        posterior = np.nan_to_num(held_out.posterior) if (choice < 0).any() else held_out.posterior
        pairs = config.encode_truth(held_out) * (width + 1) + np.where(answer < 0, width, answer)
        self._count_pairs([pairs], [weight])
        p_true = np.where(truth < width, get_chosen_probability(posterior, np.minimum(truth, width - 1)), 0.0)
        # Σₖ (pₖ − yₖ)² = Σₖ pₖ² − 2 p_true + 1, where y is 1 for the true class and 0 for the others.
        squares = np.einsum("ij,ij->j", posterior, posterior) - 2 * p_true + 1
        # These are in the order of `_SUMS`.
        per_row = (
            None,
            weight,
            weight * (answer >= 0) if config.abstain_below else weight,
            weight * (answer == truth),
            weight * -np.log(np.maximum(p_true, _MIN_PROBABILITY)),
            weight * squares / (2 if width == 2 else 1),
        )
        self._by_fold += [np.bincount(held_out.fold, amount, config.folds) for amount in per_row]
        likeliest = choice if config.costs is None else decide(held_out.posterior, None)
        self._count_confidence(posterior.max(axis=0), likeliest == truth, weight)
        place = np.minimum(truth, width)
        self._count_answers(get_chosen_probability(posterior, choice), place, choice, weight * (choice >= 0))
        self._squared_weights += np.bincount(place, weight**2, width + 1)
        self.ranking.add(posterior, truth, weight, held_out.fold)

    def _count_pairs(self, pairs: Sequence[Ints], weights: Sequence[Floats]) -> None:
        """Add weights to the sparse confusion matrix, by the keys of their pairs."""
        width = len(self.config.classes)
        size = (width + len(self.config.unseen_labels)) * (width + 1)
        keys, amounts = np.concatenate([self._pairs, *pairs]), np.concatenate([self._weights, *weights])
        self._pairs, (self._weights,) = sum_by_key(keys, size, amounts)

    def _count_confidence(self, confidence: Floats, right: Bools, weight: Floats) -> None:
        """Add the rows' weight, confidence and correctness to their bands of confidence, for calibration."""
        band = np.minimum((confidence * _CONFIDENCE_BINS).astype(np.intp), _CONFIDENCE_BINS - 1)
        amounts = (weight, weight * confidence, weight * right)
        self._by_confidence += [np.bincount(band, amount, _CONFIDENCE_BINS) for amount in amounts]

    def _count_answers(self, confidence: Floats, actual: Ints, choice: Ints, weight: Floats) -> None:
        """Add the rows' weight and outcome under the highest threshold that still answers each."""
        least, right = self.config.thresholds * compute_abstention_cutoff(1), weight * (choice == actual)
        band = np.searchsorted(least, confidence, side="right") - 1
        self._by_threshold += [np.bincount(band, amount, len(least)) for amount in (weight, right)]
        if (costs := self.config.charges) is not None:
            # An impossible row has no choice, and no weight here.
            choice, places = np.maximum(choice, 0), len(costs) + 1
            cost = weight * _look_up_costs(costs, actual, choice)
            amounts = ((actual, weight), (choice, weight), (choice, right), (choice, cost))
            for sums, (label, amount) in zip(self._outcomes, amounts, strict=True):
                sums += np.bincount(band * places + label, amount, sums.size).reshape(sums.shape)

    def _list_confusion(self, *, answered_only: bool) -> tuple[Ints, Ints, Floats]:
        """Return the confusion matrix as arrays of actual class, predicted class and weight.

        A row without a prediction has the index after the last class. With `answered_only`, such rows are
        left out if the model abstains.
        """
        width, order = len(self.config.classes), np.argsort(self._pairs)
        if answered_only and self.config.abstain_below:
            order = order[self._pairs[order] % (width + 1) < width]
        return *np.divmod(self._pairs[order], width + 1), self._weights[order]

    def _total_by_label(self) -> _LabelTotals:
        (row, column, rows), width = self._list_confusion(answered_only=True), len(self.config.classes)

        def add_up(label: Ints, counted: Bools) -> Floats:
            size = width + len(self.config.unseen_labels)
            return np.bincount(label[counted], rows[counted], size).astype(np.float64)

        right = (row == column) & (row < width)
        return _LabelTotals(add_up(row, rows > 0), add_up(column, column < width), add_up(row, right))

    def measures(self, separation: Mapping[int, Separation] | None = None) -> dict[str, Any]:
        """Return every overall measure by name, with None or NaN for one that is not defined.

        `separation` has the ROC AUC and KS of each class, if those are already computed.
        """
        labels, sums, width = self._total_by_label(), self._by_fold.sum(axis=1), len(self.config.classes)
        if separation is None:
            separation = measure_separation(self.ranking.compute_curves(), width)
        roc_auc, ks = np.mean(list(separation.values()), axis=0).tolist() if separation else (None, None)
        measured, (_, confident, correct) = float(labels.actual.sum()) or math.nan, self._by_confidence
        costs = self.config.charges
        unanswered = self._weights[self._pairs % (width + 1) == width].sum()
        return {
            "accuracy": float(labels.right.sum() / measured),
            "baseline": float(labels.actual.max() / measured),
            "balanced_accuracy": _mean(labels.recall[labels.actual > 0]),
            "macro_f1": _mean(labels.f1[labels.actual + labels.predicted > 0]),
            "log_loss": float(sums[_LOSS] / sums[_WEIGHT]),
            "brier": float(sums[_SQUARES] / sums[_WEIGHT]),
            "roc_auc": roc_auc,
            "gini": None if roc_auc is None else 2 * roc_auc - 1,
            "ks": ks,
            "calibration_error": float(np.abs(confident - correct).sum() / sums[_WEIGHT]),
            "expected_cost": None if costs is None else self._sum_costs(costs) / measured,
            "coverage": float(1 - unanswered / self._weights.sum()),
        }

    def _sum_costs(self, costs: Floats) -> float:
        actual, predicted, rows = self._list_confusion(answered_only=True)
        return float(rows @ _look_up_costs(costs, actual, predicted))

    def choose_ranked_class(self) -> int | None:
        """Return the index of the class that was named, or else of the rarer of two, or else None."""
        if self.config.rank is not None or len(self.config.classes) != 2:
            return self.config.find_named_class()
        return self.config.rarest

    def measure_selection(self, label: int) -> dict[str, float | None]:
        """Return the rates at which the class of this index is predicted, with their intervals, by name."""
        actual, predicted, rows = self._list_confusion(answered_only=False)
        squares = (self._squared_weights[label], np.delete(self._squared_weights, label).sum())
        positives, negatives = (
            Selection(float(rows[side] @ (predicted[side] == label)), float(rows[side].sum()), float(square))
            for side, square in zip((actual == label, actual != label), squares, strict=True)
        )
        return estimate_rates(positives, negatives)

    def to_evaluation(self, method: str) -> Evaluation:
        """Return the Evaluation of the rows so far. `method` says how they were held out."""
        labels, width = self.config.list_labels(), len(self.config.classes)
        by_class, ranked = list(self.ranking.compute_curves()), self.choose_ranked_class()
        curves = tabulate_curves(by_class, labels[:width], self.config.charges)
        separation = measure_separation(by_class, width)
        areas = {label: found.roc_auc for label, found in separation.items()}
        (row, column, rows), by_label = self._list_confusion(answered_only=False), self._total_by_label()
        weight, confident, correct = self._by_confidence[:, self._by_confidence[0] > 0]
        per_class = {
            "class": labels,
            "rows": np.bincount(row, rows, len(labels)),
            "precision": _divide(by_label.right, by_label.predicted),
            "recall": by_label.recall,
            "f1": by_label.f1,
            "roc_auc": pl.Series([areas.get(index) for index in range(len(labels))], dtype=pl.Float64),
        }
        confusion = {
            "actual": pl.Series(labels).gather(row),
            "predicted": pl.Series([*labels[:width], NO_PREDICTION]).gather(column),
            "rows": rows,
        }
        calibration = {"confidence": confident / weight, "accuracy": correct / weight, "rows": weight}
        abstention, fallback = self._tabulate_abstention(), None
        if (costs := self.config.charges) is not None:
            fallback = self._choose_fallback_class(costs, ranked)
            abstention = abstention.hstack(self._tabulate_profit(costs, ranked, fallback))
        return Evaluation(
            method=method,
            rows=self.rows,
            **self.measures(separation),
            roc_auc_exact=self.ranking.exact,
            per_class=pl.DataFrame(per_class),
            confusion=pl.DataFrame(confusion),
            folds=self._tabulate_folds(),
            calibration=pl.DataFrame(calibration),
            roc=curves.roc,
            abstain_below=self.config.abstain_below,
            abstention=abstention,
            lift=curves.lift,
            precision_recall=curves.precision_recall,
            average_precision=curves.average_precision,
            best_lists=curves.best_lists,
            bands=curves.bands,
            ranked_class=None if ranked is None else labels[ranked],
            fallback_class=None if fallback is None else labels[fallback],
        )

    def _tabulate_folds(self) -> pl.DataFrame:
        (used,) = self._by_fold[_WEIGHT].nonzero()
        sums = self._by_fold[:, used]
        return pl.DataFrame(
            {
                "fold": used,
                "rows": sums[_ROWS].astype(np.int64),
                "accuracy": _divide(sums[_RIGHT], sums[_MEASURED], math.nan),
                "log_loss": sums[_LOSS] / sums[_WEIGHT],
                "brier": sums[_SQUARES] / sums[_WEIGHT],
            }
        )

    def _tabulate_abstention(self) -> pl.DataFrame:
        """Return the coverage and accuracy at each threshold, by summing the bands at or above it."""
        answered, right = np.cumsum(self._by_threshold[:, ::-1], axis=1)[:, ::-1]
        return pl.DataFrame(
            {
                "threshold": self.config.thresholds,
                "coverage": np.minimum(answered / self._by_fold[_WEIGHT].sum(), 1),
                "accuracy": pl.Series(_divide(right, answered, math.nan), nan_to_null=True),
            }
        )

    def _choose_fallback_class(self, costs: Floats, ranked: int | None) -> int:
        """Return the class that costs least if every row is given it, other than the ranked one."""
        totals = self._outcomes[0].sum(axis=0)[:-1] @ costs
        if ranked is not None:
            totals[ranked] = np.inf
        return int(totals.argmin())

    def _tabulate_profit(self, costs: Floats, ranked: int | None, fallback: int) -> pl.DataFrame:
        """Return what the answers at each threshold save, and how much of the ranked class they keep.

        The profit is Σ weight × (costs[actual, fallback] − costs[actual, predicted]) over the answered rows.
        A row without an answer saves nothing, so abstaining cannot flatter it, as it does a mean.
        """
        actual, selected, found, cost = np.cumsum(self._outcomes[:, ::-1], axis=1)[:, ::-1]
        places = np.arange(len(costs) + 1)
        profit = actual @ _look_up_costs(costs, places, np.full_like(places, fallback)) - cost.sum(axis=1)
        # The two sums are made in different orders, which must not leave a profit where there is none.
        profit[np.abs(profit) <= 1e-12 * np.abs(costs).max() * actual.sum(axis=1)] = 0.0
        rates = np.full((2, len(profit)), math.nan)
        if ranked is not None:
            label, _, rows = self._list_confusion(answered_only=False)
            positives = rows[label == ranked].sum() or math.nan
            rates = np.minimum([selected[:, ranked] / rows.sum(), found[:, ranked] / positives], 1)
        columns = {"selection_rate": rates[0], "true_positive_rate": rates[1], "profit": profit}
        return pl.DataFrame(columns).fill_nan(None)


def _look_up_costs(costs: Floats, actual: Ints, predicted: Ints) -> Floats:
    """Return the cost of each pair of an actual and a predicted class.

    A label that training never saw, or an impossible row, costs as much as the worst mistake.
    """
    each = np.full(len(actual), costs.max())
    known = np.maximum(actual, predicted) < len(costs)
    each[known] = costs[actual[known], predicted[known]]
    return each


def _divide(part: Floats, whole: Floats, otherwise: float = 0.0) -> Floats:
    """Divide element by element, giving `otherwise` where the divisor is 0."""
    return np.asarray(np.divide(part, whole, out=np.full(len(part), otherwise), where=whole > 0))


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else math.nan
