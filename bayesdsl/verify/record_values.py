"""Writing a new value of a column as the record writes its old one: as an int, a date, a flag or text.

The search knows only levels, which are text, and numbers, in which dates and times are seconds.
"""

from __future__ import annotations

import datetime
import decimal
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.columns.expressions import SECONDS_PER_DAY
from bayesdsl.columns.spelling import FLAG_WORDS, as_text
from bayesdsl.verify.domains import Domain

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# Each way to spell a flag, as the words for false and for true.
_FLAG_PAIRS = (("false", "true"), ("no", "yes"), ("0", "1"), ("n", "y"), ("f", "t"))


def make_example_cell(dtype: pl.DataType | None) -> Any:
    """Return some value of a type, to stand for a missing one of the record. Text and None give None."""
    return None if dtype is None or dtype in (pl.String, pl.Null) else pl.Series([1]).cast(dtype)[0]


def write_level(level: str, like: Any, *, is_flag: bool) -> Any:
    """Return a level in the type of `like`, or as text if that type cannot hold it."""
    flag = FLAG_WORDS.get(level.lower()) if is_flag else None
    if isinstance(like, str) and flag is not None:
        word = next((pair[flag] for pair in _FLAG_PAIRS if like.strip().lower() in pair), level)
        return word.upper() if like.isupper() else word.title() if like.istitle() else word
    if isinstance(like, bool | np.bool_) and (is_flag or level.lower() in _FLAG_PAIRS[0]):
        return FLAG_WORDS.get(level.lower(), level)
    parsers = [
        (int | np.integer, int),
        (int | float | np.number, float),
        (decimal.Decimal, decimal.Decimal),
        (datetime.datetime, datetime.datetime.fromisoformat),
        (datetime.date, datetime.date.fromisoformat),
        (datetime.time, datetime.time.fromisoformat),
    ]
    text = level if flag is None else str(int(flag))
    for kind, parse in parsers:
        with suppress(ValueError, decimal.InvalidOperation):
            # A level such as "007" is not that of the number that it spells.
            if isinstance(like, kind) and as_text(pl.Series([value := parse(text)]))[0] == text:  # type: ignore[operator]
                return value
    return level


def write_number(number: float, like: Any, domain: Domain, decimal_mark: str) -> Any:
    """Return a number of the domain in the type of `like`, or in the plainest one if `like` is None."""
    if domain.dates:
        return _write_date(number, like)
    if domain.quantity == "times":
        return _write_time(number, like)
    plain = int(number) if number.is_integer() else number
    if isinstance(like, str):
        return np.format_float_positional(number, trim="-").replace(".", decimal_mark)
    if isinstance(like, bool | np.bool_) and number in (0, 1):
        return bool(number)
    if isinstance(like, decimal.Decimal):
        return decimal.Decimal(str(plain))
    return number if isinstance(like, float | np.floating) else plain


def _write_date(seconds: float, like: Any) -> Any:
    moment = _EPOCH + datetime.timedelta(seconds=seconds)
    if isinstance(like, datetime.datetime):
        return moment.astimezone(like.tzinfo) if like.tzinfo else moment.replace(tzinfo=None)
    plain = moment.replace(tzinfo=None) if seconds % SECONDS_PER_DAY else moment.date()
    if isinstance(like, np.datetime64):
        return np.datetime64(plain)
    return str(plain) if isinstance(like, str) else plain


def _write_time(seconds: float, like: Any) -> Any:
    length = datetime.timedelta(seconds=seconds)
    if isinstance(like, datetime.time | str) and 0 <= seconds < SECONDS_PER_DAY:
        clock = (_EPOCH + length).time()
        return str(clock) if isinstance(like, str) else clock
    return as_text(pl.Series([length]))[0] if isinstance(like, str) else length
