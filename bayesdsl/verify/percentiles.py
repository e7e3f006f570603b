"""The share of the training rows at or below each number of a column, as far as a model can tell it.

A model keeps no rows, so the shares come from the most detailed of its statistics.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions.kernel_density import PointMoments
from bayesdsl.distributions.statistics.histogram import Histogram
from bayesdsl.distributions.statistics.moments import Comoments
from bayesdsl.distributions.term_protocols import Tabular
from bayesdsl.model.fitted import FittedModel
from bayesdsl.verify.domains import ColumnUse

# Gives, for each number, the share of the column's training values that are not above it. It never falls.
Percentiles = Callable[[Floats], Floats]


def estimate_percentiles(
    fitted: FittedModel, uses: Sequence[ColumnUse], span: tuple[float, float], step: float
) -> Percentiles:
    """Return the percentiles of a column that `uses` read as numbers, whose values lie `step` or more apart.

    They come from the first of these that the model has: counts of the values, counts of declared bins, a
    mean and a variance, and last the `span` alone.
    """
    statistics = fitted.summary.statistics
    for use in uses:
        statistic = statistics[use.factor.name]
        if isinstance(statistic, Histogram) and not use.observed.assumed:
            _, values, row = statistic.find_occupied_cells()
            counts = np.bincount(row, statistic.count, len(values) + 1).astype(np.float64)
            return accumulate_counts(values, counts[:-1])
        if isinstance(statistic, PointMoments):
            return accumulate_counts(statistic.pairs.mean, statistic.pairs.weight)
    if bins := list(iter_bin_counts(uses)):
        return _spread_within_bins(*max(bins, key=lambda pair: len(pair[0])), span, step)
    for use in uses:
        statistic = statistics[use.factor.name]
        if isinstance(statistic, Comoments):
            mean, variance = (float(each[use.position]) for each in statistic.pooled())
        else:
            mean, variance = moments.pooled() if (moments := statistic.get_moments()) else (0.0, 0.0)
        if variance > 0:
            return partial(_integrate_normal, mean, variance, use.input.accepts.domain == "positive")
    return lambda numbers: np.interp(numbers, span, (0.0, 1.0))


def iter_bin_counts(uses: Sequence[ColumnUse]) -> Iterator[tuple[Floats, Floats]]:
    """Yield the edges of each use that has bins with rows in them, and the training weight in each bin."""
    for use in uses:
        if isinstance(term := use.factor.term, Tabular) and use.edges:
            counts = term.count_levels(use.position)[1][:-1]
            if counts.any():
                yield np.array(use.edges), counts


def accumulate_counts(values: Floats, counts: Floats) -> Percentiles:
    """Return the percentiles of values that were counted one by one."""
    order = np.argsort(values)
    rising, shares = values[order], np.append(0.0, np.cumsum(counts[order]) / (counts.sum() or 1.0))
    return lambda numbers: shares[np.searchsorted(rising, numbers, "right")]


def _spread_within_bins(edges: Floats, counts: Floats, span: tuple[float, float], step: float) -> Percentiles:
    """Spread each bin's rows evenly over its part of the span."""
    low, high = span
    shares = np.cumsum(counts)[:-1] / counts.sum()
    inside = (low <= edges) & (edges < high)
    start = low - step if step else np.nextafter(low, -np.inf)
    return lambda numbers: np.interp(numbers, [start, *edges[inside], high], [0.0, *shares[inside], 1.0])


def _integrate_normal(mean: float, variance: float, of_logarithms: bool, numbers: Floats) -> Floats:
    from scipy.special import ndtr

    x = np.log(np.maximum(numbers, np.finfo(float).tiny)) if of_logarithms else numbers
    return np.asarray(ndtr((x - mean) / np.sqrt(variance)))
