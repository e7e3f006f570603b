import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

import bayesdsl
from bayesdsl.evaluation.cross_fit import CrossFit
from bayesdsl.evaluation.cross_validation import HoldOutOptions
from bayesdsl.evaluation.evaluate import run_evaluation
from bayesdsl.evaluation.sampling import sample_table
from bayesdsl.evaluation.splits import choose_splitter
from bayesdsl.io.sources import open_table
from bayesdsl.spec.definition import link_features

ROWS = 120
SPEC = {
    "target": "y",
    "sample_weight": "w",
    "prior": "uniform",
    "features": {
        "size": "gaussian",
        "cost": {"distribution": "binned", "bins": 4},
        "kind": "categorical",
        "shade": {"distribution": "categorical", "parents": ["kind"]},
        "note": "multinomial-text",
    },
}


def table():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, ROWS)
    columns = {name: random.normal(y) for name in ("size", "cost")}
    columns |= {name: random.integers(0, 3 + y) for name in ("kind", "shade")}
    notes = [" ".join(random.choice(["red", "old", "big", "dry", "hot"][: 3 + label], 3)) for label in y]
    return pl.DataFrame(columns | {"note": notes, "y": y, "w": random.random(ROWS) + 0.5, "t": range(ROWS)})


@pytest.mark.parametrize("only", [None, np.arange(ROWS)[::-3]], ids=["all", "some"])
@pytest.mark.parametrize("order_by", [None, "t"])
def test_features_scored_one_at_a_time_add_up_to_what_evaluate_scores(order_by, only):
    spec, frame, streamed = bayesdsl.validate(SPEC), table(), {}

    def observe(batch, held_out, models):
        streamed.update(zip(held_out.position.tolist(), held_out.posterior.T, strict=True))

    run_evaluation(spec, frame, HoldOutOptions(folds=3, order_by=order_by), observe=observe)

    sample = sample_table(spec, open_table(frame, spec.data), ROWS, 0, choose_splitter(spec, None, order_by))
    split = sample.splitter.split(lambda: [sample.keys], 0, 3, None)
    fold, withheld = (
        split.assign_blocks(sample.truth, sample.keys),
        {n: split.list_withheld(n) for n in split.tested},
    )
    cross_fit = CrossFit(
        sample.truth, sample.weight, fold, withheld, sample.classes.make_context(spec), only=only
    )
    scores = sum(
        cross_fit.score(link.feature, cross_fit.count(link.feature, sample.values[name])).log_likelihoods
        for name, link in link_features(spec).items()
    )
    rows = [row for row in sorted(streamed) if only is None or row in only]
    assert cross_fit.rows.tolist() == rows
    assert softmax(scores.T, axis=1) == pytest.approx(np.array([streamed[row] for row in rows]))
