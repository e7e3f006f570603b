import itertools
import os
import re
import unittest
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from support import ROOT, assert_law

import bayesdsl
from bayesdsl import testing
from bayesdsl.distributions.feature import Feature
from bayesdsl.distributions.registry import BUILT_IN_NAMES, find_distribution
from bayesdsl.testing import cases, from_spec, queries_from_spec, specs, verify
from bayesdsl.testing.case import LawSkipped, ignore_data_warnings
from bayesdsl.testing.checking import _CasePool, _run_law, search_for_failure

EXAMPLES, SEED = int(os.environ.get("BAYESDSL_EXAMPLES", 40)), int(os.environ.get("BAYESDSL_SEED", 0))
CHURN = ROOT / "specs/churn.yaml"


# Drawing a case and its exact reference costs more than most laws do, so the laws share their cases.
ANY_CASES = _CasePool(cases(specs()), EXAMPLES, SEED)
RELATED_CASES = _CasePool(cases(specs(related=True)), EXAMPLES, SEED)
MONOTONE = specs(distributions=["binned"]).filter(
    lambda s: "raises" in s.to_yaml() or "lowers" in s.to_yaml()
)
UNIT_FREE = specs(distributions=["gaussian", "kernel-density", "categorical"])
OWN_CASES = {
    testing.units_do_not_matter: _CasePool(cases(UNIT_FREE), EXAMPLES, SEED),
    testing.monotone_features_move_one_way: _CasePool(cases(MONOTONE), EXAMPLES, SEED),
    testing.future_rows_change_nothing: RELATED_CASES,
    testing.nested_rows_match_keyed_tables: RELATED_CASES,
}


@pytest.mark.slow
@pytest.mark.parametrize("law", testing.LAWS)
def test_the_law_holds_for_generated_specs(law):
    outcome = _run_law(law, [OWN_CASES.get(law, ANY_CASES)])
    assert outcome.status == "passed", outcome.detail


