"""The charts that a `Model` gives: importance, the effect of a column or a pair, and one row's evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from bayesdsl.errors import DataError, SpecError, listed
from bayesdsl.inspection.explanation import explain_rows
from bayesdsl.inspection.formatting import shorten
from bayesdsl.inspection.importance import rank_columns
from bayesdsl.inspection.plots.curves import MOST_WORDS, CurveSource, choose_words
from bayesdsl.inspection.plots.drawing import (
    MOST_BARS,
    draw_curve,
    draw_evidence,
    draw_importance,
    draw_pair,
    draw_words,
)
from bayesdsl.inspection.plots.style import Chart, import_altair
from bayesdsl.inspection.steps import has_steps, holds_arrays, list_steps
from bayesdsl.inspection.word_effects import rank_words
from bayesdsl.io.sources import TableLike
from bayesdsl.model.evidence import View
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Label
from bayesdsl.spec.descriptions import describe_column

# In pixels: the width of a chart in a notebook.
_WIDTH = 520


def plot_model(
    fitted: FittedModel, column: str | Sequence[str] | None, data: TableLike | None, label: Label | None
) -> Chart:
    """Draw the importance of all columns, or the effect of one or two on the class `label`."""
    import_altair()
    if column is None:
        if data is not None or label is not None:
            raise SpecError("importance needs no table and no class; name a column to draw its effect")
        return plot_importance(fitted, rank_columns(fitted), _WIDTH)
    class_index = None if label is None else fitted.get_class_index(label)
    if not isinstance(column, str | tuple | list):
        raise SpecError(
            f"plot takes a column's name, or a pair, and then a table; not a {type(column).__name__} first"
        )
    is_pair = not isinstance(column, str)
    columns = [column] if isinstance(column, str) else list(column)
    if is_pair and (len(columns) != 2 or columns[0] == columns[1]):
        raise SpecError(f"plot takes one column or two different ones, not {listed(columns)}")
    if not is_pair and not has_steps(fitted, columns[0]) and not holds_arrays(fitted, columns[0]):
        return draw_words(
            choose_words(fitted, rank_words(fitted, columns[0], MOST_WORDS), class_index), _WIDTH
        )
    # A wrong name is refused by the whole model, which can suggest the right one.
    for name in columns:
        list_steps(fitted, name)
    source = CurveSource(fitted, columns, data)
    if is_pair:
        return draw_pair(source.compute_pair(columns, class_index), _WIDTH)
    return draw_curve(source.compute_curve(columns[0], class_index), _WIDTH)


def plot_explanation(
    fitted: FittedModel, record: Mapping[str, Any], label: Label | None, by: View, top: int
) -> Chart:
    """Draw the `top` strongest lines of a record's evidence for the class `label`, or the chosen one."""
    import_altair()
    if not isinstance(record, Mapping):
        raise DataError(
            f"a record is a mapping from column names to values, not a {type(record).__name__}; "
            "pass a dict, such as frame.row(0, named=True)"
        )
    if not isinstance(top, int) or top < 1:
        raise SpecError(f"top is a whole number of at least 1, not {top!r}")
    (explanation,) = explain_rows(fitted, [record], [0], label, by)
    unit = "log-odds"
    if explanation.runner_up is not None:
        unit += (
            f" of {shorten(str(explanation.favoured), 24)} against {shorten(str(explanation.runner_up), 24)}"
        )
    return draw_evidence(
        explanation.list_strongest(top), explanation.title.removeprefix("Row 0: "), unit, _WIDTH
    )


def plot_importance(fitted: FittedModel, ranking: pl.DataFrame, width: int) -> Chart:
    """Draw a ranking of columns, under their labels, or of features."""
    names = ranking.to_series().head(MOST_BARS).to_list()
    if "column" in ranking.columns:
        names = [describe_column(fitted.spec, name).label for name in names]
    return draw_importance(ranking, names, width)
