"""The columns of a sample as small codes, each of which may have parents or be one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bayesdsl.arrays import Bools, Floats, Ints, roundest
from bayesdsl.engine.sampling import Sample
from bayesdsl.families.base import Context
from bayesdsl.families.binned import Binned
from bayesdsl.families.counted import Counted
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.values import Values
from bayesdsl.stats.statistic import Rows
from bayesdsl.tuning.proposals import Proposal

# Numbers are cut into about so many bins of equal size.
_BINS = (2, 4, 8, 16)
_ROWS_PER_BIN = 20
_MOST_LEVELS = 200


@dataclass(frozen=True, eq=False)
class Variable:
    """A proposal of a counted feature, and the level of each row. The code `levels` adds nothing."""

    proposal: Proposal
    code: Ints
    levels: int
    has_gaps: bool
    min_count: int = 1

    @property
    def column(self) -> str:
        return self.proposal.feature.column

    def present(self, rows: Ints | slice = slice(None)) -> Bools:
        return self.code[rows] < self.levels


class Coder:
    """Makes the variables of a sample. Many proposals differ only in options that leave the codes alone."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._coded: dict[tuple[object, ...], tuple[NDArray[Any], int]] = {}

    def variable(self, proposal: Proposal) -> Variable:
        feature = cast("Counted", proposal.running)
        options = feature.model_dump(include={"distribution", "missing", "min_count", *feature.counting})
        if (key := (proposal.read, *options.values())) not in self._coded:
            self._coded[key] = self._code(feature, proposal.read(self.sample.values))
        code, levels = self._coded[key]
        return Variable(
            proposal, code.astype(np.intp), levels, bool(code.max() == levels), options.get("min_count", 1)
        )

    def _code(self, feature: Counted, values: Values) -> tuple[NDArray[Any], int]:
        """The feature learns its levels from each distinct item, weighted by the rows that have it."""
        column = feature.itemised(values)
        seen = np.flatnonzero(np.bincount(column.code))
        distinct = feature.values_of(column._replace(code=seen))
        weight = np.bincount(column.code, self.sample.weights)[seen].astype(np.float64)
        counted = feature.summarise(distinct, Rows(np.zeros(len(seen), np.intp), 1, weight))
        lookup = feature.estimate(counted, Context(1, self.sample.spec.case_sensitive))
        levels = len(lookup.scored_levels)
        level = np.zeros(len(column.items), np.min_scalar_type(levels))
        level[seen] = np.minimum(lookup.encode(distinct), levels)
        return level.take(column.code), levels


def numbers_of(proposal: Proposal, sample: Sample) -> Floats | None:
    """The numbers that a feature reads, unless they are dates, whose round figures would mean nothing."""
    values = proposal.read(sample.values)
    if values.as_numbers() is None or cast("Measured", values).dates:
        return None
    return values.as_numbers()


def variables_of(proposal: Proposal, coder: Coder) -> Iterator[Variable]:
    """A feature itself if it can be a parent, and its numbers cut in a few ways."""
    tried: set[tuple[float, ...]] = {()}
    if proposal.running.unfit_for_parents() is None:
        tried.add(proposal.feature.model_dump().get("edges", ()))
        if 1 < (own := coder.variable(proposal)).levels <= _MOST_LEVELS:
            yield own
    if (numbers := numbers_of(proposal, coder.sample)) is None:
        return
    ordered = np.sort(numbers[~np.isnan(numbers)])
    shared = proposal.feature.model_dump(include={"column", "missing", "missing_values"})
    for bins in _BINS:
        edges = round_edges(ordered, bins)
        if edges not in tried and (bins <= 4 or bins * _ROWS_PER_BIN <= len(ordered)):
            tried.add(edges)
            cut, size = Binned(edges=edges, weight=0, **shared), len(edges) + 1
            reason = f"{cut.column} in {size} bins"
            yield coder.variable(Proposal(f"{cut.column}_in_{size}", cut, cut, proposal.read, reason))


def round_edges(ordered: Floats, bins: int) -> tuple[float, ...]:
    """Edges near the quantiles of ascending numbers, each with as few digits as will do.

    A value that fills a bin by itself, as 0 often does, gets that one, and the rest share the others.
    """
    edges: list[float] = []
    start, size = 0, len(ordered)
    for left in range(bins, 1, -1):
        share = (size - start) / left
        if share < 1:
            break
        value = ordered[start + int(share) - 1]
        before, after = (int(np.searchsorted(ordered, value, side)) for side in ("left", "right"))
        cut = before if before > start and (after == size or after - start > 1.5 * share) else after
        if cut == size:
            break
        slack = int(share / 10)
        low = ordered[max(cut - 1 - slack, start)]
        edges.append(
            roundest(float(low), float(ordered[min(cut + slack, size - 1)]), float(ordered[cut - 1]))
        )
        start = int(np.searchsorted(ordered, edges[-1], "right"))
    return tuple(edges)
