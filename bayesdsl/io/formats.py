"""Detecting a file's format from its content, and opening it or saying why it cannot be read.

The extension is ignored. Pipes and archives are first copied or unpacked to a temporary file, because a table
may be read more than once. Throughout, `name` is what messages call the file, and `layers` is the number of
archives that it has already been unpacked from. Each reader but that of delimited text is imported only for a
file of its format.
"""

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
from typing import IO, NamedTuple

import polars as pl

from bayesdsl import limits
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.errors import DataError, counted, listed
from bayesdsl.io.csv.reader import DelimitedPart
from bayesdsl.io.database.locations import DUCKDB_SIGNATURE, SQLITE_SIGNATURE
from bayesdsl.io.folders import is_documentation, is_hidden, is_system_file
from bayesdsl.io.table import Part
from bayesdsl.io.text_file import TextFile
from bayesdsl.spec.definition import DataSettings

_UNPACK_ADVICE = "unpack it, or pack it with gzip"
_EXTRACT_ADVICE = "extract it, and pass the table or the folder"
_EXPORT_ADVICE = "export the table as CSV or Parquet"
_DATABASE_ADVICE = "pass bayesdsl.Database(path, table=...), or give a command the file's own path"
_TABLE_ADVICE = "pass a table, such as CSV or Parquet"
# For each format that is refused: the pattern of its first bytes, its description, and what to do.
_UNSUPPORTED_FORMATS = (
    (rb"BZh[1-9]1AY", "packed with bzip2", _UNPACK_ADVICE),
    (rb"\xfd7zXZ", "packed with xz", _UNPACK_ADVICE),
    (rb"\x28\xb5\x2f\xfd", "packed with zstd", _UNPACK_ADVICE),
    (rb"\x04\x22\x4d\x18", "packed with LZ4", _UNPACK_ADVICE),
    (rb"\x1f\x9d", "packed with Unix compress (.Z)", _UNPACK_ADVICE),
    (rb".{257}ustar(\0|  \0)", "a tar archive", _EXTRACT_ADVICE),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _EXTRACT_ADVICE),
    (rb"Rar!\x1a\x07", "a RAR archive", _EXTRACT_ADVICE),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT_ADVICE),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _EXPORT_ADVICE),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT_ADVICE),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT_ADVICE),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT_ADVICE),
    (rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]", "an R data file (.rds or .RData)", _EXPORT_ADVICE),
    (rb"\$FL[23]@\(#\)", "an SPSS file", _EXPORT_ADVICE),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0", "a Stata file", _EXPORT_ADVICE),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "a SAS file", _EXPORT_ADVICE),
    (rb"Obj\x01", "an Avro file", _EXPORT_ADVICE),
    (rb"ORC[\0-\x08\x11]|ORC\n[\0-\x08]", "an ORC file", _EXPORT_ADVICE),
    (rb"FEA1\0", "a Feather file of version 1", _EXPORT_ADVICE),
    (rb"%%MatrixMarket", "a Matrix Market file", _EXPORT_ADVICE),
    (rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>]))", "an HTML page", "download the table itself"),
    (rb"(?i:(\xef\xbb\xbf)?\s*<table[\s>])", "an HTML table", "open it in a spreadsheet, and save it as CSV"),
    (rb"(\xef\xbb\xbf)?<\?xml\s", "an XML file", _EXPORT_ADVICE),
    (rb"%PDF-", "a PDF document", _TABLE_ADVICE),
    (rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a", "an image", _TABLE_ADVICE),
    (rb"version \S+git-lfs\S+\noid ", "a Git LFS pointer", "get the file itself with `git lfs pull`"),
)
_NUMBER = r"[-+]?[0-9.]++(?:[eE][-+]?[0-9]+)?"
_TIME_OF_DAY = re.compile("[0-2]?[0-9]:[0-5][0-9]")
_LIBSVM_ROW = re.compile(
    rf"\s*{_NUMBER}(?:,{_NUMBER})*+(?:\s+qid:[0-9]+)?(?P<pairs>(?:\s+(?:0|[1-9][0-9]*):{_NUMBER})*+)\s*(?:#.*)?"
)

# The number of bytes in which a format's signature is sought.
_START_BYTES = 4096
# Enough for the pages of comments that open many an ARFF file.
_HEAD_CHARACTERS = 1 << 18
_COPY_BYTES = 1 << 20
# A zip archive with any of these members is an Excel or OpenDocument workbook.
_WORKBOOK_MEMBERS = frozenset({"[Content_Types].xml", "xl/workbook.xml", "mimetype"})


