"""Reading a column of any type as numbers, without guessing where a spelling is ambiguous."""

from __future__ import annotations

import re
import unicodedata
from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.base import (
    Accepted,
    Conventions,
    Domain,
    Parsed,
    Reading,
    Values,
    WrittenAs,
    combine_written_as,
)
from bayesdsl.columns.cell_formats import (
    DECIMAL_MARKS,
    ColumnFormat,
    Kind,
    Locale,
    NumberFormat,
    narrow_to_fitting,
)
from bayesdsl.columns.dates import SHOWS_DATE_ORDER, names_birth_date, seconds_of
from bayesdsl.columns.spelling import USUAL_MARKERS, as_text, keys_of, strings
from bayesdsl.columns.unreadable import Cause, UnreadableError

# The common codes of ISO 4217. Any three letters would also match the prefixes of ids.
CURRENCY_CODES = (
    "aed|ars|aud|bdt|bgn|brl|cad|chf|clp|cny|cop|czk|dkk|egp|eur|gbp|ghs|hkd|huf|idr|ils|inr|isk|jpy|kes|krw"
    "|kwd|kzt|lkr|mxn|myr|ngn|nok|nzd|php|pkr|pln|qar|rmb|ron|rsd|rub|sar|sek|sgd|thb|try|twd|uah|usd|vnd|zar"
)
# A sign may have a country before it, as in US$ and R$.
_SIGN = r"(?:us|au?|ca?|nz|hk|mx|nt|r|s)\$|\p{Sc}"
# Before a number these need a space or a full stop, since KR1234 is more likely an id.
_ABBREVIATIONS = "kr|rs|rp|rm|fr"
_BEFORE = rf"{_SIGN}|{CURRENCY_CODES}|(?:{_ABBREVIATIONS})[. ]"
_AFTER = rf"{_SIGN}|{CURRENCY_CODES}|(?:kr|fr|руб)\.?|zł|kč|lei|euros?|원|円|元"
_AMOUNT = r"[-+( ]*[0-9.,][0-9.,'’\s]*(?:e[+-]?[0-9]+)?[-–—)\s]*"
_DASH = r"\s*[-–—]\s*"
# A spreadsheet's accounting format shows zero as a dash beside the currency.
ACCOUNTING_ZERO = rf"^(?:(?:{_BEFORE}){_DASH}|{_DASH}(?:{_AFTER}))$"


def find_currencies(cells: pl.Series) -> pl.Series:
    """Return the currency that stands before or after the amount in each cell, or null."""
    before = cells.str.extract(rf"^[-+(]?\s*({_BEFORE})\s*(?:{_AMOUNT}|{_DASH})(?:{CURRENCY_CODES})?$")
    after = cells.str.extract(rf"^(?:{_AMOUNT}|{_DASH})({_AFTER})[-)]?$")
    return before.fill_null(after).str.strip_chars_end(". ")


def strip_currency(cells: pl.Series) -> pl.Series:
    """Take the currency out of cells that have one. A dash in place of the amount or of its cents is zero."""
    bare = cells.str.replace(rf"^([-+(]?)\s*(?:{_BEFORE})\s*", "$1").str.replace(
        rf"\s*(?:{_AFTER})([-)]?)$", "$1"
    )
    return bare.str.replace(rf"^{_DASH}$", "0")


def lead_with_sign(cells: pl.Series) -> pl.Series:
    """Write a negative amount with a leading minus, in place of brackets or a trailing one.

    A dash after the decimal mark, as in 12,- for twelve, stands for no cents.
    """
    whole = cells.str.replace(r"([0-9][.,])[-–—]{1,2}$", "${1}00")
    return whole.str.replace(r"^\(\s*(.*?)\s*\)$", "-$1").str.replace(r"^([0-9.,].*[0-9]) ?-$", "-$1")


TICKS = {"ns": 10**9, "us": 10**6, "ms": 10**3}
_WIDE_FORMS = dict(zip("−－＋．，０１２３４５６７８９", "--+.,0123456789", strict=True))
_CURRENCY_WORD = re.compile(rf"^(?:{CURRENCY_CODES})|(?:{CURRENCY_CODES})$")
_ADVICE = "pass --decimal , or --decimal . (data.decimal in a spec)"
_NOT_A_NUMBER = (
    "correct it, list it in --missing (data.missing in a spec), or declare the feature categorical"
)


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+"


def _written_with(decimal: str, group: str) -> str:
    return rf"^(?:{_grouped(group)}|[+-]?[0-9]*)(?:[{decimal}][0-9]*)?(?:e[+-]?[0-9]+)?$"


