"""The categorical and Bernoulli distributions, and the base class that they share with binned numbers.

Each counts its levels by class, and estimates a `LookupTerm` table from the counts with additive (Laplace)
smoothing. Only these distributions can have parents or be one: see `parents`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from bayesdsl import limits
from bayesdsl._utils.arrays import Floats, Ints, StringIndex
from bayesdsl.columns.base import ColumnInput, Values
from bayesdsl.columns.levels import ClockLevelReading, FlagReading, FlagValues, LevelReading, LevelValues
from bayesdsl.columns.spelling import (
    as_text,
    choose_commonest_spellings,
    find_repeated_spellings,
    fold_case,
    normalize_spelling,
    to_spelling_keys,
    to_string_series,
)
from bayesdsl.distributions.encoders import BooleanEncoder, CategoryEncoder, Encoder
from bayesdsl.distributions.feature import Conflict, Context, Feature
from bayesdsl.distributions.feature_mixins import OptionChanges, TuningRound
from bayesdsl.distributions.feature_protocols import (
    Prunable,
    Pruning,
    Resumable,
    Validated,
    prune_levels,
    refuse_large_table,
)
from bayesdsl.distributions.levels import (
    DeclaredLevels,
    KnownLevels,
    find_predictive_spellings,
    warn_about_levels,
)
from bayesdsl.distributions.lookup import LookupTerm
from bayesdsl.distributions.options import MinCount, Number, Smoothing, Word, Words
from bayesdsl.distributions.sparse import (
    ClassTable,
    TableEntries,
    build_class_table,
    build_count_table,
    find_nonzero_entries,
)
from bayesdsl.distributions.statistics.base import Rows
from bayesdsl.distributions.statistics.counts import Counts, ItemColumn, is_hash
from bayesdsl.distributions.synonyms import BOOLEAN_SYNONYMS, TIMESTAMP_PATTERN, has_time_zones, join_synonyms
from bayesdsl.errors import DataError, quoted

# The items that a flag counts, in the order of its codes. The empty string is a missing value.
_FLAG_ITEMS = ("false", "true", "")


class DiscreteFeature(Feature, Validated):
    """The base of the distributions over a finite set of levels, of which a missing value may be one."""

    # Parents name other features, and a span needs bins, so `bayesdsl.testing.specs` chooses both itself.
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        "missing": ["level", "error"],
        "backoff": [0, 0.5],
        "parents": [],
        "span": [],
    }
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {"smoothing": [0.2, 1.0, 5.0, 25.0]}

    missing: Literal["skip", "error", "level"] = "skip"  # type: ignore[assignment]
    """A missing value adds nothing (skip), is refused (error) or counts as a level of its own (level)."""
    parents: Annotated[Words, Field(max_length=limits.PARENTS)] = ()
    """Up to three other features on which this one depends, within each class."""
    backoff: Smoothing = 5.0
    """With parents: how many rows' worth of the estimate without the last parent is mixed in."""
    span: Annotated[float, Field(ge=0, le=limits.SPAN)] = 0.0
    """Smooths the counts over its own and its parents' neighbouring bins. It is a share of the rows."""

    @abstractmethod
    def estimate(self, statistic: Any, context: Context) -> LookupTerm:
        """Return the table of log-likelihoods by level and class."""

    @abstractmethod
    def to_items(self, values: Any) -> ItemColumn:
        """Return the values as coded strings, so that they can be counted jointly with other features.

        An item means the same in every batch, so that the counts of several batches can be added.
        """

    @abstractmethod
    def from_items(self, column: ItemColumn) -> Values:
        """Turn items back into values, which give the same counts as the original values did."""

    def count_levels(self, column: ItemColumn) -> int:
        """Return an upper bound on the number of levels that these items give the feature."""
        return len(column.items)

    def count_bins(self) -> int | None:
        """Return the number of bins that the spec declares, or None if it declares none."""
        return None

    def parent_names(self) -> Sequence[str]:
        return self.parents

    def explain_why_no_parents(self) -> str | None:
        return None

    def build_lookup(
        self, levels: pl.Series, counts: ClassTable, encoder: Encoder, spread: ClassTable | None = None
    ) -> LookupTerm:
        """Smooth the counts into a lookup table of log-likelihoods.

        With a the smoothing and n the class's total count,

            P(level | class) = (count + a) / (n + a × levels)

        `counts` has a column for each class, a row for each level, and then a row for missing values. That
        row is a level only with `missing: level`, and only if training saw a missing value. If there are
        counts that were `spread` over neighbouring bins, the formula takes those instead.
        """
        classes = counts.shape[1]
        entries = find_nonzero_entries(
            counts if spread is None else spread, len(levels) + int(self.missing == "level")
        )
        missing_is_level = bool((entries.row == len(levels)).any())
        scored_levels = len(levels) + int(missing_is_level)
        totals = np.bincount(entries.label, entries.value, classes)
        # Any smoothing above 0 gives a class without values uniform shares.
        smoothing = np.where(totals > 0, self.smoothing, 1.0)
        with np.errstate(divide="ignore"):
            denominator = np.log(totals + smoothing * scored_levels)
            zero_count_logs = np.log(smoothing) - denominator
        counted_logs = np.log(entries.value + self.smoothing) - denominator[entries.label]
        table = build_class_table(
            len(levels) + 2, np.zeros(scored_levels), zero_count_logs, entries._replace(value=counted_logs)
        )
        return LookupTerm(levels, counts, table, encoder, missing_is_level)

    def tuning_rounds(self) -> Sequence[TuningRound]:
        return [DiscreteFeature._propose_missing_level, *super().tuning_rounds()]

    def _propose_missing_level(self, values: Values) -> list[OptionChanges]:
        """Propose that tuning try `missing: level`, if there are missing values and they are skipped."""
        return [{"missing": "level"}] if self.missing == "skip" and values.missing().any() else []


