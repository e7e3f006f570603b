"""The exact reference: Naive Bayes as a product of probabilities, in 60-digit arithmetic."""

from __future__ import annotations

import decimal as decimals
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, Protocol

from bayesdsl.distributions.formula import ROUNDING, Formula, Likelihood, Training, decimal
from bayesdsl.testing.reference import densities, formulas
from bayesdsl.testing.reference.cells import Cells, Expression, TrainingCells, with_derived

_CONTEXT = decimals.Context(prec=60, Emin=decimals.MIN_EMIN, Emax=decimals.MAX_EMAX)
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


class NoFormulaError(Exception):
    """A distribution, which the message names, has no reference formula."""


class Definition(Protocol):
    """What the reference asks of a feature."""

    def column_names(self) -> Sequence[str]: ...

    def reference(self, training: Training) -> Formula | None: ...


@dataclass(frozen=True)
class _Learned:
    columns: Sequence[str]
    weight: Decimal
    formula: Formula
    offsets: Sequence[Decimal]

    def weighted(self, row: Row, repeats: int) -> Iterator[Likelihood]:
        """Each class's likelihood to the power of the weight, times e to the power of its offset."""
        likelihoods, weight = self.formula(_cell(row, self.columns)), self.weight * repeats
        any_evidence = Decimal(any(own != Likelihood() for own in likelihoods))
        for own, offset in zip(likelihoods, self.offsets, strict=True):
            added = offset * repeats * (any_evidence if own.evidence is None else own.evidence)
            slack = own.slack * float(weight) + abs(float(added))
            yield Likelihood(own.factor**weight, own.exponent * weight + added, slack)


_FORMULAS: Mapping[str, Callable[[TrainingCells], Formula]] = {
    "bernoulli": formulas.counted,
    "binned": formulas.counted,
    "categorical": formulas.counted,
    "gaussian": formulas.gaussian,
    "kernel-density": densities.kernel_density,
    "lognormal": formulas.lognormal,
    "multinomial": formulas.multinomial,
    "multinomial-text": formulas.multinomial_text,
    "multivariate-gaussian": densities.multivariate_gaussian,
    "poisson": formulas.poisson,
}


def _built_in_formula(training: TrainingCells, features: Mapping[str, dict[str, Any]]) -> Formula | None:
    """Return the formula of a built-in distribution, or None for that of a plug-in."""
    options = training.options
    if options["distribution"] not in _FORMULAS:
        return None
    if parents := options.get("parents"):
        return formulas.conditional(training, [options, *(features[parent] for parent in parents)])
    return _FORMULAS[options["distribution"]](training)


def _cell(row: Row, columns: Sequence[str]) -> Any:
    return row[columns[0]] if len(columns) == 1 else tuple(row[column] for column in columns)


class Reference:
    """Learns from rows as plain dicts, under a spec as plain data with every default written out."""

    def __init__(
        self,
        spec: dict[str, Any],
        definitions: Mapping[str, Definition],
        rows: Sequence[Row],
        classes: Sequence[object],
        derived: Mapping[str, Expression],
    ) -> None:
        cells, boolean = Cells(spec), isinstance(classes[0], bool)
        self._completed = partial(with_derived, derived=derived, cells=cells)
        position = {cells.label(label, boolean): at for at, label in enumerate(classes)}

        def place(label: str) -> int | None:
            return position.get(cells.named_label(label, classes[0]))

        labelled = [
            (position[cells.label(row[spec["target"]], boolean)], weight, self._completed(row))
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
        self._features = []
        with decimals.localcontext(_CONTEXT):
            for name, options in spec["features"].items():
                if not options["weight"]:
                    continue
                columns = definitions[name].column_names()
                own = [(label, weight, _cell(row, columns)) for label, weight, row in labelled]
                marked = cells.also_missing(options["missing_values"])
                training = TrainingCells(options, own, len(classes), marked, place)
                formula = _built_in_formula(training, spec["features"]) or definitions[name].reference(
                    training
                )
                if formula is None:
                    raise NoFormulaError(
                        f"the distribution {options['distribution']!r} has no reference formula"
                    )
                given = {
                    place(label): Decimal(offset) for label, offset in (options["offsets"] or {}).items()
                }
                offsets = [given.get(at, Decimal(0)) for at in range(len(classes))]
                tempered = Decimal(options["weight"]) / Decimal(spec["temperature"])
                self._features.append(_Learned(columns, tempered, formula, offsets))

    def answer(self, row: Row, repeats: int = 1) -> Exact:
        """The answer for one row, as if every feature were declared `repeats` times."""
        row = self._completed(row)
        with decimals.localcontext(_CONTEXT):
            products = [Likelihood(decimal(prior), slack=1.0) for prior in self._prior]
            for feature in self._features:
                products = [
                    Likelihood(p.factor * f.factor, p.exponent + f.exponent, p.slack + f.slack)
                    for p, f in zip(products, feature.weighted(row, repeats), strict=True)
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


def cost_table(spec: dict[str, Any], classes: Sequence[object]) -> list[list[float]]:
    """The cost of each choice, by actual class and then by chosen class."""
    cells, boolean = Cells(spec), isinstance(classes[0], bool)
    costs = {
        (cells.label(actual, boolean), cells.label(chosen, boolean)): cost
        for actual, row in (spec["costs"] or {}).items()
        for chosen, cost in row.items()
    }
    keys = [cells.label(label, boolean) for label in classes]
    return [[costs.get((actual, chosen), float(actual != chosen)) for chosen in keys] for actual in keys]
