"""Reading a worksheet whole and as text, so that it follows the same rules as a delimited file.

fastexcel loads the cells, and the sheet's outline adds merged ranges and time formats. The header, totals and
notes are then found as they are in a CSV file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Ints
from bayesdsl._utils.extras import import_extra
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.columns.spelling import as_text
from bayesdsl.errors import DataError, counted, listed, quoted
from bayesdsl.io.excel.outline import (
    MergedRange,
    SheetOutline,
    WorkbookArchive,
    format_cell_reference,
    make_cell_limit_error,
    make_unreadable_error,
)
from bayesdsl.io.header import Layout, Record, find_layout, looks_like_data, skip_second_header
from bayesdsl.io.non_data_rows import ColumnSample, TextBlock, find_non_data_lines
from bayesdsl.io.table import Batch, ColumnRequest, normalize_column_name
from bayesdsl.spec.definition import DataSettings

_DAY_MILLISECONDS = 86_400_000
# Under a format such as h:mm, a sum of times stays below this and a timestamp lies above it.
_MAX_CLOCK_MILLISECONDS = 1_000 * _DAY_MILLISECONDS
# The day on which fastexcel puts a bare time, in the 1900 date system.
_DAY_ZERO = "1899-12-31 "
# How the text starts that fastexcel makes of a date, a time or a duration.
_DATETIME_OR_DURATION = r"^[+-]?\d{4,}-\d\d-\d\d \d\d:|^PT"

_BLOCK_CELLS = 1 << 20
# A sheet continues another if this many of its first rows are like the other's.
_CONTINUED_ROWS = 5


@dataclass(frozen=True)
class WorkbookPart:
    """An Excel or OpenDocument workbook, of which one sheet is read as a single batch."""

    path: Path
    name: str
    settings: DataSettings

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        sheet, layout = self._find_table(wanted)
        rows, merges = self._find_data_rows(sheet, layout), _select_data_merges(sheet, layout)
        columns, typed = {}, {}
        for name, index in layout.positions.items():
            cells = sheet.fill_merged_cells(index, merges)[rows]
            # A column that is only passed on keeps its durations as the sheet shows them.
            if name in wanted.names or wanted.target in wanted.required:
                cells = _convert_long_durations(cells)
            columns[name] = cells["text"].alias("")
            if cells["number"].any():
                typed[name] = cells["number"].to_numpy()
        locale = Locale(self.settings.decimal, self.settings.date_order)
        yield Batch(columns, range(len(rows)), self.name, rows + 1, locale, typed), 1.0

    def name_chosen_sheet(self) -> str:
        """Return the name of the sheet that the settings choose, perhaps by number, or "" without one."""
        return "" if self.settings.sheet is None else next(iter(self._sheets))

    def _refuse_uncalculated(self, sheet: _Sheet, layout: Layout, non_data: Ints) -> None:
        """Refuse a requested column whose rows of data have formulas without a saved result."""
        for name, index in layout.positions.items():
            column = sheet.first_column + index
            rows = np.setdiff1d(np.array(sheet.uncalculated.get(column, ()), np.intp), non_data)
            if len(rows := rows[rows >= layout.first_line - 1]):
                raise DataError(
                    f"{self.name}: column {quoted(name)} has {counted(len(rows), 'formula')} with no saved "
                    f"result, starting at {format_cell_reference(rows[0], column)}; "
                    "open the workbook in a spreadsheet program and save it"
                )

    def _find_table(self, wanted: ColumnRequest) -> tuple[_Sheet, Layout]:
        """Return the sheet that has the requested columns, and its layout. Refuse several such sheets."""
        candidates = {name: _read_first_rows(sheet, self.settings) for name, sheet in self._sheets.items()}
        name, layout = find_layout(candidates, wanted, self.settings.columns, self.name)
        matching = [
            other
            for other in candidates
            if other == name or _holds_same_table(candidates[other], layout, wanted)
        ]
        if len(matching) > 1:
            raise DataError(
                f"{self.name}: more than one sheet has these columns: {listed(matching)}; "
                "choose one with --sheet (data.sheet in a spec), or put all the rows on one sheet"
            )
        for other in candidates:
            if other != name and _continues_table(candidates[other], candidates[name], layout):
                raise DataError(
                    f"{self.name}: the sheet {quoted(other)} seems to continue {quoted(name)}, without a "
                    "header; put all the rows on one sheet, or choose one with --sheet (data.sheet in a spec)"
                )
        return self._sheets[name], skip_second_header(layout, candidates[name], self.settings, self.name)

    def _find_data_rows(self, sheet: _Sheet, layout: Layout) -> Ints:
        """Return the indices of the rows of data, without blank rows, totals and notes.

        A row that has nothing but the lower part of merged cells counts as blank.
        """
        text, start = sheet.to_text_frame(), layout.first_line - 1
        filled = np.zeros(len(text), bool)
        for column in text:
            if column.null_count() < len(column):
                filled |= (column.str.strip_chars().fill_null("") != "").to_numpy()
        filled[:start] = False
        for index in list(layout.positions.values())[:1]:
            matches_name = (
                text.to_series(index).str.strip_chars().str.to_lowercase() == layout.names[index].lower()
            )
            for row in (matches_name & pl.Series(filled)).arg_true().head(1000):
                if layout.is_header([cell or "" for cell in text.row(row)]):
                    raise DataError(f"{self.name}:{row + 1}: the header is repeated; delete that row")
        non_data = find_non_data_lines(_split_into_blocks(text, filled), self.name) - 1
        self._refuse_uncalculated(sheet, layout, non_data)
        filled[non_data] = False
        rows = np.flatnonzero(filled)
        # With one column, an empty cell above the last row is a missing value.
        if sum(map(bool, layout.names)) == 1 and layout.has_header and len(rows):
            return np.setdiff1d(np.arange(start, rows[-1] + 1), non_data)
        return rows

    @cached_property
    def _sheets(self) -> dict[str, _Sheet]:
        """The loaded sheets by name: the one that the settings choose, or else all of them."""
        fastexcel = import_extra("fastexcel", extra="excel", purpose="Reading an Excel file")
        archive = WorkbookArchive(self.path, self.name)
        try:
            book = fastexcel.read_excel(self.path.read_bytes())
            outlines = {name: archive.read_outline(name) for name in self._choose_sheets(book.sheet_names)}
            return {name: self._load_sheet(book, name, outline) for name, outline in outlines.items()}
        except fastexcel.FastExcelError as error:
            raise make_unreadable_error(self.name, error) from None

    def _load_sheet(self, book: Any, name: str, outline: SheetOutline) -> _Sheet:
        def load_as(dtype: str) -> Any:
            return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

        sheet = load_as("string")
        first_column = min((column.absolute_index for column in sheet.selected_columns), default=0)
        # An xls file has not been measured by now.
        if sheet.height * sheet.width > limits.WORKBOOK_CELLS:
            raise make_cell_limit_error(self.name, name, sheet.height, first_column + sheet.width)
        text = sheet.to_polars()
        # Let fastexcel's copy of the cells go before it makes another.
        del sheet
        return _build_sheet(text, lambda dtype: load_as(dtype).to_polars(), first_column, outline)

    def _choose_sheets(self, sheets: list[str]) -> list[str]:
        """Return the sheets that the `sheet` setting selects by name or else by number, or all without it."""
        sheet = self.settings.sheet
        if sheet is None:
            return sheets
        named = [name for name in sheets if normalize_column_name(name) == normalize_column_name(sheet)]
        if chosen := named or [name for number, name in enumerate(sheets, 1) if str(number) == sheet]:
            return chosen
        raise DataError(f"{self.name} has no sheet {quoted(sheet)}; its sheets are {listed(sheets)}")


def _read_first_rows(sheet: _Sheet, settings: DataSettings) -> list[Record]:
    """Return the rows in which to look for the header. A name merged over several rows moves to the last."""
    skipped = settings.skip_rows
    head = sheet.to_text_frame().slice(skipped, 2 * limits.TITLE_LINES)
    rows = [[cell or "" for cell in row] for row in head.iter_rows()]
    for merge in sheet.merges:
        top, bottom = merge.top - skipped, merge.bottom - skipped
        if 0 <= top < bottom < len(rows):
            rows[bottom][merge.left] = rows[top][merge.left]
            # Without a header, the top row may be the first of the data.
            if settings.columns is None:
                rows[top][merge.left] = ""
    return [Record(line, line, row) for line, row in enumerate(rows, skipped + 1)]


def _holds_same_table(records: list[Record], layout: Layout, wanted: ColumnRequest) -> bool:
    """Return whether another sheet's first records hold the same table, and not just a summary of it."""
    rows = [record for record in records if record.filled]
    if not layout.has_header:
        return 2 * sum(1 for row in rows if row.filled == len(layout.names)) > len(rows)
    names = {normalize_column_name(name) for name in layout.names} - {""}
    required = set(map(normalize_column_name, wanted.required))
    for row in rows[:-1]:
        cells = {normalize_column_name(cell) for cell in row.cells} - {""}
        compared = max(len(cells), len(names) if wanted.inferring else 0)
        if (required <= cells and 2 * len(cells & names) > compared) or _rewords_header(row, layout, wanted):
            return True
    return False


