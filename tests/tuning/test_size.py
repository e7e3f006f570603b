"""`tune` gives a model that is small and smooth, in a spec that reads well."""

import json
import re
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from support import PENGUINS

import bayesdsl


def draw_labels(random, log_odds):
    return random.random(len(log_odds)) < expit(log_odds)


@cache
def fading():
    """Eight columns, each of which says less than the one before, and one that says nothing."""
    random = np.random.default_rng(0)
    x = random.integers(0, 2, (9, 3000))
    y = draw_labels(random, np.array([2, 1.5, 1, 0.5, 0.3, 0.25, 0.2, 0.2, 0]) @ (x - 0.5))
    frame = pl.DataFrame({f"x{index}": column for index, column in enumerate(x[::-1])} | {"y": y})
    features = {name: {"distribution": "bernoulli", "weight": 3} for name in frame.columns[:-1]}
    return {"target": "y", "features": features}, frame


def count_terms(spec):
    return sum(feature.weight > 0 for feature in spec.features.values())


def test_the_result_is_the_smallest_rung_within_the_tolerance():
    sizes = []
    for tolerance in (0, 0.01, 0.1):
        tuning = bayesdsl.tune(*fading(), tolerance=tolerance)
        ladder = tuning.ladder
        assert ladder.columns == ["terms", "log_loss", "accuracy"] and ladder["terms"].is_sorted()
        chosen = ladder.filter(pl.col("log_loss") <= pl.col("log_loss").min() * (1 + tolerance)).row(0)
        assert chosen == (count_terms(tuning.spec), tuning.after.log_loss, tuning.after.accuracy)
        sizes.append(chosen[0])
    assert sizes[0] > sizes[1] > sizes[2]


def test_the_ladder_ends_at_max_terms_with_the_strongest_columns():
    tuning = bayesdsl.tune(*fading(), max_terms=3, tolerance=0)
    assert tuning.ladder["terms"].to_list() == [1, 2, 3]
    assert {name for name, feature in tuning.spec.features.items() if feature.weight} == {"x6", "x7", "x8"}


@pytest.mark.parametrize("tolerance", [-0.1, float("nan")])
def test_a_tolerance_that_is_no_share_is_refused(tolerance):
    with pytest.raises(bayesdsl.SpecError, match="a share of 0 or more"):
        bayesdsl.tune(*fading(), tolerance=tolerance)


def test_the_command_takes_a_tolerance_and_prints_the_ladder(cli, write):
    write("s.yaml", bayesdsl.validate(fading()[0]).to_yaml())
    fading()[1].write_csv("t.csv")
    printed = cli("tune", "s.yaml", "t.csv", "-o", "small.yaml", "--tolerance", "0.1").stdout
    assert re.search(rf"\b{count_terms(bayesdsl.load_spec('small.yaml'))} +0\.\d+ +0\.\d+ +chosen", printed)
    assert "best" in printed
    ladder = json.loads(cli("tune", "s.yaml", "t.csv", "-o", "small.yaml", "--json").stdout)["ladder"]
    assert ladder[0]["terms"] == 1 and ladder[0]["log_loss"] > ladder[-1]["log_loss"]


def test_a_term_that_makes_a_few_rows_certain_is_not_taken_for_a_weak_one():
    random = np.random.default_rng(0)
    rare, weak = random.random(6000) < 0.05, random.integers(0, 2, (3, 6000))
    frame = {f"weak{index}": column for index, column in enumerate(weak)} | {"rare": rare}
    frame["y"] = rare | draw_labels(random, 0.7 * weak.sum(axis=0) - 3)
    spec = {"target": "y", "features": dict.fromkeys(list(frame)[:-1], "bernoulli")}
    assert bayesdsl.tune(spec, frame, max_terms=1).spec.features["rare"].weight > 0


def test_unused_columns_stand_together_under_one_heading_also_after_tuning_again():
    spec = bayesdsl.tune(*fading(), tolerance=0.05).spec
    again = bayesdsl.tune(bayesdsl.parse_spec(spec.to_yaml()), fading()[1], max_terms=1).spec
    for tuned in (spec, again):
        used, unused = tuned.to_yaml().split("  # The model does not use these columns.\n")
        assert "weight: 0}" not in used and unused.count("weight: 0}") == 9 - count_terms(tuned) > 0


@cache
def interacting():
    """The effect of one skewed number turns round with another, and a third adds a step."""
    random = np.random.default_rng(0)
    a, b, c = random.normal(size=(3, 5000))
    y = draw_labels(random, 2 * np.tanh(2 * a) * np.tanh(2 * b) + 0.8 * (c > 0.3))
    frame = pl.DataFrame({"a $": np.exp(a), "a %": b * 100, "c": np.exp(3 * c), "y": y})
    return bayesdsl.tune(bayesdsl.infer_spec(frame, "y"), frame).spec, frame


def test_a_column_has_one_set_of_edges_written_once_and_names_keep_their_signs():
    spec, _ = interacting()
    binned = [feature for feature in spec.features.values() if feature.distribution == "binned"]
    edges = {(feature.column, feature.edges) for feature in binned}
    assert len(binned) > len(edges) == len({column for column, _ in edges})
    assert any(feature.parents and feature.span for feature in binned)
    assert any("$" in name and "%" in name for name in spec.features)
    assert spec.to_yaml().count("edges:") == 1 and bayesdsl.parse_spec(spec.to_yaml()) == spec


def test_a_step_is_learned_as_a_curve_that_hardly_turns():
    spec, frame = interacting()
    rows = pl.DataFrame({"c": np.quantile(frame["c"], np.arange(1, 100) / 100), "a $": 1.0, "a %": 0.0})
    curve = np.diff(bayesdsl.compile(spec).fit(frame).predict_log_proba(rows).to_numpy(), axis=1).ravel()
    assert np.ptp(curve) > 0.5 and np.abs(np.diff(curve)).sum() < 1.3 * np.ptp(curve)


@pytest.mark.parametrize("sign", "+-/")
def test_a_sum_a_difference_or_a_ratio_is_found(sign):
    random = np.random.default_rng(0)
    a, b = random.uniform(1, 3, (2, 3000))
    x = {"+": a + b, "-": a - b, "/": a / b}[sign]
    middle = (x > np.quantile(x, 0.15)) & (x < np.quantile(x, 0.3)) | (x > np.quantile(x, 0.8))
    frame = pl.DataFrame({"a": a, "b": b, "y": draw_labels(random, 6 * middle - 3.0)})
    spec = bayesdsl.tune(bayesdsl.infer_spec(frame, "y"), frame).spec
    assert {f"a {sign} b", f"b {sign} a"} & set(spec.derived.values())
    assert (bayesdsl.compile(spec).fit(frame).predict(frame) == middle).mean() > 0.95


@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_columns_of_many_levels_become_parent_and_child():
    random = np.random.default_rng(0)
    pairs, leaning = random.integers(0, 300, (900, 2)), random.choice([-2, 2], 900)
    pair = random.integers(0, 900, 8000)
    frame = pl.DataFrame({"a": pairs[pair, 0], "b": pairs[pair, 1], "y": draw_labels(random, leaning[pair])})
    tuning = bayesdsl.tune({"target": "y", "features": {"a": "categorical", "b": "categorical"}}, frame)
    assert any(feature.parents and feature.weight for feature in tuning.spec.features.values())
    assert tuning.after.accuracy > 0.82


def test_findings_spare_what_tuning_weighed_but_not_what_was_added_since():
    random = np.random.default_rng(0)

    def draw():
        y = random.integers(0, 2, 2000)
        x, z = random.normal(y + np.outer([1, -1], random.normal(0, 1.2, 2000)))
        return pl.DataFrame({"x": x, "z": z, "copy": x, "y": y})

    spec = {"target": "y", "features": {"x": {"distribution": "gaussian", "weight": 3}, "z": "gaussian"}}
    train, test = draw(), draw()

    def list_kinds(spec):
        return [finding.kind for finding in bayesdsl.diagnose(bayesdsl.compile(spec).fit(train), test)]

    tuned = bayesdsl.tune(spec, train, naive=True, tolerance=0).spec
    assert "dependent" in list_kinds(tuned.to_dict()) and list_kinds(tuned) == []
    edited = bayesdsl.parse_spec(tuned.to_yaml().replace("features:", "features:\n  copy: gaussian"))
    assert list_kinds(edited)


def test_a_later_row_with_one_gap_is_still_scored_on_its_other_numbers():
    penguins = pl.read_csv(PENGUINS).drop("island", "sex").drop_nulls()
    spec = bayesdsl.tune(bayesdsl.infer_spec(penguins, "species"), penguins, max_terms=1).spec
    model = bayesdsl.compile(spec).fit(penguins)
    gappy = penguins.with_columns(body_mass_g=pl.when(pl.int_range(pl.len()) % 2 == 0).then("body_mass_g"))
    assert (model.predict(gappy) == penguins["species"]).mean() > 0.9


def test_a_pin_keeps_additions_off_its_column_also_through_another_feature():
    features = {"a $": "binned", "a %": "binned"}
    features["pinned"] = {"distribution": "gaussian", "column": "a %", "pin": "weight", "weight": 0.1}
    spec = bayesdsl.tune({"target": "y", "features": features}, interacting()[1], tolerance=0).spec
    assert not spec.derived and not any(feature.parent_names() for feature in spec.features.values())
    assert all(len(feature.column_names()) == 1 for feature in spec.features.values())


def test_tuning_again_drops_a_derived_column_with_its_spent_addition():
    a, b, noise = np.random.default_rng(0).uniform(1, 3, (3, 1500))
    frame = pl.DataFrame({"a": a, "b": b, "y": np.sin(6 * (a + b)) > 0})
    first = bayesdsl.tune(bayesdsl.infer_spec(frame, "y"), frame, max_terms=1).spec
    edited = bayesdsl.parse_spec(first.to_yaml().replace("features:", "features:\n  mine: gaussian"))
    again = bayesdsl.tune(edited, frame.with_columns(mine=noise, y=noise > 2), max_terms=1).spec
    assert first.derived and not again.derived
