"""What a model learned, as tidy frames of a bounded size."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.distributions.term_protocols import Discrete
from bayesdsl.errors import DataError
from bayesdsl.model.fitted import Fitted

# Characters of a name or a value that a reader is shown.
LONGEST_SHOWN = 200


def shortened(text: str, longest: int = LONGEST_SHOWN) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def percent(p: float) -> str:
    """A probability that rounding does not turn into a certainty."""
    return ">99.9%" if 0.9995 <= p <= 1 else "<0.1%" if 0 < p < 0.0005 else f"{p:.1%}"


def refuse_long_result(
    what: str, per_class: int, classes: int, advice: str, limit: int = limits.RESULT_ROWS
) -> None:
    """With few classes a result is in proportion to the data, so it has no limit."""
    if classes > limits.FEW_CLASSES and per_class * classes > limit:
        raise DataError(
            f"{what} would take {per_class:,} rows for each of {classes:,} classes, "
            f"over the limit of {limit:,} in all; {advice}"
        )


def priors(fitted: Fitted) -> pl.DataFrame:
    return pl.DataFrame(
        {"class": fitted.classes.series(), "count": fitted.class_weight, "prior": fitted.prior}
    )


def parameters(fitted: Fitted, name: str) -> pl.DataFrame:
    return pl.concat(parameter_frames(fitted, name, limits.RESULT_ROWS))


def parameter_frames(fitted: Fitted, name: str, limit: int = limits.PRINTED_ROWS) -> Iterator[pl.DataFrame]:
    """A feature's parameters, a few classes at a time."""
    factor, labels = fitted.factor(name), fitted.classes.series()
    if isinstance(term := factor.term, Discrete):
        advice = "`bayesdsl show` and importance(feature) list each class's telling values"
        refuse_long_result(f"the parameters of {factor}", len(term.items().names), len(labels), advice, limit)
    blocks = term.parameter_blocks() if isinstance(term, Discrete) else [term.parameters()]
    for columns in map(dict, blocks):
        yield pl.DataFrame({"class": labels.gather(columns.pop("class", np.arange(len(labels)))), **columns})
