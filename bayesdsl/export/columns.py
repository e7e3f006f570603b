"""Reading a column, the table's or a derived one, as numbers, flags, levels or text.

To find a cell's level, the query turns the cell into a key, which is normally its trimmed, normalised and
perhaps lower-cased text. It then looks up the key's row in the feature's table of likelihoods.

The query cannot know a column's type, so it tests the type as it runs, but only for types whose values could
be one of the levels. No two databases spell a float alike, so floats, timestamps and durations may get a key
that is made from their value instead. Such a key begins with a space, which no trimmed text does.

A cell that would raise a DataError in Python stops the query.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.columns.base import ColumnInput
from bayesdsl.columns.cell_formats import FormatField, ObservedFormat, find_formats, find_quantities
from bayesdsl.columns.expressions import Node
from bayesdsl.columns.levels import FALSE, MISSING_FLAG, TRUE
from bayesdsl.columns.number_parser import find_numeric_markers
from bayesdsl.columns.numbers import END_OF_SECOND_FRACTION
from bayesdsl.columns.related import Aggregate
from bayesdsl.columns.spelling import (
    DEFAULT_MISSING_MARKERS,
    FLAG_WORDS,
    as_text,
    to_spelling_keys,
    to_string_series,
)
from bayesdsl.distributions.levels import KnownLevels
from bayesdsl.distributions.synonyms import (
    BOOLEAN_SYNONYMS,
    FRACTION_PATTERN,
    TIME_OF_DAY_PATTERN,
    Synonyms,
    canonicalize_timestamp,
)
from bayesdsl.export.derived import DerivedTranslator
from bayesdsl.export.dialects.base import MAX_CASES, Dialect
from bayesdsl.export.query import Query
from bayesdsl.spec.definition import Spec

# Anything that some engine or setting might write for a number, or for a date or time.
_NUMERIC = re.compile(r"^-?([0-9.]+(e[+-][0-9]+)?|inf|infinity)$", re.IGNORECASE)
_TEMPORAL = re.compile(r"[0-9][-/.:][0-9]+[-/.:][0-9]|^-?[0-9]+ days?$")
# An ISO 8601 duration in lower case. The groups are its sign, days, hours, minutes and seconds.
_DURATION = re.compile(r"^(-?)p(?=.)(?:([0-9]+)d)?(?:t(?:([0-9]+)h)?(?:([0-9]+)m)?(?:([0-9]+\.?[0-9]*)s)?)?$")
_UNIT_SECONDS = (86_400, 3_600, 60, 1)


class KeyLookup(NamedTuple):
    """The SQL that gives a cell's key, and the row of the likelihood table for each key's literal."""

    cell_key: str
    rows: dict[str, int]


class ColumnReader:
    """Writes the SQL that reads and checks the cells of a row.

    Most methods return the name of a value, and features that read a column alike get the same name.
    `formats` has the formats of numbers and dates that training saw. `table` is the name of the related table
    that has the cells, if it is not the main one.
    """

    def __init__(
        self, query: Query, spec: Spec, formats: frozenset[ObservedFormat], table: str | None = None
    ) -> None:
        self._query, self._spec, self._sql, self._define = query, spec, query.sql, query.steps.define
        self._formats, self._qualifier = formats, f"{table}." if table else ""
        self._level_tables: dict[tuple[object, ...], str] = {}

    def read_number(self, source: ColumnInput) -> str:
        """Return the name of a cell's number, which is NULL where the cell is missing.

        The query stops on a cell that is unreadable, ambiguous, too large or outside the input's domain, and
        on a missing one if the input refuses those.
        """
        sql = self._sql
        if _has_cells(source):
            cell = self._read_numeric_text(source)
            typed, spelled = self._require_trained_quantity(
                source, sql.read_typed_number(self._locate(source)), sql.parse_number(cell)
            )
            missing = [sql.is_marker(cell, [*DEFAULT_MISSING_MARKERS, "-nan"])]
            if declared := to_spelling_keys(self.get_markers(source), False):
                key = (
                    cell if "".join(declared).isascii() else self._define(sql.make_key(cell, False, declared))
                )
                missing.append(self._is_among(key, declared))
                spelled = f"CASE WHEN {missing[-1]} THEN NULL ELSE {spelled} END"
            x = self._define(f"coalesce({self._define(typed)}, {spelled})")
            faults = [f"{x} IS NULL AND NOT ({' OR '.join(missing)})"]
            if "," in {
                self._spec.data.decimal,
                *find_formats(self._formats, source.column, FormatField.DECIMAL),
            }:
                faults.append(f"{x} IS NOT NULL AND {self._may_group_thousands(source)}")
            shown = f"coalesce(nullif({cell}, ''), CAST({x} AS TEXT), '')"
        else:
            x, faults = self._compute_derived(source), []
            shown = _format_number(x)
        if markers := [
            marker for marker in find_numeric_markers(self.get_markers(source)) if not math.isnan(marker)
        ]:
            x = f"CASE WHEN {self._is_marked(source, x, markers)} THEN NULL ELSE {x} END"
        if source.refuse_missing:
            faults.append(f"{x} IS NULL")
        outside_domain = {
            "positive": [f"{x} <= 0"],
            "amount": [f"{x} < 0"],
            "count": [f"{x} < 0", f"{x} <> floor({x})"],
        }
        faults += [
            f"abs({x}) > {sql.exact_number(limits.NUMBER)}",
            *outside_domain.get(source.accepts.domain, []),
        ]
        return self._check(source, faults, shown, x)

    def _require_trained_quantity(self, source: ColumnInput, typed: str, spelled: str) -> tuple[str, str]:
        """Restrict a cell's number to the quantities that training saw: dates, times or plain numbers.

        `typed` is the number that the cell holds by its type, and `spelled` the one that its text spells.
        Both are returned with a guard. For another quantity, the first stops the query and the second is
        NULL.
        """
        allowed = find_quantities(self._formats).get(source.column)
        if not allowed or source.accepts.domain == "time":
            return typed, spelled
        sql, column, cell = self._sql, self._locate(source), self._read_numeric_text(source)

        def is_allowed(is_date: str, is_time: str) -> str:
            quantity = f"CASE WHEN {is_date} THEN 'dates' WHEN {is_time} THEN 'times' ELSE 'numbers' END"
            return self._is_among(quantity, sorted(allowed))

        # Text has the type of neither a date nor a time, and is judged by its spelling instead.
        present = f"{column if 'numbers' in allowed else typed} IS NOT NULL"
        is_refused = f"NOT {is_allowed(sql.is_dated(column), sql.is_interval(column))} AND {present}"
        stop = sql.fail(f"bayesdsl: {self._word_refusal(source)}", sql.cast_text(column))
        return (
            f"CASE WHEN {is_refused} THEN {stop} ELSE {typed} END",
            f"CASE WHEN {is_allowed(sql.spells_date(cell), sql.spells_time(cell))} THEN {spelled} END",
        )

    def _is_marked(self, source: ColumnInput, x: str, markers: Sequence[float]) -> str:
        """Return whether a number is a marker or, in a column of 32-bit floats, the nearest to one."""
        marked = f"{x} IN ({', '.join(map(self._sql.exact_number, markers))})"
        with np.errstate(over="ignore"):
            nearest = np.array(markers, np.float32)
        rounded = [near for near in nearest.tolist() if math.isfinite(near) and near not in markers]
        if not rounded or source.derivation is not None:
            return marked
        real = self._define(self._sql.is_real(self._locate(source)))
        return f"{marked} OR {real} AND {x} IN ({', '.join(map(self._sql.exact_number, rounded))})"

    def _may_group_thousands(self, source: ColumnInput) -> str:
        """Return whether a cell is text such as 2.500, whose meaning depends on the rest of its column."""
        sql, column = self._sql, self._locate(source)
        typed = self._define(f"{sql.is_float(column)} OR {sql.is_decimal(column)}")
        digits = f"ltrim({self._read_numeric_text(source)}, '+-')"
        shaped = " OR ".join(f"{digits} LIKE '{'_' * size}.___'" for size in (1, 2, 3))
        return f"NOT {typed} AND ({shaped}) AND substr({digits}, 1, 1) <> '0'"

    def read_seconds(self, source: ColumnInput, *, dated: bool) -> str:
        """Return the name of the whole seconds of a date or timestamp, counted from 1970.

        Unless the cell must be `dated`, it may also be a time of day, which is counted from midnight.
        """
        return self._define(f"floor({self._read_time(source, dated=dated)})")

    def read_microseconds(self, source: ColumnInput) -> str:
        """Return the name of the whole microseconds of a date or timestamp, counted from 1970."""
        x = self._define(f"{self._read_time(source, dated=True)} * {self._sql.number(1e6)}")
        truncated = self._define(self._sql.truncate_nanoseconds(self._locate(source)))
        # Databases disagree on how to round a half, which Python rounds to even.
        rounds_up = f"{x} - floor({x}) > 0.5 OR {x} - 2 * floor({x} / 2) = 1.5"
        return self._define(f"coalesce({truncated}, floor({x}) + CASE WHEN {rounds_up} THEN 1 ELSE 0 END)")

    def _read_time(self, source: ColumnInput, *, dated: bool) -> str:
        """Return the name of a time's seconds, with their fraction. A plain number stops the query."""
        sql, column, cell, x = (
            self._sql,
            self._locate(source),
            self._read_numeric_text(source),
            self.read_number(source),
        )
        acceptable = [self._define(sql.is_dated(column)), sql.spells_date(cell)]
        if not dated:
            acceptable.append(f"{sql.spells_time(cell)} AND NOT {self._define(sql.is_interval(column))}")
        shown = f"coalesce(nullif({cell}, ''), CAST({x} AS TEXT))"
        rounded_up = f"{x} = floor({x}) AND {cell} <> replace({cell}, '{END_OF_SECOND_FRACTION}', '')"
        seconds = f"CASE WHEN {rounded_up} THEN {x} - 1 ELSE {x} END"
        return self._check(source, [f"{x} IS NOT NULL AND NOT ({' OR '.join(acceptable)})"], shown, seconds)

    def read_length(self, source: ColumnInput) -> str:
        """Return the name of the number of characters in a trimmed cell, which is NULL if it is missing."""
        blanks = self.build_blank_lookup(source)
        return self._define(
            f"CASE WHEN {blanks.cell_key} IN ({', '.join(blanks.rows)}) THEN NULL "
            f"ELSE CAST(length({self._sql.trim(self.read_text(source))}) AS DOUBLE PRECISION) END"
        )

    def read_text(self, source: ColumnInput) -> str:
        """Return an expression, and not a name, for the characters that Python sees in a table's cell."""
        sql, column = self._sql, self._locate(source)
        self.refuse(source, f"{sql.has_other_spelling(column)} OR {sql.is_cut_short(column)}")
        return sql.spell_as_python(column)

    def read_spelling(self, source: ColumnInput, *, exact: bool) -> str:
        """Return an expression for a cell's untrimmed text, which is NULL for a marker of a missing value.

        Unless it must be `exact`, a float may be spelled otherwise than in Python, but keeps its value.
        """
        sql, column = self._sql, self._locate(source)
        if exact:
            text = self.read_text(source)
        else:
            self.refuse(source, f"{sql.is_interval(column)} AND {column} IS NOT NULL")
            text = sql.spell_by_value(column)
        text = f"CASE WHEN {sql.is_integer(column)} THEN {sql.cast_text(column)} ELSE {text} END"
        if not self.get_markers(source):
            return text
        blanks = self.build_blank_lookup(source)
        return f"CASE WHEN {blanks.cell_key} IN ({', '.join(blanks.rows)}) THEN NULL ELSE {text} END"

    def read_join_key(self, source: ColumnInput) -> str:
        """Return an expression for the text by which a cell joins two tables, or '' if it is missing."""
        sql, text = self._sql, self.read_spelling(source, exact=True)
        return sql.collate_binary(
            f"CASE WHEN {sql.is_integer(self._locate(source))} THEN coalesce({text}, '') "
            f"ELSE {sql.make_key(text, True, None)} END"
        )

    def read_membership(self, source: ColumnInput, keys: Sequence[str]) -> str:
        """Return the name of 1 where a cell has one of these keys, 0 where it has another, or else NULL."""
        sql, column, case_sensitive = self._sql, self._locate(source), self._spec.case_sensitive
        rows = dict.fromkeys(keys, TRUE)
        rows |= dict.fromkeys(to_spelling_keys(["", *self.get_markers(source)], case_sensitive), MISSING_FLAG)
        digits = [BOOLEAN_SYNONYMS[word] for word in ("false", "true") if word in keys]
        if not sql.has_types and (digits := [digit for digit in digits if digit not in rows]):
            # The integer may stand for a boolean, which has that key, or for a number, which has not.
            self.refuse(source, f"{sql.is_integer(column)} AND {column} IN ({', '.join(digits)})")
        lookup = _build_key_lookup(sql, column, rows, Synonyms(), case_sensitive)
        row = _write_case_lookup(self._define(lookup.cell_key), lookup.rows, FALSE)
        return self._define(f"CAST(nullif({row}, {MISSING_FLAG}) AS DOUBLE PRECISION)")

    def read_flag(self, source: ColumnInput, values: tuple[str, str] | None) -> str:
        """Return the name of a flag's row: `FALSE`, `TRUE` or `MISSING_FLAG`. Any other stops the query.

        `values` has the spellings of false and true, or is None for the usual words.
        """
        case_sensitive = self._spec.case_sensitive and values is not None
        rows = {word: TRUE if truth else FALSE for word, truth in FLAG_WORDS.items()}
        if values is not None:
            rows = dict(zip(to_spelling_keys(values, case_sensitive), (FALSE, TRUE), strict=True))
        synonyms = Synonyms()
        if values is not None and not self._sql.has_types and _has_cells(source):
            # The values are in the order of their rows, FALSE and TRUE.
            synonyms = Synonyms.of(to_string_series(rows))
        rows |= dict.fromkeys(to_spelling_keys(self.get_markers(source), case_sensitive), MISSING_FLAG)
        if _has_cells(source):
            keys = _build_key_lookup(self._sql, self._locate(source), rows, synonyms, case_sensitive)
            cell = self._define(keys.cell_key)
            is_marker = self._is_among(self._sql.lower_ascii(cell), DEFAULT_MISSING_MARKERS)
            if_marker = f"CASE WHEN {is_marker} THEN {MISSING_FLAG} END"
            row = self._define(_write_case_lookup(cell, keys.rows, if_marker))
        else:
            row, cell = self._find_derived_row(
                source, _find_number_rows(rows, synonyms), MISSING_FLAG, "NULL"
            )
        faults = [f"{row} IS NULL"]
        if source.refuse_missing:
            faults.append(f"{row} = {MISSING_FLAG}")
        return self._check(source, faults, cell, row)

    def read_level(self, source: ColumnInput, levels: KnownLevels) -> str:
        """Return the name of the row of a cell's level.

        The two rows after the levels' are for missing and for unseen values, unless the input refuses those.
        """
        case_sensitive, missing, unseen = self._spec.case_sensitive, len(levels.keys), len(levels.keys) + 1
        rows = self._map_level_rows(source, levels)
        if isinstance(source.derivation, Aggregate) and source.derivation.is_text:
            # This text is a joined column as it stands, so a join can find its level among many.
            source = replace(source, column=source.derivation.name, derivation=None)
        if _has_cells(source):
            keys = _build_key_lookup(self._sql, self._locate(source), rows, levels.synonyms, case_sensitive)
            # A join cannot read derived text, which is computed after it.
            if len(rows) <= MAX_CASES or source.derivation is not None:
                cell = self._define(keys.cell_key)
                row = self._define(_write_case_lookup(cell, keys.rows, unseen))
            else:
                # The join finds the level, so the cell is needed only for a message.
                cell = self._define(f"coalesce({self._sql.cast_text(self._locate(source))}, '')")
                row = self._define(f"coalesce({self._join_level_table(keys)}.n, {unseen})")
        else:
            row, cell = self._find_derived_row(
                source, _find_number_rows(rows, levels.synonyms), missing, unseen
            )
        refused = {missing: source.refuse_missing, unseen: source.refuse_unseen}
        return self._check(
            source, [f"{row} = {index}" for index, refuse in refused.items() if refuse], cell, row
        )

    def build_element_lookup(self, source: ColumnInput, levels: KnownLevels, element: str) -> KeyLookup:
        """Return the lookup of the level of `element`, which is the SQL for one element of a list."""
        rows = self._map_level_rows(source, levels)
        return _build_key_lookup(self._sql, element, rows, levels.synonyms, self._spec.case_sensitive)

    def build_blank_lookup(self, source: ColumnInput) -> KeyLookup:
        """Return a lookup whose keys are those that mean that a table's cell is missing."""
        rows = dict.fromkeys(to_spelling_keys(["", *self.get_markers(source)], self._spec.case_sensitive), 0)
        return _build_key_lookup(self._sql, self._locate(source), rows, Synonyms(), self._spec.case_sensitive)

    def refuse_blank(self, source: ColumnInput) -> None:
        """Stop the query on a row whose cell is empty or a marker of a missing value."""
        blanks = self.build_blank_lookup(source)
        cell = self._define(blanks.cell_key)
        self._check(source, [f"{cell} IN ({', '.join(blanks.rows)})"], cell, "0")

    def refuse(self, source: ColumnInput, condition: str) -> None:
        """Stop the query on a row of the table for which a condition holds."""
        cell = self._define(f"coalesce({self._sql.cast_text(self._locate(source))}, '')")
        self._check(source, [self._define(condition)], cell, "0")

    def get_markers(self, source: ColumnInput) -> tuple[str, ...]:
        """Return the markers of missing values for an input."""
        return source.list_markers(self._spec.data.missing)

    def _locate(self, source: ColumnInput) -> str:
        """Return the SQL for the cell that an input reads, which is a column's or else derived text."""
        if source.derivation is None:
            return self._query.quote_column(source.column)
        return DerivedTranslator(self._query, self, source.column).translate_text(source.derivation)

    def _map_level_rows(self, source: ColumnInput, levels: KnownLevels) -> dict[str, int]:
        """Return the row of each level's key. Markers of missing values get the row after those."""
        case_sensitive = self._spec.case_sensitive
        rows = {key: row for row, key in enumerate(levels.keys)}
        return rows | dict.fromkeys(
            to_spelling_keys(["", *self.get_markers(source)], case_sensitive), len(levels.keys)
        )

    def _read_numeric_text(self, source: ColumnInput) -> str:
        """Return the name of a cell's text, trimmed and lower-cased to be parsed as a number."""
        return self._define(self._sql.clean_numeric_text(self._locate(source)))

    def _check(self, source: ColumnInput, faults: Sequence[str], cell: str, value: str) -> str:
        """Return `value`, guarded so that the query stops and shows `cell` where any of `faults` holds."""
        return self._query.add_check(faults, self._word_refusal(source), cell, value)

    def _word_refusal(self, source: ColumnInput) -> str:
        """Return the message that goes before a cell which stops the query."""
        return f"{self._qualifier + source.column!r} cannot take the value "

    def _compute_derived(self, source: ColumnInput) -> str:
        """Return the name of a derived column's number, with NULL in place of NaN."""
        assert source.derivation is not None
        x = DerivedTranslator(self._query, self, source.column).translate(source.derivation)
        return self._define(self._sql.nan_to_null(x))

    def _find_derived_row(
        self, source: ColumnInput, rows: Mapping[float, int], missing: int, otherwise: int | str
    ) -> tuple[str, str]:
        """Return the name of the row of a derived number, and the number as text for an error message.

        The row is `missing` if the number is NULL, and `otherwise` if `rows` does not have it.
        """
        x = self._compute_derived(source)
        found = _write_search(x, [(self._sql.exact_number(value), rows[value]) for value in sorted(rows)])
        row = f"CASE WHEN {x} IS NULL THEN {missing} ELSE coalesce({found}, {otherwise}) END"
        return self._define(row), _format_number(x)

    def _join_level_table(self, keys: KeyLookup) -> str:
        """Return the name of a joined table of each key `k` and its row `n`. Equal tables are shared."""
        content = (keys.cell_key, *keys.rows.items())
        if content not in self._level_tables:
            name = self._query.add_table(["k", "n"], ([key, str(row)] for key, row in keys.rows.items()))
            self._query.joins.append(f"LEFT JOIN {name} ON {name}.k = {keys.cell_key}\n")
            self._level_tables[content] = name
        return self._level_tables[content]

    def _is_among(self, value: str, keys: Sequence[str]) -> str:
        """Return whether a text is one of `keys`, leaving out any that the database cannot hold."""
        spelled = (self._sql.string(key) for key in dict.fromkeys(keys) if self._sql.can_hold(key))
        return f"{value} IN ({', '.join(spelled)})"


