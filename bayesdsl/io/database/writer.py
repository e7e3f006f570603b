"""Writing predictions to a table of a database, in one transaction, and never over anything else.

The rows are spooled to disk first. So the database is locked only briefly, nothing is written if scoring
fails, and the source may be in the same file, which DuckDB does not open for reading and writing at once.
"""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from bayesdsl._utils.atomic import refuse_unwritable, write_atomically
from bayesdsl._utils.signals import raise_if_stopped
from bayesdsl.errors import DataError, printable, quoted
from bayesdsl.io.database.connection import (
    PREDICTIONS_MARK,
    Column,
    Connection,
    FileStore,
    Relation,
    Store,
    find_relation,
    quote_name,
)
from bayesdsl.io.database.duckdb import DuckdbStore
from bayesdsl.io.database.locations import hide_password, is_address, is_path
from bayesdsl.io.database.reader import DatabasePart, open_store
from bayesdsl.io.database.sqlite import SqliteStore
from bayesdsl.io.output_types import Spool, spool_frames
from bayesdsl.io.table import normalize_column_name

# The engine of a new file, by its extension.
_NEW_FILES: dict[str, type[FileStore]] = {
    **dict.fromkeys((".db", ".sqlite", ".sqlite3"), SqliteStore),
    **dict.fromkeys((".duckdb", ".ddb"), DuckdbStore),
}
_INTEGER_TYPE = re.compile(r"(?i)u?(tiny|small|big|huge)?int(eger)?|(numeric|decimal)\(\d+(, ?0)?\)")


def write_to_database(
    frames: Iterable[pl.DataFrame],
    location: str,
    table: str,
    *,
    columns: Sequence[str],
    main: DatabasePart | None,
    related: Sequence[DatabasePart],
) -> None:
    """Write frames with these `columns` as a table, which may replace only earlier predictions.

    `main` and `related` are those of the scored tables that are in databases. A file that does not exist is
    created.
    """
    if not table:
        raise DataError("the table for the predictions needs a name")
    if not is_address(location) and _is_vacant(location):
        with _create_file(location) as new, spool_frames(frames, new.path) as spool:
            _store_rows(new, table, spool, main)
        return
    store = open_store(location)
    if not is_address(location):
        refuse_unwritable(location, DataError)
    # This is checked again in the transaction. Here it saves scoring in vain.
    with store.connect() as connection:
        target, exists = _find_target(connection, store, table, columns)
    for source in filter(None, [main, *related]) if exists else ():
        if source.may_read(target) and source.catalog.store.identify() == store.identify():
            raise DataError(
                f"the table {quoted(target.label)} of {store.name} is also an input, and would be "
                "overwritten; choose another name"
            )
    near = Path(tempfile.gettempdir(), "rows") if is_address(location) else Path(location).expanduser()
    with spool_frames(frames, near) as spool:
        _store_rows(store, table, spool, main)


def _is_vacant(location: str) -> bool:
    """Return whether there is no file at a path, or only an empty one."""
    path = Path(location).expanduser()
    return not is_path(location) or (path.is_file() and not path.stat().st_size)


@contextmanager
def _create_file(location: str) -> Iterator[FileStore]:
    """Provide a new, empty database, which appears under its name only if the block succeeds."""
    shown = printable(hide_password(location))
    if "://" in location or (engine := _NEW_FILES.get(Path(location).suffix.lower())) is None:
        raise DataError(
            f"cannot tell which database to create at {shown}; end the name in one of "
            f"{', '.join(_NEW_FILES)}, or give a postgresql:// address"
        )
    with write_atomically(location, DataError) as scratch:
        store = engine(shown, scratch)
        store.create()
        yield store
        if not _is_vacant(location):
            raise DataError(f"another program has created {shown} meanwhile; run this again")


def _find_target(
    connection: Connection, store: Store, name: str, columns: Sequence[str]
) -> tuple[Relation, bool]:
    """Return the table to write and whether it exists, refusing one that holds anything but predictions.

    Earlier predictions have our comment and the columns that they were written with. A table that the user
    prepared, with exactly the `columns` of the new predictions, counts too.
    """
    if (found := find_relation(connection.list_relations(), name)) is None:
        schemas = connection.list_schemas()
        schema, dot, rest = name.partition(".")
        schema, name = (schema, rest) if dot and rest and schema in schemas else (schemas[0], name)
        connection.refuse_names([name, *columns])
        return Relation(schema, name), False
    present = [column.name for column in connection.describe(found.sql, found)]
    if found.definition or (found.comment != _make_comment(present) and present != list(columns)):
        raise DataError(
            f"the table {quoted(found.label)} of {store.name} holds data other than earlier predictions; "
            "choose another name, or drop the table first"
        )
    connection.refuse_names(columns)
    return found, True


def _make_comment(columns: Sequence[str]) -> str:
    """Return the comment that marks predictions. It stops matching if the user adds a column of their own."""
    digest = hashlib.sha256("\0".join(columns).encode()).hexdigest()
    return f"{PREDICTIONS_MARK} (columns {digest[:12]})"


def _store_rows(store: Store, name: str, spool: Spool, main: DatabasePart | None) -> None:
    """Create or refill the table in one transaction."""
    schema, declared = next(spool.read_unified_frames()).schema, _find_declared_types(main, store)
    with store.connect(writable=True) as connection:
        target, exists = _find_target(connection, store, name, schema.names())
        types = [
            connection.name_type(dtype, declared.get(column, declared.get(normalize_column_name(column))))
            for column, dtype in schema.items()
        ]
        present = connection.describe(target.sql, target) if exists else []
        is_alike = [column.name for column in present] == schema.names()
        is_ours = target.comment.startswith(PREDICTIONS_MARK)
        if is_alike and (not is_ours or [column.declared for column in present] == types):
            _refuse_rounding([column for column in present if schema[column.name].is_float()], spool, target)
            # The table keeps its grants and indexes, and the views that read it.
            connection.delete_rows(target)
            types = [column.declared for column in present] if not is_ours else types
        else:
            if exists:
                connection.fetch(f"DROP TABLE {target.sql}")
            definitions = (f"{quote_name(column)} {kind}" for column, kind in zip(schema, types, strict=True))
            connection.create_table(target, ", ".join(definitions), _make_comment(schema.names()))
        connection.insert(target, types, spool.read_unified_frames())
        raise_if_stopped()
        connection.commit()


def _refuse_rounding(given_floats: Sequence[Column], spool: Spool, target: Relation) -> None:
    """Refuse to put fractions in any of these columns that holds integers, since they would be rounded."""
    whole = [column.name for column in given_floats if _INTEGER_TYPE.fullmatch(column.declared)]
    for frame in spool.read_unified_frames() if whole else ():
        for cells in map(frame.get_column, whole):
            if (cells.fill_nan(None) % 1 != 0).any():
                raise DataError(
                    f"the column {quoted(cells.name)} of the table {quoted(target.label)} holds whole "
                    "numbers, so its values would be rounded; make it DOUBLE PRECISION, or drop the table"
                )


def _find_declared_types(main: DatabasePart | None, store: Store) -> Mapping[str, str]:
    """Return the types of the source's columns, by exact and by normalised name, if `store` can use them."""
    if main is None or type(main.catalog.store) is not type(store):
        return {}
    exact = {column.name: column.declared for column in main.columns}
    return {normalize_column_name(name): declared for name, declared in exact.items()} | exact
