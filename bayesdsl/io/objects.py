"""Converting Python lists, NumPy arrays and pandas columns to Polars without changing any value.

Polars needs one type for a column. Values that share none become text, lists and dicts become List and Struct
columns, and each library's missing values become null.
"""

from __future__ import annotations

import datetime as dt
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from numbers import Number
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools
from bayesdsl._utils.extras import import_extra
from bayesdsl.columns.lists import split_into_lists
from bayesdsl.columns.spelling import as_text, to_string_series
from bayesdsl.io.table import normalize_column_name

_LIST_TYPES = (list, tuple, set, frozenset, np.ndarray, pl.Series)
CONVERSION_ERRORS = (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError, RuntimeError)
# A list whose values all have one of these types is converted without cleaning.
_PLAIN_TYPE_SETS = ({str}, {int}, {float}, {bool})
_MAX_DECIMAL_DIGITS = 38


class ConvertedColumn(NamedTuple):
    """A converted column. If its values had mixed types, `cells` is text and `typed` marks the numbers."""

    cells: pl.Series
    typed: Bools | None = None


def convert_to_column(values: Any) -> ConvertedColumn:
    """Convert a list, an array, or a column of any frame library to a Polars column."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return _convert_pandas(pandas, pandas.Series(values))
    if isinstance(values, np.ndarray) and values.dtype != object:
        # Polars takes only some of NumPy's units of time.
        needs_cast = values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in ("D", "ns")
        return ConvertedColumn(
            pl.Series(values.astype(f"{values.dtype.char}8[us]") if needs_cast else values)
        )
    if isinstance(values, pl.Series):
        return ConvertedColumn(values)
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        return ConvertedColumn(pl.Series(values))
    return _convert_objects(values if isinstance(values, list) else list(values))


def group_keys(records: Sequence[Mapping[Any, Any] | None]) -> list[list[Any]]:
    """Return the keys of some records, with a list for each column.

    Keys that differ only in letter case or spacing are one column, unless some record has two of them.
    """
    filled, by_name = list(filter(None, records)), defaultdict[str, list[Any]](list)
    for key in dict.fromkeys(chain.from_iterable(filled)):
        by_name[normalize_column_name(str(key))].append(key)
    columns = []
    for keys in by_name.values():
        are_apart = len(keys) > 1 and any(sum(key in record for key in keys) > 1 for record in filled)
        columns += [[key] for key in keys] if are_apart else [keys]
    return columns


def collect_values(records: Sequence[Mapping[Any, Any] | None], keys: Sequence[Any]) -> list[Any]:
    """Return each record's value under whichever of these keys it has, or None."""
    values = [record.get(keys[0]) if record else None for record in records]
    for key in keys[1:]:
        values = [
            record.get(key, value) if record else None for record, value in zip(records, values, strict=True)
        ]
    return values


def is_single_cell(value: Any) -> bool:
    """Return whether a value in a dict is certainly one cell, and cannot be a whole column."""
    if isinstance(value, np.ndarray):
        return value.ndim == 0
    return isinstance(value, str | bytes | Mapping | set | frozenset) or not isinstance(value, Iterable)


def is_nested(value: Any) -> bool:
    """Return whether a value is a list, a dict or a similar container."""
    return isinstance(value, (*_LIST_TYPES, Mapping))


def unwrap_extension(cells: pl.Series) -> pl.Series:
    """Replace an Arrow extension type by its storage type, or by text for pandas' intervals and periods."""
    dtype = cells.dtype
    if not isinstance(dtype, pl.Extension):
        return cells
    stored = cells.ext.storage()
    if dtype.ext_name() not in ("pandas.interval", "pandas.period"):
        return stored
    pandas = import_extra("pandas", extra="pandas", purpose="Reading pandas' intervals and periods")
    metadata, distinct = json.loads(dtype.ext_metadata() or "{}"), stored.drop_nulls().unique()
    if dtype.ext_name() == "pandas.period":
        values = [pandas.Period(ordinal=ordinal, freq=metadata["freq"]) for ordinal in distinct]
    else:
        bounds = distinct.struct.unnest().iter_rows()
        values = [None if None in pair else pandas.Interval(*pair, metadata["closed"]) for pair in bounds]
    names = pl.DataFrame(
        {
            "stored": distinct,
            "name": to_string_series(None if value is None else str(value) for value in values),
        }
    )
    return stored.to_frame("stored").join(names, "stored", "left", maintain_order="left")["name"]


