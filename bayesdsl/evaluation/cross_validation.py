"""Scoring labelled rows with models that did not learn from them.

`score_held_out_rows` trains what a `HoldOutOptions` calls for, and streams the scores of the held-out rows.
For folds, one pass over the table counts for all the models, and a second scores each row with the model of
its fold. The `refuse_` functions guard against measuring on rows that were used for training or tuning.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Ints
from bayesdsl.columns.spelling import simplify_label, to_spelling_keys
from bayesdsl.errors import DataError, SpecError, counted, did_you_mean, listed, quoted, warn
from bayesdsl.evaluation.accumulator import HeldOutRows, MetricConfig
from bayesdsl.evaluation.folds import (
    FoldAssigner,
    FoldLabels,
    leave_out_folds,
    refuse_many_folds,
    summarise_by_fold,
)
from bayesdsl.evaluation.repeated_keys import choose_snapshot_splitter
from bayesdsl.evaluation.splits import Splitter, choose_splitter
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.fingerprints import FileContent, FingerprintSet
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import Batch, ColumnRequest, ExtraColumns
from bayesdsl.model.fitted import FittedModel, build_fitted_model
from bayesdsl.model.labels import LabelledBatch, read_labelled_rows, refuse_too_many_classes, resolve_aliases
from bayesdsl.model.scoring import (
    ScoredBatch,
    ScoringJob,
    choose_batch_rows,
    open_for_scoring,
    score_jobs,
    select_scoring_columns,
    split_for_scoring,
)
from bayesdsl.model.training import make_column_reader, reporting_invalid_values, summarise
from bayesdsl.model.training_checks import review_training
from bayesdsl.spec.definition import Spec, find_tuning_figures


@dataclass(frozen=True)
class HoldOutOptions:
    """Which rows are held out. The fields are the arguments of `evaluate`, and are checked together."""

    test: TableLike | None = None
    test_size: float | None = None
    folds: int | None = None
    seed: int = 0
    group_by: str | None = None
    order_by: str | None = None

    def __post_init__(self) -> None:
        size = self.test_size
        if sum(way is not None for way in (self.test, size, self.folds)) > 1:
            raise SpecError("choose one of a test table, a test size and folds")
        if self.folds is not None and not 2 <= self.folds <= limits.FOLDS:
            raise SpecError(f"the number of folds must be from 2 to {limits.FOLDS:,}, not {self.folds}")
        if size is not None and not (0 < size < 1 or (size >= 1 and float(size).is_integer())):
            raise SpecError(
                f"the test size must be a share between 0 and 1 or a number of rows, not {size:g}"
            )
        if self.test is not None and self.asks_for_split:
            raise SpecError(
                "with a test table nothing is split, so leave out the column to group or order by"
            )

    @property
    def asks_for_split(self) -> bool:
        """Whether any option says how to split the table."""
        return any(
            option is not None for option in (self.test_size, self.folds, self.group_by, self.order_by)
        )

    def choose_splitter(self, spec: Spec, table: Table) -> Splitter:
        """Split by the column that is named or, failing that, by a key of which rows are snapshots."""
        named = choose_splitter(spec, self.group_by, self.order_by)
        return named if named.inputs else choose_snapshot_splitter(spec, table)


@dataclass(frozen=True)
class HeldOutScores:
    """The models of an evaluation, and the stream of held-out rows that they score.

    Attributes:
        full_model: The model of all the training rows.
        models: The model of each tested fold, or the one model that scores a test table.
        method: How the rows were held out, in words.
        reader: The reader for the batches' columns.
        batches: Each batch with the scores of its held-out rows. It can be consumed only once.
    """

    full_model: FittedModel
    models: Sequence[FittedModel]
    method: str
    reader: BatchReader
    batches: Iterator[tuple[Batch, HeldOutRows]]

    def make_metric_config(self) -> MetricConfig:
        """Return the settings under which these models' scores are measured."""
        return MetricConfig(
            self.full_model.classes,
            self.full_model.costs,
            self.full_model.spec.abstain_below,
            len(self.models),
            rarest=int(self.full_model.class_weight.argmin()),
        )


def score_held_out_rows(
    subject: Spec | FittedModel,
    data: TableLike,
    protocol: HoldOutOptions,
    beside: ExtraColumns,
    splitter: Splitter | None = None,
) -> HeldOutScores:
    """Train whatever models the protocol needs, and return them with a lazy stream of held-out scores.

    `beside` names further columns to read with the held-out rows. A `splitter` replaces the protocol's own
    choice, so that two specs can share their folds.
    """
    if isinstance(subject, FittedModel):
        if protocol.asks_for_split or protocol.test is not None:
            raise SpecError(
                "a trained model is measured on the whole table; "
                "test, test size, folds, and grouping or ordering them are for a spec"
            )
        return _score_test_table(subject, open_for_scoring(subject, data), beside)
    table = open_table(data, subject.data)
    if protocol.test is None:
        splitter = splitter or protocol.choose_splitter(subject, table)
        return _score_folds(FoldAssigner(subject, table, splitter, beside), protocol)
    tested, summary = open_table(protocol.test, subject.data), summarise(subject, table)
    fitted = build_fitted_model(subject, summary)
    review_training(fitted, summary.unlabelled)
    return _score_test_table(fitted, replace(tested, trained=summary.formats), beside)


