"""`tune`, which searches for a better spec and measures on held-out rows how much better it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Ints
from bayesdsl._utils.parallel import single_threaded_blas
from bayesdsl._utils.progress import announce
from bayesdsl.errors import DataError, SpecError, collected_warnings, counted, listed, quoted, warn
from bayesdsl.evaluation.cross_validation import refuse_copies
from bayesdsl.evaluation.metrics import Evaluation, HeldOut, Judge, Tally
from bayesdsl.evaluation.sampling import Sample, sample_of
from bayesdsl.evaluation.splits import splitting_of
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.model.fitting import fit_model, with_file_settings
from bayesdsl.model.plan import posterior_of
from bayesdsl.model.training_checks import refuse_ambiguities
from bayesdsl.spec.definition import Spec, commented, comments_of, reached_columns
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tuning.context import Workbench, prior_scores, target_weights
from bayesdsl.tuning.proposals import Part, Proposal, ProposalScorer, Scored, declared_parts
from bayesdsl.tuning.search import MOST_ADDITIONS, Bounds, Search
from bayesdsl.tuning.stacking import HeldOutScores, Mixer, mixed
from bayesdsl.tuning.weights import Terms
from bayesdsl.tuning.writing import fold_temperature, tuned_before, written
from bayesdsl.verify.expectations import ruling_on, title_of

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
        scorer = ProposalScorer(self._sample, self._fold, {number: withheld})
        scores = HeldOutScores(scorer, len(self._sample.classes), texts)
        stages = [[part for part in stage if not part.proposal.held] for stage in search.stages]
        pinned = _pinned(search.stages[0], self._given)
        return _Fold(scorer.rows, scores.of(self._given), scores.of(pinned), list(map(scores.of, stages)))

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


MAX_ROWS = 100_000
_LEAST_ROWS, _ROWS_PER_CLASS = 20, 20
# Rows times classes times terms, all of which are held at once.
_TERMS = 100_000_000
# A tuned spec must cut the held-out log loss by this share, and may raise the expected cost by no more.
_MARGIN = 0.01


@dataclass(frozen=True, eq=False)
class Tuning:
    """`before` and `after` are measured on rows that the search did not see.

    `spec` is the tuned spec or, if `kept_because` says why, the given one. `broken` has the
    expectations that fail on it, each with its counterexample.
    """

    spec: Spec
    improved: bool
    before: Evaluation
    after: Evaluation
    kept_because: str | None = None
    broken: Mapping[str, str] = field(default_factory=dict)


def tune(
    spec: SpecLike,
    table: TableLike,
    *,
    seed: int = 0,
    max_rows: int = MAX_ROWS,
    max_terms: int | None = None,
    naive: bool = False,
    group_by: str | None = None,
    order_by: str | None = None,
) -> Tuning:
    """Choose each feature's options and weight, and add features for what columns say together.

    It works on at most `max_rows` rows. At most `max_terms` features keep a weight above 0, and with
    `naive` none is added. `group_by` and `order_by` hold rows out as they do in `evaluate`.
    """
    given, seed = with_file_settings(as_spec(spec), table), seed % (1 << 64)
    scoring = [feature for feature in given.features.values() if feature.weight]
    if not scoring:
        raise SpecError("every feature has weight 0, so there is nothing to tune")
    if max_terms is not None and max_terms < (least := max(1, sum("weight" in f.pin for f in scoring))):
        pinned = f": {least} features have a pinned weight" if least > 1 else ""
        raise SpecError(f"max_terms (--max-terms) is {max_terms}, but must be at least {least}{pinned}")
    opened = open_table(table, given.data)
    refuse_copies(opened)
    sample = sample_of(given, opened, max_rows, seed, splitting_of(given, group_by, order_by))
    refuse_ambiguities(sample.labels_only(given))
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
    if not sample.splitting.can_split(sample.keys):
        raise DataError(f"{quoted(group_by or order_by)} has one value in all the rows; use another column")
    # Weights keep the direction of a feature, while other options or additions on its column may not.
    varied = [given.features[name] for own in given.expectations for name in own.varied()]
    protected = reached_columns(given, [column for feature in varied for column in feature.column_names()])
    may_keep = max_terms is None or len(scoring) <= max_terms
    with single_threaded_blas:
        trial = Trial(sample, seed, Bounds(max_terms, naive, protected))
        tuning = _chosen(trial, given, partial(_failing, table=opened, seed=seed), may_keep=may_keep)
    if tuning.kept_because:
        return tuning
    fingerprints = filter(None, (*given.tuned_on, *(content.fingerprint for content in opened.contents)))
    return replace(
        tuning, spec=tuning.spec.model_copy(update={"tuned_on": tuple(dict.fromkeys(fingerprints))})
    )


def _chosen(
    trial: Trial, given: Spec, failing: Callable[[Spec], dict[str, str]], *, may_keep: bool
) -> Tuning:
    """The best candidate that breaks no expectation that held, if it is better than the given spec."""
    before, failed = trial.before, failing(given)
    candidates = trial.candidates()
    best = next(candidates)
    objection, broken = _objection(before, best.after), failing(best.spec)
    if broken.keys() - failed.keys() and not (objection and may_keep):
        for simpler in candidates:
            if may_keep and _objection(before, simpler.after):
                break
            if (fewer := failing(simpler.spec)).keys() <= failed.keys():
                improved = not _objection(before, simpler.after)
                return Tuning(simpler.spec, improved, before, simpler.after, None, fewer)
        if may_keep:
            objection = (
                f"every better spec that tuning found breaks {listed(list(broken.keys() - failed.keys()))}"
            )
    if objection and may_keep:
        return Tuning(commented(given, comments_of(given)), False, before, best.after, objection, failed)
    return Tuning(best.spec, not objection, before, best.after, None, broken)


def _failing(spec: Spec, table: Table, seed: int) -> dict[str, str]:
    """The expectations that do not hold for the spec's model of the table, and why."""
    if not spec.expectations:
        return {}
    with collected_warnings():
        fitted = fit_model(spec, table)
    failing = {}
    for number, expectation in enumerate(spec.expectations, 1):
        announce("Checking the expectations")
        if not (ruling := ruling_on(expectation, fitted, table, seed)).holds:
            failing[f"{title_of(expectation, number)}: {expectation}"] = ruling.detail
    return failing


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
