"""Naive Bayes as a product of probabilities, in exact fractions and 60-digit decimals.

    joint(class) = prior(class) × ∏ over features of likelihood(cell | class)^weight × e^offset

Each weight is first divided by the spec's temperature. Beside every result the reference bounds how far
rounding may move a correct computation in floats, so that the laws need no fixed tolerance.
"""

from __future__ import annotations

import decimal as decimals
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Protocol

from bayesdsl.distributions.formula import ROUNDING_ERROR, Formula, Likelihood, Training, fraction_to_decimal
from bayesdsl.testing.reference import densities, formulas
from bayesdsl.testing.reference.cells import BuiltInTraining, ReferenceReader
from bayesdsl.testing.reference.expressions import Expression, Row, add_derived_cells
from bayesdsl.testing.reference.related import ReferenceJoin

_DECIMAL_CONTEXT = decimals.Context(prec=60, Emin=decimals.MIN_EMIN, Emax=decimals.MAX_EMAX)
# The engine treats very close scores as a tie, which may move a posterior by this much.
_TIE_TOLERANCE = 2e-11

_FORMULA_FITTERS: Mapping[str, Callable[[BuiltInTraining], Formula]] = {
    "bernoulli": formulas.fit_discrete,
    "binned": formulas.fit_discrete,
    "categorical": formulas.fit_discrete,
    "gaussian": formulas.fit_gaussian,
    "kernel-density": densities.fit_kernel_density,
    "lognormal": formulas.fit_lognormal,
    "multinomial": formulas.fit_multinomial,
    "multinomial-text": formulas.fit_multinomial_text,
    "multivariate-gaussian": densities.fit_multivariate_gaussian,
    "poisson": formulas.fit_poisson,
}


