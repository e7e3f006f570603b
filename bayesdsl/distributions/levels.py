"""The levels of categorical features and lists, and warnings about how training data spells them.

A level may have several spellings, such as "Basic" and " basic". They share one key, which is the text
trimmed, normalised and, unless the spec is case-sensitive, lower-cased.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import CellConventions
from bayesdsl.columns.levels import LevelReading, LevelValues
from bayesdsl.columns.spelling import (
    as_text,
    fold_case,
    has_duplicate_keys,
    normalize_spelling,
    simplify_label,
    to_local_clock,
    to_spelling_keys,
    to_string_series,
)
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.distributions.synonyms import Synonyms
from bayesdsl.errors import counted, listed, quoted

# Likely typing mistakes are looked for only if there are at most this many labels or levels.
MAX_COMPARED_LEVELS = 500
# The advice in a message about spellings that differ only in letter case.
CASE_SENSITIVE_ADVICE = "set 'case_sensitive: true' to keep them apart"
# The significance level of the test of whether the class depends on a level's spelling.
_SIGNIFICANCE = 0.01


@dataclass(frozen=True)
class KnownLevels:
    """The levels of a fitted feature, and the spellings of them that training saw.

    Attributes:
        levels: The name of each level, as it is shown.
        keys: The key by which each level is matched.
        spellings: The spellings that training counted, exactly as the data had them.
        level: The table row of each of those spellings.
    """

    levels: pl.Series
    keys: pl.Series
    spellings: pl.Series
    level: Ints

    @cached_property
    def synonyms(self) -> Synonyms:
        return Synonyms.of(self.keys)


@dataclass(frozen=True)
class DeclaredLevels(LevelReading):
    """Reads a column whose levels the spec lists, and respells a synonym of a level as that level.

    This must happen during reading, since what a cell means depends on its type and counts keep only text.
    """

    declared: tuple[str, ...] = ()

    def read(self, column: pl.Series, conventions: CellConventions) -> LevelValues:
        values = super().read(column, conventions)
        keys = to_spelling_keys(self.declared, conventions.case_sensitive)
        if not (synonyms := _find_synonyms(keys)):
            return values
        if not synonyms.zoned:
            values = LevelValues(to_local_clock(values.cells))
        codes, distinct = values.to_codes()
        spelled, numeric = as_text(distinct), distinct.dtype.is_numeric()
        cell_keys = fold_case(normalize_spelling(spelled), conventions.case_sensitive)
        unmatched = (~cell_keys.is_in(keys)).arg_true()
        respelled = {
            index: self.declared[row]
            for index, key in zip(unmatched, cell_keys.gather(unmatched), strict=True)
            if (row := synonyms.find_synonym_row(key, numeric=numeric)) is not None
        }
        if not respelled:
            return LevelValues(distinct, codes)
        return LevelValues(
            to_string_series(respelled.get(index, cell) for index, cell in enumerate(spelled)).gather(codes)
        )


@lru_cache(maxsize=256)
def _find_synonyms(keys: tuple[str, ...]) -> Synonyms:
    return Synonyms.of(to_string_series(keys))


def warn_about_levels(
    name: str, counts: Counts, declared: Sequence[str] | None, case_sensitive: bool
) -> Iterator[str]:
    """Yield warnings about joined spellings, a likely typing mistake, and values that are not declared.

    A level is a likely mistake if it differs only in spacing or punctuation from one that is at least three
    times as common. `declared` is None if the spec does not list the levels.
    """
    spelled = normalize_spelling(counts.items)
    keys = fold_case(spelled, case_sensitive)
    weight = counts.sum_by_item(counts.count)
    yield from _describe_joined_spellings(name, spelled, keys, weight)
    if not declared and len(keys) <= MAX_COMPARED_LEVELS:
        commonest_by_bare_text: dict[str, int] = {}
        texts = keys.to_list()
        for index in np.argsort(-weight, kind="stable").tolist():
            commonest, text = (
                commonest_by_bare_text.setdefault(simplify_label(texts[index]), index),
                texts[index],
            )
            differs = texts[commonest].lower() != text.lower()
            if differs and any(map(str.isalpha, text)) and weight[commonest] >= 3 * weight[index]:
                yield (
                    f"in {quoted(name)}, the level {quoted(spelled[index])} "
                    f"looks like a slip for {quoted(spelled[commonest])}"
                )
                break
    if declared:
        undeclared = ~keys.is_in(["", *to_spelling_keys(declared, case_sensitive)])
        if undeclared.any():
            rows = int(np.ceil(weight[undeclared.to_numpy()].sum()))
            yield (
                f"in {quoted(name)}, skipped {counted(rows, 'value')} outside 'levels': "
                f"{listed(spelled.filter(undeclared).unique().sort().head(100).to_list())}"
            )


def warn_of_joined_spellings(name: str, counts: Counts, case_sensitive: bool) -> Iterator[str]:
    """Yield a warning if spellings that differ in letter case were counted as one level."""
    spelled = normalize_spelling(counts.items)
    return _describe_joined_spellings(
        name, spelled, fold_case(spelled, case_sensitive), counts.sum_by_item(counts.count)
    )


def _describe_joined_spellings(
    name: str, spelled: pl.Series, keys: pl.Series, weight: Floats
) -> Iterator[str]:
    """Yield at most one warning, which lists the spellings of the level with the commonest spelling.

    Only levels with several spellings are considered. The arguments have an entry for each counted item.
    """
    if has_duplicate_keys(keys):
        frame = pl.DataFrame({"key": keys, "spelling": spelled, "weight": weight})
        frame = frame.group_by("key", "spelling").sum().sort("weight", "spelling", descending=[True, False])
        groups = frame.group_by("key", maintain_order=True).agg("spelling")["spelling"]
        if len(groups := groups.filter(groups.list.len() > 1)):
            others = f" (and those of {counted(len(groups) - 1, 'more level')})" if len(groups) > 1 else ""
            yield (
                f"in {quoted(name)}, joined the spellings {listed(groups[0].to_list())}{others}; "
                f"{CASE_SENSITIVE_ADVICE}"
            )


def find_predictive_spellings(counts: Counts, class_of_label: Ints) -> list[str]:
    """Return the column's spellings if they differ only in letter case and the class depends on them.

    Ignoring case would then discard all of the feature's evidence. Otherwise, return an empty list.
    `class_of_label` has the class number of each label in `counts`.
    """
    if len(counts.items) > MAX_COMPARED_LEVELS:
        return []
    spelled = normalize_spelling(counts.items).to_list()
    spellings = sorted(set(spelled) - {""})
    if len(spellings) < 2 or len(set(to_spelling_keys(spellings, False))) > 1:
        return []
    # Missing values go to an extra last row, which is then dropped along with empty rows and columns.
    row = np.array([spellings.index(spelling) if spelling else -1 for spelling in spelled])
    table = np.zeros((len(spellings) + 1, class_of_label.max() + 1))
    np.add.at(table, (row[counts.item], class_of_label[counts.label]), counts.count)
    table = table[:-1][table[:-1].any(axis=1)][:, table[:-1].any(axis=0)]
    return spellings if min(table.shape) > 1 and _is_dependent(table) else []


def _is_dependent(table: Floats) -> bool:
    """Tell whether the class depends on the spelling, given counts by spelling and class.

    It does if the G-test says so, or if each class has only one spelling, however few the rows.
    """
    # SciPy is slow to import, and few tables get this far.
    from scipy.stats import chi2_contingency

    separates_classes = (np.count_nonzero(table, axis=0) == 1).all()
    return bool(separates_classes or chi2_contingency(table, False, "log-likelihood").pvalue < _SIGNIFICANCE)
