"""Which files of a folder are read, and Hive partitions, whose `key=value` folders stand for a column."""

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
from bayesdsl.io.table import Batch, Part, Wanted, name_key

_NOTE = re.compile(
    r"(?i)(readme|licen[cs]e|copying|citation|changelog)(\.(txt|md|rst|cff))?|.*\.(names|md|pdf)"
)
_SYSTEM_FILE = re.compile(r"(?i)(\._|~\$|\.~lock\.).*|\.DS_Store|Thumbs\.db|desktop\.ini|Icon\r")


def is_system_file(name: str) -> bool:
    """Return whether macOS, Windows or an office program leaves a file of this name beside the user's."""
    return _SYSTEM_FILE.fullmatch(name) is not None


def is_hidden(name: str) -> bool:
    """Whether a file or folder is some program's own, as .DS_Store, __MACOSX and Spark's _SUCCESS are."""
    return is_system_file(name) or (name.startswith((".", "_")) and "=" not in name)


def is_note(name: str) -> bool:
    """Whether a file's name says that it describes the data beside it."""
    return _NOTE.fullmatch(name) is not None


def files_below(folder: Path) -> list[str]:
    """The files in a folder and its subfolders, in order. Links are followed, to each folder once."""

    def fail(error: OSError) -> None:
        raise error

    found: list[str] = []
    visited: set[Path] = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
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


def tables_among(folder: Path, files: Sequence[str]) -> list[str]:
    """A folder's files without its notes."""
    if (folder / "_delta_log").is_dir():
        raise DataError(
            f"{folder} is a Delta Lake table, whose files include deleted rows; "
            "pass polars.scan_delta of it, or export it as Parquet"
        )
    notes = [name for name in files if is_note(Path(name).name)]
    if not notes or len(notes) == len(files):
        return list(files)
    warn(f"{folder}: skipped {listed([str(Path(name).relative_to(folder)) for name in notes])} as not data")
    return [name for name in files if not is_note(Path(name).name)]


_NULL = "__HIVE_DEFAULT_PARTITION__"
_PARTITION = re.compile("[^=]+=.*")
# A leading zero makes a code, which stays text.
_WHOLE = re.compile("0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Partitioned:
    """`values` has one cell for each key. A column of that name in the file itself wins."""

    part: Part
    values: Mapping[str, pl.Series]

    @property
    def name(self) -> str:
        return self.part.name

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        by_key = {name_key(key): cell for key, cell in self.values.items()}
        given = {n: by_key[name_key(n)] for n in (*wanted.names, *wanted.copied) if name_key(n) in by_key}
        in_file = replace(
            wanted,
            required=tuple(name for name in wanted.required if name not in given),
            copied=tuple(name for name in wanted.copied if name not in given),
            optional=(*wanted.optional, *given),
        )
        if wanted.everything:
            taken = set(map(name_key, given))
            given |= {key: cell for key, cell in self.values.items() if name_key(key) not in taken}
        for batch, share in self.part.batches(in_file):
            added = {
                name: (cell.cast(pl.String) if batch.untyped else cell).new_from_index(0, len(batch))
                for name, cell in given.items()
                if name not in batch.columns
            }
            yield replace(batch, columns=batch.columns | added), share


def with_partitions(parts: Sequence[Part]) -> list[Part]:
    """Each part with the columns that its path gives. A key is a number if it is one in every path."""
    found = [partition_keys(part.name) for part in parts]
    textual = {key for keys in found for key, value in keys.items() if value and not _WHOLE.fullmatch(value)}

    def cell(key: str, value: str | None) -> pl.Series:
        return pl.Series("", [value], pl.String).cast(pl.String if key in textual else pl.Int64)

    return [
        Partitioned(part, {key: cell(key, value) for key, value in keys.items()}) if keys else part
        for part, keys in zip(parts, found, strict=True)
    ]


def is_partitioned(name: str) -> bool:
    return bool(partition_keys(name))


def partition_keys(name: str) -> dict[str, str | None]:
    """Return the columns and values that the folders of a path stand for."""
    folders = list(takewhile(_PARTITION.fullmatch, reversed(Path(name).parent.parts)))
    pairs = [folder.split("=", 1) for folder in reversed(folders)]
    return {unquote(key): None if value in ("", _NULL) else unquote(value) for key, value in pairs}
