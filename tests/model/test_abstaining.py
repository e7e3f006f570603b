import io

import numpy as np
import polars as pl
import pytest
from support import fitted

import bayesdsl
from bayesdsl.sklearn import BayesClassifier

# P(1) is 3/4 for a and 1/4 for b, and 1/2 for anything else.
TRAIN = {"c": list("aabb"), "y": [1, 1, 2, 2]}
QUERY = pl.DataFrame({"c": ["a", None, "b"]})


def test_every_way_of_predicting_abstains_and_keeps_the_probabilities(tmp_path):
    fitted({"c": "categorical"}, TRAIN, abstain_below=0.75).save(tmp_path / "m.bayes")
    model, written = bayesdsl.load_model(tmp_path / "m.bayes"), io.BytesIO()
    model.write_predictions(QUERY, written)
    assert model.predict(QUERY).to_list() == [1, None, 2]
    for frame in (
        model.annotate(QUERY, reasons=1),
        model.annotate(QUERY.lazy()).collect(),
        pl.read_csv(written.getvalue()),
    ):
        assert frame["prediction"].to_list() == [1, None, 2]
        assert frame["p_1"].to_list() == pytest.approx([0.75, 0.5, 0.25])


def test_the_estimator_gives_none_and_scores_the_rest():
    spec = {"target": "y", "features": {"c": "categorical"}, "abstain_below": 0.6}
    estimator = BayesClassifier(spec).fit(pl.DataFrame(TRAIN))
    assert estimator.predict(QUERY).tolist() == [1, None, 2]
    assert estimator.score(QUERY, [1, 1, 1]) == 0.5
    assert estimator.score(QUERY, [1, 1, 1], sample_weight=[3, 5, 1]) == 0.75
    assert np.isnan(estimator.score(QUERY[1], [1]))


@pytest.mark.parametrize("threshold", ["80", "-0.1", "sure"])
def test_the_threshold_is_a_probability(threshold):
    with pytest.raises(bayesdsl.SpecError, match=r"2:16: .*abstain_below"):
        bayesdsl.parse_spec(f"target: y\nabstain_below: {threshold}\nfeatures: {{c: categorical}}")
