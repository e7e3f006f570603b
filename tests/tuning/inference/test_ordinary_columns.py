"""Columns as people keep them get a spec that reads them rightly, now and later."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import fitted

import bayesdsl


def inferred(cells, name="x"):
    rows = range(len(cells))
    table = {name: cells, "k": ["uvw"[at % 3] for at in rows], "y": ["ab"[at % 7 % 2] for at in rows]}
    return bayesdsl.infer_spec(table, "y")


@pytest.mark.parametrize("cells", [[0, 1], [0.0, 1.0], ["0", "1"]])
@pytest.mark.parametrize("later", [3, 2.5])
def test_a_count_of_0_or_1_may_later_be_higher(cells, later):
    table = {"x": cells * 9, "y": ["a", "b"] * 9}
    model = bayesdsl.compile(bayesdsl.infer_spec(table, "y")).fit(table)
    assert model.predict({"x": [0, 1, later]}).to_list() == ["a", "b", "b"]


@pytest.mark.parametrize("cells", [[1, 2, 3] * 20, list(np.exp(np.random.default_rng(0).normal(0, 2, 300)))])
def test_whole_or_positive_numbers_may_later_be_neither(cells):
    table = {"x": cells, "y": ["ab"[at % 7 % 2] for at in range(len(cells))]}
    spec = bayesdsl.infer_spec(table, "y")
    for own in (spec, bayesdsl.tune(spec, table).spec):
        assert bayesdsl.compile(own).fit(table).predict({"x": [0, -1, 1.5]}).null_count() == 0


@pytest.mark.parametrize(
    ("cell", "amount"),
    [
        (" $(1,037.50)", -1037.5),
        ("($37.50)", -37.5),
        ("$ (37.50)", -37.5),
        ("-$37.50", -37.5),
        ("$-37.50", -37.5),
        ("37.50-", -37.5),
        ("1.037,50- €", -1037.5),
        ("(37,50 €)", -37.5),
        ("(37,50) €", -37.5),
        (" $ -   ", 0),
        ("- €", 0),
        ("USD 1,037.50", 1037.5),
        ("EUR-37,50", -37.5),
        ("37.50 GBP", 37.5),
        ("$37.50 USD", 37.5),
        ("R$ 1.037,50", 1037.5),
        ("US$37.50", 37.5),
        ("CHF 1'037.50", 1037.5),
        ("kr 1 037,-", 1037),
        ("37,50 zł", 37.5),
        ("Rs. 12,34,567.50", 1234567.5),
        ("3700원", 3700),
        ("(12.5%)", -0.125),
    ],
)
def test_an_amount_is_read_as_it_is_meant(cell, amount):
    model = fitted({"x": "gaussian"}, {"x": [cell, cell], "y": ["a", "b"]})
    assert model.parameters("x")["mean"][0] == amount


@pytest.mark.parametrize("cell", ["ABC 12", "KR1234", "-5-", "(-5)", "$", "5-6", "usd"])
def test_what_only_resembles_an_amount_is_refused(cell):
    with pytest.raises(bayesdsl.DataError, match="not a number"):
        fitted({"x": "gaussian"}, {"x": ["1", "2", cell], "y": list("aab")})


def test_a_ledger_column_is_a_measurement_in_batches_and_records():
    cells = [
        " $-   " if at % 9 == 0 else f"$({at * 37:,}.50)" if at % 4 else f"${at * 137:,}.00"
        for at in range(40)
    ]
    spec = inferred(cells)
    assert spec.to_dict()["features"]["x"] == {"distribution": "gaussian"}
    model = fitted({"x": "gaussian"}, {"x": cells, "y": list("aabb") * 10})
    expected = model.predict_proba({"x": [-37.5]})["a"][0]
    assert model.predict_record({"x": "$(37.50)"}).probabilities["a"] == pytest.approx(expected)


def test_rising_whole_amounts_are_no_id():
    assert inferred([f"${100 + 7 * at}" for at in range(40)]).features["x"].distribution == "gaussian"


def test_amounts_in_several_currencies_are_left_out_by_name():
    with pytest.warns(bayesdsl.BayesDSLWarning, match="'x'.*several currencies"):
        assert "x" not in inferred([f"{at}.50 {['USD', 'EUR'][at % 2]}" for at in range(40)]).features


@pytest.mark.parametrize("rows", [60, 300])
def test_a_number_that_may_mean_missing_is_not_under_a_bell_curve(rows):
    cells = [-999 if at % 10 == 0 else 20 + at % 37 / 3 for at in range(rows)]
    assert inferred(cells).features["x"].distribution == "binned"


def codes(distinct, rows=200):
    return [10_001 + at * 7 % distinct * 577 for at in range(rows)]


@pytest.mark.parametrize(
    "name", ["ZIP Code", "zip5", "postalCode", "PLZ", "county_fips", "Account No", "phone"]
)
def test_codes_are_levels_or_left_out(name):
    assert name not in inferred(codes(150), name).features
    assert inferred(codes(30), name).features[name].distribution == "categorical"


@pytest.mark.parametrize(
    "name", ["lines of code", "income_by_zip", "phone_calls", "account_length", "salary"]
)
def test_a_quantity_is_no_code(name):
    assert inferred(codes(150), name).features[name].distribution == "gaussian"


def test_card_numbers_are_no_measurement():
    assert "x" not in inferred([4_000_000_000_000_001 + at * 7 % 150 * 7919 for at in range(200)]).features


@pytest.mark.parametrize(
    ("name", "cell", "year"),
    [
        ("date of birth", "25/06/55", 1955),
        ("customerDOB", "25-Jun-60", 1960),
        ("Geburtsdatum", "25 Jun 05", 2005),
        ("born", "25/06/2055", 2055),
        ("expected_birth", "25/06/55", 2055),
        ("maturity", "25/06/55", 2055),
    ],
)
def test_a_two_digit_year_of_birth_is_in_the_past(name, cell, year):
    table = {name: [cell, cell], "y": ["a", "b"]}
    mean = fitted({name: "gaussian"}, table).parameters(name)["mean"][0]
    assert mean == dt.datetime(year, 6, 25, tzinfo=dt.UTC).timestamp()
    spec = {"target": "y", "derived": {"d": f"year(`{name}`)"}, "features": {"d": "gaussian"}}
    assert bayesdsl.compile(spec).fit(table).parameters("d")["mean"][0] == year


MONTHS = pl.date_range(dt.date(2020, 1, 1), dt.date(2023, 12, 1), "1mo", eager=True)


@pytest.mark.parametrize(
    ("dates", "derived"),
    [
        (MONTHS, ["x_month"]),
        (MONTHS.dt.month_end(), ["x_month"]),
        (MONTHS.dt.offset_by("14d").gather_every(3), ["x_month"]),
        (MONTHS.cast(pl.Datetime).dt.replace_time_zone("Asia/Seoul"), ["x_month"]),
        (MONTHS.head(6), []),
        (MONTHS.gather_every(12), []),
        (
            pl.date_range(dt.date(2020, 1, 1), dt.date(2023, 1, 1), "45d", eager=True),
            ["x_weekday", "x_month"],
        ),
    ],
)
def test_a_date_that_stands_for_its_month_or_year_has_no_weekday(dates, derived):
    assert list(inferred(pl.concat([dates] * 5)).derived) == derived


@pytest.mark.parametrize("cells", [["u", "v"] * 10, ["u", "v", "?"] * 10, ["2024-01-01", "2024-01-02"] * 10])
def test_a_very_long_heading_gives_yaml_that_loads(cells):
    spec = inferred(cells, "Wie sehr stimmen Sie überein: " * 40 + "?")
    assert bayesdsl.parse_spec(spec.to_yaml()) == spec


def test_the_target_may_be_a_numbered_column():
    frame = pd.DataFrame([[1.5, "a"], [2.5, "b"], [5.1, "b"], [6.2, "a"]] * 5)
    assert bayesdsl.compile(bayesdsl.infer_spec(frame, 1)).fit(frame).classes == ["a", "b"]
