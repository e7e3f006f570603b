"""When two values are the same level or label. Callers pass distinct values, never whole columns."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, factorize
from bayesdsl._utils.cache import remembered, remembered_by_cell

FLAG_WORDS = {
    **dict.fromkeys(("0", "false", "no", "n", "f"), False),
    **dict.fromkeys(("1", "true", "yes", "y", "t"), True),
}
# Missing in numeric and flag columns, in any case. Elsewhere these may be real values.
USUAL_MARKERS = (
    *("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "missing"),
    *("?", "-", "--", "–", "—", ".", "\\n"),
    # A spreadsheet's errors, which are missing in a workbook too.
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
)
WHOLE_DECIMAL = r"^(0|-?[1-9][0-9]*)\.0+$"


def is_local(dtype: pl.DataType) -> bool:
    """Whether these are timestamps in a zone other than UTC."""
    return isinstance(dtype, pl.Datetime) and dtype.time_zone not in (None, "UTC")


def local_clock(values: pl.Series) -> pl.Series:
    """Timestamps as the clock of their own zone showed them. Other values stay as they are."""
    return values.dt.replace_time_zone(None) if is_local(values.dtype) else values


def as_text(values: pl.Series) -> pl.Series:
    """Values of any scalar type as the text that a file would hold. NaN becomes null."""
    dtype = values.dtype
    if dtype == pl.String:
        return values
    if dtype.is_float():
        values = values.fill_nan(None)
        whole = values.cast(pl.Int64, strict=False)
        exact = (whole.is_not_null() & (values == values.floor())).fill_null(False)
        return whole.cast(pl.String).zip_with(exact, values.cast(pl.String))
    if is_local(dtype):
        # A database keeps the instant and not the zone, so the clock alone would not find this value there.
        return values.dt.convert_time_zone("UTC").dt.to_string("%F %T%.f+00:00")
    if dtype == pl.Datetime:
        return values.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
    if dtype == pl.Duration:
        return values.dt.to_string("iso")
    return values.cast(pl.String)


def composed(text: pl.Series) -> pl.Series:
    """NFC, which is slow enough to be worth skipping for ASCII."""
    foreign = text.str.len_bytes() != text.str.len_chars()
    if not foreign.any():
        return text
    return text.clear(len(text)).zip_with(~foreign, text).str.normalize("NFC").zip_with(foreign, text)


def tidy(values: pl.Series) -> pl.Series:
    """The spelling that is shown: trimmed, NFC, `1.0` as `1`, and '' for a missing value."""
    return _tidied(as_text(values))


@remembered_by_cell
def _tidied(text: pl.Series) -> pl.Series:
    return composed(text.fill_null("").str.strip_chars()).str.replace(WHOLE_DECIMAL, "$1")


@remembered_by_cell
def _lowered(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase()


def fold(tidied: pl.Series, case_sensitive: bool) -> pl.Series:
    """The key by which tidied spellings are compared."""
    return tidied if case_sensitive else _lowered(tidied)


def keys_of(values: Iterable[str], case_sensitive: bool) -> tuple[str, ...]:
    """The keys of a few spellings, such as those that a spec declares."""
    return _keys_of(tuple(values), case_sensitive)


@lru_cache(maxsize=256)
def _keys_of(values: tuple[str, ...], case_sensitive: bool) -> tuple[str, ...]:
    return tuple(fold(tidy(strings(values)), case_sensitive)) if values else ()


def strings(values: Iterable[str | None]) -> pl.Series:
    """A String series, also when there are no values to show the type."""
    return pl.Series(list(values), dtype=pl.String)


def repeated(values: Sequence[str], case_sensitive: bool) -> list[str]:
    """The values that are another spelling of an earlier one."""
    first: dict[str, int] = {}
    return [
        values[at]
        for at, key in enumerate(keys_of(values, case_sensitive))
        if first.setdefault(key, at) != at
    ]


@remembered
def any_repeated(keys: pl.Series) -> bool:
    return len(factorize(keys)[1]) < len(keys)


def commonest_spellings(tidied: pl.Series, weight: Floats, case_sensitive: bool) -> pl.Series:
    """For each key but '', the spelling with the most weight, or the first in sorted order of those."""
    keys = fold(tidied, case_sensitive)
    if any_repeated(keys):
        tidied = (
            pl.DataFrame({"key": keys, "spelling": tidied, "weight": weight})
            .group_by("key", "spelling")
            .agg(pl.col("weight").sum().round_sig_figs(12))
            .sort("weight", "spelling", descending=[True, False])
            .unique("key", keep="first")["spelling"]
        )
    return tidied.filter(tidied != "").alias("")


def flag_twins(keys: Iterable[str]) -> tuple[str, str] | None:
    """A boolean and the number for it, such as true and 1, if both are among these keys."""
    present = {key.lower() for key in keys}
    return next((pair for pair in (("true", "1"), ("false", "0")) if present.issuperset(pair)), None)


def bare(label: str) -> str:
    """A label without the marks that are typed by accident."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", unicodedata.normalize("NFKC", label).lower()).strip(
        " .,;:!'\"`"
    )


@remembered
def blank(cells: pl.Series) -> Bools:
    """Which cells are null, NaN, empty or only spaces."""
    return (as_text(cells).fill_null("").str.strip_chars() == "").to_numpy()


def copied(parts: Sequence[pl.Series]) -> pl.Series:
    """Strings joined into one Series. A gathered Series points into its whole batch; a copy lets that go."""
    return pl.concat([part.alias("") for part in parts], rechunk=True) + ""
