"""Where statistics keep their tables in a model file, and checks on what comes back."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any, cast, get_args

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.inputs.values import WrittenAs


@dataclass(frozen=True)
class Shelf:
    """One feature's folder in a model file. `members` holds every file of the model, by path."""

    members: dict[str, bytes]
    folder: str

    def put(self, name: str, **columns: Any) -> str:
        """Store columns, but for those that are None, as a table. Returns what `get` needs to find it."""
        frame = pl.DataFrame({key: values for key, values in columns.items() if values is not None})
        frame.write_parquet(buffer := io.BytesIO(), statistics=False)
        path = f"{self.folder}/{name}.parquet"
        self.members[path] = buffer.getvalue()
        return path

    def get(self, path: str) -> pl.DataFrame:
        return pl.read_parquet(self.members[path])

    def within(self, name: str) -> Shelf:
        """A folder of its own for one part of a statistic."""
        return Shelf(self.members, f"{self.folder}/{name}")


def checked_amounts(values: Any, size: int, least: float = 0.0) -> Floats:
    """Exactly `size` finite numbers, none below `least`."""
    amounts = np.asarray(values, np.float64)
    require_sound(amounts.shape == (size,) and bool((np.isfinite(amounts) & (amounts >= least)).all()))
    return amounts


def checked_codes(values: pl.Series, size: int) -> Ints:
    """Whole numbers from 0 to below `size`."""
    codes = values.to_numpy().astype(np.intp, casting="safe")
    require_sound(bool(((codes >= 0) & (codes < size)).all()))
    return codes


def restored_kind(stored: Any) -> WrittenAs | None:
    """Return what a column was written as. Formats 1 and 2 stored only whether it held dates."""
    if isinstance(stored, bool):
        return "dates" if stored else None
    require_sound(stored is None or stored in get_args(WrittenAs))
    return cast("WrittenAs | None", stored)


def require_sound(sound: bool) -> None:
    if not sound:
        raise ValueError("its numbers do not fit together")
