"""Measured records to columns. Cells come as text, but for numbers that have so far been plain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from bayesdsl.inputs.notation import Notation
from bayesdsl.inputs.numbers import plain_type
from bayesdsl.tables.batch import Wanted
from bayesdsl.tables.layout import Layout
from bayesdsl.tables.records import Dialect, Records
from bayesdsl.tables.textfile import with_plain_line_ends

Columns = dict[str, pl.Series]


@dataclass
class Fields:
    """Parses the chunks of one file.

    A column of `wanted.numbers` is parsed as numbers at once if the last chunk that came as text showed
    that nothing else needs doing to it. A chunk that does not fit comes as text, with all its checks.
    The numbers are the same either way, so it does not matter which thread is first.
    """

    dialect: Dialect
    layout: Layout
    wanted: Wanted
    notation: Notation
    _types: Mapping[int, pl.DataType] = field(default_factory=dict)

    def columns(self, records: Records) -> Columns:
        if types := self._types:
            with suppress(pl.exceptions.ComputeError):
                return self._parsed(records, types)
        columns = self._parsed(records, {})
        numbers = {self.layout.positions[name]: columns[name] for name in self.wanted.numbers & {*columns}}
        shown = {at: plain_type(cells, self.notation) for at, cells in numbers.items()}
        self._types = {at: plain for at, plain in shown.items() if plain is not None}
        return columns

    def _parsed(self, records: Records, types: Mapping[int, pl.DataType]) -> Columns:
        positions = self.layout.positions
        if not positions:
            return {}
        # A leading line keeps Polars from taking the first bytes for a compression mark or a BOM.
        frame = pl.read_csv(
            b"0\n" + records.verbatim,
            has_header=False,
            schema={str(at): types.get(at, pl.String) for at in range(len(self.layout.names))},
            columns=sorted(set(positions.values())),
            separator=self.dialect.separator,
            quote_char=self.dialect.quote,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        ).slice(1)
        columns = {name: frame[str(at)] for name, at in positions.items()}
        if records.verbatim is not records.data:
            read = [name for name, at in positions.items() if at not in types and not self.wanted.keeps(name)]
            columns |= {name: with_plain_line_ends(columns[name]) for name in read}
        return columns


def joined(parts: Sequence[pl.Series]) -> pl.Series:
    """A column of several chunks. If some came as text, the numbers of the others become text again."""
    if len({part.dtype for part in parts}) > 1:
        parts = [part.cast(pl.String) for part in parts]
    return pl.concat(parts)
