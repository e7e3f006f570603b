"""Build the report: what a model is, how good it is and what it does with each column, on one HTML page.

`report` gathers the content. `columns` makes the cards of the columns, `sentences` puts numbers into words,
and `charts` draws the measures and the terms. `points`, `groups` and `provenance` each gather a section, and
`templates/report.html` lays it all out.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bayesdsl._utils.atomic import PathLike, write_atomically
from bayesdsl._utils.display import render_page
from bayesdsl._utils.extras import import_extra
from bayesdsl._utils.progress import report_progress
from bayesdsl.columns.base import iter_source_inputs, sum_text_column_costs
from bayesdsl.distributions.term_protocols import SumOfPieces
from bayesdsl.errors import DataError, collect_warnings, warn
from bayesdsl.evaluation.accumulator import HeldOutRows
from bayesdsl.evaluation.cross_validation import HoldOutOptions, describe_overlap, refuse_overlap
from bayesdsl.evaluation.evaluate import (
    ProtectedGroups,
    evaluate_protected_groups,
    load_spec_or_model,
    open_train_and_test,
    run_evaluation,
)
from bayesdsl.evaluation.metrics import Evaluation, select_abstention_rows
from bayesdsl.inspection.diagnosis import Finding, collect_findings, draw_sample
from bayesdsl.inspection.explanation import explain_row
from bayesdsl.inspection.formatting import format_profit
from bayesdsl.inspection.html import render_template
from bayesdsl.inspection.importance import rank_columns, rank_features, rank_indicators
from bayesdsl.inspection.plots.curves import RARE_SHARE, find_focus_class
from bayesdsl.inspection.plots.plot import plot_importance
from bayesdsl.inspection.report import charts
from bayesdsl.inspection.report.columns import LEAST_ROWS, WIDTH, ColumnSection, build_column_section
from bayesdsl.inspection.report.groups import build_group_cards
from bayesdsl.inspection.report.points import build_points_section, choose_scorecard
from bayesdsl.inspection.report.provenance import describe_provenance
from bayesdsl.inspection.report.sentences import describe_purpose, describe_quality
from bayesdsl.io.column_reader import BatchReader
from bayesdsl.io.sources import Table, TableLike
from bayesdsl.io.table import Batch
from bayesdsl.model.evidence import View
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.fitting import PublicModel, fit_model
from bayesdsl.model.plan import Label
from bayesdsl.model.scorecard import Points
from bayesdsl.model.training import make_column_reader
from bayesdsl.spec.definition import collect_inputs, find_tuning_figures
from bayesdsl.spec.descriptions import describe_column
from bayesdsl.spec.parse import SpecLike
from bayesdsl.verify.expectations import name_expectation, verify_expectation

_MOST_MISTAKES = 6
# Only this many features get a chart, and only this many get a list of words.
_MOST_FEATURES = 24
# Such a list has this many words for each class, and this many classes.
_MOST_WORDS, _MOST_CLASSES = 8, 200
# This many characters of a misclassified row's text are shown.
_LONGEST_QUOTE = 240


@dataclass(frozen=True, eq=False)
class Report:
    """A report on a model and its data, as `report` returns it.

    Attributes:
        evaluation: The measures on held-out rows, or None if the model was trained or tuned on the table.
        findings: What `diagnose` finds.
        charts: The Altair charts of the whole model, by name, such as "confusion" and "importance".
        columns: An Altair chart of the effect of each column that the page draws, by name.
        pairs: A heat map of each pair of columns that the page draws, by their two names.
        features: An Altair chart of the fitted distribution of each feature that has one, by name.
        html: The whole page.
    """

    evaluation: Evaluation | None
    findings: Sequence[Finding]
    charts: Mapping[str, Any] = field(repr=False)
    columns: Mapping[str, Any] = field(repr=False)
    pairs: Mapping[tuple[str, str], Any] = field(repr=False)
    features: Mapping[str, Any] = field(repr=False)
    _content: Mapping[str, Any] = field(repr=False)

    @cached_property
    def html(self) -> str:
        """The whole page. It loads nothing from anywhere."""
        return render_template(
            "report.html",
            {"svg": _render_svg, "profit": format_profit},
            title=f"{self._content['target']}: Naive Bayes report",
            evaluation=self.evaluation,
            findings=self.findings,
            charts=self.charts,
            feature_charts=self.features,
            **self._content,
        )

    def save(self, path: PathLike) -> None:
        """Write the page to a file, atomically.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            DataError: If the file cannot be written.

        Example:
            >>> import bayesdsl
            >>> table = {"plan": ["basic", "pro"] * 10, "churned": ["yes", "no"] * 10}
            >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
            >>> bayesdsl.report(spec, table).save("report.html")
        """
        with write_atomically(path, DataError) as scratch:
            scratch.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        return render_page(self.html, f"Report on {self._content['target']}")


def report(
    spec: SpecLike | PublicModel,
    table: TableLike,
    *,
    test: TableLike | None = None,
    test_size: float | None = None,
    folds: int | None = None,
    seed: int = 0,
    group_by: str | None = None,
    order_by: str | None = None,
    by: str | None = None,
    rank: Label | None = None,
    points: Label | Points | None = None,
    by_term: bool = False,
    quote_rows: bool = False,
) -> Report:
    """Evaluate a spec or a model as `evaluate` does, and describe it on one self-contained HTML page.

    On a file that the model was trained or tuned on, it is described but not measured, with a warning.

    Args:
        spec: A spec or a trained model, or the path of either.
        table: Labelled rows. A spec is trained on them, and a trained model is measured on them.
        test: A table to measure on, after training on all of `table`.
        test_size: The rows of `table` to hold out, as a share below 1 or as a number.
        folds: The number of folds. If no way to hold out rows is given, 5 folds are used.
        seed: The seed of every random choice.
        group_by: A column whose rows with one value are held out together.
        order_by: A column by which each row is scored only from earlier rows.
        by: A column for each of whose values the measures are also given.
        rank: The class of the lift table and of the groups' rates. The default is the rarer of two.
        points: The class that the scorecard's points favour, or `Points` with a scale. By default a model
            of two classes that has a scorecard shows it for the commoner one.
        by_term: Whether the page shows each feature's fitted distribution, instead of each column's effect.
        quote_rows: Whether the page may show single rows of the table: the worst mistakes, rows that break
            an expectation, and levels that fewer than five rows have.

    Returns:
        The report, whose `save` writes the page.

    Raises:
        MissingExtraError: If the `report` extra is not installed.
        SpecError: If the spec is invalid, a class does not exist, or `points` is given and the model has no
            scorecard.
        DataError: If a table cannot be read or does not fit the spec.

    Example:
        >>> import bayesdsl
        >>> table = {"plan": ["basic", "pro"] * 10, "churned": ["yes", "no"] * 10}
        >>> spec = {"target": "churned", "features": {"plan": "categorical"}}
        >>> result = bayesdsl.report(spec, table)
        >>> result.evaluation.accuracy, list(result.columns)
        (1.0, ['plan'])
    """
    for module in ("altair", "jinja2", "vl_convert"):
        import_extra(module, extra="report", purpose="A report")
    subject, mistakes = load_spec_or_model(spec), _WorstMistakes()
    protocol = HoldOutOptions(test, test_size, folds, seed, group_by, order_by)
    opened, test_table = open_train_and_test(subject, table, test)
    evaluation: Evaluation | None = None
    protected = ProtectedGroups({}, {})
    if test_table is None and (reason := describe_overlap(subject, opened)):
        warn(f"the report has no measures of its own: {reason}")
        fitted = subject if isinstance(subject, FittedModel) else fit_model(subject, opened)
    else:
        refuse_overlap(subject, opened, test_table)
        protocol = replace(protocol, test=test_table)
        evaluation, fitted = run_evaluation(subject, opened, protocol, by, mistakes.observe, rank=rank)
        protected = evaluate_protected_groups(subject, opened, protocol, rank)
    stored = fitted
    if fitted is not subject and not fitted.summary.counted_tables:
        # The sum of the folds records no files, so its fingerprint would not be that of what `fit` stores.
        with collect_warnings():
            stored = fit_model(fitted.spec, opened)
    card = choose_scorecard(fitted, points)
    least_rows = 0 if quote_rows else LEAST_ROWS
    sample, ranked = draw_sample(fitted, opened, seed), rank_features(fitted)
    factors = {factor.name: factor for factor in fitted.plan.active}
    report_progress("Drawing")
    feature_rows = [
        row | {"size": factors[row["feature"]].term.size()}
        for row in ranked.to_dicts()
        if row["feature"] in factors
    ]
    feature_charts = {
        row["feature"]: charts.draw_feature(fitted, factors[row["feature"]], sample)
        for row in feature_rows[:_MOST_FEATURES]
    }
    nouns = {
        row["feature"]: term.piece_noun()
        for row in feature_rows
        if isinstance(term := factors[row["feature"]].term, SumOfPieces)
    }
    ranking, reader = rank_columns(fitted), make_column_reader(fitted.spec, opened)
    section = ColumnSection()
    if not by_term:
        section = build_column_section(fitted, ranking, opened, seed=seed, quote_rows=quote_rows)
    content = {
        "spec": fitted.spec,
        "target": describe_column(fitted.spec, fitted.spec.target).label,
        "purpose": describe_purpose(fitted, ranking),
        "quality": [] if evaluation is None else describe_quality(evaluation),
        "source": _describe_source(opened),
        "by_term": by_term,
        "section": section,
        "least_rows": LEAST_ROWS,
        "rare_share": RARE_SHARE,
        "other_shares": ranking["share"][len(section.cards) :].to_list(),
        "unused": _list_unused_columns(fitted),
        "focus": fitted.classes.labels[find_focus_class(fitted)] if len(fitted.classes) == 2 else None,
        "classes": len(fitted.classes),
        "features": feature_rows,
        "words": {
            name: _list_indicative_words(fitted, name) for name in list(nouns)[:_MOST_FEATURES] if by_term
        },
        "nouns": nouns,
        "expectations": [
            (
                name_expectation(expectation, number),
                str(expectation),
                verify_expectation(expectation, fitted, opened, seed),
            )
            for number, expectation in enumerate(fitted.spec.expectations, 1)
        ],
        "groups": build_group_cards(fitted.spec, evaluation, by, protected, least_rows),
        "points": build_points_section(fitted, card, evaluation, sample, least_rows),
        "provenance": describe_provenance(spec, stored, opened, test_table),
        "has_idle_parents": any(
            factor.weight == 0 and factor.name in sample.values for factor in fitted.plan.factors
        ),
        "quote_rows": quote_rows,
        "tuning_figures": find_tuning_figures(fitted.spec),
        "mistakes": mistakes.explain(reader, "term" if by_term else "column") if quote_rows else [],
    }
    overall_charts = {"importance": plot_importance(fitted, ranked if by_term else ranking, WIDTH)}
    if evaluation is not None:
        overall_charts = _draw_evaluation(evaluation) | overall_charts
        content |= _tabulate_evaluation(evaluation)
    features = {name: chart for name, chart in feature_charts.items() if chart is not None}
    return Report(
        evaluation,
        collect_findings(fitted, sample, evaluation),
        overall_charts,
        {card.column: card.chart for card in section.cards if card.chart is not None},
        {card.columns: card.chart for card in section.pairs},
        features,
        content,
    )


def _list_unused_columns(fitted: FittedModel) -> list[str]:
    """Return the labels of the columns that the spec's features name, but no term with a weight reads."""
    used = {source.column for source in fitted.plan.sources}
    named = dict.fromkeys(source.column for source in iter_source_inputs(collect_inputs(fitted.spec)))
    return [describe_column(fitted.spec, column).label for column in named if column not in used]


