"""Splitting a chunk of delimited text into records and fields, and parsing them into columns.

Polars pads short rows and trusts every quote, so it would misread a malformed file in silence. Each chunk is
therefore scanned first by `scan_records`, which finds its records and counts their fields with bit operations
in NumPy. `ChunkParser` then hands it to Polars.

A record is one row of the file. It spans several lines if a quoted field contains a line break. Quoting is
regular if quotes only enclose whole fields, or are doubled within them.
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
from bayesdsl.columns.number_parser import infer_plain_dtype
from bayesdsl.io.header import Layout
from bayesdsl.io.table import ColumnRequest
from bayesdsl.io.text_file import normalize_line_endings

_WORD_BITS, _ONE = 64, np.uint64(1)
# Bytes are compared in blocks of this size, so that a block stays in the cache for the next comparison.
_BLOCK_BYTES = 1 << 19

_NEWLINE, _RETURN = 10, 13

ColumnsByName = dict[str, pl.Series]


@dataclass(frozen=True)
class Dialect:
    """The separator and the quote character of a text file. If `quote` is None, quotes are ordinary text.

    For columns that are aligned with whitespace, `gap` is a regular expression for the space between two
    fields, and each gap is replaced by `separator` before parsing. It is None for other files.
    """

    separator: str
    quote: str | None
    gap: str | None = None

    def collapse_gaps(self, text: str) -> str:
        """Replace each gap in aligned text by one separator, and trim each line, outside quotes."""
        if self.gap is None:
            return text
        if self.quote is None or self.quote not in text:
            trimmed = "\n".join([line.strip(" \t") for line in text.split("\n")])
            return re.sub(self.gap, self.separator, trimmed)
        quote_re = re.escape(self.quote)
        # Group 1 is a quoted field, and group 2 a gap. The other two branches match the ends of a line.
        pattern = (
            rf"(?m)((?<!\S){quote_re}(?:[^{quote_re}]++|{quote_re}{quote_re})*+{quote_re}(?!\S))"
            rf"|^[ \t]++|(?<![ \t])[ \t]++$|({self.gap})"
        )
        return re.sub(pattern, lambda match: self.separator if match[2] else match[1] or "", text)

    def split_rows(self, text: str) -> Iterator[Row]:
        """Yield the rows of text whose gaps have been collapsed, tolerating irregular quoting.

        This is for the few rows that are inspected one by one. The csv module would do, but its limit on a
        field's length can be lifted only for a whole process.
        """
        start = 0
        while start < len(text):
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            if self.quote and self.quote in text[start:end]:
                cells, end = self._split_quoted_record(text, start, self.quote)
            else:
                cells = text[start:end].split(self.separator) if end > start else []
            yield Row(text[start:end], cells)
            start = end + 1

    def split_cells(self, record: str) -> list[str]:
        """Return the cells of one record."""
        return next((row.cells for row in self.split_rows(record)), [])

    def _split_quoted_record(self, text: str, start: int, quote: str) -> tuple[list[str], int]:
        """Return the cells of the record that begins at `start`, and the offset at which it ends."""
        quote_re, padding = re.escape(quote), "" if self.separator == " " else " *+"
        field_pattern = re.compile(
            rf"(?:{padding}{quote_re}((?:[^{quote_re}]++|{quote_re}{quote_re})*+){quote_re}?)?"
            rf"([^{re.escape(self.separator)}\n]*+)"
        )
        cells = []
        while match := field_pattern.match(text, start):
            cells.append((match[1] or "").replace(2 * quote, quote) + match[2])
            start = match.end() + 1
            if not text.startswith(self.separator, match.end()):
                break
        return cells, start - 1


class Row(NamedTuple):
    """The text of one record without its final newline, and its unquoted cells."""

    text: str
    cells: list[str]


@dataclass(frozen=True)
class ScannedChunk:
    """The complete records of a chunk of text, with regular quoting, and the position of each."""

    # The records in UTF-8, with every line ending in LF.
    data: bytes
    # The same, but with the file's original line endings inside quoted fields.
    verbatim: bytes
    # Shape (records + 1,): the offset in `data` of each record, and then the length of `data`.
    starts: Ints
    # Shape (records + 1,): the first line of each record in the chunk, from 0, and then the number of lines.
    lines: Ints
    # Shape (records,): the number of fields in each record, and whether the record has no content.
    fields: Ints
    blank: Bools
    # The text of an unfinished record at the end of the chunk, which belongs with the next chunk.
    rest: str
    # Whether the quoting was regular in the file, and needed no repair.
    was_regular: bool

    def get_record(self, index: int) -> str:
        """Return the text of one record, without its final newline."""
        return self.data[self.starts[index] : self.starts[index + 1] - 1].decode()


class StrayQuoteError(Exception):
    """A quote opens a field on line `line` of a chunk, from 0, and nothing closes it properly."""

    def __init__(self, line: int) -> None:
        self.line = line


def scan_records(raw: str, dialect: Dialect) -> ScannedChunk:
    """Find the records in text that stops at the end of a line, and count their fields.

    Irregular quoting is repaired where its meaning is clear. Otherwise StrayQuoteError is raised.
    """
    data = _normalize_newline_bytes(raw.encode())
    if dialect.gap is not None:
        data = dialect.collapse_gaps(data.decode()).encode()
    newlines, record_ends, separators, was_regular = _find_delimiters(data, dialect)
    if not was_regular:
        data = _repair_quoting(data.decode(), dialect).encode()
        newlines, record_ends, separators, _ = _find_delimiters(data, dialect)
    starts, lines = np.concatenate([[0], newlines[record_ends] + 1]), np.concatenate([[0], record_ends + 1])
    data = verbatim = data[: starts[-1]]
    if lines[-1] > len(record_ends) and "\r" in raw:
        quoted_newlines = np.setdiff1d(np.arange(lines[-1]), record_ends, assume_unique=True)
        verbatim = _restore_line_ends(data, newlines[quoted_newlines], quoted_newlines, raw)
    fields = np.diff(separators.count_before(starts)) + 1
    blank = _find_blank_records(np.frombuffer(data, np.uint8), starts, dialect)
    rest = skip_lines(raw, int(lines[-1])) if lines[-1] < len(newlines) or not was_regular else ""
    return ScannedChunk(data, verbatim, starts, lines, fields, blank, rest, was_regular)


@dataclass
class ChunkParser:
    """Parses the scanned chunks of one file into columns.

    Columns are parsed as text by default. Once a chunk shows that a column of `wanted.numbers` holds only
    plain numbers, later chunks parse it directly as numbers, which is faster. A chunk for which that fails is
    parsed as text again, and gets all the usual checks. The numbers are the same either way, so it does not
    matter which thread finishes first.
    """

    dialect: Dialect
    layout: Layout
    wanted: ColumnRequest
    locale: Locale
    _types: Mapping[int, pl.DataType] = field(default_factory=dict)

    def parse_chunk(self, records: ScannedChunk) -> ColumnsByName:
        """Return the requested columns of a chunk, with one cell for each record, blank ones included."""
        if types := self._types:
            with suppress(pl.exceptions.ComputeError):
                return self._parse_with_types(records, types)
        columns = self._parse_with_types(records, {})
        numbers = {self.layout.positions[name]: columns[name] for name in self.wanted.numbers & {*columns}}
        detected = {index: infer_plain_dtype(cells, self.locale) for index, cells in numbers.items()}
        self._types = {index: dtype for index, dtype in detected.items() if dtype is not None}
        return columns

    def _parse_with_types(self, records: ScannedChunk, types: Mapping[int, pl.DataType]) -> ColumnsByName:
        """Parse a chunk with Polars. `types` maps a column's index to its type, and the others are text."""
        positions = self.layout.positions
        if not positions:
            return {}
        # A leading line keeps Polars from taking the first bytes for a compression mark or a BOM.
        frame = pl.read_csv(
            b"0\n" + records.verbatim,
            has_header=False,
            schema={str(index): types.get(index, pl.String) for index in range(len(self.layout.names))},
            columns=sorted(set(positions.values())),
            separator=self.dialect.separator,
            quote_char=self.dialect.quote,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        ).slice(1)
        columns = {name: frame[str(index)] for name, index in positions.items()}
        if records.verbatim is not records.data:
            feature_columns = [
                name
                for name, index in positions.items()
                if index not in types and not self.wanted.copies_to_output(name)
            ]
            columns |= {name: normalize_line_endings(columns[name]) for name in feature_columns}
        return columns


