"""Reading CSV and other delimited text in chunks of bounded size.

The top of the file decides the dialect and the header. Each chunk is then scanned for its records, parsed by
Polars, checked for malformed rows, and joined with its neighbours into batches. A second pass is made only if
the file shows signs of totals or footnotes, or to infer a spec from an Orange file.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Ints
from bayesdsl._utils.parallel import map_in_threads
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.columns.number_parser import sniff_decimal_mark
from bayesdsl.errors import DataError, collect_warnings, counted, quoted
from bayesdsl.io.csv.dialects import find_candidate_dialects, make_aligned_dialects
from bayesdsl.io.csv.orange import OrangeHeader, parse_orange_header
from bayesdsl.io.csv.records import (
    ChunkParser,
    ColumnsByName,
    Dialect,
    ScannedChunk,
    StrayQuoteError,
    concat_chunks,
    scan_records,
    skip_lines,
)
from bayesdsl.io.header import SINGLE_QUOTE_ADVICE, Layout, find_layout, skip_second_header
from bayesdsl.io.non_data_rows import TextBlock, find_non_data_lines, may_be_footer, mentions_total
from bayesdsl.io.table import STREAM_ROWS, Batch, ColumnRequest
from bayesdsl.io.text_file import ENCODING_ADVICE, ChunkStream, TextFile
from bayesdsl.spec.definition import DataSettings

_CHUNK_BYTES = 1 << 23
# A chunk is small enough to stay in the cache. Each batch has a fixed cost, so several chunks make one.
_CHUNKS_PER_BATCH = 4
_MAX_ERRORS = 10
_NEARLY_ALL = 0.8
# Totals show near the start or the end of a table, so only so many bytes at either end are searched.
_EDGE_BYTES = 1 << 18
_NO_LINES = np.zeros(0, np.intp)
_QUOTE_ADVICE = "close the quote, or read quotes as ordinary text with --quote none (data.quote in a spec)"


@dataclass(frozen=True)
class DelimitedPart:
    """A file of delimited text, such as CSV, TSV or columns aligned with spaces."""

    file: TextFile
    settings: DataSettings
    # A cache of the line numbers of totals and notes, keyed by the first line of data.
    _non_data: dict[int, Ints] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.file.name

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        with self.file.open_chunks(self.settings.skip_rows) as stream:
            start = self._read_start(stream, wanted)
            batches = _join_into_batches(self._read_chunks(stream, start, wanted))
            if start.orange:
                batches = start.orange.apply_to(batches, wanted, lambda: self._read_again(wanted))
            for batch in batches:
                yield batch, stream.progress()

    def _read_again(self, wanted: ColumnRequest) -> Iterator[Batch]:
        """Read the file from its start on a separate stream, without applying any Orange header."""
        with self.file.open_chunks(self.settings.skip_rows) as stream:
            yield from _join_into_batches(self._read_chunks(stream, self._read_start(stream, wanted), wanted))

    def _read_start(self, stream: ChunkStream, wanted: ColumnRequest) -> _FileStart:
        """Read the first chunk, and detect the dialect, the header and the decimal mark from it."""
        data, skipped = stream.read_chunk(_CHUNK_BYTES).removeprefix(codecs.BOM_UTF8), stream.skipped
        text = data.decode()
        if "\0" in text[:200].partition("\n")[0]:
            raise DataError(
                f"{self.name} is not {self.settings.encoding.upper()} text; if it is text, {ENCODING_ADVICE}"
            )
        candidates = find_candidate_dialects(text, skipped, self.settings, wanted)
        dialect, layout = find_layout(candidates, wanted, self.settings.columns, self.name)
        if orange := parse_orange_header(
            candidates[dialect], layout, is_tab_separated=dialect.separator == "\t"
        ):
            layout = replace(layout, first_line=orange.first_line)
        else:
            layout = skip_second_header(layout, candidates[dialect], self.settings, self.name)
        rows = [record.cells for record in candidates[dialect] if record.line >= layout.first_line]
        locale = Locale(self.settings.decimal, self.settings.date_order, sniff_decimal_mark(rows))
        double_spaced = len(rows) > 3 and not any(rows[::2]) and all(rows[1:-2:2])
        data = skip_lines(data, layout.first_line - 1 - skipped)
        return _FileStart(dialect, layout, locale, orange, data, len(layout.names) == 1 and not double_spaced)

    def _read_chunks(self, stream: ChunkStream, start: _FileStart, wanted: ColumnRequest) -> Iterator[Batch]:
        """Yield a batch for each chunk, without blank rows, totals and notes. Each numbers its rows from 0.

        After the first malformed row nothing more is yielded. Reading goes on only to collect more errors,
        which are raised together.
        """
        dialect, layout = start.dialect, start.layout
        wanted = wanted.as_text(wanted.names) if start.orange else wanted
        parser, errors = ChunkParser(dialect, layout, wanted, start.locale), list[str]()
        for chunk, columns in _parse_chunks(_scan_chunks(stream, start), parser):
            if (records := chunk.records) is None:
                errors.append(self._describe_stray_quote(chunk.line))
                break
            lines = records.lines[:-1] + chunk.line
            dropped = _find_blank_rows(records, start, is_last=chunk.is_last)
            if not errors and len(non_data := self._find_non_data_lines(chunk, start, wanted)):
                dropped = dropped | np.isin(lines, non_data)
            errors += islice(self._find_errors(records, columns, start, chunk.line, dropped), _MAX_ERRORS + 1)
            if len(errors) > _MAX_ERRORS:
                break
            if not errors:
                batch = Batch(columns, range(len(lines)), self.name, lines, start.locale)
                kept = np.flatnonzero(~dropped)
                yield batch if len(kept) == len(batch) else batch.take(kept)
        if errors:
            raise self._combine_errors(errors)

    def _find_non_data_lines(self, chunk: _Chunk, start: _FileStart, wanted: ColumnRequest) -> Ints:
        """Return the lines of the file's totals and notes, once a chunk has shown a sign of any."""
        first_line = start.layout.first_line
        if first_line not in self._non_data and _may_hold_non_data(chunk, start):
            found = find_non_data_lines(self._read_text_blocks(wanted), self.name)
            if len(found) and found[0] < chunk.line:
                raise DataError(
                    f"{self.name}:{found[0]}: this row is a total or a note; delete it and the others like it"
                )
            self._non_data[first_line] = found
        return self._non_data.get(first_line, _NO_LINES)

    def _read_text_blocks(self, wanted: ColumnRequest) -> Iterator[TextBlock]:
        """Read the file again, with all of its columns as text."""
        with self.file.open_chunks(self.settings.skip_rows) as stream:
            with collect_warnings():
                start = self._read_start(stream, wanted)
            all_positions = {str(index): index for index in range(len(start.layout.names))}
            layout = replace(start.layout, positions=all_positions)
            parser, after_blank = ChunkParser(start.dialect, layout, ColumnRequest(()), start.locale), False
            for line, records, _ in _scan_chunks(stream, start):
                if records is None:
                    raise DataError(self._describe_stray_quote(line))
                blank, kept = np.append(after_blank, records.blank), np.flatnonzero(~records.blank)
                yield TextBlock(
                    pl.DataFrame(parser.parse_chunk(records))[kept], records.lines[kept] + line, blank[kept]
                )
                after_blank = blank[-1]

    def _find_errors(
        self, records: ScannedChunk, columns: ColumnsByName, start: _FileStart, line: int, dropped: Bools
    ) -> Iterator[str]:
        """Yield a message for each malformed record of a chunk that starts on `line`.

        A record is malformed if it has the wrong number of fields, repeats the header, or seems to be several
        rows that a quote has merged. The number of fields is not checked in those that `dropped` marks.
        """
        dialect, layout = start.dialect, start.layout
        wrong_width = ~np.isin(records.fields, list(layout.widths)) & ~records.blank & ~dropped
        suspects = set(np.flatnonzero(wrong_width)[: _MAX_ERRORS + 1].tolist())
        suspects.update(_find_possible_headers(records, columns, dialect, layout))
        merged = None if self.settings.quote else _find_merged_rows(records, dialect)
        if merged is not None:
            first, last = line + records.lines[merged], line + records.lines[merged + 1] - 1
            yield (
                f"{self.name}:{first}: a quote joins lines {first} to {last}, which look like separate rows; "
                "if they are, pass --quote none (data.quote in a spec), and if not, --quote '\"'"
            )
        for index in sorted(suspects):
            line_number, text = line + int(records.lines[index]), records.get_record(index)
            if layout.is_header(dialect.split_cells(text)):
                yield (
                    f"{self.name}:{line_number}: the header is repeated; "
                    "delete the line, or pass the parts as separate files"
                )
            elif wrong_width[index] and "\n" in text:
                yield self._describe_stray_quote(line_number)
            elif wrong_width[index]:
                field_count = int(records.fields[index])
                yield (
                    f"{self.name}:{line_number}: {counted(field_count, 'field')} where {max(layout.widths)} "
                    f"are expected, in {quoted(text)}; "
                    f"{_advise_on_field_count(text, field_count, dialect, layout)}"
                )

    def _describe_stray_quote(self, line: int) -> str:
        return f"{self.name}:{line}: a stray quote would swallow the text after it; {_QUOTE_ADVICE}"

    def _combine_errors(self, errors: list[str]) -> DataError:
        lines = errors[:_MAX_ERRORS]
        if len(errors) > _MAX_ERRORS:
            lines.append("... and more. If most lines are wrong, set --separator or --skip-rows.")
        return DataError("\n".join(lines))


