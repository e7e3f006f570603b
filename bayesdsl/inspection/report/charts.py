"""Draw an evaluation, and the fitted distribution of each feature, as Altair charts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.numbers import Measured
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.evaluation.sampling import Sample
from bayesdsl.inspection.plots.style import (
    COLOURS,
    FAINT,
    INK,
    Chart,
    apply_style,
    colour_by_class,
    escape_names,
    import_altair,
    limit_labels,
    make_name_axis,
    start_chart,
)
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor

# In pixels: the side of a chart of an evaluation, and the width of a chart of a feature.
_SQUARE_SIDE, _WIDTH = 270, 300

# A confusion matrix names its classes only if it has at most this many.
_LABELLED_CLASSES = 20
# The chart of a feature has this many classes.
_CLASSES_DRAWN = 5


def draw_confusion(evaluation: Evaluation) -> Chart:
    """Draw the confusion matrix, shaded by the share of each actual class. Many classes get no labels."""
    alt = import_altair()
    cells = evaluation.confusion.with_columns(share=pl.col("rows") / pl.col("rows").sum().over("actual"))
    actual = escape_names(evaluation.per_class["class"].to_list())
    predicted = list(
        dict.fromkeys([*actual, *escape_names(cells["predicted"].unique(maintain_order=True).to_list())])
    )
    labelled = len(actual) <= _LABELLED_CLASSES
    upright = len(predicted) * max(map(len, predicted)) < 36
    base = start_chart(cells.top_k(20_000, by="share")).encode(
        alt.X(
            "predicted:N",
            scale=alt.Scale(domain=predicted),
            axis=make_name_axis(labels=labelled, labelAngle=0 if upright else -45),
        ),
        alt.Y(
            "actual:N",
            scale=alt.Scale(domain=actual),
            axis=make_name_axis(labels=labelled),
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
    side = _SQUARE_SIDE - 30 if labelled else _SQUARE_SIDE + 20
    return apply_style(chart.properties(width=side, height=side))


def draw_calibration(evaluation: Evaluation) -> Chart:
    """Draw the reliability diagram: accuracy against confidence, with larger points for more rows."""
    alt, base = import_altair(), start_chart(evaluation.calibration)
    size = alt.Size("rows:Q", legend=None, scale=alt.Scale(range=[20, 400]))
    marks = base.mark_line(color=COLOURS[0]) + base.mark_circle(color=COLOURS[0], opacity=0.85).encode(size)
    return _place_on_unit_square(
        marks, "confidence", "accuracy", "how sure the model was", "how often it was right"
    )


def draw_roc(evaluation: Evaluation) -> Chart:
    """Draw the ROC curve of each class against all the others."""
    lines = _draw_class_curves(evaluation.roc, evaluation)
    return _place_on_unit_square(
        lines, "false_positive_rate", "true_positive_rate", "false positive rate", "true positive rate"
    )


def draw_precision_recall(evaluation: Evaluation) -> Chart:
    """Draw the precision-recall curve of each class against all the others."""
    lines = _draw_class_curves(evaluation.precision_recall, evaluation)
    return _place_on_unit_square(lines, "recall", "precision", "recall", "precision", diagonal=False)


def draw_gain(evaluation: Evaluation) -> Chart:
    """Draw the cumulative gain: how much of a class is found among the rows that are likeliest to have it."""
    points = evaluation.lift.select("class", "share", "recall")
    origins = points.filter(share=1).with_columns(share=0.0, recall=0.0)
    lines = _draw_class_curves(pl.concat([origins, points]), evaluation)
    return _place_on_unit_square(
        lines, "share", "recall", "top share of the rows", "share of the class found"
    )


def draw_coverage(evaluation: Evaluation) -> Chart:
    """Draw accuracy against the share of rows answered, with a point where the model now stands."""
    alt, points = import_altair(), evaluation.abstention.drop_nulls()
    chosen = start_chart(points.filter(threshold=evaluation.abstain_below or 0.0))
    marks = start_chart(points).mark_line(color=COLOURS[0]) + chosen.mark_circle(
        color=COLOURS[1], size=70, opacity=1
    )
    axis = alt.Axis(format="~%", tickCount=5)
    position = (
        alt.X("coverage:Q", title="share of the rows answered", scale=alt.Scale(domain=[0, 1]), axis=axis),
        alt.Y("accuracy:Q", title="accuracy on them", scale=alt.Scale(zero=False), axis=axis),
    )
    return apply_style(marks.encode(*position).properties(width=_SQUARE_SIDE, height=_SQUARE_SIDE - 30))


def _draw_class_curves(points: pl.DataFrame, evaluation: Evaluation) -> Chart:
    """Draw a line through the points of each class, in the same colour in every chart.

    If there are more classes than colours, all the lines are alike and faint.
    """
    labels = points["class"].unique(maintain_order=True).to_list()[:100]
    base = start_chart(points.filter(pl.col("class").is_in(labels)).with_row_index("step"))
    if len(all_labels := list(evaluation.average_precision)) > len(COLOURS):
        return base.mark_line(color=COLOURS[0], opacity=0.3, strokeWidth=1).encode(
            detail="class:N", order="step:Q"
        )
    colours = [COLOURS[all_labels.index(label)] for label in labels]
    return base.mark_line().encode(colour_by_class(labels, colours=colours), order="step:Q")


def _place_on_unit_square(
    marks: Chart, x: str, y: str, x_title: str, y_title: str, *, diagonal: bool = True
) -> Chart:
    """Plot marks whose fields `x` and `y` both run from 0 to 1, by default over a dashed diagonal."""
    alt = import_altair()
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5)
    position = (
        alt.X(f"{x}:Q", title=x_title, scale=scale, axis=axis),
        alt.Y(f"{y}:Q", title=y_title, scale=scale, axis=axis),
    )
    if diagonal:
        corners = start_chart([{x: 0, y: 0}, {x: 1, y: 1}])
        marks = alt.layer(corners.mark_line(color=FAINT, strokeDash=[3, 3], strokeWidth=1), marks)
    return apply_style(marks.encode(*position).properties(width=_SQUARE_SIDE, height=_SQUARE_SIDE - 30))


def draw_feature(fitted: FittedModel, factor: Factor, sample: Sample) -> Chart | None:
    """Draw a feature's fitted distribution over the sampled data, for the largest classes.

    The result is None if the feature's term draws nothing, or if the sample has no rows of those classes.
    """
    truth = fitted.classes.find(fitted.spec, [str(label) for label in sample.classes.labels])[sample.truth]
    largest = sorted(np.argsort(-fitted.class_weight, kind="stable")[:_CLASSES_DRAWN].tolist())
    labels = {index: str(fitted.classes.labels[index]) for index in largest if (truth == index).any()}
    canvas = _AltairCanvas(truth, labels)
    if labels:
        factor.term.draw(canvas, sample.values[factor.name])
    return canvas.chart


@dataclass
class _AltairCanvas:
    """The canvas on which a term draws itself. Afterwards, `chart` holds the drawing, if there is one.

    `truth` has the class index of each sampled row, and `labels` the label of each class to draw, by index.
    """

    truth: Ints
    labels: Mapping[int, str]
    chart: Chart | None = None

    def bars(self, levels: pl.Series, shown: Ints, rows: Ints, table: Floats) -> None:
        """Draw the `shown` levels, given each sampled row's level and the `table` of log-likelihoods."""
        self.chart = _draw_level_bars(self, levels.fill_null("(missing)"), shown, rows, table)

    def curve(
        self,
        values: Measured,
        log_density: Callable[[Floats], Floats],
        *,
        title: str | None = None,
        whole: bool = False,
    ) -> None:
        """Draw a histogram under a density, which with `whole` exists only at whole numbers."""
        if len(present := values.drop_missing()) and np.ptp(present):
            edges = _choose_bin_edges(present)
            if whole:
                grid = np.unique(np.round((edges[1:] + edges[:-1]) / 2))
            else:
                grid = np.linspace(edges[0], edges[-1], 120)
            self.chart = _draw_densities(
                self, values, edges, _FittedDensity(grid, np.exp(log_density(grid)), title)
            )


