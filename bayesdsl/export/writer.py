"""One feature's share of a query, and the tools that its term writes with.

A recursive subquery, which only rows with gaps start, conditions on one column in each round. It holds the
upper triangle of [[Σ, r], [rᵀ, 0]], where r is the row's residual, and each round replaces that by the Schur
complement of its first element. The corner ends as -rᵀΣ⁻¹r, and the pivots multiply to the determinant.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import polars as pl

from bayesdsl._utils.arrays import Floats
from bayesdsl.columns.text import Text
from bayesdsl.distributions.outputs import KnownLevels
from bayesdsl.errors import SpecError, quoted, warn
from bayesdsl.export import unicode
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

# A triangle of this width is 1,540 columns, and PostgreSQL allows 1,600.
WIDEST = 54
# A missing column gets this variance. It then tells nothing of the others, and adds alike to every class.
_UNKNOWN = 1e40
# Adding this and taking it away turns a far smaller number into 0, so that no product underflows.
_NEGLIGIBLE = 1e-50
# Rounding cannot take a pivot below this.
_LEAST_PIVOT = 5e-13


def eliminate(
    query: Query, condition: str, cells: Sequence[str], mean: Floats, scale: Floats, shape: Floats
) -> list[tuple[str, str]]:
    """Return each class's squared Mahalanobis distance and log-determinant, NULL unless `condition` holds."""
    sql, (classes, width) = query.sql, mean.shape
    number, tiny = sql.number, sql.number(_NEGLIGIBLE)
    pairs = [(i, j) for i in range(width + 1) for j in range(i, width + 1)]
    upper = np.triu_indices(width)
    parameters = query.table(
        ["label", *(f"mean{i}" for i in range(width)), *(f"s{i}_{j}" for i, j in zip(*upper, strict=True))],
        (
            [str(label), *map(sql.exactly, mean[label].tolist()), *map(number, shape[label][upper])]
            for label in range(classes)
        ),
    )

    def first(i: int, j: int) -> str:
        if i == width:
            return number(0)
        if j == width:
            return f"coalesce(({cells[i]} - mean{i}) / {number(scale[i])}, 0)"
        if i == j:
            return f"CASE WHEN {cells[i]} IS NULL THEN {number(_UNKNOWN)} ELSE s{i}_{j} END"
        return f"s{i}_{j}"

    def following(i: int, j: int) -> str:
        """The columns move up by one, and the residual stays last."""
        if width - 1 in (i, j):
            return number(0)
        i, j = min(i + 1, width), min(j + 1, width)
        return f"m{i}_{j} - m0_{i} * m0_{j} / m0_0"

    def guarded(i: int, j: int, value: str) -> str:
        if i:
            return value
        return f"({value}) + {tiny} - {tiny}" if j else sql.greatest([value, number(_LEAST_PIVOT)])

    start, step = (", ".join(guarded(*pair, value(*pair)) for pair in pairs) for value in (first, following))
    rounds = (
        f"rounds(label, done, volume, {', '.join(f'm{i}_{j}' for i, j in pairs)}) AS (\n"
        f"    SELECT label, 0, {number(0)}, {start} FROM {parameters} WHERE {condition}\n"
        f"    UNION ALL SELECT label, done + 1, volume + ln(m0_0), {step} FROM rounds WHERE done < {width})"
    )
    found = sql.gather("2 * label + half", f"CASE half WHEN 0 THEN -m{width}_{width} ELSE volume END")
    results = query.steps.named(
        f"(WITH RECURSIVE {rounds}\n    SELECT {found} "
        f"FROM rounds, (SELECT 0 AS half UNION ALL SELECT 1) AS halves WHERE done = {width})"
    )
    return [(sql.pick(results, 2 * label), sql.pick(results, 2 * label + 1)) for label in range(classes)]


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
        self._levels: dict[int, str] = {}

    def terms(self) -> Sequence[str]:
        """The factor's part in the score of each class."""
        try:
            terms = self._factor.term.sql(self)
        except unicode.TooManyMarksError:
            raise SpecError(
                f"{self._sql.name} cannot match the levels of {quoted(self._factor.name)}: one has a letter "
                f"with more than {unicode.MOST_MARKS} combining marks; use duckdb or postgres"
            ) from None
        if terms is None:
            raise SpecError(
                f"{self._factor} cannot be exported: its distribution has no SQL; "
                "give it weight 0 or another distribution"
            )
        return self._with_offsets(self._weighted(terms))

    def _with_offsets(self, terms: Sequence[str]) -> Sequence[str]:
        if self._factor.offsets is None:
            return terms
        evidence = self._factor.term.evidence_sql(self)
        if evidence is None:
            raise SpecError(
                f"{self._factor} cannot be exported: its distribution has no SQL for 'offsets'; remove them"
            )
        (share,) = self.step([evidence])
        offsets = map(self.number, self._factor.offsets.tolist())
        return [f"({term} + {offset} * {share})" for term, offset in zip(terms, offsets, strict=True)]

    def _weighted(self, terms: Sequence[str]) -> Sequence[str]:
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

    def step(self, expressions: Sequence[str]) -> list[str]:
        return [self._query.steps.named(expression) for expression in expressions]

    def table(self, **columns: Sequence[float]) -> str:
        self._spend(sum(map(len, columns.values())))
        rows = (map(self._sql.number, row) for row in zip(*columns.values(), strict=True))
        return self._query.table(list(columns), rows)

    def squared_length(self, matrix: Floats, vector: Sequence[str]) -> str:
        self._spend(matrix.size)
        return self._sql.squared_length(matrix, vector, self._query.table)

    def marginals(
        self, condition: str, cells: Sequence[str], mean: Floats, scale: Floats, shape: Floats
    ) -> list[tuple[str, str]] | None:
        # These constants are not charged to the budget: they are half as many as the whole density's.
        if len(cells) > WIDEST:
            return None
        return eliminate(self._query, condition, cells, mean, scale, shape)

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

    def read_level(self, levels: KnownLevels, at: int = 0) -> str:
        if at not in self._levels:
            self._spend(len(levels.keys))
            self._levels[at] = self._columns.level(self._factor.inputs[at], levels)
        return self._levels[at]

    def by_row(self, row: str, table: Floats) -> list[str]:
        self._spend(table.size)
        return self._elements(row, table)

    def by_combination(self, row: str, table: Floats) -> list[str]:
        # Combinations that training never saw repeat the rows that they back off to.
        whole_rows = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}").ravel()
        _, first, place = np.unique(whole_rows, return_index=True, return_inverse=True)
        self._query.budget.spend_on_combinations(len(table) + len(first) * table.shape[1], self._factor)
        (distinct,) = self.step([f"CAST({self._sql.element(place, row)} AS INTEGER)"])
        return self._elements(distinct, table[first])

    def by_token(self, reading: Text, vocabulary: pl.Series, table: Floats) -> list[str]:
        sql = self._sql
        self._spend(len(vocabulary) + table.size)
        bags = text_tables(sql, self._factor.name, reading, self._bags, self._texts())
        words = (
            (sql.string(vocabulary[at]), at) for at in vocabulary.arg_sort() if sql.can_hold(vocabulary[at])
        )
        return self._by_bag(self._text(), bags, words, table)

    def by_element(self, levels: KnownLevels, table: Floats) -> list[str]:
        sql, wanted, column = self._sql, self._factor.inputs[0], self._bagged_column()
        self._spend(len(levels.keys) + table.size)
        if (separator := wanted.accepts.separator) is None:
            text = sql.text(column)
            bags = listed_tables(sql, self._factor.name, self._bags, column, self._query.source)
            if wanted.refuse_missing:
                self._columns.refuse(wanted, f"{column} IS NULL")
        else:
            text = self._text()
            bags = separated_tables(sql, self._bags, self._texts(), separator)
            if sql.has_lists:
                # As text, a list would be split in the wrong places.
                self._columns.refuse(wanted, sql.is_list(column))
        keys = self._columns.element_keys(wanted, levels, ELEMENT)
        blank = f"IN ({', '.join(key for key, row in keys.rows.items() if row == len(table))})"
        known = ((key, row) for key, row in keys.rows.items() if row < len(table))
        return self._by_bag(text, [*bags, element_bags(self._bags, keys.cell, blank)], known, table)

    def known_share(self) -> str:
        return self._query.joined(f"coalesce({self._bags}.known, 0)")

    def _bagged_column(self) -> str:
        if self._factor.inputs[0].derivation is not None:
            raise SpecError(f"{self._factor} cannot be exported: it reads a derived number as text")
        return column_of(self._factor.inputs[0])

    def _text(self) -> str:
        self._bagged_column()
        return self._columns.text(self._factor.inputs[0])

    def _texts(self) -> str:
        """A query of the feature's different texts `k`."""
        wanted = self._factor.inputs[0]
        texts = f"SELECT DISTINCT {self._text()} AS k FROM {self._query.source} AS t"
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
