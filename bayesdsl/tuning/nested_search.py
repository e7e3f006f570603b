"""Nested cross-validation: one search on all the rows, and the same search without some, to judge it by."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.progress import report_progress
from bayesdsl.errors import counted
from bayesdsl.evaluation.accumulator import HeldOutRows, MetricAccumulator, MetricConfig
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.model.plan import compute_posterior
from bayesdsl.spec.definition import Spec
from bayesdsl.tuning.context import SearchContext, SearchFit, prior_scores, weigh_rows_by_prior
from bayesdsl.tuning.derivatives import Scores
from bayesdsl.tuning.held_out import HeldOutScorer
from bayesdsl.tuning.proposals import WeightedProposal, list_declared
from bayesdsl.tuning.pruning import count_terms, list_parts, list_sizes, measure_worth, prune
from bayesdsl.tuning.search import Constraints, Search
from bayesdsl.tuning.stacking import Stacker, mix_stages
from bayesdsl.tuning.writing import fold_temperature, was_tuned, write_spec

# The search is run again without each of so many folds, until this many rows have been held out.
_FOLDS, _HELD_OUT_ROWS = 4, 1_500
# One fold alone both chooses the shares of the stages and measures them, so it must have this many rows.
_ROWS_OF_LONE_FOLD = 3_000


class Rung(NamedTuple):
    """One size of model: its number of terms, its fit on all the rows, and how it scores held-out rows."""

    terms: int
    fit: SearchFit
    log_loss: float
    accuracy: float
    held_out: Scores


class _Fold(NamedTuple):
    """The stages of a search without one fold, and what scores that fold's rows."""

    stages: Sequence[SearchFit]
    scorer: HeldOutScorer

    def score_unpinned(self, fit: SearchFit) -> Scores:
        return self.scorer.score_model(
            [part for part in list_parts(fit) if not part.proposal.weight_is_pinned]
        )


