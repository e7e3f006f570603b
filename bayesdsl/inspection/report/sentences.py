"""Say in plain sentences what a model is, how good it is, and what it does with a column or a pair.

Every sentence is computed from the numbers that the report's tables and charts show.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.distributions.term_mixins import format_figure
from bayesdsl.errors import counted
from bayesdsl.evaluation.evaluate import list_protected_columns
from bayesdsl.evaluation.metrics import Evaluation
from bayesdsl.inspection.formatting import format_effect, format_profit, format_row_share, shorten
from bayesdsl.inspection.plots.curves import ColumnAxis, Curve, PairGrid, find_focus_class
from bayesdsl.inspection.plots.drawing import (
    LONGEST_REACH,
    STRONGEST_COLOUR,
    format_edge,
    is_heat_map,
)
from bayesdsl.model.attribution import list_column_terms
from bayesdsl.model.fitted import FittedModel
from bayesdsl.spec.definition import find_affected_features
from bayesdsl.spec.descriptions import describe_column

# Log-odds below this round to nothing.
_NEGLIGIBLE = 0.05
# A curve is said to turn only where it goes back by a share of its whole range: the first of these that
# leaves so few turning points, counting its ends. If none does, it is described by its extremes alone.
_TURN_SHARES, _MOST_TURNS = (0.1, 0.2), 4
_LONGEST_NAME = 60


def describe_purpose(fitted: FittedModel, ranking: pl.DataFrame) -> list[str]:
    """Say what a model predicts, from what it learned, and which columns of the `ranking` it relies on."""
    spec, labels, weight = fitted.spec, fitted.classes.labels, fitted.class_weight
    choices = _join([*map(_quote, labels)], "or") if len(labels) <= 4 else f"one of {len(labels):,} classes"
    files = [table.name for table in fitted.summary.counted_tables]
    source = f" of {_join_first(files)}" if files and None not in files else ""
    index = find_focus_class(fitted) if len(labels) == 2 else int(weight.argmax())
    sentences = [
        f"This model predicts {_quote(describe_column(spec, spec.target).label)}, which is {choices}, "
        f"from {counted(len(ranking), 'column')}.",
        f"It is a Naive Bayes of {counted(len(fitted.plan.active), 'term')}, "
        f"trained on {counted(int(fitted.summary.rows.sum()), 'row')}{source}.",
        f"{format_row_share(weight[index] / weight.sum())} of them"
        f"{', by weight,' if spec.sample_weight else ''} are {_quote(labels[index])}"
        f"{', the commonest class' if len(labels) > 2 else ''}.",
    ]
    if shared := sum(len(term.inputs) > 1 for term in list_column_terms(fitted)):
        sentences.append(
            f"Two or more columns are read together in {counted(shared, 'term')}, "
            "so what one column does can depend on another."
        )
    leaders = [
        f"{shorten(describe_column(spec, column).label, _LONGEST_NAME)} ({share:.0%})"
        for column, share in ranking.head(3).select("column", "share").rows()
        if share >= 0.005
    ]
    if leaders and len(ranking) > 1:
        sentences.append(f"By share of the importance, it relies most on {_join(leaders)}.")
    read = (column for column in list_protected_columns(spec) if find_affected_features(spec, [column]))
    if protected := [describe_column(spec, column).label for column in read]:
        sentences.append(f"It reads {_join_first(protected, 8)}, which the spec marks as protected.")
    return sentences


def describe_quality(evaluation: Evaluation) -> list[str]:
    """Say how often a model is right, how it does on the class that matters most, and how well calibrated."""
    measured = f"It was measured on {counted(evaluation.rows, 'row')}: {evaluation.method}."
    if math.isnan(evaluation.accuracy):
        return [measured, "It answers none of them."]
    right, baseline = format_row_share(evaluation.accuracy), format_row_share(evaluation.baseline)
    verdict = f"It is right on {right} of them"
    if evaluation.abstain_below:
        verdict = (
            f"It answers {format_row_share(evaluation.coverage)} of them, and is right on {right} of those"
        )
    link = "against" if evaluation.accuracy > evaluation.baseline else "which is no better than the"
    sentences = [measured, f"{verdict}, {link} {baseline} for always guessing the commonest class."]
    if evaluation.fallback_class is not None:
        profits = evaluation.abstention["profit"]
        profit = profits.filter(evaluation.abstention["threshold"] == (evaluation.abstain_below or 0))[0]
        sentences.append(
            "It aims at the least cost, not at accuracy: on these rows its answers make a profit of "
            f"{format_profit(profit, profits)}, against {_quote(evaluation.fallback_class)} for all."
        )
    classes = evaluation.per_class.filter(pl.col("rows") > 0)
    if len(classes) > 1:
        ranked = classes.filter(pl.col("class").eq_missing(evaluation.ranked_class))
        row = (ranked if len(ranked) else classes.sort("f1", "class")).row(0, named=True)
        name, answered = _quote(row["class"]), "answered " if evaluation.abstain_below else ""
        opening = "It" if len(ranked) else f"It is weakest on {name}: it"
        recall, precision = (format_row_share(row[measure]) for measure in ("recall", "precision"))
        found = f"{opening} finds {recall} of the {answered}rows that are {name}"
        sentences.append(
            f"{found}, and when it says {name} it is right {precision} of the time."
            if row["recall"]
            else f"{found}."
        )
    gap = f"{100 * evaluation.calibration_error:.1f} percentage points"
    return [*sentences, f"How sure it is and how often it is right differ by {gap} on average."]


def describe_curve(curve: Curve) -> str:
    """Say what a column does to the odds of the class or classes of its curve."""
    axis = curve.axis
    steps = axis.shown[axis.shown != axis.missing]
    if not len(steps):
        return "No level has enough rows to be named."
    if np.abs(curve.effect[steps]).max() < _NEGLIGIBLE:
        return f"{'Its values' if len(steps) == axis.missing else 'These levels'} hardly change the odds."
    if len(curve.classes) == 1 and (axis.is_number or (axis.is_ordered and len(steps) > 2)):
        sentence = _describe_number(curve, steps)
    else:
        describe = _describe_classes if len(curve.classes) > 1 else _describe_levels
        sentence = _set_rare_aside(describe(curve, steps[~axis.is_rare[steps]]), describe(curve, steps))
    return sentence if len(steps) == axis.missing else _qualify("Of the levels drawn", sentence)


def _set_rare_aside(of_common: str, of_all: str) -> str:
    """Return the sentence about the common values, which says so if the rare ones would change it."""
    return of_all if of_common == of_all else _qualify("Apart from the faint, rare values", of_common)


def _qualify(opening: str, sentence: str) -> str:
    return f"{opening}, {sentence[0].lower()}{sentence[1:]}"


def _describe_number(curve: Curve, steps: Ints) -> str:
    """Follow a number's effect from its low values to its high ones, naming each turn."""
    axis, effect = curve.axis, curve.effect[steps, 0]
    subject = f"the log-odds of {_quote(curve.classes[0])}"

    def locate(index: int) -> str:
        return f"{format_effect(effect[index])} at {_name_step(axis, steps[index])}"

    if np.ptp(effect) < _NEGLIGIBLE:
        return f"At every value, {subject} are about {format_effect(effect.mean())}."
    options = (_find_turns(effect, share * float(np.ptp(effect))) for share in _TURN_SHARES)
    if turns := next((turns for turns in options if len(turns) <= _MOST_TURNS), None):
        verbs = ["rise" if move > 0 else "fall" for move in np.diff(effect[turns])]
        legs = [f"then {verb} to {locate(turn)}" for verb, turn in zip(verbs[1:], turns[2:], strict=True)]
        if abs(effect[-1] - effect[turns[-1]]) >= 3 * _NEGLIGIBLE:
            legs.append(f"and end at {locate(-1)}")
        shape = ", ".join([f"{verbs[0]} from {locate(turns[0])} to {locate(turns[1])}", *legs])
    else:
        shape = f"go up and down, between {locate(int(effect.argmin()))} and {locate(int(effect.argmax()))}"
    bulk = ""
    if axis.shares is not None and (share := axis.shares[steps].max()) > 0.5:
        fullest = int(axis.shares[steps].argmax())
        bulk = (
            f" Most rows ({share:.0%}) have {_name_step(axis, steps[fullest])}, "
            f"where the effect is {format_effect(effect[fullest])}."
        )
    return f"As it grows, {subject} {shape}.{bulk or _describe_spread(effect)}"


