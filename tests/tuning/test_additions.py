import re

import numpy as np
import polars as pl
import pytest

import bayesdsl

LEVELS = {"target": "y", "features": dict.fromkeys(["a", "b", "c", "idle"], "categorical")}


def parity(rows, seed=0):
    """Any two of a, b and c say nothing; all three give the label nine times in ten."""
    random = np.random.default_rng(seed)
    a, b, c, idle = random.integers(0, 2, (4, rows))
    y = np.where(random.random(rows) < 0.3, a ^ b, a ^ b ^ c)
    return pl.DataFrame({"a": a, "b": b, "c": c, "idle": idle, "y": y})


def tilted(rows, seed=0):
    """The logarithms of the two sizes rise together, and the class is in their difference."""
    random = np.random.default_rng(seed)
    y, size = random.integers(0, 2, rows), random.normal(size=rows)
    return pl.DataFrame({"net size": np.exp(size), "gross": np.exp(size + random.normal(y / 3, 0.1)), "y": y})


def documents(rows, seed=0):
    """The class is in the order of two words, and in how a rare word ends. Class 2 is rare."""
    random = np.random.default_rng(seed)
    y = random.choice(3, rows, p=[0.6, 0.35, 0.05])
    orders, endings = ["red blue", "blue red", "red red"], ["ing", "ed", "ly"]
    text = [
        f"w{random.integers(9) + label} {orders[label if random.random() < 0.6 else 0]} "
        f"{random.integers(10**6)}{endings[label if random.random() < 0.6 else 1]}"
        for label in y
    ]
    return pl.DataFrame({"t": text, "y": y})


def scoring(spec):
    return {name: feature for name, feature in spec.features.items() if feature.weight}


def test_parents_are_found_named_and_explained_and_nothing_idle_is_added():
    tuning = bayesdsl.tune(LEVELS, parity(2000))
    added = {name: own for name, own in tuning.spec.features.items() if name not in LEVELS["features"]}
    assert tuning.spec.features.keys() >= LEVELS["features"].keys()
    assert {"a", "b", "c"} in [{own.column, *own.parents} for own in added.values()]
    assert len(added) <= 4 and not any("idle" in name for name in added)
    for name, own in added.items():
        assert name == f"{own.column}_given_{'_'.join(own.parents)}"
        assert own.weight == float(f"{own.weight:.3g}")
        assert re.search(rf"  {name}:.* # within a class, {own.column} depends on", tuning.spec.to_yaml())
    measured = bayesdsl.evaluate(tuning.spec, parity(2000), test=parity(4000, 1))
    assert measured.accuracy > 0.83
    assert measured.log_loss == pytest.approx(tuning.after.log_loss, abs=0.03)
    assert bayesdsl.parse_spec(tuning.spec.to_yaml()) == tuning.spec


def test_naive_adds_nothing():
    assert bayesdsl.tune(LEVELS, parity(500), naive=True).spec.features.keys() == LEVELS["features"].keys()


@pytest.mark.parametrize("most", [1, 2, 3])
def test_max_terms_bounds_the_features_that_score(most):
    tuning = bayesdsl.tune(LEVELS, parity(1000), max_terms=most)
    assert 1 <= len(scoring(tuning.spec)) <= most
    assert bayesdsl.evaluate(tuning.spec, parity(1000), test=parity(2000, 1)).accuracy > 0.8


def test_more_pinned_weights_than_terms_are_refused():
    pinned = {name: {"distribution": "categorical", "pin": "weight"} for name in "ab"}
    with pytest.raises(bayesdsl.SpecError, match="at least 2: 2 features have a pinned weight"):
        bayesdsl.tune(LEVELS | {"features": pinned}, parity(100), max_terms=1)


def test_the_flags_reach_the_search(cli, write):
    write("s.yaml", bayesdsl.validate(LEVELS).to_yaml())
    parity(500).write_csv("t.csv")
    cli("tune", "s.yaml", "t.csv", "-o", "few.yaml", "--max-terms", "2")
    cli("tune", "s.yaml", "t.csv", "-o", "naive.yaml", "--naive")
    assert (
        len(scoring(bayesdsl.load_spec("few.yaml"))) <= 2 < len(bayesdsl.load_spec("few.yaml").features) - 2
    )
    assert len(bayesdsl.load_spec("naive.yaml").features) == 4


