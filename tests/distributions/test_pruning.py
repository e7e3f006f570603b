"""`min_count`, and what a stored model keeps of the items that it pruned."""

import io
import zipfile

import numpy as np
import polars as pl
import pytest
from support import fitted

import bayesdsl

RARE = {"min_count": 2}
# Each has a feature, the training cells of the classes a, a, b, b, b, and a cell with only the secret.
KINDS = {
    "level": ({"distribution": "categorical", **RARE}, ["u", "u", "v", "v", "Quillfeather"], "QUILLFEATHER"),
    "word": (
        {"distribution": "multinomial-text", **RARE},
        ["u u", "u v", "v", "v v", "v Quillfeather"],
        "quillfeather",
    ),
    "scaled word": (
        {"distribution": "multinomial-text", "normalize": "l2", **RARE},
        ["u u", "u v", "v", "v v", "v Quillfeather"],
        "quillfeather",
    ),
    "element": (
        {"distribution": "multinomial", "separator": ";", **RARE},
        ["u;u", "u;v", "v", "v;v", "v;Quillfeather"],
        "quillFeather ",
    ),
}
LABELS = list("aabbb")
each_kind = pytest.mark.parametrize(("feature", "cells", "secret"), KINDS.values(), ids=KINDS)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    tables = [str(pl.read_parquet(io.BytesIO(data)).rows()) for n, data in members.items() if "parquet" in n]
    return " ".join([members["model.json"].decode(), *tables]).lower()


def reopened(model, path, **options):
    model.save(path, **options)
    return bayesdsl.load_model(path)


def assert_same_posteriors(one, other, query):
    np.testing.assert_allclose(one.predict_proba(query), other.predict_proba(query), rtol=1e-12)


def test_a_rare_level_is_unseen_and_leaves_the_total():
    model = fitted({"x": KINDS["level"][0]}, {"x": ["u", "u ", "v", "v", "rare"], "y": LABELS})
    assert model.parameters("x")["probability"].to_list() == pytest.approx([3 / 4, 1 / 4, 1 / 4, 3 / 4])
    assert model.predict_proba({"x": ["rare"]})["b"].to_list() == pytest.approx([3 / 5])


def test_a_min_count_of_1_keeps_a_level_of_fractional_weight():
    table = {"x": ["u", "v"], "y": ["a", "b"], "w": [0.5, 0.25]}
    model = fitted({"x": "categorical"}, table, sample_weight="w")
    assert set(model.parameters("x")["level"]) == {"u", "v"}


def test_columns_of_counts_take_no_min_count():
    with pytest.raises(bayesdsl.SpecError, match="min_count"):
        fitted({"x": {"distribution": "multinomial", "columns": ["p", "q"], **RARE}}, {})


@each_kind
@pytest.mark.parametrize("compact", [False, True])
def test_a_pruned_item_is_in_neither_the_file_nor_the_query(tmp_path, feature, cells, secret, compact):
    model = fitted({"x": feature}, {"x": cells, "y": LABELS})
    stored = reopened(model, tmp_path / "m", compact=compact)
    assert "quill" not in contents(tmp_path / "m")
    assert ("(hash" in contents(tmp_path / "m")) != compact
    for dialect in ("duckdb", "postgres") + (("sqlite",) if "text" not in feature["distribution"] else ()):
        assert "quill" not in model.to_sql(dialect, "t").lower()
    assert_same_posteriors(stored, model, {"x": [*cells, secret]})


@each_kind
@pytest.mark.filterwarnings("ignore:.*joined the spellings")
def test_an_update_that_spells_a_pruned_item_equals_one_fit(tmp_path, feature, cells, secret):
    stored = reopened(fitted({"x": feature}, {"x": cells, "y": LABELS}), tmp_path / "m")
    grown = stored.update({"x": [secret], "y": ["b"]})
    whole = fitted({"x": feature}, {"x": [*cells, secret], "y": [*LABELS, "b"]})
    assert whole.predict_proba({"x": [secret]})["b"][0] != pytest.approx(4 / 6)
    assert_same_posteriors(grown, whole, {"x": [*cells, secret]})
    assert "quill" in grown.to_sql("duckdb", "t").lower()


@each_kind
def test_an_item_that_a_merge_lifts_unspelled_is_matched_by_its_hash(tmp_path, feature, cells, secret):
    first = reopened(fitted({"x": feature}, {"x": cells, "y": LABELS}), tmp_path / "first")
    second = reopened(fitted({"x": feature}, {"x": [*cells, "u"], "y": [*LABELS, "a"]}), tmp_path / "second")
    merged = reopened(first.merge(second), tmp_path / "merged")
    whole = fitted({"x": feature}, {"x": [*cells, *cells, "u"], "y": [*LABELS, *LABELS, "a"]})
    assert_same_posteriors(merged, whole, {"x": [*cells, secret]})
    assert merged.predict_record({"x": secret}).probabilities == pytest.approx(
        whole.predict_record({"x": secret}).probabilities
    )
    with pytest.raises(bayesdsl.SpecError, match="only a hash"):
        merged.to_sql("duckdb", "t")
    assert "quill" in merged.update({"x": [secret], "y": ["a"]}).to_sql("duckdb", "t").lower()


@pytest.mark.parametrize("compact", [False, True])
def test_a_pruned_level_stays_out_of_the_counts_of_its_children(tmp_path, compact):
    features = {"p": KINDS["level"][0], "x": {**KINDS["level"][0], "parents": ["p"]}}
    table = {"p": ["u", "u", "v", "v", "Quillfeather"], "x": ["s", "t", "Inkwell", "s", "t"], "y": LABELS}
    model = fitted(features, table)
    stored = reopened(model, tmp_path / "m", compact=compact)
    assert "quill" not in contents(tmp_path / "m") and "inkwell" not in contents(tmp_path / "m")
    assert_same_posteriors(stored, model, table)
    if not compact:
        assert_same_posteriors(stored.update(table), model.update(table), table)


def test_saving_keeps_the_words_that_won_a_tie_for_the_vocabulary(tmp_path):
    table = {"x": ["apple cherry", "banana damson"], "y": ["a", "b"]}
    model = fitted({"x": {"distribution": "multinomial-text", "max_vocabulary": 2}}, table)
    assert set(reopened(model, tmp_path / "m").parameters("x")["token"]) == {"apple", "banana"}
    assert "cherry" not in contents(tmp_path / "m")


@pytest.mark.parametrize("distribution", ["categorical", "multinomial-text", "multinomial"])
@pytest.mark.parametrize("compact", [False, True])
def test_pruning_raises_no_false_alarm_of_drift(tmp_path, distribution, compact):
    random = np.random.default_rng(0)
    rows = pl.DataFrame({"x": [f"w{n}" for n in random.integers(0, 3000, 8000)], "y": ["a", "b"] * 4000})
    if distribution == "multinomial":
        rows = rows.with_columns(pl.concat_list("x"))
    model = fitted({"x": {"distribution": distribution, **RARE}}, rows[:4000])
    result = reopened(model, tmp_path / "m", compact=compact).drift(rows[4000:])
    assert not result.drifted, result.features["message"][0]


def test_the_temperature_divides_every_weight():
    table = {"x": [1.0, 2, 4, 6, 5], "c": list("uvvvu"), "y": LABELS}
    weights = {"x": ("gaussian", 3), "c": ("categorical", 1)}

    def features(divisor):
        return {name: {"distribution": kind, "weight": w / divisor} for name, (kind, w) in weights.items()}

    assert_same_posteriors(fitted(features(1), table, temperature=4), fitted(features(4), table), table)
