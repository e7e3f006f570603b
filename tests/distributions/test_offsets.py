import math

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_predict
from support import fitted

from bayesdsl.sklearn import BayesClassifier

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


def test_offsets_and_raises_survive_labels_that_scikit_learn_renumbers():
    x = {"distribution": "binned", "edges": [1, 2], "raises": "B", "offsets": {"A": 1.5}}
    table = pd.DataFrame({"x": [1, 2, 3, 3, 2, 1, 1, 3] * 3})
    y, folds = np.array(list("ABBAAABB") * 3), [(np.arange(24), np.arange(24))]
    estimator = BayesClassifier({"target": "y", "features": {"x": x}})
    renumbered = cross_val_predict(estimator, table, y, cv=folds, method="predict_proba")
    assert renumbered == pytest.approx(estimator.fit(table, y).predict_proba(table))
