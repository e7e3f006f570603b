"""The one scorer: encoded columns to joint log-probabilities, posteriors and decisions.

Results have a row for each class and a column for each input row, so that a class's results are
contiguous and become a Polars column without a copy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.terms.term import FARTHEST, Lookup, Normal, Rate, Term, Tokens

Output = Literal["joint", "log_posterior", "posterior"]

# Log-probabilities this close are a tie: adding the same terms in another order moves them as much.
TIE = 1e-11
# The expanded square loses digits in proportion to (mean - centre)² / variance.
_EXPANDABLE = 1e3
# Numbers in a block of scores; the block and its temporaries then stay in the cache.
_BLOCK = 1 << 17
_PAIRED = 1 << 15


class Kernel:
    """Adds weighted terms to an offset for each class, one cache-sized block of rows at a time."""

    def __init__(self, offset: Floats, terms: Sequence[tuple[Term, float]]) -> None:
        self._offset = offset
        tables = []
        self._texts: list[tuple[int, Floats, float]] = []
        self._rates: list[tuple[int, Floats, float]] = []
        normals = []
        for at, (term, weight) in enumerate(terms):
            if isinstance(term, Lookup):
                tables.append((at, term.table if weight == 1 else term.table * weight))
            elif isinstance(term, Tokens):
                self._texts.append((at, term.table, weight))
            elif isinstance(term, Rate) and term.informative:
                self._rates.append((at, term.rate, weight))
            elif isinstance(term, Normal) and term.informative:
                normals.append((at, term, weight))
        self._normals = _Normals(normals) if normals else None
        self._tables = _paired(tables)
        self._step = max(64, min(_BLOCK // max(8, len(offset)), max(512, _BLOCK // max(1, len(normals)))))

    def score(self, encoded: Sequence[Any], rows: int, output: Output = "joint") -> Floats:
        """Score `rows` rows, given what each term encoded. An impossible row has posteriors of NaN."""
        result = np.empty((len(self._offset), rows))
        texts = [(encoded[at] @ table) * weight for at, table, weight in self._texts]
        looked_up = [_joint_rows(encoded, members) for members, _ in self._tables]
        spare = np.empty((min(rows, self._step), len(self._offset)))
        for start in range(0, rows, self._step):
            block = slice(start, min(rows, start + self._step))
            part = spare[: block.stop - start]
            total = self._normals.score(encoded, block) if self._normals else np.zeros_like(part)
            for row, (_, table) in zip(looked_up, self._tables, strict=True):
                total += table.take(row[block], axis=0, out=part, mode="clip")
            for at, rate, weight in self._rates:
                total += weight * _poisson(encoded[at][block], rate)
            for text in texts:
                total += text[block]
            joint = np.add(total.T, self._offset[:, None], order="C")
            if output == "joint":
                result[:, block] = joint
            else:
                _normalise(joint, result[:, block], logarithmic=output == "log_posterior")
        return result


def _paired(tables: Sequence[tuple[int, Floats]]) -> list[tuple[list[tuple[int, int]], Floats]]:
    """Add small tables up in advance, one row for each combination, so that one lookup serves them all.

    Each result has the position and height of its members.
    """
    groups: list[tuple[list[tuple[int, int]], Floats]] = []
    for at, table in sorted(tables, key=lambda pair: len(pair[1])):
        if groups and groups[-1][1].size * len(table) <= _PAIRED:
            members, sums = groups.pop()
            groups.append(([*members, (at, len(table))], (sums[:, None] + table).reshape(-1, table.shape[1])))
        else:
            groups.append(([(at, len(table))], table))
    return groups


def _joint_rows(encoded: Sequence[Any], members: Sequence[tuple[int, int]]) -> Ints:
    row: Ints = encoded[members[0][0]]
    for at, height in members[1:]:
        row = row * height
        row += encoded[at]
    return row


class _Normals:
    """All normal terms of a Plan, as one matrix product where that is exact enough."""

    def __init__(self, terms: Sequence[tuple[int, Normal, float]]) -> None:
        self._at = [at for at, _, _ in terms]
        mean = np.array([term.mean for _, term, _ in terms])
        variance = np.array([term.variance for _, term, _ in terms])
        weight = np.array([[weight] for _, _, weight in terms])
        # Centring on the narrowest class serves the class that has the most digits to lose.
        self._centre = np.take_along_axis(mean, variance.argmin(axis=1)[:, None], axis=1)
        self._scale = variance.min(axis=1, keepdims=True) ** -0.5
        peak = -0.5 * weight * np.log(2 * math.pi * variance)
        curve = -0.5 * weight * variance.min(axis=1, keepdims=True) / variance
        middle = (mean - self._centre) * self._scale
        direct = ((mean - self._centre) ** 2 / variance).max(axis=1) > _EXPANDABLE
        self._direct = [(f, mean[f], peak[f], curve[f]) for f in np.flatnonzero(direct)]
        expanded = ~direct[:, None]
        self._constant = (peak + curve * middle**2) * expanded
        self._powers = np.vstack(
            [curve * expanded, -2 * curve * middle * expanded, self._constant.sum(axis=0)]
        )

    def score(self, encoded: Sequence[Any], block: slice) -> Floats:
        features, rows = len(self._at), block.stop - block.start
        powers = np.empty((2 * features + 1, rows))
        u = powers[features:-1]
        np.concatenate([encoded[at][block] for at in self._at], out=u.reshape(-1))
        u -= self._centre
        u *= self._scale
        absent = None
        if not (u.min() >= -FARTHEST and u.max() <= FARTHEST):
            absent = np.isnan(u)
            u[absent] = 0.0
            np.clip(u, -FARTHEST, FARTHEST, out=u)
        np.multiply(u, u, out=powers[:features])
        powers[-1] = absent is None
        total: Floats = powers.T @ self._powers
        if absent is not None:
            total += (~absent).T.astype(np.float64) @ self._constant
        for f, mean, peak, curve in self._direct:
            x, reach = encoded[self._at[f]][block], FARTHEST / self._scale[f, 0]
            z = np.clip(x, self._centre[f, 0] - reach, self._centre[f, 0] + reach)[:, None] - mean
            z *= self._scale[f, 0]
            z *= z
            z *= curve
            z += peak
            if absent is not None:
                z[absent[f]] = 0.0
            total += z
        return total


def _poisson(counts: Floats, rate: Floats) -> Floats:
    from scipy.special import gammaln, xlogy

    x = counts[:, None]
    return np.where(np.isnan(x), 0.0, xlogy(x, rate) - rate - gammaln(x + 1))


def _normalise(joint: Floats, out: Floats, *, logarithmic: bool) -> None:
    with np.errstate(invalid="ignore", under="ignore"):
        joint -= joint.max(axis=0)
        # Each row's best is now 0; any further score this close to 0 is tied with it.
        if np.count_nonzero(joint < -TIE) < joint.size - joint.shape[1]:
            joint[joint >= -TIE] = 0.0
        if logarithmic:
            np.subtract(joint, np.log(np.exp(joint).sum(axis=0)), out=out)
        else:
            np.exp(joint, out=joint)
            np.divide(joint, joint.sum(axis=0), out=out)


def term_scores(term: Term, weight: float, encoded: Any, rows: int, classes: int) -> Floats:
    """One term's weighted log-likelihoods, by class and row."""
    return Kernel(np.zeros(classes), [(term, weight)]).score([encoded], rows)


def posterior_of(joint: Floats) -> Floats:
    """Normalise joint log-probabilities that were added up elsewhere."""
    _normalise(joint.copy(), posterior := np.empty_like(joint), logarithmic=False)
    return posterior


def decide(posterior: Floats, costs: Floats | None) -> Ints:
    """The most probable or the least costly class of each row: the first on a tie, -1 if impossible."""
    if costs is None:
        choice = posterior.argmax(axis=0)
    else:
        expected = costs.T @ posterior
        least = expected.min(axis=0)
        choice = (expected <= least + TIE * np.abs(least)).argmax(axis=0)
    return np.where(np.isnan(posterior[0]), -1, choice)
