"""The standard streams and the garbage collector of the `bayesdsl` process."""

import atexit
import codecs
import gc
import io
import os
import sys

# What our own drawings become on a terminal that lacks the characters.
_STAND_INS = {"█": "#", "▏": "|", "±": "+/-", "×": "x", "…": "..."}
# New objects between two searches for cycles. Python's own 700 make it search again and again during imports.
_OBJECTS_PER_COLLECTION = 50_000


def collect_garbage_seldom() -> None:
    """Nearly all objects come from imports and live to the end, so searching them is time lost."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


def prepare_streams() -> None:
    """Make any text printable, on streams that may be closed or may lack Unicode."""
    # Each closed descriptor is filled in turn, or the next file opened would take its place.
    # Results for a closed stdout then fail as on any unwritable file, and messages are dropped.
    if sys.stdin is None:
        os.open(os.devnull, os.O_WRONLY)
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    codecs.register_error("bayesdsl", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected output becomes specs, SQL and JSON, which are UTF-8 whatever the locale.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="bayesdsl")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end].translate(str.maketrans(_STAND_INS))
    return lacking.encode("ascii", "backslashreplace").decode(), error.end