_WITH_POINT, _WITH_COMMA = _written_with(".", ","), _written_with(",", ".")
# Lakhs and crores, as in 12,34,567.50.
_INDIAN_GROUPS = r"^[+-]?[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]*)?$"


# A point that cannot be grouping thousands, in a cell that is known to be a plain number.
_PLAIN_POINT = r"^[+-]?(?:0|[0-9]{4,})?\.|\.(?:[0-9]{0,2}|[0-9]{4,})$"
# So many first cells are searched for one before the slower, full reading is needed.
_GLANCE = 256
# Up to so many cells are parsed whole, since a look at the first few would save little.
_WHOLE_ROWS = 1 << 15


def mark_shown(rows: Sequence[Sequence[str]]) -> str | None:
    """The decimal mark that some columns of these rows plainly use, if none uses the other."""
    point, comma, marks = re.compile(_WITH_POINT), re.compile(_WITH_COMMA), set()
    for column in zip(*(row for row in rows if len(row) == len(rows[0])), strict=True):
        cells = {cell.strip().lower() for cell in column}.difference(USUAL_MARKERS)
        cells = {_without_unit(cell[:100]) for cell in cells}
        by_point, by_comma = all(map(point.match, cells)), all(map(comma.match, cells))
        if by_point != by_comma:
            marks.add("." if by_point else ",")
    return marks.pop() if len(marks) == 1 else None


def _without_unit(cell: str) -> str:
    bare = "".join(c for c in _CURRENCY_WORD.sub("", cell) if unicodedata.category(c) not in ("Sc", "Zs"))
    return bare.removesuffix("%")


def without_marks(numbers: pl.Series) -> pl.Series:
    """Plain numbers spelled so that they read the same under either mark: 1.25 as 125e-2."""
    parts = numbers.str.extract_groups(r"^(?<whole>-?[0-9]+)\.(?<part>[0-9]+)(?:[eE](?<power>[+-]?[0-9]+))?$")
    whole, part, power = parts.struct.unnest()
    exponent = power.cast(pl.Int64).fill_null(0) - part.str.len_bytes().cast(pl.Int64)
    return (whole + part + "e" + exponent.cast(pl.String)).zip_with(part.is_not_null(), numbers)


def numbers_in(
    values: pl.Series,
    column_format: ColumnFormat | None,
    markers: tuple[str, ...],
    *,
    past: bool = False,
    parsed: Parsed | None = None,
) -> Parsed:
    """Read a column of any type as numbers. Text must agree with `column_format`, or else only with itself.

    Raises UnreadableError for a cell that is neither a number, a date nor missing. With `past`, a two-digit
    year never puts a date in the future. `parsed` is what `detect_format` made of these cells, if anything.
    """
    dtype = values.dtype
    if dtype == pl.Float64:
        result = Parsed(values.to_numpy())
    elif dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        result = Parsed(values.cast(pl.Float64).to_numpy())
    elif dtype == pl.Date:
        result = Parsed(values.to_physical().cast(pl.Float64).to_numpy() * 86400, "dates")
    elif dtype.is_temporal():
        per_second = TICKS["ns" if dtype == pl.Time else dtype.time_unit]  # type: ignore[attr-defined]
        result = Parsed(
            _in_seconds(values.to_physical(), per_second), "dates" if dtype == pl.Datetime else "times"
        )
    elif parsed is not None and not (past and parsed.written_as == "dates"):
        result = parsed
    else:
        result = _parse_text(as_text(values), column_format or ColumnFormat(), markers, past)
    if numeric := numeric_markers(markers):
        if dtype.is_float() and dtype != pl.Float64:
            rounded = pl.Series(numeric).cast(dtype).cast(pl.Float64)
            numeric += tuple(rounded.filter(rounded.is_finite() & (rounded != 0)))
        return result._replace(numbers=np.where(np.isin(result.numbers, numeric), np.nan, result.numbers))
    return result


def _in_seconds(ticks: pl.Series, per_second: int) -> Floats:
    """The whole seconds and their fraction are taken apart, because a float cannot hold every tick."""
    counted = (ticks.fill_null(0) if ticks.has_nulls() else ticks).to_numpy()
    whole = counted // per_second
    part = whole * -per_second
    part += counted
    seconds: Floats = part / per_second
    seconds += whole
    if ticks.has_nulls():
        seconds[ticks.is_null().to_numpy()] = np.nan
    return seconds


