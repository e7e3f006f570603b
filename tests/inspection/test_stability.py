import json
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import fitted, make_card_model

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


def psi(before, after):
    return sum((q - p) * math.log(q / p) for p, q in zip(before, after, strict=True))


def read(result, column):
    return result.psi.row(by_predicate=pl.col("column") == column, named=True)


def test_psi_is_the_formula_over_the_models_bins_and_missing_values():
    training = {"x": [1] * 50 + [2] * 30 + [3] * 10 + [None] * 10, "y": [0, 1] * 50}
    model = fitted({"x": {"distribution": "binned", "edges": [1, 2, 9]}}, training)
    row = read(model.drift({"x": [1] * 10 + [2] * 10 + [2.5] * 20 + [None] * 10}), "x")
    assert row["psi"] == approx(psi([0.5, 0.3, 0.1, 0.1], [0.2, 0.2, 0.4, 0.2]))
    assert (row["bins"], row["by_chance"]) == (4, approx(3 * (1 / 100 + 1 / 50)))


def test_a_bin_that_is_empty_on_one_side_gets_half_a_row():
    model = fitted({"c": "categorical"}, {"c": ["a"] * 60 + ["b"] * 38 + ["c"] * 2, "y": [0, 1] * 50})
    # Of 20 rows, less than half of one was expected at "c", so its absence adds nothing.
    result = model.drift({"c": ["a"] * 15 + ["new"] * 5})
    assert read(result, "c")["psi"] == approx(psi([0.6, 0.38, 0.5 / 100], [0.75, 0.5 / 20, 0.25]))


@pytest.mark.parametrize("least", [1, 2])
def test_rare_pruned_and_unseen_levels_share_a_bin(least):
    training = {"c": ["a"] * 150 + [f"id{n}" for n in range(50)], "y": [0, 1] * 100}
    model = fitted({"c": {"distribution": "categorical", "min_count": least}}, training)
    row = read(model.drift({"c": ["a"] * 50 + [f"id{n}" for n in range(25, 75)]}), "c")
    assert (row["psi"], row["bins"]) == (approx(psi([0.75, 0.25], [0.5, 0.5])), 2)


def test_the_training_rows_have_no_psi_whatever_their_bins_parents_or_class_weights():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 3000)
    table = pl.DataFrame(
        {
            "x": random.normal(y),
            "c": random.integers(0, 3, 3000) + y,
            "k": y * random.integers(0, 2, 3000),
            "w": 1 + 9 * y,
            "y": y,
        }
    )
    features = {
        "x": "binned",
        "k": {"distribution": "categorical", "weight": 0},
        "c": {"distribution": "categorical", "parents": ["k"]},
    }
    for options, rows in [
        ({}, table),
        ({"sample_weight": "w"}, table),
        ({"sample_weight": "w"}, table.drop("w")),
    ]:
        assert fitted(features, table, **options).drift(rows).psi["psi"].to_list() == approx(
            [0, 0, 0], abs=1e-9
        )


def test_the_score_and_a_gaussian_have_a_psi_only_against_a_baseline(cli):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 1000)
    old = pl.DataFrame({"u": random.normal(y), "v": random.normal(y), "y": y})
    new = pl.DataFrame({"u": random.normal(1, 1, 400), "v": random.normal(0.5, 1, 400)})
    model = fitted({"u": "gaussian", "v": "gaussian"}, old)
    alone = model.drift(new)
    assert (alone.score_psi, alone.psi["psi"].to_list()) == (None, [None, None])

    def by_deciles(before, after):
        edges = np.sort(before)[99:900:100]
        return psi([0.1] * 10, np.bincount(np.digitize(after, edges, right=True)) / len(after))

    result = model.drift(new, baseline=old)
    assert result.score_psi == approx(by_deciles(*(model.predict_proba(rows)["1"] for rows in (old, new))))
    assert read(result, "u")["psi"] == approx(by_deciles(old["u"], new["u"]))
    assert result.features.equals(alone.features)

    model.save("m.bayes")
    old.write_csv("old.csv")
    new.write_csv("new.csv")
    command = ["drift", "m.bayes", "new.csv", "--baseline", "old.csv"]
    assert json.loads(cli(*command, "--json", code=3).stdout)["score_psi"] == approx(result.score_psi)
    sentence = f"The PSI of the score is {result.score_psi:.3f}."
    assert sentence in cli(*command, "-o", "page.html", code=3).stdout
    assert sentence in Path("page.html").read_text()


def test_a_baseline_takes_the_place_of_the_training_counts():
    model, rows = make_card_model()
    assert read(model.drift(rows), "c")["psi"] > 0.25
    result = model.drift(rows, baseline=rows.reverse())
    assert [*result.psi["psi"], result.score_psi] == approx([0] * 5, abs=1e-12)
