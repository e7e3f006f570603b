"""Finding the lowest cut on a score above which rows are right often enough, with a stated confidence.

This is "Learn then Test" (Angelopoulos et al., 2021). Each candidate cut gets an exact binomial test of the
hypothesis that the rows above it miss the goal. The cuts are tested from the highest down, and one that
passes hands its significance level on to the next.

A single sequence would end at its first failure, which among the first few rows is a matter of luck. So the
level is shared among a few starts, as in Wiens' fallback procedure: after a failure, testing resumes at the
next start with that start's share alone. The cuts and the starts depend on the scores, never on the labels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.model.plan import TIE_TOLERANCE

# A cut stays this far in log-odds from every probability, so that no rounding can move a row across it.
CLEARANCE = 2e-9
# Each cut that is tested has at least this many times the rows of the one before.
_GROWTH = 1.02
# The starts are spaced geometrically, about a doubling apart or more, up to this share of the rows.
_MOST_STARTS, _LAST_START = 4, 0.5
# The rows that a goal needs are estimated from cuts with at least so many rows above them, and are looked
# for up to so many times the rows at hand.
_FEWEST_ROWS_TO_SCALE, _LARGEST_SCALE = 20, 1000


class Cuts(NamedTuple):
    """The places at which scores can be cut, from the highest down. The last keeps every row.

    Attributes:
        rows: The number of rows above each cut.
        mistakes: How many of those rows are wrong.
        above: The lowest score above each cut.
        below: The highest score below each cut, or 0 for the last.
    """

    rows: Ints
    mistakes: Ints
    above: Floats
    below: Floats

    def pick_threshold(self, index: int) -> float:
        """Return a number with as few digits as possible that makes this cut."""
        if index == len(self.rows) - 1:
            return 0.0
        margin = _compute_margin(self.above[index : index + 1], self.below[index : index + 1])[0]
        low, high = self.below[index] + margin, self.above[index] - margin
        roundings = (round(float(low + high) / 2, digits) for digits in range(1, 324))
        return next(rounded for rounded in roundings if low < rounded < high)


def list_cuts(scores: Floats, right: Bools) -> Cuts:
    """Return the cuts between distinct scores. Rows that tie, or nearly so, are never parted."""
    order = np.argsort(-scores)
    above = scores[order]
    below = np.append(above[1:], 0.0)[: len(above)]
    is_clear = above - below > 2.1 * _compute_margin(above, below)
    is_clear[-1:] = True
    (last,) = is_clear.nonzero()
    return Cuts(last + 1, np.cumsum(~right[order])[last], above[last], below[last])


def _compute_margin(above: Floats, below: Floats) -> Floats:
    """Return how far a threshold must stay from the scores on both sides of a cut.

    Besides the `CLEARANCE`, it covers the tolerance with which `predict` compares a probability.
    """
    return above * (CLEARANCE * (1 - below) + 1.1 * TIE_TOLERANCE) + np.finfo(np.float64).tiny


def choose_cut(rows: Ints, mistakes: Ints, goal: float, confidence: float) -> int | None:
    """Return the index of the cut with the most rows that passes its test, or None if none does.

    A cut's p-value is P(Binomial(rows, 1 − goal) ≤ mistakes).
    """
    if not len(rows):
        return None
    tested, shares = _plan_tests(rows, goal, 1 - confidence)
    chosen, level = None, 0.0
    p_values = bdtr(mistakes[tested], rows[tested], 1 - goal)
    for index, share, p_value in zip(tested.tolist(), shares.tolist(), p_values.tolist(), strict=True):
        level += share
        if level and p_value <= level:
            chosen = index
        else:
            level = 0.0
    return chosen


def _plan_tests(rows: Ints, goal: float, risk: float) -> tuple[Ints, Floats]:
    """Return the indices of the cuts to test, and the share of the `risk` that starts at each.

    The first has enough rows to pass with the smallest share, if none of them is wrong.
    """
    first = min(int(rows[-1]), math.ceil(math.log(risk / _MOST_STARTS) / math.log(goal)))
    last = max(first, _LAST_START * rows[-1])
    starts = np.geomspace(first, last, min(_MOST_STARTS, 1 + round(math.log2(last / first))))
    tested = _thin_out(rows, first)
    places = np.searchsorted(rows[tested], starts.round())
    return tested, np.bincount(places, minlength=len(tested)) * risk / len(starts)


def _thin_out(rows: Ints, first: int) -> Ints:
    """Return the indices of cuts whose rows grow by about `_GROWTH`, from `first` rows to all of them."""
    steps = math.ceil(math.log(rows[-1] / first, _GROWTH))
    return np.unique(np.searchsorted(rows, np.geomspace(first, rows[-1], steps + 1).round()))


def estimate_rows_needed(cuts: Cuts, goal: float, confidence: float) -> int | None:
    """Return how many rows, with the same share of mistakes above each cut, would let some cut pass.

    It is None if no number would, within reason.
    """
    if not len(cuts.rows):
        return None
    at_hand = int(cuts.rows[-1])
    kept = _thin_out(cuts.rows, min(at_hand, _FEWEST_ROWS_TO_SCALE))
    rows, mistakes, total = cuts.rows[kept], cuts.mistakes[kept], at_hand
    if (mistakes >= (1 - goal) * rows).all():
        return None
    while (total := total + max(1, total // 100)) <= _LARGEST_SCALE * at_hand:
        scaled_mistakes = -(-mistakes * total // at_hand)
        if choose_cut(rows * total // at_hand, scaled_mistakes, goal, confidence) is not None:
            return total
    return None
