"""`show` speaks of columns, and each figure that it prints is the whole model's own."""

import json
import math
import re

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import ROOT, fitted

from bayesdsl.cli.effects import format_factor

TICKETS = ROOT / "examples/tickets.csv"


def make_table(rows=600):
    random = np.random.default_rng(0)
    plan, age = random.choice(["p1", "p2", "p3"], rows), random.integers(18, 70, rows)
    risk = (plan == "p1") * (age < 40) * 2.5 - 1.5
    leaves = random.random(rows) < 1 / (1 + np.exp(-risk))
    return {"plan": plan, "age": age, "spare": age % 2, "y": np.where(leaves, "leaves", "stays")}


@pytest.fixture
def model(cli):
    """A model in which `plan` is only a parent, and whose weight makes its ratios differ from the counts'."""
    features = {
        "plan": {"distribution": "categorical", "weight": 0},
        "spare": {"distribution": "categorical", "weight": 0},
        "age": {"distribution": "binned", "edges": [25, 32, 39, 50, 60], "parents": ["plan"], "weight": 0.5},
    }
    columns = {
        "plan": {"label": "Tariff", "levels": {"p1": "monthly"}, "changeable": True},
        "age": {"reason": False, "protected": True},
        "sex": {"protected": True},
    }
    trained = fitted(features, make_table(), columns=columns)
    trained.save("m.bayes")
    return trained


def get_effects(model, column, label="leaves"):
    return dict(model.effects(column).filter(pl.col("class") == label)["level", "effect"].rows())


def test_columns_are_ranked_and_a_parent_gets_its_part(cli, model):
    shown = json.loads(cli("show", "m.bayes", "--json").stdout)
    assert [(entry["column"], entry["share"]) for entry in shown["columns"]] == model.importance(by="column")[
        "column", "share"
    ].rows()
    assert {entry["column"] for entry in shown["columns"] if entry["share"] > 0.1} == {"age", "plan"}
    assert [entry["feature"] for entry in shown["features"]] == model.importance()["feature"].to_list()


def test_the_printed_ratios_are_the_effects_and_outline_the_whole_curve(cli, model):
    effects, text = get_effects(model, "age"), cli("show", "m.bayes", "--top", 4).stdout
    (line,) = re.findall(r"(?m)^age  importance .*\n  leaves  (.*)$", text)
    printed = {level: float(factor) for level, factor in re.findall(r"(.+?) ×([\d.]+)(?:, |$)", line)}
    assert len(printed) == 4
    assert printed == approx({level: math.exp(effects[level]) for level in printed}, rel=0.05)
    assert {"≤ 25", "> 60", max(effects, key=effects.get), min(effects, key=effects.get)} <= printed.keys()


def test_labels_and_marks_are_shown(cli, model):
    text = cli("show", "m.bayes").stdout
    assert re.search(r"(?m)^Tariff \(plan\)  importance \S+  changeable$", text)
    assert re.search(r"(?m)^age  importance \S+  protected, never a reason$", text)
    assert "Not used: spare, sex [protected]" in text


def test_a_column_is_printed_whole(cli, model):
    lines = cli("show", "m.bayes", "--column", "plan").stdout.splitlines()
    assert lines[0] == "Tariff: its effect on the log-odds of leaves against stays"
    printed = {cells[0]: float(cells[2]) for cells in map(str.split, lines[4:])}
    expected = {level.replace("p1", "monthly"): value for level, value in get_effects(model, "plan").items()}
    assert printed == approx(expected, abs=0.005)
    assert (
        json.loads(cli("show", "m.bayes", "--column", "age", "--json").stdout)
        == model.effects("age").to_dicts()
    )


