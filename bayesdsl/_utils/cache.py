"""For a few short strings, the fixed cost of each call into Polars is far more than the work.

The laws read the same small tables again and again, and so does a caller who predicts a few rows at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import polars as pl

Options = ParamSpec("Options")
Result = TypeVar("Result")

_FEW = 64
_SHORT_BYTES, _KEPT = 8192, 256
_SHORT_CELL, _KEPT_CELLS = 100, 20_000


def remembered(
    work: Callable[Concatenate[pl.Series, Options], Result],
) -> Callable[Concatenate[pl.Series, Options], Result]:
    """Keep a pure function's latest results for a few short strings. Each caller gets a copy."""

    def of_cells(cells: tuple[str | None, ...], *options: Any, **named: Any) -> Result:
        return work(pl.Series(cells, dtype=pl.String), *options, **named)

    kept: Callable[..., Result] = lru_cache(_KEPT)(of_cells)

    @wraps(work)
    def of_column(column: pl.Series, /, *options: Options.args, **named: Options.kwargs) -> Result:
        if len(column) <= _FEW and column.dtype == pl.String and column.estimated_size() <= _SHORT_BYTES:
            return deepcopy(kept(tuple(column.to_list()), *options, **named))
        return work(column, *options, **named)

    return of_column


def remembered_by_cell(clean: Callable[[pl.Series], pl.Series]) -> Callable[[pl.Series], pl.Series]:
    """The same for a function that makes a string of each cell, whatever the others are."""
    known: dict[str | None, str] = {}

    @wraps(clean)
    def of_column(text: pl.Series) -> pl.Series:
        if len(text) > _FEW:
            return clean(text)
        cells = text.to_list()
        if None not in (answers := [known.get(cell) for cell in cells]):
            return text.alias("") if answers == cells else pl.Series(answers, dtype=pl.String)
        cleaned = clean(text)
        if len(known) < _KEPT_CELLS:
            known.update(
                pair for pair in zip(cells, cleaned, strict=True) if len(pair[0] or "") < _SHORT_CELL
            )
        return cleaned

    return of_column
