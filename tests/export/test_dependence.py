"""Features with parents, and multivariate gaussians."""

import itertools
import warnings

import numpy as np
import polars as pl
import pytest
from scipy import special, stats
from support import fitted

import bayesdsl
from bayesdsl.export.quadratic_form import MAX_MARGINAL_COLUMNS

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


def measurements(rows, columns, classes):
    random = np.random.default_rng(0)
    y = np.arange(rows) % classes
    x = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1)) + y[:, None] / classes
    return pl.DataFrame({f"x{at}": own for at, own in enumerate(x.T)} | {"y": y})


def group(frame, **options):
    return {"g": {"distribution": "multivariate-gaussian", "columns": frame.columns[:-1], **options}}


def test_a_parent_gives_the_known_answer(database):
    train = {"p": list("uuvvuuvv"), "c": list("aabbbbaa"), "y": list("AAAABBBB")}
    features = {
        "p": {"distribution": "categorical", "weight": 0},
        "c": {"distribution": "categorical", "parents": ["p"], "backoff": 2},
    }
    query = pl.DataFrame({"p": ["u", "v", None, "new", "u"], "c": ["a", "a", "a", "a", "new"]})
    posteriors = database.score(fitted(features, train), query)[2]
    assert [row[0] for row in posteriors] == pytest.approx([0.75, 0.25, 0.5, 0.5, 0.5])


@pytest.mark.slow
def test_many_features_with_parents_read_each_column_once(database):
    frame = measurements(600, 9, 3).with_columns(x0=(pl.col("x0") * 12).round().cast(pl.String))
    binned = {"distribution": "binned", "edges": [-1, 0, 1]}
    features = {"x0": "categorical"} | dict.fromkeys(frame.columns[1:-1], binned)
    for at in range(70):
        child = 1 + at % 8
        parents = ["x0", f"x{1 + (child + at // 8 % 7) % 8}"]
        features[f"f{at}"] = binned | {"column": f"x{child}", "parents": parents, "weight": 0.1}
    model = fitted(features, frame[:580])
    database.assert_agrees(model, frame[580:])
    alone = fitted({"x0": "categorical", "x1": binned}, frame[:580])
    for column in ('t."x0"', 't."x1"'):
        assert len({own.to_sql(database.dialect, "rows").count(column) for own in (model, alone)}) == 1


@pytest.mark.parametrize(
    "options", [{"span": 0.2}, {"backoff": 0}, {"weight": 0.5, "offsets": {1: 2}}], ids=str
)
def test_parents_with_many_levels_are_written_sparsely_and_agree(database, options):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {name: random.zipf(1.15, 2100) % 9000 for name in "abc"} | {"y": np.arange(2100) % 3}
    )
    frame = frame.with_columns(pl.col("a", "b", "c").replace(3, None), x=random.normal(size=2100))
    features = {name: {"distribution": "categorical", "weight": 0} for name in "bc"} | {
        "x": {"distribution": "binned", "edges": [-1, 0, 1]},
        "a": {"distribution": "categorical", "parents": ["b", "x", "c"], **options},
    }
    model = fitted(features, frame[:2000])
    assert len(model.to_sql(database.dialect, "t")) < 4_000_000
    database.assert_agrees(model, frame[1900:])


def test_smoothed_bins_with_parents_agree(database):
    frame = measurements(300, 3, 2)
    binned = {"distribution": "binned", "edges": [-1, 0, 0.5, 1], "span": 0.15}
    features = {"x0": binned | {"parents": ["x1", "x2"]}, "x1": binned, "x2": binned}
    database.assert_agrees(fitted(features, frame[:250]), frame[250:])


def test_too_many_combinations_are_refused_under_the_stated_limit(monkeypatch):
    monkeypatch.setattr(bayesdsl.limits, "SQL_COMBINATIONS", 20)
    features = {"p": "categorical", "c": {"distribution": "categorical", "parents": ["p"]}}
    model = fitted(features, {"p": list("uvw"), "c": list("abc"), "y": list("ABA")})
    with pytest.raises(bayesdsl.SpecError, match=r"'c'.* limit of 20 likelihoods"):
        model.to_sql("duckdb", "t")


@pytest.mark.parametrize("freedom", [None, 4])
def test_a_multivariate_gaussian_agrees_with_scipy(database, freedom):
    frame = measurements(90, 3, 3)
    model = fitted(group(frame, smoothing=0, degrees_of_freedom=freedom, partial="skip"), frame)
    logs = []
    for own in frame.partition_by("y", include_key=False):
        moments = own.to_numpy().mean(axis=0), np.cov(own.to_numpy().T, bias=True)
        density = (
            stats.multivariate_t(*moments, df=freedom) if freedom else stats.multivariate_normal(*moments)
        )
        logs.append(density.logpdf(frame.drop("y").to_numpy()))
    np.testing.assert_allclose(database.score(model, frame)[2], special.softmax(logs, axis=0).T, atol=1e-10)


@pytest.mark.parametrize("freedom", [None, 3, 1e6])
def test_partial_far_and_tiny_rows_agree_when_partial_ones_are_skipped(database, freedom):
    frame = measurements(60, 3, 2).with_columns(x2=1.0)
    options = {"degrees_of_freedom": freedom, "partial": "skip", "weight": 0.5, "offsets": {"1": 0.4}}
    query = {
        "x0": [0.3, None, None, 1e100, 5e-324],
        "x1": [0.1, 1, None, -1e100, 0],
        "x2": [None, 1, 1, 2, 1],
    }
    database.assert_agrees(fitted(group(frame, **options), frame), pl.DataFrame(query, strict=False))


@pytest.mark.parametrize("options", [{}, {"degrees_of_freedom": 3, "weight": 0.5, "offsets": {"1": 0.4}}])
def test_every_pattern_of_gaps_is_scored_as_in_python(database, options):
    frame = measurements(90, 4, 3)
    rows = [
        [None if gap else x for x, gap in zip(row, gaps, strict=True)]
        for row, gaps in zip(frame.drop("y").rows(), itertools.product([0, 1], repeat=4), strict=False)
    ]
    rows += [[1e100, None, -1e100, 0.0], [5e-324, None, None, 1e-200], rows[1]]
    query = pl.DataFrame(rows, frame.drop("y").schema, orient="row")
    with warnings.catch_warnings(action="error"):
        database.assert_agrees(fitted(group(frame, **options), frame), query)


@pytest.mark.slow
def test_the_widest_group_that_scores_gaps_agrees(database):
    frame = measurements(400, MAX_MARGINAL_COLUMNS, 2)
    query = frame.head(3).with_columns(x0=pl.Series([None, 1.0, 1.0]), x53=pl.Series([1.0, None, 1.0]))
    database.assert_agrees(fitted(group(frame, pooling=0.9), frame), query)


def test_a_wider_group_stops_on_a_row_with_gaps_and_export_warns(database):
    frame = measurements(400, MAX_MARGINAL_COLUMNS + 1, 2)
    model = fitted(group(frame, pooling=0.9), frame)
    with pytest.warns(bayesdsl.BayesDSLWarning, match="stop on a row with only some columns of 'g'"):
        database.assert_agrees(model, frame.head(2))
    with pytest.raises(Exception, match="cannot score a row with only some columns"):
        database.score(model, frame.head(2).with_columns(x1=pl.Series([1.0, None])))


@pytest.mark.slow
def test_a_group_of_sixty_columns_fits_in_one_query(database):
    frame = measurements(1040, 60, 26)
    model = fitted(group(frame, pooling=0.9, degrees_of_freedom=10, partial="skip"), frame)
    database.assert_agrees(model, frame.head(3))
