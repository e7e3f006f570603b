"""`tune`: a better spec, and an honest measure of how much better."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdsl.arrays import Ints
from bayesdsl.compiler import spec_for
from bayesdsl.engine.folds import Split
from bayesdsl.engine.sampling import Sample, sample_of
from bayesdsl.errors import DataError, SpecError, counted, warn
from bayesdsl.evaluation.metrics import Evaluation, HeldOut, Tally
from bayesdsl.parallel import single_threaded_blas
from bayesdsl.progress import announce
from bayesdsl.spec.model import Spec, commented, comments_of
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tables.sources import TableLike, open_table
from bayesdsl.terms.kernel import posterior_of
from bayesdsl.tuning.blend import Terms
from bayesdsl.tuning.crossfit import CrossFit, Scored
from bayesdsl.tuning.mixing import HeldOutScores, Mixer, mixed
from bayesdsl.tuning.proposals import Part, Proposal, declared_parts
from bayesdsl.tuning.search import MOST_ADDITIONS, Bounds, Search
from bayesdsl.tuning.workbench import Workbench, prior_scores, target_weights
from bayesdsl.tuning.writing import HEADINGS, written

MAX_ROWS = 100_000
_LEAST_ROWS, _ROWS_PER_CLASS = 20, 20
# The search is run again without each of so many folds, until this many rows have been held out.
_FOLDS, _HELD_OUT_ROWS = 4, 3_000
# Rows times classes times terms, all of which are held at once.
_TERMS = 100_000_000
# A tuned spec must cut the held-out log loss by this share, and may raise the expected cost by no more.
_MARGIN = 0.01


@dataclass(frozen=True, eq=False)
class Tuning:
    """`before` and `after` are measured on rows that the search did not see.

    `spec` is the tuned spec or, if `kept_because` says why, the given one.
    """

    spec: Spec
    improved: bool
    before: Evaluation
    after: Evaluation
    kept_because: str | None = None


def tune(
    spec: SpecLike,
    table: TableLike,
    *,
    seed: int = 0,
    max_rows: int = MAX_ROWS,
    max_terms: int | None = None,
    naive: bool = False,
) -> Tuning:
    """Choose each feature's options and weight, and add features for what columns say together.

    It works on at most `max_rows` rows. At most `max_terms` features keep a weight above 0, and with
    `naive` none is added.
    """
    given, seed = spec_for(as_spec(spec), table), seed % (1 << 64)
    scoring = [feature for feature in given.features.values() if feature.weight]
    if not scoring:
        raise SpecError("every feature has weight 0, so there is nothing to tune")
    if max_terms is not None and max_terms < (least := max(1, sum("weight" in f.pin for f in scoring))):
        pinned = ", since so many weights are pinned" if least > 1 else ""
        raise SpecError(f"the most terms must be at least {least}{pinned}, not {max_terms}")
    sample = sample_of(given, open_table(table, given.data), max_rows, seed)
    classes = len(sample.classes)
    if len(sample) > (room := max(1000, _TERMS // classes // (2 * len(scoring) + MOST_ADDITIONS))):
        sample = sample.take(np.sort(np.random.default_rng(seed).permutation(len(sample))[:room]))
        if room < _ROWS_PER_CLASS * classes:
            warn(
                f"with {classes:,} classes, tuning has room for only {room:,} rows, "
                "and what suits so few may not suit them all; compare both specs with `bayesdsl evaluate`"
            )
    if len(sample) < _LEAST_ROWS or len(np.unique(sample.truth)) < 2:
        rows, classes = len(sample), len(np.unique(sample.truth))
        found = f"{counted(rows, 'labelled row')} of {counted(classes, 'class', 'classes')}"
        raise DataError(f"tuning needs at least {_LEAST_ROWS} rows of two classes, and there are {found}")
    with single_threaded_blas:
        return _Tuner(sample, seed, Bounds(max_terms, naive)).tuning()


class _Fold(NamedTuple):
    """Held-out rows, and their scores: by the given spec, by what is pinned, and by each stage."""

    rows: Ints
    before: Terms
    pinned: Terms
    stages: list[Terms]


class _Tuner:
    def __init__(self, sample: Sample, seed: int, bounds: Bounds) -> None:
        self._sample, self._seed, self._bounds = sample, seed, bounds
        self._given = declared_parts(sample)
        self._fold = Split(seed + 1, _FOLDS).deal(sample.truth)
        self._tested = min(_FOLDS, math.ceil(_HELD_OUT_ROWS * _FOLDS / len(sample)))

    def tuning(self) -> Tuning:
        sample, max_terms = self._sample, self._bounds.max_terms
        whole = self._search(sample, {}, 0)
        folds = [self._without(number, whole.texts) for number in range(self._tested)]
        rows = np.concatenate([fold.rows for fold in folds])
        prior, weight = prior_scores(sample, len(rows)), target_weights(sample)[rows]
        stages = [np.hstack(own) for own in zip(*(fold.stages for fold in folds), strict=True)]
        mixer = Mixer(sample.truth[rows], weight, prior + np.hstack([fold.pinned for fold in folds]), stages)
        before = self._measured(prior + np.hstack([fold.before for fold in folds]), rows)
        after = self._measured(mixer.held_out(whole.stages, max_terms), rows)

        objection = _objection(before, after)
        if objection and (max_terms is None or len(self._given) <= max_terms):
            return Tuning(commented(sample.spec, comments_of(sample.spec)), False, before, after, objection)
        heading = [
            f"{HEADINGS[0]}{counted(len(sample), 'row')}, seed {self._seed}.",
            (
                f"{HEADINGS[1]}accuracy {before.accuracy:.3f} -> {after.accuracy:.3f}, "
                f"log loss {before.log_loss:.3f} -> {after.log_loss:.3f}."
            ),
        ]
        shares = mixer.shares(whole.stages, max_terms)
        return Tuning(written(sample, mixed(whole.stages, shares), heading), not objection, before, after)

    def _search(self, sample: Sample, known: Mapping[Proposal, Scored], turn: int) -> Search:
        search = Search(Workbench(sample, self._seed, known), self._given, self._bounds)
        doing = f"Checking on fold {turn} of {self._tested}" if turn else "Tuning"
        for step in search.run():
            announce(f"{doing}: {step.status}", (turn + step.done) / (1 + self._tested))
        return search

    def _without(self, number: int, texts: Mapping[Proposal, Scored]) -> _Fold:
        """Search without one fold, and score it. Texts keep the options that all the rows chose."""
        training = np.flatnonzero(self._fold != number)
        known = {proposal: scored.take(training) for proposal, scored in texts.items()}
        search = self._search(self._sample.take(training), known, number + 1)
        cross = CrossFit(self._sample, (self._fold != number).astype(np.intp), [0])
        scores = HeldOutScores(cross, len(self._sample.classes), texts)
        stages = [[part for part in stage if not part.proposal.held] for stage in search.stages]
        pinned = _pinned(search.stages[0], self._given)
        return _Fold(cross.rows, scores.of(self._given), scores.of(pinned), list(map(scores.of, stages)))

    def _measured(self, scores: Terms, rows: Ints) -> Evaluation:
        sample = self._sample
        tally = Tally(sample.classes, sample.labels_only(sample.spec).costs, 1)
        posterior, weight = posterior_of(scores.astype(np.float64)), target_weights(sample)[rows]
        tally.add(HeldOut(posterior, sample.truth[rows], weight, np.zeros(len(rows), np.intp), rows))
        return tally.evaluation(f"{counted(len(rows), 'row')} that the search did not see")


def _pinned(stage: Sequence[Part], given: Sequence[Part]) -> list[Part]:
    offsets = [part._replace(weight=0) for part in given if "offsets" in part.proposal.feature.pin]
    return [part for part in stage if part.proposal.held] + offsets


def _objection(before: Evaluation, after: Evaluation) -> str | None:
    """Why the given spec is the better one, if it is."""
    if not after.log_loss < (1 - _MARGIN) * before.log_loss - 1e-6:
        return "tuning found nothing better"
    cost, tuned_cost = before.expected_cost, after.expected_cost
    if cost is not None and tuned_cost is not None and tuned_cost > cost + _MARGIN * abs(cost):
        return (
            f"tuning lowered the log loss, but under the spec's 'costs' it raised the expected cost "
            f"from {cost:.4g} to {tuned_cost:.4g}"
        )
    return None
