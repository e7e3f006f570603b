"""What one search works with: its rows, their out-of-fold terms, and blends of those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.tuning.leave_one_out import Coder, Counter, FoldCounter, Link
from bayesdsl.tuning.proposals import Proposal, ProposalScorer, Scored
from bayesdsl.tuning.weights import Blend, Member, Terms

# The proposals in one member share a weight.
Tied = tuple[Proposal, ...]

_FOLDS, _FEW_FOLDS, _MANY_ROWS = 10, 5, 2000


class Workbench:
    """`known` has the terms of any proposals that are too costly to score again."""

    def __init__(self, sample: Sample, seed: int, known: Mapping[Proposal, Scored]) -> None:
        self.sample, self.seed, self.known = sample, seed, known
        self.classes, self.coder = len(sample.classes), Coder(sample)
        split, fold = sample.folds(seed, _FEW_FOLDS if len(sample) > _MANY_ROWS else _FOLDS)
        self._scorer = ProposalScorer(sample, fold, {block: (block,) for block in range(split.blocks)})
        self.counter = Counter(sample.truth, sample.weight, self.classes)
        if sample.splitting.inputs:
            self.counter = FoldCounter(sample.truth, sample.weight, self.classes, fold)
        weight = target_weights(sample)
        self._row_weight = weight / weight.mean()
        self.fixed = prior_scores(sample, len(sample))

    def scored(self, proposal: Proposal) -> Scored:
        if proposal in self.known:
            return self.known[proposal]
        if proposal.running.unfit_for_parents() is None:
            return self.counter.scored(Link((self.coder.variable(proposal),)))
        return self._scorer.scored(proposal)

    def member(self, proposal: Proposal) -> Member[Tied]:
        weight = proposal.feature.weight if proposal.held else 0.0
        return Member((proposal,), *self.scored(proposal), weight, None, proposal.held, proposal.declared)

    def blend(self, members: Sequence[Member[Tied]]) -> Blend[Tied]:
        """The members, fitted."""
        blend = Blend(self.sample.truth, self._row_weight, self.fixed, members)
        blend.fit()
        return blend

    def strength(self, member: Member[Tied]) -> float:
        """How well a term alone tells each row's class, on a scale that all terms share."""
        own = member.terms[self.sample.truth, np.arange(len(self.sample))]
        margin = own - np.exp(self.fixed[:, 0]) @ member.terms
        return float(margin @ self._row_weight / np.sqrt(margin**2 @ self._row_weight + 1))


def prior_scores(sample: Sample, rows: int) -> Terms:
    """The logarithms of the prior, by class and row."""
    prior = np.maximum(sample.labels_only(sample.spec).prior, 1e-30)
    return np.log(prior).astype(np.float32)[:, None].repeat(rows, axis=1)


def target_weights(sample: Sample) -> Floats:
    """Row weights under which the classes have the spec's prior, so that a declared prior is respected."""
    whole = sample.labels_only(sample.spec)
    shares = whole.class_weight / whole.class_weight.sum()
    return np.asarray(sample.weights * whole.prior[sample.truth] / shares[sample.truth])
