"""The entry point of the `bayesdsl` program, which registers its commands and sets up the process."""

import atexit
import codecs
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from bayesdsl._utils.signals import unwind_on_signals
from bayesdsl.cli.common import exit_on_error, wrap_command
from bayesdsl.cli.passwords import MaskingGroup
from bayesdsl.cli.repeated_flags import StrictCommand
from bayesdsl.version import __version__

# What the characters of our charts and figures become on a terminal that cannot show them.
_ASCII_FALLBACKS = {"█": "#", "▏": "|", "±": "+/-", "×": "x", "…": "..."}
# New objects between two garbage collections. A command's imports make about 100,000, and no garbage.
_OBJECTS_PER_COLLECTION = 200_000
# Freed blocks up to this size are kept for reuse. glibc would ignore a size over 32 MB.
_REUSED_BYTES = 24 << 20
# The module of each command, in the order in which --help lists them.
COMMANDS = {
    **dict.fromkeys(("init", "validate", "tune"), "spec_commands"),
    **dict.fromkeys(("fit", "forget", "merge", "show"), "model_commands"),
    **dict.fromkeys(("predict", "explain", "export", "drift"), "prediction_commands"),
    **dict.fromkeys(("evaluate", "compare"), "evaluation_commands"),
    "threshold": "threshold_command",
    **dict.fromkeys(("diagnose", "report", "check"), "evaluation_commands"),
    "schema": "spec_commands",
}


def build_app(arguments: Sequence[str]) -> typer.Typer:
    """Build the program that is to be run with these arguments.

    Typer takes time for each flag of each command. So if the first argument is a command, it gets no other.
    """
    app = typer.Typer(
        cls=MaskingGroup,
        callback=_declare_global_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        function = getattr(import_module(f"bayesdsl.cli.{COMMANDS[name]}"), name)
        app.command(cls=StrictCommand)(wrap_command(function))
    return app


def _print_version(requested: bool) -> None:
    if requested:
        print(f"bayesdsl {__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare a Naive Bayes model in YAML, train it on a table, and test it.

    \b
    Example:
      bayesdsl init customers.csv --target churned -o churn.yaml
      bayesdsl fit churn.yaml customers.csv -o churn.bayes
      bayesdsl predict churn.bayes new.csv
    """


def main() -> None:
    """Run the command line. This is the `bayesdsl` console script."""
    _reduce_garbage_collection()
    _reuse_freed_memory()
    _prepare_streams()
    # Help and the version are printed outside any command.
    with exit_on_error():
        unwind_on_signals()
        # Typer would expand globs on Windows, and so read d1.csv for a file that is named d[1].csv.
        build_app(sys.argv[1:])(prog_name="bayesdsl", windows_expand_args=False)


def _reduce_garbage_collection() -> None:
    """Make the garbage collector run seldom, and skip its last pass at exit.

    Nearly all objects come from imports and live to the end, so searching them for cycles is time lost.
    """
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


def _reuse_freed_memory() -> None:
    """Make glibc keep freed blocks, so that each batch's temporary arrays are not paged in anew.

    It returns a block to the system unless the process has once freed a larger one (see M_MMAP_THRESHOLD in
    mallopt(3)). This block is never touched and is freed at once, so it costs nothing with another allocator.
    The setting belongs to the whole process, which is why the library leaves it alone.
    """
    bytes(_REUSED_BYTES)


def _prepare_streams() -> None:
    """Make any text printable, on streams that may be closed or may lack Unicode."""
    # Each closed descriptor is filled in turn, or the next file opened would take its place.
    # Results for a closed stdout then fail as on any unwritable file, and messages are dropped.
    if sys.stdin is None:
        os.open(os.devnull, os.O_WRONLY)
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    codecs.register_error("bayesdsl", _replace_unencodable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected output becomes specs, SQL and JSON, which are UTF-8 whatever the locale.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="bayesdsl")


def _replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    """Return ASCII for the characters that a stream cannot encode, and the index at which to resume."""
    assert isinstance(error, UnicodeEncodeError)
    unencodable = error.object[error.start : error.end].translate(str.maketrans(_ASCII_FALLBACKS))
    return unencodable.encode("ascii", "backslashreplace").decode(), error.end
