"""Reading JSON tables: one object on each line, or an array of objects."""

from __future__ import annotations

import codecs
import glob
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from bayesdsl.columns.cell_formats import Locale
from bayesdsl.errors import DataError, quoted, warn
from bayesdsl.io.frames import LazyPart
from bayesdsl.io.table import Batch, ColumnRequest, normalize_column_name

_MULTILINE_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{[ \t\r]*\n")


@dataclass(frozen=True)
class JsonPart:
    """A JSON file, of which `start` has the first bytes."""

    path: Path
    name: str
    locale: Locale
    start: bytes

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        if _MULTILINE_OBJECT.match(self.start):
            raise DataError(
                f"{self.name} spreads a JSON object over several lines, and is not a table; "
                "give an array of objects, or one object on each line"
            )
        left_out: set[str] = set()
        for batch, progress in self._read_with_polars(wanted):
            # Polars turns a list among strings into text. Only the raw JSON shows that it was a list.
            for name, cells in batch.columns.items():
                used = name in wanted.names or wanted.inferring
                if (
                    used
                    and _has_bracketed_text(cells)
                    and (fault := self._mixed_field_errors.get(normalize_column_name(name)))
                ):
                    if name in wanted.names:
                        raise DataError(f"{self.name}: {fault}")
                    warn(f"{self.name}: left out a column, because {fault}")
                    left_out.add(name)
            columns = {name: cells for name, cells in batch.columns.items() if name not in left_out}
            yield replace(batch, columns=columns), progress

    @property
    def _is_array(self) -> bool:
        return self.start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")

    def _read_with_polars(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        """Yield the batches that Polars parses. If it fails, report any field of mixed nesting, or a NaN."""
        try:
            yield from LazyPart(self._scan, self.locale, self.name).batches(wanted)
        except DataError as error:
            if error.__cause__ is None:
                raise
            if self._mixed_field_errors:
                raise DataError(f"{self.name}: {next(iter(self._mixed_field_errors.values()))}") from error
            self._refuse_non_finite_numbers()
            raise

    def _refuse_non_finite_numbers(self) -> None:
        """Refuse NaN and Infinity, which Python writes although JSON has no such numbers."""

        def refuse(constant: str) -> None:
            raise DataError(f"{self.name} has {constant}, which is not JSON; write null for a missing value")

        for _ in self._read_records(refuse):
            pass

    def _scan(self) -> pl.LazyFrame:
        """Return the table, in which keys that differ only in case, and never share a row, are one column."""
        table, by_name = self._scan_keys(), defaultdict[str, list[str]](list)
        for key, dtype in table.collect_schema().items():
            if not dtype.is_nested():
                by_name[normalize_column_name(key)].append(key)
        for first, *others in by_name.values():
            if others:
                spellings = pl.selectors.by_name(first, *others)
                if table.select(pl.sum_horizontal(spellings.is_not_null()).max()).collect().item() <= 1:
                    table = table.with_columns(pl.coalesce(spellings).alias(first)).drop(others)
        return table

    def _scan_keys(self) -> pl.LazyFrame:
        if self._is_array:
            return pl.read_json(self.path.read_bytes(), infer_schema_length=None).lazy()
        if self.start.startswith(codecs.BOM_UTF8):
            content = self.path.read_bytes().removeprefix(codecs.BOM_UTF8)
            return pl.scan_ndjson(content, infer_schema_length=None)
        return pl.scan_ndjson(Path(glob.escape(str(self.path))), infer_schema_length=None)

    @cached_property
    def _mixed_field_errors(self) -> dict[str, str]:
        """A message for each field that mixes single values with lists or objects, by normalised name."""
        scalar_fields: set[str] = set()
        nested_fields: dict[str, str] = {}
        for row, record in enumerate(self._read_records()):
            for name, value in _iter_fields(record):
                if isinstance(value, list | dict):
                    kind = "a list" if isinstance(value, list) else "an object"
                    nested_fields.setdefault(name, f"{kind} in row {row} (counting from 0)")
                elif value is not None:
                    scalar_fields.add(name)
        return {
            normalize_column_name(
                name
            ): f"{quoted(name)} has {first}, among single values; give every row one value"
            for name, first in nested_fields.items()
            if name in scalar_fields
        }

    def _read_records(self, parse_constant: Callable[[str], object] = float) -> Iterator[object]:
        """Yield the records up to any text that is not JSON, which Polars reports."""
        parse = partial(json.loads, parse_constant=parse_constant)
        with self.path.open("rb") as file:
            try:
                yield from parse(file.read()) if self._is_array else map(parse, filter(bytes.strip, file))
            except DataError:
                raise
            except (ValueError, RecursionError):
                return


def _iter_fields(record: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted name and the value of every field of a record, at any depth."""
    if isinstance(record, dict):
        for key, value in record.items():
            yield prefix + key, value
            yield from _iter_fields(value, f"{prefix}{key}.")


def _has_bracketed_text(cells: pl.Series) -> bool:
    """Return whether any cell is text that looks like a JSON list or object."""
    return cells.dtype == pl.String and cells.str.contains(r"(?s)^(?:\[.*\]|\{.*\})$").any()
