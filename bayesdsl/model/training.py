"""Counting a table's rows into a Summary, one batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.parallel import in_order
from bayesdsl.columns.base import Input, gathered, sources_of, text_columns
from bayesdsl.columns.number_parser import numbers_in
from bayesdsl.distributions.feature_protocols import Validated
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.errors import DataError, SpecError
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.fingerprints import fingerprinting
from bayesdsl.io.sources import Table
from bayesdsl.io.table import (
    BATCH_ROWS,
    AbsentColumnsError,
    Batch,
    Beside,
    InvalidValues,
    InvalidValuesError,
    NumericColumn,
    Wanted,
    lists_among,
    numbers_among,
    numeric_columns,
)
from bayesdsl.model.fitted import fitted_from, refuse_oversized
from bayesdsl.model.labels import Labelled, check_classes, labelled
from bayesdsl.model.summary import (
    ColumnProfile,
    CountedTable,
    Summary,
    accumulated,
    has_fraction,
    name_type,
    span_of,
)
from bayesdsl.model.training_checks import review_training
from bayesdsl.spec.definition import Spec, inputs_of, linked, unknown_names

_MOST_SHOWN = 50

Piece = TypeVar("Piece")
Checks = Callable[[Piece], Iterable[Callable[[], object]]]


def invalid_values_in(batches: Iterable[Piece], checks: Checks[Piece]) -> list[str]:
    """Run every check on every batch, and add up what they raise by column and fault."""
    found: dict[tuple[str, str], InvalidValues] = {}
    for batch in batches:
        in_batch: dict[tuple[str, str], InvalidValues] = {}
        for check in checks(batch):
            try:
                check()
            except InvalidValuesError as error:
                in_batch[error.invalid.column, error.invalid.fault] = error.invalid
        for key, invalid in in_batch.items():
            found[key] = found[key].plus(invalid) if key in found else invalid
    lines = [str(invalid) for invalid in found.values()]
    if len(lines) > _MOST_SHOWN:
        return [*lines[:_MOST_SHOWN], f"... and {len(lines) - _MOST_SHOWN:,} more"]
    return lines


@contextmanager
def counting_invalid_values(batches: Callable[[], Iterable[Piece]], checks: Checks[Piece]) -> Iterator[None]:
    """Turn the first InvalidValuesError of the block into a DataError about the whole table."""
    try:
        yield
    except InvalidValuesError as first:
        raise DataError("\n".join(invalid_values_in(batches(), checks)) or str(first)) from None


class UnknownNameError(SpecError, DataError):
    """A derived column reads a name that the table lacks. Either of them may be at fault."""


def reader_for(spec: Spec, table: Table) -> Reader:
    """Return the reader of a table's batches under a spec."""
    return Reader(table.settings.missing, spec.case_sensitive, table.trained)


def numeric_columns_of(spec: Spec) -> dict[str, NumericColumn]:
    """Return `Wanted.numeric` for a spec: the columns that features and row weights read as numbers."""
    weights = {} if spec.sample_weight is None else {spec.sample_weight: NumericColumn()}
    return numeric_columns(inputs_of(spec), weights)


def training_columns(spec: Spec) -> Wanted:
    weights = () if spec.sample_weight is None else (spec.sample_weight,)
    columns = (wanted.column for wanted in sources_of(inputs_of(spec)))
    return Wanted(
        (spec.target, *columns, *weights),
        target=spec.target,
        lists=lists_among(inputs_of(spec)),
        numeric=numeric_columns_of(spec),
    )


def training_batches(
    spec: Spec,
    table: Table,
    doing: str = "Counting",
    more: Sequence[Input] = (),
    numbers: frozenset[str] = frozenset(),
) -> Iterator[Batch]:
    texts = text_columns(inputs_of(spec))
    wanted = replace(Beside(tuple(more)).added_to(training_columns(spec)), numbers=numbers)
    try:
        for batch in table.batches(wanted, doing):
            yield from batch.pieces(BATCH_ROWS, texts)
    except AbsentColumnsError as error:
        if problems := list(unknown_names(spec, error.columns)):
            raise UnknownNameError(*problems, str(error)) from None
        raise


def summarise(spec: Spec, table: Table) -> Summary:
    """One pass over the table."""
    reader = reader_for(spec, table)
    rows_in_part = [0] * len(table.parts)

    def work(batch: Batch) -> tuple[int, Summary]:
        return batch.part, summary_of(spec, reader, labelled(spec, reader, batch))

    def summaries() -> Iterator[Summary]:
        batches = training_batches(spec, table, numbers=numbers_among(inputs_of(spec), [spec.target]))
        for part, summary in in_order(work, batches):
            rows_in_part[part] += int(summary.rows.sum())
            yield summary

    with reporting_invalid_values(spec, table), fingerprinting(table.contents):
        total = total_of(spec, _few_classes(spec, summaries()))
    counted = tuple(
        CountedTable(content.base_name, rows, fingerprint=content.fingerprint)
        for content, rows in zip(table.contents, rows_in_part, strict=True)
    )
    return replace(total, batches=counted)


