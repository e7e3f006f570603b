"""Reasons and the `explain` command speak of columns, in the user's words, and keep back what they must."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from support import fitted

import bayesdsl
from bayesdsl.inspection.explanation import explain_rows

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


def make_table(rows=120):
    random = np.random.default_rng(0)
    y = np.arange(rows) % 3
    notes = np.array(["late again", "paid early", "late fee paid", "moved house"])
    return pl.DataFrame(
        {
            "age": np.round(random.normal(35 + 8 * y, 6)),
            "debt": np.round(random.lognormal(3 - y / 2, 0.5), 1),
            "code": np.array(["A11", "A12", "A13", "A14"])[y + random.integers(0, 2, rows)],
            "owner": random.random(rows) < (1 + y) / 4,
            "note": notes[y + random.integers(0, 2, rows)],
            "milk": random.poisson(1 + y),
            "eggs": random.poisson(3 - y),
            "y": np.array(["a", "b", "c"])[y],
        }
    ).with_columns(pl.when(pl.int_range(rows) % 7 != index).then(pl.col(name)) for index, name in GAPS)


GAPS = list(enumerate(["age", "code", "note", "owner"]))
TABLE = make_table()
FEATURES = {
    "years": {"distribution": "binned", "column": "age", "edges": [35, 45], "offsets": {"a": 0.4}},
    "kind": {"distribution": "categorical", "column": "code", "parents": ["years"], "weight": 0.7},
    "owns": {"distribution": "bernoulli", "column": "owner", "parents": ["kind"]},
    "size": {"distribution": "multivariate-gaussian", "columns": ["debt", "log_age"]},
    "burden": "gaussian",
    "words": {"distribution": "multinomial-text", "column": "note", "offsets": {"b": 0.2}},
    "runs": {"distribution": "multinomial-text", "column": "note", "tokenizer": "char", "ngrams": [2, 3]},
    "basket": {"distribution": "multinomial", "columns": ["milk", "eggs"]},
    "milk": "poisson",
}
DERIVED = {"log_age": "ln(age)", "burden": "debt / log_age"}
VIEWS = pytest.mark.parametrize("by", ["column", "term"])


def describe(**columns):
    with pytest.warns(bayesdsl.BayesDSLWarning, match="only from complete rows"):
        return fitted(FEATURES, TABLE, derived=DERIVED, columns=columns)


MODEL = describe()


def list_reasons(model, rows=TABLE, reasons=20, **options):
    """Return each row's reasons as pairs of words and evidence."""
    found = model.annotate(rows, reasons=reasons, **options)[:, -2 * reasons :].rows()
    return [[pair for pair in zip(row[::2], row[1::2], strict=True) if pair[0]] for row in found]


def test_reasons_are_the_margins_of_the_explanation_by_column_and_name_each_once():
    lines = MODEL.explain(TABLE, by="column", words=True).filter(pl.col("column") != "(prior)")
    lines = lines.pivot("class", index=["row", "column", "value"], values="contribution")
    posterior, named = MODEL.predict_proba(TABLE), set()
    for row, given in enumerate(list_reasons(MODEL, reasons_for="b")):
        rival = max("ac", key=lambda label: posterior[label][row])
        expected = {
            f"{column} is missing"
            if value is None
            else f"note has '{value}'"
            if column == "note"
            else f"{column} = {value}": margin
            for column, value, margin in lines.filter(row=row)
            .select("column", "value", pl.col("b") - pl.col(rival))
            .rows()
            if margin > 1e-12
        }
        assert [evidence for _, evidence in given] == approx(sorted(expected.values(), reverse=True))
        assert dict(given) == approx(expected)
        named |= {words.split()[0] for words, _ in given}
    assert named == {"age", "debt", "code", "owner", "note", "milk", "eggs", "burden"}


def test_words_by_column_add_up_to_their_column_and_are_not_ngrams():
    whole, words = (MODEL.explain(TABLE, by="column", words=flag) for flag in (False, True))
    keys = ["row", "column", "class"]
    summed = words.group_by(keys, maintain_order=True).agg(pl.col("contribution").sum())
    assert summed[keys].equals(whole[keys])
    assert summed["contribution"].to_list() == approx(whole["contribution"].to_list())
    assert set(words.filter(column="note")["value"]) == {None, *" ".join(TABLE["note"].drop_nulls()).split()}


