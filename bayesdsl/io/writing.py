"""Frames to CSV, Parquet, Arrow, NDJSON and Excel files, batch by batch and atomically."""

from __future__ import annotations

import gzip
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO

import polars as pl

from bayesdsl import limits
from bayesdsl._utils.atomic import PathLike, replacing, would_replace
from bayesdsl.errors import DataError, collected_warnings
from bayesdsl.io.excel.writer import write_workbook
from bayesdsl.io.formats import is_read_once, open_file
from bayesdsl.io.output_types import as_text, fits_json, json_objects, spooled
from bayesdsl.io.sources import expanded
from bayesdsl.io.table import Wanted, name_key
from bayesdsl.spec.definition import DataSettings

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
# The last columns that `compare` writes.
_CHANGED_ROWS = ["row", "actual", "a", "b"]


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of the inputs, under whatever name."""
    path, patterns = Path(output).expanduser(), [os.fspath(given) for given in inputs]
    if path.is_file() and any(_reads(name, path) for name in expanded(patterns)):
        raise DataError(
            f"the output {output} is also an input, and would be overwritten; choose another name"
        )


def is_piped(inputs: Iterable[PathLike]) -> bool:
    """Return whether some input comes through a pipe, which hides the file that it was read from."""
    names = expanded([os.fspath(given) for given in inputs])
    return any(is_read_once(name) and _regular_file_behind(name) is None for name in names)


def refuse_losing_table(
    output: PathLike, *, piped: bool, needed: Collection[str] = (), keep: Collection[str] = ()
) -> None:
    """Refuse to replace a table that may be the source of a pipe, or of a frame.

    Such a table has the `needed` columns, and some that the output would not `keep`. A frame may still
    replace earlier results. A pipe replaces nothing else, since a pipeline can change the columns.
    """
    if not would_replace(output) or Path(output).expanduser().stat().st_size == 0:
        return
    names = _column_names(output)
    others = _without_results(names)
    keys = set(map(name_key, others))
    may_be_input = bool(needed) and keys >= set(map(name_key, needed)) and keys - set(map(name_key, keep))
    is_results = others != names
    if (may_be_input or not is_results) if piped else (may_be_input and not is_results):
        raise DataError(
            f"the output {output} holds data other than earlier results, and may be where the "
            f"{'piped input' if piped else 'table'} came from; choose another name, or delete the file first"
        )


def _column_names(path: PathLike) -> list[str]:
    """Return the names of a file's columns, or none if it is no table."""
    try:
        with collected_warnings():
            part, _ = open_file(os.fspath(path), DataSettings(quote='"'))
            batch, _ = next(part.batches(Wanted((), everything=True)))
    except DataError:
        return []
    # An apostrophe was put before a name that would run as a formula.
    return [name.removeprefix("'") for name in batch.columns]


def _without_results(names: list[str]) -> list[str]:
    """Leave out the columns that `predict` or `compare` adds, under any prefix."""
    if names[-len(_CHANGED_ROWS) :] == _CHANGED_ROWS:
        return names[: -len(_CHANGED_ROWS)]
    for name, following in pairwise(names):
        prefix = name.removesuffix("prediction")
        if prefix != name and following.startswith(f"{prefix}p_"):
            added = re.compile(rf"(?s){re.escape(prefix)}(prediction|p_.*|(reason|evidence)_\d+)")
            return [other for other in names if not added.fullmatch(other)]
    return names


def _reads(name: str, file: Path) -> bool:
    """Return whether reading this input reads that file."""
    source = Path(name).expanduser()
    if name != "-" and source.is_dir():
        return file.resolve().is_relative_to(source.resolve())
    behind = _regular_file_behind(name)
    return behind is not None and os.path.samestat(behind, file.stat())


def _regular_file_behind(name: str) -> os.stat_result | None:
    try:
        status = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).expanduser().stat()
    except (OSError, ValueError, AttributeError):
        # Standard input is closed, or is no file of the system's.
        return None
    return status if stat.S_ISREG(status.st_mode) else None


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
