import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from support import PENGUINS, ROOT, fitted

import bayesdsl
from bayesdsl import BayesDSLWarning, DataError, SpecError
from bayesdsl.model.summary import accumulate_summaries

C = {"c": "categorical"}
CUSTOMERS = pl.read_csv(ROOT / "examples/customers.csv")
CHURN = bayesdsl.compile(ROOT / "specs/churn.yaml")


@pytest.mark.parametrize(
    ("labels", "classes", "dtype"),
    [
        ([10, 9], [9, 10], pl.Int64),
        (["10", "9"], ["10", "9"], pl.String),
        ([True, False], [False, True], pl.Boolean),
        ([2.0, 1.0], [1, 2], pl.Int64),
    ],
)
def test_labels_keep_their_type_and_are_sorted_in_it(labels, classes, dtype):
    model = fitted(C, table := {"c": ["a", "b"], "y": labels})
    assert repr(model.classes) == repr(classes)
    assert (model.predict(table).to_list(), model.predict(table).dtype) == (labels, dtype)
    assert model.predict_proba(table).columns == list(map(str, classes))


@pytest.mark.parametrize(
    ("labels", "declared", "classes"),
    [
        ("1 2.0", None, [1, 2]),
        ("01 2", None, ["01", "2"]),
        ("TRUE false", None, [False, True]),
        ("no yes", None, ["no", "yes"]),
        ("1 2", "text", ["1", "2"]),
        ("01 +2", "integer", [1, 2]),
        ("no Y", "boolean", [False, True]),
    ],
)
def test_labels_in_a_text_file_have_a_type_only_if_all_do(write, labels, declared, classes):
    path = write("t.csv", "c,y\n" + "".join(f"a,{label}\n" for label in labels.split()))
    assert repr(fitted(C, path, target_type=declared).classes) == repr(classes)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.lazy,
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_dicts,
        lambda f: f.to_dict(as_series=False),
        lambda f: f.cast(
            {"plan": pl.Categorical, "churned": pl.Enum(["yes", "no"]), "monthly_fee": pl.Decimal(9, 2)}
        ),
        lambda f: f.to_pandas().astype({"plan": "category", "last_ticket": object}),
    ],
)
def test_every_kind_of_table_gives_the_same_model(convert):
    table = convert(CUSTOMERS)
    np.testing.assert_allclose(
        CHURN.fit(table).predict_proba(table), CHURN.fit(CUSTOMERS).predict_proba(CUSTOMERS), atol=1e-12
    )


def test_levels_match_by_their_text():
    model = fitted(
        {"c": {"distribution": "categorical", "unseen": "error"}},
        {"c": ["1", "01", "1.10", "é"], "y": list("ABCD")},
    )
    for cells, labels in (
        ([1], "A"),
        ([1.0], "A"),
        ([Decimal("1.10")], "C"),
        ([" 1.00", "01", "E\u0301"], "ABD"),
    ):
        assert model.predict({"c": cells}).to_list() == list(labels)
    assert model.predict(pd.DataFrame({"c": [1, "01"]})).to_list() == ["A", "B"]


def test_spellings_are_joined_under_the_commoner_one_unless_case_matters():
    table = {"c": ["Red", "red", "red", "red"], "y": ["spam", "Spam", "Spam", "ham"]}
    with pytest.warns(BayesDSLWarning, match="joined") as caught:
        model = fitted(C, table)
        assert model.update({"c": ["red"] * 5, "y": ["SPAM"] * 5}).classes == ["Spam", "ham"]
    assert (model.classes, model.parameters("c")["level"].to_list()) == (["Spam", "ham"], ["red"] * 2)
    assert {Path(warning.filename).parent for warning in caught} == {ROOT / "tests"}
    assert fitted(C, table, case_sensitive=True).classes == ["Spam", "ham", "spam"]


@pytest.mark.parametrize("name", ["^a.*$", "*", "len", "prediction", "count", "class", "index", ""])
@pytest.mark.parametrize(
    "distribution", ["categorical", "gaussian", "bernoulli", "binned", "multinomial-text"]
)
def test_a_column_name_is_only_a_name(name, distribution, tmp_path):
    frame = pl.DataFrame({"ab": [5, 5, 5], name: [0, 1, None], "^y$": list("ABA")})
    frame.write_parquet(path := tmp_path / "t.parquet")
    for table in (frame, frame.lazy(), path):
        model = fitted({"f": {"distribution": distribution, "column": name}}, table, "^y$")
        assert model.explain(table, words=True)["status"].to_list().count("missing") == 2
        assert model.annotate(table, prefix="^", reasons=1).lazy().collect()["^prediction"][0] == "A"


