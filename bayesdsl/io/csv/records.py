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
from functools import cached_property, reduce
from operator import or_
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
# Printable ASCII, but for the two characters with which zlib and zstd data can start.
_PLAIN_START = re.compile(rb"(?![x(])[!-~]")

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

    # The records in UTF-8, with every line ending in LF or CRLF.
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
    rest: bytes
    # Whether the quoting was regular in the file, and needed no repair.
    was_regular: bool
    # Whether there is any quote. Polars is faster if it need not look for one.
    has_quotes: bool

    @cached_property
    def first_bytes(self) -> NDArray[np.uint8]:
        """The first byte of each record."""
        return np.frombuffer(self.data, np.uint8)[self.starts[:-1]]

    @property
    def has_quoted_returns(self) -> bool:
        """Whether a field may have a line break other than LF."""
        return bool(self.lines[-1] > len(self.fields)) and b"\r" in self.verbatim

    def get_record(self, index: int) -> str:
        """Return the text of one record, with LF for each line break and none at the end."""
        return normalize_newlines(self.data[self.starts[index] : self.starts[index + 1]].decode())[:-1]


class StrayQuoteError(Exception):
    """A quote opens a field on line `line` of a chunk, from 0, and nothing closes it properly."""

    def __init__(self, line: int) -> None:
        self.line = line


def scan_records(raw: bytes, dialect: Dialect) -> ScannedChunk:
    """Find the records in UTF-8 text that stops at the end of a line, and count their fields.

    Irregular quoting is repaired where its meaning is clear. Otherwise StrayQuoteError is raised. Text that
    Polars can read as it stands is not copied.
    """
    data, found = raw, _find_delimiters(raw, dialect)
    is_rewritten = dialect.gap is not None or found.has_bare_returns or not found.regular
    if is_rewritten:
        data = dialect.collapse_gaps(normalize_newlines(raw.decode())).encode()
        found = _find_delimiters(data, dialect)
    if not (was_regular := found.regular):
        data = _repair_quoting(data.decode(), dialect).encode()
        found = _find_delimiters(data, dialect)
    newlines, record_ends, separators = found.newlines, found.record_ends, found.separators
    starts, lines = np.concatenate([[0], newlines[record_ends] + 1]), np.concatenate([[0], record_ends + 1])
    data = verbatim = data[: starts[-1]]
    if is_rewritten and lines[-1] > len(record_ends) and b"\r" in raw:
        quoted_newlines = np.setdiff1d(np.arange(lines[-1]), record_ends, assume_unique=True)
        verbatim = _restore_line_ends(data, newlines[quoted_newlines], quoted_newlines, raw)
    fields = np.diff(separators.count_before(starts)) + 1
    blank = _find_blank_records(np.frombuffer(data, np.uint8), starts, dialect)
    rest = skip_lines(raw, int(lines[-1])) if lines[-1] < len(newlines) or not was_regular else b""
    return ScannedChunk(data, verbatim, starts, lines, fields, blank, rest, was_regular, found.has_quotes)


@dataclass
class ChunkParser:
    """Parses the scanned chunks of one file into columns.

    Columns are parsed as text by default. Once a chunk shows that a column of `wanted.numbers` holds only
    plain numbers, or one of `wanted.flags` only true and false, later chunks parse it directly, which is
    faster. A chunk for which that fails is parsed as text again, and gets all the usual checks. The values
    are the same either way, so it does not matter which thread finishes first.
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
        detected = {
            name: infer_plain_dtype(columns[name], self.locale) for name in self._select(self.wanted.numbers)
        } | {name: _infer_flag_dtype(columns[name]) for name in self._select(self.wanted.flags)}
        self._types = {
            self.layout.positions[name]: dtype for name, dtype in detected.items() if dtype is not None
        }
        return columns

    def _select(self, typed: frozenset[str]) -> list[str]:
        """Return those of the `typed` columns that are not also needed as text, under any of their names."""
        positions = self.layout.positions
        as_text = {
            index
            for name, index in positions.items()
            if name not in typed or self.wanted.copies_to_output(name)
        }
        return [name for name, index in positions.items() if index not in as_text]

    def _parse_with_types(self, records: ScannedChunk, types: Mapping[int, pl.DataType]) -> ColumnsByName:
        """Parse a chunk with Polars. `types` maps a column's index to its type, and the others are text."""
        positions = self.layout.positions
        if not positions:
            return {}
        # A leading line keeps Polars from taking the first bytes for a compression mark or a BOM, and from
        # skipping blank lines there. It costs a copy, so it is added only where it may be needed.
        leading_lines = 0 if _PLAIN_START.match(records.verbatim) else 1
        frame = pl.read_csv(
            b"0\n" * leading_lines + records.verbatim,
            has_header=False,
            schema={str(index): types.get(index, pl.String) for index in range(len(self.layout.names))},
            columns=sorted(set(positions.values())),
            separator=self.dialect.separator,
            quote_char=self.dialect.quote if records.has_quotes else None,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        ).slice(leading_lines)
        columns = {name: frame[str(index)] for name, index in positions.items()}
        if records.has_quoted_returns:
            feature_columns = [
                name
                for name, index in positions.items()
                if index not in types and not self.wanted.copies_to_output(name)
            ]
            columns |= {name: normalize_line_endings(columns[name]) for name in feature_columns}
        return columns


