"""The four shapes that a feature's log-likelihood takes in a Plan.

`encode` turns what a feature reads into what the kernel scores. Tables hold natural logarithms,
with a column for each class, and do not yet include the feature's weight.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints, Lexicon, factorize
from bayesdsl.inputs.readings import Measured
from bayesdsl.inputs.spelling import as_text, fold, strings, tidy
from bayesdsl.inputs.tokens import Bag

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A number is brought in to this many standard deviations, so that its square stays finite.
FARTHEST = 1e130


@dataclass(frozen=True)
class Spellings:
    """Finds levels. `keys` has one entry for each level; `seen[i]` is a spelling of level `level[i]`."""

    keys: pl.Series
    seen: pl.Series
    level: Ints
    case_sensitive: bool

    @cached_property
    def _exact(self) -> tuple[Lexicon, Ints]:
        missing = len(self.keys)
        return Lexicon(pl.concat([self.seen, strings([None])])), np.append(self.level, [missing, -1])

    @cached_property
    def _by_key(self) -> Lexicon:
        return Lexicon(pl.concat([self.keys, strings([""])]))

    def rows(self, values: pl.Series) -> Ints:
        if values.dtype != pl.String:
            codes, distinct = factorize(values)
            return self.rows(as_text(distinct)).take(codes)
        lexicon, level = self._exact
        found = level.take(lexicon.find(values))
        (strange,) = (found < 0).nonzero()
        if len(strange):
            codes, distinct = factorize(values[strange])
            by_key = self._by_key.find(fold(tidy(distinct), self.case_sensitive))
            found[strange] = np.where(by_key < 0, len(self.keys) + 1, by_key)[codes]
        return found


@dataclass(frozen=True)
class Edges:
    """Finds bins, which are closed on the right. `span` is the range that training saw."""

    edges: Floats
    span: tuple[float, float] | None
    dates: bool

    def rows(self, values: Measured) -> Ints:
        # NaN sorts after infinity, and so lands on the row for missing values.
        return np.searchsorted(np.append(self.edges, np.inf), values.numbers)


@dataclass(frozen=True)
class Lookup:
    """A row of `table` for each of `levels`, then one for missing values and one for unseen ones.

    `counts` has the same rows. Flags need no `finder`: they are read as row numbers.
    """

    levels: pl.Series
    counts: Floats
    table: Floats
    finder: Spellings | Edges | None
    missing_is_level: bool

    @property
    def missing_row(self) -> int:
        return len(self.levels)

    @property
    def unseen_row(self) -> int:
        return len(self.levels) + 1

    def encode(self, values: pl.Series | Measured | Ints) -> Ints:
        return values if self.finder is None else self.finder.rows(values)  # type: ignore[arg-type,return-value]


@dataclass(frozen=True)
class Normal:
    """A normal density for each class, over the number or its logarithm. Variance 0 adds nothing."""

    count: Floats
    mean: Floats
    variance: Floats
    logarithmic: bool
    span: tuple[float, float] | None
    dates: bool

    @cached_property
    def informative(self) -> bool:
        return bool(self.variance[0] > 0)

    def encode(self, values: Measured) -> Floats:
        return np.log(values.numbers) if self.logarithmic else values.numbers


@dataclass(frozen=True)
class Rate:
    """A Poisson distribution for each class. If every rate is 0, it adds nothing."""

    count: Floats
    rate: Floats
    span: tuple[float, float] | None

    @cached_property
    def informative(self) -> bool:
        return bool(self.rate.any())

    def encode(self, values: Measured) -> Floats:
        return values.numbers


@dataclass(frozen=True)
class Tokens:
    """A row of `table` for each word of the vocabulary, added as often as the word counts.

    `cells` gives the word, the class and the count of each pair that training saw. With
    `complement`, the table holds -log θ of the other classes.
    """

    vocabulary: pl.Series
    frequency: Floats
    cells: tuple[Ints, Ints, Floats]
    table: Floats
    complement: bool

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.vocabulary)

    def encode(self, values: Bag) -> csr_array[np.float64]:
        from scipy.sparse import csr_array

        word = self.lexicon.find(values.tokens).take(values.token)
        known = word >= 0
        starts = np.searchsorted(values.document[known], np.arange(values.size + 1))
        amount = np.ones(starts[-1]) if values.amount is None else values.amount[known]
        return csr_array((amount, word[known], starts), shape=(values.size, len(self.vocabulary)))


Term = Lookup | Normal | Rate | Tokens
