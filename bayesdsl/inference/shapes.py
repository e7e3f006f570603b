"""Choosing a distribution for a measurement, by the shape of its values."""

from __future__ import annotations

import re

import numpy as np

from bayesdsl.arrays import Floats, skewness
from bayesdsl.inference.choice import Guess
from bayesdsl.inputs.measured import Measured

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
    """A bin for the dominant value alone, and two of equal size on each side that has values."""
    below, above = np.sort(x[x < dominant]), np.sort(x[x > dominant])
    edges = {dominant}
    if len(below):
        edges |= {below[(len(below) - 1) // 2], below[-1]}
    if len(above):
        edges.add(above[(len(above) - 1) // 2])
    # An edge at the greatest value would only make an empty bin.
    return sorted(float(edge) for edge in edges if edge < x.max()) or [dominant]
