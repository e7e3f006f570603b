"""Settling the format of each numeric column before a batch is parsed.

Batches pass through here one at a time, in the table's order, and each leaves with immutable formats. So
the threads that parse them share nothing, and a cell that contradicts an earlier batch is always the one
that is refused. A file is read again only if a batch has ambiguous cells, such as 1.200 or 01/02/2024.
Then it is surveyed to its end, once, and so are the other files if it does not settle them itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from bayesdsl._utils.parallel import in_order
from bayesdsl.columns.base import Parsed
from bayesdsl.columns.cell_formats import (
    BatchFormats,
    ColumnFormat,
    DateFormat,
    FormatField,
    FormatHints,
    NumberFormat,
    ObservedFormats,
    find_formats,
    quantities_in,
)
from bayesdsl.columns.number_parser import detect_format, numbers_in
from bayesdsl.io.column_reader import TEXT_TYPES, numeric_cells
from bayesdsl.io.table import Batch, NumericColumn, Part, Wanted

# A column without a type is read as text that is all missing.
_READ_AS_TEXT = frozenset({*TEXT_TYPES, pl.Null})
# With fewer rows than this, starting threads takes longer than looking at the columns one by one.
_THREADED_ROWS = 20_000
# So many first cells nearly always include a value.
_FIRST_CELLS = 64

Format = TypeVar("Format", NumberFormat, DateFormat)


class OtherFilesNeededError(Exception):
    """A file has ambiguous cells, and the files that may settle them are with other workers of a cluster."""

    def __init__(self, observed: ObservedFormats) -> None:
        super().__init__(observed)
        # What the survey of this file found.
        self.observed = observed


class FormatDetector:
    """Gives formats to the batches of one pass over a table. Only the thread that reads the table uses it.

    `markers` mean "missing" in every column. `trained` is what a model's training files showed.
    `other_files` is what the table's files that are not among `parts` show, or None if that is not yet known.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        wanted: Wanted,
        *,
        markers: tuple[str, ...] = (),
        trained: ObservedFormats = frozenset(),
        other_files: ObservedFormats | None = frozenset(),
    ) -> None:
        self._parts, self._wanted, self._markers = parts, wanted, markers
        self._trained, self._other_files = trained, other_files
        # By part and column. A column whose whole file was surveyed is final.
        self._formats: dict[int, dict[str, ColumnFormat]] = defaultdict(dict)
        self._final: dict[int, set[str]] = defaultdict(set)
        self._surveys: dict[int, BatchFormats] = {}
        self._quantities: dict[str, str] = {}

    def attach_formats(self, batch: Batch, part: int, columns: Mapping[str, NumericColumn]) -> Batch:
        """Return a batch of `parts[part]` with the formats of these columns.

        Invalid cells are not refused here. That is left to whoever parses them, who knows which rows count.
        """
        formats, final = self._formats[part], self._final[part]
        text_columns = _text_columns(batch, columns)
        open_columns = {name: column for name, column in text_columns.items() if name not in final}
        narrowed, parsed = self._detect(batch, open_columns, formats)
        formats |= narrowed
        for name, column_format in narrowed.items():
            if column_format.is_ambiguous:
                formats[name] = self._settle(part, name, self.survey(part).columns.get(name, column_format))
                final.add(name)
        settled = {name: formats[name] for name in text_columns}
        self._find_quantities(batch, columns, settled, parsed)
        reusable = {(name, self._markers + columns[name].markers): found for name, found in parsed.items()}
        return batch.with_formats(part, BatchFormats(settled, dict(self._quantities)), reusable)

    def survey(self, part: int) -> BatchFormats:
        """Read a part to its end, unless that was done, and return the formats that its own cells show."""
        if part not in self._surveys:
            formats: dict[str, ColumnFormat] = {}
            for batch, _ in self._parts[part].batches(self._wanted):
                formats |= self._detect(batch, _text_columns(batch, self._wanted.numeric), formats)[0]
            self._surveys[part] = BatchFormats(formats)
        return self._surveys[part]

    def _detect(
        self, batch: Batch, columns: Mapping[str, NumericColumn], earlier: Mapping[str, ColumnFormat]
    ) -> tuple[dict[str, ColumnFormat], dict[str, Parsed]]:
        """Return the earlier formats as this batch narrows them, and any columns that were parsed for it."""
        unread = ColumnFormat.from_locale(batch.locale)

        def detect(name: str) -> tuple[ColumnFormat, Parsed | None]:
            cells = numeric_cells(batch, name, batch.columns[name]).cast(pl.String)
            return detect_format(cells, earlier.get(name, unread), self._markers + columns[name].markers)

        results = in_order(detect, columns) if len(batch) >= _THREADED_ROWS else map(detect, columns)
        found = dict(zip(columns, results, strict=True))
        return (
            {name: column_format for name, (column_format, _) in found.items()},
            {name: parsed for name, (_, parsed) in found.items() if parsed is not None},
        )

    def _settle(self, part: int, column: str, surveyed: ColumnFormat) -> ColumnFormat:
        """Give a surveyed column the hints for whatever its own cells leave ambiguous."""
        return surveyed._replace(
            number=self._add_hints(part, column, FormatField.DECIMAL, surveyed.number),
            date=self._add_hints(part, column, FormatField.DATE_ORDER, surveyed.date),
        )

    def _add_hints(self, part: int, column: str, format_field: FormatField, surveyed: Format) -> Format:
        if not surveyed.is_ambiguous:
            return surveyed
        hints = FormatHints(
            file=find_formats(self.survey(part).observed, column, format_field),
            training=find_formats(self._trained, column, format_field),
        )
        if surveyed._replace(hints=hints).needs_other_files:
            hints = hints._replace(other_files=find_formats(self._survey_others(part), column, format_field))
        return surveyed._replace(hints=hints)

    def _survey_others(self, part: int) -> ObservedFormats:
        if self._other_files is None:
            raise OtherFilesNeededError(self.survey(part).observed)
        others = (self.survey(other).observed for other in range(len(self._parts)) if other != part)
        return self._other_files.union(*others)

    def _find_quantities(
        self,
        batch: Batch,
        columns: Mapping[str, NumericColumn],
        formats: Mapping[str, ColumnFormat],
        parsed: Mapping[str, Parsed],
    ) -> None:
        """Note the quantity of each column that has its first values here, unless training has fixed it."""
        trained = quantities_in(self._trained)
        for name, column in columns.items():
            if len(trained.get(name, ())) == 1 or name in self._quantities:
                continue
            if column.has_one_quantity and name in batch.columns:
                cells, markers = batch.columns[name], self._markers + column.markers
                if quantity := _find_quantity(cells, formats.get(name), markers, parsed.get(name)):
                    self._quantities[name] = quantity


