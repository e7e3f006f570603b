"""Finding the header, or the first row of data, among the first rows of a text file or a sheet.

A file can often be read in several ways: with different separators, or from different sheets. These are the
candidates. `find_layout` picks the candidate and the row that best match the requested column names, and
skips any title above that row.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from bayesdsl import limits
from bayesdsl.errors import DataError, counted, quoted, warn
from bayesdsl.io.non_data_rows import ColumnSample, count_header_rows, is_figure
from bayesdsl.io.table import ColumnRequest, normalize_column_name
from bayesdsl.spec.definition import DataSettings

Candidate = TypeVar("Candidate")

# Given in place of a list of names, this calls the columns column_1, column_2 and so on.
NUMBERED_COLUMNS = ("\0numbered",)
SINGLE_QUOTE_ADVICE = 'if values are in single quotes, pass --quote "\'" (data.quote in a spec)'


@dataclass(frozen=True)
class Record:
    """The cells of a row, and the lines on which it starts and ends, counting from 1."""

    line: int
    last_line: int
    cells: Sequence[str]
    starts_quoted: bool = False

    @cached_property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(1 for cell in self.cells if cell.strip())


@dataclass(frozen=True)
class Layout:
    """Where the columns and the data of a text file or a sheet are."""

    # The name of every column in the file, or "" for one without a name.
    names: tuple[str, ...]
    # The index of each requested column.
    positions: dict[str, int]
    # The line on which the data starts, counting from 1.
    first_line: int
    # The numbers of fields that a row may have.
    widths: frozenset[int]
    has_header: bool

    def is_header(self, cells: Sequence[str]) -> bool:
        """Return whether a row repeats the header. A header of a single name never counts as repeated."""
        keys = [normalize_column_name(name) for name in self.names]
        if not self.has_header or sum(map(bool, keys)) <= 1:
            return False
        return [normalize_column_name(cell) for cell in cells[: len(keys)]] == keys


def find_layout(
    candidates: Mapping[Candidate, Sequence[Record]],
    wanted: ColumnRequest,
    columns: Sequence[str] | None,
    source: str,
) -> tuple[Candidate, Layout]:
    """Choose a candidate, given the first records of each, and return it with its layout.

    `columns` has the names that the user gave for a file without a header, or is None. They are ignored if
    the file turns out to have a header after all. `source` names the file in messages.
    """
    filled = {
        candidate: [record for record in records if record.filled]
        for candidate, records in candidates.items()
    }
    if not any(filled.values()):
        raise DataError(f"{source} is empty")
    usual_widths = {candidate: _find_usual_width(records) for candidate, records in filled.items() if records}
    keys = {
        normalize_column_name(name) for name in (*wanted.names, wanted.target or "", *(columns or ()))
    } - {""}

    def score_header(choice: tuple[Candidate, int]) -> tuple[int, bool, bool, int]:
        """Rank a row as the header: by matching names, then fullness, usual width and earliness."""
        candidate, index = choice
        record = filled[candidate][index]
        matches = len(keys & {normalize_column_name(cell) for cell in record.cells if len(cell) < 1000})
        width, regular = usual_widths[candidate]
        substantial = record.filled > (1 if matches else max(1, len(record.cells) // 2))
        return matches, substantial, len(record.cells) == width and regular, -index

    choices = [
        (candidate, index)
        for candidate in usual_widths
        for index in range(min(len(filled[candidate]), limits.TITLE_LINES + 1))
    ]
    candidate, index = max(choices, key=score_header)
    matches, records = score_header((candidate, index))[0], filled[candidate]
    # A title may mention the target, as a pivot table's filter does, and so tie with the header below it.
    for later in range(index + 1, min(len(records), limits.TITLE_LINES + 1) if matches else 0):
        if score_header((candidate, later))[0] == matches and _is_title(records[index : later + 1]):
            index = later
    if columns is not None and (columns == NUMBERED_COLUMNS or 2 * matches <= len(set(wanted.required))):
        return _find_headerless_layout(
            {candidate: filled[candidate] for candidate in usual_widths},
            usual_widths,
            wanted,
            columns,
            source,
        )
    header, below = filled[candidate][index], filled[candidate][index + 1 :]
    names = tuple(cell.strip().lstrip("\ufeff") for cell in header.cells)
    advice = (
        f"If line {header.line} is data and not a header, name the columns in order with --columns "
        "(data.columns in a spec), or number them with `bayesdsl init --no-header`.\n"
        "If the header is further down, pass --skip-rows; if a text file is split wrongly, --separator."
    )
    last_line = header.last_line
    if below and _is_underline(below[0]):
        last_line, below = below[0].last_line, below[1:]
    if len(names[0]) > 1 and names[0][0] == names[0][-1] == "'":
        advice, matches = SINGLE_QUOTE_ADVICE.capitalize() + ".", 0
    if _has_row_names(header, below, source):
        names = ("", *names)
    positions = wanted.find_positions(names, source, advice if matches < 2 else "")
    _check_rows_above(header, filled[candidate][:index], below, source)
    return candidate, Layout(
        names, positions, last_line + 1, _find_allowed_widths(names, below), has_header=True
    )


def _is_title(records: Sequence[Record]) -> bool:
    """Return whether the first of these rows is a title above the last, if both have the requested names.

    It is if the last has no figures, and has twice as many cells, or more cells and a blank row above it.
    """
    first, above, last = records[0], records[-2], records[-1]
    is_fuller = last.filled >= 2 * first.filled or (
        last.filled > first.filled and last.line > above.last_line + 1
    )
    return is_fuller and not any(map(is_figure, last.cells))


def _find_headerless_layout(
    candidates: Mapping[Candidate, Sequence[Record]],
    usual_widths: Mapping[Candidate, tuple[int, bool]],
    wanted: ColumnRequest,
    columns: Sequence[str],
    source: str,
) -> tuple[Candidate, Layout]:
    """Choose a candidate for a file without a header, whose columns are named by `columns`.

    `usual_widths` has the result of `_find_usual_width` for each candidate. The target column may be absent
    from the file if it is not required. Title rows above the data are skipped with a warning.
    """
    choices = [tuple(columns)]
    if wanted.target in columns and wanted.target not in wanted.required:
        choices.append(tuple(name for name in columns if name != wanted.target))

    def score_candidate(candidate: Candidate) -> tuple[bool, bool, bool, int]:
        width, regular = usual_widths[candidate]
        return (
            any(width == len(names) for names in choices if names != NUMBERED_COLUMNS),
            width > 1,
            regular,
            width,
        )

    candidate = max(candidates, key=score_candidate)
    records, (width, _) = candidates[candidate], usual_widths[candidate]
    if columns == NUMBERED_COLUMNS:
        choices = [tuple(f"column_{number + 1}" for number in range(width))]
    rows = [record for record in records if len(record.cells) == width]
    used = max(index + 1 for record in rows for index, cell in enumerate(record.cells) if cell.strip())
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
    return candidate, Layout(
        names, wanted.find_positions(names, source), first.line, frozenset({width}), has_header=False
    )


def skip_second_header(
    layout: Layout, records: Sequence[Record], settings: DataSettings, source: str
) -> Layout:
    """Return the layout with its data starting below any rows of questions or units under the names."""
    below = [record for record in records if record.line >= layout.first_line and record.filled]
    if not layout.has_header or not below:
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
        if 2 * record.filled > header.filled and looks_like_data(record, columns):
            raise DataError(
                f"{source}:{record.line}: this looks like a row of data, but the header is below it, on line "
                f"{header.line}; move the header to the top, or pass --skip-rows {header.line - 1}"
            )
    if any(record.filled >= max(3, header.filled) for record in above):
        warn(f"{source}: the header is on line {header.line}, and the rows above it were skipped")


def looks_like_data(record: Record, columns: Sequence[ColumnSample]) -> bool:
    """Return whether a row has figures where these columns do, and one of their levels or several figures."""
    cells = [(cell, column) for cell, column in zip(record.cells, columns, strict=True) if cell.strip()]
    figures = [is_figure(cell) for cell, column in cells if column.holds_figures]
    has_level = any(cell in column for cell, column in cells if not column.holds_figures)
    return all(figures) and (has_level or len(figures) > 1)


def _is_underline(record: Record) -> bool:
    """Return whether a row only underlines the header, as database shells and Markdown do."""
    text = " ".join(record.cells)
    return len(record.cells) > 1 and not text.strip("-=+:| ") and ("---" in text or "===" in text)


def _has_row_names(header: Record, rows: Sequence[Record], source: str) -> bool:
    """Return whether each row starts with a unique name for which the header has no field, as R writes.

    Raise DataError if it is unclear whether those are row names or a heading is missing.
    """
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


def _find_usual_width(records: Sequence[Record]) -> tuple[int, bool]:
    """Return the commonest number of fields, and whether nearly every row has it."""
    width, count = max(Counter(len(record.cells) for record in records).items(), key=lambda pair: pair[::-1])
    return width, count >= 0.9 * len(records) if width > 1 else count == len(records)


def _find_allowed_widths(names: Sequence[str], rows: Sequence[Record]) -> frozenset[int]:
    """Return the numbers of fields that a row may have.

    Unnamed last columns may be left off, and every row may end with extra separators.
    """
    named = max((index + 1 for index, name in enumerate(names) if name), default=1)
    widths = set(range(named, len(names) + 1))
    if rows and all(
        len(row.cells) > len(names) and not "".join(row.cells[len(names) :]).strip() for row in rows
    ):
        widths = {len(rows[0].cells)}
    return frozenset(widths)
