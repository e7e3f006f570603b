"""Finding rows of a text file or a sheet that are not data: second headers, totals and footnotes.

A row that is certainly one of these is skipped with a warning, and a doubtful one is refused.
`count_header_rows` looks at the top of a table, and `find_non_data` at the rest.

The word "Total" proves nothing, since it may be a level or a company. A row is a total if it has such a word
and its numbers are also the sums of other rows. The decimal mark is not yet known, so every number has two
readings: one with a decimal point, and one with a decimal comma.

A figure is a cell that is written as a number, an amount, a date or a time.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.spelling import DEFAULT_MISSING_MARKERS
from bayesdsl.errors import DataError, counted, quoted, warn

_TOTAL_WORD = (
    r"(?i:(?:grand |sub[- ]?|sous-)?tota(?:l[es]?|al|ux)|sum|suma|somme|(?:gesamt|zwischen)?summe"
    r"|(?:ins)?gesamt|итого|всего|합계|총계|소계|合計|合计|総計|总计|小計|小计)"
)
# Such as "Total", "North total" or "Total for May".
_TOTAL_LABEL = rf"^(?:{_TOTAL_WORD}(?:[ :].*)?|.+ {_TOTAL_WORD}:?)$"
_NUMBER = r"^[-+($€£¥₩ ]*[0-9.,][0-9.,' \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?[)%$€£ ]*$"
# A report rounds its parts, which then add up only nearly.
_TOLERANCE = 1e-3
# A last row without a label is a total only if the table has more than this many rows, and one of its
# numbers exceeds the rest of its column by this factor.
_UNLABELLED_MIN_ROWS, _UNLABELLED_FACTOR = 10, 3
# A last row with a label that does not add up is refused if it exceeds the other rows by this factor.
_SUSPICIOUS_FACTOR = 1.5

Row = Sequence[str]

_NOTE_START = re.compile(
    r"(?i)(?:(?:data )?sources?|(?:foot)?notes?|n\.?b\.?|legend"
    r"|quelle|fuente|fonte|bron|출처|자료|資料|出典|注)(?:\(s\))? ?[:：]"
    r"|(?:generated|exported|downloaded|printed|retrieved|last updated)(?::| (?:on|by|at|from)[ :])"
    r"|(?:prepared|compiled|reviewed|approved) by:|page \d+ of \d+$"
    r"|(?:copyright |\(c\) )\d|[©†‡※]|\*+ ?\w+ \w|\(\d+ rows?(?: affected)?\)$|\d+ rows selected|```$"
)
_AVERAGE = re.compile(
    r"(?i)(?:average|avg\.?|mean|median|mittelwert|durchschnitt|moyenne|promedio|평균|平均):?"
)
# These may also be names or levels, so the numbers beside them must agree.
_STATISTIC = re.compile(r"(?i)(?:min(?:imum)?|max(?:imum)?|count):?")
# A number, an amount, a date or a time.
_FIGURE = re.compile(r"[-+($€£ ]*[.,]?\d[\d.,:/ T+-]*(?:[eE][-+]?\d+)?[)%€Z ]*")
_LETTER = re.compile(r"[^\W\d_]")
# What Qualtrics and SurveyMonkey write under the names of the columns.
_QUALTRICS, _SURVEYMONKEY = '{"ImportId":', ("Response", "Open-Ended Response")
# How many rows at the end are compared with each other, and how many of them may be notes.
_TAIL_ROWS, _MAX_NOTES = 300, 50
# How many rows it takes to trust that a column holds figures, and that it holds categorical levels.
_MIN_FIGURE_ROWS, _MIN_LEVEL_ROWS = 4, 20
# A column with a cell of more words than this holds free text.
_PHRASE_WORDS = 4


class TextBlock(NamedTuple):
    """Some rows that are not blank, with every column as text.

    `lines` has the line number of each row, and `follows_blank` marks those that come after a blank row.
    """

    rows: pl.DataFrame
    lines: Ints
    follows_blank: Bools

    def slice(self, start: int, stop: int | None = None) -> TextBlock:
        return TextBlock(self.rows[start:stop], self.lines[start:stop], self.follows_blank[start:stop])


def find_non_data_lines(blocks: Iterable[TextBlock], source: str) -> Ints:
    """Return the line numbers of a table's totals and of the notes under it, and warn that they are skipped.

    There must be at least one block. A row that only looks like a total or a note raises DataError.
    """
    blocks = iter(blocks)
    held = next(blocks)
    totals = _TotalFinder(held.rows.width, source)
    for block in blocks:
        # Notes would hide that a row of totals is the table's last, so the end is held back.
        totals.add(*held.slice(0, -_TAIL_ROWS)[:2])
        tail = held.slice(-_TAIL_ROWS)
        held = TextBlock(
            pl.concat([tail.rows, block.rows]),
            np.concatenate([tail.lines, block.lines]),
            np.concatenate([tail.follows_blank, block.follows_blank]),
        )
    note_count = _count_notes(held.slice(-_TAIL_ROWS), source)
    table = held.slice(0, len(held.lines) - note_count)
    _refuse_summary_row(table.slice(-_TAIL_ROWS), source)
    totals.add(table.rows, table.lines)
    total_lines, note_lines = totals.find_lines(), held.lines[len(table.lines) :].tolist()
    if total_lines:
        warn(f"{source}: skipped {counted(len(total_lines), 'row')} of totals, from line {total_lines[0]}")
    if note_lines:
        warn(f"{source}: skipped {counted(note_count, 'note')} under the table, from line {note_lines[0]}")
    return np.array(total_lines + note_lines, np.intp)


def may_be_footer(last: Row, first: Row) -> bool:
    """Return whether a last row is unlike the first in a way that makes `find_non_data` worth its cost."""
    if _NOTE_START.match(_find_first_filled_cell(last)[1]) or any(
        _AVERAGE.fullmatch(cell.strip()) or _STATISTIC.fullmatch(cell.strip()) for cell in last
    ):
        return True
    if _is_remark(last) and (len(first) > 1 or last == first):
        return True
    lacks_text = any(_LETTER.search(usual) and not cell for usual, cell in zip(first, last, strict=False))
    return lacks_text and sum(1 for cell in last if _LETTER.search(cell)) <= 1


def count_header_rows(
    names: Row, rows: Sequence[Row], missing: Collection[str], source: str, line: int
) -> int:
    """Return how many of the first `rows` continue the header `names`: 0, 1 or 2.

    Survey tools and instruments write questions or units there. Such a row has no figures, and its cells do
    not recur below. A doubtful one raises DataError. `missing` has the table's missing-value markers, and
    `line` is the line number of the first row.
    """
    for count, row in enumerate(rows[:2], 1):
        if row and all(cell.startswith(_QUALTRICS) for cell in row if cell):
            return count
    if len(rows) < 2 or len(rows[0]) != len(names):
        return 0
    cells = {index: cell.strip() for index, cell in enumerate(rows[0])}
    cells = {
        column: cell
        for column, cell in cells.items()
        if cell.lower() not in DEFAULT_MISSING_MARKERS and cell not in missing
    }
    if len(names) < 2 or any(map(is_figure, cells.values())):
        return 0
    samples = {index: ColumnSample(rows[1:], index) for index in cells}
    if any(cell in samples[index] for index, cell in cells.items()):
        return 0
    above_figures = [
        cells[column] for column in cells if samples[column].holds_figures and len(rows) > _MIN_FIGURE_ROWS
    ]
    above_levels = [
        cells[column]
        for column in cells
        if samples[column].holds_levels and not samples[column].holds_figures
    ]
    is_survey = len(cells) > 1 or not rows[0][0].strip()
    if is_survey and any(cell in _SURVEYMONKEY for cell in cells.values()):
        return 1
    # Units and questions differ from column to column, as a word for a missing value would not.
    if len(set(above_figures)) > 1 or sum(cell.endswith("?") for cell in above_levels + above_figures) > 1:
        return 1
    if (
        len(names) > 2
        and len(cells) == len(above_figures) == 1
        and not any(map(str.isdigit, above_figures[0]))
    ):
        return 1
    unlike = above_figures + above_levels
    if len(unlike) > (1 if above_figures else 2) or any(cell.endswith("?") for cell in unlike):
        raise DataError(
            f"{source}:{line}: this looks like a second header row, since {quoted(unlike[0])} and its other "
            "cells are unlike those below; delete the row or, if it is data, move it further down"
        )
    return 0


class ColumnSample:
    """The cells of one column in some rows of data, without missing ones, by which to judge another cell."""

    def __init__(self, rows: Sequence[Row], index: int) -> None:
        cells = [row[index].strip() for row in rows if index < len(row)]
        self._cells = [cell for cell in cells if cell.lower() not in DEFAULT_MISSING_MARKERS]
        self._distinct = set(self._cells)

    def __contains__(self, cell: str) -> bool:
        return cell.strip() in self._distinct

    @property
    def holds_figures(self) -> bool:
        """Whether the column has cells, and all of them are numbers, dates or times."""
        return bool(self._cells) and all(map(is_figure, self._distinct))

    @property
    def holds_levels(self) -> bool:
        """Whether the column looks categorical: it has few distinct values, which recur many times."""
        return len(self._cells) >= max(_MIN_LEVEL_ROWS, 4 * len(self._distinct))

    @property
    def max_words(self) -> int:
        """The number of words in the longest cell."""
        return max((len(cell.split()) for cell in self._distinct), default=0)


def is_figure(cell: str) -> bool:
    """Return whether a cell is written as a number, a date or a time."""
    return _FIGURE.fullmatch(cell.strip()[:100]) is not None


class _TotalFinder:
    """Finds rows of totals by comparing them with running sums, which it keeps block by block."""

    def __init__(self, width: int, source: str) -> None:
        self._source = source
        self._zero = self._at_last_candidate = self._running = _RunningSums(
            np.zeros((2, width)), np.zeros((2, width))
        )
        self._columns: dict[int, _LabelColumn] = defaultdict(lambda: _LabelColumn([]))
        self._rows, self._word_counts = 0, np.zeros(width)
        # The largest numbers of the rows of data, without the last row.
        self._largest = np.zeros((2, width))
        self._first_numbers: Floats | None = None
        self._first_line = self._last_line = 0
        self._last_numbers, self._last_has_words = np.zeros((2, width)), np.zeros(width, bool)
        self._last_is_data = False

    def add(self, rows: pl.DataFrame, lines: Ints) -> None:
        """Add the next rows, whose columns are all text, with the line number of each."""
        if rows.is_empty():
            return
        cells = _ClassifiedCells.from_rows(rows)
        is_data = np.asarray(~cells.is_total_label.any(axis=1))
        data = cells.numbers * is_data[:, None, None]
        sums = np.cumsum(data, axis=0) + self._running.sums
        counts = np.cumsum(data != 0, axis=0) + self._running.counts
        positions = np.flatnonzero(~is_data)
        columns = cells.is_total_label[positions].argmax(axis=1)
        labels = cells.text.gather(columns * len(rows) + positions)
        has_one_text_cell = cells.has_words[positions].sum(axis=1) == 1
        bare_labels = labels.str.contains(f"^{_TOTAL_WORD}:?$").to_numpy() & has_one_text_cell
        for row, index, label, is_bare in zip(positions, columns, labels, bare_labels, strict=True):
            column, current = self._columns[int(index)], _RunningSums(sums[row].copy(), counts[row].copy())
            # A total may cover the whole table so far, or the rows since a subtotal in any or this column.
            starts = (self._zero, self._at_last_candidate, column.at_last_candidate or self._zero)
            summed_rows = max(_count_summed_rows(cells.numbers[row], start, current) for start in starts)
            column.candidates.append(_Candidate(int(lines[row]), label, summed_rows))
            column.at_last_candidate, column.is_bare, self._at_last_candidate = (
                current,
                column.is_bare and is_bare,
                current,
            )
        if self._first_numbers is None:
            self._first_numbers, self._first_line = cells.numbers[0], int(lines[0])
        earlier = np.abs([self._last_numbers * self._last_is_data, self._largest])
        self._largest = np.concatenate([earlier, np.abs(data[:-1])]).max(axis=0)
        self._running = _RunningSums(sums[-1], counts[-1])
        self._rows += int(is_data.sum())
        self._word_counts += cells.has_words[is_data].sum(axis=0)
        self._last_line, self._last_is_data = int(lines[-1]), bool(is_data[-1])
        self._last_numbers, self._last_has_words = cells.numbers[-1], cells.has_words[-1]

    def find_lines(self) -> list[int]:
        """Return the lines that are sure to be totals, and refuse a row that only looks like one."""
        found = [line for index in self._columns for line in self._find_totals_in_column(index)]
        return sorted([*found, self._last_line] if self._ends_in_unlabelled_total() else found)

    def _find_totals_in_column(self, index: int) -> list[int]:
        """Return the lines of the totals whose label is in this column.

        The candidates are judged together. They are totals if most add up, and at least a third are sums of
        several rows. A candidate in the first row is compared with the rows below it.
        """
        column = self._columns[index]
        first, *others = column.candidates
        if first.line == self._first_line and self._first_numbers is not None:
            first = first._replace(
                summed_rows=_count_summed_rows(self._first_numbers, self._zero, self._running)
            )
        candidates = [first, *others]
        # A copy of the one row above is a sum too, but it is often chance.
        proven = sum(1 for candidate in candidates if candidate.summed_rows > 1)
        doubtful = [candidate for candidate in candidates if not candidate.summed_rows]
        if 2 * len(doubtful) < len(candidates) and 3 * proven >= len(candidates):
            if doubtful:
                raise self._make_doubtful_total_error(doubtful[0])
            return [candidate.line for candidate in candidates]
        lacks_text = column.is_bare and np.delete(self._find_text_columns(), index).any()
        is_last = not others and first.line == self._last_line
        if lacks_text or (
            is_last and self._last_has_words.sum() == 1 and self._last_row_exceeds(_SUSPICIOUS_FACTOR)
        ):
            raise self._make_doubtful_total_error(first)
        return []

    def _find_text_columns(self) -> Bools:
        """Return a mask of the columns that have words in nearly every row of data."""
        return np.asarray(self._word_counts > 0.9 * self._rows)

    def _last_row_exceeds(self, factor: float) -> bool:
        """Return whether, on both readings, a number of the last row is over `factor` times any above."""
        exceeds = (np.abs(self._last_numbers) > factor * self._largest) & (self._largest > 0)
        return bool(exceeds.all(axis=0).any())

    def _ends_in_unlabelled_total(self) -> bool:
        """Return whether the last row holds the others' sums, and lacks their words but for any one label."""
        if (
            not self._last_is_data
            or self._last_has_words.sum() > 1
            or not (self._find_text_columns() & ~self._last_has_words).any()
            or self._rows <= _UNLABELLED_MIN_ROWS
        ):
            return False
        last = self._last_numbers
        above = _RunningSums(self._running.sums - last, self._running.counts - (last != 0))
        return self._last_row_exceeds(_UNLABELLED_FACTOR) and _count_summed_rows(last, self._zero, above) > 1

    def _make_doubtful_total_error(self, candidate: _Candidate) -> DataError:
        return DataError(
            f"{self._source}:{candidate.line}: {quoted(candidate.label)} looks like a row of totals, but the "
            "other rows do not add up to it; delete the row or, if it is data, reword that cell"
        )


