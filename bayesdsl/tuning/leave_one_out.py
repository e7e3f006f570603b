"""Leave-one-out scores of counted features, for which each row is taken out of its own counts.

The search scores thousands of combinations of columns, and fitting each through `CrossFit` would be too
slow. So this module repeats the arithmetic of counted features on integer codes. The tests hold its scores
to those of `CrossFit`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl._utils.binning import round_edges
from bayesdsl.columns.base import Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.binned import Binned
from bayesdsl.distributions.categorical import Counted
from bayesdsl.distributions.feature import Context
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.tuning.proposals import Proposal, Scored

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
    present = np.count_nonzero(~np.isnan(numbers))
    shared = proposal.feature.model_dump(include={"column", "missing", "missing_values"})
    for bins in _BINS:
        edges = round_edges(numbers, bins)
        if edges not in tried and (bins <= 4 or bins * _ROWS_PER_BIN <= present):
            tried.add(edges)
            cut, size = Binned(edges=edges, weight=0, **shared), len(edges) + 1
            reason = f"{cut.column} in {size} bins"
            yield coder.variable(Proposal(f"{cut.column}_in_{size}", cut, cut, proposal.read, reason))


# Without any, a row that is alone in its cell would be impossible.
_LEAST_SMOOTHING = 1e-3
# A longer link starts from a shorter one's estimate, so about this many numbers of those are kept.
_KEPT_NUMBERS = 4_000_000
_NUMBERS_BY_CLASS = 500


class Link(NamedTuple):
    """A child, then its parents."""

    variables: tuple[Variable, ...]
    backoff: float = 5.0

    @property
    def cells(self) -> int:
        return math.prod(variable.levels + 1 for variable in self.variables)


class Estimate(NamedTuple):
    """`chance` is P(child | parents, class) by cell and class. The others are by row."""

    chance: Floats
    cell: Ints
    # The chance of the row's own cell and class, without the row.
    left_out: Floats
    # What the row adds to the counts: nothing if one of the link's variables is missing.
    counted: Floats


class Counter:
    """Counts links over the rows of a sample."""

    def __init__(self, truth: Ints, weight: Floats | None, classes: int, kept: int = _KEPT_NUMBERS) -> None:
        self.truth, self.classes = truth, classes
        self._own = np.ones(len(truth)) if weight is None else weight
        self._unweighted = self._own if weight is None else None
        # Single precision is quicker, but row weights can take a chance out of its range.
        self.precision: type[Any] = np.float32 if weight is None else np.float64
        self._places = truth * len(truth) + np.arange(len(truth))
        self._shorter = lru_cache(kept // (3 * len(truth) + _NUMBERS_BY_CLASS * classes))(self._estimate)

    def estimate(self, link: Link) -> Estimate:
        """For a link that is likely to be asked for again, or to be extended."""
        return self._shorter(link if len(link.variables) > 1 else Link(link.variables))

    def counts(self, keys: Ints, size: int, counted: Floats) -> Floats:
        """Add up what the rows count. `keys` may have several for each row, along its first axis."""
        weight = None if counted is self._unweighted else np.broadcast_to(counted, keys.shape).ravel()
        return np.bincount(keys.ravel(), weight, size).astype(np.float64, copy=False)

    def _estimate(self, link: Link) -> Estimate:
        """Without parents, (count + a) / (n + a × levels). With one more, (count + m × before) / (n + m)."""
        child, last, classes = link.variables[0], link.variables[-1], self.classes
        if len(link.variables) == 1:
            added = max(child.proposal.feature.smoothing, _LEAST_SMOOTHING)
            cell, counted, pull = child.code, _where_present(self._own, child), added * max(child.levels, 1)
            prior, own_prior = np.full((child.levels + 1, classes), added), np.array(added)
        else:
            before, pull = self.estimate(link._replace(variables=link.variables[:-1])), link.backoff
            cell, counted = before.cell * (last.levels + 1) + last.code, _where_present(before.counted, last)
            prior, own_prior = (pull * before.chance).repeat(last.levels + 1, axis=0), pull * before.left_out
        key = cell * classes + self.truth
        counts = self.counts(key, prior.size, counted).reshape(child.levels + 1, -1, classes)
        totals = counts.sum(axis=0)
        others = totals[None].repeat(len(counts), axis=0).take(key) - counted
        left_out = (counts.take(key) - counted + own_prior) / (others + pull)
        chance = (counts + prior.reshape(counts.shape)) / (totals + pull)
        chance[-1] = 1.0
        if child.has_gaps:
            left_out[~child.present()] = 1.0
        return Estimate(chance.reshape(-1, classes), cell, left_out, counted)

    def scored(self, link: Link) -> Scored:
        chance, cell, left_out, counted = self._estimate(link)
        terms = (
            np.log(chance.T, dtype=self.precision, order="C")
            .astype(np.float32, copy=False)
            .take(cell, axis=1)
        )
        terms.ravel()[self._places] = np.log(left_out, dtype=self.precision)
        evidence: Bools = left_out != 1
        if len(link.variables) == 1:
            # Without this row, its level may be unseen, or too rare for `min_count`.
            others = self.counts(cell, len(chance), counted).take(cell) - counted
            min_count = link.variables[0].min_count
            evidence &= others >= min_count if min_count > 1 else others > 0
            if not evidence.all():
                terms[:, ~evidence] = 0
        return Scored(terms, evidence.astype(np.float32))


def _where_present(counted: Floats, variable: Variable) -> Floats:
    return counted * variable.present() if variable.has_gaps else counted


class FoldCounter(Counter):
    """Takes a row's whole fold out of the counts, where the rows of a group or a period vouch for each other.

    Screening still leaves out single rows. It only proposes, and every proposal is then scored.
    """

    def __init__(self, truth: Ints, weight: Floats | None, classes: int, fold: Ints) -> None:
        super().__init__(truth, weight, classes)
        kept = _KEPT_NUMBERS // len(numbers := np.unique(fold))
        self._folds = [
            (np.flatnonzero(fold == number), Counter(truth, self._own * (fold != number), classes, kept))
            for number in numbers
        ]

    def scored(self, link: Link) -> Scored:
        terms = np.empty((self.classes, len(self.truth)), np.float32)
        evidence = np.empty(len(self.truth), np.float32)
        for rows, others in self._folds:
            terms[:, rows], evidence[rows] = others.scored(link).take(rows)
        return Scored(terms, evidence)
