import datetime
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import PENGUINS, ROOT, fitted, make_card_model, name_card_lines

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
    table = table.with_columns(
        pl.when(pl.Series(random.random(200) > 0.1)).then(name).alias(name) for name in "xcdf"
    )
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


def read_printed_card(text):
    """The base points, and the points at the end of each line by its feature and level."""
    heading, *blocks = text.strip().split("\n\n")
    lines = {}
    for block in blocks:
        title, _, *rows = block.splitlines()
        for row in rows:
            level, *_, points = row.rsplit(None, 4)
            lines[title.split()[0], level] = int(points)
    return int(heading.split("start from ")[1].split(",")[0]), lines


@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_whole_points_are_the_printed_card_added_up_by_hand(cli):
    model, rows = make_card_model()
    model.save("m.bayes")
    rows.write_csv("rows.csv")
    scale = ["--base-points", 500, "--base-odds", 3, "--points-to-double", 15, "--whole-points"]
    base, lines = read_printed_card(cli("show", "m.bayes", "--scorecard", 0, *scale).stdout)
    by_hand = [base + sum(lines[line] for line in name_card_lines(*row)) for row in rows.rows()]
    cli("predict", "m.bayes", "rows.csv", "--points", 0, *scale, "--reasons", 1, "-o", "out.csv")
    written = pl.read_csv("out.csv")
    assert written.columns == ["prediction", "p_0", "p_1", "points", "reason_1", "evidence_1"]
    assert written["points"].dtype == pl.Int64
    assert written["points"].to_list() == by_hand

    points = bayesdsl.Points(0, 500, 3, 15, whole=True)
    assert model.annotate(rows.lazy(), points=points).collect()["points"].to_list() == by_hand
    assert [model.predict_record(row, points=points).points for row in rows[:20].to_dicts()] == by_hand[:20]
    unrounded = model.annotate(rows, points=bayesdsl.Points(0, 500, 3, 15))["points"]
    assert 0.5 < (unrounded - pl.Series(by_hand)).abs().max() <= 4 / 2


@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_unrounded_points_are_the_card_added_up_and_give_the_odds(tmp_path):
    model, rows = make_card_model()
    lines = {(feature, level): points for feature, level, _, points, *_ in model.scorecard(0).rows()}
    scored = model.annotate(rows, points=0, prefix="nb_")
    by_hand = [600 + sum(lines[line] for line in name_card_lines(*row)) for row in rows.rows()]
    assert scored["nb_points"].to_list() == approx(by_hand, abs=1e-9)
    assert (50 * 2 ** ((scored["nb_points"] - 600) / 20)).to_list() == approx(
        (scored["nb_p_0"] / scored["nb_p_1"]).to_list()
    )
    model.write_predictions(rows, tmp_path / "top.csv", points=0, rank=0, top=5)
    assert pl.read_csv(tmp_path / "top.csv")["points"].to_list() == approx(sorted(by_hand)[:-6:-1])
    assert model.predict_record(rows.row(0, named=True)).points is None


def test_points_that_cannot_be_given_are_refused(cli):
    table = {"x": [1.0, 2.0, 4.0, 7.0], "y": [0, 0, 1, 1]}
    smooth, binned = fitted({"x": "gaussian"}, table), fitted({"x": "binned"}, table)
    for ask in (
        lambda: smooth.annotate(table, points=1),
        lambda: smooth.predict_record({"x": 1.0}, points=1),
        lambda: smooth.to_sql("sqlite", "t", points=1),
    ):
        with pytest.raises(SpecError, match="has no bins or levels to put on a scorecard"):
            ask()
    with pytest.raises(bayesdsl.DataError, match="already has 'points'"):
        binned.annotate({"x": [1.0], "points": [3]}, points=1)
    with pytest.raises(SpecError, match="base_points must be a number, not '600'"):
        bayesdsl.Points("good", "600")
    with pytest.raises(SpecError, match="whole base points"):
        binned.scorecard(1, 600.5, whole=True)
    with pytest.raises(SpecError, match="whole points must stay below"):
        binned.scorecard(1, points_to_double=1e30, whole=True)
    binned.save("m.bayes")
    assert "add --points CLASS" in cli("predict", "m.bayes", "rows.csv", "--whole-points", code=2).stderr


def test_points_for_a_list_of_classes_are_refused():
    with pytest.raises(bayesdsl.SpecError, match="points are for one class"):
        bayesdsl.Points([0])
