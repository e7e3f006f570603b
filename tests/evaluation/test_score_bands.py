import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import fitted

import bayesdsl


def draw(rows, seed):
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.3).astype(int)
    columns = {name: random.integers(0, 4, rows) + y for name in "ab"}
    return pl.DataFrame({**columns, "w": random.integers(1, 4, rows), "y": y})


FEATURES = {"a": "categorical", "b": "categorical"}


@pytest.mark.parametrize("weighted", [False, True])
def test_bands_count_the_rows_whose_points_fall_in_them(weighted):
    model = fitted(FEATURES, draw(500, 0), **({"sample_weight": "w"} if weighted else {}))
    points, table = bayesdsl.Points(0, 500, 2, 30), draw(1000, 1)
    bands = bayesdsl.evaluate(model, table).score_bands(points)
    scored = model.annotate(table, points=points).with_columns(w=pl.col("w") if weighted else 1)
    all_bad, bad_so_far = scored["w"].dot(scored["y"]), 0
    for band in bands.to_dicts():
        rows = scored.filter(pl.col("points").is_between(band["low"] - 1e-6, band["high"] + 1e-6))
        weight, bad = rows["w"].sum(), rows["w"].dot(rows["y"])
        bad_so_far += bad
        assert band == approx(
            {
                "low": rows["points"].min(),
                "high": rows["points"].max(),
                "rows": weight,
                "bad_rate": bad / weight,
                "expected_bad_rate": rows["w"].cast(float).dot(rows["p_1"]) / weight,
                "share_of_bad": bad_so_far / all_bad,
            }
        )
    assert bands["rows"].sum() == scored["w"].sum()
    assert 8 <= len(bands) <= 10


def test_the_command_prints_the_bands_of_folds_without_a_card(cli, write):
    table = draw(600, 0)
    table.write_csv("rows.csv")
    write("s.yaml", "target: y\nfeatures: {a: gaussian, b: gaussian}")
    bands = pl.DataFrame(
        json.loads(cli("evaluate", "s.yaml", "rows.csv", "--points", 0, "--json").stdout)["score_bands"]
    )
    assert bands["rows"].sum() == approx(600)
    assert bands["rows"].dot(bands["bad_rate"]) == approx(table["y"].sum())
    assert bands["low"].is_sorted()
    printed = cli("evaluate", "s.yaml", "rows.csv", "--points", 0, "--base-points", 700).stdout
    assert f"{bands['low'][0] + 100:.1f} to {bands['high'][0] + 100:.1f}" in printed
    assert (
        "there is no class 'maybe'"
        in cli("evaluate", "s.yaml", "rows.csv", "--points", "maybe", code=1).stderr
    )
