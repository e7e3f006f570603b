"""`explain --to` prints the smallest change in the spec's own words, or as JSON."""

import json
from pathlib import Path

import pytest
from pytest import approx

import bayesdsl

GOOD = [f"p2;{amount},5;2024-03-{day};good" for amount, day in zip(range(10, 30), range(11, 31), strict=True)]
BAD = [f"p{1 + amount % 2};{amount},5;2024-02-{amount - 20};bad" for amount in range(30, 50)]


@pytest.fixture
def model(cli):
    Path("rows.csv").write_text("\n".join(["plan;amount;since;y", *GOOD, *BAD, "p1;;2024-02-01;bad"]))
    spec = {
        "target": "y",
        "features": {"plan": "categorical", "amount": "binned", "since": {"distribution": "binned"}},
        "columns": {
            "plan": {"label": "[b]Tariff", "levels": {"p1": "monthly", "p2": "yearly"}, "changeable": True},
            "amount": {"label": "Amount", "changeable": True},
            "since": {"changeable": True, "reason": False},
        },
    }
    trained = bayesdsl.compile(spec).fit("rows.csv")
    trained.save("m.bayes")
    return trained


def test_changes_are_shown_with_labels_and_probabilities(cli, model):
    result = cli("explain", "m.bayes", "rows.csv", "--row", "20", "--row", "0", "--to", "good")
    lines = [line.split() for line in result.stdout.splitlines()]
    new = model.counterfactual({"plan": "p1", "amount": 30.5, "since": "2024-02-10"}, "good")
    after = model.predict_record({"since": "2024-02-10", **new}).probabilities["good"]
    assert ["[b]Tariff", "monthly", "yearly", "26.8%"] in lines
    assert ["Amount", "30.5", "30", "2.5%"] in lines
    assert "Row 20: bad is predicted, and P(good) is <0.1%." in result.stdout
    assert f"Then good is predicted, and P(good) is {after:.1%}." in result.stdout
    assert "is predicted, so nothing need change." in result.stdout.splitlines()[-1]


def test_no_change_is_said_with_what_was_ruled_out(cli, model):
    result = cli("explain", "m.bayes", "rows.csv", "--row", "20", "--to", "good", "--max-changes", "1")
    assert "No change of up to 1 of [b]Tariff, Amount leads to good" in result.stdout


def test_json_has_typed_values_and_null_where_no_change_will_do(cli, model):
    def run(*more):
        return json.loads(cli("explain", "m.bayes", "rows.csv", "--to", "good", "--json", *more).stdout)

    def list_changes(result):
        return [(change["column"], change["from"], change["to"]) for change in result["changes"]]

    assert list_changes(*run("--row", "40", "--change", "since")) == [("since", "2024-02-01", "2024-03-06")]
    (found,) = run("--row", "40")
    assert list_changes(found) == [("plan", "p1", "p2"), ("amount", None, 29.5)]
    changed = {"plan": "p2", "amount": 29.5, "since": "2024-02-01"}
    assert found["probability_after"] == approx(model.predict_record(changed).probabilities["good"])
    assert found["probability_before"] == approx(model.predict_proba("rows.csv")["good"][40])
    assert [each["changes"] for each in run("--row", "0", "--row", "20", "--change", "plan")] == [[], None]


@pytest.mark.parametrize(
    ("more", "code", "message"),
    [
        (["--change", "plan"], 2, "name the class"),
        (["--to", "good", "--by-term"], 2, "omit --reasons-for and --by-term"),
        (["--to", "good", "--change", "amont"], 1, "did you mean 'amount'"),
        (["--to", "good", "--row", "99"], 1, "there is no row 99"),
    ],
)
def test_a_bad_request_is_explained(cli, model, more, code, message):
    result = cli("explain", "m.bayes", "rows.csv", *more, code=code)
    assert message in result.stderr
