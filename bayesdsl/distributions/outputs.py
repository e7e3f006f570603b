"""What a plug-in writes its SQL with, and what any term draws on in a report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.numbers import Measured


class SqlWriter(Protocol):
    """Builds one feature's share of a query. Every string is an SQL expression.

    `at` counts the feature's columns. A row with a cell that Python would refuse stops the query.
    """

    def number(self, value: float) -> str:
        """A finite number."""

    def edge(self, value: float) -> str:
        """A finite number that cells are compared with, so that its last bit matters."""

    def logarithm(self, value: float) -> str:
        """A log-likelihood, which may be ln 0."""

    def greatest(self, *parts: str) -> str: ...

    def least(self, *parts: str) -> str: ...

    def total(self, parts: Sequence[str]) -> str:
        """A sum of any number of parts, within the database's limit on depth."""

    def square(self, number: str, times: float) -> str:
        """(number × times)², for `times` above 0. It does not underflow."""

    def read_number(self, at: int = 0) -> str:
        """The number in a column, NULL where it is missing."""

    def read_flag(self, values: tuple[str, str] | None, at: int = 0) -> str:
        """0 for false, 1 for true and 2 for a missing flag."""

    def if_present(self, number: str, scores: Sequence[str]) -> list[str]:
        """Return each of the scores where `number` is not NULL, and 0 where it is."""

    def step(self, expressions: Sequence[str]) -> list[str]:
        """Names for values that are computed once for each row. They may read the names of earlier ones."""

    def table(self, **columns: Sequence[float]) -> str:
        """The name of a table of constants, for use in a subquery."""

    def by_row(self, row: str, table: Floats) -> list[str]:
        """For each class, the log-likelihood in that row of the table."""

    def squared_length(self, matrix: Floats, vector: Sequence[str]) -> str:
        """|matrix × vector|². No element of the vector may be NULL."""

    def stop_where(self, condition: str, rows: str, advice: str) -> None:
        """Stop the query on rows that Python scores and SQL cannot, and warn of it now.

        `rows` goes between "a row with" and "of" the feature.
        """


class Canvas(Protocol):
    """Draws a fitted distribution over the real values, by class."""

    def bars(self, levels: pl.Series, shown: Ints, rows: Ints, table: Floats) -> None:
        """The `shown` levels. `rows` has the level of each real value, and `table` the log-likelihoods."""

    def curve(
        self,
        values: Measured,
        log_density: Callable[[Floats], Floats],
        *,
        title: str | None = None,
        whole: bool = False,
    ) -> None:
        """A histogram under a density, which with `whole` exists only at whole numbers."""
