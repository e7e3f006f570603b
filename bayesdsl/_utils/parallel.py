"""Processing batches in threads, and guarding against deadlocks with the threads of Polars.

Threads are enough, because Polars and NumPy release the interpreter lock while they compute.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, TypeVar

import polars as pl
from threadpoolctl import ThreadpoolController

from bayesdsl.errors import BayesDSLError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a batch, and past this many the interpreter lock is the limit anyway.
_MAX_THREADS = 8
_THREAD_NAME = "bayesdsl-worker"
# Polars answers a trivial query in milliseconds, or never.
_PROBE_SECONDS = 4
_IMPORTING_PID = os.getpid()


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, ahead: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order, computing the results in a pool of threads.

    At most `ahead` items are started before their turn, which bounds memory. The default is one more than the
    number of threads; work that fills the cores by itself needs fewer. A single item starts no thread, nor
    does a call from inside a Polars query, which is parallel already.
    """
    rest = iter(items)
    first = deque(islice(rest, 2))
    if len(first) < 2 or on_foreign_thread():
        yield from map(function, chain((first.popleft() for _ in range(len(first))), rest))
        return
    threads = min(pl.thread_pool_size(), _MAX_THREADS)
    ahead = threads + 1 if ahead is None else ahead
    pending: deque[Future[Result]] = deque()
    with single_threaded_blas:
        pool = ThreadPoolExecutor(threads, _THREAD_NAME)
        try:
            for item in chain((first.popleft() for _ in range(2)), rest):
                # The caller's context says where warnings go.
                pending.append(pool.submit(copy_context().run, function, item))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def map_on_idle_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Do as `map_in_threads`, but start no thread from one of its own, whose pool already fills the cores."""
    is_worker = threading.current_thread().name.startswith(_THREAD_NAME)
    return map(function, items) if is_worker else map_in_threads(function, items)


def on_foreign_thread() -> bool:
    """Return whether Python did not start this thread, as when Polars calls a function of the user's.

    A thread of Polars must never wait for ours, because ours need the threads of Polars to be free.
    """
    # The threading module has no public name for the threads that it did not start.
    return isinstance(threading.current_thread(), threading._DummyThread)


def refuse_broken_fork() -> None:
    """Raise in a process that was forked after Polars had started its threads.

    A fork copies none of them, so Polars would wait for ever. One made before that works as usual.
    """
    if not _is_polars_responsive(os.getpid()):
        raise BayesDSLError(
            "this process was forked after Polars had started its threads, so Polars would hang here; "
            "start workers with spawn, as in multiprocessing.get_context('spawn'), or use threads"
        )


@cache
def _is_polars_responsive(pid: int) -> bool:
    """Return whether Polars can run a query in this process. The answer is cached for each `pid`."""
    forking = multiprocessing.get_start_method(allow_none=True) in ("fork", "forkserver")
    if pid == _IMPORTING_PID and not (forking and multiprocessing.parent_process()):
        return True
    # Polars does not say whether its threads have started, so give them a task that can be abandoned.
    probe = threading.Thread(target=lambda: pl.DataFrame({"n": [1, 2]}).group_by("n").len(), daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    return not probe.is_alive()


class _SingleThreadedBlas:
    """A context manager that limits BLAS to one thread while our own threads fill the cores.

    The setting belongs to the whole process, so the last of any overlapping users restores it.
    """

    def __init__(self) -> None:
        # Re-entrant, because the garbage collector may close an abandoned `map_in_threads` at any point.
        self._lock, self._users = threading.RLock(), 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_limit_blas_threads())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


single_threaded_blas = _SingleThreadedBlas()


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within a block that any thread may leave.

    threadpoolctl lets only the thread that limited OpenBLAS restore it, so a separate thread holds the limit.
    """
    libraries, limited, ended = _find_thread_pools(len(sys.modules)), threading.Event(), threading.Event()

    def hold_limit() -> None:
        try:
            with libraries.limit(limits=1, user_api="blas"):
                limited.set()
                ended.wait()
        finally:
            limited.set()

    holder = threading.Thread(target=hold_limit, daemon=True)
    holder.start()
    try:
        limited.wait()
        yield
    finally:
        ended.set()
        # A daemon thread no longer runs once Python is exiting.
        if not sys.is_finalizing():
            holder.join()


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> Any:
    """Return a controller for the native thread pools that are loaded.

    Finding them is slow, and only an import, such as SciPy's, brings another. So the number of imported
    modules serves as the key of the cache.
    """
    return ThreadpoolController()
