"""One-way hashes that stand in for pruned levels and words in a stored model.

A hash is an item like any other, spelled `(hash 0123456789abcdef)`, so its counts add up as usual.
"""

from __future__ import annotations

from functools import cached_property
from hashlib import blake2b

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Ints, Lexicon, factorize
from bayesdsl.inputs.spelling import strings

# The one item under which a compact model keeps the counts of all the levels that a feature pruned.
POOLED = "(pruned by min_count)"
_HASH = r"^\(hash [0-9a-f]{16}\)$"


def hash_keys(keys: pl.Series) -> pl.Series:
    """Return the hash of each key. Stored models depend on this function, so it must never change."""
    return strings(f"(hash {blake2b(key.encode(), digest_size=8).hexdigest()})" for key in keys.to_list())


def is_hash(items: pl.Series) -> Bools:
    """Tell which items are known only by their hash."""
    return items.str.contains(_HASH).to_numpy()


class HashingLexicon(Lexicon):
    """A Lexicon that also finds a string whose entry is known only by its hash."""

    @cached_property
    def _has_hashes(self) -> bool:
        return bool(is_hash(self._entries).any())

    def find(self, values: pl.Series) -> Ints:
        found = super().find(values)
        if self._has_hashes and len(unknown := np.flatnonzero(found < 0)):
            codes, distinct = factorize(values.gather(unknown))
            found[unknown] = super().find(hash_keys(distinct))[codes]
        return found
