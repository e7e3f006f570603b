"""A kernel density, straight from its definition."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from bayesdsl.reference.formulas import TAU, moments
from bayesdsl.reference.likelihood import ROUNDING, Formula, Likelihood, Training, decimal

Values = Sequence[tuple[int, Fraction, Fraction]]


@dataclass(frozen=True)
class _Bell:
    share: Fraction
    centre: Fraction
    variance: Decimal
    # Rounding the inputs moves the variance by this many roundings of itself.
    wobble: Decimal


def kernel_density(training: Training) -> Formula:
    rows = training.numbers()
    mean, spread = moments(rows)
    if spread < 1e-280:
        return lambda cell: [Likelihood()] * training.classes
    overall, largest = decimal(spread).sqrt(), decimal(max(abs(x) for _, _, x in rows))
    total = sum(w for _, w, _ in rows)
    broad_share = training.smoothing / (total + training.smoothing)
    mixtures, widest, wobbliest = [], Decimal(0), largest / overall
    for label in range(training.classes):
        own = [row for row in rows if row[0] == label]
        values = own or rows
        n = sum((w for _, w, _ in values), Fraction(0))
        if training.options["bandwidth"] is None:
            width = min(
                decimal(moments(values)[1]).sqrt(), decimal(_interquartile_range(values)) / Decimal("1.34")
            )
            width = width if width > overall / 10**12 else overall
            h, wobble = (
                Decimal("0.9") * width * decimal(n) ** Decimal("-0.2"),
                largest / width * decimal(1 + n),
            )
        else:
            h, wobble = max(Decimal(training.options["bandwidth"]), overall / 10**12), largest / overall
        if own:
            widest, wobbliest = max(widest, h), max(wobbliest, wobble)
        mixtures.append([_Bell((1 - broad_share) * w / n, x, h * h, wobble) for _, w, x in values])
    broad = [_Bell(broad_share, mean, decimal(spread) + widest**2, wobbliest)] if broad_share else []

    def score(cell: Any) -> list[Likelihood]:
        if (x := training.cells.number(cell)) is None:
            return [Likelihood()] * training.classes
        return [_sum([*bells, *broad], Fraction(x), largest) for bells in mixtures]

    return score


def _sum(bells: Sequence[_Bell], x: Fraction, largest: Decimal) -> Likelihood:
    """The slack is how far the sum moves if every bell is off by its own error, all the same way."""
    logs, errors, farthest = [], [], Decimal(0)
    for bell in bells:
        z = abs(decimal(x - bell.centre)) / bell.variance.sqrt()
        shift = (largest + abs(decimal(x))) / bell.variance.sqrt()
        peak = (decimal(bell.share) / (TAU * bell.variance).sqrt()).ln()
        logs.append(peak - z * z / 2)
        slack = (1 + z) * shift + shift**2 / 10**15 + (1 + z * z) * (1 + bell.wobble) + abs(peak) + 32
        errors.append(slack * Decimal(ROUNDING))
        farthest = max(farthest, z)

    def log_sum(sign: int) -> Decimal:
        moved = [log + sign * error for log, error in zip(logs, errors, strict=True)]
        return max(moved) + sum(((log - max(moved)).exp() for log in moved), Decimal(0)).ln()

    exact = log_sum(0)
    error = float(max(log_sum(1) - exact, exact - log_sum(-1)))
    return Likelihood(exponent=exact, slack=math.inf if farthest > 1e115 else error / ROUNDING)


def _interquartile_range(values: Values) -> Fraction:
    ordered = sorted((x, w) for _, w, x in values)
    n = sum((w for _, w in ordered), Fraction(0))
    window = min(n, Fraction(1))

    def quantile(share: Fraction) -> Fraction:
        begin, start, met = share * (n - window), Fraction(0), []
        for x, w in ordered:
            if (overlap := min(start + w, begin + window) - max(start, begin)) > window / 10**9:
                met.append((0, overlap, x))
            start += w
        return moments(met)[0]

    return quantile(Fraction(3, 4)) - quantile(Fraction(1, 4))
