"""Numbers of any shape, counted in bins."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from bayesdsl import limits
from bayesdsl.arrays import Floats
from bayesdsl.families.base import Conflict, Context, Feature, Number
from bayesdsl.families.counted import smoothed_lookup
from bayesdsl.families.cuts import mdl_cuts, quantile_cuts
from bayesdsl.inputs.readings import Measured, Numbers
from bayesdsl.inputs.spelling import strings
from bayesdsl.stats.histogram import Histogram
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.term import Edges, Lookup


class Binned(Feature):
    """A number or a date, as a categorical over bins. By default the classes decide where to cut."""

    statistic = Histogram
    counting = ("edges",)

    distribution: Literal["binned"] = "binned"
    edges: Annotated[tuple[Number, ...], Field(min_length=1, max_length=limits.BINS - 1)] | None = None
    """Ascending cut points. A value equal to one falls in the bin below it."""
    bins: Annotated[int, Field(ge=2, le=limits.BINS)] | None = None
    """Cut at quantiles, into at most this many bins of equal weight."""
    penalty: Annotated[float, Field(ge=0, le=1e6)] = 1.0
    """Scales the cost of a supervised cut. 1 is minimum description length; less gives more bins."""

    def reading(self) -> Numbers:
        return Numbers()

    def summarise(self, values: Measured, rows: Rows) -> Histogram:
        if self.edges is not None:
            # One value stands for each bin, so that the histogram never has to coarsen.
            stand_ins = np.array([*self.edges, np.nextafter(self.edges[-1], np.inf), np.nan])
            values = Measured(stand_ins[Edges(stand_ins[:-2], None, False).rows(values)], values.dates)
        return Histogram.of(values, rows)

    def estimate(self, statistic: Histogram, context: Context) -> Lookup:
        least, greatest, counts = statistic.table(context.classes)
        if self.edges is not None:
            edges = np.array(self.edges)
            reach = (edges[-1] - edges[0]) / len(edges) or abs(edges[0]) or 1.0
            span = (float(edges[0] - reach), float(edges[-1] + reach))
        else:
            cuts = quantile_cuts(counts[:-1], self.bins) if self.bins else mdl_cuts(counts[:-1], self.penalty)
            below, above = greatest[np.array(cuts, np.intp) - 1], least[cuts]
            halfway = (below + above) / 2
            edges = np.where(halfway < above, halfway, below)
            span = (float(least[0]), float(greatest[-1])) if len(least) else (0.0, 0.0)
        finder = Edges(edges, span, statistic.dates)
        binned = np.zeros((len(edges) + 2, context.classes))
        np.add.at(binned, finder.rows(Measured(np.append(greatest, np.nan))), counts)
        return smoothed_lookup(self, strings(_names(edges, statistic.dates)), binned, finder)

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        ways = [name for name in ("edges", "bins") if getattr(self, name) is not None]
        ways += ["penalty"] * (self.penalty != 1)
        if len(ways) > 1:
            yield Conflict(
                ways[1], f"{ways[0]!r} and {ways[1]!r} are different ways to cut", "keep one of them"
            )
        if any(low >= high for low, high in pairwise(self.edges or ())):
            yield Conflict("edges", "'edges' must rise strictly", "sort them, and remove repeats")


def _names(edges: Floats, dates: bool) -> list[str]:
    if not len(edges):
        return ["any value"]
    for digits in (7, 12, 17):
        shown = [f"{edge:.{digits}g}" for edge in edges]
        if len(set(shown)) == len(shown):
            break
    if dates and np.abs(edges).max() < 6e10:
        epoch = datetime.datetime(1970, 1, 1)
        shown = [str(epoch + datetime.timedelta(seconds=edge)).removesuffix(" 00:00:00") for edge in edges]
    return [f"≤ {shown[0]}", *(f"({low}, {high}]" for low, high in pairwise(shown)), f"> {shown[-1]}"]