def mentions_total(text: bytes, separator: str) -> bool:
    """Return whether some field of delimited text starts or ends with a word for a total."""
    boundary = pl.escape_regex(separator)
    pattern = (
        rf"""(?m)(?:^|{boundary})[ "']*{_TOTAL_WORD}(?:[ :"'{boundary}]|$)"""
        rf"""| {_TOTAL_WORD}[ :"']*(?:{boundary}|$)"""
    )
    return bool(pl.Series([text.decode(errors="ignore")]).str.contains(pattern)[0])


class _ClassifiedCells(NamedTuple):
    """The cells of some rows, classified as labels of totals, other words, or numbers."""

    # The stripped text of all cells, one column after another.
    text: pl.Series
    # Shape (rows, columns): whether a cell is a label such as "Total", and whether it has any words.
    is_total_label: Bools
    has_words: Bools
    # Shape (rows, 2, columns): the two readings of each cell, or 0 if it is not a number.
    numbers: Floats

    @classmethod
    def from_rows(cls, rows: pl.DataFrame) -> _ClassifiedCells:
        text = pl.concat([column.alias("") for column in rows]).fill_null("").str.strip_chars()

        def to_matrix(cells: pl.Series) -> Floats:
            return cells.to_numpy().reshape(rows.width, rows.height).T

        numeric = text.str.contains(_NUMBER)
        digits = text.set(~numeric, None).str.replace(r"\(", "-").str.replace_all("[^-+0-9.,eE]", "")
        readings = digits.str.replace_all(",", ""), digits.str.replace_all(r"\.", "").str.replace(",", ".")
        numbers = np.stack([to_matrix(cells.cast(pl.Float64, strict=False)) for cells in readings], axis=1)
        is_total_label = text.str.contains(_TOTAL_LABEL) & (text.str.len_chars() < 60)
        has_words = text.str.contains(r"\p{L}") & ~numeric
        numbers[~(np.abs(numbers) < 1e100)] = 0
        return cls(text, to_matrix(is_total_label).astype(bool), to_matrix(has_words).astype(bool), numbers)


