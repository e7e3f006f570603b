"""A SciPy sparse matrix as a table.

A multinomial takes its counts straight from the matrix. Any column that another feature reads is
made dense, a bounded number of cells at a time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl
from pydantic import PrivateAttr

from bayesdsl.families.base import Feature
from bayesdsl.families.multinomial import Multinomial
from bayesdsl.inputs.measured import Measured
from bayesdsl.inputs.unreadable import UnreadableError
from bayesdsl.inputs.values import Accepted, Conventions, Input, Reading, Values
from bayesdsl.spec.model import Spec
from bayesdsl.tables.batch import Batch, Wanted
from bayesdsl.tables.columns import Reader
from bayesdsl.tables.sources import Table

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
