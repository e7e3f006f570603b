"""What every command shares: common arguments, the flags for reading files, messages and exit codes.

This module is imported for `--help`, so it must import neither Polars nor NumPy.
"""

import functools
import inspect
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

import bayesdsl
from bayesdsl._utils.progress import listen_to_progress
from bayesdsl._utils.signals import get_interrupt_exit_code, raise_if_stopped
from bayesdsl.cli.passwords import reveal_password
from bayesdsl.errors import BayesDSLError, BayesDSLWarning, printable, quoted
from bayesdsl.io.database.locations import detect_engine, is_path

if TYPE_CHECKING:
    from rich.progress import Progress

    from bayesdsl.io.sources import TableLike

SpecPath = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML spec.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A model that `fit` stored.")]
SpecOrModel = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML spec, or a stored model.")]
DataPaths = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="Files, globs or folders, or a database; - is stdin.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option(metavar="S", help="The seed of every random choice.")]
GroupBy = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Hold out whole groups, such as all rows of a customer.")
]
OrderBy = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Score rows only with what came earlier in this column.")
]
Prefix = Annotated[str, typer.Option(metavar="TEXT", help="Put this before the name of every new column.")]
ClusterAddress = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler; local starts workers here.")
]

# The type, placeholder and help of each flag for reading files. Each is a key of a spec's `data` section.
_FILE_FLAGS: dict[str, tuple[Any, str, str]] = {
    "separator": (str, "CHAR", "The character between fields, tab, or whitespace for aligned columns."),
    "columns": (str, "A,B,...", "The column names of a file without a header."),
    "missing": (list[str], "TEXT", "A value that means missing. May be repeated."),
    "encoding": (str, "NAME", "The text encoding, if it is not UTF-8."),
    "decimal": (str, "CHAR", "The decimal mark: . or ,"),
    "quote": (str, "CHAR", "The quote character, or none."),
    "skip_rows": (int, "N", "Lines to ignore at the top."),
    "sheet": (str, "NAME", "The Excel worksheet."),
    "date_order": (str, "ORDER", "day-first, month-first or year-first."),
}
# The flags that say which tables to read.
_SOURCE_FLAGS: dict[str, tuple[Any, str, str]] = {
    "table": (str, "NAME", "The table or view to read, if DATA is a database with several."),
    "query": (str, "SQL", "A SELECT statement to read from that database instead."),
    "related": (list[str], "NAME=FILE", "A related table, under its name in the spec. May be repeated."),
}
# The progress bar appears only after this long.
_PATIENCE_SECONDS = 0.7
# The exit code of a run that worked and found against the model: a failed check, drift or a missed bound.
FAILED_VERDICT = 3


@dataclass(frozen=True)
class TableFlags:
    """The flags for reading tables that a command was given.

    Attributes:
        given: Their values, by their names in `_FILE_FLAGS` and `_SOURCE_FLAGS`.
    """

    given: dict[str, Any]

    @property
    def related(self) -> dict[str, list[str]]:
        """The files of each related table."""
        files: dict[str, list[str]] = {}
        for text in self.given.get("related", ()):
            name, _, path = text.partition("=")
            if not name or not path:
                raise typer.BadParameter("write NAME=FILE, as in orders=orders.csv", param_hint="--related")
            files.setdefault(name, []).append(path)
        return files

    def make_table(self, paths: Sequence[str]) -> "TableLike":
        """Return the table in these files or in this database, with any related tables."""
        if (database := _find_database(paths)) is None and (flags := sorted(self._selection)):
            if all(path == "-" or is_path(path) for path in paths):
                raise typer.BadParameter(
                    "it is for a database, which DATA is not", param_hint=f"--{flags[0]}"
                )
            # Opening a mistyped database says what is wrong with it.
            database = reveal_password(paths[0])
        if len(self._selection) > 1:
            raise typer.BadParameter("choose one of them", param_hint="--table, --query")
        if database is None:
            return self._add_related(bayesdsl.Files(*paths, **self._settings), paths)
        return self._add_related(bayesdsl.Database(database, **self._selection, **self._settings), paths)

    def make_test_table(self, test: str, data: Sequence[str]) -> "TableLike":
        """Return the table of `--test`, which is a file, another database, or a table in that of `data`."""
        if (database := _find_database([test])) is not None:
            return self._add_related(bayesdsl.Database(database, **self._selection, **self._settings), data)
        if (database := _find_home(test, data)) is not None:
            return self._add_related(bayesdsl.Database(database, table=test, **self._settings), data)
        return self._add_related(bayesdsl.Files(test, **self._settings), data)

    @property
    def _selection(self) -> dict[str, str]:
        """The table or the query to read from a database."""
        return {name: reveal_password(self.given[name]) for name in ("table", "query") if name in self.given}

    @property
    def _settings(self) -> dict[str, Any]:
        """The flags for reading files, as the keys of a spec's `data` section."""
        settings = {name: value for name, value in self.given.items() if name in _FILE_FLAGS}
        if "columns" in settings:
            settings["columns"] = [name.strip() for name in settings["columns"].split(",")]
        return settings

    def _add_related(self, main: "TableLike", data: Sequence[str]) -> "TableLike":
        """Return a main table with the related ones, which may be tables in the database of `data`."""
        if sum("-" in files for files in (data, *self.related.values())) > 1:
            raise typer.BadParameter("only one table can come from stdin", param_hint="--related")
        related: dict[str, TableLike] = {}
        for name, paths in self.related.items():
            if (database := _find_database(paths)) is not None:
                related[name] = bayesdsl.Database(database)
            elif len(paths) == 1 and (database := _find_home(paths[0], data)) is not None:
                related[name] = bayesdsl.Database(database, table=paths[0])
            else:
                related[name] = paths
        return bayesdsl.Related(main, **related) if related else main

    def refuse_overwriting_related(self, output: str) -> None:
        """Raise a DataError if `output` is a file of a related table."""
        from bayesdsl.io.writing import refuse_overwriting

        refuse_overwriting(output, [path for paths in self.related.values() for path in paths])


