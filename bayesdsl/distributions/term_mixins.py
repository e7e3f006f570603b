"""What every term inherits beside its core. Each method has a default that a term may override."""

from __future__ import annotations

import datetime
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.spelling import tidy
from bayesdsl.distributions.outputs import Canvas, SqlWriter

# Seconds since 1970 that still make a date with a four-digit year.
_LAST_DATE = 6e10


class Describable(ABC):
    """How a term is put into words and pictures by `show`, `explain` and the report."""

    # What stands around a value after the feature's name, as in "plan = basic".
    phrasing: ClassVar[tuple[str, str]] = (" = ", "")

    @abstractmethod
    def parameters(self) -> Mapping[str, Any]:
        """Return the fitted parameters, from which the default description is made."""

    def describe(self, at: int) -> str:
        """Describe the distribution of class number `at` in a few words."""
        columns = self.parameters().items()
        return ", ".join(f"{name} {figure(values[at])}" for name, values in columns if name != "count")

    def size(self) -> str:
        """Say how large the term is, as in "12 levels", or return "" if that does not depend on the data."""
        return ""

    def subject(self, name: str) -> str:
        """Return the words with which a phrase about the feature `name` starts."""
        return name

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        """Return each row's value as text for a reader, given the feature's columns as the table has them."""
        return reduce(lambda before, more: before + ", " + more, map(tidy, cells))

    def draw(self, canvas: Canvas, values: Any) -> None:  # noqa: B027
        """Draw the fitted distribution over real values. The default draws nothing."""


class Exportable:
    """How a term is scored outside NumPy: in SQL, and for a single record."""

    def axes(self) -> Sequence[Axis]:
        """Return one Axis for each input column if this term is a lookup table, else ()."""
        return ()

    def parabola(self) -> Parabola | None:
        """If its log-likelihood is a parabola in one number, that."""
        return None

    def sql(self, writer: SqlWriter) -> Sequence[str] | None:
        """For each class, the log-likelihood as SQL, up to an amount that all share. None refuses."""
        return None

    def evidence_sql(self, writer: SqlWriter) -> str | None:
        """`evidence` as SQL. None refuses to export a feature with offsets."""
        return None


class Axis(NamedTuple):
    """One column of a term that encodes a row as Σ stride × the column's row in the lookup `alone`.

    Where the column has numbers, that row is the step among the lookup's `edges`, and the one after
    the last step is for a missing value.
    """

    alone: Any
    stride: int


class Parabola(NamedTuple):
    """ln P = peak - ((u - centre) × scale)² by class. u is the number or its logarithm, within `reach`."""

    peak: Floats
    centre: Floats
    scale: Floats
    reach: tuple[float, float]
    logarithmic: bool


def figure(number: float) -> str:
    """A number with the digits that a reader wants."""
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:.4g}"


def day(seconds: float) -> str:
    """Seconds since 1970 as a date, if they make one."""
    if abs(seconds) >= _LAST_DATE:
        return figure(seconds)
    return f"{datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds):%Y-%m-%d}"
