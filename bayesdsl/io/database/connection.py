"""What reading and writing need of a database, whichever engine it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from bayesdsl.errors import DataError, printable
from bayesdsl.io.objects import ConvertedColumn

# How long to wait for another program's lock.
LOCK_SECONDS = 5
# In the text that is hashed for a row, these stand between its cells and for a missing one.
CELL_SEPARATOR, NULL_CELL = "\x1f", "\x1e"
# The hexadecimal digits of each row's SHA-256 that are added up. They fit a signed 64-bit integer.
HASH_DIGITS = 15
# The `kind` of a column of moments, whose text depends on the session's time zone.
ZONED = "timestamp with time zone"
# The comment on each table of predictions starts like this.
PREDICTIONS_MARK = "Predictions written by bayesdsl"


def quote_name(name: str) -> str:
    """Return the name of a schema, table or column as SQL."""
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Relation:
    """A table or a view.

    Attributes:
        schema: The schema that holds it.
        name: Its name in that schema.
        is_visible: Whether the name alone finds it.
        has_order: Whether its rows are stored, and come in the same order whichever columns are read.
        definition: For a view, a text that names every table and view that it reads. It is "" for a table.
        comment: The comment on a table.
        is_offered: Whether to list it, which a partition and a table that the user may not read are not.
    """

    schema: str
    name: str
    is_visible: bool = True
    has_order: bool = True
    definition: str = ""
    comment: str = ""
    is_offered: bool = True

    @property
    def label(self) -> str:
        """The name that a user writes, which has the schema only if that is needed."""
        return self.name if self.is_visible else f"{self.schema}.{self.name}"

    @property
    def sql(self) -> str:
        """The full name, quoted."""
        return f"{quote_name(self.schema)}.{quote_name(self.name)}"


def find_relation(relations: Sequence[Relation], name: str, home: str | None = None) -> Relation | None:
    """Return the table or view that a user's name stands for, or None if there is none.

    The name may have its schema before a dot, and either may be in double quotes. A name without a schema is
    looked for in `home` first. Letter case is ignored if nothing matches exactly.
    """

    def list_spellings(relation: Relation, schemas: Sequence[str]) -> list[str]:
        return [schema + own for schema in schemas for own in (relation.name, quote_name(relation.name))]

    candidates = [
        *((relation, list_spellings(relation, [""])) for relation in relations if relation.schema == home),
        *((relation, list_spellings(relation, [""])) for relation in relations if relation.is_visible),
        *(
            (relation, list_spellings(relation, [f"{relation.schema}.", f"{quote_name(relation.schema)}."]))
            for relation in relations
        ),
    ]
    for fold in (str, str.casefold):
        for relation, spellings in candidates:
            if fold(name) in map(fold, spellings):
                return relation
    return None


class Column(NamedTuple):
    """A column of a table, a view or a query.

    Attributes:
        name: Its name.
        declared: Its type, as the database spells it.
        sql: How a SELECT from `Connection.alias_columns` refers to it.
        selected: The expression that gives its values in a type that Polars has.
        kind: Its base type in lower case, which says how to finish converting those values.
        dtype: Their Polars type, if it is known before they are read.
    """

    name: str
    declared: str
    sql: str
    selected: str
    kind: str = ""
    dtype: pl.DataType = pl.Null()


class Connection(ABC):
    """An open database, inside one transaction. A `source` is the SQL of a table's name or of a subquery."""

    @abstractmethod
    def fetch(self, sql: str) -> list[tuple[object, ...]]:
        """Run one statement, and return its rows."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection, undoing whatever was not committed."""

    def commit(self) -> None:
        """Make the transaction's changes last."""
        self.fetch("COMMIT")

    @abstractmethod
    def list_relations(self) -> list[Relation]:
        """Return the user's tables and views."""

    @abstractmethod
    def list_schemas(self) -> list[str]:
        """Return the names of the schemas, starting with the one where new tables go."""

    @abstractmethod
    def describe(self, source: str, relation: Relation | None) -> list[Column]:
        """Return the columns of a source, without reading its rows. `relation` is None for a query."""

    @abstractmethod
    def read(
        self, source: str, columns: Sequence[Column], chosen: Sequence[int], *, in_stored_order: bool
    ) -> Iterator[list[ConvertedColumn]]:
        """Yield at least one batch of the `chosen` ones among all the source's `columns`."""

    @abstractmethod
    def sum_row_hashes(self, source: str, columns: Sequence[Column]) -> int:
        """Return the sum of the hashes of the rows, each with its cells in the order of their names."""

    @abstractmethod
    def name_type(self, dtype: pl.DataType, declared: str | None) -> str:
        """Return the type of a new column. `declared` is the one that it had in a database of this engine."""

    def refuse_names(self, names: Iterable[str]) -> None:  # noqa: B027
        """Raise a DataError for a name that the database would silently change. Most engines keep any."""

    def create_table(self, table: Relation, definitions: str, comment: str) -> None:
        """Create a table with a comment, which must need no escapes."""
        self.fetch(f"CREATE TABLE {table.sql} ({definitions})")
        self.fetch(f"COMMENT ON TABLE {table.sql} IS '{comment}'")

    def delete_rows(self, table: Relation) -> None:
        """Remove every row of a table, and none of any other."""
        self.fetch(f"DELETE FROM {table.sql}")

    @abstractmethod
    def insert(self, table: Relation, types: Sequence[str], frames: Iterable[pl.DataFrame]) -> None:
        """Append frames to a table whose columns have these types."""


