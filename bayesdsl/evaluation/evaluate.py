"""Evaluating a spec or a trained model on rows that training did not see."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesdsl import limits, modelfile
from bayesdsl.arrays import Ints
from bayesdsl.engine.fitted import Fitted, fitted_from
from bayesdsl.engine.folds import Pairs, Split, by_fold, dealt, leaving_out_each, refuse_many_folds
from bayesdsl.engine.labels import Labelled, check_classes, labelled, unaliased
from bayesdsl.engine.scoring import (
    Job,
    Scored,
    batch_rows,
    open_for_scoring,
    pieces_for,
    score_jobs,
    scoring_columns,
)
from bayesdsl.engine.training import reader_for, reporting_invalid_values, summarise
from bayesdsl.engine.training_warnings import warn_about
from bayesdsl.errors import DataError, SpecError, counted, did_you_mean, listed, quoted, warn
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.tally import HeldOut, Tally
from bayesdsl.inputs.spelling import bare, keys_of
from bayesdsl.inputs.values import sources_of
from bayesdsl.model import Model
from bayesdsl.spec.model import Spec, inputs_of
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tables.batch import Batch, Wanted
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.sources import Table, TableLike, open_table

DEFAULT_FOLDS = 5

# Sees each batch with its scores, and the model of each fold.
Observer = Callable[[Batch, HeldOut, Sequence[Fitted]], None]


def spec_or_model(subject: SpecLike | Model) -> Spec | Fitted:
    """A path may name either a spec or a stored model."""
    if isinstance(subject, Model):
        return subject._fitted
    if isinstance(subject, str | os.PathLike) and modelfile.is_model_file(subject):
        return modelfile.load(subject)
    return as_spec(subject)


def evaluate(
    spec: SpecLike | Model,
    table: TableLike,
    *,
    test: TableLike = None,
    test_size: float | None = None,
    folds: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Measure a spec on a `test` table, a stratified split or stratified `folds` (5 by default).

    `test_size` is a share below 1 or a number of rows. A trained model is measured on `table` itself.
    """
    return assess(spec_or_model(spec), table, test, test_size, folds, seed)[0]


def assess(
    subject: Spec | Fitted,
    data: TableLike,
    test: TableLike = None,
    test_size: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    observe: Observer = lambda *_: None,
) -> tuple[Evaluation, Fitted]:
    """The evaluation, and the model of all the training rows."""
    ways = sum(way is not None for way in (test, test_size, folds))
    if isinstance(subject, Fitted):
        if ways:
            raise SpecError(
                "a trained model is measured on the whole table; test, test size and folds are for a spec"
            )
        return _on_test(subject, open_for_scoring(subject, data), observe), subject
    if ways > 1:
        raise SpecError("choose one of a test table, a test size and folds")
    table = open_table(data, subject.data)
    if test is not None:
        tested, summary = open_table(test, subject.data), summarise(subject, table)
        fitted = fitted_from(subject, summary)
        warn_about(fitted, summary.unlabelled)
        return _on_test(fitted, replace(tested, trained=summary.habits), observe), fitted
    with reporting_invalid_values(subject, table):
        return _on_folds(subject, table, _split(subject, table, test_size, folds, seed), observe)


def _split(spec: Spec, table: Table, test_size: float | None, folds: int | None, seed: int) -> Split:
    seed %= 1 << 64
    if test_size is None:
        if not 2 <= (folds := DEFAULT_FOLDS if folds is None else folds) <= limits.FOLDS:
            raise SpecError(f"the number of folds must be from 2 to {limits.FOLDS:,}, not {folds}")
        return Split(seed, folds)
    if not (0 < test_size < 1 or (test_size >= 1 and float(test_size).is_integer())):
        raise SpecError(
            f"the test size must be a share between 0 and 1 or a number of rows, not {test_size:g}"
        )
    if test_size >= 1:
        weights, reader = (spec.sample_weight,) if spec.sample_weight else (), reader_for(spec, table)
        wanted = Wanted(
            (spec.target, *weights), tuple(w.column for w in sources_of(inputs_of(spec))), spec.target
        )
        rows = sum(len(labelled(spec, reader, batch).batch) for batch in table.batches(wanted))
        test_size = min(1.0, test_size / max(rows, 1))
    return Split(seed, share=test_size)