class OpenedFile(NamedTuple):
    """A file's table, and what identifies its rows.

    Attributes:
        part: The table.
        path: The path of its bytes, which for a pipe or an archive is a temporary copy.
        sheet: The name of the sheet that was chosen, or "" if none was.
    """

    part: Part
    path: Path
    sheet: str = ""


def open_file(name: str, settings: DataSettings) -> OpenedFile:
    """Open the table in a file, a pipe, or standard input for "-"."""
    path, name = Path(name).expanduser(), "<stdin>" if name == "-" else name
    try:
        if name == "<stdin>":
            if sys.stdin is None or sys.stdin.closed:
                raise DataError(
                    "cannot read <stdin>: standard input is closed; pipe a table in, or name a file"
                )
            return _open_temporary_copy(sys.stdin.buffer, name, settings, layers=0)
        if is_read_once(name):
            with path.open("rb") as pipe:
                return _open_temporary_copy(pipe, name, settings, layers=0)
        return _open_by_content(path, name, settings, layers=0)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def is_read_once(name: str) -> bool:
    """Return whether an input is a stream: standard input, a pipe, or an open descriptor.

    On macOS every opening of /dev/fd/N shares one position, even if a regular file lies behind it.
    """
    path = Path(name).expanduser()
    is_descriptor = re.fullmatch(r"-|/dev/(stdin|fd/\d+)", name) is not None
    return is_descriptor or not (path.is_file() or path.is_dir())


def _open_by_content(path: Path, name: str, settings: DataSettings, layers: int) -> OpenedFile:
    """Open a regular file with the reader that its first bytes call for, unpacking it if necessary."""
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if gzipped := start.startswith(b"\x1f\x8b"):
        with gzip.open(path) as file:
            start = file.read(_START_BYTES)
    _refuse_unsupported_format(start, name)
    if is_system_file(Path(name).name) and b"\0" in start:
        raise DataError(f"{name} is a hidden file of Excel or of the system, and not a table; leave it out")
    part = _open_by_signature(path, name, settings, start)
    zipped, is_xls = start.startswith((b"PK\x03\x04", b"PK\x05\x06")), start.startswith(b"\xd0\xcf\x11\xe0")
    if gzipped and (part or zipped or is_xls or start.startswith(b"\x1f\x8b")):
        with gzip.open(path) as file:
            return _open_temporary_copy(file, name, settings, layers + 1)
    if zipped:
        return _open_zip(path, name, settings, layers)
    if is_xls:
        return _open_workbook(path, name, settings)
    return OpenedFile(part or _open_text(TextFile(path, name, settings.encoding, gzipped), settings), path)


def _open_workbook(path: Path, name: str, settings: DataSettings) -> OpenedFile:
    from bayesdsl.io.excel.reader import WorkbookPart

    part = WorkbookPart(path, name, settings)
    return OpenedFile(part, path, part.name_chosen_sheet())


def _open_by_signature(path: Path, name: str, settings: DataSettings, start: bytes) -> Part | None:
    """Open a Parquet, Arrow or JSON file that begins with `start`. Return None for anything else."""
    locale = Locale(settings.decimal, settings.date_order)
    if is_json(start):
        from bayesdsl.io.json import JsonPart

        return JsonPart(path, name, locale, start)
    if start.startswith(b"PAR1") and re.search(rb"[\0-\x08\x15]", start[:64]):
        scan, seekable = partial(pl.scan_parquet, path, glob=False), True
    elif start.startswith(b"ARROW1\0"):
        scan, seekable = partial(pl.scan_ipc, path, glob=False), True
    elif start.startswith(b"\xff\xff\xff\xff"):
        scan, seekable = partial(_read_arrow_stream, path), False
    else:
        return None
    from bayesdsl.io.frames import LazyPart

    return LazyPart(scan, locale, name, seekable=seekable)


def _read_arrow_stream(path: Path) -> pl.LazyFrame:
    return pl.read_ipc_stream(path.read_bytes()).lazy()


def is_json(start: bytes) -> bool:
    """Return whether a file's first bytes open a JSON object or an array of objects."""
    return re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]', start) is not None


def is_arff(head: str) -> bool:
    """Return whether text starts with @relation, after any comments and blank lines."""
    return re.match(r"(?i)(?:\s++|%.*+)*+@relation\b", head) is not None


