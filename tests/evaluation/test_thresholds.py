"""The guarantee of `threshold`, that `predict` then does what it says, and writing it into a spec."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit
from scipy.stats import binom
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, SpecError
from bayesdsl.errors import collect_warnings
from bayesdsl.evaluation.guarantee import choose_cut, list_cuts

SPEC = "target: y\nfeatures: {x: gaussian}\n"
GOAL, TRIALS, ROWS = 0.95, 400, 5000
# A population of equally likely rows, from the surest to the least sure.
PLACE = (np.arange(20_000) + 0.5) / 20_000
CALIBRATED = expit(6 * (1 - PLACE) ** 1.3)
# Each shape is the rows' scores, and their true chances of being right.
SHAPES = {
    "calibrated": (CALIBRATED, CALIBRATED),
    "overconfident": (expit(45 * (1 - PLACE)), CALIBRATED),
    "tied": (CALIBRATED.round(2), CALIBRATED),
    "noisy labels": (CALIBRATED, 0.98 - 0.4 * PLACE**3),
    "wrong when surest": (CALIBRATED, np.where(PLACE < 0.01, 0.8, 0.995 - 0.3 * PLACE**3)),
    "uninformative": (CALIBRATED, np.full(len(PLACE), 0.965)),
}


def simulate(scores, chances):
    """Return how many trials miss the goal on the population, and their mean coverage of it."""
    random, missed, coverage = np.random.default_rng(0), 0, 0.0
    for _ in range(TRIALS):
        drawn = random.integers(len(scores), size=ROWS)
        cuts = list_cuts(scores[drawn], random.random(ROWS) < chances[drawn])
        if (chosen := choose_cut(cuts.rows, cuts.mistakes, GOAL, 0.95)) is not None:
            answered = scores >= cuts.pick_threshold(chosen)
            missed += chances[answered].mean() < GOAL
            coverage += answered.mean() / TRIALS
    return missed, coverage


@pytest.mark.parametrize("shape", SHAPES)
def test_the_goal_is_seldom_missed_and_most_rows_that_could_be_answered_are(shape):
    scores, chances = SHAPES[shape]
    accuracy = chances.cumsum() / np.arange(1, len(chances) + 1)
    best = PLACE[(accuracy >= GOAL) & (np.diff(scores, append=-1) < 0)].max()
    missed, coverage = simulate(scores, chances)
    print(f"missed in {missed / TRIALS:.1%} of the trials, with {coverage / best:.0%} of the best coverage")
    assert missed <= binom.ppf(0.99, TRIALS, 0.05)
    assert coverage >= 0.75 * best


def test_a_model_just_short_of_the_goal_at_every_cut_seldom_gets_a_threshold():
    assert simulate(CALIBRATED, np.full(len(PLACE), GOAL - 1e-6))[0] <= binom.ppf(0.99, TRIALS, 0.05)


def table(rows, classes=2, seed=0, decimals=9):
    random = np.random.default_rng(seed)
    y = random.integers(0, classes, rows)
    return pl.DataFrame({"x": random.normal(2 * y).round(decimals), "w": random.random(rows), "y": y})


def refit(write, text, train, new, **goal):
    """Return the threshold for a spec's model, and the model of the spec once it has been written there."""
    write("s.yaml", text)
    found = bayesdsl.threshold(bayesdsl.compile("s.yaml").fit(train), new, **goal)
    found.write("s.yaml")
    return found, bayesdsl.compile("s.yaml").fit(train)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("decimals", [0, 9], ids=["tied", "distinct"])
@pytest.mark.parametrize("more", ["", "costs: {1: {0: 4, 1: -1}}", "abstain_below: 0.999"])
def test_predict_answers_the_rows_that_were_counted(write, classes, decimals, more):
    train, new = table(500, classes), table(1500, classes, 1, decimals)
    found, model = refit(write, SPEC + more, train, new, accuracy=0.9)
    result = bayesdsl.evaluate(model, new)
    assert 0.1 < found.coverage == approx(result.coverage) != 1
    assert 0.9 < found.observed == approx(result.accuracy)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("decimals", [0, 9], ids=["tied", "distinct"])
@pytest.mark.parametrize(
    ("more", "goal", "key"),
    [
        ("", 0.92, "abstain_below"),
        ("", 0.6, "costs"),
        ("abstain_below: 0.9", 0.6, "costs"),
        ("costs: {1: {0: 2}}", 0.92, "abstain_below"),
    ],
)
def test_predict_gives_the_class_exactly_where_the_cut_is_reached(write, label, decimals, more, goal, key):
    found, model = refit(write, SPEC + more, table(500), table(1500, 2, 1, decimals), precision={label: goal})
    assert key in found.settings and found.observed > goal
    for rows in (table(1500, 2, 1, decimals), pl.DataFrame({"x": np.linspace(-4, 6, 5000)})):
        reached = model.predict_proba(rows)[str(label)] >= found.threshold
        assert model.predict(rows).eq_missing(label).equals(reached)
        assert "y" not in rows or (rows.filter(reached)["y"] == label).mean() == approx(found.observed)


