"""A column of yes and no."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Ints, factorize
from bayesdsl.errors import listed, quoted
from bayesdsl.inputs.measured import Numbers
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, fold, is_local, keys_of, local_clock, tidy
from bayesdsl.inputs.unreadable import UnreadableError
from bayesdsl.inputs.values import Accepted, Conventions, Reading, Values, WrittenAs

FALSE, TRUE, NO_FLAG = 0, 1, 2
_NOT_A_FLAG = -1


@dataclass(frozen=True)
class Flagged(Values):
    """FALSE, TRUE or NO_FLAG for each row."""

    codes: Ints
    # What was compared with a threshold.
    written_as: WrittenAs | None = None

    def missing(self) -> Bools:
        return np.asarray(self.codes == NO_FLAG)

    def take(self, rows: Ints) -> Flagged:
        return Flagged(self.codes[rows])

    @classmethod
    def joined(cls, parts: Sequence[Flagged]) -> Flagged:
        return cls(np.concatenate([part.codes for part in parts]))

    def columns(self) -> list[pl.Series]:
        return [pl.Series(self.codes == TRUE).set(pl.Series(self.missing()), None)]

    def grouped(self, bins: int) -> Ints:
        return self.codes


@dataclass(frozen=True)
class Flags(Reading):
    """Reads `Flagged` values: the usual words, two declared `values`, or numbers above a `threshold`."""

    values: tuple[str, str] | None = None
    threshold: float | None = None

    @property
    def accepts(self) -> Accepted:
        if self.threshold is not None:
            return Accepted("numbers", thresholds=(self.threshold,))
        return Accepted("flags", declared=self.values or ())

    def read(self, column: pl.Series, conventions: Conventions) -> Flagged:
        if self.threshold is not None:
            read = Numbers().read(column, conventions)
            return Flagged(np.where(read.missing(), NO_FLAG, read.numbers > self.threshold), read.written_as)
        plain = self.values is None and not conventions.markers
        if plain and column.dtype == pl.Boolean and not column.has_nulls():
            return Flagged(column.cast(pl.Int64).to_numpy())
        codes, distinct = factorize(column)
        spelled = tidy(distinct)
        found = self._meanings(spelled, conventions)
        if is_local(distinct.dtype):
            by_clock = self._meanings(tidy(local_clock(distinct)), conventions)
            found = np.where(by_clock == _NOT_A_FLAG, found, by_clock)
        if (found == _NOT_A_FLAG).any():
            seen = sorted(set(spelled.filter(found != NO_FLAG).head(4)))
            raise self._refusal(found[codes] == _NOT_A_FLAG, seen)
        return Flagged(found.take(codes))

    def _meanings(self, spelled: pl.Series, conventions: Conventions) -> Ints:
        exact = conventions.case_sensitive and self.values is not None
        words = FLAG_WORDS | {"0,0": False, "1,0": True}
        if self.values is not None:
            words = dict(zip(keys_of(self.values, exact), (False, True), strict=True))
        meaning = {word: TRUE if value else FALSE for word, value in words.items()}
        meaning |= dict.fromkeys(keys_of(conventions.markers, exact), NO_FLAG)
        found = [
            meaning.get(key, NO_FLAG if key.lower() in USUAL_MARKERS else _NOT_A_FLAG)
            for key in fold(spelled, exact).to_list()
        ]
        return np.array(found, np.intp)

    def _refusal(self, where: Bools, seen: Sequence[str]) -> UnreadableError:
        if self.values is not None:
            fault = f"which is not one of {listed(self.values)}"
            return UnreadableError(where, fault, "correct it, or declare the feature categorical")
        values = f"[{', '.join(map(quoted, seen))}]" if len(seen) == 2 else "[for false, for true]"
        advice = f"give the feature 'values: {values}' or a 'threshold', or declare it categorical"
        return UnreadableError(where, "which is not a flag such as true/false, yes/no or 1/0", advice)
