"""Altair charts of an evaluation and of a model's features."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.sampling import Sample
from bayesdsl.errors import printable
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.extras import require
from bayesdsl.inputs.readings import Measured
from bayesdsl.insight.parameters import levels_of
from bayesdsl.terms.kernel import term_scores
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Lookup, Normal, Rate, Spellings

Chart = Any

COLOURS = ("#2f6fb5", "#e0822a", "#2f9e77", "#c4466b", "#7d5bb5", "#8c6d46", "#3aa6b9", "#8a9a2b")
_INK, _FAINT, _RULE = "#1d2733", "#5d6b7a", "#e3e8ee"
_FONT = "Liberation Sans, Helvetica, Arial, sans-serif"
_SIDE, _WIDE = 270, 300
_LABELLED_CLASSES = 20
_MOST_LEVELS, _MOST_FEATURES, _CLASSES_DRAWN = 10, 20, 5


def _altair() -> Any:
    return require("altair", extra="report", purpose="A report")


def _chart(rows: Sequence[Mapping[str, Any]] | pl.DataFrame) -> Chart:
    records = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
    values = [{key: printable(v) if isinstance(v, str) else v for key, v in row.items()} for row in records]
    return _altair().Chart({"values": values})


def _styled(chart: Chart) -> Chart:
    text = {
        "labelColor": _FAINT,
        "titleColor": _FAINT,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
    }
    return (
        chart.configure(font=_FONT, background="white", padding=4)
        .configure_view(stroke=None)
        .configure_axis(gridColor=_RULE, domainColor=_RULE, tickColor=_RULE, labelLimit=130, **text)
        .configure_legend(orient="top", title=None, columns=3, labelLimit=95, **text)
    )


def _names(labels: Sequence[object]) -> list[str]:
    return [printable(str(label)) for label in labels]


def _colour(labels: Sequence[object], *, legend: bool = True) -> Any:
    alt = _altair()
    colour = alt.Color("class:N", scale=alt.Scale(domain=_names(labels), range=list(COLOURS)))
    return colour if legend else colour.legend(None)


def _unit_square(marks: Chart, x: str, y: str, x_title: str, y_title: str) -> Chart:
    alt = _altair()
    diagonal = _chart([{x: 0, y: 0}, {x: 1, y: 1}]).mark_line(color=_FAINT, strokeDash=[3, 3], strokeWidth=1)
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5)
    position = (
        alt.X(f"{x}:Q", title=x_title, scale=scale, axis=axis),
        alt.Y(f"{y}:Q", title=y_title, scale=scale, axis=axis),
    )
    return _styled(alt.layer(diagonal, marks).encode(*position).properties(width=_SIDE, height=_SIDE - 30))


def confusion(evaluation: Evaluation) -> Chart:
    """Shaded by the share of each actual class. Many classes are drawn without labels."""
    alt, cells = (
        _altair(),
        evaluation.confusion.with_columns(share=pl.col("rows") / pl.col("rows").sum().over("actual")),
    )
    actual = _names(evaluation.per_class["class"].to_list())
    predicted = list(dict.fromkeys([*actual, *_names(cells["predicted"].to_list())]))
    labelled = len(actual) <= _LABELLED_CLASSES
    upright = len(predicted) * max(map(len, predicted)) < 36
    base = _chart(cells.top_k(20_000, by="share")).encode(
        alt.X(
            "predicted:N",
            scale=alt.Scale(domain=predicted),
            axis=alt.Axis(labels=labelled, ticks=False, labelAngle=0 if upright else -45, labelPadding=5),
        ),
        alt.Y(
            "actual:N",
            scale=alt.Scale(domain=actual),
            axis=alt.Axis(labels=labelled, ticks=False, labelPadding=5),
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
        ink = alt.condition("datum.share > 0.6", alt.value("white"), alt.value(_INK))
        chart += base.mark_text(fontSize=13 if len(actual) < 5 else 10).encode(
            alt.Text("rows:Q", format=",.0f"), color=ink
        )
    side = _SIDE - 30 if labelled else _SIDE + 20
    return _styled(chart.properties(width=side, height=side))


def calibration(evaluation: Evaluation) -> Chart:
    alt, base = _altair(), _chart(evaluation.calibration)
    size = alt.Size("rows:Q", legend=None, scale=alt.Scale(range=[20, 400]))
    marks = base.mark_line(color=COLOURS[0]) + base.mark_circle(color=COLOURS[0], opacity=0.85).encode(size)
    return _unit_square(marks, "confidence", "accuracy", "how sure the model was", "how often it was right")


def roc(evaluation: Evaluation) -> Chart:
    labels = evaluation.roc["class"].unique(maintain_order=True).to_list()[:100]
    base = _chart(evaluation.roc.filter(pl.col("class").is_in(labels)).with_row_index("step"))
    if len(labels) <= len(COLOURS):
        lines = base.mark_line().encode(_colour(labels), order="step:Q")
    else:
        lines = base.mark_line(color=COLOURS[0], opacity=0.3, strokeWidth=1).encode(
            detail="class:N", order="step:Q"
        )
    return _unit_square(
        lines, "false_positive_rate", "true_positive_rate", "false positive rate", "true positive rate"
    )


def importance(ranking: pl.DataFrame) -> Chart:
    alt, top = _altair(), ranking.head(_MOST_FEATURES)
    base = _chart(top).encode(
        alt.X("importance:Q", title="bits about the class", axis=alt.Axis(tickCount=4)),
        alt.Y(
            "feature:N",
            title=None,
            scale=alt.Scale(domain=_names(top["feature"].to_list())),
            axis=alt.Axis(ticks=False, labelPadding=5),
        ),
    )
    figures = base.mark_text(align="left", dx=4, color=_FAINT, fontSize=10).encode(
        alt.Text("importance:Q", format=".2f")
    )
    return _styled(
        (base.mark_bar(color=COLOURS[0], height=13) + figures).properties(
            width=_WIDE - 90, height=20 * len(top)
        )
    )


def feature(fitted: Fitted, factor: Factor, sample: Sample) -> Chart | None:
    """The fitted distribution over the real data, for the largest classes. Text has none."""
    truth = fitted.classes.find(fitted.spec, [str(label) for label in sample.classes.labels])[sample.truth]
    drawn = sorted(np.argsort(-fitted.class_weight, kind="stable")[:_CLASSES_DRAWN].tolist())
    labels = {at: str(fitted.classes.labels[at]) for at in drawn if (truth == at).any()}
    term, values = factor.term, sample.values[factor.name]
    if isinstance(term, Lookup) and labels:
        return _levels(term, term.encode(values), truth, labels)
    if isinstance(term, Normal | Rate) and isinstance(values, Measured) and term.informative and labels:
        return _numbers(term, values, truth, labels)
    return None


def _levels(term: Lookup, rows: Ints, truth: Ints, labels: Mapping[int, str]) -> Chart:
    alt, levels = _altair(), levels_of(term).fill_null("(missing)")
    shown = np.argsort(-term.counts[: len(levels)].sum(axis=1), kind="stable")[:_MOST_LEVELS]
    shown = shown if isinstance(term.finder, Spellings) else np.sort(shown)
    records = []
    for at, label in labels.items():
        counts = np.bincount(rows[truth == at], minlength=len(levels))[: len(levels)]
        records += [
            {
                "class": label,
                "level": levels[int(row)],
                "real": counts[row] / max(1, counts.sum()),
                "fitted": math.exp(term.table[row, at]),
            }
            for row in shown
        ]
    thickness = 11 if len(labels) < 3 else 7
    base = _chart(records).encode(
        alt.Y(
            "level:N",
            title=None,
            scale=alt.Scale(domain=_names(levels.gather(shown).to_list())),
            axis=alt.Axis(ticks=False, labelPadding=5),
        ),
        alt.YOffset("class:N", scale=alt.Scale(domain=_names(list(labels.values())))),
    )
    bars = base.mark_bar(opacity=0.75).encode(
        alt.X("real:Q", title="share of the class", axis=alt.Axis(format="%", tickCount=4)),
        _colour(list(labels.values())),
    )
    ticks = base.mark_tick(color=_INK, thickness=1.5, size=thickness, opacity=1).encode(alt.X("fitted:Q"))
    return _styled(
        (bars + ticks).properties(
            width=_WIDE - 90, height=max(40, len(shown) * (thickness * len(labels) + 6))
        )
    )


def _numbers(term: Normal | Rate, values: Measured, truth: Ints, labels: Mapping[int, str]) -> Chart | None:
    alt, x = _altair(), term.encode(values)
    if not len(present := x[~np.isnan(x)]) or not np.ptp(present):
        return None
    edges = _bin_edges(present)
    grid = (
        np.linspace(edges[0], edges[-1], 120)
        if isinstance(term, Normal)
        else np.unique(np.round((edges[1:] + edges[:-1]) / 2))
    )
    dates, logarithmic = (
        values.dates and not getattr(term, "logarithmic", False),
        getattr(term, "logarithmic", False),
    )
    unit, records = 1000 if dates else 1, list[dict[str, Any]]()
    for at, label in labels.items():
        own = x[(truth == at) & ~np.isnan(x)]
        density = np.histogram(own, edges)[0] / np.diff(edges) / max(1, len(own))
        bars = zip(edges[:-1] * unit, edges[1:] * unit, density, strict=True)
        records += [{"class": label, "x": low, "x2": high, "real": height} for low, high, height in bars]
        curve = np.minimum(_density(term, at, grid), 1.5 * density.max() or np.inf)
        records += [
            {"class": label, "x": point * unit, "fitted": height}
            for point, height in zip(grid, curve, strict=True)
        ]
    scale = alt.Scale(
        domain=[edges[0] * unit, edges[-1] * unit],
        nice=False,
        zero=False,
        **({"type": "utc"} if dates else {}),
    )
    position = alt.X(
        f"x:{'T' if dates else 'Q'}",
        title="natural logarithm" if logarithmic else None,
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
            _colour(list(labels.values()), legend=False),
        )
    )
    line = alt.Chart().mark_line(color=_INK, strokeWidth=1.3).encode(position, alt.Y("fitted:Q", axis=None))
    layers = bars.transform_filter("isValid(datum.real)"), line.transform_filter("isValid(datum.fitted)")
    header = alt.Header(
        labelOrient="top",
        labelAnchor="start",
        labelAngle=0,
        labelPadding=1,
        labelColor=_FAINT,
        labelFontSize=11,
        labelLimit=_WIDE,
    )
    panels = alt.layer(*layers, data=_chart(records).data).properties(
        width=_WIDE, height=max(36, 150 // len(labels))
    )
    return _styled(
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


def _density(term: Normal | Rate, at: int, grid: Floats) -> Floats:
    return np.exp(term_scores(term, 1.0, grid, len(grid), len(term.count)))[at, :]
