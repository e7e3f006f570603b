"""Charts of a feature's fitted distribution over its real values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.engine.sampling import Sample
from bayesdsl.inputs.measured import Measured
from bayesdsl.reporting.charts import (
    FAINT,
    INK,
    WIDE,
    Chart,
    altair,
    chart_of,
    colour_of,
    cut_to,
    names_axis,
    names_of,
    styled,
)
from bayesdsl.terms.plan import Factor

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
            self.chart = _curves(self, values, edges, _Curves(grid, np.exp(log_density(grid)), title))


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


def _curves(canvas: _Canvas, values: Measured, edges: Floats, fitted: _Curves) -> Chart:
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
