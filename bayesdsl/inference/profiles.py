"""One pass over a table without a spec.

A sample of its rows, and the rare values that a sample would miss.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesdsl.arrays import factorize
from bayesdsl.inputs.spelling import as_text
from bayesdsl.tables.batch import BATCH_ROWS, Batch, Wanted
from bayesdsl.tables.sources import Table

_CELLS = 4_000_000
_ROWS = 50_000
_WITNESSES = 40


@dataclass(frozen=True)
class Profile:
    """`sample` holds evenly spaced rows as text.

    `witnesses` has, by column, values from anywhere in the table.
    """

    sample: Batch
    witnesses: dict[str, pl.Series]
    dtypes: dict[str, pl.DataType]
    rows: int


def profile_of(table: Table, target: str) -> Profile:
    held: list[Batch] = []
    witnesses: dict[str, pl.Series] = {}
    dtypes: dict[str, pl.DataType] = {}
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
            held.append(
                replace(chosen, columns={n: as_text(c).alias("") + "" for n, c in chosen.columns.items()})
            )
            rows += len(batch)
            while sum(map(len, held)) > min(_ROWS, max(1000, _CELLS // len(names))):
                joined = _joined(held)
                held, stride = [joined.take(np.arange(0, len(joined), 2))], 2 * stride
    return Profile(_joined(held), witnesses, dtypes, rows)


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
    lines = [batch.lines for batch in batches if batch.lines is not None]
    rows = np.concatenate([np.asarray(batch.rows, np.intp) for batch in batches])
    return replace(
        first, columns=columns, rows=rows, lines=np.concatenate(lines) if len(lines) == len(batches) else None
    )
