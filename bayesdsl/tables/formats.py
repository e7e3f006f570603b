"""One file, opened as whatever its content shows it to be."""

from __future__ import annotations

import gzip
import lzma
import os
import re
import sys
import tempfile
import weakref
import zipfile
import zlib
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import polars as pl

from bayesdsl import limits
from bayesdsl.errors import DataError, counted, listed
from bayesdsl.inputs.notation import Notation
from bayesdsl.spec.settings import DataSettings
from bayesdsl.tables.arff import Arff, is_arff
from bayesdsl.tables.batch import Part
from bayesdsl.tables.delimited import Delimited
from bayesdsl.tables.excel import Workbook
from bayesdsl.tables.folders import is_hidden, is_note, is_system_file
from bayesdsl.tables.foreign import refuse_foreign, refuse_libsvm
from bayesdsl.tables.frames import Lazy
from bayesdsl.tables.jsonfile import JsonFile, is_json
from bayesdsl.tables.textfile import TextFile

_START_BYTES = 4096
# Enough for the pages of comments that open many an ARFF file.
_HEAD_CHARACTERS = 1 << 18
_COPY_BYTES = 1 << 20
_WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "xl/workbook.xml", "mimetype"})


def open_file(name: str, settings: DataSettings) -> tuple[Part, Path]:
    """Open the table in a file, a pipe, or standard input for "-". Also return where its bytes are kept."""
    path, name = Path(name).expanduser(), "<stdin>" if name == "-" else name
    try:
        if name == "<stdin>":
            if sys.stdin is None or sys.stdin.closed:
                raise DataError(
                    "cannot read <stdin>: standard input is closed; pipe a table in, or name a file"
                )
            return _copied(sys.stdin.buffer, name, settings, layers=0)
        if is_read_once(name):
            with path.open("rb") as pipe:
                return _copied(pipe, name, settings, layers=0)
        return _by_content(path, name, settings, layers=0), path
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def is_read_once(name: str) -> bool:
    """Return whether an input is a stream: standard input, a pipe, or an open descriptor.

    On macOS every opening of /dev/fd/N shares one position, even if a regular file lies behind it.
    """
    path = Path(name).expanduser()
    is_descriptor = re.fullmatch(r"-|/dev/(stdin|fd/\d+)", name) is not None
    return is_descriptor or not (path.is_file() or path.is_dir())


def _by_content(path: Path, name: str, settings: DataSettings, layers: int) -> Part:
    """`layers` counts the archives that the file has come out of."""
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if gzipped := start.startswith(b"\x1f\x8b"):
        with gzip.open(path) as file:
            start = file.read(_START_BYTES)
    refuse_foreign(start, name)
    if is_system_file(Path(name).name) and b"\0" in start:
        raise DataError(f"{name} is a hidden file of Excel or of the system, and not a table; leave it out")
    part = _self_describing(path, name, settings, start)
    zipped = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    if gzipped and (part or zipped or start.startswith(b"\x1f\x8b")):
        with gzip.open(path) as file:
            return _copied(file, name, settings, layers + 1)[0]
    if zipped:
        return _from_zip(path, name, settings, layers)
    return part or _text(TextFile(path, name, settings.encoding, gzipped), settings)


def _self_describing(path: Path, name: str, settings: DataSettings, start: bytes) -> Part | None:
    notation = Notation(settings.decimal, settings.date_order)
    if start.startswith(b"PAR1") and re.search(rb"[\0-\x08\x15]", start[:64]):
        return Lazy(partial(pl.scan_parquet, path, glob=False), notation, name, seekable=True)
    if start.startswith(b"ARROW1\0"):
        return Lazy(partial(pl.scan_ipc, path, glob=False), notation, name, seekable=True)
    if start.startswith(b"\xff\xff\xff\xff"):
        return Lazy(lambda: pl.read_ipc_stream(path.read_bytes()).lazy(), notation, name)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return Workbook(path, name, settings)
    return JsonFile(path, name, notation, start) if is_json(start) else None


def _text(file: TextFile, settings: DataSettings) -> Part:
    head = file.head(_HEAD_CHARACTERS)
    if is_arff(head):
        return Arff(file, settings)
    if settings.separator is None:
        refuse_libsvm(head, file.name)
    return Delimited(file, settings)


def _from_zip(path: Path, name: str, settings: DataSettings, layers: int) -> Part:
    """A workbook is a zip too, and so is taken to be one that is cut short."""
    if not zipfile.is_zipfile(path):
        return Workbook(path, name, settings)
    with zipfile.ZipFile(path) as archive:
        if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
            return Workbook(path, name, settings)
        member = _only_table(archive, name)
        _check_unpacked(member.file_size, name)
        try:
            stream = archive.open(member.filename)
        except RuntimeError as error:
            raise DataError(f"cannot unpack {name} ({error}); unzip it, and pass the table") from None
        with stream:
            return _copied(stream, name, settings, layers + 1)[0]


def _only_table(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    files = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(map(is_hidden, PurePosixPath(member.filename).parts))
    ]
    tables = [member for member in files if not is_note(PurePosixPath(member.filename).name)] or files
    if not tables:
        raise DataError(f"{name} is an empty zip archive")
    if len(tables) > 1:
        raise DataError(
            f"{name} is a zip archive of {counted(len(tables), 'file')}, "
            f"{listed([member.filename for member in tables], 4)}; unzip it, and pass the table or the folder"
        )
    return tables[0]


def _copied(
    stream: IO[bytes] | gzip.GzipFile, name: str, settings: DataSettings, layers: int
) -> tuple[Part, Path]:
    """A stream can be read only once, so it is kept in a file for as long as the part lives."""
    if layers > limits.PACKING_LAYERS:
        raise DataError(f"{name} is packed more than {limits.PACKING_LAYERS} times over; unpack it")
    descriptor, copy = tempfile.mkstemp(prefix="bayesdsl-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            while block := stream.read(_COPY_BYTES):
                file.write(block)
                if layers:
                    _check_unpacked(file.tell(), name)
        part = _by_content(Path(copy), name, settings, layers)
    except BaseException:
        Path(copy).unlink()
        raise
    weakref.finalize(part, Path(copy).unlink, missing_ok=True)
    return part, Path(copy)


def _check_unpacked(size: int, name: str) -> None:
    if size > limits.UNPACKED_BYTES:
        raise DataError(
            f"{name} unpacks to more than the limit of {limits.UNPACKED_BYTES:,} bytes; "
            "if you trust it, unpack it yourself"
        )