def _infer_flag_dtype(cells: pl.Series) -> pl.DataType | None:
    """Return the Boolean type if all cells are true, false or empty, which is what Polars can parse."""
    words = set(cells.drop_nulls().unique().str.to_lowercase())
    return pl.Boolean() if words and words <= {"true", "false"} else None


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
    def from_bytes(cls, data: bytes, characters: str) -> list[BitMask]:
        """Return, for each of these ASCII characters, the mask of the positions at which `data` has it."""
        codes = np.frombuffer(data, np.uint8)
        words = np.zeros((len(characters), len(data) // _WORD_BITS + 1), "<u8")
        for start in range(0, len(data), _BLOCK_BYTES):
            for code, mask_bytes in zip(characters.encode(), words.view(np.uint8), strict=True):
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
        words = self.words[occupied]
        if (np.bitwise_count(words) == 1).all():
            # So it is for the ends of long lines. A single bit's index is the number of bits below it.
            return np.asarray(occupied * _WORD_BITS + np.bitwise_count(words - _ONE))
        bits = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))
        word, bit = _split_positions(bits)
        return np.asarray(occupied[word] * _WORD_BITS + bit)

    def contains(self, positions: Ints) -> Bools:
        """Return whether each of these positions is in the mask."""
        word, bit = _locate_bits(positions)
        return np.asarray(self.words[word] & bit != 0)

    def count_before(self, positions: Ints) -> Ints:
        """Count, for each of these positions, the positions in the mask that are smaller."""
        word, bit = _locate_bits(positions)
        cumulative = np.cumsum(np.bitwise_count(self.words), dtype=np.intp)
        return np.asarray(cumulative[word] - np.bitwise_count(self.words[word] & ~(bit - _ONE)))


def _split_positions(positions: Ints) -> tuple[Ints, Ints]:
    """Return each position div 64 and mod 64, which are the index of its word and of its bit there."""
    return positions >> 6, positions & (_WORD_BITS - 1)


def _locate_bits(positions: Ints) -> tuple[Ints, NDArray[np.uint64]]:
    """Return the index of each position's word, and a word in which only that position's bit is set."""
    word, bit = _split_positions(positions)
    return word, _ONE << bit.astype(np.uint64)


def normalize_newlines(text: str) -> str:
    """Replace every CRLF and CR by LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def skip_lines(data: bytes, count: int) -> bytes:
    """Return the text that follows the first `count` lines."""
    if not count:
        return data
    ends = _find_line_ends(data)
    return data[ends[count - 1] + 1 :] if count < len(ends) else b""


def _find_line_ends(data: bytes) -> Ints:
    """Return the offset of the last byte of each line, whether it ends in LF, CRLF or CR."""
    codes = np.frombuffer(data, np.uint8)
    ends = codes == _NEWLINE
    if b"\r" in data:
        ends |= (codes == _RETURN) & ~np.append(ends[1:], False)
    return np.flatnonzero(ends)


def _restore_line_ends(data: bytes, newlines: Ints, lines: Ints, raw: bytes) -> bytes:
    """Return `data` with some of its newlines replaced by the original line endings of `raw`.

    `newlines` has their offsets in `data`, and `lines` the index of the line that each one ends.
    """
    original = np.frombuffer(b" " + raw, np.uint8)
    ends = _find_line_ends(original.tobytes())[lines]
    restored = np.frombuffer(data, np.uint8).copy()
    restored[newlines] = original[ends]
    is_crlf = (original[ends] == _NEWLINE) & (original[ends - 1] == _RETURN)
    return np.insert(restored, newlines[is_crlf], _RETURN).tobytes()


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
    # Whether some CR is not part of a CRLF, in which case lines were missed.
    has_bare_returns: bool
    has_quotes: bool = False


def _find_delimiters(data: bytes, dialect: Dialect) -> _Delimiters:
    """Locate the newlines and separators of text whose lines end in LF or CRLF, allowing for quotes."""
    # Finding that a character is absent is several times as fast as marking it.
    present = "".join(mark for mark in f"\r{dialect.quote or ''}" if ord(mark) in data)
    separators, newline_mask, *others = BitMask.from_bytes(data, f"{dialect.separator}\n{present}")
    masks, newlines = dict(zip(present, others, strict=True)), newline_mask.positions()
    has_bare_returns = "\r" in masks and bool(masks["\r"] - newline_mask.shift_back())
    if dialect.quote not in masks:
        return _Delimiters(newlines, np.arange(len(newlines)), separators, True, has_bare_returns)
    quotes = masks[dialect.quote]
    quoted, bounds = quotes.prefix_xor(), reduce(or_, others, separators | newline_mask)
    # An opening quote must follow a separator, a line ending or a quote, and a closing one must precede one.
    opens_within = (quotes & quoted) - bounds.shift_forward()
    closes_within = quotes - quoted - bounds.shift_back()
    record_ends = np.flatnonzero(~quoted.contains(newlines))
    regular = not (opens_within or closes_within)
    return _Delimiters(newlines, record_ends, separators - quoted, regular, has_bare_returns, has_quotes=True)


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
    is_content[list(f" \t\r\n\x1a{dialect.separator}{dialect.quote or ''}".encode())] = False
    first, last = starts[:-1], starts[1:] - 1
    # A few bytes of each record are probed first, which usually shows that none of them is blank.
    suspects = np.flatnonzero(~is_content[data[first]])
    for probe in (first + 1, (first + last) // 2, last - 2):
        suspects = suspects[~is_content[data[np.clip(probe[suspects], first[suspects], last[suspects])]]]
    return ~np.logical_or.reduceat(is_content[data], first) if len(suspects) else np.zeros(len(first), bool)