@pytest.mark.slow
def test_every_law_holds_for_generated_specs_with_related_tables():
    compared = set()
    for law, case in itertools.product(testing.LAWS, RELATED_CASES.drawn[: EXAMPLES // 2]):
        with suppress(LawSkipped), ignore_data_warnings():
            law(case)
            compared.add(law)
    assert len(compared) >= len(testing.LAWS) - 3


@pytest.mark.slow
@pytest.mark.parametrize("distribution", BUILT_IN_NAMES)
def test_each_distribution_matches_the_reference(distribution):
    alone = specs(distributions=[distribution], max_features=2)
    assert_law(testing.log_space_matches_linear_space, alone, examples=2 * EXAMPLES, seed=SEED)


@pytest.mark.slow
@pytest.mark.parametrize("distribution", BUILT_IN_NAMES)
def test_each_distribution_scores_a_record_as_in_a_batch(distribution):
    alone = specs(distributions=[distribution], max_features=2)
    assert_law(testing.records_match_batches, alone, examples=EXAMPLES // 2, seed=SEED)


@pytest.mark.slow
def test_the_laws_hold_when_rows_span_batches_blocks_and_threads(monkeypatch):
    for module in ("model.training", "model.scoring"):
        monkeypatch.setattr(f"bayesdsl.{module}.BATCH_ROWS", 2)
    monkeypatch.setattr("bayesdsl._utils.cache._MAX_CELLS", 0)
    monkeypatch.setattr("bayesdsl.model.summary._PENDING_SIZE_TO_MERGE", 0)
    monkeypatch.setattr("bayesdsl._utils.arrays._FEW_VALUES", 0)
    monkeypatch.setattr("bayesdsl.distributions.tokens._MAX_SMALL_PRODUCT", 0)
    for law in (testing.log_space_matches_linear_space, testing.contributions_add_up):
        assert_law(law, specs(), examples=EXAMPLES, seed=SEED)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "specs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_shipped_spec_passes_check(cli, path):
    printed = cli("check", path, "--examples", 8).stdout
    assert "FAIL" not in printed
    assert len(re.findall(r"(?m)^ *ok ", printed)) > len(testing.LAWS) / 2


def test_the_laws_hold_on_samples_of_a_real_table():
    outcomes = bayesdsl.check(ROOT / "specs/penguins.yaml", data=ROOT / "examples/penguins.csv", examples=4)
    assert {outcome.status for outcome in outcomes} == {"passed"}
    assert outcomes[0].detail == "8 tables"


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_every_option_has_examples_for_the_laws(name):
    family = find_distribution(name)
    assert set(family.model_fields) - set(Feature.model_fields) <= set(family.examples)


def only(feature, **top):
    return {"target": "y", "features": {"x": feature}, **top}


@pytest.mark.parametrize(
    ("law", "spec", "overrides", "reason"),
    [
        (testing.units_do_not_matter, only("gaussian"), {"x": st.just(5.0)}, "could change their units"),
        (testing.units_do_not_matter, only("gaussian"), {"x": st.none()}, "could change their units"),
        (testing.units_do_not_matter, only({"distribution": "gaussian", "weight": 0}), {}, "free of units"),
        (testing.weights_equal_copies, only("gaussian", data={"missing": [1, 2, 3]}), {}, "markers"),
        (testing.missing_equals_left_out, only({"distribution": "poisson", "weight": 0}), {}, "scored"),
    ],
)
def test_a_law_that_compared_nothing_is_skipped(law, spec, overrides, reason):
    with pytest.raises(unittest.SkipTest, match=reason):
        verify(law, spec, overrides=overrides)


def test_a_suspended_law_is_skipped_with_its_reason():
    with pytest.raises(unittest.SkipTest, match="gaussian"):
        verify(testing.units_do_not_matter, ROOT / "specs/bernoulli.yaml")


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec",
    [
        only("gaussian"),
        only("lognormal"),
        only({"distribution": "binned", "bins": 3}),
        only("categorical", derived={"x": "month(at)"}),
    ],
    ids=["gaussian", "lognormal", "binned", "derived"],
)
def test_cases_have_date_columns_that_the_model_and_the_reference_agree_on(spec):
    drawn = []
    assert search_for_failure(drawn.append, cases(spec), 150, 0) is None
    dated = [case for case in drawn if pl.Date in case.train.dtypes and pl.Date in case.query.dtypes]
    assert 3 <= len(dated) < len(drawn)
    for case in dated:
        testing.log_space_matches_linear_space(case)


def least(distribution):
    return {"distribution": distribution, **find_distribution(distribution).minimal_options()}


WIDE = {
    "target": "y",
    "features": {f"x{n}": least(BUILT_IN_NAMES[n % len(BUILT_IN_NAMES)]) for n in range(50)},
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
@settings(max_examples=25, suppress_health_check=[])
@given(from_spec(WIDE), queries_from_spec(WIDE))
def test_tables_of_fifty_features_are_valid_and_pass_the_health_checks(train, query):
    assert len(bayesdsl.compile(WIDE).fit(train).predict(query)) == len(query)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("distribution", "corner"),
    [
        ("gaussian", lambda x: x.dtype == pl.Float64 and x.is_nan().any()),
        ("gaussian", lambda x: x.dtype == pl.Float64 and (x.fill_nan(0).abs() > 1e50).any()),
        ("multinomial-text", lambda x: x.str.contains(r"\p{Hangul}").any()),
        ("categorical", lambda x: x.has_nulls()),
    ],
)
def test_strategies_reach_a_corner_and_shrink_to_one_row(distribution, corner):
    tables = from_spec(only(distribution))
    assert len(find(tables, lambda table: corner(table["x"]), settings=settings(max_examples=2000))) == 1


@settings(max_examples=10)
@given(from_spec(CHURN, overrides={"monthly_fee": st.integers(18, 90)}))
def test_an_override_replaces_one_column(table):
    assert table["monthly_fee"].is_between(18, 90).all()


def test_an_override_of_no_column_is_refused():
    with pytest.raises(bayesdsl.SpecError, match="did you mean 'plan'"):
        from_spec(CHURN, overrides={"plna": st.none()})


def test_the_law_of_forgetting_skips_a_query_that_needs_a_forgotten_level():
    spec = bayesdsl.validate(only({"distribution": "categorical", "unseen": "error"}))
    train = pl.DataFrame({"x": ["p", "q", "r"], "y": ["a", "b", "a"]})
    with pytest.raises(LawSkipped, match="only the rows to forget had"):
        testing.forgetting_equals_leaving_out(testing.Case(spec, train, train))
