"""What training saw of each column of the table itself, whichever features read it.

Scoring needs none of this. It lets a proof cover the sources of derived columns, and lets generated rows
and counterexamples look like the table's own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats

Span = tuple[float, float]

_PLAIN_TYPES = {
    str(dtype): dtype()
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
        *(pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Date, pl.Time),
    )
}
_TYPE_NAMES: dict[type[pl.DataType], str] = {dtype.base_type(): name for name, dtype in _PLAIN_TYPES.items()}


class ColumnProfile(NamedTuple):
    """`span`, `lengths` and `gaps` are kept only where the features' own statistics may not show them."""

    # The name of its Polars type. It is None for a text file, or where tables differed.
    type_name: str | None = None
    # Whether some number had a fraction.
    fractional: bool = False
    # Its least and greatest number, with dates as seconds, and its least and greatest length.
    span: Span | None = None
    lengths: Span | None = None
    gaps: bool = False

    def plus(self, other: ColumnProfile) -> ColumnProfile:
        if self == other:
            return self
        return ColumnProfile(
            self.type_name if self.type_name == other.type_name else None,
            self.fractional or other.fractional,
            _hull(self.span, other.span),
            _hull(self.lengths, other.lengths),
            self.gaps or other.gaps,
        )

    @property
    def dtype(self) -> pl.DataType | None:
        kind, _, zone = (self.type_name or "").partition(" ")
        if kind == "Datetime":
            return pl.Datetime(time_zone=zone or None)
        return pl.Duration() if kind == "Duration" else _PLAIN_TYPES.get(kind)


def name_type(dtype: pl.DataType) -> str | None:
    """Return the `type_name` of a column of this type."""
    if isinstance(dtype, pl.Datetime):
        return f"Datetime {dtype.time_zone or ''}".strip()
    kind = dtype.base_type()
    if kind in (pl.Categorical, pl.Enum):
        return "String"
    return "Duration" if kind is pl.Duration else _TYPE_NAMES.get(kind)


def has_fraction(numbers: Floats) -> bool:
    """Tell whether any number is not whole. The first one usually settles that."""
    return bool(len(numbers) and (numbers[0] % 1 > 0 or (np.floor(numbers) < numbers).any()))


def span_of(numbers: Floats) -> Span | None:
    """Return the least and the greatest of the numbers that are not missing, if there are any."""
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    return (float(low), float(high)) if low <= high else None


def total_profiles(parts: Iterable[Mapping[str, ColumnProfile]]) -> dict[str, ColumnProfile]:
    """Add up the profiles of several tables. A column is kept only if all of them have it."""
    total, *others = map(dict, parts)
    for part in others:
        total = {name: profile.plus(part[name]) for name, profile in total.items() if name in part}
    return total


def _hull(one: Span | None, other: Span | None) -> Span | None:
    if one is None or other is None:
        return one or other
    return min(one[0], other[0]), max(one[1], other[1])