def _score_folds(assigner: FoldAssigner, protocol: HoldOutOptions) -> HeldOutScores:
    """Split the table, fit a model for each tested fold, and score each row with the model of its fold."""
    spec = assigner.spec
    split = assigner.splitting.split(
        assigner.keys, protocol.seed % (1 << 64), protocol.folds, protocol.test_size
    )
    with reporting_invalid_values(spec, assigner.table):
        paired = summarise_by_fold(assigner, split)
    summaries = leave_out_folds(paired, [(), *map(split.list_withheld, split.tested)])
    full_model = build_fitted_model(spec, next(summaries))
    review_training(full_model, paired.unlabelled)
    if len(set(FoldLabels(paired.labels).folds)) < split.blocks:
        rows = counted(int(paired.rows.sum()), "labelled row")
        method = split.method.partition(", seed")[0]
        raise DataError(f"{rows} cannot make {method}; use fewer folds, or another test size")
    refuse_many_folds(spec, paired, full_model.summary, split.blocks)
    models = [FittedModel(spec, summary, full_model.classes) for summary in summaries]

    def make_jobs(activity: str) -> Iterator[_LabelledJob]:
        for rows, block in assigner.assign_blocks(
            split, choose_batch_rows(len(full_model.classes)), activity
        ):
            yield _LabelledJob(
                rows.batch, [np.flatnonzero(block == number) for number in split.tested], rows=rows
            )

    return HeldOutScores(
        full_model,
        models,
        split.method,
        assigner.reader,
        _score_labelled_rows(models, assigner.reader, make_jobs),
    )


def _score_test_table(fitted: FittedModel, table: Table, beside: ExtraColumns) -> HeldOutScores:
    """Score every labelled row of a table with one model, and warn at the end of any that were unusual."""
    spec, reader = fitted.spec, make_column_reader(fitted.spec, table)
    weights = (spec.sample_weight,) if spec.sample_weight else ()
    wanted = beside.add_to(replace(select_scoring_columns(fitted, [spec.target]), optional=weights))
    unlabelled = 0

    def make_jobs(activity: str) -> Iterator[_LabelledJob]:
        nonlocal unlabelled
        for batch in split_for_scoring(fitted.plan, table.batches(wanted, activity)):
            rows = read_labelled_rows(spec, reader, batch, declared_only=False)
            unlabelled += rows.unlabelled
            yield _LabelledJob(rows.batch, rows=rows)

    def score_batches() -> Iterator[tuple[Batch, HeldOutRows]]:
        rows, unseen_labels = 0, dict[str, None]()
        for batch, held_out in _score_labelled_rows([fitted], reader, make_jobs):
            rows, unseen_labels = rows + len(batch), unseen_labels | dict.fromkeys(held_out.unseen_labels)
            refuse_too_many_classes(spec, unseen_labels)
            yield batch, held_out
        if not rows:
            raise DataError(
                f"there is nothing to measure: no row of {table.name} has a label in {quoted(spec.target)}"
            )
        if unlabelled:
            warn(f"left out {counted(unlabelled, 'test row')} without a label in {quoted(spec.target)}")
        for warning in _describe_unseen_labels(
            list(unseen_labels), [str(label) for label in fitted.classes.labels]
        ):
            warn(warning)

    return HeldOutScores(fitted, [fitted], "a test table", reader, score_batches())


@dataclass(frozen=True, kw_only=True)
class _LabelledJob(ScoringJob):
    """A batch to score, with the labels and weights of its rows."""

    rows: LabelledBatch


def _score_labelled_rows(
    models: Sequence[FittedModel], reader: BatchReader, make_jobs: Callable[[str], Iterable[_LabelledJob]]
) -> Iterator[tuple[Batch, HeldOutRows]]:
    """Score labelled rows, each with the model of its fold.

    `make_jobs` starts a pass over the table, given the name of the activity for the progress display.
    """

    def finish(job: _LabelledJob, results: list[ScoredBatch]) -> tuple[Batch, HeldOutRows]:
        shares = [np.arange(len(job.batch))] if job.rows_by_plan is None else job.rows_by_plan
        position = np.concatenate(shares)
        truth, unseen_labels = _encode_labels(models[0], job.rows.spellings)
        return job.batch, HeldOutRows(
            np.concatenate([scored.scores for scored in results], axis=1),
            truth[job.rows.label[position]],
            np.ones(len(position)) if job.rows.weight is None else job.rows.weight[position],
            np.arange(len(shares)).repeat([len(share) for share in shares]),
            position,
            unseen_labels,
        )

    return score_jobs([model.plan for model in models], reader, make_jobs, finish)


