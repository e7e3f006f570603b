"""What bernoulli, categorical and binned share: smoothed shares of counted levels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl.contrasts.contrast import Contrast, Survey
from bayesdsl.contrasts.levels import level_contrasts
from bayesdsl.families.base import Changes, Context, Feature, Round
from bayesdsl.families.options import Smoothing, Words
from bayesdsl.inputs.values import Values
from bayesdsl.reference import formulas
from bayesdsl.reference.likelihood import Formula, Training
from bayesdsl.stats.joint import Itemised
from bayesdsl.terms.finders import Finder
from bayesdsl.terms.lookup import Lookup
from bayesdsl.terms.sparse import Table, entries_of, table_of


class Counted(Feature):
    """A distribution over levels, of which a missing value may be one."""

    # Parents are other features, so `specs` chooses them itself.
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        "missing": ["level", "error"],
        "backoff": [0, 0.5],
        "parents": [],
    }
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.2, 1.0, 5.0, 25.0]}

    missing: Literal["skip", "error", "level"] = "skip"  # type: ignore[assignment]
    """A missing value adds nothing (skip), is refused (error) or counts as a level of its own (level)."""
    parents: Annotated[Words, Field(max_length=limits.PARENTS)] = ()
    """Up to three other features on which this one depends, within each class."""
    backoff: Smoothing = 5.0
    """With parents: how many rows' worth of the estimate without the last parent is mixed in."""

    @abstractmethod
    def estimate(self, statistic: Any, context: Context) -> Lookup: ...

    @abstractmethod
    def itemised(self, values: Any) -> Itemised:
        """The values as items that add up across tables, to be counted with those of other features."""

    @abstractmethod
    def values_of(self, column: Itemised) -> Values:
        """Values that count as those behind the items did."""

    def reference(self, training: Training) -> Formula:
        return formulas.counted(training)

    def most_levels(self, column: Itemised) -> int:
        return len(column.items)

    def parent_names(self) -> Sequence[str]:
        return self.parents

    def unfit_for_parents(self) -> str | None:
        return None

    def smoothed(self, levels: pl.Series, counts: Table, finder: Finder) -> Lookup:
        """(count + a) / (n + a × levels), from a row of counts for each level and one for missing values."""
        classes = counts.shape[1]
        entries = entries_of(counts, len(levels) + int(self.missing == "level"))
        missing_is_level = bool((entries.row == len(levels)).any())
        scored = len(levels) + int(missing_is_level)
        totals = np.bincount(entries.label, entries.value, classes)
        # Any smoothing above 0 gives a class without values uniform shares.
        smoothing = np.where(totals > 0, self.smoothing, 1.0)
        with np.errstate(divide="ignore"):
            denominator = np.log(totals + smoothing * scored)
            uncounted = np.log(smoothing) - denominator
        logs = np.log(entries.value + self.smoothing) - denominator[entries.label]
        table = table_of(len(levels) + 2, np.zeros(scored), uncounted, entries._replace(value=logs))
        return Lookup(levels, counts, table, finder, missing_is_level)

    def contrasts(self, statistic: Any, term: Lookup, values: Any, survey: Survey) -> Sequence[Contrast]:
        return level_contrasts(term, values, survey)

    def tuning_rounds(self) -> Sequence[Round]:
        return [Counted._count_gaps, *super().tuning_rounds()]

    def _count_gaps(self, values: Values) -> list[Changes]:
        return [{"missing": "level"}] if self.missing == "skip" and values.missing().any() else []


def exact_number(bound: float) -> str:
    """Write a bound with the fewest digits that read back as the same number."""
    return repr(float(bound)).removesuffix(".0")
