"""Choosing `min_count`, so that a word or level that one row held stays out of the model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from bayesdsl.families.base import Feature
from bayesdsl.inference.choice import ENOUGH_ROWS, Guess
from bayesdsl.inputs.values import Values
from bayesdsl.stats.statistic import Rows

# A table of a few rows is not pruned if that would take over this share of a column's values.
_MOST_OF_A_TINY_TABLE = 1 / 3


def add_min_count(guess: Guess, feature: Feature, values: Values, *, complete: bool) -> Guess:
    """Return the guess with `min_count: 2` if that would prune anything.

    Unless the values are `complete`, any that were not looked at may be rare.
    """
    if guess.options is None or not guess.prunable:
        return guess
    options: dict[str, Any] = {"min_count": 2}
    rare_items, rare_share = _measure_pruning(feature, options, values)
    if guess.prunable == "words":
        # A name that one row repeats would reach the count, so each row must count a word only once.
        by_row = options | {"binary": True}
        rare_by_row, share_by_row = _measure_pruning(feature, by_row, values)
        if rare_by_row > rare_items or not complete:
            options, rare_items, rare_share = by_row, rare_by_row, share_by_row
    if complete and not rare_items:
        return guess
    if len(values.missing()) < ENOUGH_ROWS and rare_share > _MOST_OF_A_TINY_TABLE:
        return replace(guess, reason=f"{guess.reason}; too few rows for min_count, so all are kept")
    if complete and rare_share == 1:
        return Guess(None, "an id or a name: no two rows have anything in common")
    return replace(guess, options=guess.options | options)


def _measure_pruning(feature: Feature, options: dict[str, Any], values: Values) -> tuple[int, float]:
    """Return how many items these options prune, and their share of all that is counted."""
    feature = feature.model_copy(update=options)
    values = values.shared([feature.reading()])
    counts = feature.summarise(values, Rows(np.zeros(len(values.missing()), np.intp), 1))
    ((items, totals),) = counts.item_totals()
    pruning = feature.prune(items, totals, False)
    if pruning is None or not pruning.pruned.any():
        return 0, 0.0
    present = (pruning.keys != "").to_numpy()
    return int(pruning.pruned.sum()), float(totals[pruning.pruned].sum() / totals[present].sum())
