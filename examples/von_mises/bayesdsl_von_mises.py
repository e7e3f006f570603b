"""A bell curve on a circle, for values such as hours, where 23 is as near to 0 as 1 is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import i0e

from bayesdsl import extend
from bayesdsl.extend import Floats

# Values that are all the same would make the curve infinitely narrow.
TIGHTEST = 0.999


@dataclass(frozen=True)
class Circle(extend.Density):
    """ln p(x) = κ cos(2π (x - mean) / period) - ln(period × I₀(κ)), with κ the concentration."""

    period: float
    mean: Floats
    concentration: Floats

    @property
    def log_peak(self) -> Floats:
        # i0e(κ) is I₀(κ) / e^κ, which does not overflow.
        return -np.log(self.period * i0e(self.concentration))

    def log_density(self, x: Floats) -> Floats:
        angle = math.tau * (x % self.period - self.mean) / self.period
        return self.log_peak + self.concentration * (np.cos(angle) - 1)

    def parameters(self) -> Mapping[str, Any]:
        return {"count": self.training.count, "mean": self.mean, "concentration": self.concentration}

    def log_density_sql(self, writer: extend.SqlWriter, x: str) -> list[str]:
        number, radians = writer.number, writer.number(math.tau / self.period)
        return [
            f"{number(peak)} + {number(kappa)} * (cos(({x} - {number(mean)}) * {radians}) - 1)"
            for peak, kappa, mean in zip(self.log_peak, self.concentration, self.mean, strict=True)
        ]


class VonMises(extend.Feature):
    """A value on a circle, such as an hour or an angle. Smoothing adds rows spread evenly around it."""

    counting = ("period",)
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {"period": [24, 360]}
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.1, 1, 10]}

    distribution: Literal["von-mises"] = "von-mises"
    period: Annotated[float, Field(ge=1e-9, le=1e15)] = math.tau
    """The length of the circle: 24 for hours, 360 for degrees. The default suits radians."""

    def summarise(self, values: extend.Measured, rows: extend.Rows) -> extend.Sums:
        angle = math.tau * (values.numbers % self.period) / self.period
        return extend.Sums.of(values, rows, cos=np.cos(angle), sin=np.sin(angle))

    def estimate(self, statistic: extend.Sums, context: extend.Context) -> Circle:
        """The mean of the values as unit vectors has length r, and κ ≈ r (2 - r²) / (1 - r²)."""
        rows = np.where(statistic.count > 0, statistic.count + self.smoothing, 1)
        r = np.minimum(np.hypot(statistic["cos"], statistic["sin"]) / rows, TIGHTEST)
        mean = np.arctan2(statistic["sin"], statistic["cos"]) / math.tau % 1 * self.period
        return Circle(statistic.observed(), self.period, mean, r * (2 - r**2) / (1 - r**2))

    def reference(self, training: extend.Training) -> extend.Formula:
        """The same in plain Python, for `bayesdsl check`: complex numbers, and I₀ as an integral."""

        def on_circle(x: float) -> complex:
            return math.e ** (1j * math.tau * (x % self.period) / self.period)

        rows, curves = training.numbers(), []
        for label in range(training.classes):
            own = [(float(weight), on_circle(float(x))) for c, weight, x in rows if c == label]
            mean = sum(w * z for w, z in own) / (sum(w for w, _ in own) + self.smoothing) if own else 0j
            r = min(abs(mean), TIGHTEST)
            pull = mean / abs(mean) * r * (2 - r * r) / (1 - r * r) if r else 0j
            area = sum(math.exp(abs(pull) * math.cos(math.tau * n / 400)) for n in range(400)) / 400
            curves.append((pull, math.log(area * self.period)))

        def likelihoods(cell: Any) -> list[extend.Likelihood]:
            if (x := training.cells.number(cell)) is None or not rows:
                return [extend.Likelihood()] * training.classes
            logs = [(pull.conjugate() * on_circle(x)).real - log_area for pull, log_area in curves]
            return [extend.Likelihood.from_log(log, error=1e-8) for log in logs]

        return likelihoods