@dataclass(frozen=True)
class _FileStart:
    """What was detected at the top of a file. `data` is the first chunk, from its first row of data on."""

    dialect: Dialect
    layout: Layout
    locale: Locale
    orange: OrangeHeader | None
    data: bytes
    # Whether an empty line is a row, as it is in a file of one column unless that is double-spaced.
    keeps_empty_lines: bool


class _Chunk(NamedTuple):
    """The scanned records that start on `line`. `records` is None if a stray quote there ends the reading."""

    line: int
    records: ScannedChunk | None
    is_last: bool = True


def _scan_chunks(stream: ChunkStream, start: _FileStart) -> Iterator[_Chunk]:
    """Yield the scanned chunks of a file. A record that a chunk leaves unfinished moves to the next one."""
    data, line = start.data, start.layout.first_line
    while True:
        try:
            records = scan_records(data, start.dialect)
        except StrayQuoteError as stray:
            yield _Chunk(line + stray.line, None)
            return
        next_data = stream.read_chunk(_CHUNK_BYTES)
        yield _Chunk(line, records, is_last=not next_data or next_data.isspace())
        line += int(records.lines[-1])
        if records.rest and (not next_data or len(records.rest.decode()) > limits.RECORD_CHARACTERS):
            yield _Chunk(line, None)
            return
        if not next_data:
            return
        data = records.rest + next_data


