"""A Spec pickles as plain data, and comes back with its text and comments."""

import pickle
from typing import Literal

import pytest
from support import PENGUINS, ROOT

import bayesdsl
from bayesdsl.distributions import registry

SPECS = sorted([*ROOT.glob("specs/*.yaml"), *ROOT.glob("examples/*.yaml")])


class Tally(registry.find_distribution("poisson")):
    distribution: Literal["tally"] = "tally"


def reopened(spec):
    return pickle.loads(pickle.dumps(spec))


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
def test_a_spec_comes_back_equal(path):
    spec = bayesdsl.load_spec(path)
    assert reopened(spec) == spec
    assert reopened(spec).to_yaml() == spec.to_yaml()


def test_an_error_still_quotes_the_line():
    spec = bayesdsl.parse_spec(
        "target: y\nderived:\n  half: x / 2\nfeatures: {half: gaussian}", name="s.yaml"
    )
    with pytest.raises(bayesdsl.SpecError, match=r"s\.yaml:3:9: .*\n +3 \|   half: x / 2"):
        bayesdsl.compile(reopened(spec)).fit({"z": [1, 2], "y": ["A", "B"]})


def test_an_inferred_spec_keeps_its_comments():
    spec = bayesdsl.infer_spec(PENGUINS, "species")
    assert "#" in spec.to_yaml()
    assert reopened(spec).to_yaml() == spec.to_yaml()


def test_a_distribution_of_your_own_need_not_be_registered_where_the_spec_is_opened(register):
    register(Tally)
    spec = bayesdsl.compile({"target": "y", "features": {"x": "tally"}}).spec
    stored = pickle.dumps(spec)
    del registry._known["tally"]
    assert pickle.loads(stored) == spec
