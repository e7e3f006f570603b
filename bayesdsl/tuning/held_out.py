"""Scoring the rows of one fold with the terms that a search found without them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial

import numpy as np

from bayesdsl._utils.arrays import Ints
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.tuning.derivatives import Scores, WeightedTerm
from bayesdsl.tuning.leave_one_out import LEAST_SMOOTHING, LeaveOneOut, VariableEncoder, find_dependency
from bayesdsl.tuning.proposals import Proposal, ProposalScorer, TermScores, WeightedProposal

# Few estimates are asked for twice here, so only about this many numbers of them are kept.
_KEPT_NUMBERS = 1_000_000


class HeldOutScorer:
    """Scores the fold `tested` of a sample, and learns nothing from the folds that are `withheld`.

    `encoder` has the levels of the rows that are not withheld. `known` has the scores, for every row, of
    any proposals that are too costly to score again.

    Attributes:
        rows: The rows that are scored.
    """

    def __init__(
        self,
        sample: Sample,
        fold: Ints,
        tested: int,
        withheld: Collection[int],
        encoder: VariableEncoder,
        known: Mapping[Proposal, TermScores],
    ) -> None:
        self._scorer = ProposalScorer(sample, fold, {tested: withheld})
        self.rows, self._classes = self._scorer.rows, len(sample.classes)
        weight = sample.weights * ~np.isin(fold, list(withheld))
        self._counter = LeaveOneOut(sample.truth, weight, self._classes, _KEPT_NUMBERS)
        self._encode = cache(partial(encoder.encode_other_rows, values=sample.values))
        self._scored = {proposal: scores.take(self.rows) for proposal, scores in known.items()}

    def score_model(self, model: Sequence[WeightedProposal]) -> Scores:
        """Return a model's scores, without the prior."""
        total = np.zeros((self._classes, len(self.rows)), np.float32)
        for proposal, weight, offsets, _ in model:
            if weight or offsets is not None:
                WeightedTerm(None, *self.score(proposal), weight, offsets).add_to(total)
        return total

    def score(self, proposal: Proposal) -> TermScores:
        """Return a proposal's scores. Levels and bins are counted from their codes, which is quicker."""
        if proposal not in self._scored:
            dependency = find_dependency(proposal, self._encode)
            # The counter raises a smoothing that is too small, which a real model does not.
            if dependency and proposal.feature.smoothing >= LEAST_SMOOTHING:
                self._scored[proposal] = self._counter.score_uncounted(dependency, self.rows)
            else:
                self._scored[proposal] = self._scorer.score(proposal)
        return self._scored[proposal]
