"""What `explain --to` prints: the smallest change of each row, in the spec's own words or as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from bayesdsl.cli.rendering import print_json
from bayesdsl.cli.terminal import make_table, make_text, print_lines
from bayesdsl.distributions.lookup import MISSING
from bayesdsl.errors import counted
from bayesdsl.inspection.explanation import read_numbered_rows
from bayesdsl.inspection.formatting import format_probability, format_row_share, shorten
from bayesdsl.io.sources import TableLike
from bayesdsl.model.fitted import FittedModel
from bayesdsl.spec.definition import Spec
from bayesdsl.spec.descriptions import ColumnDescription, describe_column
from bayesdsl.verify.counterfactuals import Counterfactual, CounterfactualFinder

# So many of the columns that were free to change are named.
_MOST_NAMED = 12


def print_counterfactuals(
    fitted: FittedModel,
    data: TableLike,
    rows: Sequence[int],
    to: str,
    change: Sequence[str] | None,
    max_changes: int,
    *,
    as_json: bool,
) -> None:
    """Find and print the counterfactual of each of these rows of a table."""
    finder = CounterfactualFinder(fitted, to, change, max_changes)
    reader, batches = read_numbered_rows(fitted, data, rows)
    results = [(row, finder.find_for_row(reader, batches[row])) for row in rows]
    if as_json:
        print_json([_to_dict(fitted.spec, finder, row, result) for row, result in results])
        return
    for index, (row, result) in enumerate(results):
        if index:
            print()
        _print_result(fitted.spec, finder, row, result)


def _print_result(spec: Spec, finder: CounterfactualFinder, row: int, result: Counterfactual) -> None:
    to = shorten(str(result.to))
    before = "undefined" if math.isnan(result.before) else format_probability(result.before)
    if result.prediction == result.to:
        print_lines(make_text(f"Row {row}: {to} ({before}) is predicted, so nothing need change.", "bold"))
        return
    now = "nothing" if result.prediction is None else shorten(str(result.prediction))
    print_lines(make_text(f"Row {row}: {now} is predicted, and P({to}) is {before}.", "bold"))
    if result.changes is None or result.after is None:
        print_lines(make_text(_describe_failure(spec, finder, to)))
        return
    lines = []
    for change in result.changes:
        column = describe_column(spec, change.column)
        values = (_format_value(column, value) for value in (change.old, change.new))
        lines.append((column.label, *values, format_row_share(change.size)))
    print_lines(
        "",
        make_table(["change", "from", "to", "move"], lines, "lllr"),
        "",
        make_text(f"Then {to} is predicted, and P({to}) is {format_probability(result.after)}."),
        make_text("A move is measured in shares of the training rows.", "dim"),
    )


def _describe_failure(spec: Spec, finder: CounterfactualFinder, to: str) -> str:
    """Say which changes were ruled out."""
    labels = [shorten(describe_column(spec, name).label) for name in finder.columns]
    if not labels:
        return f"No change leads to {to}: the model does not use the columns that may change."
    named = ", ".join(labels[:_MOST_NAMED])
    if len(labels) > _MOST_NAMED:
        named += f" and {counted(len(labels) - _MOST_NAMED, 'other column')}"
    if finder.max_changes < len(labels):
        named = f"up to {finder.max_changes} of {named}"
    return f"No change of {named} leads to {to}, within what training saw."


def _format_value(column: ColumnDescription, value: Any) -> str:
    return MISSING if value is None else column.name_level(value)


def _to_dict(spec: Spec, finder: CounterfactualFinder, row: int, result: Counterfactual) -> dict[str, Any]:
    """Return a counterfactual as plain data, in which dates and times are text."""

    def to_plain(value: Any) -> Any:
        return value if isinstance(value, str | int | float | None) else str(value)

    changes = [
        {
            "column": change.column,
            "label": describe_column(spec, change.column).label,
            "from": to_plain(change.old),
            "to": to_plain(change.new),
            "move": change.size,
        }
        for change in result.changes or ()
    ]
    return {
        "row": row,
        "to": result.to,
        "prediction": result.prediction,
        "changeable": finder.columns,
        "max_changes": finder.max_changes,
        "changes": None if result.changes is None else changes,
        "probability_before": result.before,
        "probability_after": result.after,
    }
