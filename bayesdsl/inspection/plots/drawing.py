"""Draw importance, one column's effect, what a pair adds, and one row's evidence as Altair charts.

Each chart holds the model's own numbers as its data. An effect too large for an axis is clipped by the scale,
and never in the data.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.distributions.term_mixins import format_epoch_date, format_figure
from bayesdsl.inspection.formatting import format_log_odds, format_row_share, shorten
from bayesdsl.inspection.plots.curves import ColumnAxis, Curve, PairGrid
from bayesdsl.inspection.plots.style import (
    COLOURS,
    FAINT,
    INK,
    RULE,
    Chart,
    apply_style,
    colour_by_class,
    escape_names,
    import_altair,
    make_distinct,
    make_name_axis,
    start_chart,
)

# Orange is for the class and blue against it. Rows are grey.
_FOR, _AGAINST, _ROWS = COLOURS[1], COLOURS[0], "#b9c3ce"
# An axis of log-odds reaches at least so far from 0, so that a weak column looks weak, and at most so far.
_LEAST_REACH, LONGEST_REACH = 0.5, 10.0
# JSON has no infinity, so this stands for the effect of a word that rules a class out.
_BEYOND_REACH = 1e300
# The colours of a heat map of classes are saturated at this effect.
STRONGEST_COLOUR = 5.0
# A number's effects on up to so many classes are lines, and on more a heat map.
_MOST_LINES = 4
MOST_BARS = 24
_RARE_OPACITY = 0.3
_SIGNED_LABEL = "(datum.value > 0 ? '+' : '') + format(datum.value, '.3~r')"
# In pixels: the height of one level or class, and about the room that names take beside a chart.
_LINE_HEIGHT, _NAME_ROOM = 17, 120
# A number is drawn to scale if its median step gets this share of an even one, and its fullest step this
# share of the whole axis.
_NARROWEST_MEDIAN, _NARROWEST_FULLEST = 0.2, 1 / 150


def draw_importance(ranking: pl.DataFrame, labels: Sequence[str], width: int) -> Chart:
    """Draw a bar for each of the first rows of a ranking, with its `share`. `labels` name those rows."""
    alt, names = import_altair(), make_distinct(labels)
    records = [
        row | {"label": name} for row, name in zip(ranking.head(len(names)).to_dicts(), names, strict=True)
    ]
    title = "share of the importance"
    if len(ranking) > len(names):
        title += f", first {len(names)} of {len(ranking):,}"
    base = start_chart(records).encode(
        alt.X("share:Q", title=title, axis=alt.Axis(tickCount=4, format="~%")),
        _encode_names(alt.Y, "label", names),
    )
    figures = base.mark_text(align="left", dx=4, color=FAINT, fontSize=10).encode(
        alt.Text("share:Q", format=".1%")
    )
    bars = base.mark_bar(color=COLOURS[0], height=13) + figures
    return apply_style(bars.properties(width=width - _NAME_ROOM - 20, height=20 * max(1, len(names))))


def draw_evidence(evidence: Sequence[tuple[str, float]], title: str, unit: str, width: int) -> Chart:
    """Draw a bar for each phrase and its log-odds. One that rules a class out reaches the end of the axis."""
    alt, names = import_altair(), make_distinct(phrase for phrase, _ in evidence)
    longest = max([_LEAST_REACH, *(abs(log_odds) for _, log_odds in evidence if math.isfinite(log_odds))])
    records = [
        {
            "evidence": name,
            "log_odds": log_odds if math.isfinite(log_odds) else math.copysign(1.2 * longest, log_odds),
            "figure": format_log_odds(log_odds, 2),
        }
        for name, (_, log_odds) in zip(names, evidence, strict=True)
    ]
    base = start_chart(records).encode(_encode_names(alt.Y, "evidence", names, 48))
    bars = base.mark_bar(height=13).encode(
        alt.X("log_odds:Q", title=_escape(unit), axis=alt.Axis(tickCount=5)),
        color=_colour_by_sign("log_odds"),
    )
    figures = base.mark_text(align="right", dx=42, color=INK, fontSize=11).encode(
        text="figure:N", x=alt.value(width - 2 * _NAME_ROOM)
    )
    heading = alt.Title(_escape(title), anchor="start", color=INK, fontSize=13)
    return apply_style(
        (bars + figures).properties(
            width=width - 2 * _NAME_ROOM, height=20 * max(1, len(names)), title=heading
        )
    )


def draw_words(words: pl.DataFrame, width: int) -> Chart:
    """Draw a bar for the `effect` of each `word` on its `class`."""
    alt, classes = import_altair(), words["class"].unique(maintain_order=True).to_list()
    names = make_distinct(words["word"])
    bounded = words.with_columns(
        pl.col("effect").clip(-_BEYOND_REACH, _BEYOND_REACH), word=pl.Series(names, dtype=pl.String)
    )
    title = (
        _escape(f"log-odds of {shorten(classes[0], 20)}") if len(classes) == 1 else "log-odds for each class"
    )
    chart = (
        start_chart(bounded)
        .mark_bar(height=11)
        .encode(
            alt.X(
                "effect:Q",
                title=title,
                scale=_scale_to_reach(words["effect"].to_numpy()),
                axis=alt.Axis(tickCount=4, labelExpr=_SIGNED_LABEL),
            ),
            _encode_names(alt.Y, "word", names, 22),
            color=colour_by_class(classes) if len(classes) > 1 else _colour_by_sign("effect"),
            tooltip=["word:N", "class:N", alt.Tooltip("effect:Q", format="+.2f")],
        )
    )
    chart = apply_style(chart.properties(width=width - _NAME_ROOM, height=_LINE_HEIGHT * max(1, len(names))))
    return chart.configure_legend(orient="top", title=None, columns=2, labelColor=FAINT, labelFontSize=11)


def is_heat_map(curve: Curve) -> bool:
    """Tell whether a curve has so many classes that it is drawn in colours, without its band."""
    return len(curve.classes) > (_MOST_LINES if curve.axis.is_number else 1)


def draw_curve(curve: Curve, width: int) -> Chart:
    """Draw a column's effect, with its band, beside the share of the rows at each step or level."""
    alt, axis = import_altair(), curve.axis
    if axis.is_number:
        ruler = _Ruler.lay_out(axis, width - (_NAME_ROOM if is_heat_map(curve) else 45))
        records = [
            record | ruler.locate(record["step"]) for record in _list_records(curve, axis.shown.tolist())
        ]
        panels = _draw_number(curve, ruler)
        return apply_style(alt.vconcat(*panels, data=start_chart(records).data, spacing=7, bounds="flush"))
    order = _order_levels(curve)
    names = dict(zip(order, make_distinct(axis.names[step] for step in order), strict=True))
    records = [record | {"level": names[record["step"]]} for record in _list_records(curve, order)]
    panels = _draw_levels(curve, list(names.values()), width)
    return apply_style(alt.hconcat(*panels, data=start_chart(records).data, spacing=10, bounds="flush"))


