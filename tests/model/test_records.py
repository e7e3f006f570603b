import datetime as dt
import pickle
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from support import PENGUINS, fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError

TABLE = {
    "fee": [1.0, 2.5, 4.0, 8.0, 9.5, 30.0],
    "plan": ["basic", "basic", "1", "team", "pro", "pro"],
    "auto": [True, True, False, False, False, True],
    "y": [0, 0, 0, 1, 1, 1],
}
FEATURES = {"fee": "gaussian", "plan": "categorical", "auto": "bernoulli"}
RECORD = {"fee": 3.0, "plan": "basic", "auto": True}


def assert_as_in_a_batch(model, record):
    answer = model.predict_record(record)
    assert list(answer.probabilities) == model.classes
    assert list(answer.probabilities.values()) == pytest.approx(
        model.predict_proba([record]).row(0), abs=1e-12
    )
    assert answer.prediction == model.predict([record]).item()


def test_a_record_gets_the_known_answer_by_class_in_the_targets_type():
    model = fitted({"auto": "bernoulli"}, TABLE)
    answer = model.predict_record({"auto": True, "other": object()})
    assert answer.prediction == 0
    assert answer.probabilities == pytest.approx({0: 0.6, 1: 0.4})
    assert model.predict_record({"auto": None}).probabilities == {0: 0.5, 1: 0.5}


@pytest.mark.parametrize(
    "features",
    [
        {"fee": "gaussian"},
        {"fee": "lognormal"},
        {"fee": {"distribution": "binned", "edges": [5]}},
        {"fee": {"distribution": "bernoulli", "threshold": 5}},
        {
            "plan": {"distribution": "categorical", "parents": ["auto"], "offsets": {0: 1}},
            "auto": "bernoulli",
        },
    ],
)
def test_lookups_and_parabolas_are_scored_without_making_a_table(monkeypatch, features):
    monkeypatch.delattr("bayesdsl.model.records.RecordScorer._score_as_table")
    assert_as_in_a_batch(fitted(features, TABLE), RECORD)


NUMBERS = [None, float("nan"), 4, 4.0, -1, -1.0, 10**30, 1e100, True, "4.5", "NA", Decimal("4.5")]
NUMBERS += [np.float64(4.5), np.float32(4.5), np.int64(4)]
CELLS = {
    "fee": NUMBERS,
    "plan": [None, "", " BASIC ", "new", "-1", -1, 1, 1.0, True, 0, float("nan"), "x" * 300, Decimal("1.0")],
    "auto": [None, "yes", "N", 1, 0.0, np.True_, "NA", -1],
}


@pytest.mark.parametrize(
    "fee",
    [
        {"distribution": "gaussian", "weight": 0.5, "offsets": {0: 0.3}},
        {"distribution": "lognormal"},
        {"distribution": "binned", "edges": [2, 4], "missing": "level", "parents": ["plan", "auto"]},
        {"distribution": "bernoulli", "threshold": 4, "weight": 2, "offsets": {1: -0.2}},
        {"distribution": "kernel-density"},
    ],
    ids=lambda options: options["distribution"],
)
def test_each_way_to_write_a_cell_means_what_it_does_in_a_table_also_when_remembered(fee):
    model = fitted(FEATURES | {"fee": fee}, TABLE, data={"missing": [-1]})
    for column, cells in CELLS.items():
        for cell in [*cells, *cells]:
            assert_as_in_a_batch(model, RECORD | {column: cell})


def test_derived_columns_and_text_are_scored_beside_the_others():
    features = FEATURES | {
        "log_fee": "gaussian",
        "words": {"distribution": "multinomial-text", "column": "plan"},
    }
    model = fitted(features, TABLE, derived={"log_fee": "ln(fee)"})
    for fee in (3.0, 0, None):
        assert_as_in_a_batch(model, RECORD | {"fee": fee})


