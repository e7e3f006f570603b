"""Converting columns to types that an output format can hold.

Any column can be written as text or as JSON. Parquet and Arrow need one type for each column, but the batches
of different input files may disagree. A `Spool` therefore keeps all batches on disk until the common type is
known.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from bayesdsl.errors import DataError

# Polars panics when it spells a date more than about 262,000 years away.
_MAX_DAYS = 95_000_000
_TICKS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_JSON_WRAPPER = '{"v":'


def format_as_text(cells: pl.Series) -> pl.Series:
    """Return a column as text, under the same name.

    Dates, times and durations are written in ISO 8601, bytes in hexadecimal, and nested values as JSON.
    """
    return _format_cells(cells.alias("")).alias(cells.name)


def _format_cells(cells: pl.Series) -> pl.Series:
    match cells.dtype:
        case pl.BaseExtension():
            return _format_cells(cells.ext.storage())
        case pl.Object():
            return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
        case pl.Binary():
            return cells.bin.encode("hex")
        case pl.Duration():
            return cells.dt.to_string("iso")
        case pl.Time():
            return cells.dt.to_string("%H:%M:%S%.f")
        case pl.Date():
            _refuse_far_dates(cells, 1)
            return cells.cast(pl.String)
        case pl.Datetime(time_unit=unit, time_zone=zone):
            _refuse_far_dates(cells, _TICKS_PER_DAY[unit])
            return cells.dt.to_string("iso:strict") if zone is None else _format_zoned_datetimes(cells)
        case nested if nested.is_nested():
            return _format_as_json(cells)
    return cells.cast(pl.String)


def _refuse_far_dates(cells: pl.Series, ticks_per_day: int) -> None:
    """Refuse dates so distant that Polars would panic when it formats them."""
    if (cells.to_physical().cast(pl.Float64).abs() / ticks_per_day > _MAX_DAYS).any():
        raise DataError("a kept date is over 260,000 years away, and has no form as text; write Parquet")


def _format_zoned_datetimes(cells: pl.Series) -> pl.Series:
    """Format datetimes with their UTC offset, or in UTC where the offset is not a whole number of minutes."""
    # ISO 8601 has no seconds in an offset, but local times before standard time zones did.
    utc = cells.dt.convert_time_zone("UTC")
    whole_minutes = (cells.dt.second() == utc.dt.second()).fill_null(True)
    return cells.dt.to_string("iso:strict").zip_with(whole_minutes, utc.dt.to_string("iso:strict"))


def fits_json(cells: pl.Series) -> bool:
    """Return whether JSON has a scalar type for every cell. It has none for NaN or infinity."""
    if cells.dtype.is_float():
        return cells.alias("").is_finite().all()
    return cells.dtype.is_integer() or cells.dtype in (pl.String, pl.Boolean, pl.Null)


def _format_as_json(cells: pl.Series) -> pl.Series:
    """Return each cell as a JSON document. A value that JSON lacks becomes a string, and null stays null."""
    cells = cells.alias("")
    match cells.dtype:
        case pl.BaseExtension():
            return _format_as_json(cells.ext.storage())
        case pl.Map():
            return _format_as_json(cells.map.entries())
        case pl.Array():
            return _format_as_json(cells.arr.to_list())
        case pl.List():
            documents = _format_json_arrays(cells)
        case pl.Struct():
            documents = format_json_objects(cells.struct.unnest().get_columns(), len(cells))
        case _ if fits_json(cells):
            documents = _encode_json_scalars(cells)
        case number if number.is_float():
            documents = _encode_json_scalars(cells).zip_with(
                cells.is_finite().fill_null(True), _encode_json_scalars(format_as_text(cells))
            )
        case _:
            documents = _encode_json_scalars(format_as_text(cells))
    return pl.select(pl.when(cells.is_not_null()).then(documents)).to_series()


def format_json_objects(columns: list[pl.Series], height: int) -> pl.Series:
    """Return each of the `height` rows of these columns as a JSON object."""
    members = [
        json.dumps(cells.name, ensure_ascii=False) + ":" + _format_as_json(cells).fill_null("null")
        for cells in columns
    ]
    if not members:
        return pl.repeat("{}", height, eager=True)
    return "{" + pl.select(pl.concat_str(members, separator=",")).to_series() + "}"


def _format_json_arrays(cells: pl.Series) -> pl.Series:
    items = pl.element().map_batches(_format_as_json, return_dtype=pl.String, is_elementwise=True)
    return "[" + cells.list.eval(items.fill_null("null")).list.join(",") + "]"


def _encode_json_scalars(cells: pl.Series) -> pl.Series:
    """Return the JSON text of each number, string or boolean."""
    # Polars encodes only structs.
    wrapped = cells.to_frame("v").to_struct().struct.json_encode()
    return wrapped.str.strip_prefix(_JSON_WRAPPER).str.strip_suffix("}")


def stack_frames(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the rows of several frames. A column whose type differs between them becomes text."""
    types = {name: {frame.schema[name] for frame in frames} - {pl.Null()} for name in frames[0].columns}
    mixed = {
        name for name, column_types in types.items() if len(column_types) > 1 or pl.Object() in column_types
    }
    converted = [
        [format_as_text(cells) if cells.name in mixed else cells for cells in frame] for frame in frames
    ]
    return pl.concat(map(pl.DataFrame, converted), how="vertical_relaxed")


