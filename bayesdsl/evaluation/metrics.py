"""The measures of a model's quality, how they add up batch by batch, and bounds on them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, tally
from bayesdsl.columns.spelling import keys_of
from bayesdsl.errors import SpecError, did_you_mean, listed, quoted
from bayesdsl.evaluation.ranking import Ranking, areas_of, described
from bayesdsl.model.labels import Classes
from bayesdsl.model.plan import answers, confidence_in, decide, least_answered

METRICS = (
    *("accuracy", "baseline", "balanced_accuracy", "macro_f1", "log_loss", "brier"),
    *("roc_auc", "calibration_error", "expected_cost", "coverage"),
)
# Each of these is bounded as "measure:class".
CLASS_METRICS = ("precision", "recall", "f1", "roc_auc", "average_precision")
# A model that abstains has these measured on the rows that it answers.
OF_ANSWERED_ROWS = (
    *("accuracy", "baseline", "balanced_accuracy", "macro_f1", "expected_cost"),
    *("precision", "recall", "f1"),
)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a model did on rows that it was not trained on. docs/evaluating.md defines each measure."""

    method: str
    rows: int
    accuracy: float
    baseline: float
    balanced_accuracy: float
    macro_f1: float
    log_loss: float
    brier: float
    roc_auc: float | None
    roc_auc_exact: bool
    calibration_error: float
    expected_cost: float | None
    per_class: pl.DataFrame = field(repr=False)
    confusion: pl.DataFrame = field(repr=False)
    folds: pl.DataFrame = field(repr=False)
    calibration: pl.DataFrame = field(repr=False)
    roc: pl.DataFrame = field(repr=False)
    coverage: float
    abstain_below: float | None = field(repr=False)
    abstention: pl.DataFrame = field(repr=False)
    lift: pl.DataFrame = field(repr=False)
    precision_recall: pl.DataFrame = field(repr=False)
    average_precision: Mapping[str, float] = field(repr=False)
    segments: pl.DataFrame | None = field(default=None, repr=False)

    @property
    def spread(self) -> dict[str, float]:
        """The standard deviation across folds of accuracy, log loss and Brier score.

        Empty for one test set.
        """
        names = self.folds.columns[2:] if len(self.folds) > 1 else []
        return {name: float(np.std(self.folds[name].to_numpy(), ddof=1)) for name in names}

    def measures(self) -> dict[str, float]:
        """The overall measures that are defined, by name. Coverage is one only with `abstain_below`."""
        names = [name for name in METRICS if name != "coverage" or self.abstain_below]
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def failures(
        self, *, min: Mapping[str, float] | None = None, max: Mapping[str, float] | None = None
    ) -> list[str]:
        """A line for each bound that a measure misses. One that could not be measured misses its bound.

        A class's own measure is named as in "recall:yes". If the model abstained on any row, a bound on
        a measure of the answered rows is met only together with a minimum for coverage.
        """
        coverage_is_bounded = any(metric_named(name) == ("coverage", None) for name in min or {})
        hides_rows = self.abstain_below and self.coverage < 1 and not coverage_is_bounded
        lines = []
        for bounds, sign, side in ((min or {}, 1, "below the minimum"), (max or {}, -1, "above the maximum")):
            for name, bound in bounds.items():
                if (value := self._measure(name)) is None or math.isnan(value):
                    lines.append(f"{name} is not defined for this spec and data")
                elif not sign * value >= sign * bound:
                    lines.append(f"{name} is {value:.6g}, {side} of {bound:g}")
                elif hides_rows and metric_named(name)[0] in OF_ANSWERED_ROWS:
                    lines.append(
                        f"{name} is {value:.6g}, but only of the rows answered, and coverage is "
                        f"{self.coverage:.6g}; say how much is enough with --min coverage=SHARE "
                        "(min={'coverage': SHARE} in Python)"
                    )
        return lines

    def _measure(self, name: str) -> float | None:
        measure, label = metric_named(name)
        if label is None:
            return cast("float | None", getattr(self, measure))
        label = class_named(self, label)
        if measure == "average_precision":
            return self.average_precision.get(label)
        return cast(
            "float | None", self.per_class.row(by_predicate=pl.col("class") == label, named=True)[measure]
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `evaluate --json` prints it."""
        confusion: dict[str, dict[str, float]] = {}
        for actual, predicted, rows in self.confusion.iter_rows():
            confusion.setdefault(actual, {})[predicted] = int(rows) if rows.is_integer() else rows
        return {
            **{name: getattr(self, name) for name in ("method", "rows", *METRICS, "roc_auc_exact", "spread")},
            "per_class": self.per_class.to_dicts(),
            "confusion": confusion,
            "folds": self.folds.to_dicts(),
            "average_precision": dict(self.average_precision),
            "lift": self.lift.to_dicts(),
            "abstention": self.abstention.to_dicts(),
            "segments": None if self.segments is None else self.segments.to_dicts(),
        }


def metric_named(name: str) -> tuple[str, str | None]:
    """The measure that a bound names, and the class if it is one class's own."""
    measure, colon, label = name.partition(":")
    measure, known = measure.strip().lower().replace("-", "_"), CLASS_METRICS if colon else METRICS
    if measure in known:
        return measure, label.strip() if colon else None
    if measure in CLASS_METRICS:
        raise SpecError(f"{measure} belongs to a class; write {measure}:CLASS")
    hint = did_you_mean(measure, known) or f"choose from {', '.join(known)}, or write recall:CLASS"
    raise SpecError(f"unknown measure {quoted(name)}; {hint}")


def class_named(evaluation: Evaluation, label: str) -> str:
    """The class as the evaluation spells it."""
    labels: list[str] = evaluation.per_class["class"].to_list()
    for exactly in (True, False):
        keys, (key,) = keys_of(labels, exactly), keys_of([label], exactly)
        if key in keys:
            return labels[keys.index(key)]
    hint = did_you_mean(label, labels) or f"the classes are {listed(labels)}"
    raise SpecError(f"there is no class {quoted(label)}; {hint}")


def rarer_class(evaluation: Evaluation) -> str | None:
    """Of two classes, the one that a ranked list would look for."""
    ranked = evaluation.per_class.filter(pl.col("class").is_in(list(evaluation.average_precision)))
    return str(ranked.sort("rows", maintain_order=True)["class"][0]) if len(ranked) == 2 else None


def telling_thresholds(evaluation: Evaluation) -> pl.DataFrame:
    """A few rows of `abstention`: round thresholds and the spec's own, while coverage still changes."""
    shown = [0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999, evaluation.abstain_below or 0]
    rows = evaluation.abstention.filter(pl.col("threshold").is_in([float(own) for own in shown]))
    return rows.drop_nulls().unique("coverage", keep="first", maintain_order=True)


NO_PREDICTION = "(none)"
# As in scikit-learn: a true class with probability 0 costs 36.04, not infinity.
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
_CONFIDENCE_BINS = 10
_THRESHOLDS = (*(np.arange(100) / 100), 0.995, 0.999, 0.9999)
# What is added up for each fold.
_ROWS, _WEIGHT, _JUDGED, _RIGHT, _LOSS, _SQUARES = _SUMS = range(6)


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

    def take(self, rows: Ints) -> HeldOut:
        return HeldOut(
            self.posterior.take(rows, axis=1),
            self.truth[rows],
            self.weight[rows],
            self.fold[rows],
            self.position[rows],
            self.strangers,
        )


@dataclass(frozen=True, eq=False)
class Judge:
    """What the tallies of one model's rows have in common."""

    classes: Classes
    costs: Floats | None
    abstain_below: float | None = None
    folds: int = 1
    # What mistakes are charged, if not the `costs` that the model decides by.
    prices: Floats | None = None
    # The labels that training never saw, numbered after the classes as they turn up.
    strangers: dict[str, int] = field(default_factory=dict)

    @cached_property
    def thresholds(self) -> Floats:
        return np.unique([*_THRESHOLDS, self.abstain_below or 0])

    def predicted(self, held_out: HeldOut) -> Ints:
        return answers(held_out.posterior, decide(held_out.posterior, self.costs), self.abstain_below)

    def actual(self, held_out: HeldOut) -> Ints:
        width, known = len(self.classes), self.strangers
        strangers = [known.setdefault(label, width + len(known)) for label in held_out.strangers]
        return np.append(np.arange(width), np.array(strangers, np.intp))[held_out.truth]

    def labels(self) -> list[str]:
        return [*map(str, self.classes.labels), *self.strangers]


class _ByLabel(NamedTuple):
    """The weight of the judged rows that have each label, that were given it, and both."""

    actual: Floats
    predicted: Floats
    right: Floats

    @property
    def recall(self) -> Floats:
        return _share(self.right, self.actual)

    @property
    def f1(self) -> Floats:
        return _share(2 * self.right, self.actual + self.predicted)


class Tally:
    """Running sums from which an Evaluation is made. It is one of so many `parts` that are held."""

    def __init__(self, judge: Judge, parts: int = 1) -> None:
        self.judge, self.ranking = judge, Ranking(len(judge.classes), judge.folds, parts)
        # The weight of each pair of actual and predicted class that occurs, as most never do. A pair's
        # key is actual × (classes + 1) + predicted, where the last is for rows without a prediction.
        self._pairs, self._weights = np.empty(0, np.intp), np.empty(0)
        self._by_fold = np.zeros((len(_SUMS), judge.folds))
        self._by_confidence = np.zeros((3, _CONFIDENCE_BINS))
        self._by_threshold = np.zeros((2, len(judge.thresholds)))

    @property
    def rows(self) -> int:
        return int(self._by_fold[_ROWS].sum())

    @staticmethod
    def total(parts: Sequence[Tally]) -> Tally:
        """One tally of the parts' rows. They share a judge."""
        total = Tally(parts[0].judge)
        total.ranking = Ranking.total([part.ranking for part in parts])
        total._count_pairs([part._pairs for part in parts], [part._weights for part in parts])
        for part in parts:
            total._by_fold += part._by_fold
            total._by_confidence += part._by_confidence
            total._by_threshold += part._by_threshold
        return total

    def add(self, held_out: HeldOut) -> None:
        judge, truth, weight, width = self.judge, held_out.truth, held_out.weight, len(self.judge.classes)
        choice = decide(held_out.posterior, judge.costs)
        answer = answers(held_out.posterior, choice, judge.abstain_below)
        posterior = np.nan_to_num(held_out.posterior) if (choice < 0).any() else held_out.posterior
        pairs = judge.actual(held_out) * (width + 1) + np.where(answer < 0, width, answer)
        self._count_pairs([pairs], [weight])
        p_true = np.where(truth < width, confidence_in(posterior, np.minimum(truth, width - 1)), 0.0)
        squares = np.einsum("ij,ij->j", posterior, posterior) - 2 * p_true + 1
        per_row = (
            None,
            weight,
            weight * (answer >= 0) if judge.abstain_below else weight,
            weight * (answer == truth),
            weight * -np.log(np.maximum(p_true, _LEAST_PROBABILITY)),
            weight * squares / (2 if width == 2 else 1),
        )
        self._by_fold += [np.bincount(held_out.fold, amount, judge.folds) for amount in per_row]
        likeliest = choice if judge.costs is None else decide(held_out.posterior, None)
        self._count_confidence(posterior.max(axis=0), likeliest == truth, weight)
        self._count_answers(confidence_in(posterior, choice), choice == truth, weight * (choice >= 0))
        self.ranking.add(posterior, truth, weight, held_out.fold)

    def _count_pairs(self, pairs: Sequence[Ints], weights: Sequence[Floats]) -> None:
        width = len(self.judge.classes)
        size = (width + len(self.judge.strangers)) * (width + 1)
        keys, amounts = np.concatenate([self._pairs, *pairs]), np.concatenate([self._weights, *weights])
        self._pairs, (self._weights,) = tally(keys, size, amounts)

    def _count_confidence(self, confidence: Floats, right: Bools, weight: Floats) -> None:
        band = np.minimum((confidence * _CONFIDENCE_BINS).astype(np.intp), _CONFIDENCE_BINS - 1)
        amounts = (weight, weight * confidence, weight * right)
        self._by_confidence += [np.bincount(band, amount, _CONFIDENCE_BINS) for amount in amounts]

    def _count_answers(self, confidence: Floats, right: Bools, weight: Floats) -> None:
        """By the highest threshold at which a row is still answered."""
        least = self.judge.thresholds * least_answered(1)
        band = np.searchsorted(least, confidence, side="right") - 1
        self._by_threshold += [np.bincount(band, amount, len(least)) for amount in (weight, weight * right)]

    def _cells(self, *, judged: bool) -> tuple[Ints, Ints, Floats]:
        """The actual and predicted class of each pair, and its weight. An abstention is not `judged`."""
        width, order = len(self.judge.classes), np.argsort(self._pairs)
        if judged and self.judge.abstain_below:
            order = order[self._pairs[order] % (width + 1) < width]
        return *np.divmod(self._pairs[order], width + 1), self._weights[order]

    def _by_label(self) -> _ByLabel:
        (row, column, rows), width = self._cells(judged=True), len(self.judge.classes)

        def added(label: Ints, counted: Bools) -> Floats:
            size = width + len(self.judge.strangers)
            return np.bincount(label[counted], rows[counted], size).astype(np.float64)

        right = (row == column) & (row < width)
        return _ByLabel(added(row, rows > 0), added(column, column < width), added(row, right))

    def measures(self, areas: Mapping[int, float] | None = None) -> dict[str, Any]:
        """Every overall measure; None or NaN where one is not defined. `areas` are the ROC AUCs, if known."""
        labels, sums, width = self._by_label(), self._by_fold.sum(axis=1), len(self.judge.classes)
        areas = areas_of(self.ranking.curves(), width) if areas is None else areas
        judged, (_, confident, correct) = float(labels.actual.sum()) or math.nan, self._by_confidence
        prices = self.judge.costs if self.judge.prices is None else self.judge.prices
        unanswered = self._weights[self._pairs % (width + 1) == width].sum()
        return {
            "accuracy": float(labels.right.sum() / judged),
            "baseline": float(labels.actual.max() / judged),
            "balanced_accuracy": _mean(labels.recall[labels.actual > 0]),
            "macro_f1": _mean(labels.f1[labels.actual + labels.predicted > 0]),
            "log_loss": float(sums[_LOSS] / sums[_WEIGHT]),
            "brier": float(sums[_SQUARES] / sums[_WEIGHT]),
            "roc_auc": float(np.mean(list(areas.values()))) if areas else None,
            "calibration_error": float(np.abs(confident - correct).sum() / sums[_WEIGHT]),
            "expected_cost": None if prices is None else self._cost(prices) / judged,
            "coverage": float(1 - unanswered / self._weights.sum()),
        }

    def _cost(self, costs: Floats) -> float:
        actual, predicted, rows = self._cells(judged=True)
        # A label that training never saw, or an impossible row, costs as much as the worst mistake.
        each = np.full(len(rows), costs.max())
        known = np.maximum(actual, predicted) < len(costs)
        each[known] = costs[actual[known], predicted[known]]
        return float(rows @ each)

    def evaluation(self, method: str) -> Evaluation:
        labels, width = self.judge.labels(), len(self.judge.classes)
        curves = described(list(self.ranking.curves()), labels[:width])
        (row, column, rows), by_label = self._cells(judged=False), self._by_label()
        weight, confident, correct = self._by_confidence[:, self._by_confidence[0] > 0]
        per_class = {
            "class": labels,
            "rows": np.bincount(row, rows, len(labels)),
            "precision": _share(by_label.right, by_label.predicted),
            "recall": by_label.recall,
            "f1": by_label.f1,
            "roc_auc": pl.Series([curves.areas.get(at) for at in range(len(labels))], dtype=pl.Float64),
        }
        confusion = {
            "actual": pl.Series(labels).gather(row),
            "predicted": pl.Series([*labels[:width], NO_PREDICTION]).gather(column),
            "rows": rows,
        }
        calibration = {"confidence": confident / weight, "accuracy": correct / weight, "rows": weight}
        return Evaluation(
            method=method,
            rows=self.rows,
            **self.measures(curves.areas),
            roc_auc_exact=self.ranking.exact,
            per_class=pl.DataFrame(per_class),
            confusion=pl.DataFrame(confusion),
            folds=self._folds(),
            calibration=pl.DataFrame(calibration),
            roc=curves.roc,
            abstain_below=self.judge.abstain_below,
            abstention=self._abstention(),
            lift=curves.lift,
            precision_recall=curves.precision_recall,
            average_precision=curves.average_precision,
        )

    def _folds(self) -> pl.DataFrame:
        (used,) = self._by_fold[_WEIGHT].nonzero()
        sums = self._by_fold[:, used]
        return pl.DataFrame(
            {
                "fold": used,
                "rows": sums[_ROWS].astype(np.int64),
                "accuracy": _share(sums[_RIGHT], sums[_JUDGED], math.nan),
                "log_loss": sums[_LOSS] / sums[_WEIGHT],
                "brier": sums[_SQUARES] / sums[_WEIGHT],
            }
        )

    def _abstention(self) -> pl.DataFrame:
        answered, right = np.cumsum(self._by_threshold[:, ::-1], axis=1)[:, ::-1]
        return pl.DataFrame(
            {
                "threshold": self.judge.thresholds,
                "coverage": np.minimum(answered / self._by_fold[_WEIGHT].sum(), 1),
                "accuracy": pl.Series(_share(right, answered, math.nan), nan_to_null=True),
            }
        )


def _share(part: Floats, whole: Floats, otherwise: float = 0.0) -> Floats:
    return np.asarray(np.divide(part, whole, out=np.full(len(part), otherwise), where=whole > 0))


def _mean(values: Floats) -> float:
    return float(values.mean()) if len(values) else math.nan
