"""A yes-or-no feature. A false value is evidence too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from bayesdsl.families.base import Conflict, Context
from bayesdsl.families.counted import Counted, exact_number
from bayesdsl.families.options import Number, Word
from bayesdsl.inputs.flags import Flagged, Flags
from bayesdsl.inputs.spelling import keys_of, strings
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.joint import Itemised
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.finders import Truths
from bayesdsl.terms.lookup import Lookup

_ITEMS = ("false", "true", "")


class Bernoulli(Counted):
    """A flag: P(true) = (true + a) / (n + 2a)."""

    statistic = Counts
    counting = ("values", "threshold")
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        **Counted.examples,
        "values": [["off", "on"], ["아니오", "it's"]],
        "threshold": [0, 2.5],
    }

    distribution: Literal["bernoulli"] = "bernoulli"
    values: tuple[Word, Word] | None = None
    """The two values of the column: [for false, for true]."""
    threshold: Number | None = None
    """Read the column as numbers, which are true above this."""

    def reading(self) -> Flags:
        return Flags(self.values, self.threshold)

    def summarise(self, values: Flagged, rows: Rows) -> Counts:
        return Counts.of(strings(_ITEMS), values.codes, rows)

    def itemised(self, values: Flagged) -> Itemised:
        return Itemised(values.codes, strings(_ITEMS))

    def values_of(self, column: Itemised) -> Flagged:
        return Flagged(np.array([_ITEMS.index(item) for item in column.items], np.intp)[column.code])

    def most_levels(self, column: Itemised) -> int:
        return 2

    def estimate(self, statistic: Counts, context: Context) -> Lookup:
        rows = np.array([_ITEMS.index(item) for item in statistic.items], np.intp)
        levels = self.values or _ITEMS[:2]
        if self.threshold is not None:
            levels = (f"≤ {exact_number(self.threshold)}", f"> {exact_number(self.threshold)}")
        counts = statistic.dense(rows, len(_ITEMS), context.classes)
        return self.smoothed(strings(levels), counts, Truths(self.reading()))

    def plain(self) -> Bernoulli:
        return self.model_copy(update={"values": None, "threshold": None})

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        if self.values is None:
            return
        if self.threshold is not None:
            yield Conflict("threshold", "'threshold' and 'values' cannot both be set", "keep one of them")
        if len(set(keys_of(self.values, case_sensitive)) - {""}) < 2:
            yield Conflict("values", "'values' needs two different values", "write [for false, for true]")
