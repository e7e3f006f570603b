"""The binned distribution, which discretizes a number and treats its bins as the levels of a categorical.

Training keeps a fine `Histogram` of the values by class. The bins are chosen from it when the term is
estimated: at the declared `edges`, at quantiles, or by default with supervised minimum description length
(MDL) discretization. A `span` then spreads the counts over neighbouring bins. Last, with `raises` or
`lowers`, neighbouring bins are joined until the feature is monotone.

The functions that find cuts return positions, not values: a cut at i lies between rows i - 1 and i of the
counts.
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
from bayesdsl._utils.binning import find_quantile_cuts
from bayesdsl.columns.numbers import Measured, Numbers
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.distributions.categorical import DiscreteFeature, format_bound
from bayesdsl.distributions.encoders import BinEncoder
from bayesdsl.distributions.feature import Conflict, Context
from bayesdsl.distributions.feature_protocols import Replaceable
from bayesdsl.distributions.lookup import LookupTerm
from bayesdsl.distributions.neighbours import spreading_matrix
from bayesdsl.distributions.options import Number, Word
from bayesdsl.distributions.sparse import TableEntries, build_count_table, densify, find_nonzero_entries
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.counts import ItemColumn
from bayesdsl.distributions.statistics.histogram import Histogram

# Scores that differ by less than this relative amount are tied, so that rounding never chooses a cut.
_TIE_TOLERANCE = 1e-10
_SECONDS_PER_DAY = 86_400
# Up to this many seconds from 1970, a date has a year that Python can represent.
_MAX_DATE_SECONDS = 6e10


class Binned(DiscreteFeature, Replaceable):
    """A number or a date, as a categorical over bins. By default the classes decide where to cut."""

    statistic = Histogram
    counting = ("edges",)
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        **DiscreteFeature.examples,
        "edges": [[2], [-1, 0, 4.5]],
        "bins": [2, 5],
        "penalty": [0, 0.3],
        "span": [0.3, 0.05],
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
            values = Measured(
                self._bin_representatives()[self._find_declared_bins(values)], values.written_as
            )
        return Histogram.of(values, rows)

    def _bin_representatives(self) -> Floats:
        """Return one number that falls in each declared bin, followed by NaN for missing values."""
        edges = self.edges or (0.0,)
        return np.array([*edges, np.nextafter(edges[-1], np.inf), np.nan])

    def _find_declared_bins(self, values: Measured) -> Ints:
        """Return the declared bin of each value. Missing values get the number after the last bin."""
        return BinEncoder(np.array(self.edges)).find_rows(values)

    def to_items(self, values: Measured) -> ItemColumn:
        """Return each value's declared bin, as an item "0", "1" and so on. The last item means missing."""
        items = to_string_series(map(str, range(len(self._bin_representatives()))))
        return ItemColumn(
            self._find_declared_bins(values), items, None if values.missing().all() else values.written_as
        )

    def from_items(self, column: ItemColumn) -> Measured:
        return Measured(
            self._bin_representatives()[column.items.cast(pl.Int64).to_numpy()][column.code],
            column.written_as,
        )

    def count_levels(self, column: ItemColumn) -> int:
        return len(self.edges or ()) + 1

    def count_bins(self) -> int | None:
        return None if self.edges is None else len(self.edges) + 1

    def explain_why_no_parents(self) -> str | None:
        if option := self.monotone_option():
            return f"it has {option!r}"
        return "it is binned without declared 'edges'" if self.edges is None else None

    def estimate(self, statistic: Histogram, context: Context) -> LookupTerm:
        """Choose the bin edges, add up the histogram within each bin, and smooth those counts."""
        least, greatest, row = statistic.find_occupied_cells()
        entries = TableEntries(row, statistic.label, statistic.count)
        if self.edges is not None:
            edges = np.array(self.edges)
            # Training kept only each value's bin, so the range is taken to reach a little past the edges.
            padding = (edges[-1] - edges[0]) / len(edges) or abs(edges[0]) or 1.0
            extent = (float(edges[0] - padding), float(edges[-1] + padding))
        else:
            counts = find_nonzero_entries(build_count_table(len(least), context.classes, entries), len(least))
            # Formats 1 and 2 placed their cuts slightly differently, and must predict as they did.
            is_current_format = context.format_version > 2
            if self.bins:
                cuts = find_quantile_cuts(
                    np.bincount(counts.row, counts.value), self.bins, isolate_ties=is_current_format
                )
            else:
                cuts = _find_mdl_cuts(counts, self.penalty)
            below, above = greatest[np.array(cuts, np.intp) - 1], least[cuts]
            halfway = _find_decimal_midpoints(below, above) if is_current_format else (below + above) / 2
            # The midpoint of two adjacent floats may round up to the one that belongs in the next bin.
            edges = np.where(halfway < above, halfway, below)
            extent = (float(least[0]), float(greatest[-1])) if len(least) else (0.0, 0.0)
        encoder = BinEncoder(edges, extent, statistic.written_as, self.edges is not None)
        bins = encoder.find_rows(Measured(np.append(greatest, np.nan)))
        bin_counts = build_count_table(len(edges) + 2, context.classes, entries._replace(row=bins[row]))
        spread = bin_counts
        if self.span:
            bin_counts = densify(bin_counts)
            spread = spreading_matrix(bin_counts[:-1].sum(axis=1), self.span, len(bin_counts)) @ bin_counts
        label = self.lowers if self.raises is None else self.raises
        if label is not None and (target := context.find_class(label)) >= 0:
            cuts = _find_monotone_cuts(
                densify(spread), self.smoothing, target, rising=self.raises is not None
            )
            encoder = replace(encoder, edges=edges[np.array(cuts, np.intp) - 1])
            starts = [0, *cuts, len(bin_counts) - 1]
            bin_counts, spread = (np.add.reduceat(densify(table), starts) for table in (bin_counts, spread))
        names = to_string_series(name_bins(encoder.edges, statistic.dates, greatest))
        return self.build_lookup(names, bin_counts, encoder, spread)

    def _monotone_options(self) -> dict[str, str]:
        """Return the class label of `raises` and of `lowers` by option name, for those that are set."""
        options = {"raises": self.raises, "lowers": self.lowers}
        return {option: label for option, label in options.items() if label is not None}

    def monotone_option(self) -> str | None:
        return next(iter(self._monotone_options()), None)

    def named_classes(self) -> Mapping[str, Sequence[str]]:
        return {
            **super().named_classes(),
            **{option: [label] for option, label in self._monotone_options().items()},
        }

    def rename_classes(self, renamed: Callable[[str], str]) -> Binned:
        directions = {option: renamed(label) for option, label in self._monotone_options().items()}
        return super().rename_classes(renamed).model_copy(update=directions)

    def is_replaceable(self) -> bool:
        return self.edges is None

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        given = {
            "edges": self.edges is not None,
            "bins": self.bins is not None,
            "penalty": self.penalty != 1,
        }
        methods = [name for name, is_set in given.items() if is_set]
        if len(methods) > 1:
            yield Conflict(
                methods[1], f"{methods[0]!r} and {methods[1]!r} are different ways to cut", "keep one of them"
            )
        if self.raises is not None and self.lowers is not None:
            yield Conflict("lowers", "'raises' and 'lowers' cannot both be set", "keep one of them")
        if any(low >= high for low, high in pairwise(self.edges or ())):
            yield Conflict("edges", "'edges' must rise strictly", "sort them, and remove repeats")