class Categorical(DiscreteFeature, Prunable, Resumable):
    """One of several levels: P(level) = (count + a) / (n + a × levels)."""

    statistic = Counts
    counting = ("levels",)
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        **DiscreteFeature.examples,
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

    def reading(self) -> LevelReading:
        return LevelReading() if self.levels is None else DeclaredLevels(self.levels)

    def resume_from(self, statistic: Counts) -> Categorical:
        """Return the feature that reads timestamps by the local clock, if they were counted without zones."""
        if (
            self.levels is None
            and statistic.items.str.contains(TIMESTAMP_PATTERN).any()
            and not has_time_zones(statistic.items)
        ):
            return _LocalTimeCategorical.model_construct(**dict(self))
        return self

    def inputs(self) -> tuple[ColumnInput, ...]:
        return tuple(replace(source, refuse_unseen=self.unseen == "error") for source in super().inputs())

    def summarise(self, values: LevelValues, rows: Rows) -> Counts:
        column = self.to_items(values)
        return Counts.from_rows(column.items, column.code, rows)

    def to_items(self, values: LevelValues) -> ItemColumn:
        codes, distinct = values.to_codes()
        spelled = as_text(distinct)
        return ItemColumn(codes, spelled.fill_null("") if spelled.has_nulls() else spelled)

    def from_items(self, column: ItemColumn) -> LevelValues:
        return LevelValues(column.items, column.code)

    def count_levels(self, column: ItemColumn) -> int:
        return len(self.levels or column.items)

    def prune(self, items: pl.Series, totals: Floats, case_sensitive: bool) -> Pruning:
        """Mark the levels that were counted fewer than `min_count` times, over all their spellings."""
        if self.levels is None:
            spelled = join_synonyms(normalize_spelling(items), case_sensitive)
            keys, pruned = prune_levels(spelled, totals, self.min_count, case_sensitive)
            # Saving hashes pruned levels. "1" reveals nothing, and its hash could not join a later "true".
            return Pruning(keys, pruned & ~keys.is_in(list(BOOLEAN_SYNONYMS)).to_numpy())
        keys, pruned = prune_levels(items, totals, self.min_count, case_sensitive)
        # A declared level is in the spec anyway, so hashing it would hide nothing.
        declared = keys.is_in(to_spelling_keys(self.levels, case_sensitive)).to_numpy()
        return Pruning(keys, (pruned | is_hash(items)) & ~declared)

    def _select_levels(self, statistic: Counts, spelled: pl.Series, case_sensitive: bool) -> pl.Series:
        """Return the declared levels, or else those that were seen, less any that are too rare."""
        totals = statistic.sum_by_item(statistic.count)
        if self.levels is None:
            levels = choose_commonest_spellings(spelled, totals, case_sensitive)
        else:
            levels = normalize_spelling(to_string_series(self.levels))
        if self.min_count == 1:
            return levels
        keys, pruned = prune_levels(spelled, totals, self.min_count, case_sensitive)
        return levels.filter(StringIndex(keys.filter(~pruned)).find(fold_case(levels, case_sensitive)) >= 0)

    def estimate(self, statistic: Counts, context: Context) -> LookupTerm:
        """Join the spellings of each level, drop the rare levels, and smooth the counts."""
        spelled = normalize_spelling(statistic.items)
        if self.levels is None and context.format_version > 2:
            spelled = join_synonyms(spelled, context.case_sensitive)
        levels = self._select_levels(statistic, spelled, context.case_sensitive)
        keys = fold_case(levels, context.case_sensitive)
        # Each counted spelling maps to its level, to the row for missing values, or past that if unseen.
        row_of_item = StringIndex(pl.concat([keys, to_string_series([""])])).find(
            fold_case(spelled, context.case_sensitive)
        )
        row_of_item = np.where(row_of_item < 0, len(levels) + 1, row_of_item)
        entries = TableEntries(row_of_item[statistic.item], statistic.label, statistic.count)
        counts = build_count_table(len(levels) + 1, context.classes, entries)
        is_kept = row_of_item <= len(levels)
        known = KnownLevels(levels, keys, statistic.items.filter(is_kept), row_of_item[is_kept])
        encoder = CategoryEncoder(known, context.case_sensitive, self.levels is not None, self.min_count)
        return self.build_lookup(levels, counts, encoder)

    def refuse_oversized(self, name: str, statistic: Counts, classes: int) -> None:
        if len(statistic.items) > limits.LEVELS:
            raise DataError(
                f"the feature {quoted(name)} is over the limit of {limits.LEVELS:,} different levels; "
                "if it is an id, leave it out"
            )
        refuse_large_table(self, len(statistic.items), classes)

    def warnings(self, name: str, statistic: Counts, case_sensitive: bool) -> Iterable[str]:
        return warn_about_levels(name, statistic, self.levels, case_sensitive)

    def find_predictive_spellings(self, statistic: Counts, class_of_label: Ints) -> Sequence[str]:
        return () if self.levels else find_predictive_spellings(statistic, class_of_label)

    def with_unseen_skipped(self) -> Categorical:
        return self.model_copy(update={"unseen": "skip"})

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        for level in find_repeated_spellings(self.levels or (), case_sensitive):
            yield Conflict("levels", f"the level {quoted(level)} is listed twice", "remove one")
        if "" in to_spelling_keys(self.levels or (), case_sensitive):
            yield Conflict("levels", "an empty level is a missing value", "use 'missing: level' to count it")


