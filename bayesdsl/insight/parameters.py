"""What was learned, as tidy frames."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.engine.fitted import Fitted
from bayesdsl.insight.sizes import refuse_long_result


def priors(fitted: Fitted) -> pl.DataFrame:
    return pl.DataFrame(
        {"class": fitted.classes.series(), "count": fitted.class_weight, "prior": fitted.prior}
    )


def parameters(fitted: Fitted, name: str) -> pl.DataFrame:
    return pl.concat(parameter_frames(fitted, name, limits.RESULT_ROWS))


def parameter_frames(fitted: Fitted, name: str, limit: int = limits.PRINTED_ROWS) -> Iterator[pl.DataFrame]:
    """A feature's parameters, a few classes at a time."""
    factor, labels = fitted.factor(name), fitted.classes.series()
    if (items := factor.term.items()) is not None:
        advice = "`bayesdsl show` and importance(feature) list each class's telling values"
        refuse_long_result(f"the parameters of {factor}", len(items.names), len(labels), advice, limit)
    for columns in map(dict, factor.term.parameter_blocks()):
        yield pl.DataFrame({"class": labels.gather(columns.pop("class", np.arange(len(labels)))), **columns})
