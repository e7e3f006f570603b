"""The measures of a model's quality: their names, the public `Evaluation`, and bounds on them.

`accumulator` computes them from scored rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl._utils.display import render_display, render_frame, render_sentence, render_table
from bayesdsl.columns.spelling import to_spelling_keys
from bayesdsl.errors import SpecError, counted, did_you_mean, listed, quoted
from bayesdsl.evaluation.groups import (
    GROUP_METRICS,
    GROUP_RATES,
    MISSING_SEGMENT,
    explain_undefined,
)
from bayesdsl.model.plan import (
    Label,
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
