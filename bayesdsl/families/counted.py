"""The estimate that bernoulli, categorical and binned share: smoothed shares of counted levels."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.families.base import Feature
from bayesdsl.terms.term import Edges, Lookup, Spellings


def smoothed_lookup(
    feature: Feature, levels: pl.Series, counts: Floats, finder: Spellings | Edges | None
) -> Lookup:
    """(count + a) / (n + a × levels), from counts with a row for each level and a last for missing values."""
    missing_is_level = feature.missing == "level" and bool(counts[-1].any())
    scored = counts if missing_is_level else counts[:-1]
    totals = scored.sum(axis=0)
    # Any smoothing above 0 gives a class without values uniform shares.
    smoothing = np.where(totals > 0, feature.smoothing, 1.0)
    table = np.zeros((len(levels) + 2, counts.shape[1]))
    with np.errstate(divide="ignore"):
        table[: len(scored)] = np.log(scored + smoothing) - np.log(totals + smoothing * len(scored))
    return Lookup(levels, counts, table, finder, missing_is_level)