def total_of(spec: Spec, summaries: Iterable[Summary]) -> Summary:
    """Merge a stream of summaries, and stop as soon as it outgrows a limit."""

    def check(total: Summary) -> None:
        refuse_oversized(spec, total)
        _refuse_many_statistics(spec, len(total.labels))

    return accumulated(summaries, check)


def _refuse_many_statistics(spec: Spec, labels: int) -> None:
    """Refuse features that each fit in memory, but not all together."""
    per_class = sum(
        feature.numbers_per_class() if isinstance(feature, Validated) else 1
        for feature in spec.features.values()
    )
    if per_class * labels > limits.CLASS_STATISTICS:
        raise DataError(
            f"the features need {per_class:,} statistics for each of {labels:,} classes (counted again in "
            f"each fold), over the limit of {limits.CLASS_STATISTICS:,} in all; use fewer features, "
            "classes or folds, or fewer columns in a multivariate gaussian"
        )


def summary_of(spec: Spec, reader: Reader, rows: Labelled) -> Summary:
    """The Summary of one batch."""
    _refuse_many_statistics(spec, len(rows.spellings))
    coded = Rows(rows.label, len(rows.spellings), rows.weight)
    statistics, profiles = {}, dict[str, ColumnProfile]()
    for name, (feature, inputs) in linked(spec).items():
        parts = [reader.read_for_training(wanted, rows.batch) for wanted in inputs]
        statistics[name] = feature.summarise(gathered(parts), coded)
        for wanted, values in zip(inputs, parts, strict=True):
            if wanted.derivation is None:
                # A statistic of several numeric columns keeps only some of their range.
                found = _profile(
                    rows.batch, wanted.column, values.as_numbers(), ranged=len(feature.column_names()) > 1
                )
                profiles[wanted.column] = found.plus(profiles.get(wanted.column, found))
    for source, operand in rows.batch.operands.items():
        found = _profile_operand(rows.batch, source, operand)
        profiles[source.column] = found.plus(profiles.get(source.column, found))
    sizes = coded.sizes.astype(np.float64)
    weight = sizes if rows.weight is None else np.bincount(rows.label, rows.weight).astype(np.float64)
    return Summary(
        rows.spellings,
        sizes,
        weight,
        statistics,
        rows.text_labels,
        rows.unlabelled,
        formats=rows.batch.formats.observed,
        profiles=profiles,
    )


def _profile(batch: Batch, column: str, numbers: Floats | None, *, ranged: bool) -> ColumnProfile:
    """Profile a column of the batch from the numbers that were read of it, if any were."""
    dtype = batch.columns[column].dtype
    fractional = numbers is not None and not dtype.is_integer() and has_fraction(numbers)
    profile = ColumnProfile(None if batch.untyped else name_type(dtype), fractional)
    return profile._replace(span=span_of(numbers)) if ranged and numbers is not None else profile


def _profile_operand(batch: Batch, source: Input, operand: pl.Series) -> ColumnProfile:
    """Profile a column from what a derived column read of it: numbers, typed dates or lengths."""
    if operand.dtype.is_temporal():
        numbers = numbers_in(
            operand.gather([operand.arg_min() or 0, operand.arg_max() or 0][: len(operand)]), None, ()
        ).numbers
    else:
        numbers = operand.to_numpy()
    profile = _profile(batch, source.column, numbers, ranged=True)._replace(gaps=operand.has_nulls())
    return profile if source.accepts.kind == "numbers" else profile._replace(span=None, lengths=profile.span)


def training_checks(spec: Spec, reader: Reader, batch: Batch) -> Iterator[Callable[[], object]]:
    """One check for the labels and weights, and one for each feature whose column is in the batch."""
    if spec.target in batch.columns:
        yield partial(labelled, spec, reader, batch)
        with suppress(InvalidValuesError):
            batch = labelled(spec, reader, batch).batch
    for wanted in inputs_of(spec):
        if all(source.column in batch.columns for source in sources_of([wanted])):
            yield partial(reader.read_for_training, wanted, batch)


def reporting_invalid_values(spec: Spec, table: Table) -> AbstractContextManager[None]:
    checks = partial(training_checks, spec, reader_for(spec, table))
    return counting_invalid_values(lambda: training_batches(spec, table, "Checking"), checks)


def _few_classes(spec: Spec, summaries: Iterable[Summary]) -> Iterator[Summary]:
    seen: set[str] = set()
    for summary in summaries:
        if not seen.issuperset(summary.labels):
            seen.update(summary.labels)
            check_classes(spec, seen)
        yield summary


def validate_table(spec: Spec, table: Table) -> int:
    """The number of rows, if training on them would succeed."""
    try:
        summary = summarise(spec, table)
    except DataError as error:
        raise DataError(
            "\n".join(dict.fromkeys([*str(error).splitlines(), *_other_faults(spec, table)]))
        ) from None
    review_training(fitted_from(spec, summary), summary.unlabelled)
    return int(summary.rows.sum()) + summary.unlabelled


def _other_faults(spec: Spec, table: Table) -> list[str]:
    """Invalid values in the columns that are there, which an absent column would otherwise hide."""
    wanted = training_columns(spec)
    batches = table.batches(replace(wanted, required=(), optional=wanted.required), "Checking")
    try:
        return invalid_values_in(batches, partial(training_checks, spec, reader_for(spec, table)))
    except DataError:
        return []