@lru_cache(maxsize=64)
def numeric_markers(markers: tuple[str, ...]) -> tuple[float, ...]:
    """Return the markers that are numbers, and what a 32-bit float makes of them.

    So -999.9 is still found once such a column was widened. A rounded marker that is a whole number
    could be a real value, and is left out.
    """
    exact = strings(m.strip().replace(",", ".") for m in markers).cast(pl.Float64, strict=False).drop_nulls()
    narrow = exact.cast(pl.Float32).cast(pl.Float64)
    telling = narrow.is_finite() & (narrow != exact) & ((narrow != narrow.floor()) | (narrow.abs() > 1e15))
    return (*exact, *narrow.filter(telling))


def _parse_text(text: pl.Series, column_format: ColumnFormat, markers: tuple[str, ...], past: bool) -> Parsed:
    if plain := _parse_plain(text, column_format, column_format.number.choose_mark(), markers):
        return plain[0]
    codes, cells = _distinct_cells(text, markers)
    try:
        parsed, _ = _parse_cells(cells, np.bincount(codes), column_format, past=past)
    except UnreadableError as error:
        found = error.unreadable
        raise UnreadableError(found.where[codes], found.fault, found.advice, found.cause) from None
    return parsed.take(codes)


def _distinct_cells(text: pl.Series, markers: tuple[str, ...]) -> tuple[Ints, pl.Series]:
    """Return a code for each row, and the cells that the codes index: trimmed, lower-cased, '' if missing."""
    codes, distinct = factorize(text)
    cells = distinct.fill_null("").str.strip_chars().str.to_lowercase()
    return codes, cells.set(cells.is_in([*USUAL_MARKERS, *keys_of(markers, False)]), "")


def _parse_plain(
    text: pl.Series, column_format: ColumnFormat, mark: str | None, markers: tuple[str, ...]
) -> tuple[Parsed, ColumnFormat] | None:
    """Parse text by a cast, and narrow its format, if all cells are missing or plain numbers of a clear mark.

    `mark` is the decimal mark, if that is settled. Any other text gives None.
    """
    number_format, gaps = column_format.number, text.null_count()
    if gaps == len(text):
        return Parsed(np.full(len(text), np.nan)), column_format
    if column_format.kind not in (None, "plain numbers"):
        return None
    # Until other cells have shown the kind, one such as -999 may be a marker among dates.
    allowed = markers if column_format.kind else None
    if mark != "." and (whole := _cast_all(text, pl.Int64(), allowed)) is not None:
        numbers = whole.cast(pl.Float64).to_numpy()
        if not number_format.has_bare:
            number_format = number_format._replace(has_bare=bool((np.abs(numbers) >= 10).any()))
    else:
        if mark is None and text.head(_GLANCE).str.contains(_PLAIN_POINT).any():
            mark, number_format = ".", number_format._replace(decimal=".")
        if (
            mark != "."
            or (floats := _cast_all(text, pl.Float64(), allowed if column_format.number.decimal else None))
            is None
        ):
            return None
        numbers = floats.to_numpy()
    return Parsed(numbers), column_format._replace(kind="plain numbers", number=number_format)


def _cast_all(text: pl.Series, dtype: pl.DataType, markers: tuple[str, ...] | None) -> pl.Series | None:
    """Return the text cast to a type, or None if some cell does not fit.

    Unless `markers` is None, a cell that is one of them or one of the usual ones becomes null.
    """
    # Trying the first cells saves casting the whole of a column that is written in another way.
    for cells in (text.head(_GLANCE), text) if len(text) > _WHOLE_ROWS else (text,):
        numbers = cells.cast(dtype, strict=False)
        if numbers.null_count() > cells.null_count():
            if markers is None:
                return None
            _, unfit = _distinct_cells(cells.filter(numbers.is_null()), markers)
            if (unfit != "").any():
                return None
    return numbers


def plain_type(text: pl.Series, locale: Locale) -> pl.DataType | None:
    """The type as which more such cells may be parsed, if these settle all that later ones could show."""
    plain = _parse_plain(text, ColumnFormat.from_locale(locale), locale.decimal, ())
    if plain is None or plain[1].kind is None:
        return None
    if plain[1].number.decimal == ".":
        return pl.Float64()
    return pl.Int64() if plain[1].number.has_bare else None


