import datetime
import math

import polars as pl
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import fitted

import bayesdsl
from bayesdsl import DataError, SpecError

ROW = {
    "a": 49.0,
    "total paid": -6,
    "zero": 0,
    "gap": None,
    "at": datetime.datetime(2024, 3, 31, 23, 30),
    "written": "1969-12-31 23:59:59",
    "clock": "7:05 pm",
    "since": datetime.date(2024, 3, 30),
    "took": datetime.timedelta(hours=36),
    "note": " 서울 🙂 ",
    "y": "A",
}


def value_of(expression, **earlier):
    model = fitted({"x": "gaussian"}, [ROW], derived={**earlier, "x": expression})
    learned = model.parameters("x")
    return learned["mean"][0] if learned["count"][0] else None


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a / 49", 1),
        ("1 + 2 * 3 - 8 / 4 / 2", 6),
        ("-(a - 50) * -`total paid`", 6),
        ("2 - 3 - 4e0", -5),
        ("abs(`total paid`)", 6),
        ("ln(a)", math.log(49)),
        ("hour(at)", 23),
        ("HOUR(at, 'Europe/Paris')", 1),
        ("weekday(at)", 7),
        ('weekday(at, "Asia/Seoul")', 1),
        ("day(at) + 100 * month(at) + 10000 * year(at)", 20240331),
        ("year(written)", 1969),
        ("hour(clock)", 19),
        ("days(since)", 19812),
        ("days(took)", 1.5),
        ("days(at - since)", 47.5 / 24),
        ("length(note)", 4),
        ("null_if(a, gap)", 49),
        *(
            (missing, None)
            for missing in ("a + gap", "a / zero", "ln(zero)", "ln(-a)", "null_if(`total paid`, -6)")
        ),
    ],
)
def test_an_expression_has_its_value(expression, expected):
    assert value_of(expression) == expected


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata"])
@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize(("year", "weekday"), [(1967, 7), (2024, 2)])
def test_the_last_tick_of_a_year_is_in_that_year(year, weekday, unit, zone):
    new_year = pl.Series([datetime.datetime(year + 1, 1, 1)], dtype=pl.Datetime(unit))
    at = (new_year.to_physical() - 1).cast(pl.Datetime(unit, zone))
    derived = {part: f"{part}(at)" for part in ("year", "month", "day", "weekday", "hour")}
    model = fitted(dict.fromkeys(derived, "gaussian"), {"at": at, "y": ["A"]}, derived=derived)
    assert [model.parameters(part)["mean"][0] for part in derived] == [year, 12, 31, weekday, 23]


def test_a_marker_makes_a_typed_timestamp_missing():
    table = {"at": [datetime.datetime(1970, 1, 1), ROW["at"]], "y": ["A", "A"]}
    model = fitted({"x": "gaussian"}, table, derived={"x": "year(at)"}, data={"missing": [0]})
    assert model.parameters("x").select("count", "mean").row(0) == (1, 2024)


def test_an_earlier_derived_column_can_be_read():
    assert value_of("half * half", half="a / 2") == 600.25


@pytest.mark.parametrize(
    ("expression", "message", "part"),
    [
        ("a + huor(at)", "unknown function 'huor'", "huor"),
        ("hour(a + 1)", "takes a table's column of dates or times", "a + 1"),
        ("length(first)", "'first' is a number", "first"),
        ("a * x", "its own name", "x"),
        ("a + last", "cycle", "last"),
        ("a + y", "reads the target", "y"),
        ("total paid / 2", "backticks", "paid"),
        ("a ** 2", "the operators are", "**"),
        ("hour(at, 'Mars/Base')", "not a time zone", "'Mars/Base'"),
        ("ln(a, 2)", "too many arguments", ","),
        ("a + 'text'", "needs numbers, but is given text", "'text'"),
        ("a + __import__('os')", "unknown function", "__import__"),
        ("a + 1e999", "beyond", "1e999"),
    ],
)
def test_a_fault_is_pointed_at(expression, message, part):
    text = f'target: y\nderived:\n  first: a\n  x: "{expression}"\n  last: x\nfeatures: {{x: gaussian}}'
    with pytest.raises(SpecError, match=message) as caught:
        bayesdsl.parse_spec(text)
    (span,) = (problem.span for problem in caught.value.problems)
    assert (span.line, span.source[span.column - 1 :][: span.length]) == (4, part)


@pytest.mark.parametrize(
    "derived",
    [
        {"x": "(" * 500 + "a" + ")" * 500},
        {"x": "-" * 500 + "a"},
        {"x": "a" + " + a" * 1000},
        {"x0": "a"} | {f"x{n + 1}": f"x{n} * x{n}" for n in range(40)},
    ],
)
def test_an_oversized_expression_is_refused(derived):
    with pytest.raises(SpecError, match="over the limit"):
        bayesdsl.compile({"target": "y", "derived": derived, "features": {"a": "gaussian"}})


PIECES = [*"()+-*/,`'\" .", "a", "at", "1", "e9", "ln(", "hour(", "null_if(", "length(", "days(", "'UTC'"]


def test_any_text_is_computed_or_refused_with_a_message():
    computed, refused = [], []

    @seed(0)
    @settings(max_examples=1000)
    @given(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=12).map("".join))
    def attempt(expression):
        try:
            value = value_of(expression)
        except (SpecError, DataError) as error:
            assert "'x'" in str(error) or "column" in str(error)
            refused.append(expression)
        else:
            assert value is None or math.isfinite(value)
            computed.append(expression)

    attempt()
    assert len(computed) >= 3 and len(refused) >= 100


def test_a_name_that_the_table_lacks_is_pointed_at():
    spec = bayesdsl.parse_spec("target: y\nderived:\n  x: a / zeroo\nfeatures: {x: gaussian}")
    with pytest.raises(SpecError, match=r"(?s)3:10: in 'x', 'zeroo' is not a column.*did you mean 'zero'"):
        bayesdsl.compile(spec).fit([ROW])


def test_a_time_function_refuses_plain_numbers():
    with pytest.raises(
        DataError, match=r"column 'a' has '49.0' in row 0 .* but hour\(\) needs dates or times"
    ):
        value_of("hour(a)")


def test_a_derived_value_that_its_feature_refuses_is_shown_with_its_row():
    with pytest.raises(DataError, match=r"column 'x' has '-1.0' in row 0 .* lognormal needs"):
        fitted({"x": "lognormal"}, [ROW], derived={"x": "a - 50"})


TABLE = pl.DataFrame({"paid": [10, 20, 90, 100], "months": 3, "rate": "old", "y": list("AABB")})
RATE = {"rate": "paid / months"}


def test_explanations_show_the_derived_value_and_the_tables_own_column_is_kept():
    model = fitted({"rate": "gaussian"}, TABLE, derived=RATE)
    assert model.explain(TABLE[0]).filter(feature="rate")["value"][0] == "3.333333"
    annotated = model.annotate(TABLE.lazy(), reasons=1).collect()
    assert annotated.select("rate", "prediction", "reason_1").row(2) == ("old", "B", "rate = 30")


def test_models_merge_only_if_they_derive_alike():
    model = fitted({"rate": "gaussian"}, TABLE, derived=RATE)
    same = fitted({"rate": "gaussian"}, TABLE, derived={"rate": "(paid)/months", "spare": "1"})
    assert model.merge(same).parameters()["count"].sum() == 8
    with pytest.raises(SpecError, match="'derived' is"):
        model.merge(fitted({"rate": "gaussian"}, TABLE, derived={"rate": "paid * months"}))
