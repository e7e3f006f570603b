"""Letting a model's rows fade, by multiplying their weights before each update.

A faded model equals one fit on all its rows with those weights, until some batch has faded to next to
nothing. From then on every update drops the counts that are as small, so that the model stays bounded however
long it is updated.
"""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import cast

import numpy as np

from bayesdsl.distributions.statistics.subtraction import Subtractable, can_subtract
from bayesdsl.errors import SpecError, quoted, warn
from bayesdsl.model.fitted import FittedModel, build_fitted_model, update_model
from bayesdsl.model.summary import Summary
from bayesdsl.spec.definition import Spec

# A count below this share of a new row's weight has faded away.
_FADED = 1e-5
# A batch stays listed far longer than its counts, so that a request to forget it can still be answered.
_LEAST_LISTED_WEIGHT = 1e-20


def check_decay(decay: object) -> float:
    """Return a decay as a float, or raise a SpecError unless it is a number above 0 and at most 1."""
    if isinstance(decay, bool) or not isinstance(decay, Real) or not 0 < cast(float, decay) <= 1:
        raise SpecError(
            f"the decay must be a number above 0 and at most 1, but is {quoted(decay)}; "
            "with 0.9, earlier rows keep nine tenths of their weight"
        )
    return float(decay)


def update_with_decay(fitted: FittedModel, spec: Spec, new_summary: Summary, decay: float) -> FittedModel:
    """Return the model with its counts multiplied by `decay`, and those of more rows added, under `spec`."""
    if decay == 1:
        return update_model(fitted, spec, new_summary)
    if not new_summary.labels:
        warn(f"there are no new rows, so the model has only faded, to {decay:g} of its weight")
    # Any smaller factor leaves as little, and could round a weight to 0.
    earlier = scale_summary(fitted.spec, fitted.summary, max(decay, _LEAST_LISTED_WEIGHT**2))
    updated = update_model(replace(fitted, summary=earlier), spec, new_summary)
    if all(table.weight >= _FADED for table in earlier.counted_tables):
        return updated
    kept = _drop_faded(spec, updated.summary)
    if not kept.labels:
        raise SpecError(f"a decay of {decay:g} would leave no rows; update with some new ones")
    return build_fitted_model(spec, kept, updated.classes.labels)


def scale_summary(spec: Spec, summary: Summary, factor: float) -> Summary:
    """Return the summary of the same rows with their weights multiplied."""
    statistics = require_subtractable(spec, summary, "decay")
    return replace(
        summary,
        weight=summary.weight * factor,
        statistics={name: statistic.scale(factor) for name, statistic in statistics.items()},
        counted_tables=tuple(
            table._replace(weight=table.weight * factor) for table in summary.counted_tables
        ),
    )


def require_subtractable(spec: Spec, summary: Summary, action: str) -> dict[str, Subtractable]:
    """Return the summary's statistics, or raise a SpecError that names each that can only be added to."""
    able = {name: each for name, each in summary.statistics.items() if can_subtract(each)}
    if unable := [name for name in summary.statistics if name not in able]:
        raise SpecError(
            *(
                f"the feature {quoted(name)} cannot {action}, because the statistic of its distribution "
                f"{quoted(spec.features[name].distribution)} can only be added to; fit the model again on "
                "the rows that it should have"
                for name in unable
            )
        )
    return able


def find_faded_count(summary: Summary) -> float:
    """Return the size below which a count has faded away, or 0 if the summary has never decayed."""
    if all(table.weight == 1 for table in summary.counted_tables):
        return 0.0
    # Where `sample_weight` makes every row light, a count must be lighter still.
    rows = sum(table.rows * table.weight for table in summary.counted_tables)
    return _FADED * min(1.0, float(summary.weight.sum()) / rows) if rows else _FADED


def _drop_faded(spec: Spec, summary: Summary) -> Summary:
    """Return the summary without the counts, labels and batches that have faded away."""
    floor = find_faded_count(summary)
    statistics = require_subtractable(spec, summary, "decay")
    summary = replace(
        summary,
        statistics={name: statistic.drop_faded(floor) for name, statistic in statistics.items()},
        counted_tables=tuple(
            table for table in summary.counted_tables if table.weight >= _LEAST_LISTED_WEIGHT
        ),
    )
    return summary.select_labels(np.asarray(summary.weight >= floor))
