"""What a notebook shows for each result: its own numbers, as escaped text of a bounded size."""

import re
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from support import fitted

import bayesdsl

EVIL = "<script>x</script><img src=x>\x1b$a$"
SPEC = {"target": "y", "description": EVIL, "features": {EVIL: "categorical", "n": "gaussian"}}


class Display(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def text(self):
        return " | ".join(self.texts)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 120)
    noisy = np.where(random.random(120) < 0.8, y, 1 - y)
    return pl.DataFrame(
        {EVIL: np.array([EVIL, "b"])[noisy], "n": random.normal(y), "y": np.array([EVIL, "B"])[y]}
    )


@pytest.fixture(scope="module")
def results(table):
    model = bayesdsl.compile(SPEC).fit(table)
    return {
        "spec": model.spec,
        "model": model,
        "evaluation": bayesdsl.evaluate(SPEC, table, by=EVIL),
        "comparison": bayesdsl.compare(SPEC | {"features": {"n": "gaussian"}}, SPEC, table),
        "tuning": bayesdsl.tune(SPEC, table, naive=True),
        "drift": model.drift(table.with_columns(pl.col("n") + 9)),
    }


@pytest.mark.parametrize("name", ["spec", "model", "evaluation", "comparison", "tuning", "drift"])
def test_a_display_is_escaped_takes_the_notebooks_colours_and_needs_no_extra(results, name, monkeypatch):
    for module in ("altair", "jinja2", "markupsafe", "vl_convert"):
        monkeypatch.setitem(sys.modules, module, None)
    display = Display(results[name])
    assert set(display.tags) <= {"div", "p", "b", "pre", "table", "thead", "tbody", "tr", "th", "td"}
    assert "<script>x</script>" in display.text
    assert "\x1b" not in display.text
    assert not any(re.search("color|background", value) for _, value in display.attributes)


def test_each_display_has_the_results_own_numbers(results):
    text = {name: Display(result).text for name, result in results.items()}
    assert "n: gaussian" in text["spec"]
    model, evaluation, comparison, tuning = (
        results[name] for name in ("model", "evaluation", "comparison", "tuning")
    )
    assert f"n | {model.importance(by='column').filter(column='n')['share'][0]:.1%}" in text["model"]
    assert (
        f"b: {model.effects(EVIL).filter(pl.col('class') == 'B', level='b')['effect'][0]:+.1f}"
        in text["model"]
    )
    assert f"accuracy | {evaluation.accuracy:.4f} | {evaluation.spread['accuracy']:.4f}" in text["evaluation"]
    _, *figures, _ = comparison.differences.row(by_predicate=pl.col("measure") == "log_loss")
    assert " | ".join(["log_loss", *(f"{figure:.4f}" for figure in figures)]) in text["comparison"]
    assert f"changes in {comparison.changed} rows" in text["comparison"]
    assert f"log_loss | {tuning.before.log_loss:.4f} | {tuning.after.log_loss:.4f}" in text["tuning"]
    assert results["drift"].summary in text["drift"]
    assert results["drift"].features["message"][0] in text["drift"]


@pytest.mark.slow
def test_a_display_of_many_columns_and_classes_is_bounded_and_says_what_it_leaves_out():
    random = np.random.default_rng(0)
    table = {f"{index}{'x' * 2_000}": random.normal(size=300) for index in range(250)}
    model = fitted(dict.fromkeys(table, "gaussian"), table := table | {"y": np.arange(300) % 30})
    for result, words in (
        (model.spec, "more lines"),
        (model, "230 more rows"),
        (model.drift(table), "230 more rows"),
        (bayesdsl.evaluate(model.spec, table, folds=2), "10 more rows"),
    ):
        assert len(result._repr_html_()) < 45_000
        assert words in Display(result).text


def test_a_report_displays_its_whole_page_in_a_sandbox(table):
    report = bayesdsl.report(SPEC, table)
    display = Display(report)
    attributes = dict(display.attributes)
    assert display.tags == ["iframe"]
    assert attributes["sandbox"] is None
    assert attributes["srcdoc"].replace('<base href="about:srcdoc">', "") == report.html