def _convert_pandas(pandas: Any, column: Any) -> ConvertedColumn:
    """Convert a pandas Series, through Arrow where its type allows that."""
    import_extra("pyarrow", extra="pandas", purpose="Reading a pandas frame")
    dtype = column.dtype
    if isinstance(dtype, pandas.CategoricalDtype) and dtype.categories.inferred_type != "string":
        levels = _convert_pandas(pandas, pandas.Series(dtype.categories)).cells
        codes = pl.Series(column.cat.codes.to_numpy())
        return ConvertedColumn(levels.gather(codes.set(codes < 0, None)))
    if isinstance(dtype, pandas.IntervalDtype | pandas.PeriodDtype):
        codes, distinct = pandas.factorize(column)
        return ConvertedColumn(to_string_series([*map(str, distinct), None]).gather(codes))
    if not pandas.api.types.is_object_dtype(dtype):
        try:
            return ConvertedColumn(cast("pl.Series", pl.from_pandas(column.rename(""))))
        except CONVERSION_ERRORS:
            # Arrow has no type for it, as for sparse and complex numbers.
            pass
    return _convert_objects(column.tolist())


def _convert_objects(values: list[Any], depth: int = 0) -> ConvertedColumn:
    """Convert a list of any Python objects. `depth` counts the lists and dicts that enclose them."""
    types = _find_types(values)
    if types not in _PLAIN_TYPE_SETS:
        values = _normalize_values(values)
        types = _find_types(values)
    if any(issubclass(value_type, (*_LIST_TYPES, Mapping)) for value_type in types):
        return ConvertedColumn(_convert_nested(values, types, depth + 1))
    if (cells := _convert_uniform(values, types)) is not None:
        return ConvertedColumn(cells)
    # No type holds them all, and values match by their text anyway.
    text = pl.Series([None], dtype=pl.String).new_from_index(0, len(values))
    for value_type in types:
        rows = [row for row, value in enumerate(values) if type(value) is value_type]
        same_type = [values[row] for row in rows]
        converted = None if value_type is bytes else _convert_uniform(same_type, {value_type})
        text.scatter(rows, to_string_series(map(str, same_type)) if converted is None else as_text(converted))
    return ConvertedColumn(text, np.array([isinstance(value, Number) for value in values], bool))


def _find_types(values: Sequence[Any]) -> set[type]:
    """Return the types of the values other than None."""
    return set(map(type, values)) - {type(None)}


def _normalize_values(values: Sequence[Any]) -> list[Any]:
    """Replace NaN, NaT and pandas' NA by None, and NumPy's scalars by Python's."""
    pandas = sys.modules.get("pandas")
    missing_types = {type(pandas.NA), type(pandas.NaT)} if pandas else set()

    def normalize(value: Any) -> Any:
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
        return (
            None if type(value) in missing_types or (isinstance(value, Number) and value != value) else value
        )

    return [value if type(value) in (str, int) else normalize(value) for value in values]


def _convert_uniform(values: list[Any], types: set[type]) -> pl.Series | None:
    """Return the values as a Series, or None if no single Polars type holds them all."""
    if types <= {bool, int, float} and len(types) > 1:
        return pl.Series(values, dtype=pl.Float64 if float in types else None, strict=False)
    if len(types) > 1 and not any(
        all(issubclass(value_type, base) for value_type in types) for base in (dt.datetime, dt.timedelta)
    ):
        return None
    if any(issubclass(value_type, Decimal) for value_type in types) and not _fit_one_decimal_type(values):
        return None
    try:
        cells = pl.Series(values)
    except CONVERSION_ERRORS:
        return None
    return None if cells.dtype == pl.Object else cells


