"""Conditions in SQL give the value that they have in Python."""

import datetime as dt
import itertools

import polars as pl
import pytest
from support import fitted

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


def assert_same_values(database, expressions, frame, **top):
    """Each value of an expression is a level, missing included, so that another one changes the posterior."""
    derived = {f"d{index}": expression for index, expression in enumerate(expressions)}
    features = {name: {"distribution": "categorical", "missing": "level"} for name in derived}
    labels = pl.Series([f"c{row % 7}" for row in range(len(frame))])
    model = fitted(features, frame.with_columns(y=labels), derived=derived, **top)
    assert all(model.parameters(name)["level"].n_unique() > 1 for name in derived)
    database.assert_agrees(model, frame)


def pair(left, right):
    return pl.DataFrame(list(itertools.product(left, right)), ["a", "b"], orient="row")


@pytest.mark.slow
def test_comparisons_and_connectives_follow_the_rules_for_missing_values(database):
    numbers = [0.0, 1.0, 0.1 + 0.2, 0.3, -1e-7, None]
    expressions = [
        *(f"a {symbol} b" for symbol in ("<", "<=", ">", ">=", "==", "!=", "and", "or")),
        "a + 0 == 0.3",
        "not a",
        "a not in [0.3, -1e-7]",
        "if(a, b, 2) * 3",
        "if(a == a, 0, 1)",
        "a / 1e-300 / 1e-300 * 0 >= 0",
        "(a > 0) / ((b > 0) + 2)",
    ]
    assert_same_values(database, expressions, pair(numbers, numbers))


@pytest.mark.parametrize("case_sensitive", [False, True])
def test_text_is_matched_as_levels_are(database, case_sensitive):
    texts = ["fr", " FR\t", "1.0", "1", "01", "Été", "éTÉ", "Σοφία", "σοφία", "İ", "it's", "?", " ", None]
    expressions = [
        'a == "FR"',
        'a not in ["été", 1, "it\'s", "?"]',
        "a == b",
        'if(a == "fr", b, "x\'); DROP TABLE t; -- \\ bayesdsl_v0 %s")',
        'if(a == "1", b, "FR") == "FR"',
        'if(a == "1", "", "fr") != b',
    ]
    top = {"case_sensitive": case_sensitive, "data": {"missing": ["?"]}}
    assert_same_values(database, expressions, pair(texts, texts), **top)


def test_columns_of_two_types_are_equal_if_they_spell_one_number(database):
    frame = pair([1.0, 0.5, 1e-7, float("inf"), None], ["1", "+1", ".50", "1E-7", "Infinity", "1x", None])
    assert_same_values(database, ["a == b", 'a in ["1", "0.5", "1e-7"]'], frame)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_quoted_date_is_compared_as_a_date(database, as_text):
    at = pl.Series([dt.datetime(2024, 3, 1) + dt.timedelta(seconds=s) for s in (-1, 0, 0.25, 3600)] + [None])
    expressions = ['at < "2024-03-01"', 'at == "2024-03-01"', 'at >= "2024-03-01T02:00+01:00"']
    assert_same_values(database, expressions, pl.DataFrame({"at": at.cast(pl.String) if as_text else at}))


def test_derived_text_may_have_many_levels_or_be_a_flag(database):
    frame = pl.DataFrame({"a": [f"v{n}" for n in range(40)], "n": range(40), "y": list("abcab") * 8})
    derived = {"many": 'if(n > 2, a, "few")', "flag": 'if(n > 9, "yes", "no")'}
    database.assert_agrees(
        fitted({"many": "categorical", "flag": "bernoulli"}, frame, derived=derived), frame
    )


@pytest.mark.parametrize(
    ("expression", "cells"),
    [("a == b", ["e\u0301", "é"]), ("a == b", ["ΟΔΟΣ", "οδος"]), ('a == "true"', [True, False])],
)
def test_sqlite_stops_where_it_cannot_tell_and_the_others_agree(database, expression, cells):
    frame = pair(cells, cells)
    model = fitted(
        {"d": "bernoulli"}, frame.with_columns(y=pl.Series(list("aabc"))), derived={"d": expression}
    )
    if database.dialect != "sqlite":
        database.assert_agrees(model, frame)
        return
    with pytest.raises(Exception, match=r"bayesdsl: .*cannot"):
        database.score(model, frame)


def test_text_that_postgres_cannot_hold_is_refused():
    frame = {"n": [0, 1], "y": ["a", "b"]}
    model = fitted({"d": "categorical"}, frame, derived={"d": 'if(n, "a\0b", "c")'})
    with pytest.raises(bayesdsl.SpecError, match="cannot hold the NUL"):
        model.to_sql("postgres", "rows")
