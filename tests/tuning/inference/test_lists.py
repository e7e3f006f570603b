import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesdsl
from bayesdsl.sklearn import BayesClassifier

RANDOM = np.random.default_rng(0)
Y = ["a", "b"] * 100
WORDS = {"a": ["red", "light blue", "tan", "pink"], "b": ["red", "green", "grey", "teal"]}
TAGS = [RANDOM.choice(WORDS[label], RANDOM.integers(1, 5)).tolist() for label in Y]


def line_for(cells):
    table = pl.DataFrame({"x": cells, "other": [*"uuvv"] * 50, "y": Y})
    spec = bayesdsl.infer_spec(table, "y")
    assert bayesdsl.validate(bayesdsl.parse_spec(spec.to_yaml()), table) == spec
    return " ".join(next(line for line in spec.to_yaml().splitlines() if " x: " in line).split())


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        ([None, [], [None], *TAGS[3:]], "x: multinomial # lists of 7 elements: red, "),
        (pl.Series(TAGS, dtype=pl.List(pl.Categorical)), "x: multinomial # lists of 7"),
        (RANDOM.integers(0, 9, (200, 3)), "x: multinomial # lists of 9"),
        (RANDOM.integers(0, 9, (200, 3)).astype(float), "x: multinomial # lists of 9"),
        ([[dt.timedelta(days=at % 3)] for at in range(200)], "x: multinomial # lists of 3"),
        ([[0.5] * (1 + row % 3) for row in range(200)], "# x: left out, lists of measurements"),
        ([[f"u{at}", f"v{at}"] for at in range(200)], "# x: left out, lists of ids"),
        ([["same"]] * 200, "# x: left out, constant"),
        ([[]] * 200, "# x: left out, empty"),
        ([[{"a": 1}]] * 200, "# x: left out, of the type List(Struct"),
    ],
)
def test_a_column_of_lists_gets_its_line(cells, line):
    assert line_for(cells).startswith(line)


@pytest.mark.parametrize(("between", "written"), [(";", ";"), (" | ", "'|'"), (", ", "','")])
def test_cells_that_list_a_few_elements_are_split(between, written):
    line = line_for([between.join(tags) for tags in TAGS])
    assert line.startswith(f"x: {{distribution: multinomial, separator: {written}}} # lists of 7")


@pytest.mark.parametrize(
    "cells",
    [
        [f"town {at % 7}, state {at % 11}" for at in range(200)],
        [", ".join(f"the {tag} one came late" for tag in tags) for tags in TAGS],
        [json.dumps(tags) for tags in TAGS],
        ["Bachelor, or higher", "School", "Other", "Bachelor", "Other"] * 40,
    ],
)
def test_other_cells_with_commas_are_not_split(cells):
    assert "separator" not in line_for(cells)


def test_lists_that_start_far_down_a_file_are_found(write):
    rows = [{"x": [], "y": "a"}] * 3
    early = write("1.ndjson", "\n".join(map(json.dumps, rows)))
    later = write("2.ndjson", "\n".join(json.dumps({"x": x, "y": y}) for x, y in zip(TAGS, Y, strict=True)))
    model = bayesdsl.compile(bayesdsl.infer_spec([early, later], "y")).fit([early, later])
    assert model.predict({"x": [["tan", "red"], ["teal"]]}).to_list() == ["a", "b"]


def test_the_estimator_reads_lists_without_a_spec():
    estimator = BayesClassifier().fit(pd.DataFrame({"x": TAGS}), Y)
    assert estimator.predict(pd.DataFrame({"x": [["tan", "red"], ["teal"]]})).tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a", "b"], "no column to learn from: 'x' is of the type List"), ([["a"], ["b"]], "single values")],
)
def test_a_table_of_nested_columns_is_refused_with_the_reason(labels, message):
    with pytest.raises(bayesdsl.DataError, match=message):
        bayesdsl.infer_spec(pl.DataFrame({"x": [[[1]], [[2]]], "y": labels}), "y")
