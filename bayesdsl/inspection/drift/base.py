"""The interface of a drift test, the statistics that the tests share, and the test of missing values.

A test reports each `Change` with two figures. `neg_log_p` says whether chance could explain it, and `size`
whether it is large enough to matter. In formulas, p is a share in training and q the share in the new rows.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats
from bayesdsl.inspection.drift.moments import MomentConditions, RowWeights

# The topics of a change in how columns go together, of fewer missing values, and of a column without values.
ASSOCIATION, FEWER_GAPS, BLANK = "(association)", "(fewer gaps)", "(blank)"
# A change in a share matters if Cohen's h reaches a small effect, and the share also moves by this much.
_SMALL_EFFECT, _LEAST_DIFFERENCE = 0.2, 0.03
# Longer rows are scaled down to the length at this quantile, so that one long text does not dominate.
_LONG_ROW_QUANTILE = 0.95
# The mean of max(z, 0) for a standard normal z.
_MEAN_POSITIVE_NORMAL = 1 / math.sqrt(2 * math.pi)


class DriftTest(ABC):
    """A comparison of one aspect of a column in training and in the new rows.

    It holds the training statistics by class, so that it can compare the new rows with any mix of the
    classes.
    """

    @abstractmethod
    def find_changes(self, mix: ClassMix) -> Sequence[Change]:
        """Return every change that is tested for, significant or not, against training under `mix`."""

    @abstractmethod
    def draw(self, mix: ClassMix) -> Sequence[ChartLine]:
        """Return the lines of a chart that sets training under `mix` beside the new rows."""

    def match_moments(self) -> MomentConditions | None:
        """Return statistics of a row from which to estimate the class shares, or None if it has none."""
        return None

    def list_skipped(self) -> Sequence[str]:
        """Return a note on each thing that could not be tested, with the reason."""
        return ()


@dataclass(frozen=True)
class DriftContext:
    """What every drift test needs to know about the new rows and about training.

    Attributes:
        weight: The weight of each new row, scaled so that the sum is the effective number of rows.
        class_weight: The total training weight of each class.
        row_weight: What a typical training row of each class weighs.
        case_sensitive: Whether levels that differ only in case are different.
        weighted: Whether the training rows had a `sample_weight`. If not, none weighs more than 1.
        compact: Whether the model was stored without the items that pruning dropped.
        heaviest: The greatest `sample_weight` of a training row, or infinity if that was not recorded.
    """

    weight: Floats
    class_weight: Floats
    row_weight: Floats
    case_sensitive: bool
    weighted: bool
    compact: bool
    heaviest: float

    @cached_property
    def effective_rows(self) -> float:
        """The effective number of new rows."""
        return float(self.weight.sum())

    @property
    def row_weights(self) -> RowWeights:
        """The weights of both sides, as the moment conditions take them."""
        return RowWeights(self.weight, self.class_weight, self.row_weight, self.weighted, self.heaviest)


@dataclass(frozen=True)
class ClassMix:
    """The training rows, reweighted so that the classes have given shares.

    Attributes:
        share: The share of each class. The shares sum to 1.
        class_weight: The total training weight of each class, before reweighting.
        class_rows: The effective number of training rows of each class.
    """

    share: Floats
    class_weight: Floats
    class_rows: Floats

    @cached_property
    def row_share(self) -> Floats:
        """The share of the mix that a training row of weight 1 holds, by class.

        So `sums @ row_share` turns sums by class into the mean for one row of the mix.
        """
        return average_by_class(self.share, self.class_weight)

    @cached_property
    def effective_rows(self) -> float:
        """The effective number of training rows after reweighting: 1 / Σ (share² / class_rows)."""
        return 1 / float(average_by_class(self.share**2, self.class_rows).sum())


class Change(NamedTuple):
    """One way in which a column may have changed.

    Attributes:
        topic: What the change is about. Of those with one topic, only the first that is drift is reported.
        neg_log_p: Its significance. Chance gives such a change with a probability of at most about
            exp(-neg_log_p).
        size: The effect size, divided by the least that matters, so that drift starts at 1.
        message: The change in words.
        columns: The columns that it is about, if those are not just the feature's own.
    """

    topic: str
    neg_log_p: float
    size: float
    message: str
    columns: tuple[str, ...] = ()


class ChartLine(NamedTuple):
    """One line of a chart on the drift page: a figure in training (`before`) and in the new rows (`after`).

    A bar is given by its start and end, as shares of the full width. None means that no bar is drawn.
    """

    name: str
    before: str
    after: str
    before_bar: tuple[float, float] | None = None
    after_bar: tuple[float, float] | None = None


@dataclass(frozen=True)
class MissingRateTest(DriftTest):
    """A test of the share of rows in which a column is missing.

    It offers nothing to estimate the class shares from, since gaps come and go with how data is collected.

    Attributes:
        absent: The training weight of the rows without a value, by class.
        missing: Whether each new row lacks a value.
        context: The weights of the new rows, and facts about training.
        subject: Text to put before the message, such as the name of one of a feature's columns.
    """

    absent: Floats
    missing: Bools
    context: DriftContext
    subject: str = ""

    @classmethod
    def from_present(
        cls, present: Floats, missing: Bools, context: DriftContext, subject: str = ""
    ) -> MissingRateTest:
        """Build the test from the training weight of the rows that did have a value, by class."""
        absent = context.class_weight - present
        return cls(np.where(absent > 1e-9 * context.class_weight, absent, 0.0), missing, context, subject)

    @cached_property
    def _new_share(self) -> float:
        return float(self.context.weight @ self.missing) / self.context.effective_rows

    def find_changes(self, mix: ClassMix) -> Sequence[Change]:
        p, q = float(self.absent @ mix.row_share), self._new_share
        rows = "every row" if self.missing.all() else f"{format_share(q)} of rows"
        message = f"{self.subject}missing in {rows}; {format_share(p)} in training"
        return [
            Change(
                FEWER_GAPS if q < p else BLANK if self.missing.all() else "gaps",
                run_g_test(p, mix.effective_rows, q, self.context.effective_rows),
                measure_share_change(p, q),
                message,
            )
        ]

    def draw(self, mix: ClassMix) -> Sequence[ChartLine]:
        p = float(self.absent @ mix.row_share)
        return (
            [ChartLine("missing", format_share(p), format_share(self._new_share))]
            if p or self._new_share
            else []
        )


def run_g_test(p: Any, rows: float, q: Any, new_rows: float) -> Any:
    """Return -ln(p-value) for a share that was p of `rows` and is q of `new_rows`. Shares may be arrays.

    It is half the G statistic: rows × KL(p ‖ pooled) + new_rows × KL(q ‖ pooled). That is Chernoff's bound,
    which unlike a normal approximation also holds for rare events.
    """
    from scipy.special import rel_entr

    p, q = np.clip(p, 0, 1), np.clip(q, 0, 1)
    pooled = np.clip((p * rows + q * new_rows) / (rows + new_rows), 1e-15, 1 - 1e-15)
    sides = ((rows, p), (new_rows, q))
    return sum(n * (rel_entr(share, pooled) + rel_entr(1 - share, 1 - pooled)) for n, share in sides)


def run_z_test(difference: float, variance: float) -> float:
    """Return z² / 2, which is about -ln(p-value) for a normal `difference` with this variance."""
    return difference**2 / variance / 2 if variance > 0 else 0.0


def apply_bonferroni(tries: int, neg_log_p: float) -> float:
    """Correct a -ln(p-value) for being the most significant of several tries."""
    return neg_log_p - math.log(max(1, tries))


def measure_share_change(p: Any, q: Any) -> Any:
    """Return the size of a change in a share from p to q, in units of the least change that matters.

    Both Cohen's h = 2 |asin √p - asin √q| and the plain difference must reach their thresholds.
    """
    h = 2 * np.abs(np.arcsin(np.sqrt(np.clip(p, 0, 1))) - np.arcsin(np.sqrt(np.clip(q, 0, 1))))
    return np.minimum(h / _SMALL_EFFECT, np.abs(p - q) / _LEAST_DIFFERENCE)


class TotalVariation(NamedTuple):
    """The share of a distribution's mass that has moved between its items, and the significance of that."""

    share: float
    neg_log_p: float


