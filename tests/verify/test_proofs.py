"""Verdicts against enumeration of every row, and bounds against the terms that they bound."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from verify.cramped import cramp

import bayesdsl
from bayesdsl.columns.base import combine_column_values
from bayesdsl.columns.numbers import Measured
from bayesdsl.distributions.ranges import Range, compute_margins
from bayesdsl.distributions.term_protocols import find_step_edges
from bayesdsl.verify.domains import Domain
from bayesdsl.verify.partition import PARTS, Partition

LEVELS = ["p", "q", "r"]
# Every value that the generated models can tell apart.
VALUES = {"a": LEVELS, "b": [*LEVELS, None], "c": [False, True], "d": LEVELS, "x": [0.0, 1.0, 2.0, 3.0]}
ROWS = pl.DataFrame(list(product(*VALUES.values())), list(VALUES), orient="row")


def outcomes(spec, model, claims):
    spec = bayesdsl.validate(spec).to_dict() | {"expectations": claims}
    return bayesdsl.check(spec, model=model, expectations_only=True, examples=2)


def assert_settled(spec, model, truths):
    """Each claim is proved if it is true, and broken by a row if not."""
    found = outcomes(spec, model, [claim for claim, _ in truths])
    for (claim, true), outcome in zip(truths, found, strict=True):
        assert (outcome.status, outcome.proved) == (("passed", True) if true else ("failed", False)), claim
        assert true or "row" in outcome.detail.splitlines()[0], outcome.detail


def around(label, chances, slack=1e-3, **more):
    """Bounds just either side of the extremes."""
    claims = []
    for key, extreme, sign in (("at_most", chances.max(), 1), ("at_least", chances.min(), -1)):
        for true in (True, False) if extreme > 0 else ():
            if (bound := extreme * (1 + sign * (slack if true else -slack))) <= 1:
                claims.append(({"class": label, key: float(bound), **more}, true))
    return claims


def generated(seed, classes, parents):
    random = np.random.default_rng(seed)
    rows = 12 * classes + 40
    y = np.arange(rows) % classes
    table = {
        name: [values[at] for at in (y * random.integers(3) + random.poisson(1, rows)) % len(values)]
        for name, values in VALUES.items()
    }
    table["b"][:4] = VALUES["b"]
    features = {name: {"distribution": "categorical", "levels": LEVELS} for name in "abd"}
    features |= {"c": {"distribution": "bernoulli"}, "x": {"distribution": "binned", "edges": [0, 1, 2]}}
    features["b"]["missing"] = str(random.choice(["skip", "level"]))
    features["again"] = {"distribution": "binned", "column": "x", "edges": [1]}
    for name, own in features.items():
        own |= {
            "weight": float(random.choice([0.3, 1, 1])),
            "smoothing": float(random.choice([0.1, 1, 1, 0])),
        }
        earlier = list(features)[: list(features).index(name)]
        if parents and earlier:
            own["parents"] = random.permutation(earlier)[: random.integers(3)].tolist()
    features["b"]["offsets"] = {0: float(random.normal())}
    spec = {"target": "y", "features": features}
    if random.random() < 0.3:
        spec["costs"] = {0: {1: 5}, 1: {0: 0.5}}
    return spec, bayesdsl.compile(spec).fit(table | {"y": y})


@pytest.mark.slow
@pytest.mark.parametrize("parents", [False, True])
@pytest.mark.parametrize("classes", [2, 3, 30])
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_every_verdict_agrees_with_enumeration(classes, parents, seed):
    assert_agrees_with_enumeration(seed, classes, parents)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 2), (2, 3)])
@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_verdicts_from_split_regions_and_sparse_tables_agree_with_enumeration(seed, classes, monkeypatch):
    cramp(monkeypatch)
    assert_agrees_with_enumeration(seed, classes, parents=True)


def assert_agrees_with_enumeration(seed, classes, parents):
    spec, model = generated(seed, classes, parents)
    label, shape = seed % classes, [len(values) for values in VALUES.values()]
    chances = model.predict_proba(ROWS)[str(label)].to_numpy().reshape(shape)
    chosen = (model.predict(ROWS) == label).to_numpy().reshape(shape)[~np.isnan(chances)]
    truths = around(label, chances[~np.isnan(chances)])
    if len(part := chances[1, :, :, :, 2:][~np.isnan(chances[1, :, :, :, 2:])]):
        truths += around(label, part, given={"a": "q", "x": {"min": 1.5}})
    truths += [({"class": label, "predicted": True}, chosen.all())]
    truths += [({"class": label, "predicted": False}, not chosen.any())]
    for axis, name in enumerate(VALUES):
        values = np.moveaxis(chances, axis, 0)
        rises = np.nan_to_num([b - a for at, a in enumerate(values) for b in values[at + 1 :]])
        if name != "b":
            truths += [({"class": label, "increases_with": name}, rises.min() > -1e-9)]
            truths += [({"class": label, "decreases_with": name}, rises.max() < 1e-9)]
        for factor in (0.999, 1.001):
            if 1e-6 < (within := float(np.abs(rises).max() * factor)) <= 1:
                truths += [({"class": label, "ignores": name, "within": within}, factor > 1)]
    assert_settled(spec, model, truths)


@pytest.mark.parametrize("costs", [None, {"B": {"A": 2}}])
@pytest.mark.parametrize(("threshold", "answers"), [(0.74, True), (0.76, False)])
def test_a_claim_about_the_prediction_counts_abstaining(costs, threshold, answers):
    spec = {"target": "y", "features": {"c": "categorical"}, "abstain_below": threshold, "costs": costs}
    model = bayesdsl.compile(spec).fit({"c": list("aabb"), "y": list("AABB")})
    claims = [{"class": "A", "given": {"c": "a"}, "predicted": always} for always in (True, False)]
    assert_settled(spec, model, list(zip(claims, (answers, not answers), strict=True)))


def numbers(classes, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(40 * classes) % classes
    u = np.exp(random.normal(y / 3, 0.3 + y / 8))
    return pl.DataFrame({"u": u, "v": u / 2 + random.gamma(2 + y), "n": random.poisson(2 + y), "y": y})


GROUP = {"distribution": "multivariate-gaussian", "columns": ["u", "v"]}
SMOOTH = [
    {"u": "gaussian", "v": "lognormal"},
    {"u": {"distribution": "kernel-density", "offsets": {0: 1}}, "n": "poisson"},
    {"u": "gaussian", "cut": {"distribution": "binned", "column": "u", "bins": 5}, "v": "gaussian"},
    {"group": GROUP},
    {"group": GROUP | {"degrees_of_freedom": 4, "pooling": 0.5}},
    {"counts": {"distribution": "multinomial", "columns": ["u", "n"], "weight": 0.2}},
]


@pytest.mark.parametrize("features", SMOOTH)
def test_a_terms_margins_and_slopes_lie_within_its_bounds(features):
    random = np.random.default_rng(0)
    for factor in (
        bayesdsl.compile({"target": "y", "features": features}).fit(numbers(3))._fitted.plan.factors
    ):
        term, width = factor.term, len(factor.inputs)
        if find_step_edges(term, 0) is not None:
            continue

        def at(x, term=term):
            return compute_margins(
                term.log_likelihoods(term.encode(combine_column_values([Measured(own) for own in x.T]))), 1
            )

        low = random.uniform(0.1, 5, (300, width))
        size = 10 ** random.uniform(-2, 1, (300, 1)) * random.uniform(0.2, 1, (300, width))
        boxes = Range(low, low + size)
        bounds, slopes = term.bounds(boxes, 1), term.slopes(boxes, width - 1, 1)
        for _ in range(30):
            x, step = low + size * random.uniform(0, 0.999, low.shape), 1e-5 * size * np.eye(width)[-1]
            slope = (at(x + step) - at(x)) / step[:, -1:]
            assert ((bounds.low - 1e-9 <= at(x)) & (at(x) <= bounds.high + 1e-9)).all()
            assert ((slopes.low - 1e-4 <= slope) & (slope <= slopes.high + 1e-4)).all()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("features", SMOOTH)
def test_claims_over_ranges_agree_with_a_fine_grid(features, classes):
    spec = {"target": "y", "features": features}
    model = bayesdsl.compile(spec).fit(numbers(classes))
    columns = sorted({wanted.column for wanted in model._fitted.plan.inputs})
    counts = "counts" in features
    axes = [np.arange(1.0, 5) if name == "n" and not counts else np.linspace(1, 4, 301) for name in columns]
    grid = dict(zip(columns, (own.ravel() for own in np.meshgrid(*axes, indexing="ij")), strict=True))
    chances = model.predict_proba(grid)["1"].to_numpy().reshape([len(own) for own in axes])
    ranges = {name: {"min": 1, "max": 4} for name in features if name != "cut"}
    truths = around(1, chances, 0.01, given=ranges)
    for name in ranges.keys() & {*columns}:
        rises = np.diff(chances, axis=columns.index(name))
        moved = np.ptp(chances, axis=columns.index(name)).max()
        claims = [({"increases_with": name}, rises.min() >= 0), ({"decreases_with": name}, rises.max() <= 0)]
        claims += [({"ignores": name, "within": float(moved * by)}, by > 1) for by in (0.98, 1.02)]
        truths += [({"class": 1, "given": ranges} | claim, true) for claim, true in claims]
    assert_settled(spec, model, truths)


TEXTS = {"t": ["red red sky", "red fox", "blue sky", "blue blue sea", "sea fox", "sky"], "y": list("AABBBA")}


@pytest.mark.parametrize(
    ("options", "tight"),
    [
        ({}, True),
        ({"binary": True}, True),
        ({"complement": True, "normalize": "l1"}, True),
        ({"distribution": "multinomial", "separator": " "}, True),
        ({"normalize": "l2", "offsets": {"A": 1}}, False),
        ({"ngrams": [1, 2], "weight": 0.1}, False),
    ],
)
@pytest.mark.parametrize("contains", [[], ["red"]])
def test_claims_about_words_agree_with_every_bag_of_eight(options, tight, contains):
    spec = {"target": "y", "features": {"t": {"distribution": "multinomial-text"} | options}}
    model, words = bayesdsl.compile(spec).fit(TEXTS), ["red", "sky", "fox", "blue", "sea"]
    bags = [np.repeat(words, times) for times in product(range(9), repeat=5) if sum(times) <= 8]
    chances = model.predict_proba({"t": [" ".join([*contains, *bag]) for bag in bags]})["A"].to_numpy()
    truths = around("A", chances, **({"given": {"t": {"contains": contains}}} if contains else {}))
    if tight and not (contains and "normalize" in options):
        assert_settled(spec, model, truths)
    else:
        false = outcomes(spec, model, [claim for claim, true in truths if not true])
        assert [found.proved for found in false] == [False] * len(false)
        assert outcomes(spec, model, [{"class": "A", "at_most": 0.999}])[0].proved


MARKED = {"x": [0, 0, 1, 1, 1, 2, 9, 9, 9, 2], "y": list("AAAAAABBBB")}


@pytest.mark.parametrize("derived", [{}, {"read": "x * 1"}])
@pytest.mark.parametrize("distribution", ["gaussian", "categorical"])
def test_a_feature_that_is_given_as_missing_may_hold_a_marker_that_another_reads(distribution, derived):
    marked = {"distribution": distribution, "column": next(iter(derived), "x"), "missing_values": [9]}
    features = {"marked": marked, "large": {"distribution": "bernoulli", "column": "x", "threshold": 5}}
    spec = {"target": "y", "derived": derived, "features": features}
    model = bayesdsl.compile(spec).fit(MARKED)
    (chance,) = model.predict_proba({"x": [9]})["A"]
    claims = [{"class": "A", "given": {"marked": None}, "at_least": chance * by} for by in (0.99, 1.01)]
    assert_settled(spec, model, list(zip(claims, (True, False), strict=True)))


def test_a_constant_goes_missing_in_each_row_where_it_equals_a_column():
    flag = {"distribution": "bernoulli", "threshold": 0, "missing": "level"}
    features = {"x": {"distribution": "gaussian", "weight": 0}, "flag": flag}
    spec = {"target": "y", "derived": {"flag": "null_if(9, x)"}, "features": features}
    model = bayesdsl.compile(spec).fit(MARKED)
    chances = model.predict_proba({"x": [0, 9]})["A"].to_numpy()
    assert_settled(spec, model, around("A", chances, given={"x": [0, 1, 9]}))


def test_an_open_range_of_a_computed_column_goes_on_past_its_edges():
    features = {"x": "gaussian", "twice": {"distribution": "binned", "edges": [2]}}
    spec = {"target": "y", "derived": {"twice": "2 * x"}, "features": features}
    model = bayesdsl.compile(spec).fit(MARKED)
    chances = model.predict_proba({"x": np.linspace(3, 9, 601)})["A"].to_numpy()
    assert_settled(spec, model, around("A", chances, given={"twice": {"min": 6}}))


@pytest.mark.parametrize("second", [{"min": 1.2, "max": 1.8}, [1.2, 1.8]])
def test_two_conditions_on_one_column_leave_every_bin_that_both_reach(second):
    binned = {"distribution": "binned", "column": "x", "edges": [1.5]}
    spec = {"target": "y", "features": {"first": binned, "second": binned}}
    model = bayesdsl.compile(spec).fit(MARKED)
    chances = model.predict_proba({"x": [1.2, 1.8]})["A"].to_numpy()
    assert_settled(spec, model, around("A", chances, given={"first": {"min": 0, "max": 9}, "second": second}))


@pytest.mark.parametrize("distribution", ["categorical", "gaussian"])
def test_a_number_rises_in_its_own_order_when_another_feature_lists_its_values(distribution):
    features = {"x": {"distribution": "binned", "edges": [5]}}
    features["level"] = {"distribution": distribution, "column": "x", "weight": 0}
    spec = {"target": "y", "features": features}
    about = {"class": "B", "given": {"level": [9, 0]}}
    truths = [(about | {"increases_with": "x"}, True), (about | {"decreases_with": "x"}, False)]
    assert_settled(spec, bayesdsl.compile(spec).fit(MARKED), truths)


def test_the_ends_of_a_lognormal_are_not_beyond_what_training_saw():
    spec = {"target": "y", "features": {"x": "lognormal"}}
    for least in range(3, 12):
        model = bayesdsl.compile(spec).fit({"x": [least, 20, 30, 10 * least + 5], "y": list("AABB")})
        ends = [{"max": least}, {"min": 10 * least + 5}]
        assert_settled(
            spec, model, [({"class": "A", "given": {"x": end}, "at_most": 1}, True) for end in ends]
        )


def test_a_group_with_too_many_gaps_to_bound_hides_no_change_of_another_feature():
    random, columns = np.random.default_rng(0), list("abcde")
    table = {name: np.append(random.normal(size=59), np.nan) for name in columns}
    table |= {"x": MARKED["x"] * 6, "y": MARKED["y"] * 6}
    group = {"distribution": "multivariate-gaussian", "columns": columns, "partial": "marginalize"}
    spec = {"target": "y", "features": {"group": group, "x": {"distribution": "binned", "edges": [5]}}}
    claims = [{"class": "B", "ignores": "x", "within": 0.1}, {"class": "B", "decreases_with": "x"}]
    assert_settled(spec, bayesdsl.compile(spec).fit(table), [(claim, False) for claim in claims])


@pytest.mark.parametrize("missing", ["skip", "error"])
def test_a_marker_past_the_range_of_one_feature_is_a_number_to_another(missing):
    features = {"marked": {"distribution": "gaussian", "column": "x", "missing_values": [9], "weight": 0.01}}
    features["x"] = {"distribution": "binned", "edges": [5], "missing": missing}
    spec = {"target": "y", "features": features}
    model = bayesdsl.compile(spec).fit(MARKED)
    chances = model.predict_proba({"x": [*np.linspace(0, 2, 201), 9]})["B"].to_numpy()
    assert_settled(spec, model, around("B", chances) + around("B", chances, given={"x": {"min": 0}}))
    features["marked"]["weight"] = 0
    (falling,) = outcomes(spec, bayesdsl.compile(spec).fit(MARKED), [{"class": "B", "decreases_with": "x"}])
    assert not falling.proved


def test_a_flag_is_spelled_as_a_categorical_on_its_column_knows_it():
    features = {"flag": "bernoulli", "level": {"distribution": "categorical", "column": "flag"}}
    spec = {"target": "y", "features": features}
    table = {"flag": ["yes", "yes", "no", "no", "yes"], "y": list("AABBB")}
    model = bayesdsl.compile(spec).fit(table)
    chances = model.predict_proba({"flag": ["yes"]})["A"].to_numpy()
    assert_settled(spec, model, around("A", chances, given={"flag": True}))
    features["flag"] = {"distribution": "bernoulli", "weight": 0}
    truths = [
        ({"class": "A", "increases_with": "flag"}, True),
        ({"class": "A", "decreases_with": "flag"}, False),
    ]
    assert_settled(spec, bayesdsl.compile(spec).fit(table), truths)


def test_every_step_across_a_column_that_was_cut_leads_upwards():
    domain = Domain("0 to 11", pl.Float64, [], (0.0, 11.0), whole=True)
    partition = Partition.from_domain(domain, edges=(), parts=PARTS, direction=1)
    steps = partition.refine(range(len(partition.cells))).with_every_step().cells
    assert sorted((step.first, step.last) for step in steps) == list(combinations(range(12), 2))


def test_a_computed_lognormal_reaches_both_ends_of_what_training_saw():
    features = {"x": {"distribution": "categorical", "weight": 0}, "third": "lognormal"}
    spec = {"target": "y", "derived": {"third": "x / 3"}, "features": features}
    for least in range(3, 9):
        table = {"x": [least, 20, 30, 7 * least + 25], "y": list("AABB")}
        model = bayesdsl.compile(spec).fit(table)
        assert_settled(spec, model, around("A", model.predict_proba(table)["A"].to_numpy()))


def test_a_fall_between_two_rows_outside_the_claim_counts_for_the_rows_around_them():
    unweighted = {"distribution": "gaussian", "weight": 0}
    features = {"x": {"distribution": "binned", "edges": [0]}, "size": unweighted}
    features["level"] = {"distribution": "categorical", "column": "x", "weight": 0}
    spec = {"target": "y", "derived": {"size": "abs(x)"}, "features": features}
    model = bayesdsl.compile(spec).fit({"x": range(-4, 5), "y": list("BBBBBAAAA")})
    about = {"class": "B", "given": {"level": list(range(-4, 5)), "size": {"min": 4}}}
    truths = [(about | {"increases_with": "x"}, False), (about | {"decreases_with": "x"}, True)]
    assert_settled(spec, model, truths)


def test_terms_that_read_one_sum_agree_on_its_bin():
    """The two terms pull opposite ways, and along the edge each could take the bin that suits it."""
    summed = {"distribution": "binned", "column": "total", "edges": [1], "smoothing": 1}
    features = {name: {"distribution": "gaussian", "weight": 0} for name in "ab"}
    features |= {"total": summed, "again_by_side": summed | {"column": "total", "parents": ["side"]}}
    features["side"] = {"distribution": "categorical", "weight": 0}
    spec = {"target": "y", "derived": {"total": "a + b"}, "features": features}
    rows = (
        [(0.1, 0.1, "p", "A")] * 2
        + [(0.9, 0.9, "p", "B")] * 2
        + [(0.9, 0.9, "q", "A"), (0.1, 0.1, "q", "B")] * 20
    )
    table = pl.DataFrame(rows, ["a", "b", "side", "y"], orient="row")
    model = bayesdsl.compile(spec).fit(table)
    chances = model.predict_proba(table.head(4))["A"].to_numpy()
    assert_settled(spec, model, around("A", chances, given={"side": "p"}))


@pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")
def test_a_claim_about_a_table_of_a_billion_combinations_is_settled():
    random = np.random.default_rng(0)
    table = pl.DataFrame(
        {name: random.permutation(3000) % 1000 for name in "abc"} | {"y": random.integers(2, size=3000)}
    )
    features = dict.fromkeys("ab", "categorical") | {
        "c": {"distribution": "categorical", "parents": ["a", "b"]}
    }
    spec = {"target": "y", "features": features}
    model = bayesdsl.compile(spec).fit(table)
    # The counts of one row outweigh all else, so the least likely row is one that training saw.
    chances = model.predict_proba(table)["1"].to_numpy()
    assert_settled(spec, model, [case for case in around(1, chances, 0.05) if "at_least" in case[0]])


def test_a_computed_count_may_be_missing():
    features = {"counts": {"distribution": "multinomial", "columns": ["n", "log"]}}
    spec = {"target": "y", "derived": {"log": "ln(n)"}, "features": features}
    model = bayesdsl.compile(spec).fit({"n": [0, 1, 1, 8, 8], "y": list("AAABB")})
    chances = model.predict_proba({"n": [0]})["A"].to_numpy()
    (outcome,) = outcomes(spec, model, [{"class": "A", "at_least": float(chances[0]) + 1e-3}])
    assert outcome.status == "failed" and outcome.domain["log"].endswith("or missing")


def test_the_range_of_a_derived_column_includes_the_rows_that_a_joint_term_left_out():
    x = [*np.linspace(0, 1, 40), 9.0]
    z = [*np.random.default_rng(0).normal(size=40), None]
    table = pl.DataFrame({"x": x, "z": z, "y": ["a"] * 20 + ["b"] * 21})
    joint = {"distribution": "multivariate-gaussian", "columns": ["twice", "z"], "pooling": 1}
    spec = {"target": "y", "derived": {"twice": "2 * x"}, "features": {"joint": joint}}
    spec["features"]["bins"] = {"distribution": "binned", "column": "twice", "weight": 0}
    model = bayesdsl.compile(spec).fit(table)
    least = model.predict_proba(table)["a"].sort().to_list()
    claim = {"class": "a", "given": {"bins": {"min": 1}}, "at_least": 1e-30}
    assert least[0] < 1e-30 < least[1]
    assert outcomes(spec, model, [claim])[0].status == "failed"
