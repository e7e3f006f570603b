"""Finding rows of a text file or a sheet that are not data: second headers, totals and footnotes.

The word "Total" proves nothing, since it may be a level or a company. A row is a total if it has such a
word and its numbers are also the sums of other rows.

A row that is sure to be one of these is skipped with a warning, and a doubtful one is refused.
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
from bayesdsl.columns.spelling import USUAL_MARKERS
from bayesdsl.errors import DataError, counted, quoted, warn

_WORD = (
    r"(?i:(?:grand |sub[- ]?|sous-)?tota(?:l[es]?|al|ux)|sum|suma|somme|(?:gesamt|zwischen)?summe"
    r"|(?:ins)?gesamt|итого|всего|합계|총계|소계|合計|合计|総計|总计|小計|小计)"
)
# Such as "Total", "North total" or "Total for May".
_LABEL = rf"^(?:{_WORD}(?:[ :].*)?|.+ {_WORD}:?)$"
_NUMBER = r"^[-+($€£¥₩ ]*[0-9.,][0-9.,' \u00a0\u202f]*(?:[eE][-+]?[0-9]+)?[)%$€£ ]*$"
# A report rounds its parts, which then add up only nearly.
_TOLERANCE = 1e-3
# A last row without a name is a total only if it dwarfs so many rows, by this factor.
_UNNAMED_ROWS, _UNNAMED_FACTOR = 10, 3
_FAR_ABOVE = 1.5


def mentions_total(text: bytes, separator: str) -> bool:
    """Return whether some field of delimited text starts or ends with a word for a total."""
    end = pl.escape_regex(separator)
    pattern = rf"""(?m)(?:^|{end})[ "']*{_WORD}(?:[ :"'{end}]|$)| {_WORD}[ :"']*(?:{end}|$)"""
    return bool(pl.Series([text.decode(errors="ignore")]).str.contains(pattern)[0])


class _Cells(NamedTuple):
    """What each cell of some rows holds. `numbers` reads it with a decimal point, and with a comma."""

    text: pl.Series
    labelled: Bools
    worded: Bools
    numbers: Floats

    @classmethod
    def of(cls, rows: pl.DataFrame) -> _Cells:
        text = pl.concat([column.alias("") for column in rows]).fill_null("").str.strip_chars()

        def by_row(cells: pl.Series) -> Floats:
            return cells.to_numpy().reshape(rows.width, rows.height).T

        numeric = text.str.contains(_NUMBER)
        digits = text.set(~numeric, None).str.replace(r"\(", "-").str.replace_all("[^-+0-9.,eE]", "")
        readings = digits.str.replace_all(",", ""), digits.str.replace_all(r"\.", "").str.replace(",", ".")
        numbers = np.stack([by_row(cells.cast(pl.Float64, strict=False)) for cells in readings], axis=1)
        labelled = text.str.contains(_LABEL) & (text.str.len_chars() < 60)
        worded = text.str.contains(r"\p{L}") & ~numeric
        numbers[~(np.abs(numbers) < 1e100)] = 0
        return cls(text, by_row(labelled).astype(bool), by_row(worded).astype(bool), numbers)


class _Sums(NamedTuple):
    """The rows of data up to some line: for each reading and column, their sum and how many are not 0."""

    sums: Floats
    counts: Floats


class _Candidate(NamedTuple):
    """A row with a word for a total."""

    line: int
    label: str
    # The most rows whose sum it holds, or 0 if it does not add up.
    parts: int


@dataclass
class _Column:
    """The candidates whose word is in one column."""

    candidates: list[_Candidate]
    # The sums at the latest of them.
    latest: _Sums | None = None
    # Whether each has the bare word and no other text.
    bare: bool = True


class TotalFinder:
    """Takes a table's rows block by block, and then gives the lines of its totals."""

    def __init__(self, width: int, source: str) -> None:
        self._source = source
        self._start = self._latest = self._reached = _Sums(np.zeros((2, width)), np.zeros((2, width)))
        self._columns: dict[int, _Column] = defaultdict(lambda: _Column([]))
        self._rows, self._worded_rows = 0, np.zeros(width)
        # The largest numbers of the rows of data, without the last row.
        self._largest = np.zeros((2, width))
        self._first_numbers: Floats | None = None
        self._first_line = self._last_line = 0
        self._last_numbers, self._last_worded = np.zeros((2, width)), np.zeros(width, bool)
        self._last_is_data = False

    def add(self, rows: pl.DataFrame, lines: Ints) -> None:
        """Take in the next rows, whose columns are all text."""
        if rows.is_empty():
            return
        cells = _Cells.of(rows)
        is_data = np.asarray(~cells.labelled.any(axis=1))
        data = cells.numbers * is_data[:, None, None]
        sums = np.cumsum(data, axis=0) + self._reached.sums
        counts = np.cumsum(data != 0, axis=0) + self._reached.counts
        positions = np.flatnonzero(~is_data)
        columns = cells.labelled[positions].argmax(axis=1)
        labels = cells.text.gather(columns * len(rows) + positions)
        alone = cells.worded[positions].sum(axis=1) == 1
        bare = labels.str.contains(f"^{_WORD}:?$").to_numpy() & alone
        for row, index, label, is_bare in zip(positions, columns, labels, bare, strict=True):
            column, here = self._columns[int(index)], _Sums(sums[row].copy(), counts[row].copy())
            starts = (self._start, self._latest, column.latest or self._start)
            parts = max(_parts_of(cells.numbers[row], start, here) for start in starts)
            column.candidates.append(_Candidate(int(lines[row]), label, parts))
            column.latest, column.bare, self._latest = here, column.bare and is_bare, here
        if self._first_numbers is None:
            self._first_numbers, self._first_line = cells.numbers[0], int(lines[0])
        earlier = np.abs([self._last_numbers * self._last_is_data, self._largest])
        self._largest = np.concatenate([earlier, np.abs(data[:-1])]).max(axis=0)
        self._reached = _Sums(sums[-1], counts[-1])
        self._rows += int(is_data.sum())
        self._worded_rows += cells.worded[is_data].sum(axis=0)
        self._last_line, self._last_is_data = int(lines[-1]), bool(is_data[-1])
        self._last_numbers, self._last_worded = cells.numbers[-1], cells.worded[-1]

    def lines(self) -> list[int]:
        """Return the lines that are sure to be totals, and refuse a row that only looks like one."""
        found = [line for index in self._columns for line in self._totals_in(index)]
        return sorted([*found, self._last_line] if self._ends_in_unnamed_total() else found)

    def _totals_in(self, index: int) -> list[int]:
        column = self._columns[index]
        first, *others = column.candidates
        if first.line == self._first_line and self._first_numbers is not None:
            first = first._replace(parts=_parts_of(self._first_numbers, self._start, self._reached))
        candidates = [first, *others]
        # A copy of the one row above is a sum too, but it is often chance.
        proven = sum(1 for candidate in candidates if candidate.parts > 1)
        doubtful = [candidate for candidate in candidates if not candidate.parts]
        if 2 * len(doubtful) < len(candidates) and 3 * proven >= len(candidates):
            if doubtful:
                raise self._doubt(doubtful[0])
            return [candidate.line for candidate in candidates]
        lacks_text = column.bare and np.delete(self._text_columns(), index).any()
        is_last = not others and first.line == self._last_line
        if lacks_text or (is_last and self._last_worded.sum() == 1 and self._last_exceeds(_FAR_ABOVE)):
            raise self._doubt(first)
        return []

    def _text_columns(self) -> Bools:
        return np.asarray(self._worded_rows > 0.9 * self._rows)

    def _last_exceeds(self, factor: float) -> bool:
        exceeds = (np.abs(self._last_numbers) > factor * self._largest) & (self._largest > 0)
        return bool(exceeds.all(axis=0).any())

    def _ends_in_unnamed_total(self) -> bool:
        if self._last_worded.any() or not self._text_columns().any() or self._rows <= _UNNAMED_ROWS:
            return False
        last = self._last_numbers
        above = _Sums(self._reached.sums - last, self._reached.counts - (last != 0))
        return self._last_exceeds(_UNNAMED_FACTOR) and _parts_of(last, self._start, above) > 1

    def _doubt(self, candidate: _Candidate) -> DataError:
        return DataError(
            f"{self._source}:{candidate.line}: {quoted(candidate.label)} looks like a row of totals, but the "
            "other rows do not add up to it; delete the row or, if it is data, reword that cell"
        )


