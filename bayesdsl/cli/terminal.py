"""Text and tables for a terminal. Every string passes through `printable`, and none is read as markup."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from bayesdsl.errors import printable
from bayesdsl.inspection.parameters import shortened

MOST_CLASSES = 20


def text_of(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def _cell(value: object) -> Text:
    """Plain text is cut short, since laying out a long cell is slow."""
    return value if isinstance(value, Text) else text_of(shortened(str(value)))


def put(*parts: RenderableType) -> None:
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        for part in parts:
            console.print(text_of(part) if isinstance(part, str) else part)
    print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="")


def table_of(header: Sequence[object], rows: Iterable[Sequence[object]], sides: str) -> Table:
    """`sides` has an l or an r for each column; the last one repeats."""
    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="dim")
    for at, name in enumerate(header):
        right = sides[min(at, len(sides) - 1)] == "r"
        table.add_column(_cell(name), justify="right" if right else "left", overflow="fold", no_wrap=right)
    for row in rows:
        table.add_row(*map(_cell, row))
    return table


def count_of(number: float) -> str:
    return f"{number:,.0f}" if float(number).is_integer() else f"{number:,.1f}"
