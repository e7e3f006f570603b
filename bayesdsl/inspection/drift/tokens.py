"""Text, lists and columns of counts: how much a row holds, how much of it is new, and what it is about."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Bools, Floats, Ints, tally
from bayesdsl.columns.text import Bag
from bayesdsl.distributions.statistics.counts import Counts, HashingLexicon
from bayesdsl.distributions.term_mixins import figure
from bayesdsl.errors import listed
from bayesdsl.inspection.drift.base import (
    Change,
    Contrast,
    Gaps,
    Line,
    Mix,
    Survey,
    moved_mass,
    normal_surprise,
    per_class_row,
    percent,
    row_scales,
    share_lines,
)

# The topic is judged on so many of the commonest items, of those that training counted this often.
_COMMONEST, _COMMON = 3_000, 10
# A topic has changed enough to matter once this share of the items has moved, and a length by this factor.
_MOVED, _STRETCH = 0.05, 1.3
# Training kept only the mean length. The variance is taken to be at least the mean times a row that is
# this many times as long, or has this many items.
_LONG_ROW, _LEAST_LONG_ROW = 8, 20
# Unseen items matter once their odds are this many times those expected, if that is also this many points.
_STRANGE, _LEAST_POINTS = 1.5, 0.03
# One long row of training can make a word common that no other has. So for each so many common items,
# the one that fell most is set aside.
_ITEMS_PER_BURST = 200
_NAMED, _DRAWN = 3, 4


@dataclass(frozen=True)
class Bags(Contrast):
    """`counts` is what training saw, unless it is `pruned`. `noun` is what an item is called."""

    counts: Counts
    bag: Bag
    missing: Bools
    survey: Survey
    noun: str
    pruned: bool = False
    # Whether there can be items that training never saw.
    open_ended: bool = True

    def with_gaps(self) -> Sequence[Contrast]:
        """Where training did not count its gaps, they show only as shorter rows."""
        if self.counts.present is None:
            return [self]
        return [Gaps.besides(self.counts.present, self.missing, self.survey), self]

    @cached_property
    def _frequency(self) -> Floats:
        return self.counts.by_item(self.counts.occurrences)

    @cached_property
    def _common(self) -> Ints:
        (common,) = (self._frequency >= _COMMON).nonzero()
        names = self.counts.items.gather(common).rank("ordinal").to_numpy()
        return common[np.lexsort((names, -self._frequency[common]))[:_COMMONEST]]

    @cached_property
    def _place(self) -> Ints:
        """The column of each item: its own, one for all the rarer ones, and a last for unseen ones."""
        place = np.append(np.full(len(self.counts.items), len(self._common)), len(self._common) + 1)
        place[self._common] = np.arange(len(self._common))
        return place

    @cached_property
    def _trained(self) -> Any:
        """A SciPy matrix of the common items and the rarer ones, by classes."""
        from scipy.sparse import csr_array

        occurrences = self.counts.occurrences
        if self.pruned and (least := self._frequency.min(initial=_COMMON)) < _COMMON:
            # Good and Turing: an item that was only just kept would be unseen in a row that was left out.
            occurrences = occurrences * (self._frequency[self.counts.item] > least)
        cells = (self._place[self.counts.item], self.counts.label)
        return csr_array((occurrences, cells), (len(self._common) + 1, len(self.survey.class_weight)))

    @cached_property
    def _entries(self) -> tuple[Ints, Floats]:
        """The item of each entry of the bag, -1 if it is unseen, and how often it occurs."""
        bag = self.bag
        amount = bag.amount if bag.occurrences is None else bag.occurrences
        item = HashingLexicon(self.counts.items).find(bag.tokens)[bag.token]
        return item, np.ones(len(item)) if amount is None else amount

    @cached_property
    def _new(self) -> Any:
        """New rows by the same items. Unseen ones count as rare, unless pruning took such from training."""
        from scipy.sparse import csr_array

        (item, amount), rare = self._entries, len(self._common)
        kept = item >= 0 if self.pruned else np.ones(len(item), bool)
        cells = (self.bag.document[kept], np.minimum(self._place[item[kept]], rare))
        return csr_array((amount[kept], cells), (self.bag.size, rare + 1))

    @cached_property
    def _lengths(self) -> Floats:
        return np.asarray(self._new.sum(axis=1))

    @cached_property
    def _new_shares(self) -> Floats:
        totals = (self.survey.weight * row_scales(self._lengths)) @ self._new
        return np.asarray(totals / (totals.sum() or 1.0))

    def changes(self, mix: Mix) -> Sequence[Change]:
        per_row = self._trained @ mix.per_row
        if not (length := float(per_row.sum())):
            return []
        found = list(self._length(length, mix))
        if self._lengths.any():
            found.append(self._topic(per_row / length, length * mix.size, mix))
        return [*found, *self._unseen(mix)]

    def _mean_length(self) -> float:
        return float(np.average(self._lengths, weights=self.survey.weight))

    def _length(self, per_row: float, mix: Mix) -> Iterator[Change]:
        """Among the rows that are not missing, if training counted those."""
        weight, present = self.survey.weight, 1.0
        if self.counts.present is not None:
            weight, present = weight * ~self.missing, float(self.counts.present @ mix.per_row)
        if not weight.any():
            return
        before, after = per_row / present, float(np.average(self._lengths, weights=weight))
        variance = float(np.average((self._lengths - after) ** 2, weights=weight))
        variance = max(variance, before * max(_LONG_ROW * before, _LEAST_LONG_ROW))
        words = f"{self.noun}s per row {figure(before)} → {figure(after)}"
        if self.missing.all():
            words = f"missing in every row; {figure(before)} {self.noun}s per row in training"
        surprise = normal_surprise(after - before, variance * (1 / weight.sum() + 1 / (present * mix.size)))
        size = abs(math.log(max(after / before, 1e-3))) / math.log(_STRETCH)
        yield Change("length", surprise, size, words)

    def _by_change(self, shares: Floats) -> Ints:
        """The common items, from the one that rose most to the one that fell most."""
        return np.argsort(np.sqrt(shares[:-1]) - np.sqrt(self._new_shares[:-1]), kind="stable")

    def _names(self, columns: Ints) -> list[str]:
        return self.counts.items.gather(self._common[columns]).to_list()

    def _topic(self, shares: Floats, amount: float, mix: Mix) -> Change:
        fallen = np.argsort(self._new_shares[:-1] - shares[:-1], kind="stable")[
            : len(shares) // _ITEMS_PER_BURST
        ]
        kept = np.setdiff1d(np.arange(len(shares)), fallen)
        part = float(shares[kept].sum())
        moved = moved_mass(
            self._new[:, kept], self.survey.weight, shares[kept] / part, amount * part, mix.size
        )
        order = self._by_change(shares)
        risen = self._new_shares[order] > shares[order]
        sides = {"more": order[risen][:_NAMED], "less": order[~risen][::-1][:_NAMED]}
        named = [f"{side} of {listed(self._names(own))}" for side, own in sides.items() if len(own)]
        words = f"the mix of {self.noun}s has changed: {', and '.join(named) or 'more rare ones'}"
        return Change("topic", moved.surprise, moved.share / _MOVED, words)

    def _unseen_by_row(self) -> Floats:
        """Only those that their row has once. Training's share of single words predicts no others."""
        (item, amount), width = self._entries, max(1, len(self.bag.tokens))
        (unseen,) = (item < 0).nonzero()
        pairs = self.bag.document[unseen] * width + self.bag.token[unseen]
        pairs, (times,) = tally(pairs, self.bag.size * width, amount[unseen])
        return np.bincount(pairs[times == 1] // width, minlength=self.bag.size).astype(np.float64)

    def _expected_unseen(self, mix: Mix) -> float:
        """Good and Turing: unseen items are as common as those that were seen once."""
        weight = self.counts.occurrences * mix.per_row[self.counts.label]
        return float(weight @ (self._frequency[self.counts.item] == 1) / weight.sum())

    def _unseen(self, mix: Mix) -> Iterator[Change]:
        if not self.open_ended or self.skipped() or not self._lengths.any():
            return
        scale, unseen = self.survey.weight * row_scales(self._lengths), self._unseen_by_row()
        share, expected = float(scale @ unseen / (scale @ self._lengths)), self._expected_unseen(mix)
        excess = scale * (unseen - self._lengths * expected)
        variance = float(excess @ excess) * (1 + self.survey.size / mix.size)
        least = max(_with_odds(expected, _STRANGE) - expected, _LEAST_POINTS)
        item, amount = self._entries
        seen_in = np.bincount(self.bag.token, np.minimum(amount, 1) * (item < 0), len(self.bag.tokens))
        commonest = np.lexsort((self.bag.tokens.rank("ordinal").to_numpy(), -seen_in))[:_NAMED]
        names = self.bag.tokens.gather(commonest[seen_in[commonest] > 0]).to_list()
        words = (
            f"{percent(share)} of {self.noun}s are unseen, such as {listed(names)}; "
            f"{percent(expected)} were to be expected"
        )
        surprise = normal_surprise(max(0.0, float(excess.sum())), variance)
        yield Change("unseen", surprise, max(0.0, share - expected) / least, words)

    def skipped(self) -> Sequence[str]:
        if not self.open_ended or not (self.pruned or self.survey.weighted):
            return ()
        cause = "this compact model was pruned" if self.pruned else "the training rows had weights"
        return [f"unseen {self.noun}s were not tested, since {cause}"]

    def residuals(self) -> Floats:
        weight, trained = self.survey.class_weight, self._trained.toarray()
        if not self._lengths.any() or not trained.any():
            return np.empty((0, len(weight)))
        excess = per_class_row(trained - self._new_shares[:, None] * trained.sum(axis=0), weight)
        scale = self.survey.weight * row_scales(self._lengths) ** 2
        squares = scale @ self._new.power(2) / self.survey.size
        variance = np.maximum(squares, trained.sum(axis=1) / weight.sum())
        return np.asarray(excess / np.sqrt(np.maximum(variance, 1e-12))[:, None])

    def picture(self, mix: Mix) -> Sequence[Line]:
        per_row = self._trained @ mix.per_row
        lines = [Line(f"{self.noun}s per row", figure(per_row.sum()), figure(self._mean_length()))]
        if not self._lengths.any() or not per_row.any():
            return lines
        if self.open_ended and not self.skipped():
            share = self.survey.weight @ self._unseen_by_row() / (self.survey.weight @ self._lengths)
            lines.append(Line("unseen", percent(self._expected_unseen(mix)), percent(float(share))))
        order = self._by_change(shares := per_row / per_row.sum())
        shown = order if len(order) <= 2 * _DRAWN else np.append(order[:_DRAWN], order[-_DRAWN:])
        return [*lines, *share_lines(self._names(shown), shares[shown], self._new_shares[shown])]


def _with_odds(share: float, factor: float) -> float:
    return factor * share / (1 - share + factor * share)
