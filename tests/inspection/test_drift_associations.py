import re

import numpy as np
import polars as pl
import pytest
from support import fitted

BINS = {"distribution": "binned", "edges": [-1.5, -1, -0.5, 0, 0.5, 1, 1.5]}
JOINT = {"both": {"distribution": "multivariate-gaussian", "columns": ["a", "b", "c"]}}
PARENTS = {"a": BINS | {"parents": ["b", "c"]}, "b": BINS, "c": BINS}


def table(rows, seed, r=0.7, share=0.5, gap=0):
    random = np.random.default_rng(seed)
    (a, noise, c), y = random.normal(size=(3, rows)), random.random(rows) < share
    return pl.DataFrame({"a": a + gap * y, "b": r * a + (1 - r * r) ** 0.5 * noise + gap * y, "c": c, "y": y})


def drifted(model, new):
    return dict(model.drift(new).features.filter("drifted")["feature", "message"].rows())


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (JOINT, r"^correlation of 'a', 'b' 0\.(69|7\d) → -?0\.0\d$"),
        (PARENTS, r"^'a', 'b' go together differently: a .* with b .* in \d+% of rows; \d+% in training$"),
    ],
)
def test_a_shuffled_column_is_found_though_each_column_alone_is_unchanged(features, words):
    model, new = fitted(features, table(2000, 0)), table(1000, 1)
    assert not drifted(model, new)
    shuffled = new.with_columns(pl.col("b").shuffle(0))
    (message,) = drifted(model, shuffled).values()
    assert re.search(words, message), message
    assert re.search("correlation of|go together", model.drift(shuffled).html)


def test_a_change_that_no_pair_of_columns_shows_is_found():
    def flags(seed, odd):
        b, c, y = np.random.default_rng(seed).random((3, 500)) < 0.5
        return {"a": b ^ c ^ odd, "b": b, "c": c, "y": y}

    features = {"a": {"distribution": "bernoulli", "parents": ["b", "c"]}, "b": "bernoulli", "c": "bernoulli"}
    model = fitted(features, flags(0, odd=False))
    assert not drifted(model, flags(1, odd=False))
    assert drifted(model, flags(1, odd=True))["a"].startswith("'a', 'b', 'c' go together differently")


@pytest.mark.parametrize("features", [JOINT, PARENTS])
@pytest.mark.filterwarnings("ignore:.*learns only from complete rows")
def test_rows_with_long_tails_and_gaps_raise_no_alarm(features):
    def wild(rows, seed):
        random = np.random.default_rng(seed)
        scale, gaps = pl.Series(random.lognormal(0, 1.2, rows)), pl.Series(random.random(rows) < 0.2)
        return table(rows, seed).with_columns(pl.col("a", "b") * scale, pl.when(~gaps).then("c"))

    for seed in range(10):
        model = fitted(features, wild(500, seed))
        assert not any(drifted(model, wild(rows, seed + rows)) for rows in (40, 1000))


def test_a_fault_in_a_parent_is_blamed_on_the_parent_alone():
    assert list(drifted(fitted(PARENTS, table(2000, 0)), table(1000, 1).with_columns(pl.col("b").abs()))) == [
        "b"
    ]


@pytest.mark.parametrize("features", [JOINT, PARENTS])
def test_a_correlation_that_came_from_the_class_shares_is_explained_by_them(features):
    result = fitted(features, table(3000, 0, r=0, gap=2)).drift(table(1000, 1, r=0, gap=2, share=1))
    assert result.drifted and result.summary.count("explain") == 1
    assert set(result.explained) == set(result.features.filter("drifted")["feature"])


@pytest.mark.parametrize("features", [JOINT, PARENTS])
def test_an_allowance_covers_how_its_column_goes_with_others_and_no_other_pair(features):
    model, new = fitted(features, table(2000, 0), columns={"c": {"expected_drift": 30}}), table(1000, 1)
    assert not drifted(model, new.with_columns(c="a"))
    assert drifted(model, table(1000, 1, r=0))


def test_the_positions_of_an_array_are_tested_too():
    def arrays(frame):
        return frame.select("y", v=pl.concat_list("a", "b", pl.lit(1.0)))

    model = fitted({"v": "multivariate-gaussian"}, arrays(table(1000, 0)))
    assert drifted(model, arrays(table(500, 1, r=-0.7)))["v"].startswith("correlation of 'v[0]', 'v[1]'")
