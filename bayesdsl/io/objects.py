"""Columns of Python objects, and pandas columns, as Polars columns that keep each cell's meaning."""

from __future__ import annotations

import datetime as dt
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Number
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools
from bayesdsl._utils.extras import require
from bayesdsl.columns.spelling import as_text, strings

_LISTS = (list, tuple, set, frozenset, np.ndarray, pl.Series)
UNCONVERTIBLE = (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError, RuntimeError)
_PLAIN = ({str}, {int}, {float}, {bool})
_DECIMAL_DIGITS = 38


class Column(NamedTuple):
    """Where numbers stood among text, all `cells` are text and `typed` marks the numbers."""

    cells: pl.Series
    typed: Bools | None = None


def is_single(value: Any) -> bool:
    """Whether this is one cell, where a dict might also hold a whole column."""
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    return isinstance(value, str | bytes | Mapping | set | frozenset) or not isinstance(value, Iterable)


def is_nested(value: Any) -> bool:
    return isinstance(value, (*_LISTS, Mapping))


def column_of(values: Any) -> Column:
    """A list, an array, or a column of any frame library."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return _from_pandas(pandas, pandas.Series(values))
    if isinstance(values, np.ndarray) and values.dtype != object:
        # Polars takes only some of NumPy's units of time.
        in_time = values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in ("D", "ns")
        return Column(pl.Series(values.astype(f"{values.dtype.char}8[us]") if in_time else values))
    if isinstance(values, pl.Series):
        return Column(values)
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return Column(pl.Series(values))
    return _from_objects(values if isinstance(values, list) else list(values))


def without_extension(cells: pl.Series) -> pl.Series:
    """An Arrow extension type as plain cells. pandas writes its intervals and periods as such types."""
    dtype = cells.dtype
    if not isinstance(dtype, pl.Extension):
        return cells
    stored = cells.ext.storage()
    if dtype.ext_name() not in ("pandas.interval", "pandas.period"):
        return stored
    pandas = require("pandas", extra="pandas", purpose="Reading pandas' intervals and periods")
    details, distinct = json.loads(dtype.ext_metadata() or "{}"), stored.drop_nulls().unique()
    if dtype.ext_name() == "pandas.period":
        values = [pandas.Period(ordinal=ordinal, freq=details["freq"]) for ordinal in distinct]
    else:
        ends = distinct.struct.unnest().iter_rows()
        values = [None if None in pair else pandas.Interval(*pair, details["closed"]) for pair in ends]
    names = pl.DataFrame({"stored": distinct, "name": strings(None if v is None else str(v) for v in values)})
    return stored.to_frame("stored").join(names, "stored", "left", maintain_order="left")["name"]


def _from_pandas(pandas: Any, column: Any) -> Column:
    require("pyarrow", extra="pandas", purpose="Reading a pandas frame")
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype) and dtype.categories.inferred_type != "string":
        levels = _from_pandas(pandas, pandas.Series(dtype.categories)).cells
        codes = pl.Series(column.cat.codes.to_numpy())
        return Column(levels.gather(codes.set(codes < 0, None)))
    if isinstance(dtype, pandas.IntervalDtype | pandas.PeriodDtype):
        codes, distinct = pandas.factorize(column)
        return Column(strings([*map(str, distinct), None]).gather(codes))
    if not pandas.api.types.is_object_dtype(dtype):
        try:
            return Column(cast("pl.Series", pl.from_pandas(column.rename(""))))
        except UNCONVERTIBLE:
            # Arrow has no type for it, as for sparse and complex numbers.
            pass
    return _from_objects(column.tolist())


def _from_objects(values: list[Any], depth: int = 0) -> Column:
    kinds = _kinds(values)
    if kinds not in _PLAIN:
        values = _without_gaps(values)
        kinds = _kinds(values)
    if any(issubclass(kind, (*_LISTS, Mapping)) for kind in kinds):
        return Column(_nested(values, kinds, depth + 1))
    if (cells := _of_one_type(values, kinds)) is not None:
        return Column(cells)
    # No type holds them all, and values match by their text anyway.
    text = pl.Series([None], dtype=pl.String).new_from_index(0, len(values))
    for kind in kinds:
        rows = [row for row, value in enumerate(values) if type(value) is kind]
        own = [values[row] for row in rows]
        alike = None if kind is bytes else _of_one_type(own, {kind})
        text.scatter(rows, strings(map(str, own)) if alike is None else as_text(alike))
    return Column(text, np.array([isinstance(value, Number) for value in values], bool))


def _kinds(values: Sequence[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _without_gaps(values: Sequence[Any]) -> list[Any]:
    """None for NaN, NaT and pandas' NA, and Python's own values for NumPy's."""
    pandas = sys.modules.get("pandas")
    gaps = {type(pandas.NA), type(pandas.NaT)} if pandas else set()

    def plain(value: Any) -> Any:
        if isinstance(value, np.datetime64 | np.timedelta64):
            # In nanoseconds, item() would give a bare integer.
            return value.astype(f"{value.dtype.char}8[us]").item()
        if isinstance(value, Decimal):
            # Comparing a signalling NaN raises.
            return None if value.is_nan() else value
        if isinstance(value, np.floating):
            # By its shortest spelling, so that a 32-bit 0.1 stays 0.1.
            value = float(str(value))
        elif isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
            value = value.item()
        return None if type(value) in gaps or (isinstance(value, Number) and value != value) else value

    return [value if type(value) in (str, int) else plain(value) for value in values]


