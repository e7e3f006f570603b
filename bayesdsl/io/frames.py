"""Reading tables that have types: frames and dicts in memory, lazy queries, Parquet and Arrow files.

A field of a struct column can be requested by a dotted name, such as `address.city`.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.extras import import_extra
from bayesdsl._utils.parallel import on_foreign_thread
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.columns.spelling import find_blank_cells
from bayesdsl.errors import DataError, counted, quoted
from bayesdsl.io.objects import (
    CONVERSION_ERRORS,
    ConvertedColumn,
    collect_values,
    convert_to_column,
    group_keys,
    is_nested,
    is_single_cell,
    unwrap_extension,
)
from bayesdsl.io.table import STREAM_ROWS, Batch, ColumnRequest, normalize_column_name

# A wide table is streamed in batches of fewer rows, so that each has about this many cells.
_BATCH_CELLS = 1 << 24
# A list of floats may be an embedding, whose length its type does not show.
_ASSUMED_WIDTH = 1024


def open_frame(data: Any, locale: Locale) -> EagerPart | DictPart | LazyPart:
    """Wrap a Polars, pandas or Arrow table, a dict, or a list of records as a part."""
    if isinstance(data, pl.LazyFrame):
        return LazyPart(lambda: data, locale)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame):
        import_extra("pyarrow", extra="pandas", purpose="Reading a pandas frame")
        return EagerPart(
            list(map(str, data.columns)),
            lambda index: convert_to_column(data.iloc[:, index]),
            len(data),
            locale,
        )
    if isinstance(data, Mapping):
        # A table may be read twice, and an iterator only once.
        drained = {key: list(value) for key, value in data.items() if isinstance(value, Iterator)}
        if drained and not any(drained.values()):
            raise DataError(
                f"the iterator of the column {quoted(next(iter(drained)))} gave no values; it can be read "
                "only once, so make a new one for each call, or pass a list"
            )
        return DictPart({**data, **drained}, locale)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        columns = group_keys(data)
        return EagerPart(
            [str(keys[0]) for keys in columns],
            lambda index: convert_to_column(collect_values(data, columns[index])),
            len(data),
            locale,
        )
    frame = data if isinstance(data, pl.DataFrame) else _convert_arrow_table(data)
    return EagerPart(frame.columns, lambda index: ConvertedColumn(frame.to_series(index)), len(frame), locale)


def is_frame(data: Any) -> bool:
    """Return whether an object is a Polars, pandas or Arrow table, or an Arrow record batch."""
    pandas = sys.modules.get("pandas")
    if isinstance(data, pl.DataFrame | pl.LazyFrame) or (pandas and isinstance(data, pandas.DataFrame)):
        return True
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")


@dataclass(frozen=True)
class EagerPart:
    """A table in memory, read as one batch. `get_column` converts a column, and only if it is requested."""

    header: list[str]
    get_column: Callable[[int], ConvertedColumn]
    height: int
    locale: Locale
    name: str = ""

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        convert = cache(self._convert_column)
        columns, typed = {}, {}
        paths = locate_columns(wanted, self.header, lambda index: convert(index).cells.dtype, "the table")
        for name, path in paths.items():
            cells, is_number = convert(path.column)
            columns[name] = path.extract(cells)
            if is_number is not None:
                typed[name] = is_number
            if name in wanted.names:
                _refuse_mixed_nesting(
                    name,
                    columns[name],
                    "a list" if name in (*wanted.lists, *wanted.nested) else "a single value",
                )
        yield Batch(columns, range(self.height), locale=self.locale, stored_as_number=typed), None

    def _convert_column(self, index: int) -> ConvertedColumn:
        try:
            return self.get_column(index)
        except CONVERSION_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"cannot read the column {quoted(self.header[index])}: {reason}") from error


@dataclass(frozen=True)
class DictPart:
    """A dict, which is either one record or a mapping of names to whole columns."""

    values: Mapping[Any, Any]
    locale: Locale
    name: str = ""

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        header, values = list(map(str, self.values)), list(self.values.values())
        lengths = {index: len(value) for index, value in enumerate(values) if not is_single_cell(value)}
        requested = {normalize_column_name(name) for name in wanted.names}
        sequences = [
            (normalize_column_name(header[index]), values[index])
            for index in lengths
            if normalize_column_name(header[index]) in requested
        ]
        if _is_record(sequences, wanted, has_scalar=len(lengths) < len(values)):
            lengths, height = {}, 1
        else:
            height = next(iter(lengths.values()), 0)
        for index, length in lengths.items():
            if length != height:
                raise DataError(
                    f"cannot make a table of this dict: {quoted(header[min(lengths)])} has "
                    f"{counted(height, 'value')} and {quoted(header[index])} has {length:,}; "
                    "give every column the same number, or pass one record as a list of one dict"
                )

        def get_column(index: int) -> ConvertedColumn:
            return convert_to_column(values[index] if index in lengths else [values[index]] * height)

        return EagerPart(header, get_column, height, self.locale).batches(wanted)


@dataclass(frozen=True)
class LazyPart:
    """A query that Polars streams. `scan` creates it, so that a file is opened only when it is read."""

    scan: Callable[[], pl.LazyFrame]
    locale: Locale
    name: str = ""
    # Whether the query can count its rows, and start at any of them, without reading the others.
    seekable: bool = False

    def batches(self, wanted: ColumnRequest) -> Iterator[tuple[Batch, float | None]]:
        source = self.name or "the table"
        try:
            query = self.scan()
            schema = query.collect_schema()
            header, dtypes = schema.names(), schema.dtypes()
            paths = locate_columns(wanted, header, dtypes.__getitem__, source)
            # Even if no column is requested, one must be read to count the rows.
            indices = sorted({path.column for path in paths.values()}) or [0][: len(header)]
            start, total = 0, query.select(pl.len()).collect().item() if self.seekable else None
            for frame in self._stream_frames(
                query.select(pl.selectors.by_index(indices)), [dtypes[index] for index in indices], total
            ):
                columns = {
                    name: path.extract(frame.get_column(header[path.column])) for name, path in paths.items()
                }
                rows, start = range(start, start + len(frame)), start + len(frame)
                yield (
                    Batch(columns, rows, self.name, locale=self.locale),
                    start / total if total else None,
                )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise DataError(f"cannot read {source}: {str(error).splitlines()[0]}") from error

    def _stream_frames(
        self, query: pl.LazyFrame, dtypes: Sequence[pl.DataType], total: int | None
    ) -> Iterator[pl.DataFrame]:
        """Yield the query's result in frames of bounded size. An empty result gives one empty frame."""
        is_empty = True
        for frame in _collect_in_batches(query, choose_stream_rows(dtypes), total):
            is_empty = False
            yield frame
        if is_empty:
            yield pl.DataFrame(schema=query.collect_schema())


