"""Array types, and fast ways to number, look up and sum by keys in NumPy.

Text is identified by its 64-bit Polars hash. Those hashes change between Polars versions, so nothing built
here is ever stored.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bayesdsl._utils.cache import cache_short_columns

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Keys = NDArray[np.uint64]

# 2^64 divided by the golden ratio, the usual multiplier for multiplicative hashing.
_GOLDEN_RATIO_MULTIPLIER = 0x9E3779B97F4A7C15
# Up to these numbers of values and entries, a dict is faster than a call to Polars for the hashes.
_FEW_VALUES, _FEW_ENTRIES = 64, 4096


@cache_short_columns
def factorize(values: pl.Series) -> tuple[Ints, pl.Series]:
    """Return a code for each value, and the distinct values that the codes index. Null is a value too."""
    codes, representatives = factorize_keys(_hash_values(values))
    return codes, values[representatives]


def factorize_keys(keys: NDArray[Any], attempt: int = 0) -> tuple[Ints, Ints]:
    """Number the distinct 64-bit keys from 0, in no particular order.

    Return `(codes, representatives)`, such that `keys[representatives][codes]` equals `keys`.

    Keys claim slots in a hash table, and those that find another key in their slot try again in the next
    `attempt`. In the first attempt only an evenly spaced sample of the keys claims slots, in a table that
    fits the CPU cache. That settles most columns, which have few distinct values.
    """
    keys = keys.view(np.uint64)
    bits = len(keys).bit_length() + 1
    claimants = np.arange(0, len(keys), 1 if attempt else max(1, len(keys) >> 14))
    bits = bits if attempt else min(bits, 16)
    slots = _hash_to_slots(keys, bits, attempt)
    table = np.full(1 << bits, -1, np.intp)
    table[slots if len(claimants) == len(keys) else slots[claimants]] = claimants
    used = np.flatnonzero(table >= 0)
    representatives = table[used]
    table[used] = np.arange(len(used))
    codes = table.take(slots)
    # A key in an unclaimed slot is compared with the first representative, from which it must differ.
    displaced = np.flatnonzero(
        keys.take(representatives).take(codes, out=slots.view(np.uint64), mode="clip") != keys
    )
    if not len(displaced):
        return codes, representatives
    more_codes, more_representatives = factorize_keys(keys[displaced], attempt + 1)
    codes[displaced] = more_codes + len(representatives)
    return codes, np.concatenate([representatives, displaced[more_representatives]])


def sum_by_key(keys: Ints, size: int, *amounts: Floats | None) -> tuple[Ints, list[Floats]]:
    """Sum arrays of positive amounts by key, for keys from 0 to below `size`.

    Return the keys that occur, in no particular order, and their sums for each array of `amounts`. None in
    place of an array counts each key once.
    """
    if size <= 4 * len(keys):
        sums = [np.bincount(keys, amount, size) for amount in amounts]
        occupied = np.flatnonzero(sums[0] != 0)
        return occupied, [total[occupied].astype(np.float64, copy=False) for total in sums]
    codes, representatives = factorize_keys(keys)
    return keys[representatives], [
        np.bincount(codes, amount).astype(np.float64, copy=False) for amount in amounts
    ]


class StringIndex:
    """A hash index that finds the positions of strings in a fixed list, such as a vocabulary."""

    def __init__(self, entries: pl.Series) -> None:
        self._entries = entries

    def find(self, values: pl.Series) -> Ints:
        """Return the position of each value among the entries, or -1 if it is not one of them."""
        if len(values) <= _FEW_VALUES and len(self._entries) <= _FEW_ENTRIES:
            return np.array([self._positions.get(value, -1) for value in values.to_list()], np.intp)
        return self._probe(_hash_values(values), 0)

    @cached_property
    def _positions(self) -> dict[str | None, int]:
        return {entry: index for index, entry in enumerate(self._entries.to_list())}

    @cached_property
    def _keys(self) -> Keys:
        """The hash of each entry, and a spare key at the end for the -1 of an empty slot to index."""
        return np.append(_hash_values(self._entries), np.uint64(0))

    @cached_property
    def _tables(self) -> list[tuple[int, NDArray[np.int32]]]:
        """Hash tables from slot to entry, each with its number of bits.

        An entry that loses its slot in one table goes into the next.
        """
        tables: list[tuple[int, NDArray[np.int32]]] = []
        unplaced = np.arange(len(self._entries))
        while len(unplaced) or not tables:
            bits = len(unplaced).bit_length() + (5 if len(unplaced) < 2048 else 1)
            slots = _hash_to_slots(self._keys[unplaced], bits, len(tables))
            table = np.full(1 << bits, -1, np.int32)
            table[slots] = unplaced
            tables.append((bits, table))
            unplaced = unplaced[table[slots] != unplaced]
        return tables

    def _probe(self, keys: Keys, attempt: int) -> Ints:
        """Return the entry of each key, or -1, searching from the table number `attempt` onwards."""
        bits, table = self._tables[attempt]
        found = table.take(_hash_to_slots(keys, bits, attempt)).astype(np.intp)
        (mismatched,) = (self._keys.take(found) != keys).nonzero()
        if len(mismatched):
            mismatched = mismatched[found[mismatched] >= 0]
            has_next_table = len(mismatched) and attempt + 1 < len(self._tables)
            found[mismatched] = self._probe(keys[mismatched], attempt + 1) if has_next_table else -1
        return found


def _hash_values(values: pl.Series) -> Keys:
    """Return the 64-bit hash of each value."""
    # Polars would take a name such as ^a.*$ for a pattern.
    return values.alias("").hash().to_numpy()


def _hash_to_slots(keys: Keys, bits: int, attempt: int) -> Ints:
    """Return each key's slot in a hash table of 2^bits slots.

    This is multiplicative hashing: slot = (key × multiplier mod 2^64) >> (64 − bits). Each attempt has
    another multiplier, so keys that collide in one attempt are unlikely to collide in the next.
    """
    multiplier, shift = _choose_multiplier(bits, attempt)
    mixed = keys * multiplier
    mixed >>= shift
    return mixed.view(np.intp)


@lru_cache(maxsize=1024)
def _choose_multiplier(bits: int, attempt: int) -> tuple[np.uint64, np.uint64]:
    """Return the odd multiplier of this attempt, and the shift that keeps the top `bits` bits."""
    return np.uint64(pow(_GOLDEN_RATIO_MULTIPLIER, attempt + 1, 1 << 64)), np.uint64(64 - bits)


def compute_skewness(x: Floats) -> float:
    """Return the sample skewness, or 0 for numbers that do not vary.

    This asks Polars, because importing `scipy.stats` would add half a second to `init` and `tune`.
    """
    return float(np.nan_to_num(pl.Series(x).skew() or 0.0))


def find_roundest(low: float, high: float, near: float) -> float:
    """Return a number in [low, high) with the fewest significant digits, preferably a rounding of `near`."""
    if low <= 0 < high:
        return 0.0
    for digits in range(1, 16):
        for candidate in (near, (low + high) / 2):
            if low <= (rounded := float(f"{candidate:.{digits}g}")) < high:
                return rounded
    return near
