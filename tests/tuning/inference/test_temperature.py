import numpy as np
import polars as pl
import pytest

import bayesdsl


def measured(copies, rows, seed=0):
    """One measurement, repeated in so many columns."""
    random = np.random.default_rng(seed)
    label = random.random(rows) < 0.4
    value = random.normal(label, 1)
    return pl.DataFrame({**{f"c{at}": value * (at + 1) for at in range(copies)}, "y": label})


def overconfidence(spec, train, test):
    model = bayesdsl.compile(spec).fit(train)
    return model.predict_proba(test).max_horizontal().mean() - (model.predict(test) == test["y"]).mean()


def test_the_temperature_undoes_repeated_evidence():
    train, test = measured(8, 1500), measured(8, 5000, seed=1)
    spec = bayesdsl.infer_spec(train, "y")
    assert spec.temperature == pytest.approx(8, rel=0.3)
    assert abs(overconfidence(spec, train, test)) < 0.03
    assert overconfidence(spec.to_dict() | {"temperature": 1}, train, test) > 0.15
    assert f"temperature: {spec.temperature:g}  # without it, held-out rows were" in spec.to_yaml()
    assert bayesdsl.parse_spec(spec.to_yaml()) == spec


@pytest.mark.parametrize(("copies", "rows"), [(1, 1500), (8, 15)])
def test_no_temperature_is_written_without_evidence_for_one(copies, rows):
    assert "temperature" not in bayesdsl.infer_spec(measured(copies, rows), "y").to_yaml()


def test_one_wild_outlier_does_not_flatten_the_other_predictions():
    random = np.random.default_rng(0)
    x = np.concatenate([random.normal(0, 0.01, 75), random.normal(5, 1, 75)])
    x[0] = 6
    with pytest.warns(bayesdsl.BayesDSLWarning, match="gives the label away"):
        spec = bayesdsl.infer_spec({"x": x, "y": ["a"] * 75 + ["b"] * 75}, "y")
    assert spec.temperature < 3


@pytest.mark.parametrize(
    "cell", [lambda word: f"{word} one two {word}ly {word}ish", lambda w: [w, w + "s", w * 2]]
)
def test_text_and_lists_are_calibrated_too(cell):
    random = np.random.default_rng(0)
    label = random.random(800) < 0.5
    words = [f"w{chr(97 + at // 20)}{chr(97 + at % 20)}" for at in range(40)]
    drawn = [words[random.integers(20) + 20 * (own ^ (random.random() < 0.3))] for own in label]
    cells = [cell(word) for word in drawn]
    if isinstance(cells[0], str):
        cells = [f"{text} {random.choice(words)}x" for text in cells]
    spec = bayesdsl.infer_spec({"x": cells, "y": label}, "y")
    assert spec.features["x"].distribution.startswith("multinomial")
    assert spec.temperature > 2


def test_tune_folds_the_temperature_into_the_weights():
    table = measured(2, 300).with_columns(c1=pl.col("c0").shuffle(0) + 2 * pl.col("y"))
    features = {"c0": {"distribution": "gaussian", "weight": 4, "pin": ["weight"]}, "c1": "gaussian"}
    given = bayesdsl.tune({"target": "y", "temperature": 4, "features": features}, table, naive=True)
    features = {"c0": features["c0"] | {"weight": 1}, "c1": {"distribution": "gaussian", "weight": 0.25}}
    same = bayesdsl.tune({"target": "y", "features": features}, table, naive=True)
    assert given.improved
    assert given.before.log_loss == pytest.approx(same.before.log_loss)
    assert given.spec.to_yaml() == same.spec.to_yaml()
