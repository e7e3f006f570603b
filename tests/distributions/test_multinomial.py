import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.naive_bayes import MultinomialNB
from support import assert_law, fitted

import bayesdsl
from bayesdsl import testing

NAMES = ["milk", "bread", "beer", "tea", "never"]
BASKET = {"distribution": "multinomial", "columns": NAMES}
SEPARATED = {"distribution": "multinomial", "separator": ";"}
# P(red) is 4/6 and 1/4, and P(blue) 2/6 and 3/4.
TAGS = {"tags": [["red", "red", "blue"], ["red"], ["blue", "blue"], []], "y": ["A", "A", "B", "B"]}


def baskets(rows=200):
    random = np.random.default_rng(0)
    y = random.integers(0, 3, rows)
    return random.poisson(np.array([[2, 1, 0.2, 1, 0], [1, 2, 1, 0.1, 0], [0.3, 1, 2, 1, 0]])[y]), y


def as_columns(counts, **more):
    return pl.DataFrame(dict(zip(NAMES, counts.T, strict=True)) | more)


def as_lists(counts):
    return [np.repeat(NAMES, row).tolist() for row in counts]


@pytest.mark.parametrize("smoothing", [1, 0.01])
def test_fractional_weighted_counts_equal_scikit_learn_with_a_column_of_zeros(smoothing):
    counts, y = baskets()
    counts, weight = counts * 0.37, np.arange(len(y)) % 4
    table = as_columns(counts, y=y, w=weight)
    halves = [
        fitted({"b": BASKET | {"smoothing": smoothing}}, t, sample_weight="w")
        for t in (table[:90], table[90:])
    ]
    expected = MultinomialNB(alpha=smoothing).fit(counts, y, weight).predict_joint_log_proba(counts + 1)
    found = halves[0].merge(halves[1]).predict_joint_log_proba(as_columns(counts + 1))
    np.testing.assert_allclose(found.to_numpy(), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("form", ["polars", "pandas", "ndjson", "parquet", "csv"])
def test_lists_in_any_table_equal_scikit_learn(form, tmp_path):
    counts, y = baskets()
    table = frame = pl.DataFrame({"b": as_lists(counts), "y": y})
    if form == "pandas":
        table = pd.DataFrame({"b": as_lists(counts), "y": y})
    elif form != "polars":
        frame = frame.with_columns(pl.col("b").list.join("; ")) if form == "csv" else frame
        getattr(frame, f"write_{form}")(table := tmp_path / f"baskets.{form}")
    model = fitted({"b": SEPARATED if form == "csv" else "multinomial"}, table)
    expected = MultinomialNB().fit(counts[:, :4], y).predict_proba(counts[:, :4])
    np.testing.assert_allclose(model.predict_proba(table).to_numpy(), expected, rtol=0, atol=1e-9)


def test_elements_match_as_levels_do_and_missing_ones_do_not_count():
    feature = {"distribution": "multinomial", "missing_values": ["?"], "offsets": {"A": 3}}
    model = fitted({"tags": feature}, TAGS)
    query = {"tags": [[" RED", None, "", "?", "red"], ["blue", "new", "new"], ["new"], [], None]}
    joint = model.predict_joint_log_proba(query)
    expected = [2 * math.log(8 / 3) + 3, math.log(4 / 9) + 1, 0, 0, 0]
    assert (joint["A"] - joint["B"]).to_list() == pytest.approx(expected)
    statuses = model.explain(query).filter(pl.col("feature") == "tags", pl.col("class") == "A")["status"]
    assert statuses.to_list() == ["seen", "seen", "unseen", "seen", "missing"]


def test_spellings_are_joined_with_a_warning():
    with pytest.warns(bayesdsl.BayesDSLWarning, match="joined the spellings 'red', 'Red'"):
        model = fitted({"tags": SEPARATED}, {"tags": ["red;red", "Red; 1.0", "1"], "y": ["A", "B", "B"]})
    assert model.parameters("tags").select("element", "count").rows() == [
        ("1", 0),
        ("red", 2),
        ("1", 2),
        ("red", 1),
    ]


def test_counts_get_their_offsets_where_any_is_above_zero():
    counts, y = baskets()
    query = {"milk": [0.5, 0, None], **{name: [None, 0, None] for name in NAMES[1:]}}
    plain, shifted = (
        fitted({"b": BASKET | more}, as_columns(counts, y=y)).predict_joint_log_proba(query)["1"]
        for more in ({}, {"offsets": {1: 2}})
    )
    assert (shifted - plain).to_list() == pytest.approx([2, 0, 0])


def test_explanations_go_by_element():
    model = fitted({"tags": "multinomial"}, TAGS)
    terms = model.explain({"tags": ["red", "new", "RED"]}, words=True).filter(pl.col("class") == "A")[1:]
    assert terms.select("value", "status").rows() == [("new", "unseen"), ("red", "seen")]
    assert terms["contribution"].to_list() == pytest.approx([0, 2 * math.log(4 / 6)])
    assert model.annotate({"tags": [["blue"]]}, reasons=1)["reason_1"].item() == "tags has blue"
    assert model.importance("tags")["value"].to_list() == ["red", "blue"]


def test_counts_are_explained_by_those_above_zero():
    counts, y = baskets()
    model = fitted({"b": BASKET}, as_columns(counts, y=y))
    terms = model.explain(as_columns(np.array([[0, 0, 0, 0, 0], [2, 0, 1, 0, 0]])))
    assert terms.filter(feature="b")["value"][::3].to_list() == ["nothing", "milk ×2, beer ×1"]
    assert model.importance("b", top=1)["value"].to_list() == ["milk", "bread", "beer"]


@pytest.mark.parametrize(
    ("feature", "table", "rows"),
    [
        ("multinomial", {"x": 3, "tags": ["red", "blue"]}, 1),
        ("multinomial", {"x": 3, "tags": []}, 1),
        ("multinomial", {"tags": ["red", "blue"]}, 1),
        ("multinomial", {"x": 3, "tags": [["red"], None]}, 2),
        ("multinomial", {"tags": [None, None]}, 2),
        (SEPARATED, {"x": 3, "tags": ["red", "blue"]}, 1),
        (SEPARATED, {"tags": ["red;blue", "blue"]}, 2),
    ],
)
def test_a_record_may_hold_a_list(feature, table, rows):
    assert len(fitted({"tags": feature}, TAGS).predict(table)) == rows


@pytest.mark.parametrize(
    ("feature", "cells", "message"),
    [
        ({}, ["", "a;b"], "'a;b' in row 1 .* not a list .*'separator'"),
        ({}, [None, [["a"]]], "in row 1 .* not single values"),
        ({}, [["a"], "b"], "give every row a list"),
        ({"missing": "error"}, [[], None], "no value in row 1"),
        ({"columns": ["x"]}, [1, -2], "'-2' in row 1 .* counts of 0 or more"),
        ({"columns": ["x"]}, ["2024-01-01", "2024-01-02"], "counts of 0 or more"),
    ],
)
def test_a_cell_that_does_not_fit_is_refused_with_its_place(feature, cells, message):
    with pytest.raises(bayesdsl.DataError, match=message):
        fitted({"x": {"distribution": "multinomial", **feature}}, {"x": cells, "y": ["A", "B"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["a", "a"]}, "listed twice"),
        ({"columns": ["a"], "separator": ";"}, "keep one"),
        ({"columns": ["a", "y"]}, "cannot also be a feature"),
    ],
)
def test_options_that_clash_are_refused(options, message):
    with pytest.raises(bayesdsl.SpecError, match=message):
        bayesdsl.compile({"target": "y", "features": {"x": {"distribution": "multinomial", **options}}})


