"""Numbering, finding and adding up keys in NumPy.

Text is identified by its 64-bit Polars hash. Those hashes change between Polars versions, so
nothing built here is ever stored.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl._utils.cache import remembered

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Keys = NDArray[np.uint64]

_GOLDEN = 0x9E3779B97F4A7C15
# So few values are found sooner in a dict than Polars starts to hash them, if the dict is quick to make.
_FEW_VALUES, _FEW_ENTRIES = 64, 4096


def _hashes(values: pl.Series) -> Keys:
    # Polars would take a name such as ^a.*$ for a pattern.
    return values.alias("").hash().to_numpy()


@lru_cache(maxsize=1024)
def _mixer(bits: int, attempt: int) -> tuple[np.uint64, np.uint64]:
    return np.uint64(pow(_GOLDEN, attempt + 1, 1 << 64)), np.uint64(64 - bits)


def _slots(keys: Keys, bits: int, attempt: int) -> Ints:
    """Multiplicative hashing, with another odd multiplier for each attempt."""
    multiplier, shift = _mixer(bits, attempt)
    mixed = keys * multiplier
    mixed >>= shift
    return mixed.view(np.intp)


def number_keys(keys: NDArray[Any], attempt: int = 0) -> tuple[Ints, Ints]:
    """Number the distinct 64-bit keys from 0: a code for each key, and a position for each code.

    Keys claim slots in a table, and those that find another key in theirs try again. In the first
    round only a spread of the keys claim, in a table that stays in the cache: that settles most
    columns, which have few values.
    """
    keys = keys.view(np.uint64)
    bits = len(keys).bit_length() + 1
    claimants = np.arange(0, len(keys), 1 if attempt else max(1, len(keys) >> 14))
    bits = bits if attempt else min(bits, 16)
    slots = _slots(keys, bits, attempt)
    table = np.full(1 << bits, -1, np.intp)
    table[slots if len(claimants) == len(keys) else slots[claimants]] = claimants
    used = np.flatnonzero(table >= 0)
    owners = table[used]
    table[used] = np.arange(len(used))
    codes = table.take(slots)
    # A key in an unclaimed slot is compared with the first owner, from which it must differ.
    displaced = np.flatnonzero(keys.take(owners).take(codes, out=slots.view(np.uint64), mode="clip") != keys)
    if not len(displaced):
        return codes, owners
    more_codes, more_owners = number_keys(keys[displaced], attempt + 1)
    codes[displaced] = more_codes + len(owners)
    return codes, np.concatenate([owners, displaced[more_owners]])


@remembered
def factorize(values: pl.Series) -> tuple[Ints, pl.Series]:
    """A code for each value, and the distinct values that the codes index. Null is a value."""
    codes, owners = number_keys(_hashes(values))
    return codes, values[owners]


def tally(keys: Ints, size: int, *amounts: Floats | None) -> tuple[Ints, list[Floats]]:
    """Add up positive amounts by key, for keys below `size`. An amount of None counts each key once."""
    if size <= 4 * len(keys):
        sums = [np.bincount(keys, amount, size) for amount in amounts]
        occupied = np.flatnonzero(sums[0] != 0)
        return occupied, [total[occupied].astype(np.float64, copy=False) for total in sums]
    codes, owners = number_keys(keys)
    return keys[owners], [np.bincount(codes, amount).astype(np.float64, copy=False) for amount in amounts]


class Lexicon:
    """Finds the positions of strings in a fixed list."""

    def __init__(self, entries: pl.Series) -> None:
        self._entries = entries

    def find(self, values: pl.Series) -> Ints:
        """Each value's position, or -1."""
        if len(values) <= _FEW_VALUES and len(self._entries) <= _FEW_ENTRIES:
            return np.array([self._positions.get(value, -1) for value in values.to_list()], np.intp)
        return self._probe(_hashes(values), 0)

    @cached_property
    def _positions(self) -> dict[str | None, int]:
        return {entry: at for at, entry in enumerate(self._entries.to_list())}

    @cached_property
    def _keys(self) -> Keys:
        """An empty slot holds -1, which indexes the spare key at the end."""
        return np.append(_hashes(self._entries), np.uint64(0))

    @cached_property
    def _tables(self) -> list[tuple[int, NDArray[np.int32]]]:
        tables: list[tuple[int, NDArray[np.int32]]] = []
        waiting = np.arange(len(self._entries))
        while len(waiting) or not tables:
            bits = len(waiting).bit_length() + (5 if len(waiting) < 2048 else 1)
            slots = _slots(self._keys[waiting], bits, len(tables))
            table = np.full(1 << bits, -1, np.int32)
            table[slots] = waiting
            tables.append((bits, table))
            waiting = waiting[table[slots] != waiting]
        return tables

    def _probe(self, keys: Keys, attempt: int) -> Ints:
        bits, table = self._tables[attempt]
        found = table.take(_slots(keys, bits, attempt)).astype(np.intp)
        (wrong,) = (self._keys.take(found) != keys).nonzero()
        if len(wrong):
            wrong = wrong[found[wrong] >= 0]
            deeper = len(wrong) and attempt + 1 < len(self._tables)
            found[wrong] = self._probe(keys[wrong], attempt + 1) if deeper else -1
        return found


def skewness(x: Floats) -> float:
    """Return the sample skewness, or 0 for numbers that do not vary.

    This asks Polars, because importing `scipy.stats` would add half a second to `init` and `tune`.
    """
    return float(np.nan_to_num(pl.Series(x).skew() or 0.0))


def roundest(low: float, high: float, near: float) -> float:
    """The number with the fewest digits from `low` to below `high`."""
    if low <= 0 < high:
        return 0.0
    for digits in range(1, 16):
        for around in (near, (low + high) / 2):
            if low <= (rounded := float(f"{around:.{digits}g}")) < high:
                return rounded
    return near
