"""The query computes aggregates and related columns as Python does."""

import datetime as dt
import os
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from support import fitted

import bayesdsl
from bayesdsl import Related
from bayesdsl.testing import cases, specs

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


def day(number):
    return dt.date(2024, 1, number)


MAIN = pl.DataFrame(
    {
        "id": [1, 1, 2, 3, None, 1, 1],
        "at": [day(10), day(20), day(10), day(10), day(10), None, day(10)],
        "y": list("abcddda"),
    }
)
ORDERS = pl.DataFrame(
    [
        (1, day(1), 10.0, "milk", "paid"),
        (1, day(5), 30.0, "Milk", "Refunded"),
        (1, day(5), 20.0, "eggs", "paid"),
        (1, day(10), None, "tea", None),
        (1, day(20), 1000.0, "gold", "paid"),
        (1, None, 1000.0, "gold", "paid"),
        (2, day(9), 5.0, None, "paid"),
        (None, day(1), 1000.0, "gold", "paid"),
    ],
    ["id", "placed", "amount", "product", "status"],
    orient="row",
)
LINK = {"as_of": "at", "related": {"orders": {"key": "id", "time": "placed"}}}
LEVELS = {"distribution": "categorical", "missing": "level"}
# With these options the query stops on any value that Python did not compute for some row.
EXACT = LEVELS | {"unseen": "error"}
KNOWN = {
    "count(orders)": [3, 4, 1, 0],
    "count(orders.amount)": [3, 3, 1, 0],
    "count(orders, days=5)": [2, 0, 1, 0],
    'count(orders, where=orders.status != "refunded", days=15)': [2, 1, 1, 0],
    "sum(2 * orders.amount, days=5)": [100, 0, 10, 0],
    "mean(orders.amount > 15, days=5)": [1, None, 0, None],
    "min(orders.amount)": [10, 10, 5, None],
    "max(orders.amount)": [30, 30, 5, None],
    "distinct(orders.product)": [2, 3, 0, 0],
    "last(orders.amount) + 0": [30, 30, 5, None],
    "last(orders.product)": ["eggs", "tea", None, None],
    "days_since(orders, where=orders.amount < 15)": [9, 19, 1, None],
}


def fit_expressions(expressions, main, tables, feature=EXACT, **top):
    derived = {f"d{index}": expression for index, expression in enumerate(expressions)}
    return fitted(dict.fromkeys(derived, feature), Related(main, **tables), derived=derived, **(LINK | top))


def score(database, model, main, **related):
    for name, frame in related.items():
        database.load(name, frame)
    return database.score(model, main)


def assert_agrees(database, model, main, **related):
    """Compare every posterior of every row, and return how many different rows of posteriors there were."""
    expected = model.predict_proba(Related(main, **related)).to_numpy()
    posteriors = np.array(score(database, model, main, **related)[2], float)
    assert posteriors.shape == expected.shape == (len(main), len(model.classes))
    np.testing.assert_allclose(posteriors, expected, rtol=0, atol=1e-9)
    return len(np.unique(expected.round(7), axis=0))


def test_aggregates_give_known_answers_with_one_result_for_each_main_row(database):
    model = fit_expressions(KNOWN, MAIN, {"orders": ORDERS}, EXACT | {"smoothing": 0})
    for index, expected in enumerate(KNOWN.values()):
        counted = model.parameters(f"d{index}").filter(pl.col("count") > 0).sort("class")
        assert counted["level"].to_list() == [None if value is None else str(value) for value in expected]
    names, predictions, _ = score(database, model, MAIN, orders=ORDERS)
    assert predictions == MAIN["y"].to_list()
    assert names[: MAIN.width + 1] == ["position", *MAIN.columns]
    assert len(names) == MAIN.width + 2 + len(model.classes)


def make_tables(seed):
    """Return customers, orders and profiles with many ties, gaps, duplicates and untidy spellings."""
    rng = np.random.default_rng(seed)

    def draw(values, rows):
        return [values[index] for index in rng.integers(len(values), size=rows)]

    moments = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=12 * n) for n in range(16)]
    words = ["milk", " Milk", "tea; eggs", "Été", "éTÉ", "9", "10", "10.0", "green tea", "?", "", None]
    main = {"id": draw([*range(12), None], 60), "at": draw([*moments[4:], None], 60), "y": draw("abc", 60)}
    orders = {
        "id": draw([*map(str, range(10)), "1.0", " 2", "03", "?", "40", None], 150),
        "placed": draw([*moments, None], 150),
        "amount": draw([0.0, 0.25, 1.5, -3.0, 20.0, None], 150),
        "product": draw(words, 150),
        "note": draw(words, 150),
        "gift": draw([True, False, None], 150),
    }
    profiles = {
        "customer": [float(n) for n in range(2, 14)],
        "age": draw(["31", " 45.0", "NA", "60", None], 12),
        "plan": draw(["basic", "Basic", "pro", "?", None], 12),
        "born": draw([day(1), day(2), day(9), None], 12),
    }
    return pl.DataFrame(main), {"orders": pl.DataFrame(orders), "profiles": pl.DataFrame(profiles)}