def test_priors_weights_and_costs_change_the_answer():
    table, query = {"c": ["a", "a", "b", "b"], "w": [1, 1, 1, 3], "y": list("AAAB")}, {"c": ["b"]}
    assert fitted(C, table, prior="uniform").predict_proba(query)["A"][0] == approx(3 / 8)
    assert fitted(C, table, sample_weight="w").predict_proba(query)["A"][0] == approx(1 / 3)
    doubled = {"c": {"distribution": "categorical", "weight": 2}}
    assert fitted(doubled, table).predict_proba(query)["A"][0] == approx(27 / 52)
    assert [fitted(C, table, costs={"B": {"A": cost}}).predict(query)[0] for cost in (1.7, 1.9)] == ["A", "B"]


def test_a_feature_of_weight_zero_needs_no_column():
    model = fitted(
        {"c": {"distribution": "categorical", "smoothing": 0, "weight": 0}}, {"c": ["a", "b"], "y": [0, 1]}
    )
    assert model.predict_proba({"other": [1, 2]}).rows() == [(0.5, 0.5)] * 2


def test_a_tie_goes_to_the_first_class_whatever_the_order_of_the_terms():
    table = {"a": list("pqqppqppp"[:6]), "b": list("ppqpqq"), "y": list("AAABBB")}
    for features in (["a", "b"], ["b", "a"]):
        model = fitted(dict.fromkeys(features, "categorical"), table)
        assert model.predict({"a": ["p", "q"], "b": ["p", "q"]}).to_list() == ["A", "A"]


def test_unlabelled_rows_are_left_out_and_counted():
    with pytest.warns(BayesDSLWarning, match="left out 2 rows without a label"):
        model = fitted({"x": "gaussian"}, {"x": ["1", "junk", "3"], "y": ["A", None, " "]})
    assert model.parameters()["count"].to_list() == [1]


def test_slips_in_labels_and_levels_are_pointed_out():
    with pytest.warns(BayesDSLWarning, match=r"'spam\.' looks like a slip for 'spam'"):
        fitted(C, {"c": ["a"] * 3, "y": ["spam", "spam", "spam."]})
    with pytest.warns(BayesDSLWarning, match=r"'basic\.' looks like a slip for 'basic'"):
        fitted(C, {"c": ["basic"] * 3 + ["basic."], "y": [0] * 4})
    assert fitted(C, {"c": ["a"] * 2, "y": ["spam", "Spam."]}, aliases={"spam.": "spam"}).classes == ["spam"]
    assert len(fitted(C, {"c": ["a"] * 4, "y": ["A+", "A-", "<=50K", ">50K"]}).classes) == 4


def test_many_unseen_values_are_pointed_out():
    with pytest.warns(BayesDSLWarning, match="6 of 6 values of 'c' are unseen"):
        fitted(C, {"c": ["a"], "y": [0]}).predict({"c": ["b"] * 6})


def test_misfits_are_counted_over_the_whole_table_in_every_column():
    cells = ["1"] * 300_000
    cells[140_000], cells[299_999] = "abc", "def"
    with pytest.raises(DataError) as caught:
        fitted({"x": "gaussian", "b": "bernoulli"}, pl.LazyFrame({"x": cells, "b": cells[::-1], "y": 0}))
    assert (
        "column 'x' has 'abc' in row 140000 (counting from 0), which is not a number (2 such values)"
        in str(caught.value)
    )
    assert "column 'b' has 'def' in row 0" in str(caught.value)


@pytest.mark.parametrize(
    ("table", "top", "words"),
    [
        ({"c": [], "y": []}, {}, "no rows"),
        ({"c": ["a"], "y": [None]}, {}, "nothing to learn"),
        ({"c": [[1]], "y": [0]}, {}, "has the type List"),
        ({"c": ["a"], "y": ["C"]}, {"classes": ["A"]}, "not in 'classes'"),
        ({"c": ["a"], "y": ["C"]}, {"prior": {"A": 1}}, "'prior' leaves out"),
        ({"c": ["a"], "y": ["C"], "w": [-1]}, {"sample_weight": "w"}, "not a row weight"),
        ({"c": ["a"] * 50, "y": np.arange(50) / 7}, {}, "looks continuous"),
        ({"c": ["a"] * 10_001, "y": range(10_001)}, {}, "limit of 10,000 classes"),
        ({"c": range(60_000), "y": [*range(10_000)] * 6}, {}, "over the limit of 500,000,000"),
        (np.zeros((2, 2)), {}, "cannot read a table"),
    ],
)
def test_a_table_that_cannot_be_learned_from_says_why(table, top, words):
    with pytest.raises(DataError, match=words):
        fitted(C, table, **top)


def test_an_empty_table_gives_empty_results():
    model = CHURN.fit(CUSTOMERS)
    assert model.predict_proba(CUSTOMERS.clear()).shape == (0, 2)
    assert (
        len(model.annotate(CUSTOMERS.clear(), reasons=2))
        == len(model.explain(CUSTOMERS.clear(), words=True))
        == 0
    )


