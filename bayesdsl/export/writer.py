"""One feature's share of a query: how its columns are read, and the tools that its term writes with."""

from __future__ import annotations

import math
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Floats
from bayesdsl.errors import SpecError
from bayesdsl.export.budget import Budget
from bayesdsl.export.dialect import Dialect, identifier
from bayesdsl.export.keys import keys_for
from bayesdsl.export.sql_text import text_tables
from bayesdsl.inputs.flags import FALSE, NO_FLAG, TRUE
from bayesdsl.inputs.numbers import numeric_markers
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, keys_of, strings, tidy
from bayesdsl.inputs.text import Text
from bayesdsl.spec.model import Spec
from bayesdsl.terms.outputs import KnownLevels
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.synonyms import Synonyms

# Stands for ln 0. No possible score comes near it, and many of them add up without overflowing.
IMPOSSIBLE = -1e290
# Any score below this has an impossible term in it.
LEAST_POSSIBLE = -1e275
# Past this many, levels are joined as a table and the rows of a table are found by halving.
_MOST_CASES = 32
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True)
class Column:
    """`cell` cleans a column and is then called a<tag>, beside any `typed` number, called n<tag>.

    `value` reads those and is called v<tag>, until `unmarked` takes that name.
    A row for which any of `faulty` holds stops the query, as it would raise a DataError.
    """

    tag: str
    source: str
    cell: str
    value: str
    faulty: Sequence[str] = ()
    typed: str | None = None
    unmarked: str | None = None


@dataclass
class _Keyed:
    """A table of levels that is joined to each row: the row of each key's literal, and any scores."""

    name: str
    rows: Mapping[str, int]
    scores: Floats | None = None


