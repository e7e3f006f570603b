"""Mixing the stages of a search in the shares that rows outside the search favour.

A search flatters whatever it chose. So it is run again without each of a few folds, and the scores that
its stages give those folds are blended. That both prefers the simpler stages where rows are few, and
calibrates the result. A mix of sums of terms is again a sum of terms.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.tuning.proposals import Part, Proposal, ProposalScorer, Scored
from bayesdsl.tuning.search import Stage
from bayesdsl.tuning.weights import Blend, Member, Terms

# A stage must save this many nats over the simpler ones together, and so many for each term that it adds.
_WORTHWHILE, _PER_TERM = 0.5, 0.1
# The measure of a mix comes from so many folds of the held-out rows.
_FOLDS = 5


class HeldOutScores:
    """Scores for the rows that a ProposalScorer tests. `known` has terms for all the rows of its sample."""

    def __init__(self, scorer: ProposalScorer, classes: int, known: Mapping[Proposal, Scored]) -> None:
        self._scorer, self._shape = scorer, (classes, len(scorer.rows))
        self._scored = {proposal: scored.take(scorer.rows) for proposal, scored in known.items()}

    def of(self, parts: Sequence[Part]) -> Terms:
        """Without the prior."""
        scores = np.zeros(self._shape, np.float32)
        for proposal, weight, offsets, _ in parts:
            if weight or offsets is not None:
                if proposal not in self._scored:
                    self._scored[proposal] = self._scorer.scored(proposal)
                Member(None, *self._scored[proposal], weight, offsets).add_to(scores)
        return scores


class Mixer:
    """`fixed` are the held-out scores that no share changes, and `scores` those of each stage."""

    def __init__(self, truth: Ints, weight: Floats, fixed: Terms, scores: Sequence[Terms]) -> None:
        self._truth, self._weight, self._fixed, self._scores = truth, weight / weight.mean(), fixed, scores

    def shares(self, stages: Sequence[Stage], max_terms: int | None, rows: Bools | None = None) -> Floats:
        """A share for each stage, learnt from these rows or from all."""
        weight, ones = self._weight if rows is None else self._weight * rows, np.ones(0, np.float32)
        members = [Member(at, own, ones, 1 / len(stages)) for at, own in enumerate(self._scores)]
        blend = Blend(self._truth, weight, self._fixed, members)
        while True:
            blend.fit(0.01)
            blend.members = [own for own in blend.members if own.weight]
            shares = np.zeros(len(stages))
            shares[[own.label for own in blend.members]] = [own.weight for own in blend.members]
            if len(blend.members) <= 1:
                return shares
            worth, terms = blend.worth(), _terms(stages, shares)
            added = terms - _terms(
                stages, np.where(np.arange(len(stages)) < blend.members[-1].label, shares, 0)
            )
            if max_terms is not None and terms > max_terms:
                blend.drop([blend.members[int(worth.argmin())]])
            elif worth[-1] < _WORTHWHILE + _PER_TERM * added:
                blend.drop(blend.members[-1:])
            else:
                return shares

    def held_out(self, stages: Sequence[Stage], max_terms: int | None) -> Terms:
        """The scores of the mix, each from shares that its own row had no say in."""
        scores, fold = self._fixed.copy(), np.arange(len(self._truth)) % _FOLDS
        for own in (fold == number for number in range(_FOLDS)):
            for share, stage in zip(self.shares(stages, max_terms, ~own), self._scores, strict=True):
                scores[:, own] += np.float32(share) * stage[:, own]
        return scores


# A feature's offsets count only while it has some weight.
_LEAST_WEIGHT = 0.001


def mixed(stages: Sequence[Stage], shares: Floats) -> list[Part]:
    """Every proposal once, with its weights and offsets added up in these shares. A pinned weight stays."""
    parts: dict[Proposal, Part] = {}
    for stage, share in zip(stages, shares.tolist(), strict=True):
        for proposal, weight, offsets, _ in stage:
            total = parts.get(proposal, Part(proposal, 0.0))
            if proposal.held:
                total = total._replace(weight=weight)
            elif share:
                total = total._replace(weight=total.weight + share * weight)
            if share and offsets is not None:
                added = share * offsets + (0 if total.offsets is None else total.offsets)
                total = total._replace(weight=max(total.weight, _LEAST_WEIGHT), offsets=added)
            parts[proposal] = total
    return list(parts.values())


def _terms(stages: Sequence[Stage], shares: Floats) -> int:
    return sum(part.weight > 0 for part in mixed(stages, shares))
