"""The fast parts of the search, each against a slow and plain way to the same numbers."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import bayesdsl
from bayesdsl._utils.binning import choose_round_edges
from bayesdsl.evaluation.sampling import sample_table
from bayesdsl.io.sources import open_table
from bayesdsl.tuning.leave_one_out import Dependency, LeaveFoldOut, LeaveOneOut, VariableEncoder
from bayesdsl.tuning.proposals import ProposalScorer, list_declared
from bayesdsl.tuning.screening import ParentBlock, Residuals, Screener
from bayesdsl.tuning.weights import WeightedTerm, WeightFit

RANDOM = np.random.default_rng(0)
# The loss has single precision, so its slopes need wide steps.
STEP = {"finite_diff_rel_step": 1e-2}


@pytest.mark.parametrize("parents", [[], ["b"], ["b", "c"]])
def test_leaving_a_row_out_of_its_counts_equals_training_without_it(parents):
    frame = pl.DataFrame({name: RANDOM.integers(0, 4, 60) for name in "abcyw"})
    frame = frame.with_columns(pl.col("a", "b", "c").replace(3, None), pl.col("y") % 3, pl.col("w") + 0.5)
    features = dict.fromkeys("abc", "categorical")
    spec = bayesdsl.validate({"target": "y", "sample_weight": "w", "prior": "uniform", "features": features})
    sample = sample_table(spec, open_table(frame, spec.data), 100, 0)
    variables = [VariableEncoder(sample).encode(part.proposal) for part in list_declared(sample)]
    terms = (
        LeaveOneOut(sample.truth, sample.weight, 3)
        .score(Dependency(tuple(variables[: 1 + len(parents)])))
        .scores
    )

    linked = {name: {"distribution": "categorical", "weight": 0} for name in "bc"}
    linked["a"] = {"distribution": "categorical", "parents": parents}
    classifier = bayesdsl.compile(spec.to_dict() | {"features": linked})
    for row in range(0, 60, 3):
        model = classifier.fit(frame.filter(pl.int_range(60) != row))
        assert np.exp(log_softmax(terms[:, row])) == pytest.approx(
            model.predict_proba(frame[row]).row(0), 1e-5
        )


@pytest.mark.parametrize("parents", [[], ["b"], ["b", "c"]])
@pytest.mark.parametrize("folds", [4, 80], ids=["by fold", "by row"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_the_quick_counters_score_held_out_rows_as_cross_fitting_does(parents, folds, weight):
    random = np.random.default_rng(1)
    frame = pl.DataFrame({name: random.integers(0, 4, 80) for name in "abcyw"})
    frame = frame.with_columns(pl.col("a", "b", "c").replace(3, None), pl.col("y") % 3, pl.col("w") + 0.5)

    def sampled(**options):
        features = {name: {"distribution": "categorical"} for name in "abc"}
        features["a"] |= options
        spec = bayesdsl.validate({"target": "y", "sample_weight": weight, "features": features})
        return sample_table(spec, open_table(frame, spec.data), 80, 0)

    plain, joined, fold = sampled(), sampled(parents=parents), np.arange(80) % folds
    variables = [VariableEncoder(plain).encode(part.proposal) for part in list_declared(plain)]
    rows = plain.truth, plain.weight, 3
    counter = (
        LeaveOneOut(*rows) if folds == 80 else LeaveFoldOut(*rows, fold, {n: (n,) for n in range(folds)})
    )
    quick = counter.score(Dependency(tuple(variables[: 1 + len(parents)])))

    scorer = ProposalScorer(joined, fold, {number: [number] for number in range(folds)})
    expected = scorer.score(list_declared(joined)[0].proposal)
    assert quick.scores - quick.scores.max(axis=0) == pytest.approx(expected.scores, abs=1e-5)
    assert quick.evidence.tolist() == expected.evidence.tolist()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("known", [1, 2])
def test_screening_many_parents_at_once_equals_scoring_each_of_them(monkeypatch, weighted, known):
    monkeypatch.setattr("bayesdsl.tuning.screening._AT_ONCE", 1300)
    y, shared = RANDOM.integers(0, 3, 600), RANDOM.integers(0, 2, 600)
    columns = {name: shared * y + RANDOM.integers(0, 2 + at % 2, 600) for at, name in enumerate("abcde")}
    frame = pl.DataFrame(columns | {"y": y, "w": RANDOM.random(600) + 0.5})
    frame = frame.with_columns(pl.col("a", "d").replace(3, None))
    top = {"target": "y", "sample_weight": "w" if weighted else None}
    spec = bayesdsl.validate(top | {"features": dict.fromkeys(columns, "categorical")})
    sample = sample_table(spec, open_table(frame, spec.data), 600, 0)
    variables = [VariableEncoder(sample).encode(part.proposal) for part in list_declared(sample)]
    counter, link, parents = (
        LeaveOneOut(sample.truth, sample.weight, 3),
        Dependency(tuple(variables[:known])),
        variables[2:],
    )
    screener, together = Screener(counter), ParentBlock(parents)

    # The second set of doubts finds the counts of the first.
    for rows in (np.arange(0, 600, 2), np.arange(0, 600, 3)):
        own, mass = sample.truth[rows], RANDOM.random(len(rows)).astype("f")
        rival = (own + 1) % 3
        expected = []
        for parent in parents:
            added = counter.score(Dependency((*link.variables, parent))).scores - counter.score(link).scores
            margin = added[own, rows] - added[rival, rows]
            expected.append(max(margin @ mass, 0) ** 2 / (margin**2 @ mass + 1))
        assert max(expected) > 1
        residuals = Residuals(rows, rival, mass)
        assert screener.rate_block(link, together, residuals) == pytest.approx(expected, 1e-3)
        assert [screener.rate_one(link, one, residuals) for one in parents] == pytest.approx(expected, 1e-3)


def test_newtons_method_finds_the_least_loss_and_what_each_term_is_worth():
    truth, weight = RANDOM.integers(0, 3, 900), RANDOM.random(900) + 0.5
    terms = [(RANDOM.normal(size=(3, 900)) + lean * np.eye(3)[truth].T).astype("f") for lean in (1, 0.2, -1)]
    members = [WeightedTerm(at, own, RANDOM.random(900).astype("f")) for at, own in enumerate(terms)]
    members[0].offsets, members[1].offsets = np.zeros((2, 3))
    blend = WeightFit(truth, weight, RANDOM.normal(size=(3, 900)).astype("f") / 3, members)
    blend.fit(1e-4)

    def loss(point):
        carried = [point[3:6], point[6:], None]
        moved = [replace(own, weight=point[at], offsets=carried[at]) for at, own in enumerate(members)]
        return WeightFit(truth, weight, blend.fixed, moved).loss

    def least(*limits):
        bounds = [(0, limit) for limit in limits] + [(None, None)] * 6
        return minimize(loss, np.zeros(9), method="L-BFGS-B", bounds=bounds, jac="3-point", options=STEP).fun

    assert blend.loss == pytest.approx(least(9, 9, 9), abs=0.02)
    assert members[2].weight == 0
    assert blend.estimate_worth()[1] == pytest.approx(least(9, 0, 9) - blend.loss, rel=0.1)


def test_edges_are_round_and_a_common_value_has_its_own_bin():
    assert choose_round_edges(np.linspace(0.013, 399.7, 1000), 4) == (100, 200, 300)
    assert choose_round_edges(np.sort(np.r_[np.zeros(700), np.linspace(1.1, 59.9, 300)]), 3) == (0, 30)
    assert choose_round_edges(np.ones(50), 4) == ()


@pytest.mark.parametrize("columns", ["a", "ab", "ca", "acb", "cdab"])
@pytest.mark.parametrize("span", [0, 0.2])
def test_leaving_a_row_out_of_smoothed_or_sparse_counts_equals_training_without_it(columns, span):
    random = np.random.default_rng(2)
    frame = pl.DataFrame({name: random.integers(0, 7, 70) for name in "abcdyw"})
    frame = frame.with_columns(pl.col("a", "b", "c").replace(6, None), pl.col("y") % 3, pl.col("w") + 0.5)
    bins = {"distribution": "binned", "edges": [0, 1, 3, 4]}
    levels = {"distribution": "categorical"}
    features = {"a": bins, "b": bins | {"missing": "level"}, "c": levels, "d": levels}
    top = {"target": "y", "sample_weight": "w", "prior": "uniform"}
    spec = bayesdsl.validate(top | {"features": features})
    sample = sample_table(spec, open_table(frame, spec.data), 100, 0)
    variables = {
        part.proposal.name: VariableEncoder(sample).encode(part.proposal) for part in list_declared(sample)
    }

    child = features[columns[0]] | {"parents": list(columns[1:]), "span": span, "backoff": 2}
    alone = {name: options | {"weight": 0} for name, options in features.items()}
    classifier = bayesdsl.compile(top | {"features": alone | {columns[0]: child}})
    for row in range(0, 70, 7):
        # The search leaves the row in the bins' positions. Here they are set without it.
        others = sample.weight * (np.arange(70) != row)
        moved = [
            replace(one, bin_counts=np.bincount(one.code, others)[:5]) if one.is_binned else one
            for one in map(variables.get, columns)
        ]
        scores = LeaveOneOut(sample.truth, sample.weight, 3).score(Dependency(tuple(moved), 2, span)).scores
        expected = classifier.fit(frame.filter(pl.int_range(70) != row)).predict_proba(frame[row]).row(0)
        assert np.exp(log_softmax(scores[:, row])) == pytest.approx(expected, 1e-5)


def test_the_estimated_saving_of_a_replacement_is_near_that_of_a_new_fit():
    random = np.random.default_rng(3)
    truth, noise = random.integers(0, 2, 1400), random.normal(size=(2, 1400))
    old, better, worse = ((noise + lean * np.eye(2)[truth].T).astype("f") for lean in (0.5, 0.6, 0.4))

    def fit(scores):
        fitted = WeightFit(
            truth, np.ones(1400), np.zeros((2, 1400), "f"), [WeightedTerm(0, scores, np.ones(0))]
        )
        fitted.fit(1e-4)
        return fitted

    start = fit(old)
    candidates = [WeightedTerm(0, scores, np.ones(0)) for scores in (better, worse)]
    savings, weights = start.estimate_replacements(start.terms[0], candidates)
    assert savings == pytest.approx([start.loss - fit(other).loss for other in (better, worse)], rel=0.15)
    assert weights == pytest.approx([fit(other).terms[0].weight for other in (better, worse)], rel=0.1)
