"""Which levels, elements and words are too rare to count as evidence."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl.arrays import Bools, Floats, factorize
from bayesdsl.families.options import WHOLE
from bayesdsl.inputs.spelling import fold, tidy
from bayesdsl.stats.hashing import POOLED

MinCount = Annotated[int, Field(ge=1, le=10**15), WHOLE]


class Pruning(NamedTuple):
    """For each item that a feature counted: the key by which it is matched, and whether it is pruned."""

    keys: pl.Series
    pruned: Bools


def rounded(totals: Floats) -> Floats:
    """Round counts, so that the order in which fractional weights were added does not decide a comparison."""
    return pl.Series(totals).round_sig_figs(12).to_numpy()


def prune_levels(items: pl.Series, totals: Floats, min_count: int, case_sensitive: bool) -> Pruning:
    """Prune each level whose spellings together were counted fewer than `min_count` times.

    A `min_count` of 1 prunes nothing, not even a level of fractional weight. A missing value is no level.
    """
    keys = fold(tidy(items), case_sensitive)
    if min_count == 1:
        return Pruning(keys, np.zeros(len(keys), bool))
    level, _ = factorize(keys)
    rare = rounded(np.bincount(level, totals).astype(np.float64))[level] < min_count
    return Pruning(keys, (rare & (keys != "").to_numpy()) | (keys == POOLED).to_numpy())
