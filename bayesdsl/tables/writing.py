"""Frames to CSV, Parquet, Arrow, NDJSON and Excel files, batch by batch and atomically."""

from __future__ import annotations

import gzip
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from bayesdsl import limits
from bayesdsl.atomic import PathLike, replacing
from bayesdsl.errors import DataError
from bayesdsl.tables.as_text import as_text, fits_json, json_objects
from bayesdsl.tables.sheet_writing import write_workbook
from bayesdsl.tables.sources import expanded
from bayesdsl.tables.spool import spooled

FORMATS = {
    **{".csv": "csv", ".txt": "csv", "": "csv", ".tsv": "tsv", ".ndjson": "ndjson", ".jsonl": "ndjson"},
    **{".parquet": "parquet", ".arrow": "ipc", ".ipc": "ipc", ".feather": "ipc", ".xlsx": "xlsx"},
}
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[+-]?[$€£]?[0-9.,]*(?:[eE][+-]?[0-9]+)? ?[%€]?\s*$"
# Polars holds several row groups at once, so a wide table needs short ones.
_GROUP_CELLS, _GROUP_ROWS = 1 << 22, 1 << 18
# It also holds 4 kB for each column of each Parquet row group until the end. Past this many, groups grow.
_MOST_CHUNKS = 80_000


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of the inputs, under whatever name."""
    path, patterns = Path(output).expanduser(), [os.fspath(given) for given in inputs]
    if path.is_file() and any(_reads(name, path) for name in expanded(patterns)):
        raise DataError(
            f"the output {output} is also an input, and would be overwritten; choose another name"
        )


def _reads(name: str, file: Path) -> bool:
    """Whether reading this input reads that file."""
    if name == "-":
        try:
            return sys.stdin is not None and os.path.samestat(os.fstat(sys.stdin.fileno()), file.stat())
        except (OSError, ValueError):
            # Standard input is closed, or is no file of the system's.
            return False
    source = Path(name).expanduser()
    return file.resolve().is_relative_to(source.resolve()) if source.is_dir() else file.samefile(source)


def write_table(frames: Iterable[pl.DataFrame], path: PathLike, *, escape_formulas: bool = True) -> None:
    """Write at least one frame, in the format that the path's extension names."""
    name = os.fspath(path).lower()
    kind, zipped = FORMATS.get(Path(name.removesuffix(".gz")).suffix), name.endswith(".gz")
    if kind is None or (zipped and kind in ("parquet", "ipc", "xlsx")):
        known = ", ".join(suffix for suffix in FORMATS if suffix)
        raise DataError(f"cannot tell what to write to {path}; end the name in one of {known}")
    with replacing(path, DataError) as scratch, _explained(os.fspath(path)):
        if kind == "xlsx":
            write_workbook(frames, scratch)
        elif kind == "parquet":
            _parquet(frames, scratch)
        elif kind == "ipc":
            _arrow(frames, scratch)
        else:
            texts = (
                map(_json_lines, frames) if kind == "ndjson" else _delimited(frames, kind, escape_formulas)
            )
            with gzip.open(scratch, "wb") if zipped else scratch.open("wb") as file:
                file.writelines(map(str.encode, texts))


def write_csv(frames: Iterable[pl.DataFrame], stream: IO[bytes], *, escape_formulas: bool = True) -> None:
    """Write CSV to a stream, but only once all of it is known to be good."""
    with tempfile.SpooledTemporaryFile(1 << 24) as spool:
        with _explained("CSV"):
            for text in _delimited(frames, "csv", escape_formulas):
                spool.write(text.encode())
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
    stream.flush()


@contextmanager
def _explained(output: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"cannot write {output}: {str(error).splitlines()[0]}") from error


def _json_lines(frame: pl.DataFrame) -> str:
    if frame.is_empty():
        return ""
    if all(map(fits_json, frame)):
        return frame.write_ndjson()
    return "\n".join(json_objects(frame.get_columns(), len(frame))) + "\n"


def _delimited(frames: Iterable[pl.DataFrame], kind: str, escape: bool) -> Iterator[str]:
    separator = "\t" if kind == "tsv" else ","

    def fields(cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric():
            return cells
        # A negative duration starts with a minus sign, but it is not text that anybody typed.
        return (
            _escape_formulas(as_text(cells)) if escape and not cells.dtype.is_temporal() else as_text(cells)
        )

    for index, frame in enumerate(frames):
        if index == 0:
            header = pl.DataFrame([pl.Series([name]) for name in fields(pl.Series(frame.columns))])
            yield header.write_csv(include_header=False, separator=separator)
        yield pl.DataFrame(list(map(fields, frame))).write_csv(include_header=False, separator=separator)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would run. A signed number is left alone."""
    text = cells.alias("")
    risky = text.str.contains(_FORMULA).fill_null(False)
    if not risky.any():
        return cells
    risky &= ~text.str.contains(_SIGNED_NUMBER)
    return ("'" + text).zip_with(risky, text).alias(cells.name)


def _parquet(frames: Iterable[pl.DataFrame], scratch: Path) -> None:
    with spooled(_within_parquet_limit(frames), scratch) as spool, scratch.open("wb") as file:
        width = len(spool.types)
        rows = max(_group_rows(width), spool.rows * width // _MOST_CHUNKS)
        spool.query().sink_parquet(file, row_group_size=rows)


def _within_parquet_limit(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    rows = 0
    for frame in frames:
        rows += len(frame)
        if rows > (most := limits.PARQUET_ROWS_BY_COLUMNS_SQUARED // frame.width**2):
            raise DataError(
                f"a Parquet file of {frame.width:,} columns is over the limit of {most:,} rows; "
                "write .arrow or .csv, or predict fewer rows at a time"
            )
        yield frame


def _arrow(frames: Iterable[pl.DataFrame], scratch: Path) -> None:
    with spooled(frames, scratch) as spool, scratch.open("wb") as file:
        spool.query().sink_ipc(file, record_batch_size=_group_rows(len(spool.types)))


def _group_rows(width: int) -> int:
    return min(_GROUP_ROWS, _GROUP_CELLS // width)
