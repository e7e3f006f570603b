import datetime
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import PENGUINS, ROOT, fitted

import bayesdsl
from bayesdsl import SpecError


def test_the_lines_are_those_of_the_textbook():
    table = {"c": list("aaab" + "aabbbb"), "y": ["bad"] * 4 + ["good"] * 6}
    card = fitted({"c": {"distribution": "categorical", "smoothing": 0}}, table).scorecard(
        "good", 500, 1.5, 40
    )
    woe = [math.log((2 / 6) / (3 / 4)), math.log((4 / 6) / (1 / 4)), 0, 0]
    assert card["feature", "level", "count", "in_class"].rows() == [
        ("(base)", None, 10, 6),
        ("c", "a", 5, 2),
        ("c", "b", 5, 4),
        ("c", "(missing)", 0, 0),
        ("c", "(unseen)", 0, 0),
    ]
    assert card["woe"][1:].to_list() == approx(woe)
    assert card["points"].to_list() == approx([500, *(40 * own / math.log(2) for own in woe)])
    assert card["information_value"].sum() == approx((2 / 6 - 3 / 4) * woe[0] + (4 / 6 - 1 / 4) * woe[1])


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_a_rows_points_give_its_odds_exactly(label):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 200)
    table = pl.DataFrame(
        {name: (random.integers(0, 3, 200) + y).tolist() for name in "xcd"}
        | {"f": y + random.random(200) > 0.8}
    ).with_columns(y=y)
    table = table.with_columns(pl.when(random.random(200) > 0.1).then(name).alias(name) for name in "xcdf")
    features = {
        "x": {"distribution": "binned", "edges": [1], "raises": 1, "missing": "level", "weight": 0.5},
        "c": {"distribution": "categorical", "offsets": {1: 0.7}},
        "d": {"distribution": "categorical", "parents": ["c"], "offsets": {0: 0.2}},
        "f": "bernoulli",
        "idle": {"distribution": "gaussian", "column": "x", "weight": 0},
    }
    model = fitted(features, table.filter(pl.col("c").ne_missing(3)), prior={0: 0.9, 1: 0.1})
    points = {(feature, level): own for feature, level, _, own, *_ in model.scorecard(label).rows()}
    for (x, c, d, f, _), p in zip(table.rows(), model.predict_proba(table)[str(label)], strict=True):
        given = {None: "c is missing", 3: "c = (unseen)"}.get(c, f"c = {c}")
        lines = [
            ("x", "(missing)" if x is None else "≤ 1" if x <= 1 else "> 1"),
            ("c", {None: "(missing)", 3: "(unseen)"}.get(c, str(c))),
            ("d", f"{'(missing)' if d is None else d} given {given}"),
            ("f", "(missing)" if f is None else str(f).lower()),
        ]
        assert 50 * 2 ** (sum(points[line] for line in lines) / 20) == approx(p / (1 - p))


def test_more_classes_get_exact_points_or_none():
    model = fitted({"island": "categorical"}, PENGUINS, "species")
    card = model.scorecard("Adelie", base_odds=1).filter(level="Dream")
    p = model.predict_proba({"island": ["Dream"]})["Adelie"][0]
    assert 2 ** (card["points"][0] / 20) == approx(p / (1 - p))
    twice = {"island": "categorical", "again": {"distribution": "categorical", "column": "island"}}
    with pytest.raises(SpecError, match=r"against the classes 'Chinstrap', 'Gentoo' together.*'aliases'"):
        fitted(twice, PENGUINS, "species").scorecard("Adelie")
    joined = fitted(twice, PENGUINS, "species", aliases={"Gentoo": "Chinstrap"})
    card = joined.scorecard("Adelie", base_odds=1).filter(level="Dream")
    p = joined.predict_proba({"island": ["Dream"]})["Adelie"][0]
    assert 2 ** (card["points"].sum() / 20) == approx(p / (1 - p))


DAY = datetime.datetime(2024, 3, 1)


@pytest.mark.parametrize(
    ("feature", "values", "line"),
    [
        ({"edges": [249_999.99]}, [1, 3e5], "≤ 249999.99"),
        ({"bins": 2}, [1_234_567, 1_234_568], "≤ 1234567.5"),
        ({"bins": 2}, [0.1, 0.2], "≤ 0.15"),
        ({"bins": 2}, [-1.1, 1.2], "≤ 0.05"),
        ({"distribution": "bernoulli", "threshold": 0.1 + 0.2}, [0, 1], "≤ 0.30000000000000004"),
        ({"bins": 2}, [DAY, DAY.replace(day=3)], "≤ 2024-03-02"),
        ({"bins": 2}, [DAY.replace(hour=23), DAY.replace(day=2, hour=1)], "≤ 2024-03-02 00:00:00"),
        ({"edges": [0.0000017]}, [DAY, DAY], "≤ 1970-01-01 00:00:00.000001"),
    ],
)
def test_bounds_are_printed_exactly(feature, values, line):
    model = fitted({"x": {"distribution": "binned", **feature}}, {"x": values, "y": [0, 1]})
    assert model.scorecard(1)["level"][1] == line


def test_every_feature_that_cannot_be_tabled_is_named_with_advice():
    model = bayesdsl.compile(ROOT / "specs/churn.yaml").fit(ROOT / "examples/customers.csv")
    with pytest.raises(SpecError, match=r"(?s)'monthly_fee'.*declare 'binned'.*'last_ticket'.*'weight: 0'"):
        model.scorecard("no")
    certain = fitted({"c": {"distribution": "categorical", "smoothing": 0}}, {"c": ["a", "b"], "y": [0, 1]})
    with pytest.raises(SpecError, match=r"rules a class out at 'a'.*smoothing above 0"):
        certain.scorecard(1)
    with pytest.raises(SpecError, match="base odds must be a number above 0"):
        certain.scorecard(1, base_odds=0)


def test_a_written_scorecard_keeps_levels_as_text(cli):
    fitted({"c": "categorical"}, {"c": ["=1+1", "b"], "y": [0, 1]}).save("m.bayes")
    cli("show", "m.bayes", "--scorecard", 1, "--base-points", 300, "-o", "card.csv")
    assert pl.read_csv(Path("card.csv"))["level", "points"].row(0) == (None, 300)
    assert "c,'=1+1," in Path("card.csv").read_text()
    assert "is also an input" in cli("show", "m.bayes", "--scorecard", 1, "-o", "m.bayes", code=1).stderr
