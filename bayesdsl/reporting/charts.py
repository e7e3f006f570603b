"""Altair charts of an evaluation, and the style that all charts share."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from bayesdsl.errors import printable
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.extras import require
from bayesdsl.insight.sizes import shortened

Chart = Any

COLOURS = ("#2f6fb5", "#e0822a", "#2f9e77", "#c4466b", "#7d5bb5", "#8c6d46", "#3aa6b9", "#8a9a2b")
INK, FAINT, _RULE = "#1d2733", "#5d6b7a", "#e3e8ee"
_FONT = "Liberation Sans, Helvetica, Arial, sans-serif"
_SIDE, WIDE = 270, 300
_LABELLED_CLASSES = 20
_MOST_FEATURES = 20
_LONGEST_NAME = 100
# Vega keeps names as keys of JavaScript objects, which have these already, and parses "if" as a keyword.
_RESERVED = {
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString"),
    *("toString", "valueOf", "__proto__", "__defineGetter__", "__defineSetter__"),
    *("__lookupGetter__", "__lookupSetter__", "if"),
}
_INVISIBLE = "\u200b"
# XML forbids these, and the renderer aborts the process on them.
_NOT_XML = str.maketrans({"\ufffe": r"\ufffe", "\uffff": r"\uffff"})


def altair() -> Any:
    return require("altair", extra="report", purpose="A report")


def _drawn(name: str) -> str:
    """A name in a form that Vega can draw. Long ones stay distinct through a checksum."""
    if len(name) > _LONGEST_NAME:
        name = f"{shortened(name, _LONGEST_NAME)} {zlib.crc32(name.encode()):08x}"
    if name.rstrip(_INVISIBLE) in _RESERVED:
        return name + _INVISIBLE
    return printable(name).translate(_NOT_XML)


def cut_to(characters: int) -> dict[str, Any]:
    """Options that cut labels short, a wide character counting as two.

    Vega's own limit can split an emoji in half, which the renderer refuses.
    """
    head = f"^((?:[ -\u2e7f]{{1,2}}|.){{0,{characters // 2}}}).*"
    cut = f"replace(datum.label, regexp('{head}', 'u'), '$1')"
    return {"labelLimit": 0, "labelExpr": f"{cut} + ({cut} === datum.label ? '' : '…')"}


def names_axis(**options: Any) -> Any:
    return altair().Axis(ticks=False, labelPadding=5, **cut_to(24), **options)


def chart_of(rows: Sequence[Mapping[str, Any]] | pl.DataFrame) -> Chart:
    records = rows.iter_rows(named=True, buffer_size=16) if isinstance(rows, pl.DataFrame) else rows
    values = [{key: _drawn(v) if isinstance(v, str) else v for key, v in row.items()} for row in records]
    return altair().Chart({"values": values})


def styled(chart: Chart) -> Chart:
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
        .configure_axis(gridColor=_RULE, domainColor=_RULE, tickColor=_RULE, **text)
        .configure_legend(orient="top", title=None, columns=3, **text)
    )


def names_of(labels: Sequence[object]) -> list[str]:
    return [_drawn(str(label)) for label in labels]


def colour_of(labels: Sequence[object], *, legend: bool = True, colours: Sequence[str] = COLOURS) -> Any:
    alt = altair()
    colour = alt.Color("class:N", scale=alt.Scale(domain=names_of(labels), range=list(colours)))
    return colour.legend(alt.Legend(**cut_to(16)) if legend else None)


def _unit_square(marks: Chart, x: str, y: str, x_title: str, y_title: str, *, diagonal: bool = True) -> Chart:
    alt = altair()
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5)
    position = (
        alt.X(f"{x}:Q", title=x_title, scale=scale, axis=axis),
        alt.Y(f"{y}:Q", title=y_title, scale=scale, axis=axis),
    )
    if diagonal:
        corners = chart_of([{x: 0, y: 0}, {x: 1, y: 1}])
        marks = alt.layer(corners.mark_line(color=FAINT, strokeDash=[3, 3], strokeWidth=1), marks)
    return styled(marks.encode(*position).properties(width=_SIDE, height=_SIDE - 30))


def confusion(evaluation: Evaluation) -> Chart:
    """Shaded by the share of each actual class. Many classes are drawn without labels."""
    alt, cells = (
        altair(),
        evaluation.confusion.with_columns(share=pl.col("rows") / pl.col("rows").sum().over("actual")),
    )
    actual = names_of(evaluation.per_class["class"].to_list())
    predicted = list(
        dict.fromkeys([*actual, *names_of(cells["predicted"].unique(maintain_order=True).to_list())])
    )
    labelled = len(actual) <= _LABELLED_CLASSES
    upright = len(predicted) * max(map(len, predicted)) < 36
    base = chart_of(cells.top_k(20_000, by="share")).encode(
        alt.X(
            "predicted:N",
            scale=alt.Scale(domain=predicted),
            axis=names_axis(labels=labelled, labelAngle=0 if upright else -45),
        ),
        alt.Y(
            "actual:N",
            scale=alt.Scale(domain=actual),
            axis=names_axis(labels=labelled),
        ),
    )
    shades = alt.Scale(
        domain=[0, 1],
        range=["#f1f6fb", COLOURS[0]],
        type="linear" if len(actual) <= 8 else "sqrt",
        interpolate="rgb",
    )
    chart = base.mark_rect(stroke="white", strokeWidth=float(labelled)).encode(
        alt.Color("share:Q", scale=shades, legend=None)
    )
    if len(actual) <= 8:
        ink = alt.condition("datum.share > 0.6", alt.value("white"), alt.value(INK))
        chart += base.mark_text(fontSize=13 if len(actual) < 5 else 10).encode(
            alt.Text("rows:Q", format=",.0f"), color=ink
        )
    side = _SIDE - 30 if labelled else _SIDE + 20
    return styled(chart.properties(width=side, height=side))


def calibration(evaluation: Evaluation) -> Chart:
    alt, base = altair(), chart_of(evaluation.calibration)
    size = alt.Size("rows:Q", legend=None, scale=alt.Scale(range=[20, 400]))
    marks = base.mark_line(color=COLOURS[0]) + base.mark_circle(color=COLOURS[0], opacity=0.85).encode(size)
    return _unit_square(marks, "confidence", "accuracy", "how sure the model was", "how often it was right")


def _curves(points: pl.DataFrame, evaluation: Evaluation) -> Chart:
    """A line for each class. A class has the same colour in every chart."""
    labels = points["class"].unique(maintain_order=True).to_list()[:100]
    base = chart_of(points.filter(pl.col("class").is_in(labels)).with_row_index("step"))
    if len(every := list(evaluation.average_precision)) > len(COLOURS):
        return base.mark_line(color=COLOURS[0], opacity=0.3, strokeWidth=1).encode(
            detail="class:N", order="step:Q"
        )
    colours = [COLOURS[every.index(label)] for label in labels]
    return base.mark_line().encode(colour_of(labels, colours=colours), order="step:Q")


def roc(evaluation: Evaluation) -> Chart:
    lines = _curves(evaluation.roc, evaluation)
    return _unit_square(
        lines, "false_positive_rate", "true_positive_rate", "false positive rate", "true positive rate"
    )


def precision_recall(evaluation: Evaluation) -> Chart:
    lines = _curves(evaluation.precision_recall, evaluation)
    return _unit_square(lines, "recall", "precision", "recall", "precision", diagonal=False)


def gain(evaluation: Evaluation) -> Chart:
    points = evaluation.lift.select("class", "share", "recall")
    origins = points.filter(share=1).with_columns(share=0.0, recall=0.0)
    lines = _curves(pl.concat([origins, points]), evaluation)
    return _unit_square(lines, "share", "recall", "top share of the rows", "share of the class found")


def coverage(evaluation: Evaluation) -> Chart:
    """With a point at the spec's own threshold, or else where every row is answered."""
    alt, points = altair(), evaluation.abstention.drop_nulls()
    chosen = chart_of(points.filter(threshold=evaluation.abstain_below or 0.0))
    marks = chart_of(points).mark_line(color=COLOURS[0]) + chosen.mark_circle(
        color=COLOURS[1], size=70, opacity=1
    )
    axis = alt.Axis(format="~%", tickCount=5)
    position = (
        alt.X("coverage:Q", title="share of the rows answered", scale=alt.Scale(domain=[0, 1]), axis=axis),
        alt.Y("accuracy:Q", title="accuracy on them", scale=alt.Scale(zero=False), axis=axis),
    )
    return styled(marks.encode(*position).properties(width=_SIDE, height=_SIDE - 30))


def importance(ranking: pl.DataFrame) -> Chart:
    alt, top = altair(), ranking.head(_MOST_FEATURES)
    base = chart_of(top).encode(
        alt.X("share:Q", title="share of the importance", axis=alt.Axis(tickCount=4, format="~%")),
        alt.Y(
            "feature:N",
            title=None,
            scale=alt.Scale(domain=names_of(top["feature"].to_list())),
            axis=names_axis(),
        ),
    )
    figures = base.mark_text(align="left", dx=4, color=FAINT, fontSize=10).encode(
        alt.Text("share:Q", format=".1%")
    )
    return styled(
        (base.mark_bar(color=COLOURS[0], height=13) + figures).properties(
            width=WIDE - 90, height=20 * len(top)
        )
    )
