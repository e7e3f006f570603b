import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

import bayesdsl
from bayesdsl import testing

SPEC = {
    "target": "y",
    "features": {"x": "gaussian", "copy": "gaussian", "band": "gaussian", "noise": "categorical"},
}


def table(rows, seed=0):
    """`copy` repeats `x`, and `band` tells by its shape but not by its mean or spread."""
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.3
    x = random.normal(y * 1.0)
    band = np.where(y, random.choice([-1, 1], rows) + random.normal(0, 0.2, rows), random.normal(size=rows))
    return pl.DataFrame({"x": x, "copy": x * 3, "band": band, "noise": random.integers(0, 200, rows), "y": y})


def with_options(**features):
    return SPEC | {"features": SPEC["features"] | features}


@pytest.mark.parametrize(("rows", "quarters"), [(1600, 4), (2400, 3), (8000, 2), (12_000, 1)])
def test_enough_rows_are_held_out_and_only_a_large_quarter_stands_alone(rows, quarters):
    after = bayesdsl.tune({"target": "y", "features": {"x": "gaussian"}}, table(rows), naive=True).after
    assert len(after.folds) == quarters
    assert after.rows == pytest.approx(quarters * rows / 4, abs=quarters)


def test_tuning_discounts_repeats_drops_noise_and_bins_odd_shapes():
    tuning = bayesdsl.tune(SPEC, table(4000), naive=True)
    features = tuning.spec.features
    assert features.keys() == SPEC["features"].keys()
    assert features["x"].weight + features["copy"].weight == pytest.approx(1, abs=0.25)
    assert features["noise"].weight < 0.3 or features["noise"].smoothing > 1
    assert features["band"].distribution == "binned"
    assert tuning.improved
    assert tuning.after.rows == 2000
    before, after = (
        bayesdsl.evaluate(spec, table(4000), test=table(5000, 1)) for spec in (SPEC, tuning.spec)
    )
    assert after.log_loss < 0.8 * before.log_loss
    assert after.calibration_error < 0.03
    assert bayesdsl.parse_spec(tuning.spec.to_yaml()) == tuning.spec


def test_it_is_seeded_and_holds_a_bounded_sample():
    first, again, other = (
        bayesdsl.tune(SPEC, table(200_000).lazy(), max_rows=800, seed=seed) for seed in (1, 1, 2)
    )
    assert first.spec == again.spec != other.spec
    assert first.after.rows == 800


def test_pins_a_weight_of_zero_costs_and_expectations_are_kept():
    declared = with_options(
        x={"distribution": "gaussian", "weight": 0.7, "smoothing": 0.5, "pin": ["weight", "smoothing"]},
        band={"distribution": "gaussian", "pin": "distribution"},
        noise={"distribution": "categorical", "weight": 0},
    ) | {"costs": {True: {False: 2}}, "expectations": [{"class": True, "increases_with": "x"}]}
    tuning, original = bayesdsl.tune(declared, table(3000)), bayesdsl.validate(declared)
    assert tuning.improved
    assert tuning.spec.features["x"] == original.features["x"]
    assert (tuning.spec.features["band"].distribution, tuning.spec.features["noise"].weight) == (
        "gaussian",
        0,
    )
    assert (tuning.spec.costs, tuning.spec.expectations) == (original.costs, original.expectations)
    assert tuning.after.expected_cost is not None


@pytest.mark.parametrize("top", [{"sample_weight": "w"}, {"prior": {True: 0.8, False: 0.2}}])
def test_row_weights_and_a_declared_prior_shape_the_probabilities(top):
    frame = table(2000).with_columns(w=pl.when("y").then(9.0).otherwise(1.0))
    tuning = bayesdsl.tune(SPEC | top, frame)
    assert tuning.improved
    assert tuning.spec.prior == bayesdsl.validate(SPEC | top).prior
    chances = bayesdsl.compile(tuning.spec).fit(frame).predict_proba(frame)["True"]
    assert np.average(chances, weights=frame["w"]) == pytest.approx(0.8, abs=0.03)


def test_pinned_offsets_stay_and_others_are_learnt_afresh():
    wrong = {"distribution": "gaussian", "offsets": {True: 5}}
    declared = with_options(x=wrong | {"pin": "offsets"}, copy=wrong)
    tuning = bayesdsl.tune(declared, table(2000), naive=True)
    assert tuning.spec.features["x"].offsets == {"true": 5}
    assert bayesdsl.evaluate(tuning.spec, table(2000), test=table(3000, 1)).calibration_error < 0.04


@pytest.mark.slow
def test_on_few_rows_an_overconfident_spec_is_mended_whatever_the_seed():
    copies = {f"x{at}": pl.col("x") + pl.col("band").shuffle(at) / 5 for at in range(8)}
    train, test = (table(rows, rows).with_columns(**copies) for rows in (200, 3000))
    spec = {"target": "y", "features": dict.fromkeys(copies, "gaussian")}
    for seed in range(3):
        tuning = bayesdsl.tune(spec, train, seed=seed)
        assert tuning.improved and tuning.after.rows == 200
        assert bayesdsl.evaluate(tuning.spec, train, test=test).log_loss < 0.56


