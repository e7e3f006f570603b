import numpy as np
import polars as pl
import pytest

import bayesdsl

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


def test_tuning_discounts_repeats_drops_noise_and_bins_odd_shapes():
    tuning = bayesdsl.tune(SPEC, table(4000))
    features = tuning.spec.features
    assert features["x"].weight + features["copy"].weight == pytest.approx(1, abs=0.25)
    assert features["noise"].weight < 0.3 or features["noise"].smoothing > 1
    assert features["band"].distribution == "binned"
    assert tuning.improved
    assert tuning.after.rows == 1000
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
    assert first.after.rows == 200


def test_pins_a_weight_of_zero_costs_and_expectations_are_kept():
    given = with_options(
        x={"distribution": "gaussian", "weight": 0.7, "smoothing": 0.5, "pin": ["weight", "smoothing"]},
        band={"distribution": "gaussian", "pin": "distribution"},
        noise={"distribution": "categorical", "weight": 0},
    ) | {"costs": {True: {False: 2}}, "expectations": [{"class": True, "increases_with": "x"}]}
    tuning, original = bayesdsl.tune(given, table(3000)), bayesdsl.validate(given)
    assert tuning.improved
    assert tuning.spec.features["x"] == original.features["x"]
    assert (tuning.spec.features["band"].distribution, tuning.spec.features["noise"].weight) == (
        "gaussian",
        0,
    )
    assert (tuning.spec.costs, tuning.spec.expectations) == (original.costs, original.expectations)
    assert tuning.after.expected_cost is not None


@pytest.mark.parametrize("top", [{"sample_weight": "w"}, {"prior": {True: 0.8, False: 0.2}}])
def test_row_weights_and_a_declared_prior_shape_the_tuned_prior(top):
    frame = table(2000).with_columns(w=pl.when("y").then(9.0).otherwise(1.0))
    tuning = bayesdsl.tune(SPEC | top, frame)
    assert tuning.improved
    assert tuning.spec.prior["true"] == pytest.approx(0.8, abs=0.07)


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
    assert bayesdsl.load_spec("tuned.yaml") == bayesdsl.load_spec("s.yaml")


def test_too_few_rows_are_refused():
    with pytest.raises(bayesdsl.DataError, match="at least 20 rows"):
        bayesdsl.tune(SPEC, table(10))
