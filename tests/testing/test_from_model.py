"""Tables that are drawn from a trained model."""

import datetime
import math
import unittest

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ROOT, assert_law, data_file, fitted

import bayesdsl
from bayesdsl import testing
from bayesdsl.testing import cases, from_model, from_spec, queries_from_spec, specs
from bayesdsl.testing.case import ignore_data_warnings
from bayesdsl.testing.checking import search_for_failure

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

ROWS = 60
START = datetime.datetime(2024, 3, 1)
TABLE = pl.DataFrame(
    {
        "y": ["yes" if row % 3 else "no" for row in range(ROWS)],
        "plan": [["basic", "plus", "pro", "basic"][row % 4] for row in range(ROWS)],
        "age": pl.Series(range(20, 20 + ROWS), dtype=pl.UInt8),
        "fee": np.linspace(0.5, 30, ROWS),
        "cost": np.linspace(0.25, 29.9, ROWS),
        "small": pl.Series(np.linspace(-1, 1, ROWS), dtype=pl.Float32),
        "code": [2**60 + row % 3 for row in range(ROWS)],
        "flag": [row % 2 == 0 for row in range(ROWS)],
        "bit": [row % 2 for row in range(ROWS)],
        "note": [f"{['slow refund', 'great value', 'fine'][row % 3]} rare{row}" for row in range(ROWS)],
        "tags": [["red", "blue", "green"][: row % 3 + 1] for row in range(ROWS)],
        "joined": ["red;blue", "green", "red"] * (ROWS // 3),
        "day": [(START + datetime.timedelta(days=row)).date() for row in range(ROWS)],
        "at": [START + datetime.timedelta(hours=7 * row) for row in range(ROWS)],
        "clock": [datetime.time(row % 24, row) for row in range(ROWS)],
        "wait": [datetime.timedelta(hours=row) for row in range(ROWS)],
        "price": [f"{row},25" for row in range(ROWS)],
    }
).with_columns(
    zoned=pl.col("at").dt.replace_time_zone("Asia/Seoul"),
    written=pl.col("day").cast(pl.String),
    lap=pl.col("clock").cast(pl.String),
)


def feature(distribution, **options):
    return {"distribution": distribution, **options}


def draw(strategy, examples=60):
    drawn = []
    assert search_for_failure(drawn.append, strategy, examples, 0) is None
    assert drawn
    return drawn


def all_rows(model, examples=150, **options):
    return pl.concat(draw(from_model(model, **options), examples))


STRICT = {"missing": "error", "unseen": "error"}
MODELS = {
    "numbers": (
        dict.fromkeys(["age", "small", "day", "at", "zoned", "clock", "wait", "written", "lap"], "gaussian")
        | {"fee": "lognormal", "bit": "poisson", "price": "kernel-density"},
        {},
    ),
    "levels": (
        dict.fromkeys(
            ["plan", "age", "fee", "small", "code", "flag", "day", "at", "zoned", "clock", "wait"],
            feature("categorical", **STRICT),
        ),
        {},
    ),
    "flags": ({"flag": "bernoulli", "bit": "bernoulli", "fee": feature("bernoulli", threshold=3)}, {}),
    "bags": (
        {
            "note": feature("multinomial-text", missing="error"),
            "tags": "multinomial",
            "joined": feature("multinomial", separator=";"),
            "counts": feature("multinomial", columns=["bit", "age"]),
        },
        {},
    ),
    "several readers": (
        {
            "age": feature("categorical", **STRICT),
            "years": feature("poisson", column="age"),
            "band": feature("binned", column="age", edges=[30.5], missing="error", missing_values=[0]),
            "note": "multinomial-text",
            "whole note": feature("categorical", column="note", unseen="error"),
            "plan": feature("categorical", parents=["band"]),
            "pair": feature("multivariate-gaussian", columns=["fee", "small"]),
        },
        {},
    ),
    "derived": (
        {
            "margin": feature("lognormal", missing="error"),
            "hour": feature("categorical", **STRICT),
            "minute": "gaussian",
            "size": feature("poisson", missing="error"),
            "since": "gaussian",
        },
        {
            "derived": {
                "margin": "fee - cost",
                "hour": "hour(at)",
                "minute": "hour(clock)",
                "size": "length(note)",
                "since": "days(at - day)",
            }
        },
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_model_accepts_every_table_and_each_column_varies_in_its_own_type(name):
    features, top = MODELS[name]
    model = fitted(features, TABLE, **top)
    tables = draw(from_model(model))
    assert [len(model.predict(table)) for table in tables] == [len(table) for table in tables]
    for column in pl.concat(tables):
        assert column.dtype == TABLE[column.name].dtype
        assert column.drop_nulls().n_unique() > 1, column.name


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_a_text_file_accepts_every_table(name, tmp_path):
    features, top = MODELS[name]
    features = {column: options for column, options in features.items() if column not in ("tags", "wait")}
    TABLE.drop("tags", "wait").write_csv(tmp_path / "t.csv")
    model = fitted(features, tmp_path / "t.csv", **top)
    rows = all_rows(model, 40)
    assert len(model.predict(rows)) == len(rows)
    assert min(column.drop_nulls().n_unique() for column in rows) > 1


@pytest.mark.parametrize(("options", "most"), [({}, 4), ({"max_rows": 1}, 1), ({"max_rows": 6}, 6)])
def test_tables_have_from_one_row_to_the_most(options, most):
    tables = draw(from_model(fitted({"age": "gaussian"}, TABLE), **options), 200)
    assert set(map(len, tables)) == set(range(1, most + 1))


def test_numbers_are_in_and_just_outside_the_range_and_on_the_edges():
    features = {"age": "gaussian", "fee": feature("binned", edges=[7.125])}
    rows = all_rows(fitted(features, TABLE), 300)
    assert {None, 19, 20, 79, 80} <= set(rows["age"])
    assert rows["age"].is_between(17, 82).all() and rows["age"].n_unique() > 30
    assert {7.125, math.nextafter(7.125, 8)} <= set(rows["fee"])


@pytest.mark.parametrize("compact", [False, True])
def test_pruned_levels_and_words_are_never_drawn(tmp_path, compact):
    features = {"note": feature("multinomial-text", min_count=2), "plan": feature("categorical", min_count=2)}
    table = TABLE.with_columns(TABLE["plan"].clone().scatter(0, "secret"))
    model = fitted(features, table)
    model.save(tmp_path / "m.bayes", compact=compact)
    for trained in (model, bayesdsl.load_model(tmp_path / "m.bayes")):
        rows = all_rows(trained)
        assert set(rows["plan"]) == {"basic", "plus", "pro", "(an unseen level)", None}
        words = set(" ".join(rows["note"].drop_nulls()).split())
        assert words == {"slow", "refund", "great", "value", "fine", "unseenword"}


def test_a_level_that_is_scored_but_known_only_by_its_hash_is_never_drawn(tmp_path):
    for shard in "ab":
        table = {"x": ["common", "common", "secret"], "y": ["A", "B", shard.upper()]}
        fitted({"x": feature("categorical", min_count=2)}, table).save(tmp_path / shard)
    merged = bayesdsl.load_model(tmp_path / "a").merge(bayesdsl.load_model(tmp_path / "b"))
    assert set(all_rows(merged)["x"]) == {"common", "(an unseen level)", None}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_model_of_each_format_accepts_its_tables(version):
    model = bayesdsl.load_model(ROOT / f"tests/stored/version-{version}.bayes")
    rows = all_rows(model, 30)
    assert model.predict_proba(rows).n_unique() > 10


@pytest.mark.slow
def test_models_of_generated_specs_accept_their_tables():
    accepted = []

    @settings(max_examples=80, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def attempt(data):
        with ignore_data_warnings():
            model = data.draw(cases(specs())).model
            table = data.draw(from_model(model))
            accepted.append(len(model.predict(table)) == len(table))

    attempt()
    assert len(accepted) >= 60 and all(accepted)


def test_a_wide_model_passes_the_health_checks():
    random = np.random.default_rng(0)
    table = {f"x{column}": random.normal(size=6) for column in range(700)}
    model = fitted(dict.fromkeys(table, "gaussian"), table | {"y": list("AB") * 3})
    seen = set()

    @settings(max_examples=15, suppress_health_check=[HealthCheck.too_slow])
    @given(from_model(model))
    def attempt(rows):
        assert rows.width == 700
        seen.update(rows["x699"])

    attempt()
    assert len(seen) > 2


def assert_blanking_is_found(model, column, strategy, seeds):
    def blanking_changes_nothing(rows):
        blanked = rows.with_columns(pl.lit(None, rows[column].dtype).alias(column))
        assert model.predict_proba(blanked).equals(model.predict_proba(rows))

    for seed in range(seeds):
        rows, error = search_for_failure(blanking_changes_nothing, strategy(model), 100, seed)
        assert isinstance(error, AssertionError)
        assert len(rows) == 1 and rows.null_count().sum_horizontal().item() == 0


@pytest.mark.parametrize("strategy", [from_model, queries_from_spec])
@pytest.mark.parametrize("column", ["plan", "note"])
def test_a_false_property_fails_on_one_plain_row(strategy, column):
    model = fitted({"age": "gaussian", "plan": "categorical", "note": "multinomial-text"}, TABLE)
    assert_blanking_is_found(model, column, strategy, 3)


@pytest.mark.parametrize("strategy", [from_model, queries_from_spec])
def test_a_false_property_of_a_real_model_fails_on_one_plain_row(strategy):
    features = {"Age": "gaussian", "Review Text": "multinomial-text", "Department Name": "categorical"}
    model = fitted(features, data_file("clothing_reviews/reviews.csv"), "Recommended IND")
    assert_blanking_is_found(model, "Department Name", strategy, 10)


def test_a_failure_that_needs_one_cell_shrinks_to_the_plain_row_with_that_cell():
    model = fitted({"age": "gaussian", "plan": "categorical", "note": "multinomial-text"}, TABLE)

    def never_pro(rows):
        assert "pro" not in rows["plan"]

    plain = draw(from_model(model), 1)[0]
    for seed in range(3):
        assert search_for_failure(never_pro, from_model(model), 100, seed)[0].equals(
            plain.with_columns(plan=pl.lit("pro"))
        )


def test_overrides_replace_a_column_and_derived_columns_stay_valid():
    model = fitted({"margin": "lognormal"}, TABLE, derived={"margin": "fee - cost"})
    rows = all_rows(model, 40, overrides={"fee": st.sampled_from([20.0, 25.0])}, max_rows=2)
    assert set(rows["fee"]) == {20, 25} and len(model.predict(rows)) == len(rows)
    with pytest.raises(bayesdsl.SpecError, match="did you mean 'fee'"):
        from_model(model, overrides={"feee": st.none()})


def test_an_override_may_be_invalid_on_purpose():
    model = fitted({"fee": "lognormal"}, TABLE)
    assert set(all_rows(model, 5, overrides={"fee": st.just(-1.0)})["fee"]) == {-1}


def test_a_spec_is_refused_with_the_way_on():
    with pytest.raises(bayesdsl.SpecError, match=r"needs a trained model.*load_model"):
        from_model(ROOT / "specs/churn.yaml")


def test_training_tables_of_a_model_have_its_classes_and_levels():
    model = fitted({"plan": "categorical"}, TABLE, costs={"no": {"yes": 3}}, sample_weight="fee")
    tables = draw(from_spec(model), 30)
    assert {tuple(bayesdsl.compile(model.spec).fit(table).classes) for table in tables} == {("no", "yes")}
    assert {"basic", "plus", "pro"} <= set(pl.concat(tables)["plan"])


def test_a_law_that_is_given_a_model_meets_its_levels():
    def no_row_is_pro(case):
        assert "pro" not in case.query["plan"] or "pro" not in case.train["plan"]

    with pytest.raises(AssertionError, match="no_row_is_pro is broken"):
        assert_law(no_row_is_pro, fitted({"plan": "categorical"}, TABLE))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_laws_hold_on_the_cases_of_a_model(name):
    features, top = MODELS[name]
    assert_law(testing.records_match_batches, fitted(features, TABLE, **top), examples=6)
    beyond_the_reference = {"clock", "wait", "written", "lap", "price", "minute"}
    plain = {feature: options for feature, options in features.items() if feature not in beyond_the_reference}
    assert_law(testing.log_space_matches_linear_space, fitted(plain, TABLE, **top), examples=6)


@pytest.mark.parametrize("law", [testing.log_space_matches_linear_space, testing.units_do_not_matter])
@pytest.mark.parametrize("column", ["clock", "price"])
def test_a_law_is_skipped_where_the_reference_cannot_read_a_models_numbers(law, column):
    model = fitted({column: feature("gaussian", missing="error")}, TABLE)
    with pytest.raises(unittest.SkipTest, match=f"only plain numbers and dates, but '{column}' has"):
        testing.verify(law, model, examples=4)
