"""Columns of any type to numbers, without guessing where a spelling is ambiguous."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, factorize
from bayesdsl.inputs.dates import seconds_of
from bayesdsl.inputs.notation import Notation
from bayesdsl.inputs.spelling import USUAL_MARKERS, as_text, keys_of, strings
from bayesdsl.inputs.unreadable import Cause, UnreadableError

_TICKS = {"ns": 10**9, "us": 10**6, "ms": 10**3}
_WIDE_FORMS = dict(zip("−－＋．，０１２３４５６７８９", "--+.,0123456789", strict=True))
_ADVICE = "pass --decimal , or --decimal . (data.decimal in a spec)"
_NOT_A_NUMBER = (
    "correct it, list it in --missing (data.missing in a spec), or declare the feature categorical"
)


class Parsed(NamedTuple):
    """Numbers, with NaN for missing ones, and whether they were written as dates."""

    numbers: Floats
    dates: bool = False


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+"


def _written_with(decimal: str, group: str) -> str:
    return rf"^(?:{_grouped(group)}|[+-]?[0-9]*)(?:[{decimal}][0-9]*)?(?:e[+-]?[0-9]+)?$"


_WITH_POINT, _WITH_COMMA = _written_with(".", ","), _written_with(",", ".")


def uses_decimal_commas(rows: Sequence[Sequence[str]]) -> bool:
    """Whether some column of these rows is plainly numbers with decimal commas, and none with points."""
    point, comma, seen = re.compile(_WITH_POINT), re.compile(_WITH_COMMA), set()
    for column in zip(*(row for row in rows if len(row) == len(rows[0])), strict=True):
        cells = {cell.strip().lower() for cell in column}.difference(USUAL_MARKERS)
        seen.add((all(map(point.match, cells)), all(map(comma.match, cells))))
    return (False, True) in seen and (True, False) not in seen


def numbers_in(values: pl.Series, notation: Notation, markers: tuple[str, ...]) -> Parsed:
    """Raises UnreadableError for a cell that is neither a number, a date nor missing."""
    dtype = values.dtype
    if dtype == pl.Float64:
        result = Parsed(values.to_numpy())
    elif dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        result = Parsed(values.cast(pl.Float64).to_numpy())
    elif dtype == pl.Date:
        result = Parsed(values.to_physical().cast(pl.Float64).to_numpy() * 86400, dates=True)
    elif dtype.is_temporal():
        ticks, per_second = values.to_physical(), _TICKS["ns" if dtype == pl.Time else dtype.time_unit]  # type: ignore[attr-defined]
        whole, part = ((n.cast(pl.Float64).to_numpy()) for n in (ticks // per_second, ticks % per_second))
        result = Parsed(whole + part / per_second, dates=dtype == pl.Datetime)
    else:
        result = _from_text(as_text(values), notation, markers)
    if numeric := numeric_markers(markers):
        return result._replace(numbers=np.where(np.isin(result.numbers, numeric), np.nan, result.numbers))
    return result


@lru_cache(maxsize=64)
def numeric_markers(markers: tuple[str, ...]) -> tuple[float, ...]:
    return tuple(
        strings(m.strip().replace(",", ".") for m in markers).cast(pl.Float64, strict=False).drop_nulls()
    )


def _from_text(text: pl.Series, notation: Notation, markers: tuple[str, ...]) -> Parsed:
    if notation.decimal == "." or not (notation.decimal or notation.commas):
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count():
            return Parsed(plain.to_numpy())
    codes, distinct = factorize(text)
    cells = distinct.fill_null("").str.strip_chars().str.to_lowercase()
    blank = cells.is_in([*USUAL_MARKERS, *keys_of(markers, False)])
    try:
        result = _parsed(cells.set(blank, ""), blank.to_numpy(), np.bincount(codes), notation)
    except UnreadableError as error:
        found = error.unreadable
        raise UnreadableError(found.where[codes], found.fault, found.advice, found.cause) from None
    return result._replace(numbers=result.numbers[codes])


def _parsed(cells: pl.Series, blank: Bools, frequency: np.ndarray, notation: Notation) -> Parsed:
    numbers = _numbers(cells, notation)
    unread = np.isnan(numbers) & ~blank
    if not unread.any():
        return Parsed(numbers)
    seconds = seconds_of(cells, notation.date_order)
    undated = np.isnan(seconds) & ~blank
    if not undated.any():
        return Parsed(seconds, dates=not cells.filter(~blank).str.contains("^[0-9]+:").all())
    if frequency[undated].sum() < frequency[unread].sum():
        raise UnreadableError(
            undated, "which is not a date", "write it as 2024-12-31, or list it in --missing", Cause.STRAY
        )
    raise UnreadableError(unread, "which is not a number", _NOT_A_NUMBER, Cause.STRAY)


def _numbers(cells: pl.Series, notation: Notation) -> Floats:
    percent = cells.str.contains("[^%]%$")
    # Among plain numbers a percentage could be either of two values, so it must be all or none.
    if percent.any() and (percent | (cells == "")).all():
        return _numbers(cells.str.replace(r"\s*%$", ""), notation) / 100
    if cells.str.contains(r"[^0-9.,e+-]").any():
        cells = cells.str.replace(r"^\((.*)\)$", "-$1")
        cells = cells.str.replace_many(_WIDE_FORMS).replace({"true": "1", "false": "0"})
        if cells.str.extract(r"(\p{Sc})").drop_nulls().n_unique() == 1:
            cells = cells.str.replace(r"^([+-]?)\p{Sc}\s?|\s?\p{Sc}$", "$1")
        spaced = cells.str.contains("^" + _grouped(r"\s'’") + "(?:[.,][0-9]*)?$")
        cells = cells.str.replace_all(r"[\s'’]", "").zip_with(spaced, cells)
    point, comma = (cells.str.contains(pattern) for pattern in (_WITH_POINT, _WITH_COMMA))
    if (notation.decimal or _decimal_mark(cells, point.to_numpy(), comma.to_numpy(), notation.commas)) == ",":
        cells = (
            cells.str.replace_all(".", "", literal=True)
            .str.replace(",", ".")
            .set(point & ~comma, "")
            .zip_with(point | comma, cells)
        )
    else:
        cells = cells.str.replace_all(",", "").zip_with(point, cells)
    return cells.cast(pl.Float64, strict=False).to_numpy()


def _decimal_mark(cells: pl.Series, point: Bools, comma: Bools, commas_elsewhere: bool) -> str:
    """The mark that the column itself shows, or else the one that the rest of its file does."""
    has_comma, has_point = (cells.str.contains(mark, literal=True).to_numpy() for mark in ",.")
    only_point, only_comma, either = point & ~comma, comma & ~point, point & comma
    if only_comma.any():
        if only_point.any():
            rarer = min(only_comma, only_point, key=np.count_nonzero)
            raise UnreadableError(
                rarer, "but other values use the other decimal mark", "write them all one way"
            )
        return ","
    if (only_point & has_comma).any():
        return "."
    commas_elsewhere = commas_elsewhere and not only_point.any()
    if (unclear := either & (has_point if commas_elsewhere else has_comma)).any():
        raise UnreadableError(unclear, "which could have a decimal mark or a thousands separator", _ADVICE)
    return "," if commas_elsewhere else "."
