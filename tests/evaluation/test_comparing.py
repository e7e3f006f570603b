import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from support import fitted

import bayesdsl
from bayesdsl import SpecError
from bayesdsl.evaluation import folds

WEAK, STRONG = ({"target": "y", "features": dict.fromkeys(names, "gaussian")} for names in ("x", "xz"))


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, rows)
    return pl.DataFrame({"id": np.arange(rows), "x": random.normal(y), "z": random.normal(2 * y), "y": y})


def models(train=None):
    return [bayesdsl.compile(spec).fit(table(300, 1) if train is None else train) for spec in (WEAK, STRONG)]


def figures(result, measure):
    return result.differences.row(by_predicate=pl.col("measure") == measure, named=True)


def test_on_few_rows_the_interval_is_that_of_a_paired_t_test():
    (a, b), test = models(), table(100)
    result = bayesdsl.compare(a, b, test)
    losses = [-np.log(m.predict_proba(test).to_numpy()[np.arange(100), test["y"]]) for m in (b, a)]
    found, expected = figures(result, "log_loss"), stats.ttest_rel(*losses).confidence_interval()
    assert (found["low"], found["high"], found["better"]) == (approx(expected[0]), approx(expected[1]), "b")
    assert figures(bayesdsl.compare(b, a, test), "roc_auc")["better"] == "a"


def test_the_interval_of_many_rows_has_the_paired_width_and_groups_widen_it():
    (a, b), test = models(), table(2000)
    gains = (b.predict(test) == test["y"]).cast(int) - (a.predict(test) == test["y"]).cast(int)
    width = 2 * 1.96 * gains.std() / 2000**0.5
    copies = pl.concat([test] * 9).sample(fraction=1, shuffle=True, seed=0)
    for frame, group_by, expected in ((test, None, width), (copies, None, width / 3), (copies, "id", width)):
        found = figures(bayesdsl.compare(WEAK, STRONG, frame, group_by=group_by), "accuracy")
        assert found["high"] - found["low"] == approx(expected, rel=0.25)


def test_a_model_is_no_better_than_itself():
    result = bayesdsl.compare(WEAK, WEAK, table(50))
    assert result.changed == len(result.changed_rows) == len(result.changes) == 0
    assert result.differences["better"].null_count() == len(result.differences) > 5


def test_the_changed_rows_are_those_that_predict_differs_on():
    test = table(200).with_columns(y=pl.format("c{}", "y"))
    a = fitted({"x": "gaussian"}, test.with_columns(pl.col("y").str.to_uppercase()))
    b = fitted({"z": "gaussian"}, test, abstain_below=0.7)
    result = bayesdsl.compare(a, b, test, keep="id")
    both = test.select("id", actual=pl.col("y").str.to_uppercase(), a=a.predict(test), b=b.predict(test))
    expected = both.filter(pl.col("a").str.to_lowercase().ne_missing(pl.col("b")))
    assert result.changed_rows.drop("row").equals(expected) and expected["b"].has_nulls()
    assert result.changed == len(expected) == result.changes["rows"].sum()
    assert result.changes["a_right"].sum() == (expected["a"] == expected["actual"]).sum()
    assert figures(result, "coverage")["b"] == result.b.coverage < 1


@pytest.mark.parametrize("how", [{}, {"test_size": 0.3}, {"order_by": "id"}, {"test": table(70, 2)}])
def test_two_specs_are_each_measured_as_evaluate_would(how):
    result = bayesdsl.compare(WEAK, STRONG, table(200), **how)
    for side, spec in ((result.a, WEAK), (result.b, STRONG)):
        assert side.measures() == approx(bayesdsl.evaluate(spec, table(200), **how).measures())


def test_a_model_beside_a_spec_is_measured_on_the_rows_that_the_spec_is(monkeypatch, tmp_path):
    monkeypatch.setattr(folds, "_WINDOW", 32)
    (old, _), frame = models(), table(200)
    frame[:170].write_csv(tmp_path / "1.csv")
    frame[170:].write_parquet(tmp_path / "2.parquet")
    result = bayesdsl.compare(old, STRONG, sorted(tmp_path.iterdir()), order_by="id", test_size=80, keep="id")
    assert result.a.measures() == approx(bayesdsl.evaluate(old, frame[120:]).measures())
    assert result.b.measures() == approx(bayesdsl.evaluate(STRONG, frame[:120], test=frame[120:]).measures())
    assert result.changed_rows["id"].cast(int).min() >= 120


def test_two_targets_are_refused():
    with pytest.raises(SpecError, match="one predicts 'y' and the other 'id'"):
        bayesdsl.compare(WEAK, WEAK | {"target": "id"}, table(20))


def test_the_command_reads_a_pipe_and_writes_the_changed_rows(cli):
    for name, model in zip("ab", models(), strict=True):
        model.save(f"{name}.bayes")
    arguments, rows = ["compare", "a.bayes", "b.bayes", "-"], table(200).write_csv()
    result = json.loads(cli(*arguments, "--json", "--keep", "id", "-o", "out.csv", stdin=rows).stdout)
    assert 0 < result["changed"] == len(Path("out.csv").read_text().splitlines()) - 1
    assert "B is better" in cli(*arguments, stdin=rows).stdout
    assert "is also an input" in cli(*arguments, "-o", "a.bayes", code=1).stderr


def test_both_are_charged_by_one_table_of_costs():
    cheap, dear = (WEAK | {"costs": {1: {0: 5 * scale}, 0: {1: scale}}} for scale in (1, 10))
    assert figures(bayesdsl.compare(cheap, dear, table(300)), "expected_cost")["difference"] == 0
    result = bayesdsl.compare(WEAK, cheap, table(300))
    missed, alarms = (result.a.confusion.filter(actual=y, predicted=p)["rows"][0] for y, p in ("10", "01"))
    found = figures(result, "expected_cost")
    assert (found["a"], found["better"]) == (approx((5 * missed + alarms) / 300), "b")


def test_abstaining_alone_does_not_make_a_model_more_accurate():
    result = bayesdsl.compare(WEAK, WEAK | {"abstain_below": 0.8}, table(600))
    assert figures(result, "accuracy")["low"] > 0
    assert result.differences.drop_nulls()["measure", "better"].rows() == [("coverage", "a")]


def test_two_models_take_groups_for_their_intervals():
    copies = pl.concat([table(200)] * 9)
    plain, grouped = (
        figures(bayesdsl.compare(*models(), copies, group_by=by), "brier") for by in (None, "id")
    )
    assert grouped["high"] - grouped["low"] > 2 * (plain["high"] - plain["low"])
