"""Counting a table's rows into a Summary, in one pass and one batch at a time.

Batches are summarised on several threads and merged in order. If one has an invalid value, the table is read
a second time, so that a single error can report all of its invalid values.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.columns.base import (
    ColumnInput,
    Values,
    combine_column_values,
    iter_source_inputs,
    sum_text_column_costs,
)
from bayesdsl.columns.number_parser import parse_numbers
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import as_text, find_blank_cells
from bayesdsl.distributions.feature_protocols import Validated, group_blockwise
from bayesdsl.distributions.statistics.base import Rows, Statistic
from bayesdsl.distributions.statistics.moments import MomentBlock
from bayesdsl.errors import DataError, SpecError
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.fingerprints import fingerprint_in_background
from bayesdsl.io.sources import Table
from bayesdsl.io.table import (
    BATCH_ROWS,
    AbsentColumnsError,
    Batch,
    ColumnRequest,
    ExtraColumns,
    InvalidValues,
    InvalidValuesError,
    NumericColumn,
    find_flag_only_columns,
    find_list_columns,
    find_number_only_columns,
    find_numeric_columns,
)
from bayesdsl.model.fitted import build_fitted_model, refuse_oversized
from bayesdsl.model.labels import LabelledBatch, read_labelled_rows, refuse_too_many_classes
from bayesdsl.model.summary import (
    ColumnProfile,
    CountedTable,
    Summary,
    accumulate_summaries,
    find_span,
    has_fraction,
    name_type,
)
from bayesdsl.spec.definition import Spec, collect_inputs, link_features, locate_missing_columns
from bayesdsl.spec.relations import find_relations

_MAX_FAULTS_SHOWN = 50
# Reading may copy a column, so at most so many of a batch's numbers are read at once.
_MAX_NUMBERS_HELD = 1 << 24

AnyBatch = TypeVar("AnyBatch")
# Gives the checks of one batch. Each is a function that may raise InvalidValuesError.
Checks = Callable[[AnyBatch], Iterable[Callable[[], object]]]


def summarise(spec: Spec, table: Table) -> Summary:
    """Count all of a table's rows in one pass, and record the files that they came from."""
    reader = make_column_reader(spec, table)
    rows_in_part, joined_sums = [0] * len(table.parts), [0.0] * len(table.parts)

    def summarise_part(batch: Batch) -> tuple[int, Summary, float]:
        rows = read_labelled_rows(spec, reader, batch)
        return batch.part, summarise_batch(spec, reader, rows), _sum_joined_columns(rows.batch)

    def iter_summaries() -> Iterator[Summary]:
        batches = iter_training_batches(spec, table, typed=True)
        for part, summary, joined_sum in map_in_threads(summarise_part, batches):
            joined_sums[part] += joined_sum
            rows_in_part[part] += int(summary.rows.sum())
            yield summary

    with reporting_invalid_values(spec, table), fingerprint_in_background(table.contents):
        total = merge_within_limits(spec, _limit_classes(spec, iter_summaries()))
    counted_tables = tuple(
        CountedTable(content.base_name, rows, 1.0, content.fingerprint, joined_sum if spec.related else None)
        for content, rows, joined_sum in zip(table.contents, rows_in_part, joined_sums, strict=True)
    )
    return replace(total, counted_tables=counted_tables)


def _sum_joined_columns(batch: Batch) -> float:
    """Return a checksum of the joined columns: the sum of 2 + sin(asinh(x)) over numbers and lengths.

    Unlike a hash, it hardly moves with the last digit of a sum, which depends on the order of the rows.
    """
    total = 0.0
    for name in sorted(batch.joined):
        cells = batch.columns[name]
        if cells.dtype == pl.List:
            cells = cells.list.len()
        elif not cells.dtype.is_numeric():
            cells = as_text(cells).str.len_chars()
        total += float((cells.cast(pl.Float64).arcsinh().sin() + 2).fill_nan(None).sum())
    return total