def _find_mdl_cuts(counts: TableEntries, penalty: float) -> list[int]:
    """Split recursively at the least class entropy, while the gain pays for describing the cut.

    This is the rule of Fayyad and Irani (1993), with the cost of a cut multiplied by `penalty`. `counts`
    holds the weight of each pair of value (its row) and class, in ascending order of value.
    """
    cuts, pending = [], [counts]
    while pending:
        part = pending.pop()
        if (split := _find_best_cut(part, penalty)) is not None:
            cuts.append(int(part.row[split]))
            for side in (slice(split), slice(split, None)):
                pending.append(TableEntries(part.row[side], part.label[side], part.value[side]))
    return sorted(cuts)


def _find_best_cut(counts: TableEntries, penalty: float) -> int | None:
    """Return the index of the first entry above the best cut, or None if no cut is worth its cost.

    The best cut leaves the least class entropy. With n rows, k classes and entropy H before the cut, and
    subscripts 1 and 2 for its two sides, it is accepted if gain > penalty × cost, where, in bits,

        gain = n H - n₁ H₁ - n₂ H₂
        cost = log₂(n - 1) + log₂(3ᵏ - 2) - k H + k₁ H₁ + k₂ H₂
    """
    starts = np.flatnonzero(np.diff(counts.row)) + 1
    label, count, class_totals = counts.label, counts.value, _sum_by_class(counts.label, counts.value)
    if not len(starts) or (classes := int(np.count_nonzero(class_totals))) < 2:
        return None
    below, above = _accumulate_entropy(label, count), _accumulate_entropy(label[::-1], count[::-1])[::-1]
    split_entropy, rows = below[starts - 1] + above[starts], float(class_totals.sum())
    best = int(starts[np.argmax(split_entropy <= split_entropy.min() + _TIE_TOLERANCE * rows)])
    # `parts` has three rows of counts by class: all values, those below the cut, and those above it.
    totals_below = np.bincount(label[:best], count[:best], len(class_totals))
    parts = np.array([class_totals, totals_below, np.bincount(label[best:], count[best:], len(class_totals))])
    sizes = parts.sum(axis=1)
    bits = _n_log_n(sizes) - _n_log_n(parts).sum(axis=1)
    classes_times_entropy = np.count_nonzero(parts, axis=1) * bits / sizes
    cost = math.log2(max(rows - 1, 1)) + math.log2(3**classes - 2) + classes_times_entropy @ (-1, 1, 1)
    gain = bits @ (1, -1, -1)
    return best if gain > max(penalty * cost, 0) + _TIE_TOLERANCE * rows else None