def _list_records(curve: Curve, steps: Sequence[int]) -> list[dict[str, Any]]:
    """Return a record for each of these steps and each class, with the fields of `Model.effects`."""
    axis, shares, is_rare = curve.axis, curve.axis.shares, curve.axis.is_rare
    return [
        {
            "step": step,
            "level": axis.names[step],
            "class": name,
            "effect": float(curve.effect[step, index]),
            "low": None if curve.band is None else float(curve.band[0, step, index]),
            "high": None if curve.band is None else float(curve.band[1, step, index]),
            "count": None if axis.rows is None else float(axis.rows[step]),
            "share": None if shares is None else float(shares[step]),
            "percent": None if shares is None else format_row_share(shares[step]),
            "is_first_class": index == 0,
            "is_missing": step == axis.missing,
            "is_rare": bool(is_rare[step]),
        }
        for step in steps
        for index, name in enumerate(curve.classes)
    ]


def _order_levels(curve: Curve) -> list[int]:
    """Return the levels from top to bottom: numbers in their own order, and words by their effect."""
    axis = curve.axis
    levels = axis.shown[axis.shown != axis.missing]
    if len(curve.classes) == 1 and not axis.is_ordered:
        levels = levels[np.argsort(-curve.effect[levels, 0], kind="stable")]
    return [*levels.tolist(), *[axis.missing] * (not axis.refuses_missing)]


