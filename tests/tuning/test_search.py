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
from bayesdsl.tuning.derivatives import BinomialDesign, Labels, MultinomialDesign, Prediction, WeightedTerm
from bayesdsl.tuning.held_out import HeldOutScorer
from bayesdsl.tuning.leave_one_out import Dependency, LeaveFoldOut, LeaveOneOut, VariableEncoder
from bayesdsl.tuning.numeric_terms import _rate_bins
from bayesdsl.tuning.parents import _propose
from bayesdsl.tuning.proposals import ProposalScorer, list_declared
from bayesdsl.tuning.screening import ParentBlock, Residuals, Screener
from bayesdsl.tuning.weights import WeightFit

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
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("table_per_row", [0, 1000], ids=["by row", "by cell"])
def test_screening_many_parents_at_once_equals_scoring_each_of_them(
    monkeypatch, weighted, known, classes, table_per_row
):
    monkeypatch.setattr("bayesdsl.tuning.screening._AT_ONCE", 1300)
    monkeypatch.setattr("bayesdsl.tuning.screening._TABLE_PER_ROW", table_per_row)
    random = np.random.default_rng(4)
    y, a, b = random.integers(0, classes, 600), *random.integers(0, 3, (2, 600))
    # Each class relates the last three columns to the first in its own way.
    columns = {"a": a, "b": b} | {
        name: np.where(random.random(600) < 0.6, (a + y) % 3, random.integers(0, levels, 600))
        for name, levels in {"c": 3, "d": 4, "e": 5}.items()
    }
    frame = pl.DataFrame(columns | {"y": y, "w": random.random(600) + 0.5})
    frame = frame.with_columns(pl.col("a").replace(2, None), pl.col("d").replace(3, None))
    top = {"target": "y", "sample_weight": "w" if weighted else None}
    spec = bayesdsl.validate(top | {"features": dict.fromkeys(columns, "categorical")})
    sample = sample_table(spec, open_table(frame, spec.data), 600, 0)
    variables = [VariableEncoder(sample).encode(part.proposal) for part in list_declared(sample)]
    counter, link, parents = (
        LeaveOneOut(sample.truth, sample.weight, classes),
        Dependency(tuple(variables[:known])),
        variables[2:],
    )
    screener, together = Screener(counter), ParentBlock(parents)

    # The second set of doubts finds the counts of the first.
    for rows in (np.arange(0, 600, 2), np.arange(0, 600, 3)):
        own, mass = sample.truth[rows], random.random(len(rows)).astype("f")
        rival = (own + 1) % classes
        expected = []
        for parent in parents:
            added = counter.score(Dependency((*link.variables, parent))).scores - counter.score(link).scores
            margin = added[own, rows] - added[rival, rows]
            expected.append(max(margin @ mass, 0) ** 2 / (margin**2 @ mass + 1))
        assert max(expected) > 1
        residuals = Residuals(rows, rival, mass)
        assert screener.rate_block(link, together, residuals) == pytest.approx(expected, rel=1e-3, abs=1e-6)
        assert [screener.rate_one(link, one, residuals) for one in parents] == pytest.approx(
            expected, rel=1e-3, abs=1e-6
        )


@pytest.mark.parametrize("draws", [100, 1000], ids=["sampled", "all rows"])
@pytest.mark.parametrize("taught", [False, True])
def test_two_classes_have_the_same_derivatives_as_any_number_of_them(monkeypatch, draws, taught):
    monkeypatch.setattr("bayesdsl.tuning.derivatives._CURVATURE_SCORES", 0)
    monkeypatch.setattr("bayesdsl.tuning.derivatives._CURVATURE_ROWS", draws)
    random = np.random.default_rng(5)
    fixed, teacher, *scores = random.normal(size=(5, 2, 300)).astype("f")
    terms = [WeightedTerm(0, one, random.random(300).astype("f")) for one in scores]
    teacher = np.exp(log_softmax(teacher, axis=0)) if taught else None
    labels, parameters = (
        Labels(random.integers(0, 2, 300), random.random(300) + 0.5, teacher),
        random.random(7),
    )
    found = []
    for design in (BinomialDesign(terms, terms[1:]), MultinomialDesign(terms, terms[1:])):
        prediction = Prediction(labels, design.predict(fixed, parameters))
        found.append([prediction.log_loss, prediction.posterior, *design.differentiate(prediction)])
    for quick, general in zip(*found, strict=True):
        assert quick == pytest.approx(general, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("columns", ["a", "b", "c", "d", "e", "f", "ab", "ca", "ec", "acb", "dcab"])
def test_a_fold_is_scored_from_codes_as_a_model_of_the_other_folds_scores_it(columns, weight):
    random, fold = np.random.default_rng(6), np.arange(120) % 4
    frame = pl.DataFrame({name: random.integers(0, 7, 120) for name in "abcdefyw"} | {"fold": fold})
    # The tested fold has levels that the others lack, and they have a level that is too rare to count.
    is_new, is_rare = (pl.col("fold") == 0) & (pl.col("w") < 3), pl.int_range(120).is_in([2, 4])
    frame = frame.with_columns(
        pl.when(is_new).then(8).when(is_rare).then(9).otherwise(pl.col(name)).alias(name) for name in "cdef"
    )
    frame = frame.with_columns(pl.col("a", "b", "c").replace(6, None), pl.col("y") % 3, pl.col("w") + 0.5)
    bins, levels = {"distribution": "binned", "edges": [0, 1, 3, 4]}, {"distribution": "categorical"}
    features = {
        "a": bins | {"span": 0.2},
        "b": bins | {"missing": "level"},
        "c": levels | {"smoothing": 0.3},
        "d": levels | {"min_count": 9},
        "e": levels | {"levels": list("01234568")},
        "f": levels | {"smoothing": 1e-6},
    }
    spec = bayesdsl.validate({"target": "y", "sample_weight": weight, "features": features})
    sample = sample_table(spec, open_table(frame, spec.data), 120, 0)
    declared = {part.proposal.name: part.proposal for part in list_declared(sample)}
    encoder = VariableEncoder(sample.take(np.flatnonzero(fold > 1)))
    variables = tuple(encoder.encode(declared[name]) for name in columns)
    proposal = _propose(Dependency(variables, 2, 0.13)) if variables[1:] else declared[columns]

    quick = HeldOutScorer(sample, fold, 0, [0, 1], encoder, {}).score(proposal)
    expected = ProposalScorer(sample, fold, {0: [0, 1]}).score(proposal)
    assert quick.scores == pytest.approx(expected.scores, abs=1e-5)
    assert quick.evidence.tolist() == expected.evidence.tolist()


def test_a_pair_is_rated_by_the_sums_in_its_quantile_bins():
    random = np.random.default_rng(7)
    x = np.r_[np.zeros(30), np.arange(1, 51), [np.nan] * 9]
    bins = np.r_[np.zeros(30), np.arange(50) // 10 + 1, [-1] * 9]
    gradient, curvature, order = random.normal(size=(3, 89)), random.random((3, 89)), random.permutation(89)
    expected = sum(
        gradient[:, bins == one].sum(axis=1) ** 2 / (curvature[:, bins == one].sum(axis=1) + 1)
        for one in range(6)
    )
    assert _rate_bins(x[order], np.r_[gradient, curvature][:, order]) == pytest.approx(expected.sum())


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
