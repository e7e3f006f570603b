"""Give all charts one style, and make the name of any class or level safe for Vega, which draws them."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from bayesdsl._utils.extras import import_extra
from bayesdsl.errors import printable
from bayesdsl.inspection.formatting import shorten

COLOURS = ("#2f6fb5", "#e0822a", "#2f9e77", "#c4466b", "#7d5bb5", "#8c6d46", "#3aa6b9", "#8a9a2b")
# The colours of text, of fainter labels and of grid lines, as in templates/frame.html.
INK, FAINT, RULE = "#1d2733", "#5d6b7a", "#e3e8ee"
_FONT = "Liberation Sans, Helvetica, Arial, sans-serif"

_LONGEST_NAME = 100
# Vega keeps names as keys of JavaScript objects, which have these already, and parses "if" as a keyword.
_RESERVED_NAMES = {
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString"),
    *("toString", "valueOf", "__proto__", "__defineGetter__", "__defineSetter__"),
    *("__lookupGetter__", "__lookupSetter__", "if"),
}
_ZERO_WIDTH_SPACE = "\u200b"
# XML forbids these, and the renderer aborts the process on them.
_NOT_XML = str.maketrans({"\ufffe": r"\ufffe", "\uffff": r"\uffff"})


Chart = Any


def import_altair() -> Any:
    return import_extra("altair", extra="report", purpose="A chart")


def start_chart(rows: Sequence[Mapping[str, Any]] | pl.DataFrame) -> Chart:
    """Return a chart without marks that holds these rows as its data, with their strings escaped."""
    records = rows.iter_rows(named=True, buffer_size=16) if isinstance(rows, pl.DataFrame) else rows
    values = [
        {key: _escape_name(value) if isinstance(value, str) else value for key, value in row.items()}
        for row in records
    ]
    return import_altair().Chart({"values": values})


def apply_style(chart: Chart) -> Chart:
    """Give a finished chart the common font and colours."""
    text = {
        "labelColor": FAINT,
        "titleColor": FAINT,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
    }
    return (
        chart.configure(font=_FONT, background="white", padding=4)
        .configure_view(stroke=None)
        .configure_axis(gridColor=RULE, domainColor=RULE, tickColor=RULE, **text)
        .configure_legend(orient="top", title=None, columns=3, **text)
    )


def colour_by_class(
    labels: Sequence[object], *, legend: bool = True, colours: Sequence[str] = COLOURS
) -> Any:
    """Return the encoding that gives each of these classes a colour, in order."""
    alt = import_altair()
    colour = alt.Color("class:N", scale=alt.Scale(domain=escape_names(labels), range=list(colours)))
    return colour.legend(alt.Legend(**limit_labels(16)) if legend else None)


def make_name_axis(characters: int = 24, **options: Any) -> Any:
    """Return an axis whose labels are the names of classes, levels or features."""
    return import_altair().Axis(ticks=False, labelPadding=5, **limit_labels(characters), **options)


def limit_labels(characters: int) -> dict[str, Any]:
    """Return Vega options that cut labels to this many characters, with a wide character counting as two.

    Vega's own limit can split an emoji in half, which the renderer refuses.
    """
    head = f"^((?:[ -\u2e7f]{{1,2}}|.){{0,{characters // 2}}}).*"
    cut = f"replace(datum.label, regexp('{head}', 'u'), '$1')"
    return {"labelLimit": 0, "labelExpr": f"{cut} + ({cut} === datum.label ? '' : '…')"}


def escape_names(labels: Sequence[object]) -> list[str]:
    return [_escape_name(str(label)) for label in labels]


def _escape_name(name: str) -> str:
    """Return a name in a form that Vega can draw. Long names are cut, and get a checksum to differ."""
    if len(name) > _LONGEST_NAME:
        name = f"{shorten(name, _LONGEST_NAME)} {zlib.crc32(name.encode()):08x}"
    if name.rstrip(_ZERO_WIDTH_SPACE) in _RESERVED_NAMES:
        return name + _ZERO_WIDTH_SPACE
    return printable(name).translate(_NOT_XML)


def make_distinct(names: Iterable[str]) -> list[str]:
    """Add unseen characters to each name that came before, so that an axis keeps the two apart."""
    seen, distinct = Counter[str](), []
    for name in (shorten(name, _LONGEST_NAME // 2) for name in names):
        distinct.append(name + _ZERO_WIDTH_SPACE * seen[name])
        seen[name] += 1
    return distinct
