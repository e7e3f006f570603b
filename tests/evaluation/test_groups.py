"""The rates of each group, their intervals, the gaps between groups, and bounds on them."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.stats import binomtest
from support import fitted

import bayesdsl
from bayesdsl import SpecError, limits
from bayesdsl.evaluation.cross_validation import HoldOutOptions
from bayesdsl.evaluation.evaluate import evaluate_protected_groups
from bayesdsl.evaluation.groups import GROUP_METRICS, GROUP_RATES
from bayesdsl.spec.parse import as_spec

FEATURES = {"x": "gaussian"}


def table(rows, classes=2, seed=0):
    random = np.random.default_rng(seed)
    y, group = random.integers(0, classes + 1, rows) % classes, random.integers(0, 3, rows)
    return pl.DataFrame(
        {
            "x": random.normal(y + group / 2),
            "g": pl.Series(["a", "b", None]).gather(group),
            "age": random.integers(18, 70, rows),
            "w": random.random(rows),
            "y": y,
        }
    )


@pytest.mark.parametrize(("classes", "rank", "label"), [(2, None, 1), (2, 0, 0), (3, "2", 2)])
@pytest.mark.parametrize(
    "options", [{}, {"sample_weight": "w"}, {"abstain_below": 0.55}, {"costs": {1: {0: 3, 1: -1}}}], ids=str
)
def test_group_measures_equal_fairlearns(classes, rank, label, options):
    fairlearn = pytest.importorskip("fairlearn.metrics", reason="install the test extra, which has Fairlearn")
    model, test = fitted(FEATURES, table(300, classes), **options), table(600, classes, 1)
    result = bayesdsl.evaluate(model, test, by="g", rank=rank)
    actual, selected = (test["y"] == label).to_numpy(), model.predict(test).eq_missing(label).to_numpy()
    given = {
        "sensitive_features": test["g"].fill_null("missing").to_numpy(),
        "sample_weight": test["w"].to_numpy() if "sample_weight" in options else np.ones(600),
    }
    assert result.ranked_class == str(label)
    assert result.selection_ratio == approx(fairlearn.demographic_parity_ratio(actual, selected, **given))
    assert result.equalized_odds_difference == approx(
        fairlearn.equalized_odds_difference(actual, selected, **given)
    )
    for rate in GROUP_RATES:
        expected = [
            getattr(fairlearn, rate)(actual[own], selected[own], sample_weight=given["sample_weight"][own])
            for own in (given["sensitive_features"] == name for name in ("a", "b", "missing"))
        ]
        assert result.segments[rate].to_list() == approx(expected)


@pytest.mark.parametrize("weight", [1, 250])
def test_intervals_are_wilsons_whatever_the_unit_of_weight(weight):
    model = fitted(FEATURES, table(300), sample_weight="w")
    test = table(200, seed=1).with_columns(w=weight)
    row = bayesdsl.evaluate(model, test, by="g").segments.row(0, named=True)
    own = test.with_columns(model.predict(test)).filter(g="a")
    for rate, rows in zip(GROUP_RATES, (own, own.filter(y=1), own.filter(y=0)), strict=True):
        interval = binomtest(rows["prediction"].sum(), len(rows)).proportion_ci(method="wilson")
        assert (row[f"{rate}_low"], row[f"{rate}_high"]) == approx(tuple(interval))


def test_weights_whose_squares_vanish_still_give_the_rates():
    model, test = fitted(FEATURES, table(300), sample_weight="w"), table(200, seed=1)
    tiny, plain = (bayesdsl.evaluate(model, test.with_columns(w=w), by="g") for w in (1e-200, 1))
    assert tiny.selection_ratio == approx(plain.selection_ratio)
    assert (tiny.segments["selection_rate_low"] <= plain.segments["selection_rate_low"]).all()


def test_a_bound_on_a_rate_holds_for_every_group(cli):
    fitted(FEATURES, table(300)).save("m.bayes")
    table(600, seed=1).write_csv("t.csv")
    result = bayesdsl.evaluate("m.bayes", "t.csv", by="g")
    least, _, most = result.segments["selection_rate"]
    assert result.failures(min={"selection_rate": least}, max={"selection_rate": most}) == []
    (line,) = result.failures(max={"selection_rate": most - 0.01})
    assert "for '(missing)', above the maximum" in line
    failed = cli("evaluate", "m.bayes", "t.csv", "--by", "g", "--min", "selection_ratio=0.8", code=3)
    assert f"selection_ratio is {least / most:.6g}, below" in failed.stderr
    assert "How often '1' is predicted" in failed.stdout and f"{least:.3f} (" in failed.stdout


@pytest.mark.parametrize(
    ("change", "options", "names", "reason"),
    [
        ({}, {}, (*GROUP_METRICS, *GROUP_RATES), "it needs groups"),
        ({"g": pl.lit("a")}, {"by": "g"}, GROUP_METRICS, "only one group"),
        ({"x": pl.lit(-1.0)}, {"by": "g"}, ["selection_ratio"], "never predicted"),
        (
            {"y": pl.col("y") * pl.col("g").ne_missing("b")},
            {"by": "g"},
            ["equalized_odds_difference", "true_positive_rate"],
            "no row of 'b' is in the ranked class",
        ),
    ],
)
def test_a_measure_that_cannot_be_computed_passes_no_gate(change, options, names, reason):
    test = table(200, seed=1).with_columns(**change)
    result = bayesdsl.evaluate(fitted(FEATURES, table(300)), test, **options)
    for name in names:
        lines = result.failures(min={name: -1}, max={name: 1})
        assert len(lines) == 2 and all(reason in line for line in lines)
        assert getattr(result, name, None) is None


def test_of_three_classes_one_must_be_named():
    model, test = fitted(FEATURES, table(300, 3)), table(200, 3, 1)
    (line,) = bayesdsl.evaluate(model, test, by="g").failures(min={"selection_ratio": 0})
    assert "--rank CLASS" in line
    with pytest.raises(SpecError, match="no class '7'"):
        bayesdsl.evaluate(model, test, rank=7)


def test_each_protected_column_is_measured_or_skipped_with_a_reason(monkeypatch):
    monkeypatch.setattr(limits, "SEGMENTS", 100)
    columns = {name: {"protected": True} for name in ("g", "age", "w", "faith")}
    spec = as_spec({"target": "y", "features": FEATURES, "columns": columns | {"x": {"label": "X"}}})
    rows = table(600)
    evaluations, skipped = evaluate_protected_groups(spec, rows, HoldOutOptions())
    assert list(evaluations) == ["g", "age"]
    assert evaluations["g"].segments.equals(bayesdsl.evaluate(spec, rows, by="g").segments)
    assert "too many values" in skipped["w"] and "do not have" in skipped["faith"]
    bands = evaluations["age"].segments
    assert len(bands) == 5 and bands["rows"].sum() == 600
    for name, count in bands["segment", "rows"].rows():
        assert rows["age"].is_between(*map(int, name.split(" to "))).sum() == count


def test_protected_codes_whose_levels_are_named_are_not_joined_into_bands():
    columns = {"age": {"protected": True, "levels": {18: "Eighteen"}}}
    spec, rows = as_spec({"target": "y", "features": FEATURES, "columns": columns}), table(200)
    rows = rows.with_columns(age=18 + pl.col("age") % 12)
    evaluations, _ = evaluate_protected_groups(spec, rows, HoldOutOptions(folds=2))
    assert len(evaluations["age"].segments) == 12


@pytest.mark.parametrize("measure", ["ks", "selection_rate"])
def test_a_bound_that_takes_no_class_says_so(measure):
    result = bayesdsl.evaluate(fitted(FEATURES, table(50)), table(50, seed=1))
    with pytest.raises(SpecError, match=f"{measure} takes no class"):
        result.failures(min={f"{measure}:1": 0.5})


def test_the_ranked_class_is_the_rarer_in_training_whatever_the_test_rows():
    rows = table(600)
    model = fitted(FEATURES, rows)
    mostly_ones = pl.concat([rows.filter(y=1), rows.filter(y=0).head(20)])
    assert bayesdsl.evaluate(model, mostly_ones, by="g").ranked_class == "1"


@pytest.mark.parametrize("bound", [{"false_positive_rate": 5}, {"recall:1": 90}, {"accuracy": "0.8"}])
def test_a_bound_that_is_no_share_is_refused(bound):
    result = bayesdsl.evaluate(fitted(FEATURES, table(300)), table(300, seed=1), by="g")
    with pytest.raises(SpecError, match="the bound on"):
        result.failures(max=bound)
    assert result.failures(max={"log_loss": 5}) == []