def estimate_total_variation(
    counts: Any, weight: Floats, shares: Floats, amount: float, rows: float
) -> TotalVariation:
    """Return a lower estimate of the total variation distance between training and the new rows.

    `counts` is a SciPy matrix with the shape (new rows, items), and `weight` has the weight of each new row.
    `shares` has each item's share in training, which saw `amount` items in `rows` rows.

    The distance is the sum of q - p over the items that rose. Choosing and measuring those on the same rows
    would overstate it, so each half of the rows chooses the items for the other half to measure. What
    sampling noise in `shares` would add is subtracted. The variance is taken over whole rows, since the items
    of one row are not independent.
    """
    lengths = counts.sum(axis=1)
    scale = weight * scale_down_long_rows(lengths)
    if not (total := scale @ lengths) or not amount:
        return TotalVariation(0, 0)
    totals = scale @ counts
    # A row that has an item tends to have it this many times, so that many occurrences count as one draw.
    burstiness = np.divide(
        (scale * scale / weight) @ counts.power(2), totals, out=np.ones(len(shares)), where=totals > 0
    )
    noise = _MEAN_POSITIVE_NORMAL * float(np.sqrt(burstiness * shares / amount).sum())
    half, excess = np.random.default_rng(0).random(len(scale)) < 0.5, np.zeros(len(scale))
    for measuring in (half, ~half):
        choosing_totals = (scale * ~measuring) @ counts
        risen = choosing_totals > shares * choosing_totals.sum()
        excess[measuring] = (scale * (counts @ risen - lengths * (shares @ risen + noise)))[measuring]
    variance = float(excess @ excess) * (1 + weight.sum() / rows)
    gain = max(0.0, float(excess.sum()))
    return TotalVariation(gain / total, run_z_test(gain, variance))


def scale_down_long_rows(lengths: Floats) -> Floats:
    """Return a factor for each row, which is 1 unless the row is unusually long and must count for less."""
    longest = np.quantile(lengths[lengths > 0], _LONG_ROW_QUANTILE) if lengths.any() else 1.0
    return np.asarray(longest / np.maximum(lengths, longest))


def average_by_class(sums: Floats, class_weight: Floats) -> Floats:
    """Divide sums, whose last axis is the class, by the weight of each class. An empty class gets 0."""
    return np.asarray(np.divide(sums, class_weight, out=np.zeros(sums.shape), where=class_weight > 0))


def format_share(share: float) -> str:
    """Format a share as a percentage, with a decimal near 0% and 100% so that rounding gives neither."""
    if share < 1e-12 or share > 1 - 1e-12 or 0.0095 <= share <= 0.99:
        return f"{abs(share):.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if share > 0.9995 else f"{share:.1%}"


def draw_shares(names: Sequence[str], before: Floats, after: Floats) -> list[ChartLine]:
    """Return a chart line for each named share, with the bars scaled so that the largest fills the width."""
    longest = max(before.max(initial=0), after.max(initial=0)) or 1.0
    return [
        ChartLine(name, format_share(p), format_share(q), (0, p / longest), (0, q / longest))
        for name, p, q in zip(names, before.tolist(), after.tolist(), strict=True)
    ]
