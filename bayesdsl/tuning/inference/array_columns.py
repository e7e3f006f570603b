"""Choosing the feature for a column of arrays of floats that all have one length, such as embeddings."""

from __future__ import annotations

from collections.abc import Collection

import polars as pl

from bayesdsl import limits
from bayesdsl.errors import counted
from bayesdsl.tuning.inference.choice import Guess
from bayesdsl.tuning.inference.profiles import LabelledRows

# The smoothing is the width over the rows, within these bounds.
_MIN_SMOOTHING, _MAX_SMOOTHING = 0.001, 3.0


def guess_arrays(
    cells: pl.Series, widths: Collection[int], rows: int, labelled: LabelledRows
) -> Guess | None:
    """Choose linear discriminant analysis with shrinkage, or return None if the lists are not such arrays.

    `cells` has the lists as the sample spells them, and `widths` their lengths in the whole table of `rows`
    rows. The noise in a covariance matrix grows with its width over its rows, and so does the smoothing.
    """
    if len(widths) != 1 or not (width := min(widths)) or not cells.str.contains(r"\.|e-").any():
        return None
    shape = f"arrays of {counted(width, 'number')}"
    if width > limits.ARRAY_WIDTH:
        return Guess(None, f"{shape}, over the limit of {limits.ARRAY_WIDTH:,}")
    if width**2 * len(labelled.classes) > limits.ARRAY_COVARIANCES:
        return Guess(None, f"{shape}, too many for {len(labelled.classes):,} classes")
    usable_rows = rows * cells.gather(labelled.rows).count() / len(cells)
    smoothing = min(max(width / max(usable_rows, 1), _MIN_SMOOTHING), _MAX_SMOOTHING)
    options = {"distribution": "multivariate-gaussian", "pooling": 1, "smoothing": float(f"{smoothing:.1g}")}
    return Guess(options, shape)
