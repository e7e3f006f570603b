import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics
from support import ROOT, data_file, fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, SpecError

SPEC = {"target": "y", "features": {"x": "gaussian", "c": "categorical"}}


def table(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, classes + 1, rows) % classes
    return pl.DataFrame(
        {"x": random.normal(y), "c": random.integers(0, 3, rows) + y // 2, "w": random.random(rows), "y": y}
    )


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_measures_equal_scikit_learns(classes, weighted):
    spec, test = SPEC | {"sample_weight": "w" if weighted else None}, table(500, classes, 1)
    model = bayesdsl.compile(spec).fit(table(300, classes))
    y, p, chosen = test["y"].to_numpy(), model.predict_proba(test).to_numpy(), model.predict(test).to_numpy()
    weight = {"sample_weight": test["w"].to_numpy() if weighted else np.ones(500)}
    result = bayesdsl.evaluate(spec, table(300, classes), test=test)
    band, w = np.minimum(p.max(axis=1) * 10, 9).astype(int), weight["sample_weight"]
    measures = {name: value for name, value in result.measures().items() if name not in ("gini", "ks")}
    assert measures == approx(
        {
            "accuracy": metrics.accuracy_score(y, chosen, **weight),
            "baseline": np.bincount(y, w).max() / w.sum(),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, chosen, **weight),
            "macro_f1": metrics.f1_score(y, chosen, average="macro", **weight),
            "log_loss": metrics.log_loss(y, p, **weight),
            "brier": sum(
                metrics.brier_score_loss(y == c, p[:, c], **weight) for c in range(classes == 2, classes)
            ),
            "roc_auc": metrics.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr", **weight),
            "calibration_error": np.abs(np.bincount(band, w * (p.max(axis=1) - (chosen == y)))).sum()
            / w.sum(),
        }
    )
    expected = metrics.precision_recall_fscore_support(y, chosen, average=None, zero_division=0, **weight)
    np.testing.assert_allclose(result.per_class["precision", "recall", "f1", "rows"].to_numpy().T, expected)
    matrix = metrics.confusion_matrix(y, chosen, **weight)
    assert result.confusion["rows"].to_list() == approx(matrix[matrix > 0].tolist())


def test_leaving_one_out_equals_fitting_without_each_row():
    frame = table(60, 3).with_columns(t=pl.format("w{} w{}", "c", pl.col("x").round()))
    spec = {
        "target": "y",
        "features": {
            "x": "gaussian",
            "c": "categorical",
            "t": "multinomial-text",
            "w": {"distribution": "binned", "bins": 3},
        },
    }
    losses = []
    for at in range(len(frame)):
        model = bayesdsl.compile(spec).fit(frame.filter(pl.int_range(60) != at))
        losses.append(-model.predict_log_proba(frame[at])[str(frame["y"][at])][0])
    assert bayesdsl.evaluate(spec, frame, folds=60).log_loss == approx(np.mean(losses))


def test_splits_are_stratified_seeded_and_the_same_in_every_format(tmp_path):
    iris, spec = ROOT / "examples/iris.csv", ROOT / "specs/iris.yaml"
    for size in (0.2, 30):
        assert bayesdsl.evaluate(spec, iris, test_size=size).per_class["rows"].to_list() == [10] * 3
    first, again, other = (bayesdsl.evaluate(spec, iris, folds=10, seed=seed) for seed in (1, 1, 2))
    assert first.log_loss == again.log_loss != other.log_loss
    assert first.spread["accuracy"] == approx(first.folds["accuracy"].std())
    (large := table(300_000, 2)).write_csv(tmp_path / "t.csv")
    assert bayesdsl.evaluate(SPEC, tmp_path / "t.csv").log_loss == approx(
        bayesdsl.evaluate(SPEC, large).log_loss, rel=1e-12
    )


def test_a_very_large_test_takes_its_auc_from_a_histogram_and_says_so():
    model, test = bayesdsl.compile(SPEC).fit(table(500, 2)), table(1_100_000, 2)
    result = bayesdsl.evaluate(model, test)
    assert not result.roc_auc_exact
    assert result.roc_auc == approx(
        metrics.roc_auc_score(test["y"], model.predict_proba(test)["1"]), abs=1e-4
    )


def test_a_class_of_one_row_and_labels_never_trained_on_count_as_mistakes():
    rare = pl.concat([table(50, 2), table(1, 2).with_columns(y=pl.lit(7, pl.Int64))])
    assert bayesdsl.evaluate(SPEC, rare).per_class.row(-1)[:5] == ("7", 1, 0, 0, 0)
    model = fitted({"c": "categorical"}, {"c": ["a", "b"], "y": ["ham", "spam"]}, costs={"spam": {"ham": 4}})
    with pytest.warns(BayesDSLWarning, match=r"'spam\.' were never trained on.*aliases"):
        result = bayesdsl.evaluate(model, {"c": ["b", "b", "b"], "y": ["spam", "spam.", "ham"]})
    assert (result.accuracy, result.expected_cost) == approx((1 / 3, 5 / 3))


def test_bounds_name_each_miss():
    result = bayesdsl.evaluate(SPEC, table(100, 2))
    assert result.failures(min={"accuracy": 0.1}, max={"log_loss": 9}) == []
    assert len(result.failures(min={"accuracy": 0.999}, max={"log_loss": 0.01, "expected_cost": 9})) == 3
    with pytest.raises(SpecError, match="did you mean 'accuracy'"):
        result.failures(min={"acuracy": 1})


@pytest.mark.parametrize(
    "split",
    [
        {"folds": 1},
        {"folds": 11},
        {"test_size": 0.01},
        {"test_size": 10},
        {"test_size": 1.5},
        {"folds": 2, "test_size": 0.5},
    ],
)
def test_an_impossible_split_is_refused(split):
    with pytest.raises((SpecError, DataError)):
        bayesdsl.evaluate(SPEC, table(10, 2), **split)


@pytest.mark.filterwarnings("ignore:.*as a title")
def test_adult_test_scores_as_shipped_given_aliases():
    spec = bayesdsl.infer_spec(data_file("adult/adult.data"), "column_15", header=False).to_dict()
    spec["aliases"] = {"<=50K.": "<=50K", ">50K.": ">50K"}
    result = bayesdsl.evaluate(spec, data_file("adult/adult.data"), test=data_file("adult/adult.test"))
    assert (result.rows, len(result.per_class)) == (16_281, 2)
    assert result.accuracy > result.baseline


def test_unseen_error_acts_the_same_under_folds_and_a_test_table():
    table = {"c": ["a", "b"] * 20 + ["rare"], "y": ["A", "B"] * 20 + ["A"]}
    spec = {"target": "y", "features": {"c": {"distribution": "categorical", "unseen": "error"}}}
    refusal = r"'rare' in row 40 .*unseen level \(1 such value\)"
    with pytest.raises(bayesdsl.DataError, match=refusal):
        bayesdsl.evaluate(spec, table, folds=4)
    with pytest.raises(bayesdsl.DataError, match=refusal):
        bayesdsl.evaluate(spec, {name: cells[:40] for name, cells in table.items()}, test=table)
    assert [finding.kind for finding in bayesdsl.diagnose(spec, table)] == []