def _has_cells(source: ColumnInput) -> bool:
    """Return whether an input is read from cells, the table's or derived text, and is no derived number."""
    return source.derivation is None or cast("Node", source.derivation).is_text


def _build_key_lookup(
    sql: Dialect, column: str, rows: Mapping[str, int], synonyms: Synonyms, case_sensitive: bool
) -> KeyLookup:
    """Return the lookup that finds the same row for a cell of `column` as Python does, whatever its type.

    `rows` has the row of each spelling, markers of missing values included.
    """
    rows = {**synonyms.boolean_rows, **rows}
    moments = {f" moment {moment}": row for moment, row in synonyms.timestamp_rows.items()}
    texts = {**rows, **moments, **_find_duration_rows(rows)}
    literals = {sql.string(key): row for key, row in texts.items() if sql.can_hold(key)}
    doubles, reals = (_find_float_rows(rows, synonyms, dtype) for dtype in (pl.Float64(), pl.Float32()))
    # A long decimal may round to a whole double, which no float's key would be.
    doubles = {**synonyms.numbers, **doubles}
    for kind, floats in (("real", reals), ("double", doubles)):
        literals |= {sql.write_float_key(kind, value): row for value, row in floats.items()}

    text, numeric = sql.cast_text(column), any(map(_NUMERIC.match, rows))
    if any(map(_TEMPORAL.search, rows)):
        text = sql.format_temporal(column)
    if numeric:
        text = sql.format_decimal(column, text)
    exceptions = [key for key, row in rows.items() if _has_other_row_by_value(key, row, synonyms, doubles)]
    key = _make_key_by_value(sql, column, sql.make_key(text, case_sensitive, rows), synonyms, exceptions)

    key_by_type = {sql.is_nan(column): "''"}
    if numeric:
        key_by_type[sql.is_float(column)] = sql.make_float_key(column, fractions=bool(doubles or reals))
    if sql.has_types and any(_DURATION.match(key.lower()) or _TEMPORAL.search(key) for key in rows):
        key_by_type[sql.is_interval(column)] = (
            f"coalesce(' duration ' || {sql.count_microseconds(column)}, '')"
        )
    key_by_type.pop(sql.never, None)
    return KeyLookup(sql.collate_binary(_write_case_when(key_by_type, key)), literals)


