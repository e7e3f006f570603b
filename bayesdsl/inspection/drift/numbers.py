"""Drift tests for a column of numbers: its mean, spread and range and, if training kept it, its shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.binning import find_quantile_cuts
from bayesdsl.distributions.statistics.moments import Moments
from bayesdsl.distributions.term_mixins import format_epoch_date, format_figure
from bayesdsl.inspection.drift.base import (
    Change,
    ChartLine,
    ClassMix,
    DriftContext,
    DriftTest,
    apply_bonferroni,
    average_by_class,
    draw_shares,
    format_share,
    measure_share_change,
    run_g_test,
    run_z_test,
)
from bayesdsl.inspection.drift.moments import MomentConditions, match_items, match_mean

# A change in the mean matters from this many standard deviations.
_MEAN_SHIFT = 0.2
# That is too coarse for values with a long tail. So a change by this share of the mean matters too, if it is
# at least this many standard deviations.
_RELATIVE_SHIFT, _LEAST_SHIFT = 0.25, 0.03
# A change in the standard deviation matters from this factor.
_SPREAD_FACTOR = 1.3
# A change in shape matters from this Kolmogorov-Smirnov distance, which a normal curve reaches when it moves
# by `_MEAN_SHIFT`.
_LEAST_KS_DISTANCE = 0.08
# A value that this share of the rows has, usually 0, hides what happens to the others. They are then also
# tested alone, if they are at least the second share.
_DOMINANT_SHARE, _LEAST_OTHERS = 0.3, 0.005
# Differences below this share of the values' size are rounding error, in 64 bits and in 32.
_ROUNDING, _SINGLE_ROUNDING = 1e-12, 2.0**-23
# A new value counts as at most this many standard deviations away, so that its square cannot overflow.
_FARTHEST = 1e50
# A chart has this many bins, and the class shares are estimated from this many.
_DRAWN_BINS, _MATCHED_BINS = 8, 6


class TrainingValues(NamedTuple):
    """The values that training kept, each with its class index and its weight."""

    value: Floats
    label: Ints
    weight: Floats


class _SideStatistics(NamedTuple):
    """The moments and range of one side, training or the new rows, and its effective number of rows."""

    rows: float
    mean: float
    variance: float
    low: float
    high: float


@dataclass(frozen=True)
class NumberTest(DriftTest):
    """A test of the distribution of a column of numbers.

    Attributes:
        moments: The training moments, by class.
        x: The new values, with NaN for missing ones.
        context: The weights of the new rows, and facts about training.
        training_values: The values that training kept. If there are none, the shape is not tested.
        logarithmic: Whether `moments` and `x` are of logarithms.
        subject: Text to put before each message, such as the name of one of a feature's columns.
        columns: That column, if the feature reads several.
    """

    moments: Moments
    x: Floats
    context: DriftContext
    training_values: TrainingValues | None = None
    logarithmic: bool = False
    subject: str = ""
    columns: tuple[str, ...] = ()

    @cached_property
    def _present(self) -> tuple[Floats, Floats]:
        """The new values that are not missing, and their weights."""
        kept = ~np.isnan(self.x)
        return self.x[kept], self.context.weight[kept]

    @cached_property
    def _new_statistics(self) -> _SideStatistics | None:
        """The statistics of the new values, or None if all are missing."""
        x, weight = self._present
        if not len(x):
            return None
        # Averaging the offsets from one value keeps the mean of a constant column exact.
        mean = float(x[0] + np.average(x - x[0], weights=weight))
        variance = float(np.average((x - mean) ** 2, weights=weight))
        return _SideStatistics(float(weight.sum()), mean, variance, float(x.min()), float(x.max()))

    @cached_property
    def _single_precision(self) -> bool:
        """Whether the training values or the new ones may have been stored as 32-bit floats."""
        sides = self._present[0], np.array(self.moments.span() or ())
        return any(np.array_equal(_round_to_float32(side), side) for side in sides)

    def _bound_rounding_error(self, *values: float) -> float:
        """Return the largest difference between numbers of this size that storing them could explain."""
        if self.logarithmic:
            return _SINGLE_ROUNDING
        return (_SINGLE_ROUNDING if self._single_precision else _ROUNDING) * max(map(abs, values))

    def _pool_training(self, mix: ClassMix) -> _SideStatistics | None:
        """Return the statistics of the training values under `mix`, or None if there are none."""
        moments, present = self.moments, float(self.moments.weight @ mix.row_share)
        if (span := moments.span()) is None or not present:
            return None
        reweighted = Moments(
            moments.weight * mix.row_share,
            moments.mean,
            moments.m2 * mix.row_share,
            moments.low,
            moments.high,
        )
        return _SideStatistics(present * mix.effective_rows, *reweighted.pooled(), *span)

    def _format_value(self, value: float) -> str:
        """Format a value in the column's own units, undoing any logarithm."""
        if self.logarithmic:
            value = math.exp(min(value, 700))
        return format_epoch_date(value) if self.moments.dates else format_figure(value)

    def _format_spread(self, variance: float) -> str:
        """Format the standard deviation for a variance: as a factor for logarithms, and in days for dates."""
        spread = math.sqrt(variance)
        if self.logarithmic:
            return f"×{math.exp(min(spread, 700)):.3g}"
        return f"{spread / 86400:,.1f} days" if self.moments.dates else format_figure(spread)

    @property
    def _mean_name(self) -> str:
        return "geometric mean" if self.logarithmic else "mean"

    def find_changes(self, mix: ClassMix) -> Sequence[Change]:
        old, new = self._pool_training(mix), self._new_statistics
        if old is None or new is None:
            return []
        shift = self._test_mean(old, new)
        others = [*self._test_spread(old, new), self._test_range(old, new), *self._test_shape(mix, old, new)]
        if shift.size >= 1:
            # If the mean moved enough, a change matters whichever test finds it significant. Its message then
            # starts with the mean, which is the easiest to understand.
            others = [
                change._replace(
                    size=max(change.size, shift.size), message=f"{shift.message}; {change.message}"
                )
                for change in others
            ]
        # The first change is the one reported. For a column stuck at one value, the mean says too little.
        found = [*others, shift] if new.low == new.high else [shift, *others]
        return [
            change._replace(topic=self.subject, message=self.subject + change.message, columns=self.columns)
            for change in found
        ]

    def _test_mean(self, old: _SideStatistics, new: _SideStatistics) -> Change:
        """Test the difference of the means with a z-test.

        Either sample may by chance lack the other's outliers. So the new rows are given the larger of the two
        variances and training the pooled one, each with the variance between the two means added.
        """
        moved, spread = new.mean - old.mean, math.sqrt(old.variance)
        rounding = self._bound_rounding_error(old.low, old.high, new.mean)
        pooled = (old.variance * old.rows + new.variance * new.rows) / (old.rows + new.rows)
        between = moved**2 * old.rows * new.rows / (old.rows + new.rows) ** 2
        variance = (max(old.variance, new.variance) + between) / new.rows + (pooled + between) / old.rows
        relative = _RELATIVE_SHIFT * (1 if self.logarithmic else abs(old.mean))
        least = (
            min(_MEAN_SHIFT * spread, max(relative, _LEAST_SHIFT * spread)) or _MEAN_SHIFT * abs(moved) / 10
        )
        message = f"{self._mean_name} {self._format_value(old.mean)} → {self._format_value(new.mean)}"
        if abs(moved) <= rounding:
            return Change("", 0, 0, message)
        return Change("", run_z_test(moved, variance), abs(moved) / least, message)

    def _test_spread(self, old: _SideStatistics, new: _SideStatistics) -> Iterator[Change]:
        """Test the difference of the variances with a z-test, unless the training values were constant.

        The variance of a squared deviation is m₄ - σ⁴. Training kept no fourth moment m₄, but m₄ ≤ r² σ²,
        where r is the distance from the mean to the farther end of the range.
        """
        if math.sqrt(old.variance) <= _ROUNDING * max(abs(old.low), abs(old.high)):
            return
        x, weight = self._present
        scale = math.sqrt(max(old.variance, new.variance))
        before, after = old.variance / scale**2, new.variance / scale**2
        reach = max(old.high - old.mean, old.mean - old.low) / scale
        fourth_moment = float(np.average(((x - new.mean) / scale) ** 4, weights=weight))
        noise = max(reach**2 * before, fourth_moment) * (1 / old.rows + 1 / new.rows)
        size = abs(math.log(max(after, 1e-12) / max(before, 1e-12))) / 2 / math.log(_SPREAD_FACTOR)
        message = f"spread {self._format_spread(old.variance)} → {self._format_spread(new.variance)}"
        yield Change("", run_z_test(after - before, noise), size, message)

    def _test_range(self, old: _SideStatistics, new: _SideStatistics) -> Change:
        """Test the share of the new values that are outside the training range.

        Without drift, whatever the distribution, a new value is no likelier than an old one to be the most
        extreme.
        """
        x, weight = self._present
        slack = self._bound_rounding_error(old.low, old.high)
        share = float(weight @ ((x < old.low - slack) | (x > old.high + slack))) / new.rows
        message = (
            f"{format_share(share)} of values are outside the training range, "
            f"{self._format_value(old.low)} to {self._format_value(old.high)}"
        )
        # k such values can be split between the two ends in k + 1 ways, which multiplies the p-value.
        neg_log_p = run_g_test(0, old.rows, share, new.rows) - math.log1p(share * new.rows)
        return Change("", neg_log_p, measure_share_change(0, share), message)

    def _rank_values(self, training: TrainingValues) -> tuple[Floats, Ints]:
        """Return the distinct values of both sides in order, and the index of each old and each new one."""
        both = np.concatenate([training.value, self._present[0]])
        return np.unique(_round_to_float32(both) if self._single_precision else both, return_inverse=True)

    def _align_distributions(self, training: TrainingValues, mix: ClassMix) -> tuple[Floats, Floats, Floats]:
        """Return the distinct values of both sides in order, then their old and their new shares."""
        (values, code), (_, weight) = self._rank_values(training), self._present
        before = np.bincount(
            code[: len(training.value)], training.weight * mix.row_share[training.label], len(values)
        )
        after = np.bincount(code[len(training.value) :], weight, len(values))
        return values, before / before.sum(), after / after.sum()

    def _test_shape(self, mix: ClassMix, old: _SideStatistics, new: _SideStatistics) -> Iterator[Change]:
        """Compare the two distributions, and again without the commonest value if that one dominates."""
        if self.training_values is None:
            return
        values, before, after = self._align_distributions(self.training_values, mix)
        yield self._compare_distributions(values, before, after, (old.rows, new.rows), "values")
        commonest = int((before * old.rows + after * new.rows).argmax())
        others = 1 - before[commonest], 1 - after[commonest]
        if before[commonest] >= _DOMINANT_SHARE and min(others) >= _LEAST_OTHERS:
            before[commonest] = after[commonest] = 0
            rows = (others[0] * old.rows, others[1] * new.rows)
            noun = f"values other than {self._format_value(values[commonest])}"
            yield self._compare_distributions(values, before / others[0], after / others[1], rows, noun)

    def _compare_distributions(
        self, values: Floats, before: Floats, after: Floats, rows: tuple[float, float], noun: str
    ) -> Change:
        """Compare two distributions over `values` by the Kolmogorov-Smirnov and Mann-Whitney tests.

        `before` and `after` are the shares at each value, from `rows` = (n₁, n₂) rows. With n = n₁ n₂ / (n₁ +
        n₂), the Kolmogorov-Smirnov distance D has -ln(p-value) = 2 n D², and it gives the size. Ranks find a
        shift sooner: the mean rank, as a share, has a variance of at most 1 / (12 n). Both tests are written
        out because the two sides are weighted, which `scipy.stats` does not allow.
        """
        p, q = 1 - np.cumsum(before), 1 - np.cumsum(after)
        widest = int(np.abs(p - q).argmax())
        distance, n = abs(p[widest] - q[widest]), rows[0] * rows[1] / sum(rows)
        rank_shift = float(after @ (1 - p - before / 2)) - 0.5
        neg_log_p = apply_bonferroni(2, max(2 * n * distance**2, run_z_test(rank_shift, 1 / 12 / n)))
        cut = self._format_value(values[widest])
        message = (
            f"{format_share(q[widest])} of {noun} are above {cut}; {format_share(p[widest])} in training"
        )
        return Change("", neg_log_p, distance / _LEAST_KS_DISTANCE, message)

    def match_moments(self) -> MomentConditions | None:
        """Match the shares of some quantile bins if training kept its values, and otherwise the mean."""
        moments, (mean, variance) = self.moments, self.moments.pooled()
        if self._new_statistics is None or math.sqrt(variance) <= _ROUNDING * abs(mean):
            return None
        if self.training_values is not None:
            return self._match_bins(self.training_values)
        present, spread = average_by_class(moments.weight, self.context.class_weight), math.sqrt(variance)
        return match_mean(
            np.clip((self.x - mean) / spread, -_FARTHEST, _FARTHEST),
            present,
            (moments.mean - mean) / spread,
            average_by_class(moments.m2, moments.weight) / variance,
            self.context.row_weights,
        )

    def _match_bins(self, training: TrainingValues) -> MomentConditions | None:
        from scipy.sparse import csr_array

        (present,) = (~np.isnan(self.x)).nonzero()
        _, code = self._rank_values(training)
        old, new = np.split(code, [len(training.value)])
        classes = self.context.class_weight
        # Every class has the same say in the bins, so that a small one is not lost in one of them.
        weight = np.bincount(old, training.weight / classes[training.label], code.max() + 1)
        cuts = find_quantile_cuts(weight.astype(np.float64), _MATCHED_BINS)
        old, new = (np.searchsorted(cuts, side, side="right") for side in (old, new))
        return match_items(
            csr_array((training.weight, (old, training.label)), (len(cuts) + 2, len(classes))),
            csr_array((np.ones(len(present)), (present, new)), (len(self.x), len(cuts) + 2)),
            self.context.row_weights,
        )

    def draw(self, mix: ClassMix) -> Sequence[ChartLine]:
        old, new = self._pool_training(mix), self._new_statistics
        if old is None or new is None:
            return []
        low, width = min(old.low, new.low), max(old.high, new.high) - min(old.low, new.low) or 1.0

        def place_bar(start: float, end: float) -> tuple[float, float]:
            return max(0.0, (start - low) / width), min(1.0, (end - low) / width)

        sides = old, new
        spread_bars = [
            place_bar(side.mean - math.sqrt(side.variance), side.mean + math.sqrt(side.variance))
            for side in sides
        ]
        means = [f"{self._format_value(side.mean)} ± {self._format_spread(side.variance)}" for side in sides]
        ranges = [f"{self._format_value(side.low)} to {self._format_value(side.high)}" for side in sides]
        lines = [
            ChartLine(self.subject + self._mean_name, means[0], means[1], *spread_bars),
            ChartLine(
                self.subject + "range",
                ranges[0],
                ranges[1],
                place_bar(old.low, old.high),
                place_bar(new.low, new.high),
            ),
        ]
        return (
            lines
            if self.training_values is None
            else [*lines, *self._draw_bins(*self._align_distributions(self.training_values, mix))]
        )

    def _draw_bins(self, values: Floats, before: Floats, after: Floats) -> list[ChartLine]:
        """Return each side's share of the rows in bins that divide both sides together equally."""
        if not (cuts := find_quantile_cuts(before + after, _DRAWN_BINS)):
            return []
        edges = [self._format_value(values[cut - 1]) for cut in cuts]
        names = [*(f"≤ {edge}" for edge in edges), f"> {edges[-1]}"]
        return draw_shares(names, *(np.add.reduceat(shares, [0, *cuts]) for shares in (before, after)))


def _round_to_float32(values: Floats) -> Floats:
    """Round to the nearest 32-bit float. A value beyond their range stays as it is."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32).astype(np.float64)
    return np.where(np.isfinite(rounded), rounded, values)
