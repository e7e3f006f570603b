"""Summing up related rows by bucket as they stream past, and then for each snapshot.

Every reducer has `add`, which takes the buckets and values of some rows, and methods that give a result for
each snapshot from its `Window`. See `snapshots.py` for these words.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.lists import to_counted_lists
from bayesdsl.columns.spelling import concat_strings, to_string_series
from bayesdsl.io.related.snapshots import Window

# A tally merges its waiting rows once it has this many, and more of them than merged ones.
_ROWS_TO_MERGE = 1 << 23
# A tally holds a value's code and a bucket or snapshot in one integer, with the code in the higher bits.
_CODE_SHIFT = 32
_LOW_BITS = (1 << _CODE_SHIFT) - 1


class Joined(NamedTuple):
    """A joined column, from which the cells of any snapshots can be taken.

    Attributes:
        take: A function from snapshots to their cells.
        sizes: About how many bytes each snapshot's cell takes, or None if they are all small.
    """

    take: Callable[[Ints], pl.Series]
    sizes: Floats | None = None


class Total:
    """The sum, the least or the greatest of some numbers, whichever `operation` gives."""

    def __init__(self, buckets: int, operation: np.ufunc, identity: float) -> None:
        self._operation, self._identity, self._by_bucket = operation, identity, np.full(buckets, identity)

    def add(self, buckets: Ints, numbers: Floats | float) -> None:
        """Take in more rows."""
        with np.errstate(invalid="ignore"):
            self._operation.at(self._by_bucket, buckets, numbers)

    def reduce(self, window: Window) -> Floats:
        """Return each snapshot's total, which is the identity if it sees no rows."""
        with np.errstate(invalid="ignore"):
            return window.reduce(self._operation, self._by_bucket, self._identity)


class Latest:
    """The greatest number among those of the latest time."""

    def __init__(self, buckets: int) -> None:
        self._times, self._numbers = np.full(buckets, -np.inf), np.full(buckets, -np.inf)

    def add(self, buckets: Ints, times: Floats, numbers: Floats) -> None:
        """Take in more rows."""
        before = self._times.take(buckets)
        np.maximum.at(self._times, buckets, times)
        latest = np.flatnonzero(self._times.take(buckets) == times)
        buckets = buckets[latest]
        self._numbers[buckets[times[latest] > before[latest]]] = -np.inf
        np.fmax.at(self._numbers, buckets, numbers[latest])

    def reduce(self, window: Window) -> Floats:
        """Return the number in each snapshot's last bucket that has one, or else NaN."""
        filled = np.where(self._times > -np.inf, np.arange(len(self._times)), -1.0)
        bucket = window.reduce(np.maximum, filled, -1.0).astype(np.intp)
        return np.where(bucket < 0, np.nan, self._numbers[bucket])


class Tally:
    """How often each value occurs in each bucket, from which come distinct counts and lists."""

    def __init__(self) -> None:
        self._values = to_string_series([])
        # The pairs of a code and a bucket that occur, in ascending order, and how often each does.
        self._pairs, self._counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._waiting: list[tuple[Ints, pl.Series]] = []
        self._waiting_rows = 0

    def add(self, buckets: Ints, codes: Ints, values: pl.Series) -> None:
        """Take in more rows, whose values are `values[codes]`."""
        self._waiting.append((codes << _CODE_SHIFT | buckets, concat_strings([values])))
        self._waiting_rows += len(buckets)
        if self._waiting_rows > max(_ROWS_TO_MERGE, len(self._pairs)):
            self._merge()

    def _merge(self) -> None:
        """Give the waiting rows the codes of all values so far, and count their pairs."""
        parts = [(self._pairs, self._values), *self._waiting]
        codes, self._values = factorize(concat_strings([values for _, values in parts]))
        starts = np.cumsum([0, *(len(values) for _, values in parts)])
        for (pairs, _), start in zip(parts, starts, strict=False):
            pairs[:] = codes[start:].take(pairs >> _CODE_SHIFT) << _CODE_SHIFT | pairs & _LOW_BITS
        merged, everything = self._pairs, np.concatenate([pairs for pairs, _ in parts])
        parts, self._waiting, self._waiting_rows = [], [], 0
        everything.sort()
        first_of_run = np.flatnonzero(_mark_changes(everything))
        repeated = np.flatnonzero(self._counts > 1)
        extra, self._pairs = self._counts[repeated] - 1, everything[first_of_run]
        self._counts = np.diff(first_of_run, append=len(everything))
        self._counts[np.searchsorted(self._pairs, merged[repeated])] += extra

    def _list_runs(self, window: Window) -> tuple[NDArray[Any], ...]:
        """Return the code of each pair, with the first snapshot that sees it and one past the last."""
        self._merge()
        first, stop = (ends.astype(np.int32).take(self._pairs & _LOW_BITS) for ends in window.list_runs())
        return (self._pairs >> _CODE_SHIFT).astype(np.int32), first, stop

    def count_distinct(self, window: Window) -> Floats:
        """Return how many different values each snapshot sees."""
        code, first, stop = self._list_runs(window)
        # A value's runs are in order, so each adds only the snapshots that the one before did not reach.
        first[1:] = np.where(code[1:] == code[:-1], np.maximum(first[1:], stop[:-1]), first[1:])
        return _count_covering(np.minimum(first, stop), stop, len(window.low))

    def gather(self, window: Window) -> Joined:
        """Return the list of the values that each snapshot sees, with how often it sees each."""
        code, first, stop = self._list_runs(window)
        # A value's count changes only where one of its runs starts or stops.
        shifted = code.astype(np.int64) << _CODE_SHIFT
        changes, place = np.unique(np.concatenate([shifted | first, shifted | stop]), return_inverse=True)
        counts = np.cumsum(np.bincount(place, np.concatenate([self._counts, -self._counts])))
        stretch = np.flatnonzero(counts > 0)
        code, times = changes[stretch] >> _CODE_SHIFT, counts[stretch].astype(np.float64)
        first, stop = changes[stretch] & _LOW_BITS, changes[stretch + 1] & _LOW_BITS

        def take(snapshots: Ints) -> pl.Series:
            wanted, place = np.unique(snapshots, return_inverse=True)
            rank = np.cumsum(np.bincount(wanted + 1, minlength=len(window.low) + 2))
            entry, row = _expand_ranges(rank[first], rank[stop])
            order = np.argsort(row, kind="stable")
            entry, lengths = entry[order], np.bincount(row, minlength=len(wanted))
            return to_counted_lists(self._values.gather(code[entry]), times[entry], lengths).gather(place)

        return Joined(take, 64 * _count_covering(first, stop, len(window.low)))


