import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import ROOT

import bayesdsl
from bayesdsl.sklearn import BayesClassifier

SPEC = str(ROOT / "specs/churn.yaml")
FRAME = pl.read_csv(ROOT / "examples/customers.csv")
X, Y = FRAME.drop("churned"), FRAME["churned"].to_numpy()
EXPECTED = bayesdsl.compile(SPEC).fit(FRAME).predict_proba(FRAME).to_numpy()


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([BayesClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("frame", [X, X.to_pandas()], ids=["polars", "pandas"])
def test_it_gives_the_models_own_answers_also_cloned_pickled_and_in_parts(frame):
    estimator = clone(BayesClassifier(SPEC)).fit(frame, Y)
    parts = BayesClassifier(SPEC).partial_fit(frame[:1], Y[:1], classes=["no", "yes"])
    assert parts.predict_proba(frame[:1]).shape == (1, 2)
    for fitted in (estimator, pickle.loads(pickle.dumps(estimator)), parts.partial_fit(frame[1:], Y[1:])):
        np.testing.assert_allclose(fitted.predict_proba(frame), EXPECTED, atol=1e-9)
        assert fitted.predict(frame).tolist() == fitted.classes_[EXPECTED.argmax(axis=1)].tolist()


def test_the_labels_may_be_in_the_frame_and_weights_equal_copies():
    np.testing.assert_allclose(BayesClassifier(SPEC).fit(FRAME).predict_proba(X), EXPECTED, atol=1e-9)
    weighted, copied = (
        BayesClassifier(SPEC).fit(X, Y, np.full(600, 2)),
        BayesClassifier(SPEC).fit(pl.concat([FRAME] * 2)),
    )
    np.testing.assert_allclose(weighted.predict_proba(X), copied.predict_proba(X), atol=1e-9)


def test_feature_options_are_parameters_in_a_pipeline_and_a_search():
    pipeline = Pipeline([("same", FunctionTransformer()), ("nb", BayesClassifier(SPEC))])
    assert pipeline.get_params()["nb__last_ticket__smoothing"] == 0.1
    search = GridSearchCV(pipeline, {"nb__last_ticket__weight": [0.3, 9]}, scoring="neg_log_loss", cv=3).fit(
        X.to_pandas(), Y
    )
    assert search.best_estimator_["nb"].model_.spec.features["last_ticket"].weight == 0.3
    with pytest.raises(bayesdsl.SpecError, match="did you mean 'plan'"):
        BayesClassifier(SPEC).set_params(plna__smoothing=1).fit(X, Y)


def test_calibrating_it_lowers_the_log_loss():
    calibrated = CalibratedClassifierCV(BayesClassifier(SPEC), cv=3).fit(X.to_pandas(), Y)
    assert log_loss(Y, calibrated.predict_proba(X.to_pandas())) < log_loss(Y, EXPECTED)


def test_without_a_spec_it_infers_one():
    features = BayesClassifier().fit(X, Y).model_.spec.features
    assert (features["last_ticket"].distribution, "customer_id" in features) == ("multinomial-text", False)
    assert BayesClassifier().fit(np.array([["a"], ["b"]] * 9), ["u", "U"] * 9).predict(
        np.array([["b"]])
    ).tolist() == ["U"]
