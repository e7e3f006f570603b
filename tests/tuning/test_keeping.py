import numpy as np
import polars as pl

import bayesdsl

RANDOM = np.random.default_rng(0)
X, Z = RANDOM.integers(0, 2, (2, 1500))
# The chance of y rises with x on the whole, but falls with it where z is 1. Six columns repeat z.
COPIES = {f"z{at}": Z for at in range(6)}
TABLE = pl.DataFrame({"x": X, **COPIES, "y": RANDOM.random(1500) < np.array([[0.05, 0.9], [0.7, 0.7]])[X, Z]})
SPEC = {"target": "y", "features": dict.fromkeys(["x", *COPIES], "bernoulli")}


def holds(spec, claim):
    (outcome,) = bayesdsl.check(
        spec.to_dict() | {"expectations": [claim]}, data=TABLE, expectations_only=True
    )
    return outcome.proved


def test_a_direction_that_tuning_would_break_is_kept():
    claim = {"class": True, "increases_with": "x"}
    assert not holds(bayesdsl.tune(SPEC, TABLE).spec, claim)
    tuning = bayesdsl.tune(SPEC | {"expectations": [claim]}, TABLE)
    assert tuning.improved and not tuning.broken and holds(tuning.spec, claim)


def test_a_bound_is_kept_by_a_simpler_model():
    claim = {"class": True, "given": {"x": False, "z0": False}, "at_least": 0.1}
    features = {"x": "bernoulli", "z0": {"distribution": "bernoulli", "weight": 0.01}}
    spec = {"target": "y", "features": features}
    assert not holds(bayesdsl.tune(spec, TABLE).spec, claim)
    tuning = bayesdsl.tune(spec | {"expectations": [claim]}, TABLE)
    assert tuning.improved and holds(tuning.spec, claim)


def test_the_given_spec_stays_if_nothing_better_keeps_the_claim():
    claim = {"name": "Sure", "class": True, "given": dict.fromkeys(COPIES, True), "at_least": 0.97}
    tuning = bayesdsl.tune(SPEC | {"expectations": [claim]}, TABLE)
    assert not tuning.improved and "breaks 'Sure" in tuning.kept_because and holds(tuning.spec, claim)


def test_the_command_names_a_claim_that_it_could_not_keep_and_exits_1(cli, write):
    claim = {"name": "Wishful", "class": True, "at_least": 0.9}
    write("s.yaml", bayesdsl.validate(SPEC | {"expectations": [claim]}).to_yaml())
    TABLE.write_csv("t.csv")
    assert "could not keep Wishful" in cli("tune", "s.yaml", "t.csv", "-o", "tuned.yaml", code=3).stderr
    assert bayesdsl.load_spec("tuned.yaml").expectations
