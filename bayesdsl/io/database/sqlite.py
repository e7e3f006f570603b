"""SQLite, through Python's own driver.

A column may hold values of any type, whatever type it declares. A driver that returns Arrow has to fix each
column's type from the first rows, so here every batch is converted by the values that it has.
"""

from __future__ import annotations

import hashlib
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter

import polars as pl

from bayesdsl.io.database.connection import (
    CELL_SEPARATOR,
    HASH_DIGITS,
    LOCK_SECONDS,
    LOCKED,
    NULL_CELL,
    PREDICTIONS_MARK,
    Column,
    Connection,
    FileStore,
    Relation,
    quote_name,
    sort_by_name,
)
from bayesdsl.io.objects import ConvertedColumn, convert_to_column
from bayesdsl.io.output_types import format_as_text

# Every cell is a Python object at first, so batches are smaller than those of other sources.
_BATCH_ROWS, _BATCH_CELLS = 1 << 16, 1 << 21
# Only a table with rowids can be read without its indexes, each of which has another order.
_WITHOUT_STORED_ORDER = re.compile(r"(?is)^CREATE\s+(VIRTUAL|VIEW)|\bWITHOUT\s+ROWID")
_PLAIN_TYPE = re.compile(r"[\w ]*(\([\d, ]+\))?")
_TYPES = {pl.Boolean: "BOOLEAN", pl.Binary: "BLOB", pl.Date: "DATE", pl.Datetime: "TIMESTAMP"}


class SqliteStore(FileStore):
    """An SQLite file."""

    def _import_driver(self) -> tuple[type[Exception], ...]:
        return (sqlite3.Error,)

    def _open(self, *, writable: bool) -> Connection:
        # Neither mode creates a file.
        uri = f"{self.path.as_uri()}?mode={'rw' if writable else 'ro'}"
        database = sqlite3.connect(
            uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            database.execute("BEGIN IMMEDIATE" if writable else "BEGIN")
        except sqlite3.Error:
            database.close()
            raise
        return _SqliteConnection(database)

    def _explain(self, error: Exception) -> str:
        return LOCKED if "is locked" in str(error) else str(error).partition("\n")[0]


class _SqliteConnection(Connection):
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def fetch(self, sql: str) -> list[tuple[object, ...]]:
        return self._database.execute(sql).fetchall()

    def close(self) -> None:
        self._database.close()

    def list_relations(self) -> list[Relation]:
        rows = self._database.execute(
            "SELECT name, type, sql FROM main.sqlite_master "
            "WHERE type IN ('table', 'view') AND substr(name, 1, 7) <> 'sqlite_' ORDER BY name"
        )
        return [
            Relation(
                "main",
                name,
                has_order=not _WITHOUT_STORED_ORDER.search(sql),
                definition=sql if kind == "view" else "",
                comment="".join(re.findall(rf"/\* ({PREDICTIONS_MARK}.*?) \*/", sql)),
            )
            for name, kind, sql in rows
        ]

    def list_schemas(self) -> list[str]:
        return ["main"]

    def describe(self, source: str, relation: Relation | None) -> list[Column]:
        # Only a view shows the declared types of a query's columns. A temporary one is not in the file.
        self.fetch(f"CREATE TEMP VIEW bayesdsl_source AS SELECT * FROM {source}")
        rows = self._database.execute("PRAGMA temp.table_info(bayesdsl_source)").fetchall()
        self.fetch("DROP VIEW temp.bayesdsl_source")
        # Without the table's name, a column that is gone would be taken for a string.
        return [Column(name, declared, sql := f"t.{quote_name(name)}", sql) for _, name, declared, *_ in rows]

    def read(
        self, source: str, columns: Sequence[Column], chosen: Sequence[int], *, in_stored_order: bool
    ) -> Iterator[list[ConvertedColumn]]:
        selected = ", ".join(columns[index].selected for index in chosen)
        cursor = self._database.execute(
            f"SELECT {selected} FROM {source} AS t{' NOT INDEXED' if in_stored_order else ''}"
        )
        # The size does not depend on the chosen columns, so a column has the same types in every pass.
        size = min(_BATCH_ROWS, _BATCH_CELLS // len(columns))
        rows = cursor.fetchmany(size)
        while True:
            yield [convert_to_column(list(map(itemgetter(index), rows))) for index in range(len(chosen))]
            if not (rows := cursor.fetchmany(size)):
                return

    def sum_row_hashes(self, source: str, columns: Sequence[Column]) -> int:
        selected = ", ".join(column.sql for column in sort_by_name(columns))
        # A column that the model does not read need not be valid UTF-8.
        self._database.text_factory = partial(str, encoding="latin-1")
        total = 0
        for row in self._database.execute(f"SELECT {selected} FROM {source} AS t"):
            text = CELL_SEPARATOR.join([NULL_CELL if cell is None else str(cell) for cell in row])
            total += int(hashlib.sha256(text.encode("latin-1")).hexdigest()[:HASH_DIGITS], 16)
        return total

    def name_type(self, dtype: pl.DataType, declared: str | None) -> str:
        if declared is not None:
            # Outside a strict table, ANY would turn text into numbers.
            declared = "" if declared.upper() == "ANY" else declared
            return declared if _PLAIN_TYPE.fullmatch(declared) else quote_name(declared)
        if dtype.is_numeric():
            return "INTEGER" if dtype.is_integer() else "REAL" if dtype.is_float() else "NUMERIC"
        return _TYPES.get(dtype.base_type(), "TEXT")

    def create_table(self, table: Relation, definitions: str, comment: str) -> None:
        self.fetch(f"CREATE TABLE {table.sql} (/* {comment} */ {definitions})")

    def insert(self, table: Relation, types: Sequence[str], frames: Iterable[pl.DataFrame]) -> None:
        statement = f"INSERT INTO {table.sql} VALUES ({', '.join('?' * len(types))})"
        for frame in frames:
            columns = [cells if _is_native(cells.dtype) else format_as_text(cells) for cells in frame]
            self._database.executemany(statement, pl.DataFrame(columns).iter_rows())


def _is_native(dtype: pl.DataType) -> bool:
    """Return whether SQLite stores values of this type as they are, and not as text."""
    return dtype.is_integer() or dtype.is_float() or dtype in (pl.Boolean, pl.Binary)
