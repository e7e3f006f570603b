"""The base class of a sufficient statistic, and the means by which one is stored in a model file.

A statistic is kept by *label*: a code from 0 for a group of rows. While counting, a label may be one spelling
of a class, or a class within one fold. `Statistic.total` renumbers the labels, and by the time that a term is
estimated they are the model's classes. `groups` is always the number of labels.
"""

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
from bayesdsl.columns.base import HasWrittenAs, WrittenAs

if TYPE_CHECKING:
    from bayesdsl.distributions.statistics.moments import Moments


class Statistic(HasWrittenAs, ABC):
    """The unsmoothed numbers that training keeps about one feature, separately for each label.

    `Sums` and `Moments` cover most needs. Another subclass sets `kind`, and writes `size`, `total`, `stored`
    and `restored`.

    Attributes:
        kind: The name of this type of statistic in a model file.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> class Maximum(extend.Statistic):
        ...     kind = "maximum"
        ...     def __init__(self, by_label):
        ...         self.by_label = np.asarray(by_label, float)
        ...     @property
        ...     def size(self):
        ...         return len(self.by_label)
        ...     @classmethod
        ...     def total(cls, parts, groups):
        ...         result = np.zeros(groups)  # The values are never negative.
        ...         for part, codes in parts:
        ...             np.maximum.at(result, codes[codes >= 0], part.by_label[codes >= 0])
        ...         return cls(result)
        ...     def stored(self, shelf):
        ...         return {"maximum": self.by_label.tolist()}
        ...     @classmethod
        ...     def restored(cls, stored, labels, shelf):
        ...         if len(stored["maximum"]) != labels:
        ...             raise ValueError("it needs one maximum for each label")
        ...         return cls(stored["maximum"])
        >>> parts = [(Maximum([1, 7]), np.array([0, 1])), (Maximum([9, 4]), np.array([-1, 0]))]
        >>> Maximum.total(parts, groups=2).by_label.tolist()
        [4.0, 7.0]
    """

    kind: ClassVar[str]

    @classmethod
    @abstractmethod
    def total(cls, parts: Sequence[tuple[Self, Ints]], groups: int) -> Self:
        """Add statistics up, while renumbering or dropping their labels.

        This one operation merges shards, joins the spellings of a class and leaves a fold out.

        Args:
            parts: Pairs of a statistic and an array with the new code of each of its labels. Labels with the
                same new code are added together, and a code of -1 drops its label.
            groups: The number of labels in the result.

        Returns:
            The statistic of all the rows whose labels were kept.
        """

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many numbers the statistic holds."""

    @abstractmethod
    def stored(self, shelf: Shelf) -> dict[str, Any]:
        """Convert the statistic to the form in which a model file holds it.

        Args:
            shelf: Where to put large arrays, as tables.

        Returns:
            Data that can be written as JSON, including the paths that `shelf.put` returned.
        """

    @classmethod
    @abstractmethod
    def restored(cls, stored: Mapping[str, Any], labels: int, shelf: Shelf) -> Self:
        """Rebuild a statistic from a model file.

        Args:
            stored: What the method `stored` returned.
            labels: The number of labels that the statistic must have.
            shelf: Where to get its tables.

        Returns:
            The statistic that was stored.

        Raises:
            ValueError: If the numbers do not fit together, as in a damaged file.
        """

    def item_totals(self) -> Sequence[tuple[pl.Series, Floats]]:
        """List the levels or words that the statistic counts, so that rare ones can be hashed or dropped.

        Returns:
            For each column that is counted by item, the items and the count of each over all labels. The
            default is no columns.
        """
        return ()

    def rename_items(self, items: Sequence[pl.Series], groups: int) -> Self:
        """Rename the items of `item_totals`, adding up the counts of those that get the same name.

        Args:
            items: For each column of `item_totals`, the new name of each of its items.
            groups: The number of labels.

        Returns:
            The statistic with the new names.
        """
        return self

    def get_moments(self) -> Moments | None:
        """Give the moments of the feature's one numeric column, for drift tests and training checks.

        Returns:
            The `Moments`, or None if the statistic does not keep them.
        """
        return None


@dataclass(frozen=True)
class Rows:
    """The label and the weight of each training row in a batch.

    Attributes:
        label: For each row, a code from 0 to below `groups`. Every code occurs.
        groups: The number of labels.
        weight: For each row, a weight above 0, or None if every weight is 1.

    Example:
        >>> import bayesdsl.extend as extend
        >>> import numpy as np
        >>> extend.Rows(np.array([1, 0, 1]), groups=2).sizes.tolist()
        [1, 2]
    """

    label: Ints
    groups: int
    weight: Floats | None = None

    @cached_property
    def order(self) -> Ints:
        """The row indices, stably sorted by label."""
        # NumPy sorts 16-bit integers by radix.
        return np.argsort(self.label.astype(np.min_scalar_type(self.groups)), kind="stable")

    @cached_property
    def sizes(self) -> Ints:
        """The number of rows that have each label, whatever their weights."""
        return np.bincount(self.label, minlength=self.groups)

    @cached_property
    def starts(self) -> Ints:
        """The position in `order` at which each label's rows begin."""
        return np.cumsum(self.sizes) - self.sizes


@dataclass(frozen=True)
class Observed(HasWrittenAs):
    """What training saw of one column.

    Attributes:
        count: For each class, the total weight of the values that were not missing.
        span: The least and the greatest number, or None if the column had no numbers.
        written_as: Whether the numbers stand for "numbers", "dates" or "times", or None if that is not known.
        assumed: Whether `span` is only a stand-in, because training did not keep the real range.
    """

    count: Floats
    span: tuple[float, float] | None = None
    written_as: WrittenAs | None = None
    assumed: bool = False


@dataclass(frozen=True)
class Shelf:
    """One feature's folder in a model file, where its statistic stores large arrays as Parquet tables.

    Attributes:
        members: The content of every file in the model, by path.
        folder: The path of this folder.

    Example:
        >>> import bayesdsl.extend as extend
        >>> shelf = extend.Shelf({}, "features/0")
        >>> path = shelf.put("cells", count=[2.0, 5.0])
        >>> shelf.get(path)["count"].to_list()
        [2.0, 5.0]
    """

    members: dict[str, bytes]
    folder: str

    def put(self, name: str, **columns: Any) -> str:
        """Store some arrays as the columns of a table.

        Args:
            name: The name of the table, which must be unique in this folder.
            **columns: Arrays of equal length, by name. Any that is None is left out.

        Returns:
            The path to pass to `get`.
        """
        frame = pl.DataFrame({key: values for key, values in columns.items() if values is not None})
        frame.write_parquet(buffer := io.BytesIO(), statistics=False)
        path = f"{self.folder}/{name}.parquet"
        self.members[path] = buffer.getvalue()
        return path

    def get(self, path: str) -> pl.DataFrame:
        """Read a stored table.

        Args:
            path: What `put` returned.

        Returns:
            The table.

        Raises:
            KeyError: If the model has no such file.
        """
        return pl.read_parquet(self.members[path])

    def within(self, name: str) -> Shelf:
        """Make a subfolder, so that the tables of one part of a statistic cannot clash with another's.

        Args:
            name: The name of the subfolder.

        Returns:
            A shelf that stores into the same model.
        """
        return Shelf(self.members, f"{self.folder}/{name}")


def check_stored_floats(values: Any, size: int, minimum: float = 0.0) -> Floats:
    """Return stored values as floats. Raise ValueError unless they are `size` finite numbers ≥ `minimum`."""
    amounts = np.asarray(values, np.float64)
    require_consistent(amounts.shape == (size,) and bool((np.isfinite(amounts) & (amounts >= minimum)).all()))
    return amounts


def check_stored_codes(values: pl.Series, size: int) -> Ints:
    """Return stored integers as an array. Raise ValueError unless each is from 0 to below `size`."""
    codes = values.to_numpy().astype(np.intp, casting="safe")
    require_consistent(bool(((codes >= 0) & (codes < size)).all()))
    return codes


def restore_written_as(stored: Any) -> WrittenAs | None:
    """Read whether a column held numbers, dates or times. Formats 1 and 2 stored only a flag for dates."""
    if isinstance(stored, bool):
        return "dates" if stored else None
    require_consistent(stored is None or stored in get_args(WrittenAs))
    return cast("WrittenAs | None", stored)


def require_consistent(is_consistent: bool) -> None:
    """Raise the ValueError that marks a stored statistic as damaged, unless the condition holds."""
    if not is_consistent:
        raise ValueError("its numbers do not fit together")