def _rewords_header(row: Record, layout: Layout, wanted: ColumnRequest) -> bool:
    """Return whether a row has most of the header's names in their places, and any target among them."""
    if len(row.cells) != len(layout.names) or row.filled != sum(map(bool, layout.names)):
        return False
    pairs = zip(map(normalize_column_name, row.cells), map(normalize_column_name, layout.names), strict=True)
    reworded = [name for cell, name in pairs if cell != name]
    return 2 * len(reworded) < row.filled and normalize_column_name(wanted.target or "") not in reworded


def _continues_table(records: list[Record], table: list[Record], layout: Layout) -> bool:
    """Return whether another sheet starts, without a header, with rows that are like those of the table."""
    rows = [record for record in records if record.filled][:_CONTINUED_ROWS]
    if not layout.has_header or len(rows) < _CONTINUED_ROWS or len(rows[0].cells) != len(layout.names):
        return False
    data = [record.cells for record in table if record.line >= layout.first_line]
    columns = [ColumnSample(data, index) for index in range(len(layout.names))]
    return len(columns) > 2 and all(
        2 * row.filled > len(columns) and looks_like_data(row, columns) for row in rows
    )


def _split_into_blocks(text: pl.DataFrame, filled: Bools) -> Iterator[TextBlock]:
    """Yield the filled rows of a sheet in blocks, of which there is at least one."""
    rows, size = np.flatnonzero(filled), 1 + _BLOCK_CELLS // text.width
    for start in range(0, max(1, len(rows)), size):
        block = rows[start : start + size]
        yield TextBlock(text[block], block + 1, ~filled[block - 1])


