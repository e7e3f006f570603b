"""`span` smooths counts over neighbouring bins."""

import numpy as np
import polars as pl
import pytest
from support import assert_law, fitted

import bayesdsl
from bayesdsl import limits, testing

# The bins hold 2, 1 and 1 of the four values, so their positions are 1/4, 5/8 and 7/8.
TRAIN = {"x": [0, 0, 1, 2, None], "c": list("uvuvu"), "y": list("ABABA")}
POSITIONS = np.array([2, 5, 7]) / 8
KERNEL = np.exp(-((POSITIONS[:, None] - POSITIONS) ** 2) / (2 * 0.3**2))
BINS = {"distribution": "binned", "edges": [0, 1]}


def likelihoods(model, rows):
    """P(value | class) by row and class, for a model of one term and a uniform prior."""
    return 2 * np.exp(model.predict_joint_log_proba(rows).to_numpy())


def random_table(rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, rows)
    table = pl.DataFrame({name: np.round(random.normal(y / 2) * 2) for name in "abc"} | {"y": y})
    return table.with_columns(pl.col("a", "b").replace(1.0, None), c=pl.col("c").abs().cast(pl.Int64) % 3)


def test_each_count_is_spread_and_keeps_its_total_but_missing_values_have_no_neighbours():
    model = fitted({"x": BINS | {"span": 0.3, "missing": "level"}}, TRAIN, prior="uniform")
    spread = (KERNEL / KERNEL.sum(axis=0)) @ [[1, 1], [1, 0], [0, 1]]
    expected = (np.vstack([spread, [1, 0]]) + 1) / (np.array([3, 2]) + 4)
    assert likelihoods(model, {"x": [0, 1, 2, None]}) == pytest.approx(expected)
    assert model.parameters("x")["count"].to_list() == [1, 1, 0, 1, 1, 0, 1, 0]


def test_a_parents_neighbouring_bins_lend_their_rows():
    child = {"distribution": "categorical", "parents": ["x"], "span": 0.3, "backoff": 2}
    model = fitted({"x": BINS | {"weight": 0}, "c": child}, TRAIN, prior="uniform")
    alone = np.array([4 / 5, 1 / 4])
    count, total = KERNEL @ [[1, 0], [1, 0], [0, 0]], KERNEL @ [[1, 1], [1, 0], [0, 1]]
    expected = np.vstack([(count + 2 * alone) / (total + 2), alone])
    assert likelihoods(model, {"x": [0, 1, 2, None], "c": ["u"] * 4}) == pytest.approx(expected)


def test_monotone_bins_are_joined_after_spreading():
    table = {"x": np.repeat(np.arange(6), 10), "y": (np.arange(10) < np.c_[[1, 4, 3, 6, 5, 9]]).ravel()}
    feature = {"distribution": "binned", "edges": [0, 1, 2, 3, 4], "raises": True}
    hard, smooth = (fitted({"x": feature | {"span": span}}, table) for span in (0, 0.2))
    rises = [np.diff(model.predict_proba({"x": np.arange(6)})["True"]) for model in (hard, smooth)]
    assert (rises[0] > 0).sum() == 3 and (rises[1] > 0).all()


def test_it_changes_only_the_estimate_so_an_update_may_bring_another_span():
    table = random_table(200)
    smooth = {"target": "y", "features": {"a": BINS | {"span": 0.2}}}
    grown = fitted({"a": BINS}, table[:120]).update(table[120:], spec=smooth)
    expected = bayesdsl.compile(smooth).fit(table).predict_proba(table).to_numpy()
    assert grown.predict_proba(table).to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    "law",
    [
        testing.log_space_matches_linear_space,
        testing.likelihoods_are_normalised,
        testing.records_match_batches,
    ],
)
@pytest.mark.parametrize("options", [{"span": 0.15}, {"span": 0.02, "backoff": 0, "smoothing": 0}], ids=str)
def test_the_laws_hold_along_a_chain_of_bins_and_levels(law, options):
    bins = {"distribution": "binned", "edges": [-2, 0, 1.5, 3]}
    features = {
        "a": bins | options | {"parents": ["c", "b"], "missing": "level"},
        "b": bins | {"missing": "level", "span": 0.4},
        "c": {"distribution": "categorical", "parents": ["b"]} | options,
    }
    assert_law(law, {"target": "y", "features": features}, examples=8)


def test_a_claim_is_proved_or_broken_on_the_smoothed_model():
    table = random_table(400)
    features = {"a": BINS | {"parents": ["b"], "span": 0.2}, "b": BINS | {"span": 0.3}}
    model = fitted(features, table)
    every = pl.DataFrame({"a": [0, 1, 2, None]}).join(pl.DataFrame({"b": [0, 1, 2, None]}), how="cross")
    most = model.predict_proba(every)["0"].max()
    claims = [{"class": 0, "at_most": most + step} for step in (1e-4, -1e-4)]
    outcomes = bayesdsl.check(
        model.spec.to_dict() | {"expectations": claims}, model=model, expectations_only=True
    )
    assert [outcome.status for outcome in outcomes] == ["passed", "failed"] and outcomes[0].proved


def test_the_scorecard_adds_up_to_the_smoothed_odds():
    model = fitted({"x": BINS | {"span": 0.3}}, TRAIN)
    points = model.scorecard("A")["points"].to_numpy()[-4:-1]
    odds = np.diff(model.predict_log_proba({"x": [0, 1, 2]}).to_numpy(), axis=1).ravel()
    assert np.diff(points) == pytest.approx(-np.diff(odds) * 20 / np.log(2), abs=1e-6)


def test_a_span_without_any_bins_is_refused():
    features = {"p": "categorical", "c": {"distribution": "categorical", "parents": ["p"], "span": 0.1}}
    with pytest.raises(bayesdsl.SpecError, match="neither 'c' nor a parent is binned"):
        bayesdsl.validate({"target": "y", "features": features})


def test_too_many_smoothed_counts_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "SMOOTHED_COUNTS", 20)
    features = {"a": BINS | {"parents": ["b"]}, "b": BINS}
    fitted(features, random_table(50))
    with pytest.raises(bayesdsl.DataError, match="limit of 20 smoothed counts"):
        fitted(features | {"a": features["a"] | {"span": 0.1}}, random_table(50))
