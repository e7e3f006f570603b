"""The currencies and signs around amounts of money, in cells that are trimmed and in lower case."""

from __future__ import annotations

import polars as pl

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
