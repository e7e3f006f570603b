"""Reading a column of lists, or of text that a separator splits into lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Ints, factorize
from bayesdsl.columns.base import AcceptedCells, CellConventions, Reading, Values
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.spelling import as_text, concat_strings, find_blank_cells, to_string_series
from bayesdsl.columns.unreadable import UnreadableError


@dataclass(frozen=True)
class ListReading(Reading):
    """Reads a column as lists, dropping missing elements.

    A `separator` splits cells of text. It leaves the elements of a cell that is already a list whole.
    """

    separator: str | None = None

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("lists", separator=self.separator)

    def read(self, column: pl.Series, conventions: CellConventions) -> ListValues:
        lists = self._to_lists(column, conventions)
        lengths = lists.list.len().fill_null(0).to_numpy().astype(np.intp)
        elements = lists.explode(empty_as_null=False, keep_nulls=False)
        if not holds_single_values(elements.dtype):
            if lengths.any():
                advice = "make each element a text, a number or a flag"
                raise UnreadableError(lengths > 0, "whose elements are not single values", advice)
            elements = to_string_series([])
        codes, distinct = factorize(elements.cast(pl.String) if elements.dtype == pl.Null else elements)
        distinct = LevelReading().read(distinct, conventions).cells
        if not (is_present := ~find_blank_cells(distinct)).all():
            kept = is_present[codes]
            lengths = np.bincount(np.repeat(np.arange(len(lists)), lengths)[kept], minlength=len(lists))
            distinct, codes = distinct.filter(is_present), (np.cumsum(is_present) - 1)[codes[kept]]
        return ListValues(distinct, codes, lengths, lists.is_null().to_numpy())

    def _to_lists(self, column: pl.Series, conventions: CellConventions) -> pl.Series:
        """Return the column with a list type, and null for a missing cell."""
        if column.dtype == pl.Array:
            return column.arr.to_list()
        if column.dtype == pl.List:
            return column
        if not holds_single_values(column.dtype):
            if (present := column.is_not_null().to_numpy()).any():
                raise UnreadableError(present, "which is not a list", "give every row a list of values")
            column = to_string_series([]).clear(len(column))
        text = conventions.mask_markers(as_text(column))
        present = ~find_blank_cells(text)
        if self.separator is None and present.any():
            advice = "set 'separator' to split text, or 'columns' to read counts"
            raise UnreadableError(present, "which is not a list", advice)
        return text.set(pl.Series(~present), None).str.split(self.separator or "")


@dataclass(frozen=True)
class ListValues(Values):
    """A list of elements for each row, stored flat, with the elements of all rows one after another.

    Attributes:
        distinct: The distinct elements, spelled as the table has them. No element is missing.
        codes: For each element, its index in `distinct`.
        lengths: For each row, the number of its elements.
        absent: For each row, whether it has no list. An empty list is a value, and is not missing.
    """

    distinct: pl.Series
    codes: Ints
    lengths: Ints
    # The rows without a list. An empty list is a value.
    absent: Bools

    @property
    def rows(self) -> Ints:
        """The row of each element."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def missing(self) -> Bools:
        return self.absent

    def take(self, rows: Ints) -> ListValues:
        lengths = self.lengths[rows]
        # How far each row's elements move towards the front of the flat array.
        shifts = np.cumsum(self.lengths)[rows] - np.cumsum(lengths)
        used, codes = np.unique(
            self.codes[np.arange(lengths.sum()) + shifts.repeat(lengths)], return_inverse=True
        )
        return ListValues(self.distinct.gather(used), codes, lengths, self.absent[rows])

    @classmethod
    def concatenate(cls, parts: Sequence[ListValues]) -> ListValues:
        merged_codes, distinct = factorize(concat_strings([as_text(part.distinct) for part in parts]))
        starts = np.cumsum([0, *(len(part.distinct) for part in parts[:-1])])
        return cls(
            distinct,
            merged_codes[
                np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=True)])
            ],
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.absent for part in parts]),
        )

    def columns(self) -> list[pl.Series]:
        elements = pl.DataFrame({"row": self.rows, "element": as_text(self.distinct).gather(self.codes)})
        filled = elements.group_by("row", maintain_order=True).agg("element")["element"]
        lists = pl.concat([pl.Series("element", [[], None], pl.List(pl.String)), filled])
        # Index 0 is the empty list, 1 is null, and the rows with elements follow.
        indices = np.where(self.lengths > 0, np.cumsum(self.lengths > 0) + 1, self.absent)
        return [lists.gather(indices).alias("")]

    def count_text_bytes(self) -> int:
        return self.codes.nbytes + int(self.distinct.estimated_size())


def holds_single_values(dtype: pl.DataType) -> bool:
    """Return whether a type is scalar: not a list, a struct, bytes or a Python object."""
    return not dtype.is_nested() and dtype.base_type() not in (pl.Object, pl.Binary)
