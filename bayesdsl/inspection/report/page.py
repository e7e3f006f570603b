"""The report: evaluation, features, mistakes and findings on one self-contained page."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.atomic import PathLike, replacing
from bayesdsl._utils.extras import require
from bayesdsl._utils.progress import announce
from bayesdsl.columns.base import text_columns
from bayesdsl.distributions.term_protocols import SumOfPieces
from bayesdsl.errors import DataError, warn
from bayesdsl.evaluation.cross_validation import Protocol, explain_learned, refuse_overlap
from bayesdsl.evaluation.evaluate import assess, spec_or_model, tables_for
from bayesdsl.evaluation.metrics import Evaluation, HeldOut, rarer_class, telling_thresholds
from bayesdsl.inspection.diagnosis import Finding, findings, sample_for
from bayesdsl.inspection.explanation import verdict_on
from bayesdsl.inspection.html import rendered
from bayesdsl.inspection.importance import indicators, ranking
from bayesdsl.inspection.report import charts
from bayesdsl.inspection.report.charts import feature_chart
from bayesdsl.io.column_reader import Reader
from bayesdsl.io.sources import Table, TableLike, as_files
from bayesdsl.io.table import Batch
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.fitting import TrainedModel, fit_model
from bayesdsl.model.training import reader_for
from bayesdsl.spec.definition import tuning_figures
from bayesdsl.spec.parse import SpecLike
from bayesdsl.verify.expectations import ruling_on, title_of

_MISTAKES, _FEATURES, _WORDS, _CLASSES = 6, 24, 8, 200
# The characters of a mistaken row's text that are shown.
_QUOTED = 240


@dataclass(frozen=True, eq=False)
class Report:
    """`charts` has the overall Altair charts by name, and `features` one for each feature.

    `evaluation` is None if the table has no rows that are held out from the model or from its tuning.
    """

    evaluation: Evaluation | None
    findings: Sequence[Finding]
    charts: Mapping[str, Any] = field(repr=False)
    features: Mapping[str, Any] = field(repr=False)
    _content: Mapping[str, Any] = field(repr=False)

    @cached_property
    def html(self) -> str:
        """The whole page. It loads nothing from anywhere."""
        return rendered(
            "report.html",
            {"svg": _svg},
            title=f"{self._content['spec'].target}: Naive Bayes report",
            e=self.evaluation,
            findings=self.findings,
            charts=self.charts,
            feature_charts=self.features,
            **self._content,
        )

    def save(self, path: PathLike) -> None:
        """Write the page, atomically."""
        with replacing(path, DataError) as scratch:
            scratch.write_text(self.html, encoding="utf-8")


def report(
    spec: SpecLike | TrainedModel,
    table: TableLike,
    *,
    test: TableLike | None = None,
    test_size: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    group_by: str | None = None,
    order_by: str | None = None,
    by: str | None = None,
    quote_rows: bool = False,
) -> Report:
    """Evaluate a spec or a model as `evaluate` does, and describe it. `save(path)` writes the page.

    On a file that it was trained or tuned on, the model is described and not measured. Only with
    `quote_rows` does the page show single rows: the worst mistakes, and those that break an expectation.
    """
    for module in ("altair", "jinja2", "vl_convert"):
        require(module, extra="report", purpose="A report")
    subject, mistakes = spec_or_model(spec), _Mistakes()
    protocol = Protocol(test, test_size, folds, seed, group_by, order_by)
    opened, tested = tables_for(subject, table, test)
    evaluation: Evaluation | None = None
    if tested is None and (learned := explain_learned(subject, opened)):
        warn(f"the report has no measures of its own: {learned}")
        fitted = subject if isinstance(subject, Fitted) else fit_model(subject, opened)
    else:
        refuse_overlap(subject, opened, tested)
        evaluation, fitted = assess(subject, opened, replace(protocol, test=tested), by, mistakes.observe)
    sample, ranked = sample_for(fitted, opened, seed), ranking(fitted)
    factors = {factor.name: factor for factor in fitted.plan.active}
    announce("Drawing")
    described = [
        row | {"size": factors[row["feature"]].term.size()}
        for row in ranked.to_dicts()
        if row["feature"] in factors
    ]
    drawn = {
        row["feature"]: feature_chart(fitted, factors[row["feature"]], sample)
        for row in described[:_FEATURES]
    }
    nouns = {
        row["feature"]: term.piece_noun()
        for row in described
        if isinstance(term := factors[row["feature"]].term, SumOfPieces)
    }
    content = {
        "spec": fitted.spec,
        "source": _source(table, opened),
        "classes": len(fitted.classes),
        "features": described,
        "words": {name: _words(fitted, name) for name in list(nouns)[:_FEATURES]},
        "nouns": nouns,
        "expectations": [
            (title_of(own, number), str(own), ruling_on(own, fitted, opened, seed))
            for number, own in enumerate(fitted.spec.expectations, 1)
        ],
        "by": by,
        "quote_rows": quote_rows,
        "tuning_figures": tuning_figures(fitted.spec),
        "mistakes": mistakes.explained(reader_for(fitted.spec, opened)) if quote_rows else [],
    }
    overall = {"importance": charts.importance(ranked)}
    if evaluation is not None:
        overall = _evaluation_charts(evaluation) | overall
        content |= _evaluation_tables(evaluation)
    features = {name: chart for name, chart in drawn.items() if chart is not None}
    return Report(evaluation, findings(fitted, sample, evaluation), overall, features, content)


def _evaluation_charts(evaluation: Evaluation) -> dict[str, Any]:
    drawn = {"confusion": charts.confusion(evaluation), "calibration": charts.calibration(evaluation)}
    drawn["coverage"] = charts.coverage(evaluation)
    if len(evaluation.roc):
        drawn["roc"], drawn["gain"] = charts.roc(evaluation), charts.gain(evaluation)
        drawn["precision_recall"] = charts.precision_recall(evaluation)
    return drawn


def _evaluation_tables(evaluation: Evaluation) -> dict[str, Any]:
    confused = evaluation.confusion.filter(pl.col("actual") != pl.col("predicted"))
    return {
        "ranked": rarer_class(evaluation),
        "thresholds": telling_thresholds(evaluation).rows(),
        "confused": confused.sort("rows", descending=True, maintain_order=True).head(10).to_dicts(),
    }


def _source(table: TableLike, opened: Table) -> str:
    """File names without their folders, which mean nothing to the page's readers."""
    if not as_files(table):
        return ""
    names = [re.split(r"[/\\]", part.name)[-1] for part in opened.parts]
    return ", ".join(names if len(names) <= 3 else [*names[:3], "..."])


