"""The measures of a model's quality, and bounds on them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import polars as pl

from bayesdsl.errors import SpecError, did_you_mean, listed, quoted
from bayesdsl.inputs.spelling import keys_of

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