@VIEWS
@pytest.mark.parametrize("reasons_for", [None, "c"])
def test_a_record_has_the_reasons_that_it_has_in_a_batch(by, reasons_for):
    model = describe(code={"label": "Account", "levels": {"A11": "overdrawn"}}, debt={"reason": False})
    rows = TABLE.head(15)
    batch = list_reasons(model, rows, 3, by=by, reasons_for=reasons_for)
    assert sum(map(len, batch)) > len(rows)
    for record, expected in zip(rows.to_dicts(), batch, strict=True):
        answer, plain = (
            model.predict_record(record, reasons=3, by=by, reasons_for=reasons_for),
            model.predict_record(record),
        )
        assert list(answer.reasons) == [(words, approx(evidence)) for words, evidence in expected]
        assert (answer.prediction, answer.probabilities) == (plain.prediction, approx(plain.probabilities))
        assert plain.reasons == ()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"reasons": -1}, "from 0 to 100"),
        ({"reasons": "3"}, "from 0 to 100"),
        ({"reasons_for": "a"}, "how many reasons"),
        ({"by": "term"}, "how many reasons"),
        ({"reasons": 1, "reasons_for": "z"}, "no class 'z'"),
        ({"reasons": 1, "by": "feature"}, "'term' or 'column'"),
    ],
)
def test_a_bad_request_for_reasons_is_refused(options, said):
    with pytest.raises(bayesdsl.SpecError, match=said):
        MODEL.predict_record(TABLE.row(0, named=True), **options)


def test_reasons_use_the_labels_and_the_names_of_levels():
    model = describe(
        code={"label": "Account", "levels": {"a11": "overdrawn"}},
        owner={"label": "Home", "levels": {1: "owned", 0: "rented"}},
        note={"label": "Remark"},
        eggs={"label": "Hen's eggs"},
    )
    by_column, by_term = (
        {words for row in list_reasons(model, by=by) for words, _ in row} for by in ("column", "term")
    )
    assert {
        "Account = overdrawn",
        "Account = A13",
        "Home = rented",
        "Remark has 'late'",
        "Hen's eggs = 4",
    } <= by_column
    assert {
        "Home = rented, given Account = overdrawn",
        "Remark has 'late'",
        "basket has Hen's eggs",
    } <= by_term
    assert not [words for words in by_column | by_term if "A11" in words or "code" in words]


@pytest.mark.parametrize(
    ("column", "by", "left"),
    [
        ("age", "column", {"debt", "code", "owner", "note", "milk", "eggs"}),
        ("age", "term", {"owns", "words", "basket", "milk"}),
        ("log_age", "column", {"debt", "code", "owner", "note", "milk", "eggs"}),
        ("note", "column", {"age", "debt", "code", "owner", "burden", "milk", "eggs"}),
        ("note", "term", {"years", "kind", "owns", "size", "burden", "basket", "milk"}),
        ("eggs", "column", {"age", "debt", "code", "owner", "burden", "milk", "note"}),
        ("eggs", "term", {"years", "kind", "owns", "size", "burden", "words", "milk"}),
    ],
)
def test_a_withheld_column_and_all_derived_from_it_are_never_named_and_the_lines_add_up(column, by, left):
    model, joint = describe(**{column: {"reason": False}}), MODEL.predict_joint_log_proba(TABLE)
    reasons = list_reasons(model, by=by)
    for verdict in explain_rows(model._fitted, TABLE, range(8), None, by):
        assert {piece.feature for piece in verdict.evidence} == left | {"(prior)", "(withheld)"}
        margin = joint[verdict.favoured][verdict.row] - joint[verdict.runner_up][verdict.row]
        assert sum(piece.log_odds for piece in verdict.evidence) == approx(margin)
        assert column not in json.dumps(verdict.to_dict())
        shown = [piece for piece in verdict.evidence if piece.feature in left and piece.log_odds > 0]
        assert dict(reasons[verdict.row]) == approx({piece.words: piece.log_odds for piece in shown})


def test_the_commands_speak_of_columns_unless_asked_for_terms(cli):
    MODEL.save("m.bayes")
    TABLE.write_csv("t.csv")
    for command in (["explain", "--row", 5], ["predict", "--reasons", 5]):
        assert ", given" not in cli(*command, "m.bayes", "t.csv").stdout
        assert ", given" in cli(*command, "m.bayes", "t.csv", "--by-term").stdout
    assert "base rate (prior and offsets)" in cli("explain", "m.bayes", "t.csv", "--row", 6).stdout


def test_a_column_says_when_its_value_is_unseen_or_missing():
    (verdict,) = explain_rows(MODEL._fitted, TABLE[:1].with_columns(code=pl.lit("Z9")), [0], None)
    assert {"code = Z9 (unseen in training)", "age is missing"} <= {piece.words for piece in verdict.evidence}


def test_a_value_that_rules_the_rival_out_is_infinite_evidence_for_its_own_column():
    features = {"p": "categorical", "c": {"distribution": "categorical", "parents": ["p"], "smoothing": 0}}
    model = fitted(features, {"p": list("uvuv"), "c": list("xxzz"), "y": list("AABB")})
    assert list_reasons(model, {"p": ["u"], "c": ["x"]}) == [[("c = x", np.inf)]]


def test_long_class_names_leave_room_for_the_evidence(cli, write):
    fitted({"c": "categorical"}, {"c": list("uv"), "y": ["a" * 45, "b" * 45]}).save("m.bayes")
    table = cli("explain", "m.bayes", write("q.csv", "c\nu\n")).stdout.split("\n\n")[1]
    assert table.split()[:4] == ["evidence", "log-odds", "against", "for"]
    assert max(map(len, table.splitlines())) <= 80
