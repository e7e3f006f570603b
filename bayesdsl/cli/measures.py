"""Print evaluations, comparisons and the result of tuning as text for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from bayesdsl.cli.terminal import MOST_CLASSES, format_count, make_table, make_text, print_lines
from bayesdsl.errors import counted, quoted
from bayesdsl.evaluation.compare import Comparison, has_unequal_coverage
from bayesdsl.evaluation.metrics import (
    ANSWERED_ROW_METRICS,
    NO_PREDICTION,
    Evaluation,
    find_evaluated_class,
    find_rarer_class,
    select_abstention_rows,
)
from bayesdsl.inspection.formatting import format_figure

if TYPE_CHECKING:
    from bayesdsl.tuning.tune import Tuning

# A confusion matrix has at most this many classes. A list of pairs of classes has at most as many lines.
_MATRIX_CLASSES = 10
_MOST_SEGMENTS = 50
_SEGMENT_MEASURES = ("accuracy", "baseline", "log_loss", "roc_auc", "expected_cost", "coverage")
_LADDER_ROWS = 5


def print_evaluation(result: Evaluation, rank: str | None) -> None:
    """Print the measures, the classes, the confusion matrix and whichever other tables apply.

    `rank` is the class whose lift is shown. None means the rarer class if there are two, and else no lift.
    """
    ranked = find_rarer_class(result) if rank is None else find_evaluated_class(result, rank)
    print_lines(make_text(f"{counted(result.rows, 'row')}, {result.method}", "bold"), "")
    _print_measures(result)
    _print_classes(result)
    _print_confusion(result)
    if ranked is not None:
        _print_lift(result, ranked)
    if len(thresholds := select_abstention_rows(result)) > 1:
        rows = [
            (f"{threshold:g}", f"{coverage:.1%}", f"{accuracy:.1%}")
            for threshold, coverage, accuracy in thresholds.rows()
        ]
        print_lines("", make_table(["abstain_below", "coverage", "accuracy"], rows, "lr"))
    if result.segments is not None:
        _print_segments(result.segments)


def _print_measures(result: Evaluation) -> None:
    notes = {name: f"± {format_figure(spread)} across folds" for name, spread in result.spread.items()}
    notes["baseline"] = "always guessing the commonest class"
    notes["roc_auc"] = "" if result.roc_auc_exact else "from a histogram of the scores"
    notes["coverage"] = "the share answered; accuracy, recall and the like are of those rows"
    rows = [
        (name, format_figure(value), make_text(notes.get(name, ""), "dim"))
        for name, value in result.measures().items()
    ]
    if result.roc_auc is None and len(result.folds) > 1:
        rows.append(("roc_auc", "-", make_text("no fold has two classes to rank; use larger folds", "dim")))
    print_lines(make_table(["", "", ""], rows, "lrl"), "")


def _print_classes(result: Evaluation) -> None:
    """Print each class's precision, recall and F1. Of many classes, only the weakest are shown."""
    shown, classes = result.per_class, len(result.per_class)
    if classes > MOST_CLASSES:
        shown = shown.sort("f1", "class").head(MOST_CLASSES)
    rows = [
        (label, format_count(count), *(f"{rate:.3f}" for rate in rates))
        for label, count, *rates, _ in shown.iter_rows()
    ]
    header = ["class", "rows", "precision", "recall", "f1"]
    if result.abstain_below:
        answered = dict(
            result.confusion.filter(pl.col("predicted") != NO_PREDICTION)
            .group_by("actual")
            .agg(pl.sum("rows"))
            .rows()
        )
        header.insert(2, "answered")
        rows = [(label, count, format_count(answered.get(label, 0)), *rates) for label, count, *rates in rows]
    print_lines(make_table(header, rows, "lr"))
    if len(shown) < classes:
        print_lines(
            make_text(
                f"These are the {len(shown)} weakest of {classes:,} classes; --json has them all.", "dim"
            )
        )


def _print_confusion(result: Evaluation) -> None:
    """Print the confusion matrix or, for many classes, the pairs that are confused most often."""
    cells = {(actual, predicted): count for actual, predicted, count in result.confusion.iter_rows()}
    if len(labels := result.per_class["class"].to_list()) <= _MATRIX_CLASSES:
        columns = list(dict.fromkeys([*labels, *(predicted for _, predicted in cells)]))
        matrix = [
            (label, *(format_count(cells.get((label, column), 0)) for column in columns)) for label in labels
        ]
        print_lines("", make_table(["actual \\ predicted", *columns], matrix, "lr"))
        return
    worst = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda pair: -cells[pair])
    rows = [(*pair, format_count(cells[pair])) for pair in worst[:_MATRIX_CLASSES]]
    print_lines("", make_table(["most confused: actual", "predicted", "rows"], rows, "llr"))


