import datetime
import os
import uuid

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, assume, given, settings
from support import ROOT, SMS, TITANIC_SPEC, data_file, fitted

import bayesdsl
from bayesdsl.reference.cells import Cells
from bayesdsl.reference.derived import with_derived
from bayesdsl.spec.model import derivations_read
from bayesdsl.testing import cases, specs
from bayesdsl.testing.case import counts

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


def test_titanic_agrees_with_predict_proba(database):
    features = TITANIC_SPEC["features"] | {"Fare": "binned", "SibSp": "poisson", "Ticket": "categorical"}
    if database.dialect == "sqlite":
        del features["Name"]
    model = fitted(features, data_file("titanic/train.csv"), target="Survived")
    database.assert_agrees(model, pl.read_csv(data_file("titanic/test.csv")))


@pytest.mark.parametrize("typed", [False, True])
def test_loans_agree_with_predict_proba(database, typed):
    path = ROOT / "examples/loans.csv"
    model = bayesdsl.compile(ROOT / "specs/loans.yaml").fit(path)
    database.assert_agrees(model, pl.read_csv(path, try_parse_dates=typed).head(100))


@pytest.mark.parametrize(
    "options",
    [{}, {"pattern": r"\b\w\w+\b", "ngrams": [1, 2], "min_count": 2, "binary": True, "normalize": "l2"}],
)
def test_sms_spam_agrees_with_predict_proba(database, options):
    frame = pl.read_csv(data_file("sms_spam/SMSSpamCollection"), **SMS)
    model = fitted({"text": {"distribution": "multinomial-text", **options}}, frame[::2], target="label")
    if database.dialect == "sqlite":
        with pytest.raises(bayesdsl.SpecError, match="multinomial-text feature 'text'"):
            model.to_sql(dialect="sqlite", table="t")
    else:
        database.assert_agrees(model, frame[1::2])


def needs_marginalising(case):
    """Whether a row has only some columns of a multivariate gaussian, which stops a query."""
    cells = Cells(case.spec.to_dict(defaults=True))
    rows = [with_derived(row, derivations_read(case.spec), cells) for row in case.query.to_dicts()]
    return any(
        len({cells.also_missing(own.missing_values).number(row[name]) is None for name in own.columns}) > 1
        for own in case.spec.features.values()
        if own.distribution == "multivariate-gaussian" and own.partial == "marginalize"
        for row in rows
    )


@settings(max_examples=int(os.environ.get("BAYESDSL_EXAMPLES", 60)), suppress_health_check=list(HealthCheck))
@given(case=cases(specs()))
def test_generated_models_agree_within_rounding(database, case):
    query = case.query
    assume(not needs_marginalising(case))
    if database.dialect == "sqlite":
        # It has no time zones, and matches the spellings that training saw.
        assume("Asia/Seoul" not in case.spec.to_yaml())
        assume(all(f.distribution != "multinomial-text" for f in case.spec.features.values()))
        cells = Cells(case.spec.to_dict(defaults=True))
        counted = [row for row in case.train.to_dicts() if counts(case.spec, cells, row)]
        levels = {f.column for f in case.spec.features.values() if f.distribution == "categorical"}
        for feature in case.spec.features.values():
            if feature.distribution == "multinomial" and not feature.columns:
                assume(feature.separator and all(str(cell).isascii() for cell in query[feature.column]))
        for column in query:
            known = {str(row[column.name]) for row in counted} if column.name in levels else set()
            assume(all(str(cell).isascii() or cell in known or not known for cell in column))
    try:
        _, predictions, posteriors = database.score(case.model, query)
    except bayesdsl.SpecError as refusal:
        assert "'pattern'" in str(refusal) or "'case_sensitive'" in str(refusal)
        return
    case.assert_same(
        pl.DataFrame(posteriors, dict.fromkeys(map(str, case.model.classes), pl.Float64), orient="row"), "SQL"
    )
    for found, own, exact in zip(predictions, case.model.predict(query), case.exact, strict=True):
        assert found == own or max(exact.tolerance()) > 1e-10


def test_quotes_backslashes_and_comment_marks_stay_text(database):
    nasty = [
        "it's",
        'say "hi"',
        "back\\slash\\",
        "a -- b",
        "x'); DROP TABLE t; --",
        "line\nbreak",
        "$1 /* */",
    ]
    column, levels = "c\"'\\ --", [*nasty, *(f"{text}{n}" for n in range(6) for text in nasty)]
    for size in (len(nasty), len(levels)):
        frame = pl.DataFrame({column: levels[:size] * 2, "y\n--": (nasty * 14)[: 2 * size]})
        model = fitted({column: "categorical"}, frame, target="y\n--")
        database.assert_agrees(model, frame.select(column), table="t'\"; --")


def test_the_result_has_the_tables_columns_and_then_the_appended_ones(database):
    frame = pl.DataFrame(
        {"x": [1.0, 2.0, 8.0, 9.0], "prediction": [0, 0, 1, 1], "y": [False, False, True, True]}
    )
    names, predictions, _ = database.score(fitted({"x": "gaussian"}, frame), frame, prefix="nb_")
    assert names == ["position", "x", "prediction", "y", "nb_prediction", "nb_p_False", "nb_p_True"]
    assert predictions == [False, False, True, True]


