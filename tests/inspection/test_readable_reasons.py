"""Reasons for a named class, n-grams as words, shares, and which way a value points."""

import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support import PENGUINS, ROOT, fitted

import bayesdsl
from bayesdsl.inspection.explanation import explain_rows

CHARACTERS = {"distribution": "multinomial-text", "tokenizer": "char", "ngrams": [3, 3]}
TEXTS = {"t": ["ab cd", "ab ab, 漢字", "cd ef!", "ef 🙂 b"], "y": list("AABB")}


def test_reasons_may_favour_a_class_that_loses():
    model = bayesdsl.compile(ROOT / "specs/penguins.yaml").fit(PENGUINS)
    rows = pl.read_csv(PENGUINS)[:40]
    why, terms = model.annotate(rows, reasons=1, reasons_for="Chinstrap"), model.explain(rows)
    assert set(why["prediction"]) == {"Adelie"} and why["evidence_1"].count() > 10
    for row, found in enumerate(why.to_dicts()):
        own = terms.filter(pl.col("feature") != "(prior)", row=row).pivot(
            "class", index="feature", values="contribution"
        )
        best = (own["Chinstrap"] - own["Adelie"]).max()
        assert found["evidence_1"] == (approx(best) if best > 0 else None)


def test_the_command_explains_a_named_class_and_an_abstention(cli, write):
    fitted({"c": "categorical"}, {"c": list("aabb"), "y": list("AABB")}, abstain_below=0.6).save("m.bayes")
    write("q.csv", "c\na\nz\n")
    printed = cli("explain", "m.bayes", "q.csv", "--reasons-for", "B").stdout
    assert "B (25.0%) against A (75.0%); A is predicted" in printed
    assert "In all -1.10: A is 3.0 times as likely as B." in printed
    (verdict,) = json.loads(cli("explain", "m.bayes", "q.csv", "--row", 1, "--json").stdout)
    assert (verdict["prediction"], verdict["favoured"]) == (None, "A")


def test_an_ngram_is_shared_among_its_words_by_its_characters():
    model = fitted({"t": CHARACTERS}, TEXTS)
    terms = model.explain({"t": ["Ab cd"]}, words=True).pivot("class", index="value", values="contribution")
    margin = {value: a - b for value, a, b in terms.rows() if value}
    assert list(margin) == [" cd", "ab ", "b c"]
    found = model.annotate({"t": ["Ab cd"]}, reasons=3).row(0)[-6:]
    ab, cd = margin["ab "] + margin["b c"] / 2, margin[" cd"] + margin["b c"] / 2
    assert found == ("t has 'ab'", approx(ab), "t has 'cd'", approx(cd), None, None)


@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
@settings(max_examples=40)
@given(
    text=st.lists(st.sampled_from(["ab", "Cd,", "e", "漢字", "🙂", "!", "", "abcd" * 9]), max_size=5).map(
        " ".join
    ),
    options=st.fixed_dictionaries(
        {"ngrams": st.sampled_from([[1, 1], [1, 3], [2, 5]]), "normalize": st.sampled_from(["none", "l2"])},
        optional={"binary": st.just(True), "emoji": st.just(True), "stop_words": st.just(["e"])},
    ),
    with_words=st.booleans(),
)
def test_the_words_add_up_to_the_log_odds(text, options, with_words):
    features = {"t": CHARACTERS | options | {"offsets": {"A": 0.3}}}
    if with_words:
        features["words"] = {"distribution": "multinomial-text", "column": "t"}
    model, query = fitted(features, TEXTS), {"t": [text]}
    (verdict,) = explain_rows(model._fitted, query, [0], "A")
    joint = model.predict_joint_log_proba(query).row(0)
    assert sum(piece.log_odds for piece in verdict.evidence) == approx(joint[0] - joint[1])
    shown = [piece.value for piece in verdict.evidence if piece.value]
    assert len(shown) == len(set(shown))
    if "漢" not in text and "abcd" not in text:
        assert set(shown) <= {"ab", "cd", "e", "🙂", "!"}


def test_importance_has_shares():
    ranking = bayesdsl.compile(ROOT / "specs/penguins.yaml").fit(PENGUINS).importance()
    assert ranking["share"].to_list() == approx(
        (ranking["importance"] / ranking["importance"].sum()).to_list()
    )
    assert fitted({"c": "categorical"}, {"c": ["a", "a"], "y": [0, 1]}).importance()["share"][0] == 0


LOPSIDED = {"x": ["a"] * 3 + ["b"] * 37 + ["b"] * 2, "y": ["A"] * 40 + ["B"] * 2}
BUMPY = {"x": [1] * 8 + [2] * 2 + [3] * 10 + [1] * 2 + [2] * 8 + [3] * 9, "y": ["A"] * 20 + ["B"] * 19}


@pytest.mark.parametrize(
    ("feature", "table"),
    [
        ("categorical", LOPSIDED),
        ("multinomial-text", LOPSIDED),
        ({"distribution": "categorical", "offsets": {"B": 2}}, BUMPY),
        ({"distribution": "binned", "edges": [1, 2], "raises": "B"}, BUMPY),
    ],
)
def test_show_and_explain_agree_about_which_way_a_value_points(feature, table):
    model = fitted({"x": feature}, table)
    cells = {"≤ 1": 1, "(1, 2]": 2, "> 2": 3, "> 1": 3}
    listed = model.importance("x").rows()
    for label, value, _, _ in listed:
        terms = model.explain({"x": [cells.get(value, value)]}).filter(feature="x")
        assert terms.sort("contribution")["class"][-1] == label, value
    assert len(listed) == (0 if table is LOPSIDED else 1 if "offsets" in feature else 2)


def test_a_child_is_compared_among_rows_with_the_same_parents():
    table = {
        "p": list("u" * 8 + "v" * 2 + "u" * 2 + "v" * 8),
        "c": list("ab" * 10),
        "y": list("A" * 10 + "B" * 10),
    }
    model = fitted({"p": "categorical", "c": {"distribution": "categorical", "parents": ["p"]}}, table)
    assert model.importance("p")["ratio"][0] == approx((0.8 + 0.05) / (0.2 + 0.05))
    assert model.importance("c").is_empty()


def test_a_long_run_among_words_is_one_reason_and_a_short_text_is_not_unseen():
    model = fitted({"t": CHARACTERS}, TEXTS)
    long, short = explain_rows(model._fitted, {"t": ["ef " + "ab," * 20 + "x", "ab"]}, [0, 1], None)
    assert {piece.value for piece in long.evidence} == {None, "ef", "ab," * 10 + "..."}
    assert "t has nothing to count" in [piece.words for piece in short.evidence]


def test_a_text_that_one_class_alone_has_lists_its_words():
    model = fitted({"t": "multinomial-text"}, {"t": ["gone gone gone away", None], "y": list("AB")})
    assert model.importance("t")["class", "value"].rows() == [("A", "gone")]
