"""What every term inherits beside its core. Each method has a default that a term may override."""

from __future__ import annotations

import datetime
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar

import polars as pl

from bayesdsl.columns.base import Input
from bayesdsl.columns.spelling import tidy
from bayesdsl.distributions import expression_tree as tree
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
    """How a term is scored outside NumPy: in SQL, and for a single record.

    A built-in term overrides `expression`, and a plug-in overrides `sql`.
    """

    def expression(self, inputs: Sequence[Input]) -> tree.TermExpression:
        """Describe the term's arithmetic as a tree over the feature's inputs.

        The default is one node that calls `sql`. A record is then scored as a table of one row.
        """
        return tree.TermExpression(tree.PluginSql(self.sql))

    def sql(self, writer: SqlWriter) -> Sequence[str] | None:
        """Write each class's log-likelihood as SQL, up to an amount that all classes share.

        Return None to refuse the export.
        """
        return None


def figure(number: float) -> str:
    """A number with the digits that a reader wants."""
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:.4g}"


def day(seconds: float) -> str:
    """Seconds since 1970 as a date, if they make one."""
    if abs(seconds) >= _LAST_DATE:
        return figure(seconds)
    return f"{datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds):%Y-%m-%d}"
