"""The charts that `Model.plot` gives: importance, one column's effect, or what a pair of columns adds."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from bayesdsl.errors import SpecError, listed
from bayesdsl.inspection.importance import rank_columns
from bayesdsl.inspection.plots.curves import CurveSource
from bayesdsl.inspection.plots.drawing import MOST_BARS, draw_curve, draw_importance, draw_pair
from bayesdsl.inspection.plots.style import Chart, import_altair
from bayesdsl.inspection.steps import list_steps
from bayesdsl.io.sources import TableLike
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
    is_pair = isinstance(column, tuple | list)
    columns = list(column) if is_pair else [str(column)]
    if is_pair and (len(columns) != 2 or columns[0] == columns[1]):
        raise SpecError(f"plot takes one column or two different ones, not {listed(columns)}")
    # A wrong name is refused by the whole model, which can suggest the right one.
    for name in columns:
        list_steps(fitted, name)
    source = CurveSource(fitted, columns, data)
    if is_pair:
        return draw_pair(source.compute_pair(columns, class_index), _WIDTH)
    return draw_curve(source.compute_curve(columns[0], class_index), _WIDTH)


def plot_importance(fitted: FittedModel, ranking: pl.DataFrame, width: int) -> Chart:
    """Draw a ranking of columns, under their labels, or of features."""
    names = ranking.to_series().head(MOST_BARS).to_list()
    if "column" in ranking.columns:
        names = [describe_column(fitted.spec, name).label for name in names]
    return draw_importance(ranking, names, width)
