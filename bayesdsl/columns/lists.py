"""Reading a column of lists, or of text that a separator splits into lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize
from bayesdsl.columns.base import AcceptedCells, CellConventions, Reading, Values
from bayesdsl.columns.levels import LevelReading
from bayesdsl.columns.spelling import as_text, concat_strings, find_blank_cells, to_string_series
from bayesdsl.columns.unreadable import UnreadableError

# The lists that are gathered from a related table hold each element once, with how often it occurs.
_COUNTED_ELEMENT = pl.Struct({"(element)": pl.String, "(times)": pl.Float64})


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
        counts = None
        if elements.dtype == _COUNTED_ELEMENT:
            elements, times = elements.struct.unnest()
            counts = times.to_numpy()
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
            counts = None if counts is None else counts[kept]
        return ListValues(distinct, codes, lengths, lists.is_null().to_numpy(), counts)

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
        counts: For each element, how often it occurs. None means once each.
    """

    distinct: pl.Series
    codes: Ints
    lengths: Ints
    absent: Bools
    counts: Floats | None = None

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
        elements = np.arange(lengths.sum()) + shifts.repeat(lengths)
        used, codes = np.unique(self.codes[elements], return_inverse=True)
        counts = None if self.counts is None else self.counts[elements]
        return ListValues(self.distinct.gather(used), codes, lengths, self.absent[rows], counts)

    @classmethod
    def concatenate(cls, parts: Sequence[ListValues]) -> ListValues:
        merged_codes, distinct = factorize(concat_strings([as_text(part.distinct) for part in parts]))
        starts = np.cumsum([0, *(len(part.distinct) for part in parts[:-1])])
        counts = [np.ones(len(part.codes)) if part.counts is None else part.counts for part in parts]
        return cls(
            distinct,
            merged_codes[
                np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=True)])
            ],
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.absent for part in parts]),
            None if all(part.counts is None for part in parts) else np.concatenate(counts),
        )

    def columns(self) -> list[pl.Series]:
        elements = as_text(self.distinct).gather(self.codes)
        if self.counts is None:
            return [split_into_lists(elements, self.lengths, self.absent)]
        return [split_into_lists(_pair_with_counts(elements, self.counts), self.lengths, self.absent)]

    def count_text_bytes(self) -> int:
        return self.codes.nbytes + int(self.distinct.estimated_size())


def to_counted_lists(elements: pl.Series, counts: Floats, lengths: Ints) -> pl.Series:
    """Return a column of lists with these `lengths`, in which each element occurs as its count says."""
    return split_into_lists(_pair_with_counts(elements, counts), lengths, np.zeros(len(lengths), bool))


def spell_out_lists(lists: pl.Series) -> pl.Series:
    """Return a column of lists as text to read, such as "milk ×2, eggs"."""
    if lists.dtype == pl.List(_COUNTED_ELEMENT):
        element, times = (pl.element().struct.field(field.name) for field in _COUNTED_ELEMENT.fields)
        repeated = element + " ×" + times.cast(pl.Int64).cast(pl.String)
        worded = pl.when(times > 1).then(repeated).otherwise(element).filter(element != "")
        lists = lists.list.eval(worded).list.sort()
    return lists.cast(pl.List(pl.String), strict=False).list.join(", ")


def _pair_with_counts(elements: pl.Series, counts: Floats) -> pl.Series:
    return pl.DataFrame(
        [elements.alias(""), pl.Series("n", counts)], _COUNTED_ELEMENT.to_schema()
    ).to_struct()


def split_into_lists(elements: pl.Series, lengths: Ints, absent: Bools) -> pl.Series:
    """Return consecutive elements as lists of these lengths, with null in the `absent` rows."""
    frame = pl.DataFrame({"row": np.repeat(np.arange(len(lengths)), lengths), "element": elements})
    filled = frame.group_by(pl.col("row").set_sorted(), maintain_order=True).agg("element")["element"]
    lists = pl.concat([pl.Series("element", [[], None], pl.List(elements.dtype)), filled])
    # Index 0 is the empty list, 1 is null, and the rows with elements follow.
    return lists.gather(np.where(lengths > 0, np.cumsum(lengths > 0) + 1, absent)).alias("")


def holds_single_values(dtype: pl.DataType) -> bool:
    """Return whether a type is scalar: not a list, a struct, bytes or a Python object."""
    return not dtype.is_nested() and dtype.base_type() not in (pl.Object, pl.Binary)
