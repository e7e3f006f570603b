"""Parsing a column of any type as numbers, without guessing where a spelling is ambiguous.

`parse_numbers` converts typed columns directly. Text takes one of two paths. Plain numbers, such as 12.5, are
cast by Polars. Anything else is parsed once for each distinct cell, which handles thousands separators,
decimal commas, currencies, percentages, dates and times.

All the cells of a column must agree on one `ColumnFormat`. `detect_format` runs the same parsers to learn it.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.base import ParsedNumbers
from bayesdsl.columns.cell_formats import (
    DECIMAL_MARKS,
    CellKind,
    ColumnFormat,
    Locale,
    NumberFormat,
    narrow_to_fitting,
)
from bayesdsl.columns.dates import SHOWS_DATE_ORDER, parse_seconds
from bayesdsl.columns.spelling import DEFAULT_MISSING_MARKERS, as_text, to_spelling_keys, to_string_series
from bayesdsl.columns.unreadable import UnreadableCause, UnreadableError

# The common codes of ISO 4217. Any three letters would also match the prefixes of ids.
_CURRENCY_CODES = (
    "aed|ars|aud|bdt|bgn|brl|cad|chf|clp|cny|cop|czk|dkk|egp|eur|gbp|ghs|hkd|huf|idr|ils|inr|isk|jpy|kes|krw"
    "|kwd|kzt|lkr|mxn|myr|ngn|nok|nzd|php|pkr|pln|qar|rmb|ron|rsd|rub|sar|sek|sgd|thb|try|twd|uah|usd|vnd|zar"
)
# A sign may have a country before it, as in US$ and R$.
_CURRENCY_SIGN = r"(?:us|au?|ca?|nz|hk|mx|nt|r|s)\$|\p{Sc}"
# Before a number these need a space or a full stop, since KR1234 is more likely an id.
_ABBREVIATIONS = "kr|rs|rp|rm|fr"
_CURRENCY_BEFORE = rf"{_CURRENCY_SIGN}|{_CURRENCY_CODES}|(?:{_ABBREVIATIONS})[. ]"
_CURRENCY_AFTER = rf"{_CURRENCY_SIGN}|{_CURRENCY_CODES}|(?:kr|fr|руб)\.?|zł|kč|lei|euros?|원|円|元"
_AMOUNT = r"[-+( ]*[0-9.,][0-9.,'’\s]*(?:e[+-]?[0-9]+)?[-–—)\s]*"
_DASH = r"\s*[-–—]\s*"
# A spreadsheet's accounting format shows zero as a dash beside the currency.
ACCOUNTING_ZERO = rf"^(?:(?:{_CURRENCY_BEFORE}){_DASH}|{_DASH}(?:{_CURRENCY_AFTER}))$"

TICKS_PER_SECOND = {"ns": 10**9, "us": 10**6, "ms": 10**3}
# The Unicode minus sign and the full-width characters of East Asian text, each with its ASCII form.
_WIDE_FORMS = dict(zip("−－＋．，０１２３４５６７８９", "--+.,0123456789", strict=True))
_CURRENCY_WORD = re.compile(rf"^(?:{_CURRENCY_CODES})|(?:{_CURRENCY_CODES})$")
_DECIMAL_ADVICE = "pass --decimal , or --decimal . (data.decimal in a spec)"
_NOT_A_NUMBER_ADVICE = (
    "correct it, list it in --missing (data.missing in a spec), or declare the feature categorical"
)
# Indian grouping in lakhs and crores, as in 12,34,567.50.
_INDIAN_GROUPS = r"^[+-]?[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]*)?$"

# A point that cannot be grouping thousands, in a cell that is known to be a plain number.
_PLAIN_POINT = r"^[+-]?(?:0|[0-9]{4,})?\.|\.(?:[0-9]{0,2}|[0-9]{4,})$"
# This many cells at the start of a column are previewed, which often saves parsing all of it.
_PREVIEW_CELLS = 256
# Up to this many cells are parsed all at once, since a preview would save little.
_MAX_CELLS_WITHOUT_PREVIEW = 1 << 15

# A character that may be part of a currency, since no other spelling of a number needs it.
_SHOWS_CURRENCY = r"[^0-9.,eE+\-%()'’ \u00a0\u202f]"


def _build_thousands_pattern(mark: str) -> str:
    """Return a pattern for an integer whose thousands are separated by one of the characters in `mark`."""
    return rf"[+-]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+"


def _build_number_pattern(decimal: str, group: str) -> str:
    """Return a pattern for a number with this decimal mark and, optionally, this thousands separator."""
    return rf"^(?:{_build_thousands_pattern(group)}|[+-]?[0-9]*)(?:[{decimal}][0-9]*)?(?:e[+-]?[0-9]+)?$"


# A number with a decimal point, and one with a decimal comma.
_WITH_POINT, _WITH_COMMA = _build_number_pattern(".", ","), _build_number_pattern(",", ".")


def parse_numbers(
    values: pl.Series,
    column_format: ColumnFormat | None,
    markers: tuple[str, ...],
    *,
    past: bool = False,
    parsed: ParsedNumbers | None = None,
) -> ParsedNumbers:
    """Read a column of any type as numbers. Text must agree with `column_format`, or else only with itself.

    Raises UnreadableError for a cell that is neither a number, a date nor missing. With `past`, a two-digit
    year never puts a date in the future. `parsed` is what `detect_format` made of these cells, if anything.
    """
    dtype = values.dtype
    if dtype == pl.Float64:
        result = ParsedNumbers(values.to_numpy())
    elif dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        result = ParsedNumbers(values.cast(pl.Float64).to_numpy())
    elif dtype == pl.Date:
        result = ParsedNumbers(values.to_physical().cast(pl.Float64).to_numpy() * 86400, "dates")
    elif dtype.is_temporal():
        per_second = TICKS_PER_SECOND["ns" if dtype == pl.Time else dtype.time_unit]  # type: ignore[attr-defined]
        result = ParsedNumbers(
            _ticks_to_seconds(values.to_physical(), per_second), "dates" if dtype == pl.Datetime else "times"
        )
    elif parsed is not None and not (past and parsed.written_as == "dates"):
        result = parsed
    else:
        result = _parse_text(as_text(values), column_format or ColumnFormat(), markers, past)
    if numeric := find_numeric_markers(markers):
        if dtype.is_float() and dtype != pl.Float64:
            rounded = pl.Series(numeric).cast(dtype).cast(pl.Float64)
            numeric += tuple(rounded.filter(rounded.is_finite() & (rounded != 0)))
        return result._replace(numbers=np.where(np.isin(result.numbers, numeric), np.nan, result.numbers))
    return result


def _ticks_to_seconds(ticks: pl.Series, per_second: int) -> Floats:
    """Convert integer ticks to seconds, with NaN for null.

    The whole seconds and their fraction are converted separately, because a float cannot hold every tick.
    """
    tick_counts = (ticks.fill_null(0) if ticks.has_nulls() else ticks).to_numpy()
    whole = tick_counts // per_second
    remainder = whole * -per_second
    remainder += tick_counts
    seconds: Floats = remainder / per_second
    seconds += whole
    if ticks.has_nulls():
        seconds[ticks.is_null().to_numpy()] = np.nan
    return seconds


@lru_cache(maxsize=64)
def find_numeric_markers(markers: tuple[str, ...]) -> tuple[float, ...]:
    """Return the markers that are numbers, and what a 32-bit float makes of them.

    So -999.9 is still found once such a column was widened. A rounded marker that is a whole number
    could be a real value, and is left out.
    """
    exact = (
        to_string_series(marker.strip().replace(",", ".") for marker in markers)
        .cast(pl.Float64, strict=False)
        .drop_nulls()
    )
    rounded = exact.cast(pl.Float32).cast(pl.Float64)
    is_distinctive = (
        rounded.is_finite() & (rounded != exact) & ((rounded != rounded.floor()) | (rounded.abs() > 1e15))
    )
    return (*exact, *rounded.filter(is_distinctive))


def _parse_text(
    text: pl.Series, column_format: ColumnFormat, markers: tuple[str, ...], past: bool
) -> ParsedNumbers:
    """Parse a column of text, by a cast if possible and otherwise by parsing its distinct cells."""
    if plain := _parse_plain(text, column_format, column_format.number.choose_mark(), markers):
        return plain[0]
    codes, cells = _factorize_cells(text, markers)
    try:
        parsed, _ = _parse_cells(cells, np.bincount(codes), column_format, past=past)
    except UnreadableError as error:
        unreadable = error.unreadable
        raise UnreadableError(
            unreadable.at_fault[codes], unreadable.fault, unreadable.advice, unreadable.cause
        ) from None
    return parsed.take(codes)


def _factorize_cells(text: pl.Series, markers: tuple[str, ...]) -> tuple[Ints, pl.Series]:
    """Return a code for each row, and the cells that the codes index: trimmed, lower-cased, '' if missing."""
    codes, distinct = factorize(text)
    cells = distinct.fill_null("").str.strip_chars().str.to_lowercase()
    return codes, cells.set(cells.is_in([*DEFAULT_MISSING_MARKERS, *to_spelling_keys(markers, False)]), "")


def _parse_plain(
    text: pl.Series, column_format: ColumnFormat, mark: str | None, markers: tuple[str, ...]
) -> tuple[ParsedNumbers, ColumnFormat] | None:
    """Parse text by a cast, and narrow its format, if all cells are missing or plain numbers of a clear mark.

    `mark` is the decimal mark, if that is settled. Any other text gives None.
    """
    number_format, null_count = column_format.number, text.null_count()
    if null_count == len(text):
        return ParsedNumbers(np.full(len(text), np.nan)), column_format
    if column_format.kind not in (None, "plain numbers"):
        return None
    # Until other cells have shown the kind, one such as -999 may be a marker among dates.
    allowed_markers = markers if column_format.kind else None
    if mark != "." and (integers := _cast_all(text, pl.Int64(), allowed_markers)) is not None:
        numbers = integers.cast(pl.Float64).to_numpy()
        if not number_format.has_bare:
            number_format = number_format._replace(has_bare=bool((np.abs(numbers) >= 10).any()))
    else:
        if mark is None and text.head(_PREVIEW_CELLS).str.contains(_PLAIN_POINT).any():
            mark, number_format = ".", number_format._replace(decimal=".")
        if mark != ".":
            return None
        floats = _cast_all(text, pl.Float64(), allowed_markers if column_format.number.decimal else None)
        if floats is None:
            return None
        numbers = floats.to_numpy()
    return ParsedNumbers(numbers), column_format._replace(kind="plain numbers", number=number_format)


def _cast_all(text: pl.Series, dtype: pl.DataType, markers: tuple[str, ...] | None) -> pl.Series | None:
    """Return the text cast to a type, or None if some cell does not fit.

    Unless `markers` is None, a cell that is one of them or one of the usual ones becomes null.
    """
    # Trying the first cells saves casting the whole of a column that is written in another way.
    for cells in (text.head(_PREVIEW_CELLS), text) if len(text) > _MAX_CELLS_WITHOUT_PREVIEW else (text,):
        numbers = cells.cast(dtype, strict=False)
        if numbers.null_count() > cells.null_count():
            if markers is None:
                return None
            _, unfit = _factorize_cells(cells.filter(numbers.is_null()), markers)
            if (unfit != "").any():
                return None
    return numbers


def _parse_cells(
    cells: pl.Series, frequency: Ints, column_format: ColumnFormat, *, past: bool = False, guess: bool = False
) -> tuple[ParsedNumbers, ColumnFormat]:
    """Parse the result of `_factorize_cells`, and return the numbers and the format as they narrow it.

    The cells are tried as numbers or percentages, and then as dates or times. Each stands for `frequency`
    rows. With `guess`, an ambiguous cell is read in any possible way, where it would otherwise be refused.
    """
    present = (cells != "").to_numpy()
    if not present.any():
        return ParsedNumbers(np.full(len(cells), np.nan)), column_format
    # Among plain numbers a percentage could be either of two values, so it must be all or none.
    percentages = (cells.str.contains(r"[^%]%\)?$").to_numpy() == present).all()
    amounts = cells.str.replace(r"\s*%(\)?)$", "$1") if percentages else cells
    numbers, number_format = _parse_amounts(amounts, column_format, guess=guess)
    if not (not_number := np.isnan(numbers) & present).any():
        kind: CellKind = "percentages" if percentages else "plain numbers"
        _require_same(column_format.kind, kind, present)
        parsed = ParsedNumbers(numbers / 100 if percentages else numbers)
        return parsed, column_format._replace(kind=kind, number=number_format)
    seconds, is_date, date_format = parse_seconds(cells, column_format, past=past, guess=guess)
    not_date, not_time = ~is_date & present, (np.isnan(seconds) | is_date) & present
    if not (not_date.any() and not_time.any()):
        kind = "times or durations" if not_date.any() else "dates"
        _require_same(column_format.kind, kind, present)
        parsed = ParsedNumbers(seconds, "dates" if kind == "dates" else "times")
        return parsed, column_format._replace(kind=kind, date=date_format)
    # The column is taken to be of the kind that leaves the fewest rows to blame.
    wrong_as_number, wrong_as_date, wrong_as_time = (
        frequency[wrong].sum() for wrong in (not_number, not_date, not_time)
    )
    if wrong_as_date < wrong_as_number and wrong_as_date <= wrong_as_time:
        advice = "write it as 2024-12-31, or list it in --missing"
        raise UnreadableError(not_date, "which is not a date", advice, UnreadableCause.STRAY)
    if wrong_as_time < wrong_as_number:
        advice = "write it as 18:30:00, or list it in --missing"
        raise UnreadableError(not_time, "which is not a time or a duration", advice, UnreadableCause.STRAY)
    if (currencies := find_currencies(cells)).drop_nulls().n_unique() > 1:
        commonest = currencies[int(np.argmax(frequency * currencies.is_not_null().to_numpy()))]
        other = (currencies != commonest).fill_null(False).to_numpy()
        advice = "write them all in one currency"
        raise UnreadableError(other, f"but other rows have {commonest}", advice, UnreadableCause.STRAY)
    raise UnreadableError(not_number, "which is not a number", _NOT_A_NUMBER_ADVICE, UnreadableCause.STRAY)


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
        cell_currencies = find_currencies(cells)
        if len(currencies := cell_currencies.drop_nulls().unique()) == 1:
            _require_same(number_format.currency, currencies[0], cell_currencies.is_not_null().to_numpy())
            number_format = number_format._replace(currency=currencies[0])
            cells = _strip_currency(cells).zip_with(cell_currencies.is_not_null(), cells)
        cells = _move_sign_to_front(cells)
        spaced = cells.str.contains("^" + _build_thousands_pattern(r"\s'’") + "(?:[.,][0-9]*)?$")
        cells = cells.str.replace_all(r"[\s'’]", "").zip_with(spaced, cells)
    if (indian := cells.str.contains(_INDIAN_GROUPS)).any():
        number_format = number_format._replace(decimal=number_format.decimal or ".")
        cells = cells.str.replace_all(",", "").zip_with(indian, cells)
    point, comma = (cells.str.contains(pattern) for pattern in (_WITH_POINT, _WITH_COMMA))
    if column_format.locale.decimal is None:
        number_format, ambiguous = _narrow_decimal(cells, point.to_numpy(), comma.to_numpy(), number_format)
        if ambiguous.any() and not guess and number_format.choose_mark() is None:
            fault = "which could have a decimal mark or a thousands separator"
            raise UnreadableError(ambiguous, fault, _DECIMAL_ADVICE)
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


def find_currencies(cells: pl.Series) -> pl.Series:
    """Return the currency that stands before or after the amount in each cell, or null."""
    before = cells.str.extract(
        rf"^[-+(]?\s*({_CURRENCY_BEFORE})\s*(?:{_AMOUNT}|{_DASH})(?:{_CURRENCY_CODES})?$"
    )
    after = cells.str.extract(rf"^(?:{_AMOUNT}|{_DASH})({_CURRENCY_AFTER})[-)]?$")
    return before.fill_null(after).str.strip_chars_end(". ")


def _strip_currency(cells: pl.Series) -> pl.Series:
    """Remove the currency from cells that have one. A dash in place of the amount is zero."""
    amounts = cells.str.replace(rf"^([-+(]?)\s*(?:{_CURRENCY_BEFORE})\s*", "$1").str.replace(
        rf"\s*(?:{_CURRENCY_AFTER})([-)]?)$", "$1"
    )
    return amounts.str.replace(rf"^{_DASH}$", "0")


def _move_sign_to_front(cells: pl.Series) -> pl.Series:
    """Write a negative amount with a leading minus, in place of brackets or a trailing one.

    A dash after the decimal mark, as in 12,- for twelve, stands for no cents.
    """
    with_cents = cells.str.replace(r"([0-9][.,])[-–—]{1,2}$", "${1}00")
    return with_cents.str.replace(r"^\(\s*(.*?)\s*\)$", "-$1").str.replace(r"^([0-9.,].*[0-9]) ?-$", "-$1")


def detect_format(
    text: pl.Series, column_format: ColumnFormat, markers: tuple[str, ...]
) -> tuple[ColumnFormat, ParsedNumbers | None]:
    """Return a format as these cells narrow it. Cells that are invalid, or that contradict it, are ignored.

    The numbers are returned too if every cell was parsed along the way and none was in doubt, so that
    `parse_numbers` need not parse them again.
    """
    if plain := _parse_plain(text, column_format, column_format.number.decimal, markers):
        return plain[1], plain[0]
    if column_format.kind is None and len(text) <= _MAX_CELLS_WITHOUT_PREVIEW:
        return _narrow_format(text, column_format, markers)
    # The first few cells usually settle most of the format, which leaves few others worth parsing.
    step = _PREVIEW_CELLS
    while len(text := _select_informative_cells(text, column_format)):
        column_format, _ = _narrow_format(text.head(step), column_format, markers)
        text, step = text.slice(step), 16 * step
    return column_format, None


def _select_informative_cells(text: pl.Series, column_format: ColumnFormat) -> pl.Series:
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
) -> tuple[ColumnFormat, ParsedNumbers | None]:
    """Do what `detect_format` does, by parsing every cell."""
    codes, cells = _factorize_cells(text, markers)
    frequency, all_valid = np.bincount(codes), True
    while True:
        try:
            parsed, narrowed = _parse_cells(cells, frequency, column_format, guess=True)
        except UnreadableError as error:
            cells, all_valid = cells.set(pl.Series(error.unreadable.at_fault), ""), False
        else:
            return narrowed, parsed.take(codes) if all_valid and not narrowed.is_ambiguous else None


def sniff_decimal_mark(rows: Sequence[Sequence[str]]) -> str | None:
    """Return the decimal mark that some columns of these rows clearly use, or None if none or both are."""
    point, comma, marks = re.compile(_WITH_POINT), re.compile(_WITH_COMMA), set()
    for column in zip(*(row for row in rows if len(row) == len(rows[0])), strict=True):
        cells = {cell.strip().lower() for cell in column}.difference(DEFAULT_MISSING_MARKERS)
        cells = {_strip_unit(cell[:100]) for cell in cells}
        by_point, by_comma = all(map(point.match, cells)), all(map(comma.match, cells))
        if by_point != by_comma:
            marks.add("." if by_point else ",")
    return marks.pop() if len(marks) == 1 else None


def _strip_unit(cell: str) -> str:
    """Return a lower-cased cell without its currency, spaces and percent sign."""
    amount = "".join(
        character
        for character in _CURRENCY_WORD.sub("", cell)
        if unicodedata.category(character) not in ("Sc", "Zs")
    )
    return amount.removesuffix("%")


def infer_plain_dtype(text: pl.Series, locale: Locale) -> pl.DataType | None:
    """Return the type to which later cells of this column may be cast directly, or None.

    There is such a type if these cells are plain numbers, and already show all that later plain numbers could
    show about the column's format.
    """
    plain = _parse_plain(text, ColumnFormat.from_locale(locale), locale.decimal, ())
    if plain is None or plain[1].kind is None:
        return None
    if plain[1].number.decimal == ".":
        return pl.Float64()
    return pl.Int64() if plain[1].number.has_bare else None


def to_exponent_notation(numbers: pl.Series) -> pl.Series:
    """Rewrite plain numbers so that they read the same under either decimal mark: 1.25 as 125e-2."""
    parts = numbers.str.extract_groups(r"^(?<whole>-?[0-9]+)\.(?<part>[0-9]+)(?:[eE](?<power>[+-]?[0-9]+))?$")
    whole, fraction, power = parts.struct.unnest()
    exponent = power.cast(pl.Int64).fill_null(0) - fraction.str.len_bytes().cast(pl.Int64)
    return (whole + fraction + "e" + exponent.cast(pl.String)).zip_with(fraction.is_not_null(), numbers)