def _words(fitted: Fitted, name: str) -> list[tuple[str, list[dict[str, Any]]]]:
    groups = indicators(fitted, name, _WORDS).partition_by("class")[:_CLASSES]
    return [(str(group["class"][0]), group.to_dicts()) for group in groups]


class _Mistakes:
    """Keeps the rows whose true class the model thought least likely."""

    def __init__(self) -> None:
        self._worst: list[tuple[float, Batch, Fitted, str]] = []

    def observe(self, batch: Batch, held_out: HeldOut, models: Sequence[Fitted]) -> None:
        choice, labels = models[0].plan.predicted(held_out.posterior), models[0].classes.labels
        wrong = np.flatnonzero((choice != held_out.truth) & (choice >= 0) & (held_out.truth < len(labels)))
        chance = held_out.posterior[held_out.truth[wrong], wrong] / (
            held_out.posterior[choice[wrong], wrong] + 1e-300
        )
        for at in np.argsort(chance, kind="stable")[:_MISTAKES]:
            row = wrong[at]
            self._worst.append(
                (
                    chance[at],
                    batch.take(held_out.position[[row]]),
                    models[held_out.fold[row]],
                    str(labels[held_out.truth[row]]),
                )
            )
        self._worst = sorted(self._worst, key=lambda mistake: mistake[0])[:_MISTAKES]

    def explained(self, reader: Reader) -> list[dict[str, Any]]:
        shown = []
        for _, batch, model, actual in self._worst:
            verdict = verdict_on(model, reader, batch, int(batch.rows[0]))
            pieces = verdict.strongest(6)
            longest = max([abs(amount) for _, amount in pieces if math.isfinite(amount)] + [1e-9])
            texts = [batch.columns[column][0] for column in dict.fromkeys(text_columns(model.plan.inputs))]
            text = " · ".join(" ".join(str(text).split()) for text in texts if text)
            if len(text) > _QUOTED:
                text = text[:_QUOTED] + "…"
            bars = [(words, amount, 50 * min(1, abs(amount) / longest)) for words, amount in pieces]
            shown.append({"verdict": verdict, "actual": actual, "bars": bars, "text": text})
        return shown


def _svg(chart: Any) -> Any:
    vl_convert = require("vl_convert", extra="report", purpose="A report")
    markup = require("markupsafe", extra="report", purpose="A report").Markup
    # Vega escapes the text that it draws. An SVG inside HTML needs no namespaces, and so names no address.
    svg = vl_convert.vegalite_to_svg(chart.to_dict(validate=False), allowed_base_urls=[])
    return markup(re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg, count=2))
