"""Tabulate what a model learned, as tidy frames of a bounded size."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.distributions.term_protocols import Discrete
from bayesdsl.errors import DataError
from bayesdsl.model.fitted import FittedModel


def tabulate_priors(fitted: FittedModel) -> pl.DataFrame:
    """Return each class with its training weight and its prior."""
    return pl.DataFrame(
        {"class": fitted.classes.to_series(), "count": fitted.class_weight, "prior": fitted.prior}
    )


def tabulate_parameters(fitted: FittedModel, name: str) -> pl.DataFrame:
    """Return the parameters of the feature `name` for all classes, as one frame."""
    return pl.concat(stream_parameters(fitted, name, limits.RESULT_ROWS))


def stream_parameters(
    fitted: FittedModel, name: str, limit: int = limits.PRINTED_ROWS
) -> Iterator[pl.DataFrame]:
    """Yield the parameters of the feature `name`, a few classes at a time to bound the memory used."""
    factor, labels = fitted.get_factor(name), fitted.classes.to_series()
    if isinstance(term := factor.term, Discrete):
        advice = "`bayesdsl show` and importance(feature) list each class's telling values"
        refuse_long_result(f"the parameters of {factor}", len(term.items().names), len(labels), advice, limit)
    blocks = term.parameter_blocks() if isinstance(term, Discrete) else [term.parameters()]
    for columns in map(dict, blocks):
        # A block that does not say which class each line is for has one line for each class.
        class_index = columns.pop("class", np.arange(len(labels)))
        yield pl.DataFrame({"class": labels.gather(class_index), **columns})


def refuse_long_result(
    what: str, per_class: int, classes: int, advice: str, limit: int = limits.RESULT_ROWS
) -> None:
    """Raise a DataError if a result of `per_class` rows for each class would be over the limit.

    With few classes a result is in proportion to the data, so it has no limit. `what` names the result.
    """
    if classes > limits.FEW_CLASSES and per_class * classes > limit:
        raise DataError(
            f"{what} would take {per_class:,} rows for each of {classes:,} classes, "
            f"over the limit of {limit:,} in all; {advice}"
        )
