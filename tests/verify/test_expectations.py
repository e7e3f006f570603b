import json
import shlex

import pytest
from support import PENGUINS, ROOT

import bayesdsl

CUSTOMERS = ROOT / "examples/customers.csv"
SPEC = bayesdsl.load_spec(ROOT / "specs/churn.yaml").to_dict()
MODEL = bayesdsl.compile(SPEC).fit(CUSTOMERS)
SILENT = {"last_ticket": None}


def outcome(**expectation):
    (found,) = bayesdsl.check(
        SPEC | {"expectations": [{"class": "yes", **expectation}]}, model=MODEL, laws=[], examples=5
    )
    return found


@pytest.mark.parametrize(
    "expectation",
    [
        {"given": SILENT | {"plan": ["plus", "team"], "autopay": True}, "at_most": 0.5, "predicted": False},
        {"given": {"last_ticket": "I want a refund", "plan": "basic"}, "at_least": 0.9, "predicted": True},
        {"decreases_with": "autopay"},
        {"given": {"plan": ["team", "plus", "basic"]}, "increases_with": "plan"},
        {"given": {"monthly_fee": {"min": 40}}, "decreases_with": "monthly_fee"},
    ],
)
def test_a_true_claim_passes(expectation):
    assert outcome(**expectation).status == "passed"


@pytest.mark.parametrize(
    ("expectation", "words", "rows"),
    [
        ({"given": SILENT, "at_most": 0.5}, "above 0.5", 1),
        ({"given": {"last_ticket": {"contains": "refund"}}, "at_least": 0.5}, "'refund", 1),
        ({"given": {"plan": "basic"}, "predicted": True}, "no is predicted", 1),
        ({"increases_with": "autopay"}, "falls as autopay rises", 2),
        (
            {"given": {"monthly_fee": {"min": -100}}, "decreases_with": "monthly_fee"},
            "rises as monthly_fee rises",
            2,
        ),
    ],
)
def test_a_false_claim_shows_the_rows_that_break_it(expectation, words, rows):
    found = outcome(**expectation)
    assert (found.status, len(found.detail.splitlines())) == ("failed", 2 + rows)
    assert words in found.detail
    assert "P(yes)" in found.detail


def test_a_claim_broken_only_in_one_corner_of_many_features_is_found():
    table = {f"x{n}": [0, 0, 1, 1, 1, 0] for n in range(30)} | {"y": list("AAABBB")}
    claim = {"class": "A", "at_least": 1e-5}
    spec = {"target": "y", "features": dict.fromkeys(list(table)[:-1], "bernoulli"), "expectations": [claim]}
    assert bayesdsl.check(spec, data=table, laws=[], examples=1)[0].status == "failed"


@pytest.mark.parametrize(
    ("expectation", "words"),
    [
        ({"class": "yess"}, "did you mean 'yes'"),
        ({"given": {"plan": "basik"}}, "did you mean 'basic'"),
        ({"given": {"monthly_fee": "low"}}, "not a number"),
    ],
)
def test_a_slip_in_a_claim_is_never_a_quiet_pass(expectation, words):
    found = outcome(at_least=0, **expectation)
    assert found.status == "failed"
    assert words in found.detail


def test_expectations_without_a_model_fail_unless_only_laws_are_asked_for():
    spec = ROOT / "examples/expectations.yaml"
    assert [found.status for found in bayesdsl.check(spec, laws=[])] == ["failed"] * 2
    assert [found.status for found in bayesdsl.check(spec, laws=[], laws_only=True)] == ["skipped"] * 2
    with pytest.raises(bayesdsl.SpecError, match="not trained under this spec"):
        bayesdsl.check(spec, model=MODEL)


def test_the_command_prints_a_line_each_and_a_way_to_reproduce(cli):
    printed = cli(
        "check", ROOT / "examples/expectations.yaml", "--data", PENGUINS, "--examples", 1, "--seed", 7, code=1
    ).stdout
    assert "ok    expectation 1: P(Adelie) is at least 0.9" in printed
    assert "FAIL  expectation 2: P(Gentoo) increases with bill_length_mm" in printed
    again = json.loads(
        cli(*shlex.split(printed.partition("Reproduce with: bayesdsl ")[2]), "--json", code=1).stdout
    )
    outcomes = again["specs"][0]["outcomes"]
    assert all(f"{found['name']}: {found['claim']}" in printed for found in outcomes)
    assert outcomes[-1]["detail"].splitlines()[-1] in printed


def test_claims_about_a_derived_column_are_tried():
    claims = [{"class": "yes", direction: "debt_ratio"} for direction in ("increases_with", "decreases_with")]
    spec = bayesdsl.load_spec(ROOT / "specs/loans.yaml").to_dict() | {"expectations": claims}
    true, false = bayesdsl.check(spec, data=ROOT / "examples/loans.csv", laws=[], examples=5)
    assert (true.status, false.status) == ("passed", "failed")
    assert "rises as debt_ratio rises" in false.detail