def _draw_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Return the charts of an evaluation by name, with the ranking curves only if it has any."""
    drawn = {
        "confusion": charts.draw_confusion(evaluation),
        "calibration": charts.draw_calibration(evaluation),
    }
    drawn["coverage"] = charts.draw_coverage(evaluation)
    if len(evaluation.roc):
        drawn["roc"], drawn["gain"] = charts.draw_roc(evaluation), charts.draw_gain(evaluation)
        drawn["precision_recall"] = charts.draw_precision_recall(evaluation)
    return drawn


def _tabulate_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Return what the template needs for its tables of lift, abstention and the most confused classes."""
    confused = evaluation.confusion.filter(pl.col("actual") != pl.col("predicted"))
    lift_class = evaluation.ranked_class if evaluation.ranked_class in evaluation.average_precision else None
    lists = [] if evaluation.best_lists is None else evaluation.best_lists.to_dicts()
    best_lists = [row for row in lists if row["class"] == lift_class]
    return {
        "lift_class": lift_class,
        "best_list": best_lists[0] if best_lists else None,
        "thresholds": select_abstention_rows(evaluation).to_dicts(),
        "confused": confused.sort("rows", descending=True, maintain_order=True).head(10).to_dicts(),
    }


def _describe_source(opened: Table) -> str:
    """Return the names of the table's files without their folders, or "" for a table in memory."""
    names = [content.base_name for content in opened.contents if content.base_name]
    return ", ".join(names if len(names) <= 3 else [*names[:3], "..."])


