"""The kernel-density distribution, for numbers of any shape: a normal kernel around each training value.

Training keeps `PointMoments`, which are the values themselves until they are too many, and then the moments
of narrow cells of values. Each class's density is a mixture of one kernel for each of its points and one
broad kernel that all classes share. The broad one keeps a value far from all training data from being
overwhelming evidence.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import WrittenAs
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.density import BuiltInDensity
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.options import Smoothing
from bayesdsl.distributions.statistics.base import (
    Rows,
    Shelf,
    check_stored_codes,
    require_consistent,
)
from bayesdsl.distributions.statistics.histogram import coarsen_to_limit, drop_low_bits, floats_to_cells
from bayesdsl.distributions.statistics.moments import Moments
from bayesdsl.distributions.statistics.subtraction import (
    LostDigitsError,
    NotCountedError,
    Remaining,
    Subtractable,
    find_cells,
    subtract_cells,
)
from bayesdsl.distributions.term import MAX_Z_SCORE, MIN_VARIANCE
from bayesdsl.distributions.term_mixins import format_epoch_date, format_figure

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# Values are kept exactly until more than this many are distinct.
_MAX_CELLS = 16_384
# A class with more points than this has those within a sixteenth of its bandwidth joined.
_MANY_POINTS, _POINTS_PER_BANDWIDTH = 1_024, 16
# A spread below this share of the feature's standard deviation counts as 0.
_SPREAD_FLOOR = 1e-12
# A kernel that adds less than e^-45 of a density is left out of it.
_NEGLIGIBLE_LOG = 45.0
# How many neighbouring values are evaluated together, against the kernels near any of them.
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class PointMoments(Subtractable):
    """The sufficient statistic of a kernel density: the training values, in a bounded number of cells.

    A point is a pair of cell and label that occurs. Cells are numbered as in `statistics.histogram`.

    Attributes:
        labels: The moments of all the values of each label.
        cell: The cell of each point, in ascending order.
        label: The label of each point.
        pairs: The moments of the values in each point.
        dropped_bits: How many low bits of each value were dropped to bound the number of cells.
    """

    kind = "points"

    labels: Moments
    cell: Ints
    label: Ints
    pairs: Moments
    dropped_bits: int

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> PointMoments:
        present, x = ~values.missing(), values.drop_missing()
        weight = np.ones(len(x)) if rows.weight is None else rows.weight[present]
        single_values = Moments(weight, x, np.zeros(len(x)), x, x)
        unmerged = cls(Moments.of(values, rows), floats_to_cells(x), rows.label[present], single_values, 0)
        return unmerged._merge_cells()

    @classmethod
    def total(cls, parts: Sequence[tuple[PointMoments, Ints]], groups: int) -> PointMoments:
        bits = max(part.dropped_bits for part, _ in parts)
        cell = np.concatenate([drop_low_bits(part.cell, bits - part.dropped_bits) for part, _ in parts])
        label = np.concatenate([codes[part.label] for part, codes in parts])
        kept = label >= 0
        places = np.split(np.where(kept, np.cumsum(kept) - 1, -1), np.cumsum([len(p.cell) for p, _ in parts]))
        pairs = Moments.total(
            [(part.pairs, codes_of_part) for (part, _), codes_of_part in zip(parts, places, strict=False)],
            kept.sum(),
        )
        labels = Moments.total([(part.labels, codes) for part, codes in parts], groups)
        return cls(labels, cell[kept], label[kept], pairs, bits)._merge_cells()

    def _merge_cells(self) -> PointMoments:
        """Return the same values with each point once, in order, and with cells widened if too many."""
        cells, groups = coarsen_to_limit(self.cell, _MAX_CELLS), max(1, self.labels.size)
        distinct, pair = np.unique(cells.code * groups + self.label, return_inverse=True)
        code, label = np.divmod(distinct, groups)
        pairs = Moments.total([(self.pairs, pair)], len(distinct))
        return PointMoments(self.labels, cells.distinct[code], label, pairs, self.dropped_bits + cells.bits)

    def subtract(self, other: PointMoments, remaining: Remaining) -> PointMoments:
        """Take out the values of another statistic, point by point. Bits that were dropped stay dropped."""
        bits = max(self.dropped_bits, other.dropped_bits)
        own, removed = self._coarsen(bits), other._coarsen(bits)
        position = find_cells([own.cell, own.label], [removed.cell, removed.label])
        weight = subtract_cells(
            own.pairs.weight,
            position,
            removed.pairs.weight,
            removed.label,
            remaining,
            lambda _: "one of their values",
        )
        # Each point is a label of `pairs`. It is not known how many rows one has.
        of_points = Remaining(np.full(len(weight), np.inf), weight, remaining.faded)
        try:
            pairs = own.pairs.subtract(Moments.total([(removed.pairs, position)], len(weight)), of_points)
        except (NotCountedError, LostDigitsError) as error:
            error.label = int(own.label[error.label])
            raise
        left = replace(own, pairs=pairs)._select_points(pairs.weight > 0)
        remaining.refuse_excess(left.labels.weight)
        return left

    def scale(self, factor: float) -> PointMoments:
        pairs = replace(self.pairs, weight=self.pairs.weight * factor, m2=self.pairs.m2 * factor)
        return replace(self, labels=self.labels.scale(factor), pairs=pairs)

    def drop_faded(self, floor: float) -> PointMoments:
        return self._select_points(self.pairs.weight >= floor)

    def _coarsen(self, bits: int) -> PointMoments:
        """Return the same values with this many bits dropped in all."""
        cell = drop_low_bits(self.cell, bits - self.dropped_bits)
        return replace(self, cell=cell, dropped_bits=bits)._merge_cells()

    def _select_points(self, kept: Bools) -> PointMoments:
        """Return the statistic of only those points for which `kept` is true."""
        pairs = Moments.total([(self.pairs, np.where(kept, np.cumsum(kept) - 1, -1))], int(kept.sum()))
        labels = Moments.total([(pairs, self.label[kept])], self.labels.size)
        labels = replace(labels, written_as=self.written_as if kept.any() else None)
        return PointMoments(labels, self.cell[kept], self.label[kept], pairs, self.dropped_bits)

    def select_label(self, label: int) -> Moments:
        """Return a label's points in ascending order. A label without values takes those of all labels."""
        selected = self.label == label if self.labels.weight[label] else np.ones(len(self.label), bool)
        distinct, code = np.unique(self.cell[selected], return_inverse=True)
        merged_code = np.full(len(selected), -1)
        merged_code[selected] = code
        return Moments.total([(self.pairs, merged_code)], len(distinct))

    @property
    def size(self) -> int:
        return self.labels.size + self.pairs.size

    @property
    def written_as(self) -> WrittenAs | None:
        return self.labels.written_as

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        columns = self.pairs.stored(shelf)
        del columns["written_as"]
        cells = shelf.put("cells", cell=self.cell, label=self.label, **columns)
        return {"labels": self.labels.stored(shelf), "cells": cells, "dropped_bits": self.dropped_bits}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> PointMoments:
        cells = shelf.get(stored["cells"])
        require_consistent(stored["dropped_bits"] in range(64))
        return cls(
            Moments.restored(stored["labels"], labels, shelf),
            cells["cell"].to_numpy().astype(np.intp, casting="safe"),
            check_stored_codes(cells["label"], labels),
            Moments.restored(cells.to_dict(), len(cells), shelf),
            stored["dropped_bits"],
        )


