"""Whatever the caller passes as a table, opened as parts that can be read in batches."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from bayesdsl._utils.atomic import PathLike
from bayesdsl._utils.parallel import refuse_broken_fork
from bayesdsl._utils.progress import announce
from bayesdsl.columns.cell_formats import Locale, ObservedFormat, ObservedFormats
from bayesdsl.errors import DataError, did_you_mean
from bayesdsl.io.documents import DocumentFolder, holds_documents
from bayesdsl.io.fingerprints import Content
from bayesdsl.io.folders import files_below, is_system_file, partition_keys, tables_among, with_partitions
from bayesdsl.io.format_detection import FormatDetector
from bayesdsl.io.formats import open_file
from bayesdsl.io.frames import frame_part
from bayesdsl.io.table import Batch, Part, Wanted
from bayesdsl.spec.definition import DataSettings
from bayesdsl.spec.parse import with_settings


class Files:
    """Paths or globs, with settings that win over a spec's `data` section, as flags do.

    `Files("export.csv", encoding="cp1252")` goes wherever a table goes. "-" is standard input.
    """

    # See `Table.other_files`. Only a Shard has any.
    _other_files: ObservedFormats | None = frozenset()

    def __init__(self, *paths: PathLike, **settings: Any) -> None:
        with_settings(DataSettings(), settings)
        self.paths = tuple(os.fspath(path) for path in paths)
        self.settings = settings

    def __repr__(self) -> str:
        return (
            f"Files({', '.join([*map(repr, self.paths), *(f'{k}={v!r}' for k, v in self.settings.items())])})"
        )


class Shard(Files):
    """One file of a table that is spread over a cluster, with the formats of the others if they are known."""

    def __init__(self, file: Files, other_files: ObservedFormats | None) -> None:
        super().__init__(*file.paths, **file.settings)
        self._other_files = other_files


@dataclass(frozen=True)
class Table:
    """The parts of a table, and the settings under which they are read."""

    parts: Sequence[Part]
    settings: DataSettings
    # How a model's training files were written, which settles what these leave unclear.
    trained: ObservedFormats = frozenset()
    # What is behind each part. The default is that of a frame.
    contents: Sequence[Content] = (Content(),)
    # On a cluster, how the table's files that are not among `parts` are written. None if not yet known.
    other_files: ObservedFormats | None = frozenset()

    @property
    def name(self) -> str:
        return (self.parts[0].name if len(self.parts) == 1 else "") or "the table"

    def batches(self, wanted: Wanted, doing: str = "Reading") -> Iterator[Batch]:
        """Yield the rows of every part in order, with the formats of the `wanted.numeric` columns."""
        rows, detector = 0, self._format_detector(wanted)
        for index, part in enumerate(self.parts):
            with _naming_os_errors(part):
                for batch, share in part.batches(wanted):
                    rows += len(batch)
                    announce(
                        f"{doing} {rows:,} rows", None if share is None else (index + share) / len(self.parts)
                    )
                    yield detector.attach_formats(batch, index, wanted.numeric)

    def survey_formats(self, wanted: Wanted) -> ObservedFormats:
        """Read every part to its end, and return what the cells of the `wanted.numeric` columns show."""
        observed, detector = set[ObservedFormat](), self._format_detector(wanted)
        for index, part in enumerate(self.parts):
            with _naming_os_errors(part):
                observed |= detector.survey(index).observed
        return frozenset(observed)

    def _format_detector(self, wanted: Wanted) -> FormatDetector:
        return FormatDetector(
            self.parts,
            wanted,
            markers=self.settings.missing,
            trained=self.trained,
            other_files=self.other_files,
        )


@contextmanager
def _naming_os_errors(part: Part) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot read {part.name or 'the table'}: {error.strerror or error}") from error


class _ArrowTable(Protocol):
    """A table that offers the Arrow stream interface, as those of PyArrow and DuckDB do."""

    def __arrow_c_stream__(self) -> object: ...


class _PandasFrame(Protocol):
    """A pandas frame, known by its members so that the type does not depend on pandas being installed."""

    @property
    def columns(self) -> object: ...
    @property
    def iloc(self) -> object: ...


# Whatever can be passed as a table: a frame, a dict of columns or one record, a list of records,
# a path or glob, a list of those, or Files. A Table is one that has been opened already.
TableLike = (
    pl.DataFrame
    | pl.LazyFrame
    | _PandasFrame
    | _ArrowTable
    | Mapping[Any, object]
    | PathLike
    | Sequence[Mapping[Any, object] | PathLike]
    | Files
    | Table
)


def open_table(data: TableLike, settings: DataSettings) -> Table:
    """Open a table without reading its rows."""
    refuse_broken_fork()
    if isinstance(data, Table):
        return data
    files = as_files(data)
    if files is None:
        return Table([frame_part(data, Locale(settings.decimal, settings.date_order))], settings)
    settings = with_settings(settings, files.settings)
    names = table_names(files.paths, settings)
    parts, contents = zip(*(_open_part(name, settings) for name in names), strict=True)
    return Table(with_partitions(parts), settings, contents=contents, other_files=files._other_files)


def _open_part(name: str, settings: DataSettings) -> tuple[Part, Content]:
    is_folder = name != "-" and Path(name).is_dir()
    part, path = (DocumentFolder(name, settings), Path(name)) if is_folder else open_file(name, settings)
    selection = sorted(f"{key}={value}" for key, value in partition_keys(name).items())
    if settings.sheet is not None:
        selection.append(str(settings.sheet).casefold())
    return part, Content(part.name, path, "/".join(selection))


def as_files(data: TableLike) -> Files | None:
    """The files that `data` names, or None for a table in memory."""
    if isinstance(data, str | os.PathLike):
        return Files(data)
    if isinstance(data, list | tuple) and data and all(isinstance(path, str | os.PathLike) for path in data):
        return Files(*data)
    return data if isinstance(data, Files) else None


def table_names(patterns: Sequence[str], settings: DataSettings) -> list[str]:
    """What can each be opened on its own: a file, or a whole folder of documents."""
    names: list[str] = []
    for pattern in patterns:
        found, path = expanded([pattern]), Path(pattern).expanduser()
        if pattern == "-" or not path.is_dir():
            names += found
        elif holds_documents(path, found, settings):
            names.append(str(path))
        else:
            names += tables_among(path, found)
    # A glob such as *.xlsx also finds the file that Excel keeps beside an open workbook.
    names = [name for name in names if not is_system_file(Path(name).name)] or names
    if not names:
        raise DataError("no files were given")
    return without_repeats(names)


def without_repeats(names: Sequence[str]) -> list[str]:
    """Keep the first name of each file, however many patterns, folders and links lead to it."""
    first: dict[object, str] = {}
    for name in names:
        first.setdefault(
            (name if name == "-" else Path(name).expanduser().resolve(), *partition_keys(name).values()), name
        )
    return list(first.values())


def expanded(patterns: Sequence[str]) -> list[str]:
    """The files behind paths, globs and folders with their subfolders, in order."""
    names: list[str] = []
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if "://" in pattern:
            raise DataError(
                f"cannot read {pattern}: only local files are read; download it, or pass a LazyFrame"
            )
        try:
            if path.is_dir():
                found = files_below(path)
            elif pattern == "-" or path.exists():
                found = [pattern]
            else:
                found = sorted(p for p in glob.glob(str(path), recursive=True) if Path(p).is_file())  # noqa: PTH207
            beside = [p.name for p in path.parent.iterdir()] if not found and path.parent.is_dir() else []
        except (OSError, ValueError) as error:
            raise DataError(f"cannot read {pattern[:200]}: {getattr(error, 'strerror', error)}") from None
        if not found:
            reason = "no file matches" if path.is_dir() or re.search(r"[*?[]", pattern) else "no such file"
            raise DataError(
                f"cannot read {pattern}: {reason}; {did_you_mean(path.name, beside) or 'check the path'}"
            )
        names += found
    if not names:
        raise DataError("no files were given")
    return names
