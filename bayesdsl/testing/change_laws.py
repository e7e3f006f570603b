"""The laws of changing a model without its old rows: by `forget`, `decay` and `with_spec`.

Each compares the changed model with one fit on the rows and weights that it stands for.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl

from bayesdsl.api import Model
from bayesdsl.distributions.statistics.counts import Counts
from bayesdsl.errors import DataError, SpecError
from bayesdsl.model.fading import require_subtractable
from bayesdsl.model.forgetting import PrecisionError
from bayesdsl.testing.case import Case, dump_without_expectations
from bayesdsl.testing.invariance_laws import add_row_weights, respell_classes

# Subtracting costs digits, so the law of forgetting leaves out numbers this many times as far as the others.
_WILD = 1e6
# The same for fractional counts, which are kept with half as many digits.
_WILD_COUNT = 1e4
# Part of a batch's moments is taken out to the last digits only for whole numbers up to this size.
_SMALL = 100


def forgetting_equals_leaving_out(case: Case) -> None:
    """Forgetting rows equals a fit without them.

    The rows are added by an update and forgotten again. Where the model holds only counts, or the moments of
    small whole numbers, they are also forgotten by a model that was fitted to all the rows at once.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the model that is left has other classes or posteriors than a fit on its rows.
        LawSkipped: If the rows cannot be split into two parts that both count, if those to forget have a
            wild number or a level that the query needs, or if a plug-in's statistic cannot subtract.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6, 7, 9], "y": ["a", "a", "b", "b", "a", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.forgetting_equals_leaving_out(case) is None
        True
    """
    is_later, earlier = _fit_some_rows(case)
    without, later = replace(case, train=case.train.filter(~is_later)), case.train.filter(is_later)
    try:
        _ = without.posteriors
    except DataError:
        case.skip("a row to predict has a level that only the rows to forget had, and is refused")
    updated = earlier.update(later)
    if updated.batches["rows"][-1] == 0:
        case.skip("none of the rows to forget has a label and a weight")
    if _widens_wildly(earlier, updated) or _counts_wildly(earlier, updated):
        case.skip("a number to forget is so far from the others that it costs digits")
    models = {"an update": updated} | ({"one fit": case.model} if _subtracts_exactly(case) else {})
    for origin, model in models.items():
        # Refusing is right where rounding has lost the other rows.
        with suppress(PrecisionError):
            found = model.forget(later).predict_proba(case.query)
            change = f"forgetting the rows {is_later.arg_true().to_list()} of {origin}"
            without.assert_same(respell_classes(found, without), change)


def decay_equals_row_weights(case: Case) -> None:
    """Updating with a decay equals one fit in which the earlier rows weigh less.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If the faded model has other posteriors than a fit with those row weights.
        LawSkipped: If the rows cannot be split in two, if the spec takes a weight for a missing value, or if
            a plug-in's statistic cannot decay.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6, 7, 9], "y": ["a", "a", "b", "b", "a", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.decay_equals_row_weights(case) is None
        True
    """
    is_later, earlier = _fit_some_rows(case)
    decay = case.random().choice([0.5, 0.9, 0.3])
    weighted = add_row_weights(case, [1.0 if later else decay for later in is_later])
    found = earlier.update(case.train.filter(is_later), decay=decay).predict_proba(case.query)
    change = f"a decay of {decay} before the rows {is_later.arg_true().to_list()}"
    weighted.assert_same(respell_classes(found, weighted), change)


def new_spec_equals_new_fit(case: Case) -> None:
    """Giving a model another spec equals fitting that spec.

    Args:
        case: The spec and the tables to try.

    Raises:
        AssertionError: If a model that was fitted with another prior, other weights and other smoothing, and
            is then given the case's spec, has other posteriors than the case's model.

    Example:
        >>> import bayesdsl
        >>> import polars as pl
        >>> spec = bayesdsl.validate({"target": "y", "features": {"x": "gaussian"}})
        >>> train = pl.DataFrame({"x": [1, 2, 4, 6], "y": ["a", "a", "b", "b"]})
        >>> case = bayesdsl.testing.Case(spec, train, query=pl.DataFrame({"x": [1, 5]}))
        >>> bayesdsl.testing.new_spec_equals_new_fit(case) is None
        True
    """
    other = dump_without_expectations(case.spec)
    other.update(prior="uniform", costs=None, temperature=3.0)
    for name, options in other["features"].items():
        options["weight"] = 0.25
        if "smoothing" in options and "smoothing" not in case.spec.features[name].counting:
            options["smoothing"] = 0.75
    model = case.fit(case.train, other)
    # Predicting estimates the parameters, of which none may survive the change.
    model.predict_proba(case.query.clear())
    found = model.with_spec(case.spec).predict_proba(case.query)
    case.assert_same(found, "fitting under another spec and changing to this one")


def _fit_some_rows(case: Case) -> tuple[pl.Series, Model]:
    """Mark about a third of the training rows as later ones, and fit a model to the others."""
    try:
        require_subtractable(case.spec, case.model._fitted.summary, "forget or decay")
    except SpecError as error:
        case.skip(str(error))
    if len(case.train) < 2:
        case.skip("one row cannot be split")
    later = set(case.random().sample(range(len(case.train)), max(1, len(case.train) // 3)))
    is_later = pl.Series([index in later for index in range(len(case.train))])
    try:
        return is_later, case.fit(case.train.filter(~is_later))
    except DataError:
        case.skip("the earlier rows have no label, or only classes of prior 0")


def _list_ranges(model: Model) -> list[tuple[float, float]]:
    """List the range of each column whose statistic is not plain counts, with (0, 0) for an empty one."""
    fitted = model._fitted
    return [
        observed.span or (0.0, 0.0)
        for factor in fitted.plan.factors
        if fitted.summary.statistics[factor.name].kind not in ("counts", "joint", "histogram", "points")
        for observed in factor.term.observed()
    ]


def _widens_wildly(earlier: Model, updated: Model) -> bool:
    """Tell whether an update brought a number that is far larger than the spread of the earlier ones."""
    return any(
        max(map(abs, after)) > _WILD * (high - low or abs(high) or 1.0) and after != (low, high)
        for (low, high), after in zip(_list_ranges(earlier), _list_ranges(updated), strict=False)
    )


def _counts_wildly(earlier: Model, updated: Model) -> bool:
    """Tell whether an update brought counts so far above the earlier ones that adding them was not exact."""
    for name, statistic in updated._fitted.summary.statistics.items():
        if isinstance(statistic, Counts):
            before = cast("Counts", earlier._fitted.summary.statistics[name]).count
            counts = np.concatenate([before, statistic.count])
            is_exact = not (counts % 1).any() and counts.sum() < 2**53
            if not is_exact and statistic.count.max() > _WILD_COUNT * before.min(initial=np.inf):
                return True
    return False


def _subtracts_exactly(case: Case) -> bool:
    """Tell whether the case's model has only counts, or else the moments of small whole numbers."""
    if not (ranges := _list_ranges(case.model)):
        return True
    profiles = case.model._fitted.summary.profiles.values()
    is_whole = not (case.spec.derived or case.spec.sample_weight or any(each.fractional for each in profiles))
    return is_whole and all(abs(end) <= _SMALL for span in ranges for end in span)
