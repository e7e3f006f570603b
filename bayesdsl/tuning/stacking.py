"""Stacking: mixing the stages of a search in the shares that rows outside the search favour.

A search flatters whatever it chose. So it is run again without each of a few folds, and the scores that its
stages give those folds are weighed. That both prefers the simpler stages where rows are few, and calibrates
the result. A mix of sums of terms is again a sum of terms.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.tuning.context import SearchFit
from bayesdsl.tuning.derivatives import Scores, WeightedTerm
from bayesdsl.tuning.proposals import Proposal
from bayesdsl.tuning.weights import WeightFit

# A stage must save this many nats over the simpler ones together, and so many for each term that it adds.
_WORTHWHILE, _PER_TERM = 0.5, 0.1


class Stacker:
    """Fits the shares of the stages to held-out rows.

    `fixed` has those rows' scores that no share changes, and `scores` their scores under each stage. `sizes`
    has the number of terms in each stage.
    """

    def __init__(
        self, truth: Ints, weight: Floats, fixed: Scores, scores: Sequence[Scores], sizes: Sequence[int]
    ) -> None:
        self._truth, self._weight, self._fixed = truth, weight / weight.mean(), fixed
        self._scores, self._sizes = scores, sizes

    def fit_shares(self, rows: Bools | None = None) -> Floats:
        """Return a share for each stage, learned from these rows or from all."""
        weight, no_evidence = self._weight if rows is None else self._weight * rows, np.ones(0, np.float32)
        count = len(self._scores)
        stages = [WeightedTerm(stage, self._scores[stage], no_evidence, 1 / count) for stage in range(count)]
        fit = WeightFit(self._truth, weight, self._fixed, stages)
        while True:
            fit.fit(0.01)
            fit.terms = [stage for stage in fit.terms if stage.weight]
            if len(fit.terms) > 1:
                *simpler, richest = (self._sizes[stage.key] for stage in fit.terms)
                if fit.estimate_worth()[-1] < _WORTHWHILE + _PER_TERM * max(0, richest - max(simpler)):
                    fit.drop(fit.terms[-1:])
                    continue
            shares = np.zeros(count)
            shares[[stage.key for stage in fit.terms]] = [stage.weight for stage in fit.terms]
            return shares

    def undo_optimism(self, shares: Floats, fold: Ints) -> Scores:
        """Return what to add to the mix's scores, so that each fold is scored by shares fitted without it.

        A single fold gets nothing. It has thousands of rows, which a few shares cannot flatter.
        """
        correction, numbers = np.zeros_like(self._fixed), np.unique(fold)
        for rows in (fold == number for number in numbers if len(numbers) > 1):
            for change, scores in zip(self.fit_shares(~rows) - shares, self._scores, strict=True):
                correction[:, rows] += np.float32(change) * scores[:, rows]
        return correction


def mix_stages(stages: Sequence[SearchFit], shares: Floats) -> SearchFit:
    """Return every term of the first stages once, with its weights and offsets added up in these shares.

    A pinned weight stays. The first stage ties all its features together, so the terms are the later stages'.
    """
    weights: dict[Proposal, float] = {}
    offsets: dict[Proposal, Floats] = {}
    for stage, share in zip(stages, shares.tolist(), strict=False):
        for term in stage.terms if share else ():
            for proposal in term.key:
                weights[proposal] = weights.get(proposal, 0.0) + share * term.weight
            if term.offsets is not None:
                offsets[term.key[0]] = offsets.get(term.key[0], 0.0) + share * term.offsets
    terms = {term.key[0]: term for stage in stages[1 : max(2, len(shares))] for term in stage.terms}
    mixed = [
        replace(
            term, weight=term.weight if term.pinned else weights.get(first, 0.0), offsets=offsets.get(first)
        )
        for first, term in terms.items()
    ]
    return WeightFit(stages[0].truth, stages[0].row_weight, stages[0].fixed, mixed)
