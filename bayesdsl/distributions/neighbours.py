"""Smoothing counts over neighbouring bins, which is what the option `span` asks for.

A bin's position u is the share of the training values in lower bins, plus half of its own share. Two bins
are neighbours to the degree K(i, j) = exp(−(uᵢ − uⱼ)² / 2h²), where h is the span. Missing and unseen
values, whose rows follow those of the bins, have no neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Floats, factorize_keys
from bayesdsl.distributions.sparse import TableEntries

# A smaller K counts as 0, so that the product of those of a feature and three parents never underflows.
_MIN_KERNEL = 1e-60


def bin_positions(bin_counts: Floats) -> Floats:
    """Return each bin's position u, given the training values in each bin, of all classes together."""
    return np.asarray((np.cumsum(bin_counts) - bin_counts / 2) / (bin_counts.sum() or 1.0))


def lending_matrix(bin_counts: Floats, span: float, size: int) -> Floats:
    """Return K, by which a parent's bins lend each other their rows, as a square matrix of `size` rows.

    The span must be above 0.
    """
    bins, positions = len(bin_counts), bin_positions(bin_counts)
    with np.errstate(over="ignore"):
        kernel = np.exp(-(((positions[:, None] - positions) / span) ** 2) / 2)
    matrix = np.eye(size)
    matrix[:bins, :bins] = np.where(kernel < _MIN_KERNEL, 0.0, kernel)
    return matrix


def spreading_matrix(bin_counts: Floats, span: float, size: int) -> Floats:
    """Return K(i, j) / Σₖ K(k, j), which spreads each count over a feature's own bins and keeps its total."""
    matrix = lending_matrix(bin_counts, span, size)
    return np.asarray(matrix / matrix.sum(axis=0))


def smooth_array(counts: NDArray[Any], matrices: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Multiply the last axes of an array of counts by one matrix each."""
    shape, later = counts.shape, len(matrices[-1])
    counts = counts.reshape(-1, later) @ matrices[-1].T
    for matrix in matrices[-2::-1]:
        counts, later = matrix @ counts.reshape(-1, len(matrix), later), later * len(matrix)
    return np.reshape(counts, shape)


def smooth_entries(
    counts: TableEntries, shape: Sequence[int], matrices: Mapping[int, Floats]
) -> TableEntries:
    """Smooth sparse counts, whose rows run through an array of this shape, with a matrix for some axes.

    The counts are filled in along those axes alone, and only for the classes and other levels that occur.
    """
    if not matrices or not len(counts.row):
        return counts
    indices = np.unravel_index(counts.row, shape)
    # For each cell of the smoothed axes, how far its row is from that of their first cell.
    offsets, cell, first_row = np.zeros(1, np.intp), np.zeros_like(counts.row), counts.row
    for axis in matrices:
        stride = math.prod(shape[axis + 1 :])
        offsets = (offsets[:, None] + stride * np.arange(shape[axis])).ravel()
        cell, first_row = cell * shape[axis] + indices[axis], first_row - stride * indices[axis]
    group, examples = factorize_keys(first_row * (counts.label.max() + 1) + counts.label)
    dense = np.bincount(group * len(offsets) + cell, counts.value, len(examples) * len(offsets))
    smoothed = smooth_array(dense.reshape(-1, *(shape[axis] for axis in matrices)), [*matrices.values()])
    group, cell = np.divmod(filled := np.flatnonzero(smoothed), len(offsets))
    row = first_row[examples][group] + offsets[cell]
    return TableEntries(row, counts.label[examples][group], smoothed.take(filled))
