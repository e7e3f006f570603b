"""Weight, mean, squared deviations and range of a numeric feature, by label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.values import WrittenAs, combine_written_as
from bayesdsl.stats.statistic import Observed, Rows, Statistic
from bayesdsl.stats.storing import Shelf, checked_amounts, restored_kind


@dataclass(frozen=True)
class Moments(Statistic):
    """A label without values has weight, mean and m2 of 0 and the range (inf, -inf)."""

    kind = "moments"

    weight: Floats
    mean: Floats
    m2: Floats
    low: Floats
    high: Floats
    written_as: WrittenAs | None = None

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Moments:
        """Two passes, the first from each label's least value, so that timestamps keep their digits."""
        x, starts, sizes = values.numbers.take(rows.order), rows.starts, rows.sizes
        each = None if rows.weight is None else rows.weight.take(rows.order)
        low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
        origin = low
        if np.isnan(low).any():
            low, high = np.fmin.reduceat(x, starts), np.fmax.reduceat(x, starts)
            origin, absent = np.nan_to_num(low), np.isnan(x)
            low, high = np.nan_to_num(low, nan=np.inf), np.nan_to_num(high, nan=-np.inf)
            each = np.where(absent, 0.0, 1.0 if each is None else each)
            x[absent] = 0.0
        x -= origin.repeat(sizes)
        if each is None:
            weight = sizes.astype(np.float64)
            offset = np.add.reduceat(x, starts) / weight
        else:
            weight = np.add.reduceat(each, starts)
            offset = np.add.reduceat(x * each, starts) / np.where(weight > 0, weight, 1)
        x -= offset.repeat(sizes)
        x *= x
        m2 = np.add.reduceat(x if each is None else x * each, starts)
        return cls(weight, origin + offset, m2, low, high, values.written_as if weight.any() else None)

    @classmethod
    def total(cls, parts: Sequence[tuple[Moments, Ints]], groups: int) -> Moments:
        """The pairwise update of Chan, Golub and LeVeque, for any number of parts at once."""
        label = np.concatenate([codes for _, codes in parts])
        stacked = np.concatenate([(m.weight, m.mean, m.m2, m.low, m.high) for m, _ in parts], axis=1)
        kept = (label >= 0) & (stacked[0] > 0)
        label, (each, mean, m2, lows, highs) = label[kept], stacked[:, kept]
        low, high, origin = np.full(groups, np.inf), np.full(groups, -np.inf), np.zeros(groups)
        np.minimum.at(low, label, lows)
        np.maximum.at(high, label, highs)
        origin[label] = mean

        def summed(amounts: Floats) -> Floats:
            return np.bincount(label, amounts, groups).astype(np.float64, copy=False)

        weight, distance = summed(each), mean - origin[label]
        offset = summed(each / weight[label] * distance)
        m2 = summed(m2 + each * (distance - offset[label]) ** 2)
        return cls(weight, origin + offset, m2, low, high, combine_written_as(m.written_as for m, _ in parts))

    @property
    def size(self) -> int:
        return len(self.weight)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        numbers = {
            "weight": self.weight,
            "mean": self.mean,
            "m2": self.m2,
            "low": self.low,
            "high": self.high,
        }
        lists = {key: np.where(self.weight > 0, values, 0.0).tolist() for key, values in numbers.items()}
        return {**lists, "written_as": self.written_as}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Moments:
        weight, m2 = (checked_amounts(stored[key], labels) for key in ("weight", "m2"))
        mean, low, high = (checked_amounts(stored[key], labels, -np.inf) for key in ("mean", "low", "high"))
        low, high = np.where(weight > 0, low, np.inf), np.where(weight > 0, high, -np.inf)
        return cls(weight, mean, m2, low, high, restored_kind(stored.get("written_as", stored.get("dates"))))

    def of_numbers(self) -> Moments:
        return self

    def observed(self) -> Observed:
        return Observed(self.weight, self.span(), self.written_as)

    def pooled(self) -> tuple[float, float]:
        """The mean and variance over all labels."""
        total = self.weight.sum()
        if not total:
            return 0.0, 0.0
        share, origin = self.weight / total, self.mean[self.weight.argmax()]
        distance = self.mean - origin
        offset = share @ distance
        return float(origin + offset), float(self.m2.sum() / total + share @ (distance - offset) ** 2)

    def span(self) -> tuple[float, float] | None:
        """The least and greatest value seen."""
        low, high = float(self.low.min()), float(self.high.max())
        return (low, high) if low <= high else None
