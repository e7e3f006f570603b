"""Explanations, effects and importance by column, on tables whose answers are known."""

import math

import numpy as np
import polars as pl
import pytest
from support import assert_law

import bayesdsl
from bayesdsl import DataError, SpecError, testing
from bayesdsl.model.attribution import list_training_rows
from bayesdsl.testing.case import ignore_data_warnings

# The class is "b" where exactly one flag is set, so neither flag says anything alone.
XOR = pl.DataFrame({"p": [0, 0, 1, 1] * 2, "q": [0, 1, 0, 1] * 2, "y": ["a", "b", "b", "a"] * 2})
LINKED = {"p": "categorical", "q": {"distribution": "categorical", "parents": ["p"], "backoff": 2}}
NUMBERS = pl.DataFrame({"x": [1, 3, 20, 50, 70, 400, 900, None], "y": list("aaababbb")})


def fit(features, table, **keys):
    return bayesdsl.compile({"target": "y", "features": features, **keys}).fit(table)


def for_class(frame, label="b"):
    return frame.filter(pl.col("class") == label)


def test_a_parent_gets_half_of_what_it_changes():
    # P(q | b) is 1/2, and P(q | p, b) is (2 + 2 × 1/2) / (2 + 2) = 3/4.
    lines = for_class(fit(LINKED, XOR).explain(XOR[1], by="column"))
    half = math.log(1.5) / 2
    assert lines.select("column", "value").rows() == [("(prior)", None), ("p", "0"), ("q", "1")]
    assert lines["contribution"].to_list() == pytest.approx(np.log(0.5) + np.array([0, half, half]))


def test_plain_naive_bayes_is_explained_alike_by_column_and_by_term():
    model = fit({"p": "bernoulli", "q": "gaussian"}, XOR.head(7))
    by_term, by_column = model.explain(XOR), model.explain(XOR, by="column")
    assert by_column["column"].to_list() == by_term["feature"].to_list()
    assert by_column["contribution"].to_list() == pytest.approx(by_term["contribution"].to_list())


def test_offsets_count_with_the_prior_and_not_in_effects_or_importance():
    plain = fit({"x": {"distribution": "binned", "edges": [30]}}, NUMBERS)
    shifted = fit({"x": {"distribution": "binned", "edges": [30], "offsets": {"b": 2}}}, NUMBERS)
    before, after = (for_class(model.explain(NUMBERS[0], by="column")) for model in (plain, shifted))
    assert (after["contribution"] - before["contribution"]).to_list() == pytest.approx([2, 0])
    assert shifted.effects("x").equals(plain.effects("x"))
    assert shifted.importance(by="column").equals(plain.importance(by="column"))


def test_an_interaction_has_no_mean_effect_but_a_wide_band_and_a_pair_effect():
    model = fit(LINKED, XOR)
    levels = for_class(model.effects("p", XOR)).head(2)
    assert levels["effect"].to_list() == pytest.approx([0, 0])
    assert levels["high"].to_list() == pytest.approx([math.log(3)] * 2)
    assert levels["low"].to_list() == pytest.approx([-math.log(3)] * 2)
    assert levels["count"].to_list() == [4, 4]
    pair = for_class(model.effects(("p", "q"))).filter(level="0")
    assert pair["other_level"].to_list() == ["0", "1", "(missing)"]
    assert pair["effect"].to_list() == pytest.approx([-math.log(3), math.log(3), 0])


def test_a_column_that_is_only_a_parent_has_its_share_of_importance():
    model = fit(LINKED | {"p": {"distribution": "categorical", "weight": 0}}, XOR)
    ranked = model.importance(by="column")
    assert sorted(ranked["column"]) == ["p", "q"]
    assert ranked["importance"].to_list() == pytest.approx([math.log(3) / 4] * 2)


