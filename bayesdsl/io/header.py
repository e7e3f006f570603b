"""Finding the header, or the first row of data, among the first rows of a file or sheet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from bayesdsl import limits
from bayesdsl.errors import DataError, counted, quoted, warn
from bayesdsl.io.non_data_rows import ColumnSample, count_header_rows, is_figure
from bayesdsl.io.table import Wanted, name_key
from bayesdsl.spec.definition import DataSettings

Way = TypeVar("Way")

# Stands for "number the columns" where a list of names is expected.
NUMBERED = ("\0numbered",)
SINGLE_QUOTE_ADVICE = 'if values are in single quotes, pass --quote "\'" (data.quote in a spec)'


@dataclass(frozen=True)
class Record:
    """A row's cells, and the lines on which it starts and ends, from 1."""

    line: int
    last_line: int
    cells: Sequence[str]
    starts_quoted: bool = False

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


@dataclass(frozen=True)
class Layout:
    """`names` has one entry for each column; `widths` are the numbers of fields that a row may have."""

    names: tuple[str, ...]
    positions: dict[str, int]
    first_line: int
    widths: frozenset[int]
    headed: bool

    def is_header(self, cells: Sequence[str]) -> bool:
        keys = [name_key(name) for name in self.names]
        return self.headed and sum(map(bool, keys)) > 1 and [name_key(c) for c in cells[: len(keys)]] == keys