def test_far_rows_neither_underflow_nor_overflow(database):
    model = fitted({"x": "gaussian"}, {"x": [0.0, 1e-60, 5e-60, 9e-60], "y": list("AABB")})
    database.assert_agrees(model, pl.DataFrame({"x": [1e100, -1e100, 5e-61, 5e-324, 1e-58, None]}))


def test_ties_costs_and_impossible_rows_follow_the_rules(database):
    exact = {"distribution": "categorical", "smoothing": 0}
    train = {"c": ["a", "b", "t", "t"], "d": ["p", "q", "t", "t"], "y": list("ABAB")}
    query = pl.DataFrame({"c": ["a", "t", " B ", "new", None], "d": ["q", "t", "Q", "new", None]})
    assert database.score(fitted({"c": exact, "d": exact}, train), query)[1] == [None, "A", "B", "A", "A"]
    costly = fitted({"c": exact, "d": exact}, train, costs={"B": {"A": 3}})
    assert database.score(costly, query)[1] == [None, "B", "B", "B", "B"]


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({"abstain_below": 0.75}, ["A", "B", None, None]),
        ({"abstain_below": 0.7500001}, [None] * 4),
        ({"abstain_below": 0.5}, ["A", "B", "A", "A"]),
        ({"abstain_below": 0.5, "costs": {"B": {"A": 4}}}, [None, "B", "B", "B"]),
    ],
)
def test_the_query_abstains_where_python_does(database, top, expected):
    model = fitted({"c": "categorical"}, {"c": list("aabb"), "y": list("AABB")}, **top)
    query = pl.DataFrame({"c": ["a", "b", "new", None]})
    assert database.score(model, query)[1] == model.predict(query).to_list() == expected


def test_timestamps_and_numbers_as_text_are_read(database):
    when = [datetime.datetime(2024, 1, day, 12, 30, 15) for day in (1, 9, 12, 20)]
    frame = pl.DataFrame({"when": when, "n": ["1.5", " 2 ", "NA", "4e0"], "y": list("AABB")})
    database.assert_agrees(fitted({"when": "gaussian", "n": "gaussian"}, frame), frame)


@pytest.mark.parametrize(
    ("feature", "cell"),
    [
        ("gaussian", "abc"),
        ("bernoulli", "maybe"),
        ("poisson", "1.5"),
        ({"distribution": "categorical", "unseen": "error"}, "7"),
        ({"distribution": "categorical", "missing": "error"}, None),
    ],
)
def test_a_value_that_python_refuses_stops_the_query(database, feature, cell):
    model = fitted({"x": feature}, {"x": ["0", "1"], "y": ["A", "B"]})
    with pytest.raises(Exception, match="cannot take the value"):
        database.score(model, pl.DataFrame({"x": ["1", cell]}))


def test_many_classes_and_features_fit_in_one_query(database):
    random = np.random.default_rng(0)
    wide = pl.DataFrame({f"x{n}": random.normal(size=40) for n in range(200)} | {"y": [0, 1] * 20})
    database.assert_agrees(fitted(dict.fromkeys(wide.columns[:-1], "gaussian"), wide), wide.head(3))
    many = pl.DataFrame({"x": random.normal(size=450), "y": list(range(150)) * 3})
    database.assert_agrees(fitted({"x": "gaussian"}, many), many.head(3))


def test_a_large_vocabulary_is_a_joined_table():
    words = [uuid.UUID(int=n).hex for n in range(500)]
    sql = fitted({"t": "multinomial-text"}, {"t": words, "y": [0, 1] * 250}).to_sql(
        dialect="postgres", table="t"
    )
    assert sql.count("WHEN") < 30
    assert "JOIN" in sql


def test_a_pattern_that_might_match_differently_is_refused_by_name():
    model = fitted({"t": {"distribution": "multinomial-text", "pattern": "a|ab"}}, {"t": ["ab"], "y": [0]})
    with pytest.raises(bayesdsl.SpecError, match="'pattern' of 't'"):
        model.to_sql(dialect="postgres", table="t")


def test_the_sqlite_export_says_how_it_matches_spellings():
    sql = fitted({"c": "categorical"}, {"c": ["a"], "y": [0]}).to_sql(dialect="sqlite", table="t")
    assert "spellings seen in training" in sql


@pytest.mark.parametrize("feature", ["categorical", "multinomial-text"])
def test_a_huge_table_of_likelihoods_is_refused_under_the_stated_limit(feature):
    model = fitted({"x": feature}, {"x": [f"v{n}" for n in range(4000)], "y": list(range(800)) * 5})
    with pytest.raises(bayesdsl.SpecError, match="past the limit of 3,000,000 constants"):
        model.to_sql(dialect="duckdb", table="t")


@pytest.mark.parametrize("tokenizer", ["word", "whitespace", "char"])
def test_emoji_are_cut_as_python_cuts_them(database, tokenizer):
    random = np.random.default_rng(0)
    pieces = list("aÉ1# !😀❤🏽🇩🇪🏴\u2139\u200d\ufe0f\u20e3\U000e0067")
    frame = pl.DataFrame(
        {"x": ["".join(random.choice(pieces, 9)) for _ in range(200)], "y": ["a", "b"] * 100}
    )
    options = {"distribution": "multinomial-text", "emoji": True, "tokenizer": tokenizer}
    model = fitted({"x": options}, frame[:150])
    if database.dialect == "sqlite":
        with pytest.raises(bayesdsl.SpecError, match="multinomial-text feature 'x'"):
            model.to_sql(dialect="sqlite", table="t")
    else:
        database.assert_agrees(model, frame)
