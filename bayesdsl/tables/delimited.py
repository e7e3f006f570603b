"""CSV and its relatives, read in one pass of bounded chunks. Every column comes as text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Bools
from bayesdsl.errors import DataError, counted, quoted, warn
from bayesdsl.inputs.notation import Notation
from bayesdsl.inputs.numbers import mark_shown
from bayesdsl.spec.settings import DataSettings
from bayesdsl.tables.batch import Batch, Wanted
from bayesdsl.tables.dialects import aligned_dialects, ways_to_read
from bayesdsl.tables.layout import SINGLE_QUOTE_ADVICE, Layout, find_layout
from bayesdsl.tables.orange import OrangeHeader, orange_header
from bayesdsl.tables.records import Dialect, Records, StrayQuoteError, after_lines, measure
from bayesdsl.tables.textfile import ENCODING_ADVICE, OpenText, TextFile, with_plain_line_ends

_CHUNK = 1 << 23
_MOST_FAULTS = 10
_QUOTE_ADVICE = "close the quote, or read quotes as ordinary text with --quote none (data.quote in a spec)"


@dataclass(frozen=True)
class _Start:
    """What the top of a file shows, and the text from its first row of data."""

    dialect: Dialect
    layout: Layout
    notation: Notation
    orange: OrangeHeader | None
    text: str


@dataclass(frozen=True)
class Delimited:
    file: TextFile
    settings: DataSettings

    @property
    def name(self) -> str:
        return self.file.name

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        with self.file.opened() as stream:
            start = self._start(stream, wanted)
            batches = self._read(stream, start, wanted)
            if start.orange:
                batches = start.orange.applied(batches, wanted, lambda: self._again(wanted))
            for batch in batches:
                yield batch, stream.share()

    def _again(self, wanted: Wanted) -> Iterator[Batch]:
        with self.file.opened() as stream:
            yield from self._read(stream, self._start(stream, wanted), wanted)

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
        shown = mark_shown([r.cells for r in ways[dialect] if r.line >= layout.first_line])
        notation = Notation(self.settings.decimal, self.settings.date_order, shown)
        return _Start(dialect, layout, notation, orange, after_lines(text, layout.first_line - 1 - skipped))

    def _read(self, stream: OpenText, start: _Start, wanted: Wanted) -> Iterator[Batch]:
        dialect, layout, text = start.dialect, start.layout, start.text
        line, row = layout.first_line, 0
        faults: list[str] = []
        while True:
            try:
                records = measure(text, dialect)
            except StrayQuoteError as stray:
                raise self._failure([*faults, self._stray(line + stray.line)]) from None
            columns = _parsed(records, dialect, layout, wanted)
            faults += islice(self._faults(records, columns, dialect, layout, line), _MOST_FAULTS + 1)
            if len(faults) > _MOST_FAULTS:
                break
            if not faults:
                batch = Batch(columns, range(len(records.fields)), self.name, records.lines[:-1] + line)
                kept = np.flatnonzero(~self._dropped(records, layout, line))
                batch = batch if len(kept) == len(batch) else batch.take(kept)
                yield Batch(
                    batch.columns, range(row, row + len(kept)), self.name, batch.lines, start.notation
                )
                row += len(kept)
            line += int(records.lines[-1])
            more = stream.chunk(_CHUNK)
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
        swallowing = None if self.settings.quote else _swallowing(records, dialect)
        if swallowing is not None:
            first, last = line + records.lines[swallowing], line + records.lines[swallowing + 1] - 1
            doubt = (
                f"{self.name}:{first}: a quote joins lines {first} to {last}, which look like separate rows; "
                "if they are, pass --quote none (data.quote in a spec), and if not, --quote '\"'"
            )
            if records.valid:
                warn(doubt)
            else:
                yield doubt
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


def _parsed(records: Records, dialect: Dialect, layout: Layout, wanted: Wanted) -> dict[str, pl.Series]:
    schema = {str(at): pl.String for at in range(len(layout.names))}
    if not layout.positions:
        return {}
    # A leading line keeps Polars from taking the first bytes for a compression mark or a BOM.
    frame = pl.read_csv(
        b"-\n" + records.verbatim,
        has_header=False,
        schema=schema,
        columns=sorted(set(layout.positions.values())),
        separator=dialect.separator,
        quote_char=dialect.quote,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
    ).slice(1)
    columns = {name: frame[str(at)] for name, at in layout.positions.items()}
    if records.verbatim is records.data:
        return columns
    return {
        name: cells if wanted.keeps(name) else with_plain_line_ends(cells) for name, cells in columns.items()
    }


def _swallowing(records: Records, dialect: Dialect) -> int | None:
    """The first record of several lines, each of which would pass for a row of its own."""
    suspects = np.flatnonzero((np.diff(records.lines) > 1) & (records.fields > 1))
    if not len(suspects):
        return None

    def shape(cell: str) -> str:
        return re.sub(r"[-+]?[0-9][0-9.]*", "0", cell.strip()[:100])

    usual: dict[int, set[str]] = {}
    for at in np.flatnonzero(np.diff(records.lines) == 1)[:500]:
        for column, cell in enumerate(dialect.cells(records.text(at))):
            if cell.strip():
                usual.setdefault(column, set()).add(shape(cell))

    def passes(line: str, fields: int) -> bool:
        cells = line.split(dialect.separator)
        return len(cells) == fields and any(shape(cell) in usual.get(at, ()) for at, cell in enumerate(cells))

    for at in suspects.tolist():
        text = records.text(at)
        if all(passes(line, records.fields[at]) for line in text.split("\n")) and not _is_prose(
            text, dialect
        ):
            return int(at)
    return None


def _is_prose(record: str, dialect: Dialect) -> bool:
    """Whether the separators within the quotes, unlike the others, are followed by a space."""
    pieces, spaced = record.split(str(dialect.quote)), dialect.separator + " "
    inside, outside = "".join(pieces[1::2]), "".join(pieces[::2])
    return inside.count(spaced) == inside.count(dialect.separator) > 0 and spaced not in outside
