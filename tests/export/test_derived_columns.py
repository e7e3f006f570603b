import datetime
import itertools
import math
import os
import zoneinfo

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import fitted

import bayesdsl
from bayesdsl.spec.definition import serialise_derived_inputs
from bayesdsl.testing import Case, from_spec, log_space_matches_linear_space
from bayesdsl.testing.reference.cells import ReferenceReader
from bayesdsl.testing.reference.expressions import add_derived_cells

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

MOMENTS = [
    datetime.datetime(1969, 12, 31, 23, 59, 59, 500_000),
    datetime.datetime(1905, 3, 5, 7, 0),
    datetime.datetime(2024, 2, 29, 12, 30),
    datetime.datetime(2024, 7, 1, 22, 30),
    None,
]


def assert_computes(database, expression, columns, expected):
    """Each expected value is a class, and a level that only that class has."""
    frame, labels = pl.DataFrame(columns), [f"is {value}" for value in expected]
    feature = {"distribution": "categorical", "missing": "level", "unseen": "error", "smoothing": 0}
    model = fitted({"d": feature}, frame.with_columns(y=pl.Series(labels)), derived={"d": expression})
    levels = model.parameters("d").filter(pl.col("count") > 0)
    found = {label: level and float(level) for label, level in levels.select("class", "level").rows()}
    assert found == dict(zip(labels, expected, strict=True))
    assert database.score(model, frame)[1] == labels


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a / b", [3.5, None, None, 0, -0.5]),
        ("-a * 2 + abs(b)", [-12, -2, None, 3, 4]),
        ("ln(a)", [math.log(7), 0, None, None, None]),
        ("null_if(a, 7) - null_if(b, -3)", [None, 1, None, None, -3]),
        ("1 / 0 + a", [None] * 5),
        ("a * 1e-200 * 1e-200", [0, 0, None, 0, 0]),
        ("b / (1e100 / 1e-300)", [0] * 5),
        ("a / 1e-300 / 1e-300 * 0", [None, None, None, 0, None]),
        ("a" + " + 1" * 58, [65, 59, None, 58, 57]),
    ],
)
def test_arithmetic_gives_known_answers(database, expression, expected):
    assert_computes(database, expression, {"a": [7, 1, None, 0, -1], "b": [2, 0, 1, -3, 2]}, expected)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("hour(at)", [23, 7, 12, 22, None]),
        ("weekday(at)", [3, 7, 4, 1, None]),
        ("day(at)", [31, 5, 29, 1, None]),
        ("month(at)", [12, 3, 2, 7, None]),
        ("year(at)", [1969, 1905, 2024, 2024, None]),
    ],
)
def test_parts_of_a_time_give_known_answers(database, expression, expected, as_text):
    at = pl.Series(MOMENTS)
    assert_computes(database, expression, {"at": at.cast(pl.String) if as_text else at}, expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("hour(at, 'America/New_York')", [18, 2, 7, 18, None]),
        ("day(at, 'Asia/Seoul')", [1, 5, 29, 2, None]),
        ("hour(at, 'CET') + 0 * null_if(year(at), 1905)", [0, None, 13, 0, None]),
    ],
)
def test_a_zone_is_followed_or_refused_by_name(database, expression, expected):
    if database.dialect == "sqlite":
        with pytest.raises(bayesdsl.SpecError, match="derived column 'd': it has no time zones"):
            assert_computes(database, expression, {"at": MOMENTS}, expected)
    else:
        assert_computes(database, expression, {"at": MOMENTS}, expected)


@pytest.mark.parametrize("marker", [-999.9, 0.1, 1e30])
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_null_if_finds_its_marker_as_a_32_bit_float_holds_it(database, marker, dtype):
    column = pl.Series([marker, 2.5], dtype=pl.Float32).cast(dtype)
    assert_computes(database, f"null_if(a, {marker})", {"a": column}, [None, 2.5])


def test_null_if_keeps_a_whole_number_to_which_32_bits_round_its_marker(database):
    assert_computes(database, "null_if(a, 99999999)", {"a": [99_999_999, 100_000_000]}, [None, 100_000_000])


@pytest.mark.parametrize("as_text", [False, True])
def test_the_last_instant_of_a_day_is_not_rounded_into_the_next(database, as_text):
    at = pl.Series([datetime.datetime.max, datetime.datetime(2024, 1, 1, 0, 0, 0, 999_900)])
    cells = at.cast(pl.String) if as_text else at
    assert_computes(database, "year(at) * 100 + hour(at)", {"at": cells}, [999_923, 202_400])


def test_the_reference_keeps_the_last_instant_in_its_year():
    spec = {"target": "y", "derived": {"d": "year(at)"}, "features": {"d": "gaussian"}}
    table = pl.DataFrame({"at": [datetime.datetime.max, *MOMENTS[:3]], "y": [*"AABB"]})
    log_space_matches_linear_space(Case(bayesdsl.compile(spec).spec, table, table))


