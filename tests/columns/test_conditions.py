"""Comparisons, `and`, `or`, `not`, `in` and `if` in derived columns."""

import polars as pl
import pytest

import bayesdsl
from bayesdsl import SpecError

TABLE = pl.DataFrame(
    {
        "x": [1, 30, None, 0],
        "land": [" fr", "DE", "Be", None],
        "home": ["FR", "de ", "NL", "NL"],
        "price": ["1.0", "30.00", "2", "0.5"],
        "when": ["2024-01-01", "2024-06-01", None, "2023-01-01"],
        "not": [1, 0, 1, None],
        "and": [1, 1, 0, 0],
        "a.b": [4, 3, 2, 1],
        "y": list("abab"),
    }
)


def compute(expression, distribution="categorical", **keys):
    spec = {"target": "y", "derived": {"d": expression}, "features": {"d": distribution}, **keys}
    lines = bayesdsl.compile(spec).fit(TABLE).explain(TABLE).filter(feature="d", **{"class": "a"})
    return [value or None for value in lines["value"]]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x < 25", "1 0 - 1"),
        ("x + 1 >= 2 * 1", "1 1 - 0"),
        ("x != 30", "1 0 - 1"),
        ("x in [-1, 0, 30]", "0 1 - 1"),
        ('land == "FR"', "1 0 0 -"),
        ("'fr' != land", "0 1 1 -"),
        ('not land in ["FR", "BE"]', "0 1 0 -"),
        ('land NOT IN ["FR", 2]', "0 1 1 -"),
        ("land == home", "1 1 0 -"),
        ("x == price", "1 1 - 0"),
        ('when >= "2024-01-01"', "1 1 - 0"),
        ('when == "2024-06-01 00:00"', "0 1 - 0"),
        ('x < 25 and land == "be"', "0 0 - -"),
        ('x > 25 and land == "fr"', "0 0 0 0"),
        ('x < 25 or land == "be"', "1 0 1 1"),
        ('x > 25 or land == "fr" and x == 0', "0 1 - -"),
        ("if(x > 0, x, -5)", "1 30 -5 -5"),
        ("if(x == x, 0, 1)", "0 0 1 0"),
        ("2 * (x > 0) + 1", "3 3 - 1"),
        ('if(land in ["FR", "BE"], "West", home)', "West de West NL"),
        ("if(x, land, home)", "fr DE NL NL"),
        ('if(x, "it""s", "no") == \'IT"S\'', "1 1 0 0"),
        ("not - 1", "0 -1 0 -"),
        ("not not", "0 1 0 -"),
        ("not and and", "1 0 0 0"),
        ("not in [0]", "0 1 0 -"),
        ("a.b > 2", "1 1 0 0"),
    ],
)
def test_a_condition_is_one_or_zero_and_is_missing_as_in_sql(expression, expected):
    assert compute(expression) == [None if word == "-" else word for word in expected.split()]


def test_letter_case_counts_where_the_spec_says_so():
    assert compute('land in ["FR", "DE"]', case_sensitive=True) == ["0", "1", "0", None]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("x = 1", "did you mean '=='"),
        ("1 < x < 3", "join two comparisons"),
        ("x in (1, 2)", "square brackets"),
        ("land in [FR]", "write a list as"),
        ('land < "FR"', "compares numbers and dates"),
        ('x + "1"', "needs numbers, but is given text"),
        ('if(x, 1, "no")', "both text and a number"),
        ('land == ""', "an empty text is a missing value"),
        ('if(x, "yes", "no")', "a gaussian feature needs numbers"),
        ("not " * 200 + "x", "levels of nesting"),
    ],
)
def test_a_faulty_condition_is_refused_with_a_remedy(expression, words):
    with pytest.raises(SpecError, match=words):
        compute(expression, "gaussian")


def test_a_computed_value_that_equals_a_marker_is_not_missing():
    spec = {"target": "y", "data": {"missing": [0]}, "features": {"d": "categorical"}}
    for expression in ("x - 1", "x > 1"):
        model = bayesdsl.compile(spec | {"derived": {"d": expression}}).fit(TABLE)
        assert model.explain(TABLE).filter(feature="d")["status"][::2].to_list() == [
            *["seen", "seen", "missing", "missing"]
        ]


def test_long_ids_that_round_to_one_float_are_not_equal():
    table = {"a": [2**60, 2**60], "b": [2**60, 2**60 + 1], "y": ["same", "other"]}
    spec = {"target": "y", "derived": {"d": "a == b"}, "features": {"d": "bernoulli"}}
    assert bayesdsl.compile(spec).fit(table).predict(table).to_list() == table["y"]
