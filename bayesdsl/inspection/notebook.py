"""Display a model as HTML, when it is the last line of a notebook's cell."""

from __future__ import annotations

from typing import Any

from bayesdsl._utils.display import MOST_ROWS, render_display, render_sentence, render_table
from bayesdsl.inspection.column_overview import describe_columns
from bayesdsl.inspection.formatting import format_effect, format_probability, shorten
from bayesdsl.inspection.overview import describe_model
from bayesdsl.inspection.plots.curves import choose_classes
from bayesdsl.model.fitted import FittedModel

# So many classes are shown, each with so many values of a column, cut to so many characters.
_MOST_CLASSES, _MOST_VALUES, _LONGEST_VALUE = 4, 3, 30


def render_notebook_html(fitted: FittedModel) -> str:
    """Render the most important columns, each with a few of its effects on the largest classes."""
    columns = describe_columns(fitted, _MOST_VALUES)["columns"]
    classes = [0, 1] if len(fitted.classes) == 2 else choose_classes(fitted, None, _MOST_CLASSES)
    labels = [str(fitted.classes.labels[index]) for index in classes]

    def list_effects(entries: list[dict[str, Any]]) -> str:
        return "; ".join(
            f"{shorten(entry['value'], _LONGEST_VALUE)}: {format_effect(entry['effect'])}"
            for entry in entries
        )

    headings = [
        f"{shorten(label, _LONGEST_VALUE)} ({format_probability(fitted.prior[index])})"
        for label, index in zip(labels, classes, strict=True)
    ]
    rows = [
        [
            column["label"],
            format_probability(column["share"]),
            *(list_effects(column["by_class"][label]) for label in labels),
        ]
        for column in columns[:MOST_ROWS]
    ]
    shown = "Each class has" if len(classes) == len(fitted.classes) else "Each of the largest classes has"
    return render_display(
        f"Naive Bayes for {describe_model(fitted)}",
        render_sentence(fitted.spec.description),
        render_table(["column", "importance", *headings], rows, len(columns)),
        render_sentence(
            f"{shown} its prior, and some values' effects on its log-odds. plot(column) draws them all."
        ),
    )
