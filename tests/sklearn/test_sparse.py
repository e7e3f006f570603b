import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.naive_bayes import MultinomialNB

import bayesdsl
from bayesdsl.sklearn import BayesClassifier


def counts(rows=60, columns=12):
    random = np.random.default_rng(0)
    X = random.random((rows, columns)) * (random.random((rows, columns)) < 0.3)
    return sparse.csr_array(X), random.integers(0, 3, rows)


def assert_same(ours, theirs, X):
    np.testing.assert_allclose(
        ours.predict_joint_log_proba(X), theirs.predict_joint_log_proba(X), rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix])
def test_without_a_spec_a_sparse_matrix_is_one_multinomial(form):
    (X, y), weight = counts(), np.arange(60) % 3
    ours = BayesClassifier().set_params(counts__smoothing=0.2).fit(form(X), y, weight)
    theirs = MultinomialNB(alpha=0.2).fit(X, y, weight)
    assert_same(ours, theirs, form(X))
    assert_same(ours, theirs, X.toarray())


def test_batches_and_pickles_equal_one_fit():
    X, y = counts()
    ours = pickle.loads(pickle.dumps(BayesClassifier().partial_fit(X[:20], y[:20])))
    ours.partial_fit(X[20:40], y[20:40]).partial_fit(X[40:].toarray(), y[40:])
    assert_same(ours, MultinomialNB().fit(X, y), X)
    assert ours.model_.spec.features["counts"].columns[:2] == ("x0", "x1")


def test_a_wide_matrix_is_never_made_dense():
    random = np.random.default_rng(0)
    places, y = (np.arange(5_000).repeat(8), random.integers(0, 40_000, 40_000)), random.integers(0, 3, 5_000)
    X = sparse.csr_array((np.ones(40_000), places), shape=(5_000, 40_000))
    tracemalloc.start()
    try:
        found = BayesClassifier().fit(X, y).predict_proba(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50_000_000
    np.testing.assert_allclose(found, MultinomialNB().fit(X, y).predict_proba(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("dense", [False, True])
def test_a_lone_multinomial_without_columns_counts_them_all(dense):
    X, y = counts()
    X = X.toarray() if dense else X
    ours = BayesClassifier({"target": "y", "features": {"words": "multinomial"}})
    assert_same(ours.partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:]), MultinomialNB().fit(X, y), X)


def test_any_spec_reads_a_sparse_matrix_as_it_does_a_dense_one(monkeypatch):
    monkeypatch.setattr("bayesdsl.sklearn.matrices._MAX_DENSE_CELLS", 16)
    X, y = counts()
    X.data[:6] = [np.nan, 3, 0, 3, np.nan, 0]
    features = {
        "x0": "gaussian",
        "x1": {"distribution": "bernoulli", "threshold": 0},
        "some": {"distribution": "multinomial", "columns": ["x9", "x2", "x5", "x3"], "offsets": {1: 2}},
    }
    spec, before = {"target": "y", "features": features, "data": {"missing": [3]}}, X.data.copy()
    found = BayesClassifier(spec).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(found, BayesClassifier(spec).fit(X.toarray(), y).predict_proba(X.toarray()))
    np.testing.assert_array_equal(X.data, before)


def test_a_negative_count_is_refused_with_its_place():
    X = sparse.csr_array([[1, 0], [0, 2], [0, -1]])
    with pytest.raises(bayesdsl.DataError, match=r"column 'x1' has '-1\.0' in row 2"):
        BayesClassifier().fit(X, [0, 1, 1])


def test_lists_survive_being_passed_as_an_array():
    X = np.array([[None], [None]], object)
    X[0, 0], X[1, 0] = ["a", "a"], ["b"]
    ours = BayesClassifier({"target": "y", "features": {"tags": "multinomial"}}).fit(X, [0, 1])
    assert ours.model_.parameters("tags")["count"].to_list() == [2, 0, 0, 1]