@dataclass(frozen=True)
class _FittedDensity:
    """The fitted density at each point of `grid`, with the shape (points, classes), and the axis's title."""

    grid: Floats
    density: Floats
    title: str | None


def _draw_level_bars(
    canvas: _AltairCanvas, levels: pl.Series, shown: Ints, rows: Ints, table: Floats
) -> Chart:
    """Draw a bar for each level's real share of each class, and a tick at its fitted probability.

    `shown` has the indices of the levels to draw, and `rows` the level of each sampled row. `table` has the
    log-likelihoods, with the shape (levels, classes).
    """
    alt, truth, labels = import_altair(), canvas.truth, canvas.labels
    records = []
    for class_index, label in labels.items():
        counts = np.bincount(rows[truth == class_index], minlength=len(levels))[: len(levels)]
        records += [
            {
                "class": label,
                "level": levels[int(level)],
                "real": counts[level] / max(1, counts.sum()),
                "fitted": math.exp(table[level, class_index]),
            }
            for level in shown
        ]
    thickness = 11 if len(labels) < 3 else 7
    base = start_chart(records).encode(
        alt.Y(
            "level:N",
            title=None,
            scale=alt.Scale(domain=escape_names(levels.gather(shown).to_list())),
            axis=make_name_axis(),
        ),
        alt.YOffset("class:N", scale=alt.Scale(domain=escape_names(list(labels.values())))),
    )
    bars = base.mark_bar(opacity=0.75).encode(
        alt.X("real:Q", title="share of the class", axis=alt.Axis(format="%", tickCount=4)),
        colour_by_class(list(labels.values())),
    )
    ticks = base.mark_tick(color=INK, thickness=1.5, size=thickness, opacity=1).encode(alt.X("fitted:Q"))
    return apply_style(
        (bars + ticks).properties(
            width=_WIDTH - 90, height=max(40, len(shown) * (thickness * len(labels) + 6))
        )
    )


