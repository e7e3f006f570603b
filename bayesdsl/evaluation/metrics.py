"""The measures of a model's quality, how they add up batch by batch, and bounds on them.

`HeldOutRows` is a batch of scored rows. A `MetricAccumulator` adds such batches into sums whose size does not
grow with the table, and turns those into the public `Evaluation`. Measures that depend on the order of the
scores, such as ROC AUC, are left to `ranking`, and those that compare groups of rows to `groups`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, sum_by_key
from bayesdsl._utils.display import render_display, render_frame, render_sentence, render_table
from bayesdsl.columns.spelling import to_spelling_keys
from bayesdsl.errors import SpecError, counted, did_you_mean, listed, quoted
from bayesdsl.evaluation.groups import (
    GROUP_METRICS,
    GROUP_RATES,
    MISSING_SEGMENT,
    Selection,
    estimate_rates,
    explain_undefined,
)
from bayesdsl.evaluation.ranking import Ranking, Separation, measure_separation, tabulate_curves
from bayesdsl.model.labels import Classes
from bayesdsl.model.plan import (
    Label,
    apply_abstention,
    compute_abstention_cutoff,
    decide,
    get_chosen_probability,
)
from bayesdsl.model.scorecard import Points, as_points, convert_to_points

METRICS = (
    *("accuracy", "baseline", "balanced_accuracy", "macro_f1", "log_loss", "brier"),
    *("roc_auc", "gini", "ks", "calibration_error", "expected_cost", "coverage"),
)
# Only these can be over 1.
_UNSCALED_METRICS = ("log_loss", "brier", "expected_cost")
# Each of these is bounded as "measure:class".
CLASS_METRICS = ("precision", "recall", "f1", "roc_auc", "average_precision")
# A model that abstains has these measured on the rows that it answers.
ANSWERED_ROW_METRICS = (
    *("accuracy", "baseline", "balanced_accuracy", "macro_f1", "expected_cost"),
    *("precision", "recall", "f1"),
)


# What the confusion matrix shows as predicted for a row without a prediction.
NO_PREDICTION = "(none)"
# As in scikit-learn: a true class with probability 0 costs 36.04, not infinity.
_MIN_PROBABILITY = float(np.finfo(np.float64).eps)
_CONFIDENCE_BINS = 10
_THRESHOLDS = (*(np.arange(100) / 100), 0.995, 0.999, 0.9999)
# The sums kept for each fold: the number of rows, their weight, the weight that accuracy is measured on, the
# weight predicted correctly, the log loss, and the squared error.
_ROWS, _WEIGHT, _MEASURED, _RIGHT, _LOSS, _SQUARES = _SUMS = range(6)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a model did on rows that it was not trained on.

    Measures are pooled over all the held-out rows, and weighted by any `sample_weight`. If the model
    abstains, those that depend on the predicted class cover only the rows that it answers.

    Attributes:
        method: How the rows were held out, in words.
        rows: The number of held-out rows.
        accuracy: The share of rows that are predicted correctly.
        baseline: The accuracy of always guessing the commonest label of those rows.
        balanced_accuracy: The mean recall of the classes.
        macro_f1: The mean F1 of the classes.
        log_loss: The mean of −ln P(true class), with each row capped at 36.04.
        brier: The mean squared error of the probabilities, halved for two classes.
        roc_auc: The mean over classes of the one-vs-rest AUC, or None if no fold has two classes.
        roc_auc_exact: False if there were so many scores that the AUC comes from a histogram.
        gini: The Gini coefficient, 2 × `roc_auc` − 1, or None if that is None.
        ks: The mean over classes of the greatest gap between the true and the false positive rate, or None.
        calibration_error: The mean gap between confidence and accuracy, over ten bands of confidence.
        expected_cost: The mean cost of the predictions, or None if the spec has no `costs`.
        per_class: The `rows`, `precision`, `recall`, `f1` and `roc_auc` of each `class`.
        confusion: The `rows` for each pair of `actual` and `predicted` class that occurs.
        folds: The `rows`, `accuracy`, `log_loss` and `brier` of each `fold`.
        calibration: The mean `confidence`, the `accuracy` and the `rows` of each band of confidence.
        roc: Points on the ROC curve of each class. Of two classes, only the second is listed.
        coverage: The share of rows that get a prediction.
        abstain_below: The spec's threshold for abstaining, or None.
        abstention: The `coverage` and `accuracy` that each `threshold` for abstaining would give. With
            `costs`, also the `profit`, and the `selection_rate` and `true_positive_rate` of the ranked class.
        lift: The `precision`, `recall`, `lift` and `threshold` in each top `share` of rows, by class. With
            `costs` and two classes, also the `profit`, which is the cost saved against an empty list.
        precision_recall: Points on the precision-recall curve of each class.
        average_precision: The average precision of each class, by name.
        best_lists: The `share`, `rows`, `threshold` and `profit` of the most profitable list of each `class`,
            or None unless there are `costs` and two classes.
        bands: The rows in up to ten bands of each `class`'s probability, from `low` to `high`, with the
            class's actual `rate` and its `expected` one.
        ranked_class: The class that `rank` named, or else the rarer of two, or else None.
        fallback_class: The class that the profit in `abstention` gives to a row without an answer, or None
            if there are no `costs`. It is the cheapest one to give every row, other than the ranked class.
        segments: The measures for each value of the column `by`, or None if none was named. It also has the
            ranked class's `selection_rate`, `true_positive_rate` and `false_positive_rate`, each with the
            ends of a 95% interval, as in `selection_rate_low` and `selection_rate_high`.
        selection_ratio: The least selection rate of a segment over the greatest, or None if not defined.
        equalized_odds_difference: The widest gap between two segments in the true or the false positive
            rate, or None if not defined.
    """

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
    gini: float | None
    ks: float | None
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
    best_lists: pl.DataFrame | None = field(repr=False)
    bands: pl.DataFrame = field(repr=False)
    ranked_class: str | None = field(repr=False)
    fallback_class: str | None = field(repr=False)
    segments: pl.DataFrame | None = field(default=None, repr=False)
    selection_ratio: float | None = field(default=None, repr=False)
    equalized_odds_difference: float | None = field(default=None, repr=False)

    @property
    def spread(self) -> dict[str, float]:
        """The standard deviation across folds of accuracy, log loss and Brier score, by name.

        It is empty if there is only one test set.
        """
        names = self.folds.columns[2:] if len(self.folds) > 1 else []
        return {name: float(np.std(self.folds[name].to_numpy(), ddof=1)) for name in names}

    def measures(self) -> dict[str, float]:
        """Return the overall measures that are defined.

        Returns:
            The value of each measure, by name. `coverage` is included only if the spec has `abstain_below`.

        Example:
            >>> import bayesdsl
            >>> import polars as pl
            >>> table = pl.DataFrame({"sky": ["sun", "rain"] * 6, "walk": ["yes", "no"] * 6})
            >>> spec = {"target": "walk", "features": {"sky": "categorical"}}
            >>> bayesdsl.evaluate(spec, table, folds=2).measures()
            {'accuracy': 1.0, 'baseline': 0.5, ...}
        """
        names = [name for name in (*METRICS, *GROUP_METRICS) if name != "coverage" or self.abstain_below]
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def failures(
        self, *, min: Mapping[str, float] | None = None, max: Mapping[str, float] | None = None
    ) -> list[str]:
        """Check the measures against bounds.

        A measure that is not defined misses its bound. If the model abstained on any row, a bound on a
        measure of the answered rows is met only together with a minimum for coverage. A bound on a rate of
        the segments, such as `selection_rate`, must be met by every segment.

        Args:
            min: The least value allowed for each measure. One class's measure is named as in "recall:yes".
            max: The greatest value allowed for each measure, named in the same way.

        Returns:
            A line of text for each bound that is missed.

        Raises:
            SpecError: If a bound names an unknown measure or class, or is a maximum over 1 for a share.

        Example:
            >>> import bayesdsl
            >>> import polars as pl
            >>> table = pl.DataFrame({"sky": ["sun", "rain"] * 6, "walk": ["yes", "no"] * 6})
            >>> spec = {"target": "walk", "features": {"sky": "categorical"}}
            >>> evaluation = bayesdsl.evaluate(spec, table, folds=2)
            >>> evaluation.failures(min={"recall:yes": 0.9}, max={"baseline": 0.4})
            ['baseline is 0.5, above the maximum of 0.4']
        """
        coverage_is_bounded = any(parse_metric_name(name) == ("coverage", None) for name in min or {})
        hides_rows = self.abstain_below and self.coverage < 1 and not coverage_is_bounded
        lines = []
        for bounds, sign, side in ((min or {}, 1, "below the minimum"), (max or {}, -1, "above the maximum")):
            for name, bound in bounds.items():
                measure = parse_metric_name(name)[0]
                check_bound(name, bound, is_maximum=sign < 0)
                if measure in (*GROUP_RATES, *GROUP_METRICS) and (
                    reason := explain_undefined(measure, self.segments)
                ):
                    lines.append(f"{name} is not defined: {reason}")
                elif measure in GROUP_RATES and self.segments is not None:
                    lines += [
                        f"{name} is {rate:.6g} for {quoted(segment or MISSING_SEGMENT)}, {side} of {bound:g}"
                        for segment, rate in self.segments.select("segment", measure).rows()
                        if not sign * rate >= sign * bound
                    ]
                elif (value := self._get_measure(name)) is None or math.isnan(value):
                    lines.append(f"{name} is not defined for this spec and data")
                elif not sign * value >= sign * bound:
                    lines.append(f"{name} is {value:.6g}, {side} of {bound:g}")
                elif hides_rows and measure in ANSWERED_ROW_METRICS:
                    lines.append(
                        f"{name} is {value:.6g}, but only of the rows answered, and coverage is "
                        f"{self.coverage:.6g}; say how much is enough with --min coverage=SHARE "
                        "(min={'coverage': SHARE} in Python)"
                    )
        return lines

    def score_bands(self, points: Label | Points) -> pl.DataFrame:
        """Return the bad rate in each band of the score, from the lowest scores to the highest.

        A row is bad if it is not in the class that the points favour. Scores are unrounded, so the model
        needs no scorecard.

        Args:
            points: The good class, or `Points` with a scale.

        Returns:
            For each band, its `low` and `high` score, its `rows`, their `bad_rate` and the model's
            `expected_bad_rate`, and the `share_of_bad` rows that are in this band or a lower one. It is empty
            if no fold has both good and bad rows.

        Raises:
            SpecError: If there is no such class.

        Example:
            >>> import bayesdsl
            >>> table = {"job": ["none", "steady"] * 6, "loan": ["lost", "repaid"] * 6}
            >>> spec = {"target": "loan", "features": {"job": "categorical"}}
            >>> bands = bayesdsl.evaluate(spec, table, folds=2).score_bands("repaid")
            >>> [(round(low), rate) for low, rate in bands.select("low", "bad_rate").rows()]
            [(447, 1.0), (527, 0.0)]
        """
        scale = as_points(points)
        label = find_class(self.per_class["class"].to_list(), str(scale.cls))
        bands = self.bands.filter(pl.col("class") == label)
        ends = {name: bands[name].to_numpy() for name in ("low", "high")}
        with np.errstate(divide="ignore"):
            scores = {
                name: scale.base_points + convert_to_points(np.log(p) - np.log1p(-p), scale)
                for name, p in ends.items()
            }
        bad = pl.col("rows") * (1 - pl.col("rate"))
        return bands.with_columns(**scores).select(
            "low",
            "high",
            "rows",
            bad_rate=1 - pl.col("rate"),
            expected_bad_rate=1 - pl.col("expected"),
            share_of_bad=bad.cum_sum() / bad.sum(),
        )

    def _repr_html_(self) -> str:
        spread, whole_rows = self.spread, pl.col("rows").round().cast(pl.Int64, strict=False)
        measures = [(name, value, spread.get(name)) for name, value in self.measures().items()]
        header = ["measure", "value", "± across folds"][: 3 if spread else 2]
        mistakes = self.confusion.filter(pl.col("actual") != pl.col("predicted"))
        return render_display(
            f"Evaluation on {counted(self.rows, 'row')}: {self.method}",
            render_sentence(
                "Accuracy, recall and the like are of the rows answered." if self.abstain_below else ""
            ),
            render_table(header, [row[: len(header)] for row in measures]),
            render_frame(self.per_class.sort("f1", "class").with_columns(whole_rows)),
            render_frame(
                mistakes.sort("rows", descending=True, maintain_order=True).with_columns(whole_rows)
            ),
            *([] if self.segments is None else [render_frame(self.segments)]),
        )

    def _get_measure(self, name: str) -> float | None:
        """Return the value of a measure that is named as in a bound, or None if it is not defined."""
        measure, label = parse_metric_name(name)
        if label is None:
            return cast("float | None", getattr(self, measure))
        label = find_class(self.per_class["class"].to_list(), label)
        if measure == "average_precision":
            return self.average_precision.get(label)
        return cast(
            "float | None", self.per_class.row(by_predicate=pl.col("class") == label, named=True)[measure]
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation as plain data, as `evaluate --json` prints it.

        Returns:
            A dict of the measures and the tables, without `calibration`, `roc` and `precision_recall`.
            Its `confusion` is nested by actual and then by predicted class.

        Example:
            >>> import bayesdsl
            >>> import polars as pl
            >>> table = pl.DataFrame({"sky": ["sun", "rain"] * 6, "walk": ["yes", "no"] * 6})
            >>> spec = {"target": "walk", "features": {"sky": "categorical"}}
            >>> bayesdsl.evaluate(spec, table, folds=2).to_dict()["confusion"]
            {'no': {'no': 6}, 'yes': {'yes': 6}}
        """
        confusion: dict[str, dict[str, float]] = {}
        for actual, predicted, rows in self.confusion.iter_rows():
            confusion.setdefault(actual, {})[predicted] = int(rows) if rows.is_integer() else rows
        return {
            **{name: getattr(self, name) for name in ("method", "rows", *METRICS, "roc_auc_exact", "spread")},
            **{name: getattr(self, name) for name in (*GROUP_METRICS, "ranked_class", "fallback_class")},
            "per_class": self.per_class.to_dicts(),
            "confusion": confusion,
            "folds": self.folds.to_dicts(),
            "average_precision": dict(self.average_precision),
            "lift": self.lift.to_dicts(),
            "bands": self.bands.to_dicts(),
            "best_lists": None if self.best_lists is None else self.best_lists.to_dicts(),
            "abstention": self.abstention.to_dicts(),
            "segments": None if self.segments is None else self.segments.to_dicts(),
        }


def parse_metric_name(name: str) -> tuple[str, str | None]:
    """Parse a name such as "recall:yes" into its measure and its class, which is None for an overall one."""
    measure, colon, label = name.partition(":")
    measure = measure.strip().lower().replace("-", "_")
    overall = (*METRICS, *GROUP_METRICS, *GROUP_RATES)
    known = CLASS_METRICS if colon else overall
    if measure in known:
        return measure, label.strip() if colon else None
    if measure in CLASS_METRICS:
        raise SpecError(f"{measure} belongs to a class; write {measure}:CLASS")
    if measure in overall:
        of_groups = ", and name the class with --rank CLASS (rank= in Python)" * (measure not in METRICS)
        raise SpecError(f"{measure} takes no class; write {measure} alone{of_groups}")
    hint = did_you_mean(measure, known) or f"choose from {', '.join(known)}, or write recall:CLASS"
    raise SpecError(f"unknown measure {quoted(name)}; {hint}")


def check_bound(name: str, bound: object, *, is_maximum: bool) -> None:
    """Raise a SpecError if a bound is no number, or is a maximum that the measure could never miss."""
    if not isinstance(bound, Real):
        raise SpecError(f"the bound on {name} must be a number, not {bound!r}")
    if is_maximum and float(bound) > 1 and parse_metric_name(name)[0] not in _UNSCALED_METRICS:
        raise SpecError(f"the bound on {name} is {float(bound):g}, but it is at most 1; write 5% as 0.05")


def find_class(labels: Sequence[str], label: str) -> str:
    """Return a class as `labels` spells it, ignoring case if nothing matches exactly."""
    for exactly in (True, False):
        keys, (key,) = to_spelling_keys(labels, exactly), to_spelling_keys([label], exactly)
        if key in keys:
            return labels[keys.index(key)]
    hint = did_you_mean(label, labels) or f"the classes are {listed(labels)}"
    raise SpecError(f"there is no class {quoted(label)}; {hint}")


def select_abstention_rows(evaluation: Evaluation) -> pl.DataFrame:
    """Return the rows of `abstention` worth showing: round thresholds and the spec's, if coverage differs."""
    shown = [0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999, 0.9999, evaluation.abstain_below or 0]
    rows = evaluation.abstention.filter(pl.col("threshold").is_in([float(threshold) for threshold in shown]))
    return rows.drop_nulls("accuracy").unique("coverage", keep="first", maintain_order=True)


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
