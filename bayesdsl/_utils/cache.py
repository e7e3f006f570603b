"""Decorators that cache functions of short columns of strings.

For a few short strings, the fixed cost of each call into Polars is far more than the work. The property tests
read the same small tables again and again, and so does a caller who predicts a few rows at a time. Longer
columns bypass the caches.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import polars as pl

Options = ParamSpec("Options")
Result = TypeVar("Result")

# A longer column is never cached.
_MAX_CELLS = 64
_MAX_COLUMN_BYTES, _CACHED_COLUMNS = 8192, 256
_MAX_CELL_LENGTH, _CACHED_CELLS = 100, 20_000


def cache_short_columns(
    function: Callable[Concatenate[pl.Series, Options], Result],
) -> Callable[Concatenate[pl.Series, Options], Result]:
    """Cache a pure function whose first argument is a column, for columns of a few short strings.

    The other arguments must be hashable. Each caller gets its own copy of the result.
    """

    def call_on_cells(cells: tuple[str | None, ...], *options: Any, **keywords: Any) -> Result:
        return function(pl.Series(cells, dtype=pl.String), *options, **keywords)

    cached_call: Callable[..., Result] = lru_cache(_CACHED_COLUMNS)(call_on_cells)

    @wraps(function)
    def wrapper(column: pl.Series, /, *options: Options.args, **keywords: Options.kwargs) -> Result:
        if (
            len(column) <= _MAX_CELLS
            and column.dtype == pl.String
            and column.estimated_size() <= _MAX_COLUMN_BYTES
        ):
            return deepcopy(cached_call(tuple(column.to_list()), *options, **keywords))
        return function(column, *options, **keywords)

    return wrapper


def cache_by_cell(transform: Callable[[pl.Series], pl.Series]) -> Callable[[pl.Series], pl.Series]:
    """Cache, cell by cell, a function that maps each cell to a string regardless of the other cells."""
    cache: dict[str | None, str] = {}

    @wraps(transform)
    def wrapper(text: pl.Series) -> pl.Series:
        if len(text) > _MAX_CELLS:
            return transform(text)
        cells = text.to_list()
        if None not in (cached := [cache.get(cell) for cell in cells]):
            return text.alias("") if cached == cells else pl.Series(cached, dtype=pl.String)
        transformed = transform(text)
        if len(cache) < _CACHED_CELLS:
            cache.update(
                pair for pair in zip(cells, transformed, strict=True) if len(pair[0] or "") < _MAX_CELL_LENGTH
            )
        return transformed

    return wrapper
