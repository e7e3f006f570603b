"""The functions that read one cell as a feature's input reads a column: as a number, a text or an index.

Each raises UnusualCellError for a cell that a table would refuse, and for any whose meaning is in doubt.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from bayesdsl._utils.arrays import Ints
from bayesdsl.columns.base import CellConventions, ColumnInput
from bayesdsl.columns.cell_formats import QUANTITY_NOUNS, FormatField, find_quantities, find_widths
from bayesdsl.columns.levels import ClockLevelReading, FlagReading, LevelReading
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.columns.numbers import Numbers, TimeReading
from bayesdsl.columns.scalar.numbers import make_number_reader, read_array
from bayesdsl.columns.scalar.spelling import (
    WHITE_SPACE,
    UnusualCellError,
    make_text_reader,
    to_key,
    write_cell,
)
from bayesdsl.columns.spelling import to_spelling_keys, to_string_series
from bayesdsl.columns.text import LengthReading
from bayesdsl.columns.vectors import VectorReading, Vectors
from bayesdsl.distributions import expression_tree as tree
from bayesdsl.distributions.encoders import CategoryEncoder
from bayesdsl.distributions.levels import DeclaredLevels, KnownLevels
from bayesdsl.distributions.statistics.counts import is_hash
from bayesdsl.distributions.synonyms import Synonyms
from bayesdsl.errors import DataError
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.objects import convert_to_column
from bayesdsl.io.table import Batch
from bayesdsl.model.fitted import FittedModel

# More levels or tokens than this are not copied into a dict, which takes about 100 bytes for each.
MAX_DICT_ENTRIES = 500_000
# Where levels are read as columns, this many of the commonest are looked up in advance.
_PRELOADED_LEVELS = 10_000
# The lookups of this many other cells are cached for each column, unless their text is over this length.
_CACHED_CELLS, _MAX_CACHED_LENGTH = 4_096, 200

_NUMERIC_TYPES = frozenset({float, int, np.float64, np.int64})
# Two equal values of one of these types are the same level, which is not so of timestamps or decimals.
_CACHEABLE_TYPES = frozenset({bool, np.bool_, type(None), *_NUMERIC_TYPES})

IndexFinder = Callable[[Any], int]


class UninterpretableError(Exception):
    """A term has a node or a reading that only a table can evaluate, such as a plug-in's."""


