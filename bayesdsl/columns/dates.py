"""Parsing dates, times, durations and periods as people write them. Dates count from 1970 UTC."""

from __future__ import annotations

import re
import time

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.columns.cell_formats import ColumnFormat, DateFormat, narrow_to_fitting
from bayesdsl.columns.unreadable import Cause, UnreadableError

_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<day>.*?)(?:(?:^|t|,? +)"
    r"(?<h>[01]?[0-9]|2[0-3]):(?<m>[0-5][0-9])(?::(?<s>[0-6][0-9](?:[.,][0-9]+)?))? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?<sign>[+-])(?<zh>[0-9]{2}):?(?<zm>[0-9]{2})?)?)?$"
)
_YEAR_FIRST = r"^([0-9]{4})[-/.년年] ?([0-9]{1,2})[-/.월月] ?([0-9]{1,2})[.일日]?$"
_YEAR_LAST = r"^([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{2})$"
_SHORT_YEAR_FIRST = r"^([0-9]{2})[-/.] ?([0-9]{2})[-/.] ?([0-9]{2})$"
_DAY_NAME = r"^([0-9]{1,2})(?:st|nd|rd|th)?[-/. ]+([a-z]{3})[a-z]*[-/., ]+([0-9]{4}|[0-9]{2})$"
_NAME_DAY = r"^([a-z]{3})[a-z]*[-/. ]+([0-9]{1,2})(?:st|nd|rd|th)?[-/, ]+([0-9]{4}|[0-9]{2})$"
_SECONDS = r"(?:[.,][0-9]+)?"
# As sheets, pandas, Python and PostgreSQL write them. Days and clock each have their own sign, so
# "-1 days +23:55:00" is five minutes below zero. The seconds are required: 45:10 may be minutes or hours.
_CLOCK_DURATION = (
    r"^(?:(?<d>[+-]?[0-9]+) days?(?:,? |$))?"
    rf"(?:(?<sign>[+-])?(?<h>[0-9]+):(?<m>[0-5][0-9]):(?<s>[0-5][0-9]{_SECONDS}))?$"
)
# ISO 8601, without the months and years that have no fixed length.
_ISO_DURATION = (
    r"^(?<sign>-)?p(?:(?<d>[0-9]+)d)?"
    rf"(?:t(?:(?<h>[0-9]+)h)?(?:(?<m>[0-9]+)m)?(?:(?<s>[0-9]+{_SECONDS})s)?)?$"
)
# How a date starts, after any weekday, if it can show the order of day, month and year.
SHOWS_DATE_ORDER = r"^\s*(?:[a-zA-Z]+,? )?[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.]"
# How a time of day or a duration starts, and no date does.
_UNDATED = r"^(?:[+-]?[0-9]+(?::| day)|-?p[0-9t])"
_BIRTH_NAME = re.compile(
    r"(?i)birth|geburt|geboorte|naissance|nacimiento|nascita|nascimento|생년월일|生年月日|出生"
    r"|(^|[^a-z])(born|d\.?o\.?b|b-?day|bdate)($|[^a-z])"
)
_FUTURE_NAME = re.compile(r"(?i)(^|[^a-z])(expected|estimated|due|next|planned)($|[^a-z])")
# Any hundred years that end between 2001 and 2099 have this many days.
_CENTURY = 36_525


