import polars as pl
import pytest
from support import fitted

from bayesdsl.distributions.registry import BUILT_IN_NAMES

TABLE = pl.DataFrame(
    {
        "x": [1, 2, 4, 8],
        "flag": [True, False, True, True],
        "words": ["a b", "a", "c", "b c"],
        "y": ["A", "A", "B", "B"],
    }
)
OPTIONS = {
    "bernoulli": {"column": "flag"},
    "multinomial": {"column": "words", "separator": " "},
    "multinomial-text": {"column": "words"},
    "multivariate-gaussian": {"columns": ["x"]},
}
FEATURES = {
    **{name: {"x": {"distribution": name, **OPTIONS.get(name, {})}} for name in BUILT_IN_NAMES},
    "counts": {"counts": {"distribution": "multinomial", "columns": ["x"]}},
    "parents": {"flag": "bernoulli", "x": {"distribution": "categorical", "parents": ["flag"]}},
}


@pytest.mark.parametrize("name", FEATURES)
def test_every_distribution_scores_a_table_with_no_rows(name):
    model = fitted(FEATURES[name], TABLE)
    probabilities = model.predict_proba(TABLE.clear())
    assert probabilities.shape == (0, 2)
    assert probabilities.schema == model.predict_proba(TABLE).schema
