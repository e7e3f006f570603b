"""A model at a glance, as plain data for the terminal and as HTML for a notebook."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

from bayesdsl.distributions.term_protocols import Discrete
from bayesdsl.errors import counted
from bayesdsl.inspection.importance import indicators, ranking
from bayesdsl.inspection.parameters import percent, priors, shortened
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor


def headline(fitted: Fitted) -> str:
    return (
        f"{fitted.spec.target!r} from {counted(len(fitted.spec.features), 'feature')}: "
        f"{counted(len(fitted.classes), 'class', 'classes')}, "
        f"{counted(int(fitted.summary.rows.sum()), 'row')}"
    )


def overview(fitted: Fitted, top: int, most_features: int | None = None) -> dict[str, Any]:
    """Classes, and features by importance with what marks each class out."""
    factors = {factor.name: factor for factor in fitted.plan.factors}
    classes = {str(label): at for at, label in enumerate(fitted.classes.labels)}
    features = [
        row
        | {
            "size": factors[row["feature"]].term.size(),
            "by_class": _Marks(fitted, factors[row["feature"]], classes, top),
        }
        for row in ranking(fitted)[:most_features].to_dicts()
    ]
    return {
        "target": fitted.spec.target,
        "description": fitted.spec.description,
        "rows": int(fitted.summary.rows.sum()),
        "abstain_below": fitted.spec.abstain_below,
        "compact": fitted.compact,
        "classes": priors(fitted).to_dicts(),
        "features": features,
    }


@dataclass(frozen=True, eq=False)
class _Marks(Mapping[str, str]):
    """What marks each class out in one feature. It is worded on demand, as few of many are shown."""

    fitted: Fitted
    factor: Factor
    classes: Mapping[str, int]
    top: int

    @cached_property
    def _telling(self) -> dict[str, str] | None:
        if not isinstance(self.factor.term, Discrete):
            return None
        marks: dict[str, list[str]] = {}
        for label, value, _, ratio in indicators(self.fitted, self.factor.name, self.top).iter_rows(
            buffer_size=64
        ):
            text = "(missing)" if value is None else value if value == value.strip() else repr(value)
            marks.setdefault(str(label), []).append(
                f"{shortened(text)} ×{ratio:,.{0 if ratio >= 10 else 1}f}"
            )
        return {label: ", ".join(texts) for label, texts in marks.items()}

    def __getitem__(self, label: str) -> str:
        if self._telling is None:
            return self.factor.term.describe(self.classes[label])
        return self._telling[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self.classes if self._telling is None else self._telling)

    def __len__(self) -> int:
        return len(self.classes if self._telling is None else self._telling)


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
        "th",
        "feature",
        "distribution",
        "importance",
        *(f"{shortened(str(c['class']))} ({c['prior']:.0%})" for c in classes),
    )
    body = "".join(
        row(
            "td",
            shortened(f["feature"]),
            f["distribution"],
            percent(f["share"]),
            *(f["by_class"].get(str(c["class"]), "") for c in classes),
        )
        for f in view["features"]
    )
    return (
        "<div><p><b>Naive Bayes</b> for "
        f"{escape(headline(fitted))}</p><table><thead>{head}</thead><tbody>{body}</tbody></table></div>"
    )
