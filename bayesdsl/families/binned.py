"""Numbers of any shape, counted in bins."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints
from bayesdsl.contrasts.contrast import Contrast, Survey
from bayesdsl.contrasts.gaps import Gaps
from bayesdsl.contrasts.numbers import Magnitudes, Shape
from bayesdsl.families.base import Conflict, Context
from bayesdsl.families.counted import Counted, exact_number
from bayesdsl.families.cuts import mdl_cuts, monotone_cuts, quantile_cuts
from bayesdsl.families.options import Number, Word
from bayesdsl.inputs.measured import Measured, Numbers
from bayesdsl.inputs.spelling import strings
from bayesdsl.stats.cells import rounded_up
from bayesdsl.stats.histogram import Histogram
from bayesdsl.stats.joint import Itemised
from bayesdsl.stats.moments import Moments
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.finders import Edges
from bayesdsl.terms.lookup import Lookup
from bayesdsl.terms.sparse import Entries, counts_table, entries_of

_DAY = 86_400


class Binned(Counted):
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
        return Edges(np.array(self.edges)).rows(values)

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
                cuts = quantile_cuts(counts, self.bins, isolate_ties=current)
            else:
                cuts = mdl_cuts(counts, self.penalty)
            below, above = greatest[np.array(cuts, np.intp) - 1], least[cuts]
            halfway = _decimal_midpoints(below, above) if current else (below + above) / 2
            edges = np.where(halfway < above, halfway, below)
            span = (float(least[0]), float(greatest[-1])) if len(least) else (0.0, 0.0)
        finder = Edges(edges, span, statistic.written_as, self.edges is not None)
        bins = finder.rows(Measured(np.append(greatest, np.nan)))
        binned = counts_table(len(edges) + 2, context.classes, entries._replace(row=bins[row]))
        label = self.lowers if self.raises is None else self.raises
        if label is not None and (chosen := context.place(label)) >= 0:
            binned = binned.take(np.arange(len(binned)), axis=0)
            cuts = monotone_cuts(binned, self.smoothing, chosen, rising=self.raises is not None)
            finder = replace(finder, edges=edges[np.array(cuts, np.intp) - 1])
            binned = np.add.reduceat(binned, [0, *cuts, len(binned) - 1])
        return self.smoothed(strings(_names(finder.edges, statistic.dates, greatest)), binned, finder)

    def contrasts(
        self, statistic: Histogram, term: Lookup, values: Measured, survey: Survey
    ) -> Sequence[Contrast]:
        """Without declared edges, training kept far more of the values than their bins."""
        if self.edges is not None:
            return super().contrasts(statistic, term, values, survey)
        _, greatest, row = statistic.occupied()
        kept = row < len(greatest)
        shape = Shape(greatest[row[kept]], statistic.label[kept], statistic.count[kept])
        each = Moments(
            shape.weight, shape.value, np.zeros(kept.sum()), shape.value, shape.value, statistic.written_as
        )
        moments = Moments.total([(each, shape.label)], len(survey.class_weight))
        magnitudes = Magnitudes(moments, rounded_up(values.numbers, statistic.dropped_bits), survey, shape)
        return [Gaps.besides(moments.weight, values.missing(), survey), magnitudes]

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
