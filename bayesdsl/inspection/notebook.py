"""Display a model as HTML, when it is the last line of a notebook's cell."""

from __future__ import annotations

from html import escape

from bayesdsl.inspection.formatting import format_probability, shorten
from bayesdsl.inspection.overview import build_overview, describe_model
from bayesdsl.model.fitted import FittedModel


def render_notebook_html(fitted: FittedModel) -> str:
    """Render an HTML table of the twenty most important features, for the first six classes."""
    summary = build_overview(fitted, top=3, most_features=20)
    classes = summary["classes"][:6]

    def render_row(tag: str, *cells: object) -> str:
        content = "".join(f'<{tag} style="text-align:left">{escape(str(cell))}</{tag}>' for cell in cells)
        return f"<tr>{content}</tr>"

    head = render_row(
        "th",
        "feature",
        "distribution",
        "importance",
        *(f"{shorten(str(entry['class']))} ({entry['prior']:.0%})" for entry in classes),
    )
    body = "".join(
        render_row(
            "td",
            shorten(feature["feature"]),
            feature["distribution"],
            format_probability(feature["share"]),
            *(feature["by_class"].get(str(entry["class"]), "") for entry in classes),
        )
        for feature in summary["features"]
    )
    return (
        "<div><p><b>Naive Bayes</b> for "
        f"{escape(describe_model(fitted))}</p><table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )
