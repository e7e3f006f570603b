"""A model at a glance, as plain data for the terminal and as HTML for a notebook."""

from __future__ import annotations

import datetime
import math
from html import escape
from typing import Any

from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import counted
from bayesdsl.insight.importance import ranking
from bayesdsl.insight.indicators import indicators
from bayesdsl.insight.parameters import factor_named, priors
from bayesdsl.terms.term import Lookup, Normal, Rate, Term, Tokens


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
            "size": size_of(factor_named(fitted, row["feature"]).term),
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


def size_of(term: Term) -> str:
    if isinstance(term, Tokens):
        return counted(len(term.vocabulary), "token")
    return counted(len(term.levels), "level") if isinstance(term, Lookup) and term.finder else ""


def _marks(fitted: Fitted, name: str, top: int) -> dict[str, str]:
    term, labels = factor_named(fitted, name).term, map(str, fitted.classes.labels)
    if isinstance(term, Rate):
        return {label: f"rate {rate:.4g}" for label, rate in zip(labels, term.rate, strict=True)}
    if isinstance(term, Normal):
        return {label: _bell(term, at) for at, label in enumerate(labels)}
    marks: dict[str, list[str]] = {}
    for label, value, _, ratio in indicators(fitted, name, top).iter_rows():
        text = "(missing)" if value is None else value if value == value.strip() else repr(value)
        marks.setdefault(str(label), []).append(f"{text} ×{ratio:,.{0 if ratio >= 10 else 1}f}")
    return {label: ", ".join(texts) for label, texts in marks.items()}


def _bell(term: Normal, at: int) -> str:
    mean, spread = term.mean[at], math.sqrt(term.variance[at])
    if term.logarithmic:
        return f"median {math.exp(mean):.4g}, spread ×{math.exp(min(spread, 700)):.3g}"
    if term.dates and abs(mean) < 6e10:
        return (
            f"{datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=mean):%Y-%m-%d} "
            f"± {spread / 86400:,.1f} days"
        )
    return f"{_figure(mean)} ± {_figure(spread)}"


def _figure(number: float) -> str:
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:.4g}"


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
