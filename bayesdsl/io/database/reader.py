"""Reading a table, a view or a query in batches, with the same rows in the same order on every pass.

A table is read afresh for each pass, in the order in which it is stored, and only in the columns that are
wanted. A view or a query has no such order, and need not even give the same rows twice. So it runs once, into
a temporary file.
"""

from __future__ import annotations

import hashlib
import re
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from bayesdsl.columns.cell_formats import Locale
from bayesdsl.errors import DataError, did_you_mean, listed, printable, quoted
from bayesdsl.io.database.connection import PREDICTIONS_MARK, Column, Relation, Store, find_relation
from bayesdsl.io.database.duckdb import DuckdbStore
from bayesdsl.io.database.locations import detect_engine, hide_password, is_path
from bayesdsl.io.database.postgres import PostgresStore
from bayesdsl.io.database.sqlite import SqliteStore
from bayesdsl.io.fingerprints import FileContent
from bayesdsl.io.frames import locate_columns
from bayesdsl.io.objects import ConvertedColumn
from bayesdsl.io.table import Batch, ColumnRequest

_QUERY_START = re.compile(r"(?is)(?:\s|--[^\n]*\n|/\*.*?\*/|\()*+(select|with|values|table|from|pivot)\b")
_FINAL_SEMICOLON = re.compile(r";[\s;]*(--[^\n']*\s*)*\Z")


def open_store(location: str) -> Store:
    """Return the database at a location, without connecting to it. A file must exist."""
    engine = detect_engine(location)
    if engine == "postgres":
        return PostgresStore(location)
    if engine is None:
        fault = "it is unreadable, or not an SQLite or DuckDB file" if is_path(location) else "no such file"
        raise DataError(
            f"cannot open the database {printable(hide_password(location))}: {fault}; "
            "give an SQLite or DuckDB file, or a postgresql:// address"
        )
    return (SqliteStore if engine == "sqlite" else DuckdbStore)(
        location, Path(location).expanduser().absolute()
    )


class Catalog:
    """The tables and views of a database, as they were when it was opened."""

    def __init__(self, store: Store) -> None:
        self.store = store
        with store.connect() as connection:
            self.relations = connection.list_relations()

    def list_data(self) -> list[Relation]:
        """Return what a user may mean without naming it, which excludes earlier predictions."""
        return [
            relation
            for relation in self.relations
            if relation.is_offered and not relation.comment.startswith(PREDICTIONS_MARK)
        ]

    def choose(self, name: str | None, default: str | None = None) -> Relation:
        """Return the table of that name. Without a name, it is the one named `default`, or the only one."""
        if (meant := default if name is None else name) and (found := find_relation(self.relations, meant)):
            return found
        if name is None and len(data := self.list_data()) == 1:
            return data[0]
        labels = [relation.label for relation in self.relations if relation.is_offered]
        present = f"it has {listed(labels, 20)}" if labels else "it has no tables"
        if meant is not None:
            hint = did_you_mean(meant, labels) or present
            raise DataError(f"{self.store.name} has no table {quoted(meant)}; {hint}")
        raise DataError(
            f"say which table of {self.store.name} to read, with --table or --query "
            f"(table= or query= in Python); {present}"
        )


class DatabasePart:
    """A table or a view of a database, or the result of a query, as the only part of a `Table`.

    With `must_repeat`, a table that changes between two passes is refused, since rows are then known by their
    position, as when they are dealt into folds.
    """

    def __init__(
        self, catalog: Catalog, source: Relation | str, locale: Locale, *, must_repeat: bool
    ) -> None:
        self.catalog, self._locale = catalog, locale
        self.relation = None if isinstance(source, str) else source
        self._query = source if isinstance(source, str) else ""
        self._sql = self.relation.sql if self.relation else _as_subquery(self._query)
        # A query is never quoted, since it may hold a secret.
        label = self.relation.label if self.relation else "query"
        self.name = f"{catalog.store.name}:{label}"
        self.content = RowContent(self.name, part=self, label=f"{catalog.store.base_name}:{label}")
        self._checksums = _Checksums(self.name) if must_repeat else None

    @cached_property
    def columns(self) -> list[Column]:
        """All the columns."""
        with self.catalog.store.connect(subject=self.name) as connection:
            if not (columns := connection.describe(self._sql, self.relation)):
                raise DataError(f"{self.name} has no columns")
        return columns

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        header = [column.name for column in self.columns]
        paths = locate_columns(wanted, header, lambda index: self.columns[index].dtype, self.name)
        # Even if no column is requested, one must be read to count the rows.
        chosen = sorted({path.column for path in paths.values()}) or [0]
        if self.relation is None or not self.relation.has_order:
            batches = self._copy.read(chosen)
        else:
            batches = self._read(chosen, in_stored_order=True)
            batches = self._checksums.verify(batches, chosen) if self._checksums else batches
        start = 0
        for converted in batches:
            by_index = dict(zip(chosen, converted, strict=True))
            columns = {name: path.extract(by_index[path.column].cells) for name, path in paths.items()}
            masks = {name: by_index[path.column].typed for name, path in paths.items()}
            typed = {name: mask for name, mask in masks.items() if mask is not None}
            rows = range(start, start := start + len(converted[0].cells))
            yield Batch(columns, rows, self.name, locale=self._locale, stored_as_number=typed), None

    def _read(self, chosen: Sequence[int], *, in_stored_order: bool) -> Iterator[list[ConvertedColumn]]:
        with self.catalog.store.connect(subject=self.name) as connection:
            yield from connection.read(self._sql, self.columns, chosen, in_stored_order=in_stored_order)

    @cached_property
    def _copy(self) -> _TemporaryCopy:
        return _TemporaryCopy(self._read(range(len(self.columns)), in_stored_order=False))

    def compute_fingerprint(self) -> str:
        """Return a hash of the rows, which depends neither on their order nor on where they are kept."""
        with self.catalog.store.connect(subject=self.name) as connection:
            total = connection.sum_row_hashes(self._sql, self.columns)
        return hashlib.sha256(f"rows {total}".encode()).hexdigest()

    def may_read(self, table: Relation) -> bool:
        """Return whether this is `table`, or a query or view that mentions it, even through other views."""
        if self.relation and self.relation.sql == table.sql:
            return True
        texts, seen = [self.relation.definition if self.relation else self._query], set[str]()
        while texts:
            text = texts.pop().replace('""', '"')
            for relation in self.catalog.relations:
                if relation.sql not in seen and re.search(
                    rf"(?i)(?<!\w){re.escape(relation.name)}(?!\w)", text
                ):
                    seen.add(relation.sql)
                    texts.append(relation.definition)
        return table.sql in seen


def _as_subquery(query: str) -> str:
    """Return a query in parentheses, where no statement that writes is valid."""
    if not _QUERY_START.match(query):
        raise DataError("the query must be one SELECT statement, since a source is only read")
    return f"(\n{_FINAL_SEMICOLON.sub('', query)}\n)"


@dataclass(frozen=True, kw_only=True)
class RowContent(FileContent):
    """The rows of a database's table. Its file would not do, since other tables there come and go."""

    part: DatabasePart = field(repr=False)
    label: str

    @property
    def base_name(self) -> str:
        return printable(self.label)

    @cached_property
    def fingerprint(self) -> str:
        return self.part.compute_fingerprint()


class _Checksums:
    """The length of a table, and a checksum of each column in row order, from the passes made so far."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rows: int | None = None
        self._sums: dict[int, int] = {}

    def verify(
        self, batches: Iterator[list[ConvertedColumn]], chosen: Sequence[int]
    ) -> Iterator[list[ConvertedColumn]]:
        """Pass on the batches of these columns, and raise DataError if an earlier pass had other rows."""
        rows, sums = 0, np.zeros(len(chosen), np.uint64)
        for batch in batches:
            # The checksum is Σ (2 × row + 1) × hash(cell), modulo 2^64.
            weights = 2 * np.arange(rows, rows := rows + len(batch[0].cells), dtype=np.uint64) + np.uint64(1)
            sums += np.array([_hash_cells(column.cells) @ weights for column in batch], np.uint64)
            if self._rows is not None and rows > self._rows:
                raise self._build_error()
            yield batch
        pairs = zip(chosen, sums.tolist(), strict=True)
        if self._rows not in (None, rows) or any(
            self._sums.setdefault(key, total) != total for key, total in pairs
        ):
            raise self._build_error()
        self._rows = rows

    def _build_error(self) -> DataError:
        return DataError(
            f"{self._name} changed between two passes over it; run this again, or select its rows with "
            "--query (query= in Python), which is read only once"
        )


def _hash_cells(cells: pl.Series) -> np.ndarray:
    """Return a hash of each cell. A decimal's is that of its value, since its scale varies with the batch."""
    return (cells.cast(pl.String).cast(pl.Float64) if cells.dtype.is_decimal() else cells).hash().to_numpy()


class _TemporaryCopy:
    """Batches in a file without a name, from which any of their columns can be read again."""

    def __init__(self, batches: Iterable[list[ConvertedColumn]]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        # The offset and the length of each column of each batch.
        self._extents = [[self._append(column) for column in batch] for batch in batches]

    def _append(self, column: ConvertedColumn) -> tuple[int, int]:
        frame = pl.DataFrame(
            {"cells": column.cells} | ({} if column.typed is None else {"typed": column.typed})
        )
        return self._file.tell(), self._file.write(frame.write_ipc_stream(None, compression="lz4").getvalue())

    def _load(self, offset: int, length: int) -> ConvertedColumn:
        with self._lock:
            self._file.seek(offset)
            stored = self._file.read(length)
        frame = pl.read_ipc_stream(stored)
        return ConvertedColumn(frame["cells"], frame["typed"].to_numpy() if frame.width > 1 else None)

    def read(self, chosen: Sequence[int]) -> Iterator[list[ConvertedColumn]]:
        """Yield the columns at these indices, batch by batch."""
        return ([self._load(*extents[index]) for index in chosen] for extents in self._extents)
