"""How a query reads a column, the table's or a derived one, as numbers, flags or levels.

The query cannot know a column's type, so it asks, but only about types whose values could be one of the
levels. No two engines spell a float alike, so some values are found by what they are instead. Such a key
begins with a space, which no trimmed text does.

A cell that would raise a DataError in Python stops the query.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.columns.base import Input
from bayesdsl.columns.cell_formats import FormatField, ObservedFormat, find_formats, quantities_in
from bayesdsl.columns.levels import FALSE, NO_FLAG, TRUE
from bayesdsl.columns.numbers import LAST_INSTANT, numeric_markers
from bayesdsl.columns.spelling import FLAG_WORDS, USUAL_MARKERS, as_text, keys_of, strings
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.distributions.synonyms import FRACTIONAL, TIME, Synonyms, moment_of
from bayesdsl.export.derived import DerivedTranslator
from bayesdsl.export.dialects.base import MOST_CASES, Dialect, identifier
from bayesdsl.export.query import Query
from bayesdsl.spec.definition import Spec

# Anything that some engine or setting might write for a number, or for a date or time.
_NUMERIC = re.compile(r"^-?([0-9.]+(e[+-][0-9]+)?|inf|infinity)$", re.IGNORECASE)
_TEMPORAL = re.compile(r"[0-9][-/.:][0-9]+[-/.:][0-9]|^-?[0-9]+ days?$")
_DURATION = re.compile(r"^(-?)p(?=.)(?:([0-9]+)d)?(?:t(?:([0-9]+)h)?(?:([0-9]+)m)?(?:([0-9]+\.?[0-9]*)s)?)?$")
_UNIT_SECONDS = (86_400, 3_600, 60, 1)


class Keys(NamedTuple):
    """`cell` gives a cell's key, and `rows` has the row for each key's literal."""

    cell: str
    rows: dict[str, int]


def keys_for(
    sql: Dialect, column: str, rows: Mapping[str, int], synonyms: Synonyms, case_sensitive: bool
) -> Keys:
    """`rows` has the row of each spelling, markers of missing values included."""
    rows = {**synonyms.truths, **rows}
    moments = {f" moment {moment}": row for moment, row in synonyms.moments.items()}
    texts = {**rows, **moments, **_durations(rows)}
    literals = {sql.string(key): row for key, row in texts.items() if sql.can_hold(key)}
    doubles, reals = (_floats(rows, synonyms, dtype) for dtype in (pl.Float64(), pl.Float32()))
    # A long decimal may round to a whole double, which no float's key would be.
    doubles = {**synonyms.numbers, **doubles}
    for kind, floats in (("real", reals), ("double", doubles)):
        literals |= {sql.float_literal(kind, value): row for value, row in floats.items()}

    text, numeric = sql.text(column), any(map(_NUMERIC.match, rows))
    if any(map(_TEMPORAL.search, rows)):
        text = sql.temporal_text(column)
    if numeric:
        text = sql.decimal_text(column, text)
    apart = [key for key, row in rows.items() if _means_another(key, row, synonyms, doubles)]
    key = _by_meaning(sql, column, sql.key(text, case_sensitive, rows), synonyms, apart)

    typed = {sql.is_nan(column): "''"}
    if numeric:
        typed[sql.is_float(column)] = sql.float_key(column, fractions=bool(doubles or reals))
    if sql.has_types and any(_DURATION.match(key.lower()) or _TEMPORAL.search(key) for key in rows):
        typed[sql.is_interval(column)] = f"coalesce(' duration ' || {sql.microseconds(column)}, '')"
    typed.pop(sql.never, None)
    return Keys(sql.binary(_first_of(typed, key)), literals)


def rows_of_numbers(rows: Mapping[str, int], synonyms: Synonyms) -> dict[float, int]:
    """The row that Python finds for each double that has one, given the row of each spelling."""
    rows = {**synonyms.truths, **rows}
    near = strings(rows).cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    near = pl.concat([near, pl.Series(list(synonyms.numbers), dtype=pl.Float64)])
    found = {}
    for value, key in zip(near, as_text(near), strict=True):
        if (row := rows.get(key, synonyms.row(key, numeric=True))) is not None:
            found[value] = row
    return found


def _first_of(branches: Mapping[str, str], otherwise: str) -> str:
    cases = [f"WHEN {test} THEN {result}" for test, result in branches.items()]
    return f"CASE {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise


def _by_meaning(sql: Dialect, column: str, key: str, synonyms: Synonyms, apart: Sequence[str]) -> str:
    """The key of what a timestamp, time or decimal means, unless its spelling is kept `apart`."""
    branches = {}
    if synonyms.moments:
        branches[sql.is_moment("c")] = f"' moment ' || {sql.moment('c')}"
    if synonyms.times:
        branches[sql.is_time("c")] = "substr(c, 1, 8)"
    if synonyms.numbers and sql.has_types:
        fractional = f"{sql.is_decimal(column)} AND {sql.matches('c', FRACTIONAL)}"
        branches[fractional] = f"' double ' || {sql.digits('CAST(c AS DOUBLE PRECISION)')}"
    if not branches:
        return key
    if apart:
        branches = {f"c IN ({', '.join(map(sql.string, apart))})": "c"} | branches
    return sql.let("c", key, _first_of(branches, "c"))


def _means_another(key: str, row: int, synonyms: Synonyms, doubles: Mapping[float, int]) -> bool:
    if re.match(FRACTIONAL, key):
        return doubles.get(float(key)) != row
    return bool(re.match(TIME, key) or moment_of(key)) and synonyms.row(key, numeric=False) != row


def _floats(rows: Mapping[str, int], synonyms: Synonyms, dtype: pl.DataType) -> dict[float, int]:
    """The row that Python finds for each float that is near a level and is not spelled as an integer."""
    near = pl.Series([float(key) for key in rows if re.match(FRACTIONAL, key)], dtype=pl.Float64).cast(dtype)
    found = {}
    for value, key in zip(near, as_text(near), strict=True):
        row = rows.get(key, synonyms.row(key, numeric=True))
        if row is not None and re.match(FRACTIONAL, key):
            found[value] = row
    return found


def _durations(rows: Mapping[str, int]) -> dict[str, int]:
    keys = {}
    for key, row in rows.items():
        if found := _DURATION.match(key.lower()):
            sign, *amounts = found.groups()
            microseconds = _seconds(amounts) * (-1_000_000 if sign else 1_000_000)
            # Text such as PT60M is no spelling that a duration has.
            if abs(microseconds) < 2**63:
                (own,) = as_text(pl.Series([int(microseconds)]).cast(pl.Duration("us")))
                if key in (own, own.lower()):
                    keys[f" duration {int(microseconds)}"] = row
    return keys


def _seconds(amounts: Iterable[str | None]) -> Decimal:
    return sum((Decimal(n or 0) * unit for n, unit in zip(amounts, _UNIT_SECONDS, strict=True)), Decimal(0))


def column_of(wanted: Input) -> str:
    return f"t.{identifier(wanted.column)}"


class Columns:
    """Each method gives the name of a value. Features that read a column alike get the same name."""

    def __init__(self, query: Query, spec: Spec, formats: frozenset[ObservedFormat]) -> None:
        self._query, self._spec, self._sql, self._named = query, spec, query.sql, query.steps.named
        self._formats = formats
        self._joined: dict[tuple[object, ...], str] = {}

    def number(self, wanted: Input) -> str:
        sql = self._sql
        if wanted.derivation is None:
            cell = self._numeric_cell(wanted)
            typed, spelled = self._of_trained_quantity(
                wanted, sql.typed_number(column_of(wanted)), sql.as_number(cell)
            )
            missing = [sql.is_marker(cell, [*USUAL_MARKERS, "-nan"])]
            if declared := keys_of(self.markers(wanted), False):
                key = cell if "".join(declared).isascii() else self._named(sql.key(cell, False, declared))
                missing.append(self._among(key, declared))
                spelled = f"CASE WHEN {missing[-1]} THEN NULL ELSE {spelled} END"
            x = self._named(f"coalesce({self._named(typed)}, {spelled})")
            faulty = [f"{x} IS NULL AND NOT ({' OR '.join(missing)})"]
            if "," in {
                self._spec.data.decimal,
                *find_formats(self._formats, wanted.column, FormatField.DECIMAL),
            }:
                faulty.append(f"{x} IS NOT NULL AND {self._may_group_thousands(wanted)}")
            shown = f"coalesce(nullif({cell}, ''), CAST({x} AS TEXT), '')"
        else:
            x, faulty = self._derived(wanted), []
            shown = _as_text(x)
        if markers := [marker for marker in numeric_markers(self.markers(wanted)) if not math.isnan(marker)]:
            x = f"CASE WHEN {self._is_marked(wanted, x, markers)} THEN NULL ELSE {x} END"
        if wanted.refuse_missing:
            faulty.append(f"{x} IS NULL")
        outside = {
            "positive": [f"{x} <= 0"],
            "amount": [f"{x} < 0"],
            "count": [f"{x} < 0", f"{x} <> floor({x})"],
        }
        faulty += [f"abs({x}) > {sql.exactly(limits.NUMBER)}", *outside.get(wanted.accepts.domain, [])]
        return self._checked(wanted, faulty, shown, x)

    def _of_trained_quantity(self, wanted: Input, typed: str, spelled: str) -> tuple[str, str]:
        """Keep a cell's typed and spelled number only if it is a date, a time or plain, as in training."""
        allowed = quantities_in(self._formats).get(wanted.column)
        if not allowed or wanted.accepts.domain == "time":
            return typed, spelled
        sql, column, cell = self._sql, column_of(wanted), self._numeric_cell(wanted)

        def is_allowed(is_date: str, is_time: str) -> str:
            quantity = f"CASE WHEN {is_date} THEN 'dates' WHEN {is_time} THEN 'times' ELSE 'numbers' END"
            return self._among(quantity, sorted(allowed))

        # Text has the type of neither a date nor a time, and is judged by its spelling instead.
        present = f"{column if 'numbers' in allowed else typed} IS NOT NULL"
        other = f"NOT {is_allowed(sql.is_dated(column), sql.is_interval(column))} AND {present}"
        stop = sql.failure(f"bayesdsl: {wanted.column!r} cannot take the value ", sql.text(column))
        return (
            f"CASE WHEN {other} THEN {stop} ELSE {typed} END",
            f"CASE WHEN {is_allowed(sql.spells_date(cell), sql.spells_time(cell))} THEN {spelled} END",
        )

    def _is_marked(self, wanted: Input, x: str, markers: Sequence[float]) -> str:
        """Return whether a number is a marker or, in a column of 32-bit floats, the nearest to one."""
        marked = f"{x} IN ({', '.join(map(self._sql.exactly, markers))})"
        with np.errstate(over="ignore"):
            nearest = np.array(markers, np.float32)
        rounded = [near for near in nearest.tolist() if math.isfinite(near) and near not in markers]
        if not rounded or wanted.derivation is not None:
            return marked
        real = self._named(self._sql.is_real(column_of(wanted)))
        return f"{marked} OR {real} AND {x} IN ({', '.join(map(self._sql.exactly, rounded))})"

    def _may_group_thousands(self, wanted: Input) -> str:
        """Return whether a cell is text such as 2.500, whose meaning depends on the rest of its column."""
        sql, column = self._sql, column_of(wanted)
        typed = self._named(f"{sql.is_float(column)} OR {sql.is_decimal(column)}")
        digits = f"ltrim({self._numeric_cell(wanted)}, '+-')"
        shaped = " OR ".join(f"{digits} LIKE '{'_' * size}.___'" for size in (1, 2, 3))
        return f"NOT {typed} AND ({shaped}) AND substr({digits}, 1, 1) <> '0'"

    def seconds(self, wanted: Input, *, dated: bool) -> str:
        """The whole seconds of a date or timestamp or, unless it must be `dated`, of a time of day."""
        sql, column, cell, x = self._sql, column_of(wanted), self._numeric_cell(wanted), self.number(wanted)
        fits = [self._named(sql.is_dated(column)), sql.spells_date(cell)]
        if not dated:
            fits.append(f"{sql.spells_time(cell)} AND NOT {self._named(sql.is_interval(column))}")
        shown = f"coalesce(nullif({cell}, ''), CAST({x} AS TEXT))"
        rounded_up = f"{x} = floor({x}) AND {cell} <> replace({cell}, '{LAST_INSTANT}', '')"
        whole = f"CASE WHEN {rounded_up} THEN {x} - 1 ELSE floor({x}) END"
        return self._checked(wanted, [f"{x} IS NOT NULL AND NOT ({' OR '.join(fits)})"], shown, whole)

    def length(self, wanted: Input) -> str:
        blanks = self.blanks(wanted)
        return self._named(
            f"CASE WHEN {blanks.cell} IN ({', '.join(blanks.rows)}) THEN NULL "
            f"ELSE CAST(length({self._sql.trimmed(self.text(wanted))}) AS DOUBLE PRECISION) END"
        )

    def text(self, wanted: Input) -> str:
        """Return an expression, and not a name, for the characters that Python sees in a table's cell."""
        sql, column = self._sql, column_of(wanted)
        self.refuse(wanted, f"{sql.has_other_spelling(column)} OR {sql.is_cut_short(column)}")
        return sql.as_text(column)

    def flag(self, wanted: Input, values: tuple[str, str] | None) -> str:
        exact = self._spec.case_sensitive and values is not None
        rows = {word: TRUE if truth else FALSE for word, truth in FLAG_WORDS.items()}
        if values is not None:
            rows = dict(zip(keys_of(values, exact), (FALSE, TRUE), strict=True))
        synonyms = Synonyms()
        if values is not None and not self._sql.has_types and wanted.derivation is None:
            # The values are in the order of their rows, FALSE and TRUE.
            synonyms = Synonyms.of(strings(rows))
        rows |= dict.fromkeys(keys_of(self.markers(wanted), exact), NO_FLAG)
        if wanted.derivation is None:
            keys = keys_for(self._sql, column_of(wanted), rows, synonyms, exact)
            cell = self._named(keys.cell)
            usual = f"CASE WHEN {self._among(self._sql.lower_ascii(cell), USUAL_MARKERS)} THEN {NO_FLAG} END"
            row = self._named(_cases(cell, keys.rows, usual))
        else:
            row, cell = self._derived_row(wanted, rows_of_numbers(rows, synonyms), NO_FLAG, "NULL")
        faulty = [f"{row} IS NULL"]
        if wanted.refuse_missing:
            faulty.append(f"{row} = {NO_FLAG}")
        return self._checked(wanted, faulty, cell, row)

    def level(self, wanted: Input, levels: KnownLevels) -> str:
        exact, missing, unseen = self._spec.case_sensitive, len(levels.keys), len(levels.keys) + 1
        rows = self._level_rows(wanted, levels)
        if wanted.derivation is None:
            keys = keys_for(self._sql, column_of(wanted), rows, levels.synonyms, exact)
            if len(rows) <= MOST_CASES:
                cell = self._named(keys.cell)
                row = self._named(_cases(cell, keys.rows, unseen))
            else:
                # The join finds the level, so the cell is needed only for a message.
                cell = self._named(f"coalesce({self._sql.text(column_of(wanted))}, '')")
                row = self._named(f"coalesce({self._table_of(keys)}.n, {unseen})")
        else:
            row, cell = self._derived_row(wanted, rows_of_numbers(rows, levels.synonyms), missing, unseen)
        refused = {missing: wanted.refuse_missing, unseen: wanted.refuse_unseen}
        return self._checked(wanted, [f"{row} = {at}" for at, refuse in refused.items() if refuse], cell, row)

    def element_keys(self, wanted: Input, levels: KnownLevels, element: str) -> Keys:
        """The key of an element of a list, and the row of each key."""
        rows = self._level_rows(wanted, levels)
        return keys_for(self._sql, element, rows, levels.synonyms, self._spec.case_sensitive)

    def blanks(self, wanted: Input) -> Keys:
        """The key of a table's cell, and the keys that mean that it is missing."""
        rows = dict.fromkeys(keys_of(["", *self.markers(wanted)], self._spec.case_sensitive), 0)
        return keys_for(self._sql, column_of(wanted), rows, Synonyms(), self._spec.case_sensitive)

    def refuse_blank(self, wanted: Input) -> None:
        blanks = self.blanks(wanted)
        cell = self._named(blanks.cell)
        self._checked(wanted, [f"{cell} IN ({', '.join(blanks.rows)})"], cell, "0")

    def refuse(self, wanted: Input, condition: str) -> None:
        """Stop the query on a row of the table for which a condition holds."""
        cell = self._named(f"coalesce({self._sql.text(column_of(wanted))}, '')")
        self._checked(wanted, [self._named(condition)], cell, "0")

    def markers(self, wanted: Input) -> tuple[str, ...]:
        return self._spec.data.missing + wanted.markers

    def _level_rows(self, wanted: Input, levels: KnownLevels) -> dict[str, int]:
        """The row after the last level's is for missing values."""
        exact = self._spec.case_sensitive
        rows = {key: row for row, key in enumerate(levels.keys)}
        return rows | dict.fromkeys(keys_of(["", *self.markers(wanted)], exact), len(levels.keys))

    def _numeric_cell(self, wanted: Input) -> str:
        return self._named(self._sql.numeric_cell(column_of(wanted)))

    def _checked(self, wanted: Input, faulty: Sequence[str], cell: str, value: str) -> str:
        return self._query.unless(faulty, f"{wanted.column!r} cannot take the value ", cell, value)

    def _derived(self, wanted: Input) -> str:
        assert wanted.derivation is not None
        x = DerivedTranslator(self._query, self, wanted.column).translate(wanted.derivation)
        return self._named(self._sql.without_nan(x))

    def _derived_row(
        self, wanted: Input, rows: Mapping[float, int], missing: int, otherwise: int | str
    ) -> tuple[str, str]:
        """The row of a derived number, and that number as text."""
        x = self._derived(wanted)
        found = _searched(x, [(self._sql.exactly(value), rows[value]) for value in sorted(rows)])
        row = f"CASE WHEN {x} IS NULL THEN {missing} ELSE coalesce({found}, {otherwise}) END"
        return self._named(row), _as_text(x)

    def _table_of(self, keys: Keys) -> str:
        """A table that is joined to each row, and has the row `n` of its key."""
        content = (keys.cell, *keys.rows.items())
        if content not in self._joined:
            name = self._query.table(["k", "n"], ([key, str(row)] for key, row in keys.rows.items()))
            self._query.joins.append(f"LEFT JOIN {name} ON {name}.k = {keys.cell}\n")
            self._joined[content] = name
        return self._joined[content]

    def _among(self, value: str, keys: Sequence[str]) -> str:
        spelled = (self._sql.string(key) for key in dict.fromkeys(keys) if self._sql.can_hold(key))
        return f"{value} IN ({', '.join(spelled)})"


def _as_text(number: str) -> str:
    return f"coalesce(CAST({number} AS TEXT), '')"


def _cases(cell: str, rows: Mapping[str, int], otherwise: object) -> str:
    return (
        f"CASE {cell} {' '.join(f'WHEN {key} THEN {row}' for key, row in rows.items())} ELSE {otherwise} END"
    )


def _searched(x: str, rows: Sequence[tuple[str, int]]) -> str:
    """The row of the number that equals `x`, or NULL. The numbers ascend."""
    if not rows:
        return "CAST(NULL AS INTEGER)"
    if len(rows) <= MOST_CASES:
        return _cases(x, dict(rows), "NULL")
    size = max(MOST_CASES, math.ceil(len(rows) / MOST_CASES))
    runs = (rows[at : at + size] for at in range(0, len(rows), size))
    return f"CASE {' '.join(f'WHEN {x} <= {run[-1][0]} THEN {_searched(x, run)}' for run in runs)} END"
