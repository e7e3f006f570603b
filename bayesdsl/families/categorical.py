"""A feature that takes one of several levels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl.arrays import Lexicon, factorize
from bayesdsl.errors import quoted
from bayesdsl.families.base import Conflict, Context, Feature, Word
from bayesdsl.families.counted import smoothed_lookup
from bayesdsl.inputs.readings import Levels
from bayesdsl.inputs.spelling import as_text, commonest_spellings, fold, keys_of, repeated, strings, tidy
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.plan import Input
from bayesdsl.terms.term import Lookup, Spellings


class Categorical(Feature):
    """One of several levels: P(level) = (count + a) / (n + a × levels)."""

    statistic = Counts
    counting = ("levels",)

    distribution: Literal["categorical"] = "categorical"
    levels: Annotated[tuple[Word, ...], Field(min_length=1)] | None = None
    """Every level, also those that training may not see. Any other value is unseen."""
    unseen: Literal["skip", "error"] = "skip"
    """An unseen level adds nothing (skip) or is refused (error)."""

    def reading(self) -> Levels:
        return Levels(self.levels)

    def input(self) -> Input:
        return Input(self.column, self.reading(), self.missing == "error", self.unseen == "error")

    def summarise(self, values: pl.Series, rows: Rows) -> Counts:
        codes, distinct = factorize(values)
        spelled = as_text(distinct)
        return Counts.of(spelled.fill_null("") if spelled.has_nulls() else spelled, codes, rows)

    def estimate(self, statistic: Counts, context: Context) -> Lookup:
        spelled = tidy(statistic.items)
        if self.levels is None:
            weight = statistic.by_item(statistic.count)
            levels = commonest_spellings(spelled, weight, context.case_sensitive)
        else:
            levels = tidy(strings(self.levels))
        keys = fold(levels, context.case_sensitive)
        level = Lexicon(pl.concat([keys, strings([""])])).find(fold(spelled, context.case_sensitive))
        level = np.where(level < 0, len(levels) + 1, level)
        counts = statistic.dense(level, len(levels) + 2, context.classes)[:-1]
        finder = Spellings(keys, statistic.items, level, context.case_sensitive)
        return smoothed_lookup(self, levels, counts, finder)

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        for level in repeated(self.levels or (), case_sensitive):
            yield Conflict("levels", f"the level {quoted(level)} is listed twice", "remove one")
        if "" in keys_of(self.levels or (), case_sensitive):
            yield Conflict("levels", "an empty level is a missing value", "use 'missing: level' to count it")
