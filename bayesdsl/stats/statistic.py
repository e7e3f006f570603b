"""What every statistic can do, and the labelled rows from which one is taken."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.inputs.values import Written, WrittenAs
from bayesdsl.stats.storing import Shelf

if TYPE_CHECKING:
    from bayesdsl.stats.moments import Moments


@dataclass(frozen=True)
class Rows:
    """The label codes and positive weights of a batch. Each of the `groups` codes occurs."""

    label: Ints
    groups: int
    weight: Floats | None = None

    @cached_property
    def order(self) -> Ints:
        """The permutation that brings equal labels together."""
        # NumPy sorts 16-bit integers by radix.
        return np.argsort(self.label.astype(np.min_scalar_type(self.groups)), kind="stable")

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.label, minlength=self.groups)

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes


@dataclass(frozen=True)
class Observed(Written):
    """What training saw of one column: the weight of its values by class, and their range if numeric.

    Where training kept no range, one is `assumed`.
    """

    count: Floats
    span: tuple[float, float] | None = None
    written_as: WrittenAs | None = None
    assumed: bool = False


class Statistic(Written, ABC):
    """Unsmoothed numbers about one feature, kept apart for each of a Summary's labels."""

    # What a model file calls this statistic.
    kind: ClassVar[str]

    @classmethod
    @abstractmethod
    def total(cls, parts: Sequence[tuple[Self, Ints]], groups: int) -> Self:
        """Add statistics up. Each comes with the new code of each of its labels, or -1 to drop one.

        This one operation merges shards, joins spellings of a label and leaves a fold out.
        """

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many numbers are held."""

    @abstractmethod
    def stored(self, shelf: Shelf) -> dict[str, Any]:
        """The statistic as JSON data. Anything large goes on the shelf, as a table."""

    @classmethod
    @abstractmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Self:
        """The inverse of `stored`. Raises ValueError if the numbers do not fit together."""

    def item_totals(self) -> Sequence[tuple[pl.Series, Floats]]:
        """For each column that it counts by item, return the items and their counts over all labels."""
        return ()

    def with_items(self, items: Sequence[pl.Series], groups: int) -> Self:
        """Rename the items of `item_totals`, adding up the counts of those that get the same name."""
        return self

    def of_numbers(self) -> Moments | None:
        """The Moments of the one number that it keeps of a row, if it keeps them."""
        return None
