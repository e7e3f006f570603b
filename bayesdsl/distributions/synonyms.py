"""Synonyms of levels: other ways to write the same value, for a cell that is spelled like no level.

Levels are kept as text, but a value's text depends on the type of the column that holds it: true or 1, 1.50
or 1.5, a date or its midnight. Matching by meaning lets a model score a table whose types differ from those
of training.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bayesdsl._utils.cache import cache_short_columns
from bayesdsl.columns.spelling import fold_case, to_string_series

_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_ZONE = "([zZ]|[+-](0[0-9]|1[0-4]):[0-5][0-9])"
# A time of day, an ISO date or timestamp, and a number with a fraction or exponent, as Polars writes them.
TIME_OF_DAY_PATTERN = rf"^{_CLOCK}(\.[0-9]+)?$"
TIMESTAMP_PATTERN = rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}([ tT]{_CLOCK}(\.[0-9]+)?{_ZONE}?)?$"
FRACTION_PATTERN = r"^-?((0|[1-9][0-9]*)(\.[0-9]*[1-9][0-9]*|(\.[0-9]+)?e[+-][0-9]+)|inf)$"
# Each spelling of a truth value, and its synonym.
BOOLEAN_SYNONYMS = {"true": "1", "false": "0", "1": "true", "0": "false"}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


@dataclass(frozen=True)
class Synonyms:
    """The table row of each level, by what the level means.

    Of several levels that mean the same, the first in sorted order is used.

    Attributes:
        boolean_rows: Rows by the other spelling of a truth value, such as "1" for the level "true".
        timestamp_rows: Rows of dates and timestamps, by the form that `canonicalize_timestamp` gives.
        times: Rows of times of day in whole seconds, by their text.
        numbers: Rows of numbers that have a fraction or an exponent, by their value.
        zoned: Whether any level is a timestamp with a time zone.
    """

    boolean_rows: Mapping[str, int] = field(default_factory=dict)
    timestamp_rows: Mapping[str, int] = field(default_factory=dict)
    times: Mapping[str, int] = field(default_factory=dict)
    numbers: Mapping[float, int] = field(default_factory=dict)
    zoned: bool = False

    @staticmethod
    @cache_short_columns
    def of(keys: pl.Series) -> Synonyms:
        """Index the levels that have these keys. A level's row is its position among them."""

        # In descending order, so that the first of equal levels is the last to be put in a dict.
        def find_matches(pattern: str) -> list[tuple[str, int]]:
            rows = keys.str.contains(pattern).arg_true()
            return sorted(zip(keys.gather(rows), rows, strict=True), reverse=True)

        truths = dict(find_matches(f"^({'|'.join(BOOLEAN_SYNONYMS)})$"))
        numbers = {float(key): row for key, row in find_matches(FRACTION_PATTERN)}
        return Synonyms(
            boolean_rows={
                BOOLEAN_SYNONYMS[key]: row
                for key, row in truths.items()
                if BOOLEAN_SYNONYMS[key] not in truths
            },
            timestamp_rows={
                moment: row
                for key, row in find_matches(TIMESTAMP_PATTERN)
                if (moment := canonicalize_timestamp(key))
            },
            times=dict(find_matches(f"^{_CLOCK}$")),
            numbers=_widen_32_bit_levels(numbers) | numbers,
            zoned=has_time_zones(keys),
        )

    def __bool__(self) -> bool:
        return bool(self.boolean_rows or self.timestamp_rows or self.times or self.numbers)

    def find_synonym_row(self, key: str, *, numeric: bool) -> int | None:
        """Return the row of the level that means the same as `key`, or None if there is none.

        `numeric` says that the cell was typed as a number. Only then is it compared by value, since as text
        1.1 and 1.10 may be two different codes.
        """
        if key in self.boolean_rows:
            return self.boolean_rows[key]
        if numeric:
            return self.numbers.get(float(key)) if re.match(FRACTION_PATTERN, key) else None
        if self.times and re.match(TIME_OF_DAY_PATTERN, key):
            return self.times.get(key.partition(".")[0])
        if self.timestamp_rows and (moment := canonicalize_timestamp(key)):
            return self.timestamp_rows.get(moment)
        return None


def join_synonyms(spelled: pl.Series, case_sensitive: bool) -> pl.Series:
    """Respell tidied values so that those which mean the same are one level.

    Where both occur, 1 becomes true and 0 false, and a timestamp takes the first of its forms in sorted
    order.
    """
    keys = fold_case(spelled, case_sensitive)
    truths = set(keys.filter(keys.is_in(list(BOOLEAN_SYNONYMS))))
    respelled = {
        digit: BOOLEAN_SYNONYMS[digit] for digit in "01" if {digit, BOOLEAN_SYNONYMS[digit]} <= truths
    }
    is_moment = keys.str.contains(TIMESTAMP_PATTERN)
    moments = keys.filter(is_moment)
    # Moments that are all written in one form differ, which saves parsing each of them.
    if (moments.str.slice(10, 1) + moments.str.slice(19)).n_unique() > 1:
        first_spelling: dict[tuple[str, bool], str] = {}
        for key, spelling in sorted(zip(moments, spelled.filter(is_moment), strict=True)):
            if moment := canonicalize_timestamp(key):
                # A time without a zone may be a local clock's, so it is not joined to one with a zone.
                has_zone = bool(re.search(f":.*{_ZONE}$", key))
                respelled[key] = first_spelling.setdefault((moment, has_zone), spelling)
    if not respelled:
        return spelled
    rows = np.flatnonzero(keys.is_in(list(respelled)).to_numpy())
    return spelled.clone().scatter(rows, to_string_series(respelled[key] for key in keys.gather(rows)))


def canonicalize_timestamp(key: str) -> str | None:
    """Return a canonical form of an ISO date or timestamp, or None if `key` is not one.

    The form is the whole seconds since 1970, a point, and any further digits without trailing zeros. A
    timestamp without a zone is taken to be in UTC.
    """
    if not re.match(TIMESTAMP_PATTERN, key):
        return None
    try:
        moment = datetime.datetime.fromisoformat(re.sub(r"\.[0-9]+", "", key.upper()))
    except ValueError:
        return None
    since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH
    fraction = re.search(r"\.[0-9]*[1-9]", key)
    return f"{since // datetime.timedelta(seconds=1)}{fraction[0] if fraction else '.'}"


def has_time_zones(keys: pl.Series) -> bool:
    """Tell whether any key is a timestamp with a time zone."""
    return bool((keys.str.contains(TIMESTAMP_PATTERN) & keys.str.contains(f":.*{_ZONE}$")).any())


def _widen_32_bit_levels(rows: Mapping[float, int]) -> dict[float, int]:
    """Return the row of each level that is how a 32-bit float is spelled, by that float's exact value.

    A 32-bit 0.1 is counted as the level 0.1, but is 0.10000000149011612 in a record or a 64-bit column.
    """
    narrow = pl.Series(list(rows), dtype=pl.Float64).cast(pl.Float32)
    spelled = narrow.cast(pl.String).cast(pl.Float64)
    levels = zip(rows, narrow, spelled, strict=True)
    return {exact: rows[level] for level, exact, spelling in levels if spelling == level}