def _parse_chunks(chunks: Iterator[_Chunk], parser: ChunkParser) -> Iterator[tuple[_Chunk, ColumnsByName]]:
    """Yield each chunk with its parsed columns.

    The first is parsed alone, because it shows which columns are plain numbers. Each later one is parsed on
    another thread while the next is scanned.
    """

    def parse(chunk: _Chunk) -> tuple[_Chunk, ColumnsByName]:
        return chunk, {} if chunk.records is None else parser.parse_chunk(chunk.records)

    yield parse(next(chunks))
    yield from map_in_threads(parse, chunks, ahead=1)


def _find_blank_rows(records: ScannedChunk, start: _FileStart, *, is_last: bool) -> Bools:
    """Return a mask of the records to drop as blank.

    In a file of one column, a quoted empty string is a missing value and is kept. So is an empty line, unless
    it is at the end of the file or the file is double-spaced.
    """
    if len(start.layout.names) > 1:
        return records.blank
    empty = np.isin(records.first_bytes, list(b"\r\n"))
    if not start.keeps_empty_lines:
        return empty
    return np.asarray(np.logical_and.accumulate(empty[::-1])[::-1] & is_last)


def _may_hold_non_data(chunk: _Chunk, start: _FileStart) -> bool:
    """Return whether a chunk shows a sign of totals or notes at either end of the table."""
    records, dialect = chunk.records, start.dialect
    is_first = chunk.line == start.layout.first_line
    if records is None or not (is_first or chunk.is_last) or records.blank.all():
        return False
    filled = np.flatnonzero(~records.blank)
    first, last = (dialect.split_cells(records.get_record(index)) for index in filled[[0, -1]])
    if chunk.is_last and may_be_footer(last, first):
        return True
    head = records.data[:_EDGE_BYTES] if is_first else b""
    tail = records.data[max(len(head), len(records.data) - _EDGE_BYTES) :] if chunk.is_last else b""
    return mentions_total((head + tail).replace(b"\r", b""), dialect.separator)