def _parse_cells(
    cells: pl.Series, frequency: Ints, column_format: ColumnFormat, *, past: bool = False, guess: bool = False
) -> tuple[Parsed, ColumnFormat]:
    """Parse `_distinct_cells`, of which each stands for `frequency` rows, and narrow the format by them.

    With `guess`, an ambiguous cell is read in any possible way, where it would otherwise be refused.
    """
    present = (cells != "").to_numpy()
    if not present.any():
        return Parsed(np.full(len(cells), np.nan)), column_format
    # Among plain numbers a percentage could be either of two values, so it must be all or none.
    percentages = (cells.str.contains(r"[^%]%\)?$").to_numpy() == present).all()
    amounts = cells.str.replace(r"\s*%(\)?)$", "$1") if percentages else cells
    numbers, number_format = _parse_amounts(amounts, column_format, guess=guess)
    if not (unread := np.isnan(numbers) & present).any():
        kind: Kind = "percentages" if percentages else "plain numbers"
        _require_same(column_format.kind, kind, present)
        parsed = Parsed(numbers / 100 if percentages else numbers)
        return parsed, column_format._replace(kind=kind, number=number_format)
    seconds, is_date, date_format = seconds_of(cells, column_format, past=past, guess=guess)
    not_date, not_time = ~is_date & present, (np.isnan(seconds) | is_date) & present
    if not (not_date.any() and not_time.any()):
        kind = "times or durations" if not_date.any() else "dates"
        _require_same(column_format.kind, kind, present)
        parsed = Parsed(seconds, "dates" if kind == "dates" else "times")
        return parsed, column_format._replace(kind=kind, date=date_format)
    # The column is taken to be of the kind that leaves the fewest rows to blame.
    as_number, as_date, as_time = (frequency[wrong].sum() for wrong in (unread, not_date, not_time))
    if as_date < as_number and as_date <= as_time:
        advice = "write it as 2024-12-31, or list it in --missing"
        raise UnreadableError(not_date, "which is not a date", advice, Cause.STRAY)
    if as_time < as_number:
        advice = "write it as 18:30:00, or list it in --missing"
        raise UnreadableError(not_time, "which is not a time or a duration", advice, Cause.STRAY)
    raise UnreadableError(unread, "which is not a number", _NOT_A_NUMBER, Cause.STRAY)


def _require_same(earlier: str | None, found: str, where: Bools) -> None:
    """Refuse the cells `where` if their kind or currency is not the one that other rows had."""
    if earlier not in (None, found):
        raise UnreadableError(where, f"but other rows have {earlier}", "write them all one way")


def _parse_amounts(
    cells: pl.Series, column_format: ColumnFormat, *, guess: bool
) -> tuple[Floats, NumberFormat]:
    """Return the number in each cell, or NaN if it has none, and the format as the cells narrow it."""
    number_format = column_format.number
    if cells.str.contains(r"[^0-9.,e+-]|-$").any():
        cells = cells.str.replace_many(_WIDE_FORMS).replace({"true": "1", "false": "0"})
        found = find_currencies(cells)
        if len(currencies := found.drop_nulls().unique()) == 1:
            _require_same(number_format.currency, currencies[0], found.is_not_null().to_numpy())
            number_format = number_format._replace(currency=currencies[0])
            cells = strip_currency(cells).zip_with(found.is_not_null(), cells)
        cells = lead_with_sign(cells)
        spaced = cells.str.contains("^" + _grouped(r"\s'’") + "(?:[.,][0-9]*)?$")
        cells = cells.str.replace_all(r"[\s'’]", "").zip_with(spaced, cells)
    if (indian := cells.str.contains(_INDIAN_GROUPS)).any():
        number_format = number_format._replace(decimal=number_format.decimal or ".")
        cells = cells.str.replace_all(",", "").zip_with(indian, cells)
    point, comma = (cells.str.contains(pattern) for pattern in (_WITH_POINT, _WITH_COMMA))
    if column_format.locale.decimal is None:
        number_format, ambiguous = _narrow_decimal(cells, point.to_numpy(), comma.to_numpy(), number_format)
        if ambiguous.any() and not guess and number_format.choose_mark() is None:
            fault = "which could have a decimal mark or a thousands separator"
            raise UnreadableError(ambiguous, fault, _ADVICE)
    if number_format.choose_mark() == ",":
        cells = (
            cells.str.replace_all(".", "", literal=True)
            .str.replace(",", ".")
            .set(point & ~comma, "")
            .zip_with(point | comma, cells)
        )
    else:
        cells = cells.str.replace_all(",", "").zip_with(point, cells)
    return cells.cast(pl.Float64, strict=False).to_numpy(), number_format


