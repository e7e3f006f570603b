"""A column of levels, flags or declared bins."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesdsl._utils.arrays import Floats, Ints, factorize
from bayesdsl.columns.base import Values
from bayesdsl.columns.spelling import fold, tidy
from bayesdsl.distributions.lookup import UNSEEN, Lookup
from bayesdsl.distributions.sparse import entries_of
from bayesdsl.errors import quoted
from bayesdsl.inspection.drift.base import (
    Change,
    Contrast,
    Gaps,
    Line,
    Mix,
    Survey,
    among,
    moved_mass,
    per_class_row,
    percent,
    share_lines,
    share_size,
    share_surprise,
)

# So many of the commonest levels are tested one by one, and so many drawn.
_TESTED, _DRAWN = 200, 8
# Over many levels, a change matters once this share of the rows has moved between them.
_MANY, _MOVED = 4, 0.1
# A level takes part in that from this many training rows. The rarer ones count as one.
_COMMON = 5


class _Stranger(NamedTuple):
    """The commonest unseen level, and its weight in the new rows."""

    name: str
    weight: float


def level_contrasts(lookup: Lookup, values: Values, survey: Survey) -> Sequence[Contrast]:
    from scipy.sparse import csr_array

    levels, row = len(lookup.levels), lookup.encode(values)
    entries = entries_of(lookup.counts, levels + 1)
    counts: Any = csr_array((entries.value, (entries.row, entries.label)), lookup.counts.shape)
    absent = counts[[levels]].toarray()[0]
    (strange,) = (row > levels).nonzero()
    stranger = None
    if len(strange):
        spellings = tidy(values.take(strange).columns()[0])
        code, _ = factorize(fold(spellings, survey.case_sensitive))
        weights = np.bincount(code, survey.weight[strange])
        stranger = _Stranger(spellings[int((code == weights.argmax()).argmax())], float(weights.max()))
    present = survey.class_weight - absent
    return [
        Gaps(absent, row == levels, survey),
        Levels(lookup, counts[:levels], present, row, stranger, survey),
    ]


@dataclass(frozen=True)
class Levels(Contrast):
    """`counts` is a SciPy matrix of levels by classes. `present` also has values outside declared levels."""

    lookup: Lookup
    counts: Any
    present: Floats
    row: Ints
    stranger: _Stranger | None
    survey: Survey

    @cached_property
    def _new(self) -> Floats:
        """The weight at each level, and then at unseen ones."""
        levels = self.counts.shape[0]
        return np.delete(np.bincount(self.row, self.survey.weight, levels + 2), levels).astype(np.float64)

    @cached_property
    def _trained(self) -> Floats:
        return np.asarray(self.counts.sum(axis=1))

    @cached_property
    def _tested(self) -> Ints:
        """Chosen by both sides together, which favours neither."""
        return np.argsort(-(self._trained + self._new[:-1]), kind="stable")[:_TESTED]

    def _sides(self, mix: Mix) -> tuple[Floats, float, Floats, float] | None:
        """The shares of the levels and the rows behind them, in training and now."""
        present, rows = float(self.present @ mix.per_row), float(self._new.sum())
        if present < 1e-9 or not rows:
            return None
        return self.counts @ mix.per_row / present, present * mix.size, self._new[:-1] / rows, rows

    def _name(self, level: int) -> str:
        name: str = self.lookup.levels[int(level)]
        return name if self.lookup.encoder.ranges else quoted(name)

    def changes(self, mix: Mix) -> Sequence[Change]:
        if (sides := self._sides(mix)) is None:
            return []
        p, rows, _, _ = sides
        return [*self._unseen(*sides), *self._one_level(*sides), *self._many_levels(p, rows)]

    def _unseen(self, p: Floats, rows: float, q: Floats, new_rows: float) -> Iterator[Change]:
        if self.stranger is None:
            return
        outside, everything = max(0.0, 1 - p.sum()), self._new[-1] / new_rows
        share = self.stranger.weight / new_rows
        of_rows = percent(self.stranger.weight / self.survey.size)
        words = f"{of_rows} of rows have the unseen level {quoted(self.stranger.name)}"
        if share > max(outside, everything / 2):
            surprise = among(len(p) + 1, share_surprise(outside, rows, share, new_rows))
            yield Change("levels", surprise, share_size(outside, share), words)
        # Good and Turing: a training row, left out, would be unseen if its level was pruned or only
        # just kept. Weights hide which levels those are.
        least = self.lookup.encoder.least_count()
        barely = least * np.count_nonzero(self._trained if self.survey.weighted else self._trained == least)
        if everything > (expected := min(1.0, outside + barely / rows)):
            words = (
                f"{percent(self._new[-1] / self.survey.size)} of rows have unseen levels, such as "
                f"{quoted(self.stranger.name)}; {percent(expected)} were to be expected"
            )
            # That estimate varies about twice as much as a plain share.
            surprise = share_surprise(expected, rows / 2, everything, new_rows)
            yield Change("levels", surprise, share_size(expected, everything), words)

    def _one_level(self, p: Floats, rows: float, q: Floats, new_rows: float) -> Iterator[Change]:
        if not len(tested := self._tested):
            return
        p, q = p[tested], q[tested]
        surprise, size = share_surprise(p, rows, q, new_rows), share_size(p, q)
        # Of a flag's two values, the one that rose is named.
        at = int(np.argmax(surprise * np.where(size >= 1, 1, 1e-6) * np.where(q > p, 1.001, 1)))
        words = f"{self._name(tested[at])} in {percent(q[at])} of values; {percent(p[at])} in training"
        yield Change("levels", among(len(tested) - 1, surprise[at]), size[at], words)

    def _many_levels(self, p: Floats, rows: float) -> Iterator[Change]:
        from scipy.sparse import csr_array

        (common,) = (p * rows >= _COMMON).nonzero()
        if len(common) < _MANY:
            return
        place = np.full(len(p) + 2, len(common))
        place[common] = np.arange(len(common))
        (present,) = (self.row != len(p)).nonzero()
        cells = (np.arange(len(present)), place[self.row[present]])
        counts = csr_array((np.ones(len(present)), cells), (len(present), len(common) + 1))
        shares = np.append(p[common], max(0.0, 1 - p[common].sum()))
        moved = moved_mass(counts, self.survey.weight[present], shares, rows, rows)
        words = f"at least {percent(moved.share)} of values have moved between levels"
        yield Change("levels", moved.surprise, moved.share / _MOVED, words)

    def residuals(self) -> Floats:
        rows, weight = float(self._new.sum()), self.survey.class_weight
        if not rows or not self.present.any():
            return np.empty((0, len(weight)))
        tested = self._tested[self._trained[self._tested] >= _COMMON]
        q = self._new[tested] / rows
        excess = per_class_row(self.counts[tested].toarray() - q[:, None] * self.present, weight)
        usual = np.maximum(self._trained[tested] / weight.sum(), self._new[tested] / self.survey.size)
        return np.asarray(excess / np.sqrt(usual)[:, None])

    def picture(self, mix: Mix) -> Sequence[Line]:
        if (sides := self._sides(mix)) is None:
            return []
        p, _, q, rows = sides
        shown = self._tested[np.argsort(-np.maximum(p, q)[self._tested], kind="stable")[:_DRAWN]]
        shown = np.sort(shown) if self.lookup.encoder.ordered else shown
        names, before, after = self.lookup.levels.gather(shown).to_list(), [*p[shown]], [*q[shown]]
        others = {
            "(others)": (p.sum() - sum(before), q.sum() - sum(after)),
            UNSEEN: (1 - p.sum(), self._new[-1] / rows),
        }
        for name, (old, new) in others.items():
            if max(old, new) > 1e-9:
                names, before, after = [*names, name], [*before, old], [*after, new]
        return share_lines(names, np.array(before), np.array(after))
