"""Counterexamples as text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import polars as pl

from bayesdsl.errors import printable


def as_lines(table: Iterable[pl.Series]) -> str:
    """A small table as aligned text that shows every digit and space."""
    columns = [[printable(column.name), *(_cell(value) for value in column)] for column in table]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        "  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)
    )


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return repr(value) if len(value) <= 200 else f"{value[:200]!r}..."
    if isinstance(value, pl.Series):
        return f"[{', '.join(map(_cell, value))}]"
    return "null" if value is None else str(value)
