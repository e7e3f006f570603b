"""What one more parent promises to save, judged cheaply for many parents at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesdsl.arrays import Floats, Ints
from bayesdsl.tuning.blend import Terms
from bayesdsl.tuning.leave_one_out import Counter, Link
from bayesdsl.tuning.variables import Variable

# So many numbers are counted at a time, which then stay in the cache.
_AT_ONCE = 150_000
# Each round screens many links again on other rows, so up to this many counts are kept.
_KEPT_COUNTS = 12_000_000


class Parents:
    """Variables that are screened together. Level i of the n-th has the `place` n × width + i."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables, self.levels = variables, np.array([own.levels for own in variables])
        self.width = int(self.levels.max()) + 1
        self.place = np.array([own.code + at * self.width for at, own in enumerate(variables)])


class _Doubted(NamedTuple):
    """Parents by doubted rows. `present` is None if all are."""

    place: Ints
    present: Terms | None


class Doubts:
    """Rows that are not well predicted, each with a class that is favoured instead, and their doubt."""

    def __init__(self, rows: Ints, rival: Ints, mass: Terms) -> None:
        self.rows, self.rival, self.mass = rows, rival, mass
        self._doubted: dict[Parents, _Doubted] = {}

    def of(self, parents: Parents) -> _Doubted:
        if parents not in self._doubted:
            present = None
            if any(own.has_gaps for own in parents.variables):
                present = np.array([own.present(self.rows) for own in parents.variables], np.float32)
            self._doubted[parents] = _Doubted(parents.place.take(self.rows, axis=1), present)
        return self._doubted[parents]


class _Counts(NamedTuple):
    """For a run of parents: counts by cell, class and place, and their totals over the child's levels."""

    parents: slice
    counts: NDArray[Any]
    totals: NDArray[Any]


class Screener:
    """Rates the parents that a link might gain."""

    def __init__(self, counter: Counter) -> None:
        self._counter, self._room = counter, _KEPT_COUNTS
        self._kept: dict[tuple[tuple[Variable, ...], Parents], list[_Counts]] = {}

    def savings(self, link: Link, parents: Parents, doubts: Doubts) -> Floats:
        """For each further parent, about g² / 2h: the nats saved along what it adds to the link's term.

        For a class, it multiplies the likelihood by (count / before + m) / (total + m). A row's margin is
        the logarithm of that for its own class, without the row itself, less that for its rival.
        """
        estimate, rows, classes = self._counter.estimate(link), doubts.rows, self._counter.classes
        child = link.variables[0]
        cell, given = estimate.cell[rows], len(estimate.chance) // (child.levels + 1)
        # Along the first axis: the row's own class, and its rival.
        label = np.array([self._counter.truth[rows], doubts.rival])[:, None]
        key, among = cell * classes + label, cell % given * classes + label
        before = np.array(
            [estimate.left_out[rows], estimate.chance.take(key[1, 0])], self._counter.precision
        )[:, None]
        taken = np.zeros_like(before)
        taken[0, 0] = estimate.counted[rows]
        # The term says nothing about a row that lacks its child.
        mass = doubts.mass * child.present(rows) if child.has_gaps else doubts.mass
        (place, present), savings = doubts.of(parents), []
        for some, counts, totals in self._counts(link, parents):
            first, span = some.start * parents.width, len(place[some]) * parents.width
            ratio = counts.take(place[some] + (key * span - first))
            ratio -= taken
            ratio /= before
            ratio += link.backoff
            total = totals.take(place[some] + (among * span - first))
            total -= taken
            total += link.backoff
            ratio /= total
            margin = np.log(ratio[0] / ratio[1])
            if present is not None:
                margin *= present[some]
            savings.append(np.maximum(margin @ mass, 0) ** 2 / (margin**2 @ mass + 1))
        return np.concatenate(savings)

    def _counts(self, link: Link, parents: Parents) -> list[_Counts]:
        if (kept := self._kept.get((link.variables, parents))) is not None:
            return kept
        counter, found = self._counter, []
        chance, cell, _, counted = counter.estimate(link)
        key = cell * counter.classes + counter.truth
        step = max(1, _AT_ONCE // max(len(cell), chance.size * parents.width))
        for start in range(0, len(parents.place), step):
            place = parents.place[some := slice(start, start + step)]
            span = len(place) * parents.width
            keys = place + (key * span - start * parents.width)
            counts = counter.counts(keys, chance.size * span, counted).astype(counter.precision, copy=False)
            found.append(_Counts(some, counts, counts.reshape(link.variables[0].levels + 1, -1).sum(axis=0)))
        size = chance.size * len(parents.place) * parents.width
        # A table with more cells than rows is mostly empty, and not worth its room.
        if size < min(self._room, len(cell) * len(parents.place)):
            self._kept[link.variables, parents], self._room = found, self._room - size
        return found
