"""Reading single cells of a record, where their meaning does not depend on the other cells."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from bayesdsl import limits
from bayesdsl.errors import DataError
from bayesdsl.inputs.notation import Notation
from bayesdsl.inputs.numbers import numeric_markers
from bayesdsl.inputs.values import Input
from bayesdsl.spec.model import Spec
from bayesdsl.tables.batch import Batch
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.objects import column_of
from bayesdsl.terms.term import Term

_NUMBERS = frozenset({float, int, np.float64, np.int64})
# Two equal values of one of these types are the same level, which is not so of timestamps or decimals.
_LEVELS = frozenset({str, bool, np.bool_, type(None), *_NUMBERS})
# For each column: the commonest levels that are found in advance, and other cells that are remembered.
_KNOWN, _REMEMBERED = 10_000, 4_096
_LONGEST_REMEMBERED = 200


class NotPlainError(Exception):
    """Only reading the record as a table can tell what a cell means, or what is wrong with it."""


def is_plain(wanted: Input, quantities: Mapping[str, Collection[str]]) -> bool:
    """Tell whether `Cells` can read a column, given what each numeric column held in training."""
    if wanted.derivation is not None:
        return False
    if wanted.accepts.kind == "numbers":
        is_number = "numbers" in quantities.get(wanted.column, ["numbers"])
        return is_number and wanted.accepts.domain in ("any", "positive")
    return wanted.accepts.kind in ("levels", "flags")


class Cells:
    """Makes a function for each column of a spec. It takes a cell, and may raise NotPlainError."""

    def __init__(self, spec: Spec) -> None:
        settings = spec.data.portable()
        self._reader = Reader(settings.missing, spec.case_sensitive)
        self._notation = Notation(settings.decimal, settings.date_order)

    def number_reader(
        self, wanted: Input, reach: tuple[float, float] = (-math.inf, math.inf), *, logarithmic: bool = False
    ) -> Callable[[Any], float]:
        """It gives the number or its logarithm, which must be within `reach`, and NaN for a missing one."""
        markers = frozenset(numeric_markers(self._reader.markers + wanted.markers))
        least = math.ulp(0) if wanted.accepts.domain == "positive" else -limits.NUMBER
        low, high = map(float, reach)

        def read(cell: Any) -> float:
            if cell is not None:
                if type(cell) not in _NUMBERS:
                    raise NotPlainError
                if least <= cell <= limits.NUMBER and (number := float(cell)) not in markers:
                    number = math.log(number) if logarithmic else number
                    if low <= number <= high:
                        return number
                if cell == cell and cell not in markers:
                    raise NotPlainError
            if wanted.refuse_missing:
                raise NotPlainError
            return math.nan

        return read

    def row_finder(self, wanted: Input, lookup: Term) -> Callable[[Any], int]:
        """It gives the cell's row in the lookup's table."""
        if wanted.accepts.kind == "numbers":
            return self._step_finder(wanted, lookup.edges(0) or ())
        return self._level_finder(wanted, lookup)

    def _step_finder(self, wanted: Input, edges: Sequence[float]) -> Callable[[Any], int]:
        read, missing = self.number_reader(wanted), len(edges) + 1

        def find(cell: Any) -> int:
            number = read(cell)
            return missing if math.isnan(number) else bisect_left(edges, number)

        return find

    def _level_finder(self, wanted: Input, lookup: Term) -> Callable[[Any], int]:
        """Each spelling is read as a column is, once."""
        known: dict[str, int] = {}
        if levels := list(lookup.landmarks(0, _KNOWN)):
            with suppress(NotPlainError):
                known = dict(zip(levels, self._rows(wanted, lookup, levels), strict=True))

        def read(cell: Any) -> int:
            return self._rows(wanted, lookup, [cell])[0]

        remembered = lru_cache(_REMEMBERED, typed=True)(read)

        def find(cell: Any) -> int:
            if type(cell) is str:
                if cell in known:
                    return known[cell]
                return remembered(cell) if len(cell) <= _LONGEST_REMEMBERED else read(cell)
            if type(cell) not in _LEVELS:
                raise NotPlainError
            return remembered(cell if cell == cell else None)

        return find

    def _rows(self, wanted: Input, lookup: Term, cells: list[Any]) -> list[int]:
        try:
            batch = Batch({wanted.column: column_of(cells).cells}, range(len(cells)), notation=self._notation)
            values = self._reader.read(wanted, batch)
        except (DataError, UnicodeError):
            raise NotPlainError from None
        rows = lookup.encode(values)
        if wanted.refuse_unseen and (unseen := lookup.unseen(values, rows)) is not None and unseen.any():
            raise NotPlainError
        found: list[int] = rows.tolist()
        return found
