"""Lift, precision and recall along a ranking, abstaining, segments and bounds on a class."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics
from support import ROOT, fitted

import bayesdsl
from bayesdsl import DataError, SpecError, limits
from bayesdsl.evaluation import ranking

SPEC = {"target": "y", "features": {"x": "gaussian", "c": "categorical"}}
CHURN = ROOT / "specs/churn.yaml", ROOT / "examples/customers.csv"


def table(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, classes + 1, rows) % classes
    return pl.DataFrame(
        {"x": random.normal(y), "c": random.integers(0, 3, rows) + y // 2, "w": random.random(rows), "y": y}
    )


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("features", [SPEC["features"], {"c": "categorical"}], ids=["distinct", "tied"])
def test_precision_and_recall_equal_scikit_learns(classes, weight, features):
    model, test = fitted(features, table(300, classes), sample_weight=weight), table(500, classes, 1)
    result, weights = bayesdsl.evaluate(model, test), weight and test["w"]
    for label, p in model.predict_proba(test).to_dict().items():
        own = test["y"] == int(label)
        expected = metrics.average_precision_score(own, p, sample_weight=weights)
        assert result.average_precision[label] == approx(expected)
        precision, recall, thresholds = metrics.precision_recall_curve(own, p, sample_weight=weights)
        curve = result.precision_recall.filter(pl.col("class") == label)
        at = np.searchsorted(thresholds, curve["threshold"])
        np.testing.assert_allclose(curve["precision", "recall"], np.c_[precision[at], recall[at]])
        assert curve["recall"][-1] == 1


def test_lift_is_that_of_the_top_rows():
    model, test = fitted(SPEC["features"], table(300, 3)), table(500, 3, 1)
    lift = bayesdsl.evaluate(model, test).lift
    assert lift.columns == ["class", "share", "precision", "recall", "lift", "threshold"]
    assert lift["share"].to_list() == [0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1] * 3
    for label, share, *figures in lift.rows():
        ranked = test.select(own=pl.col("y") == int(label), p=model.predict_proba(test)[label])
        top = ranked.sort("p", descending=True).head(round(500 * share))
        precision, recall = top["own"].mean(), top["own"].sum() / ranked["own"].sum()
        assert figures == approx([precision, recall, precision / ranked["own"].mean(), top["p"][-1]])


def test_rows_that_tie_at_the_cut_count_in_proportion():
    frame = {"c": list("aaaabbbbbb"), "y": list("AAABABBBBB")}
    lift = bayesdsl.evaluate(fitted({"c": "categorical"}, frame), frame).lift
    assert lift["precision"][:7].to_list() == approx([0.75] * 6 + [(3 + 1 / 6) / 5])


def test_a_histogram_gives_nearly_the_exact_ranking(monkeypatch):
    model, test = fitted(SPEC["features"], table(300, 2)), table(3000, 2, 1)
    exact = bayesdsl.evaluate(model, test, by="c")
    monkeypatch.setattr(ranking, "_EXACT_SCORES", 2000)
    coarse = bayesdsl.evaluate(model, test)
    assert not coarse.roc_auc_exact
    assert coarse.average_precision == approx(exact.average_precision, abs=2e-3)
    np.testing.assert_allclose(coarse.lift[:, 1:], exact.lift[:, 1:], atol=0.02)


@pytest.mark.parametrize("costs", [None, {1: {0: 3}}])
def test_accuracy_covers_the_answered_rows_and_log_loss_all(costs):
    train, test = table(300, 3), table(500, 3, 1)
    sure, always = (fitted(SPEC["features"], train, abstain_below=t, costs=costs) for t in (0.555, None))
    result, plain = bayesdsl.evaluate(sure, test), bayesdsl.evaluate(always, test)
    answered = test.with_columns(sure.predict(test)).drop_nulls()
    y, chosen = answered["y"], answered["prediction"]
    assert 0.3 < result.coverage == approx(len(answered) / 500) != 1
    assert result.accuracy == approx(metrics.accuracy_score(y, chosen)) == result.folds["accuracy"][0]
    assert result.macro_f1 == approx(metrics.f1_score(y, chosen, average="macro"))
    assert (result.log_loss, result.roc_auc, result.rows) == (plain.log_loss, plain.roc_auc, 500)
    assert result.confusion.filter(predicted="(none)")["rows"].sum() == 500 - len(answered)
    assert plain.coverage == 1 and "coverage" not in plain.measures()
    assert result.abstention.filter(threshold=0.555).row(0)[1:3] == approx((result.coverage, result.accuracy))
    at_seventy = bayesdsl.evaluate(fitted(SPEC["features"], train, abstain_below=0.7, costs=costs), test)
    assert plain.abstention.filter(threshold=0.7).row(0)[:3] == approx(
        (0.7, at_seventy.coverage, at_seventy.accuracy)
    )


def test_a_model_that_answers_nothing_misses_every_bound_on_its_answers(cli, write):
    write("s.yaml", "target: churned\nabstain_below: 0.99\nfeatures: {plan: categorical}")
    result = cli("evaluate", "s.yaml", CHURN[1], "--json", "--min", "accuracy=0", code=3)
    assert "accuracy is not defined" in result.stderr
    assert [json.loads(result.stdout)[name] for name in ("accuracy", "coverage")] == [None, 0]
    assert "nan" not in cli("evaluate", "s.yaml", CHURN[1]).stdout


def test_each_segment_has_the_measures_of_its_own_rows():
    model, names = fitted(SPEC["features"], table(300, 3)), ["10", "9", " 9 ", None]
    test = table(400, 3, 1).with_columns(shop=pl.Series(names * 100))
    segments = bayesdsl.evaluate(model, test, by="shop").segments
    assert segments["segment", "rows"].rows() == [("9", 200), ("10", 100), (None, 100)]
    for name, _, *figures in segments.rows():
        own = test.filter(pl.col("shop").str.strip_chars().eq_missing(name))
        expected = list(bayesdsl.evaluate(model, own).measures().values())
        assert figures[: len(expected)] == approx(expected)


def test_segments_of_folds_add_up_and_may_be_derived():
    result = bayesdsl.evaluate(ROOT / "specs/loans.yaml", ROOT / "examples/loans.csv", by="hour")
    segments = result.segments
    assert segments["segment"].to_list()[:4] == ["0", "1", "2", "8"]
    assert (segments["rows"] * segments["log_loss"]).sum() == approx(400 * result.log_loss)


def test_too_many_segments_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "SEGMENTS", 50)
    with pytest.raises(DataError, match="'w' is over the limit of 50 segments"):
        bayesdsl.evaluate(SPEC, table(100, 2), by="w")


def test_a_bound_may_name_a_class(cli, write):
    write("t.csv", "c,y\n" + "a,>=5\n" * 3 + "b,>=5\n" + "b,Low\n" * 4)
    fitted({"c": "categorical"}, pl.read_csv("t.csv")).save("m.bayes")
    cli("evaluate", "m.bayes", "t.csv", "--min", "recall:>=5=0.75", "--max", "Precision: low = 0.8")
    failed = cli("evaluate", "m.bayes", "t.csv", "--min", "recall:>=5=0.76", "--min", "recall:>=5=0", code=3)
    assert "recall:>=5 is 0.75, below the minimum of 0.76" in failed.stderr
    assert "write recall:CLASS" in cli("evaluate", "m.bayes", "t.csv", "--min", "recall=1", code=2).stderr
    with pytest.raises(SpecError, match="no class 'Lowe'; did you mean 'Low'"):
        bayesdsl.evaluate("m.bayes", "t.csv").failures(min={"f1:Lowe": 0})


def test_the_command_shows_lift_coverage_and_segments(cli):
    printed = cli("evaluate", *CHURN, "--by", "plan").stdout
    assert all(part in printed for part in ("Ranked by P(yes)", "abstain_below  coverage", "\nbasic "))
    assert "Ranked by P(no)" in cli("evaluate", *CHURN, "--rank", "no").stdout


@pytest.mark.parametrize(
    "name", ["accuracy", "balanced_accuracy", "macro_f1", "expected_cost", "recall:1", "Precision:1", "f1:0"]
)
def test_a_bound_on_the_answered_rows_needs_a_minimum_coverage(name):
    train, test = table(300, 2), table(500, 2, 1)
    sure, always = (
        bayesdsl.evaluate(fitted(SPEC["features"], train, abstain_below=t, costs={1: {0: 1}}), test)
        for t in (0.8, 0.5)
    )
    assert 0.1 < sure.coverage < always.coverage == 1
    for bounds in ({"min": {name: 0}}, {"max": {name: 1}}, {"max": {name: 1, "coverage": 1}}):
        (line,) = sure.failures(**bounds)
        assert f"coverage is {sure.coverage:.6g}" in line and "--min coverage=" in line
        assert always.failures(**bounds) == []
    assert sure.failures(min={name: 0, "Coverage": 0.1}) == []
    assert sure.failures(min={"roc_auc": 0, "average_precision:1": 0}, max={"log_loss": 9}) == []
