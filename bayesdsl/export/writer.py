"""The tools with which one feature writes its share of a query. A plug-in sees them as a `SqlWriter`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.base import Input
from bayesdsl.columns.text import Text
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.errors import SpecError, quoted, warn
from bayesdsl.export.columns import Columns, column_of
from bayesdsl.export.dialects.base import total
from bayesdsl.export.query import Query
from bayesdsl.export.tokens import (
    ELEMENT,
    element_bags,
    listed_tables,
    scored_bags,
    separated_tables,
    text_tables,
)
from bayesdsl.model.plan import Factor

# Stands for ln 0. No possible score comes near it, and many of them add up without overflowing.
IMPOSSIBLE = -1e290
# Any score below this has an impossible term in it.
LEAST_POSSIBLE = -1e275


class Writer:
    """The SqlWriter of a model's `number`-th factor."""

    def __init__(self, query: Query, columns: Columns, factor: Factor, number: int) -> None:
        self._query, self._sql, self._columns = query, query.sql, columns
        self._factor, self._bags = factor, f"bayesdsl_{number}"
        self._may_be_impossible = False

    def weighted(self, terms: Sequence[str]) -> Sequence[str]:
        """Multiply each class's score by the feature's weight. An impossible class stays impossible."""
        if self._factor.weight == 1:
            return terms
        weight = self.number(self._factor.weight)
        if not self._may_be_impossible:
            return [f"{weight} * ({term})" for term in terms]
        least, impossible = self.number(LEAST_POSSIBLE), self.number(IMPOSSIBLE)
        weighted = f"CASE WHEN term < {least} THEN {impossible} ELSE {weight} * term END"
        return [self._sql.let("term", term, weighted) for term in terms]

    def number(self, value: float) -> str:
        self._spend(1)
        return self._sql.number(value)

    def edge(self, value: float) -> str:
        self._spend(1)
        return self._sql.exactly(value)

    def logarithm(self, value: float) -> str:
        self._spend(1)
        return self._logarithm(value)

    def greatest(self, *parts: str) -> str:
        return self._sql.greatest(parts)

    def least(self, *parts: str) -> str:
        return self._sql.least(parts)

    def total(self, parts: Sequence[str]) -> str:
        return total(parts)

    def square(self, number: str, times: float) -> str:
        self._spend(2)
        return self._sql.square(number, times)

    def is_present(self, number: str) -> str:
        """Return 0 where a number is NULL, and otherwise 1."""
        return f"CASE WHEN {number} IS NULL THEN 0 ELSE 1 END"

    def if_present(self, number: str, scores: Sequence[str]) -> list[str]:
        return [f"CASE WHEN {number} IS NULL THEN 0 ELSE {score} END" for score in scores]

    def step(self, expressions: Sequence[str]) -> list[str]:
        return [self._query.steps.named(expression) for expression in expressions]

    def table(self, **columns: Sequence[float]) -> str:
        self._spend(sum(map(len, columns.values())))
        rows = (map(self._sql.number, row) for row in zip(*columns.values(), strict=True))
        return self._query.table(list(columns), rows)

    def squared_length(self, matrix: Floats, vector: Sequence[str]) -> str:
        self._spend(matrix.size)
        return self._sql.squared_length(matrix, vector, self._query.table)

    def stop_where(self, condition: str, rows: str, advice: str) -> None:
        name = quoted(self._factor.name)
        warn(f"the query will stop on a row with {rows} of {name}; {advice}")
        # A message that is a constant would stop PostgreSQL while it plans the query.
        nothing = f"CASE WHEN {condition} THEN '' END"
        self._query.unless(
            [condition], f"SQL cannot score a row with {rows} of {name}; {advice}", nothing, "0"
        )

    def read_number(self, at: int = 0) -> str:
        return self._columns.number(self._factor.inputs[at])

    def read_flag(self, values: tuple[str, str] | None, at: int = 0) -> str:
        return self._columns.flag(self._factor.inputs[at], values)

    def by_row(self, row: str, table: Floats) -> list[str]:
        self._spend(table.size)
        return self._elements(row, table)

    def by_combination(self, row: str, table: Floats) -> list[str]:
        """Do as `by_row` does, for a large table in which many rows are alike."""
        # Combinations that training never saw repeat the rows that they back off to.
        whole_rows = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}").ravel()
        _, first, place = np.unique(whole_rows, return_index=True, return_inverse=True)
        self._query.budget.spend_on_combinations(len(table) + len(first) * table.shape[1], self._factor)
        (distinct,) = self.step([f"CAST({self._sql.element(place, row)} AS INTEGER)"])
        return self._elements(distinct, table[first])

    def by_token(self, wanted: Input, reading: Text, vocabulary: pl.Series, table: Floats) -> list[str]:
        """Return for each class the sum of the table's rows over the tokens of a text."""
        sql = self._sql
        self._spend(len(vocabulary) + table.size)
        bags = text_tables(sql, self._factor.name, reading, self._bags, self._texts(wanted))
        words = (
            (sql.string(vocabulary[at]), at) for at in vocabulary.arg_sort() if sql.can_hold(vocabulary[at])
        )
        return self._by_bag(self._text(wanted), bags, words, table)

    def by_element(self, wanted: Input, levels: KnownLevels, table: Floats) -> list[str]:
        """Return for each class the sum of the table's rows over the elements of a list."""
        sql, column = self._sql, self._bagged_column(wanted)
        self._spend(len(levels.keys) + table.size)
        if (separator := wanted.accepts.separator) is None:
            text = sql.text(column)
            bags = listed_tables(sql, self._factor.name, self._bags, column, self._query.source)
            if wanted.refuse_missing:
                self._columns.refuse(wanted, f"{column} IS NULL")
        else:
            text = self._text(wanted)
            bags = separated_tables(sql, self._bags, self._texts(wanted), separator)
            if sql.has_lists:
                # As text, a list would be split in the wrong places.
                self._columns.refuse(wanted, sql.is_list(column))
        keys = self._columns.element_keys(wanted, levels, ELEMENT)
        blank = f"IN ({', '.join(key for key, row in keys.rows.items() if row == len(table))})"
        known = ((key, row) for key, row in keys.rows.items() if row < len(table))
        return self._by_bag(text, [*bags, element_bags(self._bags, keys.cell, blank)], known, table)

    def known_share(self) -> str:
        """Return the share of those tokens or elements that the table has a row for."""
        return self._query.joined(f"coalesce({self._bags}.known, 0)")

    def _bagged_column(self, wanted: Input) -> str:
        if wanted.derivation is not None:
            raise SpecError(f"{self._factor} cannot be exported: it reads a derived number as text")
        return column_of(wanted)

    def _text(self, wanted: Input) -> str:
        self._bagged_column(wanted)
        return self._columns.text(wanted)

    def _texts(self, wanted: Input) -> str:
        """A query of the feature's different texts `k`."""
        texts = f"SELECT DISTINCT {self._text(wanted)} AS k FROM {self._query.source} AS t"
        if wanted.refuse_missing:
            self._columns.refuse_blank(wanted)
        if not self._columns.markers(wanted):
            return texts
        blanks = self._columns.blanks(wanted)
        return f"{texts} WHERE NOT {blanks.cell} IN ({', '.join(blanks.rows)})"

    def _by_bag(
        self, text: str, bags: Sequence[str], known: Iterable[tuple[str, int]], table: Floats
    ) -> list[str]:
        """`text` finds a row's bag. `known` has the literal and the row of each token or element."""
        query, name, scores = self._query, self._bags, [f"c{c}" for c in range(table.shape[1])]
        # The empty word keeps the table from having no rows.
        words = chain([("''", np.zeros(len(scores)))], ((key, table[row]) for key, row in known))
        rows = ([key, *map(self._logarithm, logs.tolist())] for key, logs in words)
        query.table(["k", *scores], rows, f"{name}_words")
        query.tables += [*bags, scored_bags(name, len(scores))]
        query.joins.append(f"LEFT JOIN {name} ON {name}.k = {text}\n")
        return [query.joined(f"coalesce({name}.{score}, 0)") for score in scores]

    def _spend(self, constants: int) -> None:
        self._query.budget.spend(constants, self._factor)

    def _logarithm(self, value: float) -> str:
        self._may_be_impossible |= value < IMPOSSIBLE
        return self._sql.number(max(value, IMPOSSIBLE))

    def _elements(self, row: str, table: Floats) -> list[str]:
        self._may_be_impossible |= bool(table.min() < IMPOSSIBLE)
        return [self._sql.element(own, row) for own in np.maximum(table, IMPOSSIBLE).T]
