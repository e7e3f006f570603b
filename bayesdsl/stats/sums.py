"""Sums of a few functions of a number, by label: all that many distributions need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats, Ints
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.values import WrittenAs
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Observed, Rows, Statistic
from bayesdsl.stats.storing import Shelf, checked_amounts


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