def _find_number_rows(rows: Mapping[str, int], synonyms: Synonyms) -> dict[float, int]:
    """Return the row that Python finds for each double that has one, given the row of each spelling."""
    rows = {**synonyms.boolean_rows, **rows}
    candidates = to_string_series(rows).cast(pl.Float64, strict=False).drop_nulls().drop_nans()
    candidates = pl.concat([candidates, pl.Series(list(synonyms.numbers), dtype=pl.Float64)])
    number_rows = {}
    for value, key in zip(candidates, as_text(candidates), strict=True):
        if (row := rows.get(key, synonyms.find_synonym_row(key, numeric=True))) is not None:
            number_rows[value] = row
    return number_rows


def _make_key_by_value(
    sql: Dialect, column: str, key: str, synonyms: Synonyms, exceptions: Sequence[str]
) -> str:
    """Return `key`, rewritten so that all spellings of one timestamp, time or decimal get the same key.

    Only the kinds of value that some level has are rewritten, and the keys in `exceptions` never are.
    """
    branches = {}
    if synonyms.timestamp_rows:
        branches[sql.is_moment("c")] = f"' moment ' || {sql.make_moment_key('c')}"
    if synonyms.times:
        branches[sql.is_time("c")] = "substr(c, 1, 8)"
    if synonyms.numbers and sql.has_types:
        fractional = f"{sql.is_decimal(column)} AND {sql.matches('c', FRACTION_PATTERN)}"
        branches[fractional] = f"' double ' || {sql.encode_double('CAST(c AS DOUBLE PRECISION)')}"
    if not branches:
        return key
    if exceptions:
        branches = {f"c IN ({', '.join(map(sql.string, exceptions))})": "c"} | branches
    return sql.let("c", key, _write_case_when(branches, "c"))


