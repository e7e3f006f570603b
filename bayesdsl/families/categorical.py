"""A feature that takes one of several levels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl.arrays import Floats, Ints, Lexicon
from bayesdsl.errors import DataError, quoted
from bayesdsl.families.base import Conflict, Context, refuse_large_table
from bayesdsl.families.counted import Counted
from bayesdsl.families.declared_levels import DeclaredLevels
from bayesdsl.families.level_warnings import level_warnings, telling_spellings
from bayesdsl.families.options import Word
from bayesdsl.families.pruning import MinCount, Pruning, prune_levels
from bayesdsl.inputs.levels import ClockLevels, Levels, Spelled
from bayesdsl.inputs.spelling import as_text, commonest_spellings, fold, keys_of, repeated, strings, tidy
from bayesdsl.inputs.values import Input
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.hashing import is_hash
from bayesdsl.stats.joint import Itemised
from bayesdsl.stats.statistic import Rows
from bayesdsl.terms.finders import Spellings
from bayesdsl.terms.lookup import Lookup
from bayesdsl.terms.outputs import KnownLevels
from bayesdsl.terms.sparse import Entries, counts_table
from bayesdsl.terms.synonyms import MOMENT, TRUTHS, any_zoned, join_synonyms


class Categorical(Counted):
    """One of several levels: P(level) = (count + a) / (n + a × levels)."""

    statistic = Counts
    counting = ("levels",)
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        **Counted.examples,
        "levels": [["a", "b", "never"], ["1", "서울"]],
        "unseen": ["error"],
        "min_count": [2],
    }

    distribution: Literal["categorical"] = "categorical"
    levels: Annotated[tuple[Word, ...], Field(min_length=1)] | None = None
    """Every level, also those that training may not see. Any other value is unseen."""
    unseen: Literal["skip", "error"] = "skip"
    """An unseen level adds nothing (skip) or is refused (error)."""
    min_count: MinCount = 1
    """A level that training counted fewer times than this is unseen. 1 prunes nothing."""

    def reading(self) -> Levels:
        return Levels() if self.levels is None else DeclaredLevels(self.levels)

    def continuing(self, statistic: Counts) -> Categorical:
        """Timestamps that were counted without a zone go on being read by the local clock."""
        if (
            self.levels is None
            and statistic.items.str.contains(MOMENT).any()
            and not any_zoned(statistic.items)
        ):
            return _ByClock.model_construct(**dict(self))
        return self

    def inputs(self) -> tuple[Input, ...]:
        return tuple(replace(wanted, refuse_unseen=self.unseen == "error") for wanted in super().inputs())

    def summarise(self, values: Spelled, rows: Rows) -> Counts:
        column = self.itemised(values)
        return Counts.of(column.items, column.code, rows)

    def itemised(self, values: Spelled) -> Itemised:
        codes, distinct = values.factorized()
        spelled = as_text(distinct)
        return Itemised(codes, spelled.fill_null("") if spelled.has_nulls() else spelled)

    def values_of(self, column: Itemised) -> Spelled:
        return Spelled(column.items, column.code)

    def most_levels(self, column: Itemised) -> int:
        return len(self.levels or column.items)

    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning:
        if self.levels is None:
            spelled = join_synonyms(tidy(items), case_sensitive)
            keys, pruned = prune_levels(spelled, totals, self.min_count, case_sensitive)
            # A rare 1 is no secret, and as a hash it could not be joined with a later true.
            return Pruning(keys, pruned & ~keys.is_in(list(TRUTHS)).to_numpy())
        keys, pruned = prune_levels(items, totals, self.min_count, case_sensitive)
        # The spec spells a declared level anyway, and no other value is ever scored.
        declared = keys.is_in(keys_of(self.levels, case_sensitive)).to_numpy()
        return Pruning(keys, (pruned | is_hash(items)) & ~declared)

    def _kept_levels(self, statistic: Counts, spelled: pl.Series, case_sensitive: bool) -> pl.Series:
        """Return the declared levels, or else those that were seen, less any that are too rare."""
        totals = statistic.by_item(statistic.count)
        if self.levels is None:
            levels = commonest_spellings(spelled, totals, case_sensitive)
        else:
            levels = tidy(strings(self.levels))
        if self.min_count == 1:
            return levels
        keys, pruned = prune_levels(spelled, totals, self.min_count, case_sensitive)
        return levels.filter(Lexicon(keys.filter(~pruned)).find(fold(levels, case_sensitive)) >= 0)

    def estimate(self, statistic: Counts, context: Context) -> Lookup:
        spelled = tidy(statistic.items)
        if self.levels is None and context.format_version > 2:
            spelled = join_synonyms(spelled, context.case_sensitive)
        levels = self._kept_levels(statistic, spelled, context.case_sensitive)
        keys = fold(levels, context.case_sensitive)
        level = Lexicon(pl.concat([keys, strings([""])])).find(fold(spelled, context.case_sensitive))
        level = np.where(level < 0, len(levels) + 1, level)
        entries = Entries(level[statistic.item], statistic.label, statistic.count)
        counts = counts_table(len(levels) + 1, context.classes, entries)
        counted = level <= len(levels)
        known = KnownLevels(levels, keys, statistic.items.filter(counted), level[counted])
        finder = Spellings(known, context.case_sensitive, self.levels is not None, self.min_count)
        return self.smoothed(levels, counts, finder)

    def refuse_oversized(self, name: str, statistic: Counts, classes: int) -> None:
        if len(statistic.items) > limits.LEVELS:
            raise DataError(
                f"the feature {quoted(name)} is over the limit of {limits.LEVELS:,} different levels; "
                "if it is an id, leave it out"
            )
        refuse_large_table(self, len(statistic.items), classes)

    def warnings(self, name: str, statistic: Counts, case_sensitive: bool) -> Iterable[str]:
        return level_warnings(name, statistic, self.levels, case_sensitive)

    def telling_spellings(self, statistic: Counts, class_of_label: Ints) -> Sequence[str]:
        return () if self.levels else telling_spellings(statistic, class_of_label)

    def tolerant(self) -> Categorical:
        return self.model_copy(update={"unseen": "skip"})

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        for level in repeated(self.levels or (), case_sensitive):
            yield Conflict("levels", f"the level {quoted(level)} is listed twice", "remove one")
        if "" in keys_of(self.levels or (), case_sensitive):
            yield Conflict("levels", "an empty level is a missing value", "use 'missing: level' to count it")


class _ByClock(Categorical):
    def reading(self) -> Levels:
        return ClockLevels()
