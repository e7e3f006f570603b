"""Where the records and fields of delimited text are.

Polars pads short rows and trusts every quote, so each chunk is measured here, in NumPy, before
Polars parses it.
"""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesdsl.arrays import Bools, Ints

_NEWLINE = 10


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str | None

    def reader(self, text: str) -> Any:
        """A forgiving reader, for the few rows that are looked at one by one."""
        return csv.reader(
            io.StringIO(text),
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.separator != " ",
        )


class StrayQuoteError(Exception):
    """A quote opens a field on line `line` of a chunk, from 0, and nothing closes it properly."""

    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class Records:
    """The whole records of a chunk, with regular quoting. `rest` is an unfinished one at its end."""

    data: bytes
    starts: Ints
    # The line of each record within the chunk, from 0, and then the number of lines.
    lines: Ints
    fields: Ints
    blank: Bools
    rest: str

    def text(self, at: int) -> str:
        return self.data[self.starts[at] : self.starts[at + 1] - 1].decode()


def measure(text: str, dialect: Dialect) -> Records:
    """Measure text that ends with a newline."""
    data, rest = text.encode(), ""
    quotes = _positions(data, dialect.quote)
    if not _regular(data, quotes, dialect):
        text, rest = _requoted(text, dialect)
        data = text.encode()
        quotes = _positions(data, dialect.quote)
    newlines, separators = _positions(data, "\n"), _positions(data, dialect.separator)
    closing = np.arange(len(newlines))
    if len(quotes):
        closing = closing[np.searchsorted(quotes, newlines) % 2 == 0]
        separators = separators[np.searchsorted(quotes, separators) % 2 == 0]
    starts = np.concatenate([[0], newlines[closing] + 1])
    data, rest = data[: starts[-1]], data[starts[-1] :].decode() + rest
    fields = np.diff(np.searchsorted(separators, starts)) + 1
    blank = _blank(np.frombuffer(data, np.uint8), starts, dialect)
    return Records(data, starts, np.concatenate([[0], closing + 1]), fields, blank, rest)


def _positions(data: bytes, mark: str | None) -> Ints:
    if mark is None or mark.encode() not in data:
        return np.empty(0, np.intp)
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord(mark))


def _regular(data: bytes, quotes: Ints, dialect: Dialect) -> bool:
    """Whether quotes only enclose whole fields, or are doubled within them."""
    if not len(quotes):
        return True
    beside = np.frombuffer(data, np.uint8)[np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])]
    return bool(
        ((beside == _NEWLINE) | (beside == ord(dialect.separator)) | (beside == data[quotes[0]])).all()
    )


def _requoted(text: str, dialect: Dialect) -> tuple[str, str]:
    """Drop spaces around quoted fields, and quote the fields in which a quote is plain text."""
    quote = str(dialect.quote)
    q, ends = re.escape(quote), re.escape(dialect.separator) + r"\n"
    pad, inside = "" if dialect.separator == " " else " *", f"(?:[^{q}]++|{q}{q})*+"
    field = re.compile(
        f"(?<![^{ends}])(?:{pad}(?P<closed>{q}{inside}{q}){pad}(?=[{ends}])"
        f"|{pad}(?P<open>{q}{inside})\\Z|(?P<plain>[^{ends}{q}]*+{q}[^{ends}]*+))"
    )
    pieces, done = [], 0
    for found in field.finditer(text):
        pieces.append(text[done : found.start()])
        if found["open"] is not None:
            return "".join(pieces), found["open"]
        plain, done = found["plain"], found.end()
        if plain and plain.lstrip().startswith(quote) and plain.count(quote) == 1:
            raise StrayQuoteError(text.count("\n", 0, found.start()))
        pieces.append(found["closed"] or quote + plain.replace(quote, 2 * quote) + quote)
    return "".join([*pieces, text[done:]]), ""


def _blank(data: NDArray[np.uint8], starts: Ints, dialect: Dialect) -> Bools:
    content = np.ones(256, bool)
    content[list(f" \t\n\x1a{dialect.separator}{dialect.quote or ''}".encode())] = False
    first, last = starts[:-1], starts[1:] - 1
    suspect = np.ones(len(first), bool)
    for at in (first, first + 1, (first + last) // 2, last - 2):
        suspect &= ~content[data[np.clip(at, first, last)]]
    return ~np.logical_or.reduceat(content[data], first) if suspect.any() else suspect