def _has_other_row_by_value(key: str, row: int, synonyms: Synonyms, doubles: Mapping[float, int]) -> bool:
    """Return whether a spelling would miss its own `row` if it were looked up by its value."""
    if re.match(FRACTION_PATTERN, key):
        return doubles.get(float(key)) != row
    return (
        bool(re.match(TIME_OF_DAY_PATTERN, key) or canonicalize_timestamp(key))
        and synonyms.find_synonym_row(key, numeric=False) != row
    )


def _find_float_rows(rows: Mapping[str, int], synonyms: Synonyms, dtype: pl.DataType) -> dict[float, int]:
    """Return the row that Python finds for each float of this width that is nearest to a fractional level."""
    candidates = pl.Series(
        [float(key) for key in rows if re.match(FRACTION_PATTERN, key)], dtype=pl.Float64
    ).cast(dtype)
    float_rows = {}
    for value, key in zip(candidates, as_text(candidates), strict=True):
        row = rows.get(key, synonyms.find_synonym_row(key, numeric=True))
        if row is not None and re.match(FRACTION_PATTERN, key):
            float_rows[value] = row
    return float_rows


def _find_duration_rows(rows: Mapping[str, int]) -> dict[str, int]:
    """Return the row of each level that spells a duration, under a key made from its microseconds."""
    duration_rows = {}
    for key, row in rows.items():
        if match := _DURATION.match(key.lower()):
            sign, *amounts = match.groups()
            microseconds = _sum_seconds(amounts) * (-1_000_000 if sign else 1_000_000)
            # Text such as PT60M is no spelling that a duration has.
            if abs(microseconds) < 2**63:
                (spelling,) = as_text(pl.Series([int(microseconds)]).cast(pl.Duration("us")))
                if key in (spelling, spelling.lower()):
                    duration_rows[f" duration {int(microseconds)}"] = row
    return duration_rows