def test_the_measure_does_not_flatter_a_search_through_noise():
    random = np.random.default_rng(0)
    columns = {f"c{at}": random.integers(0, 3, 160) for at in range(30)}
    spec = {"target": "y", "features": dict.fromkeys(columns, "categorical")}
    assert bayesdsl.tune(spec, columns | {"y": np.arange(160) % 2}).after.log_loss > 0.67


def test_a_spec_that_costs_make_it_keep_says_so():
    """Far too sure as it is, under some costs it happens to decide these rows more cheaply."""
    random = np.random.default_rng(0)
    y = random.random(300) < 0.5
    spec = {"target": "y", "features": {"x": {"distribution": "gaussian", "weight": 4}}}
    frame = pl.DataFrame({"x": random.normal(y * 1.0), "y": y})
    tunings = [bayesdsl.tune(spec | {"costs": {True: {False: 1 + at / 10}}}, frame) for at in range(1, 12)]
    kept = [tuning for tuning in tunings if not tuning.improved]
    assert kept
    for tuning in kept:
        assert "'costs'" in tuning.kept_because and tuning.spec.features["x"].weight == 4
        assert tuning.after.expected_cost > tuning.before.expected_cost


def test_repeated_words_in_text_are_discounted():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 900)
    text = [
        " ".join(f"w{word} " * random.integers(1, 9) for word in random.integers(0, 30, 5) + 5 * label)
        for label in y
    ]
    tuning = bayesdsl.tune({"target": "y", "features": {"t": "multinomial-text"}}, {"t": text, "y": y})
    assert tuning.spec.features["t"].binary
    assert tuning.after.log_loss < tuning.before.log_loss / 1.5


def test_where_nothing_is_better_it_says_so_and_keeps_the_spec(cli, write):
    write("s.yaml", "target: y\nfeatures: {x: gaussian}\n")
    table(8000).write_csv("t.csv")
    assert "nothing better" in cli("tune", "s.yaml", "t.csv", "-o", "tuned.yaml").stdout
    assert Path("tuned.yaml").read_text() == Path("s.yaml").read_text()


def test_too_few_rows_are_refused():
    with pytest.raises(bayesdsl.DataError, match="at least 20 rows"):
        bayesdsl.tune(SPEC, table(10))


def test_the_users_comments_stay_with_their_entries_and_the_heading_is_replaced():
    text = """# Who leaves?
target: y  # from billing
features:
  # Measured monthly.
  x: gaussian  # in "#" units
  copy:
    distribution: gaussian  # as x
    smoothing: 0.001  # a guess
    # still on copy
  noise: categorical
  # band: left out
description: |  # in two lines
  One
  # two
derived:
  # Not used yet.
  twice: "x * 2"
"""
    tuned = bayesdsl.tune(bayesdsl.parse_spec(text), table(1000)).spec.to_yaml()
    again = bayesdsl.tune(bayesdsl.parse_spec(tuned.replace("weight: 0.", "weight: 3.")), table(1000)).spec
    for written in (tuned, again.to_yaml()):
        lines = [line.strip() for line in written.splitlines()]
        following = dict(pairwise(lines))
        assert lines[0] == "# Who leaves?" and written.count("# Tuned on") == 1
        assert "target: y  # from billing" in lines
        assert following["# Measured monthly."].startswith("x:")
        assert following["# Measured monthly."].endswith('# in "#" units')
        assert [following["# as x"], following["# a guess"]] == ["# a guess", "# still on copy"]
        assert following["# still on copy"].startswith("copy:")
        assert 'description: "One\\n# two\\n"  # in two lines' in lines
        assert following["# Not used yet."].startswith("twice:")
        assert lines[-1] == "# band: left out"


def test_it_warns_when_many_classes_leave_few_rows_for_each(monkeypatch):
    monkeypatch.setattr(sys.modules[bayesdsl.tune.__module__], "_MOST_SCORES", 1)
    frame = table(1100).with_columns(y=pl.int_range(1100) % 60)
    with pytest.warns(bayesdsl.BayesDSLWarning, match="room for only 1,000 rows"):
        bayesdsl.tune({"target": "y", "features": {"x": "gaussian"}}, frame, naive=True)


@pytest.mark.slow
@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(st.data())
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_any_spec_is_tuned_to_one_that_reads_back_and_trains(data):
    spec = data.draw(testing.specs())
    frame = pl.concat([data.draw(testing.from_spec(spec))] * 20)
    try:
        tuned = bayesdsl.tune(spec, frame).spec
    except bayesdsl.BayesDSLError as error:
        assert "nothing to tune" in str(error) or "tuning needs at least" in str(error)
        reject()
    assert bayesdsl.parse_spec(tuned.to_yaml()) == tuned
    assert tuned.features.keys() >= spec.features.keys()
    bayesdsl.compile(tuned).fit(frame)
