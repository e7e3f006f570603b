"""Whether one column alone gives the label away."""

from __future__ import annotations

import numpy as np

from bayesdsl.arrays import Ints, tally
from bayesdsl.inputs.values import Values

# A leak removes this share of the mistakes that guessing the commonest class makes.
_REMOVED = 0.97
_LEAST_MISTAKES = 10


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
