"""The estimator inside scikit-learn's tools that renumber the labels or drop the column names."""

import numpy as np
import pandas as pd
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
        (LABELS, {"expectations": [{"class": "low", "at_least": 0.1}], "aliases": {"top": "high"}}),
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
def test_two_class_problems_ignore_a_list_of_classes_and_warn_of_a_prior(tool):
    listing, plain = (tool(BayesClassifier(spec(**keys))) for keys in ({"classes": list(PRIOR)}, {}))
    codes, y = pd.DataFrame({"x": X["x"].map(ord)}), LABELS * 4
    assert (listing.fit(codes, y).predict(codes) == plain.fit(codes, y).predict(codes)).all()
    with pytest.warns(bayesdsl.BayesDSLWarning, match="took 0 for 'high', 1 for 'low'.*one-vs-rest"):
        tool(BayesClassifier(spec(prior=PRIOR))).fit(codes, y)


def test_an_alias_that_would_sort_elsewhere_than_its_class_is_warned_of():
    with pytest.warns(bayesdsl.BayesDSLWarning, match="unclear which is which; took 0 for 'high'"):
        crossed(LABELS, prior=PRIOR, aliases={"top": "high"})


def test_more_numbers_than_named_classes_are_refused():
    with pytest.raises(bayesdsl.DataError, match="y has 3 numbered classes"):
        crossed(LABELS, prior={"low": 0.5, "high": 0.5})


def test_costs_that_name_too_few_classes_to_be_placed_are_reported():
    with pytest.warns(bayesdsl.BayesDSLWarning, match="'costs' names 'mid', 'low'.*'classes'"):
        crossed(LABELS, costs={"mid": {"low": 5}})


def test_unnamed_columns_are_taken_in_the_specs_order_with_a_warning():
    frame = X.assign(n=np.arange(24.0))
    estimator = BayesClassifier(spec(features={"x": "categorical", "n": "gaussian"}))
    with pytest.warns(bayesdsl.BayesDSLWarning, match="in the spec's order: 'x', 'n'"):
        bag = BaggingClassifier(estimator, 1, bootstrap=False).fit(frame, LABELS * 4)
    np.testing.assert_allclose(
        bag.predict_proba(frame), estimator.fit(frame, LABELS * 4).predict_proba(frame)
    )
