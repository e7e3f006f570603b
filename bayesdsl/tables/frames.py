"""Tables that carry their own types: frames in memory, lazy queries, and Parquet, Arrow and JSON files."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import polars as pl

from bayesdsl.errors import DataError
from bayesdsl.extras import require
from bayesdsl.inputs.notation import Notation
from bayesdsl.tables.batch import STREAM_ROWS, Batch, Wanted

_BATCH_CELLS = 1 << 24


@dataclass(frozen=True)
class Eager:
    """Columns in memory. Only the wanted ones are converted."""

    header: list[str]
    column: Callable[[int], pl.Series]
    height: int
    notation: Notation
    name: str = ""

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        columns = {
            name: self.column(at).alias("") for name, at in wanted.positions(self.header, "the table").items()
        }
        yield Batch(columns, range(self.height), notation=self.notation), None


@dataclass(frozen=True)
class Lazy:
    """A query that Polars streams. `scan` makes it, so that a file is opened only when it is read."""

    scan: Callable[[], pl.LazyFrame]
    notation: Notation
    name: str = ""
    # Whether the query can count its rows, and start at any of them, without reading the others.
    seekable: bool = False

    def batches(self, wanted: Wanted) -> Iterator[tuple[Batch, float | None]]:
        source = self.name or "the table"
        try:
            query = self.scan()
            header = query.collect_schema().names()
            positions = wanted.positions(header, source)
            read = sorted(set(positions.values())) or [0][: len(header)]
            start, total = 0, query.select(pl.len()).collect().item() if self.seekable else None
            for frame in self._frames(query.select(pl.selectors.by_index(read)), len(read), total):
                columns = {name: frame.get_column(header[at]).alias("") for name, at in positions.items()}
                rows, start = range(start, start + len(frame)), start + len(frame)
                yield (
                    Batch(columns, rows, self.name, notation=self.notation),
                    start / total if total else None,
                )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise DataError(f"cannot read {source}: {str(error).splitlines()[0]}") from error

    def _frames(self, query: pl.LazyFrame, width: int, total: int | None) -> Iterator[pl.DataFrame]:
        rows = max(1024, min(STREAM_ROWS, _BATCH_CELLS // max(1, width)))
        empty = True
        for frame in query.collect_batches(chunk_size=rows):
            empty = False
            yield frame
        if empty:
            yield pl.DataFrame(schema=query.collect_schema())


def frame_part(data: Any, notation: Notation) -> Eager | Lazy:
    """Wrap whichever kind of table the caller has in memory."""
    if isinstance(data, pl.LazyFrame):
        return Lazy(lambda: data, notation)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame):
        require("pyarrow", extra="pandas", purpose="Reading a pandas frame")
        return Eager(
            list(map(str, data.columns)), lambda at: _from_pandas(data.iloc[:, at]), len(data), notation
        )
    frame = data if isinstance(data, pl.DataFrame) else _converted(data)
    return Eager(frame.columns, frame.to_series, len(frame), notation)


def _from_pandas(column: Any) -> pl.Series:
    try:
        return cast("pl.Series", pl.from_pandas(column.rename("")))
    except (TypeError, ValueError, OverflowError, RuntimeError):
        # Arrow has no type for a mixture of objects, and values match by their text anyway.
        return cast("pl.Series", pl.from_pandas(column.rename("").astype("string")))


def _converted(data: Any) -> pl.DataFrame:
    rows = isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data)
    arrow = hasattr(data, "__arrow_c_stream__") and getattr(data, "ndim", 2) == 2
    if not (rows or arrow or isinstance(data, Mapping | pl.Series)):
        raise DataError(
            f"cannot read a table from a {type(data).__name__}; pass a Polars, pandas or Arrow table, "
            "a dict of columns, a list of dicts, or a path"
        )
    try:
        return pl.DataFrame(data, strict=False, infer_schema_length=None)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise DataError(
            f"cannot make a table of this {type(data).__name__}: {str(error).splitlines()[0]}"
        ) from error