def _find_turns(effect: Floats, tolerance: float) -> list[int]:
    """Return the indices of a curve's alternating lows and highs, ignoring wiggles within a tolerance."""
    turns, direction = [0], 0.0
    for index in range(1, len(effect)):
        if not direction:
            # The first move starts from the extreme that lies behind it.
            start = int(np.abs(effect[: index + 1] - effect[index]).argmax())
            if abs(effect[index] - effect[start]) > tolerance:
                turns, direction = [start, index], np.sign(effect[index] - effect[start])
        elif (move := direction * (effect[index] - effect[turns[-1]])) > 0:
            turns[-1] = index
        elif move < -tolerance:
            turns, direction = [*turns, index], -direction
    return turns


def _describe_levels(curve: Curve, steps: Ints) -> str:
    """Name the two levels that raise the odds most, and the two that lower them most."""
    effect, clauses = curve.effect[steps, 0], list[str]()
    for sign, verb in ((1, "raised"), (-1, "lowered")):
        strongest = [
            index
            for index in np.argsort(-sign * effect, kind="stable")[:2]
            if sign * effect[index] >= _NEGLIGIBLE
        ]
        if strongest:
            most = " most" if (sign * effect >= _NEGLIGIBLE).sum() > len(strongest) else ""
            names = [
                f"{_name_step(curve.axis, steps[index])} ({format_effect(effect[index])})"
                for index in strongest
            ]
            clauses.append(f"{verb}{most} by {_join(names)}")
    moves = ", and ".join(clauses) or "hardly changed"
    return f"The log-odds of {_quote(curve.classes[0])} are {moves}.{_describe_spread(effect)}"


