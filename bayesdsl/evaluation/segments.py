"""The measures for each value of a column."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Ints, factorize
from bayesdsl.engine.splits import in_natural_order
from bayesdsl.engine.splitting import spellings_in
from bayesdsl.errors import DataError, quoted
from bayesdsl.evaluation.tally import HeldOut, Tally
from bayesdsl.inputs.spelling import fold
from bayesdsl.inputs.values import Input
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader


class Segments:
    """A tally for each value, which is known by its first spelling. `whole` tallies all the rows."""

    def __init__(self, column: Input, reader: Reader, whole: Tally) -> None:
        self._column, self._reader, self._whole = column, reader, whole
        rankings = len(whole.judge.classes) * math.ceil(whole.judge.folds / limits.FEW_FOLDS)
        self._most = max(1, min(limits.SEGMENTS, limits.SEGMENT_CLASSES // rankings))
        self._spellings: dict[str, str] = {}
        self._tallies: dict[str, Tally] = {}

    def add(self, batch: Batch, held_out: HeldOut) -> None:
        spellings = spellings_in(self._column, self._reader, batch).gather(held_out.position)
        code, keys = factorize(fold(spellings, self._reader.case_sensitive))
        if len({*self._tallies, *keys.head(self._most + 1)}) > self._most:
            raise DataError(
                f"{quoted(self._column.column)} is over the limit of {self._most:,} segments; "
                "measure by a column with fewer values"
                + (", or use fewer folds" if self._whole.judge.folds > limits.FEW_FOLDS else "")
            )
        for at, rows in rows_by_code(code):
            if keys[at] not in self._tallies:
                self._spellings[keys[at]] = spellings[int(rows[held_out.position[rows].argmin()])]
                self._tallies[keys[at]] = Tally(self._whole.judge, self._most)
            self._tallies[keys[at]].add(held_out.take(rows))
        if not self._whole.ranking.exact:
            for own in self._tallies.values():
                own.ranking.coarsen()

    def frame(self, measures: Sequence[str]) -> pl.DataFrame:
        rows = [
            {"segment": self._spellings[key] or None, "rows": own.rows, **own.measures()}
            for key, own in self._tallies.items()
        ]
        schema = {"segment": pl.String, "rows": pl.Int64} | dict.fromkeys(measures, pl.Float64)
        frame = pl.DataFrame(rows, schema).fill_nan(None)
        return frame[in_natural_order(frame["segment"])]


def rows_by_code(code: Ints) -> Iterator[tuple[int, Ints]]:
    """Each code that occurs, with the rows that have it."""
    sizes = np.bincount(code)
    for at, rows in enumerate(np.split(np.argsort(code, kind="stable"), np.cumsum(sizes)[:-1])):
        if len(rows):
            yield at, rows
