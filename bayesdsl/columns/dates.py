"""Parsing dates, times of day, durations and periods as people write them.

A date becomes seconds since 1970 UTC, and a time of day or a duration becomes seconds from 0.
"""

from __future__ import annotations

import re
import time

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.columns.cell_formats import ColumnFormat, DateFormat, narrow_to_fitting
from bayesdsl.columns.unreadable import UnreadableCause, UnreadableError

# Splits a cell into its date (`day`), hours, minutes, seconds, am or pm (`half`), and offset from UTC.
_DATE_AND_TIME = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<day>.*?)(?:(?:^|t|,? +)"
    r"(?<h>[01]?[0-9]|2[0-3]):(?<m>[0-5][0-9])(?::(?<s>[0-6][0-9](?:[.,][0-9]+)?))? ?(?<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?<sign>[+-])(?<zh>[0-9]{2}):?(?<zm>[0-9]{2})?)?)?$"
)
_YEAR_FIRST = r"^([0-9]{4})[-/.년年] ?([0-9]{1,2})[-/.월月] ?([0-9]{1,2})[.일日]?$"
_YEAR_LAST = r"^([0-9]{1,2})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{2})$"
_SHORT_YEAR_FIRST = r"^([0-9]{2})[-/.] ?([0-9]{2})[-/.] ?([0-9]{2})$"
_DAY_THEN_MONTH_NAME = r"^([0-9]{1,2})(?:st|nd|rd|th)?[-/. ]+([a-z]{3})[a-z]*[-/., ]+([0-9]{4}|[0-9]{2})$"
_MONTH_NAME_THEN_DAY = r"^([a-z]{3})[a-z]*[-/. ]+([0-9]{1,2})(?:st|nd|rd|th)?[-/, ]+([0-9]{4}|[0-9]{2})$"
_FRACTION = r"(?:[.,][0-9]+)?"
# Durations as spreadsheets, pandas, Python and PostgreSQL write them. Days and clock each have a sign, so
# "-1 days +23:55:00" is five minutes below zero. The seconds are required: 45:10 may be minutes or hours.
_CLOCK_DURATION = (
    r"^(?:(?<d>[+-]?[0-9]+) days?(?:,? |$))?"
    rf"(?:(?<sign>[+-])?(?<h>[0-9]+):(?<m>[0-5][0-9]):(?<s>[0-5][0-9]{_FRACTION}))?$"
)
# ISO 8601, without the months and years that have no fixed length.
_ISO_DURATION = (
    r"^(?<sign>-)?p(?:(?<d>[0-9]+)d)?"
    rf"(?:t(?:(?<h>[0-9]+)h)?(?:(?<m>[0-9]+)m)?(?:(?<s>[0-9]+{_FRACTION})s)?)?$"
)
# How a date starts, after any weekday, if it can show the order of day, month and year.
SHOWS_DATE_ORDER = r"^\s*(?:[a-zA-Z]+,? )?[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.]"
# How a time of day or a duration starts, and no date does.
_STARTS_WITHOUT_DATE = r"^(?:[+-]?[0-9]+(?::| day)|-?p[0-9t])"
_BIRTH_NAME = re.compile(
    r"(?i)birth|geburt|geboorte|naissance|nacimiento|nascita|nascimento|생년월일|生年月日|出生"
    r"|(^|[^a-z])(born|d\.?o\.?b|b-?day|bdate)($|[^a-z])"
)
_FUTURE_NAME = re.compile(r"(?i)(^|[^a-z])(expected|estimated|due|next|planned)($|[^a-z])")
# Any hundred years that end between 2001 and 2099 have this many days.
_DAYS_PER_CENTURY = 36_525


_YEAR, _MONTH = r"((?:19|20)[0-9]{2})", r"(0?[1-9]|1[0-2])"


