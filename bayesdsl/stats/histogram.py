"""Counts of a numeric feature by value and label, in at most `limits.BINS` cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints, tally
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.values import WrittenAs, combine_written_as
from bayesdsl.stats.cells import NO_VALUE, bounded, cells_of, coarser, numbers_of
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.stats.storing import Shelf, checked_amounts, checked_codes, require_sound, restored_kind


@dataclass(frozen=True)
class Histogram(Statistic):
    """One entry for each pair of cell and label that occurs. Missing values have the cell NO_VALUE."""

    kind = "histogram"

    cell: Ints
    label: Ints
    count: Floats
    dropped_bits: int = 0
    written_as: WrittenAs | None = None

    @classmethod
    def of(cls, values: Measured, rows: Rows) -> Histogram:
        written_as = None if values.missing().all() else values.written_as
        return cls._added(cells_of(values.numbers), rows.label, rows.weight, rows.groups, 0, written_as)

    @classmethod
    def total(cls, parts: Sequence[tuple[Histogram, Ints]], groups: int) -> Histogram:
        bits = max(part.dropped_bits for part, _ in parts)
        cell = np.concatenate([coarser(part.cell, bits - part.dropped_bits) for part, _ in parts])
        label = np.concatenate([codes[part.label] for part, codes in parts])
        count = np.concatenate([part.count for part, _ in parts])
        kept, written_as = label >= 0, combine_written_as(part.written_as for part, _ in parts)
        return cls._added(cell[kept], label[kept], count[kept], groups, bits, written_as)

    @classmethod
    def _added(
        cls,
        cell: Ints,
        label: Ints,
        count: Floats | None,
        groups: int,
        bits: int,
        written_as: WrittenAs | None,
    ) -> Histogram:
        distinct, code, more = bounded(cell, limits.BINS)
        pairs, (sums,) = tally(code * groups + label, len(distinct) * groups, count)
        code, label = np.divmod(pairs, max(groups, 1))
        return cls(distinct[code], label, sums, bits + more, written_as)

    @property
    def size(self) -> int:
        return len(self.count)

    def stored(self, shelf: Shelf) -> dict[str, Any]:
        cells = shelf.put("cells", cell=self.cell, label=self.label, count=self.count)
        return {"cells": cells, "dropped_bits": self.dropped_bits, "written_as": self.written_as}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Histogram:
        cells = shelf.get(stored["cells"])
        require_sound(stored["dropped_bits"] in range(64))
        return cls(
            cells["cell"].to_numpy().astype(np.intp, casting="safe"),
            checked_codes(cells["label"], labels),
            checked_amounts(cells["count"], len(cells)),
            stored["dropped_bits"],
            restored_kind(stored.get("written_as", stored.get("dates"))),
        )

    def occupied(self) -> tuple[Floats, Floats, Ints]:
        """The least and greatest number of each occupied cell, ascending, and each entry's place among them.

        Missing values come after the last.
        """
        cells, row = np.unique(np.append(self.cell, NO_VALUE), return_inverse=True)
        top = cells[:-1] << self.dropped_bits
        bottom = top - ((1 << self.dropped_bits) - 1)
        return numbers_of(bottom), numbers_of(top), row[:-1]
