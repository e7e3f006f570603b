"""PostgreSQL, through ADBC, which streams Arrow in both directions."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.extras import import_extra
from bayesdsl.errors import DataError, quoted
from bayesdsl.io.database.connection import (
    HASH_DIGITS,
    LOCK_SECONDS,
    LOCKED,
    Column,
    Connection,
    Relation,
    Store,
    alias_columns,
    spell_row,
)
from bayesdsl.io.database.locations import HIDDEN, build_address_error, parse_address
from bayesdsl.io.objects import ConvertedColumn
from bayesdsl.io.output_types import format_as_text

# Without these, a server that vanishes is waited for until the system gives up, which takes hours.
_NETWORK_DEFAULTS = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "bayesdsl",
}
_CONNECT_SECONDS = 10
# The text of a value, and so the fingerprint of a table, must not depend on who connects. The time zone is
# left alone, since it decides what a query's dates mean.
_SETTINGS = {"DateStyle": "ISO", "IntervalStyle": "postgres", "extra_float_digits": "3"}
# A scan would otherwise start where another one is, interleave its workers' rows, or follow an index.
_STORED_ORDER = {
    "synchronize_seqscans": "off",
    "max_parallel_workers_per_gather": "0",
    "enable_indexonlyscan": "off",
}
# How to select each type. {0} is the column. Any other type is read as text, and any other array as text[].
_CONVERSIONS = {
    r"(boolean|smallint|integer|bigint|real|double precision|text)(\[\])?": "{0}",
    r"bytea|time without time zone": "{0}",
    r"date|timestamp with(out)? time zone": "CASE WHEN isfinite({0}) THEN {0} END",
    r"numeric|money": "{0}::numeric::text",
    r"numeric\[\]": "{0}::float8[]",
    r"interval": "(extract(epoch FROM {0}) * 1000000)::int8",
    r".*\[\]": "{0}::text[]",
}
_TYPES: dict[object, str] = {
    pl.Boolean: "boolean",
    pl.Int16: "smallint",
    pl.Int32: "integer",
    pl.Int64: "bigint",
    pl.Float32: "real",
    pl.Float64: "double precision",
    pl.String: "text",
    pl.Binary: "bytea",
    pl.Date: "date",
}
_MAX_DECIMAL_DIGITS, _MAX_NAME_BYTES = 38, 63
_RELATIONS = """
    SELECT n.nspname::text, c.relname::text, pg_table_is_visible(c.oid), c.relkind IN ('r', 'p', 'm'),
        CASE WHEN c.relkind IN ('v', 'm') THEN (
            SELECT string_agg(DISTINCT used.relname::text, ' ')
            FROM pg_rewrite r
            JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
            JOIN pg_class used ON d.refclassid = 'pg_class'::regclass AND used.oid = d.refobjid
            WHERE r.ev_class = c.oid
        ) END,
        obj_description(c.oid, 'pg_class'),
        has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AND NOT c.relispartition
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY 1, 2
"""


class PostgresStore(Store):
    """A PostgreSQL database. libpq takes whatever the address leaves out from the PG* variables."""

    def __init__(self, address: str) -> None:
        self._parameters = parse_address(address)

    @property
    def name(self) -> str:
        host, port = (self._parameters.get(key, "") for key in ("host", "port"))
        return f"postgresql://{host}{port and ':'}{port}/{self._parameters.get('dbname', '')}"

    @property
    def base_name(self) -> str:
        return self._parameters.get("dbname", "postgresql")

    def identify(self) -> Hashable:
        with self.connect() as connection:
            return connection.fetch("SELECT current_database()::text, pg_postmaster_start_time()::text")[0]

    def _import_driver(self) -> tuple[type[Exception], ...]:
        return _import("pyarrow").ArrowException, _import("adbc_driver_postgresql.dbapi").Error

    def _open(self, *, writable: bool) -> Connection:
        timeout = os.environ.get("PGCONNECT_TIMEOUT", str(_CONNECT_SECONDS))
        parameters = _NETWORK_DEFAULTS | {"connect_timeout": timeout} | self._parameters
        escaped = {key: re.sub(r"['\\]", r"\\\g<0>", value) for key, value in parameters.items()}
        address = " ".join(
            f"{key}='{value}'" for key, value in (escaped | {"client_encoding": "UTF8"}).items()
        )
        connection = _PostgresConnection(_import("adbc_driver_postgresql.dbapi").connect(address))
        try:
            connection.begin(writable=writable)
        except BaseException:
            connection.close()
            raise
        return connection

    def _explain(self, error: Exception) -> str:
        text = str(error)
        if "invalid connection option" in text:
            return str(build_address_error())
        if "lock timeout" in text or getattr(error, "sqlstate", None) == "55P03":
            return LOCKED
        if re.search(
            r"closed the connection|terminating connection|no connection to|could not (receive|send)", text
        ):
            return "the connection to the server was lost; check the server, and run this again"
        # The driver's codes come before the server's words, and the statement comes after them.
        text = re.sub(r"^(?:[A-Z_]+: )?(?:\[libpq\] )?(?:.*?ERROR: +)?", "", text).partition("\n")[0]
        for key, secret in self._parameters.items():
            text = text.replace(secret, HIDDEN) if secret and key.endswith("password") else text
        return text


def _import(module: str) -> ModuleType:
    return import_extra(module, extra="database", purpose="A PostgreSQL database")


def _quote_text(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class _PostgresConnection(Connection):
    def __init__(self, database: Any) -> None:
        self._database, self._cursor = database, database.cursor()

    def begin(self, *, writable: bool) -> None:
        """Start the transaction. A lock_timeout that the user has set is kept."""
        if not writable:
            self.fetch("SET TRANSACTION READ ONLY")
        self._configure(_SETTINGS)
        self.fetch(
            f"SELECT set_config('lock_timeout', '{LOCK_SECONDS}s', true) "
            "WHERE current_setting('lock_timeout') = '0'"
        )

    def _configure(self, settings: dict[str, str]) -> None:
        calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
        self.fetch(f"SELECT concat({', '.join(calls)})")

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        self._cursor.execute(sql)
        return list(self._cursor.fetchall())

    def close(self) -> None:
        # The server undoes the transaction, and a connection that was lost has nothing more to report.
        for handle in (self._cursor, self._database):
            with suppress(_import("adbc_driver_postgresql.dbapi").Error):
                handle.close()

    def commit(self) -> None:
        self._database.commit()

    def list_relations(self) -> list[Relation]:
        return [
            Relation(schema, name, is_visible, has_order, used or "", comment or "", is_offered)
            for schema, name, is_visible, has_order, used, comment, is_offered in self.fetch(_RELATIONS)
        ]

    def list_schemas(self) -> list[str]:
        rows = self.fetch("SELECT nspname::text FROM pg_namespace ORDER BY nspname = current_schema() DESC")
        return [name for (name,) in rows]

    def describe(self, source: str, relation: Relation | None) -> list[Column]:
        names = self._cursor.adbc_execute_schema(f"SELECT * FROM {source} AS t").names
        if not names:
            return []
        # COALESCE turns a domain into its base type. The outer join gives a row without reading any.
        calls = ", ".join(f"pg_typeof(COALESCE(c{index}, NULL))::text" for index in range(len(names)))
        nothing = f"(SELECT * FROM {alias_columns(source, len(names))} LIMIT 0)"
        ((kinds,),) = self.fetch(
            f"SELECT ARRAY[{calls}] FROM (SELECT 1) AS one LEFT JOIN {nothing} AS t ON true"
        )
        declared = kinds
        if relation is not None:
            ((declared,),) = self.fetch(
                "SELECT array_agg(format_type(atttypid, atttypmod) ORDER BY attnum) FROM pg_attribute "
                f"WHERE attrelid = {_quote_text(relation.sql)}::regclass AND attnum > 0 AND NOT attisdropped"
            )
        columns = []
        for index, (name, spelled, kind) in enumerate(zip(names, declared, kinds, strict=True)):
            forms = (form for pattern, form in _CONVERSIONS.items() if re.fullmatch(pattern, kind))
            columns.append(
                Column(name, spelled, f"c{index}", next(forms, "{0}::text").format(f"c{index}"), kind)
            )
        return columns

    def read(
        self, source: str, columns: Sequence[Column], chosen: Sequence[int], *, in_stored_order: bool
    ) -> Iterator[list[ConvertedColumn]]:
        def convert(frame: pl.DataFrame) -> list[ConvertedColumn]:
            return [_convert(cells, columns[index].kind) for index, cells in zip(chosen, frame, strict=True)]

        if in_stored_order:
            self._configure(_STORED_ORDER)
        selected = ", ".join(f"{columns[index].selected} AS v{index}" for index in chosen)
        self._cursor.execute(f"SELECT {selected} FROM {alias_columns(source, len(columns))}")
        reader, is_empty = self._cursor.fetch_record_batch(), True
        for batch in reader:
            is_empty = False
            yield convert(pl.DataFrame(batch))
        if is_empty:
            yield convert(pl.DataFrame(reader.schema.empty_table()))

    def sum_row_hashes(self, source: str, columns: Sequence[Column]) -> int:
        digest = f"encode(sha256(convert_to({spell_row(columns)}, 'UTF8')), 'hex')"
        row_hash = f"('x' || left({digest}, {HASH_DIGITS}))::bit({4 * HASH_DIGITS})::int8"
        ((total,),) = self.fetch(f"SELECT sum({row_hash})::text FROM {alias_columns(source, len(columns))}")
        return int(total or 0)

    def name_type(self, dtype: pl.DataType, declared: str | None) -> str:
        # Another database may lack an enum or a domain of the source's.
        if declared and self.fetch(f"SELECT to_regtype({_quote_text(declared)}) IS NOT NULL")[0][0]:
            return declared
        match dtype:
            case pl.List(inner=inner) | pl.Array(inner=inner) if inner in _TYPES:
                return f"{_TYPES[inner]}[]"
            case pl.Datetime(time_zone=zone):
                return f"timestamp {'with' if zone else 'without'} time zone"
            case pl.Time():
                return "time without time zone"
            case pl.Duration():
                return "interval"
            case _ if dtype not in _TYPES and dtype.is_numeric():
                return "bigint" if dtype in (pl.Int8, pl.UInt8, pl.UInt16, pl.UInt32) else "numeric"
        return _TYPES.get(dtype, "jsonb" if dtype.is_nested() else "text")

    def refuse_names(self, names: Iterable[str]) -> None:
        for name in names:
            if len(name.encode()) > _MAX_NAME_BYTES:
                raise DataError(
                    f"PostgreSQL would cut the name {quoted(name)} to {_MAX_NAME_BYTES} bytes; choose a "
                    "shorter name, or shorten a class with 'aliases'"
                )

    def delete_rows(self, table: Relation) -> None:
        # Unlike DELETE, this refuses to follow a foreign key into another table.
        self.fetch(f"TRUNCATE ONLY {table.sql}")

    def insert(self, table: Relation, types: Sequence[str], frames: Iterable[pl.DataFrame]) -> None:
        # The driver sends only Arrow's types, so the rows pass through a temporary table and are cast there.
        for number, frame in enumerate(frames):
            columns = [_prepare_for_copy(cells).alias(f"c{index}") for index, cells in enumerate(frame)]
            rows = pl.DataFrame(columns).to_arrow(compat_level=pl.CompatLevel.oldest())
            self._cursor.adbc_ingest("bayesdsl_rows", rows, "append" if number else "create", temporary=True)
        casts = ", ".join(f"CAST(c{index} AS {name})" for index, name in enumerate(types))
        self.fetch(f"INSERT INTO {table.sql} SELECT {casts} FROM pg_temp.bayesdsl_rows")


def _convert(cells: pl.Series, kind: str) -> ConvertedColumn:
    """Finish the conversion of a column whose base type is `kind`."""
    if kind == "interval":
        return ConvertedColumn(cells.cast(pl.Duration("us")))
    if kind not in ("numeric", "money"):
        return ConvertedColumn(cells)
    # A NUMERIC need not declare its scale. It stays text if no Decimal holds every value, as with NaN.
    before, after = (
        int(cells.str.extract(pattern).str.len_bytes().fill_null(0).to_numpy().max(initial=0))
        for pattern in (r"^-?(\d+)", r"\.(\d+)")
    )
    if before + after <= _MAX_DECIMAL_DIGITS and not cells.str.contains("[NI]").any():
        return ConvertedColumn(cells.cast(pl.Decimal(_MAX_DECIMAL_DIGITS, after)))
    return ConvertedColumn(cells, np.ones(len(cells), bool))


def _prepare_for_copy(cells: pl.Series) -> pl.Series:
    """Return a column in a type that the driver can send, which is text for all but the plainest."""
    match cells.dtype:
        case pl.List(inner=inner) | pl.Array(inner=inner) if inner in _TYPES:
            return cells.cast(pl.List(inner))
    return cells if cells.dtype in _TYPES else format_as_text(cells)
