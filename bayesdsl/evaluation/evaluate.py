"""Evaluating a spec or a trained model on rows that training did not see."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits, modelfile
from bayesdsl.arrays import Ints, factorize
from bayesdsl.engine.fitted import Fitted, fitted_from
from bayesdsl.engine.folds import Split, by_fold, dealt, without
from bayesdsl.engine.labels import Labelled, check_classes, labelled, unaliased
from bayesdsl.engine.scoring import Scored, batch_rows, encode, open_for_scoring, score_table, scoring_columns
from bayesdsl.engine.training import reader_for, reporting_invalid_values, summarise
from bayesdsl.engine.training_warnings import warn_about
from bayesdsl.errors import DataError, SpecError, counted, did_you_mean, listed, quoted, warn
from bayesdsl.evaluation.metrics import Evaluation, HeldOut, Tally
from bayesdsl.inputs.spelling import bare, keys_of
from bayesdsl.model import Model
from bayesdsl.parallel import in_order
from bayesdsl.spec.model import Spec
from bayesdsl.spec.parse import SpecLike, as_spec
from bayesdsl.tables.batch import Batch, Wanted
from bayesdsl.tables.columns import Values, subset
from bayesdsl.tables.sources import Table, TableLike, open_table
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Lookup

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
        return _on_test(fitted, tested, observe), fitted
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
        wanted = Wanted((spec.target, *weights), tuple(f.column for f in spec.features.values()), spec.target)
        rows = sum(len(labelled(spec, reader, batch).batch) for batch in table.batches(wanted))
        test_size = min(1.0, test_size / max(rows, 1))
    return Split(seed, share=test_size)


def _on_folds(spec: Spec, table: Table, split: Split, observe: Observer) -> tuple[Evaluation, Fitted]:
    paired = by_fold(spec, table, split)
    whole = fitted_from(spec, without(paired, None))
    warn_about(whole, paired.unlabelled)
    method = (
        f"{split.folds} stratified folds" if split.share is None else f"a stratified {split.share:.0%} split"
    )
    if len({label.split(" ")[0] for label in paired.labels}) < split.folds:
        rows = counted(int(paired.rows.sum()), "labelled row")
        raise DataError(f"{rows} cannot make {method}; use fewer folds, or another test size")
    models = [Fitted(spec, without(paired, fold), whole.classes) for fold in split.tested]
    plans, reader = [model.plan for model in models], reader_for(spec, table)

    def work(piece: tuple[Labelled, Ints]) -> tuple[Batch, HeldOut]:
        rows, fold = piece
        encoders = [_encoder(factor, reader.read(factor.input, rows.batch)) for factor in plans[0].active]
        by_fold_rows = [np.flatnonzero(fold == number) for number in split.tested]
        posteriors = []
        for plan, at in zip(plans, by_fold_rows, strict=True):
            encoded = [encoder(factor, at) for encoder, factor in zip(encoders, plan.active, strict=True)]
            posteriors.append(plan.kernel.score(encoded, len(at), "posterior"))
        order = np.concatenate(by_fold_rows)
        truth = whole.classes.find(spec, rows.spellings)[rows.label[order]]
        weight = np.ones(len(order)) if rows.weight is None else rows.weight[order]
        return rows.batch, HeldOut(np.concatenate(posteriors, axis=1), truth, weight, fold[order], order)

    tally = Tally(whole.classes, whole.costs, len(split.tested))
    for batch, held_out in in_order(
        work, dealt(spec, table, split, batch_rows(len(whole.classes)), "Scoring")
    ):
        tally.add(held_out)
        observe(batch, held_out, models)
    return tally.evaluation(f"{method}, seed {split.seed}"), whole


def _encoder(first: Factor, values: Values) -> Callable[[Factor, Ints], Any]:
    """Encodes some rows of a column for one fold's factor.

    A few levels are looked up once, not on every row.
    """
    if isinstance(first.term, Lookup) and isinstance(values, pl.Series):
        codes, distinct = factorize(values)
        if len(distinct) < len(values) // 20:
            return lambda factor, rows: encode(factor, distinct).take(codes.take(rows))
    return lambda factor, rows: encode(factor, subset(values, rows))


def _on_test(fitted: Fitted, table: Table, observe: Observer) -> Evaluation:
    spec, reader = fitted.spec, reader_for(fitted.spec, table)
    wanted = replace(
        scoring_columns(fitted, [spec.target]), optional=(spec.sample_weight,) if spec.sample_weight else ()
    )
    unlabelled: dict[tuple[str, int], int] = {}

    def labelled_rows(batch: Batch) -> Batch:
        rows = labelled(spec, reader, batch, declared_only=False)
        if rows.unlabelled:
            unlabelled[batch.source, int(batch.rows[0])] = rows.unlabelled
        return rows.batch

    def finish(scored: Scored) -> tuple[Batch, HeldOut]:
        rows, size = labelled(spec, reader, scored.batch, declared_only=False), len(scored.batch)
        found, spellings = fitted.classes.find(spec, rows.spellings), unaliased(spec, rows.spellings)
        keys = keys_of(spellings, spec.case_sensitive)
        strangers = {keys[at]: spellings[at] for at in np.flatnonzero(found < 0).tolist()}
        number = {key: at for at, key in enumerate(strangers, len(fitted.classes))}
        found[found < 0] = [number[keys[at]] for at in np.flatnonzero(found < 0)]
        weight = np.ones(size) if rows.weight is None else rows.weight
        held_out = HeldOut(
            scored.scores,
            found[rows.label],
            weight,
            np.zeros(size, np.intp),
            np.arange(size),
            [*strangers.values()],
        )
        return scored.batch, held_out

    tally = Tally(fitted.classes, fitted.costs, 1)
    for batch, held_out in score_table(fitted, table, finish, wanted=wanted, prepare=labelled_rows):
        check_classes(spec, {*tally.strangers, *held_out.strangers})
        tally.add(held_out)
        observe(batch, held_out, [fitted])
    if not tally.rows:
        raise DataError(
            f"there is nothing to measure: no row of {table.name} has a label in {quoted(spec.target)}"
        )
    if unlabelled:
        warn(
            f"left out {counted(sum(unlabelled.values()), 'test row')} "
            f"without a label in {quoted(spec.target)}"
        )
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
    yield (
        f"the test labels {listed(labels)} were never trained on, "
        f"and count as mistakes{'; ' * bool(hint)}{hint}"
    )