@pytest.mark.parametrize("label", [0, 1])
def test_a_row_exactly_at_a_cut_made_by_costs_is_given_the_class(write, label):
    found, _ = refit(write, SPEC, table(500), table(1500, seed=1), precision={label: 0.6})
    prior = {label: found.threshold, 1 - label: 1 - found.threshold}
    model = fitted({"x": "gaussian"}, table(500), prior=prior, **found.settings)
    assert model.predict({"x": [None]}).item() == label


@pytest.mark.parametrize(("classes", "more"), [(2, "costs: {1: {0: 1.5}}"), (3, "")])
def test_a_cut_that_no_spec_can_express_is_not_written(write, classes, more):
    with pytest.raises(SpecError, match=r"no spec can express this cut.*'p_1' is at least 0.0"):
        refit(write, SPEC + more, table(500, classes), table(1500, classes, 1), precision={1: 1.15 / classes})
    assert Path("s.yaml").read_text() == SPEC + more


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "# top\ntarget: y   # why\n\n# inputs\nfeatures:\n    x:  gaussian  # so\n",
            "# top\ntarget: y   # why\nabstain_below: @\n\n# inputs\nfeatures:\n    x:  gaussian  # so\n",
        ),
        (SPEC + "'abstain_below':   0.5  # é", SPEC + "'abstain_below':   @  # é"),
        (SPEC + "abstain_below:  # unset\n", SPEC + "abstain_below: @  # unset\n"),
        (
            "\ufeff features: {x: gaussian}\r\n target: y",
            "\ufeff features: {x: gaussian}\r\n target: y\r\n abstain_below: @\r\n",
        ),
        ("{target: y, features: {x: gaussian}}", "{target: y, abstain_below: @, features: {x: gaussian}}"),
    ],
)
def test_writing_changes_nothing_else(write, before, after):
    Path("s.yaml").write_bytes(before.encode())
    found = bayesdsl.threshold(bayesdsl.compile("s.yaml").fit(table(500)), table(900, seed=1), accuracy=0.9)
    found.write("s.yaml")
    assert Path("s.yaml").read_bytes().decode() == after.replace("@", str(found.threshold))


@pytest.mark.parametrize(
    ("more", "goal", "message"),
    [
        ("temperature: 2", {"accuracy": 0.9}, "differs from the model's spec in 'temperature'"),
        ("data: {missing: ['0']}", {"accuracy": 0.9}, "differs from the model's spec in 'data'"),
        ("abstain_below: 0.9", {"precision": {1: 0.6}}, "differs from the model's spec in 'abstain_below'"),
        ("description: &a 0.5\nabstain_below: *a", {"accuracy": 0.9}, "without changing something else"),
        ("", {"accuracy": 0.9999}, "no threshold to write"),
    ],
)
def test_a_spec_is_left_alone_if_the_threshold_would_not_hold_for_it(write, more, goal, message):
    write("s.yaml", SPEC + more)
    found = bayesdsl.threshold(fitted({"x": "gaussian"}, table(500)), table(900, seed=1), **goal)
    with pytest.raises(SpecError, match=message):
        found.write("s.yaml")
    assert Path("s.yaml").read_text() == SPEC + more


def test_rows_that_the_model_learned_from_are_refused(write):
    for name, seed in (("train.csv", 0), ("new.csv", 1), ("copy.csv", 1)):
        table(500, seed=seed).write_csv(name)
    model = fitted({"x": "gaussian"}, "train.csv")
    with pytest.raises(DataError, match=r"trained on train\.csv"):
        bayesdsl.threshold(model, ["new.csv", "train.csv"], accuracy=0.9)
    with pytest.raises(DataError, match="the rows that the model was trained on"):
        bayesdsl.threshold(model, table(500).reverse(), accuracy=0.9)
    with pytest.raises(DataError, match="would count twice"):
        bayesdsl.threshold(model, ["new.csv", "copy.csv"], accuracy=0.9)
    tuned_on = fitted({"x": "gaussian"}, "new.csv").batches["fingerprint"].to_list()
    with pytest.raises(DataError, match=r"tuned on new\.csv"):
        bayesdsl.threshold(fitted({"x": "gaussian"}, "train.csv", tuned_on=tuned_on), "new.csv", accuracy=0.9)
    same_labels = table(500).with_columns(pl.col("x") + 0.01)
    assert bayesdsl.threshold(model, same_labels, accuracy=0.9).threshold


@pytest.mark.parametrize("end", ["first", "last"])
def test_a_table_that_has_grown_since_training_is_refused(end):
    unlabelled = table(7, seed=2).with_columns(y=pl.lit(None, pl.Int64))
    model, parts = fitted({"x": "gaussian"}, table(500)), [unlabelled, table(500), table(900, seed=1)]
    grown = pl.concat(parts if end == "first" else parts[::-1])
    with collect_warnings(), pytest.raises(DataError, match=f"the {end} 500 labelled rows are those that"):
        bayesdsl.threshold(model, list(grown.iter_slices(300)), accuracy=0.9)


