"""Reading CSV and its relatives, Orange's .tab among them, in one pass of bounded chunks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Ints
from bayesdsl._utils.parallel import in_order
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.columns.number_parser import mark_shown
from bayesdsl.errors import DataError, collected_warnings, counted, listed, quoted, warn
from bayesdsl.io.csv.dialects import aligned_dialects, ways_to_read
from bayesdsl.io.csv.records import (
    Columns,
    Dialect,
    Fields,
    Records,
    StrayQuoteError,
    after_lines,
    joined,
    measure,
)
from bayesdsl.io.header import SINGLE_QUOTE_ADVICE, Layout, Record, find_layout, skip_second_header
from bayesdsl.io.non_data_rows import Block, find_non_data, may_be_footer, mentions_total
from bayesdsl.io.table import STREAM_ROWS, Batch, Wanted
from bayesdsl.io.text_file import ENCODING_ADVICE, OpenText, TextFile
from bayesdsl.spec.definition import DataSettings

_DISCRETE, _STRING = ("d", "discrete"), ("s", "string", "text")
_TYPES = (*_DISCRETE, *_STRING, "c", "continuous", "t", "time")
_LONG_ROLES = {"class", "meta", "ignore", "weight"}
_ROLES = {*_LONG_ROLES, "c", "m", "i", "w"}
_MARKERS = ["?", "~"]
# A space parts the levels of a discrete column, unless a backslash is before it.
_BETWEEN_LEVELS = re.compile(r"(?<!\\) +")


@dataclass(frozen=True)
class Declared:
    """A column's type, which may be a list of its levels, and its roles."""

    kind: str
    roles: frozenset[str]

    @property
    def levels(self) -> list[str]:
        words = _BETWEEN_LEVELS.split(self.kind)
        return [word.replace("\\ ", " ") for word in words] if len(words) > 1 else []

    @property
    def discrete(self) -> bool:
        return self.kind in _DISCRETE or bool(self.levels)

    @property
    def unused(self) -> bool:
        """Orange learns from no meta column, but keeps a corpus's text in one."""
        if self.roles & {"m", "meta"}:
            return self.kind not in _STRING
        return bool(self.roles & {"i", "ignore", "w", "weight"})


@dataclass(frozen=True)
class OrangeHeader:
    columns: dict[str, Declared]
    first_line: int

    def applied(
        self, batches: Iterator[Batch], wanted: Wanted, again: Callable[[], Iterator[Batch]]
    ) -> Iterator[Batch]:
        """Batches with Orange's markers made null. A first spec also gets the types and the roles."""
        unused: list[str] = []
        types: dict[str, pl.Enum] = {}
        if wanted.inferring:
            unused = [name for name, own in self.columns.items() if own.unused and name not in wanted.names]
            types = self._enums(again())
        for batch in batches:
            if unused and batch.rows[:1] == range(1):
                warn(f"{batch.source}: left out {listed(unused)}, which its third row marks as not features")
            columns = {name: _unmarked(cells) for name, cells in batch.columns.items() if name not in unused}
            columns |= {n: columns[n].str.strip_chars().cast(types[n]) for n in columns if n in types}
            yield replace(batch, columns=columns)

    def _enums(self, batches: Iterator[Batch]) -> dict[str, pl.Enum]:
        """The declared levels of each discrete column, and then any others that it has."""
        seen: dict[str, set[str]] = {name: set() for name, own in self.columns.items() if own.discrete}
        for batch in batches:
            for name, levels in seen.items():
                levels.update(_unmarked(batch.columns[name]).drop_nulls().unique().str.strip_chars())
        return {
            name: pl.Enum(list(dict.fromkeys([*self.columns[name].levels, *sorted(levels)])))
            for name, levels in seen.items()
        }


