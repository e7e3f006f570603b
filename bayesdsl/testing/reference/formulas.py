"""Each distribution's likelihood, straight from its definition, in linear space and high precision.

Nothing here comes from the engine. A formula takes the training cells and gives a function from
one cell to a Likelihood for each class.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from typing import Any

from bayesdsl.distributions.formula import Formula, Likelihood, decimal
from bayesdsl.testing.reference.cells import (
    TrainingCells,
    joined_levels,
    local_clock,
    names_zone,
    scaled,
    spelling,
    synonym,
)

TAU = 2 * Decimal("3.14159265358979323846264338327950288419716939937510582097494459")


def _log_size(number: Decimal) -> float:
    return 2.31 * (abs(number.adjusted()) + 1)


class Shares:
    """(count + a) / (n + a × levels). `read` gives a level, or None for a missing cell."""

    def __init__(self, training: TrainingCells, read: Callable[[Any], object], levels: set[object]) -> None:
        self._training, self.read = training, read
        self._counts: dict[object, list[Fraction]] = defaultdict(lambda: [Fraction(0)] * training.classes)
        for label, weight, cell in training.rows:
            self._counts[read(cell)][label] += weight
        counts_gaps = training.options["missing"] == "level" and None in self._counts
        self.levels = levels | {None} if counts_gaps else levels
        self._totals = [sum(self._counts[level][c] for level in self.levels) for c in range(training.classes)]

    def _ratio(self, level: object, label: int) -> tuple[Fraction, Fraction]:
        if not (total := self._totals[label]):
            return Fraction(1), Fraction(len(self.levels))
        a = self._training.smoothing
        return self._counts[level][label] + a, total + a * len(self.levels)

    def share(self, level: object, label: int) -> Fraction:
        top, bottom = self._ratio(level, label)
        return top / bottom

    def score(self, cell: Any) -> list[Likelihood]:
        if (level := self.read(cell)) not in self.levels:
            return [Likelihood()] * self._training.classes
        return [
            Likelihood(decimal(top / bottom), slack=_log_size(decimal(top)) + _log_size(decimal(bottom)))
            for top, bottom in (self._ratio(level, label) for label in range(self._training.classes))
        ]


def shares_of(training: TrainingCells) -> Shares:
    """Those of a bernoulli, categorical or binned feature."""
    options = training.options
    if "threshold" in options:
        return Shares(training, lambda cell: training.cells.flag(cell, options), {False, True})
    return _bins(training) if "edges" in options else _levels(training)


def counted(training: TrainingCells) -> Formula:
    return shares_of(training).score


def _levels(training: TrainingCells) -> Shares:
    declared, cells = training.options["levels"], training.cells
    keys = map(cells.fold, declared) if declared else (cells.level(c) for _, _, c in training.rows)
    levels = {key for key in keys if key is not None}
    joined = {} if declared else joined_levels(levels)
    levels -= joined.keys()
    by_clock = bool(declared) and not any(map(names_zone, levels))

    def level_or_synonym(cell: Any) -> str | None:
        if (key := cells.level(cell)) is None:
            return None
        if by_clock:
            key = cells.fold(local_clock(cell))
        if key in levels or key in joined:
            return joined.get(key, key)
        return synonym(cell, key, levels) or key

    totals: dict[str | None, Fraction] = defaultdict(Fraction)
    for _, weight, cell in training.rows:
        totals[level_or_synonym(cell)] += weight
    levels = {level for level in levels if training.is_common(totals[level])}
    return Shares(training, level_or_synonym, set(levels))


def _bins(training: TrainingCells) -> Shares:
    edges = _monotone_edges(training, list(training.options["edges"] or _learned_edges(training)))

    def bin_of(cell: Any) -> int | None:
        return None if (x := training.cells.number(cell)) is None else bisect_left(edges, x)

    return Shares(training, bin_of, set(range(len(edges) + 1)))


def _monotone_edges(training: TrainingCells, edges: list[float]) -> list[float]:
    """Remove the first edge across which a likelihood ratio goes the wrong way, and start again."""
    raises, lowers = training.options["raises"], training.options["lowers"]
    chosen = (
        None if raises is None and lowers is None else training.place(lowers if raises is None else raises)
    )
    present = {label for label, _, _ in training.rows}
    if chosen is None or chosen not in present:
        return edges
    while True:
        counts = {label: [Fraction(0)] * (len(edges) + 1) for label in present}
        for label, weight, x in training.numbers():
            counts[label][bisect_left(edges, x)] += weight
        shares = {
            label: [n + training.smoothing if any(own) else Fraction(1) for n in own]
            for label, own in counts.items()
        }
        for at in range(len(edges)):
            less, more = (at + 1, at) if raises is None else (at, at + 1)
            own, nearly = shares[chosen], 1 - Fraction(1, 10**10)
            empty = not all(any(rival[side] for rival in shares.values()) for side in (less, more))
            if empty or any(own[more] * r[less] < own[less] * r[more] * nearly for r in shares.values()):
                del edges[at]
                break
        else:
            return edges


def _learned_edges(training: TrainingCells) -> list[float]:
    by_value: dict[float, Counter[int]] = defaultdict(Counter)
    for label, weight, x in training.numbers():
        by_value[float(x)][label] += weight  # type: ignore[assignment]
    values = sorted(by_value)
    counts = [by_value[value] for value in values]
    if bins := training.options["bins"]:
        reached = list(accumulate(count.total() for count in counts))
        shares = [Fraction(part, bins) - Fraction(1, 10**10) for part in range(1, bins) if reached]
        ranks = [*(bisect_left(reached, share * reached[-1]) for share in shares), len(values) - 1]
        tied = {rank for rank in ranks if ranks.count(rank) > 1}
        cuts = sorted(({rank + 1 for rank in ranks} | tied) - {0, len(values)})
    else:
        cuts = _description_cuts(counts, training.options["penalty"])
    halfway = [float(sum(Fraction(str(x)) for x in values[cut - 1 : cut + 1]) / 2) for cut in cuts]
    return [
        middle if middle < values[cut] else values[cut - 1] for middle, cut in zip(halfway, cuts, strict=True)
    ]


def _description_cuts(counts: Sequence[Counter[int]], penalty: float) -> list[int]:
    def entropy(side: Counter[int]) -> float:
        return -math.fsum(n / side.total() * math.log2(n / side.total()) for n in side.values())

    below = list(accumulate(counts))
    if len(counts) < 2 or len(whole := below[-1]) < 2:
        return []
    rows, sides = float(whole.total()), [(left, whole - left) for left in below[:-1]]
    remaining = [sum(side.total() * entropy(side) for side in pair) / rows for pair in sides]
    best = next(at for at, value in enumerate(remaining) if value <= min(remaining) + 1e-10)
    delta = (
        math.log2(3 ** len(whole) - 2)
        - len(whole) * entropy(whole)
        + sum(len(s) * entropy(s) for s in sides[best])
    )
    if (
        entropy(whole) - remaining[best]
        <= max(0, penalty * (math.log2(max(rows - 1, 1)) + delta) / rows) + 1e-10
    ):
        return []
    cut = best + 1
    return [
        *_description_cuts(counts[:cut], penalty),
        cut,
        *(cut + c for c in _description_cuts(counts[cut:], penalty)),
    ]


def moments(rows: Sequence[tuple[int, Fraction, Fraction]]) -> tuple[Fraction, Fraction]:
    total = sum(w for _, w, _ in rows)
    mean = sum((w * x for _, w, x in rows), Fraction(0)) / (total or 1)
    return mean, sum((w * (x - mean) ** 2 for _, w, x in rows), Fraction(0)) / (total or 1)


def gaussian(training: TrainingCells, transform: Callable[[float], float] = float) -> Formula:
    def read(cell: Any) -> float | None:
        return None if (x := training.cells.number(cell)) is None else transform(x)

    rows = training.numbers(read)
    spread, largest = moments(rows)[1], decimal(max((abs(x) for _, _, x in rows), default=Fraction(0)))
    own = [moments([row for row in rows if row[0] == label] or rows) for label in range(training.classes)]
    bells = [
        (mean, decimal(max(variance + training.smoothing * spread, spread / 10**12)))
        for mean, variance in own
    ]

    def score(cell: Any) -> list[Likelihood]:
        if (x := read(cell)) is None or spread < 1e-280:
            return [Likelihood()] * training.classes
        results = []
        for mean, variance in bells:
            z = abs(decimal(Fraction(x) - mean)) / variance.sqrt()
            # Rounding the inputs moves z by this many roundings, and the variance by as many of itself.
            shift = (largest + abs(Decimal(x))) / variance.sqrt()
            wobble = largest / variance.sqrt()
            slack = (1 + z) * shift + shift**2 / 10**15 + (1 + z * z) * (1 + wobble) + (z + 32) ** 2
            slack = Decimal("Infinity") if z > 1e120 else slack
            results.append(
                Likelihood(1 / (TAU * variance).sqrt(), -z * z / 2, float(slack) + _log_size(variance))
            )
        return results

    return score


def lognormal(training: TrainingCells) -> Formula:
    return gaussian(training, math.log)


def poisson(training: TrainingCells) -> Formula:
    rows = training.numbers()
    mean, a = moments(rows)[0], training.smoothing
    rates = []
    for label in range(training.classes):
        own = [(w, x) for c, w, x in rows if c == label]
        rates.append(
            decimal((sum(w * x for w, x in own) + a * mean) / (sum(w for w, _ in own) + a) if own else mean)
        )

    def score(cell: Any) -> list[Likelihood]:
        if (x := training.cells.number(cell)) is None or not mean:
            return [Likelihood()] * training.classes
        results = []
        for rate in rates:
            slack = (x + 1) * (_log_size(rate) + math.log(x + 1)) + float(rate)
            if x <= 1000 or not rate:
                results.append(
                    Likelihood(
                        (rate ** int(x) if x else Decimal(1)) / math.factorial(min(int(x), 1000)),
                        -rate,
                        slack,
                    )
                )
            else:
                results.append(
                    Likelihood(Decimal(1), int(x) * rate.ln() - rate - Decimal(math.lgamma(x + 1)), slack)
                )
        return results

    return score


def multinomial_text(training: TrainingCells) -> Formula:
    options, a = training.options, decimal(training.smoothing)
    frequency: dict[str, Fraction] = defaultdict(Fraction)
    counts: list[dict[str, Decimal]] = [defaultdict(Decimal) for _ in range(training.classes)]
    for label, weight, cell in training.rows:
        tokens = training.cells.tokens(cell, options)
        for token, amount in scaled(tokens, options["normalize"]).items():
            frequency[token] += weight * tokens[token]
            counts[label][token] += decimal(weight) * amount
    rounded = {token: float(f"{float(n):.12g}") for token, n in frequency.items()}
    common = [token for token in frequency if training.is_common(frequency[token])]
    vocabulary = set(sorted(common, key=lambda token: (-rounded[token], token))[: options["max_vocabulary"]])
    totals = [sum((own[token] for token in vocabulary), Decimal(0)) for own in counts]

    def likelihood(label: int, tokens: dict[str, Decimal]) -> Likelihood:
        sources = [c for c in range(training.classes) if c != label] if options["complement"] else [label]
        total, product, slack = sum((totals[c] for c in sources), Decimal(0)), Decimal(1), 0.0
        for token in vocabulary.intersection(tokens):
            count = sum((counts[c][token] for c in sources), Decimal(0))
            top, bottom = (
                (count + a, total + a * len(vocabulary)) if total else (Decimal(1), Decimal(len(vocabulary)))
            )
            product *= (top / bottom) ** (-tokens[token] if options["complement"] else tokens[token])
            # The complement is found by subtraction, which is exact only to the size of the whole.
            lost = (
                float(sum(c[token] for c in counts) / top + sum(totals) / bottom)
                if options["complement"]
                else 0
            )
            slack += float(tokens[token]) * (_log_size(top) + _log_size(bottom) + _log_size(a) + lost)
        known = sum(tokens[token] for token in vocabulary.intersection(tokens))
        return Likelihood(
            product, slack=slack, evidence=known / sum(tokens.values()) if known else Decimal(0)
        )

    def score(cell: Any) -> list[Likelihood]:
        tokens = scaled(training.cells.tokens(cell, options), options["normalize"])
        return [likelihood(label, tokens) for label in range(training.classes)]

    return score


def conditional(training: TrainingCells, members: Sequence[dict[str, Any]]) -> Formula:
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


def multinomial(training: TrainingCells) -> Formula:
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


def _amounts(training: TrainingCells, cell: Any, vocabulary: Collection[str]) -> dict[str, Fraction]:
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
