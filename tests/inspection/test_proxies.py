"""Columns that stand in for a protected one, as `diagnose` and `check` name them."""

import re

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

import bayesdsl
from bayesdsl import BayesDSLWarning
from bayesdsl.errors import collect_warnings

FEATURES = {"role": "categorical", "height": "gaussian", "code": "categorical", "noise": "gaussian"}


@pytest.fixture(scope="module")
def people():
    random, rows = np.random.default_rng(0), 2000
    male, married = random.random((2, rows)) < 0.5
    return pl.DataFrame(
        {
            "sex": np.where(male, random.choice(["male", " male "], rows), "female"),
            "role": np.where(married, np.where(male, "husband", "wife"), "single"),
            "height": random.normal(male),
            "code": random.integers(0, 900, rows).astype(str),
            "noise": random.normal(size=rows),
            "note": np.where(male, "He called today", "She called today"),
            "age": random.normal(30 + 20 * married, 5),
            "y": random.random(rows) < 0.3 + 0.3 * married,
        }
    )


def find_proxies(rows, features, protected, **keys):
    spec = {"target": "y", "features": features, "columns": {protected: {"protected": True}}, **keys}
    return {found.features: found.message for found in bayesdsl.diagnose(spec, rows) if found.kind == "proxy"}


@pytest.mark.parametrize("read", [{}, {"sex": "categorical"}], ids=["unread", "read"])
def test_stand_ins_are_named_with_their_auc_and_a_column_of_many_levels_is_not(people, read):
    found = find_proxies(people, FEATURES | read, "sex")
    assert list(found) == [("role",), ("height",)]
    assert "100% of the rows with 'wife' are 'female'" in found["role",] and "'husband'" in found["role",]
    auc = float(re.search(r"AUC of (0\.\d+)", found["height",])[1])
    assert auc == approx(roc_auc_score(people["sex"] != "female", people["height"]), abs=0.03)


def test_words_and_the_columns_of_a_joint_feature_can_stand_in(people):
    body = {"distribution": "multivariate-gaussian", "columns": ["noise", "height"]}
    found = find_proxies(people, {"note": "multinomial-text", "body": body}, "sex")
    assert "with 'she' are 'female'" in found["note",] and found["body",].startswith("'height'")


def test_a_protected_column_may_be_a_number_derived_or_partly_missing(people):
    assert "are below" in find_proxies(people, FEATURES, "age")["role",]
    assert list(find_proxies(people, FEATURES, "old", derived={"old": "age > 40"})) == [("role",)]
    gaps = people.with_columns(sex=pl.when(pl.col("noise") > 0).then("sex"))
    assert list(find_proxies(gaps, FEATURES, "sex")) == [("role",), ("height",)]


def test_numbers_whose_levels_are_named_are_groups_and_not_amounts(people):
    coded = people.with_columns(tribe=pl.when(role="wife").then(6).otherwise(pl.int_range(pl.len()) % 12))
    columns = {"tribe": {"protected": True, "levels": {6: "Sixth"}}}
    assert "with 'wife' are 'Sixth'" in find_proxies(coded, FEATURES, "tribe", columns=columns)["role",]


@pytest.mark.parametrize(("column", "command"), [("sex", "evaluate --by sex"), ("age", "report")])
def test_the_advice_names_a_command_that_can_compare_the_groups(people, column, command):
    spec = {"target": "y", "features": {"role": "categorical"}, "columns": {column: {"protected": True}}}
    (finding,) = bayesdsl.diagnose(spec, people)
    assert f"`bayesdsl {command}`" in finding.advice


@pytest.mark.parametrize("born", [None, pl.int_range(pl.len()).cast(pl.Date)], ids=["empty", "dates"])
def test_a_protected_column_without_a_group_to_test_gets_a_warning(people, born):
    with pytest.warns(BayesDSLWarning, match="no column was tested as a stand-in for 'born'"):
        assert not find_proxies(people.with_columns(born=born), FEATURES, "born")


def test_a_table_without_the_protected_column_gets_a_warning(people):
    with pytest.warns(BayesDSLWarning, match="lacks 'sex', so no column was tested"):
        assert not find_proxies(people.drop("sex"), FEATURES, "sex")


@pytest.mark.parametrize(("other", "expected"), [("role", 1), ("noise", 0)])
def test_a_proof_that_a_column_is_ignored_comes_with_its_stand_ins(people, other, expected):
    features = {"sex": {"distribution": "categorical", "weight": 0}, other: FEATURES[other]}
    spec = {"target": "y", "features": features, "expectations": [{"class": True, "ignores": "sex"}]}
    with collect_warnings() as warnings:
        (outcome,) = bayesdsl.check(spec, data=people, expectations_only=True)
    assert outcome.proved
    assert (
        sum("ignores 'sex', but reads columns that stand in for it: 'role'" in line for line in warnings)
        == expected
    )
