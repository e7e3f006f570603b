"""What scikit-learn passes as X, with or without column names, as a table for a spec."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import issparse

from bayesdsl.engine.wrappers import drops_column_names
from bayesdsl.errors import DataError, listed, warn
from bayesdsl.inputs.values import sources_of
from bayesdsl.spec.model import Spec, inputs_of
from bayesdsl.spec.parse import as_spec
from bayesdsl.tables.batch import name_key
from bayesdsl.tables.objects import column_of, is_nested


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
