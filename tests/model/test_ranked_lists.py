import io

import numpy as np
import polars as pl
import pytest
from support import ROOT, fitted

import bayesdsl
from bayesdsl import DataError, SpecError, limits
from bayesdsl.model import scoring

CUSTOMERS = ROOT / "examples/customers.csv"


def listed(model, table, **options):
    model.write_predictions(table, written := io.BytesIO(), **options)
    return pl.read_csv(written.getvalue())


@pytest.mark.parametrize("top", [1, 25, 450, 9999, None])
def test_the_list_is_the_head_of_all_rows_sorted_with_ties_in_order(top, monkeypatch):
    model = fitted({"plan": "categorical", "autopay": "bernoulli"}, CUSTOMERS, "churned")
    every = listed(model, CUSTOMERS, keep="customer_id", reasons=2, reasons_for="yes")
    monkeypatch.setattr(scoring, "BATCH_ROWS", 40)
    found = listed(model, CUSTOMERS, keep="customer_id", reasons=2, rank="YES", top=top)
    assert found.equals(every.sort("p_yes", descending=True, maintain_order=True)[:top])


def test_rows_that_are_all_but_certain_are_still_ranked_and_impossible_ones_come_last():
    train = {"x": [0, 1, 10, 11], "c": list("abac"), "d": list("pqpr"), "y": [0, 0, 1, 1]}
    exact = {"distribution": "categorical", "smoothing": 0}
    model = fitted({"x": "gaussian", "c": exact, "d": exact}, train)
    query = {"x": [5, 100, 300, 200, -50], "c": list("baaaa"), "d": list("rpppp")}
    with pytest.warns(bayesdsl.BayesDSLWarning, match="no class can produce 1 row"):
        found = listed(model, query, keep="x", rank=1)
    assert found["x", "p_1"].rows() == [(300, 1), (200, 1), (100, 1), (-50, 0), (5, None)]


def test_files_of_different_types_and_no_rows_make_a_list(tmp_path):
    model = fitted({"x": "gaussian"}, {"x": [0, 1, 10, 11], "y": list("AABB")})
    pl.DataFrame({"id": ["a7"], "x": [6]}).write_csv(tmp_path / "1.csv")
    pl.DataFrame({"id": [8], "x": [9]}).write_parquet(tmp_path / "2.parquet")
    assert listed(model, sorted(tmp_path.iterdir()), keep="id", rank="B")["id"].to_list() == ["8", "a7"]
    assert listed(model, {"x": np.empty(0)}, rank="B", top=3).shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"top": 3}, SpecError, "say which class"),
        ({"rank": "yess"}, SpecError, "no class 'yess'; did you mean 'yes'"),
        ({"rank": "yes", "top": 0}, SpecError, "at least 1"),
        ({"rank": "yes", "cluster": "local"}, SpecError, "without a cluster"),
        ({"reasons_for": "yes"}, SpecError, "how many reasons"),
        ({"rank": "yes"}, DataError, "may have 100 rows; ask for a smaller top"),
    ],
)
def test_a_list_that_cannot_be_made_says_why(options, error, message, monkeypatch):
    monkeypatch.setattr(limits, "RANKED_CELLS", 300)
    with pytest.raises(error, match=message):
        listed(fitted({"plan": "categorical"}, CUSTOMERS, "churned"), CUSTOMERS, **options)