class _RunningSums(NamedTuple):
    """The sum of the data rows up to some line, and their count of nonzero values.

    Both arrays have shape (2, columns), with one row for each reading of the numbers.
    """

    sums: Floats
    counts: Floats


class _Candidate(NamedTuple):
    """A row that has a word for a total, and so may be one."""

    line: int
    label: str
    # The number of rows that it is the sum of, or 0 if it does not add up.
    summed_rows: int


@dataclass
class _LabelColumn:
    """The candidates whose word for a total is in the same column."""

    candidates: list[_Candidate]
    # The running sums at the latest of them.
    at_last_candidate: _RunningSums | None = None
    # Whether each of them has only the word for a total, and no other text.
    is_bare: bool = True


def _count_summed_rows(numbers: Floats, start: _RunningSums, stop: _RunningSums) -> int:
    """Count the rows between two running sums if `numbers` are their totals, and otherwise return 0.

    `numbers` has shape (2, columns). On one reading, at least half of its nonzero values must be sums or
    means, and one must be a sum. The others may be percentages, or the year of a group.
    """
    sums, counts, filled = stop.sums - start.sums, stop.counts - start.counts, numbers != 0
    summed = filled & (np.abs(numbers - sums) <= _TOLERANCE * np.abs(sums))
    if not summed.any():
        return 0
    averaged = filled & (np.abs(numbers * counts - sums) <= 10 * _TOLERANCE * np.abs(sums))
    enough = 2 * (summed | averaged).sum(axis=1) >= filled.sum(axis=1)
    return int((counts * summed)[enough].max(initial=0))


