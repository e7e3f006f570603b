"""Reading a column whose cells are arrays of numbers, such as embeddings, as one matrix.

The *width* of such a column is the length that all its arrays share.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import AcceptedCells, CellConventions, Reading, Values
from bayesdsl.columns.lists import holds_single_values
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.spelling import as_text, find_blank_cells
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.errors import counted

# An array is shown as so many of its first numbers, each with so many significant digits.
_NUMBERS_SHOWN, _DIGITS_SHOWN = 2, 3


@dataclass(frozen=True)
class Vectors(Values):
    """The values of a column of arrays.

    Attributes:
        matrix: The numbers by row and position, with NaN for a gap and throughout a missing array. It has no
            columns if no array has shown the width yet.
    """

    matrix: Floats

    def missing(self) -> Bools:
        return np.asarray(np.isnan(self.matrix).all(axis=1))

    def take(self, rows: Ints) -> Vectors:
        return Vectors(self.matrix[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[Vectors]) -> Vectors:
        width = max(part.matrix.shape[1] for part in parts)
        return cls(np.concatenate([part.to_matrix(width) for part in parts]))

    def to_matrix(self, width: int) -> Floats:
        """Return the matrix, with `width` columns of gaps if its own width is not known."""
        return self.matrix if self.matrix.shape[1] else np.full((len(self.matrix), width), np.nan)

    def columns(self) -> list[pl.Series]:
        missing = self.missing()
        arrays = pl.Series(self.to_matrix(1)).arr.to_list()
        return [arrays.gather(pl.Series(np.arange(len(arrays))).set(pl.Series(missing), None))]

    def count_text_bytes(self) -> int:
        return self.matrix.nbytes


@dataclass(frozen=True)
class VectorReading(Reading):
    """Reads a column of arrays or lists of numbers, which must all have the same length."""

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("arrays")

    def read(self, column: pl.Series, conventions: CellConventions) -> Vectors:
        width = conventions.width or find_width(column) or 0
        present = _find_arrays(column, conventions)
        if not present.any():
            return Vectors(np.full((len(column), min(width, limits.ARRAY_WIDTH)), np.nan))
        _refuse_wrong_lengths(_measure_lengths(column), present, width, conventions.width_is_trained)
        elements = column.drop_nulls().explode()
        if not (elements.dtype.is_numeric() or elements.dtype in (pl.Boolean, pl.Null)):
            raise UnreadableError(present, "whose elements are not numbers", "give each row a flat array")
        try:
            numbers = Numbers().read(elements, conventions).numbers.reshape(-1, width)
        except UnreadableError as error:
            at_fault = np.zeros(len(column), bool)
            at_fault[present] = error.unreadable.at_fault.reshape(-1, width).any(axis=1)
            fault = f"with an element {error.unreadable.fault}"
            raise UnreadableError(at_fault, fault, "correct it, or make that element NaN") from None
        if present.all():
            return Vectors(numbers)
        matrix = np.full((len(column), width), np.nan)
        matrix[present] = numbers
        return Vectors(matrix)


def find_width(column: pl.Series) -> int | None:
    """Return the commonest length of a column's arrays, or None if it has none with any element."""
    if column.dtype not in (pl.List, pl.Array):
        return None
    lengths = _measure_lengths(column)
    distinct, first, counts = np.unique(lengths[lengths > 0], return_index=True, return_counts=True)
    return int(distinct[np.lexsort((first, -counts))[0]]) if len(distinct) else None


def list_float_widths(column: pl.Series) -> list[int]:
    """Return the different lengths of a column's arrays, or none if its elements are not floats."""
    inner = cast("pl.List", column.dtype).inner
    if not (inner.is_float() or inner.is_decimal()):
        return []
    return [*np.unique(_measure_lengths(column.drop_nulls())).tolist()]


def abbreviate_arrays(column: pl.Series) -> pl.Series:
    """Return each array as a short text, such as "[0.12, -1.5, ... 1,024 numbers]"."""
    if (width := find_width(column)) is None:
        return pl.repeat("", len(column), eager=True)
    is_cut = width > _NUMBERS_SHOWN + 1
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    first = lists.list.head(_NUMBERS_SHOWN + (not is_cut)).cast(pl.List(pl.Float64))
    spelled = pl.element().fill_nan(None).round_sig_figs(_DIGITS_SHOWN).cast(pl.String)
    joined = first.list.eval(spelled.str.strip_suffix(".0").fill_null("missing")).list.join(", ")
    return ("[" + joined + (f", ... {width:,} numbers]" if is_cut else "]")).fill_null("")


def _measure_lengths(column: pl.Series) -> Ints:
    """Return the length of each array, or 0 for a missing one."""
    lengths = column.arr.len() if column.dtype == pl.Array else column.list.len()
    return lengths.fill_null(0).to_numpy().astype(np.intp)


def _find_arrays(column: pl.Series, conventions: CellConventions) -> Bools:
    """Return which cells hold an array, and refuse any other cell that is not missing."""
    present = column.is_not_null().to_numpy()
    if column.dtype in (pl.List, pl.Array):
        return present
    if holds_single_values(column.dtype):
        present = ~find_blank_cells(conventions.mask_markers(as_text(column)))
    if present.any():
        advice = "store it as arrays, as Parquet and JSON lines can, or list columns of numbers in 'columns'"
        raise UnreadableError(present, "which is not an array of numbers", advice)
    return present


def _refuse_wrong_lengths(lengths: Ints, present: Bools, width: int, is_trained: bool) -> None:
    """Refuse the arrays that are empty, too long, or of another length than `width`."""
    if (empty := present & (lengths == 0)).any() and not width:
        raise UnreadableError(empty, "which has no numbers", "write null for a missing array")
    if (wrong := present & (lengths != width)).any():
        length = int(lengths[wrong.argmax()])
        others = "training had" if is_trained else "other rows have"
        raise UnreadableError(
            wrong & (lengths == length),
            f"which has {counted(length, 'number')}, but {others} {width:,}",
            "give every row an array of the same length, or null for a missing one",
        )
    if width > limits.ARRAY_WIDTH:
        fault = f"which has {width:,} numbers, over the limit of {limits.ARRAY_WIDTH:,}"
        raise UnreadableError(present, fault, "shorten the arrays, or split them among several columns")