def find_layout(
    ways: Mapping[Way, Sequence[Record]], wanted: Wanted, columns: Sequence[str] | None, source: str
) -> tuple[Way, Layout]:
    """Choose among ways of reading a file (separators, or sheets), and lay the chosen one out."""
    filled = {way: [record for record in records if record.filled] for way, records in ways.items()}
    if not any(filled.values()):
        raise DataError(f"{source} is empty")
    usual = {way: _usual_width(records) for way, records in filled.items() if records}
    keys = {name_key(name) for name in (*wanted.names, wanted.target or "", *(columns or ()))} - {""}

    def likeness(candidate: tuple[Way, int]) -> tuple[int, bool, bool, int]:
        way, at = candidate
        record = filled[way][at]
        matches = len(keys & {name_key(cell) for cell in record.cells if len(cell) < 1000})
        width, regular = usual[way]
        substantial = record.filled > (1 if matches else max(1, len(record.cells) // 2))
        return matches, substantial, len(record.cells) == width and regular, -at

    candidates = [(way, at) for way in usual for at in range(min(len(filled[way]), limits.TITLE_LINES + 1))]
    way, at = max(candidates, key=likeness)
    matches = likeness((way, at))[0]
    if columns is not None and (columns == NUMBERED or 2 * matches <= len(set(wanted.required))):
        return _headless({way: filled[way] for way in usual}, usual, wanted, columns, source)
    header, below = filled[way][at], filled[way][at + 1 :]
    names = tuple(cell.strip().lstrip("\ufeff") for cell in header.cells)
    advice = (
        f"If line {header.line} is data and not a header, name the columns in order with --columns "
        "(data.columns in a spec), or number them with `bayesdsl init --no-header`.\n"
        "If the header is further down, pass --skip-rows; if a text file is split wrongly, --separator."
    )
    last_line = header.last_line
    if below and _is_rule(below[0]):
        last_line, below = below[0].last_line, below[1:]
    if len(names[0]) > 1 and names[0][0] == names[0][-1] == "'":
        advice, matches = SINGLE_QUOTE_ADVICE.capitalize() + ".", 0
    if _has_row_names(header, below, source):
        names = ("", *names)
    positions = wanted.positions(names, source, advice if matches < 2 else "")
    _check_rows_above(header, filled[way][:at], below, source)
    return way, Layout(names, positions, last_line + 1, _widths(names, below), headed=True)


def skip_second_header(
    layout: Layout, records: Sequence[Record], settings: DataSettings, source: str
) -> Layout:
    """Start the data below the rows of questions or units that some programs write under the names."""
    below = [record for record in records if record.line >= layout.first_line and record.filled]
    if not layout.headed or not below:
        return layout
    rows = [record.cells for record in below]
    if not (count := count_header_rows(layout.names, rows, settings.missing, source, below[0].line)):
        return layout
    warn(f"{source}: skipped {counted(count, 'more header row')}, from line {below[0].line}")
    return replace(layout, first_line=below[count - 1].last_line + 1)


def _check_rows_above(header: Record, above: Sequence[Record], below: Sequence[Record], source: str) -> None:
    """Refuse to skip rows of data as if they were a title. Sorting a file's lines can put them there."""
    full = [record for record in above if len(record.cells) == len(header.cells) and record.filled > 1]
    rows = [record.cells for record in below]
    columns = [ColumnSample(rows, index) for index in range(len(header.cells))] if full else []
    for record in full:
        cells = [(cell, column) for cell, column in zip(record.cells, columns, strict=True) if cell.strip()]
        figures = [is_figure(cell) for cell, column in cells if column.holds_figures]
        has_level = any(cell in column for cell, column in cells if not column.holds_figures)
        if all(figures) and 2 * len(cells) > header.filled and (has_level or len(figures) > 1):
            raise DataError(
                f"{source}:{record.line}: this looks like a row of data, but the header is below it, on line "
                f"{header.line}; move the header to the top, or pass --skip-rows {header.line - 1}"
            )
    if any(record.filled >= max(3, header.filled) for record in above):
        warn(f"{source}: the header is on line {header.line}, and the rows above it were skipped")


def _is_rule(record: Record) -> bool:
    """Whether a row only underlines the header, as database shells and Markdown do."""
    text = " ".join(record.cells)
    return len(record.cells) > 1 and not text.strip("-=+:| ") and ("---" in text or "===" in text)


def _has_row_names(header: Record, rows: Sequence[Record], source: str) -> bool:
    """R gives each row a different name, in a first field that the header leaves out."""
    width = len(header.cells) + 1
    if not rows or any(len(row.cells) != width for row in rows):
        return False
    names = [row.cells[0].strip() for row in rows]
    if not all(names) or len(set(names)) < len(names) or not any(row.cells[-1].strip() for row in rows):
        return False
    if all(record.starts_quoted for record in (header, *rows)):
        return True
    # With one name above them, the two fields are more likely one value with a separator in it.
    if width == 2 or len(rows) == 1:
        return False
    if names != [str(number + 1) for number in range(len(rows))]:
        raise DataError(
            f"{source}:{header.line}: the header is one field short; add the missing heading, at the start "
            f"if the first field of each row, such as {quoted(names[0])}, is a row name"
        )
    return True


def _usual_width(records: Sequence[Record]) -> tuple[int, bool]:
    """The commonest number of fields, and whether nearly every row has it."""
    width, rows = max(Counter(len(r.cells) for r in records).items(), key=lambda pair: pair[::-1])
    return width, rows >= 0.9 * len(records) if width > 1 else rows == len(records)


def _widths(names: Sequence[str], rows: Sequence[Record]) -> frozenset[int]:
    """Unnamed last columns may be left off, and a separator may end every row."""
    named = max((at + 1 for at, name in enumerate(names) if name), default=1)
    widths = set(range(named, len(names) + 1))
    if rows and all(len(r.cells) > len(names) and not "".join(r.cells[len(names) :]).strip() for r in rows):
        widths = {len(rows[0].cells)}
    return frozenset(widths)


def _headless(
    ways: Mapping[Way, Sequence[Record]],
    usual: Mapping[Way, tuple[int, bool]],
    wanted: Wanted,
    columns: Sequence[str],
    source: str,
) -> tuple[Way, Layout]:
    choices = [tuple(columns)]
    if wanted.target in columns and wanted.target not in wanted.required:
        choices.append(tuple(name for name in columns if name != wanted.target))

    def fit(way: Way) -> tuple[bool, bool, bool, int]:
        width, regular = usual[way]
        return any(width == len(names) for names in choices if names != NUMBERED), width > 1, regular, width

    way = max(ways, key=fit)
    records, (width, _) = ways[way], usual[way]
    if columns == NUMBERED:
        choices = [tuple(f"column_{number + 1}" for number in range(width))]
    rows = [record for record in records if len(record.cells) == width]
    used = max(at + 1 for record in rows for at, cell in enumerate(record.cells) if cell.strip())
    names = next((names for names in choices if used <= len(names) <= width), None)
    if names is None:
        raise DataError(
            f"{source}: line {rows[0].line} has {counted(width, 'field')}, but --columns (data.columns) "
            f"names {len(columns)}; name every column, in order"
        )

    def is_title(record: Record) -> bool:
        if record.cells[0] in ColumnSample([row.cells for row in rows if row.filled > 1], 0):
            return False
        if len(record.cells) < width:
            return 2 * record.filled <= width
        return len(names) > 2 and record.filled == 1 and any(map(str.isalpha, record.cells[0]))

    first = next((record for record in records if not is_title(record)), rows[0])
    if first is not records[0]:
        title = quoted(" ".join(records[0].cells).strip())
        warn(
            f"{source}: skipped {title} as a title; the data starts on line {first.line} "
            f"(--skip-rows {first.line - 1} confirms it)"
        )
    return way, Layout(names, wanted.positions(names, source), first.line, frozenset({width}), headed=False)
