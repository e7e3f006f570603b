"""One pass over a table without a spec.

A sample of its rows, and the rare values that a sample would miss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Ints, factorize
from bayesdsl.columns.base import Conventions, Input, Values
from bayesdsl.columns.dates import names_birth_date
from bayesdsl.columns.lists import Lists, holds_single_values
from bayesdsl.columns.numbers import Measured, numbers_in
from bayesdsl.columns.spelling import as_text, strings
from bayesdsl.columns.unreadable import Unreadable, UnreadableError
from bayesdsl.errors import DataError
from bayesdsl.io.column_reader import TEXT_TYPES, Reader, numeric_cells
from bayesdsl.io.format_detection import FormatDetector
from bayesdsl.io.sources import Table
from bayesdsl.io.table import (
    BATCH_ROWS,
    Batch,
    InvalidValuesError,
    NumericColumn,
    Wanted,
    invalid_values,
    numeric_columns,
)

# The most that the sample holds. To stay within its bytes, it gives up rows only down to the least.
_ROWS, _CELLS, _BYTES, _CELL_CHARACTERS = 50_000, 4_000_000, 200_000_000, 4_000
_LEAST_ROWS = 200
_WITNESS_BYTES = 100
_WITNESSES = 40
# The sample spells a list as its first elements, with this control character between them.
BETWEEN_ELEMENTS = "\x01"
_ELEMENTS, _ELEMENT_BYTES = 200, 16


@dataclass(frozen=True)
class Profile:
    """`sample` holds evenly spaced rows as shortened text. `by_file` has the same in a batch for each file.

    `witnesses` has, by column, values from anywhere in the table.
    """

    sample: Batch
    by_file: list[Batch]
    detector: FormatDetector
    witnesses: dict[str, pl.Series]
    dtypes: dict[str, pl.DataType]
    rows: int
    # A cell of more characters than this was shortened.
    longest: int

    def is_complete(self, name: str) -> bool:
        """Whether the sample has every row of a column, and the whole of every cell."""
        cells = self.sample.columns[name]
        if len(cells) < self.rows or (cells.str.len_chars() >= self.longest - 1).any():
            return False
        return not (cells.str.count_matches(BETWEEN_ELEMENTS, literal=True) >= _ELEMENTS - 1).any()

    def read(self, wanted: Input, markers: tuple[str, ...]) -> Values:
        """Read the sample as a feature would read the table."""
        reader, parts = Reader(markers, False), []
        numeric = {
            name: column._replace(markers=markers + column.markers)
            for name, column in numeric_columns([wanted]).items()
        }
        for batch in self.by_file:
            if wanted.accepts.kind == "lists" and self.dtypes[wanted.column].is_nested():
                lists = batch.columns[wanted.column].str.split(BETWEEN_ELEMENTS)
                batch = replace(batch, columns={wanted.column: lists}, typed={})
            parts.append(reader.read(wanted, self.detector.attach_formats(batch, batch.part, numeric)))
        return parts[0] if len(parts) == 1 else parts[0].joined(parts)

    def numbers(self, name: str, markers: tuple[str, ...], without: Bools | None = None) -> Measured:
        """A column of the sample as training would read it, but for the rows to do `without`."""
        parts, start, numeric = [], 0, {name: NumericColumn(markers, has_one_quantity=False)}
        for sampled in self.by_file:
            batch = self.detector.attach_formats(sampled, sampled.part, numeric)
            cells, rows = numeric_cells(batch, name, batch.columns[name]), slice(start, start + len(batch))
            parsed, past = batch.parsed.get((name, markers)), names_birth_date(name)
            if without is not None and without[rows].any():
                cells, parsed = cells.set(pl.Series(without[rows]), None), None
            try:
                parts.append(
                    Measured(*numbers_in(cells, batch.format_of(name), markers, past=past, parsed=parsed))
                )
            except UnreadableError as error:
                found, where = error.unreadable, np.zeros(len(self.sample), bool)
                where[rows] = found.where
                raise UnreadableError(where, found.fault, found.advice, found.cause) from None
            start = rows.stop
        return Measured.joined(parts)

    def invalid(self, name: str, unreadable: Unreadable) -> InvalidValuesError:
        """The error for some rows of the sample, which names the file of the first."""
        stops = np.cumsum([len(batch) for batch in self.by_file])
        at = int(np.searchsorted(stops, np.argmax(unreadable.where), side="right"))
        where = unreadable.where[stops[at] - len(self.by_file[at]) : stops[at]]
        return invalid_values(self.by_file[at], name, replace(unreadable, where=where))


class Labelled(NamedTuple):
    """The rows of the sample that have a label, and for each its place among the `classes`."""

    rows: Ints
    truth: Ints
    classes: list[str]


def profile_of(table: Table, target: str) -> Profile:
    held: list[Batch] = []
    witnesses: dict[str, pl.Series] = {}
    dtypes: dict[str, pl.DataType] = {}
    names: list[str] = []
    rows, size, stride, longest = 0, 0, 1, _CELL_CHARACTERS
    wanted = Wanted((target,), target=target, everything=True)
    for whole in table.batches(wanted, "Looking at"):
        _refuse_too_wide(table, len(whole.columns) - 1)
        if not dtypes:
            dtypes = {name: column.dtype for name, column in whole.columns.items()}
            names = [name for name, dtype in dtypes.items() if can_be_spelled(dtype)]
        # Gaps and empty lists at the top of a JSON file say nothing of a column's type.
        untyped = [name for name in whole.columns if dtypes.get(name) in (pl.Null, pl.List(pl.Null))]
        dtypes |= {name: whole.columns[name].dtype for name in untyped if whole.columns[name].count()}
        width = max(1, len(names))
        most_rows, longest = (
            min(_ROWS, _CELLS // width),
            min(_CELL_CHARACTERS, _BYTES // (_LEAST_ROWS * width)),
        )
        for batch in whole.pieces(BATCH_ROWS):
            columns = {
                name: batch.columns[name]
                if name in batch.columns and can_be_spelled(batch.columns[name].dtype)
                else pl.repeat(None, len(batch), eager=True)
                for name in names
            }
            for name, column in columns.items():
                distinct = strings([]) if column.dtype.is_nested() else as_text(factorize(column)[1])
                witnesses[name] = _kept(pl.concat([witnesses.get(name, distinct.clear()), distinct]))
            batch = replace(batch, columns=columns)
            # The stride grows before any row is spelled out, so that no more than the sample is ever copied.
            size += sum(_text_bytes(column, longest) for column in columns.values())
            while (rows + len(batch)) / stride > most_rows or (
                size / stride > _BYTES and (rows + len(batch)) / stride >= 2 * _LEAST_ROWS
            ):
                held, stride = _halved(held), 2 * stride
            held.append(_spelled_out(batch.take(np.arange(-rows % stride, len(batch), stride)), longest))
            rows += len(batch)
    numeric = dict.fromkeys(names, NumericColumn(table.settings.missing))
    detector = FormatDetector(table.parts, replace(wanted, numeric=numeric))
    return Profile(_joined(held), _by_file(held), detector, witnesses, dtypes, rows, longest)


def can_be_spelled(dtype: pl.DataType) -> bool:
    """Whether a type holds single values, or lists of them."""
    if dtype in (pl.List, pl.Array):
        dtype = cast("pl.DataType", cast("pl.List", dtype).inner)
    return holds_single_values(dtype)


def _spelled(column: pl.Series) -> pl.Series:
    if not column.dtype.is_nested():
        return as_text(column)
    lists = (column.arr.to_list() if column.dtype == pl.Array else column).alias("").list.head(_ELEMENTS)
    elements = Lists().read(lists, Conventions()).columns()[0]
    return elements.list.join(BETWEEN_ELEMENTS)


def _refuse_too_wide(table: Table, columns: int) -> None:
    if columns > limits.FEATURES:
        raise DataError(
            f"{table.name} has {columns:,} columns beside the target, over the limit of "
            f"{limits.FEATURES:,} features; pass a table with fewer columns"
        )


def _text_bytes(column: pl.Series, longest: int) -> int:
    """About what a column's text would add to the sample."""
    if column.dtype.is_nested():
        lengths = column.arr.len() if column.dtype == pl.Array else column.list.len()
        return int((lengths.cast(pl.Int64) * _ELEMENT_BYTES).clip(upper_bound=longest).sum())
    if column.dtype not in TEXT_TYPES:
        return 0
    return int(as_text(column).str.len_bytes().clip(upper_bound=longest).cast(pl.Int64).sum())


