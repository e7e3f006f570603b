"""Reading a worksheet whole and as text, so that it follows the same rules as a delimited file."""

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
from bayesdsl._utils.extras import require
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.columns.spelling import as_text
from bayesdsl.errors import DataError, counted, listed, quoted
from bayesdsl.io.excel.outline import Merge, Outline, Package, cell_name, too_many_cells, unreadable
from bayesdsl.io.header import Layout, Record, find_layout, skip_second_header
from bayesdsl.io.non_data_rows import Block, find_non_data
from bayesdsl.io.table import Batch, Wanted, name_key
from bayesdsl.spec.definition import DataSettings

_DAY = 86_400_000
# Under a format such as h:mm, a sum of times stays below this and a timestamp lies above it.
_LONGEST_CLOCK = 1_000 * _DAY
# The day on which fastexcel puts a bare time, in the 1900 date system.
_DAY_ZERO = "1899-12-31 "
_MOMENT = r"^[+-]?\d{4,}-\d\d-\d\d \d\d:|^PT"


@dataclass(frozen=True)
class Sheet:
    """The columns of `cells` have one row for each of the sheet's, from its first.

    `text` is the cell as a CSV file would hold it, `number` whether the sheet holds it as a number, and
    `span` its milliseconds if it is a time or a duration. Merges count columns as `cells` does.
    """

    cells: list[pl.DataFrame]
    merges: list[Merge]
    # The sheet's own number for the first of `cells`, from 0.
    first_column: int
    # By the sheet's own column, the rows of formulas that have no result.
    uncalculated: Mapping[int, Sequence[int]]

    def text(self) -> pl.DataFrame:
        return pl.DataFrame({str(at): column["text"] for at, column in enumerate(self.cells)})

    def unmerged(self, at: int, merges: Sequence[Merge]) -> pl.DataFrame:
        """A column in which every cell of these ranges has the value of the range's first."""
        own, height = [m for m in merges if m.left <= at <= m.right], len(self.cells[at])
        if not own:
            return self.cells[at]
        starts = {column: nth * height for nth, column in enumerate({at, *(m.left for m in own)})}
        origins = np.arange(height) + starts[at]
        for merge in own:
            origins[merge.top : merge.bottom + 1] = starts[merge.left] + merge.top
        return pl.concat([self.cells[column] for column in starts])[origins]


def sheet_of(
    texts: pl.DataFrame, load: Callable[[str], pl.DataFrame], first_column: int, outline: Outline
) -> Sheet:
    """`load` gives the sheet with every cell cast to one of fastexcel's types, and null where it cannot be.

    Each load reads the sheet again, so only those are made that some column needs.
    """
    load = cache(load)
    blank = _plain(pl.Series([None], dtype=pl.String).new_from_index(0, len(texts)))
    columns = []
    for at, text in enumerate(texts):
        if text.null_count() == len(text):
            columns.append(blank)
            continue
        cells = _plain(text)
        if (rounded := text.cast(pl.Float64, strict=False)).is_not_null().any():
            # Text cannot be cast to a flag, and a number can.
            number = load("boolean").to_series(at).is_not_null() & rounded.is_not_null()
            exact = load("float").to_series(at)
            # fastexcel rounds a number to nine places when it makes text of it.
            text = as_text(exact).zip_with(number & (rounded != exact), text)
            cells = cells.with_columns(text=text, number=number)
        if text.str.contains(_MOMENT).any():
            elapsed, clock = (
                _mask(rows.get(first_column + at, []), len(text)) for rows in (outline.elapsed, outline.clock)
            )
            cells = _with_times(cells, load("duration").to_series(at), elapsed, clock)
        columns.append(cells)
    merges = [
        Merge(m.top, m.left - first_column, m.bottom, m.right - first_column)
        for m in outline.merges
        if 0 <= m.top < len(texts) and 0 <= m.left - first_column < texts.width
    ]
    return Sheet(columns, merges, first_column, outline.uncalculated)


def _plain(text: pl.Series) -> pl.DataFrame:
    return text.to_frame("text").with_columns(number=False, span=pl.lit(None, pl.Int64))


def _mask(rows: list[int], height: int) -> Bools:
    return np.isin(np.arange(height), rows)


