"""The levels and words that tell most for each class."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import SpecError


def indicators(fitted: Fitted, name: str, top: int) -> pl.DataFrame:
    """For each class, the levels or words that favour it most over all other classes.

    They are ranked by log ratio times the square root of the count, so a rare one needs a far larger ratio.
    """
    factor = fitted.factor(name)
    if (items := factor.term.items()) is None:
        raise SpecError(
            f"{factor} has no levels or words; parameters({name!r}) shows how it differs by class"
        )
    values, item, label, count = items.names, items.item, items.label, items.count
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
