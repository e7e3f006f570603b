"""Measure how well each feature, level and word separates the classes.

Everything is computed from the fitted model, so no data is needed. `rank_features` orders the features by the
information that each gives about the class, and `rank_columns` the columns by how far they move the scores.
`rank_indicators` lists the levels or words of one feature that point to each class.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Bools, Floats, Ints
from bayesdsl.columns.base import combine_column_values
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.distributions.feature_protocols import Simulated, Simulation
from bayesdsl.distributions.scorers import ScorerEntry
from bayesdsl.distributions.term import Typical
from bayesdsl.distributions.term_protocols import Discrete, ItemCounts, MultiColumn, Tabular
from bayesdsl.errors import SpecError
from bayesdsl.model.attribution import ColumnTerm, TermRows, list_column_terms, list_training_rows, share_term
from bayesdsl.model.fitted import FittedModel
from bayesdsl.model.plan import Factor, Kernel, Plan
from bayesdsl.spec.definition import link_features

# The most scores (rows times classes) that are computed in one block, for one feature, and for all features.
_SCORES_AT_ONCE, _SCORES_PER_FEATURE, _SCORES_IN_ALL = 2_000_000, 20_000_000, 200_000_000
# Those budgets never cut a feature's sample to fewer rows than this.
_LEAST_ROWS = 16
# Fewer bits than this are rounding error.
_NEGLIGIBLE_BITS = 1e-12
# Simulated rows are scored at each of these shares of the feature's weight, and the best result counts.
_WEIGHT_SHARES = (1, 0.5, 0.25, 0.1, 0.03)
# In a column's importance, a class that a value rules out counts as having this score.
_RULED_OUT = -30.0

# A ratio this near to 1 is rounding error.
_RATIO_TOLERANCE = 1e-9
# For each indicator that is wanted, this many candidates are checked against the model's own scores.
_CANDIDATES_PER_RESULT = 4
# That check compares a class with this many of the classes that have the largest priors.
_MOST_RIVALS = 50
_ITEMS_AT_ONCE = 20_000


def rank_features(fitted: FittedModel) -> pl.DataFrame:
    """Rank the features by the bits of information that each one alone gives about the class."""
    bits = np.array([_measure_information(fitted, factor) for factor in fitted.plan.factors])
    return pl.DataFrame(
        {
            "feature": list(fitted.spec.features),
            "importance": bits,
            "distribution": [feature.distribution for feature in fitted.spec.features.values()],
            "weight": [feature.weight for feature in fitted.spec.features.values()],
            "share": bits / bits.sum() if bits.sum() > _NEGLIGIBLE_BITS else np.zeros(len(bits)),
        }
    ).sort("importance", descending=True, maintain_order=True)


def rank_columns(fitted: FittedModel) -> pl.DataFrame:
    """Rank the columns by their mean absolute Shapley value, centred over classes and summed over terms."""
    importance: dict[str, float] = {}
    for term in list_column_terms(fitted):
        rows, share = _list_rows_for_importance(fitted, term)
        sizes = np.zeros(len(term.inputs))
        for block, values in share_term(term, rows):
            values = np.where(np.isneginf(values), _RULED_OUT, values)
            sizes += np.abs(values - values.mean(axis=2, keepdims=True)).mean(axis=2) @ share[block]
        for column, size in zip(term.inputs, sizes.tolist(), strict=True):
            importance[column] = importance.get(column, 0.0) + size
    total = np.array([*importance.values()])
    share = total / total.sum() if total.sum() > _NEGLIGIBLE_BITS else np.zeros(len(total))
    frame = pl.DataFrame({"column": to_string_series(importance), "importance": total, "share": share})
    return frame.sort("importance", descending=True, maintain_order=True)


def _list_rows_for_importance(fitted: FittedModel, term: ColumnTerm) -> tuple[TermRows, Floats]:
    """Return rows that stand for a term's training data, and the share of the training rows behind each."""
    factor, classes, total = term.factor, len(fitted.classes), fitted.class_weight.sum()
    if len(factor.inputs) > 1 and not isinstance(factor.term, MultiColumn):
        return _list_mean_rows(fitted, factor)
    feature, draws = (
        link_features(fitted.spec)[factor.name].feature,
        max(1, min(256, _SCORES_AT_ONCE // classes**2)),
    )
    statistic = fitted.class_summary.statistics[factor.name]
    if isinstance(factor.term, Tabular) and len(factor.inputs) == 1:
        share = factor.term.count_levels(0)[1] / total
        rows = TermRows(factor, np.arange(len(share)), None, len(share), classes)
    elif isinstance(feature, Simulated) and (
        made := feature.simulate_held_out(statistic, fitted.class_weight, draws)
    ):
        share = fitted.class_weight[made.truth] / (total * draws)
        rows = TermRows(replace(factor, term=made.term), made.encoded, None, len(share), classes)
    else:
        rows, share = list_training_rows(fitted, factor)
    most = max(_LEAST_ROWS, _SCORES_PER_FEATURE // (classes * len(term.inputs) ** 2))
    if rows.size <= most:
        return rows, share
    chosen, share = _sample_by_chance(share, most)
    return rows.take(chosen), share


def _list_mean_rows(fitted: FittedModel, factor: Factor) -> tuple[TermRows, Floats]:
    """Return one row for each class, for a term that keeps nothing of how its numeric columns go together.

    A row has each column's mean count in that class or, for a plug-in, the middle of the column's range.
    """
    classes, weight = len(fitted.classes), fitted.class_weight
    numbers = np.array([[np.mean(observed.span or np.nan)] * classes for observed in factor.observed])
    if isinstance(factor.term, Discrete):
        items, positions = factor.term.items(), {source.column: i for i, source in enumerate(factor.inputs)}
        position = np.array([positions[name] for name in items.names], np.intp)
        numbers[:] = 0
        numbers[position[items.item], items.label] = items.count / weight[items.label]
    values = combine_column_values([Measured(column) for column in numbers])
    return TermRows(factor, factor.term.encode(values), values, classes, classes), weight / weight.sum()


def _sample_by_chance(chance: Floats, most: int) -> tuple[Ints, Floats]:
    """Return at most so many rows, at even steps along their cumulative chance, and the chance of each."""
    cumulative = np.cumsum(chance)
    spacing = cumulative[-1] / most
    rows, times = np.unique(
        np.searchsorted(cumulative, (np.arange(most) + 0.5) * spacing), return_counts=True
    )
    return rows, times * spacing


def _measure_information(fitted: FittedModel, factor: Factor) -> float:
    """Return the information, in bits, that one feature gives about the class.

    It is the expected divergence of the posterior from the prior, over values that are typical of the fitted
    distribution. Where such values would overstate it, the feature simulates held-out rows, and the
    information is the log loss that it saves on those.
    """
    if factor.weight == 0:
        return 0.0
    plan, feature = fitted.plan, link_features(fitted.spec)[factor.name].feature
    classes, budget = len(plan.classes), min(_SCORES_PER_FEATURE, _SCORES_IN_ALL // len(plan.active))
    draws = int(np.clip(min(_SCORES_AT_ONCE, budget) // classes**2, 1, 256))
    most_rows = max(_LEAST_ROWS, budget // classes)
    statistic = fitted.class_summary.statistics[factor.name]
    if isinstance(feature, Simulated) and (
        simulation := feature.simulate_held_out(statistic, fitted.class_weight, draws)
    ):
        simulated = Typical(simulation.encoded, plan.prior[simulation.truth] / draws)
        blocks = _split_into_blocks(simulated, classes, max(_LEAST_ROWS, most_rows // len(_WEIGHT_SHARES)))
        savings = np.sum([_measure_saved_loss(plan, factor, simulation, block) for block in blocks], axis=0)
        return max(0.0, float(savings.max())) / math.log(2)
    row_chance = plan.prior / np.where(fitted.class_weight > 0, fitted.class_weight, 1.0)
    blocks = _split_into_blocks(factor.term.typical(row_chance, draws), classes, most_rows)
    return max(0.0, sum(_measure_divergence(plan, factor, block) for block in blocks)) / math.log(2)


class _Block(NamedTuple):
    """Some of a feature's typical rows: their indices, their encoded values and the probability of each."""

    rows: Ints
    encoded: Any
    chance: Floats


def _split_into_blocks(typical: Typical, classes: int, most_rows: int) -> Iterator[_Block]:
    """Yield the typical rows in blocks that are small enough to score at once.

    If there are more than `most_rows`, a systematic sample is taken at even steps along their cumulative
    probability.
    """
    rows, chance, block_size = np.arange(len(typical.chance)), typical.chance, _SCORES_AT_ONCE // classes
    if len(rows) <= min(block_size, most_rows):
        yield _Block(rows, typical.encoded, chance)
        return
    if len(rows) > most_rows:
        rows, chance = _sample_by_chance(chance, most_rows)
    for start in range(0, len(rows), block_size):
        block_rows = rows[start : start + block_size]
        yield _Block(block_rows, typical.encoded[block_rows], chance[start : start + block_size])


def _measure_divergence(plan: Plan, factor: Factor, block: _Block) -> float:
    """Return Σ P(x) × KL(posterior given x ‖ prior) over the rows x of a block, in nats.

    If the feature's weight is 1, the sum over all blocks is its mutual information with the class.
    """
    kernel = Kernel(plan.log_prior, [ScorerEntry(0, factor.term, factor.weight)])
    posterior = kernel.score([block.encoded], len(block.rows), "posterior")
    with np.errstate(divide="ignore", invalid="ignore"):
        summands = np.where(posterior > 0, posterior * (np.log(posterior) - plan.log_prior[:, None]), 0.0)
    return float(summands.sum(axis=0) @ block.chance)


def _measure_saved_loss(plan: Plan, factor: Factor, simulation: Simulation, block: _Block) -> list[float]:
    """Return the log loss, in nats, that a feature saves on held-out rows at each of `_WEIGHT_SHARES`."""
    rows = np.flatnonzero(block.chance > 0)
    truth = simulation.truth[block.rows[rows]]
    savings = []
    for share in _WEIGHT_SHARES:
        kernel = Kernel(plan.log_prior, [ScorerEntry(0, simulation.term, factor.weight * share)])
        log_posterior = kernel.score([block.encoded], len(block.rows), "log_posterior")
        savings.append(float((log_posterior[truth, rows] - plan.log_prior[truth]) @ block.chance[rows]))
    return savings


def rank_indicators(fitted: FittedModel, name: str, top: int) -> pl.DataFrame:
    """Return the `top` levels or words of the feature `name` that favour each class most over all the others.

    They are ranked by ln(ratio) × √count, so a rare one needs a far larger ratio. A value is left out if the
    model's own score for it does not favour the class.
    """
    if not isinstance(top, Integral) or top < 1:
        raise SpecError(f"top is a whole number of at least 1, not {top!r}")
    factor = fitted.get_factor(name)
    if not isinstance(factor.term, Discrete):
        raise SpecError(
            f"{factor} has no levels or words; parameters({name!r}) shows how it differs by class"
        )
    items = factor.term.items()
    ratio = _compute_ratios(items, len(fitted.classes))
    frame = pl.DataFrame(
        {
            "label": items.label,
            "item": items.item,
            "value": items.names.gather(items.item),
            "count": items.count,
        }
    )
    candidates = (
        frame.with_columns(ratio=ratio)
        .filter(pl.col("ratio").is_finite() & (pl.col("ratio") > 1 + _RATIO_TOLERANCE))
        .with_columns(score=pl.col("ratio").log() * pl.col("count").sqrt())
        .sort("label", "score", "value", descending=[False, True, False])
        .group_by("label", maintain_order=True)
        .head(_CANDIDATES_PER_RESULT * top)
    )
    item, label = (candidates[column].to_numpy() for column in ("item", "label"))
    agreed = candidates.filter(_check_model_favours(fitted, factor, items, item, label))
    best = agreed.group_by("label", maintain_order=True).head(top)
    return best.select(fitted.classes.to_series("class").gather(best["label"]), "value", "count", "ratio")


def _compute_ratios(items: ItemCounts, classes: int) -> Floats:
    """Return how many times commoner each entry's item is in the entry's class than in the other classes.

    For a feature with parents, an item's share is taken among the items with the same parent values
    (`given`).
    """
    item, count, given = items.item, items.count, items.condition[items.item]
    cell = np.unique(given * classes + items.label, return_inverse=True)[1] if given.any() else items.label
    in_class, overall, total = (np.bincount(key, count)[key] for key in (cell, item, given))
    # One occurrence, shared between the two sides by their size, keeps the ratio finite.
    pseudo_share = 1 / np.maximum(total, 1e-300)
    # A column may be filled in for one class alone. Parents that only one class has leave no ratio.
    outside = total - in_class if given.any() else np.maximum(total - in_class, 1e-300)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(
            (count / in_class + pseudo_share) / (np.maximum(overall - count, 0) / outside + pseudo_share)
        )


def _check_model_favours(
    fitted: FittedModel, factor: Factor, items: ItemCounts, item: Ints, label: Ints
) -> Bools:
    """Return whether each `item`, as the model scores it, raises the odds of its class `label`.

    It does if Σ prior[c] × exp(score[c] - score[label]) < Σ prior[c], over the rival classes c. Smoothing,
    monotone bins and offsets can all turn a value away from the class that its counts point to.
    """
    plan, offsets = fitted.plan, np.zeros(len(fitted.classes))
    if factor.offsets is not None and factor.weight:
        offsets = factor.offsets * (fitted.class_weight.sum() / items.amount if items.amount else 1.0)
    rivals = np.argsort(-plan.prior, kind="stable")[:_MOST_RIVALS]

    def score_entries(entry: Ints, classes: Ints) -> Floats:
        logs = items.table[entry, classes]
        return np.asarray((factor.weight or 1.0) * logs + offsets[classes])

    favours = np.empty(len(item), bool)
    for start in range(0, len(item), _ITEMS_AT_ONCE):
        block = slice(start, start + _ITEMS_AT_ONCE)
        entry, favoured = items.entry[item[block], None], label[block, None]
        prior = np.where(rivals == favoured, 0.0, plan.prior[rivals])
        with np.errstate(over="ignore", invalid="ignore"):
            rival_odds = np.where(
                prior > 0, prior * np.exp(score_entries(entry, rivals) - score_entries(entry, favoured)), 0.0
            )
        favours[block] = rival_odds.sum(axis=1) < prior.sum(axis=1) * (1 - _RATIO_TOLERANCE)
    return favours
