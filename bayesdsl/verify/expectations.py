"""Settling a user's claim about a trained model: real rows first, then a proof, and failing that a search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdsl import limits
from bayesdsl._utils.parallel import single_threaded_blas
from bayesdsl.errors import BayesDSLError, collected_warnings
from bayesdsl.io.sources import Table
from bayesdsl.model.fitted import Fitted
from bayesdsl.spec.definition import Expectation
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.counterexamples import Counterexample, present_example
from bayesdsl.verify.elimination import UnprovedError
from bayesdsl.verify.goals import goals_of
from bayesdsl.verify.local_search import broken_in, climbed
from bayesdsl.verify.proof import Proof

# Where there is no proof, the search climbs so many times, each time from the worst of so many random rows.
_CLIMBS, _STARTS = 3, 300


@dataclass(frozen=True)
class Ruling:
    """`detail` has the counterexample, or why there is no proof. `domain` words each column's values.

    A claim `holds` if nothing broke it, whether or not it was `proved`.
    """

    holds: bool
    proved: bool
    detail: str
    domain: Mapping[str, str] = field(default_factory=dict)
    # The whole of the rows that break it, and whether they are from the user's table.
    rows: Sequence[Mapping[str, Any]] = ()
    from_data: bool = False


def title_of(expectation: Expectation, number: int) -> str:
    return expectation.name or f"expectation {number}"


def ruling_on(
    expectation: Expectation,
    fitted: Fitted,
    table: Table | None,
    seed: int = 0,
) -> Ruling:
    """A claim that cannot be tested, as one with a misspelt level cannot, does not hold."""
    plan = fitted.plan
    if (
        size := max(len(plan.active), len({own.column for own in plan.inputs}))
    ) > limits.EXPECTATION_FEATURES:
        limit = f"over the limit of {limits.EXPECTATION_FEATURES} for expectations"
        return Ruling(False, False, f"not tested: the model has {size:,} features, {limit}")
    domain: dict[str, str] = {}
    doubt = None
    try:
        with collected_warnings(), np.errstate(all="ignore"), single_threaded_blas:
            for goal in goals_of(expectation, fitted):
                claim = Claim(fitted, expectation, goal)
                # A column that rises is never missing, and what is printed must hold for every demand.
                for name, words in claim.describe_domains().items():
                    domain[name] = min(domain.get(name, words), words, key=len)
                if table is not None and (real := broken_in(claim, table)) is not None:
                    return _broken(real, domain, from_data=True)
                example, reason = _settle(claim, seed % (1 << 64))
                if example is not None:
                    return _broken(present_example(claim, example), domain)
                doubt = doubt or reason
    except BayesDSLError as error:
        return Ruling(False, False, str(error))
    return Ruling(True, not doubt, f"searched without a proof: {doubt}" if doubt else "proved", domain)


def _broken(found: Counterexample, domain: Mapping[str, str], *, from_data: bool = False) -> Ruling:
    return Ruling(False, False, f"{found.complaint}\n{found.lines}", domain, found.rows, from_data)


def _settle(claim: Claim, seed: int) -> tuple[Example | None, str | None]:
    """Return a counterexample, or why there is no proof, or neither."""
    suspects: Sequence[Example] = ()
    try:
        for rounds, suspects in enumerate(Proof(claim).doubts()):
            if broken := claim.worst_broken(suspects):
                return broken, None
            # Where the first bounds mislead, a climb is often quicker than closer ones.
            if rounds == 0 and (broken := claim.worst_broken([climbed(claim, suspects, seed)])):
                return broken, None
    except UnprovedError as error:
        starts = [suspects[:20], *[()] * (_CLIMBS - 1)]
        found = [climbed(claim, start, seed + number, _STARTS) for number, start in enumerate(starts, 1)]
        return claim.worst_broken(found), str(error)
    return None, "no row that meets 'given' was found" if claim.is_empty() else None
