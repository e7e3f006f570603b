"""Print evaluations, comparisons and the result of tuning as text for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from bayesdsl.cli.terminal import MOST_CLASSES, format_count, make_table, make_text, print_lines
from bayesdsl.errors import counted, quoted
from bayesdsl.evaluation.compare import Comparison, has_unequal_coverage
from bayesdsl.evaluation.groups import GROUP_METRICS, GROUP_RATES, MISSING_SEGMENT, explain_undefined
from bayesdsl.evaluation.metrics import (
    ANSWERED_ROW_METRICS,
    NO_PREDICTION,
    Evaluation,
    select_abstention_rows,
)
from bayesdsl.inspection.formatting import format_figure, format_profit

if TYPE_CHECKING:
    from bayesdsl.tuning.tune import Tuning

# A confusion matrix has at most this many classes. A list of pairs of classes has at most as many lines.
_MATRIX_CLASSES = 10
_MOST_SEGMENTS = 50
_SEGMENT_MEASURES = ("accuracy", "baseline", "log_loss", "roc_auc", "expected_cost", "coverage")
_LADDER_ROWS = 5


def print_evaluation(result: Evaluation, rank_was_named: bool) -> None:
    """Print the measures, the classes, the confusion matrix and whichever other tables apply.

    If the user named the ranked class and it has no lift, that is said.
    """
    print_lines(make_text(f"{counted(result.rows, 'row')}, {result.method}", "bold"), "")
    _print_measures(result)
    _print_classes(result)
    _print_confusion(result)
    if result.ranked_class is not None and (
        rank_was_named or result.ranked_class in result.average_precision
    ):
        _print_lift(result, result.ranked_class)
    _print_abstention(result)
    if result.segments is not None:
        _print_segments(result, result.segments)


def _print_measures(result: Evaluation) -> None:
    notes = {name: f"± {format_figure(spread)} across folds" for name, spread in result.spread.items()}
    notes["baseline"] = "always guessing the commonest class"
    notes["roc_auc"] = "" if result.roc_auc_exact else "from a histogram of the scores"
    notes["coverage"] = "share answered; accuracy and the like are of those"
    rows = [
        (name, format_figure(value), make_text(notes.get(name, ""), "dim"))
        for name, value in result.measures().items()
        if name not in GROUP_METRICS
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
        (
            f"{share:.0%}",
            f"{precision:.3f}",
            f"{recall:.3f}",
            f"{lift:.2f}",
            f"{threshold:.3f}",
            *(format_profit(value, result.lift["profit"]) for value in profit),
        )
        for _, share, precision, recall, lift, threshold, *profit in result.lift.filter(
            pl.col("class") == label
        ).rows()
    ]
    header = ["top", "precision", "recall (gain)", "lift", "threshold", "profit"]
    print_lines("", f"Ranked by P({label}): average precision {result.average_precision[label]:.3f}")
    print_lines(make_table(header[: len(rows[0])], rows, "r"))
    if result.best_lists is None:
        return
    _, share, count, _, profit = result.best_lists.row(by_predicate=pl.col("class") == label)
    best = f"the top {share:.1%} ({count:,.0f} of these rows)"
    print_lines(
        f"The best list is {best}, for a profit of {format_profit(profit, result.lift['profit'])}."
        if count
        else "The best list is empty: no cut makes a profit.",
        make_text("Profit is the cost saved on these rows, against an empty list.", "dim"),
    )


def _print_abstention(result: Evaluation) -> None:
    """Print what each threshold for abstaining would give. With costs, also print what it would give up."""
    if len(thresholds := select_abstention_rows(result)) < 2:
        return
    columns = {
        "abstain_below": [f"{threshold:g}" for threshold in thresholds["threshold"]],
        **{name: [f"{share:.1%}" for share in thresholds[name]] for name in ("coverage", "accuracy")},
    }
    notes = []
    if result.fallback_class is not None:
        if not thresholds["true_positive_rate"].has_nulls():
            columns["selected"] = [f"{share:.1%}" for share in thresholds["selection_rate"]]
            columns["found"] = [f"{share:.1%}" for share in thresholds["true_positive_rate"]]
            ranked = quoted(str(result.ranked_class))
            notes.append(f"Selected and found: the share predicted {ranked}, of all rows and of its own.")
        columns["profit"] = [format_profit(profit, thresholds["profit"]) for profit in thresholds["profit"]]
        notes.append(
            f"Profit is the cost that answers save, against {quoted(result.fallback_class)} for all."
        )
    notes.append("To choose a threshold that holds on new rows, use `bayesdsl threshold`.")
    print_lines("", make_table(list(columns), zip(*columns.values(), strict=True), "lr"))
    print_lines(*(make_text(note, "dim") for note in notes))


def _print_segments(result: Evaluation, segments: pl.DataFrame) -> None:
    """Print the measures for each value of the `--by` column or, of many values, for the commonest."""
    shown, names = segments, [name for name in _SEGMENT_MEASURES if name in segments.columns]
    if len(segments) > _MOST_SEGMENTS:
        shown = segments.sort("rows", descending=True, maintain_order=True).head(_MOST_SEGMENTS)
    shown = shown.with_columns(pl.col("segment").fill_null(MISSING_SEGMENT))
    rows = [
        (row["segment"], format_count(row["rows"]), *(format_figure(row[name]) for name in names))
        for row in shown.to_dicts()
    ]
    print_lines("", make_table(["segment", "rows", *names], rows, "lr"))
    if len(shown) < len(segments):
        print_lines(
            make_text(f"These are the {len(shown)} largest of {len(segments):,}; --json has them all.", "dim")
        )
    if result.ranked_class is None:
        print_lines(make_text("To see how often each segment is given a class, add --rank CLASS.", "dim"))
    else:
        _print_group_rates(result, shown)


def _print_group_rates(result: Evaluation, shown: pl.DataFrame) -> None:
    """Print how often the segments are given the ranked class, and how far apart they all are."""

    def format_rate(row: dict[str, float | None], rate: str) -> str:
        if row[rate] is None:
            return "-"
        return f"{row[rate]:.3f} ({row[f'{rate}_low']:.3f}-{row[f'{rate}_high']:.3f})"

    rates = [(row["segment"], *(format_rate(row, rate) for rate in GROUP_RATES)) for row in shown.to_dicts()]
    print_lines("", f"How often {quoted(str(result.ranked_class))} is predicted, with 95% intervals")
    print_lines(make_table(["segment", *GROUP_RATES], rates, "lr"), "")
    notes = ("the least selection rate over the greatest", "the widest gap in either positive rate")
    gaps = [
        (
            name,
            format_figure(getattr(result, name)),
            make_text(explain_undefined(name, result.segments) or note, "dim"),
        )
        for name, note in zip(GROUP_METRICS, notes, strict=True)
    ]
    print_lines(make_table(["", "", ""], gaps, "lrl"))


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
