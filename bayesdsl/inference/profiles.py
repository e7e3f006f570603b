"""One pass over a table without a spec.

A sample of its rows, and the rare values that a sample would miss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, factorize
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.numbers import numbers_in
from bayesdsl.inputs.spelling import as_text
from bayesdsl.inputs.unreadable import Unreadable, UnreadableError
from bayesdsl.tables.batch import BATCH_ROWS, Batch, Wanted
from bayesdsl.tables.invalid import InvalidValuesError, invalid_values
from bayesdsl.tables.sources import Table
from bayesdsl.tables.styles import Styles, numeric_cells

_CELLS = 4_000_000
_ROWS = 50_000
_WITNESSES = 40


@dataclass(frozen=True)
class Profile:
    """`sample` holds evenly spaced rows as text, and `by_file` the same rows, a batch for each file.

    `witnesses` has, by column, values from anywhere in the table.
    """

    sample: Batch
    by_file: list[Batch]
    styles: Styles
    witnesses: dict[str, pl.Series]
    dtypes: dict[str, pl.DataType]
    rows: int

    def numbers(self, name: str, markers: tuple[str, ...], without: Bools | None = None) -> Measured:
        """A column of the sample as training would read it, but for the rows to do `without`."""
        parts, start = [], 0
        for batch in self.by_file:
            cells, rows = numeric_cells(batch, name, batch.columns[name]), slice(start, start + len(batch))
            if without is not None:
                cells = cells.set(pl.Series(without[rows]), None)
            try:
                parts.append(Measured(*numbers_in(cells, self.styles.of(batch, name), markers)))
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


def profile_of(table: Table, target: str) -> Profile:
    held: list[Batch] = []
    witnesses: dict[str, pl.Series] = {}
    dtypes: dict[str, pl.DataType] = {}
    names: list[str] = []
    rows, stride = 0, 1
    for whole in table.batches(Wanted((target,), target=target, everything=True), "Looking at"):
        dtypes = dtypes or {name: column.dtype for name, column in whole.columns.items()}
        names = [
            name
            for name, dtype in dtypes.items()
            if not (dtype.is_nested() or dtype in (pl.Object, pl.Binary))
        ]
        for batch in whole.pieces(BATCH_ROWS):
            columns = {
                name: batch.columns.get(name, pl.Series([None]).new_from_index(0, len(batch)))
                for name in names
            }
            for name, column in columns.items():
                distinct = as_text(factorize(column)[1])
                witnesses[name] = _kept(pl.concat([witnesses.get(name, distinct.clear()), distinct]))
            chosen = replace(batch, columns=columns).take(np.arange(-rows % stride, len(batch), stride))
            held.append(_spelled_out(chosen))
            rows += len(batch)
            while sum(map(len, held)) > min(_ROWS, max(1000, _CELLS // len(names))):
                held, stride = _halved(held), 2 * stride
    styles = Styles(lambda: dict.fromkeys(names, table.settings.missing))
    return Profile(_joined(held), _by_file(held), styles, witnesses, dtypes, rows)


def _spelled_out(batch: Batch) -> Batch:
    numeric = {name: np.ones(len(batch), bool) for name, c in batch.columns.items() if c.dtype.is_float()}
    columns = {name: as_text(column).alias("") + "" for name, column in batch.columns.items()}
    return replace(batch, columns=columns, typed={**batch.typed, **numeric})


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
    values = values.drop_nulls().unique(maintain_order=True)
    numeric = values.str.strip_chars().cast(pl.Float64, strict=False).is_not_null()
    words = values.filter(~numeric & (values.str.len_bytes() < 100))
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