class NestedSearch:
    """Runs the searches when it is made.

    Attributes:
        before: The measures of the given spec on the held-out rows.
    """

    def __init__(self, sample: Sample, seed: int, constraints: Constraints) -> None:
        sample = replace(sample, spec=fold_temperature(sample.spec))
        self._sample, self._seed, self._constraints = sample, seed, constraints
        self._declared = list_declared(sample)
        self._split, self._fold = sample.make_folds(seed + 1, _FOLDS)
        self._tested = self._split.choose_tested(_count_tested_folds(len(sample)))
        self._whole = self._search(SearchContext(sample, seed, {}), 0)
        self._folds = [self._search_without(number) for number in self._tested]
        self._rows = np.concatenate([fold.scorer.rows for fold in self._folds])
        self._row_weight = weigh_rows_by_prior(sample)[self._rows]
        prior = prior_scores(sample, len(self._rows))
        pinned = [fold.scorer.score_model(self._list_pinned(fold.stages[0])) for fold in self._folds]
        self._fixed = prior + np.hstack(pinned)
        declared = [fold.scorer.score_model(self._declared) for fold in self._folds]
        self.before = self.evaluate(prior + np.hstack(declared))

    def list_ladders(self, max_terms: int | None) -> Iterator[list[Rung]]:
        """Give the rungs, smallest first, of the mix of all the stages, and then of ever fewer stages."""
        stages, truth = self._whole.stages, self._sample.truth[self._rows]
        scores = [
            np.hstack([fold.score_unpinned(fold.stages[stage]) for fold in self._folds])
            for stage in range(len(stages))
        ]
        for count in range(len(stages), 0, -1):
            stage_sizes = [count_terms(stage) for stage in stages[:count]]
            stacker = Stacker(truth, self._row_weight, self._fixed, scores[:count], stage_sizes)
            shares = stacker.fit_shares()
            mixes = [mix_stages(found, shares) for found in (stages, *(fold.stages for fold in self._folds))]
            sizes = list_sizes(max(map(count_terms, mixes)), max_terms)
            report_progress("Choosing the size")
            whole, *by_fold = (prune(mix, sizes) for mix in mixes)
            fixed = self._fixed + stacker.undo_optimism(shares, self._fold[self._rows])
            # Several sizes may give one model of all the rows. The folds' largest models then stand for it.
            rungs = []
            for terms, size in {count_terms(whole[size]): size for size in sizes}.items():
                parts = [
                    fold.score_unpinned(fits[size]) for fold, fits in zip(self._folds, by_fold, strict=True)
                ]
                held_out = fixed + np.hstack(parts)
                measures = self._tally(held_out).measures(separation={})
                rungs.append(Rung(terms, whole[size], measures["log_loss"], measures["accuracy"], held_out))
            yield rungs

    def write(self, rung: Rung, after: Evaluation) -> Spec:
        """Return a rung's model as a spec. `after` has its held-out measures."""
        parts = measure_worth(rung.fit)
        scoring = {part.proposal for part in parts}
        declared = self._whole.list_declared()
        parts += [WeightedProposal(proposal, 0.0) for proposal in declared if proposal not in scoring]
        return write_spec(self._sample, parts, self._seed, self.before, after)

    def evaluate(self, scores: Scores) -> Evaluation:
        """Return all the measures of some scores of the held-out rows."""
        method = f"{counted(len(self._rows), 'row')} that the search did not see"
        if self._sample.splitter.inputs:
            method += f", from {self._split.method}"
        if was_tuned(self._sample.spec):
            method += "; if the given spec was tuned on them, 'before' flatters it"
        return self._tally(scores).to_evaluation(method)

    def _search(self, context: SearchContext, turn: int) -> Search:
        search = Search(context, self._declared, self._constraints)
        doing = f"Checking on fold {turn} of {len(self._tested)}" if turn else "Tuning"
        for status, done in search.run():
            report_progress(f"{doing}: {status}", (turn + done) / (1 + len(self._tested)))
        return search

    def _search_without(self, number: int) -> _Fold:
        """Search without one fold. Texts keep the options and the scores that all the rows gave them."""
        withheld, texts = self._split.list_withheld(number), self._whole.texts
        training = np.flatnonzero(~np.isin(self._fold, list(withheld)))
        known = {proposal: scores.take(training) for proposal, scores in texts.items()}
        context = SearchContext(self._sample.take(training), self._seed, known)
        search = self._search(context, self._tested.index(number) + 1)
        scorer = HeldOutScorer(self._sample, self._fold, number, withheld, context.encoder, texts)
        return _Fold(search.stages, scorer)

    def _list_pinned(self, first_stage: SearchFit) -> list[WeightedProposal]:
        """Return what no share changes: the terms whose weights are pinned, and the pinned offsets."""
        weights = [part for part in list_parts(first_stage) if part.proposal.weight_is_pinned]
        return weights + [
            part._replace(weight=0) for part in self._declared if part.proposal.offsets_are_pinned
        ]

    def _tally(self, scores: Scores) -> MetricAccumulator:
        sample, rows = self._sample, self._rows
        prior = sample.build_prior_model(sample.spec)
        rarest = int(prior.class_weight.argmin())
        tally = MetricAccumulator(
            MetricConfig(sample.classes, prior.costs, folds=len(self._tested), rarest=rarest)
        )
        posterior, fold = compute_posterior(scores.astype(np.float64)), self._fold[rows] - self._tested.start
        tally.add(HeldOutRows(posterior, sample.truth[rows], self._row_weight, fold, rows))
        return tally


def _count_tested_folds(rows: int) -> int:
    """Return how many folds to hold out in turn. A small sample may have fewer."""
    fold_rows = rows / _FOLDS
    return 1 if fold_rows >= _ROWS_OF_LONE_FOLD else max(2, math.ceil(_HELD_OUT_ROWS / fold_rows))
