"""Which main rows see a related row: those with its key, and an `as_of` after its time.

A *snapshot* is a distinct pair of a key and an `as_of`. Snapshots are sorted by both, so those that see one
related row are a run, from `first` up to `stop`. As the row's time advances, both ends can only advance. So

    bucket = first + stop

numbers the different runs in the order of time, and a snapshot sees exactly the rows of a range of buckets.
Related rows are summed up by bucket as they stream past, and each snapshot then combines its own range. It
never touches another bucket, so a row that it does not see cannot change even the last digit of its result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, StringIndex, factorize, factorize_keys
from bayesdsl.columns.spelling import as_text, normalize_spelling

# Times are microseconds since 1970, as floats with NaN for a missing one.
MICROSECONDS_PER_DAY = 86_400e6
# No snapshot sees this bucket, so it takes the rows that a condition or a missing value leaves out.
UNSEEN_BUCKET = 0


class KeyIndex:
    """Numbers the keys of the main rows, and finds those numbers for related rows.

    Keys match by their spelling, with letter case, and 1.0 is 1. A key may have several columns.

    Attributes:
        numbers: The number of each main row's key, or -1 if some part of the key is missing.
        size: One more than the greatest number.
    """

    def __init__(self, columns: Sequence[pl.Series]) -> None:
        self._parts = [_KeyColumn(cells) for cells in columns]
        self.numbers, self.size = self._parts[0].numbers, self._parts[0].size
        self._pairs: list[StringIndex] = []
        for part in self._parts[1:]:
            pairs = part.pair(self.numbers, part.numbers)
            codes, representatives = factorize_keys(pairs)
            self._pairs.append(StringIndex(pl.Series(pairs[representatives])))
            self.numbers, self.size = np.where(pairs < 0, -1, codes), len(representatives)

    def find(self, columns: Sequence[pl.Series]) -> Ints:
        """Return the number of each related row's key, or -1 if no main row has that key."""
        numbers = self._parts[0].find(columns[0])
        for part, index, cells in zip(self._parts[1:], self._pairs, columns[1:], strict=True):
            pairs = part.pair(numbers, part.find(cells))
            numbers = np.where(pairs < 0, -1, index.find(pl.Series(pairs)))
        return numbers


class _KeyColumn:
    """One column of the main table's key, with a number for each row and each distinct spelling."""

    def __init__(self, cells: pl.Series) -> None:
        if not cells.dtype.is_integer():
            cells = normalize_spelling(cells).replace("", None)
        codes, self._distinct = factorize(cells)
        self.numbers, self.size = np.where(cells.is_null().to_numpy(), -1, codes), len(self._distinct)

    @cached_property
    def _by_text(self) -> StringIndex:
        return StringIndex(as_text(self._distinct))

    @cached_property
    def _by_integer(self) -> StringIndex:
        """An index of the keys that are plain integers, so that integers need not be written as text."""
        integers = self._distinct.cast(pl.Int64, strict=False)
        if self._distinct.dtype == pl.String:
            integers = integers.set((as_text(integers) != self._distinct).fill_null(False), None)
        return StringIndex(integers)

    def find(self, cells: pl.Series) -> Ints:
        """Return the number of each cell, or -1."""
        if cells.dtype.is_integer() and cells.dtype not in (pl.UInt64, pl.Int128):
            numbers = self._by_integer.find(cells.cast(pl.Int64))
        else:
            # Tidying spellings is slow, so it is done only for the cells that do not match as they are.
            numbers = self._by_text.find(cells := as_text(cells))
            if len(untidy := np.flatnonzero(numbers < 0)):
                numbers[untidy] = self._by_text.find(normalize_spelling(cells.gather(untidy)))
        return np.where(cells.is_null().to_numpy(), -1, numbers) if cells.has_nulls() else numbers

    def pair(self, earlier: Ints, numbers: Ints) -> Ints:
        """Combine the numbers of the key's earlier columns with those of this one. -1 stays -1."""
        return np.where((earlier < 0) | (numbers < 0), -1, earlier * self.size + numbers)


@dataclass(frozen=True)
class Runs:
    """Related rows that some snapshot may see, each with the run of snapshots that come after it.

    Attributes:
        first: The first snapshot of the row's key whose `as_of` is after the row's time.
        end: One past the last snapshot of that key.
        times: The row's time.
    """

    first: Ints
    end: Ints
    times: Floats


