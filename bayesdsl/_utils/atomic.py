"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from bayesdsl._utils.signals import raise_if_stopped
from bayesdsl.errors import BayesDSLError

PathLike = str | os.PathLike[str]

_ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_OWNER_ONLY, _AS_THE_UMASK_ALLOWS = 0o600, 0o666
# Linux follows no more links than this either.
_MOST_LINKS = 40
_held_locks: ContextVar[frozenset[Path]] = ContextVar("held_locks", default=frozenset())


@contextmanager
def replacing(path: PathLike, failure: type[BayesDSLError]) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block succeeds."""
    refuse_unwritable(path, failure)
    given = Path(path).expanduser()
    with (
        _explained(path, failure),
        _into_stream(given) if _is_stream(given) else _onto_file(given) as scratch,
    ):
        yield scratch


def refuse_unwritable(path: PathLike, failure: type[BayesDSLError]) -> None:
    """Refuse a folder, a file in no folder, and a read-only file, which a rename would replace."""
    given = Path(path).expanduser()
    with _explained(path, failure):
        if given.is_dir():
            raise failure(f"cannot write {path}: it is a folder; give a file name")
        if not given.parent.is_dir():
            raise failure(f"cannot write {path}: its folder does not exist")
        # The system lets root write anything, so the mode is asked as well.
        if would_replace(given) and not (given.stat().st_mode & _ANY_WRITER and os.access(given, os.W_OK)):
            raise failure(f"cannot write {path}: it is read-only; choose another name, or make it writable")


def would_replace(path: PathLike) -> bool:
    """Whether writing here takes the place of a file, rather than making one or adding to a stream."""
    given = Path(path).expanduser()
    return given.is_file() and not _is_stream(given)


@contextmanager
def locked(
    path: PathLike, failure: type[BayesDSLError], on_wait: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Take turns with other threads and processes that replace this file. The holder may enter again."""
    if not would_replace(path) or (final := Path(path).expanduser().resolve()) in _held_locks.get():
        yield
        return
    from filelock import FileLock, Timeout

    marker = _beside(final, "lock")
    lock = FileLock(marker)
    with _explained(path, failure):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    held = _held_locks.set(_held_locks.get() | {final})
    try:
        yield
    finally:
        _held_locks.reset(held)
        # Safe only while the lock is held: a waiter that then locks the removed file starts again.
        # Windows refuses, and there the library removes it.
        with suppress(OSError):
            marker.unlink()
        lock.release()


@contextmanager
def _explained(path: PathLike, failure: type[BayesDSLError]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise failure(f"cannot write {path}: {error.strerror or error}") from error


def _beside(final: Path, ending: str) -> Path:
    # The name is cut so that the longest one allowed still leaves room for the ending.
    return final.with_name(f".{final.name[:40]}.{ending}")


@contextmanager
def _onto_file(path: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        # Reports a loop of links, on which `resolve` differs between versions of Python.
        path.stat()
    final = path.resolve()
    scratch = _beside(final, f"{secrets.token_hex(8)}.partial")
    try:
        scratch.touch(_OWNER_ONLY if final.exists() else _AS_THE_UMASK_ALLOWS, exist_ok=False)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if final.exists():
            _copy_access(final, scratch)
        raise_if_stopped()
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    """Give the new file the old one's owner, group, mode and access list, as far as is allowed."""
    before = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
    if new.stat().st_gid == before.st_gid:
        shutil.copystat(old, new)
        os.utime(new)
    else:
        # What the old group was allowed must not pass to another.
        new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)


def _is_stream(path: Path) -> bool:
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    """The open file of this process that a path such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _into_stream(path: Path) -> Iterator[Path]:
    # A rename would replace a device or a named pipe instead of writing to it.
    with tempfile.TemporaryDirectory(prefix="bayesdsl-") as folder:
        scratch = Path(folder, "output")
        scratch.touch(_OWNER_ONLY)
        yield scratch
        raise_if_stopped()
        # Opening /dev/stdout by its name would empty a file that the shell opened for appending.
        descriptor = _descriptor(path)
        with (
            scratch.open("rb") as finished,
            path.open("wb") if descriptor is None else os.fdopen(descriptor, "wb", closefd=False) as stream,
        ):
            shutil.copyfileobj(finished, stream)
