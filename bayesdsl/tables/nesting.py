"""The fields of struct columns, which are read as columns named `a.b`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from bayesdsl.tables.batch import Wanted, name_key
from bayesdsl.tables.objects import without_extension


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