def alias_columns(source: str, count: int) -> str:
    """Return a source with its columns renamed c0, c1 and so on, since a query may repeat a name."""
    return f"{source} AS t({', '.join(f'c{index}' for index in range(count))})"


def sort_by_name(columns: Sequence[Column]) -> list[Column]:
    """Return columns in the order in which a row's cells are hashed."""
    return sorted(columns, key=lambda column: column.name)


def spell_row(columns: Sequence[Column]) -> str:
    """Return the SQL, for DuckDB and PostgreSQL, of the text that is hashed for a row."""
    values = (
        f"timezone('UTC', {column.sql})" if column.kind == ZONED else column.sql
        for column in sort_by_name(columns)
    )
    cells = (f"coalesce(CAST({value} AS text), chr({ord(NULL_CELL)}))" for value in values)
    return f"array_to_string(ARRAY[{', '.join(cells)}], chr({ord(CELL_SEPARATOR)}))"


class Store(ABC):
    """A database that can be connected to. It holds no connection itself."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Its name in messages, without any password."""

    @property
    @abstractmethod
    def base_name(self) -> str:
        """Its name without the folder or the server, which may be private."""

    @abstractmethod
    def identify(self) -> Hashable:
        """Return a value that is the same for every way of naming this database."""

    @contextmanager
    def connect(self, *, writable: bool = False, subject: str = "") -> Iterator[Connection]:
        """Provide a connection, and turn the driver's errors into a DataError that names `subject`."""
        errors = self._import_driver()
        errors += (OSError, OverflowError, pl.exceptions.PolarsError)
        try:
            with closing(self._open(writable=writable)) as connection:
                yield connection
        except errors as error:
            failure = f"cannot {'write to' if writable else 'read'} {subject or self.name}"
            # The driver's own error is not shown, since it may quote a secret.
            raise DataError(printable(f"{failure}: {self._explain(error)}")) from None

    @abstractmethod
    def _import_driver(self) -> tuple[type[Exception], ...]:
        """Import the driver, and return the types of its errors."""

    @abstractmethod
    def _open(self, *, writable: bool) -> Connection:
        """Return a connection, which can change nothing unless it is `writable`."""

    @abstractmethod
    def _explain(self, error: Exception) -> str:
        """Return one line that says what went wrong and, if that is known, what to do."""


LOCKED = "it is locked by another program; try again when that has finished"


@dataclass(frozen=True)
class FileStore(Store):
    """A database in one file, under the name that the user gave it."""

    location: str
    path: Path = field(repr=False)

    @property
    def name(self) -> str:
        return self.location

    @property
    def base_name(self) -> str:
        return self.path.name

    def create(self) -> None:
        """Make the empty file at this path a database. To SQLite it is one already."""

    def identify(self) -> Hashable:
        try:
            status = self.path.stat()
        except OSError:
            return self.path
        return status.st_dev, status.st_ino
