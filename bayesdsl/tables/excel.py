"""A worksheet, read whole and as text, so that it follows the same rules as a delimited file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Bools, Ints
from bayesdsl.errors import DataError, counted, listed, quoted
from bayesdsl.extras import require
from bayesdsl.inputs.notation import Notation
from bayesdsl.spec.settings import DataSettings
from bayesdsl.tables.batch import Batch, Wanted, name_key
from bayesdsl.tables.layout import Layout, Record, find_layout, skip_second_header
from bayesdsl.tables.non_data import Block, find_non_data
from bayesdsl.tables.sheets import Sheet, sheet_of, with_seconds
from bayesdsl.tables.xlsx import Merge, Outline, Package, cell_name, too_many_cells, unreadable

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
        notation = Notation(self.settings.decimal, self.settings.date_order)
        yield Batch(columns, range(len(rows)), self.name, rows + 1, notation, typed), 1.0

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
