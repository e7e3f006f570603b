import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import sparse
from support import ROOT, fitted

import bayesdsl
from bayesdsl import DataError
from bayesdsl.inspection.drift import detection
from bayesdsl.sklearn import BayesClassifier

TOPICS = ["refund charged invoice card twice", "crash sync error upload page", "parcel box late courier door"]
FILLER = "the a my is and not please help"


def table(rows, seed, share=0.3, topics=(0, 1)):
    random = np.random.default_rng(seed)
    y = (random.random(rows) < share).astype(int)
    words = [f"{TOPICS[topics[own]]} {FILLER} rare{random.integers(3000)}".split() for own in y]
    return pl.DataFrame(
        {
            "price": random.lognormal(3 + y / 2, 0.5),
            "age": random.normal(40 + 8 * y, 10),
            "calls": random.poisson(2 + 2 * y),
            "spent": random.lognormal(3, 0.6, rows) * (random.random(rows) < 0.3),
            "plan": random.choice(["basic", "plus", "team"], rows, p=[0.5, 0.3, 0.2]),
            "town": [f"town {at}" for at in random.zipf(1.3, rows) % 500],
            "autopay": random.random(rows) < 0.7 - 0.4 * y,
            "note": [" ".join(random.choice(own, 8)) for own in words],
            "tags": [random.choice(list("abcdef"), 3).tolist() for _ in y],
            "y": y,
        }
    )


TRAIN, NEW = table(1500, 0), table(1000, 1)
BINS = {"distribution": "binned", "edges": [15, 25, 40]}
FEATURES = {
    "price": "lognormal",
    "age": "gaussian",
    "calls": "poisson",
    "spent": "binned",
    "plan": "categorical",
    "town": "categorical",
    "autopay": {"distribution": "bernoulli", "parents": ["plan"]},
    "note": "multinomial-text",
    "tags": "multinomial",
}
MODEL = fitted(FEATURES, TRAIN)
FIFTH = pl.int_range(pl.len()) % 5 == 0


def drifted(model, new):
    result = model.drift(new)
    found = dict(result.features.filter("drifted")["feature", "message"].rows())
    assert result.drifted == bool(found)
    return found


@pytest.mark.parametrize("rows", [1, 30, 100, 1000])
def test_honest_rows_raise_no_alarm(rows):
    assert not any(drifted(MODEL, table(rows, seed).drop("y")) for seed in range(2, 6))


@pytest.mark.parametrize(
    ("column", "cells", "words"),
    [
        ("price", pl.col("price") * 1.4, r"geometric mean 2\d\.\d+ → 3\d\.\d+$"),
        ("age", pl.col("age") + 4, r"mean 42\.\d+ → 46\.\d+$"),
        ("age", (pl.col("age") - 42.4) * 1.8 + 42.4, r"spread 10\.\d+ → 1[89]\.\d+$"),
        ("age", pl.lit(42.4), r"spread 10\.\d+ → 0$"),
        ("calls", pl.col("calls") * 30, r"mean 2\.\d+ → \d\d\.\d+$"),
        ("spent", pl.col("spent") * 1.4, r"mean .* → "),
        ("age", pl.when(~FIFTH).then("age"), "missing in 20% of rows; 0% in training"),
        (
            "plan",
            pl.when(FIFTH).then(pl.lit("Flex")).otherwise("plan"),
            "20% of rows have the unseen level 'Flex'$",
        ),
        ("plan", pl.col("plan").replace("plus", "team"), "'plus' in 0% of values; 30% in training"),
        ("town", pl.when(FIFTH).then("town").otherwise("price"), r"8\d% of rows have unseen levels, such as"),
        ("autopay", ~pl.col("autopay") & FIFTH, r"'false' in 9\d% of values; 4\d% in training"),
        (
            "note",
            table(1000, 1, topics=(2, 1))["note"],
            "less of '(refund|charged|invoice|card|twice)'.* unseen",
        ),
        ("note", pl.col("note").str.replace_all("refund|card", "help"), "more of 'help'"),
        ("note", pl.when(~FIFTH).then("note"), "^missing in 20% of rows; 0% in training$"),
        ("tags", pl.when(~FIFTH).then("tags"), "^missing in 20% of rows; 0% in training$"),
        ("calls", pl.lit(4), r"spread 1\.\d+ → 0$"),
        ("age", pl.when(pl.int_range(1000) < 12).then(-9999).otherwise("age"), "1% of values are outside"),
        ("tags", pl.col("tags").list.head(1), "elements per row 3 → 1"),
        *((name, pl.lit(None), "missing in every row") for name in FEATURES),
    ],
)
def test_a_fault_is_put_into_words_and_blamed_on_its_feature_alone(column, cells, words):
    found = drifted(MODEL, NEW.with_columns(**{column: cells}))
    assert list(found) == [column]
    assert re.search(words, found[column]), found