def _accumulate_entropy(label: Ints, count: Floats) -> Floats:
    """Return n × H for each prefix of the entries, where n is its weight and H its class entropy in bits.

    n H = n log₂ n - Σ n_c log₂ n_c over the classes c. Each entry changes only its own class's part of that
    sum, so the sum is a running total of those changes.
    """
    order = np.argsort(label.astype(np.uint16), kind="stable")
    totals = _sum_by_class(label, count)
    class_so_far = np.cumsum(count[order]) - (np.cumsum(totals) - totals)[label[order]]
    change = np.empty(len(count))
    change[order] = _n_log_n(class_so_far) - _n_log_n(class_so_far - count[order])
    return _n_log_n(np.cumsum(count)) - np.cumsum(change)


def _sum_by_class(label: Ints, count: Floats) -> Floats:
    return np.bincount(label, count).astype(np.float64, copy=False)


def _n_log_n(counts: Floats) -> Floats:
    """Return n log₂ n for each count, which is 0 for a count of 0."""
    return np.asarray(counts * np.log2(np.where(counts > 0, counts, 1)))


def _find_monotone_cuts(counts: Floats, smoothing: float, target: int, *, rising: bool) -> list[int]:
    """Return the cuts that remain once bins are joined to make the class `target` monotone.

    This is the pool-adjacent-violators algorithm. From the left, two neighbouring bins are joined if the
    likelihood ratio of `target` to any other class falls between them (or rises, without `rising`). A class's
    total cancels when the ratios of two bins are compared, so joining changes only the comparisons with the
    neighbours.

    `counts` is bins by classes, and its last row is for missing values.
    """
    seen_classes = counts.sum(axis=0) > 0
    # A class without values has uniform shares, whatever the smoothing.
    pseudocount = np.where(counts[:-1].any(axis=0), smoothing, 1.0)

    def violates_order(lower: Floats, upper: Floats) -> bool:
        less, more = (
            (lower + pseudocount, upper + pseudocount)
            if rising
            else (upper + pseudocount, lower + pseudocount)
        )
        # A bin that no class can produce has no ratio, and would hide a fall across it.
        if not (less[seen_classes].any() and more[seen_classes].any()):
            return True
        return bool((more[target] * less < less[target] * more * (1 - _TIE_TOLERANCE))[seen_classes].any())

    starts: list[int] = []
    bins: list[Floats] = []
    for start, bin_counts in enumerate(counts[:-1]):
        starts.append(start)
        bins.append(bin_counts)
        while seen_classes[target] and len(bins) > 1 and violates_order(bins[-2], bins[-1]):
            starts.pop()
            bins[-2:] = [bins[-2] + bins[-1]]
    return starts[1:]


def _find_decimal_midpoints(below: Floats, above: Floats) -> Floats:
    """Average the numbers as they are written, so that 0.1 and 0.2 give 0.15 and not 0.15000000000000002."""
    pairs = zip(below.tolist(), above.tolist(), strict=True)
    return np.array([float((Fraction(str(low)) + Fraction(str(high))) / 2) for low, high in pairs])


def name_bins(edges: Floats, dates: bool, training_values: Floats) -> list[str]:
    """Name each bin by its exact bounds, as in "≤ 2", "(2, 5]" and "> 5"."""
    if not len(edges):
        return ["any value"]
    if dates and np.abs(edges).max() < _MAX_DATE_SECONDS:
        # Where values have a time, a bare date would seem to take in the whole of its day.
        midnight = "" if (training_values % _SECONDS_PER_DAY).any() else " 00:00:00"
        shown = [str(_floor_to_datetime(edge)).removesuffix(midnight) for edge in edges.tolist()]
    else:
        shown = [format_bound(edge) for edge in edges.tolist()]
    return [f"≤ {shown[0]}", *(f"({low}, {high}]" for low, high in pairwise(shown)), f"> {shown[-1]}"]


def _floor_to_datetime(edge: float) -> datetime.datetime:
    """Return the latest microsecond that is not above an edge, given in seconds since 1970."""
    microseconds = round(Fraction(edge) * 10**6)
    microseconds -= microseconds / 10**6 > edge
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=microseconds)
