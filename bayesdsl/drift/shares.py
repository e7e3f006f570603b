"""The class shares of rows that have no labels.

Whatever the shares, the mean of any figure of a row is the classes' own means in those shares. That holds
for each column alone, so unlike a mean of posteriors it does not lean on the features being independent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bayesdsl.arrays import Floats

# Where the columns say little, a share is taken to stay within about this much of what it was.
_LOOSE = 0.25
# How much more than the figures the sum of the shares counts.
_FIRM = 1e4


def estimated_shares(residuals: Sequence[Floats], before: Floats, noise: float) -> Floats:
    """Minimise |residuals × shares|² + noise × |shares - before|² / loose², over shares that sum to 1."""
    from scipy.optimize import nnls

    (trained,) = before.nonzero()
    pull, classes = math.sqrt(noise) / _LOOSE, len(trained)
    figures = np.concatenate([np.zeros((1, len(before))), *residuals])[:, trained]
    # The triangular factor has the same squares, in no more rows than there are classes.
    figures = np.asarray(np.linalg.qr(np.clip(np.nan_to_num(figures), -_FIRM, _FIRM), mode="r"))
    firm = _FIRM * max(1.0, float(np.abs(figures).max()))
    matrix = np.vstack([figures, pull * np.eye(classes), np.full(classes, firm)])
    target = np.concatenate([np.zeros(len(figures)), pull * before[trained], [firm]])
    shares = np.zeros(len(before))
    shares[trained] = nnls(matrix, target, maxiter=100 * classes)[0]
    return np.asarray(shares / shares.sum())
