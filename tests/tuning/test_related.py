import re
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import bayesdsl
from bayesdsl import Related, infer_spec, parse_spec, tune
from bayesdsl.evaluation.splits import Splitter
from bayesdsl.io.sources import open_table
from bayesdsl.tuning.related_sample import sample_related

LINKS = {name: {"key": "id", "time": "at"} for name in ("orders", "visits")}
OUTLINE = {"target": "y", "as_of": "snapshot", "related": {"orders": LINKS["orders"]}}
RECENT = "count(orders, days=7)"


def to_times(days):
    return np.datetime64("2024-01-01", "us") + (np.asarray(days) * 86_400e6).astype("timedelta64[us]")


def make_events(random, keys, rows):
    days = random.uniform(0, 100, rows)
    columns = {"amount": random.gamma(2, 9, rows), "kind": random.choice(["a", "b", "c"], rows)}
    return pl.DataFrame({"id": random.integers(0, keys, rows), "at": to_times(days), **columns}), days


def make_shop(keys=900, moments=(80,), recent=1.5, habit=0.0):
    """The label follows the orders of the last 7 days, and a habit of each key that no table shows."""
    random = np.random.default_rng(0)
    (orders, days), (visits, _) = make_events(random, keys, 14 * keys), make_events(random, keys, 5 * keys)
    counts = [np.bincount(orders["id"], (days >= day - 7) & (days < day), keys) for day in moments]
    key = np.tile(np.arange(keys), len(moments))
    log_odds = recent * (np.concatenate(counts) - 1) + random.normal(0, habit, keys)[key]
    main = pl.DataFrame({"id": key, "snapshot": to_times(np.repeat(moments, keys))}).with_columns(
        age=random.normal(40, 9, len(key)), y=random.random(len(key)) < expit(log_odds)
    )
    return Related(main, orders=orders, visits=visits)


def infer(table):
    return infer_spec(table, "y", related=LINKS, as_of="snapshot")


def draw(table, max_rows=10_000, closed=frozenset(), **keys):
    spec = bayesdsl.compile(OUTLINE | {"features": {"age": "gaussian"}} | keys).spec
    return sample_related(spec, open_table(table, spec.data), max_rows, 0, Splitter(), closed)


@pytest.mark.slow
def test_the_result_names_only_the_aggregates_that_pay():
    table = make_shop()
    tuning = tune(infer(table), table)
    spec = parse_spec(tuning.spec.to_yaml())
    # The days since the latest order also say whether there was one in the last 7.
    assert set(spec.derived.values()) - {"days_since(orders)"} == {RECENT}
    assert (list(spec.related), list(spec.features)) == (["orders"], [*sorted(spec.derived), "age"])
    assert "visits: left out" in tuning.spec.to_yaml()
    measured = bayesdsl.evaluate(spec, Related(table.main, orders=table.tables["orders"]))
    assert measured.log_loss == pytest.approx(tuning.after.log_loss, abs=0.02)


@pytest.mark.slow
def test_what_the_user_wrote_or_touched_is_kept():
    table = make_shop()
    text = infer(table).to_yaml().replace("derived:\n", "derived:\n  mine: max(orders.amount)  # for audit\n")
    text = text.replace("features:\n", "features:\n  mine: gaussian\n")
    text = text.replace("  visits_count: count", "  # Sales asked for this.\n  visits_count: count")
    tuned = tune(parse_spec(text + "columns:\n  orders_days_since: {label: Quiet}\n"), table).spec
    assert {"mine", "visits_count", "orders_days_since"} <= tuned.features.keys() & tuned.derived.keys()
    assert "visits_days_since" not in tuned.derived
    assert re.search(r"(?s)for audit.*Sales asked for this.*label: Quiet", tuned.to_yaml())


@pytest.mark.slow
def test_keys_are_not_learned_by_heart_and_the_figures_do_not_flatter():
    table = make_shop(keys=120, moments=np.linspace(70, 99, 9), recent=0, habit=3)
    tuning = tune(infer(table), table)
    assert "with another 'id'" in tuning.after.method
    assert tuning.after.log_loss > 0.66


@pytest.mark.slow
def test_the_best_of_many_useless_aggregates_does_not_flatter_the_figures():
    table = make_shop(keys=200, recent=0)
    tuning = tune(infer(table), table)
    assert tuning.after.log_loss > 0.68
    assert len(tuning.spec.derived) <= 2


