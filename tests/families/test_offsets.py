import math

import pytest
from support import fitted

TABLE = {"c": ["u", "v"], "x": [1.0, 2.0], "t": ["red fox", "red hen"], "y": ["A", "B"]}


def added(name, distribution, cell):
    """What offsets of 3 for A add to the joint score of A, at a weight that must not scale them."""
    feature = {"distribution": distribution, "weight": 0.5}
    scores = [
        fitted({name: feature | more}, TABLE).predict_joint_log_proba({name: [cell]})["A"][0]
        for more in ({}, {"offsets": {"A": 3}})
    ]
    return scores[1] - scores[0]


@pytest.mark.parametrize(
    ("name", "distribution", "cell", "expected"),
    [
        ("c", "categorical", "v", 3),
        ("c", "categorical", "new", 0),
        ("c", "categorical", None, 0),
        ("x", "gaussian", 1.0, 3),
        ("x", "gaussian", math.nan, 0),
        ("t", "multinomial-text", "red red hen wolf", 2.25),
        ("t", "multinomial-text", "loup", 0),
        ("t", "multinomial-text", "", 0),
    ],
)
def test_offsets_count_only_as_far_as_there_is_evidence(name, distribution, cell, expected):
    assert added(name, distribution, cell) == pytest.approx(expected)
