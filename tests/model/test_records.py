import datetime as dt
import pickle
import warnings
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


@pytest.fixture
def no_table(monkeypatch):
    monkeypatch.delattr("bayesdsl.model.records.RecordScorer._score_as_table")


def assert_all_as_in_a_batch(model, records):
    """Compare records whose cells have one type in each column with a single batch of them."""
    found = [list(model.predict_record(record).probabilities.values()) for record in records]
    with warnings.catch_warnings(action="ignore", category=BayesDSLWarning):
        expected = model.predict_proba(records).to_numpy()
    assert np.ptp(expected[:, 0]) > 1e-3
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


def draw_customers(rows, seed):
    """Rows of every kind of column, of which a tenth of the cells are None."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, rows)
    words = np.array(["Late", "fee", "the", "café", "CAFE\u0301", "बिल", "👍🏽", "it's", f"w{seed}"])
    columns = {
        "fee": np.exp(random.normal(y / 2)).tolist(),
        "age": random.normal(40 + 5 * y, 8).round().tolist(),
        "calls": random.poisson(1 + y).tolist(),
        "plan": [f"{'pP'[seed % 2]}{n}" for n in random.integers(0, 40 + seed, rows) // (1 + y)],
        "town": (random.integers(0, 30 + seed, rows) + y).tolist(),
        "auto": (random.random(rows) < 0.2 + y / 4).tolist(),
        "seen": [dt.datetime(2024, 3, 29) + dt.timedelta(hours=h) for h in random.uniform(0, 50 + 30 * y)],
        "tags": [random.choice(words[c:], random.integers(5)).tolist() for c in y],
        "vector": (random.normal(size=(rows, 3)) + y[:, None]).tolist(),
    }
    columns["note"] = [" ".join(tags) for tags in columns["tags"]]
    columns["iso"] = [moment.isoformat(timespec="seconds") for moment in columns["seen"]]
    columns["price"] = [f"{fee:.3f}" for fee in columns["fee"]]
    return [
        {name: None if random.random() < 0.1 else cells[row] for name, cells in columns.items()}
        | {"y": label}
        for row, label in enumerate(y.tolist())
    ]


CUSTOMERS, NEW_CUSTOMERS = draw_customers(300, 0), draw_customers(120, 5)
TEXT = {"distribution": "multinomial-text", "column": "note"}
JOINT = {"distribution": "multivariate-gaussian", "columns": ["fee", "age", "calls"]}
WITH_PARENTS = {"distribution": "categorical", "column": "plan", "parents": ["town", "auto"]}
TERMS = [
    *({"distribution": name, "column": "fee"} for name in ("gaussian", "lognormal", "kernel-density")),
    *({"distribution": "binned", "column": name} for name in ("price", "seen", "iso")),
    {"distribution": "bernoulli", "column": "age", "threshold": 45, "missing": "level"},
    {"distribution": "bernoulli", "column": "age", "threshold": 45, "parents": ["auto"]},
    {"distribution": "poisson", "column": "calls"},
    {"distribution": "categorical", "column": "fee_band", "missing": "level"},
    WITH_PARENTS,
    {"distribution": "multinomial", "column": "tags"},
    {"distribution": "multinomial", "column": "note", "separator": " ", "missing_values": ["the"]},
    {"distribution": "multinomial", "columns": ["calls", "fee"]},
    TEXT | {"ngrams": [1, 2], "stop_words": ["The"], "normalize": "l2"},
    TEXT | {"tokenizer": "char", "ngrams": [2, 3], "binary": True, "normalize": "l2", "complement": True},
    TEXT | {"tokenizer": "whitespace", "emoji": True, "normalize": "l1"},
    TEXT | {"pattern": r"\p{L}+", "binary": True, "missing_values": ["fee"]},
    JOINT,
    JOINT | {"pooling": 1, "degrees_of_freedom": 4},
    JOINT | {"partial": "skip"},
    {"distribution": "multivariate-gaussian", "column": "vector"},
]


def fit_customers(options, **derived):
    features = {"x": options | {"weight": 0.7, "offsets": {1: 0.4}}}
    features |= {name: {"distribution": "categorical", "weight": 0} for name in options.get("parents", ())}
    with warnings.catch_warnings(action="ignore", category=BayesDSLWarning):
        return fitted(features, CUSTOMERS, derived=derived)


@pytest.mark.parametrize("options", TERMS, ids=lambda options: options["distribution"])
def test_every_built_in_feature_is_scored_without_making_a_table(no_table, options):
    derived = {"fee_band": "if(fee > 2, 'High', plan)"} if options.get("column") == "fee_band" else {}
    assert_all_as_in_a_batch(fit_customers(options, **derived), NEW_CUSTOMERS)


@pytest.mark.parametrize(
    "expression",
    [
        "ln(age - 45) * abs(fee - 1) / calls + length(note)",
        "hour(seen, 'Europe/Paris') + weekday(iso) + day(seen, 'Asia/Tokyo') + month(iso) - year(seen)",
        "if(fee > 1 and age <= 45, 1, if(not (calls in [1, 2] or plan in ['p1', 'p2']), 2, 3))",
        "(fee > 1 and calls) + 2 * (age > 45 or calls)",
        "if(town == calls or auto == 'true', null_if(calls, 2), days(seen - iso))",
    ],
)
def test_a_derived_column_is_computed_without_making_a_table(no_table, expression):
    model = fit_customers({"distribution": "gaussian", "column": "d"}, d=expression)
    assert_all_as_in_a_batch(model, NEW_CUSTOMERS)


@pytest.mark.parametrize(
    "options", [WITH_PARENTS, TEXT, TERMS[11]], ids=lambda options: options["distribution"]
)
def test_tables_and_vocabularies_too_large_to_copy_are_read_in_place(no_table, monkeypatch, options):
    for limit in ("lookups._MAX_STACKED_CELLS", "cells.MAX_DICT_ENTRIES", "bags.MAX_DICT_ENTRIES"):
        monkeypatch.setattr(f"bayesdsl.model.records.{limit}", 0)
    assert_all_as_in_a_batch(fit_customers(options), NEW_CUSTOMERS[:40])


def test_the_sparse_tables_of_many_classes_are_read_without_making_a_table(no_table):
    rows = [{"plan": f"p{n}", "town": n % 7, "note": f"w{n} w{n // 2}", "y": n // 3} for n in range(360)]
    features = {
        "plan": {"distribution": "categorical", "parents": ["town"]},
        "town": "categorical",
        "x": TEXT,
    }
    with warnings.catch_warnings(action="ignore", category=BayesDSLWarning):
        model = fitted(features, rows)
    assert_all_as_in_a_batch(model, [*rows[:20], {"plan": "p1", "town": 3, "note": "new w1"}])


@pytest.mark.parametrize("distribution", ["categorical", "multinomial-text"])
def test_a_value_that_the_model_knows_only_by_its_hash_is_found(no_table, tmp_path, distribution):
    features = {"x": {"distribution": distribution, "min_count": 3}}
    rows = {"x": ["rare", "rare", "usual", "usual", "usual", "usual"], "y": [1, 1, 0, 0, 0, 1]}
    fitted(features, rows).save(tmp_path / "m.bayes")
    model = bayesdsl.load_model(tmp_path / "m.bayes")
    assert_all_as_in_a_batch(model.merge(model, again=True), [{"x": x} for x in ("Rare", "usual", "new")])


def test_a_point_is_read_as_a_thousands_separator_after_training_with_decimal_commas():
    model = fitted({"fee": "gaussian"}, TABLE | {"fee": ["1,5", "2,5", "4,5", "900,5", "1.300,5", "2.000,5"]})
    assert model.predict_record({"fee": "1.250"}) == model.predict_record({"fee": 1250})
    assert model.predict_record({"fee": "1.25"}).prediction == 0


def test_related_rows_take_priority_over_a_joined_column():
    spec = {"target": "y", "related": {"orders": {"key": "id"}}, "derived": {"n": "count(orders)"}}
    rows = {"orders": [[{"a": 1}] * size for size in (0, 1, 5, 6)], "y": [0, 0, 1, 1]}
    model = bayesdsl.compile(spec | {"features": {"n": "poisson"}}).fit(rows)
    assert model.predict_record({"count(orders)": 0}).prediction == 0
    assert model.predict_record({"count(orders)": 0, "Orders": [{"a": 1}] * 6}).prediction == 1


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
        ("fee", {"distribution": "gaussian"}, 10**400, "beyond"),
        ("fee", {"distribution": "gaussian"}, "2024-01-01", "training had plain numbers"),
        ("plan", {"distribution": "multinomial-text", "missing": "error"}, " ", "missing: error"),
        ("plan", {"distribution": "multinomial", "separator": ";"}, [["pro"]], "not single values"),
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
