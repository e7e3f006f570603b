"""The `Guess` that is made for a column, and how the shape of a measurement chooses its distribution."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, compute_skewness
from bayesdsl._utils.binning import find_quantile_bounds
from bayesdsl.columns.base import Values
from bayesdsl.columns.numbers import Measured

# The name of a column of ids, such as customer_id or userId.
ID_NAME = re.compile(r"(?i:^|[^a-z])(?i:id|uuid|key|index|idx|row|unnamed)(?i:$|[^a-z])|[a-z]I[Dd]$")
# Up to so many distinct values are few enough to be levels, even if they are numbers.
FEW_LEVELS = 10
# Fewer rows than this say too little to call a column an id.
ENOUGH_ROWS = 20

# With fewer rows, supervised binning often finds no cut at all, and skewness is mostly chance.
_MIN_ROWS_TO_BIN = 200
# One value dominates if it has over this share of the rows, and at least so many.
_DOMINANT_SHARE, _DOMINANT_ROWS = 0.4, 4
_LONG_TAIL_SKEWNESS = 2


@dataclass(frozen=True)
class Guess:
    """The feature that is chosen for a column, and the reason for the choice.

    Attributes:
        options: The feature's options, or None if the column itself is not made a feature.
        reason: Why, in words for a comment in the spec.
        values: The sample as the feature would read it, if it is to be checked for giving the label away.
        warning: A warning for the user, or "".
        parts: More features from the same column, by the suffix that each adds to the column's name.
        expression: The expression of the derived column that the feature reads, if it reads one.
        table_markers: Words that must be missing in the whole table, because a derived column has no
            markers of its own.
        prunable: What a model would store of the rows' own text, which could be private: "words" of a
            text, or "items" such as levels. None if it stores neither.
        kind: What the values are if they are "amounts", "dates" or "birth dates", and otherwise None.
        has_strays: Whether some cells cannot be read as the others are, so that training would refuse them.
        is_related: Whether the feature reads a related table.
    """

    options: dict[str, Any] | None
    reason: str
    values: Values | None = None
    warning: str = ""
    parts: Mapping[str, Guess] = field(default_factory=dict)
    expression: str | None = None
    table_markers: tuple[str, ...] = ()
    prunable: Literal["items", "words"] | None = None
    kind: Literal["amounts", "dates", "birth dates"] | None = None
    has_strays: bool = False
    is_related: bool = False

    @property
    def distribution(self) -> str | None:
        """The feature's distribution, or None if there is no feature."""
        return None if self.options is None else str(self.options["distribution"])


def guess_from_shape(values: Measured, kind: str) -> Guess:
    """Choose between a gaussian and bins for a measurement. `kind` says in words what the values are.

    Bins are chosen for a value such as -999 that may mean missing, a dominant value, or a long tail.
    """
    x = values.drop_missing()
    distinct, counts = np.unique(x, return_counts=True)
    # A common minimum such as -999, far below every other value, may be a code for missing.
    if (
        x.min() < 0
        and counts[0] > 0.01 * len(x)
        and re.fullmatch(r"-(9+|[1-9]00+)", f"{x.min():g}")
        and len(distinct) > 1
        and distinct[1] > x.min() / 2
    ):
        # Bins are right whether or not it is a measurement, and a bell curve is only if it is one.
        return _guess_binned(values, x.min(), f"{kind}, of which {x.min():g} may mean missing")
    if counts.max() > _DOMINANT_SHARE * len(x) and counts.max() >= _DOMINANT_ROWS:
        reason = f"{kind}, {counts.max() / len(x):.0%} of them the same"
        return _guess_binned(values, distinct[counts.argmax()], reason)
    if len(x) >= _MIN_ROWS_TO_BIN and abs(compute_skewness(x)) > _LONG_TAIL_SKEWNESS:
        return Guess({"distribution": "binned"}, f"{kind}, with a long tail", values)
    return Guess({"distribution": "gaussian"}, kind, values)


def choose_aggregate_options(values: Measured) -> dict[str, Any] | None:
    """Choose bins if there are rows enough, since counts and totals outgrow the range that training saw."""
    if len(values.drop_missing()) >= _MIN_ROWS_TO_BIN:
        return {"distribution": "binned"}
    return guess_from_shape(values, "").options


def _guess_binned(values: Measured, special: float, reason: str) -> Guess:
    """Choose bins. With too few rows to learn cuts from, declared edges give `special` a bin of its own."""
    x = values.drop_missing()
    edges = {} if len(x) >= _MIN_ROWS_TO_BIN else {"edges": _place_edges_around(float(special), x)}
    return Guess({"distribution": "binned", **edges}, reason, values)


def _place_edges_around(dominant: float, x: Floats) -> list[float]:
    """Return edges that give the dominant value a bin of its own, and halve the values on each side of it."""
    edges = [*find_quantile_bounds(x[x < dominant], 2), dominant, *find_quantile_bounds(x[x > dominant], 2)]
    # An edge at the greatest value would only make an empty bin.
    return [float(edge) for edge in edges if edge < x.max()] or [dominant]


def list_examples(spelled: pl.Series, distinct: int) -> str:
    """Return up to three of the commonest values as the end of a comment, such as ": red, green, ...".

    `distinct` counts the column's different values. A value that occurs only once is never shown.
    """
    counts = spelled.alias("level").value_counts().filter(pl.col("count") > 1)
    common = counts.sort("count", "level", descending=[True, False])["level"].head(3)
    if not len(common):
        return ""
    examples = ", ".join(level if len(level) < 20 else level[:17] + "..." for level in common)
    return f": {examples}, ..." if distinct > len(common) else f": {examples}"