def _list_indicative_words(fitted: FittedModel, name: str) -> list[tuple[str, list[tuple[str, str]]]]:
    """Return each class's label with the words of a feature that point to it most, and their ratios."""
    groups = rank_indicators(fitted, name, _MOST_WORDS).partition_by("class")[:_MOST_CLASSES]
    return [
        (
            str(group["class"][0]),
            [(word, f"×{ratio:,.{0 if ratio >= 10 else 1}f}") for _, word, _, ratio in group.rows()],
        )
        for group in groups
    ]


class _WorstMistakes:
    """A collector of the misclassified rows whose true class was least likely, relative to the prediction."""

    def __init__(self) -> None:
        # Each has P(true class) / P(prediction), the row, the model that scored it and its true label.
        self._worst: list[tuple[float, Batch, FittedModel, str]] = []

    def observe(self, batch: Batch, held_out: HeldOutRows, models: Sequence[FittedModel]) -> None:
        """Keep the worst mistakes so far, given a scored batch and the model of each fold."""
        predicted, labels = models[0].plan.predict_classes(held_out.posterior), models[0].classes.labels
        wrong = np.flatnonzero(
            (predicted != held_out.truth) & (predicted >= 0) & (held_out.truth < len(labels))
        )
        odds = held_out.posterior[held_out.truth[wrong], wrong] / (
            held_out.posterior[predicted[wrong], wrong] + 1e-300
        )
        for index in np.argsort(odds, kind="stable")[:_MOST_MISTAKES]:
            row = wrong[index]
            single_row, model = batch.take(held_out.position[[row]]), models[held_out.fold[row]]
            self._worst.append((odds[index], single_row, model, str(labels[held_out.truth[row]])))
        self._worst = sorted(self._worst, key=lambda mistake: mistake[0])[:_MOST_MISTAKES]

    def explain(self, reader: BatchReader, by: View) -> list[dict[str, Any]]:
        """Return each mistake's explanation, true label, text and bars of evidence, for the template.

        A bar is a phrase, its log-odds and its width as a percentage. The longest fills half of the track.
        """
        shown = []
        for _, batch, model, actual in self._worst:
            explanation = explain_row(model, reader, batch, int(batch.rows[0]), by=by)
            pieces = explanation.list_strongest(6)
            longest = max([abs(log_odds) for _, log_odds in pieces if math.isfinite(log_odds)] + [1e-9])
            texts = [
                batch.columns[column][0] for column in dict.fromkeys(sum_text_column_costs(model.plan.inputs))
            ]
            text = " · ".join(" ".join(str(text).split()) for text in texts if text)
            if len(text) > _LONGEST_QUOTE:
                text = text[:_LONGEST_QUOTE] + "…"
            bars = [(words, log_odds, 50 * min(1, abs(log_odds) / longest)) for words, log_odds in pieces]
            shown.append({"explanation": explanation, "actual": actual, "bars": bars, "text": text})
        return shown


def _render_svg(chart: Any) -> Any:
    """Render an Altair chart as SVG markup that Jinja will not escape."""
    vl_convert = import_extra("vl_convert", extra="report", purpose="A report")
    markup = import_extra("markupsafe", extra="report", purpose="A report").Markup
    # Vega escapes the text that it draws. An SVG inside HTML needs no namespaces, and so names no address.
    svg = vl_convert.vegalite_to_svg(chart.to_dict(validate=False), allowed_base_urls=[])
    return markup(re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg, count=2))
