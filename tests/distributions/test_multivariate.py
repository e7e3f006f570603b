import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import fitted

from bayesdsl import BayesDSLWarning, DataError, limits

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
