"""A Poisson distribution for each class."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.inputs.measured import Measured
from bayesdsl.terms.density import Density
from bayesdsl.terms.outputs import Canvas, SqlWriter
from bayesdsl.terms.ranges import Range, margins

# From this rate on, a normal curve gives the quantiles well enough.
_NEARLY_NORMAL = 1e4


@dataclass(frozen=True)
class Rate(Density):
    """If every rate is 0, it adds nothing."""

    rate: Floats

    @cached_property
    def informative(self) -> bool:
        return bool(self.rate.any())

    def log_density(self, x: Floats) -> Floats:
        """x ln(rate) - rate - ln(x!)."""
        from scipy.special import gammaln, xlogy

        return np.asarray(xlogy(x, self.rate) - self.rate - gammaln(x + 1))

    def slopes(self, boxes: Range, at: int, against: int) -> Range:
        """The classes share ln(x!), so a margin is a line."""
        return Range.of(margins(np.log(self.rate) + np.zeros_like(boxes.low), against))

    def parameters(self) -> Mapping[str, Any]:
        return {"count": self.training.count, "rate": self.rate}

    def describe(self, at: int) -> str:
        return f"rate {self.rate[at]:.4g}"

    def quantiles(self, shares: Floats) -> Floats:
        from scipy.special import ndtri, pdtrik

        rate = self.rate[:, None]
        small = np.nan_to_num(np.ceil(pdtrik(shares, np.minimum(rate, _NEARLY_NORMAL))))
        return np.where(rate < _NEARLY_NORMAL, small, np.round(rate + np.sqrt(rate) * ndtri(shares)))

    def draw(self, canvas: Canvas, values: Measured) -> None:
        if self.informative:
            canvas.curve(values, self.log_likelihoods, whole=True)

    def log_density_sql(self, writer: SqlWriter, x: str) -> Sequence[str]:
        """Without the ln(x!) that every class shares."""
        return [
            f"{x} * {writer.number(math.log(rate))} - {writer.number(rate)}"
            if rate
            else f"CASE WHEN {x} > 0 THEN {writer.logarithm(-math.inf)} ELSE 0 END"
            for rate in self.rate.tolist()
        ]
