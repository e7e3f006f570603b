"""Altair charts of an evaluation and of each feature's fitted distribution."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl._utils.extras import require
from bayesdsl.columns.numbers import Measured
from bayesdsl.errors import printable
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.inspection.parameters import shortened
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor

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


_CLASSES_DRAWN = 5


def feature_chart(fitted: Fitted, factor: Factor, sample: Sample) -> Chart | None:
    """The fitted distribution over the real data, for the largest classes."""
    truth = fitted.classes.find(fitted.spec, [str(label) for label in sample.classes.labels])[sample.truth]
    drawn = sorted(np.argsort(-fitted.class_weight, kind="stable")[:_CLASSES_DRAWN].tolist())
    labels = {at: str(fitted.classes.labels[at]) for at in drawn if (truth == at).any()}
    canvas = _Canvas(truth, labels)
    if labels:
        factor.term.draw(canvas, sample.values[factor.name])
    return canvas.chart


@dataclass
class _Canvas:
    """`truth` has the class of each real value, and `labels` the classes to draw."""

    truth: Ints
    labels: Mapping[int, str]
    chart: Chart | None = None

    def bars(self, levels: pl.Series, shown: Ints, rows: Ints, table: Floats) -> None:
        self.chart = _bars(self, levels.fill_null("(missing)"), shown, rows, table)

    def curve(
        self,
        values: Measured,
        log_density: Callable[[Floats], Floats],
        *,
        title: str | None = None,
        whole: bool = False,
    ) -> None:
        if len(present := values.present()) and np.ptp(present):
            edges = _bin_edges(present)
            if whole:
                grid = np.unique(np.round((edges[1:] + edges[:-1]) / 2))
            else:
                grid = np.linspace(edges[0], edges[-1], 120)
            self.chart = _density_curves(self, values, edges, _Curves(grid, np.exp(log_density(grid)), title))


@dataclass(frozen=True)
class _Curves:
    """Fitted densities, by point of the grid and class."""

    grid: Floats
    density: Floats
    title: str | None


def _bars(canvas: _Canvas, levels: pl.Series, shown: Ints, rows: Ints, table: Floats) -> Chart:
    alt, truth, labels = altair(), canvas.truth, canvas.labels
    records = []
    for at, label in labels.items():
        counts = np.bincount(rows[truth == at], minlength=len(levels))[: len(levels)]
        records += [
            {
                "class": label,
                "level": levels[int(row)],
                "real": counts[row] / max(1, counts.sum()),
                "fitted": math.exp(table[row, at]),
            }
            for row in shown
        ]
    thickness = 11 if len(labels) < 3 else 7
    base = chart_of(records).encode(
        alt.Y(
            "level:N",
            title=None,
            scale=alt.Scale(domain=names_of(levels.gather(shown).to_list())),
            axis=names_axis(),
        ),
        alt.YOffset("class:N", scale=alt.Scale(domain=names_of(list(labels.values())))),
    )
    bars = base.mark_bar(opacity=0.75).encode(
        alt.X("real:Q", title="share of the class", axis=alt.Axis(format="%", tickCount=4)),
        colour_of(list(labels.values())),
    )
    ticks = base.mark_tick(color=INK, thickness=1.5, size=thickness, opacity=1).encode(alt.X("fitted:Q"))
    return styled(
        (bars + ticks).properties(width=WIDE - 90, height=max(40, len(shown) * (thickness * len(labels) + 6)))
    )


def _density_curves(canvas: _Canvas, values: Measured, edges: Floats, fitted: _Curves) -> Chart:
    alt, truth, labels, x, dates = altair(), canvas.truth, canvas.labels, values.numbers, values.dates
    unit, records = 1000 if dates else 1, list[dict[str, Any]]()
    for at, label in labels.items():
        own = x[(truth == at) & ~np.isnan(x)]
        density = np.histogram(own, edges)[0] / np.diff(edges) / max(1, len(own))
        bars = zip(edges[:-1] * unit, edges[1:] * unit, density, strict=True)
        records += [{"class": label, "x": low, "x2": high, "real": height} for low, high, height in bars]
        curve = np.minimum(fitted.density[:, at], 1.5 * density.max() or np.inf)
        records += [
            {"class": label, "x": point * unit, "fitted": height}
            for point, height in zip(fitted.grid, curve, strict=True)
        ]
    scale = alt.Scale(
        domain=[edges[0] * unit, edges[-1] * unit],
        nice=False,
        zero=False,
        **({"type": "utc"} if dates else {}),
    )
    position = alt.X(
        f"x:{'T' if dates else 'Q'}",
        title=fitted.title,
        scale=scale,
        axis=alt.Axis(grid=False, tickCount=5),
    )
    bars = (
        alt.Chart()
        .mark_rect(opacity=0.55)
        .encode(
            position,
            alt.X2(field="x2"),
            alt.Y("real:Q", axis=None),
            alt.Y2(datum=0),
            colour_of(list(labels.values()), legend=False),
        )
    )
    line = alt.Chart().mark_line(color=INK, strokeWidth=1.3).encode(position, alt.Y("fitted:Q", axis=None))
    layers = bars.transform_filter("isValid(datum.real)"), line.transform_filter("isValid(datum.fitted)")
    header = alt.Header(
        labelOrient="top",
        labelAnchor="start",
        labelAngle=0,
        labelPadding=1,
        labelColor=FAINT,
        labelFontSize=11,
        **cut_to(54),
    )
    panels = alt.layer(*layers, data=chart_of(records).data).properties(
        width=WIDE, height=max(36, 150 // len(labels))
    )
    return styled(
        panels.facet(row=alt.Row("class:N", title=None, header=header), spacing=4).resolve_scale(
            y="independent"
        )
    )


def _bin_edges(x: Floats) -> Floats:
    """Up to 30 bars over all but the extremes, each covering equally many whole numbers if the data
    are whole.
    """
    low, high = np.quantile(x, [0.002, 0.998], method="nearest")
    low, high = (low, high) if low < high else (x.min(), x.max())
    if (x == np.floor(x)).all() and high - low < 1e6 and abs(high) < 1e12:
        width = math.ceil((high - low + 1) / 30)
        return np.arange(low - 0.5, high + width, width, dtype=np.float64)
    return np.unique(np.linspace(low, high, 31))
