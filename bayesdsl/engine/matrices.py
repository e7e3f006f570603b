"""Arrays and sparse matrices, whose columns have no names, as tables for a spec."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl
from numpy.typing import NDArray

from bayesdsl.errors import listed, warn
from bayesdsl.spec.model import Spec, inputs_of
from bayesdsl.spec.parse import as_spec
from bayesdsl.tables.batch import name_key
from bayesdsl.tables.objects import column_of, is_nested


def array_columns(width: int, declared: Spec | None) -> list[str]:
    """x0, x1 and so on, unless the spec reads as many columns under other names."""
    numbered = [f"x{at}" for at in range(width)]
    own = list(dict.fromkeys(wanted.column for wanted in inputs_of(declared))) if declared else []
    if len(own) != width or set(map(name_key, own)) & set(numbered):
        return numbered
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
