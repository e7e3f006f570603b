"""What only some features can do. A feature lists the protocols that it keeps among its base classes.

A caller asks with `isinstance(feature, Prunable)`, and never names a distribution's own class.

| Protocol | The feature | Serves |
|---|---|---|
| `Validated` | checks what it counted | limits and warnings in training |
| `Prunable` | drops rare levels or words | saving |
| `Resumable` | reads later rows as it read earlier ones | `update` |
| `Simulated` | makes up held-out rows | importance |
| `Reshapable` | is one of several shapes for a number | `tune`, findings |
| `MultiView` | can read its column in other ways | `tune` |
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.spelling import fold, tidy
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.feature_mixins import Changes, Round
from bayesdsl.distributions.statistics.counts import POOLED
from bayesdsl.distributions.term import Term
from bayesdsl.errors import DataError, quoted


class Validated:
    """A feature that checks its statistic during training. It overrides the checks that apply to it."""

    def numbers_per_class(self) -> int:
        """Return how many statistics are held for every class, however few rows the class has."""
        return 1

    def refuse_oversized(self, name: str, statistic: Any, classes: int) -> None:
        """Raise DataError if the statistic, or its term for so many classes, is past a limit."""

    def warnings(self, name: str, statistic: Any, case_sensitive: bool) -> Iterable[str]:
        """Give what the user should hear about the training values."""
        return ()

    def telling_spellings(self, statistic: Any, class_of_label: Ints) -> Sequence[str]:
        """Return the values that told the classes apart, if ignoring letter case makes them all one level."""
        return ()


class Prunable(ABC):
    """A feature that counts levels or words, and may leave the rare ones out of its term."""

    @abstractmethod
    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning | None:
        """Say which counted items are too rare to score, given how often each was counted.

        Return None if the items are not text from the table.
        """

    def compacted(self, statistic: Any) -> Any:
        """Return the smallest part of the statistic that gives the same estimate."""
        return statistic


class Resumable(ABC):
    """A feature whose way of reading new rows depends on the rows that it has counted."""

    @abstractmethod
    def continuing(self, statistic: Any) -> Feature:
        """Return the declared feature that reads more rows as those behind the statistic were read."""


class Simulated(ABC):
    """A feature whose term would look better on its own `typical` values than on new rows."""

    @abstractmethod
    def simulate_held_out(self, statistic: Any, class_weight: Floats, draws: int) -> Simulation | None:
        """Simulate `draws` held-out rows for each class, so that importance is not overstated.

        Return None if nothing was counted.
        """


class Reshapable:
    """A distribution of one number, which another such distribution may replace."""

    def reshapable(self) -> bool:
        """Tell whether, with these options, `tune` may give the column another distribution."""
        return True

    def suits(self, values: Any) -> bool:
        """Tell whether `tune` may choose this distribution for such values."""
        return True

    def poor_fit(self, values: Any, truth: Ints) -> PoorFit | None:
        """Name a better distribution if the values, of the classes `truth`, plainly have another shape."""
        return None


class MultiView(ABC):
    """A feature whose column can also be read in other ways, as text can by words or by characters."""

    @abstractmethod
    def views(self, values: Any) -> Sequence[View]:
        """Return the other ways to read the column, which `tune` may add beside this feature."""


class Pruning(NamedTuple):
    """For each item that a feature counted: the key by which it is matched, and whether it is pruned."""

    keys: pl.Series
    pruned: Bools


@dataclass(frozen=True)
class PoorFit:
    """A distribution misplaces up to `gap` of the values, and `better` would suit them."""

    gap: float
    better: str


@dataclass(frozen=True)
class View:
    """`changes` that read a column in another way, and the `rounds` that then tune the other options."""

    name: str
    description: str
    changes: Changes
    rounds: Sequence[Round] = ()


@dataclass(frozen=True)
class Simulation:
    """A term estimated from part of a statistic, and rows of the classes `truth` made from the rest."""

    term: Term
    encoded: Any
    truth: Ints


def rounded(totals: Floats) -> Floats:
    """Round counts, so that the order in which fractional weights were added does not decide a comparison."""
    return pl.Series(totals).round_sig_figs(12).to_numpy()


def prune_levels(items: pl.Series, totals: Floats, min_count: int, case_sensitive: bool) -> Pruning:
    """Prune each level whose spellings together were counted fewer than `min_count` times.

    A `min_count` of 1 prunes nothing, not even a level of fractional weight. A missing value is no level.
    """
    keys = fold(tidy(items), case_sensitive)
    if min_count == 1:
        return Pruning(keys, np.zeros(len(keys), bool))
    level, _ = factorize(keys)
    rare = rounded(np.bincount(level, totals).astype(np.float64))[level] < min_count
    return Pruning(keys, (rare & (keys != "").to_numpy()) | (keys == POOLED).to_numpy())


def refuse_large_table(feature: Feature, rows: int, classes: int) -> None:
    """Refuse a table of likelihoods that would not fit in memory."""
    if rows * classes > limits.TABLE_CELLS:
        raise DataError(
            f"column {quoted(feature.column)} needs {rows:,} × {classes:,} likelihoods, over the limit of "
            f"{limits.TABLE_CELLS:,}; leave it out or, for text, set 'min_count' or 'max_vocabulary'"
        )
