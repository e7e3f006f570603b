"""A search on all the rows, and the same search without some of them to judge it by."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Ints
from bayesdsl.engine.sampling import Sample
from bayesdsl.errors import counted
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.tally import HeldOut, Judge, Tally
from bayesdsl.progress import announce
from bayesdsl.spec.model import Spec
from bayesdsl.terms.kernel import posterior_of
from bayesdsl.tuning.blend import Terms
from bayesdsl.tuning.crossfit import CrossFit, Scored
from bayesdsl.tuning.mixing import HeldOutScores, Mixer, mixed
from bayesdsl.tuning.proposals import Part, Proposal, declared_parts
from bayesdsl.tuning.search import Bounds, Search
from bayesdsl.tuning.workbench import Workbench, prior_scores, target_weights
from bayesdsl.tuning.writing import fold_temperature, tuned_before, written

# The search is run again without each of so many folds, until this many rows have been held out.
_FOLDS, _HELD_OUT_ROWS = 4, 3_000


class _Fold(NamedTuple):
    """Held-out rows, and their scores: by the given spec, by what is pinned, and by each stage."""

    rows: Ints
    before: Terms
    pinned: Terms
    stages: list[Terms]


class Candidate(NamedTuple):
    spec: Spec
    after: Evaluation


class Trial:
    """`before` measures the given spec on the held-out rows."""

    def __init__(self, sample: Sample, seed: int, bounds: Bounds) -> None:
        sample = replace(sample, spec=fold_temperature(sample.spec))
        self._sample, self._seed, self._bounds = sample, seed, bounds
        self._given = declared_parts(sample)
        self._split, self._fold = sample.folds(seed + 1, _FOLDS)
        self._tested = self._split.foremost(math.ceil(_HELD_OUT_ROWS * _FOLDS / len(sample)))
        self._whole = self._search(sample, {}, 0)
        folds = [self._without(number, self._whole.texts) for number in self._tested]
        self._rows = np.concatenate([fold.rows for fold in folds])
        prior = prior_scores(sample, len(self._rows))
        self._fixed = prior + np.hstack([fold.pinned for fold in folds])
        self._scores = [np.hstack(own) for own in zip(*(fold.stages for fold in folds), strict=True)]
        self.before = self._measured(prior + np.hstack([fold.before for fold in folds]))

    def candidates(self) -> Iterator[Candidate]:
        """The best mix of all the stages, and then of ever fewer and simpler ones."""
        sample, rows, max_terms = self._sample, self._rows, self._bounds.max_terms
        for count in range(len(self._scores), 0, -1):
            stages = self._whole.stages[:count]
            mixer = Mixer(sample.truth[rows], target_weights(sample)[rows], self._fixed, self._scores[:count])
            after, shares = self._measured(mixer.held_out(stages, max_terms)), mixer.shares(stages, max_terms)
            parts = self._whole.finished(mixed(stages, shares), shares)
            yield Candidate(written(sample, parts, self._seed, self.before, after), after)

    def _search(self, sample: Sample, known: Mapping[Proposal, Scored], turn: int) -> Search:
        search = Search(Workbench(sample, self._seed, known), self._given, self._bounds)
        doing = f"Checking on fold {turn} of {len(self._tested)}" if turn else "Tuning"
        for step in search.run():
            announce(f"{doing}: {step.status}", (turn + step.done) / (1 + len(self._tested)))
        return search

    def _without(self, number: int, texts: Mapping[Proposal, Scored]) -> _Fold:
        """Search without one fold, and score it. Texts keep the options that all the rows chose."""
        withheld = self._split.withheld(number)
        training = np.flatnonzero(~np.isin(self._fold, list(withheld)))
        known = {proposal: scored.take(training) for proposal, scored in texts.items()}
        search = self._search(self._sample.take(training), known, self._tested.index(number) + 1)
        cross = CrossFit(self._sample, self._fold, {number: withheld})
        scores = HeldOutScores(cross, len(self._sample.classes), texts)
        stages = [[part for part in stage if not part.proposal.held] for stage in search.stages]
        pinned = _pinned(search.stages[0], self._given)
        return _Fold(cross.rows, scores.of(self._given), scores.of(pinned), list(map(scores.of, stages)))

    def _measured(self, scores: Terms) -> Evaluation:
        sample, rows = self._sample, self._rows
        tally = Tally(Judge(sample.classes, sample.labels_only(sample.spec).costs, folds=len(self._tested)))
        posterior, weight = posterior_of(scores.astype(np.float64)), target_weights(sample)[rows]
        tally.add(HeldOut(posterior, sample.truth[rows], weight, self._fold[rows] - self._tested.start, rows))
        method = f"{counted(len(rows), 'row')} that the search did not see"
        if sample.splitting.inputs:
            method += f", from {self._split.method}"
        if tuned_before(sample.spec):
            method += "; if the given spec was tuned on them, 'before' flatters it"
        return tally.evaluation(method)


def _pinned(stage: Sequence[Part], given: Sequence[Part]) -> list[Part]:
    offsets = [part._replace(weight=0) for part in given if "offsets" in part.proposal.feature.pin]
    return [part for part in stage if part.proposal.held] + offsets
