import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesdsl
from bayesdsl import BayesDSLWarning
from bayesdsl.sklearn import BayesClassifier

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(["a", "b"], 200)
MOMENTS = [dt.datetime(2024, 1, 1) + dt.timedelta(minutes=433 * n) for n in range(200)]
SPANS = [dt.timedelta(minutes=int(n)) for n in RANDOM.permutation(3000)[:200]]


def inferred(columns):
    table = pl.DataFrame({**columns, "y": Y})
    spec = bayesdsl.infer_spec(table, "y")
    assert bayesdsl.validate(bayesdsl.parse_spec(spec.to_yaml()), table) == spec
    return spec


@pytest.mark.parametrize(
    ("cells", "expressions"),
    [
        (MOMENTS, ["hour(x)", "weekday(x)"]),
        ([f"{moment:%d/%m/%Y %H:%M}" for moment in MOMENTS], ["hour(x)", "weekday(x)"]),
        ([moment.date() for moment in MOMENTS], ["weekday(x)"]),
        ([dt.datetime(2020, 1, 1) + dt.timedelta(3 * n) for n in range(200)], ["weekday(x)", "month(x)"]),
        ([dt.date(2020, 1, 1) + dt.timedelta(7 * n) for n in range(200)], ["month(x)"]),
        ([moment.time() for moment in MOMENTS], ["hour(x)"]),
        ([f"{moment:%I:%M %p}" for moment in MOMENTS], ["hour(x)"]),
        (
            pl.Series(MOMENTS).dt.replace_time_zone("Asia/Seoul"),
            ['hour(x, "Asia/Seoul")', 'weekday(x, "Asia/Seoul")'],
        ),
    ],
)
def test_dates_and_times_give_the_parts_that_come_round_again(cells, expressions):
    spec = inferred({"x": cells})
    assert list(spec.derived.values()) == expressions
    assert {name: own.distribution for name, own in spec.features.items()} == dict.fromkeys(
        spec.derived, "categorical"
    )


def test_a_model_of_early_months_holds_on_later_ones():
    moments = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=5 * n) for n in range(1500)]
    table = pl.DataFrame({"at": moments, "y": [8 <= m.hour < 18 and m.weekday() < 5 for m in moments]})
    model = bayesdsl.compile(bayesdsl.infer_spec(table[:500], "y")).fit(table[:500])
    assert (model.predict(table[500:]) == table["y"][500:]).all()


def test_derived_names_avoid_the_columns_and_quote_theirs():
    spec = inferred({"Sent `at`": MOMENTS, "sent `at`_HOUR": [None] * 200})
    assert spec.derived == {
        "Sent `at`_hour_": "hour(`Sent ``at```)",
        "Sent `at`_weekday": "weekday(`Sent ``at```)",
    }


def test_the_estimator_derives_beside_its_numeric_columns():
    frame = pd.DataFrame({"at": MOMENTS, "at_hour": RANDOM.normal(size=200)})
    assert list(BayesClassifier().fit(frame, Y).model_.spec.features) == ["at_hour_", "at_weekday", "at_hour"]


def test_a_word_among_dates_is_missing_unless_it_is_a_label():
    cells = [str(moment) for moment in MOMENTS[1:]]
    with pytest.warns(BayesDSLWarning, match="'never'"):
        assert inferred({"x": ["never", *cells]}).data.missing == ("never",)
    spec = inferred({"x": ["a", *cells], "z": RANDOM.normal(size=200)})
    assert (list(spec.features), spec.data.missing) == (["z"], ())


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", SPANS),
        ("x", [str(span) for span in SPANS]),
        ("x", [str(pd.Timedelta(span)) for span in SPANS]),
        ("x", [f"{span.total_seconds() // 3600:.0f}:{span.seconds // 60 % 60:02}:00" for span in SPANS]),
        ("x", [str(span / 60) for span in SPANS]),
        ("shift_length", [str(moment.time()) for moment in MOMENTS]),
        ("date_of_birth", [moment.date() for moment in MOMENTS]),
    ],
)
def test_durations_and_dates_of_birth_stay_numbers(name, cells):
    assert inferred({name: cells}).to_dict()["features"] == {name: {"distribution": "gaussian"}}


def test_dates_written_as_numbers_are_left_out():
    columns = {
        "x": [int(f"{moment:%Y%m%d%H}") for moment in MOMENTS],
        "created_at": [1_700_000_000 + 977 * (n * 7 % 199) for n in range(200)],
        "revenue": [1_700_000_000 + 977 * (n * 7 % 199) for n in range(200)],
    }
    assert list(inferred(columns).features) == ["revenue"]