def _describe_classes(curve: Curve, steps: Ints) -> str:
    """Name the step that most favours each of the three classes that the column can favour most."""
    effect = curve.effect[steps]
    best = effect.argmax(axis=0)
    peaks = effect[best, np.arange(len(best))]
    places = [_name_step(curve.axis, step) for step in steps[best]]
    clauses = [
        f"{_quote(curve.classes[index])} at {places[index]} ({format_effect(peaks[index])})"
        for index in np.argsort(-peaks, kind="stable")[:3]
        if peaks[index] >= _NEGLIGIBLE
    ]
    return f"It most favours {_join(clauses)}." if clauses else "It favours none of these classes."


def _describe_spread(effect: Floats) -> str:
    """Turn the distance from the lowest effect to the highest into a ratio of odds."""
    if (spread := float(np.ptp(effect))) < 2 * _NEGLIGIBLE:
        return ""
    ratio = "over 10,000" if spread > math.log(10_000) else f"{float(f'{math.exp(spread):.2g}'):,g}"
    return f" From lowest to highest, the odds grow {ratio} times."


def list_curve_notes(curve: Curve, sampled_rows: int) -> list[str]:
    """Say what a missing value does, what a curve's chart leaves out, and where its band comes from."""
    axis, notes = curve.axis, _describe_missing(curve)
    hidden = np.setdiff1d(np.arange(axis.missing), axis.shown)
    if len(hidden):
        share = (
            ""
            if axis.shares is None
            else f", with {format_row_share(axis.shares[hidden].sum())} of the rows,"
        )
        low, high = format_effect(curve.effect[hidden].min()), format_effect(curve.effect[hidden].max())
        effects = f"an effect of {low}" if low == high else f"effects from {low} to {high}"
        verbs = "is not drawn, and has" if len(hidden) == 1 else "are not drawn, and have"
        notes.append(
            f"Of its {counted(axis.missing, 'level')}, the rarest {len(hidden):,}{share} {verbs} {effects}."
        )
    if axis.step_of_row is not None and (unseen := float((axis.step_of_row < 0).mean())):
        notes.append(f"{format_row_share(unseen)} of the rows have a level that the model does not score.")
    if curve.band is not None and (curve.band[1] - curve.band[0]).max() >= _NEGLIGIBLE:
        degree = "mostly" if _is_band_wider(curve) else "also"
        notes.append(f"Its effect {degree} depends on {_join_first(axis.partners, 4)}.")
    if 0 < curve.averaged_rows < sampled_rows:
        notes.append(f"It is averaged over {curve.averaged_rows:,} of the rows.")
    scale, reach = ("colours stop", STRONGEST_COLOUR) if is_heat_map(curve) else ("axis stops", LONGEST_REACH)
    if np.abs(curve.effect[axis.shown]).max(initial=0) > reach:
        notes.append(f"The {scale} at ±{reach:g}.")
    return notes


def _is_band_wider(curve: Curve) -> bool:
    """Tell whether the band is, for the average row, over twice as wide as the whole range of the effect."""
    if curve.band is None or curve.axis.shares is None:
        return False
    widths = curve.axis.shares @ (curve.band[1] - curve.band[0])
    return bool(widths.sum() > 2 * np.ptp(curve.effect, axis=0).sum())