def _print_lift(result: Evaluation, label: str) -> None:
    """Print the precision, recall and lift among the rows that are likeliest to have the class `label`."""
    if label not in result.average_precision:
        print_lines(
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
    print_lines("", f"Ranked by P({label}): average precision {result.average_precision[label]:.3f}")
    print_lines(make_table(["top", "precision", "recall (gain)", "lift", "threshold"], rows, "r"))


def _print_segments(segments: pl.DataFrame) -> None:
    """Print the measures for each value of the `--by` column or, of many values, for the commonest."""
    shown, names = segments, [name for name in _SEGMENT_MEASURES if name in segments.columns]
    if len(segments) > _MOST_SEGMENTS:
        shown = segments.sort("rows", descending=True, maintain_order=True).head(_MOST_SEGMENTS)
    rows = [
        (
            row["segment"] or "(missing)",
            format_count(row["rows"]),
            *(format_figure(row[name]) for name in names),
        )
        for row in shown.to_dicts()
    ]
    print_lines("", make_table(["segment", "rows", *names], rows, "lr"))
    if len(shown) < len(segments):
        print_lines(
            make_text(f"These are the {len(shown)} largest of {len(segments):,}; --json has them all.", "dim")
        )


def print_comparison(result: Comparison, first: str, second: str) -> None:
    """Print the measures of the models named `first` and `second`, and the changes of label between them."""
    print_lines(make_text(f"{counted(result.a.rows, 'row')}", "bold"))
    print_lines(f"A is {first}, on {result.a.method}", f"B is {second}, on {result.b.method}", "")
    rows = [
        (
            name,
            format_figure(a),
            format_figure(b),
            format_figure(difference, "+.4f"),
            "-" if low is None else f"{low:+.4f} to {high:+.4f}",
            f"{better.upper()} is better"
            if better
            else make_text(_explain_no_winner(name, low, result), "dim"),
        )
        for name, a, b, difference, low, high, better in result.differences.rows()
    ]
    print_lines(make_table(["", "A", "B", "B - A", "95% interval", ""], rows, "lrrrrl"), "")
    print_lines(
        f"The label changes in {counted(result.changed, 'row')} ({result.changed / result.a.rows:.1%})."
    )
    if result.changed:
        changes = [
            (a or "(none)", b or "(none)", *map(format_count, counts))
            for a, b, *counts in result.changes.head(_MATRIX_CLASSES).rows()
        ]
        print_lines("", make_table(["A says", "B says", "rows", "A right", "B right"], changes, "llr"))
    if hidden := max(0, len(result.changes) - _MATRIX_CLASSES):
        print_lines(make_text(f"... and {counted(hidden, 'rarer change')}; --json has them all", "dim"))


def _explain_no_winner(measure: str, low: float | None, result: Comparison) -> str:
    """Say why neither model is better on a measure. `low` is the start of its interval, if it has one."""
    if measure in ANSWERED_ROW_METRICS and has_unequal_coverage(result.differences):
        return "not comparable: each is of the rows it answers"
    return "" if low is None else "no clear difference"


def print_tuning(result: Tuning) -> None:
    """Print the measures before and after tuning and those of other sizes, or why the spec was kept."""
    before, after = result.before.measures(), result.after.measures()
    names = [
        name for name in ("accuracy", "log_loss", "calibration_error", "expected_cost") if name in before
    ]
    print_lines(make_text(f"Measured on {result.before.method}", "bold"), "")
    print_lines(
        make_table(
            ["", "before", "after"],
            [(measure, f"{before[measure]:.4f}", f"{after[measure]:.4f}") for measure in names],
            "lr",
        )
    )
    if result.kept_because:
        print_lines("", f"The spec is kept as it was, because {result.kept_because}.")
        return
    _print_ladder(result)
    if not result.improved:
        print_lines("", "The spec is cut down to the size allowed. That does not make it better.")


def _print_ladder(result: Tuning) -> None:
    """Print the size that was chosen, the best, and a few others, from the smallest to the largest."""
    rungs, losses = result.ladder.rows(), result.ladder["log_loss"].to_list()
    if len(rungs) < 2:
        return
    chosen, best = losses.index(result.after.log_loss), losses.index(min(losses))
    spread = {round(step * (len(rungs) - 1) / (_LADDER_ROWS - 1)) for step in range(_LADDER_ROWS)}
    rows = [
        (
            f"{terms:,}",
            f"{loss:.4f}",
            f"{accuracy:.4f}",
            "chosen" if index == chosen else "best" * (index == best),
        )
        for index, (terms, loss, accuracy) in enumerate(rungs)
        if index in {*spread, chosen, best}
    ]
    print_lines("", make_table(["terms", "log_loss", "accuracy", ""], rows, "rrrl"))
    if chosen != best:
        print_lines(
            "", "The chosen model is the smallest that is nearly as good as the best; see --tolerance."
        )
