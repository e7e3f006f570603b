"""How often each group of rows is given one class, and how far the groups are apart.

The definitions are Fairlearn's. A row is *selected* if the model predicts the ranked class, and *positive* if
that is its label. A row without a prediction is not selected, and stays in every denominator, so that a model
cannot close a gap by abstaining. A rate of no rows is not defined, where Fairlearn would call it 0.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import polars as pl

from bayesdsl.errors import listed
from bayesdsl.spec.descriptions import ColumnDescription

# The rates of each segment. A frame of segments also has `NAME_low` and `NAME_high` for each.
GROUP_RATES = ("selection_rate", "true_positive_rate", "false_positive_rate")
RATE_COLUMNS = tuple(rate + end for rate in GROUP_RATES for end in ("", "_low", "_high"))
# The measures that compare the segments, and the rates that each of them needs.
GROUP_METRICS = {"selection_ratio": GROUP_RATES[:1], "equalized_odds_difference": GROUP_RATES[1:]}
# How the segment of missing values is named in text.
MISSING_SEGMENT = "(missing)"

# The normal quantile of a two-sided 95% interval.
_Z = NormalDist().inv_cdf(0.975)
# A column with more distinct numbers than this holds amounts, unless the spec names its levels.
_MOST_CODES = 10


def parse_amounts(column: ColumnDescription, values: pl.Series) -> pl.Series | None:
    """Return a column's distinct values as numbers if they are amounts, or None if each is a group."""
    if len(values) <= _MOST_CODES or column.level_names:
        return None
    numbers = values.cast(pl.Float64, strict=False)
    return None if numbers.has_nulls() else numbers


class Selection(NamedTuple):
    """Of some rows: the weight that is selected, the whole weight, and the sum of the squared weights."""

    selected: float
    weight: float
    squared_weight: float


def estimate_rates(positives: Selection, negatives: Selection) -> dict[str, float | None]:
    """Return one group's rates and the ends of their intervals, by the names in `RATE_COLUMNS`."""
    everyone = Selection(*map(sum, zip(positives, negatives, strict=True)))
    figures = [figure for rows in (everyone, positives, negatives) for figure in _estimate_rate(rows)]
    return dict(zip(RATE_COLUMNS, figures, strict=True))


def _estimate_rate(rows: Selection) -> tuple[float, float, float] | tuple[None, None, None]:
    """Return the share p that is selected, and the ends of Wilson's interval for it.

    They are (p + z²/2n ± z √(p (1 − p) / n + z²/4n²)) / (1 + z²/n), where n = (Σ w)² / Σ w² is Kish's
    effective number of rows. So multiplying all the weights by one number changes nothing.
    """
    if not rows.weight:
        return None, None, None
    rate = min(rows.selected / rows.weight, 1.0)
    # Weights so small that their squares vanish get the widest interval, that of a single row.
    size = rows.weight**2 / rows.squared_weight if rows.squared_weight else 1.0
    centre = rate + _Z**2 / (2 * size)
    margin = _Z * math.sqrt(rate * (1 - rate) / size + (_Z / (2 * size)) ** 2)
    low, high = ((centre + side * margin) / (1 + _Z**2 / size) for side in (-1, 1))
    return rate, min(max(low, 0.0), rate), max(min(high, 1.0), rate)


class Disparity(NamedTuple):
    """The values of the `GROUP_METRICS`, with None for one that is not defined."""

    selection_ratio: float | None
    equalized_odds_difference: float | None


def compare_groups(segments: pl.DataFrame) -> Disparity:
    """Return the least selection rate over the greatest, and the widest gap in either of the other rates."""
    selected, *others = (segments[rate].to_list() for rate in GROUP_RATES)
    ratio = difference = None
    if explain_undefined("selection_ratio", segments) is None:
        ratio = min(selected) / max(selected)
    if explain_undefined("equalized_odds_difference", segments) is None:
        difference = max(max(rates) - min(rates) for rates in others)
    return Disparity(ratio, difference)


def explain_undefined(measure: str, segments: pl.DataFrame | None) -> str | None:
    """Say why one of the `GROUP_RATES` or `GROUP_METRICS` is not defined, or return None if it is."""
    if segments is None:
        return "it needs groups; name their column with --by COLUMN (by= in Python)"
    if segments["selection_rate"].has_nulls():
        return "it is about one class; name it with --rank CLASS (rank= in Python)"
    for rate in GROUP_METRICS.get(measure, (measure,)):
        if len(lacking := segments.filter(pl.col(rate).is_null())["segment"].fill_null(MISSING_SEGMENT)):
            side = "in" if rate == "true_positive_rate" else "outside"
            return f"no row of {listed(lacking.to_list())} is {side} the ranked class"
    if measure in GROUP_METRICS and len(segments) < 2:
        return "there is only one group"
    if measure == "selection_ratio" and not segments["selection_rate"].max():
        return "the ranked class is never predicted"
    return None
