"""Where a model in memory came from, so that no rows are counted twice and no saved update is lost.

A fit starts a lineage, and so does opening a stored model. Updates stay in it, and a merge joins several.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bayesdsl._utils.atomic import PathLike, lock_file, would_replace, write_atomically
from bayesdsl.errors import DataError, ModelFileError


@dataclass(frozen=True)
class Lineage:
    """The origins of a model, which it shares with the models that are updated from it.

    Attributes:
        roots: A token for each fit, and the digest of each stored model, whose rows it holds.
        files: For each path, the digests of what the lineage last read or wrote there.
    """

    roots: set[Hashable] = field(default_factory=lambda: {object()})
    files: dict[Path, set[str]] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, stored: bytes, path: PathLike | None = None) -> Lineage:
        """Start the lineage of a model that was read from these bytes. A pickled model has no `path`."""
        digest = _hash_content(stored)
        return cls({digest}, {} if path is None else {_resolve_path(path): {digest}})

    @classmethod
    def from_merge(cls, lineages: Sequence[Lineage]) -> Lineage:
        """Return the lineage of a merged model, which has the roots and files of all its parts."""
        files: dict[Path, set[str]] = {}
        for lineage in lineages:
            for path, digests in lineage.files.items():
                files.setdefault(path, set()).update(digests)
        return cls({root for lineage in lineages for root in lineage.roots}, files)

    def store(self, stored: bytes, path: PathLike) -> None:
        """Write a model file, unless another run has changed it since this lineage read or wrote it."""
        digest = _hash_content(stored)
        with lock_file(path, ModelFileError), write_atomically(path, ModelFileError) as scratch:
            file = _resolve_path(path)
            known_digests = self.files.get(file)
            if (
                known_digests
                and would_replace(path)
                and _hash_content(file.read_bytes()) not in {digest, *known_digests}
            ):
                raise ModelFileError(
                    f"cannot write {path}: it has changed since this model was loaded or saved, and the "
                    "change would be lost; load it again and repeat the update, or save under another name"
                )
            scratch.write_bytes(stored)
        self.files[file] = {digest}
        self.roots.add(digest)


def refuse_shared_roots(lineages: Sequence[Lineage]) -> None:
    """Refuse to merge two models that share a root, and so share rows."""
    first_with_root: dict[Hashable, int] = {}
    for position, lineage in enumerate(lineages, 1):
        for root in lineage.roots:
            if first_with_root.setdefault(root, position) != position:
                first = first_with_root[root]
                raise DataError(
                    f"models {first} and {position} are the same model or grew from it, so its rows "
                    "were already counted; to count them twice, pass --again (again=True in Python)"
                )


def _hash_content(stored: bytes) -> str:
    return hashlib.sha256(stored).hexdigest()


def _resolve_path(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()
