"""Tables that carry their own types: frames in memory, lazy queries, and Parquet and Arrow files."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.extras import require
from bayesdsl._utils.parallel import on_foreign_thread
from bayesdsl.columns.cell_formats import Locale
from bayesdsl.columns.spelling import blank
from bayesdsl.errors import DataError, counted, quoted
from bayesdsl.io.objects import UNCONVERTIBLE, Column, column_of, is_nested, is_single, without_extension
from bayesdsl.io.table import STREAM_ROWS, Batch, Wanted, name_key


class Place(NamedTuple):
    """The position of a column, and then of a field at each depth within it."""

    column: int
    fields: tuple[int, ...] = ()

    def within(self, cells: pl.Series) -> pl.Series:
        for field in self.fields:
            cells = cells.struct.unnest().to_series(field)
        return without_extension(cells).alias("")


def places(
    wanted: Wanted, header: Sequence[str], dtype: Callable[[int], pl.DataType], source: str
) -> dict[str, Place]:
    """Where each wanted column is. `dtype` is asked only about columns that may hold a wanted field."""
    # To choose features, every field counts. To pass a table on, its own columns are enough.
    choosing = wanted.everything and wanted.target in wanted.required
    names = (*wanted.names, *wanted.copied)
    dotted_keys = [name_key(name) for name in names if "." in name]
    parents = {key[:at] for key in dotted_keys for at, mark in enumerate(key) if mark == "."}
    found = [(name, Place(at)) for at, name in enumerate(header)]
    structs = deque(
        (name, place, dtype(place.column))
        for name, place in found
        if choosing or (parents and name_key(name) in parents)
    )
    # Breadth first, so that a name which is taken stays with the column or the shallower field.
    taken, opened = set(header), set()
    while structs:
        name, place, kind = structs.popleft()
        for at, field in enumerate(kind.fields if isinstance(kind, pl.Struct) else ()):
            opened.add(place)
            dotted, inner = f"{name}.{field.name}", Place(place.column, (*place.fields, at))
            structs.append((dotted, inner, field.dtype))  # type: ignore[arg-type]
            if dotted not in taken:
                taken.add(dotted)
                found.append((dotted, inner))
    if wanted.everything:
        asked = set(map(name_key, names))
        found = [
            (name, place)
            for name, place in sorted(found, key=lambda pair: pair[1])
            if name_key(name) in asked or (place not in opened if choosing else not place.fields)
        ]
    positions = wanted.positions([name for name, _ in found], source)
    return {name: found[at][1] for name, at in positions.items()}


_BATCH_CELLS = 1 << 24


@dataclass(frozen=True)
class Eager:
    """Columns in memory. Only the wanted ones are converted."""

    header: list[str]
    column: Callable[[int], Column]
    height: int
    locale: Locale
    name: str = ""

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        converted = cache(self._converted)
        columns, typed = {}, {}
        found = places(wanted, self.header, lambda at: converted(at).cells.dtype, "the table")
        for name, place in found.items():
            cells, numbers = converted(place.column)
            columns[name] = place.within(cells)
            if numbers is not None:
                typed[name] = numbers
            if name in wanted.names:
                _refuse_mixture(name, columns[name], "a list" if name in wanted.lists else "a single value")
        yield Batch(columns, range(self.height), locale=self.locale, typed=typed), None

    def _converted(self, at: int) -> Column:
        try:
            return self.column(at)
        except UNCONVERTIBLE as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"cannot read the column {quoted(self.header[at])}: {reason}") from error


@dataclass(frozen=True)
class Keyed:
    """A dict, which is one record unless a column that is read holds many cells."""

    values: Mapping[Any, Any]
    locale: Locale
    name: str = ""

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        header, values = list(map(str, self.values)), list(self.values.values())
        lengths = {at: len(value) for at, value in enumerate(values) if not is_single(value)}
        read = {name_key(name) for name in wanted.names}
        many = [(name_key(header[at]), values[at]) for at in lengths if name_key(header[at]) in read]
        if _is_record(many, wanted, any_single=len(lengths) < len(values)):
            lengths, height = {}, 1
        else:
            height = next(iter(lengths.values()), 0)
        for at, length in lengths.items():
            if length != height:
                raise DataError(
                    f"cannot make a table of this dict: {quoted(header[min(lengths)])} has "
                    f"{counted(height, 'value')} and {quoted(header[at])} has {length:,}; "
                    "give every column the same number, or pass one record as a list of one dict"
                )

        def column(at: int) -> Column:
            return column_of(values[at] if at in lengths else [values[at]] * height)

        return Eager(header, column, height, self.locale).batches(wanted)


def _is_record(many: Sequence[tuple[str, Any]], wanted: Wanted, *, any_single: bool) -> bool:
    """Whether a dict is one row. `many` has its entries that are read and hold several values."""
    separators = {name_key(name): separator for name, separator in wanted.lists.items()}
    if not all(key in separators and _is_flat_list(value) for key, value in many):
        return False
    # With nothing beside it, a flat list is a column wherever its values could be cells.
    return any_single or any(separators[key] is None and _has_value(value) for key, value in many)


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and not any(map(is_nested, value))


def _has_value(values: Any) -> bool:
    return not blank(column_of(values).cells).all()


@dataclass(frozen=True)
class Lazy:
    """A query that Polars streams. `scan` makes it, so that a file is opened only when it is read."""

    scan: Callable[[], pl.LazyFrame]
    locale: Locale
    name: str = ""
    # Whether the query can count its rows, and start at any of them, without reading the others.
    seekable: bool = False

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        source = self.name or "the table"
        try:
            query = self.scan()
            schema = query.collect_schema()
            header, dtypes = schema.names(), schema.dtypes()
            found = places(wanted, header, dtypes.__getitem__, source)
            read = sorted({place.column for place in found.values()}) or [0][: len(header)]
            start, total = 0, query.select(pl.len()).collect().item() if self.seekable else None
            for frame in self._frames(query.select(pl.selectors.by_index(read)), len(read), total):
                columns = {
                    name: place.within(frame.get_column(header[place.column]))
                    for name, place in found.items()
                }
                rows, start = range(start, start + len(frame)), start + len(frame)
                yield (
                    Batch(columns, rows, self.name, locale=self.locale),
                    start / total if total else None,
                )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise DataError(f"cannot read {source}: {str(error).splitlines()[0]}") from error

    def _frames(self, query: pl.LazyFrame, width: int, total: int | None) -> Iterator[pl.DataFrame]:
        rows = max(1024, min(STREAM_ROWS, _BATCH_CELLS // max(1, width)))
        empty = True
        for frame in _collect_in_batches(query, rows, total):
            empty = False
            yield frame
        if empty:
            yield pl.DataFrame(schema=query.collect_schema())


def _collect_in_batches(query: pl.LazyFrame, rows: int, total: int | None) -> Iterator[pl.DataFrame]:
    """Yield so many rows at a time. `total` is the query's length, if it can start at any row."""
    if not on_foreign_thread():
        return query.collect_batches(chunk_size=rows)
    # Inside another query, `collect_batches` would wait for the very thread that is calling it.
    if total is None:
        return query.collect().iter_slices(rows)
    return (query.slice(start, rows).collect() for start in range(0, total, rows))


