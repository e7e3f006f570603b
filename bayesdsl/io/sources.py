"""Opening whatever the caller passes as a table: a frame, records, paths, globs, folders or a database.

`open_table` returns a `Table`, which has one part for each file or frame and reads them in batches. The
readers of databases, documents, frames and related tables are imported only for a table that needs them.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import polars as pl

from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl._utils.progress import report_progress
from bayesdsl.columns.cell_formats import Locale, ObservedFormat, ObservedFormats
from bayesdsl.errors import DataError, SpecError, did_you_mean, listed
from bayesdsl.io.database.locations import hide_password, is_address
from bayesdsl.io.fingerprints import FileContent
from bayesdsl.io.folders import (
    add_partition_columns,
    is_system_file,
    list_files,
    parse_partition_keys,
    select_table_files,
)
from bayesdsl.io.format_detection import FormatDetector
from bayesdsl.io.formats import open_file
from bayesdsl.io.table import Batch, ColumnRequest, KeyMatches, Part
from bayesdsl.spec.definition import DataSettings
from bayesdsl.spec.parse import override_settings

if TYPE_CHECKING:
    from bayesdsl.io.database.connection import Relation
    from bayesdsl.io.database.reader import Catalog, DatabasePart


class Files:
    """Files to read as one table, with settings that override the `data` section of a spec.

    It can be passed wherever a table is expected. The files are not opened until then.

    Args:
        *paths: Files, folders or glob patterns. "-" is standard input.
        **settings: Any keys of a spec's `data` section, such as `separator`, `encoding` or `sheet`.

    Attributes:
        paths: The paths, as strings.
        settings: The settings that were given.

    Raises:
        SpecError: If a setting is unknown or has an invalid value.

    Example:
        >>> import bayesdsl
        >>> with open("export.csv", "w", encoding="cp1252") as file:
        ...     print("drink,place", "café,bar", "café,bar", "thé,home", "thé,home", sep="\\n", file=file)
        >>> spec = {"target": "place", "features": {"drink": "categorical"}}
        >>> model = bayesdsl.compile(spec).fit(bayesdsl.Files("export.csv", encoding="cp1252"))
        >>> model.predict({"drink": ["café"]}).to_list()
        ['bar']
    """

    def __init__(self, *paths: PathLike, **settings: Any) -> None:
        # A bad setting is refused now, and not when the files are first read.
        override_settings(DataSettings(), settings)
        self.paths = tuple(os.fspath(path) for path in paths)
        self.settings = settings

    def __repr__(self) -> str:
        settings = [f"{key}={value!r}" for key, value in self.settings.items()]
        return f"Files({', '.join([*map(repr, map(hide_password, self.paths)), *settings])})"


@dataclass(frozen=True)
class Shard:
    """One file of a table that is spread over a cluster, with what is known of the other files.

    Attributes:
        file: The file.
        related: The related tables, each with all its files.
        other_files: The formats of the other files, or None if they are not yet known.
        key_matches: The related tables whose keys are known to match in any file.
    """

    file: Files
    related: Mapping[str, Files]
    other_files: ObservedFormats | None = frozenset()
    key_matches: KeyMatches = field(default_factory=KeyMatches)

    @property
    def path(self) -> str:
        """The path of the file."""
        return self.file.paths[0]


class Database:
    """A table, a view or a query in an SQLite, DuckDB or PostgreSQL database, which is only ever read.

    It can be passed wherever a table is expected, and the database is not opened until then. Related tables
    that are not given are found by name in the main table's database.

    Args:
        location: An SQLite or DuckDB file, or a `postgresql://` address. The PG* environment variables supply
            whatever the address leaves out, such as the password.
        table: The name of a table or view, with its schema before a dot if need be. It may be left out if
            there is only one, or if this is a related table and has that name in the database.
        query: A SELECT statement to read instead.
        **settings: Any keys of a spec's `data` section, of which `missing`, `decimal` and `date_order` apply.

    Attributes:
        table: The name of the table, or None.
        query: The query, or None.
        settings: The settings that were given.

    Raises:
        SpecError: If both `table` and `query` are given, or a setting is unknown or has an invalid value.

    Example:
        >>> import sqlite3, bayesdsl
        >>> shop = sqlite3.connect("shop.db")
        >>> _ = shop.executescript(
        ...     "CREATE TABLE customers (plan, churned);"
        ...     "INSERT INTO customers VALUES ('free', 'yes'), ('paid', 'no')"
        ... )
        >>> shop.close()
        >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
        >>> customers = bayesdsl.Database("shop.db", table="customers")
        >>> bayesdsl.compile(spec).fit(customers).predict(customers).to_list()
        ['yes', 'no']
    """

    def __init__(
        self, location: PathLike, table: str | None = None, query: str | None = None, **settings: Any
    ) -> None:
        if table is not None and query is not None:
            raise SpecError("give a database either a table or a query, and not both")
        override_settings(DataSettings(), settings)
        self._location = os.fspath(location)
        self.table, self.query, self.settings = table, query, settings

    def __repr__(self) -> str:
        query = self.query and hide_password(self.query)
        given = {"table": self.table, "query": query, **self.settings}
        options = [f"{key}={value!r}" for key, value in given.items() if value is not None]
        return f"Database({', '.join([repr(hide_password(self._location)), *options])})"

    def _open(self, settings: DataSettings, related_name: str | None) -> Table:
        """Open it as the main table, or as the related table of that name."""
        from bayesdsl.io.database.reader import Catalog, open_store

        catalog = Catalog(open_store(self._location))
        source = catalog.choose(self.table, related_name) if self.query is None else self.query
        settings = override_settings(settings, self.settings)
        return _open_in_database(catalog, source, settings, is_main=related_name is None)


class Related:
    """A main table with its related tables, under the names that a spec's `related` gives them.

    It can be passed wherever a table is expected, and each of its parts can be any table.

    Args:
        main: The table whose rows are classified.
        **tables: The related tables.

    Attributes:
        main: The main table.
        tables: The related tables, by name.

    Example:
        >>> import bayesdsl
        >>> spec = {"target": "left", "related": {"orders": {"key": "id"}}, "features": {"n": "poisson"}}
        >>> spec["derived"] = {"n": "count(orders)"}
        >>> table = bayesdsl.Related({"id": [1, 2], "left": ["no", "yes"]}, orders={"id": [1, 1, 1]})
        >>> bayesdsl.compile(spec).fit(table).predict(table).to_list()
        ['no', 'yes']
    """

    def __init__(self, main: TableLike, /, **tables: TableLike) -> None:
        inner = main if isinstance(main, Related) else None
        self.main: TableLike = inner.main if inner else main
        self.tables: dict[str, TableLike] = (inner.tables if inner else {}) | tables

    def __repr__(self) -> str:
        return f"<Related: a main table with {listed(list(self.tables)) or 'no others'}>"


@dataclass(frozen=True)
class Table:
    """An opened table: its parts, and the settings under which they are read. It can be read many times."""

    parts: Sequence[Part]
    settings: DataSettings
    # The number and date formats of a model's training files, which resolve ambiguous cells here.
    trained: ObservedFormats = frozenset()
    # The file or folder behind each part, for fingerprints. The default stands for a frame.
    contents: Sequence[FileContent] = (FileContent(),)
    # On a cluster, the formats of the table's files that are not among `parts`. None if not yet known.
    other_files: ObservedFormats | None = frozenset()
    # The related tables that came with it, by name.
    related: Mapping[str, Table] = field(default_factory=dict)
    key_matches: KeyMatches = field(default_factory=KeyMatches)
    # Its only part, if it is in a database.
    in_database: DatabasePart | None = None
    # The other tables of that database that have been opened, so that a view among them runs only once.
    _neighbours: dict[Relation, Table] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        """The name of the table in messages: that of its only file, or else "the table"."""
        return (self.parts[0].name if len(self.parts) == 1 else "") or "the table"

    def batches(self, wanted: ColumnRequest, activity: str = "Reading") -> Iterator[Batch]:
        """Yield the rows of every part in order, with the formats of the `wanted.numeric` columns.

        Any joined columns that are wanted are appended. `activity` is the verb of the progress message, as in
        "Reading 1,000 rows".
        """
        if not wanted.relations:
            return self._read(wanted, activity)
        from bayesdsl.io.related.join import join_related

        return join_related(self, wanted, activity)

    def find_related(self, name: str) -> Table | None:
        """Return the related table of that name, in any letter case, or None if there is none.

        One that was not given is looked for in this table's database.
        """
        from bayesdsl.io.database.connection import find_relation

        alike = (table for given, table in self.related.items() if given.casefold() == name.casefold())
        if (table := self.related.get(name) or next(alike, None)) or (part := self.in_database) is None:
            return table
        home = part.relation.schema if part.relation else None
        if (relation := find_relation(part.catalog.relations, name, home)) is None:
            return None
        if relation not in self._neighbours:
            settings = self.settings.for_related_tables()
            self._neighbours[relation] = _open_in_database(part.catalog, relation, settings, is_main=False)
        return self._neighbours[relation]

    def list_related_names(self) -> list[str]:
        """Return the names of the given related tables, and then of the other tables of its database.

        Those are the tables and views of its own schema, or for a query those that need no schema. Earlier
        predictions are left out.
        """
        names = {name.casefold(): name for name in self.related}
        if (part := self.in_database) is not None:
            for other in part.catalog.list_data():
                is_near = other.schema == part.relation.schema if part.relation else other.is_visible
                if is_near and other != part.relation:
                    names.setdefault(other.name.casefold(), other.name)
        return list(names.values())

    def is_made_from(self, other: Table) -> bool:
        """Return whether this is a query or a view that mentions another table of its database."""
        part, source = self.in_database, other.in_database
        return bool(part and source and source.relation and part.may_read(source.relation))

    def open_nested(self, rows: pl.DataFrame) -> Table:
        """Return the records that this table's cells hold as a related table."""
        return open_table(rows, self.settings.for_related_tables())

    def _read(self, wanted: ColumnRequest, activity: str) -> Iterator[Batch]:
        """Yield the rows of every part in order, without any joined columns."""
        rows, detector = 0, self._make_format_detector(wanted)
        for index, part in enumerate(self.parts):
            with _translate_os_errors(part):
                for batch, progress in part.batches(wanted):
                    rows += len(batch)
                    report_progress(
                        f"{activity} {rows:,} rows",
                        None if progress is None else (index + progress) / len(self.parts),
                    )
                    yield detector.attach_formats(batch, index, wanted.numeric)

    def survey_formats(self, wanted: ColumnRequest) -> ObservedFormats:
        """Read every part to its end, and return the formats observed in the `wanted.numeric` columns."""
        from bayesdsl.io.related.join import select_own_columns

        observed, detector = (
            set[ObservedFormat](),
            self._make_format_detector(select_own_columns(self, wanted)),
        )
        for index, part in enumerate(self.parts):
            with _translate_os_errors(part):
                observed |= detector.survey(index).observed
        return frozenset(observed)

    def _make_format_detector(self, wanted: ColumnRequest) -> FormatDetector:
        return FormatDetector(
            self.parts,
            wanted,
            markers=self.settings.missing,
            trained=self.trained,
            other_files=self.other_files,
        )


