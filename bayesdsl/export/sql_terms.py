"""Each of the Plan's term shapes as SQL."""

from __future__ import annotations

import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesdsl import limits
from bayesdsl.arrays import Floats
from bayesdsl.export.dialects import Dialect, Sqlite, identifier
from bayesdsl.export.sql_text import text_tables
from bayesdsl.inputs.numbers import numeric_markers
from bayesdsl.inputs.readings import Flags, Text
from bayesdsl.inputs.spelling import FLAG_WORDS, USUAL_MARKERS, keys_of, tidy
from bayesdsl.spec.model import Spec
from bayesdsl.terms.plan import Factor
from bayesdsl.terms.term import FARTHEST, Edges, Lookup, Normal, Rate, Spellings, Tokens

# Stands for ln 0. No possible score comes near it, and many of them add up without overflowing.
IMPOSSIBLE = -1e290
# More levels than this are joined as a table.
_MOST_CASES = 32
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


@dataclass(frozen=True)
class Parts:
    """One feature's share of the query.

    `cell` cleans the column and is then called a<n>; `value` reads that and is called v<n>; `terms`
    has an expression for each class. A row for which `faulty` holds stops the query, as it would
    raise a DataError.
    """

    cell: str
    value: str
    terms: Sequence[str]
    faulty: Sequence[str] = ()
    tables: Sequence[str] = field(default=())
    join: str = ""