class CellReaders:
    """Makes the functions that read cells under a model's markers, rule for letter case and formats."""

    def __init__(self, fitted: FittedModel) -> None:
        formats = fitted.summary.formats
        self._markers, self._case_sensitive = fitted.spec.data.missing, fitted.spec.case_sensitive
        self._quantities, self._widths = find_quantities(formats), find_widths(formats)
        self._saw_decimal_comma = any(fact[1:] == (FormatField.DECIMAL, ",") for fact in formats)

    def make_operand_reader(self, source: ColumnInput) -> Callable[[Any], Any]:
        """Return a function from a cell to its number or, for a level, to the cell itself or None."""
        if type(source.reading) not in (LevelReading, LengthReading):
            return self.make_number_reader(source)
        read_text = self.make_text_reader(source)
        if source.accepts.kind == "levels":
            return lambda cell: cell if read_text(cell) else None
        return lambda cell: float(len(read_text(cell).strip(WHITE_SPACE))) or math.nan

    def takes_any_number(self, source: ColumnInput) -> bool:
        """Tell whether a column of the table reads each float or integer within the limits as itself."""
        return (
            type(source.reading) is Numbers
            and source.accepts.domain == "any"
            and "numbers" in self._quantities.get(source.column, QUANTITY_NOUNS)
            and not find_numeric_markers(source.list_markers(self._markers))
        )

    def make_number_reader(self, source: ColumnInput) -> Callable[[Any], float]:
        """Return a function from a cell to its number, or to NaN if it is missing."""
        reading, domain = source.reading, source.accepts.domain
        if type(reading) is TimeReading:
            quantities = {"dates"} if reading.dated else {"dates", "times"}
        elif type(reading) not in (Numbers, FlagReading):
            raise UninterpretableError
        elif source.derivation is not None:
            quantities = {"numbers"}
        else:
            quantities = set(self._quantities.get(source.column, QUANTITY_NOUNS))
            quantities -= {"dates"} if domain == "amount" else set()
        return make_number_reader(
            domain,
            quantities,
            source.list_markers(self._markers),
            refuse_missing=source.refuse_missing,
            may_group_thousands=self._saw_decimal_comma,
        )

    def make_array_reader(self, source: ColumnInput) -> Callable[[Any], Vectors]:
        """Return a function from a cell to the values of a column that holds only that array."""
        width, markers = self._widths.get(source.column), source.list_markers(self._markers)
        if type(source.reading) is not VectorReading or source.derivation or width is None:
            raise UninterpretableError
        # Which numbers a marker stands for depends on the type of the array.
        if find_numeric_markers(markers):
            raise UninterpretableError
        return lambda cell: Vectors(read_array(cell, width, refuse_missing=source.refuse_missing)[None])

    def make_text_reader(self, source: ColumnInput) -> Callable[[Any], str]:
        """Return a function from a cell to its text, or to '' for None, NaN and a marker."""
        markers = source.list_markers(self._markers)
        return make_text_reader(markers, self._case_sensitive, refuse_missing=source.refuse_missing)

    def make_flag_finder(self, index: tree.FlagIndex) -> IndexFinder:
        """Return a function from a cell to 0 for false, 1 for true or 2 for a missing value."""
        return self._make_cached_finder(index.source, index.values or ("false", "true"), attrgetter("codes"))

    def make_level_finder(self, index: tree.LevelIndex) -> IndexFinder:
        """Return a function from a cell to the index of its level, or to that for missing or unseen ones."""
        source, known = index.source, index.levels
        if self._can_match_in_python(source, known):
            return self._make_spelling_finder(source, known)
        commonest = known.levels.gather(np.argsort(-index.frequency)[:_PRELOADED_LEVELS]).to_list()
        refused = len(known.levels) + 1 if source.refuse_unseen else None
        return self._make_cached_finder(source, commonest, index.find, refused)

    def make_element_finder(self, source: ColumnInput, known: KnownLevels) -> IndexFinder:
        """Return a function like that of `make_level_finder`, for one element of the lists of `source`."""
        element = replace(source, reading=LevelReading(), refuse_missing=False)
        if self._can_match_in_python(element, known):
            return self._make_spelling_finder(element, known)
        return self._make_cached_finder(element, (), CategoryEncoder(known, self._case_sensitive).find_rows)

    def _can_match_in_python(self, source: ColumnInput, known: KnownLevels) -> bool:
        """Tell whether the levels fit in a dict, none is hashed, and the reading respells no cell."""
        if len(known.spellings) > MAX_DICT_ENTRIES or is_hash(known.keys).any():
            return False
        if type(source.reading) is DeclaredLevels:
            keys = to_spelling_keys(source.accepts.declared, self._case_sensitive)
            return not Synonyms.of(to_string_series(keys))
        return type(source.reading) in (LevelReading, ClockLevelReading)

    def _make_spelling_finder(self, source: ColumnInput, known: KnownLevels) -> IndexFinder:
        """Return a finder that tries a cell's exact spelling, then its key, then the levels' synonyms."""
        markers, case_sensitive = source.list_markers(self._markers), self._case_sensitive
        missing, unseen = len(known.keys), len(known.keys) + 1
        by_key = dict(zip(known.keys.to_list(), range(missing), strict=True))
        by_key |= dict.fromkeys(["", *to_spelling_keys(markers, case_sensitive)], missing)
        is_marker = CellConventions(markers, case_sensitive).match_spellings
        rows = np.where(is_marker(known.spellings, markers), missing, known.level) if markers else known.level
        by_spelling = {
            text: row for text, row in zip(known.spellings.to_list(), rows.tolist(), strict=True) if row >= 0
        }
        refused = {missing} if source.refuse_missing else set()
        refused |= {unseen} if source.refuse_unseen else set()
        synonyms = known.synonyms or None

        def find(cell: Any) -> int:
            text = cell if type(cell) is str else write_cell(cell)
            row = by_spelling.get(text)
            if row is None:
                key = to_key(write_cell(text), case_sensitive)
                row = by_key.get(key)
                if row is None and synonyms:
                    row = synonyms.find_synonym_row(key, numeric=type(cell) in _NUMERIC_TYPES)
                row = unseen if row is None else row
            if row in refused:
                raise UnusualCellError
            return row

        return find

    def _make_cached_finder(
        self,
        source: ColumnInput,
        expected: Sequence[str],
        encode: Callable[[Any], Ints],
        refused: int | None = None,
    ) -> IndexFinder:
        """Return a finder that reads each new cell as a column, and caches the result.

        The `expected` spellings are read in advance. `encode` turns Values into indices. A cell whose index
        is `refused` raises UnusualCellError.
        """
        markers = source.list_markers(self._markers)
        # A derived cell has been computed by now, so it is read as a plain one with these markers alone.
        plain = ColumnInput(source.column, source.reading, source.refuse_missing)
        reader = BatchReader(markers, self._case_sensitive)

        def find_all(cells: Sequence[Any]) -> list[int]:
            try:
                batch = Batch({plain.column: convert_to_column(cells).cells}, range(len(cells)))
                indices: list[int] = encode(reader.read(plain, batch)).tolist()
            except (DataError, UnicodeError):
                raise UnusualCellError from None
            if refused in indices:
                raise UnusualCellError
            return indices

        def read(cell: Any) -> int:
            return find_all([cell])[0]

        known: dict[str, int] = {}
        if expected:
            with suppress(UnusualCellError):
                known = dict(zip(expected, find_all(expected), strict=True))
        read_cached = lru_cache(_CACHED_CELLS, typed=True)(read)

        def find(cell: Any) -> int:
            if type(cell) in _CACHEABLE_TYPES:
                return read_cached(cell if cell == cell else None)
            if type(cell) is not str:
                raise UnusualCellError
            if cell in known:
                return known[cell]
            return read_cached(cell) if len(cell) <= _MAX_CACHED_LENGTH else read(cell)

        return find
