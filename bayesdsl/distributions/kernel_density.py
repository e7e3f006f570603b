"""Numbers of any shape, as a small bell curve around each training value."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import WrittenAs
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.density import BuiltInDensity
from bayesdsl.distributions.feature import Context, Feature
from bayesdsl.distributions.options import Smoothing
from bayesdsl.distributions.statistics.base import Rows, Shelf, Statistic, checked_codes, require_sound
from bayesdsl.distributions.statistics.histogram import bounded, cells_of, coarser
from bayesdsl.distributions.statistics.moments import Moments
from bayesdsl.distributions.term import FARTHEST, LEAST_VARIANCE
from bayesdsl.distributions.term_mixins import day, figure

# Values are kept exactly until more than this many are distinct.
_CELLS = 16_384
# A class with more points than this has those within a sixteenth of its bandwidth joined.
_MANY_POINTS, _POINTS_PER_BANDWIDTH = 1_024, 16
# A spread below this share of the feature's standard deviation counts as 0.
_FLOOR = 1e-12
# Bells that add less than e^-45 of a density are left out of it.
_NEGLIGIBLE = 45.0
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Points(Statistic):
    """The Moments of each pair of cell and label that occurs. `labels` has those of each label."""

    kind = "points"

    labels: Moments
    cell: Ints
    label: Ints
    pairs: Moments
    dropped_bits: int

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Points:
        present, x = ~values.missing(), values.present()
        weight = np.ones(len(x)) if rows.weight is None else rows.weight[present]
        each = Moments(weight, x, np.zeros(len(x)), x, x)
        return cls(Moments.of(values, rows), cells_of(x), rows.label[present], each, 0)._joined()

    @classmethod
    def total(cls, parts: Sequence[tuple[Points, Ints]], groups: int) -> Points:
        bits = max(part.dropped_bits for part, _ in parts)
        cell = np.concatenate([coarser(part.cell, bits - part.dropped_bits) for part, _ in parts])
        label = np.concatenate([codes[part.label] for part, codes in parts])
        kept = label >= 0
        places = np.split(np.where(kept, np.cumsum(kept) - 1, -1), np.cumsum([len(p.cell) for p, _ in parts]))
        pairs = Moments.total(
            [(part.pairs, own) for (part, _), own in zip(parts, places, strict=False)], kept.sum()
        )
        labels = Moments.total([(part.labels, codes) for part, codes in parts], groups)
        return cls(labels, cell[kept], label[kept], pairs, bits)._joined()

    def _joined(self) -> Points:
        """The same within the bound, with each pair once, in order of cell."""
        cells, groups = bounded(self.cell, _CELLS), max(1, self.labels.size)
        distinct, pair = np.unique(cells.code * groups + self.label, return_inverse=True)
        code, label = np.divmod(distinct, groups)
        pairs = Moments.total([(self.pairs, pair)], len(distinct))
        return Points(self.labels, cells.distinct[code], label, pairs, self.dropped_bits + cells.bits)

    def of_label(self, label: int) -> Moments:
        """A label's points in ascending order. One that has none takes those of all labels."""
        own = self.label == label if self.labels.weight[label] else np.ones(len(self.label), bool)
        distinct, code = np.unique(self.cell[own], return_inverse=True)
        place = np.full(len(own), -1)
        place[own] = code
        return Moments.total([(self.pairs, place)], len(distinct))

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
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Points:
        cells = shelf.get(stored["cells"])
        require_sound(stored["dropped_bits"] in range(64))
        return cls(
            Moments.restored(stored["labels"], labels, shelf),
            cells["cell"].to_numpy().astype(np.intp, casting="safe"),
            checked_codes(cells["label"], labels),
            Moments.restored(cells.to_dict(), len(cells), shelf),
            stored["dropped_bits"],
        )