@pytest.fixture(params=["lists", "separated", "columns"])
def shop(request):
    """A spec of one feature, `b`, and a table for it."""
    counts, y = baskets()
    table = as_columns(counts, b=as_lists(counts), y=y)
    if request.param == "separated":
        table = table.with_columns(pl.col("b").list.join(";"))
    feature = {"lists": {"distribution": "multinomial"}, "separated": SEPARATED, "columns": BASKET}
    return {"target": "y", "features": {"b": feature[request.param]}}, table


@pytest.mark.slow
def test_the_laws_hold_on_generated_and_real_tables(shop):
    outcomes = bayesdsl.check(shop[0], data=shop[1], examples=4)
    assert [outcome for outcome in outcomes if outcome.status == "failed"] == []


def test_expectations_search_what_a_cell_may_contain(shop):
    spec, table = shop
    claims = [{"given": {"b": {"contains": "beer"}}, "class": 0, "at_most": p} for p in (1, 0.3)]
    kept, broken = bayesdsl.check(spec | {"expectations": claims}, data=table, laws=[], examples=4)
    assert (kept.status, broken.status) == ("passed", "failed")
    assert "P(0) is above 0.3" in broken.detail and "beer" in broken.detail


def test_tune_mends_a_bad_smoothing(shop):
    spec, table = shop
    table = table.filter((pl.col("y") != 0) | (pl.int_range(pl.len()) % 3 == 0))
    tuned = bayesdsl.tune(spec | {"features": {"b": spec["features"]["b"] | {"smoothing": 1e4}}}, table)
    assert tuned.spec.features["b"].smoothing <= 10


def test_the_report_lists_telling_elements(shop, tmp_path):
    bayesdsl.report(*shop, by_term=True).save(tmp_path / "report.html")
    assert "Telling elements in b" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("law", [testing.contributions_add_up, testing.merged_shards_equal_one_fit])
def test_the_law_holds_under_every_option(law):
    assert_law(law, testing.specs(distributions=["multinomial"], max_features=2), examples=40)
