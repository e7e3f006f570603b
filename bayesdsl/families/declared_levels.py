"""Reading a column whose levels the spec declares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from bayesdsl.inputs.levels import Levels, Spelled
from bayesdsl.inputs.spelling import as_text, fold, keys_of, local_clock, strings, tidy
from bayesdsl.inputs.values import Conventions
from bayesdsl.terms.synonyms import Synonyms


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
