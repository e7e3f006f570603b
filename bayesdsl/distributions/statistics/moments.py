"""Means, variances, covariances and sums of numeric columns, by label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import WrittenAs, combine_written_as
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.statistics.base import (
    Observed,
    Rows,
    Shelf,
    Statistic,
    checked_amounts,
    restored_kind,
)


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


@dataclass(frozen=True)
class Comoments(Statistic):
    """`columns` has each column's own Moments, and `products` the sums of (x - mean)(x - mean)ᵀ by label.

    `partial` is the weight, by label, of the rows that were left out for having only some of the cells.
    """

    kind = "comoments"

    columns: tuple[Moments, ...]
    products: Floats
    partial: Floats

    @classmethod
    def of(cls, values: Sequence[Measured], rows: Rows) -> Comoments:
        x = np.array([column.numbers for column in values])
        absent = np.isnan(x)
        incomplete = absent.any(axis=0)
        x[:, incomplete] = np.nan
        columns = tuple(
            Moments.of(Measured(own, column.written_as), rows) for own, column in zip(x, values, strict=True)
        )
        weight = np.ones(len(rows.label)) if rows.weight is None else rows.weight
        partial = np.bincount(rows.label, weight * (incomplete & ~absent.all(axis=0)), rows.groups)
        products, mean = np.empty((rows.groups, len(x), len(x))), np.array([own.mean for own in columns])
        for label, own in enumerate(np.split(rows.order, rows.starts[1:]) if rows.groups else ()):
            own = own[~incomplete[own]]
            deviations = (x[:, own] - mean[:, label, None]) * np.sqrt(weight[own])
            products[label] = deviations @ deviations.T
        return cls(columns, products, partial.astype(np.float64))

    @classmethod
    def total(cls, parts: Sequence[tuple[Comoments, Ints]], groups: int) -> Comoments:
        """Each part adds its products, and its weight times those of its distance from the mean."""
        width = len(parts[0][0].columns)
        columns = tuple(
            Moments.total([(part.columns[at], codes) for part, codes in parts], groups) for at in range(width)
        )
        mean = np.column_stack([own.mean for own in columns])
        products, partial = np.zeros((groups, width, width)), np.zeros(groups)
        for part, codes in parts:
            np.add.at(partial, codes[codes >= 0], part.partial[codes >= 0])
            for own in np.flatnonzero((codes >= 0) & (part.weight > 0)).tolist():
                distance = part.mean[own] - mean[codes[own]]
                products[codes[own]] += part.products[own] + part.weight[own] * np.outer(distance, distance)
        return cls(columns, products, partial)

    @property
    def weight(self) -> Floats:
        return self.columns[0].weight

    @cached_property
    def mean(self) -> Floats:
        """By label and column."""
        return np.column_stack([column.mean for column in self.columns])

    @property
    def size(self) -> int:
        return self.products.size

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        return {
            "columns": [column.stored(shelf) for column in self.columns],
            "products": shelf.put("products", product=self.products.ravel()),
            "partial": self.partial.tolist(),
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Comoments:
        columns = tuple(Moments.restored(column, labels, shelf) for column in stored["columns"])
        products = checked_amounts(
            shelf.get(stored["products"])["product"], labels * len(columns) ** 2, -np.inf
        )
        shape = (labels, len(columns), len(columns))
        return cls(columns, products.reshape(shape), checked_amounts(stored["partial"], labels))


@dataclass(frozen=True)
class Sums(Statistic):
    """`sums["name"]` has the weighted sum for each label, and `moments` the weight, mean and range."""

    kind = "sums"

    moments: Moments
    sums: Mapping[str, Floats]

    @classmethod
    def of(cls, values: Measured, rows: Rows, **functions: Floats) -> Sums:
        """Add up each keyword's array, which has a number for every row, over the rows that have a value."""
        present = ~values.missing()
        label = rows.label[present]
        weight = 1.0 if rows.weight is None else rows.weight[present]
        sums = {
            name: np.bincount(label, weight * numbers[present], rows.groups).astype(np.float64)
            for name, numbers in functions.items()
        }
        return cls(Moments.of(values, rows), sums)

    @classmethod
    def total(cls, parts: Sequence[tuple[Sums, Ints]], groups: int) -> Sums:
        label = np.concatenate([codes for _, codes in parts])
        kept = label >= 0
        sums = {}
        for name in parts[0][0].sums:
            amounts = np.concatenate([part.sums[name] for part, _ in parts])
            sums[name] = np.bincount(label[kept], amounts[kept], groups).astype(np.float64)
        return cls(Moments.total([(part.moments, codes) for part, codes in parts], groups), sums)

    def __getitem__(self, name: str) -> Floats:
        return self.sums[name]

    @property
    def count(self) -> Floats:
        """The weight of each label's values."""
        return self.moments.weight

    def of_numbers(self) -> Moments:
        return self.moments

    def observed(self) -> Observed:
        return self.moments.observed()

    @property
    def size(self) -> int:
        return self.moments.size * (1 + len(self.sums))

    @property
    def written_as(self) -> WrittenAs | None:
        return self.moments.written_as

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        sums = {name: amounts.tolist() for name, amounts in self.sums.items()}
        return {"moments": self.moments.stored(shelf), "sums": sums}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Sums:
        sums = {name: checked_amounts(amounts, labels, -np.inf) for name, amounts in stored["sums"].items()}
        return cls(Moments.restored(stored["moments"], labels, shelf), sums)
