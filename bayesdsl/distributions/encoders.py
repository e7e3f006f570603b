"""Finding each value's row in a table of levels: after the levels come missing, then unseen values."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, Lexicon, factorize
from bayesdsl._utils.cache import remembered
from bayesdsl.columns.base import Input, WrittenAs
from bayesdsl.columns.levels import Flagged, Flags, Spelled
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import as_text, fold, is_local, local_clock, strings, tidy
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.statistics.counts import HashingLexicon
from bayesdsl.errors import counted


class Encoder(ABC):
    """Turns a column's values into row numbers of a lookup table."""

    # Whether the levels have an order of their own, and whether there can be unseen ones.
    ordered: ClassVar[bool] = True
    allows_unseen: ClassVar[bool] = False
    # Whether a level is a range of numbers.
    ranges: ClassVar[bool] = False

    @abstractmethod
    def find_rows(self, values: Any) -> Ints: ...

    @abstractmethod
    def index_expression(self, source: Input, frequency: Floats) -> tree.Index:
        """Describe `find_rows` as a node over a column, given how often training saw each level."""

    @abstractmethod
    def pick_probe_values(self, levels: pl.Series, rows: Ints, most: int) -> Sequence[Any]:
        """Cells that reach the rows of the table. Of very many levels, `rows` are the ones that matter."""

    def cut_points(self) -> Sequence[float]:
        """The numbers above which another row begins."""
        return ()

    def least_count(self) -> int:
        """Return how often training must have counted a value for it to be a level."""
        return 1

    def observed(self, count: Floats) -> Observed:
        return Observed(count)

    def describe_size(self, levels: int) -> str:
        return counted(levels, "level")


@dataclass(frozen=True)
class BooleanEncoder(Encoder):
    """Finds flags, whose codes are row numbers already."""

    reading: Flags

    def find_rows(self, values: Flagged) -> Ints:
        return values.codes

    def index_expression(self, source: Input, frequency: Floats) -> tree.Index:
        if self.reading.threshold is None:
            return tree.FlagIndex(source, self.reading.values)
        return tree.BinIndex(tree.InputColumn.of(source), self.cut_points())

    def pick_probe_values(self, levels: pl.Series, rows: Ints, most: int) -> Sequence[Any]:
        return levels.to_list() if self.reading.threshold is None else [self.reading.threshold]

    def cut_points(self) -> Sequence[float]:
        return () if self.reading.threshold is None else (self.reading.threshold,)

    def observed(self, count: Floats) -> Observed:
        if (threshold := self.reading.threshold) is None:
            return Observed(count)
        # Training kept only the side of each number, so a range about the threshold stands in.
        return Observed(count, (threshold - 1 - abs(threshold), threshold + 1 + abs(threshold)), assumed=True)

    def describe_size(self, levels: int) -> str:
        return ""


@dataclass(frozen=True)
class CategoryEncoder(Encoder):
    """Finds levels, however they are spelled."""

    ordered = False
    allows_unseen = True

    known: KnownLevels
    case_sensitive: bool
    declared: bool = False
    min_count: int = 1

    def least_count(self) -> int:
        return self.min_count

    @cached_property
    def _exact(self) -> tuple[Lexicon, Ints]:
        missing = len(self.known.keys)
        spellings = pl.concat([self.known.seen, strings([None])])
        return Lexicon(spellings), np.append(self.known.level, [missing, -1])

    @cached_property
    def _by_key(self) -> Lexicon:
        return HashingLexicon(pl.concat([self.known.keys, strings([""])]))

    def find_rows(self, values: Spelled) -> Ints:
        if values.codes is None and values.distinct.dtype.base_type() is pl.String:
            return self._rows(values.distinct, numeric=False)
        codes, distinct = values.factorized()
        found = self._rows(as_text(distinct), numeric=distinct.dtype.is_numeric())
        if is_local(distinct.dtype) and not self.known.synonyms.zoned:
            # Levels without a zone may be what the local clock showed, so that is tried before UTC.
            by_clock = self._rows(as_text(local_clock(distinct)), numeric=False)
            found = np.where(by_clock > len(self.known.keys), found, by_clock)
        return found.take(codes)

    def _rows(self, cells: pl.Series, *, numeric: bool) -> Ints:
        """Cells spelled as a level was in training are found at once; only the others are tidied."""
        lexicon, level = self._exact
        found = level.take(lexicon.find(cells))
        (strange,) = (found < 0).nonzero()
        if len(strange):
            codes, keys = _keyed(cells if len(strange) == len(cells) else cells[strange], self.case_sensitive)
            by_key = self._by_key.find(keys)
            (unknown,) = (by_key < 0).nonzero()
            by_key[unknown] = len(self.known.keys) + 1
            if len(unknown) and self.known.synonyms:
                for at, key in zip(unknown, keys[unknown].to_list(), strict=True):
                    if (row := self.known.synonyms.row(key, numeric=numeric)) is not None:
                        by_key[at] = row
            found[strange] = by_key[codes]
        return found

    def index_expression(self, source: Input, frequency: Floats) -> tree.Index:
        return tree.LevelIndex(source, self.known, self.find_rows, frequency)

    def pick_probe_values(self, levels: pl.Series, rows: Ints, most: int) -> Sequence[Any]:
        return levels.to_list() if self.declared else sorted(set(levels.gather(rows)))


@remembered
def _keyed(cells: pl.Series, case_sensitive: bool) -> tuple[Ints, pl.Series]:
    """A code for each cell, and the key of each code."""
    codes, distinct = factorize(cells)
    return codes, fold(tidy(distinct), case_sensitive)


@dataclass(frozen=True)
class BinEncoder(Encoder):
    """Finds bins, which are closed on the right. Unless they are `declared`, training saw `span`."""

    ranges = True

    edges: Floats
    span: tuple[float, float] | None = None
    written_as: WrittenAs | None = None
    declared: bool = False

    def find_rows(self, values: Measured) -> Ints:
        # NaN sorts after infinity, and so lands on the row for missing values.
        return np.searchsorted(np.append(self.edges, np.inf), values.numbers)

    def index_expression(self, source: Input, frequency: Floats) -> tree.Index:
        return tree.BinIndex(tree.InputColumn.of(source), self.cut_points())

    def pick_probe_values(self, levels: pl.Series, rows: Ints, most: int) -> Sequence[Any]:
        return [x for edge in self.edges[:most].tolist() for x in (edge, math.nextafter(edge, math.inf))]

    def cut_points(self) -> Sequence[float]:
        return [*self.edges.tolist()]

    def observed(self, count: Floats) -> Observed:
        return Observed(count, self.span, self.written_as, self.declared)
