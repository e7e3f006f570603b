"""How well each feature, level and word separates the classes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.distributions.feature_protocols import Simulated, Simulation
from bayesdsl.distributions.scorers import Weighted
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import Discrete, Items
from bayesdsl.errors import SpecError
from bayesdsl.model.fitted import Fitted
from bayesdsl.model.plan import Factor, Kernel, Plan
from bayesdsl.spec.definition import linked

# Rows times classes: the most that are scored at once, for one feature, and for all of them.
_AT_ONCE, _PER_FEATURE, _IN_ALL = 2_000_000, 20_000_000, 200_000_000
_LEAST_ROWS = 16
# Fewer bits than this are rounding.
_NOTHING = 1e-12
# A simulation is judged at the most favourable of these shares of the feature's weight.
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
    statistic = fitted.by_class.statistics[factor.name]
    if isinstance(feature, Simulated) and (
        simulation := feature.simulate_held_out(statistic, fitted.class_weight, draws)
    ):
        simulated = Typical(simulation.encoded, plan.prior[simulation.truth] / draws)
        blocks = _blocks(simulated, classes, max(_LEAST_ROWS, most_rows // len(_SHARES)))
        savings = np.sum([_saved(plan, factor, simulation, block) for block in blocks], axis=0)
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


def _saved(plan: Plan, factor: Factor, simulation: Simulation, block: _Block) -> list[float]:
    """The log loss that the term saves on rows that it has not seen, at each share of its weight."""
    rows = np.flatnonzero(block.chance > 0)
    truth = simulation.truth[block.rows[rows]]
    savings = []
    for share in _SHARES:
        kernel = Kernel(plan.log_prior, [Weighted(0, simulation.term, factor.weight * share)])
        logs = kernel.score([block.encoded], len(block.rows), "log_posterior")
        savings.append(float((logs[truth, rows] - plan.log_prior[truth]) @ block.chance[rows]))
    return savings


# A ratio this near to 1 is rounding.
_EVEN = 1e-9
# The model is asked about so many values for each that is wanted, against so many of the likeliest classes.
_SPARE, _RIVALS = 4, 50
_ITEMS_AT_ONCE = 20_000


def indicators(fitted: Fitted, name: str, top: int) -> pl.DataFrame:
    """For each class, the levels or words that favour it most over all other classes.

    They are ranked by log ratio times the square root of the count, so a rare one needs a far larger ratio.
    A value is left out where the model's own score for it points elsewhere.
    """
    factor = fitted.factor(name)
    if not isinstance(factor.term, Discrete):
        raise SpecError(
            f"{factor} has no levels or words; parameters({name!r}) shows how it differs by class"
        )
    items = factor.term.items()
    ratio = _ratios(items, len(fitted.classes))
    frame = pl.DataFrame(
        {"at": items.label, "item": items.item, "value": items.names.gather(items.item), "count": items.count}
    )
    candidates = (
        frame.with_columns(ratio=ratio)
        .filter(pl.col("ratio").is_finite() & (pl.col("ratio") > 1 + _EVEN))
        .with_columns(score=pl.col("ratio").log() * pl.col("count").sqrt())
        .sort("at", "score", "value", descending=[False, True, False])
        .group_by("at", maintain_order=True)
        .head(_SPARE * top)
    )
    item, label = (candidates[column].to_numpy() for column in ("item", "at"))
    agreed = candidates.filter(_model_favours(fitted, factor, items, item, label))
    best = agreed.group_by("at", maintain_order=True).head(top)
    return best.select(fitted.classes.series("class").gather(best["at"]), "value", "count", "ratio")


def _ratios(items: Items, classes: int) -> Floats:
    """How many times commoner each item is in its class than outside, among the items of its `given`."""
    item, count, given = items.item, items.count, items.given[items.item]
    cell = np.unique(given * classes + items.label, return_inverse=True)[1] if given.any() else items.label
    in_class, overall, total = (np.bincount(key, count)[key] for key in (cell, item, given))
    # One occurrence, shared between the two sides by their size, keeps the ratio finite.
    lift = 1 / np.maximum(total, 1e-300)
    # A column may be filled in for one class alone. Parents that only one class has leave no ratio.
    outside = total - in_class if given.any() else np.maximum(total - in_class, 1e-300)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray((count / in_class + lift) / (np.maximum(overall - count, 0) / outside + lift))


def _model_favours(fitted: Fitted, factor: Factor, items: Items, item: Ints, label: Ints) -> Bools:
    """Whether each item, as the model scores it, raises its class's odds against the others.

    Smoothing, monotone bins and offsets can all turn a value away from where its counts point.
    """
    plan, offsets = fitted.plan, np.zeros(len(fitted.classes))
    if factor.offsets is not None and factor.weight:
        offsets = factor.offsets * (fitted.class_weight.sum() / items.amount if items.amount else 1.0)
    rivals = np.argsort(-plan.prior, kind="stable")[:_RIVALS]

    def scores(entry: Ints, classes: Ints) -> Floats:
        logs = items.table[entry, classes]
        return np.asarray((factor.weight or 1.0) * logs + offsets[classes])

    favours = np.empty(len(item), bool)
    for start in range(0, len(item), _ITEMS_AT_ONCE):
        some = slice(start, start + _ITEMS_AT_ONCE)
        entry, own = items.entry[item[some], None], label[some, None]
        prior = np.where(rivals == own, 0.0, plan.prior[rivals])
        with np.errstate(over="ignore", invalid="ignore"):
            against = np.where(prior > 0, prior * np.exp(scores(entry, rivals) - scores(entry, own)), 0.0)
        favours[some] = against.sum(axis=1) < prior.sum(axis=1) * (1 - _EVEN)
    return favours
