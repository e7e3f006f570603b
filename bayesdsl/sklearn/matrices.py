"""What scikit-learn passes as X, dense or sparse and with or without column names, as a table.

A multinomial takes its counts straight from the matrix. Any column that another feature reads is
made dense, a bounded number of cells at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import PrivateAttr
from scipy.sparse import issparse

from bayesdsl.columns.base import Accepted, Conventions, Input, Reading, Values, sources_of
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.unreadable import UnreadableError
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.multinomial import Multinomial
from bayesdsl.errors import DataError, listed, warn
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.objects import column_of, is_nested
from bayesdsl.io.sources import Table
from bayesdsl.io.table import Batch, Wanted, name_key
from bayesdsl.sklearn.wrappers import drops_column_names
from bayesdsl.spec.definition import Spec, inputs_of
from bayesdsl.spec.parse import as_spec


def named_table(data: Any, spec: Spec | None) -> Any:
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
    read = {wanted.column for wanted in sources_of(inputs_of(spec))} if spec else set()
    named = all(isinstance(name, str) for name in names) or not read.isdisjoint(map(str, names))
    return data if named else None


def array_columns(width: int, declared: Spec | None) -> list[str]:
    """x0, x1 and so on, unless the spec reads as many columns under other names."""
    numbered = [f"x{at}" for at in range(width)]
    own = list(dict.fromkeys(wanted.column for wanted in inputs_of(declared))) if declared else []
    if len(own) != width or set(map(name_key, own)) & set(numbered):
        return numbered
    if width > 1 and drops_column_names():
        raise DataError(
            f"this tool passes X without column names, so it is unclear which are {listed(own)}; "
            "give each feature its position in X, as 'column: x0', 'column: x1' and so on"
        )
    if width > 1:
        warn(f"X has no column names, so its columns were taken in the spec's order: {listed(own)}")
    return own


def array_frame(array: NDArray[Any], columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([_column(name, values) for name, values in zip(columns, array.T, strict=True)])


def counting_every_column(spec: Spec, columns: Sequence[str]) -> Spec:
    """A matrix of numbers has no lists, so a lone multinomial that would read one counts all its columns."""
    (name, feature), *others = spec.features.items()
    accepts = feature.reading().accepts
    if others or accepts.kind != "lists" or accepts.separator is not None:
        return spec
    return as_spec(spec.to_dict() | {"features": {name: feature.model_dump() | {"columns": columns}}})


def _column(name: str, values: NDArray[Any]) -> pl.Series:
    if values.dtype != object:
        return pl.Series(name, values)
    if any(map(is_nested, values)):
        return column_of(values).cells.alias(name)
    return pl.Series(
        name, [None if value is None or value != value else str(value) for value in values], pl.String
    )


if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The column that numbers the rows. No spec reads one of this name.
ROW = "\0row"
_DENSE_CELLS = 1 << 22


@dataclass(frozen=True)
class _RowNumbers(Reading):
    """No marker makes a row's number missing."""

    @property
    def accepts(self) -> Accepted:
        return Accepted("numbers")

    def read(self, column: pl.Series, conventions: Conventions) -> Measured:
        return Measured(column.cast(pl.Float64).to_numpy())


class _InMatrix(Multinomial):
    """A multinomial that reads row numbers, and looks its counts up."""

    _counts: Any = PrivateAttr()

    def inputs(self) -> tuple[Input, ...]:
        return (Input(ROW, _RowNumbers()),)

    def matrix_of(self, values: Values) -> csr_array[np.float64]:
        return cast("csr_array[np.float64]", self._counts[cast("Measured", values).numbers.astype(np.intp)])


@dataclass(frozen=True)
class SparseRows:
    """A matrix with a name for each column, and any ordinary columns `beside` it."""

    matrix: csr_array[np.float64]
    columns: Sequence[str]
    beside: Sequence[pl.Series] = ()
    name: str = ""

    @classmethod
    def of(cls, matrix: Any, columns: Sequence[str]) -> SparseRows:
        from scipy.sparse import csr_array

        own = csr_array(matrix, dtype=np.float64)
        if not own.has_canonical_format:
            # The caller's matrix shares these arrays.
            own = own.copy()
            own.sum_duplicates()
        return cls(own, columns)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {column: at for at, column in enumerate(self.columns)}

    def frame(self, columns: Sequence[str]) -> pl.DataFrame:
        """The row numbers, and those of a few columns that the matrix has."""
        found = [column for column in dict.fromkeys(columns) if column in self._places]
        dense = _dense(self.matrix, [self._places[column] for column in found])
        numbers = pl.Series(ROW, np.arange(self.matrix.shape[0]))
        return pl.DataFrame([numbers, *map(pl.Series.alias, dense, found)])

    def opened(self, spec: Spec, beside: pl.DataFrame, *, training: bool) -> tuple[Spec, Table]:
        """The table, and a spec that counts and scores it as `spec` would the same numbers in columns."""
        features = {
            name: self._looking_up(feature, spec) if training or feature.weight else feature
            for name, feature in spec.features.items()
        }
        table = Table([replace(self, beside=beside.get_columns())], spec.data)
        return spec.model_copy(update={"features": features}), table

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        height, given = self.matrix.shape[0], {own.name: own.alias("") for own in self.beside}
        lacking = tuple(name for name in wanted.required if name not in given)
        places = Wanted(lacking).positions(self.columns, "X") if lacking else {}
        step = max(1, _DENSE_CELLS // len(places)) if places else height
        for start in range(0, height, step):
            rows = range(start, min(height, start + step))
            columns = {name: own.slice(start, len(rows)) for name, own in given.items()}
            if places:
                dense = _dense(self.matrix[start : rows.stop], list(places.values()))
                columns |= zip(places, dense, strict=True)
            yield Batch(columns, rows), rows.stop / height

    def _looking_up(self, feature: Feature, spec: Spec) -> Feature:
        if feature.distribution != "multinomial" or feature.reading().accepts.kind != "numbers":
            return feature
        columns = feature.column_names()
        places = [self._places.get(column, -1) for column in columns]
        if -1 in places or not spec.derived.keys().isdisjoint(columns):
            return feature
        counts = self.matrix[:, places]
        markers = spec.data.missing + feature.missing_values
        try:
            values = feature.reading().read(pl.Series(counts.data), Conventions(markers))
            wrong = values.missing() & (feature.missing == "error")
        except UnreadableError as error:
            wrong = error.unreadable.where
        if wrong.any():
            # Read as any table's would be, the first faulty column raises the usual error.
            at = int(counts.indices[wrong.argmax()])
            batch = Batch({columns[at]: _dense(counts, [at])[0]}, range(counts.shape[0]))
            Reader(spec.data.missing, spec.case_sensitive).read(feature.inputs()[at], batch)
        counts.data = np.where(values.missing(), 0.0, counts.data)
        counts.eliminate_zeros()
        twin = _InMatrix.model_construct(**dict(feature))
        twin._counts = counts
        return twin


def _dense(matrix: csr_array[np.float64], places: Sequence[int]) -> list[pl.Series]:
    if not places:
        return []
    return [pl.Series(column) for column in matrix[:, list(places)].toarray(order="F").T]
