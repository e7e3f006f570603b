"""The exceptions, the warning, and diagnostics that point at the user's own text."""

from __future__ import annotations

import difflib
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

# Control characters, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a spec. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int
    source: str


@dataclass(frozen=True)
class Problem:
    """One fault in a spec, with its place and a way to mend it where those are known."""

    message: str
    span: Span | None = None
    hint: str = ""

    def __str__(self) -> str:
        span = self.span
        if span is None:
            return f"{self.message}; {self.hint}" if self.hint else self.message
        start = max(0, span.column - 100)
        before = printable(span.source[start : span.column - 1])
        after = printable(span.source[span.column - 1 : span.column + 99])
        carets = "^" * max(1, min(span.length, len(after)))
        return (
            f"{span.file}:{span.line}:{span.column}: {self.message}\n"
            f"{span.line:>5} | {before}{after}\n"
            f"      | {' ' * len(before)}{carets} {self.hint}".rstrip()
        )


class BayesDSLError(Exception):
    """The base of every error that bayesdsl raises on purpose."""


class SpecError(BayesDSLError, ValueError):
    """A spec is invalid, or does not allow what was asked. `problems` holds every fault found."""

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems = tuple(Problem(p) if isinstance(p, str) else p for p in problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class DataError(BayesDSLError, ValueError):
    """A table cannot be read or written, or does not fit the spec."""


class ModelFileError(BayesDSLError):
    """A stored model cannot be read or written, or lacks what the request needs."""


class MissingExtraError(BayesDSLError, ImportError):
    """A feature needs an optional package that is not installed."""


class BayesDSLWarning(UserWarning):
    """The work went ahead, but something in the data deserves a look."""


def warn(message: str) -> None:
    """Warn, naming the first caller outside this package as the source."""
    if (messages := _collected.get()) is not None:
        messages.append(message)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "bayesdsl":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, BayesDSLWarning, stacklevel=level)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather the block's warnings in a list, instead of issuing them.

    `warnings.catch_warnings` would also take those of other threads, and can leave their filters changed.
    """
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def quoted(value: object) -> str:
    """A user's value for a message: in quotes, escaped and cut to a readable length."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Sequence[object], most: int = 8) -> str:
    """The first few values, quoted, and how many more there are."""
    shown = ", ".join(map(quoted, values[:most]))
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown


def counted(number: int, noun: str, plural: str = "") -> str:
    """'1 row', '1,200 rows'."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A question that offers the nearest choice, or '' if none is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower()[:200], by_lower, n=1, cutoff=0.7)
    return f"did you mean {quoted(by_lower[near[0]])}?" if near else ""
