"""Multivariate gaussians over the numbers of a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Floats, skewness
from bayesdsl.engine.sampling import Sample
from bayesdsl.families.multivariate import MultivariateGaussian
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.values import Several, Values
from bayesdsl.spec.derived import as_operand
from bayesdsl.spec.model import inputs_of
from bayesdsl.tuning.proposals import Proposal, one_word
from bayesdsl.tuning.variables import numbers_of

_MOST_COLUMNS = 100
# The share of the rows that must have every column of the group.
_COMPLETE = 0.95
_SKEWED = 1.5
# Cross-fitting holds a matrix for each class in each of this many folds.
_FOLDS = 10


class _Shape(NamedTuple):
    name: str
    pooling: float
    smoothing: float
    degrees_of_freedom: float | None


_SHAPES = (
    _Shape("quadratic", 0, 0.001, 10),
    _Shape("quadratic", 0.2, 0.001, 10),
    _Shape("quadratic", 0.2, 0.05, 10),
    _Shape("quadratic", 0.2, 0.3, 10),
    _Shape("quadratic", 0.6, 0.01, 10),
    _Shape("linear", 1, 0.001, None),
    _Shape("linear", 1, 0.1, None),
)
_REASONS = {
    "quadratic": "the numbers vary together, in a way of their own in each class",
    "linear": "the numbers vary together, alike in every class",
}


class _Column(NamedTuple):
    """A declared feature's numbers x or, with a `shift`, ln(x + shift)."""

    source: Proposal
    shift: float | None

    def read(self, values: Mapping[str, Values]) -> Measured:
        own = cast("Measured", self.source.read(values))
        if self.shift is None:
            return own
        shifted = own.numbers + self.shift
        return Measured(np.log(np.where(shifted > 0, shifted, np.nan)))

    def expression(self) -> str:
        written = as_operand(self.source.feature.column)
        return f"ln({written} + {self.shift:g})" if self.shift else f"ln({written})"


def groups_of(proposals: Sequence[Proposal], sample: Sample) -> list[Proposal]:
    """One group of the first columns that are nearly always present, in each shape."""
    columns = _columns(proposals, sample)
    if len(columns) < 2:
        return []
    spec, names, derived = sample.spec, [], {}
    taken = {spec.target, spec.sample_weight, *spec.derived, *(own.column for own in inputs_of(spec))}
    for column in columns:
        name = column.source.feature.column
        if column.shift is not None:
            name = one_word(f"ln_{name}")
            while name in taken and spec.derived.get(name) != column.expression():
                name += "_"
            taken.add(name)
            derived[name] = column.expression()
        names.append(name)

    def read(values: Mapping[str, Values]) -> Several:
        return Several(tuple(column.read(values) for column in columns))

    groups = []
    for shape in _SHAPES:
        feature = MultivariateGaussian(
            columns=tuple(names),
            missing_values=columns[0].source.feature.missing_values,
            partial="skip",
            pooling=shape.pooling,
            smoothing=shape.smoothing,
            degrees_of_freedom=shape.degrees_of_freedom,
        )
        groups.append(
            Proposal(f"numbers_{shape.name}", feature, feature, read, _REASONS[shape.name], (), derived)
        )
    return groups


def _columns(proposals: Sequence[Proposal], sample: Sample) -> list[_Column]:
    most = min(_MOST_COLUMNS, int((limits.COVARIANCES / _FOLDS / len(sample.classes)) ** 0.5))
    columns: dict[str, _Column] = {}
    complete = np.ones(len(sample), bool)
    markers = None
    for proposal in proposals:
        x, feature = numbers_of(proposal, sample), proposal.feature
        if x is None or feature.column in columns or len(columns) == most:
            continue
        present = ~np.isnan(x)
        if (complete & present).mean() < _COMPLETE or not np.ptp(x[present]):
            continue
        # One feature has one list of markers, which must not reach a column that it was not meant for.
        if markers not in (None, feature.missing_values):
            continue
        markers, complete = feature.missing_values, complete & present
        columns[feature.column] = _Column(proposal, None if markers else _shift(x[present]))
    order = {name: at for at, name in enumerate(sample.spec.features)}
    return sorted(columns.values(), key=lambda column: order[column.source.name])


def _shift(x: Floats) -> float | None:
    """What to add before taking logarithms, or None if they would not make the numbers more even."""
    if x.min() < 0 or (skew := skewness(x)) <= _SKEWED:
        return None
    shift = 0.0 if x.min() > 0 else float(f"{np.quantile(x[x > 0], 0.25):.1g}")
    return shift if abs(skewness(np.log(x + shift))) < skew else None
