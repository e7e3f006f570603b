"""Columns that have plainly broken since training: gone blank, or far outside their range."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdsl.arrays import Floats
from bayesdsl.errors import listed, quoted
from bayesdsl.inputs.values import Values
from bayesdsl.stats.statistic import Observed
from bayesdsl.terms.plan import Factor, Plan
from bayesdsl.terms.term import day, figure

# Fewer rows than this, in training or in a batch, show nothing.
_LEAST_ROWS = 20
_NEARLY_ALL, _MOST = 0.9, 0.5
# A number is far outside the training range once it is this share of the range's width beyond it,
# or this share below a positive minimum, as it is in larger units.
_FAR = 0.5
# Training kept only how many words a text had. With so many in a row, it nearly always had some.
_USUAL_PIECES = 3
# A column of numbers is looked at whole only if one of so many, evenly spaced, is amiss.
_PROBES = 12
_MOST_WARNINGS = 5


@dataclass(frozen=True)
class Strangeness:
    """Counts by column, over the `rows` of batches that were large enough. They add up."""

    rows: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    far: Counter[str] = field(default_factory=Counter)
    ranges: dict[str, Observed] = field(default_factory=dict)

    @classmethod
    def of(cls, plan: Plan, values: Sequence[Values], encoded: Sequence[Any], rows: int) -> Strangeness:
        if min(rows, plan.trained) < _LEAST_ROWS:
            return _NOTHING
        found = cls(rows)
        for factor, read, own in zip(plan.active, values, encoded, strict=True):
            found._look_at(factor, read, own, plan.trained)
        return found

    def _look_at(self, factor: Factor, values: Values, encoded: Any, trained: float) -> None:
        if factor.term.piece_noun() is not None and len(factor.observed) > 1:
            # Of columns that are counted together, training kept neither their ranges nor their gaps.
            return
        usual = trained * (_NEARLY_ALL if factor.term.piece_noun() is None else _USUAL_PIECES)
        for wanted, part, observed in zip(factor.inputs, values.parts(), factor.observed, strict=True):
            if (numbers := part.as_numbers()) is not None:
                if not self._amiss(wanted.column, numbers, observed):
                    continue
                missing = part.missing()
            else:
                missing = factor.term.absent(values, encoded) if part is values else part.missing()
            if (count := np.count_nonzero(missing)) and observed.count.sum() >= usual:
                self.missing[wanted.column] = int(count)

    def _amiss(self, column: str, numbers: Floats, observed: Observed) -> bool:
        """Whether any of a few numbers is missing or far. If so, those that are far are counted."""
        low, high = _near(observed)
        for number in numbers[:: max(1, len(numbers) // _PROBES)].tolist():
            if not low <= number <= high:
                break
        else:
            return False
        if far := np.count_nonzero((numbers < low) | (numbers > high)):
            self.far[column], self.ranges[column] = int(far), observed
        return True

    def __add__(self, other: Strangeness) -> Strangeness:
        if not other.rows:
            return self
        return Strangeness(
            self.rows + other.rows,
            self.missing + other.missing,
            self.far + other.far,
            self.ranges | other.ranges,
        )

    def warnings(self) -> Iterator[str]:
        advice = "`bayesdsl drift` shows what has changed"
        if blank := [name for name, count in self.missing.items() if count >= _NEARLY_ALL * self.rows]:
            yield (
                f"{listed(blank)} {'is' if len(blank) == 1 else 'are'} missing in nearly every row, "
                f"but training nearly always had a value; {advice}"
            )
        far = [name for name, count in self.far.items() if count > _MOST * (self.rows - self.missing[name])]
        for name in far[:_MOST_WARNINGS]:
            observed = self.ranges[name]
            low, high = map(day if observed.dates else figure, observed.span or ())
            yield (
                f"most values of {quoted(name)} are far outside the training range, {low} to {high}, "
                f"so these predictions are suspect; {advice}"
            )


def _near(observed: Observed) -> tuple[float, float]:
    """The numbers that are not far outside the training range."""
    if observed.span is None or observed.assumed or observed.span[0] == observed.span[1]:
        return -np.inf, np.inf
    low, high = observed.span
    margin = _FAR * (high - low)
    return low - (min(margin, _FAR * low) if low > 0 else margin), high + margin


_NOTHING = Strangeness()
