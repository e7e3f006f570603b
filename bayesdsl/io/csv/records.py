"""Finding the records and fields of a chunk of delimited text, and turning them into columns.

Polars pads short rows and trusts every quote, so each chunk is measured here, in NumPy, before
Polars parses it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Bools, Ints
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.columns.number_parser import plain_type
from bayesdsl.io.header import Layout
from bayesdsl.io.table import Wanted
from bayesdsl.io.text_file import with_plain_line_ends

_WORD, _ONE = 64, np.uint64(1)
# So many bytes are compared at a time, which then stay in the cache for the next comparison.
_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Marks:
    """Position i is bit i mod 64 of word i div 64. There is room for the position after the last byte."""

    words: NDArray[Any]

    @classmethod
    def of(cls, data: bytes, sought: bytes) -> list[Marks]:
        """The marks of each of the bytes that are sought."""
        codes = np.frombuffer(data, np.uint8)
        words = np.zeros((len(sought), len(data) // _WORD + 1), "<u8")
        for start in range(0, len(data), _AT_ONCE):
            for code, own in zip(sought, words.view(np.uint8), strict=True):
                packed = np.packbits(codes[start : start + _AT_ONCE] == code, bitorder="little")
                own[start // 8 : start // 8 + len(packed)] = packed
        return list(map(cls, words))

    def __bool__(self) -> bool:
        return bool(self.words.any())

    def __or__(self, other: Marks) -> Marks:
        return Marks(self.words | other.words)

    def __and__(self, other: Marks) -> Marks:
        return Marks(self.words & other.words)

    def __sub__(self, other: Marks) -> Marks:
        return Marks(self.words & ~other.words)

    def next(self) -> Marks:
        """The position after each mark, and the first position."""
        words = self.words << 1
        words[1:] |= self.words[:-1] >> (_WORD - 1)
        words[0] |= _ONE
        return Marks(words)

    def previous(self) -> Marks:
        """The position before each mark."""
        words = self.words >> 1
        words[:-1] |= self.words[1:] << (_WORD - 1)
        return Marks(words)

    def enclosed(self) -> Marks:
        """Where the number of marks so far is odd: from each opening quote to before its closing one."""
        words = self.words.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            words ^= words << shift
        # A word that ends within quotes turns the next one over.
        words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> (_WORD - 1))
        return Marks(words)

    def positions(self) -> Ints:
        occupied = np.flatnonzero(self.words != 0)
        bits = np.flatnonzero(
            np.unpackbits(self.words[occupied].view(np.uint8), bitorder="little").view(bool)
        )
        return np.asarray(occupied[bits // _WORD] * _WORD + bits % _WORD)

    def at(self, positions: Ints) -> Bools:
        word, bit = _places(positions)
        return np.asarray(self.words[word] & bit != 0)

    def before(self, positions: Ints) -> Ints:
        """How many marks there are before each position."""
        word, bit = _places(positions)
        reached = np.cumsum(np.bitwise_count(self.words), dtype=np.intp)
        return np.asarray(reached[word] - np.bitwise_count(self.words[word] & ~(bit - _ONE)))


def _places(positions: Ints) -> tuple[Ints, NDArray[np.uint64]]:
    return positions // _WORD, _ONE << (positions % _WORD).astype(np.uint64)


_NEWLINE, _RETURN = 10, 13


class Row(NamedTuple):
    text: str
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """In aligned text, `gap` is the pattern of what lies between fields, and stands for the separator."""

    separator: str
    quote: str | None
    gap: str | None = None

    def closed_up(self, text: str) -> str:
        """Aligned text with one separator for each gap, and none at the ends of a line."""
        if self.gap is None:
            return text
        if self.quote is None or self.quote not in text:
            trimmed = "\n".join([line.strip(" \t") for line in text.split("\n")])
            return re.sub(self.gap, self.separator, trimmed)
        q = re.escape(self.quote)
        pieces = rf"(?m)((?<!\S){q}(?:[^{q}]++|{q}{q})*+{q}(?!\S))|^[ \t]++|(?<![ \t])[ \t]++$|({self.gap})"
        return re.sub(pieces, lambda found: self.separator if found[2] else found[1] or "", text)

    def rows(self, text: str) -> Iterator[Row]:
        """A forgiving reader of closed-up text, for the few rows that are looked at one by one.

        The csv module would do, but its limit on a field's length can be lifted only for a whole process.
        """
        start = 0
        while start < len(text):
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            if self.quote and self.quote in text[start:end]:
                cells, end = self._quoted_cells(text, start, self.quote)
            else:
                cells = text[start:end].split(self.separator) if end > start else []
            yield Row(text[start:end], cells)
            start = end + 1

    def cells(self, record: str) -> list[str]:
        return next((row.cells for row in self.rows(record)), [])

    def _quoted_cells(self, text: str, start: int, quote: str) -> tuple[list[str], int]:
        q, pad = re.escape(quote), "" if self.separator == " " else " *+"
        field = re.compile(rf"(?:{pad}{q}((?:[^{q}]++|{q}{q})*+){q}?)?([^{re.escape(self.separator)}\n]*+)")
        cells = []
        while found := field.match(text, start):
            cells.append((found[1] or "").replace(2 * quote, quote) + found[2])
            start = found.end() + 1
            if not text.startswith(self.separator, found.end()):
                break
        return cells, start - 1


class StrayQuoteError(Exception):
    """A quote opens a field on line `line` of a chunk, from 0, and nothing closes it properly."""

    def __init__(self, line: int) -> None:
        self.line = line


@dataclass(frozen=True)
class Records:
    """The whole records of a chunk, with regular quoting. `rest` is an unfinished one at its end."""

    # Every line ends in \n here; `verbatim` has the file's own line ends within quotes.
    data: bytes
    verbatim: bytes
    starts: Ints
    # The line of each record within the chunk, from 0, and then the number of lines.
    lines: Ints
    fields: Ints
    blank: Bools
    rest: str
    # Whether the quoting was regular as the file has it.
    valid: bool

    def text(self, at: int) -> str:
        return self.data[self.starts[at] : self.starts[at + 1] - 1].decode()


def measure(raw: str, dialect: Dialect) -> Records:
    """Measure text that stops at the end of a line."""
    data = _with_newlines(raw.encode())
    if dialect.gap is not None:
        data = dialect.closed_up(data.decode()).encode()
    newlines, closing, separators, valid = _scanned(data, dialect)
    if not valid:
        data = _requoted(data.decode(), dialect).encode()
        newlines, closing, separators, _ = _scanned(data, dialect)
    starts, lines = np.concatenate([[0], newlines[closing] + 1]), np.concatenate([[0], closing + 1])
    data = verbatim = data[: starts[-1]]
    if lines[-1] > len(closing) and "\r" in raw:
        inner = np.setdiff1d(np.arange(lines[-1]), closing, assume_unique=True)
        verbatim = _with_line_ends(data, newlines[inner], inner, raw)
    fields = np.diff(separators.before(starts)) + 1
    blank = _blank(np.frombuffer(data, np.uint8), starts, dialect)
    rest = after_lines(raw, int(lines[-1])) if lines[-1] < len(newlines) or not valid else ""
    return Records(data, verbatim, starts, lines, fields, blank, rest, valid)


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def after_lines(text: str, count: int) -> str:
    """What follows the first `count` lines."""
    if not count:
        return text
    data = text.encode()
    ends = _line_ends(data)
    return data[ends[count - 1] + 1 :].decode() if count < len(ends) else ""


def _line_ends(data: bytes) -> Ints:
    """The last byte of each line."""
    codes = np.frombuffer(data, np.uint8)
    ends = codes == _NEWLINE
    if b"\r" in data:
        ends |= (codes == _RETURN) & ~np.append(ends[1:], False)
    return np.flatnonzero(ends)


def _with_line_ends(data: bytes, newlines: Ints, lines: Ints, raw: str) -> bytes:
    """Put back, at these newlines of `data`, what ends these lines of `raw`."""
    original = np.frombuffer(b" " + raw.encode(), np.uint8)
    ends = _line_ends(original.tobytes())[lines]
    restored = np.frombuffer(data, np.uint8).copy()
    restored[newlines] = original[ends]
    paired = (original[ends] == _NEWLINE) & (original[ends - 1] == _RETURN)
    return np.insert(restored, newlines[paired], _RETURN).tobytes()


def _with_newlines(data: bytes) -> bytes:
    """As `with_newlines`, but several times as quick for the usual ends of lines from Windows."""
    if b"\r" not in data:
        return data
    returns, newlines = Marks.of(data, b"\r\n")
    if returns - newlines.previous():
        return with_newlines(data.decode()).encode()
    return data.replace(b"\r", b"")


class _Scan(NamedTuple):
    """`closing` numbers the newlines that are outside quotes. All the `separators` are."""

    newlines: Ints
    closing: Ints
    separators: Marks
    # Whether quotes only enclose whole fields, or are doubled within them.
    regular: bool


def _scanned(data: bytes, dialect: Dialect) -> _Scan:
    if dialect.quote is None or dialect.quote.encode() not in data:
        separators, ends = Marks.of(data, f"{dialect.separator}\n".encode())
        newlines = ends.positions()
        return _Scan(newlines, np.arange(len(newlines)), separators, True)
    separators, ends, quotes = Marks.of(data, f"{dialect.separator}\n{dialect.quote}".encode())
    newlines, enclosed, bounds = ends.positions(), quotes.enclosed(), quotes | separators | ends
    opens_within, closes_within = (quotes & enclosed) - bounds.next(), quotes - enclosed - bounds.previous()
    closing = np.flatnonzero(~enclosed.at(newlines))
    return _Scan(newlines, closing, separators - enclosed, not (opens_within or closes_within))


def _requoted(text: str, dialect: Dialect) -> str:
    """Drop spaces around quoted fields, and quote the fields in which a quote is plain text.

    It stops at a field whose quote is still open at the end.
    """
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
            return "".join(pieces)
        plain, done = found["plain"], found.end()
        if plain and plain.lstrip().startswith(quote) and plain.count(quote) == 1:
            raise StrayQuoteError(text.count("\n", 0, found.start()))
        pieces.append(found["closed"] or quote + plain.replace(quote, 2 * quote) + quote)
    return "".join([*pieces, text[done:]])


def _blank(data: NDArray[np.uint8], starts: Ints, dialect: Dialect) -> Bools:
    content = np.ones(256, bool)
    content[list(f" \t\n\x1a{dialect.separator}{dialect.quote or ''}".encode())] = False
    first, last = starts[:-1], starts[1:] - 1
    suspects = np.flatnonzero(~content[data[first]])
    for at in (first + 1, (first + last) // 2, last - 2):
        suspects = suspects[~content[data[np.clip(at[suspects], first[suspects], last[suspects])]]]
    return ~np.logical_or.reduceat(content[data], first) if len(suspects) else np.zeros(len(first), bool)


Columns = dict[str, pl.Series]


@dataclass
class Fields:
    """Parses the chunks of one file.

    A column of `wanted.numbers` is parsed as numbers at once if the last chunk that came as text showed
    that nothing else needs doing to it. A chunk that does not fit comes as text, with all its checks.
    The numbers are the same either way, so it does not matter which thread is first.
    """

    dialect: Dialect
    layout: Layout
    wanted: Wanted
    locale: Locale
    _types: Mapping[int, pl.DataType] = field(default_factory=dict)

    def columns(self, records: Records) -> Columns:
        if types := self._types:
            with suppress(pl.exceptions.ComputeError):
                return self._parsed(records, types)
        columns = self._parsed(records, {})
        numbers = {self.layout.positions[name]: columns[name] for name in self.wanted.numbers & {*columns}}
        shown = {at: plain_type(cells, self.locale) for at, cells in numbers.items()}
        self._types = {at: plain for at, plain in shown.items() if plain is not None}
        return columns

    def _parsed(self, records: Records, types: Mapping[int, pl.DataType]) -> Columns:
        positions = self.layout.positions
        if not positions:
            return {}
        # A leading line keeps Polars from taking the first bytes for a compression mark or a BOM.
        frame = pl.read_csv(
            b"0\n" + records.verbatim,
            has_header=False,
            schema={str(at): types.get(at, pl.String) for at in range(len(self.layout.names))},
            columns=sorted(set(positions.values())),
            separator=self.dialect.separator,
            quote_char=self.dialect.quote,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        ).slice(1)
        columns = {name: frame[str(at)] for name, at in positions.items()}
        if records.verbatim is not records.data:
            read = [name for name, at in positions.items() if at not in types and not self.wanted.keeps(name)]
            columns |= {name: with_plain_line_ends(columns[name]) for name in read}
        return columns


def joined(parts: Sequence[pl.Series]) -> pl.Series:
    """A column of several chunks. If some came as text, the numbers of the others become text again."""
    if len({part.dtype for part in parts}) > 1:
        parts = [part.cast(pl.String) for part in parts]
    return pl.concat(parts)