def parse_seconds(
    cells: pl.Series, column_format: ColumnFormat, *, past: bool = False, guess: bool = False
) -> tuple[Floats, Bools, DateFormat]:
    """Return the seconds of each trimmed, lower-cased cell, which cells are dates, and the narrowed format.

    A cell that is no date, time of day or duration gives NaN. Two-digit years run from 1969 to 2068,
    unless the dates are known to be `past`: then one that would lie after today is a century earlier.
    With `guess`, an ambiguous date is read in any possible order, where it would otherwise be refused.
    """
    parts = cells.str.extract_groups(_DATE_AND_TIME).struct.unnest()
    numeric_days, date_format = _parse_numeric_dates(parts["day"], column_format, guess=guess)
    seconds, is_date = _parse_timestamps(parts, numeric_days, past)
    unparsed = np.flatnonzero(
        np.isnan(seconds) & cells.str.contains(_STARTS_WITHOUT_DATE).fill_null(False).to_numpy()
    )
    if len(unparsed):
        seconds[unparsed] = _parse_durations(cells[unparsed])
    return seconds, is_date, date_format


def _parse_timestamps(parts: pl.DataFrame, numeric_days: Floats, past: bool) -> tuple[Floats, Bools]:
    """Return the seconds of each date or time of day, NaN for other cells, and which cells are dates.

    `parts` has the groups of `_DATE_AND_TIME`, and `numeric_days` the result of `_parse_numeric_dates`.
    """

    def parse_part(name: str) -> Floats:
        return parts[name].str.replace(",", ".").cast(pl.Float64).fill_null(0).to_numpy()

    date_text = parts["day"]
    days = _parse_days(date_text, _YEAR_FIRST, "$3-$2-$1", "%m")
    for other_days in (
        _parse_days(date_text, _DAY_THEN_MONTH_NAME, "$1-$2-$3", "%b"),
        _parse_days(date_text, _MONTH_NAME_THEN_DAY, "$2-$1-$3", "%b"),
        numeric_days,
    ):
        days = np.where(np.isnan(days), other_days, days)
    if past:
        short_year = ~date_text.str.contains("[0-9]{4}").fill_null(False).to_numpy()
        days[short_year & (days > time.time() / 86400 + 1)] -= _DAYS_PER_CENTURY
    is_date = ~np.isnan(days)
    # A time of day without a date counts from day 0.
    days[((date_text == "") & parts["h"].is_not_null()).fill_null(False).to_numpy()] = 0
    am_pm = parts["half"].fill_null("")
    hours = np.where(
        (am_pm == "").to_numpy(), parse_part("h"), parse_part("h") % 12 + 12 * (am_pm == "pm").to_numpy()
    )
    offset_minutes = np.where((parts["sign"].fill_null("") == "-").to_numpy(), -1, 1) * (
        60 * parse_part("zh") + parse_part("zm")
    )
    return np.asarray(
        86400 * days + 3600 * hours + 60 * (parse_part("m") - offset_minutes) + parse_part("s")
    ), is_date


def _parse_numeric_dates(
    date_text: pl.Series, column_format: ColumnFormat, *, guess: bool
) -> tuple[Floats, DateFormat]:
    """Return the days since 1970 of dates such as 31/12/2024, and the format as they narrow it."""
    days_by_order = {
        "day-first": _parse_days(date_text, _YEAR_LAST, "$1-$2-$3", "%m"),
        "month-first": _parse_days(date_text, _YEAR_LAST, "$2-$1-$3", "%m"),
        "year-first": _parse_days(date_text, _SHORT_YEAR_FIRST, "$3-$2-$1", "%m"),
    }
    date_format = column_format.date
    if column_format.locale.date_order is not None:
        return days_by_order[column_format.locale.date_order], date_format
    is_date = ~np.isnan(list(days_by_order.values())).all(axis=0)
    if not is_date.any():
        return days_by_order["day-first"], date_format
    fits = {order: ~is_date | ~np.isnan(days) for order, days in days_by_order.items()}
    fault = "but other dates have day and month the other way round"
    date_format = date_format._replace(orders=narrow_to_fitting(date_format.orders, fits, fault))
    orders = sorted(date_format.orders)
    days = np.array([days_by_order[order] for order in orders])
    if not (ambiguous := is_date & (days != days[0]).any(axis=0)).any():
        return days_by_order[orders[0]], date_format
    order = orders[0] if guess else date_format.hints.choose(orders)
    if order:
        return days_by_order[order], date_format._replace(has_ambiguous_date=True)
    advice = "say which with --date-order (data.date_order in a spec)"
    raise UnreadableError(
        ambiguous, f"which could be {' or '.join(orders)}", advice, UnreadableCause.DATE_ORDER
    )


