import datetime
import os
import re
import uuid

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from support import ROOT, SMS, TITANIC_SPEC, data_file, fitted

import bayesdsl
from bayesdsl.testing import cases, specs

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_generated_models_agree_within_rounding(database):
    examples, compared = int(os.environ.get("BAYESDSL_EXAMPLES", 60)), []
    # What each database is documented to refuse.
    refusals = {
        "duckdb": "'pattern'|'case_sensitive'",
        "postgres": "'pattern'",
        "sqlite": "'case_sensitive'|no time zones|no regular expressions|no lists",
    }

    @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    @given(case=cases(specs()))
    def compare(case):
        try:
            case.model.to_sql(database.dialect, "t")
        except bayesdsl.SpecError as refusal:
            if not re.search(refusals[database.dialect], str(refusal)):
                raise
            return
        _, predictions, posteriors = database.score(case.model, case.query)
        schema = dict.fromkeys(map(str, case.model.classes), pl.Float64)
        case.assert_same(pl.DataFrame(posteriors, schema, orient="row"), "SQL")
        for found, own, exact in zip(predictions, case.model.predict(case.query), case.exact, strict=True):
            assert found == own or max(exact.tolerance()) > 1e-10
        compared.append(len(predictions))

    compare()
    assert np.count_nonzero(compared) >= examples / 3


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
    small, large = (
        fitted({"t": "multinomial-text"}, {"t": words[:size], "y": [0, 1] * (size // 2)}).to_sql(
            "postgres", "t"
        )
        for size in (2, 500)
    )
    assert large.count("WHEN") == small.count("WHEN")
    assert "JOIN" in large


def test_a_pattern_that_might_match_differently_is_refused_by_name():
    model = fitted({"t": {"distribution": "multinomial-text", "pattern": "a|ab"}}, {"t": ["ab"], "y": [0]})
    with pytest.raises(bayesdsl.SpecError, match="'pattern' of 't'"):
        model.to_sql(dialect="postgres", table="t")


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


@pytest.mark.parametrize(("dialect", "features"), [("postgres", 750), ("sqlite", 950)])
def test_the_documented_number_of_features_exports(dialect, features):
    wide = {f"x{n}": [1.0, 2, 4, 7] for n in range(features)}
    model = fitted(dict.fromkeys(wide, "gaussian"), wide | {"y": list("AABB")})
    assert f't."x{features - 1}"' in model.to_sql(dialect, "t")