class _ArrowTable(Protocol):
    """A table that offers the Arrow stream interface, as those of PyArrow and DuckDB do."""

    def __arrow_c_stream__(self) -> object: ...


class _PandasFrame(Protocol):
    """A pandas frame, known by its members so that the type does not depend on pandas being installed."""

    @property
    def columns(self) -> object: ...
    @property
    def iloc(self) -> object: ...


class _ArrowDataset(Protocol):
    """A dataset or a scanner of PyArrow's."""

    def to_batches(self) -> object: ...


@contextmanager
def _translate_os_errors(part: Part) -> Iterator[None]:
    """Turn an OSError in the block into a DataError that names the part."""
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot read {part.name or 'the table'}: {error.strerror or error}") from error


# Whatever can be passed as a table: a frame, a dict of columns or one record, a list of records,
# an Arrow dataset, a list or an iterator of frames, a path or glob, a list of those, Files,
# a Database or Related. A Shard is a worker's share, and a Table is one that has been opened already.
TableLike = (
    pl.DataFrame
    | pl.LazyFrame
    | _PandasFrame
    | _ArrowTable
    | _ArrowDataset
    | Iterator[object]
    | Mapping[Any, object]
    | PathLike
    | Sequence[Mapping[Any, object] | PathLike | pl.DataFrame | pl.LazyFrame | _PandasFrame | _ArrowTable]
    | Files
    | Database
    | Related
    | Shard
    | Table
)


