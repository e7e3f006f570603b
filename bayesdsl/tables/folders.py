"""Which files of a folder are read."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from bayesdsl.errors import DataError, listed, warn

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
