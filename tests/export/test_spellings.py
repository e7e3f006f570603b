"""Text that a database would compare, cut or read in another way than Python."""

import datetime
import random
import unicodedata

import polars as pl
import pytest
from support import fitted

import bayesdsl

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")

PLACES = [
    "İSTANBUL",
    "ıspanak",
    "Istanbul",
    "ΟΔΟΣ",
    "οδοσ",
    "ΣΑΣ Α.Σ.",
    "Μαΐου",
    "Straße",
    "STRASSE",
    "Zürich",
]
PLACES += ["Việt Nam", "서울", "Москва", "ǰ", "J\u030c", "kelvin", "Å", "ᲗᲑᲘ", "\u1c89", "कृष्ण", "ǅ"]
SEPARATED = {"distribution": "multinomial", "separator": ";"}


def distinct_model(levels, feature="categorical", **top):
    """Return a model in which no two levels score alike, nor any like an unseen one."""
    x = [level for index, level in enumerate(levels) for _ in range(index + 2)]
    return fitted({"x": feature}, {"x": [*x, *levels], "y": ["A"] * len(x) + ["B"] * len(levels)}, **top)


def variants(texts):
    cased = [way(text) for text in texts for way in (str, str.upper, str.lower, str.title, str.swapcase)]
    forms = [unicodedata.normalize(form, text) for text in cased for form in ("NFC", "NFD")]
    return pl.DataFrame({"x": sorted({*cased, *forms})})


@pytest.mark.parametrize("case_sensitive", [False, True])
@pytest.mark.parametrize("feature", ["categorical", SEPARATED])
@pytest.mark.parametrize("more", [0, 20])
def test_levels_match_in_any_case_and_normal_form(database, feature, case_sensitive, more):
    levels = [*PLACES, *(f"2024-01-{day + 1:02}" for day in range(more))]
    model = distinct_model(levels, feature, case_sensitive=case_sensitive)
    others = ["Viê\u0323t Nam", "\u212aelvin", "\u212b", "\u1c8a", "ZURICH", "ΟΔΟΣΣ", "2024-01-01 24:00:00"]
    database.assert_agrees(model, variants([*PLACES, *others]))


@pytest.mark.parametrize("case_sensitive", [False, True])
def test_random_letters_and_marks_match_as_in_python(database, case_sensitive):
    draw, pieces = random.Random(0), "aIİıiΣσςΑ.'ßẞệJǰΐ서\u11ab\u0301\u0323\u0307\u030c\u0345 "
    texts = ["".join(draw.choices(pieces, k=draw.randint(1, 4))) for _ in range(300)]
    database.assert_agrees(distinct_model(texts[:150], case_sensitive=case_sensitive), variants(texts))


def test_flags_and_markers_match_in_any_case(database):
    flag = {"distribution": "bernoulli", "values": ["όχι", "İyi"], "missing_values": ["Ίσως"]}
    database.assert_agrees(distinct_model(["όχι", "İyi"], flag), pl.DataFrame({"x": ["ΌΧΙ", "İYI", "ΊΣΩΣ"]}))
    number = distinct_model([1, 2], {"distribution": "gaussian", "missing_values": ["Ungültig"]})
    database.assert_agrees(number, pl.DataFrame({"x": ["UNGÜLTIG", "1"]}))


def test_words_are_lower_cased_as_in_python(database):
    if database.dialect == "sqlite":
        pytest.skip("SQLite has no text features")
    model = distinct_model(PLACES, {"distribution": "multinomial-text", "normalize": "l2"})
    database.assert_agrees(model, variants([*PLACES, " ".join(PLACES), "Zürich ΝΕΟΣ νεος"]))


@pytest.mark.parametrize("feature", ["categorical", "multinomial-text", SEPARATED])
def test_a_default_collation_joins_no_spellings(database, feature):
    if database.dialect != "duckdb":
        pytest.skip("only DuckDB has this setting")
    database.connection.execute("SET default_collation = 'nocase.noaccent'")
    model = distinct_model(["si", "sí", "1.5", "2024-01-01"], feature)
    database.assert_agrees(model, pl.DataFrame({"x": ["si", "sí", "sì", "sí;si", "\u0301"]}))
    with pytest.raises(Exception, match="cannot take the value"):
        database.score(distinct_model([1, 2], "gaussian"), pl.DataFrame({"x": ["ná"]}))


def test_a_mark_that_a_database_may_not_know_stops_the_query(database):
    model, cells = distinct_model(["é\u1ac3", "b"]), pl.DataFrame({"x": ["e\u1ac3\u0301"]})
    if database.dialect == "sqlite":
        database.assert_agrees(model, cells)
    else:
        with pytest.raises(Exception, match="too old to normalise"):
            database.score(model, cells)


def test_sqlite_refuses_a_letter_with_very_many_marks():
    with pytest.raises(bayesdsl.SpecError, match=r"levels of 'x'.*combining marks"):
        distinct_model(["z" + "".join(map(chr, range(0x310, 0x320))), "b"]).to_sql("sqlite", "t")


