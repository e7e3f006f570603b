"""The rows that two models label differently."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.errors import SpecError, listed
from bayesdsl.evaluation.tally import HeldOut, Judge
from bayesdsl.inputs.spelling import strings
from bayesdsl.tables.as_text import stacked
from bayesdsl.tables.batch import Batch

_OWN_COLUMNS = ("row", "actual", "a", "b")

Side = tuple[Judge, HeldOut]


class Changes:
    """Counts them by their two labels, and holds the first of them with the `keep` columns."""

    def __init__(self, keep: Sequence[str]) -> None:
        self.keep, self.count = tuple(dict.fromkeys(keep)), 0
        if clash := [name for name in self.keep if name in _OWN_COLUMNS]:
            raise SpecError(f"cannot keep {listed(clash)}: the changed rows have such a column of their own")
        self._pairs: list[pl.DataFrame] = []
        self._rows: list[pl.DataFrame] = []

    def add(self, batch: Batch, a: Side, b: Side) -> None:
        (judge, ours), (rival, theirs) = a, b
        one, other = judge.predicted(ours), rival.predicted(theirs)
        # The rival's number for each of our classes. The last entry stands for no prediction.
        number = {key: at for at, key in enumerate(rival.classes.keys)}
        same = np.array([*(number.get(key, len(number)) for key in judge.classes.keys), -1])
        (changed,) = (same[one] != other).nonzero()
        one, other, position = one[changed], other[changed], ours.position[changed]
        actual = judge.actual(ours)[changed]
        rows = pl.DataFrame(
            {
                **{name: batch.columns[name].gather(position) for name in self.keep},
                "row": np.asarray(batch.rows)[position],
                "actual": strings(judge.labels()).gather(actual),
                "a": strings([*judge.labels(), None]).gather(one),
                "b": strings([*rival.labels(), None]).gather(other),
            }
        )
        right = {"a_right": one == ours.truth[changed], "b_right": other == theirs.truth[changed]}
        pairs = pl.DataFrame({"a": rows["a"], "b": rows["b"], "rows": np.ones(len(rows), int), **right})
        pairs = pairs.cast(dict.fromkeys(right, pl.Int64))
        self._pairs = [pl.concat([*self._pairs, pairs]).group_by("a", "b").sum()]
        if self.count < limits.CHANGED_ROWS:
            self._rows.append(rows.head(limits.CHANGED_ROWS - self.count))
        self.count += len(rows)

    def pairs(self) -> pl.DataFrame:
        return self._pairs[0].sort("rows", "a", "b", descending=[True, False, False])

    def rows(self) -> pl.DataFrame:
        return stacked(self._rows)