@dataclass(frozen=True)
class Bells:
    """A sum of weighted normal curves, in order of centre. Each is exp(peak - ((x - centre) × scale)²)."""

    centre: Floats
    peak: Floats
    scale: Floats

    @classmethod
    def of(cls, share: Floats, centre: Floats, variance: Floats) -> Bells:
        return cls(centre, np.log(share) - np.log(2 * math.pi * variance) / 2, (2 * variance) ** -0.5)

    def logs(self, x: Floats, bells: Any) -> Floats:
        return np.asarray(self.peak[bells] - ((x - self.centre[bells]) * self.scale[bells]) ** 2)

    def log_sum(self, x: Floats, beside: Floats) -> Floats:
        """ln(e^beside + the sum) at ascending x. Only the bells near enough to matter are visited."""
        after = np.minimum(np.searchsorted(self.centre, x), len(self.centre) - 1)
        at_least = np.max([beside, self.logs(x, after), self.logs(x, np.maximum(after - 1, 0))], axis=0)
        reach = np.sqrt(np.maximum(self.peak.max() + _NEGLIGIBLE - at_least, 0)) / self.scale.min()
        first = np.minimum(np.searchsorted(self.centre, x - reach), np.maximum(after - 1, 0))
        last = np.maximum(np.searchsorted(self.centre, x + reach, side="right"), after + 1)
        result = np.empty(len(x))
        for start in range(0, len(x), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            logs = self.logs(x[rows, None], slice(first[rows].min(), last[rows].max()))
            best = logs.max(axis=1)
            logs -= best[:, None]
            result[rows] = best + np.log(np.exp(np.maximum(logs, -700, out=logs), out=logs).sum(axis=1))
        return np.logaddexp(result, beside)


@dataclass(frozen=True)
class Mixtures(BuiltInDensity):
    """For each class, the sum of its own bells and of the `broad` ones, of which there is at most one."""

    bandwidth: Floats
    own: Sequence[Bells]
    broad: Bells

    @property
    def informative(self) -> bool:
        return bool(self.own)

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The range into which a number is brought."""
        centre, distance = self.own[0].centre[0], FARTHEST * self.bandwidth.min()
        return centre - distance, centre + distance

    def log_density(self, x: Floats) -> Floats:
        distinct, code = np.unique(np.clip(x[:, 0], *self.reach), return_inverse=True)
        broad = self.broad.logs(distinct[:, None], slice(None)).max(axis=1, initial=-np.inf)
        return np.column_stack([bells.log_sum(distinct, broad) for bells in self.own])[code]

    def log_density_slopes(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """With s the narrowest bell's scale, ln p + (s x)² is convex, so outer chords bound its slope."""
        bend = np.array([max(bells.scale.max(), self.broad.scale.max(initial=0)) for bells in self.own]) ** 2
        chord = np.maximum(high - low, 1e-3 / math.sqrt(bend.max()))
        before = (self.log_density(low) - self.log_density(low - chord)) / chord
        after = (self.log_density(high + chord) - self.log_density(high)) / chord
        slack = bend * (chord + 2 * (high - low))
        return before - slack, after + slack

    def parameters(self) -> Mapping[str, Any]:
        return {"count": self.training.count, "bandwidth": self.bandwidth}

    def quantiles(self, shares: Floats) -> Floats:
        """Those of the training values, which the curve follows."""
        if not self.informative:
            return np.zeros((len(self.bandwidth), len(shares)))
        rows = []
        for bells in self.own:
            reached = np.cumsum(np.exp(bells.peak - bells.peak.max()) / bells.scale)
            rows.append(bells.centre[np.searchsorted(reached, shares * reached[-1])])
        return np.array(rows)

    @cached_property
    def _quartiles(self) -> Floats:
        return self.quantiles(np.array([0.25, 0.5, 0.75]))

    def describe(self, at: int) -> str:
        if not self.informative:
            return "no evidence"
        low, middle, high = (day(x) if self.training.dates else figure(x) for x in self._quartiles[at])
        return f"median {middle}, half in {low} to {high}"

    def log_density_expression(self, x: tree.InputColumn) -> tree.Scores:
        components = [
            tree.Components(
                np.append(bells.centre, self.broad.centre),
                np.append(bells.peak, self.broad.peak),
                np.append(bells.scale, self.broad.scale),
            )
            for bells in self.own
        ]
        return tree.GaussianMixture(tree.Clip(x, *self.reach), components)


class KernelDensity(Feature):
    """A number or a date of any shape: the mean of a bell curve around each of the class's values."""

    statistic = Points
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {"bandwidth": [0.5, 30]}
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.2, 5.0, 25.0]}

    distribution: Literal["kernel-density"] = "kernel-density"
    smoothing: Smoothing = 1.0
    """How many rows' worth of one broad curve is mixed into every class."""
    bandwidth: Annotated[float, Field(ge=1 / limits.NUMBER, le=limits.NUMBER)] | None = None
    """The standard deviation of each bell. The default is Silverman's rule within each class."""

    def summarise(self, values: Measured, rows: Rows) -> Points:
        return Points.of(values, rows)

    def estimate(self, statistic: Points, context: Context) -> Mixtures:
        """(1 - ε) × the mean of N(x; xᵢ, h²) + ε × N(x; overall mean, overall variance + h²).

        Here ε = a / (N + a). A point that stands for several values adds their variance to h².
        """
        overall, rows = statistic.labels, statistic.labels.weight.sum()
        mean, variance = overall.pooled()
        nothing = Bells(*np.empty((3, 0)))
        if variance < LEAST_VARIANCE:
            return Mixtures(overall.observed(), np.zeros(context.classes), [], nothing)
        points = [statistic.of_label(label) for label in range(context.classes)]
        bandwidth = np.array([self._bandwidth(own, math.sqrt(variance)) for own in points])
        own_share, broad_share = np.array([rows, self.smoothing]) / (rows + self.smoothing)
        broad = nothing
        if broad_share:
            widest = bandwidth[overall.weight > 0].max()
            broad = Bells.of(np.array([broad_share]), np.array([mean]), np.array([variance + widest**2]))
        bells = [_bells(own, h, own_share) for own, h in zip(points, bandwidth.tolist(), strict=True)]
        return Mixtures(overall.observed(), bandwidth, bells, broad)

    def _bandwidth(self, points: Moments, overall: float) -> float:
        if self.bandwidth is not None:
            return max(self.bandwidth, _FLOOR * overall)
        spread = min(math.sqrt(points.pooled()[1]), _interquartile_range(points) / 1.34)
        return float(0.9 * (spread if spread > _FLOOR * overall else overall) * points.weight.sum() ** -0.2)

    def unit_free(self) -> bool:
        return self.bandwidth is None


