"""The categorical and bernoulli distributions: smoothed shares of counted levels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints, Lexicon
from bayesdsl.columns.base import Input, Values
from bayesdsl.columns.levels import ClockLevels, Flagged, Flags, Levels, Spelled
from bayesdsl.columns.spelling import as_text, commonest_spellings, fold, keys_of, repeated, strings, tidy
from bayesdsl.distributions.encoders import BooleanEncoder, CategoryEncoder, Encoder
from bayesdsl.distributions.feature import Conflict, Context, Feature
from bayesdsl.distributions.feature_mixins import Changes, Round
from bayesdsl.distributions.feature_protocols import (
    Prunable,
    Pruning,
    Resumable,
    Validated,
    prune_levels,
    refuse_large_table,
)
from bayesdsl.distributions.levels import DeclaredLevels, KnownLevels, level_warnings, telling_spellings
from bayesdsl.distributions.lookup import Lookup
from bayesdsl.distributions.options import MinCount, Number, Smoothing, Word, Words
from bayesdsl.distributions.sparse import Entries, Table, counts_table, entries_of, table_of
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.counts import Counts, Itemised, is_hash
from bayesdsl.distributions.synonyms import MOMENT, TRUTHS, any_zoned, join_synonyms
from bayesdsl.errors import DataError, quoted


class Counted(Feature, Validated):
    """A distribution over levels, of which a missing value may be one."""

    # Parents are other features, so `specs` chooses them itself.
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        "missing": ["level", "error"],
        "backoff": [0, 0.5],
        "parents": [],
    }
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.2, 1.0, 5.0, 25.0]}

    missing: Literal["skip", "error", "level"] = "skip"  # type: ignore[assignment]
    """A missing value adds nothing (skip), is refused (error) or counts as a level of its own (level)."""
    parents: Annotated[Words, Field(max_length=limits.PARENTS)] = ()
    """Up to three other features on which this one depends, within each class."""
    backoff: Smoothing = 5.0
    """With parents: how many rows' worth of the estimate without the last parent is mixed in."""

    @abstractmethod
    def estimate(self, statistic: Any, context: Context) -> Lookup: ...

    @abstractmethod
    def itemised(self, values: Any) -> Itemised:
        """The values as items that add up across tables, to be counted with those of other features."""

    @abstractmethod
    def values_of(self, column: Itemised) -> Values:
        """Values that count as those behind the items did."""

    def most_levels(self, column: Itemised) -> int:
        return len(column.items)

    def parent_names(self) -> Sequence[str]:
        return self.parents

    def unfit_for_parents(self) -> str | None:
        return None

    def smoothed(self, levels: pl.Series, counts: Table, encoder: Encoder) -> Lookup:
        """(count + a) / (n + a × levels), from a row of counts for each level and one for missing values."""
        classes = counts.shape[1]
        entries = entries_of(counts, len(levels) + int(self.missing == "level"))
        missing_is_level = bool((entries.row == len(levels)).any())
        scored = len(levels) + int(missing_is_level)
        totals = np.bincount(entries.label, entries.value, classes)
        # Any smoothing above 0 gives a class without values uniform shares.
        smoothing = np.where(totals > 0, self.smoothing, 1.0)
        with np.errstate(divide="ignore"):
            denominator = np.log(totals + smoothing * scored)
            uncounted = np.log(smoothing) - denominator
        logs = np.log(entries.value + self.smoothing) - denominator[entries.label]
        table = table_of(len(levels) + 2, np.zeros(scored), uncounted, entries._replace(value=logs))
        return Lookup(levels, counts, table, encoder, missing_is_level)

    def tuning_rounds(self) -> Sequence[Round]:
        return [Counted._count_gaps, *super().tuning_rounds()]

    def _count_gaps(self, values: Values) -> list[Changes]:
        return [{"missing": "level"}] if self.missing == "skip" and values.missing().any() else []


def exact_number(bound: float) -> str:
    """Write a bound with the fewest digits that read back as the same number."""
    return repr(float(bound)).removesuffix(".0")


class Categorical(Counted, Prunable, Resumable):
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
        encoder = CategoryEncoder(known, context.case_sensitive, self.levels is not None, self.min_count)
        return self.smoothed(levels, counts, encoder)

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


_ITEMS = ("false", "true", "")


class Bernoulli(Counted):
    """A flag: P(true) = (true + a) / (n + 2a)."""

    statistic = Counts
    counting = ("values", "threshold")
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        **Counted.examples,
        "values": [["off", "on"], ["아니오", "it's"]],
        "threshold": [0, 2.5],
    }

    distribution: Literal["bernoulli"] = "bernoulli"
    values: tuple[Word, Word] | None = None
    """The two values of the column: [for false, for true]."""
    threshold: Number | None = None
    """Read the column as numbers, which are true above this."""

    def reading(self) -> Flags:
        return Flags(self.values, self.threshold)

    def summarise(self, values: Flagged, rows: Rows) -> Counts:
        return Counts.of(strings(_ITEMS), values.codes, rows)

    def itemised(self, values: Flagged) -> Itemised:
        return Itemised(values.codes, strings(_ITEMS))

    def values_of(self, column: Itemised) -> Flagged:
        return Flagged(np.array([_ITEMS.index(item) for item in column.items], np.intp)[column.code])

    def most_levels(self, column: Itemised) -> int:
        return 2

    def estimate(self, statistic: Counts, context: Context) -> Lookup:
        rows = np.array([_ITEMS.index(item) for item in statistic.items], np.intp)
        levels = self.values or _ITEMS[:2]
        if self.threshold is not None:
            levels = (f"≤ {exact_number(self.threshold)}", f"> {exact_number(self.threshold)}")
        counts = statistic.dense(rows, len(_ITEMS), context.classes)
        return self.smoothed(strings(levels), counts, BooleanEncoder(self.reading()))

    def plain(self) -> Bernoulli:
        return self.model_copy(update={"values": None, "threshold": None})

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        if self.values is None:
            return
        if self.threshold is not None:
            yield Conflict("threshold", "'threshold' and 'values' cannot both be set", "keep one of them")
        if len(set(keys_of(self.values, case_sensitive)) - {""}) < 2:
            yield Conflict("values", "'values' needs two different values", "write [for false, for true]")
