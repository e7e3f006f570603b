import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from support import fitted

from bayesdsl.reference.exact import Reference

SEOUL = ZoneInfo("Asia/Seoul")
NEW_YEAR = datetime.datetime(2024, 1, 1)
# With three rows of another level in class A and two of this one in B, under a smoothing of 1.
MATCHED, UNSEEN = (2 / 5 * 3 / 4) / (2 / 5 * 3 / 4 + 3 / 5 * 1 / 5), 2 / 5


def posterior(train, cell, feature="categorical", **top):
    """P(B) for a cell, on which the engine and the exact reference must agree."""
    model = fitted({"x": feature}, train, **top)
    found = model.predict_proba({"x": [cell]})["B"][0]
    rows = pl.DataFrame(train).to_dicts()
    reference = Reference(model.spec.to_dict(defaults=True), model.spec.features, rows, model.classes, {})
    assert found == pytest.approx(reference.answer({"x": cell}).posterior[1])
    return found


def two_levels(other, level):
    return {"x": [other] * 3 + [level] * 2, "y": list("AAABB")}


@pytest.mark.parametrize(
    ("other", "level", "cell"),
    [
        (False, True, 1),
        (False, True, 1.0),
        (True, False, " 0 "),
        (0, 1, True),
        ("1", "0", "FALSE"),
        ("2.25", "1.50", 1.5),
        (2.25, 1.5, Decimal("1.500")),
        ("2023-05-06 00:00:00", "2024-01-01 00:00:00", NEW_YEAR),
        (datetime.datetime(2023, 5, 6), NEW_YEAR, "2024-01-01T00:00:00.000"),
        (datetime.time(1), datetime.time(2), "02:00:00.000000"),
    ],
)
def test_a_level_matches_its_value_in_another_type(other, level, cell):
    assert posterior(two_levels(other, level), cell) == pytest.approx(MATCHED)


@pytest.mark.parametrize(
    ("other", "level", "cell"),
    [(False, True, 2), (False, True, "yes"), ("2.25", "1.10", "1.1"), ("a", "2023-03-01", "2023-02-29")],
)
def test_a_value_that_only_looks_like_a_level_is_unseen(other, level, cell):
    assert posterior(two_levels(other, level), cell) == pytest.approx(UNSEEN)


@pytest.mark.filterwarnings("ignore:.*are two levels")
def test_true_and_1_stay_apart_where_training_had_both():
    train = two_levels("true", "1")
    assert posterior(train, 1) == pytest.approx(MATCHED)
    assert posterior(train, True) == pytest.approx(5 / 29)


def test_a_marker_is_missing_before_it_is_a_synonym():
    assert posterior(two_levels(False, True), 1, data={"missing": ["1"]}) == pytest.approx(UNSEEN)


def test_an_instant_is_one_level_in_any_zone():
    train = two_levels(datetime.datetime(2023, 5, 6, tzinfo=SEOUL), NEW_YEAR.replace(tzinfo=SEOUL))
    assert posterior(train, datetime.datetime(2023, 12, 31, 15, tzinfo=datetime.UTC)) == pytest.approx(
        MATCHED
    )
    assert posterior(train, NEW_YEAR.replace(tzinfo=datetime.UTC)) == pytest.approx(UNSEEN)


def test_levels_in_utc_match_the_same_instants_in_another_zone():
    train = two_levels(
        datetime.datetime(2023, 5, 6, tzinfo=datetime.UTC), NEW_YEAR.replace(tzinfo=datetime.UTC)
    )
    cells = pl.Series("x", train["x"][-1:]).dt.convert_time_zone("Asia/Seoul")
    assert fitted({"x": "categorical"}, train).predict_proba(cells.to_frame())["B"][0] == pytest.approx(
        MATCHED
    )


def test_levels_without_a_zone_match_the_clock_of_a_column_that_has_one():
    model = fitted({"x": "categorical"}, two_levels("2023-05-06", "2024-01-01"))
    cells = pl.Series("x", [NEW_YEAR]).dt.replace_time_zone("Asia/Seoul")
    assert model.predict_proba(cells.to_frame())["B"][0] == pytest.approx(MATCHED)
