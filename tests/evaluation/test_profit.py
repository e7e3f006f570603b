"""The profit of ranked lists and of abstaining, and the scorecard's measures Gini and KS."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score
from support import fitted

import bayesdsl
from bayesdsl.evaluation import ranking

FEATURES = {"x": "gaussian"}
COSTS = {1: {1: -40, 0: 2}, 0: {1: 15, 0: -1}}


def table(rows, classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, classes + 1, rows) % classes
    return pl.DataFrame({"x": random.normal(y), "w": random.random(rows), "y": y})


def add_up_costs(actual, predicted, weight):
    pairs = zip(actual, predicted, weight, strict=True)
    return sum(w * COSTS.get(y, {}).get(guess, float(y != guess)) for y, guess, w in pairs)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("decimals", [0, 9], ids=["tied", "distinct"])
def test_gini_and_ks_equal_those_of_scikit_learn_and_scipy(classes, decimals):
    model = fitted(FEATURES, table(300, classes))
    test = table(500, classes, 1).with_columns(pl.col("x").round(decimals))
    result = bayesdsl.evaluate(model, test)
    by_class = [(test["y"] == int(p.name), p) for p in model.predict_proba(test)]
    assert result.gini == approx(np.mean([2 * roc_auc_score(own, p) - 1 for own, p in by_class]))
    assert result.ks == approx(np.mean([ks_2samp(p.filter(own), p.filter(~own))[0] for own, p in by_class]))
    assert len(result.failures(min={"gini": result.gini + 0.01, "ks": result.ks})) == 1
    assert len(bayesdsl.evaluate(model, test.filter(y=1)).failures(min={"gini": -1, "ks": -1})) == 2


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("label", [0, 1])
def test_the_best_list_is_the_best_of_every_length(weight, label):
    model, test = fitted(FEATURES, table(300), costs=COSTS, sample_weight=weight), table(200, seed=1)
    result = bayesdsl.evaluate(model, test)
    rows = test.with_columns(p=model.predict_proba(test)[str(label)], w="w" if weight else 1)
    y, p, w = rows.sort("p", descending=True)["y", "p", "w"]
    costs = np.array([add_up_costs(y, [label] * n + [1 - label] * (200 - n), w) for n in range(201)])
    profit, own = costs[0] - costs, pl.col("class") == str(label)
    best = int(profit.argmax())
    assert 0 < best < 200
    assert result.best_lists.row(by_predicate=own)[1:] == approx(
        (w[:best].sum() / w.sum(), w[:best].sum(), p[best - 1], profit[best])
    )
    for share, value in result.lift.filter(own)["share", "profit"].rows():
        assert value == approx(np.interp(share * w.sum(), [0, *w.cum_sum()], profit))


def test_a_histogram_gives_nearly_the_same_profit(monkeypatch):
    model, test = fitted(FEATURES, table(300), costs=COSTS), table(3000, seed=1)
    exact = bayesdsl.evaluate(model, test)
    monkeypatch.setattr(ranking, "_EXACT_SCORES", 2000)
    coarse = bayesdsl.evaluate(model, test)
    assert coarse.best_lists["profit"].to_list() == approx(exact.best_lists["profit"].to_list(), rel=0.01)
    assert coarse.ks == approx(exact.ks, abs=0.005)


def test_where_no_call_pays_the_best_list_is_empty(cli):
    fitted(FEATURES, table(300), costs={1: {1: 2, 0: 1}}).save("m.bayes")
    table(200, seed=1).write_csv("t.csv")
    assert bayesdsl.evaluate("m.bayes", "t.csv").best_lists.row(1) == ("1", 0, 0, None, 0)
    assert "The best list is empty" in cli("evaluate", "m.bayes", "t.csv").stdout


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("threshold", [0.0, 0.45, 0.7])
def test_abstaining_shows_the_profit_and_the_calls_that_are_left(classes, threshold):
    train, test, options = table(300, classes), table(500, classes, 1), {"costs": COSTS, "sample_weight": "w"}
    result = bayesdsl.evaluate(fitted(FEATURES, train, **options), test, rank=1)
    row = result.abstention.row(by_predicate=pl.col("threshold") == threshold, named=True)
    predicted = fitted(FEATURES, train, abstain_below=threshold, **options).predict(test)
    y, w, selected = test["y"], test["w"], predicted.eq_missing(1)
    blanket = {label: add_up_costs(y, [label] * 500, w) for label in range(classes) if label != 1}
    fallback = min(blanket, key=blanket.get)
    assert result.fallback_class == str(fallback)
    assert row["profit"] == approx(blanket[fallback] - add_up_costs(y, predicted.fill_null(fallback), w))
    assert row["selection_rate"] == approx((w * selected).sum() / w.sum())
    assert row["true_positive_rate"] == approx((w * (selected & (y == 1))).sum() / (w * (y == 1)).sum())
    assert (result.best_lists is None) == ("profit" not in result.lift.columns) == (classes == 3)