def _narrow_decimal(
    cells: pl.Series, point: Bools, comma: Bools, number_format: NumberFormat
) -> tuple[NumberFormat, Bools]:
    """Return the format with what the cells show of the decimal mark, and which of them stay ambiguous.

    `point` and `comma` say which cells are numbers under each mark.
    """
    possible = frozenset([number_format.decimal]) if number_format.decimal else DECIMAL_MARKS
    fits = {".": point | ~comma, ",": comma | ~point}
    marks = narrow_to_fitting(possible, fits, "but other values use the other decimal mark")
    if len(marks) == 1:
        return number_format._replace(decimal=min(marks)), np.zeros(len(cells), bool)
    has_point, has_comma = (
        point & comma & cells.str.contains(mark, literal=True).to_numpy() for mark in ".,"
    )
    narrowed = number_format._replace(
        has_ambiguous_point=number_format.has_ambiguous_point or bool(has_point.any()),
        has_ambiguous_comma=number_format.has_ambiguous_comma or bool(has_comma.any()),
        has_bare=number_format.has_bare or cells.str.contains(r"^[+-]?[0-9]{2,}$").any(),
        has_padded=number_format.has_padded or cells.str.contains(r"^[+-]?[0-9]+\.[0-9]{2}0$").any(),
    )
    return narrowed, has_point | has_comma


# A character that may be part of a currency, since no other spelling of a number needs it.
_SHOWS_CURRENCY = r"[^0-9.,eE+\-%()'’ \u00a0\u202f]"


def detect_format(
    text: pl.Series, column_format: ColumnFormat, markers: tuple[str, ...]
) -> tuple[ColumnFormat, Parsed | None]:
    """Return a format as these cells narrow it. Cells that are invalid, or that contradict it, are ignored.

    The numbers are returned too if every cell was parsed along the way and none was in doubt, so that
    `numbers_in` need not parse them again.
    """
    if plain := _parse_plain(text, column_format, column_format.number.decimal, markers):
        return plain[1], plain[0]
    if column_format.kind is None and len(text) <= _WHOLE_ROWS:
        return _narrow_format(text, column_format, markers)
    # The first few cells usually settle most of the format, which leaves few others worth parsing.
    step = _GLANCE
    while len(text := _informative_cells(text, column_format)):
        column_format, _ = _narrow_format(text.head(step), column_format, markers)
        text, step = text.slice(step), 16 * step
    return column_format, None


def _informative_cells(text: pl.Series, column_format: ColumnFormat) -> pl.Series:
    """Return the cells that could narrow the format, and perhaps a few more."""
    if column_format.kind is None:
        return text
    number_format, patterns = column_format.number, []
    if column_format.kind == "dates" and column_format.date.order is None:
        patterns.append(SHOWS_DATE_ORDER)
    if column_format.kind in ("plain numbers", "percentages"):
        if number_format.currency is None:
            patterns.append(_SHOWS_CURRENCY)
        if number_format.decimal is None:
            patterns.append("[.,．，]" if number_format.has_bare else r"[.,．，]|\d\d")
    if not patterns:
        return text.clear()
    return text.filter(text.str.contains("|".join(patterns))).unique(maintain_order=True)


def _narrow_format(
    text: pl.Series, column_format: ColumnFormat, markers: tuple[str, ...]
) -> tuple[ColumnFormat, Parsed | None]:
    """Do what `detect_format` does, by parsing every cell."""
    codes, cells = _distinct_cells(text, markers)
    frequency, all_valid = np.bincount(codes), True
    while True:
        try:
            parsed, narrowed = _parse_cells(cells, frequency, column_format, guess=True)
        except UnreadableError as error:
            cells, all_valid = cells.set(pl.Series(error.unreadable.where), ""), False
        else:
            return narrowed, parsed.take(codes) if all_valid and not narrowed.is_ambiguous else None


_OTHER_DISTRIBUTION = "use binned or gaussian"
# With a fraction that starts so, a moment may be rounded up to the next second, and so to the next day.
LAST_INSTANT = ".9999"