@pytest.mark.slow
def test_nested_rows_conditions_and_derived_text_can_be_tuned():
    table = make_shop(keys=500)
    rows = table.tables["orders"].group_by("id").agg(orders=pl.struct(pl.exclude("id")))
    nested = table.main.join(rows, on="id", how="left", maintain_order="left").drop("id")
    derived = {"old": "age > 45", "band": 'if(age < 35, "young", "other")', "latest": "last(orders.kind)"}
    features = {"old": "bernoulli", "band": "categorical", "latest": "categorical"}
    tuned = tune(OUTLINE | {"derived": derived, "features": features}, nested).spec
    assert tuned.derived == derived | {"orders_count_7d": RECENT}
    assert bayesdsl.evaluate(tuned, nested).accuracy > 0.7


@pytest.mark.parametrize(
    ("moments", "unique", "columns"),
    [
        ((80,), True, []),
        ((80, 80), False, ["id"]),
        ((70, 80), False, ["id", "snapshot"]),
        ((70, 80), True, ["snapshot"]),
    ],
)
def test_the_default_split_follows_the_keys_and_the_moments_despite_gaps(moments, unique, columns):
    table = make_shop(90, moments)
    main = table.main.with_columns(id=pl.int_range(pl.len())) if unique else table.main
    main[0, "id"], main[1, "snapshot"] = None, None
    main[2, "snapshot"] = datetime(2030, 1, 1)
    sample, _ = draw(Related(main, **table.tables), closed=None)
    assert [source.column for source in sample.splitter.inputs] == columns
    split, block = sample.make_folds(0, 4)
    for tested in split.tested:
        held, training = (
            main.filter(block == tested),
            main.filter(~np.isin(block, split.list_withheld(tested))),
        )
        assert min(len(held), len(training)) > 10
        assert "id" not in columns or set(held["id"]).isdisjoint(training["id"])
        assert "snapshot" not in columns or held["snapshot"].min() > training["snapshot"].max()


@pytest.mark.slow
@pytest.mark.parametrize("moments", [(80,), (70, 80)])
def test_a_few_rows_without_any_signal_or_feature_of_their_own_still_give_a_spec(moments):
    table = make_shop(200 if len(moments) == 1 else 40, moments, recent=0)
    table = Related(table.main.drop("age"), **table.tables)
    tuned = parse_spec(tune(infer(table), table).spec.to_yaml())
    assert len(bayesdsl.compile(tuned).fit(table).predict(table)) == len(table.main)


def list_windows(candidates):
    return {
        days for c in candidates for text in c.derived.values() for days in re.findall(r"days=([\d.]+)", text)
    }


def test_windows_follow_the_scale_of_time():
    table, start = make_shop(100), pl.datetime(2024, 1, 1)
    assert list_windows(draw(table)[1]) == {"1", "3", "7", "30"}
    main = table.main.with_columns(snapshot=start + (pl.col("snapshot") - start) / 100)
    orders = table.tables["orders"].with_columns(at=start + (pl.col("at") - start) / 100)
    assert list_windows(draw(Related(main, orders=orders))[1]) == {"0.01", "0.05", "0.25"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {
            "columns": {"orders.sex": {"protected": True}},
            "derived": {"n": 'count(orders, where=orders.sex == "x")'},
        },
        {"features": {"age": "gaussian", "orders.sex": {"distribution": "multinomial", "weight": 0}}},
    ],
)
def test_no_aggregate_reads_a_column_that_the_spec_rules_out(keys):
    table = make_shop(150)
    sex = table.main.select("id", sex=pl.when("y").then(pl.lit("f")).otherwise(pl.lit("m")))
    table = Related(table.main, orders=table.tables["orders"].join(sex, on="id"))
    spec = OUTLINE | {"features": {"age": "gaussian"}}
    assert tune(spec, table).after.accuracy > 0.95
    assert tune(spec | keys, table).after.accuracy < 0.9


def test_a_large_main_table_is_sampled_before_the_join_with_the_same_values():
    table = make_shop(1000)
    table = Related(
        table.main.with_columns(y=pl.when(pl.col("id") == 1).then(pl.lit("a")).otherwise("y")), **table.tables
    )
    (whole, _), (part, _) = draw(table), draw(table, max_rows=200)
    rows = np.flatnonzero(np.isin(whole.values["age"].numbers, part.values["age"].numbers))
    assert 190 <= len(rows) == len(part) <= 200
    assert part.classes.labels == whole.classes.labels
    assert part.population.rows.sum() == 1000
    np.testing.assert_array_equal(part.truth, whole.truth[rows])
    np.testing.assert_array_equal(*(s.values["orders_count_7d"].numbers for s in (part, whole.take(rows))))
