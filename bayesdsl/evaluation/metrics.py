"""The measures of a model's quality, and bounds on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.errors import SpecError, did_you_mean, quoted

METRICS = (
    *("accuracy", "baseline", "balanced_accuracy", "macro_f1", "log_loss", "brier"),
    *("roc_auc", "calibration_error", "expected_cost"),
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

    @property
    def spread(self) -> dict[str, float]:
        """The standard deviation across folds of accuracy, log loss and Brier score.

        Empty for one test set.
        """
        names = self.folds.columns[2:] if len(self.folds) > 1 else []
        return {name: float(np.std(self.folds[name].to_numpy(), ddof=1)) for name in names}

    def measures(self) -> dict[str, float]:
        """The overall measures that are defined, by name."""
        return {name: value for name in METRICS if (value := getattr(self, name)) is not None}

    def failures(
        self, *, min: Mapping[str, float] | None = None, max: Mapping[str, float] | None = None
    ) -> list[str]:
        """A line for each bound that a measure misses. One that could not be measured misses its bound."""
        lines = []
        for bounds, sign, side in ((min or {}, 1, "below the minimum"), (max or {}, -1, "above the maximum")):
            for name, bound in bounds.items():
                check_metric(name)
                if (value := getattr(self, name)) is None:
                    lines.append(f"{name} is not defined for this spec and data")
                elif not sign * value >= sign * bound:
                    lines.append(f"{name} is {value:.6g}, {side} of {bound:g}")
        return lines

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
        }


def check_metric(name: str) -> None:
    if name not in METRICS:
        hint = did_you_mean(name, METRICS) or f"choose from {', '.join(METRICS)}"
        raise SpecError(f"unknown measure {quoted(name)}; {hint}")