def _of_one_type(values: list[Any], kinds: set[type]) -> pl.Series | None:
    """None if Polars has no one type for these values."""
    if kinds <= {bool, int, float} and len(kinds) > 1:
        return pl.Series(values, dtype=pl.Float64 if float in kinds else None, strict=False)
    if len(kinds) > 1 and not any(
        all(issubclass(kind, base) for kind in kinds) for base in (dt.datetime, dt.timedelta)
    ):
        return None
    if any(issubclass(kind, Decimal) for kind in kinds) and not _share_a_scale(values):
        return None
    try:
        cells = pl.Series(values)
    except UNCONVERTIBLE:
        return None
    return None if cells.dtype == pl.Object else cells


def _share_a_scale(values: Sequence[Decimal | None]) -> bool:
    """Whether one Decimal type of Polars holds them all. It panics on others, or makes them null."""
    present = [value for value in values if value is not None]
    if not all(value.is_finite() for value in present):
        return False
    before_point = max(0, *(value.adjusted() + 1 for value in present))
    after_point = max(0, *(-int(value.as_tuple().exponent) for value in present))
    return before_point + after_point <= _DECIMAL_DIGITS


def _nested(values: list[Any], kinds: set[type], depth: int) -> pl.Series:
    """A Struct or a List column, or an Object column for a mixture of those and single values."""
    if depth <= limits.CELL_DEPTH:
        if all(issubclass(kind, Mapping) for kind in kinds):
            return _struct(values, depth)
        if all(issubclass(kind, _LISTS) for kind in kinds):
            return _lists(values, depth)
    return pl.Series(values, dtype=pl.Object)


def _struct(records: list[Any], depth: int) -> pl.Series:
    fields = {}
    for key in dict.fromkeys(key for record in records if record for key in record):
        values = [record.get(key) if record else None for record in records]
        fields[str(key)] = _inner(values, depth)
    if not fields:
        return pl.Series(records, dtype=pl.Object)
    return _with_nulls(pl.DataFrame(fields).to_struct(), records)


def _lists(values: list[Any], depth: int) -> pl.Series:
    items = _inner([item for value in values if value is not None for item in value], depth)
    lengths = np.array([0 if value is None else len(value) for value in values])
    bounds = pl.DataFrame({"start": lengths.cumsum() - lengths, "length": lengths})
    lists = bounds.select(pl.lit(items).implode().list.slice("start", "length")).to_series()
    return _with_nulls(lists, values)


def _inner(values: list[Any], depth: int) -> pl.Series:
    """Polars cannot nest an Object column. As lists, a mixture is still refused wherever it is read."""
    cells = _from_objects(values, depth).cells
    if cells.dtype != pl.Object:
        return cells
    return pl.Series([None if value is None else [str(value)] for value in cells], dtype=pl.List(pl.String))


def _with_nulls(cells: pl.Series, values: Sequence[Any]) -> pl.Series:
    return cells.gather(
        pl.Series([None if v is None else row for row, v in enumerate(values)], dtype=pl.Int64)
    )
