"""A model at a glance, as plain data for the terminal and as HTML for a notebook."""

from __future__ import annotations

from html import escape
from typing import Any

from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import counted
from bayesdsl.insight.importance import ranking
from bayesdsl.insight.indicators import indicators
from bayesdsl.insight.parameters import priors


def headline(fitted: Fitted) -> str:
    return (
        f"{fitted.spec.target!r} from {counted(len(fitted.spec.features), 'feature')}: "
        f"{counted(len(fitted.classes), 'class', 'classes')}, "
        f"{counted(int(fitted.summary.rows.sum()), 'row')}"
    )


def overview(fitted: Fitted, top: int, most_features: int | None = None) -> dict[str, Any]:
    """Classes, and features by importance with what marks each class out."""
    features = [
        row
        | {
            "size": fitted.factor(row["feature"]).term.size(),
            "by_class": _marks(fitted, row["feature"], top),
        }
        for row in ranking(fitted)[:most_features].to_dicts()
    ]
    return {
        "target": fitted.spec.target,
        "description": fitted.spec.description,
        "rows": int(fitted.summary.rows.sum()),
        "compact": fitted.compact,
        "classes": priors(fitted).to_dicts(),
        "features": features,
    }


def _marks(fitted: Fitted, name: str, top: int) -> dict[str, str]:
    term = fitted.factor(name).term
    if term.items() is None:
        return {str(label): term.describe(at) for at, label in enumerate(fitted.classes.labels)}
    marks: dict[str, list[str]] = {}
    for label, value, _, ratio in indicators(fitted, name, top).iter_rows():
        text = "(missing)" if value is None else value if value == value.strip() else repr(value)
        marks.setdefault(str(label), []).append(f"{text} ×{ratio:,.{0 if ratio >= 10 else 1}f}")
    return {label: ", ".join(texts) for label, texts in marks.items()}


def notebook_html(fitted: Fitted) -> str:
    """The twenty most important features, for the first six classes."""
    view = overview(fitted, top=3, most_features=20)
    classes = view["classes"][:6]

    def row(tag: str, *cells: object) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left">{escape(str(c))}</{tag}>' for c in cells)
            + "</tr>"
        )

    head = row(
        "th", "feature", "distribution", "bits", *(f"{c['class']} ({c['prior']:.0%})" for c in classes)
    )
    body = "".join(
        row(
            "td",
            f["feature"],
            f["distribution"],
            f"{f['importance']:.3f}",
            *(f["by_class"].get(str(c["class"]), "") for c in classes),
        )
        for f in view["features"]
    )
    return (
        "<div><p><b>Naive Bayes</b> for "
        f"{escape(headline(fitted))}</p><table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )
