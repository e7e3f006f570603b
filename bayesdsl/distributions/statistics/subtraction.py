"""Taking rows out of a statistic, and letting its rows fade: the contract, and the arithmetic of counts.

Whole counts subtract exactly. Fractional ones leave a *crumb* of rounding error where nothing should be left,
and a crumb would keep a forgotten word in the model, so it is set to 0.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeGuard

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.distributions.statistics.base import Statistic

# A remainder below this share of a fractional count is a crumb. It is half the digits of a float, which
# leaves as much room for the rounding of larger counts that were there before as for real remainders.
_CRUMB = 1e-8


class Subtractable(Statistic, ABC):
    """A statistic that rows can be taken out of, for `forget`, and whose rows can fade, for `decay`.

    Where a method takes two statistics, their labels have the same codes.
    """

    @classmethod
    def total_reversibly(cls, parts: Sequence[tuple[Self, Ints]], groups: int) -> Self:
        """Add statistics up as `total` does, but keep enough digits for `subtract` to undo that.

        Args:
            parts: Pairs of a statistic and the new code of each of its labels, or -1 to drop that label. No
                two labels of one part may get the same code.
            groups: The number of labels in the result.

        Returns:
            The statistic of all the rows whose labels were kept.
        """
        return cls.total(parts, groups)

    @abstractmethod
    def subtract(self, other: Self, remaining: Remaining) -> Self:
        """Take out the rows of another statistic.

        Args:
            other: The statistic of the rows to take out.
            remaining: What is left of each label's rows without them.

        Returns:
            The statistic of the other rows, without the items that only these had.

        Raises:
            NotCountedError: If the rows cannot be among those that this statistic counted.
            LostDigitsError: If rounding has lost what the other rows were.
        """

    @abstractmethod
    def scale(self, factor: float) -> Self:
        """Multiply the weight of every row.

        Args:
            factor: A number above 0.

        Returns:
            The statistic of the same rows with those weights.
        """

    @abstractmethod
    def drop_faded(self, floor: float) -> Self:
        """Drop each count that is too small to matter.

        Args:
            floor: The least count that is kept.

        Returns:
            The statistic without the smaller counts.
        """


def can_subtract(statistic: Statistic) -> TypeGuard[Subtractable]:
    """Tell whether a statistic can subtract. One that adds in its own way cannot inherit that ability."""
    own_class = next(base for base in type(statistic).__mro__ if "total" in vars(base))
    return issubclass(own_class, Subtractable) and "subtract" in vars(own_class)


class NotCountedError(Exception):
    """Rows that are to be taken out of a label were not counted. The message says what shows that."""

    def __init__(self, label: int, evidence: str) -> None:
        super().__init__(evidence)
        self.label = label


class LostDigitsError(Exception):
    """The values that are taken out of a label lie so far from its others that rounding has lost those."""

    def __init__(self, label: int) -> None:
        self.label = label


@dataclass(frozen=True)
class Remaining:
    """What is left of each label once some rows are taken out.

    Attributes:
        rows: The number of rows.
        weight: Their total weight.
        faded: How large a count may be missing because it has faded away. It is 0 if nothing has decayed.
    """

    rows: Floats
    weight: Floats
    faded: float = 0.0

    def refuse_excess(self, weight_left: Floats) -> None:
        """Refuse if some label is left with more weight of values than it has of rows."""
        excess = subtract_counts(self.weight, weight_left) < -self.faded
        refuse_where(excess, "they have more missing values than were counted")


def refuse_where(is_impossible: Bools, evidence: str) -> None:
    """Raise NotCountedError for the first label that is marked, if there is one."""
    if is_impossible.any():
        raise NotCountedError(int(is_impossible.argmax()), evidence)


def subtract_counts(counted: Floats, removed: Floats) -> Floats:
    """Return counted - removed, with 0 in place of a crumb of either sign."""
    left = counted - removed
    is_exact = (counted % 1 == 0) & (removed % 1 == 0) & (counted <= 2**53)
    return np.where(~is_exact & (np.abs(left) <= _CRUMB * counted), 0.0, left)


def find_cells(cells: Sequence[Ints], wanted: Sequence[Ints]) -> Ints:
    """Return the position of each wanted cell among some distinct cells, or -1 if it is not one of them.

    Both are given as one array for each coordinate, such as an item and a label.
    """
    known, size = len(cells[0]), len(cells[0]) + len(wanted[0])
    key = np.zeros(size, np.intp)
    for coordinates in zip(cells, wanted, strict=True):
        _, code = np.unique(np.concatenate(coordinates), return_inverse=True)
        _, key = np.unique(key * size + code, return_inverse=True)
    position = np.full(size, -1)
    position[key[:known]] = np.arange(known)
    return position[key[known:]]


def subtract_cells(
    count: Floats,
    position: Ints,
    removed: Floats,
    removed_label: Ints,
    remaining: Remaining,
    name_cell: Callable[[int], str],
) -> Floats:
    """Return the count of each cell after some are taken out, or refuse to take out more than there is.

    `position`, `removed` and `removed_label` have an element for each cell that is taken out, whose position
    is from `find_cells`. `name_cell` says in words what one of those cells holds.
    """
    # A cell that was never counted has the position -1, and so takes the last count, which is 0.
    left = np.append(count, 0.0)
    counted = left[position]
    left[position] = difference = subtract_counts(counted, removed)
    if (is_short := difference < -remaining.faded).any():
        cell = int(is_short.argmax())
        evidence = (
            f"they count {removed[cell]:.6g} of {name_cell(cell)}, and the model has {counted[cell]:.6g}"
        )
        raise NotCountedError(int(removed_label[cell]), evidence)
    return np.asarray(np.maximum(left[:-1], 0.0))
