"""Warnings about the spellings of a categorical feature's levels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.errors import counted, listed, quoted
from bayesdsl.inputs.spelling import any_repeated, bare, flag_twins, fold, keys_of, tidy
from bayesdsl.stats.counts import Counts

# Slips are looked for only among this many labels or levels.
MOST_COMPARED = 500
KEEP_APART = "set 'case_sensitive: true' to keep them apart"


def joined_spellings(name: str, counts: Counts, case_sensitive: bool) -> Iterator[str]:
    spelled = tidy(counts.items)
    return _joined(name, spelled, fold(spelled, case_sensitive), counts.by_item(counts.count))


def _joined(name: str, spelled: pl.Series, keys: pl.Series, weight: Floats) -> Iterator[str]:
    if any_repeated(keys):
        frame = pl.DataFrame({"key": keys, "spelling": spelled, "weight": weight})
        frame = frame.group_by("key", "spelling").sum().sort("weight", "spelling", descending=[True, False])
        groups = frame.group_by("key", maintain_order=True).agg("spelling")["spelling"]
        if len(groups := groups.filter(groups.list.len() > 1)):
            others = f" (and those of {counted(len(groups) - 1, 'more level')})" if len(groups) > 1 else ""
            yield (
                f"in {quoted(name)}, joined the spellings {listed(groups[0].to_list())}{others}; {KEEP_APART}"
            )


def level_warnings(
    name: str, counts: Counts, declared: Sequence[str] | None, case_sensitive: bool
) -> Iterator[str]:
    spelled = tidy(counts.items)
    keys = fold(spelled, case_sensitive)
    weight = counts.by_item(counts.count)
    yield from _joined(name, spelled, keys, weight)
    if not declared and len(keys) <= MOST_COMPARED:
        if pair := flag_twins(keys):
            yield f"in {quoted(name)}, {listed(pair)} are two levels; to join them, declare it bernoulli"
        usual: dict[str, int] = {}
        texts = keys.to_list()
        for at in np.argsort(-weight, kind="stable").tolist():
            like, text = usual.setdefault(bare(texts[at]), at), texts[at]
            if texts[like] != text and any(map(str.isalpha, text)) and weight[like] >= 3 * weight[at]:
                yield (
                    f"in {quoted(name)}, the level {quoted(spelled[at])} "
                    f"looks like a slip for {quoted(spelled[like])}"
                )
                break
    if declared:
        strange = ~keys.is_in(["", *keys_of(declared, case_sensitive)])
        if strange.any():
            rows = int(np.ceil(weight[strange.to_numpy()].sum()))
            yield (
                f"in {quoted(name)}, skipped {counted(rows, 'value')} outside 'levels': "
                f"{listed(spelled.filter(strange).unique().sort().head(100).to_list())}"
            )
