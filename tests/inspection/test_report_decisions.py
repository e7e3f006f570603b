"""The report has what is needed to sign for a model: its points, its groups, its profit and its origin."""

import datetime
import hashlib
import html
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

SPEC = {
    "target": "y",
    "features": {"debt": {"distribution": "binned", "edges": [0, 1]}, "town": "categorical"},
    "columns": {"sex": {"protected": True, "levels": {"f": "Women"}}, "faith": {"protected": True}},
    "costs": {"bad": {"good": 5}, "good": {"bad": 1}},
}


def make_loans(rows=1500):
    random = np.random.default_rng(0)
    bad, sex = random.random(rows) < 0.2, random.choice(["f", "m"], rows)
    town = np.where(random.random(rows) < 0.95, np.char.add(sex, "ville"), "<b>Port</b>").tolist()
    return pl.DataFrame(
        {
            "debt": random.normal(bad + (sex == "m") / 2),
            "town": ["Ottoline", *town[1:]],
            "sex": ["Zephyrine", *sex[1:]],
            "y": np.where(bad, "bad", "good"),
        }
    )


def read_text(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def read_section(page, name):
    return read_text(page.split(f'<h2 id="{name}">')[1].split("<h2")[0])


@pytest.fixture(scope="module")
def report():
    return bayesdsl.report(SPEC, make_loans(), points=bayesdsl.Points("good", 500, whole=True))


def test_the_points_table_is_the_card_without_its_rare_levels(report):
    card = bayesdsl.compile(SPEC).fit(make_loans()).scorecard("good", 500, whole=True)
    text = read_section(report.html, "points")
    for _, level, count, points, good, *_ in card[1:].filter(pl.col("level") != "Ottoline").rows():
        assert f"{level} {count:,.0f} {f'{1 - good / count:.1%}' if count else '-'} {points:+d}" in text
    assert "start from 500" in text
    assert "1 rarer line is not shown" in text
    assert "Ottoline" not in report.html
    assert "<b>Port" not in report.html
    for low, high, rows, bad_rate, *_ in report.evaluation.score_bands(bayesdsl.Points("good", 500)).rows():
        assert f"{low:.1f} to {high:.1f} {rows:,.0f} {bad_rate:.1%}" in text


def test_gini_ks_and_profit_are_those_of_the_evaluation(report):
    text, result = read_text(report.html), report.evaluation
    assert f"Gini {result.gini:.3f}" in text
    assert f"KS {result.ks:.3f}" in text
    best = result.best_lists.row(by_predicate=pl.col("class") == "bad", named=True)
    assert (
        f"top {best['share']:.1%} ({best['rows']:,.0f} of these rows), for a profit of {best['profit']:,.0f}"
        in text
    )
    for row in result.lift.filter(pl.col("class") == "bad").to_dicts():
        assert f"{row['lift']:.2f} {row['threshold']:.3f} {row['profit']:z,.0f}" in text
    first = result.abstention.row(0, named=True)
    assert f"{first['accuracy']:.1%} {first['true_positive_rate']:.1%} {first['profit']:,.0f}" in text
    assert f"its answers make a profit of {first['profit']:,.0f}, against “good” for all" in text


def test_protected_columns_are_measured_unasked_and_small_groups_are_not_named(report):
    text, by_sex = read_section(report.html, "groups"), bayesdsl.evaluate(SPEC, make_loans(), by="sex")
    women = by_sex.segments.row(by_predicate=pl.col("segment") == "f", named=True)
    assert (
        f"Women {women['rows']} {women['selection_rate']:.1%} {100 * women['selection_rate_low']:.1f}–"
        in text
    )
    assert f"over the greatest, is {by_sex.selection_ratio:.3f}" in text
    assert "1 smaller group is not shown" in text
    assert "Zephyrine" not in report.html
    assert "Not measured: the rows that were measured do not have this column" in text


def test_the_stand_ins_that_diagnose_names_are_shown(report):
    (proxy,) = (finding for finding in bayesdsl.diagnose(SPEC, make_loans()) if finding.features == ("town",))
    assert f"stand-in {proxy.message}" in read_section(report.html, "findings")
    assert "stand in for a protected one" in read_section(report.html, "groups")


@pytest.mark.slow
def test_a_long_card_is_cut_and_names_no_rare_parent():
    random = np.random.default_rng(0)
    table = pl.DataFrame({name: random.integers(0, 12, 900).astype(str) for name in "ab"})
    table = table.with_columns(a=pl.Series(["Ottoline", *table["a"][1:]]), w=1000, y=pl.int_range(900) % 2)
    features = {"a": "categorical", "b": {"distribution": "categorical", "parents": ["a"]}}
    page = bayesdsl.report({"target": "y", "features": features, "sample_weight": "w"}, table).html
    text = read_section(page, "points")
    assert text.count(" given ") == 40
    assert f"{14 * 15 - 40} rarer lines are not shown" in text
    assert "This is not the whole card" in text
    assert "Ottoline" not in page


def test_points_are_refused_only_if_they_are_asked_for():
    spec = {"target": "y", "features": {"debt": "gaussian"}}
    assert not bayesdsl.report(spec, make_loans(200))._content["points"].features
    with pytest.raises(bayesdsl.SpecError, match="no bins or levels"):
        bayesdsl.report(spec, make_loans(200), points="good")


@pytest.mark.slow
def test_the_fingerprints_are_those_of_the_files(cli, write):
    make_loans()[:1000].write_csv("old.csv")
    make_loans()[1000:].write_csv("new.csv")
    write("s.yaml", "target: y\nfeatures: {town: categorical}")
    cli("fit", "s.yaml", "old.csv", "-o", "m.bayes")
    model, old, new = (
        hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("m.bayes", "old.csv", "new.csv")
    )
    days = [datetime.datetime.now(datetime.UTC).date()]
    for arguments, role in [
        (["m.bayes", "new.csv"], "Data"),
        (["s.yaml", "old.csv", "--test", "new.csv"], "Tested on"),
    ]:
        cli("report", *arguments, "-o", "page.html")
        page = Path("page.html").read_text(encoding="utf-8")
        assert f"Model: {model} Trained on old.csv: {old} {role} new.csv: {new}" in read_section(
            page, "provenance"
        )
    cli("report", "s.yaml", "old.csv", "-o", "folds.html")
    of_folds = read_section(Path("folds.html").read_text(encoding="utf-8"), "provenance")
    assert f"Model: {model} Trained on old.csv: {old} The spec" in of_folds
    days.append(datetime.datetime.now(datetime.UTC).date())
    assert any(f"on {day} by bayesdsl {bayesdsl.__version__}" in page for day in days)
