"""Detecting the number or date format of each numeric column before a batch is parsed.

Batches pass through the detector one at a time, in the table's order, and each leaves with immutable formats.
The threads that parse them therefore share nothing, and if two cells contradict each other, it is always the
later one that is refused.

A file is read again only if a batch has ambiguous cells, such as 1.200 or 01/02/2024. It is then surveyed,
which means that it is read to its end once just to observe formats. If that does not resolve the ambiguity,
the other files of the table are surveyed too.

A column's quantity is whether it holds plain numbers, dates or times. The width of a column of arrays is
their length.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.columns.base import ParsedNumbers
from bayesdsl.columns.cell_formats import (
    BatchFormats,
    ColumnFormat,
    DateFormat,
    FormatField,
    FormatHints,
    NumberFormat,
    ObservedFormats,
    find_formats,
    find_quantities,
    find_widths,
)
from bayesdsl.columns.number_parser import detect_format, find_numeric_markers, parse_numbers
from bayesdsl.columns.units import find_scale, refuse_other_units
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.io.column_reader import PLAIN_NUMBER_TYPES, TEXT_TYPES, prepare_numeric_text
from bayesdsl.io.table import Batch, ColumnRequest, NumericColumn, Part

# A column without a type is read as text that is all missing.
_READ_AS_TEXT = frozenset({*TEXT_TYPES, pl.Null})
# With fewer rows than this, starting threads takes longer than looking at the columns one by one.
_MIN_ROWS_FOR_THREADS = 20_000
# The first cells are tried before the whole column, because they nearly always include a value.
_FIRST_CELLS = 64

Format = TypeVar("Format", NumberFormat, DateFormat)


class FormatDetector:
    """Attaches formats to the batches of one pass over a table. Only the reading thread may use it.

    `markers` are the missing-value markers of every column. `trained` has the formats of a model's training
    files. `other_files` has those of the table's files that are not among `parts`, or is None if they are not
    yet known.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        wanted: ColumnRequest,
        *,
        markers: tuple[str, ...] = (),
        trained: ObservedFormats = frozenset(),
        other_files: ObservedFormats | None = frozenset(),
    ) -> None:
        self._parts, self._wanted, self._markers = parts, wanted, markers
        self._trained, self._other_files = trained, other_files
        # The formats found so far, by part and column. One is final once its whole file was surveyed.
        self._formats: dict[int, dict[str, ColumnFormat]] = defaultdict(dict)
        self._final: dict[int, set[str]] = defaultdict(set)
        self._surveys: dict[int, BatchFormats] = {}
        self._quantities: dict[str, str] = {}
        self._widths = dict(find_widths(trained))
        self._scales: dict[int, dict[str, str | None]] = defaultdict(dict)

    def attach_formats(self, batch: Batch, part: int, columns: Mapping[str, NumericColumn]) -> Batch:
        """Return a batch of `parts[part]` with the formats of these columns attached.

        Invalid cells are not refused here, because only the code that parses them knows which rows count.
        """
        formats, final = self._formats[part], self._final[part]
        text_columns = _select_text_columns(batch, columns)
        open_columns = {name: column for name, column in text_columns.items() if name not in final}
        narrowed, parsed = self._detect(batch, open_columns, formats)
        formats |= narrowed
        for name, column_format in narrowed.items():
            if column_format.is_ambiguous:
                formats[name] = self._resolve_ambiguity(
                    part, name, self.survey(part).columns.get(name, column_format)
                )
                final.add(name)
        resolved = {name: formats[name] for name in text_columns}
        self._record_quantities(batch, columns, resolved, parsed)
        reusable = {(name, self._markers + columns[name].markers): values for name, values in parsed.items()}
        widths, scales = self._settle_widths(batch, columns), self._scales[part]
        for name, column in text_columns.items():
            if name not in scales and resolved[name].kind in ("plain numbers", "percentages"):
                scales[name] = self._find_scale(batch, name, resolved[name], column, parsed.get(name))
        attached = BatchFormats(resolved, dict(self._quantities), widths, dict(scales))
        if self._trained and text_columns:
            refuse_other_units(self._trained, attached.observed, ("training", batch.source or "the table"))
        return batch.with_formats(part, attached, reusable)

    def _find_scale(
        self,
        batch: Batch,
        name: str,
        column_format: ColumnFormat,
        column: NumericColumn,
        parsed: ParsedNumbers | None,
    ) -> str | None:
        """Return the unit that the first numbers of a column of text show, or None if they show none."""
        # A workbook stores 250% as 2.5.
        if name in batch.stored_as_number:
            return None
        cells = batch.columns[name]
        if parsed is None:
            cells = prepare_numeric_text(batch, name, cells).drop_nulls().head(_FIRST_CELLS)
        try:
            numbers, _ = parse_numbers(cells, column_format, self._markers + column.markers, parsed=parsed)
        except UnreadableError:
            return None
        return find_scale(
            numbers[~np.isnan(numbers)][:_FIRST_CELLS], percentages=column_format.kind == "percentages"
        )

    def _settle_widths(self, batch: Batch, columns: Mapping[str, NumericColumn]) -> dict[str, int]:
        """Return the width of each column of arrays, which training or else its first arrays have fixed."""
        arrays = [name for name, column in columns.items() if column.holds_arrays and name in batch.columns]
        if not arrays:
            return {}
        from bayesdsl.columns.vectors import find_width

        for name in arrays:
            if name not in self._widths and (width := find_width(batch.columns[name])):
                self._widths[name] = width
        return {name: self._widths[name] for name in arrays if name in self._widths}

    def survey(self, part: int) -> BatchFormats:
        """Return the formats that a part's cells show, reading it to its end on the first call."""
        if part not in self._surveys:
            formats: dict[str, ColumnFormat] = {}
            for batch, _ in self._parts[part].batches(self._wanted):
                formats |= self._detect(batch, _select_text_columns(batch, self._wanted.numeric), formats)[0]
            self._surveys[part] = BatchFormats(formats)
        return self._surveys[part]

    def _detect(
        self, batch: Batch, columns: Mapping[str, NumericColumn], earlier: Mapping[str, ColumnFormat]
    ) -> tuple[dict[str, ColumnFormat], dict[str, ParsedNumbers]]:
        """Narrow the `earlier` formats by the cells of this batch.

        Return the new format of each column, and the values of any columns that had to be parsed.
        """
        initial_format = ColumnFormat.from_locale(batch.locale)

        def detect(name: str) -> tuple[ColumnFormat, ParsedNumbers | None]:
            cells = prepare_numeric_text(batch, name, batch.columns[name]).cast(pl.String)
            return detect_format(
                cells, earlier.get(name, initial_format), self._markers + columns[name].markers
            )

        results = (
            map_in_threads(detect, columns) if len(batch) >= _MIN_ROWS_FOR_THREADS else map(detect, columns)
        )
        found = dict(zip(columns, results, strict=True))
        return (
            {name: column_format for name, (column_format, _) in found.items()},
            {name: parsed for name, (_, parsed) in found.items() if parsed is not None},
        )

    def _resolve_ambiguity(self, part: int, column: str, surveyed: ColumnFormat) -> ColumnFormat:
        """Return a surveyed format with hints for an ambiguous decimal mark or date order."""
        return surveyed._replace(
            number=self._add_hints(part, column, FormatField.DECIMAL, surveyed.number),
            date=self._add_hints(part, column, FormatField.DATE_ORDER, surveyed.date),
        )

    def _add_hints(self, part: int, column: str, format_field: FormatField, surveyed: Format) -> Format:
        """Add to an ambiguous format what this file, the training files and, if needed, other files show."""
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
        """Return the formats observed in every other file of the table."""
        if self._other_files is None:
            raise OtherFilesNeededError(self.survey(part).observed)
        others = (self.survey(other).observed for other in range(len(self._parts)) if other != part)
        return self._other_files.union(*others)

    def _record_quantities(
        self,
        batch: Batch,
        columns: Mapping[str, NumericColumn],
        formats: Mapping[str, ColumnFormat],
        parsed: Mapping[str, ParsedNumbers],
    ) -> None:
        """Record the quantity of each column that has its first values here, unless training fixed it."""
        trained = find_quantities(self._trained)
        for name, column in columns.items():
            if len(trained.get(name, ())) == 1 or name in self._quantities:
                continue
            if column.has_one_quantity and name in batch.columns:
                cells, markers = batch.columns[name], self._markers + column.markers
                if quantity := _find_quantity(cells, formats.get(name), markers, parsed.get(name)):
                    self._quantities[name] = quantity


