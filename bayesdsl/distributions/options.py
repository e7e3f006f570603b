"""The Pydantic types of the options in a spec, and the options that every feature has."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from bayesdsl import limits


def _convert_to_text(value: object) -> object:
    """Convert a number, boolean or date to text. Anything else is left for Pydantic to check."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | datetime.date) else value


def _parse_exponent_notation(value: object) -> object:
    """Convert text such as "1e5" to a number. Anything else is left for Pydantic to check."""
    if isinstance(value, str) and re.fullmatch(r"[0-9.]+[eE]\+?[0-9]{1,2}", value):
        return float(value)
    return value


def _wrap_in_list(value: object) -> object:
    """Put a lone word or number in a list. Anything else is left for Pydantic to check."""
    return [value] if isinstance(value, str | int | float) else value


# A name, level or label. It is kept as text, whatever it looks like.
Word = Annotated[
    str, BeforeValidator(_convert_to_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
# A list of words, where a lone word may stand for a list of one.
Words = Annotated[
    tuple[Word, ...],
    BeforeValidator(_wrap_in_list),
    WithJsonSchema(
        {"type": ["array", "string", "number"], "items": {"type": ["string", "number", "boolean", "null"]}}
    ),
]
# Added to the annotation of an integer option, this lets it be written as 1e5.
ALLOW_EXPONENT = BeforeValidator(_parse_exponent_notation)
Number = Annotated[float, Field(ge=-limits.NUMBER, le=limits.NUMBER)]
Smoothing = Annotated[float, Field(ge=0, le=limits.SMOOTHING)]
MinCount = Annotated[int, Field(ge=1, le=10**15), ALLOW_EXPONENT]


class Options(BaseModel):
    """A frozen part of a spec. Attribute docstrings are the hover help in editors."""

    model_config = ConfigDict(defer_build=True, frozen=True, extra="forbid", allow_inf_nan=False)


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
        """Find the class labels that the feature's options mention, so that they can be checked.

        Returns:
            The labels, by the name of each option that mentions any.
        """
        return {"offsets": list(self.offsets)} if self.offsets else {}

    def rename_classes(self, rename: Callable[[str], str]) -> Self:
        """Rename the class labels that the feature's options mention.

        Args:
            rename: A function from an old label to the new one.

        Returns:
            A copy of the feature with the new labels.
        """
        offsets = self.offsets and {rename(label): offset for label, offset in self.offsets.items()}
        return self.model_copy(update={"offsets": offsets})