@pytest.mark.parametrize(
    "feature",
    [
        "gaussian",
        "kernel-density",
        {"distribution": "binned", "bins": 2, "missing": "error"},
        BINS,
        {"distribution": "bernoulli", "threshold": 25},
        {"distribution": "multivariate-gaussian", "columns": ["age", "price"]},
        {"distribution": "multinomial", "columns": ["price", "calls"]},
    ],
)
def test_every_distribution_over_numbers_takes_part(feature):
    model = fitted({"price": feature}, TRAIN)
    assert not drifted(model, NEW)
    assert drifted(model, NEW.with_columns(pl.col("price") * 2))
    assert drifted(model, NEW.with_columns(price=None))
    assert "<table" in model.drift(NEW).html


def test_a_change_that_is_real_but_slight_is_no_drift():
    model = fitted({"x": "gaussian"}, {"x": [-1, 1, 0, 0] * 20_000, "y": [0, 1] * 40_000})
    _, moved, size, words, _ = model.drift({"x": [-1, 1, 0, 0.06] * 10_000}).features.row(0)
    assert not moved and 0 < size < 1 and words.startswith("too slight to matter: mean")


def test_new_class_shares_are_estimated_and_explain_what_moved():
    result = MODEL.drift(table(1000, 2, share=0.8))
    assert result.class_shares["estimated"].to_list() == approx([0.2, 0.8], abs=0.04)
    assert set(result.explained) == set(result.features.filter("drifted")["feature"]) >= {"age", "note"}
    assert re.search(
        r"class shares \('1' from (29|3\d)% to about [78]\d%\) explains what moved", result.summary
    )


def test_features_that_the_shares_explain_also_sharpen_their_estimate():
    def rows(count, seed, share):
        random = np.random.default_rng(seed)
        y = np.arange(count) < share * count
        gaps = {"strong": 0.8, "stronger": 0.9, "faint": 0.25}
        return {name: random.normal(gap * y) for name, gap in gaps.items()} | {"y": y}

    model = fitted(dict.fromkeys(("strong", "stronger", "faint"), "gaussian"), rows(4000, 0, 0.2))
    estimates = [model.drift(rows(600, seed, 0.7)).class_shares["estimated"][1] for seed in range(1, 9)]
    assert np.mean(estimates) == approx(0.7, abs=0.06)


def test_a_fault_neither_bends_the_shares_nor_hides_behind_them():
    alone = MODEL.drift(NEW.with_columns(pl.col("age") + 6))
    assert not alone.explained and alone.class_shares["estimated"][1] == approx(0.3, abs=0.04)
    both = MODEL.drift(table(1000, 2, share=0.8).with_columns(pl.col("price") * 2))
    assert "explains all but 'price'." in both.summary
    assert both.class_shares["estimated"][1] == approx(0.8, abs=0.04)


def test_shares_do_not_explain_what_the_other_features_deny():
    model = fitted({"price": "lognormal", "age": "gaussian"}, TRAIN)
    result = model.drift(NEW.with_columns(pl.col("price") * 1.12))
    assert result.drifted and not result.explained


def test_one_feature_alone_does_not_tell_new_shares_from_a_fault():
    model = fitted({"plan": "categorical", "age": "gaussian"}, TRAIN)
    assert "would explain 'age', but so would a fault" in model.drift(table(1000, 2, share=0.8)).summary
    blank = fitted({"age": "gaussian"}, TRAIN).drift(NEW.with_columns(age=None))
    assert blank.class_shares["estimated"].to_list() == [None, None]


def test_shares_do_not_explain_a_change_that_they_only_bring_under_the_bar():
    penguins = pl.read_csv(ROOT / "examples/penguins.csv", null_values="NA")
    model = bayesdsl.compile(bayesdsl.infer_spec(penguins, "species")).fit(penguins)
    result = model.drift(penguins.with_columns(pl.col("body_mass_g") + 300))
    assert result.drifted and not result.explained


def test_few_rows_get_no_plain_all_clear():
    assert MODEL.drift(NEW[:3]).summary == "No drift in 9 features, but so few rows show only a gross change."


