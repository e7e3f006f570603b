"""The exact reference: Naive Bayes as a product of probabilities, in 60-digit arithmetic."""

from __future__ import annotations

import decimal as decimals
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from bayesdsl.reference.cells import Cells
from bayesdsl.reference.formulas import FORMULAS, Likelihood, Training, decimal

_CONTEXT = decimals.Context(prec=60, Emin=decimals.MIN_EMIN, Emax=decimals.MAX_EMAX)
# One float's rounding, times a margin for the few dozen operations that a term passes through.
ROUNDING = 64 * 2.0**-52
# Scores this close are declared a tie, which may move each of them as far.
_TIES = 2e-11

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Exact:
    """One row's answer, by class. `error` bounds how far a correct engine's joint may be from `joint`."""

    joint: list[float]
    posterior: list[float] | None
    error: list[float]

    def tolerance(self) -> list[float]:
        """How far each posterior may be off, given that every joint may be off by its error."""
        if self.posterior is None:
            return [0.0] * len(self.joint)
        bounds = []
        for at, p in enumerate(self.posterior):
            low, high = (self._shifted(at, sign) for sign in (-1, 1))
            bounds.append(max(high - p, p - low, 0.0) + _TIES)
        return bounds

    def _shifted(self, at: int, sign: int) -> float:
        own, slack = self.joint[at], self.error[at]
        if own == -math.inf:
            return 0.0
        others = [pair for c, pair in enumerate(zip(self.joint, self.error, strict=True)) if c != at]
        gaps = [joint - own - sign * (error + slack) for joint, error in others if joint > -math.inf]
        return 1 / (1 + sum(math.exp(min(gap, 700)) for gap in gaps))


class Reference:
    """Learns from rows as plain dicts, under a spec as plain data with every default written out."""

    def __init__(self, spec: dict[str, Any], rows: Sequence[Row], classes: Sequence[object]) -> None:
        cells, boolean = Cells(spec), isinstance(classes[0], bool)
        position = {cells.label(label, boolean): at for at, label in enumerate(classes)}
        labelled = [
            (position[cells.label(row[spec["target"]], boolean)], weight, row)
            for row in rows
            if cells.level(row[spec["target"]]) is not None
            and (weight := Fraction(row[spec["sample_weight"]]) if spec["sample_weight"] else Fraction(1))
        ]
        shares = [sum((w for c, w, _ in labelled if c == at), Fraction(0)) for at in range(len(classes))]
        if spec["prior"] != "empirical":
            declared = (
                {}
                if spec["prior"] == "uniform"
                else {cells.label(k, boolean): p for k, p in spec["prior"].items()}
            )
            shares = [
                Fraction(declared.get(key, 1) if share else 0)
                for key, share in zip(position, shares, strict=True)
            ]
        self._prior = [share / sum(shares) for share in shares]
        costs = {
            (cells.label(actual, boolean), cells.label(predicted, boolean)): cost
            for actual, row in (spec["costs"] or {}).items()
            for predicted, cost in row.items()
        }
        self.costs = [
            [costs.get((actual, chosen), float(actual != chosen)) for chosen in position]
            for actual in position
        ]
        self._features = []
        with decimals.localcontext(_CONTEXT):
            for options in spec["features"].values():
                training = Training(
                    options, [(c, w, row[options["column"]]) for c, w, row in labelled], len(classes), cells
                )
                if options["weight"]:
                    self._features.append((options, FORMULAS[options["distribution"]](training)))

    def answer(self, row: Row, repeats: int = 1) -> Exact:
        """The answer for one row, as if every feature were declared `repeats` times."""
        with decimals.localcontext(_CONTEXT):
            products = [Likelihood(decimal(prior), slack=1.0) for prior in self._prior]
            for options, score in self._features:
                weight = Decimal(options["weight"]) * repeats
                products = [
                    Likelihood(
                        p.factor * f.factor**weight,
                        p.exponent + f.exponent * weight,
                        p.slack + f.slack * float(weight),
                    )
                    for p, f in zip(products, score(row[options["column"]]), strict=True)
                ]
            joint = [float(p.factor.ln() + p.exponent) if p.factor else -math.inf for p in products]
            error = [
                ROUNDING * (p.slack + abs(j)) if p.factor else 0.0
                for p, j in zip(products, joint, strict=True)
            ]
            if not any(p.factor for p in products):
                return Exact(joint, None, error)
            largest = max(p.exponent for p in products if p.factor)
            linear = [p.factor * (p.exponent - largest).exp() if p.factor else Decimal(0) for p in products]
            return Exact(joint, [float(value / sum(linear)) for value in linear], error)
