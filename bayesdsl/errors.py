"""The exceptions and the warning of bayesdsl, and helpers that format values for their messages."""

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

_warning_collector: ContextVar[list[str] | None] = ContextVar("collected", default=None)


@dataclass(frozen=True)
class Span:
    """A stretch of one line of a spec.

    Attributes:
        file: The name of the spec in messages, which is usually its path.
        line: The number of the line, counting from 1.
        column: The position of the first character in the line, counting from 1.
        length: The number of characters.
        source: The text of the whole line.
    """

    file: str
    line: int
    column: int
    length: int
    source: str


@dataclass(frozen=True)
class Problem:
    """One fault in a spec. As text, it shows the line of the spec with the fault underlined.

    Attributes:
        message: What is wrong.
        span: Where it is in the spec, or None if that is not known.
        hint: How to correct it, or an empty string.

    Example:
        >>> import bayesdsl
        >>> print(bayesdsl.Problem("unknown option 'smothing'", hint="did you mean 'smoothing'?"))
        unknown option 'smothing'; did you mean 'smoothing'?
    """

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
    """The base class of every error that bayesdsl raises on purpose."""


class SpecError(BayesDSLError, ValueError):
    """A spec or an argument is invalid, or the spec does not allow what was asked.

    Args:
        *problems: The faults, each as a `Problem` or as a plain message.

    Attributes:
        problems: A `Problem` for every fault that was found.

    Example:
        >>> import bayesdsl
        >>> try:
        ...     bayesdsl.compile({"target": "kind", "features": {"size": "gausian"}})
        ... except bayesdsl.SpecError as error:
        ...     print(error.problems[0].hint)
        did you mean 'gaussian'?
    """

    def __init__(self, *problems: Problem | str) -> None:
        super().__init__(*problems)
        self.problems = tuple(
            Problem(problem) if isinstance(problem, str) else problem for problem in problems
        )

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
    """Issue a BayesDSLWarning from the first caller outside this package, unless warnings are collected."""
    if (messages := _warning_collector.get()) is not None:
        messages.append(message)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "bayesdsl":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, BayesDSLWarning, stacklevel=level)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Collect the messages that `warn` gets within the block in a list, instead of issuing them.

    `warnings.catch_warnings` would also take those of other threads, and can leave their filters changed.
    """
    messages: list[str] = []
    token = _warning_collector.set(messages)
    try:
        yield messages
    finally:
        _warning_collector.reset(token)


def printable(text: str) -> str:
    """Return the text with escapes for the characters that a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def quoted(value: object) -> str:
    """Format a user's value for a message: in quotes, escaped and cut to a readable length."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Sequence[object], limit: int = 8) -> str:
    """Format the first `limit` values for a message, in quotes, and say how many more there are."""
    shown = ", ".join(map(quoted, values[:limit]))
    return f"{shown} and {len(values) - limit:,} more" if len(values) > limit else shown


def counted(number: int, noun: str, plural: str = "") -> str:
    """Format a number with its noun, as in '1 row' or '1,200 rows'. `plural` is for an irregular noun."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a question that suggests the choice most like `word`, or '' if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower()[:200], by_lower, n=1, cutoff=0.7)
    return f"did you mean {quoted(by_lower[matches[0]])}?" if matches else ""
