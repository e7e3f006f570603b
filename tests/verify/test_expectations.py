import json
import shlex
import subprocess
import sys

import numpy as np
import polars as pl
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
    assert (found.status, len(found.counterexample)) == ("failed", rows)
    chances = MODEL.predict_proba(list(found.counterexample))["yes"]
    assert found.detail.splitlines()[1].split()[1::2] == [f"{chance:.4g}" for chance in chances]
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
        ({"given": {"last_ticket": {"contains": "a refnd"}}}, "did you mean 'refund'"),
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
        "check", ROOT / "examples/expectations.yaml", "--data", PENGUINS, "--examples", 1, "--seed", 7, code=3
    ).stdout
    assert "ok    expectation 1: P(Adelie) is at least 0.9" in printed
    assert "FAIL  expectation 2: P(Gentoo) increases with bill_length_mm" in printed
    again = json.loads(
        cli(*shlex.split(printed.partition("Reproduce with: bayesdsl ")[2]), "--json", code=3).stdout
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


def settle(features, table, top=None, real=False, require_proof=False, **expectation):
    spec = {"target": "y", "features": features, "expectations": [expectation]} | (top or {})
    source = {"data": table} if real else {"model": bayesdsl.compile(spec).fit(table)}
    return bayesdsl.check(spec, **source, expectations_only=True, require_proof=require_proof, examples=2)[0]


def test_a_very_narrow_class_inside_the_range_is_found():
    table = {"x": [*np.linspace(0, 1000, 50), 617.30001, 617.30002, 617.30003], "y": ["a"] * 50 + ["b"] * 3}
    features = {"x": {"distribution": "gaussian", "smoothing": 0}}
    found = settle(features, table, **{"class": "b", "at_most": 0.5})
    assert found.status == "failed" and "617.3" in found.detail


def test_a_bound_that_only_the_last_of_many_rivals_breaks_is_found():
    rows = [("usual", "usual", f"c{at:02}") for at in range(30) for _ in range(20)] + [
        ("odd", "odd", "c29")
    ] * 9
    table = pl.DataFrame(rows, ["p", "q", "y"], orient="row")
    found = settle(dict.fromkeys("pq", "categorical"), table, **{"class": "c00", "at_least": 0.02})
    assert found.status == "failed" and found.detail.count("'odd'") == 2


def test_a_dip_in_one_of_many_bins_is_found():
    ones = [at + 1 - 3 * (at == 119) for at in range(150)]
    x, y = np.r_[np.repeat(range(150), ones), range(150)], [1] * sum(ones) + [0] * 150
    features = {"x": {"distribution": "binned", "edges": list(range(149))}}
    found = settle(features, {"x": x, "y": y}, **{"class": 1, "increases_with": "x"})
    assert found.detail.splitlines()[2].split() == ["x", "118", "→", "119"]


def test_real_rows_are_tried_first_and_counted_even_beyond_the_domain():
    table = {"t": ["good " * 30, "good " * 25, "good", "bad " * 30, "good bad"], "k": list("uvuuu")}
    features = {"t": {"distribution": "multinomial-text", "weight": 0.1}, "k": "categorical"}
    claim = {"class": "A", "at_most": 0.99, "given": {"t": {"contains": "good"}}}
    assert settle(features, table | {"y": list("AAABB")}, **claim).proved
    found = settle(features, table | {"y": list("AAABB")}, real=True, **claim)
    assert found.status == "failed" and found.detail.startswith(
        "2 of the 4 real rows that it covers break it"
    )
    claim["given"]["k"] = "u"
    assert "1 of the 3 real rows" in settle(features, table | {"y": list("AAABB")}, real=True, **claim).detail


def test_real_rows_are_compared_under_other_values_of_a_feature():
    spec = SPEC | {"expectations": [{"class": "yes", "ignores": "plan", "given": {"autopay": True}}]}
    (found,) = bayesdsl.check(spec, data=CUSTOMERS, expectations_only=True)
    assert f"of the {pl.read_csv(CUSTOMERS)['autopay'].is_in(['yes']).sum()} real rows" in found.detail


RATIO = {"derived": {"ratio": "debt / income"}}
DEBTS = {"debt": [1, 2, 3, 6, 7, 9], "income": [4, 5, 6, 4, 5, 6], "y": list("AAABBB")}


@pytest.mark.parametrize("others", [{}, {"debt": {"distribution": "gaussian", "weight": 0}}])
def test_a_claim_follows_a_column_into_what_is_derived_from_it(others):
    features = {"income": "gaussian", "ratio": "gaussian"} | others
    found = settle(features, DEBTS, RATIO, **{"class": "A", "ignores": "income", "within": 0.1})
    assert found.status == "failed" and list(found.counterexample[0]) == ["income", "debt"]


def test_a_claim_that_was_only_searched_does_not_pass_unless_it_says_so(cli, write):
    features = {"t": {"distribution": "multinomial-text", "normalize": "l2", "ngrams": [1, 2]}}
    table = {"t": ["red red sky", "red fox", "blue sky", "blue blue sea"], "y": list("AABB")}
    claim = {"class": "A", "at_most": 0.75}
    found = settle(features, table, **claim)
    assert (found.status, found.proved) == ("unproved", False)
    assert found.detail.startswith("searched without a proof: the multinomial-text feature 't' cannot be")
    claim_searched = claim | {"search_is_enough": True}
    assert settle(features, table, **claim_searched).status == "passed"
    assert settle(features, table, require_proof=True, **claim_searched).status == "failed"

    write("t.csv", pl.DataFrame(table).write_csv())
    for expectation, code, mark in ((claim, 3, "OPEN"), (claim_searched, 0, "ok")):
        spec = bayesdsl.validate({"target": "y", "features": features, "expectations": [expectation]})
        printed = cli(
            "check", write("s.yaml", spec.to_yaml()), "--data", "t.csv", "--expectations-only", code=code
        )
        assert printed.stdout.splitlines()[1].split()[0] == mark


def test_no_counterexample_sets_a_derived_column_against_its_source():
    features, top = {"x": "gaussian", "minus": "gaussian"}, {"derived": {"minus": "0 - x"}}
    features["minus"] = {"distribution": "gaussian", "offsets": {"A": 0}}
    table = {"x": [-3, -1, 1, 3, -0.5, 0.5, 1, 2], "y": list("AAAABBBB")}
    chances = bayesdsl.compile({"target": "y", "features": features} | top).fit(table)
    least = chances.predict_proba({"x": np.linspace(-3, 3, 999)})["A"].min()
    assert settle(features, table, top, **{"class": "A", "at_least": least * 0.99}).status == "passed"
    assert settle(features, table, top, **{"class": "A", "at_least": least * 1.1}).status == "failed"


def test_a_model_of_one_class_is_sure_of_it():
    found = settle({"x": "gaussian"}, {"x": [1, 2], "y": ["A", "A"]}, **{"class": "A", "at_least": 1})
    assert found.proved


def test_a_model_from_another_spec_is_checked_with_a_warning_that_names_the_keys():
    other = SPEC | {"prior": "uniform", "expectations": [{"class": "yes", "at_least": 0}]}
    other["features"] = SPEC["features"] | {"plan": {"distribution": "categorical", "weight": 2}}
    with pytest.warns(bayesdsl.BayesDSLWarning, match="differs in 'prior'.* 'plan.weight'"):
        bayesdsl.check(other, model=MODEL, expectations_only=True)


def test_the_command_names_a_claim_and_prints_the_domain_of_its_proof(cli, write):
    claim = {"name": "Autopay helps", "class": "yes", "decreases_with": "autopay"}
    write("s.yaml", bayesdsl.validate(SPEC | {"expectations": [claim]}).to_yaml())
    command = ["check", "s.yaml", "--data", CUSTOMERS, "--expectations-only", "--require-proof"]
    printed = cli(*command).stdout
    assert "ok    Autopay helps: " in printed and "proved" in printed and "last_ticket: up to 8 of" in printed
    (found,) = json.loads(cli(*command, "--json").stdout)["specs"][0]["outcomes"]
    assert found["proved"] and found["domain"]["plan"] == "'basic', 'plus', 'team'"


@pytest.mark.slow
def test_a_seed_gives_the_same_run_whatever_is_imported_and_leaves_no_folder(write, tmp_path):
    write(
        "literals.py", f"NUMBERS = {[at + 0.125 for at in range(500)]}\nWORDS = {list(map(str, range(500)))}"
    )
    program = (
        "from bayesdsl.testing import verify\n"
        "verify(lambda case: print(case.train.rows()), "
        "{'target': 'y', 'features': {'x': 'gaussian', 't': 'multinomial-text'}}, examples=30)"
    )
    plain, loaded = (
        subprocess.run([sys.executable, "-B", "-c", start + program], capture_output=True, check=True).stdout
        for start in ("", "import literals\n")
    )
    assert plain == loaded != b""
    assert [path.name for path in tmp_path.iterdir()] == ["literals.py"]


def test_the_report_shows_each_verdict():
    page = bayesdsl.report(ROOT / "examples/expectations.yaml", PENGUINS).html
    assert "Proved: expectation 1" in page and "Failed: expectation 2" in page
    assert "P(Gentoo) falls as bill_length_mm rises" in page


def test_a_marker_is_a_number_to_the_features_that_do_not_list_it():
    table = {"x": [-1, -1, -1, -1, 5, 6, 7, 8, 5.5, 6.5, 7.5, 5], "y": list("AAAAAABBBBBB")}
    features = {
        "x": {"distribution": "gaussian", "missing_values": [-1], "weight": 0.01},
        "known": {"distribution": "bernoulli", "column": "x", "threshold": 0},
    }
    found = settle(features, table, **{"class": "A", "at_most": 0.6})
    assert found.status == "failed" and found.counterexample == [{"x": -1}]
    assert settle(features, table, **{"class": "A", "at_most": 0.6, "given": {"x": {"min": 5}}}).proved


def test_a_marker_on_an_edge_does_not_hide_its_bin():
    features = {"x": {"distribution": "binned", "edges": [1, 3], "missing_values": [3]}}
    table = {"x": [0, 0, 2, 2, 2, 2, 5, 5], "y": list("ABAAAABB")}
    assert settle(features, table, **{"class": "A", "at_most": 0.7}).status == "failed"


def test_given_may_take_a_derived_column_beyond_its_training_range():
    features = dict.fromkeys(["debt", "income", "ratio"], "gaussian")
    claim = {"class": "B", "at_least": 0.9, "given": {"debt": 9, "income": 1}}
    assert settle(features, DEBTS, RATIO, **claim).status == "failed"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"debt": {"min": 20}}, "beyond what training saw, 1 to 9"),
        ({"debt": None}, "'missing: error' refuses"),
        ({"debt": 1, "again": 9}, "no row that meets"),
    ],
)
def test_a_claim_about_no_rows_is_not_proved(given, words):
    features = {
        "debt": "gaussian",
        "again": {"distribution": "gaussian", "column": "debt", "missing": "error"},
    }
    found = settle(features, DEBTS, **{"class": "A", "at_most": 1, "given": given})
    assert not found.proved and words in found.detail


def test_a_direction_is_broken_where_another_feature_takes_a_number_for_missing():
    features = {"debt": "gaussian", "again": {"distribution": "gaussian", "column": "debt"}}
    claim = {"class": "B", "increases_with": "debt", "given": {"debt": {"min": 3, "max": 6}}}
    assert settle(features, DEBTS, **claim).proved
    features["again"]["missing_values"] = [3.3]
    assert settle(features, DEBTS, **claim).status == "failed"