class ReferenceModel:
    """A model that is fitted and scored in exact arithmetic, one row at a time.

    Args:
        spec: The spec as plain data, with every default written out.
        features: The spec's features by name, which give their columns and the formula of a plug-in.
        rows: The training rows, as dicts.
        classes: The classes, in the order that results should have.
        derived: The expression of each derived column.
        join: What the features read from related tables.

    Raises:
        NoFormulaError: If a feature of nonzero weight is a plug-in without a reference formula.
    """

    def __init__(
        self,
        spec: dict[str, Any],
        features: Mapping[str, ReferenceFeature],
        rows: Sequence[Row],
        classes: Sequence[object],
        derived: Mapping[str, Expression],
        join: ReferenceJoin,
    ) -> None:
        reader, boolean = ReferenceReader(spec), isinstance(classes[0], bool)
        self._reader, self._derived, self._join = reader, derived, join
        class_index = {reader.read_label(label, boolean): index for index, label in enumerate(classes)}

        def find_class(label: str) -> int | None:
            return class_index.get(reader.read_spec_label(label, classes[0]))

        self.training_rows = [
            (weight, row)
            for row in rows
            if reader.read_level(row[spec["target"]]) is not None
            and (weight := Fraction(row[spec["sample_weight"]]) if spec["sample_weight"] else Fraction(1))
        ]
        labelled = [
            (class_index[reader.read_label(row[spec["target"]], boolean)], weight, self.add_derived(row))
            for weight, row in self.training_rows
        ]

        shares = [
            sum((weight for label, weight, _ in labelled if label == index), Fraction(0))
            for index in range(len(classes))
        ]
        if spec["prior"] != "empirical":
            declared = (
                {}
                if spec["prior"] == "uniform"
                else {reader.read_label(label, boolean): prior for label, prior in spec["prior"].items()}
            )
            # A class without rows has a prior of 0, whatever the spec declares.
            shares = [
                Fraction(declared.get(key, 1) if share else 0)
                for key, share in zip(class_index, shares, strict=True)
            ]
        self._prior = [share / sum(shares) for share in shares]

        self.features: list[FittedFeature] = []
        with decimals.localcontext(_DECIMAL_CONTEXT):
            for name, options in spec["features"].items():
                if not options["weight"]:
                    continue
                columns = features[name].column_names()
                feature_rows = [(label, weight, _get_cell(row, columns)) for label, weight, row in labelled]
                feature_reader = reader.with_markers(options["missing_values"])
                training = BuiltInTraining(options, feature_rows, len(classes), feature_reader, find_class)
                formula = _fit_built_in(training, spec["features"]) or features[name].reference(training)
                if formula is None:
                    raise NoFormulaError(
                        f"the distribution {options['distribution']!r} has no reference formula"
                    )
                offset_by_class = {
                    find_class(label): Decimal(offset) for label, offset in (options["offsets"] or {}).items()
                }
                offsets = [offset_by_class.get(index, Decimal(0)) for index in range(len(classes))]
                tempered_weight = Decimal(options["weight"]) / Decimal(spec["temperature"])
                unknown = formulas.UNKNOWN if options.get("parents") else None
                self.features.append(FittedFeature(columns, tempered_weight, formula, offsets, unknown))

    def add_derived(self, row: Row) -> dict[str, Any]:
        """Return a copy of the row that also has the value of each joined and each derived column."""
        return add_derived_cells(self._join.add_joined_cells(row, self._reader), self._derived, self._reader)

    def score_row(self, row: Row, repeats: int = 1) -> ExactScores:
        """Score one row, as if every feature were declared `repeats` times."""
        row = self.add_derived(row)
        with decimals.localcontext(_DECIMAL_CONTEXT):
            products = [Likelihood(fraction_to_decimal(prior), slack=1.0) for prior in self._prior]
            for feature in self.features:
                products = [
                    Likelihood(
                        product.factor * likelihood.factor,
                        product.exponent + likelihood.exponent,
                        product.slack + likelihood.slack,
                    )
                    for product, likelihood in zip(products, feature.score(row, repeats), strict=True)
                ]
            joint = [
                float(product.factor.ln() + product.exponent) if product.factor else -math.inf
                for product in products
            ]
            error = [
                ROUNDING_ERROR * (product.slack + abs(log_joint)) if product.factor else 0.0
                for product, log_joint in zip(products, joint, strict=True)
            ]
            if not any(product.factor for product in products):
                return ExactScores(joint, None, error)
            # Taking out the largest exponent keeps the powers of e within the range of a Decimal.
            largest = max(product.exponent for product in products if product.factor)
            linear = [
                product.factor * (product.exponent - largest).exp() if product.factor else Decimal(0)
                for product in products
            ]
            return ExactScores(joint, [float(value / sum(linear)) for value in linear], error)


@dataclass(frozen=True)
class ExactScores:
    """The reference's results for one row. Each list has one number for each class.

    Attributes:
        joint: The joint log-probabilities, with -inf for a class under which the row is impossible.
        posterior: The posteriors, or None if the row is impossible under every class.
        error: How far rounding may move a correct engine's joint log-probabilities from `joint`.
    """

    joint: list[float]
    posterior: list[float] | None
    error: list[float]

    def tolerance(self) -> list[float]:
        """Return how far each posterior may be off, given that every joint may be off by its error."""
        if self.posterior is None:
            return [0.0] * len(self.joint)
        bounds = []
        for index, posterior in enumerate(self.posterior):
            low, high = (self._bound_posterior(index, sign) for sign in (-1, 1))
            bounds.append(max(high - posterior, posterior - low, 0.0) + _TIE_TOLERANCE)
        return bounds

    def _bound_posterior(self, index: int, sign: int) -> float:
        """Return a class's posterior when every error is in its favour (`sign` 1) or against it (-1)."""
        class_joint, class_error = self.joint[index], self.error[index]
        if class_joint == -math.inf:
            return 0.0
        gaps = [
            joint - class_joint - sign * (error + class_error)
            for other, (joint, error) in enumerate(zip(self.joint, self.error, strict=True))
            if other != index and joint > -math.inf
        ]
        return 1 / (1 + sum(math.exp(min(gap, 700)) for gap in gaps))


