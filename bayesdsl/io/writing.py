"""Writing frames to CSV, Parquet, Arrow, NDJSON and Excel files, batch by batch and atomically.

The module also has the checks that keep an output from replacing the data that it was computed from.
"""

from __future__ import annotations

import gzip
import os
import re
import shutil
import stat
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING

import polars as pl

from bayesdsl import limits
from bayesdsl._utils.atomic import PathLike, would_replace, write_atomically
from bayesdsl.errors import DataError, collect_warnings, listed
from bayesdsl.io.database.locations import detect_engine, hide_password
from bayesdsl.io.fingerprints import FileContent, FingerprintSet
from bayesdsl.io.formats import is_read_once, open_file
from bayesdsl.io.output_types import fits_json, format_as_text, format_json_objects, spool_frames
from bayesdsl.io.sources import TableLike, expand_paths, list_locations, split_related
from bayesdsl.io.table import ColumnRequest, normalize_column_name
from bayesdsl.spec.definition import DataSettings

if TYPE_CHECKING:
    from bayesdsl.columns.related import Relations

# The output format for each file extension.
OUTPUT_FORMATS = {
    **{".csv": "csv", ".txt": "csv", "": "csv", ".tsv": "tsv", ".ndjson": "ndjson", ".jsonl": "ndjson"},
    **{".parquet": "parquet", ".arrow": "ipc", ".ipc": "ipc", ".feather": "ipc", ".xlsx": "xlsx"},
}
_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^\s*[+-]?[$€£]?[0-9.,]*(?:[eE][+-]?[0-9]+)? ?[%€]?\s*$"
# Polars holds several row groups at once, so a wide table needs short ones.
_MAX_GROUP_CELLS, _MAX_GROUP_ROWS = 1 << 22, 1 << 18
# It also holds 4 kB for each column of each Parquet row group until the end. Past this many, groups grow.
_MAX_COLUMN_CHUNKS = 80_000
# The last columns that `compare` writes.
_COMPARE_COLUMNS = ["row", "actual", "a", "b"]


def write_table(frames: Iterable[pl.DataFrame], path: PathLike, *, escape_formulas: bool = True) -> None:
    """Write one or more frames as one table, in the format that the path's extension names.

    With `escape_formulas`, CSV and TSV text that a spreadsheet would run gets a leading apostrophe.
    """
    refuse_database(path)
    name = os.fspath(path).lower()
    file_format, gzipped = OUTPUT_FORMATS.get(Path(name.removesuffix(".gz")).suffix), name.endswith(".gz")
    if file_format is None or (gzipped and file_format in ("parquet", "ipc", "xlsx")):
        known = ", ".join(suffix for suffix in OUTPUT_FORMATS if suffix)
        raise DataError(
            f"cannot tell what to write to {hide_password(os.fspath(path))}; end the name in one of {known}"
        )
    with write_atomically(path, DataError) as scratch, _translate_polars_errors(os.fspath(path)):
        if file_format == "xlsx":
            from bayesdsl.io.excel.writer import write_workbook

            write_workbook(frames, scratch)
        elif file_format == "parquet":
            _write_parquet(frames, scratch)
        elif file_format == "ipc":
            _write_arrow(frames, scratch)
        else:
            texts = (
                map(_format_json_lines, frames)
                if file_format == "ndjson"
                else _format_delimited(frames, file_format, escape_formulas)
            )
            with gzip.open(scratch, "wb") if gzipped else scratch.open("wb") as file:
                file.writelines(map(str.encode, texts))


def write_csv(frames: Iterable[pl.DataFrame], stream: IO[bytes], *, escape_formulas: bool = True) -> None:
    """Write CSV to a stream. It is buffered first, so that nothing is written if any frame fails."""
    with tempfile.SpooledTemporaryFile(1 << 24) as spool:
        with _translate_polars_errors("CSV"):
            for text in _format_delimited(frames, "csv", escape_formulas):
                spool.write(text.encode())
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
    stream.flush()