def _select_data_merges(sheet: _Sheet, layout: Layout) -> list[MergedRange]:
    """Return the merged ranges, except headings that run across the whole table and belong to no column."""
    named = [index for index, name in enumerate(layout.names) if name]
    if len(named) < 2:
        return sheet.merges
    return [merge for merge in sheet.merges if merge.left > named[0] or merge.right < named[-1]]


@dataclass(frozen=True)
class _Sheet:
    """A loaded worksheet. `cells` has a frame for each column, with a row for each row of the sheet.

    Each frame has three columns. `text` is the cell as a CSV file would hold it, `number` is whether the
    sheet stores it as a number, and `span` is its milliseconds if it is a time or a duration, or else null.
    The columns of `merges` are indices into `cells`.
    """

    cells: list[pl.DataFrame]
    merges: list[MergedRange]
    # The index in the worksheet of the first column of `cells`. fastexcel omits empty leading columns.
    first_column: int
    # The rows of formulas that have no saved result, by the column's index in the worksheet.
    uncalculated: Mapping[int, Sequence[int]]

    def to_text_frame(self) -> pl.DataFrame:
        """Return the text of all cells, in columns that are named by their index."""
        return pl.DataFrame({str(index): column["text"] for index, column in enumerate(self.cells)})

    def fill_merged_cells(self, index: int, merges: Sequence[MergedRange]) -> pl.DataFrame:
        """Return a column in which each cell of a merged range has the value of the range's top left cell."""
        overlapping, height = (
            [merge for merge in merges if merge.left <= index <= merge.right],
            len(self.cells[index]),
        )
        if not overlapping:
            return self.cells[index]
        offsets = {
            column: order * height
            for order, column in enumerate({index, *(merge.left for merge in overlapping)})
        }
        origins = np.arange(height) + offsets[index]
        for merge in overlapping:
            origins[merge.top : merge.bottom + 1] = offsets[merge.left] + merge.top
        return pl.concat([self.cells[column] for column in offsets])[origins]