class Writer:
    """Writes one factor, the `at`-th, of a model whose rows are in `source`."""

    def __init__(self, sql: Dialect, spec: Spec, factor: Factor, at: int, source: str) -> None:
        self._sql, self._spec, self._factor, self._source = sql, spec, factor, source
        self._column, self._a, self._v = f"t.{identifier(factor.input.column)}", f"a{at}", f"v{at}"
        self._table = f"bayesdsl_{at}"

    def parts(self) -> Parts:
        term, reading = self._factor.term, self._factor.input.reading
        if isinstance(term, Tokens):
            assert isinstance(reading, Text)
            return self._tokens(term, reading)
        if isinstance(term, Normal):
            return self._numeric(self._normal(term) if term.informative else ())
        if isinstance(term, Rate):
            return self._numeric(
                [self._poisson(float(rate)) for rate in term.rate] if term.informative else ()
            )
        if isinstance(term.finder, Spellings):
            return self._levels(term, term.finder)
        if isinstance(term.finder, Edges):
            return self._bins(term, term.finder.edges.tolist())
        assert isinstance(reading, Flags)
        return (
            self._flags(term, reading) if reading.threshold is None else self._bins(term, [reading.threshold])
        )

    def _weighted(self, table: Floats) -> list[list[str]]:
        return [
            [self._sql.number(x) for x in row]
            for row in np.maximum(table * self._factor.weight, IMPOSSIBLE).tolist()
        ]

    def _spelled(self, values: Sequence[str], case_sensitive: bool) -> Sequence[str]:
        """The keys that the database will make of these spellings."""
        if isinstance(self._sql, Sqlite) and not case_sensitive:
            return [key.translate(_ASCII_LOWER) for key in keys_of(values, True)]
        return keys_of(values, case_sensitive)

    def _among(self, value: str, keys: Sequence[str]) -> str:
        return (
            f"{value} IN "
            f"({', '.join(self._sql.string(key) for key in dict.fromkeys(keys) if self._sql.can_hold(key))})"
        )

    def _blank(self, key: str) -> str:
        return self._among(key, self._spelled(["", *self._spec.data.missing], self._spec.case_sensitive))

    def _numeric(self, terms: Sequence[str]) -> Parts:
        sql, a, v = self._sql, self._a, self._v
        blank = self._among(a, [*USUAL_MARKERS, "-nan", *self._spelled(self._spec.data.missing, False)])
        value = sql.as_number(a)
        if markers := numeric_markers(self._spec.data.missing):
            finite = ", ".join(sql.number(marker) for marker in markers if math.isfinite(marker)) or "NULL"
            blank = f"({blank} OR coalesce({value} IN ({finite}), FALSE))"
        faulty = [
            f"{v} IS NULL" + f" AND NOT {blank}" * (not self._factor.input.refuse_missing),
            f"abs({v}) > {sql.number(limits.NUMBER)}",
        ]
        faulty += {"positive": [f"{v} <= 0"], "count": [f"{v} < 0", f"{v} <> floor({v})"]}.get(
            getattr(self._factor.input.reading, "domain", ""), []
        )
        guarded = [f"CASE WHEN {v} IS NULL THEN 0 ELSE {term} END" for term in terms]
        return Parts(
            sql.numeric_cell(self._column), f"CASE WHEN {blank} THEN NULL ELSE {value} END", guarded, faulty
        )

    def _normal(self, term: Normal) -> list[str]:
        sql, weight, narrowest = self._sql, self._factor.weight, int(term.variance.argmin())
        x = f"ln({sql.greatest([self._v, sql.number(5e-324)])})" if term.logarithmic else self._v
        if (reach := FARTHEST * math.sqrt(term.variance[narrowest])) < 4 * limits.NUMBER:
            centre = term.mean[narrowest]
            x = sql.least([sql.greatest([x, sql.number(centre - reach)]), sql.number(centre + reach)])
        terms = []
        for mean, variance in zip(term.mean.tolist(), term.variance.tolist(), strict=True):
            scale = math.sqrt(weight / 2) / math.sqrt(variance)
            # Below this distance the square would underflow, and could not change the sum.
            distance = sql.greatest(
                [f"abs({x} - {sql.number(mean)})", sql.number(1e-100 / max(scale, 1e-300))]
            )
            peak = -0.5 * weight * math.log(2 * math.pi * variance)
            terms.append(f"{sql.number(peak)} - power({distance} * {sql.number(scale)}, 2)")
        return terms

    def _poisson(self, rate: float) -> str:
        """Without the ln x! that every class shares."""
        number, weight = self._sql.number, self._factor.weight
        if not rate:
            return f"CASE WHEN {self._v} > 0 THEN {number(IMPOSSIBLE)} ELSE 0 END"
        return f"{self._v} * {number(weight * math.log(rate))} - {number(weight * rate)}"

    def _by_row(self, term: Lookup) -> list[str]:
        """Terms for a value that is a row of the table."""
        cases = [
            " ".join(f"WHEN {row} THEN {x}" for row, x in enumerate(column))
            for column in zip(*self._weighted(term.table[:-1]), strict=True)
        ]
        return [f"CASE {self._v} {case} ELSE 0 END" for case in cases]

    def _bins(self, term: Lookup, edges: Sequence[float]) -> Parts:
        terms = []
        for column in zip(*self._weighted(term.table[:-1]), strict=True):
            below = " ".join(
                f"WHEN {self._v} <= {self._sql.number(edge)} THEN {x}"
                for edge, x in zip(edges, column, strict=False)
            )
            terms.append(f"CASE WHEN {self._v} IS NULL THEN {column[-1]} {below} ELSE {column[-2]} END")
        return replace(self._numeric(()), terms=terms)

    def _flags(self, term: Lookup, reading: Flags) -> Parts:
        exact = self._spec.case_sensitive and reading.values is not None
        rows = {word: int(truth) for word, truth in FLAG_WORDS.items()}
        if reading.values is not None:
            rows = dict(zip(self._spelled(reading.values, exact), (0, 1), strict=True))
        rows |= dict.fromkeys(self._spelled(self._spec.data.missing, exact), term.missing_row)
        usual = f"CASE WHEN {self._among(f'lower({self._a})', USUAL_MARKERS)} THEN {term.missing_row} END"
        faulty = [
            f"{self._v} IS NULL",
            *[f"{self._v} = {term.missing_row}"] * self._factor.input.refuse_missing,
        ]
        return Parts(self._sql.key(self._column, exact), self._cases(rows, usual), self._by_row(term), faulty)

    def _cases(self, rows: Mapping[str, int], otherwise: object) -> str:
        cases = " ".join(
            f"WHEN {self._sql.string(key)} THEN {row}" for key, row in rows.items() if self._sql.can_hold(key)
        )
        return f"CASE {self._a} {cases} ELSE {otherwise} END"

    def _levels(self, term: Lookup, finder: Spellings) -> Parts:
        sql, exact, wanted = self._sql, self._spec.case_sensitive, self._factor.input
        rows = {key: row for row, key in enumerate(finder.keys)}
        if isinstance(sql, Sqlite):
            # It stores booleans as 1 and 0, and can neither compose characters nor fold other alphabets.
            rows |= {
                digit: rows[word]
                for digit, word in (("0", "false"), ("1", "true"))
                if word in rows and set(rows) <= {"false", "true"}
            }
            for spellings, levels in (
                (term.levels, range(len(term.levels))),
                (tidy(finder.seen), finder.level),
                (finder.seen.str.strip_chars(), finder.level),
            ):
                rows |= {
                    s if exact else s.translate(_ASCII_LOWER): int(row)
                    for s, row in zip(spellings, levels, strict=True)
                }
        rows |= dict.fromkeys(self._spelled(["", *self._spec.data.missing], exact), term.missing_row)
        refused = [term.missing_row] * wanted.refuse_missing + [term.unseen_row] * wanted.refuse_unseen
        key, faulty = sql.key(self._column, exact), [f"{self._v} = {row}" for row in refused]
        if len(rows) <= _MOST_CASES:
            return Parts(key, self._cases(rows, term.unseen_row), self._by_row(term), faulty)
        scores = self._weighted(term.table)
        table = self._values(self._table, {key: [*scores[row], str(row)] for key, row in rows.items()}, ["n"])
        return replace(
            self._joined(key, key, [table]),
            value=f"coalesce({self._table}.n, {term.unseen_row})",
            faulty=faulty,
        )

    def _tokens(self, term: Tokens, reading: Text) -> Parts:
        sql, text = self._sql, f"CAST({self._column} AS TEXT)"
        key = sql.key(self._column, self._spec.case_sensitive)
        texts = (
            f"SELECT DISTINCT {text} AS k FROM {self._source} AS t"
            + f" WHERE NOT {self._blank(key)}" * bool(self._spec.data.missing)
        )
        tables = text_tables(sql, self._factor.name, reading, self._table, texts, term.table.shape[1])
        words = {"": [sql.number(0)] * term.table.shape[1]} | dict(
            sorted(zip(term.vocabulary, self._weighted(term.table), strict=True))
        )
        parts = self._joined(text, "''", [self._values(f"{self._table}_words", words), *tables])
        return (
            replace(parts, cell=key, faulty=[self._blank(self._a)])
            if self._factor.input.refuse_missing
            else parts
        )

    def _values(self, name: str, rows: Mapping[str, Sequence[str]], more: Sequence[str] = ()) -> str:
        columns = ["k", *(f"c{c}" for c in range(len(next(iter(rows.values()))) - len(more))), *more]
        lines = (
            f"({self._sql.string(key)}, {', '.join(row)})"
            for key, row in rows.items()
            if self._sql.can_hold(key)
        )
        return f"{name}({', '.join(columns)}) AS (VALUES\n  " + ",\n  ".join(lines) + ")"

    def _joined(self, key: str, cell: str, tables: Sequence[str]) -> Parts:
        term = self._factor.term
        assert isinstance(term, Lookup | Tokens)
        terms = [f"coalesce({self._table}.c{c}, 0)" for c in range(term.table.shape[1])]
        return Parts(cell, "0", terms, (), tables, f"LEFT JOIN {self._table} ON {self._table}.k = {key}\n")