@dataclass(frozen=True)
class _Ruler:
    """Where the steps of a number lie on an axis, which has a place for a missing value at its far end.

    Attributes:
        axis: The steps.
        bounds: Where each step starts, and then where the last one ends.
        is_to_scale: Whether `bounds` are values of the column. If not, all steps are drawn equally wide.
        length: The length of the axis in pixels.
    """

    axis: ColumnAxis
    bounds: Floats
    is_to_scale: bool
    length: int

    @classmethod
    def lay_out(cls, axis: ColumnAxis, length: int) -> _Ruler:
        """Draw the steps to scale, unless that would squeeze most of them, or most rows, out of sight."""
        edges, even = axis.steps.edges, cls(axis, np.arange(axis.missing + 1.0), False, length)
        if edges is None or not len(edges) or axis.is_dates:
            return even
        # Without a known range, an outer step is drawn as wide as the widest other, but does not cross 0.
        widest = np.diff(edges).max(initial=0)
        low, high = axis.span or (max(edges[0] - widest, 0 if edges[0] >= 0 else -np.inf), edges[-1] + widest)
        if axis.is_whole:
            edges, low, high = np.floor(edges) + 0.5, low - 0.5, high + 0.5
        bounds = np.array([low, *edges, high])
        widths = np.diff(bounds) / (high - low or 1.0)
        fullest = widths.max() if axis.rows is None else widths[axis.rows[:-1].argmax()]
        is_legible = np.median(widths) * len(widths) >= _NARROWEST_MEDIAN and fullest >= _NARROWEST_FULLEST
        return cls(axis, bounds, True, length) if widths.min() > 0 and is_legible else even

    @property
    def _missing_place(self) -> tuple[float, float]:
        end, extent = float(self.bounds[-1]), float(self.bounds[-1] - self.bounds[0])
        return end + 0.15 * extent, end + 0.21 * extent

    def locate(self, step: int) -> dict[str, float | None]:
        """Return where a step starts and ends, the place of its value, and its height in a histogram."""
        start, end = (
            self._missing_place if step == self.axis.missing else self.bounds[step : step + 2].tolist()
        )
        is_at_value = self.is_to_scale and step != self.axis.missing
        return {
            "start": start,
            "end": end,
            "middle": self.axis.steps.numbers[step] if is_at_value else start / 2 + end / 2,
            "height": None if self.axis.rows is None else float(self.axis.rows[step]) / (end - start),
        }

    def encode(self, field: str, *, labelled: bool = True) -> Any:
        """Return the horizontal encoding of a field that holds places on this ruler."""
        alt, ticks = import_altair(), self._choose_ticks()
        end = self.bounds[-1] if self.axis.refuses_missing else self._missing_place[1]
        scale = alt.Scale(domain=[float(self.bounds[0]), float(end)], nice=False, zero=False)
        if not labelled:
            return alt.X(f"{field}:Q", scale=scale, axis=None)
        title = shorten(self.axis.label, 36) + ("" if self.is_to_scale else " (steps, not to scale)")
        lookup = f"{json.dumps(list(ticks.values()))}[indexof({json.dumps(list(ticks))}, datum.value)]"
        axis = alt.Axis(
            values=list(ticks), labelExpr=lookup, grid=False, labelOverlap=False, labelFlush=False
        )
        return alt.X(f"{field}:Q", scale=scale, axis=axis, title=_escape(title))

    def _choose_ticks(self) -> dict[float, str]:
        """Return the label at each tick: round numbers or edges, as many as fit, and then "missing"."""
        low, high = float(self.bounds[0]), float(self.bounds[-1])
        if self.is_to_scale:
            rough = (high - low) / 6
            power = 10 ** math.floor(math.log10(rough))
            stride = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
            stride = max(1, stride) if self.axis.is_whole else stride
            places = [
                index * stride for index in range(math.ceil(low / stride), math.floor(high / stride) + 1)
            ]
            candidates = {float(place): f"{place:,.12g}".replace("-", "−") for place in places}
        else:
            edges = [] if self.axis.steps.edges is None else self.axis.steps.edges.tolist()
            candidates = {float(place): format_edge(self.axis, edge) for place, edge in enumerate(edges, 1)}
        missing = {} if self.axis.refuses_missing else {sum(self._missing_place) / 2: "missing"}
        # A character of a label takes about this much of the axis. Labels are kept from the right.
        character = 6 * (self._missing_place[1] - low) / self.length
        ticks, free_below = dict(missing), min(missing, default=math.inf) - 4 * character
        half = character * (max(map(len, candidates.values()), default=0) / 2 + 0.75)
        for place, label in reversed(candidates.items()):
            if place + half <= free_below:
                ticks[place], free_below = label, place - half
        return ticks


