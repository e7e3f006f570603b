"""The Summary: everything that training learns from rows, unsmoothed, in a form that adds up.

Batches, files, folds and whole models are all combined by adding their summaries.

A summary also has a `ColumnProfile` of each column, which scoring does not need. Profiles let a proof cover
the sources of derived columns, and let generated rows and counterexamples look like the table's own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import combine_written_as
from bayesdsl.columns.cell_formats import ObservedFormat, find_quantities, find_widths, name_quantity
from bayesdsl.columns.units import refuse_other_units
from bayesdsl.distributions.statistics.base import Statistic
from bayesdsl.distributions.statistics.moments import MomentBlock, Moments
from bayesdsl.distributions.statistics.subtraction import can_subtract
from bayesdsl.errors import DataError, quoted

# The least and the greatest of some numbers.
Span = tuple[float, float]

# The Polars types that take no parameters, by name.
_PLAIN_TYPES = {
    str(dtype): dtype()
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
        *(pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Date, pl.Time),
    )
}
_TYPE_NAMES: dict[type[pl.DataType], str] = {dtype.base_type(): name for name, dtype in _PLAIN_TYPES.items()}
_TYPE_NAMES |= {pl.Categorical: "String", pl.Enum: "String", pl.Duration: "Duration"}

# What one statistic costs to hold however small it is, in the units of `Summary.size`.
_STATISTIC_OVERHEAD = 100
# Summaries in a stream are due to be merged once they pass this total size, or this number.
_PENDING_SIZE_TO_MERGE = 4_000_000
_PENDING_COUNT_TO_MERGE = 64


@dataclass(frozen=True)
class Summary:
    """The sufficient statistics of some rows.

    Attributes:
        labels: The labels as the data spelled them. A label's code is its index here.
        rows: The number of rows with each label, however far they have faded.
        weight: The total weight of the rows with each label.
        statistics: Each feature's statistic, by feature name. They are indexed by label code.
        text_labels: Whether some labels came from a column whose type is text, so that "1" is not a number.
        unlabelled: The number of rows that were left out because they had no label.
        formats: How the files wrote their numbers and dates.
        counted_tables: The files and frames that were counted.
        profiles: The profile of each column, by name. A model of an earlier file format has none.
        forgotten: The fingerprints of the latest files whose rows were taken out.
    """

    labels: tuple[str, ...]
    rows: Floats
    weight: Floats
    statistics: Mapping[str, Statistic]
    text_labels: bool = False
    unlabelled: int = 0
    formats: frozenset[ObservedFormat] = frozenset()
    counted_tables: tuple[CountedTable, ...] = ()
    profiles: Mapping[str, ColumnProfile] = field(default_factory=dict)
    forgotten: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """The total size of the statistics, as a measure of the memory that they take."""
        return sum(statistic.size for statistic in self.statistics.values())

    def relabel(self, codes: Ints, labels: Sequence[str]) -> Summary:
        """Return the summary with label i renamed to `labels[codes[i]]`, or dropped if that code is -1.

        Labels that get the same code are added up.
        """
        if np.array_equal(codes, np.arange(len(labels))) and tuple(labels) == self.labels:
            return self
        return _add_summaries([(self, codes)], tuple(labels))

    def select_labels(self, kept: Bools) -> Summary:
        """Return the summary of only those labels for which `kept` is true."""
        labels = [label for label, is_kept in zip(self.labels, kept, strict=True) if is_kept]
        return _add_summaries(
            [(self, np.where(kept, np.cumsum(kept) - 1, -1))], tuple(labels), reversibly=True
        )


class CountedTable(NamedTuple):
    """A file or frame whose rows were counted.

    Attributes:
        name: The file's name, or None for a frame.
        rows: The number of its rows that were counted.
        weight: What its counts have been multiplied by since.
        fingerprint: What identifies the file's content, or None for a frame.
        joined_sum: A checksum of what its rows saw of related tables, or None if it has none.
    """

    name: str | None
    rows: int
    weight: float = 1.0
    fingerprint: str | None = None
    joined_sum: float | None = None


def merge_summaries(summaries: Sequence[Summary], *, reversibly: bool = False) -> Summary:
    """Return the summary of all the rows behind these summaries, whose labels may differ.

    Adding `reversibly` is slower, and keeps the digits that are needed to take the rows of one out again.
    """
    if len(summaries) == 1:
        return summaries[0]
    _refuse_mixed_quantities(summaries)
    _refuse_mixed_widths(summaries)
    _refuse_mixed_units(summaries)
    labels = tuple(sorted({label for summary in summaries for label in summary.labels}))
    code = {label: index for index, label in enumerate(labels)}
    parts = [(summary, np.array([code[label] for label in summary.labels], np.intp)) for summary in summaries]
    return _add_summaries(parts, labels, reversibly=reversibly)


def accumulate_summaries(summaries: Iterable[Summary], check: Callable[[Summary], None]) -> Summary:
    """Merge a stream of summaries in bounded memory, calling `check` on each new running total.

    Summaries wait until together they are over twice the size of the running total. The total is thus not
    copied for every small batch, and the work stays linear.
    """
    pending: list[Summary] = []
    pending_size = 0
    for summary in summaries:
        pending.append(summary)
        pending_size += summary.size + _STATISTIC_OVERHEAD * len(summary.statistics)
        due = pending_size > _PENDING_SIZE_TO_MERGE or len(pending) > _PENDING_COUNT_TO_MERGE
        if due and len(pending) > 1 and pending_size > 2 * pending[0].size:
            pending, pending_size = [merge_summaries(pending)], 0
            check(pending[0])
    total = merge_summaries(pending)
    check(total)
    return total


def _add_summaries(
    parts: Sequence[tuple[Summary, Ints]], labels: tuple[str, ...], *, reversibly: bool = False
) -> Summary:
    """Add up summaries. Each comes with the index in `labels` of each of its own labels, or -1 to drop it."""
    rows, weight = np.zeros(len(labels)), np.zeros(len(labels))
    for summary, codes in parts:
        kept = codes >= 0
        np.add.at(rows, codes[kept], summary.rows[kept])
        np.add.at(weight, codes[kept], summary.weight[kept])
    statistics, in_block = {}, {} if reversibly else _add_moments(parts, len(labels))
    for name, first in parts[0][0].statistics.items():
        if name in in_block:
            statistics[name] = in_block[name]
            continue
        add: Callable[..., Statistic] = (
            first.total_reversibly if reversibly and can_subtract(first) else first.total
        )
        statistics[name] = add([(summary.statistics[name], codes) for summary, codes in parts], len(labels))
    text_labels = any(summary.text_labels for summary, _ in parts)
    unlabelled = sum(summary.unlabelled for summary, _ in parts)
    formats = frozenset(observed for summary, _ in parts for observed in summary.formats)
    batches = tuple(batch for summary, _ in parts for batch in summary.counted_tables)
    profiles = _add_profiles([summary.profiles for summary, _ in parts if summary.labels] or [{}])
    forgotten = tuple(fingerprint for summary, _ in parts for fingerprint in summary.forgotten)
    return Summary(
        labels, rows, weight, statistics, text_labels, unlabelled, formats, batches, profiles, forgotten
    )


def _add_moments(parts: Sequence[tuple[Summary, Ints]], groups: int) -> dict[str, Statistic]:
    """Add up, as one block, the statistics that are plain `Moments`. A subclass may have its own `total`."""
    names = [name for name, statistic in parts[0][0].statistics.items() if type(statistic) is Moments]
    if len(names) < 2:
        return {}
    by_part = [[cast("Moments", summary.statistics[name]) for name in names] for summary, _ in parts]
    blocks = [(MomentBlock.stack(columns), codes) for columns, (_, codes) in zip(by_part, parts, strict=True)]
    kinds = (combine_written_as(each.written_as for each in column) for column in zip(*by_part, strict=True))
    return dict(zip(names, MomentBlock.total(blocks, groups).split(kinds), strict=True))


def _refuse_mixed_quantities(summaries: Sequence[Summary]) -> None:
    """Raise a DataError if a column holds, for example, numbers in one summary and dates in another."""
    shared: dict[str, frozenset[str]] = {}
    for formats in dict.fromkeys(summary.formats for summary in summaries):
        for column, quantities in find_quantities(formats).items():
            if (earlier := shared.get(column, quantities)).isdisjoint(quantities):
                raise DataError(
                    f"column {quoted(column)} holds {name_quantity(earlier)} in some tables and "
                    f"{name_quantity(quantities)} in others; write it one way"
                )
            shared[column] = earlier & quantities


def _refuse_mixed_widths(summaries: Sequence[Summary]) -> None:
    """Raise a DataError if the arrays of a column have one length in one summary and another in another."""
    shared: dict[str, int] = {}
    for summary in summaries:
        for column, width in find_widths(summary.formats).items():
            if shared.setdefault(column, width) != width:
                raise DataError(
                    f"column {quoted(column)} has arrays of {shared[column]:,} numbers in some tables and of "
                    f"{width:,} in others; only arrays of one length can be counted together"
                )


def _refuse_mixed_units(summaries: Sequence[Summary]) -> None:
    """Raise a DataError if a column has, for example, dollars in one summary and yen in another."""
    if len(formats := {summary.formats for summary in summaries}) > 1:
        every = frozenset[ObservedFormat]().union(*formats)
        refuse_other_units(every, every, ("some tables", "others"))


class ColumnProfile(NamedTuple):
    """What one column of the training data looked like. The field names are keys of the model file.

    `span`, `lengths` and `gaps` are kept only where the features' own statistics may not show them.

    Attributes:
        type_name: The name of its Polars type. It is None for a text file, or where tables differed.
        fractional: Whether some number was not whole.
        span: Its least and greatest number, with dates as seconds.
        lengths: The least and greatest length of its values.
        gaps: Whether some value was missing.
    """

    type_name: str | None = None
    fractional: bool = False
    span: Span | None = None
    lengths: Span | None = None
    gaps: bool = False

    def plus(self, other: ColumnProfile) -> ColumnProfile:
        """Return the profile of the rows of both."""
        if self == other:
            return self
        return ColumnProfile(
            self.type_name if self.type_name == other.type_name else None,
            self.fractional or other.fractional,
            _join_spans(self.span, other.span),
            _join_spans(self.lengths, other.lengths),
            self.gaps or other.gaps,
        )

    @property
    def dtype(self) -> pl.DataType | None:
        """The Polars type that `type_name` names, or None if it is unknown."""
        kind, _, zone = (self.type_name or "").partition(" ")
        if kind == "Datetime":
            return pl.Datetime(time_zone=zone or None)
        return pl.Duration() if kind == "Duration" else _PLAIN_TYPES.get(kind)


def name_type(dtype: pl.DataType) -> str | None:
    """Return the `ColumnProfile.type_name` of a column of this type, or None for a type that is not kept."""
    if isinstance(dtype, pl.Datetime):
        return f"Datetime {dtype.time_zone or ''}".strip()
    return _TYPE_NAMES.get(dtype.base_type())


def has_fraction(numbers: Floats) -> bool:
    """Tell whether any number is not whole. The first one usually settles that."""
    return bool(len(numbers) and (numbers.item(0) % 1 > 0 or (np.floor(numbers) < numbers).any()))


def find_span(numbers: Floats) -> Span | None:
    """Return the least and the greatest of the numbers that are not missing, if there are any."""
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    return (float(low), float(high)) if low <= high else None


def _add_profiles(parts: Iterable[Mapping[str, ColumnProfile]]) -> dict[str, ColumnProfile]:
    """Add up the profiles of several tables. A column is kept only if all of them have it."""
    total, *others = map(dict, parts)
    for part in others:
        total = {name: profile.plus(part[name]) for name, profile in total.items() if name in part}
    return total


def _join_spans(one: Span | None, other: Span | None) -> Span | None:
    """Return the smallest span that covers both. None is an empty span."""
    if one is None or other is None:
        return one or other
    return min(one[0], other[0]), max(one[1], other[1])