def _strip_rows(block: TextBlock) -> list[Row]:
    """Return the rows of a block as lists of stripped text, with "" for null."""
    return [[(cell or "").strip() for cell in row] for row in block.rows.iter_rows()]


def _find_first_filled_cell(row: Row) -> tuple[int, str]:
    """Return the index and the stripped text of the first cell that is not blank, or (0, "")."""
    return next(((index, cell.strip()) for index, cell in enumerate(row) if cell.strip()), (0, ""))


def _has_one_filled_cell(row: Row) -> bool:
    return sum(1 for cell in row if cell.strip()) == 1


def _is_remark(row: Row) -> bool:
    """Return whether a row has one cell of words, or starts as a note does, whose commas may split it."""
    _, text = _find_first_filled_cell(row)
    return bool(
        _NOTE_START.match(text)
        or (_has_one_filled_cell(row) and _LETTER.search(text) and not is_figure(text))
    )


def _is_marked_note(row: Row, above: Sequence[Row]) -> bool:
    """Return whether a row starts as a note does, and lacks the figures and levels of a row of data."""
    first, text = _find_first_filled_cell(row)
    if not _NOTE_START.match(text):
        return False
    # A source often ends in a year, which a comma may have put under a column of figures.
    is_source = text.lower().startswith("source:")
    others = [(cell, ColumnSample(above, index)) for index, cell in enumerate(row) if cell and index > first]
    return not any(
        cell in column or (column.holds_figures and is_figure(cell) and not is_source)
        for cell, column in others
    )


