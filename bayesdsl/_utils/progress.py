"""A hook through which long work tells a listener how far it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bayesdsl._utils.signals import raise_if_stopped

Listener = Callable[[str, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def announce(status: str, done: float | None = None) -> None:
    """Report the work in hand, and the share of it that is done where that is known."""
    raise_if_stopped()
    if listener := _listener.get():
        listener(status, done)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send announcements to `listener`, or to nobody, within the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
