"""Encoders, which find the row of each value in a lookup table.

With n levels, rows 0 to n - 1 are the levels, row n is for missing values, and row n + 1 is for values that
training never saw.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints, StringIndex, factorize
from bayesdsl._utils.cache import cache_short_columns
from bayesdsl.columns.base import ColumnInput, WrittenAs
from bayesdsl.columns.levels import FlagReading, FlagValues, LevelValues
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import (
    as_text,
    fold_case,
    has_local_zone,
    normalize_spelling,
    to_local_clock,
    to_string_series,
)
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.distributions.statistics.base import Observed
from bayesdsl.distributions.statistics.counts import HashingLexicon
from bayesdsl.errors import counted

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree


class Encoder(ABC):
    """Turns a column's values into row numbers of a lookup table."""

    # Whether the levels have an order of their own. If not, they are shown in alphabetical order.
    ordered: ClassVar[bool] = True
    # Whether a value can match none of the levels.
    allows_unseen: ClassVar[bool] = False
    # Whether a level is a range of numbers.
    levels_are_ranges: ClassVar[bool] = False

    @abstractmethod
    def find_rows(self, values: Any) -> Ints:
        """Return the table row of each value."""

    @abstractmethod
    def index_expression(self, source: ColumnInput, frequency: Floats) -> tree.Index:
        """Describe `find_rows` as a node of an expression tree, given how often training saw each level."""

    @abstractmethod
    def pick_probe_values(self, levels: pl.Series, rows: Ints, most: int) -> Sequence[Any]:
        """Return input values that between them reach the table's rows, for checks to try.

        Where levels can be very many, only those numbered in `rows` are returned. At most `most` bin edges
        are used.
        """

    def cut_points(self) -> Sequence[float]:
        """Return the numbers above which another row begins, or () if the levels are not ranges."""
        return ()

    def get_min_count(self) -> int:
        """Return how often training must have counted a value for it to be a level."""
        return 1

    def observed(self, count: Floats) -> Observed:
        """Return what training saw of the column, given the weight of its values in each class."""
        return Observed(count)

    def describe_size(self, levels: int) -> str:
        """Say how large a table of so many levels is, as in "12 levels", or return "" if that is fixed."""
        return counted(levels, "level")


@dataclass(frozen=True)
class CategoryEncoder(Encoder):
    """Encodes a category, however its value is spelled.

    `declared` says that the spec lists the levels, and `min_count` is the feature's option of that name.
    """

    ordered = False
    allows_unseen = True

    known: KnownLevels
    case_sensitive: bool
    declared: bool = False
    min_count: int = 1

    def get_min_count(self) -> int:
        return self.min_count

    @cached_property
    def _by_spelling(self) -> tuple[StringIndex, Ints]:
        """The exact spellings seen in training, and the row of each. A failed search, -1, gives row -1."""
        missing = len(self.known.keys)
        spellings = pl.concat([self.known.spellings, to_string_series([None])])
        return StringIndex(spellings), np.append(self.known.level, [missing, -1])

    @cached_property
    def _by_key(self) -> StringIndex:
        """The normalised key of each level, and then the empty key of a missing value."""
        return HashingLexicon(pl.concat([self.known.keys, to_string_series([""])]))

    def find_rows(self, values: LevelValues) -> Ints:
        if values.codes is None and values.distinct.dtype.base_type() is pl.String:
            return self._match_text(values.distinct, numeric=False)
        codes, distinct = values.to_codes()
        found = self._match_text(as_text(distinct), numeric=distinct.dtype.is_numeric())
        if has_local_zone(distinct.dtype) and not self.known.synonyms.zoned:
            # Levels without a zone may be what the local clock showed, so that is tried before UTC.
            by_clock = self._match_text(as_text(to_local_clock(distinct)), numeric=False)
            found = np.where(by_clock > len(self.known.keys), found, by_clock)
        return found.take(codes)

    def _match_text(self, cells: pl.Series, *, numeric: bool) -> Ints:
        """Return the row of each cell, trying its exact spelling, then its normalised key, then synonyms.

        Most cells match exactly, so few pay for the later steps. `numeric` says that the cells were numbers
        before they became text.
        """
        lexicon, level = self._by_spelling
        found = level.take(lexicon.find(cells))
        (unmatched,) = (found < 0).nonzero()
        if len(unmatched):
            codes, keys = _factorize_keys(
                cells if len(unmatched) == len(cells) else cells[unmatched], self.case_sensitive
            )
            by_key = self._by_key.find(keys)
            (unknown,) = (by_key < 0).nonzero()
            by_key[unknown] = len(self.known.keys) + 1
            if len(unknown) and self.known.synonyms:
                for index, key in zip(unknown, keys[unknown].to_list(), strict=True):
                    if (row := self.known.synonyms.find_synonym_row(key, numeric=numeric)) is not None:
                        by_key[index] = row
            found[unmatched] = by_key[codes]
        return found

    def index_expression(self, source: ColumnInput, frequency: Floats) -> tree.Index:
        from bayesdsl.distributions import expression_tree as tree

        return tree.LevelIndex(source, self.known, self.find_rows, frequency)

    def pick_probe_values(self, levels: pl.Series, rows: Ints, most: int) -> Sequence[Any]:
        return levels.to_list() if self.declared else sorted(set(levels.gather(rows)))


@dataclass(frozen=True)
class BooleanEncoder(Encoder):
    """Encodes a flag: false, true and missing are rows 0, 1 and 2, as they were coded when read."""

    reading: FlagReading

    def find_rows(self, values: FlagValues) -> Ints:
        return values.codes

    def index_expression(self, source: ColumnInput, frequency: Floats) -> tree.Index:
        from bayesdsl.distributions import expression_tree as tree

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
class BinEncoder(Encoder):
    """Encodes a number as its bin. A value equal to an edge falls in the bin below it.

    `span` is the range that training saw, or an assumed range if the spec `declared` the edges. `written_as`
    says whether the column held plain numbers, dates or times.
    """

    levels_are_ranges = True

    edges: Floats
    span: tuple[float, float] | None = None
    written_as: WrittenAs | None = None
    declared: bool = False

    def find_rows(self, values: Measured) -> Ints:
        # NaN sorts after infinity, and so lands on the row for missing values.
        return np.searchsorted(np.append(self.edges, np.inf), values.numbers)

    def index_expression(self, source: ColumnInput, frequency: Floats) -> tree.Index:
        from bayesdsl.distributions import expression_tree as tree

        return tree.BinIndex(tree.InputColumn.of(source), self.cut_points())

    def pick_probe_values(self, levels: pl.Series, rows: Ints, most: int) -> Sequence[Any]:
        """Return each edge and the next float above it, which lie on the two sides of a step."""
        return [x for edge in self.edges[:most].tolist() for x in (edge, math.nextafter(edge, math.inf))]

    def cut_points(self) -> Sequence[float]:
        return [*self.edges.tolist()]

    def observed(self, count: Floats) -> Observed:
        return Observed(count, self.span, self.written_as, self.declared)


@cache_short_columns
def _factorize_keys(cells: pl.Series, case_sensitive: bool) -> tuple[Ints, pl.Series]:
    """Return a code for each cell, and the normalised key for each code."""
    codes, distinct = factorize(cells)
    return codes, fold_case(normalize_spelling(distinct), case_sensitive)
