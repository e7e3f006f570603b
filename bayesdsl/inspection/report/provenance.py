"""Say when and from what a report was made, so that a reader can check that it is about their files."""

from __future__ import annotations

import datetime
import hashlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from bayesdsl.errors import ModelFileError, counted
from bayesdsl.io.sources import Table
from bayesdsl.model import storage
from bayesdsl.model.fitted import FittedModel
from bayesdsl.version import __version__

# So many files are listed for each role.
_MOST_FILES = 20


class Fingerprint(NamedTuple):
    """One file: its role in the report, its name and its fingerprint. A frame has neither of the two."""

    role: str
    name: str | None
    digest: str | None


class Provenance(NamedTuple):
    """The day in UTC, the version of bayesdsl, and the fingerprints of the model and its data."""

    date: str
    version: str
    fingerprints: Sequence[Fingerprint]


def describe_provenance(source: object, fitted: FittedModel, table: Table, test: Table | None) -> Provenance:
    """Identify a model, the tables that it counted, and those of the report.

    `source` is what the user gave for the model, which may be the path of its file.
    """
    trained = [
        (counted_table.name, counted_table.fingerprint) for counted_table in fitted.summary.counted_tables
    ]
    fingerprints = [
        Fingerprint("Model", None, _fingerprint_model(source, fitted)),
        *_list_files("Trained on", trained),
    ]
    tables = [("Data", table), *(("Related data", other) for other in table.related.values())]
    for role, opened in tables if test is None else [*tables, ("Tested on", test)]:
        files = [(content.base_name, content.fingerprint) for content in opened.contents]
        if opened is not table or files != trained:
            fingerprints += _list_files(role, files)
    return Provenance(datetime.datetime.now(datetime.UTC).date().isoformat(), __version__, fingerprints)


def _fingerprint_model(source: object, fitted: FittedModel) -> str | None:
    """Return the SHA-256 of the model's file or, if it was not given as one, of the file that it would be.

    It is None for a model that is too large to be stored.
    """
    if isinstance(source, str | os.PathLike) and storage.is_model_file(source):
        return hashlib.sha256(storage.read_file(source)).hexdigest()
    try:
        return hashlib.sha256(storage.to_bytes(fitted)).hexdigest()
    except ModelFileError:
        return None


def _list_files(role: str, files: Sequence[tuple[str | None, str | None]]) -> list[Fingerprint]:
    """Return the fingerprints of the first files. The others share the SHA-256 of theirs, one to a line."""
    listed = [Fingerprint(role, name or "a table in memory", digest) for name, digest in files[:_MOST_FILES]]
    if others := files[_MOST_FILES:]:
        lines = "".join(f"{digest}\n" for _, digest in others if digest)
        digest = hashlib.sha256(lines.encode()).hexdigest() if lines else None
        listed.append(Fingerprint(role, counted(len(others), "more table"), digest))
    return listed
