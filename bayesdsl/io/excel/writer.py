"""Frames to an Excel workbook. A value that a cell would round or misread is written as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl

from bayesdsl import limits
from bayesdsl._utils.extras import require
from bayesdsl.errors import DataError, quoted
from bayesdsl.io.output_types import Spool, as_text, spooled

_ROWS, _COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
# Excel keeps this many significant digits of a number.
_DIGITS = 15
# Excel's calendar has a 29 February 1900, so programs disagree about the days before it.
_FIRST_DAY, _LAST_DAY, _UNIX_EPOCH = date(1900, 3, 1), date(9999, 12, 31), date(1970, 1, 1)
_DAY_MILLISECONDS = 86_400_000
_TICKS_IN_A_MILLISECOND = {"ms": 1, "us": 10**3, "ns": 10**6}
# Cells become Python objects this many at a time.
_CELLS_AT_ONCE = 1 << 18


class _Column(NamedTuple):
    values: list[Any]
    number_format: str = "General"


def write_workbook(frames: Iterable[pl.DataFrame], scratch: Path) -> None:
    xlsxwriter = require("xlsxwriter", extra="excel", purpose="Writing an Excel file")
    with spooled(_within_limits(frames), scratch) as spool, scratch.open("wb") as file:
        output = _Detachable(file)
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": spool.folder}
        book = xlsxwriter.Workbook(output, options)
        sheet = book.add_worksheet()
        try:
            _fill(book, sheet, spool)
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
        finally:
            # After a failure XlsxWriter leaves its files open, and they complain when they are collected.
            output.detach()
            for left_open in (sheet.row_data_fh, sheet.fh):
                with suppress(OSError):
                    left_open.close()


def _within_limits(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    rows = 0
    for frame in frames:
        rows += len(frame)
        if rows > _ROWS or frame.width > _COLUMNS:
            raise DataError(f"a worksheet holds {_ROWS:,} rows of {_COLUMNS:,} columns; write CSV or Parquet")
        if (rows + 1) * frame.width > limits.WORKBOOK_CELLS:
            raise DataError(
                f"the workbook would be over the limit of {limits.WORKBOOK_CELLS:,} cells; "
                "write CSV or Parquet"
            )
        yield frame


def _fill(book: Any, sheet: Any, spool: Spool) -> None:
    names, styles = list(spool.types), dict[str, Any]()

    def write(row: int, at: int, value: Any, style: Any = None) -> None:
        if not isinstance(value, str):
            sheet.write(row, at, value, style)
        elif sheet.write_string(row, at, value):
            raise DataError(
                f"a text in {quoted(names[at])} is over Excel's {_CELL_CHARACTERS:,} characters; "
                "write CSV or Parquet"
            )

    sheet.freeze_panes(1, 0)
    for at, name in enumerate(names):
        write(0, at, name)
    row = 0
    for frame in spool.frames():
        for part in frame.iter_slices(_CELLS_AT_ONCE // frame.width):
            columns = [_column(cells.alias("")) for cells in part]
            for number_format in sorted({column.number_format for column in columns} - set(styles)):
                styles[number_format] = book.add_format({"num_format": number_format})
            for values in zip(*(column.values for column in columns), strict=True):
                row += 1
                for at, value in enumerate(values):
                    if value is not None:
                        write(row, at, value, styles[columns[at].number_format])


def _column(cells: pl.Series) -> _Column:
    match cells.dtype:
        case pl.Boolean():
            return _Column(cells.to_list())
        case number if number.is_float():
            values = _typed_or_text(cells, cells.is_finite())
            return _Column([_Unrounded(value) if isinstance(value, float) else value for value in values])
        case number if number.is_integer():
            return _Column(_typed_or_text(cells, cells.cast(pl.Float64).abs() < 10**_DIGITS))
        case pl.Decimal():
            digits = as_text(cells).str.replace_all(r"\.0*$|(\.\d*?)0+$", "$1").str.replace_all(r"\D", "")
            return _Column(
                _typed_or_text(cells, digits.str.strip_chars_start("0").str.len_bytes() <= _DIGITS)
            )
        case pl.Date():
            return _Column(_typed_or_text(cells, _in_calendar(cells.to_physical())), "yyyy-mm-dd")
        case pl.Datetime(time_unit=unit, time_zone=None):
            days = cells.to_physical() // (_TICKS_IN_A_MILLISECOND[unit] * _DAY_MILLISECONDS)
            return _timed(cells, unit, _in_calendar(days), "yyyy-mm-dd hh:mm:ss")
        case pl.Duration(time_unit=unit):
            # A cell shows no negative time, and none that is longer than its calendar.
            days = cells.to_physical() // (_TICKS_IN_A_MILLISECOND[unit] * _DAY_MILLISECONDS)
            return _timed(cells, unit, days.is_between(0, (_LAST_DAY - _FIRST_DAY).days), "[h]:mm:ss")
        case pl.Time():
            return _timed(cells, "ns", cells.is_not_null(), "hh:mm:ss")
    return _Column(as_text(cells).to_list())


def _in_calendar(days: pl.Series) -> pl.Series:
    return days.is_between((_FIRST_DAY - _UNIX_EPOCH).days, (_LAST_DAY - _UNIX_EPOCH).days)


def _timed(cells: pl.Series, unit: str, in_range: pl.Series, number_format: str) -> _Column:
    """A cell keeps time to the millisecond."""
    ticks, millisecond = cells.to_physical(), _TICKS_IN_A_MILLISECOND[unit]
    if (ticks % (1000 * millisecond) != 0).any():
        number_format += ".000"
    return _Column(_typed_or_text(cells, in_range & (ticks % millisecond == 0)), number_format)


def _typed_or_text(cells: pl.Series, fits: pl.Series) -> list[Any]:
    if fits.all():
        return cells.to_list()
    fits = fits.fill_null(True)
    typed, texts = iter(cells.filter(fits)), iter(as_text(cells.filter(~fits)))
    return [next(typed if fit else texts) for fit in fits]


class _Unrounded(float):
    """XlsxWriter formats a number with 16 digits, and a double can need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0").upper()


class _Detachable:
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
