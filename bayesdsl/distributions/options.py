"""The types of the options in a spec, and the options that every feature has."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from bayesdsl import limits


def _spelled(value: object) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | datetime.date) else value


def _whole(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[0-9.]+[eE]\+?[0-9]{1,2}", value):
        return float(value)
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


# A name, level or label. It is kept as text, whatever it looks like.
Word = Annotated[str, BeforeValidator(_spelled), WithJsonSchema({"type": ["string", "number", "boolean"]})]
# A list of words, where a lone word may stand for a list of one.
Words = Annotated[
    tuple[Word, ...],
    BeforeValidator(_listed),
    WithJsonSchema(
        {"type": ["array", "string", "number"], "items": {"type": ["string", "number", "boolean", "null"]}}
    ),
]
# Lets an integer be written as 1e5.
WHOLE = BeforeValidator(_whole)
Number = Annotated[float, Field(ge=-limits.NUMBER, le=limits.NUMBER)]
Smoothing = Annotated[float, Field(ge=0, le=limits.SMOOTHING)]
MinCount = Annotated[int, Field(ge=1, le=10**15), WHOLE]


class Options(BaseModel):
    """A frozen part of a spec. Attribute docstrings are the hover help in editors."""

    model_config = ConfigDict(
        defer_build=True, frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class SharedOptions(Options):
    """The options that a feature has whatever its distribution."""

    distribution: str
    smoothing: Smoothing = 1.0
    """Added to every count. 0 is maximum likelihood."""
    column: Word = ""
    """The column to read. The default is the feature's name."""
    weight: Annotated[float, Field(ge=0, le=limits.FEATURE_WEIGHT)] = 1.0
    """Multiplies the feature's log-likelihood. 0 removes the feature."""
    missing: Literal["skip", "error"] = "skip"
    """A missing value adds nothing (skip) or is refused (error)."""
    missing_values: Words = ()
    """Values that mean "missing" for this feature alone, beside those of data.missing."""
    offsets: dict[Word, Annotated[float, Field(ge=-limits.OFFSET, le=limits.OFFSET)]] | None = None
    """{class: number}, added to the scores of the rows in which this feature has evidence."""
    pin: Words = ()
    """Options that tuning leaves alone."""

    def named_classes(self) -> Mapping[str, Sequence[str]]:
        """Return the class labels that each option names."""
        return {"offsets": list(self.offsets)} if self.offsets else {}

    def with_classes(self, renamed: Callable[[str], str]) -> Self:
        """Return the same feature with the class labels in its options renamed."""
        offsets = self.offsets and {renamed(label): offset for label, offset in self.offsets.items()}
        return self.model_copy(update={"offsets": offsets})
