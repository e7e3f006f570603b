"""Checking one expectation against a trained model: on real rows first, then by proof, then by search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.parallel import single_threaded_blas
from bayesdsl.errors import BayesDSLError, collect_warnings
from bayesdsl.io.sources import Table
from bayesdsl.model.fitted import FittedModel
from bayesdsl.spec.definition import Expectation
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.counterexamples import Counterexample, present_example
from bayesdsl.verify.elimination import UnprovedError
from bayesdsl.verify.goals import build_goals
from bayesdsl.verify.local_search import find_counterexample_in_table, hill_climb
from bayesdsl.verify.proof import Proof

# Where there is no proof, the search climbs so many times, each time from the worst of so many random rows.
_RESTARTS, _RANDOM_STARTS = 3, 300
# During a proof, it climbs at most so many times.
_MAX_CLIMBS = 6


@dataclass(frozen=True)
class ExpectationResult:
    """The outcome of checking one expectation.

    Attributes:
        holds: Whether it was tested and no counterexample was found, with or without a proof.
        proved: Whether it is proved for every row of its domain.
        detail: The counterexample as text, the reason why there is no proof, or "proved".
        domain: The values that it covers in each column, in words.
        rows: The one or two whole rows that break it, if any do.
        from_data: Whether those rows come from the user's table.
    """

    holds: bool
    proved: bool
    detail: str
    domain: Mapping[str, str] = field(default_factory=dict)
    rows: Sequence[Mapping[str, Any]] = ()
    from_data: bool = False


def name_expectation(expectation: Expectation, number: int) -> str:
    """Return the expectation's name, or else a title made from its number in the spec."""
    return expectation.name or f"expectation {number}"


def verify_expectation(
    expectation: Expectation,
    fitted: FittedModel,
    table: Table | None,
    seed: int = 0,
) -> ExpectationResult:
    """Check every goal of an expectation, and stop at the first that is broken.

    The rows of `table`, if there is one, are tried before any proof. `seed` drives the local search. An
    expectation that cannot be tested, such as one with a misspelt level, does not hold.
    """
    plan = fitted.plan
    size = max(len(plan.active), len({wanted.column for wanted in plan.inputs}))
    if size > limits.EXPECTATION_FEATURES:
        limit = f"over the limit of {limits.EXPECTATION_FEATURES} for expectations"
        return ExpectationResult(False, False, f"not tested: the model has {size:,} features, {limit}")
    domain: dict[str, str] = {}
    why_unproved = None
    try:
        with collect_warnings(), np.errstate(all="ignore"), single_threaded_blas:
            for goal in build_goals(expectation, fitted):
                claim = Claim(fitted, expectation, goal)
                # The printed domain must hold for every goal. A monotonic goal leaves out "or missing",
                # so the shorter description is the narrower one.
                for name, description in claim.describe_domains().items():
                    domain[name] = min(domain.get(name, description), description, key=len)
                if table is not None and (real := find_counterexample_in_table(claim, table)) is not None:
                    return _report_failure(real, domain, from_data=True)
                example, reason = _prove_or_refute(claim, seed % (1 << 64))
                if example is not None:
                    return _report_failure(present_example(claim, example), domain)
                why_unproved = why_unproved or reason
    except BayesDSLError as error:
        return ExpectationResult(False, False, str(error))
    return ExpectationResult(
        True,
        not why_unproved,
        f"searched without a proof: {why_unproved}" if why_unproved else "proved",
        domain,
    )


def _report_failure(
    found: Counterexample, domain: Mapping[str, str], *, from_data: bool = False
) -> ExpectationResult:
    return ExpectationResult(False, False, f"{found.complaint}\n{found.lines}", domain, found.rows, from_data)


def _prove_or_refute(claim: Claim, seed: int) -> tuple[Example | None, str | None]:
    """Return (counterexample, None), (None, why there is no proof), or (None, None) for a proved claim."""
    suspects: Sequence[Example] = ()
    climbs, highest = 0, -np.inf
    try:
        for suspects in Proof(claim).find_suspects():
            violations = claim.measure_examples(suspects)
            if violations.max() > claim.goal.tolerance():
                return suspects[int(violations.argmax())], None
            # Where the bounds mislead, a climb from the worst suspect yet is often quicker than new bounds.
            if not climbs or (violations.max() > highest and climbs < _MAX_CLIMBS):
                climbs, highest = climbs + 1, violations.max()
                start = [suspects[int(violations.argmax())]]
                if broken := claim.find_counterexample([hill_climb(claim, start, seed + climbs - 1)]):
                    return broken, None
    except UnprovedError as error:
        starts = [suspects[:20], *[()] * (_RESTARTS - 1)]
        found = [
            hill_climb(claim, start, seed + number, _RANDOM_STARTS) for number, start in enumerate(starts, 1)
        ]
        return claim.find_counterexample(found), str(error)
    return None, "no row that meets 'given' was found" if claim.is_empty() else None
