"""Joined columns, on a small shop whose answers can be worked out by hand."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import bayesdsl
from bayesdsl import DataError, Related, SpecError
from bayesdsl.io.sources import open_table
from bayesdsl.model.training import iter_training_batches
from bayesdsl.spec.descriptions import describe_column


def day(number):
    return dt.date(2024, 1, number)


MAIN = pl.DataFrame(
    {
        "id": [1, 1, 2, 3, None, 1],
        "at": [day(10), day(20), day(10), day(10), day(10), None],
        "y": list("ababab"),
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
SHOP = Related(MAIN, orders=ORDERS)
LINK = {"target": "y", "as_of": "at", "related": {"orders": {"key": "id", "time": "placed"}}}


def make_spec(expression, distribution="gaussian", **keys):
    return bayesdsl.validate(LINK | {"derived": {"d": expression}, "features": {"d": distribution}} | keys)


def join(spec, table):
    """Return the cells of the only joined column that a spec reads."""
    batches = list(iter_training_batches(spec, open_table(table, spec.data)))
    (name,) = batches[0].joined
    return [cell for batch in batches for cell in batch.columns[name].to_list()]


def nest(main, orders):
    return [
        row | {"orders": [order for order in orders.to_dicts() if order["id"] == row["id"] is not None]}
        for row in main.to_dicts()
    ]


KNOWN = {
    "count(orders)": [3, 4, 1, 0, 0, 0],
    "count(orders.amount)": [3, 3, 1, 0, 0, 0],
    "count(orders, days=5)": [2, 0, 1, 0, 0, 0],
    "count(orders, days=10)": [3, 1, 1, 0, 0, 0],
    'count(orders, where=orders.status == "refunded")': [1, 1, 0, 0, 0, 0],
    'count(orders, where=orders.status != "refunded", days=15)': [2, 1, 1, 0, 0, 0],
    "sum(orders.amount)": [60, 60, 5, 0, 0, 0],
    "sum(2 * orders.`amount`, days=5)": [100, 0, 10, 0, 0, 0],
    "mean(orders.amount)": [20, 20, 5, None, None, None],
    "mean(orders.amount > 15, days=5)": [1, None, 0, None, None, None],
    "min(orders.amount)": [10, 10, 5, None, None, None],
    "max(orders.amount)": [30, 30, 5, None, None, None],
    "distinct(orders.product)": [2, 3, 0, 0, 0, 0],
    "distinct(orders.product, days=10)": [2, 1, 0, 0, 0, 0],
    "last(orders.amount)": [30, 30, 5, None, None, None],
    "days_since(orders)": [5, 10, 1, None, None, None],
    "days_since(orders, where=orders.amount < 15)": [9, 19, 1, None, None, None],
}


@pytest.mark.parametrize(("expression", "expected"), KNOWN.items())
def test_an_aggregate_sees_only_the_rows_before_its_moment(expression, expected):
    spec = make_spec(expression)
    assert join(spec, SHOP) == expected
    assert join(spec, nest(MAIN, ORDERS)) == expected


@pytest.mark.parametrize(("expression", "expected"), KNOWN.items())
def test_blocks_batches_and_files_change_no_aggregate(expression, expected, monkeypatch, tmp_path):
    monkeypatch.setattr("bayesdsl.io.related.join._BLOCK_ROWS", 2)
    monkeypatch.setattr("bayesdsl.io.related.join.BATCH_ROWS", 2)
    monkeypatch.setattr("bayesdsl.io.related.reducers._ROWS_TO_MERGE", 1)
    for index, part in enumerate((MAIN[:3], MAIN[3:])):
        part.write_csv(tmp_path / f"main{index}.csv")
    untidy = ORDERS.with_columns(pl.col("id").cast(pl.Float64)).rename(str.upper)
    untidy.write_csv(tmp_path / "orders.csv", separator=";", date_format="%d.%m.%Y", decimal_comma=True)
    table = Related(tmp_path / "main*.csv", orders=tmp_path / "orders.csv")
    assert join(make_spec(expression), table) == expected


def test_the_last_value_is_a_level_for_a_categorical_feature():
    assert join(make_spec("last(orders.product)", "categorical"), SHOP) == ["eggs", "tea", *[None] * 4]


def test_keys_match_by_text_with_letter_case_and_may_have_several_columns():
    main = {"a": ["x", "X", "x", "01"], "b": [1, 1, 2, 1], "y": list("abab")}
    other = {"left": [" x", "x", "X", "1", "x"], "right": ["1.0", "1", "2", "1", None]}
    link = {"as_of": None, "related": {"orders": {"key": {"a": "left", "b": "right"}}}}
    assert join(make_spec("count(orders)", **link), Related(main, orders=other)) == [2, 0, 0, 0]


def test_a_faulty_or_huge_cell_in_the_future_changes_nothing():
    later = pl.DataFrame({"id": [1, 1], "placed": [day(20), day(25)], "amount": ["soon", "1e90"]})
    orders = pl.concat([ORDERS, later], how="diagonal_relaxed")
    assert join(make_spec("sum(orders.amount)"), Related(MAIN, orders=orders)) == KNOWN["sum(orders.amount)"]


@pytest.mark.filterwarnings("ignore:.*joined the spellings")
@pytest.mark.parametrize("distribution", ["multinomial", "multinomial-text"])
def test_lists_and_texts_learn_and_score_as_if_gathered_by_hand(distribution, monkeypatch):
    monkeypatch.setattr("bayesdsl.io.related.join._BATCH_BYTES", 50)
    seen = [["milk", "Milk", "eggs"], ["milk", "Milk", "eggs", "tea"], [], [], [], []]
    by_hand = MAIN.with_columns(
        f=pl.Series(seen if distribution == "multinomial" else [*map(" ".join, seen)])
    )
    plain = bayesdsl.compile({"target": "y", "features": {"f": distribution}}).fit(by_hand)
    features = {"f": {"distribution": distribution, "column": "orders.product"}}
    joined = bayesdsl.compile(LINK | {"features": features}).fit(SHOP)
    assert joined.predict_proba(SHOP).to_numpy() == pytest.approx(plain.predict_proba(by_hand).to_numpy())
    assert joined.explain(SHOP, words=True)["contribution"].sum() == pytest.approx(
        plain.explain(by_hand, words=True)["contribution"].sum()
    )


PROFILE = {"target": "y", "related": {"people": {"key": "id"}}}


def test_a_table_with_one_row_for_a_key_gives_plain_columns():
    people = Related(MAIN, people={"id": [1, 2], "born": ["1970-01-02", "n/a"], "town": ["Ely", "Rye"]})
    assert join(bayesdsl.validate(PROFILE | {"features": {"people.town": "categorical"}}), people) == [
        *["Ely", "Ely", "Rye", None, None, "Ely"]
    ]
    spec = bayesdsl.validate(PROFILE | {"derived": {"d": "year(people.born)"}, "features": {"d": "binned"}})
    assert join(spec, people)[1:3] == [dt.datetime(1970, 1, 2), None]


def test_records_frames_and_stored_models_score_alike(tmp_path):
    model = bayesdsl.compile(make_spec("sum(orders.amount) / count(orders)")).fit(SHOP)
    model.save(tmp_path / "shop.bayes")
    expected, records = model.predict_proba(SHOP)["b"].to_list(), nest(MAIN, ORDERS)
    assert [model.predict_record(record).probabilities["b"] for record in records] == pytest.approx(expected)
    assert [model.predict_proba(record)["b"].item() for record in records] == pytest.approx(expected)
    assert model.annotate(pl.DataFrame(records).lazy()).collect()["p_b"].to_list() == pytest.approx(expected)
    annotated = bayesdsl.load_model(tmp_path / "shop.bayes").annotate(SHOP)
    assert annotated.columns == ["id", "at", "y", "prediction", "p_a", "p_b"]
    assert annotated["p_b"].to_list() == expected


def test_models_that_join_differently_do_not_merge():
    one = bayesdsl.compile(make_spec("count(orders)")).fit(SHOP)
    other = bayesdsl.compile(make_spec("count(orders)", as_of=None, related={"orders": {"key": "id"}})).fit(
        SHOP
    )
    with pytest.raises(SpecError, match="'related' is"):
        one.merge(other)


def test_one_busy_key_is_joined_without_forming_pairs():
    # All the pairs would be ten billion.
    rows = 100_000
    moments = pl.Series(np.arange(rows) * 86_400_000).cast(pl.Datetime("ms"))
    main = pl.DataFrame({"id": 1, "at": moments, "y": "a"})
    table = Related(main, orders=pl.DataFrame({"id": 1, "placed": moments, "amount": np.arange(rows) % 50}))
    assert join(make_spec("sum(orders.amount, days=50)"), table)[50:] == [1225] * (rows - 50)
    assert join(make_spec("distinct(orders.amount)"), table) == np.minimum(np.arange(rows), 50).tolist()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (MAIN, "related table 'orders', which was not given"),
        (Related(MAIN.drop("id"), orders=ORDERS), "no column 'id'"),
        (Related(MAIN.drop("at"), orders=ORDERS), "no column 'at'"),
        (Related(MAIN, orders=ORDERS.drop("id")), "in the related table 'orders': no column 'id'"),
        (Related(MAIN, orders=ORDERS.with_columns(placed=7)), "'orders': column 'placed' has '7' in row 0"),
        (Related(MAIN.with_columns(at=pl.lit("soon")), orders=ORDERS), "column 'at' has 'soon' in row 0"),
        (Related(MAIN, orders=ORDERS.with_columns(amount="product")), "column 'amount' has 'milk' in row 0"),
        (Related(MAIN, orders=ORDERS.with_columns(id=pl.lit("C1"))), "its 'id' has 'C1', and the main"),
        (MAIN.with_columns(orders=3), "does not hold records"),
    ],
)
def test_a_faulty_join_is_refused_with_its_cause(table, words):
    with pytest.raises(DataError, match=words):
        bayesdsl.compile(make_spec("sum(orders.amount)")).fit(table)


def test_a_few_new_keys_are_scored_with_a_warning_and_many_are_refused():
    model = bayesdsl.compile(make_spec("count(orders)")).fit(SHOP)
    new = pl.DataFrame({"id": range(100, 130), "at": day(10)})
    with pytest.warns(bayesdsl.BayesDSLWarning, match="scored as having none"):
        few = model.predict_proba(Related(new[0], orders=ORDERS))
    with pytest.raises(DataError, match="no key of the related table"):
        model.predict(Related(new, orders=ORDERS))
    assert model.predict_proba(Related(new, orders=ORDERS.clear()))[0].equals(few)


def test_several_rows_are_refused_where_one_is_needed():
    with pytest.raises(DataError, match=r"there are 3 for the main row in row 0 .* last\(orders.amount\)"):
        bayesdsl.compile(LINK | {"features": {"orders.amount": "gaussian"}}).fit(SHOP)


@pytest.mark.parametrize(
    ("expression", "keys", "words"),
    [
        ("count(orders)", {"as_of": None}, "nothing says up to when"),
        ("count(orders)", {"related": {"orders": {"key": "id"}}}, "'as_of' hides nothing"),
        ("count(orders, days=3)", {"as_of": None, "related": {"orders": {"key": "id"}}}, "has no times"),
        ("count(orders)", {"as_of": None, "related": {}}, "the spec has none"),
        ("count(orders)", {"as_of": "y"}, "'y' is the target"),
        ("count(order)", {}, "did you mean 'orders'"),
        ("sum(orders)", {}, "needs a column"),
        ("sum(orders.amount * rate)", {}, "written as 'orders.rate'"),
        ("sum(max(orders.amount))", {}, "inside another"),
        ("count(orders, day=3)", {}, "did you mean 'days'"),
        ("count(orders, days=0)", {}, "above 0"),
        ("count(orders, days=1, days=2)", {}, "given twice"),
    ],
)
def test_a_faulty_aggregate_is_refused_in_the_spec(expression, keys, words):
    with pytest.raises(SpecError, match=words):
        make_spec(expression, **keys)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("count(orders, days=90)", "orders in the last 90 days"),
        ("mean(orders.amount)", "mean amount of orders"),
        ('mean(orders.status == "paid")', 'share of orders where status == "paid"'),
        ("count(orders, where=orders.amount > 9, days=1)", "orders where amount > 9 in the last day"),
    ],
)
def test_an_aggregate_is_described_in_words(expression, words):
    assert describe_column(make_spec(expression), "d").label == words


def test_a_related_column_that_held_dates_is_refused_where_it_holds_numbers():
    dated = Related(MAIN, orders=ORDERS.with_columns(amount="placed"))
    model = bayesdsl.compile(make_spec("max(orders.amount)")).fit(dated)
    assert len(model.predict(dated)) == len(MAIN)
    with pytest.raises(DataError, match=r"'orders': column 'amount' has .* training had dates"):
        model.predict(SHOP)


def test_an_aggregate_that_equals_a_marker_is_not_missing():
    model = bayesdsl.compile(make_spec("count(orders) + 1", data={"missing": [0, 3]})).fit(SHOP)
    assert set(model.explain(SHOP)["status"]) == {"seen"}


def test_training_warns_that_a_date_shows_the_rest_of_its_day():
    classifier = bayesdsl.compile(make_spec("count(orders)"))
    mornings = MAIN.with_columns(pl.col("at").cast(pl.Datetime) + pl.duration(hours=9))
    with pytest.warns(bayesdsl.BayesDSLWarning, match="'placed' .* has only dates"):
        model = classifier.fit(Related(mornings, orders=ORDERS))
    model.predict(Related(mornings, orders=ORDERS))
    classifier.fit(Related(mornings, orders=ORDERS.filter(pl.col("placed") < day(10))))
    classifier.fit(SHOP)


def test_nested_records_may_change_the_case_of_their_keys():
    model = bayesdsl.compile(make_spec("count(orders)", "poisson")).fit(SHOP)
    clean, mixed = (
        model.predict_record({"at": day(10), "orders": [{"placed": day(1)}, {key: day(2)}]}).probabilities
        for key in ("placed", "Placed")
    )
    assert mixed == clean


def test_a_file_is_not_forgotten_once_its_related_rows_have_changed(write):
    MAIN.write_csv("first.csv")
    MAIN.head(2).write_csv("second.csv")
    model = bayesdsl.compile(make_spec("count(orders)", "poisson")).fit(Related("first.csv", orders=ORDERS))
    model.update(Related("second.csv", orders=ORDERS)).save("m.bayes")
    updated = bayesdsl.load_model("m.bayes")
    with pytest.raises(DataError, match=r"related rows of second\.csv have changed"):
        updated.forget(Related("second.csv", orders=ORDERS[1:]))
    # Neither their order matters, nor a row that came later.
    grown = pl.concat([ORDERS.reverse(), ORDERS.head(1).with_columns(placed=day(25))])
    assert updated.forget(Related("second.csv", orders=grown)).batches.equals(model.batches)
