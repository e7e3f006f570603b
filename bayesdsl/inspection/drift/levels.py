"""Drift tests for a column of levels, booleans or declared bins.

Three changes are tested for: levels that training never saw, a change in the share of one level, and many
small changes that add up. Throughout, p holds the shares of the levels in training and q those in the new
rows, both among the rows that have a value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.base import Values
from bayesdsl.columns.spelling import fold_case, normalize_spelling
from bayesdsl.distributions.lookup import UNSEEN, LookupTerm
from bayesdsl.distributions.sparse import find_nonzero_entries
from bayesdsl.errors import quoted
from bayesdsl.inspection.drift.base import (
    Change,
    ChartLine,
    ClassMix,
    DriftContext,
    DriftTest,
    MissingRateTest,
    apply_bonferroni,
    draw_shares,
    estimate_total_variation,
    format_share,
    measure_share_change,
    run_g_test,
)
from bayesdsl.inspection.drift.moments import MomentConditions, match_items

# This many of the commonest levels are tested one by one, and this many are drawn.
_MOST_TESTED, _MOST_DRAWN = 200, 8
# With at least this many common levels, it matters once this share of the rows has moved between them.
_MANY_LEVELS, _LEAST_MOVED = 4, 0.1
# A level is common if it had this many training rows. The rarer ones are pooled.
_COMMON_ROWS = 5


def build_level_tests(lookup: LookupTerm, values: Values, context: DriftContext) -> Sequence[DriftTest]:
    """Return the tests of the missing values and of the levels, for a column that a lookup table scores."""
    from scipy.sparse import csr_array

    # The code `levels` means a missing value, and the next code an unseen one.
    levels, codes = len(lookup.levels), lookup.encode(values)
    entries = find_nonzero_entries(lookup.counts, levels + 1)
    counts: Any = csr_array((entries.value, (entries.row, entries.label)), lookup.counts.shape)
    absent = counts[[levels]].toarray()[0]
    (unseen_rows,) = (codes > levels).nonzero()
    commonest_unseen = None
    if len(unseen_rows):
        spellings = normalize_spelling(values.take(unseen_rows).columns()[0])
        code, _ = factorize(fold_case(spellings, context.case_sensitive))
        weights = np.bincount(code, context.weight[unseen_rows])
        commonest_unseen = _UnseenLevel(
            spellings[int((code == weights.argmax()).argmax())], float(weights.max())
        )
    present = context.class_weight - absent
    return [
        MissingRateTest(absent, codes == levels, context),
        LevelTest(lookup, counts[:levels], present, codes, commonest_unseen, context),
    ]


class _UnseenLevel(NamedTuple):
    """The commonest of the levels that training never saw, and its weight in the new rows."""

    name: str
    weight: float


@dataclass(frozen=True)
class LevelTest(DriftTest):
    """A test of the shares of a column's levels.

    Attributes:
        lookup: The term that scores the column.
        counts: A SciPy matrix of the training weight, with the shape (levels, classes).
        present: The training weight of the rows with a value, by class. It includes values that are not among
            the term's levels.
        codes: The level of each new row. The two codes after the last level mean missing and unseen.
        commonest_unseen: The commonest unseen level in the new rows, or None if they have none.
        context: The weights of the new rows, and facts about training.
    """

    lookup: LookupTerm
    counts: Any
    present: Floats
    codes: Ints
    commonest_unseen: _UnseenLevel | None
    context: DriftContext

    @cached_property
    def _new_weight(self) -> Floats:
        """The weight of the new rows at each level and, in a last entry, at all unseen levels."""
        levels = self.counts.shape[0]
        return np.delete(np.bincount(self.codes, self.context.weight, levels + 2), levels).astype(np.float64)

    @cached_property
    def _training_weight(self) -> Floats:
        """The weight of the training rows at each level."""
        return np.asarray(self.counts.sum(axis=1))

    @cached_property
    def _tested_levels(self) -> Ints:
        """The commonest levels in training and the new rows together, a choice that favours neither side."""
        return np.argsort(
            -(self.counts @ (1 / self.context.row_weight) + self._new_weight[:-1]), kind="stable"
        )[:_MOST_TESTED]

    def _compute_shares(self, mix: ClassMix) -> tuple[Floats, float, Floats, float] | None:
        """Return (p, its effective rows, q, its effective rows), or None if a side has no values."""
        present, rows = float(self.present @ mix.row_share), float(self._new_weight.sum())
        if present < 1e-9 or not rows:
            return None
        return (
            self.counts @ mix.row_share / present,
            present * mix.effective_rows,
            self._new_weight[:-1] / rows,
            rows,
        )

    def _format_level(self, level: int) -> str:
        """Return a level's name for a message, in quotes unless it is a range of numbers."""
        name: str = self.lookup.levels[int(level)]
        return name if self.lookup.encoder.levels_are_ranges else quoted(name)

    def find_changes(self, mix: ClassMix) -> Sequence[Change]:
        if (sides := self._compute_shares(mix)) is None:
            return []
        p, rows, _, _ = sides
        return [
            *self._test_unseen(*sides),
            *self._test_each_level(*sides),
            *self._test_total_variation(p, rows),
        ]

    def _test_unseen(self, p: Floats, rows: float, q: Floats, new_rows: float) -> Iterator[Change]:
        """Test the share of the commonest unseen level, if it dominates, and that of all unseen levels."""
        if self.commonest_unseen is None:
            return
        # `outside` is the share of the training values that are not among the term's levels either.
        outside, all_unseen = max(0.0, 1 - p.sum()), self._new_weight[-1] / new_rows
        share = self.commonest_unseen.weight / new_rows
        of_rows = format_share(self.commonest_unseen.weight / self.context.effective_rows)
        message = f"{of_rows} of rows have the unseen level {quoted(self.commonest_unseen.name)}"
        if share > max(outside, all_unseen / 2):
            neg_log_p = apply_bonferroni(len(p) + 1, run_g_test(outside, rows, share, new_rows))
            yield Change("levels", neg_log_p, measure_share_change(outside, share), message)
        # The Good-Turing estimate: a training row, left out, would be unseen if its level was pruned or
        # only just kept. Sample weights hide which levels those are, so then every level is taken for one.
        least, weight = self.lookup.encoder.get_min_count(), self._training_weight
        barely_kept = (
            least * np.count_nonzero(weight) if self.context.weighted else weight[weight < least + 1].sum()
        )
        if all_unseen > (expected := min(1.0, outside + barely_kept / rows)):
            of_rows = format_share(self._new_weight[-1] / self.context.effective_rows)
            message = (
                f"{of_rows} of rows have unseen levels, such as "
                f"{quoted(self.commonest_unseen.name)}; {format_share(expected)} were to be expected"
            )
            # That estimate varies about twice as much as a plain share.
            neg_log_p = run_g_test(expected, rows / 2, all_unseen, new_rows)
            yield Change("levels", neg_log_p, measure_share_change(expected, all_unseen), message)

    def _test_each_level(self, p: Floats, rows: float, q: Floats, new_rows: float) -> Iterator[Change]:
        """Yield the most significant change in one level's share, preferring one that is large enough."""
        if not len(tested := self._tested_levels):
            return
        p, q = p[tested], q[tested]
        neg_log_p, size = run_g_test(p, rows, q, new_rows), measure_share_change(p, q)
        # The two values of a boolean tie, and the factor of 1.001 names the one that rose.
        worst = int(np.argmax(neg_log_p * np.where(size >= 1, 1, 1e-6) * np.where(q > p, 1.001, 1)))
        name = self._format_level(tested[worst])
        message = f"{name} in {format_share(q[worst])} of values; {format_share(p[worst])} in training"
        yield Change("levels", apply_bonferroni(len(tested) - 1, neg_log_p[worst]), size[worst], message)

    def _test_total_variation(self, p: Floats, rows: float) -> Iterator[Change]:
        """Test how much of the distribution has moved between the levels, if there are many common ones."""
        from scipy.sparse import csr_array

        (common,) = (p * rows >= _COMMON_ROWS).nonzero()
        if len(common) < _MANY_LEVELS:
            return
        column_of_code = np.full(len(p) + 2, len(common))
        column_of_code[common] = np.arange(len(common))
        (present,) = (self.codes != len(p)).nonzero()
        cells = (np.arange(len(present)), column_of_code[self.codes[present]])
        counts = csr_array((np.ones(len(present)), cells), (len(present), len(common) + 1))
        shares = np.append(p[common], max(0.0, 1 - p[common].sum()))
        moved = estimate_total_variation(counts, self.context.weight[present], shares, rows, rows)
        message = f"at least {format_share(moved.share)} of values have moved between levels"
        yield Change("levels", moved.neg_log_p, moved.share / _LEAST_MOVED, message)

    def match_moments(self) -> MomentConditions | None:
        from scipy.sparse import csr_array, vstack

        levels = self.counts.shape[0]
        (present,) = (self.codes != levels).nonzero()
        cells = (present, np.minimum(self.codes[present], levels))
        # A last item has the unseen levels, and those that training pruned.
        pruned = self.present - self.counts.sum(axis=0)
        trained = vstack([self.counts, csr_array(np.where(pruned > 1e-9 * self.present, pruned, 0)[None])])
        new = csr_array((np.ones(len(present)), cells), (len(self.codes), levels + 1))
        least = self.lookup.encoder.get_min_count()
        return match_items(csr_array(trained), new, self.context.row_weights, least - 1)

    def draw(self, mix: ClassMix) -> Sequence[ChartLine]:
        if (sides := self._compute_shares(mix)) is None:
            return []
        p, _, q, rows = sides
        shown = self._tested_levels[
            np.argsort(-np.maximum(p, q)[self._tested_levels], kind="stable")[:_MOST_DRAWN]
        ]
        shown = np.sort(shown) if self.lookup.encoder.ordered else shown
        names, before, after = self.lookup.levels.gather(shown).to_list(), [*p[shown]], [*q[shown]]
        others = {
            "(others)": (p.sum() - sum(before), q.sum() - sum(after)),
            UNSEEN: (1 - p.sum(), self._new_weight[-1] / rows),
        }
        for name, (old, new) in others.items():
            if max(old, new) > 1e-9:
                names, before, after = [*names, name], [*before, old], [*after, new]
        return draw_shares(names, np.array(before), np.array(after))
