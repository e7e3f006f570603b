"""Where a command's output goes: stdout, or a file whose writing must destroy nothing of value."""

import io
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bayesdsl._utils.atomic import refuse_unwritable, would_replace
from bayesdsl.cli.passwords import reveal_password
from bayesdsl.errors import DataError, ModelFileError, printable
from bayesdsl.io.writing import (
    OUTPUT_FORMATS,
    is_piped,
    refuse_database,
    refuse_overwriting,
    refuse_replacing_possible_input,
)
from bayesdsl.model import storage

# The suffixes of each kind of file that a command writes.
MODELS, SPECS, PAGES, QUERIES = {".bayes"}, {".yaml", ".yml"}, {".html", ".htm"}, {".sql", ".txt"}
TABLES = {*OUTPUT_FORMATS, ".gz"} - {""}
_TABLES_ONLY_READ = {".json", ".xls", ".xlsm", ".xlsb", ".ods", ".arff", ".tab", ".dat", ".data", ".zip"}
_KNOWN_SUFFIXES = MODELS | SPECS | PAGES | QUERIES | TABLES | _TABLES_ONLY_READ
# CSV that waits for a terminal moves from memory to disk at this size.
_SPOOL_BYTES = 1 << 20


@contextmanager
def open_csv_stdout() -> Iterator[IO[bytes]]:
    """Yield a binary stream for CSV that goes to stdout.

    A file or a pipe gets the bytes unchanged. A terminal gets them with control codes spelled out.
    """
    if not sys.stdout.isatty():
        yield sys.stdout.buffer
        return
    # It waits on disk until the block ends, because a progress bar may be drawing on the same terminal.
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        yield spool
        spool.seek(0)
        with io.TextIOWrapper(spool, encoding="utf-8", newline="\n") as lines:
            for line in lines:
                print(printable(line.removesuffix("\n")))


def refuse_destroying(output: str, inputs: Collection[str], *, suffixes: Collection[str]) -> None:
    """Raise a DataError if `output` is one of the inputs, cannot be written, or is another kind of file.

    `suffixes` names the kind of file that the command writes, and is one of the sets above, such as `TABLES`.
    """
    refuse_database(reveal_password(output))
    refuse_unwritable(output, DataError)
    refuse_overwriting(output, inputs)
    if not would_replace(output):
        return
    piped = is_piped(inputs)
    if _is_another_kind(Path(output).expanduser(), suffixes, piped=piped):
        raise DataError(f"{output} exists and is another kind of file than this writes; choose another name")
    if piped and suffixes == TABLES:
        refuse_replacing_possible_input(output, piped=True)


def _is_another_kind(file: Path, suffixes: Collection[str], *, piped: bool) -> bool:
    """Return whether an existing file seems to hold something other than the kind that `suffixes` names.

    `piped` says that the command reads stdin, which may come from this very file.
    """
    suffix = file.suffix.lower()
    if suffix in suffixes or file.stat().st_size == 0:
        return False
    # A model is known by its content, whatever its name. Other kinds go by their extension.
    if suffixes == MODELS:
        return not _holds_model(file)
    # A pipe may have come from a table of any name.
    return suffix in _KNOWN_SUFFIXES or _holds_model(file) or (piped and suffixes != TABLES)


def _holds_model(file: Path) -> bool:
    try:
        storage.load(file)
    except ModelFileError:
        return False
    return True
