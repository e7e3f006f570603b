"""A column of numbers: its mean, spread and range and, where training kept it, its shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.binning import quantile_cuts
from bayesdsl.distributions.statistics.moments import Moments
from bayesdsl.distributions.term_mixins import day, figure
from bayesdsl.inspection.drift.base import (
    Change,
    Contrast,
    Line,
    Mix,
    Survey,
    among,
    normal_surprise,
    per_class_row,
    percent,
    share_lines,
    share_size,
    share_surprise,
)

# A mean matters once it moves this many standard deviations. Where most values are far below a long
# tail that is too coarse, so this share of the mean also does, if it is at least the last figure.
_SHIFT, _RELATIVE_SHIFT, _LEAST_SHIFT = 0.2, 0.25, 0.03
# A standard deviation matters once it changes by this factor, and a shape once this share of the rows has
# crossed some value, as it does when a normal curve moves by _SHIFT.
_STRETCH, _CROSSED = 1.3, 0.08
# A value that this share of the rows has, usually 0, hides what happens to the others.
_COMMON, _LEAST_OTHERS = 0.3, 0.005
# Differences below this share of the values' size are rounding, in 64 bits and in 32.
_ROUNDING, _SINGLE_ROUNDING = 1e-12, 2.0**-23
_DRAWN_BINS = 8


class Shape(NamedTuple):
    """Training values, each with its class and weight."""

    value: Floats
    label: Ints
    weight: Floats


class _Spread(NamedTuple):
    """The values of one side, and the effective number of rows behind them."""

    rows: float
    mean: float
    variance: float
    low: float
    high: float


@dataclass(frozen=True)
class Magnitudes(Contrast):
    """`x` has the new values, with NaN for missing ones. `logarithmic` says that all are logarithms."""

    moments: Moments
    x: Floats
    survey: Survey
    shape: Shape | None = None
    logarithmic: bool = False
    subject: str = ""

    @cached_property
    def _present(self) -> tuple[Floats, Floats]:
        kept = ~np.isnan(self.x)
        return self.x[kept], self.survey.weight[kept]

    @cached_property
    def _new(self) -> _Spread | None:
        x, weight = self._present
        if not len(x):
            return None
        mean = float(x[0] + np.average(x - x[0], weights=weight))
        variance = float(np.average((x - mean) ** 2, weights=weight))
        return _Spread(float(weight.sum()), mean, variance, float(x.min()), float(x.max()))

    @cached_property
    def _single_precision(self) -> bool:
        """Whether the training values or the new ones may have been stored as 32-bit floats."""
        sides = self._present[0], np.array(self.moments.span() or ())
        return any(np.array_equal(_in_32_bits(side), side) for side in sides)

    def _rounding(self, *values: float) -> float:
        """Return the largest difference between numbers of this size that storing them could explain."""
        if self.logarithmic:
            return _SINGLE_ROUNDING
        return (_SINGLE_ROUNDING if self._single_precision else _ROUNDING) * max(map(abs, values))

    def _old(self, mix: Mix) -> _Spread | None:
        own, present = self.moments, float(self.moments.weight @ mix.per_row)
        if (span := own.span()) is None or not present:
            return None
        reweighted = Moments(own.weight * mix.per_row, own.mean, own.m2 * mix.per_row, own.low, own.high)
        return _Spread(present * mix.size, *reweighted.pooled(), *span)

    def _shown(self, value: float) -> str:
        if self.logarithmic:
            value = math.exp(min(value, 700))
        return day(value) if self.moments.dates else figure(value)

    def _spread_shown(self, variance: float) -> str:
        spread = math.sqrt(variance)
        if self.logarithmic:
            return f"×{math.exp(min(spread, 700)):.3g}"
        return f"{spread / 86400:,.1f} days" if self.moments.dates else figure(spread)

    @property
    def _centre(self) -> str:
        return "geometric mean" if self.logarithmic else "mean"

    def changes(self, mix: Mix) -> Sequence[Change]:
        old, new = self._old(mix), self._new
        if old is None or new is None:
            return []
        shift = self._shift(old, new)
        others = [*self._stretch(old, new), self._outside(old, new), *self._shapes(mix, old, new)]
        if shift.size >= 1:
            # Whatever test finds a change, it matters if the mean moved enough, and is plainest told so.
            others = [
                own._replace(size=max(own.size, shift.size), words=f"{shift.words}; {own.words}")
                for own in others
            ]
        # Of a column that is stuck at one value, the mean alone says too little.
        found = [*others, shift] if new.low == new.high else [shift, *others]
        return [own._replace(topic=self.subject, words=self.subject + own.words) for own in found]

    def _shift(self, old: _Spread, new: _Spread) -> Change:
        """Either side may lack the other's outliers, so each is given the larger or the joint variance."""
        moved, spread = new.mean - old.mean, math.sqrt(old.variance)
        noise = self._rounding(old.low, old.high, new.mean)
        joint = (old.variance * old.rows + new.variance * new.rows) / (old.rows + new.rows)
        between = moved**2 * old.rows * new.rows / (old.rows + new.rows) ** 2
        variance = (max(old.variance, new.variance) + between) / new.rows + (joint + between) / old.rows
        relative = _RELATIVE_SHIFT * (1 if self.logarithmic else abs(old.mean))
        least = min(_SHIFT * spread, max(relative, _LEAST_SHIFT * spread)) or _SHIFT * abs(moved) / 10
        words = f"{self._centre} {self._shown(old.mean)} → {self._shown(new.mean)}"
        if abs(moved) <= noise:
            return Change("", 0, 0, words)
        return Change("", normal_surprise(moved, variance), abs(moved) / least, words)

    def _stretch(self, old: _Spread, new: _Spread) -> Iterator[Change]:
        """The variance of a variance is m₄ - σ⁴. Training kept no m₄, but with r the range's farther end
        from the mean, m₄ ≤ r² σ².
        """
        if math.sqrt(old.variance) <= _ROUNDING * max(abs(old.low), abs(old.high)):
            return
        x, weight = self._present
        scale = math.sqrt(max(old.variance, new.variance))
        before, after = old.variance / scale**2, new.variance / scale**2
        reach = max(old.high - old.mean, old.mean - old.low) / scale
        fourth = float(np.average(((x - new.mean) / scale) ** 4, weights=weight))
        noise = max(reach**2 * before, fourth) * (1 / old.rows + 1 / new.rows)
        size = abs(math.log(max(after, 1e-12) / max(before, 1e-12))) / 2 / math.log(_STRETCH)
        words = f"spread {self._spread_shown(old.variance)} → {self._spread_shown(new.variance)}"
        yield Change("", normal_surprise(after - before, noise), size, words)

    def _outside(self, old: _Spread, new: _Spread) -> Change:
        """Whatever the shape, new values are no likelier than old ones to be the most extreme."""
        x, weight = self._present
        slack = self._rounding(old.low, old.high)
        share = float(weight @ ((x < old.low - slack) | (x > old.high + slack))) / new.rows
        words = (
            f"{percent(share)} of values are outside the training range, "
            f"{self._shown(old.low)} to {self._shown(old.high)}"
        )
        # They may fall at either end, in as many ways as there are of them.
        surprise = share_surprise(0, old.rows, share, new.rows) - math.log1p(share * new.rows)
        return Change("", surprise, share_size(0, share), words)

    def _by_value(self, shape: Shape, mix: Mix) -> tuple[Floats, Floats, Floats]:
        """The different values of both sides in order, and the share of each side at each."""
        x, weight = self._present
        both = np.concatenate([shape.value, x])
        values, code = np.unique(_in_32_bits(both) if self._single_precision else both, return_inverse=True)
        before = np.bincount(code[: len(shape.value)], shape.weight * mix.per_row[shape.label], len(values))
        after = np.bincount(code[len(shape.value) :], weight, len(values))
        return values, before / before.sum(), after / after.sum()

    def _shapes(self, mix: Mix, old: _Spread, new: _Spread) -> Iterator[Change]:
        if self.shape is None:
            return
        values, before, after = self._by_value(self.shape, mix)
        yield self._crossing(values, before, after, (old.rows, new.rows), "values")
        common = int((before * old.rows + after * new.rows).argmax())
        others = 1 - before[common], 1 - after[common]
        if before[common] >= _COMMON and min(others) >= _LEAST_OTHERS:
            before[common] = after[common] = 0
            rows, noun = (
                (others[0] * old.rows, others[1] * new.rows),
                f"values other than {self._shown(values[common])}",
            )
            yield self._crossing(values, before / others[0], after / others[1], rows, noun)

    def _crossing(
        self, values: Floats, before: Floats, after: Floats, rows: tuple[float, float], noun: str
    ) -> Change:
        """The size is Kolmogorov and Smirnov's distance D, whose surprise is 2 n D².

        Ranks find a shift sooner. As a share, a rank has a variance of at most 1/12 (Mann and Whitney).
        Both tests are written out because the two sides are weighted, which `scipy.stats` does not allow.
        """
        p, q = 1 - np.cumsum(before), 1 - np.cumsum(after)
        at = int(np.abs(p - q).argmax())
        distance, size = abs(p[at] - q[at]), rows[0] * rows[1] / sum(rows)
        higher = float(after @ (1 - p - before / 2)) - 0.5
        surprise = among(2, max(2 * size * distance**2, normal_surprise(higher, 1 / 12 / size)))
        words = (
            f"{percent(q[at])} of {noun} are above {self._shown(values[at])}; {percent(p[at])} in training"
        )
        return Change("", surprise, distance / _CROSSED, words)

    def residuals(self) -> Floats:
        own, new, (mean, variance) = self.moments, self._new, self.moments.pooled()
        if new is None or math.sqrt(variance) <= _ROUNDING * abs(mean):
            return np.empty((0, len(own.weight)))
        present = per_class_row(own.weight, self.survey.class_weight)
        usual = own.weight.sum() / self.survey.class_weight.sum()
        return np.asarray(present * (own.mean - new.mean) / math.sqrt(usual * max(variance, new.variance)))[
            None
        ]

    def picture(self, mix: Mix) -> Sequence[Line]:
        old, new = self._old(mix), self._new
        if old is None or new is None:
            return []
        low, width = min(old.low, new.low), max(old.high, new.high) - min(old.low, new.low) or 1.0

        def bar(start: float, end: float) -> tuple[float, float]:
            return max(0.0, (start - low) / width), min(1.0, (end - low) / width)

        sides = old, new
        usual = [bar(own.mean - math.sqrt(own.variance), own.mean + math.sqrt(own.variance)) for own in sides]
        means = [f"{self._shown(own.mean)} ± {self._spread_shown(own.variance)}" for own in sides]
        ranges = [f"{self._shown(own.low)} to {self._shown(own.high)}" for own in sides]
        lines = [
            Line(self.subject + self._centre, means[0], means[1], *usual),
            Line(
                self.subject + "range", ranges[0], ranges[1], bar(old.low, old.high), bar(new.low, new.high)
            ),
        ]
        return lines if self.shape is None else [*lines, *self._bins(*self._by_value(self.shape, mix))]

    def _bins(self, values: Floats, before: Floats, after: Floats) -> list[Line]:
        """Return each side's share of the rows in bins that divide both sides together equally."""
        if not (cuts := quantile_cuts(before + after, _DRAWN_BINS)):
            return []
        edges = [self._shown(values[cut - 1]) for cut in cuts]
        names = [*(f"≤ {edge}" for edge in edges), f"> {edges[-1]}"]
        return share_lines(names, *(np.add.reduceat(shares, [0, *cuts]) for shares in (before, after)))


def _in_32_bits(values: Floats) -> Floats:
    """Round to the nearest 32-bit float. A value beyond their range stays as it is."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32).astype(np.float64)
    return np.where(np.isfinite(rounded), rounded, values)