class Cells:
    """The cells themselves, for the joined columns that pass cells through."""

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []

    def add(self, buckets: Ints, times: Floats, cells: pl.Series) -> None:
        """Take in more rows."""
        cells = concat_strings([cells]) if cells.dtype == pl.String else cells
        self._frames.append(pl.DataFrame({"bucket": buckets, "time": times, "cell": cells}))

    def sort(self, window: Window) -> tuple[pl.Series, Ints, Ints]:
        """Return the cells in order of time and then of value, and the range that each snapshot sees."""
        frames = [frame for frame in self._frames if frame["cell"].count()]
        dtype = pl.concat([frame.clear() for frame in frames or self._frames], how="vertical_relaxed").schema
        frame = pl.concat([frame.cast(dtype) for frame in self._frames])
        # Text that is a number sorts as one, so that `last` gives the same level as it would a number.
        frame = frame.sort("bucket", "time", pl.col("cell").cast(pl.Float64, strict=False), "cell")
        ends = (np.searchsorted(frame["bucket"].to_numpy(), end) for end in (window.low, window.high))
        start, stop = (np.append(end, 0) for end in ends)
        return frame["cell"], start, stop


def take_last(cells: pl.Series, start: Ints, stop: Ints) -> Joined:
    """Return the last cell in each snapshot's range, or null if the range is empty."""
    padded, index = cells.extend_constant(None, 1), np.where(start < stop, stop - 1, len(cells))
    return Joined(lambda snapshots: padded.gather(index[snapshots]))


def join_texts(cells: pl.Series, start: Ints, stop: Ints) -> Joined:
    """Return the texts in each snapshot's range as one, with a line for each, or null if it has none."""
    ends = np.append(0, np.cumsum(cells.str.len_bytes().to_numpy() + 16.0))

    def take(snapshots: Ints) -> pl.Series:
        row, index = _expand_ranges(start[snapshots], stop[snapshots])
        lines = pl.DataFrame({"row": row, "text": cells.gather(index)})
        texts = lines.group_by("row", maintain_order=True).agg(pl.col("text").str.join("\n"))
        return to_string_series([]).clear(len(snapshots)).scatter(texts["row"], texts["text"])

    return Joined(take, ends[stop] - ends[start])


def _mark_changes(ordered: Ints) -> Bools:
    """Return whether each entry differs from the one before."""
    changes = np.ones(len(ordered), bool)
    changes[1:] = ordered[1:] != ordered[:-1]
    return changes


def _count_covering(first: Ints, stop: Ints, snapshots: int) -> Floats:
    """Return how many of the runs hold each snapshot, and then 0 for the main rows that see nothing."""
    starting, stopping = (np.bincount(ends, minlength=snapshots + 1) for ends in (first, stop))
    return np.cumsum(starting - stopping).astype(np.float64)


def _expand_ranges(start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """List the members of some ranges. Return the index of each member's range, and the member."""
    lengths = stop - start
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (stop - np.cumsum(lengths))[owner]
