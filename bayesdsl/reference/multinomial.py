"""The multinomial's likelihood, straight from its definition."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal
from fractions import Fraction
from typing import Any

from bayesdsl.reference.cells import spelling
from bayesdsl.reference.likelihood import Formula, Likelihood, Training, decimal
from bayesdsl.reference.synonyms import synonym


def multinomial(training: Training) -> Formula:
    """The product of P(element)^count, where P(element) = (count + a) / (elements + a × vocabulary)."""
    counts: list[dict[str, Fraction]] = [defaultdict(Fraction) for _ in range(training.classes)]
    for label, weight, cell in training.rows:
        for element, amount in _amounts(training, cell, ()).items():
            counts[label][element] += weight * amount
    vocabulary = set(training.options["columns"] or (element for own in counts for element in own))
    vocabulary = {
        element for element in vocabulary if training.is_common(sum(own[element] for own in counts))
    }
    totals, a = [sum(own[element] for element in vocabulary) for own in counts], training.smoothing

    def likelihood(label: int, amounts: dict[str, Fraction]) -> Likelihood:
        exponent, slack, known = Decimal(0), 0.0, Fraction(0)
        for element in vocabulary.intersection(amounts):
            top, bottom = Fraction(1), Fraction(len(vocabulary))
            if totals[label]:
                top, bottom = counts[label][element] + a, totals[label] + a * len(vocabulary)
            if not top:
                return Likelihood(Decimal(0), evidence=Decimal(0))
            # A count may be so large that the power is beyond even Decimal.
            exponent += decimal(amounts[element]) * decimal(top / bottom).ln()
            slack += float(amounts[element]) * float(2 + abs(decimal(top).ln()) + abs(decimal(bottom).ln()))
            known += amounts[element]
        evidence = decimal(known / sum(amounts.values())) if known else Decimal(0)
        return Likelihood(exponent=exponent, slack=slack, evidence=evidence)

    def score(cell: Any) -> list[Likelihood]:
        amounts = _amounts(training, cell, vocabulary)
        return [likelihood(label, amounts) for label in range(training.classes)]

    return score


def _amounts(training: Training, cell: Any, vocabulary: Collection[str]) -> dict[str, Fraction]:
    """How much a cell has of each element that it has. One outside the vocabulary may be a synonym."""
    cells, columns = training.cells, training.options["columns"]
    if columns:
        numbers = map(cells.number, cell if len(columns) > 1 else [cell])
        return {column: Fraction(x) for column, x in zip(columns, numbers, strict=True) if x}
    if not isinstance(cell, list):
        text = cell if isinstance(cell, str) else spelling(cell)
        cell = [] if cells.level(cell) is None else text.split(training.options["separator"])
    amounts: dict[str, Fraction] = defaultdict(Fraction)
    for element in cell:
        if (key := cells.level(element)) is not None:
            amounts[key if key in vocabulary else synonym(element, key, vocabulary) or key] += 1
    return amounts
