"""The levels and words that tell most for each class."""

from __future__ import annotations

import numpy as np
import polars as pl

from bayesdsl.arrays import Ints
from bayesdsl.engine.fitted import Fitted
from bayesdsl.errors import SpecError, quoted
from bayesdsl.insight.parameters import factor_named, levels_of
from bayesdsl.terms.term import Lookup, Normal, Rate


def indicators(fitted: Fitted, name: str, top: int) -> pl.DataFrame:
    """For each class, the levels or words that favour it most over all other classes.

    They are ranked by log ratio times the square root of the count, so a rare one needs a far larger ratio.
    """
    term = factor_named(fitted, name).term
    if isinstance(term, Normal | Rate):
        raise SpecError(
            f"{quoted(name)} has no levels or words; parameters({name!r}) shows how it differs by class"
        )
    item: Ints
    if isinstance(term, Lookup):
        values = levels_of(term)
        item, label = np.nonzero(term.counts[: len(values)])
        count = term.counts[item, label]
    else:
        values, (item, label, count) = term.vocabulary, term.cells
        count = count * (term.frequency[item] / np.bincount(item, count)[item])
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
