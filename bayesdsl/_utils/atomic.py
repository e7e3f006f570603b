"""Writing files atomically, so that each appears whole or not at all.

Output goes to a scratch file beside the target, which is then renamed onto it. A stream, such as /dev/stdout
or a named pipe, gets a copy of the finished scratch file instead. A failure to write is raised as the
caller's `error_type`, with a message that names the path.
"""

from __future__ import annotations

import os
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
_MAX_SYMLINKS = 40
_held_locks: ContextVar[frozenset[Path]] = ContextVar("held_locks", default=frozenset())


@contextmanager
def write_atomically(path: PathLike, error_type: type[BayesDSLError]) -> Iterator[Path]:
    """Yield a scratch path, and move it onto `path` if the block succeeds."""
    refuse_unwritable(path, error_type)
    expanded = Path(path).expanduser()
    with (
        _translate_os_errors(path, error_type),
        _copy_into_stream(expanded) if _is_stream(expanded) else _replace_file(expanded) as scratch,
    ):
        yield scratch


def refuse_unwritable(path: PathLike, error_type: type[BayesDSLError]) -> None:
    """Refuse a folder, a file in no folder, and a read-only file, which a rename would replace."""
    expanded = Path(path).expanduser()
    with _translate_os_errors(path, error_type):
        if expanded.is_dir():
            raise error_type(f"cannot write {path}: it is a folder; give a file name")
        if not expanded.parent.is_dir():
            raise error_type(f"cannot write {path}: its folder does not exist")
        # The system lets root write anything, so the mode is checked as well.
        if would_replace(expanded) and not (
            expanded.stat().st_mode & _ANY_WRITER and os.access(expanded, os.W_OK)
        ):
            raise error_type(
                f"cannot write {path}: it is read-only; choose another name, or make it writable"
            )


def would_replace(path: PathLike) -> bool:
    """Return whether writing to this path replaces a file, rather than making one or adding to a stream."""
    expanded = Path(path).expanduser()
    return expanded.is_file() and not _is_stream(expanded)


@contextmanager
def lock_file(
    path: PathLike, error_type: type[BayesDSLError], on_wait: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Hold an exclusive lock on an existing file, against other threads and processes that replace it.

    The lock is re-entrant. `on_wait` is called before waiting for another holder. A stream, or a file that
    does not exist yet, is not locked.
    """
    if not would_replace(path) or (target := Path(path).expanduser().resolve()) in _held_locks.get():
        yield
        return
    from filelock import FileLock, Timeout

    lock_path = _name_hidden_sibling(target, "lock")
    lock = FileLock(lock_path)
    with _translate_os_errors(path, error_type):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    token = _held_locks.set(_held_locks.get() | {target})
    try:
        yield
    finally:
        _held_locks.reset(token)
        # Safe only while the lock is held: a waiter that then locks the removed file starts again.
        # Windows refuses, and there the library removes it.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()


@contextmanager
def _translate_os_errors(path: PathLike, error_type: type[BayesDSLError]) -> Iterator[None]:
    """Raise an OSError of the block as `error_type`. A broken pipe passes through unchanged."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise error_type(f"cannot write {path}: {error.strerror or error}") from error


def _name_hidden_sibling(target: Path, suffix: str) -> Path:
    """Return the path of a hidden file with this suffix in the target's folder."""
    # The name is cut so that the longest one allowed still leaves room for the suffix.
    return target.with_name(f".{target.name[:40]}.{suffix}")


@contextmanager
def _replace_file(path: Path) -> Iterator[Path]:
    """Yield a scratch file, then flush it to disk and rename it onto `path`, following any symbolic link."""
    with suppress(FileNotFoundError):
        # Reports a loop of links, on which `resolve` differs between versions of Python.
        path.stat()
    target = path.resolve()
    scratch = _name_hidden_sibling(target, f"{os.urandom(8).hex()}.partial")
    try:
        scratch.touch(_OWNER_ONLY if target.exists() else _AS_THE_UMASK_ALLOWS, exist_ok=False)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            _copy_access(target, scratch)
        raise_if_stopped()
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    """Give the new file the old one's owner, group, mode and access list, as far as is allowed."""
    old_status = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, old_status.st_gid)
            os.chown(new, old_status.st_uid, -1)
    if new.stat().st_gid == old_status.st_gid:
        shutil.copystat(old, new)
        os.utime(new)
    else:
        # What the old group was allowed must not pass to another.
        new.chmod(stat.S_IMODE(old_status.st_mode) & ~stat.S_IRWXG)


def _is_stream(path: Path) -> bool:
    """Return whether the path is an open descriptor, a device or a pipe, and not a regular file."""
    return _find_descriptor(path) is not None or (path.exists() and not path.is_file())


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for, or None."""
    for _ in range(_MAX_SYMLINKS):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _copy_into_stream(path: Path) -> Iterator[Path]:
    """Yield a scratch file, then copy its contents into the stream at `path`."""
    # A rename would replace a device or a named pipe instead of writing to it.
    with tempfile.TemporaryDirectory(prefix="bayesdsl-") as folder:
        scratch = Path(folder, "output")
        scratch.touch(_OWNER_ONLY)
        yield scratch
        raise_if_stopped()
        # Opening /dev/stdout by its name would empty a file that the shell opened for appending.
        descriptor = _find_descriptor(path)
        with (
            scratch.open("rb") as finished,
            path.open("wb") if descriptor is None else os.fdopen(descriptor, "wb", closefd=False) as stream,
        ):
            shutil.copyfileobj(finished, stream)
