"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesdsl.errors import BayesDSLError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, failure: type[BayesDSLError]) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block succeeds."""
    given = Path(path).expanduser()
    try:
        if given.is_dir():
            raise failure(f"cannot write {path}: it is a folder; give a file name")
        with _into_stream(given) if given.exists() and not given.is_file() else _onto_file(given) as scratch:
            yield scratch
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = (error.strerror or error) if given.parent.is_dir() else "its folder does not exist"
        raise failure(f"cannot write {path}: {reason}") from error


@contextmanager
def _onto_file(path: Path) -> Iterator[Path]:
    final = path.resolve()
    scratch = final.with_name(f".{final.name[:40]}.{secrets.token_hex(4)}.partial")
    scratch.touch(exist_ok=False)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if final.exists():
            shutil.copymode(final, scratch)
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _into_stream(path: Path) -> Iterator[Path]:
    # A rename would replace a device or a named pipe instead of writing to it.
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "output")
        yield scratch
        with scratch.open("rb") as finished, path.open("wb") as stream:
            shutil.copyfileobj(finished, stream)
