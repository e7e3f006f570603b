"""The levels and words that tell most for each class."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.arrays import Bools, Floats, Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import SpecError
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Items

# A ratio this near to 1 is rounding.
_EVEN = 1e-9
# The model is asked about so many values for each that is wanted, against so many of the likeliest classes.
_SPARE, _RIVALS = 4, 50
_AT_ONCE = 20_000


def indicators(fitted: Fitted, name: str, top: int) -> pl.DataFrame:
    """For each class, the levels or words that favour it most over all other classes.

    They are ranked by log ratio times the square root of the count, so a rare one needs a far larger ratio.
    A value is left out where the model's own score for it points elsewhere.
    """
    factor = fitted.factor(name)
    if (items := factor.term.items()) is None:
        raise SpecError(
            f"{factor} has no levels or words; parameters({name!r}) shows how it differs by class"
        )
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
    for start in range(0, len(item), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        entry, own = items.entry[item[some], None], label[some, None]
        prior = np.where(rivals == own, 0.0, plan.prior[rivals])
        with np.errstate(over="ignore", invalid="ignore"):
            against = np.where(prior > 0, prior * np.exp(scores(entry, rivals) - scores(entry, own)), 0.0)
        favours[some] = against.sum(axis=1) < prior.sum(axis=1) * (1 - _EVEN)
    return favours
