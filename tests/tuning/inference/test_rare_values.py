import io
import zipfile

import numpy as np
import polars as pl
import pytest

import bayesdsl
from bayesdsl.tuning.inference import profiles

SECRET = "fairweather"
WORDS = {"a": "late broken angry order parcel the", "b": "quick lovely happy order parcel the"}


def table_of(kind, last, rows=80):
    random, labels = np.random.default_rng(0), ["a", "b"] * (rows // 2)
    drawn = [list(random.choice(WORDS[label].split(), random.integers(3, 7))) for label in labels]
    cell = {"text": " ".join, "level": lambda words: words[0], "list": list, "separated": ";".join}[kind]
    return pl.DataFrame({"x": [*map(cell, drawn[:-1]), cell(last)], "y": labels})


def revealed(spec, table, folder):
    """Return all the text of the spec, its stored model and its query."""
    model = bayesdsl.compile(spec).fit(table)
    model.save(folder / "m.bayes")
    with zipfile.ZipFile(folder / "m.bayes") as stored:
        members = [
            pl.read_parquet(io.BytesIO(stored.read(name))).rows()
            if name.endswith(".parquet")
            else stored.read(name)
            for name in stored.namelist()
        ]
    return f"{spec.to_yaml()} {members} {model.to_sql('duckdb', 't')}"


@pytest.mark.parametrize("kind", ["text", "level", "list", "separated"])
def test_what_one_row_held_is_not_revealed(kind, tmp_path):
    table = table_of(kind, [SECRET, "late", "order"])
    text = revealed(bayesdsl.infer_spec(table, "y"), table, tmp_path)
    assert "parcel" in text
    assert SECRET not in text


def test_a_name_that_one_text_repeats_is_not_revealed(tmp_path):
    table = table_of("text", [SECRET, "late", SECRET])
    assert SECRET not in revealed(bayesdsl.infer_spec(table, "y"), table, tmp_path)


def test_a_rare_level_is_not_quoted_in_a_comment():
    table = {"x": ["north", "south", "south"] * 10 + [SECRET], "y": ["a", "b"] * 15 + ["a"]}
    assert "3 levels: south, north, ..." in bayesdsl.infer_spec(table, "y").to_yaml()


@pytest.mark.parametrize("kind", ["text", "level", "list"])
def test_min_count_is_written_only_if_a_value_is_or_may_be_rare(kind, monkeypatch):
    table = table_of(kind, ["late", "order", "the"], rows=400)
    assert "min_count" not in bayesdsl.infer_spec(table, "y").to_yaml()
    monkeypatch.setattr(profiles, "_MAX_ROWS", 300)
    assert bayesdsl.infer_spec(table.sort("y"), "y").features["x"].min_count == 2


def test_a_tiny_table_keeps_its_words():
    texts = ["win cheap money now", "free pills win big", "lunch at noon today", "see you at work"]
    table = {"x": texts, "y": ["spam", "spam", "ham", "ham"]}
    model = bayesdsl.compile(bayesdsl.infer_spec(table, "y")).fit(table)
    assert model.predict({"x": ["cheap pills", "lunch today"]}).to_list() == ["spam", "ham"]


def test_text_in_which_no_word_recurs_is_left_out():
    names = [" ".join(f"{chr(97 + at)}{part}" for part in ("nna", "ay", "ith")) for at in range(26)]
    spec = bayesdsl.infer_spec({"name": names, "k": list("u" * 13 + "v" * 13), "y": list("ab") * 13}, "y")
    assert list(spec.features) == ["k"]


def test_tune_keeps_min_count_on_levels_and_their_parents(tmp_path):
    random = np.random.default_rng(0)
    p, q = random.choice(["on", "off"], (2, 300))
    table = pl.DataFrame({"p": [*p, SECRET], "q": [*q, "on"], "y": [*(p == q), True]})
    tuning = bayesdsl.tune(bayesdsl.infer_spec(table, "y"), table)
    assert tuning.after.accuracy > 0.98
    assert {feature.min_count for feature in tuning.spec.features.values() if feature.column == "p"} == {2}
    assert SECRET not in revealed(tuning.spec, table, tmp_path)


def test_tune_keeps_min_count_on_other_views_of_a_text(tmp_path):
    random = np.random.default_rng(0)
    label = random.random(300) < 0.5
    filler = ["order", "parcel", "the", "was", "very", "today"]
    texts = [
        " ".join([*random.choice(filler, 4), "not bad good" if own else "not good bad"]) for own in label
    ]
    table = pl.DataFrame({"x": [*texts, f"{SECRET} {SECRET} was good"], "y": [*label, True]})
    spec = bayesdsl.tune(bayesdsl.infer_spec(table, "y"), table).spec
    assert len(spec.features) > 1
    assert {feature.min_count for feature in spec.features.values()} == {2}
    assert "fairw" not in revealed(spec, table, tmp_path)