def test_shards_that_lack_classes_levels_and_words_equal_one_fit():
    first, *rest = CUSTOMERS.partition_by("churned", "plan")
    expected = CHURN.fit(CUSTOMERS).predict_joint_log_proba(CUSTOMERS)
    for model in (CHURN.fit(first).merge(*map(CHURN.fit, rest)), CHURN.fit(first).update(pl.concat(rest))):
        np.testing.assert_allclose(model.predict_joint_log_proba(CUSTOMERS), expected, atol=1e-9)


def test_many_batches_equal_one_weighted_batch():
    copies = pl.concat([CUSTOMERS] * 500)
    model = CHURN.fit(copies.lazy())
    weighted = bayesdsl.compile(CHURN.spec.to_dict() | {"sample_weight": "w"}).fit(
        CUSTOMERS.with_columns(w=500)
    )
    np.testing.assert_allclose(
        model.predict_proba(copies), np.tile(weighted.predict_proba(CUSTOMERS), (500, 1)), atol=1e-9
    )


def test_small_summaries_do_not_pile_up_while_a_long_table_streams():
    part = fitted({"c": "categorical"}, {"c": ["a", "b"], "y": ["x", "z"]})._fitted.summary
    totals = [0]
    accumulate_summaries([part] * 1000, lambda total: totals.append(total.rows[0]))
    assert totals[-1] == 1000
    assert np.diff(totals).max() < 100


def test_many_levels_are_each_counted_and_found():
    levels = "level " + pl.Series(np.random.default_rng(0).permutation(400_000) % 200_000).cast(pl.String)
    table = pl.DataFrame({"c": levels, "y": levels.str.tail(1)})
    model = fitted(C, table)
    assert model.parameters("c")["count"].value_counts(name="n").sort("n").rows() == [
        (2, 200_000),
        (0, 1_800_000),
    ]
    assert (model.predict(table) == table["y"]).all()


def test_models_that_count_differently_refuse_to_merge_by_name():
    table, text = {"t": ["a b"], "y": [0]}, {"distribution": "multinomial-text"}
    model = fitted({"t": text}, table)
    assert model.merge(fitted({"t": text | {"smoothing": 5}}, table)).spec == model.spec
    with pytest.raises(SpecError, match="'ngrams' of 't'"):
        model.merge(fitted({"t": text | {"ngrams": [1, 2]}}, table))
    with pytest.raises(SpecError, match="'distribution' of 't'"):
        model.merge(fitted({"t": "categorical"}, table))


def test_annotate_streams_and_names_a_way_out_of_a_clash(tmp_path):
    model = CHURN.fit(CUSTOMERS)
    pl.concat([CUSTOMERS] * 3).write_parquet(tmp_path / "in.parquet", row_group_size=500)
    query = (
        pl.scan_parquet(tmp_path / "in.parquet").pipe(model.annotate).filter(pl.col("prediction") == "yes")
    )
    query.sink_parquet(tmp_path / "out.parquet")
    scored = pl.read_parquet(tmp_path / "out.parquet")
    assert scored.columns == [*CUSTOMERS.columns, "prediction", "p_no", "p_yes"]
    assert len(scored) == 3 * (model.predict(CUSTOMERS) == "yes").sum()
    with pytest.raises(DataError, match="prefix"):
        model.annotate(scored.lazy())
    assert model.annotate(scored, prefix="new_")["new_p_yes"].to_list() == approx(scored["p_yes"].to_list())


def test_a_model_can_be_pickled_and_shared_by_threads():
    model = bayesdsl.compile(ROOT / "specs/penguins.yaml").fit(PENGUINS)
    copy = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(4) as pool:
        assert all(
            result.equals(model.predict_proba(PENGUINS))
            for result in pool.map(copy.predict_proba, [PENGUINS] * 8)
        )


def test_a_features_own_markers_are_missing_for_it_alone():
    table = {"x": [1, 3, -200, 5], "z": [-200, 0, 0, 8], "c": ["n/k", "u", "u", "v"], "y": list("AAAB")}
    features = {
        "x": {"distribution": "gaussian", "missing_values": [-200]},
        "z": "gaussian",
        "c": {"distribution": "categorical", "missing_values": "N/K"},
    }
    model = fitted(features, table)
    assert model.parameters("x")["mean"].to_list() == [2, 5]
    assert model.parameters("z")["mean"].to_list() == pytest.approx([-200 / 3, 8])
    assert set(model.parameters("c")["level"]) == {"u", "v"}
    with pytest.raises(bayesdsl.SpecError, match="'missing_values' of 'x'"):
        model.merge(fitted(features | {"x": "gaussian"}, table))
