"""Drift tests for text, lists and columns of counts.

An item is a word, an n-gram or a list's element. Three changes are tested for: in the number of items in a
row, in the mix of the items (the topic), and in the share of items that training never saw.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints, sum_by_key
from bayesdsl.columns.text import TokenBag
from bayesdsl.distributions.statistics.counts import Counts, HashingLexicon
from bayesdsl.distributions.term_mixins import format_figure
from bayesdsl.errors import listed
from bayesdsl.inspection.drift.base import (
    Change,
    ChartLine,
    ClassMix,
    DriftContext,
    DriftTest,
    MissingRateTest,
    draw_shares,
    estimate_total_variation,
    format_share,
    run_z_test,
    scale_down_long_rows,
)
from bayesdsl.inspection.drift.moments import MomentConditions, match_items

# An item is common if training counted it this often. The topic is judged on at most this many common items.
_COMMON_COUNT, _MOST_COMMON_ITEMS = 10, 3_000
# A change of topic matters once this share of the items has moved, and a change of length from this factor.
_LEAST_MOVED, _LENGTH_FACTOR = 0.05, 1.3
# Training kept only the mean length, so its variance is taken to be at least the mean times the length of a
# long row. A long row is this many times the mean, and has at least this many items.
_LONG_ROW_FACTOR, _LEAST_LONG_ROW = 8, 20
# Unseen items matter once their odds are this many times those expected, and their share this much higher.
_UNSEEN_ODDS_FACTOR, _LEAST_DIFFERENCE = 1.5, 0.03
# One long training row can make a word common that no other row has. So the items that fell most are set
# aside, one for every this many common items.
_ITEMS_PER_BURST = 200
# Of the items that rose, and of those that fell, a message names this many and a chart draws this many.
_MOST_NAMED, _MOST_DRAWN = 3, 4


@dataclass(frozen=True)
class TokenTest(DriftTest):
    """A test of the items in a column of text, lists or counts.

    Each common item is compared by itself, and all the rarer ones are pooled into one last item.

    Attributes:
        counts: The items that training counted, by class.
        bag: The items of the new rows.
        missing: Whether each new row lacks a value.
        context: The weights of the new rows, and facts about training.
        noun: What an item is called in messages, such as "word".
        pruned: Whether `counts` has lost the rarest items that training saw.
        open_ended: Whether there can be items that training never saw.
    """

    counts: Counts
    bag: TokenBag
    missing: Bools
    context: DriftContext
    noun: str
    pruned: bool = False
    open_ended: bool = True

    def with_missing_rate_test(self) -> Sequence[DriftTest]:
        """Return this test, preceded by a test of the missing values if training counted those.

        If it did not, missing values show only as shorter rows.
        """
        if self.counts.present is None:
            return [self]
        return [MissingRateTest.from_present(self.counts.present, self.missing, self.context), self]

    @cached_property
    def _frequency(self) -> Floats:
        """How often training saw each item, in all classes together."""
        return self.counts.sum_by_item(self.counts.occurrences)

    @cached_property
    def _common_items(self) -> Ints:
        """The indices of the common items, the commonest first. Ties are in the order of their names."""
        # With sample weights, a count of 10 may be one row or thousands.
        unit = self.context.row_weight[self.counts.label] if self.context.weighted else 1.0
        times = self.counts.sum_by_item(self.counts.occurrences / unit)
        (common,) = (times >= _COMMON_COUNT).nonzero()
        names = self.counts.items.gather(common).rank("ordinal").to_numpy()
        return common[np.lexsort((names, -times[common]))[:_MOST_COMMON_ITEMS]]

    @cached_property
    def _position_of_item(self) -> Ints:
        """Each item's position among the common items. All the rarer ones share the next position.

        A last entry, which the index -1 of an unseen item picks, has the position after that.
        """
        position = np.append(
            np.full(len(self.counts.items), len(self._common_items)), len(self._common_items) + 1
        )
        position[self._common_items] = np.arange(len(self._common_items))
        return position

    def _drop_barely_kept(self, least: float) -> Floats:
        """Return the training occurrences without the items that are within one row of the `least` count.

        As in Good-Turing, an item that pruning only just kept would be unseen in a left-out row.
        """
        one_row = self.context.row_weight[self.counts.label] * (1 - 1e-9)
        return self.counts.occurrences * (self._frequency[self.counts.item] >= least + one_row)

    @cached_property
    def _training_counts(self) -> Any:
        """A SciPy matrix of the training occurrences, with the shape (common items + 1, classes)."""
        from scipy.sparse import csr_array

        occurrences = self.counts.occurrences
        if self.pruned and (least := self._frequency.min(initial=_COMMON_COUNT)) < _COMMON_COUNT:
            occurrences = self._drop_barely_kept(least)
        cells = (self._position_of_item[self.counts.item], self.counts.label)
        return csr_array((occurrences, cells), (len(self._common_items) + 1, len(self.context.class_weight)))

    @cached_property
    def _entries(self) -> tuple[Ints, Floats]:
        """The training item of each entry of the bag, or -1 if it is unseen, and how often it occurs."""
        bag = self.bag
        amount = bag.amount if bag.occurrences is None else bag.occurrences
        item = HashingLexicon(self.counts.items).find(bag.tokens)[bag.token]
        return item, np.ones(len(item)) if amount is None else amount

    @cached_property
    def _new_counts(self) -> Any:
        """A SciPy matrix of the new occurrences, with the shape (new rows, common items + 1).

        Unseen items are pooled with the rare ones. If training was pruned, they are left out, as its own
        were.
        """
        from scipy.sparse import csr_array

        (item, amount), rare = self._entries, len(self._common_items)
        kept = item >= 0 if self.pruned else np.ones(len(item), bool)
        cells = (self.bag.document[kept], np.minimum(self._position_of_item[item[kept]], rare))
        return csr_array((amount[kept], cells), (self.bag.size, rare + 1))

    @cached_property
    def _lengths(self) -> Floats:
        """The number of items in each new row."""
        return np.asarray(self._new_counts.sum(axis=1))

    @cached_property
    def _new_shares(self) -> Floats:
        """Each item's share of the new occurrences, with very long rows scaled down."""
        totals = (self.context.weight * scale_down_long_rows(self._lengths)) @ self._new_counts
        return np.asarray(totals / (totals.sum() or 1.0))

    def find_changes(self, mix: ClassMix) -> Sequence[Change]:
        mean_counts = self._training_counts @ mix.row_share
        if not (length := float(mean_counts.sum())):
            return []
        found = list(self._test_length(length, mix))
        if self._lengths.any():
            found.append(self._test_topic(mean_counts / length, length * mix.effective_rows, mix))
        return [*found, *self._test_unseen(mix)]

    def _measure_mean_length(self) -> float:
        return float(np.average(self._lengths, weights=self.context.weight))

    def _test_length(self, training_length: float, mix: ClassMix) -> Iterator[Change]:
        """Test the mean number of items in a row, among the rows with a value if training counted those.

        `training_length` is the mean over all the training rows, with or without a value.
        """
        weight, present = self.context.weight, 1.0
        if self.counts.present is not None:
            weight, present = weight * ~self.missing, float(self.counts.present @ mix.row_share)
        if not weight.any():
            return
        before, after = training_length / present, float(np.average(self._lengths, weights=weight))
        variance = float(np.average((self._lengths - after) ** 2, weights=weight))
        variance = max(variance, before * max(_LONG_ROW_FACTOR * before, _LEAST_LONG_ROW))
        message = f"{self.noun}s per row {format_figure(before)} → {format_figure(after)}"
        if self.missing.all():
            message = f"missing in every row; {format_figure(before)} {self.noun}s per row in training"
        neg_log_p = run_z_test(
            after - before, variance * (1 / weight.sum() + 1 / (present * mix.effective_rows))
        )
        size = abs(math.log(max(after / before, 1e-3))) / math.log(_LENGTH_FACTOR)
        yield Change("length", neg_log_p, size, message)

    def _sort_by_change(self, shares: Floats) -> Ints:
        """Return the positions of the common items, from the one that rose most to the one that fell most."""
        return np.argsort(np.sqrt(shares[:-1]) - np.sqrt(self._new_shares[:-1]), kind="stable")

    def _name_items(self, positions: Ints) -> list[str]:
        return self.counts.items.gather(self._common_items[positions]).to_list()

    def _test_topic(self, shares: Floats, amount: float, mix: ClassMix) -> Change:
        """Test how far the mix of items has moved from `shares`, which came from `amount` training items."""
        by_difference = np.argsort(self._new_shares[:-1] - shares[:-1], kind="stable")
        fallen = by_difference[: len(shares) // _ITEMS_PER_BURST]
        kept = np.setdiff1d(np.arange(len(shares)), fallen)
        kept_share = float(shares[kept].sum())
        moved = estimate_total_variation(
            self._new_counts[:, kept],
            self.context.weight,
            shares[kept] / kept_share,
            amount * kept_share,
            mix.effective_rows,
        )
        order = self._sort_by_change(shares)
        risen = self._new_shares[order] > shares[order]
        sides = {"more": order[risen][:_MOST_NAMED], "less": order[~risen][::-1][:_MOST_NAMED]}
        named = [
            f"{side} of {listed(self._name_items(positions))}"
            for side, positions in sides.items()
            if len(positions)
        ]
        message = f"the mix of {self.noun}s has changed: {', and '.join(named) or 'more rare ones'}"
        return Change("topic", moved.neg_log_p, moved.share / _LEAST_MOVED, message)

    def _count_unseen_by_row(self) -> Floats:
        """Count the unseen items that occur exactly once in each new row.

        The Good-Turing estimate comes from items that training saw once, so it predicts no repeated ones.
        """
        (item, amount), width = self._entries, max(1, len(self.bag.tokens))
        (unseen,) = (item < 0).nonzero()
        pairs = self.bag.document[unseen] * width + self.bag.token[unseen]
        pairs, (times,) = sum_by_key(pairs, self.bag.size * width, amount[unseen])
        return np.bincount(pairs[times == 1] // width, minlength=self.bag.size).astype(np.float64)

    def _estimate_unseen_share(self, mix: ClassMix) -> float:
        """Return the Good-Turing estimate: unseen items are as common as those that training saw once.

        A faded row weighs less than 1, so an item of several such rows may be taken for one. That can only
        raise the estimate, and so causes no alarm.
        """
        weight = self.counts.occurrences * mix.row_share[self.counts.label]
        return float(weight @ (self._frequency[self.counts.item] <= 1 + 1e-9) / weight.sum())

    def _test_unseen(self, mix: ClassMix) -> Iterator[Change]:
        """Test whether the share of unseen items is above the Good-Turing estimate."""
        if not self.open_ended or self.list_skipped() or not self._lengths.any():
            return
        scale, unseen = self.context.weight * scale_down_long_rows(self._lengths), self._count_unseen_by_row()
        share, expected = float(scale @ unseen / (scale @ self._lengths)), self._estimate_unseen_share(mix)
        excess = scale * (unseen - self._lengths * expected)
        variance = float(excess @ excess) * (1 + self.context.effective_rows / mix.effective_rows)
        least = max(_multiply_odds(expected, _UNSEEN_ODDS_FACTOR) - expected, _LEAST_DIFFERENCE)
        item, amount = self._entries
        seen_in = np.bincount(self.bag.token, np.minimum(amount, 1) * (item < 0), len(self.bag.tokens))
        commonest = np.lexsort((self.bag.tokens.rank("ordinal").to_numpy(), -seen_in))[:_MOST_NAMED]
        names = self.bag.tokens.gather(commonest[seen_in[commonest] > 0]).to_list()
        message = (
            f"{format_share(share)} of {self.noun}s are unseen, such as {listed(names)}; "
            f"{format_share(expected)} were to be expected"
        )
        neg_log_p = run_z_test(max(0.0, float(excess.sum())), variance)
        yield Change("unseen", neg_log_p, max(0.0, share - expected) / least, message)

    def list_skipped(self) -> Sequence[str]:
        if not self.open_ended or not (self.pruned or self.context.weighted):
            return ()
        cause = "this compact model was pruned" if self.pruned else "the training rows had weights"
        return [f"unseen {self.noun}s were not tested, since {cause}"]

    def match_moments(self) -> MomentConditions | None:
        from scipy.sparse import csr_array

        counts, (item, amount), unseen = self.counts, self._entries, len(self.counts.items)
        occurrences, least, kept = counts.occurrences, 0.0, np.ones(len(item), bool)
        if self.pruned and len(occurrences):
            # Unseen items are left out, as training's pruned ones were.
            least = self._frequency.min()
            occurrences = self._drop_barely_kept(least)
            kept = item >= 0
        cells = (self.bag.document[kept], np.where(item < 0, unseen, item)[kept])
        return match_items(
            csr_array(
                (occurrences, (counts.item, counts.label)), (unseen + 1, len(self.context.class_weight))
            ),
            csr_array((amount[kept], cells), (self.bag.size, unseen + 1)),
            self.context.row_weights,
            least,
        )

    def draw(self, mix: ClassMix) -> Sequence[ChartLine]:
        mean_counts = self._training_counts @ mix.row_share
        lines = [
            ChartLine(
                f"{self.noun}s per row",
                format_figure(mean_counts.sum()),
                format_figure(self._measure_mean_length()),
            )
        ]
        if not self._lengths.any() or not mean_counts.any():
            return lines
        if self.open_ended and not self.list_skipped():
            share = self.context.weight @ self._count_unseen_by_row() / (self.context.weight @ self._lengths)
            lines.append(
                ChartLine(
                    "unseen", format_share(self._estimate_unseen_share(mix)), format_share(float(share))
                )
            )
        order = self._sort_by_change(shares := mean_counts / mean_counts.sum())
        shown = (
            order if len(order) <= 2 * _MOST_DRAWN else np.append(order[:_MOST_DRAWN], order[-_MOST_DRAWN:])
        )
        return [*lines, *draw_shares(self._name_items(shown), shares[shown], self._new_shares[shown])]


def _multiply_odds(share: float, factor: float) -> float:
    """Return the share whose odds are `factor` times those of `share`."""
    return factor * share / (1 - share + factor * share)