def _count_notes(tail: TextBlock, source: str) -> int:
    """Count the rows at the end of a table that are notes, and refuse a row that only may be one.

    The notes begin at a row that starts like one ("Source: ..."), or at a single cell after the only blank
    row that has more words than its column usually does.
    """
    rows = _strip_rows(tail)
    start = len(rows) - sum(1 for _ in takewhile(_is_remark, reversed(rows[1:][-_MAX_NOTES:])))
    for position in range(start, len(rows)):
        above, row = rows[:position], rows[position]
        index, text = _find_first_filled_cell(row)
        column, word_count = ColumnSample(above, index), len(text.split())
        if text in column or any(index < len(other) and _NOTE_START.match(other[index]) for other in above):
            continue
        is_marked, is_prose = _is_marked_note(row, above), column.max_words > _PHRASE_WORDS
        # With one column, or with most cells empty, a lone cell is an ordinary row.
        is_lone = _has_one_filled_cell(row) and 10 * sum(map(_has_one_filled_cell, above)) < len(above)
        is_set_apart = is_lone and tail.follows_blank[position] and not tail.follows_blank[1:position].any()
        if (is_marked and (is_set_apart or not is_prose)) or (
            is_set_apart and word_count > max(1, column.max_words)
        ):
            return len(rows) - position
        is_wordy = word_count > max(2, column.max_words) and not is_prose and len(above) >= _MIN_FIGURE_ROWS
        if is_set_apart or (
            is_lone and (is_wordy or (word_count > column.max_words > 0 and column.holds_levels))
        ):
            raise DataError(
                f"{source}:{tail.lines[position]}: {quoted(text)} stands alone under the table, and looks "
                "like a note; delete the row or, if it is data, move it further up"
            )
    return 0