def frame_part(data: Any, locale: Locale) -> Eager | Keyed | Lazy:
    """Wrap whichever kind of table the caller has in memory."""
    if isinstance(data, pl.LazyFrame):
        return Lazy(lambda: data, locale)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame):
        require("pyarrow", extra="pandas", purpose="Reading a pandas frame")
        return Eager(list(map(str, data.columns)), lambda at: column_of(data.iloc[:, at]), len(data), locale)
    if isinstance(data, Mapping):
        # A table may be read twice, and an iterator only once.
        return Keyed({key: list(v) if isinstance(v, Iterator) else v for key, v in data.items()}, locale)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        keys = list(dict.fromkeys(chain.from_iterable(data)))
        return Eager(
            list(map(str, keys)),
            lambda at: column_of([row.get(keys[at]) for row in data]),
            len(data),
            locale,
        )
    frame = data if isinstance(data, pl.DataFrame) else _from_arrow(data)
    return Eager(frame.columns, lambda at: Column(frame.to_series(at)), len(frame), locale)


def _from_arrow(data: Any) -> pl.DataFrame:
    arrow = hasattr(data, "__arrow_c_stream__") and getattr(data, "ndim", 2) == 2
    if not (arrow or isinstance(data, pl.Series)):
        raise DataError(
            f"cannot read a table from a {type(data).__name__}; pass a Polars, pandas or Arrow table, "
            "a dict of columns, a list of dicts, or a path"
        )
    try:
        return pl.DataFrame(data)
    except UNCONVERTIBLE as error:
        raise DataError(
            f"cannot make a table of this {type(data).__name__}: {str(error).splitlines()[0]}"
        ) from error


def _refuse_mixture(name: str, cells: pl.Series, expected: str) -> None:
    if cells.dtype == pl.Object:
        for row, value in enumerate(cells):
            if is_nested(value):
                raise DataError(
                    f"column {quoted(name)} has the {type(value).__name__} {quoted(str(value))} in row {row} "
                    f"(counting from 0); give every row {expected}"
                )
