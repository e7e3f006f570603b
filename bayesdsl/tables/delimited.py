"""CSV and its relatives, read in one pass of bounded chunks. Every column comes as text."""

from __future__ import annotations

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Bools
from bayesdsl.errors import DataError, counted, quoted, warn
from bayesdsl.inputs.notation import Notation
from bayesdsl.inputs.numbers import mark_shown
from bayesdsl.spec.settings import DataSettings
from bayesdsl.tables.batch import Batch, Wanted
from bayesdsl.tables.layout import Layout, Record, find_layout
from bayesdsl.tables.records import Dialect, Records, StrayQuoteError, measure

_SEPARATORS = ",;\t|"
_CHUNK = 1 << 23
_HEAD = 1 << 20
_MOST_FAULTS = 10
_QUOTE_ADVICE = "close the quote, or read quotes as ordinary text with --quote none (data.quote in a spec)"
_ENCODING_ADVICE = (
    "name its encoding with --encoding (for training, also data.encoding in a spec): "
    "Excel on Windows writes cp1252, cp949 in Korea, and utf-16 for Unicode text"
)


@dataclass(frozen=True)
class Delimited:
    path: Path
    name: str
    settings: DataSettings
    gzipped: bool

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        size = max(1, self.path.stat().st_size)
        try:
            with self.path.open("rb") as raw, self._text(raw, "strict") as stream:
                for batch in self._read(stream, wanted):
                    yield batch, raw.tell() / size
        except UnicodeError:
            raise DataError(self._undecodable()) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(
                f"{self.name} is a damaged or unfinished gzip file ({error}); get it again"
            ) from None

    def _text(self, raw: IO[bytes], errors: str) -> io.TextIOWrapper:
        binary = gzip.GzipFile(fileobj=raw) if self.gzipped else raw
        return io.TextIOWrapper(binary, encoding=self.settings.encoding, errors=errors)

    def _undecodable(self) -> str:
        where = ""
        with suppress(UnicodeError), self.path.open("rb") as raw, self._text(raw, "replace") as stream:
            where = next((f":{at}" for at, line in enumerate(stream, 1) if "\ufffd" in line), "")
        return (
            f"{self.name}{where}: the text is not valid {self.settings.encoding.upper()}; {_ENCODING_ADVICE}"
        )

    def _chunk(self, stream: io.TextIOWrapper) -> str:
        text = stream.read(_CHUNK)
        text += (end := stream.readline(limits.RECORD_CHARACTERS))
        if len(end) == limits.RECORD_CHARACTERS:
            raise DataError(
                f"{self.name}: a line is over the limit of {limits.RECORD_CHARACTERS:,} characters"
            )
        return text if not text or text.endswith("\n") else text + "\n"

    def _read(self, stream: io.TextIOWrapper, wanted: Wanted) -> Iterator[Batch]:
        skipped = sum(1 for _ in islice(stream, self.settings.skip_rows))
        text = self._chunk(stream).removeprefix("\ufeff")
        if "\0" in text[:200].partition("\n")[0]:
            raise DataError(
                f"{self.name} is not {self.settings.encoding.upper()} text; if it is text, {_ENCODING_ADVICE}"
            )
        quote = None if self.settings.quote == "none" else self.settings.quote or '"'
        dialects = [Dialect(mark, quote) for mark in self.settings.separator or _SEPARATORS]
        ways = {dialect: _first_records(text[:_HEAD], dialect, skipped) for dialect in dialects}
        dialect, layout = find_layout(ways, wanted, self.settings.columns, self.name)
        shown = mark_shown([r.cells for r in ways[dialect] if r.line >= layout.first_line])
        notation = Notation(self.settings.decimal, self.settings.date_order, shown)
        text = text.split("\n", layout.first_line - 1 - skipped)[-1]
        line, row = layout.first_line, 0
        faults: list[str] = []
        while True:
            try:
                records = measure(text, dialect)
            except StrayQuoteError as stray:
                raise self._failure([*faults, self._stray(line + stray.line)]) from None
            columns = _parsed(records, dialect, layout)
            faults += islice(self._faults(records, columns, dialect, layout, line), _MOST_FAULTS + 1)
            if len(faults) > _MOST_FAULTS:
                break
            if not faults:
                batch = Batch(columns, range(len(records.fields)), self.name, records.lines[:-1] + line)
                kept = np.flatnonzero(~self._dropped(records, layout, line))
                batch = batch if len(kept) == len(batch) else batch.take(kept)
                yield Batch(batch.columns, range(row, row + len(kept)), self.name, batch.lines, notation)
                row += len(kept)
            line += int(records.lines[-1])
            more = self._chunk(stream)
            if records.rest and (not more or len(records.rest) > limits.RECORD_CHARACTERS):
                faults.append(self._stray(line))
                break
            if not more:
                break
            text = records.rest + more
        if faults:
            raise self._failure(faults)

    def _dropped(self, records: Records, layout: Layout, line: int) -> Bools:
        if len(layout.names) > 1:
            return records.blank
        # With one column, "" is a row with a missing value, and an empty line may have meant one too.
        empty: Bools = np.diff(records.starts) == 1
        if (inner := np.flatnonzero(empty[:-1] & ~empty[1:])).size:
            where = f"{self.name}:{line + records.lines[inner[0]]}"
            warn(f'{where}: empty lines were skipped; in a file of one column, write "" for a missing value')
        return empty

    def _faults(
        self, records: Records, columns: dict[str, pl.Series], dialect: Dialect, layout: Layout, line: int
    ) -> Iterator[str]:
        uneven = ~np.isin(records.fields, list(layout.widths)) & ~records.blank
        suspects = set(np.flatnonzero(uneven)[: _MOST_FAULTS + 1].tolist())
        if layout.headed and columns:
            name, values = next(iter(columns.items()))
            header = f"(?i)^[\\s\ufeff]*{pl.escape_regex(layout.names[layout.positions[name]])}\\s*$"
            suspects.update(values.str.contains(header).arg_true().head(1000))
        swallowing = set() if self.settings.quote else _swallowing(records, dialect)
        for at in sorted(suspects | swallowing):
            number, text = line + int(records.lines[at]), records.text(at)
            if at in swallowing:
                yield (
                    f"{self.name}:{number}: a quote joins lines "
                    f"{number} to {line + records.lines[at + 1] - 1}, "
                    "which look like separate rows; if they are, pass --quote none (data.quote in a spec), "
                    "and if not, --quote '\"'"
                )
            elif layout.is_header(next(dialect.reader(text[:100_000]), [])):
                yield (
                    f"{self.name}:{number}: the header is repeated; "
                    "delete the line, or pass the parts as separate files"
                )
            elif uneven[at] and "\n" in text:
                yield self._stray(number)
            elif uneven[at]:
                expected = max(layout.widths)
                advice = "add the missing separator or delete the line"
                if records.fields[at] > expected:
                    advice = f"put quotes around a value that holds {dialect.separator!r}"
                yield (
                    f"{self.name}:{number}: "
                    f"{counted(records.fields[at], 'field')} where {expected} are expected, "
                    f"in {quoted(text)}; {advice}"
                )

    def _stray(self, line: int) -> str:
        return f"{self.name}:{line}: a stray quote would swallow the text after it; {_QUOTE_ADVICE}"

    def _failure(self, faults: list[str]) -> DataError:
        lines = faults[:_MOST_FAULTS]
        if len(faults) > _MOST_FAULTS:
            lines.append("... and more. If most lines are wrong, set --separator or --skip-rows.")
        return DataError("\n".join(lines))