def _refuse_summary_row(tail: TextBlock, source: str) -> None:
    """Refuse a last row of averages or the like. Numbers near the mean prove nothing, as data may be too."""
    *above, last = _strip_rows(tail) or [[]]
    word_cells = [(index, cell) for index, cell in enumerate(last) if _LETTER.search(cell)]
    if len(word_cells) != 1 or not any(map(is_figure, last)):
        return
    index, label = word_cells[0]
    lacks_cells = any(not cell and all(row[column] for row in above) for column, cell in enumerate(last))
    column = ColumnSample(above, index)
    if _AVERAGE.fullmatch(label):
        is_summary = lacks_cells or len(above) >= _MIN_LEVEL_ROWS
    else:
        is_summary = bool(_STATISTIC.fullmatch(label)) and _is_statistic(label.lower(), last, above)
    if above and is_summary and label not in column:
        raise DataError(
            f"{source}:{tail.lines[-1]}: {quoted(label)} looks like a summary of the other rows; "
            "delete the row or, if it is data, move it further up"
        )


def _is_statistic(label: str, last: Row, above: Sequence[Row]) -> bool:
    """Return whether each figure of a last row can be the least, the greatest or the count of its column.

    `above` may be only the end of the table, so its own statistics are mere bounds.
    """
    cells = pl.DataFrame([*above, last], orient="row").select(
        pl.all().str.replace(",", ".").cast(pl.Float64, strict=False)
    )
    numbers, stated = cells[:-1].to_numpy(), cells[-1].to_numpy()[0]
    if label.startswith("min"):
        disagrees = stated > numbers
    else:
        disagrees = stated < (numbers if label.startswith("max") else np.isfinite(numbers).sum(axis=0))
    return len(above) >= _MIN_LEVEL_ROWS and bool(np.isfinite(stated).any() and not disagrees.any())
