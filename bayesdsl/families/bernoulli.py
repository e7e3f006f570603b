"""A yes-or-no feature. A false value is evidence too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np

from bayesdsl.arrays import Ints
from bayesdsl.families.base import Conflict, Context, Feature, Number, Word
from bayesdsl.families.counted import smoothed_lookup
from bayesdsl.inputs.readings import Flags
from bayesdsl.inputs.spelling import keys_of, strings
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.term import Lookup

_ITEMS = ("false", "true", "")


class Bernoulli(Feature):
    """A flag: P(true) = (true + a) / (n + 2a)."""

    statistic = Counts
    counting = ("values", "threshold")

    distribution: Literal["bernoulli"] = "bernoulli"
    values: tuple[Word, Word] | None = None
    """The two values of the column: [for false, for true]."""
    threshold: Number | None = None
    """Read the column as numbers, which are true above this."""

    def reading(self) -> Flags:
        return Flags(self.values, self.threshold)

    def summarise(self, values: Ints, rows: Rows) -> Counts:
        return Counts.of(strings(_ITEMS), values, rows)

    def estimate(self, statistic: Counts, context: Context) -> Lookup:
        rows = np.array([_ITEMS.index(item) for item in statistic.items], np.intp)
        levels = self.values or _ITEMS[:2]
        if self.threshold is not None:
            levels = (f"≤ {self.threshold:.15g}", f"> {self.threshold:.15g}")
        return smoothed_lookup(self, strings(levels), statistic.dense(rows, 3, context.classes), None)

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        if self.values is None:
            return
        if self.threshold is not None:
            yield Conflict("threshold", "'threshold' and 'values' cannot both be set", "keep one of them")
        if len(set(keys_of(self.values, case_sensitive)) - {""}) < 2:
            yield Conflict("values", "'values' needs two different values", "write [for false, for true]")
