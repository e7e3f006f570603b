"""How well each feature separates the classes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.engine.fitted import Fitted
from bayesdsl.families.base import Context
from bayesdsl.stats.counts import Counts
from bayesdsl.terms.kernel import Kernel
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Lookup, Normal, Tokens

# Rows times classes that are scored for one feature, and the longest document that is imagined.
_BUDGET = 2_000_000
_LONGEST = 500
_SET_ASIDE = 0.2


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
    """The expected divergence of the posterior from the prior. At weight 1 that is mutual information."""
    plan = fitted.plan
    if factor.weight == 0:
        return 0.0
    if isinstance(factor.term, Tokens):
        return _text_bits(fitted, factor)
    encoded, chance = _typical(fitted, factor)
    posterior = Kernel(plan.log_prior, [(factor.term, factor.weight)]).score(
        [encoded], len(chance), "posterior"
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        surprise = np.where(posterior > 0, posterior * (np.log(posterior) - plan.log_prior[:, None]), 0.0)
    return max(0.0, float(surprise.sum(axis=0) @ chance)) / math.log(2)


def _typical(fitted: Fitted, factor: Factor) -> tuple[Any, Floats]:
    """Encoded values that stand for the feature, and the chance of each. Missing values take the rest."""
    term, prior = factor.term, fitted.plan.prior
    rows = _rows(fitted)
    if isinstance(term, Lookup):
        levels = len(term.levels) + term.missing_is_level
        present = term.counts[:levels].sum(axis=0) / rows
        return np.arange(levels), np.exp(term.table[:levels]) @ (prior * present)
    each = _draws(len(prior))
    assert not isinstance(term, Tokens)
    from scipy.special import ndtri, pdtrik

    quantiles = (np.arange(each) + 0.5) / each
    if isinstance(term, Normal):
        values = term.mean[:, None] + np.sqrt(term.variance)[:, None] * ndtri(quantiles)
    else:
        rate = term.rate[:, None]
        small = np.nan_to_num(np.ceil(pdtrik(quantiles, np.minimum(rate, 1e4))))
        values = np.where(rate < 1e4, small, np.round(rate + np.sqrt(rate) * ndtri(quantiles)))
    return values.ravel(), (prior * term.count / rows / each).repeat(each)


def _text_bits(fitted: Fitted, factor: Factor) -> float:
    """Words would flatter a model that has counted them, so some counts are set aside.

    The rest are estimated as usual, and score documents drawn from those set aside. The result is
    the log loss that this saves, at the most favourable of a few weights.
    """
    from scipy.sparse import csr_array

    feature, prior, random = fitted.spec.features[factor.name], fitted.prior, np.random.default_rng(0)
    counts: Counts = feature.compacted(fitted.by_class.statistics[factor.name])
    if not counts.size:
        return 0.0
    order = np.lexsort((counts.items.rank("ordinal").to_numpy()[counts.item], counts.label))
    word, label, count = counts.item[order], counts.label[order], counts.count[order]
    occurrences = np.clip(np.round(counts.occurrences[order]), 1, 1e15).astype(np.intp)
    aside = count * random.binomial(occurrences, _SET_ASIDE) / occurrences
    unpruned = feature.model_copy(
        update={"min_count": 1, "max_vocabulary": None, "smoothing": feature.smoothing or 1e-3}
    )
    term = unpruned.estimate(
        Counts(counts.items, word, label, np.maximum(count - aside, 0)), Context(len(prior), False)
    )
    each, unit = _draws(len(prior)), count.sum() / occurrences.sum()
    mass, length = (
        np.bincount(label, aside, len(prior)),
        np.bincount(label, count, len(prior)) / unit / _rows(fitted),
    )
    sizes = random.poisson(np.minimum(length * (mass > 0), _LONGEST).repeat(each))
    truth = np.arange(len(prior)).repeat(each)
    points = (np.cumsum(mass) - mass)[truth.repeat(sizes)] + mass[truth.repeat(sizes)] * random.random(
        sizes.sum()
    )
    drawn = word[np.minimum(np.searchsorted(np.cumsum(aside), points), len(word) - 1)]
    known = np.bincount(word, count - aside, len(counts.items))[drawn] > 1e-9 * unit
    documents = csr_array(
        (unit * known, drawn, np.append(0, np.cumsum(sizes))), shape=(len(sizes), len(counts.items))
    )
    real = np.flatnonzero(prior[truth] > 0)
    savings = [0.0]
    for share in (1, 0.5, 0.25, 0.1, 0.03):
        logs = Kernel(fitted.plan.log_prior, [(term, factor.weight * share)]).score(
            [documents], len(truth), "log_posterior"
        )
        savings.append(
            float((logs[truth[real], real] - np.log(prior[truth[real]])) @ prior[truth[real]]) / each
        )
    return max(savings) / math.log(2)


def _rows(fitted: Fitted) -> Floats:
    return np.where(fitted.class_weight > 0, fitted.class_weight, 1.0)


def _draws(classes: int) -> int:
    return int(np.clip(_BUDGET // classes**2, 1, 256))
