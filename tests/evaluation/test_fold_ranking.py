"""Rows are ranked only against rows that the same model scored."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics

import bayesdsl
from bayesdsl import limits
from bayesdsl.evaluation import ranking

CONSTANT = {"target": "y", "features": {"same": "categorical"}}
PERFECT = {"target": "y", "features": {"copy": "categorical"}}
NOISY = {"target": "y", "features": {"x": "gaussian"}}
SPLITS = [{"order_by": "month"}, {"group_by": "month"}, {"folds": 37}, {}]


def months(*counts):
    """A month for each tuple, which has its number of rows in each class."""
    month = np.arange(len(counts)).repeat([sum(sizes) for sizes in counts])
    y = np.concatenate([np.arange(len(sizes)).repeat(sizes) for sizes in counts])
    random = np.random.default_rng(0)
    columns = {"x": random.normal(y), "w": random.random(len(y)) + 0.1, "shop": np.arange(len(y)) % 2}
    return pl.DataFrame({"month": month, "y": y, "copy": y, "same": "s", **columns})


FALLING = months((6, 24), (9, 21), (16, 14), (20, 10), (25, 5), (28, 2))
THREE = months((4, 6, 20), (8, 8, 14), (10, 13, 7), (20, 5, 5), (9, 19, 2), (25, 2, 3))
PURE_MONTHS = months((12, 18), (0, 30), (16, 14), (30, 0), (25, 5), (30, 0))


@pytest.fixture(params=["exact", "histogram"])
def exact(request, monkeypatch):
    if request.param == "histogram":
        monkeypatch.setattr(ranking, "_EXACT_SCORES", 10)
    return request.param == "exact"


@pytest.mark.parametrize("split", SPLITS, ids=str)
@pytest.mark.parametrize("table", [FALLING, THREE, PURE_MONTHS], ids=["falling", "three", "pure"])
def test_a_constant_feature_shows_no_skill(table, split, exact):
    result = bayesdsl.evaluate(CONSTANT, table, by="shop", **split)
    assert result.roc_auc_exact == exact
    areas = [result.roc_auc, *result.per_class["roc_auc"], *result.segments["roc_auc"]]
    assert areas == approx([0.5] * len(areas))
    shares = {label: rows / result.rows for label, rows in result.per_class["class", "rows"].rows()}
    assert result.average_precision == approx(shares)
    np.testing.assert_allclose(result.lift["lift"], 1)
    np.testing.assert_allclose(result.roc["true_positive_rate"], result.roc["false_positive_rate"])
    assert result.accuracy <= result.baseline


@pytest.mark.parametrize("split", SPLITS, ids=str)
@pytest.mark.parametrize("table", [FALLING, PURE_MONTHS], ids=["falling", "pure"])
def test_a_perfect_feature_is_perfect_whatever_the_base_rates(table, split, exact):
    result = bayesdsl.evaluate(PERFECT, table, **split)
    assert (result.roc_auc, result.average_precision) == (1, {"0": 1, "1": 1})
    assert result.lift.filter(share=0.1)["precision"].to_list() == approx([1, 1])


@pytest.mark.parametrize("table", [FALLING, THREE, PURE_MONTHS], ids=["falling", "three", "pure"])
def test_the_area_is_the_share_of_pairs_within_a_fold_that_are_in_order(table, exact):
    spec = NOISY | {"sample_weight": "w"}
    result = bayesdsl.evaluate(spec, table, order_by="month")
    assert len(result.per_class) == table["y"].n_unique()
    for label, area in result.per_class["class", "roc_auc"].rows():
        areas, pairs = [], []
        for month in range(1, 6):
            model = bayesdsl.compile(spec).fit(table.filter(pl.col("month") < month))
            test = table.filter(month=month)
            own = test["y"] == int(label)
            if 0 < own.sum() < len(own):
                areas.append(
                    metrics.roc_auc_score(own, model.predict_proba(test)[label], sample_weight=test["w"])
                )
                pairs.append(test["w"].filter(own).sum() * test["w"].filter(~own).sum())
        assert area == approx(np.average(areas, weights=pairs), abs=1e-9 if exact else 2e-3)


def test_noise_has_no_lift_in_small_folds():
    table = months((1600, 400)).with_columns(pl.col("x").shuffle(1))
    result = bayesdsl.evaluate(NOISY, table, folds=400)
    assert result.average_precision["1"] == approx(0.2, abs=0.04)


def test_folds_of_one_row_have_nothing_to_rank(cli, write):
    table = months((6, 6))
    result = bayesdsl.evaluate(NOISY, table, folds=12)
    assert (result.roc_auc, result.average_precision, len(result.lift)) == (None, {}, 0)
    assert result.failures(min={"roc_auc": 0}) == ["roc_auc is not defined for this spec and data"]
    write("s.yaml", "target: y\nfeatures: {x: gaussian}")
    write("t.csv", table.write_csv())
    assert "no fold has two classes to rank" in cli("evaluate", "s.yaml", "t.csv", "--folds", "12").stdout


def test_a_prior_makes_no_difference_to_a_compared_ranking():
    result = bayesdsl.compare(CONSTANT | {"prior": "uniform"}, CONSTANT, FALLING, order_by="month")
    assert result.differences.filter(measure="roc_auc").row(0)[1:] == (0.5, 0.5, 0, 0, 0, None)


def test_many_folds_allow_fewer_segments(monkeypatch):
    monkeypatch.setattr(limits, "SEGMENT_CLASSES", 12)
    assert len(bayesdsl.evaluate(NOISY, FALLING, by="month", folds=10).segments) == 6
    with pytest.raises(bayesdsl.DataError, match=r"limit of 3 segments.*fewer folds"):
        bayesdsl.evaluate(NOISY, FALLING, by="month", folds=11)


def test_tune_ranks_within_its_folds():
    result = bayesdsl.tune(CONSTANT, FALLING, order_by="month")
    assert (result.before.roc_auc, result.after.roc_auc) == (0.5, 0.5)


def test_a_report_on_folds_of_one_row_has_no_ranking():
    assert bayesdsl.report(NOISY, months((6, 6)), folds=12).evaluation.roc_auc is None


@pytest.mark.parametrize("stored_side", ["a", "b"])
def test_a_stored_model_is_compared_within_the_folds_of_the_spec(stored_side):
    by_month = {"target": "y", "features": {"month": "gaussian"}}
    model = bayesdsl.compile(by_month).fit(FALLING)
    assert bayesdsl.evaluate(model, FALLING).roc_auc > 0.7
    sides = {"a": by_month, "b": by_month, stored_side: model}
    result = bayesdsl.compare(**sides, table=FALLING, order_by="month")
    assert result.differences.filter(measure="roc_auc").row(0)[1:] == (0.5, 0.5, 0, 0, 0, None)
