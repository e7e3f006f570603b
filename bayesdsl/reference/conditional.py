"""The likelihood of a feature with parents, straight from its definition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from bayesdsl.reference.formulas import Shares, shares_of
from bayesdsl.reference.likelihood import Formula, Likelihood, Training, decimal


def conditional(training: Training, members: Sequence[dict[str, Any]]) -> Formula:
    """`members` has the options of the feature, then of each parent. A cell is a tuple with one for each."""
    shares: list[Shares] = []
    for at, options in enumerate(members):
        rows = [(label, weight, cell[at]) for label, weight, cell in training.rows]
        cells = training.cells.also_missing(options["missing_values"])
        shares.append(shares_of(replace(training, options=options, rows=rows, cells=cells)))
    backoff = Fraction(members[0]["backoff"])

    def present(cell: Sequence[Any]) -> list[object]:
        """The levels of a row, up to the first that is missing or unseen."""
        levels = [own.read(one) for own, one in zip(shares, cell, strict=True)]
        ends = [at for at, level in enumerate(levels) if level not in shares[at].levels]
        return levels[: min(ends, default=len(levels))]

    rows = [(label, weight, present(cell)) for label, weight, cell in training.rows]

    def score(cell: Sequence[Any]) -> list[Likelihood]:
        results = shares[0].score(cell[0])
        if not (levels := present(cell)):
            return results
        for label, alone in enumerate(results):
            chance = shares[0].share(levels[0], label)
            for depth in range(2, len(levels) + 1):
                alike = [(w, own[0]) for c, w, own in rows if c == label and own[1:depth] == levels[1:depth]]
                if total := sum(weight for weight, _ in alike):
                    count = sum(weight for weight, level in alike if level == levels[0])
                    chance = (count + backoff * chance) / (total + backoff)
            results[label] = replace(alone, factor=decimal(chance), slack=4 * alone.slack + 1000)
        return results

    return score
