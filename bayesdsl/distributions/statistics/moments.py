"""Sufficient statistics of numeric columns, by label.

`Moments` has the mean, variance and range of one column. `Comoments` adds the covariances of several, and
`Sums` adds the sums of any functions of one.
"""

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
    check_stored_floats,
    restore_written_as,
)


@dataclass(frozen=True)
class Moments(Statistic):
    """The weight, mean, squared deviations and range of one numeric column. Each array is by label.

    A label without values has a weight, mean and m2 of 0, and the range (inf, -inf).

    Attributes:
        weight: The total weight of the rows that had a value.
        mean: The weighted mean.
        m2: Σ weight × (x - mean)² over the rows. Dividing it by `weight` gives the variance.
        low: The least value.
        high: The greatest value.
        written_as: Whether the column held "numbers", "dates" or "times", or None if that is not known.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> values = extend.Measured(np.array([1.0, 3.0, 8.0, np.nan]))
        >>> moments = extend.Moments.of(values, extend.Rows(np.array([0, 0, 1, 1]), groups=2))
        >>> moments.mean.tolist(), moments.m2.tolist(), moments.span()
        ([2.0, 8.0], [2.0, 0.0], (1.0, 8.0))
    """

    kind = "moments"

    weight: Floats
    mean: Floats
    m2: Floats
    low: Floats
    high: Floats
    written_as: WrittenAs | None = None

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Moments:
        """Compute the moments of one batch, skipping missing values.

        Args:
            values: The number in each row.
            rows: The label code and the weight of each row.

        Returns:
            The moments of each label.
        """
        # The first pass finds the mean and the second the squared deviations. The first measures from each
        # label's least value, so that large numbers such as timestamps keep their digits.
        x, starts, sizes = values.numbers.take(rows.order), rows.starts, rows.sizes
        row_weight = None if rows.weight is None else rows.weight.take(rows.order)
        low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
        origin = low
        if np.isnan(low).any():
            low, high = np.fmin.reduceat(x, starts), np.fmax.reduceat(x, starts)
            origin, missing = np.nan_to_num(low), np.isnan(x)
            low, high = np.nan_to_num(low, nan=np.inf), np.nan_to_num(high, nan=-np.inf)
            row_weight = np.where(missing, 0.0, 1.0 if row_weight is None else row_weight)
            x[missing] = 0.0
        x -= origin.repeat(sizes)
        if row_weight is None:
            weight = sizes.astype(np.float64)
            offset = np.add.reduceat(x, starts) / weight
        else:
            weight = np.add.reduceat(row_weight, starts)
            offset = np.add.reduceat(x * row_weight, starts) / np.where(weight > 0, weight, 1)
        x -= offset.repeat(sizes)
        x *= x
        m2 = np.add.reduceat(x if row_weight is None else x * row_weight, starts)
        return cls(weight, origin + offset, m2, low, high, values.written_as if weight.any() else None)

    @classmethod
    def total(cls, parts: Sequence[tuple[Moments, Ints]], groups: int) -> Moments:
        # This is the pairwise update of Chan, Golub and LeVeque, for any number of parts at once:
        #     mean = Σ weightᵢ × meanᵢ / Σ weightᵢ,    m2 = Σ (m2ᵢ + weightᵢ × (meanᵢ - mean)²).
        # Means are measured from one part's mean, the origin, so that large numbers keep their digits.
        label = np.concatenate([codes for _, codes in parts])
        stacked = np.concatenate(
            [(part.weight, part.mean, part.m2, part.low, part.high) for part, _ in parts], axis=1
        )
        kept = (label >= 0) & (stacked[0] > 0)
        label, (part_weight, mean, m2, lows, highs) = label[kept], stacked[:, kept]
        low, high, origin = np.full(groups, np.inf), np.full(groups, -np.inf), np.zeros(groups)
        np.minimum.at(low, label, lows)
        np.maximum.at(high, label, highs)
        origin[label] = mean

        def sum_by_label(amounts: Floats) -> Floats:
            return np.bincount(label, amounts, groups).astype(np.float64, copy=False)

        weight, distance = sum_by_label(part_weight), mean - origin[label]
        offset = sum_by_label(part_weight / weight[label] * distance)
        m2 = sum_by_label(m2 + part_weight * (distance - offset[label]) ** 2)
        return cls(
            weight, origin + offset, m2, low, high, combine_written_as(part.written_as for part, _ in parts)
        )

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
        # JSON has no infinity, so a label without values is stored with zeros for its range.
        lists = {key: np.where(self.weight > 0, values, 0.0).tolist() for key, values in numbers.items()}
        return {**lists, "written_as": self.written_as}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Moments:
        weight, m2 = (check_stored_floats(stored[key], labels) for key in ("weight", "m2"))
        mean, low, high = (
            check_stored_floats(stored[key], labels, -np.inf) for key in ("mean", "low", "high")
        )
        low, high = np.where(weight > 0, low, np.inf), np.where(weight > 0, high, -np.inf)
        return cls(
            weight, mean, m2, low, high, restore_written_as(stored.get("written_as", stored.get("dates")))
        )

    def get_moments(self) -> Moments:
        return self

    def observed(self) -> Observed:
        """Say what training saw of the column, as a `Density` needs it.

        Returns:
            The weight of each label's values, and the range over all labels.
        """
        return Observed(self.weight, self.span(), self.written_as)

    def pooled(self) -> tuple[float, float]:
        """Compute the mean and the variance of all labels together.

        Returns:
            The weighted mean and the population variance, which are both 0 if there were no values.
        """
        total = self.weight.sum()
        if not total:
            return 0.0, 0.0
        share, origin = self.weight / total, self.mean[self.weight.argmax()]
        distance = self.mean - origin
        offset = share @ distance
        return float(origin + offset), float(self.m2.sum() / total + share @ (distance - offset) ** 2)

    def span(self) -> tuple[float, float] | None:
        """Find the range of the values over all labels.

        Returns:
            The least and the greatest value, or None if there were no values.
        """
        low, high = float(self.low.min()), float(self.high.max())
        return (low, high) if low <= high else None


