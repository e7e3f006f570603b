"""The kernel density, the multivariate gaussian and Student's t, straight from their definitions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from bayesdsl.distributions.formula import ROUNDING, Formula, Likelihood, decimal
from bayesdsl.testing.reference.cells import TrainingCells
from bayesdsl.testing.reference.formulas import TAU, moments

Values = Sequence[tuple[int, Fraction, Fraction]]


@dataclass(frozen=True)
class _Bell:
    share: Fraction
    centre: Fraction
    variance: Decimal
    # Rounding the inputs moves the variance by this many roundings of itself.
    wobble: Decimal


def kernel_density(training: TrainingCells) -> Formula:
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


Vector = Sequence[Fraction]
Matrix = Sequence[Vector]
Weighted = Sequence[tuple[Fraction, Vector]]

_FLOOR = Fraction(1, 10**12)


def _moments(rows: Weighted, width: int) -> tuple[Vector, Matrix]:
    total, columns = sum(w for w, _ in rows) or 1, range(width)
    mean = [sum((w * x[i] for w, x in rows), Fraction(0)) / total for i in columns]
    deviations = [(w, [x[i] - mean[i] for i in columns]) for w, x in rows]
    return mean, [
        [sum((w * d[i] * d[j] for w, d in deviations), Fraction(0)) / total for j in columns] for i in columns
    ]


def _eliminated(matrix: Matrix, vector: Vector) -> tuple[list[Decimal], Decimal]:
    """The pivots, whose product is the determinant, and vᵀM⁻¹v. It stops at a pivot that is not above 0."""
    rows, pivots, form = (
        [[*map(decimal, row), decimal(x)] for row, x in zip(matrix, vector, strict=True)],
        [],
        Decimal(0),
    )
    for at, row in enumerate(rows):
        pivots.append(row[at])
        if row[at] <= 0:
            break
        form += row[-1] ** 2 / row[at]
        for later in rows[at + 1 :]:
            later[:] = [x - later[at] / row[at] * own for x, own in zip(later, row, strict=True)]
    return pivots, form


def _widened(matrix: Matrix, variances: Vector, share: Fraction) -> Matrix:
    return [[x + share * variances[i] * (i == j) for j, x in enumerate(row)] for i, row in enumerate(matrix)]


def _part(matrix: Matrix, columns: Sequence[int]) -> Matrix:
    return [[matrix[i][j] for j in columns] for i in columns]


def multivariate_gaussian(training: TrainingCells) -> Formula:
    options, width = training.options, len(training.options["columns"])

    def read(cell: Any) -> list[Fraction | None]:
        numbers = map(training.cells.number, cell if width > 1 else [cell])
        return [None if x is None else Fraction(x) for x in numbers]

    rows: list[tuple[int, Fraction, Any]] = [
        (c, w, x) for c, w, cell in training.rows if None not in (x := read(cell))
    ]
    centre, overall = _moments([(w, x) for _, w, x in rows], width)
    variances = [overall[i][i] for i in range(width)]
    used = [i for i in range(width) if variances[i] >= 1e-280]
    groups = [[(w, x) for c, w, x in rows if c == label] for label in range(training.classes)]
    own = [_moments(group, width) for group in groups]
    shares = [sum(w for w, _ in group) / Fraction(sum(w for _, w, _ in rows) or 1) for group in groups]
    bells = []
    for group, (mean, covariance) in zip(groups, own, strict=True):
        pooling = Fraction(options["pooling"]) if group else Fraction(1)
        matrix: Matrix = [
            [
                (1 - pooling) * covariance[i][j]
                + pooling * sum(s * m[i][j] for s, (_, m) in zip(shares, own, strict=True))
                for j in range(width)
            ]
            for i in range(width)
        ]
        matrix = _widened(matrix, variances, training.smoothing)
        narrowed = _part(_widened(matrix, variances, -_FLOOR), used)
        if training.smoothing < _FLOOR and min(_eliminated(narrowed, centre[: len(used)])[0], default=1) <= 0:
            matrix = _widened(matrix, variances, _FLOOR)
        bells.append((mean if group else centre, matrix))
    largest = [max((abs(x[i]) for _, _, x in rows), default=Fraction(0)) for i in range(width)]

    def score(cell: Any) -> list[Likelihood]:
        x = read(cell)
        present = {i: value for i in used if (value := x[i]) is not None}
        if not present or (len(present) < len(used) and options["partial"] == "skip"):
            return [Likelihood()] * training.classes
        # Rounding the training values, or these, moves them by this many roundings of the overall spread.
        wobble, shift = (
            1 + max(decimal(size) / decimal(variances[i]).sqrt() for i, size in sizes.items())
            for sizes in (
                {i: largest[i] for i in present},
                {i: largest[i] + abs(x) for i, x in present.items()},
            )
        )
        results = []
        for mean, matrix in bells:
            part = _part(matrix, list(present))
            pivots, q = _eliminated(part, [x - mean[i] for i, x in present.items()])
            # The trace of the inverse, in units of the overall variances, bounds how errors are magnified.
            units = [[Fraction(i == j) for j in present] for i in present]
            narrow = sum(
                _eliminated(part, unit)[1] * decimal(variances[i])
                for i, unit in zip(present, units, strict=True)
            )
            size = max(decimal(matrix[i][i] / variances[i]) for i in present)
            slack = (
                len(present)
                * (1 + q)
                * (1 + narrow * size.sqrt() * (size.sqrt() + wobble) + narrow * wobble**2 / 10**15)
            )
            slack += (1 + q.sqrt()) * shift * Decimal(narrow).sqrt() + sum(
                abs(pivot.ln()) for pivot in pivots
            )
            results.append(
                _density(pivots, q, options["degrees_of_freedom"], math.inf if q > 1e200 else float(slack))
            )
        return results

    return score


def _density(pivots: Sequence[Decimal], q: Decimal, freedom: float | None, slack: float) -> Likelihood:
    volume, d = math.prod(pivots, start=Decimal(1)), len(pivots)
    if freedom is None:
        return Likelihood(1 / (TAU**d * volume).sqrt(), -q / 2, slack)
    v, gammas = Decimal(freedom), (math.lgamma((freedom + d) / 2), math.lgamma(freedom / 2))
    factor = (1 + q / v) ** (-(v + d) / 2) / ((v * TAU / 2) ** d * volume).sqrt()
    return Likelihood(
        factor, Decimal(gammas[0] - gammas[1]), slack * (1 + d / freedom) + sum(map(abs, gammas))
    )