def _encode_labels(fitted: FittedModel, labels: Sequence[str]) -> tuple[Ints, list[str]]:
    """Return the class index of each label, and the labels that are no class.

    Those labels are numbered after the classes, in the order in which they are listed.
    """
    found, spellings = (
        fitted.classes.find_by_meaning(fitted.spec, labels),
        resolve_aliases(fitted.spec, labels),
    )
    keys, unknown = (
        to_spelling_keys(spellings, fitted.spec.case_sensitive),
        np.flatnonzero(found < 0).tolist(),
    )
    unseen = {keys[index]: spellings[index] for index in unknown}
    number = {key: index for index, key in enumerate(unseen, len(fitted.classes))}
    found[unknown] = [number[keys[index]] for index in unknown]
    return found, list(unseen.values())


def _describe_unseen_labels(labels: list[str], classes: list[str]) -> Iterator[str]:
    """Yield a warning about test labels that are not among the classes, if there are any."""
    if not labels:
        return
    by_bare = {simplify_label(label): label for label in classes}
    aliases = [
        f"{quoted(label)}: {quoted(by_bare[simplify_label(label)])}"
        for label in labels
        if simplify_label(label) in by_bare
    ]
    hint = (
        f"if they are slips, add 'aliases: {{{', '.join(aliases[:8])}}}'"
        if aliases
        else did_you_mean(labels[0], classes)
    )
    message = f"the test labels {listed(labels)} were never trained on, and count as mistakes"
    yield f"{message}; {hint}" if hint else message


def refuse_overlap(subject: Spec | FittedModel, table: Table, test: Table | None) -> None:
    """Refuse to measure a spec or a model on rows that it has learned from."""
    if (reason := describe_overlap(subject, table if test is None else test)) is not None:
        raise DataError(reason)
    if isinstance(subject, Spec) and test is None:
        refuse_copies(table)
    elif test is not None:
        training = FingerprintSet(content.fingerprint for content in table.contents)
        if (shared := training.find_in(test.contents)) is not None:
            raise DataError(
                f"the test file {shared.name} is also among the training files, so it is not held out; "
                "test on other rows, or leave the test table out to cross-validate"
            )


class LearnedFile(NamedTuple):
    """A file that a spec was tuned on, or else that a model was trained on."""

    name: str | None
    was_tuned_on: bool

    def describe(self) -> str:
        """Say that the file's rows are not held out, and why."""
        if self.was_tuned_on:
            return f"the spec was tuned on {self.name}, so those rows are not held out"
        return f"the model was trained on {self.name}, so those rows are not held out"


def find_learned_file(subject: Spec | FittedModel, table: Table) -> LearnedFile | None:
    """Return a file of this table that the spec was tuned, or the model trained, on, or else None."""
    spec = subject.spec if isinstance(subject, FittedModel) else subject
    if (tuned := FingerprintSet(spec.tuned_on).find_in(table.contents)) is not None:
        return LearnedFile(tuned.name, was_tuned_on=True)
    batches = subject.summary.counted_tables if isinstance(subject, FittedModel) else ()
    trained = FingerprintSet(batch.fingerprint for batch in batches if batch.rows).find_in(table.contents)
    return None if trained is None else LearnedFile(trained.name, was_tuned_on=False)


def describe_overlap(subject: Spec | FittedModel, table: Table) -> str | None:
    """Say which file of this table was learned from and how to measure instead, or else return None."""
    if (learned := find_learned_file(subject, table)) is None:
        return None
    if not learned.was_tuned_on:
        return (
            f"{learned.describe()}; measure it on other rows, or cross-validate its spec with "
            f"`bayesdsl evaluate SPEC {learned.name}` (`bayesdsl show MODEL --spec` prints the spec)"
        )
    spec = subject.spec if isinstance(subject, FittedModel) else subject
    figures = find_tuning_figures(spec)
    return (
        f"{learned.describe()}; measure it on other rows"
        + (", with --test FILE" if subject is spec else "")
        + (f". On rows that it held out, `tune` found {figures}" if figures else "")
    )


def refuse_copies(table: Table, harm: str = "so held-out rows would be trained on too") -> None:
    """Refuse a table with the same file twice, and name the `harm`. Only files of one size are compared."""
    sizes = [content.path and content.path.stat().st_size for content in table.contents]
    files_of_size, first = Counter(sizes), dict[str | None, FileContent]()
    for content, size, part in zip(table.contents, sizes, table.parts, strict=True):
        if not size or files_of_size[size] == 1:
            continue
        earlier = first.setdefault(content.fingerprint, content)
        if earlier is not content and any(
            len(batch) for batch, _ in part.batches(ColumnRequest((), all_columns=True))
        ):
            raise DataError(f"{content.name} is a copy of {earlier.name}, {harm}; leave one of them out")
