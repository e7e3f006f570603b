"""The contract of a sufficient statistic, and how one is stored in a model file."""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast, get_args

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Written, WrittenAs


@dataclass(frozen=True)
class Shelf:
    """One feature's folder in a model file. `members` holds every file of the model, by path."""

    members: dict[str, bytes]
    folder: str

    def put(self, name: str, **columns: Any) -> str:
        """Store columns, but for those that are None, as a table. Returns what `get` needs to find it."""
        frame = pl.DataFrame({key: values for key, values in columns.items() if values is not None})
        frame.write_parquet(buffer := io.BytesIO(), statistics=False)
        path = f"{self.folder}/{name}.parquet"
        self.members[path] = buffer.getvalue()
        return path

    def get(self, path: str) -> pl.DataFrame:
        return pl.read_parquet(self.members[path])

    def within(self, name: str) -> Shelf:
        """A folder of its own for one part of a statistic."""
        return Shelf(self.members, f"{self.folder}/{name}")


def checked_amounts(values: Any, size: int, least: float = 0.0) -> Floats:
    """Exactly `size` finite numbers, none below `least`."""
    amounts = np.asarray(values, np.float64)
    require_sound(amounts.shape == (size,) and bool((np.isfinite(amounts) & (amounts >= least)).all()))
    return amounts


def checked_codes(values: pl.Series, size: int) -> Ints:
    """Whole numbers from 0 to below `size`."""
    codes = values.to_numpy().astype(np.intp, casting="safe")
    require_sound(bool(((codes >= 0) & (codes < size)).all()))
    return codes


def restored_kind(stored: Any) -> WrittenAs | None:
    """Return what a column was written as. Formats 1 and 2 stored only whether it held dates."""
    if isinstance(stored, bool):
        return "dates" if stored else None
    require_sound(stored is None or stored in get_args(WrittenAs))
    return cast("WrittenAs | None", stored)


def require_sound(sound: bool) -> None:
    if not sound:
        raise ValueError("its numbers do not fit together")


if TYPE_CHECKING:
    from bayesdsl.distributions.statistics.moments import Moments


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