def summarise_batch(spec: Spec, reader: BatchReader, rows: LabelledBatch) -> Summary:
    """Count the labelled rows of one batch: each feature's statistic, and a profile of each column."""
    _refuse_many_statistics(spec, len(rows.spellings))
    label_codes = Rows(rows.label, len(rows.spellings), rows.weight)
    links, blockwise = link_features(spec), set[str]().union(*group_blockwise(spec.features).values())
    block_inputs = [link.inputs[0] for name, link in links.items() if name in blockwise]
    counted = _count_moments(block_inputs, reader, rows.batch, label_codes)
    statistics, profiles = dict[str, Statistic](), dict[str, ColumnProfile]()
    for name, (feature, inputs) in links.items():
        if name in blockwise:
            *parts, statistics[name] = next(counted)
        else:
            parts = [reader.read_for_training(feature_input, rows.batch) for feature_input in inputs]
            statistics[name] = feature.summarise(combine_column_values(parts), label_codes)
        for feature_input, values in zip(inputs, parts, strict=True):
            if feature_input.derivation is None:
                # A statistic of several numeric columns keeps only some of their range.
                profile = _profile_column(
                    rows.batch,
                    feature_input.column,
                    values.as_numbers(),
                    keep_span=len(feature.column_names()) > 1,
                )
                earlier = profiles.get(feature_input.column)
                profiles[feature_input.column] = profile if earlier is None else profile.plus(earlier)
            elif len(feature.column_names()) > 1 and (numbers := values.as_numbers()) is not None:
                profile = ColumnProfile(None, has_fraction(numbers), find_span(numbers))
                profiles[feature_input.column] = profile.plus(profiles.get(feature_input.column, profile))
    if spec.sample_weight is not None and spec.sample_weight in rows.batch.columns:
        profile = _profile_column(rows.batch, spec.sample_weight, rows.weight, keep_span=True)
        profiles[spec.sample_weight] = profile.plus(profiles.get(spec.sample_weight, profile))
    masked = _find_masked_markers(spec) if rows.batch.operands else {}
    for source, operand in rows.batch.operands.items():
        profile = _profile_operand(rows.batch, source, operand, masked.get(source.column, ()))
        profiles[source.column] = profile.plus(profiles.get(source.column, profile))
    row_counts = label_codes.sizes.astype(np.float64)
    weight = row_counts if rows.weight is None else np.bincount(rows.label, rows.weight).astype(np.float64)
    return Summary(
        rows.spellings,
        row_counts,
        weight,
        statistics,
        rows.text_labels,
        rows.unlabelled,
        formats=rows.batch.formats.observed,
        profiles=profiles,
    )