def _build_sheet(
    texts: pl.DataFrame, load: Callable[[str], pl.DataFrame], first_column: int, outline: SheetOutline
) -> _Sheet:
    """Build a sheet from its cells as text, restoring exact numbers, times and durations.

    `load` returns the sheet with every cell cast to one of fastexcel's types, and null where it cannot be.
    Each load reads the sheet again, so only those are made that some column needs.
    """
    load = cache(load)
    blank = _make_text_cells(pl.Series([None], dtype=pl.String).new_from_index(0, len(texts)))
    columns = []
    for index, text in enumerate(texts):
        if text.null_count() == len(text):
            columns.append(blank)
            continue
        cells = _make_text_cells(text)
        if (rounded := text.cast(pl.Float64, strict=False)).is_not_null().any():
            # fastexcel casts a number to a boolean but not a text, which tells 1 from "1".
            is_number = load("boolean").to_series(index).is_not_null() & rounded.is_not_null()
            exact = load("float").to_series(index)
            # fastexcel rounds a number to nine places when it makes text of it.
            text = as_text(exact).zip_with(is_number & (rounded != exact), text)
            for (column, digits), rows in outline.padded.items():
                if column == first_column + index:
                    is_padded = pl.Series(_make_row_mask(rows, len(text))) & is_number & (exact % 1 == 0)
                    text = text.str.zfill(digits).zip_with(is_padded.fill_null(False), text)
            cells = cells.with_columns(text=text, number=is_number)
        if text.str.contains(_DATETIME_OR_DURATION).any():
            elapsed, clock = (
                _make_row_mask(rows.get(first_column + index, []), len(text))
                for rows in (outline.elapsed, outline.clock)
            )
            cells = _convert_times(cells, load("duration").to_series(index), elapsed, clock)
        columns.append(cells)
    merges = [
        MergedRange(merge.top, merge.left - first_column, merge.bottom, merge.right - first_column)
        for merge in outline.merges
        if 0 <= merge.top < len(texts) and 0 <= merge.left - first_column < texts.width
    ]
    return _Sheet(columns, merges, first_column, outline.uncalculated)


def _make_text_cells(text: pl.Series) -> pl.DataFrame:
    """Return a column for `_Sheet.cells` in which no cell is a number or a time."""
    return text.to_frame("text").with_columns(number=False, span=pl.lit(None, pl.Int64))


def _make_row_mask(rows: list[int], height: int) -> Bools:
    return np.isin(np.arange(height), rows)


def _convert_times(cells: pl.DataFrame, serials: pl.Series, elapsed: Bools, clock: Bools) -> pl.DataFrame:
    """Return a column with its times and durations written as such, and its dates without a midnight time.

    A sheet stores all three as a serial number of days, which `serials` has as durations. `elapsed` and
    `clock` mark the rows whose number format is like [h]:mm and like h:mm.
    """
    text, serial = cells["text"], serials.dt.total_milliseconds()
    # Only xlsx shows its formats. Elsewhere a time of day marks its column as one of times.
    is_clock = pl.Series(clock) | bool(
        serial.is_between(0, _DAY_MILLISECONDS, closed="none").any() and not clock.any()
    )
    is_span = (
        pl.Series(elapsed)
        | (is_clock & (serial.abs() < _MAX_CLOCK_MILLISECONDS))
        | text.str.starts_with(_DAY_ZERO)
    )
    span = serial.set(~is_span.fill_null(False), None)
    text = text.str.strip_suffix(" 00:00:00").zip_with(serial.is_not_null(), text)
    return cells.with_columns(text=_format_clock_time(span).zip_with(span.is_not_null(), text), span=span)


def _format_clock_time(span: pl.Series) -> pl.Series:
    """Format milliseconds as 09:30:00, 30:00:00 or -00:00:01.500."""
    magnitude = span.abs()
    hours = (magnitude // 3_600_000).cast(pl.String).str.zfill(2)
    text = hours + (magnitude % 3_600_000 * 1_000_000).cast(pl.Time).dt.to_string(":%M:%S%.f")
    return ("-" + text).zip_with((span < 0).fill_null(False), text)


def _convert_long_durations(cells: pl.DataFrame) -> pl.DataFrame:
    """Return a column with its times as numbers of seconds, if any is negative or lasts a day or more.

    Text such as 30:00:00 would not be read as a time, because a time of day lies within one day.
    """
    span = cells["span"]
    if span.is_between(0, _DAY_MILLISECONDS, closed="left").all():
        return cells
    is_span = span.is_not_null()
    seconds = as_text(pl.Series(span.cast(pl.Float64).to_numpy() / 1000))
    return cells.with_columns(text=seconds.zip_with(is_span, cells["text"]), number=is_span | cells["number"])
