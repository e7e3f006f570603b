"""Build the HTML with which a notebook displays a result, without any optional package.

All text is escaped and cut to length, and a table has a bounded number of rows. Styles are inline and set no
colour but a translucent grey, so they suit light and dark themes and touch nothing else in the notebook.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape
from typing import NewType

import polars as pl

from bayesdsl.errors import counted, printable

Html = NewType("Html", str)

# The most rows of a table, characters of a cell, and characters of a sentence.
MOST_ROWS, _LONGEST_CELL, _LONGEST_SENTENCE = 20, 300, 1_000
# The most lines of a listing, and characters of each.
_MOST_LINES, _LONGEST_LINE = 200, 200
_GREY = "rgba(128,128,128,.3)"
# MathJax and Jupyter leave alone the dollar signs inside an element of these classes.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def render_display(title: str, *blocks: Html) -> str:
    """Join a title and some blocks into the value of a `_repr_html_`."""
    heading = f'<p style="margin:.3em 0"><b>{_escape(title, _LONGEST_SENTENCE)}</b></p>'
    return f'<div class="{_NO_MATHS}" style="overflow-x:auto">{heading}{"".join(blocks)}</div>'


def render_sentence(text: str) -> Html:
    """Render a paragraph, or nothing if the text is empty."""
    return Html(f'<p style="margin:.3em 0">{_escape(text, _LONGEST_SENTENCE)}</p>' if text else "")


def render_table(header: Sequence[str], rows: Sequence[Sequence[object]], total: int | None = None) -> Html:
    """Render the first rows of a table, and say how many of `total` are left out. Numbers go to the right."""
    shown = rows[:MOST_ROWS]
    if not shown:
        return Html("")
    sides = [
        "right" if any(type(cell) in (int, float) for cell in cells) else "left"
        for cells in zip(*shown, strict=True)
    ]

    def render_row(tag: str, cells: Sequence[object]) -> str:
        content = (
            f'<{tag} style="text-align:{side}">{_format_cell(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(content)}</tr>"

    hidden = (len(rows) if total is None else total) - len(shown)
    return Html(
        f'<table style="margin:.6em 0;border-spacing:1em .1em"><thead>{render_row("th", header)}</thead>'
        f"<tbody>{''.join(render_row('td', row) for row in shown)}</tbody></table>"
        + render_sentence(f"... and {counted(hidden, 'more row')}" if hidden else "")
    )


def render_frame(frame: pl.DataFrame) -> Html:
    """Render the first rows of a frame as a table."""
    return render_table(frame.columns, frame.head(MOST_ROWS).rows(), len(frame))


def render_listing(text: str) -> Html:
    """Render the first lines of some code in a box that scrolls."""
    lines = text.rstrip("\n").split("\n")
    shown = [_escape(line, _LONGEST_LINE) for line in lines[:_MOST_LINES]]
    if len(lines) > len(shown):
        shown.append(f"... and {counted(len(lines) - len(shown), 'more line')}")
    style = (
        f"max-height:28em;overflow:auto;white-space:pre;margin:.3em 0;padding:.6em;border:1px solid {_GREY}"
    )
    return Html(f'<pre style="{style}">' + "\n".join(shown) + "</pre>")


def render_page(page: str, title: str) -> str:
    """Put a whole HTML page in a sandboxed frame, which keeps its styles from the notebook."""
    # Without a base of its own, a link to a section would load the notebook's address in the frame.
    page = page.replace("<head>", '<head><base href="about:srcdoc">', 1)
    return (
        f'<iframe sandbox title="{_escape(title, _LONGEST_CELL)}" srcdoc="{escape(page)}" '
        f'style="width:100%;height:720px;border:1px solid {_GREY}"></iframe>'
    )


def _format_cell(cell: object) -> str:
    """Return a cell as escaped text. Whole numbers get commas, and others four decimals."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "-"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, int | float):
        return format(cell, "," if isinstance(cell, int) else ",.4f" if abs(cell) < 1e9 else ".4g")
    return _escape(str(cell), _LONGEST_CELL)


def _escape(text: str, longest: int) -> str:
    return escape(printable(text if len(text) <= longest else f"{text[: longest - 3]}..."))
