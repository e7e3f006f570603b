"""Columns whose names a database could take for something else."""

import polars as pl
import pytest
from support import fitted

import bayesdsl

X, Y = [1.0, 2, 5, 7], [True, True, False, False]


@pytest.mark.parametrize("names", [("t", "T"), ("x", "Prediction"), ("x", "Y")])
def test_names_that_differ_only_in_case_agree_or_are_refused(database, names):
    frame = pl.DataFrame({names[0]: X, names[1]: [9.0, 3, 4, 1], "y": Y})
    model = fitted(dict.fromkeys(names, "gaussian"), frame)
    if database.dialect == "postgres":
        database.assert_agrees(model, frame)
    else:
        with pytest.raises(bayesdsl.SpecError, match=f"'{names[1]}'.*differ only in case"):
            model.to_sql(database.dialect, "rows")


def test_names_that_differ_in_case_beyond_ascii_are_two_columns(database):
    frame = pl.DataFrame({"é": X, "É": [9.0, 3, 4, 1], "y": Y})
    database.assert_agrees(fitted({"é": "gaussian", "É": "gaussian"}, frame), frame)


def test_a_table_that_has_an_appended_name_stops_the_query(database):
    frame = pl.DataFrame({"x": X, "prediction": 7, "y": Y})
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        database.score(fitted({"x": "gaussian"}, frame), frame)


def test_columns_may_be_named_like_keywords_and_the_querys_variables(database):
    names = [
        "true",
        "false",
        "c",
        "f",
        "raw",
        "cased",
        "part",
        "term",
        "vector",
        "t",
        "label",
        "done",
        "rest",
    ]
    names += ["day", "time", "half", "ways", "value", "k", "id", "mean0", "volume"]
    frame = pl.DataFrame(
        {"x": X, "u": [None, 2.0, 1, 4], "s": ["ΟΔΟΣ", "a", "É", "É"], "y": Y}
        | {"when": ["2024-01-01", "2024-02-01 10:00", "2024-03-05", "2024-09-01"]}
        | dict.fromkeys(names, 7)
    )
    features = {"s": "categorical", "when": "gaussian", "true": "categorical"}
    features["g"] = {"distribution": "multivariate-gaussian", "columns": ["x", "u"], "smoothing": 1}
    with pytest.warns(bayesdsl.BayesDSLWarning):
        model = fitted(features, frame)
    database.assert_agrees(model, frame)


def test_a_name_of_the_querys_own_is_refused():
    model = fitted({"bayesdsl_v0": "gaussian"}, {"bayesdsl_v0": X, "y": Y})
    with pytest.raises(bayesdsl.SpecError, match="'bayesdsl_v0'"):
        model.to_sql("duckdb", "t")