def _draw_densities(canvas: _AltairCanvas, values: Measured, edges: Floats, fitted: _FittedDensity) -> Chart:
    """Draw a panel for each class, with a histogram of its values under its fitted density."""
    alt, truth, labels, x, dates = import_altair(), canvas.truth, canvas.labels, values.numbers, values.dates
    # Dates are held in seconds, and Vega takes milliseconds.
    unit, records = 1000 if dates else 1, list[dict[str, Any]]()
    for class_index, label in labels.items():
        class_values = x[(truth == class_index) & ~np.isnan(x)]
        density = np.histogram(class_values, edges)[0] / np.diff(edges) / max(1, len(class_values))
        bars = zip(edges[:-1] * unit, edges[1:] * unit, density, strict=True)
        records += [{"class": label, "x": low, "x2": high, "real": height} for low, high, height in bars]
        # A narrow peak is clipped, or it would flatten the histogram.
        curve = np.minimum(fitted.density[:, class_index], 1.5 * density.max() or np.inf)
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
            colour_by_class(list(labels.values()), legend=False),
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
        **limit_labels(54),
    )
    panels = alt.layer(*layers, data=start_chart(records).data).properties(
        width=_WIDTH, height=max(36, 150 // len(labels))
    )
    return apply_style(
        panels.facet(row=alt.Row("class:N", title=None, header=header), spacing=4).resolve_scale(
            y="independent"
        )
    )


def _choose_bin_edges(x: Floats) -> Floats:
    """Return the edges of up to 30 histogram bins, which cover all but the most extreme values.

    If the values are whole numbers, each bin covers equally many of them.
    """
    low, high = np.quantile(x, [0.002, 0.998], method="nearest")
    low, high = (low, high) if low < high else (x.min(), x.max())
    if (x == np.floor(x)).all() and high - low < 1e6 and abs(high) < 1e12:
        width = math.ceil((high - low + 1) / 30)
        return np.arange(low - 0.5, high + width, width, dtype=np.float64)
    return np.unique(np.linspace(low, high, 31))