class KernelDensity(Feature):
    """A number or a date of any shape: the mean of a bell curve around each of the class's values."""

    statistic = PointMoments
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {"bandwidth": [0.5, 30]}
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.2, 5.0, 25.0]}

    distribution: Literal["kernel-density"] = "kernel-density"
    smoothing: Smoothing = 1.0
    """How many rows' worth of one broad curve is mixed into every class."""
    bandwidth: Annotated[float, Field(ge=1 / limits.NUMBER, le=limits.NUMBER)] | None = None
    """The standard deviation of each bell. The default is Silverman's rule within each class."""

    def summarise(self, values: Measured, rows: Rows) -> PointMoments:
        return PointMoments.of(values, rows)

    def estimate(self, statistic: PointMoments, context: Context) -> KernelDensityTerm:
        """Place a kernel on each point. With h the class's bandwidth and xᵢ its values, the density is

            (1 - ε) × the mean of N(x; xᵢ, h²) + ε × N(x; overall mean, overall variance + H²)

        Here H is the widest bandwidth, and ε = a / (n + a) for the smoothing a and the weight n of all
        values. A point that stands for several values adds their variance to h².
        """
        overall, total_weight = statistic.labels, statistic.labels.weight.sum()
        mean, variance = overall.pooled()
        no_kernels = Kernels(*np.empty((3, 0)))
        if variance < MIN_VARIANCE:
            return KernelDensityTerm(overall.observed(), np.zeros(context.classes), [], no_kernels)
        points = [statistic.select_label(label) for label in range(context.classes)]
        bandwidth = np.array(
            [self._choose_bandwidth(class_points, math.sqrt(variance)) for class_points in points]
        )
        class_share, broad_share = np.array([total_weight, self.smoothing]) / (total_weight + self.smoothing)
        broad = no_kernels
        if broad_share:
            widest = bandwidth[overall.weight > 0].max()
            broad = Kernels.of(np.array([broad_share]), np.array([mean]), np.array([variance + widest**2]))
        kernels = [
            _place_kernels(class_points, h, class_share)
            for class_points, h in zip(points, bandwidth.tolist(), strict=True)
        ]
        return KernelDensityTerm(overall.observed(), bandwidth, kernels, broad)

    def _choose_bandwidth(self, points: Moments, overall_deviation: float) -> float:
        """Return the declared bandwidth, or else Silverman's: 0.9 × min(σ, IQR / 1.34) × n^(-1/5).

        Where that spread is about 0, the standard deviation over all classes takes its place.
        """
        if self.bandwidth is not None:
            return max(self.bandwidth, _SPREAD_FLOOR * overall_deviation)
        spread = min(math.sqrt(points.pooled()[1]), _measure_interquartile_range(points) / 1.34)
        if spread <= _SPREAD_FLOOR * overall_deviation:
            spread = overall_deviation
        return float(0.9 * spread * points.weight.sum() ** -0.2)

    def unit_free(self) -> bool:
        return self.bandwidth is None