def test_a_tuned_model_answers_as_in_a_batch():
    penguins = pl.read_csv(PENGUINS)
    model = bayesdsl.compile(bayesdsl.tune(bayesdsl.infer_spec(penguins, "sex"), penguins).spec)
    with pytest.warns(BayesDSLWarning, match="without a label"):
        model = model.fit(penguins)
    for record in penguins.head(40).to_dicts():
        assert_as_in_a_batch(model, record)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"fee": 3.0, "auto": True}, "the record has no key 'plan'; give None"),
        ({"fee": 3.0, "auto": True, "plann": "pro"}, "no key 'plan'; did you mean 'plann'"),
        ({}, "no keys 'fee', 'plan'"),
        (defaultdict(float), "no keys 'fee', 'plan'"),
        (RECORD | {"fee": "much"}, "'fee'.*'much'.*not a number"),
        (RECORD | {"fee": float("inf")}, "'fee'.*beyond"),
        (RECORD | {"fee": [1.0, 2.0]}, "'fee'"),
        (RECORD | {"auto": "maybe"}, "'auto'.*'maybe'"),
        ([RECORD], "not a list"),
    ],
)
def test_a_bad_record_is_refused_with_the_cause(record, words):
    with pytest.raises(DataError, match=words):
        fitted(FEATURES, TABLE).predict_record(record)


@pytest.mark.parametrize(
    ("column", "options", "cell", "words"),
    [
        ("fee", {"distribution": "gaussian", "missing": "error"}, None, "missing: error"),
        ("fee", {"distribution": "lognormal"}, 0, "above 0"),
        ("plan", {"distribution": "categorical", "missing": "error"}, None, "missing: error"),
        ("plan", {"distribution": "categorical", "unseen": "error"}, "new", "unseen level"),
    ],
)
def test_what_the_spec_refuses_is_refused_each_time(column, options, cell, words):
    model = fitted(FEATURES | {column: options}, TABLE)
    for _ in range(2):
        with pytest.raises(DataError, match=words):
            model.predict_record(RECORD | {column: cell})


def test_keys_match_as_column_names_do_and_an_unscored_feature_needs_none():
    model = fitted(FEATURES | {"auto": {"distribution": "bernoulli", "weight": 0}}, TABLE)
    answer = model.predict_record({"FEE": 3.0, "Plan": "basic"})
    assert answer.probabilities == pytest.approx(model.predict_record(RECORD).probabilities)


def test_costs_and_abstaining_decide_the_prediction():
    features, record = {"auto": "bernoulli"}, {"auto": True}
    assert fitted(features, TABLE, costs={1: {0: 5}}).predict_record(record).prediction == 1
    unsure = fitted(features, TABLE, abstain_below=0.7).predict_record(record)
    assert (unsure.prediction, unsure.probabilities) == (None, pytest.approx({0: 0.6, 1: 0.4}))


def test_an_impossible_record_has_no_answer_and_a_warning():
    strict = {"distribution": "categorical", "smoothing": 0}
    model = fitted({"a": strict, "b": strict}, {"a": ["p", "q"], "b": ["p", "q"], "y": ["P", "Q"]})
    with pytest.warns(BayesDSLWarning, match="no class can produce"):
        answer = model.predict_record({"a": "p", "b": "q"})
    assert (answer.prediction, answer.probabilities) == (None, {"P": None, "Q": None})


def test_a_number_in_place_of_a_date_is_refused():
    days = [dt.date(2024, 1, day) for day in range(1, 7)]
    model = fitted({"day": "gaussian"}, TABLE | {"day": days})
    assert_as_in_a_batch(model, {"day": days[2]})
    with pytest.raises(DataError, match="training had dates"):
        model.predict_record({"day": 20240103})


def test_threads_share_a_model_and_it_still_pickles():
    model = fitted(FEATURES, TABLE)
    records = [RECORD | {"fee": at / 20, "plan": ["pro", " Basic", 1, None][at % 4]} for at in range(400)]
    with ThreadPoolExecutor(4) as pool:
        found = [answer.probabilities[1] for answer in pool.map(model.predict_record, records)]
    assert found == pytest.approx(model.predict_proba(records)["1"].to_list())
    assert pickle.loads(pickle.dumps(model)).predict_record(RECORD) == model.predict_record(RECORD)