def test_a_pair_is_printed_whole_within_the_width_of_the_terminal(cli, model, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    pair, effects = ("--column", "plan", "--column", "age"), model.effects(("plan", "age"))
    _, *blocks = cli("show", "m.bayes", *pair).stdout.strip().split("\n\n")
    assert len(blocks) > 1 and max(len(line) for block in blocks for line in block.splitlines()) <= 40
    grid = np.hstack([[line.split()[1:] for line in block.splitlines()[1:]] for block in blocks])
    assert grid.astype(float).ravel() == approx(
        effects.filter(pl.col("class") == "leaves")["effect"], abs=0.005
    )
    assert json.loads(cli("show", "m.bayes", *pair, "--json").stdout) == effects.to_dicts()


def test_with_more_classes_each_has_a_column(cli):
    trained = fitted(
        {"c": "categorical", "d": "categorical"},
        {"c": list("uuvvwu"), "d": list("ababab"), "y": list("AABBCC")},
    )
    trained.save("m.bayes")
    header, first, *_ = map(str.split, cli("show", "m.bayes", "--column", "c").stdout.splitlines()[3:])
    assert header == ["rows", "A", "B", "C"]
    assert [*map(float, first[2:])] == approx(
        trained.effects("c").filter(level="u")["effect"].to_list(), abs=0.005
    )
    assert "add nothing beyond" in cli("show", "m.bayes", "--column", "c", "--column", "d").stdout


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--column", "agee"], 1, "did you mean 'age'?"),
        (["--column", "age", "--column", "age"], 1, "two different ones"),
        (["--column", "age", "--by-term"], 2, "choose one of them"),
    ],
)
def test_a_bad_column_is_refused(cli, model, flags, code, said):
    assert said in cli("show", "m.bayes", *flags, code=code).stderr


CHARACTERS = {"distribution": "multinomial-text", "column": "message", "tokenizer": "char", "ngrams": [2, 5]}


@pytest.mark.parametrize(
    "features",
    [
        {"runs": CHARACTERS},
        {"runs": CHARACTERS | {"weight": 0.2, "offsets": {"billing": 1}}, "message": "multinomial-text"},
    ],
    ids=["ngrams-alone", "with-words"],
)
def test_text_is_shown_as_real_words_with_the_models_own_effect(cli, features):
    trained = fitted(features, TICKETS, target="team")
    trained.save("m.bayes")
    listed = json.loads(cli("show", "m.bayes", "--column", "message", "--top", 5, "--json").stdout)
    words = [entry["word"] for entry in listed]
    assert len(listed) == 5 * len(trained.classes) and max(map(len, words)) > 5
    assert set(words) <= set(
        re.findall(r"\w+", " ".join(pl.read_csv(TICKETS)["message"].drop_nulls()).lower())
    )
    lines = trained.explain({"message": words}, by="column").filter(column="message")
    for row, entry in enumerate(listed):
        scores = dict(lines.filter(row=row)["class", "contribution"].rows())
        assert entry["effect"] == approx(scores.pop(entry["class"]) - np.mean([*scores.values()]))
    text = cli("show", "m.bayes").stdout
    assert all(f"{entry['word']} {format_factor(entry['effect'])}" in text for entry in listed)


@pytest.mark.parametrize(
    ("feature", "cells", "expected"),
    [
        ({"distribution": "multinomial", "separator": ";"}, ["a b;c", "a b", "c;d", "d"], "a b"),
        (CHARACTERS | {"ngrams": [2, 2]}, ["漢字", "漢字", "かな", "かな"], "漢字"),
        (CHARACTERS | {"ngrams": [1, 1]}, ["a a", "a", "b", "b"], "a"),
    ],
    ids=["list", "unspaced", "single-characters"],
)
def test_what_has_no_words_stands_for_itself(cli, feature, cells, expected):
    fitted({"message": feature}, {"message": cells, "y": list("AABB")}).save("m.bayes")
    (column,) = json.loads(cli("show", "m.bayes", "--json").stdout)["columns"]
    assert [entry["value"] for entry in column["by_class"]["A"]] == [expected]


@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
@pytest.mark.parametrize(
    ("feature", "cells", "labels"),
    [
        (CHARACTERS, [None, None], "AB"),
        ("multinomial-text", ["u", "v"], "AA"),
        ("gaussian", [None, None], "AB"),
        ("categorical", [None, None], "AB"),
        ({"distribution": "categorical", "smoothing": 0}, ["u", "v"], "AB"),
        ({"distribution": "multinomial-text", "smoothing": 0}, ["u", "v"], "AB"),
        ("gaussian", [1, 2], "AA"),
    ],
)
def test_a_column_that_says_nothing_or_everything_is_shown(cli, feature, cells, labels):
    fitted({"message": feature}, {"message": cells, "y": list(labels)}).save("m.bayes")
    assert "message  importance" in cli("show", "m.bayes").stdout
    assert cli("show", "m.bayes", "--column", "message").stdout.startswith("message: ")


def test_a_factor_is_short_however_large_or_small():
    factors = [1.234, 2.54, 54.2, 0.0312, 4.2e9, 3e-8, math.inf]
    assert [format_factor(math.log(factor)) for factor in factors] == [
        *("×1.23", "×2.5", "×54", "×0.031", "×4e9", "×3e-8", "×>1e99")
    ]