class _LocalTimeCategorical(Categorical):
    """A categorical feature that reads a timestamp with a time zone as its local time, without the zone."""

    def reading(self) -> LevelReading:
        return ClockLevelReading()


class Bernoulli(DiscreteFeature):
    """A flag: P(true) = (true + a) / (n + 2a)."""

    statistic = Counts
    counting = ("values", "threshold")
    examples: ClassVar[Mapping[str, Sequence[Any]]] = {
        **DiscreteFeature.examples,
        "values": [["off", "on"], ["아니오", "it's"]],
        "threshold": [0, 2.5],
    }

    distribution: Literal["bernoulli"] = "bernoulli"
    values: tuple[Word, Word] | None = None
    """The two values of the column: [for false, for true]."""
    threshold: Number | None = None
    """Read the column as numbers, which are true above this."""

    def reading(self) -> FlagReading:
        return FlagReading(self.values, self.threshold)

    def summarise(self, values: FlagValues, rows: Rows) -> Counts:
        return Counts.from_rows(to_string_series(_FLAG_ITEMS), values.codes, rows)

    def to_items(self, values: FlagValues) -> ItemColumn:
        return ItemColumn(values.codes, to_string_series(_FLAG_ITEMS))

    def from_items(self, column: ItemColumn) -> FlagValues:
        return FlagValues(np.array([_FLAG_ITEMS.index(item) for item in column.items], np.intp)[column.code])

    def count_levels(self, column: ItemColumn) -> int:
        return 2

    def estimate(self, statistic: Counts, context: Context) -> LookupTerm:
        rows = np.array([_FLAG_ITEMS.index(item) for item in statistic.items], np.intp)
        levels = self.values or _FLAG_ITEMS[:2]
        if self.threshold is not None:
            levels = (f"≤ {format_bound(self.threshold)}", f"> {format_bound(self.threshold)}")
        counts = statistic.to_dense(rows, len(_FLAG_ITEMS), context.classes)
        return self.build_lookup(to_string_series(levels), counts, BooleanEncoder(self.reading()))

    def for_parsed_columns(self) -> Bernoulli:
        return self.model_copy(update={"values": None, "threshold": None})

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        yield from super().conflicts(case_sensitive)
        if self.values is None:
            return
        if self.threshold is not None:
            yield Conflict("threshold", "'threshold' and 'values' cannot both be set", "keep one of them")
        if len(set(to_spelling_keys(self.values, case_sensitive)) - {""}) < 2:
            yield Conflict("values", "'values' needs two different values", "write [for false, for true]")


def format_bound(bound: float) -> str:
    """Write a bin's bound with the fewest digits that read back as the same number."""
    return repr(float(bound)).removesuffix(".0")