def _text_columns(batch: Batch, columns: Mapping[str, NumericColumn]) -> dict[str, NumericColumn]:
    """Return those of the numeric columns that the batch holds as text."""
    return {
        name: column
        for name, column in columns.items()
        if name in batch.columns and batch.columns[name].dtype.base_type() in _READ_AS_TEXT
    }


def _find_quantity(
    cells: pl.Series, column_format: ColumnFormat | None, markers: tuple[str, ...], parsed: Parsed | None
) -> str | None:
    """Return whether a column holds "numbers", "dates" or "times", or None if it has no readable value."""
    if column_format is None:
        if not (cells.dtype.is_numeric() or cells.dtype.is_temporal() or cells.dtype == pl.Boolean):
            return None
    elif column_format.kind is None:
        return None
    elif column_format.kind in ("dates", "times or durations"):
        return "dates" if column_format.kind == "dates" else "times"
    elif parsed is None:
        # Only a column of plain numbers can owe its kind to markers such as -999, and that one was parsed.
        return "numbers"
    for rows in (_FIRST_CELLS, len(cells)):
        first = cells if parsed is not None or len(cells) <= rows else cells.head(rows)
        numbers, quantity = numbers_in(first, column_format, markers, parsed=parsed)
        if not np.isnan(numbers[:rows]).all():
            return quantity
    return None
