"""Giving each column one type that an output format can hold, which may need the whole table on disk."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from bayesdsl.errors import DataError

# Polars panics when it spells a date more than about 262,000 years away.
_MOST_DAYS = 95_000_000
_TICKS_IN_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_JSON_WRAPPER = '{"v":'


def as_text(cells: pl.Series) -> pl.Series:
    """ISO 8601 for dates, times and durations, hexadecimal for bytes, and JSON for nested values."""
    return _spelled(cells.alias("")).alias(cells.name)


def _spelled(cells: pl.Series) -> pl.Series:
    match cells.dtype:
        case pl.BaseExtension():
            return _spelled(cells.ext.storage())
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
            _refuse_far_dates(cells, _TICKS_IN_A_DAY[unit])
            return cells.dt.to_string("iso:strict") if zone is None else _zoned(cells)
        case nested if nested.is_nested():
            return as_json(cells)
    return cells.cast(pl.String)


def _refuse_far_dates(cells: pl.Series, ticks_in_a_day: int) -> None:
    if (cells.to_physical().cast(pl.Float64).abs() / ticks_in_a_day > _MOST_DAYS).any():
        raise DataError("a kept date is over 260,000 years away, and has no form as text; write Parquet")


def _zoned(cells: pl.Series) -> pl.Series:
    # An offset is written in whole minutes, which those before standard time were not.
    utc = cells.dt.convert_time_zone("UTC")
    whole_minutes = (cells.dt.second() == utc.dt.second()).fill_null(True)
    return cells.dt.to_string("iso:strict").zip_with(whole_minutes, utc.dt.to_string("iso:strict"))


def fits_json(cells: pl.Series) -> bool:
    """Whether these are single values that JSON has a type for."""
    if cells.dtype.is_float():
        return cells.alias("").is_finite().all()
    return cells.dtype.is_integer() or cells.dtype in (pl.String, pl.Boolean, pl.Null)


def as_json(cells: pl.Series) -> pl.Series:
    """Each cell as a JSON document, in which a value that JSON lacks is a string. A null stays null."""
    cells = cells.alias("")
    match cells.dtype:
        case pl.BaseExtension():
            return as_json(cells.ext.storage())
        case pl.Map():
            return as_json(cells.map.entries())
        case pl.Array():
            return as_json(cells.arr.to_list())
        case pl.List():
            documents = _json_arrays(cells)
        case pl.Struct():
            documents = json_objects(cells.struct.unnest().get_columns(), len(cells))
        case _ if fits_json(cells):
            documents = _encoded(cells)
        case number if number.is_float():
            documents = _encoded(cells).zip_with(cells.is_finite().fill_null(True), _encoded(as_text(cells)))
        case _:
            documents = _encoded(as_text(cells))
    return pl.select(pl.when(cells.is_not_null()).then(documents)).to_series()


def json_objects(columns: list[pl.Series], height: int) -> pl.Series:
    """Each row as a JSON object."""
    members = [
        json.dumps(cells.name, ensure_ascii=False) + ":" + as_json(cells).fill_null("null")
        for cells in columns
    ]
    if not members:
        return pl.repeat("{}", height, eager=True)
    return "{" + pl.select(pl.concat_str(members, separator=",")).to_series() + "}"


def _json_arrays(cells: pl.Series) -> pl.Series:
    items = pl.element().map_batches(as_json, return_dtype=pl.String, is_elementwise=True)
    return "[" + cells.list.eval(items.fill_null("null")).list.join(",") + "]"


def _encoded(cells: pl.Series) -> pl.Series:
    # Polars encodes only structs.
    wrapped = cells.to_frame("v").to_struct().struct.json_encode()
    return wrapped.str.strip_prefix(_JSON_WRAPPER).str.strip_suffix("}")


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """One frame of the frames' rows. A column whose type differs between them becomes text."""
    types = {name: {frame.schema[name] for frame in frames} - {pl.Null()} for name in frames[0].columns}
    mixed = {name for name, own in types.items() if len(own) > 1 or pl.Object() in own}
    alike = [[as_text(cells) if cells.name in mixed else cells for cells in frame] for frame in frames]
    return pl.concat(map(pl.DataFrame, alike), how="vertical_relaxed")


@dataclass(frozen=True)
class Spool:
    """Arrow files in a private folder, which a writer may also use."""

    folder: Path
    pieces: list[Path]
    rows: int
    # For each column, the types that it has in one piece or another.
    types: dict[str, set[pl.DataType]]

    def frames(self) -> Iterator[pl.DataFrame]:
        return map(_read, self.pieces)

    def query(self) -> pl.LazyFrame:
        """The batches for a sink to stream, with one type for each column even where input files differ."""
        common = {name: self._common_type(name) for name, types in self.types.items() if len(types) > 1}
        schema = next(self._frames_as(common)).schema
        return register_io_source(lambda *_: self._frames_as(common), schema=schema)

    def _frames_as(self, common: dict[str, pl.DataType]) -> Iterator[pl.DataFrame]:
        for frame in self.frames():
            for name, dtype in common.items():
                cells = frame.get_column(name)
                frame.replace_column(frame.get_column_index(name), _converted(cells, dtype))
            yield frame

    def _common_type(self, name: str) -> pl.DataType:
        """The type that all of a column's values fit unchanged, which is text if no other does."""
        types = self.types[name] - {pl.Null()}
        if not all(dtype.is_numeric() for dtype in types) and len({dtype.base_type() for dtype in types}) > 1:
            return pl.String()
        try:
            empty = [pl.Series("cells", dtype=dtype).to_frame() for dtype in types]
            widest = pl.concat(empty, how="vertical_relaxed").dtypes[0]
            columns = (frame.get_column(name).drop_nulls() for frame in self.frames())
            unchanged = all(
                cells.is_empty() or cells.cast(widest).cast(cells.dtype).equals(cells) for cells in columns
            )
        except pl.exceptions.PolarsError:
            return pl.String()
        return widest if unchanged else pl.String()


@contextmanager
def spooled(frames: Iterable[pl.DataFrame], near: Path) -> Iterator[Spool]:
    """Hold the frames beside `near`, since the system's temporary folder is often in memory."""
    with tempfile.TemporaryDirectory(prefix=".bayesdsl-", dir=near.parent) as folder:
        pieces, rows, types = [], 0, dict[str, set[pl.DataType]]()
        for frame in frames:
            if pl.Object in frame.dtypes:
                frame = pl.DataFrame(
                    [as_text(cells) if cells.dtype.is_object() else cells for cells in frame]
                )
            for name, dtype in frame.schema.items():
                types.setdefault(name, set()).add(dtype)
            descriptor, piece = tempfile.mkstemp(dir=folder)
            with os.fdopen(descriptor, "wb") as file:
                frame.write_ipc_stream(file, compression="lz4")
            pieces.append(Path(piece))
            rows += len(frame)
        yield Spool(Path(folder), pieces, rows, types)


def _read(piece: Path) -> pl.DataFrame:
    return pl.read_ipc_stream(piece.read_bytes())


def _converted(cells: pl.Series, dtype: pl.DataType) -> pl.Series:
    return as_text(cells) if dtype == pl.String else cells.cast(dtype)