class Writer:
    """The SqlWriter of a model's `number`-th factor, for rows in `source`."""

    def __init__(
        self, sql: Dialect, spec: Spec, factor: Factor, number: int, source: str, budget: Budget
    ) -> None:
        self._budget = budget
        self._sql, self._spec, self._factor, self._number, self._source = sql, spec, factor, number, source
        self._keyed: dict[str, _Keyed] = {}
        self._may_be_impossible = False
        self.columns: dict[int, Column] = {}
        self.steps: list[dict[str, str]] = []
        self.tables: list[str] = []
        self.joins: list[str] = []

    def terms(self) -> Sequence[str]:
        """The factor's weighted term for each class. The public attributes then hold what those need."""
        terms = self._factor.term.sql(self)
        if terms is None:
            raise SpecError(
                f"{self._factor} cannot be exported: its distribution has no SQL; "
                "give it weight 0 or another distribution"
            )
        terms = self._with_offsets(self._weighted(terms))
        self.tables += [self._keyed_table(keyed) for keyed in self._keyed.values()]
        return terms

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
        return [f"{term} + {offset} * {share}" for term, offset in zip(terms, offsets, strict=True)]

    def _weighted(self, terms: Sequence[str]) -> Sequence[str]:
        if self._factor.weight == 1:
            return terms
        weight = self.number(self._factor.weight)
        if not self._may_be_impossible:
            return [f"{weight} * ({term})" for term in terms]
        least, impossible = self.number(LEAST_POSSIBLE), self.number(IMPOSSIBLE)
        return [
            f"CASE WHEN {term} < {least} THEN {impossible} ELSE {weight} * ({term}) END" for term in terms
        ]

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

    def step(self, expressions: Sequence[str]) -> list[str]:
        names = [f"s{self._number}_{len(self.steps)}_{at}" for at in range(len(expressions))]
        self.steps.append(dict(zip(names, expressions, strict=True)))
        return names

    def table(self, **columns: Sequence[float]) -> str:
        name = f"bayesdsl_{self._number}_t{len(self.tables)}"
        self._spend(sum(map(len, columns.values())))
        rows = (map(self._sql.number, row) for row in zip(*columns.values(), strict=True))
        self.tables.append(_values(name, list(columns), rows))
        return name

    def read_number(self, at: int = 0) -> str:
        sql, wanted, (a, v) = self._sql, self._factor.inputs[at], self._names(at)
        blank = self._among(a, [*USUAL_MARKERS, "-nan", *self._spelled(self._markers(at), False)])
        tag, column, x = f"{self._number}_{at}", self._column(at), v
        value = f"coalesce(n{tag}, CASE WHEN {blank} THEN NULL ELSE {sql.as_number(a)} END)"
        if markers := [marker for marker in numeric_markers(self._markers(at)) if not math.isnan(marker)]:
            x = f"CASE WHEN {v} IN ({', '.join(map(sql.exactly, markers))}) THEN NULL ELSE {v} END"
        outside = {"any": [], "positive": [f"{x} <= 0"], "count": [f"{x} < 0", f"{x} <> floor({x})"]}
        faulty = [
            f"{x} IS NULL" if wanted.refuse_missing else f"{v} IS NULL AND NOT {blank}",
            f"abs({x}) > {sql.exactly(limits.NUMBER)}",
            *outside[wanted.accepts.domain],
        ]
        self.columns[at] = Column(
            tag,
            column,
            sql.numeric_cell(column),
            value,
            faulty,
            sql.typed_number(column),
            x if markers else None,
        )
        return v

    def read_flag(self, values: tuple[str, str] | None, at: int = 0) -> str:
        exact, (a, v) = self._spec.case_sensitive and values is not None, self._names(at)
        rows = {word: TRUE if truth else FALSE for word, truth in FLAG_WORDS.items()}
        if values is not None:
            rows = dict(zip(self._spelled(values, exact), (FALSE, TRUE), strict=True))
        synonyms = Synonyms()
        if values is not None and not self._sql.has_types:
            # The values are in the order of their rows, FALSE and TRUE.
            synonyms = Synonyms.of(strings(rows))
        rows |= dict.fromkeys(self._spelled(self._markers(at), exact), NO_FLAG)
        keys = keys_for(self._sql, self._column(at), rows, synonyms, exact)
        usual = f"CASE WHEN {self._among(f'lower({a})', USUAL_MARKERS)} THEN {NO_FLAG} END"
        faulty = [f"{v} IS NULL"]
        if self._factor.inputs[at].refuse_missing:
            faulty.append(f"{v} = {NO_FLAG}")
        return self._read(at, keys.cell, _cases(a, keys.rows, usual), faulty)

    def read_level(self, levels: KnownLevels, at: int = 0) -> str:
        wanted, exact, (a, v) = self._factor.inputs[at], self._spec.case_sensitive, self._names(at)
        if at in self.columns:
            return v
        missing, unseen = len(levels.keys), len(levels.keys) + 1
        self._spend(len(levels.keys))
        rows = {key: row for row, key in enumerate(levels.keys)}
        if not self._sql.folds_unicode:
            rows |= _as_spelled(levels, exact)
        rows |= dict.fromkeys(self._spelled(["", *self._markers(at)], exact), missing)
        refused = {missing: wanted.refuse_missing, unseen: wanted.refuse_unseen}
        faulty = [f"{v} = {row}" for row, refuse in refused.items() if refuse]
        keys = keys_for(self._sql, self._column(at), rows, levels.synonyms, exact)
        if len(rows) <= _MOST_CASES:
            return self._read(at, keys.cell, _cases(a, keys.rows, unseen), faulty)
        name = f"bayesdsl_{self._number}_{at}"
        self._keyed[v] = _Keyed(name, keys.rows)
        self.joins.append(f"LEFT JOIN {name} ON {name}.k = {keys.cell}\n")
        # The join has found the level, so the cell is needed only for a message.
        cell = f"coalesce({self._sql.text(self._column(at))}, '')"
        return self._read(at, cell, f"coalesce({name}.n, {unseen})", faulty)

    def by_row(self, row: str, table: Floats) -> list[str]:
        keyed = self._keyed.get(row)
        if keyed is not None and keyed.scores is None and not table[-1].any():
            # The join that finds a level can bring its scores along.
            self._spend(len(keyed.rows) * table.shape[1])
            keyed.scores = table
            self._may_be_impossible |= bool(table.min() < IMPOSSIBLE)
            return [f"coalesce({keyed.name}.c{c}, 0)" for c in range(table.shape[1])]
        self._spend(table.size)
        return [_chosen(row, list(enumerate(map(self._logarithm, own.tolist())))) for own in table.T]

    def by_token(self, reading: Text, vocabulary: pl.Series, table: Floats) -> list[str]:
        sql, name, classes = self._sql, f"bayesdsl_{self._number}", table.shape[1]
        self._spend(len(vocabulary) + table.size)
        text = sql.text(self._column(0))
        blanks = dict.fromkeys(self._spelled(["", *self._markers(0)], self._spec.case_sensitive), 0)
        keys = keys_for(sql, self._column(0), blanks, Synonyms(), self._spec.case_sensitive)
        blank = f"IN ({', '.join(keys.rows)})"
        texts = f"SELECT DISTINCT {text} AS k FROM {self._source} AS t"
        if self._markers(0):
            texts += f" WHERE NOT {keys.cell} {blank}"
        scoring = text_tables(sql, self._factor.name, reading, name, texts, classes)
        # The empty word keeps the table from having no rows.
        words = chain(
            [("", np.zeros(classes))], ((vocabulary[at], table[at]) for at in vocabulary.arg_sort())
        )
        rows = (
            [sql.string(word), *map(self._logarithm, logs.tolist())]
            for word, logs in words
            if sql.can_hold(word)
        )
        self.tables += [_values(f"{name}_words", ["k", *(f"c{c}" for c in range(classes))], rows), *scoring]
        self.joins.append(f"LEFT JOIN {name} ON {name}.k = {text}\n")
        if self._factor.inputs[0].refuse_missing:
            self._read(0, keys.cell, "0", [f"{self._names(0)[0]} {blank}"])
        return [f"coalesce({name}.c{c}, 0)" for c in range(classes)]

    def _spend(self, constants: int) -> None:
        self._budget.spend(constants, self._factor)

    def _logarithm(self, value: float) -> str:
        self._may_be_impossible |= value < IMPOSSIBLE
        return self._sql.number(max(value, IMPOSSIBLE))

    def _column(self, at: int) -> str:
        return f"t.{identifier(self._factor.inputs[at].column)}"

    def _markers(self, at: int) -> tuple[str, ...]:
        return self._spec.data.missing + self._factor.inputs[at].markers

    def _names(self, at: int) -> tuple[str, str]:
        return f"a{self._number}_{at}", f"v{self._number}_{at}"

    def _read(self, at: int, cell: str, value: str, faulty: Sequence[str]) -> str:
        self.columns[at] = Column(f"{self._number}_{at}", self._column(at), cell, value, faulty)
        return self._names(at)[1]

    def _spelled(self, values: Sequence[str], case_sensitive: bool) -> Sequence[str]:
        """The keys that the database will make of these spellings."""
        if not self._sql.folds_unicode and not case_sensitive:
            return [key.translate(_ASCII_LOWER) for key in keys_of(values, True)]
        return keys_of(values, case_sensitive)

    def _among(self, value: str, keys: Sequence[str]) -> str:
        spelled = (self._sql.string(key) for key in dict.fromkeys(keys) if self._sql.can_hold(key))
        return f"{value} IN ({', '.join(spelled)})"

    def _keyed_table(self, keyed: _Keyed) -> str:
        scores = np.empty((max(keyed.rows.values()) + 1, 0)) if keyed.scores is None else keyed.scores
        rows = (
            [key, str(row), *map(self._logarithm, scores[row].tolist())] for key, row in keyed.rows.items()
        )
        return _values(keyed.name, ["k", "n", *(f"c{c}" for c in range(scores.shape[1]))], rows)


