"""Reading scikit-learn's `X` as a table, whether it is dense or sparse, and with or without column names.

A sparse matrix is never made dense as a whole. A multinomial feature takes its counts straight from the
matrix, by row number. Any column that another feature reads is made dense one batch of rows at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import PrivateAttr
from scipy.sparse import csr_array, issparse

from bayesdsl.columns.base import (
    AcceptedCells,
    CellConventions,
    ColumnInput,
    Reading,
    Values,
    iter_source_inputs,
)
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.multinomial import Multinomial
from bayesdsl.errors import DataError, listed, warn
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.objects import convert_to_column, is_nested
from bayesdsl.io.sources import Table
from bayesdsl.io.table import Batch, ColumnRequest, normalize_column_name
from bayesdsl.sklearn.wrappers import drops_column_names
from bayesdsl.spec.definition import Spec, collect_inputs
from bayesdsl.spec.parse import as_spec

# The column that numbers the rows. No spec reads one of this name.
_ROW_NUMBER = "\0row"
# The most cells of a sparse matrix that are made dense for one batch.
_MAX_DENSE_CELLS = 1 << 22


def as_named_table(data: Any, spec: Spec | None) -> Any:
    """Return `data` as a table that `open_table` reads, if its columns have names, and else None."""
    if isinstance(data, np.ndarray):
        return {name: data[name] for name in data.dtype.names} if data.dtype.names else None
    if issparse(data):
        return None
    if isinstance(data, Mapping):
        return data
    if isinstance(data, list | tuple):
        return data if data and isinstance(data[0], Mapping) else None
    names = list(getattr(data, "column_names", getattr(data, "columns", ())))
    if not names:
        return data if hasattr(data, "schema") and hasattr(data, "__arrow_c_stream__") else None
    # pandas numbers the columns of an array. Those numbers are names only if the spec uses them.
    spec_columns = {wanted.column for wanted in iter_source_inputs(collect_inputs(spec))} if spec else set()
    has_names = all(isinstance(name, str) for name in names) or not spec_columns.isdisjoint(map(str, names))
    return data if has_names else None


def name_array_columns(width: int, declared: Spec | None) -> list[str]:
    """Return names for the `width` columns of an array.

    They are x0, x1 and so on, unless the declared spec reads exactly that many columns under other names.
    Then those names are given in the spec's order, with a warning if there are several. That guess is refused
    inside a meta-estimator that has dropped a frame's column names.
    """
    numbered = [f"x{index}" for index in range(width)]
    spec_columns = (
        list(dict.fromkeys(wanted.column for wanted in collect_inputs(declared))) if declared else []
    )
    if len(spec_columns) != width or set(map(normalize_column_name, spec_columns)) & set(numbered):
        return numbered
    if width > 1 and drops_column_names():
        raise DataError(
            f"this tool passes X without column names, so it is unclear which are {listed(spec_columns)}; "
            "give each feature its position in X, as 'column: x0', 'column: x1' and so on"
        )
    if width > 1:
        warn(f"X has no column names, so its columns were taken in the spec's order: {listed(spec_columns)}")
    return spec_columns


def expand_lone_multinomial(spec: Spec, columns: Sequence[str]) -> Spec:
    """Return the spec with a lone multinomial feature over lists changed to count all the `columns`.

    A matrix of numbers has no column of lists, so its columns must be the counts. Any other spec is returned
    unchanged.
    """
    (name, feature), *others = spec.features.items()
    accepts = feature.reading().accepts
    if others or accepts.kind != "lists" or accepts.separator is not None:
        return spec
    return as_spec(spec.to_dict() | {"features": {name: feature.model_dump() | {"columns": columns}}})


def array_to_frame(array: NDArray[Any], columns: Sequence[str]) -> pl.DataFrame:
    """Convert an array of shape (rows, columns) to a frame with these column names."""
    return pl.DataFrame(
        [_array_to_series(name, values) for name, values in zip(columns, array.T, strict=True)]
    )


def _array_to_series(name: str, values: NDArray[Any]) -> pl.Series:
    """Convert one column of an array. Objects become text unless nested, and None and NaN become null."""
    if values.dtype != object:
        return pl.Series(name, values)
    if any(map(is_nested, values)):
        return convert_to_column(values).cells.alias(name)
    return pl.Series(
        name, [None if value is None or value != value else str(value) for value in values], pl.String
    )


@dataclass(frozen=True)
class SparseMatrixSource:
    """A sparse matrix as the source of a `Table`.

    Attributes:
        matrix: The values, with shape (rows, columns).
        columns: The name of each column of the matrix.
        extra_columns: Dense columns to serve with the matrix's, such as the row numbers and the labels.
        name: The source's name in messages, which is empty since it is not a file.
    """

    matrix: csr_array[np.float64]
    columns: Sequence[str]
    extra_columns: Sequence[pl.Series] = ()
    name: str = ""

    @classmethod
    def from_matrix(cls, matrix: Any, columns: Sequence[str]) -> SparseMatrixSource:
        """Wrap any SciPy sparse matrix as CSR floats without duplicates, leaving the original unchanged."""
        csr = csr_array(matrix, dtype=np.float64)
        if not csr.has_canonical_format:
            # The caller's matrix shares these arrays.
            csr = csr.copy()
            csr.sum_duplicates()
        return cls(csr, columns)

    @cached_property
    def _column_index(self) -> dict[str, int]:
        return {column: index for index, column in enumerate(self.columns)}

    def extract_frame(self, columns: Sequence[str]) -> pl.DataFrame:
        """Return a dense frame of the row numbers and of those of the `columns` that the matrix has."""
        present = [column for column in dict.fromkeys(columns) if column in self._column_index]
        dense = _extract_dense_columns(self.matrix, [self._column_index[column] for column in present])
        row_numbers = pl.Series(_ROW_NUMBER, np.arange(self.matrix.shape[0]))
        return pl.DataFrame([row_numbers, *map(pl.Series.alias, dense, present)])

    def open_as_table(self, spec: Spec, dense_frame: pl.DataFrame, *, training: bool) -> tuple[Spec, Table]:
        """Return a spec and a table that count and score as `spec` would on the same numbers in a frame.

        `dense_frame` supplies the row numbers and any other dense columns. A feature of weight 0 is not
        scored, so it is bound to the matrix only for `training`.
        """
        features = {
            name: self._bind_to_matrix(feature, spec) if training or feature.weight else feature
            for name, feature in spec.features.items()
        }
        table = Table([replace(self, extra_columns=dense_frame.get_columns())], spec.data)
        return spec.model_copy(update={"features": features}), table

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        """Yield dense batches of the wanted columns, each with the fraction of the rows read so far."""
        height, extra = self.matrix.shape[0], {column.name: column.alias("") for column in self.extra_columns}
        from_matrix = tuple(name for name in wanted.required if name not in extra)
        indices = ColumnRequest(from_matrix).find_positions(self.columns, "X") if from_matrix else {}
        rows_per_batch = max(1, _MAX_DENSE_CELLS // len(indices)) if indices else height
        for start in range(0, height, rows_per_batch):
            rows = range(start, min(height, start + rows_per_batch))
            columns = {name: column.slice(start, len(rows)) for name, column in extra.items()}
            if indices:
                dense = _extract_dense_columns(self.matrix[start : rows.stop], list(indices.values()))
                columns |= zip(indices, dense, strict=True)
            yield Batch(columns, rows), rows.stop / height

    def _bind_to_matrix(self, feature: Feature, spec: Spec) -> Feature:
        """Turn a multinomial over the matrix's columns into a `_SparseMultinomial`, and leave others alone.

        The stored counts are validated here, once, and the missing ones become 0.
        """
        if feature.distribution != "multinomial" or feature.reading().accepts.kind != "numbers":
            return feature
        columns = feature.column_names()
        indices = [self._column_index.get(column, -1) for column in columns]
        if -1 in indices or not spec.derived.keys().isdisjoint(columns):
            return feature
        counts = self.matrix[:, indices]
        markers = spec.data.missing + feature.missing_values
        try:
            values = feature.reading().read(pl.Series(counts.data), CellConventions(markers))
            invalid = values.missing() & (feature.missing == "error")
        except UnreadableError as error:
            invalid = error.unreadable.at_fault
        if invalid.any():
            # Reading the first faulty column as an ordinary one raises the usual error.
            index = int(counts.indices[invalid.argmax()])
            batch = Batch(
                {columns[index]: _extract_dense_columns(counts, [index])[0]}, range(counts.shape[0])
            )
            BatchReader(spec.data.missing, spec.case_sensitive).read(feature.inputs()[index], batch)
        counts.data = np.where(values.missing(), 0.0, counts.data)
        counts.eliminate_zeros()
        bound = _SparseMultinomial.model_construct(**dict(feature))
        bound._counts = counts
        return bound


def _extract_dense_columns(matrix: csr_array[np.float64], indices: Sequence[int]) -> list[pl.Series]:
    """Return the matrix's columns at these indices as dense, unnamed series."""
    if not indices:
        return []
    return [pl.Series(column) for column in matrix[:, list(indices)].toarray(order="F").T]


class _SparseMultinomial(Multinomial):
    """A multinomial feature whose input is row numbers, by which it selects rows of a matrix of counts."""

    _counts: Any = PrivateAttr()

    def inputs(self) -> tuple[ColumnInput, ...]:
        return (ColumnInput(_ROW_NUMBER, _RowNumbers()),)

    def build_matrix(self, values: Values) -> csr_array[np.float64]:
        return cast("csr_array[np.float64]", self._counts[cast("Measured", values).numbers.astype(np.intp)])


@dataclass(frozen=True)
class _RowNumbers(Reading):
    """Reads the column of row numbers, ignoring the spec's markers of missing values."""

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("numbers")

    def read(self, column: pl.Series, conventions: CellConventions) -> Measured:
        return Measured(column.cast(pl.Float64).to_numpy())
