"""A bounded sample of a stream of rows, in which every row has the same chance."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.inputs.values import Values

TEXT_BYTES = 40_000_000
_CELLS, _LEAST_ROWS = 20_000_000, 2_000


@dataclass(frozen=True)
class Held:
    """Some rows in table order: each feature's values, and any other `columns`."""

    values: Mapping[str, Values]
    columns: pl.DataFrame

    def plus(self, more: Held) -> Held:
        values = {name: own.joined([own, more.values[name]]) for name, own in self.values.items()}
        return Held(values, pl.concat([self.columns, more.columns]))

    def take(self, rows: Ints) -> Held:
        return Held({name: own.take(rows) for name, own in self.values.items()}, self.columns[rows])


class Reservoir:
    """Gives each row a random key and keeps the least. Rows of `width` columns or long texts leave fewer."""

    def __init__(self, most_rows: int, width: int, seed: int, text_bytes: int = TEXT_BYTES) -> None:
        self._most_rows = min(most_rows, max(_LEAST_ROWS, _CELLS // max(1, width)))
        self._text_bytes, self._random = text_bytes, np.random.default_rng(seed % (1 << 64))
        self._held: Held | None = None
        self._keys: Floats = np.empty(0)
        self._bar = 1.0

    @property
    def held(self) -> Held:
        assert self._held is not None, "a table gives at least one batch"
        return self._held

    def add(self, more: Held) -> None:
        keys = self._random.random(len(more.columns))
        (running,) = (keys < self._bar).nonzero()
        held = (self._held or more.take(running[:0])).plus(more.take(running))
        keys = np.append(self._keys, keys[running])
        text = sum(values.text_bytes() for values in held.values.values())
        if (room := min(self._most_rows, max(1, len(keys) * self._text_bytes // max(text, 1)))) < len(keys):
            self._bar = float(np.partition(keys, room)[room])
            (running,) = (keys < self._bar).nonzero()
            held, keys = held.take(running), keys[running]
        self._held, self._keys = held, keys
