"""Fingerprints, which identify a file by its content so that it is recognised under any name.

A fingerprint is the SHA-256 of the file's bytes, after any gzip or zip is undone. Where the rows also depend
on a chosen sheet or on partition folders, `#` and a short hash of that selection follow. A table in a
database is identified by its rows instead, in `database/reader.py`.
"""

from __future__ import annotations

import gzip
import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bayesdsl.errors import DataError, printable
from bayesdsl.io.folders import list_files


@dataclass(frozen=True)
class FileContent:
    """The bytes behind one part of a table.

    `path` is a file or a folder of documents, and None for a frame. `selection` names whatever else
    decides which rows the part has.
    """

    name: str | None = None
    path: Path | None = None
    selection: str = ""

    @property
    def base_name(self) -> str | None:
        """The file's name without its folders, which may be private. None for a frame."""
        return None if self.name is None else printable(Path(self.name).absolute().name)

    @cached_property
    def fingerprint(self) -> str | None:
        """The fingerprint, which is computed on first use. None for a frame."""
        if self.path is None:
            return None
        try:
            digest = _hash_folder(self.path) if self.path.is_dir() else _hash_file(self.path)
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None
        if not self.selection:
            return digest
        return f"{digest}#{hashlib.sha256(self.selection.encode(errors='replace')).hexdigest()[:8]}"


class FingerprintSet:
    """A set of fingerprints, in which a whole file matches any selection from it."""

    def __init__(self, fingerprints: Iterable[str | None] = ()) -> None:
        self._selections: dict[str, set[str]] = {}
        for fingerprint in fingerprints:
            self.add(fingerprint)

    def add(self, fingerprint: str | None) -> None:
        """Add a fingerprint. None, which stands for a frame, is ignored."""
        if fingerprint is not None:
            digest, _, selection = fingerprint.partition("#")
            self._selections.setdefault(digest, set()).add(selection)

    def __contains__(self, fingerprint: str | None) -> bool:
        digest, _, selection = (fingerprint or "").partition("#")
        known = self._selections.get(digest, ())
        return bool(known) and (not selection or selection in known or "" in known)

    def find_in(self, contents: Sequence[FileContent]) -> FileContent | None:
        """Return the first of these files that is in the set. If the set is empty, none is read."""
        if not self._selections:
            return None
        return next((content for content in contents if content.fingerprint in self), None)


@contextmanager
def fingerprint_in_background(contents: Sequence[FileContent]) -> Iterator[None]:
    """Compute and cache these fingerprints on another thread while the block reads the rows."""
    pool = ThreadPoolExecutor(1)
    # An error on that thread is dropped. It recurs, and is raised, when the fingerprint is asked for.
    for content in contents:
        if content.path is not None:
            pool.submit(getattr, content, "fingerprint")
    try:
        yield
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        gzipped = file.peek(2).startswith(b"\x1f\x8b")
        return hashlib.file_digest(gzip.GzipFile(fileobj=file) if gzipped else file, "sha256").hexdigest()


def _hash_folder(folder: Path) -> str:
    """Hash the documents together with the subfolders that give them their classes."""
    files = map(Path, list_files(folder))
    lines = sorted(f"{_hash_file(file)} {file.parent.relative_to(folder).as_posix()}" for file in files)
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()
