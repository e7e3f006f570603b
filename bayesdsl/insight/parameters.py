"""What was learned, as tidy frames."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.engine.fitted import Fitted


def priors(fitted: Fitted) -> pl.DataFrame:
    return pl.DataFrame(
        {"class": fitted.classes.series(), "count": fitted.class_weight, "prior": fitted.prior}
    )


def parameters(fitted: Fitted, name: str) -> pl.DataFrame:
    columns = dict(fitted.factor(name).term.parameters())
    classes = fitted.classes.series().gather(columns.pop("class", np.arange(len(fitted.classes))))
    return pl.DataFrame({"class": classes, **columns})
