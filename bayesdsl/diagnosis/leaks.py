"""Whether one column alone gives the label away."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.arrays import Ints, factorize, tally
from bayesdsl.inputs.readings import Measured
from bayesdsl.tables.columns import Values

# A leak removes this share of the mistakes that guessing the commonest class makes.
_REMOVED = 0.97
_LEAST_MISTAKES = 10


def coded(values: Values, bins: int) -> Ints:
    """Values as small integers; numbers fall into at most `bins` bins of equal size, and one for missing."""
    if isinstance(values, pl.Series):
        return factorize(values)[0]
    if not isinstance(values, Measured):
        return values
    present = values.numbers[~np.isnan(values.numbers)]
    edges = np.unique(present)
    if len(edges) > bins:
        edges = np.unique(np.quantile(present, np.arange(1, bins + 1) / bins, method="lower"))
    return np.searchsorted(edges, values.numbers)


def leak_accuracy(values: Values, truth: Ints) -> float | None:
    """The accuracy of guessing each row's label from other rows with a like value, if it is
    suspiciously high.
    """
    rows, classes = len(truth), int(truth.max(initial=0)) + 1
    mistakes = rows - int(np.bincount(truth, minlength=1).max())
    if mistakes < _LEAST_MISTAKES:
        return None
    if isinstance(values, Measured):
        # Each number is guessed from its neighbour in sorted order; the shuffle keeps table order out
        # of ties.
        shuffled = np.random.default_rng(0).permutation(rows)
        neighbours = truth[shuffled[np.argsort(values.numbers[shuffled], kind="stable")]]
        wrong = max(0, int(np.count_nonzero(np.diff(neighbours))) - (classes - 1))
    else:
        code = coded(values, 0)
        pairs, (counts,) = tally(code * classes + truth, (int(code.max()) + 1) * classes, None)
        commonest = np.zeros(int(code.max()) + 1)
        np.maximum.at(commonest, pairs // classes, counts)
        wrong = rows - int(commonest[commonest > 1].sum())
    return 1 - wrong / rows if wrong <= (1 - _REMOVED) * mistakes else None