def concat_chunks(chunks: Sequence[pl.Series]) -> pl.Series:
    """Concatenate one column of several chunks. If their types differ, all of them become text."""
    if len({chunk.dtype for chunk in chunks}) > 1:
        chunks = [chunk.cast(pl.String) for chunk in chunks]
    return pl.concat(chunks)


@dataclass(frozen=True)
class BitMask:
    """A set of byte positions, stored as one bit for each byte of some text.

    Position i is bit i mod 64 of word i div 64. There is room for the position after the last byte. The
    operators `|`, `&` and `-` are union, intersection and difference.
    """

    words: NDArray[Any]

    @classmethod
    def from_bytes(cls, data: bytes, targets: bytes) -> list[BitMask]:
        """Return, for each byte in `targets`, the mask of the positions at which `data` has it."""
        codes = np.frombuffer(data, np.uint8)
        words = np.zeros((len(targets), len(data) // _WORD_BITS + 1), "<u8")
        for start in range(0, len(data), _BLOCK_BYTES):
            for code, mask_bytes in zip(targets, words.view(np.uint8), strict=True):
                packed = np.packbits(codes[start : start + _BLOCK_BYTES] == code, bitorder="little")
                mask_bytes[start // 8 : start // 8 + len(packed)] = packed
        return list(map(cls, words))

    def __bool__(self) -> bool:
        return bool(self.words.any())

    def __or__(self, other: BitMask) -> BitMask:
        return BitMask(self.words | other.words)

    def __and__(self, other: BitMask) -> BitMask:
        return BitMask(self.words & other.words)

    def __sub__(self, other: BitMask) -> BitMask:
        return BitMask(self.words & ~other.words)

    def shift_forward(self) -> BitMask:
        """Return the mask of the position after each one in this mask, together with position 0."""
        words = self.words << 1
        words[1:] |= self.words[:-1] >> (_WORD_BITS - 1)
        words[0] |= _ONE
        return BitMask(words)

    def shift_back(self) -> BitMask:
        """Return the mask of the position before each one in this mask."""
        words = self.words >> 1
        words[:-1] |= self.words[1:] << (_WORD_BITS - 1)
        return BitMask(words)

    def prefix_xor(self) -> BitMask:
        """Return the mask whose bit i is the XOR of bits 0 to i of this one.

        For a mask of quotes, that covers each opening quote and the text up to, but not including, its
        closing quote.
        """
        words = self.words.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            words ^= words << shift
        # Each word now holds its own running parity. It is inverted if the words before it have odd parity.
        words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> (_WORD_BITS - 1))
        return BitMask(words)

    def positions(self) -> Ints:
        """Return the positions in the mask, in increasing order."""
        occupied = np.flatnonzero(self.words != 0)
        bits = np.flatnonzero(
            np.unpackbits(self.words[occupied].view(np.uint8), bitorder="little").view(bool)
        )
        return np.asarray(occupied[bits // _WORD_BITS] * _WORD_BITS + bits % _WORD_BITS)

    def contains(self, positions: Ints) -> Bools:
        """Return whether each of these positions is in the mask."""
        word, bit = _locate_bits(positions)
        return np.asarray(self.words[word] & bit != 0)

    def count_before(self, positions: Ints) -> Ints:
        """Count, for each of these positions, the positions in the mask that are smaller."""
        word, bit = _locate_bits(positions)
        cumulative = np.cumsum(np.bitwise_count(self.words), dtype=np.intp)
        return np.asarray(cumulative[word] - np.bitwise_count(self.words[word] & ~(bit - _ONE)))


def _locate_bits(positions: Ints) -> tuple[Ints, NDArray[np.uint64]]:
    """Return the index of each position's word, and a word in which only that position's bit is set."""
    return positions // _WORD_BITS, _ONE << (positions % _WORD_BITS).astype(np.uint64)


def normalize_newlines(text: str) -> str:
    """Replace every CRLF and CR by LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def skip_lines(text: str, count: int) -> str:
    """Return the text that follows the first `count` lines."""
    if not count:
        return text
    data = text.encode()
    ends = _find_line_ends(data)
    return data[ends[count - 1] + 1 :].decode() if count < len(ends) else ""


def _find_line_ends(data: bytes) -> Ints:
    """Return the offset of the last byte of each line, whether it ends in LF, CRLF or CR."""
    codes = np.frombuffer(data, np.uint8)
    ends = codes == _NEWLINE
    if b"\r" in data:
        ends |= (codes == _RETURN) & ~np.append(ends[1:], False)
    return np.flatnonzero(ends)


def _restore_line_ends(data: bytes, newlines: Ints, lines: Ints, raw: str) -> bytes:
    """Return `data` with some of its newlines replaced by the original line endings of `raw`.

    `newlines` has their offsets in `data`, and `lines` the index of the line that each one ends.
    """
    original = np.frombuffer(b" " + raw.encode(), np.uint8)
    ends = _find_line_ends(original.tobytes())[lines]
    restored = np.frombuffer(data, np.uint8).copy()
    restored[newlines] = original[ends]
    is_crlf = (original[ends] == _NEWLINE) & (original[ends - 1] == _RETURN)
    return np.insert(restored, newlines[is_crlf], _RETURN).tobytes()


def _normalize_newline_bytes(data: bytes) -> bytes:
    """Do what `normalize_newlines` does to bytes, but several times as fast if every CR is part of a CRLF."""
    if b"\r" not in data:
        return data
    returns, newlines = BitMask.from_bytes(data, b"\r\n")
    if returns - newlines.shift_back():
        return normalize_newlines(data.decode()).encode()
    return data.replace(b"\r", b"")


class _Delimiters(NamedTuple):
    """The newlines and separators of a chunk, and whether its quoting is regular."""

    # The byte offset of every newline.
    newlines: Ints
    # The indices into `newlines` of those that are outside quotes, and so end a record.
    record_ends: Ints
    # The separators that are outside quotes.
    separators: BitMask
    # Whether quotes only enclose whole fields, or are doubled within them.
    regular: bool


def _find_delimiters(data: bytes, dialect: Dialect) -> _Delimiters:
    """Locate the newlines and separators of text whose lines end in LF, taking quotes into account."""
    if dialect.quote is None or dialect.quote.encode() not in data:
        separators, newline_mask = BitMask.from_bytes(data, f"{dialect.separator}\n".encode())
        newlines = newline_mask.positions()
        return _Delimiters(newlines, np.arange(len(newlines)), separators, True)
    separators, newline_mask, quotes = BitMask.from_bytes(
        data, f"{dialect.separator}\n{dialect.quote}".encode()
    )
    newlines, quoted, bounds = (
        newline_mask.positions(),
        quotes.prefix_xor(),
        quotes | separators | newline_mask,
    )
    # An opening quote must follow a separator, a newline or a quote, and a closing one must precede one.
    opens_within = (quotes & quoted) - bounds.shift_forward()
    closes_within = quotes - quoted - bounds.shift_back()
    record_ends = np.flatnonzero(~quoted.contains(newlines))
    return _Delimiters(newlines, record_ends, separators - quoted, not (opens_within or closes_within))


def _repair_quoting(text: str, dialect: Dialect) -> str:
    """Make quoting regular: drop spaces around quoted fields, and quote fields that have a literal quote.

    The result stops before a field whose quote is still open at the end of the text. A field that starts with
    a quote which is not properly closed raises StrayQuoteError.
    """
    quote = str(dialect.quote)
    quote_re, delimiters = re.escape(quote), re.escape(dialect.separator) + r"\n"
    padding, inside = (
        "" if dialect.separator == " " else " *",
        f"(?:[^{quote_re}]++|{quote_re}{quote_re})*+",
    )
    field_pattern = re.compile(
        f"(?<![^{delimiters}])(?:{padding}(?P<closed>{quote_re}{inside}{quote_re}){padding}(?=[{delimiters}])"
        f"|{padding}(?P<open>{quote_re}{inside})\\Z|(?P<plain>[^{delimiters}{quote_re}]*+{quote_re}[^{delimiters}]*+))"
    )
    pieces, copied_to = [], 0
    for match in field_pattern.finditer(text):
        pieces.append(text[copied_to : match.start()])
        if match["open"] is not None:
            return "".join(pieces)
        plain, copied_to = match["plain"], match.end()
        if plain and plain.lstrip().startswith(quote) and plain.count(quote) == 1:
            raise StrayQuoteError(text.count("\n", 0, match.start()))
        pieces.append(match["closed"] or quote + plain.replace(quote, 2 * quote) + quote)
    return "".join([*pieces, text[copied_to:]])


def _find_blank_records(data: NDArray[np.uint8], starts: Ints, dialect: Dialect) -> Bools:
    """Return whether each record has nothing but whitespace, separators, quotes and Ctrl-Z."""
    is_content = np.ones(256, bool)
    is_content[list(f" \t\n\x1a{dialect.separator}{dialect.quote or ''}".encode())] = False
    first, last = starts[:-1], starts[1:] - 1
    # A few bytes of each record are probed first, which usually shows that none of them is blank.
    suspects = np.flatnonzero(~is_content[data[first]])
    for probe in (first + 1, (first + last) // 2, last - 2):
        suspects = suspects[~is_content[data[np.clip(probe[suspects], first[suspects], last[suspects])]]]
    return ~np.logical_or.reduceat(is_content[data], first) if len(suspects) else np.zeros(len(first), bool)
