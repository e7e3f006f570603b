"""How well each feature separates the classes, and which of its values tell most."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import polars as pl

from bayesdsl.core.arrays import Floats, Ints
from bayesdsl.core.kernel import Kernel
from bayesdsl.core.plan import Factor
from bayesdsl.core.terms import Lookup, Normal, Rate, Tokens
from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import SpecError, quoted
from bayesdsl.insight.parameters import factor_named, levels_of

# Rows times classes that are scored for one feature, and the longest document that is imagined.
_BUDGET = 2_000_000
_LONGEST = 500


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
    rows = np.where(fitted.class_weight > 0, fitted.class_weight, 1.0)
    if isinstance(term, Lookup):
        levels = len(term.levels) + term.missing_is_level
        present = term.counts[:levels].sum(axis=0) / rows
        return np.arange(levels), np.exp(term.table[:levels]) @ (prior * present)
    each = int(np.clip(_BUDGET // len(prior) ** 2, 1, 256))
    if isinstance(term, Tokens):
        return _documents(term, rows, each), (prior / each).repeat(each)
    from scipy.special import ndtri, pdtrik

    quantiles = (np.arange(each) + 0.5) / each
    if isinstance(term, Normal):
        values = term.mean[:, None] + np.sqrt(term.variance)[:, None] * ndtri(quantiles)
    else:
        rate = term.rate[:, None]
        small = np.nan_to_num(np.ceil(pdtrik(quantiles, np.minimum(rate, 1e4))))
        values = np.where(rate < 1e4, small, np.round(rate + np.sqrt(rate) * ndtri(quantiles)))
    return values.ravel(), (prior * term.count / rows / each).repeat(each)


def _documents(term: Tokens, rows: Floats, each: int) -> Any:
    """For each class, documents of its usual length drawn from its counts."""
    from scipy.sparse import csr_array

    word, label, count = term.cells
    order = np.lexsort((term.vocabulary.rank("ordinal").to_numpy()[word], label))
    word, label, count = word[order], label[order], count[order]
    mass = np.bincount(label, count, len(rows))
    per_occurrence = count.sum() / term.frequency.sum() if len(count) else 1.0
    random = np.random.default_rng(0)
    sizes = random.poisson(np.minimum(mass / rows / per_occurrence, _LONGEST).repeat(each))
    owner = np.arange(len(rows)).repeat(each).repeat(sizes)
    points = (np.cumsum(mass) - mass)[owner] + mass[owner] * random.random(len(owner))
    drawn = word[np.minimum(np.searchsorted(np.cumsum(count), points), len(word) - 1)]
    # A word that training met once would be unknown in a new document.
    amounts = np.where(term.frequency[drawn] > 1, per_occurrence, 0.0)
    documents = csr_array(
        (amounts, drawn, np.append(0, np.cumsum(sizes))), shape=(len(sizes), len(term.vocabulary))
    )
    documents.eliminate_zeros()
    return documents


def telling(fitted: Fitted, name: str, top: int) -> pl.DataFrame:
    """For each class, the levels or words that favour it most over all other classes.

    They are ranked by log ratio times the square root of the count, so a rare one needs a far larger ratio.
    """
    term = factor_named(fitted, name).term
    if isinstance(term, Normal | Rate):
        raise SpecError(
            f"{quoted(name)} has no levels or words; parameters({name!r}) shows how it differs by class"
        )
    item: Ints
    if isinstance(term, Lookup):
        values = levels_of(term)
        item, label = np.nonzero(term.counts[: len(values)])
        count = term.counts[item, label]
    else:
        values, (item, label, count) = term.vocabulary, term.cells
        count = count * (term.frequency[item] / np.bincount(item, count)[item])
    in_class, overall = np.bincount(label, count)[label], np.bincount(item, count)[item]
    outside = count.sum() - in_class
    # One occurrence, shared between the two sides by their size, keeps the ratio finite.
    lift = 1 / max(count.sum(), 1e-300)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = (count / in_class + lift) / ((overall - count) / outside + lift)
    frame = pl.DataFrame({"at": label, "value": values.gather(item), "count": count, "ratio": ratio})
    best = (
        frame.filter(pl.col("ratio").is_finite() & (pl.col("ratio") > 1 + 1e-9))
        .with_columns(score=pl.col("ratio").log() * pl.col("count").sqrt())
        .sort("at", "score", "value", descending=[False, True, False])
        .group_by("at", maintain_order=True)
        .head(top)
    )
    return best.select(fitted.classes.series("class").gather(best["at"]), "value", "count", "ratio")
