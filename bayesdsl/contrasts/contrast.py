"""The contract of a contrast, and the measures of change that all of them share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdsl.arrays import Floats

# A share has changed enough to matter at Cohen's small effect, if that is also this many points.
_SMALL_EFFECT, _LEAST_POINTS = 0.2, 0.03


@dataclass(frozen=True)
class Survey:
    """The weights of the new rows, which sum to their effective number, and facts about training."""

    weight: Floats
    class_weight: Floats
    case_sensitive: bool
    # Whether training rows had weights, and whether the model has lost what pruning dropped.
    weighted: bool
    compact: bool

    @cached_property
    def size(self) -> float:
        return float(self.weight.sum())


@dataclass(frozen=True)
class Mix:
    """The training rows, reweighted so that the classes have these shares."""

    share: Floats
    class_weight: Floats
    # The effective number of rows of each class.
    class_rows: Floats

    @cached_property
    def per_row(self) -> Floats:
        """Sums by class, times this, give a mean for one row."""
        return per_class_row(self.share, self.class_weight)

    @cached_property
    def size(self) -> float:
        """The effective number of rows."""
        return 1 / float(per_class_row(self.share**2, self.class_rows).sum())


def per_class_row(sums: Floats, class_weight: Floats) -> Floats:
    return np.asarray(np.divide(sums, class_weight, out=np.zeros(sums.shape), where=class_weight > 0))


class Change(NamedTuple):
    """One way in which a column may have changed. Of those with one `topic`, the first that holds is told.

    Chance gives such a change with a probability of at most about exp(-surprise). It matters from size 1.
    """

    topic: str
    surprise: float
    size: float
    words: str


class Line(NamedTuple):
    """A line of a picture: a figure in training and now, and the part of a bar that each fills."""

    name: str
    before: str
    after: str
    before_bar: tuple[float, float] | None = None
    after_bar: tuple[float, float] | None = None


class Contrast(ABC):
    """One side of one column. It holds training by class, so that it can be asked about any mix of them."""

    @abstractmethod
    def changes(self, mix: Mix) -> Sequence[Change]: ...

    @abstractmethod
    def residuals(self) -> Floats:
        """For some figures of a row, each class's mean less that of the new rows, as figures by classes.

        They are in standard deviations. Under the true class shares of the new rows, each averages to 0.
        """

    @abstractmethod
    def picture(self, mix: Mix) -> Sequence[Line]: ...

    def skipped(self) -> Sequence[str]:
        """What could not be tested, and why."""
        return ()


def share_surprise(p: Any, rows: float, q: Any, new_rows: float) -> Any:
    """Half the G statistic of a share that was p of `rows` and is q of `new_rows`.

    That is Chernoff's bound, which unlike a normal approximation also holds for rare events.
    """
    from scipy.special import rel_entr

    p, q = np.clip(p, 0, 1), np.clip(q, 0, 1)
    both = np.clip((p * rows + q * new_rows) / (rows + new_rows), 1e-15, 1 - 1e-15)
    sides = ((rows, p), (new_rows, q))
    return sum(n * (rel_entr(own, both) + rel_entr(1 - own, 1 - both)) for n, own in sides)


def share_size(p: Any, q: Any) -> Any:
    """Cohen's h = 2 |asin √p - asin √q|, in units of the least that matters."""
    h = 2 * np.abs(np.arcsin(np.sqrt(np.clip(p, 0, 1))) - np.arcsin(np.sqrt(np.clip(q, 0, 1))))
    return np.minimum(h / _SMALL_EFFECT, np.abs(p - q) / _LEAST_POINTS)


def normal_surprise(difference: float, variance: float) -> float:
    return difference**2 / variance / 2 if variance > 0 else 0.0


def among(tries: int, surprise: float) -> float:
    """The surprise of the most surprising of several tries."""
    return surprise - math.log(max(1, tries))


def percent(share: float) -> str:
    """Rounding turns no share into none or all."""
    if share < 1e-12 or share > 1 - 1e-12 or 0.0095 <= share <= 0.99:
        return f"{abs(share):.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share > 0.9995 else f"{share:.1%}"


def share_lines(names: Sequence[str], before: Floats, after: Floats) -> list[Line]:
    longest = max(before.max(initial=0), after.max(initial=0)) or 1.0
    return [
        Line(name, percent(p), percent(q), (0, p / longest), (0, q / longest))
        for name, p, q in zip(names, before.tolist(), after.tolist(), strict=True)
    ]
