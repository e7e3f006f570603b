"""`partial_fit` gives what one `fit` would, whatever happens between batches."""

import pickle
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import bayesdsl
from bayesdsl.sklearn import BayesClassifier

SPEC = {"target": "y", "features": {"c": "categorical"}}
X, Y = pl.DataFrame({"c": list("rrgb")}), ["A", "A", "B", "B"]
TWICE = pl.concat([X, X])


def assert_same(first, second, frame=X):
    np.testing.assert_allclose(first.predict_proba(frame), second.predict_proba(frame), atol=1e-9)


@pytest.mark.parametrize("weight", [2, 2.0, np.float32(2), np.array(2)])
def test_one_number_weighs_every_row(weight):
    assert_same(BayesClassifier(SPEC).fit(X, Y, weight), BayesClassifier(SPEC).fit(TWICE, Y * 2))


def test_the_model_has_the_given_spec_and_merges_with_others_of_it():
    plain = bayesdsl.compile(SPEC).fit(X.with_columns(y=pl.Series(Y)))
    model = BayesClassifier(SPEC).fit(X, Y, 2).model_
    assert model.spec == plain.spec
    assert_same(model.merge(plain), BayesClassifier(SPEC).fit(X, Y, 3))


@pytest.mark.parametrize("spec", [SPEC, None])
def test_options_pickling_and_predicting_may_come_between_batches(spec):
    estimator = BayesClassifier(spec).partial_fit(X, Y)
    estimator.predict(X)
    estimator = pickle.loads(pickle.dumps(estimator)).set_params(c__smoothing=7)
    estimator.partial_fit(X, Y, sample_weight=0).partial_fit(X, Y)
    assert_same(estimator, BayesClassifier(SPEC).set_params(c__smoothing=7).fit(TWICE, Y * 2))
    assert_same(clone(estimator).partial_fit(X, Y), clone(estimator).fit(X, Y))
    assert_same(estimator.set_params(options=None).partial_fit(X, Y), BayesClassifier(SPEC).fit(X, Y, 3))


def test_a_new_prior_takes_effect_also_for_numbered_labels_that_arrive_late():
    named = SPEC | {"prior": {"A": 0.9, "B": 0.1}}
    estimator = BayesClassifier(SPEC).partial_fit(X[:2], [0, 0]).set_params(spec=named)
    assert_same(estimator.partial_fit(X[2:], [1, 1]), BayesClassifier(named).fit(X, Y))


def test_an_option_that_changes_what_is_counted_is_refused_and_nothing_is_lost():
    estimator = BayesClassifier(SPEC).partial_fit(X, Y).set_params(c__missing="level")
    with pytest.raises(bayesdsl.SpecError, match=r"(?s)'missing' of 'c'.*start again with fit"):
        estimator.partial_fit(X, Y)
    assert_same(estimator, BayesClassifier(SPEC).fit(X, Y))


def test_the_specs_file_is_needed_only_for_the_first_batch(write):
    estimator = BayesClassifier(write("s.yaml", "target: y\nfeatures: {c: categorical}")).partial_fit(X, Y)
    Path("s.yaml").unlink()
    assert_same(estimator.partial_fit(X, Y), BayesClassifier(SPEC).fit(X, Y, 2))


@pytest.mark.parametrize("start", [BayesClassifier.fit, BayesClassifier.partial_fit])
@pytest.mark.parametrize(
    ("early", "late", "distribution"),
    [
        ("r", ["r", "g", "b", "g"], "categorical"),
        (None, ["r", "g", "b", "g"], "categorical"),
        (np.nan, ["r", "g", "b", "g"], "categorical"),
        (None, [1.5, 2.5, 4.0, 9.0], "gaussian"),
        (True, [True, False, False, False], "bernoulli"),
        (date(2024, 1, 1), [date(2024, 1, day) for day in (2, 9, 4, 20)], "categorical"),
        (
            "see you soon",
            ["win a prize", "see you there", "a big prize", "call you soon"],
            "multinomial-text",
        ),
    ],
)
def test_a_column_that_starts_constant_or_empty_is_chosen_once_it_varies(start, early, late, distribution):
    first, second = pd.DataFrame({"c": [early] * 4}), pd.DataFrame({"c": late})
    whole, weight = pd.DataFrame({"c": [early] * 4 + late}), [1, 2, 3, 0.5]
    grown = start(BayesClassifier(), first, Y, sample_weight=weight)
    assert grown.predict_proba(first)[0] == pytest.approx([3 / 6.5, 3.5 / 6.5])
    grown = pickle.loads(pickle.dumps(grown)).partial_fit(second, Y)
    assert [feature.distribution for feature in grown.model_.spec.features.values()] == [distribution]
    assert_same(grown, BayesClassifier().fit(whole, Y * 2, weight + [1] * 4), whole)


def test_a_column_that_looks_like_an_id_is_kept_until_it_proves_to_be_one():
    def batch(start, size):
        rows = range(start, start + size)
        frame = pl.DataFrame({"town": [f"t{at % 12}" for at in rows], "id": [f"k{at}" for at in rows]})
        return frame, [at % 2 for at in rows]

    grown = BayesClassifier().partial_fit(*batch(0, 12)).partial_fit(*batch(12, 1200))
    assert list(grown.model_.spec.features) == ["town"]
    assert_same(grown, BayesClassifier().fit(*batch(0, 1212)), batch(0, 12)[0])


def test_labels_that_differ_by_case_stay_apart_across_batches():
    grown = BayesClassifier().partial_fit(X[:2], ["u", "u"]).partial_fit(X[2:], ["U", "U"])
    assert grown.predict(X).tolist() == ["u", "u", "U", "U"]
