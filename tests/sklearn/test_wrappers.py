"""The estimator inside scikit-learn's tools that renumber the labels or drop the column names."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier

import bayesdsl
from bayesdsl.sklearn import BayesClassifier

X = pd.DataFrame({"x": list("uuvvww") * 4})
LABELS = ["low", "high", "low", "mid", "mid", "high"]
PRIOR = {"low": 0.7, "mid": 0.2, "high": 0.1}
CODES = pd.DataFrame({"x": X["x"].map(ord)})
EVERY_ROW = [(np.arange(24), np.arange(24))]


def spec(**keys):
    return {"target": "y", "features": {"x": "categorical"}, **keys}


def model(labels, **keys):
    return bayesdsl.compile(spec(**keys)).fit({"x": X["x"].tolist(), "y": labels * 4})


def crossed(labels, cv=EVERY_ROW, **keys):
    return cross_val_predict(BayesClassifier(spec(**keys)), X, labels * 4, cv=cv, method="predict_proba")


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (LABELS, {"prior": PRIOR}),
        (LABELS, {"classes": ["mid", "low", "high"], "target_type": "text"}),
        (LABELS, {"prior": PRIOR, "aliases": {"hihg": "high"}}),
        (LABELS, {"prior": PRIOR, "expectations": [{"class": "LOW", "at_least": 0.1}]}),
        (LABELS, {"expectations": [{"class": "low", "at_least": 0.1}]}),
        ([10, 9, 10, 2, 2, 9], {"prior": {10: 0.7, 2: 0.2, 9: 0.1}}),
        ([1, 2, 1, 3, 3, 2], {"prior": {1: 0.7, 3: 0.2, 2: 0.1}}),
        ([0, 2, 0, 1, 1, 2], {"prior": {0: 0.7, 1: 0.2, 2: 0.1}}),
        ([-1, 1, -1, -1, 1, 1], {"prior": {1: 0.9, -1: 0.1}}),
        ([True, False, True, True, False, False], {"prior": {"true": 0.9, "false": 0.1}}),
    ],
)
def test_a_spec_that_names_classes_gives_the_same_posteriors_for_numbered_labels(labels, keys):
    np.testing.assert_allclose(crossed(labels, **keys), model(labels, **keys).predict_proba(X))


def test_an_alias_that_has_a_number_of_its_own_is_joined_to_its_class():
    keys = {"prior": {"low": 0.9, "high": 0.1}, "aliases": {"mid": "high"}}
    got = crossed(LABELS, **keys)
    np.testing.assert_allclose(got[:, :2], model(LABELS, **keys).predict_proba(X))
    assert not got[:, 2].any()


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
def test_a_fold_may_lack_a_class():
    kept = [at for at in range(24) if LABELS[at % 6] != "high"]
    alone = bayesdsl.compile(spec(prior=PRIOR, classes=list(PRIOR)))
    expected = alone.fit(X.assign(y=LABELS * 4).iloc[kept]).predict_proba(X)
    np.testing.assert_allclose(crossed(LABELS, [(kept, np.arange(24))], prior=PRIOR), expected)


def test_a_vote_follows_the_costs():
    keys = {"classes": list(PRIOR), "costs": {"mid": {"low": 50, "high": 50}}}
    vote = VotingClassifier([("nb", BayesClassifier(spec(**keys)))]).fit(X, LABELS * 4)
    assert vote.predict(X).tolist() == model(LABELS, **keys).predict(X).to_list() == ["mid"] * 24


def test_stacking_and_bagging_hold_the_specs_own_model():
    estimator, expected = BayesClassifier(spec(prior=PRIOR)), model(LABELS, prior=PRIOR).predict_proba(X)
    stack = StackingClassifier([("nb", estimator)], cv=2).fit(X, LABELS * 4)
    np.testing.assert_allclose(stack.transform(X), expected)
    bag = BaggingClassifier(estimator, 2, bootstrap=False, random_state=0).fit(X, LABELS * 4)
    np.testing.assert_allclose(bag.predict_proba(X), expected)


@pytest.mark.parametrize("ensemble", [True, False])
def test_it_can_be_calibrated_with_a_named_prior(ensemble):
    calibrated = CalibratedClassifierCV(BayesClassifier(spec(prior=PRIOR)), cv=2, ensemble=ensemble)
    assert calibrated.fit(X, LABELS * 4).predict_proba(X)[0].argmin() == 2


@pytest.mark.parametrize("tool", [OneVsRestClassifier, OneVsOneClassifier])
def test_two_class_problems_ignore_a_list_of_classes(tool):
    listing, plain = (tool(BayesClassifier(spec(**keys))) for keys in ({"classes": list(PRIOR)}, {}))
    y = LABELS * 4
    assert (listing.fit(CODES, y).predict(CODES) == plain.fit(CODES, y).predict(CODES)).all()


@pytest.mark.parametrize("tool", [OneVsRestClassifier, OneVsOneClassifier])
@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (LABELS, {"prior": PRIOR}),
        (LABELS, {"features": {"x": {"distribution": "categorical", "offsets": {"low": 1, "mid": 2}}}}),
        ([0, 2, 0, 1, 1, 2], {"prior": {0: 0.7, 1: 0.2, 2: 0.1}}),
    ],
)
def test_two_class_problems_refuse_rules_for_classes(tool, labels, keys):
    with pytest.raises(bayesdsl.DataError, match="do not say which class is which"):
        tool(BayesClassifier(spec(**keys))).fit(CODES, labels * 4)


def test_one_against_the_rest_keeps_the_prior_of_two_classes():
    labels, prior = list("ABABBB"), {"A": 0.9, "B": 0.1}
    tool = OneVsRestClassifier(BayesClassifier(spec(prior=prior))).fit(CODES, labels * 4)
    np.testing.assert_allclose(tool.predict_proba(CODES), model(labels, prior=prior).predict_proba(X))


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (LABELS, {"prior": PRIOR, "aliases": {"top": "high"}}),
        (LABELS, {"aliases": {"mid": "high"}}),
        (LABELS, {"costs": {"mid": {"low": 5}}}),
        (LABELS, {"classes": ["absent", *PRIOR], "costs": {"mid": {"low": 5}}}),
        (["yes", "no"] * 3, {"costs": {"Yes": {"no": 5}}}),
        ([1, 2, 3] * 2, {"costs": {2: {1: 5}}}),
        ([1, 2] * 3, {"features": {"x": {"distribution": "categorical", "offsets": {1: 2}}}}),
    ],
)
def test_rules_that_cannot_be_placed_among_numbered_labels_are_refused(labels, keys):
    with pytest.raises(bayesdsl.DataError, match=r"unclear which of them.*'classes'"):
        crossed(labels, **keys)
    with pytest.raises(bayesdsl.DataError, match="unclear which of them"):
        VotingClassifier([("nb", BayesClassifier(spec(**keys)))]).fit(X, labels * 4)


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
def test_numbers_that_look_like_the_classes_are_still_positions():
    labels, prior = [1, 2, 1, 3, 3, 2], {1: 0.7, 2: 0.2, 3: 0.1}
    kept = [row for row in range(24) if labels[row % 6] != 1]
    alone = bayesdsl.compile(spec(prior=prior, classes=[1, 2, 3])).fit(X.assign(y=labels * 4).iloc[kept])
    np.testing.assert_allclose(crossed(labels, [(kept, np.arange(24))], prior=prior), alone.predict_proba(X))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda nb: VotingClassifier([("nb", nb)], voting="soft"),
        lambda nb: StackingClassifier([("nb", nb)], cv=2),
        lambda nb: BaggingClassifier(nb, 2),
        lambda nb: CalibratedClassifierCV(nb, cv=2),
    ],
)
def test_a_tool_that_decides_by_probabilities_refuses_costs(wrap):
    estimator = BayesClassifier(spec(classes=list(PRIOR), costs={"mid": {"low": 50}}))
    with pytest.raises(bayesdsl.SpecError, match="'costs' would be lost"):
        wrap(estimator).fit(X, LABELS * 4).predict(X)


def test_probabilities_are_given_beside_costs():
    keys = {"classes": list(PRIOR), "costs": {"mid": {"low": 50}}}
    np.testing.assert_allclose(crossed(LABELS, **keys), model(LABELS).predict_proba(X))


def test_more_numbers_than_named_classes_are_refused():
    with pytest.raises(bayesdsl.DataError, match="y has 3 numbered classes"):
        crossed(LABELS, prior={"low": 0.5, "high": 0.5})


def test_only_a_batch_may_lack_a_class_that_the_spec_names():
    estimator = BayesClassifier(spec(costs={"hihg": {"low": 5}}))
    with pytest.raises(bayesdsl.DataError, match="did you mean 'high'"):
        estimator.fit(X, LABELS * 4)
    with pytest.raises(bayesdsl.DataError, match="did you mean 'high'"):
        estimator.partial_fit(X, LABELS * 4, classes=list(PRIOR))
    estimator = BayesClassifier(spec(costs={"mid": {"low": 50, "high": 50}}))
    with pytest.warns(bayesdsl.BayesDSLWarning, match="'mid', which no training row has so far"):
        estimator.partial_fit(X[:3], LABELS[:3])
    assert set(estimator.partial_fit(X[3:6], LABELS[3:]).predict(X)) == {"mid"}


def test_a_tool_that_drops_the_column_names_needs_positions():
    frame, y = pd.DataFrame({"n": np.arange(24.0), "x": X["x"]}), LABELS * 4
    named = BayesClassifier(spec(features={"x": "categorical", "n": "gaussian"}))
    with pytest.raises(bayesdsl.DataError, match=r"without column names.*'column: x0'"):
        BaggingClassifier(named, 1).fit(frame, y)
    placed = BayesClassifier(spec(features={"x1": "categorical", "x0": "gaussian"}))
    bag = BaggingClassifier(placed, 1, bootstrap=False).fit(frame, y)
    np.testing.assert_allclose(bag.predict_proba(frame), named.fit(frame, y).predict_proba(frame))


def test_an_arrays_columns_are_taken_in_the_specs_order_with_a_warning():
    estimator = BayesClassifier(spec(features={"u": "gaussian", "v": "gaussian"}))
    with pytest.warns(bayesdsl.BayesDSLWarning, match="in the spec's order: 'u', 'v'"):
        estimator.fit(np.array([[1.0, 10], [2, 20]]), ["A", "B"])
    assert estimator.model_.parameters("v")["mean"].to_list() == [10, 20]


@pytest.mark.parametrize(
    "table",
    [
        pa.table,
        pa.record_batch,
        lambda columns: pa.table(columns).to_reader(),
        dict,
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        lambda columns: pd.DataFrame(columns).to_records(index=False),
        lambda columns: pd.DataFrame(columns).rename(columns=int),
    ],
)
def test_any_table_with_names_is_read_by_name(table):
    estimator = BayesClassifier(spec(features={"0": "gaussian", "1": "gaussian"}))
    estimator.fit(table({"1": [100.0, 101, 200, 201], "0": [1.0, 2, 3, 4]}), list("AABB"))
    assert estimator.model_.parameters("0")["mean"].to_list() == [1.5, 3.5]
    assert estimator.predict(table({"0": [4.0, 1], "1": [200.0, 100]})).tolist() == ["B", "A"]
