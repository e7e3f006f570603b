"""Settling a user's claim about a trained model: real rows first, then a proof, and failing that a search."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesdsl import limits
from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import BayesDSLError, collected_warnings
from bayesdsl.parallel import single_threaded_blas
from bayesdsl.spec.expectation import Expectation
from bayesdsl.tables.sources import Table
from bayesdsl.verify.claim import Claim, Example
from bayesdsl.verify.climbing import climbed
from bayesdsl.verify.elimination import UnprovedError
from bayesdsl.verify.goals import goals_of
from bayesdsl.verify.proof import Proof
from bayesdsl.verify.real_rows import broken_in

# More examples to try where there is no proof.
Drawing = Callable[[Claim], Sequence[Example]]


@dataclass(frozen=True)
class Ruling:
    """`detail` has the counterexample, or why there is no proof. `domain` words each column's values."""

    holds: bool
    proved: bool
    detail: str
    domain: Mapping[str, str] = field(default_factory=dict)
    # Whether the counterexample is a row of the user's table.
    from_data: bool = False


def title_of(expectation: Expectation, number: int) -> str:
    return expectation.name or f"expectation {number}"


def ruling_on(
    expectation: Expectation,
    fitted: Fitted,
    table: Table | None,
    seed: int = 0,
    drawing: Drawing | None = None,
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
                for name, own in claim.domains.items():
                    domain[name] = min(domain.get(name, own.description), own.description, key=len)
                if table is not None and (broken := broken_in(claim, table)) is not None:
                    return Ruling(False, False, broken, domain, from_data=True)
                broken, reason = _settled(claim, seed % (1 << 64), drawing)
                if broken is not None:
                    return Ruling(False, False, broken, domain)
                doubt = doubt or reason
    except BayesDSLError as error:
        return Ruling(False, False, str(error))
    return Ruling(True, not doubt, f"searched without a proof: {doubt}" if doubt else "proved", domain)


def _settled(claim: Claim, seed: int, drawing: Drawing | None) -> tuple[str | None, str | None]:
    """A counterexample, or why there is no proof, or neither."""
    suspects: Sequence[Example] = ()
    try:
        for rounds, suspects in enumerate(Proof(claim).doubts()):
            if broken := claim.broken_among(suspects):
                return broken, None
            # Where the first bounds mislead, a climb is often quicker than closer ones.
            if rounds == 0 and (broken := claim.broken_among([climbed(claim, suspects, seed)])):
                return broken, None
    except UnprovedError as error:
        drawn = [] if drawing is None else drawing(claim)
        return claim.broken_among([*drawn, climbed(claim, [*suspects[:20], *drawn], seed + 1)]), str(error)
    return None, "no row that meets 'given' was found" if claim.is_empty() else None