def _on_folds(spec: Spec, table: Table, split: Split, observe: Observer) -> tuple[Evaluation, Fitted]:
    paired = by_fold(spec, table, split)
    summaries = leaving_out_each(paired, [None, *split.tested])
    whole = fitted_from(spec, next(summaries))
    warn_about(whole, paired.unlabelled)
    method = (
        f"{split.folds} stratified folds" if split.share is None else f"a stratified {split.share:.0%} split"
    )
    if len(set(Pairs(paired.labels).folds)) < split.folds:
        rows = counted(int(paired.rows.sum()), "labelled row")
        raise DataError(f"{rows} cannot make {method}; use fewer folds, or another test size")
    refuse_many_folds(spec, paired, whole.summary, split.folds)
    models = [Fitted(spec, summary, whole.classes) for summary in summaries]

    def jobs(doing: str) -> Iterator[_Test]:
        for rows, fold in dealt(spec, table, split, batch_rows(len(whole.classes)), doing):
            yield _Test(rows.batch, [np.flatnonzero(fold == number) for number in split.tested], rows=rows)

    tally = _tallied(models, reader_for(spec, table), jobs, observe)
    return tally.evaluation(f"{method}, seed {split.seed}"), whole


@dataclass(frozen=True, kw_only=True)
class _Test(Job):
    rows: Labelled


def _tallied(
    models: Sequence[Fitted], reader: Reader, jobs: Callable[[str], Iterable[_Test]], observe: Observer
) -> Tally:
    """Score labelled rows, each with the model of its fold, and add up how they came out."""
    first = models[0]

    def finish(job: _Test, results: list[Scored]) -> tuple[Batch, HeldOut]:
        shares = [np.arange(len(job.batch))] if job.shares is None else job.shares
        position = np.concatenate(shares)
        truth, strangers = _numbered(first, job.rows.spellings)
        return job.batch, HeldOut(
            np.concatenate([scored.scores for scored in results], axis=1),
            truth[job.rows.label[position]],
            np.ones(len(position)) if job.rows.weight is None else job.rows.weight[position],
            np.arange(len(shares)).repeat([len(share) for share in shares]),
            position,
            strangers,
        )

    tally = Tally(first.classes, first.costs, len(models))
    for batch, held_out in score_jobs([model.plan for model in models], reader, jobs, finish):
        check_classes(first.spec, {*tally.strangers, *held_out.strangers})
        tally.add(held_out)
        observe(batch, held_out, models)
    return tally


def _numbered(fitted: Fitted, labels: Sequence[str]) -> tuple[Ints, list[str]]:
    """The class of each label. Labels that are no class are numbered after the classes, and listed."""
    found, spellings = fitted.classes.find(fitted.spec, labels), unaliased(fitted.spec, labels)
    keys, unknown = keys_of(spellings, fitted.spec.case_sensitive), np.flatnonzero(found < 0).tolist()
    strangers = {keys[at]: spellings[at] for at in unknown}
    number = {key: at for at, key in enumerate(strangers, len(fitted.classes))}
    found[unknown] = [number[keys[at]] for at in unknown]
    return found, list(strangers.values())


def _on_test(fitted: Fitted, table: Table, observe: Observer) -> Evaluation:
    spec, reader = fitted.spec, reader_for(fitted.spec, table)
    weights = (spec.sample_weight,) if spec.sample_weight else ()
    wanted = replace(scoring_columns(fitted, [spec.target]), optional=weights)
    unlabelled = 0

    def jobs(doing: str) -> Iterator[_Test]:
        nonlocal unlabelled
        for batch in pieces_for(fitted.plan, table.batches(wanted, doing)):
            rows = labelled(spec, reader, batch, declared_only=False)
            unlabelled += rows.unlabelled
            yield _Test(rows.batch, rows=rows)

    tally = _tallied([fitted], reader, jobs, observe)
    if not tally.rows:
        raise DataError(
            f"there is nothing to measure: no row of {table.name} has a label in {quoted(spec.target)}"
        )
    if unlabelled:
        warn(f"left out {counted(unlabelled, 'test row')} without a label in {quoted(spec.target)}")
    for warning in _strangers(list(tally.strangers), [str(label) for label in fitted.classes.labels]):
        warn(warning)
    return tally.evaluation("a test table")


def _strangers(labels: list[str], classes: list[str]) -> Iterator[str]:
    if not labels:
        return
    by_bare = {bare(label): label for label in classes}
    slips = [f"{quoted(label)}: {quoted(by_bare[bare(label)])}" for label in labels if bare(label) in by_bare]
    hint = (
        f"if they are slips, add 'aliases: {{{', '.join(slips[:8])}}}'"
        if slips
        else did_you_mean(labels[0], classes)
    )
    message = f"the test labels {listed(labels)} were never trained on, and count as mistakes"
    yield f"{message}; {hint}" if hint else message
