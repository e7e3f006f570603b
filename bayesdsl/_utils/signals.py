"""A signal that asks the `bayesdsl` process to stop. A program that uses the library keeps its own signals.

The stop is an exception, which lets every half-written file be removed. Python drops one that is raised in a
finaliser, and an import may drop it or raise another. So the signal is remembered, and long work asks again.
"""

from __future__ import annotations

import signal
import sys
from types import FrameType

_ENDINGS = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]
_received: list[int] = []


def unwind_on_signals() -> None:
    """From now on, Ctrl-C, a hang-up and SIGTERM all raise KeyboardInterrupt."""
    for number in (signal.SIGINT, *_ENDINGS):
        # Under nohup a hang-up is meant to be ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)


def raise_if_stopped() -> None:
    if _received:
        raise KeyboardInterrupt


def stop_code() -> int:
    """The exit code after a KeyboardInterrupt."""
    return 128 + (_received[0] if _received else signal.SIGINT)


def _stop(number: int, _: FrameType | None) -> None:
    _received.append(number)
    # Python would print the exception that it drops.
    sys.unraisablehook = lambda _: None
    # A closing terminal sends its signal twice, and the second must not cut the tidying short.
    for repeated in _ENDINGS:
        signal.signal(repeated, lambda *_: None)
    raise KeyboardInterrupt