def test_what_follows_a_nul_is_read_or_stops_the_query(database):
    if database.dialect == "postgres":
        pytest.skip("PostgreSQL's text cannot hold a NUL")
    cells = pl.DataFrame({"x": ["é\0a", "é\0b", "é", "2024-01-01\0"]})
    database.assert_agrees(distinct_model(["é", "2024-01-01"]), cells)
    for model in (distinct_model(["é\0a", "é"]), distinct_model(["é\0a", "é"], SEPARATED)):
        if database.dialect == "duckdb":
            database.assert_agrees(model, cells)
        else:
            with pytest.raises(Exception, match="bayesdsl: "):
                database.score(model, cells)
    with pytest.raises(Exception, match="cannot take the value"):
        database.score(distinct_model([1, 2], "gaussian"), pl.DataFrame({"x": ["1\0x"]}))


def test_a_level_may_have_thousands_of_lines(database):
    levels = ["a\n" * 3000 + "a", "b"]
    database.assert_agrees(distinct_model(levels), pl.DataFrame({"x": levels}))


def test_a_whole_number_of_any_length_may_end_in_zeros(database):
    cells = ["9" * 25 + ".00", "0.0", "-0.0", "00.0", "-12.0", "1.0.0", "10", "1x.0"]
    database.assert_agrees(
        distinct_model(["9" * 25, "0", "-12", "1", "1x", "00"]), pl.DataFrame({"x": cells})
    )


@pytest.mark.parametrize("feature", [{"distribution": "categorical"}, SEPARATED])
@pytest.mark.parametrize("dialect", ["duckdb", "sqlite", "postgres"])
def test_a_pruned_level_is_not_in_the_query(dialect, feature):
    train = {"x": ["Köln"] * 5 + ["Ørjan"], "y": list("AABBAB")}
    query = fitted({"x": feature | {"min_count": 2}}, train).to_sql(dialect, "t").lower()
    assert "köln" in query
    assert "rjan" not in query
    assert "ø" not in query


STAMPS = ["2024-01-01 10:00:00 PM", "2024-01-01 12:30am", "2024-01-01 12:30 pm", "2024-02-29 9:05"]
STAMPS += [
    f"2024-01-02T10:00:01.25{zone}" for zone in ("+00", "-03", " +0530", "-09:30", "Z", " UTC", " gmt")
]


def test_iso_times_with_pm_and_offsets_are_read_to_the_last_bit(database):
    for cells in ([*STAMPS, "2024-03-01"], ["9:30", "10:00 PM", "23:59:59.5", "10:00:00+02"]):
        model = fitted({"d": "categorical"}, {"x": cells, "y": range(len(cells))}, derived={"d": "x * 1"})
        database.assert_agrees(model, pl.DataFrame({"x": cells}))


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-02-30", "2023-02-29 10:00:00", "2024-04-31T00:00", "2024-01-01 24:00:00", "2024-01-01 10:61"),
        *(f"2024-01-01 10:00:00{end}" for end in (" EST", " Europe/Paris", " BC", "+", "+1", ".", " x")),
        *("2024-01-01x", "2024-01-01 10", "2024-01-01 BC"),
    ],
)
def test_a_date_that_python_refuses_stops_the_query(database, cell):
    model = distinct_model([datetime.datetime(2024, 1, 1), datetime.datetime(2025, 1, 1)], "gaussian")
    with pytest.raises(bayesdsl.DataError):
        model.predict({"x": [cell]})
    with pytest.raises(Exception, match="cannot take the value"):
        database.score(model, pl.DataFrame({"x": [cell]}))


def with_pattern(pattern):
    return distinct_model(["abab cd", "b aab é"], {"distribution": "multinomial-text", "pattern": pattern})


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
@pytest.mark.parametrize(
    "pattern", [r"\w++", r"a*+b", r"a{1}{2}|b", r"\w{02}", r"(?:a{50}){50}|b", r"(|a)+b?", r"[^\s\S]|a"]
)
def test_a_pattern_that_a_database_rejects_or_misreads_is_refused_by_name(dialect, pattern):
    with pytest.raises(bayesdsl.SpecError, match="'pattern' of 'x'"):
        with_pattern(pattern).to_sql(dialect, "t")


@pytest.mark.parametrize("pattern", [r"[a-z]*", r"\w{1,99}", r"\w+?b", r"(ab)+|\S", r"(?:\w{1,10}-?){1,15}"])
def test_other_patterns_agree(database, pattern):
    if database.dialect == "sqlite" or (
        database.dialect == "postgres" and ("?" in pattern or "(" in pattern)
    ):
        pytest.skip("this database has no such patterns")
    database.assert_agrees(with_pattern(pattern), pl.DataFrame({"x": ["abab é cd", "aéb aab", "b"]}))
