"""What a term writes to when it is exported as SQL or drawn in a report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.text import Text
from bayesdsl.distributions.synonyms import Synonyms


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

    def read_level(self, levels: KnownLevels, at: int = 0) -> str:
        """The position of a level; after the last come missing values, then unseen ones."""

    def step(self, expressions: Sequence[str]) -> list[str]:
        """Names for values that are computed once for each row. They may read the names of earlier ones."""

    def table(self, **columns: Sequence[float]) -> str:
        """The name of a table of constants, for use in a subquery."""

    def by_row(self, row: str, table: Floats) -> list[str]:
        """For each class, the log-likelihood in that row of the table."""

    def by_combination(self, row: str, table: Floats) -> list[str]:
        """The same for a large table in which many rows are alike."""

    def squared_length(self, matrix: Floats, vector: Sequence[str]) -> str:
        """|matrix × vector|². No element of the vector may be NULL."""

    def marginals(
        self, condition: str, cells: Sequence[str], mean: Floats, scale: Floats, shape: Floats
    ) -> list[tuple[str, str]] | None:
        """Return each class's squared Mahalanobis distance and log-determinant over the present cells.

        `shape` has the covariances in units of `scale`, and the log-determinants are all off by one amount.
        Both are NULL unless `condition` holds. Return None if the cells are too many for a query.
        """

    def stop_where(self, condition: str, rows: str, advice: str) -> None:
        """Stop the query on rows that Python scores and SQL cannot, and warn of it now.

        `rows` goes between "a row with" and "of" the feature.
        """

    def by_token(self, reading: Text, vocabulary: pl.Series, table: Floats) -> list[str]:
        """For each class, the sum of the table's rows over the tokens of the feature's text."""

    def by_element(self, levels: KnownLevels, table: Floats) -> list[str]:
        """The same over the elements of the feature's list."""

    def known_share(self) -> str:
        """The share of those tokens or elements that the table has a row for."""


@dataclass(frozen=True)
class KnownLevels:
    """`keys` has one entry for each of `levels`; `seen[i]` is a spelling of level `level[i]`."""

    levels: pl.Series
    keys: pl.Series
    seen: pl.Series
    level: Ints

    @cached_property
    def synonyms(self) -> Synonyms:
        return Synonyms.of(self.keys)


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
