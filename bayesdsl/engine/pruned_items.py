"""Keeping pruned levels and words out of a stored model, without losing their counts.

Saving replaces each with a one-way hash. When later rows spell such an item, its counts join theirs,
so a model that was stored can still grow and merge exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from bayesdsl.arrays import Lexicon
from bayesdsl.families.pruning import Pruning
from bayesdsl.spec.model import Spec
from bayesdsl.stats.hashing import POOLED, hash_keys, is_hash
from bayesdsl.stats.statistic import Statistic
from bayesdsl.stats.summary import Summary


def hash_pruned(spec: Spec, summary: Summary) -> Summary:
    """Replace every pruned item with the hash of its key."""

    def rename(items: pl.Series, pruning: Pruning) -> pl.Series:
        hidden = np.flatnonzero(pruning.pruned & ~is_hash(items) & (items != POOLED).to_numpy())
        return items.clone().scatter(hidden, hash_keys(pruning.keys.gather(hidden)))

    return _rename_items(spec, summary, rename)


def pool_pruned(spec: Spec, summary: Summary) -> Summary:
    """Replace all the pruned items of a column with one, which keeps only their total count."""
    return _rename_items(spec, summary, lambda items, pruning: items.set(pl.Series(pruning.pruned), POOLED))


def spell_hashes(spec: Spec, summary: Summary) -> Summary:
    """Join each hash with the item that it stands for, wherever the summary also has that item spelled."""

    def rename(items: pl.Series, pruning: Pruning) -> pl.Series:
        hashed = is_hash(items)
        if not hashed.any():
            return items
        hashes, spelled = np.flatnonzero(hashed), np.flatnonzero(~hashed)
        found = Lexicon(hash_keys(pruning.keys.gather(spelled))).find(items.gather(hashes))
        return items.clone().scatter(hashes[found >= 0], items.gather(spelled[found[found >= 0]]))

    return _rename_items(spec, summary, rename)


def count_unspelled(spec: Spec, name: str, statistic: Statistic) -> int:
    """Count the items that a feature scores although it knows only their hashes."""
    return sum(
        int(np.count_nonzero(is_hash(items) & ~pruning.pruned))
        for items, pruning in _prunings(spec, name, statistic)
        if pruning is not None
    )


def _prunings(spec: Spec, name: str, statistic: Statistic) -> Iterator[tuple[pl.Series, Pruning | None]]:
    """Give the items of each column of a feature's statistic: its own, and then those of its parents."""
    feature = spec.features[name]
    members = [feature, *(spec.features[parent] for parent in feature.parent_names())]
    for member, (items, totals) in zip(members, statistic.item_totals(), strict=False):
        yield items, member.prune(items, totals, spec.case_sensitive)


def _rename_items(spec: Spec, summary: Summary, rename: Callable[[pl.Series, Pruning], pl.Series]) -> Summary:
    statistics = dict(summary.statistics)
    for name, statistic in summary.statistics.items():
        columns = list(_prunings(spec, name, statistic))
        renamed = [items if pruning is None else rename(items, pruning) for items, pruning in columns]
        if not all(new.equals(old) for new, (old, _) in zip(renamed, columns, strict=True)):
            statistics[name] = statistic.with_items(renamed, len(summary.labels))
    return replace(summary, statistics=statistics)
