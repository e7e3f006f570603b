"""Counts of a numeric feature by value and label, in at most `limits.BINS` cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints, tally
from bayesdsl.inputs.measured import Measured
from bayesdsl.stats.cells import NO_VALUE, bounded, cells_of, coarser, numbers_of
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.stats.storing import Shelf, checked_amounts, checked_codes, require_sound


@dataclass(frozen=True)
class Histogram(Statistic):
    """One entry for each pair of cell and label that occurs. Missing values have the cell NO_VALUE."""

    kind = "histogram"

    cell: Ints
    label: Ints
    count: Floats
    dropped_bits: int = 0
    dates: bool = False

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Histogram:
        return cls._added(cells_of(values.numbers), rows.label, rows.weight, rows.groups, 0, values.dates)

    @classmethod
    def total(cls, parts: Sequence[tuple[Histogram, Ints]], groups: int) -> Histogram:
        bits = max(part.dropped_bits for part, _ in parts)
        cell = np.concatenate([coarser(part.cell, bits - part.dropped_bits) for part, _ in parts])
        label = np.concatenate([codes[part.label] for part, codes in parts])
        count = np.concatenate([part.count for part, _ in parts])
        kept, dates = label >= 0, any(part.dates for part, _ in parts)
        return cls._added(cell[kept], label[kept], count[kept], groups, bits, dates)

    @classmethod
    def _added(
        cls, cell: Ints, label: Ints, count: Floats | None, groups: int, bits: int, dates: bool
    ) -> Histogram:
        distinct, code, more = bounded(cell, limits.BINS)
        pairs, (sums,) = tally(code * groups + label, len(distinct) * groups, count)
        code, label = np.divmod(pairs, max(groups, 1))
        return cls(distinct[code], label, sums, bits + more, dates)

    @property
    def size(self) -> int:
        return len(self.count)

    @property
    def written_as(self) -> Literal["dates", "numbers"] | None:
        if self.dates:
            return "dates"
        return "numbers" if (self.cell != NO_VALUE).any() else None

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        cells = shelf.put("cells", cell=self.cell, label=self.label, count=self.count)
        return {"cells": cells, "dropped_bits": self.dropped_bits, "dates": self.dates}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Histogram:
        cells = shelf.get(stored["cells"])
        require_sound(stored["dropped_bits"] in range(64))
        return cls(
            cells["cell"].to_numpy().astype(np.intp, casting="safe"),
            checked_codes(cells["label"], labels),
            checked_amounts(cells["count"], len(cells)),
            stored["dropped_bits"],
            bool(stored["dates"]),
        )

    def occupied(self) -> tuple[Floats, Floats, Ints]:
        """The least and greatest number of each occupied cell, ascending, and each entry's place among them.

        Missing values come after the last.
        """
        cells, row = np.unique(np.append(self.cell, NO_VALUE), return_inverse=True)
        top = cells[:-1] << self.dropped_bits
        bottom = top - ((1 << self.dropped_bits) - 1)
        return numbers_of(bottom), numbers_of(top), row[:-1]
