"""Profiling a table in one pass, without a spec.

The profile has a sample of evenly spaced rows, bounded in size, and for each column some values from anywhere
in the table. Those reveal what a sample would miss, such as a rare word among numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Ints, factorize
from bayesdsl.columns.base import CellConventions, ColumnInput, Values
from bayesdsl.columns.dates import is_birth_date_name
from bayesdsl.columns.lists import ListReading, holds_single_values
from bayesdsl.columns.number_parser import parse_numbers
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import as_text, to_string_series
from bayesdsl.columns.unreadable import UnreadableCells, UnreadableError
from bayesdsl.columns.vectors import list_float_widths
from bayesdsl.errors import DataError
from bayesdsl.io.column_reader import TEXT_TYPES, BatchReader, prepare_numeric_text
from bayesdsl.io.format_detection import FormatDetector
from bayesdsl.io.sources import Table
from bayesdsl.io.table import (
    BATCH_ROWS,
    Batch,
    ColumnRequest,
    InvalidValuesError,
    NumericColumn,
    find_numeric_columns,
    make_invalid_values_error,
)

# The limits on the size of the sample.
_MAX_ROWS, _MAX_CELLS, _MAX_BYTES, _MAX_CELL_CHARACTERS = 50_000, 4_000_000, 200_000_000, 4_000
# To stay within its bytes, the sample gives up rows only down to so many.
_MIN_ROWS = 200
# A column keeps so many numbers and so many other values as examples, each shorter than so many bytes.
_MAX_EXAMPLE_BYTES = 100
_MAX_EXAMPLES = 40
# The sample spells a list as its first elements, with this control character between them.
ELEMENT_SEPARATOR = "\x01"
# So many elements of a list are kept, and each is estimated to take so many bytes.
_MAX_ELEMENTS, _ELEMENT_BYTES = 200, 16


@dataclass(frozen=True)
class Profile:
    """What one pass over a table has found.

    Attributes:
        sample: Evenly spaced rows, with every cell as text and long cells shortened.
        by_file: The same rows, in one batch for each file.
        detector: What finds the formats in which each file writes numbers and dates.
        examples: For each column, some numbers and its shortest other values, from the whole table.
        dtypes: The type of each column in the table.
        rows: The number of rows in the table.
        max_characters: The length beyond which a cell of the sample was shortened.
        widths: For each column of lists, the lengths that its lists of floats have.
    """

    sample: Batch
    by_file: list[Batch]
    detector: FormatDetector
    examples: dict[str, pl.Series]
    dtypes: dict[str, pl.DataType]
    rows: int
    max_characters: int
    widths: dict[str, set[int]]

    def is_complete(self, name: str) -> bool:
        """Return whether the sample has every row of a column, and the whole of every cell."""
        if len(self.sample) < self.rows:
            return False
        # A joined column is read from the table itself, and so is never shortened.
        if (cells := self.sample.columns.get(name)) is None:
            return True
        if (cells.str.len_chars() >= self.max_characters - 1).any():
            return False
        return not (cells.str.count_matches(ELEMENT_SEPARATOR, literal=True) >= _MAX_ELEMENTS - 1).any()

    def read(self, source: ColumnInput, markers: tuple[str, ...]) -> Values:
        """Read an input from the sample as a feature would from the table, with `markers` as missing."""
        reader, parts = BatchReader(markers, False), []
        numeric = {
            name: column._replace(markers=markers + column.markers)
            for name, column in find_numeric_columns([source]).items()
        }
        for batch in self.by_file:
            if source.accepts.kind == "lists" and self.dtypes[source.column].is_nested():
                lists = batch.columns[source.column].str.split(ELEMENT_SEPARATOR)
                batch = replace(batch, columns={source.column: lists}, stored_as_number={})
            parts.append(reader.read(source, self.detector.attach_formats(batch, batch.part, numeric)))
        return parts[0] if len(parts) == 1 else parts[0].concatenate(parts)

    def read_numbers(self, name: str, markers: tuple[str, ...], skipped: Bools | None = None) -> Measured:
        """Read a column of the sample as numbers, as training would, but with the `skipped` rows as missing.

        If some cells cannot be read, the UnreadableError marks their rows in the whole sample.
        """
        parts, start, numeric = [], 0, {name: NumericColumn(markers, has_one_quantity=False)}
        for sampled in self.by_file:
            batch = self.detector.attach_formats(sampled, sampled.part, numeric)
            cells, rows = (
                prepare_numeric_text(batch, name, batch.columns[name]),
                slice(start, start + len(batch)),
            )
            parsed, past = batch.parsed.get((name, markers)), is_birth_date_name(name)
            if skipped is not None and skipped[rows].any():
                cells, parsed = cells.set(pl.Series(skipped[rows]), None), None
            try:
                parts.append(
                    Measured(*parse_numbers(cells, batch.get_format(name), markers, past=past, parsed=parsed))
                )
            except UnreadableError as error:
                unreadable, where = error.unreadable, np.zeros(len(self.sample), bool)
                where[rows] = unreadable.at_fault
                raise UnreadableError(where, unreadable.fault, unreadable.advice, unreadable.cause) from None
            start = rows.stop
        return Measured.concatenate(parts)

    def make_error(self, name: str, unreadable: UnreadableCells) -> InvalidValuesError:
        """Return the error for some unreadable rows of the sample, which names the first one's file."""
        stops = np.cumsum([len(batch) for batch in self.by_file])
        index = int(np.searchsorted(stops, np.argmax(unreadable.at_fault), side="right"))
        where = unreadable.at_fault[stops[index] - len(self.by_file[index]) : stops[index]]
        return make_invalid_values_error(self.by_file[index], name, replace(unreadable, at_fault=where))


