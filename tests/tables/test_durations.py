import pytest
from support import fitted

import bayesdsl


def seconds(cell):
    model = fitted({"x": "gaussian"}, {"x": [cell, "00:00:07"], "y": ["a", "b"]})
    return model.parameters("x")["mean"][0]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("30:00:00", 108_000),
        ("-00:05:00", -300),
        ("100:00:01.5", 360_001.5),
        ("1 days 02:00:00", 93_600),
        ("-1 days +23:55:00", -300),
        ("-1 day, 23:55:00", -300),
        ("-1 days -02:00:00", -93_600),
        ("3 days", 259_200),
        ("P1DT12H", 129_600),
        ("-PT1M0.5S", -60.5),
    ],
)
def test_a_duration_in_text_is_seconds(cell, expected):
    assert seconds(cell) == expected


@pytest.mark.parametrize("cell", ["45:10", "30:61:00", "P1M", "PT", "3 days ago"])
def test_an_unclear_duration_is_refused(cell):
    with pytest.raises(bayesdsl.DataError, match=cell):
        seconds(cell)
