"""Whether one column alone gives the label away."""

from __future__ import annotations

import numpy as np

from bayesdsl.arrays import Bools, Ints, tally
from bayesdsl.inputs.values import Values

# A leak removes this share of the mistakes that guessing the commonest class makes.
_REMOVED = 0.97
_LEAST_MISTAKES = 10
# A class lacks a column if it has at most this share of the values that the other classes' rate gives it,
# and that rate gives it at least so many.
_STRAY, _LEAST_EXPECTED = 0.02, 10


def classes_without(filled: Bools, truth: Ints) -> Ints:
    """The classes for which a column is all but never filled in, though it is for others."""
    rows, values = np.bincount(truth), np.bincount(truth, filled)
    expected = rows * (values.sum() - values) / np.maximum(rows.sum() - rows, 1)
    # Chance must not explain it from either side: the class may be small, or all the others.
    elsewhere = (values.sum() - values) * rows / max(rows.sum(), 1)
    return np.flatnonzero(
        (np.minimum(expected, 2 * elsewhere) >= _LEAST_EXPECTED) & (values <= _STRAY * expected)
    )


def leak_accuracy(values: Values, truth: Ints) -> float | None:
    """The accuracy of guessing each row's label from other rows with a like value, if it is
    suspiciously high.
    """
    rows, classes = len(truth), int(truth.max(initial=0)) + 1
    mistakes = rows - int(np.bincount(truth, minlength=1).max())
    if mistakes < _LEAST_MISTAKES:
        return None
    if (numbers := values.as_numbers()) is not None:
        # Each number is guessed from its neighbour in sorted order; the shuffle keeps table order out
        # of ties.
        shuffled = np.random.default_rng(0).permutation(rows)
        neighbours = truth[shuffled[np.argsort(numbers[shuffled], kind="stable")]]
        wrong = max(0, int(np.count_nonzero(np.diff(neighbours))) - (classes - 1))
    elif (code := values.grouped(rows)) is None:
        return None
    else:
        pairs, (counts,) = tally(code * classes + truth, (int(code.max()) + 1) * classes, None)
        commonest = np.zeros(int(code.max()) + 1)
        np.maximum.at(commonest, pairs // classes, counts)
        wrong = rows - int(commonest[commonest > 1].sum())
    return 1 - wrong / rows if wrong <= (1 - _REMOVED) * mistakes else None
