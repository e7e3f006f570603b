"""The law of the prover: no claim that a real row breaks is proved, and every counterexample is one.

A long run is `BAYESDSL_EXAMPLES=600 BAYESDSL_SEED=1 pytest tests/verify/test_soundness.py -k law -s`.
"""

import os
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import pytest
from verify.cramped import cramp
from verify.generated_claims import Claims
from verify.generated_models import generate, generate_network

import bayesdsl
from bayesdsl.columns import intervals
from bayesdsl.distributions.multivariate_bounds import Quadrics
from bayesdsl.distributions.ranges import Range
from bayesdsl.verify import claim as claim_module
from bayesdsl.verify import dual_decomposition, expectations, factor_bounds, proof, relaxation
from bayesdsl.verify.claim import Example

EXAMPLES, SEED = int(os.environ.get("BAYESDSL_EXAMPLES", 12)), int(os.environ.get("BAYESDSL_SEED", 0))
KINDS = ["at_least", "at_most", "predicted", "increases_with", "decreases_with", "ignores"]
FALSE_PROOF = "a false claim was proved"

pytestmark = pytest.mark.filterwarnings("ignore::bayesdsl.BayesDSLWarning")


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    """Most claims are settled with little work, and the rest would take most of the time."""
    monkeypatch.setattr(proof, "_BUDGET", 4e7)
    monkeypatch.setattr(proof, "_MULTICLASS_BUDGET", 4e7)
    monkeypatch.setattr(proof, "_MAX_ROUNDS", 8)


@contextmanager
def without_search():
    """Stop the search, which would find most counterexamples before an unsound proof could show."""

    def first_row(claim, *_):
        row = {name: domain.candidates[0] for name, domain in claim.domains.items()}
        return Example(row, {name: row[name] for name in claim.varied})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(expectations, "hill_climb", first_row)
        yield


class Trial(NamedTuple):
    """How one claim came out. `fault` says what is wrong with that, if anything is."""

    truth: str
    kind: str
    verdict: str
    fault: str | None
    report: str


def judge(claims, claim, outcome):
    """Return the verdict on a claim, and what is wrong with it."""
    if outcome.status == "passed":
        return "proved", FALSE_PROOF if claim.witness else None
    if outcome.status == "unproved":
        return "unproved", None
    if not outcome.counterexample:
        return "refused", "an error took the place of a verdict"
    broken = claims.is_broken_by(claim, outcome.counterexample)
    if broken is None:
        return "broken by setting a derived value", None
    return "broken", None if broken else f"{outcome.counterexample} is no counterexample"


def try_model(seed, number, *, spelling="", wanted=lambda claim: True, conditions=False):
    """Return the trials of claims about one model, if its spec has the `spelling` and can be fitted."""
    random = np.random.default_rng([seed, number])
    is_network = number % 3 == 2 and not conditions
    generated = generate_network(random) if is_network else generate(random, conditions=conditions)
    if spelling in str(generated.spec):
        with pytest.MonkeyPatch.context() as patch:
            if number % 6 in (1, 2):
                cramp(patch)
            return list(
                try_claims(
                    generated, random, wanted, f"seed {seed}, model {number}", searching=number % 4 == 3
                )
            )
    return []


def try_claims(generated, random, wanted, title, *, searching):
    try:
        claims = Claims(generated, random)
    except bayesdsl.BayesDSLError:
        return
    draws = (claims.about_single_rows, claims.about_changes) * 2
    for claim in filter(wanted, (claim for draw in draws for claim in draw())):
        spec = generated.spec | {"expectations": [claim.expectation]}
        truth = "false" if claim.witness else "true of real rows"
        report = f"{title}\n{spec}\n{claim.witness}"
        try:
            with nullcontext() if searching else without_search():
                (outcome,) = bayesdsl.check(spec, model=claims.model, expectations_only=True)
            verdict, fault = judge(claims, claim, outcome)
            report += f"\n{outcome.detail}\n{outcome.domain}"
        except Exception:
            verdict, fault = "crashed", traceback.format_exc(limit=-6)
        yield Trial(truth, claim.kind, verdict, fault, report)


@pytest.mark.slow
@pytest.mark.parametrize("conditions", [False, True], ids=["arithmetic", "conditions and aggregates"])
def test_law_that_no_false_claim_is_proved(conditions):
    counts = Counter()
    for number in range(EXAMPLES):
        for truth, kind, verdict, fault, report in try_model(SEED, number, conditions=conditions):
            counts.update([truth, f"{truth}, {kind}", f"{truth}, {verdict}"])
            if fault:
                counts["faults"] += 1
                print(f"\n{fault}: {report}", flush=True)
    print(*(f"\n{count:7,} {name}" for name, count in sorted(counts.items())))
    assert counts["faults"] == 0
    assert counts["false"] >= 6 * EXAMPLES
    assert all(counts[f"false, {kind}"] >= 0.3 * EXAMPLES for kind in KINDS)
    assert counts["false, broken"] >= 0.4 * counts["false"]
    # Models with conditions have more derived columns, and so fewer proofs within the cut-down budget.
    share = 0.2 if conditions else 0.3
    assert counts["true of real rows, proved"] >= share * counts["true of real rows"] >= 0.5 * EXAMPLES


