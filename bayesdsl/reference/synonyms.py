"""Which level a cell stands for when it is spelled like none of them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

_TRUTHS = ({"true", "1"}, {"false", "0"})
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_MOMENT = re.compile(
    rf"(\d{{4}}-\d\d-\d\d)(?:[ Tt]({_CLOCK})(\.\d+)?([Zz]|[+-](?:0\d|1[0-4]):[0-5]\d)?)?", re.ASCII
)
_FRACTION = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9]\d*|(\.\d+)?e[+-]\d+)", re.ASCII)


def synonym(cell: Any, key: str, levels: Iterable[str]) -> str | None:
    """The first level that means what the cell does. `key` is the cell's own."""
    return min((level for level in levels if _same(cell, key, level)), default=None)


def joined_levels(levels: set[str]) -> dict[str, str]:
    """Map each level that means the same as another to the one that stands for both."""
    joined = {min(pair): max(pair) for pair in _TRUTHS if pair <= levels}
    for level in filter(_moment, levels):
        alike = (other for other in levels if names_zone(other) == names_zone(level))
        if (first := min(other for other in alike if _moment(other) == _moment(level))) != level:
            joined[level] = first
    return joined


def names_zone(level: str) -> bool:
    return bool((found := _MOMENT.fullmatch(level)) and found[4])


def _same(cell: Any, key: str, level: str) -> bool:
    if {key, level} in _TRUTHS:
        return True
    if isinstance(cell, float | Decimal):
        return bool(_FRACTION.fullmatch(key) and _FRACTION.fullmatch(level)) and float(key) == float(level)
    if time := re.fullmatch(rf"({_CLOCK})\.\d+", key, re.ASCII):
        return time[1] == level
    return _moment(key) is not None and _moment(key) == _moment(level)


def _moment(text: str) -> tuple[datetime.datetime, Decimal] | None:
    """The second that ISO text names, and the fraction beyond it."""
    if not (found := _MOMENT.fullmatch(text)):
        return None
    day, clock, fraction, zone = found.groups()
    try:
        second = datetime.datetime.fromisoformat(f"{day} {clock or '00:00:00'}{(zone or 'Z').upper()}")
    except ValueError:
        return None
    return second, Decimal(fraction or 0)
