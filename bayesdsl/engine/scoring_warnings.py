"""What scoring saw that is no error, but that the user would want to know."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.engine.strangeness import Strangeness
from bayesdsl.errors import counted, quoted
from bayesdsl.inputs.values import Values
from bayesdsl.terms.plan import Plan

# A column is worth a warning when this many of its values, and this share, were never seen.
_MANY_UNSEEN, _MANY_UNSEEN_SHARE = 5, 0.25


@dataclass(frozen=True)
class Noticed:
    """Counts over some scored rows, which add up over batches."""

    rows: int = 0
    impossible: int = 0
    unseen: Counter[str] = field(default_factory=Counter)
    strange: Strangeness = field(default_factory=Strangeness)

    @classmethod
    def of(cls, plan: Plan, values: Sequence[Values], encoded: Sequence[Any], scores: Floats) -> Noticed:
        unseen: Counter[str] = Counter()
        for factor, read, own in zip(plan.active, values, encoded, strict=True):
            found = factor.term.unseen(read, own)
            if found is not None and (count := np.count_nonzero(found)):
                unseen[factor.name] = int(count)
        return cls(
            scores.shape[1],
            _impossible(scores),
            unseen,
            Strangeness.of(plan, values, encoded, scores.shape[1]),
        )

    def __add__(self, other: Noticed) -> Noticed:
        return Noticed(
            self.rows + other.rows,
            self.impossible + other.impossible,
            self.unseen + other.unseen,
            self.strange + other.strange,
        )

    def warnings(self) -> Iterator[str]:
        if self.impossible:
            yield (
                f"no class can produce {counted(self.impossible, 'row')}, "
                "so their results are null; use smoothing above 0"
            )
        yield from self.strange.warnings()
        for name, count in self.unseen.items():
            if count >= max(_MANY_UNSEEN, _MANY_UNSEEN_SHARE * self.rows):
                yield (
                    f"{count:,} of {self.rows:,} values of {quoted(name)} are "
                    "unseen in training and add nothing; is it the same column?"
                )


def _impossible(scores: Floats) -> int:
    """An impossible row has posteriors of NaN, or joint scores that are all ln 0."""
    possible = np.isfinite(scores[0])
    if possible.all():
        return 0
    return int(np.count_nonzero(~np.isfinite(scores[:, ~possible]).any(axis=0)))