def orange_header(records: Sequence[Record], layout: Layout, *, tabbed: bool) -> OrangeHeader | None:
    """What the two rows under the names declare, or None if they are data."""
    below = [record for record in records if record.line >= layout.first_line]
    if not layout.headed or len(below) < 2:
        return None
    declared = [
        Declared(kind.strip(), frozenset(word for word in _BETWEEN_LEVELS.split(roles.strip()) if word))
        for kind, roles, _ in zip_longest(below[0].cells, below[1].cells, layout.names, fillvalue="")
    ]
    roles = {role for own in declared for role in own.roles if "=" not in role}
    if roles - _ROLES or not all(own.kind in ("", *_TYPES) or own.levels for own in declared):
        return None
    # Single letters and blanks could be data. They would then turn up again further down.
    named = {(at, own.kind) for at, own in enumerate(declared) if own.kind in _TYPES}
    later = {(at, cell.strip()) for record in below[2:] for at, cell in enumerate(record.cells)}
    spelled_out = roles & _LONG_ROLES or any(kind in ("continuous", "discrete") for _, kind in named)
    if not (spelled_out or (tabbed and len(layout.names) > 1 and named - later)):
        return None
    columns = {name: declared[at] for name, at in layout.positions.items()}
    return OrangeHeader(columns, below[1].last_line + 1)


def _unmarked(cells: pl.Series) -> pl.Series:
    return cells.set(cells.str.strip_chars().is_in(_MARKERS).fill_null(False), None)


_CHUNK = 1 << 23
# A chunk is as much as stays in the cache, but each batch has a fixed cost that wants more rows.
_CHUNKS_IN_A_BATCH = 4
_MOST_FAULTS = 10
_NEARLY_ALL = 0.8
# Totals show near the start or the end of a table, so only so many bytes at either end are searched.
_EDGE_BYTES = 1 << 18
_NO_LINES = np.zeros(0, np.intp)
_QUOTE_ADVICE = "close the quote, or read quotes as ordinary text with --quote none (data.quote in a spec)"


@dataclass(frozen=True)
class _Start:
    """What the top of a file shows, and the text from its first row of data."""

    dialect: Dialect
    layout: Layout
    locale: Locale
    orange: OrangeHeader | None
    text: str
    # Whether an empty line is a row, as it is in a file of one column unless that is double-spaced.
    keeps_empty_lines: bool


class _Chunk(NamedTuple):
    """The records from a line on; None if a stray quote on that line ends the reading."""

    line: int
    records: Records | None
    is_last: bool = True


