"""Batches held on disk, for the formats that must know all of a table before they write any of it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from bayesdsl.tables.as_text import as_text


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
