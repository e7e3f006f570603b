import re
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, Related, SpecError, infer_spec

ORDERS = {"orders": {"key": "id", "time": "placed"}}
SNAPSHOT = date(2024, 6, 1)
random = np.random.default_rng(0)
MAIN = pl.DataFrame(
    {"id": np.arange(120) * 7, "age": random.normal(40, 9, 120), "y": random.choice(["a", "b"], 120)}
).with_columns(snapshot=pl.Series([SNAPSHOT - timedelta(n % 3) for n in range(120)]))
EVENTS = pl.DataFrame(
    {
        "order_no": random.integers(1000, 9000, 600),
        "id": random.integers(0, 120, 600) * 7,
        "storeId": random.integers(0, 400, 600),
        "placed": [SNAPSHOT - timedelta(int(days)) for days in random.integers(3, 400, 600)],
        "amount": random.gamma(2, 20, 600),
        "status": random.choice(["paid", "refunded", "open"], 600, p=[0.6, 0.3, 0.1]),
    }
)
PEOPLE = MAIN.select("id").with_columns(
    plan=random.choice(["basic", "pro"], 120),
    birth_date=pl.Series([date(1970, 1, 1) + timedelta(int(days)) for days in random.integers(0, 9000, 120)]),
)


def infer(orders=EVENTS, main=MAIN):
    return infer_spec(Related(main, orders=orders), "y", related=ORDERS, as_of="snapshot")


def test_a_table_of_events_gives_a_few_aggregates_and_no_key_or_id():
    spec = infer()
    assert spec.derived == {
        "orders_count": "count(orders)",
        "orders_days_since": "days_since(orders)",
        "orders_mean_amount": "mean(orders.amount)",
        "orders_share_status_paid": 'mean(orders.status == "paid")',
        "orders_count_90d": "count(orders, days=90)",
    }
    assert list(spec.features) == ["age", *spec.derived]
    assert "# orders in the last 90 days" in spec.to_yaml()
    assert bayesdsl.parse_spec(spec.to_yaml()) == spec


def test_rows_that_no_main_row_sees_change_nothing():
    later = EVENTS.with_columns(placed=pl.lit(SNAPSHOT), status=pl.lit("cancelled"))
    strangers = EVENTS.with_columns(id=pl.col("id") + 1, status=pl.lit("other"))
    assert infer(pl.concat([later, later, EVENTS, strangers])).to_yaml() == infer().to_yaml()


def test_nested_rows_give_the_same_features():
    rows = EVENTS.group_by("id").agg(orders=pl.struct(pl.exclude("id")))
    nested = MAIN.join(rows, on="id", how="left", maintain_order="left")
    for table in (nested, nested.drop("id").to_dicts()):
        spec = infer_spec(table, "y", related=ORDERS, as_of="snapshot")
        assert (spec.derived, spec.features) == (infer().derived, infer().features)


def test_what_one_key_alone_has_is_neither_in_the_spec_nor_in_the_model(tmp_path):
    private = EVENTS.head(700).with_columns(id=pl.lit(0, pl.Int64), status=pl.lit("zanzibar"))
    notes = pl.Series(["the parcel came late", "all was quite well"] * 300 + ["ring zanzibar at home"] * 600)
    orders = pl.concat([EVENTS, private]).with_columns(note=notes + pl.int_range(1200, eager=True).cast(str))
    main = pl.concat([MAIN, MAIN.with_columns(pl.col("snapshot") + timedelta(30))])
    spec = infer(orders, main)
    assert spec.features["orders_note"].distribution == "multinomial-text"
    assert "zanzibar" not in spec.to_yaml()
    words = bayesdsl.compile(spec).fit(Related(main, orders=orders)).parameters("orders_note").write_csv()
    assert "parcel" in words
    assert "zanzibar" not in words


def test_a_table_of_one_row_for_a_key_gives_its_columns_but_never_the_label():
    table = Related(MAIN, orders=EVENTS, people=PEOPLE.with_columns(MAIN["y"]))
    spec = infer_spec(table, "y", related=ORDERS | {"people": {"key": "id"}}, as_of="snapshot")
    columns = {f.column: f.distribution for f in spec.features.values() if f.column.startswith("people")}
    assert columns == {"people.plan": "categorical", "people.birth_date": "gaussian"}
    assert len(bayesdsl.compile(spec).fit(table).predict(table)) == 120


@pytest.mark.parametrize(
    ("orders", "as_of"),
    [
        (EVENTS, "snapshot"),
        (EVENTS, None),
        (EVENTS.unique("id"), "snapshot"),
        (EVENTS.with_columns(placed=pl.lit("2024-07-01")), "snapshot"),
        (EVENTS.with_columns(pl.col("placed").dt.strftime("%Y%m%d").cast(int)), None),
    ],
)
def test_dates_without_a_time_are_refused(orders, as_of):
    with pytest.raises(SpecError, match=r"own future.*--time orders=placed.*--time orders=none"):
        infer_spec(Related(MAIN, orders=orders), "y", related={"orders": {"key": "id"}}, as_of=as_of)


def test_dates_are_allowed_if_the_table_is_said_to_have_no_time_or_only_extends_the_main_one():
    spec = infer_spec(Related(MAIN, orders=EVENTS), "y", related={"orders": {"key": "id", "time": None}})
    assert spec.derived["orders_count"] == "count(orders)"
    spec = infer_spec(Related(MAIN, orders=EVENTS.unique("id")), "y", related={"orders": {"key": "id"}})
    assert spec.features["orders_amount"].column == "orders.amount"


