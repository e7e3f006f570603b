"""What `init` decides for one column."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from bayesdsl.inputs.values import Values

ID_NAME = re.compile(r"(?i:^|[^a-z])(?i:id|uuid|key|index|idx|row|unnamed)(?i:$|[^a-z])|[a-z]I[Dd]$")
FEW_LEVELS = 10
# Fewer rows than this say too little to call a column an id.
ENOUGH_ROWS = 20


@dataclass(frozen=True)
class Guess:
    """Options for a feature, or None if the column is no feature as it stands, and why."""

    options: dict[str, Any] | None
    reason: str
    # The sample as the feature would read it, where that could give the label away.
    values: Values | None = None
    warning: str = ""
    # More features from the same column, by what their names add to the column's.
    parts: Mapping[str, Guess] = field(default_factory=dict)
    # The derived column that the feature reads.
    expression: str | None = None
    # Words that must be missing in the whole table, because a derived column has no markers of its own.
    table_markers: tuple[str, ...] = ()
    # What the feature would spell out in a model, if that comes from the rows and so could be private.
    prunable: Literal["items", "words"] | None = None


def list_examples(spelled: pl.Series, distinct: int) -> str:
    """Return the commonest of so many distinct values for a comment, but none that occurs only once."""
    counts = spelled.alias("level").value_counts().filter(pl.col("count") > 1)
    common = counts.sort("count", "level", descending=[True, False])["level"].head(3)
    if not len(common):
        return ""
    examples = ", ".join(level if len(level) < 20 else level[:17] + "..." for level in common)
    return f": {examples}, ..." if distinct > len(common) else f": {examples}"