def _parts_of(numbers: Floats, start: _Sums, stop: _Sums) -> int:
    """Count the rows between two points if these numbers are their totals, and else return 0.

    Half of the numbers must be sums or means. The others may be shares, or the year of a group.
    """
    sums, counts, filled = stop.sums - start.sums, stop.counts - start.counts, numbers != 0
    summed = filled & (np.abs(numbers - sums) <= _TOLERANCE * np.abs(sums))
    if not summed.any():
        return 0
    averaged = filled & (np.abs(numbers * counts - sums) <= 10 * _TOLERANCE * np.abs(sums))
    enough = 2 * (summed | averaged).sum(axis=1) >= filled.sum(axis=1)
    return int((counts * summed)[enough].max(initial=0))


Row = Sequence[str]

_NOTE = re.compile(
    r"(?i)(?:(?:data )?sources?|(?:foot)?notes?|n\.?b\.?|legend"
    r"|quelle|fuente|fonte|bron|출처|자료|資料|出典|注)(?:\(s\))? ?[:：]"
    r"|(?:generated|exported|downloaded|printed|retrieved|last updated)(?::| (?:on|by|at|from) )"
    r"|(?:copyright |\(c\) )\d|[©†‡※]|\*+ ?\w+ \w|\(\d+ rows?(?: affected)?\)$|\d+ rows selected|```$"
)
_AVERAGE = re.compile(r"(?i)(?:average|avg\.?|mean|median):?")
# A number, an amount, a date or a time.
_FIGURE = re.compile(r"[-+($€£ ]*[.,]?\d[\d.,:/ T+-]*(?:[eE][-+]?\d+)?[)%€Z ]*")
_LETTER = re.compile(r"[^\W\d_]")
# What Qualtrics and SurveyMonkey write under the names of the columns.
_QUALTRICS, _SURVEYMONKEY = '{"ImportId":', ("Response", "Open-Ended Response")
# So many rows at the end are compared with each other, and the last of them may be notes.
_TAIL_ROWS, _MOST_NOTES = 300, 50
# A column is known to hold figures after the first number of rows, and levels after the second.
_FEW_ROWS, _MANY_ROWS = 4, 20
# A column with a cell of more words than this holds free text.
_PHRASE_WORDS = 4


class ColumnSample:
    """The filled cells of a column in some rows of data, by which to judge another cell."""

    def __init__(self, rows: Sequence[Row], index: int) -> None:
        cells = [row[index].strip() for row in rows if index < len(row)]
        self._cells = [cell for cell in cells if cell.lower() not in USUAL_MARKERS]
        self._distinct = set(self._cells)

    def __contains__(self, cell: str) -> bool:
        return cell.strip() in self._distinct

    @property
    def holds_figures(self) -> bool:
        return bool(self._cells) and all(map(is_figure, self._distinct))

    @property
    def holds_levels(self) -> bool:
        """Whether it has a few values, which each come many times."""
        return len(self._cells) >= max(_MANY_ROWS, 4 * len(self._distinct))

    @property
    def most_words(self) -> int:
        return max((len(cell.split()) for cell in self._distinct), default=0)


def is_figure(cell: str) -> bool:
    """Return whether a cell is written as a number, a date or a time."""
    return _FIGURE.fullmatch(cell.strip()[:100]) is not None


def count_header_rows(
    names: Row, rows: Sequence[Row], missing: Collection[str], source: str, line: int
) -> int:
    """Count the first of the rows under a header that continue it. The first of them is on `line`."""
    for count, row in enumerate(rows[:2], 1):
        if row and all(cell.startswith(_QUALTRICS) for cell in row if cell):
            return count
    if len(rows) < 2 or len(rows[0]) != len(names):
        return 0
    cells = {index: cell.strip() for index, cell in enumerate(rows[0])}
    cells = {
        i: cell for i, cell in cells.items() if cell.lower() not in USUAL_MARKERS and cell not in missing
    }
    if len(names) < 2 or any(map(is_figure, cells.values())):
        return 0
    samples = {index: ColumnSample(rows[1:], index) for index in cells}
    if any(cell in samples[index] for index, cell in cells.items()):
        return 0
    above_figures = [cells[i] for i in cells if samples[i].holds_figures and len(rows) > _FEW_ROWS]
    above_levels = [cells[i] for i in cells if samples[i].holds_levels and not samples[i].holds_figures]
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


class Block(NamedTuple):
    """Some rows that are not blank, with every column as text. `spaced` marks those after a blank row."""

    rows: pl.DataFrame
    lines: Ints
    spaced: Bools

    def part(self, start: int, stop: int | None = None) -> Block:
        return Block(self.rows[start:stop], self.lines[start:stop], self.spaced[start:stop])


def may_be_footer(last: Row, first: Row) -> bool:
    """Return whether a last row is unlike the first in a way that makes `find_non_data` worth its cost."""
    if _NOTE.match(_first_cell(last)[1]) or any(_AVERAGE.fullmatch(cell.strip()) for cell in last):
        return True
    if _is_remark(last) and (len(first) > 1 or last == first):
        return True
    lacks_text = any(_LETTER.search(usual) and not cell for usual, cell in zip(first, last, strict=False))
    return lacks_text and not any(map(_LETTER.search, last))


