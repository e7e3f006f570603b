"""JSON: an object on each line, or an array of objects."""

from __future__ import annotations

import codecs
import glob
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from bayesdsl.columns.cell_formats import Locale
from bayesdsl.errors import DataError, quoted, warn
from bayesdsl.io.frames import Lazy
from bayesdsl.io.table import Batch, Wanted, name_key

_OPENING = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')
_ONE_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{[ \t\r]*\n")


def is_json(start: bytes) -> bool:
    return _OPENING.match(start) is not None


@dataclass(frozen=True)
class JsonFile:
    path: Path
    name: str
    locale: Locale
    start: bytes

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        if _ONE_OBJECT.match(self.start):
            raise DataError(
                f"{self.name} spreads a JSON object over several lines, and is not a table; "
                "give an array of objects, or one object on each line"
            )
        left_out: set[str] = set()
        for batch, share in self._parsed(wanted):
            # Among strings, Polars spells a list out as text, which only the file can tell from a string.
            for name, cells in batch.columns.items():
                used = name in wanted.names or wanted.inferring
                if used and _bracketed(cells) and (fault := self._mixed.get(name_key(name))):
                    if name in wanted.names:
                        raise DataError(f"{self.name}: {fault}")
                    warn(f"{self.name}: left out a column, because {fault}")
                    left_out.add(name)
            columns = {name: cells for name, cells in batch.columns.items() if name not in left_out}
            yield replace(batch, columns=columns), share

    @property
    def _is_array(self) -> bool:
        return self.start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")

    def _parsed(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        try:
            yield from Lazy(self._scan, self.locale, self.name).batches(wanted)
        except DataError as error:
            if error.__cause__ is not None and self._mixed:
                raise DataError(f"{self.name}: {next(iter(self._mixed.values()))}") from error
            raise

    def _scan(self) -> pl.LazyFrame:
        if self._is_array:
            return pl.read_json(self.path.read_bytes(), infer_schema_length=None).lazy()
        if self.start.startswith(codecs.BOM_UTF8):
            content = self.path.read_bytes().removeprefix(codecs.BOM_UTF8)
            return pl.scan_ndjson(content, infer_schema_length=None)
        return pl.scan_ndjson(Path(glob.escape(str(self.path))), infer_schema_length=None)

    @cached_property
    def _mixed(self) -> dict[str, str]:
        """The fault of each field that has single values in some rows, and lists or objects in others."""
        single: set[str] = set()
        nested: dict[str, str] = {}
        # Polars reports text that is not JSON.
        with suppress(ValueError, RecursionError):
            for row, record in enumerate(self._records()):
                for name, value in _fields(record):
                    if isinstance(value, list | dict):
                        kind = "a list" if isinstance(value, list) else "an object"
                        nested.setdefault(name, f"{kind} in row {row} (counting from 0)")
                    elif value is not None:
                        single.add(name)
        return {
            name_key(name): f"{quoted(name)} has {first}, among single values; give every row one value"
            for name, first in nested.items()
            if name in single
        }

    def _records(self) -> Iterator[object]:
        with self.path.open("rb") as file:
            yield from json.load(file) if self._is_array else map(json.loads, filter(bytes.strip, file))


def _fields(record: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(record, dict):
        for key, value in record.items():
            yield prefix + key, value
            yield from _fields(value, f"{prefix}{key}.")


def _bracketed(cells: pl.Series) -> bool:
    return cells.dtype == pl.String and cells.str.contains(r"(?s)^(?:\[.*\]|\{.*\})$").any()
