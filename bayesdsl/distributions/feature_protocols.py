"""Optional abilities of a feature. A feature that has one lists its protocol among its base classes.

A caller asks with `isinstance(feature, Prunable)`, and never names a distribution's own class.

| Protocol | The feature | Used by |
|---|---|---|
| `Validated` | checks what it counted | limits and warnings in training |
| `Blockwise` | is counted and estimated with the others of its class | training, the Plan |
| `Prunable` | drops rare levels or words | saving |
| `Resumable` | reads later rows as it read earlier ones | `update` |
| `Simulated` | simulates held-out rows | importance |
| `Replaceable` | is one of several distributions for a number | `tune`, findings |
| `MultiView` | can read its column in other ways | `tune` |
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.spelling import fold_case, normalize_spelling
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.feature_mixins import OptionChanges, TuningRound
from bayesdsl.distributions.statistics.counts import POOLED_ITEM
from bayesdsl.distributions.term import Term
from bayesdsl.errors import DataError, quoted


class Validated:
    """A feature that checks its statistic during training. It overrides the checks that apply to it."""

    def numbers_per_class(self) -> int:
        """Return how many numbers the statistic holds for every class, however few rows the class has."""
        return 1

    def refuse_oversized(self, name: str, statistic: Any, classes: int) -> None:
        """Raise DataError if the statistic of the feature `name`, or the term made from it, is too large."""

    def warnings(self, name: str, statistic: Any, case_sensitive: bool) -> Iterable[str]:
        """Return warnings about the training values of the feature `name`."""
        return ()

    def find_predictive_spellings(self, statistic: Any, class_of_label: Ints) -> Sequence[str]:
        """Find spellings that predict the class but differ only in letter case, such as "a" and "A".

        They are returned only if ignoring case would leave the feature with a single level.
        `class_of_label` has the class index of each of the statistic's labels.
        """
        return ()


class Blockwise(ABC):
    """A feature whose statistic is the `Moments` of its one column, which are counted as a `MomentBlock`."""

    @classmethod
    @abstractmethod
    def estimate_block(cls, features: Sequence[Any], statistics: Sequence[Any]) -> Sequence[Term]:
        """Return what `estimate` would for each of these features of this class, from its statistic."""


def group_blockwise(features: Mapping[str, Feature]) -> dict[type[Blockwise], list[str]]:
    """Return the names of the features of each class that lists `Blockwise` among its own bases.

    A subclass is left out, since it may count or estimate in a way of its own.
    """
    by_class: dict[Any, list[str]] = defaultdict(list)
    for name, feature in features.items():
        by_class[type(feature)].append(name)
    return {kind: names for kind, names in by_class.items() if Blockwise in kind.__bases__}


class Prunable(ABC):
    """A feature that counts levels or words, and may leave the rare ones out of its term."""

    @abstractmethod
    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning | None:
        """Decide which levels or words are too rare to score. `totals` has the count of each item.

        Return None if the items are not text from the table.
        """

    def compact_statistic(self, statistic: Any) -> Any:
        """Return the smallest part of the statistic that gives the same estimate."""
        return statistic


class Resumable(ABC):
    """A feature whose way of reading new rows depends on the rows that it has counted."""

    @abstractmethod
    def resume_from(self, statistic: Any) -> Feature:
        """Return the feature with which to read new rows, so that they are read as the counted ones were."""


class Simulated(ABC):
    """A feature whose term would look better on its own `typical` values than on new rows."""

    @abstractmethod
    def simulate_held_out(self, statistic: Any, class_weight: Floats, draws: int) -> Simulation | None:
        """Simulate `draws` held-out rows for each class, so that importance is not overstated.

        `class_weight` has the training weight of each class. Return None if nothing was counted.
        """


class Replaceable:
    """A distribution of one number, which `tune` or a finding may replace with another of this kind."""

    def is_replaceable(self) -> bool:
        """Tell whether, with these options, `tune` may give the column another distribution."""
        return True

    def suits(self, values: Any) -> bool:
        """Tell whether `tune` may choose this distribution for such values."""
        return True

    def find_poor_fit(self, values: Any, truth: Ints) -> PoorFit | None:
        """Suggest a better distribution if this one clearly does not fit the values, or else return None.

        `truth` has the class index of each row.
        """
        return None


class MultiView(ABC):
    """A feature whose column can also be read in other ways, as text can by words or by characters."""

    @abstractmethod
    def views(self, values: Any) -> Sequence[ColumnView]:
        """Return the other ways to read the column, which `tune` may add beside this feature."""


class Pruning(NamedTuple):
    """The result of `Prunable.prune`, with an element for each item that the feature counted.

    `keys` has the normalised spelling by which the item is matched, and `pruned` whether it is left out.
    """

    keys: pl.Series
    pruned: Bools


@dataclass(frozen=True)
class PoorFit:
    """A finding that a distribution does not fit its values, with the name of a `better` one.

    `ks_distance` is the Kolmogorov-Smirnov distance between the values and the fitted distribution.
    """

    ks_distance: float
    better: str


@dataclass(frozen=True)
class ColumnView:
    """Another way to read a feature's column, such as a text by its characters instead of its words.

    `changes` are the options that select it, and `rounds` then tune the other options.
    """

    name: str
    description: str
    changes: OptionChanges
    rounds: Sequence[TuningRound] = ()


@dataclass(frozen=True)
class Simulation:
    """A term estimated from part of a statistic, and held-out rows simulated from the rest.

    `encoded` has those rows as the term encodes them, and `truth` the class index of each.
    """

    term: Term
    encoded: Any
    truth: Ints


def round_counts(totals: Floats) -> Floats:
    """Round counts to 12 digits, so that the order in which weights were added cannot decide a comparison."""
    return pl.Series(totals).round_sig_figs(12).to_numpy()


def prune_levels(items: pl.Series, totals: Floats, min_count: int, case_sensitive: bool) -> Pruning:
    """Prune each level whose spellings together were counted fewer than `min_count` times.

    A `min_count` of 1 prunes nothing, not even a level of fractional weight. A missing value is no level.
    """
    keys = fold_case(normalize_spelling(items), case_sensitive)
    if min_count == 1:
        return Pruning(keys, np.zeros(len(keys), bool))
    level, _ = factorize(keys)
    level_totals = round_counts(np.bincount(level, totals).astype(np.float64))
    is_rare = (level_totals[level] < min_count) & (keys != "").to_numpy()
    # The pooled item stands for levels that were pruned before, however large its count is.
    return Pruning(keys, is_rare | (keys == POOLED_ITEM).to_numpy())


def refuse_large_table(feature: Feature, rows: int, classes: int) -> None:
    """Raise DataError if a table of `rows` × `classes` likelihoods would be over the limit on its size."""
    if rows * classes > limits.TABLE_CELLS:
        raise DataError(
            f"column {quoted(feature.column)} needs {rows:,} × {classes:,} likelihoods, over the limit of "
            f"{limits.TABLE_CELLS:,}; leave it out or, for text, set 'min_count' or 'max_vocabulary'"
        )