@dataclass(frozen=True)
class KernelDensityTerm(BuiltInDensity):
    """A mixture of normal kernels for each class.

    Attributes:
        bandwidth: The standard deviation of each class's kernels.
        by_class: Each class's kernels. It is empty for a constant feature, which gives no evidence.
        broad: The one kernel that all classes share, or no kernel if the smoothing is 0.
    """

    bandwidth: Floats
    by_class: Sequence[Kernels]
    broad: Kernels

    @property
    def informative(self) -> bool:
        return bool(self.by_class)

    @cached_property
    def clip_range(self) -> tuple[float, float]:
        """The range to which a number is clipped, so that its squared distance from a kernel stays finite."""
        centre, distance = self.by_class[0].centre[0], MAX_Z_SCORE * self.bandwidth.min()
        return centre - distance, centre + distance

    def log_density(self, x: Floats) -> Floats:
        distinct, code = np.unique(np.clip(x[:, 0], *self.clip_range), return_inverse=True)
        broad = self.broad.log_values(distinct[:, None], slice(None)).max(axis=1, initial=-np.inf)
        return np.column_stack([kernels.log_sum_exp(distinct, broad) for kernels in self.by_class])[code]

    def log_density_slopes(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the least and greatest slope of each class's log-density between `low` and `high`.

        With s the scale of the narrowest kernel, ln p(x) + (s x)² is convex. So its slope within the range
        lies between those of the chords just below and just above the range.
        """
        scales = [max(kernels.scale.max(), self.broad.scale.max(initial=0)) for kernels in self.by_class]
        curvature = np.array(scales) ** 2
        chord = np.maximum(high - low, 1e-3 / math.sqrt(curvature.max()))
        before = (self.log_density(low) - self.log_density(low - chord)) / chord
        after = (self.log_density(high + chord) - self.log_density(high)) / chord
        slack = curvature * (chord + 2 * (high - low))
        return before - slack, after + slack

    def parameters(self) -> Mapping[str, Any]:
        return {"count": self.training.count, "bandwidth": self.bandwidth}

    def quantiles(self, shares: Floats) -> Floats:
        """Return the quantiles of the training values, which the density follows, by class and share."""
        if not self.informative:
            return np.zeros((len(self.bandwidth), len(shares)))
        rows = []
        for kernels in self.by_class:
            cumulative = np.cumsum(np.exp(kernels.peak - kernels.peak.max()) / kernels.scale)
            rows.append(kernels.centre[np.searchsorted(cumulative, shares * cumulative[-1])])
        return np.array(rows)

    @cached_property
    def _quartiles(self) -> Floats:
        return self.quantiles(np.array([0.25, 0.5, 0.75]))

    def describe(self, at: int) -> str:
        if not self.informative:
            return "no evidence"
        low, middle, high = (
            format_epoch_date(x) if self.training.dates else format_figure(x) for x in self._quartiles[at]
        )
        return f"median {middle}, half in {low} to {high}"

    def log_density_expression(self, x: tree.InputColumn) -> tree.Scores:
        from bayesdsl.distributions import expression_tree as tree

        components = [
            tree.Components(
                np.append(kernels.centre, self.broad.centre),
                np.append(kernels.peak, self.broad.peak),
                np.append(kernels.scale, self.broad.scale),
            )
            for kernels in self.by_class
        ]
        return tree.GaussianMixture(tree.Clip(x, *self.clip_range), components)


@dataclass(frozen=True)
class Kernels:
    """Weighted normal kernels, in order of centre. Each is exp(peak - ((x - centre) × scale)²)."""

    centre: Floats
    peak: Floats
    scale: Floats

    @classmethod
    def of(cls, share: Floats, centre: Floats, variance: Floats) -> Kernels:
        """Make kernels from the mixture weight, mean and variance of each."""
        return cls(centre, np.log(share) - np.log(2 * math.pi * variance) / 2, (2 * variance) ** -0.5)

    def log_values(self, x: Floats, selected: Any) -> Floats:
        """Return the logarithm at x of the kernels that an index or slice selects, broadcast against x."""
        return np.asarray(self.peak[selected] - ((x - self.centre[selected]) * self.scale[selected]) ** 2)

    def log_sum_exp(self, x: Floats, log_extra: Floats) -> Floats:
        """Return ln(exp(log_extra) + the sum of the kernels) at each x, which must be in ascending order.

        Only the kernels that are near enough to matter are evaluated.
        """
        # The two nearest kernels bound the sum from below, which tells how far away one can still matter.
        after = np.minimum(np.searchsorted(self.centre, x), len(self.centre) - 1)
        lower_bound = np.max(
            [log_extra, self.log_values(x, after), self.log_values(x, np.maximum(after - 1, 0))], axis=0
        )
        reach = np.sqrt(np.maximum(self.peak.max() + _NEGLIGIBLE_LOG - lower_bound, 0)) / self.scale.min()
        first = np.minimum(np.searchsorted(self.centre, x - reach), np.maximum(after - 1, 0))
        last = np.maximum(np.searchsorted(self.centre, x + reach, side="right"), after + 1)
        result = np.empty(len(x))
        for start in range(0, len(x), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            logs = self.log_values(x[rows, None], slice(first[rows].min(), last[rows].max()))
            best = logs.max(axis=1)
            logs -= best[:, None]
            result[rows] = best + np.log(np.exp(np.maximum(logs, -700, out=logs), out=logs).sum(axis=1))
        return np.logaddexp(result, log_extra)


def _place_kernels(points: Moments, bandwidth: float, share: float) -> Kernels:
    """Return a kernel for each point, with weights that sum to `share`. Very many points are merged first."""
    if points.size > _MANY_POINTS:
        # A power of two, so that rounding in the bandwidth does not move the boundaries.
        width = 2.0 ** math.floor(math.log2(bandwidth / _POINTS_PER_BANDWIDTH))
        distinct, code = np.unique(np.floor(points.mean / width), return_inverse=True)
        points = Moments.total([(points, code)], len(distinct))
    variance = bandwidth**2 + points.m2 / points.weight
    return Kernels.of(share * points.weight / points.weight.sum(), points.mean, variance)


def _measure_interquartile_range(points: Moments) -> float:
    """Return the distance between the weighted quartiles of points that are in ascending order.

    Lay the values along (0, n), each taking as much room as its weight. The quantile p is their mean over one
    unit from p × (n - 1). That is NumPy's default, and it makes a weight of k equal to k copies.
    """
    ends = np.cumsum(points.weight)
    starts, window = ends - points.weight, min(1.0, ends[-1])
    # Measuring from the median keeps the digits of large values, such as timestamps.
    origin = points.low[np.searchsorted(ends, ends[-1] / 2)]
    quartiles = []
    for share in (0.25, 0.75):
        begin = share * (ends[-1] - window)
        low, high = np.maximum(starts, begin), np.minimum(ends, begin + window)
        # An overlap that only rounding made must not bring in a far value.
        overlaps = high - low > 1e-9 * window
        if not overlaps.any():
            overlaps = np.arange(len(ends)) == min(np.searchsorted(ends, begin), len(ends) - 1)
        fraction = ((low + high)[overlaps] / 2 - starts[overlaps]) / points.weight[overlaps]
        values = points.low[overlaps] - origin + fraction * (points.high - points.low)[overlaps]
        quartiles.append(np.average(values, weights=np.maximum((high - low)[overlaps], 1e-9 * window)))
    return float(quartiles[1] - quartiles[0])