@contextmanager
def _translate_polars_errors(output: str) -> Iterator[None]:
    """Turn a Polars error in the block into a DataError that names the output."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"cannot write {output}: {str(error).splitlines()[0]}") from error


def _format_json_lines(frame: pl.DataFrame) -> str:
    """Return a frame as text with one JSON object on each line."""
    if frame.is_empty():
        return ""
    if all(map(fits_json, frame)):
        return frame.write_ndjson()
    return "\n".join(format_json_objects(frame.get_columns(), len(frame))) + "\n"


def _format_delimited(frames: Iterable[pl.DataFrame], file_format: str, escape: bool) -> Iterator[str]:
    """Yield the header line and then the rows of each frame, as "csv" or "tsv" text."""
    separator = "\t" if file_format == "tsv" else ","

    def format_column(cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric():
            return cells
        # A negative duration starts with a minus sign, but it is not text that anybody typed.
        return (
            _escape_formulas(format_as_text(cells))
            if escape and not cells.dtype.is_temporal()
            else format_as_text(cells)
        )

    for index, frame in enumerate(frames):
        if index == 0:
            header = pl.DataFrame([pl.Series([name]) for name in format_column(pl.Series(frame.columns))])
            yield header.write_csv(include_header=False, separator=separator)
        yield pl.DataFrame(list(map(format_column, frame))).write_csv(
            include_header=False, separator=separator
        )


def _escape_formulas(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would run. A signed number is left alone."""
    text = cells.alias("")
    risky = text.str.contains(_FORMULA_START).fill_null(False)
    if not risky.any():
        return cells
    risky &= ~text.str.contains(_SIGNED_NUMBER)
    return ("'" + text).zip_with(risky, text).alias(cells.name)