def test_a_function_of_one_number_counts_as_that_column_and_any_other_as_its_own():
    table = NUMBERS.with_columns(z=pl.Series([5, 1, 4, 2, 8, 3, 9, 7]), note=pl.lit("ab"))
    derived = {"log": "ln(x)", "twice": "2 * log", "sum": "x + z", "size": "abs(sum)", "long": "length(note)"}
    model = fit(dict.fromkeys(["twice", "sum", "size", "long"], "gaussian"), table, derived=derived)
    assert set(model.importance(by="column")["column"]) == {"x", "sum", "long"}
    alone = fit({"twice": "gaussian"}, table, derived=derived)
    assert model.effects("x", table)["effect"].to_list() == pytest.approx(
        alone.effects("x")["effect"].to_list()
    )
    assert for_class(model.explain(table[2], by="column")).filter(column="x")["value"].item() == "20"


def test_the_bins_of_a_derived_number_are_steps_of_its_column():
    model = fit({"years": {"distribution": "binned", "edges": [1, 5]}}, NUMBERS, derived={"years": "x / 12"})
    assert for_class(model.effects("x"))["level"].to_list() == ["≤ 12", "(12, 60]", "> 60", "(missing)"]


@pytest.mark.parametrize("distribution", ["gaussian", "lognormal", "poisson", "kernel-density", "binned"])
def test_a_step_s_number_is_in_the_training_range_and_scores_as_its_effect_says(distribution):
    model = fit({"x": distribution}, NUMBERS)
    steps = for_class(model.effects("x", NUMBERS))
    assert steps["at"].min() >= 1 and steps["at"].max() <= 900 and steps["count"].sum() == len(NUMBERS)
    joint = model.predict_joint_log_proba({"x": steps["at"]})
    assert steps["effect"].to_list() == pytest.approx((joint["b"] - joint["a"]).to_list())


def test_the_number_of_an_outer_step_is_a_possible_one_and_no_marker():
    table = pl.DataFrame({"t": ["2020-01-01 01:00", "2020-01-01 23:00"], "x": [0, 7], "y": ["a", "b"]})
    features = {
        "h": {"distribution": "binned", "edges": [2, 22]},
        "x": {"distribution": "binned", "edges": [2], "missing_values": [3]},
    }
    model = fit(features, table, derived={"h": "hour(t)"})
    assert for_class(model.effects("h"))["at"].to_list() == [2, 10, 23, None]
    assert for_class(model.effects("x"))["at"].to_list() == [2, 4, None]


def test_a_missing_value_has_an_effect_only_where_it_is_a_level():
    for missing, expected in [("skip", 0), ("level", math.log(2))]:
        model = fit({"x": {"distribution": "binned", "edges": [30], "missing": missing}}, NUMBERS)
        last = for_class(model.effects("x")).row(-1, named=True)
        assert (last["level"], last["count"], last["effect"]) == ("(missing)", 1, pytest.approx(expected))


def test_a_class_that_a_level_rules_out_is_charged_to_that_column():
    table = pl.DataFrame({"p": list("uuvv"), "q": list("sstt"), "y": list("aabb")})
    features = {"p": "categorical", "q": {"distribution": "categorical", "smoothing": 0, "parents": ["p"]}}
    lines = for_class(fit(features, table).explain(table[0], by="column"))
    assert [math.isinf(part) for part in lines["contribution"]] == [False, False, True]


def test_a_term_of_many_columns_still_adds_up():
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.normal(size=(60, 12))).with_columns(y=pl.Series(["a", "b", "c"] * 20))
    model = fit({"all": {"distribution": "multivariate-gaussian", "columns": table.columns[:-1]}}, table)
    lines = model.explain(table, by="column")
    sums = lines.group_by("row", "class", maintain_order=True).agg(pl.sum("contribution"))["contribution"]
    assert sums.to_numpy() == pytest.approx(model.predict_joint_log_proba(table).to_numpy().ravel())
    assert lines["column"].n_unique() == 13


def test_a_column_without_training_values_has_no_effect():
    table = XOR.with_columns(x=pl.lit(None, pl.Float64))
    model = fit({"p": "bernoulli", "x": "gaussian"}, table)
    assert set(model.effects("x")["effect"]) == {0}


