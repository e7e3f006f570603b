"""One search, which fits a sequence of ever richer models and then drops what is idle."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions.feature_mixins import Round
from bayesdsl.distributions.feature_protocols import MultiView
from bayesdsl.tuning.candidates import SHAPES, Improving, changed, groups_of, shaped, views_of
from bayesdsl.tuning.context import Tied, Workbench
from bayesdsl.tuning.leave_one_out import Variable, variables_of
from bayesdsl.tuning.parents import add_parents
from bayesdsl.tuning.proposals import Part, Proposal, Scored
from bayesdsl.tuning.weights import Blend, Member, Terms

# A term that never moves the log-odds by this much is idle.
_IDLE = 0.01


def finished(
    parts: Sequence[Part], members: Mapping[Proposal, Member[Tied]], judge: Blend[Tied], scores: Terms
) -> list[Part]:
    """`scores` are the parts' own, out of fold. A part that shares its weight has no member, and stays."""
    kept = {part.proposal: part for part in parts}
    known = [part for part in parts if part.proposal in members and part.weight and not part.proposal.held]
    idle = [
        part for part in known if part.weight * np.ptp(members[part.proposal].terms, axis=0).max() < _IDLE
    ]
    heirs = [part.proposal for part in known if not any(part is own for own in idle)]
    for proposal, _, offsets, _ in idle:
        if "offsets" in proposal.feature.pin:
            continue
        if offsets is not None and np.ptp(offsets) >= _IDLE:
            # Any feature with evidence in the same rows can carry them.
            evidence = members[proposal].evidence
            alike = (own for own in heirs if np.array_equal(members[own].evidence, evidence))
            heir = next((own for own in alike if kept[own].offsets is None and not own.feature.pin), None)
            if heir is None:
                continue
            kept[heir] = kept[heir]._replace(offsets=offsets)
        kept[proposal] = Part(proposal, 0.0)

    loss = judge.judged(scores.copy())[1]
    for proposal in heirs:
        part, without = kept[proposal], scores.copy()
        replace(members[proposal], weight=part.weight, offsets=part.offsets).add_to(without, -1)
        worth = (judge.judged(without.copy())[1] - loss) / scores.shape[1]
        if worth > 0 or proposal.declared:
            kept[proposal] = part._replace(worth=worth)
        else:
            kept[proposal], scores, loss = Part(proposal, 0.0), without, loss + worth * scores.shape[1]
    return list(kept.values())


Stage = list[Part]

MOST_ADDITIONS = 80
# Beyond so many declared features, the weakest share their weights.
_MOST_WEIGHTS, _SHARED_WEIGHTS = 200, 40
# Offsets for more classes, over all the features that carry them, would be too slow to fit.
_MOST_OFFSETS = 400
# Nats that a view or a group must save, and how many groups there may be.
_ENTRY, _GROUPS = 1.5, 3
# Among n candidates, a link enters if it saves this many times ln n nats.
_LINK_ENTRY = 0.3
# It stays in the richest stage, and in the one before, while it saves so many times ln n.
_LINK_STAYS = (0.15, 0.8)
# Screening every pair of variables counts at most about this many rows.
_PAIRED_ROWS = 2e9


class Bounds(NamedTuple):
    """What the user allows. No feature of a `protected` column is added, or gets other options."""

    max_terms: int | None
    naive: bool
    protected: frozenset[str]


@dataclass(frozen=True)
class Progress:
    status: str
    done: float


