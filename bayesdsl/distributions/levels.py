"""What features with levels share: known and declared levels, and warnings about spellings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import Conventions
from bayesdsl.columns.levels import Levels, Spelled
from bayesdsl.columns.spelling import any_repeated, as_text, bare, fold, keys_of, local_clock, strings, tidy
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.distributions.synonyms import Synonyms
from bayesdsl.errors import counted, listed, quoted


@dataclass(frozen=True)
class KnownLevels:
    """`keys` has one entry for each of `levels`; `seen[i]` is a spelling of level `level[i]`."""

    levels: pl.Series
    keys: pl.Series
    seen: pl.Series
    level: Ints

    @cached_property
    def synonyms(self) -> Synonyms:
        return Synonyms.of(self.keys)


@dataclass(frozen=True)
class DeclaredLevels(Levels):
    """Reads a synonym of a level as that level. Counts keep only text, so later the cell's type is lost."""

    declared: tuple[str, ...] = ()

    def read(self, column: pl.Series, conventions: Conventions) -> Spelled:
        values = super().read(column, conventions)
        keys = keys_of(self.declared, conventions.case_sensitive)
        if not (synonyms := _synonyms_of(keys)):
            return values
        if not synonyms.zoned:
            values = Spelled(local_clock(values.cells))
        codes, distinct = values.factorized()
        spelled, numeric = as_text(distinct), distinct.dtype.is_numeric()
        found = fold(tidy(spelled), conventions.case_sensitive)
        strange = (~found.is_in(keys)).arg_true()
        meant = {
            at: self.declared[row]
            for at, key in zip(strange, found.gather(strange), strict=True)
            if (row := synonyms.row(key, numeric=numeric)) is not None
        }
        if not meant:
            return Spelled(distinct, codes)
        return Spelled(strings(meant.get(at, cell) for at, cell in enumerate(spelled)).gather(codes))


@lru_cache(maxsize=256)
def _synonyms_of(keys: tuple[str, ...]) -> Synonyms:
    return Synonyms.of(strings(keys))


# Slips are looked for only among this many labels or levels.
MOST_COMPARED = 500
KEEP_APART = "set 'case_sensitive: true' to keep them apart"
# Spellings tell the classes apart if chance would divide the rows so unevenly less often than this.
_SIGNIFICANCE = 0.01


def find_predictive_spellings(counts: Counts, class_of_label: Ints) -> list[str]:
    """Return the spellings, if they differ only in letter case and the class depends on them."""
    if len(counts.items) > MOST_COMPARED:
        return []
    spelled = tidy(counts.items).to_list()
    spellings = sorted(set(spelled) - {""})
    if len(spellings) < 2 or len(set(keys_of(spellings, False))) > 1:
        return []
    row = np.array([spellings.index(spelling) if spelling else -1 for spelling in spelled])
    table = np.zeros((len(spellings) + 1, class_of_label.max() + 1))
    np.add.at(table, (row[counts.item], class_of_label[counts.label]), counts.count)
    table = table[:-1][table[:-1].any(axis=1)][:, table[:-1].any(axis=0)]
    return spellings if min(table.shape) > 1 and _is_dependent(table) else []


def _is_dependent(table: Floats) -> bool:
    """Apply the G-test to counts by spelling and class. Few rows count too, if they divide cleanly."""
    # SciPy is slow to import, and few tables get this far.
    from scipy.stats import chi2_contingency

    clean = (np.count_nonzero(table, axis=0) == 1).all()
    return bool(clean or chi2_contingency(table, False, "log-likelihood").pvalue < _SIGNIFICANCE)


def warn_of_joined_spellings(name: str, counts: Counts, case_sensitive: bool) -> Iterator[str]:
    spelled = tidy(counts.items)
    return _joined(name, spelled, fold(spelled, case_sensitive), counts.by_item(counts.count))


def _joined(name: str, spelled: pl.Series, keys: pl.Series, weight: Floats) -> Iterator[str]:
    if any_repeated(keys):
        frame = pl.DataFrame({"key": keys, "spelling": spelled, "weight": weight})
        frame = frame.group_by("key", "spelling").sum().sort("weight", "spelling", descending=[True, False])
        groups = frame.group_by("key", maintain_order=True).agg("spelling")["spelling"]
        if len(groups := groups.filter(groups.list.len() > 1)):
            others = f" (and those of {counted(len(groups) - 1, 'more level')})" if len(groups) > 1 else ""
            yield (
                f"in {quoted(name)}, joined the spellings {listed(groups[0].to_list())}{others}; {KEEP_APART}"
            )


def warn_about_levels(
    name: str, counts: Counts, declared: Sequence[str] | None, case_sensitive: bool
) -> Iterator[str]:
    spelled = tidy(counts.items)
    keys = fold(spelled, case_sensitive)
    weight = counts.by_item(counts.count)
    yield from _joined(name, spelled, keys, weight)
    if not declared and len(keys) <= MOST_COMPARED:
        usual: dict[str, int] = {}
        texts = keys.to_list()
        for at in np.argsort(-weight, kind="stable").tolist():
            like, text = usual.setdefault(bare(texts[at]), at), texts[at]
            differs = texts[like].lower() != text.lower()
            if differs and any(map(str.isalpha, text)) and weight[like] >= 3 * weight[at]:
                yield (
                    f"in {quoted(name)}, the level {quoted(spelled[at])} "
                    f"looks like a slip for {quoted(spelled[like])}"
                )
                break
    if declared:
        strange = ~keys.is_in(["", *keys_of(declared, case_sensitive)])
        if strange.any():
            rows = int(np.ceil(weight[strange.to_numpy()].sum()))
            yield (
                f"in {quoted(name)}, skipped {counted(rows, 'value')} outside 'levels': "
                f"{listed(spelled.filter(strange).unique().sort().head(100).to_list())}"
            )