def test_the_gaps_of_text_survive_saving_and_merging(tmp_path):
    gappy, text = TRAIN.with_columns(pl.when(~FIFTH).then("note")), {"note": "multinomial-text"}
    fitted(text, gappy[:700]).merge(fitted(text, gappy[700:])).save(tmp_path / "m.bayes")
    result = bayesdsl.load_model(tmp_path / "m.bayes").drift(NEW)
    assert not result.drifted
    assert (
        result.features["message"][0]
        == "fewer gaps, which is no drift: missing in 0% of rows; 20% in training"
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_estimator_takes_arrays(form):
    X = np.random.default_rng(0).poisson([1, 2, 3], (2000, 3))
    estimator = BayesClassifier().fit(form(X[:1000]), np.arange(1000) % 2)
    assert not estimator.drift(form(X[1000:])).drifted
    assert estimator.drift(form(X[1000:] * [5, 1, 1])).drifted


def test_pruning_and_weights_skip_only_the_test_of_unseen_words(tmp_path):
    text, other = {"note": {"distribution": "multinomial-text", "min_count": 3}}, table(500, 1, topics=(2, 2))
    fitted(text, TRAIN).save(tmp_path / "m.bayes", compact=True)
    weighted = fitted(text, TRAIN.with_columns(w=0.5), sample_weight="w")
    assert "are unseen" in drifted(fitted(text, TRAIN), other)["note"]
    for model, cause in (
        (bayesdsl.load_model(tmp_path / "m.bayes"), "was pruned"),
        (weighted, "had weights"),
    ):
        assert not drifted(model, NEW)
        assert re.search(
            f"mix of words.*; unseen words were not tested, since .*{cause}", drifted(model, other)["note"]
        )


def test_weights_that_balance_the_classes_raise_no_alarm_with_or_without_their_column():
    train, new = (own.with_columns(w=1 + 9 * pl.col("y")) for own in (TRAIN, NEW))
    model = fitted(FEATURES, train, sample_weight="w")
    assert not drifted(model, new) and not drifted(model, NEW)


def test_only_what_scoring_reads_is_needed():
    features = FEATURES | {name: {"distribution": "categorical", "weight": 0} for name in ("plan", "town")}
    result = fitted(features, TRAIN).drift(NEW.drop("town").with_columns(plan=pl.lit("Flex")))
    assert result.features.filter("drifted")["feature"].to_list() == ["plan"]
    assert result.features.filter(feature="town")["message"][0] == "not examined, since its weight is 0"


def test_a_large_table_is_sampled_from_end_to_end(monkeypatch, tmp_path):
    monkeypatch.setattr(detection, "_SAMPLE_ROWS", 300)
    for at in range(4):
        NEW.with_columns(pl.when(at < 3).then("age")).write_parquet(tmp_path / f"{at}.parquet")
    result = MODEL.drift(tmp_path)
    assert result.rows == 4000 and "judged on a sample of 300" in result.html
    assert re.match(r"missing in (2\d|30)% of rows", result.features["message"][0])


def test_a_model_of_the_first_format_takes_part():
    model, rows = (
        bayesdsl.load_model(ROOT / "tests/stored/version-1.bayes"),
        ROOT / "tests/stored/version-1.csv",
    )
    result = model.drift(rows)
    assert result.features["feature"].sort().to_list() == sorted(model.spec.features)
    assert result.features["size"].is_finite().all()


def test_no_rows_and_invalid_values_are_errors():
    with pytest.raises(DataError, match="nothing to compare"):
        MODEL.drift(NEW[:0])
    with pytest.raises(DataError, match=r"'age' has 'old' in row 0 .*1,000 such values"):
        MODEL.drift(NEW.with_columns(age=pl.lit("old")))


def test_the_command_exits_1_on_drift_and_still_writes_its_page(cli):
    MODEL.save("m.bayes")
    NEW.write_parquet("ok.parquet")
    NEW.with_columns(plan=pl.lit("<script>{{7*7}}\x1b")).write_parquet("bad.parquet")
    assert "No drift in 9 features" in cli("drift", "m.bayes", "ok.parquet").stdout
    result = json.loads(cli("drift", "m.bayes", "bad.parquet", "--json", "-o", "page.html", code=3).stdout)
    assert result["drifted"] and result["features"][0]["feature"] == "plan"
    page = Path("page.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;{{7*7}}" in page and all(name in page for name in FEATURES)
    assert not re.search("<script|https?:|\x1b", page)


@pytest.mark.parametrize("distribution", ["binned", "gaussian", "lognormal", "kernel-density"])
@pytest.mark.parametrize("values", [[0.1, 0.2, 0.3, 0.7], [0.7, 0.8, 0.9, 1.1], [0.1] * 4])
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_storing_the_same_rows_in_other_floats_is_no_drift(distribution, values):
    wide = pl.DataFrame({"x": values * 100, "y": ["a", "b"] * 200})
    narrow = wide.cast({"x": pl.Float32})
    for trained, new in ((wide, narrow), (narrow, wide)):
        model = fitted({"x": distribution}, trained)
        assert not model.drift(new).drifted
        assert model.drift(new.with_columns(pl.col("x") * 3)).drifted


def test_a_column_drifts_only_beyond_the_size_that_the_spec_expects(tmp_path):
    fitted(FEATURES, TRAIN, columns={"age": {"expected_drift": 5}}).save(tmp_path / "m.bayes")
    model = bayesdsl.load_model(tmp_path / "m.bayes")
    summer, heatwave = (NEW.with_columns(pl.col("age") + shift) for shift in (8, 14))
    assert model.predict_proba(summer).equals(MODEL.predict_proba(summer))
    result = model.drift(summer)
    name, moved, size, message, allowed = result.features.row(0)
    assert (name, moved, size, allowed) == ("age", False, MODEL.drift(summer).features["size"][0], 5)
    assert message.startswith("within the expected 5: mean 42")
    assert not result.drifted and result.summary.endswith("'age' moved, by less than the spec expects.")
    assert drifted(model, heatwave)["age"].startswith("beyond the expected 5: mean 42")
    assert list(drifted(model, summer.with_columns(pl.col("price") * 1.4))) == ["price"]


def test_no_allowance_hides_a_column_without_values():
    model = fitted({"age": "gaussian"}, TRAIN, columns={"age": {"expected_drift": 100}})
    assert not drifted(model, NEW.with_columns(pl.when(FIFTH).then("age")))
    assert drifted(model, NEW.with_columns(age=None)) == {"age": "missing in every row; 0% in training"}


def test_an_allowance_reaches_derived_columns_and_only_its_own_column_of_a_feature():
    model = fitted(
        {"months": "gaussian", "days": "gaussian"}
        | {"both": {"distribution": "multivariate-gaussian", "columns": ["age", "calls"]}},
        TRAIN,
        derived={"months": "age * 12", "days": "age * 365"},
        columns={"age": {"expected_drift": 20}, "days": {"expected_drift": 1}},
    )
    assert list(drifted(model, NEW.with_columns(pl.col("age") + 8))) == ["days"]
    found = drifted(model, NEW.with_columns(pl.col("age") - 8, pl.col("calls") + 1))
    assert re.fullmatch(r"'calls' mean [\d.]+ → [\d.]+", found["both"])
    features = model.drift(NEW.with_columns(pl.col("age") - 8, pl.col("calls") + 30)).features
    assert features.filter(feature="both")["allowed"][0] == 1


def test_each_column_of_a_feature_that_moved_says_its_size():
    model = fitted({"both": {"distribution": "multivariate-gaussian", "columns": ["age", "calls"]}}, TRAIN)
    found = drifted(model, NEW.with_columns(pl.col("age") - 8, pl.col("calls") + 3))
    assert re.fullmatch(r"'calls' mean .* \(size [89]\.\d\); 'age' mean .* \(size 3\.\d\)", found["both"])


@pytest.mark.parametrize("size", [0.5, "a lot", float("nan"), True])
def test_an_allowance_is_a_size_of_at_least_one(size):
    with pytest.raises(bayesdsl.SpecError, match="expected_drift"):
        bayesdsl.validate({"target": "y", "features": FEATURES, "columns": {"age": {"expected_drift": size}}})


def test_a_spec_without_an_allowance_is_stored_without_the_key():
    spec = bayesdsl.validate({"target": "y", "features": FEATURES, "columns": {"age": {"label": "Age"}}})
    assert "expected_drift" not in spec.to_dict(defaults=True)["columns"]["age"]


@pytest.mark.parametrize("weights", [{}, {"sample_weight": "w"}])
def test_rows_that_have_faded_lend_no_certainty(weights):
    features = {"age": "gaussian", "plan": "categorical"}
    model = fitted(features, table(5000, 0).with_columns(w=2.0), **weights)
    for seed in range(2, 8):
        assert not drifted(model.update(table(40, seed).with_columns(w=2.0), decay=0.0001), NEW)


def test_a_faded_model_expects_its_unseen_words_and_levels_and_finds_more():
    def rare(rows, seed):
        drawn = np.random.default_rng(seed).zipf(1.2, (rows, 6))
        notes = [" ".join(f"w{word}" for word in words) for words in drawn]
        return pl.DataFrame({"note": notes, "town": drawn[:, 0].astype(str), "y": np.arange(rows) % 2})

    model = fitted({"note": "multinomial-text", "town": "categorical"}, rare(1500, 0))
    model, new = model.update(rare(500, 1), decay=0.8).update(rare(100, 2), decay=0.9), rare(1000, 3)
    assert not drifted(model, new)
    found = drifted(model, new.with_columns(pl.col("note", "town").str.replace_all("1", "x")))
    assert "words are unseen" in found["note"] and "unseen level" in found["town"]
