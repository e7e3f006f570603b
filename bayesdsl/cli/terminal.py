"""Print text and tables on a terminal.

Every string passes through `printable` and none is read as Rich markup, so a value from the user's data
cannot control the terminal.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from bayesdsl.errors import printable
from bayesdsl.inspection.formatting import shorten

# A table lists at most this many classes.
MOST_CLASSES = 20


def make_text(value: object, style: str = "") -> Text:
    """Return a value as Rich text with its control codes spelled out. Rich text is returned as it is."""
    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def _make_cell(value: object) -> Text:
    """Return a value as a table's cell. Plain text is cut short, since laying out a long cell is slow."""
    return value if isinstance(value, Text) else make_text(shorten(str(value)))


def print_lines(*parts: RenderableType) -> None:
    """Print each part on stdout, starting a new line for each. Lines are wrapped only on a terminal."""
    # Rich would flush earlier output itself, and take a closed pipe for a failure.
    sys.stdout.flush()
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        for part in parts:
            console.print(make_text(part) if isinstance(part, str) else part)
    print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="")


def make_table(header: Sequence[object], rows: Iterable[Sequence[object]], alignment: str) -> Table:
    """Return a table without borders. If every name in `header` is empty, no header is shown.

    `alignment` has an "l" (left) or an "r" (right) for each column, and its last letter serves any further
    columns.
    """
    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="dim")
    for index, name in enumerate(header):
        right = alignment[min(index, len(alignment) - 1)] == "r"
        table.add_column(
            _make_cell(name), justify="right" if right else "left", overflow="fold", no_wrap=right
        )
    for row in rows:
        table.add_row(*map(_make_cell, row))
    return table


def format_count(number: float) -> str:
    """Format a number of rows, with one decimal if weights have made it fractional."""
    return f"{number:,.0f}" if float(number).is_integer() else f"{number:,.1f}"
