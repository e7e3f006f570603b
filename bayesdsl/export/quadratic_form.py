"""Translating a multivariate normal or t density into SQL, also for rows that lack some of its columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions.expression_tree import QuadraticForm
from bayesdsl.distributions.term import MAX_Z_SCORE
from bayesdsl.export.query import Query
from bayesdsl.export.writer import FeatureWriter

# Marginalising over so many columns holds a triangle of 1,540 values, and PostgreSQL allows 1,600 columns.
MAX_MARGINAL_COLUMNS = 54
# A missing column gets this variance. It then tells nothing of the others, and adds alike to every class.
_MISSING_VARIANCE = 1e40
# Less than this, in units of `scale`, is 0. It cannot change a score, and a product with it might underflow.
_NEGLIGIBLE = 1e-50
# Rounding cannot take a pivot below this.
_MIN_PIVOT = 5e-13
# Below this, three terms of a series are closer to ln(1 + x) than the logarithm of the rounded sum is.
_SERIES_BELOW = 1e-4


def translate_quadratic_form(
    query: Query, writer: FeatureWriter, node: QuadraticForm, cells: Sequence[str], is_scored: str
) -> list[str]:
    """Return each class's log-density less the best one's, or zeros for a row that is not scored.

    `cells` has the SQL of the node's vector x, and `is_scored` is 1 for a row that is scored and else 0. With
    q = |whitening × (x - mean) / scale|², the log-density is the class's peak less an amount that grows with
    q. A row that lacks some of x gets the marginal density of the rest, if the node asks for that.
    """
    bounded = zip(cells, node.mean[0], node.scale, strict=True)
    x = writer.step([_clip(writer, cell, centre, scale) for cell, centre, scale in bounded])
    means = np.where(np.abs(node.mean) < _NEGLIGIBLE * node.scale, 0.0, node.mean)
    matrices = np.where(np.abs(node.whitening) < _NEGLIGIBLE, 0.0, node.whitening) / node.scale
    densities = []
    for mean, matrix, peak in zip(means, matrices, node.peak, strict=True):
        centred = [
            f"coalesce({cell}, 0) - {writer.edge(centre)}"
            for cell, centre in zip(x, mean.tolist(), strict=True)
        ]
        fall = _write_drop(
            writer, node.degrees_of_freedom, writer.squared_length(matrix, centred), str(len(x))
        )
        densities += writer.step([f"{writer.number(peak)} - {fall}"])
    if node.marginalize and len(x) > 1:
        (present,) = writer.step([writer.total([writer.is_present(cell) for cell in cells])])
        has_gaps = f"{present} BETWEEN 1 AND {len(x) - 1}"
        if len(x) > MAX_MARGINAL_COLUMNS:
            advice = "fill in its cells, set 'partial: skip', or score with predict"
            writer.stop_where(has_gaps, "only some columns", advice)
        else:
            # These constants are not charged to the budget: they are half as many as the whole density's.
            marginals = _write_marginals(query, has_gaps, x, means, node.scale, node.shape)
            densities = writer.step(
                [
                    f"coalesce(-{log_det} / 2 "
                    f"- {_write_drop(writer, node.degrees_of_freedom, q, present)}, {density})"
                    for (q, log_det), density in zip(marginals, densities, strict=True)
                ]
            )
    # Taking away what every class shares keeps a far row from rounding the other terms away.
    best, scored = writer.step([writer.greatest(*densities), is_scored])
    return [f"{scored} * ({density} - {best})" for density in densities]


def _clip(writer: FeatureWriter, x: str, centre: float, scale: float) -> str:
    """Keep a number within the range in which its square neither overflows nor underflows."""
    low, high = writer.number(centre - MAX_Z_SCORE * scale), writer.number(centre + MAX_Z_SCORE * scale)
    bounded = writer.least(writer.greatest(x, low), high)
    tiny = f"abs({x}) < {writer.number(_NEGLIGIBLE * scale)}"
    return f"CASE WHEN {tiny} THEN 0 WHEN {x} IS NOT NULL THEN {bounded} END"


def _write_drop(writer: FeatureWriter, freedom: float | None, q: str, width: str) -> str:
    """Return how far the log-density over `width` columns is below its peak, at squared distance `q`.

    That is q / 2 for a normal, whose `freedom` is None, and (freedom + width) / 2 × ln(1 + q / freedom) for
    Student's t.
    """
    if freedom is None:
        return f"{q} / 2"
    (ratio,) = writer.step([f"{q} / {writer.number(freedom)}"])
    series = f"{ratio} * (1 - {ratio} * ({writer.number(0.5)} - {ratio} / 3))"
    log1p = f"CASE WHEN {ratio} < {writer.number(_SERIES_BELOW)} THEN {series} ELSE ln(1 + {ratio}) END"
    return f"({writer.number(freedom)} + {width}) / 2 * {log1p}"


def _write_marginals(
    query: Query, condition: str, cells: Sequence[str], mean: Floats, scale: Floats, shape: Floats
) -> list[tuple[str, str]]:
    """Return each class's squared Mahalanobis distance and log-determinant over the cells that are present.

    Both are NULL unless `condition` holds, and the log-determinants are all off by the same amount. `mean`
    has the shape (classes, columns), and `shape` has each class's covariance matrix Σ in units of `scale`.

    This is Gaussian elimination in a recursive subquery, which only such rows start and which conditions on
    one column in each round. It holds the upper triangle of [[Σ, r], [rᵀ, 0]], where r is the row's residual,
    and each round replaces that by the Schur complement of its first element. The corner ends as -rᵀΣ⁻¹r, and
    the pivots multiply to the determinant.
    """
    sql, (classes, width) = query.sql, mean.shape
    number, tiny = sql.number, sql.number(_NEGLIGIBLE)
    pairs = [(i, j) for i in range(width + 1) for j in range(i, width + 1)]
    upper = np.triu_indices(width)
    parameters = query.add_table(
        ["label", *(f"mean{i}" for i in range(width)), *(f"s{i}_{j}" for i, j in zip(*upper, strict=True))],
        (
            [str(label), *map(sql.exact_number, mean[label].tolist()), *map(number, shape[label][upper])]
            for label in range(classes)
        ),
    )

    def write_initial(i: int, j: int) -> str:
        """Return the element (i, j) of the matrix before the first round."""
        if i == width:
            return number(0)
        if j == width:
            return f"coalesce(({cells[i]} - mean{i}) / {number(scale[i])}, 0)"
        if i == j:
            return f"CASE WHEN {cells[i]} IS NULL THEN {number(_MISSING_VARIANCE)} ELSE s{i}_{j} END"
        return f"s{i}_{j}"

    def write_next(i: int, j: int) -> str:
        """Return the element (i, j) after a round. Columns move up by one, and the residual stays last."""
        if width - 1 in (i, j):
            return number(0)
        i, j = min(i + 1, width), min(j + 1, width)
        return f"m{i}_{j} - m0_{i} * m0_{j} / m0_0"

    def guard_pivot_row(i: int, j: int, value: str) -> str:
        """Keep the pivot positive, and keep products with the rest of its row from underflowing."""
        if i:
            return value
        # Adding a tiny number and taking it away turns a far smaller one into 0.
        return f"({value}) + {tiny} - {tiny}" if j else sql.greatest([value, number(_MIN_PIVOT)])

    start, step = (
        ", ".join(guard_pivot_row(*pair, value(*pair)) for pair in pairs)
        for value in (write_initial, write_next)
    )
    rounds = (
        f"rounds(label, done, volume, {', '.join(f'm{i}_{j}' for i, j in pairs)}) AS (\n"
        f"    SELECT label, 0, {number(0)}, {start} FROM {parameters} WHERE {condition}\n"
        f"    UNION ALL SELECT label, done + 1, volume + ln(m0_0), {step} FROM rounds WHERE done < {width})"
    )
    packed = sql.pack("2 * label + half", f"CASE half WHEN 0 THEN -m{width}_{width} ELSE volume END")
    results = query.steps.define(
        f"(WITH RECURSIVE {rounds}\n    SELECT {packed} "
        f"FROM rounds, (SELECT 0 AS half UNION ALL SELECT 1) AS halves WHERE done = {width})"
    )
    return [(sql.unpack(results, 2 * label), sql.unpack(results, 2 * label + 1)) for label in range(classes)]
