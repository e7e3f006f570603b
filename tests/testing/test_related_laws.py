"""Conditions and related tables in the reference, the strategies and the laws."""

import datetime
import re
import unittest
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st
from support import assert_law

import bayesdsl
from bayesdsl import testing
from bayesdsl.columns.conditions import COMPARISONS
from bayesdsl.io.related import reducers, snapshots
from bayesdsl.testing import strategies
from bayesdsl.testing.checking import search_for_failure

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

EXACT = testing.log_space_matches_linear_space
RELATED = {"as_of": "on", "related": {"orders": {"key": "id", "time": "at"}}}
SHOP = RELATED | {
    "target": "y",
    "derived": {
        "refunds": 'count(orders, days=90, where=orders.status == "refunded" and orders.amount > 500)',
        "basket": "mean(orders.amount)",
        "latest": "last(orders.status)",
        "target_group": 'age < 25 and country in ["FR", "BE"] and days(on - joined) > 1000',
    },
    "features": {
        "refunds": "poisson",
        "basket": "lognormal",
        "latest": "categorical",
        "target_group": "bernoulli",
        "products": {"distribution": "multinomial", "column": "orders.product"},
    },
}


def deriving(expression, feature="gaussian", **top):
    return {"target": "y", "derived": {"d": expression}, "features": {"d": feature}, **top}


def draw(strategy, examples=60):
    drawn = []
    assert search_for_failure(drawn.append, strategy, examples, 0) is None
    return drawn


@pytest.fixture(scope="module")
def shop():
    random, day = np.random.default_rng(0), datetime.timedelta(days=1)
    on = datetime.date(2024, 6, 1)
    customers = {
        "id": range(40),
        "on": [on] * 40,
        "joined": [on - int(age) * day for age in random.integers(1, 2000, 40)],
        "age": random.integers(18, 40, 40),
        "country": random.choice(["FR", "BE", "DE"], 40),
        "y": ["stayed", "left"] * 20,
    }
    orders = {
        "id": random.integers(40, size=200),
        "at": [on - int(age) * day for age in random.integers(-20, 200, 200)],
        "amount": random.uniform(300, 900, 200).round(2),
        "status": random.choice(["paid", "refunded", "lost"], 200),
        "product": random.choice(["tea", "jam"], 200),
    }
    return bayesdsl.Related(pl.DataFrame(customers), orders=pl.DataFrame(orders))


@pytest.mark.slow
@pytest.mark.parametrize("expression", [*strategies._EXPRESSIONS, *strategies._TEXT_EXPRESSIONS])
def test_each_generated_expression_matches_the_reference(expression):
    assert_law(EXACT, deriving(expression, "categorical"), examples=10)


@pytest.mark.slow
@pytest.mark.parametrize("expression", [*strategies._AGGREGATES, *strategies._TEXT_AGGREGATES])
def test_each_generated_aggregate_matches_the_reference(expression):
    assert_law(EXACT, deriving(expression, "categorical", **strategies._RELATED), examples=10)


@pytest.mark.slow
def test_a_count_that_equals_a_marker_of_missing_values_matches_the_reference():
    assert_law(EXACT, deriving("count(orders) + 0.5", "categorical", data={"missing": [1]}, **RELATED))


@pytest.mark.slow
@pytest.mark.parametrize("trained", [False, True], ids=["from a spec", "from a model"])
def test_drawn_rows_meet_and_miss_narrow_conditions_and_lie_on_the_edges_of_time(shop, trained):
    model = bayesdsl.compile(SHOP).fit(shop)
    tables = draw(testing.queries_from_spec(model if trained else SHOP))
    rows = [row for table in tables for row in table.to_dicts()]
    case = testing.Case(model.spec, *[tables[0].with_columns(y=pl.lit("left"))] * 2)
    derived = [case.reference.add_derived(row) for row in rows]
    assert {row["target_group"] for row in derived} >= {0, 1}
    assert {row["refunds"] for row in derived} >= {0, 1}
    ages = {
        pl.Series([row["on"]]).cast(pl.Datetime).item() - order["at"]
        for row in rows
        for order in row["orders"]
        if row["on"] and order["at"]
    }
    edges = [datetime.timedelta(days=days, microseconds=shift) for days in (0, 90) for shift in (-1, 0, 1)]
    assert ages >= set(edges)
    if trained:
        assert all(len(model.predict(table)) == len(table) for table in tables[:20])
        assert {row["latest"] for row in derived} >= {"paid", "refunded", "lost"}
        assert {product for row in derived for product in row["orders.product"]} >= {"tea", "jam"}
        assert any(550 < (row["basket"] or 0) < 700 for row in derived)


