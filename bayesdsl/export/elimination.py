"""The marginal of a multivariate gaussian over the columns that a row has, by Gaussian elimination in SQL.

A recursive subquery, which only rows with gaps start, conditions on one column in each round. It holds the
upper triangle of [[Σ, r], [rᵀ, 0]], where r is the row's residual, and each round replaces that by the Schur
complement of its first element. The corner ends as -rᵀΣ⁻¹r, and the pivots multiply to the determinant.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.export.query import Query

# A triangle of this width is 1,540 columns, and PostgreSQL allows 1,600.
WIDEST = 54
# A missing column gets this variance. It then tells nothing of the others, and adds alike to every class.
_UNKNOWN = 1e40
# Adding this and taking it away turns a far smaller number into 0, so that no product underflows.
_NEGLIGIBLE = 1e-50
# Rounding cannot take a pivot below this.
_LEAST_PIVOT = 5e-13


def eliminate(
    query: Query, condition: str, cells: Sequence[str], mean: Floats, scale: Floats, shape: Floats
) -> list[tuple[str, str]]:
    """Return each class's squared Mahalanobis distance and log-determinant, NULL unless `condition` holds."""
    sql, (classes, width) = query.sql, mean.shape
    number, tiny = sql.number, sql.number(_NEGLIGIBLE)
    pairs = [(i, j) for i in range(width + 1) for j in range(i, width + 1)]
    upper = np.triu_indices(width)
    parameters = query.table(
        ["label", *(f"mean{i}" for i in range(width)), *(f"s{i}_{j}" for i, j in zip(*upper, strict=True))],
        (
            [str(label), *map(sql.exactly, mean[label].tolist()), *map(number, shape[label][upper])]
            for label in range(classes)
        ),
    )

    def first(i: int, j: int) -> str:
        if i == width:
            return number(0)
        if j == width:
            return f"coalesce(({cells[i]} - mean{i}) / {number(scale[i])}, 0)"
        if i == j:
            return f"CASE WHEN {cells[i]} IS NULL THEN {number(_UNKNOWN)} ELSE s{i}_{j} END"
        return f"s{i}_{j}"

    def following(i: int, j: int) -> str:
        """The columns move up by one, and the residual stays last."""
        if width - 1 in (i, j):
            return number(0)
        i, j = min(i + 1, width), min(j + 1, width)
        return f"m{i}_{j} - m0_{i} * m0_{j} / m0_0"

    def guarded(i: int, j: int, value: str) -> str:
        if i:
            return value
        return f"({value}) + {tiny} - {tiny}" if j else sql.greatest([value, number(_LEAST_PIVOT)])

    start, step = (", ".join(guarded(*pair, value(*pair)) for pair in pairs) for value in (first, following))
    rounds = (
        f"rounds(label, done, volume, {', '.join(f'm{i}_{j}' for i, j in pairs)}) AS (\n"
        f"    SELECT label, 0, {number(0)}, {start} FROM {parameters} WHERE {condition}\n"
        f"    UNION ALL SELECT label, done + 1, volume + ln(m0_0), {step} FROM rounds WHERE done < {width})"
    )
    found = sql.gather("2 * label + half", f"CASE half WHEN 0 THEN -m{width}_{width} ELSE volume END")
    results = query.steps.named(
        f"(WITH RECURSIVE {rounds}\n    SELECT {found} "
        f"FROM rounds, (SELECT 0 AS half UNION ALL SELECT 1) AS halves WHERE done = {width})"
    )
    return [(sql.pick(results, 2 * label), sql.pick(results, 2 * label + 1)) for label in range(classes)]