def names_birth_date(column: str) -> bool:
    """Whether a column's name says that it holds dates of birth, which lie in the past."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column)
    return bool(_BIRTH_NAME.search(words)) and not _FUTURE_NAME.search(words)


def seconds_of(
    cells: pl.Series, column_format: ColumnFormat, *, past: bool = False, guess: bool = False
) -> tuple[Floats, Bools, DateFormat]:
    """Return the seconds of each trimmed, lower-cased cell, which cells are dates, and the narrowed format.

    A cell that is no date, time of day or duration gives NaN. Two-digit years run from 1969 to 2068,
    unless the dates are known to be `past`: then one that would lie after today is a century earlier.
    With `guess`, an ambiguous date is read in any possible order, where it would otherwise be refused.
    """
    parts = cells.str.extract_groups(_PARTS).struct.unnest()
    numeric_days, date_format = _read_numeric_dates(parts["day"], column_format, guess=guess)
    seconds, is_date = _moments(parts, numeric_days, past)
    unread = np.flatnonzero(np.isnan(seconds) & cells.str.contains(_UNDATED).fill_null(False).to_numpy())
    if len(unread):
        seconds[unread] = _durations(cells[unread])
    return seconds, is_date, date_format


def _durations(cells: pl.Series) -> Floats:
    def amount(unit: str) -> pl.Expr:
        return pl.col(unit).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    days, clock = 86400 * amount("d"), 3600 * amount("h") + 60 * amount("m") + amount("s")
    matched = pl.any_horizontal(pl.col("d", "h", "m", "s").is_not_null())
    as_clock, as_iso = (
        cells.str.extract_groups(pattern).struct.unnest().select(pl.when(matched).then(total)).to_series()
        for pattern, total in ((_CLOCK_DURATION, days + sign * clock), (_ISO_DURATION, sign * (days + clock)))
    )
    return as_clock.fill_null(as_iso).to_numpy()


def _moments(parts: pl.DataFrame, numeric_days: Floats, past: bool) -> tuple[Floats, Bools]:
    def number(name: str) -> Floats:
        return parts[name].str.replace(",", ".").cast(pl.Float64).fill_null(0).to_numpy()

    day = parts["day"]
    days = _days(day, _YEAR_FIRST, "$3-$2-$1", "%m")
    for found in (
        _days(day, _DAY_NAME, "$1-$2-$3", "%b"),
        _days(day, _NAME_DAY, "$2-$1-$3", "%b"),
        numeric_days,
    ):
        days = np.where(np.isnan(days), found, days)
    if past:
        short_year = ~day.str.contains("[0-9]{4}").fill_null(False).to_numpy()
        days[short_year & (days > time.time() / 86400 + 1)] -= _CENTURY
    is_date = ~np.isnan(days)
    days[((day == "") & parts["h"].is_not_null()).fill_null(False).to_numpy()] = 0
    half = parts["half"].fill_null("")
    hours = np.where((half == "").to_numpy(), number("h"), number("h") % 12 + 12 * (half == "pm").to_numpy())
    zone = np.where((parts["sign"].fill_null("") == "-").to_numpy(), -1, 1) * (
        60 * number("zh") + number("zm")
    )
    return np.asarray(86400 * days + 3600 * hours + 60 * (number("m") - zone) + number("s")), is_date


def _days(day: pl.Series, pattern: str, day_month_year: str, month: str) -> Floats:
    fits = day.str.contains(pattern).fill_null(False)
    if not fits.any():
        return np.full(len(day), np.nan)
    text = day.str.replace(pattern, day_month_year).zip_with(fits, day.clear(len(day)))
    # Two-digit years run from 1969 to 2068, as in POSIX.
    text = text.str.replace(r"-(69|[7-9][0-9])$", "-19$1").str.replace(r"-([0-9]{2})$", "-20$1")
    return (
        text.str.to_date(f"%d-{month}-%Y", strict=False)
        .to_physical()
        .cast(pl.Float64)
        .to_numpy(writable=True)
    )


def _read_numeric_dates(
    day: pl.Series, column_format: ColumnFormat, *, guess: bool
) -> tuple[Floats, DateFormat]:
    """Return the days since 1970 of dates such as 31/12/2024, and the format as they narrow it."""
    readings = {
        "day-first": _days(day, _YEAR_LAST, "$1-$2-$3", "%m"),
        "month-first": _days(day, _YEAR_LAST, "$2-$1-$3", "%m"),
        "year-first": _days(day, _SHORT_YEAR_FIRST, "$3-$2-$1", "%m"),
    }
    date_format = column_format.date
    if column_format.locale.date_order is not None:
        return readings[column_format.locale.date_order], date_format
    dated = ~np.isnan(list(readings.values())).all(axis=0)
    if not dated.any():
        return readings["day-first"], date_format
    fits = {order: ~dated | ~np.isnan(days) for order, days in readings.items()}
    fault = "but other dates have day and month the other way round"
    date_format = date_format._replace(orders=narrow_to_fitting(date_format.orders, fits, fault))
    orders = sorted(date_format.orders)
    days = np.array([readings[order] for order in orders])
    if not (ambiguous := dated & (days != days[0]).any(axis=0)).any():
        return readings[orders[0]], date_format
    if order := orders[0] if guess else date_format.hints.choose(orders):
        return readings[order], date_format._replace(has_ambiguous_date=True)
    advice = "say which with --date-order (data.date_order in a spec)"
    raise UnreadableError(ambiguous, f"which could be {' or '.join(orders)}", advice, Cause.DATE_ORDER)


_YEAR, _MONTH = r"((?:19|20)[0-9]{2})", r"(0?[1-9]|1[0-2])"


def with_periods_as_dates(text: pl.Series) -> pl.Series:
    """Each period becomes its first day, as in 2024-01-01. Other cells stay as they are."""
    cell = pl.first()
    months = (
        (rf"^{_YEAR}[-/]{_MONTH}$", "${1} ${2} 1", "%Y %m %d"),
        (rf"^{_MONTH}[-/]{_YEAR}$", "${2} ${1} 1", "%Y %m %d"),
        (rf"^([A-Za-z]{{3,9}})[- ]{_YEAR}$", "${2} ${1} 1", "%Y %B %d"),
        (rf"^{_YEAR}[- ]?[Ww]([0-9]{{2}})$", "${1} ${2} 1", "%G %V %u"),
    )
    days = [
        pl.when(cell.str.contains(pattern))
        .then(cell.str.replace(pattern, parts))
        .str.to_date(form, strict=False)
        for pattern, parts, form in months
    ]
    quarter = cell.str.replace(rf"^([Qq][1-4])[- ]{_YEAR}$", "${2}${1}").str.extract_groups(
        rf"^{_YEAR}[- ]?[Qq]([1-4])$"
    )
    year, number = (quarter.struct[at].cast(pl.Int32) for at in range(2))
    first = pl.coalesce(*days, pl.date(year, 3 * number - 2, 1)).cast(pl.String)
    return text.to_frame("cell").select(pl.coalesce(first, cell)).to_series().alias("")


def dotted_months(text: pl.Series) -> bool:
    """Whether all cells are like 07.2023, or like 2023.7 and 2023.10, which as numbers are out of order."""
    cells = text.filter(text.str.len_bytes() > 0)
    if cells.n_unique() < 2:
        return False
    if cells.str.contains(rf"^{_MONTH}\.{_YEAR}$").all():
        return True
    return (
        cells.str.contains(rf"^{_YEAR}\.([1-9]|1[0-2])$").all()
        and cells.str.contains(r"\.1[0-2]$").any()
        and cells.str.contains(r"\.[1-9]$").any()
    )
