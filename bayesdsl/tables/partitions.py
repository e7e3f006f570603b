"""Hive partitions: folders named `key=value`, which stand for a column of the files within."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from bayesdsl.tables.batch import Batch, Part, Wanted, name_key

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
