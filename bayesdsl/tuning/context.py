"""What one search works with: its rows, each column's bins, and out-of-fold scores on those rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.binning import choose_round_edges
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.tuning.derivatives import Scores, WeightedTerm
from bayesdsl.tuning.leave_one_out import (
    LeaveFoldOut,
    LeaveOneOut,
    VariableEncoder,
    find_dependency,
)
from bayesdsl.tuning.proposals import Proposal, ProposalScorer, TermScores
from bayesdsl.tuning.weights import WeightFit

# The proposals in one term share a weight. Nearly always there is only one.
SearchTerm = WeightedTerm[tuple[Proposal, ...]]
SearchFit = WeightFit[tuple[Proposal, ...]]

# Terms that cannot leave out one row use so many folds, and fewer in a sample of more rows than this.
_FOLDS, _FEW_FOLDS, _MANY_ROWS = 10, 5, 2000
# A number is cut into as many bins of so many rows as it fills, between a least and a greatest number.
_ROWS_PER_BIN, _LEAST_BINS, _MOST_BINS = 30, 4, 32
# The spans that are tried, in ascending order, and the one that is tried first.
SPANS, USUAL_SPAN = (0.0, 0.025, 0.06, 0.13, 0.25), 0.06


class SearchContext:
    """`known` has the scores of any proposals that are too costly to score again.

    Attributes:
        fixed: The scores by class and row that no weight changes: the prior, and any pinned offsets.
    """

    def __init__(self, sample: Sample, seed: int, known: Mapping[Proposal, TermScores]) -> None:
        self.sample, self.seed, self.known = sample, seed, known
        self.classes, self.encoder = len(sample.classes), VariableEncoder(sample)
        split, fold = sample.make_folds(seed, _FEW_FOLDS if len(sample) > _MANY_ROWS else _FOLDS)
        withheld = {block: split.list_akin(block) for block in range(split.blocks)}
        self._scorer = ProposalScorer(sample, fold, withheld)
        self.counter = LeaveOneOut(sample.truth, sample.weight, self.classes)
        if sample.splitter.inputs:
            self.counter = LeaveFoldOut(sample.truth, sample.weight, self.classes, fold, withheld)
        weight = weigh_rows_by_prior(sample)
        self._row_weight = weight / weight.mean()
        self.fixed = prior_scores(sample, len(sample))
        options = (
            feature.model_dump(include={"column", "edges"}) for feature in sample.spec.features.values()
        )
        self._edges = {feature["column"]: feature["edges"] for feature in options if feature.get("edges")}

    def choose_edges(self, column: str, numbers: Floats) -> tuple[float, ...]:
        """Return a column's one set of edges: those that the spec declares, or else round quantiles."""
        if column not in self._edges:
            bins = np.count_nonzero(~np.isnan(numbers)) // _ROWS_PER_BIN
            self._edges[column] = choose_round_edges(numbers, int(np.clip(bins, _LEAST_BINS, _MOST_BINS)))
        return tuple(self._edges[column])

    def score(self, proposal: Proposal) -> TermScores:
        """Score each row without itself, or without its fold if the feature does not simply count levels."""
        if proposal in self.known:
            return self.known[proposal]
        if dependency := find_dependency(proposal, self.encoder.encode):
            return self.counter.score(dependency)
        return self._scorer.score(proposal)

    def build_term(self, proposal: Proposal) -> SearchTerm:
        """Return a proposal's scores as a term of weight 0, or of its pinned weight."""
        pinned = proposal.weight_is_pinned
        weight = proposal.feature.weight if pinned else 0.0
        return WeightedTerm((proposal,), *self.score(proposal), weight, None, pinned, proposal.declared)

    def fit_weights(self, terms: Sequence[SearchTerm]) -> SearchFit:
        """Fit these terms' weights and offsets together."""
        fit = WeightFit(self.sample.truth, self._row_weight, self.fixed, terms)
        fit.fit()
        return fit

    def rate_alone(self, term: SearchTerm) -> float:
        """Return how well a term alone tells each row's class, as a z-score that all terms share."""
        true_scores = term.scores[self.sample.truth, np.arange(len(self.sample))]
        margin = true_scores - np.exp(self.fixed[:, 0]) @ term.scores
        return float(margin @ self._row_weight / np.sqrt(margin**2 @ self._row_weight + 1))


def prior_scores(sample: Sample, rows: int) -> Scores:
    """Return the logarithms of the prior, by class and row."""
    prior = np.maximum(sample.build_prior_model(sample.spec).prior, 1e-30)
    return np.log(prior).astype(np.float32)[:, None].repeat(rows, axis=1)


def weigh_rows_by_prior(sample: Sample) -> Floats:
    """Return row weights under which the classes' shares are the spec's prior."""
    whole = sample.build_prior_model(sample.spec)
    shares = whole.class_weight / whole.class_weight.sum()
    return np.asarray(sample.weights * whole.prior[sample.truth] / shares[sample.truth])
