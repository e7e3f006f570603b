"""A column of arrays, such as an embedding, as the numbers of a multivariate gaussian."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, SpecError, limits
from bayesdsl.io import table as table_module

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(3, 120)
X = (RANDOM.normal(size=(120, 5)) @ RANDOM.normal(size=(5, 5)) + Y[:, None]).astype(np.float32)
TABLE = pl.DataFrame({"e": X, "y": Y})
FEATURES = {"e": "multivariate-gaussian"}
SPEC = {"target": "y", "features": FEATURES}


def score(model, table=TABLE):
    return model.predict_joint_log_proba(table).to_numpy()


def with_options(table, **options):
    return fitted({"e": {"distribution": "multivariate-gaussian", **options}}, table)


def with_row(row, array):
    arrays = X.tolist()
    arrays[row] = array
    return {"e": arrays, "y": Y}


@pytest.mark.parametrize("options", [{}, {"pooling": 1, "degrees_of_freedom": 4}, {"partial": "skip"}])
def test_the_scores_are_those_of_separate_columns_also_with_gaps_and_missing_arrays(options):
    x = X.copy()
    x[3, 1] = x[7, [0, 4]] = x[9] = np.nan
    x[:, 2] = np.where(np.isnan(x[:, 2]), np.nan, 1.5)
    columns = pl.DataFrame(x, schema=list("abcdf")).with_columns(y=Y)
    arrays = {"e": [None if row == 9 else array for row, array in enumerate(x)], "y": Y}
    expected = score(with_options(columns, columns=list("abcdf"), **options), columns)
    assert score(with_options(arrays, **options), arrays) == pytest.approx(expected, rel=1e-12)


def write(path, method):
    method(TABLE.cast({"e": pl.List(pl.Float64)}), path)
    return path


@pytest.mark.parametrize(
    "make",
    [
        lambda _: TABLE.cast({"e": pl.List(pl.Float32)}).lazy(),
        lambda _: pa.table({"e": pa.FixedSizeListArray.from_arrays(X.ravel(), 5), "y": Y}),
        lambda _: pd.DataFrame({"e": list(X), "y": Y}),
        lambda _: {"e": X, "y": Y},
        lambda _: [{"e": array.tolist(), "y": label} for array, label in zip(X, Y, strict=True)],
        lambda folder: write(folder / "rows.parquet", pl.DataFrame.write_parquet),
        lambda folder: write(folder / "rows.jsonl", pl.DataFrame.write_ndjson),
    ],
)
def test_every_container_gives_the_same_model(make, tmp_path):
    table = make(tmp_path)
    assert score(fitted(FEATURES, table), table) == pytest.approx(score(fitted(FEATURES, TABLE)), rel=1e-12)


def test_parts_add_up_and_survive_a_file_even_if_one_has_no_array(tmp_path, monkeypatch):
    blank = {"e": [None] * 3, "y": [0, 1, 2]}
    expected = score(fitted(FEATURES, pl.concat([TABLE, pl.DataFrame(blank)], how="vertical_relaxed")))
    monkeypatch.setattr(table_module, "_MAX_ARRAY_ELEMENTS", 100)
    fitted(FEATURES, blank).save(tmp_path / "model")
    assert bayesdsl.load_model(tmp_path / "model").predict_proba(TABLE).to_numpy() == pytest.approx(1 / 3)
    total = bayesdsl.load_model(tmp_path / "model").update(TABLE[:50]).merge(fitted(FEATURES, TABLE[50:]))
    total.save(tmp_path / "total")
    assert score(bayesdsl.load_model(tmp_path / "total")) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("cell", [X[0], X[0].tolist(), tuple(X[0].tolist())])
def test_a_record_is_scored_as_its_row_is(cell):
    model = fitted(FEATURES, TABLE)
    expected = model.predict_proba(TABLE).row(0)
    assert tuple(model.predict_record({"e": cell}).probabilities.values()) == pytest.approx(expected)
    assert model.predict_proba({"e": cell}).rows() == [pytest.approx(expected)]


def test_a_wrong_width_is_named_with_its_row_wherever_it_turns_up(tmp_path):
    with pytest.raises(DataError, match=r"in row 0 .* has 2 numbers, but other rows have 5 \(1 such"):
        fitted(FEATURES, with_row(0, [1.0, 2.0]))
    narrow = pl.DataFrame({"e": X[:, :4], "y": Y})
    TABLE.write_parquet(tmp_path / "a.parquet")
    narrow.write_parquet(tmp_path / "b.parquet")
    with pytest.raises(DataError, match=r"b.parquet: .* in row 0 .* 4 numbers, but other rows have 5 \(120"):
        fitted(FEATURES, tmp_path)
    model = fitted(FEATURES, TABLE)
    for use in (
        model.predict,
        model.update,
        model.drift,
        lambda rows: bayesdsl.evaluate(SPEC, TABLE, test=rows),
    ):
        with pytest.raises(DataError, match=r"in row 0 .* has 4 numbers, but training had 5"):
            use(narrow)
    with pytest.raises(DataError, match="has 0 numbers, but training had 5"):
        model.predict_record({"e": []})
    with pytest.raises(DataError, match="'e' has arrays of 5 numbers in some tables and of 4 in others"):
        model.merge(fitted(FEATURES, narrow))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_row(4, [0, 1, np.inf, 3, 4]), "in row 4 .* with an element which is beyond"),
        ({"e": X[:, 0], "y": Y}, "which is not an array of numbers .* list columns of numbers in 'columns'"),
        ({"e": [["a"], ["b"]], "y": [0, 1]}, "whose elements are not numbers"),
        ({"e": [[], []], "y": [0, 1]}, "which has no numbers"),
        ({"e": np.ones((2, 4097)), "y": [0, 1]}, "has 4,097 numbers, over the limit of 4,096"),
        ({"e": np.ones((4, 4096)), "y": [0, 1, 2, 3]}, "4,096 × 4,096 for each of 4 classes"),
    ],
)
def test_what_cannot_be_counted_is_refused(table, message):
    with pytest.raises(DataError, match=message):
        fitted(FEATURES, table)


def test_an_array_among_columns_is_told_how_to_declare_it():
    with pytest.raises(DataError, match="with 'column' and no 'columns'"):
        with_options(TABLE, columns=["e"])


@pytest.mark.parametrize(("pooling", "freedom"), [(1, None), (0.5, 3)])
def test_gaps_in_a_wide_array_give_the_marginal_density(pooling, freedom):
    random, y = np.random.default_rng(1), np.arange(300) % 2
    x = random.normal(size=(300, 70)) @ random.normal(size=(70, 70)) + y[:, None]
    model = with_options({"e": x, "y": y}, pooling=pooling, smoothing=0.1, degrees_of_freedom=freedom)
    own = [np.cov(x[y == label].T, bias=True) for label in (0, 1)]
    query = np.where(random.random((4, 70)) < [[0.03], [0.1], [0.4], [0.8]], np.nan, x[:4])
    for row, found in zip(query, score(model, {"e": query}), strict=True):
        kept = ~np.isnan(row)
        for label in (0, 1):
            matrix = (
                (1 - pooling) * own[label] + pooling * np.mean(own, axis=0) + 0.1 * np.diag(x.var(axis=0))
            )
            shape = (x[y == label].mean(axis=0)[kept], matrix[np.ix_(kept, kept)])
            density = stats.multivariate_t(*shape, freedom) if freedom else stats.multivariate_normal(*shape)
            assert found[label] == pytest.approx(np.log(0.5) + density.logpdf(row[kept]), rel=1e-10)


def test_it_is_explained_and_ranked_as_one_column():
    table = with_row(1, None)
    table["e"][0] = [0.52849, np.nan, 1, 2, 3]
    model = fitted(FEATURES, table)
    for view, name in (("term", "feature"), ("column", "column")):
        lines = model.explain(table, by=view).filter(pl.col(name) == "e", pl.col("class") == 0)
        assert lines["value"][:2].to_list() == ["[0.528, missing, ... 5 numbers]", None]
        assert model.importance(by=view)[name].to_list() == ["e"]
    assert model.parameters("e")["column"][:2].to_list() == ["e[0]", "e[1]"]
    with pytest.raises(SpecError, match="'e' holds arrays, so it has no steps"):
        model.effects("e")
    with pytest.raises(SpecError, match="the column of arrays 'e' cannot be exported"):
        model.to_sql("duckdb", "rows")


def test_drift_names_the_position_that_moved():
    model = fitted(FEATURES, TABLE)
    assert not model.drift(TABLE).drifted
    drift = model.drift({"e": X + np.array([0, 0, 0, 5, 0])})
    assert drift.drifted
    assert "e[3]" in str(drift.features.rows())


def test_cross_validation_agrees_with_separate_columns():
    columns = pl.DataFrame(X, schema=list("abcdf")).with_columns(y=Y)
    spec = {"target": "y", "features": {"e": {"distribution": FEATURES["e"], "columns": list("abcdf")}}}
    assert bayesdsl.evaluate(SPEC, TABLE).log_loss == pytest.approx(bayesdsl.evaluate(spec, columns).log_loss)


def make_embeddings(rows, width):
    """Return unit vectors with a common offset and a slowly decaying spectrum, and their labels."""
    random, spread = np.random.default_rng(0), np.arange(1, width + 1) ** -0.5
    y = random.integers(0, 3, rows)
    x = (random.normal(size=(rows, width)) + 0.2 * random.normal(size=(3, width))[y] + 1) * spread
    x = x @ np.linalg.qr(random.normal(size=(width, width)))[0]
    return x / np.linalg.norm(x, axis=1, keepdims=True), y


def test_with_fewer_rows_than_numbers_init_is_as_good_as_shrunken_discriminant_analysis():
    x, y = make_embeddings(1120, 256)
    train = {"e": x[:120], "y": y[:120]}
    found = bayesdsl.compile(bayesdsl.infer_spec(train, "y")).fit(train).predict_proba({"e": x[120:]})
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(x[:120], y[:120])
    assert log_loss(y[120:], found) < log_loss(y[120:], peer.predict_proba(x[120:]))
    assert (found.to_numpy().argmax(axis=1) == y[120:]).mean() > peer.score(x[120:], y[120:]) - 0.02
    with pytest.warns(BayesDSLWarning, match="covariance matrix of 256 numbers from .* rows, too few"):
        fitted(FEATURES, train)


def test_init_leaves_out_arrays_that_are_over_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "ARRAY_WIDTH", 4)
    written = bayesdsl.infer_spec(TABLE.with_columns(z=Y % 2 + X[:, 0]), "y").to_yaml()
    assert "e: left out, arrays of 5 numbers, over the limit of 4" in written


@pytest.mark.slow
def test_tuning_keeps_the_feature_and_the_report_names_it(tmp_path):
    tuned = bayesdsl.tune(SPEC, TABLE).spec
    assert tuned.features["e"].weight > 0
    assert tuned.features["e"].columns is None
    bayesdsl.report(tuned, TABLE).save(tmp_path / "report.html")
    assert "It holds arrays" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_laws_hold_against_the_exact_reference():
    outcomes = bayesdsl.check(SPEC, data=TABLE, examples=15)
    assert [outcome for outcome in outcomes if outcome.status == "failed"] == []
    assert {outcome.name: outcome.status for outcome in outcomes}[
        "log_space_matches_linear_space"
    ] == "passed"


def test_a_claim_is_searched_and_not_proved():
    claims = [{"class": 0, "ignores": "e"}, {"class": 0, "given": {"e": None}, "at_most": 0.9}]
    broken, unproved = bayesdsl.check(SPEC | {"expectations": claims}, data=TABLE, expectations_only=True)
    assert (broken.status, unproved.status) == ("failed", "unproved")
    assert "'e' holds arrays" in unproved.detail


def test_arrays_in_a_related_table_are_refused_by_the_spec():
    with pytest.raises(SpecError, match="from which arrays are not read"):
        bayesdsl.compile({"target": "y", "related": {"p": {"key": "k"}}, "features": {"p.e": FEATURES["e"]}})


def test_a_wide_array_without_smoothing_or_enough_rows_has_finite_scores():
    x, y = make_embeddings(30, 80)
    with pytest.warns(BayesDSLWarning, match="too few"):
        model = with_options({"e": x, "y": y}, smoothing=0)
    assert model.predict({"e": x}).to_list() == y.tolist()
