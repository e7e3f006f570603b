import polars as pl
import pytest
from support import fitted

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


@pytest.mark.parametrize("levels", [2, 40])
def test_offsets_are_added_without_the_weight_where_there_is_evidence(database, levels):
    names = [f"v{n}" for n in range(levels)]
    feature = {"distribution": "categorical", "weight": 3, "offsets": {"B": 1.0986122886681098}}
    model = fitted({"c": feature}, {"c": names * 2, "y": ["A"] * levels + ["B"] * levels})
    _, _, posteriors = database.score(model, pl.DataFrame({"c": ["v1", "new", None]}))
    assert [row[1] for row in posteriors] == pytest.approx([0.75, 0.5, 0.5])


@pytest.mark.parametrize("distribution", ["gaussian", "poisson", "binned", "kernel-density"])
def test_offsets_on_a_number_agree_with_python(database, distribution):
    feature = {"distribution": distribution, "weight": 0.5, "offsets": {"A": -0.7, "B": 0.2}}
    model = fitted({"x": feature}, {"x": [1, 2, 4, 3, 6, 9], "y": list("AAABBB")})
    database.assert_agrees(model, pl.DataFrame({"x": [1, 5, None]}))