@dataclass(frozen=True)
class Delimited:
    file: TextFile
    settings: DataSettings
    # The lines that are not data, by the first line of the table. Finding them takes a pass of its own.
    _non_data: dict[int, Ints] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.file.name

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        with self.file.opened() as stream:
            start = self._start(stream, wanted)
            batches = _in_runs(self._read(stream, start, wanted))
            if start.orange:
                batches = start.orange.applied(batches, wanted, lambda: self._again(wanted))
            for batch in batches:
                yield batch, stream.share()

    def _again(self, wanted: Wanted) -> Iterator[Batch]:
        with self.file.opened() as stream:
            yield from _in_runs(self._read(stream, self._start(stream, wanted), wanted))

    def _start(self, stream: OpenText, wanted: Wanted) -> _Start:
        skipped = sum(1 for _ in islice(iter(stream.line, ""), self.settings.skip_rows))
        text = stream.chunk(_CHUNK).removeprefix("\ufeff")
        if "\0" in text[:200].partition("\n")[0]:
            raise DataError(
                f"{self.name} is not {self.settings.encoding.upper()} text; if it is text, {ENCODING_ADVICE}"
            )
        ways = ways_to_read(text, skipped, self.settings, wanted)
        dialect, layout = find_layout(ways, wanted, self.settings.columns, self.name)
        if orange := orange_header(ways[dialect], layout, tabbed=dialect.separator == "\t"):
            layout = replace(layout, first_line=orange.first_line)
        else:
            layout = skip_second_header(layout, ways[dialect], self.settings, self.name)
        rows = [record.cells for record in ways[dialect] if record.line >= layout.first_line]
        locale = Locale(self.settings.decimal, self.settings.date_order, mark_shown(rows))
        double_spaced = len(rows) > 3 and not any(rows[::2]) and all(rows[1:-2:2])
        text = after_lines(text, layout.first_line - 1 - skipped)
        return _Start(dialect, layout, locale, orange, text, len(layout.names) == 1 and not double_spaced)

    def _read(self, stream: OpenText, start: _Start, wanted: Wanted) -> Iterator[Batch]:
        """A batch for each chunk. Its rows are numbered from 0."""
        dialect, layout = start.dialect, start.layout
        wanted = replace(wanted, numbers=frozenset()) if start.orange else wanted
        fields, faults = Fields(dialect, layout, wanted, start.locale), list[str]()
        for chunk, columns in _parsed(_chunks(stream, start), fields):
            if (records := chunk.records) is None:
                faults.append(self._stray(chunk.line))
                break
            lines = records.lines[:-1] + chunk.line
            dropped = _blank_rows(records, start, is_last=chunk.is_last)
            if not faults and len(non_data := self._non_data_lines(chunk, start, wanted)):
                dropped = dropped | np.isin(lines, non_data)
            faults += islice(self._faults(records, columns, start, chunk.line, dropped), _MOST_FAULTS + 1)
            if len(faults) > _MOST_FAULTS:
                break
            if not faults:
                batch = Batch(columns, range(len(lines)), self.name, lines, start.locale)
                kept = np.flatnonzero(~dropped)
                yield batch if len(kept) == len(batch) else batch.take(kept)
        if faults:
            raise self._failure(faults)

    def _non_data_lines(self, chunk: _Chunk, start: _Start, wanted: Wanted) -> Ints:
        """Return the lines of the file's totals and notes, once a chunk has shown a sign of any."""
        first_line = start.layout.first_line
        if first_line not in self._non_data and _may_hold_non_data(chunk, start):
            found = find_non_data(self._blocks(wanted), self.name)
            if len(found) and found[0] < chunk.line:
                raise DataError(
                    f"{self.name}:{found[0]}: this row is a total or a note; delete it and the others like it"
                )
            self._non_data[first_line] = found
        return self._non_data.get(first_line, _NO_LINES)

    def _blocks(self, wanted: Wanted) -> Iterator[Block]:
        """Read the file again, with all of its columns as text."""
        with self.file.opened() as stream:
            with collected_warnings():
                start = self._start(stream, wanted)
            every = {str(index): index for index in range(len(start.layout.names))}
            layout = replace(start.layout, positions=every)
            fields, after_blank = Fields(start.dialect, layout, Wanted(()), start.locale), False
            for line, records, _ in _chunks(stream, start):
                if records is None:
                    raise DataError(self._stray(line))
                blank, kept = np.append(after_blank, records.blank), np.flatnonzero(~records.blank)
                yield Block(
                    pl.DataFrame(fields.columns(records))[kept], records.lines[kept] + line, blank[kept]
                )
                after_blank = blank[-1]

    def _faults(
        self, records: Records, columns: Columns, start: _Start, line: int, dropped: Bools
    ) -> Iterator[str]:
        dialect, layout = start.dialect, start.layout
        uneven = ~np.isin(records.fields, list(layout.widths)) & ~records.blank & ~dropped
        suspects = set(np.flatnonzero(uneven)[: _MOST_FAULTS + 1].tolist())
        suspects.update(_like_the_header(records, columns, dialect, layout))
        swallowing = None if self.settings.quote else _swallowing(records, dialect)
        if swallowing is not None:
            first, last = line + records.lines[swallowing], line + records.lines[swallowing + 1] - 1
            yield (
                f"{self.name}:{first}: a quote joins lines {first} to {last}, which look like separate rows; "
                "if they are, pass --quote none (data.quote in a spec), and if not, --quote '\"'"
            )
        for at in sorted(suspects):
            number, text = line + int(records.lines[at]), records.text(at)
            if layout.is_header(dialect.cells(text)):
                yield (
                    f"{self.name}:{number}: the header is repeated; "
                    "delete the line, or pass the parts as separate files"
                )
            elif uneven[at] and "\n" in text:
                yield self._stray(number)
            elif uneven[at]:
                fields = int(records.fields[at])
                yield (
                    f"{self.name}:{number}: {counted(fields, 'field')} where {max(layout.widths)} "
                    f"are expected, in {quoted(text)}; {_uneven_advice(text, fields, dialect, layout)}"
                )

    def _stray(self, line: int) -> str:
        return f"{self.name}:{line}: a stray quote would swallow the text after it; {_QUOTE_ADVICE}"

    def _failure(self, faults: list[str]) -> DataError:
        lines = faults[:_MOST_FAULTS]
        if len(faults) > _MOST_FAULTS:
            lines.append("... and more. If most lines are wrong, set --separator or --skip-rows.")
        return DataError("\n".join(lines))