@dataclass(frozen=True)
class Comoments(Statistic):
    """The means and covariances of several numeric columns, over the rows that have all of them.

    Attributes:
        columns: The `Moments` of each column.
        products: Σ weight × (x - mean)(x - mean)ᵀ over the rows, of shape (labels, columns, columns).
        incomplete_weight: For each label, the weight of the rows that were left out for having only some of
            the values.
    """

    kind = "comoments"

    columns: tuple[Moments, ...]
    products: Floats
    incomplete_weight: Floats

    @classmethod
    def of(cls, values: Sequence[Measured], rows: Rows) -> Comoments:
        """Compute the statistic of one batch, given the values of each column."""
        x = np.array([column.numbers for column in values])
        missing = np.isnan(x)
        incomplete = missing.any(axis=0)
        x[:, incomplete] = np.nan
        columns = tuple(
            Moments.of(Measured(numbers, column.written_as), rows)
            for numbers, column in zip(x, values, strict=True)
        )
        weight = np.ones(len(rows.label)) if rows.weight is None else rows.weight
        partial = np.bincount(rows.label, weight * (incomplete & ~missing.all(axis=0)), rows.groups)
        products = np.empty((rows.groups, len(x), len(x)))
        mean = np.array([column.mean for column in columns])
        rows_by_label = np.split(rows.order, rows.starts[1:]) if rows.groups else []
        for label, label_rows in enumerate(rows_by_label):
            complete = label_rows[~incomplete[label_rows]]
            deviations = (x[:, complete] - mean[:, label, None]) * np.sqrt(weight[complete])
            products[label] = deviations @ deviations.T
        return cls(columns, products, partial.astype(np.float64))

    @classmethod
    def total(cls, parts: Sequence[tuple[Comoments, Ints]], groups: int) -> Comoments:
        """Add statistics up, as products = Σ (productsᵢ + weightᵢ × (meanᵢ - mean)(meanᵢ - mean)ᵀ)."""
        width = len(parts[0][0].columns)
        columns = tuple(
            Moments.total([(part.columns[index], codes) for part, codes in parts], groups)
            for index in range(width)
        )
        mean = np.column_stack([column.mean for column in columns])
        products, partial = np.zeros((groups, width, width)), np.zeros(groups)
        for part, codes in parts:
            np.add.at(partial, codes[codes >= 0], part.incomplete_weight[codes >= 0])
            for label in np.flatnonzero((codes >= 0) & (part.weight > 0)).tolist():
                distance = part.mean[label] - mean[codes[label]]
                products[codes[label]] += part.products[label] + part.weight[label] * np.outer(
                    distance, distance
                )
        return cls(columns, products, partial)

    @property
    def weight(self) -> Floats:
        """For each label, the weight of its complete rows."""
        return self.columns[0].weight

    @cached_property
    def mean(self) -> Floats:
        """The means, of shape (labels, columns)."""
        return np.column_stack([column.mean for column in self.columns])

    @property
    def size(self) -> int:
        return self.products.size

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        return {
            "columns": [column.stored(shelf) for column in self.columns],
            "products": shelf.put("products", product=self.products.ravel()),
            "partial": self.incomplete_weight.tolist(),
        }

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Comoments:
        columns = tuple(Moments.restored(column, labels, shelf) for column in stored["columns"])
        products = check_stored_floats(
            shelf.get(stored["products"])["product"], labels * len(columns) ** 2, -np.inf
        )
        shape = (labels, len(columns), len(columns))
        return cls(columns, products.reshape(shape), check_stored_floats(stored["partial"], labels))


@dataclass(frozen=True)
class Sums(Statistic):
    """Weighted sums of functions of one numeric column, by label. `statistic["name"]` gives one sum.

    Attributes:
        moments: The weight, mean, squared deviations and range of the column itself.
        sums: For each function's name, an array with its weighted sum for each label.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> values = extend.Measured(np.array([-1.0, 3.0, -8.0]))
        >>> rows = extend.Rows(np.array([0, 0, 1]), groups=2)
        >>> statistic = extend.Sums.of(values, rows, size=np.abs(values.numbers))
        >>> (statistic["size"] / statistic.count).tolist()
        [2.0, 8.0]
    """

    kind = "sums"

    moments: Moments
    sums: Mapping[str, Floats]

    @classmethod
    def of(cls, values: Measured, rows: Rows, **functions: Floats) -> Sums:
        """Add up functions of the values in one batch, skipping the rows whose value is missing.

        Args:
            values: The number in each row.
            rows: The label code and the weight of each row.
            **functions: For each sum's name, an array with the function's result in every row.

        Returns:
            The weighted sums of each label.
        """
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
        """For each label, the total weight of the rows that had a value."""
        return self.moments.weight

    def get_moments(self) -> Moments:
        return self.moments

    def observed(self) -> Observed:
        """Say what training saw of the column, as a `Density` needs it.

        Returns:
            The weight of each label's values, and the range over all labels.
        """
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
        sums = {
            name: check_stored_floats(amounts, labels, -np.inf) for name, amounts in stored["sums"].items()
        }
        return cls(Moments.restored(stored["moments"], labels, shelf), sums)