def open_table(data: TableLike, settings: DataSettings, *, related_name: str | None = None) -> Table:
    """Open a table without reading its rows. Any settings of a `Files` or a `Database` override `settings`.

    `related_name` is the name under which it was given, if it is a related table.
    """
    refuse_broken_fork()
    if isinstance(data, Table):
        return data
    if isinstance(data, Related):
        main = open_table(data.main, settings)
        shared = main.settings.for_related_tables()
        related = {name: open_table(table, shared, related_name=name) for name, table in data.tables.items()}
        return replace(main, related=related)
    if isinstance(data, Shard):
        table = open_table(Related(data.file, **data.related), settings)
        return replace(table, other_files=data.other_files, key_matches=data.key_matches)
    if isinstance(data, Database):
        return data._open(settings, related_name)
    files = as_files(data)
    if files is None:
        from bayesdsl.io.frame_streams import open_in_memory

        return Table([open_in_memory(data, Locale(settings.decimal, settings.date_order))], settings)
    settings = override_settings(settings, files.settings)
    names = find_part_paths(files.paths, settings)
    parts, contents = zip(*(_open_part(name, settings) for name in names), strict=True)
    return Table(add_partition_columns(parts), settings, contents=contents)


def spool_iterators(data: TableLike) -> TableLike:
    """Return the same table in a form that can be opened several times, even if it has iterators."""
    from bayesdsl.io.frame_streams import spool_if_iterator

    if isinstance(data, Related):
        related = {name: spool_iterators(table) for name, table in data.tables.items()}
        return Related(spool_iterators(data.main), **related)
    return cast("TableLike", spool_if_iterator(data))