def _chunks(stream: OpenText, start: _Start) -> Iterator[_Chunk]:
    text, line = start.text, start.layout.first_line
    while True:
        try:
            records = measure(text, start.dialect)
        except StrayQuoteError as stray:
            yield _Chunk(line + stray.line, None)
            return
        more = stream.chunk(_CHUNK)
        yield _Chunk(line, records, is_last=not more or more.isspace())
        line += int(records.lines[-1])
        if records.rest and (not more or len(records.rest) > limits.RECORD_CHARACTERS):
            yield _Chunk(line, None)
            return
        if not more:
            return
        text = records.rest + more


def _parsed(chunks: Iterator[_Chunk], fields: Fields) -> Iterator[tuple[_Chunk, Columns]]:
    """The first chunk shows which numbers are plain. The others are parsed while the next are measured."""

    def parse(chunk: _Chunk) -> tuple[_Chunk, Columns]:
        return chunk, {} if chunk.records is None else fields.columns(chunk.records)

    yield parse(next(chunks))
    yield from in_order(parse, chunks, ahead=1)


def _blank_rows(records: Records, start: _Start, *, is_last: bool) -> Bools:
    """Mark the records that are no rows. With one column, "" and an inner empty line are missing values."""
    if len(start.layout.names) > 1:
        return records.blank
    empty: Bools = np.diff(records.starts) == 1
    if not start.keeps_empty_lines:
        return empty
    return np.asarray(np.logical_and.accumulate(empty[::-1])[::-1] & is_last)


def _may_hold_non_data(chunk: _Chunk, start: _Start) -> bool:
    """Return whether a chunk shows a sign of totals or notes at either end of the table."""
    records, dialect = chunk.records, start.dialect
    is_first = chunk.line == start.layout.first_line
    if records is None or not (is_first or chunk.is_last) or records.blank.all():
        return False
    filled = np.flatnonzero(~records.blank)
    first, last = (dialect.cells(records.text(index)) for index in filled[[0, -1]])
    if chunk.is_last and may_be_footer(last, first):
        return True
    head = records.data[:_EDGE_BYTES] if is_first else b""
    tail = records.data[max(len(head), len(records.data) - _EDGE_BYTES) :] if chunk.is_last else b""
    return mentions_total(head + tail, dialect.separator)


