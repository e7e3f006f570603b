"""Bounds on what is built to describe a model."""

from __future__ import annotations

from bayesdsl import limits
from bayesdsl.errors import DataError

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