def _open_in_database(
    catalog: Catalog, source: Relation | str, settings: DataSettings, *, is_main: bool
) -> Table:
    """Open a table, a view or a query. Only in a main table does the position of a row matter."""
    from bayesdsl.io.database.reader import DatabasePart

    part = DatabasePart(catalog, source, Locale(settings.decimal, settings.date_order), must_repeat=is_main)
    return Table([part], settings, contents=[part.content], in_database=part)


def _open_part(name: str, settings: DataSettings) -> tuple[Part, FileContent]:
    """Open a file or a folder of documents, and return it with the content to fingerprint."""
    part: Part
    if name != "-" and Path(name).is_dir():
        from bayesdsl.io.documents import DocumentFolderPart

        part, path, sheet = DocumentFolderPart(name, settings), Path(name), ""
    else:
        part, path, sheet = open_file(name, settings)
    selection = sorted(f"{key}={value}" for key, value in parse_partition_keys(name).items())
    if sheet:
        selection.append(sheet.casefold())
    return part, FileContent(part.name, path, "/".join(selection))


def as_files(data: TableLike) -> Files | None:
    """Return the files that `data` names, or None if it is a table in memory or is already open."""
    if isinstance(data, str | os.PathLike):
        return Files(data)
    if isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data):
        return Files(*data)
    return data if isinstance(data, Files) else None


def list_locations(data: TableLike) -> Sequence[str]:
    """Return the paths, globs and addresses that a table is read from, without those of related tables."""
    if isinstance(data, Database):
        return [data._location]
    return files.paths if (files := as_files(data)) else ()


def split_related(data: TableLike) -> tuple[TableLike, Mapping[str, TableLike]]:
    """Return the main table of any table, and the related ones that come with it."""
    if isinstance(data, Shard):
        return data.file, data.related
    return (data.main, data.tables) if isinstance(data, Related) else (data, {})


def find_part_paths(patterns: Sequence[str], settings: DataSettings) -> list[str]:
    """Return the path of each part of a table. A part is a file, or a whole folder of documents."""
    names: list[str] = []
    for pattern in patterns:
        found, path = expand_paths([pattern]), Path(pattern).expanduser()
        if pattern == "-" or not path.is_dir():
            names += found
            continue
        from bayesdsl.io.documents import holds_documents

        names += [str(path)] if holds_documents(path, found, settings) else select_table_files(path, found)
    # A glob such as *.xlsx also finds the file that Excel keeps beside an open workbook.
    names = [name for name in names if not is_system_file(Path(name).name)] or names
    if not names:
        raise DataError("no files were given")
    return drop_repeated_files(names)


def drop_repeated_files(names: Sequence[str]) -> list[str]:
    """Keep only the first name of each file, however many patterns, folders and links lead to it.

    A file that is reached through different partition folders counts once for each, since its rows differ.
    """
    first_names: dict[object, str] = {}
    for name in names:
        resolved = name if name == "-" else Path(name).expanduser().resolve()
        first_names.setdefault((resolved, *parse_partition_keys(name).values()), name)
    return list(first_names.values())


def expand_paths(patterns: Sequence[str]) -> list[str]:
    """Expand paths, globs and folders (with their subfolders) into file names, in order.

    A pattern that matches nothing raises DataError. "-" stays as it is.
    """
    names: list[str] = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        shown = hide_password(pattern)
        if is_address(pattern):
            raise DataError(
                f"{shown} is a database and not a file; pass bayesdsl.Database(address, table=...)"
            )
        if "://" in pattern:
            raise DataError(
                f"cannot read {shown}: only local files are read; download it, or pass a LazyFrame"
            )
        try:
            if path.is_dir():
                found = list_files(path)
            elif pattern == "-" or path.exists():
                found = [pattern]
            else:
                matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
                found = sorted(match for match in matches if Path(match).is_file())
            siblings = (
                [entry.name for entry in path.parent.iterdir()] if not found and path.parent.is_dir() else []
            )
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {shown[:200]}: {getattr(error, 'strerror', error)}") from None
        if not found:
            reason = "no file matches" if path.is_dir() or re.search(r"[*?[]", pattern) else "no such file"
            raise DataError(
                f"cannot read {shown}: {reason}; {did_you_mean(path.name, siblings) or 'check the path'}"
            )
        names += found
    if not names:
        raise DataError("no files were given")
    return names