def find_non_data(blocks: Iterable[Block], source: str) -> Ints:
    """Return the lines of the totals among a table's rows, and of the notes under them."""
    blocks = iter(blocks)
    held = next(blocks)
    totals = TotalFinder(held.rows.width, source)
    for block in blocks:
        # Notes would hide that a row of totals is the table's last, so the end is held back.
        totals.add(*held.part(0, -_TAIL_ROWS)[:2])
        tail = held.part(-_TAIL_ROWS)
        held = Block(
            pl.concat([tail.rows, block.rows]),
            np.concatenate([tail.lines, block.lines]),
            np.concatenate([tail.spaced, block.spaced]),
        )
    note_count = _count_notes(held.part(-_TAIL_ROWS), source)
    table = held.part(0, len(held.lines) - note_count)
    _refuse_average(table.part(-_TAIL_ROWS), source)
    totals.add(table.rows, table.lines)
    total_lines, note_lines = totals.lines(), held.lines[len(table.lines) :].tolist()
    if total_lines:
        warn(f"{source}: skipped {counted(len(total_lines), 'row')} of totals, from line {total_lines[0]}")
    if note_lines:
        warn(f"{source}: skipped {counted(note_count, 'note')} under the table, from line {note_lines[0]}")
    return np.array(total_lines + note_lines, np.intp)


def _texts(block: Block) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in block.rows.iter_rows()]


def _first_cell(row: Row) -> tuple[int, str]:
    return next(((index, cell.strip()) for index, cell in enumerate(row) if cell.strip()), (0, ""))


def _is_lone(row: Row) -> bool:
    return sum(1 for cell in row if cell.strip()) == 1


def _is_remark(row: Row) -> bool:
    """Return whether a row has one cell of words, or starts as a note does, whose commas may split it."""
    _, text = _first_cell(row)
    return bool(_NOTE.match(text) or (_is_lone(row) and _LETTER.search(text) and not is_figure(text)))


def _is_marked_note(row: Row, above: Sequence[Row]) -> bool:
    """Return whether a row starts as a note does, and lacks the figures and levels of a row of data."""
    first, text = _first_cell(row)
    if not _NOTE.match(text):
        return False
    # A source often ends in a year, which a comma may have put under a column of figures.
    is_source = text.lower().startswith("source:")
    others = [(cell, ColumnSample(above, index)) for index, cell in enumerate(row) if cell and index > first]
    return not any(
        cell in column or (column.holds_figures and is_figure(cell) and not is_source)
        for cell, column in others
    )


def _count_notes(tail: Block, source: str) -> int:
    """Count the last rows that are notes."""
    rows = _texts(tail)
    start = len(rows) - sum(1 for _ in takewhile(_is_remark, reversed(rows[1:][-_MOST_NOTES:])))
    for position in range(start, len(rows)):
        above, row = rows[:position], rows[position]
        index, text = _first_cell(row)
        column, words = ColumnSample(above, index), len(text.split())
        if text in column or any(index < len(other) and _NOTE.match(other[index]) for other in above):
            continue
        marked, is_prose = _is_marked_note(row, above), column.most_words > _PHRASE_WORDS
        # With one column, or with most cells empty, a lone cell is an ordinary row.
        lone = _is_lone(row) and 10 * sum(map(_is_lone, above)) < len(above)
        apart = lone and tail.spaced[position] and not tail.spaced[1:position].any()
        if (marked and (apart or not is_prose)) or (apart and words > max(1, column.most_words)):
            return len(rows) - position
        is_wordy = words > max(2, column.most_words) and not is_prose and len(above) >= _FEW_ROWS
        if apart or (lone and (is_wordy or (words > column.most_words > 0 and column.holds_levels))):
            raise DataError(
                f"{source}:{tail.lines[position]}: {quoted(text)} stands alone under the table, and looks "
                "like a note; delete the row or, if it is data, move it further up"
            )
    return 0


def _refuse_average(tail: Block, source: str) -> None:
    """Refuse a last row of averages. Its numbers prove nothing, since data may be as near the mean."""
    *above, last = _texts(tail) or [[]]
    worded = [(index, cell) for index, cell in enumerate(last) if _LETTER.search(cell)]
    if len(worded) != 1 or not _AVERAGE.fullmatch(worded[0][1]) or not any(map(is_figure, last)):
        return
    index, label = worded[0]
    lacks_cells = any(not cell and all(row[i] for row in above) for i, cell in enumerate(last))
    if above and label not in ColumnSample(above, index) and (lacks_cells or len(above) >= _MANY_ROWS):
        raise DataError(
            f"{source}:{tail.lines[-1]}: {quoted(label)} looks like a summary of the other rows; "
            "delete the row or, if it is data, move it further up"
        )