def _spelled_out(batch: Batch, longest: int) -> Batch:
    numeric = {name: np.ones(len(batch), bool) for name, c in batch.columns.items() if c.dtype.is_float()}
    columns = {
        name: _shortened(_spelled(column), longest).alias("") + "" for name, column in batch.columns.items()
    }
    return replace(batch, columns=columns, typed={**batch.typed, **numeric})


def _shortened(text: pl.Series, longest: int) -> pl.Series:
    """Long cells as their two ends, since many documents start or end alike."""
    if not (text.str.len_bytes() > longest).any():
        return text
    ends = text.str.head(longest // 2) + text.str.tail(longest // 2)
    return ends.zip_with(text.str.len_chars() > longest, text)


def _halved(held: list[Batch]) -> list[Batch]:
    kept, start = [], 0
    for batch in _by_file(held):
        kept.append(batch.take(np.arange(start % 2, len(batch), 2)))
        start += len(batch)
    return kept


def _by_file(batches: list[Batch]) -> list[Batch]:
    return [_joined(list(own)) for _, own in groupby(batches, lambda batch: batch.source)]


def _kept(values: pl.Series) -> pl.Series:
    """Some numbers, and the shortest of the values that are not numbers."""
    values = values.filter(values.str.len_bytes() < _WITNESS_BYTES).unique(maintain_order=True)
    numeric = values.str.strip_chars().cast(pl.Float64, strict=False).is_not_null()
    words = values.filter(~numeric)
    shortest = np.argsort(words.str.len_bytes().to_numpy(), kind="stable")[:_WITNESSES]
    return pl.concat([values.filter(numeric).head(_WITNESSES), words.gather(shortest)]).alias("") + ""


def _joined(batches: list[Batch]) -> Batch:
    first = batches[0]
    columns = {
        name: pl.concat([batch.columns[name] for batch in batches], rechunk=True) for name in first.columns
    }
    typed = {
        name: np.concatenate([batch.typed.get(name, np.zeros(len(batch), bool)) for batch in batches])
        for name in {name for batch in batches for name in batch.typed}
    }
    lines = [batch.lines for batch in batches if batch.lines is not None]
    rows = np.concatenate([np.asarray(batch.rows, np.intp) for batch in batches])
    joined_lines = np.concatenate(lines) if len(lines) == len(batches) else None
    return replace(first, columns=columns, rows=rows, lines=joined_lines, typed=typed)
