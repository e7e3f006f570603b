"""The binned distribution, which counts numbers of any shape in bins, and the ways to cut those bins.

All methods return positions: a cut at i lies between rows i - 1 and i of the counts.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.binning import quantile_cuts
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.spelling import strings
from bayesdsl.distributions.categorical import Counted, exact_number
from bayesdsl.distributions.encoders import BinEncoder
from bayesdsl.distributions.feature import Conflict, Context
from bayesdsl.distributions.feature_protocols import Reshapable
from bayesdsl.distributions.lookup import Lookup
from bayesdsl.distributions.options import Number, Word
from bayesdsl.distributions.sparse import Entries, counts_table, entries_of
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.counts import Itemised
from bayesdsl.distributions.statistics.histogram import Histogram

# Scores this close, relative to the rows they cover, are equal: rounding must not choose a cut.
_EQUAL = 1e-10


def mdl_cuts(counts: Entries, penalty: float) -> list[int]:
    """Split at the least class entropy while the gain pays for describing the cut.

    This is the rule of Fayyad and Irani (1993), with the cost of a cut multiplied by `penalty`.
    """
    cuts, pending = [], [counts]
    while pending:
        part = pending.pop()
        if (at := _worthwhile_cut(part, penalty)) is not None:
            cuts.append(int(part.row[at]))
            for side in (slice(at), slice(at, None)):
                pending.append(Entries(part.row[side], part.label[side], part.value[side]))
    return sorted(cuts)


def monotone_cuts(counts: Floats, smoothing: float, chosen: int, *, rising: bool) -> list[int]:
    """The cuts that remain when neighbouring bins are joined until the chosen class moves one way.

    From the left, the first two bins whose likelihood ratio against any rival goes the wrong way are
    joined. The last row of `counts` is for missing values. A class's total cancels from the ratios of two
    bins, so joining changes only the comparisons with the neighbours.
    """
    rivals = counts.sum(axis=0) > 0
    # A class without values has uniform shares, whatever the smoothing.
    added = np.where(counts[:-1].any(axis=0), smoothing, 1.0)

    def wrong_way(lower: Floats, upper: Floats) -> bool:
        less, more = (lower + added, upper + added) if rising else (upper + added, lower + added)
        # A bin that no class can produce has no ratio, and would hide a fall across it.
        if not (less[rivals].any() and more[rivals].any()):
            return True
        return bool((more[chosen] * less < less[chosen] * more * (1 - _EQUAL))[rivals].any())

    starts: list[int] = []
    bins: list[Floats] = []
    for start, own in enumerate(counts[:-1]):
        starts.append(start)
        bins.append(own)
        while rivals[chosen] and len(bins) > 1 and wrong_way(bins[-2], bins[-1]):
            starts.pop()
            bins[-2:] = [bins[-2] + bins[-1]]
    return starts[1:]


def _worthwhile_cut(counts: Entries, penalty: float) -> int | None:
    """The first entry above the best cut."""
    starts = np.flatnonzero(np.diff(counts.row)) + 1
    label, count, whole = counts.label, counts.value, _by_class(counts.label, counts.value)
    if not len(starts) or (classes := int(np.count_nonzero(whole))) < 2:
        return None
    below, above = _running_bits(label, count), _running_bits(label[::-1], count[::-1])[::-1]
    remaining, rows = below[starts - 1] + above[starts], float(whole.sum())
    best = int(starts[np.argmax(remaining <= remaining.min() + _EQUAL * rows)])
    # By class: all the rows, those below the cut, and those above.
    lower = np.bincount(label[:best], count[:best], len(whole))
    parts = np.array([whole, lower, np.bincount(label[best:], count[best:], len(whole))])
    sizes = parts.sum(axis=1)
    bits = _n_log_n(sizes) - _n_log_n(parts).sum(axis=1)
    classes_times_entropy = np.count_nonzero(parts, axis=1) * bits / sizes
    cost = math.log2(max(rows - 1, 1)) + math.log2(3**classes - 2) + classes_times_entropy @ (-1, 1, 1)
    gain = bits @ (1, -1, -1)
    return best if gain > max(penalty * cost, 0) + _EQUAL * rows else None


def _by_class(label: Ints, count: Floats) -> Floats:
    return np.bincount(label, count).astype(np.float64, copy=False)


def _running_bits(label: Ints, count: Floats) -> Floats:
    """The total times the class entropy, of the entries up to each. An entry changes only one class."""
    order = np.argsort(label.astype(np.uint16), kind="stable")
    totals = _by_class(label, count)
    after = np.cumsum(count[order]) - (np.cumsum(totals) - totals)[label[order]]
    change = np.empty(len(count))
    change[order] = _n_log_n(after) - _n_log_n(after - count[order])
    return _n_log_n(np.cumsum(count)) - np.cumsum(change)


def _n_log_n(counts: Floats) -> Floats:
    return np.asarray(counts * np.log2(np.where(counts > 0, counts, 1)))


_DAY = 86_400


class Binned(Counted, Reshapable):
    """A number or a date, as a categorical over bins. By default the classes decide where to cut."""

    statistic = Histogram
    counting = ("edges",)
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        **Counted.examples,
        "edges": [[2], [-1, 0, 4.5]],
        "bins": [2, 5],
        "penalty": [0, 0.3],
        "raises": ["A"],
        "lowers": ["A", "B"],
    }

    distribution: Literal["binned"] = "binned"
    edges: Annotated[tuple[Number, ...], Field(min_length=1, max_length=limits.BINS - 1)] | None = None
    """Ascending cut points. A value equal to one falls in the bin below it."""
    bins: Annotated[int, Field(ge=2, le=limits.BINS)] | None = None
    """Cut at quantiles, into at most this many bins of equal weight."""
    penalty: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    """Scales the cost of a supervised cut. 1 is minimum description length; less gives more bins."""
    raises: Word | None = None
    """A class whose probability never falls as the value rises. Bins are joined until that holds."""
    lowers: Word | None = None
    """A class whose probability never rises as the value rises."""

    def reading(self) -> Numbers:
        return Numbers(thresholds=self.edges or ())

    def summarise(self, values: Measured, rows: Rows) -> Histogram:
        if self.edges is not None:
            # One value stands for each bin, so that the histogram never has to coarsen.
            values = Measured(self._stand_ins()[self._bins(values)], values.written_as)
        return Histogram.of(values, rows)

    def _stand_ins(self) -> Floats:
        edges = self.edges or (0.0,)
        return np.array([*edges, np.nextafter(edges[-1], np.inf), np.nan])

    def _bins(self, values: Measured) -> Ints:
        return BinEncoder(np.array(self.edges)).rows(values)

    def itemised(self, values: Measured) -> Itemised:
        """The items are the numbers of the declared bins, and one more for missing values."""
        items = strings(map(str, range(len(self._stand_ins()))))
        return Itemised(self._bins(values), items, None if values.missing().all() else values.written_as)

    def values_of(self, column: Itemised) -> Measured:
        return Measured(
            self._stand_ins()[column.items.cast(pl.Int64).to_numpy()][column.code], column.written_as
        )

    def most_levels(self, column: Itemised) -> int:
        return len(self.edges or ()) + 1

    def unfit_for_parents(self) -> str | None:
        if option := self.monotone_in():
            return f"it has {option!r}"
        return "it is binned without declared 'edges'" if self.edges is None else None

    def estimate(self, statistic: Histogram, context: Context) -> Lookup:
        least, greatest, row = statistic.occupied()
        entries = Entries(row, statistic.label, statistic.count)
        if self.edges is not None:
            edges = np.array(self.edges)
            reach = (edges[-1] - edges[0]) / len(edges) or abs(edges[0]) or 1.0
            span = (float(edges[0] - reach), float(edges[-1] + reach))
        else:
            counts = entries_of(counts_table(len(least), context.classes, entries), len(least))
            current = context.format_version > 2
            if self.bins:
                cuts = quantile_cuts(np.bincount(counts.row, counts.value), self.bins, isolate_ties=current)
            else:
                cuts = mdl_cuts(counts, self.penalty)
            below, above = greatest[np.array(cuts, np.intp) - 1], least[cuts]
            halfway = _decimal_midpoints(below, above) if current else (below + above) / 2
            edges = np.where(halfway < above, halfway, below)
            span = (float(least[0]), float(greatest[-1])) if len(least) else (0.0, 0.0)
        encoder = BinEncoder(edges, span, statistic.written_as, self.edges is not None)
        bins = encoder.rows(Measured(np.append(greatest, np.nan)))
        binned = counts_table(len(edges) + 2, context.classes, entries._replace(row=bins[row]))
        label = self.lowers if self.raises is None else self.raises
        if label is not None and (chosen := context.place(label)) >= 0:
            binned = binned.take(np.arange(len(binned)), axis=0)
            cuts = monotone_cuts(binned, self.smoothing, chosen, rising=self.raises is not None)
            encoder = replace(encoder, edges=edges[np.array(cuts, np.intp) - 1])
            binned = np.add.reduceat(binned, [0, *cuts, len(binned) - 1])
        return self.smoothed(strings(_names(encoder.edges, statistic.dates, greatest)), binned, encoder)

    def _directions(self) -> dict[str, str]:
        options = {"raises": self.raises, "lowers": self.lowers}
        return {option: label for option, label in options.items() if label is not None}

    def monotone_in(self) -> str | None:
        return next(iter(self._directions()), None)

    def named_classes(self) -> Mapping[str, Sequence[str]]:
        return {
            **super().named_classes(),
            **{option: [label] for option, label in self._directions().items()},
        }

    def with_classes(self, renamed: Callable[[str], str]) -> Binned:
        directions = {option: renamed(label) for option, label in self._directions().items()}
        return super().with_classes(renamed).model_copy(update=directions)

    def reshapable(self) -> bool:
        return self.edges is None

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        chosen = {
            "edges": self.edges is not None,
            "bins": self.bins is not None,
            "penalty": self.penalty != 1,
        }
        ways = [name for name, is_set in chosen.items() if is_set]
        if len(ways) > 1:
            yield Conflict(
                ways[1], f"{ways[0]!r} and {ways[1]!r} are different ways to cut", "keep one of them"
            )
        if self.raises is not None and self.lowers is not None:
            yield Conflict("lowers", "'raises' and 'lowers' cannot both be set", "keep one of them")
        if any(low >= high for low, high in pairwise(self.edges or ())):
            yield Conflict("edges", "'edges' must rise strictly", "sort them, and remove repeats")


def _decimal_midpoints(below: Floats, above: Floats) -> Floats:
    """Average the numbers as they are written, so that 0.1 and 0.2 give 0.15 and not 0.15000000000000002."""
    pairs = zip(below.tolist(), above.tolist(), strict=True)
    return np.array([float((Fraction(str(low)) + Fraction(str(high))) / 2) for low, high in pairs])


def _names(edges: Floats, dates: bool, values: Floats) -> list[str]:
    """Name the bins by their exact bounds. `values` are those of training."""
    if not len(edges):
        return ["any value"]
    if dates and np.abs(edges).max() < 6e10:
        # Where values have a time, a bare date would seem to take in the whole of its day.
        midnight = "" if (values % _DAY).any() else " 00:00:00"
        shown = [str(_last_moment(edge)).removesuffix(midnight) for edge in edges.tolist()]
    else:
        shown = [exact_number(edge) for edge in edges.tolist()]
    return [f"≤ {shown[0]}", *(f"({low}, {high}]" for low, high in pairwise(shown)), f"> {shown[-1]}"]


def _last_moment(edge: float) -> datetime.datetime:
    """Return the latest microsecond that is not above an edge, given in seconds since 1970."""
    microseconds = round(Fraction(edge) * 10**6)
    microseconds -= microseconds / 10**6 > edge
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=microseconds)
