"""Expectations about models whose derived columns have conditions, or read related tables."""

import datetime

import numpy as np
import polars as pl
import pytest

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

ROWS = 300
RANDOM = np.random.default_rng(0)
AGE, COUNTRY = RANDOM.uniform(18, 70, ROWS).round(1), RANDOM.choice(["FR", "BE", "DE", "US"], ROWS)
RISK = np.where((AGE < 25) & np.isin(COUNTRY, ["DE", "US"]), 0.95, 0.3 - AGE / 300)
PEOPLE = pl.DataFrame(
    {
        "age": AGE,
        "country": COUNTRY,
        "member": RANDOM.choice(["yes", "no"], ROWS),
        "y": np.where(RANDOM.random(ROWS) < RISK, "left", "stayed"),
    }
)
YOUNG_ABROAD = 'age < 25 and not country in ["FR", "BE"]'
IGNORED = {"distribution": "gaussian", "weight": 0}


def check(derived, features, claim, table=PEOPLE, *, with_rows=False, **top):
    spec = {"target": "y", "derived": derived, "features": features, **top}
    source = {"data": table} if with_rows else {"model": bayesdsl.compile(spec).fit(table)}
    spec["expectations"] = [{"class": "left", **claim}]
    (outcome,) = bayesdsl.check(spec, expectations_only=True, **source)
    return outcome


@pytest.mark.parametrize("others", [{}, {"country": "categorical"}], ids=["country unread", "country read"])
def test_a_claim_is_proved_from_the_threshold_on_and_broken_just_below_it(others):
    features = {"d": "bernoulli", "age": IGNORED} | others
    kept, broken = (
        check({"d": YOUNG_ABROAD}, features, {"given": {"age": {"min": age}}, "at_most": 0.4})
        for age in (25, 24.999)
    )
    assert kept.proved
    assert broken.status == "failed"
    assert broken.counterexample[0]["age"] < 25 and broken.counterexample[0]["country"] not in ("FR", "BE")


def test_a_column_that_only_conditions_read_takes_the_values_that_they_quote():
    claim = {"given": {"age": {"max": 24}}, "at_least": 0.4}
    (row,) = check({"d": YOUNG_ABROAD}, {"d": "bernoulli", "age": IGNORED}, claim).counterexample
    assert row["country"] in ("FR", "BE")


def test_a_step_across_a_threshold_keeps_one_direction_and_breaks_the_other():
    features = {"d": "bernoulli", "age": IGNORED}
    assert check({"d": YOUNG_ABROAD}, features, {"decreases_with": "age"}).proved
    first, second = check({"d": YOUNG_ABROAD}, features, {"increases_with": "age"}).counterexample
    assert first["age"] < 25 <= second["age"]


@pytest.mark.parametrize("with_rows", [False, True], ids=["model", "data"])
def test_a_change_of_level_reaches_the_conditions_on_it(with_rows):
    features = {"d": "bernoulli", "country": {"distribution": "categorical", "weight": 0}}
    claim = {"ignores": "country", "within": 0.01}
    assert check({"d": YOUNG_ABROAD}, features, claim, with_rows=with_rows).counterexample
    claim["given"] = {"country": ["FR", "BE"]}
    assert check({"d": YOUNG_ABROAD}, features, claim, with_rows=with_rows).proved


def test_a_text_that_if_chooses_is_bounded_by_the_levels_of_its_feature():
    derived, features = {"d": 'if(age < 25, country, "older")'}, {"d": "categorical", "age": IGNORED}
    assert check(derived, features, {"given": {"age": {"min": 25}}, "at_most": 0.3}).proved
    assert check(derived, features, {"given": {"d": ["older", "FR"]}, "at_most": 0.6}).proved
    (row,) = check(derived, features, {"at_most": 0.6}).counterexample
    assert row["age"] < 25 and row["country"] in ("DE", "US")


def test_a_condition_on_the_spelling_of_a_flag_is_not_taken_for_always_false():
    table = PEOPLE.with_columns(member=pl.when(pl.col("y") == "left").then(pl.lit("yes")).otherwise("member"))
    features = {"d": "bernoulli", "member": {"distribution": "bernoulli", "weight": 0}}
    for given in ({}, {"member": True}):
        outcome = check({"d": 'member == "yes"'}, features, {"given": given, "at_most": 0.1}, table)
        assert outcome.counterexample[0]["member"] == "yes"


def test_numbers_whose_spelling_matters_give_no_proof():
    table = pl.DataFrame({"code": ["07", "8", "07", "9"], "y": ["left", "stayed"] * 2})
    outcome = check({"d": 'code == "07"'}, {"d": "bernoulli", "code": IGNORED}, {"at_most": 0.5}, table)
    assert outcome.status == "unproved"


def test_an_empty_text_in_training_lets_a_condition_be_missing():
    table = pl.DataFrame({"c": ["", "a", "", "b"], "x": [1, 2, 3, 4], "y": ["left", "stayed"] * 2})
    features = {"d": {"distribution": "bernoulli", "missing": "level"}, "x": IGNORED}
    assert (
        check({"d": 'c == "a" and x > 0'}, features, {"at_most": 0.5}, table).counterexample[0]["c"] is None
    )


ON = datetime.date(2024, 6, 1)
SHOP = bayesdsl.Related(
    pl.DataFrame(
        {
            "id": range(40),
            "on": [ON + datetime.timedelta(days=n % 5) for n in range(40)],
            "y": ["left", "stayed"] * 20,
        }
    ),
    orders=pl.DataFrame(
        [
            {"id": n, "at": ON - datetime.timedelta(days=1 + k), "product": "tea" if n % 2 else "jam"}
            for n in range(40)
            for k in range(n % 3 + 3 * (n % 2))
        ]
    ),
)
RELATED = {"as_of": "on", "related": {"orders": {"key": "id", "time": "at"}}}
PRODUCTS = {"distribution": "multinomial", "column": "orders.product"}