@pytest.mark.slow
def test_the_laws_hold_on_tables_from_a_model_with_related_tables(shop):
    for law in (EXACT, testing.future_rows_change_nothing):
        assert_law(law, bayesdsl.compile(SHOP).fit(shop), examples=5)


@pytest.mark.slow
@pytest.mark.parametrize("trained", [False, True], ids=["from a spec", "from a model"])
def test_a_related_column_is_overridden_by_its_dotted_name(shop, trained):
    source = bayesdsl.compile(SHOP).fit(shop) if trained else SHOP
    tables = draw(testing.queries_from_spec(source, overrides={"orders.amount": st.just(7)}), 10)
    amounts = {order["amount"] for table in tables for cell in table["orders"].to_list() for order in cell}
    assert amounts == {7}


def test_a_feature_of_an_aggregate_cannot_be_overridden():
    spec = deriving("count(orders)", **RELATED) | {
        "features": {"f": {"distribution": "poisson", "column": "d"}}
    }
    with pytest.raises(bayesdsl.SpecError, match="reads an aggregate"):
        testing.from_spec(spec, overrides={"f": st.just(1)})


def test_a_sum_that_depends_on_the_order_of_its_rows_skips_the_reference():
    orders = st.just([{"amount": x} for x in (0.1, 0.2, 0.3)])
    spec = deriving("sum(orders.amount)", related={"orders": {"key": "id"}})
    with pytest.raises(unittest.SkipTest, match="depends on the order"):
        testing.verify(EXACT, spec, overrides={"orders": orders}, examples=2)


@pytest.mark.slow
def test_check_tries_the_laws_on_generated_and_on_real_related_rows(shop):
    outcomes = {outcome.name: outcome for outcome in bayesdsl.check(SHOP, data=shop, examples=3)}
    assert [outcome.detail for outcome in outcomes.values() if outcome.status == "failed"] == []
    assert outcomes[EXACT.__name__].detail == "6 tables"
    assert outcomes["future_rows_change_nothing"].detail == "3 tables"
    assert outcomes["nested_rows_match_keyed_tables"].status == "passed"


def see_the_present(patch):
    find_runs = snapshots.Snapshots.find_runs
    patch.setattr(
        snapshots.Snapshots, "find_runs", lambda self, keys, times: find_runs(self, keys, times - 1)
    )


def shorten_windows(patch):
    patch.setattr(snapshots, "to_span", lambda days: days * snapshots.MICROSECONDS_PER_DAY - 1)


def see_up_to_the_last_snapshot_of_a_key(patch):
    find_window = snapshots.Snapshots.find_window

    def until_last(self, days):
        window = find_window(self, days)
        return replace(window, high=window.high[self._starts[self._key + 1] - 1])

    patch.setattr(snapshots.Snapshots, "find_window", until_last)


def take_the_last_row_read(patch):
    def add(self, buckets, times, numbers):
        self._times[buckets], self._numbers[buckets] = times, numbers

    patch.setattr(reducers.Latest, "add", add)


def compare_strictly(patch):
    patch.setitem(COMPARISONS, ">=", COMPARISONS[">"])


PLANTED = [
    (see_the_present, "count(orders)", testing.future_rows_change_nothing),
    (shorten_windows, "count(orders, days=90)", EXACT),
    (see_up_to_the_last_snapshot_of_a_key, "count(orders)", testing.nested_rows_match_keyed_tables),
    (take_the_last_row_read, "last(orders.amount)", testing.nested_rows_match_keyed_tables),
    (compare_strictly, "count(orders, where=orders.amount * 4 >= 1234)", EXACT),
]


@pytest.mark.slow
@pytest.mark.parametrize(("plant", "expression", "law"), PLANTED, ids=[case[0].__name__ for case in PLANTED])
def test_a_law_finds_a_fault_planted_in_the_join(plant, expression, law, monkeypatch):
    drawn = draw(testing.cases(deriving(expression, **RELATED)), 40)
    plant(monkeypatch)
    with pytest.raises(AssertionError) as caught:
        for case in drawn:
            law(case)
    assert re.match(r"rows at or after|the joint log P|with the keys", str(caught.value))
