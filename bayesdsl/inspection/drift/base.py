"""The contract of a drift test, the shared measures of change, and the test of missing values."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats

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


# Rows are scaled down to the length of this quantile, so that one long text does not speak for all.
_LONG = 0.95
# The mean of max(z, 0) for a standard normal z.
_HALF_NORMAL = 1 / math.sqrt(2 * math.pi)


class Moved(NamedTuple):
    share: float
    surprise: float


def row_scales(lengths: Floats) -> Floats:
    longest = np.quantile(lengths[lengths > 0], _LONG) if lengths.any() else 1.0
    return np.asarray(longest / np.maximum(lengths, longest))


def moved_mass(counts: Any, weight: Floats, shares: Floats, amount: float, rows: float) -> Moved:
    """A lower estimate of the total variation from `shares`, which `amount` items in `rows` rows gave.

    `counts` is a SciPy matrix of new rows by items. Half of the rows choose the items that rose, and the
    other half measures how much, so that choosing earns nothing. What noise in `shares` earns is taken
    off. Whole rows are the unit of chance, since the items of one row come together.
    """
    lengths = counts.sum(axis=1)
    scale = weight * row_scales(lengths)
    if not (total := scale @ lengths) or not amount:
        return Moved(0, 0)
    totals = scale @ counts
    # How many of an item a row has, if it has any: that many make one draw.
    burst = np.divide(
        (scale * scale / weight) @ counts.power(2), totals, out=np.ones(len(shares)), where=totals > 0
    )
    noise = _HALF_NORMAL * float(np.sqrt(burst * shares / amount).sum())
    half, excess = np.random.default_rng(0).random(len(scale)) < 0.5, np.zeros(len(scale))
    for own in (half, ~half):
        chooser = (scale * ~own) @ counts
        risen = chooser > shares * chooser.sum()
        excess[own] = (scale * (counts @ risen - lengths * (shares @ risen + noise)))[own]
    variance = float(excess @ excess) * (1 + weight.sum() / rows)
    gain = max(0.0, float(excess.sum()))
    return Moved(gain / total, normal_surprise(gain, variance))


@dataclass(frozen=True)
class Gaps(Contrast):
    """`absent` is the training weight without a value, by class. `subject` goes before the words."""

    absent: Floats
    missing: Bools
    survey: Survey
    subject: str = ""

    @classmethod
    def besides(cls, present: Floats, missing: Bools, survey: Survey, subject: str = "") -> Gaps:
        absent = survey.class_weight - present
        return cls(np.where(absent > 1e-9 * survey.class_weight, absent, 0.0), missing, survey, subject)

    @cached_property
    def _share(self) -> float:
        return float(self.survey.weight @ self.missing) / self.survey.size

    def changes(self, mix: Mix) -> Sequence[Change]:
        p, q = float(self.absent @ mix.per_row), self._share
        rows = "every row" if self.missing.all() else f"{percent(q)} of rows"
        words = f"{self.subject}missing in {rows}; {percent(p)} in training"
        return [Change("gaps", share_surprise(p, mix.size, q, self.survey.size), share_size(p, q), words)]

    def residuals(self) -> Floats:
        usual = (self.absent.sum() / self.survey.class_weight.sum() + self._share) / 2
        spread = math.sqrt(max(usual * (1 - usual), 0.01))
        return (per_class_row(self.absent, self.survey.class_weight) - self._share)[None] / spread

    def picture(self, mix: Mix) -> Sequence[Line]:
        p = float(self.absent @ mix.per_row)
        return [Line("missing", percent(p), percent(self._share))] if p or self._share else []
