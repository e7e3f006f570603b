"""What `init` decides for one column, and how the shape of a measurement chooses its distribution."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, skewness
from bayesdsl._utils.binning import quantile_bounds
from bayesdsl.columns.base import Values
from bayesdsl.columns.numbers import Measured

ID_NAME = re.compile(r"(?i:^|[^a-z])(?i:id|uuid|key|index|idx|row|unnamed)(?i:$|[^a-z])|[a-z]I[Dd]$")
FEW_LEVELS = 10
# Fewer rows than this say too little to call a column an id.
ENOUGH_ROWS = 20


@dataclass(frozen=True)
class Guess:
    """Options for a feature, or None if the column is no feature as it stands, and why."""

    options: dict[str, Any] | None
    reason: str
    # The sample as the feature would read it, where that could give the label away.
    values: Values | None = None
    warning: str = ""
    # More features from the same column, by what their names add to the column's.
    parts: Mapping[str, Guess] = field(default_factory=dict)
    # The derived column that the feature reads.
    expression: str | None = None
    # Words that must be missing in the whole table, because a derived column has no markers of its own.
    table_markers: tuple[str, ...] = ()
    # What the feature would spell out in a model, if that comes from the rows and so could be private.
    prunable: Literal["items", "words"] | None = None


def list_examples(spelled: pl.Series, distinct: int) -> str:
    """Return the commonest of so many distinct values for a comment, but none that occurs only once."""
    counts = spelled.alias("level").value_counts().filter(pl.col("count") > 1)
    common = counts.sort("count", "level", descending=[True, False])["level"].head(3)
    if not len(common):
        return ""
    examples = ", ".join(level if len(level) < 20 else level[:17] + "..." for level in common)
    return f": {examples}, ..." if distinct > len(common) else f": {examples}"


# With fewer rows, supervised binning often finds no cut at all, and skewness is mostly chance.
_ENOUGH_TO_BIN = 200
# One value dominates if it has over this share of the rows, and at least so many.
_DOMINANT_SHARE, _DOMINANT_ROWS = 0.4, 4
_LONG_TAIL = 2


def by_shape(values: Measured, kind: str) -> Guess:
    """`kind` says in words what the values are."""
    x = values.present()
    distinct, counts = np.unique(x, return_counts=True)
    if (
        x.min() < 0
        and counts[0] > 0.01 * len(x)
        and re.fullmatch(r"-(9+|[1-9]00+)", f"{x.min():g}")
        and len(distinct) > 1
        and distinct[1] > x.min() / 2
    ):
        # Bins are right whether or not it is a measurement, and a bell curve is only if it is one.
        return _as_binned(values, x.min(), f"{kind}, of which {x.min():g} may mean missing")
    if counts.max() > _DOMINANT_SHARE * len(x) and counts.max() >= _DOMINANT_ROWS:
        reason = f"{kind}, {counts.max() / len(x):.0%} of them the same"
        return _as_binned(values, distinct[counts.argmax()], reason)
    if len(x) >= _ENOUGH_TO_BIN and abs(skewness(x)) > _LONG_TAIL:
        return Guess({"distribution": "binned"}, f"{kind}, with a long tail", values)
    return Guess({"distribution": "gaussian"}, kind, values)


def _as_binned(values: Measured, special: float, reason: str) -> Guess:
    """With too few rows to learn cuts from, declared edges give the `special` value a bin of its own."""
    x = values.present()
    edges = {} if len(x) >= _ENOUGH_TO_BIN else {"edges": _edges_around(float(special), x)}
    return Guess({"distribution": "binned", **edges}, reason, values)


def _edges_around(dominant: float, x: Floats) -> list[float]:
    """Return edges that give the dominant value a bin of its own, and halve the values on each side of it."""
    edges = [*quantile_bounds(x[x < dominant], 2), dominant, *quantile_bounds(x[x > dominant], 2)]
    # An edge at the greatest value would only make an empty bin.
    return [float(edge) for edge in edges if edge < x.max()] or [dominant]
