import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import ROOT, fitted

import bayesdsl

CUSTOMERS = pl.read_csv(ROOT / "examples/customers.csv")
MODEL = bayesdsl.compile(ROOT / "specs/churn.yaml").fit(CUSTOMERS)


def test_an_explanation_is_tidy_and_shows_missing_and_unseen_values():
    model = fitted(
        {"c": "categorical", "t": "multinomial-text"}, {"c": ["a", "b"], "t": ["u u v", "v"], "y": ["A", "B"]}
    )
    terms = model.explain({"c": ["z", None], "t": ["u new u", ""]}, words=True)
    assert terms.columns == ["row", "feature", "value", "class", "contribution", "status"]
    assert terms.filter(pl.col("class") == "A").drop("class").rows() == [
        (0, "(prior)", None, approx(math.log(1 / 2)), "seen"),
        (0, "c", "z", 0, "unseen"),
        (0, "t", "new", 0, "unseen"),
        (0, "t", "u", approx(2 * math.log(3 / 5)), "seen"),
        (1, "(prior)", None, approx(math.log(1 / 2)), "seen"),
        (1, "c", None, 0, "missing"),
        (1, "t", None, 0, "missing"),
    ]


def test_reasons_are_the_largest_margins_in_the_explanation():
    rows = CUSTOMERS.head(50)
    annotated, terms = MODEL.annotate(rows, reasons=3), MODEL.explain(rows, words=True)
    terms = terms.filter(pl.col("feature") != "(prior)").pivot(
        "class", index=["row", "feature", "value"], values="contribution"
    )
    compared = 0
    for at, row in enumerate(annotated.iter_rows(named=True)):
        margin = (pl.col("yes") - pl.col("no")) * (1 if row["prediction"] == "yes" else -1)
        best = terms.filter(pl.col("row") == at).with_columns(margin=margin).filter(pl.col("margin") > 0)
        margins = {
            f"{f} has '{v}'" if f == "last_ticket" else f"{f} = {v}": m for _, f, v, _, _, m in best.rows()
        }
        given = [(row[f"reason_{n}"], row[f"evidence_{n}"]) for n in (1, 2, 3) if row[f"reason_{n}"]]
        assert [evidence for _, evidence in given] == approx(sorted(margins.values(), reverse=True)[:3])
        assert all(margins[reason] == approx(evidence) for reason, evidence in given)
        compared += len(given)
    assert compared >= len(rows)


def test_importance_is_in_bits_and_gives_ids_and_noise_none():
    random = np.random.default_rng(0)
    y = np.arange(4000) % 2
    table = {
        "exact": y,
        "x": random.normal(2 * y),
        "n": random.poisson(3, 4000),
        "t": [f"w{n} id{k}" for k, n in enumerate(random.integers(0, 2000, 4000))],
        "y": y,
    }
    features = {
        "n": "poisson",
        "t": "multinomial-text",
        "x": "gaussian",
        "exact": {"distribution": "bernoulli", "smoothing": 0},
    }
    bits = dict(fitted(features, table).importance()["feature", "importance"].rows())
    assert list(bits)[:2] == ["exact", "x"]
    assert bits == approx({"exact": 1, "x": 0.486, "n": 0, "t": 0}, abs=0.03)


def test_rare_words_do_not_crowd_out_telling_ones():
    text = [f"free rare{n} the" for n in range(30)] + ["hello the free"] + ["hello the"] * 30
    telling = fitted({"t": "multinomial-text"}, {"t": text, "y": ["spam"] * 30 + ["ham"] * 31}).importance(
        "t", top=1
    )
    assert telling["class", "value"].rows() == [("ham", "hello"), ("spam", "free")]


def test_a_feature_that_is_not_there_gets_a_suggestion():
    with pytest.raises(bayesdsl.SpecError, match="did you mean 'plan'"):
        MODEL.parameters("plna")


def test_the_notebook_view_escapes_markup():
    html = fitted({"<b>": "categorical"}, {"<b>": ["<script>", "x"], "y": ["<img>", "B"]})._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "<img>" not in html