def _with_times(cells: pl.DataFrame, serials: pl.Series, elapsed: Bools, clock: Bools) -> pl.DataFrame:
    """A sheet holds dates, times and durations alike as a serial number of days, which text lacks."""
    text, serial = cells["text"], serials.dt.total_milliseconds()
    # Only xlsx shows its formats. Elsewhere a time of day marks its column as one of times.
    timed = pl.Series(clock) | bool(serial.is_between(0, _DAY, closed="none").any() and not clock.any())
    is_span = pl.Series(elapsed) | (timed & (serial.abs() < _LONGEST_CLOCK)) | text.str.starts_with(_DAY_ZERO)
    span = serial.set(~is_span.fill_null(False), None)
    text = text.str.strip_suffix(" 00:00:00").zip_with(serial.is_not_null(), text)
    return cells.with_columns(text=_clock_text(span).zip_with(span.is_not_null(), text), span=span)


def _clock_text(span: pl.Series) -> pl.Series:
    """Milliseconds as 09:30:00, 30:00:00 or -00:00:01.500."""
    size = span.abs()
    hours = (size // 3_600_000).cast(pl.String).str.zfill(2)
    text = hours + (size % 3_600_000 * 1_000_000).cast(pl.Time).dt.to_string(":%M:%S%.f")
    return ("-" + text).zip_with((span < 0).fill_null(False), text)


def with_seconds(cells: pl.DataFrame) -> pl.DataFrame:
    """Text is read as a time only within one day, so a column that goes beyond is given in seconds."""
    span = cells["span"]
    if span.is_between(0, _DAY, closed="left").all():
        return cells
    timed = span.is_not_null()
    seconds = as_text(pl.Series(span.cast(pl.Float64).to_numpy() / 1000))
    return cells.with_columns(text=seconds.zip_with(timed, cells["text"]), number=timed | cells["number"])


_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class Workbook:
    path: Path
    name: str
    settings: DataSettings

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        sheet, layout = self._table(wanted)
        rows, merges = self._rows(sheet, layout), _merges_in_data(sheet, layout)
        columns, typed = {}, {}
        for name, at in layout.positions.items():
            cells = sheet.unmerged(at, merges)[rows]
            # A column that is only passed on keeps its durations as the sheet shows them.
            if name in wanted.names or wanted.target in wanted.required:
                cells = with_seconds(cells)
            columns[name] = cells["text"].alias("")
            if cells["number"].any():
                typed[name] = cells["number"].to_numpy()
        locale = Locale(self.settings.decimal, self.settings.date_order)
        yield Batch(columns, range(len(rows)), self.name, rows + 1, locale, typed), 1.0

    def _refuse_uncalculated(self, sheet: Sheet, layout: Layout, non_data: Ints) -> None:
        for name, at in layout.positions.items():
            column = sheet.first_column + at
            rows = np.setdiff1d(np.array(sheet.uncalculated.get(column, ()), np.intp), non_data)
            if len(rows := rows[rows >= layout.first_line - 1]):
                raise DataError(
                    f"{self.name}: column {quoted(name)} has {counted(len(rows), 'formula')} with no saved "
                    f"result, starting at {cell_name(rows[0], column)}; "
                    "open the workbook in a spreadsheet program and save it"
                )

    def _table(self, wanted: Wanted) -> tuple[Sheet, Layout]:
        """The sheet that has the wanted columns, and where they are."""
        ways = {name: _first_rows(sheet, self.settings) for name, sheet in self._sheets.items()}
        name, layout = find_layout(ways, wanted, self.settings.columns, self.name)
        alike = [other for other in ways if other == name or _holds_table(ways[other], layout, wanted)]
        if len(alike) > 1:
            raise DataError(
                f"{self.name}: more than one sheet has these columns: {listed(alike)}; "
                "choose one with --sheet (data.sheet in a spec), or put all the rows on one sheet"
            )
        return self._sheets[name], skip_second_header(layout, ways[name], self.settings, self.name)

    def _rows(self, sheet: Sheet, layout: Layout) -> Ints:
        """The rows of data, from 0. One that has nothing but the lower part of merged cells is blank."""
        text, start = sheet.text(), layout.first_line - 1
        filled = np.zeros(len(text), bool)
        for column in text:
            if column.null_count() < len(column):
                filled |= (column.str.strip_chars().fill_null("") != "").to_numpy()
        filled[:start] = False
        for at in list(layout.positions.values())[:1]:
            named = text.to_series(at).str.strip_chars().str.to_lowercase() == layout.names[at].lower()
            for row in (named & pl.Series(filled)).arg_true().head(1000):
                if layout.is_header([cell or "" for cell in text.row(row)]):
                    raise DataError(f"{self.name}:{row + 1}: the header is repeated; delete that row")
        non_data = find_non_data(_blocks(text, filled), self.name) - 1
        self._refuse_uncalculated(sheet, layout, non_data)
        filled[non_data] = False
        rows = np.flatnonzero(filled)
        # With one column, an empty cell above the last row is a missing value.
        if sum(map(bool, layout.names)) == 1 and layout.headed and len(rows):
            return np.setdiff1d(np.arange(start, rows[-1] + 1), non_data)
        return rows

    @cached_property
    def _sheets(self) -> dict[str, Sheet]:
        fastexcel = require("fastexcel", extra="excel", purpose="Reading an Excel file")
        package = Package(self.path, self.name)
        try:
            book = fastexcel.read_excel(self.path.read_bytes())
            outlines = {name: package.outline(name) for name in self._chosen(book.sheet_names)}
            return {name: self._sheet(book, name, outline) for name, outline in outlines.items()}
        except fastexcel.FastExcelError as error:
            raise unreadable(self.name, error) from None

    def _sheet(self, book: Any, name: str, outline: Outline) -> Sheet:
        def opened(kind: str) -> Any:
            return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

        sheet = opened("string")
        first_column = min((column.absolute_index for column in sheet.selected_columns), default=0)
        # An xls file has not been measured by now.
        if sheet.height * sheet.width > limits.WORKBOOK_CELLS:
            raise too_many_cells(self.name, name, sheet.height, first_column + sheet.width)
        text = sheet.to_polars()
        # Let fastexcel's copy of the cells go before it makes another.
        del sheet
        return sheet_of(text, lambda kind: opened(kind).to_polars(), first_column, outline)

    def _chosen(self, sheets: list[str]) -> list[str]:
        sheet = self.settings.sheet
        if sheet is None:
            return sheets
        named = [name for name in sheets if name_key(name) == name_key(sheet)]
        if chosen := named or [name for number, name in enumerate(sheets, 1) if str(number) == sheet]:
            return chosen
        raise DataError(f"{self.name} has no sheet {quoted(sheet)}; its sheets are {listed(sheets)}")


def _first_rows(sheet: Sheet, settings: DataSettings) -> list[Record]:
    """The rows among which to look for the header. A name that is merged downwards is on its last row."""
    skipped = settings.skip_rows
    head = sheet.text().slice(skipped, 2 * limits.TITLE_LINES)
    rows = [[cell or "" for cell in row] for row in head.iter_rows()]
    for merge in sheet.merges:
        top, bottom = merge.top - skipped, merge.bottom - skipped
        if 0 <= top < bottom < len(rows):
            rows[bottom][merge.left] = rows[top][merge.left]
            # Without a header, the top row may be the first of the data.
            if settings.columns is None:
                rows[top][merge.left] = ""
    return [Record(line, line, row) for line, row in enumerate(rows, skipped + 1)]


def _holds_table(records: list[Record], layout: Layout, wanted: Wanted) -> bool:
    """Return whether another sheet could be read instead, as a summary or a list of the columns could not."""
    rows = [record for record in records if record.filled]
    if not layout.headed:
        return 2 * sum(1 for row in rows if row.filled == len(layout.names)) > len(rows)
    names = {name_key(name) for name in layout.names} - {""}
    required = set(map(name_key, wanted.required))
    for row in rows[:-1]:
        cells = {name_key(cell) for cell in row.cells} - {""}
        if required <= cells and 2 * len(cells & names) > max(
            len(cells), len(names) if wanted.inferring else 0
        ):
            return True
    return False


def _blocks(text: pl.DataFrame, filled: Bools) -> Iterator[Block]:
    """Give the filled rows of a sheet in blocks, of which there is at least one."""
    rows, size = np.flatnonzero(filled), 1 + _BLOCK_CELLS // text.width
    for start in range(0, max(1, len(rows)), size):
        block = rows[start : start + size]
        yield Block(text[block], block + 1, ~filled[block - 1])


def _merges_in_data(sheet: Sheet, layout: Layout) -> list[Merge]:
    """All but the headings that run across the whole table, which are no column's value."""
    named = [at for at, name in enumerate(layout.names) if name]
    if len(named) < 2:
        return sheet.merges
    return [merge for merge in sheet.merges if merge.left > named[0] or merge.right < named[-1]]