def format_edge(axis: ColumnAxis, edge: float) -> str:
    """Format a value of a column as a date, or as a number with all the digits that it needs, up to seven."""
    if axis.is_dates:
        return format_epoch_date(edge)
    return (format_figure(edge) if edge == round(edge) else f"{edge:,.7g}").replace("-", "−")


def _draw_number(curve: Curve, ruler: _Ruler) -> list[Chart]:
    """Return a panel of a number's effects and, if its rows are known, a histogram to go under it."""
    alt, has_rows = import_altair(), curve.axis.rows is not None
    if is_heat_map(curve):
        cells = (
            alt.Chart()
            .mark_rect(aria=False)
            .encode(
                ruler.encode("start", labelled=not has_rows),
                alt.X2("end:Q"),
                _encode_names(alt.Y, "class", curve.classes, 20),
                _colour_by_effect(curve.effect[curve.axis.shown], "log-odds for each class"),
                tooltip=_list_tooltips("level:N", "class:N"),
            )
        )
        effects = cells.properties(width=ruler.length, height=_LINE_HEIGHT * len(curve.classes))
    else:
        effects = _draw_lines(curve, ruler, labelled=not has_rows).properties(width=ruler.length, height=150)
    if not has_rows:
        return [effects]
    histogram = (
        alt.Chart()
        .transform_filter("datum.is_first_class")
        .mark_rect(color=_ROWS, aria=False)
        .encode(
            ruler.encode("start"),
            alt.X2("end:Q"),
            alt.Y(
                "height:Q", title="rows", axis=alt.Axis(labels=False, ticks=False, grid=False, domain=False)
            ),
            alt.Y2(datum=0),
            tooltip=_list_tooltips("level:N", "percent:N"),
        )
    )
    return [effects, histogram.properties(width=ruler.length, height=38)]


def _draw_lines(curve: Curve, ruler: _Ruler, *, labelled: bool) -> Chart:
    """Draw a line in its band for each class, in steps unless the effect is smooth, and a dot for missing."""
    # A curve leaves the panel where the axis ends, since a flat stretch along its edge would look real.
    alt, scale = import_altair(), _scale_effects(curve, clamp=not curve.axis.is_smooth)
    y = alt.Y(
        "effect:Q", title=_name_unit(curve), scale=scale, axis=alt.Axis(tickCount=5, labelExpr=_SIGNED_LABEL)
    )
    band = alt.Y("low:Q", title=_name_unit(curve), scale=scale), alt.Y2("high:Q")
    colour = colour_by_class(curve.classes) if len(curve.classes) > 1 else alt.ColorValue(INK)
    shade = colour if len(curve.classes) > 1 else alt.ColorValue(COLOURS[0])
    places = ["middle"] if curve.axis.is_smooth and curve.axis.missing > 1 else ["start", "end"]
    present = (
        alt.Chart()
        .transform_filter("!datum.is_missing")
        .transform_fold(places, as_=["side", "place"])
        # The end of one step is the start of the next, and Vega keeps such ties in the order of the data.
        .encode(ruler.encode("place", labelled=labelled))
    )
    missing = alt.Chart().transform_filter("datum.is_missing")
    layers = [start_chart([{}]).mark_rule(color=FAINT, aria=False).encode(y=alt.datum(0))]
    if curve.band is not None:
        layers += [
            present.mark_area(clip=True, opacity=0.22, aria=False).encode(*band, shade),
            missing.mark_rect(clip=True, opacity=0.22, aria=False).encode(
                ruler.encode("start", labelled=labelled), alt.X2("end:Q"), *band, shade
            ),
        ]
    return alt.layer(
        *layers,
        present.mark_line(clip=True, strokeWidth=1.7).encode(
            y, colour, tooltip=_list_tooltips("level:N", "class:N")
        ),
        missing.mark_circle(size=36, opacity=1).encode(
            ruler.encode("middle", labelled=labelled), y, colour, tooltip=_list_tooltips("level:N", "class:N")
        ),
    )