def _count_moments(
    inputs: Sequence[ColumnInput], reader: BatchReader, batch: Batch, rows: Rows
) -> Iterator[tuple[Values, Statistic]]:
    """Yield the values and the `Moments` of each input in order, reading and counting many at a time."""
    width = max(1, _MAX_NUMBERS_HELD // max(1, len(batch)))
    for start in range(0, len(inputs), width):
        part = inputs[start : start + width]
        columns = [
            reader.read_plain_numbers(each, batch) or cast("Measured", reader.read_for_training(each, batch))
            for each in part
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            block = MomentBlock.of([column.numbers for column in columns], rows)
        # The block's ranges show which of the plain columns must be refused, which saves a pass over each.
        is_beyond = (block.low < -limits.NUMBER) | (block.high > limits.NUMBER)
        for index in np.flatnonzero(is_beyond.any(axis=1)).tolist():
            reader.read_for_training(part[index], batch)
        has_values = zip(columns, block.weight.any(axis=1).flat, strict=True)
        kinds = (column.written_as if seen else None for column, seen in has_values)
        yield from zip(columns, block.split(kinds), strict=True)


def merge_within_limits(spec: Spec, summaries: Iterable[Summary]) -> Summary:
    """Merge a stream of summaries, and raise an error as soon as their total outgrows a limit."""

    def check(total: Summary) -> None:
        refuse_oversized(spec, total)
        _refuse_many_statistics(spec, len(total.labels))

    return accumulate_summaries(summaries, check)


def _limit_classes(spec: Spec, summaries: Iterable[Summary]) -> Iterator[Summary]:
    """Yield the summaries unchanged, but raise an error as soon as the target has too many labels."""
    seen: set[str] = set()
    for summary in summaries:
        if not seen.issuperset(summary.labels):
            seen.update(summary.labels)
            refuse_too_many_classes(spec, seen)
        yield summary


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


def _profile_column(batch: Batch, column: str, numbers: Floats | None, *, keep_span: bool) -> ColumnProfile:
    """Profile a column of the batch from the numbers that were read from it, or None if there were none."""
    dtype = batch.columns[column].dtype
    fractional = numbers is not None and not dtype.is_integer() and has_fraction(numbers)
    profile = ColumnProfile(None if batch.is_untyped else name_type(dtype), fractional)
    return profile._replace(span=find_span(numbers)) if keep_span and numbers is not None else profile


def _find_masked_markers(spec: Spec) -> dict[str, frozenset[float]]:
    """Return, for each column, the numbers that `null_if` makes missing wherever the spec reads it."""
    masked: dict[str, frozenset[float]] = {}
    for wanted in collect_inputs(spec):
        masks = wanted.derivation.list_masks() if wanted.derivation else [(wanted.column, frozenset[float]())]
        for column, markers in masks:
            masked[column] = masked.get(column, markers) & markers
    return masked


def _profile_operand(
    batch: Batch, source: ColumnInput, operand: pl.Series, markers: Collection[float]
) -> ColumnProfile:
    """Profile a column from what a derived column read of it: numbers, typed dates, lengths or levels.

    The `markers` count as missing values, so that they do not stretch its range.
    """
    if markers and operand.dtype == pl.Float64:
        operand = operand.replace(list(markers), None)
    if source.accepts.kind == "levels":
        gaps = bool(find_blank_cells(operand.unique()).any())
        return _profile_column(batch, source.column, None, keep_span=False)._replace(gaps=gaps)
    if operand.dtype.is_temporal():
        # Only the range is kept, so only the earliest and the latest value need converting.
        extremes = [operand.arg_min() or 0, operand.arg_max() or 0][: len(operand)]
        numbers = parse_numbers(operand.gather(extremes), None, ()).numbers
    else:
        numbers = operand.to_numpy()
    profile = _profile_column(batch, source.column, numbers, keep_span=True)._replace(
        gaps=operand.has_nulls()
    )
    return profile if source.accepts.kind == "numbers" else profile._replace(span=None, lengths=profile.span)


def iter_training_batches(
    spec: Spec,
    table: Table,
    doing: str = "Counting",
    extra_inputs: Sequence[ColumnInput] = (),
    *,
    typed: bool = False,
) -> Iterator[Batch]:
    """Yield a table's rows in batches that are small enough to count.

    `doing` labels the progress display. `extra_inputs` are read besides the spec's own columns. With
    `typed`, a reader may parse as it goes the columns that are needed only as numbers or as flags.
    """
    texts = sum_text_column_costs(collect_inputs(spec))
    wanted = ExtraColumns(tuple(extra_inputs)).add_to(select_training_columns(spec))
    if typed:
        inputs = collect_inputs(spec)
        wanted = replace(
            wanted,
            numbers=find_number_only_columns(inputs, [spec.target]),
            flags=find_flag_only_columns(inputs, filter(None, [spec.target, spec.sample_weight])),
        )
    try:
        for batch in table.batches(wanted, doing):
            yield from batch.split_evenly(BATCH_ROWS, texts)
    except AbsentColumnsError as error:
        if problems := list(locate_missing_columns(spec, error.columns)):
            raise UnknownNameError(*problems, str(error)) from None
        raise


def select_training_columns(spec: Spec) -> ColumnRequest:
    """Return the columns that training reads: the target, the features' sources and the row weights."""
    weights = () if spec.sample_weight is None else (spec.sample_weight,)
    columns = (source.column for source in iter_source_inputs(collect_inputs(spec)))
    return ColumnRequest(
        (spec.target, *columns, *weights),
        target=spec.target,
        lists=find_list_columns(collect_inputs(spec)),
        numeric=find_numeric_columns_of_spec(spec),
        relations=find_relations(spec),
    )


def find_numeric_columns_of_spec(spec: Spec) -> dict[str, NumericColumn]:
    """Return the columns that a spec's features and row weights read as numbers."""
    weights = {} if spec.sample_weight is None else {spec.sample_weight: NumericColumn()}
    return find_numeric_columns(collect_inputs(spec), weights)


def make_column_reader(spec: Spec, table: Table) -> BatchReader:
    """Return the reader of a table's batches under a spec."""
    return BatchReader(table.settings.missing, spec.case_sensitive, table.trained)


class UnknownNameError(SpecError, DataError):
    """A derived column reads a name that the table lacks. Either the spec or the table may be at fault."""


def validate_table(spec: Spec, table: Table) -> int:
    """Check that training on a table would succeed, and return its number of labelled and unlabelled rows.

    Rows with a weight of 0 are not counted. One DataError reports every fault that is found.
    """
    from bayesdsl.model.training_checks import review_training

    try:
        summary = summarise(spec, table)
    except DataError as error:
        raise DataError(
            "\n".join(dict.fromkeys([*str(error).splitlines(), *_find_hidden_faults(spec, table)]))
        ) from None
    review_training(build_fitted_model(spec, summary), summary.unlabelled)
    return int(summary.rows.sum()) + summary.unlabelled


def _find_hidden_faults(spec: Spec, table: Table) -> list[str]:
    """Describe the invalid values in the columns that are there, which an absent column would hide."""
    wanted = select_training_columns(spec)
    batches = table.batches(replace(wanted, required=(), optional=wanted.required), "Checking")
    try:
        return _describe_invalid_values(
            batches, partial(_iter_training_checks, spec, make_column_reader(spec, table))
        )
    except DataError:
        return []


def reporting_invalid_values(spec: Spec, table: Table) -> AbstractContextManager[None]:
    """Return a context in which an invalid training value raises a DataError about the whole table."""
    checks = partial(_iter_training_checks, spec, make_column_reader(spec, table))
    return counting_invalid_values(lambda: iter_training_batches(spec, table, "Checking"), checks)


@contextmanager
def counting_invalid_values(
    batches: Callable[[], Iterable[AnyBatch]], checks: Checks[AnyBatch]
) -> Iterator[None]:
    """Turn the first InvalidValuesError of the block into a DataError about the whole table.

    `batches` is called only then, to read the table again, and `checks` is run on each of its batches.
    """
    try:
        yield
    except InvalidValuesError as first:
        raise DataError("\n".join(_describe_invalid_values(batches(), checks)) or str(first)) from None


def _describe_invalid_values(batches: Iterable[AnyBatch], checks: Checks[AnyBatch]) -> list[str]:
    """Run every check on every batch, and return a line for each column and fault, with its total count."""
    found: dict[tuple[str, str], InvalidValues] = {}
    for batch in batches:
        in_batch: dict[tuple[str, str], InvalidValues] = {}
        for check in checks(batch):
            try:
                check()
            except InvalidValuesError as error:
                in_batch[error.invalid.column, error.invalid.fault] = error.invalid
        for key, invalid in in_batch.items():
            found[key] = found[key].add_count(invalid) if key in found else invalid
    lines = [str(invalid) for invalid in found.values()]
    if len(lines) > _MAX_FAULTS_SHOWN:
        return [*lines[:_MAX_FAULTS_SHOWN], f"... and {len(lines) - _MAX_FAULTS_SHOWN:,} more"]
    return lines


def _iter_training_checks(spec: Spec, reader: BatchReader, batch: Batch) -> Iterator[Callable[[], object]]:
    """Yield one check for the labels and weights, and one for each input whose columns are in the batch."""
    if spec.target in batch.columns:
        yield partial(read_labelled_rows, spec, reader, batch)
        with suppress(InvalidValuesError):
            batch = read_labelled_rows(spec, reader, batch).batch
    for feature_input in collect_inputs(spec):
        if all(source.column in batch.columns for source in iter_source_inputs([feature_input])):
            yield partial(reader.read_for_training, feature_input, batch)
