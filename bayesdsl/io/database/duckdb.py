"""DuckDB, through its own driver, which returns Arrow."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import polars as pl

from bayesdsl._utils.extras import import_extra
from bayesdsl.io.database.connection import (
    HASH_DIGITS,
    LOCKED,
    ZONED,
    Column,
    Connection,
    FileStore,
    Relation,
    alias_columns,
    spell_row,
)
from bayesdsl.io.frames import choose_stream_rows
from bayesdsl.io.objects import ConvertedColumn

# How to select the types that Polars lacks, or would misread. {0} is the column.
_CONVERSIONS = {
    r"DATE|TIMESTAMP(_\w+)?": "CASE WHEN isfinite({0}) THEN {0} END",
    r"TIMESTAMP WITH TIME ZONE": "CASE WHEN isfinite({0}) THEN timezone('UTC', {0}) END",
    r"INTERVAL": "CAST(epoch({0}) * 1000000 AS BIGINT)",
    r"ENUM\(.*\)|UNION\(.*\)|.*\bINTERVAL\b.*[\])]|UHUGEINT|BIT|BIGNUM|VARINT|VARIANT|GEOMETRY.*"
    r"|TIME WITH TIME ZONE": "CAST({0} AS VARCHAR)",
}
_RELATIONS = """
    SELECT schema_name, table_name, '', comment FROM duckdb_tables() WHERE database_name = current_database()
    UNION ALL
    SELECT schema_name, view_name, sql, '' FROM duckdb_views()
    WHERE database_name = current_database() AND NOT internal
    ORDER BY 1, 2
"""


class DuckdbStore(FileStore):
    """A DuckDB file."""

    def _import_driver(self) -> tuple[type[Exception], ...]:
        return _import("duckdb").Error, _import("pyarrow").ArrowException

    def _open(self, *, writable: bool) -> Connection:
        # DuckDB would create a file that has gone since it was named.
        self.path.stat()
        connection = _DuckdbConnection(_import("duckdb").connect(str(self.path), read_only=not writable))
        for statement in ("SET enable_progress_bar = false", "BEGIN"):
            connection.fetch(statement)
        return connection

    def create(self) -> None:
        self.path.unlink()
        _import("duckdb").connect(str(self.path)).close()

    def _explain(self, error: Exception) -> str:
        if re.search("Could not set lock|used by another process", str(error)):
            return LOCKED
        if re.search("different configuration|file handle conflict", str(error)):
            return "this program has it open already; close that connection first"
        return re.sub(r"^[\w ]+ Error: ", "", getattr(error, "strerror", None) or str(error)).partition("\n")[
            0
        ]


def _import(module: str) -> ModuleType:
    return import_extra(module, extra="database", purpose="A DuckDB database")


class _DuckdbConnection(Connection):
    def __init__(self, database: Any) -> None:
        self._database = database

    def _refuse_several(self, sql: str) -> str:
        """Return SQL if it is one statement."""
        # A query that closes its parenthesis could go on with a statement that writes to some other file.
        if len(self._database.extract_statements(sql)) != 1:
            raise _import("duckdb").InvalidInputException("the query must be one SELECT statement")
        return sql

    def _execute(self, sql: str) -> Any:
        return self._database.execute(self._refuse_several(sql))

    def _select(self, source: str, columns: Sequence[Column], chosen: Iterable[int]) -> Any:
        """Return the chosen columns as a relation of DuckDB's, which has not yet run."""
        selected = ", ".join(f"{columns[index].selected} AS v{index}" for index in chosen)
        sql = f"SELECT {selected} FROM {alias_columns(source, len(columns))}"
        return self._database.sql(self._refuse_several(sql))

    def fetch(self, sql: str) -> list[tuple[object, ...]]:
        return list(self._execute(sql).fetchall())

    def close(self) -> None:
        self._database.close()

    def list_relations(self) -> list[Relation]:
        return [
            Relation(schema, name, schema == "main", not sql, sql, comment or "")
            for schema, name, sql, comment in self._execute(_RELATIONS).fetchall()
        ]

    def list_schemas(self) -> list[str]:
        rows = self.fetch("SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()")
        return ["main", *(str(name) for (name,) in rows)]

    def describe(self, source: str, relation: Relation | None) -> list[Column]:
        columns = []
        for index, (name, declared, *_) in enumerate(self._execute(f"DESCRIBE FROM {source}").fetchall()):
            forms = (form for pattern, form in _CONVERSIONS.items() if re.fullmatch(pattern, declared, re.S))
            selected = next(forms, "{0}").format(f"c{index}")
            columns.append(Column(name, declared, f"c{index}", selected, declared.lower()))
        empty = self._select(source, columns, range(len(columns))).limit(0).to_arrow_table()
        dtypes = pl.DataFrame(empty).dtypes
        return [column._replace(dtype=dtype) for column, dtype in zip(columns, dtypes, strict=True)]

    def read(
        self, source: str, columns: Sequence[Column], chosen: Sequence[int], *, in_stored_order: bool
    ) -> Iterator[list[ConvertedColumn]]:
        def convert(frame: pl.DataFrame) -> list[ConvertedColumn]:
            return [_convert(cells, columns[index].kind) for index, cells in zip(chosen, frame, strict=True)]

        size = choose_stream_rows(columns[index].dtype for index in chosen)
        reader = self._select(source, columns, chosen).to_arrow_reader(size)
        is_empty = True
        for batch in reader:
            is_empty = False
            yield convert(pl.DataFrame(batch))
        if is_empty:
            yield convert(pl.DataFrame(reader.schema.empty_table()))

    def sum_row_hashes(self, source: str, columns: Sequence[Column]) -> int:
        row_hash = f"CAST('0x' || left(sha256({spell_row(columns)}), {HASH_DIGITS}) AS BIGINT)"
        total = self._execute(f"SELECT sum({row_hash}) FROM {alias_columns(source, len(columns))}").fetchone()
        return int(total[0] or 0)

    def name_type(self, dtype: pl.DataType, declared: str | None) -> str:
        if declared is not None:
            return declared
        empty = pl.Series("cells", dtype=pl.String if dtype == pl.Null else dtype).to_frame()
        return str(self._database.from_arrow(empty.to_arrow()).types[0])

    def insert(self, table: Relation, types: Sequence[str], frames: Iterable[pl.DataFrame]) -> None:
        for frame in frames:
            self._database.register("bayesdsl_rows", frame.to_arrow())
            self.fetch(f"INSERT INTO {table.sql} FROM bayesdsl_rows")


def _convert(cells: pl.Series, kind: str) -> ConvertedColumn:
    """Finish the conversion of a column whose type is `kind`."""
    if kind == ZONED:
        return ConvertedColumn(cells.dt.replace_time_zone("UTC"))
    return ConvertedColumn(cells.cast(pl.Duration("us")) if kind == "interval" else cells)
