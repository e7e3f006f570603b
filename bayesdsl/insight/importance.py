"""How well each feature separates the classes."""

from __future__ import annotations

import math

import numpy as np
import polars as pl

from bayesdsl.engine.fitted import Fitted
from bayesdsl.families.base import Rehearsal
from bayesdsl.terms.kernel import Kernel
from bayesdsl.terms.plan import Factor, Plan
from bayesdsl.terms.scorer import Weighted
from bayesdsl.terms.term import Typical

# Rows times classes that are scored for one feature.
_BUDGET = 2_000_000
# A rehearsal is judged at the most favourable of these shares of the feature's weight.
_SHARES = (1, 0.5, 0.25, 0.1, 0.03)


def ranking(fitted: Fitted) -> pl.DataFrame:
    """Features by the bits of information that each one alone gives about the class."""
    return pl.DataFrame(
        {
            "feature": list(fitted.spec.features),
            "importance": [_bits(fitted, factor) for factor in fitted.plan.factors],
            "distribution": [feature.distribution for feature in fitted.spec.features.values()],
            "weight": [feature.weight for feature in fitted.spec.features.values()],
        }
    ).sort("importance", descending=True, maintain_order=True)


def _bits(fitted: Fitted, factor: Factor) -> float:
    if factor.weight == 0:
        return 0.0
    plan, feature = fitted.plan, fitted.spec.features[factor.name]
    draws = int(np.clip(_BUDGET // len(plan.classes) ** 2, 1, 256))
    rehearsal = feature.rehearsal(fitted.by_class.statistics[factor.name], fitted.class_weight, draws)
    if rehearsal is not None:
        return _saved(plan, factor, rehearsal, draws) / math.log(2)
    share = plan.prior / np.where(fitted.class_weight > 0, fitted.class_weight, 1.0)
    return _divergence(plan, factor, factor.term.typical(share, draws)) / math.log(2)


def _divergence(plan: Plan, factor: Factor, typical: Typical) -> float:
    """The expected divergence of the posterior from the prior. At weight 1 that is mutual information."""
    kernel = Kernel(plan.log_prior, [factor.weighted()])
    posterior = kernel.score([typical.encoded], len(typical.chance), "posterior")
    with np.errstate(divide="ignore", invalid="ignore"):
        surprise = np.where(posterior > 0, posterior * (np.log(posterior) - plan.log_prior[:, None]), 0.0)
    return max(0.0, float(surprise.sum(axis=0) @ typical.chance))


def _saved(plan: Plan, factor: Factor, rehearsal: Rehearsal, draws: int) -> float:
    """The log loss that the term saves on rows that it has not seen."""
    rows = np.flatnonzero(plan.prior[rehearsal.truth] > 0)
    truth = rehearsal.truth[rows]
    savings = [0.0]
    for share in _SHARES:
        kernel = Kernel(plan.log_prior, [Weighted(0, rehearsal.term, factor.weight * share)])
        logs = kernel.score([rehearsal.encoded], len(rehearsal.truth), "log_posterior")
        savings.append(float((logs[truth, rows] - plan.log_prior[truth]) @ plan.prior[truth]) / draws)
    return max(savings)
