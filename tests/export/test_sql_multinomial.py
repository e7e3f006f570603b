import numpy as np
import polars as pl
import pytest
from support import fitted

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

OFFSETS = {"offsets": {"A": 1.5, "B": -0.5}, "weight": 0.5}
TRAIN = [["red", "red", "it's"], ["a, b", "1.0"], ["a", "b", "NULL"], ["서울", "b"], []]
QUERY = [
    *TRAIN,
    None,
    [None],
    ["NULL"],
    ["a", "b"],
    ["a, b"],
    [" RED ", "new", "?", "", "1"],
    ["new"],
    ["a:"],
]


@pytest.mark.parametrize("smoothing", [1, 0])
@pytest.mark.parametrize("separator", [None, "::"])
def test_lists_and_separated_cells_agree(database, separator, smoothing):
    feature = {"distribution": "multinomial", "separator": separator, "smoothing": smoothing, **OFFSETS}
    model = fitted({"x": feature | {"missing_values": "?"}}, {"x": TRAIN, "y": [*"AABBB"]})
    query = pl.DataFrame({"x": QUERY})
    if separator:
        query = query.select(pl.col("x").list.join(separator))
    if database.dialect == "sqlite" and not separator:
        with pytest.raises(bayesdsl.SpecError, match=r"multinomial feature 'x'.*'separator'"):
            model.to_sql("sqlite", "t")
    else:
        database.assert_agrees(model, query)


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "smoothing"), [(300, 1), (3, 0)])
def test_columns_of_counts_agree(database, columns, smoothing):
    counts = np.random.default_rng(0).poisson(0.4, (8, columns)) / 2
    counts[0], counts[1, 0], counts[::2, 1], counts[3, 1] = 0, np.nan, 0, 1
    frame = pl.DataFrame(counts).fill_nan(None)
    feature = {"distribution": "multinomial", "columns": frame.columns, "smoothing": smoothing, **OFFSETS}
    database.assert_agrees(fitted({"x": feature}, frame.with_columns(y=pl.Series([*"AB"] * 4))), frame)


@pytest.mark.parametrize(
    ("options", "trained", "cells"),
    [
        ({"columns": ["x"]}, [1, 2], [1, -1]),
        ({"separator": ";", "missing": "error"}, ["a", "b"], ["a", " "]),
        ({"separator": ";"}, ["a", "b"], [["a"], ["b"]]),
        ({"missing": "error"}, [["a"], ["b"]], [["a"], None]),
    ],
)
def test_a_cell_that_cannot_be_scored_stops_the_query(database, options, trained, cells):
    if database.dialect == "sqlite" and isinstance(cells[0], list):
        pytest.skip("SQLite has no lists")
    model = fitted({"x": {"distribution": "multinomial", **options}}, {"x": trained, "y": ["A", "B"]})
    with pytest.raises(Exception, match="cannot take the value"):
        database.score(model, pl.DataFrame({"x": cells}))


def test_every_feature_adds_its_offsets_where_it_has_evidence(database):
    train = pl.DataFrame(
        {
            "n": [1.0, 2, 4, 7],
            "m": [3.0, 1, 4, 1],
            "c": [*"aabc"],
            "t": ["a b", "a", "c", "c d"],
            "y": [*"AABB"],
        }
    )
    features = {
        **{
            own: {"distribution": own, "column": "n"}
            for own in ("gaussian", "poisson", "binned", "kernel-density")
        },
        "c": {"distribution": "categorical"},
        "child": {"distribution": "bernoulli", "column": "m", "threshold": 2, "parents": ["c"]},
    }
    if database.dialect != "sqlite":
        features["t"] = {"distribution": "multinomial-text", "ngrams": [1, 2], "normalize": "l2"}
    model = fitted({name: own | OFFSETS | {"weight": 0.05} for name, own in features.items()}, train)
    query = {"n": [3.0, None, 4], "m": [2.0, 3, None], "c": ["a", "new", None], "t": ["a a new", "new", None]}
    database.assert_agrees(model, pl.DataFrame(query))