class Search:
    """`given` are the declared features. Those that the bench knows have their options already."""

    def __init__(self, bench: Workbench, given: Sequence[Part], bounds: Bounds) -> None:
        self._bench, self._sample, self._bounds = bench, bench.sample, bounds
        self._given = {part.proposal.name: part.proposal for part in given}
        self._given |= {own.name: own for own in bench.known if own.declared}
        # A parent's options decide what its children mean.
        self._linked = {
            name
            for own, feature in self._sample.spec.features.items()
            if feature.parent_names()
            for name in (own, *feature.parent_names())
        }
        for part in given:
            if part.offsets is not None and "offsets" in part.proposal.feature.pin:
                Member((), *bench.scored(part.proposal), offsets=part.offsets).add_to(bench.fixed)
        self.stages: list[Stage] = []
        self._blends: list[Blend[Tied]] = []
        self.texts: dict[Proposal, Scored] = {}

    def run(self) -> Iterator[Progress]:
        """Fill `stages`, simplest first, and `texts` with the terms of the features that read text."""
        yield Progress("trying shapes for the numbers", 0)
        blend = min(map(self._weighted, self._shapes()), key=lambda own: own.loss)
        for at, member in enumerate(list(blend.members)):
            yield Progress(f"options for {member.label[0].name}", 0.1 + 0.3 * at / len(blend.members))
            self._improve(blend, member)
        blend.settle()
        blend.fit()
        self._keep(self._equal(blend))
        self._keep(blend)
        if not self._bounds.naive:
            yield from self._add(blend)
        texts = [own for own in blend.members if own.label[0].reads_text]
        self.texts = {own.label[0]: Scored(own.terms, own.evidence) for own in texts}

    def _open(self, proposal: Proposal) -> bool:
        """Whether its options may change."""
        return not (
            proposal.name in self._linked or proposal in self._bench.known or self._protected(proposal)
        )

    def _protected(self, proposal: Proposal) -> bool:
        return not self._bounds.protected.isdisjoint(proposal.feature.column_names())

    def _shapes(self) -> Iterator[list[Member[Tied]]]:
        """One shape for all the numbers at once, which few rows judge better than many small choices."""
        members: dict[str, Member[Tied]] = {}
        for bins in SHAPES:
            before = dict(members)
            for name, given in self._given.items():
                own = shaped(given, bins, self._sample) if self._open(given) else given
                if name not in members or (
                    own is not given and own.feature != members[name].label[0].feature
                ):
                    members[name] = self._bench.member(own)
            if members != before:
                yield list(members.values())

    def _weighted(self, members: Sequence[Member[Tied]]) -> Blend[Tied]:
        """Copies of the declared features, with a weight for each and offsets on a few."""
        ranked = sorted(members, key=self._bench.strength, reverse=True)
        carriers = self._carriers(ranked)
        free = [own for own in ranked if not (own.held or own in carriers or own.label[0].reads_text)]
        weak = free[_MOST_WEIGHTS - _SHARED_WEIGHTS :] if len(free) > _MOST_WEIGHTS else []
        runs = [[own] for own in sorted(set(members) - set(weak), key=members.index)]
        runs += [
            [weak[at] for at in run] for run in np.array_split(range(len(weak)), _SHARED_WEIGHTS) if weak
        ]
        weighted = []
        for run in runs:
            member = _tied(run)
            if not member.held:
                member.weight = 0.3 / max(1, member.spread / 3) * min(1, 15 / len(members))
            if run[0] in carriers:
                member.offsets = np.zeros(self._bench.classes)
            weighted.append(member)
        return self._bench.blend(weighted)

    def _carriers(self, ranked: Sequence[Member[Tied]]) -> list[Member[Tied]]:
        """Each text has a bias of its own. The other features share the offsets of the most often present."""
        able = [own for own in ranked if not {"weight", "offsets"} & {*own.label[0].feature.pin}]
        others = [own for own in able if not own.label[0].reads_text]
        carriers = [own for own in able if own.label[0].reads_text]
        if others:
            carriers.append(max(others, key=lambda own: round(float(own.evidence.mean()), 2)))
        return carriers[: _MOST_OFFSETS // self._bench.classes]

    def _improve(self, blend: Blend[Tied], member: Member[Tied]) -> None:
        if len(member.label) > 1 or not self._open(given := self._given[member.label[0].name]):
            return
        improving = Improving(self._bench, blend, member)
        improving.consider_shapes(given)
        improving.consider_rounds(improving.member.label[0].feature.tuning_rounds())
        if self._bounds.naive:
            best = improving.member.label[0].feature
            for view in best.views(given.read(self._sample.values)) if isinstance(best, MultiView) else ():
                improving.consider([changed(best, view.changes)])
                improving.consider_rounds(view.rounds)

    def _equal(self, blend: Blend[Tied]) -> Blend[Tied]:
        """One weight for all the features but texts, whose terms have other scales."""
        members = blend.copied().members
        free = [own for own in members if not own.held and not own.label[0].reads_text]
        if len(free) < 2:
            return blend
        free.sort(key=lambda own: own.offsets is None)
        equal = _tied(free)
        equal.weight, equal.offsets = 1 / max(equal.spread, 1), free[0].offsets
        return self._bench.blend([equal, *(own for own in members if own not in free)])

    def _add(self, blend: Blend[Tied]) -> Iterator[Progress]:
        """Three more stages: with views and groups, and then with few and with many parents."""
        ranked = sorted(blend.members, key=self._bench.strength, reverse=True)
        sources = [proposal for own in ranked for proposal in own.label if _may_be_read_again(proposal)]
        sources = [proposal for proposal in sources if not self._protected(proposal)]
        yield from self._add_views(blend, sources)
        yield Progress("groups of numbers", 0.45)
        groups = [self._bench.member(group) for group in groups_of(sources, self._sample)]
        for _ in range(_GROUPS):
            if blend.admit([own for own in groups if own not in blend.members], _ENTRY, 1):
                blend.fit()
        _prune(blend, _ENTRY / 2)
        self._keep(blend)

        variables, simpler = self._variables(sources), set(blend.members)
        scale = math.log(max(len(variables), 2) ** 2)
        for done in add_parents(self._bench, blend, variables, _LINK_ENTRY * scale, MOST_ADDITIONS):
            yield Progress("parents", 0.5 + 0.5 * done)
        exempt = {own.label for own in simpler}
        _prune(blend, _LINK_STAYS[0] * scale)
        strict = blend.copied()
        _prune(strict, _LINK_STAYS[1] * scale, exempt)
        self._keep(strict)
        self._keep(blend)

    def _add_views(self, blend: Blend[Tied], sources: Sequence[Proposal]) -> Iterator[Progress]:
        known = self._bench.known
        views: list[tuple[Proposal, Sequence[Round]]] = [(own, ()) for own in known if not own.declared]
        views += [view for own in sources if own not in known for view in views_of(own, self._sample)]
        for view, rounds in views:
            yield Progress(view.reason, 0.4)
            member, trial = self._bench.member(view), blend.copied()
            carriers = sum(own.offsets is not None for own in blend.members)
            if (carriers + 1) * self._bench.classes <= _MOST_OFFSETS:
                member.offsets = np.zeros(self._bench.classes)
            trial.members.append(member)
            trial.fit()
            improving = Improving(self._bench, trial, member)
            improving.consider_rounds(rounds)
            trial.settle()
            trial.fit()
            if improving.member.weight and trial.loss < blend.loss - _ENTRY:
                blend.members = trial.members
                blend.settle()

    def _variables(self, sources: Sequence[Proposal]) -> list[Variable]:
        most, variables = math.sqrt(_PAIRED_ROWS / max(len(self._sample), 5_000)), list[Variable]()
        for source in sources:
            if len(variables) < most:
                variables += variables_of(source, self._bench.coder)
        return variables

    def _keep(self, blend: Blend[Tied]) -> None:
        if self._bounds.max_terms is not None:
            blend = _cut_down(blend.copied(), self._bounds.max_terms)
        stage = []
        for member in blend.members:
            first, *others = member.label
            stage += [
                Part(first, member.weight, member.offsets),
                *(Part(own, member.weight) for own in others),
            ]
        self.stages.append(stage)
        self._blends.append(blend.copied())

    def finished(self, parts: Sequence[Part], shares: Floats) -> list[Part]:
        """The parts of a mix of the first stages, without idle ones, and each with its worth."""
        members = {
            own.label[0]: own for blend in self._blends for own in blend.members if len(own.label) == 1
        }
        scores = self._bench.fixed.copy()
        for blend, share in zip(self._blends, shares.tolist(), strict=False):
            for member in blend.members:
                if not member.held:
                    member.add_to(scores, share)
        for member in self._blends[0].members:
            if member.held:
                member.add_to(scores)
        return finished(parts, members, self._blends[0], scores)


def _tied(members: Sequence[Member[Tied]]) -> Member[Tied]:
    """Declared members as one, with the evidence of the first."""
    first, label = members[0], tuple(proposal for own in members for proposal in own.label)
    terms = sum((own.terms for own in members[1:]), first.terms)
    return Member(label, terms, first.evidence, first.weight, None, first.held, declared=True)


def _may_be_read_again(proposal: Proposal) -> bool:
    """Another feature of the same column would undo a promise of direction, or the point of a pin."""
    feature = proposal.feature
    if feature.monotone_in() or feature.parent_names() or [*feature.column_names()] != [feature.column]:
        return False
    return not {"weight", "distribution", "parents", "edges"} & {*feature.pin}


def _prune(blend: Blend[Tied], least: float, exempt: frozenset[Tied] | set[Tied] = frozenset()) -> None:
    """Drop the additions that save less than `least` nats, the poorest first."""
    while True:
        blend.fit()
        worth = dict(zip(blend.members, blend.worth().tolist(), strict=True))
        poor = [own for own in worth if not own.declared and own.label not in exempt and worth[own] < least]
        if not poor:
            return
        blend.drop(sorted(poor, key=worth.__getitem__)[: 1 + len(poor) // 3])


def _cut_down(blend: Blend[Tied], most: int) -> Blend[Tied]:
    """Drop the members that save least until `most` terms are left."""
    while True:
        worth = dict(zip(blend.members, blend.worth().tolist(), strict=True))
        scoring = [own for own in worth if own.weight or own.offsets is not None]
        if (excess := sum(len(own.label) for own in scoring) - most) <= 0:
            return blend
        scoring.sort(key=lambda own: worth[own] / len(own.label))
        dropped, best = scoring[: 1 + min(excess, len(scoring)) // 4], scoring[-1]
        if best.offsets is None and not best.held:
            best.offsets = next((own.offsets for own in dropped if own.offsets is not None), None)
        blend.drop(dropped)
        blend.fit()
