"""Features that the search may add: other options, other views of a column, and multivariate gaussians."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, skewness
from bayesdsl._utils.binning import round_edges
from bayesdsl.columns.base import Several, Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.feature_mixins import Changes, Round
from bayesdsl.distributions.feature_protocols import MultiView, Reshapable
from bayesdsl.distributions.multivariate import MultivariateGaussian
from bayesdsl.distributions.registry import loaded_families
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.spec.definition import inputs_of
from bayesdsl.spec.expression_parser import as_operand
from bayesdsl.tuning.context import Tied, Workbench
from bayesdsl.tuning.leave_one_out import numbers_of
from bayesdsl.tuning.proposals import Proposal, for_addition, one_word
from bayesdsl.tuning.weights import Blend, Member

# A change must save this much total log loss, so that chance alone rarely makes one.
_WORTHWHILE = 2.0
# The shapes that numbers may have: so many bins of equal size, or None for a gaussian.
SHAPES = (8, None, 4, 16)
# One feature at a time may have more, given so many rows for each bin.
_FINE, _ROWS_PER_BIN = (32, 64), 50
_SUPERVISED: Sequence[Changes] = ({"distribution": "binned"}, {"distribution": "binned", "penalty": 0.25})
_SHARED = ("column", "weight", "missing", "missing_values", "pin", "raises", "lowers")


def changed(feature: Feature, changes: Changes) -> Feature | None:
    """The feature with these options, or None if a pin or another option forbids them."""
    own = feature.model_dump()
    if "distribution" in changes:
        other = changes["distribution"] != feature.distribution
        if not _is_reshapable(feature) or (other and {"distribution", "smoothing"} & {*feature.pin}):
            return None
        own = {key: own[key] for key in (*_SHARED, *feature.pin) if own.get(key) is not None}
    options = own | dict(changes)
    try:
        candidate = loaded_families()[options["distribution"]].model_validate(options)
    except ValueError:
        return None
    if any(candidate.conflicts(True)):
        return None
    pinned = set(feature.pin)
    return candidate if candidate.model_dump(include=pinned) == feature.model_dump(include=pinned) else None


def shaped(proposal: Proposal, bins: int | None, sample: Sample) -> Proposal:
    """A feature of numbers in one of the SHAPES, if it may have that one and it suits; or else as it is."""
    if not _is_reshapable(proposal.feature):
        return proposal
    shape: Changes = {"distribution": "binned", "bins": bins} if bins else {"distribution": "gaussian"}
    if bins and (numbers := numbers_of(proposal, sample)) is not None:
        shape = {"distribution": "binned", "edges": round_edges(numbers, bins)}
    feature = changed(proposal.feature, shape)
    if not isinstance(feature, Reshapable) or not feature.suits(proposal.read(sample.values)):
        return proposal
    return proposal.as_feature(feature)


class Improving:
    """Tries other options for one member of a blend, with the other members held still."""

    def __init__(self, bench: Workbench, blend: Blend[Tied], member: Member[Tied]) -> None:
        self._bench, self._blend, self.member = bench, blend, member
        self._rest = blend.scores()
        member.add_to(self._rest, -1)
        self._tried = [member.label[0].feature]
        self._bar = self._fitted(member)[1] - _WORTHWHILE

    def _fitted(self, other: Member[Tied]) -> tuple[Member[Tied], float]:
        fresh = Member(other.label, other.terms, other.evidence, declared=True)
        return fresh, self._blend.instead_of(self.member, self._rest, fresh).loss

    def consider(self, features: Iterable[Feature | None]) -> None:
        for feature in features:
            if feature is None or feature in self._tried:
                continue
            self._tried.append(feature)
            other, loss = self._fitted(self._bench.member(self.member.label[0].as_feature(feature)))
            if loss < self._bar:
                other.declared = self.member.declared
                self._blend.members[self._blend.members.index(self.member)] = other
                self.member, self._bar = other, loss

    def consider_shapes(self, given: Proposal) -> None:
        """Cuts that the classes decide are slow to find, so they are tried only where fine bins paid."""
        sample = self._bench.sample
        fine = [bins for bins in _FINE if bins * _ROWS_PER_BIN <= len(sample)]
        self.consider(own.feature for bins in SHAPES if (own := shaped(given, bins, sample)) is not given)
        coarse = self.member
        self.consider(own.feature for bins in fine if (own := shaped(given, bins, sample)) is not given)
        if self.member is not coarse:
            self.consider(changed(given.feature, shape) for shape in _SUPERVISED)

    def consider_rounds(self, rounds: Iterable[Round]) -> None:
        """Each round proposes changes to the best feature so far."""
        for propose in rounds:
            best = self.member.label[0]
            changes = propose(best.feature, best.read(self._bench.sample.values))
            self.consider([changed(best.feature, change) for change in changes])


def views_of(proposal: Proposal, sample: Sample) -> Iterator[tuple[Proposal, Sequence[Round]]]:
    """Additions that read the same column in other ways, each with the rounds that tune it."""
    if not isinstance(proposal.feature, MultiView):
        return
    for view in proposal.feature.views(proposal.read(sample.values)):
        if (feature := changed(proposal.feature, view.changes)) is not None:
            feature = for_addition(feature)
            name, reason = f"{proposal.name}_{view.name}", f"{feature.column} as {view.description}"
            yield Proposal(name, feature, feature, proposal.read, reason), view.rounds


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


def _is_reshapable(feature: Feature) -> bool:
    return isinstance(feature, Reshapable) and feature.reshapable()
