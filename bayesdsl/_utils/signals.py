"""Stopping the `bayesdsl` command cleanly on a signal. A program that uses the library keeps its handlers.

A signal is raised as KeyboardInterrupt, which lets every half-written file be removed. Python drops an
exception that is raised in a finaliser, and an import may drop it or raise another. So the signal is also
recorded, and long work calls `raise_if_stopped` from time to time.
"""

from __future__ import annotations

import signal
import sys
from types import FrameType

_TERMINATION_SIGNALS = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]
_received_signals: list[int] = []


def unwind_on_signals() -> None:
    """Install handlers so that Ctrl-C, SIGHUP and SIGTERM all raise KeyboardInterrupt."""
    for signal_number in (signal.SIGINT, *_TERMINATION_SIGNALS):
        # Under nohup a hang-up is meant to be ignored.
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, _handle_signal)


def raise_if_stopped() -> None:
    """Raise KeyboardInterrupt if a signal has asked the process to stop."""
    if _received_signals:
        raise KeyboardInterrupt


def get_interrupt_exit_code() -> int:
    """Return the exit code after a KeyboardInterrupt: 128 plus the number of the first signal."""
    return 128 + (_received_signals[0] if _received_signals else signal.SIGINT)


def _handle_signal(signal_number: int, _: FrameType | None) -> None:
    """Record the signal, ignore any further SIGHUP or SIGTERM, and raise KeyboardInterrupt."""
    _received_signals.append(signal_number)
    # Python would print the exception that it drops.
    sys.unraisablehook = lambda _: None
    # A closing terminal sends its signal twice, and the second must not cut the tidying short.
    for termination_signal in _TERMINATION_SIGNALS:
        signal.signal(termination_signal, lambda *_: None)
    raise KeyboardInterrupt
