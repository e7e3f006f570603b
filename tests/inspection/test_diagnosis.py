import numpy as np
import polars as pl
import pytest

import bayesdsl

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 2, 2000)
X, LEVEL = RANDOM.normal(Y), RANDOM.integers(0, 5, 2000) + Y
TABLE = pl.DataFrame(
    {"x": X, "twice": 2 * X, "thrice": -3 * X, "z": RANDOM.normal(Y), "level": LEVEL, "renamed": LEVEL + 100}
    | {
        "amount": RANDOM.lognormal(Y, 1.5),
        "spiky": RANDOM.normal(size=2000) * (RANDOM.random(2000) < 0.3),
        "leak": Y * 7,
        "y": Y,
    }
)


def found(gaussian=(), categorical=(), weight=1):
    features = {name: {"distribution": "gaussian", "weight": weight} for name in gaussian}
    return bayesdsl.diagnose(
        {"target": "y", "features": features | dict.fromkeys(categorical, "categorical")}, TABLE
    )


def test_a_sound_model_has_no_findings():
    assert found(["x", "z"], ["level"]) == []


def test_repeats_are_found_with_the_overconfidence_they_cause_and_the_advice_clears_both():
    overconfident, repeated = found(["x", "twice", "thrice"])
    assert (overconfident.kind, repeated.kind, set(repeated.features)) == (
        "overconfident",
        "redundant",
        {"x", "twice", "thrice"},
    )
    assert "weight: 0.33" in repeated.advice
    assert found(["x", "twice", "thrice"], weight=0.33) == []
    assert ("redundant", {"level", "renamed"}) in [
        (f.kind, set(f.features)) for f in found([], ["level", "renamed"])
    ]


def test_a_bad_fit_names_the_better_distribution():
    advice = " ".join(finding.advice for finding in found(["amount", "spiky"]) if finding.kind == "bad_fit")
    assert "amount: lognormal" in advice
    assert "spiky: binned" in advice


def test_a_leak_is_found():
    assert [(finding.kind, finding.features) for finding in found(["x"], ["leak"])] == [("leak", ("leak",))]


def test_levels_that_tell_only_together_are_advised_parents_which_clear_the_finding():
    a = RANDOM.integers(0, 2, 2000)
    table, spec = {"a": a, "b": a ^ Y, "y": Y}, {"target": "y"}
    finding = bayesdsl.diagnose(spec | {"features": dict.fromkeys("ab", "categorical")}, table)[-1]
    first, second = finding.features
    assert finding.kind == "dependent"
    assert f"give '{second}' `parents: [{first}]`" in finding.advice
    joined = {first: "categorical", second: {"distribution": "categorical", "parents": [first]}}
    assert bayesdsl.diagnose(spec | {"features": joined}, table) == []


def test_correlated_numbers_are_advised_a_multivariate_gaussian_and_others_bins_with_parents():
    noise, spec = RANDOM.normal(size=2000), {"target": "y", "features": dict.fromkeys("xz", "gaussian")}
    (leaning,) = bayesdsl.diagnose(spec, {"x": X, "z": (X - Y) * (2 * Y - 1) + noise, "y": Y})
    assert "multivariate-gaussian, columns: [x, z]" in leaning.advice
    bent = bayesdsl.diagnose(spec, {"x": X, "z": abs(X - Y) * 2 + noise, "y": Y})
    assert ["binned with 'edges'" in own.advice for own in bent if own.kind == "dependent"] == [True]


@pytest.mark.parametrize("distribution", ["categorical", "gaussian", "multinomial-text"])
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_a_column_that_is_filled_in_for_only_some_classes_is_a_leak(distribution):
    y = ["left"] * 100 + ["paused"] * 50 + ["stayed"] * 250
    reason = [at % 4 if label != "stayed" and at % 3 == 0 else None for at, label in enumerate(y)]
    rare = [1 if at % 50 == 0 and label == "stayed" else None for at, label in enumerate(y)]
    features = {"reason": distribution, "again": {"distribution": "binned", "column": "reason"}}
    spec = {"target": "y", "features": features | {"rare": "categorical"}}
    found = bayesdsl.diagnose(spec, {"reason": reason, "rare": rare, "y": y})
    (leak,) = (finding for finding in found if finding.kind == "leak")
    assert "'reason' is filled in for 33% of the rows of 'left'" in leak.message
    assert "missing for 100% of those of 'stayed'" in leak.message
