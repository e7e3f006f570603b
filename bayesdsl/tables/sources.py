"""Whatever the caller passes as a table, opened as parts that can be read in batches."""

from __future__ import annotations

import glob
import gzip
import os
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from bayesdsl.atomic import PathLike
from bayesdsl.errors import DataError, did_you_mean
from bayesdsl.inputs.notation import Habit, Notation
from bayesdsl.progress import announce
from bayesdsl.spec.parse import with_settings
from bayesdsl.spec.settings import DataSettings
from bayesdsl.tables.batch import Batch, Part, Provenance, Wanted
from bayesdsl.tables.delimited import Delimited
from bayesdsl.tables.excel import Workbook
from bayesdsl.tables.frames import Lazy, frame_part

# A Polars, pandas or Arrow table, a dict of columns, a list of dicts, a path or glob, a list of
# those, or Files.
TableLike = Any

_PACKED = {b"BZh91AY": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


class Files:
    """Paths or globs, with settings that win over a spec's `data` section, as flags do.

    `Files("export.csv", encoding="cp1252")` goes wherever a table goes. "-" is standard input.
    """

    def __init__(self, *paths: PathLike, **settings: Any) -> None:
        with_settings(DataSettings(), settings)
        self.paths = tuple(os.fspath(path) for path in paths)
        self.settings = settings

    def __repr__(self) -> str:
        return (
            f"Files({', '.join([*map(repr, self.paths), *(f'{k}={v!r}' for k, v in self.settings.items())])})"
        )


@dataclass(frozen=True)
class Table:
    """The parts of a table, and the settings under which they are read."""

    parts: Sequence[Part]
    settings: DataSettings
    # How a model's training files were written, which settles what these leave unclear.
    trained: frozenset[Habit] = frozenset()

    @property
    def name(self) -> str:
        return (self.parts[0].name if len(self.parts) == 1 else "") or "the table"

    def batches(self, wanted: Wanted, doing: str = "Reading") -> Iterator[Batch]:
        rows = 0
        for at, part in enumerate(self.parts):
            try:
                for batch, share in part.batches(wanted):
                    rows += len(batch)
                    announce(
                        f"{doing} {rows:,} rows", None if share is None else (at + share) / len(self.parts)
                    )
                    yield replace(batch, provenance=Provenance(self.parts, at, wanted))
            except OSError as error:
                raise DataError(
                    f"cannot read {part.name or 'the table'}: {error.strerror or error}"
                ) from error


def open_table(data: TableLike, settings: DataSettings) -> Table:
    """Open a table without reading its rows."""
    if isinstance(data, Table):
        return data
    files = as_files(data)
    if files is None:
        return Table([frame_part(data, Notation(settings.decimal, settings.date_order))], settings)
    settings = with_settings(settings, files.settings)
    return Table([_file(name, settings) for name in expanded(files.paths)], settings)


def as_files(data: TableLike) -> Files | None:
    """The files that `data` names, or None for a table in memory."""
    if isinstance(data, str | os.PathLike):
        return Files(data)
    if isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data):
        return Files(*data)
    return data if isinstance(data, Files) else None


def expanded(patterns: Sequence[str]) -> list[str]:
    """The files behind paths, globs and folders, in order."""
    names: list[str] = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if "://" in pattern:
            raise DataError(
                f"cannot read {pattern}: only local files are read; download it, or pass a LazyFrame"
            )
        try:
            if path.is_dir():
                found = sorted(str(p) for p in path.iterdir() if p.is_file() and p.name[0] not in "._")
            elif pattern == "-" or path.exists():
                found = [pattern]
            else:
                found = sorted(p for p in glob.glob(str(path), recursive=True) if Path(p).is_file())  # noqa: PTH207
            beside = [p.name for p in path.parent.iterdir()] if not found and path.parent.is_dir() else []
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {pattern[:200]}: {getattr(error, 'strerror', error)}") from None
        if not found:
            reason = "no file matches" if path.is_dir() or re.search(r"[*?[]", pattern) else "no such file"
            raise DataError(
                f"cannot read {pattern}: {reason}; {did_you_mean(path.name, beside) or 'check the path'}"
            )
        names += found
    if not names:
        raise DataError("no files were given")
    return names


def _file(name: str, settings: DataSettings) -> Part:
    path, name = Path(name).expanduser(), "<stdin>" if name == "-" else name
    try:
        if name == "<stdin>":
            return _copied(sys.stdin.buffer, name, settings)
        if not path.is_file():
            with path.open("rb") as pipe:
                return _copied(pipe, name, settings)
        return _by_content(path, name, settings)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _copied(stream: IO[bytes] | gzip.GzipFile, name: str, settings: DataSettings) -> Part:
    """A stream can be read only once, so it is kept in a file for as long as the part lives."""
    descriptor, copy = tempfile.mkstemp(prefix="bayesdsl-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            shutil.copyfileobj(stream, file)
        part = _by_content(Path(copy), name, settings)
    except BaseException:
        Path(copy).unlink()
        raise
    weakref.finalize(part, Path(copy).unlink, missing_ok=True)
    return part


def _by_content(path: Path, name: str, settings: DataSettings) -> Part:
    with path.open("rb") as file:
        start = file.read(64)
    if gzipped := start.startswith(b"\x1f\x8b"):
        with gzip.open(path) as file:
            start = file.read(64)
    notation, part = Notation(settings.decimal, settings.date_order), None
    for mark, packer in _PACKED.items():
        if start.startswith(mark):
            raise DataError(f"{name} is packed with {packer}; unpack it, or pack it with gzip")
    if start.startswith(b"PAR1") and not start[:8].isalnum():
        part = Lazy(partial(pl.scan_parquet, path, glob=False), notation, name, seekable=True)
    elif start.startswith(b"ARROW1\0"):
        part = Lazy(partial(pl.scan_ipc, path, glob=False), notation, name, seekable=True)
    elif start.startswith(b"\xff\xff\xff\xff"):
        part = Lazy(lambda: pl.read_ipc_stream(path.read_bytes()).lazy(), notation, name)
    elif json := re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]', start):
        part = Lazy(partial(_json, path, bool(json[1]), bool(json[2])), notation, name)
    elif start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return Workbook(path, name, settings) if not gzipped else _unpacked(path, name, settings)
    if part is None:
        return Delimited(path, name, settings, gzipped)
    return _unpacked(path, name, settings) if gzipped else part


def _unpacked(path: Path, name: str, settings: DataSettings) -> Part:
    with gzip.open(path) as file:
        return _copied(file, name, settings)


def _json(path: Path, marked: bool, array: bool) -> pl.LazyFrame:
    if array:
        return pl.read_json(path.read_bytes(), infer_schema_length=None).lazy()
    source = path.read_bytes()[3:] if marked else Path(glob.escape(str(path)))
    return pl.scan_ndjson(source, infer_schema_length=None)