def _sum_seconds(amounts: Iterable[str | None]) -> Decimal:
    """Return the seconds in so many days, hours, minutes and seconds. An amount of None is 0."""
    return sum((Decimal(n or 0) * unit for n, unit in zip(amounts, _UNIT_SECONDS, strict=True)), Decimal(0))


def _write_case_when(branches: Mapping[str, str], otherwise: str) -> str:
    """Return a CASE that gives the result of the first condition in `branches` that holds."""
    cases = [f"WHEN {test} THEN {result}" for test, result in branches.items()]
    return f"CASE {' '.join(cases)} ELSE {otherwise} END" if cases else otherwise


def _format_number(number: str) -> str:
    """Return a number as text for an error message, with '' for NULL."""
    return f"coalesce(CAST({number} AS TEXT), '')"


def _write_case_lookup(cell: str, rows: Mapping[str, int], otherwise: object) -> str:
    """Return a CASE that gives the row of the literal in `rows` that equals `cell`."""
    return (
        f"CASE {cell} {' '.join(f'WHEN {key} THEN {row}' for key, row in rows.items())} ELSE {otherwise} END"
    )


def _write_search(x: str, rows: Sequence[tuple[str, int]]) -> str:
    """Return the row of the number that equals `x`, or NULL, as a search tree of nested CASEs.

    `rows` has the literal and the row of each number, in ascending order of the numbers.
    """
    if not rows:
        return "CAST(NULL AS INTEGER)"
    if len(rows) <= MAX_CASES:
        return _write_case_lookup(x, dict(rows), "NULL")
    size = max(MAX_CASES, math.ceil(len(rows) / MAX_CASES))
    runs = (rows[start : start + size] for start in range(0, len(rows), size))
    return f"CASE {' '.join(f'WHEN {x} <= {run[-1][0]} THEN {_write_search(x, run)}' for run in runs)} END"
