"""A sheet's cells as text that keeps their meaning, with what the text alone cannot show."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools
from bayesdsl.inputs.spelling import as_text
from bayesdsl.tables.xlsx import Merge, Outline

_DAY = 86_400_000
# Under a format such as h:mm, a sum of times stays below this and a timestamp lies above it.
_LONGEST_CLOCK = 1_000 * _DAY
# The day on which fastexcel puts a bare time, in the 1900 date system.
_DAY_ZERO = "1899-12-31 "
_MOMENT = r"^[+-]?\d{4,}-\d\d-\d\d \d\d:|^PT"


@dataclass(frozen=True)
class Sheet:
    """The columns of `cells` have one row for each of the sheet's, from its first.

    `text` is the cell as a CSV file would hold it, `number` whether the sheet holds it as a number, and
    `span` its milliseconds if it is a time or a duration. Merges count columns as `cells` does.
    """

    cells: list[pl.DataFrame]
    merges: list[Merge]
    # The sheet's own number for the first of `cells`, from 0.
    first_column: int
    # By the sheet's own column, the rows of formulas that have no result.
    uncalculated: Mapping[int, Sequence[int]]

    def text(self) -> pl.DataFrame:
        return pl.DataFrame({str(at): column["text"] for at, column in enumerate(self.cells)})

    def unmerged(self, at: int, merges: Sequence[Merge]) -> pl.DataFrame:
        """A column in which every cell of these ranges has the value of the range's first."""
        own, height = [m for m in merges if m.left <= at <= m.right], len(self.cells[at])
        if not own:
            return self.cells[at]
        starts = {column: nth * height for nth, column in enumerate({at, *(m.left for m in own)})}
        origins = np.arange(height) + starts[at]
        for merge in own:
            origins[merge.top : merge.bottom + 1] = starts[merge.left] + merge.top
        return pl.concat([self.cells[column] for column in starts])[origins]


def sheet_of(
    texts: pl.DataFrame, load: Callable[[str], pl.DataFrame], first_column: int, outline: Outline
) -> Sheet:
    """`load` gives the sheet with every cell cast to one of fastexcel's types, and null where it cannot be.

    Each load reads the sheet again, so only those are made that some column needs.
    """
    load = cache(load)
    blank = _plain(pl.Series([None], dtype=pl.String).new_from_index(0, len(texts)))
    columns = []
    for at, text in enumerate(texts):
        if text.null_count() == len(text):
            columns.append(blank)
            continue
        cells = _plain(text)
        if (rounded := text.cast(pl.Float64, strict=False)).is_not_null().any():
            # Text cannot be cast to a flag, and a number can.
            number = load("boolean").to_series(at).is_not_null() & rounded.is_not_null()
            exact = load("float").to_series(at)
            # fastexcel rounds a number to nine places when it makes text of it.
            text = as_text(exact).zip_with(number & (rounded != exact), text)
            cells = cells.with_columns(text=text, number=number)
        if text.str.contains(_MOMENT).any():
            elapsed, clock = (
                _mask(rows.get(first_column + at, []), len(text)) for rows in (outline.elapsed, outline.clock)
            )
            cells = _with_times(cells, load("duration").to_series(at), elapsed, clock)
        columns.append(cells)
    merges = [
        Merge(m.top, m.left - first_column, m.bottom, m.right - first_column)
        for m in outline.merges
        if 0 <= m.top < len(texts) and 0 <= m.left - first_column < texts.width
    ]
    return Sheet(columns, merges, first_column, outline.uncalculated)


def _plain(text: pl.Series) -> pl.DataFrame:
    return text.to_frame("text").with_columns(number=False, span=pl.lit(None, pl.Int64))


def _mask(rows: list[int], height: int) -> Bools:
    return np.isin(np.arange(height), rows)


def _with_times(cells: pl.DataFrame, serials: pl.Series, elapsed: Bools, clock: Bools) -> pl.DataFrame:
    """A sheet holds dates, times and durations alike as a serial number of days, which text lacks."""
    text, serial = cells["text"], serials.dt.total_milliseconds()
    # Only xlsx shows its formats. Elsewhere a time of day marks its column as one of times.
    timed = pl.Series(clock) | bool(serial.is_between(0, _DAY, closed="none").any() and not clock.any())
    is_span = pl.Series(elapsed) | (timed & (serial.abs() < _LONGEST_CLOCK)) | text.str.starts_with(_DAY_ZERO)
    span = serial.set(~is_span.fill_null(False), None)
    text = text.str.strip_suffix(" 00:00:00").zip_with(serial.is_not_null(), text)
    return cells.with_columns(text=_clock_text(span).zip_with(span.is_not_null(), text), span=span)


def _clock_text(span: pl.Series) -> pl.Series:
    """Milliseconds as 09:30:00, 30:00:00 or -00:00:01.500."""
    size = span.abs()
    hours = (size // 3_600_000).cast(pl.String).str.zfill(2)
    text = hours + (size % 3_600_000 * 1_000_000).cast(pl.Time).dt.to_string(":%M:%S%.f")
    return ("-" + text).zip_with((span < 0).fill_null(False), text)


def with_seconds(cells: pl.DataFrame) -> pl.DataFrame:
    """Text is read as a time only within one day, so a column that goes beyond is given in seconds."""
    span = cells["span"]
    if span.is_between(0, _DAY, closed="left").all():
        return cells
    timed = span.is_not_null()
    seconds = as_text(pl.Series(span.cast(pl.Float64).to_numpy() / 1000))
    return cells.with_columns(text=seconds.zip_with(timed, cells["text"]), number=timed | cells["number"])
