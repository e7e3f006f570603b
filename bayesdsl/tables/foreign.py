"""Formats that are not read, known well enough to say what they are and what to do."""

from __future__ import annotations

import re

from bayesdsl.errors import DataError

_UNPACK = "unpack it, or pack it with gzip"
_EXTRACT = "extract it, and pass the table or the folder"
_EXPORT = "export the table as CSV or Parquet"
_PASS = "pass a table, such as CSV or Parquet"
# How a file starts, what it then is, and the advice.
_SIGNATURES = (
    (rb"BZh[1-9]1AY", "packed with bzip2", _UNPACK),
    (rb"\xfd7zXZ", "packed with xz", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "packed with zstd", _UNPACK),
    (rb"\x04\x22\x4d\x18", "packed with LZ4", _UNPACK),
    (rb"\x1f\x9d", "packed with Unix compress (.Z)", _UNPACK),
    (rb".{257}ustar(\0|  \0)", "a tar archive", _EXTRACT),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _EXTRACT),
    (rb"Rar!\x1a\x07", "a RAR archive", _EXTRACT),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb".{8}DUCK..\0{6}", "a DuckDB database", _EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", _EXPORT),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"RD[XA][23]\n|X\n\0\0\0[\x02\x03]", "an R data file (.rds or .RData)", _EXPORT),
    (rb"\$FL[23]@\(#\)", "an SPSS file", _EXPORT),
    (rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0", "a Stata file", _EXPORT),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "a SAS file", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"ORC[\0-\x08\x11]|ORC\n[\0-\x08]", "an ORC file", _EXPORT),
    (rb"FEA1\0", "a Feather file of version 1", _EXPORT),
    (rb"%%MatrixMarket", "a Matrix Market file", _EXPORT),
    (rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>]))", "an HTML page", "download the table itself"),
    (rb"(\xef\xbb\xbf)?<\?xml\s", "an XML file", _EXPORT),
    (rb"%PDF-", "a PDF document", _PASS),
    (rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a", "an image", _PASS),
    (rb"version \S+git-lfs\S+\noid ", "a Git LFS pointer", "get the file itself with `git lfs pull`"),
)
_NUMBER = r"[-+]?[0-9.]++(?:[eE][-+]?[0-9]+)?"
_TIME_OF_DAY = re.compile("[0-2]?[0-9]:[0-5][0-9]")
_LIBSVM_ROW = re.compile(
    rf"\s*{_NUMBER}(?:,{_NUMBER})*+(?:\s+qid:[0-9]+)?(?P<pairs>(?:\s+(?:0|[1-9][0-9]*):{_NUMBER})*+)\s*(?:#.*)?"
)


def refuse_foreign(start: bytes, name: str) -> None:
    """Refuse a file by its first bytes."""
    for signature, kind, advice in _SIGNATURES:
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{name} is {kind}, which bayesdsl does not read; {advice}")


def refuse_libsvm(head: str, name: str) -> None:
    """Refuse text whose rows are a label and `index:value` pairs, which would pass for aligned columns."""
    lines = head.split("\n", 100)[:-1] or [head.rpartition(" ")[0]]
    rows = [_LIBSVM_ROW.fullmatch(line) for line in lines if line.strip() and not line.startswith("#")]
    pairs = [pair for row in rows if row for pair in row["pairs"].split()]
    if all(rows) and not all(map(_TIME_OF_DAY.fullmatch, pairs)):
        raise DataError(
            f"{name} is in the libsvm (svmlight) format, which bayesdsl does not read; "
            "load it with sklearn.datasets.load_svmlight_file, and save it as CSV or Parquet"
        )
