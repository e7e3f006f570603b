"""The Summary: everything that training learns from rows, unsmoothed, in a form that adds up.

Scoring needs none of this. It lets a proof cover the sources of derived columns, and lets generated rows
and counterexamples look like the table's own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.cell_formats import ObservedFormat, name_quantity, quantities_in
from bayesdsl.distributions.statistics.base import Statistic
from bayesdsl.errors import DataError, quoted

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


# In cells: what one statistic costs to hold however small it is, and how many may wait to be merged.
_OVERHEAD = 100
_LEAST_WAITING = 4_000_000
# Small summaries are merged sooner, once there are this many.
_MANY_PARTS = 64


class CountedTable(NamedTuple):
    """A file or frame whose rows were counted. A frame has neither `name` nor `fingerprint`."""

    name: str | None
    rows: int
    # What its counts have been multiplied by since.
    weight: float = 1.0
    fingerprint: str | None = None


@dataclass(frozen=True)
class Summary:
    """Statistics by feature. Their label codes index `labels`, which are spelled as the data had them."""

    labels: tuple[str, ...]
    rows: Floats
    weight: Floats
    statistics: Mapping[str, Statistic]
    # Whether some labels came from a column whose type is text, so that "1" is not a number.
    text_labels: bool = False
    unlabelled: int = 0
    # How the files wrote their numbers and dates.
    formats: frozenset[ObservedFormat] = frozenset()
    batches: tuple[CountedTable, ...] = ()
    # By column of the table. A model of an earlier format has none.
    profiles: Mapping[str, ColumnProfile] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(statistic.size for statistic in self.statistics.values())

    def relabelled(self, codes: Ints, labels: Sequence[str]) -> Summary:
        """Give label i the code `codes[i]` among `labels`; -1 drops it."""
        if np.array_equal(codes, np.arange(len(labels))) and tuple(labels) == self.labels:
            return self
        return _total([(self, codes)], tuple(labels))


def merged(summaries: Sequence[Summary]) -> Summary:
    """The Summary of all the rows behind these."""
    if len(summaries) == 1:
        return summaries[0]
    _refuse_mixed_quantities(summaries)
    labels = tuple(sorted({label for summary in summaries for label in summary.labels}))
    code = {label: index for index, label in enumerate(labels)}
    return _total([(s, np.array([code[label] for label in s.labels], np.intp)) for s in summaries], labels)


def _refuse_mixed_quantities(summaries: Sequence[Summary]) -> None:
    shared: dict[str, frozenset[str]] = {}
    for formats in dict.fromkeys(summary.formats for summary in summaries):
        for column, quantities in quantities_in(formats).items():
            if (earlier := shared.get(column, quantities)).isdisjoint(quantities):
                raise DataError(
                    f"column {quoted(column)} holds {name_quantity(earlier)} in some tables and "
                    f"{name_quantity(quantities)} in others; write it one way"
                )
            shared[column] = earlier & quantities


def accumulated(summaries: Iterable[Summary], check: Callable[[Summary], None]) -> Summary:
    """Merge a stream, checking each new total.

    Parts wait until they outweigh it, which keeps the work linear.
    """
    held: list[Summary] = []
    waiting = 0
    for summary in summaries:
        held.append(summary)
        waiting += summary.size + _OVERHEAD * len(summary.statistics)
        due = waiting > _LEAST_WAITING or len(held) > _MANY_PARTS
        if due and len(held) > 1 and waiting > 2 * held[0].size:
            held, waiting = [merged(held)], 0
            check(held[0])
    total = merged(held)
    check(total)
    return total


def _total(parts: Sequence[tuple[Summary, Ints]], labels: tuple[str, ...]) -> Summary:
    rows, weight = np.zeros(len(labels)), np.zeros(len(labels))
    for summary, codes in parts:
        kept = codes >= 0
        np.add.at(rows, codes[kept], summary.rows[kept])
        np.add.at(weight, codes[kept], summary.weight[kept])
    statistics = {
        name: first.total([(summary.statistics[name], codes) for summary, codes in parts], len(labels))
        for name, first in parts[0][0].statistics.items()
    }
    text_labels = any(summary.text_labels for summary, _ in parts)
    unlabelled = sum(summary.unlabelled for summary, _ in parts)
    formats = frozenset(observed for summary, _ in parts for observed in summary.formats)
    batches = tuple(batch for summary, _ in parts for batch in summary.batches)
    profiles = total_profiles([summary.profiles for summary, _ in parts if summary.labels] or [{}])
    return Summary(labels, rows, weight, statistics, text_labels, unlabelled, formats, batches, profiles)