def _draw_levels(curve: Curve, names: Sequence[str], width: int) -> list[Chart]:
    """Return a panel with a line for each level's effect, and one with its share of the rows."""
    alt, height = import_altair(), _LINE_HEIGHT * max(1, len(names))
    base = alt.Chart().encode(
        _encode_names(alt.Y, "level", names, 22),
        opacity=_fade_rare(),
        tooltip=_list_tooltips("level:N", "class:N"),
    )
    if is_heat_map(curve):
        effects = base.mark_rect(aria=False, stroke="white").encode(
            _encode_names(alt.X, "class", curve.classes, 14, labelAngle=-45),
            _colour_by_effect(curve.effect[curve.axis.shown], "log-odds for each class"),
        )
    else:
        scale, title = _scale_effects(curve), _name_unit(curve)
        effects = base.mark_bar(height=11).encode(
            alt.X("effect:Q", title=title, scale=scale, axis=alt.Axis(tickCount=4, labelExpr=_SIGNED_LABEL)),
            color=_colour_by_sign("effect"),
        )
        if curve.band is not None:
            effects += base.mark_rule(color=INK, strokeWidth=1.3, aria=False).encode(
                alt.X("low:Q", title=title, scale=scale), alt.X2("high:Q")
            )
    rows = (
        alt.Chart()
        .transform_filter("datum.is_first_class")
        .encode(alt.Y("level:N", scale=alt.Scale(domain=escape_names(names)), axis=None))
    )
    no_marks = alt.Axis(labels=False, ticks=False, grid=False, domain=False)
    shares = rows.mark_bar(color=RULE, height=13, aria=False).encode(
        alt.X("share:Q", title="rows", axis=no_marks)
    )
    figures = rows.mark_text(align="left", color=FAINT, fontSize=10, aria=False).encode(
        text="percent:N", x=alt.value(2)
    )
    return [
        effects.properties(width=width - _NAME_ROOM - 60, height=height),
        (shares + figures).properties(width=44, height=height),
    ]


def draw_pair(grid: PairGrid, width: int) -> Chart:
    """Draw a heat map of what two columns add. A column of levels runs down the side, where names fit."""
    alt, cells = import_altair(), grid.cells
    is_turned = not grid.first.is_number and (
        grid.second.is_number or len(grid.first.shown) > len(grid.second.shown)
    )
    sides = [(grid.first, cells[:, 0], ""), (grid.second, cells[:, 1], "other_")]
    records: list[dict[str, Any]] = [
        {
            "effect": float(grid.effect[a, b]),
            "count": None if grid.rows is None else float(grid.rows[a, b]),
            "is_rare": is_rare,
        }
        for (a, b), is_rare in zip(cells.tolist(), grid.is_rare.tolist(), strict=True)
    ]
    encodings, sizes = [], {}
    for (axis, steps, prefix), channel in zip(
        sides[::-1] if is_turned else sides, (alt.X, alt.Y), strict=True
    ):
        # Every step of a number is drawn, so that a gap in the data stays a gap.
        order = [
            step for step in axis.shown.tolist() if step in steps or (axis.is_number and step != axis.missing)
        ]
        names = dict(zip(order, make_distinct(axis.names[step] for step in order), strict=True))
        for record, step in zip(records, steps.tolist(), strict=True):
            record[f"{prefix}level"] = names[step]
        size = (
            width - _NAME_ROOM
            if channel is alt.X
            else min(_LINE_HEIGHT * max(1, len(order)), 240 if axis.is_number else 999)
        )
        labels = escape_names(list(names.values()))
        # Labels that would overlap are thinned out, counting back from the last.
        labelled = (
            labels[::-1][:: math.ceil(len(labels) * 15 / size) or 1][::-1] if axis.is_number else labels
        )
        turn = {"labelAngle": -45 if len(labelled) <= 14 else -90} if channel is alt.X else {}
        encodings.append(
            channel(
                f"{prefix}level:N",
                title=_escape(shorten(axis.label, 36)),
                scale=alt.Scale(domain=labels, reverse=channel is alt.Y and axis.is_number),
                axis=make_name_axis(20, values=labelled, domain=False, **turn),
            )
        )
        sizes["width" if channel is alt.X else "height"] = size
    unit = f"extra log-odds of {shorten(grid.class_name, 24)}"
    chart = (
        start_chart(records)
        .mark_rect(aria=False)
        .encode(
            *encodings,
            _colour_by_effect(grid.effect[cells[:, 0], cells[:, 1]], unit),
            opacity=_fade_rare(),
            tooltip=_list_tooltips("level:N", "other_level:N"),
        )
    )
    return apply_style(chart.properties(**sizes))


