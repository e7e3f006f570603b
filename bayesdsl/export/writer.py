"""The building blocks from which one feature's part of a query is written.

`terms` uses them for the built-in distributions, and a plug-in sees some of them as a `SqlWriter`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import cast

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats, Ints
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.expressions import Node
from bayesdsl.columns.text import TextReading
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.errors import SpecError, quoted, warn
from bayesdsl.export.columns import ColumnReader
from bayesdsl.export.dialects.base import write_sum
from bayesdsl.export.query import Query
from bayesdsl.export.tokens import (
    ELEMENT,
    write_bag_scores,
    write_element_bags,
    write_gathered_bags,
    write_list_tables,
    write_split_tables,
    write_text_tables,
)
from bayesdsl.model.plan import Factor

# Stands for ln 0. No possible score comes near it, and many of them add up without overflowing.
IMPOSSIBLE = -1e290
# Any score below this has an impossible term in it.
MIN_POSSIBLE_SCORE = -1e275


class FeatureWriter:
    """Writes the SQL of one feature, and counts its constants against the query's budget.

    It implements `SqlWriter`. A method that scores returns one expression for each class, and takes a `table`
    of log-likelihoods with a column for each class.
    """

    def __init__(self, query: Query, columns: ColumnReader, factor: Factor, position: int) -> None:
        """Make the writer for the factor at `position` in the model. Its tables are named after that."""
        self._query, self._sql, self._columns = query, query.sql, columns
        self._factor, self._prefix = factor, f"bayesdsl_{position}"
        self._may_be_impossible = False

    def apply_weight(self, terms: Sequence[str]) -> Sequence[str]:
        """Multiply each class's score by the feature's weight. An impossible class stays impossible."""
        if self._factor.weight == 1:
            return terms
        weight = self.number(self._factor.weight)
        if not self._may_be_impossible:
            return [f"{weight} * ({term})" for term in terms]
        least, impossible = self.number(MIN_POSSIBLE_SCORE), self.number(IMPOSSIBLE)
        weighted = f"CASE WHEN term < {least} THEN {impossible} ELSE {weight} * term END"
        return [self._sql.let("term", term, weighted) for term in terms]

    def number(self, value: float) -> str:
        """Return the literal of a finite number."""
        self._spend(1)
        return self._sql.number(value)

    def edge(self, value: float) -> str:
        """Return the literal of a number that cells are compared with, so that its last bit matters."""
        self._spend(1)
        return self._sql.exact_number(value)

    def logarithm(self, value: float) -> str:
        """Return the literal of a log-likelihood, with `IMPOSSIBLE` in place of ln 0."""
        self._spend(1)
        return self._write_logarithm(value)

    def greatest(self, *parts: str) -> str:
        return self._sql.greatest(parts)

    def least(self, *parts: str) -> str:
        return self._sql.least(parts)

    def total(self, parts: Sequence[str]) -> str:
        """Return the sum of any number of parts, nested to stay within the database's limit on depth."""
        return write_sum(parts)

    def square(self, number: str, times: float) -> str:
        """Return (number × times)², for `times` above 0, without an error on underflow."""
        self._spend(2)
        return self._sql.square(number, times)

    def is_present(self, number: str) -> str:
        """Return 0 where a number is NULL, and otherwise 1."""
        return f"CASE WHEN {number} IS NULL THEN 0 ELSE 1 END"

    def if_present(self, number: str, scores: Sequence[str]) -> list[str]:
        """Return each of the scores where `number` is not NULL, and 0 where it is."""
        return [f"CASE WHEN {number} IS NULL THEN 0 ELSE {score} END" for score in scores]

    def step(self, expressions: Sequence[str]) -> list[str]:
        """Return a name for each expression, so that it is computed once for each row."""
        return [self._query.steps.define(expression) for expression in expressions]

    def table(self, **columns: Sequence[float]) -> str:
        """Add a table of constants with these columns, and return its name."""
        self._spend(sum(map(len, columns.values())))
        rows = (map(self._sql.number, row) for row in zip(*columns.values(), strict=True))
        return self._query.add_table(list(columns), rows)

    def squared_length(self, matrix: Floats, vector: Sequence[str]) -> str:
        """Return |matrix × vector|². No element of the vector may be NULL."""
        self._spend(matrix.size)
        return self._sql.squared_length(matrix, vector, self._query.add_table)

    def stop_where(self, condition: str, rows: str, advice: str) -> None:
        """Stop the query on rows where `condition` holds, and warn now that it will.

        The messages say "a row with `rows` of" the feature, and end in `advice`.
        """
        name = quoted(self._factor.name)
        warn(f"the query will stop on a row with {rows} of {name}; {advice}")
        # A message that is a constant would stop PostgreSQL while it plans the query.
        empty_text = f"CASE WHEN {condition} THEN '' END"
        self._query.add_check(
            [condition], f"SQL cannot score a row with {rows} of {name}; {advice}", empty_text, "0"
        )

    def read_number(self, at: int = 0) -> str:
        """Return the number in the feature's column of index `at`, or NULL where it is missing."""
        return self._columns.read_number(self._factor.inputs[at])

    def read_flag(self, values: tuple[str, str] | None, at: int = 0) -> str:
        """Return 0 for false, 1 for true and 2 for missing, from the feature's column of index `at`.

        `values` has the spellings of false and true, or is None for the usual words.
        """
        return self._columns.read_flag(self._factor.inputs[at], values)

    def by_row(self, row: str, table: Floats) -> list[str]:
        """Return each class's log-likelihood in the row of the table whose index is `row`."""
        self._spend(table.size)
        return self._look_up_row(row, table)

    def look_up_deduplicated(self, row: str, table: Floats) -> list[str]:
        """Look up a row as `by_row` does, but write equal rows of the table only once.

        This suits a feature with parents, whose table has a row for each combination of levels.
        """
        # Combinations that training never saw repeat the rows that they back off to.
        whole_rows = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}").ravel()
        _, first, distinct_index = np.unique(whole_rows, return_index=True, return_inverse=True)
        self._query.budget.spend_on_combinations(len(table) + len(first) * table.shape[1], self._factor)
        (distinct_row,) = self.step([f"CAST({self._sql.look_up(distinct_index, row)} AS INTEGER)"])
        return self._look_up_row(distinct_row, table[first])

    def look_up_sparse(self, key: str, keys: Ints, table: Floats) -> tuple[str, list[str]]:
        """Return whether an integer `key` is among the `keys`, and its row of the table, or else zeros.

        Not every database can search constants quickly, but each can index them. So the keys are placed by a
        perfect hash: key mod b picks a bucket, and the bucket's start + key mod its size is the key's slot.
        """
        starts, sizes, slots = _build_perfect_hash(keys)
        held, rows = np.zeros(sizes.sum() + 1, np.intp), np.zeros((sizes.sum() + 1, table.shape[1]))
        # 0 marks an empty slot, and the last one is for every key that is not found.
        held[slots], rows[slots] = keys + 1, table
        self._query.budget.spend_on_combinations(2 * len(starts) + len(held), self._factor)
        (bucket,) = self.step([f"CAST({key} % {len(starts)} AS INTEGER)"])
        start, size = (f"CAST({self._sql.look_up(part, bucket)} AS INTEGER)" for part in (starts, sizes))
        (slot,) = self.step([f"CAST({start} + {key} % {size} AS INTEGER)"])
        absent = len(held) - 1
        (found,) = self.step(
            [f"CASE WHEN {self._sql.look_up(held, slot)} = {key} + 1 THEN {slot} ELSE {absent} END"]
        )
        return f"{found} < {absent}", self.look_up_deduplicated(found, rows)

    def sum_over_tokens(
        self, source: ColumnInput, reading: TextReading, vocabulary: pl.Series, table: Floats
    ) -> list[str]:
        """Return for each class the sum of the table's rows over the tokens of a text.

        The table has a row for each word of `vocabulary`, and `reading` says how to tokenise and count.
        """
        sql = self._sql
        self._spend(len(vocabulary) + table.size)
        bags = write_text_tables(
            sql, self._factor.name, reading, self._prefix, self._select_distinct_texts(source)
        )
        words = (
            (sql.string(vocabulary[row]), row)
            for row in vocabulary.arg_sort()
            if sql.can_hold(vocabulary[row])
        )
        return self._join_bag_scores(self._read_text(source), bags, words, table)

    def sum_over_elements(self, source: ColumnInput, levels: KnownLevels, table: Floats) -> list[str]:
        """Return for each class the sum of the table's rows, one for each level, over a list's elements."""
        sql, column = self._sql, self._require_table_column(source)
        self._spend(len(levels.keys) + table.size)
        separator, gathered = source.accepts.separator, self._query.gathered.get(source.column)
        # The cells of related rows are bags of their own, which are then added up for each main row.
        prefix = f"{self._prefix}_cell" if gathered else self._prefix
        if gathered:
            text, bags = (
                column,
                write_split_tables(sql, prefix, f"SELECT DISTINCT k FROM {gathered}", separator),
            )
        elif separator is None:
            text = sql.cast_text(column)
            bags = write_list_tables(sql, self._factor.name, self._prefix, column, self._query.source_table)
            if source.refuse_missing:
                self._columns.refuse(source, f"{column} IS NULL")
        else:
            text = self._read_text(source)
            bags = write_split_tables(sql, self._prefix, self._select_distinct_texts(source), separator)
            if sql.has_lists:
                # As text, a list would be split in the wrong places.
                self._columns.refuse(source, sql.is_list(column))
        keys = self._columns.build_element_lookup(source, levels, ELEMENT)
        blank_test = f"IN ({', '.join(key for key, row in keys.rows.items() if row == len(table))})"
        known = ((key, row) for key, row in keys.rows.items() if row < len(table))
        bags.append(write_element_bags(prefix, keys.cell_key, blank_test))
        if gathered:
            bags += write_gathered_bags(self._prefix, gathered, prefix)
        return self._join_bag_scores(text, bags, known, table)

    def read_known_share(self) -> str:
        """Return the share of a row's tokens or elements that the model knows, or 0 if it has none.

        It reads the table that `sum_over_tokens` or `sum_over_elements` has joined.
        """
        return self._query.read_joined(f"coalesce({self._prefix}.known, 0)")

    def _require_table_column(self, source: ColumnInput) -> str:
        """Return the table's column that an input reads. A derived column is refused."""
        if source.derivation is not None:
            kind = "text to split it" if cast("Node", source.derivation).is_text else "number as text"
            raise SpecError(f"{self._factor} cannot be exported: it reads a derived {kind}")
        return self._query.quote_column(source.column)

    def _read_text(self, source: ColumnInput) -> str:
        """Return the text of an input's cell, which must be a column of the table."""
        self._require_table_column(source)
        return self._columns.read_text(source)

    def _select_distinct_texts(self, source: ColumnInput) -> str:
        """Return a query of the distinct texts `k` in a column, without its markers of missing values."""
        texts = f"SELECT DISTINCT {self._read_text(source)} AS k FROM {self._query.rows}"
        if source.refuse_missing:
            self._columns.refuse_blank(source)
        if not self._columns.get_markers(source):
            return texts
        blanks = self._columns.build_blank_lookup(source)
        return f"{texts} WHERE NOT {blanks.cell_key} IN ({', '.join(blanks.rows)})"

    def _join_bag_scores(
        self, text: str, bags: Sequence[str], known: Iterable[tuple[str, int]], table: Floats
    ) -> list[str]:
        """Join each row to the scores of its bag of tokens or elements, and return each class's score.

        `bags` has the tables that count the tokens of each distinct text, and `text` is the row's key into
        them. `known` has the literal of each token that the model knows, with its row in `table`.
        """
        query, name, scores = self._query, self._prefix, [f"c{c}" for c in range(table.shape[1])]
        # The empty word keeps the table from having no rows.
        words = chain([("''", np.zeros(len(scores)))], ((key, table[row]) for key, row in known))
        rows = ([key, *map(self._write_logarithm, logs.tolist())] for key, logs in words)
        query.add_table(["k", *scores], rows, f"{name}_words")
        query.tables += [*bags, write_bag_scores(name, len(scores))]
        query.joins.append(f"LEFT JOIN {name} ON {name}.k = {text}\n")
        return [query.read_joined(f"coalesce({name}.{score}, 0)") for score in scores]

    def _spend(self, constants: int) -> None:
        self._query.budget.spend(constants, self._factor)

    def _write_logarithm(self, value: float) -> str:
        """Return the literal of a log-likelihood that has been counted against the budget already."""
        self._may_be_impossible |= value < IMPOSSIBLE
        return self._sql.number(max(value, IMPOSSIBLE))

    def _look_up_row(self, row: str, table: Floats) -> list[str]:
        """Return each class's entry in a row of a table that has been counted against the budget already."""
        self._may_be_impossible |= bool(table.min() < IMPOSSIBLE)
        return [self._sql.look_up(column, row) for column in np.maximum(table, IMPOSSIBLE).T]


def _build_perfect_hash(keys: Ints) -> tuple[Ints, Ints, Ints]:
    """Return each bucket's first slot and its size, and a different slot for each of some distinct keys.

    A bucket gets the least size by which its keys all leave different remainders.
    """
    # With a prime number of buckets, the keys of one bucket share no remainder by a small size.
    buckets = next(n for n in count(len(keys) // 2 + 2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    bucket = keys % buckets
    sizes = np.maximum(np.bincount(bucket, minlength=buckets), 1)
    while True:
        starts = np.cumsum(sizes) - sizes
        slots = starts[bucket] + keys % sizes[bucket]
        collides = np.bincount(slots)[slots] > 1
        if not collides.any():
            return starts, sizes, slots
        sizes[np.unique(bucket[collides])] += 1