# A jump at an edge between two durations, and a computed level that is a marker of missing values.
@pytest.mark.slow
@pytest.mark.parametrize("number", [406, 432])
def test_no_false_claim_is_proved_of_models_that_are_rarely_drawn(number):
    trials = try_model(78, number)
    assert any(trial.truth == "false" for trial in trials)
    assert [trial.report for trial in trials if trial.fault] == []


def forget_chains(patch):
    def reached_directly(spec, changed):
        return [name for name, feature in spec.features.items() if {*feature.column_names()} & {*changed}]

    patch.setattr(claim_module, "find_affected_features", reached_directly)


def subtract_as_adding(patch):
    patch.setattr(intervals, "_negate", lambda ends: ends)


def bound_groups_at_centres(patch):
    bounds = Quadrics.bounds

    def at_centre(self, boxes, against):
        return bounds(self, Range.enclosing((boxes.low + boxes.high) / 2), against)

    patch.setattr(Quadrics, "bounds", at_centre)


def flatten_slopes(patch):
    patch.setattr(factor_bounds, "multiply_intervals", lambda slopes, change: (0 * slopes[0], 0 * slopes[1]))


def drop_last_bins(patch):
    reached = factor_bounds._Slots.find_reached

    def all_but_last(self, interval, budget):
        box, step = reached(self, interval, budget)
        kept = step != self._missing - 1
        return box[kept], step[kept]

    patch.setattr(factor_bounds._Slots, "find_reached", all_but_last)


def forget_counted_combinations(patch):
    find = relaxation.find_sparse_table

    def without_steps(factor):
        table = find(factor)
        return table and table._replace(chain=table.chain._replace(steps=[]))

    patch.setattr(relaxation, "find_sparse_table", without_steps)


def leave_out_top_bin_of_computed_column(patch):
    partition = relaxation._partition_bins
    patch.setattr(
        relaxation,
        "_partition_bins",
        lambda edges: partition(edges).take(np.delete(np.arange(len(edges) + 2), -2)),
    )


def lose_moved_amounts(patch):
    balance = dual_decomposition._Dual.balance

    def one_sided(self, variable):
        before = self._unary[variable]
        bound = balance(self, variable)
        self._unary[variable] = np.minimum(before, self._unary[variable])
        return bound

    patch.setattr(dual_decomposition._Dual, "balance", one_sided)


def lose_half_of_split(patch):
    split = proof.Proof._split
    patch.setattr(proof.Proof, "_split", lambda *arguments: split(*arguments)[1:])


# Each fault, with what a spec must spell for it to matter, and the kinds of claim that it bears on.
PLANTED = [
    (forget_chains, "'column': 'd0'", KINDS[3:]),
    (subtract_as_adding, " - ", KINDS),
    (bound_groups_at_centres, "multivariate-gaussian", KINDS),
    (flatten_slopes, "'gaussian'", KINDS[3:]),
    (drop_last_bins, "'column': 'd0'", KINDS[:3]),
    (forget_counted_combinations, "'backoff'", KINDS),
    (leave_out_top_bin_of_computed_column, "'span': 0.1", KINDS),
    (lose_moved_amounts, "'backoff'", KINDS),
    (lose_half_of_split, "'backoff'", KINDS),
]


@pytest.mark.slow
@pytest.mark.parametrize(("plant", "spelling", "kinds"), PLANTED, ids=[case[0].__name__ for case in PLANTED])
def test_a_fault_planted_in_the_prover_gives_a_false_proof(plant, spelling, kinds, monkeypatch):
    def wanted(claim):
        return claim.witness and claim.kind in kinds

    plant(monkeypatch)
    models = (try_model(0, number, spelling=spelling, wanted=wanted) for number in range(100))
    assert any(trial.fault == FALSE_PROOF for trials in models for trial in trials)


def ignore_jumps_of_conditions(patch):
    bound = intervals._bound_condition
    patch.setattr(
        intervals, "_bound_condition", lambda outcomes, changes: bound(outcomes, (False, False, False))
    )


def take_only_the_first_branch(patch):
    patch.setattr(intervals.Interval, "choose", lambda self, then, otherwise: then)


PLANTED_IN_CONDITIONS = [
    (ignore_jumps_of_conditions, "", KINDS[3:5]),
    (take_only_the_first_branch, "if(", KINDS),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "spelling", "kinds"),
    PLANTED_IN_CONDITIONS,
    ids=[case[0].__name__ for case in PLANTED_IN_CONDITIONS],
)
def test_a_fault_planted_in_the_bounds_of_conditions_gives_a_false_proof(plant, spelling, kinds, monkeypatch):
    def wanted(claim):
        return claim.witness and claim.kind in kinds

    plant(monkeypatch)
    models = (
        try_model(0, number, spelling=spelling, wanted=wanted, conditions=True) for number in range(100)
    )
    assert any(trial.fault == FALSE_PROOF for trials in models for trial in trials)
