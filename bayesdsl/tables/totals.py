"""Rows of totals and subtotals in a text file or a sheet.

The word "Total" proves nothing, since it may be a level or a company. A row is a total if it has such a
word and its numbers are also the sums of other rows.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.errors import DataError, quoted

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