def _fit_one_decimal_type(values: Sequence[Decimal | None]) -> bool:
    """Return whether one Polars Decimal type holds all the values. Polars panics or gives nulls if not."""
    present = [value for value in values if value is not None]
    if not all(value.is_finite() for value in present):
        return False
    before_point = max(0, *(value.adjusted() + 1 for value in present))
    after_point = max(0, *(-int(value.as_tuple().exponent) for value in present))
    return before_point + after_point <= _MAX_DECIMAL_DIGITS


def _convert_nested(values: list[Any], types: set[type], depth: int) -> pl.Series:
    """Return a Struct column for dicts, a List column for lists, and otherwise an Object column.

    An Object column stands for a mixture or for nesting beyond the limit, and is refused if it is read.
    """
    if depth <= limits.CELL_DEPTH:
        if all(issubclass(value_type, Mapping) for value_type in types):
            return _convert_dicts(values, depth)
        if all(issubclass(value_type, _LIST_TYPES) for value_type in types):
            return _convert_lists(values, depth)
    return pl.Series(values, dtype=pl.Object)


def _convert_dicts(records: list[Any], depth: int) -> pl.Series:
    """Return a Struct column with a field for every key that any record has."""
    fields = {
        str(keys[0]): _convert_inner(collect_values(records, keys), depth) for keys in group_keys(records)
    }
    if not fields:
        return pl.Series(records, dtype=pl.Object)
    return _restore_nulls(pl.DataFrame(fields).to_struct(), records)


def _convert_lists(values: list[Any], depth: int) -> pl.Series:
    """Return a List column. The items of all rows are converted together, so that they share a type."""
    present = [value for value in values if value is not None]
    items = _join_numeric_arrays(present)
    if items is None:
        items = _convert_inner(list(chain.from_iterable(present)), depth)
    lengths = np.array([0 if value is None else len(value) for value in values])
    absent = np.array([value is None for value in values])
    if len(items) and items.dtype.is_numeric() and (lengths[~absent] == len(present[0])).all():
        lists = items.reshape((len(present), len(present[0]))).arr.to_list()
        return (
            lists.gather(pl.Series(np.cumsum(~absent) - 1).set(pl.Series(absent), None))
            if absent.any()
            else lists
        )
    return split_into_lists(items, lengths, absent)


def _join_numeric_arrays(arrays: Sequence[Any]) -> pl.Series | None:
    """Return the items of flat NumPy arrays of numbers as one column, or None if the values are not those."""
    if not all(type(array) is np.ndarray and array.ndim == 1 for array in arrays):
        return None
    kinds = {array.dtype.kind for array in arrays}
    if kinds not in ({"f"}, {"i"}, {"u"}):
        return None
    items = np.concatenate(arrays)
    if kinds == {"f"} and items.dtype != np.float32:
        items = items.astype(np.float64, copy=False)
    return pl.Series(items, nan_to_null=True)


def _convert_inner(values: list[Any], depth: int) -> pl.Series:
    """Convert the items of lists, or the values of one struct field.

    Polars cannot nest an Object column, so a mixture becomes lists of text. Those are still refused wherever
    single values are expected.
    """
    cells = _convert_objects(values, depth).cells
    if cells.dtype != pl.Object:
        return cells
    return pl.Series([None if value is None else [str(value)] for value in cells], dtype=pl.List(pl.String))


def _restore_nulls(cells: pl.Series, values: Sequence[Any]) -> pl.Series:
    """Return the cells with null in each row where the original value is None."""
    return cells.gather(
        pl.Series([None if value is None else row for row, value in enumerate(values)], dtype=pl.Int64)
    )
