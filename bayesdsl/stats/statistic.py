"""What every statistic can do, and the labelled rows from which one is taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from bayesdsl.arrays import Floats, Ints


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


class Statistic(Protocol):
    """Unsmoothed numbers about one feature, kept apart for each of a Summary's labels."""

    @classmethod
    def total(cls, parts: Sequence[tuple[Self, Ints]], groups: int) -> Self:
        """Add statistics up. Each comes with the new code of each of its labels, or -1 to drop one.

        This one operation merges shards, joins spellings of a label and leaves a fold out.
        """

    @property
    def size(self) -> int:
        """How many numbers are held."""
