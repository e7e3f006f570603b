"""The methods that every `Term` inherits for describing, drawing and exporting itself.

Each has a default, which a term may override. Two functions at the end format numbers for descriptions.
"""

from __future__ import annotations

import datetime
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl

from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.spelling import normalize_spelling
from bayesdsl.distributions.outputs import Canvas, SqlWriter

if TYPE_CHECKING:
    from bayesdsl.distributions import expression_tree as tree

# Within this many seconds of 1970, in either direction, the year has at most four digits and is positive.
_MAX_DATE_SECONDS = 6e10


class Describable(ABC):
    """How a term is put into words and pictures by `show`, `explain` and the report."""

    # The text before and after a value that follows the feature's name, as in "plan = basic".
    phrasing: ClassVar[tuple[str, str]] = (" = ", "")

    @abstractmethod
    def parameters(self) -> Mapping[str, Any]:
        """Return the fitted parameters, from which the default description is made."""

    def describe(self, at: int) -> str:
        """Describe one class's distribution in a few words, for `show`.

        Args:
            at: The index of the class.

        Returns:
            A phrase such as "mean 5.1, sd 0.35". The default lists the `parameters` other than `count`.
        """
        columns = self.parameters().items()
        return ", ".join(f"{name} {format_figure(values[at])}" for name, values in columns if name != "count")

    def size(self) -> str:
        """Say how large the term is.

        Returns:
            A phrase such as "12 levels", or "" if the size does not depend on the data.
        """
        return ""

    def subject(self, name: str) -> str:
        """Choose the words with which a phrase about the feature starts in an explanation.

        Args:
            name: The name of the feature.

        Returns:
            The subject of the phrase, by default the name itself.
        """
        return name

    def in_words(self, cells: Sequence[pl.Series]) -> pl.Series:
        """Write each row's value as text, for `explain`.

        Args:
            cells: The feature's columns, as the table has them.

        Returns:
            A string for each row. The default joins the row's cells with commas.
        """
        return reduce(lambda joined, column: joined + ", " + column, map(normalize_spelling, cells))

    def draw(self, canvas: Canvas, values: Any) -> None:  # noqa: B027
        """Draw the fitted distribution over the data, for the report. The default draws nothing.

        Args:
            canvas: What to draw on.
            values: The feature's values in the rows that the report shows.
        """


class Exportable:
    """How a term is scored outside NumPy: in SQL, and for a single record.

    A built-in term overrides `expression`, and a plug-in overrides `sql`.
    """

    def expression(self, inputs: Sequence[ColumnInput]) -> tree.TermExpression:
        """Describe the term's arithmetic as an expression tree.

        Args:
            inputs: The feature's columns, from `Feature.inputs`.

        Returns:
            The tree. The default is one node that calls `sql`, and a single record is then scored as a table
            of one row.
        """
        from bayesdsl.distributions import expression_tree as tree

        return tree.TermExpression(tree.PluginSql(self.sql))

    def sql(self, writer: SqlWriter) -> Sequence[str] | None:
        """Write the term's log-likelihoods in SQL, without the feature's weight.

        Args:
            writer: Gives the feature's columns and constants in the dialect of the query.

        Returns:
            An expression for each class, which may leave out an amount that all classes share. With None,
            the default, the model cannot be exported.
        """
        return None


def format_figure(number: float) -> str:
    """Format a number with four significant digits, or from 1,000 to 10¹² as a whole number with commas."""
    return f"{number:,.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:.4g}"


def format_epoch_date(seconds: float) -> str:
    """Format seconds since 1970 as a date, or as a plain number if they are too many to be one."""
    if abs(seconds) >= _MAX_DATE_SECONDS:
        return format_figure(seconds)
    return f"{datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds):%Y-%m-%d}"