class NoFormulaError(Exception):
    """A distribution, which the message names, has no reference formula."""


class ReferenceFeature(Protocol):
    """The two methods of a `Feature` that the reference calls, so that it need not import that class."""

    def column_names(self) -> Sequence[str]:
        """Return the columns that the feature reads."""

    def reference(self, training: Training) -> Formula | None:
        """Return a plug-in's formula for these training rows, or None if it has none."""


@dataclass(frozen=True)
class FittedFeature:
    """One feature's formula, with its weight after temperature and an offset for each class.

    `unknown_cell` is what the formula is given for one of several columns that should add nothing.
    """

    columns: Sequence[str]
    weight: Decimal
    formula: Formula
    offsets: Sequence[Decimal]
    unknown_cell: object

    def score_without(self, row: Row, unknown: Collection[str]) -> tuple[list[float], float]:
        """Return the weighted log-likelihoods, without offsets, when some columns are unknown.

        The row already has its derived cells. The second result bounds the rounding error of any class.
        """
        if set(self.columns) <= set(unknown):
            return [0.0] * len(self.offsets), 0.0
        cells = {column: self.unknown_cell if column in unknown else row[column] for column in self.columns}
        with decimals.localcontext(_DECIMAL_CONTEXT):
            likelihoods = self.formula(_get_cell(cells, self.columns))
            logs = [
                float((each.factor.ln() + each.exponent) * self.weight) if each.factor else -math.inf
                for each in likelihoods
            ]
        slack = max(each.slack for each in likelihoods) * float(self.weight)
        return logs, ROUNDING_ERROR * (slack + max(map(abs, logs)))

    def score(self, row: Row, repeats: int) -> Iterator[Likelihood]:
        """Yield (likelihood^weight × e^offset)^repeats for each class.

        A cell that gives no evidence gets no offset, and a formula may give it only a share of one.
        """
        likelihoods, weight = self.formula(_get_cell(row, self.columns)), self.weight * repeats
        any_evidence = Decimal(any(likelihood != Likelihood() for likelihood in likelihoods))
        for likelihood, offset in zip(likelihoods, self.offsets, strict=True):
            added = offset * repeats * (any_evidence if likelihood.evidence is None else likelihood.evidence)
            slack = likelihood.slack * float(weight) + abs(float(added))
            yield Likelihood(likelihood.factor**weight, likelihood.exponent * weight + added, slack)


def _fit_built_in(training: BuiltInTraining, features: Mapping[str, dict[str, Any]]) -> Formula | None:
    """Return the formula of a built-in distribution, or None for a plug-in.

    `features` has the options of every feature in the spec, among which the parents are found.
    """
    options = training.options
    if options["distribution"] not in _FORMULA_FITTERS:
        return None
    if parents := options.get("parents"):
        return formulas.fit_with_parents(training, [options, *(features[parent] for parent in parents)])
    return _FORMULA_FITTERS[options["distribution"]](training)


def _get_cell(row: Row, columns: Sequence[str]) -> Any:
    """Return the cell of a feature's one column, or a tuple of cells if it has several."""
    return row[columns[0]] if len(columns) == 1 else tuple(row[column] for column in columns)


def build_cost_matrix(spec: dict[str, Any], classes: Sequence[object]) -> list[list[float]]:
    """Return the costs by actual class and then by chosen class. Where the spec has none, a mistake is 1."""
    reader, boolean = ReferenceReader(spec), isinstance(classes[0], bool)
    costs = {
        (reader.read_label(actual, boolean), reader.read_label(chosen, boolean)): cost
        for actual, row in (spec["costs"] or {}).items()
        for chosen, cost in row.items()
    }
    keys = [reader.read_label(label, boolean) for label in classes]
    return [[costs.get((actual, chosen), float(actual != chosen)) for chosen in keys] for actual in keys]