def test_an_aggregate_that_gives_the_label_away_is_flagged():
    orders = EVENTS.join(MAIN.select("id", amount=(pl.col("y") == "a") * 50.5), on="id", suffix="_due")
    with pytest.warns(BayesDSLWarning, match="'orders_mean_amount_due' gives the label away"):
        infer(orders)


def test_a_word_among_related_numbers_becomes_a_marker():
    orders = EVENTS.with_columns(amount=pl.when(pl.col("amount") > 9).then("amount").otherwise(pl.lit("NA")))
    spec = infer(orders)
    assert "orders_mean_amount" in spec.features
    bayesdsl.validate(spec, Related(MAIN, orders=orders))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, SpecError, "nothing says how to join 'orders'"),
        ({"related": ORDERS}, SpecError, "--as-of"),
        ({"related": {"order": {"key": "id"}}}, DataError, "did you mean 'orders'"),
        ({"related": {"orders": {"key": "age"}}}, DataError, "in the related table 'orders'.*'age'"),
        ({"related": {"orders": {"key": {"age": "id"}}}}, DataError, "no key of the related table"),
        (
            {"related": {"orders": {"key": "id", "time": "status"}}, "as_of": "snapshot"},
            DataError,
            "'status'",
        ),
        ({"related": {"orders": {"kee": "id"}}}, SpecError, "'kee'"),
    ],
)
def test_a_faulty_link_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        infer_spec(Related(MAIN, orders=EVENTS), "y", **options)


@pytest.fixture
def init(cli, write):
    files = {"main": MAIN, "orders": EVENTS, "people": PEOPLE.rename({"id": "person"})}
    for name, frame in files.items():
        write(f"{name}.csv", frame.write_csv())
    related = "--related orders=orders.csv --related people=people.csv"
    return lambda flags, **options: cli(*f"init main.csv -t y {related} {flags}".split(), **options)


def test_flags_serve_every_table_that_fits_or_only_the_one_named(init):
    spec = bayesdsl.parse_spec(init("--key id --key people=id:person --time placed --as-of snapshot").stdout)
    assert spec.to_dict()["related"] == ORDERS | {"people": {"key": {"id": "person"}}}
    assert spec.derived == infer().derived
    spec = bayesdsl.parse_spec(init("--key id --key people=id:person --time orders=none").stdout)
    assert spec.to_dict()["related"]["orders"] == {"key": "id"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "add --key COLUMN"),
        ("--key id", "no --key fits the related table 'people'"),
        ("--key id --key peeple=person", "did you mean 'people'"),
        ("--key id --key people=id:person --time plased --as-of snapshot", "--time plased serves no"),
    ],
)
def test_a_flag_that_does_not_fit_is_refused(init, flags, message):
    assert message in init(flags, code=1).stderr


MOMENT = pl.col("placed").cast(pl.Datetime)


@pytest.mark.parametrize(
    "written",
    [
        MOMENT.dt.epoch("us"),
        MOMENT.dt.epoch("ns"),
        MOMENT.dt.epoch("s") / 86_400 + 2_440_587.5,
        MOMENT.dt.epoch("d") + 25_569,
        MOMENT.dt.strftime("%Y%m").cast(int),
        *map(MOMENT.dt.strftime, ["%Y-%m", "%F %T +0000 UTC", "%Y%m%dT%H%M%SZ"]),
    ],
)
def test_a_table_whose_times_cannot_be_read_does_not_show_its_future(written):
    tables = Related(MAIN, orders=EVENTS, visits=EVENTS.select("id", "amount", created_at=written))
    with pytest.raises(SpecError, match=r"'visits' has dates in 'created_at' but no time.*write them as"):
        infer_spec(tables, "y", related=ORDERS | {"visits": {"key": "id"}}, as_of="snapshot")


def test_amounts_in_the_range_of_dates_are_no_times():
    visits = EVENTS.select("id", monthly_salary=MOMENT.dt.epoch("d") + 25_569, wait_time=pl.col("amount"))
    related = ORDERS | {"visits": {"key": "id"}}
    spec = infer_spec(Related(MAIN, orders=EVENTS, visits=visits), "y", related=related, as_of="snapshot")
    assert "mean(visits.monthly_salary)" in spec.derived.values()


def test_a_column_that_may_be_dates_is_used_once_its_table_is_said_to_have_no_time():
    people = PEOPLE.select("id", cohort=np.resize(["2023-Q1", "2023-Q2"], len(PEOPLE)))
    spec = infer_spec(Related(MAIN, people=people), "y", related={"people": {"key": "id", "time": None}})
    assert "people.cohort" in [feature.column for feature in spec.features.values()]


def test_the_temperature_is_not_fitted_on_keys_that_were_learned_by_heart():
    noise = np.random.default_rng(1)
    people = pl.DataFrame({"id": np.arange(100), **{name: noise.integers(0, 9, 100) for name in "abcdefgh"}})
    main = pl.concat([pl.DataFrame({"id": np.arange(100), "y": noise.choice(["a", "b"], 100)})] * 8)
    tables = Related(main.with_columns(snapshot=SNAPSHOT), people=people, orders=EVENTS)
    spec = infer_spec(tables, "y", related=ORDERS | {"people": {"key": "id"}}, as_of="snapshot")
    assert int(re.search(r"(\d+)% right", spec.to_yaml())[1]) < 65