def _write_parquet(frames: Iterable[pl.DataFrame], scratch: Path) -> None:
    with spool_frames(_enforce_parquet_limit(frames), scratch) as spool, scratch.open("wb") as file:
        width = len(spool.types)
        rows = max(_choose_group_rows(width), spool.rows * width // _MAX_COLUMN_CHUNKS)
        spool.scan().sink_parquet(file, row_group_size=rows)


def _enforce_parquet_limit(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Pass the frames on, and raise DataError once there are too many rows for a table this wide."""
    rows = 0
    for frame in frames:
        rows += len(frame)
        if rows > (max_rows := limits.PARQUET_ROWS_BY_COLUMNS_SQUARED // frame.width**2):
            raise DataError(
                f"a Parquet file of {frame.width:,} columns is over the limit of {max_rows:,} rows; "
                "write .arrow or .csv, or predict fewer rows at a time"
            )
        yield frame


def _write_arrow(frames: Iterable[pl.DataFrame], scratch: Path) -> None:
    with spool_frames(frames, scratch) as spool, scratch.open("wb") as file:
        spool.scan().sink_ipc(file, record_batch_size=_choose_group_rows(len(spool.types)))


def _choose_group_rows(width: int) -> int:
    """Return the number of rows in a Parquet row group or Arrow record batch of `width` columns."""
    return min(_MAX_GROUP_ROWS, _MAX_GROUP_CELLS // width)


def refuse_database(output: PathLike) -> None:
    """Refuse to write a file in the place of a database, or at what seems to be an address."""
    if detect_engine(location := os.fspath(output)) is not None:
        raise DataError(
            f"the output {hide_password(location)} is a database; choose another name, or for predictions "
            "name a table there with --into (into= in Python)"
        )
    if (shown := hide_password(location)) != location and not Path(location).expanduser().parent.is_dir():
        raise DataError(f"cannot write {shown}: it is neither in a folder nor a postgresql:// address")


def refuse_overwriting(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of the inputs, under whatever name."""
    path = Path(output).expanduser()
    if path.is_file() and any(_input_includes(name, path) for name in _list_input_files(inputs)):
        raise DataError(
            f"the output {output} is also an input, and would be overwritten; choose another name"
        )


def is_piped(inputs: Iterable[PathLike]) -> bool:
    """Return whether any input comes through a pipe, which hides the file that it was read from."""
    return any(is_read_once(name) and _stat_regular_file(name) is None for name in _list_input_files(inputs))


def _list_input_files(inputs: Iterable[PathLike]) -> Iterator[str]:
    """Yield the files that the inputs name. An address names none, and a mistake is reported in reading."""
    for given in inputs:
        with suppress(DataError):
            yield from expand_paths([os.fspath(given)])


def refuse_replacing_sources(
    output: PathLike,
    table: TableLike,
    columns: Sequence[str],
    relations: Relations | None,
    keep: Collection[str],
) -> None:
    """Refuse a file for predictions that is, or may be, where the main table or a related one came from.

    `columns` are those that the model reads, among them any that are joined by the `relations`.
    """
    main, related = split_related(table)
    links = relations.links if relations else {}
    own = [name for name in columns if not relations or relations.find_table(name) is None]
    sources = [(main, [*own, *(key for link in links.values() for key in link.keys)], keep)]
    sources += [
        (part, [*links[name].keys.values()] if name in links else [], ()) for name, part in related.items()
    ]
    for part, needed, kept in sources:
        refuse_overwriting(output, locations := list_locations(part))
        if not locations or is_piped(locations):
            refuse_replacing_possible_input(output, piped=bool(locations), needed=needed, keep=kept)


def refuse_replacing_other_data(output: PathLike, learned: Mapping[str, str | None]) -> None:
    """Refuse to replace a workbook of several sheets, or a file that a model learned from.

    `learned` has the name of each such file by its fingerprint. Only a file of such a name is read.
    """
    if not would_replace(output):
        return
    path = Path(output).expanduser()
    content, advice = FileContent(os.fspath(output), path), "choose another name, or delete the file first"
    if content.base_name in learned.values() and content.fingerprint in FingerprintSet(learned):
        raise DataError(f"the output {output} holds the rows that the model was trained on; {advice}")
    if zipfile.is_zipfile(path):
        from bayesdsl.io.excel.outline import WorkbookArchive

        if len(sheets := WorkbookArchive(path, os.fspath(output)).list_sheets()) > 1:
            raise DataError(
                f"the output {output} has the sheets {listed(sheets)}, which would be lost; {advice}"
            )


def refuse_replacing_possible_input(
    output: PathLike, *, piped: bool, needed: Collection[str] = (), keep: Collection[str] = ()
) -> None:
    """Refuse to replace a file that may be the source of a piped input or of a frame.

    Such an input has no path to compare, so the existing output is judged by its columns. It may be the input
    if it has all the `needed` columns and some that the new output would not `keep`.

    For a frame, that file is refused unless it holds earlier results. For a pipe it is always refused, and so
    is any other file without results, since a pipeline can change the columns.
    """
    if not would_replace(output) or Path(output).expanduser().stat().st_size == 0:
        return
    names = _read_column_names(output)
    data_columns = _drop_result_columns(names)
    keys = set(map(normalize_column_name, data_columns))
    may_be_input = (
        bool(needed)
        and keys >= set(map(normalize_column_name, needed))
        and keys - set(map(normalize_column_name, keep))
    )
    has_results = data_columns != names
    if (may_be_input or not has_results) if piped else (may_be_input and not has_results):
        raise DataError(
            f"the output {output} holds data other than earlier results, and may be where the "
            f"{'piped input' if piped else 'table'} came from; choose another name, or delete the file first"
        )


def _read_column_names(path: PathLike) -> list[str]:
    """Return the names of a file's columns, or an empty list if it cannot be read as a table."""
    try:
        with collect_warnings():
            part = open_file(os.fspath(path), DataSettings(quote='"')).part
            batch, _ = next(part.batches(ColumnRequest((), all_columns=True)))
    except DataError:
        return []
    # An apostrophe was put before a name that would run as a formula.
    return [name.removeprefix("'") for name in batch.columns]


def _drop_result_columns(names: list[str]) -> list[str]:
    """Leave out the columns that `predict` or `compare` adds, under any prefix."""
    if names[-len(_COMPARE_COLUMNS) :] == _COMPARE_COLUMNS:
        return names[: -len(_COMPARE_COLUMNS)]
    for name, following in pairwise(names):
        prefix = name.removesuffix("prediction")
        if prefix != name and following.startswith(f"{prefix}p_"):
            added = re.compile(rf"(?s){re.escape(prefix)}(prediction|p_.*|(reason|evidence)_\d+)")
            return [other for other in names if not added.fullmatch(other)]
    return names


def _input_includes(name: str, file: Path) -> bool:
    """Return whether the input `name` is `file`, or is a folder that contains it."""
    source = Path(name).expanduser()
    if name != "-" and source.is_dir():
        return file.resolve().is_relative_to(source.resolve())
    status = _stat_regular_file(name)
    return status is not None and os.path.samestat(status, file.stat())


def _stat_regular_file(name: str) -> os.stat_result | None:
    """Return the status of the regular file that an input reads, or None if it is a pipe or the like."""
    try:
        status = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).expanduser().stat()
    except (OSError, ValueError, AttributeError):
        # Standard input is closed, or is no file of the system's.
        return None
    return status if stat.S_ISREG(status.st_mode) else None
