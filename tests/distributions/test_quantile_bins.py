from dataclasses import replace

import numpy as np
import pytest
from support import fitted

from bayesdsl import Model
from bayesdsl._utils.binning import assign_quantile_bins


def model_of(values, bins):
    return fitted({"x": {"distribution": "binned", "bins": bins}}, {"x": values, "y": [0] * len(values)})


@pytest.mark.parametrize(
    ("values", "bins", "counts"),
    [
        ([3, 6, 9, 12] + [999] * 36, 5, [4, 36]),
        ([-999] * 36 + [3, 6, 9, 12], 5, [36, 4]),
        ([1, 2] + [5] * 36 + [8, 9], 5, [2, 36, 2]),
        ([0] + [1] * 2, 2, [1, 2]),
        ([*range(20)] + [99] * 20, 4, [10, 10, 20]),
        ([7] * 5, 3, [5]),
    ],
)
def test_a_common_value_does_not_swallow_the_others(values, bins, counts):
    assert model_of(values, bins).parameters("x")["count"].to_list() == counts


def test_a_model_of_an_earlier_format_keeps_its_cuts():
    stored = replace(model_of([3, 6, 9, 12] + [999] * 36, 5)._fitted, format_version=2)
    assert Model(stored).parameters("x")["level"].to_list() == ["any value"]


def test_the_groups_that_diagnosis_compares_do_not_collapse_either():
    groups = assign_quantile_bins(np.array([*range(10)] + [999.0] * 90), 5)
    assert np.bincount(groups).tolist() == [10, 90]


def test_diagnosis_cuts_numbers_where_a_binned_feature_does():
    numbers = np.random.default_rng(0).normal(size=203).clip(-0.5).round(2)
    counts = model_of(numbers, 8).parameters("x")["count"].to_list()
    assert np.bincount(assign_quantile_bins(np.append(numbers, [np.nan] * 3), 8)).tolist() == [*counts, 3]
