"""Other options for a declared feature, and other views of its column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bayesdsl.engine.sampling import Sample
from bayesdsl.families.base import Changes, Feature, Round
from bayesdsl.families.registry import loaded_families
from bayesdsl.tuning.blend import Blend, Member
from bayesdsl.tuning.proposals import Proposal, for_addition
from bayesdsl.tuning.variables import numbers_of, round_edges
from bayesdsl.tuning.workbench import Tied, Workbench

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
        if not feature.reshapable() or (other and {"distribution", "smoothing"} & {*feature.pin}):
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
    if not proposal.feature.reshapable():
        return proposal
    shape: Changes = {"distribution": "binned", "bins": bins} if bins else {"distribution": "gaussian"}
    if bins and (numbers := numbers_of(proposal, sample)) is not None:
        shape = {"distribution": "binned", "edges": round_edges(np.sort(numbers[~np.isnan(numbers)]), bins)}
    feature = changed(proposal.feature, shape)
    if feature is None or not feature.suits(proposal.read(sample.values)):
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
    for view in proposal.feature.views(proposal.read(sample.values)):
        if (feature := changed(proposal.feature, view.changes)) is not None:
            feature = for_addition(feature)
            name, reason = f"{proposal.name}_{view.name}", f"{feature.column} as {view.description}"
            yield Proposal(name, feature, feature, proposal.read, reason), view.rounds
