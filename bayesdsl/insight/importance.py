"""How well each feature separates the classes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.families.base import Rehearsal
from bayesdsl.spec.model import linked
from bayesdsl.terms.kernel import Kernel
from bayesdsl.terms.plan import Factor, Plan
from bayesdsl.terms.scorer import Weighted
from bayesdsl.terms.term import Typical

# Rows times classes: the most that are scored at once, for one feature, and for all of them.
_AT_ONCE, _PER_FEATURE, _IN_ALL = 2_000_000, 20_000_000, 200_000_000
_LEAST_ROWS = 16
# Fewer bits than this are rounding.
_NOTHING = 1e-12
# A rehearsal is judged at the most favourable of these shares of the feature's weight.
_SHARES = (1, 0.5, 0.25, 0.1, 0.03)


def ranking(fitted: Fitted) -> pl.DataFrame:
    """Features by the bits of information that each one alone gives about the class."""
    bits = np.array([_bits(fitted, factor) for factor in fitted.plan.factors])
    return pl.DataFrame(
        {
            "feature": list(fitted.spec.features),
            "importance": bits,
            "distribution": [feature.distribution for feature in fitted.spec.features.values()],
            "weight": [feature.weight for feature in fitted.spec.features.values()],
            "share": bits / bits.sum() if bits.sum() > _NOTHING else np.zeros(len(bits)),
        }
    ).sort("importance", descending=True, maintain_order=True)


def _bits(fitted: Fitted, factor: Factor) -> float:
    if factor.weight == 0:
        return 0.0
    plan, feature = fitted.plan, linked(fitted.spec)[factor.name].feature
    classes, budget = len(plan.classes), min(_PER_FEATURE, _IN_ALL // len(plan.active))
    draws = int(np.clip(min(_AT_ONCE, budget) // classes**2, 1, 256))
    most_rows = max(_LEAST_ROWS, budget // classes)
    rehearsal = feature.rehearsal(fitted.by_class.statistics[factor.name], fitted.class_weight, draws)
    if rehearsal is not None:
        rehearsed = Typical(rehearsal.encoded, plan.prior[rehearsal.truth] / draws)
        blocks = _blocks(rehearsed, classes, max(_LEAST_ROWS, most_rows // len(_SHARES)))
        savings = np.sum([_saved(plan, factor, rehearsal, block) for block in blocks], axis=0)
        return max(0.0, float(savings.max())) / math.log(2)
    share = plan.prior / np.where(fitted.class_weight > 0, fitted.class_weight, 1.0)
    blocks = _blocks(factor.term.typical(share, draws), classes, most_rows)
    return max(0.0, sum(_divergence(plan, factor, block) for block in blocks)) / math.log(2)


class _Block(NamedTuple):
    """Some of the typical rows, and the chance that each stands for."""

    rows: Ints
    encoded: Any
    chance: Floats


def _blocks(typical: Typical, classes: int, most_rows: int) -> Iterator[_Block]:
    """The typical rows. Of too many, a sample is taken at even steps along their cumulative chance."""
    rows, chance, step = np.arange(len(typical.chance)), typical.chance, _AT_ONCE // classes
    if len(rows) <= min(step, most_rows):
        yield _Block(rows, typical.encoded, chance)
        return
    if len(rows) > most_rows:
        reached = np.cumsum(chance)
        each = reached[-1] / most_rows
        rows, times = np.unique(
            np.searchsorted(reached, (np.arange(most_rows) + 0.5) * each), return_counts=True
        )
        chance = times * each
    for start in range(0, len(rows), step):
        own = rows[start : start + step]
        yield _Block(own, typical.encoded[own], chance[start : start + step])


def _divergence(plan: Plan, factor: Factor, block: _Block) -> float:
    """The expected divergence of the posterior from the prior. At weight 1 that is mutual information."""
    kernel = Kernel(plan.log_prior, [Weighted(0, factor.term, factor.weight)])
    posterior = kernel.score([block.encoded], len(block.rows), "posterior")
    with np.errstate(divide="ignore", invalid="ignore"):
        surprise = np.where(posterior > 0, posterior * (np.log(posterior) - plan.log_prior[:, None]), 0.0)
    return float(surprise.sum(axis=0) @ block.chance)


def _saved(plan: Plan, factor: Factor, rehearsal: Rehearsal, block: _Block) -> list[float]:
    """The log loss that the term saves on rows that it has not seen, at each share of its weight."""
    rows = np.flatnonzero(block.chance > 0)
    truth = rehearsal.truth[block.rows[rows]]
    savings = []
    for share in _SHARES:
        kernel = Kernel(plan.log_prior, [Weighted(0, rehearsal.term, factor.weight * share)])
        logs = kernel.score([block.encoded], len(block.rows), "log_posterior")
        savings.append(float((logs[truth, rows] - plan.log_prior[truth]) @ block.chance[rows]))
    return savings
