"""Many classes, features and folds, and long cells: each result is bounded or refused."""

import json
import math
import tracemalloc

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from support import fitted

import bayesdsl
from bayesdsl import limits
from bayesdsl.distributions import sparse
from bayesdsl.testing import posteriors_are_normalised


def traced(work):
    """The result, and the most megabytes that Python and NumPy held for it."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def apart(classes, each=2):
    """Classes that one number tells apart."""
    y = np.arange(classes).repeat(each)
    return {"x": y * 100.0 + np.tile(np.arange(each), classes), "y": y}


def test_importance_among_thousands_of_classes_is_right_in_little_memory():
    model = fitted({"x": "gaussian"}, apart(6_000))
    ranking, megabytes = traced(model.importance)
    assert ranking["importance"][0] == pytest.approx(math.log2(6_000))
    assert megabytes < 100


def test_evaluating_holds_no_square_of_the_classes():
    model = fitted({"x": "gaussian"}, apart(8_000))
    test = {"x": [0.0, 100.0, 100.0, 200.0], "y": [0, 1, 7_999, -5]}
    with pytest.warns(bayesdsl.BayesDSLWarning, match="never trained on"):
        result, megabytes = traced(lambda: bayesdsl.evaluate(model, test))
    assert result.confusion.rows() == [("0", "0", 1), ("1", "1", 1), ("7999", "1", 1), ("-5", "2", 1)]
    assert megabytes < 100


def test_too_many_folds_are_refused_with_a_number_that_works(monkeypatch):
    monkeypatch.setattr(limits, "FOLD_NUMBERS", 100_000)
    spec, table = {"target": "y", "features": {"x": "gaussian"}}, apart(50, 20)
    with pytest.raises(bayesdsl.DataError, match="use at most 22 folds"):
        bayesdsl.evaluate(spec, table, folds=200)
    assert len(bayesdsl.evaluate(spec, table, folds=22).folds) == 22


def test_results_that_repeat_for_every_class_have_a_limit():
    model = fitted({"x": "categorical"}, table := apart(2_000, 3))
    with pytest.raises(bayesdsl.DataError, match="6,000 rows for each of 2,000 classes"):
        model.parameters("x")
    with pytest.raises(bayesdsl.DataError, match="explain fewer rows"):
        model.explain({"x": np.tile(table["x"], 2)})
    assert len(model.explain({"x": table["x"][:3]})) == 3 * 2 * 2_000


def test_the_limit_on_an_explanation_counts_the_rows_of_all_files(write):
    model = fitted({"x": "gaussian"}, apart(2_000))
    files = [write(f"{at}.csv", "x\n" + "1\n" * 900) for at in range(3)]
    with pytest.raises(bayesdsl.DataError, match="5,400 rows for each of 2,000 classes"):
        model.explain(files)


def test_a_long_text_is_explained_for_two_classes_only(cli, write):
    table = {"x": [f"w{at}" for at in range(500)], "y": range(500)}
    fitted({"x": "multinomial-text"}, table).save("m.bayes")
    write("d.csv", "x\nw7 " + " ".join(f"u{at}" for at in range(20_000)))
    result, megabytes = traced(lambda: cli("explain", "m.bayes", "d.csv"))
    assert "x has 'w7'" in result.stdout
    assert "+0.69" in result.stdout
    assert megabytes < 50


def test_many_texts_are_added_up_as_they_are_scored():
    features = {f"t{at}": {"distribution": "multinomial-text", "column": "x"} for at in range(40)}
    model = fitted(features, {"x": [f"w{at}" for at in range(100)], "y": range(100)})
    predicted, megabytes = traced(lambda: model.predict({"x": ["w7"] * 5_000}))
    assert set(predicted) == {7}
    assert megabytes < 60


def test_reasons_hold_no_second_copy_of_every_classes_scores():
    model, rows = fitted({"x": "gaussian"}, apart(1_000)), {"x": np.arange(10_000) % 1_000 * 100.0 + 0.5}
    annotated, megabytes = traced(lambda: model.annotate(rows, reasons=1))
    assert annotated["prediction"].to_list() == list(range(1_000)) * 10
    assert annotated["evidence_1"].to_numpy() == pytest.approx(
        100**2 / 2 / model.parameters("x")["variance"][0]
    )
    # The posteriors themselves take 80 MB.
    assert megabytes < 100


def test_the_runner_up_is_found_among_posteriors_that_underflow(cli, write):
    model = fitted({"x": "gaussian"}, {"x": [0, 2, 1000, 1002, 1100, 1102], "y": [*"aabbcc"]})
    model.save("m.bayes")
    assert model.predict_proba({"x": [1101]}).row(0) == (0, 0, 1)
    assert model.annotate({"x": [1101]}, reasons=1)["evidence_1"][0] == pytest.approx(100**2 / 2, rel=1e-3)
    assert "c (>99.9%) rather than b" in cli("explain", "m.bayes", write("d.csv", "x\n1101\n")).stdout


def test_show_is_short_and_its_json_is_whole(cli):
    features = {f"f{at}": {"distribution": "gaussian", "column": "x"} for at in range(203)}
    table = {"x": [1, 3, 5, 7], "y": ["a", "a", "b", "b"]}
    fitted(features, table).save("m.bayes")
    text = cli("show", "m.bayes", "--by-term").stdout
    assert (text.count("importance"), text.count("2 ± 1")) == (203, 200)
    described = json.loads(cli("show", "m.bayes", "--json").stdout)["features"]
    assert described[-1]["by_class"] == {"a": "2 ± 1", "b": "6 ± 1"}


def test_long_names_are_cut_where_they_are_shown(cli):
    long = "z" * 100_000
    model = fitted({"x": "categorical"}, {"x": [long, "b"], "y": [long, "b"]})
    model.save("m.bayes")
    assert len(cli("show", "m.bayes").stdout) < 10_000
    assert len(model._repr_html_()) < 2_000


def test_the_laws_are_tried_on_part_of_a_large_spec():
    seen = []
    levels = [f"v{at}" for at in range(150)]
    features = {
        f"f{at}": {"distribution": "categorical", "column": "x", "levels": levels} for at in range(30)
    }
    spec = {"target": "y", "classes": levels, "features": features}
    with pytest.warns(bayesdsl.BayesDSLWarning) as caught:
        outcomes = bayesdsl.check(
            spec, laws=[lambda case: seen.append(case.spec), posteriors_are_normalised], examples=2
        )
    assert "24 of the 30 features" in str(caught[0].message)
    assert "without 'classes'" in str(caught[1].message)
    assert {(len(own.features), own.classes) for own in seen} == {(24, None)}
    assert {outcome.status for outcome in outcomes} == {"passed"}


def test_the_laws_see_the_start_of_a_long_text():
    seen = []
    table = {"x": ["ab " * 10_000, "cd " * 10_000], "y": ["a", "b"]}
    spec = {"target": "y", "features": {"x": "multinomial-text"}}
    bayesdsl.check(spec, data=table, laws=[lambda case: seen.extend(case.train["x"])], examples=2)
    assert {len(text) for text in seen if text and text.startswith(("ab ab", "cd cd"))} == {500}


@pytest.mark.filterwarnings("ignore:the laws are tried")
@pytest.mark.parametrize(("width", "detail"), [(30, "is below 0.9"), (201, "over the limit of 200")])
def test_an_expectation_of_a_wide_model_is_searched_or_refused(width, detail):
    features = {f"f{at}": "gaussian" for at in range(width)}
    table = dict.fromkeys(features, (1, 3, 5, 7)) | {"y": ["a", "a", "b", "b"]}
    spec = {
        "target": "y",
        "features": features,
        "expectations": [{"given": {"f0": 1}, "class": "b", "at_least": 0.9}],
    }
    (outcome,) = bayesdsl.check(spec, data=table, laws=[])
    assert outcome.status == "failed"
    assert detail in outcome.detail


@pytest.mark.parametrize(
    "feature",
    [
        {"distribution": "categorical", "weight": 0.5},
        {"distribution": "categorical", "missing": "level", "smoothing": 0},
        {"distribution": "binned", "bins": 300},
        {"distribution": "multinomial-text", "weight": 2},
        {"distribution": "multinomial-text", "smoothing": 0},
        {"distribution": "multinomial-text", "complement": True},
    ],
)
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_a_sparse_table_gives_what_a_whole_one_does(feature, monkeypatch):
    random = np.random.default_rng(0)
    x = [str(number) for number in random.integers(0, 400, 500)]
    if feature["distribution"] == "multinomial-text":
        x = [f"{one} {one} {two}" for one, two in zip(x, reversed(x), strict=True)]
    table, query = {"x": [None, *x[1:]], "y": np.arange(500) % 150}, {"x": [*x[:20], None, "999"]}

    def results():
        model = fitted({"x": feature}, table)
        return [
            model.predict_joint_log_proba(query),
            model.annotate(query, reasons=2).select("reason_1", "evidence_2"),
            model.explain(query, words=True),
            model.parameters("x"),
            model.importance(),
            model.importance("x"),
        ]

    found = results()
    monkeypatch.setattr(sparse, "CELLS_PER_PAIR", 1_000)
    for one, other in zip(found, results(), strict=True):
        assert_frame_equal(one, other)


@pytest.mark.parametrize("feature", ["categorical", "multinomial-text", "binned"])
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_many_values_by_many_classes_are_never_held_whole(feature):
    model = fitted({"x": feature}, {"x": np.arange(20_000), "y": np.arange(20_000) // 10})
    predicted, megabytes = traced(lambda: model.predict({"x": [15]}))
    assert len(predicted) == 1
    assert megabytes < 30


def test_show_prints_parameters_in_pieces(cli):
    model = fitted({"x": "categorical"}, apart(400))
    model.save("m.bayes")
    rows = json.loads(cli("show", "m.bayes", "--feature", "x", "--json").stdout)
    assert rows == model.parameters("x").to_dicts()
    assert len(rows) == 400 * 800


def test_costs_among_too_many_classes_are_refused():
    with pytest.raises(bayesdsl.DataError, match="over the limit of 2,000 for 'costs'"):
        fitted({"x": "gaussian"}, apart(2_001), costs={"0": {"1": 5}})


@pytest.mark.parametrize(
    ("feature", "fitting"),
    [
        ({"distribution": "gaussian", "column": "a"}, 8),
        ({"distribution": "multivariate-gaussian", "columns": ["a", "b"]}, 2),
    ],
)
def test_features_are_limited_in_total_but_a_stored_model_opens(feature, fitting, monkeypatch, tmp_path):
    table = {"a": [1, 2, 4, 7, 8, 9], "b": [5, 3, 4, 1, 0, 2], "y": list("AABBCC")}

    def fit(count):
        features = {f"f{number}": feature for number in range(count)}
        return bayesdsl.compile({"target": "y", "features": features}).fit(table)

    fit(fitting + 1).save(tmp_path / "m.bayes")
    monkeypatch.setattr(limits, "CLASS_STATISTICS", 24)
    assert fit(fitting).classes == bayesdsl.load_model(tmp_path / "m.bayes").classes
    with pytest.raises(bayesdsl.DataError, match=r"each of 3 classes .* over the limit of 24 in all"):
        fit(fitting + 1)
