"""Frames to CSV, Parquet, Arrow, NDJSON and Excel files, batch by batch and atomically."""

from __future__ import annotations

import gzip
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from bayesdsl.atomic import PathLike, replacing
from bayesdsl.errors import DataError, counted, quoted, warn
from bayesdsl.extras import require
from bayesdsl.tables.sources import expanded

_FORMATS = {
    **{".csv": "csv", ".txt": "csv", "": "csv", ".tsv": "tsv", ".ndjson": "ndjson", ".jsonl": "ndjson"},
    **{".parquet": "parquet", ".arrow": "ipc", ".ipc": "ipc", ".feather": "ipc", ".xlsx": "xlsx"},
}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_HARMLESS = r"^\s*[+-]?[0-9.,]*(?:[eE][+-]?[0-9]+)?\s*$"


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of the inputs, under whatever name."""
    path = Path(output).expanduser()
    for given in expanded([os.fspath(name) for name in inputs]) if path.is_file() else ():
        if (source := Path(given).expanduser()).is_file() and path.samefile(source):
            raise DataError(
                f"the output {output} is also an input, and would be overwritten; choose another name"
            )


def refuse_destroying(output: PathLike, inputs: Iterable[PathLike], *, own: Collection[str]) -> None:
    """Also refuse an existing table, spec or model, going by its extension, unless that is in `own`."""
    refuse_overwriting(output, inputs)
    suffix = Path(output).suffix.lower()
    if (
        suffix
        and suffix not in own
        and suffix in (*_FORMATS, ".gz", ".yaml", ".yml", ".bayes")
        and Path(output).expanduser().is_file()
    ):
        raise DataError(f"{output} exists and is another kind of file than this writes; choose another name")


def write_table(frames: Iterable[pl.DataFrame], path: PathLike, *, escape_formulas: bool = False) -> None:
    """Write at least one frame, in the format that the path's extension names."""
    name = os.fspath(path).lower()
    kind, zipped = _FORMATS.get(Path(name.removesuffix(".gz")).suffix), name.endswith(".gz")
    if kind is None or (zipped and kind in ("parquet", "ipc", "xlsx")):
        known = ", ".join(suffix for suffix in _FORMATS if suffix)
        raise DataError(f"cannot tell what to write to {path}; end the name in one of {known}")
    with replacing(path, DataError) as scratch:
        try:
            if kind == "xlsx":
                _workbook(frames, scratch)
            elif kind in ("parquet", "ipc"):
                _columnar(frames, scratch, kind)
            else:
                with gzip.open(scratch, "wb") if zipped else scratch.open("wb") as file:
                    _text(frames, file, kind, escape_formulas)
        except pl.exceptions.PolarsError as error:
            raise DataError(f"cannot write {path}: {str(error).splitlines()[0]}") from error


def write_csv(frames: Iterable[pl.DataFrame], stream: IO[bytes], *, escape_formulas: bool = False) -> None:
    """Write CSV to a stream, but only once all of it is known to be good."""
    with tempfile.SpooledTemporaryFile(1 << 24) as spool:
        try:
            _text(frames, spool, "csv", escape_formulas)
        except pl.exceptions.PolarsError as error:
            raise DataError(
                f"cannot write CSV: {str(error).splitlines()[0]}; write Parquet instead"
            ) from error
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
    stream.flush()


def _text(frames: Iterable[pl.DataFrame], file: Any, kind: str, escape: bool) -> None:
    found, example = 0, ""
    for at, frame in enumerate(frames):
        if kind == "ndjson":
            file.write(frame.write_ndjson().encode())
            continue
        header, *columns = pl.Series(frame.columns), *(cells.alias("") for cells in frame)
        for place, cells in enumerate([header.head(0 if at else len(header)), *columns]):
            if cells.dtype in (pl.String, pl.Categorical, pl.Enum) and (risky := _formulas(cells)).any():
                found, example = found + int(risky.sum()), example or cells.filter(risky)[0]
                if escape:
                    safe = ("'" + cells.cast(pl.String)).zip_with(risky, cells.cast(pl.String))
                    header, columns = (
                        (header, [*columns[: place - 1], safe, *columns[place:]])
                        if place
                        else (safe, columns)
                    )
        frame = pl.DataFrame([cells.alias(name) for name, cells in zip(header, columns, strict=True)])
        file.write(frame.write_csv(include_header=not at, separator="\t" if kind == "tsv" else ",").encode())
    if found and not escape:
        warn(
            f"{counted(found, 'text cell')} would open as a "
            f"formula in a spreadsheet, such as {quoted(example)}; "
            "pass --escape-formulas, or write .xlsx"
        )


def _formulas(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String)
    return (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)


def _columnar(frames: Iterable[pl.DataFrame], scratch: Path, kind: str) -> None:
    # Polars cannot append to these formats, but it can stream finished pieces into one file.
    with tempfile.TemporaryDirectory(prefix=".bayesdsl-", dir=scratch.parent) as folder:
        pieces = []
        for at, frame in enumerate(frames):
            frame.write_ipc(piece := Path(folder, str(at)), compression="lz4")
            pieces.append(pl.scan_ipc(piece, glob=False))
        whole = pl.concat(pieces, how="vertical_relaxed", parallel=False)
        (whole.sink_parquet if kind == "parquet" else whole.sink_ipc)(scratch)


def _workbook(frames: Iterable[pl.DataFrame], scratch: Path) -> None:
    xlsxwriter = require("xlsxwriter", extra="excel", purpose="Writing an Excel file")
    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with xlsxwriter.Workbook(str(scratch), options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for row, cells in enumerate(_sheet_rows(iter(frames))):
            for column, value in enumerate(cells):
                # Excel would round an integer of more than 15 digits.
                if isinstance(value, str | list | dict | bytes) or (
                    isinstance(value, int) and abs(value) >= 10**15
                ):
                    if len(str(value)) > _CELL_CHARACTERS:
                        raise DataError(
                            f"a text is over Excel's {_CELL_CHARACTERS:,} characters; write CSV or Parquet"
                        )
                    sheet.write_string(row, column, str(value))
                elif value is not None:
                    sheet.write(row, column, value)


def _sheet_rows(frames: Iterator[pl.DataFrame]) -> Iterator[Iterable[Any]]:
    held, rows = [], 0
    for frame in frames:
        held.append(frame)
        if (rows := rows + len(frame)) > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
            raise DataError(
                f"a worksheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns; write CSV or Parquet"
            )
    return chain([held[0].columns], *(frame.iter_rows() for frame in held))
