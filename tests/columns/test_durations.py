import datetime as dt

import pytest
from support import fitted

import bayesdsl


def seconds(cell):
    model = fitted({"x": "gaussian"}, {"x": [cell, "00:00:07"], "y": ["a", "b"]})
    return model.parameters("x")["mean"][0]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("30:00:00", 108_000),
        ("-00:05:00", -300),
        ("100:00:01.5", 360_001.5),
        ("1 days 02:00:00", 93_600),
        ("-1 days +23:55:00", -300),
        ("-1 day, 23:55:00", -300),
        ("-1 days -02:00:00", -93_600),
        ("3 days", 259_200),
        ("P1DT12H", 129_600),
        ("-PT1M0.5S", -60.5),
    ],
)
def test_a_duration_in_text_is_seconds(cell, expected):
    assert seconds(cell) == expected


@pytest.mark.parametrize("cell", ["45:10", "30:61:00", "P1M", "PT", "3 days ago"])
def test_an_unclear_duration_is_refused(cell):
    with pytest.raises(bayesdsl.DataError, match=cell):
        seconds(cell)


COLUMNS = [
    ("numbers", ["1.5", "2"]),
    ("numbers", [1, 2]),
    ("dates", ["2024-01-05", "2024-06-30 12:30"]),
    ("dates", [dt.date(2024, 1, 5), dt.date(2024, 6, 30)]),
    ("dates", [dt.datetime(2024, 1, 5, 3), dt.datetime(2024, 6, 30, 4)]),
    ("times", ["PT1H", "P2D"]),
    ("times", ["36:10:00", "-00:05:00"]),
    ("times", ["3 days", "1 days 02:00:00"]),
    ("times", ["9:30 am", "12:30"]),
    ("times", [dt.time(1), dt.time(2)]),
    ("times", [dt.timedelta(hours=-1), dt.timedelta(days=2)]),
]
BINNED = {"distribution": "binned", "edges": [5]}


@pytest.mark.parametrize(("kind", "cells"), COLUMNS)
@pytest.mark.parametrize(
    "feature",
    [
        "gaussian",
        "binned",
        "kernel-density",
        BINNED | {"parents": ["z"]},
        {"distribution": "multivariate-gaussian", "columns": ["x", "w"]},
    ],
)
def test_a_stored_model_knows_whether_it_saw_numbers_dates_or_times(kind, cells, feature, tmp_path):
    table = {"x": cells * 4, "z": range(8), "w": range(8), "y": list("aabb") * 2}
    model = fitted({"x": feature, "z": BINNED}, table)
    model.update({"x": [None], "z": [1], "w": [None], "y": ["a"]}).save(tmp_path / "m.bayes")
    factor = bayesdsl.load_model(tmp_path / "m.bayes")._fitted.plan.active[0]
    assert factor.observed[0].written_as == kind


@pytest.mark.parametrize(
    ("usual", "odd", "fault"),
    [
        ("2024-01-05", "12:30:00", "not a date"),
        ("2024-01-05", "PT1H", "not a date"),
        ("2024-01-05", "17", "not a date"),
        ("12:30:00", "2024-01-05", "not a time"),
        ("PT1H", "17", "not a time"),
        ("17", "-00:05:00", "not a number"),
        (dt.date(2024, 1, 5), dt.time(12, 30), "not a date"),
    ],
)
def test_a_column_that_mixes_dates_times_and_numbers_is_refused(usual, odd, fault):
    with pytest.raises(bayesdsl.DataError, match=f"{odd}.*{fault}"):
        fitted({"x": "gaussian"}, {"x": [usual, usual, odd], "y": list("aab")})
