"""Choosing which files of a folder to read, and adding the columns of Hive partitions.

In a Hive-partitioned table, a folder named `key=value` gives every row below it that value in the column
`key`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from bayesdsl.errors import DataError, listed, warn
from bayesdsl.io.table import Batch, ColumnRequest, Part, normalize_column_name

_DOCUMENTATION_FILE = re.compile(
    r"(?i)(readme|licen[cs]e|copying|citation|changelog)(\.(txt|md|rst|cff))?|.*\.(names|md|pdf)"
)
_BACKUP_FILE = re.compile(r"(?i).*(~|\.bak)")
_SYSTEM_FILE = re.compile(r"(?i)(\._|~\$|\.~lock\.).*|\.DS_Store|Thumbs\.db|desktop\.ini|Icon\r")

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_FOLDER = re.compile("[^=]+=.*")
# A value with a leading zero is a code, and stays text.
_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")


def is_system_file(name: str) -> bool:
    """Return whether macOS, Windows or an office program leaves a file of this name beside the user's."""
    return _SYSTEM_FILE.fullmatch(name) is not None


def is_hidden(name: str) -> bool:
    """Return whether a file or folder is private to a program, such as __MACOSX or Spark's _SUCCESS."""
    return is_system_file(name) or (name.startswith((".", "_")) and "=" not in name)


def is_documentation(name: str) -> bool:
    """Return whether a file name, such as README or iris.names, marks a description of the data."""
    return _DOCUMENTATION_FILE.fullmatch(name) is not None


def list_files(folder: Path) -> list[str]:
    """Return the files in a folder and its subfolders, in order and without hidden ones.

    Symbolic links are followed, but each folder is visited only once.
    """

    def fail(error: OSError) -> None:
        raise error

    found: list[str] = []
    visited: set[Path] = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (resolved := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(resolved)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        # Spark's markers have no extension, so a file such as _2023.csv is data like those beside it.
        suffixes = {Path(name).suffix for name in files if not is_hidden(name)} - {""}
        paths = [
            Path(parent, name)
            for name in sorted(files)
            if not is_hidden(name) or (name.startswith("_") and Path(name).suffix in suffixes)
        ]
        found += [str(path) for path in paths if path.is_file()]
    return found


def select_table_files(folder: Path, files: Sequence[str]) -> list[str]:
    """Return a folder's files without its documentation and backups, which are skipped with a warning.

    A Delta Lake table is refused, since reading its files directly would include deleted rows.
    """
    if (folder / "_delta_log").is_dir():
        raise DataError(
            f"{folder} is a Delta Lake table, whose files include deleted rows; "
            "pass polars.scan_delta of it, or export it as Parquet"
        )
    skipped = {name for name in files if is_documentation(Path(name).name) or _BACKUP_FILE.fullmatch(name)}
    if not skipped or len(skipped) == len(files):
        return list(files)
    names = [str(Path(name).relative_to(folder)) for name in files if name in skipped]
    warn(f"{folder}: skipped {listed(names)} as not data")
    return [name for name in files if name not in skipped]


@dataclass(frozen=True)
class _PartitionedPart:
    """A part with the constant columns that its partition folders add.

    `values` has a Series of one cell for each key. A column of that name in the file takes precedence.
    """

    part: Part
    values: Mapping[str, pl.Series]

    @property
    def name(self) -> str:
        return self.part.name

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        by_key = {normalize_column_name(key): cell for key, cell in self.values.items()}
        partition_columns = {
            name: by_key[normalize_column_name(name)]
            for name in (*wanted.names, *wanted.copied)
            if normalize_column_name(name) in by_key
        }
        file_request = replace(
            wanted,
            required=tuple(name for name in wanted.required if name not in partition_columns),
            copied=tuple(name for name in wanted.copied if name not in partition_columns),
            optional=(*wanted.optional, *partition_columns),
        )
        if wanted.all_columns:
            taken = set(map(normalize_column_name, partition_columns))
            partition_columns |= {
                key: cell for key, cell in self.values.items() if normalize_column_name(key) not in taken
            }
        for batch, progress in self.part.batches(file_request):
            added = {
                name: (cell.cast(pl.String) if batch.is_untyped else cell).new_from_index(0, len(batch))
                for name, cell in partition_columns.items()
                if name not in batch.columns
            }
            yield replace(batch, columns=batch.columns | added), progress


def add_partition_columns(parts: Sequence[Part]) -> list[Part]:
    """Return the parts with the columns that their paths give.

    A key's column holds integers if its value is an integer or missing in every path, and otherwise text.
    """
    keys_by_part = [parse_partition_keys(part.name) for part in parts]
    text_keys = {
        key for keys in keys_by_part for key, value in keys.items() if value and not _INTEGER.fullmatch(value)
    }

    def make_cell(key: str, value: str | None) -> pl.Series:
        return pl.Series("", [value], pl.String).cast(pl.String if key in text_keys else pl.Int64)

    return [
        _PartitionedPart(part, {key: make_cell(key, value) for key, value in keys.items()}) if keys else part
        for part, keys in zip(parts, keys_by_part, strict=True)
    ]


def is_partitioned(name: str) -> bool:
    """Return whether a file lies directly in a `key=value` folder."""
    return bool(parse_partition_keys(name))


def parse_partition_keys(name: str) -> dict[str, str | None]:
    """Return the keys and values of the `key=value` folders just above a file. None is a missing value."""
    folders = list(takewhile(_PARTITION_FOLDER.fullmatch, reversed(Path(name).parent.parts)))
    pairs = [folder.split("=", 1) for folder in reversed(folders)]
    return {unquote(key): None if value in ("", _HIVE_NULL) else unquote(value) for key, value in pairs}