class LabelledRows(NamedTuple):
    """The rows of the sample that have a label, and in `truth` the index of each one's among `classes`."""

    rows: Ints
    truth: Ints
    classes: list[str]


def profile_table(table: Table, target: str, nested: tuple[str, ...] = ()) -> Profile:
    """Read a table once and return its profile. The `nested` columns may hold lists of records."""
    wanted = ColumnRequest((target,), target=target, all_columns=True, nested=nested)
    return profile_rows(table, wanted, lambda batch: batch)


def profile_rows(table: Table, wanted: ColumnRequest, select: Callable[[Batch], Batch]) -> Profile:
    """Return the profile of the rows that `select` keeps of each batch.

    The sample has every `stride`-th row. Whenever it would grow too large, every other row is dropped and the
    stride doubles.
    """
    sampled: list[Batch] = []
    examples: dict[str, pl.Series] = {}
    dtypes: dict[str, pl.DataType] = {}
    widths: dict[str, set[int]] = {}
    names: list[str] = []
    rows, text_bytes, stride, max_characters = 0, 0, 1, _MAX_CELL_CHARACTERS
    for full_batch in map(select, table.batches(wanted, "Looking at")):
        _refuse_too_wide(table, len(full_batch.columns) - 1)
        if not dtypes:
            dtypes = {name: column.dtype for name, column in full_batch.columns.items()}
            names = [name for name, dtype in dtypes.items() if can_be_spelled(dtype)]
        # Gaps and empty lists at the top of a JSON file say nothing of a column's type.
        untyped = [name for name in full_batch.columns if dtypes.get(name) in (pl.Null, pl.List(pl.Null))]
        dtypes |= {
            name: full_batch.columns[name].dtype for name in untyped if full_batch.columns[name].count()
        }
        width = max(1, len(names))
        max_rows, max_characters = (
            min(_MAX_ROWS, _MAX_CELLS // width),
            min(_MAX_CELL_CHARACTERS, _MAX_BYTES // (_MIN_ROWS * width)),
        )
        for batch in full_batch.split_evenly(BATCH_ROWS):
            columns = {
                name: batch.columns[name]
                if name in batch.columns and can_be_spelled(batch.columns[name].dtype)
                else pl.repeat(None, len(batch), eager=True)
                for name in names
            }
            for name, column in columns.items():
                distinct = to_string_series([]) if column.dtype.is_nested() else as_text(factorize(column)[1])
                examples[name] = _select_examples(pl.concat([examples.get(name, distinct.clear()), distinct]))
                if column.dtype.is_nested():
                    widths.setdefault(name, set()).update(list_float_widths(column))
            batch = replace(batch, columns=columns)
            # The stride grows before any row is spelled out, so that no more than the sample is ever copied.
            text_bytes += sum(_estimate_text_bytes(column, max_characters) for column in columns.values())
            while (rows + len(batch)) / stride > max_rows or (
                text_bytes / stride > _MAX_BYTES and (rows + len(batch)) / stride >= 2 * _MIN_ROWS
            ):
                sampled, stride = _halve(sampled), 2 * stride
            sampled.append(
                _spell_batch(batch.take(np.arange(-rows % stride, len(batch), stride)), max_characters)
            )
            rows += len(batch)
    numeric = dict.fromkeys(names, NumericColumn(table.settings.missing))
    detector = FormatDetector(table.parts, replace(wanted, numeric=numeric))
    return Profile(
        _join_batches(sampled),
        _join_by_file(sampled),
        detector,
        examples,
        dtypes,
        rows,
        max_characters,
        widths,
    )


def can_be_spelled(dtype: pl.DataType) -> bool:
    """Return whether a type holds single values or lists of them, which the sample can keep as text."""
    if dtype in (pl.List, pl.Array):
        dtype = cast("pl.DataType", cast("pl.List", dtype).inner)
    return holds_single_values(dtype)


def _spell_column(column: pl.Series) -> pl.Series:
    """Return a column as text. A list becomes its first elements, joined by `ELEMENT_SEPARATOR`."""
    if not column.dtype.is_nested():
        return as_text(column)
    lists = (column.arr.to_list() if column.dtype == pl.Array else column).alias("").list.head(_MAX_ELEMENTS)
    elements = ListReading().read(lists, CellConventions()).columns()[0]
    return elements.list.join(ELEMENT_SEPARATOR)


def _refuse_too_wide(table: Table, columns: int) -> None:
    """Raise a DataError if the table has more columns beside the target than a spec may have features."""
    if columns > limits.FEATURES:
        raise DataError(
            f"{table.name} has {columns:,} columns beside the target, over the limit of "
            f"{limits.FEATURES:,} features; pass a table with fewer columns"
        )


def _estimate_text_bytes(column: pl.Series, max_characters: int) -> int:
    """Return about how many bytes a column's text or lists would add to the sample."""
    if column.dtype.is_nested():
        lengths = column.arr.len() if column.dtype == pl.Array else column.list.len()
        return int((lengths.cast(pl.Int64) * _ELEMENT_BYTES).clip(upper_bound=max_characters).sum())
    if column.dtype not in TEXT_TYPES:
        return 0
    return int(as_text(column).str.len_bytes().clip(upper_bound=max_characters).cast(pl.Int64).sum())


def _spell_batch(batch: Batch, max_characters: int) -> Batch:
    """Return a batch with every cell as shortened text, and a record of which columns were floats."""
    numeric = {
        name: np.ones(len(batch), bool) for name, column in batch.columns.items() if column.dtype.is_float()
    }
    columns = {
        name: _shorten(_spell_column(column), max_characters).alias("") + ""
        for name, column in batch.columns.items()
    }
    return replace(batch, columns=columns, stored_as_number={**batch.stored_as_number, **numeric})


def _shorten(text: pl.Series, max_characters: int) -> pl.Series:
    """Cut the middle out of long cells. Both ends are kept, since many documents start or end alike."""
    if not (text.str.len_bytes() > max_characters).any():
        return text
    ends = text.str.head(max_characters // 2) + text.str.tail(max_characters // 2)
    return ends.zip_with(text.str.len_chars() > max_characters, text)


def _halve(sampled: list[Batch]) -> list[Batch]:
    """Return every other row of the sample so far, in one batch for each file."""
    kept, start = [], 0
    for batch in _join_by_file(sampled):
        kept.append(batch.take(np.arange(start % 2, len(batch), 2)))
        start += len(batch)
    return kept


def _join_by_file(batches: list[Batch]) -> list[Batch]:
    """Join each run of batches that come from the same file."""
    return [_join_batches(list(group)) for _, group in groupby(batches, lambda batch: batch.source)]


def _select_examples(values: pl.Series) -> pl.Series:
    """Return the first few distinct numbers, and the shortest of the values that are not numbers."""
    values = values.filter(values.str.len_bytes() < _MAX_EXAMPLE_BYTES).unique(maintain_order=True)
    numeric = values.str.strip_chars().cast(pl.Float64, strict=False).is_not_null()
    words = values.filter(~numeric)
    shortest = np.argsort(words.str.len_bytes().to_numpy(), kind="stable")[:_MAX_EXAMPLES]
    return pl.concat([values.filter(numeric).head(_MAX_EXAMPLES), words.gather(shortest)]).alias("") + ""


def _join_batches(batches: list[Batch]) -> Batch:
    """Concatenate batches with the same columns, keeping each row's place in its file."""
    first = batches[0]
    columns = {
        name: pl.concat([batch.columns[name] for batch in batches], rechunk=True) for name in first.columns
    }
    typed = {
        name: np.concatenate(
            [batch.stored_as_number.get(name, np.zeros(len(batch), bool)) for batch in batches]
        )
        for name in {name for batch in batches for name in batch.stored_as_number}
    }
    lines = [batch.lines for batch in batches if batch.lines is not None]
    rows = np.concatenate([np.asarray(batch.rows, np.intp) for batch in batches])
    joined_lines = np.concatenate(lines) if len(lines) == len(batches) else None
    return replace(first, columns=columns, rows=rows, lines=joined_lines, stored_as_number=typed)