@dataclass(frozen=True)
class Spool:
    """Frames that are kept on disk, one Arrow file each, in a temporary folder that a writer may also use."""

    folder: Path
    files: list[Path]
    rows: int
    # For each column, the types that it has in any of the frames.
    types: dict[str, set[pl.DataType]]

    def read_frames(self) -> Iterator[pl.DataFrame]:
        """Read the frames back one at a time, with their original types."""
        return map(_read_frame, self.files)

    def scan(self) -> pl.LazyFrame:
        """Return a query that streams the frames, with each column converted to its common type."""
        schema = next(self.read_unified_frames()).schema
        return register_io_source(lambda *_: self.read_unified_frames(), schema=schema)

    @cached_property
    def _common_types(self) -> dict[str, pl.DataType]:
        return {name: self._find_common_type(name) for name, types in self.types.items() if len(types) > 1}

    def read_unified_frames(self) -> Iterator[pl.DataFrame]:
        """Read the frames back one at a time, with each column converted to its common type."""
        for frame in self.read_frames():
            for name, dtype in self._common_types.items():
                cells = frame.get_column(name)
                frame.replace_column(frame.get_column_index(name), _convert_column(cells, dtype))
            yield frame

    def _find_common_type(self, name: str) -> pl.DataType:
        """Return a type that holds all of a column's values unchanged, or String if no other does."""
        types = self.types[name] - {pl.Null()}
        if not all(dtype.is_numeric() for dtype in types) and len({dtype.base_type() for dtype in types}) > 1:
            return pl.String()
        try:
            empty = [pl.Series("cells", dtype=dtype).to_frame() for dtype in types]
            widest = pl.concat(empty, how="vertical_relaxed").dtypes[0]
            columns = (frame.get_column(name).drop_nulls() for frame in self.read_frames())
            unchanged = all(
                cells.is_empty() or cells.cast(widest).cast(cells.dtype).equals(cells) for cells in columns
            )
        except pl.exceptions.PolarsError:
            return pl.String()
        return widest if unchanged else pl.String()


@contextmanager
def spool_frames(frames: Iterable[pl.DataFrame], near: Path) -> Iterator[Spool]:
    """Write the frames to a `Spool` that lasts as long as the block.

    Its folder is next to the path `near`, since the system's temporary folder is often in memory.
    """
    with tempfile.TemporaryDirectory(prefix=".bayesdsl-", dir=near.parent) as folder:
        files, rows, types = [], 0, dict[str, set[pl.DataType]]()
        for frame in frames:
            if pl.Object in frame.dtypes:
                frame = pl.DataFrame(
                    [format_as_text(cells) if cells.dtype.is_object() else cells for cells in frame]
                )
            for name, dtype in frame.schema.items():
                types.setdefault(name, set()).add(dtype)
            descriptor, path = tempfile.mkstemp(dir=folder)
            with os.fdopen(descriptor, "wb") as file:
                frame.write_ipc_stream(file, compression="lz4")
            files.append(Path(path))
            rows += len(frame)
        yield Spool(Path(folder), files, rows, types)


def _read_frame(path: Path) -> pl.DataFrame:
    return pl.read_ipc_stream(path.read_bytes())


def _convert_column(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    return format_as_text(cells) if dtype == pl.String else cells.cast(dtype)
