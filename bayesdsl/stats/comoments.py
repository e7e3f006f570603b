"""Weight, means and products of deviations of several numeric columns, by label, over the complete rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.inputs.measured import Measured
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.stats.storing import Shelf, checked_amounts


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
