"""What every command shares: the flags for reading files, warnings, progress and exit codes."""

import functools
import inspect
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from bayesdsl._utils.progress import listening
from bayesdsl._utils.signals import raise_if_stopped, stop_code
from bayesdsl.errors import BayesDSLError, BayesDSLWarning, printable, quoted

if TYPE_CHECKING:
    from rich.progress import Progress

Settings = dict[str, Any]
SpecPath = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML spec.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A model that `fit` stored.")]
SpecOrModel = Annotated[str, typer.Argument(metavar="SPEC", help="A YAML spec, or a stored model.")]
DataPaths = Annotated[
    list[str], typer.Argument(metavar="DATA...", help="Files, globs or folders; - is stdin.")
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

# name: (type, placeholder, help). Each is a key of a spec's `data` section.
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
_PATIENCE_SECONDS = 0.7
# The exit code of a run that worked and found against the model: a failed check, drift or a missed bound.
FAILED_VERDICT = 3


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function for Typer.

    One that has a `settings` parameter gets the file flags, gathered into it.
    """
    parameters = dict(inspect.signature(function).parameters)
    reads_files = parameters.pop("settings", None) is not None
    for name, (kind, metavar, text) in _FILE_FLAGS.items() if reads_files else ():
        annotation = Annotated[kind | None, typer.Option(metavar=metavar, help=text)]  # type: ignore[valid-type]
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        if reads_files:
            settings = {name: value for name in _FILE_FLAGS if (value := arguments.pop(name)) is not None}
            if "columns" in settings:
                settings["columns"] = [name.strip() for name in settings["columns"].split(",")]
            arguments["settings"] = settings
        with exit_codes(), _plain_warnings():
            function(**arguments)

    command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return command


def tell(message: str) -> None:
    """A message for the user, on stderr. The work goes on if nobody is there to read it."""
    try:
        print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    # Python flushes the stream once more as it exits, and would complain again.
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def exit_codes() -> Iterator[None]:
    """Turn each failure into a message and an exit code."""
    try:
        try:
            yield
        finally:
            raise_if_stopped()
            sys.stdout.flush()
    except BayesDSLError as error:
        tell(str(error))
        sys.exit(1)
    except MemoryError:
        tell("out of memory; use fewer n-grams, set min_count, or leave out a column with very many levels")
        sys.exit(1)
    except UnicodeEncodeError as error:
        # Python keeps the bytes of an argument that it cannot decode, which no file can then hold as text.
        around = error.object[max(0, error.start - 20) : error.end + 20]
        tell(f"cannot write {quoted(around)} as text; give arguments in UTF-8, and set PYTHONUTF8=1")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(stop_code())
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            sys.exit(141)
        tell(f"cannot finish: {error}")
        sys.exit(1)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    said: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            tell(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesDSLWarning)
        warnings.showwarning = show
        yield


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show progress on a terminal, once the work has proved to be long."""
    started = time.monotonic()
    bar: Progress | None = None

    def show(status: str, done: float | None) -> None:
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
        with listening(show if sys.stderr.isatty() else None):
            yield
    finally:
        if bar is not None:
            bar.stop()