def _first_records(head: str, dialect: Dialect, skipped: int) -> list[Record]:
    records, reader, done = [], dialect.reader(head), skipped
    # The csv module stops at a very long field; the rows before it are enough.
    with suppress(csv.Error):
        for cells in islice(reader, 2 * limits.TITLE_LINES + 100):
            records.append(Record(done + 1, done := skipped + reader.line_num, cells))
    return records


def _parsed(records: Records, dialect: Dialect, layout: Layout) -> dict[str, pl.Series]:
    schema = {str(at): pl.String for at in range(len(layout.names))}
    if not layout.positions:
        return {}
    # A leading line keeps Polars from taking the first bytes for a compression mark or a BOM.
    frame = pl.read_csv(
        b"-\n" + records.data,
        has_header=False,
        schema=schema,
        columns=sorted(set(layout.positions.values())),
        separator=dialect.separator,
        quote_char=dialect.quote,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    ).slice(1)
    return {name: frame[str(at)] for name, at in layout.positions.items()}


def _swallowing(records: Records, dialect: Dialect) -> set[int]:
    """Records of several lines, each of which would pass for a row of its own."""
    suspects = np.flatnonzero((np.diff(records.lines) > 1) & (records.fields > 1))
    if not len(suspects):
        return set()

    def shapes(cells: list[str]) -> set[tuple[int, str]]:
        return {(at, re.sub(r"[0-9]+", "0", cell.strip())) for at, cell in enumerate(cells) if cell.strip()}

    single = np.flatnonzero(np.diff(records.lines) == 1)[:500]
    usual = set().union(*(shapes(next(dialect.reader(records.text(at)[:100_000]), [])) for at in single))
    found = set()
    for at in suspects.tolist():
        rows = [line.split(dialect.separator) for line in records.text(at).split("\n")]
        if all(len(cells) == records.fields[at] and shapes(cells) & usual for cells in rows):
            found.add(at)
    return found