def _name_unit(curve: Curve) -> str:
    if len(curve.classes) > 1:
        return "log-odds for each class"
    return _escape(f"log-odds of {shorten(curve.classes[0], 20)}")


def _scale_effects(curve: Curve, *, clamp: bool = True) -> Any:
    """Return the scale of the effects that are drawn, with their band."""
    values = curve.effect[None] if curve.band is None else np.stack([curve.effect, *curve.band])
    return _scale_to_reach(values[:, curve.axis.shown], clamp=clamp)


def _scale_to_reach(effects: Floats, *, clamp: bool = True) -> Any:
    """Return a scale that takes in 0 and these effects, as far as `LONGEST_REACH`."""
    below, above = np.clip(
        [-effects.min(initial=0), effects.max(initial=0)], _LEAST_REACH, LONGEST_REACH
    ).tolist()
    return import_altair().Scale(domain=[-below, above], clamp=clamp, nice=True)


def _colour_by_effect(effects: Floats, title: str) -> Any:
    """Return the encoding that shades an effect from blue through a pale grey at 0 to orange."""
    alt = import_altair()
    reach = float(np.clip(np.abs(effects).max(initial=0), _LEAST_REACH, STRONGEST_COLOUR))
    scale = alt.Scale(
        domain=[-reach, 0, reach], range=[_AGAINST, "#f0f0ee", "#d96a0b"], clamp=True, interpolate="rgb"
    )
    legend = alt.Legend(
        title=_escape(title),
        labelExpr=_SIGNED_LABEL,
        tickCount=3,
        gradientLength=150,
        gradientThickness=8,
        titleLimit=0,
        offset=8,
    )
    return alt.Color("effect:Q", scale=scale, legend=legend)


def _fade_rare() -> Any:
    """Return the encoding of opacity that makes rare levels and cells faint."""
    alt = import_altair()
    return alt.condition("datum.is_rare", alt.value(_RARE_OPACITY), alt.value(1))


def _colour_by_sign(field: str) -> Any:
    alt = import_altair()
    return alt.condition(f"datum.{field} > 0", alt.value(_FOR), alt.value(_AGAINST))


def _encode_names(
    channel: Any, field: str, names: Sequence[str], characters: int = 24, **options: Any
) -> Any:
    """Return the encoding that lists these names along an axis, in this order."""
    scale = import_altair().Scale(domain=escape_names(names))
    return channel(f"{field}:N", title=None, scale=scale, axis=make_name_axis(characters, **options))


def _list_tooltips(*fields: str) -> Any:
    """Return the tooltip that a notebook shows: these fields, the effect and the number of rows."""
    alt = import_altair()
    return [
        *map(alt.Tooltip, fields),
        alt.Tooltip("effect:Q", format="+.2f"),
        alt.Tooltip("count:Q", format=",.0f"),
    ]


def _escape(text: str) -> str:
    return escape_names([text])[0]
