"""A search for a row that breaks a claim, by changing cells for as long as that brings it nearer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesdsl.verify.claim import Claim, Example

_STARTS, _SWEEPS = 100, 8
# Values tried for one column in a sweep, and for all the columns.
_VALUES, _CELLS = 700, 1_200


def climbed(claim: Claim, suspects: Sequence[Example], seed: int) -> Example:
    """The worst example found, from the worst of the suspects and of some random ones."""
    random = np.random.default_rng(seed)
    pool = list(suspects[:_STARTS])
    for pair in random.integers(len(claim.pairs), size=_STARTS).tolist():
        first, second = claim.pairs[pair]
        pool.append(Example({**claim.drawn(list(claim.cells), random), **first}, second))
    measures = claim.measures(pool)
    best, worst = pool[int(measures.argmax())], measures.max()
    for _ in range(_SWEEPS):
        if worst > claim.goal.limit() or not (moves := _moves(claim, random)):
            break
        measures = claim.measures([_moved(best, [move]) for move in moves])
        # The best move in each column, and then ever more of those together.
        gains: dict[tuple[str, ...], Example] = {}
        for at in np.argsort(-measures, kind="stable").tolist():
            if measures[at] > worst:
                gains.setdefault((*moves[at].row, *moves[at].change)[:1], moves[at])
        if not gains:
            break
        ranked = list(gains.values())
        together = [_moved(best, ranked[:count]) for count in range(1, len(ranked) + 1)]
        measures = claim.measures(together)
        best, worst = together[int(measures.argmax())], measures.max()
    return best


def _moves(claim: Claim, random: np.random.Generator) -> list[Example]:
    moves = [Example(first, second) for first, second in claim.pairs if first]
    if not claim.goal.direction():
        moves += [move for own in claim.settings for move in (Example(own, {}), Example({}, own))]
    most = min(_VALUES, max(8, _CELLS // max(len(claim.cells), 1)))
    for name, domain in claim.cells.items():
        if name not in claim.varied:
            values = domain.landmarks
            inner = random.permutation(len(values))[:most].tolist()
            moves += [Example({name: values[at]}, {}) for at in sorted({0, len(values) - 1, *inner})]
    return moves


def _moved(example: Example, moves: Sequence[Example]) -> Example:
    row, change = dict(example.row), dict(example.change)
    for move in moves:
        row.update(move.row)
        change.update(move.change)
    return Example(row, change)
