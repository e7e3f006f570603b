"""The two interfaces through which a term writes its SQL and draws its chart.

`bayesdsl.export` and the report implement them, so a term knows neither the SQL dialects nor Altair.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.numbers import Measured


class SqlWriter(Protocol):
    """Builds one feature's part of an SQL query. It is passed to `Term.sql` and `Density.log_density_sql`.

    Unless a method says otherwise, every string that it takes or returns is an SQL expression. A row with a
    cell that Python would refuse stops the query.

    Example:
        >>> import bayesdsl.extend as extend
        >>> from types import SimpleNamespace
        >>> class StandardLaplace(extend.Density):
        ...     centres = (0.0, 5.0)  # one for each class
        ...     def log_density(self, x):
        ...         return -abs(x - self.centres) - 0.6931
        ...     def parameters(self):
        ...         return {"centre": self.centres}
        ...     def log_density_sql(self, writer: extend.SqlWriter, x):
        ...         return [f"-abs({x} - {writer.number(centre)})" for centre in self.centres]
        >>> writer = SimpleNamespace(number=str)  # An export passes the real one.
        >>> StandardLaplace(training=None).log_density_sql(writer, "x")
        ['-abs(x - 0.0)', '-abs(x - 5.0)']
    """

    def number(self, value: float) -> str:
        """Write a constant.

        Args:
            value: A finite number.

        Returns:
            The number in the dialect's spelling.
        """

    def edge(self, value: float) -> str:
        """Write a constant that cells are compared with, such as a bin edge.

        Args:
            value: A finite number.

        Returns:
            An expression that the database evaluates to exactly this float, down to its last bit.
        """

    def logarithm(self, value: float) -> str:
        """Write a constant log-likelihood.

        Args:
            value: A finite number, or -inf for a likelihood of 0.

        Returns:
            The number, with -inf replaced by a finite one below any possible score.
        """

    def greatest(self, *parts: str) -> str:
        """Write a maximum.

        Args:
            *parts: The numbers to compare.

        Returns:
            The greatest of them.
        """

    def least(self, *parts: str) -> str:
        """Write a minimum.

        Args:
            *parts: The numbers to compare.

        Returns:
            The least of them.
        """

    def total(self, parts: Sequence[str]) -> str:
        """Write a sum that stays within the database's limit on the depth of an expression.

        Args:
            parts: The numbers to add, however many they are.

        Returns:
            Their sum.
        """

    def square(self, number: str, times: float) -> str:
        """Write a square that cannot underflow, which some databases treat as an error.

        Args:
            number: The expression to square.
            times: A constant above 0 by which it is multiplied first.

        Returns:
            (number × times)².
        """

    def read_number(self, at: int = 0) -> str:
        """Read one of the feature's columns as numbers.

        Args:
            at: The index of the column among `Feature.column_names`.

        Returns:
            The row's number, which is NULL where it is missing.
        """

    def read_flag(self, values: tuple[str, str] | None, at: int = 0) -> str:
        """Read one of the feature's columns as booleans.

        Args:
            values: The spellings of false and true, or None for the usual ones.
            at: The index of the column among `Feature.column_names`.

        Returns:
            0 for false, 1 for true and 2 for a missing value.
        """

    def if_present(self, number: str, scores: Sequence[str]) -> list[str]:
        """Make some scores apply only to rows that have a number.

        Args:
            number: An expression that is NULL where the number is missing.
            scores: A score for each class.

        Returns:
            For each class, its score where `number` is not NULL, and 0 where it is.
        """

    def step(self, expressions: Sequence[str]) -> list[str]:
        """Name intermediate values, so that they are computed once for each row.

        Args:
            expressions: The values. They may use names that earlier calls returned.

        Returns:
            A name for each, to use in its place.
        """

    def table(self, **columns: Sequence[float]) -> str:
        """Add a table of constants to the query.

        Args:
            **columns: The numbers of each column, by its name. All have the same length.

        Returns:
            The name of the table, for use in a subquery.
        """

    def by_row(self, row: str, table: Floats) -> list[str]:
        """Look log-likelihoods up in a table.

        Args:
            row: An expression for the index of a row of the table, from 0.
            table: The log-likelihoods, with a column for each class.

        Returns:
            For each class, its log-likelihood in that row.
        """

    def squared_length(self, matrix: Floats, vector: Sequence[str]) -> str:
        """Write the squared Euclidean length of a constant matrix times a vector.

        Args:
            matrix: The constants, with a column for each element of the vector.
            vector: An expression for each element. None of them may be NULL.

        Returns:
            |matrix × vector|².
        """

    def stop_where(self, condition: str, rows: str, advice: str) -> None:
        """Make the query fail on rows that Python can score and SQL cannot, and warn the user of that now.

        Args:
            condition: An expression that is true for such a row.
            rows: Plain words that complete the message "a row with ... of FEATURE".
            advice: Plain words that tell the user what to do.
        """


class Canvas(Protocol):
    """Draws a fitted distribution over the data, by class. The report passes one to `Term.draw`.

    Example:
        >>> import bayesdsl.extend as extend
        >>> from types import SimpleNamespace
        >>> class Geometric(extend.Density):
        ...     def log_density(self, x):
        ...         return x * [-0.6931, -0.2231] + [-0.6931, -1.6094]
        ...     def parameters(self):
        ...         return {"success": [0.5, 0.2]}
        ...     def draw(self, canvas: extend.Canvas, values):
        ...         canvas.curve(values, self.log_likelihoods, whole=True)
        >>> canvas = SimpleNamespace(curve=lambda *_, **options: print(options))  # A report passes its own.
        >>> Geometric(training=None).draw(canvas, values=None)
        {'whole': True}
    """

    def bars(self, levels: pl.Series, shown: Ints, rows: Ints, table: Floats) -> None:
        """Draw bars that compare the fitted probability of some levels with their share of the data.

        Args:
            levels: The name of each level.
            shown: The indices of the levels to draw.
            rows: For each row of the data, the index of its level. Other indices are not drawn.
            table: The fitted log-likelihoods, with a column for each class.
        """

    def curve(
        self,
        values: Measured,
        log_density: Callable[[Floats], Floats],
        *,
        title: str | None = None,
        whole: bool = False,
    ) -> None:
        """Draw each class's fitted density over a histogram of its values.

        Args:
            values: The number in each row of the data.
            log_density: A function from a vector of points to log-densities of shape (points, classes).
            title: A caption for the values, such as the name of their column.
            whole: Whether the distribution exists only at whole numbers.
        """
