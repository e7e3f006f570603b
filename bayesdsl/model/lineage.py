"""What a model in memory knows of where it came from, so that no rows are counted twice or lost.

A fit starts a lineage, and so does opening a stored model. Updates stay in it, and a merge joins several.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bayesdsl._utils.atomic import PathLike, locked, replacing, would_replace
from bayesdsl.errors import DataError, ModelFileError


@dataclass(frozen=True)
class Lineage:
    """`roots` stand for the fits and stored models whose rows it holds.

    `files` has, for each path, the digests of what the lineage last read or wrote there.
    """

    roots: set[Hashable] = field(default_factory=lambda: {object()})
    files: dict[Path, set[str]] = field(default_factory=dict)

    @classmethod
    def opened(cls, stored: bytes, path: PathLike | None = None) -> Lineage:
        """Start the lineage of a model that was read from these bytes."""
        digest = _digest(stored)
        return cls({digest}, {} if path is None else {_resolved(path): {digest}})

    @classmethod
    def joined(cls, lineages: Sequence[Lineage]) -> Lineage:
        files: dict[Path, set[str]] = {}
        for lineage in lineages:
            for path, digests in lineage.files.items():
                files.setdefault(path, set()).update(digests)
        return cls({root for lineage in lineages for root in lineage.roots}, files)

    def store(self, stored: bytes, path: PathLike) -> None:
        """Write a model file, unless another run has changed it since this lineage read or wrote it."""
        digest = _digest(stored)
        with locked(path, ModelFileError), replacing(path, ModelFileError) as scratch:
            file = _resolved(path)
            known = self.files.get(file)
            if known and would_replace(path) and _digest(file.read_bytes()) not in {digest, *known}:
                raise ModelFileError(
                    f"cannot write {path}: it has changed since this model was loaded or saved, and the "
                    "change would be lost; load it again and repeat the update, or save under another name"
                )
            scratch.write_bytes(stored)
        self.files[file] = {digest}
        self.roots.add(digest)


def refuse_relatives(lineages: Sequence[Lineage]) -> None:
    """Refuse to merge two models that share a root, and so share rows."""
    holder: dict[Hashable, int] = {}
    for position, lineage in enumerate(lineages, 1):
        for root in lineage.roots:
            if holder.setdefault(root, position) != position:
                raise DataError(
                    f"models {holder[root]} and {position} are the same model or grew from it, so its rows "
                    "were already counted; to count them twice, pass --again (again=True in Python)"
                )


def _digest(stored: bytes) -> str:
    return hashlib.sha256(stored).hexdigest()


def _resolved(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()
