from decimal import Decimal

import pytest
from support import fitted

from bayesdsl import DataError


@pytest.fixture(scope="module")
def model():
    return fitted({"x": "gaussian"}, {"y": ["a", "a", "b", "b"], "x": [1.0, 2.0, 3.0, 5.0]})


@pytest.mark.parametrize(
    "cells",
    [
        ["1e-400", "2.5"],
        ["1e30", "1e-30"],
        ["0e-50", "2.5"],
        [1e-5, 2.1],
        ["1." + "1" * 60, "3"],
        ["NaN", "2.5"],
    ],
)
def test_decimals_of_any_length_mean_what_their_floats_do(model, cells):
    expected = model.predict_proba({"x": list(map(float, cells))})["a"].to_list()
    assert model.predict_proba({"x": list(map(Decimal, cells))})["a"].to_list() == pytest.approx(expected)


def test_a_signalling_nan_is_missing(model):
    assert model.predict_record({"x": Decimal("sNaN")}) == model.predict_record({"x": None})


@pytest.mark.parametrize("cell", ["Infinity", "-Infinity", "1e99999999999"])
def test_an_endless_decimal_is_refused(model, cell):
    with pytest.raises(DataError, match="column 'x' has"):
        model.predict_record({"x": Decimal(cell)})


@pytest.mark.parametrize("wrap", [lambda inner: [inner], lambda inner: {"a": inner}])
@pytest.mark.parametrize("depth", [150, 5000])
def test_a_deeply_nested_cell_is_refused_in_few_words(model, wrap, depth):
    cell = 1
    for _ in range(depth):
        cell = wrap(cell)
    with pytest.raises(DataError, match="column 'x'") as refusal:
        model.predict_record({"x": cell})
    assert len(str(refusal.value)) < 400