def _in_runs(chunks: Iterator[Batch]) -> Iterator[Batch]:
    """The first chunk, and then several at a time, with their rows numbered through the file."""
    row, size = 0, 1
    while run := list(islice(chunks, size)):
        lines = np.concatenate([cast("Ints", chunk.lines) for chunk in run])
        columns = {name: joined([chunk.columns[name] for chunk in run]) for name in run[0].columns}
        yield replace(run[0], columns=columns, rows=range(row, row + len(lines)), lines=lines)
        row += len(lines)
        size = min(_CHUNKS_IN_A_BATCH, 1 + STREAM_ROWS // (1 + len(run[-1])))


def _uneven_advice(record: str, fields: int, dialect: Dialect, layout: Layout) -> str:
    """A flag is offered only if it gives this record the right number of fields."""
    if len(replace(dialect, quote="'").cells(record)) in layout.widths:
        return SINGLE_QUOTE_ADVICE
    if dialect.separator in " \t" and any(
        len(aligned.cells(aligned.closed_up(record))) in layout.widths
        for aligned in aligned_dialects(dialect.quote)
    ):
        return "if the columns are aligned, pass --separator whitespace (data.separator in a spec)"
    if fields > max(layout.widths):
        return f"put quotes around a value that holds {'a space' if dialect.gap else repr(dialect.separator)}"
    if dialect.gap:
        return 'in aligned columns, write "" for a missing value'
    return "add the missing separator or delete the line"


def _like_the_header(records: Records, columns: Columns, dialect: Dialect, layout: Layout) -> Iterable[int]:
    """Some records that may repeat the header. Most chunks have none that starts as it does."""
    if not layout.headed:
        return ()
    initial, first = layout.names[0][:1], np.frombuffer(records.data, np.uint8)[records.starts[:-1]]
    possible = f"{initial.lower()}{initial.upper()}{dialect.separator}{dialect.quote or ''}".encode()
    if not (np.isin(first, list(possible)) | (first <= ord(" ")) | (first > ord("~"))).any():
        return ()
    for name, cells in columns.items():
        if cells.dtype == pl.String:
            header = f"(?i)^[\\s\ufeff]*{pl.escape_regex(layout.names[layout.positions[name]])}\\s*$"
            return cells.str.contains(header).arg_true().head(1000)
    return ()


def _swallowing(records: Records, dialect: Dialect) -> int | None:
    """The first record of several lines, each of which would pass for a row of its own."""
    suspects = np.flatnonzero((np.diff(records.lines) > 1) & (records.fields > 1))
    if not len(suspects):
        return None

    def shape(cell: str) -> str:
        return re.sub(r"[-+]?[0-9][0-9.]*", "0", cell.strip().strip(str(dialect.quote))[:100])

    usual: dict[int, set[str]] = {}
    for at in np.flatnonzero(np.diff(records.lines) == 1)[:500]:
        for column, cell in enumerate(dialect.cells(records.text(at))):
            if cell.strip():
                usual.setdefault(column, set()).add(shape(cell))

    def looks_like_rows(index: int) -> bool:
        text = records.text(index)
        rows = [line.split(dialect.separator) for line in text.split("\n") if line.strip()]
        even = [cells for cells in rows if len(cells) == records.fields[index]]
        # Some of many rows may have a separator of their own, which the quote let pass.
        if len(rows) < 2 or len(even) < _NEARLY_ALL * len(rows) or _is_prose(text, dialect):
            return False
        familiar = sum(any(shape(cell) in usual.get(at, ()) for at, cell in enumerate(row)) for row in even)
        return 2 * familiar > len(rows) or sum(map(all, even)) > (3 if usual else 2)

    found = [index for index in suspects.tolist() if looks_like_rows(index)]
    # Among many cells of several lines, a short one will now and then look like two rows by chance.
    if records.valid and len(suspects) >= 10 * len(found):
        found = [index for index in found if records.lines[index + 1] - records.lines[index] > 2]
    return found[0] if found else None


def _is_prose(record: str, dialect: Dialect) -> bool:
    """Whether the separators within the quotes, unlike the others, are followed by a space."""
    pieces, spaced = record.split(str(dialect.quote)), dialect.separator + " "
    inside, outside = "".join(pieces[1::2]), "".join(pieces[::2])
    return inside.count(spaced) == inside.count(dialect.separator) > 0 and spaced not in outside