def _parse_days(date_text: pl.Series, pattern: str, day_month_year: str, month_format: str) -> Floats:
    """Return the days since 1970 of the dates that match `pattern`, and NaN for the other cells.

    `day_month_year` is the replacement that puts the pattern's groups in that order, and `month_format` is
    "%m" for a month's number or "%b" for its name.
    """
    fits = date_text.str.contains(pattern).fill_null(False)
    if not fits.any():
        return np.full(len(date_text), np.nan)
    text = date_text.str.replace(pattern, day_month_year).zip_with(fits, date_text.clear(len(date_text)))
    # Two-digit years run from 1969 to 2068, as in POSIX.
    text = text.str.replace(r"-(69|[7-9][0-9])$", "-19$1").str.replace(r"-([0-9]{2})$", "-20$1")
    return (
        text.str.to_date(f"%d-{month_format}-%Y", strict=False)
        .to_physical()
        .cast(pl.Float64)
        .to_numpy(writable=True)
    )


def _parse_durations(cells: pl.Series) -> Floats:
    """Return the seconds of each duration, written as a clock or in ISO 8601, or NaN for any other cell."""

    def parse_amount(unit: str) -> pl.Expr:
        return pl.col(unit).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    days, clock = (
        86400 * parse_amount("d"),
        3600 * parse_amount("h") + 60 * parse_amount("m") + parse_amount("s"),
    )
    matched = pl.any_horizontal(pl.col("d", "h", "m", "s").is_not_null())
    as_clock, as_iso = (
        cells.str.extract_groups(pattern).struct.unnest().select(pl.when(matched).then(total)).to_series()
        for pattern, total in ((_CLOCK_DURATION, days + sign * clock), (_ISO_DURATION, sign * (days + clock)))
    )
    return as_clock.fill_null(as_iso).to_numpy()


def is_birth_date_name(column: str) -> bool:
    """Return whether a column's name says that it holds dates of birth, which lie in the past."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column)
    return bool(_BIRTH_NAME.search(words)) and not _FUTURE_NAME.search(words)


def convert_periods_to_dates(text: pl.Series) -> pl.Series:
    """Replace each month, ISO week or quarter by its first day, as in 2024-01-01, and keep other cells."""
    cell = pl.first()
    spellings = (
        (rf"^{_YEAR}[-/]{_MONTH}$", "${1} ${2} 1", "%Y %m %d"),
        (rf"^{_MONTH}[-/]{_YEAR}$", "${2} ${1} 1", "%Y %m %d"),
        (rf"^([A-Za-z]{{3,9}})[- ]{_YEAR}$", "${2} ${1} 1", "%Y %B %d"),
        (rf"^{_YEAR}[- ]?[Ww]([0-9]{{2}})$", "${1} ${2} 1", "%G %V %u"),
    )
    days = [
        pl.when(cell.str.contains(pattern))
        .then(cell.str.replace(pattern, replacement))
        .str.to_date(date_format, strict=False)
        for pattern, replacement, date_format in spellings
    ]
    quarter = cell.str.replace(rf"^([Qq][1-4])[- ]{_YEAR}$", "${2}${1}").str.extract_groups(
        rf"^{_YEAR}[- ]?[Qq]([1-4])$"
    )
    year, quarter_number = (quarter.struct[index].cast(pl.Int32) for index in range(2))
    first_day = pl.coalesce(*days, pl.date(year, 3 * quarter_number - 2, 1)).cast(pl.String)
    return text.to_frame("cell").select(pl.coalesce(first_day, cell)).to_series().alias("")


def are_dotted_months(text: pl.Series) -> bool:
    """Return whether all cells are months like 07.2023, or 2023.7 and 2023.10, which missort as numbers."""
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
