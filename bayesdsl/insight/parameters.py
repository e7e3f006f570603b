"""What was learned, as tidy frames."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.engine.fitted import Fitted
from bayesdsl.insight.sizes import refuse_long_result


def priors(fitted: Fitted) -> pl.DataFrame:
    return pl.DataFrame(
        {"class": fitted.classes.series(), "count": fitted.class_weight, "prior": fitted.prior}
    )


def parameters(fitted: Fitted, name: str) -> pl.DataFrame:
    factor = fitted.factor(name)
    if (items := factor.term.items()) is not None:
        advice = "`bayesdsl show` and importance(feature) list each class's telling values"
        refuse_long_result(f"the parameters of {factor}", len(items.names), len(fitted.classes), advice)
    columns = dict(factor.term.parameters())
    classes = fitted.classes.series().gather(columns.pop("class", np.arange(len(fitted.classes))))
    return pl.DataFrame({"class": classes, **columns})