def test_correlated_numbers_become_a_group_of_logarithms_that_leaves_out_a_gappy_column():
    frame = tilted(600).with_columns(
        gappy=pl.when(pl.int_range(600) % 3 > 0).then(pl.col("gross").shuffle(0))
    )
    spec = bayesdsl.tune(bayesdsl.infer_spec(frame, "y"), frame).spec
    groups = [own for own in spec.features.values() if own.distribution == "multivariate-gaussian"]
    assert {group.columns for group in groups} == {("ln_net_size", "ln_gross")}
    assert spec.derived == {"ln_net_size": "ln(`net size`)", "ln_gross": "ln(gross)"}
    assert bayesdsl.evaluate(spec, frame, test=tilted(2000, 1).with_columns(gappy=1.0)).accuracy > 0.93


def test_a_features_markers_go_to_what_is_added_for_its_column():
    frame = tilted(1000).with_columns(gross=pl.when(pl.int_range(1000) % 50 > 0).then("gross").otherwise(-9))
    features = {"net size": "binned", "gross": {"distribution": "binned", "missing_values": [-9]}}
    spec = bayesdsl.tune({"target": "y", "features": features}, frame).spec
    readers = [own for own in spec.features.values() if "gross" in own.column_names()]
    assert len(readers) > 1 and all(own.missing_values == ("-9",) for own in readers)


def test_a_feature_of_listed_columns_is_not_taken_for_a_column():
    features = {"basket": {"distribution": "multinomial", "columns": ["eggs"]}}
    tuned = bayesdsl.tune({"target": "y", "features": features}, {"eggs": [0, 1] * 20, "y": [0, 1] * 20}).spec
    assert list(tuned.features) == ["basket"]


def test_the_options_of_a_declared_parent_stay():
    features = LEVELS["features"] | {"b": {"distribution": "categorical", "parents": ["a"], "weight": 4}}
    spec = bayesdsl.tune(LEVELS | {"features": features}, parity(1000)).spec
    assert spec.features["b"].parents == ("a",) and spec.features["b"].weight < 4
    assert spec.features["a"].smoothing == 1


def test_views_of_a_text_are_weighed_together_and_no_evidence_gives_the_class_shares():
    train = documents(1500)
    spec = bayesdsl.tune({"target": "y", "features": {"t": "multinomial-text"}}, train).spec
    assert "t_characters" in scoring(spec) and {own.column for own in spec.features.values()} == {"t"}
    assert spec.prior == "empirical" and any(own.offsets for own in spec.features.values())
    model = bayesdsl.compile(spec).fit(train)
    assert (model.predict(documents(1000, 1)) == documents(1000, 1)["y"]).mean() > 0.8
    for shares in model.predict_proba({"t": ["", None, "Привет, как дела", "今日は"]}).rows():
        assert shares == pytest.approx([0.6, 0.35, 0.05], abs=0.1)


def test_a_row_without_evidence_gets_the_class_shares():
    frame = tilted(800).filter((pl.col("y") == 0) | (pl.int_range(800) % 4 == 0))
    model = bayesdsl.compile(bayesdsl.tune(bayesdsl.infer_spec(frame, "y"), frame).spec).fit(frame)
    empty = frame.clear(1).drop("y")
    assert model.predict_proba(empty)["1"][0] == pytest.approx(frame["y"].mean())


def test_an_additions_comment_says_what_deleting_it_costs():
    train, test = (
        tilted(1000).with_columns(pl.exclude("y").log()),
        tilted(3000, 1).with_columns(pl.exclude("y").log()),
    )
    spec = bayesdsl.tune(bayesdsl.infer_spec(train, "y"), train).spec
    name, said = re.search(r"(\w+):.* without it, log loss \+([\d.]+)", spec.to_yaml()).groups()
    without = spec.to_dict()
    del without["features"][name]
    before, after = (bayesdsl.evaluate(own, train, test=test).log_loss for own in (spec, without))
    assert float(said) == pytest.approx(after - before, rel=0.5) and after - before > 0.05


def test_constant_and_empty_columns_get_no_weight():
    frame = tilted(300).with_columns(same=pl.lit("k"), empty=pl.lit(None, pl.Float64))
    features = {"gross": "gaussian", "net size": "gaussian", "same": "categorical", "empty": "gaussian"}
    assert (
        scoring(bayesdsl.tune({"target": "y", "features": features}, frame).spec)
        .keys()
        .isdisjoint({"same", "empty"})
    )


def test_tuning_again_removes_spent_additions_and_owns_up_to_the_flattery():
    first = bayesdsl.tune(LEVELS, parity(600)).spec
    text = first.to_yaml().replace(
        "features:", "features:\n  mine: {distribution: categorical, column: idle}"
    )
    again = bayesdsl.tune(bayesdsl.parse_spec(text), parity(600).with_columns(y="idle"), max_terms=1)
    assert len(first.features) > 4 and again.spec.features.keys() == {"mine", *LEVELS["features"]}
    assert "flatters" in again.before.method and "->" not in again.spec.to_yaml()