class Snapshots:
    """The snapshots of a block of main rows.

    Attributes:
        as_of: Each snapshot's moment. It is infinite for a table without times, all of whose rows are seen.
        of_row: Each main row's snapshot, or `len(as_of)` if it lacks its key or moment, and so sees nothing.
    """

    def __init__(self, keys: KeyIndex, as_of: Floats | None) -> None:
        moments = np.full(len(keys.numbers), np.inf) if as_of is None else as_of
        rows = np.flatnonzero((keys.numbers >= 0) & ~np.isnan(moments))
        rows = rows[np.argsort(moments[rows], kind="stable")]
        rows = rows[np.argsort(keys.numbers[rows] * len(rows) + np.arange(len(rows)))]
        key, moment = keys.numbers[rows], moments[rows]
        is_new = np.ones(len(rows), bool)
        is_new[1:] = (key[1:] != key[:-1]) | (moment[1:] != moment[:-1])
        self._key, self.as_of = key[is_new], moment[is_new]
        self.of_row = np.full(len(moments), len(self.as_of))
        self.of_row[rows] = np.cumsum(is_new) - 1
        # The snapshots of key k are those from `_starts[k]` up to `_starts[k + 1]`.
        self._starts = np.append(0, np.cumsum(np.bincount(self._key, minlength=keys.size)))

    @property
    def buckets(self) -> int:
        """The number of buckets."""
        return 2 * len(self.as_of) + 1

    def find_runs(self, keys: Ints, times: Floats) -> tuple[Ints, Runs]:
        """Return the related rows that have a later snapshot of their key, and their runs."""
        rows = np.flatnonzero((keys >= 0) & ~np.isnan(times))
        if len(rows) < len(keys):
            keys, times = keys[rows], times[rows]
        end = self._starts.take(keys + 1)
        first = self._find_first_after(times, self._starts.take(keys), end)
        seen = np.flatnonzero(first < end)
        return rows[seen], Runs(first[seen], end[seen], times[seen])

    def sees_rest_of_day(self, keys: Ints, times: Floats) -> bool:
        """Tell whether these related rows have only dates, and a snapshot sees one later on its own day."""
        if not self._has_times_of_day or _has_time_of_day(times):
            return False
        _, runs = self.find_runs(keys, times)
        return bool((self.as_of[runs.first] - runs.times < MICROSECONDS_PER_DAY).any())

    @cached_property
    def _has_times_of_day(self) -> bool:
        return _has_time_of_day(self.as_of)

    def find_buckets(self, runs: Runs, days: float | None) -> Ints:
        """Return the bucket of each related row, for snapshots that look back so many days or without end."""
        if days is None:
            return runs.first + runs.end
        return runs.first + self._find_first_after(runs.times + to_span(days), runs.first, runs.end)

    def find_window(self, days: float | None) -> Window:
        """Return the buckets that each snapshot sees, when it looks back so many days or without end."""
        start, end = self._starts[self._key], self._starts[self._key + 1]
        # These are the buckets of a row just before the snapshot, and of the earliest row that it sees.
        last = self.find_buckets(Runs(np.arange(len(end)), end, np.nextafter(self.as_of, -np.inf)), days)
        if days is None:
            return Window(start + end, last + 1, self.buckets)
        earliest = self._find_first_after(self.as_of - to_span(days), start, end)
        return Window(earliest + np.arange(1, len(end) + 1), last + 1, self.buckets)

    def _find_first_after(self, times: Floats, start: Ints, end: Ints) -> Ints:
        """Return the first snapshot from `start` whose `as_of` is after each time, or else `end`.

        This is one binary search for all rows, in which a row drops out once its own range is used up.
        """
        found, rows = start.copy(), np.flatnonzero(start < end)
        if len(rows) < len(start):
            times, start, end = times[rows], start[rows], end[rows]
        while len(rows):
            middle = (start + end) >> 1
            is_after = self.as_of.take(middle) > times
            start, end = np.where(is_after, start, middle + 1), np.where(is_after, middle, end)
            found[rows] = start
            going = np.flatnonzero(start < end)
            if len(going) < len(rows):
                rows, times, start, end = rows[going], times[going], start[going], end[going]
        return found


def to_span(days: float) -> float:
    """Return a number of days as a whole number of microseconds, of at least one."""
    return max(1.0, float(np.floor(days * MICROSECONDS_PER_DAY + 0.5)))


@dataclass(frozen=True)
class Window:
    """The range of buckets that each snapshot sees, from `low` up to `high`. Both never fall.

    Results have one more entry than there are snapshots. It is for the main rows that see nothing.
    """

    low: Ints
    high: Ints
    buckets: int

    def reduce(self, operation: np.ufunc, by_bucket: Floats, identity: float) -> Floats:
        """Combine the values of each snapshot's buckets with an associative operation.

        A range is covered by blocks whose widths are the binary digits of its length. The blocks of each
        width are built from those of half the width, so the work is buckets × log(longest range).
        """
        result, position, length = np.full(len(self.low) + 1, identity), self.low.copy(), self.high - self.low
        blocks, width, longest = by_bucket, 1, int(length.max(initial=0))
        while width <= longest:
            if width > 1:
                blocks = operation(blocks[: -width // 2], blocks[width // 2 :])
            taking = np.flatnonzero(length & width)
            result[taking] = operation(result[taking], blocks[position[taking]])
            position[taking] += width
            width *= 2
        return result

    def list_runs(self) -> tuple[Ints, Ints]:
        """Return the run of snapshots that see each bucket: its first, and one past its last."""
        buckets = np.arange(self.buckets)
        return np.searchsorted(self.high, buckets, "right"), np.searchsorted(self.low, buckets, "right")


def _has_time_of_day(times: Floats) -> bool:
    """Tell whether any time is not a midnight. The first few usually settle that, and remainders are slow."""
    return any((part % MICROSECONDS_PER_DAY > 0).any() for part in (times[:64], times))