def test_new_rows_that_start_like_a_few_plain_training_rows_are_accepted():
    model = fitted({"c": "categorical"}, {"c": ["a", "b"], "y": ["a", "b"]})
    assert bayesdsl.threshold(model, {"c": ["a", "b"] * 50, "y": ["a", "b"] * 50}, accuracy=0.9).coverage == 1


def test_rows_must_count_alike():
    model, new = fitted({"x": "gaussian"}, table(500), sample_weight="w"), table(900, seed=1)
    with pytest.raises(DataError, match="the rows differ in 'w'"):
        bayesdsl.threshold(model, new, accuracy=0.9)
    heavy, plain = (
        bayesdsl.threshold(model, rows, accuracy=0.9) for rows in (new.with_columns(w=50), new.drop("w"))
    )
    assert heavy.threshold and heavy.to_dict() == plain.to_dict()


def test_unseen_labels_are_mistakes_and_impossible_rows_are_not_answered():
    features = {name: {"distribution": "categorical", "smoothing": 0} for name in "ab"}
    model = fitted(features, {"a": ["p", "q"], "b": ["p", "q"], "y": ["p", "q"]})
    new = {"a": ["p"] * 200, "b": ["p"] * 100 + ["q"] * 100, "y": ["z"] * 2 + ["p"] * 198}
    with pytest.warns(BayesDSLWarning):
        found = bayesdsl.threshold(model, new, accuracy=0.9)
    assert (found.threshold, found.coverage, found.observed) == (0, 0.5, 0.98)


@pytest.mark.parametrize("mistakes", [0, 1])
def test_the_rows_that_are_said_to_be_missing_would_be_enough(mistakes):
    model = fitted({"c": "categorical"}, {"c": ["a", "b"], "y": ["a", "b"]})

    def attempt(rows):
        wrong = -(-mistakes * rows // 40)
        return bayesdsl.threshold(
            model, {"c": ["a"] * rows, "y": ["b"] * wrong + ["a"] * (rows - wrong)}, accuracy=0.95
        )

    few = attempt(40)
    assert (few.threshold, few.coverage) == (None, 0)
    assert attempt(40 + few.more_rows).threshold == 0
    assert attempt(int(0.99 * (40 + few.more_rows))).threshold is None


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({}, "give one goal"),
        ({"accuracy": 0.9, "precision": {1: 0.9}}, "give one goal"),
        ({"accuracy": 95}, "above 0 and below 1"),
        ({"accuracy": float("nan")}, "above 0 and below 1"),
        ({"accuracy": 0.9, "confidence": 1}, "the confidence must be"),
        ({"precision": 0.9}, "for one class"),
        ({"precision": {7: 0.9}}, "no class"),
        ({"precision": {None: 0.9}}, "no class"),
    ],
)
def test_a_bad_goal_is_refused(goal, message):
    with pytest.raises(SpecError, match=message):
        bayesdsl.threshold(fitted({"x": "gaussian"}, table(50)), table(50, seed=1), **goal)


def test_the_command_writes_a_threshold_or_gives_a_verdict(cli, write):
    write("s.yaml", SPEC)
    bayesdsl.compile("s.yaml").fit(table(500)).save("m.bayes")
    table(900, seed=1).write_csv("new.csv")
    table(900, seed=1).with_columns(y=1 - pl.col("y")).write_csv("wrong.csv")
    failed = cli("threshold", "m.bayes", "new.csv", "--accuracy", "0.995", "--write", "s.yaml", code=3)
    assert "more rows," in " ".join(failed.stderr.split()) and Path("s.yaml").read_text() == SPEC
    hopeless = cli("threshold", "m.bayes", "wrong.csv", "--accuracy", "0.9", "--json", code=3)
    assert json.loads(hopeless.stdout)["more_rows"] is None and "Lower the goal" in " ".join(
        hopeless.stderr.split()
    )
    printed = cli("threshold", "m.bayes", "new.csv", "--precision", "1=0.9", "--write", "s.yaml").stdout
    assert f"abstain_below: {bayesdsl.load_spec('s.yaml').abstain_below}\n" in printed
    assert "learned from none of these rows" in " ".join(printed.split())
    assert "this is a spec" in cli("threshold", "s.yaml", "new.csv", "--accuracy", "0.9", code=1).stderr
    assert "CLASS=SHARE" in cli("threshold", "m.bayes", "new.csv", "--precision", "0.9", code=2).stderr
    assert "exactly one goal" in cli("threshold", "m.bayes", "new.csv", code=2).stderr
    cli("threshold", "m.bayes", "new.csv", "--accuracy", "0.9", "--write", "m.bayes", code=1)
    assert bayesdsl.load_model("m.bayes").spec.abstain_below is None
