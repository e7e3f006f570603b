"""The top-level keys `edges` and `offsets`."""

import jsonschema
import pytest
import yaml

import bayesdsl

TEXT = """target: y
features:
  age: binned
  job: categorical
  age_by_job: {distribution: binned, column: age, parents: [job]}

edges:
  age: [20, 25, 30, 35, 40, 50, 60]

offsets:
  job: {a: 1, b: 2, c: 3, d: 4, e: 5, f: 6, g: -0.5}
"""


def test_the_sections_become_options_and_are_written_back():
    spec = bayesdsl.parse_spec(TEXT)
    assert spec.features["age"].edges == spec.features["age_by_job"].edges == (20, 25, 30, 35, 40, 50, 60)
    assert spec.to_dict()["features"]["job"]["offsets"]["g"] == -0.5 and "edges" not in spec.to_dict()
    assert spec.to_yaml() == TEXT
    jsonschema.validate(yaml.safe_load(TEXT), bayesdsl.schema())


@pytest.mark.parametrize("cut", ["edges: [1, 2]", "bins: 3", "penalty: 0.5", "edges: null"])
def test_a_feature_that_says_how_to_cut_keeps_its_way(cut):
    spec = bayesdsl.parse_spec(TEXT.replace("age: binned", f"age: {{distribution: binned, {cut}}}"))
    assert spec.features["age"].edges in (None, (1, 2)) and len(spec.features["age_by_job"].edges) == 7
    assert bayesdsl.parse_spec(spec.to_yaml()) == spec


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  age: [20,", "  agee: [20,", r"(?s):8:3: no feature takes the edges.*did you mean 'age'"),
        ("25, 30", "25, x", r":8:17: "),
        ("25, 30", "30, 25", r":8:8: 'edges' must rise strictly"),
        ("  job: {a", "  jobs: {a", r":11:3: no feature takes the offsets"),
        ("\n  age: [20", " [20", "'edges' must have an entry for each column"),
    ],
)
def test_a_fault_is_shown_where_it_was_written(old, new, message):
    with pytest.raises(bayesdsl.SpecError, match=message):
        bayesdsl.parse_spec(TEXT.replace(old, new))
