"""How a counterexample reads."""

import numpy as np
import polars as pl
import pytest

import bayesdsl

NOISE = [f"a_column_that_tells_nothing_{at}" for at in range(12)]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    y = np.arange(600) % 2
    columns = {name: random.normal(size=300).repeat(2) for name in NOISE}
    age = np.round(random.normal(45, 4 + 10 * y)).astype(int)
    note = np.array(["a rather long level " * 6, "short"])[(random.random(600) < 0.2 + 0.6 * y).astype(int)]
    return pl.DataFrame(columns | {"age": age, "note": note, "y": y})


def broken(table, source, age="gaussian", **claim):
    features = dict.fromkeys(NOISE, "gaussian") | {"age": age, "note": "categorical"}
    spec = {"target": "y", "features": features, "expectations": [{"class": 1} | claim]}
    given = {"data": table} if source == "data" else {"model": bayesdsl.compile(spec).fit(table)}
    (outcome,) = bayesdsl.check(spec, **given, expectations_only=True)
    assert outcome.status == "failed"
    return outcome


@pytest.mark.parametrize("source", ["data", "model"])
def test_it_has_the_probability_first_and_only_the_cells_that_matter(table, source):
    outcome = broken(table, source, at_least=0.12)
    lines = [line for line in outcome.detail.splitlines() if line.startswith("  ")]
    assert [line.split()[0] for line in lines if line[2] != " "] == ["P(1)", "age", "note", "With"]
    assert "12 other columns" in lines[-1] and max(map(len, lines)) <= 72
    assert set(outcome.counterexample[0]) == {*NOISE, "age", "note"}


@pytest.mark.parametrize("source", ["data", "model"])
@pytest.mark.parametrize("age", ["gaussian", "binned", {"distribution": "binned", "edges": [30.5, 40.25]}])
@pytest.mark.parametrize("claim", [{"increases_with": "age"}, {"ignores": "age"}, {"at_most": 0.9}])
def test_a_column_of_whole_numbers_gets_whole_numbers(table, source, age, claim):
    outcome = broken(table, source, age, **claim)
    (line,) = (line for line in outcome.detail.splitlines() if line.startswith("  age "))
    assert all(word.lstrip("-").isdigit() for word in line.split()[1::2]), line


def test_probabilities_get_the_digits_that_show_the_fault():
    spec = {
        "target": "y",
        "features": {"c": "categorical"},
        "expectations": [{"class": "A", "at_most": 0.749999}],
    }
    (outcome,) = bayesdsl.check(spec, data={"c": list("aabb"), "y": list("AABB")}, expectations_only=True)
    assert "above 0.749999" in outcome.detail and " 0.75\n" in outcome.detail
