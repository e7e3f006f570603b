"""The types that options in a spec have."""

from __future__ import annotations

import datetime
import re
from typing import Annotated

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


class Options(BaseModel):
    """A frozen part of a spec. Attribute docstrings are the hover help in editors."""

    model_config = ConfigDict(
        defer_build=True, frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )
