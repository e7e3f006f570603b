"""The number of one cell, as `Numbers` and `TimeReading` give it for a column. A missing one is NaN.

Of text, only plain decimals and ISO dates and times are read here, since they mean the same in every format.
"""

from __future__ import annotations

import datetime as dt
import math
import operator
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import Domain, WrittenAs
from bayesdsl.columns.expressions import to_zone_clock
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.columns.scalar.spelling import WHITE_SPACE, UnusualCellError, to_lowercase, write_cell
from bayesdsl.columns.spelling import DEFAULT_MISSING_MARKERS, to_spelling_keys

_NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.int64})
_ELEMENT_TYPES = frozenset({float, int, type(None)})
_DECIMAL = re.compile(r"-?[0-9]{1,18}(?:\.[0-9]+)?")
_MAY_GROUP_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
# A fraction from .9999 may round up to the next second, which only a table undoes.
_CLOCK = r"(?P<h>[01][0-9]|2[0-3]):(?P<m>[0-5][0-9])(?::(?P<s>[0-5][0-9](?:\.(?!9999)[0-9]+)?))?"
_LAST_PLAIN_MICROSECOND = 999_899
_TIME_OF_DAY = re.compile(_CLOCK)
_TIMESTAMP = re.compile(
    r"(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})"
    rf"(?:[t ]{_CLOCK}(?:z|(?P<sign>[+-])(?P<zh>[0-9]{{2}}):(?P<zm>[0-9]{{2}}))?)?"
)
_DAY = 86_400
EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_IN_UTC, _EPOCH_ORDINAL = EPOCH.replace(tzinfo=dt.UTC), EPOCH.toordinal()
# Polars is asked for a zone's offsets on this many days at once, and this many such answers are kept.
_DAYS_PER_BLOCK, _CACHED_BLOCKS = 1_024, 128

_LEAST_IN_DOMAIN = {"positive": math.ulp(0), "count": 0.0, "amount": 0.0}


def make_number_reader(
    domain: Domain,
    quantities: Collection[str],
    markers: tuple[str, ...],
    *,
    refuse_missing: bool,
    may_group_thousands: bool,
) -> Callable[[Any], float]:
    """Return a function from a cell to its number, which must lie in `domain`.

    `quantities` says what the cell may hold: "numbers", "dates" or "times". With `may_group_thousands`, a
    text such as 1.234 is not certain to have a decimal point.
    """
    low, high = _LEAST_IN_DOMAIN.get(domain, -limits.NUMBER), limits.NUMBER
    numeric_markers = frozenset(find_numeric_markers(markers))
    text_markers = frozenset([*DEFAULT_MISSING_MARKERS, *to_spelling_keys(markers, False)])
    plain_types = frozenset(
        () if "numbers" not in quantities else [int] if domain == "count" else _NUMBER_TYPES
    )

    def read(cell: Any) -> float:
        if type(cell) in plain_types and low <= cell <= high:
            number = float(cell)
            if number not in numeric_markers:
                return number
        number, quantity = parse(cell)
        # Only NaN differs from itself.
        if number != number or number in numeric_markers:
            if refuse_missing:
                raise UnusualCellError
            return math.nan
        if quantity not in quantities or not low <= number <= high or (domain == "count" and number % 1):
            raise UnusualCellError
        return number

    def parse(cell: Any) -> tuple[float, WrittenAs]:
        if type(cell) is not str:
            return _convert_typed_cell(cell)
        text = to_lowercase(write_cell(cell).strip(WHITE_SPACE))
        if text in text_markers:
            return math.nan, "numbers"
        if _DECIMAL.fullmatch(text) and not (may_group_thousands and _MAY_GROUP_THOUSANDS.fullmatch(text)):
            return float(text), "numbers"
        return _parse_iso_text(text)

    return read


def read_plain_numbers(cells: Sequence[Any], readers: Sequence[Callable[[Any], float]]) -> Iterable[float]:
    """Return what each reader makes of its cell, given readers that keep any number within the limits.

    The cells are checked all at once, which saves a call for each unless one is missing or not a number.
    """
    if _NUMBER_TYPES.issuperset(map(type, cells)):
        try:
            if math.hypot(*cells) < limits.NUMBER:
                return map(float, cells)
        except OverflowError:
            raise UnusualCellError from None
    return map(operator.call, readers, cells)