def _cases(cell: str, rows: Mapping[str, int], otherwise: object) -> str:
    return (
        f"CASE {cell} {' '.join(f'WHEN {key} THEN {row}' for key, row in rows.items())} ELSE {otherwise} END"
    )


def _as_spelled(levels: KnownLevels, exact: bool) -> dict[str, int]:
    """More keys for a database that folds only ASCII letters."""
    more = {}
    for spellings, own in (
        (levels.levels, range(len(levels.levels))),
        (tidy(levels.seen), levels.level),
        (levels.seen.str.strip_chars(), levels.level),
    ):
        for spelling, row in zip(spellings, own, strict=True):
            if row <= len(levels.keys):
                more[spelling if exact else spelling.translate(_ASCII_LOWER)] = int(row)
    return more


def _chosen(row: str, choices: Sequence[tuple[int, str]]) -> str:
    """The choice whose number is `row`."""
    if len(choices) <= _MOST_CASES:
        return f"CASE {row} {' '.join(f'WHEN {at} THEN {choice}' for at, choice in choices)} ELSE 0 END"
    lower, upper = choices[: len(choices) // 2], choices[len(choices) // 2 :]
    return f"CASE WHEN {row} < {upper[0][0]} THEN {_chosen(row, lower)} ELSE {_chosen(row, upper)} END"


def _values(name: str, columns: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ",\n  ".join(f"({', '.join(row)})" for row in rows)
    return f"{name}({', '.join(columns)}) AS (VALUES\n  {lines})"
