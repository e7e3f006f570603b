"""A search for a row that breaks a claim, by changing cells for as long as that brings it nearer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.domains import MOST_WORDS, Domain

_STARTS, _SWEEPS = 100, 12
# Values tried for one column in a sweep, and for all the columns.
_VALUES, _CELLS = 700, 1_200
# A number is also moved by these shares of its range.
_NUDGES = (1 / 40, 1 / 160, 1 / 1000)


def climbed(claim: Claim, suspects: Sequence[Example], seed: int, starts: int = _STARTS) -> Example:
    """Return the worst example found, from the worst of the suspects and of `starts` random ones."""
    random = np.random.default_rng(seed)
    pool = list(suspects[:_STARTS])
    for pair in random.integers(len(claim.pairs), size=starts).tolist():
        first, second = claim.pairs[pair]
        row = {name: _draw_value(domain, random) for name, domain in claim.cells.items()}
        pool.append(Example({**row, **first}, second))
    measures = claim.measures(pool)
    best, worst = pool[int(measures.argmax())], measures.max()
    for _ in range(_SWEEPS):
        if worst > claim.goal.limit() or not (moves := list(_moves(claim, best, random))):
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


def _draw_value(domain: Domain, random: np.random.Generator) -> Any:
    """Draw a landmark or, half the time, any number of the span or any run of words."""
    if random.random() < 0.5:
        if domain.span is not None:
            return _inside(random.uniform(*domain.span), domain)
        if domain.words is not None and len(vocabulary := domain.words.vocabulary):
            words = random.integers(len(vocabulary), size=random.integers(1, MOST_WORDS + 1))
            return domain.words.cell(vocabulary.gather(words).to_list())
    return domain.landmarks[random.integers(len(domain.landmarks))]


def _inside(x: float, domain: Domain) -> float:
    assert domain.span is not None, "only a span has numbers inside it"
    x = float(round(x)) if domain.whole or domain.usually_whole else x
    x = min(max(x, domain.span[0]), domain.span[1])
    return domain.landmarks[0] if x in domain.markers else x


def _moves(claim: Claim, start: Example, random: np.random.Generator) -> Iterator[Example]:
    yield from (Example(first, second) for first, second in claim.pairs if first)
    if not claim.goal.direction():
        yield from (move for cells in claim.settings for move in (Example(cells, {}), Example({}, cells)))
    most = min(_VALUES, max(8, _CELLS // max(len(claim.cells), 1)))
    for name, domain in claim.cells.items():
        if name in claim.varied:
            continue
        values = domain.landmarks
        inner = random.permutation(len(values))[:most].tolist()
        yield from (Example({name: values[at]}, {}) for at in sorted({0, len(values) - 1, *inner}))
        if domain.span is not None and not domain.unbounded and (x := start.row[name]) is not None:
            steps = [
                sign * share * (domain.span[1] - domain.span[0]) for share in _NUDGES for sign in (-1, 1)
            ]
            yield from (Example({name: _inside(x + step, domain)}, {}) for step in steps)


def _moved(example: Example, moves: Sequence[Example]) -> Example:
    row, change = dict(example.row), dict(example.change)
    for move in moves:
        row.update(move.row)
        change.update(move.change)
    return Example(row, change)
