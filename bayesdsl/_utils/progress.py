"""Progress reports from long work to a listener, such as the command line's progress display."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayesdsl._utils.signals import raise_if_stopped

# A listener gets the status text, and the share of the work that is done or None.
Listener = Callable[[str, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report_progress(status: str, done: float | None = None) -> None:
    """Tell the listener what is being done and, if it is known, what share of it is `done`, from 0 to 1.

    This is also where long work notices that a signal has asked the process to stop.
    """
    raise_if_stopped()
    if listener := _listener.get():
        listener(status, done)


@contextmanager
def listen_to_progress(listener: Listener | None) -> Iterator[None]:
    """Send announcements to `listener`, or to nobody, within the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
