"""What was learned, as tidy frames."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.arrays import Floats
from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import SpecError, did_you_mean, listed, quoted
from bayesdsl.inputs.spelling import strings
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import Lookup, Normal, Rate, Spellings


def factor_named(fitted: Fitted, name: str) -> Factor:
    for factor in fitted.plan.factors:
        if factor.name == name:
            return factor
    names = list(fitted.spec.features)
    hint = did_you_mean(str(name), names) or f"its features are {listed(names)}"
    raise SpecError(f"the model has no feature {quoted(name)}; {hint}")


def levels_of(term: Lookup) -> pl.Series:
    """The levels that share the probability. The level of missing values, if there is one, is null."""
    return pl.concat([term.levels, strings([None] * term.missing_is_level)])


def priors(fitted: Fitted) -> pl.DataFrame:
    return pl.DataFrame(
        {"class": fitted.classes.series(), "count": fitted.class_weight, "prior": fitted.prior}
    )


def parameters(fitted: Fitted, name: str) -> pl.DataFrame:
    term, classes = factor_named(fitted, name).term, fitted.classes.series()
    if isinstance(term, Normal):
        return pl.DataFrame(
            {"class": classes, "count": term.count, "mean": term.mean, "variance": term.variance}
        )
    if isinstance(term, Rate):
        return pl.DataFrame({"class": classes, "count": term.count, "rate": term.rate})
    if isinstance(term, Lookup):
        levels = levels_of(term)
        return _long(classes, "level", levels, term.counts, term.table, isinstance(term.finder, Spellings))
    counts = np.zeros_like(term.table)
    counts[term.cells[:2]] = term.cells[2]
    return _long(
        classes, "token", term.vocabulary, counts, -term.table if term.complement else term.table, True
    )


def _long(
    classes: pl.Series, noun: str, items: pl.Series, counts: Floats, logs: Floats, sort: bool
) -> pl.DataFrame:
    order = items.arg_sort(nulls_last=True).to_numpy() if sort else np.arange(len(items))
    return pl.DataFrame(
        {
            "class": classes.gather(np.arange(len(classes)).repeat(len(items))),
            noun: items.gather(np.tile(order, len(classes))),
            "count": counts[order].T.ravel(),
            "probability": np.exp(logs[order].T.ravel()),
        }
    )