def choose_stream_rows(dtypes: Iterable[pl.DataType]) -> int:
    """Return how many rows to request at once from a source that streams columns of these types."""
    return max(1024, min(STREAM_ROWS, _BATCH_CELLS // max(1, sum(map(_estimate_cells, dtypes)))))


def _estimate_cells(dtype: pl.DataType) -> int:
    """Return about how many values a column of this type has in each row."""
    if isinstance(dtype, pl.Array):
        return dtype.size
    return _ASSUMED_WIDTH if isinstance(dtype, pl.List) and dtype.inner.is_float() else 1


class _ColumnPath(NamedTuple):
    """The index of a column, followed by the index of a struct field at each level of nesting."""

    column: int
    fields: tuple[int, ...] = ()

    def extract(self, cells: pl.Series) -> pl.Series:
        """Return the field that this path names, given the top-level column that holds it."""
        for field in self.fields:
            cells = cells.struct.unnest().to_series(field)
        return unwrap_extension(cells).alias("")


def locate_columns(
    wanted: ColumnRequest, header: Sequence[str], get_dtype: Callable[[int], pl.DataType], source: str
) -> dict[str, _ColumnPath]:
    """Return the path of each requested column or struct field.

    `get_dtype` returns the type of the column at an index. It may have to convert the column, so it is called
    only for columns that could hold a requested field.
    """
    # Inferring a spec considers every field. Copying a table needs only its top-level columns.
    inferring = wanted.all_columns and wanted.target in wanted.required
    names = (*wanted.names, *wanted.copied)
    dotted_keys = [normalize_column_name(name) for name in names if "." in name]
    parents = {key[:end] for key in dotted_keys for end, character in enumerate(key) if character == "."}
    candidates = [(name, _ColumnPath(index)) for index, name in enumerate(header)]
    structs = deque(
        (name, path, get_dtype(path.column))
        for name, path in candidates
        if inferring or (parents and normalize_column_name(name) in parents)
    )
    # Breadth first, so that a name which is taken stays with the column or the shallower field.
    taken, expanded = set(header), set()
    while structs:
        name, path, dtype = structs.popleft()
        for index, field in enumerate(dtype.fields if isinstance(dtype, pl.Struct) else ()):
            expanded.add(path)
            dotted_name, field_path = f"{name}.{field.name}", _ColumnPath(path.column, (*path.fields, index))
            structs.append((dotted_name, field_path, field.dtype))  # type: ignore[arg-type]
            if dotted_name not in taken:
                taken.add(dotted_name)
                candidates.append((dotted_name, field_path))
    if wanted.all_columns:
        requested = set(map(normalize_column_name, names))
        candidates = [
            (name, path)
            for name, path in sorted(candidates, key=lambda pair: pair[1])
            if normalize_column_name(name) in requested
            or (path not in expanded if inferring else not path.fields)
        ]
    positions = wanted.find_positions([name for name, _ in candidates], source)
    return {name: candidates[index][1] for name, index in positions.items()}


def _is_record(sequences: Sequence[tuple[str, Any]], wanted: ColumnRequest, *, has_scalar: bool) -> bool:
    """Return whether a dict is one record, as opposed to a dict of columns.

    `sequences` has the normalised name and the value of each requested entry that holds several values. In a
    record, each must be a flat list that a feature reads as a list, or a list of related records.
    `has_scalar` says whether any entry of
    the dict is a single value.
    """
    separators = {normalize_column_name(name): separator for name, separator in wanted.lists.items()}
    nested = set(map(normalize_column_name, wanted.nested))
    if any(key in nested and any(map(_is_list, value)) for key, value in sequences):
        return False
    sequences = [(key, value) for key, value in sequences if key not in nested]
    if not all(key in separators and _is_flat_list(value) for key, value in sequences):
        return False
    # If the dict has no single value, a flat list is a column as long as its items could be cells.
    return has_scalar or any(separators[key] is None and _has_value(value) for key, value in sequences)


def _is_list(value: Any) -> bool:
    return is_nested(value) and not isinstance(value, Mapping)


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and not any(map(is_nested, value))


def _has_value(values: Any) -> bool:
    return not find_blank_cells(convert_to_column(values).cells).all()


def _collect_in_batches(query: pl.LazyFrame, batch_rows: int, total: int | None) -> Iterator[pl.DataFrame]:
    """Return the result in frames of `batch_rows` rows. `total` is its length if the query is seekable."""
    if not on_foreign_thread():
        return query.collect_batches(chunk_size=batch_rows)
    # Inside another query, `collect_batches` would wait for the very thread that is calling it.
    if total is None:
        return query.collect().iter_slices(batch_rows)
    return (query.slice(start, batch_rows).collect() for start in range(0, total, batch_rows))


def _convert_arrow_table(data: Any) -> pl.DataFrame:
    """Convert an Arrow stream or a Series to a frame, and refuse any other object."""
    is_arrow = hasattr(data, "__arrow_c_stream__") and getattr(data, "ndim", 2) == 2
    if not (is_arrow or isinstance(data, pl.Series)):
        raise DataError(
            f"cannot read a table from a {type(data).__name__}; pass a Polars, pandas or Arrow table, "
            "a dict of columns, a list of dicts, a list or an iterator of frames, or a path"
        )
    try:
        return pl.DataFrame(data)
    except CONVERSION_ERRORS as error:
        raise DataError(
            f"cannot make a table of this {type(data).__name__}: {str(error).splitlines()[0]}"
        ) from error


def _refuse_mixed_nesting(name: str, cells: pl.Series, expected: str) -> None:
    """Refuse a column that mixes lists, dicts and single values. `expected` says what a row should hold."""
    if cells.dtype == pl.Object:
        for row, value in enumerate(cells):
            if is_nested(value):
                raise DataError(
                    f"column {quoted(name)} has the {type(value).__name__} {quoted(str(value))} in row {row} "
                    f"(counting from 0); give every row {expected}"
                )
