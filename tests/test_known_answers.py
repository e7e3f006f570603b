"""Small tables whose answers can be worked out by hand, and published results on public data."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from sklearn.model_selection import train_test_split
from support import ROOT, data_file, fitted

import bayesdsl

EXACT = {"distribution": "categorical", "smoothing": 0}
LEVELS = {"c": ["a", "a", "b", "b"], "y": ["A", "A", "A", "B"]}
SPREAD = {"x": [0, 2, 4, 6], "y": ["A", "A", "B", "B"]}


def textbook(name):
    return bayesdsl.compile(ROOT / "specs" / f"{name}.yaml").fit(
        ROOT / "examples" / "textbook" / f"{name}.csv"
    )


def joint(model, query):
    return np.exp(model.predict_joint_log_proba(query).row(0)).tolist()


def learned(model, feature, label, level):
    return (
        model.parameters(feature).filter(pl.col("class") == label, pl.nth(1) == level)["probability"].item()
    )


def test_bernoulli_with_add_one_smoothing():
    model, query = textbook("bernoulli"), {"x1": [1], "x2": [1], "x3": [0]}
    assert [learned(model, x, "Y", "true") for x in query] == approx([0.4, 0.6, 0.4])
    assert joint(model, query) == approx([1 / 108, 0.108])
    assert model.predict_proba(query)["Y"][0] == approx(0.9210360075805433, abs=1e-12)


def test_a_combination_never_seen():
    model, query = textbook("unseen-combination"), {"blood": ["B"], "glasses": [1]}
    assert [learned(model, "blood", label, "B") for label in ("fail", "pass")] == approx([1 / 3, 1 / 2])
    assert joint(model, query) == approx([2 / 21, 1 / 7])
    assert model.predict_proba(query)["pass"][0] == approx(3 / 5)


def test_a_zero_count():
    model = textbook("zero-count")
    assert learned(model, "blood", 0, "O") == 0
    assert joint(model, {"blood": ["O"], "glasses": [0]}) == approx([0, 5 / 8 * 1 / 5 * 3 / 5])
    query = {"blood": ["A", "B", "O"], "glasses": [0, 1, 0]}
    assert model.predict_proba(query)["1"].to_list() == approx([9 / 14, 6 / 11, 1])


def test_multinomial_text():
    model, query = textbook("multinomial-text"), {"text": ["Chinese Chinese Chinese Tokyo Japan"]}
    assert [learned(model, "text", "china", word) for word in ("chinese", "tokyo")] == approx([3 / 7, 1 / 14])
    assert model.predict_joint_log_proba(query).row(0) == approx((-8.1076903, -8.9066813), abs=1e-7)
    assert model.predict_proba(query)["china"][0] == approx(0.6897586117634678, abs=1e-12)


CASES = {
    "the prior enters once": (
        {"c": "categorical", "b": "bernoulli"},
        {},
        LEVELS | {"b": [1, 1, 0, 0]},
        {"c": ["b"], "b": [1]},
        [81 / 106],
    ),
    "unseen and null leave the prior": (
        {"c": "categorical"},
        {},
        LEVELS,
        {"c": ["z", None, "b"]},
        [3 / 4, 3 / 4, 9 / 14],
    ),
    "a null skips the cell, not the row": (
        {"c": "categorical"},
        {},
        LEVELS | {"c": ["a", "a", None, "b"]},
        {"c": ["b"]},
        [9 / 17],
    ),
    "a constant adds nothing": (
        {"x": "gaussian", "k": "gaussian"},
        {},
        SPREAD | {"k": [5] * 4},
        {"x": [2], "k": [10**6]},
        [0.98201379],
    ),
    "units do not blur": (
        {"x": "gaussian", "k": "gaussian"},
        {},
        SPREAD | {"k": [-(10**6), 10**6] * 2},
        {"x": [2], "k": [0]},
        [0.98201379],
    ),
    "an absent word of probability zero": (
        {"t": {"distribution": "multinomial-text", "smoothing": 0}},
        {},
        {"t": ["u", "u v"], "y": ["A", "B"]},
        {"t": ["u"]},
        [2 / 3],
    ),
    "unknown words and empty text": (
        {"t": "multinomial-text"},
        {},
        {"t": ["u u v", "v"], "y": ["A", "B"]},
        {"t": ["new word", "", None, "u"]},
        [1 / 2, 1 / 2, 1 / 2, 9 / 14],
    ),
    "declared priors go by label": (
        {"c": "categorical"},
        {"prior": {"B": 0.9, "A": 0.1}},
        LEVELS,
        {"c": ["b"]},
        [1 / 16],
    ),
    "a class without rows": (
        {"c": "categorical"},
        {"classes": ["A", "B", "Z"]},
        LEVELS,
        {"c": ["b"]},
        [9 / 14],
    ),
}


@pytest.mark.parametrize(("features", "top", "train", "query", "expected"), CASES.values(), ids=CASES)
def test_the_posterior_of_a(features, top, train, query, expected):
    posteriors = fitted(features, train, **top).predict_proba(query)
    assert posteriors["A"].to_list() == approx(expected, abs=1e-7)
    assert posteriors["B"].to_list() == approx([1 - p for p in expected], abs=1e-7)


def test_a_row_impossible_under_every_class_has_no_answer():
    model = fitted({"c": EXACT, "d": EXACT}, {"c": ["a", "b"], "d": ["p", "q"], "y": ["A", "B"]})
    query = {"c": ["a", "a"], "d": ["q", "p"]}
    with pytest.warns(bayesdsl.BayesDSLWarning, match="no class can produce 1 row"):
        assert model.predict_proba(query)["A"].to_list() == [None, 1]
        assert model.predict(query).to_list() == [None, "A"]
        assert model.predict_joint_log_proba(query).row(0) == (-math.inf, -math.inf)


def test_iris_gets_144_of_its_150_training_rows():
    iris = pl.read_csv(path := data_file("iris/iris.csv"))
    model = fitted(dict.fromkeys(iris.columns[:4], "gaussian"), path, "variety")
    assert (model.predict(path) == iris["variety"]).sum() == 144


def test_standardising_iris_leaves_its_posteriors():
    iris, numbers = pl.read_csv(ROOT / "examples/iris.csv"), pl.col(pl.Float64)
    standard = iris.with_columns((numbers - numbers.mean()) / numbers.std())
    one, other = (
        bayesdsl.compile(ROOT / "specs/iris.yaml").fit(t).predict_proba(t) for t in (iris, standard)
    )
    np.testing.assert_allclose(one, other, atol=1e-9)


def test_house_votes_matches_e1071():
    votes, path = [f"v{n}" for n in range(16)], data_file("house_votes/house-votes-84.data")
    features = {vote: {"distribution": "bernoulli", "smoothing": 0} for vote in votes}
    rows = fitted(features, path, data={"columns": ["y", *votes]}).annotate(path)
    assert (len(rows), (rows["prediction"] == rows["y"]).sum()) == (435, 393)


def test_sms_spam_gets_1377_of_1393():
    frame = pd.read_table(data_file("sms_spam/SMSSpamCollection"), header=None, names=["y", "t"])
    train, test = train_test_split(frame, random_state=1)
    model = fitted({"t": {"distribution": "multinomial-text", "pattern": r"\b\w\w+\b"}}, train)
    assert (len(test), (model.predict(test).to_numpy() == test["y"]).sum()) == (1393, 1377)


@pytest.mark.parametrize(("numbers", "error", "within"), [("gaussian", 17.59, 0.005), ("binned", 16.12, 0.2)])
def test_adult_has_its_known_test_error(numbers, error, within):
    names = [f"c{n}" for n in range(14)]

    def complete(name):
        lines = data_file(f"adult/{name}").read_text().splitlines()
        rows = [line.rstrip(".").split(", ") for line in lines if "," in line and "?" not in line]
        return pl.DataFrame(rows, [*names, "y"], orient="row")

    features = {
        name: numbers if n in (0, 2, 4, 10, 11, 12) else "categorical" for n, name in enumerate(names)
    }
    result = bayesdsl.evaluate(
        {"target": "y", "features": features}, complete("adult.data"), test=complete("adult.test")
    )
    assert 100 * (1 - result.accuracy) == approx(error, abs=within)
