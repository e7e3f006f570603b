"""Scoring labelled rows with models that did not learn from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.arrays import Ints
from bayesdsl.columns.spelling import bare, keys_of
from bayesdsl.errors import DataError, SpecError, counted, did_you_mean, listed, quoted, warn
from bayesdsl.evaluation.folds import Dealer, Pairs, by_fold, leaving_out_each, refuse_many_folds
from bayesdsl.evaluation.metrics import HeldOut, Judge
from bayesdsl.evaluation.splits import splitting_of
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.fingerprints import Content, Fingerprints
from bayesdsl.io.sources import Table, TableLike, open_table
from bayesdsl.io.table import Batch, Beside, Wanted
from bayesdsl.model.fitted import Fitted, fitted_from
from bayesdsl.model.labels import Labelled, check_classes, labelled, unaliased
from bayesdsl.model.scoring import (
    Job,
    Scored,
    batch_rows,
    open_for_scoring,
    pieces_for,
    score_jobs,
    scoring_columns,
)
from bayesdsl.model.training import reader_for, reporting_invalid_values, summarise
from bayesdsl.model.training_checks import review_training
from bayesdsl.spec.definition import Spec, tuning_figures


def refuse_overlap(subject: Spec | Fitted, table: Table, test: Table | None) -> None:
    """Refuse to measure a spec or a model on rows that it has learned from."""
    if (reason := explain_learned(subject, table if test is None else test)) is not None:
        raise DataError(reason)
    if isinstance(subject, Spec) and test is None:
        refuse_copies(table)
    elif test is not None:
        training = Fingerprints(content.fingerprint for content in table.contents)
        if (shared := training.find_in(test.contents)) is not None:
            raise DataError(
                f"the test file {shared.name} is also among the training files, so it is not held out; "
                "test on other rows, or leave the test table out to cross-validate"
            )


def explain_learned(subject: Spec | Fitted, table: Table) -> str | None:
    """Say that a spec was tuned, or a model trained, on a file of this table, or else return None."""
    spec = subject.spec if isinstance(subject, Fitted) else subject
    if (tuned := Fingerprints(spec.tuned_on).find_in(table.contents)) is not None:
        figures = tuning_figures(spec)
        return (
            f"the spec was tuned on {tuned.name}, so those rows are not held out; measure it on other rows"
            + (", with --test FILE" if subject is spec else "")
            + (f". On rows that it held out, `tune` found {figures}" if figures else "")
        )
    batches = subject.summary.batches if isinstance(subject, Fitted) else ()
    counted = Fingerprints(batch.fingerprint for batch in batches if batch.rows)
    if (trained := counted.find_in(table.contents)) is not None:
        return (
            f"the model was trained on {trained.name}, so those rows are not held out; measure it on other "
            f"rows, or cross-validate its spec with `bayesdsl evaluate SPEC {trained.name}` "
            "(`bayesdsl show MODEL --spec` prints the spec)"
        )
    return None


def refuse_copies(table: Table) -> None:
    """Refuse to split a table that has the same file twice. Only files of the same size are compared."""
    sizes = [content.path and content.path.stat().st_size for content in table.contents]
    files_of_size, first = Counter(sizes), dict[str | None, Content]()
    for content, size, part in zip(table.contents, sizes, table.parts, strict=True):
        if not size or files_of_size[size] == 1:
            continue
        earlier = first.setdefault(content.fingerprint, content)
        if earlier is not content and any(
            len(batch) for batch, _ in part.batches(Wanted((), everything=True))
        ):
            raise DataError(
                f"{content.name} is a copy of {earlier.name}, so held-out rows would be trained on too; "
                "leave one of them out"
            )


@dataclass(frozen=True)
class Protocol:
    """Which rows are held out. The fields are the arguments of `evaluate`."""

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
        if self.test is not None and self.splits:
            raise SpecError(
                "with a test table nothing is split, so leave out the column to group or order by"
            )

    @property
    def splits(self) -> bool:
        """Whether it says how to split the table."""
        return any(own is not None for own in (self.test_size, self.folds, self.group_by, self.order_by))


@dataclass(frozen=True)
class Examination:
    """`scored` gives each batch of held-out rows once. `whole` learned from all the training rows."""

    whole: Fitted
    models: Sequence[Fitted]
    method: str
    reader: Reader
    scored: Iterator[tuple[Batch, HeldOut]]

    def judge(self) -> Judge:
        return Judge(self.whole.classes, self.whole.costs, self.whole.spec.abstain_below, len(self.models))


def examination(subject: Spec | Fitted, data: TableLike, protocol: Protocol, more: Beside) -> Examination:
    """Train what needs training. `more` is read with the held-out rows."""
    if isinstance(subject, Fitted):
        if protocol.splits or protocol.test is not None:
            raise SpecError(
                "a trained model is measured on the whole table; "
                "test, test size, folds, and grouping or ordering them are for a spec"
            )
        return _on_test(subject, open_for_scoring(subject, data), more)
    table = open_table(data, subject.data)
    if protocol.test is None:
        splitting = splitting_of(subject, protocol.group_by, protocol.order_by)
        return _on_folds(Dealer(subject, table, splitting, more), protocol)
    tested, summary = open_table(protocol.test, subject.data), summarise(subject, table)
    fitted = fitted_from(subject, summary)
    review_training(fitted, summary.unlabelled)
    return _on_test(fitted, replace(tested, trained=summary.formats), more)


def _on_folds(dealer: Dealer, protocol: Protocol) -> Examination:
    spec = dealer.spec
    split = dealer.splitting.split(dealer.keys, protocol.seed % (1 << 64), protocol.folds, protocol.test_size)
    with reporting_invalid_values(spec, dealer.table):
        paired = by_fold(dealer, split)
    summaries = leaving_out_each(paired, [(), *map(split.withheld, split.tested)])
    whole = fitted_from(spec, next(summaries))
    review_training(whole, paired.unlabelled)
    if len(set(Pairs(paired.labels).folds)) < split.blocks:
        rows = counted(int(paired.rows.sum()), "labelled row")
        method = split.method.partition(", seed")[0]
        raise DataError(f"{rows} cannot make {method}; use fewer folds, or another test size")
    refuse_many_folds(spec, paired, whole.summary, split.blocks)
    models = [Fitted(spec, summary, whole.classes) for summary in summaries]

    def jobs(doing: str) -> Iterator[_Test]:
        for rows, block in dealer.dealt(split, batch_rows(len(whole.classes)), doing):
            yield _Test(rows.batch, [np.flatnonzero(block == number) for number in split.tested], rows=rows)

    return Examination(whole, models, split.method, dealer.reader, _scored(models, dealer.reader, jobs))


def _on_test(fitted: Fitted, table: Table, more: Beside) -> Examination:
    spec, reader = fitted.spec, reader_for(fitted.spec, table)
    weights = (spec.sample_weight,) if spec.sample_weight else ()
    wanted = more.added_to(replace(scoring_columns(fitted, [spec.target]), optional=weights))
    unlabelled = 0

    def jobs(doing: str) -> Iterator[_Test]:
        nonlocal unlabelled
        for batch in pieces_for(fitted.plan, table.batches(wanted, doing)):
            rows = labelled(spec, reader, batch, declared_only=False)
            unlabelled += rows.unlabelled
            yield _Test(rows.batch, rows=rows)

    def scored() -> Iterator[tuple[Batch, HeldOut]]:
        rows, strangers = 0, dict[str, None]()
        for batch, held_out in _scored([fitted], reader, jobs):
            rows, strangers = rows + len(batch), strangers | dict.fromkeys(held_out.strangers)
            check_classes(spec, strangers)
            yield batch, held_out
        if not rows:
            raise DataError(
                f"there is nothing to measure: no row of {table.name} has a label in {quoted(spec.target)}"
            )
        if unlabelled:
            warn(f"left out {counted(unlabelled, 'test row')} without a label in {quoted(spec.target)}")
        for warning in _strangers(list(strangers), [str(label) for label in fitted.classes.labels]):
            warn(warning)

    return Examination(fitted, [fitted], "a test table", reader, scored())


@dataclass(frozen=True, kw_only=True)
class _Test(Job):
    rows: Labelled


def _scored(
    models: Sequence[Fitted], reader: Reader, jobs: Callable[[str], Iterable[_Test]]
) -> Iterator[tuple[Batch, HeldOut]]:
    """Score labelled rows, each with the model of its fold."""

    def finish(job: _Test, results: list[Scored]) -> tuple[Batch, HeldOut]:
        shares = [np.arange(len(job.batch))] if job.shares is None else job.shares
        position = np.concatenate(shares)
        truth, strangers = _numbered(models[0], job.rows.spellings)
        return job.batch, HeldOut(
            np.concatenate([scored.scores for scored in results], axis=1),
            truth[job.rows.label[position]],
            np.ones(len(position)) if job.rows.weight is None else job.rows.weight[position],
            np.arange(len(shares)).repeat([len(share) for share in shares]),
            position,
            strangers,
        )

    return score_jobs([model.plan for model in models], reader, jobs, finish)


def _numbered(fitted: Fitted, labels: Sequence[str]) -> tuple[Ints, list[str]]:
    """The class of each label. Labels that are no class are numbered after the classes, and listed."""
    found, spellings = fitted.classes.find_by_meaning(fitted.spec, labels), unaliased(fitted.spec, labels)
    keys, unknown = keys_of(spellings, fitted.spec.case_sensitive), np.flatnonzero(found < 0).tolist()
    strangers = {keys[at]: spellings[at] for at in unknown}
    number = {key: at for at, key in enumerate(strangers, len(fitted.classes))}
    found[unknown] = [number[keys[at]] for at in unknown]
    return found, list(strangers.values())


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