def read_array(cell: Any, width: int, *, refuse_missing: bool) -> Floats:
    """Return a cell's array of `width` numbers, with NaN for a gap and throughout a missing array."""
    is_list = type(cell) in (list, tuple) and _ELEMENT_TYPES.issuperset(map(type, cell))
    is_array = type(cell) is np.ndarray and cell.dtype in (np.float32, np.float64)
    if not (is_list or is_array or cell is None):
        raise UnusualCellError
    try:
        numbers = np.full(width, np.nan) if cell is None else np.array(cell, np.float64)
    except OverflowError:
        raise UnusualCellError from None
    if numbers.shape != (width,) or (np.abs(numbers) > limits.NUMBER).any():
        raise UnusualCellError
    if refuse_missing and np.isnan(numbers).all():
        raise UnusualCellError
    return numbers


def _convert_typed_cell(cell: Any) -> tuple[float, WrittenAs]:
    """Return the number or the seconds of a cell that is not text, and what they stand for."""
    kind = type(cell)
    if cell is None:
        return math.nan, "numbers"
    if kind in _NUMBER_TYPES and not (kind is int and abs(cell) > limits.NUMBER):
        return float(cell), "numbers"
    if kind is dt.date:
        return float((cell.toordinal() - _EPOCH_ORDINAL) * _DAY), "dates"
    if kind in (dt.datetime, dt.time) and cell.microsecond <= _LAST_PLAIN_MICROSECOND:
        if kind is dt.datetime:
            return cell.microsecond / 1e6 + _count_whole_seconds(cell), "dates"
        if cell.tzinfo is None:
            return cell.microsecond / 1e6 + (3600 * cell.hour + 60 * cell.minute + cell.second), "times"
    raise UnusualCellError


def _count_whole_seconds(moment: dt.datetime) -> int:
    """Return the whole seconds from 1970 UTC to a timestamp. One without a zone is in UTC."""
    zone, offset = moment.tzinfo, moment.utcoffset()
    since = moment - (EPOCH if offset is None else _EPOCH_IN_UTC)
    seconds = since.days * _DAY + since.seconds
    if offset is None or (type(zone) is dt.timezone and not offset % dt.timedelta(minutes=1)):
        return seconds
    # Polars has its own tables of zones, which need not agree with the system's.
    if type(zone) is ZoneInfo and zone.key and find_zone_offset(seconds, zone.key) == offset.total_seconds():
        return seconds
    raise UnusualCellError


def _parse_iso_text(text: str) -> tuple[float, WrittenAs]:
    """Return the seconds of a lower-cased ISO date, timestamp or time of day, and what they stand for."""
    if parts := _TIMESTAMP.fullmatch(text):
        try:
            days = dt.date.fromisoformat(parts["day"]).toordinal() - _EPOCH_ORDINAL
        except ValueError:
            raise UnusualCellError from None
        offset = int(parts["sign"] + "1") * (60 * int(parts["zh"]) + int(parts["zm"])) if parts["sign"] else 0
        return _add_clock(_DAY * days - 60 * offset, parts), "dates"
    if parts := _TIME_OF_DAY.fullmatch(text):
        return _add_clock(0, parts), "times"
    raise UnusualCellError


def _add_clock(midnight: int, parts: re.Match[str]) -> float:
    """Return the seconds of a midnight plus the hours, minutes and seconds that `_CLOCK` matched, if any."""
    hours, minutes, seconds = parts.group("h", "m", "s")
    return midnight + (3600 * int(hours) + 60 * int(minutes) if hours else 0) + float(seconds or 0)


def find_zone_offset(seconds: int, zone: str) -> int:
    """Return the seconds by which a zone's clocks are ahead of UTC, at these seconds since 1970 UTC."""
    block, day = divmod(seconds // _DAY, _DAYS_PER_BLOCK)
    offsets = _list_midnight_offsets(block, zone)
    if offsets[day] == offsets[day + 1]:
        return offsets[day]
    return _compute_offsets(pl.Series([seconds]), zone)[0]


@lru_cache(_CACHED_BLOCKS)
def _list_midnight_offsets(block: int, zone: str) -> list[int]:
    """Return a zone's offset at each midnight UTC that begins or ends one of a block's days."""
    days = np.arange(_DAYS_PER_BLOCK + 1) + block * _DAYS_PER_BLOCK
    return _compute_offsets(pl.Series(days * _DAY), zone)


def _compute_offsets(seconds: pl.Series, zone: str) -> list[int]:
    try:
        return (to_zone_clock(seconds, zone).to_physical() // 1000 - seconds).to_list()
    except pl.exceptions.PolarsError:
        raise UnusualCellError from None
