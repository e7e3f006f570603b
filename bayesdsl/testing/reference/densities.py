"""The likelihoods of the kernel density and of the multivariate gaussian or Student's t, by definition.

As in `formulas`, each `fit_` function takes a feature's training rows and returns a function that gives a
cell one `Likelihood` for each class. Errors and `slack` are measured in roundings of a float.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

from bayesdsl.distributions.formula import ROUNDING_ERROR, Formula, Likelihood, fraction_to_decimal
from bayesdsl.testing.reference.cells import BuiltInTraining
from bayesdsl.testing.reference.formulas import TAU, NumberRows, compute_moments

_Vector = Sequence[Fraction]
_Matrix = Sequence[_Vector]

# A covariance that is nearly singular gets this share of each column's overall variance on its diagonal.
_VARIANCE_FLOOR = Fraction(1, 10**12)


# Kernel density


@dataclass(frozen=True)
class _Kernel:
    """One normal density in a mixture, of which it makes up `share`."""

    share: Fraction
    centre: Fraction
    variance: Decimal
    # The relative error of the variance that rounding the inputs may cause.
    variance_error: Decimal


def fit_kernel_density(training: BuiltInTraining) -> Formula:
    """Fit a mixture for each class, with a gaussian kernel on each of the class's numbers.

    Unless the spec gives a bandwidth, it is Silverman's: 0.9 × min(standard deviation, IQR / 1.34) × n^-0.2.
    Smoothing adds one broad kernel on the overall mean, which is the same for every class and has the share
    smoothing / (total weight + smoothing). A class without numbers uses those of all rows.
    """
    rows = training.numbers()
    mean, overall_variance = compute_moments(rows)
    if overall_variance < 1e-280:
        return lambda cell: [Likelihood()] * training.classes
    overall_deviation, largest = (
        fraction_to_decimal(overall_variance).sqrt(),
        fraction_to_decimal(max(abs(x) for _, _, x in rows)),
    )
    total = sum(weight for _, weight, _ in rows)
    broad_share = training.smoothing / (total + training.smoothing)
    mixtures, max_bandwidth, max_variance_error = [], Decimal(0), largest / overall_deviation
    for label in range(training.classes):
        class_rows = [row for row in rows if row[0] == label]
        sample = class_rows or rows
        n = sum((weight for _, weight, _ in sample), Fraction(0))
        if training.options["bandwidth"] is None:
            deviation = fraction_to_decimal(compute_moments(sample)[1]).sqrt()
            scale = min(
                deviation, fraction_to_decimal(_compute_interquartile_range(sample)) / Decimal("1.34")
            )
            scale = scale if scale > overall_deviation / 10**12 else overall_deviation
            bandwidth = Decimal("0.9") * scale * fraction_to_decimal(n) ** Decimal("-0.2")
            variance_error = largest / scale * fraction_to_decimal(1 + n)
        else:
            bandwidth = max(Decimal(training.options["bandwidth"]), overall_deviation / 10**12)
            variance_error = largest / overall_deviation
        if class_rows:
            max_bandwidth = max(max_bandwidth, bandwidth)
            max_variance_error = max(max_variance_error, variance_error)
        mixtures.append(
            [
                _Kernel((1 - broad_share) * weight / n, x, bandwidth * bandwidth, variance_error)
                for _, weight, x in sample
            ]
        )
    broad_variance = fraction_to_decimal(overall_variance) + max_bandwidth**2
    broad = [_Kernel(broad_share, mean, broad_variance, max_variance_error)] if broad_share else []

    def score(cell: Any) -> list[Likelihood]:
        if (x := training.cells.number(cell)) is None:
            return [Likelihood()] * training.classes
        return [_sum_kernels([*kernels, *broad], Fraction(x), largest) for kernels in mixtures]

    return score


def _sum_kernels(kernels: Sequence[_Kernel], x: Fraction, largest: Decimal) -> Likelihood:
    """Return the density of a mixture at x. `largest` is the greatest absolute value in training.

    The slack is how far the sum moves if every kernel is off by its whole error, all in one direction.
    """
    logs, errors, max_z = [], [], Decimal(0)
    for kernel in kernels:
        z = abs(fraction_to_decimal(x - kernel.centre)) / kernel.variance.sqrt()
        z_error = (largest + abs(fraction_to_decimal(x))) / kernel.variance.sqrt()
        log_peak = (fraction_to_decimal(kernel.share) / (TAU * kernel.variance).sqrt()).ln()
        logs.append(log_peak - z * z / 2)
        input_error = (1 + z) * z_error + z_error**2 / 10**15 + (1 + z * z) * (1 + kernel.variance_error)
        errors.append((input_error + abs(log_peak) + 32) * Decimal(ROUNDING_ERROR))
        max_z = max(max_z, z)

    def log_sum_exp(sign: int) -> Decimal:
        moved = [log + sign * error for log, error in zip(logs, errors, strict=True)]
        return max(moved) + sum(((log - max(moved)).exp() for log in moved), Decimal(0)).ln()

    exact = log_sum_exp(0)
    error = float(max(log_sum_exp(1) - exact, exact - log_sum_exp(-1)))
    return Likelihood(exponent=exact, slack=math.inf if max_z > 1e115 else error / ROUNDING_ERROR)


def _compute_interquartile_range(rows: NumberRows) -> Fraction:
    """Return the weighted interquartile range of the numbers.

    The sorted numbers are laid end to end, each as long as its weight. A quantile is their mean over a window
    of length 1, which for weights of 1 is the usual linear interpolation.
    """
    ordered = sorted((x, weight) for _, weight, x in rows)
    n = sum((weight for _, weight in ordered), Fraction(0))
    window = min(n, Fraction(1))

    def compute_quantile(share: Fraction) -> Fraction:
        window_start, row_start, in_window = share * (n - window), Fraction(0), []
        for x, weight in ordered:
            overlap = min(row_start + weight, window_start + window) - max(row_start, window_start)
            if overlap > window / 10**9:
                in_window.append((0, overlap, x))
            row_start += weight
        return compute_moments(in_window)[0]

    return compute_quantile(Fraction(3, 4)) - compute_quantile(Fraction(1, 4))


# Multivariate gaussian and Student's t


def fit_multivariate_gaussian(training: BuiltInTraining) -> Formula:
    """Fit a mean and a covariance for each class, from the training rows that have every column.

        covariance = (1 - pooling) × the class's + pooling × the pooled one + smoothing × diag(variances)

    The variances are those of all rows. A class without rows has the overall mean and the pooled covariance.
    Constant columns are left out. A row that lacks some columns is scored by the marginal density of the
    others, unless `partial` is "skip".
    """
    options, columns = training.options, training.options["columns"]
    # Without `columns`, each cell is an array, whose positions stand for them.
    width = len(columns or next((cell for _, _, cell in training.rows if cell), ()))

    def read(cell: Any) -> list[Fraction | None]:
        cells = [cell] if columns and width == 1 else cell or [None] * width
        numbers = map(training.cells.number, cells)
        return [None if x is None else Fraction(x) for x in numbers]

    rows: list[tuple[int, Fraction, Any]] = [
        (label, weight, x) for label, weight, cell in training.rows if None not in (x := read(cell))
    ]
    overall_mean, overall_covariance = _compute_vector_moments([(weight, x) for _, weight, x in rows], width)
    variances = [overall_covariance[i][i] for i in range(width)]
    varying = [i for i in range(width) if variances[i] >= 1e-280]
    rows_by_class = [
        [(weight, x) for row_label, weight, x in rows if row_label == label]
        for label in range(training.classes)
    ]
    class_moments = [_compute_vector_moments(class_rows, width) for class_rows in rows_by_class]
    total = Fraction(sum(weight for _, weight, _ in rows) or 1)
    shares = [sum(weight for weight, _ in class_rows) / total for class_rows in rows_by_class]
    pooled = [
        [
            sum(
                share * covariance[i][j] for share, (_, covariance) in zip(shares, class_moments, strict=True)
            )
            for j in range(width)
        ]
        for i in range(width)
    ]
    normals = []
    for class_rows, (mean, class_covariance) in zip(rows_by_class, class_moments, strict=True):
        pooling = Fraction(options["pooling"]) if class_rows else Fraction(1)
        covariance: _Matrix = [
            [(1 - pooling) * class_covariance[i][j] + pooling * pooled[i][j] for j in range(width)]
            for i in range(width)
        ]
        covariance = _add_to_diagonal(covariance, variances, training.smoothing)
        if training.smoothing < _VARIANCE_FLOOR:
            # The floor is needed if the matrix would not be positive definite with that much taken away.
            reduced = _select_submatrix(_add_to_diagonal(covariance, variances, -_VARIANCE_FLOOR), varying)
            pivots, _ = _eliminate(reduced, overall_mean[: len(varying)])
            if min(pivots, default=1) <= 0:
                covariance = _add_to_diagonal(covariance, variances, _VARIANCE_FLOOR)
        normals.append((mean if class_rows else overall_mean, covariance))
    largest = [max((abs(x[i]) for _, _, x in rows), default=Fraction(0)) for i in range(width)]

    def measure_rounding(sizes: Mapping[int, Fraction]) -> Decimal:
        """Return the error from rounding numbers of these sizes, by column, in standard deviations."""
        return 1 + max(
            fraction_to_decimal(size) / fraction_to_decimal(variances[i]).sqrt() for i, size in sizes.items()
        )

    def score(cell: Any) -> list[Likelihood]:
        numbers = read(cell)
        present = {i: x for i in varying if (x := numbers[i]) is not None}
        if not present or (len(present) < len(varying) and options["partial"] == "skip"):
            return [Likelihood()] * training.classes
        training_error = measure_rounding({i: largest[i] for i in present})
        query_error = measure_rounding({i: largest[i] + abs(x) for i, x in present.items()})
        results = []
        for mean, covariance in normals:
            marginal = _select_submatrix(covariance, list(present))
            pivots, squared_distance = _eliminate(marginal, [x - mean[i] for i, x in present.items()])
            # The trace of the inverse, in units of the overall variances, bounds how errors are magnified.
            unit_vectors = [[Fraction(i == j) for j in present] for i in present]
            inverse_trace = sum(
                _eliminate(marginal, unit_vector)[1] * fraction_to_decimal(variances[i])
                for i, unit_vector in zip(present, unit_vectors, strict=True)
            )
            scale = max(fraction_to_decimal(covariance[i][i] / variances[i]) for i in present).sqrt()
            covariance_error = (
                1
                + inverse_trace * scale * (scale + training_error)
                + inverse_trace * training_error**2 / 10**15
            )
            distance_error = (1 + squared_distance.sqrt()) * query_error * Decimal(inverse_trace).sqrt()
            error = len(present) * (1 + squared_distance) * covariance_error
            error += distance_error + sum(abs(pivot.ln()) for pivot in pivots)
            slack = math.inf if squared_distance > 1e200 else float(error)
            results.append(_compute_density(pivots, squared_distance, options["degrees_of_freedom"], slack))
        return results

    return score


def _compute_density(
    pivots: Sequence[Decimal], squared_distance: Decimal, degrees_of_freedom: float | None, slack: float
) -> Likelihood:
    """Return the density of Student's t, or of the normal if `degrees_of_freedom` is None.

    In d dimensions, with the squared Mahalanobis distance q and v degrees of freedom, these are

        normal:  e^(-q/2) / √((2π)^d × determinant)
        t:       Γ((v + d)/2) / Γ(v/2) × (1 + q/v)^(-(v + d)/2) / √((vπ)^d × determinant)
    """
    determinant, d = math.prod(pivots, start=Decimal(1)), len(pivots)
    if degrees_of_freedom is None:
        return Likelihood(1 / (TAU**d * determinant).sqrt(), -squared_distance / 2, slack)
    v = Decimal(degrees_of_freedom)
    log_gammas = math.lgamma((degrees_of_freedom + d) / 2), math.lgamma(degrees_of_freedom / 2)
    factor = (1 + squared_distance / v) ** (-(v + d) / 2) / ((v * TAU / 2) ** d * determinant).sqrt()
    slack = slack * (1 + d / degrees_of_freedom) + sum(map(abs, log_gammas))
    return Likelihood(factor, Decimal(log_gammas[0] - log_gammas[1]), slack)


def _compute_vector_moments(rows: Sequence[tuple[Fraction, _Vector]], width: int) -> tuple[_Vector, _Matrix]:
    """Return the mean and population covariance of (weight, vector) rows. Both are 0 if there are none."""
    total, columns = sum(weight for weight, _ in rows) or 1, range(width)
    mean = [sum((weight * x[i] for weight, x in rows), Fraction(0)) / total for i in columns]
    centred = [(weight, [x[i] - mean[i] for i in columns]) for weight, x in rows]
    covariance = [
        [sum((weight * x[i] * x[j] for weight, x in centred), Fraction(0)) / total for j in columns]
        for i in columns
    ]
    return mean, covariance


def _eliminate(matrix: _Matrix, vector: _Vector) -> tuple[list[Decimal], Decimal]:
    """Run Gaussian elimination on a symmetric matrix M and a vector v, and return the pivots and vᵀM⁻¹v.

    The product of the pivots is the determinant. If M is not positive definite, elimination stops early, and
    the last pivot is 0 or less.
    """
    rows = [
        [*map(fraction_to_decimal, row), fraction_to_decimal(x)]
        for row, x in zip(matrix, vector, strict=True)
    ]
    pivots, quadratic_form = [], Decimal(0)
    for index, pivot_row in enumerate(rows):
        pivot = pivot_row[index]
        pivots.append(pivot)
        if pivot <= 0:
            break
        quadratic_form += pivot_row[-1] ** 2 / pivot
        for row in rows[index + 1 :]:
            row[:] = [x - row[index] / pivot * above for x, above in zip(row, pivot_row, strict=True)]
    return pivots, quadratic_form


def _add_to_diagonal(matrix: _Matrix, variances: _Vector, share: Fraction) -> _Matrix:
    """Return matrix + share × diag(variances)."""
    return [[x + share * variances[i] * (i == j) for j, x in enumerate(row)] for i, row in enumerate(matrix)]


def _select_submatrix(matrix: _Matrix, indices: Sequence[int]) -> _Matrix:
    return [[matrix[i][j] for j in indices] for i in indices]
