"""Cells and small tables as text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import polars as pl

from bayesdsl.errors import printable


def as_lines(table: Iterable[pl.Series]) -> str:
    """A small table as aligned text that shows every digit and space."""
    columns = [[printable(column.name), *(format_cell(value) for value in column)] for column in table]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        "  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)
    )


def format_cell(value: Any) -> str:
    """Write a value so that its type and every digit and space show."""
    if isinstance(value, str):
        return repr(value) if len(value) <= 200 else f"{value[:200]!r}..."
    if isinstance(value, pl.Series | list):
        return f"[{', '.join(map(format_cell, value))}]"
    if value is None:
        return "null"
    return str(value).removesuffix(".0" if isinstance(value, float) and str(value) != "-0.0" else " 00:00:00")
