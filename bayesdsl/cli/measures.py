"""Evaluations, comparisons and the result of tuning, as text for a terminal."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import polars as pl

from bayesdsl.cli.terminal import MOST_CLASSES, count_of, put, table_of, text_of
from bayesdsl.errors import counted, quoted
from bayesdsl.evaluation.compare import Comparison, answer_unequally
from bayesdsl.evaluation.metrics import (
    NO_PREDICTION,
    OF_ANSWERED_ROWS,
    Evaluation,
    class_named,
    rarer_class,
    telling_thresholds,
)

if TYPE_CHECKING:
    from bayesdsl.tuning.tune import Tuning

_MATRIX_CLASSES, _MOST_SEGMENTS = 10, 50
_OF_SEGMENTS = ("accuracy", "baseline", "log_loss", "roc_auc", "expected_cost", "coverage")


def _figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def evaluation(result: Evaluation, rank: str | None) -> None:
    """`rank` is the class whose lift is shown."""
    ranked = rarer_class(result) if rank is None else class_named(result, rank)
    put(text_of(f"{counted(result.rows, 'row')}, {result.method}", "bold"), "")
    _overall(result)
    _by_class(result)
    _confusion(result)
    if ranked is not None:
        _lift(result, ranked)
    if len(thresholds := telling_thresholds(result)) > 1:
        rows = [(f"{own:g}", f"{answered:.1%}", f"{right:.1%}") for own, answered, right in thresholds.rows()]
        put("", table_of(["abstain_below", "coverage", "accuracy"], rows, "lr"))
    if result.segments is not None:
        _segments(result.segments)


def _overall(result: Evaluation) -> None:
    notes = {name: f"± {_figure(spread)} across folds" for name, spread in result.spread.items()}
    notes["baseline"] = "always guessing the commonest class"
    notes["roc_auc"] = "" if result.roc_auc_exact else "from a histogram of the scores"
    notes["coverage"] = "the share answered; accuracy, recall and the like are of those rows"
    rows = [(n, _figure(value), text_of(notes.get(n, ""), "dim")) for n, value in result.measures().items()]
    if result.roc_auc is None and len(result.folds) > 1:
        rows.append(("roc_auc", "-", text_of("no fold has two classes to rank; use larger folds", "dim")))
    put(table_of(["", "", ""], rows, "lrl"), "")


def _by_class(result: Evaluation) -> None:
    shown, classes = result.per_class, len(result.per_class)
    if classes > MOST_CLASSES:
        shown = shown.sort("f1", "class").head(MOST_CLASSES)
    rows = [(label, count_of(n), *(f"{x:.3f}" for x in rates)) for label, n, *rates, _ in shown.iter_rows()]
    header = ["class", "rows", "precision", "recall", "f1"]
    if result.abstain_below:
        answered = dict(
            result.confusion.filter(pl.col("predicted") != NO_PREDICTION)
            .group_by("actual")
            .agg(pl.sum("rows"))
            .rows()
        )
        header.insert(2, "answered")
        rows = [(label, n, count_of(answered.get(label, 0)), *rates) for label, n, *rates in rows]
    put(table_of(header, rows, "lr"))
    if len(shown) < classes:
        put(
            text_of(f"These are the {len(shown)} weakest of {classes:,} classes; --json has them all.", "dim")
        )


def _confusion(result: Evaluation) -> None:
    cells = {(actual, predicted): n for actual, predicted, n in result.confusion.iter_rows()}
    if len(labels := result.per_class["class"].to_list()) <= _MATRIX_CLASSES:
        columns = list(dict.fromkeys([*labels, *(predicted for _, predicted in cells)]))
        matrix = [(own, *(count_of(cells.get((own, column), 0)) for column in columns)) for own in labels]
        put("", table_of(["actual \\ predicted", *columns], matrix, "lr"))
        return
    worst = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    rows = [(*pair, count_of(cells[pair])) for pair in worst[:_MATRIX_CLASSES]]
    put("", table_of(["most confused: actual", "predicted", "rows"], rows, "llr"))


def _lift(result: Evaluation, label: str) -> None:
    if label not in result.average_precision:
        put(
            "",
            f"There is no lift for {quoted(label)}: it needs a trained class, "
            "with rows in it and outside it that one model scored.",
        )
        return
    rows = [
        (f"{share:.0%}", f"{precision:.3f}", f"{recall:.3f}", f"{lift:.2f}", f"{threshold:.3f}")
        for _, share, precision, recall, lift, threshold in result.lift.filter(
            pl.col("class") == label
        ).rows()
    ]
    put("", f"Ranked by P({label}): average precision {result.average_precision[label]:.3f}")
    put(table_of(["top", "precision", "recall (gain)", "lift", "threshold"], rows, "r"))


def _segments(segments: pl.DataFrame) -> None:
    shown, names = segments, [name for name in _OF_SEGMENTS if name in segments.columns]
    if len(segments) > _MOST_SEGMENTS:
        shown = segments.sort("rows", descending=True, maintain_order=True).head(_MOST_SEGMENTS)
    rows = [
        (row["segment"] or "(missing)", count_of(row["rows"]), *(_figure(row[name]) for name in names))
        for row in shown.to_dicts()
    ]
    put("", table_of(["segment", "rows", *names], rows, "lr"))
    if len(shown) < len(segments):
        put(text_of(f"These are the {len(shown)} largest of {len(segments):,}; --json has them all.", "dim"))


def _undecided(measure: str, low: float | None, result: Comparison) -> str:
    if measure in OF_ANSWERED_ROWS and answer_unequally(result.differences):
        return "not comparable: each is of the rows it answers"
    return "" if low is None else "no clear difference"


def comparison(result: Comparison, first: str, second: str) -> None:
    put(text_of(f"{counted(result.a.rows, 'row')}", "bold"))
    put(f"A is {first}, on {result.a.method}", f"B is {second}, on {result.b.method}", "")
    rows = [
        (
            name,
            _figure(a),
            _figure(b),
            _figure(difference, "+.4f"),
            "-" if low is None else f"{low:+.4f} to {high:+.4f}",
            f"{better.upper()} is better" if better else text_of(_undecided(name, low, result), "dim"),
        )
        for name, a, b, difference, low, high, better in result.differences.rows()
    ]
    put(table_of(["", "A", "B", "B - A", "95% interval", ""], rows, "lrrrrl"), "")
    put(f"The label changes in {counted(result.changed, 'row')} ({result.changed / result.a.rows:.1%}).")
    if result.changed:
        changes = [
            (a or "(none)", b or "(none)", *map(count_of, counts))
            for a, b, *counts in result.changes.head(_MATRIX_CLASSES).rows()
        ]
        put("", table_of(["A says", "B says", "rows", "A right", "B right"], changes, "llr"))
    if hidden := max(0, len(result.changes) - _MATRIX_CLASSES):
        put(text_of(f"... and {counted(hidden, 'rarer change')}; --json has them all", "dim"))


def tuning(result: Tuning) -> None:
    before, after = result.before.measures(), result.after.measures()
    names = [
        name for name in ("accuracy", "log_loss", "calibration_error", "expected_cost") if name in before
    ]
    put(text_of(f"Measured on {result.before.method}", "bold"), "")
    put(table_of(["", "before", "after"], [(n, f"{before[n]:.4f}", f"{after[n]:.4f}") for n in names], "lr"))
    if result.kept_because:
        put("", f"The spec is kept as it was, because {result.kept_because}.")
    elif not result.improved:
        put("", "The spec is cut down to the terms allowed. That does not make it better.")
