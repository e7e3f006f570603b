"""A worksheet, read whole and as text, so that it follows the same rules as a delimited file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.errors import DataError, listed, quoted, warn
from bayesdsl.extras import require
from bayesdsl.inputs.notation import Notation
from bayesdsl.inputs.spelling import as_text
from bayesdsl.spec.settings import DataSettings
from bayesdsl.tables.batch import Batch, Wanted, name_key
from bayesdsl.tables.layout import Record, find_layout


@dataclass(frozen=True)
class Workbook:
    path: Path
    name: str
    settings: DataSettings

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        skipped = self.settings.skip_rows
        ways = {
            sheet: [
                Record(line, line, [cell or "" for cell in row])
                for line, row in enumerate(
                    grid.slice(skipped, 2 * limits.TITLE_LINES).iter_rows(), skipped + 1
                )
            ]
            for sheet, grid in self._sheets.items()
        }
        sheet, layout = find_layout(ways, wanted, self.settings.columns, self.name)
        if alike := [s for s in ways if s != sheet and any(layout.is_header(r.cells) for r in ways[s])]:
            warn(f"{self.name}: read the sheet {quoted(sheet)} and not {listed(alike)}; choose with --sheet")
        grid = self._sheets[sheet].slice(layout.first_line - 1)
        filled = grid.select(pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")).to_series()
        grid, lines = grid.filter(filled), np.flatnonzero(filled.to_numpy()) + layout.first_line
        for at in list(layout.positions.values())[:1]:
            for row in (grid.to_series(at).str.strip_chars() == layout.names[at]).arg_true().head(1000):
                if layout.is_header([cell or "" for cell in grid.row(row)]):
                    raise DataError(f"{self.name}:{lines[row]}: the header is repeated; delete that row")
        columns = {name: grid.to_series(at) for name, at in layout.positions.items()}
        notation = Notation(None, self.settings.date_order)
        yield Batch(columns, range(len(grid)), self.name, lines, notation), 1.0

    @cached_property
    def _sheets(self) -> dict[str, pl.DataFrame]:
        fastexcel = require("fastexcel", extra="excel", purpose="Reading an Excel file")
        try:
            book = fastexcel.read_excel(self.path.read_bytes())
            return {
                sheet: _cells(
                    *(
                        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()
                        for kind in ("string", "float")
                    )
                )
                for sheet in self._chosen(book.sheet_names)
            }
        except fastexcel.FastExcelError as error:
            reason = str(error).splitlines()[0]
            raise DataError(
                f"{self.name} is not a readable workbook ({reason}); save it again, or unzip it"
            ) from None

    def _chosen(self, sheets: list[str]) -> list[str]:
        sheet = self.settings.sheet
        if sheet is None:
            return sheets
        named = [name for name in sheets if name_key(name) == name_key(sheet)]
        if chosen := named or [name for number, name in enumerate(sheets, 1) if str(number) == sheet]:
            return chosen
        raise DataError(f"{self.name} has no sheet {quoted(sheet)}; its sheets are {listed(sheets)}")


def _cells(text: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    """fastexcel rounds a number to nine places when it makes text of it, so restore those it changed."""
    columns = []
    for cells, exact in zip(text, numbers, strict=True):
        rounded = (cells.cast(pl.Float64, strict=False) != exact).fill_null(False)
        cells = as_text(exact).zip_with(rounded, cells) if rounded.any() else cells
        columns.append(
            cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").str.replace(r"^1899-12-31 ", "")
        )
    return pl.DataFrame(columns)