RANDOM = {
    "as_of": "at",
    "related": {"orders": {"key": "id", "time": "placed"}, "profiles": {"key": {"id": "customer"}}},
    "data": {"missing": ["?"]},
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_every_aggregate_agrees_on_random_tables(database, seed):
    main, related = make_tables(seed)
    options = ["", ", days=1.5", ", where=orders.gift", ', days=3, where=orders.product in ["milk", "été"]']
    calls = ["count(orders", "days_since(orders", "count(orders.product", "distinct(orders.product"]
    calls += [f"{function}(orders.amount" for function in ("sum", "mean", "min", "max", "distinct", "last")]
    calls += ["last(orders.product", "sum(1 / orders.amount > 1", "distinct(hour(orders.placed)"]
    expressions = [f"{call}{option})" for call in calls for option in options[seed::2]]
    expressions += ['last(orders.product) == "milk"', "count(profiles) + count(orders)"]
    expressions += ['last(if(orders.gift, "gift", orders.note))', "max(length(orders.note))"]
    model = fit_expressions(expressions, main, related, case_sensitive=bool(seed), **RANDOM)
    assert assert_agrees(database, model, main, **related) >= 15


def test_columns_of_a_table_with_one_row_for_a_key_agree(database):
    main, related = make_tables(2)
    features = {"profiles.age": "gaussian", "profiles.plan": EXACT, "profiles.born": "gaussian"}
    derived = {"age": 'if(profiles.plan == "pro", profiles.age, 0)', "weekday": "weekday(profiles.born)"}
    derived["level"] = 'profiles.age in ["45", "na"]'
    model = fitted(
        features | dict.fromkeys(derived, EXACT), Related(main, **related), derived=derived, **RANDOM
    )
    assert assert_agrees(database, model, main, **related) >= 6


@pytest.mark.parametrize(
    "feature",
    [
        {"distribution": "multinomial"},
        {"distribution": "multinomial", "separator": ";", "offsets": {"a": 0.5}},
        {"distribution": "multinomial-text", "ngrams": [1, 2]},
    ],
)
def test_lists_and_texts_of_related_rows_agree(database, feature):
    main, related = make_tables(3)
    model = fitted({"f": feature | {"column": "orders.product"}}, Related(main, **related), **RANDOM)
    if database.dialect == "sqlite" and "ngrams" in feature:
        with pytest.raises(bayesdsl.SpecError, match="no regular expressions"):
            model.to_sql("sqlite", "rows")
        return
    main, related = make_tables(4)
    related["orders"][0, "product"] = "unheard of"
    assert assert_agrees(database, model, main, **related) >= 15


def test_keys_match_by_text_with_letter_case_and_may_have_several_columns(database):
    main = {"a": ["x", "X", "x", "01", "é, 1", "é", "x"], "b": [*"11211", "1, 1", None], "y": list("abbbcbb")}
    other = {"l": [" x", "x", "X", "1", "x", "é, 1"], "r": [1.0, 1.0, 2.0, 1.0, None, 1.0]}
    main, other = pl.DataFrame(main), pl.DataFrame(other)
    link = {"as_of": None, "related": {"other rows": {"key": {"a": "l", "b": "r"}}}}
    related = {"other rows": other}
    model = fit_expressions(["count(`other rows`)"], main, related, EXACT | {"smoothing": 0}, **link)
    assert score(database, model, main, **related)[1] == list("abbbcbb")


def test_a_row_is_seen_only_strictly_before_the_moment_whatever_the_zone(database):
    moments = ["2024-01-10", "2024-01-10T01:00:00+01:00", "2024-01-10 00:00:00.000001", "2024-01-09 23:00Z"]
    main = pl.DataFrame({"id": 1, "at": moments, "y": list("aabc")})
    placed = ["2024-01-09 23:59:59.999999", "2024-01-09T19:00:00-05:00", "2024-01-10"]
    orders = pl.DataFrame({"id": 1, "placed": placed})
    expressions = ["count(orders)", "days_since(orders)"]
    model = fit_expressions(expressions, main, {"orders": orders}, EXACT | {"smoothing": 0})
    assert score(database, model, main, orders=orders)[1] == list("aabc")
    if database.dialect != "sqlite":
        database.connection.execute("SET TimeZone = 'Asia/Tokyo'")
        database.connection.execute("DROP TABLE orders")
        database.connection.execute(
            "CREATE TEMPORARY TABLE orders AS SELECT 1 AS id, CAST(placed AS TIMESTAMPTZ) AS placed "
            "FROM (VALUES ('2024-01-09 23:59:59.999999+00'), ('2024-01-09 19:00:00-05'), "
            "('2024-01-10 09:00:00')) AS v(placed)"
        )
        assert database.score(model, main)[1] == list("aabc")


@pytest.mark.parametrize("engine", ["duckdb"], indirect=True)
def test_nanoseconds_are_cut_to_microseconds(database):
    main = pl.DataFrame({"id": [1, 2], "at": [dt.date(1970, 1, 1), day(1)], "y": ["a", "b"]})
    placed = pl.Series([-1, 1_704_067_199_999_999_999]).cast(pl.Datetime("ns"))
    orders = pl.DataFrame({"id": [1, 2], "placed": placed})
    model = fit_expressions(["count(orders)", "days_since(orders)"], main, {"orders": orders})
    database.connection.execute(
        "CREATE TABLE orders AS SELECT * FROM (VALUES (1, TIMESTAMP_NS '1969-12-31 23:59:59.999999999'), "
        "(2, TIMESTAMP_NS '2023-12-31 23:59:59.999999999')) AS v(id, placed)"
    )
    assert model.parameters("d0").filter(pl.col("count") > 0)["level"].to_list() == ["1", "1"]
    np.testing.assert_allclose(database.score(model, main)[2], 0.5)


def test_odd_names_stay_names_and_collations_change_no_key(database):
    table = "t'\"; --"
    main = pl.DataFrame({"k": ["x", "X", "z"], "time": day(9), "y": list("abc")})
    other = pl.DataFrame({"c0": ["x", "x", "X"], "k": day(1), "time": ["u", "U", "v"]})
    link = {"as_of": "time", "related": {table: {"key": {"k": "c0"}, "time": "k"}}, "case_sensitive": True}
    expressions = [f"distinct(`{table}.time`)", f"last(`{table}.time`)"]
    model = fit_expressions(expressions, main, {table: other}, EXACT | {"smoothing": 0}, **link)
    database.load("source", other)
    collation = '"und-x-icu"' if database.dialect == "postgres" else "NOCASE"
    database.connection.execute(
        f"""CREATE TEMPORARY VIEW "t'""; --" AS SELECT c0 COLLATE {collation} AS c0, k, """
        f'"time" COLLATE {collation} AS "time" FROM source'
    )
    assert database.score(model, main)[1] == list("abc")


def test_the_last_text_may_have_many_levels(database):
    main = pl.DataFrame({"id": range(50), "at": day(9), "y": list("abcab") * 10})
    orders = pl.DataFrame({"id": range(45), "placed": day(1), "product": [f"P{n}" for n in range(45)]})
    model = fit_expressions(["last(orders.product)"], main, {"orders": orders})
    assert assert_agrees(database, model, main, orders=orders) == 4


def test_a_faulty_cell_stops_the_query_only_if_a_row_sees_it(database):
    model = fit_expressions(["sum(orders.amount)"], MAIN, {"orders": ORDERS})
    unseen = pl.DataFrame({"id": [1, 1, 9], "placed": [day(20), None, day(1)], "amount": "soon"})
    orders = pl.concat([ORDERS, unseen], how="diagonal_relaxed")
    assert assert_agrees(database, model, MAIN, orders=orders) == 3
    with pytest.raises(Exception, match=r"orders\.amount'+ cannot take the value soon"):
        score(database, model, MAIN, orders=orders.with_columns(placed=day(1)))


@pytest.mark.parametrize("column", ["at", "placed"])
def test_a_time_that_is_a_number_stops_the_query(database, column):
    model = fit_expressions(["count(orders)"], MAIN, {"orders": ORDERS})
    main, orders = (frame.with_columns(pl.lit(7).alias(column)) for frame in (MAIN, ORDERS))
    with pytest.raises(Exception, match=f"{column}'+ cannot take the value 7"):
        score(database, model, main, orders=orders)


def test_several_rows_stop_the_query_where_one_is_needed(database):
    model = fitted({"orders.amount": "gaussian"}, Related(MAIN, orders=ORDERS[[0, 4, 6]]), **LINK)
    assert assert_agrees(database, model, MAIN, orders=ORDERS[[0, 4, 6]]) > 1
    with pytest.raises(Exception, match="several for the key 1"):
        score(database, model, MAIN, orders=ORDERS)


@pytest.mark.parametrize("engine", ["duckdb", "postgres"], indirect=True)
def test_a_related_column_of_lists_stops_the_query(database):
    orders = ORDERS.with_columns(pl.concat_list("product"))
    model = fitted({"orders.product": "multinomial"}, Related(MAIN, orders=orders), **LINK)
    with pytest.raises(Exception, match=r"orders\.product' cannot take the value"):
        score(database, model, MAIN, orders=orders)


def test_a_related_column_that_is_read_as_times_and_as_text_is_refused():
    main, related = make_tables(0)
    expressions = ["weekday(profiles.born)", 'profiles.born == "unknown"']
    with pytest.raises(bayesdsl.SpecError, match="read both as times and as text"):
        fit_expressions(expressions, main, related, **RANDOM).to_sql("duckdb", "rows")


def test_many_keys_of_which_none_matches_stop_the_query(database):
    model = fit_expressions(["count(orders)"], MAIN, {"orders": ORDERS})
    new = pl.DataFrame({"id": range(100, 120), "at": day(10)})
    assert assert_agrees(database, model, new[1:], orders=ORDERS) == 1
    assert assert_agrees(database, model, new, orders=ORDERS.filter(pl.col("id").is_null())) == 1
    with pytest.raises(Exception, match="no key of the related table"):
        score(database, model, new, orders=ORDERS)


def test_related_tables_are_in_the_schema_of_the_main_table_and_unread_ones_are_left_out():
    main, related = make_tables(0)
    features = {"n": "poisson", "profiles.plan": {"distribution": "categorical", "weight": 0}}
    model = fitted(features, Related(main, **related), derived={"n": "count(orders)"}, **RANDOM)
    query = model.to_sql("postgres", "customers", schema="shop")
    assert query.count('"shop"."orders"') == query.count('"orders"') == 1
    assert "profiles" not in query


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_the_work_of_sqlite_grows_with_the_rows_and_not_with_their_square(database):
    def make_shop(size):
        keys = pl.int_range(size, eager=True)
        main = pl.DataFrame({"id": keys, "at": day(9), "y": keys % 2})
        return main, pl.DataFrame({"id": keys, "placed": day(1), "amount": keys, "product": keys})

    def count_steps(size):
        (main, orders), ticks = make_shop(size), []
        database.connection.set_progress_handler(lambda: ticks.append(1), 1000)
        score(database, model, main, orders=orders)
        return len(ticks)

    main, orders = make_shop(20)
    derived = {"latest": "last(orders.amount) + 0", "deep": f"sum(orders.amount{' + 1' * 20})"}
    features = dict.fromkeys(derived, "gaussian") | {"orders.product": "multinomial"}
    model = fitted(features, Related(main, orders=orders), derived=derived, **LINK)
    assert count_steps(1000) < 4.4 * count_steps(250)


def unnest_records(spec, rows):
    """Return a main table and related tables for rows that hold their records, with row numbers as keys."""
    main, related = rows.drop(spec.related, strict=False), {}
    for name in set(spec.related) & set(rows.columns):
        link, numbers = spec.related[name].to_link(), pl.int_range(len(rows), eager=True)
        records = pl.DataFrame({"row number": numbers, "record": rows[name]})
        records = records.explode("record", empty_as_null=False, keep_nulls=False).unnest("record")
        related[name] = records.with_columns(pl.col("row number").alias(key) for key in link.keys.values())
        main = main.with_columns(numbers.alias(key) for key in link.keys)
    return main, related


@pytest.mark.slow
def test_generated_models_of_related_tables_agree(database):
    examples, compared = int(os.environ.get("BAYESDSL_EXAMPLES", 20)), []

    @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    @given(case=cases(specs(related=True)))
    def compare(case):
        try:
            case.model.to_sql(database.dialect, "t")
        except bayesdsl.SpecError as refusal:
            if not re.search("'pattern'|'case_sensitive'|no (time zones|regular exp|lists)", str(refusal)):
                raise
            return
        main, related = unnest_records(case.model.spec, case.query)
        if len(main) and all(map(len, related.values())):
            posteriors = score(database, case.model, main, **related)[2]
            schema = dict.fromkeys(map(str, case.model.classes), pl.Float64)
            case.assert_same(pl.DataFrame(posteriors, schema, orient="row"), "SQL")
            compared.append(len(main))

    compare()
    assert len(compared) >= examples / 4