def test_an_aggregate_varies_over_its_training_range():
    derived = {"n": "count(orders)", "busy": "count(orders) > 2"}
    features = {"n": "poisson", "busy": "bernoulli"}
    assert check(derived, features, {"given": {"n": {"min": 3}}, "at_most": 0.2}, SHOP, **RELATED).proved
    outcome = check(derived, features, {"at_least": 0.2}, SHOP, **RELATED)
    assert outcome.domain["count(orders)"] == "whole numbers from 0 to 5"
    assert outcome.counterexample[0]["count(orders)"] > 2


def test_real_rows_are_joined_and_tried_as_counterexamples():
    features = {"n": "poisson", "products": PRODUCTS}
    outcome = check({"n": "count(orders)"}, features, {"at_least": 0.2}, SHOP, with_rows=True, **RELATED)
    assert outcome.detail.startswith("20 of the 40 real rows")
    assert outcome.counterexample[0]["count(orders)"] == 5
    assert outcome.counterexample[0]["orders.product"] == ["tea"] * 5
    claim = {"ignores": "n", "within": 0.01}
    assert (
        "real rows" in check({"n": "count(orders)"}, features, claim, SHOP, with_rows=True, **RELATED).detail
    )


@pytest.mark.parametrize("column", ["on", "id"])
@pytest.mark.parametrize("joined", [{"n": "poisson"}, {"products": PRODUCTS}], ids=["aggregate", "list"])
def test_a_claim_that_changes_which_rows_are_joined_is_not_passed(column, joined):
    claim = {"ignores": column, "within": 0.01, "search_is_enough": True}
    outcome = check({"n": "count(orders)"}, joined | {column: IGNORED}, claim, SHOP, **RELATED)
    assert outcome.status == "failed"
    assert f"would change with '{column}'" in outcome.detail


@pytest.mark.parametrize(
    ("expression", "other"),
    [("on > 5", "bernoulli"), ('on == "x"', "bernoulli"), ("count(orders)", "poisson"), ("1", PRODUCTS)],
)
def test_raises_is_refused_where_a_condition_or_a_join_also_moves_with_the_column(expression, other):
    features = {"on": {"distribution": "binned", "raises": "left"}, "d": other}
    derived = {} if other is PRODUCTS else {"d": expression}
    with pytest.raises(bayesdsl.SpecError, match="'d' also moves with this column"):
        bayesdsl.validate({"target": "y", "derived": derived, "features": features, **RELATED})


def test_a_marker_that_a_condition_quotes_stays_outside_a_given_range():
    table = pl.DataFrame({"n": [0, 1, 2, 3] * 20, "y": ["stayed", "left", "stayed", "stayed"] * 20})
    features = {"n": {"distribution": "binned", "edges": [1], "missing_values": [1]}, "d": "bernoulli"}
    claim = {"given": {"n": {"min": 0, "max": 3}}, "at_most": 0.5}
    assert check({"d": "n != 1"}, features, claim, table).proved


def test_a_counterexample_is_shown_although_a_blank_would_make_its_row_unreadable():
    outcome = check({"d": "if(age > 0, age, 0)"}, {"d": "lognormal", "age": IGNORED}, {"at_most": 0.01})
    assert outcome.counterexample and "age" in outcome.detail


@pytest.mark.parametrize("number", [1.5e-5, 1e-7, 1e16])
@pytest.mark.parametrize("cell", [float, str])
def test_a_given_level_may_have_an_exponent(number, cell):
    table = pl.DataFrame({"x": [cell(number), cell(0.5)] * 3, "y": ["left", "stayed"] * 3})
    assert check({}, {"x": "categorical"}, {"given": {"x": number}, "at_least": 0.7}, table).proved


def test_an_open_end_reaches_the_levels_that_another_feature_tells_apart():
    table = pl.DataFrame({"x": [-9, -1, 1, 1] * 20, "y": ["left", "stayed", "stayed", "stayed"] * 20})
    features = {"low": {"distribution": "bernoulli", "column": "x", "threshold": 0}, "x": "categorical"}
    outcome = check({}, features, {"given": {"low": {"max": 0}}, "at_most": 0.5}, table)
    assert outcome.counterexample == [{"x": -9}]


def test_an_open_end_of_a_computed_column_is_not_closed_by_its_training_range():
    table = pl.DataFrame({"a": [0, 1, 9, 10] * 20, "b": [1, 0, 10, 9] * 20, "y": ["left", "stayed"] * 40})
    features = {"gap": "gaussian", "a": IGNORED, "b": IGNORED}
    outcome = check({"gap": "a - b"}, features, {"given": {"gap": {"max": 0}}, "at_least": 0.001}, table)
    assert outcome.domain["gap"] == "up to 0"


def test_a_range_of_a_column_that_is_also_a_flag_has_only_its_two_values():
    features = {"n": {"distribution": "binned", "column": "d", "bins": 2, "weight": 0}, "d": "bernoulli"}
    outcome = check({"d": "age < 25"}, features, {"given": {"n": {"min": 0, "max": 1}}, "at_most": 0.01})
    assert outcome.counterexample[0]["d"] in (0, 1)


def test_a_flag_of_whole_numbers_is_not_also_spelled_in_words():
    table = pl.DataFrame({"x": [0, 1] * 20, "y": ["stayed", "left"] * 20})
    outcome = check({"d": 'x in ["0"]'}, {"x": "bernoulli", "d": "bernoulli"}, {"at_least": 0.001}, table)
    assert outcome.domain["x"] == "'0', '1'"
