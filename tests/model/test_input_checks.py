"""What `predict` notices by itself. Any other warning fails a test."""

import numpy as np
import polars as pl
import pytest
from support import fitted

from bayesdsl import BayesDSLWarning

TABLE = pl.DataFrame(
    {
        "months": np.arange(100) % 72 + 1,
        "fee": np.arange(100.0) % 7,
        "plan": ["a", "b", "c", "d"] * 25,
        "note": ["one two three four", "five six seven"] * 50,
        "rare": [1.0, None] * 50,
        "y": [0, 1] * 50,
    }
)
GROUP = {"distribution": "multivariate-gaussian", "columns": ["fee", "months"]}


@pytest.mark.parametrize(
    ("column", "features"),
    [
        ("months", {"months": "gaussian"}),
        ("months", {"months": {"distribution": "binned", "edges": [6], "missing": "level"}}),
        ("months", {"both": GROUP}),
        ("plan", {"plan": "categorical"}),
        (
            "plan",
            {
                "plan": {"distribution": "categorical", "weight": 0},
                "fee": {"distribution": "categorical", "parents": ["plan"]},
            },
        ),
        ("note", {"note": "multinomial-text"}),
    ],
)
def test_a_column_that_has_gone_blank_is_named(column, features):
    model = fitted(features | {"rare": "gaussian"}, TABLE)
    blank = TABLE.with_columns(pl.when(pl.int_range(100) < 5).then(column), rare=None)
    with pytest.warns(BayesDSLWarning, match=f"^'{column}' is missing in nearly every row"):
        model.predict(blank)
    model.predict(blank[-1])
    model.predict(pl.concat([blank, TABLE], how="vertical_relaxed"))


@pytest.mark.parametrize("feature", ["gaussian", "lognormal", "poisson", "binned", "kernel-density", GROUP])
def test_a_column_in_other_units_is_named(feature):
    model, days = fitted({"months": feature}, TABLE), TABLE.with_columns(pl.col("months") * 30)
    with pytest.warns(
        BayesDSLWarning, match="most values of 'months' are far outside the training range, 1 to 72"
    ):
        model.predict_proba(days)
    model.predict(days[50])
    cents = fitted({"months": feature}, TABLE.with_columns(pl.col("months") * 200))
    with pytest.warns(BayesDSLWarning, match="far outside"):
        cents.predict(TABLE)
    model.predict(TABLE.with_columns(pl.col("months") + 20))


def test_declared_edges_say_nothing_of_the_range():
    fitted({"months": {"distribution": "binned", "edges": [1]}}, TABLE).predict(TABLE)
    with pytest.warns(BayesDSLWarning, match="values of 'plan' are unseen"):
        fitted({"plan": "categorical"}, TABLE).predict(TABLE.with_columns(plan=pl.lit("z")))
