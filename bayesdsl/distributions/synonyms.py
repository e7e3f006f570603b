"""Other ways to write a level, for a cell that is spelled like none of the levels.

A value's spelling depends on the type that holds it: true or 1, 1.50 or 1.5, a date or its midnight.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from bayesdsl._utils.cache import remembered
from bayesdsl.columns.spelling import fold, strings

_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_ZONE = "([zZ]|[+-](0[0-9]|1[0-4]):[0-5][0-9])"
TIME = rf"^{_CLOCK}(\.[0-9]+)?$"
MOMENT = rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}([ tT]{_CLOCK}(\.[0-9]+)?{_ZONE}?)?$"
FRACTIONAL = r"^-?((0|[1-9][0-9]*)(\.[0-9]*[1-9][0-9]*|(\.[0-9]+)?e[+-][0-9]+)|inf)$"
TRUTHS = {"true": "1", "false": "0", "1": "true", "0": "false"}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def moment_of(key: str) -> str | None:
    """An ISO date or timestamp as its whole seconds since 1970 UTC, a point, and the rest of its digits."""
    if not re.match(MOMENT, key):
        return None
    try:
        moment = datetime.datetime.fromisoformat(re.sub(r"\.[0-9]+", "", key.upper()))
    except ValueError:
        return None
    since = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH
    fraction = re.search(r"\.[0-9]*[1-9]", key)
    return f"{since // datetime.timedelta(seconds=1)}{fraction[0] if fraction else '.'}"


def has_time_zones(keys: pl.Series) -> bool:
    return bool((keys.str.contains(MOMENT) & keys.str.contains(f":.*{_ZONE}$")).any())


def join_synonyms(spelled: pl.Series, case_sensitive: bool) -> pl.Series:
    """Respell tidied values so that those which mean the same are one level.

    Where both occur, 1 becomes true and 0 false, and a moment takes the first of its forms in sorted order.
    """
    keys = fold(spelled, case_sensitive)
    truths = set(keys.filter(keys.is_in(list(TRUTHS))))
    usual = {digit: TRUTHS[digit] for digit in "01" if {digit, TRUTHS[digit]} <= truths}
    is_moment = keys.str.contains(MOMENT)
    moments = keys.filter(is_moment)
    # Moments that are all written in one form differ, which saves parsing each of them.
    if (moments.str.slice(10, 1) + moments.str.slice(19)).n_unique() > 1:
        first: dict[tuple[str, bool], str] = {}
        for key, spelling in sorted(zip(moments, spelled.filter(is_moment), strict=True)):
            if moment := moment_of(key):
                # A time without a zone may be a local clock's, so it is not joined to one with a zone.
                usual[key] = first.setdefault((moment, bool(re.search(f":.*{_ZONE}$", key))), spelling)
    if not usual:
        return spelled
    rows = np.flatnonzero(keys.is_in(list(usual)).to_numpy())
    return spelled.clone().scatter(rows, strings(usual[key] for key in keys.gather(rows)))


def _widen_32_bit_levels(rows: Mapping[float, int]) -> dict[float, int]:
    """Return the row of each level that is how a 32-bit float is spelled, by that float's exact value.

    A 32-bit 0.1 is counted as the level 0.1, but is 0.10000000149011612 in a record or a 64-bit column.
    """
    narrow = pl.Series(list(rows), dtype=pl.Float64).cast(pl.Float32)
    spelled = narrow.cast(pl.String).cast(pl.Float64)
    levels = zip(rows, narrow, spelled, strict=True)
    return {exact: rows[level] for level, exact, spelling in levels if spelling == level}


@dataclass(frozen=True)
class Synonyms:
    """The row of each level, by what it means. Of levels that mean the same, the first in sorted order."""

    truths: Mapping[str, int] = field(default_factory=dict)
    moments: Mapping[str, int] = field(default_factory=dict)
    # Levels that are times of day hold whole seconds.
    times: Mapping[str, int] = field(default_factory=dict)
    numbers: Mapping[float, int] = field(default_factory=dict)
    # Whether any level names its zone.
    zoned: bool = False

    @staticmethod
    @remembered
    def of(keys: pl.Series) -> Synonyms:
        def matching(pattern: str) -> list[tuple[str, int]]:
            rows = keys.str.contains(pattern).arg_true()
            return sorted(zip(keys.gather(rows), rows, strict=True), reverse=True)

        truths = dict(matching(f"^({'|'.join(TRUTHS)})$"))
        numbers = {float(key): row for key, row in matching(FRACTIONAL)}
        return Synonyms(
            truths={TRUTHS[key]: row for key, row in truths.items() if TRUTHS[key] not in truths},
            moments={moment: row for key, row in matching(MOMENT) if (moment := moment_of(key))},
            times=dict(matching(f"^{_CLOCK}$")),
            numbers=_widen_32_bit_levels(numbers) | numbers,
            zoned=has_time_zones(keys),
        )

    def __bool__(self) -> bool:
        return bool(self.truths or self.moments or self.times or self.numbers)

    def row(self, key: str, *, numeric: bool) -> int | None:
        """`numeric` says that the cell is typed as a number. As text, 1.1 and 1.10 may be two codes."""
        if key in self.truths:
            return self.truths[key]
        if numeric:
            return self.numbers.get(float(key)) if re.match(FRACTIONAL, key) else None
        if self.times and re.match(TIME, key):
            return self.times.get(key.partition(".")[0])
        if self.moments and (moment := moment_of(key)):
            return self.moments.get(moment)
        return None