def _describe_missing(curve: Curve) -> list[str]:
    """Say what a missing value does, unless there is none and it would add nothing."""
    axis = curve.axis
    if axis.refuses_missing:
        return ["A missing value is refused."]
    effect = curve.effect[axis.missing]
    index = int(np.abs(effect).argmax())
    gives = "nothing" if abs(effect[index]) < _NEGLIGIBLE else format_effect(effect[index])
    if gives != "nothing" and len(curve.classes) > 1:
        gives += f" to {_quote(curve.classes[index])}"
    if axis.shares is None or not axis.shares[axis.missing]:
        return [] if gives == "nothing" else [f"It is never missing here; a missing value would add {gives}."]
    share = format_row_share(axis.shares[axis.missing])
    return [f"It is missing in {share} of the rows, which adds {gives}."]


def describe_words(words: pl.DataFrame) -> str:
    """Name the drawn words that count most for a class and against it or, of several classes, for each."""
    clauses, by_class = [], words.partition_by("class")
    for group in sorted(by_class, key=lambda group: -group["effect"].to_numpy().max())[:3]:
        for side, sign in (("for", 1), ("against", -1)):
            strongest = group.filter(sign * pl.col("effect") > 0).sort(
                sign * -pl.col("effect"), maintain_order=True
            )
            names = [
                f"{_quote(word)} ({format_effect(effect)})"
                for _, word, effect in strongest.head(2 if len(by_class) == 1 else 1).rows()
            ]
            if names:
                clauses.append(f"{_join(names)} {side} {_quote(group['class'][0])}")
    return f"Of these, the strongest are {'; '.join(clauses)}."


def describe_pair(grid: PairGrid) -> str:
    """Name the cells in which two columns add most and take away most, beyond their separate effects."""
    common = grid.cells[~grid.is_rare]
    return _set_rare_aside(_describe_cells(grid, common), _describe_cells(grid, grid.cells))


def _describe_cells(grid: PairGrid, cells: Ints) -> str:
    effect, clauses = grid.effect[cells[:, 0], cells[:, 1]], list[str]()
    for sign, verb in ((1, "raise"), (-1, "lower")):
        if (sign * effect).max(initial=0) >= _NEGLIGIBLE:
            index = int((sign * effect).argmax())
            names = [
                f"{shorten(axis.label, _LONGEST_NAME)} is {_name_step(axis, step)}"
                for axis, step in zip((grid.first, grid.second), cells[index], strict=True)
            ]
            odds = "them" if clauses else f"the log-odds of {_quote(grid.class_name)}"
            clauses.append(f"{verb} {odds} most where {_join(names)} ({format_effect(effect[index])})")
    if not clauses:
        return "The pair adds almost nothing to the separate effects."
    return f"The two together {', and '.join(clauses)}."


def _name_step(axis: ColumnAxis, step: int) -> str:
    """Name a level, or the values in a step of a number, as in "21 or less", "22–25" and "over 67"."""
    edges = axis.steps.edges
    if step == axis.missing:
        return "missing"
    if edges is None:
        return shorten(axis.names[step], _LONGEST_NAME) if axis.is_ordered else _quote(axis.names[step])
    if axis.is_smooth and not axis.is_dates:
        return f"about {format_figure(axis.steps.numbers[int(step)])}"
    if not len(edges):
        return "any value"
    if step == len(edges):
        return f"over {format_edge(axis, edges[-1])}"
    if step == 0:
        is_least = axis.span is not None and axis.span[0] == edges[0]
        return format_edge(axis, edges[0]) + (
            "" if is_least else " or earlier" if axis.is_dates else " or less"
        )
    low, high = edges[step - 1 : step + 1].tolist()
    if axis.is_whole and math.floor(low) < math.floor(high):
        low, high = math.floor(low) + 1, math.floor(high)
    return (" to " if axis.is_dates or low < 0 else "–").join(
        dict.fromkeys([format_edge(axis, low), format_edge(axis, high)])
    )


def _quote(name: object) -> str:
    return f"“{shorten(str(name), _LONGEST_NAME)}”"


def _join(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _join_first(names: Sequence[object], most: int = 3) -> str:
    """List the first few names, and count the others."""
    shown = [shorten(str(name), _LONGEST_NAME) for name in names[:most]]
    return _join(shown + [f"{len(names) - most:,} more"] * (len(names) > most))
