import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import fitted

from bayesdsl import BayesDSLWarning, DataError, limits
from bayesdsl._utils.parallel import single_threaded_blas
from bayesdsl.distributions import multivariate

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(3, 300, p=[0.5, 0.3, 0.2])
X = np.einsum("ri,rij->rj", RANDOM.normal(size=(300, 3)), RANDOM.normal(size=(3, 3, 3))[Y]) + Y[:, None]
TABLE = pl.DataFrame(X, schema=list("abc")).with_columns(y=Y)
PRIOR = np.bincount(Y) / len(Y)


def model(table=TABLE, columns="abc", **options):
    return fitted(
        {"shape": {"distribution": "multivariate-gaussian", "columns": list(columns), **options}}, table
    )


def matrices(pooling, smoothing):
    own = np.array([np.cov(X[label == Y].T, bias=True) for label in range(3)])
    return (1 - pooling) * own + pooling * np.tensordot(PRIOR, own, 1) + smoothing * np.diag(X.var(axis=0))


def test_full_pooling_is_linear_discriminant_analysis():
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, Y).predict_proba(X)
    assert model(pooling=1, smoothing=0).predict_proba(TABLE).to_numpy() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("kept", [[0, 1, 2], [0, 2]])
@pytest.mark.parametrize(
    ("pooling", "smoothing", "freedom"), [(0, 0, None), (0.3, 0.05, None), (0.2, 1e-6, 4)]
)
@pytest.mark.filterwarnings("ignore:'b' is missing in nearly every row")
def test_the_density_is_scipys_also_without_a_column(pooling, smoothing, freedom, kept):
    query = TABLE if len(kept) == 3 else TABLE.with_columns(b=None)
    learned = model(pooling=pooling, smoothing=smoothing, degrees_of_freedom=freedom)
    for label, matrix in enumerate(matrices(pooling, smoothing)):
        shape = X[label == Y].mean(axis=0)[kept], matrix[np.ix_(kept, kept)]
        density = stats.multivariate_t(*shape, df=freedom) if freedom else stats.multivariate_normal(*shape)
        expected = density.logpdf(X[:, kept]) + np.log(PRIOR[label])
        assert learned.predict_joint_log_proba(query)[str(label)].to_numpy() == pytest.approx(
            expected, rel=1e-9
        )


def compute_marginals(x, query, pooling, smoothing, freedom):
    """Return SciPy's joint log-probability of the cells that each row of `query` has."""
    own = np.array([np.cov(x[label == Y].T, bias=True) for label in range(3)])
    shapes = (1 - pooling) * own + pooling * np.tensordot(PRIOR, own, 1) + smoothing * np.diag(x.var(axis=0))
    joint = np.tile(np.log(PRIOR), (len(query), 1))
    for row, kept in enumerate(~np.isnan(query)):
        for label, matrix in enumerate(shapes):
            shape = x[label == Y].mean(axis=0)[kept], matrix[np.ix_(kept, kept)]
            density = stats.multivariate_t(*shape, freedom) if freedom else stats.multivariate_normal(*shape)
            joint[row, label] += density.logpdf(query[row, kept])
    return joint


def score_wide(x, query, **options):
    names = list("abcdefghijkl"[: x.shape[1]])
    learned = model(pl.DataFrame(x, schema=names).with_columns(y=Y), names, **options)
    return learned.predict_joint_log_proba(pl.DataFrame(query, schema=names)).to_numpy()


@pytest.mark.parametrize(("pooling", "freedom"), [(0, None), (1, None), (0.3, 4), (1, 0.5)])
def test_scattered_gaps_and_a_common_pattern_give_scipys_marginals(pooling, freedom, monkeypatch):
    monkeypatch.setattr(multivariate, "_MIN_GAPS_IN_PATTERN", 12)
    monkeypatch.setattr(multivariate, "_GAP_BLOCK_NUMBERS", 200)
    random = np.random.default_rng(1)
    x = (random.normal(size=(300, 10)) @ random.normal(size=(10, 10)) + Y[:, None]) * np.geomspace(1, 30, 10)
    query = np.where(random.random((50, 10)) < np.linspace(0, 0.9, 50)[:, None], np.nan, x[:50])
    query[:, 0], query[::8, 1:] = x[:50, 0], [np.nan, np.nan, *x[0, 3:]]
    found = score_wide(x, query, pooling=pooling, smoothing=1e-4, degrees_of_freedom=freedom)
    assert found == pytest.approx(compute_marginals(x, query, pooling, 1e-4, freedom), rel=1e-10)


@pytest.mark.parametrize("freedom", [None, 4])
@pytest.mark.parametrize("gaps", [[0], [5], [0, 3], [0, 5], [1, 2, 5], [0, 1, 2, 4, 5]])
def test_gaps_that_cure_a_singular_matrix_lose_no_digits_to_it(gaps, freedom):
    x = np.random.default_rng(2).normal(size=(300, 6)) + Y[:, None]
    x[:, 5] = x[:, :3].sum(axis=1)
    query = x[:4] + 1
    query[:, gaps] = np.nan
    found = score_wide(x, query, smoothing=1e-11, degrees_of_freedom=freedom)
    assert found == pytest.approx(compute_marginals(x, query, 0, 1e-11, freedom), rel=1e-9)


def test_a_small_table_is_scored_without_the_threads_of_blas(monkeypatch):
    x, limited = np.random.default_rng(3).normal(size=(300, 40)), []
    learned = fitted({"x": "multivariate-gaussian"}, pl.DataFrame({"x": x, "y": Y}))
    convert = multivariate.JointDensity._convert_distances
    monkeypatch.setattr(
        multivariate.JointDensity,
        "_convert_distances",
        lambda *arguments: limited.append(single_threaded_blas._users) or convert(*arguments),
    )
    learned.predict(pl.DataFrame({"x": x}))
    learned.predict(pl.DataFrame({"x": x[:2]}))
    assert limited == [1, 0]


def test_a_partial_row_can_be_skipped_and_is_then_explained_as_missing():
    learned, row = model(partial="skip"), [{"a": 9, "b": None, "c": 9}]
    assert learned.predict_proba(row).row(0) == pytest.approx(PRIOR)
    assert learned.explain(row).filter(feature="shape")["status"][0] == "missing"


def test_a_constant_column_is_dropped_and_a_repeated_one_does_no_harm():
    table = TABLE.with_columns(k=5, d=pl.col("a"))
    expected = model().predict_proba(TABLE).to_numpy()
    assert model(table, "abck").predict_proba(table.with_columns(k=1e9)).to_numpy() == pytest.approx(expected)
    assert model(table, "abcd", smoothing=0).predict_proba(table).to_numpy() == pytest.approx(
        expected, abs=0.01
    )


def test_a_class_without_complete_rows_takes_the_overall_mean_with_a_warning():
    with pytest.warns(BayesDSLWarning, match="left out 2.% of them"):
        learned = model(TABLE.with_columns(b=pl.when(pl.col("y") < 2).then("b"))).parameters("shape")
    assert learned.filter(pl.col("class") == 2)["mean"].to_numpy() == pytest.approx(X[Y < 2].mean(axis=0))


def test_it_is_explained_in_words_and_ranked():
    learned = model()
    assert learned.explain([{"a": 1, "b": None, "c": 2.5}])["value"][-1] == "a 1, b missing, c 2.5"
    assert 0.5 < learned.importance()["importance"][0] < -PRIOR @ np.log2(PRIOR)


def test_too_many_covariances_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "COVARIANCES", 20)
    with pytest.raises(DataError, match="over the limit of 20 numbers"):
        model()