class OtherFilesNeededError(Exception):
    """A file has ambiguous cells, and the files that may settle them are with other workers of a cluster."""

    def __init__(self, observed: ObservedFormats) -> None:
        super().__init__(observed)
        # What the survey of this file found.
        self.observed = observed


def _select_text_columns(batch: Batch, columns: Mapping[str, NumericColumn]) -> dict[str, NumericColumn]:
    """Return those of the numeric columns that the batch holds as text."""
    return {
        name: column
        for name, column in columns.items()
        if name in batch.columns
        and batch.columns[name].dtype.base_type() in _READ_AS_TEXT
        and not column.holds_arrays
    }


def _starts_with_number(cells: pl.Series, markers: tuple[str, ...]) -> bool:
    """Tell, without parsing, whether a column has a numeric type and a first cell that cannot be missing."""
    if type(cells.dtype) not in PLAIN_NUMBER_TYPES or not len(cells) or find_numeric_markers(markers):
        return False
    return (first := cells.item(0)) is not None and not math.isnan(first)


def _find_quantity(
    cells: pl.Series,
    column_format: ColumnFormat | None,
    markers: tuple[str, ...],
    parsed: ParsedNumbers | None,
) -> str | None:
    """Return whether a column holds "numbers", "dates" or "times", or None if it has no readable value.

    `column_format` is None for a column that is not text. `parsed` has its values if they were parsed.
    """
    if column_format is None:
        if _starts_with_number(cells, markers):
            return "numbers"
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
        numbers, quantity = parse_numbers(first, column_format, markers, parsed=parsed)
        if not np.isnan(numbers[:rows]).all():
            return quantity
    return None