@pytest.mark.parametrize(
    "expression",
    [
        *(f"{function}(at)" for function in ("hour", "weekday", "day", "month", "year", "days")),
        *("length(s)", "ln(a)", "abs(a - 3)", "null_if(a, b)", "a + b", "a - b", "a * b", "a / b", "-a"),
    ],
)
@settings(max_examples=int(os.environ.get("BAYESDSL_EXAMPLES", 10)), suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_each_function_agrees_with_the_reference_and_the_query(database, expression, data):
    features = {"value": {"distribution": "gaussian", "column": "d"}}
    # Two libraries' logarithms may differ in the last digit. Any other difference is an unseen level.
    if expression != "ln(a)":
        features["value"]["weight"] = 0
        features["d"] = {"distribution": "categorical", "missing": "level"}
    spec = bayesdsl.compile({"target": "y", "derived": {"d": expression}, "features": features}).spec
    table = data.draw(from_spec(spec))
    # With a class for each row, a class's mean is that row's value.
    table = table.with_columns(y=pl.int_range(len(table)))
    case, cells = Case(spec, table, table.drop("y")), ReferenceReader(spec.to_dict(defaults=True))
    expected = [
        add_derived_cells(row, serialise_derived_inputs(spec), cells)["d"] for row in table.to_dicts()
    ]
    learned = case.model.parameters("value")
    found = np.where(learned["count"] > 0, learned["mean"], np.nan)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-15)
    posteriors = database.score(case.model, case.query)[2]
    case.assert_same(pl.DataFrame(posteriors, case.posteriors.schema, orient="row"), "SQL")


def test_text_may_hold_an_offset_or_a_time_of_day(database):
    stamps = ["2024-01-01T01:00:00+09:00", "2024-01-01 05:00:00Z", "2024-01-01", "NA"]
    assert_computes(database, "hour(at)", {"at": stamps}, [16, 5, 0, None])
    assert_computes(database, "hour(at)", {"at": ["09:15", "23:59:59"]}, [9, 23])


def test_days_keep_their_fraction(database):
    dates = {"a": [datetime.date(1969, 12, 30)], "b": [datetime.datetime(1970, 1, 2, 12)]}
    assert_computes(database, "days(a)", dates, [-2])
    assert_computes(database, "days(b - a)", dates, [3.5])


def test_length_counts_the_characters_of_trimmed_text(database):
    texts = ["\u3000 a b\t\n", "e\u0301", "한😀", "1.00", "\xa0", None]
    assert_computes(database, "length(s)", {"s": texts}, [3, 2, 2, 4, None, None])
    assert_computes(database, "length(s)", {"s": [100.0, -0.25, math.nan]}, [3, 5, None])


@pytest.mark.parametrize(("expression", "cell"), [("hour(at)", "12"), ("year(at)", "10:30"), ("at * 1", "x")])
def test_a_source_that_python_refuses_stops_the_query(database, expression, cell):
    model = fitted({"d": "gaussian"}, {"at": MOMENTS[:4], "y": list("AABB")}, derived={"d": expression})
    with pytest.raises(bayesdsl.DataError):
        model.predict({"at": [cell]})
    with pytest.raises(Exception, match="cannot take the value"):
        database.score(model, pl.DataFrame({"at": [cell]}))


def test_any_distribution_reads_a_derived_column_that_hides_one_of_the_table(database):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"a": random.integers(0, 1200, 3000), "d": "unread", "t": 0, "y": random.integers(0, 3, 3000)}
    )
    features = {
        name: {"distribution": name, "column": "d", "missing_values": [8]}
        for name in ("gaussian", "poisson", "binned", "categorical")
    }
    features["flag"] = "bernoulli"
    features["pair"] = {"distribution": "bernoulli", "column": "twice", "values": ["0", "2"]}
    derived = {"d": "a * 2", "flag": "d / d", "twice": "flag * 2"}
    model = fitted(features, frame, derived=derived)
    database.assert_agrees(
        model, pl.DataFrame({"a": [0, 4, 5, 700, 1199, 5000, None], "d": "unread", "t": 0})
    )
    assert model.to_sql(database.dialect, "rows").count(" / nullif(") == 1


@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Sydney", "America/Santiago", "Africa/Cairo"])
def test_summer_time_goes_on_after_2099(database, zone):
    """The moments are the hours just before and after each change of the clocks."""
    local, hour = zoneinfo.ZoneInfo(zone), datetime.timedelta(hours=1)
    moments = [datetime.datetime(2100, month, 1, 10, tzinfo=datetime.UTC) for month in (1, 3, 7)]
    for year in (*range(2099, 2107), 2400, 9998):
        hours = [datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) + n * hour for n in range(365 * 24)]
        for before, after in itertools.pairwise(hours):
            if before.astimezone(local).utcoffset() != after.astimezone(local).utcoffset():
                moments += [before, after]
    expected = [100 * shown.day + shown.hour for shown in (own.astimezone(local) for own in moments)]
    frame = pl.DataFrame({"at": [own.replace(tzinfo=None) for own in moments]})
    expression = f"100 * day(at, '{zone}') + hour(at, '{zone}')"
    train = frame.with_columns(y=pl.Series(expected))
    model = fitted({"d": {"distribution": "categorical", "smoothing": 0}}, train, derived={"d": expression})
    learned = model.parameters("d").filter(pl.col("count") > 0)
    assert learned["level"].to_list() == learned["class"].cast(pl.String).to_list()
    assert [model.predict_record(row).prediction for row in frame.to_dicts()] == expected
    cells = ReferenceReader(model.spec.to_dict(defaults=True))
    assert [
        add_derived_cells(row, serialise_derived_inputs(model.spec), cells)["d"] for row in frame.to_dicts()
    ] == expected
    if database.dialect != "sqlite":
        assert database.score(model, frame)[1] == expected


def test_another_calendar_stops_duckdb_only_where_a_zone_is_used(database):
    if database.dialect != "duckdb":
        pytest.skip("only DuckDB has this setting")
    database.connection.execute("SET Calendar = 'buddhist'")
    assert_computes(
        database, "year(at)", {"at": ["2024-01-01 10:00 UTC", "2023-01-01T01:00+07"]}, [2024, 2022]
    )
    with pytest.raises(Exception, match="SET Calendar = 'gregorian'"):
        assert_computes(database, "year(at, 'Asia/Bangkok')", {"at": MOMENTS[2:3]}, [2024])