def _interquartile_range(points: Moments) -> float:
    """Lay the n values in order along (0, n). A quantile is their mean over one unit from p × (n - 1).

    That is NumPy's default, and it makes a weight of k equal k copies.
    """
    ends = np.cumsum(points.weight)
    starts, window = ends - points.weight, min(1.0, ends[-1])
    origin = points.low[np.searchsorted(ends, ends[-1] / 2)]
    quartiles = []
    for share in (0.25, 0.75):
        begin = share * (ends[-1] - window)
        low, high = np.maximum(starts, begin), np.minimum(ends, begin + window)
        # An overlap that only rounding made must not bring in a far value.
        met = high - low > 1e-9 * window
        if not met.any():
            met = np.arange(len(ends)) == min(np.searchsorted(ends, begin), len(ends) - 1)
        along = ((low + high)[met] / 2 - starts[met]) / points.weight[met]
        values = points.low[met] - origin + along * (points.high - points.low)[met]
        quartiles.append(np.average(values, weights=np.maximum((high - low)[met], 1e-9 * window)))
    return float(quartiles[1] - quartiles[0])


def _bells(points: Moments, bandwidth: float, share: float) -> Bells:
    if points.size > _MANY_POINTS:
        # A power of two, so that rounding in the bandwidth does not move the boundaries.
        width = 2.0 ** math.floor(math.log2(bandwidth / _POINTS_PER_BANDWIDTH))
        distinct, code = np.unique(np.floor(points.mean / width), return_inverse=True)
        points = Moments.total([(points, code)], len(distinct))
    variance = bandwidth**2 + points.m2 / points.weight
    return Bells.of(share * points.weight / points.weight.sum(), points.mean, variance)
