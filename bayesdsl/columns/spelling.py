"""Deciding when two cells are the same level or label.

A cell goes through three steps. `as_text` writes a value of any type as text. `normalize_spelling` gives the
spelling that is shown to the user. `fold_case` gives the *key*, by which spellings are compared. These steps
are slow, so callers pass the distinct values of a column where they can.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, factorize
from bayesdsl._utils.cache import cache_by_cell, cache_short_columns

FLAG_WORDS = {
    **dict.fromkeys(("0", "false", "no", "n", "f"), False),
    **dict.fromkeys(("1", "true", "yes", "y", "t"), True),
}
# These mean a missing value in numeric and flag columns, in any letter case. Elsewhere they may be real.
DEFAULT_MISSING_MARKERS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "missing"),
    *("?", "-", "--", "–", "—", ".", "\\n"),
    # A spreadsheet's errors, which are missing in a workbook too.
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
)
# A whole number written with a fraction of zeros, such as 1.0.
WHOLE_DECIMAL = r"^(0|-?[1-9][0-9]*)\.0+$"


def as_text(values: pl.Series) -> pl.Series:
    """Return values of any scalar type as the text that a file would hold. NaN becomes null."""
    dtype = values.dtype
    if dtype == pl.String:
        return values
    if dtype.is_float():
        values = values.fill_nan(None)
        whole = values.cast(pl.Int64, strict=False)
        exact = (whole.is_not_null() & (values == values.floor())).fill_null(False)
        return whole.cast(pl.String).zip_with(exact, values.cast(pl.String))
    if has_local_zone(dtype):
        # A database keeps the instant and not the zone, so the clock alone would not find this value there.
        return values.dt.convert_time_zone("UTC").dt.to_string("%F %T%.f+00:00")
    if dtype == pl.Datetime:
        return values.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
    if dtype == pl.Duration:
        return values.dt.to_string("iso")
    return values.cast(pl.String)


def normalize_spelling(values: pl.Series) -> pl.Series:
    """Return the spelling that is shown: trimmed, in NFC, with 1.0 as 1, and '' for a missing value."""
    return _tidy_text(as_text(values))


@cache_by_cell
def _tidy_text(text: pl.Series) -> pl.Series:
    return normalize_nfc(text.fill_null("").str.strip_chars()).str.replace(WHOLE_DECIMAL, "$1")


def normalize_nfc(text: pl.Series) -> pl.Series:
    """Return the text in Unicode's NFC form. That is slow, so cells of ASCII are skipped."""
    non_ascii = text.str.len_bytes() != text.str.len_chars()
    if not non_ascii.any():
        return text
    return text.clear(len(text)).zip_with(~non_ascii, text).str.normalize("NFC").zip_with(non_ascii, text)


def fold_case(tidied: pl.Series, case_sensitive: bool) -> pl.Series:
    """Return the keys by which tidied spellings are compared: in lower case, unless case matters."""
    return tidied if case_sensitive else _to_lowercase(tidied)


@cache_by_cell
def _to_lowercase(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase()


def to_spelling_keys(values: Iterable[str], case_sensitive: bool) -> tuple[str, ...]:
    """Return the keys of a few spellings, such as those that a spec declares."""
    return _compute_keys(tuple(values), case_sensitive)


@lru_cache(maxsize=256)
def _compute_keys(values: tuple[str, ...], case_sensitive: bool) -> tuple[str, ...]:
    return tuple(fold_case(normalize_spelling(to_string_series(values)), case_sensitive)) if values else ()


def has_local_zone(dtype: pl.DataType) -> bool:
    """Return whether this is the type of timestamps in a zone other than UTC."""
    return isinstance(dtype, pl.Datetime) and dtype.time_zone not in (None, "UTC")


def to_local_clock(values: pl.Series) -> pl.Series:
    """Return timestamps as the clock of their own zone showed them. Other values stay as they are."""
    return values.dt.replace_time_zone(None) if has_local_zone(values.dtype) else values


def find_repeated_spellings(values: Sequence[str], case_sensitive: bool) -> list[str]:
    """Return the values that have the same key as an earlier one."""
    first_index: dict[str, int] = {}
    return [
        values[index]
        for index, key in enumerate(to_spelling_keys(values, case_sensitive))
        if first_index.setdefault(key, index) != index
    ]


@cache_short_columns
def has_duplicate_keys(keys: pl.Series) -> bool:
    """Return whether any key occurs more than once."""
    return len(factorize(keys)[1]) < len(keys)


def choose_commonest_spellings(tidied: pl.Series, weight: Floats, case_sensitive: bool) -> pl.Series:
    """Return one spelling for each key but '': that with the most weight, or of those the first in order."""
    keys = fold_case(tidied, case_sensitive)
    if has_duplicate_keys(keys):
        tidied = (
            pl.DataFrame({"key": keys, "spelling": tidied, "weight": weight})
            .group_by("key", "spelling")
            .agg(pl.col("weight").sum().round_sig_figs(12))
            .sort("weight", "spelling", descending=[True, False])
            .unique("key", keep="first")["spelling"]
        )
    return tidied.filter(tidied != "").alias("")


def find_boolean_synonyms(keys: Iterable[str]) -> tuple[str, str] | None:
    """Return a boolean and the number for it, such as true and 1, if both are among these keys, or None."""
    present = {key.lower() for key in keys}
    return next((pair for pair in (("true", "1"), ("false", "0")) if present.issuperset(pair)), None)


def simplify_label(label: str) -> str:
    """Return a label without the case, separators and outer punctuation in which a typo might differ."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", unicodedata.normalize("NFKC", label).lower()).strip(
        " .,;:!'\"`"
    )


@cache_short_columns
def find_blank_cells(cells: pl.Series) -> Bools:
    """Return whether each cell is null, NaN, empty or only spaces."""
    return (as_text(cells).fill_null("").str.strip_chars() == "").to_numpy()


def to_string_series(values: Iterable[str | None]) -> pl.Series:
    """Return a Series of type String, even when there are no values to show the type."""
    return pl.Series(list(values), dtype=pl.String)


def concat_strings(parts: Sequence[pl.Series]) -> pl.Series:
    """Concatenate columns of strings into a Series that owns its memory.

    Strings that were gathered from a batch point into it, and would keep all of it in memory.
    """
    return pl.concat([part.alias("") for part in parts], rechunk=True) + ""