def _join_into_batches(chunks: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the first chunk alone and then several at a time, with their rows numbered through the file."""
    row, group_size = 0, 1
    while group := list(islice(chunks, group_size)):
        lines = np.concatenate([cast("Ints", chunk.lines) for chunk in group])
        columns = {name: concat_chunks([chunk.columns[name] for chunk in group]) for name in group[0].columns}
        yield replace(group[0], columns=columns, rows=range(row, row + len(lines)), lines=lines)
        row += len(lines)
        group_size = min(_CHUNKS_PER_BATCH, 1 + STREAM_ROWS // (1 + len(group[-1])))


def _advise_on_field_count(record: str, field_count: int, dialect: Dialect, layout: Layout) -> str:
    """Return advice for a record with the wrong number of fields. A flag is offered only if it would help."""
    if len(replace(dialect, quote="'").split_cells(record)) in layout.widths:
        return SINGLE_QUOTE_ADVICE
    if dialect.separator in " \t" and any(
        len(aligned.split_cells(aligned.collapse_gaps(record))) in layout.widths
        for aligned in make_aligned_dialects(dialect.quote)
    ):
        return "if the columns are aligned, pass --separator whitespace (data.separator in a spec)"
    if field_count > max(layout.widths):
        return f"put quotes around a value that holds {'a space' if dialect.gap else repr(dialect.separator)}"
    if dialect.gap:
        return 'in aligned columns, write "" for a missing value'
    return "add the missing separator or delete the line"


def _find_possible_headers(
    records: ScannedChunk, columns: ColumnsByName, dialect: Dialect, layout: Layout
) -> Iterable[int]:
    """Return the indices of records that may repeat the header, for the caller to check in full.

    Most chunks are ruled out at once, because none of their records starts with the header's first letter.
    """
    if not layout.has_header:
        return ()
    initial, first_bytes = layout.names[0][:1], records.first_bytes
    header_bytes = f"{initial.lower()}{initial.upper()}{dialect.separator}{dialect.quote or ''}".encode()
    if not (
        np.isin(first_bytes, list(header_bytes)) | (first_bytes <= ord(" ")) | (first_bytes > ord("~"))
    ).any():
        return ()
    for name, cells in columns.items():
        if cells.dtype == pl.String:
            header = f"(?i)^[\\s\ufeff]*{pl.escape_regex(layout.names[layout.positions[name]])}\\s*$"
            return cells.str.contains(header).arg_true().head(1000)
    return ()


def _find_merged_rows(records: ScannedChunk, dialect: Dialect) -> int | None:
    """Return the index of the first record that seems to be several rows merged by a quote, or None.

    Such a record spans several lines, and nearly all of them have as many fields as a row. Their cells also
    resemble those of the one-line records once numbers are masked, or are all filled.
    """
    suspects = np.flatnonzero((np.diff(records.lines) > 1) & (records.fields > 1))
    if not len(suspects):
        return None

    def mask_numbers(cell: str) -> str:
        return re.sub(r"[-+]?[0-9][0-9.]*", "0", cell.strip().strip(str(dialect.quote))[:100])

    usual_cells: dict[int, set[str]] = {}
    for position in np.flatnonzero(np.diff(records.lines) == 1)[:500]:
        for column, cell in enumerate(dialect.split_cells(records.get_record(position))):
            if cell.strip():
                usual_cells.setdefault(column, set()).add(mask_numbers(cell))

    def looks_like_rows(index: int) -> bool:
        text = records.get_record(index)
        rows = [line.split(dialect.separator) for line in text.split("\n") if line.strip()]
        full_rows = [cells for cells in rows if len(cells) == records.fields[index]]
        # A few of the merged rows may have an extra separator, which the quote hid.
        if len(rows) < 2 or len(full_rows) < _NEARLY_ALL * len(rows) or _is_prose(text, dialect):
            return False
        familiar = sum(
            any(mask_numbers(cell) in usual_cells.get(position, ()) for position, cell in enumerate(row))
            for row in full_rows
        )
        return 2 * familiar > len(rows) or sum(map(all, full_rows)) > (3 if usual_cells else 2)

    found = [index for index in suspects.tolist() if looks_like_rows(index)]
    # Among many cells of several lines, a short one will now and then look like two rows by chance.
    if records.was_regular and len(suspects) >= 10 * len(found):
        found = [index for index in found if records.lines[index + 1] - records.lines[index] > 2]
    return found[0] if found else None


def _is_prose(record: str, dialect: Dialect) -> bool:
    """Return whether the separators inside the quotes, unlike the others, are all followed by a space."""
    pieces, spaced = record.split(str(dialect.quote)), dialect.separator + " "
    inside, outside = "".join(pieces[1::2]), "".join(pieces[::2])
    return inside.count(spaced) == inside.count(dialect.separator) > 0 and spaced not in outside