def _open_text(file: TextFile, settings: DataSettings) -> Part:
    """Open a text file as ARFF if it starts like one, and otherwise as delimited text."""
    head = file.read_head(_HEAD_CHARACTERS)
    if is_arff(head):
        from bayesdsl.io.arff import ArffPart

        return ArffPart(file, settings)
    if settings.separator is None:
        _refuse_libsvm(head, file.name)
    return DelimitedPart(file, settings)


def _open_zip(path: Path, name: str, settings: DataSettings, layers: int) -> OpenedFile:
    """Open a zip file as a workbook, or else open the single table in it.

    A truncated zip file is taken for a workbook, whose reader reports the damage.
    """
    if not zipfile.is_zipfile(path):
        return _open_workbook(path, name, settings)
    with zipfile.ZipFile(path) as archive:
        if _WORKBOOK_MEMBERS.intersection(archive.namelist()):
            return _open_workbook(path, name, settings)
        member = _find_only_table(archive, name)
        _check_unpacked_size(member.file_size, name)
        try:
            stream = archive.open(member.filename)
        except RuntimeError as error:
            raise DataError(f"cannot unpack {name} ({error}); unzip it, and pass the table") from None
        with stream:
            return _open_temporary_copy(stream, name, settings, layers + 1)


def _find_only_table(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """Return the archive's only member, ignoring hidden files and documentation. Refuse none or several."""
    files = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(map(is_hidden, PurePosixPath(member.filename).parts))
    ]
    tables = [
        member for member in files if not is_documentation(PurePosixPath(member.filename).name)
    ] or files
    if not tables:
        raise DataError(f"{name} is an empty zip archive")
    if len(tables) > 1:
        raise DataError(
            f"{name} is a zip archive of {counted(len(tables), 'file')}, "
            f"{listed([member.filename for member in tables], 4)}; unzip it, and pass the table or the folder"
        )
    return tables[0]


def _open_temporary_copy(
    stream: IO[bytes] | gzip.GzipFile, name: str, settings: DataSettings, layers: int
) -> OpenedFile:
    """Copy a stream to a temporary file and open that.

    The copy is deleted when the part is garbage-collected.
    """
    if layers > limits.PACKING_LAYERS:
        raise DataError(f"{name} is packed more than {limits.PACKING_LAYERS} times over; unpack it")
    descriptor, copy = tempfile.mkstemp(prefix="bayesdsl-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            while block := stream.read(_COPY_BYTES):
                file.write(block)
                if layers:
                    _check_unpacked_size(file.tell(), name)
        opened = _open_by_content(Path(copy), name, settings, layers)
    except BaseException:
        Path(copy).unlink()
        raise
    weakref.finalize(opened.part, Path(copy).unlink, missing_ok=True)
    return opened


def _check_unpacked_size(size: int, name: str) -> None:
    if size > limits.UNPACKED_BYTES:
        raise DataError(
            f"{name} unpacks to more than the limit of {limits.UNPACKED_BYTES:,} bytes; "
            "if you trust it, unpack it yourself"
        )


def _refuse_unsupported_format(start: bytes, name: str) -> None:
    """Raise DataError if a file's first bytes belong to a known format that is not supported."""
    for signature, engine in ((SQLITE_SIGNATURE, "an SQLite"), (DUCKDB_SIGNATURE, "a DuckDB")):
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{name} is {engine} database, and not a file of rows; {_DATABASE_ADVICE}")
    for signature, kind, advice in _UNSUPPORTED_FORMATS:
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{name} is {kind}, which bayesdsl does not read; {advice}")


def _refuse_libsvm(head: str, name: str) -> None:
    """Refuse text whose rows are a label and `index:value` pairs, which would pass for aligned columns."""
    lines = head.split("\n", 100)[:-1] or [head.rpartition(" ")[0]]
    rows = [_LIBSVM_ROW.fullmatch(line) for line in lines if line.strip() and not line.startswith("#")]
    pairs = [pair for row in rows if row for pair in row["pairs"].split()]
    if all(rows) and not all(map(_TIME_OF_DAY.fullmatch, pairs)):
        raise DataError(
            f"{name} is in the libsvm (svmlight) format, which bayesdsl does not read; "
            "load it with sklearn.datasets.load_svmlight_file, and save it as CSV or Parquet"
        )