@dataclass(frozen=True)
class Measured(Values):
    """Numbers, with NaN where one is missing. Dates are seconds since 1970 UTC."""

    numbers: Floats
    written_as: WrittenAs | None = "numbers"

    def missing(self) -> Bools:
        return np.isnan(self.numbers)

    def take(self, rows: Ints) -> Measured:
        return Measured(self.numbers[rows], self.written_as)

    @classmethod
    def joined(cls, parts: Sequence[Measured]) -> Measured:
        written_as = combine_written_as(part.written_as for part in parts)
        return cls(np.concatenate([part.numbers for part in parts]), written_as)

    def columns(self) -> list[pl.Series]:
        return [pl.Series(self.numbers)]

    def as_numbers(self) -> Floats:
        return self.numbers

    def present(self) -> Floats:
        """The numbers that are not missing."""
        return self.numbers[~self.missing()]

    def grouped(self, bins: int) -> Ints:
        """At most `bins` bins of equal size, and one for missing values."""
        edges = np.unique(self.present())
        if len(edges) > bins:
            quantiles = np.quantile(self.present(), np.arange(1, bins + 1) / bins, method="lower")
            # A value on which several quantiles fall gets a bin of its own.
            tied = np.searchsorted(edges, quantiles[1:][np.diff(quantiles) == 0])
            edges = np.union1d(quantiles, edges[tied[tied > 0] - 1])
        return np.searchsorted(edges, self.numbers)


@dataclass(frozen=True)
class _Numeric(Reading, ABC):
    """A reading that parses numbers, dates and times. `past` dates, such as births, are not in the future."""

    past: bool = field(default=False, kw_only=True)

    def for_column(self, name: str) -> Reading:
        return replace(self, past=True) if names_birth_date(name) else self

    def parse(self, column: pl.Series, conventions: Conventions) -> Measured:
        past = self.past and not conventions.fixed_century
        column_format, markers = conventions.column_format, conventions.markers
        return Measured(*numbers_in(column, column_format, markers, past=past, parsed=conventions.parsed))


@dataclass(frozen=True)
class Numbers(_Numeric):
    """Reads `Measured` values. `needed_by` is the distribution to name when one is outside the `domain`."""

    domain: Domain = "any"
    needed_by: str = field(default="the feature", compare=False)
    # Numbers at which the feature's likelihood jumps, which generated tables should come near.
    thresholds: tuple[float, ...] = field(default=(), compare=False)

    @property
    def accepts(self) -> Accepted:
        return Accepted("numbers", self.domain, thresholds=self.thresholds)

    def read(self, column: pl.Series, conventions: Conventions) -> Measured:
        values = self.parse(column, conventions)
        x = values.numbers
        if not len(x):
            return values
        low, high = (x[0], x[0]) if len(x) == 1 else (np.fmin.reduce(x), np.fmax.reduce(x))
        if low < -limits.NUMBER or high > limits.NUMBER:
            advice = "rescale the column, or list the value in --missing (data.missing in a spec)"
            raise UnreadableError(np.abs(x) > limits.NUMBER, f"which is beyond ±{limits.NUMBER:g}", advice)
        if self.domain == "positive" and low <= 0:
            raise UnreadableError(x <= 0, f"but {self.needed_by} needs numbers above 0", _OTHER_DISTRIBUTION)
        if self.domain == "count" and (wrong := (x < 0) | (np.floor(x) < x)).any():
            fault = f"but {self.needed_by} needs whole numbers from 0"
            raise UnreadableError(wrong, fault, _OTHER_DISTRIBUTION)
        if self.domain == "amount" and (wrong := ~values.missing() if values.dates else x < 0).any():
            fault = f"but {self.needed_by} needs counts of 0 or more"
            raise UnreadableError(wrong, fault, "correct it, or give this column another distribution")
        return values


@dataclass(frozen=True)
class Times(_Numeric):
    """Reads dates and times as `Measured` seconds. Unless they must be `dated`, times of day will do."""

    needed_by: str = field(compare=False)
    dated: bool = True

    @property
    def accepts(self) -> Accepted:
        return Accepted("numbers", "time")

    def read(self, column: pl.Series, conventions: Conventions) -> Measured:
        values = self.parse(column, conventions)
        if values.dates and column.dtype != pl.Date:
            late = as_text(column).str.contains(LAST_INSTANT, literal=True).fill_null(False).to_numpy()
            x = values.numbers
            return Measured(np.where(late & (x == np.floor(x)), x - 1, x), "dates")
        if values.dates or (not self.dated and column.dtype == pl.Time):
            return values
        wrong = ~values.missing()
        if not self.dated:
            wrong &= ~as_text(column).str.contains(":", literal=True).fill_null(False).to_numpy()
        if wrong.any():
            fault = f"but {self.needed_by} needs {'dates' if self.dated else 'dates or times'}"
            raise UnreadableError(wrong, fault, "write them as 2024-12-31 18:30, or name another column")
        return values
