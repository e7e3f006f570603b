"""Writing frames to an Excel workbook. A value that a cell would round or misread is written as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl

from bayesdsl import limits
from bayesdsl._utils.extras import import_extra
from bayesdsl.errors import DataError, quoted
from bayesdsl.io.output_types import Spool, format_as_text, spool_frames

# Excel's limits. The header takes one more row.
_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_CHARACTERS = 1_048_575, 16_384, 32_767
# Excel keeps this many significant digits of a number.
_MAX_DIGITS = 15
# Excel's calendar has a 29 February 1900, so programs disagree about the days before it.
_FIRST_DAY, _LAST_DAY, _UNIX_EPOCH = date(1900, 3, 1), date(9999, 12, 31), date(1970, 1, 1)
_DAY_MILLISECONDS = 86_400_000
_TICKS_PER_MILLISECOND = {"ms": 1, "us": 10**3, "ns": 10**6}
# Cells become Python objects this many at a time.
_SLICE_CELLS = 1 << 18


def write_workbook(frames: Iterable[pl.DataFrame], path: Path) -> None:
    """Write the frames as one sheet of an xlsx file, under a frozen header row."""
    xlsxwriter = import_extra("xlsxwriter", extra="excel", purpose="Writing an Excel file")
    with spool_frames(_enforce_limits(frames), path) as spool, path.open("wb") as file:
        output = _DetachableFile(file)
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": spool.folder}
        book = xlsxwriter.Workbook(output, options)
        sheet = book.add_worksheet()
        try:
            _fill_sheet(book, sheet, spool)
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
        finally:
            # After a failure XlsxWriter leaves its files open, and they complain when they are collected.
            output.detach()
            for left_open in (sheet.row_data_fh, sheet.fh):
                with suppress(OSError):
                    left_open.close()


class _ExcelColumn(NamedTuple):
    """The values of a column as Python objects, with None for an empty cell, and their number format."""

    values: list[Any]
    number_format: str = "General"


def _enforce_limits(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Pass the frames on, and raise DataError once they exceed what a workbook may hold."""
    rows = 0
    for frame in frames:
        rows += len(frame)
        if rows > _MAX_ROWS or frame.width > _MAX_COLUMNS:
            raise DataError(
                f"a worksheet holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns; write CSV or Parquet"
            )
        if (rows + 1) * frame.width > limits.WORKBOOK_CELLS:
            raise DataError(
                f"the workbook would be over the limit of {limits.WORKBOOK_CELLS:,} cells; "
                "write CSV or Parquet"
            )
        yield frame


def _fill_sheet(book: Any, sheet: Any, spool: Spool) -> None:
    """Write the header and then every row, in order, as XlsxWriter's constant-memory mode requires."""
    names, styles = list(spool.types), dict[str, Any]()

    def write_cell(row: int, index: int, value: Any, style: Any = None) -> None:
        if not isinstance(value, str):
            sheet.write(row, index, value, style)
        # XlsxWriter returns an error code if it had to truncate the text.
        elif sheet.write_string(row, index, value):
            raise DataError(
                f"a text in {quoted(names[index])} is over Excel's {_MAX_CELL_CHARACTERS:,} characters; "
                "write CSV or Parquet"
            )

    sheet.freeze_panes(1, 0)
    for index, name in enumerate(names):
        write_cell(0, index, name)
    row = 0
    for frame in spool.read_frames():
        for part in frame.iter_slices(_SLICE_CELLS // frame.width):
            columns = [_convert_column(cells.alias("")) for cells in part]
            for number_format in sorted({column.number_format for column in columns} - set(styles)):
                styles[number_format] = book.add_format({"num_format": number_format})
            for values in zip(*(column.values for column in columns), strict=True):
                row += 1
                for index, value in enumerate(values):
                    if value is not None:
                        write_cell(row, index, value, styles[columns[index].number_format])


def _convert_column(cells: pl.Series) -> _ExcelColumn:
    """Convert a column to values that Excel stores exactly, using text for any that it cannot."""
    match cells.dtype:
        case pl.Boolean():
            return _ExcelColumn(cells.to_list())
        case number if number.is_float():
            values = _to_values_or_text(cells, cells.is_finite())
            return _ExcelColumn(
                [_ExactFloat(value) if isinstance(value, float) else value for value in values]
            )
        case number if number.is_integer():
            return _ExcelColumn(_to_values_or_text(cells, cells.cast(pl.Float64).abs() < 10**_MAX_DIGITS))
        case pl.Decimal():
            digits = (
                format_as_text(cells).str.replace_all(r"\.0*$|(\.\d*?)0+$", "$1").str.replace_all(r"\D", "")
            )
            return _ExcelColumn(
                _to_values_or_text(cells, digits.str.strip_chars_start("0").str.len_bytes() <= _MAX_DIGITS)
            )
        case pl.Date():
            return _ExcelColumn(_to_values_or_text(cells, _is_in_calendar(cells.to_physical())), "yyyy-mm-dd")
        case pl.Datetime(time_unit=unit, time_zone=None):
            days = cells.to_physical() // (_TICKS_PER_MILLISECOND[unit] * _DAY_MILLISECONDS)
            return _convert_temporal_column(cells, unit, _is_in_calendar(days), "yyyy-mm-dd hh:mm:ss")
        case pl.Duration(time_unit=unit):
            # A cell shows no negative time, and none that is longer than its calendar.
            days = cells.to_physical() // (_TICKS_PER_MILLISECOND[unit] * _DAY_MILLISECONDS)
            return _convert_temporal_column(
                cells, unit, days.is_between(0, (_LAST_DAY - _FIRST_DAY).days), "[h]:mm:ss"
            )
        case pl.Time():
            return _convert_temporal_column(cells, "ns", cells.is_not_null(), "hh:mm:ss")
    return _ExcelColumn(format_as_text(cells).to_list())


def _is_in_calendar(days: pl.Series) -> pl.Series:
    """Return whether each day, counted from 1970-01-01, is one that a workbook can hold unambiguously."""
    return days.is_between((_FIRST_DAY - _UNIX_EPOCH).days, (_LAST_DAY - _UNIX_EPOCH).days)


def _convert_temporal_column(
    cells: pl.Series, unit: str, in_range: pl.Series, number_format: str
) -> _ExcelColumn:
    """Convert datetimes, times or durations, with text for those out of range or finer than a millisecond."""
    ticks, millisecond = cells.to_physical(), _TICKS_PER_MILLISECOND[unit]
    if (ticks % (1000 * millisecond) != 0).any():
        number_format += ".000"
    return _ExcelColumn(_to_values_or_text(cells, in_range & (ticks % millisecond == 0)), number_format)


def _to_values_or_text(cells: pl.Series, fits: pl.Series) -> list[Any]:
    """Return each cell as a Python value where `fits` is true, and as text where it is false."""
    if fits.all():
        return cells.to_list()
    fits = fits.fill_null(True)
    typed, texts = iter(cells.filter(fits)), iter(format_as_text(cells.filter(~fits)))
    return [next(typed if fit else texts) for fit in fits]


class _ExactFloat(float):
    """A float that is always formatted in full. XlsxWriter asks for 16 digits, and a double can need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0").upper()


class _DetachableFile:
    """A file that ignores whatever is written to it once it is detached."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file: IO[bytes] | None = file
        self._position = 0

    def detach(self) -> None:
        self._file = None

    def write(self, data: bytes) -> int:
        if self._file is not None:
            self._file.write(data)
        self._position += len(data)
        return len(data)

    def seek(self, position: int) -> int:
        if self._file is not None:
            self._file.seek(position)
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        if self._file is not None:
            self._file.flush()