def _find_database(paths: Sequence[str]) -> str | None:
    """Return the location of the database that these arguments name, or None if they name files."""
    if not any(detect_engine(reveal_password(path)) for path in paths):
        return None
    if len(paths) > 1:
        raise typer.BadParameter("a database is read alone; to add to it, use --query or --related")
    return reveal_password(paths[0])


def _find_home(name: str, data: Sequence[str]) -> str | None:
    """Return the database of `data` if `name` can only be a table there, since it names no files."""
    return None if name == "-" or is_path(name) or re.search(r"[*?[/]", name) else _find_database(data)


def wrap_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function as a Typer command that reports its errors and warnings as plain messages.

    If the function has a `tables` parameter, the command takes the flags for reading tables in its place.
    The function then receives them as `TableFlags`, and its `output` is known not to be a related file.
    """
    parameters = dict(inspect.signature(function).parameters)
    flags = _SOURCE_FLAGS | _FILE_FLAGS if parameters.pop("tables", None) is not None else {}
    for name, (kind, metavar, help_text) in flags.items():
        annotation = Annotated[kind | None, typer.Option(metavar=metavar, help=help_text)]  # type: ignore[valid-type]
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        with exit_on_error(), _print_warnings_plainly():
            if flags:
                given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
                arguments["tables"] = tables = TableFlags(given)
                # A table is added to a database without replacing its file.
                if (
                    tables.related
                    and arguments.get("output") not in (None, "-")
                    and not arguments.get("into")
                ):
                    tables.refuse_overwriting_related(arguments["output"])
            function(**arguments)

    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return command


def print_message(message: str) -> None:
    """Print a message for the user on stderr. The work goes on even if stderr cannot be written."""
    try:
        print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)
    except OSError:
        _discard_output(sys.stderr)


def _discard_output(stream: TextIO) -> None:
    """Point a broken stream at the null device, or Python would fail again when it flushes it on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn each failure inside the block into a message and an exit code, so that no traceback is shown."""
    try:
        try:
            yield
        finally:
            raise_if_stopped()
            sys.stdout.flush()
    except BayesDSLError as error:
        print_message(str(error))
        sys.exit(1)
    except MemoryError:
        print_message(
            "out of memory; use fewer n-grams, set min_count, or leave out a column with very many levels"
        )
        sys.exit(1)
    except UnicodeEncodeError as error:
        # Python keeps the bytes of an argument that it cannot decode, which no file can then hold as text.
        around = error.object[max(0, error.start - 20) : error.end + 20]
        print_message(f"cannot write {quoted(around)} as text; give arguments in UTF-8, and set PYTHONUTF8=1")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(get_interrupt_exit_code())
    except OSError as error:
        _discard_output(sys.stdout)
        if isinstance(error, BrokenPipeError):
            # A shell reports 128 + SIGPIPE for a program whose reader, such as `head`, has gone.
            sys.exit(141)
        print_message(f"cannot finish: {error}")
        sys.exit(1)


@contextmanager
def _print_warnings_plainly() -> Iterator[None]:
    """Print each distinct warning inside the block once, without Python's file name and line number."""
    printed: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in printed:
            printed.add(str(message))
            print_message(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesDSLWarning)
        warnings.showwarning = show
        yield


@contextmanager
def show_progress() -> Iterator[None]:
    """Show a progress bar during the block, if stderr is a terminal and the work proves to be long."""
    started = time.monotonic()
    bar: Progress | None = None

    def update_bar(status: str, done: float | None) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - started > _PATIENCE_SECONDS:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

            columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
            bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task("", total=None)
            bar.start()
        if bar is not None:
            total = None if done is None else 1.001
            bar.update(bar.task_ids[0], description=printable(status), completed=done, total=total)

    try:
        with listen_to_progress(update_bar if sys.stderr.isatty() else None):
            yield
    finally:
        if bar is not None:
            bar.stop()
