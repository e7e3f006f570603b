"""The contract of a distribution, and the options that all of them share."""

from __future__ import annotations

import datetime
import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from bayesdsl import limits
from bayesdsl.errors import DataError, did_you_mean, quoted
from bayesdsl.inputs.readings import Reading
from bayesdsl.stats.counts import Counts
from bayesdsl.stats.statistic import Rows, Statistic
from bayesdsl.terms.plan import Input
from bayesdsl.terms.term import Term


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


@dataclass(frozen=True)
class Conflict:
    """An option that is valid alone but not beside the others."""

    option: str
    message: str
    hint: str = ""


@dataclass(frozen=True)
class Context:
    """What an estimate needs to know beyond its own statistic."""

    classes: int
    case_sensitive: bool


class Options(BaseModel):
    """A frozen part of a spec. Attribute docstrings are the hover help in editors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Feature(Options):
    """One declared feature. A subclass is a distribution: what it reads, counts and estimates."""

    # The type that `summarise` returns.
    statistic: ClassVar[type[Statistic]]
    # The options that change what training counts. Models merge only if these agree.
    counting: ClassVar[tuple[str, ...]] = ()

    distribution: str
    smoothing: Smoothing = 1.0
    """Added to every count. 0 is maximum likelihood."""
    column: Word = ""
    """The column to read. The default is the feature's name."""
    weight: Annotated[float, Field(ge=0, le=limits.FEATURE_WEIGHT)] = 1.0
    """Multiplies the feature's log-likelihood. 0 removes the feature."""
    missing: Literal["skip", "error", "level"] = "skip"
    """A missing value adds nothing (skip), is refused (error) or counts as a level of its own (level)."""
    pin: Words = ()
    """Options that tuning leaves alone."""

    @abstractmethod
    def reading(self) -> Reading:
        """How the column becomes values."""

    @abstractmethod
    def summarise(self, values: Any, rows: Rows) -> Statistic:
        """The unsmoothed statistic of a batch of those values."""

    @abstractmethod
    def estimate(self, statistic: Any, context: Context) -> Term:
        """The term that scores, from a statistic whose labels are the model's classes."""

    def compacted(self, statistic: Any) -> Any:
        """The least of the statistic that gives the same estimate."""
        return statistic

    def input(self) -> Input:
        return Input(self.column, self.reading(), self.missing == "error")

    def conflicts(self, case_sensitive: bool) -> Iterator[Conflict]:
        """Faults among options that are each valid."""
        options = [name for name in type(self).model_fields if name != "pin"]
        for name in self.pin:
            if name not in options:
                message = f"cannot pin {quoted(name)}: a {self.distribution} feature has no such option"
                yield Conflict("pin", message, did_you_mean(name, options))

    def check_size(self, statistic: Counts, classes: int) -> None:
        """Refuse a table of likelihoods that would not fit in memory."""
        if len(statistic.items) * classes <= limits.TABLE_CELLS:
            return
        if (rows := len(self.compacted(statistic).items)) * classes > limits.TABLE_CELLS:
            raise DataError(
                f"column {quoted(self.column)} needs {rows:,} × {classes:,} likelihoods, over the limit of "
                f"{limits.TABLE_CELLS:,}; leave it out or, for text, set 'min_count' or 'max_vocabulary'"
            )