@pytest.mark.parametrize(
    ("ask", "error", "words"),
    [
        (lambda model: model.effects("notes"), SpecError, "did you mean 'note'"),
        (lambda model: model.effects(("p", "p")), SpecError, "two different"),
        (lambda model: model.effects("note"), SpecError, "holds text"),
        (lambda model: model.effects("p", XOR.with_columns(note=pl.lit("")).clear()), DataError, "no rows"),
        (lambda model: model.importance(by="columns"), SpecError, "'term' or 'column'"),
    ],
)
def test_a_question_without_an_answer_is_refused(ask, error, words):
    model = fit(LINKED | {"note": "multinomial-text"}, XOR.with_columns(note=pl.lit("hello there")))
    with pytest.raises(error, match=words):
        ask(model)


def test_too_many_scores_are_refused(monkeypatch):
    monkeypatch.setattr("bayesdsl.limits.EFFECT_SCORES", 40)
    with pytest.raises(DataError, match="48 scores, over the limit of 40"):
        fit(LINKED, XOR).effects("p", XOR)


TANGLED = {
    "target": "y",
    "derived": {"size": "abs(x)", "sum": "x + z"},
    "features": {
        "x": {"distribution": "binned", "edges": [0, 10], "span": 0.2, "missing": "level"},
        "size": {"distribution": "binned", "edges": [5], "parents": ["p", "x"]},
        "sum": {"distribution": "binned", "edges": [1], "parents": ["x"], "weight": 0.5},
        "p": {"distribution": "categorical", "missing": "level", "offsets": {"A": 1}},
        "q": {"distribution": "bernoulli", "parents": ["sum", "p", "size"]},
    },
}


@pytest.mark.slow
def test_the_law_holds_where_columns_are_read_in_many_ways():
    assert_law(testing.columns_match_brute_force, TANGLED, examples=40, seed=0)


def share_equally(count):
    return {frozenset(range(count)): np.full(count, 1 / count)}


def count_rows_alike(fitted, factor):
    rows, share = list_training_rows(fitted, factor)
    return rows, np.full(len(share), 1 / len(share))


@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("model.attribution._weigh_coalitions", share_equally, "the contribution of"),
        ("inspection.effects._contrast", lambda scores: scores, "the effect of"),
        ("inspection.effects.list_training_rows", count_rows_alike, "the effect of"),
        ("inspection.importance.list_training_rows", count_rows_alike, "the importance of"),
    ],
)
def test_the_law_finds_a_planted_fault(monkeypatch, name, fault, words):
    table = pl.concat([XOR, XOR[0], XOR[0], XOR[1]])
    case = testing.Case(bayesdsl.validate({"target": "y", "features": LINKED}), table, table)
    testing.columns_match_brute_force(case)
    monkeypatch.setattr(f"bayesdsl.{name}", fault)
    with pytest.raises(AssertionError, match=words):
        testing.columns_match_brute_force(case)


@pytest.mark.parametrize("options", [{}, {"pooling": 1, "degrees_of_freedom": 3}, {"partial": "skip"}])
def test_the_steps_of_a_multivariate_gaussian_score_as_changed_rows_do(options):
    random, y = np.random.default_rng(0), np.arange(40) % 2
    table = pl.DataFrame(random.normal(size=(40, 3)) @ random.normal(size=(3, 3)) + y[:, None], list("uvw"))
    feature = {"distribution": "multivariate-gaussian", "columns": list("uvw"), **options}
    model = fit({"all": feature}, table.with_columns(y=np.array(["a", "b"])[y]))

    def log_odds(value):
        return np.diff(model.predict_joint_log_proba(table.with_columns(v=value)).to_numpy()).mean()

    with ignore_data_warnings():
        for at, effect in for_class(model.effects("v", table)).select("at", "effect").rows():
            assert effect == pytest.approx(log_odds(at) - log_odds(None), abs=1e-9)


def test_a_column_of_counts_is_as_important_as_its_own_part_of_the_sum():
    table = {"u": [4, 0], "v": [1, 2], "w": [0, 3], "y": ["a", "b"]}
    model = fit({"all": {"distribution": "multinomial", "columns": list("uvw"), "weight": 2}}, table)
    ratios = {"u": 5 / 1, "v": 3 / 2, "w": 4 / 1}
    expected = {name: np.mean(table[name]) * math.log(ratio) for name, ratio in ratios.items()}
    assert dict(model.importance(by="column").select("column", "importance").rows()) == pytest.approx(
        expected
    )
