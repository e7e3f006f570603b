import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import fitted

import bayesdsl
from bayesdsl.testing.reference.exact import ReferenceModel
from bayesdsl.testing.reference.related import ReferenceJoin

SEOUL = ZoneInfo("Asia/Seoul")
NEW_YEAR = datetime.datetime(2024, 1, 1)
# With three rows of another level in class A and two of this one in B, under a smoothing of 1.
MATCHED, UNSEEN = (2 / 5 * 3 / 4) / (2 / 5 * 3 / 4 + 3 / 5 * 1 / 5), 2 / 5


def fit_reference(model, train):
    spec = model.spec.to_dict(defaults=True)
    no_join = ReferenceJoin(spec, [], {})
    return ReferenceModel(spec, model.spec.features, train.to_dicts(), model.classes, {}, no_join)


def posterior(train, cell, feature="categorical", **top):
    """P(B) for a cell, on which the engine and the exact reference must agree."""
    model = fitted({"x": feature}, train, **top)
    found = model.predict_proba({"x": [cell]})["B"][0]
    reference = fit_reference(model, pl.DataFrame(train))
    assert found == pytest.approx(reference.score_row({"x": cell}).posterior[1])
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
def test_true_and_1_are_one_level_where_training_had_both():
    train = two_levels("true", "1")
    assert posterior(train, 1) == posterior(train, True) == pytest.approx(UNSEEN)


WIDENED = pl.Series([0.1], dtype=pl.Float32).item()


def test_a_32_bit_level_is_found_once_it_has_been_widened():
    train = pl.DataFrame(two_levels(2.25, 0.1)).cast({"x": pl.Float32})
    model, record = fitted({"x": "categorical"}, train), train.to_dicts()[-1]
    assert record["x"] == WIDENED != 0.1
    assert model.predict_record(record).probabilities["B"] == pytest.approx(MATCHED)
    assert model.predict_proba(train.cast({"x": pl.Float64}))["B"][-1] == pytest.approx(MATCHED)


@pytest.mark.parametrize(
    ("other", "level", "cell", "expected"),
    [
        (2.25, 0.1, WIDENED, MATCHED),
        (0.1, WIDENED, WIDENED, MATCHED),
        (2.25, 0.1, 0.100000001, UNSEEN),
        (2.25, 0.1, str(WIDENED), UNSEEN),
        (2.25, 0.50000001, 0.5, UNSEEN),
    ],
)
def test_only_the_exact_32_bit_float_that_a_level_spells_is_its_synonym(other, level, cell, expected):
    assert posterior(two_levels(other, level), cell) == pytest.approx(expected)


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


@pytest.mark.parametrize(
    ("levels", "other", "level"),
    [
        ([True, False], 0, 1),
        ([0, 1], "TRUE", "false"),
        (["2.25", "1.50"], 2.25, 1.5),
        (["2023-05-06T00:00:00", "2024-01-01T00:00:00"], datetime.datetime(2023, 5, 6), NEW_YEAR),
    ],
)
@pytest.mark.parametrize("unseen", ["skip", "error"])
def test_training_counts_the_synonyms_of_declared_levels(levels, other, level, unseen):
    feature = {"distribution": "categorical", "levels": levels, "unseen": unseen}
    assert posterior(two_levels(other, level), level, feature) == pytest.approx(MATCHED)


def test_text_that_only_looks_like_a_declared_level_is_skipped_in_training():
    with pytest.warns(bayesdsl.BayesDSLWarning, match="skipped 2 values outside 'levels': '1.1'"):
        fitted({"x": {"distribution": "categorical", "levels": ["2.25", "1.10"]}}, two_levels("2.25", "1.1"))


def in_seoul(*hours):
    clocks = [NEW_YEAR.replace(hour=hour) for hour in hours]
    return pl.Series("x", clocks).dt.replace_time_zone("Asia/Seoul").to_frame()


SHIFTS = in_seoul(0, 0, 0, 9, 9).with_columns(y=pl.Series(list("AAABB")))
CLOCKS = ["2024-01-01", "2024-01-01 09:00:00"]


@pytest.mark.parametrize(
    "feature",
    [
        {"distribution": "categorical", "levels": CLOCKS},
        {"distribution": "categorical", "levels": ["2024-01-01T00:00:00+09:00", "2024-01-01T00:00:00Z"]},
        {"distribution": "bernoulli", "values": CLOCKS},
    ],
)
def test_a_spec_may_name_zoned_timestamps_by_their_clock_or_their_instant(feature):
    model = fitted({"x": feature}, SHIFTS)
    assert model.predict_proba(in_seoul(9))["B"][0] == pytest.approx(MATCHED)
    exact = fit_reference(model, SHIFTS)
    assert exact.score_row(in_seoul(9).row(0, named=True)).posterior[1] == pytest.approx(MATCHED)


def test_a_marker_may_name_a_zoned_timestamp_by_its_clock():
    model = fitted({"x": "categorical"}, SHIFTS, data={"missing": CLOCKS[1:]})
    assert model.explain(in_seoul(9))["status"][-1] == "missing"


@pytest.mark.parametrize("parents", [[], ["z"]])
def test_levels_counted_by_the_clock_are_updated_by_it(parents):
    features = {"x": {"distribution": "categorical", "parents": parents}, "z": "categorical"}
    zoned = SHIFTS.with_columns(z=pl.lit("z"))
    by_clock = zoned.with_columns(pl.col("x").dt.replace_time_zone(None))
    updated, whole = fitted(features, by_clock).update(zoned), fitted(features, pl.concat([by_clock] * 2))
    assert updated.spec == whole.spec
    assert_frame_equal(updated.predict_proba(zoned), whole.predict_proba(by_clock))


def test_zoned_timestamps_as_labels_keep_their_clock():
    assert fitted({"y": "categorical"}, SHIFTS, target="x").classes == CLOCKS
